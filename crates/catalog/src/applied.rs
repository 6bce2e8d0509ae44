//! Which of the lake's definitions came from files.

use sqlx::Row;
use sqlx::any::AnyRow;
use vatn_base::{Result, fold};

use crate::database::database_error;
use crate::records::Cell;
use crate::{Catalog, Record};

/// A definition as it was last applied.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Applied {
    /// The key of the user who applied it.
    pub owner: String,
    pub kind: String,
    pub name: String,
    pub project: String,
    /// Its file.
    pub place: String,
    /// JSON.
    pub detail: String,
    /// [`store`](Self::store) takes the time that it lands at.
    pub time_ms: i64,
}

impl Applied {
    fn key(&self) -> Vec<Cell> {
        [&self.owner, &self.kind, &fold(&self.name)].map(|text| text.as_str().into()).into()
    }

    pub fn store(&self) -> Record {
        let mut cells = self.key();
        cells.extend(
            [&self.name, &self.project, &self.place, &self.detail].map(|text| Cell::from(text.as_str())),
        );
        cells.push(Cell::CommitTime);
        let upsert = "INSERT INTO applied_definitions VALUES ($1, $2, $3, $4, $5, $6, $7, $8) \
            ON CONFLICT (owner, kind, folded_name) DO UPDATE SET name = $4, project = $5, place = $6, detail = $7, \
            time_ms = $8";
        Record::new(upsert, cells)
    }

    pub fn remove(&self) -> Record {
        Record::new(
            "DELETE FROM applied_definitions WHERE owner = $1 AND kind = $2 AND folded_name = $3",
            self.key(),
        )
    }

    fn of(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            owner: row.try_get("owner")?,
            kind: row.try_get("kind")?,
            name: row.try_get("name")?,
            project: row.try_get("project")?,
            place: row.try_get("place")?,
            detail: row.try_get("detail")?,
            time_ms: row.try_get("time_ms")?,
        })
    }
}

impl Catalog {
    pub async fn applied_definitions(&self) -> Result<Vec<Applied>> {
        let query = sqlx::query("SELECT * FROM applied_definitions ORDER BY project, kind, folded_name");
        let rows = query.fetch_all(&self.quick).await;
        rows.and_then(|rows| rows.iter().map(Applied::of).collect()).map_err(database_error)
    }
}
