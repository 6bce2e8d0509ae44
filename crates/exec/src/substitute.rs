//! A node that is planned as one of DataFusion's, and run by code of our own.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, SpillMetrics,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, SpillManager, StatisticsArgs,
};
use futures::{StreamExt, TryStreamExt};

use crate::sort::Sort;
use crate::window::Windows;

/// A sort or a window. It takes the place of the original once no rule is left to run.
#[derive(Debug)]
pub struct SubstituteExec {
    original: Arc<dyn ExecutionPlan>,
    work: Work,
    metrics: ExecutionPlanMetricsSet,
}

#[derive(Debug, Clone)]
enum Work {
    Sort(Sort),
    Windows(Windows),
}

/// What one partition works with.
pub(crate) struct Task {
    pub(crate) context: Arc<TaskContext>,
    pub(crate) metrics: BaselineMetrics,
    pub(crate) spills: SpillMetrics,
}

impl Task {
    pub(crate) fn disk(&self, schema: arrow::datatypes::SchemaRef) -> SpillManager {
        SpillManager::new(self.context.runtime_env(), self.spills.clone(), schema)
    }
}

impl SubstituteExec {
    /// The substitute for a node, if there is one.
    pub fn of(original: &Arc<dyn ExecutionPlan>) -> Option<Self> {
        let work = Sort::of(original).map(Work::Sort).or_else(|| Windows::of(original).map(Work::Windows))?;
        Some(Self { original: original.clone(), work, metrics: ExecutionPlanMetricsSet::new() })
    }

    pub fn original(&self) -> &Arc<dyn ExecutionPlan> {
        &self.original
    }
}

impl DisplayAs for SubstituteExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.original.fmt_as(format, f)
    }
}

impl ExecutionPlan for SubstituteExec {
    fn name(&self) -> &str {
        self.original.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.original.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.original.children()
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.original.apply_expressions(f)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
        let original = self.original.clone().replace_children(children, options)?;
        Ok(Self::of(&original).map_or(original, |substitute| Arc::new(substitute)))
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        let original = self.original.clone().reset_state()?;
        Ok(Self::of(&original).map_or(original, |substitute| Arc::new(substitute)))
    }

    fn fetch(&self) -> Option<usize> {
        self.original.fetch()
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if matches!(&self.work, Work::Sort(sort) if sort.suits_heap(&context)) {
            return self.original.execute(partition, context);
        }
        let input =
            self.children().pop().ok_or_else(|| internal_datafusion_err!("{} has no input", self.name()))?;
        let input = input.execute(partition, context.clone())?;
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let task =
            Task { context, metrics: metrics.clone(), spills: SpillMetrics::new(&self.metrics, partition) };
        let batches = match self.work.clone() {
            Work::Sort(sort) => sort.run(input, task).boxed(),
            Work::Windows(windows) => windows.run(input, task),
        };
        let counted = batches.inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), counted)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
            .filter(|own| own.iter().next().is_some())
            .or_else(|| self.original.metrics())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.original.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.original.statistics_from_inputs(inputs, args)
    }
}
