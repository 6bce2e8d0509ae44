//! Which row each key ends up with. The answer does not depend on how the rows were cut into batches.

use crate::intake::index::Found;
use crate::intake::index::keys::{Packed, is_null};

/// A row among those that wait: its batch, and its place there.
pub(super) type At = (usize, usize);

#[derive(Debug, Clone, Copy)]
pub(super) enum Act {
    Write(At),
    /// A move hands its row on to the next write, which has another key.
    Delete {
        is_move: bool,
    },
    /// The row was refused after all.
    Nothing,
}

/// Upserts and deletes, in the order of their arrival.
#[derive(Debug, Default)]
pub(super) struct Events {
    /// Each with its key's number.
    pub(super) acts: Vec<(u32, Act)>,
    pub(super) sequences: Packed,
}

/// The row that a key has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Current {
    Absent,
    /// The index of a hit.
    Stored(usize),
    Arrived(At),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Standing<'a> {
    pub(super) current: Current,
    /// An update keeps the id of the row that it replaces.
    pub(super) row_id: Option<i64>,
    sequence: &'a [u8],
}

const ABSENT: Standing<'static> = Standing { current: Current::Absent, row_id: None, sequence: &[] };

impl Events {
    /// Plays the events on the stored rows, and returns each key's standing. `admits` sees each write with
    /// the row that it meets.
    pub(super) fn play<'a>(
        &'a self,
        keys: usize,
        found: &'a Found,
        mut admits: impl FnMut(At, Current) -> bool,
    ) -> Vec<Standing<'a>> {
        let mut standings = vec![ABSENT; keys];
        // Of rows that another writer has doubled, the latest stands for all.
        let age = |index: usize| {
            let hit = &found.hits[index];
            (found.sequences.get(index), hit.file.sequence_number, hit.row_id, hit.position)
        };
        for (index, hit) in found.hits.iter().enumerate() {
            let standing = &mut standings[hit.key as usize];
            if !matches!(standing.current, Current::Stored(other) if age(other) > age(index)) {
                let sequence = found.sequences.get(index);
                *standing = Standing { current: Current::Stored(index), row_id: hit.row_id, sequence };
            }
        }
        let mut moved = None;
        for (index, (key, act)) in self.acts.iter().enumerate() {
            let (standing, sequence) = (&mut standings[*key as usize], self.sequences.get(index));
            let is_later = sequence >= standing.sequence;
            let met = moved.take().unwrap_or(standing.current);
            if matches!(act, Act::Delete { is_move: true }) && standing.current != Current::Absent {
                moved = Some(standing.current);
            }
            match *act {
                Act::Write(at) if admits(at, met) && is_later => {
                    (standing.current, standing.sequence) = (Current::Arrived(at), sequence);
                }
                // A delete may come with nothing but its key.
                Act::Delete { .. } if is_later || is_null(sequence) => *standing = ABSENT,
                _ => {}
            }
        }
        standings
    }
}
