//! The Apache Iceberg table format: metadata, manifests, transforms, pruning, data and delete files,
//! and the making of the next snapshot.
//!
//! A [`Table`] is one version of a table's metadata with a way to reach its files. Reading is
//! [`Table::plan`], which gives plain [`ScanTask`]s. Writing is a [`write::TableWriter`], whose files go
//! into a [`Change`], which becomes [`Update`]s to the metadata.
//!
//! It never runs SQL, and never decides which metadata is current: that is the catalog's job.

mod avro;
mod cache;
mod commit;
pub mod evolve;
mod expire;
pub mod lifecycle;
mod manifest;
mod metadata;
mod names;
mod partition;
mod paths;
pub mod properties;
mod puffin;
pub mod read;
pub mod rest;

mod scan;
pub mod schema;
mod statistics;
mod table;
mod value;
pub mod view;
pub mod write;

pub use avro::{AvroRecords, avro_as_json};
pub use cache::Cache;
pub use commit::{Change, Check, FilePlace, Removal, Rewritten, Staged, StoredFile};
pub use expire::{Checkpoint, Expiry, FileRole, Reach, Retention, SOURCE_SNAPSHOT, Thinned, Thinning};
pub use manifest::{ColumnStats, Content, DataFile, Entry, FileKey, ManifestFile, PartitionSummary, Status};
pub use metadata::{
    External, MAIN, MetadataLogEntry, Operation, RefKind, Snapshot, SnapshotId, SnapshotLogEntry,
    SnapshotRef, SortField, SortOrder, TableMetadata, Update,
};
pub use names::{is_written_once, new_file_id};
pub use partition::{Partition, PartitionField, PartitionSpec, Transform};
pub use paths::PathMap;
pub use scan::{Comparison, DeleteFile, DeleteIndex, Predicate, Pruner, ScanPlan, ScanTask};
pub use schema::{Field, FieldId, Schema, Type};
pub use statistics::{DistinctCount, STATISTICS_SUFFIX, Sketcher, Sketches, columns_to_sketch};
pub use table::{Table, TableIo, Versioned};
pub use value::Value;
