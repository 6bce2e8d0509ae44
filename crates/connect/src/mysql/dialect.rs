//! The SQL for which MySQL gives vatn's answer.

use arrow::datatypes::{Decimal128Type, DecimalType};
use chrono::{DateTime, Datelike};
use datafusion::scalar::ScalarValue;
use vatn_table::Type;

use super::builder::{DAY, SECOND};
use super::kind::{IN_KEY, Kind, charset};
use crate::{Column, Dialect, Purpose, Select, TableName};

pub(super) struct MysqlDialect;

pub(super) fn spell(select: &Select) -> Option<String> {
    // MySQL sorts whole rows, and fails on one that is larger than its buffer.
    let sorts_large_rows =
        !select.order_by.is_empty() && select.results().iter().any(|column| Kind::of(column).is_large());
    select.to_sql(&MysqlDialect).filter(|_| !sorts_large_rows)
}

pub(super) fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(super) fn table(table: &TableName) -> String {
    MysqlDialect.table(table)
}

/// A literal that means the same whether or not backslashes escape.
pub(super) fn text(text: &str) -> String {
    if text.contains(|c: char| c == '\\' || c.is_control()) {
        format!("_utf8mb4 X'{}'", hex::encode_upper(text))
    } else {
        format!("'{}'", text.replace('\'', "''"))
    }
}

/// A literal for a number, a date or a timestamp, if a column of this kind can be compared with it.
pub(super) fn plain_literal(kind: &Kind, value: &ScalarValue) -> Option<String> {
    let moment = |at: i64| {
        let in_range =
            !matches!(kind, Kind::Timestamp(_)) || (SECOND..=i64::from(i32::MAX) * SECOND).contains(&at);
        DateTime::from_timestamp_micros(at).filter(|at| in_range && (1..=9999).contains(&at.year()))
    };
    // Without an exponent it would be a decimal.
    let double = |value: f64| value.is_finite().then(|| format!("{value:e}"));
    Some(match *value {
        ScalarValue::Boolean(Some(value)) => u8::from(value).to_string(),
        ScalarValue::Int32(Some(value)) => value.to_string(),
        ScalarValue::Int64(Some(value)) => value.to_string(),
        ScalarValue::Decimal128(Some(value), _, scale) => Decimal128Type::format_decimal(value, 39, scale),
        ScalarValue::Float32(Some(value)) => double(value.into())?,
        ScalarValue::Float64(Some(value)) => double(value)?,
        ScalarValue::Date32(Some(days)) => {
            format!("DATE '{}'", moment(i64::from(days).checked_mul(DAY)?)?.date_naive())
        }
        ScalarValue::TimestampMicrosecond(Some(at), _) => format!("TIMESTAMP '{}'", moment(at)?.naive_utc()),
        _ => return None,
    })
}

fn is_utf8(column: &Column) -> bool {
    charset(column).is_some_and(|charset| charset.starts_with("utf8"))
}

/// The column as null wherever its value is read as null.
fn in_calendar(kind: &Kind, sql: &str) -> String {
    match kind {
        Kind::Timestamp(_) => format!("IF(YEAR({sql}) > 0, {sql}, NULL)"),
        _ => format!("IF(YEAR({sql}) > 0 AND DAY({sql}) BETWEEN 1 AND DAY(LAST_DAY({sql})), {sql}, NULL)"),
    }
}

impl Dialect for MysqlDialect {
    fn name(&self, text: &str) -> String {
        name(text)
    }

    fn selected(&self, column: &Column, sql: &str) -> String {
        match Kind::of(column) {
            Kind::Bit(_) => format!("CAST({sql} AS UNSIGNED)"),
            _ => sql.to_owned(),
        }
    }

    fn operand(&self, column: &Column, sql: &str, purpose: Purpose) -> Option<String> {
        let kind = Kind::of(column);
        let is_number = matches!(column.ty, Type::Int | Type::Long | Type::Decimal { .. });
        Some(match (&kind, purpose) {
            (_, Purpose::Sum) if !is_number => return None,
            // `IS NULL` on a NOT NULL date would be true of the zero date.
            (_, Purpose::Presence) if kind.is_dated() && column.code & IN_KEY != 0 => format!("({sql} + 0)"),
            // In a key the zero date is kept, and is the least date on both sides.
            _ if kind.is_dated() && column.code & IN_KEY != 0 => sql.to_owned(),
            _ if kind.is_dated() => in_calendar(&kind, sql),
            (_, Purpose::Presence) => sql.to_owned(),
            (Kind::Json | Kind::Geometry | Kind::Other, _) => return None,
            // Sorting looks only at the first `max_sort_length` bytes.
            (Kind::Text(_) | Kind::Blob(_), Purpose::Grouping | Purpose::Order | Purpose::Extreme) => {
                return None;
            }
            // A YEAR would take the number 20 for 2020.
            (Kind::Bit(_) | Kind::Year, _) => format!("CAST({sql} AS UNSIGNED)"),
            (Kind::Integer { .. } | Kind::Decimal { .. }, _) if is_number => sql.to_owned(),
            (Kind::Integer { .. } | Kind::Decimal { .. }, _) => return None,
            (Kind::Float | Kind::Double, Purpose::Extreme) => sql.to_owned(),
            // This makes -0 into 0, and has FLOAT(M,D) compared by more than D digits.
            (Kind::Float | Kind::Double, _) => format!("({sql} + 0e0)"),
            (Kind::Binary(_) | Kind::Varbinary(_) | Kind::Blob(_), _) => sql.to_owned(),
            // Collations ignore case, accents or trailing spaces, and an ENUM sorts by number.
            _ if is_utf8(column) => format!("CAST({sql} AS BINARY)"),
            _ => format!("CAST(CONVERT({sql} USING utf8mb4) AS BINARY)"),
        })
    }

    fn literal(&self, column: &Column, value: &ScalarValue) -> Option<String> {
        match value {
            ScalarValue::Utf8(Some(value)) => Some(text(value)),
            ScalarValue::Binary(Some(value)) => Some(format!("X'{}'", hex::encode_upper(value))),
            _ => plain_literal(&Kind::of(column), value),
        }
    }

    fn index_literal(&self, column: &Column, value: &ScalarValue) -> Option<String> {
        match (Kind::of(column), value) {
            (Kind::Char(_) | Kind::Varchar(_) | Kind::Text(_), ScalarValue::Utf8(Some(value))) => {
                // A comparison fails if the column's character set lacks one of the characters.
                let is_common = |c: char| c.is_ascii_alphanumeric() || " +,-./:@_".contains(c);
                let is_possible = match charset(column)? {
                    "utf8mb4" => true,
                    "utf8mb3" | "utf8" => value.chars().all(|c| c.len_utf8() < 4),
                    "swe7" => false,
                    _ => value.chars().all(is_common),
                };
                is_possible.then(|| text(value))
            }
            _ => self.index_bound(column, value),
        }
    }

    fn index_bound(&self, column: &Column, value: &ScalarValue) -> Option<String> {
        Some(Kind::of(column)).filter(Kind::is_dated).and_then(|kind| plain_literal(&kind, value))
    }

    fn index_join(&self, left: &Column, right: &Column) -> bool {
        match (Kind::of(left), Kind::of(right)) {
            (Kind::Char(_) | Kind::Varchar(_), Kind::Char(_) | Kind::Varchar(_)) => {
                left.collation == right.collation && (is_utf8(left) || charset(left) == Some("latin1"))
            }
            (left, right) => left.is_dated() && left == right,
        }
    }

    fn like(&self, column: &Column, sql: &str, pattern: &str) -> Option<String> {
        Kind::of(column)
            .is_text()
            .then(|| format!("CONVERT({sql} USING utf8mb4) COLLATE utf8mb4_bin LIKE {}", text(pattern)))
    }

    /// MySQL has no `NULLS FIRST`, and takes null for the least value.
    fn sort_key(&self, operand: &str, descending: bool, nulls_first: Option<bool>) -> String {
        let direction = if descending { " DESC" } else { "" };
        match nulls_first {
            Some(first) if first == descending => {
                format!("{operand} IS NULL{direction}, {operand}{direction}")
            }
            _ => format!("{operand}{direction}"),
        }
    }
}
