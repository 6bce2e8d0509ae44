//! Changing rows: `DELETE`, `UPDATE`, `MERGE`, upserts and `REPLACE WHERE`.
//!
//! Each is a query that gives the rows to write and the file and position of those to take out. Marked
//! positions then become delete files, or in copy-on-write their files are copied without them. So a row
//! that the query does not give, because its condition is false or NULL, is never touched.

pub(crate) mod changes;
mod delete;
mod merge;
mod numbered;
mod stage;
mod update;
mod upsert;

use vatn_base::{Result, quote_name};

pub(crate) use delete::{filters_over_one_scan, replace_where};
pub(crate) use stage::change_of;
pub(crate) use upsert::{DEDUPLICATE, upsert, write_one_per_key};

use crate::counted;
use crate::scan::{FILE_COLUMN, POSITION_COLUMN};
use crate::session::Outcome;
use crate::syntax::{Fragment, Rule, Syntax};
use crate::transaction::OpenTable;

pub(crate) const GRAMMAR: &[Rule] =
    &[("DELETE FROM", delete::parse), ("UPDATE", update::parse), ("MERGE INTO", merge::parse)];

/// The table that a statement changes, as the user named it.
struct Target {
    name: Vec<String>,
    alias: Option<String>,
}

impl Target {
    /// `next` are the words that may follow the name, and so are no alias.
    fn parse(syntax: &mut Syntax, next: &[&str]) -> Result<Self> {
        let name = syntax.name()?;
        let aliased = syntax.eat("AS") || !syntax.at_end() && !next.iter().any(|word| syntax.sees(word));
        Ok(Self { name, alias: if aliased { Some(syntax.word()?) } else { None } })
    }

    fn of(open: &OpenTable) -> Result<Self> {
        let mut name = crate::syntax::parse_text(&open.name, |syntax| syntax.name())?;
        name.extend((open.branch != vatn_table::MAIN).then(|| format!("branch_{}", open.branch)));
        Ok(Self { name, alias: None })
    }

    /// What stands before its columns' names.
    fn qualifier(&self, open: &OpenTable) -> String {
        quoted(self.alias.as_ref().unwrap_or(&open.object.name))
    }

    /// The table as it stands in `FROM`.
    fn source(&self, open: &OpenTable) -> String {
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
        format!("{0}.{FILE_COLUMN}, {0}.{POSITION_COLUMN}", self.qualifier(open))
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
