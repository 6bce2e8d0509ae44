//! One set of columns for files of several formats. The first rows create a table, so they must have them all.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use vatn_base::{Error, Result, same_name};

pub(super) fn field_named<'a>(schema: &'a Schema, name: &str) -> Option<&'a Field> {
    schema.fields().iter().find(|field| same_name(field.name(), name)).map(AsRef::as_ref)
}

fn common_type(a: &DataType, b: &DataType) -> DataType {
    use DataType::{Decimal128, Float64, Int64, Null, Utf8View};
    let is_text = |ty: &DataType| matches!(ty, DataType::Utf8 | DataType::LargeUtf8 | Utf8View);
    let is_plain_number = |ty: &DataType| ty.is_integer() || ty.is_floating();
    match (a, b) {
        (Null, _) => b.clone(),
        _ if a == b || b.is_null() || a.is_nested() || b.is_nested() || is_text(a) => a.clone(),
        _ if a.is_integer() && b.is_integer() => Int64,
        _ if is_plain_number(a) && is_plain_number(b) => Float64,
        (Decimal128(_, first), Decimal128(_, second)) => Decimal128(38, *first.max(second)),
        (Decimal128(_, scale), whole) | (whole, Decimal128(_, scale)) if whole.is_integer() => {
            Decimal128(38, *scale)
        }
        (DataType::Timestamp(..), DataType::Timestamp(..) | DataType::Date32) => a.clone(),
        (DataType::Date32, DataType::Timestamp(..)) => b.clone(),
        _ => Utf8View,
    }
}

pub(super) fn union(schemas: impl Iterator<Item = SchemaRef>) -> SchemaRef {
    let mut fields = Vec::<Field>::new();
    for schema in schemas {
        for field in schema.fields() {
            match fields.iter_mut().find(|known| same_name(known.name(), field.name())) {
                Some(known) if known.data_type() == field.data_type() => {}
                Some(known) => {
                    *known = Field::new(known.name(), common_type(known.data_type(), field.data_type()), true)
                }
                None => fields.push(field.as_ref().clone().with_nullable(true)),
            }
        }
    }
    Arc::new(Schema::new(fields))
}

/// Only if every value survives it. Otherwise the table converts the values, or refuses them one by one.
fn converted(column: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let from = column.data_type();
    if from == to || from.is_nested() || to.is_nested() || from.is_temporal() && to.is_temporal() {
        return None;
    }
    cast(column, to).ok().filter(|converted| cast(converted, from).is_ok_and(|back| &back == column))
}

/// The rows with every column of `shape`.
pub(super) fn conform(rows: &RecordBatch, shape: &Schema) -> Result<RecordBatch> {
    let (own, mut fields, mut columns) = (rows.schema(), Vec::new(), Vec::new());
    let mut is_taken = vec![false; rows.num_columns()];
    for wanted in shape.fields() {
        let exact = own.fields().iter().position(|field| field.name() == wanted.name());
        let at =
            exact.or_else(|| own.fields().iter().position(|field| same_name(field.name(), wanted.name())));
        let (field, column) = match at.map(|at| (at, converted(rows.column(at), wanted.data_type()))) {
            None => (wanted.clone(), new_null_array(wanted.data_type(), rows.num_rows())),
            Some((_, Some(column))) => (wanted.clone(), column),
            Some((at, None)) => (own.fields()[at].clone(), rows.column(at).clone()),
        };
        at.into_iter().for_each(|at| is_taken[at] = true);
        fields.push(field);
        columns.push(column);
    }
    // Such as a column that only a later part of the file has shown.
    for ((field, column), is_taken) in own.fields().iter().zip(rows.columns()).zip(is_taken) {
        if !is_taken {
            fields.push(field.clone());
            columns.push(column.clone());
        }
    }
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)
        .map_err(|e| Error::internal("cannot give the files the same columns").because(e))
}
