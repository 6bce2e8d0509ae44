//! MySQL's values to Arrow, whether they come from a query or from the binlog.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder, Float32Builder,
    Float64Builder, Int32Builder, Int64Builder, RecordBatch, RecordBatchOptions, StringViewBuilder,
    TimestampMicrosecondBuilder,
};
use arrow::datatypes::SchemaRef;
use chrono::NaiveDate;
use vatn_base::{Error, Result, quote_name};
use vatn_table::Type;

use super::kind::{IN_KEY, Kind};
use crate::{Column, ZONE, arrow_schema};

pub(super) const SECOND: i64 = 1_000_000;
pub(super) const DAY: i64 = 86_400 * SECOND;
/// 0000-01-01, which no date that is kept can be. It stands for the zero date in a key, where null cannot.
pub(super) const ZERO_DAY: i64 = -719_528;
/// In extended WKB, the bit of a geometry's type that says that an SRID follows.
pub(super) const HAS_SRID: u32 = 0x2000_0000;

#[derive(Debug, Clone, Copy)]
pub(super) enum Cell<'a> {
    Null,
    Integer(i128),
    Float(f64),
    /// Text in UTF-8, a decimal's digits, or bytes.
    Bytes(&'a [u8]),
    /// It need not be in the calendar. `time` is in microseconds, as are the next two.
    Moment {
        year: u32,
        month: u32,
        day: u32,
        time: i64,
    },
    /// Since 1970. Zero is the zero date.
    Instant(i64),
    Span(i64),
}

pub(super) fn microseconds(hours: i64, minutes: i64, seconds: i64, fraction: i64) -> i64 {
    ((hours * 60 + minutes) * 60 + seconds) * SECOND + fraction
}

/// Writes a `TIME` as MySQL does, with so many digits after the seconds.
pub(super) fn write_span(out: &mut Vec<u8>, span: i64, digits: u8) {
    let (sign, seconds, fraction) =
        (if span < 0 { "-" } else { "" }, span.abs() / SECOND, span.abs() % SECOND);
    let _ = write!(out, "{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if digits > 0 {
        let _ = write!(out, ".{fraction:06}");
        out.truncate(out.len() - usize::from(6_u8.saturating_sub(digits)));
    }
}

enum Values {
    Boolean(BooleanBuilder),
    Int(Int32Builder),
    Long(Int64Builder),
    Float(Float32Builder),
    Double(Float64Builder),
    /// With the scale, and the least unscaled value that is too large.
    Decimal(Decimal128Builder, u8, u128),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
    Text(StringViewBuilder),
    Binary(BinaryBuilder),
}

macro_rules! each {
    ($values:expr, $builder:ident => $body:expr) => {
        match $values {
            Values::Boolean($builder) => $body,
            Values::Int($builder) => $body,
            Values::Long($builder) => $body,
            Values::Float($builder) => $body,
            Values::Double($builder) => $body,
            Values::Decimal($builder, ..) => $body,
            Values::Date($builder) => $body,
            Values::Timestamp($builder) => $body,
            Values::Text($builder) => $body,
            Values::Binary($builder) => $body,
        }
    };
}

struct ColumnBuilder {
    kind: Kind,
    is_key: bool,
    values: Values,
    scratch: Vec<u8>,
}

impl ColumnBuilder {
    fn new(column: &Column) -> Result<Self> {
        let ty = column.ty.query_type(ZONE)?;
        let values = match column.ty {
            Type::Boolean => Values::Boolean(BooleanBuilder::with_capacity(0)),
            Type::Int => Values::Int(Int32Builder::with_capacity(0)),
            Type::Long => Values::Long(Int64Builder::with_capacity(0)),
            Type::Float => Values::Float(Float32Builder::with_capacity(0)),
            Type::Double => Values::Double(Float64Builder::with_capacity(0)),
            Type::Decimal { precision, scale } => Values::Decimal(
                Decimal128Builder::with_capacity(0).with_data_type(ty),
                scale,
                10_u128.pow(precision.into()),
            ),
            Type::Date => Values::Date(Date32Builder::with_capacity(0)),
            Type::Timestamp { .. } => {
                Values::Timestamp(TimestampMicrosecondBuilder::with_capacity(0).with_data_type(ty))
            }
            Type::String => Values::Text(StringViewBuilder::with_capacity(0)),
            _ => Values::Binary(BinaryBuilder::with_capacity(0, 0)),
        };
        Ok(Self { kind: Kind::of(column), is_key: column.code & IN_KEY != 0, values, scratch: Vec::new() })
    }

    /// Gives `None` if the cell is not a value of the column.
    fn push(&mut self, cell: Cell<'_>) -> Option<()> {
        match (&mut self.values, cell) {
            (values, Cell::Null) => each!(values, builder => builder.append_null()),
            (Values::Boolean(builder), Cell::Integer(bit @ (0 | 1))) => builder.append_value(bit == 1),
            (Values::Int(builder), Cell::Integer(value)) => builder.append_value(value.try_into().ok()?),
            (Values::Long(builder), Cell::Integer(value)) => builder.append_value(value.try_into().ok()?),
            (Values::Float(builder), Cell::Float(value)) => builder.append_value(value as f32),
            (Values::Double(builder), Cell::Float(value)) => builder.append_value(value),
            (Values::Decimal(builder, 0, _), Cell::Integer(value)) => builder.append_value(value),
            (Values::Decimal(builder, scale, limit), Cell::Bytes(digits)) => {
                builder.append_value(unscaled(digits, *scale).filter(|value| value.unsigned_abs() < *limit)?);
            }
            (Values::Date(builder), Cell::Moment { time: 0, .. }) => {
                builder.append_option(instant(cell, &self.kind, self.is_key)?.map(|at| (at / DAY) as i32));
            }
            (Values::Timestamp(builder), _) => builder.append_option(instant(cell, &self.kind, self.is_key)?),
            (Values::Text(builder), Cell::Span(span)) => {
                let Kind::Time(digits) = self.kind else { return None };
                self.scratch.clear();
                write_span(&mut self.scratch, span, digits);
                builder.append_value(str::from_utf8(&self.scratch).ok()?);
            }
            (Values::Text(builder), Cell::Bytes(mut text)) => {
                // ZEROFILL pads a query's decimals, and not the binlog's.
                while let (Kind::Decimal { .. }, [b'0', b'0'..=b'9', ..]) = (&self.kind, text) {
                    text = &text[1..];
                }
                match str::from_utf8(text) {
                    Ok(text) => builder.append_value(text),
                    Err(_) => builder.append_value(String::from_utf8_lossy(text)),
                }
            }
            (Values::Binary(builder), Cell::Bytes(stored)) if self.kind == Kind::Geometry => {
                builder.append_value(extended_wkb(stored, &mut self.scratch)?);
            }
            (Values::Binary(builder), Cell::Bytes(bytes)) => builder.append_value(bytes),
            _ => return None,
        }
        Some(())
    }
}

fn unscaled(text: &[u8], scale: u8) -> Option<i128> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let fraction = digits.iter().position(|c| *c == b'.').map_or(0, |point| digits.len() - point - 1);
    let mut value = 0_i128;
    for digit in digits.iter().filter(|c| **c != b'.') {
        value = value.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())?;
    }
    let value = value.checked_mul(10_i128.pow(usize::from(scale).checked_sub(fraction)? as u32))?;
    Some(if digits.len() < text.len() { -value } else { value })
}

/// Microseconds since 1970. A date that is not in the calendar is null, which in a key it may not be.
fn instant(cell: Cell<'_>, kind: &Kind, is_key: bool) -> Option<Option<i64>> {
    match cell {
        Cell::Instant(0) | Cell::Moment { year: 0, month: 0, day: 0, time: 0 } => {
            Some(is_key.then_some(if matches!(kind, Kind::Timestamp(_)) { 0 } else { ZERO_DAY * DAY }))
        }
        Cell::Instant(at) => Some(Some(at)),
        // MySQL's year 0 is not the calendar's: it has no leap day.
        Cell::Moment { year, month, day, time } => {
            match NaiveDate::from_ymd_opt(year as i32, month, day).filter(|_| year > 0) {
                Some(date) => Some(Some(i64::from(date.to_epoch_days()) * DAY + time)),
                None => (!is_key).then_some(None),
            }
        }
        _ => None,
    }
}

/// MySQL stores an SRID, and then little-endian WKB.
fn extended_wkb<'a>(stored: &'a [u8], out: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    // What a NOT NULL column has in the rows from before it was added.
    let Some((srid, wkb)) = stored.split_first_chunk::<4>() else {
        return stored.is_empty().then_some(stored);
    };
    if *srid == [0; 4] {
        return Some(wkb);
    }
    let (shape, rest) = wkb.strip_prefix(&[1])?.split_first_chunk::<4>()?;
    out.clear();
    for part in [&[1][..], &(u32::from_le_bytes(*shape) | HAS_SRID).to_le_bytes(), srid, rest] {
        out.extend_from_slice(part);
    }
    Some(out)
}

pub(super) struct BatchBuilder {
    schema: SchemaRef,
    columns: Vec<ColumnBuilder>,
    pub rows: usize,
}

impl BatchBuilder {
    pub fn new(columns: &[Column]) -> Result<Self> {
        let builders = columns.iter().map(ColumnBuilder::new).collect::<Result<_>>()?;
        Ok(Self { schema: arrow_schema(columns)?, columns: builders, rows: 0 })
    }

    /// The caller gives each column a cell, and then counts the row.
    pub fn push(&mut self, column: usize, cell: Cell<'_>) -> Result<()> {
        self.columns[column].push(cell).ok_or_else(|| self.misfit(column, cell))
    }

    #[cold]
    fn misfit(&self, column: usize, cell: Cell<'_>) -> Error {
        let (name, builder) = (quote_name(self.schema.field(column).name()), &self.columns[column]);
        match (cell, &builder.values) {
            (Cell::Moment { .. }, Values::Date(_) | Values::Timestamp(_)) if builder.is_key => {
                Error::data(format!("the key column {name} holds a date that is not in the calendar"))
                    .with_hint("mend the row in MySQL: only the date 0000-00-00 has a stand-in in a key")
            }
            (Cell::Bytes(_), Values::Decimal(..)) => {
                Error::data(format!("a value of {name} does not fit {}", builder.kind.ty()))
            }
            _ => Error::data(format!("MySQL gave a value for {name} that is not of type {}", builder.kind))
                .with_hint("if the column has just been altered, try again"),
        }
    }

    pub fn finish(&mut self) -> Result<RecordBatch> {
        let finish = |column: &mut ColumnBuilder| -> ArrayRef {
            each!(&mut column.values, builder => Arc::new(builder.finish()))
        };
        let options = RecordBatchOptions::new().with_row_count(Some(std::mem::take(&mut self.rows)));
        let columns = self.columns.iter_mut().map(finish).collect();
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
            .map_err(|error| Error::internal("cannot make a batch of MySQL's rows").because(error))
    }
}
