//! Runs that a statement asks for. One that waits for them runs them itself, beside any servers.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result};
use vatn_catalog::{Catalog, Cause, JobRun, NewRun, ObjectId, Record, RunState};
use vatn_engine::Lake;
use vatn_engine::extend::Running;

use super::{Graph, Scheduler, attempt};
use crate::schedule::Window;

const MOST_REQUESTS: usize = 100_000;
/// The pause between looks at runs that others have.
const TICK: Duration = Duration::from_millis(50);
/// So many of a parent's runs are looked through for the one that is awaited.
const PENDING_READ: i64 = 2_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Request {
    pub job: ObjectId,
    /// `None` for a job without windows.
    pub window: Option<Window>,
    /// Whether it runs whatever the job's parents have done.
    pub is_alone: bool,
    /// Whether it runs even if a time to live has dropped its input.
    pub is_forced: bool,
}

/// Computes windows, also those that have been, and gives their runs once each has ended or cannot go on. The
/// caller has authorized this. Dropping the future cancels them.
pub fn run_and_wait<'a>(
    lake: &'a Lake,
    graph: Graph,
    user: &'a str,
    requests: Vec<Request>,
) -> Running<'a, Vec<JobRun>> {
    Box::pin(async move {
        check(lake, &graph, &requests)?;
        lake.check_ownership().await?;
        let (batch, stop) = (lake.ambient().uuid().to_string(), CancellationToken::new());
        let mut batch = Batch {
            scheduler: Scheduler::with(lake.clone(), graph, Some(batch.clone()))?,
            catalog: lake.create_catalog().await?.clone(),
            lake: lake.clone(),
            id: batch,
            user: user.to_owned(),
            runs: Vec::new(),
        };
        let (_stop, (answer, answered)) = (stop.clone().drop_guard(), tokio::sync::oneshot::channel());
        // In a task, so that it can tidy up after a statement that is cancelled.
        lake.in_background(async move {
            let ended = batch.see_through(&requests, &stop).await;
            if ended.is_err() {
                if let Err(error) = batch.cancel().await {
                    tracing::warn!(%error, "cannot cancel the runs of a statement that has ended");
                }
                batch.scheduler.dismiss().await;
            }
            drop(answer.send(ended.map(|()| batch.runs)));
        });
        answered.await.map_err(|_| Error::internal("running the jobs hit a fault in vatn"))?
    })
}

/// Puts windows in line for the servers, and does not wait. The caller has authorized this.
pub async fn run_later(lake: &Lake, graph: &Graph, user: &str, requests: &[Request]) -> Result<()> {
    check(lake, graph, requests)?;
    lake.check_ownership().await?;
    enqueue(lake, user, None, requests).await.map(drop)
}

/// Queues all at once, so that none starts before it can know of its parents' runs.
async fn enqueue(lake: &Lake, user: &str, batch: Option<&str>, requests: &[Request]) -> Result<Vec<JobRun>> {
    let catalog = lake.create_catalog().await?.clone();
    let mut desk = catalog.job_desk(lake.ambient().now_ms()).await?;
    let (now_ms, mut runs) = (desk.now_ms(), Vec::new());
    for &Request { job, window, is_alone, is_forced } in requests {
        let new = NewRun { job, window, cause: Cause::Request, chain: String::new(), due_ms: now_ms };
        let mut run =
            desk.find_or_add(&new).await?.ok_or_else(|| Error::not_found("the job has been dropped"))?;
        (run.state, run.reason, run.waits_for) = (RunState::Queued, None, None);
        (run.requested_ms, run.ready_ms, run.is_alone, run.is_forced) = (now_ms, 0, is_alone, is_forced);
        (run.asked_by, run.batch) = (Some(user.to_owned()), batch.map(str::to_owned));
        desk.write(&[Record::of_run(&run), Record::of_waking(job, run.reach())]).await?;
        runs.push(run);
    }
    desk.close().await?;
    Ok(runs)
}

fn check(lake: &Lake, graph: &Graph, requests: &[Request]) -> Result<()> {
    if requests.len() > MOST_REQUESTS {
        return Err(Error::limit(format!("one statement can ask for {MOST_REQUESTS} runs at most"))
            .with_hint("split the range"));
    }
    let now_ms = lake.ambient().now_ms();
    for request in requests {
        let name = graph.get(request.job).ok_or_else(|| Error::not_found("the job has been dropped"))?.name();
        match request.window {
            None if graph.schedule(request.job).is_some() => {
                return Err(Error::invalid(format!("a run of the job {name} needs a window")));
            }
            Some(window) if window.end_ms > now_ms => {
                let shown = graph.zone(request.job).show_window(window);
                return Err(Error::invalid(format!("the window {shown} of the job {name} has not ended"))
                    .because("it would count as done without its last rows"));
            }
            Some(window) if window.length_ms() <= 0 => {
                return Err(Error::invalid(format!("a window of the job {name} must end after it starts")));
            }
            _ => {}
        }
    }
    Ok(())
}

struct Batch {
    lake: Lake,
    catalog: Catalog,
    scheduler: Scheduler,
    id: String,
    user: String,
    runs: Vec<JobRun>,
}

impl Batch {
    async fn see_through(&mut self, requests: &[Request], stop: &CancellationToken) -> Result<()> {
        self.runs = enqueue(&self.lake, &self.user, Some(&self.id), requests).await?;
        // Only the first run that is under way is looked at. One that was held may come back, so a last
        // pass, with nothing happening in between, must find them all at rest.
        let (mut next, mut is_last_pass) = (0, false);
        while !stop.is_cancelled() {
            if self.scheduler.round().await? {
                is_last_pass = false;
                continue;
            }
            while next < self.runs.len() && self.is_at_rest(next).await? {
                next += 1;
            }
            if next == self.runs.len() && self.scheduler.is_idle() {
                if is_last_pass {
                    return Ok(());
                }
                (next, is_last_pass) = (0, true);
            } else {
                is_last_pass = false;
                self.scheduler.rest(TICK).await;
            }
        }
        Err(Error::cancelled())
    }

    /// Whether a run has ended or cannot go on. Otherwise sees to it that what it waits for is run.
    async fn is_at_rest(&mut self, index: usize) -> Result<bool> {
        let own = &mut self.runs[index];
        if own.state.has_ended() {
            return Ok(true);
        }
        match self.catalog.job_run(own.id).await? {
            Some(run) => *own = run,
            None => (own.state, own.reason) = (RunState::Cancelled, Some("the job was dropped".to_owned())),
        }
        if !own.state.is_under_way() {
            return Ok(true);
        }
        let mut run = own.clone();
        while let (RunState::Waiting, Some((job, at_ms))) = (run.state, run.waits_for) {
            let over = at_ms.map_or(Window::ALL_TIME, |at_ms| Window { start_ms: at_ms, end_ms: at_ms + 1 });
            let pending = self.catalog.pending_runs(job, over, PENDING_READ).await?.into_iter();
            let awaited = pending.filter(|other| match job == run.job {
                true => other.state == RunState::Running,
                false => other.state.is_under_way(),
            });
            match awaited.min_by_key(|other| (other.state == RunState::Waiting, other.due_ms)) {
                Some(awaited) => run = awaited,
                // Unless that has just ended, it waits for a firing that is still to come.
                None => return Ok(self.catalog.job_run(run.id).await?.as_ref() == Some(&run)),
            }
        }
        if run.state == RunState::Queued && run.batch.as_ref() != Some(&self.id) {
            let mut desk = self.catalog.job_desk(self.lake.ambient().now_ms()).await?;
            if let Some(run) = desk.run(run.id).await?.filter(|run| run.state == RunState::Queued) {
                desk.write(&[Record::of_run(&JobRun { batch: Some(self.id.clone()), ..run })]).await?;
            }
            desk.close().await?;
        }
        Ok(false)
    }

    /// Cancels the runs that it has made. Those that were there before go on as they would have.
    async fn cancel(&self) -> Result<()> {
        let mut desk = self.catalog.job_desk(self.lake.ambient().now_ms()).await?;
        for known in self.runs.iter().filter(|run| !run.state.has_ended()) {
            let is_own = |run: &JobRun| !run.state.has_ended() && run.batch.as_ref() == Some(&self.id);
            let Some(mut run) = desk.run(known.id).await?.filter(is_own) else { continue };
            if run.cause == Cause::Request {
                run.reason = Some("the statement that asked for it was stopped".to_owned());
                attempt::end(&mut desk, &mut run, RunState::Cancelled).await?;
            } else {
                let run = JobRun { asked_by: None, is_alone: false, is_forced: false, ..run };
                desk.write(&[Record::of_run(&run)]).await?;
            }
        }
        desk.close().await
    }
}
