//! `FROM HTTP`: rows that clients push to any server, and that are acknowledged once they are committed.
//!
//! There is no runner and no lease. An idempotency key is a position that must be absent when its rows land,
//! so of all the servers that get the same request only one can commit it.

mod body;
mod key;
mod lane;
mod options;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Semaphore;
use vatn_base::{Error, ErrorKind};
use vatn_catalog::ObjectId;
use vatn_engine::extend::Running;
use vatn_engine::{Lake, Session};

use self::body::Body;
use self::lane::{Lane, Request};
use self::options::Options;
use crate::pipe::{Connector, Direction, Feed, Parcel, Pipe, Positions, Source};
use crate::rejects::Rejected;

/// The bodies that may wait for their commits in one server, in KiB as they were sent.
const WAITING_KIB: usize = 512 << 10;
/// What the smallest request counts as.
const LEAST_KIB: usize = 16;
/// How often a request is tried while others alter its pipe or table, or bring its key.
const MOST_TRIES: usize = 20;
/// After this long without a push, a pipe may give up its key index.
const IDLE_MS: i64 = 60 * 60 * 1000;
const LONGEST_COMMIT_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Http;

impl Connector for Http {
    fn word(&self) -> &'static str {
        "HTTP"
    }

    fn dataset(&self, pipe: &str, _: &[(String, String)]) -> Option<vatn_catalog::Dataset> {
        Some(vatn_catalog::Dataset::outside("", &format!("POST /api/v1/ingest/{pipe}")))
    }

    fn direction(&self) -> Direction {
        Direction::IsPushed
    }

    fn implied(&self, _options: &[(String, String)]) -> Vec<(String, String)> {
        vec![("commit_interval".to_owned(), "0s".to_owned())]
    }

    fn check<'a>(&'a self, feed: &'a mut Feed) -> Running<'a, ()> {
        Box::pin(async move {
            if feed.pipe.commit_interval > LONGEST_COMMIT_INTERVAL {
                let most = LONGEST_COMMIT_INTERVAL.as_secs();
                return Err(Error::invalid(format!(
                    "an HTTP pipe's commit_interval is at most {most} seconds"
                ))
                .because("each client waits for the commit"));
            }
            Options::parse(&feed.options).map(drop)
        })
    }

    fn start<'a>(&'a self, _feed: &'a mut Feed, to: Option<&'a str>) -> Running<'a, Positions> {
        Box::pin(async move {
            match to {
                None => Ok(Positions::new()),
                Some(to) => Err(Error::unsupported(format!("an HTTP pipe cannot go back to {to}"))
                    .with_hint("RESET alone forgets its idempotency keys, so that clients can send again")),
            }
        })
    }

    fn open<'a>(&'a self, _feed: &'a mut Feed) -> Running<'a, Box<dyn Source>> {
        Box::pin(async { Err(Error::invalid("an HTTP pipe has nothing to read: its rows are pushed")) })
    }

    fn replay<'a>(&'a self, feed: &'a mut Feed, rejects: Vec<Rejected>) -> Running<'a, Vec<Parcel>> {
        Box::pin(async move {
            let options = Options::parse(&feed.options)?;
            feed.decode_rejects(rejects, &options.reading)
        })
    }
}

/// A request, with its headers as they were sent.
#[derive(Debug, Clone, Default)]
pub struct Push {
    pub body: Bytes,
    pub content_type: Option<String>,
    pub content_encoding: Option<String>,
    pub idempotency_key: Option<String>,
}

/// What became of a request's records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Receipt {
    pub rows: u64,
    pub rejects: u64,
    /// An earlier request with its key did all this, and this one added nothing.
    pub duplicate: bool,
}

/// A server's way into the lake's HTTP pipes.
pub struct Inlet {
    lake: Lake,
    room: Semaphore,
    /// Each with the time of its last push.
    lanes: Mutex<HashMap<ObjectId, (Arc<Lane>, i64)>>,
}

impl Inlet {
    pub fn new(lake: Lake) -> Self {
        Self { lake, room: Semaphore::new(WAITING_KIB), lanes: Mutex::default() }
    }

    /// The HTTP pipe of that name, if the session may push to it.
    fn admit<'a>(&'a self, session: &'a mut Session, name: &'a str) -> Running<'a, Arc<Pipe>> {
        Box::pin(async move {
            let pipe = Pipe::find(&self.lake, name).await?.ok_or_else(|| {
                Error::not_found(format!("there is no pipe {name}"))
                    .with_hint("SHOW PIPES lists them, and CREATE PIPE … FROM HTTP makes one")
            })?;
            session.look_anew();
            pipe.authorize_push(session).await?;
            session.look_anew();
            match pipe.connector.direction() {
                Direction::IsPushed => Ok(pipe),
                _ => Err(Error::invalid(format!("{name} is a {} pipe", pipe.connector.word()))
                    .with_hint("only a pipe that is created FROM HTTP takes pushed rows")),
            }
        })
    }

    /// Returns once the rows are committed. It may commit others' requests too, so it must run to its end.
    pub fn push<'a>(&'a self, session: &'a mut Session, pipe: &'a str, push: Push) -> Running<'a, Receipt> {
        Box::pin(async move {
            let kib = push.body.len().div_ceil(1024).clamp(LEAST_KIB, WAITING_KIB);
            let _room = self.room.try_acquire_many(kib as u32).map_err(|_| {
                Error::new(ErrorKind::Busy, format!("{} MB of pushes are waiting already", WAITING_KIB >> 10))
                    .with_hint("try again")
            })?;
            let key = push.idempotency_key.as_deref().map(key::parse).transpose()?;
            let by = format!("push by {}", session.acts_for().name());
            let name = key.as_ref().map_or(by.clone(), |key| format!("{by}, key {key}"));
            let request = Arc::new(Request { body: Body::new(name, push)?, key });
            let mut tries = 0;
            loop {
                tries += 1;
                // An altered pipe may feed another table, so the rights are looked at each time.
                let lane = self.lane(&self.admit(session, pipe).await?);
                match lane.land(&self.lake, request.clone()).await {
                    Err(error) if error.kind() == ErrorKind::Conflict && tries < MOST_TRIES => {}
                    ended => return ended,
                }
            }
        })
    }

    fn lane(&self, pipe: &Arc<Pipe>) -> Arc<Lane> {
        let (mut lanes, now) = (self.lanes.lock(), self.lake.ambient().now_ms());
        let lane = match lanes.get(&pipe.object.id) {
            Some((lane, _)) if lane.serves(pipe) => lane.clone(),
            _ => Arc::new(Lane::new(pipe.clone())),
        };
        lanes.retain(|_, (_, used)| now - *used < IDLE_MS);
        lanes.insert(pipe.object.id, (lane.clone(), now));
        lane
    }
}
