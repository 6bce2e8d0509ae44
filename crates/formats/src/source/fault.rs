//! What is wrong in a run of records, and where in its file that is.

use vatn_base::Error;

use crate::Reject;

pub(crate) fn lines(bytes: &[u8], newline: u8) -> u64 {
    memchr::memchr_iter(newline, bytes).count() as u64
}

/// A chunk's bytes with their place in a file.
#[derive(Clone, Copy)]
pub(crate) struct Passage<'a> {
    pub name: &'a str,
    pub bytes: &'a [u8],
    pub first_line: u64,
    pub newline: u8,
}

impl Passage<'_> {
    pub fn place(&self, at: usize) -> String {
        let before = self.bytes.get(..at).unwrap_or(self.bytes);
        format!("{}, line {}", self.name, self.first_line + lines(before, self.newline))
    }

    pub fn error(&self, fault: Fault) -> Error {
        let place = self.place(fault.at);
        let error = Error::data(match fault.column {
            Some(column) => format!("{place}, column {column}: {}", fault.problem),
            None => format!("{place}: {}", fault.problem),
        });
        match fault.hint {
            Some(hint) => error.with_hint(hint),
            None => error,
        }
    }
}

/// What is wrong at an offset in a chunk.
#[derive(Debug)]
pub(crate) struct Fault {
    pub at: usize,
    pub column: Option<String>,
    pub problem: String,
    pub hint: Option<&'static str>,
    /// The text is well formed, so another layout may take it.
    pub misfit: bool,
}

impl Fault {
    pub fn malformed(at: usize, problem: impl Into<String>) -> Self {
        Self { at, column: None, problem: problem.into(), hint: None, misfit: false }
    }

    pub fn misfit(at: usize, column: &str, problem: impl Into<String>) -> Self {
        Self { column: Some(column.to_owned()), misfit: true, ..Self::malformed(at, problem) }
    }

    pub fn empty(at: usize) -> Self {
        Self::malformed(at, "the record is empty")
    }

    pub fn too_long(at: usize, max_record: usize) -> Self {
        Self::malformed(at, format!("the record is longer than max_record_size ({max_record} bytes)"))
            .with_hint(
                "look for a quote or bracket there that is never closed, or pass max_record_size => '256MB'",
            )
    }

    /// The reject of a record, but for its place and dialect.
    pub fn reject(self, raw: &[u8]) -> Reject {
        let (column, reason, hint) = (self.column, self.problem, self.hint.map(str::to_owned));
        Reject { column, reason, hint, raw: raw.to_vec(), ..Reject::default() }
    }

    pub fn with_hint(self, hint: &'static str) -> Self {
        Self { hint: Some(hint), ..self }
    }
}
