//! Finding where a value ends, in bytes that may not all have arrived. Every bound on input is held here.

use vatn_base::{Error, Result};

pub(super) const STOP: u8 = 0;
pub(super) const BOOL: u8 = 2;
const BYTE: u8 = 3;
const DOUBLE: u8 = 4;
pub(super) const I16: u8 = 6;
pub(super) const I32: u8 = 8;
pub(super) const I64: u8 = 10;
pub(super) const STRING: u8 = 11;
pub(super) const STRUCT: u8 = 12;
pub(super) const MAP: u8 = 13;
const SET: u8 = 14;
pub(super) const LIST: u8 = 15;
const UUID: u8 = 16;

const DEEPEST: usize = 32;
/// A struct may take one byte to send and hundreds to hold, so it counts for this many towards the limit.
const STRUCT_WEIGHT: usize = 32;

pub(super) fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::corrupt("a Thrift message is malformed").because(cause)
}

/// The length or count at `at`, once it is there.
pub(super) fn length_at(bytes: &[u8], at: usize) -> Result<Option<usize>> {
    let Some(four) = bytes.get(at..).and_then(<[u8]>::first_chunk::<4>) else { return Ok(None) };
    let length = i32::from_be_bytes(*four);
    usize::try_from(length).map(Some).map_err(|_| malformed(format!("it gives a length of {length}")))
}

#[derive(Debug, Clone, Copy)]
enum Open {
    Struct,
    /// A map has two for each entry, of alternating types.
    Items {
        kinds: [u8; 2],
        left: usize,
    },
}

/// It keeps its place between calls, so a message costs the same however many pieces it comes in.
#[derive(Debug)]
pub(super) struct Measure {
    at: usize,
    open: Vec<Open>,
    structs: usize,
    most_bytes: usize,
}

impl Measure {
    /// For the value of this type that starts at `at`.
    pub(super) fn new(kind: u8, at: usize, most_bytes: usize) -> Self {
        Self { at, open: vec![Open::Items { kinds: [kind; 2], left: 1 }], structs: 0, most_bytes }
    }

    /// Where the value ends, once all of it is there. Each call is given what the last one was, and perhaps more.
    pub(super) fn end(&mut self, bytes: &[u8]) -> Result<Option<usize>> {
        while let Some(&innermost) = self.open.last() {
            let (kind, start) = match innermost {
                Open::Struct => match bytes.get(self.at) {
                    None => return Ok(None),
                    Some(&STOP) => {
                        self.at += 1;
                        self.open.pop();
                        continue;
                    }
                    // The field's number lies between its type and its value.
                    Some(&kind) => (kind, self.at + 3),
                },
                Open::Items { left: 0, .. } => {
                    self.open.pop();
                    continue;
                }
                Open::Items { kinds, left } => (kinds[left % 2], self.at),
            };
            let Some((length, inner)) = head(kind, bytes, start)? else { return Ok(None) };
            let (end, structs) = (start.saturating_add(length), self.structs + usize::from(kind == STRUCT));
            let promised = if let Some(Open::Items { left, .. }) = inner { left } else { 0 };
            if end.saturating_add(promised).saturating_add(structs * STRUCT_WEIGHT) > self.most_bytes {
                return Err(Error::limit(format!("a Thrift message is over {} bytes long", self.most_bytes)));
            }
            if end > bytes.len() {
                return Ok(None);
            }
            (self.at, self.structs) = (end, structs);
            if let Some(Open::Items { left, .. }) = self.open.last_mut() {
                *left -= 1;
            }
            self.open.extend(inner);
            if self.open.len() > DEEPEST {
                return Err(Error::limit(format!("a Thrift message nests more than {DEEPEST} deep")));
            }
        }
        Ok(Some(self.at))
    }
}

/// The length of the value at `start` without what it contains, and what it contains.
fn head(kind: u8, bytes: &[u8], start: usize) -> Result<Option<(usize, Option<Open>)>> {
    let items = |kinds: [usize; 2], left| Some(Open::Items { kinds: kinds.map(|at| bytes[at]), left });
    Ok(match kind {
        BOOL | BYTE => Some((1, None)),
        I16 => Some((2, None)),
        I32 => Some((4, None)),
        I64 | DOUBLE => Some((8, None)),
        UUID => Some((16, None)),
        STRING => length_at(bytes, start)?.map(|length| (4 + length, None)),
        STRUCT => Some((0, Some(Open::Struct))),
        LIST | SET => length_at(bytes, start + 1)?.map(|count| (5, items([start; 2], count))),
        MAP => length_at(bytes, start + 2)?.map(|count| (6, items([start, start + 1], 2 * count))),
        other => {
            return Err(malformed(format!("it has a value of type {other}, which Thrift does not define")));
        }
    })
}
