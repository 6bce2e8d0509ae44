//! The key index: where the rows with given keys are, in a given snapshot.
//!
//! It is a cache of data files' keys. A file is read when a wanted key first falls within its bounds, and is
//! kept if there is room, or else searched again each time. The index changes only by what it finds in the
//! table, so a commit that fails, or whose end is unknown, cannot mislead it.

mod files;
mod follow;
pub(super) mod keys;
mod read;
mod removal;
mod resident;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::{concat, sort};
use datafusion::common::runtime::SpawnedTask;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use uuid::Uuid;
use vatn_base::{Error, Result};
use vatn_table::{Entry, FileKey, ScanTask, SnapshotId, Table, Value};

use self::files::Files;
use self::keys::{KeySet, Keying, Packed};
pub(super) use self::read::Reader;
pub(super) use self::removal::Marked;
use self::removal::{Own, Sent};
use self::resident::Resident;
use crate::Lift;

/// A stored row with a wanted key.
#[derive(Debug, Clone)]
pub(super) struct Hit {
    /// Its number in the [`KeySet`].
    pub(super) key: u32,
    pub(super) file: Arc<Entry>,
    pub(super) position: u64,
    pub(super) row_id: Option<i64>,
}

#[derive(Debug, Default)]
pub(super) struct Found {
    pub(super) hits: Vec<Hit>,
    /// One for each hit.
    pub(super) sequences: Packed,
}

impl Found {
    fn add(&mut self, hit: Hit, sequence: &[u8]) {
        self.hits.push(hit);
        self.sequences.push(sequence);
    }
}

#[derive(Debug, Default)]
pub(super) struct KeyIndex {
    /// The table and columns that it is of. A look-up takes this while it works, so one that fails or is
    /// cancelled halfway leaves an index of nothing.
    subject: Option<(Uuid, Keying)>,
    files: Files,
    resident: Resident,
    /// What a row took in the last file that was too large.
    row_bytes: usize,
    sent: Option<Sent>,
    own: HashMap<FileKey, Own>,
}

/// The wanted values of each column of the key, in order.
struct Sorted<'a>(&'a Keying, Vec<ArrayRef>);

impl<'a> Sorted<'a> {
    fn new(keying: &'a Keying, wanted: &KeySet) -> Result<Self> {
        let column = |part: usize| {
            let pieces: Vec<_> = wanted.columns.iter().map(|piece| piece[part].as_ref()).collect();
            sort(&concat(&pieces).lift()?, None).lift()
        };
        Ok(Self(keying, (0..keying.key.len()).map(column).collect::<Result<_>>()?))
    }

    /// False only if a column's bounds hold none of its wanted values.
    fn may_be_in(&self, entry: &Entry) -> bool {
        self.0.key.iter().zip(&self.1).all(|(leaf, values)| {
            let Some((lower, upper)) = entry.file.bounds(leaf.id, &leaf.ty) else { return true };
            let against = |row, bound: &Value| Value::from_array(values, row, &leaf.ty)?.compare(bound);
            let (mut first, mut end) = (0, values.len());
            while first < end {
                let middle = first + (end - first) / 2;
                match against(middle, &lower) {
                    Some(order) if order.is_lt() => first = middle + 1,
                    Some(_) => end = middle,
                    None => return true,
                }
            }
            first < values.len() && against(first, &upper).is_none_or(|order| order.is_le())
        })
    }
}

/// The results in order, with some of the work going on side by side.
fn side_by_side<T: Send + 'static>(
    work: Vec<BoxFuture<'static, Result<T>>>,
    threads: usize,
) -> BoxStream<'static, Result<T>> {
    let run = |work: BoxFuture<'static, Result<T>>| {
        let failed = |e| Err(Error::internal("reading keys failed").because(e));
        SpawnedTask::spawn(work).map(move |ended| ended.unwrap_or_else(failed))
    };
    futures::stream::iter(work).map(run).buffered(threads.max(2)).boxed()
}

impl KeyIndex {
    pub(super) fn size(&self) -> usize {
        self.resident.size_with(0, 0)
    }

    /// The live rows of `head` that have one of the keys. The index takes at most `limit` bytes.
    pub(super) async fn find(
        &mut self,
        table: &Table,
        head: Option<SnapshotId>,
        reader: &Arc<Reader>,
        wanted: &Arc<KeySet>,
        limit: usize,
    ) -> Result<Found> {
        let (uuid, keying) = (table.metadata.table_uuid, &reader.keying);
        if self.subject.take().is_none_or(|(was, by)| was != uuid || !by.agrees_with(keying)) {
            *self = Self::default();
        }
        self.follow(table, head, reader).await?;
        let beyond = self.load(table, reader, wanted, limit).await?;
        self.subject = Some((uuid, keying.clone()));

        let mut found = Found::default();
        for key in 0..wanted.keys.len() {
            for (held, row) in self.resident.rows_with(wanted.keys.get(key)) {
                let (file, row_id) = (held.entry.clone(), held.row_id(row));
                found.add(
                    Hit { key: key as u32, file, position: row as u64, row_id },
                    held.sequences.get(row),
                );
            }
        }
        let searches = beyond.into_iter().map(|task| reader.clone().search(task, wanted.clone()).boxed());
        let mut searched = side_by_side(searches.collect(), reader.threads);
        while let Some(Found { hits, sequences }) = searched.try_next().await? {
            hits.into_iter().enumerate().for_each(|(index, hit)| found.add(hit, sequences.get(index)));
        }
        Ok(found)
    }

    /// Reads the files that may hold a wanted key, newest first, and returns those that there is no room for.
    async fn load(
        &mut self,
        table: &Table,
        reader: &Arc<Reader>,
        wanted: &KeySet,
        limit: usize,
    ) -> Result<Vec<ScanTask>> {
        let is_absent = |entry: &&Arc<Entry>| self.resident.get(&entry.file.path).is_none();
        let mut absent: Vec<_> = self.files.data.values().filter(is_absent).cloned().collect();
        if absent.is_empty() || wanted.keys.len() == 0 {
            return Ok(Vec::new());
        }
        let sorted = Sorted::new(&reader.keying, wanted)?;
        absent.retain(|entry| sorted.may_be_in(entry));
        absent.sort_by(|a, b| (b.sequence_number, &b.file.path).cmp(&(a.sequence_number, &a.file.path)));

        let sequence_bytes = if reader.keying.sequence.is_some() { 9 } else { 0 };
        let row_bytes = self.row_bytes.max(wanted.keys.size().div_ceil(wanted.keys.len()) + sequence_bytes);
        let rows_of = |entry: &Arc<Entry>| entry.file.rows.max(0) as usize;
        let fits = |resident: &Resident, rows: usize| {
            rows < u32::MAX as usize && resident.size_with(rows, rows * row_bytes) <= limit
        };
        let all: usize = absent.iter().map(rows_of).sum();
        if !fits(&self.resident, all) {
            let mut idle: Vec<_> =
                self.resident.entries().filter(|entry| !sorted.may_be_in(entry)).cloned().collect();
            idle.sort_by_key(|entry| std::cmp::Reverse(entry.sequence_number));
            while let Some(oldest) = idle.pop().filter(|_| !fits(&self.resident, all)) {
                self.resident.evict(&oldest.file.path);
            }
        }

        let (mut loads, mut beyond, mut rows) = (Vec::new(), Vec::new(), 0);
        let room = limit.saturating_sub(self.resident.size_with(0, 0));
        for entry in &absent {
            let task = self.files.task(table, entry)?;
            if fits(&self.resident, rows + rows_of(entry)) {
                rows += rows_of(entry);
                loads.push(reader.clone().load(task, room).boxed());
            } else {
                beyond.push(task);
            }
        }
        self.resident.reserve(rows).await;
        let mut loaded = side_by_side(loads, reader.threads);
        while let Some((held, is_whole)) = loaded.try_next().await? {
            if is_whole && self.resident.size_with(held.live.len() as usize, held.size()) <= limit {
                self.resident.adopt(held).await;
            } else {
                let rows = held.keys.len().max(1);
                self.row_bytes =
                    (held.keys.size() + held.sequences.size() + 8 * held.row_ids.len()) / rows + 1;
                beyond.push(self.files.task(table, &held.entry)?);
            }
        }
        Ok(beyond)
    }

    /// A file of the snapshot that was last looked into, with its deletes.
    pub(super) fn task(&self, table: &Table, entry: &Arc<Entry>) -> Result<ScanTask> {
        self.files.task(table, entry)
    }
}
