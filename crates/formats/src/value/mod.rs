//! Single values: how they are spelled, what type they suggest, and their way into an array.

mod builder;
mod customs;
pub(crate) mod declared;
mod evidence;
mod number;
mod pattern;
mod tally;
mod temporal;

use arrow::array::timezone::Tz;
use arrow::datatypes::DataType;
use vatn_base::{Error, Result};

pub(crate) use builder::{Builder, Style, is_scalar};
pub(crate) use customs::Customs;
pub(crate) use evidence::Evidence;
pub(crate) use number::Mark;
pub(crate) use pattern::Pattern;
pub(crate) use temporal::{DAY_MICROS, Order, civil_from_days, days_from_civil};

use crate::ReadOptions;

/// How a value stood in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A CSV field without quotes.
    Bare,
    Quoted,
    /// JSON's `null`, or a value that isn't there.
    Null,
    String,
    Number,
    Boolean,
    Array,
    Object,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cell<'a> {
    pub text: &'a str,
    pub kind: Kind,
    /// The offset in the chunk.
    pub at: u32,
}

impl Cell<'_> {
    pub fn missing(at: u32) -> Self {
        Self { text: "", kind: Kind::Null, at }
    }

    pub fn is_csv(&self) -> bool {
        matches!(self.kind, Kind::Bare | Kind::Quoted)
    }

    /// The value as an error shows it.
    pub fn shown(&self) -> String {
        const LONGEST: usize = 60;
        let mut text: String = self.text.chars().take(LONGEST).collect();
        if text.len() < self.text.len() {
            text.push('…');
        }
        if self.is_csv() || self.kind == Kind::String { format!("{text:?}") } else { text.replace('\n', " ") }
    }
}

/// What holds for every value of a read.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub options: ReadOptions,
    /// That of times that give no offset.
    zone: Tz,
    in_utc: bool,
    /// That of the session, which instants are shown in.
    pub zone_name: String,
    /// Evidence keeps a tally, for which it must see every value.
    pub tallies: bool,
}

impl Rules {
    pub fn new(options: &ReadOptions, time_zone: &str) -> Result<Self> {
        let written_in = options.time_zone.as_deref().unwrap_or(time_zone);
        Ok(Self {
            options: options.clone(),
            zone: parse_zone(written_in)?,
            in_utc: matches!(written_in, "UTC" | "+00:00"),
            zone_name: time_zone.to_owned(),
            tallies: false,
        })
    }

    /// These rules, keeping a tally if there are given types that it could serve.
    pub fn tallying(&self, has_target: bool) -> Self {
        let (policy, has_types) = (self.options.policy, has_target || !self.options.types.is_empty());
        Self { tallies: has_types && (policy.quarantine || policy.widen_types), ..self.clone() }
    }

    /// The trimmed text of a value in a column that isn't text, unless it stands for null.
    pub fn content<'a>(&self, cell: Cell<'a>) -> Option<&'a str> {
        let tight = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_graphic);
        let bytes = cell.text.as_bytes();
        let text = if tight(bytes.first()) && tight(bytes.last()) { cell.text } else { cell.text.trim() };
        let marker = match &self.options.nulls {
            Some(markers) => markers.iter().any(|marker| marker == text),
            None => matches!(text, "NA" | "NULL" | "\\N"),
        };
        (!text.is_empty() && !marker).then_some(text)
    }

    /// Whether a value is null even in a text column. Quotes protect a CSV field.
    #[inline]
    pub fn is_null_text(&self, cell: Cell) -> bool {
        let named = || self.options.nulls.as_ref().is_some_and(|all| all.iter().any(|one| one == cell.text));
        match cell.kind {
            Kind::Bare => cell.text.is_empty() || named(),
            Kind::String => named(),
            kind => kind == Kind::Null,
        }
    }
}

pub(crate) fn parse_zone(name: &str) -> Result<Tz> {
    name.parse().map_err(|_| Error::invalid(format!("unknown time zone {name:?}")))
}

/// A type as SQL spells it, with its article.
pub(crate) fn describe(data_type: &DataType) -> String {
    match data_type {
        DataType::Boolean => "a BOOLEAN".into(),
        DataType::Int32 => "an INT".into(),
        DataType::Int64 => "a BIGINT".into(),
        DataType::Float32 => "a FLOAT".into(),
        DataType::Float64 => "a DOUBLE".into(),
        DataType::Decimal128(precision, scale) => format!("a DECIMAL({precision},{scale})"),
        DataType::Date32 => "a DATE".into(),
        DataType::Time64(_) => "a TIME".into(),
        DataType::Timestamp(_, Some(_)) => "a TIMESTAMP".into(),
        DataType::Timestamp(_, None) => "a TIMESTAMP_NTZ".into(),
        DataType::Utf8 | DataType::Utf8View => "a STRING".into(),
        DataType::Binary => "a BINARY in hexadecimal".into(),
        DataType::List(_) => "an ARRAY".into(),
        DataType::Struct(_) => "a STRUCT".into(),
        DataType::Map(..) => "a MAP".into(),
        other => format!("a {other}"),
    }
}
