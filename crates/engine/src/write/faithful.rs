//! Keeping values what they were where a plain conversion would not: struct fields that come in another
//! order, and a file's numbers that do not fit their column exactly.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_empty_array};
use arrow::compute::{cast, kernels::cmp::distinct};
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarUDF, Volatility, create_udf};
use vatn_base::{Error, Result, same_name};
use vatn_dialect::external;
use vatn_table::{Field, Transform, Type};

use crate::Lift;
use crate::ship::{Kind, Recipe};

/// `value`, of type `from`, passed through `apply`, and the type that this gives.
pub(crate) fn mapped(
    name: &str,
    value: Expr,
    from: DataType,
    apply: impl Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Result<(Expr, DataType)> {
    let to = apply(&new_empty_array(&from))?.data_type().clone();
    let function = move |arguments: &[ColumnarValue]| {
        apply(&ColumnarValue::values_to_arrays(arguments)?[0]).map(ColumnarValue::Array).map_err(external)
    };
    Ok((
        create_udf(name, vec![from], to.clone(), Volatility::Immutable, Arc::new(function)).call(vec![value]),
        to,
    ))
}

/// A function of one column that a write needs, which workers can make too.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Mapping {
    /// Of the field of this type that the path leads to.
    Transform(Transform, Type, Vec<usize>),
    InOrder(Type),
    Unrounded(Field),
}

impl Mapping {
    fn apply(&self, array: &ArrayRef) -> Result<ArrayRef> {
        match self {
            Self::Transform(transform, ty, path) => super::order::transform(array, transform, ty, path),
            Self::InOrder(target) => reordered(array, target).lift(),
            Self::Unrounded(field) => check_exact(array, &field.name, &field.ty).map(|()| array.clone()),
        }
    }

    pub(crate) fn function(self, recipe: Recipe) -> ScalarUDF {
        recipe.with_body(move |arguments| {
            let mapped = self.apply(&ColumnarValue::values_to_arrays(arguments)?[0]);
            mapped.map(ColumnarValue::Array).map_err(external)
        })
    }

    /// As [`mapped`].
    pub(super) fn of(self, name: &str, value: Expr, from: DataType) -> Result<(Expr, DataType)> {
        let to = self.apply(&new_empty_array(&from))?.data_type().clone();
        let recipe = Recipe::new(name, vec![from], to.clone(), Kind::Mapping(self.clone()));
        Ok((self.function(recipe).call(vec![value]), to))
    }
}

fn retyped(field: &FieldRef, values: &dyn Array) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(values.data_type().clone()))
}

/// Puts the fields of each struct that has the target's names in the target's order.
fn reordered(array: &ArrayRef, target: &Type) -> Result<ArrayRef, ArrowError> {
    Ok(match (array.data_type(), target) {
        (DataType::Struct(fields), Type::Struct(targets)) if fields.len() == targets.len() => {
            let named = targets
                .iter()
                .map(|target| fields.iter().position(|field| same_name(field.name(), &target.name)));
            let order = named.collect::<Option<Vec<_>>>().unwrap_or_else(|| (0..fields.len()).collect());
            let columns = order
                .iter()
                .zip(targets)
                .map(|(from, target)| reordered(array.as_struct().column(*from), &target.ty));
            let columns = columns.collect::<Result<Vec<_>, _>>()?;
            let fields =
                order.iter().zip(&columns).map(|(from, column)| retyped(&fields[*from], column)).collect();
            Arc::new(StructArray::try_new(fields, columns, array.nulls().cloned())?)
        }
        (DataType::List(field), Type::List(element)) => {
            let (list, nulls) = (array.as_list::<i32>(), array.nulls().cloned());
            let values = reordered(list.values(), &element.ty)?;
            Arc::new(ListArray::try_new(retyped(field, &values), list.offsets().clone(), values, nulls)?)
        }
        (DataType::Map(field, sorted), Type::Map(pair)) => {
            let (map, nulls) = (array.as_map(), array.nulls().cloned());
            let entries =
                reordered(&(Arc::new(map.entries().clone()) as ArrayRef), &Type::Struct(pair.to_vec()))?;
            Arc::new(MapArray::try_new(
                retyped(field, &entries),
                map.offsets().clone(),
                entries.as_struct().clone(),
                nulls,
                *sorted,
            )?)
        }
        _ => array.clone(),
    })
}

/// `value` with its structs' fields matched to those of `field` by name, where they have the same names.
pub(super) fn by_name(value: Expr, from: DataType, field: &Field) -> Result<(Expr, DataType)> {
    let name = format!("in_order_{}", field.id.0);
    let (changed, to) = Mapping::InOrder(field.ty.clone()).of(&name, value.clone(), from.clone())?;
    Ok((if to == from { value } else { changed }, to))
}

fn may_round(from: &DataType, ty: &Type) -> bool {
    let has_fraction = from.is_floating() || matches!(from, DataType::Decimal128(_, 1..));
    has_fraction && matches!(ty, Type::Int | Type::Long | Type::Decimal { .. })
}

/// Fails if storing a value in the column `name`, of type `ty`, would round it.
pub(crate) fn check_exact(array: &ArrayRef, name: &str, ty: &Type) -> Result<()> {
    if !may_round(array.data_type(), ty) {
        return Ok(());
    }
    let back = cast(&cast(array, &ty.query_type("UTC")?).lift()?, array.data_type()).lift()?;
    let zero = cast(&arrow::array::Int32Array::from(vec![0; array.len()]), array.data_type()).lift()?;
    // Adding zero turns -0.0 into the 0.0 that comes back.
    let plain = if array.data_type().is_floating() {
        arrow::compute::kernels::numeric::add(array, &zero).lift()?
    } else {
        array.clone()
    };
    let Some(row) = distinct(&plain, &back).lift()?.values().set_indices().next() else {
        return Ok(());
    };
    let shown = arrow::util::display::array_value_to_string(array, row).lift()?;
    Err(Error::data(format!("column {name}: {shown} does not fit {ty} exactly"))
        .with_hint("to round it, use INSERT INTO … SELECT … FROM read_parquet(…)"))
}

/// `value`, or an error where storing it in `field` would round it.
pub(crate) fn unrounded(value: Expr, from: &DataType, field: &Field) -> Result<Expr> {
    if !may_round(from, &field.ty) || *from == field.ty.query_type("UTC")? {
        return Ok(value);
    }
    Ok(Mapping::Unrounded(field.clone()).of(&format!("unrounded_{}", field.id.0), value, from.clone())?.0)
}
