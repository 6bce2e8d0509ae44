//! The subqueries of a policy, such as one on a table of who may see what.
//!
//! They are answered before the table is scanned, so the policy becomes a list of values, which prunes. They read
//! the latest commit, whatever the reader does, and with the rights of the policy's author.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, LogicalPlanBuilder, Operator, lit};
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;
use vatn_base::{Error, Result, quote_name};
use vatn_catalog::{CommitNumber, Family, Kind, ObjectId};
use vatn_dialect::Relation;
use vatn_table::Schema;

use super::formula::{ROW, Sources, all_columns, renamed};
use crate::Lift;
use crate::scan::TableScan;
use crate::session::access::Lookup;
use crate::session::{Action, Resource, Session};
use crate::syntax::{Running, spell};

/// The most different values that one subquery may give.
const MOST_VALUES: usize = 100_000;

impl Session {
    /// The tables that a formula which is being written reads, or a function that it calls.
    pub(crate) async fn lookups_of(&mut self, query: &sqlparser::ast::Query) -> Result<Vec<Lookup>> {
        let mut tables = Vec::new();
        for relation in vatn_dialect::relations(query, &|_| true)? {
            match relation {
                Relation::Table { name, .. } if name == [ROW] => {}
                Relation::Table { name, at: None } => tables.push(self.lookup(name).await?),
                Relation::Table { name, .. } => {
                    return Err(Error::unsupported(format!("it cannot read {} in the past", spell(&name))));
                }
                Relation::Function { name, .. } => {
                    return Err(Error::unsupported(format!("it cannot read {}", quote_name(&name))));
                }
            }
        }
        Ok(tables)
    }

    async fn lookup(&mut self, name: Vec<String>) -> Result<Lookup> {
        let (full, object) = self.open_object(Family::Relation, &name, Action::Read).await?;
        if object.kind != Kind::Table {
            return Err(Error::unsupported(format!("it cannot read {full}, which is not a table")));
        }
        crate::external::refuse_external(&object, &full, "a policy's subquery")?;
        let columns = all_columns(self.transaction.table(&object).await?.metadata.schema());
        Ok(Lookup { name, id: object.id.to_string(), columns })
    }

    pub(crate) fn lookups<'a>(&'a mut self, author: &'a str, tables: &'a [Lookup]) -> Running<'a, Sources> {
        Box::pin(async move {
            if tables.is_empty() {
                return Ok(Vec::new());
            }
            let reader = self.act_as(author).await?;
            let mut sources = Ok(Vec::new());
            for lookup in tables {
                let relation = Relation::Table { name: lookup.name.clone(), at: None };
                let scan = self.latest_scan(lookup).await;
                sources = sources.and_then(|all| Ok([all, vec![(relation, Arc::new(scan?) as _)]].concat()));
            }
            self.read_as(reader);
            sources
        })
    }

    async fn latest_scan(&mut self, lookup: &Lookup) -> Result<TableScan> {
        let name = spell(&lookup.name);
        let gone = || Error::not_found(format!("it reads the table {name}, which is not there"));
        let (catalog, _) = self.transaction.catalog().await?.ok_or_else(gone)?;
        let id = ObjectId(lookup.id.parse().map_err(|_| gone())?);
        let object = catalog.object(CommitNumber::LATEST, id).await?.ok_or_else(gone)?;
        // An endpoint lends the author nothing.
        if self.own_refusal(Action::Read, Resource::Object(&object)).await?.is_some() {
            return Err(Error::denied(format!(
                "it reads the table {name}, which its author may no longer read"
            )));
        }
        let table = self.lake.load_table(&object).await?;
        let schema =
            Schema { fields: renamed(table.metadata.schema(), &lookup.columns)?, ..Schema::default() };
        let mut scan =
            TableScan::new(self, &name, &table, Arc::new(schema), table.metadata.current_snapshot_id)?;
        scan.origin = Some((id, Some(vatn_table::MAIN.to_owned())));
        Ok(scan)
    }
}

/// The values in a plan's first column, of which there may be `most`.
async fn values_of(plan: &LogicalPlan, most: usize, state: &SessionState) -> Result<Vec<Expr>> {
    if !plan.all_out_ref_exprs().is_empty() {
        return Err(Error::unsupported("a subquery that reads the table's row in this way is not supported")
            .with_hint("write column IN (SELECT …), or EXISTS with one equality between the two tables"));
    }
    let physical = state.create_physical_plan(plan).await.lift()?;
    let (mut batches, mut values) = (execute_stream(physical, state.task_ctx()).lift()?, Vec::new());
    while let Some(batch) = batches.try_next().await.lift()? {
        if values.len() + batch.num_rows() > most {
            return Err(Error::denied(format!(
                "a subquery gives more than {}",
                crate::counted(most as u64, "value")
            )));
        }
        for row in 0..batch.num_rows() {
            values.push(lit(ScalarValue::try_from_array(batch.column(0), row).lift()?));
        }
    }
    Ok(values)
}

async fn among(value: Expr, plan: LogicalPlan, state: &SessionState) -> Result<Expr> {
    let different = LogicalPlanBuilder::from(plan).distinct().and_then(LogicalPlanBuilder::build).lift()?;
    let values = values_of(&different, MOST_VALUES, state).await?;
    Ok(if values.is_empty() { lit(false) } else { value.in_list(values, false) })
}

/// For rows that one equality ties to the outer row: its outer side, and the plan that gives its inner side.
fn tied_by_equality(mut plan: &LogicalPlan) -> Option<(Expr, LogicalPlan)> {
    while let LogicalPlan::Projection(projection) = plan {
        plan = &projection.input;
    }
    let LogicalPlan::Filter(filter) = plan else { return None };
    let tests = split_conjunction(&filter.predicate).into_iter().cloned();
    let (tied, own): (Vec<_>, Vec<_>) = tests.partition(Expr::contains_outer);
    let [Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right })] = tied.as_slice() else {
        return None;
    };
    let (outer, inner) = if left.contains_outer() { (left, right) } else { (right, left) };
    if outer.any_column_refs() || inner.contains_outer() {
        return None;
    }
    let outer = Expr::clone(outer).transform_up(|expr| match expr {
        Expr::OuterReferenceColumn(_, column) => Ok(Transformed::yes(Expr::Column(column))),
        other => Ok(Transformed::no(other)),
    });
    let rows = LogicalPlanBuilder::from(filter.input.clone()).filter(conjunction(own).unwrap_or(lit(true)));
    Some((outer.ok()?.data, rows.ok()?.project([Expr::clone(inner)]).ok()?.build().ok()?))
}

async fn answer(subquery: &Expr, state: &SessionState) -> Result<Expr> {
    let (found, negated) = match subquery {
        Expr::InSubquery(test) => {
            let rows = LogicalPlan::clone(&test.subquery.subquery);
            (among(Expr::clone(&test.expr), rows, state).await?, test.negated)
        }
        Expr::Exists(test) => match tied_by_equality(&test.subquery.subquery) {
            Some((outer, rows)) => (among(outer, rows, state).await?.is_true(), test.negated),
            None => {
                let rows = LogicalPlanBuilder::from(test.subquery.subquery.clone()).limit(0, Some(1));
                let one = rows.and_then(|rows| rows.project([lit(true)])?.build()).lift()?;
                (lit(!values_of(&one, 1, state).await?.is_empty()), test.negated)
            }
        },
        Expr::ScalarSubquery(rows) => {
            let null = ScalarValue::try_new_null(rows.subquery.schema().field(0).data_type()).lift()?;
            (values_of(&rows.subquery, 1, state).await?.pop().unwrap_or(lit(null)), false)
        }
        _ => return Err(Error::unsupported("a subquery of this shape is not supported")),
    };
    Ok(if negated { Expr::Not(Box::new(found)) } else { found })
}

fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::InSubquery(_) | Expr::Exists(_) | Expr::ScalarSubquery(_) | Expr::SetComparison(_))
}

/// `expr` with each subquery's answer in its place.
pub(super) fn with_answers(mut expr: Expr, state: &SessionState) -> Running<'_, Expr> {
    Box::pin(async move {
        loop {
            let mut next = None;
            let found = expr.apply(|expr| {
                next = Some(expr).filter(|expr| is_subquery(expr)).cloned();
                Ok(if next.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
            });
            found.lift()?;
            let Some(subquery) = next else { return Ok(expr) };
            let answer = answer(&subquery, state).await?;
            let replace = |expr: Expr| match expr == subquery {
                true => Ok(Transformed::new(answer.clone(), true, TreeNodeRecursion::Jump)),
                false => Ok(Transformed::no(expr)),
            };
            expr = expr.transform_down(replace).data().lift()?;
        }
    })
}
