//! One schema for a set of files, and how it widens when a later value disagrees.

mod files;
mod guess;
mod plan;
mod quarantine;
mod spellings;

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use vatn_base::{Error, ErrorKind, Result, same_name};

pub(crate) use files::Survey;
use files::{File, Request};
pub(crate) use guess::{Guess, repeated_key};
pub(crate) use plan::{Column, Members, Planner, Shape, distinct_names};

use crate::source::{Cutter, Syntax};
use crate::value::{Customs, Rules};
use crate::{Chunk, Format, Input, ReadOptions, csv, json};

pub(crate) const MAX_COLUMNS: usize = 10_000;
const CHUNK_BYTES: usize = 2 << 20;
/// What is looked at in each file, at the least.
const SAMPLE_BYTES: usize = 1 << 20;
/// What [`Sampling::Thorough`] looks at in all, unless `sample_size` says otherwise.
const THOROUGH_BYTES: usize = 64 << 20;
/// After this many widenings all files are surveyed, so that the next one is the last.
const WIDENINGS_BEFORE_SURVEY: u32 = 2;

/// How much of the files decides their types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampling {
    /// The start of each file, for a reader that can start again.
    Sample,
    /// Up to 64 MiB, for a reader that can't.
    Thorough,
}

/// Why a chunk can't be decoded.
#[derive(Debug)]
pub struct DecodeError {
    pub error: Error,
    /// The layout to start again with, if a guess was too narrow.
    pub widened: Option<Layout>,
}

impl From<Error> for DecodeError {
    fn from(error: Error) -> Self {
        Self { error, widened: None }
    }
}

/// Some files, the dialect and header of each, and one schema for all. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Layout {
    request: Arc<Request>,
    files: Arc<[File]>,
    survey: Arc<Survey>,
    members: Arc<Members>,
    /// In place of `members` for each delimiter, if the files have several.
    spellings: Arc<[(u8, Members)]>,
    schema: SchemaRef,
    sampling: Sampling,
    widenings: u32,
    chunk_bytes: usize,
}

impl Layout {
    /// Columns that `target` has take its name and type. The others get the type of their values.
    pub fn infer(
        inputs: Vec<Input>,
        format: Format,
        options: &ReadOptions,
        sampling: Sampling,
        time_zone: &str,
        target: Option<&Schema>,
    ) -> Result<Layout> {
        if !matches!(format, Format::Csv | Format::Json | Format::Log) {
            return Err(Error::internal(format!("{} is not read as text", format.described())));
        }
        let (options, target) = (&options.clone().keeping_texts(target), crate::with_columns(target));
        let request = Request {
            format,
            rules: Rules::new(options, time_zone)?.tallying(target.is_some()),
            target: target.cloned().map(Arc::new),
        };
        let total: u64 = inputs.iter().map(|input| input.size).sum();
        let budget = |input: &Input| match (options.sample_bytes, sampling) {
            (Some(bytes), _) => bytes,
            (None, Sampling::Sample) => SAMPLE_BYTES,
            (None, Sampling::Thorough) => {
                let share = input.size as f64 / total.max(1) as f64;
                SAMPLE_BYTES.max((THOROUGH_BYTES as f64 * share) as usize)
            }
        };
        let (files, survey) = request.sniff(&inputs, budget)?;
        let blank = Self {
            request: Arc::new(request),
            files: files.into(),
            survey: Arc::default(),
            members: Arc::default(),
            spellings: Arc::default(),
            schema: Arc::new(Schema::empty()),
            sampling,
            widenings: 0,
            chunk_bytes: CHUNK_BYTES,
        };
        let survey = Arc::new(survey);
        let layout = match blank.planned(survey.clone()) {
            // A later row may settle what the sample left in doubt: 13/01 follows 12/01.
            Err(doubt) if doubt.kind() == ErrorKind::Data && !survey.complete => {
                blank.planned(Arc::new(blank.request.survey_all(&blank.files)?))?
            }
            layout => layout?,
        };
        if layout.schema.fields().is_empty() || (format == Format::Csv && survey.guess.has_no_keys()) {
            let what = match &inputs[..] {
                [] => return Err(Error::invalid("there are no files to read")),
                [only] => format!("{} is empty", only.name),
                [first, ..] => format!("{} and the other files are empty", first.name),
            };
            return Err(Error::data(format!("{what}: there are no columns to read"))
                .with_hint("check the export that wrote it"));
        }
        let names = || layout.schema.fields().iter().map(|field| field.name());
        // Records of JSON may all lack a key, and files for a table one of its columns.
        if target.is_none()
            && layout.files.iter().all(|file| !file.syntax.columns().has_no_keys())
            && let Some(lacking) =
                options.types.iter().find(|field| !names().any(|name| same_name(name, field.name())))
        {
            let error =
                Error::invalid(format!("the option types names {}, which is not a column", lacking.name()));
            return Err(error.suggest(lacking.name(), names()));
        }
        Ok(layout)
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Whether a file has a header, and that names `column`.
    pub fn header_names(&self, file: usize, column: &str) -> bool {
        let syntax = self.files.get(file).map(|file| &file.syntax);
        matches!(syntax, Some(Syntax::Csv(sheet)) if sheet.names.iter().any(|name| same_name(name, column)))
    }

    /// What may not be read as the user meant it. Files that are read together are mostly alike, so the first
    /// with any such doubt speaks for all.
    pub fn warnings(&self) -> Vec<String> {
        let of_file = |file: &File| match &file.syntax {
            Syntax::Csv(sheet) => {
                sheet.doubts.iter().map(|doubt| format!("{}: {doubt}", file.name())).collect()
            }
            _ => Vec::new(),
        };
        self.files.iter().map(of_file).find(|warnings| !warnings.is_empty()).unwrap_or_default()
    }

    /// Cuts chunks of about this size, in place of 2 MiB.
    #[must_use]
    pub fn with_chunk_bytes(self, bytes: usize) -> Self {
        Self { chunk_bytes: bytes.clamp(1, 64 << 20), ..self }
    }

    /// All files in order, as runs of whole records. It ends after its first error.
    pub fn chunks(&self) -> Chunks {
        let must_survey = self.widenings >= WIDENINGS_BEFORE_SURVEY && !self.survey.complete;
        Chunks { layout: self.clone(), must_survey, next_file: 0, cutter: None, wanted: Vec::new() }
    }

    /// The same, passing over the files for which `wanted` is false.
    pub fn chunks_of(&self, wanted: &[bool]) -> Chunks {
        Chunks { wanted: wanted.to_vec(), ..self.chunks() }
    }

    /// Decodes the columns in `projection`, or all. It does no I/O.
    pub fn decode(&self, chunk: &Chunk, projection: Option<&[usize]>) -> Result<RecordBatch, DecodeError> {
        let all: Vec<_> = (0..self.schema.fields().len()).collect();
        let wanted = projection.unwrap_or(&all);
        let schema = match projection {
            Some(columns) => Arc::new(self.schema.project(columns).map_err(internal)?),
            None => self.schema(),
        };
        if let Some(survey) = &chunk.survey {
            let error = Error::data("the files hold values that their first rows didn't foretell");
            return Err(DecodeError { error, widened: Some(self.planned(survey.clone())?) });
        }
        let (error, misfit) = match self.read(chunk, wanted, &schema) {
            Ok(batch) => return Ok(batch),
            Err(failure) => failure,
        };
        if !misfit || self.survey.complete {
            return Err(error.into());
        }
        let widened = self.widened(chunk, wanted)?;
        let error = match self.sampling {
            Sampling::Sample => error,
            Sampling::Thorough => error
                .because("columns and types were guessed from the first part of the input")
                .with_hint("pass sample_size => 'all' to look at every row first, or all_text => true"),
        };
        Err(DecodeError { error, widened: Some(widened) })
    }

    /// An error comes with whether another layout might avoid it.
    fn read(
        &self,
        chunk: &Chunk,
        wanted: &[usize],
        schema: &SchemaRef,
    ) -> Result<RecordBatch, (Error, bool)> {
        let file = self.file(chunk).map_err(|error| (error, false))?;
        let (arrays, rows) = self.arrays(file, chunk, wanted)?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(schema.clone(), arrays, &options)
            .map_err(|error| (internal(error), false))
    }

    fn arrays(
        &self,
        file: &File,
        chunk: &Chunk,
        wanted: &[usize],
    ) -> Result<(Vec<arrow::array::ArrayRef>, usize), (Error, bool)> {
        let rules = &self.request.rules;
        let decoded = file.text(chunk).and_then(|text| match &file.syntax {
            Syntax::Csv(sheet) => csv::decode(sheet, text, self.members_of(file), wanted, rules),
            Syntax::Json => json::decode(chunk, text, &self.members, wanted, rules),
            Syntax::Log(_) => {
                let rows = file.rows(chunk, text, rules).1.all_or_nothing()?;
                Ok((json::arrays(&rows.tape, &rows.slots, &self.members, wanted, rules)?, rows.slots.len()))
            }
        });
        decoded.map_err(|fault| {
            let misfit = fault.misfit;
            (file.passage(chunk).error(fault), misfit)
        })
    }

    fn members_of(&self, file: &File) -> &Members {
        let own = self.spellings.iter().find(|(delimiter, _)| Some(*delimiter) == file.syntax.delimiter());
        own.map_or(&self.members, |(_, members)| members)
    }

    fn file(&self, chunk: &Chunk) -> Result<&File> {
        self.files.get(chunk.file).ok_or_else(|| Error::internal("the chunk belongs to another layout"))
    }

    /// A layout that takes all of `chunk`, or the error that no layout avoids.
    fn widened(&self, chunk: &Chunk, wanted: &[usize]) -> Result<Self> {
        let file = self.file(chunk)?;
        let mut survey = Survey::clone(&self.survey);
        survey.add(file, &self.request.observe(file, chunk)?);
        let Ok(mut wider) = self.planned(Arc::new(survey)) else {
            // The chunk left a column in doubt, which the rest of the files may settle.
            return Ok(Self { widenings: WIDENINGS_BEFORE_SURVEY, ..self.clone() });
        };
        wider.widenings += 1;
        let all = wanted.len() == self.schema.fields().len();
        let wanted: Vec<_> =
            (0..wider.schema.fields().len()).filter(|index| all || wanted.contains(index)).collect();
        wider.arrays(file, chunk, &wanted).map_err(|(error, _)| error)?;
        Ok(wider)
    }

    fn planned(&self, survey: Arc<Survey>) -> Result<Self> {
        let planner = |delimiters: &[u8], guess: &Guess| {
            let mut customs = Customs::new(delimiters);
            guess.teach(&mut customs);
            let mut planner =
                Planner::new(&self.request.rules, customs, self.files.iter().map(|file| &file.syntax));
            planner.can_restart = self.sampling == Sampling::Sample && !survey.complete;
            planner
        };
        let target = self.request.target.as_deref().map(Schema::fields);
        let delimiters: Vec<_> = survey.groups.iter().map(|(delimiter, _)| *delimiter).collect();
        let (members, spellings) = match delimiters.len() {
            0 | 1 => (planner(&delimiters, &survey.guess).row(&survey.guess, target)?, Vec::new()),
            _ => spellings::plan(&survey.groups, target, planner)?,
        };
        let schema = Arc::new(Schema::new(members.fields()));
        Ok(Self { survey, members: Arc::new(members), spellings: spellings.into(), schema, ..self.clone() })
    }
}

fn internal(error: arrow::error::ArrowError) -> Error {
    Error::internal("cannot assemble the decoded rows").because(error)
}

/// The chunks of a [`Layout`].
pub struct Chunks {
    layout: Layout,
    must_survey: bool,
    next_file: usize,
    cutter: Option<Cutter>,
    wanted: Vec<bool>,
}

impl Chunks {
    fn advance(&mut self) -> Result<Option<Chunk>> {
        let Layout { request, files, chunk_bytes, .. } = &self.layout;
        if self.must_survey {
            // Decoding this chunk gives the final layout, so nothing follows it.
            (self.must_survey, self.next_file) = (false, files.len());
            return Ok(Some(Chunk::of_survey(request.survey_all(files)?)));
        }
        let options = &request.rules.options;
        loop {
            if let Some(chunk) = self.cutter.as_mut().and_then(|cutter| cutter.next(*chunk_bytes, options)) {
                return chunk.map(Some);
            }
            self.cutter = None;
            self.next_file = self.next_file.saturating_add(
                self.wanted.iter().skip(self.next_file).take_while(|wanted| !**wanted).count(),
            );
            let Some(file) = files.get(self.next_file) else { return Ok(None) };
            self.cutter = Some(file.open(self.next_file, options)?);
            self.next_file += 1;
        }
    }
}

impl Iterator for Chunks {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.advance();
        if next.is_err() {
            (self.cutter, self.next_file) = (None, usize::MAX);
        }
        next.transpose()
    }
}
