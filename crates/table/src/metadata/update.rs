//! The one way in which metadata changes: by updates, as the REST catalog's protocol names them.

use std::collections::HashSet;
use std::sync::Arc;

use vatn_base::{Error, Result};

use super::{
    MAIN, MetadataLogEntry, RefKind, Snapshot, SnapshotId, SnapshotLogEntry, SnapshotRef, SortOrder,
};
use crate::properties::{self, Properties};
use crate::rest::{StatisticsFile, TableUpdate};
use crate::{PartitionSpec, Schema, TableMetadata};

#[derive(Debug, Clone)]
pub enum Update {
    UpgradeFormatVersion(u8),
    /// Adds the schema, unless an equal one exists, and makes it current. Its own id is ignored.
    SetSchema(Schema),
    /// The same for the spec of new files.
    SetSpec(PartitionSpec),
    /// The same for the order of new files.
    SetSortOrder(SortOrder),
    AddSnapshot(Arc<Snapshot>),
    SetRef(String, SnapshotRef),
    RemoveRef(String),
    RemoveSnapshots(HashSet<SnapshotId>),
    SetProperties(Properties),
    RemoveProperties(Vec<String>),
    SetLocation(String),
    SetExternal(Arc<crate::External>),
    /// Replaces the statistics of the file's snapshot.
    SetStatistics(StatisticsFile),
    RemoveStatistics(SnapshotId),
    /// Another engine's commit, which is checked as a whole.
    Outside(Arc<[TableUpdate]>),
}

/// How far behind a writer's clock may be for its snapshot's time to go into the log.
const CLOCK_SLACK_MS: i64 = 60_000;

impl TableMetadata {
    /// The time of the next change. A table's times always increase, whatever the clock does.
    pub fn next_time(&self, now_ms: i64) -> i64 {
        now_ms.max(self.last_updated_ms + 1)
    }

    /// The metadata after `updates`, which are made at [`next_time`](Self::next_time).
    pub fn updated(&self, updates: Vec<Update>, now_ms: i64) -> Result<Self> {
        let mut next = self.clone();
        next.last_updated_ms = self.next_time(now_ms);
        let reshaped = updates.iter().any(|update| {
            matches!(update, Update::SetSchema(_) | Update::SetSpec(_) | Update::SetSortOrder(_))
        });
        updates.into_iter().try_for_each(|update| next.apply(update))?;
        if reshaped {
            next.validate_shape()?;
        }
        if let Some(snapshot_id) = next.head(MAIN).filter(|id| Some(*id) != self.head(MAIN)) {
            next.snapshot_log
                .push(SnapshotLogEntry { timestamp_ms: next.log_time(snapshot_id), snapshot_id });
        }
        next.current_snapshot_id = next.head(MAIN);
        Ok(next)
    }

    /// When a snapshot became current. Users travel to the time that a snapshot shows, so that is kept if
    /// it is recent and leaves the log in order. Readers refuse a log that is out of order.
    fn log_time(&self, id: SnapshotId) -> i64 {
        let (now, last) =
            (self.last_updated_ms, self.snapshot_log.last().map_or(0, |last| last.timestamp_ms));
        let own = self.snapshots.last().filter(|newest| newest.snapshot_id == id).map(|new| new.timestamp_ms);
        own.filter(|own| *own > last && (now - CLOCK_SLACK_MS..now).contains(own)).unwrap_or(now)
    }

    /// Records the file that this metadata replaces, and returns the files that fall off the log.
    pub fn succeed(&mut self, previous_file: &str, previous: &Self) -> Result<Vec<String>> {
        let (timestamp_ms, metadata_file) = (previous.last_updated_ms, previous_file.to_owned());
        self.metadata_log.push(MetadataLogEntry { timestamp_ms, metadata_file });
        let kept = properties::METADATA_VERSIONS.get(&self.properties)?.max(1);
        let excess = self.metadata_log.len().saturating_sub(kept);
        Ok(self.metadata_log.drain(..excess).map(|entry| entry.metadata_file).collect())
    }

    /// Drops from the snapshot log the steps that one commit took on its way from `start`, since no
    /// reader ever saw them.
    pub fn forget_steps_since(&mut self, start: &Self) {
        let last = self.snapshot_log.last().cloned();
        let is_old = |entry: &SnapshotLogEntry| entry.timestamp_ms <= start.last_updated_ms;
        self.snapshot_log.retain(|entry| is_old(entry) || Some(entry) == last.as_ref());
    }

    /// The table with an earlier snapshot and schema as its current ones, to be read and never stored.
    pub fn as_it_was(&self, snapshot_id: Option<SnapshotId>, schema_id: i32) -> Result<Self> {
        let mut past = Self { current_snapshot_id: snapshot_id, ..self.clone() };
        past.current_schema_id = self.schema_by_id(schema_id)?.schema_id;
        // The commit log does not say where other branches and tags were.
        past.refs.clear();
        if let Some(id) = snapshot_id {
            past.refs
                .insert(MAIN.to_owned(), SnapshotRef::new(self.snapshot(id)?.snapshot_id, RefKind::Branch));
        }
        Ok(past)
    }

    fn validate_shape(&self) -> Result<()> {
        let schema = self.schema();
        schema.validate(self.format_version)?;
        self.spec().validate(schema)?;
        self.check_partition_names()?;
        for field in self.sort_fields() {
            let Some(source) = schema.field(field.source_id) else {
                return Err(Error::invalid("the table's sort order uses that column")
                    .with_hint("first change it, with ALTER TABLE … WRITE ORDERED BY or WRITE UNORDERED"));
            };
            if !field.transform.accepts(&source.ty) || schema.struct_path(source.id).is_none() {
                let spelled = field.transform.to_sql(&source.name);
                return Err(Error::invalid(format!(
                    "cannot sort by {spelled}, a column of type {}",
                    source.ty
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn apply(&mut self, update: Update) -> Result<()> {
        match update {
            Update::UpgradeFormatVersion(version) => self.upgrade(version)?,
            Update::SetSchema(schema) => self.set_schema(schema)?,
            Update::SetSpec(mut spec) => {
                let equal = self.partition_specs.iter().find(|old| old.fields == spec.fields);
                let unused = self.partition_specs.iter().map(|old| old.spec_id + 1).max().unwrap_or(0);
                spec.spec_id = equal.map_or(unused, |old| old.spec_id);
                self.default_spec_id = spec.spec_id;
                self.last_partition_id =
                    spec.fields.iter().map(|f| f.field_id).fold(self.last_partition_id, Ord::max);
                if spec.spec_id == unused {
                    self.partition_specs.push(Arc::new(spec));
                }
            }
            Update::SetSortOrder(mut order) => {
                let equal =
                    self.sort_orders.iter().find(|old| old.fields == order.fields).map(|old| old.order_id);
                let unused = self.sort_orders.iter().map(|old| old.order_id + 1).max().unwrap_or(1);
                // The spec keeps id 0 for the order with no fields.
                order.order_id = equal.unwrap_or(if order.fields.is_empty() { 0 } else { unused });
                self.default_sort_order_id = order.order_id;
                if equal.is_none() {
                    self.sort_orders.push(order);
                }
            }
            Update::AddSnapshot(snapshot) => {
                self.last_sequence_number = self.last_sequence_number.max(snapshot.sequence_number);
                if let (Some(first), Some(added)) = (snapshot.first_row_id, snapshot.added_rows) {
                    self.next_row_id = self.next_row_id.max(Some(first + added));
                }
                self.snapshots.push(snapshot);
            }
            Update::SetRef(name, reference) => {
                self.snapshot(reference.snapshot_id)?;
                if name == MAIN && reference.kind == RefKind::Tag {
                    return Err(Error::invalid("main is a branch, and cannot be a tag"));
                }
                self.refs.insert(name, reference);
            }
            Update::RemoveRef(name) => drop(self.refs.remove(&name)),
            Update::RemoveSnapshots(ids) => self.remove_snapshots(&ids),
            Update::SetProperties(set) => self.properties.extend(set),
            Update::RemoveProperties(names) => self.properties.retain(|name, _| !names.contains(name)),
            Update::SetLocation(location) => self.location = location,
            Update::SetExternal(_) if self.external.is_none() => {
                return Err(Error::conflict("the table has been migrated to Iceberg"));
            }
            Update::SetExternal(external) => self.external = Some(external),
            Update::SetStatistics(file) => {
                self.list("statistics", "snapshot-id", file.snapshot_id.0, Some(file))?
            }
            Update::RemoveStatistics(id) => self.list("statistics", "snapshot-id", id.0, None::<()>)?,
            Update::Outside(updates) => self.apply_all(&updates)?,
        }
        Ok(())
    }

    fn upgrade(&mut self, version: u8) -> Result<()> {
        if version < self.format_version {
            let from = self.format_version;
            return Err(Error::invalid(format!(
                "a table cannot go back from format version {from} to {version}"
            )));
        }
        self.format_version = version;

        if version >= 3 {
            self.next_row_id.get_or_insert(0);
        }
        Ok(())
    }

    fn set_schema(&mut self, mut schema: Schema) -> Result<()> {
        if let Some(mut mapping) = self.name_mapping()? {
            mapping.follow(&schema.fields);
            self.properties.insert(properties::NAME_MAPPING.to_owned(), mapping.to_json());
        }
        let same = |old: &&Arc<Schema>| {
            old.fields == schema.fields && old.identifier_field_ids == schema.identifier_field_ids
        };
        if let Some(old) = self.schemas.iter().find(same) {
            self.current_schema_id = old.schema_id;
            return Ok(());
        }
        schema.schema_id = self.schemas.iter().map(|old| old.schema_id + 1).max().unwrap_or(0);
        self.current_schema_id = schema.schema_id;
        // It never goes down, so a dropped column's id is never given out again.
        self.last_column_id = self.last_column_id.max(schema.highest_id());
        self.schemas.push(Arc::new(schema));
        Ok(())
    }

    fn remove_snapshots(&mut self, ids: &HashSet<SnapshotId>) {
        self.snapshots.retain(|snapshot| !ids.contains(&snapshot.snapshot_id));
        self.refs.retain(|_, reference| !ids.contains(&reference.snapshot_id));
        // A gap in the log would make a time inside it answer with the snapshot before the gap.
        if let Some(gap) = self.snapshot_log.iter().rposition(|entry| ids.contains(&entry.snapshot_id)) {
            self.snapshot_log.drain(..=gap);
        }
        for list in ["statistics", "partition-statistics"] {
            if let Some(serde_json::Value::Array(files)) = self.other.get_mut(list) {
                files.retain(|file| {
                    !file["snapshot-id"].as_i64().is_some_and(|id| ids.contains(&SnapshotId(id)))
                });
            }
        }
    }

    /// The paths of the statistics files, of both kinds.
    pub fn statistics_files(&self) -> impl Iterator<Item = &str> {
        let lists = ["statistics", "partition-statistics"]
            .into_iter()
            .filter_map(|list| self.other.get(list)?.as_array());
        lists.flatten().filter_map(|file| file["statistics-path"].as_str())
    }
}
