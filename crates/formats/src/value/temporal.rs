//! Dates and times: quick readers for ISO 8601, and a tolerant one for the usual spellings.

use arrow::array::timezone::Tz;
use chrono::{DateTime, Offset, TimeDelta, TimeZone};

use crate::ReadOptions;

const SECOND_MICROS: i64 = 1_000_000;
pub(crate) const DAY_MICROS: i64 = 86_400 * SECOND_MICROS;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// How to read 03/04/2025.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    DayFirst,
    MonthFirst,
}

/// Days since 1970 in the proleptic Gregorian calendar, if there is such a date.
#[inline(always)]
pub(crate) fn days_from_civil(year: i32, month: u32, day: u32) -> Option<i32> {
    const BEFORE: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    let index = month.wrapping_sub(1) as usize;
    if index >= 12 {
        return None;
    }
    let leap = (year % 4 == 0) & ((year % 100 != 0) | (year % 400 == 0));
    let length = BEFORE[index + 1] - BEFORE[index] + u32::from(leap & (month == 2));
    if day.wrapping_sub(1) >= length {
        return None;
    }
    let past = i64::from(year) - 1;
    let years = past * 365 + past.div_euclid(4) - past.div_euclid(100) + past.div_euclid(400);
    let within = BEFORE[index] + u32::from(leap & (month > 2)) + day - 1;
    i32::try_from(years + i64::from(within) - 719_162).ok()
}

/// Year, month and day. It covers every Arrow date, which chrono doesn't.
pub(crate) fn civil_from_days(days: i64) -> (i64, i64, i64) {
    // Counted in eras of 400 years that start on 1 March, so that the leap day comes last.
    let shifted = days + 719_468;
    let (era, day) = (shifted.div_euclid(146_097), shifted.rem_euclid(146_097));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    (era * 400 + year + i64::from(month >= 10), (month + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1)
}

#[inline(always)]
fn pair(tens: u8, units: u8) -> Option<u32> {
    let (tens, units) = (tens.wrapping_sub(b'0'), units.wrapping_sub(b'0'));
    ((tens <= 9) & (units <= 9)).then(|| u32::from(tens) * 10 + u32::from(units))
}

#[inline(always)]
pub(super) fn iso_date(bytes: &[u8]) -> Option<i32> {
    let &[c0, c1, y0, y1, b'-', m0, m1, b'-', d0, d1] = bytes else { return None };
    days_from_civil((pair(c0, c1)? * 100 + pair(y0, y1)?) as i32, pair(m0, m1)?, pair(d0, d1)?)
}

/// The local microseconds of `2025-01-31 10:00:00[.ffffff]`, and whether a `Z` follows.
#[inline(always)]
pub(super) fn iso_timestamp(bytes: &[u8]) -> Option<(i64, bool)> {
    let (date, rest) = bytes.split_at_checked(10)?;
    let &[b' ' | b'T', h0, h1, b':', m0, m1, b':', s0, s1, ref rest @ ..] = rest else { return None };
    let mut scanner = Scanner(rest);
    let time = clock(pair(h0, h1)?, pair(m0, m1)?, pair(s0, s1)?)? + scanner.fraction()?;
    let utc = scanner.eat(b'Z');
    scanner.0.is_empty().then_some((i64::from(iso_date(date)?) * DAY_MICROS + time, utc))
}

#[inline(always)]
fn clock(hour: u32, minute: u32, second: u32) -> Option<i64> {
    (hour < 24 && minute < 60 && second < 60)
        .then(|| i64::from(hour * 3600 + minute * 60 + second) * SECOND_MICROS)
}

/// A time of day by itself.
pub(super) fn time_of_day(text: &str) -> Option<i64> {
    let mut scanner = Scanner(text.as_bytes());
    scanner.time().filter(|_| scanner.0.is_empty())
}

/// A date with, perhaps, a time and an offset.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stamp {
    pub day_first: Option<i32>,
    pub month_first: Option<i32>,
    pub time: Option<i64>,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

impl Stamp {
    pub fn parse(text: &str, options: &ReadOptions) -> Option<Self> {
        let mut patterns = options.timestamp_format.iter().chain(&options.date_format);
        patterns.find_map(|pattern| pattern.read(text)).or_else(|| Self::parse_usual(text))
    }

    fn parse_usual(text: &str) -> Option<Self> {
        let mut scanner = Scanner(text.as_bytes());
        let (day_first, month_first) = scanner.date()?;
        day_first.or(month_first)?;
        let mut stamp = Self { day_first, month_first, time: None, offset: None };
        if !scanner.0.is_empty() {
            scanner.eat(b',');
            // Web servers write 10/Oct/2000:13:55:36.
            let is_logged = text.as_bytes().get(3).is_some_and(u8::is_ascii_alphabetic) && scanner.eat(b':');
            (is_logged || scanner.eat(b'T') || scanner.spaces()).then_some(())?;
            stamp.time = Some(scanner.time()?);
        }
        if !scanner.0.is_empty() {
            scanner.spaces();
            stamp.offset = Some(scanner.offset()?);
        }
        scanner.0.is_empty().then_some(stamp)
    }

    /// With no order, only a date that reads the same both ways.
    pub fn days(&self, order: Option<Order>) -> Option<i32> {
        match order {
            Some(Order::DayFirst) => self.day_first,
            Some(Order::MonthFirst) => self.month_first,
            None => self.day_first.filter(|_| self.day_first == self.month_first),
        }
    }

    pub fn local(&self, order: Option<Order>) -> Option<i64> {
        let micros =
            i128::from(self.days(order)?) * i128::from(DAY_MICROS) + i128::from(self.time.unwrap_or(0));
        micros.try_into().ok()
    }

    pub fn instant(&self, order: Option<Order>, zone: &Tz) -> Option<i64> {
        let local = self.local(order)?;
        match self.offset {
            Some(offset) => local.checked_sub(i64::from(offset) * SECOND_MICROS),
            None => instant_in(zone, local),
        }
    }
}

/// As in Spark, a time that came twice is the earlier, and one that was skipped moves forward.
pub(super) fn instant_in(zone: &Tz, local: i64) -> Option<i64> {
    let naive = DateTime::from_timestamp_micros(local)?.naive_utc();
    let offset = match zone.offset_from_local_datetime(&naive).earliest() {
        Some(offset) => offset,
        None => zone.offset_from_utc_datetime(&naive.checked_sub_signed(TimeDelta::days(1))?),
    };
    local.checked_sub(i64::from(offset.fix().local_minus_utc()) * SECOND_MICROS)
}

struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.0.first() == Some(&byte);
        self.0 = &self.0[usize::from(found)..];
        found
    }

    fn eat_word(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        self.0 = &self.0[if found { word.len() } else { 0 }..];
        found
    }

    fn spaces(&mut self) -> bool {
        let before = self.0.len();
        while self.eat(b' ') || self.eat_word("\u{202f}") || self.eat_word("\u{a0}") {}
        self.0.len() < before
    }

    /// The value of the next digits, at most `most` of them, and how many there were.
    #[inline(always)]
    fn digits(&mut self, most: usize) -> (u32, usize) {
        let count = self.0.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(count);
        self.0 = rest;
        (digits.iter().fold(0, |value, byte| value * 10 + u32::from(byte - b'0')), count)
    }

    fn number(&mut self, fewest: usize, most: usize) -> Option<u32> {
        let (value, count) = self.digits(most);
        (count >= fewest).then_some(value)
    }

    fn month_name(&mut self) -> Option<u32> {
        let length = self.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let (word, rest) = self.0.split_at(length);
        let is = |name: &str| word.eq_ignore_ascii_case(name.as_bytes());
        let index =
            MONTHS.iter().position(|month| is(month) || is(&month[..3])).or(is("sept").then_some(8))?;
        self.0 = rest;
        self.eat(b'.');
        Some(index as u32 + 1)
    }

    /// The date if the day comes first, and if the month does.
    fn date(&mut self) -> Option<(Option<i32>, Option<i32>)> {
        let sure =
            |year: i32, month, day| days_from_civil(year, month, day).map(|days| (Some(days), Some(days)));
        if self.0.first()?.is_ascii_alphabetic() {
            let month = self.month_name()?;
            (self.spaces() || self.eat(b'-')).then_some(())?;
            let day = self.number(1, 2)?;
            (self.eat(b',') | self.spaces() || self.eat(b'-')).then_some(())?;
            return sure(self.number(4, 4)? as i32, month, day);
        }
        let negative = self.eat(b'-');
        let signed = negative || self.eat(b'+');
        let (first, count) = self.digits(if signed { 7 } else { 4 });
        if count == 4 && self.eat_word("年") {
            let month = self.number(1, 2).filter(|_| self.eat_word("月"))?;
            return sure(first as i32, month, self.number(1, 2).filter(|_| self.eat_word("日"))?);
        }
        let (&separator, rest) = self.0.split_first()?;
        self.0 = rest;
        match (count, separator) {
            (4.., b'-' | b'/' | b'.') => {
                // 2024.1.2 is a version.
                let fewest = if separator == b'.' || signed { 2 } else { 1 };
                let month = self.number(fewest, 2).filter(|_| self.eat(separator))?;
                sure(if negative { -(first as i32) } else { first as i32 }, month, self.number(fewest, 2)?)
            }
            (1 | 2, b'-' | b'/' | b'.' | b' ') if !signed => {
                self.spaces();
                if let Some(month) = self.month_name() {
                    (self.eat(b',') | self.spaces() || self.eat(separator)).then_some(())?;
                    return sure(self.number(4, 4)? as i32, month, first);
                }
                let second = self.number(1, 2).filter(|_| separator != b' ' && self.eat(separator))?;
                let year = self.number(4, 4)? as i32;
                match separator {
                    b'.' => sure(year, second, first),
                    _ => Some((days_from_civil(year, second, first), days_from_civil(year, first, second))),
                }
            }
            _ => None,
        }
    }

    /// Microseconds after the seconds. Finer digits must be zeros, since they can't be kept.
    #[inline(always)]
    fn fraction(&mut self) -> Option<i64> {
        if !(self.eat(b'.') || self.eat(b',')) {
            return Some(0);
        }
        let (value, count) = self.digits(6);
        while self.eat(b'0') {}
        let complete = count > 0 && !self.0.first().is_some_and(u8::is_ascii_digit);
        complete.then(|| i64::from(value) * 10_i64.pow(6 - count as u32))
    }

    fn time(&mut self) -> Option<i64> {
        let mut hour = self.number(1, 2).filter(|_| self.eat(b':'))?;
        let minute = self.number(2, 2)?;
        let (second, fraction) = if self.eat(b':') { (self.number(2, 2)?, self.fraction()?) } else { (0, 0) };
        let mut ahead = Scanner(self.0);
        ahead.spaces();
        let afternoon = ahead.eat_word("pm");
        if afternoon || ahead.eat_word("am") {
            (1..=12).contains(&hour).then_some(())?;
            hour = hour % 12 + if afternoon { 12 } else { 0 };
            self.0 = ahead.0;
        }
        Some(clock(hour, minute, second)? + fraction)
    }

    fn offset(&mut self) -> Option<i32> {
        if (self.eat_word("z") || self.eat_word("utc") || self.eat_word("gmt")) && self.0.is_empty() {
            return Some(0);
        }
        let sign = if self.eat(b'-') { -1 } else { self.eat(b'+').then_some(1)? };
        let mut seconds = self.number(2, 2).filter(|&hours| hours <= 18)? * 3600;
        for unit in [60, 1] {
            if !self.0.is_empty() {
                self.eat(b':');
                seconds += self.number(2, 2).filter(|&count| count < 60)? * unit;
            }
        }
        Some(sign * seconds as i32)
    }
}
