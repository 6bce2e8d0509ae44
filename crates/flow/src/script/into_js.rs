//! SQL's values as JavaScript's. What a `number` or a `Date` would round goes as a `bigint` or as text.

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float64Array, Int64Array, StringViewArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use rquickjs::object::Property;
use rquickjs::{IntoJs, Object, TypedArray, Value};
use vatn_base::{Error, Result};
use vatn_dialect::{engine_error, to_text, type_name};

use super::realm::{Helper, Realm};

enum Cells {
    Nothing,
    Flags(BooleanArray),
    Numbers(Float64Array),
    Wide(Int64Array),
    Texts(StringViewArray),
    Bytes(BinaryArray),
    Lists(OffsetBuffer<i32>, Box<Reader>),
    Maps(OffsetBuffer<i32>, Box<[Reader; 2]>),
    Fields(Vec<(String, Reader)>),
}

/// A column, ready to be read a value at a time.
pub(crate) struct Reader {
    nulls: Option<NullBuffer>,
    cells: Cells,
}

pub(super) fn no_counterpart(ty: &DataType) -> Error {
    Error::unsupported(format!("the type {} is not supported in JavaScript", type_name(ty)))
        .with_hint("cast it to a STRING or a number")
}

impl Reader {
    pub(crate) fn new(array: &ArrayRef) -> Result<Self> {
        use DataType as T;
        let cast = |to: T| arrow::compute::cast(array, &to).map_err(|e| engine_error(e.into()));
        let iso = |texts: StringViewArray, zone: &str| {
            Cells::Texts(texts.iter().map(|text| Some(text?.replacen(' ', "T", 1) + zone)).collect())
        };
        let cells = match array.data_type() {
            T::Null => Cells::Nothing,
            T::Boolean => Cells::Flags(array.as_boolean().clone()),
            T::Int8 | T::Int16 | T::Int32 | T::Float32 | T::Float64 => {
                Cells::Numbers(cast(T::Float64)?.as_primitive().clone())
            }
            T::Int64 => Cells::Wide(array.as_primitive().clone()),
            T::Utf8 | T::LargeUtf8 | T::Utf8View | T::Decimal128(..) | T::Date32 | T::Time64(_) => {
                Cells::Texts(to_text(array)?)
            }
            T::Timestamp(_, None) => iso(to_text(array)?, ""),
            T::Timestamp(unit, Some(_)) => {
                iso(to_text(&cast(T::Timestamp(*unit, Some("UTC".into())))?)?, "Z")
            }
            T::Binary | T::BinaryView | T::LargeBinary | T::FixedSizeBinary(_) => {
                Cells::Bytes(cast(T::Binary)?.as_binary().clone())
            }
            T::List(_) => {
                let lists = array.as_list::<i32>();
                Cells::Lists(lists.offsets().clone(), Box::new(Self::new(lists.values())?))
            }
            T::Map(..) => {
                let maps = array.as_map();
                Cells::Maps(
                    maps.offsets().clone(),
                    Box::new([Self::new(maps.keys())?, Self::new(maps.values())?]),
                )
            }
            T::Struct(fields) => {
                let both = fields.iter().zip(array.as_struct().columns());
                Cells::Fields(
                    both.map(|(field, column)| Ok((field.name().clone(), Self::new(column)?)))
                        .collect::<Result<_>>()?,
                )
            }
            other => return Err(no_counterpart(other)),
        };
        Ok(Self { nulls: array.logical_nulls(), cells })
    }

    pub(crate) fn value<'js>(&self, realm: &Realm<'js>, row: usize) -> rquickjs::Result<Value<'js>> {
        let ctx = &realm.ctx;
        let inside = |offsets: &OffsetBuffer<i32>| offsets[row] as usize..offsets[row + 1] as usize;
        match &self.cells {
            _ if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => {
                Ok(Value::new_null(ctx.clone()))
            }
            Cells::Nothing => Ok(Value::new_null(ctx.clone())),
            Cells::Flags(flags) => flags.value(row).into_js(ctx),
            Cells::Numbers(numbers) => Ok(Value::new_float(ctx.clone(), numbers.value(row))),
            Cells::Wide(numbers) => Value::new_big_int(ctx.clone(), numbers.value(row)),
            Cells::Texts(texts) => texts.value(row).into_js(ctx),
            Cells::Bytes(bytes) => {
                TypedArray::<u8>::new_copy(ctx.clone(), bytes.value(row)).map(TypedArray::into_value)
            }
            Cells::Lists(offsets, items) => inside(offsets)
                .map(|at| items.value(realm, at))
                .collect::<rquickjs::Result<Vec<_>>>()?
                .into_js(ctx),
            Cells::Maps(offsets, both) => {
                let pair = |at| Ok(vec![both[0].value(realm, at)?, both[1].value(realm, at)?]);
                realm.help(
                    Helper::MapOfPairs,
                    inside(offsets).map(pair).collect::<rquickjs::Result<Vec<_>>>()?.into_js(ctx)?,
                )
            }
            Cells::Fields(fields) => {
                let object = Object::new(ctx.clone())?;
                for (name, field) in fields {
                    // Defined, since to assign `__proto__` would mean something else.
                    object.prop(
                        name.as_str(),
                        Property::from(field.value(realm, row)?).writable().enumerable().configurable(),
                    )?;
                }
                Ok(object.into_value())
            }
        }
    }
}
