//! The clauses that change columns.

use sqlparser::ast;
use sqlparser::tokenizer::Token;
use vatn_base::{Error, Result};
use vatn_table::evolve::{ColumnChange, Place, change_columns};

use super::{altered, comment, stage};
use crate::ddl::create::check_column_name;
use crate::ddl::view::{comment_on_column, inspect::is_view};
use crate::session::{Action, Outcome, Session};
use crate::syntax::{Running, Statement, Syntax, boxed};

struct Step {
    path: Vec<String>,
    change: ColumnChange,
    /// The default for `change` to set, whose value takes a session to work out.
    default: Option<ast::Expr>,
}

impl Step {
    fn new(path: &[String], change: ColumnChange) -> Self {
        Self { path: path.to_vec(), change, default: None }
    }
}

struct AlterColumns(Vec<String>, Vec<Step>);

fn place(syntax: &mut Syntax) -> Result<Option<Place>> {
    Ok(match syntax.eat_any(&["FIRST", "AFTER"]) {
        Some("FIRST") => Some(Place::First),
        Some(_) => Some(Place::After(last_part(&syntax.name()?))),
        None => None,
    })
}

fn last_part(path: &[String]) -> String {
    path.last().cloned().unwrap_or_default()
}

pub(super) fn add(syntax: &mut Syntax, table: Vec<String>) -> Result<Box<dyn Statement>> {
    add_and_drop(syntax, table, true)
}

pub(super) fn drop(syntax: &mut Syntax, table: Vec<String>) -> Result<Box<dyn Statement>> {
    add_and_drop(syntax, table, false)
}

/// A list of columns, whose parentheses may be left out. After a comma another such clause may start.
fn add_and_drop(syntax: &mut Syntax, table: Vec<String>, mut adds: bool) -> Result<Box<dyn Statement>> {
    let mut steps = Vec::new();
    loop {
        let is_lenient = syntax.eat(if adds { "IF NOT EXISTS" } else { "IF EXISTS" });
        let step = |syntax: &mut Syntax| match adds {
            true => addition(syntax, is_lenient),
            false => Ok(Step::new(&syntax.name()?, ColumnChange::Drop { if_exists: is_lenient })),
        };
        let clause = loop {
            if syntax.eat_token(&Token::LParen) {
                steps.extend(syntax.list(step)?);
                syntax.expect_token(&Token::RParen)?;
            } else {
                steps.push(step(syntax)?);
            }
            if !syntax.eat_token(&Token::Comma) {
                // Hive needs the word for old partitions to get the column, as they always do here.
                if adds {
                    syntax.eat("CASCADE");
                }
                return boxed(AlterColumns(table, steps));
            }
            if let Some(clause) =
                syntax.eat_any(&["ADD COLUMN", "ADD COLUMNS", "DROP COLUMN", "DROP COLUMNS"])
            {
                break clause;
            }
        };
        adds = clause.starts_with("ADD");
    }
}

fn addition(syntax: &mut Syntax, if_not_exists: bool) -> Result<Step> {
    let path = syntax.name()?;
    let column = syntax.column_definition(last_part(&path))?;
    if column.primary_key {
        return Err(Error::unsupported("adding a PRIMARY KEY column is not supported")
            .with_hint("add the column, and then use SET IDENTIFIER FIELDS"));
    }
    let place = place(syntax)?.unwrap_or(Place::Last);
    let change = ColumnChange::Add { field: column.field, place, if_not_exists };
    Ok(Step { path, change, default: column.default })
}

pub(super) fn rename(syntax: &mut Syntax, table: Vec<String>) -> Result<Box<dyn Statement>> {
    let path = syntax.name()?;
    syntax.expect("TO")?;
    boxed(AlterColumns(table, vec![Step::new(&path, ColumnChange::Rename(syntax.word()?))]))
}

pub(super) fn alter(syntax: &mut Syntax, table: Vec<String>) -> Result<Box<dyn Statement>> {
    syntax.eat("COLUMN");
    let columns = syntax.list(|syntax| {
        let (path, mut steps) = (syntax.name()?, Vec::new());
        while let Some(step) = alteration(syntax, &path)? {
            steps.push(step);
        }
        if steps.is_empty() {
            return Err(
                syntax.expected("TYPE, COMMENT, FIRST, AFTER, DROP NOT NULL, SET DEFAULT or DROP DEFAULT")
            );
        }
        Ok(steps)
    })?;
    boxed(AlterColumns(table, columns.into_iter().flatten().collect()))
}

fn alteration(syntax: &mut Syntax, path: &[String]) -> Result<Option<Step>> {
    syntax.refuse(&[(
        "SET NOT NULL",
        "files that are already written may hold NULLs; to rewrite them, use CREATE OR REPLACE TABLE",
    )])?;
    let words = ["TYPE", "SET DATA TYPE", "COMMENT", "DROP NOT NULL", "SET DEFAULT", "DROP DEFAULT"];
    let Some(words) = syntax.eat_any(&words) else {
        return Ok(place(syntax)?.map(|place| Step::new(path, ColumnChange::Move(place))));
    };
    let change = match words {
        "COMMENT" => ColumnChange::Comment(Some(syntax.text()?)),
        "DROP NOT NULL" => ColumnChange::MakeOptional,
        "SET DEFAULT" | "DROP DEFAULT" => ColumnChange::SetDefault(None),
        _ => ColumnChange::Widen(syntax.data_type()?),
    };
    let default = if words == "SET DEFAULT" { Some(syntax.expr()?) } else { None };
    Ok(Some(Step { default, ..Step::new(path, change) }))
}

/// `COMMENT ON COLUMN table.column IS …`.
pub(super) fn comment_on(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    let mut table = syntax.name()?;
    if table.len() < 2 {
        return Err(syntax.expected("a table's name, a dot and a column's name"));
    }
    let column = table.split_off(table.len() - 1);
    boxed(AlterColumns(table, vec![Step::new(&column, ColumnChange::Comment(comment(syntax)?))]))
}

impl Statement for AlterColumns {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            if let [Step { path, change: ColumnChange::Comment(text), .. }] = self.1.as_slice()
                && is_view(session, &self.0).await?
            {
                return comment_on_column(session, &self.0, path, text.clone()).await;
            }
            let open = session.open_definition(&self.0, Action::Alter).await?;
            let mut changes = Vec::new();
            for Step { path, change, default } in &self.1 {
                let mut change = change.clone();
                match (&change, path.len()) {
                    (ColumnChange::Add { field, .. }, 1) => check_column_name(&field.name)?,
                    (ColumnChange::Rename(name), 1) => check_column_name(name)?,
                    _ => {}
                }
                match (&mut change, default) {
                    (ColumnChange::Add { field, .. }, Some(default)) => {
                        field.write_default = session.default_of(field, default)?;
                    }
                    (ColumnChange::SetDefault(value), Some(default)) => {
                        // An earlier step may have widened the column.
                        let so_far =
                            open.table.updated(change_columns(&open.table.metadata, &changes)?, 0)?;
                        let field = so_far.metadata.schema().resolve(path)?;
                        *value = session.default_of(field, default)?.map(|json| (field.ty.clone(), json));
                    }
                    _ => {}
                }
                changes.push((path.clone(), change));
            }
            Ok(altered(&stage(session, &open, move |table| change_columns(&table.metadata, &changes)).await?))
        })
    }
}
