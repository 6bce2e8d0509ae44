//! A cron schedule in a time zone: when it fires, and the window that each firing computes.
//!
//! The library finds wall-clock times, and this module their instants. A schedule that names hours fires once
//! for each time: the first time that clocks show it, or as they jump over it. One for every hour follows real
//! time, and so fires in both of a repeated hour.

mod cron;
mod zone;

use std::sync::Arc;

use chrono::{Datelike, Days, Months, NaiveDate, NaiveTime};
use croner::{Cron, CronComponent};
use vatn_base::{Error, Result};
pub use vatn_catalog::Window;

pub use zone::Zone;
use zone::naive;

const SECOND_MS: i64 = 1_000;
const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;
/// The first day of 2001, from which a schedule's firings are sampled.
const SAMPLED_FROM_MS: i64 = 978_307_200_000;
/// So many days, weeks or months in a row show that a schedule misses none.
const SAMPLES: usize = 62;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Period {
    Hour,
    Day,
    /// From Monday.
    Week,
    Month,
}

impl Period {
    /// The wall-clock times at which the day, week or month that holds one starts and ends.
    fn around(self, wall_ms: i64) -> Option<[i64; 2]> {
        let date = naive(wall_ms)?.date();
        let monday = || date.checked_sub_days(Days::new(date.weekday().num_days_from_monday().into()));
        let ends = match self {
            Self::Hour | Self::Day => [date, date.succ_opt()?],
            Self::Week => [monday()?, monday()?.checked_add_days(Days::new(7))?],
            Self::Month => [date.with_day(1)?, date.with_day(1)?.checked_add_months(Months::new(1))?],
        };
        Some(ends.map(|date: NaiveDate| date.and_time(NaiveTime::MIN).and_utc().timestamp_millis()))
    }
}

#[derive(Debug, Clone)]
pub struct Schedule {
    text: Arc<str>,
    cron: Arc<Cron>,
    zone: Zone,
    is_every_hour: bool,
    /// Set if it fires once in each of a calendar's periods.
    period: Option<Period>,
    usual_ms: i64,
}

impl PartialEq for Schedule {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text && self.zone == other.zone
    }
}

impl Schedule {
    pub fn parse(cron: &str, zone: &str) -> Result<Self> {
        let wrong = |cause: &dyn std::fmt::Display| {
            Error::invalid(format!("'{cron}' is not a schedule")).because(cause).with_hint(
                "write minute, hour, day, month and weekday, as in '0 2 * * *', or @hourly, @daily, @weekly or @monthly",
            )
        };
        let parsed = cron::parse(cron).map_err(|cause| wrong(&cause))?;
        let mut schedule = Self {
            text: cron.trim().into(),
            is_every_hour: parsed.pattern.hours.values().len() == 24,
            cron: Arc::new(parsed),
            zone: Zone::parse(zone)?,
            period: None,
            usual_ms: 0,
        };
        let first = schedule.next_wall(SAMPLED_FROM_MS - 1).ok_or_else(|| wrong(&"it never fires"))?;
        schedule.period = schedule.find_period(first);
        schedule.usual_ms = match schedule.period {
            Some(Period::Month) => 30 * DAY_MS,
            _ => schedule.next_wall(first).ok_or_else(|| wrong(&"it fires only once"))? - first,
        };
        Ok(schedule)
    }

    fn find_period(&self, first: i64) -> Option<Period> {
        let pattern = &self.cron.pattern;
        let counts = [&pattern.seconds, &pattern.minutes, &pattern.hours, &pattern.months];
        let is_once_each = |period: Period| {
            let step = |wall: i64, _| {
                let (next, [_, end]) = (self.next_wall(wall)?, period.around(wall)?);
                (period.around(next)?[0] == end).then_some(next)
            };
            (0..SAMPLES).try_fold(first, step).is_some()
        };
        let all_days = pattern.is_dom_wildcard() && pattern.is_dow_wildcard();
        // The usual schedules need no sampling, which would add up over thousands of jobs.
        let is_one_early =
            |days: &CronComponent| !days.has_modifiers() && matches!(days.values()[..], [0..=28]);
        match counts.map(|field| field.values().len()) {
            [1, 1, 1, 12] if all_days => Some(Period::Day),
            [1, 1, 1, 12] if pattern.is_dom_wildcard() && is_one_early(&pattern.days_of_week) => {
                Some(Period::Week)
            }
            [1, 1, 1, 12] if pattern.is_dow_wildcard() && is_one_early(&pattern.days) => Some(Period::Month),
            [1, 1, 1, 12] => {
                [Period::Day, Period::Week, Period::Month].into_iter().find(|it| is_once_each(*it))
            }
            [1, 1, 24, 12] => {
                let step =
                    |day: i64, _| self.next_wall(day + DAY_MS - 1).filter(|next| *next == day + DAY_MS);
                (all_days || (0..SAMPLES).try_fold(first, step).is_some()).then_some(Period::Hour)
            }
            _ => None,
        }
    }

    pub fn cron(&self) -> &str {
        &self.text
    }

    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    #[must_use]
    pub fn in_zone(&self, zone: Zone) -> Self {
        Self { zone, ..self.clone() }
    }

    /// The calendar period that its windows are, unless they are the spans between its firings.
    pub fn period(&self) -> Option<&'static str> {
        self.period.map(|period| ["hour", "day", "week", "month"][period as usize])
    }

    /// About how long its windows are.
    pub fn usual_ms(&self) -> i64 {
        self.usual_ms
    }

    fn next_wall(&self, after_ms: i64) -> Option<i64> {
        let from = naive((after_ms.div_euclid(SECOND_MS) + 1).checked_mul(SECOND_MS)?)?;
        Some(self.cron.find_next_occurrence(&from, true).ok()?.and_utc().timestamp_millis())
    }

    fn last_wall(&self, at_ms: i64) -> Option<i64> {
        let from = naive(at_ms.div_euclid(SECOND_MS).checked_mul(SECOND_MS)?)?;
        Some(self.cron.find_previous_occurrence(&from, true).ok()?.and_utc().timestamp_millis())
    }

    /// The first firing after an instant.
    pub fn next_firing(&self, after_ms: i64) -> Option<i64> {
        let zone = &self.zone;
        if !self.is_every_hour {
            let walls =
                std::iter::successors(self.next_wall(zone.wall_ms(after_ms)), |wall| self.next_wall(*wall));
            return walls.map(|wall| zone.instant_of(wall)).find(|at| *at > after_ms);
        }
        let mut from = after_ms.checked_add(1)?;
        loop {
            // Clocks change at most once in a day, so that a change within one shows at its ends.
            let offset = zone.offset_ms(from);
            let firing = self.next_wall(from.checked_add(offset)? - 1)? - offset;
            match zone.change_within(from, firing.min(from + DAY_MS)) {
                Some(change) => from = change,
                None if firing <= from + DAY_MS => return Some(firing),
                None => from += DAY_MS,
            }
        }
    }

    /// The last firing at or before an instant.
    pub fn last_firing(&self, at_ms: i64) -> Option<i64> {
        let zone = &self.zone;
        if !self.is_every_hour {
            // Clocks that have just gone back have shown later times than they do now.
            let day_before = at_ms.checked_sub(DAY_MS)?;
            let shown =
                zone.change_within(day_before, at_ms).map_or(i64::MIN, |change| zone.wall_ms(change - 1));
            return self.last_wall(zone.wall_ms(at_ms).max(shown)).map(|wall| zone.instant_of(wall));
        }
        let mut until = at_ms;
        loop {
            let offset = zone.offset_ms(until);
            let firing = self.last_wall(until.checked_add(offset)?)? - offset;
            match zone.change_within(firing.max(until - DAY_MS), until) {
                Some(change) => until = change - 1,
                None if firing >= until - DAY_MS => return Some(firing),
                None => until -= DAY_MS,
            }
        }
    }

    /// The window that holds an instant.
    pub fn window_at(&self, at_ms: i64) -> Option<Window> {
        let zone = &self.zone;
        naive(at_ms)?;
        let [start_ms, end_ms] = match self.period {
            None => [self.last_firing(at_ms)?, self.next_firing(at_ms)?],
            Some(Period::Hour) => {
                // Some clocks change by half an hour, so the next whole hour is not always an hour on.
                let quarter = HOUR_MS / 4;
                let floor = at_ms - zone.wall_ms(at_ms).rem_euclid(quarter);
                let whole_hour = |from: i64, by: i64| {
                    (0..8).map(|count| from + count * by).find(|at| zone.wall_ms(*at) % HOUR_MS == 0)
                };
                [whole_hour(floor, -quarter)?, whole_hour(floor + quarter, quarter)?]
            }
            Some(period) => {
                let [start, end] = period.around(zone.wall_ms(at_ms))?;
                // Clocks that go back over midnight show the old day again after the new one has begun.
                let ends = if zone.instant_of(end) <= at_ms { period.around(end)? } else { [start, end] };
                ends.map(|wall| zone.instant_of(wall))
            }
        };
        (start_ms <= at_ms && at_ms < end_ms).then_some(Window { start_ms, end_ms })
    }

    fn windows_after(&self, first: Option<Window>) -> impl Iterator<Item = Window> {
        std::iter::successors(first, |window| self.window_at(window.end_ms))
    }

    /// The windows that start at or after an instant, without end.
    pub fn windows_from(&self, from_ms: i64) -> impl Iterator<Item = Window> {
        self.windows_after(self.window_at(from_ms)).skip_while(move |window| window.start_ms < from_ms)
    }

    /// The windows that overlap some time.
    pub fn windows_over(&self, time: Window) -> impl Iterator<Item = Window> {
        self.windows_after(self.window_at(time.start_ms))
            .take_while(move |window| window.start_ms < time.end_ms)
    }

    /// The firing that computes a window.
    pub fn due_ms(&self, window: Window) -> i64 {
        self.next_firing(window.end_ms - 1).unwrap_or(i64::MAX)
    }

    /// The latest window whose firing has come.
    pub fn last_due(&self, now_ms: i64) -> Option<Window> {
        self.window_at(self.window_at(self.last_firing(now_ms)?)?.start_ms - 1)
    }

    /// The part of this schedule's time that a dependant's window needs: the windows that overlap it, or if those
    /// are longer than it, the last one that has ended by its end.
    pub fn needed_by(&self, window: Window) -> Option<Window> {
        let first = self.window_at(window.start_ms)?;
        // Months differ in length, and so do days, but by less than a half.
        if first.length_ms() / 3 > window.length_ms() / 2 {
            return self.window_at(self.window_at(window.end_ms)?.start_ms - 1);
        }
        Some(Window { start_ms: first.start_ms, end_ms: self.window_at(window.end_ms - 1)?.end_ms })
    }
}
