//! Arrays, maps and structs.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, ListArray, StructArray, UInt32Array, make_comparator,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, take as take_rows};
use arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::functions::core::get_field;
use vatn_base::{Error, Result, nearest, same_name};

use super::Body::{Native, Sql};
use super::{Context, Definition, constant_text, take};
use crate::convert::{Zone, spans};
use crate::error::Ours;
use crate::kernel::{Kernel, Output};
use crate::recipe::Maker;
use crate::types::{
    TIMESTAMP_NTZ, common_type_of, element_of, entry_of, is_interval, is_moment, is_text, list_of, map_of,
    type_name,
};
use crate::value::Value;

pub(super) const ALL: &[Definition] = &[
    ("array make_array", "_*", Native(array)),
    ("map", "_*", Native(map)),
    ("named_struct struct", "___*", Native(named_struct)),
    ("size cardinality array_size", "_", Native(size)),
    ("element_at", "__", Native(|_, args| element(args, Counting::FromOne, true))),
    ("try_element_at", "__", Native(|_, args| element(args, Counting::FromOne, false))),
    ("get", "al", Native(|_, args| element(args, Counting::FromZero, false))),
    ("array_contains", "a_", Native(|context, args| with_item(context, "array_contains", args))),
    ("array_position", "a_", Sql("if($1 IS NULL OR $2 IS NULL, NULL, coalesce(array_find($1, $2), 0))")),
    ("array_find", "a_", Native(|context, args| with_item(context, "array_position", args))),
    ("array_remove", "a_", Sql("if($2 IS NULL, NULL, array_remove_all($1, $2))")),
    ("array_remove_all", "a_", Native(|context, args| with_item(context, "array_remove_all", args))),
    ("array_append", "a_", Sql("concat($1, array($2))")),
    ("array_prepend", "a_", Sql("concat(array($2), $1)")),
    ("array_union", "aa", Native(|context, args| of_two(context, "array_union", args))),
    ("array_intersect", "aa", Sql("array_distinct(filter($1, item -> array_find($2, item) IS NOT NULL))")),
    (
        "array_except",
        "aa",
        Sql("if($2 IS NULL, NULL, array_distinct(filter($1, item -> array_find($2, item) IS NULL)))"),
    ),
    (
        "arrays_overlap",
        "aa",
        Sql("if($2 IS NULL, NULL, exists($1, item -> size($2) > 0 AND array_contains($2, item)))"),
    ),
    ("array_join", "as", Sql("nvl2($1, concat_ws($2, $1), NULL)")),
    (
        "array_join",
        "ass",
        Sql("nvl2($3, array_join(transform($1, item -> coalesce(string(item), $3)), $2), NULL)"),
    ),
    ("array_sort", "a", Sql("library_array_sort($1, 'ASC', 'NULLS LAST')")),
    ("array_sort", "ass*", super::Body::Library),
    ("sort_array", "a", Sql("library_array_sort($1, 'ASC', 'NULLS FIRST')")),
    ("sort_array", "ab", Sql("if($2, sort_array($1), library_array_sort($1, 'DESC', 'NULLS LAST'))")),
    ("flatten", "a", Sql("if(exists($1, item -> item IS NULL), NULL, library_flatten($1))")),
    ("arrays_zip", "aa*", Native(zip)),
    ("sequence", "__", Native(sequence)),
    ("sequence", "___", Native(sequence)),
    ("map_contains_key", "m_", Sql("array_contains(map_keys($1), $2)")),
    ("map_concat", "m_*", Native(map_concat)),
];

pub(super) fn array(context: &Context, args: Vec<Value>) -> Result<Value> {
    let (items, ty) = Value::unify(args, "the elements of an array")?;
    if items.is_empty() {
        return ScalarValue::new_default(&list_of(ty)).ours().map(Value::literal);
    }
    context.scalar("make_array", items)
}

fn map(context: &Context, args: Vec<Value>) -> Result<Value> {
    if !args.len().is_multiple_of(2) {
        return Err(Error::invalid("map takes a value after each key"));
    }
    if args.is_empty() {
        let DataType::Map(entry, _) = map_of(DataType::Null, DataType::Null) else {
            return Value::null(&DataType::Null);
        };
        let entries = arrow::array::new_empty_array(entry.data_type()).as_struct().clone();
        let empty = arrow::array::MapArray::try_new(entry, OffsetBuffer::new_zeroed(1), entries, None, false)
            .ours()?;
        return Ok(Value::literal(ScalarValue::Map(Arc::new(empty))));
    }
    let every_other = |first| array(context, args.iter().skip(first).step_by(2).cloned().collect());
    context.scalar("map_from_arrays", vec![every_other(0)?, every_other(1)?])
}

fn map_concat(context: &Context, args: Vec<Value>) -> Result<Value> {
    let (maps, _) = Value::unify(args, "the arguments of map_concat")?;
    let present = maps.iter().map(|map| Value::boolean(map.expr.clone().is_not_null())).collect();
    let joined = |part| {
        let lists = maps.iter().map(|map| context.scalar(part, vec![map.clone()]));
        context.scalar("array_concat", lists.collect::<Result<_>>()?)
    };
    let map = context.scalar("map_from_arrays", vec![joined("map_keys")?, joined("map_values")?])?;
    crate::operators::case(
        vec![(crate::operators::connect(datafusion::logical_expr::Operator::And, present)?, map)],
        None,
    )
}

fn named_struct(_: &Context, args: Vec<Value>) -> Result<Value> {
    let field = |pair: &[Value]| match pair {
        [name, value] => Ok(Field::new(constant_text(name, "the name of a field")?, value.ty.clone(), true)),
        _ => Err(Error::invalid("named_struct takes a value after each name")),
    };
    let fields: arrow::datatypes::Fields = args.chunks(2).map(field).collect::<Result<Vec<_>>>()?.into();
    let kernel = Kernel::arrays("struct", DataType::Struct(fields.clone()), move |args| {
        let columns = args.iter().zip(&fields).map(|(column, field)| {
            crate::convert::convert_array(column, field.data_type(), &crate::convert::Mode::Strict)
        });
        Ok(Arc::new(StructArray::try_new(fields.clone(), columns.collect::<Result<_>>()?, None).ours()?))
    });
    Ok(kernel.call(args.into_iter().skip(1).step_by(2).collect()))
}

fn offsets(collection: &ArrayRef) -> Result<&OffsetBuffer<i32>> {
    let found = collection
        .as_list_opt::<i32>()
        .map(ListArray::offsets)
        .or_else(|| Some(collection.as_map_opt()?.offsets()));
    found.ok_or_else(|| {
        Error::invalid(format!("expected an ARRAY or a MAP, not {}", type_name(collection.data_type())))
    })
}

fn size(_: &Context, args: Vec<Value>) -> Result<Value> {
    match &args[0].ty {
        DataType::Null => Value::null(&DataType::Int32),
        DataType::List(_) | DataType::Map(..) => Ok(Kernel::arrays("size", DataType::Int32, |args| {
            let lengths = offsets(&args[0])?.lengths().map(|length| length as i32);
            Ok(Arc::new(Int32Array::new(lengths.collect(), args[0].nulls().cloned())))
        })
        .call(args)),
        other => Err(Error::invalid(format!("size needs an ARRAY or a MAP, not {}", type_name(other)))),
    }
}

/// For each array, the positions of its elements, from 0.
pub(crate) fn positions(array: Value) -> Value {
    let _recording = Maker::Positions.record([&array]);
    let kernel = Kernel::arrays("positions", list_of(DataType::Int32), |args| {
        let lengths = || offsets(&args[0]).map(OffsetBuffer::lengths);
        let numbers = Int32Array::from_iter_values(lengths()?.flat_map(|length| 0..length as i32));
        let element = Arc::new(Field::new("element", DataType::Int32, true));
        Ok(Arc::new(
            ListArray::try_new(
                element,
                OffsetBuffer::from_lengths(lengths()?),
                Arc::new(numbers),
                args[0].nulls().cloned(),
            )
            .ours()?,
        ))
    });
    kernel.call(vec![array])
}

/// `value.name`: a field of a struct, that field of each struct in an array, or a key of a map.
pub(crate) fn field(value: Value, name: &str) -> Result<Value> {
    let element = element_of(&value.ty).map(|element| element.data_type());
    let fields = match (&value.ty, element) {
        (DataType::Struct(fields), _) | (_, Some(DataType::Struct(fields))) => fields,
        (DataType::Map(..), _) => return subscript(value, Value::literal(name)),
        (other, _) => {
            return Err(Error::invalid(format!("cannot take the field {name} of {}", type_name(other))));
        }
    };
    let exact = fields.iter().position(|field| field.name() == name);
    let Some(position) = exact.or_else(|| fields.iter().position(|field| same_name(field.name(), name)))
    else {
        let error = Error::not_found(format!("field {name} does not exist in {}", type_name(&value.ty)));
        return Err(error.suggest(name, nearest(name, fields.iter().map(|field| field.name()))));
    };
    let (name, ty) = (fields[position].name().clone(), fields[position].data_type().clone());
    if element.is_none() && is_stored(&value.expr) {
        return Ok(Value::new(get_field().call(vec![value.expr, datafusion::logical_expr::lit(name)]), ty));
    }
    let _recording = Maker::Field(name.clone()).record([&value]);
    let of_struct = move |structs: &ArrayRef| {
        let column = structs.as_struct().column(position);
        if structs.null_count() == 0 || column.data_type().is_null() {
            return Ok(Arc::clone(column));
        }
        arrow::compute::nullif(column, &arrow::compute::is_null(structs).ours()?).ours()
    };
    let returns = if element.is_some() { list_of(ty) } else { ty };
    let kernel =
        Kernel::arrays(format!("field_{name}"), returns, move |args| match args[0].as_list_opt::<i32>() {
            None => of_struct(&args[0]),
            Some(list) => {
                let values = of_struct(list.values())?;
                let element = Arc::new(Field::new("element", values.data_type().clone(), true));
                Ok(Arc::new(
                    ListArray::try_new(element, list.offsets().clone(), values, list.nulls().cloned())
                        .ours()?,
                ))
            }
        });
    Ok(kernel.call(vec![value]))
}

/// Whether `expr` is a column or a path into one, which a Parquet scan can read without the rest.
fn is_stored(expr: &datafusion::logical_expr::Expr) -> bool {
    use datafusion::logical_expr::Expr;
    matches!(expr, Expr::Column(_))
        || matches!(expr, Expr::ScalarFunction(call) if call.name() == "get_field")
}

/// `value[index]`.
pub(crate) fn subscript(value: Value, index: Value) -> Result<Value> {
    let _recording = Maker::Subscript.record([&value, &index]);
    let of_structs = element_of(&value.ty).is_some() && is_text(&index.ty);
    match index.as_text() {
        Some(name) if of_structs || matches!(value.ty, DataType::Struct(_)) => field(value, name),
        _ => element(vec![value, index], Counting::FromZero, true),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Counting {
    FromZero,
    /// Negative positions count from the end.
    FromOne,
}

fn element(args: Vec<Value>, counting: Counting, strict: bool) -> Result<Value> {
    let [collection, index] = take(args)?;
    if let Some((key, value)) = entry_of(&collection.ty) {
        let (key, value) = (common_type_of([key, &index.ty], "the map's keys and the key")?, value.clone());
        let kernel = Kernel::arrays("lookup", value.clone(), |args| {
            let map = args[0].as_map();
            let order = make_comparator(map.keys(), &args[1], SortOptions::default()).ours()?;
            let found = map.offsets().windows(2).enumerate().map(|(row, ends)| {
                let mut entries = ends[0] as u32..ends[1] as u32;
                entries.find(|entry| map.is_valid(row) && order(*entry as usize, row).is_eq())
            });
            take_rows(map.values(), &found.collect::<UInt32Array>(), None).ours()
        });
        let same_keys =
            entry_of(&collection.ty).is_some_and(|(own, _)| *own == key || (is_text(own) && is_text(&key)));
        let collection = if same_keys { collection } else { collection.cast(&map_of(key, value))? };
        let key = entry_of(&collection.ty).map_or(DataType::Null, |(key, _)| key.clone());
        return Ok(kernel.call(vec![collection, index.cast(&key)?]));
    }
    let (Some(item), true) = (element_of(&collection.ty), index.ty.is_integer() || index.ty.is_null()) else {
        return Err(Error::invalid(format!(
            "cannot index {} by {}",
            type_name(&collection.ty),
            type_name(&index.ty)
        )));
    };
    let name = format!("{}element_{counting:?}", if strict { "" } else { "try_" }).to_lowercase();
    let kernel = Kernel::arrays(name, item.data_type().clone(), move |args| {
        let list = args[0].as_list::<i32>();
        let found = args[1].as_primitive::<Int64Type>().iter().enumerate().map(|(row, index)| {
            let Some(index) = index.filter(|_| list.is_valid(row)) else { return Ok(None) };
            let length = i64::from(list.value_length(row));
            let position = match (counting, index) {
                (Counting::FromZero, _) => index,
                (Counting::FromOne, 0) => {
                    return Err(Error::data("element_at counts from 1, so 0 is no position"));
                }
                (Counting::FromOne, 1..) => index - 1,
                (Counting::FromOne, _) => length + index,
            };
            match (0..length).contains(&position) {
                false if strict => Err(Error::data(format!(
                    "index {index} is outside an array of {length} elements"
                ))
                .with_hint(
                    "[] counts from 0 and element_at from 1; get and try_element_at give NULL instead",
                )),
                inside => Ok(inside.then(|| (i64::from(list.value_offsets()[row]) + position) as u32)),
            }
        });
        take_rows(list.values(), &found.collect::<Result<UInt32Array>>()?, None).ours()
    });
    Ok(kernel.risky(strict).call(vec![collection, index.cast(&DataType::Int64)?]))
}

/// Calls a function of an array and an item, in their common type.
fn with_item(context: &Context, name: &str, args: Vec<Value>) -> Result<Value> {
    let [array, item] = take(args)?;
    let own = element_of(&array.ty).map_or(DataType::Null, |element| element.data_type().clone());
    let ty = if is_text(&own) && is_text(&item.ty) {
        own.clone()
    } else {
        common_type_of([&own, &item.ty], "the array's elements and the item")?
    };
    let array = if ty == own { array } else { array.cast(&list_of(ty.clone()))? };
    context.scalar(name, vec![array, item.cast(&ty)?])
}

/// The fields are named by position, from 0.
fn zip(context: &Context, args: Vec<Value>) -> Result<Value> {
    let elements = args.iter().filter_map(|array| element_of(&array.ty)).enumerate();
    let fields = elements
        .map(|(position, element)| Field::new(position.to_string(), element.data_type().clone(), true));
    let ty = list_of(DataType::Struct(fields.collect()));
    let present = args.iter().map(|array| Value::boolean(array.expr.clone().is_not_null())).collect();
    let complete = crate::operators::connect(datafusion::logical_expr::Operator::And, present)?;
    crate::operators::case(vec![(complete, context.scalar("arrays_zip", args)?.cast(&ty)?)], None)
}

fn of_two(context: &Context, name: &str, args: Vec<Value>) -> Result<Value> {
    context.scalar(name, Value::unify(args, &format!("the arguments of {name}"))?.0)
}

/// Without a step it counts by one, or by one day, towards its end.
fn sequence(_: &Context, mut args: Vec<Value>) -> Result<Value> {
    let step = (args.len() == 3).then(|| args.remove(2));
    let args = args.into_iter().map(Value::in_micros).collect::<Result<_>>()?;
    let (mut ends, ty) = Value::unify(args, "the ends of a sequence")?;
    if !ty.is_integer() && !is_moment(&ty) {
        return Err(Error::invalid(format!(
            "sequence needs integers, dates or timestamps, not {}",
            type_name(&ty)
        )));
    }
    let step = match step {
        Some(step) => step,
        None => {
            let rising = crate::operators::compare(
                datafusion::logical_expr::Operator::LtEq,
                ends[0].clone(),
                ends[1].clone(),
            )?;
            let step = crate::operators::case(vec![(rising, Value::literal(1))], Some(Value::literal(-1)))?;
            if ty.is_integer() { step } else { step.cast(&crate::types::DAYS)? }
        }
    };
    if ty.is_integer() {
        ends.push(step.cast(&DataType::Int64)?);
        let kernel = Kernel::rows("sequence", list_of(DataType::Int64), |row| {
            let (start, step) = (row.integer(0), row.integer(2));
            steps(row.integer(1), |count| start.checked_add(step.checked_mul(count)?)).map(Some)
        });
        return kernel.call(ends).cast(&list_of(ty));
    }
    if !is_interval(&step.ty) {
        return Err(Error::invalid(format!(
            "the step of this sequence must be an INTERVAL, not {}",
            type_name(&step.ty)
        )));
    }
    let clock = if ty == DataType::Date32 { TIMESTAMP_NTZ } else { ty.clone() };
    let zone = Zone::of(&clock)?;
    let kernel = Kernel::arrays("sequence", list_of(clock.clone()), move |args| {
        let [starts, ends] =
            [&args[0], &args[1]].map(|moments| arrow::compute::cast(moments, &DataType::Int64).ours());
        let (starts, ends) = (starts?, ends?);
        let rows = starts
            .as_primitive::<Int64Type>()
            .iter()
            .zip(ends.as_primitive::<Int64Type>())
            .zip(spans(&args[2])?);
        let lists = rows.map(|((start, end), step)| {
            let (Some(start), Some(end), Some(step)) = (start, end, step) else { return Ok(None) };
            steps(end, |count| step.times(count)?.after(start, zone)).map(Some)
        });
        Ok(Output::collect(lists.collect::<Result<Vec<_>>>()?.into_iter()))
    });
    let mut args = ends.into_iter().map(|end| end.cast(&clock)).collect::<Result<Vec<_>>>()?;
    args.push(step);
    kernel.call(args).cast(&list_of(ty))
}

const MAX_SEQUENCE: usize = 50_000_000;

/// The values `nth(0)`, `nth(1)`… up to `end`.
fn steps(end: i64, nth: impl Fn(i64) -> Option<i64>) -> Result<Vec<i64>> {
    let start = nth(0).unwrap_or(end);
    if start == end {
        return Ok(vec![start]);
    }
    let rising = start < end;
    if nth(1).is_some_and(|next| next == start || (start < next) != rising) {
        return Err(Error::data("the step of a sequence leads away from its end"));
    }
    let is_inside = |value: &i64| if rising { *value <= end } else { *value >= end };
    if nth(MAX_SEQUENCE as i64).is_some_and(|value| is_inside(&value)) {
        return Err(Error::limit(format!("a sequence has more than {MAX_SEQUENCE} elements"))
            .with_hint("select from range(…)"));
    }
    Ok((0..).map_while(nth).take_while(is_inside).collect())
}
