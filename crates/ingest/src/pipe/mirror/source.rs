//! The database that a mirror reads, and which of its tables it wants.

use std::collections::HashMap;
use std::sync::Arc;

use vatn_base::{Error, Result, fold, quote_name};
use vatn_catalog::Object;
use vatn_connect::capture::{Journal, Position, Reading, Slot, Tracked, View, Watched};
use vatn_connect::{Batches, ColumnRef, Comparison, Condition, Database, Select, SourceTable, TableName};
use vatn_engine::Session;
use vatn_engine::extend::{Action, Running};

use super::settings::{Mode, Rules, Settings};

/// Each is a table of the lake, and a position.
const MOST_TABLES: usize = 10_000;

/// A table that the pipe wants, as it is now.
#[derive(Debug, Clone)]
pub(super) struct Found {
    pub(super) name: TableName,
    pub(super) rules: Rules,
    /// Only for a log.
    pub(super) tracked: Option<Tracked>,
}

#[derive(Clone)]
pub(super) struct Source {
    pub(super) catalog: Object,
    database: Arc<dyn Database>,
}

pub(super) fn names(found: &[Found]) -> Vec<TableName> {
    found.iter().map(|one| one.name.clone()).collect()
}

pub(super) fn watched<'a>(settings: &Settings, found: impl IntoIterator<Item = &'a Found>) -> Vec<Watched> {
    let is_append_only = |name: &TableName| settings.append_only.iter().any(|pattern| pattern.matches(name));
    found
        .into_iter()
        .map(|one| Watched { name: one.name.clone(), is_append_only: is_append_only(&one.name) })
        .collect()
}

impl Source {
    /// Checks that the session may read the catalog.
    pub(super) async fn attach(session: &mut Session, catalog: &str) -> Result<Self> {
        let attached = vatn_connect::attach(session, catalog, Action::Read).await?;
        Ok(Self { catalog: attached.object, database: attached.database })
    }

    pub(super) fn journal(&self) -> Result<&dyn Journal> {
        self.database.capture().and_then(|capture| capture.journal()).ok_or_else(|| {
            let name = quote_name(&self.catalog.name);
            Error::unsupported(format!("the mode cdc is not supported for the catalog {name}"))
                .because("vatn follows the logs of PostgreSQL and MySQL")
                .with_hint("give 'mode' = 'snapshot' or 'incremental'")
        })
    }

    /// The tables that the options select, in order of name. A view must be named in full.
    pub(super) async fn find(&self, settings: &Settings) -> Result<Vec<Found>> {
        let mut found = Vec::new();
        for schema in self.database.schemas().await? {
            if !settings.tables.iter().any(|pattern| pattern.matches_schema(&schema)) {
                continue;
            }
            for listed in self.database.tables(&schema).await? {
                let name = TableName::new(&schema, listed.name);
                let mut wanting = settings.tables.iter().filter(|pattern| pattern.matches(&name));
                if !wanting.any(|pattern| !listed.is_view || pattern.is_exact())
                    || settings.excluded.iter().any(|pattern| pattern.matches(&name))
                {
                    continue;
                }
                if listed.is_view && settings.mode == Mode::Cdc {
                    return Err(Error::invalid(format!("{name} is a view, whose changes are in no log"))
                        .with_hint("name its tables instead, or copy it with 'mode' = 'snapshot'"));
                }
                found.push(Found { rules: settings.rules_for(&name)?, name, tracked: None });
            }
        }
        if found.len() > MOST_TABLES {
            return Err(Error::limit(format!(
                "{} tables match, and a pipe takes {MOST_TABLES}",
                found.len()
            ))
            .with_hint("share them out between several pipes"));
        }
        found.sort_by(|a, b| a.name.cmp(&b.name));
        check_targets(&found).map(|()| found)
    }

    /// Adds what the log can say of each, and leaves out those that have gone meanwhile.
    pub(super) async fn track(&self, slot: &Slot, found: &mut Vec<Found>) -> Result<()> {
        let tracked = self.journal()?.track(slot, &names(found)).await?;
        let mut tracked: HashMap<_, _> = tracked.into_iter().map(|one| (one.name.clone(), one)).collect();
        found.iter_mut().for_each(|one| one.tracked = tracked.remove(&one.name));
        found.retain(|one| one.tracked.is_some());
        Ok(())
    }

    pub(super) async fn describe(&self, name: &TableName) -> Result<SourceTable> {
        let table = self.database.describe(name).await?;
        table.ok_or_else(|| Error::conflict(format!("the source's table {name} has just been dropped")))
    }

    /// As a view with a place in the log would describe it.
    pub(super) async fn describe_logged(&self, name: &TableName) -> Result<SourceTable> {
        match self.journal()?.describe(name).await? {
            Some(table) => Ok(table),
            None => self.describe(name).await,
        }
    }

    /// Gives warnings.
    pub(super) async fn check(&self, tables: &[TableName]) -> Result<Vec<String>> {
        match self.database.capture() {
            Some(capture) => capture.check(tables).await,
            None => Ok(vec![format!(
                "the catalog {} gives no consistent view, so each table is read as it is at the time",
                quote_name(&self.catalog.name)
            )]),
        }
    }

    pub(super) async fn view(
        &self,
        tables: &[TableName],
        readers: usize,
        slot: Option<&Slot>,
    ) -> Result<Arc<dyn View>> {
        match self.database.capture() {
            Some(capture) => capture.view(tables, readers, slot).await,
            None => Ok(Arc::new(Passing(self.clone()))),
        }
    }
}

/// Tables share a target only where an option merges them.
fn check_targets(found: &[Found]) -> Result<()> {
    let mut seen: HashMap<String, &Found> = HashMap::new();
    for one in found {
        let is_apart = |other: &&Found| {
            !(one.rules.is_merged && other.rules.is_merged) || one.rules.target != other.rules.target
        };
        if let Some(other) = seen.insert(fold(&one.rules.target), one).filter(is_apart) {
            let (name, target) = (&one.name, quote_name(&one.rules.target));
            return Err(Error::invalid(format!("{} and {name} would both be the table {target}", other.name)).with_hint(
                format!("give 'rename.{name}' = '{{schema}}_{{table}}', or merge them with 'merge.*.{}' = '{{table}}'", name.name),
            ));
        }
    }
    Ok(())
}

/// In place of a view, for a database that has none.
struct Passing(Source);

impl View for Passing {
    fn position(&self) -> Option<Position> {
        None
    }

    fn readers(&self) -> usize {
        1
    }

    fn describe<'a>(&'a self, table: &'a TableName) -> Running<'a, Arc<SourceTable>> {
        Box::pin(async move { self.0.describe(table).await.map(Arc::new) })
    }

    fn read<'a>(&'a self, wanted: &'a Reading) -> Running<'a, Batches> {
        Box::pin(async move {
            let (database, table) = (&self.0.database, &wanted.table);
            let place = |name: &String| table.columns.iter().position(|column| column.name == *name);
            let all = Select::of(table.clone(), wanted.columns.iter().filter_map(place));
            let recent = wanted.since.as_ref().and_then(|(name, value)| {
                let at = ColumnRef { table: 0, column: place(name)? };
                let since = Condition::Compare(at, Comparison::GreaterOrEqual, value.clone());
                database.prepare(&Select {
                    filter: vec![Condition::Or(vec![since, Condition::IsNull(at)])],
                    ..all.clone()
                })
            });
            let request = recent.or_else(|| database.prepare(&all));
            let request = request.ok_or_else(|| Error::internal(format!("{} cannot be read", table.name)))?;
            Ok(database.clone().fetch(request, all.results()))
        })
    }
}
