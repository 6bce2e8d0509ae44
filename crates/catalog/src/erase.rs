//! What an erasure asks of the catalog: who is still reading, where else a value may be, and wiping free space.

use futures::TryStreamExt;
use sqlx::Executor;
use vatn_base::{Error, Result, fold};

use crate::backend::Backend;
use crate::database::database_error;
use crate::read::object_id;
use crate::{Catalog, ObjectId, PinId};

/// Columns that may quote users' values, and that nothing depends on.
const ERRORS: &[(&str, &str)] = &[
    ("alert_status", "error"),
    ("alert_incidents", "summary"),
    ("alert_deliveries", "message"),
    ("alert_deliveries", "details"),
    ("alert_deliveries", "error"),
    ("job_runs", "error"),
    ("job_logs", "message"),
    ("pipe_status", "error"),
    ("maintenance_runs", "error"),
    ("view_refreshes", "error"),
    ("access_requests", "reason"),
    ("access_requests", "answer"),
];
/// Columns that may quote them, and that the lake cannot do without.
const STATE: [(&str, &str, &str); 4] = [
    ("documents", "body", "a saved query, report or other document"),
    ("positions", "name", "what a pipe or a load remembers of files and idempotency keys"),
    ("positions", "value", "how far a pipe or a load has read"),
    (
        "object_versions",
        "properties",
        "a present or past definition, such as that of a policy, check or pipe",
    ),
];
/// The tables from which an erasure takes text.
const WIPED: &str = "alert_status, alert_incidents, alert_deliveries, \
    audit_events, job_runs, job_logs, garbage, pipe_status, maintenance_runs, view_refreshes, access_requests";

/// Work that is running.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reader {
    pub pin: PinId,
    pub holder: String,
    pub started_ms: i64,
}

type Holds<'a> = &'a (dyn Fn(&str) -> bool + Sync);

impl Catalog {
    pub async fn readers(&self, now_ms: i64) -> Result<Vec<Reader>> {
        let query =
            sqlx::query_as("SELECT id, holder, started_ms FROM pins WHERE expires_ms > $1").bind(now_ms);
        let reader = |(id, holder, started_ms): (String, String, i64)| {
            Ok(Reader { pin: PinId(object_id(&id)?.0), holder, started_ms })
        };
        let rows = query.fetch_all(&self.quick).await;
        rows.and_then(|rows| rows.into_iter().map(reader).collect()).map_err(database_error)
    }

    /// The dropped tables that have had this name in this namespace.
    pub async fn dropped_tables(&self, parent: ObjectId, name: &str) -> Result<Vec<ObjectId>> {
        let query = "SELECT DISTINCT o.id FROM object_versions v JOIN objects o ON o.id = v.object_id \
            WHERE v.parent_id = $1 AND v.family = 'relation' AND v.folded_name = $2 AND o.kind = 'table' \
            AND o.dropped_commit IS NOT NULL";
        let ids = sqlx::query_scalar::<_, String>(query).bind(parent.to_string()).bind(fold(name));
        let ids = ids.fetch_all(&self.quick).await;
        ids.and_then(|ids| ids.iter().map(|id| object_id(id)).collect()).map_err(database_error)
    }

    async fn texts_that(&self, table: &str, column: &str, holds: Holds<'_>) -> Result<Vec<String>> {
        let query = format!("SELECT DISTINCT {column} FROM {table} WHERE {column} IS NOT NULL");
        let texts = sqlx::query_scalar::<_, String>(&query).fetch(&self.quick);
        texts.try_filter(|text| std::future::ready(holds(text))).try_collect().await.map_err(database_error)
    }

    /// Replaces the stored errors and reasons that hold a value, and says how many there were.
    pub async fn redact_errors(&self, holds: Holds<'_>, with: &str) -> Result<u64> {
        let mut count = 0;
        for (table, column) in ERRORS.iter().copied() {
            for text in self.texts_that(table, column, holds).await? {
                let update = format!("UPDATE {table} SET {column} = $1 WHERE {column} = $2");
                let update = sqlx::query(&update).bind(with).bind(text);
                count += update.execute(&self.durable).await.map_err(database_error)?.rows_affected();
            }
        }
        Ok(count)
    }

    /// Says which parts of the lake's state hold a value.
    pub async fn state_that(&self, holds: Holds<'_>) -> Result<Vec<&'static str>> {
        let mut found = Vec::new();
        for (table, column, what) in STATE {
            found.extend((!self.texts_that(table, column, holds).await?.is_empty()).then_some(what));
        }
        Ok(found)
    }

    /// Whether it is a file in the lake folder, all of which [`wipe`](Self::wipe) reaches.
    pub fn is_file(&self) -> bool {
        self.backend == Backend::Sqlite
    }

    /// Has the database write itself anew, without the rows that were changed or deleted.
    pub async fn wipe(&self) -> Result<()> {
        let mut db = self.durable.acquire().await.map_err(database_error)?;
        if self.backend == Backend::Postgres {
            return db
                .execute(format!("VACUUM FULL {WIPED}").as_str())
                .await
                .map(drop)
                .map_err(database_error);
        }
        db.execute("VACUUM").await.map_err(database_error)?;
        let emptied =
            sqlx::query_scalar::<_, i64>("PRAGMA wal_checkpoint(TRUNCATE)").fetch_all(&mut *db).await;
        match emptied.map_err(database_error)?[..] {
            [0] => Ok(()),
            _ => Err(Error::unavailable("another process is reading catalog.db-wal")),
        }
    }
}
