//! Triggering jobs by the changes of a table.

use vatn_base::Result;
use vatn_catalog::{Cause, CommitNumber, Edit, Kind, NewRun, ObjectId, Record};
use vatn_engine::extend::{CommitGuard, Landing, Running};
use vatn_engine::{Lake, counted};
use vatn_table::{MAIN, Operation, SnapshotId, TableMetadata};

use super::attempt::CHAIN;

/// The jobs that have led to the first change of rows since a snapshot, if there is one that is news to `job`.
///
/// What its own runs have led to, through any number of jobs and tables, is not. So no loop goes on for ever.
fn news(metadata: &TableMetadata, seen: Option<i64>, job: ObjectId) -> Option<String> {
    let Some(snapshots) = metadata.snapshots_between(seen.map(SnapshotId), metadata.head(MAIN)) else {
        // It was rolled back or replaced, or its history has expired, which may hide anything.
        let chain =
            metadata.head(MAIN).and_then(|head| metadata.snapshot(head).ok()?.summary.get(CHAIN).cloned());
        return Some(chain.filter(|chain| !chain.contains(&job.to_string())).unwrap_or_default());
    };
    let changes =
        snapshots.iter().rev().filter(|it| it.operation() != Operation::Replace && !it.only_expires_rows());
    let mut chains = changes.map(|snapshot| snapshot.summary.get(CHAIN).cloned().unwrap_or_default());
    chains.find(|chain| !chain.contains(&job.to_string()))
}

/// Queues a run of each job that has not heard of a table's changes, in the step that notes that it has.
pub(super) async fn notice(lake: &Lake, table: ObjectId) -> Result<()> {
    let catalog = lake.create_catalog().await?;
    loop {
        // In this order, so that the table is never older than what a job has seen of it.
        let watchers = catalog.jobs_on(table).await?;
        let Some(object) = catalog.object(CommitNumber::LATEST, table).await? else { return Ok(()) };
        let head = object.pointer.as_ref().and_then(|pointer| pointer.snapshot_id);
        if watchers.iter().all(|(_, seen)| *seen == head) {
            return Ok(());
        }
        let metadata = lake.load_table(&object).await?.metadata;
        let mut desk = catalog.job_desk(lake.ambient().now_ms()).await?;
        let mut is_overtaken = false;
        for (job, seen) in watchers.into_iter().filter(|(_, seen)| *seen != head) {
            if !desk.note_seen(job, table, seen, head).await? {
                is_overtaken = true;
            } else if let Some(chain) = news(&metadata, seen, job) {
                let run = NewRun { job, window: None, cause: Cause::Change, chain, due_ms: desk.now_ms() };
                desk.write(&Record::of_new_run(&run)).await?;
            }
        }
        desk.close().await?;
        if !is_overtaken {
            return Ok(());
        }
    }
}

/// Says so when a watched table is dropped, since a job that is never triggered shows no fault.
pub(super) struct DropNotice;

impl CommitGuard for DropNotice {
    fn inspect<'a>(&'a self, landing: &'a mut Landing) -> Running<'a, ()> {
        Box::pin(async move {
            for edit in &landing.edits {
                if let Edit::Drop(table) = edit
                    && table.kind == Kind::Table
                {
                    let watchers = landing.lake.create_catalog().await?.jobs_on(table.id).await?.len() as u64;
                    landing.warnings.extend((watchers > 0).then(|| {
                        format!(
                            "{} triggered {}, and a new table of that name will not until CREATE OR REPLACE JOB names it",
                            table.name,
                            counted(watchers, "job")
                        )
                    }));
                }
            }
            Ok(())
        })
    }
}
