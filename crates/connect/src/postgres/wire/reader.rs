//! The fields of a message.

use vatn_base::{Error, Result};

#[cold]
pub(in crate::postgres) fn garbled() -> Error {
    Error::corrupt("the server's answer does not follow PostgreSQL's protocol")
}

#[derive(Clone, Copy)]
pub(in crate::postgres) struct Reader<'a>(&'a [u8]);

macro_rules! numbers {
    ($($ty:ident),*) => {$(
        #[inline]
        pub fn $ty(&mut self) -> Result<$ty> {
            let (bytes, rest) = self.0.split_first_chunk().ok_or_else(garbled)?;
            self.0 = rest;
            Ok($ty::from_be_bytes(*bytes))
        }
    )*};
}

impl<'a> Reader<'a> {
    pub fn new(body: &'a [u8]) -> Self {
        Self(body)
    }

    numbers!(u8, u16, i32, u32, u64);

    #[inline]
    pub fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        let (bytes, rest) = self.0.split_at_checked(length).ok_or_else(garbled)?;
        self.0 = rest;
        Ok(bytes)
    }

    pub fn rest(self) -> &'a [u8] {
        self.0
    }

    /// Bytes up to a NUL.
    pub fn terminated(&mut self) -> Result<&'a [u8]> {
        let length = self.0.iter().position(|byte| *byte == 0).ok_or_else(garbled)?;
        Ok(&self.bytes(length + 1)?[..length])
    }

    pub fn text(&mut self) -> Result<&'a str> {
        str::from_utf8(self.terminated()?).map_err(|_| garbled())
    }

    /// A value after its length, or a null.
    #[inline]
    pub fn value(&mut self) -> Result<Option<&'a [u8]>> {
        usize::try_from(self.i32()?).ok().map(|length| self.bytes(length)).transpose()
    }
}
