//! Logs that grow, and that rotation renames, copies, truncates and compresses.
//!
//! A [`Trail`](trail::Trail) is an offset with digests of the bytes before it. It belongs to whichever file
//! starts with those bytes, so it follows a log through all of that, also while nothing watches.

mod follower;
mod log;
mod piece;
mod trail;

use std::time::Duration;

use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::extend::Running;
use vatn_formats::{Format, ReadOptions, RecordDecoder};

use super::listing::{blocking, list_logs, rest_after};
use super::options::Options;
use super::{LONGEST_RUN_WAIT, full_name, some_of};
use crate::pipe::{Feed, Parcel, Positions, Source};
use follower::Follower;
use log::Log;

/// How many listings in a row may be overtaken by rotation before the pipe backs off.
const MOST_LISTINGS: u32 = 10;

pub(super) struct Tail {
    /// Away while a blocking thread has it.
    follower: Option<Box<Follower>>,
    rest: Duration,
    is_in_round: bool,
    /// The rounds that `RUN PIPE` has ended.
    rounds: u32,
}

fn lost() -> Error {
    Error::internal("the logs were read on after a failure")
}

impl Tail {
    pub(super) fn open(feed: &Feed, options: Options, positions: &Positions) -> Result<Self> {
        let format = options.reading.format.unwrap_or(Format::Log);
        let read = ReadOptions::parse(format, &options.reading.options)?.with_policy(feed.policy());
        let (decoder, rest) = (RecordDecoder::new(format, &read, feed.zone())?, options.poll_interval);
        let follower = Follower::new(options, decoder, positions)?;
        Ok(Self { follower: Some(Box::new(follower)), rest, is_in_round: false, rounds: 0 })
    }

    /// The positions after every record that is there now.
    pub(super) async fn ends(feed: &mut Feed, options: Options) -> Result<Positions> {
        let mut tail = Self::open(feed, Options { settle: Duration::ZERO, ..options }, &Positions::new())?;
        tail.follower()?.skips = true;
        let mut positions = Positions::new();
        while let Some(parcel) = tail.round(feed).await? {
            for advance in parcel.positions {
                match advance.value {
                    Some(value) => positions.insert(advance.key, value),
                    None => positions.remove(&advance.key),
                };
            }
        }
        Ok(positions)
    }

    fn follower(&mut self) -> Result<&mut Follower> {
        self.follower.as_deref_mut().ok_or_else(lost)
    }

    async fn on_thread<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Follower) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut follower = self.follower.take().ok_or_else(lost)?;
        let (done, follower) = blocking(move || Ok((work(&mut follower), follower))).await?;
        self.follower = Some(follower);
        done
    }

    async fn step(&mut self, feed: &mut Feed) -> Result<Option<Parcel>> {
        let lake = feed.session().lake().clone();
        if !self.is_in_round {
            let (session, follower) = (feed.session(), self.follower()?);
            let files = list_logs(session, &follower.options.path).await?;
            let now_ms = lake.ambient().now_ms();
            follower.watch.look(&files, now_ms);
            let named: Vec<_> =
                files.into_iter().map(|file| (full_name(session, &file.location), file)).collect();
            let (storage, runtime) = (lake.storage().clone(), tokio::runtime::Handle::current());
            let log = move |(name, file)| Log::new(file, name, &storage, &runtime);
            self.on_thread(move |follower| follower.begin(named.into_iter().map(log).collect(), now_ms))
                .await?;
        }
        let (columns, now_ms) = (feed.columns(), lake.ambient().now_ms());
        self.on_thread(move |follower| follower.next(columns.as_deref(), now_ms)).await
    }

    /// The next parcel of this round, or the first of a new one.
    async fn round(&mut self, feed: &mut Feed) -> Result<Option<Parcel>> {
        let mut listings = 0;
        loop {
            let stepped = self.step(feed).await;
            self.is_in_round = matches!(stepped, Ok(Some(_)));
            listings += 1;
            match stepped {
                Err(e) if e.kind() != ErrorKind::Conflict => return Err(e),
                Err(e) if listings == MOST_LISTINGS => return Err(e.with_kind(ErrorKind::Unavailable)),
                Err(_) => {}
                Ok(parcel) => {
                    feed.report_lag(self.follower()?.lag());
                    return Ok(parcel);
                }
            }
        }
    }
}

impl Source for Tail {
    fn read<'a>(&'a mut self, feed: &'a mut Feed) -> Running<'a, Option<Parcel>> {
        Box::pin(async move {
            loop {
                let started = tokio::time::Instant::now();
                let parcel = self.round(feed).await?;
                self.rest = rest_after(started.elapsed(), self.follower()?.options.poll_interval);
                if parcel.is_some() || !feed.is_once {
                    return Ok(parcel);
                }
                self.rounds += 1;
                let (is_first, follower) = (self.rounds == 1, self.follower()?);
                let waits = follower.waiting.iter().map(|(_, wait)| *wait);
                match waits.filter(|wait| is_first && !wait.is_zero() && *wait <= LONGEST_RUN_WAIT).max() {
                    Some(wait) => follower.watch.wait(wait).await,
                    None => {
                        if let Some(logs) = some_of(follower.waiting.iter().map(|(name, _)| name.as_str())) {
                            feed.warn(format!(
                                "the last record of {logs} is not whole yet, and is left for later"
                            ));
                        }
                        return Ok(None);
                    }
                }
            }
        })
    }

    fn rest(&self) -> Duration {
        self.rest
    }
}
