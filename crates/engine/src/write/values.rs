//! `INSERT … VALUES`, in which each value is converted straight to its column's type.
//!
//! As a query, `VALUES ('007'), (1)` would first make both numbers. So values of different kinds are
//! planned in columns of their own, converted, and only then put together.

use datafusion::logical_expr::{Case, Expr, LogicalPlan, LogicalPlanBuilder};
use sqlparser::ast;
use vatn_base::{Result, quote_text};
use vatn_dialect::{Parameter, Parameters};
use vatn_table::{Field, Type};

use super::{columns_of, stored_as};
use crate::Lift;
use crate::session::Session;
use crate::syntax::parse_text;

/// What tells apart values that could have different types. NULL has no kind.
fn kind(value: &ast::Expr) -> Option<String> {
    Some(match value {
        ast::Expr::Nested(inner) | ast::Expr::UnaryOp { expr: inner, .. } => return kind(inner),
        ast::Expr::Value(literal) => match &literal.value {
            ast::Value::Null => return None,
            ast::Value::Number(digits, _) if digits.contains(['e', 'E']) => "exponent".to_owned(),
            ast::Value::Number(digits, _) => {
                let scale = digits.split_once('.').map(|(_, fraction)| fraction.len());
                format!("{scale:?}{}", digits.trim_start_matches(|c: char| !c.is_alphabetic()))
            }
            other => format!("{:?}", std::mem::discriminant(other)),
        },
        ast::Expr::TypedString(ast::TypedString { data_type, .. }) | ast::Expr::Cast { data_type, .. } => {
            data_type.to_string()
        }
        ast::Expr::Function(call) => call.name.to_string(),
        other => format!("{:?}", std::mem::discriminant(other)),
    })
}

pub(super) fn is_default(value: &ast::Expr) -> bool {
    matches!(value, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

/// SQL for `'{1,2}'`, which is how PostgreSQL's drivers write an array, if its column is one.
fn array_text(value: &ast::Expr, column: &Field) -> Option<String> {
    match (value, &column.ty) {
        (ast::Expr::Nested(inner), _) => array_text(inner, column),
        (ast::Expr::Value(literal), Type::List(element)) => {
            let ast::Value::SingleQuotedString(text) = &literal.value else { return None };
            let items = vatn_dialect::array_items(text)?;
            let items: Vec<_> =
                items.iter().map(|item| item.as_deref().map_or("NULL".to_owned(), quote_text)).collect();
            match element.ty {
                _ if items.is_empty() => Some("array()".to_owned()),
                // Their text would be taken for the bytes themselves.
                Type::Binary | Type::Fixed(_) => None,
                _ => Some(format!("CAST(array({}) AS ARRAY<STRING>)", items.join(", "))),
            }
        }
        _ => None,
    }
}

/// The rows of `query` for the columns `targets`, or `None` unless it is a plain `VALUES` of that width.
pub(super) async fn plan_values(
    session: &mut Session,
    query: &ast::Query,
    targets: &[&Field],
) -> Result<Option<LogicalPlan>> {
    let ast::SetExpr::Values(values) = query.body.as_ref() else { return Ok(None) };
    if query.order_by.is_some() || values.rows.iter().any(|row| row.len() != targets.len()) {
        return Ok(None);
    }
    let (mut query, parameters) = (query.clone(), Parameters::of(&session.state));
    let ast::SetExpr::Values(values) = query.body.as_mut() else { return Ok(None) };
    // For each target, the kind and the place of each of its columns. The first is its own place.
    let mut places: Vec<Vec<(Option<String>, usize)>> =
        (0..targets.len()).map(|own| vec![(None, own)]).collect();
    let (mut width, null) = (targets.len(), ast::Expr::value(ast::Value::Null));
    for row in &mut values.rows {
        for (own, (field, known)) in targets.iter().zip(&mut places).enumerate() {
            if is_default(&row[own]) {
                row[own] = parse_text(&field.default_sql(), |syntax| syntax.expr())?;
            }
            if let Some(array) = array_text(&row[own], field) {
                row[own] = parse_text(&array, |syntax| syntax.expr())?;
            }
            parameters.want(&row[own], &field.ty.query_type(session.zone())?);
            let kind = match parameters.get(&row[own]) {
                Some(Parameter::Value(value)) => Some(format!("parameter {}", value.data_type())),
                _ => kind(&row[own]),
            };
            let Some(kind) = kind else { continue };
            known[0].0.get_or_insert_with(|| kind.clone());
            let found =
                known.iter().find(|(other, _)| other.as_ref() == Some(&kind)).map(|(_, place)| *place);
            if found.is_none() {
                known.push((Some(kind), width));
                width += 1;
            }
            row.resize(width, null.clone());
            row.swap(own, found.unwrap_or(width - 1));
        }
    }
    values.rows.iter_mut().for_each(|row| row.resize(width, null.clone()));
    let plan = session.plan_query(&query).await?;
    let (columns, mut outputs) = (columns_of(&plan), Vec::new());
    for (own, (field, known)) in targets.iter().zip(&places).enumerate() {
        let stored = |place: usize| {
            stored_as(columns[place].clone(), &plan, field, session.zone(), false).map(Box::new)
        };
        let others = known[1..]
            .iter()
            .map(|(_, place)| Ok((Box::new(columns[*place].clone().is_not_null()), stored(*place)?)));
        let others = others.collect::<Result<Vec<_>>>()?;
        let output = if others.is_empty() {
            *stored(own)?
        } else {
            Expr::Case(Case::new(None, others, Some(stored(own)?)))
        };
        outputs.push(output.alias(format!("value{own}")));
    }
    LogicalPlanBuilder::from(plan).project(outputs).and_then(LogicalPlanBuilder::build).map(Some).lift()
}
