//! Counts kept for a column whose type is given, which no bad value spoils.
//!
//! [`Evidence`](super::Evidence) asks what all values allow. Where some may be rejected, the question is
//! what most of them say, and how much room the good ones need.

use arrow::datatypes::DataType;

use super::number::{MAX_PRECISION, Mark, Number};
use super::temporal::{Order, Stamp};
use super::{Kind, Rules};

#[derive(Clone, Copy, Debug, Default)]
struct Room {
    beyond_int: bool,
    beyond_float: bool,
    whole_digits: u32,
}

impl Room {
    fn of(number: Number) -> Self {
        let whole = number.whole_digits();
        Self {
            beyond_int: whole > 9 && number.to_i64().is_some_and(|value| i32::try_from(value).is_err()),
            beyond_float: !number.fits_float(),
            whole_digits: if whole <= MAX_PRECISION { whole } else { 0 },
        }
    }

    fn merge(&mut self, other: Self) {
        self.beyond_int |= other.beyond_int;
        self.beyond_float |= other.beyond_float;
        self.whole_digits = self.whole_digits.max(other.whole_digits);
    }
}

/// Each pair is for a decimal point and a decimal comma, or for the day first and the month first.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    room: [Room; 2],
    /// The values that read only one way.
    marks: [u64; 2],
    orders: [u64; 2],
}

/// What the values that read only one way say.
pub(super) enum Vote<T> {
    /// They agree, or there are none.
    Calm,
    Majority(T),
    Tie,
}

fn vote<T>(counts: [u64; 2], [first, second]: [T; 2]) -> Vote<T> {
    match counts {
        [0, _] | [_, 0] => Vote::Calm,
        [a, b] if a == b => Vote::Tie,
        [a, b] => Vote::Majority(if a > b { first } else { second }),
    }
}

fn count(counts: &mut [u64; 2], reads: [bool; 2]) {
    if reads[0] != reads[1] {
        counts[usize::from(reads[1])] += 1;
    }
}

impl Tally {
    pub fn observe(&mut self, kind: Kind, text: &str, rules: &Rules) {
        let point = Number::parse(text, Some(Mark::Point));
        let is_plain = kind == Kind::Number || !text.contains(['.', ',']);
        let comma = if is_plain { point } else { Number::parse(text, Some(Mark::Comma)) };
        count(&mut self.marks, [point.is_some(), comma.is_some()]);
        if rules.options.policy.widen_types {
            for (room, number) in self.room.iter_mut().zip([point, comma]) {
                room.merge(number.map(Room::of).unwrap_or_default());
            }
        }
        if point.is_none()
            && let Some(stamp) = Stamp::parse(text, &rules.options)
        {
            count(&mut self.orders, [stamp.day_first.is_some(), stamp.month_first.is_some()]);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for way in 0..2 {
            self.room[way].merge(other.room[way]);
            self.marks[way] += other.marks[way];
            self.orders[way] += other.orders[way];
        }
    }

    /// Keeps only the room that the values need when read with `mark`.
    pub fn settle(&mut self, mark: Option<Mark>) {
        *self = Self { room: [self.room[usize::from(mark == Some(Mark::Comma))]; 2], ..Self::default() };
    }

    pub fn mark(&self) -> Vote<Mark> {
        vote(self.marks, [Mark::Point, Mark::Comma])
    }

    pub fn order(&self) -> Vote<Order> {
        vote(self.orders, [Order::DayFirst, Order::MonthFirst])
    }

    /// The narrowest of Iceberg's promotions of `data_type` that has room for the values, or else itself.
    pub fn widened(&self, data_type: &DataType, mark: Option<Mark>) -> DataType {
        let room = self.room[usize::from(mark == Some(Mark::Comma))];
        match *data_type {
            DataType::Int32 if room.beyond_int => DataType::Int64,
            DataType::Float32 if room.beyond_float => DataType::Float64,
            DataType::Decimal128(precision, scale) => {
                let needed = (room.whole_digits + scale.max(0) as u32).min(MAX_PRECISION);
                DataType::Decimal128(precision.max(needed as u8), scale)
            }
            _ => data_type.clone(),
        }
    }
}
