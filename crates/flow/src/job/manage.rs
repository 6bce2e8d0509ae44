//! Pausing, resuming, cancelling and listing.

use vatn_base::{Error, Result};
use vatn_catalog::{Kind, Record, RunState};
use vatn_engine::extend::{Action, Resource, Rule, Running, Statement, Syntax, boxed};
use vatn_engine::{Outcome, Session, counted};

use super::definition::{is_paused, stored};
use super::{attempt, open, open_kind};
use crate::schedule::Window;

pub(super) const GRAMMAR: &[Rule] = &[
    ("ALTER JOB", |syntax| Pause::parse(syntax, Kind::Job)),
    ("ALTER JOB GROUP", |syntax| Pause::parse(syntax, Kind::JobGroup)),
    ("CANCEL JOB", |syntax| boxed(Cancel::Job(syntax.name()?))),
    ("CANCEL RUN", |syntax| boxed(Cancel::Run(syntax.integer()?))),
    ("SHOW CREATE JOB", |syntax| boxed(ShowCreate(Kind::Job, syntax.name()?))),
    ("SHOW CREATE JOB GROUP", |syntax| boxed(ShowCreate(Kind::JobGroup, syntax.name()?))),
    ("SHOW JOBS", |_| boxed(Show)),
];

struct Pause {
    kind: Kind,
    name: Vec<String>,
    pauses: bool,
}

impl Pause {
    fn parse(syntax: &mut Syntax, kind: Kind) -> Result<Box<dyn Statement>> {
        let name = syntax.name()?;
        let Some(word) = syntax.eat_any(&["PAUSE", "RESUME"]) else {
            let hint = "CREATE OR REPLACE changes anything else, and keeps the history";
            return Err(syntax.expected("PAUSE, RESUME or OWNER TO").with_hint(hint));
        };
        boxed(Self { kind, name, pauses: word == "PAUSE" })
    }
}

impl Statement for Pause {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let object = open_kind(session, self.kind, &self.name, Action::Alter).await?;
            if is_paused(&object) != self.pauses {
                let mut properties = object.properties.clone();
                properties.remove(stored::PAUSED);
                properties.extend(self.pauses.then(|| (stored::PAUSED.to_owned(), "true".to_owned())));
                session.stage_properties(&object, properties);
                let records = match self.kind {
                    Kind::Job => Record::of_job_review(object.id, session.lake().ambient().now_ms()).to_vec(),
                    _ => Record::of_job_group_review(object.id).to_vec(),
                };
                records.into_iter().for_each(|record| session.stage_record(record));
            }
            let verb = if self.pauses { "Paused" } else { "Resumed" };
            Ok(Outcome::done(format!("{verb} {} {}", self.kind.as_str(), object.name)))
        })
    }
}

enum Cancel {
    /// All its runs that have not ended.
    Job(Vec<String>),
    Run(i64),
}

impl Statement for Cancel {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.refuse_in_transaction("CANCEL")?;
            session.authorize(Action::Read, Resource::Lake).await?;
            let (lake, user) = (session.lake().clone(), session.acts_for().name().to_owned());
            let missing = || Error::not_found("there is no such run").with_hint("system.job_runs lists them");
            let job = match self {
                Self::Job(name) => open(session, name, Action::Alter).await?,
                Self::Run(id) => {
                    let run =
                        lake.catalog().await?.ok_or_else(missing)?.job_run(*id).await?.ok_or_else(missing)?;
                    let job = session.object_by_id(run.job).await?.ok_or_else(missing)?;
                    if !session.may(Action::Describe, Resource::Object(&job)).await? {
                        return Err(missing());
                    }
                    let is_own =
                        run.cause == vatn_catalog::Cause::Request && run.asked_by.as_ref() == Some(&user);
                    let action = if is_own { Action::Execute } else { Action::Alter };
                    session.authorize(action, Resource::Object(&job)).await?;
                    job
                }
            };
            session.check_changeable().await?;
            let mut desk = lake.create_catalog().await?.job_desk(lake.ambient().now_ms()).await?;
            let mut runs = match self {
                Self::Job(_) => desk.pending(job.id, Window::ALL_TIME, i64::MAX).await?,
                Self::Run(id) => Vec::from_iter(desk.run(*id).await?),
            };
            runs.retain(|run| !run.state.has_ended());
            for run in &mut runs {
                // From here on its commit is refused, whenever its server hears of this.
                run.reason = Some(format!("{user} cancelled it"));
                attempt::end(&mut desk, run, RunState::Cancelled).await?;
            }
            desk.close().await?;
            Ok(Outcome::done(format!("Cancelled {} of job {}", counted(runs.len() as u64, "run"), job.name)))
        })
    }
}

struct ShowCreate(Kind, Vec<String>);

impl Statement for ShowCreate {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let mut object = open_kind(session, self.0, &self.1, Action::Describe).await?;
            Outcome::text(
                "create_statement",
                object.properties.remove(stored::DEFINITION).unwrap_or_default(),
            )
        })
    }
}

struct Show;

impl Statement for Show {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        session.execute_within(
            "SELECT name, job_group, schedule, time_zone, state, last_state, next_run_at FROM lake.system.jobs",
        )
    }
}
