//! Values from the wire, straight into Arrow's buffers.

use std::mem::take;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, ListArray, NullBufferBuilder, PrimitiveArray, RecordBatch,
    RecordBatchOptions, StringArray, StringViewArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
    SchemaRef, Time64MicrosecondType, TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use vatn_base::{Error, Result, quote_name};

use super::{Codec, Kind, LAST_MOMENT, number, temporal};
use crate::{Column, arrow_schema};

/// Why a value cannot be read. It does not hold the value, which may be one that must not reach the lake.
#[derive(Debug, Clone, Copy)]
pub(super) enum Fault {
    Malformed,
    Digits,
    Distant,
    Dimensions,
    NotANumber,
    Large,
}

/// One column's values. Only the vectors that its kind needs are used.
#[derive(Default)]
struct Values {
    flags: Vec<bool>,
    ints: Vec<i32>,
    longs: Vec<i64>,
    floats: Vec<f32>,
    doubles: Vec<f64>,
    decimals: Vec<i128>,
    bytes: Vec<u8>,
    /// Where each value ends, in `bytes` or among the elements.
    ends: Vec<i32>,
}

struct Builder {
    codec: Codec,
    values: Values,
    nulls: NullBufferBuilder,
    /// Whether NaN may be read as a null.
    is_nullable: bool,
    /// For an array: its elements, and room for one without its escapes.
    elements: Option<Box<(Builder, Vec<u8>)>>,
}

fn fixed<const N: usize>(value: &[u8]) -> Result<[u8; N], Fault> {
    value.try_into().map_err(|_| Fault::Malformed)
}

fn parsed<T: lexical_core::FromLexical>(text: &[u8]) -> Result<T, Fault> {
    lexical_core::parse(text).map_err(|_| Fault::Malformed)
}

/// The next batch is likely to be as large.
fn renewed<T>(values: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(values, Vec::with_capacity(values.len()))
}

fn primitive<T: ArrowPrimitiveType>(
    values: &mut Vec<T::Native>,
    nulls: Option<NullBuffer>,
    ty: &DataType,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(renewed(values).into(), nulls).with_data_type(ty.clone()))
}

impl Builder {
    fn new(codec: Codec, is_nullable: bool) -> Self {
        let element = || Box::new((Self::new(Codec { is_array: false, ..codec }, true), Vec::new()));
        let (values, nulls) = (Values::default(), NullBufferBuilder::new(0));
        Self { codec, values, nulls, is_nullable, elements: codec.is_array.then(element) }
    }

    fn null(&mut self) {
        let values = &mut self.values;
        match self.codec.kind {
            _ if self.codec.is_array => values.ends.push(values.ends.last().copied().unwrap_or(0)),
            Kind::Bool => values.flags.push(false),
            Kind::Int2 | Kind::Int4 | Kind::Date => values.ints.push(0),
            Kind::Int8 | Kind::Oid | Kind::Time | Kind::Timestamp | Kind::Instant => values.longs.push(0),
            Kind::Float4 => values.floats.push(0.0),
            Kind::Float8 | Kind::Approximate => values.doubles.push(0.0),
            Kind::Numeric | Kind::Rounded | Kind::Money => values.decimals.push(0),
            Kind::Printed
            | Kind::Record
            | Kind::Text
            | Kind::Padded
            | Kind::Label
            | Kind::Uuid
            | Kind::Bytes => {
                values.ends.push(values.ends.last().copied().unwrap_or(0));
            }
        }
        self.nulls.append_null();
    }

    #[inline]
    fn decimal(&mut self, value: Option<i128>) -> Result<(), Fault> {
        if value.is_none() && !self.is_nullable {
            return Err(Fault::NotANumber);
        }
        self.values.decimals.push(value.unwrap_or(0));
        self.nulls.append(value.is_some());
        Ok(())
    }

    #[inline]
    fn end_value(&mut self, end: usize) -> Result<(), Fault> {
        self.values.ends.push(end.try_into().map_err(|_| Fault::Large)?);
        self.nulls.append_non_null();
        Ok(())
    }

    #[inline]
    fn bytes(&mut self, value: &[u8]) -> Result<(), Fault> {
        self.values.bytes.extend_from_slice(value);
        self.end_value(self.values.bytes.len())
    }

    /// A value as a query sends it: in binary if it has a [`Codec::binary_type`], and otherwise as text.
    #[inline]
    fn queried(&mut self, value: &[u8]) -> Result<(), Fault> {
        let (values, Codec { precision, scale, .. }) = (&mut self.values, self.codec);
        match self.codec.kind {
            _ if self.codec.is_array => return self.array(value),
            Kind::Bool => values.flags.push(value == [1]),
            Kind::Int2 => values.ints.push(i16::from_be_bytes(fixed(value)?).into()),
            Kind::Int4 => values.ints.push(i32::from_be_bytes(fixed(value)?)),
            Kind::Int8 => values.longs.push(i64::from_be_bytes(fixed(value)?)),
            Kind::Float4 => values.floats.push(f32::from_be_bytes(fixed(value)?)),
            Kind::Float8 => values.doubles.push(f64::from_be_bytes(fixed(value)?)),
            Kind::Date => values.ints.push(temporal::date(i32::from_be_bytes(fixed(value)?))?),
            Kind::Time => values.longs.push(i64::from_be_bytes(fixed(value)?).min(LAST_MOMENT)),
            Kind::Timestamp | Kind::Instant => {
                values.longs.push(temporal::timestamp(i64::from_be_bytes(fixed(value)?))?)
            }
            Kind::Numeric => return self.decimal(number::from_groups(value, precision, scale)?),
            Kind::Uuid => {
                return self.bytes(
                    uuid::Uuid::from_bytes(fixed(value)?).hyphenated().encode_lower(&mut [0; 36]).as_bytes(),
                );
            }
            Kind::Bytes | Kind::Text | Kind::Padded => return self.bytes(value),
            _ => return self.printed(value),
        }
        self.nulls.append_non_null();
        Ok(())
    }

    /// A value as the server prints it.
    fn printed(&mut self, text: &[u8]) -> Result<(), Fault> {
        let (values, Codec { precision, scale, .. }) = (&mut self.values, self.codec);
        match self.codec.kind {
            _ if self.codec.is_array => return self.array(text),
            Kind::Bool => values.flags.push(text == b"t"),
            Kind::Int2 | Kind::Int4 => values.ints.push(parsed(text)?),
            Kind::Int8 | Kind::Oid => values.longs.push(parsed(text)?),
            Kind::Float4 => values.floats.push(parsed(text)?),
            Kind::Float8 | Kind::Approximate => values.doubles.push(parsed(text)?),
            Kind::Date => values.ints.push(temporal::parse_date(text)?),
            Kind::Time => values.longs.push(temporal::parse_time(text)?),
            Kind::Timestamp | Kind::Instant => values.longs.push(temporal::parse_timestamp(text)?),
            Kind::Money => values.decimals.push(number::from_money(text)?),
            Kind::Numeric | Kind::Rounded => return self.decimal(number::from_text(text, precision, scale)?),
            Kind::Bytes => {
                let (digits, start) =
                    (text.strip_prefix(b"\\x").ok_or(Fault::Malformed)?, values.bytes.len());
                values.bytes.resize(start + digits.len() / 2, 0);
                hex::decode_to_slice(digits, &mut values.bytes[start..]).map_err(|_| Fault::Malformed)?;
                return self.end_value(start + digits.len() / 2);
            }
            Kind::Printed | Kind::Record | Kind::Text | Kind::Padded | Kind::Label | Kind::Uuid => {
                return self.bytes(text);
            }
        }
        self.nulls.append_non_null();
        Ok(())
    }

    /// Text such as `{a,"b c",NULL}`, after its bounds if they do not start at 1.
    fn array(&mut self, text: &[u8]) -> Result<(), Fault> {
        let (elements, unescaped) = &mut **self.elements.as_mut().ok_or(Fault::Malformed)?;
        let open = text.iter().position(|byte| *byte == b'{').ok_or(Fault::Malformed)?;
        let mut rest = text[open + 1..].strip_suffix(b"}").ok_or(Fault::Malformed)?;
        while let Some(first) = rest.first() {
            let end = match first {
                b'{' => return Err(Fault::Dimensions),
                b'"' => {
                    unescaped.clear();
                    let mut bytes = rest[1..].iter();
                    loop {
                        match bytes.next().ok_or(Fault::Malformed)? {
                            b'"' => break,
                            b'\\' => unescaped.extend(bytes.next()),
                            byte => unescaped.push(*byte),
                        }
                    }
                    elements.printed(unescaped)?;
                    rest.len() - bytes.len()
                }
                _ => {
                    let end = rest.iter().position(|byte| *byte == b',').unwrap_or(rest.len());
                    match &rest[..end] {
                        b"NULL" => elements.null(),
                        element => elements.printed(element)?,
                    }
                    end
                }
            };
            rest = rest.get(end + 1..).unwrap_or_default();
        }
        let end = elements.nulls.len();
        self.end_value(end)
    }

    fn finish(&mut self, ty: &DataType) -> Result<ArrayRef, ArrowError> {
        let (values, nulls) = (&mut self.values, self.nulls.finish());
        let mut offsets = || OffsetBuffer::new(std::iter::once(0).chain(values.ends.drain(..)).collect());
        Ok(match (ty, &mut self.elements) {
            (DataType::List(field), Some(elements)) => Arc::new(ListArray::try_new(
                field.clone(),
                offsets(),
                elements.0.finish(field.data_type())?,
                nulls,
            )?),
            (DataType::Boolean, _) => Arc::new(BooleanArray::new(values.flags.drain(..).collect(), nulls)),
            (DataType::Int32, _) => primitive::<Int32Type>(&mut values.ints, nulls, ty),
            (DataType::Date32, _) => primitive::<Date32Type>(&mut values.ints, nulls, ty),
            (DataType::Int64, _) => primitive::<Int64Type>(&mut values.longs, nulls, ty),
            (DataType::Time64(_), _) => primitive::<Time64MicrosecondType>(&mut values.longs, nulls, ty),
            (DataType::Timestamp(..), _) => {
                primitive::<TimestampMicrosecondType>(&mut values.longs, nulls, ty)
            }
            (DataType::Float32, _) => primitive::<Float32Type>(&mut values.floats, nulls, ty),
            (DataType::Float64, _) => primitive::<Float64Type>(&mut values.doubles, nulls, ty),
            (DataType::Decimal128(..), _) => primitive::<Decimal128Type>(&mut values.decimals, nulls, ty),
            (DataType::Binary, _) => {
                Arc::new(BinaryArray::try_new(offsets(), renewed(&mut values.bytes).into(), nulls)?)
            }
            _ => {
                // All of it is checked for UTF-8 at once, and the views share its bytes.
                let text = StringArray::try_new(offsets(), renewed(&mut values.bytes).into(), nulls)?;
                if *ty == DataType::Utf8 { Arc::new(text) } else { Arc::new(StringViewArray::from(&text)) }
            }
        })
    }
}

/// A batch in the making. Each row takes one value for each column, and is then ended.
pub(in crate::postgres) struct Rows {
    schema: SchemaRef,
    columns: Vec<Builder>,
    count: usize,
}

impl Rows {
    pub fn new(columns: &[Column]) -> Result<Self> {
        let builder = |column: &Column| Builder::new(Codec::of(column), column.nullable);
        let typed = |column: &Column| Column::new(&column.name, Codec::of(column).ty(), "");
        let schema = arrow_schema(&columns.iter().map(typed).collect::<Vec<_>>())?;
        Ok(Self { schema, columns: columns.iter().map(builder).collect(), count: 0 })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn null(&mut self, column: usize) {
        self.columns[column].null();
    }

    #[inline]
    pub fn queried(&mut self, column: usize, value: &[u8]) -> Result<()> {
        self.columns[column].queried(value).map_err(|fault| self.explain(column, fault))
    }

    #[inline]
    pub fn printed(&mut self, column: usize, text: &[u8]) -> Result<()> {
        self.columns[column].printed(text).map_err(|fault| self.explain(column, fault))
    }

    #[inline]
    pub fn end_row(&mut self) {
        self.count += 1;
    }

    pub fn finish(&mut self) -> Result<RecordBatch> {
        let columns = self.columns.iter_mut().zip(self.schema.fields());
        let options = RecordBatchOptions::new().with_row_count(Some(take(&mut self.count)));
        columns
            .map(|(column, field)| column.finish(field.data_type()))
            .collect::<Result<_, _>>()
            .and_then(|columns| RecordBatch::try_new_with_options(self.schema.clone(), columns, &options))
            .map_err(|error| Error::data("cannot read PostgreSQL's rows").because(error))
    }

    #[cold]
    fn explain(&self, column: usize, fault: Fault) -> Error {
        let (name, codec) = (quote_name(self.schema.field(column).name()), self.columns[column].codec);
        let error = |what: &str| Error::data(format!("column {name} has {what}"));
        match fault {
            Fault::Malformed => error(&format!("a value that is not a {}", codec.ty())),
            Fault::Digits => error(&format!("a number that does not fit {}", codec.ty()))
                .with_hint("if it is a numeric without a precision, choose a wider type in the catalog's option unbounded-numeric"),
            Fault::Distant => error("a date after the year 262000").with_hint("store infinity in its place, or leave the column out"),
            Fault::Dimensions => error("an array of several dimensions").with_hint(
                "declare it so in PostgreSQL, as in ALTER TABLE … ALTER COLUMN … TYPE integer[][], and it is read as text",
            ),
            Fault::NotANumber => error("NaN, which is read as NULL, in a key"),
            Fault::Large => error("more than 2 GiB in one batch"),
        }
    }
}
