//! Giving each window whose firing has come its run, in the step that moves the job's schedule on.

use std::collections::HashSet;

use vatn_base::Result;
use vatn_catalog::{Cause, JobDesk, JobState, NewRun, Record, RunState};
use vatn_engine::Lake;

use super::{Graph, Job, attempt};
use crate::schedule::{Schedule, Window};

/// One step looks at so many jobs, and makes about so many runs, to keep the lock for a short time.
const PER_STEP: i64 = 50;
/// A job's schedule rests while so many of its runs have not ended, and later goes on from where it was.
const MOST_OPEN: i64 = 1_000;
const REST_MS: i64 = 10_000;

/// The time up to which a job's schedule has been followed, or at which it starts.
fn reached_ms(job: &Job, schedule: &Schedule, state: &JobState) -> Option<i64> {
    let start_ms = job.spec.policy.start.as_ref().and_then(|start| schedule.zone().parse_time(start).ok());
    match (state.scheduled_ms, start_ms) {
        (Some(scheduled_ms), _) => Some(scheduled_ms),
        (None, Some(start_ms)) => schedule.windows_from(start_ms).next().map(|first| first.start_ms),
        (None, None) => schedule.last_due(state.since_ms).map(|last| last.end_ms),
    }
}

/// The window that comes after a time. That is in the middle of one only if the schedule has been replaced.
fn window_after(schedule: &Schedule, reached_ms: i64) -> Option<Window> {
    match schedule.period() {
        Some(_) => schedule.windows_from(reached_ms).next(),
        None => schedule.window_at(reached_ms).map(|window| Window { start_ms: reached_ms, ..window }),
    }
}

/// The first window that has no run from the schedule yet.
pub(super) fn next_window(job: &Job, schedule: &Schedule, state: &JobState) -> Option<Window> {
    window_after(schedule, reached_ms(job, schedule, state)?)
}

/// Does some of what is due.
pub(super) async fn step(lake: &Lake, graph: &Graph) -> Result<()> {
    let mut desk = lake.create_catalog().await?.job_desk(lake.ambient().now_ms()).await?;
    // A job may have its schedule from any of its ancestors. The next step will know the new ones.
    let redefined = desk.redefined_since(graph.at).await?;
    let outdated: HashSet<_> = redefined.into_iter().flat_map(|id| graph.with_dependants(id)).collect();
    let mut room = PER_STEP;
    for state in desk.due_jobs(PER_STEP).await? {
        let job = graph.get(state.job);
        let is_outdated = outdated.contains(&state.job)
            || job.and_then(|job| job.group).is_some_and(|group| outdated.contains(&group));
        match job.zip(graph.schedule(state.job)) {
            _ if is_outdated || room <= 0 => {}
            Some((job, schedule)) => {
                room -= follow(&mut desk, job, schedule, &state, graph.pause_of(job).is_some()).await?;
                desk.write(&job.trimming(lake)).await?;
            }
            None => desk.write(&[Record::of_job_progress(state.job, None, None)]).await?,
        }
    }
    desk.close().await
}

/// Gives how many runs it has made.
async fn follow(
    desk: &mut JobDesk,
    job: &Job,
    schedule: &Schedule,
    state: &JobState,
    is_paused: bool,
) -> Result<i64> {
    let (id, now_ms, mut made) = (job.id(), desk.now_ms(), 0);
    let (mut reached, mut next_ms) = (reached_ms(job, schedule, state), None);
    let open = desk.count_open(id).await?;
    while let Some(from_ms) = reached.filter(|_| !is_paused) {
        let Some(mut window) = window_after(schedule, from_ms) else { break };
        let due_ms = schedule.due_ms(window);
        if due_ms > now_ms || made == PER_STEP || open + made >= MOST_OPEN {
            next_ms = Some(if open + made >= MOST_OPEN { due_ms.max(now_ms + REST_MS) } else { due_ms });
            break;
        }
        let mut reason = "the schedule was replaced, and this is only a part of one of its windows";
        if let Some(last) =
            schedule.last_due(now_ms).filter(|last| !job.spec.policy.catch_up && *last > window)
        {
            (window, reason) = (last, "its time has passed, and the job does not catch up");
        }
        let new = |window: Window| {
            let due_ms = schedule.due_ms(window).min(now_ms);
            NewRun { job: id, window: Some(window), cause: Cause::Schedule, chain: String::new(), due_ms }
        };
        if window.start_ms > from_ms {
            let passed = Window { start_ms: from_ms, end_ms: window.start_ms };
            if let Some(mut run) = desk.find_or_add(&new(passed)).await?.filter(|run| run.asked_by.is_none())
            {
                run.reason = Some(reason.to_owned());
                attempt::end(desk, &mut run, RunState::Skipped).await?;
            }
        }
        desk.write(&Record::of_new_run(&new(window))).await?;
        (reached, made) = (Some(window.end_ms), made + 1);
    }
    desk.write(&[Record::of_job_progress(id, reached, next_ms)]).await?;
    if state.scheduled_ms.is_none() {
        // Those who wait for a time before its start now learn that it will not come.
        desk.write(&[Record::of_waking(id, Window::ALL_TIME)]).await?;
    }
    Ok(made)
}
