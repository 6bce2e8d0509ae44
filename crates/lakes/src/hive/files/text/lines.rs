//! Cutting a file into lines as Hadoop does: at `\n`, `\r` or both, whatever quotes or escapes say.

use std::io::Read;
use std::ops::Range;

use vatn_base::{Error, Result};

use super::codec::unreadable;

const READ_BYTES: u64 = 1 << 20;
const RUN_LINES: usize = 8192;
const RUN_BYTES: usize = 8 << 20;
const LONGEST_LINE: usize = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub(super) struct Lines {
    file: Box<dyn Read + Send>,
    is_read: bool,
    buffer: Vec<u8>,
    /// Where the next run starts in the buffer, and how many lines came before that.
    start: usize,
    passed: usize,
    header: usize,
    footer: usize,
}

impl Lines {
    /// It leaves out the first `header` lines and the last `footer`.
    pub(super) fn new(file: Box<dyn Read + Send>, header: usize, footer: usize) -> Self {
        Self { file, is_read: false, buffer: Vec::new(), start: 0, passed: 0, header, footer }
    }

    fn fill(&mut self) -> Result<()> {
        let is_first = self.buffer.is_empty() && self.passed == 0;
        let read = self.file.by_ref().take(READ_BYTES).read_to_end(&mut self.buffer).map_err(unreadable)?;
        self.is_read = (read as u64) < READ_BYTES;
        if is_first && self.buffer.starts_with(BYTE_ORDER_MARK) {
            self.buffer.drain(..BYTE_ORDER_MARK.len());
        }
        Ok(())
    }

    /// The line that starts at `from`, and where the next one does.
    fn line_at(&mut self, from: usize) -> Result<Option<(Range<usize>, usize)>> {
        let mut searched = from;
        loop {
            let (found, length) =
                (memchr::memchr2(b'\n', b'\r', &self.buffer[searched..]), self.buffer.len());
            match found.map(|at| searched + at) {
                Some(end) if end + 1 < length || self.is_read => {
                    let mark = if self.buffer[end..].starts_with(b"\r\n") { 2 } else { 1 };
                    return Ok(Some((from..end, end + mark)));
                }
                None if self.is_read => return Ok((from < length).then_some((from..length, length))),
                end => searched = end.unwrap_or(length),
            }
            if length - from > LONGEST_LINE {
                return Err(Error::limit(format!("a line is longer than {} MB", LONGEST_LINE >> 20))
                    .with_hint("check that the file is text"));
            }
            self.fill()?;
        }
    }

    /// Forgets the lines that have been passed, once that is worth moving the rest.
    fn forget(&mut self) {
        if self.start as u64 >= READ_BYTES {
            self.buffer.drain(..std::mem::take(&mut self.start));
        }
    }

    /// The number of a line, counted from 1, and some lines from it on. At the end there are none.
    pub(super) fn next_run(&mut self) -> Result<(usize, Vec<&[u8]>)> {
        self.forget();
        while self.passed < self.header
            && let Some((_, next)) = self.line_at(self.start)?
        {
            (self.start, self.passed) = (next, self.passed + 1);
            self.forget();
        }
        let (mut lines, mut from) = (Vec::new(), self.start);
        while (lines.len() <= self.footer
            || lines.len() < RUN_LINES + self.footer && from - self.start < RUN_BYTES)
            && let Some((line, next)) = self.line_at(from)?
        {
            lines.push((line, next));
            from = next;
        }
        // Those that may be the file's last are found again for the next run.
        lines.truncate(lines.len().saturating_sub(self.footer));
        let first = self.passed + 1;
        (self.start, self.passed) =
            (lines.last().map_or(self.start, |(_, next)| *next), self.passed + lines.len());
        Ok((first, lines.into_iter().map(|(line, _)| &self.buffer[line]).collect()))
    }
}
