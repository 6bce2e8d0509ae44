//! Rewriting a transform's plan so that each row that it gives names the arriving row that it comes from.
//!
//! That name carries the order of arrival, the deletes and the rejects through. It exists only while rows are
//! handled one by one, so whatever relates arriving rows to each other is refused.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Expr, Filter, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Projection, SubqueryAlias, Union,
};
use vatn_base::{Error, Result};

use crate::Lift;

/// The source's last column, which is hidden: each row's number in the batch.
pub(super) const ORIGIN: &str = "__vatn_origin";

/// What a column is made of.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Flow {
    /// Positions in the source.
    pub(super) from: BTreeSet<usize>,
    /// Whether it is that one column, untouched.
    pub(super) is_copy: bool,
}

pub(super) struct Carried {
    pub(super) plan: LogicalPlan,
    pub(super) origin: Column,
    pub(super) flows: HashMap<Column, Flow>,
}

#[derive(Default)]
pub(super) struct Carrier {
    /// Set if the rows are deletes. One that lacks a column passes the conditions that read it.
    pub(super) deletes: Option<RecordBatch>,
    /// The source's columns that decide which rows come out.
    pub(super) deciding: BTreeSet<usize>,
    names: usize,
}

fn refusal(what: &str) -> Error {
    Error::unsupported(format!("{what} is not supported in a transform"))
        .because("a transform takes arriving rows one by one, however they are cut into batches")
        .with_hint("load the rows as they are, and do that in a view or a query of the table")
}

fn refusal_of_deletes(what: &str) -> Error {
    Error::unsupported(format!("a delete cannot pass through {what} in a transform"))
        .because("the keys that it would delete cannot be told from its own")
}

pub(super) fn is_source(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::TableScan(scan) if scan.projected_schema.has_column_with_unqualified_name(ORIGIN))
}

pub(super) fn has_node(plan: &LogicalPlan, wanted: fn(&LogicalPlan) -> bool) -> bool {
    let stop = |node: &LogicalPlan| {
        Ok(if wanted(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    matches!(plan.apply_with_subqueries(stop), Ok(TreeNodeRecursion::Stop))
}

/// Whether the node reads nothing but the source, and keeps nothing from one run to the next.
pub(super) fn is_plain(node: &LogicalPlan) -> bool {
    use LogicalPlan as P;
    is_source(node) || matches!(node, P::Projection(_) | P::Filter(_) | P::SubqueryAlias(_) | P::Unnest(_))
}

impl Carried {
    fn flow_of(&self, expr: &Expr) -> Flow {
        match expr {
            Expr::Alias(alias) => return self.flow_of(&alias.expr),
            Expr::Column(column) => return self.flows.get(column).cloned().unwrap_or_default(),
            _ => {}
        }
        let mut from = BTreeSet::new();
        let _ = expr.apply(|part| {
            let outer = match part {
                Expr::Exists(exists) => exists.subquery.outer_ref_columns.as_slice(),
                Expr::InSubquery(within) => &within.subquery.outer_ref_columns,
                Expr::SetComparison(compared) => &compared.subquery.outer_ref_columns,
                Expr::ScalarSubquery(subquery) => &subquery.outer_ref_columns,
                _ => std::slice::from_ref(part),
            };
            for read in outer {
                if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = read {
                    from.extend(self.flows.get(column).iter().flat_map(|flow| &flow.from));
                }
            }
            Ok(TreeNodeRecursion::Continue)
        });
        Flow { from, is_copy: false }
    }

    /// The plan with just `columns`, and then the origin.
    pub(super) fn narrowed(&self, columns: Vec<Column>) -> Result<LogicalPlan> {
        let origin = Expr::Column(self.origin.clone()).alias("__vatn_place");
        let exprs = columns.into_iter().map(Expr::Column).chain([origin]).collect();
        Projection::try_new(exprs, Arc::new(self.plan.clone())).map(LogicalPlan::Projection).lift()
    }
}

/// `plan`, whose columns are made of `flows`, and whose last is the origin.
fn ending_in_origin(plan: LogicalPlan, flows: Vec<Flow>) -> Result<Carried> {
    let mut columns = plan.schema().columns();
    let origin = columns.pop().ok_or_else(|| Error::internal("a transform has lost its rows' places"))?;
    Ok(Carried { plan, origin, flows: columns.into_iter().zip(flows).collect() })
}

impl Carrier {
    fn fresh(&mut self) -> String {
        self.names += 1;
        format!("{ORIGIN}_{}", self.names)
    }

    pub(super) fn carry(&mut self, plan: &LogicalPlan) -> Result<Carried> {
        if !has_node(plan, is_source) {
            return Err(Error::invalid(format!(
                "a transform must read the arriving rows, FROM {}",
                crate::intake::SOURCE
            ))
            .because("so must each side of a UNION ALL"));
        }
        let mut is_nested = false;
        let _ = plan.apply_subqueries(|subquery| {
            is_nested |= has_node(subquery, is_source);
            Ok(TreeNodeRecursion::Continue)
        });
        match plan {
            _ if is_nested => Err(refusal("a subquery of the arriving rows")),
            LogicalPlan::TableScan(scan) => {
                let copy = |position| Flow { from: BTreeSet::from([position]), is_copy: true };
                ending_in_origin(plan.clone(), (0..scan.projected_schema.fields().len()).map(copy).collect())
            }
            LogicalPlan::Projection(projection) => {
                let input = self.carry(&projection.input)?;
                let flows = projection.expr.iter().map(|expr| input.flow_of(expr)).collect();
                let origin = Expr::Column(input.origin).alias(self.fresh());
                let exprs = projection.expr.iter().cloned().chain([origin]).collect();
                let plan = Projection::try_new(exprs, Arc::new(input.plan)).lift()?;
                ending_in_origin(LogicalPlan::Projection(plan), flows)
            }
            LogicalPlan::SubqueryAlias(aliased) => {
                let Carried { plan, origin, mut flows } = self.carry(&aliased.input)?;
                let (before, position) =
                    (plan.schema().columns(), plan.schema().index_of_column(&origin).lift()?);
                let plan = SubqueryAlias::try_new(Arc::new(plan), aliased.alias.clone()).lift()?;
                let after = plan.schema.columns();
                let origin = after[position].clone();
                let flows = before.iter().zip(after).filter_map(|(old, new)| Some((new, flows.remove(old)?)));
                Ok(Carried { flows: flows.collect(), plan: LogicalPlan::SubqueryAlias(plan), origin })
            }
            LogicalPlan::Filter(filter) => {
                let input = self.carry(&filter.input)?;
                self.filtered(input, &filter.predicate)
            }
            LogicalPlan::Unnest(_) if self.deletes.is_some() => Err(refusal_of_deletes("explode")),
            LogicalPlan::Unnest(unnest) => {
                let mut input = self.carry(&unnest.input)?;
                for flow in unnest.exec_columns.iter() {
                    let Some(flow) = input.flows.get_mut(flow) else { continue };
                    flow.is_copy = false;
                    self.deciding.extend(&flow.from);
                }
                let plan = LogicalPlanBuilder::from(input.plan)
                    .unnest_columns_with_options(unnest.exec_columns.clone(), unnest.options.clone());
                Ok(Carried { plan: plan.and_then(LogicalPlanBuilder::build).lift()?, ..input })
            }
            LogicalPlan::Join(join) => self.joined(join),
            LogicalPlan::Union(union) => self.united(&union.inputs),
            LogicalPlan::Sort(_) => Err(refusal("ORDER BY")),
            LogicalPlan::Limit(_) => Err(refusal("LIMIT")),
            LogicalPlan::Aggregate(_) => Err(refusal("GROUP BY or an aggregate function")),
            LogicalPlan::Window(_) => Err(refusal("a window function")),
            LogicalPlan::Distinct(_) => Err(refusal("DISTINCT, or UNION without ALL,")),
            LogicalPlan::RecursiveQuery(_) => Err(refusal("WITH RECURSIVE")),
            _ => Err(refusal("a query of this shape")),
        }
    }

    fn filtered(&mut self, input: Carried, condition: &Expr) -> Result<Carried> {
        let mut parts = Vec::new();
        for part in split_conjunction(condition) {
            let read = input.flow_of(part).from;
            let given = self.deletes.iter().flat_map(|rows| read.iter().map(|column| rows.column(*column)));
            let given =
                given.fold(None, |all, one| NullBuffer::union(all.as_ref(), one.logical_nulls().as_ref()));
            self.deciding.extend(read);
            let Some(given) = given else {
                parts.push(part.clone());
                continue;
            };
            let lacks = move |origins: &ArrayRef| -> Result<ArrayRef> {
                let origins = origins.as_primitive::<Int64Type>().iter();
                Ok(Arc::new(origins.map(|row| Some(given.is_null(row? as usize))).collect::<BooleanArray>()))
            };
            let origin = Expr::Column(input.origin.clone());
            parts.push(
                crate::write::mapped(&self.fresh(), origin, DataType::Int64, lacks)?.0.or(part.clone()),
            );
        }
        let condition = conjunction(parts).unwrap_or_else(|| condition.clone());
        let plan = LogicalPlan::Filter(Filter::try_new(condition, Arc::new(input.plan)).lift()?);
        Ok(Carried { plan, ..input })
    }

    fn joined(&mut self, join: &Join) -> Result<Carried> {
        use JoinType as J;
        let is_left = has_node(&join.left, is_source);
        if is_left && has_node(&join.right, is_source) {
            return Err(refusal("a join of the arriving rows with each other"));
        }
        let keeping = if is_left { J::Left } else { J::Right };
        match (join.join_type, is_left) {
            (J::Inner, _) | (J::Left, true) | (J::Right, false) => {}
            (J::LeftSemi | J::LeftAnti, true) | (J::RightSemi | J::RightAnti, false)
                if self.deletes.is_some() =>
            {
                return Err(refusal_of_deletes("a semi or anti join"));
            }
            (J::LeftSemi | J::LeftAnti, true) | (J::RightSemi | J::RightAnti, false) => {}
            _ => return Err(refusal("a join that gives rows of the other table alone")),
        }
        let (own, other) = if is_left { (&join.left, &join.right) } else { (&join.right, &join.left) };
        let mut input = self.carry(own)?;
        let pairs = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        let condition = conjunction(pairs.chain(join.filter.clone()));
        let lateral = other.all_out_ref_exprs();
        let from = condition.iter().chain(&lateral).flat_map(|expr| input.flow_of(expr).from);
        let flow = Flow { from: from.collect(), is_copy: false };
        self.deciding.extend(&flow.from);
        input.flows.extend(other.schema().columns().into_iter().map(|column| (column, flow.clone())));

        // A delete that lacks what the join compares must come out, so the comparison is made again after it.
        let again = condition.filter(|_| self.deletes.is_some() && join.join_type == J::Inner);
        let (own, other) = (Arc::new(input.plan), other.clone());
        let (left, right) = if is_left { (own, other) } else { (other, own) };
        let kind = if again.is_some() { keeping } else { join.join_type };
        let (on, filter) = (join.on.clone(), join.filter.clone());
        let join = Join::try_new(
            left,
            right,
            on,
            filter,
            kind,
            join.join_constraint,
            join.null_equality,
            join.null_aware,
        );
        let joined = Carried { plan: LogicalPlan::Join(join.lift()?), ..input };
        match again {
            Some(condition) => self.filtered(joined, &condition),
            None => Ok(joined),
        }
    }

    fn united(&mut self, inputs: &[Arc<LogicalPlan>]) -> Result<Carried> {
        let (mut plans, mut flows) = (Vec::new(), Vec::<Flow>::new());
        for input in inputs {
            let (carried, columns) = (self.carry(input)?, input.schema().columns());
            for (position, column) in columns.iter().enumerate() {
                let own = carried.flows.get(column).cloned().unwrap_or_default();
                match flows.get_mut(position) {
                    Some(flow) => flow.from.extend(own.from),
                    None => flows.push(Flow { is_copy: false, ..own }),
                }
            }
            plans.push(Arc::new(carried.narrowed(columns)?));
        }
        ending_in_origin(LogicalPlan::Union(Union::try_new_with_loose_types(plans).lift()?), flows)
    }
}
