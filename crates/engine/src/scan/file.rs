//! An open data file, and the making of the table's columns from its own.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringViewArray};
use arrow::compute::{is_not_null, kernels::zip::zip};
use arrow::datatypes::Fields;
use datafusion::error::DataFusionError;
use vatn_base::{Error, ErrorKind, Result};
use vatn_dialect::external;
use vatn_table::read::{Binder, GroupReader, ParquetReader, RowFilter, Rows, Skipper, Source as Bound};
use vatn_table::{Field, FieldId, ScanTask};

use super::FileSet;
use super::pieces::Piece;
use crate::Lift;

/// Gives some rows of a file's top-level column.
pub(super) trait Decode {
    fn column(&mut self, root: usize, rows: &Rows) -> Result<ArrayRef>;
}

impl Decode for GroupReader {
    fn column(&mut self, root: usize, rows: &Rows) -> Result<ArrayRef> {
        self.read(root, rows)
    }
}

/// How one column of the table is made.
pub(super) enum Made {
    Bound(Bound),
    Position,
    /// A lineage column: what the file holds, or else `base`, plus the row's position if `counts`.
    Inherited {
        stored: Bound,
        base: i64,
        counts: bool,
    },
}

impl Made {
    fn new(field: &Field, task: &ScanTask, bind: &impl Fn(&Field) -> Result<Bound>) -> Result<Self> {
        let entry = &task.entry;
        Ok(match (field.id, entry.file.first_row_id) {
            (FieldId::FILE, _) => {
                Self::Bound(Bound::Constant(Arc::new(StringViewArray::from_iter_values([&entry.file.path]))))
            }
            (FieldId::POSITION, _) => Self::Position,
            (FieldId::ROW_ID, Some(base)) => Self::Inherited { stored: bind(field)?, base, counts: true },
            (FieldId::LAST_UPDATED, Some(_)) => {
                Self::Inherited { stored: bind(field)?, base: entry.sequence_number, counts: false }
            }
            _ => Self::Bound(bind(field)?),
        })
    }

    fn bound(&self) -> Option<&Bound> {
        match self {
            Self::Bound(bound) | Self::Inherited { stored: bound, .. } => Some(bound),
            Self::Position => None,
        }
    }

    /// `first` is the position of the row group's first row.
    pub(super) fn read(&self, group: &mut impl Decode, first: usize, rows: &Rows) -> Result<ArrayRef> {
        match self {
            Self::Bound(bound) => read(bound, group, rows),
            Self::Position => Ok(Arc::new(Int64Array::from(rows.numbers(first as i64)))),
            Self::Inherited { stored, base, counts } => {
                let inherited = Int64Array::from(match counts {
                    true => rows.numbers(base.wrapping_add(first as i64)),
                    false => vec![*base; rows.count()],
                });
                let stored = read(stored, group, rows)?;
                zip(&is_not_null(&stored).lift()?, &stored, &inherited).lift()
            }
        }
    }
}

pub(super) fn read(bound: &Bound, group: &mut impl Decode, rows: &Rows) -> Result<ArrayRef> {
    let stored = bound.stored().map(|(root, _)| group.column(root, rows)).transpose()?;
    bound.read(|_| stored.as_ref(), rows.count()).lift()
}

/// A piece that a thread has taken. When it is done with, it counts as progress.
pub(super) struct Taken {
    pub(super) set: Arc<FileSet>,
    pub(super) piece: Piece,
}

impl Taken {
    /// The file's deleted rows, which its pieces share.
    pub(super) async fn deletes(&self) -> Result<Arc<RowFilter>> {
        let work = &self.piece.file.work;
        let read = || async {
            let mut filter = match &self.set.table {
                Some((_, deletes)) => deletes.filter_for(&work.task).await?,
                None => RowFilter::default(),
            };
            filter.positions |= work.also_deleted.as_ref();
            Ok::<_, Error>(Arc::new(filter))
        };
        self.piece.file.deletes.get_or_try_init(read).await.cloned()
    }

    /// Names the table and the file in an error.
    pub(super) fn explain(&self, error: Error) -> DataFusionError {
        let location = &self.piece.file.work.task.location;
        let named = error.to_string().contains(&location.to_string()) || error.kind() == ErrorKind::Cancelled;
        let error = if named { error } else { error.context(format!("cannot read {location}")) };
        external(error.context(format!("cannot read {}", self.set.name)))
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.set.monitor.report(|progress| progress.bytes_done += self.piece.size());
    }
}

/// Where the scan's columns are in one file.
pub(super) struct Bindings {
    /// By their positions in the scan's schema.
    pub(super) columns: HashMap<usize, Made>,
    /// What equality deletes compare.
    pub(super) delete_keys: Vec<Bound>,
}

impl Bindings {
    /// `stored` are the file's top-level columns.
    pub(super) fn new(taken: &Taken, stored: &Fields, deletes: &RowFilter, wanted: &[usize]) -> Result<Self> {
        let (set, work) = (&taken.set, &taken.piece.file.work);
        let (task, file) = (&work.task, &work.task.entry.file);
        let binder = match (&set.table, &set.mapping) {
            (None, Some(mapping)) => Binder::by_name(&set.zone, mapping),
            (_, Some(mapping)) if set.origin.as_ref().is_some_and(|origin| !origin.by_id) => {
                Binder::by_name(&set.zone, mapping)
            }
            (_, mapping) => Binder::by_id(&set.zone, stored, mapping.as_ref())?,
        };
        let binder = match &set.table {
            Some((metadata, _)) => binder.in_partition(metadata.spec_by_id(file.spec_id)?, file),
            None => binder,
        };
        let binder = binder.trimming(set.origin.as_ref().map_or(&[], |origin| origin.padded.as_slice()));
        let bind = |field: &Field| match (
            binder.bind(field, stored)?,
            work.constants.iter().find(|(id, _)| *id == field.id),
        ) {
            (Bound::Constant(_), Some((_, value))) => value.clone().map(Bound::Constant),
            (bound, _) => Ok(bound),
        };
        let columns =
            wanted.iter().map(|column| Ok((*column, Made::new(&set.fields[*column], task, &bind)?)));
        let columns = columns.collect::<Result<HashMap<_, _>>>()?;
        let delete_keys = deletes.key_fields().map(bind).collect::<Result<_>>()?;
        Ok(Self { columns, delete_keys })
    }

    /// The file's top-level columns that are read for the table's `columns`, and for deletes.
    pub(super) fn roots(&self, columns: impl Iterator<Item = usize>) -> Vec<usize> {
        let bound = columns.filter_map(|column| self.columns.get(&column)?.bound()).chain(&self.delete_keys);
        let mut roots: Vec<_> = bound.filter_map(|bound| Some(bound.stored()?.0)).collect();
        roots.sort_unstable();
        roots.dedup();
        roots
    }
}

pub(super) struct OpenFile {
    pub(super) taken: Arc<Taken>,
    pub(super) reader: ParquetReader,
    pub(super) skipper: Skipper,
    pub(super) bindings: Bindings,
    pub(super) deletes: Arc<RowFilter>,
}

impl OpenFile {
    /// `wanted` are the positions of all the columns that the scan gives or has conditions on.
    pub(super) async fn open(taken: Arc<Taken>, wanted: &[usize]) -> Result<Self> {
        let (set, shared) = (&taken.set, &taken.piece.file);
        let (work, task, file) = (&shared.work, &shared.work.task, &shared.work.task.entry.file);
        if file.format != "PARQUET" || file.key_metadata.as_ref().is_some_and(|key| !key.is_empty()) {
            let what = if file.format == "PARQUET" { "encrypted" } else { &file.format };
            return Err(Error::unsupported(format!("{what} data files are not supported")));
        }
        let reader = async {
            let mut alone = if taken.piece.is_remote() { Some(shared.opening.lock().await) } else { None };
            let (size, mut unshared) = (file.bytes as u64, None);
            let seen = alone.as_deref_mut().unwrap_or(&mut unshared);
            set.footers.open_again(&set.storage, &task.location, size, &work.version, seen).await
        };
        let (reader, deletes) = futures::try_join!(reader, taken.deletes())?;
        let (stored, rows) =
            (reader.footer.schema.fields(), reader.footer.metadata.file_metadata().num_rows());
        if rows != file.rows && !work.is_guessed {
            return Err(Error::corrupt(format!("it holds {rows} rows, where {} were recorded", file.rows)));
        }
        let mut bindings = Bindings::new(&taken, stored, &deletes, wanted)?;
        // Iceberg has one calendar, whoever wrote the file.
        for made in bindings.columns.values_mut().filter(|_| set.origin.is_some()) {
            if let Made::Bound(bound) = made {
                *bound = bound.clone().in_calendar_of(&reader.footer);
            }
        }
        let bound =
            bindings.columns.iter().filter_map(|(column, made)| Some((&set.fields[*column], made.bound()?)));
        let skipper = Skipper::new(&reader, file, bound);
        Ok(Self { taken, reader, skipper, bindings, deletes })
    }
}
