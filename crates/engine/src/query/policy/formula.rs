//! Binding the SQL of a row policy or mask to a table's columns, by their ids.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema as ArrowSchema};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::prelude::ident;
use sqlparser::ast;
use vatn_base::{Error, Result};
use vatn_catalog::Object;
use vatn_dialect::{Given, Relation};
use vatn_table::{Field, FieldId, Schema};

use super::lookup::with_answers;
use super::sealed::{self, Typed};
use crate::Lift;
use crate::query::KeptFunction;
use crate::session::Session;
use crate::session::access::Formula;
use crate::syntax::{Fragment, Running};

/// What a formula's query calls the table.
pub(super) const ROW: &str = "__vatn_row";

pub(crate) type Sources = Vec<(Relation, Arc<dyn TableProvider>)>;

/// The columns with these ids, under these names.
pub(super) fn renamed(schema: &Schema, columns: &BTreeMap<String, FieldId>) -> Result<Vec<Field>> {
    let field = |(name, id): (&String, &FieldId)| match schema.fields.iter().find(|field| field.id == *id) {
        Some(field) => Ok(Field { name: name.clone(), ..field.clone() }),
        None => Err(Error::not_found(format!("it reads the column {name}, which is not there"))),
    };
    columns.iter().map(field).collect()
}

pub(super) fn all_columns(schema: &Schema) -> BTreeMap<String, FieldId> {
    schema.fields.iter().map(|field| (field.name.clone(), field.id)).collect()
}

fn query_of(formula: &Formula, is_condition: bool) -> Result<Box<ast::Query>> {
    let (from, own) =
        (format!("FROM {ROW} AS `{}`", formula.alias.replace('`', "``")), Fragment::of(&formula.sql)?);
    match is_condition {
        true => Fragment::of(&format!("SELECT 1 {from} WHERE"))?.group(&own),
        false => Fragment::of("SELECT")?.group(&own).sql(&format!("AS __vatn_value {from}"))?,
    }
    .query("")
}

/// The one expression that the plan works out for each row, and the row's schema.
fn expression_of(mut plan: &LogicalPlan) -> Result<(Expr, DFSchemaRef)> {
    loop {
        let (expr, input) = match plan {
            LogicalPlan::Projection(one) if one.expr.len() == 1 => (&one.expr[0], &one.input),
            LogicalPlan::Filter(filter) => (&filter.predicate, &filter.input),
            _ => return Err(Error::invalid("it must give one value for each row, from that row alone")),
        };
        if let LogicalPlan::TableScan(scan) = &**input {
            return Ok((expr.clone().unalias(), scan.projected_schema.clone()));
        }
        plan = input;
    }
}

/// The names of the columns that a plan reads from one of its tables.
fn columns_read(plan: &LogicalPlan, table: &Arc<dyn TableProvider>) -> Result<HashSet<String>> {
    let (mut names, mut columns) = (Vec::new(), Vec::new());
    let visited = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && source_as_provider(&scan.source).is_ok_and(|own| Arc::ptr_eq(&own, table))
        {
            names.push(scan.table_name.clone());
        }
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = expr {
                    columns.push(column.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    visited.lift()?;
    columns.retain(|column| column.relation.as_ref().is_some_and(|relation| names.contains(relation)));
    Ok(columns.into_iter().map(|column| column.name).collect())
}

/// Leaves, of the columns of each given table, those that the plan reads.
fn narrow(
    plan: &LogicalPlan,
    lists: Vec<&mut BTreeMap<String, FieldId>>,
    functions: &mut [KeptFunction],
    given: &Given,
) -> Result<()> {
    for (columns, (_, source)) in lists.into_iter().zip(&given.tables) {
        let read = columns_read(plan, source)?;
        columns.retain(|name, _| read.contains(name));
    }
    functions.iter_mut().zip(&given.routines).try_for_each(|(kept, (_, routine))| {
        let lists = kept.tables.iter_mut().map(|lookup| &mut lookup.columns).collect();
        narrow(plan, lists, &mut kept.callees, &routine.given)
    })
}

/// A formula as an expression over the names that it has for the table's columns.
struct Bound<'a> {
    state: Cow<'a, SessionState>,
    expr: Expr,
    row: DFSchemaRef,
    /// For each of the row's columns, the same in terms of the table's.
    columns: Vec<Typed>,
}

impl Bound<'_> {
    fn on_table(&self, expr: Expr) -> Result<Expr> {
        let replace = |expr: Expr| match expr.try_as_col() {
            Some(column) => Ok(Transformed::yes(self.columns[self.row.index_of_column(column)?].0.clone())),
            None => Ok(Transformed::no(expr)),
        };
        expr.transform_up(replace).data().lift()
    }

    fn sealed(&self, name: &str, what: &str, expr: Expr, returns: DataType) -> Result<Expr> {
        let read = expr.column_refs();
        let used =
            Vec::from_iter((0..self.columns.len()).filter(|at| read.contains(&self.row.columns()[*at])));
        let fields = used.iter().map(|at| self.row.field(*at).as_ref().clone().with_nullable(true));
        let own =
            DFSchema::try_from_qualified_schema(ROW, &ArrowSchema::new(Vec::from_iter(fields))).lift()?;
        let physical = self.state.create_physical_expr(expr, &own).lift()?;
        let arguments = used.iter().map(|at| self.columns[*at].clone()).collect();
        Ok(sealed::evaluated(name, what, (physical, own.inner().clone()), arguments, returns))
    }
}

impl Session {
    /// The query, and all that it reads. The table itself comes first, with no rows.
    async fn formula_sources(
        &mut self,
        formula: &Formula,
        schema: &Schema,
        is_condition: bool,
    ) -> Result<(Box<ast::Query>, Given)> {
        let fields = renamed(schema, &formula.columns)?;
        let fields =
            fields.iter().map(|field| field.query_field(&formula.zone)).collect::<Result<Vec<_>>>()?;
        let row = Arc::new(EmptyTable::new(Arc::new(ArrowSchema::new(fields))));
        let mut sources: Sources = vec![(Relation::Table { name: vec![ROW.to_owned()], at: None }, row)];
        sources.extend(self.lookups(&formula.author, &formula.tables).await?);
        let routines = self.kept_routines(&formula.functions, &formula.author, &formula.zone).await?;
        Ok((query_of(formula, is_condition)?, Given { tables: sources, routines }))
    }

    async fn bind(&mut self, formula: &Formula, schema: &Schema, is_condition: bool) -> Result<Bound<'_>> {
        let (query, sources) = self.formula_sources(formula, schema, is_condition).await?;
        let mut state = Cow::Borrowed(&self.state);
        if formula.zone != self.zone() {
            state.to_mut().config_mut().options_mut().execution.time_zone = Some(formula.zone.clone());
            let options = state.config_options().clone();
            state.to_mut().execution_props_mut().config_options = Some(options);
        }
        let (expr, row) = expression_of(&vatn_dialect::plan_query_given(&state, &query, "", &sources)?)?;
        if expr.is_volatile() {
            return Err(Error::invalid("it must give the same value each time"));
        }
        let expr = with_answers(expr, &state).await?;
        let context = SimplifyContext::builder()
            .with_schema(row.clone())
            .with_config_options(state.config_options().clone())
            .with_query_execution_start_time(state.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        let expr = simplifier.simplify(simplifier.coerce(expr, &row).lift()?).lift()?;
        let mut columns = Vec::new();
        for (id, own) in formula.columns.values().zip(row.fields()) {
            let field = schema.field(*id).ok_or_else(|| Error::internal("a formula has lost a column"))?;
            let (column, ty) = (ident(&field.name), own.data_type().clone());
            let is_alike = field.ty.query_type(self.zone())? == ty;
            columns.push((if is_alike { column } else { cast(column, ty.clone()) }, ty));
        }
        Ok(Bound { state, expr, row, columns })
    }

    /// The conditions over a table's columns that together are the formula.
    pub(super) async fn condition(
        &mut self,
        formula: &Formula,
        schema: &Schema,
        what: &str,
    ) -> Result<Vec<Expr>> {
        let bound = self.bind(formula, schema, true).await?;
        let part = |part: Expr| match sealed::cannot_fail(&part, &bound.row) {
            true => bound.on_table(part),
            false => bound.sealed("row_policy", what, part, DataType::Boolean),
        };
        split_conjunction_owned(bound.expr.clone()).into_iter().map(part).collect()
    }

    /// The formula's value over a table's columns, as a column of this name and type would store it.
    pub(super) async fn mask(
        &mut self,
        formula: &Formula,
        schema: &Schema,
        (name, ty): (&str, &DataType),
        what: &str,
    ) -> Result<Expr> {
        let bound = self.bind(formula, schema, false).await?;
        let from = bound.expr.get_type(&bound.row).lift()?;
        bound.sealed("mask", what, vatn_dialect::assign(bound.expr.clone(), &from, name, ty)?, ty.clone())
    }

    /// Checks the SQL of a row policy on a table, or of the mask of one of its fields, and notes what it reads.
    pub fn formula<'a>(
        &'a mut self,
        table: &'a Object,
        sql: &'a str,
        mask_of: Option<FieldId>,
    ) -> Running<'a, Formula> {
        Box::pin(async move {
            let schema = self.transaction.table(table).await?.metadata.schema().clone();
            let mut formula = Formula {
                sql: sql.to_owned(),
                alias: table.name.clone(),
                columns: all_columns(&schema),
                tables: Vec::new(),
                functions: Vec::new(),
                zone: self.zone().to_owned(),
                author: self.principal.clone(),
            };
            let query = query_of(&formula, true)?;
            (formula.tables, formula.functions) =
                (self.lookups_of(&query).await?, self.keep_functions(&query).await?);
            let (query, given) = self.formula_sources(&formula, &schema, mask_of.is_none()).await?;
            let plan = vatn_dialect::plan_query_given(&self.state, &query, "", &given)?;
            let lists = formula.tables.iter_mut().map(|lookup| &mut lookup.columns);
            narrow(
                &plan,
                [&mut formula.columns].into_iter().chain(lists).collect(),
                &mut formula.functions,
                &given,
            )?;
            match mask_of.and_then(|id| schema.field(id)) {
                Some(field) => {
                    let ty = field.ty.query_type(self.zone())?;
                    self.mask(&formula, &schema, (&field.name, &ty), "the mask").await.map(drop)?;
                }
                None => self.condition(&formula, &schema, "the policy").await.map(drop)?,
            }
            Ok(formula)
        })
    }
}
