//! Reading Avro container files: a header, and blocks of records.

use std::collections::HashMap;
use std::io::Read;

use bytes::Bytes;
use vatn_base::{Error, Result};

use super::decode::{Cursor, Node, RecordField, malformed};

/// The largest block that is inflated, against a corrupt length.
const LARGEST_BLOCK: u64 = 1 << 30;

/// Blocks are joined up to this many stored bytes. PyIceberg makes one of each record.
const JOINED_BYTES: usize = 32 << 10;

/// Some of a container's records, as they are stored.
#[derive(Debug, Clone)]
pub(crate) struct Block {
    pub(crate) records: i64,
    stored: Vec<Bytes>,
}

/// Setting one up costs more than inflating a small block.
struct Inflater {
    state: flate2::Decompress,
    scratch: Vec<u8>,
}

impl Inflater {
    fn new() -> Self {
        Self { state: flate2::Decompress::new(false), scratch: vec![0; JOINED_BYTES] }
    }

    fn append(&mut self, stored: &[u8], plain: &mut Vec<u8>) -> Option<()> {
        let Self { state, scratch } = self;
        state.reset(false);
        while (plain.len() as u64) < LARGEST_BLOCK {
            let (read, written) = (state.total_in(), state.total_out());
            let status = state
                .decompress(stored.get(read as usize..)?, scratch, flate2::FlushDecompress::None)
                .ok()?;
            plain.extend_from_slice(&scratch[..(state.total_out() - written) as usize]);
            // A stream that only lacks its end is judged by whether its records are all there.
            if status == flate2::Status::StreamEnd || (read, written) == (state.total_in(), state.total_out())
            {
                return Some(());
            }
        }
        None
    }
}

/// A container file: all of it, or as much as it has been fed.
pub(crate) struct Container {
    metadata: HashMap<Vec<u8>, Vec<u8>>,
    schema: Node,
    sync: [u8; 16],
    body: Cursor,
}

impl Container {
    pub(crate) fn open(file: Bytes) -> Result<Self> {
        let mut body = Cursor { block: file, at: 0 };
        if body.take(4).ok() != Some(super::MAGIC) {
            return Err(malformed("it is not an Avro file"));
        }
        let mut metadata = HashMap::new();
        body.blocks(|cursor| {
            metadata.insert(cursor.sized(None)?.to_vec(), cursor.sized(None)?.to_vec());
            Ok(())
        })?;
        let schema = (metadata.get(b"avro.schema".as_slice()))
            .and_then(|text| Node::parse(&serde_json::from_slice(text).ok()?, &mut HashMap::new()))
            .ok_or_else(|| malformed("its Avro schema is malformed"))?;
        Ok(Self { metadata, schema, sync: body.array()?, body })
    }

    pub(crate) fn property(&self, name: &str) -> Option<&str> {
        std::str::from_utf8(self.metadata.get(name.as_bytes())?).ok()
    }

    fn inflate(&self, block: &Block) -> Result<Bytes> {
        let (mut plain, mut inflater) = (Vec::new(), None);
        for stored in &block.stored {
            let inflated = match self.property("avro.codec").unwrap_or("null") {
                "null" => {
                    plain.extend_from_slice(stored);
                    continue;
                }
                "deflate" => inflater.get_or_insert_with(Inflater::new).append(stored, &mut plain),
                "zstandard" => zstd::Decoder::with_buffer(&stored[..])
                    .and_then(|decoder| {
                        decoder.take(LARGEST_BLOCK.saturating_sub(plain.len() as u64)).read_to_end(&mut plain)
                    })
                    .ok()
                    .map(drop),
                "snappy" => {
                    let (data, checksum) = stored.split_at(stored.len().saturating_sub(4));
                    let data = snap::raw::Decoder::new().decompress_vec(data).ok();
                    data.filter(|data| crc32fast::hash(data).to_be_bytes() == checksum)
                        .map(|data| plain.extend(data))
                }
                other => return Err(Error::unsupported(format!("the Avro codec {other} is not supported"))),
            };
            inflated.ok_or_else(|| malformed("a block does not decompress"))?;
        }
        plain.shrink_to_fit();
        Ok(plain.into())
    }

    pub(crate) fn fields(&self) -> Result<&[RecordField]> {
        self.schema.fields()
    }

    /// Takes the blocks, after which it no longer holds the file.
    pub(crate) fn blocks(&mut self) -> Result<Vec<Block>> {
        let (mut body, mut blocks) =
            (std::mem::replace(&mut self.body, Cursor::new(Bytes::new(), 0)), Vec::new());
        let mut joined = JOINED_BYTES;
        while body.at < body.block.len() {
            let (records, stored) = (body.varint()?, body.sized(None)?);
            joined += stored.len();
            match blocks.last_mut().filter(|_| joined < JOINED_BYTES) {
                Some(Block { records: sum, stored: parts }) => {
                    *sum = sum.saturating_add(records);
                    parts.push(stored);
                }
                None => {
                    joined = stored.len();
                    blocks.push(Block { records, stored: vec![stored] });
                }
            }
            if body.array()? != self.sync {
                return Err(malformed("a block does not end where it should"));
            }
        }
        Ok(blocks)
    }

    /// Takes the next block, if it has all of one.
    pub(crate) fn next_block(&mut self) -> Result<Option<Block>> {
        let start = self.body.at;
        match (self.body.varint(), self.body.sized(None), self.body.array::<16>()) {
            (Ok(records), Ok(stored), Ok(sync)) if sync == self.sync => {
                Ok(Some(Block { records, stored: vec![stored] }))
            }
            (Ok(_), Ok(_), Ok(_)) => Err(malformed("a block does not end where it should")),
            _ => {
                self.body.at = start;
                Ok(None)
            }
        }
    }

    pub(crate) fn bytes_left(&self) -> usize {
        self.body.block.len() - self.body.at
    }

    /// Takes in the bytes that follow those it has.
    pub(crate) fn feed(&mut self, more: &[u8]) {
        self.body = Cursor::new([&self.body.block[self.body.at..], more].concat().into(), 0);
    }

    /// Decodes the records of a block, and also gives the bytes that they were read from.
    pub(crate) fn records_of<T>(
        &self,
        block: &Block,
        mut record: impl FnMut(&mut Cursor, &[RecordField]) -> Result<T>,
    ) -> Result<(Bytes, Vec<T>)> {
        let (mut cursor, mut records) = (Cursor::new(self.inflate(block)?, 0), Vec::new());
        for _ in 0..block.records.min(cursor.block.len() as i64) {
            records.push(record(&mut cursor, self.fields()?)?);
        }
        if cursor.at != cursor.block.len() {
            return Err(malformed("a block holds more than its records"));
        }
        Ok((cursor.block, records))
    }

    /// Decodes every record.
    pub(crate) fn records<T>(
        mut self,
        mut record: impl FnMut(&mut Cursor, &[RecordField]) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut records = Vec::new();
        for block in self.blocks()? {
            records.extend(self.records_of(&block, &mut record)?.1);
        }
        Ok(records)
    }
}
