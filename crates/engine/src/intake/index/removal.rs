//! From the rows to take out to delete files, whose number and size follow the batch.
//!
//! In version 2 a partition gets one file with the new positions alone, and the index now and then folds its
//! own such files together. Version 3 allows a data file one deletion vector, which is written anew.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use roaring::RoaringTreemap;
use vatn_base::Result;
use vatn_table::write::{DeleteWriter, NewFiles};
use vatn_table::{DataFile, Entry, FileKey, ScanTask, Table};

use super::{KeyIndex, Reader};

/// A partition with so many of the index's own delete files has the smaller ones folded into the next.
const FILES_TO_FOLD: usize = 12;

/// Rows of one data file.
#[derive(Debug, Clone)]
pub(crate) struct Marked {
    pub(crate) entry: Arc<Entry>,
    pub(crate) positions: RoaringTreemap,
}

/// A file of position deletes that the index has written, and what it holds.
#[derive(Debug)]
pub(super) struct Own {
    pub(super) file: DataFile,
    marks: Vec<Marked>,
}

/// Delete files that are on their way into a commit.
#[derive(Debug)]
pub(super) struct Sent {
    pub(super) added: HashSet<FileKey>,
    /// Those whose positions the added ones hold too.
    pub(super) replaced: HashSet<FileKey>,
    pub(super) marks: Vec<Marked>,
    pub(super) own: Vec<Own>,
}

/// What a change does to take rows out.
#[derive(Debug)]
pub(crate) struct Removed {
    pub(crate) added: Vec<DataFile>,
    pub(crate) removed: HashSet<FileKey>,
}

impl KeyIndex {
    /// All that position deletes take from a file of the snapshot that was last looked into.
    async fn deleted(
        &self,
        table: &Table,
        reader: &Reader,
        entry: &Arc<Entry>,
    ) -> Result<Arc<RoaringTreemap>> {
        match self.resident.get(&entry.file.path) {
            Some(held) => Ok(held.deleted.clone()),
            None => reader.deleted(&self.files.task(table, entry)?).await.map(Arc::new),
        }
    }

    /// Each marked file, with all the positions that are then deleted from it.
    pub(crate) async fn with_earlier_deletes(
        &self,
        table: &Table,
        reader: &Reader,
        marks: Vec<Marked>,
    ) -> Result<Vec<(ScanTask, RoaringTreemap)>> {
        let mut complete = Vec::new();
        for Marked { entry, positions } in marks {
            let earlier = self.deleted(table, reader, &entry).await?;
            complete.push((self.files.task(table, &entry)?, positions | &*earlier));
        }
        Ok(complete)
    }

    /// Writes what takes live rows out of the snapshot that was last looked into.
    pub(crate) async fn remove(
        &mut self,
        table: &Table,
        reader: &Reader,
        marks: Vec<Marked>,
        new_files: NewFiles,
    ) -> Result<Removed> {
        let has_vectors = table.metadata.format_version >= 3;
        let (mut removed, mut replaced) = (HashSet::new(), HashSet::new());
        let (mut partial, mut vectors) = (Vec::new(), Vec::new());
        for marked in marks {
            let (earlier, file) = (self.deleted(table, reader, &marked.entry).await?, &marked.entry.file);
            let rows = file.rows.max(1) as u64;
            if earlier.rank(rows - 1) + marked.positions.len() >= rows {
                removed.insert(file.key());
                continue;
            }
            if has_vectors {
                let deletes =
                    self.files.deletes.for_file(&marked.entry).into_iter().map(|delete| &delete.file);
                replaced.extend(deletes.filter(|delete| delete.only_target().is_some()).map(DataFile::key));
                vectors.push(&*earlier | &marked.positions);
            }
            partial.push(marked);
        }
        let writer = DeleteWriter::new(table, new_files)?.unsynced();
        let (added, own) = if has_vectors {
            (
                writer.write(partial.iter().map(|marked| &marked.entry.file).zip(vectors).collect()).await?,
                Vec::new(),
            )
        } else {
            let partitions = self.with_folded(&partial, &removed, &mut replaced);
            let lists = partitions.iter().map(|marks| {
                marks.iter().map(|marked| (&marked.entry.file, &marked.positions)).collect::<Vec<_>>()
            });
            let written = writer.write_shared(lists.collect()).await?;
            let added = written.concat();
            // What was too large for one file is not worth folding.
            let own = written.into_iter().zip(partitions).filter(|(files, _)| files.len() == 1);
            (added, own.map(|(mut files, marks)| Own { file: files.remove(0), marks }).collect())
        };
        removed.extend(replaced.iter().cloned());
        self.sent =
            Some(Sent { added: added.iter().map(DataFile::key).collect(), replaced, marks: partial, own });
        Ok(Removed { added, removed })
    }

    /// The marks by partition, with those of the delete files that give way, which go into `replaced`.
    fn with_folded(
        &self,
        marks: &[Marked],
        leaving: &HashSet<FileKey>,
        replaced: &mut HashSet<FileKey>,
    ) -> Vec<Vec<Marked>> {
        let stays = |marked: &Marked| {
            let file = &marked.entry.file;
            self.files.data.contains_key(&file.path) && (leaving.is_empty() || !leaving.contains(&file.key()))
        };
        let mut partitions = BTreeMap::<_, (Vec<&Marked>, Vec<&Own>)>::new();
        for marked in marks {
            let file = &marked.entry.file;
            partitions.entry((file.spec_id, &file.partition)).or_default().0.push(marked);
        }
        for own in self.own.values() {
            if !own.marks.iter().any(stays) {
                replaced.insert(own.file.key());
            } else if let Some((_, owns)) = partitions.get_mut(&(own.file.spec_id, &own.file.partition)) {
                owns.push(own);
            }
        }
        let mut lists = Vec::new();
        for (mut marks, mut owns) in partitions.into_values() {
            // A file that outweighs all smaller ones together stays, so a position is copied only a few times.
            owns.sort_by(|a, b| (a.file.rows, &a.file.path).cmp(&(b.file.rows, &b.file.path)));
            let (mut smaller, mut folded) =
                (marks.iter().map(|marked| marked.positions.len()).sum::<u64>(), 0);
            for (own, count) in owns.iter().zip(1..).filter(|_| owns.len() >= FILES_TO_FOLD) {
                folded = if own.file.rows as u64 <= smaller { count } else { folded };
                smaller += own.file.rows as u64;
            }
            for own in &owns[..folded] {
                replaced.insert(own.file.key());
                marks.extend(own.marks.iter().filter(|marked| stays(marked)));
            }
            let mut by_path = BTreeMap::new();
            for Marked { entry, positions } in marks {
                let empty = || Marked { entry: entry.clone(), positions: RoaringTreemap::new() };
                by_path.entry(&entry.file.path).or_insert_with(empty).positions |= positions;
            }
            lists.push(by_path.into_values().collect());
        }
        lists
    }
}
