//! Parses JSON into a flat list of nodes that point into the text.
//!
//! A general parser would turn numbers into doubles, refuse Python's `NaN` and forget where each
//! value stood.

use std::ops::Range;

use vatn_base::same_name;

use crate::source::Fault;
use crate::value::{Cell, Kind};

/// How deep arrays and objects may nest.
const MAX_DEPTH: usize = 64;
const ONE_EACH: &str = "each record must be one JSON object, which becomes one row";

struct Node {
    kind: Kind,
    /// The range is in the tape's unescaped text.
    escaped: bool,
    at: u32,
    range: Range<u32>,
    /// The first node after this one and its contents.
    next: u32,
}

/// An object's node is followed by its keys and values in turn, an array's by its elements.
pub(crate) struct Tape<'a> {
    text: &'a str,
    nodes: Vec<Node>,
    unescaped: String,
    position: usize,
}

/// A value on the tape or, as [`Slot::absent`], the place where one is missing.
#[derive(Clone, Copy)]
pub(crate) struct Slot(u32);

/// Text that a tape holds, for a key or value of a format other than JSON.
pub(crate) struct Text {
    escaped: bool,
    range: Range<usize>,
}

impl Slot {
    const ABSENT: u32 = 1 << 31;

    pub fn absent(at: u32) -> Self {
        Self(at | Self::ABSENT)
    }

    pub fn is_absent(self) -> bool {
        self.0 & Self::ABSENT != 0
    }
}

impl<'a> Tape<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, nodes: Vec::new(), unescaped: String::new(), position: 0 }
    }

    #[inline]
    pub fn cell(&self, slot: Slot) -> Cell<'_> {
        if slot.is_absent() {
            return Cell::missing(slot.0 & !Slot::ABSENT);
        }
        let node = &self.nodes[slot.0 as usize];
        let source = if node.escaped { &self.unescaped } else { self.text };
        Cell {
            text: &source[node.range.start as usize..node.range.end as usize],
            kind: node.kind,
            at: node.at,
        }
    }

    /// The nodes directly inside an array or object.
    pub fn children(&self, slot: Slot) -> impl Iterator<Item = Slot> {
        let (mut next, end) = (slot.0 + 1, self.nodes[slot.0 as usize].next);
        std::iter::from_fn(move || {
            let child = (next < end).then_some(Slot(next))?;
            next = self.nodes[next as usize].next;
            Some(child)
        })
    }

    /// The keys and values of an object.
    pub fn entries(&self, object: Slot) -> impl Iterator<Item = (Slot, Slot)> {
        let mut children = self.children(object);
        std::iter::from_fn(move || Some((children.next()?, children.next()?)))
    }

    /// Parses a chunk. `in_array` says that it starts after an element, `last` that it ends its file.
    pub fn rows(&mut self, mut in_array: bool, last: bool) -> Result<Vec<Slot>, Fault> {
        const ROW: &str = "an object for each row";
        let mut rows = Vec::new();
        loop {
            match (self.peek(), in_array) {
                (None, true) if last => return Err(self.expected("',' or ']'")),
                (None, _) => return Ok(rows),
                (Some(b']'), true) => {
                    (self.position, in_array) = (self.position + 1, false);
                    continue;
                }
                (Some(b','), true) => self.position += 1,
                (_, true) => return Err(self.expected("',' or ']'")),
                (Some(b'['), false) => {
                    (self.position, in_array) = (self.position + 1, true);
                    if self.peek() == Some(b']') {
                        continue;
                    }
                }
                _ => {}
            }
            if self.peek() != Some(b'{') {
                return Err(self.expected(ROW));
            }
            rows.push(self.value(0)?);
        }
    }

    /// Parses the one value that fills `range`.
    pub fn single(&mut self, range: Range<usize>) -> Result<Slot, Fault> {
        let whole = self.text;
        (self.text, self.position) = (&whole[..range.end], range.start);
        let value = self.value(0).and_then(|slot| match self.peek() {
            None => Ok(slot),
            Some(_) => Err(self.expected("the end of the value")),
        });
        self.text = whole;
        value
    }

    /// Parses a record that must be one object, and returns the object in it that the keys of `root` lead to.
    pub fn row(&mut self, range: Range<usize>, root: &[String]) -> Result<Slot, Fault> {
        let (whole, start) = (self.text, range.start);
        (self.text, self.position) = (&whole[..range.end], start);
        let row = match self.peek() {
            None => Err(Fault::empty(start)),
            Some(b'{') => self.value(0).and_then(|row| match self.peek() {
                None => Ok(row),
                Some(b'{') => {
                    Err(Fault::malformed(start, "the record holds more than one object").with_hint(ONE_EACH))
                }
                Some(_) => Err(self.expected("the end of the record")),
            }),
            Some(_) => Err(self.expected("an object").with_hint(ONE_EACH)),
        };
        self.text = whole;
        root.iter().try_fold(row?, |object, wanted| {
            let entry = self.entries(object).find(|&(key, _)| same_name(self.cell(key).text, wanted));
            entry.map(|(_, value)| value).filter(|&value| self.cell(value).kind == Kind::Object).ok_or_else(
                || {
                    Fault::malformed(start, format!("the record has no object under {}", root.join(".")))
                        .with_hint(ONE_EACH)
                },
            )
        })
    }

    /// Whether a valid value stands at `start`, and how far it was read. The tape keeps nothing of it.
    pub fn skim(&mut self, start: usize) -> (bool, usize) {
        self.position = start;
        let is_valid = self.value(0).is_ok();
        self.nodes.clear();
        self.unescaped.clear();
        (is_valid, self.position)
    }

    /// A part of the tape's own text is pointed at, and anything else is copied.
    #[inline]
    pub fn hold(&mut self, text: &str) -> Text {
        let start = text.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr());
        if start < self.text.len() && text.len() <= self.text.len() - start && !text.is_empty() {
            return Text { escaped: false, range: start..start + text.len() };
        }
        self.unescaped.push_str(text);
        Text { escaped: true, range: self.unescaped.len() - text.len()..self.unescaped.len() }
    }

    pub fn open_object(&mut self, at: usize) -> Slot {
        self.push(Kind::Object, at, at..at, false);
        Slot(self.nodes.len() as u32 - 1)
    }

    #[inline]
    pub fn add_entry(&mut self, key: &Text, kind: Kind, value: &Text, at: usize) {
        self.push(Kind::String, at, key.range.clone(), key.escaped);
        self.push(kind, at, value.range.clone(), value.escaped);
    }

    pub fn close_object(&mut self, object: Slot) {
        self.nodes[object.0 as usize].next = self.nodes.len() as u32;
    }

    /// The next byte that isn't white space.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.position)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.position += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.position += usize::from(found);
        found
    }

    #[inline]
    fn push(&mut self, kind: Kind, at: usize, range: Range<usize>, escaped: bool) {
        let (range, next) = (range.start as u32..range.end as u32, self.nodes.len() as u32 + 1);
        self.nodes.push(Node { kind, escaped, at: at as u32, range, next });
    }

    fn value(&mut self, depth: usize) -> Result<Slot, Fault> {
        let slot = Slot(self.nodes.len() as u32);
        match self.peek() {
            Some(b'"') => self.string()?,
            Some(b'{' | b'[') if depth >= MAX_DEPTH => {
                return Err(Fault::malformed(
                    self.position,
                    format!("values nest deeper than the limit of {MAX_DEPTH}"),
                ));
            }
            Some(b'{') => self.container(Kind::Object, b'}', depth)?,
            Some(b'[') => self.container(Kind::Array, b']', depth)?,
            _ => self.word()?,
        }
        Ok(slot)
    }

    fn container(&mut self, kind: Kind, close: u8, depth: usize) -> Result<(), Fault> {
        let (index, start) = (self.nodes.len(), self.position);
        self.push(kind, start, start..start, false);
        self.position += 1;
        if !self.eat(close) {
            loop {
                if kind == Kind::Object {
                    if self.peek() != Some(b'"') {
                        return Err(self.expected("a key in double quotes"));
                    }
                    self.string()?;
                    if !self.eat(b':') {
                        return Err(self.expected("':'"));
                    }
                }
                self.value(depth + 1)?;
                if self.eat(close) {
                    break;
                }
                if !self.eat(b',') {
                    return Err(self.expected(if kind == Kind::Object {
                        "',' or '}'"
                    } else {
                        "',' or ']'"
                    }));
                }
            }
        }
        let next = self.nodes.len() as u32;
        let node = &mut self.nodes[index];
        (node.range.end, node.next) = (self.position as u32, next);
        Ok(())
    }

    fn string(&mut self) -> Result<(), Fault> {
        let (bytes, open) = (self.text.as_bytes(), self.position);
        let (mut at, mut escaped) = (open + 1, false);
        loop {
            at += bytes
                .get(at..)
                .and_then(|rest| memchr::memchr3(b'"', b'\\', b'\n', rest))
                .unwrap_or(bytes.len());
            match bytes.get(at) {
                Some(b'"') => break,
                Some(b'\\') => (at, escaped) = (at + 2, true),
                _ => return Err(Fault::malformed(open, "a string is not closed on its line")),
            }
        }
        self.position = at + 1;
        if escaped {
            let content: String = serde_json::from_str(&self.text[open..=at]).map_err(|_| {
                Fault::malformed(
                    open,
                    "a string holds a bad escape, half a surrogate pair or a control character",
                )
                .with_hint("a backslash is written \\\\ in JSON")
            })?;
            let start = self.unescaped.len();
            self.unescaped.push_str(&content);
            self.push(Kind::String, open, start..self.unescaped.len(), true);
        } else {
            self.push(Kind::String, open, open + 1..at, false);
        }
        Ok(())
    }

    fn word(&mut self) -> Result<(), Fault> {
        let (start, rest) = (self.position, &self.text.as_bytes()[self.position..]);
        let length =
            rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
        let (kind, shown) = match &rest[..length] {
            b"null" => (Kind::Null, 0),
            b"true" | b"false" => (Kind::Boolean, length),
            b"NaN" | b"Infinity" | b"-Infinity" => (Kind::Number, length),
            word if is_number(word) => (Kind::Number, length),
            _ => return Err(self.expected("a value")),
        };
        self.push(kind, start, start..start + shown, false);
        self.position += length;
        Ok(())
    }

    #[cold]
    fn expected(&self, what: &str) -> Fault {
        let rest = self.text.get(self.position..).unwrap_or_default();
        let before = self.text.get(..self.position).unwrap_or_default().trim_end();
        let found: String = rest.chars().take_while(|&c| c != '\n' && c != '\r').take(24).collect();
        // A row that was cut short is noticed on the next line, but is at fault on its own.
        let cut_short =
            rest.is_empty() || (rest.starts_with('{') && self.text[..self.position].ends_with('\n'));
        if cut_short {
            return Fault::malformed(before.len(), format!("the JSON breaks off where {what} should follow"))
                .with_hint("complete or remove the record; the file may have been cut short");
        }
        let fault = Fault::malformed(self.position, format!("expected {what}, but found `{found}`"));
        match found.chars().next() {
            Some(']' | '}') if before.ends_with(',') => {
                fault.with_hint("remove the comma after the last item")
            }
            Some('/' | '#') => fault.with_hint("remove the comment: JSON has none"),
            _ => fault.with_hint("a JSON file must hold objects, one after another or in an array"),
        }
    }
}

fn is_number(word: &[u8]) -> bool {
    fn after_digits(bytes: &[u8]) -> Option<&[u8]> {
        let count = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| &bytes[count..])
    }
    let word = word.strip_prefix(b"-").unwrap_or(word);
    let mut rest = after_digits(word);
    if let Some([b'.', decimals @ ..]) = rest {
        rest = after_digits(decimals);
    }
    if let Some([b'e' | b'E', b'+' | b'-', power @ ..] | [b'e' | b'E', power @ ..]) = rest {
        rest = after_digits(power);
    }
    rest.is_some_and(<[u8]>::is_empty)
}
