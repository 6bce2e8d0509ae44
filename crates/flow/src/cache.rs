//! What SQL sees of the data cache: `CACHE TABLE`, `UNCACHE TABLE`, `CLEAR CACHE` and `system.cache`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result, quote_name};
use vatn_engine::extend::{
    Action, Columns, Resource, Rule, Running, Statement, Syntax, SystemTable, boxed, spell,
};
use vatn_engine::{Extensions, Lake, Outcome, Session, counted};
use vatn_storage::{CacheFigures, Location};
use vatn_table::{Predicate, ScanTask, Table};

/// How often a server looks whether another process has asked for caches to be emptied.
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// Imported files in more folders than this are forgotten by the folders above those.
const MOST_FOLDERS: usize = 64;

const GRAMMAR: &[Rule] = &[
    ("CACHE TABLE", parse),
    ("CACHE LAZY TABLE", |syntax| {
        Err(syntax
            .unsupported("CACHE LAZY TABLE")
            .with_hint("every query fills the cache with what it reads"))
    }),
    ("UNCACHE TABLE", |syntax| boxed(Uncache { if_exists: syntax.eat("IF EXISTS"), table: syntax.name()? })),
    ("CLEAR CACHE", |_| boxed(Clear)),
];

const SYSTEM_TABLES: &[SystemTable] = &[("system.cache", |session| Box::pin(figures(session)))];

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.grammar.push(GRAMMAR);
    extensions.system_tables.push(SYSTEM_TABLES);
}

pub(crate) async fn background(lake: Lake, stop: CancellationToken) {
    while stop.run_until_cancelled(tokio::time::sleep(LOOK_EVERY)).await.is_some() {
        if let Err(error) = lake.follow_clearings().await {
            tracing::warn!(%error, "cannot tell whether the data cache must be emptied, or cannot empty it");
        }
    }
}

/// The table, and the files of its current snapshot that are on object stores.
async fn remote_files(session: &mut Session, name: &[String]) -> Result<Option<(Table, Vec<ScanTask>)>> {
    let Some(object) = session.find_table(name, Action::Read).await? else { return Ok(None) };
    let table = session.table_of(&object).await?;
    let mut files = table.plan(table.metadata.current_snapshot_id, &Predicate::Always).await?.tasks;
    files.retain(|task| task.location.local_path().is_none());
    Ok(Some((table, files)))
}

fn no_table(name: &[String]) -> Error {
    Error::not_found(format!("there is no table {}", spell(name)))
}

struct Warm {
    table: Vec<String>,
    condition: Option<String>,
}

fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    let table = syntax.name()?;
    let rows = "the cache holds tables' files: for a query's rows, CREATE TEMPORARY TABLE … AS";
    syntax.refuse(&[
        ("OPTIONS", "set the cache's sizes in [cache] of vatn.toml"),
        ("AS", rows),
        ("SELECT", rows),
    ])?;
    boxed(Warm { table, condition: syntax.eat("WHERE").then(|| syntax.text_of_expr()).transpose()? })
}

/// This process's figures, and its workers'.
fn nodes(lake: &Lake) -> Vec<(Option<String>, CacheFigures)> {
    let workers = lake.cache_peers().map_or(Vec::new(), |peers| peers.figures());
    let workers = workers.into_iter().map(|(name, figures)| (Some(name), figures));
    [(None, lake.cache().figures())].into_iter().chain(workers).collect()
}

impl Statement for Warm {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (name, lake) = (spell(&self.table), session.lake().clone());
            let (table, files) =
                remote_files(session, &self.table).await?.ok_or_else(|| no_table(&self.table))?;
            let room: u64 = nodes(&lake).iter().map(|(_, node)| node.memory_limit.max(node.disk_limit)).sum();
            if room == 0 && !files.is_empty() {
                return Err(Error::invalid("the data cache is off")
                    .with_hint("give it memory or a dir, in [cache] of vatn.toml"));
            }
            // An ordinary query goes to the workers that later ones will. No statistics can answer this one.
            let columns =
                table.metadata.schema().fields.iter().filter(|field| field.query_field("UTC").is_ok());
            let columns: String =
                columns.map(|field| format!(", first({})", quote_name(&field.name))).collect();
            let condition = self.condition.as_deref().unwrap_or("true");
            let limit = if files.is_empty() { " LIMIT 0" } else { "" };
            let sql = format!("SELECT count(*){columns} FROM {name} WHERE ({condition}){limit}");
            let Outcome::Rows(rows) = session.execute_within(&sql).await? else {
                return Err(Error::internal("a query gave no rows"));
            };
            let batches: Vec<_> = rows.try_collect().await?;
            if files.is_empty() {
                return Ok(Outcome::done(format!("Nothing to do: {name} has no file on an object store")));
            }
            let counts = batches.iter().filter_map(|batch| batch.column(0).as_primitive_opt::<Int64Type>());
            let count: i64 = counts.flat_map(|counts| counts.values().iter()).sum();
            lake.cache().flush().await;
            let bytes: u64 = files.iter().map(|task| task.entry.file.bytes as u64).sum();
            if bytes > room && self.condition.is_none() {
                session.warn(format!(
                    "{name} has {} MB, and the cache has room for {} MB",
                    bytes >> 20,
                    room >> 20
                ));
            }
            if let Some(problem) = lake.cache().figures().disk_problem.filter(|_| count > 0) {
                tracing::warn!(problem, "CACHE TABLE has warmed only the memory");
                session.warn("the cache's disk is not in use: system.cache says why".to_owned());
            }
            Ok(Outcome::done(format!("Cached {} of {name}", counted(count as u64, "row"))))
        })
    }
}

struct Uncache {
    if_exists: bool,
    table: Vec<String>,
}

impl Statement for Uncache {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (name, lake) = (spell(&self.table), session.lake().clone());
            let (table, files) = match remote_files(session, &self.table).await? {
                None if self.if_exists => {
                    return Ok(Outcome::done(format!("Nothing to do: there is no table {name}")));
                }
                found => found.ok_or_else(|| no_table(&self.table))?,
            };
            let imported = files.iter().filter(|task| table.paths.inside(&task.location).is_none());
            let mut folders: BTreeSet<_> = imported.map(|task| task.location.parent()).collect();
            while folders.len() > MOST_FOLDERS && folders.iter().any(|folder| folder.parts().next().is_some())
            {
                folders = folders.iter().map(Location::parent).collect();
            }
            folders.extend(table.paths.folders().into_iter().filter(|folder| folder.local_path().is_none()));
            for folder in folders {
                lake.cache().forget(&folder).await;
                if let Some(peers) = lake.cache_peers() {
                    peers.forget(Some(folder)).await?;
                }
            }
            Ok(Outcome::done(format!("Uncached {name}")))
        })
    }
}

struct Clear;

impl Statement for Clear {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Administer, Resource::Lake).await?;
            session.lake().empty_caches().await.map(|()| Outcome::done("Cleared the cache"))
        })
    }
}

/// Only for administrators: the counts tell of what others read.
async fn figures(session: &mut Session) -> Result<RecordBatch> {
    type Figure = fn(&CacheFigures) -> u64;
    let nodes = if session.is_administrator().await? { nodes(session.lake()) } else { Vec::new() };
    let rates: ArrayRef = Arc::new(Float64Array::from_iter(nodes.iter().map(|(_, node)| node.hit_rate())));
    let mut columns =
        Columns::of(&nodes).text("worker", |(name, _)| name.as_ref()).array("hit_rate", Ok(rates));
    let counts: [(&str, Figure); 10] = [
        ("hits", |node| node.hits),
        ("disk_hits", |node| node.disk_hits),
        ("misses", |node| node.misses),
        ("hit_bytes", |node| node.hit_bytes),
        ("miss_bytes", |node| node.miss_bytes),
        ("memory_bytes", |node| node.memory_bytes),
        ("memory_limit", |node| node.memory_limit),
        ("disk_bytes", |node| node.disk_bytes),
        ("disk_limit", |node| node.disk_limit),
        ("disk_errors", |node| node.disk_errors),
    ];
    for (name, count) in counts {
        columns = columns.long(name, |(_, node)| count(node).try_into().ok());
    }
    columns.text("disk_problem", |(_, node)| node.disk_problem.as_ref()).finish()
}
