//! Finding the columns in an expression's text, so that it can be spelled again after they are renamed.

use std::ops::{ControlFlow, Range};

use sqlparser::ast::{self, Expr, Ident};
use sqlparser::tokenizer::Location;
use vatn_base::{Error, Result, same_name};
use vatn_table::Schema;

use super::check::{Column, Piece};

/// Their answers are the writer's, and a check is the same for all.
const OF_THE_SESSION: [&str; 6] =
    ["current_user", "session_user", "user", "current_catalog", "current_database", "current_schema"];

fn offset(text: &str, at: Location) -> usize {
    let line: usize = text.split_inclusive('\n').take(at.line.saturating_sub(1) as usize).map(str::len).sum();
    let column = text[line..].char_indices().nth(at.column.saturating_sub(1) as usize);
    column.map_or(text.len(), |(offset, _)| line + offset)
}

/// The dotted names in an expression, but for lambdas' parameters.
fn names(expr: &Expr) -> Result<Vec<Vec<Ident>>> {
    let (mut names, mut parameters) = (Vec::new(), Vec::new());
    let refused = ast::visit_expressions(expr, |expr| {
        match expr {
            Expr::Identifier(name) => names.push(vec![name.clone()]),
            Expr::CompoundIdentifier(parts) => names.push(parts.clone()),
            Expr::Lambda(lambda) => parameters.extend(lambda.params.iter().map(ToString::to_string)),
            Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => {
                let hint = "to look in another table, write EXPECT (columns) REFERENCES table (columns)";
                return ControlFlow::Break(
                    Error::unsupported("a subquery is not supported in a check").with_hint(hint),
                );
            }
            Expr::Function(call)
                if OF_THE_SESSION.iter().any(|name| same_name(name, &call.name.to_string())) =>
            {
                let error = Error::invalid(format!("a check cannot use {}", call.name));
                return ControlFlow::Break(error.because("it must give every writer the same answer"));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    });
    names.retain(|name| {
        parameters.iter().all(|parameter| !same_name(parameter.trim_matches('`'), &name[0].value))
    });
    refused.break_value().map_or(Ok(names), Err)
}

/// The column that a name starts with, after the table's own name if that comes first, and its last part.
fn column_in<'n>(name: &'n [Ident], schema: &Schema, table: &str) -> Option<(Column, &'n Ident)> {
    let parts: Vec<_> = name.iter().map(|part| part.value.clone()).collect();
    let starts = [0, 1].into_iter().filter(|start| *start == 0 || same_name(&parts[0], table));
    let mut spans = starts.flat_map(|start| (start + 1..=parts.len()).rev().map(move |end| start..end));
    spans.find_map(|span| Some((Column::named(schema, &parts[span.clone()]).ok()?, &name[span.end - 1])))
}

/// A name that is no column stays text, for the planner to know or refuse.
pub(super) fn take_apart(text: &str, schema: &Schema, table: &str) -> Result<(Vec<Column>, Vec<Piece>)> {
    let expr = vatn_dialect::parser(vatn_dialect::tokenize(text)?).parse_expr();
    let mut found: Vec<(Range<usize>, Column)> = Vec::new();
    for name in names(&expr.map_err(|e| vatn_dialect::syntax_error(e, text))?)? {
        let start = offset(text, name[0].span.start);
        // What follows the dot in `items[0].price` is a field of the element.
        if let Some((column, last)) = column_in(&name, schema, table)
            && last.span.end.line > 0
            && !text[..start].trim_end().ends_with('.')
        {
            found.push((start..offset(text, last.span.end), column));
        }
    }
    found.sort_by_key(|(place, _)| place.start);
    let (mut columns, mut pieces, mut done) = (Vec::new(), Vec::new(), 0);
    for (place, column) in found {
        if place.start < done {
            continue;
        }
        let known = columns.iter().position(|other| *other == column);
        columns.extend(known.is_none().then_some(column));
        pieces.push(Piece::Text(text[done..place.start].to_owned()));
        pieces.push(Piece::Column(known.unwrap_or(columns.len() - 1)));
        done = place.end;
    }
    pieces.push(Piece::Text(text[done..].to_owned()));
    Ok((columns, pieces))
}
