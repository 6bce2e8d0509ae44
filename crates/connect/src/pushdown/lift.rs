//! From a plan to the [`Select`] that gives the same rows.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, JoinType, NullEquality};
use datafusion::datasource::DefaultTableSource;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, TableScan};
use vatn_table::Type;

use crate::catalog::Source;
use crate::catalog::scan::Scan;
use crate::{ColumnRef, Comparison, Condition, Join, JoinKind, Output, Select};

/// What one request may hold, well within every database's own limits.
const MOST_TABLES: usize = 16;
const MOST_JOINED_COLUMNS: usize = 1000;
const MOST_TESTS: usize = 400;
const LONGEST_REQUEST: usize = 512 << 10;
const DEEPEST_PLAN: usize = 100;

/// What a column of a plan is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Term {
    /// The output's own value, though maybe in a wider type.
    Exact(Output),
    /// An `INT` as a `DOUBLE`.
    Approximate(Output),
    /// The average of an `INT`, which vatn divides.
    Average(ColumnRef),
}

#[derive(Clone)]
pub(super) struct Lifted {
    pub(super) source: Source,
    /// Without outputs, which follow from the terms.
    pub(super) select: Select,
    /// One for each column of the plan.
    pub(super) terms: Vec<Term>,
}

/// The scan of a database's table into which nothing has been pushed, if the node is one.
pub(super) fn table_of(node: &LogicalPlan) -> Option<(&TableScan, &Scan)> {
    let LogicalPlan::TableScan(scan) = node else { return None };
    let provider = &scan.source.downcast_ref::<DefaultTableSource>()?.table_provider;
    Some((scan, provider.downcast_ref::<Scan>().filter(|table| table.is_whole)?))
}

/// The argument of one of the dialect's own functions, if `expr` calls one whose name fits.
fn argument_of(expr: &Expr, fits: impl Fn(&str) -> bool) -> Option<&Expr> {
    match expr {
        Expr::ScalarFunction(call) if call.args.len() == 1 && fits(call.name()) => call.args.first(),
        _ => None,
    }
}

/// A sort key without what the dialect puts around floats to give them their order.
pub(super) fn unordered(expr: &Expr) -> &Expr {
    match expr {
        Expr::Alias(alias) => unordered(&alias.expr),
        _ => argument_of(expr, |name| name == "ordered").map_or(expr, unordered),
    }
}

pub(super) fn forgives_overflow(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(argument_of(expr, |name| name == "try_checked").is_some())).unwrap_or(true)
}

/// The digits before and after the point that an exact number can have.
fn digits(ty: &DataType) -> Option<(i16, i8)> {
    match ty {
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::Decimal128(precision, scale) => Some((i16::from(*precision) - i16::from(*scale), *scale)),
        _ => None,
    }
}

/// Whether a cast keeps every value, and so their equality and order.
fn keeps_values(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        _ if from == to => true,
        (DataType::Int32, DataType::Int64) | (DataType::Float32, DataType::Float64) => true,
        (DataType::Timestamp(a, Some(_)), DataType::Timestamp(b, Some(_))) => a == b,
        (_, DataType::Decimal128(..)) => {
            digits(from).zip(digits(to)).is_some_and(|(a, b)| a.0 <= b.0 && a.1 <= b.1)
        }
        _ => from.is_string() && to.is_string(),
    }
}

pub(super) fn lift(plan: &LogicalPlan, sums_may_fail: bool) -> Option<Lifted> {
    lift_within(plan, sums_may_fail, DEEPEST_PLAN)
}

fn lift_within(plan: &LogicalPlan, sums_may_fail: bool, depth: usize) -> Option<Lifted> {
    let below = |input: &LogicalPlan| lift_within(input, sums_may_fail, depth.checked_sub(1)?);
    let lifted = match plan {
        LogicalPlan::TableScan(_) => {
            let (scan, table) = table_of(plan).filter(|(scan, _)| scan.filters.is_empty())?;
            let all = &table.select.outputs;
            let chosen = scan.projection.clone().unwrap_or_else(|| (0..all.len()).collect());
            let terms = chosen.into_iter().map(|at| Term::Exact(all[at])).collect();
            let limit = scan.fetch.map(|rows| rows as u64);
            let select = Select { limit, ..Select::of(table.select.from.clone(), []) };
            Lifted { source: table.source.clone(), select, terms }
        }
        LogicalPlan::SubqueryAlias(alias) => return below(&alias.input),
        LogicalPlan::Projection(projection) => {
            let input = below(&projection.input)?;
            let terms = projection.expr.iter().map(|expr| input.term(expr, projection.input.schema()));
            return Some(Lifted { terms: terms.collect::<Option<_>>()?, ..input });
        }
        LogicalPlan::Filter(filter) => {
            let mut input = below(&filter.input).filter(Lifted::gives_rows)?;
            let parts = split_conjunction(&filter.predicate).into_iter();
            let conditions =
                parts.map(|part| input.condition(part, filter.input.schema())).collect::<Option<Vec<_>>>()?;
            input.select.filter.extend(conditions);
            input
        }
        LogicalPlan::Aggregate(aggregate) => below(&aggregate.input)?.grouped(aggregate, sums_may_fail)?,
        LogicalPlan::Join(join) => joined(join, below(&join.left)?, below(&join.right)?)?,
        _ => return None,
    };
    (lifted.terms.len() == plan.schema().fields().len() && lifted.is_accepted()).then_some(lifted)
}

fn joined(join: &datafusion::logical_expr::Join, left: Lifted, right: Lifted) -> Option<Lifted> {
    // `NOT IN` and `<=>` treat nulls in ways of their own.
    if join.null_aware
        || join.null_equality != NullEquality::NullEqualsNothing
        || join.on.is_empty()
        || !Arc::ptr_eq(&left.source.database, &right.source.database)
        || !(left.gives_rows() && right.gives_rows())
    {
        return None;
    }
    let (kind, swapped) = match join.join_type {
        JoinType::Inner => (JoinKind::Inner, !right.select.joins.is_empty()),
        JoinType::Left | JoinType::Right => (JoinKind::Left, join.join_type == JoinType::Right),
        JoinType::LeftSemi | JoinType::RightSemi => (JoinKind::Semi, join.join_type == JoinType::RightSemi),
        JoinType::LeftAnti | JoinType::RightAnti => (JoinKind::Anti, join.join_type == JoinType::RightAnti),
        _ => return None,
    };
    let (mut all, mut added) = if swapped { (right, left) } else { (left, right) };
    let position = all.select.joins.len() + 1;
    if !added.select.joins.is_empty() || position >= MOST_TABLES {
        return None;
    }
    for term in &mut added.terms {
        let (Term::Exact(Output::Column(at)) | Term::Approximate(Output::Column(at))) = term else {
            return None;
        };
        at.table = position;
    }
    added.select.filter.iter_mut().for_each(|condition| condition.move_to(position));
    all.select.joins.push(Join { kind, table: added.select.from, on: Vec::new() });
    let kept = all.terms.clone();
    all.terms = if swapped { [added.terms, all.terms] } else { [all.terms, added.terms] }.concat();

    let (both, mut on) = (join.left.schema().join(join.right.schema()).ok()?, Vec::new());
    for (left, right) in &join.on {
        on.push(all.compare(left, Comparison::Equal, right, &both)?);
    }
    for part in join.filter.iter().flat_map(split_conjunction) {
        on.push(all.condition(part, &both)?);
    }
    // In `ON` they apply before an outer join adds its nulls, as they did in the plan.
    on.extend(added.select.filter);
    all.select.joins.last_mut()?.on = on;
    if matches!(kind, JoinKind::Semi | JoinKind::Anti) {
        all.terms = kept;
    }
    (all.terms.len() <= MOST_JOINED_COLUMNS).then_some(all)
}

impl Lifted {
    /// Whether its rows are still those of its tables, to which more can be done.
    fn gives_rows(&self) -> bool {
        self.select.group_by.is_none() && self.select.limit.is_none()
    }

    /// Whether it does more than choose columns.
    pub(super) fn does_work(&self) -> bool {
        !(self.gives_rows() && self.select.filter.is_empty() && self.select.joins.is_empty())
    }

    pub(super) fn with_outputs(&self) -> Select {
        let mut select = self.select.clone();
        for term in &self.terms {
            let outputs = match *term {
                Term::Exact(output) | Term::Approximate(output) => [output; 2],
                Term::Average(at) => [Output::Sum(at), Output::Count(at)],
            };
            for output in outputs {
                if !select.outputs.contains(&output) {
                    select.outputs.push(output);
                }
            }
        }
        select
    }

    pub(super) fn is_accepted(&self) -> bool {
        let conditions = self.select.joins.iter().flat_map(|join| &join.on).chain(&self.select.filter);
        conditions.map(Condition::tests).sum::<usize>() <= MOST_TESTS
            && self
                .source
                .database
                .prepare(&self.with_outputs())
                .is_some_and(|it| it.len() <= LONGEST_REQUEST)
    }

    /// Adds the condition if the database takes it, and tells whether it does.
    pub(super) fn try_filter(&mut self, expr: &Expr, schema: &DFSchema) -> bool {
        let Some(condition) = self.condition(expr, schema).filter(|_| self.gives_rows()) else {
            return false;
        };
        self.select.filter.push(condition);
        let is_accepted = self.is_accepted();
        if !is_accepted {
            self.select.filter.pop();
        }
        is_accepted
    }

    /// What `expr`, over the plan's columns, is.
    fn term(&self, expr: &Expr, schema: &DFSchema) -> Option<Term> {
        let inner = match expr {
            Expr::Alias(alias) => return self.term(&alias.expr, schema),
            Expr::Column(column) => return self.terms.get(schema.maybe_index_of_column(column)?).copied(),
            Expr::Cast(cast) => cast.expr.as_ref(),
            // The dialect widens a BIGINT by a function of its own.
            _ => argument_of(expr, |name| name.starts_with("to_decimal("))?,
        };
        let (from, to) = (inner.get_type(schema).ok()?, expr.get_type(schema).ok()?);
        match self.term(inner, schema)? {
            Term::Exact(output) if keeps_values(&from, &to) => Some(Term::Exact(output)),
            Term::Exact(output) if (from, to) == (DataType::Int32, DataType::Float64) => {
                Some(Term::Approximate(output))
            }
            _ => None,
        }
    }

    /// The table's column whose value `expr` is.
    pub(super) fn column(&self, expr: &Expr, schema: &DFSchema) -> Option<ColumnRef> {
        match self.term(expr, schema)? {
            Term::Exact(Output::Column(at)) => Some(at),
            _ => None,
        }
    }

    /// The output that is in the same order as `expr`.
    pub(super) fn sort_term(&self, expr: &Expr, schema: &DFSchema) -> Option<Output> {
        let expr = unordered(expr);
        // The check that a sum fits its type changes no value.
        let unchecked = argument_of(expr, |name| name == "checked" || name == "to_bigint");
        match (self.term(unchecked.unwrap_or(expr), schema)?, unchecked) {
            (Term::Exact(Output::Column(at)), None) if !self.select.column(at).ty.is_primitive() => None,
            (Term::Exact(output), None) => Some(output),
            (Term::Exact(sum @ Output::Sum(at)), Some(_)) => {
                let is_whole = matches!(self.select.column(at).ty, Type::Int | Type::Long);
                (is_whole || argument_of(expr, |name| name == "checked").is_some()).then_some(sum)
            }
            _ => None,
        }
    }

    /// A column whose equal values are all alike. Floats have two zeros, and either could stand for a group.
    fn key(&self, expr: &Expr, schema: &DFSchema) -> Option<ColumnRef> {
        self.column(expr, schema).filter(|at| {
            let ty = &self.select.column(*at).ty;
            ty.is_primitive() && !ty.is_floating()
        })
    }

    fn grouped(mut self, aggregate: &Aggregate, sums_may_fail: bool) -> Option<Self> {
        let (schema, mut keys, mut terms) = (aggregate.input.schema(), Vec::new(), Vec::new());
        if !self.gives_rows() {
            return None;
        }
        for expr in &aggregate.group_expr {
            let key = self.key(expr, schema)?;
            terms.push(Term::Exact(Output::Column(key)));
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        for expr in &aggregate.aggr_expr {
            terms.push(self.aggregate(expr, schema, sums_may_fail)?);
        }
        (self.select.group_by, self.terms) = (Some(keys), terms);
        Some(self)
    }

    fn aggregate(&self, expr: &Expr, schema: &DFSchema, sums_may_fail: bool) -> Option<Term> {
        let call = match expr {
            Expr::Alias(alias) => return self.aggregate(&alias.expr, schema, sums_may_fail),
            Expr::AggregateFunction(call)
                if call.params.filter.is_none() && call.params.order_by.is_empty() =>
            {
                call
            }
            _ => return None,
        };
        let [argument] = &call.params.args[..] else { return None };
        let is_exact = |at: &ColumnRef| {
            matches!(self.select.column(*at).ty, Type::Int | Type::Long | Type::Decimal { .. })
        };
        Some(Term::Exact(match (call.func.name(), call.params.distinct) {
            ("count", false) if argument.as_literal().is_some_and(|value| !value.is_null()) => {
                Output::CountRows
            }
            ("count", false) => Output::Count(self.column(argument, schema)?),
            ("count", true) => Output::CountDistinct(self.key(argument, schema)?),
            ("min", _) => Output::Min(self.key(argument, schema)?),
            ("max", _) => Output::Max(self.key(argument, schema)?),
            ("sum", false) => Output::Sum(self.column(argument, schema).filter(is_exact)?),
            ("long_sum", false) if sums_may_fail => {
                Output::Sum(self.column(argument, schema).filter(is_exact)?)
            }
            ("avg", false) => match self.term(argument, schema)? {
                Term::Approximate(Output::Column(at)) => return Some(Term::Average(at)),
                _ => return None,
            },
            _ => return None,
        }))
    }
}
