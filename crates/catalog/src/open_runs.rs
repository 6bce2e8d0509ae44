//! Other systems' runs that have begun, and whose last event may not repeat what the first ones said.

use uuid::Uuid;
use vatn_base::Result;

use crate::database::database_error;
use crate::records::Cell;
use crate::{Catalog, Record};

/// So many are kept for each user, for a week.
const RUNS_KEPT: i64 = 1_000;
const RUN_AGE_MS: i64 = 7 * 86_400_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OpenRun {
    /// The user who reports it.
    pub scope: String,
    pub id: Uuid,
}

impl OpenRun {
    fn key(&self) -> Vec<Cell> {
        vec![self.scope.as_str().into(), Cell::Text(Some(self.id.to_string()))]
    }

    /// Stores what it has said, and forgets the oldest runs.
    pub fn keep(&self, said: &str, now_ms: i64) -> [Record; 2] {
        let upsert = "INSERT INTO lineage_open_runs VALUES ($1, $2, $3, $4) \
            ON CONFLICT (scope, id) DO UPDATE SET time_ms = $3, said = $4";
        let trim = "DELETE FROM lineage_open_runs WHERE time_ms < $1 OR scope = $2 AND time_ms <= \
            (SELECT time_ms FROM lineage_open_runs WHERE scope = $2 ORDER BY time_ms DESC LIMIT 1 OFFSET $3)";
        [
            Record::new(upsert, [self.key(), vec![now_ms.into(), said.into()]].concat()),
            Record::new(
                trim,
                vec![(now_ms - RUN_AGE_MS).into(), self.scope.as_str().into(), RUNS_KEPT.into()],
            ),
        ]
    }

    pub fn forget(&self) -> Record {
        Record::new("DELETE FROM lineage_open_runs WHERE scope = $1 AND id = $2", self.key())
    }
}

impl Catalog {
    pub async fn said_of(&self, run: &OpenRun) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT said FROM lineage_open_runs WHERE scope = $1 AND id = $2");
        let query = query.bind(&run.scope).bind(run.id.to_string());
        query.fetch_optional(&self.quick).await.map_err(database_error)
    }
}
