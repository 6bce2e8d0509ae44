//! What the last successful run of each window of a job read and wrote.

use sqlx::Row;
use sqlx::any::AnyRow;
use vatn_base::Result;

use crate::database::database_error;
use crate::records::Cell;
use crate::{Catalog, CommitNumber, ObjectId, Record};

/// The latest so many windows of each job are kept: more than a year of hours.
const WINDOWS_KEPT: i64 = 10_000;

/// One thing that a run read or wrote.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunRead {
    pub job: ObjectId,
    pub window_start_ms: i64,
    pub window_end_ms: i64,
    /// What it was to the run.
    pub role: String,
    /// An object's id, or the name of something outside the lake.
    pub source: String,
    pub branch: String,
    /// The run's commit, and its time. [`store`](Self::store) takes those that it lands with.
    pub commit: CommitNumber,
    pub time_ms: i64,
    pub read_snapshot: Option<i64>,
    /// The latest snapshot that is known to give the run what `read_snapshot` did.
    pub snapshot: Option<i64>,
    /// JSON.
    pub detail: String,
    /// Why it was last found outdated.
    pub cause: Option<String>,
}

fn id_cell(id: ObjectId) -> Cell {
    Cell::Text(Some(id.to_string()))
}

impl RunRead {
    fn key(&self) -> Vec<Cell> {
        let texts = [&self.role, &self.source, &self.branch].map(|text| text.as_str().into());
        [id_cell(self.job), self.window_start_ms.into()].into_iter().chain(texts).collect()
    }

    pub fn store(&self) -> Record {
        let mut cells = self.key();
        cells.extend([self.window_end_ms.into(), Cell::CommitNumber, Cell::CommitTime]);
        cells.extend([self.read_snapshot.into(), self.detail.as_str().into()]);
        let insert = "INSERT INTO run_reads VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $9, $10, NULL) \
            ON CONFLICT DO NOTHING";
        Record::new(insert, cells)
    }

    /// Forgets a window's earlier run, and those of windows that overlap it under an earlier schedule.
    pub fn forget_window(job: ObjectId, start_ms: i64, end_ms: i64) -> Record {
        let delete = "DELETE FROM run_reads WHERE job = $1 AND window_start_ms >= $2 \
            AND (window_start_ms < $3 OR window_start_ms = $2)";
        Record::new(delete, vec![id_cell(job), start_ms.into(), end_ms.into()])
    }

    pub fn forget_job(job: ObjectId) -> Record {
        Record::new("DELETE FROM run_reads WHERE job = $1", vec![id_cell(job)])
    }

    /// Forgets a job's oldest windows.
    // With `DISTINCT`, SQLite gives a scalar subquery the last row that its `OFFSET` passed over, and not NULL.
    pub fn trim(job: ObjectId) -> Record {
        let trim = "DELETE FROM run_reads WHERE job = $1 AND window_start_ms <= (SELECT window_start_ms \
            FROM run_reads WHERE job = $1 AND role = 'ran' ORDER BY window_start_ms DESC LIMIT 1 OFFSET $2)";
        Record::new(trim, vec![id_cell(job), WINDOWS_KEPT.into()])
    }

    /// Says why it is outdated, or that it is not, unless its window has run again since.
    pub fn mark(&self, cause: Option<&str>) -> Record {
        let mut cells = self.key();
        cells.extend([self.commit.0.into(), cause.into()]);
        let mark = "UPDATE run_reads SET cause = $7 WHERE job = $1 AND window_start_ms = $2 AND role = $3 \
            AND source = $4 AND branch = $5 AND commit_number = $6 AND detail <> ''";
        Record::new(mark, cells)
    }

    /// Forgets the conditions of all that its run read, which stays outdated until it runs again.
    pub fn blank(&self) -> Record {
        let blank = "UPDATE run_reads SET detail = '' WHERE job = $1 AND window_start_ms = $2 AND role = $3 \
            AND commit_number = $4";
        let (start, role) = (self.window_start_ms.into(), self.role.as_str().into());
        Record::new(blank, vec![id_cell(self.job), start, role, self.commit.0.into()])
    }

    /// Moves the unmarked reads of its job, table and branch on to the snapshot that was current at a commit,
    /// if they had landed by then.
    pub fn advance_all(&self, snapshot: Option<i64>, at: CommitNumber) -> Record {
        let mut cells = self.key();
        cells[1] = at.0.into();
        cells.push(snapshot.into());
        let advance = "UPDATE run_reads SET snapshot_id = $6 WHERE job = $1 AND commit_number <= $2 AND role = $3 \
            AND source = $4 AND branch = $5 AND cause IS NULL";
        Record::new(advance, cells)
    }

    fn of(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            job: crate::read::object_id(row.try_get("job")?)?,
            window_start_ms: row.try_get("window_start_ms")?,
            window_end_ms: row.try_get("window_end_ms")?,
            role: row.try_get("role")?,
            source: row.try_get("source")?,
            branch: row.try_get("branch")?,
            commit: CommitNumber(row.try_get::<Option<i64>, _>("commit_number")?.unwrap_or(0)),
            time_ms: row.try_get("time_ms")?,
            read_snapshot: row.try_get("read_snapshot_id")?,
            snapshot: row.try_get("snapshot_id")?,
            detail: row.try_get("detail")?,
            cause: row.try_get("cause")?,
        })
    }
}

fn each(rows: sqlx::Result<Vec<AnyRow>>) -> Result<Vec<RunRead>> {
    rows.and_then(|rows| rows.iter().map(RunRead::of).collect()).map_err(database_error)
}

impl Catalog {
    /// In order of window.
    pub async fn run_reads(&self, job: ObjectId) -> Result<Vec<RunRead>> {
        let query =
            sqlx::query("SELECT * FROM run_reads WHERE job = $1 ORDER BY window_start_ms, role, source");
        each(query.bind(job.to_string()).fetch_all(&self.quick).await)
    }

    /// The jobs that have read or written an object, or with `None`, anything.
    pub async fn jobs_that_used(&self, source: Option<ObjectId>) -> Result<Vec<ObjectId>> {
        let query = match source {
            Some(id) => {
                sqlx::query("SELECT DISTINCT job FROM run_reads WHERE source = $1").bind(id.to_string())
            }
            None => sqlx::query("SELECT DISTINCT job FROM run_reads"),
        };
        let rows = query.fetch_all(&self.quick).await;
        let ids =
            |rows: Vec<AnyRow>| rows.iter().map(|row| crate::read::object_id(row.try_get(0)?)).collect();
        rows.and_then(ids).map_err(database_error)
    }

    /// Each job with each object that it has used, and in which role.
    pub async fn uses_of_jobs(&self) -> Result<Vec<(ObjectId, String, String)>> {
        let rows =
            sqlx::query("SELECT DISTINCT job, role, source FROM run_reads").fetch_all(&self.quick).await;
        let one = |row: &AnyRow| -> sqlx::Result<_> {
            Ok((crate::read::object_id(row.try_get(0)?)?, row.try_get(1)?, row.try_get(2)?))
        };
        rows.and_then(|rows| rows.iter().map(one).collect()).map_err(database_error)
    }
}
