//! From the query form of rows to the stored form. Every write passes here, so here `NOT NULL` holds.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryBuilder, ListArray, MapArray, RecordBatch, StructArray,
    UInt32Array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Decimal128Type, FieldRef, Schema as ArrowSchema, SchemaRef};
use arrow::error::ArrowError;
use vatn_base::{Error, Result};

use crate::{Field, Schema, Type};

/// With `views`, top-level text stays in views, which saves a copy but shares its buffers.
pub(super) fn stored_schema(schema: &Schema, views: bool) -> Result<SchemaRef> {
    let field = |field: &Field| match field.stored_field()? {
        stored if views && field.ty == Type::String => Ok(stored.with_data_type(DataType::Utf8View)),
        stored => Ok(stored),
    };
    Ok(Arc::new(ArrowSchema::new(schema.fields.iter().map(field).collect::<Result<Vec<_>>>()?)))
}

pub(super) fn to_stored(batch: &RecordBatch, schema: &Schema, stored: &SchemaRef) -> Result<RecordBatch> {
    let columns = schema.fields.iter().zip(stored.fields()).zip(batch.columns());
    let columns = columns.map(|((field, target), array)| convert(array, field, target, None, &field.name));
    RecordBatch::try_new(stored.clone(), columns.collect::<Result<_>>()?)
        .map_err(|e| Error::internal("the rows do not have the table's columns").because(e))
}

/// Fails as a write would if the column cannot store one of these values. The column's own `NOT NULL` is
/// left to the caller.
pub fn check_values(values: &ArrayRef, column: &Field) -> Result<()> {
    if column.ty.is_primitive() && !matches!(column.ty, Type::Uuid | Type::Fixed(_) | Type::Decimal { .. }) {
        return Ok(());
    }
    let column = Field { required: false, ..column.clone() };
    convert(values, &column, &Arc::new(column.stored_field()?), None, &column.name).map(drop)
}

/// `parent` marks the rows in which a struct above is null. `name` is the dotted path, for messages.
fn convert(
    array: &ArrayRef,
    field: &Field,
    target: &FieldRef,
    parent: Option<&NullBuffer>,
    name: &str,
) -> Result<ArrayRef> {
    let misfit = |cause: ArrowError| {
        Error::data(format!("a value does not fit column {name} of type {}", field.ty)).because(cause)
    };
    let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
    if field.required && nulls.is_some_and(|nulls| parent.is_none_or(|parent| !parent.contains(&nulls))) {
        return Err(Error::data(format!("column {name} is NOT NULL, and a row has no value for it"))
            .with_hint("give it a value, for example with coalesce, or leave such rows out"));
    }
    let child = |array: &ArrayRef, child: &Field, target: &FieldRef, parent: Option<&NullBuffer>| {
        convert(array, child, target, parent, &format!("{name}.{}", child.name))
    };
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    Ok(match (&field.ty, target.data_type(), array.data_type()) {
        (Type::Struct(fields), DataType::Struct(targets), DataType::Struct(_)) => {
            let nulls = NullBuffer::union(parent, array.nulls());
            let columns = array.as_struct().columns().iter().zip(fields).zip(targets);
            let columns =
                columns.map(|((column, field), target)| child(column, field, target, nulls.as_ref()));
            Arc::new(
                StructArray::try_new(targets.clone(), columns.collect::<Result<_>>()?, nulls)
                    .map_err(misfit)?,
            )
        }
        (Type::List(element), DataType::List(target), DataType::List(_)) => {
            let (list, nulls) = (array.as_list::<i32>(), NullBuffer::union(parent, array.nulls()));
            let (offsets, values) = compact(list.offsets(), nulls.as_ref(), list.values()).map_err(misfit)?;
            Arc::new(
                ListArray::try_new(target.clone(), offsets, child(&values, element, target, None)?, nulls)
                    .map_err(misfit)?,
            )
        }
        (Type::Map(pair), DataType::Map(target, _), DataType::Map(..)) => {
            let (map, nulls) = (array.as_map(), NullBuffer::union(parent, array.nulls()));
            let entries: ArrayRef = Arc::new(map.entries().clone());
            let (offsets, entries) = compact(map.offsets(), nulls.as_ref(), &entries).map_err(misfit)?;
            let entries =
                convert(&entries, &Field::optional("", Type::Struct(pair.to_vec())), target, None, name)?;
            Arc::new(
                MapArray::try_new(target.clone(), offsets, entries.as_struct().clone(), nulls, false)
                    .map_err(misfit)?,
            )
        }
        (Type::Uuid, ..) => {
            let texts = cast_with_options(array, &DataType::Utf8, &strict).map_err(misfit)?;
            let mut uuids = FixedSizeBinaryBuilder::with_capacity(array.len(), 16);
            for (row, text) in texts.as_string::<i32>().iter().enumerate() {
                match text.filter(|_| parent.is_none_or(|parent| parent.is_valid(row))) {
                    None => uuids.append_null(),
                    Some(text) => {
                        let uuid = uuid::Uuid::parse_str(text.trim());
                        let uuid = uuid
                            .map_err(|_| Error::data(format!("column {name}: \"{text}\" is not a UUID")))?;
                        uuids.append_value(uuid.as_bytes()).map_err(misfit)?;
                    }
                }
            }
            Arc::new(uuids.finish())
        }
        (ty, target, _) => {
            let column = cast_with_options(array, target, &strict).map_err(misfit)?;
            // Parquet would cut a decimal that is too long to the column's width, silently.
            if let Type::Decimal { precision, .. } = ty {
                column
                    .as_primitive::<Decimal128Type>()
                    .validate_decimal_precision(*precision)
                    .map_err(misfit)?;
            }
            column
        }
    })
}

/// Drops the elements that no present list refers to, since they may hold anything.
fn compact(
    offsets: &OffsetBuffer<i32>,
    nulls: Option<&NullBuffer>,
    values: &ArrayRef,
) -> Result<(OffsetBuffer<i32>, ArrayRef), ArrowError> {
    let present = |row| nulls.is_none_or(|nulls| nulls.is_valid(row));
    let spans =
        offsets.windows(2).enumerate().map(|(row, span)| if present(row) { span[0]..span[1] } else { 0..0 });
    if spans.clone().map(|span| span.len()).sum::<usize>() == values.len() {
        return Ok((offsets.clone(), values.clone()));
    }
    let kept = UInt32Array::from_iter_values(spans.clone().flatten().map(|index| index as u32));
    Ok((OffsetBuffer::from_lengths(spans.map(|span| span.len())), take(values, &kept, None)?))
}
