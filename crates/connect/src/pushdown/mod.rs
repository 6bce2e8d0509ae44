//! Handing parts of a plan to the databases that hold their tables.
//!
//! From the top down, each node is [`lift`]ed to a [`Select`](crate::Select) if all below it can be, and its
//! database agrees. Only columns, constants and conversions that lose nothing are ever understood, so arithmetic
//! and functions, on which databases differ most, stay in vatn. A node that is not understood, such as a policy's
//! barrier, keeps all that is above it there too.

mod condition;
mod lift;

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Column, DFSchemaRef, Result, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Expr, ExprSchemable, FetchType, Filter, LogicalPlan, LogicalPlanBuilder, Projection, SkipType, SortExpr,
    cast,
};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{OptimizerContext, OptimizerRule};
use vatn_dialect::external;

use crate::catalog::scan::Scan;
use crate::{Output, SortKey};
use lift::{Lifted, Term, lift, table_of};

pub(crate) fn push_down(plan: LogicalPlan) -> Result<LogicalPlan> {
    let (mut found, mut pusher) = (false, Pusher { scans: 0, sums_may_fail: true });
    plan.apply_with_subqueries(|node| {
        found |= table_of(node).is_some();
        Ok(TreeNodeRecursion::Continue)
    })?;
    if !found {
        return Ok(plan);
    }
    plan.apply_with_subqueries(|node| {
        pusher.sums_may_fail &= !node.expressions().iter().any(lift::forgives_overflow);
        Ok(TreeNodeRecursion::Continue)
    })?;
    let pushed = plan.transform_down_with_subqueries(|node| {
        Ok(pusher.replacement(&node)?.map_or(Transformed::no(node), Transformed::yes))
    })?;
    // Columns that only a pushed condition or join used need not be fetched.
    match pushed.transformed {
        true => Ok(OptimizeProjections::new().rewrite(pushed.data, &OptimizerContext::new())?.data),
        false => Ok(pushed.data),
    }
}

struct Pusher {
    scans: usize,
    /// Whether a sum of more than 38 digits is an error, which it is unless the query has `try_sum` or `try_avg`.
    sums_may_fail: bool,
}

impl Pusher {
    fn lift(&self, plan: &LogicalPlan) -> Option<Lifted> {
        lift(plan, self.sums_may_fail)
    }

    fn replacement(&mut self, node: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        if let Some(lifted) = self.lift(node) {
            return lifted.does_work().then(|| self.scan(lifted, node.schema())).transpose();
        }
        // The sort and the limit stay, to skip rows and to tell the plan above of the order.
        let input = match node {
            LogicalPlan::Filter(filter) => return self.part_of(filter),
            LogicalPlan::Sort(sort) => match sort.fetch {
                Some(rows) => self.first_rows(&sort.input, sort.expr.clone(), rows)?,
                None => None,
            },
            LogicalPlan::Limit(limit) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
                (SkipType::Literal(skip), FetchType::Literal(Some(rows))) => {
                    self.first_rows(&limit.input, Vec::new(), rows.saturating_add(skip))?
                }
                _ => None,
            },
            _ => None,
        };
        input.map(|input| over(node, input)).transpose()
    }

    /// Pushes those of a filter's conditions that can be, and keeps the others.
    fn part_of(&mut self, filter: &Filter) -> Result<Option<LogicalPlan>> {
        let Some(mut lifted) = self.lift(&filter.input) else { return Ok(None) };
        let (all, schema) = (split_conjunction(&filter.predicate), filter.input.schema());
        let kept: Vec<_> =
            all.iter().filter(|part| !lifted.try_filter(part, schema)).map(|part| (*part).clone()).collect();
        if kept.len() == all.len() {
            return Ok(None);
        }
        let input = self.scan(lifted, schema)?;
        Ok(Some(match conjunction(kept) {
            Some(kept) => LogicalPlan::Filter(Filter::try_new(kept, Arc::new(input))?),
            None => input,
        }))
    }

    /// `plan`, giving only its first rows in the order of `keys`.
    fn first_rows(
        &mut self,
        plan: &LogicalPlan,
        mut keys: Vec<SortExpr>,
        rows: usize,
    ) -> Result<Option<LogicalPlan>> {
        if let Some(mut lifted) = self.lift(plan) {
            let key = |key: &SortExpr| {
                let by = lifted.sort_term(&key.expr, plan.schema())?;
                Some(SortKey { by, descending: !key.asc, nulls_first: key.nulls_first })
            };
            let Some(order_by) = keys.iter().map(key).collect::<Option<Vec<_>>>() else { return Ok(None) };
            if lifted.select.limit.is_some() && !order_by.is_empty() {
                return Ok(None);
            }
            lifted.select.order_by = order_by;
            lifted.select.limit = Some(lifted.select.limit.unwrap_or(u64::MAX).min(rows as u64));
            return lifted.is_accepted().then(|| self.scan(lifted, plan.schema())).transpose();
        }
        // These give a row for each row, whatever they compute.
        let (input, outputs) = match plan {
            LogicalPlan::Projection(projection) => (&projection.input, projection.expr.clone()),
            LogicalPlan::SubqueryAlias(alias) => {
                (&alias.input, alias.input.schema().columns().into_iter().map(Expr::Column).collect())
            }
            _ => return Ok(None),
        };
        for key in &mut keys {
            let at = lift::unordered(&key.expr)
                .try_as_col()
                .and_then(|it| plan.schema().maybe_index_of_column(it));
            let Some(output) = at.and_then(|at| outputs.get(at)) else { return Ok(None) };
            key.expr = output.clone();
        }
        self.first_rows(input, keys, rows)?.map(|input| over(plan, input)).transpose()
    }

    /// A scan of what was lifted, with the columns of the node that it replaces.
    fn scan(&mut self, lifted: Lifted, schema: &DFSchemaRef) -> Result<LogicalPlan> {
        let (select, source) = (lifted.with_outputs(), lifted.source);
        self.scans += 1;
        let name = TableReference::bare(format!("{}__sent{}", source.name, self.scans));
        let outputs = select.outputs.clone();
        let provider = Arc::new(Scan::of_select(source, select).map_err(external)?);
        let scan = LogicalPlanBuilder::scan(name, provider_as_source(provider), None)?.build()?;
        let columns = scan.schema().columns();
        let column = |output: Output| {
            Expr::Column(
                columns[outputs.iter().position(|known| *known == output).unwrap_or_default()].clone(),
            )
        };
        let mut exprs = Vec::new();
        for (term, (qualifier, field)) in lifted.terms.iter().zip(schema.iter()) {
            let double = |output| cast(column(output), DataType::Float64);
            let value = match *term {
                Term::Exact(output) | Term::Approximate(output) => column(output),
                // With no values the sum is null, and so is this.
                Term::Average(at) => double(Output::Sum(at)) / double(Output::Count(at)),
            };
            let is_typed = value.get_type(scan.schema())? == *field.data_type();
            let value = if is_typed { value } else { cast(value, field.data_type().clone()) };
            let Column { relation, name, .. } = Column::from((qualifier, field));
            exprs.push(value.alias_qualified(relation, name));
        }
        Projection::try_new(exprs, Arc::new(scan)).map(LogicalPlan::Projection)
    }
}

/// The node, over another input with the same columns.
fn over(node: &LogicalPlan, input: LogicalPlan) -> Result<LogicalPlan> {
    let (mut node, input) = (node.clone(), Arc::new(input));
    match &mut node {
        LogicalPlan::Sort(sort) => sort.input = input,
        LogicalPlan::Limit(limit) => limit.input = input,
        LogicalPlan::Projection(projection) => projection.input = input,
        LogicalPlan::SubqueryAlias(alias) => alias.input = input,
        _ => return datafusion::common::internal_err!("a limit was pushed through a node that changes rows"),
    }
    Ok(node)
}
