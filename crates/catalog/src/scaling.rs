//! The record of decisions to add and remove workers.

use uuid::Uuid;
use vatn_base::Result;

use crate::Catalog;
use crate::database::database_error;
use crate::usage::DAY_MS;

const AGE_MS: i64 = 90 * DAY_MS;
const MOST_KEPT: i64 = 10_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ScalingEvent {
    pub time_ms: i64,
    pub pool: String,
    /// Unknown if the provider could not be asked.
    pub from: Option<i64>,
    pub to: Option<i64>,
    pub rule: Option<String>,
    pub reason: String,
    pub error: Option<String>,
}

impl Catalog {
    pub async fn record_scaling(&self, id: Uuid, event: &ScalingEvent) -> Result<()> {
        let trim = "DELETE FROM scaling_events WHERE time_ms < $1 \
            OR time_ms < (SELECT time_ms FROM scaling_events ORDER BY time_ms DESC LIMIT 1 OFFSET $2)";
        let insert = sqlx::query("INSERT INTO scaling_events VALUES ($1, $2, $3, $4, $5, $6, $7, $8)");
        let insert = insert.bind(id.to_string()).bind(event.time_ms).bind(&event.pool);
        let insert = insert.bind(event.from).bind(event.to).bind(event.rule.clone());
        for query in [
            insert.bind(&event.reason).bind(event.error.clone()),
            sqlx::query(trim).bind(event.time_ms - AGE_MS).bind(MOST_KEPT - 1),
        ] {
            query.execute(&self.quick).await.map_err(database_error)?;
        }
        Ok(())
    }

    /// Oldest first.
    pub async fn scaling_events(&self) -> Result<Vec<ScalingEvent>> {
        let query = "SELECT time_ms, pool, from_workers, to_workers, rule_name, reason, error \
            FROM scaling_events ORDER BY time_ms";
        let rows = sqlx::query_as(query).fetch_all(&self.quick).await.map_err(database_error)?;
        let event = |(time_ms, pool, from, to, rule, reason, error)| ScalingEvent {
            time_ms,
            pool,
            from,
            to,
            rule,
            reason,
            error,
        };
        Ok(rows.into_iter().map(event).collect())
    }
}
