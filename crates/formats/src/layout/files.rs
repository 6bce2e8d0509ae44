//! The files of a read: opening each, and looking at its values.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use arrow::datatypes::{DataType, SchemaRef};
use vatn_base::{Error, Result, same_name};

use super::{Guess, MAX_COLUMNS};
use crate::records::Rows;
use crate::source::{Chunk, Cutter, Fault, Frames, Passage, Storage, Syntax, TextStream, legible};
use crate::value::Rules;
use crate::{Format, Input, ReadOptions, csv, json};

/// Small enough to share a short sample between threads.
const SURVEY_CHUNK_BYTES: usize = 512 << 10;

#[derive(Debug)]
pub(super) struct File {
    pub input: Input,
    pub storage: Storage,
    pub syntax: Syntax,
}

impl File {
    pub fn open(&self, index: usize, options: &ReadOptions) -> Result<Cutter> {
        let stream = TextStream::reopen(&self.input, self.storage, options)?;
        Cutter::new(index, self.input.clone(), self.syntax.clone(), stream, Vec::new())
    }

    pub fn name(&self) -> &str {
        &self.input.name
    }

    pub fn passage<'a>(&'a self, chunk: &'a Chunk) -> Passage<'a> {
        Passage {
            name: self.name(),
            bytes: &chunk.bytes,
            first_line: chunk.first_line,
            newline: self.syntax.newline(),
        }
    }

    pub fn text<'a>(&self, chunk: &'a Chunk) -> Result<&'a str, Fault> {
        simdutf8::compat::from_utf8(&chunk.bytes)
            .map_err(|error| self.storage.undecodable(error.valid_up_to()))
    }

    /// The chunk's records one by one, and the rows of those that are well formed. `text` is its legible text.
    pub fn rows<'a>(&'a self, chunk: &Chunk, text: &'a str, rules: &Rules) -> (Vec<Range<usize>>, Rows<'a>) {
        let max_record = rules.options.max_record();
        let mut frames = Frames::new(&self.syntax, text, true, chunk.in_array, max_record);
        let mut records: Vec<_> = if chunk.oversized {
            std::iter::once(0..text.len()).collect()
        } else {
            frames.by_ref().collect()
        };
        // A file that breaks off within a record has a reject to show for it already.
        let between_records = records.last().is_none_or(|last| text[last.clone()].ends_with('}'));
        let unclosed = (chunk.last && frames.in_array() && between_records).then(|| {
            let end = chunk.bytes.trim_ascii_end().len().max(records.last().map_or(0, |last| last.end));
            records.push(end..end);
            records.len() - 1
        });
        let all_valid = text.as_ptr() == chunk.bytes.as_ptr();
        let checked = records.iter().cloned().enumerate().map(|(number, range)| {
            if Some(number) == unclosed {
                Err(Fault::malformed(range.start, "the JSON breaks off before its array is closed")
                    .with_hint("the file may have been cut short"))
            } else if chunk.oversized || (rules.options.policy.quarantine && range.len() > max_record) {
                Err(Fault::too_long(range.start, max_record))
            } else if !all_valid && str::from_utf8(&chunk.bytes[range.clone()]).is_err() {
                Err(self.storage.undecodable(range.start))
            } else {
                Ok(range)
            }
        });
        let rows = Rows::parse(&self.syntax, text, checked, &[], self.input.modified);
        (records, rows)
    }
}

/// What was seen in the start of the files, or in all of them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Survey {
    pub(super) guess: Guess,
    /// The same for the CSV files of each delimiter.
    pub(super) groups: Vec<(u8, Guess)>,
    /// Every value was seen.
    pub(super) complete: bool,
}

impl Survey {
    pub(super) fn add(&mut self, file: &File, guess: &Guess) {
        self.guess.merge(guess);
        if let Some(delimiter) = file.syntax.delimiter().filter(|_| !guess.has_no_keys()) {
            self.add_to_group(delimiter, guess);
        }
    }

    fn add_to_group(&mut self, delimiter: u8, guess: &Guess) {
        match self.groups.iter_mut().find(|(known, _)| *known == delimiter) {
            Some((_, group)) => group.merge(guess),
            None => self.groups.push((delimiter, guess.clone())),
        }
    }

    fn sum(parts: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut sum = Self { complete: true, ..Self::default() };
        for part in parts {
            sum.guess.merge(&part.guess);
            part.groups.iter().for_each(|(delimiter, guess)| sum.add_to_group(*delimiter, guess));
            sum.complete &= part.complete;
        }
        sum.guess.too_wide().map_or(Ok(sum), |problem| Err(Error::limit(problem)))
    }
}

/// What is asked of a read, which no widening changes.
#[derive(Debug)]
pub(super) struct Request {
    pub format: Format,
    pub rules: Rules,
    pub target: Option<SchemaRef>,
}

impl Request {
    /// Sniffs each file, and looks at the number of bytes that `budget` allows it.
    pub fn sniff(
        &self,
        inputs: &[Input],
        budget: impl Fn(&Input) -> usize + Sync,
    ) -> Result<(Vec<File>, Survey)> {
        let sniffed =
            in_parallel(inputs.iter().enumerate(), threads(1).min(inputs.len()), |(index, input)| {
                let (mut stream, mut head) = TextStream::sniff(input, &self.rules.options)?;
                let target = self.target.as_deref();
                let syntax =
                    Syntax::sniff(self.format, &input.name, &mut stream, &mut head, &self.rules, target)?;
                let file = File { input: input.clone(), storage: stream.storage, syntax: syntax.clone() };
                let cutter = Cutter::new(index, input.clone(), syntax, stream, head)?;
                let survey = self.survey(&file, cutter, budget(input), threads(inputs.len()))?;
                Ok((file, survey))
            })?;
        let (files, surveys): (Vec<_>, Vec<_>) = sniffed.into_iter().unzip();
        Ok((files, Survey::sum(surveys)?))
    }

    pub fn survey_all(&self, files: &[File]) -> Result<Survey> {
        Survey::sum(in_parallel(files.iter().enumerate(), threads(1).min(files.len()), |(index, file)| {
            self.survey(file, file.open(index, &self.rules.options)?, usize::MAX, threads(files.len()))
        })?)
    }

    fn survey(&self, file: &File, mut cutter: Cutter, mut budget: usize, threads: usize) -> Result<Survey> {
        let mut survey = Survey::default();
        // Merged round by round, so that memory doesn't grow with the file.
        while budget > 0 && !survey.complete {
            let chunks = std::iter::from_fn(|| {
                let size = (budget > 0).then_some(budget.min(SURVEY_CHUNK_BYTES))?;
                let chunk = cutter.next(size, &self.rules.options)?;
                if let Ok(chunk) = &chunk {
                    (budget, survey.complete) = (budget.saturating_sub(chunk.bytes.len()), chunk.last);
                }
                Some(chunk)
            });
            let guesses =
                in_parallel(chunks.take(threads * 16), threads, |chunk| self.observe(file, &chunk?))?;
            guesses.iter().for_each(|guess| survey.add(file, guess));
            if let Some(problem) = survey.guess.too_wide() {
                return Err(Error::limit(format!("{}: {problem}", file.name())));
            }
        }
        Ok(survey)
    }

    pub fn observe(&self, file: &File, chunk: &Chunk) -> Result<Guess> {
        let passage = file.passage(chunk);
        let is_typed = |name: &str| {
            let known = self.target.iter().flat_map(|schema| schema.fields()).map(AsRef::as_ref);
            let mut fields = known.chain(&self.rules.options.types);
            fields.any(|field| same_name(field.name(), name) && field.data_type() != &DataType::Utf8View)
        };
        let observe = |mut rows: Rows| {
            let mut guess = file.syntax.columns();
            rows.observe(&mut guess, MAX_COLUMNS, &passage, &self.rules);
            (guess, rows.all_or_nothing().err())
        };
        let of_good_rows = || observe(file.rows(chunk, &legible(&chunk.bytes), &self.rules).1).0;
        let quarantine = self.rules.options.policy.quarantine;
        if quarantine && !chunk.is_within(&self.rules.options) {
            return Ok(of_good_rows());
        }
        let guess = file.text(chunk).and_then(|text| match &file.syntax {
            Syntax::Csv(sheet) => csv::observe(sheet, text, &passage, &self.rules, is_typed),
            Syntax::Json => json::observe(chunk, text, &passage, &self.rules),
            Syntax::Log(_) => match observe(file.rows(chunk, text, &self.rules).1) {
                (_, Some(fault)) if !quarantine => Err(fault),
                (guess, _) => Ok(guess),
            },
        });
        guess.or_else(|fault| if quarantine { Ok(of_good_rows()) } else { Err(passage.error(fault)) })
    }
}

/// The threads for each of `files` that are read side by side.
fn threads(files: usize) -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(16).div_ceil(files.max(1))
}

/// Results in the order of their items, or the error of the earliest item that failed.
fn in_parallel<T, R: Send>(
    items: impl Iterator<Item = T> + Send,
    threads: usize,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let queue = Mutex::new(Some(items.enumerate()));
    let lock = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let drain = || {
        let mut done = Vec::new();
        loop {
            let Some((index, item)) = lock().as_mut().and_then(Iterator::next) else { return done };
            let result = work(item);
            if result.is_err() {
                *lock() = None;
            }
            done.push((index, result));
        }
    };
    let mut results = std::thread::scope(|scope| {
        // If no thread can be had, this one does all the work.
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, drain).ok();
        let others: Vec<_> = (1..threads).filter_map(spawn).collect();
        let mut results = drain();
        for other in others {
            results.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
