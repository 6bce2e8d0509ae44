//! The formats of text, and what is known of one file's before its rows are read.

use std::sync::Arc;

use arrow::datatypes::Schema;
use vatn_base::Result;

use super::{TextStream, legible};
use crate::layout::Guess;
use crate::value::Rules;
use crate::{Format, csv, json, log};

/// How records are told apart.
#[derive(Clone, Debug)]
pub(crate) enum Syntax {
    Csv(Arc<csv::Sheet>),
    Json,
    Log(Arc<log::Grammar>),
}

impl Syntax {
    /// `head` is the start of the text, to which more may be added from `stream`.
    pub fn sniff(
        format: Format,
        name: &str,
        stream: &mut TextStream,
        head: &mut Vec<u8>,
        rules: &Rules,
        target: Option<&Schema>,
    ) -> Result<Self> {
        match format {
            Format::Csv => Ok(Self::Csv(csv::sniff(name, stream, head, rules, target)?.into())),
            Format::Log => rules.options.log.syntax(name, &legible(head)),
            _ => Ok(Self::Json),
        }
    }

    /// The byte that is counted for line numbers.
    pub fn newline(&self) -> u8 {
        if let Self::Csv(sheet) = self { sheet.newline } else { b'\n' }
    }

    pub fn delimiter(&self) -> Option<u8> {
        if let Self::Csv(sheet) = self { Some(sheet.dialect.delimiter) } else { None }
    }

    /// The columns that there are even with no rows.
    pub fn columns(&self) -> Guess {
        let names = match self {
            Self::Csv(sheet) => sheet.names.iter().take(sheet.spare_from).map(String::as_str).collect(),
            Self::Json => Vec::new(),
            Self::Log(grammar) => grammar.names(),
        };
        let mut guess = Guess::default();
        for name in names {
            guess.keys().index(name, 0);
        }
        guess
    }

    /// The end of a record at or after `from`, and whether it is inside a JSON array.
    pub(super) fn cut(&self, bytes: &[u8], from: usize, in_array: bool) -> Option<(usize, bool)> {
        match self {
            Self::Csv(sheet) => sheet.dialect.record_end(bytes, from).map(|end| (end, false)),
            Self::Json => json::record_end(bytes, from, in_array),
            Self::Log(grammar) => grammar.record_end(bytes, from).map(|end| (end, false)),
        }
    }

    /// As [`cut`](Self::cut), but only where no malformed record before it could have moved that end.
    pub(super) fn sure_cut(&self, bytes: &[u8], from: usize, in_array: bool) -> Option<usize> {
        match self {
            Self::Csv(sheet) if !sheet.dialect.is_unquoted(bytes) => None,
            Self::Json if in_array || !bytes.starts_with(b"{") => None,
            Self::Json => json::between_lines(bytes, from),
            _ => self.cut(bytes, from, false).map(|(end, _)| end),
        }
    }
}
