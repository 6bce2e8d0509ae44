//! Bringing the index from the snapshot that it last saw to another, at the cost of what differs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{FutureExt, TryStreamExt};
use roaring::RoaringTreemap;
use vatn_base::Result;
use vatn_table::{Content, DeleteIndex, Entry, ScanTask, SnapshotId, Table};

use super::files::Moves;
use super::{KeyIndex, Reader, side_by_side};

const DELETE_READS_IN_FLIGHT: usize = 8;

impl KeyIndex {
    pub(super) async fn follow(
        &mut self,
        table: &Table,
        head: Option<SnapshotId>,
        reader: &Arc<Reader>,
    ) -> Result<()> {
        let mut moves = self.files.follow(table, head).await?;
        let (data, deletes): (Vec<_>, Vec<_>) =
            moves.went.iter().map(|entry| &entry.file).partition(|file| file.content == Content::Data);
        for file in deletes {
            self.own.remove(&file.key());
        }
        let paths: Vec<_> = data.into_iter().map(|file| file.path.as_str()).collect();
        self.resident.evict_all(&paths).await;
        self.follow_own(&mut moves);
        let of = |entries: &[Arc<Entry>], content: Content| -> Vec<Arc<Entry>> {
            entries.iter().filter(|entry| entry.file.content == content).cloned().collect()
        };

        // Whatever the index cannot follow row by row, it reads again when it is needed.
        let compares_key = |delete: &Arc<Entry>| {
            let (ids, key) = (&delete.file.equality_ids, &reader.keying.key);
            ids.len() == key.len() && key.iter().all(|leaf| leaf.path.len() == 1 && ids.contains(&leaf.id))
        };
        let (by_key, mut others): (Vec<_>, Vec<_>) =
            of(&moves.came, Content::EqualityDeletes).into_iter().partition(compares_key);
        others.extend(of(&moves.went, Content::EqualityDeletes));
        for entry in self.reached_by(table, &others) {
            self.resident.evict(&entry.file.path);
        }
        for delete in by_key {
            self.follow_equality(table, reader, delete).await?;
        }
        let positions =
            [&moves.came, &moves.went].map(|entries| of(entries, Content::PositionDeletes)).concat();
        self.follow_positions(table, reader, &positions).await
    }

    /// If the delete files that were last sent have come, what they hold is known without reading them.
    fn follow_own(&mut self, moves: &mut Moves) {
        let Some(sent) = self.sent.take() else { return };
        let came: HashSet<_> = moves.came.iter().map(|entry| entry.file.key()).collect();
        if sent.added.is_empty() || !sent.added.is_subset(&came) {
            return;
        }
        moves.came.retain(|entry| !sent.added.contains(&entry.file.key()));
        moves.went.retain(|entry| !sent.replaced.contains(&entry.file.key()));
        for marked in &sent.marks {
            self.resident.strike(&marked.entry.file.path, &marked.positions, true);
        }
        self.own.extend(sent.own.into_iter().map(|own| (own.file.key(), own)));
    }

    /// The files in memory that one of the delete files applies to.
    fn reached_by(&self, table: &Table, deletes: &[Arc<Entry>]) -> Vec<Arc<Entry>> {
        if deletes.is_empty() {
            return Vec::new();
        }
        let mut index = DeleteIndex::default();
        deletes.iter().for_each(|delete| index.add(delete.clone(), &table.metadata));
        self.resident.entries().filter(|entry| !index.for_file(entry).is_empty()).cloned().collect()
    }

    async fn follow_equality(&mut self, table: &Table, reader: &Reader, delete: Arc<Entry>) -> Result<()> {
        let reached = self.reached_by(table, std::slice::from_ref(&delete));
        let mut struck: HashMap<_, _> =
            reached.iter().map(|entry| (entry.file.path.as_str(), RoaringTreemap::new())).collect();
        if struck.is_empty() {
            return Ok(());
        }
        let task =
            ScanTask { location: table.locate(&delete.file.path)?, entry: delete, deletes: Vec::new() };
        let mut batches = reader.deleted_keys(task).await?;
        while let Some(deleted) = batches.try_next().await? {
            for row in (0..deleted.keys.len()).filter(|row| deleted.has_key(*row)) {
                for (held, position) in self.resident.rows_with(deleted.keys.get(row)) {
                    if let Some(rows) = struck.get_mut(held.entry.file.path.as_str()) {
                        rows.insert(position as u64);
                    }
                }
            }
        }
        struck.iter().for_each(|(path, rows)| self.resident.strike(path, rows, false));
        Ok(())
    }

    async fn follow_positions(
        &mut self,
        table: &Table,
        reader: &Arc<Reader>,
        deletes: &[Arc<Entry>],
    ) -> Result<()> {
        let mut reads = Vec::new();
        for entry in self.reached_by(table, deletes) {
            let (task, reader) = (self.files.task(table, &entry)?, reader.clone());
            reads.push(async move { reader.deleted(&task).await.map(|now| (entry, now)) }.boxed());
        }
        let mut read = side_by_side(reads, DELETE_READS_IN_FLIGHT);
        while let Some((entry, now)) = read.try_next().await? {
            let path = &entry.file.path;
            // A rollback brings back rows whose keys may never have been read.
            let before = self.resident.get(path).map(|held| &*held.deleted).filter(|was| was.is_subset(&now));
            match before.map(|before| &now - before) {
                Some(new) => self.resident.strike(path, &new, true),
                None => self.resident.evict(path),
            }
        }
        Ok(())
    }
}
