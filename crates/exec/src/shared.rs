//! Rows that are computed once, and read in several places of a plan.
//!
//! They are all stored before any is read. So no reader waits for another, and a join may read them on both sides.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::JoinSet;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter::{FilterExec, batch_filter};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, SpillMetrics,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
    SpillManager, StatisticsArgs, apply_expression_roots,
};
use futures::future::{BoxFuture, Shared};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};

use crate::memory::compact;

/// Stored rows stay until the statement ends, so they take at most one part in this many of the memory limit.
const MEMORY_SHARE: usize = 8;

/// The rows of one partition: the first in memory, and the rest on disk.
struct Stored {
    batches: Vec<RecordBatch>,
    spilled: Option<(SpillManager, Arc<dyn SpillFile>)>,
    _memory: MemoryReservation,
}

impl Stored {
    async fn of(
        mut input: SendableRecordBatchStream,
        most: usize,
        context: Arc<TaskContext>,
        metrics: SpillMetrics,
    ) -> Result<Self> {
        let memory = MemoryConsumer::new("SharedExec").with_can_spill(true).register(context.memory_pool());
        let manager = SpillManager::new(context.runtime_env(), metrics, input.schema());
        let (mut batches, mut file) = (Vec::new(), None);
        while let Some(batch) = input.try_next().await? {
            let batch = compact(batch)?;
            let bytes = get_record_batch_memory_size(&batch);
            if file.is_none() && (memory.size() + bytes > most || memory.try_grow(bytes).is_err()) {
                file = Some(manager.create_in_progress_file("a shared plan")?);
            }
            match &mut file {
                Some(file) => _ = file.append_batch(&batch)?,
                None => batches.push(batch),
            }
        }
        let file = file.map(|mut file| file.finish()).transpose()?.flatten();
        Ok(Self { batches, spilled: file.map(|file| (manager, file)), _memory: memory })
    }

    fn read(&self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let spilled =
            self.spilled.as_ref().map(|(manager, file)| manager.read_spill_as_stream(file.clone(), None));
        Ok(stream::iter(self.batches.clone())
            .map(Ok)
            .chain(stream::iter(spilled.transpose()?).flatten())
            .boxed())
    }
}

type Storing = Shared<BoxFuture<'static, Result<Arc<Vec<Stored>>, Arc<DataFusionError>>>>;

/// A plan whose rows are the same each time. It runs when they are first read, and never again: not even for the
/// next round of a recursive query.
#[derive(Debug)]
pub struct SharedRows {
    pub number: usize,
    pub plan: Arc<dyn ExecutionPlan>,
    storing: OnceLock<Storing>,
}

impl SharedRows {
    pub fn new(number: usize, plan: Arc<dyn ExecutionPlan>) -> Self {
        Self { number, plan, storing: OnceLock::new() }
    }

    fn stored(&self, context: Arc<TaskContext>, metrics: SpillMetrics) -> Storing {
        let start =
            || store(self.plan.clone(), context, metrics).map(|all| all.map(Arc::new).map_err(Arc::new));
        self.storing.get_or_init(|| start().boxed().shared()).clone()
    }
}

/// The work is done by tasks of its own, so it goes on even if the reader that began it is no longer polled.
async fn store(
    plan: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
    metrics: SpillMetrics,
) -> Result<Vec<Stored>> {
    let partitions = plan.output_partitioning().partition_count();
    let most = match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(limit) => limit / MEMORY_SHARE / partitions.max(1),
        _ => usize::MAX,
    };
    let mut tasks = JoinSet::new();
    for partition in 0..partitions {
        let stored =
            Stored::of(plan.execute(partition, context.clone())?, most, context.clone(), metrics.clone());
        tasks.spawn(stored);
    }
    let mut all = Vec::new();
    while let Some(stored) = tasks.join_next().await {
        all.push(stored.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??);
    }
    Ok(all)
}

/// One reader of [`SharedRows`]. To other rules it is a leaf.
#[derive(Debug)]
pub struct SharedExec {
    rows: Arc<SharedRows>,
    /// Over all the shared columns. It is applied here so that it cannot merge with a filter that relies on it.
    filter: Option<PhysicalExprRef>,
    columns: Vec<usize>,
    estimate: usize,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl SharedExec {
    /// `columns` are the positions of those of `schema` in the shared rows, and `estimate` is how many rows pass.
    pub fn new(
        rows: Arc<SharedRows>,
        filter: Option<PhysicalExprRef>,
        columns: Vec<usize>,
        schema: SchemaRef,
        estimate: usize,
    ) -> Self {
        let partitions = Partitioning::UnknownPartitioning(rows.plan.output_partitioning().partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitions,
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self {
            rows,
            filter,
            columns,
            estimate,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub fn rows(&self) -> &Arc<SharedRows> {
        &self.rows
    }

    /// The same reader, of other `rows` that are alike in columns and partitions.
    pub fn with_rows(&self, rows: Arc<SharedRows>) -> Self {
        Self::new(rows, self.filter.clone(), self.columns.clone(), self.schema(), self.estimate)
    }

    /// A plan that gives what this reader does, from the shared `rows` as some other plan gives them.
    pub fn reading(&self, mut rows: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        if let Some(filter) = &self.filter {
            rows = Arc::new(FilterExec::try_new(filter.clone(), rows)?);
        }
        let (all, own) = (rows.schema(), self.schema());
        let columns = self.columns.iter().zip(own.fields()).map(|(at, field)| {
            ProjectionExpr::new(Arc::new(Column::new(all.field(*at).name(), *at)), field.name())
        });
        Ok(Arc::new(ProjectionExec::try_new(columns, rows)?))
    }
}

impl DisplayAs for SharedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SharedExec: plan={}", self.rows.number)?;
        self.filter.as_ref().map_or(Ok(()), |filter| write!(f, ", filter={filter}"))
    }
}

impl ExecutionPlan for SharedExec {
    fn name(&self) -> &str {
        "SharedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(&self.filter, f)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let stored = self.rows.stored(context, SpillMetrics::new(&self.metrics, partition));
        let batches =
            stream::once(stored).map(move |all| all.map_err(DataFusionError::Shared)?[partition].read());
        let (schema, filter, columns) = (self.schema(), self.filter.clone(), self.columns.clone());
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        // The stream may outlive the plan, and the rows must stay reserved while it does.
        let rows = self.rows.clone();
        let own = batches.try_flatten().map(move |batch| {
            let (mut batch, _rows, _timer) = (batch?, &rows, metrics.elapsed_compute().timer());
            if let Some(filter) = &filter {
                batch = batch_filter(&batch, filter)?;
            }
            metrics.record_output(batch.num_rows());
            let columns = columns.iter().map(|position| batch.column(*position).clone()).collect();
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
        });
        let filled = own.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), filled)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let parts = args.partition().map_or(1, |_| self.properties.partitioning.partition_count().max(1));
        let num_rows = Precision::Inexact(self.estimate / parts);
        Ok(Arc::new(Statistics { num_rows, ..Statistics::new_unknown(&self.schema()) }))
    }
}
