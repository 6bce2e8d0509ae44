//! The plan node, and what its partitions share.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics, internal_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext, async_try_stream};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{EmissionType, apply_expression_roots};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, SpillMetrics,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
    SpillManager, StatisticsArgs,
};
use futures::future::{BoxFuture, Shared};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;

use super::collect::collect;
use super::merge::{Job, Merged, jobs, merge};
use super::{CallInput, Grouping};

/// Groups rows however they are partitioned. Each group comes out once, in any partition.
pub struct GroupExec {
    input: Arc<dyn ExecutionPlan>,
    grouping: Arc<Grouping>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    /// The run that some partitions have joined, and how many have yet to.
    joining: Mutex<Option<(Arc<Run>, Jobs, usize)>>,
}

type Jobs = Shared<BoxFuture<'static, Result<Arc<Mutex<Vec<Job>>>, Arc<DataFusionError>>>>;

/// One execution of the node.
pub(super) struct Run {
    pub(super) grouping: Arc<Grouping>,
    pub(super) context: Arc<TaskContext>,
    pub(super) inputs: usize,
    /// Whether a group costs the functions no more than a few array elements.
    pub(super) has_light_states: bool,
    pub(super) metrics: BaselineMetrics,
    spills: SpillMetrics,
}

impl Run {
    pub(super) fn reserve(&self, can_spill: bool) -> MemoryReservation {
        MemoryConsumer::new("GROUP BY").with_can_spill(can_spill).register(self.context.memory_pool())
    }

    pub(super) fn disk(&self, schema: &SchemaRef) -> SpillManager {
        SpillManager::new(self.context.runtime_env(), self.spills.clone(), schema.clone())
    }

    /// The first step, on a thread for each partition of the input.
    async fn collect(self: Arc<Self>, input: Arc<dyn ExecutionPlan>) -> Result<Arc<Mutex<Vec<Job>>>> {
        let tasks = FuturesUnordered::new();
        for partition in 0..self.inputs {
            let (run, rows) = (self.clone(), input.execute(partition, self.context.clone())?);
            let task =
                SpawnedTask::spawn(async move { collect(&run, rows).await.map(|sets| (partition, sets)) });
            tasks.push(task.map(|ended| ended.map_err(|e| DataFusionError::ExecutionJoin(Box::new(e)))?));
        }
        drop(input);
        let mut threads: Vec<_> = TryStreamExt::try_collect(tasks).await?;
        threads.sort_by_key(|(partition, _)| *partition);
        let mut all = Vec::new();
        for set in (0..self.grouping.sets.len()).rev() {
            all.extend(jobs(&self, set, threads.iter_mut().filter_map(|(_, sets)| sets.pop()).collect())?);
        }
        Ok(Arc::new(Mutex::new(all)))
    }
}

impl GroupExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, grouping: Arc<Grouping>, partitions: usize) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(grouping.schema.clone()),
            Partitioning::UnknownPartitioning(if grouping.keys.is_empty() { 1 } else { partitions }),
            EmissionType::Final,
            input.boundedness(),
        );
        let (metrics, joining) = Default::default();
        Self { input, grouping, properties: Arc::new(properties), metrics, joining }
    }

    pub fn grouping(&self) -> &Arc<Grouping> {
        &self.grouping
    }

    /// The input's column that a column of the result repeats, if dropping rows by it drops whole groups.
    pub fn source_of(&self, column: usize) -> Option<usize> {
        let key = self.grouping.keys.get(column)?.downcast_ref::<Column>()?;
        self.grouping.sets.iter().all(|set| set.keys.contains(&column)).then(|| key.index())
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    /// The node lets go of a run once all partitions have it, so that dropping them ends it.
    fn join(&self, context: Arc<TaskContext>) -> (Arc<Run>, Jobs) {
        let mut joining = self.joining.lock();
        let (run, jobs, awaited) = joining.take().unwrap_or_else(|| {
            let run = Arc::new(Run {
                grouping: self.grouping.clone(),
                context,
                inputs: self.input.output_partitioning().partition_count(),
                has_light_states: self
                    .grouping
                    .calls
                    .iter()
                    .all(|call| call.function.groups_accumulator_supported()),
                metrics: BaselineMetrics::new(&self.metrics, 0),
                spills: SpillMetrics::new(&self.metrics, 0),
            });
            let jobs = run.clone().collect(self.input.clone()).map_err(Arc::new).boxed().shared();
            (run, jobs, self.partitions())
        });
        *joining = (awaited > 1).then(|| (run.clone(), jobs.clone(), awaited - 1));
        (run, jobs)
    }
}

impl fmt::Debug for GroupExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("GroupExec").field("grouping", &self.grouping).field("input", &self.input).finish()
    }
}

impl DisplayAs for GroupExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Grouping { keys, sets, calls, .. } = self.grouping.as_ref();
        let keys = keys.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let calls = calls.iter().map(|call| call.function.name()).collect::<Vec<_>>().join(", ");
        let sets = if sets.len() > 1 { format!(", sets={}", sets.len()) } else { String::new() };
        match format {
            DisplayFormatType::TreeRender => write!(f, "keys={keys}\ncalls={calls}"),
            _ => write!(f, "GroupExec: keys=[{keys}]{sets}, calls=[{calls}]"),
        }
    }
}

impl ExecutionPlan for GroupExec {
    fn name(&self) -> &str {
        "GroupExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let mut roots = self.grouping.keys.clone();
        for call in &self.grouping.calls {
            if let CallInput::Arguments(filter) = &call.input {
                roots.extend(call.arguments().chain(filter.clone()));
            }
        }
        apply_expression_roots(roots, f)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let input = children.pop().ok_or_else(|| internal_datafusion_err!("GroupExec needs an input"))?;
        Ok(Arc::new(Self::new(input, self.grouping.clone(), self.partitions())))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let step = context.session_config().batch_size();
        let (run, jobs) = self.join(context);
        let batches = async_try_stream(move |mut out| async move {
            let (common, mut own) = (jobs.await.map_err(DataFusionError::Shared)?, Vec::new());
            while let Some(job) = own.pop().or_else(|| common.lock().pop()) {
                match merge(&run, job).await? {
                    Merged::Divided(jobs) => own.extend(jobs),
                    Merged::Done(batch, _memory) => {
                        run.metrics.record_output(batch.num_rows());
                        for start in (0..batch.num_rows()).step_by(step) {
                            out.emit(batch.slice(start, step.min(batch.num_rows() - start))).await;
                        }
                    }
                }
            }
            Ok(())
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let rows = match inputs.first() {
            Some(input) if !self.grouping.keys.is_empty() => input.num_rows.to_inexact(),
            _ => Precision::Inexact(self.grouping.sets.len()),
        };
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }
}
