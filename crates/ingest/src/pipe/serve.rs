//! A server's pipes: a task for each, which runs it whenever it can get its lease.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use vatn_base::{ErrorKind, Result};
use vatn_catalog::{CommitNumber, Family, ObjectId};
use vatn_engine::Lake;
use vatn_engine::extend::Running;

use super::runner::{Runner, backoff};
use super::{Claimant, Direction, Held, Pipe};

/// The pause between looks at the commit log, and at a lease that another holds. Each is one small read.
const TICK: Duration = Duration::from_millis(500);

/// Runs the lake's pipes until `shutdown`, and then lets each commit what it has read.
pub async fn serve(lake: Lake, shutdown: CancellationToken) {
    let (seen, mut tasks, mut failures) = (watch::Sender::new(None), HashMap::new(), 0);
    loop {
        failures = match Box::pin(notice(&lake, &shutdown, &seen, &mut tasks)).await {
            Ok(()) => 0,
            Err(error) => {
                tracing::warn!(%error, "cannot look for pipes");
                failures + 1
            }
        };
        let pause = if failures == 0 { TICK } else { TICK.max(backoff(&lake, failures)) };
        if shutdown.run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
            break;
        }
    }
    for task in tasks.into_values() {
        if let Err(error) = task.await {
            tracing::error!(%error, "a pipe did not stop cleanly");
        }
    }
}

async fn notice(
    lake: &Lake,
    shutdown: &CancellationToken,
    seen: &watch::Sender<Option<CommitNumber>>,
    tasks: &mut HashMap<ObjectId, JoinHandle<()>>,
) -> Result<()> {
    let Some(catalog) = lake.catalog().await? else { return Ok(()) };
    let latest = catalog.last_commit().await?;
    if *seen.borrow() == Some(latest) {
        return Ok(());
    }
    let pipes = catalog.of_family(latest, Family::Pipe).await?;
    // A copy of a lake leaves the original's tables alone until it is told that it owns them.
    if !pipes.is_empty() && lake.check_ownership().await.is_err() {
        return Ok(());
    }
    tasks.retain(|id, task| !task.is_finished() || pipes.iter().any(|pipe| pipe.id == *id));
    seen.send_replace(Some(latest));
    for pipe in pipes {
        let keeper = || Keeper {
            lake: lake.clone(),
            id: pipe.id,
            shutdown: shutdown.clone(),
            commits: seen.subscribe(),
        };
        tasks.entry(pipe.id).or_insert_with(|| tokio::spawn(keeper().keep()));
    }
    Ok(())
}

struct Keeper {
    lake: Lake,
    id: ObjectId,
    shutdown: CancellationToken,
    commits: watch::Receiver<Option<CommitNumber>>,
}

impl Keeper {
    async fn keep(mut self) {
        let mut failures = 0;
        while !self.shutdown.is_cancelled() {
            failures = match self.turn().await {
                Ok(true) => 0,
                Ok(false) => return,
                Err(error) => {
                    tracing::warn!(pipe = %self.id, %error, "cannot run a pipe");
                    self.rest(backoff(&self.lake, failures + 1)).await;
                    failures + 1
                }
            };
        }
    }

    async fn rest(&self, time: Duration) {
        self.shutdown.run_until_cancelled(tokio::time::sleep(time)).await;
    }

    /// Runs the pipe for as long as it can, or waits until it may. Tells whether to come back.
    fn turn(&mut self) -> Running<'_, bool> {
        Box::pin(async move {
            self.commits.mark_unchanged();
            let pipe = Pipe::latest(&self.lake, self.id).await?;
            let Some(pipe) = pipe.filter(|pipe| pipe.connector.direction() != Direction::IsPushed) else {
                return Ok(false);
            };
            if pipe.pause().is_some() || pipe.is_finished {
                let changed = self.shutdown.run_until_cancelled(self.commits.changed()).await;
                return Ok(changed.is_some_and(|changed| changed.is_ok()));
            }
            let Some(held) = Held::try_claim(&self.lake, self.id, Claimant::Server).await? else {
                self.rest(TICK).await;
                return Ok(true);
            };
            tracing::info!(pipe = pipe.object.name, fence = held.lease.fence, "running a pipe");
            let stop = self.shutdown.child_token();
            let watch = async {
                held.lost.run_until_cancelled(outdated(&self.lake, &pipe, &mut self.commits)).await;
                stop.cancel();
                std::future::pending().await
            };
            let mut runner = Runner::new(&self.lake, &held.lease, &stop, false);
            let ran = tokio::select! {
                ran = runner.run(self.id) => ran,
                never = watch => never,
            };
            held.release().await;
            let Err(error) = ran else { return Ok(true) };
            let is_as_before =
                Pipe::latest(&self.lake, self.id).await?.is_some_and(|latest| pipe.is_like(&latest));
            if is_as_before && !stop.is_cancelled() && error.kind() != ErrorKind::Cancelled {
                Err(error)
            } else {
                Ok(true)
            }
        })
    }
}

/// Ends when the pipe or its table has changed, so that one with nothing to commit hears of it too.
async fn outdated(lake: &Lake, pipe: &Pipe, commits: &mut watch::Receiver<Option<CommitNumber>>) {
    while commits.changed().await.is_ok() {
        let latest = Pipe::latest(lake, pipe.object.id).await;
        if latest.is_ok_and(|latest| latest.is_none_or(|latest| !pipe.is_like(&latest))) {
            return;
        }
    }
}
