//! Iceberg's metadata tables, with the columns that Spark gives them.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use vatn_base::{Error, Result};
use vatn_table::{
    Content, ManifestFile, PartitionSummary, RefKind, Snapshot, SnapshotId, Status, Table, TableMetadata,
    Value,
};

use super::Columns;
use super::columns::provider;
use super::files::FileTables;
use crate::query::Version;
use crate::session::{Action, Session};
use crate::transaction::OpenTable;

const NAMES: [&str; 11] = [
    "snapshots",
    "history",
    "refs",
    "metadata_log_entries",
    "manifests",
    "entries",
    "files",
    "data_files",
    "delete_files",
    "partitions",
    "statistics",
];

/// Those that only name versions tell nothing of any row, and time travel needs them.
pub(crate) fn action_for(name: &str) -> Action {
    if NAMES[..3].contains(&name.to_lowercase().as_str()) { Action::Query } else { Action::Read }
}

pub(crate) async fn provide(
    session: &mut Session,
    open: &OpenTable,
    name: &str,
    version: Option<Version>,
) -> Result<Arc<dyn TableProvider>> {
    let is_restricted = session.limits_on(&open.object).await?.any();
    let (table, zone, name) = (&open.table, session.zone(), name.to_lowercase());
    if version.is_some() && NAMES[..4].contains(&name.as_str()) {
        return Err(Error::unsupported(format!(
            "time travel is not supported on .{name}, which spans all versions"
        )));
    }
    let snapshot = version
        .map_or(Ok(open.head()), |version| version.find(&table.metadata).map(|(snapshot, _)| snapshot))?;
    let listed = async || match snapshot {
        Some(id) => Ok::<_, Error>(table.manifests(table.metadata.snapshot(id)?).await?.to_vec()),
        None => Ok(Vec::new()),
    };
    let files = FileTables { table, zone };
    provider(match name.as_str() {
        "snapshots" => snapshots(table, zone, is_restricted)?,
        "history" => history(&table.metadata, zone)?,
        "refs" => refs(&table.metadata)?,
        "metadata_log_entries" => metadata_log(session, open)?,
        "manifests" => manifests(table, &listed().await?)?,
        "statistics" => statistics(table, snapshot)?,
        "entries" => files.entries(listed().await?).await?,
        "partitions" => files.partitions(table.live_entries(snapshot).await?)?,
        "files" | "data_files" | "delete_files" => {
            let mut entries = table.live_entries(snapshot).await?;
            entries.retain(|entry| {
                name == "files" || (entry.file.content == Content::Data) == (name == "data_files")
            });
            files.files(&entries).finish()?
        }
        _ => {
            let error = Error::not_found(format!("there is no metadata table {}.{name}", open.name));
            return Err(error.with_hint(format!("there are {}", NAMES.join(", "))).suggest(&name, NAMES));
        }
    })
}

/// A stored path as it is today.
pub(super) fn located(table: &Table, stored: &str) -> String {
    table.locate(stored).map_or_else(|_| stored.to_owned(), String::from)
}

/// The distinct counts that the optimiser uses for a snapshot.
fn statistics(table: &Table, snapshot: Option<SnapshotId>) -> Result<RecordBatch> {
    let counts = table.metadata.distinct_counts(snapshot).into_iter();
    let rows: Vec<_> =
        counts.filter_map(|(id, count)| Some((table.metadata.schema().name_of(id)?, count))).collect();
    Columns::of(&rows)
        .text("column_name", |(name, _)| Some(name))
        .long("distinct_count", |(_, count)| count.values.try_into().ok())
        .long("record_count", |(_, count)| count.rows?.try_into().ok())
        .long("average_length", |(_, count)| count.average_length?.try_into().ok())
        .long("snapshot_id", |(_, count)| Some(count.snapshot_id?.0))
        .text("statistics_file", |(_, count)| Some(located(table, &count.path)))
        .finish()
}

/// A summary counts rows, and may name partitions, so a restricted reader gets none.
fn snapshots(table: &Table, zone: &str, is_restricted: bool) -> Result<RecordBatch> {
    let without_operation = |snapshot: &Arc<Snapshot>| {
        let mut summary = snapshot.summary.clone();
        let operation = summary.remove("operation");
        summary.retain(|_, _| !is_restricted);
        (operation, summary, snapshot.clone())
    };
    let rows: Vec<_> = table.metadata.snapshots.iter().map(without_operation).collect();
    Columns::of(&rows)
        .time("committed_at", zone, |(.., snapshot)| Some(snapshot.timestamp_ms))
        .long("snapshot_id", |(.., snapshot)| Some(snapshot.snapshot_id.0))
        .long("parent_id", |(.., snapshot)| Some(snapshot.parent_snapshot_id?.0))
        .text("operation", |(operation, ..)| operation.as_ref())
        .text("manifest_list", |(.., snapshot)| {
            Some(located(table, snapshot.manifest_list.as_ref().filter(|_| !is_restricted)?))
        })
        .text_map("summary", |(_, summary, _)| summary)
        .finish()
}

fn history(metadata: &TableMetadata, zone: &str) -> Result<RecordBatch> {
    let ancestors: HashSet<_> =
        metadata.ancestry(metadata.current_snapshot_id).iter().map(|snapshot| snapshot.snapshot_id).collect();
    Columns::of(&metadata.snapshot_log)
        .time("made_current_at", zone, |entry| Some(entry.timestamp_ms))
        .long("snapshot_id", |entry| Some(entry.snapshot_id.0))
        .long("parent_id", |entry| Some(metadata.snapshot(entry.snapshot_id).ok()?.parent_snapshot_id?.0))
        .flag("is_current_ancestor", |entry| Some(ancestors.contains(&entry.snapshot_id)))
        .finish()
}

fn refs(metadata: &TableMetadata) -> Result<RecordBatch> {
    Columns::of(&metadata.refs.iter().collect::<Vec<_>>())
        .text("name", |(name, _)| Some(name))
        .text("type", |(_, reference)| Some(if reference.kind == RefKind::Branch { "BRANCH" } else { "TAG" }))
        .long("snapshot_id", |(_, reference)| Some(reference.snapshot_id.0))
        .long("max_reference_age_in_ms", |(_, reference)| reference.max_ref_age_ms)
        .int("min_snapshots_to_keep", |(_, reference)| reference.min_snapshots_to_keep)
        .long("max_snapshot_age_in_ms", |(_, reference)| reference.max_snapshot_age_ms)
        .finish()
}

fn metadata_log(session: &Session, open: &OpenTable) -> Result<RecordBatch> {
    let metadata = &open.table.metadata;
    let mut log: Vec<_> = metadata
        .metadata_log
        .iter()
        .map(|entry| (entry.timestamp_ms, located(&open.table, &entry.metadata_file)))
        .collect();
    log.extend(
        session
            .lake
            .metadata_location(&open.object)
            .ok()
            .map(|current| (metadata.last_updated_ms, current.into())),
    );
    let latest = |time: &i64| metadata.snapshot_at(*time).ok();
    Columns::of(&log)
        .time("timestamp", session.zone(), |(time, _)| Some(*time))
        .text("file", |(_, file)| Some(file))
        .long("latest_snapshot_id", |(time, _)| Some(latest(time)?.snapshot_id.0))
        .int("latest_schema_id", |(time, _)| latest(time)?.schema_id)
        .long("latest_sequence_number", |(time, _)| Some(latest(time)?.sequence_number))
        .finish()
}

fn manifests(table: &Table, manifests: &[ManifestFile]) -> Result<RecordBatch> {
    let mut columns = Columns::of(manifests)
        .int("content", |manifest| Some(manifest.holds_deletes.into()))
        .text("path", |manifest| Some(located(table, &manifest.path)))
        .long("length", |manifest| Some(manifest.bytes))
        .int("partition_spec_id", |manifest| Some(manifest.spec_id))
        .long("added_snapshot_id", |manifest| Some(manifest.added_snapshot_id.0));
    for (side, deletes) in [("data", false), ("delete", true)] {
        for (verb, status) in
            [("added", Status::Added), ("existing", Status::Existing), ("deleted", Status::Deleted)]
        {
            let count = move |manifest: &ManifestFile| {
                if manifest.holds_deletes == deletes { manifest.files[status as usize] } else { Some(0) }
            };
            columns = columns.int(&format!("{verb}_{side}_files_count"), |manifest| {
                count(manifest).map(|count| count as i32)
            });
        }
    }
    let summaries = |manifest: &ManifestFile| {
        let spec = table.metadata.spec_by_id(manifest.spec_id).ok()?;
        let fields = spec.fields.iter().zip(table.metadata.partition_types(spec)).zip(&manifest.partitions);
        let describe = |((field, ty), summary): ((&vatn_table::PartitionField, _), &PartitionSummary)| {
            let bounds = [&summary.lower, &summary.upper]
                .map(|bound| Some(field.transform.describe(&Value::from_bytes(bound.as_ref()?, &ty)?, &ty)));
            (summary.contains_null, summary.contains_nan, bounds)
        };
        Some(fields.map(describe).collect())
    };
    columns
        .list("partition_summaries", summaries, |all| {
            Columns::of(&all)
                .flag("contains_null", |(nulls, ..)| Some(*nulls))
                .flag("contains_nan", |(_, nans, _)| *nans)
                .text("lower_bound", |(.., [lower, _])| lower.as_ref())
                .text("upper_bound", |(.., [_, upper])| upper.as_ref())
                .into_struct()
        })
        .finish()
}
