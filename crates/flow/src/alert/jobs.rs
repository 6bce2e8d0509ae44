//! Failed and late jobs. An incident is one window of one job, or the job itself if it has no windows.

use std::collections::HashMap;

use serde_json::{Value, json};
use vatn_base::{Result, same_name};
use vatn_catalog::{Cause, JobRun, ObjectId, RunState, Window};
use vatn_engine::extend::{Action, Resource};
use vatn_engine::{Lake, Session};

use super::finding::{Detail, Finding, Findings};
use super::notice::instant;
use super::{gist, line};
use crate::job::{Overview, overviews};

const LONGEST_ERROR: usize = 500;

async fn watched(session: &mut Session, names: &[String]) -> Result<Vec<Overview>> {
    let mut jobs = overviews(session).await?;
    jobs.retain(|it| names.is_empty() || names.iter().any(|name| same_name(name, it.job.name())));
    Ok(jobs)
}

/// It holds no data, and so is no digest: once the runs are gone, it still tells what has recovered.
fn key(job: ObjectId, window: Option<Window>) -> String {
    window.map_or(job.to_string(), |window| format!("{job} {} {}", window.start_ms, window.end_ms))
}

fn finding(it: &Overview, window: Option<Window>, is_bad: bool, fares: &str, mut row: Value) -> Finding {
    let span = window.map(|window| format!(", for {},", it.zone.show_window(window)));
    row["job"] = it.job.name().into();
    row["window_start"] = json!(window.map(|window| instant(window.start_ms)));
    row["window_end"] = json!(window.map(|window| instant(window.end_ms)));
    let text = format!("The job {}{} {fares}", it.job.name(), span.unwrap_or_default());
    Finding {
        key: key(it.job.id(), window),
        ..Finding::new("", is_bad, Detail { json: Some(row.to_string()), ..Detail::plain(&text) })
    }
}

fn window_of(run: &JobRun) -> Option<Window> {
    run.window.filter(|_| run.is_fixed)
}

/// Ends the open incidents of these jobs that have not been found bad.
fn add_recoveries(jobs: &[Overview], fares: &str, findings: &mut Findings) -> Result<()> {
    let by_id: HashMap<_, _> = jobs.iter().map(|it| (it.job.id().to_string(), it)).collect();
    for key in findings.open_keys() {
        let mut parts = key.split(' ');
        let Some(it) = parts.next().and_then(|id| by_id.get(id)) else { continue };
        let mut bound = || parts.next()?.parse().ok();
        let window = bound().zip(bound()).map(|(start_ms, end_ms)| Window { start_ms, end_ms });
        findings.add(finding(it, window, false, fares, json!({})))?;
    }
    Ok(())
}

/// A failure counts until it is made good. One that has been since the last look counts once.
pub(super) async fn failed(
    session: &mut Session,
    names: &[String],
    since_ms: i64,
    findings: &mut Findings,
) -> Result<()> {
    let (jobs, lake) = (watched(session, names).await?, session.lake().clone());
    let mut passed = HashMap::<_, Vec<_>>::new();
    for run in lake.create_catalog().await?.failures_made_good(since_ms).await? {
        if !findings.is_open(&key(run.job, window_of(&run))) {
            passed.entry(run.job).or_default().push(run);
        }
    }
    for it in &jobs {
        let standing = it.unsettled.iter().filter(|run| run.state == RunState::Failed);
        for run in standing.chain(passed.get(&it.job.id()).into_iter().flatten()) {
            // An error may quote what the job's owner has read.
            let may_read = session.may(Action::Own, Resource::Object(&it.job.object)).await?;
            let error =
                run.error.as_ref().filter(|_| may_read).map(|error| line(&gist(error), LONGEST_ERROR));
            let fares = error.as_ref().map_or("failed".to_owned(), |error| format!("failed: {error}"));
            findings.add(finding(
                it,
                window_of(run),
                true,
                &fares,
                json!({"run_id": run.id, "error": error}),
            ))?;
        }
    }
    add_recoveries(&jobs, "has succeeded", findings)
}

/// The first window that the schedule has not come to and `RUN JOB` has not computed, and when it is due, if the
/// schedule is behind by then. No server may be there to follow it.
async fn first_untouched(lake: &Lake, it: &Overview, then_ms: i64) -> Result<Option<(Window, i64)>> {
    let (Some(schedule), Some((mut window, _))) = (&it.schedule, it.next.filter(|next| next.1 < then_ms))
    else {
        return Ok(None);
    };
    for done in lake.create_catalog().await?.job_spans(it.job.id()).await? {
        if done.start_ms <= window.start_ms && window.end_ms <= done.end_ms {
            let Some(later) = schedule.window_at(done.end_ms) else { return Ok(None) };
            window = later;
        }
    }
    Ok(Some((window, schedule.due_ms(window))))
}

pub(super) async fn late(
    session: &mut Session,
    names: &[String],
    by_ms: Option<i64>,
    findings: &mut Findings,
) -> Result<()> {
    let (mut jobs, lake) = (watched(session, names).await?, session.lake().clone());
    let now_ms = lake.ambient().now_ms();
    jobs.retain(|it| !it.is_paused);
    for it in &jobs {
        let Some(by_ms) = by_ms.or(it.job.spec.policy.late_after_ms) else { continue };
        let next = first_untouched(&lake, it, now_ms.saturating_sub(by_ms)).await?;
        let runs = it.unsettled.iter().filter(|run| run.cause != Cause::Request);
        let runs = runs.map(|run| (window_of(run), run.due_ms, run.state.as_str()));
        let next = next.map(|(window, due_ms)| (Some(window), due_ms, "not started"));
        for (window, due_ms, state) in
            runs.chain(next).filter(|(_, due_ms, _)| due_ms.saturating_add(by_ms) < now_ms)
        {
            let fares = format!("is late: it was due at {} ({state})", it.zone.show(due_ms));
            findings.add(finding(
                it,
                window,
                true,
                &fares,
                json!({"due_at": instant(due_ms), "state": state}),
            ))?;
        }
    }
    add_recoveries(&jobs, "is no longer late", findings)
}
