//! What a kind of source implements, and what the frame gives it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use vatn_base::{Error, Result};
use vatn_engine::Session;
use vatn_engine::extend::Running;
use vatn_engine::intake::Arrival;

use super::Pipe;
use crate::rejects::Rejected;

/// The most that wait to be heard.
pub(super) const WARNINGS: usize = 20;

/// A source's own positions, by key. Keys that start with `vatn.` are the frame's.
pub type Positions = BTreeMap<String, String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// `INTO table FROM WORD`, read by one runner at a time.
    Pulls,
    /// `INTO table FROM WORD`, with no runner: rows come to any server, which hands them to a
    /// [`Landing`](super::Landing).
    IsPushed,
    /// `INTO WORD FROM TABLE table`. Its source sends what is new, and then gives a parcel of positions.
    Publishes,
    /// `INTO namespace FROM CATALOG name`. It fills many tables, and has no [`Source`].
    Mirrors,
}

/// A kind of source. Each is listed in [`CONNECTORS`](crate::CONNECTORS).
pub trait Connector: Sync {
    /// As SQL spells it, such as `KAFKA`.
    fn word(&self) -> &'static str;

    fn direction(&self) -> Direction {
        Direction::Pulls
    }

    /// The options that are stored encrypted and never shown. `NAME_env` names a variable that holds one.
    fn secrets(&self) -> &'static [&'static str] {
        &[]
    }

    /// The options that say where secrets are sent. To change one, the secrets must be given again.
    fn addresses(&self) -> &'static [&'static str] {
        &[]
    }

    /// The options that give the positions their meaning, and so cannot be altered.
    fn fixed(&self) -> &'static [&'static str] {
        &[]
    }

    /// Common options that the source's own imply, such as `mode`, unless the user gave them.
    fn implied(&self, _options: &[(String, String)]) -> Vec<(String, String)> {
        Vec::new()
    }

    /// What lineage calls the end of the pipe that is not its table.
    fn dataset(&self, _pipe: &str, _options: &[(String, String)]) -> Option<vatn_catalog::Dataset> {
        None
    }

    /// Checks [`Feed::options`] and the owner's rights, for `CREATE PIPE` and `ALTER PIPE … SET`. An option
    /// that it does not know is an error.
    fn check<'a>(&'a self, feed: &'a mut Feed) -> Running<'a, ()>;

    /// For `TEST CREATE PIPE`: reaches for what [`check`](Self::check) lets be away, and says what it finds. It
    /// changes nothing there.
    fn probe<'a>(&'a self, _feed: &'a mut Feed) -> Running<'a, Option<String>> {
        Box::pin(async { Ok(None) })
    }

    /// All the positions from which to read, for `CREATE PIPE` and `ALTER PIPE … RESET`. `to` is `earliest`,
    /// `latest` or the user's text; with none, the options decide.
    fn start<'a>(&'a self, _feed: &'a mut Feed, to: Option<&'a str>) -> Running<'a, Positions> {
        Box::pin(async move {
            match to {
                None | Some("earliest") => Ok(Positions::new()),
                Some(to) => Err(Error::unsupported(format!("a {} pipe cannot start at {to}", self.word()))
                    .with_hint("RESET TO EARLIEST reads everything again")),
            }
        })
    }

    /// Starts to read at [`Feed::positions`]. After any error the source is dropped, and opened again.
    fn open<'a>(&'a self, feed: &'a mut Feed) -> Running<'a, Box<dyn Source>>;

    /// Decodes rejects again, in order and with no positions. Each row's origin, and each new reject, is a
    /// clone of the given one, whose `id` tells them apart. The default takes them for text records.
    fn replay<'a>(&'a self, feed: &'a mut Feed, rejects: Vec<Rejected>) -> Running<'a, Vec<Parcel>> {
        Box::pin(async move {
            let mut options = feed.options.clone();
            options.retain(|(name, _)| vatn_engine::extend::is_read_option(name));
            feed.decode_rejects(rejects, &options)
        })
    }
}

/// An open source. It runs in a task of its own, ahead of the commits, and may be dropped at any `await`.
pub trait Source: Send {
    /// What comes next, without holding it back over some 100 ms for more. `None` says that it has caught up, which
    /// ends `RUN PIPE`; a server asks again after [`rest`](Self::rest).
    ///
    /// Errors of kind `Unavailable` and `Busy` are retried with back-off, and a `Conflict` at once. What has not
    /// been committed is read again. Any other error pauses the pipe.
    fn read<'a>(&'a mut self, feed: &'a mut Feed) -> Running<'a, Option<Parcel>>;

    fn rest(&self) -> Duration {
        Duration::from_millis(500)
    }
}

/// Gives a row of a parcel as a reject, but for its column and reason.
pub type Origin = Arc<dyn Fn(usize) -> Rejected + Send + Sync>;

/// A position's next value. The frame knows its old one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Advance {
    pub key: String,
    /// `None` forgets the position.
    pub value: Option<String>,
    /// For a key that is set once, such as an idempotency key: the time after which it may be forgotten.
    pub expires_ms: Option<i64>,
}

impl Advance {
    pub fn to(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { key: key.into(), value: Some(value.into()), expires_ms: None }
    }

    pub fn forget(key: impl Into<String>) -> Self {
        Self { key: key.into(), value: None, expires_ms: None }
    }
}

/// A piece of input, of a few megabytes at most. Every part of it may be empty.
#[derive(Clone, Default)]
pub struct Parcel {
    /// Whether every row of the table goes before these come.
    pub truncates: bool,
    pub rows: Option<(Arrival, Origin)>,
    /// In order, each with the number of this parcel's rows that came before it.
    pub rejects: Vec<(usize, Rejected)>,
    /// Where the source stands after this parcel. Only the keys that have changed are needed.
    pub positions: Vec<Advance>,
    /// The size of its input, which counts towards `batch_size`.
    pub bytes: usize,
    /// Whether the next parcel must be in the same commit, as the parts of one file are. Rows and rejects
    /// also wait for the next parcel that has positions.
    pub continues: bool,
}

/// What a source and its runner tell each other.
#[derive(Debug, Default)]
pub(super) struct Shared {
    pub(super) columns: Option<SchemaRef>,
    pub(super) key: Vec<String>,
    pub(super) lag: Option<u64>,
    pub(super) sent: u64,
    pub(super) warnings: Vec<String>,
}

/// A pipe, as its source sees it.
pub struct Feed {
    pub pipe: Arc<Pipe>,
    /// The options that are not common to all pipes, in lower case, with secrets in the clear.
    pub options: Vec<(String, String)>,
    /// As they were stored when the source was opened.
    pub positions: Positions,
    /// Whether this is `RUN PIPE`, which should read what was there when it began, and no further.
    pub is_once: bool,
    /// Whatever the source wants to find when it is opened again after an error.
    pub kept: Option<Box<dyn std::any::Any + Send + Sync>>,
    pub(super) session: Session,
    pub(super) shared: Arc<Mutex<Shared>>,
}

impl Feed {
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// A session of the pipe's owner, at the latest commit. It serves to look at files and to run queries.
    pub fn session(&mut self) -> &mut Session {
        self.session.look_anew();
        &mut self.session
    }

    /// The columns to parse to as of the last commit, or `None` while they are to be inferred.
    pub fn columns(&self) -> Option<SchemaRef> {
        self.shared.lock().columns.clone()
    }

    /// The columns that identify a row, by the option `key` or the table's primary key.
    pub fn key(&self) -> Vec<String> {
        self.shared.lock().key.clone()
    }

    /// For decoders. They always quarantine, since the frame makes the error if `on_error` asks for one.
    pub fn policy(&self) -> vatn_formats::Policy {
        crate::rejects::decoding_for(&self.pipe.destination)
    }

    /// How many bytes of input fill a commit.
    pub fn batch_size(&self) -> usize {
        self.pipe.batch_bytes
    }

    /// The zone of times that name none.
    pub fn zone(&self) -> &str {
        self.session.zone()
    }

    pub(crate) fn set_columns(&self, columns: Option<SchemaRef>) {
        self.shared.lock().columns = columns;
    }

    /// Decodes rejected text records, with these read options in place of those that they had.
    pub fn decode_rejects(
        &self,
        rejects: Vec<Rejected>,
        options: &[(String, String)],
    ) -> Result<Vec<Parcel>> {
        crate::rejects::decode(&self.session, rejects, options, self.columns(), self.policy())
    }

    /// For the user of a statement, or for a server's log.
    pub fn warn(&self, warning: String) {
        let warnings = &mut self.shared.lock().warnings;
        if warnings.len() < WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Counts rows that a pipe has published.
    pub fn report_sent(&self, rows: u64) {
        self.shared.lock().sent += rows;
    }

    /// How much is left after what `read` is about to give, in the source's own unit: messages, or bytes of files.
    pub fn report_lag(&self, lag: u64) {
        self.shared.lock().lag = Some(lag);
    }
}
