//! Making arriving columns those of the table, and finding the rows for which that fails.
//!
//! A conversion works on a whole column or fails. After a failure the rows are halved until each bad one
//! stands alone, so good rows pay nothing, and a reason is the very error that `INSERT` would give.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, RecordBatch, StringArray, StructArray,
    new_null_array,
};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::{cast, nullif};
use arrow::datatypes::DataType;
use uuid::Uuid;
use vatn_base::{Error, ErrorKind, Result};
use vatn_table::{Field, Type, Value};

use super::Refusal;
use crate::Lift;
use crate::files::plain_type;

/// The first reason for which each row of an arrival is refused.
#[derive(Debug, Default)]
pub(super) struct Faults(BTreeMap<u32, (Option<String>, String)>);

/// Whether an error may be due to a row, rather than to the lake.
pub(super) fn is_of_rows(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Data | ErrorKind::Invalid)
}

impl Faults {
    pub(super) fn add(&mut self, origin: u32, column: Option<&str>, error: &Error) {
        self.0.entry(origin).or_insert_with(|| {
            let prefix = format!("column {}: ", column.unwrap_or_default());
            let mut reason = error.message().strip_prefix(&prefix).unwrap_or(error.message()).to_owned();
            error.causes().iter().for_each(|cause| reason += &format!(": {cause}"));
            (column.map(str::to_owned), reason)
        });
    }

    pub(super) fn add_all(&mut self, origins: &[u32], column: Option<&str>, error: &Error) {
        origins.iter().for_each(|origin| self.add(*origin, column, error));
    }

    pub(super) fn has(&self, origin: u32) -> bool {
        self.0.contains_key(&origin)
    }

    /// Marks the rows that are not refused, unless all are such.
    pub(super) fn spared(&self, origins: &[u32]) -> Option<BooleanBuffer> {
        let spared = || origins.iter().map(|origin| !self.has(*origin)).collect::<BooleanBuffer>();
        (!self.0.is_empty()).then(spared).filter(|spared| spared.count_set_bits() < origins.len())
    }

    pub(super) fn into_refusals(self) -> Vec<Refusal> {
        self.0
            .into_iter()
            .map(|(row, (column, reason))| Refusal { row: row as usize, column, reason })
            .collect()
    }
}

/// Rows, each with the place in the arrival that it comes from. The places never go back.
#[derive(Debug, Clone)]
pub(super) struct Traced {
    pub(super) rows: RecordBatch,
    pub(super) origins: Vec<u32>,
}

impl Traced {
    pub(super) fn only(&self, kept: &BooleanBuffer) -> Result<Self> {
        let rows = arrow::compute::filter_record_batch(&self.rows, &BooleanArray::new(kept.clone(), None));
        Ok(Self { rows: rows.lift()?, origins: kept.set_indices().map(|row| self.origins[row]).collect() })
    }

    pub(super) fn without(self, faults: &Faults) -> Result<Self> {
        match faults.spared(&self.origins) {
            Some(spared) => self.only(&spared),
            None => Ok(self),
        }
    }
}

pub(super) fn masked(values: &ArrayRef, mask: &BooleanBuffer) -> Result<ArrayRef> {
    match values.data_type() {
        DataType::Null => Ok(values.clone()),
        _ => nullif(values, &BooleanArray::new(mask.clone(), None)).lift(),
    }
}

fn is_all_null(values: &dyn Array) -> bool {
    values.logical_null_count() == values.len()
}

/// A struct's children, NULL wherever it is.
fn children(values: &StructArray) -> Result<Vec<ArrayRef>> {
    let absent = values.nulls().map(|nulls| !nulls.inner());
    let child = |child: &ArrayRef| absent.as_ref().map_or(Ok(child.clone()), |absent| masked(child, absent));
    values.columns().iter().map(child).collect()
}

/// The offsets from zero, and the part of the elements that they cover.
fn covered(offsets: &OffsetBuffer<i32>, elements: &dyn Array) -> (OffsetBuffer<i32>, ArrayRef) {
    let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    (OffsetBuffer::from_lengths(offsets.lengths()), elements.slice(first, last - first))
}

/// Whether leaving the column out loses no value.
fn is_blank(values: &ArrayRef) -> bool {
    match values.data_type() {
        _ if is_all_null(values) => true,
        DataType::Struct(_) => children(values.as_struct()).is_ok_and(|own| own.iter().all(is_blank)),
        DataType::List(_) => {
            let lists = values.as_list::<i32>();
            is_blank(&covered(lists.offsets(), lists.values()).1)
        }
        _ => false,
    }
}

/// UUIDs as a scan spells them, so that equal keys have equal bytes. What is no UUID stays, to be refused.
fn respelled(values: &ArrayRef) -> Result<ArrayRef> {
    if let Some(raw) = values.as_fixed_size_binary_opt().filter(|raw| raw.value_length() == 16) {
        let text = |raw: Option<&[u8]>| Some(Uuid::from_slice(raw?).ok()?.to_string());
        return Ok(Arc::new(raw.iter().map(text).collect::<StringArray>()));
    }
    let respell = |text: &str| Uuid::parse_str(text.trim()).map_or(text.to_owned(), |uuid| uuid.to_string());
    let texts = cast(values, &DataType::Utf8).lift()?;
    Ok(Arc::new(texts.as_string::<i32>().iter().map(|text| text.map(respell)).collect::<StringArray>()))
}

/// How values become those of a column.
#[derive(Debug, Clone, Copy)]
pub(super) struct Conversion {
    /// Whether a number may be rounded, as the result of an expression is.
    pub(super) rounds: bool,
    /// Whether the table would have been given the columns that it can have.
    pub(super) adds_columns: bool,
}

/// What rows get that do not give `field`.
pub(super) fn default_of(field: &Field, to: &DataType, rows: usize) -> Result<ArrayRef> {
    match &field.write_default {
        Some(json) => {
            Value::column(std::iter::repeat_n(Some(&Value::from_json(json, &field.ty)?), rows), &field.ty, to)
        }
        None => Ok(new_null_array(to, rows)),
    }
}

/// For each of `fields`, the first of `names` that means it; and the names that are left over.
pub(super) fn matched<'a>(
    fields: &[Field],
    names: impl Iterator<Item = &'a String>,
) -> (Vec<Option<usize>>, Vec<usize>) {
    let (mut given, mut others) = (vec![None; fields.len()], Vec::new());
    for (index, name) in names.enumerate() {
        // Columns mostly come in the table's order.
        let in_place = fields.get(index).filter(|field| field.name == *name).map(|_| index);
        match in_place.or_else(|| Field::position(fields, name)).filter(|own| given[*own].is_none()) {
            Some(position) => given[position] = Some(index),
            None => others.push(index),
        }
    }
    (given, others)
}

impl Conversion {
    /// Fails unless a column that is none of `fields`, or one of them a second time, is blank.
    pub(super) fn check_left_over(
        self,
        values: &ArrayRef,
        fields: &[Field],
        own: &str,
        name: &str,
    ) -> Result<()> {
        Err(Error::data(match Field::position(fields, own) {
            _ if is_blank(values) => return Ok(()),
            Some(_) => format!("column {name} is given twice"),
            None if self.adds_columns => format!(
                "the table has no column {name}, and cannot have one of that name and type, or more than {}",
                super::evolve::MOST_FIELDS
            ),
            None => format!("the table has no column {name}; the option add_columns adds new ones"),
        }))
    }

    /// `values` as `to`, a query form of `ty`. Structs match by name. `name` is the dotted path.
    pub(super) fn apply(self, values: &ArrayRef, ty: &Type, to: &DataType, name: &str) -> Result<ArrayRef> {
        let child = |values: &ArrayRef, field: &Field, to: &DataType| {
            self.apply(values, &field.ty, to, &format!("{name}.{}", field.name))
        };
        let from = values.data_type();
        Ok(match (from, ty, to) {
            _ if from == to && ty.is_primitive() && *ty != Type::Uuid => values.clone(),
            _ if is_all_null(values) => new_null_array(to, values.len()),
            (DataType::Struct(given), Type::Struct(fields), DataType::Struct(targets)) => {
                let columns = children(values.as_struct())?;
                let (found, others) = matched(fields, given.iter().map(|field| field.name()));
                for index in others {
                    let own = given[index].name();
                    self.check_left_over(&columns[index], fields, own, &format!("{name}.{own}"))?;
                }
                let converted =
                    fields.iter().zip(targets).zip(found).map(|((field, target), found)| match found {
                        Some(index) => child(&columns[index], field, target.data_type()),
                        None => default_of(field, target.data_type(), values.len()),
                    });
                let converted = converted.collect::<Result<_>>()?;
                Arc::new(StructArray::try_new(targets.clone(), converted, values.nulls().cloned()).lift()?)
            }
            (DataType::List(_), Type::List(element), DataType::List(target)) => {
                let lists = values.as_list::<i32>();
                let (offsets, elements) = covered(lists.offsets(), lists.values());
                let elements = child(&elements, element, target.data_type())?;
                Arc::new(
                    ListArray::try_new(target.clone(), offsets, elements, lists.nulls().cloned()).lift()?,
                )
            }
            (DataType::Map(..), Type::Map(pair), DataType::Map(target, sorted)) => {
                let (maps, DataType::Struct(targets)) = (values.as_map(), target.data_type()) else {
                    return Err(Error::internal("a map's entries are not structs"));
                };
                let (offsets, entries) = covered(maps.offsets(), maps.entries());
                let side = |side: usize| {
                    child(entries.as_struct().column(side), &pair[side], targets[side].data_type())
                };
                let entries = StructArray::try_new(targets.clone(), vec![side(0)?, side(1)?], None).lift()?;
                let nulls = maps.nulls().cloned();
                Arc::new(MapArray::try_new(target.clone(), offsets, entries, nulls, *sorted).lift()?)
            }
            _ if from.is_nested()
                && !matches!(from, DataType::Struct(_) | DataType::List(_) | DataType::Map(..)) =>
            {
                let plain = Some(plain_type(from)).filter(|plain| plain != from);
                let plain = plain
                    .ok_or_else(|| Error::data(format!("column {name}: Iceberg has no type for {from}")))?;
                self.apply(&cast(values, &plain).lift()?, ty, to, name)?
            }
            (_, Type::Uuid, _) => cast(&respelled(values)?, to).lift()?,
            _ => {
                let converted = vatn_dialect::assign_array(values, name, to)?;
                if !self.rounds {
                    crate::write::check_exact(values, name, ty)?;
                }
                converted
            }
        })
    }
}

/// What `work` makes of `values`, where those for which it fails are refused and made NULL.
pub(super) fn sifted<T>(
    values: &ArrayRef,
    work: &dyn Fn(&ArrayRef) -> Result<T>,
    refuse: &mut dyn FnMut(usize, &Error),
) -> Result<T> {
    match work(values) {
        Err(error) if is_of_rows(&error) => {}
        ended => return ended,
    }
    let (mut bad, mut suspects) = (vec![false; values.len()], Vec::from_iter(Some(0..values.len())));
    while let Some(Range { start, end }) = suspects.pop() {
        match work(&values.slice(start, end - start)) {
            Ok(_) => {}
            Err(error) if !is_of_rows(&error) || start == end => return Err(error),
            Err(error) if end - start == 1 => {
                bad[start] = true;
                refuse(start, &error);
            }
            Err(_) => suspects.extend([start..start.midpoint(end), start.midpoint(end)..end]),
        }
    }
    // Taking, unlike masking, also drops the elements of the lists that are refused.
    let kept = bad.iter().zip(0..).map(|(bad, row)| (!bad).then_some(row));
    work(&arrow::compute::take(values, &kept.collect::<arrow::array::UInt32Array>(), None).lift()?)
}
