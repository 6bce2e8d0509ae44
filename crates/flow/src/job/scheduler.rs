//! The loop that makes runs, starts them, and takes them from those who have died.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result};
use vatn_catalog::{CommitNumber, ObjectId, Record, RunState};
use vatn_engine::Lake;
use vatn_engine::extend::Running;

use super::attempt::{self, CLAIM_MS, Setback};
use super::policy::Policy;
use super::{Attempt, Graph, Log, changes, gate, plan};
use crate::schedule::Window;

/// The pause between looks at the catalog, each of which is one small read. The end of a run here cuts it short.
const TICK: Duration = Duration::from_millis(100);
const TICK_WITHOUT_JOBS: Duration = Duration::from_millis(500);
/// How long a stopping server lets its runs go on, before it puts them back in line.
const LAST_CHANCE: Duration = Duration::from_secs(3);
/// So many queued runs are examined under one lock.
const EXAMINED_AT_ONCE: i64 = 32;
/// A table that cannot be read is left alone for this long.
const UNREADABLE_MS: i64 = 10_000;

/// `[jobs]` in `vatn.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Settings {
    enabled: bool,
    max_running: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { enabled: true, max_running: 8 }
    }
}

impl Settings {
    fn of(lake: &Lake) -> Result<Self> {
        let settings: Self = lake.config_section("jobs")?;
        if settings.max_running == 0 {
            return Err(Error::invalid("cannot read [jobs] in vatn.toml")
                .because("max_running must be 1 or more")
                .with_hint("to run no jobs on this server, set enabled = false"));
        }
        Ok(settings)
    }
}

/// One process's part in running jobs. Dropping it cuts its runs off, as a crash would.
pub struct Scheduler {
    lake: Lake,
    graph: Graph,
    /// Set for a statement's, which starts only its own runs and follows no schedule or table.
    batch: Option<String>,
    name: String,
    slots: usize,
    attempts: JoinSet<()>,
    /// The run and the number of each of those.
    claims: Vec<(AbortHandle, (i64, i64))>,
    dismissal: CancellationToken,
    /// The watched tables that may have changed, each with when to look.
    unseen: BTreeMap<ObjectId, i64>,
}

/// Checks the settings, and gives the work of a server, which goes on until `stop`.
pub(crate) fn background(
    lake: Lake,
    stop: CancellationToken,
) -> Result<impl Future<Output = ()> + Send + use<>> {
    let (is_enabled, mut scheduler) = (Settings::of(&lake)?.enabled, Scheduler::new(lake)?);
    Ok(async move {
        let mut failures = 0;
        while is_enabled && !stop.is_cancelled() {
            let round = scheduler.round().await;
            failures = if round.is_ok() { 0 } else { (failures + 1).min(6) };
            let pause = match round {
                Ok(true) => continue,
                Ok(false) if scheduler.graph.is_empty() => TICK_WITHOUT_JOBS,
                Ok(false) => TICK,
                Err(error) => {
                    tracing::warn!(%error, "cannot look for jobs to run");
                    TICK * (1 << failures)
                }
            };
            stop.run_until_cancelled(scheduler.rest(pause)).await;
        }
        let _ = tokio::time::timeout(LAST_CHANCE, scheduler.finish()).await;
        scheduler.dismiss().await;
    })
}

impl Scheduler {
    pub fn new(lake: Lake) -> Result<Self> {
        Self::with(lake, Graph::of(CommitNumber::START, []), None)
    }

    pub(super) fn with(lake: Lake, graph: Graph, batch: Option<String>) -> Result<Self> {
        let host = lake.variable("HOSTNAME").map(|host| format!(" on {host}")).unwrap_or_default();
        Ok(Self {
            name: format!("process {}{host}", std::process::id()),
            slots: Settings::of(&lake)?.max_running,
            lake,
            graph,
            batch,
            attempts: JoinSet::new(),
            claims: Vec::new(),
            dismissal: CancellationToken::new(),
            unseen: BTreeMap::new(),
        })
    }

    /// Does a part of what is due at the lake's present time, and tells whether there may be more.
    pub fn round(&mut self) -> Running<'_, bool> {
        Box::pin(async move {
            while self.attempts.try_join_next().is_some() {}
            let lake = self.lake.clone();
            let Some(catalog) = lake.catalog().await? else { return Ok(false) };
            let (pulse, now_ms) = (catalog.job_pulse().await?, lake.ambient().now_ms());
            if pulse.last_commit > self.graph.at {
                for table in self.graph.advance(catalog, pulse.last_commit).await? {
                    self.unseen.entry(table).or_default();
                }
            }
            // A copy of a lake leaves the original's tables alone until it is told that it owns them.
            if self.graph.is_empty() || lake.check_ownership().await.is_err() {
                return Ok(false);
            }
            let mut has_worked = false;
            if pulse.has_queued
                && self.attempts.len() < self.slots
                && catalog.has_run_in_line(now_ms, self.batch.as_deref()).await?
            {
                self.start_runs().await?;
                has_worked = true;
            }
            if pulse.expires_ms <= now_ms {
                self.take_back().await?;
                has_worked = true;
            }
            if self.batch.is_none() {
                has_worked |= self.notice_changes(now_ms).await;
                if pulse.next_ms <= now_ms {
                    plan::step(&lake, &self.graph).await?;
                    has_worked = true;
                }
            }
            Ok(has_worked)
        })
    }

    /// Goes on until nothing is due at the lake's present time, and its runs have ended.
    pub async fn settle(&mut self) -> Result<()> {
        loop {
            let was_idle = self.is_idle();
            if !self.round().await? && self.attempts.join_next().await.is_none() && was_idle {
                return Ok(());
            }
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.attempts.is_empty()
    }

    /// Waits until one of its runs ends, and no longer than `pause`.
    pub(super) async fn rest(&mut self, pause: Duration) {
        if self.is_idle() {
            return tokio::time::sleep(pause).await;
        }
        let _ = tokio::time::timeout(pause, self.attempts.join_next()).await;
    }

    async fn finish(&mut self) {
        while self.attempts.join_next().await.is_some() {}
    }

    /// Stops its runs, which go back in line.
    pub(super) async fn dismiss(&mut self) {
        self.dismissal.cancel();
        self.finish().await;
    }

    async fn notice_changes(&mut self, now_ms: i64) -> bool {
        let due =
            Vec::from_iter(self.unseen.extract_if(.., |_, at_ms| *at_ms <= now_ms).map(|(table, _)| table));
        for table in &due {
            if let Err(error) = changes::notice(&self.lake, *table).await {
                tracing::warn!(%table, %error, "cannot tell whether a table that triggers jobs has changed");
                self.unseen.insert(*table, now_ms + UNREADABLE_MS);
            }
        }
        !due.is_empty()
    }

    /// Takes the runs whose claims have run out from their processes.
    async fn take_back(&self) -> Result<()> {
        let mut desk = self.lake.create_catalog().await?.job_desk(self.lake.ambient().now_ms()).await?;
        let (now_ms, usual) = (desk.now_ms(), Policy::default());
        for mut run in desk.running().await?.into_iter().filter(|run| run.expires_ms <= Some(now_ms)) {
            // Its own are alive, though the catalog has been away or the clock has jumped.
            if self.claims.iter().any(|(task, claim)| *claim == (run.id, run.attempt) && !task.is_finished())
            {
                run.expires_ms = Some(now_ms + CLAIM_MS);
                desk.write(&[Record::of_run(&run)]).await?;
                continue;
            }
            let policy = self.graph.get(run.job).map_or(&usual, |job| &job.spec.policy);
            let server = run.server.as_deref().unwrap_or_default();
            let setback =
                Setback::Interrupted(Error::unavailable(format!("{server} stopped while it had the run")));
            attempt::set_back(&mut desk, &mut run, policy, &setback).await?;
        }
        desk.close().await
    }

    async fn start_runs(&mut self) -> Result<()> {
        let (lake, graph) = (&self.lake, &self.graph);
        let mut desk = lake.create_catalog().await?.job_desk(lake.ambient().now_ms()).await?;
        let (redefined, mut running) = (desk.redefined_since(graph.at).await?, desk.running().await?);
        let (now_ms, mut started) = (desk.now_ms(), Vec::new());
        for mut run in desk.in_line(self.batch.as_deref(), EXAMINED_AT_ONCE).await? {
            if self.attempts.len() + started.len() >= self.slots {
                break;
            }
            // The next round will know the new definition.
            if redefined.contains(&run.job) {
                continue;
            }
            let Some(job) = graph.get(run.job) else {
                run.error = Some("the job's definition cannot be read".to_owned());
                attempt::end(&mut desk, &mut run, RunState::Failed).await?;
                continue;
            };
            // The line left out what was full before this step, so only a start since can have filled it.
            if job.parents.iter().chain(&job.group).any(|id| redefined.contains(id))
                || !started.is_empty() && gate::is_full(graph, job, &running)
            {
                continue;
            }
            if let Some(bar) = gate::examine(&mut desk, graph, job, &run, &running).await? {
                (run.state, run.reason, run.waits_for) = (bar.state, Some(bar.reason), bar.waits_for);
                match bar.state {
                    RunState::Skipped => attempt::end(&mut desk, &mut run, bar.state).await?,
                    RunState::Held => {
                        desk.write(&[Record::of_run(&run), Record::of_waking(run.job, run.reach())]).await?
                    }
                    _ => desk.write(&[Record::of_run(&run)]).await?,
                }
                continue;
            }
            if !run.is_fixed {
                let start_ms = desk.state(run.job).await?.map_or(now_ms, |state| state.reached_ms);
                run.window = Some(Window { start_ms, end_ms: now_ms.max(start_ms) });
            }
            (run.state, run.attempt, run.reason) = (RunState::Running, run.attempt + 1, None);
            (run.server, run.started_ms, run.expires_ms) =
                (Some(self.name.clone()), Some(now_ms), Some(now_ms + CLAIM_MS));
            (run.job_limit, run.group_limit) = (Some(job.spec.policy.concurrency), graph.group_limit(job));
            desk.write(&[Record::of_run(&run)]).await?;
            running.push(run.clone());
            started.push((job.clone(), run));
        }
        desk.close().await?;
        self.claims.retain(|(task, _)| !task.is_finished());
        for (job, run) in started {
            let claim = (run.id, run.attempt);
            let triggers =
                graph.children(run.job).iter().copied().filter(|child| graph.schedule(*child).is_none());
            let attempt = Attempt {
                lake: lake.clone(),
                window: run.window.unwrap_or(Window { start_ms: now_ms, end_ms: now_ms }),
                zone: graph.zone(run.job),
                stop: CancellationToken::new(),
                log: Log::new(lake.ambient().clone(), &run),
                triggers: triggers.collect(),
                job,
                run,
            };
            let task = self.attempts.spawn(Box::pin(Arc::new(attempt).carry_out(self.dismissal.clone())));
            self.claims.push((task, claim));
        }
        Ok(())
    }
}
