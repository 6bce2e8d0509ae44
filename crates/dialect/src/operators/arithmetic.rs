//! Arithmetic on numbers, in which overflow and division by zero are errors.

use std::convert::identity;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type};
use datafusion::logical_expr::{ColumnarValue, Expr, Operator, binary_expr};
use vatn_base::{Error, Result};

use super::{decimal, division_by_zero, temporal};
use crate::convert::{Mode, convert, to_text};
use crate::error::Ours;
use crate::kernel::Kernel;
use crate::recipe::Maker;
use crate::types::{common_type, is_interval, is_moment, is_text, type_name};
use crate::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    /// `DIV`.
    Quotient,
}

impl Arithmetic {
    pub(super) fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
            Self::Quotient => "DIV",
        }
    }

    pub(super) fn divides(self) -> bool {
        matches!(self, Self::Divide | Self::Remainder | Self::Quotient)
    }

    pub(super) fn kernel_name(self, mode: &Mode) -> String {
        format!("{}{self:?}", if *mode == Mode::Try { "try_" } else { "" }).to_lowercase()
    }

    pub(super) fn mismatch(self, left: &DataType, right: &DataType) -> Error {
        Error::invalid(format!("cannot compute {} {} {}", type_name(left), self.symbol(), type_name(right)))
    }
}

/// `value` as a number. Text and untyped NULL count as DOUBLE.
pub(crate) fn numeric(value: Value, user: &str) -> Result<Value> {
    match &value.ty {
        ty if ty.is_numeric() => Ok(value),
        ty if is_text(ty) || ty.is_null() => value.cast(&DataType::Float64),
        ty => Err(Error::invalid(format!("{user} needs a number, not {}", type_name(ty)))),
    }
}

pub(crate) fn arithmetic(op: Arithmetic, left: Value, right: Value, mode: Mode, zone: &str) -> Result<Value> {
    use DataType as T;
    let _recording = Maker::Arithmetic(op, mode.clone(), zone.to_owned()).record([&left, &right]);
    if [&left.ty, &right.ty].iter().any(|ty| is_moment(ty) || is_interval(ty) || matches!(ty, T::Time64(_))) {
        return temporal::arithmetic(op, left, right, mode, zone);
    }
    let ty = match common_type(&left.ty, &right.ty) {
        Some(T::Null) => T::Float64,
        Some(ty) if ty.is_numeric() && !(op == Arithmetic::Quotient && ty.is_floating()) => ty,
        _ => return Err(op.mismatch(&left.ty, &right.ty)),
    };
    let ty = match op {
        _ if matches!(ty, T::Decimal128(..)) => return decimal::arithmetic(op, left, right, mode),
        Arithmetic::Divide => T::Float64,
        Arithmetic::Quotient => T::Int64,
        _ => ty,
    };
    let (left, right) = (convert(left, &ty, mode.clone())?, convert(right, &ty, mode.clone())?);
    let risky = is_risky(op, &right, &mode);
    let kernel =
        Kernel::new(op.kernel_name(&mode), ty.clone(), move |args, rows| match args[0].data_type() {
            T::Int8 => primitive::<Int8Type>(op, args, rows, &mode, identity),
            T::Int16 => primitive::<Int16Type>(op, args, rows, &mode, identity),
            T::Int32 => primitive::<Int32Type>(op, args, rows, &mode, identity),
            T::Int64 => primitive::<Int64Type>(op, args, rows, &mode, identity),
            T::Float32 => {
                primitive::<Float32Type>(op, args, rows, &mode, |x| if x.is_nan() { f32::NAN } else { x })
            }
            _ => primitive::<Float64Type>(op, args, rows, &mode, one_nan),
        });
    Ok(kernel.risky(risky).call(vec![left, right]))
}

/// Arrow sorts a NaN whose sign bit is set before all numbers, and hardware makes such NaNs.
pub(crate) fn one_nan(x: f64) -> f64 {
    if x.is_nan() { f64::NAN } else { x }
}

pub(super) fn is_risky(op: Arithmetic, divisor: &Value, mode: &Mode) -> bool {
    let is_safe = |scalar: &datafusion::common::ScalarValue| {
        datafusion::common::ScalarValue::new_zero(&divisor.ty).is_ok_and(|zero| zero != *scalar)
    };
    op.divides() && *mode != Mode::Try && !divisor.as_literal().is_some_and(is_safe)
}

fn primitive<T: ArrowPrimitiveType>(
    op: Arithmetic,
    args: &[ColumnarValue],
    rows: usize,
    mode: &Mode,
    tidy: impl Fn(T::Native) -> T::Native,
) -> Result<ArrayRef> {
    let ty = T::DATA_TYPE;
    let operands = Operands::<T>::new(op, args, rows, &ty, mode)?;
    match op {
        Arithmetic::Add => operands.apply(|a, b| a.add_checked(b).ok().map(&tidy)),
        Arithmetic::Subtract => operands.apply(|a, b| a.sub_checked(b).ok().map(&tidy)),
        Arithmetic::Multiply => operands.apply(|a, b| a.mul_checked(b).ok().map(&tidy)),
        Arithmetic::Divide | Arithmetic::Quotient => operands.apply(|a, b| a.div_checked(b).ok().map(&tidy)),
        Arithmetic::Remainder => operands.apply(|a, b| (!b.is_zero()).then(|| tidy(a.mod_wrapping(b)))),
    }
}

/// The two sides of an operation, either of which may be one constant.
pub(super) struct Operands<'a, T: ArrowPrimitiveType> {
    op: Arithmetic,
    sides: [PrimitiveArray<T>; 2],
    rows: usize,
    result: &'a DataType,
    mode: &'a Mode,
}

impl<'a, T: ArrowPrimitiveType> Operands<'a, T> {
    pub fn new(
        op: Arithmetic,
        args: &[ColumnarValue],
        rows: usize,
        result: &'a DataType,
        mode: &'a Mode,
    ) -> Result<Self> {
        let side = |arg: &ColumnarValue| {
            let length =
                if matches!(arg, ColumnarValue::Scalar(scalar) if !scalar.is_null()) { 1 } else { rows };
            let array = arg.to_array(length).ours()?;
            array.as_primitive_opt::<T>().cloned().ok_or_else(|| op.mismatch(array.data_type(), result))
        };
        Ok(Self { op, sides: [side(&args[0])?, side(&args[1])?], rows, result, mode })
    }

    /// Runs without a branch for nulls, and looks for the failing row only if there may be one.
    pub fn apply(&self, f: impl Fn(T::Native, T::Native) -> Option<T::Native>) -> Result<ArrayRef> {
        let [left, right] = &self.sides;
        let mut failed = false;
        let mut each = |a, b| {
            let result = f(a, b);
            failed |= result.is_none();
            result.unwrap_or_default()
        };
        let values: Vec<T::Native> = match (left.values().as_ref(), right.values().as_ref()) {
            (all, [b]) => all.iter().map(|a| each(*a, *b)).collect(),
            ([a], all) => all.iter().map(|b| each(*a, *b)).collect(),
            (a, b) => a.iter().zip(b).map(|(a, b)| each(*a, *b)).collect(),
        };
        let whole =
            |side: &PrimitiveArray<T>| side.nulls().filter(|nulls| nulls.len() == values.len()).cloned();
        let mut nulls = NullBuffer::union(whole(left).as_ref(), whole(right).as_ref());
        if failed && self.rows > 0 {
            let at = |side: &PrimitiveArray<T>, row: usize| row.min(side.len() - 1);
            let fits = |row| f(left.value(at(left, row)), right.value(at(right, row))).is_some();
            let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            if *self.mode == Mode::Try {
                nulls = Some((0..values.len()).map(|row| is_valid(row) && fits(row)).collect());
            } else if let Some(row) = (0..values.len()).find(|row| is_valid(*row) && !fits(*row)) {
                return Err(self.failure(left.slice(at(left, row), 1), right.slice(at(right, row), 1))?);
            }
        }
        let array = PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(self.result.clone());
        Ok(Arc::new(array.slice(0, self.rows.min(array.len()))))
    }

    fn failure(&self, left: PrimitiveArray<T>, right: PrimitiveArray<T>) -> Result<Error> {
        if self.op.divides() && right.value(0).is_zero() {
            return Ok(division_by_zero());
        }
        let text = |side| to_text(&(Arc::new(side) as ArrayRef)).map(|text| text.value(0).to_owned());
        let (left, right, ty) = (text(left)?, text(right)?, type_name(self.result));
        Ok(Error::data(format!(
            "arithmetic overflow: {left} {} {right} does not fit in {ty}",
            self.op.symbol()
        ))
        .with_hint("cast an operand to a wider type"))
    }
}

pub(crate) fn negate(value: Value) -> Result<Value> {
    let value = if is_interval(&value.ty) { value } else { numeric(value, "negation")? };
    if value.ty.is_floating() {
        let minus_one = Value::literal(-1).cast(&value.ty)?;
        return arithmetic(Arithmetic::Multiply, value, minus_one, Mode::Strict, "UTC");
    }
    if !value.ty.is_integer() && value.as_literal().is_none() {
        return Ok(Value::new(Expr::Negative(Box::new(value.expr)), value.ty));
    }
    let _recording = Maker::Negate.record([&value]);
    let kernel = Kernel::arrays("negate", value.ty.clone(), |args| {
        arrow::compute::kernels::numeric::neg(&args[0]).ours()
    });
    Ok(kernel.call(vec![value]))
}

pub(crate) fn bitwise(operator: Operator, left: Value, right: Value) -> Result<Value> {
    match common_type(&left.ty, &right.ty) {
        Some(ty) if ty.is_integer() => {
            Ok(Value::new(binary_expr(left.cast(&ty)?.expr, operator, right.cast(&ty)?.expr), ty))
        }
        _ => Err(Error::invalid(format!(
            "a bitwise operator needs integers, not {} and {}",
            type_name(&left.ty),
            type_name(&right.ty)
        ))),
    }
}
