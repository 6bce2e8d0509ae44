//! `REPLAY REJECTS`, for a pipe or for the loads into a table.

use std::sync::Arc;

use vatn_base::{Error, Result};
use vatn_engine::extend::{Action, Rule, Running, Statement, Syntax, boxed, counted, is_read_option, spell};
use vatn_engine::intake::Destination;
use vatn_engine::{Outcome, Session};

use super::Policy;
use super::pages::{Counts, Job, Of};
use super::table::{meant_for, of_pipe};
use crate::pipe::{self, Held, Landing, Pipe};

pub(crate) const GRAMMAR: &[Rule] = &[("REPLAY REJECTS", parse)];

struct Replay {
    /// `None` takes the name for a pipe's if there is such a pipe, and for a table's otherwise.
    is_pipe: Option<bool>,
    name: Vec<String>,
    options: Vec<(String, String)>,
    force: bool,
}

fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    syntax.eat_any(&["FOR", "OF", "FROM", "INTO"]);
    let is_pipe = syntax.eat_any(&["PIPE", "TABLE"]).map(|kind| kind == "PIPE");
    let name = syntax.name()?;
    let options = if syntax.eat("WITH") { syntax.properties()? } else { Vec::new() };
    boxed(Replay { is_pipe, name, options, force: syntax.eat("FORCE") })
}

impl Statement for Replay {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.refuse_in_transaction("REPLAY REJECTS")?;
            let (lake, name) = (session.lake().clone(), self.name.join("."));
            let is_pipe = match self.is_pipe {
                Some(is_pipe) => is_pipe,
                None => self.name.len() == 1 && Pipe::find(&lake, &name).await?.is_some(),
            };
            let (mut job, mut worker) = match is_pipe {
                true => self.of_pipe(session, &name).await?,
                false => self.of_loads(session).await?,
            };
            session.take_turn().await?;
            session.look_anew();
            // A pipe that ran meanwhile would make every page lose its race.
            let held = match &job.of {
                Of::Pipe(feed) => Some(Held::claim(&lake, feed.pipe.object.id).await?),
                Of::Loads { .. } => None,
            };
            let ran = job.run(&mut worker).await;
            if let Some(held) = held {
                held.release().await;
            }
            let (Counts { loaded, still_bad, overtaken, unsure }, table) = (job.counts, spell(&job.table));
            ran.map_err(|e| {
                e.context(format!("cannot replay the rejects in {table}, after loading {loaded} of them"))
            })?;
            if still_bad > 0 {
                session
                    .warn(format!("{table} keeps {} that could not be loaded", counted(still_bad, "reject")));
            }
            if overtaken > 0 {
                session.warn(format!(
                    "{table} keeps {} that might undo a newer change of the same key; delete those that would, \
                     and add FORCE to load the others",
                    counted(overtaken, "reject")
                ));
            }
            if unsure > 0 {
                session.warn(format!(
                    "the table lacked {}; the snapshots that would tell whether they had been deleted have expired",
                    counted(unsure, "replayed key")
                ));
            }
            let message = format!("Replayed {} into {}", counted(loaded, "reject"), spell(&job.target));
            Ok(Outcome::Done { message, rows: Some(loaded) })
        })
    }
}

impl Replay {
    fn job(&self, of: Of, target: Vec<String>, table: Vec<String>, own: String) -> Job {
        Job { of, target, table, own, force: self.force, after: String::new(), counts: Counts::default() }
    }

    async fn of_pipe(&self, session: &mut Session, name: &str) -> Result<(Job, Session)> {
        let (lake, object) = (session.lake().clone(), pipe::open(session, name, Action::Own).await?);
        let pipe = Arc::new(Pipe::load(&lake, object).await?);
        if !pipe.fills_table() {
            let does = if pipe.publishes() { "publishes a table" } else { "mirrors a database" };
            return Err(Error::invalid(format!("the {} {does}, and has no rejects", pipe.title())));
        }
        if !self.options.is_empty() {
            return Err(Error::invalid("a pipe's rejects are replayed with the pipe's own options")
                .with_hint("change them with ALTER PIPE … SET"));
        }
        pipe.check_table()?;
        let (_, feed) = Landing::prepare(&lake, pipe.clone()).await?;
        let (target, own) = (pipe.destination.table.clone(), of_pipe(&pipe));
        Ok((
            self.job(Of::Pipe(Box::new(feed)), target, pipe.rejects_table(), own),
            pipe.session(&lake).await?,
        ))
    }

    async fn of_loads(&self, session: &mut Session) -> Result<(Job, Session)> {
        let (target, mut policy) = (session.name_in_full(&self.name), Policy::default());
        let (mut reading, mut writing) = (Vec::new(), Vec::new());
        for (name, value) in &self.options {
            let option = (name.to_ascii_lowercase(), value.clone());
            match option.0.as_str() {
                "rejects_table" => drop(policy.set(name, value)?),
                name if Destination::default().set(name, value)? => writing.push(option),
                name if is_read_option(name) => reading.push(option),
                _ => {
                    return Err(Error::invalid(format!("REPLAY REJECTS has no option {name}")).with_hint(
                        "it takes rejects_table, and the options of COPY INTO on reading and on the table",
                    ));
                }
            }
        }
        let table = session.name_in_full(&policy.table_for(&target));
        let found = session.find_table(&target, Action::Insert).await?;
        let own = format!("pipe IS NULL AND {}", meant_for(&target, found.as_ref()));
        if session.find_table(&table, Action::Read).await?.is_none() {
            return Err(Error::not_found(format!("there is no rejects table {}", spell(&table)))
                .with_hint("if they are in another, add WITH (rejects_table => '…')"));
        }
        let mut worker = session.lake().session_as(session.acts_for().clone())?;
        worker.set_background("replay");
        Ok((self.job(Of::Loads { reading, writing }, target, table, own), worker))
    }
}
