//! Cuts text into runs of whole records.

use std::sync::Arc;

use vatn_base::{Error, Result};

use super::{Frames, Input, Syntax, TextStream, legible, lines};
use crate::layout::Survey;
use crate::{ReadOptions, json};

/// How much is kept of a record that is too long.
pub(crate) const TRUNCATED_RAW_BYTES: usize = 1 << 20;

/// A run of whole records from one file.
#[derive(Clone, Default)]
pub struct Chunk {
    pub(crate) file: usize,
    pub(crate) bytes: Vec<u8>,
    pub(crate) first_line: u64,
    /// The run starts after an element of a JSON array.
    pub(crate) in_array: bool,
    pub(crate) last: bool,
    /// The run is only the start of one record, which was too long.
    pub(crate) oversized: bool,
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

    /// Whether it is sure that none of its records is too long.
    pub(crate) fn is_within(&self, options: &ReadOptions) -> bool {
        !self.oversized && self.bytes.len() <= options.max_record()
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
    pub fn next(&mut self, size: usize, options: &ReadOptions) -> Option<Result<Chunk>> {
        if self.done {
            return None;
        }
        let max_record = options.max_record();
        let chunk = match options.policy.quarantine {
            true => self.cut_among_bad_records(size.min(max_record), max_record),
            false => self.cut(size.min(max_record), max_record),
        };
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

    fn cut_among_bad_records(&mut self, size: usize, max_record: usize) -> Result<Chunk> {
        let mut wanted = size + (size / 32).max(1);
        loop {
            self.stream.fill(&mut self.pending, wanted, &self.input.name, self.line)?;
            if let Some(end) = self.syntax.sure_cut(&self.pending, size, self.in_array) {
                return Ok(self.take(end, false, false));
            }
            let (end, in_array) = {
                let text = legible(&self.pending);
                let mut frames = Frames::new(&self.syntax, &text, false, self.in_array, max_record);
                while frames.position < size && frames.next().is_some() {}
                (frames.position, frames.in_array())
            };
            if self.stream.ended && end < size {
                return Ok(self.take(self.pending.len(), false, true));
            }
            if end > 0 {
                return Ok(self.take(end, in_array, false));
            }
            if self.pending.len() > max_record {
                return self.cut_oversized();
            }
            wanted = (self.pending.len() * 2).min(max_record + 1);
        }
    }

    /// No record ends within the limit. Hands over what stands before the long one, or else reads past it.
    fn cut_oversized(&mut self) -> Result<Chunk> {
        let (newline, is_json) = (self.syntax.newline(), matches!(self.syntax, Syntax::Json));
        let (before, in_array) = match is_json {
            true => json::after_punctuation(&self.pending, 0, self.in_array),
            false => (memchr::memrchr(newline, &self.pending).map_or(0, |last| last + 1), false),
        };
        if before > 0 {
            return Ok(self.take(before, in_array, false));
        }
        let (first_line, mut skipper) = (self.line, json::Skipper::default());
        let (mut bytes, mut length) = (Vec::new(), 0);
        loop {
            let end = match is_json {
                true => skipper.end(&self.pending),
                false => memchr::memchr(newline, &self.pending).map(|at| at + 1),
            };
            let passed = end.unwrap_or(self.pending.len());
            bytes.extend_from_slice(&self.pending[..passed.min(TRUNCATED_RAW_BYTES - bytes.len())]);
            self.line += lines(&self.pending[..passed], newline);
            self.pending.drain(..passed);
            length += passed;
            if end.is_some() || self.stream.ended {
                return Ok(Chunk {
                    oversized: length > bytes.len(),
                    bytes,
                    first_line,
                    ..self.take(0, in_array, false)
                });
            }
            self.stream.fill(&mut self.pending, TRUNCATED_RAW_BYTES, &self.input.name, self.line)?;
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
        Chunk { file: self.file, bytes, first_line, in_array, last, input_bytes, ..Chunk::default() }
    }
}

fn too_long(name: &str, line: u64, max_record: usize) -> Error {
    Error::limit(format!(
        "{name}, line {line}: the record is longer than max_record_size ({max_record} bytes)"
    ))
    .with_hint("look for a quote or bracket there that is never closed, or pass max_record_size => '256MB'")
}
