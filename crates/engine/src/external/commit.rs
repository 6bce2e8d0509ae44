//! What a format implements, so that its tables can be changed.
//!
//! vatn runs the statement and writes the Parquet files, under `data/` in the table's folder, with the names and
//! ids of [`Layout::stored`](super::Layout::stored) and with the partition columns. A file that loses some rows is
//! copied without them. The format only records the outcome.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use vatn_base::Result;
use vatn_storage::Location;
use vatn_table::DataFile;
use vatn_table::write::ForeignStyle;

use super::Wanted;
use crate::syntax::Running;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Append,
    /// `INSERT OVERWRITE`.
    Overwrite,
    Truncate,
    /// `REPLACE WHERE`, or an overwrite of named partitions.
    Replace,
    Delete,
    Update,
    Merge,
    /// The same rows in other files.
    Optimize,
}

#[derive(Debug)]
pub struct Commit {
    pub operation: Operation,
    /// `path` is a [`Location`]'s text, and `partition` has the layout's partition columns. Bounds of text may be cut short.
    pub added: Vec<DataFile>,
    /// Files of the version that was opened, as the format listed them.
    pub removed: Vec<Location>,
    /// Where there is a [`change_folder`](Committer::change_folder), and single rows were changed: files with those
    /// rows and their `_change_type`. Some may be among the added ones.
    pub changes: Vec<DataFile>,
    /// What the statement read of the table. A file that another writer has since added or removed, and that one of
    /// these [keeps](Wanted::keeps), is a conflict.
    pub read: Vec<Wanted>,
    pub principal: String,
}

/// What must be true of each new row.
#[derive(Debug, Clone)]
pub struct Condition {
    /// For errors, such as "the constraint positive".
    pub name: String,
    /// In Spark's SQL, over the table's columns.
    pub sql: String,
}

/// What `VACUUM` was given.
#[derive(Debug, Clone, Copy, Default)]
pub struct Vacuum {
    /// `None` leaves it to the table.
    pub retain_ms: Option<i64>,
    pub dry_run: bool,
}

/// A property with no value is unset.
pub type PropertyChanges = BTreeMap<String, Option<String>>;

pub trait Committer: Send + Sync {
    /// Refuses, before anything is written, what the table's settings and features forbid.
    fn allows(&self, operation: Operation) -> Result<()>;

    fn style(&self) -> ForeignStyle;

    /// vatn holds new rows to these. Rows that are only copied have met them before.
    fn conditions(&self) -> Vec<Condition>;

    /// Set if the table keeps a record of changed rows, whose files go there.
    fn change_folder(&self) -> Option<Location>;

    /// Makes the next version, after whatever others have committed that does not conflict. After an error of the
    /// kind `Conflict` the statement may run again. After any but `CommitUnknown`, the added files are deleted.
    fn commit(&self, commit: Commit) -> Running<'_, ()>;

    /// Makes a version in which the table's own properties have changed.
    fn set_properties(&self, changes: PropertyChanges, principal: String) -> Running<'_, ()>;

    /// Deletes files that no kept version needs, and gives the rows that the statement shows.
    fn vacuum(&self, vacuum: Vacuum) -> Running<'_, RecordBatch>;
}
