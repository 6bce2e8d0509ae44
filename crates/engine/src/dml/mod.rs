//! Changing rows: `DELETE`, `UPDATE`, `MERGE`, upserts and `REPLACE WHERE`.
//!
//! Each is a query that gives the rows to write and the file and position of those to take out. Marked
//! positions then become delete files, or in copy-on-write their files are copied without them. So a row
//! that the query does not give, because its condition is false or NULL, is never touched.

pub(crate) mod changes;
pub(crate) mod cursor;
mod delete;
pub(crate) mod kept;
mod merge;
mod numbered;
mod stage;
mod update;
mod upsert;

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use sqlparser::ast;
use vatn_base::{Error, Result, quote_name};

pub(crate) use delete::{filters_over_one_scan, replace_where};
pub(crate) use stage::change_of;
pub(crate) use upsert::{DEDUPLICATE, upsert, write_one_per_key};

use crate::counted;
use crate::scan::{FILE_COLUMN, Guarded, POSITION_COLUMN, TableScan};
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Fragment, Rule, Syntax};
use crate::transaction::OpenTable;

pub(crate) const GRAMMAR: &[Rule] =
    &[("DELETE FROM", delete::parse), ("UPDATE", update::parse), ("MERGE INTO", merge::parse)];

/// The table that a statement changes, as the user named it.
#[derive(Clone)]
struct Target {
    name: Vec<String>,
    alias: Option<String>,
    /// For a restricted principal: the table through its policies, and a name for it that no user can know.
    guarded: Option<(String, Arc<Guarded>)>,
}

impl Target {
    /// `next` are the words that may follow the name, and so are no alias.
    fn parse(syntax: &mut Syntax, next: &[&str]) -> Result<Self> {
        let name = syntax.name()?;
        let aliased = syntax.eat("AS") || !syntax.at_end() && !next.iter().any(|word| syntax.sees(word));
        Ok(Self { name, alias: if aliased { Some(syntax.word()?) } else { None }, guarded: None })
    }

    fn of(open: &OpenTable) -> Result<Self> {
        let mut name = crate::syntax::parse_text(&open.name, |syntax| syntax.name())?;
        name.extend((open.branch != vatn_table::MAIN).then(|| format!("branch_{}", open.branch)));
        Ok(Self { name, alias: None, guarded: None })
    }

    /// The same under the principal's policies. They decide which rows the statement meets and what its own
    /// expressions see, while it carries the other values over as they are stored.
    async fn under_policies(&self, session: &mut Session, open: &OpenTable) -> Result<Self> {
        session.authorize(Action::Query, Resource::Object(&open.object)).await?;
        if !session.limits_on(&open.object).await?.any() {
            return Ok(self.clone());
        }
        let secret = format!("__vatn_{}", session.lake.ambient().uuid().simple());
        let scan = TableScan::of(session, open)?;
        let guarded = session.guarded(open, &scan, Some(&secret)).await?;
        let Some(guarded) = guarded.map(Arc::new) else { return Ok(self.clone()) };
        let source = session.source_for(&open.object, Some(open.table.metadata.schema()), open.head());
        session.traced(guarded.clone(), source);
        Ok(Self { guarded: Some((secret, guarded)), ..self.clone() })
    }

    async fn plan(&self, session: &mut Session, query: &ast::Query) -> Result<LogicalPlan> {
        let given = self.guarded.iter().map(|(name, guarded)| (name.as_str(), guarded.clone() as _));
        session.plan_query_over(query, &Vec::from_iter(given)).await
    }

    /// The SQL for a column's values as they are stored.
    fn stored(&self, column: &str, open: &OpenTable) -> String {
        let twin = self.guarded.as_ref().and_then(|(_, guarded)| guarded.twin_of(column));
        format!("{}.{}", self.qualifier(open), quoted(twin.unwrap_or(column)))
    }

    /// Refuses a new value for a column that the principal sees masked, since that value may be the mask.
    fn check_assignable(&self, values: &[Option<Fragment>], open: &OpenTable) -> Result<()> {
        let Some((_, guarded)) = &self.guarded else { return Ok(()) };
        match (0..values.len()).find(|at| values[*at].is_some() && guarded.is_masked(*at)) {
            Some(at) => {
                let column = &open.table.metadata.schema().fields[at].name;
                Err(Error::denied(format!(
                    "the column {column} of {} is masked for you, so you cannot set it",
                    open.name
                ))
                .with_hint("set only other columns; this one keeps its values"))
            }
            None => Ok(()),
        }
    }

    /// What stands before its columns' names.
    fn qualifier(&self, open: &OpenTable) -> String {
        quoted(self.alias.as_ref().unwrap_or(&open.object.name))
    }

    /// The table as it stands in `FROM`.
    fn source(&self, open: &OpenTable) -> String {
        if let Some((name, _)) = &self.guarded {
            return format!("{name} AS {}", self.qualifier(open));
        }
        let name = self.name.iter().map(|part| quoted(part)).collect::<Vec<_>>().join(".");
        let own_name_last =
            self.name.last().is_some_and(|last| vatn_base::same_name(last, &open.object.name));
        if self.alias.is_none() && own_name_last {
            name
        } else {
            format!("{name} AS {}", self.qualifier(open))
        }
    }

    /// A row's file and position, for a select list.
    fn place(&self, open: &OpenTable) -> String {
        format!("{}, {}", self.stored(FILE_COLUMN, open), self.stored(POSITION_COLUMN, open))
    }
}

/// A name in quotes, so that not even a keyword can be mistaken for SQL.
pub(crate) fn quoted(name: &str) -> String {
    let spelled = quote_name(name);
    if spelled == name { format!("`{name}`") } else { spelled }
}

/// An optional `WHERE` clause's condition.
fn condition(syntax: &mut Syntax) -> Result<Fragment> {
    let condition = if syntax.eat("WHERE") { syntax.expr_fragment()? } else { Fragment::of("true")? };
    syntax.refuse(&[("RETURNING", "query the table afterwards"), ("LIMIT", "narrow the condition")])?;
    Ok(condition)
}

fn changed(verb: &str, rows: u64, preposition: &str, open: &OpenTable) -> Outcome {
    Outcome::Done {
        message: format!("{verb} {} {preposition} {}", counted(rows, "row"), open.name),
        rows: Some(rows),
    }
}
