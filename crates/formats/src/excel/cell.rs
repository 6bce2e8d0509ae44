//! A cell's value, and its spelling in JSON and CSV.

use calamine::{Data, ExcelDateTime};

use crate::transcript::put_string;

/// Beyond this a double no longer holds every whole number.
const EXACT_WHOLE: f64 = 9_007_199_254_740_992.0;
/// The serial number of the day after 9999-12-31.
const END_OF_DATES: f64 = 2_958_466.0;

pub(super) enum Value {
    Boolean(bool),
    Number(f64),
    /// A date or a time, in ISO 8601.
    Moment(String),
    Text(String),
}

impl Value {
    /// `None` for an empty cell. `digits` is the width to which the cell's format pads with zeros.
    pub fn of(data: Data, digits: Option<usize>) -> Option<Self> {
        Some(match (data, digits) {
            (Data::Empty, _) => return None,
            (Data::String(text), _) if text.trim().is_empty() => return None,
            (Data::String(text), _) => Self::Text(text),
            (Data::Bool(flag), _) => Self::Boolean(flag),
            (Data::Float(code), Some(digits))
                if code.fract() == 0.0 && (0.0..EXACT_WHOLE).contains(&code) =>
            {
                Self::Text(format!("{code:0digits$}"))
            }
            (Data::Float(number), _) => Self::Number(number),
            (Data::Int(number), _) => Self::Number(number as f64),
            (Data::DateTime(moment), _) => Self::of_serial(moment),
            (Data::DateTimeIso(text), _) => Self::Moment(text),
            (Data::DurationIso(text), _) => iso_duration(&text).map_or(Self::Text(text), Self::Moment),
            (Data::Error(error), _) => Self::Text(error.to_string()),
        })
    }

    pub fn trimmed(self) -> Self {
        match self {
            Self::Text(text) if text.trim().len() < text.len() => Self::Text(text.trim().to_owned()),
            other => other,
        }
    }

    fn of_serial(moment: ExcelDateTime) -> Self {
        let days = moment.as_f64();
        if !(0.0..END_OF_DATES).contains(&days) {
            return Self::Number(days);
        }
        if moment.is_duration() || days < 1.0 {
            return Self::Moment(clock((days * 86_400_000.0).round() as u64));
        }
        let (year, month, day, hour, minute, second, milli) = moment.to_ymd_hms_milli();
        let seconds = (u64::from(hour) * 60 + u64::from(minute)) * 60 + u64::from(second);
        Self::Moment(match seconds * 1000 + u64::from(milli) {
            0 => format!("{year:04}-{month:02}-{day:02}"),
            time => format!("{year:04}-{month:02}-{day:02} {}", clock(time)),
        })
    }

    /// With `as_shown`, a fraction has the 15 digits that a spreadsheet shows: `0.1 + 0.2` is then `0.3`.
    pub fn put_json(&self, out: &mut Vec<u8>, as_shown: bool) {
        match self {
            Self::Boolean(flag) => out.extend(flag.to_string().bytes()),
            Self::Number(number) if !number.is_finite() => put_string(out, "#NUM!"),
            Self::Number(number) if as_shown && number.fract() != 0.0 => {
                out.extend(spell(format!("{number:.14e}").parse().unwrap_or(*number)).bytes());
            }
            Self::Number(number) => out.extend(spell(*number).bytes()),
            Self::Moment(text) | Self::Text(text) => put_string(out, text),
        }
    }

    pub fn as_csv(&self) -> String {
        match self {
            Self::Boolean(flag) => flag.to_string(),
            Self::Number(number) => spell(*number),
            Self::Moment(text) => text.replace([',', '"', '\n', '\r'], " "),
            // A header that wraps inside its cell is still one name.
            Self::Text(text) => {
                format!("\"{}\"", text.replace('"', "\"\"").replace('\r', "").replace('\n', " "))
            }
        }
    }
}

/// Text such as `1,234`. The cells that are numbers have no separators, and so cannot settle it.
pub(crate) fn reads_two_ways(text: &str) -> bool {
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let number = text.trim().trim_matches(['+', '-', '(', ')']);
    number.split_once(['.', ',']).is_some_and(|(whole, rest)| {
        (1..=3).contains(&whole.len())
            && whole != "0"
            && rest.len() == 3
            && is_digits(whole)
            && is_digits(rest)
    })
}

/// A number too long to have kept its digits gets an exponent, so that it does not pass for an id.
fn spell(number: f64) -> String {
    match number.abs() {
        0.0 => "0".to_owned(),
        1e-7..EXACT_WHOLE => number.to_string(),
        _ => format!("{number:e}"),
    }
}

/// The hours may exceed 23.
fn clock(milliseconds: u64) -> String {
    let seconds = milliseconds / 1000;
    let whole = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    match milliseconds % 1000 {
        0 => whole,
        rest => format!("{whole}.{rest:03}"),
    }
}

/// OpenDocument spells a time of day as `PT13H45M00S`.
fn iso_duration(text: &str) -> Option<String> {
    let (hours, rest) = text.strip_prefix("PT")?.strip_suffix('S')?.split_once('H')?;
    let (minutes, seconds) = rest.split_once('M')?;
    let part = |text: &str| text.parse::<f64>().ok().filter(|part| *part >= 0.0);
    Some(clock(((part(hours)? * 3600.0 + part(minutes)? * 60.0 + part(seconds)?) * 1000.0).round() as u64))
}
