//! Columns on their way to Python and back, as JSON. Each flat value is text, so that no digit is lost, a struct
//! is a list of its fields, and a map is a list of pairs.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, ListArray, MapArray, StringViewArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use vatn_base::{Error, Result};
use vatn_dialect::{assign_array, engine_error, to_text, type_name};

use super::from_js::refuse_repeats;

fn lift(error: ArrowError) -> Error {
    engine_error(error.into())
}

fn garbled() -> Error {
    Error::data("Python's answer cannot be read")
}

/// A type, as `function.py` takes it: its kind, its name in SQL, and its parts.
pub(crate) fn python_shape(ty: &DataType) -> Result<Value> {
    use DataType as T;
    let (kind, fields) = match ty {
        T::Boolean => ("bool", Vec::new()),
        T::Int8 | T::Int16 | T::Int32 | T::Int64 => ("int", Vec::new()),
        T::Float32 | T::Float64 => ("float", Vec::new()),
        T::Decimal128(..) => ("decimal", Vec::new()),
        T::Utf8 | T::Utf8View => ("str", Vec::new()),
        T::Binary => ("bytes", Vec::new()),
        T::Date32 => ("date", Vec::new()),
        T::Time64(_) => ("time", Vec::new()),
        T::Timestamp(..) => ("datetime", Vec::new()),
        T::List(item) => ("list", vec![item.clone()]),
        T::Struct(fields) => ("struct", fields.to_vec()),
        T::Map(entry, _) => match entry.data_type() {
            T::Struct(both) => ("map", both.to_vec()),
            _ => return Err(Error::internal("a map's entry is not a pair")),
        },
        other => {
            return Err(Error::unsupported(format!(
                "the type {} is not supported in Python",
                type_name(other)
            ))
            .with_hint("cast it to a STRING or a number"));
        }
    };
    let mut parts = Vec::new();
    for field in &fields {
        parts.push(json!([field.name(), python_shape(field.data_type())?]));
    }
    Ok(json!({ "kind": kind, "name": type_name(ty), "parts": parts }))
}

fn grouped(mut items: Vec<Value>, offsets: &[i32]) -> Vec<Value> {
    let group = |ends: &[i32]| {
        Value::Array(items[ends[0] as usize..ends[1] as usize].iter_mut().map(Value::take).collect())
    };
    offsets.windows(2).map(group).collect()
}

pub(crate) fn into_python(array: &ArrayRef) -> Result<Vec<Value>> {
    use DataType as T;
    let texts = |array: &ArrayRef, suffix: &str| -> Result<Vec<Value>> {
        let texts = to_text(array)?;
        Ok(texts.iter().map(|text| Value::String(format!("{}{suffix}", text.unwrap_or_default()))).collect())
    };
    let mut values: Vec<Value> = match array.data_type() {
        T::List(_) => {
            let lists = array.as_list::<i32>();
            grouped(into_python(lists.values())?, lists.value_offsets())
        }
        T::Map(..) => {
            let maps = array.as_map();
            let entries: ArrayRef = Arc::new(maps.entries().clone());
            grouped(into_python(&entries)?, maps.value_offsets())
        }
        T::Struct(_) => {
            let mut fields =
                array.as_struct().columns().iter().map(into_python).collect::<Result<Vec<_>>>()?;
            let row = |at: usize| Value::Array(fields.iter_mut().map(|field| field[at].take()).collect());
            (0..array.len()).map(row).collect()
        }
        T::Binary | T::BinaryView | T::LargeBinary | T::FixedSizeBinary(_) => {
            let bytes = arrow::compute::cast(array, &T::Binary).map_err(lift)?;
            let encoded = |bytes: Option<&[u8]>| Value::String(STANDARD.encode(bytes.unwrap_or_default()));
            bytes.as_binary::<i32>().iter().map(encoded).collect()
        }
        T::Timestamp(unit, Some(_)) => {
            texts(&arrow::compute::cast(array, &T::Timestamp(*unit, Some("UTC".into()))).map_err(lift)?, "Z")?
        }
        _ => texts(array, "")?,
    };
    if let Some(nulls) = array.logical_nulls() {
        values
            .iter_mut()
            .zip(nulls.iter())
            .filter(|(_, is_valid)| !is_valid)
            .for_each(|(own, _)| *own = Value::Null);
    }
    Ok(values)
}

/// The items of each list. NULL has `None`.
fn lists(values: Vec<Value>) -> Result<Vec<Option<Vec<Value>>>> {
    let list = |value| match value {
        Value::Array(items) => Ok(Some(items)),
        Value::Null => Ok(None),
        _ => Err(garbled()),
    };
    values.into_iter().map(list).collect()
}

fn flattened(values: Vec<Value>, item: &DataType) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
    let lists = lists(values)?;
    let offsets = OffsetBuffer::from_lengths(lists.iter().map(|items| items.as_ref().map_or(0, Vec::len)));
    Ok((offsets, from_python(lists.into_iter().flatten().flatten().collect(), item)?))
}

pub(crate) fn from_python(values: Vec<Value>, ty: &DataType) -> Result<ArrayRef> {
    let valid: Vec<bool> = values.iter().map(|value| !value.is_null()).collect();
    let nulls = Some(NullBuffer::from(valid)).filter(|nulls| nulls.null_count() > 0);
    let array: ArrayRef = match ty {
        DataType::List(item) => {
            let (offsets, items) = flattened(values, item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls).map_err(lift)?)
        }
        DataType::Map(entry, _) => {
            let (offsets, entries) = flattened(values, entry.data_type())?;
            let entries = entries.as_struct().clone();
            refuse_repeats(entries.column(0), &offsets)?;
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false).map_err(lift)?)
        }
        DataType::Struct(fields) => {
            let (mut rows, mut columns) = (lists(values)?, Vec::new());
            for (at, field) in fields.iter().enumerate() {
                let cell = |row: &mut Option<Vec<Value>>| {
                    row.as_mut().and_then(|cells| cells.get_mut(at)).map_or(Value::Null, Value::take)
                };
                columns.push(from_python(rows.iter_mut().map(cell).collect(), field.data_type())?);
            }
            Arc::new(StructArray::try_new(fields.clone(), columns, nulls).map_err(lift)?)
        }
        DataType::Binary => {
            let decoded = |value: &Value| value.as_str().map(|text| STANDARD.decode(text)).transpose();
            let cells: std::result::Result<Vec<Option<Vec<u8>>>, _> = values.iter().map(decoded).collect();
            Arc::new(cells.map_err(|_| garbled())?.into_iter().collect::<BinaryArray>())
        }
        _ => Arc::new(values.iter().map(Value::as_str).collect::<StringViewArray>()),
    };
    if array.data_type() == ty { Ok(array) } else { assign_array(&array, "result", ty) }
}
