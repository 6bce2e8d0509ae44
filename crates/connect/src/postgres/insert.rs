//! `INSERT`, as one `COPY` in one transaction.

use futures::TryStreamExt;
use vatn_base::{Error, ErrorKind, Result};

use super::value::copy_text;
use super::wire::{Connection, Reader, garbled};
use super::{listed, name, qualified};
use crate::{Batches, Column, TableName};

/// After an error the connection must be closed, which rolls back.
pub(super) async fn copy_in(
    connection: &mut Connection,
    table: &TableName,
    columns: &[Column],
    rows: Batches,
) -> Result<u64> {
    let count =
        send(connection, table, columns, rows).await.map_err(|error| match connection.state.as_str() {
            "42P10" => error.with_hint("list the other columns, as in INSERT INTO t (a, b)"),
            "42809" | "0A000" => error.with_hint(
                "vatn inserts by COPY, which needs a table without row-level security for this user",
            ),
            _ => error,
        })?;
    match connection.run("COMMIT").await {
        Ok(_) => Ok(count),
        Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Corrupt) => {
            Err(Error::new(ErrorKind::CommitUnknown, format!("the rows may or may not be in {table}"))
                .because(error.message())
                .with_hint("look in the table before you insert them again"))
        }
        Err(error) => Err(error),
    }
}

async fn send(
    connection: &mut Connection,
    table: &TableName,
    columns: &[Column],
    mut rows: Batches,
) -> Result<u64> {
    let names = listed(columns, |column| name(&column.name));
    connection.send(&format!("BEGIN; COPY {} ({names}) FROM STDIN", qualified(table))).await?;
    connection.until(b'G').await?;
    let mut text = Vec::new();
    while let Some(batch) = rows.try_next().await? {
        text.clear();
        copy_text(columns, &batch, &mut text)?;
        connection.copy(&text).await?;
    }
    connection.end_copy().await?;
    connection.until(b'C').await?;
    let count =
        Reader::new(connection.body()).text()?.strip_prefix("COPY ").and_then(|count| count.parse().ok());
    connection.until(b'Z').await?;
    count.ok_or_else(garbled)
}
