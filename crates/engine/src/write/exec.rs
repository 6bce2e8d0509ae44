//! The plan node that writes. Its rows describe the files that it made and the positions that it marked;
//! it commits nothing.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::runtime::JoinSet;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;
use roaring::RoaringTreemap;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result};
use vatn_dialect::external;
use vatn_storage::Storage;
use vatn_table::Sketcher;
use vatn_table::write::{NewFiles, TableWriter};

use super::described::{describe, description};
use super::portable::Untold;
use super::screen::gathered;
use super::{Screening, Written};
use crate::Lift;
use crate::session::Monitor;

/// More threads join a single stream after this many rows, so that a small write keeps its rows' order.
const ROWS_BEFORE_SHARING: u64 = 100_000;
/// Pooled partitions are written this many at a time, at least, since each mostly waits for the store.
const DRAINERS: usize = 8;

/// What it means if one row is marked twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Twice {
    Allowed,
    /// Two source rows of a `MERGE` would change it.
    Refused,
}

#[derive(Debug, Clone)]
pub(super) struct WriteExec {
    input: Arc<dyn ExecutionPlan>,
    /// The writer, and how many of the input's columns are its.
    writer: Option<(Arc<TableWriter>, usize)>,
    marks: Option<Twice>,
    notes_replaced: bool,
    in_order: bool,
    screening: Option<Arc<Screening>>,
    /// Whether the screen is yet to divert rows.
    sifts: bool,
    /// The columns to sketch, with their positions.
    sketched: Arc<[(usize, vatn_table::Field)]>,
    /// On a worker, where no transaction deletes the files of a write that fails.
    own_files: Option<(Storage, NewFiles)>,
    monitor: Monitor,
    properties: Arc<PlanProperties>,
}

type Shared = Arc<tokio::sync::Mutex<futures::stream::Fuse<SendableRecordBatchStream>>>;

impl WriteExec {
    pub(super) fn new(
        input: Arc<dyn ExecutionPlan>,
        marks: Option<Twice>,
        in_order: bool,
        monitor: Monitor,
    ) -> Self {
        let equivalence = EquivalenceProperties::new(description());
        let properties = PlanProperties::new(
            equivalence,
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        let in_order = in_order || input.output_ordering().is_some();
        let (sketched, properties) = (Arc::default(), Arc::new(properties));
        let (writer, screening, sifts, own_files) = (None, None, false, None);
        Self {
            input,
            writer,
            marks,
            notes_replaced: false,
            in_order,
            screening,
            sifts,
            sketched,
            own_files,
            monitor,
            properties,
        }
    }

    pub(super) fn on_worker(self, storage: Storage, files: NewFiles) -> Self {
        Self { own_files: Some((storage, files)), ..self }
    }

    pub(super) fn noting_replaced(self, notes_replaced: bool) -> Self {
        Self { notes_replaced, ..self }
    }

    pub(super) fn screened(mut self, screening: Option<Arc<Screening>>, is_sifted: bool) -> Self {
        self.sifts = !is_sifted && screening.as_ref().is_some_and(|screening| screening.diverts());
        self.screening = screening;
        if self.gathers() {
            (self.input, self.in_order) = (Arc::new(CoalescePartitionsExec::new(self.input)), true);
        }
        self
    }

    /// A screen that compares rows takes them in one line.
    fn gathers(&self) -> bool {
        self.sifts && self.screening.as_ref().is_some_and(|screening| screening.screen.compares())
    }

    /// Rows that must keep their order pass through one file at a time, so there `threads` share the columns.
    pub(super) fn writing(self, writer: Option<(TableWriter, usize)>, threads: usize) -> Self {
        let streams = self.input.output_partitioning().partition_count();
        let threads = if streams == 1 && !self.in_order { 1 } else { threads.div_ceil(streams.max(1)) };
        Self {
            writer: writer.map(|(writer, columns)| (Arc::new(writer.with_threads(threads)), columns)),
            ..self
        }
    }

    pub(super) fn sketching(self, columns: Vec<(usize, vatn_table::Field)>) -> Self {
        Self { sketched: columns.into(), ..self }
    }

    pub(super) async fn run(self, context: Arc<TaskContext>) -> Result<Written> {
        let (partitions, threads) = (
            self.input.output_partitioning().partition_count(),
            context.session_config().target_partitions(),
        );
        let (written, sharing) = (Arc::new(Mutex::new(Written::default())), CancellationToken::new());
        let mut tasks = JoinSet::new();
        for partition in 0..partitions {
            let stream = self.input.execute(partition, context.clone()).lift()?;
            let stream = if self.gathers() { gathered(stream) } else { stream };
            let stream = Arc::new(tokio::sync::Mutex::new(stream.fuse()));
            let workers = if partitions == 1 && !self.in_order { threads } else { 1 };
            for worker in 0..workers {
                tasks.spawn(self.clone().consume(
                    stream.clone(),
                    worker > 0,
                    sharing.clone(),
                    written.clone(),
                ));
            }
        }
        join(&mut tasks).await?;
        for (writer, _) in (0..threads.max(DRAINERS)).filter_map(|_| self.writer.clone()) {
            let written = written.clone();
            tasks.spawn(async move { writer.drain().await.map(|files| written.lock().files.extend(files)) });
        }
        join(&mut tasks).await?;
        Ok(std::mem::take(&mut written.lock()))
    }

    async fn consume(
        self,
        stream: Shared,
        waits: bool,
        sharing: CancellationToken,
        written: Arc<Mutex<Written>>,
    ) -> Result<()> {
        if waits {
            sharing.cancelled().await;
        }
        let mut rows =
            self.writer.as_ref().map(|(writer, columns)| (writer.rows(), (0..*columns).collect::<Vec<_>>()));
        let (mut seen, mut sketcher) = (0, Sketcher::new(&self.sketched)?);
        loop {
            let next = stream.lock().await.try_next().await.lift()?;
            let Some(mut batch) = next else { break };
            // Giving up the lock wakes the next writer on this very thread, where no other thread may take it
            // from. Encoding never waits, so this is also where a cancellation gets in.
            tokio::task::yield_now().await;
            let first = rows.as_ref().map_or(0, |(_, columns)| columns.len());
            if let Some(screening) = self.screening.as_ref().filter(|_| self.sifts) {
                batch = Box::pin(screening.pass(batch, self.marks.map(|_| first))).await?;
            }
            seen += batch.num_rows() as u64;
            if seen > ROWS_BEFORE_SHARING {
                sharing.cancel();
            }
            if let Some(twice) = self.marks {
                mark(&mut written.lock().marked, batch.column(first), batch.column(first + 1), twice)?;
                if rows.is_some() {
                    batch = filter_record_batch(&batch, batch.column(first + 2).as_boolean()).lift()?;
                }
                if self.notes_replaced {
                    mark(&mut written.lock().replaced, batch.column(first), batch.column(first + 1), twice)?;
                }
            }
            if let Some((rows, columns)) = &mut rows {
                self.screening.iter().try_for_each(|screening| screening.screen.count(&batch))?;
                rows.write(&batch.project(columns).lift()?).await?;
                self.monitor.report(|progress| progress.rows_written += batch.num_rows() as u64);
            }
            sketcher.update(&batch)?;
        }
        sharing.cancel();
        let sketches = sketcher.finish();
        let files = match rows {
            Some((rows, _)) => rows.finish().await?,
            None => Vec::new(),
        };
        let mut written = written.lock();
        written.files.extend(files);
        written.touched += seen;
        written.sketches.add(sketches);
        Ok(())
    }
}

/// Waits for every task. After a failure the others are stopped first, so that none makes a file later.
async fn join(tasks: &mut JoinSet<Result<()>>) -> Result<()> {
    while let Some(ended) = tasks.join_next().await {
        if let Err(error) = ended.unwrap_or_else(|e| Err(Error::internal("a writer failed").because(e))) {
            tasks.shutdown().await;
            return Err(error);
        }
    }
    Ok(())
}

pub(super) fn mark(
    marked: &mut HashMap<String, RoaringTreemap>,
    files: &ArrayRef,
    positions: &ArrayRef,
    twice: Twice,
) -> Result<()> {
    let files = cast(files, &DataType::Utf8View).lift()?;
    let (files, positions) = (files.as_string_view(), positions.as_primitive::<Int64Type>());
    let mut start = 0;
    for run in files.views().chunk_by(|a, b| a == b) {
        let mut rows = (start..start + run.len()).filter(|row| positions.is_valid(*row)).peekable();
        start += run.len();
        let Some(path) = rows.peek().map(|row| files.value(*row)) else { continue };
        let set = match marked.get_mut(path) {
            Some(set) => set,
            None => marked.entry(path.to_owned()).or_default(),
        };
        if rows.filter(|row| !set.insert(positions.value(*row) as u64)).count() > 0 && twice == Twice::Refused
        {
            return Err(marked_twice());
        }
    }
    Ok(())
}

pub(super) fn marked_twice() -> Error {
    Error::data("two source rows of the MERGE would change the same target row")
        .with_hint("keep one source row for each key, for example with QUALIFY row_number() OVER (…) = 1")
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for WriteExec {
    fn name(&self) -> &'static str {
        "WriteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            input: children.pop().unwrap_or_else(|| self.input.clone()),
            ..Self::clone(&self)
        }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let (node, mut untold) = (self.clone(), Untold(self.own_files.clone()));
        let described = async move {
            let described = describe(&node.run(context).await?)?;
            untold.forget();
            Ok::<_, Error>(described)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            futures::stream::once(described.map_err(external)),
        )))
    }
}
