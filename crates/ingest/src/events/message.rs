//! A run of messages in one buffer, so that taking one in allocates nothing.

use std::ops::Range;

/// Where a key or value lies in the buffer. Kafka tells a missing one from an empty one.
type Span = Option<Range<u32>>;

#[derive(Debug)]
struct Entry {
    partition: i32,
    offset: i64,
    timestamp_ms: Option<i64>,
    key: Span,
    value: Span,
    headers: Range<u32>,
}

#[derive(Debug, Default)]
pub(crate) struct Messages {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    headers: Vec<(Span, Span)>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Message<'a> {
    pub partition: i32,
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    pub key: Option<&'a [u8]>,
    /// A message without one is a tombstone.
    pub value: Option<&'a [u8]>,
}

impl Messages {
    /// With room for as much as `other` holds.
    pub fn like(other: &Self) -> Self {
        Self {
            bytes: Vec::with_capacity(other.bytes.len() + other.bytes.len() / 8),
            entries: Vec::with_capacity(other.entries.len()),
            headers: Vec::with_capacity(other.headers.len()),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    fn keep(&mut self, bytes: Option<&[u8]>) -> Span {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(bytes?);
        Some(start..self.bytes.len() as u32)
    }

    fn slice(&self, span: &Span) -> Option<&[u8]> {
        span.as_ref().map(|span| &self.bytes[span.start as usize..span.end as usize])
    }

    pub fn push(&mut self, message: Message<'_>) {
        let Message { partition, offset, timestamp_ms, key, value } = message;
        let (key, value, headers) = (self.keep(key), self.keep(value), self.headers.len() as u32);
        self.entries.push(Entry { partition, offset, timestamp_ms, key, value, headers: headers..headers });
    }

    /// Adds a header to the last message. One whose name is not UTF-8 has none.
    pub fn push_header(&mut self, name: Option<&str>, value: Option<&[u8]>) {
        let header = (self.keep(name.map(str::as_bytes)), self.keep(value));
        if let Some(last) = self.entries.last_mut() {
            self.headers.push(header);
            last.headers.end += 1;
        }
    }

    pub fn get(&self, index: usize) -> Message<'_> {
        let Entry { partition, offset, timestamp_ms, ref key, ref value, .. } = self.entries[index];
        Message { partition, offset, timestamp_ms, key: self.slice(key), value: self.slice(value) }
    }

    pub fn iter(&self) -> impl Iterator<Item = Message<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn headers(&self, index: usize) -> impl Iterator<Item = (Option<&str>, Option<&[u8]>)> {
        let range = &self.entries[index].headers;
        self.headers[range.start as usize..range.end as usize].iter().map(|(name, value)| {
            (self.slice(name).and_then(|name| str::from_utf8(name).ok()), self.slice(value))
        })
    }
}
