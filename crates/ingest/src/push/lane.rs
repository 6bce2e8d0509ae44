//! The requests for one pipe in one server. Those that arrive during a commit share the next.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::Lake;
use vatn_engine::extend::Running;

use super::Receipt;
use super::body::{Body, Reading};
use super::key::Claim;
use super::options::Options;
use crate::pipe::{Advance, Feed, Landed, Landing, Parcel, Pipe};

/// A commit takes no further request once it has this much input, or the pipe's `batch_size`.
const GROUP_BYTES: usize = 32 << 20;
const GROUP_REQUESTS: usize = 1000;

pub(super) struct Request {
    pub(super) body: Body,
    pub(super) key: Option<String>,
}

struct Waiting {
    request: Arc<Request>,
    reply: oneshot::Sender<Result<Receipt>>,
}

/// A request that is decoded, and whose key was not on record.
struct Ready {
    parcels: Vec<Parcel>,
    claim: Option<Claim>,
}

enum Prepared {
    New(Ready),
    /// It has nothing to commit.
    Known(Receipt),
}

pub(super) struct Lane {
    pipe: Arc<Pipe>,
    queue: Mutex<VecDeque<Waiting>>,
    /// Whichever request holds it commits for all.
    turn: tokio::sync::Mutex<Option<Committer>>,
    /// What it knows of the pipe or of its table is out of date.
    is_spent: AtomicBool,
}

impl Lane {
    pub(super) fn new(pipe: Arc<Pipe>) -> Self {
        Self { pipe, queue: Mutex::default(), turn: tokio::sync::Mutex::default(), is_spent: false.into() }
    }

    pub(super) fn serves(&self, pipe: &Pipe) -> bool {
        self.pipe.is_like(pipe) && !self.is_spent.load(Relaxed)
    }

    /// After a `Conflict` nothing has landed, and the request may be tried again.
    pub(super) fn land<'a>(&'a self, lake: &'a Lake, request: Arc<Request>) -> Running<'a, Receipt> {
        Box::pin(async move {
            let (reply, mut answer) = oneshot::channel();
            self.queue.lock().push_back(Waiting { request, reply });
            loop {
                let mut turn = tokio::select! {
                    biased;
                    answer = &mut answer => return answer.unwrap_or_else(|_| Err(broken_off())),
                    turn = self.turn.lock() => turn,
                };
                // Taken out, so that one which is broken off in the middle of a commit is never used again.
                let committer = match turn.take() {
                    Some(committer) => Ok(committer),
                    None if self.is_spent.load(Relaxed) => {
                        Err(Error::conflict("the pipe or its table has changed"))
                    }
                    None => Committer::open(lake, self.pipe.clone()).await,
                };
                match committer {
                    Ok(mut committer) => {
                        committer.take_from(self).await;
                        *turn = Some(committer).filter(|_| !self.is_spent.load(Relaxed));
                    }
                    Err(error) => {
                        self.is_spent.store(true, Relaxed);
                        for waiting in self.queue.lock().drain(..) {
                            let _ = waiting.reply.send(Err(error.clone()));
                        }
                    }
                }
            }
        })
    }
}

fn broken_off() -> Error {
    Error::new(ErrorKind::CommitUnknown, "the commit was broken off, and may or may not have landed")
        .with_hint("send the request again with the same Idempotency-Key")
}

struct Committer {
    lake: Lake,
    landing: Landing,
    feed: Feed,
    options: Arc<Options>,
    /// The earliest time for the next commit.
    due: Instant,
}

impl Committer {
    async fn open(lake: &Lake, pipe: Arc<Pipe>) -> Result<Self> {
        // A paused pipe still answers for the keys that it has landed, unless their rows may be gone.
        if pipe.check_table().is_err() {
            pipe.check_not_paused()?;
        }
        let (landing, feed) = Landing::prepare(lake, pipe).await?;
        let options = Arc::new(Options::parse(&feed.options)?);
        Ok(Self { lake: lake.clone(), landing, feed, options, due: Instant::now() })
    }

    /// Answers the requests at the head of the queue, in one commit if it can.
    async fn take_from(&mut self, lane: &Lane) {
        if Instant::now() < self.due {
            tokio::time::sleep_until(self.due).await;
        }
        let (began, most_bytes) = (Instant::now(), GROUP_BYTES.min(lane.pipe.batch_bytes));
        let (mut group, mut replies, mut keys, mut bytes) = (Vec::new(), Vec::new(), HashSet::new(), 0);
        for _ in 0..GROUP_REQUESTS {
            // A second request with one key waits for the outcome of the first.
            let is_new = |next: &mut Waiting| next.request.key.clone().is_none_or(|key| keys.insert(key));
            let Some(Waiting { request, reply }) = lane.queue.lock().pop_front_if(is_new) else { break };
            match self.prepare(request).await {
                Ok(Prepared::New(ready)) => {
                    bytes += ready.parcels.iter().map(|parcel| parcel.bytes).sum::<usize>();
                    group.push(ready);
                    replies.push(reply);
                }
                Ok(Prepared::Known(receipt)) => drop(reply.send(Ok(receipt))),
                Err(error) => drop(reply.send(Err(error))),
            }
            if bytes >= most_bytes {
                break;
            }
        }
        if group.is_empty() {
            return;
        }
        if bytes < most_bytes && group.len() < GROUP_REQUESTS {
            self.due = began + lane.pipe.commit_interval;
        }
        let together = self.commit(lane, &group).await;
        for (place, reply) in replies.into_iter().enumerate() {
            let landed = match &together {
                Ok(landed) => Ok(landed[place]),
                // One client's bad rows must not fail another's request, nor show in its answer.
                Err(error) if group.len() > 1 && !is_everyones(error) => {
                    self.commit(lane, &group[place..=place]).await.map(|landed| landed[0])
                }
                Err(error) => Err(error.clone()),
            };
            let receipt = |Landed { rows, rejects }| Receipt { rows, rejects, duplicate: false };
            let _ = reply.send(landed.map(receipt));
        }
    }

    async fn prepare(&mut self, request: Arc<Request>) -> Result<Prepared> {
        let (sent, most_bytes) = (request.clone(), self.options.most_bytes);
        let (claim, plain) = blocking(move || {
            let plain = sent.body.unpack(most_bytes)?;
            Ok((sent.key.as_deref().map(|key| Claim::new(key, &plain)), plain))
        })
        .await?;
        if let Some(claim) = &claim
            && let Some(recorded) = self.recorded(claim).await?
        {
            return claim.answer(&recorded).map(Prepared::Known);
        }
        self.feed.pipe.check_not_paused()?;
        let reading = Reading {
            options: self.options.clone(),
            columns: self.feed.columns(),
            policy: self.feed.policy(),
            zone: self.feed.zone().to_owned(),
            now_micros: self.lake.ambient().now_ms().saturating_mul(1000),
        };
        let parcels = blocking(move || request.body.decode(plain, &reading)).await?;
        if parcels.is_empty() && claim.is_none() {
            return Ok(Prepared::Known(Receipt::default()));
        }
        Ok(Prepared::New(Ready { parcels, claim }))
    }

    async fn recorded(&mut self, claim: &Claim) -> Result<Option<String>> {
        let catalog = self.lake.create_catalog().await?;
        Ok(catalog.position(self.feed.pipe.object.id, &claim.position()).await?.map(|found| found.value))
    }

    /// What became of each request.
    async fn commit(&mut self, lane: &Lane, group: &[Ready]) -> Result<Vec<Landed>> {
        let window = i64::try_from(self.options.window.as_millis()).unwrap_or(i64::MAX);
        let ambient = self.lake.ambient();
        let keys = |landed: &[Landed]| -> Vec<Advance> {
            let expires_ms = ambient.now_ms().saturating_add(window);
            let each = group.iter().zip(by_request(group, landed));
            each.filter_map(|(ready, landed)| Some(ready.claim.as_ref()?.record(landed, expires_ms)))
                .collect()
        };
        let parcels: Vec<_> = group.iter().flat_map(|ready| ready.parcels.iter().cloned()).collect();
        let landed = self.landing.land(&parcels, &keys).await;
        // To lose a key to another server is no reason to give up the key index.
        if landed.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict)
            && !self.has_lost(group).await
        {
            lane.is_spent.store(true, Relaxed);
        }
        Ok(by_request(group, &landed?))
    }

    async fn has_lost(&mut self, group: &[Ready]) -> bool {
        for ready in group {
            if let Some(claim) = &ready.claim
                && let Ok(Some(_)) = self.recorded(claim).await
            {
                return true;
            }
        }
        false
    }
}

fn by_request(group: &[Ready], by_parcel: &[Landed]) -> Vec<Landed> {
    let mut by_parcel = by_parcel.iter();
    let add =
        |sum: Landed, one: &Landed| Landed { rows: sum.rows + one.rows, rejects: sum.rejects + one.rejects };
    let sum = |ready: &Ready| by_parcel.by_ref().take(ready.parcels.len()).fold(Landed::default(), add);
    group.iter().map(sum).collect()
}

/// Whether no one request is to blame. Above all, a commit that may have landed must not be tried again.
fn is_everyones(error: &Error) -> bool {
    use ErrorKind::{AlreadyExists, Data, Invalid, Limit, NotFound, Unsupported};
    !matches!(error.kind(), Data | Invalid | Limit | Unsupported | NotFound | AlreadyExists)
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let ended = tokio::task::spawn_blocking(work).await;
    ended.unwrap_or_else(|error| Err(Error::internal("reading the body failed").because(error)))
}
