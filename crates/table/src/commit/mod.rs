//! From a change of files to the next snapshot.
//!
//! Every operation takes this one path. After a lost race the same [`Change`] is staged again on the
//! fresh metadata: its checks run against what happened meanwhile, and the manifest list is rebuilt on
//! the new parent. Its data files are written only once.

mod checks;
mod history;
mod manifests;
mod removal;
mod summary;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use uuid::Uuid;
use vatn_base::{Error, Result};
use vatn_storage::Location;

pub use checks::Check;
pub use history::{FilePlace, Rewritten, StoredFile};
use manifests::Manifests;
pub use removal::Removal;

use crate::manifest::write_list;
use crate::{
    Content, DataFile, Entry, Operation, RefKind, Schema, Sketches, Snapshot, SnapshotId, SnapshotRef, Table,
    Update,
};

/// Files to add to a branch and to take from it, and what must still hold for that to be right.
#[derive(Debug, Clone)]
pub struct Change {
    table_uuid: Uuid,
    format_version: u8,
    /// The schema that the new files were written under.
    schema: Arc<Schema>,
    /// The same in every attempt, so that later steps of a transaction can name it.
    pub snapshot_id: SnapshotId,
    pub branch: String,
    /// The head of the branch when the change was worked out.
    pub base: Option<SnapshotId>,
    pub operation: Operation,
    pub added: Vec<DataFile>,
    /// Whether the added files may not have reached the disk yet, so that the commit must wait for them.
    pub unsynced: bool,
    /// Of the rows that are new in the added files.
    pub sketches: Sketches,
    pub removed: Removal,
    /// Files that a rewrite of history has replaced. They are listed as deleted, which is how other engines
    /// learn that what they have worked out from them no longer holds.
    superseded: Vec<Arc<Entry>>,
    pub checks: Vec<Check>,
    /// For a rewrite, the sequence number that it started from. Its new data files keep it, so that
    /// equality deletes made meanwhile still apply to them.
    pub data_sequence_number: Option<i64>,
    /// The sequence numbers, by new path, of added files that the table has had under another path.
    pub kept_sequence_numbers: BTreeMap<String, i64>,
    /// Whether to write all manifests anew, grouped by partition.
    pub regroup_manifests: bool,
    pub summary: BTreeMap<String, String>,
}

/// A snapshot that is ready to commit once `files` are stored.
#[derive(Debug, Default)]
pub struct Staged {
    pub updates: Vec<Update>,
    pub files: Vec<(Location, Bytes)>,
}

impl Change {
    /// A change to the present head of `branch` that, so far, adds and removes nothing.
    pub fn new(table: &Table, branch: &str, operation: Operation) -> Self {
        Self {
            table_uuid: table.metadata.table_uuid,
            format_version: table.metadata.format_version,
            schema: table.metadata.schema().clone(),
            snapshot_id: table.new_snapshot_id(),
            branch: branch.to_owned(),
            base: table.metadata.head(branch),
            operation,
            added: Vec::new(),
            unsynced: false,
            sketches: Sketches::default(),
            removed: Removal::Nothing,
            superseded: Vec::new(),
            checks: Vec::new(),
            data_sequence_number: None,
            kept_sequence_numbers: BTreeMap::new(),
            regroup_manifests: false,
            summary: BTreeMap::new(),
        }
    }

    /// Checks that `table` is still the table, and the branch the branch, that the files were made for.
    fn check_target(&self, table: &Table) -> Result<()> {
        let metadata = &table.metadata;
        table.check_writable()?;
        if metadata.table_uuid != self.table_uuid {
            return Err(Error::conflict("the name now belongs to another table"));
        }
        match metadata.refs.get(&self.branch) {
            Some(reference) if reference.kind == RefKind::Tag => {
                return Err(Error::invalid(format!(
                    "{} is a tag, and only a branch can be written to",
                    self.branch
                )));
            }
            None if self.base.is_some() => {
                return Err(Error::conflict(format!("the branch {} is gone", self.branch)));
            }
            _ => {}
        }
        if metadata.format_version != self.format_version && self.operation != Operation::Append {
            return Err(Error::conflict("the table's format version changed"));
        }
        if metadata.schema() == &self.schema || self.added.is_empty() {
            return Ok(());
        }
        let schema = metadata.schema();
        let was_not_required = |id| self.schema.field(id).is_none_or(|field| !field.required);
        let tightened =
            schema.all_fields().into_iter().any(|field| field.required && was_not_required(field.id));
        // What the files hold for a column whose name has passed to a new id would read as NULL.
        let gone = self.schema.all_fields().into_iter().filter(|old| schema.field(old.id).is_none());
        let freed: Vec<_> = gone.map(|old| self.schema.name_of(old.id)).collect();
        let replaced = schema.fields.iter().all(|field| self.schema.field(field.id).is_none())
            || schema.all_fields().iter().any(|field| freed.contains(&schema.name_of(field.id)));
        // A rewrite would drop what has been written to a new column since.
        if tightened || replaced || self.operation != Operation::Append {
            return Err(Error::conflict("the table's columns changed"));
        }
        Ok(())
    }
}

impl Table {
    /// Works out the snapshot that `change` makes of this table. It writes nothing.
    ///
    /// An error of kind `Conflict` means that the change is no longer right and must be worked out again.
    pub async fn stage(&self, change: &Change, now_ms: i64) -> Result<Staged> {
        change.check_target(self)?;
        self.run_checks(change).await?;
        let metadata = &self.metadata;
        let parent = metadata.head(&change.branch).map(|id| metadata.snapshot(id)).transpose()?;
        let mut snapshot = Snapshot {
            snapshot_id: change.snapshot_id,
            parent_snapshot_id: parent.map(|parent| parent.snapshot_id),
            sequence_number: metadata.last_sequence_number + 1,
            timestamp_ms: metadata.next_time(now_ms),
            manifest_list: None,
            manifests: None,
            summary: change.summary.clone(),
            schema_id: Some(metadata.current_schema_id),
            first_row_id: metadata.next_row_id.filter(|_| metadata.format_version >= 3),
            added_rows: None,
            other: serde_json::Map::new(),
        };
        let mut next = Manifests::of(self, parent, &snapshot).await?;
        let removed = next.remove(change).await?;
        next.add(change);
        next.merge(change.regroup_manifests).await?;
        let (mut manifests, mut files) = next.write()?;

        if let Some(first) = snapshot.first_row_id {
            let mut next_id = first;
            for manifest in manifests.iter_mut().filter(|m| !m.holds_deletes && m.first_row_id.is_none()) {
                manifest.first_row_id = Some(next_id);
                next_id += manifest.live_rows().unwrap_or(0);
            }
            snapshot.added_rows = Some(next_id - first);
        }
        let adds_data = change.added.iter().any(|file| file.content == Content::Data);
        let operation = if change.operation == Operation::Overwrite && !adds_data {
            Operation::Delete
        } else {
            change.operation
        };
        snapshot.summary.extend(summary::describe(operation, &change.added, &removed, parent, &manifests));
        let list = self.new_metadata_location(&format!("snap-{}-1-", snapshot.snapshot_id), ".avro");
        snapshot.manifest_list = Some(list.as_str().to_owned());
        files.push((
            list.clone(),
            write_list(metadata.format_version, &snapshot, &manifests, self.io.ambient.uuid().into_bytes())?,
        ));
        // The next commit starts from this list.
        self.remember_list(list, snapshot.snapshot_id, (manifests.into(), Arc::default()));

        let fresh = SnapshotRef::new(snapshot.snapshot_id, RefKind::Branch);
        let head = SnapshotRef {
            snapshot_id: snapshot.snapshot_id,
            ..metadata.refs.get(&change.branch).cloned().unwrap_or(fresh)
        };
        let statistics = Box::pin(self.statistics_after(&change.sketches, &snapshot)).await;
        let mut updates =
            vec![Update::AddSnapshot(Arc::new(snapshot)), Update::SetRef(change.branch.clone(), head)];
        updates.extend(statistics.updates);
        files.extend(statistics.files);
        Ok(Staged { updates, files })
    }

    fn new_snapshot_id(&self) -> SnapshotId {
        loop {
            let id = SnapshotId((self.io.ambient.random() >> 1) as i64);
            if id.0 != 0 && self.metadata.snapshots.iter().all(|snapshot| snapshot.snapshot_id != id) {
                return id;
            }
        }
    }
}
