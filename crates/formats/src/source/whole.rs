//! A file in memory, for formats that are not read from start to end.

use std::io::Read;

use bytes::Bytes;
use vatn_base::{Error, Result};

use super::text::{Plain, wrapped};
use super::{Compression, Input};

/// The most that is held of a file that must be unpacked before it can be read at any place.
const MAX_UNPACKED_BYTES: usize = 1 << 30;

impl Input {
    /// All its bytes after decompression, unless they are more than `limit`.
    pub(crate) fn whole(&self, limit: usize) -> Result<Option<Bytes>> {
        let mut bytes = Vec::new();
        let read = Plain::open(self, None)?.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes);
        let damaged = |error| Error::data(format!("{} is truncated or damaged", self.name)).because(error);
        read.map_err(|error| wrapped(&error).unwrap_or_else(|| damaged(error)))?;
        Ok((bytes.len() <= limit).then(|| bytes.into()))
    }

    /// The same file with a `read_at`, and decompressed.
    pub(crate) fn with_ranges(&self) -> Result<Self> {
        if let Some(read_at) = &self.read_at {
            let magic =
                read_at(0..self.size.min(8)).map_err(|error| super::text::unreadable(&self.name, &error))?;
            if Compression::from_magic(&magic) == Compression::None {
                return Ok(self.clone());
            }
        }
        let bytes = self.whole(MAX_UNPACKED_BYTES)?.ok_or_else(|| {
            Error::limit(format!("{} unpacks to more than {} MiB", self.name, MAX_UNPACKED_BYTES >> 20))
                .with_hint("unpack it first")
        })?;
        Ok(Self::from_bytes(self.name.clone(), &bytes[..]))
    }
}
