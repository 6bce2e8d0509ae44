//! `CALL`: procedures, with the names and arguments of Iceberg's Spark procedures.

mod analyze;
mod arguments;
mod cleanup;
mod compact;
pub(crate) mod editor;
mod history;
mod import;
mod lake;
mod migrate;
mod options;
mod register;
mod relocate;
mod tidy;
pub(crate) mod upkeep;

use futures::future::BoxFuture;
use sqlparser::ast;
use sqlparser::tokenizer::Token;
use vatn_base::{Error, Result, same_name};

pub(crate) use analyze::chosen as columns_to_count;
pub use arguments::Arguments;
pub(crate) use cleanup::{SIGNPOSTS, check_gc_enabled, why_not_owned};
pub use compact::files_to_rewrite;
pub(crate) use compact::{z_columns, z_key, z_sorted};
pub(crate) use import::has_plain_statistics;

use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Rule, Running, Statement, Syntax, boxed, spell};
use crate::transaction::OpenTable;

pub struct Procedure {
    pub name: &'static str,
    /// In the order in which they may be given without names.
    pub parameters: &'static [&'static str],
    pub run: for<'a> fn(&'a mut Session, Arguments) -> BoxFuture<'a, Result<Outcome>>,
}

const PROCEDURES: &[&[Procedure]] = &[
    crate::dml::DEDUPLICATE,
    crate::inspect::doctor::PROCEDURES,
    analyze::PROCEDURES,
    cleanup::PROCEDURES,
    compact::PROCEDURES,
    history::PROCEDURES,
    import::PROCEDURES,
    lake::PROCEDURES,
    migrate::PROCEDURES,
    register::PROCEDURES,
    relocate::PROCEDURES,
    tidy::PROCEDURES,
    upkeep::PROCEDURES,
];

pub(crate) const GRAMMAR: &[Rule] = &[
    ("ANALYZE", analyze::parse),
    ("CALL", parse),
    ("OPTIMIZE", compact::parse_optimize),
    ("VACUUM", cleanup::parse_vacuum),
];

async fn open_to_alter(session: &mut Session, name: &[String]) -> Result<OpenTable> {
    let mut open = session.open_table(name, Action::Alter).await?;
    open.table.io.storage = open.table.io.storage.one_off();
    // A procedure's conditions, counts and errors tell of the rows.
    session.authorize(Action::Read, Resource::Object(&open.object)).await?;
    if session.transaction.mandate.as_ref().is_some_and(|mandate| mandate.table != open.object.id) {
        return Err(Error::not_found(format!("the name {} now belongs to another table", open.name)));
    }
    open.table.check_writable().map(|()| open)
}

/// A number of files, as the `INT` that Spark's procedures give.
fn count(files: usize) -> Option<i32> {
    files.try_into().ok()
}

fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    let name = syntax.name()?;
    let (scope, wanted) = match name.as_slice() {
        [scope @ .., system, wanted] if same_name(system, "system") => (scope, wanted),
        [wanted] => (&[][..], wanted),
        _ => {
            return Err(Error::not_found(format!("there is no procedure {}", spell(&name)))
                .with_hint("procedures are called as system.NAME"));
        }
    };
    let arguments = syntax.parenthesized(|syntax| {
        let name = if syntax.sees_token(1, &Token::RArrow) { Some(syntax.word()?) } else { None };
        syntax.eat_token(&Token::RArrow);
        Ok((name, syntax.expr()?))
    })?;
    boxed(Call { name: wanted.clone(), scope: scope.to_vec(), arguments })
}

fn find(session: &Session, wanted: &str) -> Result<&'static Procedure> {
    let all = || PROCEDURES.iter().chain(&session.lake.extensions().procedures).copied().flatten();
    all().find(|procedure| same_name(procedure.name, wanted)).ok_or_else(|| {
        let names: Vec<_> = all().map(|procedure| procedure.name).collect();
        Error::not_found(format!("there is no procedure {wanted}"))
            .with_hint(format!("there are {}", names.join(", ")))
            .suggest(wanted, names)
    })
}

struct Call {
    name: String,
    /// What stands before `system`: the catalog, or a namespace for bare table names.
    scope: Vec<String>,
    arguments: Vec<(Option<String>, ast::Expr)>,
}

impl Statement for Call {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.take_turn().await?;
            let procedure = find(session, &self.name)?;
            let arguments = Arguments::bind(session, procedure, &self.scope, &self.arguments).await?;
            (procedure.run)(session, arguments).await
        })
    }
}
