//! `rewrite_data_files` and `OPTIMIZE`: the same rows in fewer, or better ordered, files.
//!
//! [`groups`] chooses the files, [`pack`] and [`sort`] rewrite a group, and [`land`] commits the new files
//! whatever other writers have done meanwhile.

mod groups;
mod land;
mod pack;
mod sort;
mod zorder;

pub(crate) use sort::z_columns;
pub(crate) use zorder::{sorted as z_sorted, z_key};

use std::collections::HashSet;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt};
use roaring::RoaringTreemap;
use vatn_base::{Error, ErrorKind, Result};
use vatn_table::properties::{self, Properties};
use vatn_table::read::DeleteReader;
use vatn_table::write::NewFiles;
use vatn_table::{Content, DataFile, Field, Predicate, ScanTask};

use super::options::Options;
use super::{Arguments, Procedure, count, open_to_alter};
use crate::inspect::Columns;
use crate::lake::{Lake, Pin};
use crate::scan::TableScan;
use crate::session::{Outcome, Session};
use crate::ship::Execution;
use crate::syntax::{Fragment, Running, Statement, Syntax, boxed, parse_text};
use crate::transaction::OpenTable;
use crate::write::{DISTRIBUTION, Write};
use groups::Limits;
use sort::{Order, Strategy};

pub(super) const PROCEDURES: &[Procedure] = &[Procedure {
    name: "rewrite_data_files",
    parameters: &["table", "strategy", "sort_order", "options", "where"],
    run: |session, arguments| Box::pin(rewrite_data_files(session, arguments)),
}];

async fn rewrite_data_files(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    let order = Order::of(arguments.text("strategy")?, arguments.text("sort_order")?)?;
    let request = Request { table: arguments.table_name()?, order, filter: filter_of(&arguments)? };
    compact(session, &request, arguments.options()?).await
}

/// Those of a table's files that `rewrite_data_files` would choose, given the options that choose them.
pub fn files_to_rewrite(
    tasks: Vec<ScanTask>,
    metadata: &vatn_table::TableMetadata,
    options: Properties,
) -> Result<Vec<ScanTask>> {
    let limits = Limits::read(&mut Options::new("rewrite_data_files", options), &metadata.properties)?;
    Ok(limits.groups(tasks, metadata).into_iter().flatten().collect())
}

pub(super) enum Filter {
    Clause(Fragment),
    /// Inside an argument's quotes, Spark's users put text in double ones.
    Argument(Fragment),
}

/// The argument `where`.
pub(super) fn filter_of(arguments: &Arguments) -> Result<Option<Filter>> {
    let parse = |text: String| {
        parse_text(&text, |syntax| syntax.expr()).map_err(|e| e.context("cannot read the argument where"))?;
        Fragment::of(&text).map(Filter::Argument)
    };
    arguments.text("where")?.map(parse).transpose()
}

struct Request {
    table: Vec<String>,
    order: Order,
    filter: Option<Filter>,
}

pub(super) fn parse_optimize(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    syntax.eat("TABLE");
    let table = syntax.name()?;
    let filter = if syntax.eat("WHERE") { Some(Filter::Clause(syntax.expr_fragment()?)) } else { None };
    let order = if syntax.eat("ZORDER BY") { Order::parse_z(syntax)? } else { Order::AsWritten };
    boxed(Request { table, order, filter })
}

impl Statement for Request {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            if session.names_external(&self.table).await? {
                let z_order: &[Vec<String>] = if let Order::Z(columns) = &self.order { columns } else { &[] };
                let filter = self.filter.as_ref().map(|(Filter::Clause(it) | Filter::Argument(it))| it);
                return session.optimize_external(&self.table, filter, z_order).await;
            }
            // Whoever asks for an order wants it of all the rows, however well their files are sized.
            let all = matches!(self.order, Order::Z(_)).to_string();
            compact(session, self, Options::new("OPTIMIZE", [("rewrite-all".to_owned(), all)].into())).await
        })
    }
}

/// The table's data files, oldest first. A change names a file by its path, so each must be there once.
pub(super) async fn all_files(open: &OpenTable) -> Result<Vec<ScanTask>> {
    let tasks = open.table.plan(open.head(), &Predicate::Always).await?.tasks;
    let mut seen = HashSet::new();
    if let Some(twice) = tasks.iter().find(|task| !seen.insert(path(task))) {
        return Err(Error::corrupt(format!("{} lists the file {} twice", open.name, twice.location))
            .with_hint("copy its rows with INSERT OVERWRITE or CREATE TABLE … AS"));
    }
    Ok(tasks)
}

/// The data files that may hold a row that matches, oldest first.
pub(super) async fn files_matching(
    session: &mut Session,
    open: &OpenTable,
    filter: Option<&Filter>,
) -> Result<Vec<ScanTask>> {
    let mut tasks = all_files(open).await?;
    let Some(filter) = filter else { return Ok(tasks) };
    let select = format!("SELECT 1 FROM {} WHERE", vatn_base::quote_name(&open.object.name));
    let is_column = |name: &str| Field::position(&open.table.metadata.schema().fields, name).is_some();
    let filter = match filter {
        Filter::Clause(condition) => condition.clone(),
        Filter::Argument(condition) => condition.clone().double_quotes_as_text(is_column),
    };
    let query = Fragment::of(&select)?.group(&filter).query(&session.sql)?;
    let scan: Arc<dyn datafusion::catalog::TableProvider> = Arc::new(TableScan::of(session, open)?);
    let plan = session.plan_query_over(&query, &[(open.object.name.as_str(), scan)]).await?;
    // Planning prunes the files, and records those that are left.
    crate::Lift::lift(session.state.create_physical_plan(&plan).await)?;
    let reads = session.transaction.statement_reads(open.object.id);
    let matching: HashSet<_> = reads.iter().flat_map(|read| read.tasks.iter()).map(path).collect();
    tasks.retain(|task| matching.contains(path(task)));
    Ok(tasks)
}

fn path(task: &ScanTask) -> &str {
    &task.entry.file.path
}

pub(super) fn delete_reader(session: &Session, open: &OpenTable) -> DeleteReader {
    let (storage, footers) = (open.table.io.storage.clone(), session.lake.footers().clone());
    DeleteReader::new(storage, footers, open.table.metadata.clone())
}

/// Files that no commit refers to. They are deleted when this is dropped.
///
/// The transaction does not know of them, so they outlive a commit that conflicts, and a cancellation in
/// the middle of a commit cannot remove them.
struct Uncommitted {
    lake: Lake,
    storage: vatn_storage::Storage,
    files: NewFiles,
}

impl Uncommitted {
    fn new(session: &Session, open: &OpenTable) -> Self {
        Self {
            lake: session.lake.clone(),
            storage: open.table.io.storage.clone(),
            files: NewFiles::default(),
        }
    }
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        let (storage, files) = (self.storage.clone(), self.files.take());
        if !files.is_empty() {
            self.lake.in_background(async move { drop(storage.delete_all(files).await) });
        }
    }
}

/// A group's new files, and what they were made from.
struct Rewritten {
    /// Each old file, with the positions that had been deleted from it.
    sources: Vec<(ScanTask, RoaringTreemap)>,
    files: Vec<DataFile>,
    /// If `files` hold the rows in the order that they were read: the positions taken from each source.
    taken: Option<Vec<RoaringTreemap>>,
    written: Uncommitted,
}

/// What holds for the whole of one run.
struct Job {
    name: Vec<String>,
    start: OpenTable,
    /// The sequence number of the snapshot that the files were chosen from.
    sequence_number: i64,
    /// It keeps the old files from expiry and the new ones from orphan removal, through every commit.
    pin: Option<Pin>,
    strategy: Strategy,
    properties: Properties,
    concurrency: usize,
    is_on_workers: bool,
}

impl Job {
    fn is_current(&self, task: &ScanTask) -> bool {
        task.entry.file.spec_id == self.start.table.metadata.default_spec_id
    }

    async fn rewrite(
        &self,
        session: &Session,
        open: &OpenTable,
        tasks: Vec<ScanTask>,
        threads: usize,
    ) -> Result<Rewritten> {
        let written = Uncommitted::new(session, &self.start);
        // Workers may have left since it began, and under `auto` the server then does the rest.
        let is_on_workers = self.is_on_workers && session.capacity_for(u64::MAX).await?.is_some();
        let write = Write {
            lineage: open.table.metadata.format_version >= 3,
            properties: self.properties.clone(),
            execution: Some(if is_on_workers { Execution::Cluster } else { Execution::Local }),
            new_files: Some(written.files.clone()),
            ..Write::default()
        };
        let (files, taken) = match (self.packs(&tasks), is_on_workers) {
            (true, true) => pack::pack_on_worker(session, open, &tasks, write).await?,
            (true, false) => {
                pack::pack(session, open, &tasks, &self.properties, written.files.clone(), threads).await?
            }
            (false, _) => (sort::write(session, open, &tasks, &self.strategy, write).await?, None),
        };
        let (reader, mut sources) = (delete_reader(session, open), Vec::new());
        for task in tasks {
            let deleted = reader.positions(path(&task), &task.deletes).await?;
            sources.push((task, deleted));
        }
        let rewritten = Rewritten { sources, files, taken, written };
        rewritten.check_rows().map(|()| rewritten)
    }

    fn packs(&self, tasks: &[ScanTask]) -> bool {
        matches!(self.strategy, Strategy::Pack) && tasks.iter().all(|task| self.is_current(task))
    }

    async fn rewrite_all(
        &self,
        session: &Session,
        open: &OpenTable,
        groups: Vec<Vec<ScanTask>>,
    ) -> Result<Vec<Rewritten>> {
        let (packed, planned): (Vec<_>, Vec<_>) =
            groups.into_iter().partition(|tasks| self.is_on_workers || self.packs(tasks));
        let threads = session.settings.threads / packed.len().clamp(1, self.concurrency);
        let packing: Vec<_> =
            packed.into_iter().map(|tasks| self.rewrite(session, open, tasks, threads).boxed()).collect();
        let mut done: Vec<_> =
            futures::stream::iter(packing).buffer_unordered(self.concurrency).try_collect().await?;
        // Here a plan uses every thread and the whole memory limit by itself.
        for tasks in planned {
            done.push(self.rewrite(session, open, tasks, session.settings.threads).await?);
        }
        Ok(done)
    }
}

impl Rewritten {
    /// The rows that went in, less the deleted ones, must all have come out.
    fn check_rows(&self) -> Result<()> {
        let live = |(task, deleted): &(ScanTask, RoaringTreemap)| match task.entry.file.rows {
            ..=0 => 0,
            rows => rows - deleted.rank(rows as u64 - 1) as i64,
        };
        let expected: i64 = self.sources.iter().map(live).sum();
        let found: i64 = self.files.iter().map(|file| file.rows).sum();
        let mut deletes = self.sources.iter().flat_map(|(task, _)| &task.deletes);
        let at_most = deletes.any(|delete| delete.entry.file.content == Content::EqualityDeletes);
        if found == expected || at_most && found < expected {
            return Ok(());
        }
        Err(Error::corrupt(format!("the files gave {found} rows, where their manifests promise {expected}")))
    }
}

#[derive(Default)]
struct Totals {
    rewritten: usize,
    added: usize,
    bytes: i64,
    failed: usize,
    removed_deletes: usize,
}

async fn compact(session: &mut Session, request: &Request, mut options: Options) -> Result<Outcome> {
    session.refuse_in_transaction("compaction")?;
    let open = open_to_alter(session, &request.table).await?;
    let metadata = &open.table.metadata;
    let limits = Limits::read(&mut options, &metadata.properties)?;
    let concurrency = options.number("max-concurrent-file-group-rewrites", 1)?.map(|most| most as usize);
    let partial = options.flag("partial-progress.enabled")?;
    let commits = options.number("partial-progress.max-commits", 1)?.unwrap_or(10);
    let failures = options.number("partial-progress.max-failed-commits", 0)?.unwrap_or(commits);
    let (commits, mut failures_left) = if partial { (commits as usize, failures) } else { (1, 0) };
    let tidy = options.flag("remove-dangling-deletes")?;
    options.finish()?;

    let head = open.head().map(|id| metadata.snapshot(id)).transpose()?;
    let strategy = request.order.bind(metadata)?;
    let whole = limits.groups(files_matching(session, &open, request.filter.as_ref()).await?, metadata);
    let bytes = whole.iter().flatten().map(|task| task.entry.file.bytes.max(0) as u64).sum();
    let capacity = if whole.is_empty() { None } else { session.capacity_for(bytes).await? };
    let job = Job {
        name: request.table.clone(),
        sequence_number: head.map_or(0, |head| head.sequence_number),
        pin: session.transaction.pin_for_rows(),
        strategy,
        properties: [
            (properties::TARGET_FILE_BYTES.name.to_owned(), limits.target.to_string()),
            (DISTRIBUTION.to_owned(), "hash".to_owned()),
        ]
        .into(),
        concurrency: match capacity {
            Some(slots) => concurrency.unwrap_or(slots.max(2)),
            None => concurrency.unwrap_or(5).min(session.settings.threads.max(2)),
        },
        is_on_workers: capacity.is_some(),
        start: open.clone(),
    };
    let mut groups = Vec::new();
    for group in whole {
        match job.packs(&group) {
            true => groups.extend(limits.pieces(group, job.concurrency, metadata)),
            false => groups.push(group),
        }
    }
    let mut batches: Vec<_> =
        groups.chunks(groups.len().div_ceil(commits).max(1)).map(<[_]>::to_vec).collect();
    if batches.is_empty() && tidy {
        batches.push(Vec::new());
    }
    let mut totals = Totals::default();
    for batch in batches {
        let files: usize = batch.iter().map(Vec::len).sum();
        match job.rewrite_and_land(session, batch, &mut totals).await {
            Err(e) if e.kind() == ErrorKind::Limit && failures_left > 0 => {
                (totals.failed, failures_left) = (totals.failed + files, failures_left - 1);
                session.warnings.push(format!("some files were left as they are: {}", e.message()));
            }
            landed => landed.map_err(|e| e.context(format!("cannot compact {}", open.name)))?,
        }
    }
    Columns::of(&[totals])
        .int("rewritten_data_files_count", |totals| count(totals.rewritten))
        .int("added_data_files_count", |totals| count(totals.added))
        .long("rewritten_bytes_count", |totals| Some(totals.bytes))
        .int("failed_data_files_count", |totals| count(totals.failed))
        .int("removed_delete_files_count", |totals| count(totals.removed_deletes))
        .finish()
        .map(Outcome::batch)
}
