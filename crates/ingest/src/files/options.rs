//! The options of `COPY INTO` and of pipes from files.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use vatn_base::{Error, Result, parse_span, same_name};
use vatn_engine::extend::{is_read_option, is_volume_path};
use vatn_engine::intake::Destination;
use vatn_formats::{Format, ReadOptions};
use vatn_storage::Location;

use crate::rejects::Policy;

const SETTLE: Duration = Duration::from_secs(3);
const POLL_FOLDER: Duration = Duration::from_millis(500);
const POLL_BUCKET: Duration = Duration::from_secs(10);
const LAST_LINE_WAIT: Duration = Duration::from_secs(3600);
const FORGET_AFTER: Duration = Duration::from_secs(30 * 86_400);

const PIPE_OPTIONS: &[&str] =
    &["path", "start", "settle", "poll_interval", "forget_after", "on_change", "follow", "last_line_wait"];

fn wants(name: &str, what: &str, value: &str) -> Error {
    Error::invalid(format!("the option {name} takes {what}, not {value:?}"))
}

pub(crate) fn flag(name: &str, value: &str) -> Result<bool> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(wants(name, "true or false", value)),
    }
}

pub(crate) fn unknown(task: &str, name: &str, own: &[&str]) -> Error {
    let known = [own, Reading::OPTIONS, Policy::OPTIONS, Destination::OPTIONS].concat();
    Error::invalid(format!("{task} has no option {name}"))
        .with_hint(format!("the options are {}, and those of the files' format", known.join(", ")))
        .suggest(name, known.iter().chain(&["delimiter", "header", "encoding", "pattern", "preset"]))
}

/// What becomes of a file that differs from the one that was loaded under its name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum OnChange {
    /// As with a file that cannot be read.
    #[default]
    Error,
    Skip,
    Load,
}

impl OnChange {
    pub(crate) fn parse(value: &str) -> Result<Self> {
        match value.to_ascii_lowercase().as_str() {
            "error" => Ok(Self::Error),
            "skip" => Ok(Self::Skip),
            "load" => Ok(Self::Load),
            _ => Err(wants("on_change", "'error', 'skip' or 'load'", value)),
        }
    }
}

/// How files become rows.
#[derive(Debug, Clone, Default)]
pub(crate) struct Reading {
    pub format: Option<Format>,
    pub options: Vec<(String, String)>,
    file_column: Option<String>,
}

impl Reading {
    const OPTIONS: &[&str] = &["format", "file_column"];

    /// Takes a user's option, or returns false if it is not one of these.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<bool> {
        match name {
            "format" => {
                let preset = [("preset".to_owned(), value.to_owned())];
                self.format = Some(match Format::parse(value) {
                    Err(_) if ReadOptions::parse(Format::Log, &preset).is_ok() => {
                        self.options.extend(preset);
                        Format::Log
                    }
                    format => format?,
                });
            }
            "file_column" if value.is_empty() => return Err(wants(name, "a column's name", value)),
            "file_column" => self.file_column = Some(value.to_owned()),
            _ if is_read_option(name) => self.options.push((name.to_owned(), value.to_owned())),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// A wrong option must fail the statement, and not pass for a fault of each file.
    pub(crate) fn check(&self) -> Result<()> {
        vatn_engine::extend::check_read_options(self.format, &self.options)
    }

    /// Adds the column that names each row's file, if one was asked for.
    pub(crate) fn with_file(&self, rows: RecordBatch, name: impl Fn(usize) -> String) -> Result<RecordBatch> {
        let Some(column) = &self.file_column else { return Ok(rows) };
        let (mut fields, mut columns) = (rows.schema().fields().to_vec(), rows.columns().to_vec());
        if let Some(at) = fields.iter().position(|field| same_name(field.name(), column)) {
            if columns[at].logical_null_count() < rows.num_rows() {
                return Err(Error::invalid(format!("{} has a column {column} of its own", name(0)))
                    .with_hint("give file_column another name"));
            }
            drop((fields.remove(at), columns.remove(at)));
        }
        fields.push(Arc::new(Field::new(column, DataType::Utf8, true)));
        columns.push(Arc::new(StringArray::from_iter_values((0..rows.num_rows()).map(name))));
        RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)
            .map_err(|e| Error::internal("cannot add the file's name to its rows").because(e))
    }
}

/// Those of a pipe.
#[derive(Debug, Clone)]
pub(super) struct Options {
    pub path: String,
    pub reading: Reading,
    /// Whether files are read as they grow, and not each one whole.
    pub follows: bool,
    pub starts_at_end: bool,
    pub on_change: OnChange,
    pub settle: Duration,
    pub poll_interval: Duration,
    pub last_line_wait: Duration,
    pub forget_after: Duration,
}

impl Options {
    pub(super) fn parse(given: &[(String, String)]) -> Result<Self> {
        let mut reading = Reading::default();
        for (name, value) in given {
            if !PIPE_OPTIONS.contains(&name.as_str()) && !reading.set(name, value)? {
                return Err(unknown("a pipe from files", name, PIPE_OPTIONS));
            }
        }
        reading.check()?;
        let get = |name: &str| given.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str());
        let span = |name: &str, default| {
            get(name).map_or(Ok(default), |value| {
                parse_span(value)
                    .ok_or_else(|| wants(name, "a span of time, such as '30s' or '2 hours'", value))
            })
        };
        let path = get("path").filter(|path| !path.is_empty()).ok_or_else(|| {
            Error::invalid("a pipe from files needs a path")
                .with_hint("add WITH ('path' = '…'), with a folder, a pattern or a file")
        })?;
        let is_local = is_volume_path(path) || Location::parse(path)?.local_path().is_some();
        let follows =
            get("follow").map_or(Ok(reading.format == Some(Format::Log)), |value| flag("follow", value))?;
        if follows && !matches!(reading.format, Some(Format::Log | Format::Csv | Format::Json)) {
            return Err(Error::invalid("only files of lines can be followed as they grow")
                .with_hint("set 'format' to 'log', 'json' or 'csv'"));
        }
        let (idle, kind) =
            if follows { ("on_change", "follows") } else { ("last_line_wait", "does not follow") };
        if get(idle).is_some() {
            return Err(Error::invalid(format!("a pipe that {kind} its files has no option {idle}")));
        }
        let options = Self {
            path: path.to_owned(),
            reading,
            follows,
            starts_at_end: get("start").map_or(Ok(false), starts_at_end)?,
            on_change: get("on_change").map_or(Ok(OnChange::default()), OnChange::parse)?,
            // An object appears whole. A volume may be a folder that other programs write to.
            settle: span("settle", if is_local { SETTLE } else { Duration::ZERO })?,
            poll_interval: span("poll_interval", if is_local { POLL_FOLDER } else { POLL_BUCKET })?,
            last_line_wait: span("last_line_wait", LAST_LINE_WAIT)?,
            forget_after: span("forget_after", FORGET_AFTER)?,
        };
        if options.poll_interval.is_zero() {
            return Err(Error::invalid("poll_interval must be longer than zero"));
        }
        Ok(options)
    }

    /// Whether to forget a file that has been missing. A folder with no file in it may only be unmounted.
    pub(super) fn forgets(&self, missing_since_ms: i64, now_ms: i64, files_listed: usize) -> bool {
        files_listed > 0 && now_ms.saturating_sub(missing_since_ms) >= self.forget_after.as_millis() as i64
    }
}

pub(super) fn starts_at_end(start: &str) -> Result<bool> {
    match start.to_ascii_lowercase().as_str() {
        "earliest" => Ok(false),
        "latest" => Ok(true),
        _ => Err(Error::unsupported(format!("a pipe from files cannot start at {start:?}"))
            .with_hint("it starts at 'earliest' or 'latest'")),
    }
}
