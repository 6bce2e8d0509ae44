//! SQL's operators, with Spark's result types and errors.

mod arithmetic;
mod compare;
mod decimal;
mod guard;
mod logic;
mod temporal;

use vatn_base::Error;

pub(crate) use arithmetic::{Arithmetic, arithmetic, bitwise, negate, numeric, one_nan};
pub(crate) use compare::{compare, in_list, like, ordered};
pub(crate) use decimal::{decimal_kernel, divide_half_up};
pub(crate) use guard::GuardFilters;
pub(crate) use logic::{case, condition, connect, not};
pub(crate) use temporal::out_of_range;

pub(crate) fn division_by_zero() -> Error {
    Error::data("division by zero")
        .with_hint("try_divide gives NULL instead, and so does dividing by nullif(x, 0)")
}
