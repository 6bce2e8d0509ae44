//! A mirror's options, and what they say of each table.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result, parse_span, same_name};
use vatn_connect::{SourceTable, TableName};
use vatn_engine::intake::Destination;
use vatn_engine::parse_size;

use super::pattern::{self, Pattern};

pub(in crate::pipe) const CATALOG: &str = "catalog";
const MOST_CONNECTIONS: usize = 64;
/// These change how fast rows come, and not which.
const TUNING: [&str; 5] = ["connections", "rows_per_second", "chunk_size", "index_memory", "poll_interval"];
const SELECTING: [&str; 4] = ["tables", "exclude", "mode", "append_only"];
const PER_TABLE: [&str; 9] =
    ["omit", "transform", "filter", "rename", "merge", "key", "partition_by", "cursor", "overlap"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Snapshot,
    Incremental,
    Cdc,
}

/// An option for the tables that match a pattern.
#[derive(Debug, Clone)]
pub(super) struct Rule {
    /// In full.
    pub(super) option: String,
    kind: &'static str,
    pub(super) pattern: Pattern,
    /// Those that it omits, or the one that it transforms.
    pub(super) columns: Vec<String>,
    value: String,
}

impl Rule {
    /// Whether it keeps values out of the lake.
    pub(super) fn hides(&self) -> bool {
        matches!(self.kind, "omit" | "transform" | "filter")
    }

    fn parse(option: &str, kind: &'static str, rest: Option<&str>, value: &str) -> Result<Self> {
        let mut names = rest.map_or(Ok(vec![Vec::new()]), pattern::names)?;
        let mut parts =
            names.pop().filter(|_| names.is_empty()).ok_or_else(|| Error::invalid("it names one pattern"))?;
        let columns = match kind {
            "omit" => pattern::columns(value)?,
            "transform" => {
                let column = parts.pop().filter(|_| !parts.is_empty());
                let column = column.as_ref().and_then(|column| column.literal()).map(str::to_owned);
                vec![column.ok_or_else(|| {
                    Error::invalid("it names a table and a column, as in transform.public.users.email")
                })?]
            }
            _ => Vec::new(),
        };
        if value.trim().is_empty() && kind != "key" {
            return Err(Error::invalid("it is empty"));
        }
        Ok(Self {
            option: option.to_owned(),
            kind,
            pattern: Pattern::new(parts)?,
            columns,
            value: value.to_owned(),
        })
    }
}

/// What decides a table's rows and columns in the lake. If it changes, the table is copied again.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Rules {
    /// The table's name in the pipe's namespace.
    pub(super) target: String,
    pub(super) is_merged: bool,
    pub(super) omitted: Vec<String>,
    /// Columns, each with its expression.
    pub(super) transforms: Vec<(String, String)>,
    pub(super) filters: Vec<String>,
    pub(super) key: Option<Vec<String>>,
    pub(super) cursor: Option<String>,
}

impl Rules {
    /// Without the columns that the table lacks.
    pub(super) fn within(&self, table: &SourceTable) -> Self {
        let has = |name: &String| table.columns.iter().any(|column| same_name(&column.name, name));
        let mut own = self.clone();
        own.omitted.retain(has);
        own.transforms.retain(|(name, _)| has(name));
        own
    }

    pub(super) fn omits(&self, column: &str) -> bool {
        self.omitted.iter().any(|own| same_name(own, column))
    }

    pub(super) fn transform_of(&self, column: &str) -> Option<&str> {
        self.transforms.iter().find(|(own, _)| same_name(own, column)).map(|(_, sql)| sql.as_str())
    }

    pub(super) fn hides(&self, column: &str) -> bool {
        self.omits(column) || self.transform_of(column).is_some()
    }
}

#[derive(Debug, Clone)]
pub(super) struct Settings {
    pub(super) catalog: String,
    pub(super) mode: Mode,
    pub(super) tables: Vec<Pattern>,
    pub(super) excluded: Vec<Pattern>,
    pub(super) append_only: Vec<Pattern>,
    pub(super) rules: Vec<Rule>,
    pub(super) connections: usize,
    pub(super) rows_per_second: Option<u64>,
    pub(super) chunk_bytes: u64,
    pub(super) poll_interval: Duration,
    /// What all its tables share.
    destination: Destination,
}

/// The options that say what is copied, as one text.
pub(super) fn contents(options: &[(String, String)]) -> String {
    let options = options.iter().filter(|(name, _)| !TUNING.contains(&name.as_str()));
    serde_json::json!(options.cloned().collect::<BTreeMap<_, _>>()).to_string()
}

impl Settings {
    pub(super) fn parse(options: &[(String, String)]) -> Result<Self> {
        let mut settings = Self {
            catalog: String::new(),
            mode: Mode::Cdc,
            tables: Vec::new(),
            excluded: Vec::new(),
            append_only: Vec::new(),
            rules: Vec::new(),
            connections: 4,
            rows_per_second: None,
            chunk_bytes: 128 << 20,
            poll_interval: Duration::from_secs(60),
            destination: Destination::default(),
        };
        for (name, value) in options {
            let is_for_table = name == "index_memory" || name.starts_with("table.");
            let wrong = |e: Error| e.context(format!("the option {name} cannot be '{value}'"));
            let is_known = match is_for_table {
                true => settings.destination.set(name, value)?,
                false => settings.set(name, value).map_err(wrong)?,
            };
            if !is_known {
                let known =
                    [&TUNING[..], &SELECTING, &PER_TABLE, &["commit_interval", "batch_size", "time_zone"]]
                        .concat();
                return Err(Error::invalid(format!("a pipe from a catalog has no option {name}"))
                    .with_hint(format!("it takes {}", known.join(", ")))
                    .suggest(name.split('.').next().unwrap_or(name), known));
            }
        }
        if settings.tables.is_empty() {
            return Err(Error::invalid("the option tables is missing")
                .with_hint("say which tables to copy, as in 'tables' = 'public.*'"));
        }
        for (name, _) in options {
            let (fits, modes) = match name.split('.').next() {
                Some("cursor" | "overlap" | "poll_interval") => {
                    (settings.mode == Mode::Incremental, "incremental")
                }
                Some("append_only") => (settings.mode == Mode::Cdc, "cdc"),
                Some("key") => (settings.mode != Mode::Cdc, "snapshot or incremental"),
                _ => continue,
            };
            if !fits {
                return Err(Error::invalid(format!("the option {name} needs the mode {modes}")));
            }
        }
        Ok(settings)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<bool> {
        let wants = |what: &str| Error::invalid(format!("it is {what}"));
        match name {
            CATALOG => value.clone_into(&mut self.catalog),
            "mode" => {
                self.mode = match value.to_ascii_lowercase().as_str() {
                    "snapshot" => Mode::Snapshot,
                    "incremental" => Mode::Incremental,
                    "cdc" => Mode::Cdc,
                    _ => return Err(wants("snapshot, incremental or cdc")),
                }
            }
            "tables" => self.tables = Pattern::list(value)?,
            "exclude" => self.excluded = Pattern::list(value)?,
            "append_only" => self.append_only = Pattern::list(value)?,
            "connections" => {
                let count = value.parse().ok().filter(|count| (1..=MOST_CONNECTIONS).contains(count));
                self.connections =
                    count.ok_or_else(|| wants(&format!("a number from 1 to {MOST_CONNECTIONS}")))?;
            }
            "rows_per_second" => {
                let rate = value.parse().ok().filter(|rate| *rate > 0);
                self.rows_per_second = Some(rate.ok_or_else(|| wants("a number above 0"))?);
            }
            "chunk_size" => {
                let size = parse_size(value).filter(|size| *size > 0 && !value.trim_start().starts_with('-'));
                self.chunk_bytes = size.ok_or_else(|| wants("a size, such as '128MB'"))? as u64;
            }
            "poll_interval" => {
                let span = parse_span(value).filter(|span| !span.is_zero());
                self.poll_interval = span.ok_or_else(|| wants("a time, such as '30s' or '1h'"))?;
            }
            _ => {
                let (kind, rest) =
                    name.split_once('.').map_or((name, None), |(kind, rest)| (kind, Some(rest)));
                let Some(kind) = PER_TABLE.into_iter().find(|own| *own == kind) else { return Ok(false) };
                self.rules.push(Rule::parse(name, kind, rest, value)?);
            }
        }
        Ok(true)
    }

    /// The options of these kinds that speak of a table, the most precise first.
    fn matching(&self, kinds: &[&str], table: &TableName) -> Vec<&Rule> {
        let mut rules: Vec<_> = self
            .rules
            .iter()
            .filter(|rule| kinds.contains(&rule.kind) && rule.pattern.matches(table))
            .collect();
        rules.sort_by_key(|rule| std::cmp::Reverse(rule.pattern.precision()));
        rules
    }

    pub(super) fn value(&self, kind: &str, table: &TableName) -> Option<&str> {
        self.matching(&[kind], table).first().map(|rule| rule.value.as_str())
    }

    pub(super) fn rules_for(&self, table: &TableName) -> Result<Rules> {
        let naming = self.matching(&["rename", "merge"], table).first().copied();
        let named = |rule: &Rule| {
            let pieces = rule.value.split("{schema}").map(|piece| piece.replace("{table}", &table.name));
            pieces.collect::<Vec<_>>().join(&table.schema)
        };
        let transform = |rule: &Rule| (rule.columns[0].clone(), rule.value.clone());
        let columns = |kind: &str| {
            let columns = self.value(kind, table).map(pattern::columns).transpose();
            columns.map_err(|e| e.context(format!("the option {kind} is wrong for {table}")))
        };
        Ok(Rules {
            target: naming.map_or_else(|| table.name.clone(), named),
            is_merged: naming.is_some_and(|rule| rule.kind == "merge"),
            omitted: self.matching(&["omit"], table).iter().flat_map(|rule| rule.columns.clone()).collect(),
            transforms: self.matching(&["transform"], table).into_iter().map(transform).collect(),
            filters: self.matching(&["filter"], table).iter().map(|rule| rule.value.clone()).collect(),
            key: columns("key")?,
            cursor: columns("cursor")?.map(|columns| columns.join(", ")),
        })
    }

    /// How rows of `source` get into the lake's table of this name.
    pub(super) fn destination(&self, name: Vec<String>, source: &TableName) -> Result<Destination> {
        let mut destination = self.destination.clone();
        (destination.table, destination.deletes_equal_rows) = (name, true);
        if let Some(fields) = self.value("partition_by", source) {
            destination.set("partition_by", fields)?;
        }
        Ok(destination)
    }
}
