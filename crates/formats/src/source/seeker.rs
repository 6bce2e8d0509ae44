//! An input as a file that can be read at any place.

use std::io::{self, Read, Seek, SeekFrom};

use bytes::{Buf, Bytes};

use super::Input;

const FIRST_FETCH: u64 = 64 << 10;
const LARGEST_FETCH: u64 = 8 << 20;

/// Fetches more at a time for as long as it is read in order. An input that has no `read_at` is read
/// through, and opened again to go back.
pub struct Seeker {
    input: Input,
    position: u64,
    /// What was fetched last, and where it starts.
    window: (u64, Bytes),
    stream: Option<(u64, Box<dyn Read + Send>)>,
}

impl Input {
    pub fn seeker(&self) -> Seeker {
        Seeker { input: self.clone(), position: 0, window: (0, Bytes::new()), stream: None }
    }
}

impl Seeker {
    fn fetch(&mut self) -> io::Result<()> {
        let (start, held) = (self.position, self.window.1.len() as u64);
        let length = if start == self.window.0 + held { held * 2 } else { 0 };
        let end = self.input.size.min(start + length.clamp(FIRST_FETCH, LARGEST_FETCH));
        let bytes = match &self.input.read_at {
            Some(read_at) => read_at(start..end)?,
            None => {
                let (at, mut stream) = match self.stream.take().filter(|(at, _)| *at <= start) {
                    Some(stream) => stream,
                    None => (0, (self.input.open)()?),
                };
                io::copy(&mut stream.by_ref().take(start - at), &mut io::sink())?;
                let mut bytes = Vec::new();
                // Reading past the last byte is what makes a zip member check its checksum.
                let count = if end == self.input.size { end - start + 1 } else { end - start };
                stream.by_ref().take(count).read_to_end(&mut bytes)?;
                self.stream = Some((end, stream));
                bytes.into()
            }
        };
        if bytes.len() as u64 != end - start {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.window = (start, bytes);
        Ok(())
    }
}

impl Read for Seeker {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.input.size || out.is_empty() {
            return Ok(0);
        }
        if !(self.window.0..self.window.0 + self.window.1.len() as u64).contains(&self.position) {
            self.fetch()?;
        }
        let mut rest = &self.window.1[(self.position - self.window.0) as usize..];
        let count = out.len().min(rest.len());
        rest.copy_to_slice(&mut out[..count]);
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Seeker {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.input.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
