//! One thread's part in a scan: from pieces of files, past what can be skipped, to batches.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::BatchCoalescer;
use arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::async_try_stream;
use datafusion::physical_plan::metrics::{Count, MetricBuilder};
use datafusion_datasource::PartitionedFile;
use datafusion_datasource::file_scan_config::FileScanConfig;
use datafusion_datasource::file_stream::{FileOpenFuture, FileOpener};
use futures::future::{BoxFuture, ready};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use vatn_table::read::BatchReader;

use super::conditions::{Condition, Record, columns_of};
use super::file::{OpenFile, Taken};
use super::knowledge::Knowledge;
use super::pieces::{Piece, Run};
use super::sorted::OrderCheck;
use super::source::Source;
use super::stretch::{Planned, Stretch};

/// Of a remote store, a thread has this many footers and this many row groups on their way.
const REQUESTS_AHEAD: usize = 8;
/// The threads of a scan share this for row groups that are fetched or asked for. Each may always have two.
const BYTES_AHEAD: usize = 96 << 20;

/// What `EXPLAIN ANALYZE` shows.
pub(super) struct Counts {
    pub(super) files_unopened: Count,
    row_groups_read: Count,
    row_groups_skipped: Count,
    bloom_filter_skips: Count,
    pub(super) pages_skipped: Count,
    pub(super) rows_scanned: Count,
}

pub(super) struct Scan {
    pub(super) source: Source,
    /// Whether the scan stops after some number of rows.
    limited: bool,
    bytes_ahead: usize,
    pub(super) schema: SchemaRef,
    /// Positions in the table's schema: of the output's columns, and of all that anything reads.
    pub(super) outputs: Vec<usize>,
    pub(super) columns: Vec<usize>,
    pub(super) conditions: Vec<Condition>,
    pub(super) records: Mutex<Vec<Record>>,
    /// Made when the first piece is opened, which is after the joins above have their keys.
    knowledge: Mutex<Option<Arc<Knowledge>>>,
    pub(super) order_check: Mutex<OrderCheck>,
    pub(super) counts: Counts,
}

pub(super) struct Opener(Arc<Scan>);

impl Opener {
    pub(super) fn new(source: Source, config: &FileScanConfig) -> Result<Self> {
        let limited = config.limit.is_some();
        let outputs: Vec<_> =
            source.projection.iter().flat_map(|projected| columns_of(&projected.expr)).collect();
        let mut columns: Vec<_> = source.exact.iter().chain(&source.optional).flat_map(columns_of).collect();
        columns.extend(outputs.iter().copied().chain(source.order.iter().map(|ranking| ranking.column)));
        columns.sort_unstable();
        columns.dedup();
        let count = |name: &'static str| MetricBuilder::new(&source.metrics).global_counter(name);
        let counts = Counts {
            files_unopened: count("files_unopened"),
            row_groups_read: count("row_groups_read"),
            row_groups_skipped: count("row_groups_skipped"),
            bloom_filter_skips: count("bloom_filter_skips"),
            pages_skipped: count("pages_skipped"),
            rows_scanned: count("rows_scanned"),
        };
        let conditions = Condition::all(&source, limited)?;
        Ok(Self(Arc::new(Scan {
            schema: Arc::new(source.projection.project_schema(&source.set.schema)?),
            records: Mutex::new(vec![Record::default(); conditions.len()]),
            knowledge: Mutex::default(),
            order_check: Mutex::default(),
            bytes_ahead: BYTES_AHEAD / config.file_groups.len().max(2),
            source,
            limited,
            outputs,
            columns,
            conditions,
            counts,
        })))
    }
}

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let run = Run::of(&file).ok_or_else(|| internal_datafusion_err!("a file has no task"))?;
        let is_plain =
            |piece: &Piece| piece.file.work.reader.is_none() && !BatchReader::reads(piece.data_file());
        let part = |pieces: &[Piece]| match pieces[0].file.work.reader.clone() {
            Some(reader) => super::opaque::batches(self.0.clone(), pieces[0].clone(), reader),
            None if !is_plain(&pieces[0]) => super::batched::batches(self.0.clone(), pieces[0].clone()),
            None => self.0.clone().batches(pieces.to_vec()),
        };
        let parts: Vec<_> = run.0.chunk_by(|a, b| is_plain(a) && is_plain(b)).map(part).collect();
        Ok(ready(Ok(stream::iter(parts).flatten().boxed())).boxed())
    }
}

/// `work`, which goes on while nothing waits for it if it is done `ahead`.
fn started<T: Send + 'static>(
    ahead: bool,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> BoxFuture<'static, Result<T>> {
    if !ahead {
        return work.boxed();
    }
    let joined = SpawnedTask::spawn(work).join_unwind();
    joined.map(|done| done.map_err(|e| DataFusionError::ExecutionJoin(Box::new(e)))?).boxed()
}

impl Scan {
    pub(super) fn knowledge(&self) -> Arc<Knowledge> {
        let mut known = self.knowledge.lock();
        known.take_if(|known| known.generation != Knowledge::generation(&self.source));
        known
            .get_or_insert_with(|| Arc::new(Knowledge::new(&self.source, &self.conditions, self.limited)))
            .clone()
    }

    /// `None` if the file's partition and bounds show that it has no wanted row.
    async fn open(self: Arc<Self>, piece: Piece) -> Result<Option<Arc<OpenFile>>> {
        let taken = Arc::new(Taken { set: self.source.set.clone(), piece });
        let file = taken.piece.data_file();
        if self.knowledge().pruner.as_ref().is_some_and(|pruner| !pruner.may_match(file)) {
            self.counts.files_unopened.add(usize::from(taken.piece.bytes.start == 0));
            return Ok(None);
        }
        let opened = OpenFile::open(taken.clone(), &self.columns).await;
        opened.map(|file| Some(Arc::new(file))).map_err(|e| taken.explain(e))
    }

    /// What statistics leave to be read of a `share` of a row group.
    fn plan(&self, file: &Arc<OpenFile>, group: usize, share: Range<usize>) -> Option<Planned> {
        let (known, skipper) = (self.knowledge(), &file.skipper);
        let rows = match skipper.may_match(group, &known.wanted) {
            true => skipper.rows(group, &known.wanted, Vec::from([share.clone()])),
            false => Vec::new(),
        };
        if rows.is_empty() {
            self.counts.row_groups_skipped.add(usize::from(share.start == 0));
            return None;
        }
        let is_settled =
            |index: &usize| known.enough.get(*index).is_some_and(|enough| skipper.must_match(group, enough));
        let conditions: Vec<_> = (0..self.conditions.len()).filter(|index| !is_settled(index)).collect();
        let tested = conditions.iter().flat_map(|index| &self.conditions[*index].columns);
        let roots = file.bindings.roots(
            tested
                .chain(&self.outputs)
                .chain(self.source.order.iter().map(|ranking| &ranking.column))
                .copied(),
        );
        Some(Planned {
            file: file.clone(),
            group,
            share,
            rows,
            conditions,
            roots,
            generation: known.generation,
        })
    }

    fn plans(self: Arc<Self>, file: Arc<OpenFile>) -> impl Iterator<Item = Planned> {
        let groups = file.reader.footer.metadata.num_row_groups();
        let backwards = self.source.top_ranking().is_some_and(|ranking| ranking.reads_backwards(&file));
        let share = |group| (group, file.taken.piece.rows(&file.reader.footer, group));
        let mut shares: Vec<_> = (0..groups).map(share).filter(|(_, rows)| !rows.is_empty()).collect();
        if backwards {
            // A row group can only be read forwards. Its last rows may show that the others need not be.
            let tail = self.source.batch_size;
            if let Some((group, rows)) = shares.pop_if(|(_, rows)| rows.len() > 4 * tail) {
                shares.extend([(group, rows.start..rows.end - tail), (group, rows.end - tail..rows.end)]);
            }
            shares.reverse();
        }
        shares.into_iter().filter_map(move |(group, rows)| self.plan(&file, group, rows))
    }

    /// Waits for `room`, if there is a limit, and then starts on the reads of a row group.
    async fn fetch(
        self: Arc<Self>,
        planned: Planned,
        room: Option<Arc<Semaphore>>,
    ) -> Result<BoxFuture<'static, Result<Option<Stretch>>>> {
        let file = planned.file.clone();
        let parts = match file.taken.piece.is_remote() {
            true => file.reader.footer.bytes_of(planned.group, &planned.roots, &planned.rows),
            false => Vec::new(),
        };
        let bytes = parts
            .iter()
            .map(|Range { start, end }| end - start)
            .sum::<u64>()
            .min(self.bytes_ahead as u64 / 2);
        let permit = match room {
            Some(room) => room.acquire_many_owned(bytes as u32).await.ok(),
            None => None,
        };
        Ok(started(permit.is_some(), async move {
            let (explain, once) = (|e| file.taken.explain(e), usize::from(planned.share.start == 0));
            if !file.skipper.blooms_allow(planned.group, &self.knowledge().wanted).await.map_err(explain)? {
                self.counts.row_groups_skipped.add(once);
                self.counts.bloom_filter_skips.add(once);
                return Ok(None);
            }
            self.counts.row_groups_read.add(once);
            let reader = file.reader.group(planned.group, parts).await.map_err(explain)?;
            Ok(Some(Stretch::new(self, planned, reader, permit)))
        }))
    }

    fn stretches(self: Arc<Self>, pieces: Vec<Piece>) -> BoxStream<'static, Result<Option<Stretch>>> {
        let may_stop_soon = self.limited && self.conditions.is_empty();
        let ahead = pieces.iter().any(Piece::is_remote) && !may_stop_soon;
        let (depth, room) = (
            if ahead { REQUESTS_AHEAD } else { 1 },
            ahead.then(|| Arc::new(Semaphore::new(self.bytes_ahead))),
        );
        let (opening, planning) = (self.clone(), self.clone());
        let files = stream::iter(pieces)
            .map(move |piece| started(ahead, opening.clone().open(piece)))
            .buffered(depth);
        let plans = move |file: Option<Arc<OpenFile>>| {
            stream::iter(file.map(|file| planning.clone().plans(file)).into_iter().flatten().map(Ok))
        };
        let planned: BoxStream<'static, Result<Planned>> = files.map_ok(plans).try_flatten().boxed();
        let fetches = planned.and_then(move |planned| self.clone().fetch(planned, room.clone()));
        // An error waits its turn, behind the rows before it.
        fetches.map(|fetch| fetch.unwrap_or_else(|e| ready(Err(e)).boxed())).buffered(depth).boxed()
    }

    fn batches(self: Arc<Self>, pieces: Vec<Piece>) -> BoxStream<'static, Result<RecordBatch>> {
        let batches = async_try_stream(|mut out| async move {
            let (mut stretches, size) = (self.clone().stretches(pieces), self.source.batch_size);
            let mut small = BatchCoalescer::new(self.schema.clone(), size);
            while let Some(stretch) = stretches.try_next().await? {
                let Some(mut stretch) = stretch else { continue };
                let mut is_over = false;
                while !is_over {
                    let rows = stretch.next_rows();
                    is_over = rows.is_none();
                    let mut batch = rows.map(|rows| stretch.batch(rows)).transpose()?.flatten();
                    let is_alone = small.is_empty() && stretch.is_read();
                    if let Some(batch) =
                        batch.take_if(|batch| batch.num_rows() < size / 3 && !is_alone && !self.limited)
                    {
                        small.push_batch(batch)?;
                    }
                    if batch.is_some() || is_over {
                        small.finish_buffered_batch()?;
                    }
                    while let Some(batch) = small.next_completed_batch().or_else(|| batch.take()) {
                        out.emit(batch).await;
                    }
                    // Rows that are all removed must not keep the thread from other work, or from a cancellation.
                    tokio::task::coop::consume_budget().await;
                }
            }
            Ok(())
        });
        batches.boxed()
    }
}
