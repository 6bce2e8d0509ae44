//! JavaScript's values as a column of a declared type. One of another kind is an error, and is never coerced.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryBuilder, BooleanBuilder, Float64Builder, Int64Builder, ListArray, MapArray,
    StringViewBuilder, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, FieldRef, Fields};
use rquickjs::{Array, Coerced, Value};
use vatn_base::{Error, Result, same_name};
use vatn_dialect::{assign_array, engine_error, to_text, type_name};

use super::into_js::no_counterpart;
use super::realm::{Helper, Realm};

/// Beyond it, a `number` may not be the one that was meant.
const SAFE_INTEGER: f64 = 9_007_199_254_740_991.0;
/// What a value counts for, besides its bytes.
const VALUE_BYTES: usize = 16;
/// Results lie outside the engine's memory, and so need a limit of their own.
pub(crate) const MOST_RESULT_BYTES: usize = 512 << 20;

enum Cells {
    Flags(BooleanBuilder),
    Whole(Int64Builder),
    Numbers(Float64Builder),
    /// Also decimals, dates and times, which are parsed at the end.
    Texts(StringViewBuilder),
    Bytes(BinaryBuilder),
    Lists(FieldRef, Vec<usize>, Box<Writer>),
    /// Its entries are structs of two fields.
    Maps(FieldRef, Vec<usize>, Box<Writer>),
    Fields(Fields, Vec<Writer>),
}

pub(crate) struct Writer {
    ty: DataType,
    valid: Vec<bool>,
    cells: Cells,
}

fn spend(room: &mut usize, bytes: usize) -> Result<()> {
    *room = room.checked_sub(bytes).ok_or_else(|| {
        Error::limit(format!(
            "the results for one batch of rows are larger than {}MB",
            MOST_RESULT_BYTES >> 20
        ))
    })?;
    Ok(())
}

impl Writer {
    pub(crate) fn new(ty: &DataType) -> Result<Self> {
        use DataType as T;
        let inner = |field: &FieldRef| Self::new(field.data_type());
        let cells = match ty {
            T::Boolean => Cells::Flags(BooleanBuilder::new()),
            T::Int8 | T::Int16 | T::Int32 | T::Int64 => Cells::Whole(Int64Builder::new()),
            T::Float32 | T::Float64 => Cells::Numbers(Float64Builder::new()),
            T::Utf8 | T::Utf8View | T::Decimal128(..) | T::Date32 | T::Time64(_) | T::Timestamp(..) => {
                Cells::Texts(StringViewBuilder::new())
            }
            T::Binary => Cells::Bytes(BinaryBuilder::new()),
            T::List(item) => Cells::Lists(item.clone(), Vec::new(), Box::new(inner(item)?)),
            T::Map(entry, _) => Cells::Maps(entry.clone(), Vec::new(), Box::new(inner(entry)?)),
            T::Struct(fields) => {
                Cells::Fields(fields.clone(), fields.iter().map(inner).collect::<Result<_>>()?)
            }
            other => return Err(no_counterpart(other)),
        };
        Ok(Self { ty: ty.clone(), valid: Vec::new(), cells })
    }

    fn push_null(&mut self) {
        self.valid.push(false);
        match &mut self.cells {
            Cells::Flags(cells) => cells.append_null(),
            Cells::Whole(cells) => cells.append_null(),
            Cells::Numbers(cells) => cells.append_null(),
            Cells::Texts(cells) => cells.append_null(),
            Cells::Bytes(cells) => cells.append_null(),
            Cells::Lists(_, lengths, _) | Cells::Maps(_, lengths, _) => lengths.push(0),
            Cells::Fields(_, fields) => fields.iter_mut().for_each(Self::push_null),
        }
    }

    /// Takes what the value needs from `room`.
    pub(crate) fn push<'js>(
        &mut self,
        realm: &Realm<'js>,
        value: &Value<'js>,
        room: &mut usize,
    ) -> Result<()> {
        spend(room, VALUE_BYTES)?;
        if value.is_null() || value.is_undefined() {
            self.push_null();
            return Ok(());
        }
        let ty = &self.ty;
        let wrong = || {
            let kind = if value.is_number() { "number" } else { &value.type_name().replace('_', "") };
            Error::data(format!("a JavaScript {kind} cannot be a value of {}", type_name(ty)))
        };
        match &mut self.cells {
            Cells::Flags(cells) => cells.append_value(value.as_bool().ok_or_else(wrong)?),
            Cells::Whole(cells) => cells.append_value(whole(realm, value)?.ok_or_else(wrong)?),
            Cells::Numbers(cells) => cells.append_value(value.as_number().ok_or_else(wrong)?),
            Cells::Texts(cells) => {
                let text = text(realm, value, ty)?.ok_or_else(wrong)?;
                spend(room, text.len())?;
                cells.append_value(text);
            }
            Cells::Bytes(cells) => {
                let bytes = bytes(realm, value)?.ok_or_else(wrong)?;
                spend(room, bytes.len())?;
                cells.append_value(bytes);
            }
            Cells::Lists(_, lengths, items) => {
                let array = value.as_array().ok_or_else(wrong)?;
                let length = array.len();
                spend(&mut room.clone(), length * VALUE_BYTES)?;
                (0..length).try_for_each(|at| items.push(realm, &realm.caught(array.get(at))?, room))?;
                lengths.push(length);
            }
            Cells::Maps(_, lengths, entries) => {
                let pairs = pairs(realm, value, Helper::PairsOfMap, *room)?.ok_or_else(wrong)?;
                pairs.iter().try_for_each(|pair| entries.push_entry(realm, pair, room))?;
                lengths.push(pairs.len());
            }
            Cells::Fields(fields, writers) => {
                let mut given = vec![None; fields.len()];
                for [name, value] in pairs(realm, value, Helper::PairsOfObject, *room)?.ok_or_else(wrong)? {
                    let name: String = realm.caught(name.get())?;
                    match fields.iter().position(|field| same_name(field.name(), &name)) {
                        Some(at) if given[at].is_none() => given[at] = Some(value),
                        _ => {
                            return Err(Error::data(format!(
                                "{} has no place for the field {name}",
                                type_name(ty)
                            )));
                        }
                    }
                }
                for (writer, value) in writers.iter_mut().zip(given) {
                    writer.push(realm, &value.unwrap_or_else(|| Value::new_null(realm.ctx.clone())), room)?;
                }
            }
        }
        self.valid.push(true);
        Ok(())
    }

    fn push_entry<'js>(
        &mut self,
        realm: &Realm<'js>,
        pair: &[Value<'js>; 2],
        room: &mut usize,
    ) -> Result<()> {
        let (Cells::Fields(_, both), [key, _]) = (&mut self.cells, pair) else {
            return Err(Error::internal("a map's entry is not a pair"));
        };
        if key.is_null() || key.is_undefined() {
            return Err(Error::data("a map's key cannot be NULL"));
        }
        self.valid.push(true);
        both.iter_mut().zip(pair).try_for_each(|(writer, value)| writer.push(realm, value, room))
    }

    pub(crate) fn finish(self) -> Result<ArrayRef> {
        let nulls = Some(NullBuffer::from(self.valid)).filter(|nulls| nulls.null_count() > 0);
        let lift = |error: arrow::error::ArrowError| engine_error(error.into());
        let array: ArrayRef = match self.cells {
            Cells::Flags(mut cells) => Arc::new(cells.finish()),
            Cells::Whole(mut cells) => Arc::new(cells.finish()),
            Cells::Numbers(mut cells) => Arc::new(cells.finish()),
            Cells::Texts(mut cells) => Arc::new(cells.finish()),
            Cells::Bytes(mut cells) => Arc::new(cells.finish()),
            Cells::Lists(item, lengths, items) => Arc::new(
                ListArray::try_new(item, OffsetBuffer::from_lengths(lengths), items.finish()?, nulls)
                    .map_err(lift)?,
            ),
            Cells::Maps(entry, lengths, entries) => {
                let (offsets, entries) =
                    (OffsetBuffer::from_lengths(lengths), entries.finish()?.as_struct().clone());
                refuse_repeats(entries.column(0), &offsets)?;
                Arc::new(MapArray::try_new(entry, offsets, entries, nulls, false).map_err(lift)?)
            }
            Cells::Fields(fields, writers) => {
                let columns = writers.into_iter().map(Self::finish).collect::<Result<_>>()?;
                Arc::new(StructArray::try_new(fields, columns, nulls).map_err(lift)?)
            }
        };
        if *array.data_type() == self.ty { Ok(array) } else { assign_array(&array, "result", &self.ty) }
    }
}

/// Two of a program's keys, such as `1` and `1n`, may be one of SQL's.
pub(super) fn refuse_repeats(keys: &ArrayRef, offsets: &OffsetBuffer<i32>) -> Result<()> {
    if matches!(keys.data_type(), DataType::Utf8 | DataType::Binary) {
        return Ok(());
    }
    let keys = to_text(keys)?;
    for ends in offsets.windows(2) {
        let mut seen = HashSet::new();
        if let Some(key) = (ends[0]..ends[1]).map(|at| keys.value(at as usize)).find(|key| !seen.insert(*key))
        {
            return Err(Error::data(format!("a map has the key {key} twice")));
        }
    }
    Ok(())
}

/// `None` for another kind of value, as in those that follow.
fn whole<'js>(realm: &Realm<'js>, value: &Value<'js>) -> Result<Option<i64>> {
    if let Some(wide) = value.as_big_int() {
        let wrapped = realm.caught(wide.clone().to_i64())?;
        return match realm.caught(Value::new_big_int(realm.ctx.clone(), wrapped))?.strict_eq(value) {
            true => Ok(Some(wrapped)),
            false => Err(Error::data("a JavaScript bigint is beyond the range of BIGINT")),
        };
    }
    match value.as_number() {
        Some(number) if number.fract() != 0.0 => {
            Err(Error::data(format!("{number} is not a whole number"))
                .with_hint("round it, as with Math.trunc"))
        }
        Some(number) if number.abs() > SAFE_INTEGER => {
            Err(Error::data(format!("the number {number} is beyond 2^53, and may have been rounded"))
                .with_hint("use a bigint"))
        }
        number => Ok(number.map(|number| number as i64)),
    }
}

fn text<'js>(realm: &Realm<'js>, value: &Value<'js>, ty: &DataType) -> Result<Option<String>> {
    match (value.as_string(), ty) {
        (Some(text), _) => {
            text.to_string().map(Some).map_err(|_| Error::data("a string holds half of a surrogate pair"))
        }
        (_, DataType::Decimal128(..)) if value.is_number() || value.is_big_int() => {
            realm.caught(value.get::<Coerced<String>>()).map(|text| Some(text.0))
        }
        (_, DataType::Date32 | DataType::Timestamp(..)) => {
            let has_zone = matches!(ty, DataType::Timestamp(_, Some(_)));
            Ok(realm
                .instant(value)?
                .map(|text| if has_zone { text } else { text.trim_end_matches('Z').to_owned() }))
        }
        _ => Ok(None),
    }
}

fn bytes<'js>(realm: &Realm<'js>, value: &Value<'js>) -> Result<Option<Vec<u8>>> {
    let Some(object) = value.as_object().filter(|object| object.is_typed_array::<u8>()) else {
        return Ok(None);
    };
    let mut bytes = Vec::new();
    // Past its end it gives undefined, whatever its length claims.
    while let Some(byte) = realm.caught(object.get::<_, Option<u8>>(bytes.len() as u32))? {
        bytes.push(byte);
    }
    Ok(Some(bytes))
}

fn pairs<'js>(
    realm: &Realm<'js>,
    value: &Value<'js>,
    helper: Helper,
    mut room: usize,
) -> Result<Option<Vec<[Value<'js>; 2]>>> {
    let pairs = value.is_object().then(|| realm.caught(realm.help::<Option<Array>>(helper, value.clone())));
    let Some(pairs) = pairs.transpose()?.flatten() else { return Ok(None) };
    spend(&mut room, pairs.len() * 2 * size_of::<Value>())?;
    let pair = |pair: rquickjs::Result<Array<'js>>| pair.and_then(|pair| Ok([pair.get(0)?, pair.get(1)?]));
    realm.caught(pairs.iter().map(pair).collect::<rquickjs::Result<_>>()).map(Some)
}
