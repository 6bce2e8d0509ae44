//! `INSERT INTO` a database's table, which that database commits.

use datafusion::logical_expr::LogicalPlan;
use sqlparser::ast;
use vatn_base::{Error, Result};
use vatn_table::{Field, Schema};

use super::values::{is_default, plan_values};
use super::{Given, align};
use crate::provenance::Derivation;
use crate::session::Session;
use crate::transaction::OpenForeign;

/// Adds the rows of `plan`, which has the table's columns at these positions.
pub(super) async fn insert(
    session: &mut Session,
    open: &OpenForeign,
    plan: &LogicalPlan,
    positions: &[usize],
) -> Result<u64> {
    let columns = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
    let target = session.source_for(&open.object, None, None);
    session.derive(Derivation { target, branch: None, plan: Some(plan), columns, pipe: None }).await?;
    open.table.insert(positions, session.stream(plan).await?).await
}

/// The rows of `query`, and the positions among `fields` of their columns. The database fills in the others.
pub(super) async fn rows(
    session: &mut Session,
    fields: Vec<Field>,
    query: &ast::Query,
    given: Given<'_>,
) -> Result<(LogicalPlan, Vec<usize>)> {
    if let ast::SetExpr::Values(values) = query.body.as_ref()
        && values.rows.iter().any(|row| row.iter().any(is_default))
    {
        return Err(Error::unsupported("DEFAULT is not supported in a database's table").with_hint(
            "list the other columns after the table's name, and the database gives this one its default",
        ));
    }
    let position = |name: &String| {
        Field::position(&fields, name).ok_or_else(|| {
            Error::not_found(format!("the table has no column {name}"))
                .suggest(name, fields.iter().map(|f| &f.name))
        })
    };
    let (positions, planned) = match given {
        Given::InOrder => ((0..fields.len()).collect(), None),
        Given::Listed(names) => (names.iter().map(position).collect::<Result<Vec<_>>>()?, None),
        Given::ByName => {
            let plan = session.plan_query(query).await?;
            (
                plan.schema().fields().iter().map(|field| position(field.name())).collect::<Result<_>>()?,
                Some(plan),
            )
        }
    };
    let targets: Vec<_> = positions.iter().map(|at| &fields[*at]).collect();
    if let Some(twice) = (1..positions.len()).find(|at| positions[..*at].contains(&positions[*at])) {
        return Err(Error::invalid(format!("column {} is given twice", targets[twice].name)));
    }
    let plan = match planned {
        Some(plan) => plan,
        None => match plan_values(session, query, &targets).await? {
            Some(plan) => plan,
            None => session.plan_query(query).await?,
        },
    };
    let schema = Schema::new(targets.into_iter().cloned().collect());
    let given = if matches!(given, Given::ByName) { given } else { Given::InOrder };
    Ok((align(plan, &schema, &given, &[], session.zone())?, positions))
}
