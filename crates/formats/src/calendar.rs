//! Days before 15 October 1582, which Java's old classes count in the Julian calendar.
//!
//! A writer that used them stored `0001-01-01` as the day that SQL calls `0000-12-30`.

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Int64Type, TimeUnit};
use arrow::error::ArrowError;

/// 0000-03-01 in the Julian calendar, in days since 1970. A year that starts there has its leap day last.
const FIRST_OF_MARCH: i64 = -719_470;

/// Which kinds of a file's values are counted in that way.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Julian {
    pub dates: bool,
    pub instants: bool,
    pub local_times: bool,
}

/// By how many days the Julian calendar is behind on a day, if that counts.
fn lag(day: i64) -> i64 {
    let year = (4 * (day - FIRST_OF_MARCH) + 3).div_euclid(1461);
    if day < Julian::END { year.div_euclid(100) - year.div_euclid(400) - 2 } else { 0 }
}

fn relabel_times(array: &ArrayRef, per_day: i64) -> Result<Option<ArrayRef>, ArrowError> {
    let numbers = cast(array, &DataType::Int64)?;
    let numbers = numbers.as_primitive::<Int64Type>();
    if numbers.values().iter().all(|time| *time >= Julian::END * per_day) {
        return Ok(None);
    }
    let moved = |time: i64| time.saturating_sub(lag(time.div_euclid(per_day)) * per_day);
    cast(&numbers.unary::<_, Int64Type>(moved), array.data_type()).map(Some)
}

impl Julian {
    /// The first day that both calendars call the same, in days since 1970.
    pub const END: i64 = -141_427;

    /// The array with the dates that its writer meant, at any depth. `None` if it has those already.
    pub fn relabel(self, array: &ArrayRef) -> Result<Option<ArrayRef>, ArrowError> {
        match array.data_type() {
            DataType::Date32 if self.dates => {
                let days = array.as_primitive::<Date32Type>();
                let is_early = days.values().iter().any(|day| i64::from(*day) < Self::END);
                let moved = |day: i32| day.saturating_sub(lag(day.into()) as i32);
                Ok(is_early.then(|| make_array(days.unary::<_, Date32Type>(moved).into())))
            }
            DataType::Timestamp(unit, zone) => {
                match (unit, if zone.is_some() { self.instants } else { self.local_times }) {
                    (TimeUnit::Millisecond, true) => relabel_times(array, 86_400_000),
                    (TimeUnit::Microsecond, true) => relabel_times(array, 86_400_000_000),
                    _ => Ok(None),
                }
            }
            DataType::Struct(_) | DataType::List(_) | DataType::Map(..) => {
                let (data, mut children, mut is_changed) = (array.to_data(), Vec::new(), false);
                for child in data.child_data() {
                    let moved = self.relabel(&make_array(child.clone()))?;
                    is_changed |= moved.is_some();
                    children.push(moved.map_or_else(|| child.clone(), |moved| moved.to_data()));
                }
                is_changed
                    .then(|| data.into_builder().child_data(children).build().map(make_array))
                    .transpose()
            }
            _ => Ok(None),
        }
    }
}
