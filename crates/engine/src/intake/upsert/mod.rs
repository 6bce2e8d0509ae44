//! Upserts and deletes by key. Rows wait in memory, so that only each key's last one is written.

mod contest;
mod divert;
mod stage;
mod unchanged;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use vatn_base::Result;

use self::contest::{Act, Events};
use super::Shared;
use super::index::Reader;
use super::index::keys::{Encoded, KeySet, Keying};
use crate::session::Session;
use crate::transaction::OpenTable;

/// The most that rows take while they wait, unless the session has little memory.
const WAITING_BYTES: usize = 256 << 20;
/// What a row takes beside its values and its key.
const EVENT_BYTES: usize = 96;

/// The rows that wait for one snapshot.
pub(super) struct Upserts {
    shared: Arc<Shared>,
    reader: Arc<Reader>,
    index_bytes: usize,
    batches: Vec<RecordBatch>,
    keys: Arc<KeySet>,
    events: Events,
    room: usize,
    /// Whether some of the rows hold values that were copied from stored ones.
    borrows: bool,
}

impl Upserts {
    pub(super) fn new(
        session: &Session,
        open: &OpenTable,
        keying: Keying,
        shared: Arc<Shared>,
    ) -> Result<Self> {
        let memory = session.settings.memory_limit;
        Ok(Self {
            index_bytes: shared.destination.index_bytes(memory),
            shared,
            reader: Arc::new(Reader::new(session, open, keying)?),
            batches: Vec::new(),
            keys: Arc::default(),
            events: Events::default(),
            room: WAITING_BYTES.min(memory / 8),
            borrows: false,
        })
    }

    fn index_room(&self) -> usize {
        self.shared.index_room(self.index_bytes)
    }

    pub(super) fn is_full(&self) -> bool {
        self.room == 0
    }

    /// Takes `writes`, which have the table's columns, and `deletes`, which have the key's. Each comes with
    /// its rows' places in the arrival, in order.
    pub(super) fn add(
        &mut self,
        writes: (RecordBatch, &[u32]),
        deletes: (&[ArrayRef], &[u32]),
        moves: &[u32],
    ) -> Result<()> {
        let keying = &self.reader.keying;
        let roots: Vec<_> = keying.roots().iter().map(|root| writes.0.column(*root).clone()).collect();
        let written = keying.encode(&roots)?;
        let deleted = (!deletes.1.is_empty()).then(|| keying.encode(deletes.0)).transpose()?;
        let (keys, events, batch) = (Arc::make_mut(&mut self.keys), &mut self.events, self.batches.len());
        let mut push = |encoded: &Encoded, row: usize, act: Act| {
            events.acts.push((keys.add(encoded.keys.get(row)), act));
            events.sequences.push(encoded.sequence(row));
        };
        let mut waiting = deletes.1.iter().enumerate().peekable();
        for (row, origin) in writes.1.iter().chain([&u32::MAX]).enumerate() {
            while let Some(encoded) = &deleted
                && let Some((delete, own)) = waiting.next_if(|(_, own)| *own < origin)
            {
                let is_move = own + 1 == *origin && moves.binary_search(own).is_ok();
                push(encoded, delete, Act::Delete { is_move });
            }
            if row < writes.1.len() {
                push(&written, row, Act::Write((batch, row)));
            }
        }
        let mut bytes = writes.0.get_array_memory_size();
        for encoded in [&written].into_iter().chain(&deleted) {
            bytes += 2 * encoded.keys.size() + EVENT_BYTES * encoded.keys.len();
            keys.columns.push(encoded.columns.clone());
        }
        self.room = self.room.saturating_sub(bytes);
        self.batches.push(writes.0);
        Ok(())
    }
}
