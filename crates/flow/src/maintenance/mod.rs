//! Automatic maintenance.
//!
//! [`lane`] decides when to look at a table, [`exam`] what it needs, and [`worker`] does that.

mod budget;
mod exam;
mod garbage;
mod lane;
mod settings;
mod sql;
mod uploads;
mod worker;

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result};
use vatn_engine::Lake;

use garbage::Collector;
use lane::{Lane, Work};
pub(crate) use sql::{PROCEDURES, SYSTEM_TABLES, tables as visible_tables};
use uploads::Janitor;
use worker::Worker;

const SECOND_MS: i64 = 1_000;
const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;
/// The pause between rounds. In an idle lake a round is one small read of the catalog.
const TICK: Duration = Duration::from_secs(1);

/// How long to leave something that has failed so many times running.
fn backoff_ms(failures: usize) -> i64 {
    ((30 * SECOND_MS) << failures.saturating_sub(1).min(7)).min(HOUR_MS)
}

/// One server's maintenance. Its parts run side by side, so that a long compaction holds up no expiry.
pub struct Upkeep {
    worker: Worker,
    files: Lane,
    history: Lane,
    garbage: Collector,
    uploads: Janitor,
}

impl Upkeep {
    pub fn new(lake: Lake, shutdown: CancellationToken) -> Result<Self> {
        let worker = Worker::new(lake, shutdown)?;
        Ok(Self {
            files: Lane::new(worker.clone(), Work::Files),
            history: Lane::new(worker.clone(), Work::History),
            garbage: Collector::new(worker.lake.clone()),
            uploads: Janitor::new(worker.clone()),
            worker,
        })
    }

    /// Does what is due at the lake's present time.
    pub async fn round(&mut self) -> Result<()> {
        self.files.round().await?;
        self.history.round().await?;
        self.garbage.round().await?;
        self.uploads.round().await
    }

    pub(crate) async fn run(self) {
        let Self { worker, files, history, garbage, uploads } = self;
        tokio::join!(
            repeat(&worker, files, Lane::round),
            repeat(&worker, history, Lane::round),
            repeat(&worker, garbage, Collector::round),
            repeat(&worker, uploads, Janitor::round),
        );
    }
}

/// Runs `round` in a task of its own until the server stops.
async fn repeat<T: Send + 'static>(
    worker: &Worker,
    mut part: T,
    round: fn(&mut T) -> BoxFuture<'_, Result<()>>,
) {
    let shutdown = worker.shutdown.clone();
    let rounds = async move {
        let mut failures = 0;
        while shutdown.run_until_cancelled(tokio::time::sleep(TICK * (1 << failures))).await.is_some() {
            // A fault over one table must not end the care of the others.
            let ended = AssertUnwindSafe(round(&mut part)).catch_unwind().await;
            failures = match ended.unwrap_or_else(|_| Err(Error::internal("it hit a fault in vatn"))) {
                Ok(()) => 0,
                Err(error) => {
                    tracing::warn!(%error, "a round of maintenance failed");
                    (failures + 1).min(6)
                }
            };
        }
    };
    if let Err(error) = tokio::spawn(rounds).await {
        tracing::error!(%error, "a part of maintenance has stopped");
    }
}
