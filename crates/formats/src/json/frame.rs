//! Where a record of JSON ends, when it or its neighbours may be broken.
//!
//! A record that parses is whole. One that doesn't ends with its line, unless it is laid out over
//! several: then the indentation says which lines are its own.

use std::ops::Range;

use memchr::memchr;

use super::cut::string_end;
use super::tape::Tape;
use crate::source::{Frame, line_at};

pub(crate) struct Framer<'a> {
    text: &'a str,
    tape: Tape<'a>,
    /// Nothing will be added to the text.
    complete: bool,
    pub in_array: bool,
}

impl<'a> Framer<'a> {
    pub fn new(text: &'a str, complete: bool, in_array: bool) -> Self {
        Self { text, tape: Tape::new(text), complete, in_array }
    }

    /// The next record from `at` on, or `None` if more text is needed to tell.
    pub fn frame(&mut self, at: usize) -> Option<Frame> {
        let (start, in_array) = after_punctuation(self.text.as_bytes(), at, self.in_array);
        let frame = if start == self.text.len() {
            self.complete.then_some(Frame { record: None, next: start })?
        } else {
            let end = self.end(start, in_array)?;
            let rest = &self.text.as_bytes()[end..];
            let line_end =
                [&b"\n"[..], b"\r\n"].iter().find(|end| rest.starts_with(end)).map_or(0, |end| end.len());
            Frame { record: Some(start..end), next: end + line_end }
        };
        self.in_array = in_array;
        Some(frame)
    }

    fn end(&mut self, start: usize, in_array: bool) -> Option<usize> {
        let bytes = self.text.as_bytes();
        if in_array || bytes[start] == b'{' {
            let (is_valid, reached) = self.tape.skim(start);
            if is_valid && self.may_end_at(reached, in_array)? {
                return Some(reached);
            }
            if let Some(end) = balanced_on_line(bytes, start)
                && self.may_end_at(end, in_array)?
            {
                return Some(end);
            }
            if !self.complete {
                memchr(b'\n', &bytes[reached.min(bytes.len())..])?;
            }
        }
        self.broken_end(start)
    }

    /// Whether what follows could follow a record. If not, a stray bracket closed it early.
    fn may_end_at(&self, end: usize, in_array: bool) -> Option<bool> {
        let rest = self.text[end..].trim_start_matches([' ', '\t', '\r']).as_bytes();
        match rest {
            [] => self.complete.then_some(true),
            [b',', more @ ..] => match more.trim_ascii_start().first() {
                None => self.complete.then_some(true),
                Some(&next) => Some(next == b'{' || (in_array && next != b'"')),
            },
            [b']', ..] => Some(in_array),
            [next, ..] => Some(matches!(next, b'\n' | b'{' | b'[')),
        }
    }

    fn broken_end(&self, start: usize) -> Option<usize> {
        let (first, mut next) = line_at(self.text, start, self.complete)?;
        let opening = self.text[first.clone()].trim_end();
        let mut end = start + opening.len();
        if !opening.ends_with(['{', '[', ',', ':']) {
            return Some(if opening.is_empty() { first.end } else { end });
        }
        let line_start = self.text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let own_indent = self.indent(&(line_start..start));
        let mut body_indent = None;
        while next < self.text.len() || !self.complete {
            let line;
            (line, next) = line_at(self.text, next, self.complete)?;
            let (indent, content) = (self.indent(&line), self.text[line.clone()].trim());
            if content.is_empty() {
                continue;
            }
            let is_key = content.starts_with('"') && opening.starts_with('{');
            let belongs = match body_indent {
                None if content.starts_with('{') => indent > own_indent && opening.ends_with(['[', ':']),
                None => is_key || indent > own_indent,
                Some(0) => is_key || indent > 0,
                Some(body) => indent >= body,
            };
            if !belongs {
                let closes = body_indent.is_some() && content.starts_with('}');
                return Some(if closes { line.start + indent + 1 } else { end });
            }
            body_indent.get_or_insert(indent);
            end = line.end;
        }
        Some(end)
    }

    fn indent(&self, line: &Range<usize>) -> usize {
        self.text.as_bytes()[line.clone()].iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count()
    }
}

/// Passes over what stands between records, and says whether the next one is in an array.
pub(crate) fn after_punctuation(bytes: &[u8], mut at: usize, mut in_array: bool) -> (usize, bool) {
    loop {
        match bytes.get(at) {
            Some(b' ' | b'\t' | b'\r' | b'\n' | b',') => {}
            Some(b']') if in_array => in_array = false,
            Some(b'[') if !in_array => {
                let next = bytes[at + 1..].iter().find(|byte| !matches!(byte, b' ' | b'\t' | b'\r'));
                if !matches!(next, None | Some(b'{' | b']' | b'\n')) {
                    return (at, false);
                }
                in_array = true;
            }
            _ => return (at, in_array),
        }
        at += 1;
    }
}

/// The end of the object at `start`, if its brackets are closed before its line ends.
fn balanced_on_line(bytes: &[u8], start: usize) -> Option<usize> {
    let (mut at, mut depth) = (start + 1, usize::from(bytes[start] == b'{'));
    if depth == 0 {
        return None;
    }
    while depth > 0 {
        let byte = *bytes.get(at).filter(|&&byte| byte != b'\n')?;
        at += 1;
        match byte {
            b'"' => at = string_end(bytes, at).filter(|&end| bytes[end - 1] == b'"')?,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    (bytes[at - 1] == b'}' && memchr(b'\n', &bytes[start..at]).is_none()).then_some(at)
}

/// The first place from `from` on where one line ends an object and the next starts one.
pub(crate) fn between_lines(bytes: &[u8], from: usize) -> Option<usize> {
    let line_ends = memchr::memchr_iter(b'\n', bytes.get(from..)?).map(|offset| from + offset + 1);
    line_ends
        .take(1000)
        .find(|&at| bytes.get(at) == Some(&b'{') && bytes[..at].trim_ascii_end().ends_with(b"}"))
}

/// Finds the end of a record that is too long to hold, piece by piece.
#[derive(Default)]
pub(crate) struct Skipper {
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// Set once a piece has been seen: whether the record started on more than one line.
    spans_lines: Option<bool>,
    after_newline: bool,
}

impl Skipper {
    /// Where in `piece` the record ends, if it does. The first piece starts with the record.
    pub fn end(&mut self, piece: &[u8]) -> Option<usize> {
        let spans_lines =
            *self.spans_lines.get_or_insert_with(|| piece.starts_with(b"{") && piece.contains(&b'\n'));
        for (at, &byte) in piece.iter().enumerate() {
            let after_newline = std::mem::replace(&mut self.after_newline, byte == b'\n');
            let escaped = std::mem::take(&mut self.escaped);
            match byte {
                b'\n' if !spans_lines => return Some(at + 1),
                b'\n' => self.in_string = false,
                b'{' if after_newline && self.depth > 0 => return Some(at),
                _ if escaped => {}
                b'"' => self.in_string = !self.in_string,
                b'\\' => self.escaped = self.in_string,
                _ if self.in_string => {}
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth == 1 => return Some(at + 1),
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
        None
    }
}
