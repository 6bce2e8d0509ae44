//! What the cache keeps, and under which key.

use std::io::{self, Read, Write};
use std::sync::Arc;

use bytes::Bytes;
use foyer::Code;
use ring::digest::{Context, SHA256};

use crate::Location;

/// Small enough that a look-up fetches little that it does not need, and large enough for most pages.
pub(super) const BLOCK_BYTES: u64 = 256 << 10;
/// What the memory cache spends on an entry.
const ENTRY_BYTES: usize = 256;

pub(crate) type Digest = [u8; 32];

/// No two lists of parts have the same digest, whoever chooses them.
pub(crate) fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Digest {
    let (mut context, mut digest) = (Context::new(&SHA256), Digest::default());
    for part in parts {
        context.update(&(part.len() as u64).to_le_bytes());
        context.update(part);
    }
    digest.copy_from_slice(context.finish().as_ref());
    digest
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) file: Digest,
    pub(super) number: u64,
}

#[derive(Debug, Clone)]
pub(super) struct Block {
    /// Shorter than [`BLOCK_BYTES`] only at the end of its file.
    pub(super) bytes: Bytes,
    /// Kept in memory alone.
    pub(super) file: Option<Arc<Location>>,
}

impl Block {
    pub(super) fn weight(&self) -> usize {
        self.bytes.len() + ENTRY_BYTES
    }
}

fn array<const N: usize>(reader: &mut impl Read) -> foyer::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map(|()| bytes).map_err(foyer::Error::io_error)
}

impl Code for Key {
    fn encode(&self, writer: &mut impl Write) -> foyer::Result<()> {
        let written =
            writer.write_all(&self.file).and_then(|()| writer.write_all(&self.number.to_le_bytes()));
        written.map_err(foyer::Error::io_error)
    }

    fn decode(reader: &mut impl Read) -> foyer::Result<Self> {
        Ok(Self { file: array(reader)?, number: u64::from_le_bytes(array(reader)?) })
    }

    fn estimated_size(&self) -> usize {
        size_of::<Self>()
    }
}

impl Code for Block {
    fn encode(&self, writer: &mut impl Write) -> foyer::Result<()> {
        let length = (self.bytes.len() as u64).to_le_bytes();
        writer.write_all(&length).and_then(|()| writer.write_all(&self.bytes)).map_err(foyer::Error::io_error)
    }

    /// The library's checksum does not cover the header that says how to read this, so the length is not trusted.
    fn decode(reader: &mut impl Read) -> foyer::Result<Self> {
        let length = u64::from_le_bytes(array(reader)?);
        let mut bytes = Vec::with_capacity(length.min(BLOCK_BYTES) as usize);
        reader.take(length.min(BLOCK_BYTES)).read_to_end(&mut bytes).map_err(foyer::Error::io_error)?;
        if bytes.len() as u64 != length {
            return Err(foyer::Error::io_error(io::ErrorKind::InvalidData.into()));
        }
        Ok(Self { bytes: bytes.into(), file: None })
    }

    fn estimated_size(&self) -> usize {
        size_of::<u64>() + self.bytes.len()
    }
}
