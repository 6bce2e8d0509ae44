//! Features' own rows, which land in the same database transaction as a commit.

use sqlx::AnyConnection;
use vatn_base::{Error, Result};

use crate::Catalog;
use crate::database::database_error;

/// One parameter of a [`Record`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Cell {
    Text(Option<String>),
    Number(Option<i64>),
    /// The number of the commit that it lands with, or NULL if there is none.
    CommitNumber,
    CommitTime,
}

impl From<&str> for Cell {
    /// PostgreSQL's text cannot hold a zero byte.
    fn from(text: &str) -> Self {
        Self::Text(Some(text.replace('\0', "\\0")))
    }
}

impl From<Option<&str>> for Cell {
    fn from(text: Option<&str>) -> Self {
        text.map_or(Self::Text(None), Self::from)
    }
}

impl From<i64> for Cell {
    fn from(number: i64) -> Self {
        Self::Number(Some(number))
    }
}

impl From<Option<i64>> for Cell {
    fn from(number: Option<i64>) -> Self {
        Self::Number(number)
    }
}

/// A write to one of a feature's tables. Each feature's file in this crate makes its own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    statement: &'static str,
    cells: Vec<Cell>,
    /// Set for a query, any row of which makes the commit conflict for this reason.
    refusal: Option<&'static str>,
}

impl Record {
    pub(crate) fn new(statement: &'static str, cells: Vec<Cell>) -> Self {
        Self { statement, cells, refusal: None }
    }

    pub(crate) fn refusing(self, reason: &'static str) -> Self {
        Self { refusal: Some(reason), ..self }
    }
}

pub(crate) async fn apply(
    db: &mut AnyConnection,
    records: &[Record],
    number: Option<i64>,
    time_ms: i64,
) -> Result<()> {
    for record in records {
        let mut query = sqlx::query(record.statement);
        for cell in &record.cells {
            query = match cell {
                Cell::Text(text) => query.bind(text.clone()),
                Cell::Number(number) => query.bind(*number),
                Cell::CommitNumber => query.bind(number),
                Cell::CommitTime => query.bind(time_ms),
            };
        }
        let Some(reason) = record.refusal else {
            query.execute(&mut *db).await.map_err(database_error)?;
            continue;
        };
        if query.fetch_optional(&mut *db).await.map_err(database_error)?.is_some() {
            return Err(Error::conflict(reason));
        }
    }
    Ok(())
}

impl Catalog {
    /// Writes records that belong to no commit, all or none.
    pub async fn write_records(&self, records: &[Record], now_ms: i64) -> Result<()> {
        let mut transaction = self.lock().await?;
        apply(&mut transaction, records, None, now_ms).await?;
        transaction.commit().await.map_err(database_error)
    }
}
