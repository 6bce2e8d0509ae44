//! A file's statistics in the log. Those that are read are loosened by as much as any writer may have cut them.

use arrow::compute::kernels::cast_utils::string_to_datetime;
use bytes::Bytes;
use chrono::{DateTime, Datelike, Utc};
use serde_json::Value as Json;
use vatn_table::{ColumnStats, DataFile, Field, Type, Value};

use super::actions::Add;
use super::shape::Shape;
use super::snapshot::Snapshot;

pub(super) const INDEXED_COLUMNS: &str = "delta.dataSkippingNumIndexedCols";
const DEFAULT_INDEXED: i64 = 32;
const DAY_SECONDS: i64 = 86_400;

/// The upper or the lower bound that a figure of the log gives.
fn bound(json: &Json, ty: &Type, is_upper: bool) -> Option<Value> {
    Some(match ty {
        Type::Int => Value::Long(i32::try_from(json.as_i64()?).ok()?.into()),
        Type::Long => Value::Long(json.as_i64()?),
        // Rounding twice may end one step away from the float that was printed.
        Type::Float => {
            let near = json.as_f64()? as f32;
            Value::double(f64::from(if is_upper { near.next_up() } else { near.next_down() }))
        }
        Type::Double => Value::double(json.as_f64()?),
        // Some writers pass it through a double.
        Type::Decimal { precision, scale } => {
            let near = json.as_f64()? * 10_f64.powi(i32::from(*scale));
            let (slack, most) = (near.abs() * 1e-12, 10_i128.pow(u32::from(*precision)) - 1);
            let far = if is_upper { (near + slack).ceil() } else { (near - slack).floor() };
            Value::Decimal((far as i128).clamp(-most, most))
        }
        Type::Date => {
            Value::Long(string_to_datetime(&Utc, json.as_str()?).ok()?.timestamp().div_euclid(DAY_SECONDS))
        }
        // It is cut to the millisecond, and older versions of Spark cut a zone's offset to the minute.
        Type::Timestamp { zoned, .. } => {
            let text = json.as_str()?;
            let micros = string_to_datetime(&Utc, text).ok()?.timestamp_micros();
            let slack = if *zoned && !text.ends_with('Z') { 60_000_000 } else { 0 };
            Value::Long(if is_upper { micros + 999 + slack } else { micros - slack })
        }
        // It may be only the start of the text, and may end in a mark that was meant to be above all others.
        Type::String if is_upper => {
            let start = json.as_str()?.trim_end_matches(['\u{7f}', '\u{fffd}']);
            Value::Text(format!("{start}{0}{0}", char::MAX))
        }
        // A cut through a pair of surrogates leaves one of these.
        Type::String => Value::Text(json.as_str()?.trim_end_matches(['?', '\u{fffd}']).to_owned()),
        _ => return None,
    })
}

struct Reading<'a> {
    shape: &'a Shape,
    rows: Option<i64>,
    has_vector: bool,
    columns: Vec<ColumnStats>,
}

impl Reading<'_> {
    fn level(&mut self, fields: &[Field], figures: [&Json; 3]) {
        for field in fields {
            let [lower, upper, nulls] = figures.map(|level| &level[field.name.as_str()]);
            if let Type::Struct(children) = &field.ty {
                self.level(children, [lower, upper, nulls]);
            }
            if !field.ty.is_primitive()
                || field.ty == Type::Binary
                || self.shape.layout.partition_by.contains(&field.id)
            {
                continue;
            }
            // The digits that were printed for a float are not those of the double that it has become.
            let is_sound = field.ty != Type::Double || !self.shape.widened.contains(&field.id);
            let bytes = |json: &Json, is_upper: bool| {
                let value = bound(json, &field.ty, is_upper).filter(|_| is_sound)?;
                Some(Bytes::from(value.to_bytes(&field.ty)))
            };
            // With deleted rows, only none and all mean anything.
            let means_something =
                |nulls: &i64| *nulls == 0 || Some(*nulls) == self.rows || *nulls > 0 && !self.has_vector;
            let (nulls, lower, upper) =
                (nulls.as_i64().filter(means_something), bytes(lower, false), bytes(upper, true));
            if nulls.is_some() || lower.is_some() || upper.is_some() {
                self.columns.push(ColumnStats {
                    id: field.id,
                    values: self.rows,
                    nulls,
                    lower,
                    upper,
                    ..ColumnStats::default()
                });
            }
        }
    }
}

/// The file's rows, with the deleted ones, and its columns' figures. Statistics that make no sense count as none.
pub(super) fn read(shape: &Shape, file: &Add) -> (Option<u64>, Vec<ColumnStats>) {
    let text = file.stats.as_deref().or(file.parsed_stats.as_deref().map(|parsed| parsed.get()));
    let stats: Json = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let rows = stats["numRecords"].as_i64().filter(|rows| *rows >= 0);
    let mut reading =
        Reading { shape, rows, has_vector: file.deletion_vector.is_some(), columns: Vec::new() };
    reading.level(&shape.layout.stored, [&stats["minValues"], &stats["maxValues"], &stats["nullCount"]]);
    (rows.map(|rows| rows as u64), reading.columns)
}

/// A bound as JSON, if the log has a form for it. A decimal keeps all its digits.
fn spell(column: &ColumnStats, ty: &Type, is_upper: bool) -> Option<String> {
    let bytes = if is_upper { &column.upper } else { &column.lower };
    let value = Value::from_bytes(bytes.as_deref()?, ty)?;
    let time = |time: DateTime<Utc>, pattern: &str| {
        (1..=9999).contains(&time.year()).then(|| format!("\"{}\"", time.format(pattern)))
    };
    match (&value, ty) {
        (Value::Long(days), Type::Date) => {
            time(DateTime::from_timestamp(days.checked_mul(DAY_SECONDS)?, 0)?, "%Y-%m-%d")
        }
        (Value::Long(micros), Type::Timestamp { zoned, .. }) => {
            let millis = micros.checked_add(if is_upper { 999 } else { 0 })?.div_euclid(1_000);
            let pattern = if *zoned { "%Y-%m-%dT%H:%M:%S%.3fZ" } else { "%Y-%m-%dT%H:%M:%S%.3f" };
            time(DateTime::from_timestamp_millis(millis)?, pattern)
        }
        (Value::Long(number), _) => Some(number.to_string()),
        (Value::Decimal(_), _) => Some(value.to_text(ty)),
        // To Spark, NaN is the greatest number.
        (Value::Double(bits), _) if column.nans == Some(0) => {
            serde_json::Number::from_f64(f64::from_bits(*bits)).map(|number| number.to_string())
        }
        (Value::Text(text), _) => Some(Json::from(text.as_str()).to_string()),
        _ => None,
    }
}

/// An object in the shape of the fields, of the figures that they have.
fn object(fields: &[Field], figure: &dyn Fn(&Field) -> Option<String>) -> Option<String> {
    let pair = |field: &Field| {
        let value = match &field.ty {
            Type::Struct(children) => object(children, figure),
            _ => figure(field),
        };
        Some(format!("{}:{}", Json::from(field.name.as_str()), value?))
    };
    let pairs: Vec<_> = fields.iter().filter_map(pair).collect();
    (!pairs.is_empty()).then(|| format!("{{{}}}", pairs.join(",")))
}

/// The statistics of a file that vatn has written.
pub(super) fn write(snapshot: &Snapshot, shape: &Shape, file: &DataFile) -> String {
    let names_some = snapshot.protocol.has("clustering")
        || snapshot.metadata.setting("delta.dataSkippingStatsColumns").is_some();
    let most = usize::try_from(snapshot.metadata.number(INDEXED_COLUMNS).unwrap_or(DEFAULT_INDEXED));
    let held = shape.layout.stored.iter().filter(|field| !shape.layout.partition_by.contains(&field.id));
    let fields: Vec<_> =
        held.take(most.ok().filter(|_| !names_some).unwrap_or(usize::MAX)).cloned().collect();
    let of = |figure: &dyn Fn(&ColumnStats, &Type) -> Option<String>| {
        let leaf =
            |field: &Field| figure(file.column(field.id).filter(|_| field.ty.is_primitive())?, &field.ty);
        object(&fields, &leaf).unwrap_or_else(|| "{}".to_owned())
    };
    let lower = of(&|column: &ColumnStats, ty: &Type| spell(column, ty, false));
    let upper = of(&|column: &ColumnStats, ty: &Type| spell(column, ty, true));
    let nulls = of(&|column: &ColumnStats, _: &Type| column.nulls.map(|nulls| nulls.to_string()));
    format!(r#"{{"numRecords":{},"minValues":{lower},"maxValues":{upper},"nullCount":{nulls}}}"#, file.rows)
}
