//! Subqueries inside expressions.

use std::sync::Arc;

use datafusion::common::Spans;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, LogicalPlan, LogicalPlanBuilder, Operator, SortExpr, Subquery, lit,
};
use sqlparser::ast::{self, BinaryOperator};
use vatn_base::{Error, Result};

use super::expr::comparison;
use super::grouping::forbid;
use super::scope::{Env, Output, Place, Rel, Scope};
use super::{Binder, build};
use crate::functions::Modifiers;
use crate::operators::{case, compare, connect, not};
use crate::types::common_type_of;
use crate::value::Value;

pub(super) fn subquery(plan: LogicalPlan) -> Subquery {
    Subquery { outer_ref_columns: plan.all_out_ref_exprs(), subquery: Arc::new(plan), spans: Spans::new() }
}

impl Binder<'_> {
    /// Binds a query that can see the columns of `scope`.
    pub(super) fn correlated(&mut self, query: &ast::Query, scope: &Scope) -> Result<Rel> {
        self.outer.push(scope.clone());
        let rel = self.query(query);
        self.outer.pop();
        rel
    }

    pub(super) fn scalar_subquery(&mut self, query: &ast::Query, env: Env) -> Result<Value> {
        let rel = self.correlated(query, env.scope)?;
        let column = only_column(&rel)?;
        if let Some((rows, order_by)) = first_row_of(&rel.plan).filter(|_| is_correlated(&rel.plan)) {
            let first = self.context.library(
                "first_value",
                vec![column],
                &Modifiers { order_by, ..Modifiers::default() },
            )?;
            return aggregated(rows, first);
        }
        if !is_correlated(&rel.plan) || rel.plan.max_rows().is_some_and(|rows| rows <= 1) {
            return Ok(Value::new(Expr::ScalarSubquery(subquery(rel.plan)), column.ty));
        }
        // DataFusion joins only an aggregate to the outer rows, so we check that there is one row.
        let count = aggregated(rel.plan.clone(), self.call("count", Vec::new())?)?;
        let first = aggregated(rel.plan, self.call("first", vec![column])?)?;
        let checked = "if($1 > 1, raise_error('a subquery used as a value gives more than one row'), $2)";
        self.defined(checked, &[count, first], &Default::default())
    }

    pub(super) fn exists(&mut self, query: &ast::Query, negated: bool, env: Env) -> Result<Value> {
        let rel = self.correlated(query, env.scope)?;
        any_row(rel.plan, negated, env.place != Place::Value)
    }

    pub(super) fn in_subquery(
        &mut self,
        left: &ast::Expr,
        query: &ast::Query,
        negated: bool,
        env: Env,
    ) -> Result<Value> {
        let operands = Env { place: Place::Value, ..env };
        let values = match left {
            ast::Expr::Tuple(values) => self.exprs(values, operands)?,
            one => vec![self.expr(one, operands)?],
        };
        let rel = self.correlated(query, env.scope)?;
        // DataFusion's NOT IN allows for nulls only as a whole condition over an independent query.
        let is_plain = if negated {
            env.place == Place::Conjunct && !is_correlated(&rel.plan)
        } else {
            env.place != Place::Value
        };
        let ([value], true) = (values.as_slice(), is_plain) else {
            return self.matches_any(values, Operator::Eq, rel, negated, env);
        };
        let column = only_column(&rel)?;
        let ty = common_type_of([&value.ty, &column.ty], "the two sides of IN")?;
        let plan = match column.ty == ty {
            true => rel.plan,
            false => {
                Rel::projected(rel.plan, vec![Output { name: self.fresh("__in"), value: column.cast(&ty)? }])?
                    .plan
            }
        };
        let value = Box::new(value.clone().cast(&ty)?.expr);
        Ok(Value::boolean(Expr::InSubquery(InSubquery::new(value, subquery(plan), negated))))
    }

    /// `left op ANY (…)` or `left op ALL (…)`, over a query or an array.
    pub(super) fn quantified(
        &mut self,
        left: &ast::Expr,
        op: &BinaryOperator,
        right: &ast::Expr,
        all: bool,
        env: Env,
    ) -> Result<Value> {
        // `x > ALL (…)` is `NOT x <= ANY (…)`.
        let op = comparison(op).and_then(|op| if all { op.negate() } else { Some(op) });
        let op = op.ok_or_else(|| Error::invalid("ANY and ALL need a comparison"))?;
        let operands = Env { place: Place::Value, ..env };
        match right {
            ast::Expr::Subquery(query) if op == Operator::Eq => self.in_subquery(left, query, all, env),
            ast::Expr::Subquery(query) => {
                let (value, rel) = (self.expr(left, operands)?, self.correlated(query, env.scope)?);
                self.matches_any(vec![value], op, rel, all, env)
            }
            array => {
                let mut args = self.exprs([left, array], operands)?;
                let items = crate::types::list_of(args[0].ty.clone());
                if args[1].ty.is_null() && self.parameters.want(array, &items) {
                    args[1] = Value::null(&items)?;
                }

                not(
                    self.defined(&format!("exists($2, item -> $1 {op} item)"), &args, &Default::default())?,
                    all,
                )
            }
        }
    }

    /// True if `values op row` for some row, else NULL if that is unknown for some row, else false.
    fn matches_any(
        &mut self,
        values: Vec<Value>,
        op: Operator,
        rel: Rel,
        negated: bool,
        env: Env,
    ) -> Result<Value> {
        if values.len() != rel.scope.slots.len() {
            return Err(wrong_width(values.len(), &rel));
        }
        for value in &values {
            forbid(&value.expr, "this comparison with a subquery")
                .map_err(|error| error.with_hint("compute it in a WITH query first"))?;
        }
        let (rel, scope) = (self.aliased(rel, "__rows")?, self.with_callers(env.scope));
        let tests = values.iter().zip(&rel.scope.slots).map(|(value, slot)| {
            compare(op, Value::new(as_outer(value.expr.clone(), &scope)?, value.ty.clone()), slot.value())
        });
        let test = connect(Operator::And, tests.collect::<Result<_>>()?)?.expr;
        let filtering = env.place != Place::Value;
        let some_row = |test: Expr| {
            any_row(build(LogicalPlanBuilder::from(rel.plan.clone()).filter(test))?, false, filtering)
        };
        let surely = some_row(test.clone())?;
        if filtering && !negated {
            return Ok(surely);
        }
        let maybe = match (values.as_slice(), rel.scope.slots.as_slice()) {
            // Spelled out, this needs no comparison of every pair of rows.
            ([value], [slot]) => {
                let no_value =
                    value.expr.clone().is_null().and(any_row(rel.plan.clone(), false, filtering)?.expr);
                Value::boolean(no_value.or(some_row(slot.value().expr.is_null())?.expr))
            }
            _ => some_row(test.is_null())?,
        };
        if filtering {
            return Ok(Value::boolean(not(surely, true)?.expr.and(not(maybe, true)?.expr)));
        }
        let unknown = Value::null(&arrow::datatypes::DataType::Boolean)?;
        case(vec![(surely, Value::literal(!negated)), (maybe, unknown)], Some(Value::literal(negated)))
    }
}

pub(super) fn is_correlated(plan: &LogicalPlan) -> bool {
    !plan.all_out_ref_exprs().is_empty()
}

/// Whether `plan` reads the outer query's row. A lateral join inside it reads only its own left side.
fn reads_outer_row(plan: &LogicalPlan) -> bool {
    !matches!(plan, LogicalPlan::Subquery(_))
        && (plan.contains_outer_reference() || plan.inputs().into_iter().any(reads_outer_row))
}

/// The values that are the same in all the rows which `plan` gives for one outer row.
///
/// DataFusion applies a subquery's correlation after its windows, which must therefore be partitioned by these.
pub(super) fn ties(plan: &LogicalPlan) -> Result<Vec<Expr>> {
    let untied = || {
        Error::unsupported(
            "a window function or DISTINCT ON over rows correlated in this way is not supported",
        )
        .with_hint("tie them to the outer query by equalities in the same SELECT's WHERE, or write a join")
    };
    let filter = match plan {
        LogicalPlan::Filter(filter) if !reads_outer_row(&filter.input) => filter,
        _ if reads_outer_row(plan) => return Err(untied()),
        _ => return Ok(Vec::new()),
    };
    let mut found = Vec::new();
    for condition in split_conjunction(&filter.predicate) {
        if !condition.contains_outer() || !condition.any_column_refs() {
            continue;
        }
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) =
            condition
        else {
            return Err(untied());
        };
        let (inner, outer) = if left.contains_outer() { (right, left) } else { (left, right) };
        if inner.contains_outer() || outer.any_column_refs() {
            return Err(untied());
        }
        found.push(Expr::clone(inner));
    }
    Ok(found)
}

/// The rows and their order, if `plan` ends in `LIMIT 1`, which DataFusion cannot decorrelate.
fn first_row_of(plan: &LogicalPlan) -> Option<(LogicalPlan, Vec<SortExpr>)> {
    let LogicalPlan::Limit(limit) = plan else { return None };
    if limit.skip.is_some() || limit.fetch.as_deref() != Some(&lit(1_i64)) {
        return None;
    }
    let sorted = match limit.input.as_ref() {
        LogicalPlan::Projection(outer) if matches!(*outer.input, LogicalPlan::Sort(_)) => {
            outer.input.as_ref()
        }
        other => other,
    };
    Some(match sorted {
        LogicalPlan::Sort(sort) => (sort.input.as_ref().clone(), sort.expr.clone()),
        other => (other.clone(), Vec::new()),
    })
}

/// The value of one aggregate over all rows of `plan`.
fn aggregated(plan: LogicalPlan, call: Value) -> Result<Value> {
    let plan = build(LogicalPlanBuilder::from(plan).aggregate(Vec::<Expr>::new(), [call.expr]))?;
    Ok(Value::new(Expr::ScalarSubquery(subquery(plan)), call.ty))
}

/// DataFusion plans `EXISTS` only in a filter, so elsewhere the rows are counted.
fn any_row(plan: LogicalPlan, negated: bool, filtering: bool) -> Result<Value> {
    if filtering {
        return Ok(Value::boolean(Expr::Exists(Exists::new(subquery(plan), negated))));
    }
    let count = Value::new(count_udaf().call(vec![lit(1_i64)]), arrow::datatypes::DataType::Int64);
    not(Value::boolean(aggregated(plan, count)?.expr.gt(lit(0_i64))), negated)
}

/// `expr` as a subquery would have to spell it.
pub(super) fn as_outer(expr: Expr, scope: &Scope) -> Result<Expr> {
    use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
    let outer = |expr: Expr| match scope.slots.iter().find(|slot| expr.try_as_col() == Some(&slot.column)) {
        Some(slot) => {
            let field = arrow::datatypes::Field::new(&slot.column.name, slot.ty.clone(), true);
            Ok(Transformed::yes(Expr::OuterReferenceColumn(Arc::new(field), slot.column.clone())))
        }
        None => Ok(Transformed::no(expr)),
    };
    crate::error::Ours::ours(expr.transform_up(outer).data())
}

fn only_column(rel: &Rel) -> Result<Value> {
    match rel.scope.slots.as_slice() {
        [only] => Ok(only.value()),
        _ => Err(wrong_width(1, rel)),
    }
}

fn wrong_width(wanted: usize, rel: &Rel) -> Error {
    Error::invalid(format!("the subquery gives {} columns where {wanted} can be used", rel.scope.slots.len()))
}
