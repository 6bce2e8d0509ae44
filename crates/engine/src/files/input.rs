//! Stored files as the input of the readers, which block.

use std::sync::Arc;

use vatn_base::{Error, Result};
use vatn_formats::Input;
use vatn_storage::{BlockingReader, FileInfo};

use crate::session::Session;

pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|e| Err(Error::internal("reading a file failed").because(e)))
}

/// A file's name in errors.
pub(crate) fn shown_name(file: &vatn_storage::Location) -> String {
    let here = vatn_storage::Location::parse(".").ok();
    here.and_then(|here| file.relative_to(&here).map(str::to_owned)).unwrap_or_else(|| file.to_string())
}

pub(super) fn input(session: &Session, file: &FileInfo) -> Input {
    let (storage, runtime, opened) =
        (session.lake.storage().clone(), tokio::runtime::Handle::current(), file.clone());
    let (ranged, waiting, location) = (storage.clone(), runtime.clone(), file.location.clone());
    Input {
        name: session.file_name(&file.location),
        size: file.size,
        modified: Some(file.modified_ms.saturating_mul(1000)),
        read_at: Some(Arc::new(move |range| {
            waiting.block_on(ranged.read_range(&location, range)).map_err(std::io::Error::other)
        })),
        open: Arc::new(move || Ok(Box::new(BlockingReader::open(&storage, &runtime, &opened)?))),
    }
}
