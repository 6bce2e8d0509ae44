//! Whether a queued run may start.

use std::collections::BTreeSet;

use vatn_base::Result;
use vatn_catalog::{Cause, JobDesk, JobRun, ObjectId, RunState};

use super::{Graph, Job};
use crate::schedule::Window;

/// Why a run does not start.
pub(super) struct Bar {
    /// `Waiting`, `Held` or `Skipped`.
    pub(super) state: RunState,
    pub(super) reason: String,
    pub(super) waits_for: Option<(ObjectId, Option<i64>)>,
}

fn bar(state: RunState, reason: String, waits_for: Option<(ObjectId, Option<i64>)>) -> Result<Option<Bar>> {
    Ok(Some(Bar { state, reason, waits_for }))
}

/// Whether the job or its group has all the runs that it may have at once.
pub(super) fn is_full(graph: &Graph, job: &Job, running: &[JobRun]) -> bool {
    let in_group =
        |run: &&JobRun| job.group.is_some() && graph.get(run.job).and_then(|it| it.group) == job.group;
    running.iter().filter(|run| run.job == job.id()).count() as i64 >= job.spec.policy.concurrency
        || graph.group_limit(job).is_some_and(|most| running.iter().filter(in_group).count() as i64 >= most)
}

pub(super) async fn examine(
    desk: &mut JobDesk,
    graph: &Graph,
    job: &Job,
    run: &JobRun,
    running: &[JobRun],
) -> Result<Option<Bar>> {
    if run.asked_by.is_none() {
        if let Some(paused) = graph.pause_of(job) {
            return bar(
                RunState::Held,
                format!("the {} {} is paused", paused.kind.as_str(), paused.name),
                None,
            );
        }
        if run.cause == Cause::Schedule && desk.last_gap(job.id(), run.reach()).await?.is_none() {
            return bar(RunState::Skipped, "another run has computed this window".to_owned(), None);
        }
    }
    if let Some(twin) =
        running.iter().find(|other| other.job == run.job && other.reach().overlaps(run.reach()))
    {
        return bar(
            RunState::Waiting,
            format!("run {} is computing the same time", twin.id),
            Some(place_of(twin)),
        );
    }
    for parent in heeded(graph, job, run) {
        if let Some(bar) = examine_parent(desk, graph, parent, run).await? {
            return Ok(Some(bar));
        }
    }
    Ok(None)
}

fn place_of(run: &JobRun) -> (ObjectId, Option<i64>) {
    (run.job, run.window.filter(|_| run.is_fixed).map(|window| window.start_ms))
}

/// The parents, and above those without windows theirs too: a run there has yet to trigger those below it.
fn heeded<'a>(graph: &'a Graph, job: &Job, run: &JobRun) -> Vec<&'a Job> {
    let (mut seen, mut heeded) = (BTreeSet::new(), Vec::new());
    let mut next = Vec::from_iter(job.parents.iter().rev().copied().filter(|_| !run.is_alone));
    while let Some(id) = next.pop() {
        let Some(parent) = graph.get(id).filter(|_| seen.insert(id)) else { continue };
        heeded.push(&**parent);
        if !run.is_fixed && graph.schedule(id).is_none() {
            next.extend(&parent.parents);
        }
    }
    heeded
}

async fn examine_parent(
    desk: &mut JobDesk,
    graph: &Graph,
    parent: &Job,
    run: &JobRun,
) -> Result<Option<Bar>> {
    let (id, name, schedule) = (parent.id(), parent.name(), graph.schedule(parent.id()));
    let needed = schedule.filter(|_| run.is_fixed).and_then(|schedule| schedule.needed_by(run.reach()));
    let gap = match needed {
        Some(needed) => desk.last_gap(id, needed).await?,
        None => None,
    };
    // Cancelling a rerun leaves the window as it was, and so holds only those who were then waiting for it.
    let cancelled_ms = if gap.is_some() { i64::MIN } else { run.requested_ms };
    let due_ms = if run.asked_by.is_some() { run.due_ms.max(run.requested_ms) } else { run.due_ms };
    let of = |window: Option<Window>| {
        window.map(|window| format!(" for {}", graph.zone(id).show_window(window))).unwrap_or_default()
    };
    if let Some(other) = desk.obstacle(id, needed, due_ms, cancelled_ms).await? {
        let (state, how) = match other.state {
            RunState::Failed => (RunState::Held, "has failed"),
            RunState::Cancelled => (RunState::Held, "was cancelled"),
            RunState::Held => (RunState::Held, "is held"),
            _ => (RunState::Waiting, "has not ended"),
        };
        let reason = format!("the run of {name}{} {how}", of(other.window.filter(|_| other.is_fixed)));
        return bar(state, reason, Some(place_of(&other)));
    }
    let Some(gap) = gap else { return Ok(None) };
    let missing = of(schedule.and_then(|schedule| schedule.window_at(gap)));
    let scheduled_ms = desk.state(id).await?.and_then(|state| state.scheduled_ms);
    if run.cause == Cause::Schedule && scheduled_ms.is_none_or(|scheduled| scheduled <= gap) {
        return bar(
            RunState::Waiting,
            format!("the run of {name}{missing} is still to come"),
            Some((id, Some(gap))),
        );
    }
    bar(RunState::Skipped, format!("{name} has not run{missing}; RUN JOB … WITH UPSTREAM runs both"), None)
}
