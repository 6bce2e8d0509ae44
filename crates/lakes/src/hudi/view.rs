//! Which commits a query sees.

use arrow::array::timezone::Tz;
use chrono::{DateTime, NaiveDateTime};
use vatn_base::{Error, Result};
use vatn_engine::external::{At, Options, partition_value};
use vatn_table::{Field, Type, Value};

use super::config::Config;
use super::name::is_instant;
use super::not_implemented;
use super::timeline::{Commit, Timeline};

const OPTIONS: [&str; 3] = ["query_type", "start_instant", "end_instant"];
const QUERY_TYPES: [&str; 3] = ["snapshot", "read_optimized", "incremental"];
/// The start of the last day of the year 9999, after which instants would not sort.
const LAST_MS: i64 = 253_402_214_400_000;

/// What the user asked for. Bounds are instants.
#[derive(Debug)]
pub(super) struct Query {
    /// Only rows that were last changed after this. It is set for every incremental query.
    since: Option<String>,
    until: Option<String>,
    skips_logs: bool,
}

/// Writers spell instants in their own zone, which a table records only if it is UTC.
fn instant_at(time_ms: i64, config: &Config, zone: &str) -> Result<String> {
    let zone = if config.is("hoodie.table.timeline.timezone", "UTC") { "UTC" } else { zone };
    let tz: Tz = zone.parse().map_err(|_| Error::invalid(format!("{zone} is not a time zone")))?;
    let time = DateTime::from_timestamp_millis(time_ms.clamp(0, LAST_MS)).unwrap_or_default();
    Ok(time.with_timezone(&tz).naive_local().format("%Y%m%d%H%M%S%3f").to_string())
}

fn instant_of(text: &str) -> Result<String> {
    let is_time = is_instant(text)
        && [14, 17].contains(&text.len())
        && NaiveDateTime::parse_from_str(&text[..14], "%Y%m%d%H%M%S").is_ok();
    is_time.then(|| text.to_owned()).ok_or_else(|| {
        Error::invalid(format!("{text} is not a Hudi instant"))
            .with_hint("give one as yyyyMMddHHmmssSSS, such as 20250131235959000")
    })
}

/// An instant, or a time as SQL spells it.
fn bound_of(text: &str, config: &Config, zone: &str) -> Result<String> {
    if !text.contains('-') {
        return instant_of(text);
    }
    match partition_value(text, &Field::optional("time", Type::Timestamp { zoned: true, nanos: false }), zone)
    {
        Ok(Value::Long(micros)) => instant_at(micros.div_euclid(1000), config, zone),
        _ => instant_of(text),
    }
}

impl Query {
    pub(super) fn new(options: &Options, at: Option<At>, config: &Config, zone: &str) -> Result<Self> {
        if let Some(name) = options.keys().find(|name| !OPTIONS.contains(&name.as_str())) {
            return Err(Error::invalid(format!("a Hudi table has no option {name}"))
                .with_hint("hudi_scan takes version, timestamp, query_type, start_instant and end_instant"));
        }
        let [kind, start, end] = OPTIONS.map(|name| options.get(name).map(String::as_str));
        let kind = kind.unwrap_or("snapshot").to_lowercase();
        if !QUERY_TYPES.contains(&kind.as_str()) {
            return Err(Error::unsupported(format!("the query_type {kind} is not supported"))
                .with_hint("give snapshot, read_optimized or incremental"));
        }
        if kind != "incremental" {
            if start.or(end).is_some() {
                return Err(Error::invalid("start_instant and end_instant are for incremental queries")
                    .with_hint("add query_type => 'incremental', or give version for time travel"));
            }
            let until = at.map(|at| match at {
                At::Version(text) => instant_of(&text),
                At::Time(time_ms) => instant_at(time_ms, config, zone),
            });
            return Ok(Self { since: None, until: until.transpose()?, skips_logs: kind == "read_optimized" });
        }
        if at.is_some() {
            return Err(Error::invalid("an incremental query takes no version or timestamp")
                .with_hint("give end_instant"));
        }
        if !config.has_meta_columns() {
            return Err(not_implemented("an incremental query with hoodie.populate.meta.fields = false")
                .with_hint("read the whole table: its rows do not say when they were written"));
        }
        let since = match start {
            Some(text) if text.eq_ignore_ascii_case("earliest") => String::new(),
            Some(text) => bound_of(text, config, zone)?,
            None => {
                return Err(Error::invalid("an incremental query needs start_instant")
                    .with_hint("give the last instant that you have read, or 'earliest'"));
            }
        };
        let until = end.map(|text| bound_of(text, config, zone)).transpose()?;
        if until.as_ref().is_some_and(|until| *until < since) {
            return Err(Error::invalid("end_instant is before start_instant"));
        }
        Ok(Self { since: Some(since), until, skips_logs: false })
    }
}

#[derive(Debug)]
pub(super) struct View {
    pub(super) timeline: Timeline,
    query: Query,
}

impl View {
    pub(super) async fn new(timeline: Timeline, query: Query) -> Result<Self> {
        let view = Self { timeline, query };
        if view.starts_in_archive() && view.query.since.as_deref() != Some("") {
            view.timeline.read_archive().await?;
        }
        view.check_reach()?;
        view.check_gaps()?;
        Ok(view)
    }

    /// What an archived commit has replaced is no longer known.
    fn check_reach(&self) -> Result<()> {
        let Some(until) = &self.query.until else { return Ok(()) };
        let start = self.timeline.start.as_deref().map(|start| self.place(start));
        let is_saved = self.commits().any(|commit| self.place(&commit.instant) == until.as_str());
        if is_saved || start.is_some_and(|start| start <= until.as_str()) {
            return Ok(());
        }
        let refusal = Error::invalid(format!("the table has no version as of {until}"));
        Err(match start {
            Some(start) => refusal
                .because("it was empty then, or its commits of that time have been archived")
                .with_hint(format!("give {start} or later")),
            None => refusal.because("it has no commits"),
        })
    }

    /// Without completion times, whoever goes on from a later commit would never get the rows of one that is under way.
    fn check_gaps(&self) -> Result<()> {
        if !self.is_incremental() || self.timeline.has_completion_times() {
            return Ok(());
        }
        let Some(last) = self.commits().next_back() else { return Ok(()) };
        for (instant, action) in &self.timeline.pending {
            if ["commit", "deltacommit"].contains(&action.as_str())
                && self.is_new(instant)
                && *instant < last.instant
            {
                return Err(Error::conflict(format!(
                    "the write {instant} has not finished, and later ones have"
                ))
                .with_hint("give an end_instant before it, or wait until it is committed or rolled back"));
            }
        }
        Ok(())
    }

    /// Where a commit lies between the bounds. As in Hudi, an incremental query goes by when it ended, and time travel
    /// by when it began.
    fn place<'a>(&'a self, instant: &'a str) -> &'a str {
        if self.is_incremental() { self.timeline.completion(instant) } else { instant }
    }

    pub(super) fn is_incremental(&self) -> bool {
        self.query.since.is_some()
    }

    pub(super) fn skips_logs(&self) -> bool {
        self.query.skips_logs
    }

    /// Whether archived commits may be among those whose rows an incremental query wants.
    pub(super) fn starts_in_archive(&self) -> bool {
        self.is_incremental() && self.timeline.start.as_deref().is_some_and(|start| self.is_new(start))
    }

    /// Whether it is not too late for this query, be it committed or not.
    pub(super) fn reaches(&self, instant: &str) -> bool {
        self.query.until.as_deref().is_none_or(|until| self.place(instant) <= until)
    }

    pub(super) fn sees(&self, instant: &str) -> bool {
        self.timeline.is_committed(instant) && self.reaches(instant)
    }

    /// Whether rows that it wrote are wanted.
    pub(super) fn is_new(&self, instant: &str) -> bool {
        self.query.since.as_deref().is_none_or(|since| self.place(instant) > since)
    }

    /// The active ones that it sees, oldest first.
    pub(super) fn commits(&self) -> impl DoubleEndedIterator<Item = &Commit> {
        self.timeline.commits.iter().filter(move |commit| self.reaches(&commit.instant))
    }
}
