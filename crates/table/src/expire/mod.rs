//! Which snapshots have outlived their retention, and which files only they reach.

mod flink;
mod thin;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use vatn_base::{Error, Result};

pub use flink::Checkpoint;
pub use thin::{Thinned, Thinning};

use crate::{
    Content, MAIN, ManifestFile, RefKind, Snapshot, SnapshotId, SnapshotRef, Table, TableMetadata, Update,
    properties,
};

/// The summary key that names the snapshot whose files a snapshot took over.
pub const SOURCE_SNAPSHOT: &str = "source-snapshot-id";
const LISTS_IN_FLIGHT: usize = 16;

/// What to use in place of the table's own retention. A branch's own settings come before both.
#[derive(Debug, Clone, Default)]
pub struct Retention {
    pub older_than_ms: Option<i64>,
    pub retain_last: Option<usize>,
    /// These go too, whatever their age.
    pub snapshot_ids: Vec<SnapshotId>,
    /// A reader of the table's changes still needs the snapshots from this sequence number on.
    pub held_from: Option<i64>,
}

/// The snapshots, branches and tags that expire from one version of a table.
#[derive(Debug, Clone)]
pub struct Expiry {
    expired: HashSet<SnapshotId>,
    kept: HashSet<SnapshotId>,
    refs: BTreeMap<String, SnapshotRef>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileRole {
    Content(Content),
    Manifest,
    ManifestList,
    Statistics,
    Metadata,
}

/// The files that some of a table's snapshots reach.
#[derive(Debug, Default)]
pub struct Reach {
    /// By their paths inside the table's folder.
    inside: HashMap<String, FileRole>,
    /// The names of the others. Such a path may be another way to the folder, through a link or a mount.
    other_names: HashSet<String>,
}

/// One spelling of a path inside a folder.
fn normal(path: &str) -> String {
    path.split('/').filter(|part| !["", "."].contains(part)).collect::<Vec<_>>().join("/")
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Reach {
    fn add(&mut self, table: &Table, stored: &str, role: FileRole) {
        match table.path_inside(stored) {
            Some(path) => drop(self.inside.insert(normal(&path), role)),
            None => drop(self.other_names.insert(file_name(stored).to_owned())),
        }
    }

    /// Whether the file at a path inside the table's folder is, or may be, one of these.
    pub fn may_hold(&self, path: &str) -> bool {
        self.inside.contains_key(&normal(path)) || self.other_names.contains(file_name(path))
    }
}

impl Table {
    /// Every file that this version of the table needs or names, but its own metadata file.
    pub async fn reach(&self) -> Result<Reach> {
        let mut reach = self.reach_of_metadata();
        self.add_snapshots(&mut reach, self.metadata.snapshots.clone(), &Reach::default()).await?;
        Ok(reach)
    }

    /// The statistics files and earlier metadata files that it names.
    pub fn reach_of_metadata(&self) -> Reach {
        let mut reach = Reach::default();
        self.metadata.statistics_files().for_each(|path| reach.add(self, path, FileRole::Statistics));
        for entry in &self.metadata.metadata_log {
            reach.add(self, &entry.metadata_file, FileRole::Metadata);
        }
        reach
    }

    /// Adds what `snapshots` reach, without opening the manifests that are in `known`.
    async fn add_snapshots(
        &self,
        reach: &mut Reach,
        snapshots: Vec<Arc<Snapshot>>,
        known: &Reach,
    ) -> Result<()> {
        for list in snapshots.iter().filter_map(|snapshot| snapshot.manifest_list.as_ref()) {
            reach.add(self, list, FileRole::ManifestList);
        }
        let table = self.clone();
        let read = move |snapshot: Arc<Snapshot>| {
            let table = table.clone();
            async move { table.manifests(&snapshot).await }
        };
        let mut lists = futures::stream::iter(snapshots).map(read).buffered(LISTS_IN_FLIGHT).boxed();
        let mut manifests = HashMap::<String, ManifestFile>::new();
        while let Some(list) = lists.try_next().await? {
            for manifest in list.iter() {
                if !manifests.contains_key(&manifest.path) {
                    manifests.insert(manifest.path.clone(), manifest.clone());
                }
            }
        }
        manifests.retain(|path, _| !self.path_inside(path).is_some_and(|path| known.may_hold(&path)));
        let mut opened = self.read_all(manifests.into_values().collect());
        while let Some((manifest, entries)) = opened.try_next().await? {
            reach.add(self, &manifest.path, FileRole::Manifest);
            for entry in entries.iter().filter(|entry| entry.is_live()) {
                reach.add(self, &entry.file.path, FileRole::Content(entry.file.content));
            }
        }
        Ok(())
    }
}

impl Expiry {
    /// Applies the spec's snapshot retention policy.
    pub fn of(metadata: &TableMetadata, retention: &Retention, now_ms: i64) -> Result<Self> {
        let settings = &metadata.properties;
        let usual_age = properties::SNAPSHOT_AGE_MS.get(settings)?;
        let older_than = retention.older_than_ms.unwrap_or(now_ms.saturating_sub(usual_age));
        let retain_last = retention.retain_last.unwrap_or(properties::SNAPSHOTS_TO_KEEP.get(settings)?);
        let ref_age = properties::REF_AGE_MS.get(settings)?;
        let (mut kept, mut on_a_branch, mut refs) = (HashSet::new(), HashSet::new(), BTreeMap::new());
        for (name, reference) in &metadata.refs {
            let head = metadata.snapshot(reference.snapshot_id)?;
            let age = now_ms.saturating_sub(head.timestamp_ms);
            if name != MAIN && age > reference.max_ref_age_ms.unwrap_or(ref_age) {
                refs.insert(name.clone(), reference.clone());
                continue;
            }
            if retention.snapshot_ids.contains(&head.snapshot_id) {
                return Err(Error::invalid(format!("cannot expire snapshot {}", head.snapshot_id))
                    .because(format!("the branch or tag {name} is at it")));
            }
            kept.insert(head.snapshot_id);
            if reference.kind == RefKind::Branch {
                let least =
                    reference.min_snapshots_to_keep.map_or(retain_last, |least| least.max(1) as usize);
                let since =
                    reference.max_snapshot_age_ms.map_or(older_than, |age| now_ms.saturating_sub(age));
                let ancestry = metadata.ancestry(Some(head.snapshot_id));
                let recent = ancestry.iter().enumerate();
                let recent =
                    recent.take_while(|(index, snapshot)| *index < least || snapshot.timestamp_ms >= since);
                kept.extend(recent.map(|(_, snapshot)| snapshot.snapshot_id));
                on_a_branch.extend(ancestry.iter().map(|snapshot| snapshot.snapshot_id));
            }
        }
        let young = metadata.snapshots.iter().filter(|snapshot| snapshot.timestamp_ms >= older_than);
        kept.extend(young.map(|snapshot| snapshot.snapshot_id).filter(|id| !on_a_branch.contains(id)));
        let is_held =
            |one: &&Arc<Snapshot>| retention.held_from.is_some_and(|from| one.sequence_number >= from);
        kept.extend(metadata.snapshots.iter().filter(is_held).map(|snapshot| snapshot.snapshot_id));
        for id in &retention.snapshot_ids {
            kept.remove(&metadata.snapshot(*id)?.snapshot_id);
        }
        let all = metadata.snapshots.iter().map(|snapshot| snapshot.snapshot_id);
        Ok(Self { expired: all.filter(|id| !kept.contains(id)).collect(), kept, refs })
    }

    pub fn snapshots(&self) -> usize {
        self.expired.len()
    }

    pub fn is_empty(&self) -> bool {
        self.expired.is_empty() && self.refs.is_empty()
    }

    /// The updates for this or a later version of the table. It is a conflict if anything has since come
    /// to depend on a snapshot that expires.
    pub fn updates(&self, metadata: &TableMetadata) -> Result<Vec<Update>> {
        let is_safe = |id: SnapshotId| {
            !self.expired.contains(&id) && (self.kept.contains(&id) || metadata.snapshot(id).is_ok())
        };
        let is_new = |id| !self.expired.contains(id) && !self.kept.contains(id);
        let new = metadata.snapshots.iter().filter(|snapshot| is_new(&snapshot.snapshot_id));
        let mut origins =
            new.flat_map(|new| [new.parent_snapshot_id, new.figure(SOURCE_SNAPSHOT).map(SnapshotId)]);
        let refs_hold = metadata.refs.iter().all(|(name, now)| match self.refs.get(name) {
            Some(then) => then == now,
            None => is_safe(now.snapshot_id),
        });
        if !refs_hold || !origins.all(|origin| origin.is_none_or(is_safe)) {
            return Err(Error::conflict("another commit made use of a snapshot that was to expire"));
        }
        let refs = self.refs.keys().cloned().map(Update::RemoveRef);
        Ok(refs
            .chain(metadata.inherited_statistics(&self.expired))
            .chain([Update::RemoveSnapshots(self.expired.clone())])
            .collect())
    }

    /// The files inside the table's folder that only expired snapshots reach, by their paths in it.
    pub async fn files(&self, table: &Table) -> Result<Vec<(String, FileRole)>> {
        let metadata = &table.metadata;
        let kept = table.updated(self.updates(metadata)?, metadata.last_updated_ms)?.reach().await?;
        let expired =
            metadata.snapshots.iter().filter(|snapshot| self.expired.contains(&snapshot.snapshot_id));
        let (expired, mut lost) = (expired.cloned().collect(), Reach::default());
        table.add_snapshots(&mut lost, expired, &kept).await?;
        metadata.statistics_files().for_each(|path| lost.add(table, path, FileRole::Statistics));
        Ok(lost.inside.into_iter().filter(|(path, _)| !kept.may_hold(path)).collect())
    }
}
