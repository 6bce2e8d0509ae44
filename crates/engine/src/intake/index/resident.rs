//! The keys that are in memory.
//!
//! Each file's keys lie in the order of its rows, and one hash table holds the places of the live ones. A
//! look-up compares the key at the place, so the hash decides nothing.

use std::collections::{BTreeSet, HashMap};
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry as Slot;
use roaring::{RoaringBitmap, RoaringTreemap};
use vatn_table::Entry;

use super::keys::Packed;

const ROWS_BETWEEN_YIELDS: usize = 1 << 16;
/// Roughly what a file takes beside its rows, and a key that the table has more than once.
const FILE_BYTES: usize = 512;
const DOUBLE_BYTES: usize = 192;

/// One data file's keys. What lies at the position of a row that is not live means nothing.
#[derive(Debug)]
pub(super) struct Held {
    pub(super) entry: Arc<Entry>,
    pub(super) keys: Packed,
    pub(super) sequences: Packed,
    /// Empty if every row inherits its id. A negative one stands for none.
    pub(super) row_ids: Vec<i64>,
    pub(super) live: RoaringBitmap,
    /// What position deletes take from the file.
    pub(super) deleted: Arc<RoaringTreemap>,
}

impl Held {
    pub(super) fn size(&self) -> usize {
        let bitmaps = self.keys.len() / 4;
        FILE_BYTES + self.keys.size() + self.sequences.size() + size_of_val(self.row_ids.as_slice()) + bitmaps
    }

    pub(super) fn row_id(&self, row: usize) -> Option<i64> {
        match self.row_ids.get(row) {
            Some(id) => Some(*id).filter(|id| *id >= 0),
            None => self.entry.file.first_row_id.map(|first| first.wrapping_add(row as i64)),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    slot: u32,
    row: u32,
}

#[derive(Debug, Default)]
pub(super) struct Resident {
    slots: Vec<Option<Held>>,
    free: Vec<u32>,
    by_path: HashMap<String, u32>,
    places: HashTable<Place>,
    /// Further rows of a key, which would make a long chain in `places`.
    doubles: HashMap<Box<[u8]>, BTreeSet<Place>>,
    hasher: RandomState,
    held_bytes: usize,
}

fn key_at(slots: &[Option<Held>], place: Place) -> &[u8] {
    slots[place.slot as usize].as_ref().map_or(&[], |held| held.keys.get(place.row as usize))
}

/// A table gets this much room, so that replacing rows makes it rebuild only now and then.
fn capacity_for(rows: usize) -> usize {
    rows + rows / 4
}

impl Resident {
    pub(super) fn get(&self, path: &str) -> Option<&Held> {
        self.slots[*self.by_path.get(path)? as usize].as_ref()
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.slots.iter().flatten().map(|held| &held.entry)
    }

    fn has_room(&self, rows: usize) -> bool {
        self.places.capacity() - self.places.len() >= rows
    }

    /// The memory that it would take with so many more rows, whose files take `bytes`.
    pub(super) fn size_with(&self, rows: usize, bytes: usize) -> usize {
        let buckets = || (capacity_for(self.places.len() + rows) * 8 / 7).next_power_of_two();
        let places = match self.has_room(rows) {
            true => self.places.allocation_size(),
            false => buckets() * (size_of::<Place>() + 1),
        };
        places + self.held_bytes + bytes + self.doubles.len() * DOUBLE_BYTES
    }

    /// Makes room for so many more rows.
    pub(super) async fn reserve(&mut self, rows: usize) {
        let wanted = capacity_for(self.places.len() + rows);
        if self.has_room(rows) && self.places.capacity() <= 4 * wanted.max(ROWS_BETWEEN_YIELDS) {
            return;
        }
        self.rebuild(wanted).await;
    }

    /// Builds the table anew, which holds no second one meanwhile and reads the keys in order.
    async fn rebuild(&mut self, capacity: usize) {
        (self.places, self.doubles) = Default::default();
        self.places = HashTable::with_capacity(capacity);
        for slot in 0..self.slots.len() as u32 {
            self.enter(slot).await;
        }
    }

    pub(super) async fn adopt(&mut self, held: Held) {
        if !self.has_room(held.live.len() as usize) {
            self.reserve(held.live.len() as usize).await;
        }
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.by_path.insert(held.entry.file.path.clone(), slot);
        self.held_bytes += held.size();
        self.slots[slot as usize] = Some(held);
        self.enter(slot).await;
    }

    async fn enter(&mut self, slot: u32) {
        let Self { slots, places, doubles, hasher, .. } = self;
        let slots = slots.as_slice();
        let Some(held) = &slots[slot as usize] else { return };
        for (count, row) in held.live.iter().enumerate() {
            let (place, key) = (Place { slot, row }, held.keys.get(row as usize));
            let rehash = |other: &Place| hasher.hash_one(key_at(slots, *other));
            match places.entry(hasher.hash_one(key), |other| key_at(slots, *other) == key, rehash) {
                Slot::Vacant(vacant) => _ = vacant.insert(place),
                Slot::Occupied(_) => _ = doubles.entry(key.into()).or_default().insert(place),
            }
            if (count + 1) % ROWS_BETWEEN_YIELDS == 0 {
                tokio::task::yield_now().await;
            }
        }
    }

    fn forget(&mut self, place: Place) {
        let key = key_at(&self.slots, place);
        if let Ok(found) = self.places.find_entry(self.hasher.hash_one(key), |other| *other == place) {
            found.remove();
        } else if self.doubles.get_mut(key).is_some_and(|others| others.remove(&place) && others.is_empty()) {
            self.doubles.remove(key);
        }
    }

    /// Takes rows out of a file, if it is here. With `by_position`, position deletes name them.
    pub(super) fn strike(&mut self, path: &str, rows: &RoaringTreemap, by_position: bool) {
        let Some(&slot) = self.by_path.get(path) else { return };
        let Some(held) = &mut self.slots[slot as usize] else { return };
        if by_position {
            *Arc::make_mut(&mut held.deleted) |= rows;
        }
        let rows = rows.iter().filter_map(|row| u32::try_from(row).ok());
        let struck: Vec<_> = rows.filter(|row| held.live.remove(*row)).collect();
        struck.into_iter().for_each(|row| self.forget(Place { slot, row }));
    }

    pub(super) fn evict(&mut self, path: &str) {
        let Some(slot) = self.by_path.remove(path) else { return };
        let live = self.slots[slot as usize].as_mut().map(|held| std::mem::take(&mut held.live));
        live.iter().flatten().for_each(|row| self.forget(Place { slot, row }));
        self.held_bytes -= self.slots[slot as usize].take().map_or(0, |held| held.size());
        self.free.push(slot);
    }

    /// After a large compaction, starting again is quicker than taking each row out.
    pub(super) async fn evict_all(&mut self, paths: &[&str]) {
        let leaving: u64 = paths.iter().filter_map(|path| self.get(path)).map(|held| held.live.len()).sum();
        let staying = self.places.len().saturating_sub(leaving as usize);
        let starts_again = leaving as usize > staying.max(ROWS_BETWEEN_YIELDS);
        let capacity = capacity_for(self.places.len());
        for path in paths {
            let held = self.by_path.get(*path).and_then(|slot| self.slots[*slot as usize].as_mut());
            if let Some(held) = held.filter(|_| starts_again) {
                held.live.clear();
            }
            self.evict(path);
            tokio::task::coop::consume_budget().await;
        }
        if starts_again {
            self.rebuild(capacity).await;
        }
    }

    /// Each live row that has the key, with its position.
    pub(super) fn rows_with(&self, key: &[u8]) -> impl Iterator<Item = (&Held, usize)> {
        let first = self.places.find(self.hasher.hash_one(key), |place| key_at(&self.slots, *place) == key);
        let places = first.into_iter().chain(self.doubles.get(key).into_iter().flatten());
        places.filter_map(|place| Some((self.slots[place.slot as usize].as_ref()?, place.row as usize)))
    }
}
