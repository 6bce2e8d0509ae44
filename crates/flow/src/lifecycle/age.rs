//! How old a file's rows are, from its partition alone, or else from its bounds.
//!
//! Every answer errs towards young: it is an instant that all of the file's rows are from before.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Datelike, Days, Months, NaiveDate, NaiveDateTime, TimeDelta, TimeZone};
use chrono_tz::Tz;
use vatn_base::{Error, Result, same_name};
use vatn_engine::extend::parse_name;
use vatn_table::lifecycle::{TIME_COLUMN, TIME_ZONE};
use vatn_table::{DataFile, Field, FieldId, TableMetadata, Transform, Type, Value};

/// Columns of text or numbers that are taken for times without being named.
const USUAL_NAMES: [&str; 6] = ["dt", "ds", "pt", "day", "date", "month"];
/// The forms of such values, with a letter for each digit. Each sorts as its times do.
const FORMS: [&str; 8] = [
    "yyyy-mm-dd",
    "yyyymmdd",
    "yyyy/mm/dd",
    "yyyy-mm",
    "yyyymm",
    "yyyy-mm-dd-hh",
    "yyyy-mm-dd hh",
    "yyyymmddhh",
];

/// How old rows must be for a rule.
#[derive(Debug, Clone, Copy)]
pub(super) enum Age {
    Milliseconds(i64),
    /// Of the calendar.
    Months(u32),
}

impl Age {
    /// It needs its unit, since `30` would otherwise drop all but half a minute of rows.
    pub(super) fn parse(what: &str, text: &str) -> Result<Self> {
        let read = || {
            let text = text.trim();
            let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
            let months_each: u32 = match unit.to_ascii_lowercase().as_str() {
                "month" | "months" => 1,
                "year" | "years" => 12,
                // `120m` may be meant as months.
                "m" => return None,
                _ => {
                    let span =
                        vatn_base::parse_span(text).filter(|span| *span >= Duration::from_secs(3600))?;
                    return Some(Self::Milliseconds(span.as_millis() as i64));
                }
            };
            let months = number.trim().parse::<u32>().ok()?.checked_mul(months_each)?;
            (1..=1200).contains(&months).then_some(Self::Months(months))
        };
        read().ok_or_else(|| {
            Error::invalid(format!("'{text}' cannot be {what}"))
                .with_hint("give an hour to 100 years, in hours, days, weeks, or whole months or years, such as '30 days'")
        })
    }
}

/// The column that gives a table's rows their age.
#[derive(Debug, Clone)]
pub(crate) struct Clock {
    metadata: Arc<TableMetadata>,
    pub(crate) column: FieldId,
    pub(crate) ty: Type,
    /// Of dates and times that have none.
    zone: Tz,
}

fn tells_time(transform: &Transform, ty: &Type) -> bool {
    match transform {
        Transform::Identity => {
            matches!(ty, Type::Date | Type::Timestamp { .. } | Type::String | Type::Int | Type::Long)
        }
        other => matches!(other, Transform::Year | Transform::Month | Transform::Day | Transform::Hour),
    }
}

/// The end of the month, day or hour that a text names, and its form.
fn end_of_text(text: &str) -> Option<(NaiveDateTime, &'static str)> {
    let fits = |(letter, found): (u8, u8)| {
        if letter.is_ascii_lowercase() { found.is_ascii_digit() } else { letter == found }
    };
    let form = FORMS
        .into_iter()
        .find(|form| form.len() == text.len() && form.bytes().zip(text.bytes()).all(fits))?;
    let part = |letters: &str| text[form.find(letters)?..][..letters.len()].parse::<u32>().ok();
    // A number such as 250131 is a day of 2025 and not a month of 2501, and 010125 is nothing that can be told.
    let year = part("yyyy").filter(|year| (1900..2200).contains(year))?;
    let start = NaiveDate::from_ymd_opt(year as i32, part("mm")?, part("dd").unwrap_or(1))?;
    let start = start.and_hms_opt(part("hh").unwrap_or(0), 0, 0)?;
    let end = match (part("dd"), part("hh")) {
        (_, Some(_)) => start.checked_add_signed(TimeDelta::hours(1)),
        (Some(_), _) => start.checked_add_days(Days::new(1)),
        _ => start.checked_add_months(Months::new(1)),
    };
    Some((end?, form))
}

fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Text(text) => Some(text.clone()),
        Value::Long(number) => Some(number.to_string()),
        _ => None,
    }
}

impl Clock {
    pub(crate) fn of(metadata: &Arc<TableMetadata>) -> Result<Self> {
        let (schema, properties) = (metadata.schema(), &metadata.properties);
        let zone = properties.get(TIME_ZONE).map_or(Ok(Tz::UTC), |name| {
            name.trim().parse().map_err(|_| {
                Error::invalid(format!("'{name}' cannot be the table property {TIME_ZONE}"))
                    .with_hint("give a zone's name, such as Asia/Shanghai")
            })
        })?;
        let mut usable: Vec<&Field> = Vec::new();
        for field in &metadata.spec().fields {
            let source =
                schema.field(field.source_id).filter(|source| tells_time(&field.transform, &source.ty));
            usable.extend(source.filter(|source| !usable.contains(source)));
        }
        let partition = "partition it by a time, as with ALTER TABLE … ADD PARTITION FIELD days(column)";
        if let Some(name) = properties.get(TIME_COLUMN) {
            let named = parse_name(name).and_then(|path| schema.resolve(&path));
            let named =
                named.map_err(|e| e.context(format!("the table property {TIME_COLUMN} names no column")))?;
            usable.retain(|field| field.id == named.id);
            if usable.is_empty() {
                return Err(Error::invalid(format!(
                    "the column {name} gives the table's partitions no time"
                ))
                .with_hint(partition));
            }
        } else {
            let is_usual = |field: &Field| USUAL_NAMES.iter().any(|name| same_name(name, &field.name));
            usable.retain(|field| matches!(field.ty, Type::Date | Type::Timestamp { .. }) || is_usual(field));
        }
        match usable[..] {
            [field] => Ok(Self { metadata: metadata.clone(), column: field.id, ty: field.ty.clone(), zone }),
            [] => Err(Error::invalid("the table is not partitioned by a time").with_hint(format!(
                "{partition}; if a partition column holds days as text or numbers, name it in {TIME_COLUMN}"
            ))),
            [first, second, ..] => Err(Error::invalid(format!(
                "both {} and {} could give the rows' age",
                first.name, second.name
            ))
            .with_hint(format!("name one in the table property {TIME_COLUMN}"))),
        }
    }

    pub(super) fn column_name(&self) -> Option<String> {
        self.metadata.schema().name_of(self.column)
    }

    /// The last instant at which the zone's clocks come to a time, or else the first after they have skipped it.
    fn instant(&self, local: NaiveDateTime) -> Option<i64> {
        let later = (0..=24).filter_map(|hours| local.checked_add_signed(TimeDelta::hours(hours)));
        later
            .filter_map(|local| self.zone.from_local_datetime(&local).latest())
            .map(|time| time.timestamp_millis())
            .next()
    }

    pub(crate) fn end_of_value(&self, transform: &Transform, value: &Value) -> Option<i64> {
        if !matches!(self.ty, Type::Date | Type::Timestamp { .. }) {
            return self.instant(end_of_text(&as_text(value)?)?.0);
        }
        let Value::Long(number) = *value else { return None };
        let (next, epoch) = (number.checked_add(1)?, DateTime::UNIX_EPOCH.naive_utc());
        let after_months = |months: i64| match u32::try_from(months.unsigned_abs()).ok().map(Months::new)? {
            span if months < 0 => epoch.checked_sub_months(span),
            span => epoch.checked_add_months(span),
        };
        let end = match (transform, &self.ty) {
            (Transform::Year, _) => after_months(next.checked_mul(12)?),
            (Transform::Month, _) => after_months(next),
            (Transform::Hour, _) => epoch.checked_add_signed(TimeDelta::try_hours(next)?),
            (Transform::Identity, Type::Timestamp { nanos, .. }) => {
                let ms = number.div_euclid(if *nanos { 1_000_000 } else { 1_000 }) + 1;
                epoch.checked_add_signed(TimeDelta::try_milliseconds(ms)?)
            }
            _ => epoch.checked_add_signed(TimeDelta::try_days(next)?),
        }?;
        match self.ty {
            Type::Timestamp { zoned: true, .. } => Some(end.and_utc().timestamp_millis()),
            _ => self.instant(end),
        }
    }

    /// When all rows from before `end_ms` are `age` old.
    pub(super) fn after(&self, end_ms: i64, age: Age) -> i64 {
        let after_months = |months: u32| {
            let end = DateTime::from_timestamp_millis(end_ms)?.with_timezone(&self.zone).naive_local();
            let due = end.checked_add_months(Months::new(months))?;
            // A month that lacks the day must be over.
            self.instant(if due.day() == end.day() {
                due
            } else {
                due.date().succ_opt()?.and_hms_opt(0, 0, 0)?
            })
        };
        match age {
            Age::Milliseconds(ms) => end_ms.saturating_add(ms),
            // chrono cannot show the very ends of its range in a zone.
            Age::Months(_) if end_ms.unsigned_abs() > 1 << 52 => i64::MAX,
            Age::Months(months) => after_months(months).unwrap_or(i64::MAX),
        }
    }

    /// For a file from before the table was partitioned by the column.
    fn end_of_bounds(&self, file: &DataFile) -> Option<i64> {
        let stats = file.column(self.column).filter(|stats| stats.nulls == Some(0))?;
        let [lower, upper] =
            [&stats.lower, &stats.upper].map(|bound| Value::from_bytes(bound.as_ref()?, &self.ty));
        let form = |value: &Option<Value>| Some(end_of_text(&as_text(value.as_ref()?)?)?.1);
        let is_ordered =
            matches!(self.ty, Type::Date | Type::Timestamp { .. }) || form(&lower) == form(&upper);
        self.end_of_value(&Transform::Identity, &upper.filter(|_| is_ordered)?)
    }

    /// An instant that all of a file's rows are from before, if there is one.
    pub(super) fn end_of(&self, file: &DataFile) -> Option<i64> {
        let fields = self.metadata.spec_by_id(file.spec_id).ok()?.fields.iter().zip(&file.partition);
        let mut timed = fields
            .filter(|(field, _)| field.source_id == self.column && tells_time(&field.transform, &self.ty))
            .peekable();
        if timed.peek().is_none() {
            return self.end_of_bounds(file);
        }
        timed.filter_map(|(field, value)| self.end_of_value(&field.transform, value.as_ref()?)).min()
    }
}
