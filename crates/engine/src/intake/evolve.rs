//! The columns and types that a table needs for some rows.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, FieldRef};
use vatn_table::evolve::{ColumnChange, Place};
use vatn_table::{Field, Schema, Type};

use super::Destination;
use crate::ddl::create::{check_column_name, to_microseconds};
use crate::files::plain_type;

/// No column or nested field is added beyond this many, since keys that are really data would never end.
pub(super) const MOST_FIELDS: usize = 10_000;

/// A column for values of `ty`, without the parts of which nothing but NULL is known.
fn informative(ty: &DataType) -> Option<Type> {
    match plain_type(ty) {
        DataType::Null => None,
        DataType::Struct(fields) => Some(distinct(fields.iter().filter_map(field_for)))
            .filter(|own| !own.is_empty())
            .map(Type::Struct),
        DataType::List(element) => informative(element.data_type()).map(Type::list),
        other => Type::from_arrow(&other).ok(),
    }
}

pub(super) fn field_for(field: &FieldRef) -> Option<Field> {
    let ty = informative(field.data_type()).filter(|_| !field.name().is_empty())?;
    Some(Field::optional(field.name(), ty))
}

fn distinct(fields: impl Iterator<Item = Field>) -> Vec<Field> {
    let mut seen = std::collections::HashSet::new();
    fields.filter(|field| seen.insert(vatn_base::fold(&field.name))).collect()
}

/// The columns of `rows` that a table can have. With `may_wait`, one with no value is left for the rows that
/// show its type, since a decoder can only call it text.
pub(super) fn columns_of(rows: &RecordBatch, may_wait: bool, format_version: u8) -> Vec<Field> {
    let columns = rows.schema_ref().fields().iter().zip(rows.columns()).filter_map(|(field, values)| {
        let text = || (!field.name().is_empty()).then(|| Field::optional(field.name(), Type::String));
        let mut column = match field_for(field) {
            Some(column) => column,
            None if *field.data_type() == DataType::Null => text()?,
            None => return None,
        };
        if format_version < 3 {
            to_microseconds(&mut column.ty);
        }
        let is_vague = column.ty == Type::String && values.logical_null_count() == values.len();
        (check_column_name(&column.name).is_ok() && !(may_wait && is_vague)).then_some(column)
    });
    distinct(columns)
}

fn count(field: &Field) -> usize {
    1 + field.ty.children().iter().map(count).sum::<usize>()
}

struct Changes<'a> {
    destination: &'a Destination,
    room: usize,
    path: Vec<String>,
    found: Vec<(Vec<String>, ColumnChange)>,
}

impl Changes<'_> {
    fn in_struct(&mut self, own: &[Field], arriving: &[Field]) {
        for field in arriving {
            match Field::position(own, &field.name) {
                Some(position) => self.in_field(&own[position], &field.ty),
                None if self.destination.add_columns && count(field) <= self.room => {
                    self.room -= count(field);
                    let add =
                        ColumnChange::Add { field: field.clone(), place: Place::Last, if_not_exists: true };
                    self.found
                        .push(([self.path.as_slice(), std::slice::from_ref(&field.name)].concat(), add));
                }
                None => {}
            }
        }
    }

    fn in_field(&mut self, own: &Field, arriving: &Type) {
        self.path.push(own.name.clone());
        match (&own.ty, arriving) {
            (Type::Struct(own), Type::Struct(arriving)) => self.in_struct(own, arriving),
            (Type::List(own), Type::List(arriving)) => self.in_field(own, &arriving.ty),
            (Type::Map(own), Type::Map(arriving)) => self.in_field(&own[1], &arriving[1].ty),
            (narrow, wide) if self.destination.widen_types && narrow != wide && narrow.widens_to(wide) => {
                self.found.push((self.path.clone(), ColumnChange::Widen(wide.clone())));
            }
            _ => {}
        }
        self.path.pop();
    }
}

/// What the destination allows of the changes that `arriving` columns call for.
pub(super) fn changes(
    destination: &Destination,
    schema: &Schema,
    arriving: &[Field],
) -> Vec<(Vec<String>, ColumnChange)> {
    let room = MOST_FIELDS.saturating_sub(schema.fields.iter().map(count).sum());
    let mut changes = Changes { destination, room, path: Vec::new(), found: Vec::new() };
    changes.in_struct(&schema.fields, arriving);
    changes.found
}

/// Adds the fields of `arriving` to those `seen` before. Where the two differ, the arriving type holds.
pub(super) fn merge(seen: &mut Vec<Field>, arriving: &[Field]) {
    fn merge_type(seen: &mut Type, arriving: &Type) {
        match (seen, arriving) {
            (Type::Struct(seen), Type::Struct(arriving)) => merge(seen, arriving),
            (Type::List(seen), Type::List(arriving)) => merge_type(&mut seen.ty, &arriving.ty),
            (seen, _) => *seen = arriving.clone(),
        }
    }
    for field in arriving {
        match Field::position(seen, &field.name) {
            Some(position) => merge_type(&mut seen[position].ty, &field.ty),
            None if seen.len() < MOST_FIELDS => seen.push(field.clone()),
            None => {}
        }
    }
}
