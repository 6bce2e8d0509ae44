//! The nodes of a stage, to and from DataFusion's protobuf.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder, PartitionMode};
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalPlanNodeExt, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType;
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalExtensionNode, PhysicalPlanNode};
use serde::{Deserialize, Serialize};
use vatn_dialect::external;
use vatn_engine::ship::{FileScan, Packed, Plan, ScanForm, Share, Workplace};
use vatn_exec::group::{Call, CallInput, GroupExec, Grouping, GroupingSet, Source};
use vatn_exec::{JoinExec, Switches};

use super::alike::ignores_nulls;
use super::functions::{AggregateForm, Aggregates, pack_schema, pack_value, unpack_schema, unpack_value};
use super::{from_json, garbled, pack, to_json, unpack};
use crate::plan::node::{Branch, Forget, Input, Node, Reading, Scan, partitions};

/// What one task has for a scan or an input.
pub(super) enum Leaf {
    Files(Share),
    Readers(Vec<Plan>),
}

#[derive(Serialize, Deserialize)]
enum Own {
    Scan { leaf: usize, form: Box<ScanForm>, columns: Packed, conditions: Vec<Packed> },
    Input { leaf: usize, stage: usize, reading: Reading, partitions: usize, schema: Packed },
    Branch(usize),
    Forget,
    Group { keys: Vec<Packed>, sets: Vec<SetForm>, calls: Vec<CallForm>, gives_states: bool, schema: Packed },
}

#[derive(Serialize, Deserialize)]
struct SetForm {
    keys: Vec<usize>,
    id: Option<Packed>,
    /// The earlier set that it is computed from, or else whether the functions see the rows.
    source: std::result::Result<usize, bool>,
}

#[derive(Serialize, Deserialize)]
enum CallForm {
    Arguments(AggregateForm, Option<Packed>),
    /// With the columns that the function's arguments were over.
    States(AggregateForm, Range<usize>, Packed),
}

pub(super) struct Codec<'a> {
    pub(super) workplace: &'a Workplace,
    pub(super) switches: Switches,
    pub(super) state: Arc<SessionState>,
    pub(super) aggregates: Aggregates,
    context: Arc<TaskContext>,
    origins: &'a [(Arc<AggregateFunctionExpr>, SchemaRef)],
    /// Whether subqueries have run. Until then each stands as a NULL.
    pub(super) has_answers: bool,
    /// The leaves of the plan that is being packed, and of the one that is being unpacked.
    met: RefCell<Vec<Plan>>,
    given: RefCell<Vec<Option<Leaf>>>,
    partition: Cell<usize>,
}

/// DataFusion's join with the same sides, which its protobuf has a form for.
fn as_hash_join(join: &JoinExec) -> Result<HashJoinExec> {
    let [left, right] = [0, 1].map(|side| join.children()[side].clone());
    let (_, columns) = build_join_schema(&left.schema(), &right.schema(), &join.kind());
    let outputs = join.outputs().iter().map(|output| columns.iter().position(|column| column == output));
    HashJoinExecBuilder::new(left, right, join.on().to_vec(), join.kind())
        .with_filter(join.filter().cloned())
        .with_projection(Some(
            outputs.collect::<Option<_>>().ok_or_else(|| garbled("a join has lost a column"))?,
        ))
        .with_partition_mode(PartitionMode::CollectLeft)
        .with_null_equality(join.nulls())
        .with_null_aware(join.is_null_aware())
        .build()
}

impl<'a> Codec<'a> {
    pub fn new(workplace: &'a Workplace, zone: &str, switches: Switches) -> Result<Self> {
        let state = workplace.state(zone, switches).map_err(external)?;
        let (context, aggregates) = (state.task_ctx(), Aggregates(state.clone()));
        let (met, given, partition) = Default::default();
        Ok(Self {
            workplace,
            switches,
            state,
            aggregates,
            context,
            origins: &[],
            has_answers: false,
            met,
            given,
            partition,
        })
    }

    pub fn with_origins(self, origins: &'a [(Arc<AggregateFunctionExpr>, SchemaRef)]) -> Self {
        Self { origins, ..self }
    }

    pub fn with_answers(self) -> Self {
        Self { has_answers: true, ..self }
    }

    pub(super) fn decoding(&self) -> PhysicalPlanDecodeContext<'_> {
        PhysicalPlanDecodeContext::new(&self.context, &self.aggregates)
    }

    pub fn pack_plan(&self, plan: &Plan) -> Result<(Packed, Vec<Plan>)> {
        let packed = self.execution_plan_to_proto(plan, &self.aggregates).map(|node| pack(&node));
        let leaves = self.met.take();
        Ok((packed?, leaves))
    }

    /// The plan of the task with this number.
    pub fn unpack_plan(&self, plan: &Packed, leaves: Vec<Leaf>, partition: usize) -> Result<Plan> {
        self.given.replace(leaves.into_iter().map(Some).collect());
        self.partition.set(partition);
        self.proto_to_execution_plan(&unpack(plan)?, &self.decoding())
    }

    fn meet(&self, leaf: &Plan) -> usize {
        let mut met = self.met.borrow_mut();
        met.push(leaf.clone());
        met.len() - 1
    }

    fn own_form(&self, plan: &Plan) -> Result<Option<Own>> {
        Ok(Some(if let Some(Scan { original, form, .. }) = Node::of(plan) {
            let scan = FileScan::of(original).ok_or_else(|| garbled("a scan is none"))?;
            let (columns, conditions) = (pack_schema(scan.columns())?, self.pack_all(&scan.conditions())?);
            Own::Scan { leaf: self.meet(plan), form: Box::new(form.clone()), columns, conditions }
        } else if let Some(Input { stage, reading, .. }) = Node::of(plan) {
            let (partitions, schema) = (partitions(plan), pack_schema(&plan.schema())?);
            Own::Input { leaf: self.meet(plan), stage: *stage, reading: *reading, partitions, schema }
        } else if let Some(Branch { tasks, .. }) = Node::of(plan) {
            Own::Branch(*tasks)
        } else if let Some(Forget) = Node::of(plan) {
            Own::Forget
        } else if let Some(group) = plan.downcast_ref::<GroupExec>() {
            let Grouping { keys, sets, calls, gives_states, schema } = group.grouping().as_ref();
            Own::Group {
                keys: self.pack_all(keys)?,
                sets: sets.iter().map(set_form).collect::<Result<_>>()?,
                calls: calls.iter().map(|call| self.call_form(call)).collect::<Result<_>>()?,
                gives_states: *gives_states,
                schema: pack_schema(schema)?,
            }
        } else {
            return Ok(None);
        }))
    }

    fn call_form(&self, Call { function, input }: &Call) -> Result<CallForm> {
        let form = self.aggregate_form(function)?;
        Ok(match input {
            CallInput::Arguments(filter) => {
                CallForm::Arguments(form, filter.as_ref().map(|filter| self.pack_expr(filter)).transpose()?)
            }
            CallInput::States(columns) => {
                let origin = self.origins.iter().find(|(known, _)| Arc::ptr_eq(known, function));
                let (_, schema) = origin.ok_or_else(|| garbled("an aggregate's arguments are not known"))?;
                CallForm::States(form, columns.clone(), pack_schema(schema)?)
            }
        })
    }

    fn call(&self, form: CallForm, rows: &SchemaRef) -> Result<Call> {
        Ok(match form {
            CallForm::Arguments(function, filter) => Call {
                function: self.aggregate(function, rows.clone())?,
                input: CallInput::Arguments(
                    filter.map(|filter| self.unpack_expr(&filter, rows)).transpose()?,
                ),
            },
            CallForm::States(function, columns, origin) => Call {
                function: self.aggregate(function, unpack_schema(&origin)?)?,
                input: CallInput::States(columns),
            },
        })
    }

    fn own_node(&self, form: Own, input: Option<Plan>) -> Result<Plan> {
        let leaf = match form {
            Own::Scan { leaf, .. } | Own::Input { leaf, .. } => {
                self.given.borrow_mut().get_mut(leaf).and_then(Option::take)
            }
            _ => None,
        };
        match (form, leaf, input) {
            (Own::Scan { form, columns, conditions, .. }, Some(Leaf::Files(share)), _) => {
                let columns = unpack_schema(&columns)?;
                let conditions = self.unpack_all(&conditions, &columns)?;
                form.scan(self.workplace, self.state.config(), (columns, conditions), share).map_err(external)
            }
            (Own::Input { stage, reading, partitions, schema, .. }, Some(Leaf::Readers(readers)), _) => {
                Ok(Node::plain(
                    Input { stage, reading, readers },
                    Vec::new(),
                    unpack_schema(&schema)?,
                    partitions,
                ))
            }
            (Own::Branch(tasks), _, Some(input)) => {
                Ok(Branch { tasks, is_run: self.partition.get() < tasks }.over(input))
            }
            (Own::Forget, _, Some(input)) => Ok(Forget::over(input)),
            (Own::Group { keys, sets, calls, gives_states, schema }, _, Some(input)) => {
                let rows = input.schema();
                let grouping = Grouping {
                    keys: self.unpack_all(&keys, &rows)?,
                    sets: sets.into_iter().map(set).collect::<Result<_>>()?,
                    calls: calls.into_iter().map(|call| self.call(call, &rows)).collect::<Result<_>>()?,
                    gives_states,
                    schema: unpack_schema(&schema)?,
                };
                Ok(Arc::new(GroupExec::new(input, Arc::new(grouping), 1)))
            }
            _ => Err(garbled("a node has no input")),
        }
    }
}

fn set_form(GroupingSet { keys, id, source }: &GroupingSet) -> Result<SetForm> {
    let source = match source {
        Source::Set(finer) => Ok(*finer),
        other => Err(*other == Source::Rows),
    };
    Ok(SetForm { keys: keys.clone(), id: id.as_ref().map(pack_value).transpose()?, source })
}

fn set(SetForm { keys, id, source }: SetForm) -> Result<GroupingSet> {
    let source = source.map_or_else(|sees| if sees { Source::Rows } else { Source::Keys }, Source::Set);
    let id: Option<ScalarValue> = id.as_ref().map(unpack_value).transpose()?;
    Ok(GroupingSet { keys, id, source })
}

impl PhysicalProtoConverterExtension for Codec<'_> {
    #[recursive::recursive]
    fn execution_plan_to_proto(
        &self,
        plan: &Plan,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalPlanNode> {
        let Some(own) = self.own_form(plan)? else {
            let plan: Plan = match plan.downcast_ref::<JoinExec>() {
                Some(join) => Arc::new(as_hash_join(join)?),
                None => plan.clone(),
            };
            let ignoring = ignores_nulls(&plan);
            let mut node = PhysicalPlanNode::try_from_physical_plan_with_converter(plan, codec, self)?;
            if let Some(PhysicalPlanType::Window(windows)) = &mut node.physical_plan_type {
                for (window, ignores) in windows.window_expr.iter_mut().zip(ignoring) {
                    window.ignore_nulls |= ignores;
                }
            }
            return Ok(node);
        };
        let inputs = plan.children().into_iter().map(|input| self.execution_plan_to_proto(input, codec));
        let node = PhysicalExtensionNode { node: to_json(&own)?, inputs: inputs.collect::<Result<_>>()? };
        Ok(PhysicalPlanNode { physical_plan_type: Some(PhysicalPlanType::Extension(node)) })
    }

    #[recursive::recursive]
    fn proto_to_execution_plan(
        &self,
        proto: &PhysicalPlanNode,
        context: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<Plan> {
        if let Some(PhysicalPlanType::Extension(own)) = &proto.physical_plan_type {
            let input = own.inputs.first().map(|input| self.proto_to_execution_plan(input, context));
            return self.own_node(from_json(&own.node)?, input.transpose()?);
        }
        let plan = self.default_proto_to_execution_plan(proto, context)?;
        Ok(match plan.downcast_ref::<HashJoinExec>() {
            Some(join) => Arc::new(JoinExec::replacing(join)),
            None => plan,
        })
    }

    #[recursive::recursive]
    fn physical_expr_to_proto(
        &self,
        expr: &PhysicalExprRef,
        _codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalExprNode> {
        self.encode_expr(expr)
    }

    #[recursive::recursive]
    fn proto_to_physical_expr(
        &self,
        proto: &PhysicalExprNode,
        schema: &Schema,
        _context: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<PhysicalExprRef> {
        self.decode_expr(proto, schema)
    }
}
