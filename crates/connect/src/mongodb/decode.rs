//! Documents to Arrow. A value that its column cannot hold exactly is an error.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, FixedSizeBinaryArray, Float64Array, Int64Array,
    ListArray, RecordBatch, RecordBatchOptions, StringArray, StringViewArray, StructArray,
    TimestampMicrosecondArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, SchemaRef};
use bson::{Bson, RawBsonRef, RawDocument, RawDocumentBuf};
use vatn_base::{Error, Result, quote_name};
use vatn_table::Type;

use super::pipeline::Request;
use super::shape::{MISFIT_HINT, OBJECT_IDS, TEXTS, damaged, exact_double, micros, unscaled, uuid};
use crate::{Column, arrow_schema};

/// Null and missing are alike.
type Value<'a> = Option<RawBsonRef<'a>>;

pub(super) struct Decoder {
    request: Request,
    columns: Vec<Column>,
    schema: SchemaRef,
}

impl Decoder {
    pub fn new(request: Request, columns: Vec<Column>) -> Result<Self> {
        Ok(Self { schema: arrow_schema(&columns)?, request, columns })
    }

    pub fn decode(&self, documents: &[RawDocumentBuf]) -> Result<RecordBatch> {
        let names: Vec<&str> = self.request.fields.iter().map(String::as_str).collect();
        let decode = || {
            let values = by_field(documents.iter().map(|document| Some(&**document)), &names)?;
            let mut arrays = Vec::new();
            for ((column, field), values) in self.columns.iter().zip(self.schema.fields()).zip(values) {
                let place =
                    Place { path: quote_name(&column.name).to_string(), ty: &column.ty, code: column.code };
                arrays.push(place.array(&values, field.data_type())?);
            }
            let rows = RecordBatchOptions::new().with_row_count(Some(documents.len()));
            RecordBatch::try_new_with_options(self.schema.clone(), arrays, &rows).map_err(unbuilt)
        };
        decode().map_err(|error| error.context(format!("cannot read {}", self.request.table())))
    }
}

fn unbuilt(error: arrow::error::ArrowError) -> Error {
    Error::internal("cannot build a column").because(error)
}

fn present(value: RawBsonRef<'_>) -> Value<'_> {
    (!matches!(value, RawBsonRef::Null | RawBsonRef::Undefined)).then_some(value)
}

/// For each name, its value in each document.
fn by_field<'a>(
    documents: impl ExactSizeIterator<Item = Option<&'a RawDocument>>,
    names: &[&str],
) -> Result<Vec<Vec<Value<'a>>>> {
    let mut places: HashMap<&str, Vec<usize>> = HashMap::new();
    names.iter().enumerate().for_each(|(place, name)| places.entry(name).or_default().push(place));
    let mut columns = vec![vec![None; documents.len()]; names.len()];
    for (row, document) in documents.enumerate() {
        for field in document.into_iter().flatten() {
            let (name, value) = field.map_err(damaged)?;
            for place in places.get(name.as_str()).into_iter().flatten() {
                columns[*place][row] = present(value);
            }
        }
    }
    Ok(columns)
}

/// A column, or a field or element inside one.
struct Place<'a> {
    path: String,
    ty: &'a Type,
    code: u64,
}

impl Place<'_> {
    fn each<'v, T, C: FromIterator<Option<T>>>(
        &self,
        values: &[Value<'v>],
        convert: impl Fn(RawBsonRef<'v>) -> Option<T>,
    ) -> Result<C> {
        let misfit = |value: RawBsonRef<'_>| {
            let (path, found, ty) = (&self.path, value.element_type(), self.ty);
            Error::data(format!(
                "a document has a value of BSON type {found:?} in {path}, which does not fit {ty}"
            ))
            .with_hint(MISFIT_HINT)
        };
        let one = |value| convert(value).ok_or_else(|| misfit(value));
        values.iter().map(|value| value.map(one).transpose()).collect()
    }

    fn array(&self, values: &[Value<'_>], arrow: &DataType) -> Result<ArrayRef> {
        let nulls = || Some(values.iter().map(Option::is_some).collect::<NullBuffer>());
        Ok(match arrow {
            DataType::Boolean => Arc::new(self.each::<_, BooleanArray>(values, RawBsonRef::as_bool)?),
            DataType::Int64 => Arc::new(self.each::<_, Int64Array>(values, integer)?),
            DataType::Float64 => {
                let double = |value: RawBsonRef<'_>| value.as_f64().or_else(|| exact_double(integer(value)?));
                Arc::new(self.each::<_, Float64Array>(values, double)?)
            }
            DataType::Decimal128(precision, scale) => {
                let array: Decimal128Array = self.each(values, |value| decimal(value, *precision, *scale))?;
                Arc::new(array.with_data_type(arrow.clone()))
            }
            DataType::Timestamp(..) => {
                let array: TimestampMicrosecondArray =
                    self.each(values, |value| micros(value.as_datetime()?))?;
                Arc::new(array.with_data_type(arrow.clone()))
            }
            DataType::Utf8View => {
                Arc::new(self.each::<_, StringViewArray>(values, |value| self.text(value))?)
            }
            DataType::Utf8 => Arc::new(self.each::<_, StringArray>(values, |value| self.text(value))?),
            DataType::List(field) if let Type::List(element) = self.ty => {
                let (mut elements, mut lengths) = (Vec::new(), Vec::new());
                for array in self.each::<_, Vec<_>>(values, RawBsonRef::as_array)? {
                    let before = elements.len();
                    for value in array.into_iter().flatten() {
                        elements.push(present(value.map_err(damaged)?));
                    }
                    lengths.push(elements.len() - before);
                }
                let inner = Place { path: format!("{}[]", self.path), ty: &element.ty, code: 0 };
                let (offsets, elements) =
                    (OffsetBuffer::from_lengths(lengths), inner.array(&elements, field.data_type())?);
                Arc::new(ListArray::try_new(field.clone(), offsets, elements, nulls()).map_err(unbuilt)?)
            }
            DataType::Struct(fields) => {
                let documents: Vec<_> = self.each(values, RawBsonRef::as_document)?;
                let names: Vec<&str> = self.ty.children().iter().map(|own| own.name.as_str()).collect();
                let (columns, mut arrays) = (by_field(documents.into_iter(), &names)?, Vec::new());
                for ((own, field), values) in self.ty.children().iter().zip(fields).zip(columns) {
                    let path = format!("{}.{}", self.path, quote_name(&own.name));
                    arrays.push(Place { path, ty: &own.ty, code: 0 }.array(&values, field.data_type())?);
                }
                Arc::new(StructArray::try_new(fields.clone(), arrays, nulls()).map_err(unbuilt)?)
            }
            DataType::FixedSizeBinary(size) => {
                let ids = self.each::<_, Vec<_>>(values, uuid)?.into_iter();
                Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(ids, *size).map_err(unbuilt)?)
            }
            _ => Arc::new(self.each::<_, BinaryArray>(values, |value| Some(value.as_binary()?.bytes))?),
        })
    }

    /// A column of mixed types has what is not text as MongoDB's relaxed Extended JSON.
    fn text<'v>(&self, value: RawBsonRef<'v>) -> Option<Cow<'v, str>> {
        if *self.ty == Type::Uuid {
            return Some(bson::Uuid::from_bytes(uuid(value)?).to_string().into());
        }
        Some(match (value, self.code) {
            (RawBsonRef::String(text), 0 | TEXTS) => text.into(),
            (RawBsonRef::ObjectId(id), 0 | OBJECT_IDS) => id.to_hex().into(),
            (RawBsonRef::Decimal128(number), 0) => number.to_string().into(),
            (_, 0) => Bson::try_from(value).ok()?.into_relaxed_extjson().to_string().into(),
            _ => return None,
        })
    }
}

fn integer(value: RawBsonRef<'_>) -> Option<i64> {
    value.as_i64().or(value.as_i32().map(i64::from))
}

fn decimal(value: RawBsonRef<'_>, precision: u8, scale: i8) -> Option<i128> {
    let (digits, own_scale) = match value {
        RawBsonRef::Decimal128(number) => unscaled(number)?,
        _ => (integer(value)?.into(), 0),
    };
    let scale = u32::try_from(scale).ok()?;
    let factor = 10_i128.checked_pow(scale.abs_diff(own_scale))?;
    let digits = match scale >= own_scale {
        true => digits.checked_mul(factor)?,
        false => (digits % factor == 0).then_some(digits / factor)?,
    };
    (digits.unsigned_abs() < 10_u128.pow(precision.into())).then_some(digits)
}
