//! Functions over hidden values, which no rule can look into and whose errors quote nothing.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable, Operator, ScalarUDF, lit};
use datafusion::physical_expr::PhysicalExprRef;
use vatn_base::{Error, Result};
use vatn_dialect::external;

use super::unevaluable;
use crate::Lift;
use crate::scan::predicate::keeps_value;
use crate::session::access::MaskFunction;
use crate::ship::{Kind, Recipe, Sealed};

pub(super) type Typed = (Expr, DataType);

/// `what` names it for the denial that takes the place of any error.
fn sealed(
    recipe: Recipe,
    what: String,
    run: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> ScalarUDF {
    recipe.with_body(move |arguments| {
        let values = run(&ColumnarValue::values_to_arrays(arguments)?);
        let values = values.map_err(|_| external(unevaluable(&what, &Error::data(""))))?;
        match arguments.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            true => ScalarValue::try_from_array(&values, 0).map(ColumnarValue::Scalar),
            false => Ok(ColumnarValue::Array(values)),
        }
    })
}

/// `expr`, which reads rows of `schema`, over these values of their columns.
pub(super) fn evaluated(
    name: &str,
    what: &str,
    formula: (PhysicalExprRef, SchemaRef),
    mut arguments: Vec<Typed>,
    returns: DataType,
) -> Expr {
    if arguments.is_empty() {
        arguments.push((lit(true), DataType::Boolean));
    }
    let (arguments, types) = arguments.into_iter().unzip();
    let recipe = Recipe::new(name, types, returns, Kind::Sealed(what.to_owned(), Sealed::Formula));
    evaluating(Recipe { formula: Some(formula.clone()), ..recipe }, what.to_owned(), formula).call(arguments)
}

pub(crate) fn evaluating(
    recipe: Recipe,
    what: String,
    (expr, schema): (PhysicalExprRef, SchemaRef),
) -> ScalarUDF {
    let ty = recipe.returns.clone();
    sealed(recipe, what, move |columns| {
        let rows = columns[0].len();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let columns = columns[..schema.fields().len()].to_vec();
        let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options).lift()?;
        arrow::compute::cast(&expr.evaluate(&batch).lift()?.into_array_of_size(rows).lift()?, &ty).lift()
    })
}

/// `function` of the field of `whole` that `path` leads to.
pub(super) fn applied(
    name: &str,
    what: &str,
    (function, text): (MaskFunction, &str),
    (whole, ty): Typed,
    path: &[usize],
    returns: DataType,
) -> Expr {
    let kind = Kind::Sealed(what.to_owned(), Sealed::Mask(text.to_owned(), path.to_vec()));
    masking(Recipe::new(name, vec![ty], returns, kind), what.to_owned(), function, path.to_vec())
        .call(vec![whole])
}

pub(crate) fn masking(recipe: Recipe, what: String, function: MaskFunction, path: Vec<usize>) -> ScalarUDF {
    let ty = recipe.returns.clone();
    sealed(recipe, what, move |columns| {
        let field = path.iter().fold(&columns[0], |parent, child| parent.as_struct().column(*child));
        arrow::compute::cast(&function(field)?, &ty).lift()
    })
}

/// The struct `whole`, with `value` in place of the field that `path` leads to.
pub(super) fn grafted(what: &str, whole: Typed, path: &[usize], value: Typed) -> Expr {
    let kind = Kind::Sealed(what.to_owned(), Sealed::Graft(path.to_vec()));
    let recipe = Recipe::new("mask_field", vec![whole.1.clone(), value.1], whole.1, kind);
    grafting(recipe, what.to_owned(), path.to_vec()).call(vec![whole.0, value.0])
}

pub(crate) fn grafting(recipe: Recipe, what: String, path: Vec<usize>) -> ScalarUDF {
    fn graft(whole: &ArrayRef, path: &[usize], value: &ArrayRef) -> Result<ArrayRef> {
        let Some((child, rest)) = path.split_first() else { return Ok(value.clone()) };
        let (fields, mut children, nulls) = whole.as_struct().clone().into_parts();
        children[*child] = graft(&children[*child], rest, value)?;
        Ok(Arc::new(StructArray::try_new(fields, children, nulls).lift()?))
    }
    sealed(recipe, what, move |both| graft(&both[0], &path, &both[1]))
}

/// Whether a condition gives an answer for any row, and so needs no seal, which would keep it from pruning.
pub(super) fn cannot_fail(condition: &Expr, schema: &DFSchema) -> bool {
    use Operator as O;
    let is_safe = |expr: &Expr| match expr {
        Expr::BinaryExpr(binary) => {
            let compares =
                [O::Eq, O::NotEq, O::Lt, O::LtEq, O::Gt, O::GtEq, O::IsDistinctFrom, O::IsNotDistinctFrom];
            compares.contains(&binary.op) || matches!(binary.op, O::And | O::Or)
        }
        Expr::Cast(cast) => {
            cast.expr.get_type(schema).is_ok_and(|from| keeps_value(&from, cast.field.data_type()))
        }
        Expr::Like(like) => like.pattern.as_literal().is_some(),
        Expr::ScalarFunction(call) => call.name() == "get_field",
        Expr::Column(_) | Expr::Literal(..) | Expr::Between(_) | Expr::InList(_) | Expr::Not(_) => true,
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::IsTrue(_) | Expr::IsNotTrue(_) => true,
        _ => false,
    };
    condition.exists(|expr| Ok(!is_safe(expr))).is_ok_and(|found| !found)
}
