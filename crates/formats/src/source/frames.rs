//! Records told apart one by one, so that a malformed one costs no other.

use std::borrow::Cow;
use std::ops::Range;

use super::Syntax;
use crate::{csv, json, log};

/// A step through some text.
pub(crate) struct Frame {
    /// Without its line end. A step over a gap has none.
    pub record: Option<Range<usize>>,
    pub next: usize,
}

enum Framer<'a> {
    Csv(csv::Framer<'a>),
    Json(json::Framer<'a>),
    Log(&'a log::Grammar),
}

/// The whole records at the start of some text.
pub(crate) struct Frames<'a> {
    framer: Framer<'a>,
    text: &'a str,
    /// Nothing will be added to the text, so its last record is whole too.
    complete: bool,
    /// The end of what has been passed.
    pub position: usize,
}

impl<'a> Frames<'a> {
    pub fn new(syntax: &'a Syntax, text: &'a str, complete: bool, in_array: bool, max_record: usize) -> Self {
        let framer = match syntax {
            Syntax::Csv(sheet) => Framer::Csv(csv::Framer::new(sheet, text, complete, max_record)),
            Syntax::Json => Framer::Json(json::Framer::new(text, complete, in_array)),
            Syntax::Log(grammar) => Framer::Log(grammar),
        };
        Self { framer, text, complete, position: 0 }
    }

    /// Whether the position is within an array of JSON records.
    pub fn in_array(&self) -> bool {
        matches!(&self.framer, Framer::Json(framer) if framer.in_array)
    }
}

impl Iterator for Frames<'_> {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        while self.position < self.text.len() {
            let frame = match &mut self.framer {
                Framer::Csv(framer) => framer.frame(self.position),
                Framer::Json(framer) => framer.frame(self.position),
                Framer::Log(grammar) => grammar.frame(self.text, self.position, self.complete),
            }?;
            self.position = frame.next;
            if frame.record.is_some() {
                return frame.record;
            }
        }
        None
    }
}

/// The rest of the line from `at` without its LF or CRLF, and where the next line starts.
pub(crate) fn line_at(text: &str, at: usize, complete: bool) -> Option<(Range<usize>, usize)> {
    let (end, next) = match memchr::memchr(b'\n', &text.as_bytes()[at..]) {
        Some(length) => (at + length, at + length + 1),
        None => complete.then_some((text.len(), text.len()))?,
    };
    Some((at..end - usize::from(text[at..end].ends_with('\r')), next))
}

/// The same bytes at the same offsets, with `?` for those that aren't UTF-8. It is borrowed if all are.
pub(crate) fn legible(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = simdutf8::basic::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::with_capacity(bytes.len());
    for part in bytes.utf8_chunks() {
        text.push_str(part.valid());
        text.extend(part.invalid().iter().map(|_| '?'));
    }
    text.into()
}
