//! Functions of numbers.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Decimal128Array, Float64Array};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use vatn_base::{Error, Result};

use super::Body::{Library, Native, Refused, Sql};
use super::{Context, Definition, take};
use crate::convert::{Mode, decimal_digits};
use crate::kernel::Kernel;
use crate::operators::{Arithmetic, arithmetic, divide_half_up, one_nan};
use crate::types::{MAX_PRECISION, as_decimal, is_interval, type_name};
use crate::value::Value;

pub(super) const ALL: &[Definition] = &[
    ("abs", "_", Native(abs)),
    ("negative", "_", Sql("-$1")),
    ("positive", "_", Sql("+$1")),
    ("mod", "__", Sql("$1 % $2")),
    ("pmod", "__", Sql("if($1 % $2 < 0, ($1 % $2 + $2) % $2, $1 % $2)")),
    ("div", "__", Sql("$1 DIV $2")),
    ("try_add", "__", Native(|context, args| attempt(context, Arithmetic::Add, args))),
    ("try_subtract", "__", Native(|context, args| attempt(context, Arithmetic::Subtract, args))),
    ("try_multiply", "__", Native(|context, args| attempt(context, Arithmetic::Multiply, args))),
    ("try_divide", "__", Native(|context, args| attempt(context, Arithmetic::Divide, args))),
    ("try_mod", "__", Native(|context, args| attempt(context, Arithmetic::Remainder, args))),
    ("round", "n", Sql("round($1, 0)")),
    ("round", "ni", Native(|_, args| round(Rounding::HalfUp, args))),
    ("bround", "n", Sql("bround($1, 0)")),
    ("bround", "ni", Native(|_, args| round(Rounding::HalfEven, args))),
    ("floor", "n", Native(|_, args| whole(Rounding::Floor, args))),
    ("floor", "ni", Native(|_, args| round(Rounding::Floor, args))),
    ("ceil ceiling", "n", Native(|_, args| whole(Rounding::Ceiling, args))),
    ("ceil ceiling", "ni", Native(|_, args| round(Rounding::Ceiling, args))),
    ("sign signum", "d", Sql("library_signum($1)")),
    // If the compiler sees a root, it drops the step that gives every NaN one sign.
    ("sqrt", "d", Native(|_, args| Ok(of_double("sqrt", args, |x| Some(std::hint::black_box(x.sqrt())))))),
    ("ln log", "d", Native(|_, args| Ok(of_double("ln", args, |x| positive(x).map(f64::ln))))),
    ("log10", "d", Native(|_, args| Ok(of_double("log10", args, |x| positive(x).map(f64::log10))))),
    ("log2", "d", Native(|_, args| Ok(of_double("log2", args, |x| positive(x).map(f64::log2))))),
    ("log1p", "d", Native(|_, args| Ok(of_double("log1p", args, |x| positive(x + 1.0).map(|_| x.ln_1p()))))),
    ("log", "dd", Sql("try_divide(ln($2), ln($1))")),
    ("pow power", "dd", Native(power)),
    ("e", "", Sql("2.718281828459045D")),
    (
        "acos acosh asin asinh atan atanh cbrt cos cosh cot csc degrees exp expm1 radians rint sec sin sinh tan tanh",
        "d",
        Library,
    ),
    ("atan2 hypot", "dd", Library),
    ("factorial", "i", Library),
    ("isnan", "d", Sql("library_isnan($1) IS TRUE")),
    ("nanvl", "dd", Sql("if(isnan($1), $2, $1)")),
    ("rand random", "", Sql("library_random()")),
    ("rand random", "_", Refused("a seed cannot be honoured; call it without one")),
    ("randn", "", Sql("sqrt(-2 * ln(1 - rand())) * cos(2 * pi() * rand())")),
];

fn attempt(context: &Context, op: Arithmetic, args: Vec<Value>) -> Result<Value> {
    let [left, right] = take(args)?;
    arithmetic(op, left, right, Mode::Try, &context.zone)
}

fn abs(context: &Context, args: Vec<Value>) -> Result<Value> {
    let [value] = take(args)?;
    if !is_interval(&value.ty) {
        return context.scalar("abs", vec![crate::operators::numeric(value, "abs")?]);
    }
    let negated = crate::operators::negate(value.clone())?;
    context.scalar("greatest", vec![value, negated])
}

/// NaN passes, since its logarithm is NaN and not NULL.
fn positive(x: f64) -> Option<f64> {
    (x > 0.0 || x.is_nan()).then_some(x)
}

fn of_double(name: &str, args: Vec<Value>, f: impl Fn(f64) -> Option<f64> + Send + Sync + 'static) -> Value {
    let kernel = Kernel::arrays(name, DataType::Float64, move |args| {
        let results: Float64Array = args[0].as_primitive::<Float64Type>().unary_opt(|x| f(x).map(one_nan));
        Ok(Arc::new(results))
    });
    kernel.call(args)
}

fn power(_: &Context, args: Vec<Value>) -> Result<Value> {
    Ok(Kernel::rows("power", DataType::Float64, |row| Ok(Some(one_nan(row.double(0).powf(row.double(1))))))
        .call(args))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rounding {
    HalfUp,
    HalfEven,
    Floor,
    Ceiling,
}

impl Rounding {
    fn divide(self, digits: i128, divisor: i128) -> Option<i128> {
        match self {
            Self::Floor => Some(digits.div_euclid(divisor)),
            Self::Ceiling => Some(-(-digits).div_euclid(divisor)),
            Self::HalfEven if (digits % divisor).abs() == divisor - (digits % divisor).abs() => {
                Some(digits / divisor + digits / divisor % 2)
            }
            Self::HalfUp | Self::HalfEven => divide_half_up(digits, divisor),
        }
    }
}

fn whole(rounding: Rounding, args: Vec<Value>) -> Result<Value> {
    let [value] = take(args)?;
    match value.ty {
        DataType::Decimal128(_, 0) => Ok(value),
        DataType::Decimal128(..) => round(rounding, vec![value, Value::literal(0)]),
        _ if value.ty.is_integer() => value.cast(&DataType::Int64),
        _ => {
            let f = if rounding == Rounding::Floor { f64::floor } else { f64::ceil };
            let name = format!("{rounding:?}").to_lowercase();
            of_double(&name, vec![value.cast(&DataType::Float64)?], move |x| Some(f(x)))
                .cast(&DataType::Int64)
        }
    }
}

fn round(rounding: Rounding, args: Vec<Value>) -> Result<Value> {
    let [value, places_value] = take(args)?;
    if places_value.as_literal().is_some_and(|places| places.is_null()) {
        return Value::null(&value.ty);
    }
    let places = places_value
        .as_integer()
        .ok_or_else(|| Error::invalid("the number of places to round to must be a constant"))?;
    let (places, ty) = (places.clamp(-400, 400) as i32, value.ty.clone());
    let name = format!("round_{rounding:?}").to_lowercase();
    let to_half = matches!(rounding, Rounding::HalfUp | Rounding::HalfEven);
    if ty.is_floating() && to_half {
        let kernel =
            Kernel::rows(name, ty, move |row| Ok(Some(round_double(row.double(0), places, rounding))));
        return Ok(kernel.call(vec![value, places_value]));
    }
    let (precision, scale) = as_decimal(&ty).unwrap_or((30, 15));
    let kept = places.clamp(0, scale);
    let digits = (precision - scale + 1 + kept).max(1 - places).min(i32::from(MAX_PRECISION));
    let result = DataType::Decimal128(digits as u8, kept as i8);
    let returns = result.clone();
    let kernel = Kernel::arrays(name, result.clone(), move |args| {
        let power = |exponent: i32| 10_i128.checked_pow(exponent.max(0) as u32);
        let (divisor, zeros) =
            (power(scale - places).unwrap_or(i128::MAX), power(-places).unwrap_or(i128::MAX));
        let rounded: Decimal128Array = args[0].as_primitive::<Decimal128Type>().unary_opt(|value| {
            rounding
                .divide(value, divisor)?
                .checked_mul(zeros)
                .filter(|v| v.unsigned_abs() < 10_u128.pow(digits as u32))
        });
        if rounded.null_count() > args[0].null_count() {
            return Err(Error::data(format!(
                "arithmetic overflow: a rounded value does not fit in {}",
                type_name(&returns)
            )));
        }
        Ok(Arc::new(rounded.with_data_type(returns.clone())))
    });
    let rounded =
        kernel.call(vec![value.cast(&DataType::Decimal128(precision as u8, scale as i8))?, places_value]);
    if ty.is_integer() && to_half { rounded.cast(&ty) } else { Ok(rounded) }
}

/// Rounds the digits that `x` prints as, so that 2.675 goes to 2.68 although it is stored as less.
fn round_double(x: f64, places: i32, rounding: Rounding) -> f64 {
    let unit = 10_f64.powi(places);
    let scaled = x * unit;
    if (0..=15).contains(&places) && scaled.abs() < 1e9 && (scaled.fract().abs() - 0.5).abs() > 1e-5 {
        return scaled.round() / unit + 0.0;
    }
    const SPARE: i32 = 18;
    let exact = decimal_digits(&format!("{x:e}"), places + SPARE)
        .and_then(|d| rounding.divide(d, 10_i128.pow(SPARE as u32)));
    exact.and_then(|digits| format!("{digits}e{}", -places).parse().ok()).unwrap_or(x)
}
