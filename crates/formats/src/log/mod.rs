//! Logs: lines in a well-known layout or in one that a regular expression gives, and the lines that
//! continue them.

mod access;
mod logfmt;
mod presets;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::Field;
use regex::Regex;
use vatn_base::{Error, Result};

pub(crate) use presets::Preset;

use crate::json::{Slot, Tape, Text};
use crate::options::Setting;
use crate::source::{Fault, Frame, Syntax, line_at};
use crate::value::Kind;

pub(crate) const OPTIONS: &[&str] = &["preset", "pattern", "multiline", "record_start", "year"];
/// How many lines decide which preset a log is in.
const SNIFF_LINES: usize = 100;

/// What the user said about a log.
#[derive(Clone, Debug, Default)]
pub(crate) struct LogOptions {
    /// Those that the content chooses between. `None` is all.
    presets: Option<&'static [Preset]>,
    pattern: Option<Regex>,
    multiline: Option<bool>,
    record_start: Option<Regex>,
    year: Option<i32>,
}

impl LogOptions {
    pub fn set(&mut self, option: &Setting) -> Result<()> {
        match option.name {
            "preset" => self.presets = Some(Preset::named(option.value)?),
            "pattern" => {
                let pattern = compile(option)?;
                if pattern.capture_names().flatten().next().is_none() {
                    return Err(Error::invalid("the pattern has no named group, and so gives no column")
                        .with_hint(r"name its groups, as in (?P<level>\w+) (?P<message>.*)"));
                }
                self.pattern = Some(pattern);
            }
            "multiline" => self.multiline = Some(option.flag()?),
            "record_start" => self.record_start = Some(compile(option)?),
            _ => {
                let year = option.value.parse().ok().filter(|year| (1000..=9999).contains(year));
                self.year = Some(year.ok_or_else(|| option.wants("a year such as 2025"))?);
            }
        }
        if self.presets.is_some() && self.pattern.is_some() {
            return Err(Error::invalid("a log is read with a preset or with a pattern, not both"));
        }
        if self.multiline == Some(false) && self.record_start.is_some() {
            return Err(Error::invalid(
                "record_start is for records of several lines, but multiline is false",
            ));
        }
        match self.presets {
            Some([only]) => self.check(*only),
            _ => Ok(()),
        }
    }

    fn is_multiline(&self) -> Option<bool> {
        self.multiline.or(self.record_start.as_ref().map(|_| true))
    }

    fn check(&self, preset: Preset) -> Result<()> {
        if self.is_multiline() == Some(true) && !preset.has_message() {
            return Err(Error::invalid(format!(
                "the preset {} has no records of several lines",
                preset.name()
            ))
            .with_hint("leave out multiline and record_start, or give a pattern"));
        }
        Ok(())
    }

    /// How to read the log that starts with `text`. An error names `source`.
    pub fn syntax(&self, source: &str, text: &str) -> Result<Syntax> {
        if !text.contains('\n') && text.trim_end().contains('\r') {
            return Err(Error::data(format!("the lines of {source} end in CR alone"))
                .with_hint("a log's lines must end in LF or CRLF"));
        }
        if self.pattern.is_some() {
            return Ok(self.likely_syntax(text));
        }
        match (self.recognised(text), self.presets) {
            (Some(preset), _) => self.check(preset)?,
            // An empty file must not bring the columns of a guess to the files beside it.
            (None, None | Some([_, _, ..])) if text.trim().is_empty() => return Ok(Syntax::Json),
            (None, None) => {
                return Err(Error::data(format!("{source} is not in the layout of any preset for logs")).with_hint(
                    r"describe its lines, as in pattern => r'^(?P<time>\S+) (?P<level>\w+) (?P<message>.*)'",
                ));
            }
            _ => {}
        }
        Ok(self.likely_syntax(text))
    }

    /// As [`syntax`](Self::syntax), but if the text fits no preset, its records are left to fail one by one.
    pub fn likely_syntax(&self, text: &str) -> Syntax {
        let form = match &self.pattern {
            Some(pattern) => Form::Pattern(pattern.clone()),
            None => match self.recognised(text).unwrap_or(self.presets.unwrap_or(Preset::ALL)[0]) {
                Preset::Json => return Syntax::Json,
                preset => Form::Preset(preset),
            },
        };
        // Web servers pass their applications' stack traces on to the error log.
        let usually = matches!(form, Form::Preset(Preset::NginxError | Preset::ApacheError));
        let multiline = self.is_multiline().unwrap_or(usually);
        Syntax::Log(Arc::new(Grammar {
            form,
            multiline,
            record_start: self.record_start.clone(),
            year: self.year,
        }))
    }

    fn recognised(&self, text: &str) -> Option<Preset> {
        let votes = |preset: &Preset| first_lines(text).filter(|line| preset.is_typical(line)).count();
        let presets = self.presets.unwrap_or(Preset::ALL).iter().rev();
        presets
            .map(|preset| (*preset, votes(preset)))
            .max_by_key(|(_, votes)| *votes)
            .filter(|best| best.1 > 0)
            .map(|best| best.0)
    }
}

fn first_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.trim().is_empty()).take(SNIFF_LINES)
}

/// Whether `text` starts like a log in a preset's layout, and so is no CSV. A file that is named as a log may
/// have been rotated in the middle of a record.
pub(crate) fn is_log(file_name: &str, text: &str) -> bool {
    let is_typical =
        |line: &str| Preset::ALL.iter().any(|preset| *preset != Preset::Json && preset.is_typical(line));
    let is_named = file_name
        .rsplit('/')
        .next()
        .is_some_and(|name| name.split(['.', '_', '-']).any(|part| part == "log"));
    first_lines(text).take(if is_named { SNIFF_LINES } else { 1 }).any(is_typical)
}

fn compile(option: &Setting) -> Result<Regex> {
    Regex::new(option.value).map_err(|error| {
        let cause = error.to_string();
        Error::invalid(format!("the {} {:?} is not a valid regular expression", option.name, option.value))
            .because(cause.lines().last().unwrap_or_default().trim_start_matches("error: "))
    })
}

#[derive(Debug)]
enum Form {
    Preset(Preset),
    Pattern(Regex),
}

/// How one log's records are told apart and taken apart.
#[derive(Debug)]
pub(crate) struct Grammar {
    form: Form,
    multiline: bool,
    record_start: Option<Regex>,
    year: Option<i32>,
}

impl Grammar {
    pub fn preset(&self) -> Option<Preset> {
        if let Form::Preset(preset) = self.form { Some(preset) } else { None }
    }

    /// The columns that every record has.
    pub fn names(&self) -> Vec<&str> {
        match &self.form {
            Form::Preset(preset) => preset.columns().iter().map(|(name, _)| *name).collect(),
            Form::Pattern(pattern) => pattern.capture_names().flatten().collect(),
        }
    }

    /// The columns whose types are not guessed.
    pub fn fields(&self) -> Vec<Field> {
        self.preset().map_or(Vec::new(), Preset::fields)
    }

    fn starts_record(&self, line: &str) -> bool {
        match (&self.record_start, &self.form) {
            (Some(start), _) => start.find(line).is_some_and(|found| found.start() == 0),
            (None, Form::Preset(preset)) => preset.matches(line),
            (None, Form::Pattern(pattern)) => pattern.is_match(line),
        }
    }

    /// The end of a record at or after `from`.
    pub fn record_end(&self, bytes: &[u8], from: usize) -> Option<usize> {
        let mut ends = memchr::memchr_iter(b'\n', bytes.get(from..)?).map(|offset| from + offset + 1);
        let mut end = ends.next()?;
        if self.multiline {
            loop {
                let next = ends.next()?;
                let line = &bytes[end..next - 1];
                if self.starts_record(&crate::source::legible(line.strip_suffix(b"\r").unwrap_or(line))) {
                    break;
                }
                end = next;
            }
        }
        Some(end)
    }

    /// The record at `start`. One of several lines is whole only once the next has begun.
    pub fn frame(&self, text: &str, start: usize, complete: bool) -> Option<Frame> {
        let is_blank = |line: &Range<usize>| text[line.clone()].trim().is_empty();
        let (mut record, mut next) = line_at(text, start, complete)?;
        if is_blank(&record) {
            return Some(Frame { record: None, next });
        }
        while self.multiline && (next < text.len() || !complete) {
            let (line, after) = line_at(text, next, complete)?;
            if self.starts_record(&text[line.clone()]) {
                break;
            }
            if !is_blank(&line) {
                record.end = line.end;
            }
            next = after;
        }
        Some(Frame { record: Some(record), next })
    }
}

/// Puts records on a tape, as objects whose keys are the columns' names.
pub(crate) struct Parser<'a> {
    grammar: &'a Grammar,
    text: &'a str,
    keys: Vec<Text>,
    values: Vec<Cow<'a, str>>,
    /// The column that takes the lines after the first.
    message: usize,
    now: Option<i64>,
}

impl<'a> Parser<'a> {
    /// No line was written after `now`, which dates those that give no year.
    pub fn new(grammar: &'a Grammar, text: &'a str, tape: &mut Tape, now: Option<i64>) -> Self {
        let names = grammar.names();
        let message = names.iter().position(|name| matches!(*name, "message" | "msg"));
        let message = message.unwrap_or(names.len().saturating_sub(1));
        Self {
            grammar,
            text,
            keys: names.iter().map(|name| tape.hold(name)).collect(),
            values: Vec::new(),
            message,
            now,
        }
    }

    pub fn row(&mut self, tape: &mut Tape, range: Range<usize>) -> Result<Slot, Fault> {
        let (at, text) = (range.start, self.text);
        let record = text[range].trim_end_matches(['\r', '\n']);
        if record.trim().is_empty() {
            return Err(Fault::empty(at));
        }
        let (mut line, mut rest) = match record.split_once('\n') {
            Some((line, rest)) => (line.trim_end_matches('\r'), Some(rest)),
            None => (record, None),
        };
        let has_message = self.grammar.preset().is_none_or(Preset::has_message);
        if rest.is_some() && !(self.grammar.multiline && has_message) {
            return Err(
                Fault::malformed(at, "the record has more than one line").with_hint("pass multiline => true")
            );
        }
        self.values.clear();
        let matched = match &self.grammar.form {
            Form::Preset(Preset::Logfmt) => return logfmt::row(tape, line, at),
            Form::Preset(preset) => {
                let year = presets::Year { given: self.grammar.year, now: self.now };
                preset.split(line, year, &mut self.values).map_err(|fault| Fault { at, ..fault })?
            }
            Form::Pattern(pattern) => {
                // A pattern that speaks of line ends takes the whole record apart by itself.
                if [r"\n", "\n", "(?s"].iter().any(|sign| pattern.as_str().contains(sign)) {
                    (line, rest) = (record, None);
                }
                let found = pattern.captures(line);
                if let Some(found) = &found {
                    let groups = found.iter().zip(pattern.capture_names()).filter(|(_, name)| name.is_some());
                    self.values
                        .extend(groups.map(|(group, _)| group.map_or("", |group| group.as_str()).into()));
                }
                found.is_some()
            }
        };
        if !matched {
            return Err(self.mismatch(at, line));
        }
        if let Some(rest) = rest {
            let message = &mut self.values[self.message];
            *message = format!("{message}\n{}", rest.replace("\r\n", "\n")).into();
        }
        let object = tape.open_object(at);
        for (key, value) in self.keys.iter().zip(&self.values) {
            let value = tape.hold(value);
            tape.add_entry(key, Kind::Bare, &value, at);
        }
        tape.close_object(object);
        Ok(object)
    }

    #[cold]
    fn mismatch(&self, at: usize, line: &str) -> Fault {
        let preset = self.grammar.preset();
        let what = preset.map_or("the pattern".to_owned(), |preset| format!("the preset {}", preset.name()));
        let lost_backslashes = matches!(&self.grammar.form, Form::Pattern(pattern) if {
            let text = pattern.as_str();
            !text.contains('\\') && [">d+", ">d{", ">w+", ">S+"].iter().any(|class| text.contains(class))
        });
        mismatch(at, line, &what).with_hint(if lost_backslashes {
            r"SQL takes the backslashes out of '\d'; write the pattern as r'\d'"
        } else if !self.grammar.multiline && preset.is_none_or(Preset::has_message) {
            "if it continues the line above, as a stack trace does, pass multiline => true"
        } else {
            "correct the line, or describe the log's layout with pattern => r'…'"
        })
    }
}

fn mismatch(at: usize, line: &str, what: &str) -> Fault {
    let shown = crate::value::Cell { text: line, kind: Kind::Bare, at: 0 }.shown();
    Fault::malformed(at, format!("{shown} does not match {what}"))
}
