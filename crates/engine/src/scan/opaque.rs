//! A file that its table's format reads. The scan gets whole batches, and then applies deletes and conditions.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, StringViewArray};
use arrow::compute::filter;
use arrow::datatypes::SchemaRef;
use datafusion::error::Result as PlanResult;
use datafusion::execution::async_try_stream;
use datafusion::execution::memory_pool::MemoryConsumer;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use vatn_base::{Error, Result};
use vatn_table::read::{Binder, Source as Bound};
use vatn_table::schema::NameMapping;
use vatn_table::{Field, FieldId};

use super::file::Taken;
use super::opener::Scan;
use super::pieces::Piece;
use crate::Lift;
use crate::external::RowReader;

/// Some rows of the columns that the scan reads, which are in the order of [`Scan::columns`].
struct Rows {
    columns: Vec<ArrayRef>,
    count: usize,
}

impl Rows {
    fn keep(&mut self, wanted: &BooleanArray) -> PlanResult<()> {
        let count = wanted.true_count();
        if count < self.count {
            self.columns =
                self.columns.iter().map(|column| filter(column, wanted)).collect::<Result<_, _>>()?;
            self.count = count;
        }
        Ok(())
    }

    fn of(&self, scan: &Scan, wanted: &[usize]) -> Vec<ArrayRef> {
        let column = |position| Some(self.columns[scan.columns.binary_search(position).ok()?].clone());
        wanted.iter().filter_map(column).collect()
    }
}

struct Reading {
    scan: Arc<Scan>,
    taken: Taken,
    /// The columns that the file is asked for.
    held: Vec<Field>,
    /// Where each of the scan's columns is in batches of this schema. A row's position is in none.
    bound: Option<(SchemaRef, Vec<Option<Bound>>)>,
    position: u64,
}

impl Reading {
    fn new(scan: Arc<Scan>, piece: Piece) -> Self {
        let set = scan.source.set.clone();
        let partition = set.table.iter().flat_map(|(metadata, _)| &metadata.spec().fields);
        let given: Vec<_> =
            partition.map(|field| field.source_id).chain([FieldId::FILE, FieldId::POSITION]).collect();
        let fields = scan.columns.iter().map(|column| &set.fields[*column]);
        let held = fields.filter(|field| !given.contains(&field.id)).cloned().collect();
        Self { scan, taken: Taken { set, piece }, held, bound: None, position: 0 }
    }

    fn bind(&self, schema: &SchemaRef) -> Result<Vec<Option<Bound>>> {
        let (set, file, mapping) =
            (&self.taken.set, self.taken.piece.data_file(), NameMapping::of(&self.held));
        let (metadata, _) = set.table.as_ref().ok_or_else(|| Error::internal("the file has no table"))?;
        let binder = Binder::by_name(&set.zone, &mapping).in_partition(metadata.spec(), file);
        let binder = binder.trimming(set.origin.as_ref().map_or(&[], |origin| origin.padded.as_slice()));
        let bind = |field: &Field| match field.id {
            FieldId::POSITION => Ok(None),
            FieldId::FILE => {
                Ok(Some(Bound::Constant(Arc::new(StringViewArray::from_iter_values([&file.path])))))
            }
            _ => binder.bind(field, schema.fields()).map(Some),
        };
        self.scan.columns.iter().map(|column| bind(&set.fields[*column])).collect()
    }

    fn rows(&mut self, batch: &RecordBatch) -> Result<Rows> {
        let (count, first) = (batch.num_rows(), self.position as i64);
        if self.bound.as_ref().is_none_or(|(schema, _)| schema != batch.schema_ref()) {
            self.bound = Some((batch.schema(), self.bind(batch.schema_ref())?));
        }
        let read = |bound: &Option<Bound>| match bound {
            Some(bound) => bound.read(|position| batch.columns().get(position), count).lift(),
            None => Ok(Arc::new(Int64Array::from_iter_values(first..first + count as i64)) as ArrayRef),
        };
        let columns = self.bound.iter().flat_map(|(_, bound)| bound).map(read).collect::<Result<_>>()?;
        Ok(Rows { columns, count })
    }

    /// The conditions are in an order in which none that can fail meets a row that a policy hides.
    fn output(&mut self, batch: &RecordBatch) -> PlanResult<Option<RecordBatch>> {
        let mut rows = self.rows(batch).map_err(|e| self.taken.explain(e))?;
        let positions = self.position..self.position + rows.count as u64;
        self.position = positions.end;
        let (scan, deleted) = (&self.scan, &self.taken.piece.file.work.also_deleted);
        scan.counts.rows_scanned.add(rows.count);
        if !deleted.is_empty() {
            rows.keep(&BooleanArray::from(positions.map(|at| !deleted.contains(at)).collect::<Vec<_>>()))?;
        }
        for condition in scan.conditions.iter().filter(|condition| !condition.is_optional()) {
            if rows.count > 0 {
                let passed = condition.test(rows.of(scan, &condition.columns), rows.count)?;
                rows.keep(&BooleanArray::new(passed, None))?;
            }
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.count));
        let output =
            RecordBatch::try_new_with_options(scan.schema.clone(), rows.of(scan, &scan.outputs), &options)?;
        Ok(Some(output).filter(|output| output.num_rows() > 0))
    }
}

pub(super) fn batches(
    scan: Arc<Scan>,
    piece: Piece,
    reader: Arc<dyn RowReader>,
) -> BoxStream<'static, PlanResult<RecordBatch>> {
    let batches = async_try_stream(|mut out| async move {
        let mut reading = Reading::new(scan, piece);
        let known = reading.scan.knowledge();
        if known.pruner.as_ref().is_some_and(|pruner| !pruner.may_match(reading.taken.piece.data_file())) {
            reading.scan.counts.files_unopened.add(1);
            return Ok(());
        }
        let _reserved = match (reader.holds(), &reading.scan.source.memory) {
            (Some((what, bytes)), Some(pool)) => {
                let reserved = MemoryConsumer::new(what).register(pool);
                reserved.try_grow(bytes)?;
                Some(reserved)
            }
            _ => None,
        };
        let mut batches = reader.read(reading.held.clone());
        while let Some(batch) = batches.try_next().await.map_err(|e| reading.taken.explain(e))? {
            if let Some(batch) = reading.output(&batch)? {
                out.emit(batch).await;
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    });
    batches.boxed()
}
