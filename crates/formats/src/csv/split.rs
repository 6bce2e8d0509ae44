//! Splits whole records into fields, without copying them.

use std::ops::Range;

use super::{Dialect, Sheet};
use crate::source::Fault;
use crate::value::{Cell, Kind};

/// Few enough fields that they and their text stay in cache while each column is parsed.
const BLOCK_FIELDS: usize = 4096;
const QUOTED: u32 = 1 << 31;
const ESCAPED: u32 = 1 << 30;

#[derive(Clone, Copy)]
struct Span {
    start: u32,
    /// The end and the flags. With [`ESCAPED`], an index into the block's unescaped fields instead.
    end: u32,
}

/// The fields of some records, row after row.
pub(super) struct Block<'a> {
    text: &'a str,
    spans: Vec<Span>,
    unescaped: String,
    unescaped_fields: Vec<Range<usize>>,
}

impl<'a> Block<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, spans: Vec::new(), unescaped: String::new(), unescaped_fields: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.spans.clear();
        self.unescaped.clear();
        self.unescaped_fields.clear();
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Every `step`th field, starting with field number `first`.
    #[inline]
    pub fn cells(&self, first: usize, step: usize) -> impl Iterator<Item = Cell<'_>> {
        self.spans.chunks_exact(step).map(move |row| self.cell(row[first]))
    }

    #[inline(always)]
    fn cell(&self, Span { start, end }: Span) -> Cell<'_> {
        let kind = if end & QUOTED == 0 { Kind::Bare } else { Kind::Quoted };
        let index = (end & !(QUOTED | ESCAPED)) as usize;
        let text = match end & ESCAPED {
            0 => &self.text[start as usize..index],
            _ => &self.unescaped[self.unescaped_fields[index].clone()],
        };
        Cell { text, kind, at: start }
    }

    pub fn is_blank_from(&self, first: usize) -> bool {
        self.spans[first..]
            .iter()
            .all(|&span| span.end & QUOTED == 0 && self.cell(span).text.trim().is_empty())
    }

    fn push_unescaped(&mut self, dialect: &Dialect, open: usize, close: usize) {
        let bytes = self.text.as_bytes();
        let first = self.unescaped.len();
        let (mut kept, mut at) = (open + 1, open + 1);
        while at < close {
            if dialect.is_escape(bytes, at, bytes[open]) {
                self.unescaped.push_str(&self.text[kept..at]);
                (kept, at) = (at + 1, at + 1);
            }
            at += 1;
        }
        self.unescaped.push_str(&self.text[kept..close]);
        self.spans
            .push(Span { start: open as u32, end: self.unescaped_fields.len() as u32 | QUOTED | ESCAPED });
        self.unescaped_fields.push(first..self.unescaped.len());
    }
}

/// Walks over delimiters and line ends, which it finds 64 bytes at a time.
#[derive(Clone, Copy)]
struct Stops<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    base: usize,
    /// One bit for each stop from `base` on that hasn't been passed.
    mask: u64,
}

impl Stops<'_> {
    /// The next stop, or the end of the text.
    #[inline(always)]
    fn next(&mut self) -> usize {
        while self.mask == 0 {
            if self.base + 64 >= self.bytes.len() {
                return self.bytes.len();
            }
            self.base += 64;
            self.mask = stops_in(&self.bytes[self.base..], self.delimiter);
        }
        let at = self.base + self.mask.trailing_zeros() as usize;
        self.mask &= self.mask - 1;
        at
    }

    #[inline(always)]
    fn skip_to(&mut self, at: usize) {
        if at - self.base < 64 {
            self.mask &= u64::MAX << (at - self.base);
        } else {
            (self.base, self.mask) = (at, stops_in(&self.bytes[at..], self.delimiter));
        }
    }
}

/// Written so that the comparisons compile to vector instructions.
#[inline(never)]
fn stops_in(bytes: &[u8], delimiter: u8) -> u64 {
    let is_stop = |byte: u8| (byte == delimiter) | (byte == b'\n') | (byte == b'\r');
    let Some(window) = bytes.first_chunk::<64>() else {
        return bytes.iter().rev().fold(0, |mask, &byte| (mask << 1) | u64::from(is_stop(byte)));
    };
    let mut flags = [0_u8; 64];
    for (flag, &byte) in flags.iter_mut().zip(window) {
        *flag = u8::from(is_stop(byte));
    }
    let mut mask = 0;
    for (index, eight) in flags.as_chunks::<8>().0.iter().enumerate() {
        // The product gathers the lowest bit of each byte in its top byte.
        mask |= (u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) << (index * 8);
    }
    mask
}

pub(super) struct Splitter<'a> {
    dialect: Dialect,
    stops: Stops<'a>,
    /// The start of the next record.
    pub position: usize,
}

impl<'a> Splitter<'a> {
    pub fn new(text: &'a str, dialect: Dialect, position: usize) -> Self {
        let (bytes, delimiter) = (text.as_bytes(), dialect.delimiter);
        let mask = stops_in(bytes.get(position..).unwrap_or_default(), delimiter);
        Self { dialect, stops: Stops { bytes, delimiter, base: position, mask }, position }
    }

    pub fn is_done(&self) -> bool {
        self.position >= self.stops.bytes.len()
    }

    /// Refills `block` with rows of the sheet's width, and returns how many.
    pub fn rows(&mut self, sheet: &Sheet, block: &mut Block) -> Result<usize, Fault> {
        let width = sheet.names.len();
        block.clear();
        while !self.is_done() && block.len() < BLOCK_FIELDS.max(width * 16) {
            let (start, first) = (self.position, block.len());
            self.record(block)?;
            let count = block.len() - first;
            if sheet.is_gap(block, first) {
                block.spans.truncate(first);
            } else if count != width {
                return Err(wrong_width(start, count, width));
            }
        }
        Ok(block.len() / width.max(1))
    }

    /// Adds the fields of the next record to `block`.
    #[inline]
    pub fn record(&mut self, block: &mut Block) -> Result<(), Fault> {
        let Dialect { delimiter, quote, trim, .. } = self.dialect;
        // Copies, so that they can live in registers.
        let (mut stops, mut start) = (self.stops, self.position);
        let bytes = stops.bytes;
        loop {
            while trim && bytes.get(start) == Some(&b' ') {
                start += 1;
            }
            let end;
            if bytes.get(start).is_some_and(|&byte| Some(byte) == quote) {
                let (close, escaped) =
                    self.dialect.closing_quote(bytes, start).ok_or_else(|| unclosed(start))?;
                if escaped {
                    block.push_unescaped(&self.dialect, start, close);
                } else {
                    block.spans.push(Span { start: start as u32 + 1, end: close as u32 | QUOTED });
                }
                stops.skip_to(close + 1);
                end = stops.next();
                if bytes[close + 1..end].iter().any(|&byte| byte != b' ') {
                    return Err(stray_quote(bytes, start, close));
                }
            } else {
                end = stops.next();
                let mut last = end;
                while trim && last > start && bytes[last - 1] == b' ' {
                    last -= 1;
                }
                block.spans.push(Span { start: start as u32, end: last as u32 });
            }
            start = end + 1;
            match bytes.get(end) {
                Some(&byte) if byte == delimiter => continue,
                Some(b'\r') if bytes.get(start) == Some(&b'\n') => start = stops.next() + 1,
                _ => {}
            }
            (self.stops, self.position) = (stops, start.min(bytes.len()));
            return Ok(());
        }
    }
}

#[cold]
pub(super) fn wrong_width(at: usize, count: usize, width: usize) -> Fault {
    let fields = |count: usize| format!("{count} field{}", if count == 1 { "" } else { "s" });
    Fault::malformed(at, format!("the row has {}, but the file has {} to a row", fields(count), fields(width))).with_hint(
        if count > width {
            "put quotes around values that hold the delimiter; if the file was misjudged, pass delimiter => ';' or skip_rows => 1"
        } else {
            "complete or remove the row, and put quotes around values that hold a line break"
        },
    )
}

#[cold]
fn unclosed(at: usize) -> Fault {
    Fault::malformed(at, "a quote opens here and is never closed")
        .with_hint("close it; if quotes are ordinary text in this file, pass quote => ''")
}

#[cold]
fn stray_quote(bytes: &[u8], open: usize, close: usize) -> Fault {
    let problem = match bytes[open..close].contains(&b'\n') {
        true => "a quote opens here and is not closed at the end of a field",
        false => "text follows the closing quote of a field",
    };
    Fault::malformed(open, problem).with_hint(
        "double the quotes inside a quoted field, or pass escape => '\\\\', or quote => '' if quotes are ordinary text",
    )
}
