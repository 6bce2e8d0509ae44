//! Running a job's windows in a range, with those that they need and those that need them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use vatn_base::{Error, Result};
use vatn_catalog::ObjectId;
use vatn_engine::Session;
use vatn_engine::extend::{Action, Resource, counted};

use super::expiry::{Expired, INPUT_EXPIRED};
use super::statement::{Line, PLANNED, Run, SKIPPED, Which, execute};
use super::survey::Survey;
use crate::job::{Graph, Job};
use crate::schedule::Window;

const MOST_RUNS: usize = 100_000;

/// For each job, its windows. One that has none is run once, as `None`.
#[derive(Default)]
struct Wanted {
    windows: HashMap<ObjectId, BTreeSet<Option<Window>>>,
    count: usize,
}

fn too_many() -> Error {
    Error::limit(format!("one statement makes at most {MOST_RUNS} runs")).with_hint("give a shorter range")
}

impl Wanted {
    fn add(&mut self, job: ObjectId, windows: impl IntoIterator<Item = Option<Window>>) -> Result<()> {
        for window in windows {
            self.count += usize::from(self.windows.entry(job).or_default().insert(window));
            if self.count > MOST_RUNS {
                return Err(too_many());
            }
        }
        Ok(())
    }

    fn of(&self, job: ObjectId) -> Vec<Option<Window>> {
        self.windows.get(&job).into_iter().flatten().copied().collect()
    }

    /// Adds the windows that those so far need, at any distance, if `is_wanted` says so.
    fn add_upstream(
        &mut self,
        graph: &Graph,
        is_wanted: &dyn Fn(ObjectId, Option<Window>) -> bool,
    ) -> Result<()> {
        for job in Vec::from_iter(graph.jobs()).into_iter().rev() {
            for (parent, own) in job
                .parents
                .iter()
                .flat_map(|id| self.of(job.id()).into_iter().map(move |own| (*id, own)))
                .collect::<Vec<_>>()
            {
                let needed = match own.filter(|_| graph.schedule(parent).is_some()) {
                    Some(own) => graph.needed(parent, own).into_iter().map(Some).collect(),
                    None => vec![None],
                };
                self.add(parent, needed.into_iter().filter(|window| is_wanted(parent, *window)))?;
            }
        }
        Ok(())
    }

    /// Adds the windows that need those so far, at any distance, once they have ended.
    fn add_downstream(&mut self, graph: &Graph, now_ms: i64) -> Result<()> {
        for job in graph.jobs() {
            for own in self.of(job.id()) {
                for child in graph.children(job.id()) {
                    let needing = match (own, graph.schedule(*child)) {
                        (Some(own), Some(_)) => graph.needing(*child, job.id(), own),
                        (None, Some(schedule)) => Vec::from_iter(schedule.last_due(now_ms)),
                        (_, None) => {
                            self.add(*child, [None])?;
                            continue;
                        }
                    };
                    self.add(*child, needing.into_iter().filter(|window| window.end_ms <= now_ms).map(Some))?;
                }
            }
        }
        Ok(())
    }
}

/// The windows that the statement names.
fn named(which: &Which, session: &mut Session, graph: &Graph, job: &Job) -> Result<Vec<Option<Window>>> {
    let (name, now_ms) = (job.name(), session.lake().ambient().now_ms());
    let (schedule, from, to) = match (graph.schedule(job.id()), which) {
        (Some(schedule), Which::Range(from, to)) => (schedule, from, to),
        (None, Which::Range(..)) => {
            return Err(Error::invalid(format!("the job {name} has no windows"))
                .because("it has no SCHEDULE, and comes after no job that has one")
                .with_hint("leave out FROM … TO …"));
        }
        (None, _) => return Ok(vec![None]),
        (Some(schedule), _) => {
            let last = schedule.last_due(now_ms).map(|window| vec![Some(window)]);
            return last
                .ok_or_else(|| Error::invalid(format!("no window of the job {name} has been due yet")));
        }
    };
    let zone = schedule.zone();
    let (from, to) = (zone.parse_time(from)?, zone.parse_time(to)?);
    let range = format!("from {} to {}", zone.show(from), zone.show(to));
    if from >= to {
        return Err(Error::invalid(format!("the range {range} is empty"))
            .with_hint("TO is not part of the range, so for one day give the next day"));
    }
    let mut starting = schedule.windows_from(from).take_while(|window| window.start_ms < to).peekable();
    let ended: Vec<_> = std::iter::from_fn(|| starting.next_if(|window| window.end_ms <= now_ms))
        .take(MOST_RUNS + 1)
        .collect();
    match (starting.next(), ended.len()) {
        (_, count) if count > MOST_RUNS => return Err(too_many()),
        (Some(first), 0) => {
            let start = zone.show(first.start_ms);
            return Err(Error::invalid(format!("the window of {name} that starts at {start} has not ended")));
        }
        (None, 0) => {
            let around = schedule.window_at(from).map(|window| zone.show(window.start_ms));
            let error = Error::invalid(format!("no window of the job {name} starts in the range {range}"));
            return Err(around
                .into_iter()
                .fold(error, |error, start| error.with_hint(format!("one starts at {start}"))));
        }
        (Some(first), _) => session.warn(format!(
            "the windows from {} on have not ended, and are left to the schedule",
            zone.show(first.start_ms)
        )),
        (None, _) => {}
    }
    Ok(ended.into_iter().map(Some).collect())
}

async fn wanted(run: &Run, session: &mut Session, graph: &Graph, job: &Job) -> Result<Wanted> {
    let (named, lake) = (named(&run.which, session, graph, job)?, session.lake().clone());
    let (mut above, mut below) = (Wanted::default(), Wanted::default());
    above.add(job.id(), named.clone())?;
    below.add(job.id(), named)?;
    if run.upstream {
        above.add_upstream(graph, &|_, _| true)?;
    }
    if run.downstream {
        below.add_downstream(graph, lake.ambient().now_ms())?;
    }
    // A week at the range's edge needs more days than the range has. Those that were computed before will do.
    if run.upstream && run.downstream {
        let mut computed = HashMap::new();
        let mut pending = Vec::from_iter(below.windows.keys().copied());
        while let Some(job) = pending.pop().and_then(|id| graph.get(id)) {
            for parent in &job.parents {
                if !computed.contains_key(parent) {
                    computed.insert(*parent, lake.create_catalog().await?.job_spans(*parent).await?);
                    pending.push(*parent);
                }
            }
        }
        let is_missing = |job: ObjectId, window: Option<Window>| {
            let holds = |span: &Window| {
                window.is_none_or(|it| span.start_ms <= it.start_ms && it.end_ms <= span.end_ms)
            };
            !computed.get(&job).is_some_and(|spans| spans.iter().any(holds))
        };
        below.add_upstream(graph, &is_missing)?;
    }
    for (job, windows) in below.windows {
        above.add(job, windows)?;
    }
    Ok(above)
}

pub(super) async fn run(
    run: &Run,
    session: &mut Session,
    survey: &mut Survey,
    named: &Arc<Job>,
    action: Action,
) -> Result<Vec<Line>> {
    let graph = survey.graph.clone();
    let (wanted, mut lines) = (wanted(run, session, &graph, named).await?, Vec::new());
    for job in graph.jobs().filter(|job| wanted.windows.contains_key(&job.id())) {
        session.authorize(action, Resource::Object(&job.object)).await?;
        let reads = survey.reads_of(job.id()).await?;
        let ((earlier, horizon), mut doubled) = (survey.windows(job, &reads).await?, 0);
        for window in wanted.of(job.id()) {
            let ran = window.filter(|_| job.spec.uses_window).map(|window| (window, earlier.get(&window)));
            let has_expired = ran.is_some_and(|(window, ran)| match ran {
                Some(ran) => ran.expired != Expired::Nothing,
                None => horizon.is_some_and(|horizon| window.start_ms < horizon),
            });
            lines.push(match has_expired && !run.force {
                true => Line::new(job, window, SKIPPED, Some(INPUT_EXPIRED.to_owned())),
                false => {
                    doubled += u64::from(ran.and_then(|(_, ran)| ran).is_some_and(|ran| ran.appends));
                    Line::new(job, window, PLANNED, None)
                }
            });
        }
        if doubled > 0 {
            session.warn(format!(
                "{} only adds rows to a table, and has added those of {} before; INSERT … REPLACE WHERE would replace them",
                job.name(),
                counted(doubled, "window")
            ));
        }
    }
    if !run.is_dry {
        let id = named.id();
        let is_alone = |line: &Line| run.force && !run.upstream && line.job.id() == id;
        execute(session, &graph, &mut lines, run, is_alone).await?;
    }
    Ok(lines)
}
