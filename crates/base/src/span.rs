//! Spans of time, as options, flags and `vatn.toml` spell them.

use std::time::Duration;

const DAY_SECONDS: f64 = 86_400.0;
const UNITS: [(&str, &str, f64); 6] = [
    ("ms", "millisecond", 0.001),
    ("s", "second", 1.0),
    ("m", "minute", 60.0),
    ("h", "hour", 3600.0),
    ("d", "day", DAY_SECONDS),
    ("w", "week", 7.0 * DAY_SECONDS),
];
const LONGEST_SECONDS: f64 = 36_500.0 * DAY_SECONDS;

/// Up to 100 years, from text such as `500ms`, `5m` or `2 hours`. A bare number is seconds.
pub fn parse_span(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = if unit.is_empty() { "s".to_owned() } else { unit.to_ascii_lowercase() };
    let unit = UNITS.iter().find(|(short, long, _)| unit == *short || unit.trim_end_matches('s') == *long);
    unit.and_then(|(.., seconds)| Some(number.trim().parse::<f64>().ok()? * seconds))
        .filter(|seconds| *seconds <= LONGEST_SECONDS)
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
}
