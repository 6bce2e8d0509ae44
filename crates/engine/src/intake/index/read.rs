//! Reading the keys of one file.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::physical_plan::execute_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use roaring::{RoaringBitmap, RoaringTreemap};
use vatn_base::{Error, Result};
use vatn_table::read::DeleteReader;
use vatn_table::{FieldId, ScanTask};

use super::keys::{Encoded, KeySet, Keying, Packed};
use super::resident::Held;
use super::{Found, Hit};
use crate::Lift;
use crate::scan::{FileWork, InOrder, TableScan};
use crate::session::Session;
use crate::transaction::OpenTable;

/// Reads files of a table without its session, so that it serves inside a commit too.
pub(crate) struct Reader {
    pub(crate) keying: Keying,
    pub(super) threads: usize,
    scan: TableScan,
    state: SessionState,
    deletes: DeleteReader,
}

/// Some live rows of a file, in order.
struct Rows {
    encoded: Encoded,
    positions: Int64Array,
    ids: Option<Int64Array>,
}

impl Rows {
    /// Each row that has a key, with its position.
    fn keyed(&self) -> impl Iterator<Item = (usize, u64)> {
        let rows = self.positions.values().iter().map(|position| *position as u64).enumerate();
        rows.filter(|(row, _)| self.encoded.has_key(*row))
    }

    fn id(&self, row: usize) -> Option<i64> {
        self.ids.as_ref().filter(|ids| ids.is_valid(row)).map(|ids| ids.value(row))
    }
}

impl Reader {
    pub(crate) fn new(session: &Session, open: &OpenTable, keying: Keying) -> Result<Self> {
        let mut state = session.state.clone();
        state.config_mut().set_extension(Arc::new(InOrder));
        let (storage, footers) = (open.table.io.storage.clone(), session.lake.footers().clone());
        Ok(Self {
            keying,
            threads: session.settings.threads,
            scan: TableScan::of(session, open)?,
            state,
            deletes: DeleteReader::new(storage, footers, open.table.metadata.clone()),
        })
    }

    /// The columns at `roots` of a file's live rows, in order, and then those that describe a row.
    pub(crate) async fn batches(
        &self,
        file: FileWork,
        mut roots: Vec<usize>,
        described: &[FieldId],
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        roots.extend(self.scan.positions_of(described)?);
        let scan = self.scan.clone().only(vec![file]);
        let plan = scan.scan(&self.state, Some(&roots), &[], None).await.lift()?;
        Ok(execute_stream(plan, self.state.task_ctx()).lift()?.map(Lift::lift).boxed())
    }

    pub(crate) async fn deleted(&self, task: &ScanTask) -> Result<RoaringTreemap> {
        self.deletes.positions(&task.entry.file.path, &task.deletes).await
    }

    async fn rows(&self, task: ScanTask, keying: Keying) -> Result<BoxStream<'static, Result<Rows>>> {
        let described = &[FieldId::POSITION, FieldId::ROW_ID][..1 + usize::from(keying.lineage)];
        let roots = keying.roots();
        let count = roots.len();
        let split = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let number = |column: &arrow::array::ArrayRef| column.as_primitive::<Int64Type>().clone();
            Ok(Rows {
                encoded: keying.encode(&batch.columns()[..count])?,
                positions: number(batch.column(count)),
                ids: batch.columns().get(count + 1).map(number),
            })
        };
        Ok(self.batches(FileWork::new(task), roots, described).await?.map(split).boxed())
    }

    /// All of a file's keys, and whether they are all: it stops once they take more than `room`.
    pub(super) async fn load(self: Arc<Self>, task: ScanTask, room: usize) -> Result<(Held, bool)> {
        let mut held = Held {
            entry: task.entry.clone(),
            keys: Packed::default(),
            sequences: Packed::default(),
            row_ids: Vec::new(),
            live: RoaringBitmap::new(),
            deleted: Arc::new(self.deleted(&task).await?),
        };
        let first_id = task.entry.file.first_row_id;
        let inherited = |position: u64| first_id.map(|first| first.wrapping_add(position as i64));
        let (mut batches, mut live) = (self.rows(task, self.keying.clone()).await?, Vec::new());
        while let Some(rows) = batches.try_next().await? {
            for (row, position) in rows.keyed() {
                held.keys.put(position as usize, rows.encoded.keys.get(row));
                held.sequences.put(position as usize, rows.encoded.sequence(row));
                let id = rows.id(row);
                if !held.row_ids.is_empty() || id != inherited(position) {
                    let before = held.row_ids.len() as u64..position;
                    held.row_ids.extend(before.map(inherited).chain([id]).map(|id| id.unwrap_or(-1)));
                }
                live.push(position as u32);
            }
            let appended = held.live.append(live.drain(..));
            appended.map_err(|_| Error::internal("a file's rows were read out of order"))?;
            if held.size() > room.min(Packed::MOST_BYTES) {
                return Ok((held, false));
            }
        }
        held.keys.shrink();
        held.sequences.shrink();
        held.row_ids.shrink_to_fit();
        Ok((held, true))
    }

    /// A file's rows that have one of the keys. Nothing else is kept of it.
    pub(super) async fn search(self: Arc<Self>, task: ScanTask, wanted: Arc<KeySet>) -> Result<Found> {
        let (file, mut found) = (task.entry.clone(), Found::default());
        let mut batches = self.rows(task, self.keying.clone()).await?;
        while let Some(rows) = batches.try_next().await? {
            for (row, position) in rows.keyed() {
                if let Some(key) = wanted.number(rows.encoded.keys.get(row)) {
                    let hit = Hit { key, file: file.clone(), position, row_id: rows.id(row) };
                    found.add(hit, rows.encoded.sequence(row));
                }
            }
        }
        Ok(found)
    }

    /// The keys in a file of equality deletes that compares exactly the key's columns.
    pub(super) async fn deleted_keys(&self, task: ScanTask) -> Result<BoxStream<'static, Result<Encoded>>> {
        let keying = Keying { sequence: None, lineage: false, ..self.keying.clone() };
        Ok(self.rows(task, keying).await?.map_ok(|rows| rows.encoded).boxed())
    }
}
