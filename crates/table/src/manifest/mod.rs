//! Manifests and manifest lists: which files make up a snapshot.

mod avro_schema;
mod load;
mod outline;
mod read;
mod write;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub(crate) use load::ManifestCache;
pub(crate) use read::{read_list, read_unlisted};
pub(crate) use write::{ManifestWriter, write_list};

use crate::{FieldId, Partition, SnapshotId};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Content {
    #[default]
    Data = 0,
    /// A position delete file, or a deletion vector.
    PositionDeletes = 1,
    EqualityDeletes = 2,
}

/// What the snapshot that wrote a manifest did with a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

/// One column's figures in one file. Bounds are in the spec's binary form, and say nothing about NaN.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnStats {
    pub id: FieldId,
    pub bytes: Option<i64>,
    pub values: Option<i64>,
    pub nulls: Option<i64>,
    pub nans: Option<i64>,
    #[serde(with = "hex_bound")]
    pub lower: Option<Bytes>,
    #[serde(with = "hex_bound")]
    pub upper: Option<Bytes>,
}

mod hex_bound {
    use bytes::Bytes;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<S: Serializer>(bound: &Option<Bytes>, serializer: S) -> Result<S::Ok, S::Error> {
        bound.as_ref().map(hex::encode).serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Bytes>, D::Error> {
        let decode = |text| hex::decode(text).map(Bytes::from).map_err(D::Error::custom);
        Option::<String>::deserialize(deserializer)?.map(decode).transpose()
    }
}

/// A data or delete file, as a manifest describes it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    pub content: Content,
    /// As stored. [`Table::locate`](crate::Table::locate) gives today's location.
    pub path: String,
    /// In upper case: `PARQUET`, `ORC`, `AVRO` or `PUFFIN`.
    pub format: String,
    pub spec_id: i32,
    pub partition: Partition,
    pub rows: i64,
    pub bytes: i64,
    /// In order of id.
    pub columns: Vec<ColumnStats>,
    pub key_metadata: Option<Vec<u8>>,
    pub split_offsets: Vec<i64>,
    pub equality_ids: Vec<FieldId>,
    pub sort_order_id: Option<i32>,
    pub first_row_id: Option<i64>,
    pub referenced_data_file: Option<String>,
    pub content_offset: Option<i64>,
    pub content_bytes: Option<i64>,
}

/// What tells files apart. Several deletion vectors may share a path.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct FileKey(String, Option<i64>);

impl FileKey {
    pub(crate) fn is_deletion_vector(&self) -> bool {
        self.1.is_some()
    }
}

impl DataFile {
    pub fn key(&self) -> FileKey {
        FileKey(self.path.clone(), self.content_offset)
    }

    pub fn column(&self, id: FieldId) -> Option<&ColumnStats> {
        self.columns.binary_search_by_key(&id, |column| column.id).ok().map(|index| &self.columns[index])
    }

    pub fn is_deletion_vector(&self) -> bool {
        self.content == Content::PositionDeletes && self.format == "PUFFIN"
    }

    /// The one data file that these position deletes apply to, if there is only one.
    pub fn only_target(&self) -> Option<&str> {
        let from_bounds = || {
            let paths = self.column(FieldId::DELETED_FILE).filter(|paths| paths.lower == paths.upper)?;
            std::str::from_utf8(paths.lower.as_ref()?).ok()
        };
        let named = self.referenced_data_file.as_deref();
        named.or_else(from_bounds).filter(|_| self.content == Content::PositionDeletes)
    }
}

/// A line of a manifest, with all that it inherits filled in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub status: Status,
    pub snapshot_id: SnapshotId,
    /// The age of the file's rows, which decides the deletes that apply to them.
    pub sequence_number: i64,
    pub file_sequence_number: Option<i64>,
    pub file: DataFile,
}

impl Entry {
    pub fn is_live(&self) -> bool {
        self.status != Status::Deleted
    }
}

/// The range of one partition field in one manifest.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PartitionSummary {
    pub contains_null: bool,
    pub contains_nan: Option<bool>,
    pub lower: Option<Bytes>,
    pub upper: Option<Bytes>,
}

/// A line of a manifest list.
#[derive(Debug, Clone, PartialEq)]
pub struct ManifestFile {
    pub path: String,
    pub bytes: i64,
    pub spec_id: i32,
    pub holds_deletes: bool,
    pub sequence_number: i64,
    pub min_sequence_number: i64,
    pub added_snapshot_id: SnapshotId,
    /// Files by [`Status`]. Version 1 may not know them.
    pub files: [Option<i64>; 3],
    /// Rows by [`Status`].
    pub rows: [Option<i64>; 3],
    pub partitions: Vec<PartitionSummary>,
    pub key_metadata: Option<Bytes>,
    pub first_row_id: Option<i64>,
}

impl ManifestFile {
    pub(crate) fn new(path: String, spec_id: i32, added_snapshot_id: SnapshotId) -> Self {
        Self {
            path,
            bytes: 0,
            spec_id,
            holds_deletes: false,
            sequence_number: 0,
            min_sequence_number: 0,
            added_snapshot_id,
            files: [None; 3],
            rows: [None; 3],
            partitions: Vec::new(),
            key_metadata: None,
            first_row_id: None,
        }
    }

    pub fn live_files(&self) -> Option<i64> {
        Some(self.files[Status::Added as usize]? + self.files[Status::Existing as usize]?)
    }

    pub fn live_rows(&self) -> Option<i64> {
        Some(self.rows[Status::Added as usize]? + self.rows[Status::Existing as usize]?)
    }

    /// Sets the counts from the manifest's entries.
    pub(crate) fn count<'a>(&mut self, entries: impl Iterator<Item = (Status, &'a DataFile)>) {
        let (mut files, mut rows) = ([0; 3], [0; 3]);
        for (status, file) in entries {
            files[status as usize] += 1;
            rows[status as usize] += file.rows;
        }
        (self.files, self.rows) = (files.map(Some), rows.map(Some));
    }
}
