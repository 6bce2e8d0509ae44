//! Cuts text into runs of whole records, and says where in its file a byte of a run is.

use std::sync::Arc;

use vatn_base::{Error, Result};

use super::{Input, TextStream};
use crate::layout::Survey;
use crate::{csv, json};

/// A run of whole records from one file.
#[derive(Clone, Default)]
pub struct Chunk {
    pub(crate) file: usize,
    pub(crate) bytes: Vec<u8>,
    pub(crate) first_line: u64,
    /// The run starts after an element of a JSON array.
    pub(crate) in_array: bool,
    pub(crate) last: bool,
    input_bytes: u64,
    /// Set, in place of records, when all files were read to settle their types.
    pub(crate) survey: Option<Arc<Survey>>,
}

impl Chunk {
    /// Which of the layout's inputs it is from.
    pub fn file(&self) -> usize {
        self.file
    }

    /// The stored bytes that were consumed for this chunk. They sum to the sizes of the inputs.
    pub fn input_bytes(&self) -> u64 {
        self.input_bytes
    }

    pub(crate) fn of_survey(survey: Survey) -> Self {
        Self { survey: Some(Arc::new(survey)), ..Self::default() }
    }
}

impl std::fmt::Debug for Chunk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Chunk({} bytes from line {} of file {})", self.bytes.len(), self.first_line, self.file)
    }
}

/// How records are told apart.
#[derive(Clone, Debug)]
pub(crate) enum Syntax {
    Csv(Arc<csv::Sheet>),
    Json,
}

impl Syntax {
    /// The byte that is counted for line numbers.
    pub fn newline(&self) -> u8 {
        match self {
            Self::Csv(sheet) => sheet.newline,
            Self::Json => b'\n',
        }
    }

    /// The end of a record at or after `from`, and whether it is inside a JSON array.
    fn cut(&self, bytes: &[u8], from: usize, in_array: bool) -> Option<(usize, bool)> {
        match self {
            Self::Csv(sheet) => sheet.dialect.record_end(bytes, from).map(|end| (end, false)),
            Self::Json => json::record_end(bytes, from, in_array),
        }
    }
}

/// Reads one file, chunk by chunk.
pub(crate) struct Cutter {
    file: usize,
    input: Input,
    syntax: Syntax,
    stream: TextStream,
    pending: Vec<u8>,
    line: u64,
    in_array: bool,
    reported: u64,
    done: bool,
}

impl Cutter {
    /// `head` is what has been read from `stream` already.
    pub fn new(
        file: usize,
        input: Input,
        syntax: Syntax,
        mut stream: TextStream,
        mut head: Vec<u8>,
    ) -> Result<Self> {
        let mut line = 1;
        if let Syntax::Csv(sheet) = &syntax {
            stream.fill(&mut head, sheet.body_start, &input.name, line)?;
            let skipped = sheet.body_start.min(head.len());
            line += lines(&head[..skipped], sheet.newline);
            head.drain(..skipped);
        }
        Ok(Self {
            file,
            input,
            syntax,
            stream,
            pending: head,
            line,
            in_array: false,
            reported: 0,
            done: false,
        })
    }

    /// The next run of about `size` bytes. Every file has at least one, which may be empty.
    pub fn next(&mut self, size: usize, max_record: usize) -> Option<Result<Chunk>> {
        if self.done {
            return None;
        }
        let chunk = self.cut(size.min(max_record), max_record);
        self.done = chunk.as_ref().map_or(true, |chunk| chunk.last);
        Some(chunk)
    }

    fn cut(&mut self, size: usize, max_record: usize) -> Result<Chunk> {
        let mut wanted = size + (size / 32).max(1);
        loop {
            self.stream.fill(&mut self.pending, wanted, &self.input.name, self.line)?;
            if let Some((end, in_array)) = self.syntax.cut(&self.pending, size, self.in_array) {
                return Ok(self.take(end, in_array, false));
            }
            if self.stream.ended {
                return Ok(self.take(self.pending.len(), false, true));
            }
            // A long record spans the mark. Hand over those before it, so that it stands first.
            let (mut end, mut in_array) = (0, self.in_array);
            while let Some((length, inside)) = self.syntax.cut(&self.pending[end..], 0, in_array) {
                (end, in_array) = (end + length, inside);
            }
            if end > 0 {
                return Ok(self.take(end, in_array, false));
            }
            if self.pending.len() > max_record {
                let gap = self.pending.iter().take_while(|byte| b", \t\r\n".contains(byte)).count();
                let line = self.line + lines(&self.pending[..gap], self.syntax.newline());
                return Err(too_long(&self.input.name, line, max_record));
            }
            wanted = (self.pending.len() * 2).min(max_record + 1);
        }
    }

    fn take(&mut self, end: usize, in_array: bool, last: bool) -> Chunk {
        let rest = self.pending.split_off(end);
        let bytes = std::mem::replace(&mut self.pending, rest);
        let first_line = self.line;
        self.line += lines(&bytes, self.syntax.newline());
        let consumed = if last { self.input.size } else { self.stream.consumed().min(self.input.size) };
        let input_bytes = consumed - std::mem::replace(&mut self.reported, consumed);
        let in_array = std::mem::replace(&mut self.in_array, in_array);
        Chunk { file: self.file, bytes, first_line, in_array, last, input_bytes, survey: None }
    }
}

fn too_long(name: &str, line: u64, max_record: usize) -> Error {
    Error::limit(format!(
        "{name}, line {line}: the record is longer than max_record_size ({max_record} bytes)"
    ))
    .with_hint("look for a quote or bracket there that is never closed, or pass max_record_size => '256MB'")
}

fn lines(bytes: &[u8], newline: u8) -> u64 {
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
    hint: Option<&'static str>,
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

    pub fn with_hint(self, hint: &'static str) -> Self {
        Self { hint: Some(hint), ..self }
    }
}
