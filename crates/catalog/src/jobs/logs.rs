//! What runs have said.

use std::ops::RangeInclusive;

use vatn_base::Result;

use crate::database::database_error;
use crate::read::object_id;
use crate::{Catalog, ObjectId, Record};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogLine {
    pub run: i64,
    pub attempt: i64,
    /// From 1 in each attempt.
    pub line: i64,
    pub job: ObjectId,
    pub time_ms: i64,
    pub level: String,
    pub message: String,
}

impl Record {
    /// Adds a line, unless it is there or its run is gone.
    pub fn of_log_line(line: &LogLine) -> Self {
        let insert = "INSERT INTO job_logs SELECT id, $2, $3, job_id, $4, $5, $6 FROM job_runs WHERE id = $1 \
            ON CONFLICT DO NOTHING";
        let numbers = [line.run, line.attempt, line.line, line.time_ms].map(Into::into);
        let texts = [line.level.as_str().into(), line.message.as_str().into()];
        Self::new(insert, numbers.into_iter().chain(texts).collect())
    }
}

impl Catalog {
    /// A page of the lines of some time, from after a line.
    pub async fn job_logs(
        &self,
        between: RangeInclusive<i64>,
        after: Option<&LogLine>,
        most: i64,
    ) -> Result<Vec<LogLine>> {
        let query = "SELECT run_id, attempt, line, job_id, time_ms, level, message FROM job_logs \
            WHERE time_ms <= $1 AND (time_ms, run_id, attempt, line) > ($2, $3, $4, $5) \
            ORDER BY time_ms, run_id, attempt, line LIMIT $6";
        let (time_ms, run, attempt, line) = after
            .map_or((*between.start(), 0, 0, 0), |last| (last.time_ms, last.run, last.attempt, last.line));
        let query =
            sqlx::query_as(query).bind(*between.end()).bind(time_ms).bind(run).bind(attempt).bind(line);
        let read = |(run, attempt, line, job, time_ms, level, message): (
            i64,
            i64,
            i64,
            String,
            i64,
            String,
            String,
        )| {
            Ok(LogLine { run, attempt, line, job: object_id(&job)?, time_ms, level, message })
        };
        let rows = query.bind(most).fetch_all(&self.quick).await;
        rows.and_then(|rows| rows.into_iter().map(read).collect()).map_err(database_error)
    }
}
