//! A time zone, and what becomes of the local times that it skips or repeats.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use chrono::{DateTime, FixedOffset, NaiveDateTime, Offset, TimeZone, Utc};
use vatn_base::{Error, Result};

use super::{DAY_MS, Window};

#[derive(Debug, Clone)]
pub struct Zone {
    name: Arc<str>,
    /// `None` for UTC.
    rules: Option<Tz>,
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self { name: "UTC".into(), rules: None }
    }
}

/// A wall clock's time, which is counted in milliseconds as if it were UTC's.
pub(super) fn naive(ms: i64) -> Option<NaiveDateTime> {
    DateTime::from_timestamp_millis(ms).map(|time| time.naive_utc())
}

impl Zone {
    /// Takes what `SET TIME ZONE` does.
    pub fn parse(name: &str) -> Result<Self> {
        let name = vatn_dialect::canonical_zone(name)?;
        if name == "UTC" {
            return Ok(Self::default());
        }
        let rules = name.parse().map_err(|_| Error::invalid(format!("there is no time zone {name}")))?;
        Ok(Self { name: name.into(), rules: Some(rules) })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// How far wall clocks are ahead of UTC at an instant.
    pub(super) fn offset_ms(&self, at_ms: i64) -> i64 {
        let offset =
            self.rules.zip(naive(at_ms)).map(|(rules, at)| rules.offset_from_utc_datetime(&at).fix());
        offset.map_or(0, |offset| i64::from(offset.local_minus_utc()) * 1_000)
    }

    pub(super) fn wall_ms(&self, at_ms: i64) -> i64 {
        at_ms.saturating_add(self.offset_ms(at_ms))
    }

    /// The first instant of a span at which the clocks have changed, if they differ at its two ends.
    pub(super) fn change_within(&self, mut after_ms: i64, mut until_ms: i64) -> Option<i64> {
        let before = self.offset_ms(after_ms);
        if before == self.offset_ms(until_ms) {
            return None;
        }
        while until_ms - after_ms > 1 {
            let middle = after_ms.midpoint(until_ms);
            *(if self.offset_ms(middle) == before { &mut after_ms } else { &mut until_ms }) = middle;
        }
        Some(until_ms)
    }

    /// The first instant at which wall clocks show a time, or jump over it.
    pub(crate) fn instant_of(&self, wall_ms: i64) -> i64 {
        let around = [wall_ms - DAY_MS, wall_ms + DAY_MS];
        let [early, late] = around.map(|at| wall_ms - self.offset_ms(at));
        let shown = [early, late].into_iter().filter(|at| self.wall_ms(*at) == wall_ms).min();
        shown.or_else(|| self.change_within(late.min(early), late.max(early))).unwrap_or(early)
    }

    /// The instant of a date or a time, which is this zone's unless it has an offset.
    pub fn parse_time(&self, text: &str) -> Result<i64> {
        let wrong = || {
            Error::invalid(format!("'{text}' is not a date or a time"))
                .with_hint("write '2025-01-31' or '2025-01-31 08:00:00'")
        };
        let full = match text.trim() {
            short if short.len() == "2025-01-31 08:00".len() => format!("{short}:00"),
            other => other.to_owned(),
        };
        let in_utc = string_to_datetime(&Utc, &full).map_err(|_| wrong())?.timestamp_millis();
        let elsewhere = FixedOffset::east_opt(3_600).and_then(|zone| string_to_datetime(&zone, &full).ok());
        let has_offset = elsewhere.is_some_and(|time| time.timestamp_millis() == in_utc);
        Ok(if has_offset { in_utc } else { self.instant_of(in_utc) })
    }

    /// An instant as wall clocks show it, without the parts that are zero at its end.
    pub fn show(&self, at_ms: i64) -> String {
        let Some(time) = naive(self.wall_ms(at_ms)) else { return format!("{at_ms} ms") };
        let text = time.format("%Y-%m-%d %H:%M:%S").to_string();
        text.strip_suffix(" 00:00:00").or(text.strip_suffix(":00")).unwrap_or(&text).to_owned()
    }

    pub fn show_window(&self, window: Window) -> String {
        format!("{} to {}", self.show(window.start_ms), self.show(window.end_ms))
    }
}
