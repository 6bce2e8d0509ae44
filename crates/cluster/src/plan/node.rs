//! The nodes that a cluster's plans add to DataFusion's and `exec`'s.

use std::fmt;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, EmptyRecordBatchStream, ExecutionPlan, ExecutionPlanProperties,
    PlanProperties,
};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use vatn_engine::ship::{FileScan, Piece, Plan, ScanForm};

/// What tells one kind of [`Node`] from another.
pub(crate) trait Operator: Sized + Send + Sync + 'static {
    const NAME: &'static str;

    fn details(&self) -> Option<String> {
        None
    }

    fn rows(_: &Node<Self>, _partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("{} stands for work on a worker, and cannot run", Self::NAME)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        None
    }
}

/// Its inputs may be replaced, but only by others with the same rows.
pub(crate) struct Node<T> {
    pub operator: Arc<T>,
    pub inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
}

impl<T: Operator> Node<T> {
    pub fn plan(operator: T, inputs: Vec<Plan>, known: EquivalenceProperties, parts: Partitioning) -> Plan {
        let properties = PlanProperties::new(known, parts, EmissionType::Incremental, Boundedness::Bounded);
        Arc::new(Self { operator: Arc::new(operator), inputs, properties: Arc::new(properties) })
    }

    /// One of which nothing is known but its columns.
    pub fn plain(operator: T, inputs: Vec<Plan>, schema: SchemaRef, partitions: usize) -> Plan {
        let parts = Partitioning::UnknownPartitioning(partitions);
        Self::plan(operator, inputs, EquivalenceProperties::new(schema), parts)
    }

    pub fn of(plan: &Plan) -> Option<&T> {
        plan.downcast_ref::<Self>().map(|node| &*node.operator)
    }
}

impl<T: Operator> fmt::Debug for Node<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(T::NAME)
    }
}

impl<T: Operator> DisplayAs for Node<T> {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(T::NAME)?;
        self.operator.details().iter().try_for_each(|details| write!(f, ": {details}"))
    }
}

impl<T: Operator> ExecutionPlan for Node<T> {
    fn name(&self) -> &str {
        T::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { operator: self.operator.clone(), inputs, properties: self.properties.clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        T::rows(self, partition, context)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.operator.metrics()
    }
}

pub(crate) fn partitions(plan: &Plan) -> usize {
    plan.output_partitioning().partition_count()
}

/// A plan and all below it, parents first.
pub(crate) fn nodes(plan: &Plan) -> impl Iterator<Item = &Plan> {
    let mut pending = vec![plan];
    std::iter::from_fn(move || {
        let node = pending.pop()?;
        pending.extend(node.children().into_iter().rev());
        Some(node)
    })
}

/// The columns in which rows travel. Plans may differ on which can be null, and shuffle files need at least one.
pub(crate) fn in_transit(schema: &Schema) -> SchemaRef {
    let loose = |field: &FieldRef| Field::new(field.name(), field.data_type().clone(), true);
    let filler = schema.fields().is_empty().then(|| Field::new("row", DataType::Boolean, true));
    Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().map(loose).chain(filler))))
}

/// The same rows under `schema`, on their way to or from [`in_transit`].
pub(crate) fn relabelled(rows: SendableRecordBatchStream, schema: SchemaRef) -> SendableRecordBatchStream {
    let label = schema.clone();
    let batches = rows.map(move |batch| {
        let batch = batch?;
        let mut columns = batch.columns().to_vec();
        columns.resize_with(label.fields().len(), || Arc::new(BooleanArray::new_null(batch.num_rows())));
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(label.clone(), columns, &options)?)
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, batches))
}

/// One task's part in a scan.
pub(crate) struct Portion {
    pub pieces: Vec<Piece>,
    /// The worker that is likeliest to have them cached.
    pub home: Option<String>,
}

/// On the server: a scan, of which each task does a portion.
pub(crate) struct Scan {
    pub original: Plan,
    pub form: ScanForm,
    pub portions: Vec<Portion>,
}

impl Operator for Scan {
    const NAME: &'static str = "ScanExec";

    fn details(&self) -> Option<String> {
        let (scan, schema) = (FileScan::of(&self.original)?, self.original.schema());
        let columns = Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str())).join(", ");
        let tests = Vec::from_iter(scan.conditions().iter().take(scan.tests()).map(ToString::to_string));
        let filter =
            if tests.is_empty() { String::new() } else { format!(", filter={}", tests.join(" AND ")) };
        Some(format!("{}, columns=[{columns}]{filter}", scan.summary()))
    }
}

/// Which parts of an earlier stage's output a task reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Reading {
    /// The one with its own number.
    Own,
    All,
    /// All, each as a partition.
    Apart,
}

/// Rows of an earlier stage.
pub(crate) struct Input {
    /// Stages are numbered from 1.
    pub stage: usize,
    pub reading: Reading,
    /// On a worker, one for each partition.
    pub readers: Vec<Plan>,
}

impl Operator for Input {
    const NAME: &'static str = "InputExec";

    fn details(&self) -> Option<String> {
        let parts = if self.reading == Reading::Own { "own" } else { "all" };
        Some(format!("stage={}, parts={parts}", self.stage))
    }

    fn rows(
        node: &Node<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        match node.operator.readers.get(partition) {
            Some(reader) => Ok(relabelled(reader.execute(0, context)?, node.schema())),
            None => internal_err!("a task has no part {partition} of its input"),
        }
    }
}

/// A branch of a union that only the first of a stage's tasks run.
pub(crate) struct Branch {
    pub tasks: usize,
    pub is_run: bool,
}

impl Branch {
    pub fn over(self, input: Plan) -> Plan {
        let known = input.equivalence_properties().clone();
        Node::plan(self, vec![input], known, Partitioning::UnknownPartitioning(1))
    }
}

impl Operator for Branch {
    const NAME: &'static str = "BranchExec";

    fn details(&self) -> Option<String> {
        Some(format!("tasks={}", self.tasks))
    }

    fn rows(
        node: &Node<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        match node.operator.is_run {
            true => node.inputs[0].execute(partition, context),
            false => Ok(Box::pin(EmptyRecordBatchStream::new(node.schema()))),
        }
    }
}

/// Stands in for the dialect's node of this name, which keeps DataFusion from taking padded columns for constants.
pub(crate) struct Forget;

impl Forget {
    pub fn over(input: Plan) -> Plan {
        let schema = input.schema();
        Node::plain(Self, vec![input], schema, 1)
    }
}

impl Operator for Forget {
    const NAME: &'static str = "ForgetConstantsExec";

    fn rows(
        node: &Node<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        node.inputs[0].execute(partition, context)
    }
}
