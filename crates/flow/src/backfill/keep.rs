//! Keeping runs' records true while the snapshots that they name go away.
//!
//! Before snapshots expire, each read is compared with the head. One that is still right moves on to the head,
//! and one that is not keeps its cause. Before an erasure rewrites the past, the same is found out for good.

use std::collections::BTreeMap;

use vatn_base::Result;
use vatn_catalog::{Catalog, CommitNumber, Edit, Kind, ObjectId, Record, RunRead};
use vatn_engine::Lake;
use vatn_engine::extend::{CommitGuard, Landing, LandingTable, Running};
use vatn_table::{SnapshotId, Table};

use super::judge::causes;
use super::scan::role;

/// A job's reads of tables that had landed by a commit, for each table and branch.
pub(super) fn by_table(reads: &[RunRead], at: CommitNumber) -> BTreeMap<(&str, &str), Vec<&RunRead>> {
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    for read in reads.iter().filter(|read| read.role == role::READ && read.commit <= at) {
        tables.entry((read.source.as_str(), read.branch.as_str())).or_default().push(read);
    }
    tables
}

async fn latest(lake: &Lake, catalog: &Catalog, id: ObjectId) -> Result<Option<(CommitNumber, Table)>> {
    let at = catalog.last_commit().await?;
    match catalog.object(at, id).await? {
        Some(object) => Ok(Some((at, lake.load_table(&object).await?))),
        None => Ok(None),
    }
}

/// Brings the reads of a table up to its head. With `after`, only for jobs that would lose their way there.
fn advance<'a>(lake: &'a Lake, id: ObjectId, after: Option<&'a Table>) -> Running<'a, ()> {
    Box::pin(async move {
        let (catalog, source) = (lake.create_catalog().await?, id.to_string());
        for job in catalog.jobs_that_used(Some(id)).await? {
            let Some((at, table)) = latest(lake, catalog, id).await? else { break };
            let all = catalog.run_reads(job).await?;
            for ((_, branch), reads) in by_table(&all, at).into_iter().filter(|((own, _), _)| *own == source)
            {
                let head = table.metadata.head(branch).map(|id| id.0);
                let kept = after.map(|after| after.metadata.ancestry(after.metadata.head(branch)));
                let is_due = |read: &&RunRead| {
                    let base = read.snapshot.map(SnapshotId);
                    let is_kept = |line: &Vec<&std::sync::Arc<vatn_table::Snapshot>>| {
                        line.iter().any(|snapshot| Some(snapshot.snapshot_id) == base)
                    };
                    read.snapshot != head && read.cause.is_none() && !kept.as_ref().is_some_and(is_kept)
                };
                if !reads.iter().any(is_due) {
                    continue;
                }
                let found = reads.iter().zip(causes(lake, &table, None, &reads).await);
                let news = found.filter(|(read, cause)| read.cause != *cause);
                let mut records: Vec<_> = news.map(|(read, cause)| read.mark(cause.as_deref())).collect();
                records.extend(reads.first().map(|read| read.advance_all(head, at)));
                catalog.write_records(&records, lake.ambient().now_ms()).await?;
            }
        }
        Ok(())
    })
}

/// Does ahead of an expiry what its commit would otherwise do while the table's writers wait.
pub(crate) async fn before_expiry(lake: &Lake, table: ObjectId) {
    if let Err(error) = advance(lake, table, None).await {
        tracing::warn!(%error, "cannot compare jobs' runs with a table");
    }
}

/// Marks the runs that read what is erased. Their conditions go too, since a policy's can hold a table's values.
async fn erasure(lake: &Lake, landing: &LandingTable) -> Result<Vec<Record>> {
    let (catalog, id, mut records) = (lake.create_catalog().await?, landing.object.id, Vec::new());
    let Some((at, table)) = latest(lake, catalog, id).await? else { return Ok(records) };
    let mut pairs = table.metadata.snapshots.iter().zip(&landing.after.metadata.snapshots);
    if pairs.all(|(old, new)| old.manifest_list == new.manifest_list) {
        return Ok(records);
    }
    let source = id.to_string();
    for job in catalog.jobs_that_used(Some(id)).await? {
        let all = catalog.run_reads(job).await?;
        for (_, reads) in by_table(&all, at).into_iter().filter(|((own, _), _)| *own == source) {
            for (read, cause) in reads.iter().zip(causes(lake, &table, Some(&landing.after), &reads).await) {
                let Some(cause) = cause else { continue };
                records.extend([read.mark(Some(&cause)), read.blank()]);
            }
        }
    }
    Ok(records)
}

fn loses_snapshots(table: &LandingTable) -> bool {
    let Some(before) = &table.before else { return false };
    let (old, new) = (&before.metadata.snapshots, &table.after.metadata.snapshots);
    new.len() < old.len() || old.iter().zip(new).any(|(old, new)| old.snapshot_id != new.snapshot_id)
}

pub(super) struct Keeper;

impl CommitGuard for Keeper {
    fn inspect<'a>(&'a self, landing: &'a mut Landing) -> Running<'a, ()> {
        Box::pin(async move {
            for edit in &landing.edits {
                if let Edit::Drop(job) = edit
                    && job.kind == Kind::Job
                {
                    landing.records.push(RunRead::forget_job(job.id));
                }
            }
            for table in &landing.tables {
                if landing.operation == "ERASE" {
                    landing.records.extend(Box::pin(erasure(&landing.lake, table)).await?);
                } else if loses_snapshots(table)
                    && let Err(error) = advance(&landing.lake, table.object.id, Some(&table.after)).await
                {
                    let name = &table.object.name;
                    landing.warnings.push(format!("runs that read {name} may now count as stale: {error}"));
                }
            }
            Ok(())
        })
    }
}
