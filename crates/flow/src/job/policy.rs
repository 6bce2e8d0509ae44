//! The options of `CREATE JOB … WITH`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result, parse_span};

use crate::schedule::Zone;

const HOUR_MS: i64 = 3_600_000;
const OPTIONS: [&str; 12] = [
    "allow_overwrite",
    "catch_up",
    "comment",
    "concurrency",
    "keep_runs",
    "late_after",
    "max_retry_delay",
    "priority",
    "retries",
    "retry_delay",
    "start",
    "timeout",
];

/// How a job is run. Its fields' names are part of the lake format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub retries: i64,
    pub retry_delay_ms: i64,
    pub max_retry_delay_ms: i64,
    pub timeout_ms: i64,
    pub priority: i64,
    pub concurrency: i64,
    pub catch_up: bool,
    /// As it was typed, since it stands in the job's zone, which may be a parent's.
    pub start: Option<String>,
    pub late_after_ms: Option<i64>,
    pub allow_overwrite: bool,
    pub keep_runs: i64,
    pub comment: Option<String>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            retries: 0,
            retry_delay_ms: 30_000,
            max_retry_delay_ms: HOUR_MS,
            timeout_ms: 12 * HOUR_MS,
            priority: 0,
            concurrency: 1,
            catch_up: true,
            start: None,
            late_after_ms: None,
            allow_overwrite: false,
            keep_runs: 10_000,
            comment: None,
        }
    }
}

fn wrong(key: &str, value: &str, wanted: &str) -> Error {
    Error::invalid(format!("'{value}' is not a value of the option {key}"))
        .with_hint(format!("it is {wanted}"))
}

pub(super) fn number(key: &str, value: &str, range: RangeInclusive<i64>) -> Result<i64> {
    let wanted = || format!("a whole number from {} to {}", range.start(), range.end());
    value
        .trim()
        .parse()
        .ok()
        .filter(|number| range.contains(number))
        .ok_or_else(|| wrong(key, value, &wanted()))
}

fn span_ms(key: &str, value: &str) -> Result<i64> {
    let span = parse_span(value).map(|span| span.as_millis() as i64);
    span.ok_or_else(|| wrong(key, value, "a span of time, such as 30s, 5m or 2h"))
}

fn flag(key: &str, value: &str) -> Result<bool> {
    value.trim().to_ascii_lowercase().parse().map_err(|_| wrong(key, value, "true or false"))
}

/// Options by their keys, which are all `known` and given once. A key may have `-` for `_`.
pub(super) fn known_options(given: &[(String, String)], known: &[&str]) -> Result<BTreeMap<String, String>> {
    let mut options = BTreeMap::new();
    for (typed, value) in given {
        let is_meant = |key: &&&str| key.replace('-', "_").eq_ignore_ascii_case(&typed.replace('-', "_"));
        let Some(key) = known.iter().find(is_meant) else {
            return Err(Error::invalid(format!("there is no option {typed}"))
                .with_hint(format!("there are {}", known.join(", ")))
                .suggest(typed, known));
        };
        if options.insert((*key).to_owned(), value.clone()).is_some() {
            return Err(Error::invalid(format!("the option {key} is given twice")));
        }
    }
    Ok(options)
}

impl Policy {
    /// Also gives those options that are among a language's `others`.
    pub(super) fn parse(
        given: &[(String, String)],
        others: &[&str],
    ) -> Result<(Self, BTreeMap<String, String>)> {
        let (mut policy, mut rest) = (Self::default(), BTreeMap::new());
        for (key, value) in known_options(given, &[&OPTIONS[..], others].concat())? {
            match key.as_str() {
                "allow_overwrite" => policy.allow_overwrite = flag(&key, &value)?,
                "catch_up" => policy.catch_up = flag(&key, &value)?,
                "comment" => policy.comment = Some(value),
                "concurrency" => policy.concurrency = number(&key, &value, 1..=1_000)?,
                "keep_runs" => policy.keep_runs = number(&key, &value, 1..=100_000)?,
                "late_after" => policy.late_after_ms = Some(span_ms(&key, &value)?),
                "max_retry_delay" => policy.max_retry_delay_ms = span_ms(&key, &value)?,
                "priority" => policy.priority = number(&key, &value, -1_000..=1_000)?,
                "retries" => policy.retries = number(&key, &value, 0..=100)?,
                "retry_delay" => policy.retry_delay_ms = span_ms(&key, &value)?,
                "start" => {
                    Zone::default()
                        .parse_time(&value)
                        .map_err(|e| e.context("cannot read the option start"))?;
                    policy.start = Some(value);
                }
                "timeout" => {
                    // No pin holds a transaction's files for longer.
                    let timeout = Some(span_ms(&key, &value)?).filter(|ms| (1..=24 * HOUR_MS).contains(ms));
                    policy.timeout_ms =
                        timeout.ok_or_else(|| wrong(&key, &value, "above 0, and a day at most"))?;
                }
                _ => drop(rest.insert(key, value)),
            }
        }
        Ok((policy, rest))
    }

    /// The pause after so many failures, which doubles with each.
    pub(super) fn delay_ms(&self, failures: i64) -> i64 {
        let doubled = self.retry_delay_ms.saturating_mul(1 << (failures - 1).clamp(0, 40));
        doubled.min(self.max_retry_delay_ms.max(self.retry_delay_ms))
    }
}
