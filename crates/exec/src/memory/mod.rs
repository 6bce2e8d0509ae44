//! What a statement may hold in memory, and where the rest goes.

mod disk;
mod machine;
mod pool;

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{ByteViewType, DataType};
use datafusion::common::Result;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};

pub use machine::default_memory_limit;
pub use pool::Budget;

/// How many sorted runs are merged at once.
pub(crate) const MERGE_WIDTH: usize = 32;
/// Each batch that takes strings from a column copies its list of buffers.
const MOST_BUFFERS: usize = 64;

/// The memory and the spill files of one session. Without a folder, those go to the system's.
pub fn runtime(
    limit: usize,
    threads: usize,
    budget: Arc<Budget>,
    spill_folder: Option<PathBuf>,
) -> Result<Arc<RuntimeEnv>> {
    let disk = DiskManagerBuilder::default()
        .with_temp_file_factory(Arc::new(disk::Disk::new(spill_folder)))
        .with_max_spill_merge_fan_in(MERGE_WIDTH);
    RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(pool::Pool::new(limit, threads, budget)))
        .with_disk_manager_builder(disk)
        .build_arc()
}

/// The same rows, fit to be kept: a few strings no longer hold on to the large buffers that they came in.
pub fn compact(batch: RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(compact_column).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)
}

pub(crate) fn compact_column(column: &ArrayRef) -> ArrayRef {
    let compacted = match column.data_type() {
        DataType::Utf8View => compact_views(column.as_string_view()),
        DataType::BinaryView => compact_views(column.as_binary_view()),
        _ => None,
    };
    compacted.unwrap_or_else(|| column.clone())
}

fn compact_views<T: ByteViewType>(array: &GenericByteViewArray<T>) -> Option<ArrayRef> {
    let buffers = array.data_buffers();
    let held: usize = buffers.iter().map(|buffer| buffer.capacity().max(buffer.len())).sum();
    let is_wasteful = held > 0 && held > 2 * array.total_buffer_bytes_used();
    (is_wasteful || buffers.len() > MOST_BUFFERS).then(|| Arc::new(array.gc()) as ArrayRef)
}
