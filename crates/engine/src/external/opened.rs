//! An external table as one statement sees it, and the way from its files to a scan's work.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use vatn_base::{Error, Result};
use vatn_catalog::Object;
use vatn_storage::Location;
use vatn_table::read::FooterCache;
use vatn_table::{
    DataFile, DistinctCount, Entry, FieldId, PartitionField, PartitionSpec, PathMap, Predicate, ScanPlan,
    ScanTask, SnapshotId, SortOrder, Status, Table, TableIo, TableMetadata, Transform,
};

use super::describe::{Describer, with_partition};
use super::governed::Governed;
use super::{ExternalTable, Layout, Listed, ListedFile, Placement, Wanted};
use crate::lake::without_links;
use crate::scan::FileWork;
use crate::session::access::Fence;
use crate::syntax::Running;

/// Planning reads the footers of so many of a scan's files at most, and judges the others by those.
const FOOTERS: usize = 1024;
const FOOTERS_IN_FLIGHT: usize = 32;
/// A guess at a row's size, where no footer tells.
const BYTES_PER_VALUE: u64 = 8;

/// Where a table's files may be. Whoever writes a table's log chooses the paths in it.
#[derive(Debug)]
pub(super) enum Reach {
    Anywhere,
    /// Where the reader may go by path.
    Fenced(Fence),
    /// In the folders that were authorized when the table was defined.
    Within(Vec<Location>),
}

impl Reach {
    pub(super) fn check(&self, name: &str, file: &Location) -> Result<()> {
        match self {
            Self::Anywhere => Ok(()),
            Self::Fenced(fence) => fence.check(name, [file]),
            Self::Within(folders) => {
                let real = without_links(file);
                if folders.iter().any(|folder| real.is_within(folder)) {
                    return Ok(());
                }
                Err(Error::denied(format!("{file} lies outside the table's location"))
                    .with_hint("only a table that an administrator made may have files elsewhere"))
            }
        }
    }
}

/// The files that may hold rows that match a predicate, and what was skipped.
pub(crate) struct Planned {
    pub(crate) predicate: Predicate,
    pub(crate) files: Vec<FileWork>,
    pub(crate) pruned: ScanPlan,
}

/// One version of a table that a statement has been allowed to use.
pub struct Opened {
    /// In full, as SQL spells it, or the path that the user gave.
    pub name: String,
    pub placement: Placement,
    pub table: Arc<dyn ExternalTable>,
    pub io: TableIo,
    /// `None` for a table that is read by its path.
    pub object: Option<Object>,
    /// An Iceberg table with no snapshots that has its columns, partitioning and folder.
    pub(crate) likeness: Table,
    /// Set for a table of the lake's own catalog.
    pub(crate) governed: Option<Governed>,
    pub(super) reach: Arc<Reach>,
    pub(super) footers: FooterCache,
    pub(super) plans: Mutex<Vec<Arc<Planned>>>,
    /// What each scan that will run is after.
    pub(super) read: Mutex<Vec<Predicate>>,
}

impl fmt::Debug for Opened {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Opened").field("name", &self.name).finish_non_exhaustive()
    }
}

pub(super) fn likeness(layout: &Layout, location: &Location, io: TableIo) -> Table {
    let field = |(column, id)| PartitionField::new(&layout.schema, column, Transform::Identity, FieldId(id));
    let fields = layout.partition_columns().zip(1000..).map(field).collect();
    let metadata = TableMetadata {
        format_version: 2,
        location: location.as_str().to_owned(),
        last_column_id: layout.schema.highest_id(),
        current_schema_id: layout.schema.schema_id,
        schemas: vec![layout.schema.clone()],
        partition_specs: vec![Arc::new(PartitionSpec { spec_id: 0, fields })],
        sort_orders: vec![SortOrder::default()],
        ..TableMetadata::default()
    };
    let paths = PathMap::Moved { from: metadata.location.clone(), to: location.clone() };
    Table { metadata: Arc::new(metadata), paths: Arc::new(paths), io }
}

impl Opened {
    pub fn layout(&self) -> &Layout {
        self.table.layout()
    }

    pub(super) fn wanted(&self, predicate: &Predicate) -> Wanted {
        Wanted::new(predicate, self)
    }

    /// The files that may hold a row that matches, oldest first.
    pub fn files<'a>(&'a self, predicate: &'a Predicate) -> Running<'a, Listed> {
        Box::pin(async move {
            let wanted = self.wanted(predicate);
            let Listed { mut files, skipped } = self.table.files(&wanted).await?;
            let listed = files.len();
            files.retain(|file| wanted.keeps(file));
            files.iter().try_for_each(|file| self.reach.check(&self.name, &file.location))?;
            Ok(Listed { skipped: skipped + listed - files.len(), files })
        })
    }

    /// The files as a scan takes them, with what their footers add.
    pub(super) async fn work_for(&self, files: Vec<ListedFile>) -> Result<Vec<FileWork>> {
        let every = files.len().div_ceil(FOOTERS).max(1);
        let mut reads = Vec::new();
        for (position, file) in files.iter().enumerate() {
            if file.reader.is_none() && (every == 1 || file.rows.is_none() && position % every == 0) {
                let open = self.footers.open(&self.io.storage, &file.location, file.bytes, &file.version);
                reads.push(async move { open.await.map(|reader| (position, reader.footer)) }.boxed());
            }
        }
        let mut reads = futures::stream::iter(reads).buffer_unordered(FOOTERS_IN_FLIGHT).boxed();
        let (mut describer, mut footers) = (Describer::new(self.layout()), BTreeMap::new());
        let (mut rows, mut bytes) = (0_u64, 0_u64);
        while let Some((position, footer)) = reads.try_next().await? {
            let (file, described) = (&files[position], describer.describe(&footer)?);
            if let Some(recorded) = file.rows.filter(|recorded| *recorded != described.rows as u64) {
                return Err(Error::corrupt(format!(
                    "{} holds {} rows, where {recorded} were recorded",
                    file.location, described.rows
                )));
            }
            (rows, bytes) = (rows + described.rows as u64, bytes + file.bytes);
            footers.insert(position, described);
        }
        drop(reads);
        let guess = BYTES_PER_VALUE * self.layout().schema.fields.len() as u64;
        let width = bytes.checked_div(rows).unwrap_or(guess).max(1);
        let padded = self.placement.padded(&self.layout().schema);
        let work = |(position, file): (usize, ListedFile)| {
            let (mut described, footer) = (file.data_file(), footers.remove(&position));
            let is_guessed = footer.is_none() && file.rows.is_none();
            match footer {
                Some(DataFile { rows, columns, split_offsets, .. }) => {
                    (described.rows, described.columns, described.split_offsets) =
                        (rows, columns, split_offsets);
                }
                // A count of nulls could be taken for that of all rows.
                None if is_guessed => {
                    (described.rows, described.columns) = ((file.bytes / width) as i64 + 1, Vec::new())
                }
                None => {}
            }
            described.columns.retain(|column| !padded.contains(&column.id));
            let entry = Entry {
                status: Status::Added,
                snapshot_id: SnapshotId(0),
                sequence_number: 0,
                file_sequence_number: None,
                file: with_partition(self.layout(), described),
            };
            let task = ScanTask { location: file.location, entry: Arc::new(entry), deletes: Vec::new() };
            FileWork {
                task,
                also_deleted: file.deleted,
                version: file.version,
                constants: Vec::new(),
                reader: file.reader,
                is_guessed,
            }
        };
        Ok(files.into_iter().enumerate().map(work).collect())
    }

    pub(crate) fn plan<'a>(&'a self, predicate: &'a Predicate) -> Running<'a, Arc<Planned>> {
        Box::pin(async move {
            let kept = self.plans.lock().iter().find(|kept| kept.predicate == *predicate).cloned();
            if let Some(kept) = kept {
                return Ok(kept);
            }
            let unreadable = |e: Error| e.context(format!("cannot read {}", self.name));
            let listed = self.files(predicate).await.map_err(unreadable)?;
            let (wanted, all) = (self.wanted(predicate), listed.skipped + listed.files.len());
            let mut files = self.work_for(listed.files).await.map_err(unreadable)?;
            files.retain(|file| wanted.keeps_described(&file.task.entry.file));
            let pruned = ScanPlan { files_skipped: all - files.len(), ..ScanPlan::default() };
            let planned = Arc::new(Planned { predicate: predicate.clone(), files, pruned });
            self.plans.lock().push(planned.clone());
            Ok(planned)
        })
    }

    pub(crate) fn record_read(&self, predicate: &Predicate) {
        self.read.lock().push(predicate.clone());
    }

    /// What the format knows, and on top of it what `ANALYZE` has counted.
    pub(crate) fn distinct_counts(&self) -> BTreeMap<FieldId, DistinctCount> {
        let count = |values, rows, average_length| DistinctCount {
            values,
            rows,
            average_length,
            snapshot_id: None,
            path: String::new(),
        };
        let known = self.table.distinct_counts().into_iter();
        let mut counts: BTreeMap<_, _> = known.map(|(id, values)| (id, count(values, None, None))).collect();
        let Some(governed) = &self.governed else { return counts };
        let Some(external) = &governed.metadata.external else { return counts };
        for (own, known) in self.layout().schema.fields.iter().zip(&governed.schema.fields) {
            if let Some((_, values, length)) = external.distinct.iter().find(|(id, ..)| *id == known.id) {
                counts.insert(own.id, count(*values, Some(external.counted_rows), *length));
            }
        }
        counts
    }
}
