//! Binding a table's columns to a file's, by field id at every depth.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StringViewArray, StructArray, UInt32Array,
    new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options, is_null, nullif, take};
use arrow::datatypes::{DataType, Field as ArrowField, FieldRef, Fields};
use arrow::error::ArrowError;
use vatn_base::{Error, Result};
use vatn_formats::Julian;

use super::Footer;
use crate::schema::{NameMapping, file_field_id};
use crate::{DataFile, Field, FieldId, PartitionSpec, Transform, Type, Value};

/// Finds columns in one file.
#[derive(Debug)]
pub struct Binder<'a> {
    zone: &'a str,
    /// Set when the file's columns are known by name.
    mapping: Option<&'a NameMapping>,
    /// Identity partition values, which stand in for columns that the file lacks.
    partition: HashMap<FieldId, Option<&'a Value>>,
    padded: &'a [FieldId],
}

/// Where a column's values come from.
#[derive(Debug, Clone)]
pub enum Source {
    /// The file's field at this position.
    Stored(usize, Reshape),
    /// One row, to repeat.
    Constant(ArrayRef),
}

/// From the type that a file holds to a query form.
#[derive(Debug, Clone)]
pub enum Reshape {
    Cast(DataType),
    Uuid(DataType),
    Struct(Fields, Vec<Source>),
    List(FieldRef, Box<Reshape>),
    Map(FieldRef, Box<Reshape>),
    /// Early days get their Gregorian numbers first.
    Julian(Julian, Box<Reshape>),
    /// The text then loses its trailing spaces.
    Trimmed(Box<Reshape>),
}

impl<'a> Binder<'a> {
    /// For a file whose columns all go by `mapping`, whatever ids it has.
    pub fn by_name(zone: &'a str, mapping: &'a NameMapping) -> Self {
        Self { zone, mapping: Some(mapping), partition: HashMap::new(), padded: &[] }
    }

    /// For a table's file with the top-level `fields`. `mapping` is used only if they have no ids.
    pub fn by_id(zone: &'a str, fields: &Fields, mapping: Option<&'a NameMapping>) -> Result<Self> {
        if fields.iter().any(|field| file_field_id(field).is_some()) {
            return Ok(Self { zone, mapping: None, partition: HashMap::new(), padded: &[] });
        }
        mapping.map(|mapping| Self::by_name(zone, mapping)).ok_or_else(|| {
            Error::corrupt("the file has no field ids, and the table has no name mapping")
                .with_hint("set the table property schema.name-mapping.default")
        })
    }

    #[must_use]
    pub fn in_partition(mut self, spec: &PartitionSpec, file: &'a DataFile) -> Self {
        let identities = spec
            .fields
            .iter()
            .zip(&file.partition)
            .filter(|(field, _)| field.transform == Transform::Identity);
        self.partition = identities.map(|(field, value)| (field.source_id, value.as_ref())).collect();
        self
    }

    /// Drops the trailing spaces of these text columns.
    #[must_use]
    pub fn trimming(self, padded: &'a [FieldId]) -> Self {
        Self { padded, ..self }
    }

    /// Finds the top-level column `field` among the file's `fields`.
    pub fn bind(&self, field: &Field, fields: &Fields) -> Result<Source> {
        let bound = self.source(field, &field.ty.query_type(self.zone)?, fields, self.mapping);
        Ok(match bound.map_err(|e| e.context(format!("cannot read column {}", field.name)))? {
            Source::Stored(at, text) if self.padded.contains(&field.id) => {
                Source::Stored(at, Reshape::Trimmed(Box::new(text)))
            }
            source => source,
        })
    }

    fn source(
        &self,
        field: &Field,
        target: &DataType,
        fields: &Fields,
        mapping: Option<&NameMapping>,
    ) -> Result<Source> {
        let identify = |stored: &ArrowField| match mapping {
            Some(mapping) => mapping.find(stored.name()).map(|(id, children)| (id, Some(children))),
            None => file_field_id(stored).map(|id| (id, None)),
        };
        for (position, stored) in fields.iter().enumerate() {
            if let Some((_, children)) = identify(stored).filter(|(id, _)| *id == field.id) {
                return Ok(Source::Stored(
                    position,
                    self.reshape(&field.ty, target, stored.data_type(), children)?,
                ));
            }
        }
        let default =
            || field.initial_default.as_ref().map(|json| Value::from_json(json, &field.ty)).transpose();
        let value = match self.partition.get(&field.id) {
            Some(value) => value.cloned(),
            None => default()?,
        };
        match value {
            Some(value) => Value::column([Some(&value)].into_iter(), &field.ty, target).map(Source::Constant),
            None if field.required => {
                Err(Error::corrupt(format!("the file lacks the NOT NULL column {}", field.name)))
            }
            None => Ok(Source::Constant(new_null_array(target, 1))),
        }
    }

    fn reshape(
        &self,
        ty: &Type,
        target: &DataType,
        stored: &DataType,
        mapping: Option<&NameMapping>,
    ) -> Result<Reshape> {
        // A list or map has only one place for each child, whatever a file calls it.
        let only = |child: &Field, target: &ArrowField, stored: &ArrowField| {
            let unmapped = NameMapping::default();
            let children =
                mapping.map(|mapping| mapping.find(&child.name).map_or(&unmapped, |(_, children)| children));
            self.reshape(&child.ty, target.data_type(), stored.data_type(), children)
        };
        Ok(match (ty, target, stored) {
            (_, _, DataType::Null) => Reshape::Cast(target.clone()),
            (Type::Struct(children), DataType::Struct(targets), DataType::Struct(fields)) => {
                let source = |(child, target): (&Field, &FieldRef)| {
                    self.source(child, target.data_type(), fields, mapping)
                };
                Reshape::Struct(
                    targets.clone(),
                    children.iter().zip(targets).map(source).collect::<Result<_>>()?,
                )
            }
            (Type::List(element), DataType::List(target), DataType::List(stored)) => {
                Reshape::List(target.clone(), Box::new(only(element, target, stored)?))
            }
            (Type::Map(pair), DataType::Map(entry, _), DataType::Map(stored, _)) => {
                let (DataType::Struct(targets), DataType::Struct(fields)) =
                    (entry.data_type(), stored.data_type())
                else {
                    return Err(Error::corrupt("a map's entry is not a pair"));
                };
                let sides = pair.iter().zip(targets).zip(fields).enumerate();
                let sides = sides.map(|(at, ((child, target), stored))| {
                    Ok(Source::Stored(at, only(child, target, stored)?))
                });
                Reshape::Map(
                    entry.clone(),
                    Box::new(Reshape::Struct(targets.clone(), sides.collect::<Result<_>>()?)),
                )
            }
            (Type::Uuid, _, DataType::FixedSizeBinary(16)) => Reshape::Uuid(target.clone()),
            _ if readable_as(stored, ty) => Reshape::Cast(target.clone()),
            _ => {
                let held = Type::from_arrow(stored).map_or_else(|_| stored.to_string(), |ty| ty.to_string());
                return Err(Error::corrupt(format!("the file holds {held} where {ty} is expected")));
            }
        })
    }
}

fn readable_as(stored: &DataType, ty: &Type) -> bool {
    Type::from_arrow(stored).is_ok_and(|held| match (&held, ty) {
        (Type::Timestamp { .. } | Type::Date, Type::Timestamp { .. }) => true,
        (
            Type::Binary | Type::Fixed(_) | Type::String,
            Type::Binary | Type::Fixed(_) | Type::String | Type::Uuid,
        ) => true,
        (Type::Int | Type::Long, Type::Int | Type::Long) => true,
        _ => held.is_primitive() && held.widens_to(ty),
    })
}

impl Source {
    /// The file's position and whether its values need no more than a cast, for a stored column.
    pub fn stored(&self) -> Option<(usize, bool)> {
        match self {
            Self::Stored(position, reshape) => Some((*position, matches!(reshape, Reshape::Cast(_)))),
            Self::Constant(_) => None,
        }
    }

    /// The same column, with early days as the writer of this Parquet file meant them.
    #[must_use]
    pub fn in_calendar_of(self, footer: &Footer) -> Self {
        match (self.stored().and_then(|(root, _)| footer.julian(root)), self) {
            (Some(julian), Self::Stored(root, reshape)) => {
                Self::Stored(root, Reshape::Julian(julian, Box::new(reshape)))
            }
            (_, source) => source,
        }
    }

    /// Whether the file's statistics tell of other values than those that are read.
    pub(super) fn changes_values(&self) -> bool {
        matches!(self, Self::Stored(_, Reshape::Julian(..) | Reshape::Trimmed(_)))
    }

    /// The column in its query form. `stored` gives the file's column at a position.
    pub fn read<'a>(
        &self,
        stored: impl FnOnce(usize) -> Option<&'a ArrayRef>,
        rows: usize,
    ) -> Result<ArrayRef, ArrowError> {
        match self {
            Self::Stored(position, reshape) => reshape.apply(
                stored(*position)
                    .ok_or_else(|| ArrowError::SchemaError("a column was not read".to_owned()))?,
            ),
            Self::Constant(row) if row.is_null(0) => Ok(new_null_array(row.data_type(), rows)),
            Self::Constant(row) => take(row, &UInt32Array::from(vec![0; rows]), None),
        }
    }
}

impl Reshape {
    fn apply(&self, array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        Ok(match self {
            Self::Cast(target) if array.data_type() == target => array.clone(),
            Self::Cast(target) => match (array.data_type(), target) {
                // Whatever the file says of zones, the number is the one that the table means.
                (DataType::Timestamp(from, _), DataType::Timestamp(unit, _)) => {
                    let numbers = cast_with_options(array, &DataType::Int64, &strict)?;
                    let naive = cast_with_options(&numbers, &DataType::Timestamp(*from, None), &strict)?;
                    let scaled = cast_with_options(&naive, &DataType::Timestamp(*unit, None), &strict)?;
                    cast_with_options(
                        &cast_with_options(&scaled, &DataType::Int64, &strict)?,
                        target,
                        &strict,
                    )?
                }
                _ => cast_with_options(array, target, &strict)?,
            },
            Self::Julian(julian, rest) => rest.apply(julian.relabel(array)?.as_ref().unwrap_or(array))?,
            Self::Trimmed(first) => {
                let padded = first.apply(array)?;
                let texts = cast_with_options(&padded, &DataType::Utf8View, &strict)?;
                let trimmed: StringViewArray =
                    texts.as_string_view().iter().map(|text| Some(text?.trim_end_matches(' '))).collect();
                cast_with_options(&trimmed, padded.data_type(), &strict)?
            }
            Self::Uuid(target) => {
                let spell = |bytes: Option<&[u8]>| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string());
                cast_with_options(
                    &array.as_fixed_size_binary().iter().map(spell).collect::<StringArray>(),
                    target,
                    &strict,
                )?
            }
            Self::Struct(fields, sources) => {
                let parent = array.as_struct();
                let absent = (parent.null_count() > 0).then(|| is_null(parent)).transpose()?;
                let children = sources.iter().map(|source| {
                    let child = source.read(|at| parent.columns().get(at), parent.len())?;
                    // Under a null struct, a NOT NULL or constant field holds a value that no query may see.
                    absent.as_ref().map_or(Ok(child.clone()), |absent| nullif(&child, absent))
                });
                Arc::new(StructArray::try_new(
                    fields.clone(),
                    children.collect::<Result<_, _>>()?,
                    parent.nulls().cloned(),
                )?)
            }
            Self::List(field, element) => {
                let list = array.as_list::<i32>();
                Arc::new(ListArray::try_new(
                    field.clone(),
                    list.offsets().clone(),
                    element.apply(list.values())?,
                    list.nulls().cloned(),
                )?)
            }
            Self::Map(field, entry) => {
                let map = array.as_map();
                let entries =
                    entry.apply(&(Arc::new(map.entries().clone()) as ArrayRef))?.as_struct().clone();
                Arc::new(MapArray::try_new(
                    field.clone(),
                    map.offsets().clone(),
                    entries,
                    map.nulls().cloned(),
                    false,
                )?)
            }
        })
    }
}
