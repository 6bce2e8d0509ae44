//! Finds a file's dialect and header by trying each likely one on its first records.

use arrow::datatypes::Schema;
use vatn_base::{Error, Result};

use super::split::{Block, Splitter};
use super::{Dialect, Sheet};
use crate::layout::distinct_names;
use crate::source::{Passage, TextStream, legible};
use crate::value::{Cell, Evidence, Kind, Rules};

/// In order of preference. The last is Hive's.
pub(crate) const DELIMITERS: [u8; 5] = [b',', b'\t', b';', b'|', 1];
const SNIFF_RECORDS: usize = 128;
/// Enough to tell titles, header and rows apart when records are very long.
const FEWEST_RECORDS: usize = 4;
const MAX_TITLE_ROWS: usize = 40;

/// Reads more of `stream` into `head` if the first records don't fit in it.
pub(crate) fn sniff(
    name: &str,
    stream: &mut TextStream,
    head: &mut Vec<u8>,
    rules: &Rules,
    target: Option<&Schema>,
) -> Result<Sheet> {
    let options = &rules.options;
    loop {
        // Bytes that aren't UTF-8 are reported with their line when the rows are read.
        let text = legible(head);
        let start = skip_lines(&text, options.skip_rows.unwrap_or(0));
        let (start, declared) = declared_delimiter(&text, start);
        let sample = Sample { text: &text, start, complete: stream.ended, rules };
        let trial = sample.best(options.delimiter.or(declared));
        let starved = !stream.ended && trial.records.len() < FEWEST_RECORDS && !trial.broken;
        if starved && head.len() <= options.max_record() {
            stream.fill(head, (head.len() * 4).min(options.max_record() + 1), name, 1)?;
            continue;
        }
        let newline = if !text.contains('\n') && text.contains('\r') { b'\r' } else { b'\n' };
        let passage = Passage { name, bytes: head, first_line: 1, newline };
        let first_line_end = memchr::memchr(b'\n', head).unwrap_or(0);
        let from_spreadsheet = stream.storage.has_bom || head[..first_line_end].ends_with(b"\r");
        let sheet = sample.sheet(&trial, target, newline, from_spreadsheet);
        if let Err(error) = str::from_utf8(&head[..sheet.body_start]) {
            return Err(passage.error(stream.storage.undecodable(error.valid_up_to())));
        }
        if sheet.names.len() > crate::layout::MAX_COLUMNS {
            return Err(Error::limit(format!("{name} has more than {} columns", crate::layout::MAX_COLUMNS))
                .with_hint("check that its rows end with line breaks"));
        }
        sample.check_header(name, &trial, &sheet, target)?;
        return Ok(sheet);
    }
}

fn skip_lines(text: &str, count: usize) -> usize {
    let lines = Dialect { delimiter: b',', quote: None, escape: None, trim: false };
    let mut start = 0;
    for _ in 0..count {
        match lines.record_end(&text.as_bytes()[start..], 0) {
            Some(length) => start += length,
            None => return text.len(),
        }
    }
    start
}

/// Excel takes a first line such as `sep=;` as the delimiter.
fn declared_delimiter(text: &str, start: usize) -> (usize, Option<u8>) {
    match text.as_bytes()[start..] {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] if !matches!(delimiter, b'\r' | b'\n') => {
            (start + skip_lines(&text[start..], 1), Some(delimiter))
        }
        _ => (start, None),
    }
}

pub(super) struct Field {
    pub text: String,
    pub quoted: bool,
}

pub(super) struct Record {
    pub fields: Vec<Field>,
    pub start: usize,
    pub end: usize,
}

impl Record {
    pub fn filled(&self) -> usize {
        self.fields.iter().filter(|field| !field.is_blank()).count()
    }

    fn is_empty_line(&self) -> bool {
        matches!(&self.fields[..], [only] if only.is_blank() && !only.quoted)
    }

    pub fn is_comment(&self) -> bool {
        self.fields.first().is_some_and(|field| !field.quoted && field.text.starts_with('#'))
    }

    /// How many fields there are before the blank ones at the end.
    fn used(&self) -> usize {
        self.fields.iter().rposition(|field| !field.is_blank()).map_or(0, |last| last + 1)
    }
}

impl Field {
    pub fn is_blank(&self) -> bool {
        self.text.trim().is_empty()
    }
}

/// The first records as one dialect splits them.
pub(super) struct Trial {
    pub dialect: Dialect,
    pub records: Vec<Record>,
    /// Splitting stopped at a misplaced quote.
    pub broken: bool,
    /// How many records come before the table.
    pub titles: usize,
}

impl Trial {
    pub fn table(&self) -> impl Iterator<Item = &Record> + Clone {
        self.records[self.titles..].iter().filter(|record| !record.is_empty_line())
    }

    pub fn width(&self) -> usize {
        self.table().next().map_or(0, |record| record.fields.len())
    }

    /// The share of records, in thousandths, that are as wide as the table's first.
    fn regularity(&self) -> usize {
        let width = self.width();
        let fits = |record: &&Record| record.fields.len() >= width && record.used() <= width;
        let all = self.records.iter().filter(|record| !record.is_empty_line()).count();
        self.table().filter(fits).count() * 1000 / (all + usize::from(self.broken)).max(1)
    }

    fn has_quotes(&self) -> bool {
        self.records.iter().flat_map(|record| &record.fields).any(|field| field.quoted)
    }
}

/// The width that most records have. A tie goes to the earliest.
fn usual_width<'a>(records: impl Iterator<Item = &'a Record>) -> usize {
    let widths: Vec<_> =
        records.filter(|record| record.filled() > 0).map(|record| record.fields.len()).collect();
    let votes = |width: &&usize| widths.iter().filter(|other| other == width).count();
    widths.iter().rev().max_by_key(votes).copied().unwrap_or(0)
}

pub(super) struct Sample<'a> {
    pub text: &'a str,
    pub start: usize,
    /// The text runs to the end of the file.
    pub complete: bool,
    pub rules: &'a Rules,
}

impl Sample<'_> {
    fn best(&self, delimiter: Option<u8>) -> Trial {
        if let Some(delimiter) = delimiter {
            return self.with_delimiter(delimiter);
        }
        let mut best = self.with_delimiter(DELIMITERS[0]);
        for delimiter in &DELIMITERS[1..] {
            if memchr::memchr(*delimiter, self.text.as_bytes()).is_some() {
                let trial = self.with_delimiter(*delimiter);
                let score = |trial: &Trial| {
                    (trial.width() > 1, trial.regularity(), self.typed_share(trial), trial.width())
                };
                if trial.width() > 1 && score(&trial) > score(&best) {
                    best = trial;
                }
            }
        }
        best
    }

    /// Starts from RFC 4180, and leaves it only for a dialect that explains the text better.
    fn with_delimiter(&self, delimiter: u8) -> Trial {
        let options = &self.rules.options;
        let mut best = self.split(Dialect::told(options, delimiter));
        if options.trim.is_none() && delimiter != b' ' && self.text.as_bytes().contains(&b' ') {
            let trimmed = self.split(Dialect { trim: true, ..best.dialect });
            if self.is_padded(&trimmed) || (self.has_stray_spaces(&best) && trimmed.broken <= best.broken) {
                best = trimmed;
            }
        }
        let better = |trial: &Trial, best: &Trial| {
            !trial.broken && (best.broken || trial.regularity() > best.regularity())
        };
        if options.escape.is_none() && self.text.contains("\\\"") {
            let trial = self.split(Dialect { escape: Some(b'\\'), ..best.dialect });
            if better(&trial, &best) {
                best = trial;
            }
        }
        if options.quote.is_none() && !best.broken && !best.has_quotes() && self.text.contains('\'') {
            let trial = self.split(Dialect { quote: Some(b'\''), ..best.dialect });
            let all_quoted =
                trial.table().next().is_some_and(|first| first.fields.iter().all(|field| field.quoted));
            if better(&trial, &best)
                || (all_quoted && !trial.broken && trial.regularity() == best.regularity())
            {
                best = trial;
            }
        }
        // Many tab-separated files know no quoting, and hold titles like `"Heroes" (live)`.
        if options.quote.is_none() && best.broken && matches!(delimiter, b'\t' | 1) {
            let trial = self.split(Dialect { quote: None, ..best.dialect });
            let balanced = |field: &Field| {
                !field.text.starts_with('"') || field.text.matches('"').count().is_multiple_of(2)
            };
            if trial.regularity() == 1000 && trial.table().flat_map(|record| &record.fields).all(balanced) {
                best = trial;
            }
        }
        best
    }

    fn split(&self, dialect: Dialect) -> Trial {
        let mut splitter = Splitter::new(self.text, dialect, self.start);
        let mut block = Block::new(self.text);
        let (mut records, mut broken) = (Vec::new(), false);
        while !splitter.is_done() && records.len() < SNIFF_RECORDS {
            let start = splitter.position;
            block.clear();
            if let Err(fault) = splitter.record(&mut block) {
                let is_bad = self.complete || dialect.closing_quote(self.text.as_bytes(), fault.at).is_some();
                broken |= is_bad;
                // Where bad rows are set aside, those below one still say what the file is like.
                let next = fault.at + skip_lines(&self.text[fault.at..], 1);
                if !is_bad || !self.rules.options.policy.quarantine || records.is_empty() {
                    break;
                }
                splitter = Splitter::new(self.text, dialect, next);
                continue;
            }
            if splitter.is_done() && !self.complete {
                break;
            }
            let field = |cell: Cell| Field { text: cell.text.to_owned(), quoted: cell.kind == Kind::Quoted };
            let fields = block.cells(0, 1).take(crate::layout::MAX_COLUMNS + 1).map(field).collect();
            records.push(Record { fields, start, end: splitter.position });
        }
        let titles = self.titles(&records);
        Trial { dialect, records, broken, titles }
    }

    /// Counts the records above the table. It takes good evidence to call one a title, since a
    /// header over malformed rows looks much the same.
    fn titles(&self, records: &[Record]) -> usize {
        let blank = records.iter().take_while(|record| record.is_empty_line()).count();
        let options = &self.rules.options;
        if options.skip_rows.is_some() || options.header == Some(false) {
            return if options.header == Some(false) { 0 } else { blank };
        }
        let later = records.iter().skip(if records.len() > 4 { records.len() / 2 } else { 0 });
        let width = match usual_width(later) {
            0 | 1 => usual_width(records.iter().rev()),
            width => width,
        };
        let sparse = |record: &&Record| {
            let inner_gap = record.fields.iter().take(record.used()).skip(1).any(Field::is_blank);
            record.fields.len() != width
                || record.is_comment()
                || (width > 1 && record.filled() <= 1)
                || inner_gap
        };
        let run = records.iter().take(MAX_TITLE_ROWS).take_while(sparse).count();
        let starts_table = |&count: &usize| {
            let (above, [first, below @ ..]) = records.split_at(count) else { return false };
            let remark = |record: &Record| {
                record.filled() == 0 || (record.is_comment() && record.fields.len() != width)
            };
            let names = first.fields.len() == width && self.is_all_names(first);
            let set_apart = above.last().is_some_and(|record| record.filled() == 0)
                && above.iter().all(|record| record.filled() < first.filled())
                && above.iter().any(|record| record.fields.len() != width || record.filled() == 1);
            let over_values = || (0..first.used()).any(|index| self.column(below, width, index).is_typed());
            (above.iter().all(remark) && first.filled() > 0)
                || (names && width > 1 && (set_apart || over_values()))
        };
        (1..=run).rev().find(starts_table).unwrap_or(blank)
    }

    pub fn is_all_names(&self, record: &Record) -> bool {
        record.filled() > 1
            && record.fields[..record.used()].iter().all(|field| self.evidence([field]).is_text())
    }

    pub fn evidence<'f>(&self, fields: impl IntoIterator<Item = &'f Field>) -> Evidence {
        Evidence::of_fields(fields.into_iter().map(|field| field.text.as_str()), self.rules)
    }

    pub fn column(&self, records: &[Record], width: usize, index: usize) -> Evidence {
        self.evidence(fields_at(records, width, index))
    }

    /// The share of fields, in thousandths, that aren't text: `1,5;2,5` is two numbers.
    fn typed_share(&self, trial: &Trial) -> usize {
        let fields = || trial.table().take(16).flat_map(|record| &record.fields);
        fields().filter(|field| self.evidence([*field]).is_typed()).count() * 1000 / fields().count().max(1)
    }

    fn sheet(&self, trial: &Trial, target: Option<&Schema>, newline: u8, from_spreadsheet: bool) -> Sheet {
        let options = &self.rules.options;
        let mut sheet = Sheet {
            dialect: trial.dialect,
            newline,
            body_start: trial.records.get(trial.titles).map_or(self.start, |record| record.start),
            names: Vec::new(),
            spare_from: 0,
            skips_blank_rows: false,
            doubts: Vec::new(),
        };
        let Some(first) = trial.table().next() else { return sheet };
        let below = &trial.records[trial.titles + 1..];
        let mut width = first.fields.len();
        let mut names = vec![String::new(); width];
        let rows = || trial.table().skip(1);
        if options.header.unwrap_or_else(|| self.has_header(first, below, target)) {
            sheet.body_start = first.end;
            names = first.fields.iter().map(|field| field.text.trim().to_owned()).collect();
            // The header and the rows may disagree about a separator at the end of the line.
            let usual = usual_width(rows());
            let regular = rows().all(|row| row.fields.len() == usual && row.used() <= width);
            if regular && usual >= first.used().max(1) && usual <= width + 1 && width > 1 {
                width = usual;
                names.resize(width, String::new());
            }
            sheet.spare_from = first.used().max(1);
        } else {
            // The first row may be the bad one.
            if options.policy.quarantine {
                width = usual_width(trial.table()).max(1);
                names.resize(width, String::new());
            }
            let ends_blank = width > 1 && trial.table().all(|record| record.used() < width);
            sheet.spare_from = width - usize::from(ends_blank);
            if let Some(columns) =
                target.map(Schema::fields).filter(|all| (sheet.spare_from..=width).contains(&all.len()))
            {
                names.iter_mut().zip(columns).for_each(|(name, column)| name.clone_from(column.name()));
                sheet.spare_from = columns.len();
            }
        }
        if let Some(given) = &options.column_names {
            // Only a separator at the end of each line may go without a name.
            let spare = (sheet.spare_from..=width).contains(&given.len());
            names.clone_from(given);
            names.resize(if spare { width } else { given.len() }, String::new());
            sheet.spare_from = given.len();
        }
        sheet.names = distinct_names(names);
        self.tidy(trial, &mut sheet, from_spreadsheet);
        sheet
    }
}

pub(super) fn fields_at(records: &[Record], width: usize, index: usize) -> impl Iterator<Item = &Field> {
    records
        .iter()
        .filter(move |record| record.fields.len() >= width)
        .filter_map(move |record| record.fields.get(index))
}
