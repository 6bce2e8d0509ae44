//! The stored bytes of one column of one row group, and the way to its pages.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use parquet::column::page::PageReader;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use vatn_storage::{LocalFile, Parts};

use super::damaged;
use crate::read::Footer;

/// Most page headers fit in this many bytes.
const HEADER_BYTES: u64 = 256;

#[derive(Debug, Clone)]
pub(super) enum Stored {
    /// Read a page at a time, so that its bytes are still in the processor's cache when they are decompressed.
    Local(Arc<LocalFile>),
    /// Parts of a remote file, which may be the cache's own blocks.
    Fetched(Arc<Parts>),
}

impl Stored {
    /// At least `least` bytes from `start`. A local read goes into `spare` if nothing else holds that.
    fn read(&self, start: u64, least: u64, most: u64, spare: &mut Bytes) -> Result<Bytes> {
        let outside = || damaged("a page lies outside its column");
        match self {
            Self::Local(file) => {
                let length = most.min(file.size().saturating_sub(start)) as usize;
                if (length as u64) < least {
                    return Err(damaged("the file has been cut short"));
                }
                let mut buffer = std::mem::take(spare).try_into_mut().unwrap_or_default();
                if buffer.len() < length {
                    buffer = bytes::BytesMut::zeroed(length + length / 8);
                }
                file.read_at(start, &mut buffer[..length])
                    .map_err(|e| ParquetError::External(Box::new(e)))?;
                *spare = buffer.freeze();
                Ok(spare.slice(..length))
            }
            Self::Fetched(parts) => match parts.starting_at(start) {
                Some(held) if held.len() as u64 >= least => {
                    Ok(held.slice(..most.min(held.len() as u64) as usize))
                }
                _ => parts.get(start..start.saturating_add(least)).ok_or_else(outside),
            },
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Chunk {
    pub(super) stored: Stored,
    pub(super) footer: Arc<Footer>,
    pub(super) group: usize,
    pub(super) leaf: usize,
}

impl Chunk {
    pub(super) fn metadata(&self) -> &ColumnChunkMetaData {
        self.footer.metadata.row_group(self.group).column(self.leaf)
    }

    pub(super) fn rows(&self) -> usize {
        self.footer.group_rows(self.group).len()
    }

    pub(super) fn pages(&self) -> Result<Box<dyn PageReader>> {
        let bytes = self.footer.chunk_bytes(self.group, self.leaf);
        let source = Source { stored: self.stored.clone(), bytes, spare: Mutex::default() };
        let locations = self.footer.page_locations(self.group, self.leaf).map(<[_]>::to_vec);
        Ok(Box::new(SerializedPageReader::new(Arc::new(source), self.metadata(), self.rows(), locations)?))
    }
}

struct Source {
    stored: Stored,
    bytes: Range<u64>,
    spare: Mutex<Bytes>,
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.bytes.end
    }
}

impl ChunkReader for Source {
    type T = Header;

    fn get_read(&self, start: u64) -> Result<Header> {
        Ok(Header { stored: self.stored.clone(), next: start, held: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.stored.read(start, length as u64, length as u64, &mut self.spare.lock())
    }
}

/// The bytes of a page header, whose length is known only once it has been read.
struct Header {
    stored: Stored,
    next: u64,
    held: Bytes,
}

impl Read for Header {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.held.is_empty() {
            self.held =
                self.stored.read(self.next, 1, HEADER_BYTES, &mut Bytes::new()).map_err(io::Error::other)?;
            self.next += self.held.len() as u64;
        }
        let count = out.len().min(self.held.len());
        self.held.copy_to_slice(&mut out[..count]);
        Ok(count)
    }
}
