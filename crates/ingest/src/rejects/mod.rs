//! Rejects: rows that could not be loaded, kept in a table until they can.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use vatn_base::{Error, Result};
use vatn_engine::Session;
use vatn_engine::extend::Running;

use crate::pipe::Parcel;

/// A row of a rejects table.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rejected {
    /// Empty until it is stored.
    pub id: String,
    /// A file's name, or a topic's.
    pub source: String,
    /// As in `line 12` or `partition 0, offset 5`.
    pub place: String,
    pub column: Option<String>,
    pub reason: String,
    pub hint: Option<String>,
    pub raw: Bytes,
    /// Whether `raw` is only the start of a record that was too long, which cannot be replayed.
    pub truncated: bool,
    /// What it takes to decode `raw` alone: a text decoder's dialect, or anything that a source which
    /// replays its own rejects needs.
    pub context: Arc<str>,
}

impl From<vatn_formats::Reject> for Rejected {
    fn from(reject: vatn_formats::Reject) -> Self {
        Self {
            id: String::new(),
            source: reject.source,
            place: reject.line.map(|line| format!("line {line}")).unwrap_or_default(),
            column: reject.column,
            reason: reject.reason,
            hint: reject.hint,
            raw: reject.raw.into(),
            truncated: reject.truncated,
            context: reject.dialect,
        }
    }
}

impl Rejected {
    /// The error with which it fails a load that does not quarantine.
    pub fn error(&self) -> Error {
        let column = self.column.as_ref().map(|column| format!(", column {column}")).unwrap_or_default();
        Error::data(format!("{}, {}{column}: {}", self.source, self.place, self.reason))
            .with_hint("fix the row, or set bad rows aside with on_error => 'quarantine'")
    }
}

/// What becomes of bad rows.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    pub quarantines: bool,
    /// By default the target's name with `_rejects` after it.
    pub table: Option<Vec<String>>,
    /// More fail a load. For a pipe, more within an hour pause it.
    pub most: Option<u64>,
}

impl Policy {
    pub const OPTIONS: &[&str] = &["on_error", "rejects_table", "max_rejects"];

    /// Takes a user's option, or returns false if it is not one of these.
    pub fn set(&mut self, name: &str, _value: &str) -> Result<bool> {
        Ok(Self::OPTIONS.contains(&name))
    }
}

/// One statement's rejects, on their way into its transaction.
pub struct Quarantine(());

impl Quarantine {
    /// For a load into `table`. Call it before any row is staged.
    pub fn open<'a>(
        _session: &'a mut Session,
        _policy: &'a Policy,
        _table: &'a [String],
    ) -> Running<'a, Self> {
        Box::pin(async { Ok(Self(())) })
    }

    /// Takes the next reject in the order of the input, or fails as the policy says.
    pub fn put<'a>(&'a mut self, _session: &'a mut Session, reject: Rejected) -> Running<'a, ()> {
        Box::pin(async move { Err(reject.error()) })
    }

    /// Stages the rejects, after the good rows. Returns how many there are, and warns of them.
    pub fn finish(self, _session: &mut Session) -> Running<'_, u64> {
        Box::pin(async { Ok(0) })
    }
}

/// How to decode text for a destination. What its table has no place for is the intake's to refuse.
pub fn decoding_for(destination: &vatn_engine::intake::Destination) -> vatn_formats::Policy {
    let new_columns = match destination.add_columns {
        true => vatn_formats::NewColumns::Anywhere,
        false => vatn_formats::NewColumns::TopLevel,
    };
    vatn_formats::Policy { quarantine: true, widen_types: destination.widen_types, new_columns }
}

pub(crate) fn decode(
    _rejects: Vec<Rejected>,
    _options: &[(String, String)],
    _columns: Option<SchemaRef>,
    _policy: vatn_formats::Policy,
    _zone: &str,
) -> Result<Vec<Parcel>> {
    Err(Error::unsupported("replaying rejects is not supported"))
}
