//! Turning a Hive, Delta or Hudi table into an Iceberg table over the same files.
//!
//! ```text
//! list the files -> footers: keep or rewrite each -> write -> list them again -> stage -> compare counts
//! ```
//!
//! Nothing is written to the source's folder. Until the commit, the new table is only files in a folder of its own.

mod coverage;
mod folder;
mod naming;
mod survey;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use futures::TryStreamExt;
use vatn_base::{Error, ErrorKind, Result, same_name};
use vatn_catalog::{Family, Kind, ObjectId};
use vatn_storage::Location;
use vatn_table::properties::Properties;
use vatn_table::{Change, DataFile, FieldId, MAIN, Operation, Predicate, Table};

use self::survey::Survey;
use self::target::Destination;
use super::{ListedFile, Opened, Options, Placement, SOURCE};
use crate::lake::without_links;
use crate::session::{Action, Session};
use crate::syntax::{Running, parse_text, spell};
use crate::transaction::OpenTable;
use crate::write::Write;
use crate::{Lift, counted};

/// What ends the name of a migrated table's backup, as in Spark.
pub(crate) const BACKUP_SUFFIX: &str = "_BACKUP_";
const LOGGED_FORMATS: [&str; 2] = ["delta", "hudi"];

/// A new table over the files of another table of the lake.
#[derive(Debug)]
pub struct Twin {
    pub source: ObjectId,
    pub table: ObjectId,
    /// From the ids of the source's top-level columns to the table's. `None` if all ids are the same.
    pub columns: Option<BTreeMap<FieldId, FieldId>>,
}

/// Stages for a [`Twin`] what protects its source.
pub type TwinProtector = for<'a> fn(&'a mut Session, Twin) -> Running<'a, ()>;

pub(crate) enum Source {
    Table(Vec<String>),
    /// The format is in lower case.
    Path {
        format: String,
        path: String,
    },
}

pub(crate) enum Target {
    /// The source's own name. The source is kept under another, in the same namespace.
    Itself {
        backup: Option<String>,
        drops_backup: bool,
    },
    New {
        name: Vec<String>,
        location: Option<Location>,
    },
}

/// What holds for every table of a call.
pub(crate) struct Terms {
    pub(crate) is_snapshot: bool,
    pub(crate) properties: Properties,
    pub(crate) ignores_missing: bool,
}

pub(crate) struct Report {
    pub(crate) table: String,
    /// Files that the table shares with its source.
    pub(crate) reused: usize,
    /// The source's other files, and those that took their place.
    pub(crate) rewritten: usize,
    pub(crate) written: usize,
    pub(crate) source_rows: u64,
    pub(crate) rows: u64,
    pub(crate) notes: Vec<String>,
}

impl Source {
    /// Spark's `` `delta`.`/a/b` `` is a path, unless a table has that name.
    pub(crate) async fn at_path(session: &mut Session, name: &[String]) -> Result<Option<Self>> {
        let [format, path] = name else { return Ok(None) };
        let known = LOGGED_FORMATS.into_iter().chain(folder::FORMATS).find(|known| same_name(known, format));
        let Some(format) = known else { return Ok(None) };
        let is_path = match session.find_namespace(&name[..1]).await? {
            Some(_) => path.contains('/') && session.find_relation(name).await?.is_none(),
            None => true,
        };
        Ok(is_path.then(|| Self::Path { format: format.to_owned(), path: path.clone() }))
    }

    fn spelled(&self) -> String {
        match self {
            Self::Table(name) => spell(name),
            Self::Path { path, .. } => path.clone(),
        }
    }

    /// Its latest version. `before` is an earlier one, whose columns need not be worked out again.
    fn open<'a>(&'a self, session: &'a mut Session, before: Option<&'a Opened>) -> Running<'a, Arc<Opened>> {
        Box::pin(async move {
            let name = match self {
                Self::Table(name) => name,
                Self::Path { format, path } if LOGGED_FORMATS.contains(&format.as_str()) => {
                    return session.external_at(format, path, Options::new(), None).await;
                }
                Self::Path { format, path } => {
                    let placement =
                        folder::placement(session, format, path, before.map(Opened::layout)).await?;
                    return session.open_placement(path, placement).await;
                }
            };
            session.transaction.look_again();
            if let Some(opened) = session.open_external(name, Action::Read).await? {
                return Ok(opened);
            }
            let (name, object) = session.open_relation(name, Kind::Table, Action::Describe).await?;
            session.refuse_foreign(&object)?;
            Err(Error::invalid(format!("{name} is an Iceberg table already"))
                .with_hint("to try changes on it, CREATE BRANCH; to copy it, CREATE TABLE … AS"))
        })
    }
}

/// All that says which rows a file gives.
fn identity(file: &ListedFile) -> (&Location, u64, &str, u64) {
    (&file.location, file.bytes, file.version.as_str(), file.deleted.len())
}

/// Refuses a source that has been written to, since the Iceberg table would lack that change.
async fn check_unchanged(
    session: &mut Session,
    source: &Source,
    opened: &Opened,
    files: &[ListedFile],
) -> Result<()> {
    let again = source.open(session, Some(opened)).await?;
    let now = again.files(&Predicate::Always).await?.files;
    let [then, now] =
        [files, now.as_slice()].map(|files| files.iter().map(identity).collect::<BTreeSet<_>>());
    let cause = match then.symmetric_difference(&now).next() {
        Some((file, ..)) => format!("{file} has been added, changed or removed"),
        None if again.layout().schema != opened.layout().schema => "its columns have changed".to_owned(),
        None => return Ok(()),
    };
    Err(Error::invalid("the source changed while it was being read")
        .because(cause)
        .with_hint("stop whatever writes to it, and run this again"))
}

async fn count_rows(session: &mut Session, scan: Arc<dyn TableProvider>) -> Result<u64> {
    let query = parse_text("SELECT count(*) FROM source_rows", |syntax| syntax.query())?;
    let plan = session.plan_query_over(&query, &[("source_rows", scan)]).await?;
    let batches: Vec<_> = session.stream(&plan).await?.try_collect().await?;
    let count =
        batches.iter().find_map(|batch| batch.column(0).as_primitive_opt::<Int64Type>()?.iter().next()?);
    count.map(|count| count as u64).ok_or_else(|| Error::internal("the source's rows were not counted"))
}

/// Writes the rows of `files` anew. Returns the new files, and how many rows a query finds in the old ones.
async fn rewrite(
    session: &mut Session,
    opened: &Arc<Opened>,
    open: &OpenTable,
    files: Vec<ListedFile>,
) -> Result<(Vec<DataFile>, u64)> {
    if files.is_empty() {
        return Ok((Vec::new(), 0));
    }
    let scan = session.scan_of_files(opened, files).await?;
    let columns = (0..opened.layout().schema.fields.len()).collect();
    let plan = LogicalPlanBuilder::scan("rows", provider_as_source(scan.clone()), Some(columns));
    let plan = plan.and_then(LogicalPlanBuilder::build).lift()?;
    let written = Box::pin(session.write(open, plan, Write::default())).await?;
    Ok((written.files, Box::pin(count_rows(session, scan)).await?))
}

/// The rows that the table's stored manifests list, which must be as many as the source's.
async fn compare_counts(table: &Table, source_rows: u64) -> Result<u64> {
    let entries = table.live_entries(table.metadata.head(MAIN)).await?;
    let rows: u64 = entries.iter().map(|entry| entry.file.rows as u64).sum();
    if rows != source_rows {
        return Err(Error::corrupt(format!(
            "the source has {}, and the Iceberg table would have {rows}",
            counted(source_rows, "row")
        ))
        .with_hint("check that nothing rewrites the source's files, and run this again"));
    }
    Ok(rows)
}

async fn run(session: &mut Session, source: &Source, target: &Target, terms: &Terms) -> Result<Report> {
    let opened = source.open(session, None).await?;
    if opened.placement.options.get("query_type").is_some_and(|kind| kind == "read_optimized") {
        return Err(Error::unsupported(
            "it is the read-optimised view of a Hudi table, which leaves out the logs",
        )
        .with_hint("give the table's other name, which ends in _rt, or its path"));
    }
    let destination = Box::pin(Destination::find(session, source, &opened, target, terms)).await?;
    let is_in_vain = terms.ignores_missing && opened.placement.format == "hudi";
    let listed = opened.files(&Predicate::Always).await.map_err(|e| match e.kind() {
        ErrorKind::Corrupt if is_in_vain => {
            e.context("ignore_missing_files does not apply to a Hudi table, where older rows could come back")
        }
        _ => e,
    });
    let files = listed?.files;
    let gaps = Box::pin(coverage::check(&opened, &files)).await?;
    let mut survey = Box::pin(Survey::of(&session.lake, &opened, &destination, &files, terms)).await?;
    let open = Box::pin(destination.table(session, &survey)).await?;

    let mut notes = [gaps, destination.notes.clone(), survey.notes()].concat();
    if let Some(names) = opened.placement.options.get(Placement::PADDED).filter(|_| !survey.kept.is_empty()) {
        notes.push(format!(
            "Iceberg has no CHAR, so spaces that pad {names} in the files now count; rtrim drops them"
        ));
    }
    let (reused, rewritten) = (survey.kept.len(), survey.unfit.len());
    let (written, rewritten_rows) =
        rewrite(session, &opened, &open, std::mem::take(&mut survey.unfit)).await?;
    check_unchanged(session, source, &opened, &files).await?;
    let source_rows = survey.kept.iter().map(|file| file.rows as u64).sum::<u64>() + rewritten_rows;

    let mut change = Change::new(&open.table, MAIN, Operation::Append);
    let version = opened.table.facts().into_iter().find(|(name, _)| name == "Version");
    change.summary.extend(version.map(|(_, version)| ("vatn.source-version".to_owned(), version)));
    change.summary.insert("vatn.source-format".to_owned(), opened.placement.format.clone());
    change.summary.insert("vatn.source-location".to_owned(), opened.placement.location.as_str().to_owned());
    let (table, new_files) = (open.name.clone(), written.len());
    change.added = survey.kept;
    change.added.extend(written);
    let staged = Box::pin(destination.stage(session, &opened, &open, change)).await?;
    let rows = compare_counts(&staged, source_rows).await?;
    notes.extend(Box::pin(destination.finish(session, &open, staged)).await?);
    Ok(Report { table, reused, rewritten, written: new_files, source_rows, rows, notes })
}

impl Session {
    /// Stages the Iceberg table. One in a metastore is committed at once.
    pub(crate) fn migrate<'a>(
        &'a mut self,
        source: &'a Source,
        target: &'a Target,
        terms: &'a Terms,
    ) -> Running<'a, Report> {
        Box::pin(async move {
            let verb = if terms.is_snapshot { "take a snapshot of" } else { "migrate" };
            let report = run(self, source, target, terms).await;
            report.map_err(|e| e.context(format!("cannot {verb} {}", source.spelled())))
        })
    }

    /// Refuses to delete files in a folder from which an Iceberg table has taken some.
    pub(super) async fn check_unshared(&mut self, opened: &Opened) -> Result<()> {
        let own = without_links(&opened.placement.location);
        let listing = self.transaction.list().await?;
        for (name, table) in listing.of(Family::Relation) {
            if table.properties.contains_key(SOURCE)
                && let Some(source) = self.lake.source_location(table)?.as_ref().map(without_links)
                && (source.may_be_within(&own) || own.may_be_within(&source))
            {
                return Err(Error::denied(format!(
                    "the Iceberg table {} was made over its files",
                    spell(name)
                ))
                .with_hint("drop that table first, or copy it with CREATE TABLE … AS and drop it then"));
            }
        }
        Ok(())
    }
}
