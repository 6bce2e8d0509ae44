//! The worker's end of its connection, once it has joined.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result};
use vatn_storage::Location;

use super::Shared;
use super::join::Setback;
use super::shuffle::OpenJob;
use super::usage::{CpuMeter, resident_bytes};
use crate::net::frame::{self, Input, MOST_BYTES, Output, out_of_turn};
use crate::net::message::{FromServer, FromWorker, Order, Outcome, Usage, line};
use crate::net::pulse;
use crate::net::tls::Link;

/// Slots bound how much waits here.
type Outbox = mpsc::UnboundedSender<(FromWorker, Vec<u8>)>;

/// What lasts as long as one connection. The server forgets all of it when that breaks, and so does the worker.
struct Engagement {
    shared: Arc<Shared>,
    outbox: Outbox,
    running: Arc<Mutex<HashMap<u64, CancellationToken>>>,
}

impl Drop for Engagement {
    fn drop(&mut self) {
        let jobs = std::mem::take(&mut *self.shared.jobs.lock());
        jobs.into_values().for_each(|job| job.closed.cancel());
    }
}

impl Shared {
    /// Ends well once the server has let it go.
    pub(super) async fn obey(self: &Arc<Self>, link: Link, timeout: Duration) -> Result<(), Setback> {
        let ((mut input, mut output), (outbox, reports)) =
            (tokio::io::split(link), mpsc::unbounded_channel());
        let engagement = Engagement { shared: self.clone(), outbox, running: Arc::default() };
        tokio::select! {
            // A last word of the server's counts for more than a failure to write to it.
            biased;
            ended = engagement.listen(&mut input, timeout) => ended,
            Err(error) = self.report(&mut output, reports, pulse(timeout)) => Err(error.into()),
        }
    }

    async fn report(
        &self,
        output: &mut Output,
        mut reports: mpsc::UnboundedReceiver<(FromWorker, Vec<u8>)>,
        pulse: Duration,
    ) -> io::Result<()> {
        let (mut beats, mut cpu) = (tokio::time::interval(pulse), CpuMeter::new(self.settings.slots));
        beats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut has_said_draining = false;
        loop {
            let (message, payload) = tokio::select! {
                biased;
                () = self.draining.cancelled(), if !has_said_draining => {
                    has_said_draining = true;
                    (FromWorker::Draining, Vec::new())
                }
                _ = beats.tick() => {
                    let (shuffle_bytes, cache) = (self.shuffle_bytes(), self.cache.figures());
                    let usage = Usage { cpu: cpu.share(), memory_bytes: resident_bytes(), shuffle_bytes, cache };
                    (FromWorker::Beat(usage), Vec::new())
                }
                Some(report) = reports.recv() => report,
            };
            frame::send(output, &message, &payload).await?;
        }
    }

    async fn uncache(&self, folder: Option<String>) -> Result<()> {
        let Some(folder) = folder else {
            self.workshop.clear_caches();
            return self.cache.wipe().await;
        };
        self.cache.forget(&Location::parse(&folder)?).await;
        Ok(())
    }
}

impl Engagement {
    async fn listen(&self, input: &mut Input, timeout: Duration) -> Result<(), Setback> {
        let shared = &self.shared;
        loop {
            match frame::receive(input, MOST_BYTES, timeout).await? {
                (FromServer::Beat, _) => {}
                (FromServer::Open(key), envelope) => {
                    shared.jobs.lock().insert(key, Arc::new(OpenJob::new(shared, envelope)));
                }
                (FromServer::Run(order), plan) => self.run(order, plan)?,
                (FromServer::Cancel { task }, _) => {
                    self.running.lock().get(&task).inspect(|cancel| cancel.cancel());
                }
                (FromServer::Close(key), _) => {
                    let job = shared.jobs.lock().remove(&key);
                    job.inspect(|job| job.closed.cancel());
                }
                (FromServer::Uncache { request, folder }, _) => {
                    let (worker, outbox) = (shared.clone(), self.outbox.clone());
                    shared.tasks.spawn(async move {
                        let failure = worker.uncache(folder).await.err().map(|error| (&error).into());
                        let _ = outbox.send((FromWorker::Uncached { request, failure }, Vec::new()));
                    });
                }
                (FromServer::Emptied { at_ms }, _) => {
                    let cache = shared.cache.clone();
                    shared.tasks.spawn(async move {
                        if let Err(error) = cache.follow_erasures(at_ms).await {
                            tracing::error!(reason = line(&error), "cannot empty the cache");
                        }
                    });
                }
                (FromServer::Drain, _) => shared.draining.cancel(),
                (FromServer::Leave, _) => return Ok(()),
                (FromServer::Refused(refusal), _) => return Err(refusal.into()),
                _ => return Err(out_of_turn().into()),
            }
        }
    }

    fn run(&self, order: Order, plan: Vec<u8>) -> io::Result<()> {
        let (shared, outbox, running) = (self.shared.clone(), self.outbox.clone(), self.running.clone());
        let job = shared.jobs.lock().get(&order.job).cloned().ok_or_else(out_of_turn)?;
        let cancel = job.closed.child_token();
        running.lock().insert(order.task, cancel.clone());
        shared.counts.running.fetch_add(1, Relaxed);
        let task = shared.tasks.spawn(super::task::run(shared.clone(), job, order, plan, cancel.clone()));
        tokio::spawn(async move {
            let (outcome, payload) = task.await.unwrap_or_else(|fault| {
                (
                    Outcome::Failed((&Error::internal("a task stopped on a fault").because(fault)).into()),
                    Vec::new(),
                )
            });
            let counts = &shared.counts;
            counts.running.fetch_sub(1, Relaxed);
            let count = if matches!(outcome, Outcome::Done(_)) { &counts.succeeded } else { &counts.failed };
            count.fetch_add(u64::from(!cancel.is_cancelled()), Relaxed);
            running.lock().remove(&order.task);
            let _ = outbox.send((FromWorker::Ended { task: order.task, outcome }, payload));
        });
        Ok(())
    }
}
