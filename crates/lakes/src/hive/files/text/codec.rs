//! Undoing the compression that a text file's name stands for.

use std::io::{self, Cursor, Read};

use vatn_base::{Error, Result};
use vatn_formats::{Compression, Input};

const HEAD_BYTES: u64 = 512;
/// Hadoop's blocks are 256 KB unless it is told otherwise.
const LARGEST_BLOCK: usize = 256 << 20;

/// The store's own error, if that is what it is.
pub(super) fn unreadable(error: io::Error) -> Error {
    let own = error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()).cloned();
    own.unwrap_or_else(|| Error::corrupt("the file is truncated or damaged").because(error))
}

/// Snappy in Hadoop's framing: each block's plain size, and then its chunks, each after its stored size.
struct Snappy<R> {
    stored: R,
    plain: Cursor<Vec<u8>>,
    /// What the block's further chunks must add.
    missing: usize,
}

impl<R: Read> Snappy<R> {
    fn fetch(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.stored.by_ref().take(count as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// `None` at the end of the file.
    fn size(&mut self) -> io::Result<Option<usize>> {
        let bytes = self.fetch(4)?;
        if bytes.is_empty() {
            return Ok(None);
        }
        let bytes = <[u8; 4]>::try_from(bytes).map_err(|_| io::ErrorKind::UnexpectedEof)?;
        match u32::from_be_bytes(bytes) as usize {
            size @ ..=LARGEST_BLOCK => Ok(Some(size)),
            _ => Err(io::Error::other("it is not Snappy in Hadoop's blocks")),
        }
    }
}

impl<R: Read> Read for Snappy<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.plain.position() == self.plain.get_ref().len() as u64 {
            if self.missing == 0 {
                let Some(size) = self.size()? else { return Ok(0) };
                self.missing = size;
                continue;
            }
            let size = self.size()?.ok_or(io::ErrorKind::UnexpectedEof)?;
            let chunk = self.fetch(size)?;
            let left = self.missing.checked_sub(snap::raw::decompress_len(&chunk)?);
            self.missing = left.ok_or_else(|| io::Error::other("a block is longer than it says"))?;
            self.plain = Cursor::new(snap::raw::Decoder::new().decompress_vec(&chunk)?);
        }
        self.plain.read(out)
    }
}

/// The format whose files start so, if that is not text.
fn binary_format(head: &[u8]) -> Option<&'static str> {
    match head {
        [b'P', b'A', b'R', b'1', 0x15, ..] => Some("Parquet"),
        [b'O', b'b', b'j', 1, ..] => Some("Avro"),
        [b'S', b'E', b'Q', 6, ..] => Some("a SequenceFile"),
        [b'O', b'R', b'C', rest @ ..] if rest.contains(&0) => Some("ORC"),
        _ => None,
    }
}

pub(super) fn open(input: &Input) -> Result<Box<dyn Read + Send>> {
    let (mut stored, mut head) = ((input.open)().map_err(unreadable)?, Vec::new());
    stored.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(unreadable)?;
    if let Some(format) = binary_format(&head) {
        return Err(Error::data(format!("the file is {format}, and the table is stored as text"))
            .with_hint("move the file away, or create the table with the right STORED AS"));
    }
    let compression = match Compression::from_name(&input.name) {
        Compression::None => Compression::from_magic(&head),
        named => named,
    };
    let stored = Cursor::new(head).chain(stored);
    match input.name.rsplit('.').next().unwrap_or_default() {
        "deflate" => Ok(Box::new(flate2::read::ZlibDecoder::new(stored))),
        "snappy" => Ok(Box::new(Snappy { stored, plain: Cursor::default(), missing: 0 })),
        codec @ ("lzo" | "lzo_deflate" | "lz4" | "xz" | "br" | "zip") => {
            Err(Error::unsupported(format!("text that is compressed as .{codec} is not supported"))
                .with_hint("vatn reads .gz, .bz2, .zst, .deflate and .snappy"))
        }
        _ => compression.decoder(stored).map_err(unreadable),
    }
}
