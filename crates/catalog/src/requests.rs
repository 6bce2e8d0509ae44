//! Requests for access, and their answers.

use sqlx::Row;
use sqlx::any::AnyRow;
use vatn_base::Result;

use crate::database::database_error;
use crate::read::object_id;
use crate::usage::DAY_MS;
use crate::{Catalog, ObjectId, Record};

/// A request is kept for so long after it was made, which is longer than it can wait and its grants last.
const AGE_MS: i64 = 730 * DAY_MS;
/// And of those that were turned down or taken back, only so many.
const MOST_KEPT: i64 = 100_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AccessRequest {
    pub id: i64,
    pub requester: ObjectId,
    pub requester_name: String,
    pub object: ObjectId,
    /// What it was called at the time.
    pub object_name: String,
    /// Each with the name and id of the column that it is on, if any.
    pub privileges: Vec<(String, Option<(String, i32)>)>,
    pub life_ms: i64,
    pub reason: Option<String>,
    pub requested_ms: i64,
    pub state: String,
    pub answer: Option<RequestAnswer>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestAnswer {
    pub by: String,
    pub time_ms: i64,
    pub note: Option<String>,
    /// When its grants lapse, if it has any.
    pub until_ms: Option<i64>,
}

impl AccessRequest {
    /// Stores it as it is now.
    pub fn store(&self) -> [Record; 2] {
        let delete = "DELETE FROM access_requests WHERE id = $1 OR requested_ms < $2 \
            OR id < $3 AND answered_ms IS NOT NULL AND until_ms IS NULL";
        let insert = "INSERT INTO access_requests VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)";
        let answer = self.answer.as_ref();
        let cells = vec![
            self.id.into(),
            self.requester.to_string().as_str().into(),
            self.requester_name.as_str().into(),
            self.object.to_string().as_str().into(),
            self.object_name.as_str().into(),
            serde_json::json!(self.privileges).to_string().as_str().into(),
            self.life_ms.into(),
            self.reason.as_deref().into(),
            self.requested_ms.into(),
            self.state.as_str().into(),
            answer.map(|answer| answer.by.as_str()).into(),
            answer.map(|answer| answer.time_ms).into(),
            answer.and_then(|answer| answer.note.as_deref()).into(),
            answer.and_then(|answer| answer.until_ms).into(),
        ];
        let bounds = vec![self.id.into(), (self.requested_ms - AGE_MS).into(), (self.id - MOST_KEPT).into()];
        [Record::new(delete, bounds), Record::new(insert, cells)]
    }

    fn of(row: &AnyRow) -> sqlx::Result<Self> {
        let answer = |by| {
            Ok(RequestAnswer {
                by,
                time_ms: row.try_get(11)?,
                note: row.try_get(12)?,
                until_ms: row.try_get(13)?,
            })
        };
        Ok(Self {
            id: row.try_get(0)?,
            requester: object_id(row.try_get(1)?)?,
            requester_name: row.try_get(2)?,
            object: object_id(row.try_get(3)?)?,
            object_name: row.try_get(4)?,
            privileges: serde_json::from_str(row.try_get(5)?).map_err(|e| sqlx::Error::Decode(e.into()))?,
            life_ms: row.try_get(6)?,
            reason: row.try_get(7)?,
            requested_ms: row.try_get(8)?,
            state: row.try_get(9)?,
            answer: row
                .try_get::<Option<String>, _>(10)?
                .map(answer)
                .transpose()
                .map_err(|e: sqlx::Error| e)?,
        })
    }
}

impl Catalog {
    /// Oldest first.
    pub async fn access_requests(&self) -> Result<Vec<AccessRequest>> {
        let rows = sqlx::query("SELECT * FROM access_requests ORDER BY id").fetch_all(&self.quick).await;
        rows.and_then(|rows| rows.iter().map(AccessRequest::of).collect()).map_err(database_error)
    }
}
