//! The numbers and runs of bytes that log blocks are made of.

use bytes::Bytes;
use vatn_base::{Error, Result};

/// What is left to read.
pub(super) struct Cursor(pub(super) Bytes);

fn cut_short() -> Error {
    Error::corrupt("a length in it is wrong")
}

impl Cursor {
    pub(super) fn take(&mut self, length: i64) -> Result<Bytes> {
        let length = usize::try_from(length).ok().filter(|length| *length <= self.0.len());
        Ok(self.0.split_to(length.ok_or_else(cut_short)?))
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(&self.take(N as i64)?);
        Ok(bytes)
    }

    pub(super) fn int(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub(super) fn long(&mut self) -> Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    /// Bytes after an [`int`](Self::int) that counts them.
    pub(super) fn sized(&mut self) -> Result<Bytes> {
        let length = self.int()?;
        self.take(length.into())
    }

    pub(super) fn avro_long(&mut self) -> Result<i64> {
        let mut zigzag = 0_u64;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array::<1>()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(cut_short())
    }

    pub(super) fn avro_bytes(&mut self) -> Result<Bytes> {
        let length = self.avro_long()?;
        self.take(length)
    }

    /// Each item must take up at least a byte.
    pub(super) fn avro_array<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        loop {
            let count = self.avro_long()?;
            if count == 0 {
                return Ok(items);
            }
            if count < 0 {
                self.avro_long()?;
            }
            for _ in 0..count.unsigned_abs() {
                items.push(item(self)?);
            }
        }
    }

    pub(super) fn finish(self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(cut_short()) }
    }
}

pub(super) fn text(bytes: &[u8]) -> Result<String> {
    String::from_utf8(bytes.to_vec()).map_err(|_| Error::corrupt("a text in it is not UTF-8"))
}
