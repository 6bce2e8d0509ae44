//! The share of a scan's rows that its conditions keep, by its files' bounds and counts.

use std::collections::BTreeMap;

use datafusion::common::{ColumnStatistics, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, InListExpr, IsNotNullExpr, Literal};
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use vatn_engine::ship::FileScan;

/// The share that a condition of which nothing is known is taken to keep. Only two of those count.
pub(super) const KEPT: f64 = 0.4;
/// Values may crowd into a narrow range.
const LEAST_RANGE: f64 = 0.01;

enum Narrowing {
    Share(f64),
    /// A column, and the ends of what is left of its range, which runs from 0 to 1.
    Range(usize, f64, f64),
}

pub(super) fn of_scan(scan: FileScan) -> f64 {
    of_all(scan.conditions().iter().take(scan.tests()).collect(), &scan.statistics())
}

#[recursive::recursive]
fn of_all(tests: Vec<&PhysicalExprRef>, columns: &[ColumnStatistics]) -> f64 {
    let (mut share, mut guesses) = (1.0_f64, 0_i32);
    let mut ranges = BTreeMap::<usize, (f64, f64)>::new();
    for test in tests {
        match narrowing(test, columns) {
            Some(Narrowing::Share(kept)) => share *= kept.min(1.0),
            Some(Narrowing::Range(column, from, to)) => {
                let range = ranges.entry(column).or_insert((0.0, 1.0));
                *range = (range.0.max(from), range.1.min(to));
            }
            None => guesses += 1,
        }
    }
    let in_ranges: f64 = ranges.values().map(|(from, to)| (to - from).max(LEAST_RANGE)).product();
    share * in_ranges * KEPT.powi(guesses.min(2))
}

fn narrowing(test: &PhysicalExprRef, columns: &[ColumnStatistics]) -> Option<Narrowing> {
    let column_of = |expr: &PhysicalExprRef| expr.downcast_ref::<Column>().map(Column::index);
    let one_of = |column: usize, values: usize| {
        let distinct = *columns.get(column)?.distinct_count.get_value()?;
        Some(Narrowing::Share(values as f64 / distinct.max(1) as f64))
    };
    if test.is::<IsNotNullExpr>() {
        return Some(Narrowing::Share(1.0));
    }
    if let Some(list) = test.downcast_ref::<InListExpr>().filter(|list| !list.negated()) {
        return one_of(column_of(list.expr())?, list.list().len());
    }
    let binary = test.downcast_ref::<BinaryExpr>()?;
    if *binary.op() == Operator::Or {
        let sides = [binary.left(), binary.right()].map(|side| of_all(split_conjunction(side), columns));
        return Some(Narrowing::Share(sides[0] + sides[1]));
    }
    let (column, value) = (column_of(binary.left())?, binary.right().downcast_ref::<Literal>()?.value());
    let place = || {
        let known = columns.get(column)?;
        let (least, most) = (number(known.min_value.get_value()?)?, number(known.max_value.get_value()?)?);
        Some((number(value)? - least) / (most - least)).filter(|place: &f64| place.is_finite())
    };
    match binary.op() {
        Operator::Eq => one_of(column, 1),
        Operator::NotEq => Some(Narrowing::Share(1.0)),
        Operator::Lt | Operator::LtEq => Some(Narrowing::Range(column, 0.0, place()?)),
        Operator::Gt | Operator::GtEq => Some(Narrowing::Range(column, place()?, 1.0)),
        _ => None,
    }
}

/// Only values of one type are compared, so scales and units are of no account.
fn number(value: &ScalarValue) -> Option<f64> {
    use ScalarValue as V;
    match *value {
        V::Int32(value) | V::Date32(value) => value.map(f64::from),
        V::Int64(value) | V::TimestampMicrosecond(value, _) | V::TimestampNanosecond(value, _) => {
            value.map(|value| value as f64)
        }
        V::Decimal128(value, ..) => value.map(|value| value as f64),
        V::Float32(value) => value.map(f64::from),
        V::Float64(value) => value,
        _ => None,
    }
}
