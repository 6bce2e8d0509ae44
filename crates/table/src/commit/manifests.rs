//! The manifests of the next snapshot: those kept as they are, and those written anew.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use vatn_base::{Error, Result};
use vatn_storage::Location;

use super::removal::Selector;
use super::{Change, Removal};
use crate::manifest::ManifestWriter;
use crate::{Content, Entry, FileKey, ManifestFile, Snapshot, SnapshotId, Status, Table, properties};

/// A manifest holds files of one spec, and either deletes or data.
type Group = (bool, i32);
type Line = (Status, Arc<Entry>);

pub(super) struct Manifests<'a> {
    table: &'a Table,
    snapshot_id: SnapshotId,
    sequence_number: i64,
    kept: Vec<ManifestFile>,
    lines: BTreeMap<Group, Vec<Line>>,
}

fn group_of(manifest: &ManifestFile) -> Group {
    (manifest.holds_deletes, manifest.spec_id)
}

impl<'a> Manifests<'a> {
    pub(super) async fn of(
        table: &'a Table,
        parent: Option<&Arc<Snapshot>>,
        next: &Snapshot,
    ) -> Result<Self> {
        let mut kept = match parent {
            Some(parent) => table.manifests(parent).await?.to_vec(),
            None => Vec::new(),
        };
        for manifest in kept.iter_mut().filter(|m| m.files.iter().chain(&m.rows).any(Option::is_none)) {
            let entries = table.entries(manifest).await?;
            manifest.count(entries.iter().map(|entry| (entry.status, &entry.file)));
        }
        kept.retain(|manifest| manifest.live_files() != Some(0));
        let (snapshot_id, sequence_number) = (next.snapshot_id, next.sequence_number);
        Ok(Self { table, snapshot_id, sequence_number, kept, lines: BTreeMap::new() })
    }

    /// Opens the kept manifests that `wanted` picks. Those in which `status` changes a file, or all of
    /// them if `always`, are written anew.
    async fn reopen(
        &mut self,
        wanted: impl Fn(&ManifestFile) -> bool,
        always: bool,
        mut status: impl FnMut(&Arc<Entry>) -> Result<Status>,
    ) -> Result<()> {
        let mut opened =
            self.table.read_all(self.kept.iter().filter(|manifest| wanted(manifest)).cloned().collect());
        let mut replaced = HashSet::new();
        while let Some(read) = opened.next().await {
            let (manifest, entries) = read?;
            let live = entries.iter().filter(|entry| entry.is_live());
            let lines = live.map(|entry| Ok((status(entry)?, entry.clone()))).collect::<Result<Vec<_>>>()?;
            if always || lines.iter().any(|(status, _)| *status == Status::Deleted) {
                self.lines.entry(group_of(&manifest)).or_default().extend(lines);
                replaced.insert(manifest.path);
            }
        }
        self.kept.retain(|manifest| !replaced.contains(&manifest.path));
        Ok(())
    }

    /// Takes out the files that the change removes, and returns them.
    pub(super) async fn remove(&mut self, change: &Change) -> Result<Vec<Arc<Entry>>> {
        let Some(selector) = Selector::new(change, &self.table.metadata) else {
            return Ok(Vec::new());
        };
        let mut removed: Vec<Arc<Entry>> = Vec::new();
        // Replacing deletion vectors, as each upsert does, need not open the manifests of data files.
        let spares_data =
            matches!(&change.removed, Removal::Files(keys) if keys.iter().all(FileKey::is_deletion_vector));
        for deletes in [false, true].into_iter().skip(usize::from(spares_data)) {
            let gone: HashSet<_> = removed.iter().map(|entry| entry.file.path.clone()).collect();
            let wanted = |manifest: &ManifestFile| manifest.holds_deletes == deletes;
            let status = |entry: &Arc<Entry>| {
                // Deletes that belong to one data file leave with it.
                let orphaned = entry.file.only_target().is_some_and(|target| gone.contains(target));
                if !orphaned && !selector.selects(&entry.file)? {
                    return Ok(Status::Existing);
                }
                removed.push(entry.clone());
                Ok(Status::Deleted)
            };
            self.reopen(wanted, false, status).await?;
        }
        if let Removal::Files(keys) = &change.removed {
            let found: HashSet<_> = removed.iter().map(|entry| entry.file.key()).collect();
            if !keys.is_subset(&found) {
                return Err(Error::conflict("another commit removed a file that the statement replaces"));
            }
        }
        Ok(removed)
    }

    pub(super) fn add(&mut self, change: &Change) {
        for entry in &change.superseded {
            self.lines.entry((false, entry.file.spec_id)).or_default().push((Status::Deleted, entry.clone()));
        }
        for file in &change.added {
            let kept_number = change.data_sequence_number.filter(|_| file.content == Content::Data);
            let moved_number = change.kept_sequence_numbers.get(&file.path).copied();
            let kept_number = moved_number.or(kept_number);
            let entry = Entry {
                status: Status::Added,
                snapshot_id: self.snapshot_id,
                sequence_number: kept_number.unwrap_or(self.sequence_number),
                // Java takes a row's `_last_updated_sequence_number` from this, and a move updates no row.
                file_sequence_number: moved_number.filter(|_| file.first_row_id.is_some()),
                file: file.clone(),
            };
            let group = (file.content != Content::Data, file.spec_id);
            self.lines.entry(group).or_default().push((Status::Added, Arc::new(entry)));
        }
    }

    /// Folds small manifests together once a group has many, or all manifests if `regroup`.
    pub(super) async fn merge(&mut self, regroup: bool) -> Result<()> {
        let settings = &self.table.metadata.properties;
        let enabled = properties::MERGE_MANIFESTS.get(settings)?;
        let (enough, target) =
            (properties::MANIFESTS_TO_MERGE.get(settings)?, properties::MANIFEST_BYTES.get(settings)?);
        let small = |manifest: &ManifestFile| enabled && (manifest.bytes as usize) < target.get() / 2;
        let mut counts: BTreeMap<Group, usize> = BTreeMap::new();
        self.kept
            .iter()
            .filter(|m| small(m))
            .for_each(|manifest| *counts.entry(group_of(manifest)).or_insert(1) += 1);
        let crowded =
            |manifest: &ManifestFile| counts.get(&group_of(manifest)).is_some_and(|count| *count >= enough);
        self.reopen(
            |manifest| regroup || small(manifest) && crowded(manifest),
            true,
            |_| Ok(Status::Existing),
        )
        .await
    }

    /// Encodes the new manifests, and returns the whole list, newest first, with the files to store.
    #[expect(clippy::type_complexity, reason = "a list and the files behind it")]
    pub(super) fn write(self) -> Result<(Vec<ManifestFile>, Vec<(Location, Bytes)>)> {
        let (table, metadata) = (self.table, &self.table.metadata);
        let target = properties::MANIFEST_BYTES.get(&metadata.properties)?.get();
        let (mut manifests, mut files) = (Vec::new(), Vec::new());
        for ((holds_deletes, spec_id), mut lines) in self.lines {
            // Neighbouring partitions share a manifest, so that its summary can prune it.
            lines.sort_by(|(_, a), (_, b)| {
                (&a.file.partition, a.sequence_number).cmp(&(&b.file.partition, b.sequence_number))
            });
            let mut lines = lines.into_iter().peekable();
            while lines.peek().is_some() {
                let location = table.new_metadata_location("", &format!("-m{}.avro", files.len()));
                let manifest = ManifestFile {
                    holds_deletes,
                    sequence_number: self.sequence_number,
                    ..ManifestFile::new(location.as_str().to_owned(), spec_id, self.snapshot_id)
                };
                let mut writer =
                    ManifestWriter::new(metadata, manifest, table.io.ambient.uuid().into_bytes())?;
                for (status, entry) in lines.by_ref() {
                    writer.add(status, entry)?;
                    if writer.size() >= target {
                        break;
                    }
                }
                let (manifest, bytes) = writer.finish()?;
                manifests.push(manifest);
                files.push((location, bytes));
            }
        }
        manifests.extend(self.kept);
        Ok((manifests, files))
    }
}
