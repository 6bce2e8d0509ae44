//! A snapshot's files, kept up by reading only the manifests that differ.
//!
//! It compares two states and never walks the history between them, so expiry and rollbacks are nothing special.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;
use vatn_base::{Error, Result};
use vatn_table::{Content, DeleteFile, DeleteIndex, Entry, ManifestFile, ScanTask, SnapshotId, Table};

/// An upgrade to version 3 gives an old manifest's rows their ids, and keeps its path.
type ManifestKey = (String, Option<i64>);

#[derive(Debug, Default)]
pub(super) struct Files {
    manifests: HashMap<ManifestKey, Arc<[Arc<Entry>]>>,
    /// By stored path.
    pub(super) data: HashMap<String, Arc<Entry>>,
    pub(super) deletes: DeleteIndex,
}

/// The files that a snapshot has and the one before had not, and the reverse.
#[derive(Debug, Default)]
pub(super) struct Moves {
    pub(super) came: Vec<Arc<Entry>>,
    pub(super) went: Vec<Arc<Entry>>,
}

impl Files {
    pub(super) async fn follow(&mut self, table: &Table, head: Option<SnapshotId>) -> Result<Moves> {
        let listed = match head {
            Some(head) => table.manifests(table.metadata.snapshot(head)?).await?,
            None => Arc::default(),
        };
        let key = |manifest: &ManifestFile| (manifest.path.clone(), manifest.first_row_id);
        let new = listed.iter().filter(|manifest| !self.manifests.contains_key(&key(manifest)));
        let new: Vec<_> = table.read_all(new.cloned().collect()).try_collect().await?;
        let kept: HashSet<_> = listed.iter().map(key).collect();
        let old: Vec<_> = self.manifests.extract_if(|key, _| !kept.contains(key)).collect();

        let mut balance = HashMap::new();
        let sides = old.iter().map(|(_, entries)| (entries, -1_i32));
        for (entries, sign) in sides.chain(new.iter().map(|(_, entries)| (entries, 1))) {
            for entry in entries.iter().filter(|entry| entry.is_live()) {
                let file = &entry.file;
                let same = (&file.path, file.content_offset, file.first_row_id, entry.sequence_number);
                balance.entry(same).or_insert((0, entry)).0 += sign;
            }
        }
        let mut moves = Moves::default();
        for (count, entry) in balance.into_values() {
            let side = if count > 0 { &mut moves.came } else { &mut moves.went };
            side.extend(std::iter::repeat_n(entry.clone(), count.unsigned_abs() as usize));
        }
        self.manifests.extend(new.into_iter().map(|(manifest, entries)| (key(&manifest), entries)));

        for entry in &moves.went {
            match entry.file.content {
                Content::Data => drop(self.data.remove(&entry.file.path)),
                _ => self.deletes.remove(entry, &table.metadata),
            }
        }
        for entry in &moves.came {
            if entry.file.content != Content::Data {
                self.deletes.add(entry.clone(), &table.metadata);
            } else if self.data.insert(entry.file.path.clone(), entry.clone()).is_some() {
                return Err(Error::corrupt(format!("the table lists the file {} twice", entry.file.path))
                    .with_hint("copy its rows with INSERT OVERWRITE or CREATE TABLE … AS"));
            }
        }
        Ok(moves)
    }

    pub(super) fn task(&self, table: &Table, entry: &Arc<Entry>) -> Result<ScanTask> {
        let locate = |entry: &Arc<Entry>| {
            table.locate(&entry.file.path).map(|location| DeleteFile { location, entry: entry.clone() })
        };
        let deletes = self.deletes.for_file(entry).into_iter().map(locate).collect::<Result<_>>()?;
        Ok(ScanTask { location: table.locate(&entry.file.path)?, entry: entry.clone(), deletes })
    }
}
