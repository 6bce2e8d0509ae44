//! Values as text that PostgreSQL reads, for `COPY` and for literals.

use std::fmt::Write;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimeUnit, TimestampMicrosecondType,
};
use chrono::Datelike;
use vatn_base::{Error, Result, quote_name};

use super::temporal::{DAY, calendar_date};
use super::{Codec, Kind};
use crate::Column;

fn time(micros: i64, out: &mut String) {
    let (seconds, micros) = (micros / 1_000_000, micros % 1_000_000);
    _ = write!(out, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if micros != 0 {
        _ = write!(out, ".{micros:06}");
    }
}

/// A date, with the time of day and the zone if it has them.
fn moment(days: i32, clock: Option<(i64, &str)>, out: &mut String) -> Result<()> {
    let date = calendar_date(days).ok_or_else(|| Error::data("a date is out of range"))?;
    let (is_ad, year) = date.year_ce();
    _ = write!(out, "{year:04}-{:02}-{:02}", date.month(), date.day());
    if let Some((micros, zone)) = clock {
        out.push(' ');
        time(micros, out);
        out.push_str(zone);
    }
    out.push_str(if is_ad { "" } else { " BC" });
    Ok(())
}

fn decimal(unscaled: i128, scale: u32, out: &mut String) {
    let (magnitude, unit) = (unscaled.unsigned_abs(), 10_u128.pow(scale));
    _ = write!(out, "{}{}", if unscaled < 0 { "-" } else { "" }, magnitude / unit);
    if scale > 0 {
        _ = write!(out, ".{:01$}", magnitude % unit, scale as usize);
    }
}

/// Appends a value that is not null.
pub(in crate::postgres) fn printed(
    kind: Kind,
    values: &dyn Array,
    row: usize,
    out: &mut String,
) -> Result<()> {
    match values.data_type() {
        DataType::Boolean => out.push_str(if values.as_boolean().value(row) { "true" } else { "false" }),
        DataType::Int32 => _ = write!(out, "{}", values.as_primitive::<Int32Type>().value(row)),
        DataType::Int64 => _ = write!(out, "{}", values.as_primitive::<Int64Type>().value(row)),
        DataType::Float32 => _ = write!(out, "{:?}", values.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => _ = write!(out, "{:?}", values.as_primitive::<Float64Type>().value(row)),
        DataType::Decimal128(_, scale @ 0..=38) => {
            // The session's locale has cents, whatever the database's has.
            let scale = if kind == Kind::Money { 2 } else { *scale as u32 };
            decimal(values.as_primitive::<Decimal128Type>().value(row), scale, out);
        }
        DataType::Date32 => moment(values.as_primitive::<Date32Type>().value(row), None, out)?,
        DataType::Time64(TimeUnit::Microsecond) => {
            time(values.as_primitive::<Time64MicrosecondType>().value(row), out)
        }
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            let micros = values.as_primitive::<TimestampMicrosecondType>().value(row);
            let clock = (micros.rem_euclid(DAY), if zone.is_some() { "+00" } else { "" });
            moment(micros.div_euclid(DAY) as i32, Some(clock), out)?;
        }
        DataType::Utf8 => out.push_str(values.as_string::<i32>().value(row)),
        DataType::Utf8View => out.push_str(values.as_string_view().value(row)),
        DataType::Binary => _ = write!(out, "\\x{}", hex::encode(values.as_binary::<i32>().value(row))),
        DataType::List(_) => {
            let (list, mut element) = (values.as_list::<i32>(), String::new());
            let (start, end) = (list.value_offsets()[row] as usize, list.value_offsets()[row + 1] as usize);
            out.push('{');
            for position in start..end {
                out.push_str(if position > start { "," } else { "" });
                if list.values().is_null(position) {
                    out.push_str("NULL");
                    continue;
                }
                element.clear();
                printed(kind, list.values(), position, &mut element)?;
                out.push('"');
                for c in element.chars() {
                    out.extend(matches!(c, '"' | '\\').then_some('\\'));
                    out.push(c);
                }
                out.push('"');
            }
            out.push('}');
        }
        other => return Err(Error::internal(format!("PostgreSQL's columns take no {other}"))),
    }
    Ok(())
}

/// Appends the rows in the text format of `COPY`.
pub(in crate::postgres) fn copy_text(
    columns: &[Column],
    rows: &RecordBatch,
    out: &mut Vec<u8>,
) -> Result<()> {
    let kinds: Vec<_> = columns.iter().map(|column| Codec::of(column).kind).collect();
    let mut text = String::new();
    for row in 0..rows.num_rows() {
        for (position, (values, kind)) in rows.columns().iter().zip(&kinds).enumerate() {
            out.extend((position > 0).then_some(b'\t'));
            if values.is_null(row) {
                out.extend_from_slice(b"\\N");
                continue;
            }
            let in_column = |error: Error| {
                error.context(format!("cannot write column {}", quote_name(&columns[position].name)))
            };
            text.clear();
            printed(*kind, values, row, &mut text).map_err(in_column)?;
            for byte in text.bytes() {
                match byte {
                    b'\\' => out.extend_from_slice(b"\\\\"),
                    b'\n' => out.extend_from_slice(b"\\n"),
                    b'\r' => out.extend_from_slice(b"\\r"),
                    b'\t' => out.extend_from_slice(b"\\t"),
                    0 => return Err(in_column(Error::data("PostgreSQL's text cannot hold a NUL character"))),
                    _ => out.push(byte),
                }
            }
        }
        out.push(b'\n');
    }
    Ok(())
}
