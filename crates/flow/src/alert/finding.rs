//! What a condition finds, and reading that from a query's rows.

use std::collections::HashSet;
use std::ops::ControlFlow;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures::TryStreamExt;
use ring::digest::SHA256;
use vatn_base::{Error, Result, same_name};
use vatn_engine::{Outcome, Rows};
use vatn_formats::{display_column, json_column};

use super::line;

/// The most incidents that one alert may have at a time.
const MOST_FINDINGS: usize = 10_000;
/// The most rows that a message shows.
pub(super) const MOST_SHOWN: usize = 50;
/// In characters.
const LONGEST_VALUE: usize = 500;
const LONGEST_LINE: usize = 1_000;
const MOST_COLUMNS: usize = 50;

pub(super) fn digest(text: &str) -> String {
    URL_SAFE_NO_PAD.encode(&ring::digest::digest(&SHA256, text.as_bytes()).as_ref()[..18])
}

/// One line of a message, for people and as a JSON object.
#[derive(Debug, Clone)]
pub(super) struct Detail {
    pub(super) text: String,
    pub(super) json: Option<String>,
}

impl Detail {
    pub(super) fn plain(text: &str) -> Self {
        Self { text: line(text, LONGEST_LINE), json: None }
    }
}

/// How one thing fares: a job's window, a pipe, a key of a query.
#[derive(Debug, Clone)]
pub(super) struct Finding {
    pub(super) key: String,
    pub(super) is_bad: bool,
    /// What its incident is listed as.
    pub(super) summary: String,
    pub(super) details: Vec<Detail>,
}

impl Finding {
    pub(super) fn new(key: &str, is_bad: bool, detail: Detail) -> Self {
        Self { key: digest(key), is_bad, summary: detail.text.clone(), details: vec![detail] }
    }
}

/// One evaluation's findings: all that are bad, and of the others those that end an incident.
pub(super) struct Findings {
    pub(super) all: Vec<Finding>,
    open: HashSet<String>,
    seen: HashSet<String>,
    bad: usize,
}

impl Findings {
    pub(super) fn beside(open: HashSet<String>) -> Self {
        Self { all: Vec::new(), open, seen: HashSet::new(), bad: 0 }
    }

    pub(super) fn is_open(&self, key: &str) -> bool {
        self.open.contains(key)
    }

    pub(super) fn open_keys(&self) -> Vec<String> {
        self.open.iter().cloned().collect()
    }

    /// Of several with one key, the first counts.
    pub(super) fn add(&mut self, mut finding: Finding) -> Result<()> {
        let is_open = self.is_open(&finding.key);
        if !finding.is_bad && !is_open || !self.seen.insert(finding.key.clone()) {
            return Ok(());
        }
        self.bad += usize::from(finding.is_bad);
        if self.bad > MOST_FINDINGS {
            return Err(Error::limit(format!("more than {MOST_FINDINGS} things are wrong at once"))
                .with_hint("narrow the condition, or give its query a coarser KEY"));
        }
        // Wide rows by the thousand would take much memory, and few of them can be shown.
        if self.all.len() >= 20 * MOST_SHOWN {
            finding.details.iter_mut().for_each(|detail| detail.json = None);
        }
        self.all.push(finding);
        Ok(())
    }
}

struct Column {
    name: String,
    texts: Vec<Option<String>>,
    values: Vec<Option<String>>,
}

/// A row of a query's result.
pub(super) struct Row<'a> {
    columns: &'a [Column],
    at: usize,
}

impl Row<'_> {
    fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| same_name(&column.name, name))
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.column(name)?.texts[self.at].as_deref()
    }

    pub(super) fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or("NULL")
    }

    pub(super) fn is(&self, name: &str) -> bool {
        self.get(name) == Some("true")
    }

    /// What tells it from rows with other values in these columns.
    pub(super) fn key<S: AsRef<str>>(&self, names: &[S]) -> String {
        let value = |name: &S| self.column(name.as_ref())?.values[self.at].as_deref();
        Vec::from_iter(names.iter().map(|name| value(name).unwrap_or("null"))).join(",")
    }

    /// As in `city = Oslo, orders = 0`, for these columns or for all.
    pub(super) fn spelled(&self, only: Option<&[String]>) -> String {
        let is_wanted =
            |it: &&Column| only.is_none_or(|names| names.iter().any(|name| same_name(name, &it.name)));
        let pair = |it: &Column| {
            format!("{} = {}", it.name, line(it.texts[self.at].as_deref().unwrap_or("NULL"), LONGEST_VALUE))
        };
        line(&Vec::from_iter(self.columns.iter().filter(is_wanted).map(pair)).join(", "), LONGEST_LINE)
    }

    /// The row under this text. A column whose name starts with `__` is for vatn alone.
    pub(super) fn detail(&self, text: &str) -> Detail {
        let member = |column: &Column| {
            let value = match (&column.values[self.at], &column.texts[self.at]) {
                (Some(_), Some(text)) if text.chars().nth(LONGEST_VALUE).is_some() => {
                    serde_json::json!(line(text, LONGEST_VALUE)).to_string()
                }
                (value, _) => value.as_deref().unwrap_or("null").to_owned(),
            };
            format!("{}:{value}", serde_json::json!(column.name))
        };
        let shown = self.columns.iter().filter(|column| !column.name.starts_with("__")).take(MOST_COLUMNS);
        Detail {
            json: Some(format!("{{{}}}", Vec::from_iter(shown.map(member)).join(","))),
            ..Detail::plain(text)
        }
    }
}

pub(super) fn rows_of(outcome: Outcome) -> Result<Rows> {
    match outcome {
        Outcome::Rows(rows) => Ok(rows),
        Outcome::Done { .. } => Err(Error::invalid("an alert's condition must be a query")),
    }
}

pub(super) type Visit<'a> = &'a mut (dyn FnMut(Row<'_>) -> Result<ControlFlow<()>> + Send);

/// Shows `visit` each row, until it breaks off.
pub(super) async fn each_row(mut rows: Rows, visit: Visit<'_>) -> Result<()> {
    while let Some(batch) = rows.try_next().await? {
        for start in (0..batch.num_rows()).step_by(2 * MOST_SHOWN) {
            let part = batch.slice(start, (2 * MOST_SHOWN).min(batch.num_rows() - start));
            let mut columns = Vec::new();
            for (field, array) in part.schema_ref().fields().iter().zip(part.columns()) {
                let (texts, values) = (display_column(array)?, json_column(array)?);
                columns.push(Column { name: field.name().clone(), texts, values });
            }
            for at in 0..part.num_rows() {
                if visit(Row { columns: &columns, at })?.is_break() {
                    return Ok(());
                }
            }
        }
    }
    Ok(())
}
