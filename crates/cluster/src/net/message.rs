//! What is said on each connection.
//!
//! `Hello` and `Refused` must keep their form from release to release, so that a version is refused by name.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use vatn_base::{Error, ErrorKind, Result};
use vatn_storage::CacheFigures;

use crate::OperatorFigures;

/// Names a job, and opens its shuffle files. Only the server and the workers that run the job know it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct JobKey([u8; 32]);

impl JobKey {
    pub fn random() -> Result<Self> {
        let made = ring::rand::generate(&ring::rand::SystemRandom::new());
        Ok(Self(made.map_err(|_| Error::unavailable("the system gives no random bytes"))?.expose()))
    }
}

/// Where a worker serves its shuffle files, and how to know it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Peer {
    pub host: String,
    pub port: u16,
    pub fingerprint: String,
}

impl Peer {
    pub fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost")
            || self.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }

    pub fn address(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FromWorker {
    Hello {
        version: String,
        token_id: String,
    },
    Token {
        token: String,
        profile: Profile,
    },
    /// It has tried the store.
    Ready,
    Unfit(Failure),
    Beat(Usage),
    Draining,
    /// With a small part of the job's result as its payload.
    Ended {
        task: u64,
        outcome: Outcome,
    },
    Uncached {
        request: u64,
        failure: Option<Failure>,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FromServer {
    /// `None` if it does not know the token.
    Proof(Option<[u8; 32]>),
    Refused(Failure),
    /// With the warehouse's description as its payload. The server has just written `marker` there.
    Welcome {
        marker: Option<String>,
        timeout_ms: u64,
    },
    Admitted {
        name: String,
    },
    Beat,
    /// With the job's envelope as its payload.
    Open(JobKey),
    /// With the task's plan as its payload.
    Run(Order),
    Cancel {
        task: u64,
    },
    /// Ends the job's tasks and deletes its files.
    Close(JobKey),
    Drain,
    /// Nothing more is needed of a worker that drains.
    Leave,
    /// Drops a folder's files from the cache, or all files.
    Uncache {
        request: u64,
        folder: Option<String>,
    },
    /// When the lake's caches were last emptied, which a worker that was away has missed.
    Emptied {
        at_ms: i64,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Profile {
    pub name: String,
    /// Whether the server may add a number to a name that is taken.
    pub may_rename: bool,
    /// `None` for the one that it calls from.
    pub host: Option<String>,
    pub port: u16,
    pub fingerprint: String,
    pub slots: usize,
    pub memory_limit: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub cpu: f64,
    pub memory_bytes: u64,
    pub shuffle_bytes: u64,
    pub cache: CacheFigures,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Order {
    pub job: JobKey,
    /// Unique on its server. It also names the task's shuffle file.
    pub task: u64,
    pub stage: usize,
    pub partition: usize,
    pub gives_result: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Outcome {
    Done(Written),
    Failed(Failure),
    /// It could not read what another task wrote.
    InputLost(Missing),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Written {
    /// Each output partition that has rows, and how many.
    pub partitions: Vec<(usize, u64)>,
    pub bytes: u64,
    pub spilled_bytes: u64,
    pub operators: Vec<OperatorFigures>,
}

/// One output partition of one task.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Block {
    pub task: u64,
    pub partition: usize,
}

/// The only request that a worker's port takes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Fetch {
    pub job: JobKey,
    pub blocks: Vec<Block>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Fetched {
    /// With the next bytes of the blocks, which are Arrow IPC streams, as its payload.
    Bytes,
    End,
    Missing(Missing),
    Denied,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Missing {
    pub task: u64,
    pub cause: String,
}

/// An [`Error`] on its way.
#[derive(Serialize, Deserialize)]
pub(crate) struct Failure {
    kind: String,
    message: String,
    causes: Vec<String>,
    hint: Option<String>,
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        Self {
            kind: format!("{:?}", error.kind()),
            message: error.message().to_owned(),
            causes: error.causes().to_vec(),
            hint: error.hint().map(str::to_owned),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        use ErrorKind as K;
        let kinds = [
            K::Syntax,
            K::Invalid,
            K::Data,
            K::NotFound,
            K::AlreadyExists,
            K::Unsupported,
            K::Unauthenticated,
            K::Denied,
            K::Conflict,
            K::Unavailable,
            K::Corrupt,
            K::Limit,
            K::Busy,
            K::Cancelled,
        ];
        let kind = kinds.into_iter().find(|kind| format!("{kind:?}") == failure.kind).unwrap_or(K::Internal);
        let error = failure.causes.into_iter().fold(Self::new(kind, failure.message), Self::because);
        failure.hint.into_iter().fold(error, Self::with_hint)
    }
}

/// An error without its hint, on one line.
pub(crate) fn line(error: &Error) -> String {
    error.causes().iter().fold(error.message().to_owned(), |line, cause| format!("{line}: {cause}"))
}
