//! What tables' checks have found: the latest results, and totals that outlast them.

use sqlx::Row;
use sqlx::any::AnyRow;
use vatn_base::Result;

use crate::database::database_error;
use crate::read::object_id;
use crate::records::Cell;
use crate::{Catalog, CommitNumber, ObjectId, Record};

/// Results and totals are kept for 90 days. Of each check, about so many passes are kept, and as many failures.
const AGE_MS: i64 = 90 * 86_400_000;
const RESULTS_KEPT: i64 = 1_000;
/// The most results of a table that are read at once, newest first.
const RESULTS_READ: i64 = 100_000;
const QUARTER_MS: i64 = 900_000;

/// One evaluation of one check.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CheckResult {
    pub table: ObjectId,
    pub check: String,
    pub is_failure: bool,
    pub time_ms: i64,
    /// Shared by the results of one commit or run.
    pub run: String,
    pub dimension: String,
    pub outcome: String,
    pub rows_checked: Option<i64>,
    /// `None` for a check that judges no single row.
    pub rows_failed: Option<i64>,
    pub detail: Option<String>,
    pub operation: String,
    pub principal: String,
    /// The catalog fills this in.
    pub commit: Option<CommitNumber>,
    pub snapshot_id: Option<i64>,
}

/// One check's results over a span of time.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CheckTotal {
    pub check: String,
    pub dimension: String,
    pub since_ms: i64,
    pub runs: i64,
    pub failures: i64,
    pub judged: i64,
    pub judged_bad: i64,
    pub rows_landed: i64,
}

impl CheckResult {
    /// `rows_landed` are the new rows that the table has taken with it.
    pub fn records(&self, rows_landed: i64) -> [Record; 2] {
        let (table, check) = (Cell::from(self.table.to_string().as_str()), Cell::from(self.check.as_str()));
        let (dimension, failures) = (Cell::from(self.dimension.as_str()), i64::from(self.is_failure));
        let result =
            "INSERT INTO check_results VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)";
        let mut cells = vec![table.clone(), check.clone(), failures.into(), self.time_ms.into()];
        cells.extend([self.run.as_str().into(), dimension.clone(), self.outcome.as_str().into()]);
        cells.extend([self.rows_checked.into(), self.rows_failed.into(), self.detail.as_deref().into()]);
        cells.extend([self.operation.as_str().into(), self.principal.as_str().into()]);
        cells.extend([Cell::CommitNumber, self.snapshot_id.into()]);

        let total = "INSERT INTO check_totals VALUES ($1, $2, $3, $4, 1, $5, $6, $7, $8) \
            ON CONFLICT (table_id, check_name, dimension, since_ms) DO UPDATE SET runs = check_totals.runs + 1, \
            failures = check_totals.failures + $5, judged = check_totals.judged + $6, \
            judged_bad = check_totals.judged_bad + $7, rows_landed = check_totals.rows_landed + $8";
        let (judged, bad) = self.rows_checked.zip(self.rows_failed).unwrap_or((1, failures));
        let figures =
            [self.time_ms - self.time_ms.rem_euclid(QUARTER_MS), failures, judged, bad, rows_landed];
        let figures = [table, check, dimension].into_iter().chain(figures.map(Cell::from));
        [Record::new(result, cells), Record::new(total, figures.collect())]
    }

    /// Forgets the results like this one that are too many, and all that are too old.
    pub fn trimming(&self) -> [Record; 3] {
        let surplus = "DELETE FROM check_results WHERE table_id = $1 AND check_name = $2 AND is_failure = $3 \
            AND time_ms < (SELECT time_ms FROM check_results WHERE table_id = $1 AND check_name = $2 \
            AND is_failure = $3 ORDER BY time_ms DESC LIMIT 1 OFFSET $4)";
        let mut cells = vec![self.table.to_string().as_str().into(), self.check.as_str().into()];
        cells.extend([i64::from(self.is_failure), RESULTS_KEPT - 1].map(Cell::from));
        let oldest = || vec![Cell::from(self.time_ms - AGE_MS)];
        [
            Record::new(surplus, cells),
            Record::new("DELETE FROM check_results WHERE time_ms < $1", oldest()),
            Record::new("DELETE FROM check_totals WHERE since_ms < $1", oldest()),
        ]
    }
}

fn result(row: &AnyRow) -> sqlx::Result<CheckResult> {
    Ok(CheckResult {
        table: object_id(row.try_get("table_id")?)?,
        check: row.try_get("check_name")?,
        is_failure: row.try_get::<i64, _>("is_failure")? != 0,
        time_ms: row.try_get("time_ms")?,
        run: row.try_get("run_id")?,
        dimension: row.try_get("dimension")?,
        outcome: row.try_get("outcome")?,
        rows_checked: row.try_get("rows_checked")?,
        rows_failed: row.try_get("rows_failed")?,
        detail: row.try_get("detail")?,
        operation: row.try_get("operation")?,
        principal: row.try_get("principal")?,
        commit: row.try_get::<Option<i64>, _>("commit_number")?.map(CommitNumber),
        snapshot_id: row.try_get("snapshot_id")?,
    })
}

fn total(row: &AnyRow) -> sqlx::Result<CheckTotal> {
    Ok(CheckTotal {
        check: row.try_get("check_name")?,
        dimension: row.try_get("dimension")?,
        since_ms: row.try_get("since_ms")?,
        runs: row.try_get("runs")?,
        failures: row.try_get("failures")?,
        judged: row.try_get("judged")?,
        judged_bad: row.try_get("judged_bad")?,
        rows_landed: row.try_get("rows_landed")?,
    })
}

impl Catalog {
    /// The tables of which anything is recorded.
    pub async fn checked_tables(&self) -> Result<Vec<ObjectId>> {
        let ids = sqlx::query_scalar::<_, String>("SELECT DISTINCT table_id FROM check_totals")
            .fetch_all(&self.quick);
        ids.await.and_then(|ids| ids.iter().map(|id| object_id(id)).collect()).map_err(database_error)
    }

    /// Newest first.
    pub async fn check_results(&self, table: ObjectId) -> Result<Vec<CheckResult>> {
        let query =
            "SELECT * FROM check_results WHERE table_id = $1 ORDER BY time_ms DESC, check_name DESC LIMIT $2";
        let rows = sqlx::query(query).bind(table.to_string()).bind(RESULTS_READ).fetch_all(&self.quick).await;
        rows.and_then(|rows| rows.iter().map(result).collect()).map_err(database_error)
    }

    /// Those of one check, or of all.
    pub async fn check_totals(
        &self,
        table: ObjectId,
        check: Option<&str>,
        since_ms: i64,
    ) -> Result<Vec<CheckTotal>> {
        let query = match check {
            Some(_) => {
                "SELECT * FROM check_totals WHERE table_id = $1 AND since_ms >= $2 AND check_name = $3"
            }
            None => "SELECT * FROM check_totals WHERE table_id = $1 AND since_ms >= $2",
        };
        let query = sqlx::query(query).bind(table.to_string()).bind(since_ms);
        let query = check.into_iter().fold(query, |query, check| query.bind(check));
        let rows = query.fetch_all(&self.quick).await;
        rows.and_then(|rows| rows.iter().map(total).collect()).map_err(database_error)
    }

    /// When a commit that a check saw last added rows, if that is still known.
    pub async fn last_rows_ms(&self, table: ObjectId, check: &str) -> Result<Option<i64>> {
        let exact = "SELECT time_ms FROM check_results WHERE table_id = $1 AND check_name = $2 \
            AND commit_number IS NOT NULL AND rows_checked > 0 ORDER BY time_ms DESC LIMIT 1";
        let rough = "SELECT since_ms FROM check_totals WHERE table_id = $1 AND check_name = $2 \
            AND rows_landed > 0 ORDER BY since_ms DESC LIMIT 1";
        let mut last = None;
        for query in [exact, rough] {
            let query = sqlx::query_scalar(query).bind(table.to_string()).bind(check);
            last = last.max(query.fetch_optional(&self.quick).await.map_err(database_error)?);
        }
        Ok(last)
    }
}
