//! Cuts a plan into stages.
//!
//! On one machine the partitions of a join or a grouping share a table, and a scan's take each other's files. A
//! task shares nothing. So each stage is a plan of one partition, which every task builds for itself, and rows move
//! between stages wherever the plan has them move between partitions, or would share them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::{LexOrdering, Partitioning, PhysicalExprRef};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlanProperties, ReplaceChildrenOptions};
use vatn_engine::ship::{FileScan, Plan, ScanForm, Terms, WriteForm, Writing};
use vatn_exec::group::{CallInput, GroupExec, Grouping};
use vatn_exec::{JoinExec, SharedExec, SharedRows, SubstituteExec};

use super::node::{Branch, Forget, Input, Node, Reading, Scan, partitions};
use super::{RECURSION, address, portions, stays};
use crate::Homes;

/// Rows that the server holds, such as those of `VALUES`, are sent with the plan up to this size.
const MOST_SENT_BYTES: usize = 8 << 20;

pub(crate) struct Stage {
    /// What each task runs. It has one partition.
    pub body: Plan,
    pub tasks: usize,
    /// What its rows are divided by, and into how many parts. Without that, each task's rows are one part.
    pub hash: Option<(Vec<PhysicalExprRef>, usize)>,
    pub write: Option<WriteForm>,
}

impl Stage {
    pub fn parts(&self) -> usize {
        self.hash.as_ref().map_or(self.tasks, |(_, parts)| *parts)
    }

    pub fn schema(&self) -> SchemaRef {
        if self.write.is_some() { WriteForm::schema() } else { self.body.schema() }
    }
}

/// Stages, each after those that it reads.
#[derive(Default)]
pub(crate) struct Stages {
    pub all: Vec<Stage>,
    /// The columns that each aggregate's arguments are over. One that merges states no longer sees them.
    pub origins: Vec<(Arc<AggregateFunctionExpr>, SchemaRef)>,
    /// The shared plans that they compute.
    pub shared: Vec<Arc<SharedRows>>,
}

/// The top of a stage that is still growing.
pub(super) struct Fragment {
    pub plan: Plan,
    pub tasks: usize,
}

impl Fragment {
    fn sorted(self, order: LexOrdering) -> Self {
        Self { plan: Arc::new(SortExec::new(order, self.plan)), ..self }
    }

    fn limited(self, most: Option<usize>) -> Self {
        match most {
            Some(most) => Self { plan: Arc::new(LocalLimitExec::new(self.plan, most)), ..self },
            None => self,
        }
    }
}

/// What all the jobs of a statement are planned with.
pub(super) struct Setting {
    pub terms: Terms,
    pub homes: Homes,
    pub slots: usize,
    /// By the address of each scan's node.
    pub forms: HashMap<usize, vatn_base::Result<ScanForm>>,
}

pub(super) struct Cutter<'a> {
    pub setting: &'a Setting,
    /// Into how many parts rows are hashed.
    width: usize,
    task_size: u64,
    stages: Stages,
    /// The stage of each shared plan, by its number.
    shared: HashMap<usize, usize>,
}

fn original(node: &Plan) -> &Plan {
    node.downcast_ref::<SubstituteExec>().map_or(node, SubstituteExec::original)
}

/// All partitions of a plan as one, within a task.
fn united(plan: Plan, order: Option<&LexOrdering>) -> Plan {
    match order {
        _ if partitions(&plan) == 1 => plan,
        Some(order) => Arc::new(SortPreservingMergeExec::new(order.clone(), plan)),
        None => Arc::new(CoalescePartitionsExec::new(plan)),
    }
}

/// `node` over other inputs. A sort that a constant column made needless is needed where that is not known.
pub(super) fn rebuilt(node: &Plan, mut inputs: Vec<Plan>) -> Result<Plan> {
    for (input, needed) in inputs.iter_mut().zip(node.required_input_ordering()) {
        let Some((orders, false)) = needed.map(|needed| needed.into_alternatives()) else { continue };
        let known = input.equivalence_properties();
        if !orders.iter().any(|order| known.ordering_satisfy_requirement(order.clone()).unwrap_or(false)) {
            *input = Arc::new(SortExec::new(orders[0].clone().into(), input.clone()));
        }
    }
    node.clone().replace_children(inputs, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
}

impl<'a> Cutter<'a> {
    pub fn new(setting: &'a Setting, width: usize, task_size: u64) -> Self {
        Self { setting, width, task_size, stages: Stages::default(), shared: HashMap::new() }
    }

    pub fn finish(mut self, last: Fragment, write: Option<WriteForm>) -> Stages {
        self.stages.all.push(Stage { body: last.plan, tasks: last.tasks, hash: None, write });
        self.stages
    }

    /// Ends a stage, and gives its number.
    pub fn cut(&mut self, rows: Fragment, keys: Option<Vec<PhysicalExprRef>>) -> usize {
        let hash = keys.map(|keys| (keys, self.width));
        self.stages.all.push(Stage { body: rows.plan, tasks: rows.tasks, hash, write: None });
        self.stages.all.len()
    }

    pub fn read(&self, stage: usize, reading: Reading) -> Fragment {
        let (from, input) = (&self.stages.all[stage - 1], Input { stage, reading, readers: Vec::new() });
        let partitions = if reading == Reading::Apart { from.parts() } else { 1 };
        let tasks = if reading == Reading::Own { from.parts() } else { 1 };
        Fragment { plan: Node::plain(input, Vec::new(), from.schema(), partitions), tasks }
    }

    /// Brings rows with equal keys to one task.
    pub fn hashed(&mut self, rows: Fragment, keys: Vec<PhysicalExprRef>) -> Fragment {
        let stage = self.cut(rows, Some(keys));
        self.read(stage, Reading::Own)
    }

    /// Brings all rows to one task. If each task has them in `order`, so has that one.
    pub fn gathered(&mut self, rows: Fragment, order: Option<&LexOrdering>) -> Fragment {
        if rows.tasks == 1 {
            return rows;
        }
        let stage = self.cut(rows, None);
        let all = self.read(stage, if order.is_some() { Reading::Apart } else { Reading::All });
        Fragment { plan: united(all.plan, order), tasks: 1 }
    }

    /// A plan by which each of so many tasks has all the rows, which are computed once.
    pub fn broadcast(&mut self, rows: Fragment, tasks: usize) -> Plan {
        let is_whole = Node::<Input>::of(&rows.plan).is_some_and(|input| input.reading == Reading::All);
        if is_whole || tasks == 1 && rows.tasks == 1 {
            return rows.plan;
        }
        let stage = self.cut(rows, None);
        self.read(stage, Reading::All).plan
    }

    /// The rows of `node`. What the plan has in one partition is in one task, and in the same order.
    #[recursive::recursive]
    pub fn fragment(&mut self, node: &Plan) -> Result<Fragment> {
        let rows = self.of_any_width(original(node))?;
        Ok(if partitions(node) == 1 { self.gathered(rows, node.output_ordering()) } else { rows })
    }

    fn of_any_width(&mut self, node: &Plan) -> Result<Fragment> {
        if let Some(scan) = FileScan::of(node) {
            return self.scan(node, scan);
        } else if let Some(join) = node.downcast_ref::<JoinExec>() {
            return self.join(node, join);
        } else if let Some(group) = node.downcast_ref::<GroupExec>() {
            return self.group(node, group.grouping());
        } else if let Some(reader) = node.downcast_ref::<SharedExec>() {
            return self.shared(reader);
        }
        let inputs = node.children();
        let alone = |plan: Plan| Ok(Fragment { plan: united(plan, node.output_ordering()), tasks: 1 });
        match node.name() {
            "AggregateExec"
            | "BoundedWindowAggExec"
            | "FilterExec"
            | "GlobalLimitExec"
            | "LocalLimitExec"
            | "ProjectionExec"
            | "SortExec"
            | "SortExec(TopK)"
            | "UnnestExec"
            | "WindowAggExec" => {
                let rows = self.fragment(inputs[0])?;
                Ok(Fragment { plan: rebuilt(node, vec![rows.plan])?, ..rows })
            }
            "CooperativeExec" => self.fragment(inputs[0]),
            "ForgetConstantsExec" => {
                let rows = self.fragment(inputs[0])?;
                Ok(Fragment { plan: Forget::over(rows.plan), ..rows })
            }
            "CoalescePartitionsExec" | "SortPreservingMergeExec" => {
                let order = node.downcast_ref::<SortPreservingMergeExec>().map(SortPreservingMergeExec::expr);
                let rows = self.fragment(inputs[0])?;
                Ok(self.gathered(rows, order).limited(node.fetch()))
            }
            "RepartitionExec" => self.repartition(node, inputs[0]),
            "InterleaveExec" | "UnionExec" => self.union(node),
            "CrossJoinExec" | "NestedLoopJoinExec" => self.loop_join(node),
            "RecursiveQueryExec" => Err(stays(RECURSION)),
            "EmptyExec" => alone(Arc::new(EmptyExec::new(node.schema()))),
            "LazyMemoryExec" | "PlaceholderRowExec" => alone(node.clone()),
            _ => match held_bytes(node) {
                Some(..=MOST_SENT_BYTES) => alone(node.clone()),
                _ if inputs.is_empty() => {
                    Err(stays(format!("only the server has the rows of {}", node.name())))
                }
                _ => Err(stays(format!("workers cannot run {}", node.name()))),
            },
        }
    }

    fn scan(&self, node: &Plan, scan: FileScan) -> Result<Fragment> {
        let Setting { homes, slots, forms, .. } = self.setting;
        let form =
            forms.get(&address(node)).ok_or_else(|| stays(format!("{} was not examined", scan.name())))?;
        let form = form.clone().map_err(vatn_dialect::external)?;
        let portions = portions::portions(scan, homes, *slots, self.task_size);
        let (tasks, known) = (portions.len(), node.equivalence_properties().clone());
        let scan = Scan { original: node.clone(), form, portions };
        Ok(Fragment {
            plan: Node::plan(scan, Vec::new(), known, Partitioning::UnknownPartitioning(1)),
            tasks,
        })
    }

    /// Rows are not dealt out in turn: which task got which would depend on the order that they came in.
    fn repartition(&mut self, node: &Plan, input: &Plan) -> Result<Fragment> {
        let rows = self.fragment(input)?;
        match (node.output_partitioning(), node.output_ordering()) {
            (Partitioning::RoundRobinBatch(_), _) => Ok(rows),
            (Partitioning::Hash(keys, _), None) => Ok(self.hashed(rows, keys.clone())),
            (Partitioning::Hash(keys, _), Some(order)) => {
                Ok(self.hashed(rows, keys.clone()).sorted(order.clone()))
            }
            (other, _) => Err(stays(format!("workers cannot divide rows as {other}"))),
        }
    }

    /// Each task runs its own part of every branch, so parts that were hashed alike stay together.
    fn union(&mut self, node: &Plan) -> Result<Fragment> {
        let branches = node.children().into_iter().map(|input| self.fragment(input));
        let branches = branches.collect::<Result<Vec<_>>>()?;
        let tasks = branches.iter().map(|branch| branch.tasks).max().unwrap_or(1);
        let branches = branches.into_iter().map(|branch| match branch.tasks < tasks {
            true => Branch { tasks: branch.tasks, is_run: true }.over(branch.plan),
            false => branch.plan,
        });
        Ok(Fragment { plan: united(UnionExec::try_new(branches.collect())?, node.output_ordering()), tasks })
    }

    fn shared(&mut self, reader: &SharedExec) -> Result<Fragment> {
        let shared = reader.rows();
        let stage = match self.shared.get(&shared.number) {
            Some(stage) => *stage,
            None => {
                let rows = self.fragment(&shared.plan)?;
                self.stages.shared.push(shared.clone());
                self.cut(rows, None)
            }
        };
        self.shared.insert(shared.number, stage);
        let rows = self.read(stage, Reading::Own);
        Ok(Fragment { plan: reader.reading(rows.plan)?, ..rows })
    }

    /// Each task's rows, grouped on their own.
    pub fn grouped(&mut self, rows: Fragment, grouping: Arc<Grouping>) -> Fragment {
        let own = grouping.calls.iter().filter(|call| matches!(call.input, CallInput::Arguments(_)));
        self.stages.origins.extend(own.map(|call| (call.function.clone(), rows.plan.schema())));
        Fragment { plan: Arc::new(GroupExec::new(rows.plan, grouping, 1)), ..rows }
    }

    fn group(&mut self, node: &Plan, grouping: &Arc<Grouping>) -> Result<Fragment> {
        let rows = self.fragment(node.children()[0])?;
        if rows.tasks == 1 {
            return Ok(self.grouped(rows, grouping.clone()));
        }
        let (first, last) = grouping.halves()?;
        let groups = self.grouped(rows, Arc::new(first));
        let groups = if last.keys.is_empty() {
            self.gathered(groups, None)
        } else {
            self.hashed(groups, last.keys.clone())
        };
        Ok(self.grouped(groups, Arc::new(last)))
    }

    /// The rows of a write, with those of each of the table's partitions in one task.
    pub fn rows_to_write(&mut self, plan: &Plan, Writing { keys, .. }: &Writing) -> Result<Fragment> {
        let merge = plan.downcast_ref::<SortPreservingMergeExec>().filter(|_| plan.fetch().is_none());
        let sort = merge.map(|merge| original(merge.input())).filter(|sort| sort.fetch().is_none());
        // No file holds two partitions, so their order is of no account.
        let sort = sort.and_then(|sort| sort.downcast_ref::<SortExec>()).filter(|_| !keys.is_empty());
        let mut rows = self.fragment(sort.map_or(plan, SortExec::input))?;
        if rows.tasks > 1 && !keys.is_empty() {
            rows = self.hashed(rows, keys.clone());
        }
        Ok(match sort {
            Some(sort) => rows.sorted(sort.expr().clone()),
            None => rows,
        })
    }
}

/// The size of the rows that a node has in memory.
fn held_bytes(node: &Plan) -> Option<usize> {
    let source: &dyn std::any::Any = node.downcast_ref::<DataSourceExec>()?.data_source().as_ref();
    let batches = source.downcast_ref::<MemorySourceConfig>()?.partitions().iter().flatten();
    Some(batches.map(arrow::array::RecordBatch::get_array_memory_size).sum())
}
