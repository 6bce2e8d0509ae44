//! SQLite's rows as Arrow batches. A value that is not of its column's type is an error, never a guess.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, Decimal128Builder, Float64Builder, Int64Builder, RecordBatch,
    RecordBatchOptions, StringViewBuilder,
};
use arrow::datatypes::{DataType, SchemaRef};
use sqlx::sqlite::{SqliteRow, SqliteValueRef};
use sqlx::{Decode, Row, Sqlite, TypeInfo, ValueRef};
use vatn_base::{Error, Result};
use vatn_table::Type;

use super::describe::ANYTHING;
use super::failure;
use crate::{BATCH_BYTES, BATCH_ROWS, Column, arrow_schema};

pub(super) const WAY_OUT: &str =
    "mend the value in SQLite, or give the catalog 'all-text' = 'true' and CAST the column";
/// The seconds since 1970 of the years 0 to 9999. A count of milliseconds is far beyond them.
const SECONDS: std::ops::RangeInclusive<i64> = -62_167_219_200..=253_402_300_799;

#[derive(Clone, Copy)]
enum Stored<'a> {
    Integer(i64),
    Real(f64),
    Text(&'a [u8]),
    Blob(&'a [u8]),
}

impl<'a> Stored<'a> {
    fn of(value: SqliteValueRef<'a>) -> Option<Self> {
        if value.is_null() {
            return None;
        }
        let class = value.type_info().into_owned();
        // None of these can fail.
        match class.name() {
            "INTEGER" => Decode::<Sqlite>::decode(value).map(Self::Integer),
            "REAL" => Decode::<Sqlite>::decode(value).map(Self::Real),
            "TEXT" => Decode::<Sqlite>::decode(value).map(Self::Text),
            _ => Decode::<Sqlite>::decode(value).map(Self::Blob),
        }
        .ok()
    }
}

enum Builder {
    Long(Int64Builder),
    Double(Float64Builder),
    Boolean(BooleanBuilder),
    Binary(BinaryBuilder),
    Sum(Decimal128Builder),
    /// Also for dates, instants and decimals, which are parsed a batch at a time.
    Text(StringViewBuilder),
}

fn sum_of_halves(text: &[u8]) -> Option<i128> {
    let (high, low) = str::from_utf8(text).ok()?.split_once(' ')?;
    Some((high.parse::<i128>().ok()? << 32) + low.parse::<i128>().ok()?)
}

/// Appends the text from which the column's value is parsed, unless the value is of the wrong class.
fn append_text(texts: &mut StringViewBuilder, column: &Column, value: Stored) -> Option<()> {
    let takes_anything = column.code & ANYTHING != 0;
    let takes_numbers = takes_anything || matches!(column.ty, Type::Decimal { .. });
    let starts_as_date = |text: &[u8]| matches!(text, [_, _, _, _, b'-', _, _, b'-', _, _, ..]);
    match (&column.ty, value) {
        (_, Stored::Integer(number)) if takes_numbers => texts.append_value(number.to_string()),
        (Type::String, Stored::Real(number)) if takes_numbers => texts.append_value(format!("{number:?}")),
        (_, Stored::Real(number)) if takes_numbers => texts.append_value(number.to_string()),
        (_, Stored::Blob(bytes)) if takes_anything => texts.append_value(str::from_utf8(bytes).ok()?),
        (Type::String, Stored::Text(text)) => texts.append_value(str::from_utf8(text).ok()?),
        (Type::Date, Stored::Text(text)) if text.len() == 10 && starts_as_date(text) => {
            texts.append_value(str::from_utf8(text).ok()?);
        }
        (Type::Timestamp { .. }, Stored::Text(text)) if starts_as_date(text) => match str::from_utf8(text)
            .ok()?
        {
            minute if minute.len() == "2025-01-01 00:00".len() => texts.append_value(format!("{minute}:00")),
            text => texts.append_value(text),
        },
        (Type::Timestamp { .. }, Stored::Integer(seconds)) if SECONDS.contains(&seconds) => {
            texts.append_value(chrono::DateTime::from_timestamp(seconds, 0)?.to_rfc3339());
        }
        _ => return None,
    }
    Some(())
}

impl Builder {
    fn new(column: &Column) -> Self {
        match column.ty {
            Type::Long => Self::Long(Int64Builder::new()),
            Type::Double => Self::Double(Float64Builder::new()),
            Type::Boolean => Self::Boolean(BooleanBuilder::new()),
            Type::Binary => Self::Binary(BinaryBuilder::new()),
            Type::Decimal { .. } if column.source_type.is_empty() => {
                Self::Sum(Decimal128Builder::new().with_data_type(DataType::Decimal128(38, 0)))
            }
            _ => Self::Text(StringViewBuilder::new()),
        }
    }

    fn append(&mut self, column: &Column, value: Option<Stored>) -> Option<()> {
        match (self, value) {
            (Self::Long(values), None) => values.append_null(),
            (Self::Double(values), None) => values.append_null(),
            (Self::Boolean(values), None) => values.append_null(),
            (Self::Binary(values), None) => values.append_null(),
            (Self::Sum(values), None) => values.append_null(),
            (Self::Text(values), None) => values.append_null(),
            (Self::Long(values), Some(Stored::Integer(number))) => values.append_value(number),
            (Self::Double(values), Some(Stored::Integer(number))) => values.append_value(number as f64),
            (Self::Double(values), Some(Stored::Real(number))) => values.append_value(number),
            (Self::Boolean(values), Some(Stored::Integer(flag @ 0..=1))) => values.append_value(flag == 1),
            (Self::Binary(values), Some(Stored::Blob(bytes))) => values.append_value(bytes),
            (Self::Sum(values), Some(Stored::Text(text))) => values.append_value(sum_of_halves(text)?),
            (Self::Text(values), Some(value)) => append_text(values, column, value)?,
            _ => return None,
        }
        Some(())
    }

    fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Long(values) => Arc::new(values.finish()),
            Self::Double(values) => Arc::new(values.finish()),
            Self::Boolean(values) => Arc::new(values.finish()),
            Self::Binary(values) => Arc::new(values.finish()),
            Self::Sum(values) => Arc::new(values.finish()),
            Self::Text(values) => Arc::new(values.finish()),
        }
    }
}

/// It does not quote the value, which a pipe may have been told to keep out of the lake.
fn misfit(column: &Column, what: &str) -> Error {
    Error::data(format!("column {} holds a value that is not of its type", column.name))
        .because(format!("{what} cannot be read as {}", column.ty))
        .with_hint(WAY_OUT)
}

pub(super) struct Decoder<'a> {
    columns: &'a [Column],
    schema: SchemaRef,
    builders: Vec<Builder>,
    rows: usize,
    bytes: usize,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(columns: &'a [Column]) -> Result<Self> {
        let builders = columns.iter().map(Builder::new).collect();
        Ok(Self { columns, schema: arrow_schema(columns)?, builders, rows: 0, bytes: 0 })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// Tells whether the batch is now full.
    pub(super) fn push(&mut self, row: &SqliteRow) -> Result<bool> {
        for (at, (column, builder)) in self.columns.iter().zip(&mut self.builders).enumerate() {
            let value = Stored::of(row.try_get_raw(at).map_err(failure)?);
            if let Some(Stored::Text(bytes) | Stored::Blob(bytes)) = value {
                self.bytes += bytes.len();
            }
            builder.append(column, value).ok_or_else(|| {
                let what = match value {
                    Some(Stored::Integer(_)) => "an integer",
                    Some(Stored::Real(_)) => "a real number",
                    Some(Stored::Text(_)) => "a text",
                    _ => "a blob",
                };
                misfit(column, what)
            })?;
        }
        self.rows += 1;
        Ok(self.rows == BATCH_ROWS || self.bytes >= BATCH_BYTES)
    }

    pub(super) fn finish(&mut self) -> Result<RecordBatch> {
        let mut arrays = Vec::new();
        for ((column, field), builder) in
            self.columns.iter().zip(self.schema.fields()).zip(&mut self.builders)
        {
            let stored = builder.finish();
            let parsed = arrow::compute::cast(&stored, field.data_type()).ok();
            let whole = parsed.filter(|parsed| parsed.null_count() == stored.null_count());
            arrays.push(whole.ok_or_else(|| misfit(column, "one of its values"))?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        (self.rows, self.bytes) = (0, 0);
        RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)
            .map_err(|e| Error::internal("SQLite's rows do not make a batch").because(e))
    }
}
