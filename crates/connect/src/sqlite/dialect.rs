//! SQLite's SQL, where it has vatn's meaning.
//!
//! A column may hold a value of any type, which SQLite compares without a word and vatn refuses to read. So each
//! operand checks its value's type, and raises an error too.

use arrow::temporal_conversions::date32_to_datetime;
use chrono::Datelike;
use datafusion::scalar::ScalarValue;
use vatn_base::Error;
use vatn_table::Type;

use super::decode::WAY_OUT;
use super::describe::{ANYTHING, ENFORCED, STRANGE_COLLATION, WIDE};
use crate::{Column, Dialect, Purpose, TableName};

/// A query cannot raise an error but through a function, and that for a bad JSON path quotes the path.
const RAISED: &str = "misfit in ";

pub(super) struct Spelling;

fn text(text: &str) -> Option<String> {
    (!text.contains('\0')).then(|| format!("'{}'", text.replace('\'', "''")))
}

/// The error that an operand raised, if `message` is its.
pub(super) fn raised(message: &str) -> Option<Error> {
    let (_, column) = message.strip_prefix("bad JSON path")?.split_once(RAISED)?;
    let column = column.strip_suffix('\'')?.replace("''", "'");
    Some(Error::data(format!("column {column} holds a value that is not of its type")).with_hint(WAY_OUT))
}

/// SQLite may round a long literal differently. A quotient of two small integers is rounded as IEEE 754 says.
fn double(value: f64) -> Option<String> {
    let written = value.to_string();
    let places = written.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let digits: i64 = written.replace('.', "").parse().ok()?;
    match places {
        _ if digits.unsigned_abs() >= 1 << 53 || places > 15 => None,
        0 => Some(digits.to_string()),
        _ => Some(format!("({digits} / 1{}.0)", "0".repeat(places))),
    }
}

/// Whether the bare column can be compared for equality, which lets SQLite use an index.
fn is_indexable(column: &Column) -> bool {
    column.code & (ANYTHING | ENFORCED | STRANGE_COLLATION) == 0 && column.ty != Type::Double
}

impl Dialect for Spelling {
    /// In double quotes, the name of a column that has been dropped would be taken for text.
    fn name(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn table(&self, table: &TableName) -> String {
        self.name(&table.name)
    }

    fn operand(&self, column: &Column, sql: &str, purpose: Purpose) -> Option<String> {
        let (fits, value) = match (&column.ty, purpose) {
            (_, Purpose::Presence) => return Some(sql.to_owned()),
            _ if column.code & ANYTHING != 0 => return None,
            (Type::String, Purpose::Order | Purpose::Extreme) if column.code & WIDE != 0 => return None,
            (Type::Long, _) => (format!("typeof({sql}) = 'integer'"), sql.to_owned()),
            (Type::Double, _) => {
                (format!("typeof({sql}) IN ('real', 'integer')"), format!("CAST({sql} AS REAL)"))
            }
            (Type::String, _) => (format!("typeof({sql}) = 'text'"), sql.to_owned()),
            (Type::Binary, _) => (format!("typeof({sql}) = 'blob'"), sql.to_owned()),
            (Type::Boolean, _) => {
                (format!("typeof({sql}) = 'integer' AND {sql} BETWEEN 0 AND 1"), sql.to_owned())
            }
            (Type::Date, _) => (
                format!("length({sql}) = 10 AND date({sql}, '+0 days') = +{sql} COLLATE BINARY"),
                sql.to_owned(),
            ),
            // Decimals are rounded as they are read, and an instant has many spellings.
            _ => return None,
        };
        let collation =
            if matches!(column.ty, Type::String | Type::Date) || column.code & STRANGE_COLLATION != 0 {
                " COLLATE BINARY"
            } else {
                ""
            };
        if column.code & ENFORCED != 0 {
            return Some(format!("{sql}{collation}"));
        }
        // A null stays a null.
        let raise = format!("json_extract(length({sql}), {})", text(&format!("{RAISED}{}", column.name))?);
        Some(format!("iif({fits}, {value}, {raise}){collation}"))
    }

    fn literal(&self, _: &Column, value: &ScalarValue) -> Option<String> {
        match value {
            ScalarValue::Int64(Some(number)) => Some(number.to_string()),
            ScalarValue::Float64(Some(number)) => double(*number),
            ScalarValue::Boolean(Some(flag)) => Some(u8::from(*flag).to_string()),
            ScalarValue::Utf8(Some(value)) => text(value),
            ScalarValue::Binary(Some(bytes)) => {
                Some(bytes.iter().fold("x'".to_owned(), |all, byte| all + &format!("{byte:02x}")) + "'")
            }
            ScalarValue::Date32(Some(days)) => {
                let date = date32_to_datetime(*days)?.date();
                (0..=9999).contains(&date.year()).then(|| format!("'{date}'"))
            }
            _ => None,
        }
    }

    fn index_literal(&self, column: &Column, value: &ScalarValue) -> Option<String> {
        self.literal(column, value).filter(|_| is_indexable(column))
    }

    /// Without it SQLite could only try every pair of rows. A collation applies to text alone.
    fn index_join(&self, left: &Column, right: &Column) -> bool {
        left.ty == Type::Long || (left.code | right.code) & STRANGE_COLLATION == 0
    }

    /// `LIKE` ignores case, and `GLOB` stops at a NUL, so only a start or a part is sought.
    fn like(&self, column: &Column, sql: &str, pattern: &str) -> Option<String> {
        let start = pattern.strip_suffix('%').filter(|_| column.ty == Type::String)?;
        let (part, place) = start.strip_prefix('%').map_or((start, "= 1"), |part| (part, "> 0"));
        if part.is_empty() || part.contains(['%', '_', '\\']) {
            return None;
        }
        Some(format!("instr({}, {}) {place}", self.operand(column, sql, Purpose::Equality)?, text(part)?))
    }

    /// SQLite's own sum fails beyond 64 bits, even on the way. The sums of the two halves come as one text.
    fn sum(&self, operand: &str) -> Option<String> {
        Some(format!("sum({operand} >> 32) || ' ' || sum({operand} & 4294967295)"))
    }
}
