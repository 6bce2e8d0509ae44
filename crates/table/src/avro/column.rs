//! Gathering one field of Avro's rows into an Arrow array.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int64Array,
    ListArray, MapArray, NullArray, StructArray,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use vatn_base::Result;

use super::decode::{Cursor, malformed};
use super::shape::{Form, Shape};

pub(crate) struct Column {
    shape: Shape,
    valid: Vec<bool>,
    /// For each value: itself, its bits, or how many bytes or items it has.
    numbers: Vec<i64>,
    bytes: Vec<u8>,
    children: Vec<Column>,
}

fn offsets(lengths: &[i64]) -> Result<OffsetBuffer<i32>, ArrowError> {
    let total = lengths.iter().sum::<i64>() as usize;
    if i32::try_from(total).is_err() {
        return Err(ArrowError::OffsetOverflowError(total));
    }
    Ok(OffsetBuffer::from_lengths(lengths.iter().map(|length| *length as usize)))
}

/// From big-endian two's complement.
fn unscaled(bytes: &[u8]) -> Result<i128, ArrowError> {
    let filler = if bytes.first().is_some_and(|first| *first >= 0x80) { 0xff } else { 0 };
    let (padding, digits) = bytes.split_at(bytes.len().saturating_sub(16));
    let mut whole = [filler; 16];
    whole[16 - digits.len()..].copy_from_slice(digits);
    if padding.iter().any(|byte| *byte != filler) || (whole[0] ^ filler) >= 0x80 {
        return Err(ArrowError::ParseError("a decimal has more than 38 digits".to_owned()));
    }
    Ok(i128::from_be_bytes(whole))
}

impl Column {
    pub(crate) fn new(shape: &Shape) -> Self {
        let children = match &shape.form {
            Form::Record(fields) => fields.iter().map(Self::new).collect(),
            Form::Items(item) => vec![Self::new(item)],
            _ => Vec::new(),
        };
        Self { shape: shape.clone(), valid: Vec::new(), numbers: Vec::new(), bytes: Vec::new(), children }
    }

    fn push_null(&mut self) {
        self.valid.push(false);
        self.numbers.push(0);
        if matches!(self.shape.form, Form::Record(_)) {
            self.children.iter_mut().for_each(Self::push_null);
        }
    }

    /// Takes in the next value.
    pub(crate) fn read(&mut self, cursor: &mut Cursor) -> Result<()> {
        let has_value = match &self.shape.branches {
            Some(branches) => {
                let branch = usize::try_from(cursor.varint()?).ok().and_then(|index| branches.get(index));
                *branch.ok_or_else(|| malformed("a union has no such branch"))?
            }
            None => true,
        };
        if !has_value {
            self.push_null();
            return Ok(());
        }
        let number = match &self.shape.form {
            Form::Null => 0,
            Form::Boolean => i64::from(cursor.array::<1>()?[0]),
            Form::Whole(factor) => cursor.varint()?.saturating_mul(*factor),
            Form::Float => i64::from(u32::from_le_bytes(cursor.array()?)),
            Form::Double => i64::from_le_bytes(cursor.array()?),
            Form::Bytes(fixed) => {
                let length = fixed.map_or_else(|| cursor.length(), Ok)?;
                self.bytes.extend_from_slice(cursor.take(length)?);
                length as i64
            }
            Form::Enum(symbols) => {
                let symbol =
                    symbols.get(cursor.length()?).ok_or_else(|| malformed("an enum has no such symbol"))?;
                self.bytes.extend_from_slice(symbol.as_bytes());
                symbol.len() as i64
            }
            Form::Record(_) => {
                self.children.iter_mut().try_for_each(|child| child.read(cursor))?;
                0
            }
            Form::Items(_) => {
                let item = &mut self.children[0];
                let before = item.valid.len();
                cursor.blocks(|cursor| item.read(cursor))?;
                (item.valid.len() - before) as i64
            }
        };
        self.valid.push(true);
        self.numbers.push(number);
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<ArrayRef, ArrowError> {
        let Self { shape, valid, numbers, bytes, children } = self;
        let (rows, nulls) =
            (valid.len(), Some(NullBuffer::from(valid)).filter(|nulls| nulls.null_count() > 0));
        let mut children = children.into_iter().map(Self::finish).collect::<Result<Vec<_>, _>>()?;
        let plain: ArrayRef = match (&shape.form, &shape.ty) {
            (_, DataType::Null) => Arc::new(NullArray::new(rows)),
            (_, DataType::Boolean) => {
                Arc::new(BooleanArray::new(numbers.iter().map(|bit| *bit != 0).collect(), nulls))
            }
            (_, DataType::Float32) => Arc::new(Float32Array::new(
                numbers.iter().map(|bits| f32::from_bits(*bits as u32)).collect(),
                nulls,
            )),
            (_, DataType::Float64) => Arc::new(Float64Array::new(
                numbers.iter().map(|bits| f64::from_bits(*bits as u64)).collect(),
                nulls,
            )),
            (_, DataType::Decimal128(precision, scale)) => {
                let ends = offsets(&numbers)?;
                let values = ends.windows(2).map(|ends| unscaled(&bytes[ends[0] as usize..ends[1] as usize]));
                let values = values.collect::<Result<Vec<_>, _>>()?;
                Arc::new(
                    Decimal128Array::new(values.into(), nulls)
                        .with_precision_and_scale(*precision, *scale)?,
                )
            }
            (_, DataType::Struct(fields)) => {
                Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, rows)?)
            }
            (_, DataType::List(element)) => {
                Arc::new(ListArray::try_new(element.clone(), offsets(&numbers)?, children.remove(0), nulls)?)
            }
            (_, DataType::Map(entry, _)) => {
                let entries = children.remove(0).as_struct().clone();
                Arc::new(MapArray::try_new(entry.clone(), offsets(&numbers)?, entries, nulls, false)?)
            }
            (Form::Whole(_), _) => Arc::new(Int64Array::new(numbers.into(), nulls)),
            _ => Arc::new(BinaryArray::try_new(offsets(&numbers)?, Buffer::from_vec(bytes), nulls)?),
        };
        // This checks that text is UTF-8, and that an `int` has 32 bits.
        cast_with_options(&plain, &shape.ty, &CastOptions { safe: false, ..CastOptions::default() })
    }
}
