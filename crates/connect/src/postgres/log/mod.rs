//! The replication stream. A task of its own reads it, and keeps answering the server while the lake is busy.

mod gather;
mod message;
mod table;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::BufMut;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use vatn_base::{Error, Result};
use vatn_engine::extend::Running;

use self::gather::{Gatherer, Step};
use super::Postgres;
use super::journal::Lsn;
use super::wire::{Connection, Reader, garbled};
use crate::TableName;
use crate::capture::{Followed, Log, Position, Stretch};

/// A stretch ends when nothing has come for this long, and otherwise at the first commit after [`LONGEST_STRETCH`].
const QUIET: Duration = Duration::from_millis(10);
const LONGEST_STRETCH: Duration = Duration::from_millis(200);
/// The server is told this often that the pipe is alive, or oftener if its `wal_sender_timeout` is short.
const REPORT_EVERY: Duration = Duration::from_secs(1);
/// After this long a silence the server is asked to answer. While it decodes a large transaction of other tables it may
/// take minutes to, so a dead peer is left to TCP.
const ASK_AFTER: Duration = Duration::from_secs(10);
/// A server that is shutting down asks for a report again and again, until all that it has sent is acknowledged.
const MOST_DEMANDS: u32 = 20;

type Acknowledgement = (Lsn, oneshot::Sender<()>);

struct Stream {
    stretches: mpsc::Receiver<Stretch>,
    acknowledgements: mpsc::Sender<Acknowledgement>,
    task: Option<AbortOnDropHandle<Error>>,
}

pub(super) async fn open(
    source: Postgres,
    mut connection: Connection,
    start: &str,
    from: Lsn,
    tables: BTreeMap<TableName, Followed>,
) -> Result<Box<dyn Log>> {
    let timeout = connection
        .query_one("SELECT setting FROM pg_settings WHERE name = 'wal_sender_timeout'")
        .await?
        .parse(0)?;
    let every =
        if timeout == 0 { REPORT_EVERY } else { REPORT_EVERY.min(Duration::from_millis(timeout) / 4) };
    connection.send(start).await?;
    connection.until(b'W').await?;
    let (sender, stretches) = mpsc::channel(1);
    let (acknowledgements, acknowledged) = mpsc::channel(1);
    let now = Instant::now();
    let link = Link {
        connection,
        acknowledged,
        received: from,
        flushed: Lsn::default(),
        every,
        due: now,
        heard: now,
        demands: (now, 0),
    };
    let gatherer = Gatherer::new(from, tables)?;
    let task = tokio::spawn(async move {
        let Err(error) = link.run(&source, gatherer, &sender).await;
        error
    });
    Ok(Box::new(Stream { stretches, acknowledgements, task: Some(AbortOnDropHandle::new(task)) }))
}

fn ended() -> Error {
    Error::unavailable("PostgreSQL has ended the stream of changes")
}

impl Stream {
    async fn failure(&mut self) -> Error {
        match self.task.take() {
            Some(task) => task
                .await
                .unwrap_or_else(|error| Error::internal("the reader of the log failed").because(error)),
            None => ended(),
        }
    }
}

impl Log for Stream {
    fn next(&mut self) -> Running<'_, Stretch> {
        Box::pin(async move {
            match self.stretches.recv().await {
                Some(stretch) => Ok(stretch),
                None => Err(self.failure().await),
            }
        })
    }

    fn acknowledge<'a>(&'a mut self, position: &'a Position) -> Running<'a, ()> {
        Box::pin(async move {
            let (done, sent) = oneshot::channel();
            _ = self.acknowledgements.send((Lsn::of(position)?, done)).await;
            match sent.await {
                Ok(()) => Ok(()),
                Err(_) => Err(self.failure().await),
            }
        })
    }
}

struct Link {
    connection: Connection,
    acknowledged: mpsc::Receiver<Acknowledgement>,
    received: Lsn,
    /// What the lake has committed. The server ignores zero.
    flushed: Lsn,
    every: Duration,
    due: Instant,
    heard: Instant,
    /// Since when the server's demands for a report are counted, and how many have come.
    demands: (Instant, u32),
}

impl Link {
    async fn run(
        mut self,
        source: &Postgres,
        mut gatherer: Gatherer,
        stretches: &mpsc::Sender<Stretch>,
    ) -> Result<std::convert::Infallible> {
        let mut deadline = Instant::now() + LONGEST_STRETCH;
        loop {
            let step = match self.connection.buffered()? {
                Some(b'd') => self.take(&mut gatherer)?,
                Some(_) => return Err(ended()),
                None => {
                    let now = Instant::now();
                    let end = if gatherer.is_empty() { deadline } else { deadline.min(self.heard + QUIET) };
                    let may_end = gatherer.is_between_transactions();
                    // While the lake has no room for a stretch, it grows.
                    gatherer.is_late = now >= deadline && stretches.capacity() > 0;
                    if may_end && now >= end && stretches.capacity() > 0 {
                        Step::End
                    } else {
                        let again = if now < end { end } else { now + QUIET };
                        self.wait(may_end.then_some(again)).await?;
                        Step::Next
                    }
                }
            };
            match step {
                Step::Next => {}
                Step::Report => self.report().await?,
                Step::Bind(message) => self.tending(gatherer.bind(source, &message)).await??,
                Step::End => {
                    self.tending(stretches.send(gatherer.finish()?)).await?.map_err(|_| ended())?;
                    deadline = Instant::now() + LONGEST_STRETCH;
                }
            }
        }
    }

    fn take(&mut self, gatherer: &mut Gatherer) -> Result<Step> {
        let mut message = Reader::new(self.connection.body());
        match message.u8()? {
            // The record's place, the log's end and the server's clock come first.
            b'w' => message.bytes(24).and_then(|_| gatherer.take(message.rest())),
            b'k' => {
                let (sent, _, is_demand) = (Lsn(message.u64()?), message.u64()?, message.u8()? != 0);
                self.received = self.received.max(sent);
                gatherer.pass_to(sent);
                if !is_demand {
                    return Ok(Step::Next);
                }
                let ((since, count), now) = (self.demands, Instant::now());
                self.demands = if now < since + REPORT_EVERY { (since, count + 1) } else { (now, 1) };
                if count >= MOST_DEMANDS {
                    Err(Error::unavailable("PostgreSQL is shutting down"))
                } else {
                    Ok(Step::Report)
                }
            }
            _ => Err(garbled()),
        }
    }

    /// Waits for input, or until `limit`.
    async fn wait(&mut self, limit: Option<Instant>) -> Result<()> {
        if Instant::now() >= self.due {
            self.report().await?;
        }
        tokio::select! {
            biased;
            Some(acknowledgement) = self.acknowledged.recv() => self.acknowledge(acknowledgement).await?,
            filled = self.connection.fill() => self.heard = filled.map(|()| Instant::now())?,
            () = sleep_until(limit.map_or(self.due, |limit| limit.min(self.due))) => {}
        }
        Ok(())
    }

    /// Does some work, and meanwhile reads nothing but keeps reporting.
    async fn tending<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                Some(acknowledgement) = self.acknowledged.recv() => self.acknowledge(acknowledgement).await?,
                () = sleep_until(self.due) => {
                    self.heard = Instant::now();
                    self.report().await?;
                }
                done = &mut work => return Ok(done),
            }
        }
    }

    async fn acknowledge(&mut self, (position, done): Acknowledgement) -> Result<()> {
        self.flushed = self.flushed.max(position);
        self.report().await?;
        _ = done.send(());
        Ok(())
    }

    /// A standby status update.
    async fn report(&mut self) -> Result<()> {
        let (mut status, now) = (vec![b'r'], Instant::now());
        // Written, flushed and applied, and a clock that only monitoring reads.
        for field in [self.received.max(self.flushed).0, self.flushed.0, self.flushed.0, 0] {
            status.put_u64(field);
        }
        status.put_u8((now >= self.heard + ASK_AFTER).into());
        self.due = now + self.every;
        self.connection.reply(&status).await
    }
}
