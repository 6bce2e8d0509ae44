//! The lake as other engines' catalog: each call of Iceberg's REST protocol, run as a statement.
//!
//! So a call has the privileges, the commit path and the place in `system.queries` that SQL has. Clients
//! match on the messages of Iceberg's Java library, so those about names keep to its words.
//!
//! A Hive Metastore's clients share these calls, but write each metadata file themselves: see `swap`.

mod commit;
mod names;
mod namespaces;
mod needs;
mod places;
mod successor;
mod swap;
mod tables;
mod views;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use vatn_base::{Error, ErrorKind};
pub use vatn_catalog::Kind;

pub use names::Page;
pub(crate) use places::{check_free, follow_home};
pub use swap::{Content, Entry, Swap};
pub use tables::LoadedTable;

use crate::session::{Outcome, Session};
use crate::syntax::{Running, Statement};

/// The door of the Hive Metastore's protocol.
pub const HIVE_DOOR: &str = "hive";

/// What the calls that both protocols have are called when they come through that door.
const IN_HIVES_WORDS: [(&str, &str); 8] = [
    ("REST LIST", "HIVE LIST"),
    ("REST RENAME", "HIVE RENAME"),
    ("REST CREATE NAMESPACE", "HIVE CREATE DATABASE"),
    ("REST LOAD NAMESPACE", "HIVE GET DATABASE"),
    ("REST ALTER NAMESPACE", "HIVE ALTER DATABASE"),
    ("REST DROP NAMESPACE", "HIVE DROP DATABASE"),
    ("REST DROP TABLE", "HIVE DROP TABLE"),
    ("REST DROP VIEW", "HIVE DROP VIEW"),
];

/// What the protocol tells apart, and an error's kind does not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Missing(Kind),
    NamespaceNotEmpty,
    /// A request that contradicts itself.
    Unprocessable,
}

#[derive(Debug)]
pub struct Refusal {
    pub error: Error,
    pub reason: Option<Reason>,
}

impl Refusal {
    fn new(reason: Reason, error: Error) -> Self {
        Self { error, reason: Some(reason) }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, reason: None }
    }
}

/// A file that the client names, and that is missing or no metadata, is the client's fault.
fn as_bad_request(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::Corrupt => error.with_kind(ErrorKind::Invalid),
        _ => error,
    }
}

pub type Answering<'a, T> = BoxFuture<'a, Result<T, Refusal>>;

/// A session that speaks the protocol.
pub struct Protocol(Session);

type Work<I, T> = for<'a> fn(&'a mut Session, &'a I) -> Answering<'a, T>;

struct Call<I, T> {
    input: I,
    work: Work<I, T>,
    answer: Mutex<Option<Result<T, Refusal>>>,
}

impl<I: Send + Sync, T: Send> Statement for Call<I, T> {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        session.transaction.keep_to_lake();
        let working = (self.work)(session, &self.input);
        Box::pin(async move {
            let answer = working.await;
            let outcome = match &answer {
                Ok(_) => Ok(Outcome::done("")),
                // The session would run it again, but only the client can work out a new commit.
                Err(Refusal { error, .. }) if error.kind() == ErrorKind::Conflict => {
                    Err(error.clone().with_kind(ErrorKind::Invalid))
                }
                Err(Refusal { error, .. }) => Err(error.clone()),
            };
            *self.answer.lock() = Some(answer);
            outcome
        })
    }
}

impl Protocol {
    pub fn new(session: Session) -> Self {
        Self(session)
    }

    /// Whether a call has reached the session, and so the audit log.
    pub fn has_run(&self) -> bool {
        !self.0.operation().is_empty()
    }

    /// Runs `work` as a statement and commits what it stages. After a lost race it runs again.
    fn call<'a, I: Send + Sync + 'a, T: Send + 'a>(
        &'a mut self,
        operation: &'static str,
        subject: &[String],
        input: I,
        work: Work<I, T>,
    ) -> Answering<'a, T> {
        let is_hives = self.0.client.door.as_deref() == Some(HIVE_DOOR);
        let words = IN_HIVES_WORDS.into_iter().find(|(rest, _)| is_hives && *rest == operation);
        let operation = words.map_or(operation, |(_, hives)| hives);
        self.0.sql = format!("{operation} {}", crate::syntax::spell(subject)).trim_end().into();
        Box::pin(async move {
            let call = Call { input, work, answer: Mutex::new(None) };
            let ran = self.0.run(operation, &call).await;
            match (ran, call.answer.into_inner()) {
                (_, Some(Err(refusal))) => Err(refusal),
                (Err(error), _) => Err(error.into()),
                (Ok(_), answer) => {
                    answer.unwrap_or_else(|| Err(Error::internal("the call never ran").into()))
                }
            }
        })
    }
}
