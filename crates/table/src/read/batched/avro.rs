//! An Avro data file, fetched piece by piece.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use vatn_base::{Error, Result};

use super::{Positioned, Stored, batch_of, miscounted, project};
use crate::avro::{Block, Column, Container, Shape};

/// The header must lie in the first request.
const REQUEST_BYTES: u64 = 4 << 20;
const LARGEST_BLOCK: usize = 256 << 20;
/// Blocks are added to a batch until it has either.
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 16 << 20;

pub(super) struct Avro {
    container: Container,
    pub(super) fields: Fields,
    shapes: Arc<[Shape]>,
    fetched: u64,
}

impl Avro {
    pub(super) async fn open(stored: &Stored) -> Result<Self> {
        let fetched = stored.size.min(REQUEST_BYTES);
        let container = Container::open(stored.read(0..fetched).await?)?;
        let (fields, shapes) = Shape::columns(container.property("avro.schema").unwrap_or_default())?;
        Ok(Self { container, fields, shapes, fetched })
    }

    async fn next_block(&mut self, stored: &Stored) -> Result<Option<Block>> {
        loop {
            let (block, left) = (self.container.next_block()?, self.container.bytes_left());
            if block.is_some() || (left == 0 && self.fetched == stored.size) {
                return Ok(block);
            }
            if self.fetched == stored.size {
                return Err(Error::corrupt("the file has been cut short"));
            }
            if left > LARGEST_BLOCK {
                return Err(Error::limit(format!(
                    "it has a block beyond the limit of {} MiB",
                    LARGEST_BLOCK >> 20
                )));
            }
            let end = stored.size.min(self.fetched + REQUEST_BYTES.max(left as u64));
            let more = stored.read(self.fetched..end).await?;
            self.container.feed(&more);
            self.fetched = end;
        }
    }

    /// It has no rows at the end of the file.
    async fn next_batch(&mut self, stored: &Stored, roots: &[usize]) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for (root, shape) in self.shapes.iter().enumerate() {
            columns.push(roots.contains(&root).then(|| Column::new(shape)));
        }
        let (mut rows, mut bytes) = (0, 0);
        while rows < BATCH_ROWS && bytes < BATCH_BYTES {
            let Some(block) = self.next_block(stored).await? else { break };
            let (plain, records) = self.container.records_of(&block, |cursor, fields| {
                fields.iter().zip(&mut columns).try_for_each(|(field, column)| match column {
                    Some(column) => column.read(cursor),
                    None => cursor.skip(&field.node),
                })
            })?;
            if records.len() as i64 != block.records {
                return Err(Error::corrupt("a block does not hold the number of rows that it records"));
            }
            (rows, bytes) = (rows + records.len(), bytes + plain.len());
        }
        let columns = columns.into_iter().flatten().map(Column::finish).collect::<Result<Vec<_>, _>>();
        let columns =
            columns.map_err(|e| Error::corrupt("a value is not of its column's type").because(e))?;
        batch_of(project(&self.fields, roots), columns, rows)
    }

    /// Only its end shows whether the file has the `recorded` rows.
    pub(super) fn batches(
        self,
        stored: Stored,
        roots: Vec<usize>,
        recorded: i64,
    ) -> BoxStream<'static, Result<Positioned>> {
        stream::try_unfold(Reading { avro: self, stored, roots, recorded, position: 0 }, Reading::advance)
            .boxed()
    }
}

struct Reading {
    avro: Avro,
    stored: Stored,
    roots: Vec<usize>,
    recorded: i64,
    position: u64,
}

impl Reading {
    async fn advance(mut self) -> Result<Option<(Positioned, Self)>> {
        let (first, batch) = (self.position, self.avro.next_batch(&self.stored, &self.roots).await?);
        self.position += batch.num_rows() as u64;
        match batch.num_rows() {
            0 if first as i64 == self.recorded => Ok(None),
            0 => Err(miscounted(first, self.recorded)),
            _ => Ok(Some(((first, batch), self))),
        }
    }
}
