//! What each pipe has done and how it fares, where every process can see it.

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use vatn_base::Result;

use crate::database::database_error;
use crate::read::object_id;
use crate::{Catalog, ObjectId};

/// What one commit adds to a pipe's counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tally {
    pub pipe: ObjectId,
    pub rows: i64,
    pub rejects: i64,
    /// Starts the count of recent rejects again, before these are added.
    pub starts_anew: bool,
}

/// What a pipe's runner says of it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Report {
    pub lag: Option<i64>,
    pub rows_per_minute: Option<i64>,
    pub is_retrying: bool,
    /// A time and a text. `None` leaves the last one in place.
    pub error: Option<(i64, String)>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PipeStatus {
    pub rows: i64,
    pub rejects: i64,
    pub commits: i64,
    pub last_commit_ms: Option<i64>,
    pub recent_rejects: i64,
    pub recent_since_ms: i64,
    pub reported_ms: Option<i64>,
    pub report: Report,
}

fn status(row: &AnyRow) -> sqlx::Result<PipeStatus> {
    let error_ms: Option<i64> = row.try_get("error_ms")?;
    Ok(PipeStatus {
        rows: row.try_get("landed_rows")?,
        rejects: row.try_get("rejected_rows")?,
        commits: row.try_get("commits")?,
        last_commit_ms: row.try_get("last_commit_ms")?,
        recent_rejects: row.try_get("recent_rejects")?,
        recent_since_ms: row.try_get("recent_since_ms")?,
        reported_ms: row.try_get("reported_ms")?,
        report: Report {
            lag: row.try_get("lag")?,
            rows_per_minute: row.try_get("rows_per_minute")?,
            is_retrying: row.try_get::<i64, _>("is_retrying")? != 0,
            error: error_ms.zip(row.try_get::<Option<String>, _>("error")?),
        },
    })
}

/// The name of the lease under which a pipe runs.
pub fn pipe_lease(pipe: ObjectId) -> String {
    format!("pipe/{pipe}")
}

impl Catalog {
    pub async fn pipe_status(&self, pipe: ObjectId) -> Result<PipeStatus> {
        let query = sqlx::query("SELECT * FROM pipe_status WHERE pipe_id = $1").bind(pipe.to_string());
        let row = query.fetch_optional(&self.quick).await.map_err(database_error)?;
        Ok(row.as_ref().map(status).transpose().map_err(database_error)?.unwrap_or_default())
    }

    pub async fn pipe_statuses(&self) -> Result<Vec<(ObjectId, PipeStatus)>> {
        let rows = sqlx::query("SELECT * FROM pipe_status").fetch_all(&self.quick).await;
        let keyed = |row: &AnyRow| Ok((object_id(row.try_get("pipe_id")?)?, status(row)?));
        rows.and_then(|rows| rows.iter().map(keyed).collect()).map_err(database_error)
    }

    /// Does nothing for a pipe that has been dropped.
    pub async fn report_on_pipe(&self, pipe: ObjectId, report: &Report, now_ms: i64) -> Result<()> {
        let update = "UPDATE pipe_status SET reported_ms = $1, lag = $2, rows_per_minute = $3, \
            is_retrying = $4, error_ms = coalesce($5, error_ms), error = coalesce($6, error) WHERE pipe_id = $7";
        let (error_ms, error) = report.error.clone().unzip();
        let update = sqlx::query(update).bind(now_ms).bind(report.lag).bind(report.rows_per_minute);
        let update = update.bind(i64::from(report.is_retrying)).bind(error_ms);
        let update = update.bind(error.map(|text| text.replace('\0', "\\0"))).bind(pipe.to_string());
        update.execute(&self.quick).await.map(drop).map_err(database_error)
    }
}

pub(crate) async fn admit(db: &mut AnyConnection, pipe: ObjectId) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO pipe_status (pipe_id) VALUES ($1)").bind(pipe.to_string());
    insert.execute(db).await.map(drop)
}

/// A dropped pipe never comes back, so nothing of it stays.
pub(crate) async fn forget(db: &mut AnyConnection, pipe: ObjectId) -> sqlx::Result<()> {
    let id = pipe.to_string();
    sqlx::query("DELETE FROM pipe_status WHERE pipe_id = $1").bind(&id).execute(&mut *db).await?;
    sqlx::query("DELETE FROM leases WHERE name = $1").bind(pipe_lease(pipe)).execute(&mut *db).await?;
    crate::positions::forget_owner(db, &id).await
}

pub(crate) async fn add(db: &mut AnyConnection, tally: &Tally, time_ms: i64) -> sqlx::Result<()> {
    let id = tally.pipe.to_string();
    if tally.starts_anew {
        let restart = "UPDATE pipe_status SET recent_rejects = 0, recent_since_ms = $1 WHERE pipe_id = $2";
        sqlx::query(restart).bind(time_ms).bind(&id).execute(&mut *db).await?;
    }
    if tally.rows + tally.rejects > 0 {
        let add = "UPDATE pipe_status SET landed_rows = landed_rows + $1, rejected_rows = rejected_rows + $2, \
            recent_rejects = recent_rejects + $2, commits = commits + 1, last_commit_ms = $3 WHERE pipe_id = $4";
        sqlx::query(add).bind(tally.rows).bind(tally.rejects).bind(time_ms).bind(&id).execute(db).await?;
    }
    Ok(())
}
