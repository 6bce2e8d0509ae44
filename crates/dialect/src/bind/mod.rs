//! Turns a query's syntax tree into a logical plan.
//!
//! Users' names live in a [`Scope`] and match without regard to case. The plan has names of its
//! own, made unique, which are swapped for the users' at the very top.

mod call;
mod expr;
mod from;
mod generator;
mod grouping;
mod join;
mod literal;
mod naming;
mod pivot;
mod query;
mod routine;
mod scope;
mod select;
mod sets;
mod subquery;
mod window;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, ScalarValue, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::FieldMetadata;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use sqlparser::ast;
use sqlparser::tokenizer::Span;
use vatn_base::{Error, Result};

pub(crate) use self::generator::is_generator;
use self::query::Cte;
pub use self::routine::{Signature, check_routine};
use self::scope::{Env, Rel, Scope};
use crate::error::Ours;
use crate::functions::Context;
use crate::relations::Relation;
use crate::routines::Given;

/// Field metadata that keeps a column out of `*` and natural joins.
const HIDDEN: &str = "vatn.hidden";

/// The unoptimised plan of `query` over `sources`, which are its [`crate::relations`].
///
/// `sql` is the text that the query was parsed from, for pointing at errors.
pub fn plan_query(
    state: &SessionState,
    query: ast::Query,
    sql: &str,
    sources: &[(Relation, Arc<dyn TableProvider>)],
) -> Result<LogicalPlan> {
    with_users_names(Binder::new(state, sql, sources, &Given::default()).query(&query)?)
}

/// The same for a query that may call users' functions, which are its [`crate::calls`].
pub fn plan_query_given(
    state: &SessionState,
    query: &ast::Query,
    sql: &str,
    given: &Given,
) -> Result<LogicalPlan> {
    with_users_names(Binder::new(state, sql, &given.tables, given).query(query)?)
}

/// The value of an expression that reads no column.
pub fn evaluate(state: &SessionState, expr: &ast::Expr) -> Result<ScalarValue> {
    let nothing = Given::default();
    let mut binder = Binder::new(state, "", &[], &nothing);
    let value = binder.expr(expr, Env::new(&Scope::default()))?;
    binder.context.constant(value).map_err(|error| match error.kind() {
        vatn_base::ErrorKind::Data => error,
        _ => Error::invalid(format!("{expr} is not a constant")),
    })
}

struct Binder<'a> {
    context: Context<'a>,
    parameters: Arc<crate::Parameters>,
    sql: &'a str,
    sources: &'a [(Relation, Arc<dyn TableProvider>)],
    given: &'a Given,
    frame: Option<routine::Frame>,
    /// How many calls of users' functions have been put in place.
    calls: usize,
    ctes: Vec<Cte>,
    /// What the enclosing queries can see, innermost last.
    outer: Vec<Scope>,
    taken: HashSet<String>,
    /// Whether the error on its way out already shows its place.
    located: bool,
    depth: usize,
}

impl<'a> Binder<'a> {
    fn new(
        state: &'a SessionState,
        sql: &'a str,
        sources: &'a [(Relation, Arc<dyn TableProvider>)],
        given: &'a Given,
    ) -> Self {
        let context = Context::new(state);
        Self {
            context,
            parameters: crate::Parameters::of(state),
            sql,
            sources,
            given,
            frame: None,
            calls: 0,
            ctes: Vec::new(),
            outer: Vec::new(),
            taken: HashSet::new(),
            located: false,
            depth: 0,
        }
    }

    /// A name that the plan has not used yet, for a table or a computed column.
    fn fresh(&mut self, name: &str) -> String {
        unused(name, &mut self.taken)
    }

    /// Points at the innermost place that has one.
    fn locate(&mut self, error: Error, span: Span) -> Error {
        if self.located || span.start.line == 0 {
            return error;
        }
        self.located = true;
        error.pointing_at(self.sql, span.start.line as usize, span.start.column as usize)
    }
}

fn unused(name: &str, taken: &mut HashSet<String>) -> String {
    let mut candidate = name.to_owned();
    let mut number = 1;
    while !taken.insert(candidate.clone()) {
        number = if number < 9 { number + 1 } else { taken.len().max(number + 1) };
        candidate = format!("{name}_{number}");
    }
    candidate
}

/// Fails with the name of the first clause that is present.
fn refuse(clauses: &[(bool, &str)]) -> Result<()> {
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, name)) => Err(Error::unsupported(format!("{name} is not supported"))),
        None => Ok(()),
    }
}

fn project(plan: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    datafusion::logical_expr::Projection::try_new(exprs, Arc::new(plan)).map(LogicalPlan::Projection).ours()
}

/// Adds columns to those that `plan` has.
fn extend(plan: LogicalPlan, more: Vec<Expr>) -> Result<LogicalPlan> {
    if more.is_empty() {
        return Ok(plan);
    }
    let exprs = plan.schema().columns().into_iter().map(Expr::Column).chain(more).collect();
    project(plan, exprs)
}

fn build(builder: datafusion::common::Result<LogicalPlanBuilder>) -> Result<LogicalPlan> {
    builder.and_then(LogicalPlanBuilder::build).ours()
}

fn with_users_names(Rel { plan, scope }: Rel) -> Result<LogicalPlan> {
    let schema: &DFSchema = plan.schema();
    let is_hidden =
        |index: usize| schema.field(index).metadata().get(HIDDEN).is_some_and(|flag| flag == "true");
    let is_ready = |(index, slot): (usize, &scope::Slot)| slot.column.name == slot.name && !is_hidden(index);
    if scope.slots.iter().enumerate().all(is_ready) {
        return Ok(plan);
    }
    let exprs = scope.slots.iter().enumerate().map(|(index, slot)| {
        // DataFusion allows a name twice only under different qualifiers.
        let repeated = scope.slots.iter().filter(|other| other.name == slot.name).count() > 1;
        let qualifier = repeated.then(|| TableReference::bare(format!("_{index}")));
        let shown = is_hidden(index)
            .then(|| FieldMetadata::from(HashMap::from([(HIDDEN.to_owned(), "false".to_owned())])));
        Expr::Column(slot.column.clone()).alias_qualified_with_metadata(qualifier, &slot.name, shown)
    });
    let exprs = exprs.collect();
    project(plan, exprs)
}
