//! How far a table has been read by a rising column, and whether reading the overlap again has found anything.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Int64Type, TimeUnit};
use arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result, parse_span};
use vatn_connect::ZONE;
use vatn_engine::intake::Arrival;
use vatn_table::Type;

use super::columns::{no_column, position};
use super::ledger::Member;
use super::settings::Settings;
use super::shaper::{Shaper, fault, only};

const DAY_MICROS: i128 = 86_400_000_000;
const OVERLAP_OF_TIMES: &str = "5m";
const OVERLAP_OF_NUMBERS: &str = "1000";
/// With more values than this in the overlap, its rows are written again whether or not they have changed.
const MOST_VALUES: usize = 1 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The greatest value so far, in microseconds, days or the column's last digit.
    value: Option<i128>,
    /// Of the rows that the next round reads again.
    digest: Option<u64>,
}

/// One round's reading of one table.
#[derive(Debug, Clone)]
pub(super) struct Progress {
    column: String,
    ty: Type,
    overlap: i128,
    /// A time in the future must not move the cursor past rows that are yet to be written.
    limit: i128,
    start: Cursor,
    greatest: Option<i128>,
    /// Sums of rows' hashes by their value, for those within the overlap. NULL counts as the greatest.
    sums: Option<BTreeMap<i128, u64>>,
    total: u64,
}

impl Progress {
    pub(super) fn new(member: &Member, settings: &Settings, start: Cursor, now_ms: i64) -> Result<Self> {
        let (table, name) = (&member.table, &member.table.name);
        let hint = format!("name a column that rises with each change, with 'cursor.{name}' = '…'");
        let cursor = member.rules.cursor.as_ref();
        let cursor =
            cursor.ok_or_else(|| Error::invalid(format!("{name} has no cursor")).with_hint(&hint))?;
        let column = &table.columns
            [position(table, cursor).ok_or_else(|| no_column(table, cursor).with_hint(&hint))?];
        let unfit = |why: &str| {
            Error::invalid(format!("{cursor} cannot be the cursor of {name}")).because(why).with_hint(&hint)
        };
        if member.rules.hides(cursor) {
            return Err(unfit("it is omitted or transformed, and a cursor's value is stored"));
        }
        let (given, now) = (settings.value("overlap", name), i128::from(now_ms + 1) * 1_000);
        let span = given.unwrap_or(OVERLAP_OF_TIMES);
        let micros = parse_span(span).map(|span| span.as_micros() as i128);
        let number = given.unwrap_or(OVERLAP_OF_NUMBERS).trim().parse::<u64>().ok().map(i128::from);
        let (overlap, limit, what) = match column.ty {
            Type::Int | Type::Long => (number, i128::MAX, "a whole number"),
            Type::Decimal { scale, .. } => (
                number.map(|number| number.saturating_mul(10_i128.pow(scale.into()))),
                i128::MAX,
                "a whole number",
            ),
            Type::Date => {
                (micros.map(|micros| (micros + DAY_MICROS - 1) / DAY_MICROS), now / DAY_MICROS + 1, "a time")
            }
            Type::Timestamp { zoned: true, .. } => (micros, now, "a time"),
            // The source's zone may be ahead.
            Type::Timestamp { .. } | Type::String => (micros, now + DAY_MICROS * 14 / 24, "a time"),
            _ => {
                return Err(unfit(
                    "a cursor is a whole number, a decimal, a date, a timestamp, or a time as text",
                ));
            }
        };
        let overlap = overlap.ok_or_else(|| {
            Error::invalid(format!(
                "the overlap of {name} must be {what}, as its cursor is {}, and not '{span}'",
                column.ty
            ))
            .with_hint(format!(
                "give 'overlap.{name}', such as '{OVERLAP_OF_TIMES}' or '{OVERLAP_OF_NUMBERS}'"
            ))
        })?;
        let (column, ty, sums) = (column.name.clone(), column.ty.clone(), Some(BTreeMap::new()));
        Ok(Self { column, ty, overlap, limit, start, greatest: start.value, sums, total: 0 })
    }

    fn floor(&self, greatest: Option<i128>) -> i128 {
        greatest.map_or(i128::MIN, |greatest| greatest.saturating_sub(self.overlap))
    }

    /// What the source may leave out. Text does not sort as its times do.
    pub(super) fn since(&self) -> Option<(String, ScalarValue)> {
        let floor = self.floor(Some(self.start.value?));
        let value = match self.ty {
            Type::Int => ScalarValue::Int32(Some(floor.try_into().ok()?)),
            Type::Long => ScalarValue::Int64(Some(floor.try_into().ok()?)),
            Type::Decimal { precision, scale } if floor.unsigned_abs() < 10_u128.pow(precision.into()) => {
                ScalarValue::Decimal128(Some(floor), precision, scale as i8)
            }
            Type::Date => ScalarValue::Date32(Some(floor.try_into().ok()?)),
            Type::Timestamp { zoned, nanos: false } => {
                ScalarValue::TimestampMicrosecond(Some(floor.try_into().ok()?), zoned.then(|| ZONE.into()))
            }
            _ => return None,
        };
        Some((self.column.clone(), value))
    }

    /// NULL, and text that is no time, give the greatest of all, so such rows are read in every round.
    fn values(&self, rows: &RecordBatch) -> Result<Vec<i128>> {
        let column =
            rows.column_by_name(&self.column).ok_or_else(|| Error::internal("the cursor was not read"))?;
        let column = match self.ty {
            Type::Decimal { .. } => {
                return Ok(column
                    .as_primitive::<Decimal128Type>()
                    .iter()
                    .map(|own| own.unwrap_or(i128::MAX))
                    .collect());
            }
            Type::Date => cast(column, &DataType::Int32).map_err(fault)?,
            Type::Timestamp { .. } | Type::String => {
                cast(column, &DataType::Timestamp(TimeUnit::Microsecond, None)).map_err(fault)?
            }
            _ => column.clone(),
        };
        let numbers = cast(&column, &DataType::Int64).map_err(fault)?;
        Ok(numbers.as_primitive::<Int64Type>().iter().map(|own| own.map_or(i128::MAX, i128::from)).collect())
    }

    /// Shapes those of the rows that are recent enough, and takes note of them.
    pub(super) async fn pass(&mut self, shaper: &mut Shaper, mut rows: RecordBatch) -> Result<Arrival> {
        let (mut values, floor) = (self.values(&rows)?, self.floor(self.start.value));
        if values.iter().any(|value| *value < floor) {
            rows = only(&rows, &values.iter().map(|value| *value >= floor).collect::<BooleanBuffer>())?;
            values.retain(|value| *value >= floor);
        }
        let arrival = shaper.apply_to_rows(rows).await?;
        let lands = |row: usize| arrival.deletes.as_ref().is_none_or(|deletes| !deletes.value(row));
        let counted = values.iter().enumerate().filter(|(row, value)| **value < self.limit && lands(*row));
        self.greatest = self.greatest.max(counted.map(|(_, value)| *value).max());
        let (floor, hashes) = (self.floor(self.greatest), hashes(arrival.rows.columns()));
        match (&mut self.sums, hashes) {
            (Some(sums), Some(hashes)) if sums.len() <= MOST_VALUES => {
                *sums = sums.split_off(&floor);
                for (value, hash) in values.into_iter().zip(hashes) {
                    self.total = self.total.wrapping_add(hash);
                    if value >= floor {
                        add(sums, value, hash);
                    }
                }
            }
            _ => self.sums = None,
        }
        Ok(arrival)
    }

    /// Takes in the reading of another chunk.
    pub(super) fn merge(&mut self, other: Self) {
        self.greatest = self.greatest.max(other.greatest);
        let floor = self.floor(self.greatest);
        self.sums = self.sums.take().zip(other.sums).map(|(mut own, more)| {
            more.into_iter().for_each(|(value, sum)| add(&mut own, value, sum));
            own.split_off(&floor)
        });
        self.sums.take_if(|sums| sums.len() > MOST_VALUES);
    }

    /// False if it has read just the rows that the last round had.
    pub(super) fn has_news(&self) -> bool {
        self.sums.is_none() || self.start.digest != Some(self.total)
    }

    pub(super) fn cursor(&self) -> Cursor {
        let floor = self.floor(self.greatest);
        let digest = |sums: &BTreeMap<i128, u64>| {
            sums.range(floor..).fold(0_u64, |all, (_, sum)| all.wrapping_add(*sum))
        };
        Cursor { value: self.greatest, digest: self.sums.as_ref().map(digest) }
    }
}

fn add(sums: &mut BTreeMap<i128, u64>, value: i128, hash: u64) {
    let sum = sums.entry(value).or_default();
    *sum = sum.wrapping_add(hash);
}

/// A release that hashes in another way only writes the overlap once more.
fn hashes(columns: &[ArrayRef]) -> Option<Vec<u64>> {
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
    let rows = RowConverter::new(fields).ok()?.convert_columns(columns).ok()?;
    let hash = |row: arrow::row::Row| {
        let mut hasher = DefaultHasher::new();
        hasher.write(row.data());
        hasher.finish()
    };
    Some(rows.iter().map(hash).collect())
}
