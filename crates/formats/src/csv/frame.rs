//! One record at a time, for text in which some may be malformed.

use std::ops::Range;

use memchr::memchr2;

use super::Sheet;
use super::split::{Block, Splitter, wrong_width};
use crate::json::{Slot, Tape, Text};
use crate::source::{Fault, Frame};

pub(crate) struct Framer<'a> {
    sheet: &'a Sheet,
    text: &'a str,
    block: Block<'a>,
    /// Nothing will be added to the text.
    complete: bool,
    max_record: usize,
}

impl<'a> Framer<'a> {
    pub fn new(sheet: &'a Sheet, text: &'a str, complete: bool, max_record: usize) -> Self {
        Self { sheet, text, block: Block::new(text), complete, max_record }
    }

    /// The record at `start`, or `None` if more text is needed to tell.
    ///
    /// A stray quote pairs up with some later one. So a malformed record keeps no more than its first line,
    /// unless the next is not a row by itself.
    pub fn frame(&mut self, start: usize) -> Option<Frame> {
        let (dialect, width) = (self.sheet.dialect, self.sheet.names.len());
        let mut splitter = Splitter::new(self.text, dialect, start);
        self.block.clear();
        let whole = match splitter.record(&mut self.block) {
            Ok(()) if splitter.is_done() && !self.complete && !self.text.ends_with('\n') => return None,
            Ok(()) => {
                let next = splitter.position;
                if self.sheet.is_gap(&self.block, 0) {
                    return Some(Frame { record: None, next });
                }
                let record = start..start + without_line_end(&self.text[start..next]).len();
                if self.block.len() == width {
                    return Some(Frame { record: Some(record), next });
                }
                (record, next)
            }
            Err(fault) => {
                let may_close = !self.complete && self.text.len() - start <= self.max_record;
                if may_close {
                    dialect.closing_quote(self.text.as_bytes(), fault.at)?;
                }
                let (line, next) = self.line(fault.at)?;
                (start..line.end, next)
            }
        };
        let first = self.line(start)?;
        let (record, next) =
            if first.1 < whole.1 && self.is_row(self.line(first.1)?.0) { first } else { whole };
        Some(Frame { record: Some(record), next })
    }

    /// The rest of the line from `at`, and where the next starts.
    fn line(&self, at: usize) -> Option<(Range<usize>, usize)> {
        let bytes = self.text.as_bytes();
        let Some(end) = memchr2(b'\n', b'\r', &bytes[at..]).map(|length| at + length) else {
            return self.complete.then_some((at..bytes.len(), bytes.len()));
        };
        match bytes[end..] {
            [b'\r', b'\n', ..] => Some((at..end, end + 2)),
            [b'\r'] if !self.complete => None,
            _ => Some((at..end, end + 1)),
        }
    }

    fn is_row(&mut self, line: Range<usize>) -> bool {
        self.block.clear();
        let split =
            Splitter::new(&self.text[..line.end], self.sheet.dialect, line.start).record(&mut self.block);
        split.is_ok() && self.block.len() == self.sheet.names.len()
    }
}

fn without_line_end(record: &str) -> &str {
    let record = record.strip_suffix('\n').unwrap_or(record);
    record.strip_suffix('\r').unwrap_or(record)
}

/// Puts records on a tape, as objects whose keys are the header's names.
pub(crate) struct Parser<'a> {
    sheet: &'a Sheet,
    text: &'a str,
    block: Block<'a>,
    keys: Vec<Text>,
}

impl<'a> Parser<'a> {
    pub fn new(sheet: &'a Sheet, text: &'a str, tape: &mut Tape) -> Self {
        Self {
            sheet,
            text,
            block: Block::new(text),
            keys: sheet.names.iter().map(|name| tape.hold(name)).collect(),
        }
    }

    pub fn row(&mut self, tape: &mut Tape, record: Range<usize>) -> Result<Slot, Fault> {
        let (start, width) = (record.start, self.keys.len());
        let mut splitter = Splitter::new(&self.text[..record.end], self.sheet.dialect, start);
        self.block.clear();
        splitter.record(&mut self.block)?;
        if !self.text[splitter.position..record.end].trim().is_empty() {
            return Err(Fault::malformed(start, "the record holds more than one row")
                .with_hint("send each row by itself, and put quotes around values that hold a line break"));
        }
        if self.block.len() != width {
            return Err(match width != 1 && self.text[record].trim().is_empty() {
                true => Fault::empty(start),
                false => wrong_width(start, self.block.len(), width),
            });
        }
        let object = tape.open_object(start);
        for (index, (key, cell)) in self.keys.iter().zip(self.block.cells(0, 1)).enumerate() {
            if index < self.sheet.spare_from || !cell.text.trim().is_empty() {
                let value = tape.hold(cell.text);
                tape.add_entry(key, cell.kind, &value, cell.at as usize);
            }
        }
        tape.close_object(object);
        Ok(object)
    }
}

/// How many fields the first row of `record` has.
pub(super) fn width_of(record: &str, dialect: super::Dialect) -> Option<usize> {
    let mut block = Block::new(record);
    Splitter::new(record, dialect, 0).record(&mut block).ok().map(|()| block.len())
}
