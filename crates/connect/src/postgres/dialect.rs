//! Which of PostgreSQL's expressions give vatn's answer.

use datafusion::scalar::ScalarValue;

use super::value::{Codec, DAYS, INSTANTS, Kind, LAST_MOMENT, printed};
use super::{name, text};
use crate::{Column, Dialect, Purpose};

pub(super) struct PostgresDialect;

/// A value with its type, so that no comparison goes by another type's rules.
pub(super) fn typed_literal(kind: Kind, value: &ScalarValue) -> Option<String> {
    let mut spelled = String::new();
    printed(kind, &value.to_array().ok()?, 0, &mut spelled).ok()?;
    let ty = match kind {
        _ if spelled.contains('\0') => return None,
        Kind::Bool | Kind::Int2 | Kind::Int4 | Kind::Int8 | Kind::Oid | Kind::Numeric => {
            return Some(spelled);
        }
        Kind::Text | Kind::Padded | Kind::Label => return Some(text(&spelled)),
        Kind::Float4 => "real",
        Kind::Float8 => "double precision",
        Kind::Date => "date",
        Kind::Time => "time",
        Kind::Timestamp => "timestamp",
        Kind::Instant => "timestamptz",
        // Any other spelling would match in PostgreSQL, and not as text.
        Kind::Uuid if uuid::Uuid::try_parse(&spelled).ok()?.to_string() == spelled => "uuid",
        Kind::Bytes => "bytea",
        _ => return None,
    };
    Some(format!("{ty} {}", text(&spelled)))
}

/// Whether a date or time lies strictly between those that stand in for the infinities, or for `24:00:00`.
pub(super) fn is_ordinary(value: &ScalarValue) -> bool {
    match value {
        ScalarValue::Date32(Some(days)) => DAYS.start() < days && days < DAYS.end(),
        ScalarValue::TimestampMicrosecond(Some(micros), _) => {
            INSTANTS.start() < micros && micros < INSTANTS.end()
        }
        ScalarValue::Time64Microsecond(Some(micros)) => (0..LAST_MOMENT).contains(micros),
        _ => true,
    }
}

impl Dialect for PostgresDialect {
    fn name(&self, own: &str) -> String {
        name(own)
    }

    fn operand(&self, column: &Column, sql: &str, purpose: Purpose) -> Option<String> {
        use Purpose::{Equality, Extreme, Grouping, Order, Presence, Sum};
        let codec = Codec::of(column);
        let finite = |last: &str| {
            format!(
                "CASE {sql} WHEN '-infinity' THEN '0001-01-01' WHEN 'infinity' THEN '{last}' ELSE {sql} END"
            )
        };
        Some(match (codec.kind, purpose) {
            (_, Presence) if codec.is_array => sql.to_owned(),
            _ if codec.is_array => return None,
            (Kind::Numeric, _) if column.nullable => format!("NULLIF({sql}, 'NaN')"),
            (Kind::Rounded | Kind::Record, _) => return None,
            (_, Presence) | (Kind::Int2 | Kind::Int4 | Kind::Int8 | Kind::Numeric, _) => sql.to_owned(),
            (Kind::Oid, _) => format!("{sql}::int8"),
            (_, Sum) => return None,
            (Kind::Bool | Kind::Uuid | Kind::Bytes, Equality | Grouping | Order) => sql.to_owned(),
            // A group or a minimum could be either of -0 and 0.
            (Kind::Float4 | Kind::Float8, Equality | Order) => sql.to_owned(),
            (Kind::Date, _) => finite("9999-12-31"),
            (Kind::Timestamp | Kind::Instant, _) => finite("9999-12-31 23:59:59.999999"),
            (Kind::Time, _) => format!("CASE {sql} WHEN '24:00' THEN '23:59:59.999999' ELSE {sql} END"),
            (Kind::Text | Kind::Padded | Kind::Label, Order | Extreme) if codec.is_recoded => return None,
            // A database's own collation takes only the same bytes for equal.
            (Kind::Text, Equality) if column.collation.is_none() => sql.to_owned(),
            (Kind::Text, _) => format!("({sql} COLLATE \"C\")"),
            // A cast would drop the trailing spaces.
            (Kind::Padded, _) => format!("(textin(bpcharout({sql})) COLLATE \"C\")"),
            (Kind::Label, _) => format!("({sql}::text COLLATE \"C\")"),
            _ => return None,
        })
    }

    fn beside_literal(&self, column: &Column, sql: &str, purpose: Purpose) -> Option<String> {
        let operand = self.operand(column, sql, purpose)?;
        // An ordinary value compares with an infinity as it does with its stand-in.
        let is_temporal =
            matches!(Codec::of(column).kind, Kind::Date | Kind::Time | Kind::Timestamp | Kind::Instant);
        Some(if is_temporal { sql.to_owned() } else { operand })
    }

    fn literal(&self, column: &Column, value: &ScalarValue) -> Option<String> {
        let codec = Codec::of(column);
        // Another encoding may have no such character.
        typed_literal(codec.kind, value)
            .filter(|spelled| is_ordinary(value) && (!codec.is_recoded || spelled.is_ascii()))
    }

    fn index_literal(&self, column: &Column, value: &ScalarValue) -> Option<String> {
        matches!(Codec::of(column).kind, Kind::Text | Kind::Padded | Kind::Numeric)
            .then(|| self.literal(column, value))?
    }

    fn index_bound(&self, column: &Column, value: &ScalarValue) -> Option<String> {
        (Codec::of(column).kind == Kind::Numeric).then(|| self.literal(column, value))?
    }

    fn like(&self, column: &Column, sql: &str, pattern: &str) -> Option<String> {
        let codec = Codec::of(column);
        let is_text = matches!(codec.kind, Kind::Text | Kind::Padded | Kind::Label);
        let operand = self.operand(column, sql, Purpose::Equality)?;
        (is_text && !codec.is_recoded && !pattern.contains('\0'))
            .then(|| format!("{operand} LIKE {}", text(pattern)))
    }
}
