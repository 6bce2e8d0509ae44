//! The layouts that are known by name, and their columns.

use std::borrow::Cow;
use std::sync::LazyLock;

use arrow::datatypes::{DataType, Field};
use regex::{Captures, Regex};
use vatn_base::{Error, Result};

use super::{access, logfmt};
use crate::source::Fault;
use crate::value::{DAY_MICROS, civil_from_days, days_from_civil, declared};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Preset {
    Access,
    NginxError,
    ApacheError,
    /// Either of the next two, line by line.
    Syslog,
    Rfc3164,
    Rfc5424,
    Logfmt,
    Json,
}

use Preset::*;

/// Each name, and the presets that the content then chooses between.
const NAMES: &[(&str, &[Preset])] = &[
    ("nginx", &[Access, NginxError]),
    ("apache", &[Access, ApacheError]),
    ("access", &[Access]),
    ("combined", &[Access]),
    ("common", &[Access]),
    ("nginx_error", &[NginxError]),
    ("apache_error", &[ApacheError]),
    ("syslog", &[Syslog]),
    ("rfc3164", &[Rfc3164]),
    ("rfc5424", &[Rfc5424]),
    ("logfmt", &[Logfmt]),
    ("json", &[Json]),
];

#[derive(Clone, Copy)]
pub(super) enum Type {
    Text,
    Int,
    BigInt,
    Instant,
}

fn regex(pattern: &str) -> Regex {
    Regex::new(&pattern.replace(r"\d", "[0-9]")).expect("the presets' patterns are valid")
}

static NGINX_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^(\d{4}/\d\d/\d\d \d\d:\d\d:\d\d) \[([a-z]+)\] (\d+)#(\d+): (?:\*(\d+) )?(.*)$")
});

static APACHE_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r"^\[[A-Z][a-z]{2} ([A-Z][a-z]{2}) +(\d\d?) (\d\d:\d\d:\d\d(?:\.\d+)?) (\d{4})\] ",
        r"\[(?:([^:\]]*):)?([a-z0-9]+)\](?: \[pid (\d+)(?::tid (\d+))?\])?(?: \[client ([^\]]+)\])? ?(.*)$",
    ))
});

/// Files hold these lines without the priority, and newer daemons write the time as in RFC 3339.
static RFC_3164: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r"^(?:<(\d{1,3})>)?(?:([A-Z][a-z]{2}) +(\d\d?) (\d\d:\d\d:\d\d(?:\.\d+)?)|(\d{4}-\d\d-\d\dT[0-9:.Z+-]+))",
        r"(?: ([^ ]*[^ :]))?(?: ([^ \[:]+)(?:\[([^\]]*)\])?:)?(?: (.*))?$",
    ))
});

static RFC_5424: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r"^<(\d{1,3})>[1-9]\d? ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ",
        r#"(-|(?:\[(?:[^\]"]|"(?:[^"\\]|\\.)*")*\])+)(?: \x{feff}?(.*))?$"#,
    ))
});

fn group<'a>(found: &Captures<'a>, index: usize) -> &'a str {
    found.get(index).map_or("", |group| group.as_str())
}

/// What dates a line that gives no year.
#[derive(Clone, Copy)]
pub(super) struct Year {
    pub given: Option<i32>,
    pub now: Option<i64>,
}

impl Year {
    /// The last year in which the day is not after now. Zones and clocks may put a line two days ahead.
    fn of(self, month: &str, day: &str) -> Option<i32> {
        self.given.or_else(|| {
            let latest = self.now?.div_euclid(DAY_MICROS) + 2;
            let this_year = civil_from_days(latest).0 as i32;
            let month = "JanFebMarAprMayJunJulAugSepOctNovDec".find(month).map_or(0, |at| at as u32 / 3 + 1);
            let has_passed = |year: &i32| {
                days_from_civil(*year, month, day.parse().unwrap_or(0))
                    .is_some_and(|days| i64::from(days) <= latest)
            };
            Some((this_year - 8..=this_year).rev().find(has_passed).unwrap_or(this_year))
        })
    }
}

impl Preset {
    /// Those that a log is tried against when none is named.
    pub const ALL: &[Self] = &[Access, NginxError, ApacheError, Syslog, Logfmt, Json];

    pub(super) fn named(name: &str) -> Result<&'static [Self]> {
        let wanted = name.trim().to_ascii_lowercase().replace(['-', ' '], "_");
        let wanted = wanted.strip_suffix("_access").unwrap_or(&wanted);
        let names = || NAMES.iter().map(|(name, _)| *name);
        NAMES.iter().find(|(name, _)| *name == wanted).map(|(_, presets)| *presets).ok_or_else(|| {
            Error::invalid(format!("there is no preset {name:?} for logs"))
                .with_hint(format!("the presets are {}", names().collect::<Vec<_>>().join(", ")))
                .suggest(wanted, names())
        })
    }

    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(_, presets)| **presets == [self]).map_or("", |(name, _)| name)
    }

    pub(super) fn columns(self) -> &'static [(&'static str, Type)] {
        use Type::*;
        match self {
            Access => &[
                ("client", Text),
                ("ident", Text),
                ("user_name", Text),
                ("time", Instant),
                ("method", Text),
                ("path", Text),
                ("protocol", Text),
                ("status", Int),
                ("bytes", BigInt),
                ("referer", Text),
                ("user_agent", Text),
                ("extra", Text),
            ],
            NginxError => &[
                ("time", Instant),
                ("level", Text),
                ("pid", BigInt),
                ("tid", BigInt),
                ("connection", BigInt),
                ("message", Text),
            ],
            ApacheError => &[
                ("time", Instant),
                ("module", Text),
                ("level", Text),
                ("pid", BigInt),
                ("tid", BigInt),
                ("client", Text),
                ("message", Text),
            ],
            Syslog | Rfc3164 | Rfc5424 => &[
                ("time", Instant),
                ("facility", Int),
                ("severity", Int),
                ("host", Text),
                ("app", Text),
                ("pid", Text),
                ("message_id", Text),
                ("structured_data", Text),
                ("message", Text),
            ],
            Logfmt | Json => &[],
        }
    }

    pub(super) fn fields(self) -> Vec<Field> {
        let data_type = |of: &Type| match of {
            Type::Text => DataType::Utf8View,
            Type::Int => DataType::Int32,
            Type::BigInt => DataType::Int64,
            Type::Instant => declared::instant(),
        };
        self.columns().iter().map(|(name, of)| Field::new(*name, data_type(of), true)).collect()
    }

    /// Whether there is a column for lines that continue a record.
    pub(super) fn has_message(self) -> bool {
        !matches!(self, Access | Logfmt | Json)
    }

    pub(super) fn matches(self, line: &str) -> bool {
        match self {
            Access => access::split(line, &mut Vec::new()).is_some(),
            NginxError => line.as_bytes().get(4) == Some(&b'/') && NGINX_ERROR.is_match(line),
            ApacheError => line.starts_with('[') && APACHE_ERROR.is_match(line),
            Syslog => Rfc5424.matches(line) || Rfc3164.matches(line),
            // The first tests spare most other text the cost of compiling the patterns.
            Rfc3164 => {
                line.bytes().take(32).filter(|&byte| byte == b':').count() >= 2 && RFC_3164.is_match(line)
            }
            Rfc5424 => line.starts_with('<') && RFC_5424.is_match(line),
            Logfmt => logfmt::has_values(line, 1),
            Json => line.starts_with('{'),
        }
    }

    /// Whether the line is in this layout beyond doubt. A time and some words could be any program's log.
    pub(super) fn is_typical(self, line: &str) -> bool {
        const LEVELS: [&str; 9] =
            ["trace", "debug", "info", "notice", "warn", "warning", "error", "fatal", "critical"];
        let is_host = |word: &str| {
            word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte))
                && !LEVELS.iter().any(|level| word.eq_ignore_ascii_case(level))
        };
        let is_tagged = |found: Captures| {
            found.get(1).is_some()
                || (found.get(6).is_some() && is_host(group(&found, 6)) && found.get(7).is_some())
        };
        match self {
            Syslog => Rfc5424.matches(line) || Rfc3164.is_typical(line),
            Rfc3164 => self.matches(line) && RFC_3164.captures(line).is_some_and(is_tagged),
            Logfmt => logfmt::has_values(line, 2),
            _ => self.matches(line),
        }
    }

    /// Pushes a value for each column, empty for a null. `false` if the line is in another layout.
    pub(super) fn split<'a>(
        self,
        line: &'a str,
        year: Year,
        values: &mut Vec<Cow<'a, str>>,
    ) -> Result<bool, Fault> {
        let pattern = match self {
            Access => return Ok(access::split(line, values).is_some()),
            Syslog => return Ok(Rfc5424.split(line, year, values)? || Rfc3164.split(line, year, values)?),
            Logfmt | Json => return Ok(false),
            NginxError => &NGINX_ERROR,
            ApacheError => &APACHE_ERROR,
            Rfc3164 => &RFC_3164,
            Rfc5424 => &RFC_5424,
        };
        let Some(found) = pattern.captures(line) else { return Ok(false) };
        let at = |index: usize| group(&found, index);
        let priority = || match at(1).parse::<u16>() {
            Ok(192..) => Err(Fault::malformed(0, format!("the priority {} is above 191", at(1)))),
            Ok(code) => Ok([code / 8, code % 8].map(|part| Cow::from(part.to_string()))),
            Err(_) => Ok([Cow::from(""), Cow::from("")]),
        };
        match self {
            NginxError => values.extend((1..=6).map(|index| Cow::from(at(index)))),
            ApacheError => {
                values.push(format!("{} {} {} {}", at(2), at(1), at(4), at(3)).into());
                values.extend((5..=10).map(|index| Cow::from(at(index))));
            }
            Rfc3164 if at(5).is_empty() => {
                let Some(year) = year.of(at(2), at(3)) else {
                    return Err(Fault::malformed(0, "the line gives no year")
                        .with_hint("pass one, as in year => 2025"));
                };
                values.push(format!("{} {} {year} {}", at(3), at(2), at(4)).into());
            }
            Rfc3164 => values.push(at(5).into()),
            _ => {
                let unless_nil = |index: usize| Cow::from(if at(index) == "-" { "" } else { at(index) });
                values.push(unless_nil(2));
                values.extend(priority()?.into_iter().chain((3..=7).map(unless_nil)).chain([at(8).into()]));
            }
        }
        if self == Rfc3164 {
            values.extend(priority()?.into_iter().chain([at(6), at(7), at(8), "", "", at(9)].map(Cow::from)));
        }
        Ok(true)
    }
}
