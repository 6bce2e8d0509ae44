//! Theta sketches of columns, fed with the spec's single-value serialisation as other engines' are.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{cast, filter};
use arrow::datatypes::{DataType, Decimal128Type};
use arrow::error::ArrowError;
use datasketches::hash::value::raw_bytes;
use datasketches::theta::{CompactThetaSketch, ThetaSketch, ThetaSketchBuilder, ThetaUnionBuilder};
use vatn_base::{Error, Result};

use crate::{Field, FieldId, Type};

/// A column remembers this many recent values, which it need not hash again.
const RECENT_BITS: u32 = 12;
/// Fewer rows than this are not worth remembering.
const FEW_ROWS: usize = 256;
const SCRAMBLE: u64 = 0x9e37_79b9_7f4a_7c15;
/// The longest text that lies wholly in its view.
const INLINE_BYTES: u32 = 12;

/// What some rows hold in one column.
#[derive(Debug, Clone)]
pub(super) struct Sketch {
    pub(super) theta: CompactThetaSketch,
    pub(super) rows: u64,
    /// Of all its text or binary values together, in bytes.
    pub(super) length: Option<u64>,
}

impl Sketch {
    /// The sketch of both sets of rows, unless they were hashed in different ways.
    pub(super) fn with(&self, other: &Self) -> Option<Self> {
        let mut union = ThetaUnionBuilder::default().build().ok()?;
        union.update(&self.theta).and_then(|()| union.update(&other.theta)).ok()?;
        let rows = self.rows.saturating_add(other.rows);
        let stretched = |length: u64| (length as f64 * rows as f64 / self.rows.max(1) as f64) as u64;
        let length =
            self.length.map(|own| other.length.map_or(stretched(own), |more| own.saturating_add(more)));
        Some(Self { theta: union.to_sketch(true), rows, length })
    }

    /// The length of the values of at most `rows` of the rows.
    pub(super) fn length_of(&self, rows: u64) -> Option<u64> {
        Some((self.length? as f64 * (rows as f64 / self.rows as f64).min(1.0)) as u64)
    }
}

/// Sketches of the columns of some rows.
#[derive(Debug, Clone, Default)]
pub struct Sketches(pub(super) BTreeMap<FieldId, Sketch>);

impl Sketches {
    /// Each column's distinct values and, for text and binary, their average length.
    pub fn counts(&self) -> Vec<(FieldId, u64, Option<u64>)> {
        let count = |(id, sketch): (&FieldId, &Sketch)| {
            let length = sketch.length.map(|length| length.div_ceil(sketch.rows.max(1)));
            (*id, (sketch.theta.estimate().round() as u64).min(sketch.rows), length)
        };
        self.0.iter().map(count).collect()
    }

    pub fn rows(&self) -> u64 {
        self.0.values().next().map_or(0, |sketch| sketch.rows)
    }

    /// For another process of the same release.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let each =
            self.0.iter().map(|(id, sketch)| (id, sketch.theta.serialize(), sketch.rows, sketch.length));
        serde_json::to_vec(&Vec::from_iter(each)).map_err(failed)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let each: Vec<(FieldId, Vec<u8>, u64, Option<u64>)> =
            serde_json::from_slice(bytes).map_err(failed)?;
        let sketches = each.into_iter().map(|(id, theta, rows, length)| {
            Ok((id, Sketch { theta: CompactThetaSketch::deserialize(&theta).map_err(failed)?, rows, length }))
        });
        sketches.collect::<Result<_>>().map(Self)
    }

    /// Takes in the sketches of other rows.
    pub fn add(&mut self, other: Self) {
        for (id, more) in other.0 {
            match self.0.entry(id) {
                Entry::Vacant(place) => drop(place.insert(more)),
                Entry::Occupied(mut own) => drop(own.get().with(&more).map(|both| own.insert(both))),
            }
        }
    }
}

/// One thread's share of making [`Sketches`].
pub struct Sketcher {
    columns: Vec<Column>,
    rows: u64,
}

struct Column {
    position: usize,
    id: FieldId,
    ty: Type,
    theta: ThetaSketch,
    recent: Vec<u64>,
    length: u64,
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::internal("cannot count distinct values").because(error)
}

impl Sketcher {
    /// Sketches these primitive columns, each at a position in the batches.
    pub fn new(fields: &[(usize, Field)]) -> Result<Self> {
        let column = |(position, field): &(usize, Field)| {
            let theta = ThetaSketchBuilder::default().build().map_err(failed)?;
            let (position, id, ty) = (*position, field.id, field.ty.clone());
            Ok(Column { position, id, ty, theta, recent: Vec::new(), length: 0 })
        };
        Ok(Self { columns: fields.iter().map(column).collect::<Result<_>>()?, rows: 0 })
    }

    /// Takes rows in their query form.
    pub fn update(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows() as u64;
        self.columns
            .iter_mut()
            .try_for_each(|column| column.update(batch.column(column.position)))
            .map_err(failed)
    }

    pub fn finish(self) -> Sketches {
        let sketch = |mut column: Column| {
            column.theta.trim();
            let length = matches!(column.ty, Type::String | Type::Binary).then_some(column.length);
            (column.id, Sketch { theta: column.theta.compact(true), rows: self.rows, length })
        };
        Sketches(self.columns.into_iter().filter(|_| self.rows > 0).map(sketch).collect())
    }
}

fn folded(value: u128) -> u64 {
    (value as u64) ^ ((value >> 64) as u64).wrapping_mul(SCRAMBLE).rotate_left(32)
}

impl Column {
    /// The values that may be new. `key` tells values apart, and a value without one is always new.
    fn fresh<T: Copy>(&mut self, values: &[T], key: impl Fn(T) -> Option<u64>) -> Vec<T> {
        let mut fresh = values.to_vec();
        if values.len() < FEW_ROWS {
            return fresh;
        }
        if self.recent.is_empty() {
            // No slot starts with a key that belongs in it.
            self.recent = (0..1 << RECENT_BITS).map(|slot| u64::from(slot == 0)).collect();
        }
        let mut count = 0;
        for &value in values {
            fresh[count] = value;
            count += usize::from(key(value).is_none_or(|key| {
                let slot = key.wrapping_mul(SCRAMBLE) >> (64 - RECENT_BITS);
                std::mem::replace(&mut self.recent[slot as usize], key) != key
            }));
        }
        fresh.truncate(count);
        fresh
    }

    fn bytes(&mut self, value: &[u8]) {
        // Java's sketches pass over an empty value.
        if !value.is_empty() {
            self.theta.update(raw_bytes::from_slice(value));
        }
    }

    fn update(&mut self, array: &ArrayRef) -> Result<(), ArrowError> {
        let array = match array.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => filter(array, &BooleanArray::new(nulls.into_inner(), None))?,
            None => array.clone(),
        };
        let array = match self.ty.query_type("UTC") {
            Ok(DataType::Timestamp(..)) if matches!(array.data_type(), DataType::Timestamp(..)) => array,
            Ok(ty) => cast(&array, &ty)?,
            Err(_) => return Ok(()),
        };
        let data = array.to_data();
        match array.data_type() {
            DataType::Boolean => {
                let trues = array.as_boolean().true_count();
                let present = [(0_u8, trues < array.len()), (1, trues > 0)];
                present
                    .into_iter()
                    .filter(|(_, is_there)| *is_there)
                    .for_each(|(byte, _)| self.bytes(&[byte]));
            }
            DataType::Decimal128(..) => {
                let values = array.as_primitive::<Decimal128Type>().values();
                for value in self.fresh(values, |value: i128| Some(folded(value as u128))) {
                    let redundant = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
                    self.bytes(&value.to_be_bytes()[(redundant as usize - 1) / 8..]);
                }
            }
            DataType::Utf8View if self.ty == Type::Uuid => {
                let uuids = array.as_string_view().iter().flatten();
                uuids
                    .flat_map(|text| uuid::Uuid::parse_str(text.trim()))
                    .for_each(|id| self.bytes(id.as_bytes()));
            }
            DataType::Utf8View => {
                let (views, buffers) =
                    (array.as_string_view().views(), array.as_string_view().data_buffers());
                self.length += views.iter().map(|view| u64::from(*view as u32)).sum::<u64>();
                for view in
                    self.fresh(views, |view: u128| (view as u32 <= INLINE_BYTES).then(|| folded(view)))
                {
                    let [length, buffer, offset] = [0, 64, 96].map(|shift| (view >> shift) as u32 as usize);
                    match length <= INLINE_BYTES as usize {
                        true => self.bytes(&view.to_le_bytes()[4..4 + length]),
                        false => self.bytes(&buffers[buffer][offset..offset + length]),
                    }
                }
            }
            DataType::Binary => {
                for value in array.as_binary::<i32>().iter().flatten() {
                    self.length += value.len() as u64;
                    self.bytes(value);
                }
            }
            // Every other type is serialised as the bits that Arrow holds.
            ty if ty.primitive_width() == Some(4) => {
                for value in self.fresh(&data.buffer::<u32>(0)[..data.len()], |value| Some(value.into())) {
                    self.theta.update(value.to_le());
                }
            }
            ty if ty.primitive_width() == Some(8) => {
                for value in self.fresh(&data.buffer::<u64>(0)[..data.len()], Some) {
                    self.theta.update(value.to_le());
                }
            }
            _ => {}
        }
        Ok(())
    }
}
