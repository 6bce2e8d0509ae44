//! `ALTER PIPE`. Each form makes a new version of the pipe, which stops whoever runs the old one.

use vatn_base::{Error, Result};
use vatn_catalog::{Object, Tally};
use vatn_engine::extend::{Action, Running, Statement, Syntax, boxed, parse_name};
use vatn_engine::{Outcome, Session};

use super::definition::{PausedBy, store_name, stored, unpause};
use super::options::{self, Options};
use super::recover::Recovery;
use super::{Pipe, create, mirror, statements};

enum Change {
    Pause,
    Resume,
    Define(Edits),
    Recover(Recovery),
}

#[derive(Default)]
struct Edits {
    set: Options,
    unset: Vec<String>,
    transform: Option<Option<String>>,
}

struct Alter {
    name: String,
    change: Change,
}

pub(super) fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    let name = statements::name(syntax)?;
    syntax.refuse(&[("RENAME", "drop it, and create it under the other name")])?;
    let change = match syntax.eat_any(&["PAUSE", "RESUME", "RESET", "REWIND", "KEEP", "RESYNC"]) {
        Some("PAUSE") => Change::Pause,
        Some("RESUME") => Change::Resume,
        Some("RESET") => Change::Recover(Recovery::Reset(start(syntax)?)),
        Some("REWIND") => Change::Recover(Recovery::Rewind),
        Some("RESYNC") => Change::Recover(Recovery::Resync(resynced(syntax)?)),
        Some(_) => {
            syntax.eat_any(&["POSITION", "POSITIONS"]);
            Change::Recover(Recovery::Keep)
        }
        None => Change::Define(edits(syntax)?),
    };
    boxed(Alter { name, change })
}

fn resynced(syntax: &mut Syntax) -> Result<Vec<Vec<String>>> {
    if syntax.at_end() || syntax.eat("ALL") {
        return Ok(Vec::new());
    }
    syntax.eat_any(&["TABLES", "TABLE"]);
    let name =
        |syntax: &mut Syntax| if syntax.sees_text() { parse_name(&syntax.text()?) } else { syntax.name() };
    syntax.list(name)
}

fn start(syntax: &mut Syntax) -> Result<Option<String>> {
    syntax.eat_any(&["POSITION", "POSITIONS"]);
    if syntax.at_end() {
        return Ok(None);
    }
    if !syntax.eat("TO") {
        return Err(syntax.expected("TO").with_hint("UNSET removes options"));
    }
    if let Some(word) = syntax.eat_any(&["EARLIEST", "LATEST"]) {
        return Ok(Some(word.to_lowercase()));
    }
    if syntax.eat_any(&["TIMESTAMP", "OFFSETS", "OFFSET"]).is_none() && !syntax.sees_text() {
        return Err(syntax.expected("EARLIEST, LATEST, TIMESTAMP '…' or OFFSETS '…'"));
    }
    syntax.text().map(Some)
}

fn edits(syntax: &mut Syntax) -> Result<Edits> {
    let mut edits = Edits::default();
    while let Some(clause) = syntax.eat_any(&["SET QUERY", "UNSET QUERY", "AS", "SET", "UNSET"]) {
        match clause {
            "SET" => edits.set.extend(syntax.properties()?),
            "UNSET" => edits.unset.extend(syntax.parenthesized(Syntax::property_word)?),
            "UNSET QUERY" => edits.transform = Some(None),
            _ => {
                syntax.eat("AS");
                edits.transform = Some(Some(create::transform(syntax)?));
            }
        }
    }
    if edits.set.is_empty() && edits.unset.is_empty() && edits.transform.is_none() {
        return Err(syntax.expected("PAUSE, RESUME, SET, UNSET, RESET, REWIND, KEEP POSITION or RESYNC"));
    }
    Ok(edits)
}

impl Edits {
    async fn apply(&self, session: &mut Session, pipe: &Pipe, new: &mut Object) -> Result<()> {
        options::apply(session, pipe.connector, new, &self.set, &self.unset).await?;
        if let Some(transform) = &self.transform {
            new.properties.remove(stored::TRANSFORM);
            new.properties.extend(transform.clone().map(|sql| (stored::TRANSFORM.to_owned(), sql)));
            store_name(new, stored::NAMESPACE, session.namespace_parts());
        }
        create::check(session, new, pipe.destination.table.clone()).await?;
        match options::moved(pipe.connector, &pipe.object, new) {
            Some(name) => Err(Error::invalid(format!("the option {name} cannot be changed"))
                .because("the pipe's positions would mean nothing there")
                .with_hint("CREATE OR REPLACE PIPE starts anew with another")),
            None => Ok(()),
        }
    }
}

impl Alter {
    async fn stage(&self, session: &mut Session, pipe: Pipe) -> Result<&'static str> {
        let mut new = pipe.object.clone();
        let resumes = matches!(self.change, Change::Resume);
        if resumes || PausedBy::of(&new) == Some(PausedBy::Error) {
            unpause(&mut new);
        }
        let old = pipe.object.clone();
        let done = match &self.change {
            Change::Pause => {
                PausedBy::User.pause(&mut new, &format!("{} paused it", session.acts_for().name()));
                "Paused"
            }
            Change::Resume => pipe.check_table().map(|()| "Resumed")?,
            Change::Define(edits) => edits.apply(session, &pipe, &mut new).await.map(|()| "Altered")?,
            Change::Recover(recovery) if pipe.mirrors() => mirror::recover(session, &pipe, recovery).await?,
            Change::Recover(recovery) => recovery.stage(session, pipe, &mut new).await?,
        };
        if resumes {
            session.stage_tally(Tally { pipe: old.id, rows: 0, rejects: 0, starts_anew: true });
        }
        session.rely_on(&old);
        session.stage_properties(&old, new.properties);
        Ok(done)
    }
}

impl Statement for Alter {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.refuse_in_transaction("ALTER PIPE")?;
            // A pipe has its owner's rights, so nobody else may say what it reads or writes.
            let action = if matches!(self.change, Change::Pause | Change::Resume) {
                Action::Alter
            } else {
                Action::Own
            };
            let object = statements::open(session, &self.name, action).await?;
            let pipe = Pipe::load(session.lake(), object).await?;
            let title = pipe.title();
            let done = Box::pin(self.stage(session, pipe)).await;
            Ok(Outcome::done(format!(
                "{} {title}",
                done.map_err(|e| e.context(format!("cannot alter the {title}")))?
            )))
        })
    }
}
