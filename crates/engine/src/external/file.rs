//! The files that a format hands to vatn's scan.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use futures::stream::BoxStream;
use roaring::RoaringTreemap;
use vatn_base::{Error, Result};
use vatn_storage::{FileInfo, Location};
use vatn_table::{ColumnStats, DataFile, Field, Partition, Predicate, Pruner, Type, Value};

use super::Opened;
use super::opened::Reach;

/// A Parquet file, or with a `reader` any other piece of a table.
#[derive(Debug, Clone)]
pub struct ListedFile {
    pub location: Location,
    pub bytes: u64,
    /// [`FileInfo::version`], if a listing has just given it, or anything else that changes with the file. Else empty.
    pub version: String,
    /// For each of the layout's partition columns.
    pub partition: Partition,
    /// Exactly, with the deleted ones. If it is not known, the footer tells.
    pub rows: Option<u64>,
    /// Bounds as [`Value::to_bytes`] gives them. They may be loose, and never too tight. NaN lies outside them.
    pub columns: Vec<ColumnStats>,
    /// Positions in the file, counted from 0.
    pub deleted: Arc<RoaringTreemap>,
    /// Reads it in place of the Parquet scan. Such a file is read by one thread, and never by workers.
    pub reader: Option<Arc<dyn RowReader>>,
}

impl ListedFile {
    pub fn new(location: Location, bytes: u64, partition: Partition) -> Self {
        let (version, columns, deleted) = Default::default();
        Self { location, bytes, version, partition, rows: None, columns, deleted, reader: None }
    }

    pub fn of(file: FileInfo, partition: Partition) -> Self {
        Self { version: file.version, ..Self::new(file.location, file.size, partition) }
    }

    /// One that the statement has just written.
    pub(super) fn written(file: &DataFile) -> Result<Self> {
        let listed = Self::new(Location::parse(&file.path)?, file.bytes as u64, file.partition.clone());
        Ok(Self { rows: Some(file.rows as u64), ..listed })
    }

    /// As a manifest would have it. Rows that are not known count as so many that no figure covers them all.
    pub(super) fn data_file(&self) -> DataFile {
        let mut columns = self.columns.clone();
        columns.sort_by_key(|column| column.id);
        DataFile {
            path: self.location.as_str().to_owned(),
            format: if self.reader.is_some() { "OTHER" } else { "PARQUET" }.to_owned(),
            partition: self.partition.clone(),
            rows: self.rows.and_then(|rows| rows.try_into().ok()).unwrap_or(i64::MAX),
            bytes: self.bytes as i64,
            columns,
            ..DataFile::default()
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Listed {
    pub files: Vec<ListedFile>,
    /// How many files the format has pruned, as far as it knows.
    pub skipped: usize,
}

/// Gives the rows of a file that is not Parquet, or of one that must be merged with others.
pub trait RowReader: fmt::Debug + Send + Sync {
    /// Batches with at least these top-level columns, of which there may be none. Their columns and structs' fields
    /// are found by the table's names, in any case, and widened to its types. One that they lack is NULL.
    fn read(self: Arc<Self>, columns: Vec<Field>) -> BoxStream<'static, Result<RecordBatch>>;

    /// What it must hold in memory from its first row to its last, and about how many bytes that takes.
    fn holds(&self) -> Option<(&'static str, usize)> {
        None
    }

    /// `ORC` or `AVRO`, if it gives the rows of one such file as they are stored, which Iceberg could read too.
    fn iceberg_format(&self) -> Option<&'static str> {
        None
    }
}

/// The rows that a scan is after.
#[derive(Debug)]
pub struct Wanted {
    /// Over the layout's ids. It is true of every wanted row.
    pub predicate: Predicate,
    pruner: Pruner,
    table: String,
    reach: Arc<Reach>,
}

impl Wanted {
    pub(super) fn new(predicate: &Predicate, opened: &Opened) -> Self {
        Self {
            predicate: predicate.clone(),
            pruner: Pruner::new(predicate, &opened.likeness.metadata),
            table: opened.name.clone(),
            reach: opened.reach.clone(),
        }
    }

    /// Refuses a file that is closed to the reader. A format asks before it opens one whose path the table has chosen.
    pub fn may_read(&self, file: &Location) -> Result<()> {
        self.reach.check(&self.table, file)
    }

    /// False only if no row of the partition is wanted.
    pub fn keeps_partition(&self, partition: &Partition) -> bool {
        self.pruner.may_match(&DataFile { partition: partition.clone(), ..DataFile::default() })
    }

    /// False only if the file's partition and bounds show that it has no wanted row.
    pub fn keeps(&self, file: &ListedFile) -> bool {
        self.keeps_described(&file.data_file())
    }

    pub(super) fn keeps_described(&self, file: &DataFile) -> bool {
        self.pruner.may_match(file)
    }
}

/// A partition's value from its unescaped text, as `CAST` reads it. A time without an offset is in `zone`.
pub fn partition_value(text: &str, column: &Field, zone: &str) -> Result<Value> {
    let unfit = || Error::data(format!("'{text}' is no value of {}, which is {}", column.name, column.ty));
    match column.ty {
        Type::String => Ok(Value::Text(text.to_owned())),
        Type::Binary => Ok(Value::Bytes(text.as_bytes().to_vec())),
        _ => {
            let texts: ArrayRef = Arc::new(StringArray::from(vec![text]));
            let value = vatn_dialect::assign_array(&texts, &column.name, &column.ty.query_type(zone)?);
            Value::from_array(&value.map_err(|_| unfit())?, 0, &column.ty).ok_or_else(unfit)
        }
    }
}
