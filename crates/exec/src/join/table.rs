//! A join's build side in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_empty_array};
use arrow::compute::concat;
use datafusion::common::{JoinSide, Result};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::spill::get_record_batch_memory_size;

use super::codes::Coder;
use super::index::Index;
use super::spec::Spec;
use crate::memory::compact_column;
use crate::{KeySet, KeySlot};

/// What a row needs while it is indexed, besides its values.
const INDEX_BYTES: usize = 24;
/// A table this small is made whatever else holds the memory: spilling it would take more.
const GRANTED_BYTES: usize = 2 << 20;
/// Rows are numbered in 32 bits.
const MOST_ROWS: usize = 1 << 31;

/// The build side's rows so far, and the memory that their table will need.
pub(super) struct Gathered {
    batches: Vec<RecordBatch>,
    rows: usize,
    memory: MemoryReservation,
}

/// A slice of a large batch is charged for its own rows, since the table copies it.
fn bytes(column: &ArrayRef) -> usize {
    let strings = (column.as_string_view_opt().map(|text| text.total_buffer_bytes_used()))
        .or_else(|| column.as_binary_view_opt().map(|bytes| bytes.total_buffer_bytes_used()));
    match (strings, column.data_type().primitive_width()) {
        (Some(strings), _) => strings + column.len() * size_of::<u128>(),
        (_, Some(width)) => column.len() * width,
        _ => RecordBatch::try_from_iter([("", column.clone())])
            .map_or(0, |one| get_record_batch_memory_size(&one)),
    }
}

impl Gathered {
    pub(super) fn new(memory: MemoryReservation) -> Self {
        Self { batches: Vec::new(), rows: 0, memory }
    }

    /// Keeps a batch, and tells whether there was room for it.
    pub(super) fn add(&mut self, batch: RecordBatch) -> bool {
        let needed = batch.columns().iter().map(bytes).sum::<usize>() + batch.num_rows() * INDEX_BYTES;
        let has_room = self.memory.try_grow(needed).is_ok();
        if !has_room {
            self.memory.grow(needed);
        }
        self.rows += batch.num_rows();
        self.batches.push(batch);
        (has_room || self.memory.size() <= GRANTED_BYTES) && self.rows < MOST_ROWS
    }

    pub(super) fn take(&mut self) -> (Vec<RecordBatch>, MemoryReservation) {
        self.rows = 0;
        (std::mem::take(&mut self.batches), self.memory.take())
    }
}

pub(super) struct Table {
    pub(super) rows: usize,
    pub(super) columns: Vec<ArrayRef>,
    /// Empty if codes prove the keys equal and NULL keys need no finding.
    pub(super) keys: Vec<ArrayRef>,
    pub(super) coder: Coder,
    pub(super) index: Index,
    /// Whether each row has met a match, if that matters.
    matched: Vec<AtomicBool>,
    _memory: MemoryReservation,
}

impl Table {
    /// Also leaves the keys of some columns in `slots`.
    pub(super) fn new(spec: &Spec, gathered: &mut Gathered, slots: &[(usize, KeySlot)]) -> Result<Self> {
        let rows = gathered.rows;
        let (batches, memory) = gathered.take();
        let mut parts = vec![Vec::new(); spec.build.schema.fields().len()];
        for batch in batches {
            parts.iter_mut().zip(batch.columns()).for_each(|(part, column)| part.push(column.clone()));
        }
        // One column at a time, so that only one is ever held twice.
        let whole = parts.into_iter().zip(spec.build.schema.fields()).map(|(part, field)| {
            Ok(match part.iter().map(AsRef::as_ref).collect::<Vec<_>>().as_slice() {
                [] => new_empty_array(field.data_type()),
                arrays => compact_column(&concat(arrays)?),
            })
        });
        let mut columns = whole.collect::<Result<Vec<_>>>()?;
        let mut keys = spec.build.keys(&columns);
        columns.truncate(spec.build.carried);
        let coder = Coder::new(&keys, spec.nulls_match);
        let index = Index::new(&coder.codes(&keys)?, coder.span());
        for (key, slot) in slots {
            let bits = index.bits().filter(|_| keys.len() == 1).cloned();
            let admits_null = spec.nulls_match && keys[*key].null_count() > 0;
            slot.publish((!admits_null).then(|| KeySet::new(&keys[*key], bits)).transpose()?);
        }
        let marked = if spec.singles(JoinSide::Left).is_some() { rows } else { 0 };
        keys.retain(|_| coder.span().is_none() || marked > 0);
        let only_keys = keys.iter().filter(|key| !columns.iter().any(|column| Arc::ptr_eq(column, key)));
        memory.resize(columns.iter().chain(only_keys).map(bytes).sum::<usize>() + index.bytes() + marked);
        let matched = (0..marked).map(|_| AtomicBool::new(false)).collect();
        Ok(Self { rows, columns, keys, coder, index, matched, _memory: memory })
    }

    pub(super) fn is_matched(&self, row: u32) -> bool {
        self.matched[row as usize].load(Ordering::Relaxed)
    }

    /// Tells whether the row had no match before. Looking first leaves other threads their cached copy.
    pub(super) fn mark(&self, row: u32) -> bool {
        let is_new = !self.is_matched(row);
        if is_new {
            self.matched[row as usize].store(true, Ordering::Relaxed);
        }
        is_new
    }
}
