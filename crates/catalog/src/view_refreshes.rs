//! The refreshes of materialized views.

use vatn_base::Result;

use crate::database::database_error;
use crate::records::Cell;
use crate::{Catalog, ObjectId, Record};

/// The history keeps so many refreshes of each view, and none for longer than 90 days after the next one of any.
const KEPT: i64 = 100;
const AGE_MS: i64 = 90 * 86_400_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ViewRefresh {
    pub view: ObjectId,
    /// It counts up for each view, and is given when the refresh is stored.
    pub number: i64,
    pub principal: String,
    pub started_ms: i64,
    pub ended_ms: i64,
    /// `None` if it failed.
    pub method: Option<String>,
    /// Why it was recomputed.
    pub reason: Option<String>,
    pub changed_rows: Option<i64>,
    pub written_rows: Option<i64>,
    pub error: Option<String>,
    pub commit: Option<i64>,
}

type Text = Option<String>;
type Row = (i64, String, i64, i64, Text, Text, Option<i64>, Option<i64>, Text, Option<i64>);

impl ViewRefresh {
    pub const INCREMENTAL: &str = "incremental";
    pub const FULL: &str = "full";

    pub fn new(view: ObjectId, principal: &str, started_ms: i64, ended_ms: i64) -> Self {
        let (method, reason, changed_rows, written_rows, error, commit) = Default::default();
        let principal = principal.to_owned();
        Self {
            view,
            number: 0,
            principal,
            started_ms,
            ended_ms,
            method,
            reason,
            changed_rows,
            written_rows,
            error,
            commit,
        }
    }

    /// Adds it to its view's history, and keeps that within its bounds.
    pub fn store(&self) -> [Record; 2] {
        let view = || Cell::from(self.view.to_string().as_str());
        let insert = "INSERT INTO view_refreshes SELECT $1, COALESCE(MAX(number), 0) + 1, $2, $3, $4, $5, $6, $7, $8, $9, $10 \
            FROM view_refreshes WHERE view_id = $1";
        let cells = vec![
            view(),
            self.principal.as_str().into(),
            self.started_ms.into(),
            self.ended_ms.into(),
            self.method.as_deref().into(),
            self.reason.as_deref().into(),
            self.changed_rows.into(),
            self.written_rows.into(),
            self.error.as_deref().into(),
            Cell::CommitNumber,
        ];
        let trim = "DELETE FROM view_refreshes WHERE ended_ms < $3 OR view_id = $1 AND number <= \
            (SELECT MAX(number) FROM view_refreshes WHERE view_id = $1) - $2";
        [
            Record::new(insert, cells),
            Record::new(trim, vec![view(), KEPT.into(), (self.ended_ms - AGE_MS).into()]),
        ]
    }

    pub fn forget(view: ObjectId) -> Record {
        Record::new("DELETE FROM view_refreshes WHERE view_id = $1", vec![view.to_string().as_str().into()])
    }
}

impl Catalog {
    /// Newest first.
    pub async fn view_refreshes(&self, view: ObjectId) -> Result<Vec<ViewRefresh>> {
        let query = "SELECT number, principal, started_ms, ended_ms, method, reason, changed_rows, written_rows, \
            error, commit_number FROM view_refreshes WHERE view_id = $1 ORDER BY number DESC";
        let rows = sqlx::query_as::<_, Row>(query).bind(view.to_string()).fetch_all(&self.quick).await;
        let refresh = |row: Row| {
            let (
                number,
                principal,
                started_ms,
                ended_ms,
                method,
                reason,
                changed_rows,
                written_rows,
                error,
                commit,
            ) = row;
            ViewRefresh {
                view,
                number,
                principal,
                started_ms,
                ended_ms,
                method,
                reason,
                changed_rows,
                written_rows,
                error,
                commit,
            }
        };
        Ok(rows.map_err(database_error)?.into_iter().map(refresh).collect())
    }
}
