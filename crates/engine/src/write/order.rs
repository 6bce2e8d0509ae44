//! Sorting rows by a table's sort order.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};
use vatn_base::{Error, Result};
use vatn_table::schema::leaf_column;
use vatn_table::{FieldId, Schema, SortField, Transform, Type};

use super::{Mapping, columns_of};
use crate::Lift;

/// UUIDs in the one spelling that sorts as their bytes do. The writer refuses what is no UUID.
fn respelled(uuids: &ArrayRef) -> Result<ArrayRef> {
    let texts = cast(uuids, &DataType::Utf8).lift()?;
    let respell = |text: Option<&str>| Some(uuid::Uuid::parse_str(text?.trim()).ok()?.to_string());
    Ok(Arc::new(texts.as_string::<i32>().iter().map(respell).collect::<StringArray>()))
}

/// A transform of a field at any depth, over a plan that starts with the columns of `schema`.
pub(crate) fn transformed(
    plan: &LogicalPlan,
    schema: &Schema,
    source: FieldId,
    transform: &Transform,
) -> Result<Expr> {
    let found = schema
        .struct_path(source)
        .zip(schema.field(source))
        .filter(|(_, field)| transform.accepts(&field.ty));
    let (mut path, field) = found.ok_or_else(|| {
        Error::unsupported(format!("ordering by {transform} of column {} is not supported", source.0))
    })?;
    let column = columns_of(plan).swap_remove(std::mem::take(&mut path[0]));
    if path.len() == 1 && *transform == Transform::Identity && field.ty != Type::Uuid {
        return Ok(column);
    }
    let name = format!("{transform}_{}", source.0);
    let input = column.get_type(plan.schema()).lift()?;
    Ok(Mapping::Transform(transform.clone(), field.ty.clone(), path).of(&name, column, input)?.0)
}

/// `transform` of the field of `column` that `path` leads to, which is of the type `ty`.
pub(super) fn transform(
    column: &ArrayRef,
    transform: &Transform,
    ty: &Type,
    path: &[usize],
) -> Result<ArrayRef> {
    let leaf = leaf_column(std::slice::from_ref(column), path)?;
    transform.apply_column(&if *ty == Type::Uuid { respelled(&leaf)? } else { leaf }, ty)
}

pub(super) fn sorted(plan: LogicalPlan, schema: &Schema, order: &[SortField]) -> Result<LogicalPlan> {
    if order.is_empty() {
        return Ok(plan);
    }
    let key = |field: &SortField| {
        Ok(transformed(&plan, schema, field.source_id, &field.transform)?
            .sort(!field.descending(), field.nulls_first()))
    };
    let keys = order.iter().map(key).collect::<Result<Vec<_>>>()?;
    LogicalPlanBuilder::from(plan).sort(keys).and_then(LogicalPlanBuilder::build).lift()
}
