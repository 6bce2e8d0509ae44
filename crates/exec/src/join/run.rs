//! One execution of a join: what its output partitions do together, and then each on its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, JoinSide, Result};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext, async_try_stream};
use datafusion::physical_plan::metrics::{BaselineMetrics, MetricBuilder, SpillMetrics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlanProperties, SpillManager};
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;

use super::JoinExec;
use super::probe::Prober;
use super::spec::{Side, Spec};
use super::spill::{Part, Splitter};
use super::table::{Gathered, Table};
use crate::memory::compact;

struct Run {
    join: JoinExec,
    spec: Arc<Spec>,
    context: Arc<TaskContext>,
    /// What `NOT IN` needs to know of the whole probe side.
    saw_row: AtomicBool,
    saw_null: AtomicBool,
}

enum Built {
    /// The table, and how many partitions have yet to finish with it.
    Whole(Box<Table>, AtomicUsize),
    /// Both sides have been read, so no partition waits for another. Each takes the next pair of parts.
    Spilled(Mutex<Vec<(Part, Part)>>),
}

/// One output partition's share in an execution. The table is freed with the last of them.
#[derive(Clone)]
pub(super) struct Share(Arc<Run>, Shared<BoxFuture<'static, Result<Arc<Built>, Arc<DataFusionError>>>>);

impl Share {
    /// Nothing happens until a stream is polled.
    pub(super) fn new(join: JoinExec, context: Arc<TaskContext>) -> Result<Self> {
        let spec = Arc::new(Spec::new(&join)?);
        let run = Arc::new(Run { join, spec, context, saw_row: false.into(), saw_null: false.into() });
        Ok(Self(run.clone(), run.build().map_ok(Arc::new).map_err(Arc::new).boxed().shared()))
    }

    pub(super) fn stream(self, partition: usize) -> SendableRecordBatchStream {
        let Self(run, built) = self;
        let (schema, metrics) = (run.spec.schema.clone(), BaselineMetrics::new(&run.join.metrics, partition));
        let batches = async_try_stream(move |emitter| async move {
            let built = built.await.map_err(DataFusionError::Shared)?;
            let batch_size = run.context.session_config().batch_size();
            let mut prober = Prober::new(run.spec.clone(), batch_size, emitter, metrics);
            match built.as_ref() {
                Built::Whole(table, _) if table.rows == 0 && run.join.drops_unmatched_probes() => {}
                Built::Whole(table, unfinished) => {
                    let mut batches = run.join.inputs[1].execute(partition, run.context.clone())?;
                    while let Some(batch) = batches.try_next().await? {
                        prober.probe(table, &run.cut_probe(&batch)?, None, true).await?;
                    }
                    drop(batches);
                    if unfinished.fetch_sub(1, Ordering::AcqRel) == 1 {
                        run.give_build_rows(&mut prober, table).await?;
                    }
                }
                Built::Spilled(parts) => {
                    while let Some((build, probe)) = next_of(parts) {
                        run.join_parts(&mut prober, &build, &probe).await?;
                    }
                }
            }
            drop(built);
            prober.finish().await
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, batches))
    }
}

fn next_of<T>(queue: &Mutex<Vec<T>>) -> Option<T> {
    queue.lock().pop()
}

/// The build side while it is read.
struct Intake {
    gathered: Gathered,
    splitter: Option<Arc<Splitter>>,
}

impl Run {
    fn gather(&self) -> Gathered {
        Gathered::new(MemoryConsumer::new("a join").with_can_spill(true).register(self.context.memory_pool()))
    }

    fn splitter(&self, side: &Side) -> Result<Arc<Splitter>> {
        let metrics = SpillMetrics::new(&self.join.metrics, 0);
        let files = SpillManager::new(self.context.runtime_env(), metrics, side.schema.clone())
            .with_compression_type(self.context.session_config().spill_compression());
        Splitter::new(files).map(Arc::new)
    }

    fn cut_probe(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let batch = self.spec.probe.cut(batch)?;
        if self.join.null_aware {
            let has_null =
                self.spec.probe.keys(batch.columns()).iter().any(|key| key.logical_null_count() > 0);
            self.saw_row.fetch_or(batch.num_rows() > 0, Ordering::Relaxed);
            self.saw_null.fetch_or(has_null, Ordering::Relaxed);
        }
        Ok(batch)
    }

    /// Hands every batch of an input to `take`, with a task for each partition.
    async fn drain(
        self: &Arc<Self>,
        input: usize,
        take: impl Fn(&Self, RecordBatch) -> Result<()> + Clone + Send + 'static,
    ) -> Result<()> {
        let tasks = (0..self.join.inputs[input].output_partitioning().partition_count()).map(|partition| {
            let (run, take) = (self.clone(), take.clone());
            let task = SpawnedTask::spawn(async move {
                let mut batches = run.join.inputs[input].execute(partition, run.context.clone())?;
                while let Some(batch) = batches.try_next().await? {
                    if batch.num_rows() > 0 {
                        take(&run, batch)?;
                    }
                }
                Ok(())
            });
            task.join_unwind().map(|ended| ended.map_err(|e| DataFusionError::ExecutionJoin(Box::new(e)))?)
        });
        try_join_all(tasks.collect::<Vec<_>>()).await.map(drop)
    }

    fn take_in(&self, intake: &Mutex<Intake>, batch: RecordBatch) -> Result<()> {
        let batch = compact(self.spec.build.cut(&batch)?)?;
        let mut intake = intake.lock();
        if let Some(splitter) = intake.splitter.clone() {
            drop(intake);
            return splitter.add(&self.spec.build, &batch);
        }
        if intake.gathered.add(batch) {
            return Ok(());
        }
        let splitter = intake.splitter.insert(self.splitter(&self.spec.build)?).clone();
        let (batches, _memory) = intake.gathered.take();
        drop(intake);
        batches.into_iter().try_for_each(|batch| splitter.add(&self.spec.build, &batch))
    }

    async fn build(self: Arc<Self>) -> Result<Built> {
        self.join.slots.iter().for_each(|(_, slot)| slot.publish(None));
        let time = MetricBuilder::new(&self.join.metrics).elapsed_compute(0);
        let intake = Arc::new(Mutex::new(Intake { gathered: self.gather(), splitter: None }));
        let (shared, spent) = (intake.clone(), time.clone());
        self.drain(0, move |run, batch| {
            let _timer = spent.timer();
            run.take_in(&shared, batch)
        })
        .await?;
        let splitter = intake.lock().splitter.take();
        let Some(build) = splitter else {
            let _timer = time.timer();
            let table = Table::new(&self.spec, &mut intake.lock().gathered, &self.join.slots)?;
            let partitions = self.join.inputs[1].output_partitioning().partition_count();
            return Ok(Built::Whole(Box::new(table), partitions.into()));
        };
        let parts = build.finish()?;
        drop(build);
        let probe = self.splitter(&self.spec.probe)?;
        let shared = probe.clone();
        self.drain(1, move |run, batch| {
            let _timer = time.timer();
            shared.add(&run.spec.probe, &run.cut_probe(&batch)?)
        })
        .await?;
        Ok(Built::Spilled(Mutex::new(parts.into_iter().zip(probe.finish()?).collect())))
    }

    /// If even this part of the build side doesn't fit, as when one key is very common, it is taken in
    /// pieces, and the probe side's part is read once for each.
    async fn join_parts(&self, prober: &mut Prober, build: &Part, probe: &Part) -> Result<()> {
        let (mut build, mut gathered) = (std::pin::pin!(build.read()?.peekable()), self.gather());
        let mut matched: Vec<BooleanBuffer> = Vec::new();
        loop {
            while let Some(batch) = build.try_next().await? {
                if !gathered.add(batch) {
                    break;
                }
            }
            let is_last = build.as_mut().peek().await.is_none();
            let timer = prober.metrics.elapsed_compute().timer();
            let table = Table::new(&self.spec, &mut gathered, &[])?;
            timer.done();
            if table.rows == 0 && self.join.drops_unmatched_probes() {
                return Ok(());
            }
            let (mut batches, mut earlier) = (probe.read()?, std::mem::take(&mut matched).into_iter());
            while let Some(batch) = batches.try_next().await? {
                let by_now = prober.probe(&table, &batch, earlier.next(), is_last).await?;
                if !is_last && self.spec.singles(JoinSide::Right).is_some() {
                    matched.push(by_now.into());
                }
            }
            self.give_build_rows(prober, &table).await?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Nothing is `NOT IN` a list that holds NULL, and NULL is `NOT IN` only the empty one.
    async fn give_build_rows(&self, prober: &mut Prober, table: &Table) -> Result<()> {
        if self.saw_null.load(Ordering::Relaxed) {
            return Ok(());
        }
        prober.give_build_rows(table, self.saw_row.load(Ordering::Relaxed)).await
    }
}
