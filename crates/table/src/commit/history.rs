//! Putting other files in the place of some, in every snapshot that has them.
//!
//! Snapshots keep their ids, times and sequence numbers, so tags, time travel and readers of changes go on
//! working. They get new manifests and manifest lists.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use vatn_base::Result;
use vatn_storage::Location;

use super::summary;
use crate::manifest::{ManifestWriter, write_list};
use crate::write::NewFiles;
use crate::{
    Change, Content, DataFile, Entry, ManifestFile, Operation, Pruner, RefKind, Snapshot, SnapshotId, Status,
    Table,
};

/// Where a file is today, and where in it a deletion vector is.
pub type FilePlace = (Location, Option<i64>);
/// A manifest's entries also depend on what they inherit from its list.
type ManifestKey = (String, i64, Option<i64>);

fn key_of(manifest: &ManifestFile) -> ManifestKey {
    (manifest.path.clone(), manifest.sequence_number, manifest.first_row_id)
}

/// A data or delete file that some snapshot has.
#[derive(Debug, Clone)]
pub struct StoredFile {
    pub place: FilePlace,
    pub entry: Arc<Entry>,
    /// That of the oldest snapshot which has it.
    pub schema_id: i32,
    /// Whether a branch has it now.
    pub is_current: bool,
}

/// A table with its history rewritten, and what it takes to commit that.
#[derive(Debug)]
pub struct Rewritten {
    pub table: Table,
    /// A new snapshot for each branch that has changed, so that no writer builds on its old manifests.
    pub changes: Vec<Change>,
    /// The stored paths of all that it no longer needs, but its own metadata file.
    pub unneeded: HashSet<String>,
}

/// What a snapshot's list says in place of one of its manifests.
struct Redone {
    /// `None` if nothing is left of it.
    manifest: Option<ManifestFile>,
    is_new: bool,
    /// Of its live files: the bytes, the position deletes and the equality deletes.
    totals: [i64; 3],
}

struct Rewriter<'a> {
    table: &'a Table,
    replacements: &'a HashMap<FilePlace, Vec<DataFile>>,
    alive: HashSet<&'a FilePlace>,
    pruner: &'a Pruner,
    written: &'a NewFiles,
    redone: HashMap<ManifestKey, Redone>,
    unneeded: HashSet<String>,
}

impl Table {
    fn place_of(&self, file: &DataFile) -> Result<FilePlace> {
        Ok((self.locate(&file.path)?, file.content_offset))
    }

    /// Every file that any snapshot has, once, oldest first.
    pub async fn stored_files(&self) -> Result<Vec<StoredFile>> {
        let branches = self.metadata.refs.values().filter(|reference| reference.kind == RefKind::Branch);
        let heads: HashSet<_> = branches.map(|branch| branch.snapshot_id).collect();
        let (mut files, mut known, mut opened) = (Vec::<StoredFile>::new(), HashMap::new(), HashSet::new());
        for snapshot in &self.metadata.snapshots {
            let is_current = heads.contains(&snapshot.snapshot_id);
            let schema_id = self.metadata.schema_of(snapshot).unwrap_or(self.metadata.schema()).schema_id;
            let mut wanted = self.manifests(snapshot).await?.to_vec();
            wanted.retain(|manifest| opened.insert((key_of(manifest), is_current)));
            let mut manifests = self.read_all(wanted);
            while let Some((_, entries)) = futures::TryStreamExt::try_next(&mut manifests).await? {
                for entry in entries.iter().filter(|entry| entry.is_live()) {
                    let place = self.place_of(&entry.file)?;
                    let at = *known.entry(place.clone()).or_insert(files.len());
                    match files.get_mut(at) {
                        None => files.push(StoredFile { place, entry: entry.clone(), schema_id, is_current }),
                        Some(file) => {
                            file.is_current |= is_current;
                            // Its rows got their ids when the table went to version 3.
                            if file.entry.file.first_row_id.is_none() && entry.file.first_row_id.is_some() {
                                file.entry = entry.clone();
                            }
                        }
                    }
                }
            }
        }
        Ok(files)
    }

    /// Stores the manifests of a history in which each of `replacements` stands for its file, of `stored`.
    /// What is still said of files that are long gone goes too, if `pruner` cannot rule them out. So do the
    /// statistics, whose sketches hold hashes of every value that the table has had.
    pub async fn rewrite_history(
        &self,
        stored: &[StoredFile],
        replacements: &HashMap<FilePlace, Vec<DataFile>>,
        pruner: &Pruner,
        written: &NewFiles,
    ) -> Result<Rewritten> {
        let mut metadata = (*self.metadata).clone();
        let mut unneeded: HashSet<_> = metadata.statistics_files().map(str::to_owned).collect();
        unneeded.extend(metadata.metadata_log.drain(..).map(|old| old.metadata_file));
        for list in ["statistics", "partition-statistics"] {
            metadata.other.shift_remove(list);
        }
        let alive = stored.iter().map(|file| &file.place).collect();
        let mut rewriter =
            Rewriter { table: self, replacements, alive, pruner, written, redone: HashMap::new(), unneeded };
        let mut changed = HashSet::new();
        for snapshot in &mut metadata.snapshots {
            if let Some(new) = Box::pin(rewriter.snapshot(snapshot)).await? {
                changed.insert(new.snapshot_id);
                *snapshot = Arc::new(new);
            }
        }
        let table = Self { metadata: Arc::new(metadata), ..self.clone() };
        let is_left = |file: &&StoredFile| replacements.get(&file.place).is_none_or(|new| !new.is_empty());
        let left = stored.iter().filter(is_left).map(|file| &file.entry.file);
        let partitions: HashSet<_> = left
            .filter(|file| file.content == Content::Data)
            .map(|file| (file.spec_id, &file.partition))
            .collect();
        let mut changes = Vec::new();
        for (name, branch) in &self.metadata.refs {
            if branch.kind == RefKind::Branch && changed.contains(&branch.snapshot_id) {
                let mut change = Change::new(&table, name, Operation::Replace);
                for entry in self.live_entries(Some(branch.snapshot_id)).await? {
                    let file = &entry.file;
                    let Some(new) = replacements.get(&self.place_of(file)?) else { continue };
                    // Neither a partition that has gone nor a stranger's name for a file may be kept.
                    let tells_nothing = !new.is_empty() || self.path_inside(&file.path).is_some();
                    if file.content == Content::Data
                        && tells_nothing
                        && partitions.contains(&(file.spec_id, &file.partition))
                    {
                        let file = DataFile { columns: Vec::new(), ..file.clone() };
                        change.superseded.push(Arc::new(Entry { file, ..Entry::clone(&entry) }));
                    }
                }
                changes.push(change);
            }
        }
        Ok(Rewritten { table, changes, unneeded: rewriter.unneeded })
    }
}

impl Rewriter<'_> {
    async fn store(&self, location: &Location, bytes: bytes::Bytes) -> Result<()> {
        self.written.record(location.clone());
        self.table.io.storage.write(location, bytes).await
    }

    async fn manifest(&mut self, old: &ManifestFile) -> Result<Redone> {
        let (table, mut lines, mut is_new) = (self.table, Vec::new(), false);
        for entry in table.entries(old).await?.iter() {
            let place = table.place_of(&entry.file)?;
            if let Some(files) = self.replacements.get(&place) {
                // Row ids are inherited by counting rows, so a file that has lost some must state its own.
                let first_row_id = entry.file.first_row_id;
                let line = |file: &DataFile| Entry {
                    file: DataFile { first_row_id, ..file.clone() },
                    ..Entry::clone(entry)
                };
                lines.extend(files.iter().map(|file| Arc::new(line(file))));
                self.unneeded.insert(entry.file.path.clone());
                is_new = true;
            } else if !self.alive.contains(&place) && self.pruner.may_match(&entry.file) {
                is_new = true;
            } else {
                lines.push(entry.clone());
            }
        }
        let mut totals = [0; 3];
        for file in lines.iter().filter(|line| line.is_live()).map(|line| &line.file) {
            totals[0] += file.content_bytes.unwrap_or(file.bytes);
            if file.content != Content::Data {
                totals[file.content as usize] += file.rows;
            }
        }
        let mut manifest = old.clone();
        if !is_new {
            manifest.count(lines.iter().map(|line| (line.status, &line.file)));
            return Ok(Redone { manifest: Some(manifest), is_new, totals });
        }
        self.unneeded.insert(old.path.clone());
        if lines.is_empty() {
            return Ok(Redone { manifest: None, is_new, totals });
        }
        let location = table.new_metadata_location("", "-m0.avro");
        location.as_str().clone_into(&mut manifest.path);
        let mut writer =
            ManifestWriter::new(&table.metadata, manifest, table.io.ambient.uuid().into_bytes())?;
        lines.into_iter().try_for_each(|line| writer.add(line.status, line))?;
        let (manifest, bytes) = writer.finish()?;
        self.store(&location, bytes).await?;
        Ok(Redone { manifest: Some(manifest), is_new, totals })
    }

    /// `None` if it stays as it is.
    async fn snapshot(&mut self, old: &Snapshot) -> Result<Option<Snapshot>> {
        let (table, mut manifests, mut totals, mut is_new) = (self.table, Vec::new(), [0; 3], false);
        for manifest in table.manifests(old).await?.iter() {
            let key = key_of(manifest);
            if !self.redone.contains_key(&key) {
                let redone = self.manifest(manifest).await?;
                self.redone.insert(key.clone(), redone);
            }
            let redone = &self.redone[&key];
            manifests.extend(redone.manifest.clone());
            totals.iter_mut().zip(redone.totals).for_each(|(total, more)| *total += more);
            is_new |= redone.is_new;
        }
        if !is_new {
            return Ok(None);
        }
        let list = table.new_metadata_location(&format!("snap-{}-1-", old.snapshot_id), ".avro");
        let mut new =
            Snapshot { manifest_list: Some(list.as_str().to_owned()), manifests: None, ..old.clone() };
        let (added, removed) = self.changes_of(old.snapshot_id, &manifests).await?;
        summary::restate(&mut new, &added, &removed, &manifests, totals);
        let sync = table.io.ambient.uuid().into_bytes();
        self.store(&list, write_list(table.metadata.format_version, &new, &manifests, sync)?).await?;
        self.unneeded.extend(old.manifest_list.clone());
        Ok(Some(new))
    }

    async fn changes_of(
        &self,
        id: SnapshotId,
        manifests: &[ManifestFile],
    ) -> Result<(Vec<DataFile>, Vec<Arc<Entry>>)> {
        let (mut added, mut removed) = (Vec::new(), Vec::new());
        for manifest in manifests.iter().filter(|manifest| manifest.added_snapshot_id == id) {
            for entry in self.table.entries(manifest).await?.iter().filter(|entry| entry.snapshot_id == id) {
                match entry.status {
                    Status::Added => added.push(entry.file.clone()),
                    Status::Deleted => removed.push(entry.clone()),
                    Status::Existing => {}
                }
            }
        }
        Ok((added, removed))
    }
}
