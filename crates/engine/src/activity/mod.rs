//! The statements that this process runs: who runs what, how many run at once, and stopping one.

mod entry;
pub(crate) mod statements;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, ErrorKind, Result};
use vatn_exec::memory::Budget;

pub use entry::{AuditEntry, WITHHELD};

/// How many ended statements `system.queries` keeps, and how much of each one's text.
const HISTORY: usize = 1_000;
const TEXT_BYTES: usize = 4_096;

/// What a server allows its statements. Without a server there is no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QueryLimits {
    /// How many queries, writes and procedures run at once.
    pub running: usize,
    /// How many more may wait their turn.
    pub queued: usize,
    /// The longest that one may take, its wait included.
    pub timeout: Option<Duration>,
    /// The most that a session may set as its `memory_limit`, in bytes.
    pub memory: Option<usize>,
    /// The memory of all statements together, in bytes.
    pub total_memory: Option<usize>,
}

impl Default for QueryLimits {
    fn default() -> Self {
        Self { running: Semaphore::MAX_PERMITS, queued: 0, timeout: None, memory: None, total_memory: None }
    }
}

/// The statements now under way, and those that have ended since the process began.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Counts {
    pub running: u64,
    pub queued: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    /// The time that the ended ones took.
    pub seconds: f64,
    /// Work that is no statement, such as a pipe's commits: what is under way, and all that has begun.
    pub working: u64,
    pub work_begun: u64,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Client {
    pub(crate) door: Option<Arc<str>>,
    pub(crate) address: Option<Arc<str>>,
    /// The server's own background work has a budget of its own, in place of the queue and the time limit.
    pub(crate) is_background: bool,
}

/// The right to run. A session has one for all its statements, so that it never waits for itself.
pub(crate) type Turn = Arc<OwnedSemaphorePermit>;

#[derive(Debug, Clone)]
pub(crate) struct Query {
    id: i64,
    user: String,
    client: Client,
    operation: &'static str,
    text: Arc<str>,
    started_ms: i64,
    state: &'static str,
    rows: Option<u64>,
    error: Option<String>,
    started: Instant,
    took: Option<Duration>,
    token: CancellationToken,
    turn: Option<Turn>,
    /// Why it was stopped from outside.
    stopped: Option<Error>,
}

fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(TEXT_BYTES)]
}

impl Query {
    pub(crate) fn new(
        user: &str,
        client: Client,
        operation: &'static str,
        text: &str,
        started_ms: i64,
    ) -> Self {
        Self {
            id: 0,
            user: user.to_owned(),
            client,
            operation,
            text: clipped(text.trim()).into(),
            started_ms,
            state: "running",
            rows: None,
            error: None,
            started: Instant::now(),
            took: None,
            token: CancellationToken::new(),
            turn: None,
            stopped: None,
        }
    }

    fn elapsed(&self) -> Duration {
        self.took.unwrap_or_else(|| self.started.elapsed())
    }

    fn stop(&mut self, why: Error) {
        self.stopped.get_or_insert(why);
        self.token.cancel();
    }
}

#[derive(Debug)]
struct State {
    limits: QueryLimits,
    turns: Arc<Semaphore>,
    budget: Arc<Budget>,
    last_id: i64,
    live: BTreeMap<i64, Query>,
    ended: VecDeque<Query>,
    totals: Counts,
}

impl State {
    fn queued(&self) -> usize {
        self.live.values().filter(|query| query.state == "queued").count()
    }
}

#[derive(Debug, Clone)]
pub struct Activity(Arc<Mutex<State>>);

impl Activity {
    /// Ids count up from `first_id`, which differs between servers so that an id never means two queries.
    pub(crate) fn new(first_id: i64) -> Self {
        let limits = QueryLimits::default();
        let (turns, totals) = (Arc::new(Semaphore::new(limits.running)), Counts::default());
        let (budget, live, ended) = Default::default();
        Self(Arc::new(Mutex::new(State { limits, turns, budget, last_id: first_id, live, ended, totals })))
    }

    pub(crate) fn set_limits(&self, limits: QueryLimits) {
        let mut state = self.0.lock();
        state.turns = Arc::new(Semaphore::new(limits.running.clamp(1, Semaphore::MAX_PERMITS)));
        state.budget.set_limit(limits.total_memory);
        state.limits = limits;
    }

    pub(crate) fn budget(&self) -> Arc<Budget> {
        self.0.lock().budget.clone()
    }

    pub(crate) fn limits(&self) -> QueryLimits {
        self.0.lock().limits
    }

    pub fn counts(&self) -> Counts {
        let state = self.0.lock();
        let queued = state.queued() as u64;
        Counts { running: state.live.len() as u64 - queued, queued, ..state.totals }
    }

    pub(crate) fn begin_work(&self) -> Work {
        let totals = &mut self.0.lock().totals;
        (totals.working, totals.work_begun) = (totals.working + 1, totals.work_begun + 1);
        Work(self.clone())
    }

    /// Stops every statement. A commit that has begun is not cut short.
    pub fn cancel_all(&self) {
        let why = Error::cancelled().because("the server is shutting down");
        self.0.lock().live.values_mut().for_each(|query| query.stop(why.clone()));
    }

    /// Changes a statement's entry, if it is still running.
    fn update<T>(&self, id: i64, change: impl FnOnce(&mut Query) -> T) -> Option<T> {
        self.0.lock().live.get_mut(&id).map(change)
    }

    fn queries(&self) -> Vec<Query> {
        let state = self.0.lock();
        state.ended.iter().chain(state.live.values()).cloned().collect()
    }

    /// Lists a statement, which `token` stops, until the ticket is dropped.
    pub(crate) fn begin(
        &self,
        query: Query,
        entry: AuditEntry,
        token: CancellationToken,
        timeout: Option<Duration>,
    ) -> Ticket {
        let mut state = self.0.lock();
        state.last_id += 1;
        let (id, activity) = (state.last_id, self.clone());
        let servers = state.limits.timeout.filter(|_| !query.client.is_background);
        state.live.insert(id, Query { id, token, ..query });
        let timer = timeout.into_iter().chain(servers).min().map(|limit| {
            let why = Error::limit(format!("the statement ran past its time limit of {limit:?}"))
                .with_hint("the limit is the session's statement_timeout, or the server's if that is less");
            tokio::spawn(async move {
                tokio::time::sleep(limit).await;
                activity.update(id, |query| query.stop(why));
            })
        });
        Ticket {
            activity: self.clone(),
            id,
            entry,
            timer: timer.map(|timer| timer.abort_handle()),
            is_read: true,
            is_resting: false,
        }
    }

    /// Gives the statement a turn until it ends: the one that its session has, or else the next.
    pub(crate) async fn take_turn(&self, id: i64, shared: Option<Turn>) -> Result<Turn> {
        let turn = match shared {
            Some(turn) => turn,
            None => Arc::new(self.next_turn(id).await?),
        };
        self.update(id, |query| (query.state, query.turn) = ("running", Some(turn.clone())));
        Ok(turn)
    }

    /// Turns are given in the order asked for.
    async fn next_turn(&self, id: i64) -> Result<OwnedSemaphorePermit> {
        let turns = {
            let mut state = self.0.lock();
            if let Ok(turn) = state.turns.clone().try_acquire_owned() {
                return Ok(turn);
            }
            let QueryLimits { running, queued, .. } = state.limits;
            if state.queued() >= queued {
                return Err(Error::new(ErrorKind::Busy, "the server's queue of statements is full")
                    .because(format!("it runs {running} at once, and lets {queued} wait"))
                    .with_hint("try again later; system.queries shows what is running"));
            }
            state.live.entry(id).and_modify(|query| query.state = "queued");
            state.turns.clone()
        };
        turns.acquire_owned().await.map_err(|_| Error::cancelled())
    }
}

/// Counts as under way until it is dropped.
pub(crate) struct Work(Activity);

impl Drop for Work {
    fn drop(&mut self) {
        self.0.0.lock().totals.working -= 1;
    }
}

/// A statement's place in the list. If it is dropped unsettled, its client has gone.
#[derive(Debug)]
pub(crate) struct Ticket {
    activity: Activity,
    pub(crate) id: i64,
    pub(crate) entry: AuditEntry,
    timer: Option<AbortHandle>,
    /// Whether its rows have been asked for since the last look.
    is_read: bool,
    is_resting: bool,
}

impl Ticket {
    /// Gives up the turn if nobody has asked for rows since the last call, so that idle cursors block nobody.
    pub(crate) fn rest_if_unread(&mut self) {
        if !std::mem::take(&mut self.is_read) {
            self.is_resting |= self.activity.update(self.id, |query| query.turn.take()).flatten().is_some();
        }
    }

    /// Comes before each batch of rows. After a rest it waits for a turn, however long the queue is.
    pub(crate) async fn resume(&mut self) {
        self.is_read = true;
        if self.is_resting {
            let turns = self.activity.0.lock().turns.clone();
            let turn = turns.acquire_owned().await.ok().map(Arc::new);
            self.activity.update(self.id, |query| query.turn = turn);
            self.is_resting = false;
        }
    }

    pub(crate) fn succeed(mut self, rows: Option<u64>) {
        self.entry.succeed(rows);
        self.activity.update(self.id, |query| (query.state, query.rows) = ("succeeded", rows));
    }

    /// Records the failure, and returns it with the reason why the statement was stopped, if it was.
    pub(crate) fn fail(mut self, error: Error) -> Error {
        let stopped = self.activity.update(self.id, |query| query.stopped.take()).flatten();
        let error = stopped.filter(|_| error.kind() == ErrorKind::Cancelled).unwrap_or(error);
        let line = self.entry.fail(&error);
        self.activity.update(self.id, |query| {
            query.state = if error.kind() == ErrorKind::Cancelled { "cancelled" } else { "failed" };
            query.error = Some(clipped(&line).to_owned());
        });
        error
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.timer.iter().for_each(AbortHandle::abort);
        let mut state = self.activity.0.lock();
        let Some(mut query) = state.live.remove(&self.id) else { return };
        (query.took, query.turn) = (Some(query.elapsed()), None);
        state.totals.seconds += query.elapsed().as_secs_f64();
        match query.state {
            "succeeded" => state.totals.succeeded += 1,
            "failed" => state.totals.failed += 1,
            _ => {
                state.totals.cancelled += 1;
                query.state = "cancelled";
            }
        }
        if state.ended.len() >= HISTORY {
            state.ended.pop_front();
        }
        state.ended.push_back(query.clone());
        drop(state);
        let Query { id, user, client, operation, state, rows, error, .. } = &query;
        let (door, ms) = (client.door.as_deref(), query.elapsed().as_millis() as u64);
        tracing::info!(id, user, door, operation, state, rows, ms, error, "statement");
    }
}
