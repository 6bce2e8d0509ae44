//! The log at work in a task of its own, so that it is decoded while the runner writes and commits.

use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;
use vatn_base::{Error, Result};
use vatn_connect::capture::{Log, Position, Stretch};

use super::source::Source;

const STRETCHES_AHEAD: usize = 8;
/// How long the source has to hear of the last commit. If it does not, the next run tells it.
const PARTING: Duration = Duration::from_secs(5);

pub(super) struct Reader {
    stretches: mpsc::Receiver<Result<Stretch>>,
    committed: watch::Sender<Position>,
    task: AbortOnDropHandle<()>,
}

impl Reader {
    /// It reads no further than the stretch that reaches `goal`.
    pub(super) fn start(
        mut log: Box<dyn Log>,
        source: Source,
        from: Position,
        goal: Option<Position>,
    ) -> Self {
        let ((sender, stretches), (committed, mut heard)) =
            (mpsc::channel(STRETCHES_AHEAD), watch::channel(from));
        heard.mark_changed();
        let task = tokio::spawn(async move {
            if let Err(error) = read(&mut *log, &source, goal, &sender, heard).await {
                let _ = sender.send(Err(error)).await;
            }
        });
        Self { stretches, committed, task: AbortOnDropHandle::new(task) }
    }

    pub(super) async fn next(&mut self) -> Result<Stretch> {
        let fault = || Err(Error::internal("the source hit a fault in vatn").with_hint("please report it"));
        self.stretches.recv().await.unwrap_or_else(fault)
    }

    pub(super) fn acknowledge(&self, position: Position) {
        self.committed.send_replace(position);
    }

    /// Waits until the source has been told what has been committed.
    pub(super) async fn close(self) {
        let Self { stretches, committed, task } = self;
        drop((stretches, committed));
        let _ = tokio::time::timeout(PARTING, task).await;
    }
}

async fn read(
    log: &mut dyn Log,
    source: &Source,
    goal: Option<Position>,
    sender: &mpsc::Sender<Result<Stretch>>,
    mut committed: watch::Receiver<Position>,
) -> Result<()> {
    let mut has_arrived = false;
    loop {
        let place = tokio::select! {
            biased;
            changed = committed.changed() => {
                if changed.is_err() {
                    return Ok(());
                }
                let position = committed.borrow_and_update().clone();
                log.acknowledge(&position).await?;
                continue;
            }
            Ok(place) = sender.reserve(), if !has_arrived => place,
        };
        let stretch = log.next().await?;
        if let Some((end, goal)) = stretch.end.as_ref().zip(goal.as_ref()) {
            has_arrived = source.journal()?.has_reached(end, goal)?;
        }
        place.send(Ok(stretch));
        // The runner has been woken on this thread, and would wait there for the next stretch's decoding.
        tokio::task::yield_now().await;
    }
}
