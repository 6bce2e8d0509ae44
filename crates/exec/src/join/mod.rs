//! A hash join that shares one table between its threads, and spills.
//!
//! The left input is read whole, and then each partition of the right one streams past it, with no
//! repartitioning. If the left doesn't fit in memory, both go to disk in parts that are joined one by one. So
//! the join promises no order.

mod codes;
mod index;
mod probe;
mod run;
mod spec;
mod spill;
mod table;

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{JoinSide, JoinType, NullEquality, Result, Statistics, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::projection::{EmbeddedProjection, ProjectionExec, try_embed_projection};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, StatisticsArgs, apply_expression_roots,
};
use parking_lot::Mutex;

use crate::KeySlot;
use run::Share;

/// The shares of the present execution that no partition has taken yet. A copy of a join has none.
#[derive(Default)]
struct Untaken(Mutex<Vec<Option<Share>>>);

impl Clone for Untaken {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl fmt::Debug for Untaken {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("..")
    }
}

#[derive(Debug, Clone)]
pub struct JoinExec {
    inputs: [Arc<dyn ExecutionPlan>; 2],
    kind: JoinType,
    on: Vec<(PhysicalExprRef, PhysicalExprRef)>,
    nulls: NullEquality,
    null_aware: bool,
    filter: Option<JoinFilter>,
    outputs: Vec<ColumnIndex>,
    /// For some of the keys, where scans look for the build side's values.
    slots: Vec<(usize, KeySlot)>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    untaken: Untaken,
}

fn properties(schema: SchemaRef, probe: &Arc<dyn ExecutionPlan>) -> Arc<PlanProperties> {
    let partitions = Partitioning::UnknownPartitioning(probe.output_partitioning().partition_count());
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(schema),
        partitions,
        EmissionType::Both,
        probe.boundedness(),
    ))
}

impl JoinExec {
    /// The same join, with the same sides. It leaves out a limit.
    pub fn replacing(join: &HashJoinExec) -> Self {
        let (_, columns) = build_join_schema(&join.left.schema(), &join.right.schema(), &join.join_type);
        Self {
            inputs: [join.left.clone(), join.right.clone()],
            kind: join.join_type,
            on: join.on.clone(),
            nulls: join.null_equality,
            null_aware: join.null_aware,
            filter: join.filter.clone(),
            outputs: match &join.projection {
                Some(projection) => projection.iter().map(|at| columns[*at].clone()).collect(),
                None => columns,
            },
            slots: Vec::new(),
            properties: properties(join.schema(), &join.right),
            metrics: ExecutionPlanMetricsSet::new(),
            untaken: Untaken::default(),
        }
    }

    pub fn kind(&self) -> JoinType {
        self.kind
    }

    pub fn nulls(&self) -> NullEquality {
        self.nulls
    }

    /// Whether it is the anti join of a `NOT IN`.
    pub fn is_null_aware(&self) -> bool {
        self.null_aware
    }

    pub fn filter(&self) -> Option<&JoinFilter> {
        self.filter.as_ref()
    }

    /// Whether a probe row without a match has no bearing on the output.
    pub fn drops_unmatched_probes(&self) -> bool {
        use JoinType::{Full, Right, RightAnti, RightMark};
        !self.null_aware && !matches!(self.kind, Right | Full | RightAnti | RightMark)
    }

    pub fn on(&self) -> &[(PhysicalExprRef, PhysicalExprRef)] {
        &self.on
    }

    /// The column of an input that each column of the output is.
    pub fn outputs(&self) -> &[ColumnIndex] {
        &self.outputs
    }

    /// The other side's column that must equal this one for their rows to match, if it has the same type.
    pub fn twin(&self, column: &ColumnIndex) -> Option<ColumnIndex> {
        self.on.iter().find_map(|(left, right)| {
            let (left, right) =
                (left.downcast_ref::<Column>()?.index(), right.downcast_ref::<Column>()?.index());
            let (index, side) = match column.side {
                JoinSide::Left if column.index == left => (right, JoinSide::Right),
                JoinSide::Right if column.index == right => (left, JoinSide::Left),
                _ => return None,
            };
            let is_alike = self.inputs[0].schema().field(left).data_type()
                == self.inputs[1].schema().field(right).data_type();
            is_alike.then_some(ColumnIndex { index, side })
        })
    }

    /// With a probe side whose scans look in `slot` for the values of one key.
    #[must_use]
    pub fn publishing(mut self, key: usize, slot: KeySlot, probe: Arc<dyn ExecutionPlan>) -> Self {
        self.slots.push((key, slot));
        self.inputs[1] = probe;
        self
    }
}

impl EmbeddedProjection for JoinExec {
    fn with_projection(&self, projection: Option<Vec<usize>>) -> Result<Self> {
        let Some(projection) = projection else { return Ok(self.clone()) };
        Ok(Self {
            properties: properties(Arc::new(self.schema().project(&projection)?), &self.inputs[1]),
            outputs: projection.iter().map(|at| self.outputs[*at].clone()).collect(),
            ..self.clone()
        })
    }
}

impl DisplayAs for JoinExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let equals = if self.nulls == NullEquality::NullEqualsNull { "<=>" } else { "=" };
        let on: Vec<_> = self.on.iter().map(|(left, right)| format!("{left} {equals} {right}")).collect();
        let aware = if self.null_aware { ", null_aware" } else { "" };
        write!(f, "{}: type={}{aware}, on=[{}]", self.name(), self.kind, on.join(", "))?;
        self.filter.iter().try_for_each(|filter| write!(f, ", filter={}", filter.expression()))
    }
}

impl ExecutionPlan for JoinExec {
    fn name(&self) -> &str {
        "JoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false, true]
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let keys = self.on.iter().flat_map(|(left, right)| [left, right]);
        apply_expression_roots(keys.chain(self.filter.iter().map(JoinFilter::expression)), f)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let inputs: [_; 2] =
            children.try_into().map_err(|_| internal_datafusion_err!("a join has two inputs"))?;
        let properties = properties(self.schema(), &inputs[1]);
        Ok(Arc::new(Self {
            inputs,
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
            ..Self::clone(&self)
        }))
    }

    fn try_swapping_with_projection(
        &self,
        projection: &ProjectionExec,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        try_embed_projection(projection, self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut untaken = self.untaken.0.lock();
        // A partition that is asked for again begins another execution.
        if untaken.get(partition).is_none_or(Option::is_none) {
            *untaken = vec![
                Some(Share::new(self.clone(), context)?);
                self.properties.partitioning.partition_count()
            ];
        }
        let share = untaken.get_mut(partition).and_then(Option::take);
        Ok(share
            .ok_or_else(|| internal_datafusion_err!("a join has no partition {partition}"))?
            .stream(partition))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::Skip, ChildStats::At(partition)]
    }

    /// By now the order of joins is settled, and the only question is whether the rows are worth sharing out.
    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let rows = inputs.last().map(|probe| probe.num_rows.to_inexact()).unwrap_or_default();
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }
}
