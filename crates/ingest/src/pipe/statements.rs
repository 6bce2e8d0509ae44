//! The grammar of pipes, and the statements that neither define nor alter one.

use vatn_base::{Error, ErrorKind, Result, quote_name, quote_text};
use vatn_catalog::{Family, Object};
use vatn_engine::extend::{Action, Resource, Rule, Running, Statement, Syntax, Token, boxed, counted, spell};
use vatn_engine::{Outcome, Session};

use super::definition::{stored, stored_name};
use super::{Direction, Pipe, alter, create, mirror, options, overview, runner};

pub(crate) const GRAMMAR: &[Rule] = &[
    ("CREATE PIPE", |syntax| create::parse(syntax, false)),
    ("CREATE OR REPLACE PIPE", |syntax| create::parse(syntax, true)),
    ("TEST CREATE PIPE", create::parse_test),
    ("ALTER PIPE", alter::parse),
    ("DROP PIPE", |syntax| {
        boxed(DropPipe {
            if_exists: syntax.eat("IF EXISTS"),
            name: name(syntax)?,
            force: syntax.eat("FORCE"),
        })
    }),
    ("RUN PIPE", |syntax| boxed(Run(name(syntax)?))),
    ("SHOW PIPES", |_| boxed(overview::Show)),
    ("SHOW CREATE PIPE", |syntax| boxed(ShowCreate(name(syntax)?))),
];

pub(super) fn name(syntax: &mut Syntax) -> Result<String> {
    if syntax.sees_token(1, &Token::Period) {
        return Err(syntax
            .error("a pipe's name has one part".to_owned())
            .with_hint("pipes are in no namespace"));
    }
    syntax.word()
}

pub(super) async fn find(session: &mut Session, name: &str) -> Result<Option<Object>> {
    session.authorize(Action::Read, Resource::Lake).await?;
    let pipes = session.objects_of(Family::Pipe).await?;
    Ok(pipes.into_iter().find(|pipe| vatn_base::same_name(&pipe.name, name)))
}

/// The pipe of this name, if the principal may do `action` to it.
pub(crate) fn open<'a>(session: &'a mut Session, name: &'a str, action: Action) -> Running<'a, Object> {
    Box::pin(async move {
        match session.open_object(Family::Pipe, &[name.to_owned()], action).await {
            Err(missing) if missing.kind() == ErrorKind::NotFound => {
                let seen = overview::visible(session).await?;
                let names = seen.iter().map(|pipe| &pipe.name);
                Err(missing.with_hint("SHOW PIPES lists those that exist").suggest(name, names))
            }
            opened => opened.map(|(_, object)| object),
        }
    })
}

struct DropPipe {
    if_exists: bool,
    name: String,
    /// Even if what it keeps in its source cannot be removed.
    force: bool,
}

impl Statement for DropPipe {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.refuse_in_transaction("DROP PIPE")?;
            if self.if_exists && find(session, &self.name).await?.is_none() {
                return Ok(Outcome::done(format!(
                    "Nothing to do: there is no pipe {}",
                    quote_name(&self.name)
                )));
            }
            let pipe = open(session, &self.name, Action::Drop).await?;
            let released = mirror::release(session, &pipe, self.force).await;
            released.map_err(|e| e.context(format!("cannot drop the pipe {}", quote_name(&pipe.name))))?;
            session.stage_drop(&pipe);
            Ok(Outcome::done(format!("Dropped pipe {}", quote_name(&pipe.name))))
        })
    }
}

struct Run(String);

impl Statement for Run {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.refuse_in_transaction("RUN PIPE")?;
            let (lake, object) = (session.lake().clone(), open(session, &self.0, Action::Alter).await?);
            let pipe = Pipe::load(&lake, object).await?;
            if pipe.connector.direction() == Direction::IsPushed {
                return Err(Error::invalid(format!("the {} has nothing to catch up with", pipe.title()))
                    .because("its rows are committed as they are pushed"));
            }
            if pipe.is_finished {
                let name = quote_name(&pipe.object.name);
                let message = format!(
                    "Nothing to do: the snapshot has been taken, and ALTER PIPE {name} RESYNC asks for another"
                );
                return Ok(Outcome::Done { message, rows: Some(0) });
            }
            session.take_turn().await?;
            // The pipe's own commits pin what they need.
            session.look_anew();
            let mut warnings = Vec::new();
            let landed = runner::once(&lake, &pipe, &mut warnings).await;
            warnings.into_iter().for_each(|warning| session.warn(warning));
            let landed = landed?;
            let (rows, table) = (counted(landed.rows, "row"), spell(&pipe.destination.table));
            if landed.rejects > 0 {
                let rejects = spell(&pipe.rejects_table());
                session.warn(format!("set {} aside in {rejects}", counted(landed.rejects, "bad row")));
            }
            let message = match pipe.publishes() {
                true => format!("Published {rows} of {table}"),
                false => format!("Loaded {rows} into {table}"),
            };
            Ok(Outcome::Done { message, rows: Some(landed.rows) })
        })
    }
}

struct ShowCreate(String);

impl Statement for ShowCreate {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let object = open(session, &self.0, Action::Describe).await?;
            let pipe = Pipe::load(session.lake(), object).await?;
            let (table, word) = (&pipe.destination.table, pipe.connector.word());
            let mut sql = format!("CREATE PIPE {} ", quote_name(&pipe.object.name));
            sql += &match pipe.publishes() {
                true => format!("INTO {word} FROM TABLE {}", spell(table)),
                false => format!("INTO {} FROM {word}", spell(table)),
            };
            sql.extend(pipe.source.iter().map(|source| format!(" {}", spell(source))));
            let mut shown = options::shown(&pipe.object);
            for (_, catalog) in shown.extract_if(.., |(name, _)| pipe.mirrors() && name == mirror::CATALOG) {
                sql += &format!(" {}", quote_name(&catalog));
            }
            // The rejects stay where they were when the table is renamed.
            let rejects = stored_name(&pipe.object, stored::REJECTS)?;
            let is_implied = !pipe.fills_table() || rejects == crate::rejects::beside(table);
            if !is_implied && options::value(&pipe.object, "rejects_table").is_none() {
                shown.push(("rejects_table".to_owned(), spell(&rejects)));
            }
            if !shown.is_empty() {
                let line = |(name, value): &(String, String)| {
                    format!("  {} = {}", quote_text(name), quote_text(value))
                };
                sql += &format!(" WITH (\n{}\n)", shown.iter().map(line).collect::<Vec<_>>().join(",\n"));
            }
            if let Some(transform) = &pipe.destination.transform {
                sql += &format!("\nAS {transform}");
            }
            Outcome::text("create_statement", sql)
        })
    }
}
