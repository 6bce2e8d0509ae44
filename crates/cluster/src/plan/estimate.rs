//! What can be told of a physical plan before it runs. A wrong size costs time, never an answer.

use arrow::datatypes::{DataType, Schema};
use datafusion::common::JoinType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::StatisticsContext;
use datafusion::physical_plan::{ExecutionPlan, Statistics, StatisticsArgs};
use vatn_engine::ship::{FileScan, Plan};
use vatn_exec::group::GroupExec;
use vatn_exec::{JoinExec, SharedExec};

use super::node::{Node, Scan, nodes};
use super::selectivity::{KEPT, of_scan};

/// The bytes of a value whose type has no fixed width.
const WIDTH: usize = 32;
const SLIGHT: u64 = 32;

#[derive(Clone, Copy)]
struct Size {
    rows: f64,
    /// The share of its tables' rows that conditions have left, and that a join with it will leave of others.
    share: f64,
}

fn statistics(plan: &Plan) -> Option<std::sync::Arc<Statistics>> {
    StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new()).ok()
}

#[recursive::recursive]
fn size(plan: &Plan) -> Size {
    let inputs: Vec<_> = plan.children().into_iter().map(size).collect();
    let kept = |size: Size, share: f64| Size { rows: size.rows * share, share: size.share * share };
    let own = match inputs[..] {
        [] => {
            let rows = statistics(plan).and_then(|all| all.num_rows.get_value().copied());
            let all = Size { rows: rows.map_or(f64::INFINITY, |rows| rows as f64), share: 1.0 };
            kept(all, FileScan::of(plan).map_or(1.0, of_scan))
        }
        [input] if plan.is::<FilterExec>() => kept(input, KEPT),
        [input] => Size { rows: input.rows.min(most_groups(plan).unwrap_or(f64::INFINITY)), ..input },
        [left, right] if plan.is::<CrossJoinExec>() || plan.is::<NestedLoopJoinExec>() => {
            Size { rows: left.rows * right.rows, share: 1.0 }
        }
        [build, probe] if plan.is::<JoinExec>() => match plan.downcast_ref().map(JoinExec::kind) {
            Some(JoinType::Inner | JoinType::RightSemi) => kept(probe, build.share),
            Some(JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark) => build,
            Some(JoinType::Left | JoinType::Full) => Size { rows: build.rows.max(probe.rows), share: 1.0 },
            _ => probe,
        },
        _ => Size { rows: inputs.iter().map(|input| input.rows).sum(), share: 1.0 },
    };
    Size { rows: own.rows.min(plan.fetch().map_or(f64::INFINITY, |most| most as f64)), ..own }
}

fn most_groups(plan: &Plan) -> Option<f64> {
    let (keys, sets) = match (plan.downcast_ref::<GroupExec>(), plan.downcast_ref::<AggregateExec>()) {
        (Some(group), _) => (group.grouping().keys.clone(), group.grouping().sets.len()),
        (_, Some(aggregate)) => (aggregate.group_expr().input_exprs(), aggregate.group_expr().groups().len()),
        _ => return None,
    };
    let input = *plan.children().first()?;
    keys.iter()
        .map(|key| distinct_values(key, input))
        .product::<Option<f64>>()
        .map(|all| all * sets.max(1) as f64)
}

/// Those of the table's column that `expr` repeats, if it is one and the table has counted them.
#[recursive::recursive]
fn distinct_values(expr: &PhysicalExprRef, plan: &Plan) -> Option<f64> {
    in_column(expr.downcast_ref::<Column>()?.index(), plan)
}

#[recursive::recursive]
fn in_column(column: usize, plan: &Plan) -> Option<f64> {
    let inputs = plan.children();
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        distinct_values(&projection.expr().get(column)?.expr, inputs[0])
    } else if let Some(join) = plan.downcast_ref::<JoinExec>() {
        let output = join.outputs().get(column)?;
        let side = [datafusion::common::JoinSide::Left, datafusion::common::JoinSide::Right];
        in_column(output.index, inputs[side.iter().position(|side| *side == output.side)?])
    } else if let Some(group) = plan.downcast_ref::<GroupExec>() {
        distinct_values(group.grouping().keys.get(column)?, inputs[0])
    } else {
        match inputs[..] {
            [input] if input.schema() == plan.schema() => in_column(column, input),
            [] => {
                statistics(plan)?.column_statistics.get(column)?.distinct_count.get_value().map(|n| *n as f64)
            }
            _ => None,
        }
    }
}

fn width(schema: &Schema) -> f64 {
    let each = schema.fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(WIDTH));
    each.sum::<usize>().max(1) as f64
}

/// The memory that the plan's rows are likely to take.
pub(super) fn bytes(plan: &Plan) -> f64 {
    size(plan).rows * width(&plan.schema())
}

/// Whether its rows are so few, beside `broadcast_limit`, that it matters little where they go.
pub(super) fn is_slight(plan: &Plan, broadcast_limit: u64) -> bool {
    bytes(plan) < (broadcast_limit / SLIGHT) as f64
}

/// Whether workers would do more for a plan than hand on the rows of its files.
pub(super) fn does_work(plan: &Plan) -> bool {
    const IDLE: [&str; 5] =
        ["CoalescePartitionsExec", "CooperativeExec", "ProjectionExec", "RepartitionExec", "UnionExec"];
    nodes(plan).any(|node| match (FileScan::of(node), node.downcast_ref::<SharedExec>()) {
        (Some(scan), _) => scan.tests() > 0,
        (_, Some(shared)) => does_work(&shared.rows().plan),
        _ => !IDLE.contains(&node.name()) || calls_a_function(node),
    })
}

fn has_expression(node: &dyn ExecutionPlan, test: impl Fn(&PhysicalExprRef) -> bool) -> bool {
    let visited = node.apply_expressions(&mut |root| {
        let is_found = root.exists(|expr| Ok(test(expr)))?;
        Ok(if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    !matches!(visited, Ok(TreeNodeRecursion::Continue))
}

fn calls_a_function(node: &Plan) -> bool {
    has_expression(node.as_ref(), |expr| expr.is::<datafusion::physical_expr::ScalarFunctionExpr>())
}

/// Whether its result is the same in whatever order it meets its rows.
fn is_exact(function: &AggregateFunctionExpr) -> bool {
    let rounds = matches!(function.field().data_type(), DataType::Float32 | DataType::Float64);
    let names = [
        "avg", "bit_and", "bit_or", "bit_xor", "bool_and", "bool_or", "count", "long_sum", "max", "min",
        "sum",
    ];
    names.contains(&function.fun().name()) && !rounds
}

/// Whether a task that runs a second time gives the same rows, in some order.
pub(super) fn is_repeatable(body: &Plan) -> bool {
    nodes(body).all(|node| {
        let node = Node::<Scan>::of(node).map_or(node, |scan| &scan.original);
        let is_exact = match (node.downcast_ref::<GroupExec>(), node.downcast_ref::<AggregateExec>()) {
            (Some(group), _) => group.grouping().calls.iter().all(|call| is_exact(&call.function)),
            (_, Some(all)) => {
                all.limit_options().is_none() && all.aggr_expr().iter().all(|one| is_exact(one))
            }
            // Rows that tie may come in either order.
            _ => !node.name().contains("Window"),
        };
        let chooses = node.fetch().is_some() || node.is::<GlobalLimitExec>();
        is_exact && !chooses && !has_expression(node.as_ref(), |expr| expr.is_volatile_node())
    })
}
