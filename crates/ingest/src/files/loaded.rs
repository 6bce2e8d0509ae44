//! What is remembered of a file that was loaded whole, by `COPY INTO` or by a pipe.

use std::fs::File;
use std::io::{BufRead, BufReader};

use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::Lake;
use vatn_engine::extend::Running;
use vatn_storage::FileInfo;

use super::listing::{Stamp, blocking};

/// A position's key is this and the file's name.
pub(crate) const FILE: &str = "file:";
const CHECKS_IN_FLIGHT: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Loaded {
    #[serde(flatten)]
    pub stamp: Stamp,
    /// Of a local file, whose version is only its time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<u32>,
    pub time_ms: i64,
    pub rows: u64,
    pub rejects: u64,
    /// A later state of the file, which a pipe has reported and not loaded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed: Option<Stamp>,
    /// Why a pipe has loaded nothing of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing_since_ms: Option<i64>,
}

impl Loaded {
    pub(crate) fn new(file: &FileInfo, time_ms: i64) -> Self {
        let stamp = Stamp::of(file);
        Self {
            stamp,
            checksum: None,
            time_ms,
            rows: 0,
            rejects: 0,
            changed: None,
            error: None,
            missing_since_ms: None,
        }
    }

    /// Whether the file has the content that was loaded, even if it was touched or copied over since.
    pub(crate) async fn is_same(&self, file: &FileInfo) -> Result<bool> {
        if self.stamp.size != file.size || self.stamp.version == file.version {
            return Ok(self.stamp.size == file.size);
        }
        self.has_content_of(file).await
    }

    pub(crate) async fn has_content_of(&self, file: &FileInfo) -> Result<bool> {
        Ok(self.checksum.is_some() && checksum(file).await? == self.checksum)
    }

    pub(crate) fn has_changed(&self, name: &str, file: &FileInfo) -> Error {
        let how = match self.stamp.size {
            size if size == file.size => "it has the same size and other content".to_owned(),
            size => format!("it had {size} bytes, and has {}", file.size),
        };
        Error::data(format!("{name} has changed since it was loaded"))
            .because(how)
            .with_hint("set on_change to 'load' to add all its rows again, or to 'skip' to leave it out")
    }
}

async fn checksum(file: &FileInfo) -> Result<Option<u32>> {
    let Some(path) = file.location.local_path().map(std::path::Path::to_owned) else { return Ok(None) };
    let sum = move || {
        let (mut reader, mut sum) =
            (BufReader::with_capacity(256 << 10, File::open(path)?), crc32fast::Hasher::new());
        loop {
            let bytes = reader.fill_buf()?;
            let count = bytes.len();
            if count == 0 {
                return Ok(Some(sum.finalize()));
            }
            sum.update(bytes);
            reader.consume(count);
        }
    };
    let location = file.location.clone();
    let failed = move |error: std::io::Error| {
        let kind = match error.kind() {
            std::io::ErrorKind::NotFound => ErrorKind::NotFound,
            std::io::ErrorKind::PermissionDenied => ErrorKind::Denied,
            _ => ErrorKind::Unavailable,
        };
        Error::new(kind, format!("cannot read {location}")).because(error)
    };
    blocking(move || sum().map_err(failed)).await
}

/// The memory of each file that has just been read, or `None` for one that changed meanwhile, so that its rows
/// may be any mixture of before and after.
pub(crate) fn seal<'a>(lake: &'a Lake, files: &'a [FileInfo]) -> Running<'a, Vec<Option<Loaded>>> {
    let sealed = move |file: FileInfo| async move {
        let loaded =
            Loaded { checksum: checksum(&file).await?, ..Loaded::new(&file, lake.ambient().now_ms()) };
        let now = lake.storage().head(&file.location).await?;
        Ok((Stamp::of(&now) == loaded.stamp).then_some(loaded))
    };
    let or_gone = |sealed: Result<_>| match sealed {
        Err(e) if e.kind() == ErrorKind::NotFound => Ok(None),
        sealed => sealed,
    };
    let checks = futures::stream::iter(files.to_vec()).map(sealed).buffered(CHECKS_IN_FLIGHT);
    Box::pin(checks.map(or_gone).try_collect())
}

/// Whether a file that could not be read is no longer the one that was listed.
pub(super) async fn has_moved(lake: &Lake, file: &FileInfo) -> bool {
    match lake.storage().head(&file.location).await {
        Ok(now) => Stamp::of(&now) != Stamp::of(file),
        // A name that is not UTF-8 is listed, yet never found.
        Err(e) => {
            e.kind() == ErrorKind::NotFound && !file.location.as_str().contains(char::REPLACEMENT_CHARACTER)
        }
    }
}
