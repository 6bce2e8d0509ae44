//! Running stale windows again, a job at a time.
//!
//! Each job is judged anew once those that feed it have run, so a window whose input comes out the same is left
//! alone, and one that nothing had pointed to is not missed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use vatn_base::Result;
use vatn_catalog::ObjectId;
use vatn_engine::Session;
use vatn_engine::extend::{Action, Resource};

use super::statement::{Line, PLANNED, Run, SKIPPED, execute};
use super::survey::{Ran, Survey, Windows, window_of};
use super::tables::{Names, cause};
use crate::job::Job;
use crate::schedule::Window;

/// The jobs that the statement is about, each after those that feed it.
fn scope(run: &Run, survey: &Survey, names: &Names, named: Option<ObjectId>) -> Vec<Arc<Job>> {
    let above = survey.with_feeders(named.filter(|_| run.upstream));
    let (mut below, mut jobs) = (HashSet::<ObjectId>::from_iter(named), Vec::new());
    for job in survey.in_order() {
        if run.downstream && survey.feeders(job.id()).any(|feeder| below.contains(&feeder)) {
            below.insert(job.id());
        }
        let is_meant = named.is_none() || above.contains(&job.id()) || below.contains(&job.id());
        jobs.extend((is_meant && names.get(job.id()).is_some()).then_some(job));
    }
    jobs
}

fn reason(ran: &Ran, names: &Names) -> String {
    names.tables(ran).map_or_else(|| cause(ran), |tables| format!("{tables}: {}", cause(ran)))
}

/// Runs the windows of a job that its own runs have just outdated, until there are none. `lines` has one for each
/// of `windows`, in their order.
async fn follow_on(
    run: &Run,
    session: &mut Session,
    survey: &mut Survey,
    names: &Names,
    job: &Arc<Job>,
    windows: &mut Windows,
    lines: &mut Vec<Line>,
) -> Result<()> {
    let (graph, none) = (survey.graph.clone(), HashMap::new());
    // A window outdates only later ones, so each round starts later than the last.
    let mut first = lines.iter().find(|line| line.has_succeeded()).and_then(|line| line.window);
    while first.is_some() && !lines.iter().any(Line::has_failed) {
        survey.look_anew().await?;
        let reads = survey.reads_of(job.id()).await?;
        let mut more = survey.stale(job, &reads, &none).await?;
        let left = HashSet::<_>::from_iter(
            lines.iter().filter(|line| !line.has_succeeded()).map(|line| line.window),
        );
        more.retain(|window, ran| {
            Some(*window) > first && !left.contains(&Some(*window)) && (run.force || ran.obstacle().is_none())
        });
        first = more.keys().next().copied();
        let planned =
            more.iter().map(|(window, ran)| Line::new(job, Some(*window), PLANNED, Some(reason(ran, names))));
        let mut again = Vec::from_iter(planned);
        execute(session, &graph, &mut again, run, |_| true).await?;
        lines.retain(|line| line.window.is_none_or(|window| !more.contains_key(&window)));
        lines.extend(again);
        lines.sort_by_key(|line| line.window);
        windows.extend(more);
    }
    Ok(())
}

pub(super) async fn run(
    run: &Run,
    session: &mut Session,
    survey: &mut Survey,
    names: &Names,
    named: Option<ObjectId>,
) -> Result<Vec<Line>> {
    let (graph, jobs) = (survey.graph.clone(), scope(run, survey, names, named));
    // What is still stale, what of that has failed, and the jobs that have run.
    let mut stale = survey.all_stale(&Vec::from_iter(jobs.iter().map(|job| job.id()))).await?;
    let (mut failed, mut have_run) = (HashMap::<_, Windows>::new(), HashSet::new());
    let mut all = Vec::<Line>::new();
    for job in &jobs {
        let (id, mut held) = (job.id(), HashSet::new());
        let listed = stale.remove(&id).unwrap_or_default();
        let mut windows = listed.clone();
        if !run.is_dry && survey.feeders(id).any(|feeder| have_run.contains(&feeder)) {
            survey.look_anew().await?;
            let reads = survey.reads_of(id).await?;
            windows = survey.stale(job, &reads, &stale).await?;
            held.extend(
                reads.iter().filter(|read| survey.fed_by(job, read, &failed).is_some()).map(window_of),
            );
        }
        if windows.is_empty() && listed.is_empty() {
            continue;
        }
        let may_run = session.may(Action::Execute, Resource::Object(&job.object)).await?;
        let is_planned = |own: &[Line], (feeder, window): (ObjectId, Window)| {
            own.iter().rev().chain(&all).any(|line: &Line| {
                line.job.id() == feeder
                    && line.state == PLANNED
                    && line.window.is_none_or(|own| own == window)
            })
        };
        // A job that takes no notice of its window needs one run, and keeps the record of its last alone.
        let asked =
            |window: &Window| Some(*window).filter(|_| job.spec.uses_window || graph.schedule(id).is_some());
        let mut lines = Vec::<Line>::new();
        for (window, ran) in &windows {
            let (state, why) = match ran.obstacle().filter(|_| !run.force) {
                _ if held.contains(window) => ("held", "a run upstream has failed".to_owned()),
                _ if !may_run => (SKIPPED, "you lack the privilege EXECUTE on the job".to_owned()),
                Some(obstacle) => (SKIPPED, obstacle.to_owned()),
                None if ran.upstream.is_some_and(|upstream| !is_planned(&lines, upstream)) => {
                    (SKIPPED, "it waits for a stale window upstream".to_owned())
                }
                None => (PLANNED, reason(ran, names)),
            };
            lines.push(Line::new(job, asked(window), state, Some(why)));
        }
        if !run.is_dry && lines.iter().any(|line| line.state == PLANNED) {
            session.authorize(Action::Execute, Resource::Object(&job.object)).await?;
            execute(session, &graph, &mut lines, run, |_| true).await?;
            if job.spec.uses_window && survey.feeds_itself(id) {
                Box::pin(follow_on(run, session, survey, names, job, &mut windows, &mut lines)).await?;
            }
            have_run.insert(id);
        }
        for ((window, ran), line) in windows.iter().zip(&lines).filter(|(_, line)| !line.has_succeeded()) {
            stale.entry(id).or_default().insert(*window, ran.clone());
            if line.has_failed() || held.contains(window) {
                failed.entry(id).or_default().insert(*window, ran.clone());
                have_run.insert(id);
            }
        }
        for window in listed.keys().filter(|window| !windows.contains_key(window)) {
            lines.push(Line::new(
                job,
                asked(window),
                "unchanged",
                Some("its input came out the same".to_owned()),
            ));
        }
        lines.sort_by_key(|line| line.window);
        all.extend(lines);
    }
    Ok(all)
}
