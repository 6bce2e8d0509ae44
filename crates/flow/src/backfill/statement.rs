//! `RUN JOB` and `RUN STALE JOBS`: their grammar, and what they report.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use vatn_base::{Error, Result};
use vatn_engine::extend::{Action, Columns, Resource, Rule, Running, Statement, Syntax, Token, boxed};
use vatn_engine::{Outcome, Session, counted};

use super::expiry::INPUT_EXPIRED;
use super::{range, redo};
use crate::job::{Graph, Job, JobRun, Request, RunState, run_and_wait, run_later};
use crate::schedule::Window;

pub(super) const GRAMMAR: &[Rule] = &[
    ("RUN JOB", |syntax| {
        let job = Some(syntax.name()?);
        let which = match syntax.eat_any(&["FROM", "STALE"]) {
            Some("FROM") => Which::Range(time(syntax)?, syntax.expect("TO").and_then(|()| time(syntax))?),
            Some(_) => Which::Stale,
            None => Which::Latest,
        };
        Run { job, which, ..Run::default() }.with_clauses(syntax)
    }),
    ("RUN STALE JOBS", |syntax| Run { which: Which::Stale, ..Run::default() }.with_clauses(syntax)),
];

#[derive(Debug, Default)]
pub(super) enum Which {
    #[default]
    Latest,
    /// Times in the job's zone, unless they have an offset.
    Range(String, String),
    Stale,
}

#[derive(Debug, Default)]
pub(super) struct Run {
    job: Option<Vec<String>>,
    pub(super) which: Which,
    pub(super) upstream: bool,
    pub(super) downstream: bool,
    pub(super) force: bool,
    pub(super) is_dry: bool,
    /// `NOWAIT`: the runs are left to the servers.
    is_detached: bool,
}

fn time(syntax: &mut Syntax) -> Result<String> {
    syntax.eat_any(&["DATE", "TIMESTAMP"]);
    syntax.text().map_err(|e| e.with_hint("write FROM '2025-01-01' TO '2025-02-01 06:00:00'"))
}

impl Run {
    fn with_clauses(mut self, syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
        while !syntax.at_end() {
            if self.job.is_some() && syntax.eat("WITH") {
                loop {
                    match syntax.eat_any(&["UPSTREAM", "DOWNSTREAM"]) {
                        Some("UPSTREAM") => self.upstream = true,
                        Some(_) => self.downstream = true,
                        None => return Err(syntax.expected("UPSTREAM or DOWNSTREAM")),
                    }
                    if !syntax.eat_token(&Token::Comma) && !syntax.eat("AND") {
                        break;
                    }
                }
                continue;
            }
            match syntax.eat_any(&["DRY RUN", "FORCE", "NOWAIT"]) {
                Some("FORCE") => self.force = true,
                Some("NOWAIT") if matches!(self.which, Which::Stale) => {
                    return Err(Error::unsupported("stale windows cannot be run with NOWAIT")
                        .because("each job is judged anew once those that feed it have run")
                        .with_hint("leave out NOWAIT, or name the windows with FROM … TO …"));
                }
                Some("NOWAIT") => self.is_detached = true,
                Some(_) => self.is_dry = true,
                None if self.job.is_none() => return Err(syntax.expected("FORCE or DRY RUN")),
                None => {
                    return Err(
                        syntax.expected("FROM … TO …, STALE, WITH, FORCE, NOWAIT or DRY RUN, in this order")
                    );
                }
            }
        }
        boxed(self)
    }
}

pub(super) const PLANNED: &str = "planned";
pub(super) const SKIPPED: &str = "skipped";
const QUEUED: &str = "queued";

/// What has become of one window.
pub(super) struct Line {
    pub(super) job: Arc<Job>,
    pub(super) window: Option<Window>,
    pub(super) state: &'static str,
    pub(super) reason: Option<String>,
    pub(super) run: Option<JobRun>,
}

impl Line {
    pub(super) fn new(
        job: &Arc<Job>,
        window: Option<Window>,
        state: &'static str,
        reason: Option<String>,
    ) -> Self {
        Self { job: job.clone(), window, state, reason, run: None }
    }

    pub(super) fn has_succeeded(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.state == RunState::Succeeded)
    }

    /// Whether it was to run, and neither did nor was passed over.
    pub(super) fn has_failed(&self) -> bool {
        self.run.as_ref().is_some_and(|run| ![RunState::Succeeded, RunState::Skipped].contains(&run.state))
    }

    fn title(&self, graph: &Graph) -> String {
        let zone = graph.zone(self.job.id());
        let window = self.window.map(|window| format!(" for {}", zone.show(window.start_ms)));
        format!("the run of {}{}", self.job.name(), window.unwrap_or_default())
    }
}

/// Runs the planned ones of `lines`, or puts them in line. `is_alone` says which need not wait for their parents.
pub(super) async fn execute(
    session: &mut Session,
    graph: &Graph,
    lines: &mut [Line],
    run: &Run,
    is_alone: impl Fn(&Line) -> bool,
) -> Result<()> {
    let mut planned: Vec<_> = lines.iter_mut().filter(|line| line.state == PLANNED).collect();
    let request = |line: &Line| Request {
        job: line.job.id(),
        window: line.window,
        is_alone: is_alone(line),
        is_forced: run.force,
    };
    let requests: Vec<_> = planned.iter().map(|line| request(line)).collect();
    if requests.is_empty() {
        return Ok(());
    }
    let (lake, user) = (session.lake().clone(), session.acts_for().name().to_owned());
    if run.is_detached {
        Box::pin(run_later(&lake, graph, &user, &requests)).await?;
        for line in planned {
            line.state = QUEUED;
        }
        return Ok(());
    }
    let runs = Box::pin(run_and_wait(&lake, graph.clone(), &user, requests)).await?;
    for (line, run) in planned.iter_mut().zip(runs) {
        line.state = run.state.as_str();
        line.reason = run.reason.clone().or(line.reason.take());
        line.run = Some(run);
    }
    Ok(())
}

/// The error for a statement of which some runs have failed.
async fn failure(session: &mut Session, graph: &Graph, lines: &[Line]) -> Result<Option<Error>> {
    let failed = || lines.iter().filter(|line| line.has_failed());
    let with_error = failed().find(|line| line.run.as_ref().is_some_and(|run| run.error.is_some()));
    let Some(first) = with_error.or(failed().next()) else { return Ok(None) };
    let owns = session.may(Action::Own, Resource::Object(&first.job.object)).await?;
    let ended = if first.state == "failed" { "failed".to_owned() } else { format!("is {}", first.state) };
    let error =
        first.run.as_ref().and_then(|run| run.error.clone()).filter(|_| owns).or(first.reason.clone());
    let mut failure = Error::data(format!("{} {ended}", first.title(graph)));
    failure = error.into_iter().fold(failure, Error::because);
    let (all, good) = (lines.len() as u64, lines.iter().filter(|line| line.has_succeeded()).count());
    if all > 1 {
        failure = failure.because(format!("{good} of {} succeeded, and those stay", counted(all, "run")));
    }
    Ok(Some(failure.with_hint("system.job_runs and system.job_logs tell more")))
}

impl Run {
    async fn report(&self, session: &mut Session, graph: &Graph, lines: &[Line]) -> Result<Outcome> {
        if let Some(failure) = failure(session, graph, lines).await? {
            return Err(failure);
        }
        let mut skipped = lines.iter().filter(|line| line.state == SKIPPED);
        if let Some(first) = skipped.next() {
            let (title, why) = (first.title(graph), first.reason.as_deref().unwrap_or_default());
            let more =
                Some(skipped.count()).filter(|more| *more > 0).map(|more| format!(", as are {more} more"));
            let said = format!("{title} is skipped{}", more.unwrap_or_default());
            let is_in_vain =
                !self.is_dry && !lines.iter().any(|line| line.has_succeeded() || line.state == QUEUED);
            if is_in_vain && !matches!(self.which, Which::Stale) {
                let hint = match why {
                    INPUT_EXPIRED => "add FORCE to run it on the rows that are left",
                    _ => "add WITH UPSTREAM to compute what it needs, or FORCE to run it without",
                };
                return Err(Error::invalid(said).because(why).with_hint(hint));
            }
            session.warn(format!("{said}: {why}"));
        }
        // A count of rows comes from the owner's rights.
        let mut owns = HashMap::new();
        for line in lines {
            if let Entry::Vacant(unknown) = owns.entry(line.job.id()) {
                unknown.insert(session.may(Action::Own, Resource::Object(&line.job.object)).await?);
            }
        }
        let zone = session.zone();
        let window = |line: &Line| line.window.or(line.run.as_ref().and_then(|run| run.window));
        Columns::of(lines)
            .text("job", |line| Some(line.job.name()))
            .time("window_start", zone, |line| Some(window(line)?.start_ms))
            .time("window_end", zone, |line| Some(window(line)?.end_ms))
            .text("state", |line| Some(line.state))
            .long("rows", |line| line.run.as_ref()?.rows.filter(|_| owns[&line.job.id()]))
            .text("reason", |line| line.reason.as_ref())
            .finish()
            .map(Outcome::batch)
    }
}

impl Statement for Run {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Lake).await?;
            let action = if self.is_dry { Action::Describe } else { Action::Execute };
            let named = match &self.job {
                Some(name) => Some(crate::job::open(session, name, action).await?.id),
                None => None,
            };
            if !self.is_dry {
                session.refuse_in_transaction("running a job")?;
                session.check_changeable().await?;
            }
            let Some((mut survey, names)) = super::tables::survey(session).await? else {
                let graph = Graph::load(session.lake()).await?;
                return self.report(session, &graph, &[]).await;
            };
            let graph = survey.graph.clone();
            let job =
                named.map(|id| graph.get(id).ok_or_else(|| Error::not_found("the job has been dropped")));
            let lines = match (job.transpose()?, &self.which) {
                (Some(job), Which::Latest | Which::Range(..)) => {
                    Box::pin(range::run(self, session, &mut survey, job, action)).await?
                }
                (job, _) => {
                    Box::pin(redo::run(self, session, &mut survey, &names, job.map(|job| job.id()))).await?
                }
            };
            self.report(session, &graph, &lines).await
        })
    }
}
