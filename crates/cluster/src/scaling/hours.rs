//! The hours of the week in which a rule holds.

use chrono::{DateTime, Datelike, NaiveTime, Weekday};
use chrono_tz::Tz;
use vatn_base::{Error, Result};

/// From one time of day to another, as the clocks of a zone show them.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Hours {
    from: NaiveTime,
    to: NaiveTime,
    /// The days on which the span starts, from Monday.
    days: [bool; 7],
    zone: Tz,
}

impl Hours {
    pub(super) fn new(from: &str, to: &str, days: Option<&str>, zone: &str) -> Result<Self> {
        let unknown = |_| {
            Error::invalid(format!("there is no time zone {zone}"))
                .with_hint("name one as in 'UTC' or 'Asia/Shanghai'")
        };
        Ok(Self {
            from: time_of_day(from)?,
            to: time_of_day(to)?,
            days: days.map_or(Ok([true; 7]), days_of_week)?,
            zone: zone.parse().map_err(unknown)?,
        })
    }

    /// A span that does not end after its start ends on the next day.
    pub(super) fn contain(&self, time_ms: i64) -> bool {
        let Some(now) = DateTime::from_timestamp_millis(time_ms) else { return false };
        let now = now.with_timezone(&self.zone);
        let starts_on = |day: Weekday| self.days[day.num_days_from_monday() as usize];
        let (has_started, has_ended) = (now.time() >= self.from, now.time() >= self.to);
        if self.from < self.to {
            return starts_on(now.weekday()) && has_started && !has_ended;
        }
        starts_on(now.weekday()) && has_started || starts_on(now.weekday().pred()) && !has_ended
    }
}

fn time_of_day(text: &str) -> Result<NaiveTime> {
    if text == "24:00" {
        return Ok(NaiveTime::MIN);
    }
    NaiveTime::parse_from_str(text, "%H:%M").map_err(|_| {
        Error::invalid(format!("'{text}' is not a time of day")).with_hint("write it as '08:30' or '18:00'")
    })
}

fn days_of_week(text: &str) -> Result<[bool; 7]> {
    let day = |name: &str| {
        name.trim().parse::<Weekday>().map_err(|_| {
            Error::invalid(format!("'{}' is not a day of the week", name.trim()))
                .with_hint("write the days as 'MON-FRI' or 'SAT,SUN'")
        })
    };
    let mut days = [false; 7];
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (mut next, last) = (day(first)?, day(last)?);
        while next != last {
            days[next.num_days_from_monday() as usize] = true;
            next = next.succ();
        }
        days[last.num_days_from_monday() as usize] = true;
    }
    Ok(days)
}
