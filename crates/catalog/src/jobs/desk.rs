//! Where a scheduler decides about runs.

use std::collections::HashSet;

use sqlx::{Any, Transaction};
use vatn_base::Result;

use super::read::{JobState, STATE_OF, STATES_DUE, states};
use super::run::{self, fetch};
use super::{JobRun, NewRun, Window};
use crate::database::database_error;
use crate::read::object_id;
use crate::{Catalog, CommitNumber, ObjectId, Record};

/// One short transaction, during which nothing else commits. Dropping it undoes its writes.
pub struct JobDesk {
    db: Transaction<'static, Any>,
    now_ms: i64,
}

impl Catalog {
    pub async fn job_desk(&self, now_ms: i64) -> Result<JobDesk> {
        Ok(JobDesk { db: self.lock().await?, now_ms })
    }
}

impl JobDesk {
    pub fn now_ms(&self) -> i64 {
        self.now_ms
    }

    pub async fn write(&mut self, records: &[Record]) -> Result<()> {
        crate::records::apply(&mut self.db, records, None, self.now_ms).await
    }

    pub async fn close(self) -> Result<()> {
        self.db.commit().await.map_err(database_error)
    }

    /// The jobs and groups whose definitions are newer than a commit.
    pub async fn redefined_since(&mut self, commit: CommitNumber) -> Result<HashSet<ObjectId>> {
        let query = "SELECT object_id FROM object_versions \
            WHERE until_commit = $1 AND since_commit > $2 AND family IN ('job', 'job group')";
        let ids =
            sqlx::query_scalar::<_, String>(query).bind(i64::MAX).bind(commit.0).fetch_all(&mut *self.db);
        ids.await.and_then(|ids| ids.iter().map(|id| object_id(id)).collect()).map_err(database_error)
    }

    /// The jobs whose schedules are to be looked at.
    pub async fn due_jobs(&mut self, most: i64) -> Result<Vec<JobState>> {
        states(&mut self.db, sqlx::query(STATES_DUE).bind(self.now_ms).bind(most)).await
    }

    pub async fn state(&mut self, job: ObjectId) -> Result<Option<JobState>> {
        Ok(states(&mut self.db, sqlx::query(STATE_OF).bind(job.to_string())).await?.pop())
    }

    /// Notes that a job has heard of a table up to a snapshot, unless another has noted more since `seen` was read.
    pub async fn note_seen(
        &mut self,
        job: ObjectId,
        table: ObjectId,
        seen: Option<i64>,
        head: Option<i64>,
    ) -> Result<bool> {
        let update = "UPDATE job_links SET snapshot_id = $4 \
            WHERE job_id = $1 AND target_id = $2 AND snapshot_id IS NOT DISTINCT FROM $3";
        let update = sqlx::query(update).bind(job.to_string()).bind(table.to_string()).bind(seen).bind(head);
        Ok(update.execute(&mut *self.db).await.map_err(database_error)?.rows_affected() == 1)
    }

    pub async fn run(&mut self, id: i64) -> Result<Option<JobRun>> {
        Ok(fetch(&mut self.db, sqlx::query(select_runs!("id = $1")).bind(id)).await?.pop())
    }

    /// The queued runs whose time has come, in their order. Those of jobs and groups that are full are left out.
    pub async fn in_line(&mut self, batch: Option<&str>, most: i64) -> Result<Vec<JobRun>> {
        fetch(&mut self.db, run::in_line(self.now_ms, batch, most)).await
    }

    pub async fn running(&mut self) -> Result<Vec<JobRun>> {
        fetch(&mut self.db, sqlx::query(select_runs!("state = 'running'"))).await
    }

    /// A job's pending runs over some time, the latest first.
    pub async fn pending(&mut self, job: ObjectId, over: Window, most: i64) -> Result<Vec<JobRun>> {
        fetch(&mut self.db, run::pending(job, over, most)).await
    }

    /// How many of a job's runs have not ended.
    pub async fn count_open(&mut self, job: ObjectId) -> Result<i64> {
        let count = "SELECT count(*) FROM job_runs WHERE job_id = $1 AND is_pending = 1 AND ended_ms IS NULL";
        sqlx::query_scalar(count).bind(job.to_string()).fetch_one(&mut *self.db).await.map_err(database_error)
    }

    /// The pending run of a job that stands most in a dependant's way: one that is under way before any other.
    /// It looks at those over `window`, or without one at those due by `due_ms`. A cancelled one counts if it
    /// ended at `cancelled_ms` or later.
    pub async fn obstacle(
        &mut self,
        job: ObjectId,
        window: Option<Window>,
        due_ms: i64,
        cancelled_ms: i64,
    ) -> Result<Option<JobRun>> {
        macro_rules! select {
            ($which:literal) => {
                sqlx::query(select_runs!(
                    "job_id = $1 AND is_pending = 1 AND (state <> 'cancelled' OR ended_ms >= $2) AND ",
                    $which,
                    " ORDER BY CASE WHEN state IN ('queued', 'waiting', 'running') THEN 0 ELSE 1 END, id DESC LIMIT 1"
                ))
                .bind(job.to_string())
                .bind(cancelled_ms)
            };
        }
        let query = match window {
            Some(window) => {
                select!("end_ms > $3 AND start_ms < $4").bind(window.start_ms).bind(window.end_ms)
            }
            None => select!("due_ms <= $3").bind(due_ms),
        };
        Ok(fetch(&mut self.db, query).await?.pop())
    }

    /// The last instant of a window that a job has not computed.
    pub async fn last_gap(&mut self, job: ObjectId, window: Window) -> Result<Option<i64>> {
        let query =
            "SELECT start_ms FROM job_spans WHERE job_id = $1 AND end_ms >= $2 ORDER BY end_ms LIMIT 1";
        let start = sqlx::query_scalar(query).bind(job.to_string()).bind(window.end_ms);
        let start: Option<i64> = start.fetch_optional(&mut *self.db).await.map_err(database_error)?;
        let missing_until = start.map_or(window.end_ms, |start| start.min(window.end_ms));
        Ok((missing_until > window.start_ms).then(|| missing_until - 1))
    }

    /// The run for this window that has yet to start, which is made if there is none. `None` if the job is gone.
    pub async fn find_or_add(&mut self, new: &NewRun) -> Result<Option<JobRun>> {
        if let Some(run) = self.unstarted(new).await? {
            return Ok(Some(run));
        }
        self.write(&Record::of_new_run(new)).await?;
        self.unstarted(new).await
    }

    async fn unstarted(&mut self, new: &NewRun) -> Result<Option<JobRun>> {
        macro_rules! select {
            ($which:literal) => {
                sqlx::query(select_runs!(
                    "job_id = $1 AND is_pending = 1 AND state IN ('queued', 'waiting', 'held') AND ",
                    $which
                ))
                .bind(new.job.to_string())
            };
        }
        let query = match new.window {
            Some(window) => select!("end_ms = $2 AND start_ms = $3 AND is_fixed = 1")
                .bind(window.end_ms)
                .bind(window.start_ms),
            None => select!("is_fixed = 0"),
        };
        Ok(fetch(&mut self.db, query).await?.pop())
    }
}
