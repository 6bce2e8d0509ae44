//! Running one pipe under its lease: when to commit, and what to do about each kind of failure.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Lease, Object, ObjectId, Report};
use vatn_engine::Lake;
use vatn_engine::extend::{ADMIN, Running};
use vatn_engine::intake::Intake;

use super::definition::{PausedBy, unpause};
use super::inbox::{Event, Inbox};
use super::landing::recorded;
use super::{Held, Landed, Landing, Parcel, Pipe, mirror};

/// After a quiet spell, how long the first rows wait for more. It is the commit interval at most.
const LINGER: Duration = Duration::from_millis(100);
const REPORT_EVERY: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
/// How often a failure that may pass is tried, by a statement or before a pause.
const TRIES: u32 = 4;
/// How many lost races are followed by another try at once.
const RACES: u32 = 50;

/// How long to wait after so many failures running: between half of a doubling time and all of it.
pub(super) fn backoff(lake: &Lake, failures: u32) -> Duration {
    let longest = (FIRST_BACKOFF * (1 << failures.saturating_sub(1).min(10))).min(LONGEST_BACKOFF);
    longest / 2 + longest / 2 * (lake.ambient().random() % 1_000) as u32 / 1_000
}

fn is_passing(error: &Error) -> bool {
    use ErrorKind::{Busy, CommitUnknown, Conflict, Unavailable};
    matches!(error.kind(), Busy | CommitUnknown | Conflict | Unavailable)
}

/// Whether it would surely happen again.
fn is_lasting(error: &Error) -> bool {
    use ErrorKind::{Data, Denied, Invalid, Syntax, Unauthenticated, Unsupported};
    matches!(error.kind(), Data | Denied | Invalid | Syntax | Unauthenticated | Unsupported)
}

pub(super) struct Runner<'a> {
    lake: &'a Lake,
    lease: &'a Lease,
    stop: &'a CancellationToken,
    is_once: bool,
    /// Since the last commit, or since it last caught up.
    failures: u32,
    races: u32,
    kept: Option<Box<dyn Any + Send + Sync>>,
    /// The last attempt's, with its key index, for as long as the pipe stays the same.
    intake: Option<(Arc<Pipe>, Intake)>,
    mirror: mirror::Kept,
    warnings: Vec<String>,
}

/// What ended the filling of a commit, other than its time or size.
enum Interruption {
    Done,
    Failed(Error),
}

/// `RUN PIPE`. A server that runs the pipe gives way meanwhile.
pub(super) fn once<'a>(lake: &'a Lake, pipe: &'a Pipe, warnings: &'a mut Vec<String>) -> Running<'a, Landed> {
    Box::pin(async move {
        if pipe.mishap.is_some() || PausedBy::of(&pipe.object) != Some(PausedBy::Error) {
            pipe.check_not_paused()?;
        }
        let (catalog, id, never) = (lake.create_catalog().await?, pipe.object.id, CancellationToken::new());
        let mut landed = Landed::default();
        loop {
            let held = Held::claim(lake, id).await?;
            let before = catalog.pipe_status(id).await?;
            let mut runner = Runner::new(lake, &held.lease, &never, true);
            let ran = runner.run(id).await;
            warnings.append(&mut runner.warnings);
            // The catalog's counts take in a commit whose outcome was not known.
            let after = catalog.pipe_status(id).await?;
            held.release().await;
            landed.rows += (after.rows - before.rows).max(0) as u64;
            landed.rejects += (after.rejects - before.rejects).max(0) as u64;
            match ran {
                // It was so slow to renew the lease that another took it.
                Err(error) if error.kind() == ErrorKind::Cancelled => tokio::time::sleep(FIRST_BACKOFF).await,
                // As a conflict, the session would run the statement again.
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    return Err(error.with_kind(ErrorKind::Busy));
                }
                ran => return ran.map(|()| landed),
            }
        }
    })
}

impl<'a> Runner<'a> {
    pub(super) fn new(lake: &'a Lake, lease: &'a Lease, stop: &'a CancellationToken, is_once: bool) -> Self {
        Self {
            lake,
            lease,
            stop,
            is_once,
            failures: 0,
            races: 0,
            kept: None,
            intake: None,
            mirror: mirror::Kept::default(),
            warnings: Vec::new(),
        }
    }

    /// Runs until it is stopped, or has caught up once. It fails if the pipe is or becomes paused, and with
    /// `Cancelled` if the lease is lost.
    pub(super) fn run(&mut self, id: ObjectId) -> Running<'_, ()> {
        Box::pin(async move {
            let gone = || Error::not_found("the pipe has been dropped");
            let mut pipe = Pipe::latest(self.lake, id).await?.ok_or_else(gone)?;
            loop {
                let is_retried = self.is_once
                    && pipe.mishap.is_none()
                    && PausedBy::of(&pipe.object) == Some(PausedBy::Error);
                let tried = match is_retried {
                    true => {
                        self.alter(&pipe, unpause).await.and(Err(Error::conflict("the pipe has changed")))
                    }
                    false => {
                        pipe.check_not_paused()?;
                        let fault =
                            || Error::internal("the pipe hit a fault in vatn").with_hint("please report it");
                        AssertUnwindSafe(self.attempt(&pipe))
                            .catch_unwind()
                            .await
                            .unwrap_or_else(|_| Err(fault()))
                    }
                };
                let Err(error) = tried else { return Ok(()) };
                if self.stop.is_cancelled() || error.kind() == ErrorKind::Cancelled {
                    return Err(error);
                }
                let latest = Pipe::latest(self.lake, id).await?.ok_or_else(gone)?;
                if pipe.is_like(&latest) {
                    let failed = self.recover(&pipe, error).await;
                    failed.map_err(|e| e.context(format!("cannot run the {}", pipe.title())))?;
                }
                pipe = latest;
            }
        })
    }

    /// Waits before the next try, or gives the error back if there is to be none.
    async fn recover(&mut self, pipe: &Pipe, error: Error) -> Result<()> {
        if error.kind() == ErrorKind::Conflict && self.races < RACES {
            tokio::time::sleep(self.lake.ambient().backoff(self.races)).await;
            self.races += 1;
            return Ok(());
        }
        self.failures += 1;
        let is_patient = is_passing(&error) && !self.is_once;
        let is_retrying = is_patient || !is_lasting(&error) && self.failures < TRIES;
        let (now, name) = (self.lake.ambient().now_ms(), &pipe.object.name);
        let report = Report { is_retrying, error: Some((now, recorded(&error))), ..Report::default() };
        // Where the catalog is what has failed, the log is all there is.
        let _ = self.lake.create_catalog().await?.report_on_pipe(pipe.object.id, &report, now).await;
        if is_retrying {
            tracing::warn!(pipe = name, %error, failures = self.failures, "a pipe failed, and will try again");
            self.stop.run_until_cancelled(tokio::time::sleep(backoff(self.lake, self.failures))).await;
            return Ok(());
        }
        if !is_passing(&error) {
            tracing::error!(pipe = name, %error, "a pipe is paused");
            // If this fails, the next run meets the error again.
            let _ = self.alter(pipe, |paused| PausedBy::Error.pause(paused, &recorded(&error))).await;
        }
        Err(error)
    }

    /// Not as the owner, who may be gone.
    async fn alter(&mut self, pipe: &Pipe, change: impl FnOnce(&mut Object) + Send) -> Result<()> {
        let (mut session, mut new) = (self.lake.session(ADMIN)?, pipe.object.clone());
        change(&mut new);
        session.commit_under(self.lease.clone());
        session.start_work()?;
        session.check_changeable().await?;
        session.rely_on(&pipe.object);
        session.stage_properties(&pipe.object, new.properties);
        session.commit_work("ALTER PIPE").await
    }

    /// Reads from the stored positions until something ends it.
    fn attempt<'b>(&'b mut self, pipe: &'b Arc<Pipe>) -> Running<'b, ()> {
        Box::pin(async move {
            if pipe.mirrors() {
                let context = (self.lake, self.lease, self.stop);
                let ended = mirror::Run::attempt(context, pipe.clone(), self.is_once, &mut self.mirror).await;
                if std::mem::take(&mut self.mirror.has_progressed) {
                    (self.failures, self.races) = (0, 0);
                }
                self.warnings.clone_from(&self.mirror.warnings);
                return ended;
            }
            let (mut landing, mut feed) = Landing::prepare(self.lake, pipe.clone()).await?;
            if let Some((_, intake)) = self.intake.take().filter(|(earlier, _)| earlier.is_like(pipe)) {
                landing.intake = intake;
            }
            self.intake = Some((pipe.clone(), landing.intake.clone()));
            feed.positions = landing.resume(self.lease).await?;
            (feed.is_once, feed.kept) = (self.is_once, self.kept.take());
            let mut inbox = Inbox::open(feed);
            let ended = self.commit_all(&mut landing, &mut inbox).await;
            self.kept = inbox.close().await;
            landing.undo().await;
            ended
        })
    }

    async fn commit_all(&mut self, landing: &mut Landing, inbox: &mut Inbox) -> Result<()> {
        let interval = landing.pipe.commit_interval;
        let (mut due, mut has_heard) = (Instant::now() + interval, false);
        loop {
            let event = tokio::select! {
                biased;
                () = self.stop.cancelled() => return Ok(()),
                event = inbox.next() => Some(event),
                () = tokio::time::sleep(REPORT_EVERY), if has_heard => None,
            };
            let (mut interruption, moves) = (None, landing.moves);
            match event {
                Some(Event::Failed(error)) => return Err(error),
                Some(Event::Parcel(parcel)) => {
                    due = due.max(Instant::now() + LINGER.min(interval));
                    interruption = self.commit_one(landing, inbox, *parcel, &mut due).await?;
                }
                Some(Event::CaughtUp) if self.is_once => interruption = Some(Interruption::Done),
                Some(Event::CaughtUp) | None => {}
            }
            // A source that fails each time before it gets anywhere has not recovered.
            if landing.moves > moves || !matches!(interruption, Some(Interruption::Failed(_))) {
                (self.failures, self.races, has_heard) = (0, 0, true);
                landing.report(inbox.lag).await;
            }
            for warning in landing.take_warnings() {
                tracing::warn!(pipe = landing.pipe.object.name, warning);
                if self.warnings.len() < super::source::WARNINGS {
                    self.warnings.push(warning);
                }
            }
            match interruption {
                _ if landing.has_paused() => return Err(Error::conflict("the pipe has changed")),
                Some(Interruption::Done) => return Ok(()),
                Some(Interruption::Failed(error)) => return Err(error),
                None => {}
            }
        }
    }

    /// Commits `first` and what follows it until `due`, and sets the next commit's time.
    async fn commit_one(
        &mut self,
        landing: &mut Landing,
        inbox: &mut Inbox,
        first: Parcel,
        due: &mut Instant,
    ) -> Result<Option<Interruption>> {
        let (pipe, mut batch) = (landing.pipe.clone(), landing.begin().await?);
        let (mut next, mut is_whole) = (Some(first), true);
        let interruption = loop {
            if let Some(parcel) = next.take() {
                // Rows that landed ahead of their positions would be read again.
                let has_input = parcel.truncates || parcel.rows.is_some() || !parcel.rejects.is_empty();
                is_whole = !parcel.continues && (!parcel.positions.is_empty() || is_whole && !has_input);
                landing.put(&mut batch, parcel).await?;
            }
            if is_whole && (batch.is_full(&pipe) || Instant::now() >= *due) {
                break None;
            }
            tokio::select! {
                biased;
                () = self.stop.cancelled() => break Some(Interruption::Done),
                event = inbox.next() => match event {
                    Event::Parcel(parcel) => next = Some(*parcel),
                    Event::CaughtUp if self.is_once => break Some(Interruption::Done),
                    Event::CaughtUp => {}
                    Event::Failed(error) => break Some(Interruption::Failed(error)),
                },
                () = tokio::time::sleep_until(*due), if is_whole => break None,
            }
        };
        match interruption {
            Some(Interruption::Failed(error)) if !is_whole || error.kind() == ErrorKind::Conflict => {
                Err(error)
            }
            Some(Interruption::Done) if !is_whole && !self.stop.is_cancelled() => {
                Err(Error::internal("the source ended in the middle of what must land together"))
            }
            Some(Interruption::Done) if !is_whole => Ok(interruption),
            _ => {
                *due = Instant::now() + pipe.commit_interval;
                landing.commit(batch).await.map(|()| interruption)
            }
        }
    }
}
