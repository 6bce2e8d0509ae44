//! A table's ORC or Avro file. It comes in whole batches, to which the scan applies deletes and then conditions.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::compute::take;
use datafusion::error::Result as PlanResult;
use datafusion::execution::async_try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use vatn_base::{Error, Result};
use vatn_table::read::{BatchReader, Positioned, RowFilter, Rows};

use super::file::{self, Bindings, Decode, Taken};
use super::opener::Scan;
use super::pieces::Piece;
use crate::Lift;

/// The file's top-level columns at `roots`.
struct Decoded<'a> {
    roots: &'a [usize],
    batch: &'a RecordBatch,
}

impl Decode for Decoded<'_> {
    fn column(&mut self, root: usize, rows: &Rows) -> Result<ArrayRef> {
        let index = self.roots.binary_search(&root).map_err(|_| Error::internal("a column was not read"))?;
        let column = self.batch.column(index);
        match rows.count() == column.len() {
            true => Ok(column.clone()),
            false => take(column, &Int64Array::from(rows.numbers(0)), None).lift(),
        }
    }
}

struct Reading {
    bindings: Bindings,
    deletes: Arc<RowFilter>,
    roots: Vec<usize>,
}

impl Reading {
    async fn open(scan: &Scan, taken: &Taken) -> Result<(Self, BoxStream<'static, Result<Positioned>>)> {
        let (task, storage) = (&taken.piece.file.work.task, &taken.set.storage);
        let reader = async {
            let mut seen = taken.piece.file.opening.lock().await;
            BatchReader::open(storage, &task.location, &task.entry.file, &mut seen).await
        };
        let (reader, deletes) = futures::try_join!(reader, taken.deletes())?;
        let bindings = Bindings::new(taken, reader.fields(), &deletes, &scan.columns)?;
        let roots = bindings.roots(scan.columns.iter().copied());
        let batches = reader.batches(roots.clone(), taken.piece.bytes.clone());
        Ok((Self { bindings, deletes, roots }, batches))
    }

    fn remove_deleted(&self, decoded: &mut Decoded, first: usize, rows: &mut Rows) -> Result<()> {
        self.deletes.remove_positions(first, rows);
        if rows.count() > 0 && !self.bindings.delete_keys.is_empty() {
            let keys = self.bindings.delete_keys.iter().map(|key| file::read(key, decoded, rows));
            let keys = keys.collect::<Result<Vec<_>>>()?;
            self.deletes.remove_equal(&keys, rows)?;
        }
        Ok(())
    }

    /// What the scan gives of some `rows` of a batch. The conditions are in an order in which none that can fail
    /// meets a row that a policy hides.
    fn output(
        &self,
        scan: &Scan,
        taken: &Taken,
        (first, batch): &Positioned,
        mut rows: Rows,
    ) -> PlanResult<Option<RecordBatch>> {
        let (first, mut decoded) = (*first as usize, Decoded { roots: &self.roots, batch });
        self.remove_deleted(&mut decoded, first, &mut rows).map_err(|e| taken.explain(e))?;
        let mut columns = |wanted: &[usize], rows: &Rows| {
            let made =
                wanted.iter().map(|column| self.bindings.columns[column].read(&mut decoded, first, rows));
            made.collect::<Result<Vec<_>>>().map_err(|e| taken.explain(e))
        };
        for condition in scan.conditions.iter().filter(|condition| !condition.is_optional()) {
            if rows.count() > 0 {
                let passed = condition.test(columns(&condition.columns, &rows)?, rows.count())?;
                rows.keep(&passed);
            }
        }
        if rows.count() == 0 {
            return Ok(None);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.count()));
        let output =
            RecordBatch::try_new_with_options(scan.schema.clone(), columns(&scan.outputs, &rows)?, &options);
        output.lift().map(Some).map_err(|e| taken.explain(e))
    }
}

pub(super) fn batches(scan: Arc<Scan>, piece: Piece) -> BoxStream<'static, PlanResult<RecordBatch>> {
    let batches = async_try_stream(|mut out| async move {
        let taken = Taken { set: scan.source.set.clone(), piece };
        if scan.knowledge().pruner.as_ref().is_some_and(|pruner| !pruner.may_match(taken.piece.data_file())) {
            scan.counts.files_unopened.add(usize::from(taken.piece.bytes.start == 0));
            return Ok(());
        }
        let (reading, mut batches) = Reading::open(&scan, &taken).await.map_err(|e| taken.explain(e))?;
        while let Some(positioned) = batches.try_next().await.map_err(|e| taken.explain(e))? {
            let (count, size) = (positioned.1.num_rows(), scan.source.batch_size.max(1));
            scan.counts.rows_scanned.add(count);
            for start in (0..count).step_by(size) {
                let rows = Rows::all(start..count.min(start + size));
                if let Some(batch) = reading.output(&scan, &taken, &positioned, rows)? {
                    out.emit(batch).await;
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    });
    batches.boxed()
}
