//! Comparisons. A constant takes the other side's type wherever that changes no answer, which
//! leaves a bare column for pruning to read.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Like, Operator, binary_expr};
use vatn_base::{Error, Result};

use crate::convert::{Mode, convert};
use crate::kernel::Kernel;
use crate::recipe::Maker;
use crate::types::{as_decimal, common_type, common_type_of, is_text, type_name};
use crate::value::{Value, exprs};

/// A value to sort or partition by. Floats sort by their bits, which tell the two zeros apart, and NaNs too.
pub(crate) fn ordered(value: Value) -> Value {
    if !matches!(value.ty, DataType::Float32 | DataType::Float64) {
        return value;
    }
    let _recording = Maker::Ordered.record([&value]);
    // Adding zero turns -0.0 into 0.0.
    let plain = Kernel::arrays("ordered", value.ty.clone(), |args| {
        Ok(match args[0].as_primitive_opt::<Float32Type>() {
            Some(floats) => {
                Arc::new(floats.unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }))
            }
            None => {
                let doubles = args[0].as_primitive::<Float64Type>();
                Arc::new(doubles.unary::<_, Float64Type>(|x| super::one_nan(x + 0.0)))
            }
        })
    });
    plain.call(vec![value])
}

pub(crate) fn compare(op: Operator, left: Value, right: Value) -> Result<Value> {
    let ty =
        common_type(&left.ty, &right.ty).filter(|ty| !matches!(ty, DataType::Map(..))).ok_or_else(|| {
            Error::invalid(format!("cannot compare {} with {}", type_name(&left.ty), type_name(&right.ty)))
        })?;
    let (left, right) = if let Some(constant) = narrowed(&right, &ty, &left) {
        (left, constant)
    } else if let Some(constant) = narrowed(&left, &ty, &right) {
        (constant, right)
    } else {
        (left.cast(&ty)?, right.cast(&ty)?)
    };
    Ok(Value::boolean(binary_expr(left.expr, op, right.expr)))
}

/// `constant` in the type of `other`, if comparing there is the same as comparing in `common`.
fn narrowed(constant: &Value, common: &DataType, other: &Value) -> Option<Value> {
    constant.as_literal()?;
    if other.as_literal().is_some() || other.ty.is_null() || other.ty.is_nested() {
        return None;
    }
    if is_text(&other.ty) && !is_text(common) {
        return None;
    }
    let wide = constant.clone().cast(common).ok()?;
    // A DOUBLE tells apart any two numbers of 15 digits, but not longer ones.
    if let (Some(ScalarValue::Float64(Some(number))), Some((_, scale))) =
        (wide.as_literal(), as_decimal(&other.ty))
        && number.abs() * 10_f64.powi(scale) >= 1e15
    {
        return None;
    }
    let narrow = convert(wide.clone(), &other.ty, Mode::Try).ok()?;
    (narrow.as_literal().is_some() && narrow.clone().cast(common).ok()? == wide).then_some(narrow)
}

pub(crate) fn in_list(value: Value, list: Vec<Value>, negated: bool) -> Result<Value> {
    let ty = common_type_of([&value].into_iter().chain(&list).map(|value| &value.ty), "the values of IN")?;
    if ty.is_nested() {
        let tests = list.into_iter().map(|item| compare(Operator::Eq, value.clone(), item));
        return super::not(super::connect(Operator::Or, tests.collect::<Result<_>>()?)?, negated);
    }
    let (value, list) = match list.iter().map(|item| narrowed(item, &ty, &value)).collect::<Option<Vec<_>>>()
    {
        Some(constants) => (value, constants),
        None => (value.cast(&ty)?, list.into_iter().map(|item| item.cast(&ty)).collect::<Result<_>>()?),
    };
    let mut list = exprs(list);
    // A set of floats is searched by their bits, which tell the two zeros apart.
    for zero in [ScalarValue::Float64(Some(0.0)), ScalarValue::Float32(Some(0.0))] {
        if let (true, Ok(negative)) =
            (list.iter().any(|item| item.as_literal() == Some(&zero)), zero.arithmetic_negate())
        {
            list.push(Expr::Literal(negative, None));
        }
    }
    Ok(Value::boolean(value.expr.in_list(list, negated)))
}

pub(crate) fn like(value: Value, pattern: Value, escape: Option<char>, ignore_case: bool) -> Result<Value> {
    let value = value.text()?;
    let mut pattern = pattern.text()?;
    if let Some(escape) = escape.filter(|escape| *escape != '\\') {
        let _recording = Maker::Escape(escape).record([&value, &pattern]);
        let kernel = Kernel::rows("with_backslash_escapes", value.ty.clone(), move |row| {
            let mut rewritten = String::new();
            let mut characters = row.text(0).chars();
            while let Some(next) = characters.next() {
                match next {
                    _ if next == escape => rewritten.extend(['\\', characters.next().unwrap_or(escape)]),
                    '\\' => rewritten.push_str("\\\\"),
                    _ => rewritten.push(next),
                }
            }
            Ok(Some(rewritten))
        });
        pattern = kernel.call(vec![pattern, Value::literal(escape.to_string().as_str())]);
    }
    let pattern = pattern.cast(&value.ty)?;
    Ok(Value::boolean(Expr::Like(Like::new(
        false,
        Box::new(value.expr),
        Box::new(pattern.expr),
        None,
        ignore_case,
    ))))
}
