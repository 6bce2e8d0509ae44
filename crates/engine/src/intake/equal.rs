//! Deletes in a table with no key, each of which takes out one row that equals it in every column.

use std::collections::HashMap;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use arrow::row::{RowConverter, SortField};
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use vatn_base::Result;
use vatn_table::properties::{MERGE_MODE, RowMode};
use vatn_table::{FieldId, Predicate};

use super::index::Reader;
use super::index::keys::Keying;
use crate::Lift;
use crate::scan::FileWork;
use crate::session::{Action, Resource, Session};
use crate::transaction::OpenTable;
use crate::write::Written;

/// The rows to take out, and how many of each.
pub(super) struct Unwanted {
    converter: RowConverter,
    counts: HashMap<Box<[u8]>, u64>,
}

impl Unwanted {
    /// For rows like these, which have the table's columns.
    pub(super) fn new(rows: &RecordBatch) -> Result<Self> {
        let fields = rows.columns().iter().map(|column| SortField::new(column.data_type().clone()));
        Ok(Self { converter: RowConverter::new(fields.collect()).lift()?, counts: HashMap::new() })
    }

    pub(super) fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        for row in &self.converter.convert_columns(rows.columns()).lift()? {
            *self.counts.entry(row.data().into()).or_default() += 1;
        }
        Ok(())
    }

    pub(super) fn count(&self) -> u64 {
        self.counts.values().sum()
    }

    fn take(&mut self, row: &[u8]) -> bool {
        match self.counts.get_mut(row) {
            Some(1) => self.counts.remove(row).is_some(),
            Some(count) => {
                *count -= 1;
                true
            }
            None => false,
        }
    }

    /// Searches the files, newest first, until it has found them all. Tells how many it has.
    pub(super) async fn stage(mut self, session: &mut Session, open: &OpenTable) -> Result<u64> {
        session.authorize(Action::Delete, Resource::Object(&open.object)).await?;
        let metadata = &open.table.metadata;
        let reader = Reader::new(session, open, Keying::new(metadata, &[])?)?;
        let (width, mut marked, mut removed) = (metadata.schema().fields.len(), Vec::new(), 0);
        for task in open.table.plan(open.head(), &Predicate::Always).await?.tasks.into_iter().rev() {
            if self.counts.is_empty() {
                break;
            }
            let (file, mut positions) = (FileWork::new(task.clone()), RoaringTreemap::new());
            let mut batches = reader.batches(file, (0..width).collect(), &[FieldId::POSITION]).await?;
            while !self.counts.is_empty()
                && let Some(batch) = batches.try_next().await?
            {
                let rows = self.converter.convert_columns(&batch.columns()[..width]).lift()?;
                let places = batch.column(width).as_primitive::<Int64Type>().values();
                let found = rows.iter().zip(places).filter(|(row, _)| self.take(row.data()));
                positions.extend(found.map(|(_, place)| *place as u64));
            }
            if !positions.is_empty() {
                removed += positions.len();
                positions |= reader.deleted(&task).await?;
                marked.push((task, positions));
            }
        }
        if !marked.is_empty() {
            let mode = MERGE_MODE.given(&metadata.properties)?.unwrap_or(RowMode::MergeOnRead);
            let change =
                crate::dml::change_of(session, open, Written::default(), Vec::new(), marked, mode).await?;
            session.transaction.change(open, change);
        }
        Ok(removed)
    }
}
