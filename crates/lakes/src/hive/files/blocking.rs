//! Stored files for readers that block, and their batches as a stream.

use std::io::{self, Read};
use std::iter::{once, once_with};
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::runtime::Handle;
use vatn_base::{Error, Result};
use vatn_formats::{Batches, Input};
use vatn_storage::{BlockingReader, FileInfo, Storage};

/// It must be made on the runtime, and read off it.
pub(crate) fn input(storage: &Storage, file: &FileInfo) -> Input {
    let whole = Arc::new((storage.clone(), Handle::current(), file.clone()));
    let ranged = whole.clone();
    Input {
        name: file.location.to_string(),
        size: file.size,
        modified: None,
        read_at: Some(Arc::new(move |range| {
            let (storage, runtime, file) = &*ranged;
            runtime.block_on(storage.read_range(&file.location, range)).map_err(io::Error::other)
        })),
        open: Arc::new(move || {
            let (storage, runtime, file) = &*whole;
            // A local file would otherwise be opened without asking whether the table may reach it.
            runtime.block_on(storage.store(&file.location)).map_err(io::Error::other)?;
            Ok(Box::new(BlockingReader::open(storage, runtime, file)?) as Box<dyn Read + Send>)
        }),
    }
}

/// Holds a thread only while it makes a batch. It ends after its first error.
pub(crate) fn stream(
    open: impl FnOnce() -> Result<Batches> + Send + 'static,
) -> BoxStream<'static, Result<RecordBatch>> {
    let opened = |batches: Result<Batches>| batches.unwrap_or_else(|e| Box::new(once(Err(e))));
    let batches: Batches = Box::new(once_with(open).flat_map(opened));
    futures::stream::try_unfold(batches, next).boxed()
}

async fn next(mut batches: Batches) -> Result<Option<(RecordBatch, Batches)>> {
    let read = tokio::task::spawn_blocking(move || (batches.next(), batches)).await;
    let (batch, batches) = read.map_err(|e| Error::internal("reading a file failed").because(e))?;
    Ok(batch.transpose()?.map(|batch| (batch, batches)))
}
