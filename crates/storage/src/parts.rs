//! Some of a file's bytes.

use std::ops::Range;

use bytes::Bytes;

/// Stretches of one file by their offsets, in order and apart.
#[derive(Debug, Clone, Default)]
pub struct Parts(Vec<(u64, Bytes)>);

impl FromIterator<(u64, Bytes)> for Parts {
    fn from_iter<T: IntoIterator<Item = (u64, Bytes)>>(parts: T) -> Self {
        Self(parts.into_iter().collect())
    }
}

impl Parts {
    /// The bytes from `start` to the end of the stretch that it is in.
    pub fn starting_at(&self, start: u64) -> Option<Bytes> {
        let (offset, part) = self.0[..self.0.partition_point(|(offset, _)| *offset <= start)].last()?;
        (start - offset < part.len() as u64).then(|| part.slice((start - offset) as usize..))
    }

    /// A range, if it is all here. It is copied only if it lies in several stretches.
    pub fn get(&self, range: Range<u64>) -> Option<Bytes> {
        let (mut pieces, mut next) = (Vec::new(), range.start);
        while next < range.end {
            let mut piece = self.starting_at(next)?;
            piece.truncate((range.end - next).try_into().unwrap_or(usize::MAX));
            next += piece.len() as u64;
            if pieces.is_empty() && next == range.end {
                return Some(piece);
            }
            pieces.push(piece);
        }
        Some(pieces.concat().into())
    }
}
