//! A query's rows as batches.
//!
//! They come as those of a binary `COPY` do, but each column chooses its form. A type that vatn does not know thus
//! arrives as the very text that the log gives for it, which no cast would.

use std::ops::DerefMut;

use arrow::array::RecordBatch;
use futures::{StreamExt, stream};
use vatn_base::{Error, ErrorKind, Result, quote_name};

use super::value::{Codec, Rows};
use super::wire::{Connection, Reader, garbled};
use crate::{BATCH_BYTES, BATCH_ROWS, Batches, Column};

/// Runs `sql`. The connection goes to `done` once all its rows are read, and is closed if they never are.
pub(super) async fn batches<C: DerefMut<Target = Connection> + Send + 'static>(
    mut connection: C,
    sql: &str,
    columns: &[Column],
    done: impl FnOnce(C) + Send + 'static,
) -> Result<Batches> {
    let types: Vec<_> = columns.iter().map(|column| Codec::of(column).binary_type()).collect();
    connection.send_typed(sql, &types.iter().map(Option::is_some).collect::<Vec<_>>()).await?;
    connection.until(b'T').await?;
    let mut description = Reader::new(connection.body());
    description.u16()?;
    for (column, wanted) in columns.iter().zip(types) {
        // Its name, table and number, then its type, and then the type's size, modifier and form.
        let (_, _, actual, _) =
            (description.terminated()?, description.bytes(6)?, description.u32()?, description.bytes(8)?);
        if wanted.is_some_and(|wanted| wanted != actual) {
            let message = format!("the type of column {} has just been changed", quote_name(&column.name));
            return Err(Error::new(ErrorKind::Busy, message).with_hint("try again"));
        }
    }
    let (width, reading) = (columns.len(), Some((connection, Rows::new(columns)?, done)));
    let batches = stream::try_unfold(reading, move |reading| async move {
        let Some((mut connection, mut rows, done)) = reading else { return Ok(None) };
        let (batch, is_last) = next_batch(&mut connection, &mut rows, width).await?;
        if !is_last {
            return Ok(Some((batch, Some((connection, rows, done)))));
        }
        done(connection);
        Ok((batch.num_rows() > 0).then_some((batch, None)))
    });
    Ok(batches.boxed())
}

/// A batch, and whether it is the last.
async fn next_batch(
    connection: &mut Connection,
    rows: &mut Rows,
    width: usize,
) -> Result<(RecordBatch, bool)> {
    let mut bytes = 0;
    while rows.count() < BATCH_ROWS && bytes < BATCH_BYTES {
        match connection.buffered()? {
            Some(b'D') => {
                bytes += connection.body().len();
                decode(connection.body(), rows, width)?;
            }
            Some(b'Z') => return Ok((rows.finish()?, true)),
            Some(_) => {}
            None => connection.fill().await?,
        }
    }
    Ok((rows.finish()?, false))
}

fn decode(row: &[u8], rows: &mut Rows, width: usize) -> Result<()> {
    let mut row = Reader::new(row);
    if usize::from(row.u16()?) < width {
        return Err(garbled());
    }
    for column in 0..width {
        match row.value()? {
            Some(value) => rows.queried(column, value)?,
            None => rows.null(column),
        }
    }
    rows.end_row();
    Ok(())
}
