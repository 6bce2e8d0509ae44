//! One try at a run: its body and its record in one commit, under a claim that it renews.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::FutureExt;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Cause, JobDesk, JobRun, NewRun, Record, RunState};
use vatn_engine::Session;
use vatn_engine::extend::Running;

use super::log::shortened;
use super::policy::Policy;
use super::{Attempt, Language};

/// The run of a process that has died passes to another after this long.
pub(super) const CLAIM_MS: i64 = 15_000;
/// How often an attempt renews its claim, and so hears that it has been cancelled.
const RENEW_EVERY_MS: i64 = 500;
/// How long a body that has been told to stop may take over it.
const STOP_WITHIN: Duration = Duration::from_secs(2);
/// How often the body runs again after losing a race.
const RERUNS: u32 = 20;
/// A run fails once it has been cut off so often, since it may be what brings its servers down.
const MOST_INTERRUPTIONS: i64 = 10;
/// In a snapshot's summary: the ids of the jobs whose runs have led to it.
pub(crate) const CHAIN: &str = "vatn.jobs";
/// And the start of the window of the run that made it.
pub(crate) const WINDOW_START: &str = "vatn.window-start-ms";

static ENDED: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

/// How many attempts of this process have ended, and how.
pub fn attempts_ended() -> [(&'static str, u64); 4] {
    let names = ["succeeded", "failed", "interrupted", "cancelled"];
    std::array::from_fn(|at| (names[at], ENDED[at].load(Relaxed)))
}

/// Why an attempt did not succeed.
pub(super) enum Setback {
    Failed(Error),
    /// Through no fault of the job's, so it uses up no retry.
    Interrupted(Error),
    /// It would have done harm, for this reason.
    Skipped(&'static str),
    /// Its process is stopping.
    Dismissed,
    /// It has been cancelled, or another attempt has it.
    Lost,
}

fn timed_out(policy: &Policy) -> Error {
    Error::limit(format!(
        "the run took longer than its timeout of {:?}",
        Duration::from_millis(policy.timeout_ms as u64)
    ))
}

/// Ends a run that has not succeeded, and has those who wait for it look again.
pub(super) async fn end(desk: &mut JobDesk, run: &mut JobRun, state: RunState) -> Result<()> {
    (run.state, run.is_pending, run.ended_ms) = (state, state != RunState::Skipped, Some(desk.now_ms()));
    (run.waits_for, run.expires_ms) = (None, None);
    desk.write(&[Record::of_run(run), Record::of_waking(run.job, run.reach())]).await
}

/// Puts a running run back in line, or ends it if it has had all its tries.
pub(super) async fn set_back(
    desk: &mut JobDesk,
    run: &mut JobRun,
    policy: &Policy,
    setback: &Setback,
) -> Result<()> {
    let (error, delay_ms) = match setback {
        Setback::Lost => return Ok(()),
        Setback::Skipped(reason) => {
            run.reason = Some((*reason).to_owned());
            return end(desk, run, RunState::Skipped).await;
        }
        Setback::Dismissed => (None, Some(0)),
        Setback::Failed(error) => {
            run.failures += 1;
            (Some(error), (run.failures <= policy.retries).then(|| policy.delay_ms(run.failures)))
        }
        Setback::Interrupted(error) => {
            run.interruptions += 1;
            (Some(error), (run.interruptions < MOST_INTERRUPTIONS).then(|| (run.interruptions - 1) * 1_000))
        }
    };
    run.error = error.map(|error| shortened(&error.to_string())).or(run.error.take());
    let Some(delay_ms) = delay_ms else { return end(desk, run, RunState::Failed).await };
    (run.state, run.expires_ms, run.ready_ms) =
        (RunState::Queued, None, desk.now_ms().saturating_add(delay_ms));
    let how = if matches!(setback, Setback::Failed(_)) { "failed" } else { "was interrupted" };
    run.reason = Some(format!("attempt {} {how}, and it will be tried again", run.attempt));
    desk.write(&[Record::of_run(run), Record::of_waking(run.job, run.reach())]).await
}

impl Attempt {
    /// Runs it to its end, or until `dismissal`.
    pub(super) async fn carry_out(self: Arc<Self>, dismissal: CancellationToken) {
        let (done, mut watcher) = (CancellationToken::new(), JoinSet::new());
        let (watched, until) = (self.clone(), done.clone());
        // In a task of its own, so that work which goes on for long without a pause keeps its claim.
        watcher.spawn(async move {
            let stopped = watched.watch(&until, &dismissal).await;
            watched.stop.cancel();
            stopped
        });
        let ended = AssertUnwindSafe(self.work()).catch_unwind().await;
        let ended =
            ended.unwrap_or_else(|_| Err(Setback::Failed(Error::internal("the run hit a fault in vatn"))));
        done.cancel();
        let stopped = watcher.join_next().await.and_then(|stopped| stopped.ok().flatten());
        let (name, id) = (self.job.name(), self.run.id);
        let setback = match (ended, stopped) {
            (Ok(()), _) => {
                ENDED[0].fetch_add(1, Relaxed);
                return tracing::debug!(job = name, run = id, "a run succeeded");
            }
            (Err(own), stopped) => stopped.unwrap_or(own),
        };
        let (outcome, last_word) = match &setback {
            Setback::Failed(error) => (1, error.to_string()),
            Setback::Interrupted(error) => (2, error.to_string()),
            Setback::Dismissed => (2, "the attempt was stopped, as its process is stopping".to_owned()),
            Setback::Skipped(reason) => (3, format!("its work was undone, as {reason}")),
            Setback::Lost => (3, "the attempt was stopped, as the run is cancelled or taken over".to_owned()),
        };
        ENDED[outcome].fetch_add(1, Relaxed);
        self.log.last_word(&last_word);
        // The error may hold data, so it goes only where the job's owner can read it.
        tracing::warn!(job = name, run = id, attempt = self.run.attempt, "an attempt did not succeed");
        if let Err(error) = self.record(&setback).await {
            tracing::warn!(job = name, run = id, %error, "cannot record how an attempt ended; its claim will run out");
        }
    }

    /// Does nothing to a run whose commit has landed after all.
    async fn record(&self, setback: &Setback) -> Result<()> {
        let mut desk = self.lake.create_catalog().await?.job_desk(self.lake.ambient().now_ms()).await?;
        let Some(mut run) = desk.run(self.run.id).await? else { return Ok(()) };
        if run.attempt == self.run.attempt && run.state == RunState::Succeeded {
            return Ok(());
        }
        if run.attempt == self.run.attempt && run.state == RunState::Running {
            set_back(&mut desk, &mut run, &self.job.spec.policy, setback).await?;
        }
        desk.write(&[self.log.unstored(), self.job.trimming(&self.lake)].concat()).await?;
        desk.close().await
    }

    /// Keeps the claim and stores the log until the work is `done`, or tells why it must stop.
    async fn watch(&self, done: &CancellationToken, dismissal: &CancellationToken) -> Option<Setback> {
        let (ambient, policy) = (self.lake.ambient(), &self.job.spec.policy);
        let deadline_ms = self.run.started_ms.unwrap_or_default().saturating_add(policy.timeout_ms);
        loop {
            let pause =
                Duration::from_millis((deadline_ms - ambient.now_ms()).clamp(1, RENEW_EVERY_MS) as u64);
            tokio::select! {
                () = done.cancelled() => return None,
                () = dismissal.cancelled() => return Some(Setback::Dismissed),
                () = tokio::time::sleep(pause) => {}
            }
            let now_ms = ambient.now_ms();
            if now_ms >= deadline_ms {
                return Some(Setback::Failed(timed_out(policy)));
            }
            // If the catalog does not answer, the commit's own check decides.
            let Ok(catalog) = self.lake.create_catalog().await else { continue };
            if catalog.renew_run(&self.run, now_ms + CLAIM_MS).await == Ok(false) {
                return Some(Setback::Lost);
            }
            let lines = self.log.unstored();
            if !lines.is_empty() && catalog.write_records(&lines, now_ms).await.is_ok() {
                self.log.note_stored(lines.len());
            }
        }
    }

    async fn work(&self) -> Result<(), Setback> {
        self.log.info(format!("Started for {} ({})", self.zone.show_window(self.window), self.zone.name()));
        let mut round = 0;
        loop {
            let mut session = self.job.session(&self.lake, &self.zone).await.map_err(Setback::Failed)?;
            let (monitor, stop, mut canceller) = (session.monitor(), self.stop.clone(), JoinSet::new());
            // In a task of its own, since a function in Python may be holding up this one.
            canceller.spawn(async move {
                stop.cancelled().await;
                monitor.cancel();
            });
            let overdue = async {
                self.stop.cancelled().await;
                tokio::time::sleep(STOP_WITHIN).await;
            };
            let staged = tokio::select! {
                staged = self.transact(&mut session) => staged,
                () = overdue => Err(Error::cancelled()),
            };
            drop(canceller);
            let error = match staged {
                Ok(Some(reason)) => {
                    session.undo_work().await;
                    return Err(Setback::Skipped(reason));
                }
                Ok(None) => match session.commit_unattended("JOB").await {
                    Ok(()) => return Ok(()),
                    Err(e) if matches!(e.kind(), ErrorKind::CommitUnknown | ErrorKind::Unavailable) => {
                        return Err(Setback::Interrupted(e));
                    }
                    Err(error) => error,
                },
                Err(error) => {
                    session.undo_work().await;
                    error
                }
            };
            if error.kind() != ErrorKind::Conflict || round == RERUNS {
                return Err(Setback::Failed(error));
            }
            let (catalog, ambient) =
                (self.lake.create_catalog().await.map_err(Setback::Interrupted)?, self.lake.ambient());
            if !catalog
                .renew_run(&self.run, ambient.now_ms() + CLAIM_MS)
                .await
                .map_err(Setback::Interrupted)?
            {
                return Err(Setback::Lost);
            }
            self.log.warn(format!("Starting again after a conflict: {}", error.message()));
            tokio::time::sleep(ambient.backoff(round)).await;
            round += 1;
        }
    }

    /// Stages all that the run's commit holds, or tells why it must not land.
    fn transact<'a>(&'a self, session: &'a mut Session) -> Running<'a, Option<&'static str>> {
        Box::pin(async move {
            let (language, own) =
                (Language::named(self.job.spec.language.as_deref())?, self.job.id().to_string());
            let chain = if self.run.chain.is_empty() { own } else { format!("{},{own}", self.run.chain) };
            let summary = [(CHAIN, chain.clone()), (WINDOW_START, self.window.start_ms.to_string())];
            session.begin_unattended(summary.map(|(key, value)| (key.to_owned(), value)).into()).await?;
            let reads = crate::backfill::watch(session, &self.job);
            let rows = (language.run)(self, session).await?;
            if self.stop.is_cancelled() {
                return Err(Error::cancelled());
            }
            if !session.in_transaction() {
                return Err(Error::invalid("the job ended its own transaction"));
            }
            if let Some(reason) = reads.stage(session, self).await? {
                return Ok(Some(reason));
            }
            let mut records = Record::of_success(&self.run, rows.and_then(|rows| rows.try_into().ok()));
            for child in &self.triggers {
                // It is due when this was, so it waits for the other runs that the same event has led to.
                let (chain, due_ms) = (chain.clone(), self.run.due_ms);
                records.extend(Record::of_new_run(&NewRun {
                    job: *child,
                    window: None,
                    cause: Cause::Parent,
                    chain,
                    due_ms,
                }));
            }
            let records = records.into_iter().chain(self.log.unstored()).chain(self.job.trimming(&self.lake));
            records.for_each(|record| session.stage_record(record));
            Ok(None)
        })
    }
}
