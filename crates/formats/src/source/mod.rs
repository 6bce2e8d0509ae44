//! From stored bytes to runs of whole records in UTF-8.

mod archive;
mod chunk;
mod compression;
mod detect;
mod encoding;
mod fault;
mod frames;
mod seeker;
mod syntax;
mod text;
mod whole;

use std::fmt;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

pub use chunk::Chunk;
pub(crate) use chunk::{Cutter, TRUNCATED_RAW_BYTES};
pub use compression::{Compression, Encoder};
pub use detect::Format;
pub(crate) use fault::{Fault, Passage, lines};
pub(crate) use frames::{Frame, Frames, legible, line_at};
pub use seeker::Seeker;
pub(crate) use syntax::Syntax;
pub(crate) use text::{Plain, Storage, TextStream, undecodable, wrapped};

type ReadAt = dyn Fn(Range<u64>) -> io::Result<Bytes> + Send + Sync;

/// A file that can be read from its start any number of times.
#[derive(Clone)]
pub struct Input {
    /// Shown in errors. Its extension is a hint at the format.
    pub name: String,
    pub size: u64,
    /// An I/O error that wraps a [`vatn_base::Error`] is passed on as that error.
    pub open: Arc<dyn Fn() -> io::Result<Box<dyn Read + Send>> + Send + Sync>,
    /// Reads a range, if that is cheaper than reading up to it.
    pub read_at: Option<Arc<ReadAt>>,
    /// When it was last written, in microseconds. It dates the lines of a log that give no year.
    pub modified: Option<i64>,
}

impl Input {
    /// A file that is already in memory.
    pub fn from_bytes(name: impl Into<String>, bytes: impl Into<Arc<[u8]>>) -> Self {
        let bytes = Bytes::from_owner::<Arc<[u8]>>(bytes.into());
        let whole = bytes.clone();
        let read_at =
            move |range: Range<u64>| match range.start <= range.end && range.end <= whole.len() as u64 {
                true => Ok(whole.slice(range.start as usize..range.end as usize)),
                false => Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
            };
        Self {
            name: name.into(),
            size: bytes.len() as u64,
            open: Arc::new(move || Ok(Box::new(io::Cursor::new(bytes.clone())))),
            read_at: Some(Arc::new(read_at)),
            modified: None,
        }
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input").field("name", &self.name).field("size", &self.size).finish_non_exhaustive()
    }
}
