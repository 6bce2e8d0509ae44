//! From the Arrow types that the libraries give to those that a table can have.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, MapArray, StringArray, StructArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{cast, union_extract};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, IntervalMonthDayNanoType, IntervalUnit};
use arrow::error::ArrowError;

type Result<T> = std::result::Result<T, ArrowError>;

pub(super) fn columns(fields: &Fields, arrays: &[ArrayRef]) -> Result<(Fields, Vec<ArrayRef>)> {
    let arrays = fields.iter().zip(arrays).map(|(field, array)| simple(field, array));
    let arrays = arrays.collect::<Result<Vec<_>>>()?;
    Ok((fields.iter().zip(&arrays).map(|(field, array)| holding(field.name(), array)).collect(), arrays))
}

fn holding(name: &str, array: &ArrayRef) -> FieldRef {
    Arc::new(Field::new(name, array.data_type().clone(), true))
}

fn structure(members: Vec<(String, ArrayRef)>, nulls: Option<NullBuffer>, rows: usize) -> Result<ArrayRef> {
    let fields = members.iter().map(|(name, array)| holding(name, array)).collect();
    let arrays = members.into_iter().map(|(_, array)| array).collect();
    Ok(Arc::new(StructArray::try_new_with_length(fields, arrays, nulls, rows)?))
}

fn simple(field: &Field, array: &ArrayRef) -> Result<ArrayRef> {
    let (nulls, rows) = (array.nulls().cloned(), array.len());
    Ok(match array.data_type() {
        DataType::Dictionary(_, values) => cast(array, values)?,
        DataType::FixedSizeBinary(16)
            if field.metadata().get("logicalType").is_some_and(|ty| ty == "uuid") =>
        {
            Arc::new(array.as_fixed_size_binary().iter().map(|id| id.map(uuid)).collect::<StringArray>())
        }
        // Avro's duration. Iceberg has no intervals.
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let durations = array.as_primitive::<IntervalMonthDayNanoType>();
            let parts: [(&str, Int64Array); 3] = [
                ("months", durations.unary(|all| i64::from(all.months.cast_unsigned()))),
                ("days", durations.unary(|all| i64::from(all.days.cast_unsigned()))),
                ("milliseconds", durations.unary(|all| all.nanoseconds / 1_000_000)),
            ];
            structure(parts.map(|(name, part)| (name.to_owned(), Arc::new(part) as _)).into(), nulls, rows)?
        }
        DataType::Struct(fields) => {
            let (fields, arrays) = columns(fields, array.as_struct().columns())?;
            Arc::new(StructArray::try_new_with_length(fields, arrays, nulls, rows)?)
        }
        DataType::List(element) => {
            let list = array.as_list::<i32>();
            let values = simple(element, list.values())?;
            Arc::new(ListArray::try_new(holding("element", &values), list.offsets().clone(), values, nulls)?)
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let (_, pair) = columns(map.entries().fields(), map.entries().columns())?;
            let key = Arc::new(Field::new("key", pair[0].data_type().clone(), false));
            let entries = StructArray::try_new([key, holding("value", &pair[1])].into(), pair, None)?;
            let entry = Arc::new(Field::new("key_value", entries.data_type().clone(), false));
            Arc::new(MapArray::try_new(entry, map.offsets().clone(), entries, nulls, false)?)
        }
        DataType::Union(branches, _) => {
            let mut members = Vec::new();
            for (_, branch) in branches.iter().filter(|(_, branch)| !branch.data_type().is_null()) {
                let values = simple(branch, &union_extract(array.as_union(), branch.name())?)?;
                members.push((format!("member{}", members.len()), values));
            }
            if let [(_, only)] = &members[..] {
                return Ok(only.clone());
            }
            let any = |row| members.iter().any(|(_, values)| values.is_valid(row));
            let present = NullBuffer::new(BooleanBuffer::collect_bool(rows, any));
            structure(members, Some(present), rows)?
        }
        _ => array.clone(),
    })
}

fn uuid(bytes: &[u8]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-")
}
