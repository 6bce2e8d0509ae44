//! Which delete files apply to a data file.

use std::collections::HashMap;
use std::sync::Arc;

use crate::{Content, DataFile, Entry, FieldId, Partition, TableMetadata};

#[derive(Debug, Default)]
pub struct DeleteIndex {
    by_file: HashMap<String, Vec<Arc<Entry>>>,
    by_partition: HashMap<i32, HashMap<Partition, Vec<Arc<Entry>>>>,
    /// Equality deletes written without a partition apply to every partition.
    global: Vec<Arc<Entry>>,
}

impl DeleteIndex {
    fn list_for(&mut self, file: &DataFile, metadata: &TableMetadata) -> &mut Vec<Arc<Entry>> {
        let unpartitioned = || metadata.spec_by_id(file.spec_id).is_ok_and(|spec| spec.is_unpartitioned());
        match file.only_target() {
            Some(target) => self.by_file.entry(target.to_owned()).or_default(),
            None if file.content == Content::EqualityDeletes && unpartitioned() => &mut self.global,
            None => {
                self.by_partition.entry(file.spec_id).or_default().entry(file.partition.clone()).or_default()
            }
        }
    }

    pub fn add(&mut self, entry: Arc<Entry>, metadata: &TableMetadata) {
        self.list_for(&entry.file, metadata).push(entry.clone());
    }

    pub fn remove(&mut self, entry: &Entry, metadata: &TableMetadata) {
        let (file, list) = (&entry.file, self.list_for(&entry.file, metadata));
        let is_same = |other: &Arc<Entry>| {
            (&other.file.path, other.file.content_offset, other.sequence_number)
                == (&file.path, file.content_offset, entry.sequence_number)
        };
        if let Some(position) = list.iter().position(is_same) {
            list.remove(position);
        }
        if !list.is_empty() {
            return;
        }
        if let Some(target) = file.only_target() {
            self.by_file.remove(target);
        } else if let Some(partitions) = self.by_partition.get_mut(&file.spec_id)
            && partitions.get(&file.partition).is_some_and(Vec::is_empty)
        {
            partitions.remove(&file.partition);
        }
    }

    /// The delete files that may remove rows from `data`.
    pub fn for_file(&self, data: &Entry) -> Vec<&Arc<Entry>> {
        let path = data.file.path.as_bytes();
        let own = self.by_file.get(&data.file.path).into_iter().flatten();
        let shared =
            self.by_partition.get(&data.file.spec_id).and_then(|spec| spec.get(&data.file.partition));
        let applies = |delete: &&Arc<Entry>| match delete.file.content {
            Content::EqualityDeletes => data.sequence_number < delete.sequence_number,
            _ => {
                let within = delete.file.column(FieldId::DELETED_FILE).is_none_or(|paths| {
                    paths.lower.as_deref().is_none_or(|lower| lower <= path)
                        && paths.upper.as_deref().is_none_or(|upper| path <= upper)
                });
                within && data.sequence_number <= delete.sequence_number
            }
        };
        let mut found: Vec<_> =
            own.chain(shared.into_iter().flatten()).chain(&self.global).filter(applies).collect();
        // A deletion vector holds every earlier position delete of its file.
        if found.iter().any(|delete| delete.file.is_deletion_vector()) {
            found.retain(|delete| {
                delete.file.is_deletion_vector() || delete.file.content == Content::EqualityDeletes
            });
        }
        found
    }
}
