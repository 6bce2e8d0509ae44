//! Dates and times, as days and microseconds since 1970.

use std::ops::RangeInclusive;

use chrono::{Datelike, NaiveDate};

use super::builder::Fault;

pub(super) const DAY: i64 = 86_400_000_000;
/// What `24:00:00` is read as.
pub(in crate::postgres) const LAST_MOMENT: i64 = DAY - 1;
/// The years 1 to 9999. The infinities are read as the ends of these.
pub(in crate::postgres) const DAYS: RangeInclusive<i32> = -719_162..=2_932_896;
pub(in crate::postgres) const INSTANTS: RangeInclusive<i64> =
    *DAYS.start() as i64 * DAY..=*DAYS.end() as i64 * DAY + LAST_MOMENT;

/// PostgreSQL counts from the year 2000.
const EPOCH: i32 = 10_957;
/// 1970-01-01, where 0001-01-01 is day 1.
const DAYS_TO_1970: i32 = 719_163;
/// The last day of the year 262000. Not long after it, dates can no longer be printed.
const LAST_DAY: i32 = 94_974_372;

#[inline]
pub(super) fn date(days: i32) -> Result<i32, Fault> {
    match days {
        i32::MIN => Ok(*DAYS.start()),
        i32::MAX => Ok(*DAYS.end()),
        _ if days > LAST_DAY - EPOCH => Err(Fault::Distant),
        _ => Ok(days + EPOCH),
    }
}

#[inline]
pub(super) fn timestamp(micros: i64) -> Result<i64, Fault> {
    match micros {
        i64::MIN => Ok(*INSTANTS.start()),
        i64::MAX => Ok(*INSTANTS.end()),
        _ if micros >= i64::from(LAST_DAY + 1 - EPOCH) * DAY => Err(Fault::Distant),
        _ => Ok(micros + i64::from(EPOCH) * DAY),
    }
}

fn number(digits: &[u8]) -> Result<u32, Fault> {
    if digits.len() > 9 || !digits.iter().all(u8::is_ascii_digit) {
        return Err(Fault::Malformed);
    }
    Ok(digits.iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0')))
}

fn era(text: &[u8]) -> (&[u8], bool) {
    text.strip_suffix(b" BC").map_or((text, false), |text| (text, true))
}

fn day(text: &[u8], is_bc: bool) -> Result<i32, Fault> {
    let [year @ .., b'-', m1, m2, b'-', d1, d2] = text else { return Err(Fault::Malformed) };
    let year = if is_bc { 1 - number(year)? as i32 } else { number(year)? as i32 };
    let date = NaiveDate::from_ymd_opt(year, number(&[*m1, *m2])?, number(&[*d1, *d2])?);
    date.map(|date| date.num_days_from_ce() - DAYS_TO_1970)
        .filter(|days| *days <= LAST_DAY)
        .ok_or(Fault::Distant)
}

pub(super) fn parse_date(text: &[u8]) -> Result<i32, Fault> {
    match era(text) {
        (b"-infinity", _) => Ok(*DAYS.start()),
        (b"infinity", _) => Ok(*DAYS.end()),
        (text, is_bc) => day(text, is_bc),
    }
}

pub(super) fn parse_time(text: &[u8]) -> Result<i64, Fault> {
    let [h1, h2, b':', m1, m2, b':', s1, s2, rest @ ..] = text else { return Err(Fault::Malformed) };
    let seconds = (number(&[*h1, *h2])? * 60 + number(&[*m1, *m2])?) * 60 + number(&[*s1, *s2])?;
    let micros = match rest {
        [] => 0,
        [b'.', digits @ ..] if digits.len() <= 6 => number(digits)? * 10_u32.pow(6 - digits.len() as u32),
        _ => return Err(Fault::Malformed),
    };
    Ok((i64::from(seconds) * 1_000_000 + i64::from(micros)).min(LAST_MOMENT))
}

pub(super) fn parse_timestamp(text: &[u8]) -> Result<i64, Fault> {
    match era(text) {
        (b"-infinity", _) => Ok(*INSTANTS.start()),
        (b"infinity", _) => Ok(*INSTANTS.end()),
        (text, is_bc) => {
            // The session's zone is UTC.
            let text = text.strip_suffix(b"+00").unwrap_or(text);
            let space = text.iter().position(|byte| *byte == b' ').ok_or(Fault::Malformed)?;
            Ok(i64::from(day(&text[..space], is_bc)?) * DAY + parse_time(&text[space + 1..])?)
        }
    }
}

pub(super) fn calendar_date(days: i32) -> Option<NaiveDate> {
    NaiveDate::from_num_days_from_ce_opt(days.checked_add(DAYS_TO_1970)?)
}
