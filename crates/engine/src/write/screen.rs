//! Where a guard sees new rows on their way to a table's files, and may send some to another table.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, concat_batches, filter_record_batch};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use parking_lot::Mutex;
use roaring::RoaringTreemap;
use vatn_base::Result;
use vatn_catalog::Object;
use vatn_table::{DataFile, MAIN};

use super::exec::{Twice, mark};
use super::quarantine::Quarantine;
use crate::Lift;
use crate::session::Session;
use crate::syntax::Running;
use crate::transaction::OpenTable;

/// A screen that compares rows gets them in batches of up to about this size, since each costs it a query.
const GATHERED_BYTES: usize = 128 << 20;

/// Positions by the stored path of their file.
pub(crate) type Places = HashMap<String, RoaringTreemap>;

/// Sees the rows of one write to `main`. Every batch starts with the table's columns.
pub trait Screen: Send + Sync {
    /// The table that takes the rows which it diverts, if it may divert any.
    fn quarantine(&self) -> Option<&Object>;

    /// Whether it diverts rows for what other rows hold.
    fn compares(&self) -> bool;

    /// For each row, the reason to divert it, or NULL. Without `leaving`, each row is judged alone.
    fn sift<'a>(&'a self, rows: &'a RecordBatch, leaving: Option<&'a Leaving>) -> Running<'a, StringArray>;

    /// Sees each row that is written, once.
    fn count(&self, rows: &RecordBatch) -> Result<()>;

    /// The rows that it has counted are those of `files`.
    fn finish(&self, session: &mut Session, files: &[DataFile]);
}

/// What a write does to a stored row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Stays,
    Goes,
    /// It gives way to this row of the batch, and stays if that is diverted.
    ReplacedBy(usize),
}

/// The stored rows that a write takes out.
#[derive(Debug, Clone, Default)]
pub struct Leaving {
    pub everything: bool,
    pub(crate) gone: Places,
    pub(crate) replaced: HashMap<String, HashMap<u64, usize>>,
}

impl Leaving {
    pub fn fate(&self, file: &str, position: u64) -> Fate {
        match self.replaced.get(file).and_then(|rows| rows.get(&position)) {
            Some(row) => Fate::ReplacedBy(*row),
            None if self.everything || self.gone.get(file).is_some_and(|gone| gone.contains(position)) => {
                Fate::Goes
            }
            None => Fate::Stays,
        }
    }

    pub(crate) fn replace(&mut self, file: &str, position: u64, row: usize) {
        match self.replaced.get_mut(file) {
            Some(rows) => drop(rows.insert(position, row)),
            None => drop(self.replaced.insert(file.to_owned(), HashMap::from([(position, row)]))),
        }
    }
}

/// A screen at work.
pub(crate) struct Screening {
    pub(crate) screen: Arc<dyn Screen>,
    quarantine: Option<Quarantine>,
    leaving: Mutex<Leaving>,
    /// The stored rows whose new versions were diverted.
    spared: Mutex<Places>,
}

impl std::fmt::Debug for Screening {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Screening").finish_non_exhaustive()
    }
}

impl Screening {
    /// `None` if no guard cares for the table's rows. `leaving` is what the statement takes out in any case.
    pub(crate) fn start<'a>(
        session: &'a mut Session,
        open: &'a OpenTable,
        leaving: Leaving,
    ) -> Running<'a, Option<Arc<Self>>> {
        Box::pin(async move {
            let lake = session.lake.clone();
            for guard in lake.extensions().commit_guards.iter().filter(|_| open.branch == MAIN) {
                let Some(screen) = guard.screen(session, &open.object, &open.table).await? else { continue };
                let mut quarantine = None;
                if let Some(object) = screen.quarantine() {
                    quarantine = Some(Quarantine::open(session, object, open).await?);
                }
                let (leaving, spared) = (Mutex::new(leaving), Mutex::default());
                return Ok(Some(Arc::new(Self { screen, quarantine, leaving, spared })));
            }
            Ok(None)
        })
    }

    pub(crate) fn diverts(&self) -> bool {
        self.quarantine.is_some()
    }

    /// Sends off the rows that the screen will not have, and tells which they were, if any.
    pub(crate) async fn divert(
        &self,
        rows: &RecordBatch,
        leaving: Option<&Leaving>,
    ) -> Result<Option<BooleanBuffer>> {
        let Some(quarantine) = self.quarantine.as_ref().filter(|_| rows.num_rows() > 0) else {
            return Ok(None);
        };
        let reasons = self.screen.sift(rows, leaving).await?;
        if reasons.null_count() == reasons.len() {
            return Ok(None);
        }
        let diverted = arrow::compute::is_not_null(&reasons).lift()?;
        quarantine.take(rows, &reasons, &diverted).await?;
        Ok(Some(diverted.values().clone()))
    }

    /// A batch of a [`Write`](super::Write)'s plan without the rows that are diverted. `marks` is the position
    /// of its column of files.
    pub(super) async fn pass(&self, batch: RecordBatch, marks: Option<usize>) -> Result<RecordBatch> {
        let Some(first) = marks.filter(|_| self.diverts()) else {
            let leaving = self.screen.compares().then(|| self.leaving.lock().clone());
            return match self.divert(&batch, leaving.as_ref()).await? {
                Some(diverted) => only(&batch, !&diverted),
                None => Ok(batch),
            };
        };
        let writes = batch.column(first + 2).as_boolean();
        let writes: Vec<_> =
            (0..writes.len()).filter(|row| writes.is_valid(*row) && writes.value(*row)).collect();
        let of_batch = |chosen: &mut dyn Iterator<Item = usize>| {
            let mut flags = vec![false; batch.num_rows()];
            chosen.for_each(|row| flags[writes[row]] = true);
            BooleanBuffer::from(flags)
        };
        let rows = only(&batch, of_batch(&mut (0..writes.len())))?;
        let leaving = self.screen.compares().then(|| self.leaving_with(&batch, &rows, first)).transpose()?;
        let Some(diverted) = self.divert(&rows, leaving.as_ref()).await? else { return Ok(batch) };
        let sent = only(&rows, diverted.clone())?;
        mark(&mut self.spared.lock(), sent.column(first), sent.column(first + 1), Twice::Allowed)?;
        only(&batch, !&of_batch(&mut diverted.set_indices()))
    }

    /// What has left so far, and what leaves with `batch`, of which `rows` are written.
    fn leaving_with(&self, batch: &RecordBatch, rows: &RecordBatch, first: usize) -> Result<Leaving> {
        let mut so_far = self.leaving.lock();
        mark(&mut so_far.gone, batch.column(first), batch.column(first + 1), Twice::Allowed)?;
        self.spare(&mut so_far.gone);
        let (mut leaving, files) = (so_far.clone(), cast(rows.column(first), &DataType::Utf8View).lift()?);
        let places = files.as_string_view().iter().zip(rows.column(first + 1).as_primitive::<Int64Type>());
        for (row, place) in places.enumerate() {
            if let (Some(file), Some(position)) = place {
                leaving.replace(file, position as u64, row);
            }
        }
        Ok(leaving)
    }

    /// Leaves in place the rows whose new versions were diverted, whatever else has marked them.
    pub(super) fn spare(&self, marked: &mut Places) {
        for (file, spared) in self.spared.lock().iter() {
            marked.get_mut(file).into_iter().for_each(|positions| *positions -= spared);
        }
        marked.retain(|_, positions| !positions.is_empty());
    }

    /// Stages the diverted rows, and tells the screen where the others went.
    pub(crate) fn finish<'a>(&'a self, session: &'a mut Session, files: &'a [DataFile]) -> Running<'a, ()> {
        Box::pin(async move {
            if let Some(quarantine) = &self.quarantine {
                quarantine.stage(session).await?;
            }
            self.screen.finish(session, files);
            Ok(())
        })
    }
}

pub(crate) fn only(batch: &RecordBatch, rows: BooleanBuffer) -> Result<RecordBatch> {
    filter_record_batch(batch, &BooleanArray::new(rows, None)).lift()
}

/// The same rows in a few large batches.
pub(super) fn gathered(stream: SendableRecordBatchStream) -> SendableRecordBatchStream {
    let schema = stream.schema();
    let next = |stream: Option<SendableRecordBatchStream>| async move {
        let Some(mut stream) = stream else { return Ok(None) };
        let (mut batches, mut bytes) = (Vec::new(), 0);
        while bytes < GATHERED_BYTES {
            let Some(batch) = stream.try_next().await? else { break };
            bytes += batch.get_array_memory_size();
            batches.push(batch);
        }
        let batch = concat_batches(&stream.schema(), &batches)?;
        Ok(Some((batch, (bytes >= GATHERED_BYTES).then_some(stream))))
    };
    Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::try_unfold(Some(stream), next)))
}
