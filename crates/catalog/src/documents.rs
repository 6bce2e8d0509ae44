//! Text that the lake keeps for its users, such as saved queries.

use sqlx::Row;
use sqlx::any::AnyRow;
use vatn_base::{Result, fold};

use crate::database::database_error;
use crate::records::Cell;
use crate::{Catalog, Record};

/// All of a document but its body.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Document {
    pub owner: String,
    pub kind: String,
    pub name: String,
    pub shared: bool,
    /// 1 when it is new, and one more after each save.
    pub version: i64,
    pub updated_ms: i64,
    pub bytes: i64,
}

impl Document {
    /// Stores it in place of the version before. The commit conflicts if another has been stored since.
    pub fn store(&self, body: &str) -> [Record; 3] {
        let check =
            "SELECT 1 FROM documents WHERE owner = $1 AND kind = $2 AND folded_name = $3 AND version <> $4";
        let insert = "INSERT INTO documents VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)";
        let (mut expected, mut cells) = (self.key(), self.key());
        expected.push((self.version - 1).into());
        cells.push(self.name.as_str().into());
        cells.extend([i64::from(self.shared), self.version, self.updated_ms, self.bytes].map(Into::into));
        cells.push(body.into());
        let check = Record::new(check, expected).refusing("the document was saved from elsewhere meanwhile");
        [check, self.remove(), Record::new(insert, cells)]
    }

    pub fn remove(&self) -> Record {
        Record::new("DELETE FROM documents WHERE owner = $1 AND kind = $2 AND folded_name = $3", self.key())
    }

    /// Removes those of an owner that nobody else could see.
    pub fn remove_private(owner: &str) -> Record {
        Record::new("DELETE FROM documents WHERE owner = $1 AND shared = 0", vec![owner.into()])
    }

    fn key(&self) -> Vec<Cell> {
        vec![self.owner.as_str().into(), self.kind.as_str().into(), fold(&self.name).as_str().into()]
    }

    fn of(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            owner: row.try_get(0)?,
            kind: row.try_get(1)?,
            name: row.try_get(2)?,
            shared: row.try_get::<i64, _>(3)? != 0,
            version: row.try_get(4)?,
            updated_ms: row.try_get(5)?,
            bytes: row.try_get(6)?,
        })
    }
}

impl Catalog {
    /// An owner's documents and everybody's shared ones, each with its body if that is wanted.
    pub async fn documents(&self, owner: &str, with_bodies: bool) -> Result<Vec<(Document, String)>> {
        let body = if with_bodies { "body" } else { "''" };
        let query = format!(
            "SELECT owner, kind, name, shared, version, updated_ms, bytes, {body} FROM documents \
             WHERE owner = $1 OR shared <> 0 ORDER BY kind, folded_name, owner"
        );
        let rows = sqlx::query(&query).bind(owner).fetch_all(&self.quick).await;
        let read = |row: &AnyRow| Ok((Document::of(row)?, row.try_get(7)?));
        rows.and_then(|rows| rows.iter().map(read).collect()).map_err(database_error)
    }
}
