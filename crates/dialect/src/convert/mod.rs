//! Conversions between types: `CAST`, `TRY_CAST`, and assignment to a table's column.

mod array;
mod interval;
mod parse;
mod print;
mod zone;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{Cast, Expr};
use vatn_base::{Error, Result};

pub(crate) use array::convert_array;
pub(crate) use interval::{Span, Unit, interval_literal, interval_unit, span_array, spans};
pub use parse::array_items;
pub(crate) use parse::decimal_digits;
pub(crate) use print::double_text;
pub use print::to_text;
pub(crate) use zone::{DAY, SECOND, Zone, civil, date_of, days_of};

use crate::kernel::Kernel;
use crate::recipe::Maker;
use crate::types::{as_decimal, element_of, entry_of, is_binary, is_interval, is_moment, is_text, type_name};
use crate::value::Value;

/// What becomes of a value that does not fit.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Mode {
    Strict,
    /// It becomes null.
    Try,
    /// It is an error that names this column.
    Store(String),
}

/// Converts `value`, of type `from`, for storing in `column`, of type `to`.
///
/// A value that does not fit is an error when the plan runs. Structs match by position.
pub fn assign(value: Expr, from: &DataType, column: &str, to: &DataType) -> Result<Expr> {
    convert(Value::new(value, from.clone()), to, Mode::Store(column.to_owned())).map(|value| value.expr)
}

/// What [`assign`] makes of these values.
pub fn assign_array(values: &ArrayRef, column: &str, to: &DataType) -> Result<ArrayRef> {
    if !is_allowed(values.data_type(), to, true) {
        let (from, to) = (type_name(values.data_type()), type_name(to));
        return Err(Error::data(format!("column {column}: {from} cannot be stored as {to}")));
    }
    convert_array(values, to, &Mode::Store(column.to_owned()))
}

/// What `try_cast` makes of these values.
pub fn try_cast_array(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    convert_array(values, to, &Mode::Try)
}

pub(crate) fn convert(value: Value, to: &DataType, mode: Mode) -> Result<Value> {
    let from = &value.ty;
    if from == to {
        return Ok(value);
    }
    if !is_allowed(from, to, matches!(mode, Mode::Store(_))) {
        let (from, to) = (type_name(from), type_name(to));
        return Err(match mode {
            Mode::Store(column) => {
                Error::invalid(format!("cannot store {from} in column {column}, which is {to}"))
                    .with_hint("check the order of the columns, or add a CAST")
            }
            _ => Error::invalid(format!("cannot cast {from} to {to}")),
        });
    }
    if value.as_literal().is_none() && never_fails(from, to) {
        return Ok(Value::new(Expr::Cast(Cast::new(Box::new(value.expr), to.clone())), to.clone()));
    }
    let target = type_name(to).to_lowercase();
    let name = match &mode {
        Mode::Strict => format!("to_{target}"),
        Mode::Try => format!("try_to_{target}"),
        Mode::Store(column) => format!("store_{column}"),
    };
    let widens = matches!((from, to), (DataType::Int64, DataType::Decimal128(19.., 0)));
    let risky = mode != Mode::Try
        && !widens
        && !is_text(to)
        && (is_text(from) || (from.is_numeric() && !to.is_floating()));
    let (ty, _recording) = (to.clone(), Maker::Convert(mode.clone()).record([&value]));
    let kernel = Kernel::arrays(name, to.clone(), move |args| convert_array(&args[0], &ty, &mode));
    Ok(kernel.risky(risky).call(vec![value]))
}

/// Whether Arrow's cast gives Spark's answer for every value. The optimiser sees through those.
fn never_fails(from: &DataType, to: &DataType) -> bool {
    use DataType as T;
    match (from, to) {
        (T::Null, _) => !to.is_nested(),
        (T::Timestamp(a, Some(_)), T::Timestamp(b, Some(_))) => a == b,
        (T::Dictionary(_, values), _) => values.as_ref() == to,
        (T::UInt8 | T::UInt16 | T::UInt32, T::Int64) | (T::Float32, T::Float64) => true,
        _ if is_text(from) => is_text(to),
        _ if is_binary(from) => *to == T::Binary,
        _ if from.is_signed_integer() && to.is_signed_integer() => {
            from.primitive_width() < to.primitive_width()
        }
        (_, T::Float64) => as_decimal(from).is_some(),
        (_, T::Decimal128(..)) => as_decimal(from)
            .zip(as_decimal(to))
            .is_some_and(|((p1, s1), (p2, s2))| s1 <= s2 && p1 - s1 <= p2 - s2),
        _ => false,
    }
}

pub(crate) fn is_allowed(from: &DataType, to: &DataType, storing: bool) -> bool {
    use DataType as T;
    let is_time = |ty: &T| matches!(ty, T::Time32(_) | T::Time64(_));
    match (from, to) {
        (T::Null, _) => true,
        _ if from == to => true,
        (T::Dictionary(_, values), _) => is_allowed(values, to, storing),
        (T::RunEndEncoded(_, values), _) => is_allowed(values.data_type(), to, storing),
        (T::Struct(a), T::Struct(b)) => {
            a.len() == b.len()
                && a.iter().zip(b).all(|(a, b)| is_allowed(a.data_type(), b.data_type(), storing))
        }
        (T::Map(..), T::Map(..)) => entry_of(from)
            .zip(entry_of(to))
            .is_some_and(|((k1, v1), (k2, v2))| is_allowed(k1, k2, storing) && is_allowed(v1, v2, storing)),
        _ if is_text(to) => !(storing && from.is_nested()),
        _ if from.is_nested() || to.is_nested() => element_of(from)
            .zip(element_of(to))
            .is_some_and(|(a, b)| is_allowed(a.data_type(), b.data_type(), storing)),
        _ if is_text(from) => *to != T::Null,
        _ if from.is_numeric() && to.is_numeric() => true,
        _ if is_moment(from) && is_moment(to) => true,
        _ if is_binary(from) && is_binary(to) => true,
        _ if is_time(from) && is_time(to) => true,
        _ if is_interval(from) && is_interval(to) => true,
        _ if storing => false,
        (T::Boolean, other) | (other, T::Boolean) => other.is_numeric(),
        (T::Timestamp(_, Some(_)), other) | (other, T::Timestamp(_, Some(_))) if other.is_numeric() => true,
        (T::Timestamp(..), other) => is_time(other),
        (&crate::types::CALENDAR, _) | (_, &crate::types::CALENDAR) => false,
        _ => (is_interval(from) && to.is_numeric()) || (from.is_numeric() && is_interval(to)),
    }
}
