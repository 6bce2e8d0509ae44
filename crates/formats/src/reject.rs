//! Rows that could not be read, and what a reader does about them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use vatn_base::Error;

/// What a read does with values that the target has no place for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// A bad row of a file becomes a [`Reject`] in place of an error.
    pub quarantine: bool,
    /// A column of the target gets the wider type that a value needs, if Iceberg allows that promotion.
    pub widen_types: bool,
    pub new_columns: NewColumns,
}

/// Which names that the target lacks become columns of the rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NewColumns {
    /// Columns, but not fields of the target's structs.
    #[default]
    TopLevel,
    Anywhere,
    /// None: a row that has a value under such a name is bad.
    Refused,
}

/// A record that gave no row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reject {
    /// The file's name. Empty for a loose record, whose place only the caller knows.
    pub source: String,
    /// The line of the file on which the record starts.
    pub line: Option<u64>,
    /// Which of the loose records it was.
    pub record: Option<usize>,
    pub column: Option<String>,
    pub reason: String,
    pub hint: Option<String>,
    /// The record without its line end. That of a file is decompressed, and in UTF-8 as far as it could be read.
    pub raw: Vec<u8>,
    /// `raw` is only the start of a record that was longer than `max_record_size`.
    pub truncated: bool,
    /// What [`RecordDecoder::for_replay`](crate::RecordDecoder::for_replay) needs to read `raw` again: the
    /// format, the header and the punctuation, as a JSON object.
    pub dialect: Arc<str>,
}

impl Reject {
    /// The error of a read that takes no bad rows.
    pub fn error(&self) -> Error {
        let place = [
            Some(self.source.clone()).filter(|source| !source.is_empty()),
            self.line.map(|line| format!("line {line}")),
            self.column.as_ref().map(|column| format!("column {column}")),
        ];
        let place = place.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let error = Error::data(if place.is_empty() {
            self.reason.clone()
        } else {
            format!("{place}: {}", self.reason)
        });
        match &self.hint {
            Some(hint) => error.with_hint(hint),
            None => error,
        }
    }
}

/// Some records, each of which is either a row or a reject.
#[derive(Clone, Debug)]
pub struct Decoded {
    pub batch: RecordBatch,
    /// For each row, which record it came from. They ascend.
    pub origins: Vec<u32>,
    /// In the order of their records.
    pub rejects: Vec<Reject>,
}
