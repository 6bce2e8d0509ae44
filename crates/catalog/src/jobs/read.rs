//! Looking at jobs and runs, without the lock.

use std::ops::RangeInclusive;

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use vatn_base::Result;

use super::run::{self, Select, fetch};
use super::{JobRun, Window};
use crate::database::{check_not_moved, database_error};
use crate::read::object_id;
use crate::{Catalog, CommitNumber, Family, ObjectId};

pub(super) const STATE_OF: &str = "SELECT * FROM job_states WHERE job_id = $1";
pub(super) const STATES_DUE: &str = "SELECT * FROM job_states WHERE next_ms <= $1 ORDER BY next_ms LIMIT $2";

/// How far a job has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JobState {
    pub job: ObjectId,
    /// Firings count from this time on.
    pub since_ms: i64,
    /// The end of the last window that its schedule has given a run.
    pub scheduled_ms: Option<i64>,
    /// Where the next window starts, of a job without a schedule.
    pub reached_ms: i64,
}

/// All that an idle scheduler needs to know, from one read of a few index entries. `i64::MAX` is never.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JobPulse {
    pub last_commit: CommitNumber,
    /// When the first schedule is to be looked at.
    pub next_ms: i64,
    /// When the first claim on a running run ends.
    pub expires_ms: i64,
    pub has_queued: bool,
}

pub(super) async fn states(db: &mut AnyConnection, query: Select<'_>) -> Result<Vec<JobState>> {
    let read = |row: &AnyRow| {
        Ok(JobState {
            job: object_id(row.try_get("job_id")?)?,
            since_ms: row.try_get("since_ms")?,
            scheduled_ms: row.try_get("scheduled_ms")?,
            reached_ms: row.try_get("reached_ms")?,
        })
    };
    query.fetch_all(db).await.and_then(|rows| rows.iter().map(read).collect()).map_err(database_error)
}

impl Catalog {
    async fn select_runs(&self, query: Select<'_>) -> Result<Vec<JobRun>> {
        fetch(&mut *self.quick.acquire().await.map_err(database_error)?, query).await
    }

    pub async fn job_pulse(&self) -> Result<JobPulse> {
        let query = "SELECT last_commit, moved_to, \
            coalesce((SELECT min(next_ms) FROM job_states), $1), \
            coalesce((SELECT min(expires_ms) FROM job_runs WHERE state = 'running'), $1), \
            coalesce((SELECT id FROM job_runs WHERE state = 'queued' LIMIT 1), 0) FROM lake";
        let row =
            sqlx::query_as(query).bind(i64::MAX).fetch_one(&self.quick).await.map_err(database_error)?;
        let (last, moved_to, next_ms, expires_ms, queued): (i64, _, _, _, i64) = row;
        check_not_moved(moved_to)?;
        Ok(JobPulse { last_commit: CommitNumber(last), next_ms, expires_ms, has_queued: queued > 0 })
    }

    /// The jobs, groups, tables and views that the commits after `since`, up to `until`, made, changed or dropped.
    pub async fn touched_between(
        &self,
        since: CommitNumber,
        until: CommitNumber,
    ) -> Result<Vec<(ObjectId, Family)>> {
        let query = "SELECT object_id, family FROM object_versions WHERE until_commit > $1 AND until_commit <= $2 \
            UNION SELECT object_id, family FROM object_versions WHERE until_commit > $2 AND until_commit < $3 \
            AND since_commit > $1 UNION SELECT object_id, family FROM object_versions \
            WHERE until_commit = $3 AND since_commit > $1";
        let query = sqlx::query_as::<_, (String, String)>(query).bind(since.0).bind(until.0).bind(i64::MAX);
        let mut touched = Vec::new();
        for (id, family) in query.fetch_all(&self.quick).await.map_err(database_error)? {
            let known = [Family::Job, Family::JobGroup, Family::Relation];
            if let Some(family) = known.into_iter().find(|known| known.as_str() == family) {
                touched.push((object_id(&id).map_err(database_error)?, family));
            }
        }
        Ok(touched)
    }

    pub async fn job_states(&self) -> Result<Vec<JobState>> {
        let mut db = self.quick.acquire().await.map_err(database_error)?;
        states(&mut db, sqlx::query("SELECT * FROM job_states")).await
    }

    /// The jobs that depend on a job, belong to a group or watch a table, each with the snapshot that it has seen.
    pub async fn jobs_on(&self, target: ObjectId) -> Result<Vec<(ObjectId, Option<i64>)>> {
        let query = sqlx::query_as("SELECT job_id, snapshot_id FROM job_links WHERE target_id = $1");
        let rows: sqlx::Result<Vec<(String, Option<i64>)>> =
            query.bind(target.to_string()).fetch_all(&self.quick).await;
        let link = |(job, snapshot): (String, Option<i64>)| Ok((object_id(&job)?, snapshot));
        rows.and_then(|rows| rows.into_iter().map(link).collect()).map_err(database_error)
    }

    /// The time that a job has ever computed, in order, as spans that do not touch.
    pub async fn job_spans(&self, job: ObjectId) -> Result<Vec<Window>> {
        let query =
            sqlx::query_as("SELECT start_ms, end_ms FROM job_spans WHERE job_id = $1 ORDER BY end_ms");
        let rows = query.bind(job.to_string()).fetch_all(&self.quick).await.map_err(database_error)?;
        Ok(rows.into_iter().map(|(start_ms, end_ms)| Window { start_ms, end_ms }).collect())
    }

    pub async fn job_run(&self, id: i64) -> Result<Option<JobRun>> {
        Ok(self.select_runs(sqlx::query(select_runs!("id = $1")).bind(id)).await?.pop())
    }

    /// Whether a run could start now.
    pub async fn has_run_in_line(&self, now_ms: i64, batch: Option<&str>) -> Result<bool> {
        Ok(!self.select_runs(run::in_line(now_ms, batch, 1)).await?.is_empty())
    }

    /// A job's pending runs over some time, the latest first.
    pub async fn pending_runs(&self, job: ObjectId, over: Window, most: i64) -> Result<Vec<JobRun>> {
        self.select_runs(run::pending(job, over, most)).await
    }

    /// The runs of every job that have not ended, or have failed and not been made good. The latest come first.
    pub async fn unsettled_runs(&self, most: i64) -> Result<Vec<JobRun>> {
        let query = select_runs!(
            "state IN ('queued', 'waiting', 'held', 'running', 'failed') AND is_pending = 1 ORDER BY id DESC LIMIT $1"
        );
        self.select_runs(sqlx::query(query).bind(most)).await
    }

    /// The runs that have failed after a time, and have been made good since.
    pub async fn failures_made_good(&self, after_ms: i64) -> Result<Vec<JobRun>> {
        let query = select_runs!("state = 'failed' AND is_pending = 0 AND ended_ms > $1 ORDER BY id DESC");
        self.select_runs(sqlx::query(query).bind(after_ms)).await
    }

    /// Of each job, the latest run that has started and ended.
    pub async fn last_runs(&self) -> Result<Vec<JobRun>> {
        let query = select_runs!(
            "id IN (SELECT (SELECT r.id FROM job_runs r WHERE r.job_id = s.job_id AND r.attempt > 0 ",
            "AND r.ended_ms IS NOT NULL ORDER BY r.id DESC LIMIT 1) FROM job_states s)"
        );
        self.select_runs(sqlx::query(query)).await
    }

    /// A page of the runs that were requested in some time, from after a run with this time and id.
    pub async fn job_runs(
        &self,
        between: RangeInclusive<i64>,
        after: (i64, i64),
        most: i64,
    ) -> Result<Vec<JobRun>> {
        let query = sqlx::query(select_runs!(
            "requested_ms >= $1 AND requested_ms <= $2 AND (requested_ms, id) > ($3, $4) ",
            "ORDER BY requested_ms, id LIMIT $5"
        ));
        let query = query.bind(after.0.max(*between.start())).bind(*between.end());
        self.select_runs(query.bind(after.0).bind(after.1).bind(most)).await
    }

    /// Extends the claim of an attempt, and tells whether the run is still that attempt's.
    pub async fn renew_run(&self, run: &JobRun, expires_ms: i64) -> Result<bool> {
        let update =
            "UPDATE job_runs SET expires_ms = $1 WHERE id = $2 AND attempt = $3 AND state = 'running'";
        let update = sqlx::query(update).bind(expires_ms).bind(run.id).bind(run.attempt);
        Ok(update.execute(&self.quick).await.map_err(database_error)?.rows_affected() == 1)
    }
}
