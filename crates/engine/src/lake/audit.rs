//! The events that wait to be written to the audit log, so that no statement waits for the catalog.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;
use vatn_base::{Error, Result};
use vatn_catalog::{AuditEvent, Catalog};

use super::Lake;

/// Events that end within this time share a batch. A process that is killed loses no more than these.
const PAUSE: Duration = Duration::from_millis(250);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
const BATCH_EVENTS: usize = 512;
/// What may wait. Of events beyond that, the log gets only the count.
const QUEUE_BYTES: usize = 64 << 20;
/// How long a process that ends waits for a catalog that does not answer.
const LAST_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Journal {
    queue: Mutex<Queue>,
    /// The batch that is being written. After a failure the very same is tried again, so that none counts twice.
    batch: tokio::sync::Mutex<Vec<AuditEvent>>,
    pub(super) closing: CancellationToken,
    /// Where this process has moved the catalog, and so where the move itself is recorded.
    pub(super) moved_to: std::sync::OnceLock<Catalog>,
}

#[derive(Debug, Default)]
struct Queue {
    events: VecDeque<AuditEvent>,
    bytes: usize,
    /// When the first event that found no room began, and how many have.
    lost: Option<(i64, i64)>,
    last_id: u128,
    has_worker: bool,
}

fn weight(event: &AuditEvent) -> usize {
    let texts = [&event.statement, &event.error].into_iter().flatten().map(String::len);
    500 + texts.chain(event.objects.iter().map(|used| 100 + used.name.len())).sum::<usize>()
}

impl Queue {
    /// Ids count up, which orders the events of one millisecond. They only have to differ between processes,
    /// and drawing on the injected randomness would shift every id that a seed gives.
    fn next_id(&mut self) -> Uuid {
        if self.last_id == 0 {
            let random = RandomState::new();
            self.last_id = u128::from(random.hash_one(0)) << 64 | u128::from(random.hash_one(1) >> 8);
        }
        self.last_id += 1;
        Uuid::from_u128(self.last_id)
    }

    fn take_batch(&mut self) -> Vec<AuditEvent> {
        let mut batch: Vec<_> = self.events.drain(..self.events.len().min(BATCH_EVENTS)).collect();
        self.bytes -= batch.iter().map(weight).sum::<usize>();
        if let Some((time_ms, count)) = self.lost.take() {
            tracing::error!(count, "the audit log has lost events");
            batch.push(AuditEvent {
                time_ms,
                id: self.next_id(),
                kind: AuditEvent::GAP.to_owned(),
                operation: "LOSE EVENTS".to_owned(),
                outcome: AuditEvent::FAILED.to_owned(),
                error: Some(format!(
                    "{} MB of events were waiting for the catalog already",
                    QUEUE_BYTES >> 20
                )),
                rows: Some(count),
                ..AuditEvent::default()
            });
        }
        batch
    }
}

/// Takes the values out of an event's statement and error.
pub fn blank_event(event: &mut AuditEvent) {
    event.statement = event.statement.as_deref().map(crate::syntax::without_values);
    if let Some(error) = event.error.as_mut().filter(|_| event.outcome == AuditEvent::FAILED) {
        crate::activity::WITHHELD.clone_into(error);
    }
}

impl Lake {
    /// Gives an event its id, and queues it. It must hold no secret.
    pub fn audit(&self, mut event: AuditEvent) {
        let (mut queue, weight) = (self.0.journal.queue.lock(), weight(&event));
        if queue.bytes + weight <= QUEUE_BYTES {
            event.id = queue.next_id();
            queue.bytes += weight;
            queue.events.push_back(event);
        } else {
            if queue.lost.is_none() {
                tracing::error!("the audit log's queue is full, and events are being lost");
            }
            queue.lost.get_or_insert((event.time_ms, 0)).1 += 1;
        }
        let starts_worker = !std::mem::replace(&mut queue.has_worker, true);
        drop(queue);
        if starts_worker {
            let worker = Worker(self.clone(), false);
            self.in_background(Box::pin(worker.run()));
        }
    }

    /// Writes the events that wait, so that a reader of the log finds them. What fails is tried again later.
    pub fn flush_audit(&self) -> futures::future::BoxFuture<'_, ()> {
        Box::pin(async move { drop(self.write_audit().await) })
    }

    /// Tells whether there is a catalog to write to. Reading does not make a lake.
    pub(super) async fn write_audit(&self) -> Result<bool> {
        let journal = &self.0.journal;
        let mut batch = journal.batch.lock().await;
        let catalog = match journal.moved_to.get() {
            Some(catalog) => Some(catalog),
            None => self.catalog().await?,
        };
        let Some(catalog) = catalog else { return Ok(false) };
        // Those that come meanwhile are the next round's, or a busy server would never get out of here.
        let rounds = journal.queue.lock().events.len().div_ceil(BATCH_EVENTS) + 1;
        for _ in 0..rounds {
            if batch.is_empty() {
                *batch = journal.queue.lock().take_batch();
            }
            if batch.is_empty() {
                break;
            }
            catalog.record(&mut batch, self.ambient().now_ms(), blank_event).await?;
            batch.clear();
        }
        Ok(true)
    }

    /// The last write of a process.
    pub(super) async fn close_audit(&self) -> Result<()> {
        let written = tokio::time::timeout(LAST_WAIT, Box::pin(self.write_audit())).await;
        if let Some(catalog) = self.0.journal.moved_to.get() {
            catalog.close().await;
        }
        let written =
            written.unwrap_or_else(|_| Err(Error::unavailable("the catalog did not answer in time")));
        written.map(drop).map_err(|e| e.context("the audit log lacks this process's last events"))
    }
}

/// Writes batches for as long as events come. The flag says that it has given up its post itself.
struct Worker(Lake, bool);

impl Worker {
    async fn run(mut self) {
        let (journal, mut pause) = (&self.0.0.journal, PAUSE);
        while tokio::time::timeout(pause, journal.closing.cancelled()).await.is_err() {
            let Some(written) = journal.closing.run_until_cancelled(self.0.write_audit()).await else {
                return;
            };
            match written {
                Ok(has_catalog) => {
                    let mut queue = journal.queue.lock();
                    if !has_catalog || queue.events.is_empty() {
                        (queue.has_worker, self.1) = (false, true);
                        return;
                    }
                    pause = PAUSE;
                }
                Err(error) => {
                    tracing::error!(%error, "cannot write the audit log");
                    pause = PAUSE_AFTER_FAILURE;
                }
            }
        }
    }
}

impl Drop for Worker {
    /// Its runtime may end before the process does, and the next event must then start another.
    fn drop(&mut self) {
        if !self.1 {
            self.0.0.journal.queue.lock().has_worker = false;
        }
    }
}
