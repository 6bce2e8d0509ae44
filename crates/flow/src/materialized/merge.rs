//! Groups' totals after some rows have come and others have gone.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, RecordBatch,
    UInt32Array, make_comparator, new_null_array,
};
use arrow::compute::{SortOptions, filter_record_batch, interleave, interleave_record_batch, take};
use arrow::datatypes::{ArrowPrimitiveType, Decimal128Type, Float64Type, Int64Type, SchemaRef};
use arrow::row::RowConverter;
use vatn_base::{Error, Result};

use super::Lift;
use super::grouping::{Grouping, Merge};
use super::rows::converter_for;

/// Where a group's totals come from.
#[derive(Debug, Clone, Copy)]
pub(super) enum Side {
    Stored,
    Come,
    Gone,
}

/// What the totals alone cannot tell of a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    None,
    /// Numbers were subtracted from a floating-point sum, which would drift.
    Inexact,
    /// A least or greatest value has gone, or one that is not finite.
    Unknown,
}

pub(super) fn out_of_step() -> Error {
    Error::data("it lacks rows that its tables have lost")
}

/// The groups that a refresh touches. Every batch has the keys, and then the totals.
pub(super) struct Groups<'a> {
    grouping: &'a Grouping,
    schema: SchemaRef,
    converter: RowConverter,
    numbers: HashMap<Box<[u8]>, usize>,
    /// For each group, its row on each side.
    rows: Vec<[Option<u32>; 3]>,
    sides: [RecordBatch; 3],
}

/// Each group's new totals, in order of their numbers.
pub(super) struct Merged {
    totals: RecordBatch,
    doubts: Vec<Doubt>,
    keys: usize,
}

/// A column's values on the three sides, with zero for none.
fn values<T: ArrowPrimitiveType>(sides: &[ArrayRef; 3]) -> impl Iterator<Item = [T::Native; 3]> {
    let sides = sides.each_ref().map(|side| side.as_primitive::<T>());
    (0..sides[0].len())
        .map(move |at| sides.map(|side| if side.is_valid(at) { side.value(at) } else { T::default_value() }))
}

impl<'a> Groups<'a> {
    pub(super) fn new(grouping: &'a Grouping, schema: SchemaRef) -> Result<Self> {
        let converter = converter_for(&schema.fields()[..grouping.key_count()])?;
        let sides = [(); 3].map(|()| RecordBatch::new_empty(schema.clone()));
        Ok(Self { grouping, schema, converter, numbers: HashMap::new(), rows: Vec::new(), sides })
    }

    fn each_key<T>(&self, rows: &RecordBatch, mut each: impl FnMut(&[u8]) -> T) -> Result<Vec<T>> {
        if self.grouping.key_count() == 0 {
            return Ok((0..rows.num_rows()).map(|_| each(&[])).collect());
        }
        let keys = self.converter.convert_columns(&rows.columns()[..self.grouping.key_count()]).lift()?;
        Ok(keys.iter().map(|key| each(key.data())).collect())
    }

    /// The number of each row's group, if it is one of these.
    pub(super) fn find(&self, rows: &RecordBatch) -> Result<Vec<Option<usize>>> {
        self.each_key(rows, |key| self.numbers.get(key).copied())
    }

    pub(super) fn put(&mut self, side: Side, rows: RecordBatch) -> Result<()> {
        for (row, key) in self.each_key(&rows, |key| Box::<[u8]>::from(key))?.into_iter().enumerate() {
            let number = *self.numbers.entry(key).or_insert(self.rows.len());
            if number == self.rows.len() {
                self.rows.push([None; 3]);
            }
            if self.rows[number][side as usize].replace(row as u32).is_some() {
                return Err(Error::data("two groups have keys that cannot be told apart"));
            }
        }
        self.sides[side as usize] = rows;
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn keys(&self) -> Result<Vec<ArrayRef>> {
        let first = |rows: &[Option<u32>; 3]| (0..3).find_map(|side| Some((side, rows[side]? as usize)));
        let places = Vec::from_iter(self.rows.iter().filter_map(first));
        let key =
            |at| interleave(&self.sides.each_ref().map(|side| side.column(at).as_ref()), &places).lift();
        (0..self.grouping.key_count()).map(key).collect()
    }

    pub(super) fn merge(&self) -> Result<Merged> {
        let (keys, count) = (self.grouping.key_count(), self.rows.len());
        let places = [0, 1, 2].map(|side| UInt32Array::from_iter(self.rows.iter().map(|rows| rows[side])));
        let (mut totals, mut doubts) = (Vec::<ArrayRef>::new(), vec![Doubt::None; count]);
        for (at, total) in self.grouping.totals.iter().enumerate() {
            let ty = self.schema.field(keys + at).data_type();
            let aligned = |side: usize| match self.sides[side].column(keys + at) {
                column if column.is_empty() => Ok(new_null_array(ty, count)),
                column => take(column, &places[side], None).lift(),
            };
            let sides = [aligned(0)?, aligned(1)?, aligned(2)?];
            // A sum is NULL once no value is left in it.
            let has_values =
                |count: usize, group: usize| totals[count].as_primitive::<Int64Type>().value(group) > 0;
            let merged: ArrayRef = match total.merge {
                Merge::Count => {
                    let counts =
                        Int64Array::from_iter_values(values::<Int64Type>(&sides).map(|[a, b, c]| a + b - c));
                    if counts.values().iter().any(|count| *count < 0) {
                        return Err(out_of_step());
                    }
                    Arc::new(counts)
                }
                Merge::Sum { count } => {
                    let sum = |(group, [stored, come, gone]): (usize, [i128; 3])| {
                        let sum = come.checked_sub(gone).and_then(|change| stored.checked_add(change));
                        let sum = sum.ok_or_else(|| Error::data("arithmetic overflow in a sum"))?;
                        Ok(has_values(count, group).then_some(sum))
                    };
                    let sums: Decimal128Array =
                        values::<Decimal128Type>(&sides).enumerate().map(sum).collect::<Result<_>>()?;
                    Arc::new(sums.with_data_type(ty.clone()))
                }
                Merge::FloatSum { count } => {
                    let sum = |(group, [stored, come, gone]): (usize, [f64; 3])| {
                        let sum = has_values(count, group).then_some(stored + come - gone)?;
                        if sides[2].is_valid(group) {
                            doubts[group] = doubts[group].max(if sum.is_finite() {
                                Doubt::Inexact
                            } else {
                                Doubt::Unknown
                            });
                        }
                        Some(sum)
                    };
                    Arc::new(values::<Float64Type>(&sides).enumerate().map(sum).collect::<Float64Array>())
                }
                Merge::Least | Merge::Greatest => extremes(
                    &sides,
                    total.merge == Merge::Greatest,
                    &|group| has_values(0, group),
                    &mut doubts,
                )?,
            };
            totals.push(merged);
        }
        let totals = RecordBatch::try_new(self.schema.clone(), [self.keys()?, totals].concat()).lift()?;
        Ok(Merged { totals, doubts, keys })
    }
}

fn extremes(
    [stored, come, gone]: &[ArrayRef; 3],
    is_greatest: bool,
    has_rows: &dyn Fn(usize) -> bool,
    doubts: &mut [Doubt],
) -> Result<ArrayRef> {
    let order = SortOptions { descending: is_greatest, nulls_first: false };
    let (against_come, none) =
        (make_comparator(stored, come, order).lift()?, new_null_array(stored.data_type(), 1));
    let choose = |group| {
        if has_rows(group) { (usize::from(against_come(group, group).is_gt()), group) } else { (2, 0) }
    };
    let chosen = interleave(&[stored, come, &none], &Vec::from_iter((0..doubts.len()).map(choose))).lift()?;
    let against_gone = make_comparator(&chosen, gone, order).lift()?;
    for (group, doubt) in doubts.iter_mut().enumerate() {
        if has_rows(group) && gone.is_valid(group) && against_gone(group, group).is_ge() {
            *doubt = Doubt::Unknown;
        }
    }
    Ok(chosen)
}

impl Merged {
    pub(super) fn is_doubted(&self, group: usize) -> bool {
        self.doubts[group] != Doubt::None
    }

    /// The keys of the groups that must be computed again, or `None` if there are none.
    pub(super) fn doubted(&self) -> Result<Option<Vec<ArrayRef>>> {
        let doubted =
            BooleanArray::from(Vec::from_iter((0..self.doubts.len()).map(|group| self.is_doubted(group))));
        let rows = filter_record_batch(&self.totals, &doubted).lift()?;
        Ok((rows.num_rows() > 0).then(|| rows.columns()[..self.keys].to_vec()))
    }

    /// Takes the totals that the tables now give for those groups. Where they have fewer rows than the view
    /// has counted, some have expired, and the totals must do without them being read again.
    pub(super) fn settle(
        &mut self,
        fresh: &RecordBatch,
        groups: &[Option<usize>],
        has_history: bool,
    ) -> Result<()> {
        let [counted, found] =
            [&self.totals, fresh].map(|rows| rows.column(self.keys).as_primitive::<Int64Type>());
        let mut places = Vec::from_iter((0..self.doubts.len()).map(|group| (0, group)));
        for (row, group) in groups.iter().enumerate() {
            if let Some(group) = group.filter(|group| counted.value(*group) == found.value(row)) {
                (places[group], self.doubts[group]) = ((1, row), Doubt::None);
            }
        }
        match self.doubts.iter().max() {
            Some(Doubt::Unknown) if has_history => {
                return Err(Error::data(
                    "a group has lost its least or greatest value, or one that is not finite",
                ));
            }
            Some(Doubt::Unknown | Doubt::Inexact) if !has_history => return Err(out_of_step()),
            _ => {}
        }
        self.totals = interleave_record_batch(&[&self.totals, fresh], &places).lift()?;
        Ok(())
    }

    /// A group with no rows is no more, unless it is the one group of a query without keys.
    pub(super) fn finish(self) -> Result<RecordBatch> {
        let counts = self.totals.column(self.keys).as_primitive::<Int64Type>();
        filter_record_batch(
            &self.totals,
            &BooleanArray::from_unary(counts, |rows| rows > 0 || self.keys == 0),
        )
        .lift()
    }
}
