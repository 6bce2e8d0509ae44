//! The Parquet schema that the spec's appendix gives each Iceberg type.

use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::{SchemaDescriptor, Type as ParquetType, TypePtr};

use super::ForeignStyle;
use crate::{Field, FieldId, Schema, Type};

pub(super) fn parquet_schema(schema: &Schema, style: Option<&ForeignStyle>) -> Result<SchemaDescriptor> {
    let fields = convert_all(&schema.fields, style, true)?;
    let root = ParquetType::group_type_builder("table").with_fields(fields).build()?;
    Ok(SchemaDescriptor::new(Arc::new(root)))
}

/// The children of a list or a map are not `named`.
fn convert_all(fields: &[Field], style: Option<&ForeignStyle>, named: bool) -> Result<Vec<TypePtr>> {
    fields.iter().map(|field| convert(field, style, named).map(Arc::new)).collect()
}

fn convert(field: &Field, style: Option<&ForeignStyle>, named: bool) -> Result<ParquetType> {
    // Readers bind by id, but PyArrow cannot filter on a name with a dot in it.
    let name = match style.is_none() && field.name.contains('.') {
        true => crate::avro::legal_name(&field.name),
        false => field.name.clone(),
    };
    let has_id = style.is_none_or(|style| style.has_ids && named && field.id != FieldId::CHANGE_TYPE);
    let id = has_id.then_some(field.id.0);
    let repetition = if field.required { Repetition::REQUIRED } else { Repetition::OPTIONAL };
    let leaf = |physical, logical| {
        let builder = ParquetType::primitive_type_builder(&name, physical).with_logical_type(logical);
        builder.with_repetition(repetition).with_id(id)
    };
    let group = || ParquetType::group_type_builder(&name).with_repetition(repetition).with_id(id);
    let repeated = |logical, name| {
        let inner = ParquetType::group_type_builder(name).with_repetition(Repetition::REPEATED);
        let inner = inner.with_fields(convert_all(field.ty.children(), style, false)?).build()?;
        group().with_logical_type(Some(logical)).with_fields(vec![Arc::new(inner)]).build()
    };
    let builder = match &field.ty {
        Type::Struct(fields) => return group().with_fields(convert_all(fields, style, true)?).build(),
        Type::List(_) => return repeated(LogicalType::List, "list"),
        Type::Map(_) => return repeated(LogicalType::Map, "key_value"),
        Type::Unsupported(name) => return Err(ParquetError::NYI(name.clone())),
        Type::Boolean => leaf(Physical::BOOLEAN, None),
        Type::Int => {
            let bits = style.and_then(|style| style.bits(field.id));
            leaf(Physical::INT32, bits.map(|bits| LogicalType::integer(bits, true)))
        }
        Type::Long => leaf(Physical::INT64, None),
        Type::Float => leaf(Physical::FLOAT, None),
        Type::Double => leaf(Physical::DOUBLE, None),
        Type::Date => leaf(Physical::INT32, Some(LogicalType::Date)),
        Type::Time => leaf(Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS))),
        Type::Timestamp { zoned, nanos } => {
            let unit = if *nanos { TimeUnit::NANOS } else { TimeUnit::MICROS };
            leaf(Physical::INT64, Some(LogicalType::timestamp(*zoned, unit)))
        }
        Type::String => leaf(Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Type::Binary => leaf(Physical::BYTE_ARRAY, None),
        Type::Uuid => leaf(Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)).with_length(16),
        Type::Fixed(length) => leaf(Physical::FIXED_LEN_BYTE_ARRAY, None).with_length(*length),
        Type::Decimal { precision, scale } => {
            let logical = Some(LogicalType::decimal((*scale).into(), (*precision).into()));
            let builder = match precision {
                0..=9 => leaf(Physical::INT32, logical),
                10..=18 => leaf(Physical::INT64, logical),
                _ => leaf(Physical::FIXED_LEN_BYTE_ARRAY, logical)
                    .with_length(Type::decimal_bytes(*precision) as i32),
            };
            builder.with_precision((*precision).into()).with_scale((*scale).into())
        }
    };
    builder.build()
}
