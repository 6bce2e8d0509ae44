//! What a completed commit records: JSON in table version 6, and Avro after it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;
use vatn_base::{Error, Result};
use vatn_storage::{FileInfo, Location, Storage};
use vatn_table::{Cache, avro_as_json};

use super::name::{FileName, is_instant};
use super::not_implemented;

const CACHE_BYTES: usize = 64 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    partition_to_write_stats: Option<BTreeMap<String, Vec<StoredWrite>>>,
    partition_to_replace_file_ids: Option<BTreeMap<String, Vec<String>>>,
    extra_metadata: Option<BTreeMap<String, Option<String>>>,
    operation_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredWrite {
    path: Option<String>,
    prev_commit: Option<String>,
    num_writes: Option<i64>,
    num_deletes: Option<i64>,
    file_size_in_bytes: Option<i64>,
}

/// A file that a commit wrote, or a log that it added to.
#[derive(Debug)]
pub(super) struct Write {
    pub(super) name: FileName,
    /// For a base file, the instant of the slice that it follows.
    pub(super) previous: Option<String>,
    /// False for a log that is named only because a failed task left it.
    pub(super) has_rows: bool,
    /// The file has at least so many.
    pub(super) bytes: u64,
}

/// Both maps are by the partition's path.
#[derive(Debug)]
pub(super) struct Record {
    pub(super) written: BTreeMap<String, Vec<Write>>,
    /// The ids of file groups that are no longer part of the table.
    pub(super) replaced: BTreeMap<String, Vec<String>>,
    pub(super) operation: Option<String>,
    /// In Avro's JSON.
    pub(super) schema: Option<String>,
}

impl Record {
    fn parse(file: Bytes) -> Result<Self> {
        let stored = match file.starts_with(b"Obj\x01") {
            true => serde_json::from_value::<Stored>(avro_as_json(file)?.pop().unwrap_or_default()),
            false => serde_json::from_slice::<Stored>(&file),
        };
        let stored = stored.map_err(|e| Error::corrupt("it is not a commit's metadata").because(e))?;
        let mut written = BTreeMap::<String, Vec<Write>>::new();
        for (partition, writes) in stored.partition_to_write_stats.unwrap_or_default() {
            for write in writes {
                let Some(path) = write.path.filter(|path| !path.is_empty()) else { continue };
                let name = path.rsplit('/').next().and_then(FileName::parse);
                written.entry(partition.trim_matches('/').to_owned()).or_default().push(Write {
                    name: name.ok_or_else(|| {
                        not_implemented(format!("the file {path}, which Hudi did not name,"))
                    })?,
                    previous: write.prev_commit.filter(|instant| is_instant(instant)),
                    has_rows: write.num_writes.unwrap_or(0) > 0 || write.num_deletes.unwrap_or(0) > 0,
                    bytes: write.file_size_in_bytes.and_then(|bytes| u64::try_from(bytes).ok()).unwrap_or(0),
                });
            }
        }
        let schema = stored.extra_metadata.and_then(|mut extra| extra.remove("schema")).flatten();
        let replaced = stored.partition_to_replace_file_ids.unwrap_or_default().into_iter();
        Ok(Self {
            written,
            replaced: replaced
                .map(|(partition, ids)| (partition.trim_matches('/').to_owned(), ids))
                .collect(),
            operation: stored.operation_type,
            // A commit that only deletes may record an empty schema, or that of `null`.
            schema: schema.filter(|text| text.trim_start().starts_with('{')),
        })
    }

    /// Whether it only moves rows, and so may have been planned under a schema that has changed since.
    pub(super) fn is_upkeep(&self) -> bool {
        matches!(self.operation.as_deref(), Some("COMPACT" | "LOG_COMPACT" | "CLUSTER"))
    }
}

/// The reader, location, size and version of a file.
type Key = (u128, Location, u64, String);

pub(super) struct CommitCache(Cache<Key, Arc<Record>>);

impl Default for CommitCache {
    fn default() -> Self {
        Self(Cache::new(CACHE_BYTES))
    }
}

impl CommitCache {
    pub(super) async fn read(&self, storage: &Storage, file: &FileInfo) -> Result<Arc<Record>> {
        let key = (
            storage.reader_of(&file.location).await?,
            file.location.clone(),
            file.size,
            file.version.clone(),
        );
        if let Some(record) = self.0.get(&key) {
            return Ok(record);
        }
        let record = Record::parse(storage.read(&file.location).await?);
        let record = Arc::new(record.map_err(|e| e.context(format!("cannot read {}", file.location)))?);
        self.0.insert(key, record.clone(), file.size as usize);
        Ok(record)
    }
}
