//! Rejects: rows that could not be loaded, kept in a table until they can.

mod decode;
mod newer;
mod pages;
mod quarantine;
mod replay;
mod table;

use std::sync::Arc;

use bytes::Bytes;
use vatn_base::{Error, Result};
use vatn_engine::extend::parse_name;
use vatn_engine::intake::Refusal;

pub(crate) use decode::decode;
pub use decode::decoding_for;
pub use quarantine::Quarantine;
pub(crate) use replay::GRAMMAR;
pub(crate) use table::{ensure_table, first_id_after, of_pipe};

use crate::pipe::Origin;

/// A row of a rejects table.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rejected {
    /// Empty, but in a replay, where it tells one reject from the others.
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
        let column = self.column.as_ref().map(|column| format!("column {column}")).unwrap_or_default();
        let place = [&self.source, &self.place, &column].map(String::as_str);
        let place: Vec<_> = place.into_iter().filter(|part| !part.is_empty()).collect();
        let aside = "fix the row, or set bad rows aside with on_error => 'quarantine'";
        Error::data(format!("{}: {}", place.join(", "), self.reason))
            .with_hint(self.hint.as_deref().unwrap_or(aside))
    }
}

/// The rows that an intake could not take, each with its number.
pub(crate) fn of_refusals(refusals: Vec<Refusal>, origin: &Origin) -> Vec<(usize, Rejected)> {
    let reject =
        |Refusal { row, column, reason }| (row, Rejected { column, reason, hint: None, ..origin(row) });
    refusals.into_iter().map(reject).collect()
}

/// The name of a table's rejects table, unless the user gives another.
pub(crate) fn beside(table: &[String]) -> Vec<String> {
    let is_branch = table.len() > 2 && table.last().is_some_and(|last| last.starts_with("branch_"));
    let mut name = table[..table.len() - usize::from(is_branch)].to_vec();
    name.last_mut().into_iter().for_each(|last| last.push_str("_rejects"));
    name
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
    pub fn set(&mut self, name: &str, value: &str) -> Result<bool> {
        let wants = |what: &str| Error::invalid(format!("the option {name} takes {what}, not {value:?}"));
        match (name.to_ascii_lowercase().as_str(), value.to_ascii_lowercase().as_str()) {
            ("on_error", "quarantine") => self.quarantines = true,
            ("on_error", "fail" | "abort") => self.quarantines = false,
            ("on_error", _) => {
                return Err(wants("'fail' or 'quarantine'").with_hint("no bad row is dropped unseen"));
            }
            ("rejects_table", _) => {
                self.table = Some(parse_name(value).map_err(|_| wants("a table's name"))?)
            }
            ("max_rejects", "unlimited") => self.most = None,
            ("max_rejects", _) => {
                self.most = Some(value.parse().map_err(|_| wants("a number or 'unlimited'"))?)
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub(crate) fn table_for(&self, target: &[String]) -> Vec<String> {
        self.table.clone().unwrap_or_else(|| beside(target))
    }
}
