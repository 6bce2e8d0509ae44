//! The blocks of a container file, checked and decompressed.
//!
//! The library's own reader takes a file that breaks off inside a block for one that ends before it, compares
//! no markers, and decompresses without a limit.

use std::io::{self, BufRead, BufReader, Read};

use arrow_avro::compression::CompressionCodec;
use arrow_avro::reader::read_header_info;
use vatn_base::{Error, Result};

use crate::source::{Plain, wrapped};
use crate::typed::damaged;
use crate::{Format, Input};

const MAX_BLOCK_BYTES: u64 = 256 << 20;
const MAX_HEADER_BYTES: u64 = 16 << 20;
/// Blocks are often of 16 KiB, which is too little for a batch.
const RUN_BYTES: usize = 2 << 20;
const RUN_ROWS: usize = 16_384;

/// The rows of some blocks, one after another.
#[derive(Default)]
pub(super) struct Run {
    pub rows: usize,
    pub bytes: Vec<u8>,
}

pub(super) struct Blocks {
    name: String,
    file: BufReader<Plain>,
    pub schema: String,
    codec: Option<CompressionCodec>,
    sync: [u8; 16],
}

pub(super) fn put_long(out: &mut Vec<u8>, number: u64) {
    let mut rest = number << 1;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

impl Blocks {
    pub fn open(input: &Input) -> Result<Self> {
        let (name, mut file) = (input.name.clone(), BufReader::new(Plain::open(input, None)?));
        file.fill_buf().map_err(|error| explain(&name, &error))?;
        let header = read_header_info(file.by_ref().take(MAX_HEADER_BYTES));
        let header = header.map_err(|error| damaged(&name, Format::Avro, error))?;
        let schema = header.writer_schema().map_err(|error| damaged(&name, Format::Avro, error))?.json_string;
        let refusal = |cause: String| {
            Error::unsupported(format!("the codec of {name} is not supported"))
                .because(cause)
                .with_hint("write it with deflate, snappy, zstandard or bzip2")
        };
        let codec = match header.compression().map_err(|error| refusal(error.to_string()))? {
            Some(CompressionCodec::Xz) => return Err(refusal("it is xz".to_owned())),
            codec => codec,
        };
        Ok(Self { name, file, schema, codec, sync: header.sync() })
    }

    pub fn next_run(&mut self) -> Result<Option<Run>> {
        let mut run = Run::default();
        while run.rows < RUN_ROWS && run.bytes.len() < RUN_BYTES {
            if !self.add_block(&mut run).map_err(|error| explain(&self.name, &error))? {
                break;
            }
        }
        Ok((run.rows > 0).then_some(run))
    }

    /// Says whether there was one.
    fn add_block(&mut self, run: &mut Run) -> io::Result<bool> {
        if self.file.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let (rows, size) = (self.count()?, self.count()?);
        let (mut stored, mut sync) = (Vec::new(), [0; 16]);
        self.file.by_ref().take(size.min(MAX_BLOCK_BYTES + 1)).read_to_end(&mut stored)?;
        self.check_size(stored.len())?;
        self.file.read_exact(&mut sync)?;
        if sync != self.sync {
            return Err(io::Error::other("a block does not end with the file's marker"));
        }
        let start = run.bytes.len();
        self.decompress(&stored, &mut run.bytes)?;
        let length = run.bytes.len() - start;
        self.check_size(length)?;
        if rows > length as u64 || (rows == 0 && length > 0) {
            return Err(io::Error::other(format!("a block of {length} bytes claims {rows} rows")));
        }
        run.rows += rows as usize;
        Ok(true)
    }

    fn check_size(&self, bytes: usize) -> io::Result<()> {
        if bytes as u64 <= MAX_BLOCK_BYTES {
            return Ok(());
        }
        let problem = format!("{} has a block beyond the limit of {} MiB", self.name, MAX_BLOCK_BYTES >> 20);
        Err(io::Error::other(Error::limit(problem).with_hint("write it with a smaller sync interval")))
    }

    /// A `long` that cannot be negative.
    fn count(&mut self) -> io::Result<u64> {
        let (mut zigzag, mut byte) = (0_u64, [0]);
        for shift in (0..63).step_by(7) {
            self.file.read_exact(&mut byte)?;
            zigzag |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                break;
            }
        }
        if byte[0] >= 0x80 || zigzag & 1 == 1 {
            return Err(io::Error::other("a block has an impossible size"));
        }
        Ok(zigzag >> 1)
    }

    fn decompress(&self, stored: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let plain: Box<dyn Read> = match self.codec {
            Some(CompressionCodec::Deflate) => Box::new(flate2::bufread::DeflateDecoder::new(stored)),
            Some(CompressionCodec::ZStandard) => Box::new(zstd::Decoder::with_buffer(stored)?),
            Some(CompressionCodec::Bzip2) => Box::new(bzip2::bufread::BzDecoder::new(stored)),
            Some(CompressionCodec::Snappy) => {
                let (packed, checksum) = stored.split_last_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
                self.check_size(snap::raw::decompress_len(packed)?)?;
                let plain = snap::raw::Decoder::new().decompress_vec(packed)?;
                if crc32fast::hash(&plain) != u32::from_be_bytes(*checksum) {
                    return Err(io::Error::other("a block does not have its checksum"));
                }
                Box::new(io::Cursor::new(plain))
            }
            Some(CompressionCodec::Xz) | None => Box::new(stored),
        };
        plain.take(MAX_BLOCK_BYTES + 1).read_to_end(out).map(drop)
    }
}

fn explain(name: &str, error: &io::Error) -> Error {
    wrapped(error).unwrap_or_else(|| match error.kind() {
        io::ErrorKind::UnexpectedEof => damaged(name, Format::Avro, "it ends inside a block"),
        _ => damaged(name, Format::Avro, error),
    })
}
