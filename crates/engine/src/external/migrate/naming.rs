//! Whether every Iceberg reader finds in a file the columns that its own format finds, and the name mapping for that.
//!
//! vatn is more forgiving than the others. They match names by their exact spelling, convert few types, and go by
//! ids alone in a file that has any. PyIceberg also wants an id for each column that the table lacks.

use std::collections::HashSet;

use arrow::datatypes::{DataType, Field as ArrowField, Fields, TimeUnit};
use vatn_base::same_name;
use vatn_table::schema::{NameMapping, file_field_id};
use vatn_table::{Field, FieldId, Schema, Type};

use super::survey::Unfit;
use crate::external::Layout;

/// Iceberg reserves the ids above this one.
const HIGHEST_ID: FieldId = FieldId(i32::MAX - 200);

/// A field under the id and name that the source has for it, and the same field of the Iceberg table.
type Pair<'a> = (&'a Field, &'a Field);

/// Whether the spec, or what its implementations add for Hive's sake, lets `held` be read as `ty`.
fn fits(held: &DataType, ty: &Type, is_parquet: bool) -> bool {
    use DataType as Held;
    match (held, ty) {
        (Held::Struct(_), Type::Struct(_))
        | (Held::List(_), Type::List(_))
        | (Held::Map(..), Type::Map(_)) => true,
        (Held::Boolean, Type::Boolean) | (Held::Date32, Type::Date) | (Held::Binary, Type::Binary) => true,
        (Held::Int8 | Held::Int16 | Held::Int32, Type::Int | Type::Long) | (Held::Int64, Type::Long) => true,
        (Held::Float32, Type::Float | Type::Double) | (Held::Float64, Type::Double) => true,
        (Held::Utf8 | Held::Utf8View, Type::String) => true,
        (Held::Decimal128(own_precision, own_scale), Type::Decimal { precision, scale }) => {
            own_precision <= precision && *own_scale == *scale as i8
        }
        // Hive's ORC and Avro timestamps have other kinds and units than Iceberg's.
        _ if !is_parquet => false,
        (Held::Timestamp(TimeUnit::Nanosecond, _), Type::Timestamp { nanos, .. }) => *nanos,
        (Held::Timestamp(..), Type::Timestamp { nanos, .. }) => !nanos,
        (Held::Time64(TimeUnit::Microsecond), Type::Time) | (Held::FixedSizeBinary(16), Type::Uuid) => true,
        (Held::FixedSizeBinary(own), Type::Fixed(length)) => own == length,
        _ => false,
    }
}

fn children(ty: &DataType) -> Fields {
    match ty {
        DataType::Struct(fields) => fields.clone(),
        DataType::List(element) => [element.clone()].into(),
        DataType::Map(entry, _) => children(entry.data_type()),
        _ => Fields::empty(),
    }
}

fn has_ids(fields: &Fields) -> bool {
    fields.iter().any(|field| file_field_id(field).is_some() || has_ids(&children(field.data_type())))
}

/// How the source finds a struct's fields in a file.
#[derive(Clone, Copy, PartialEq)]
enum Finding {
    Name,
    Id,
    Position,
}

/// One file's columns on their way into the mapping.
struct Walk<'a> {
    /// Those of the table's fields.
    ids: &'a HashSet<FieldId>,
    last_id: FieldId,
    has_ids: bool,
    is_parquet: bool,
    /// Below the top level.
    nested: Finding,
}

impl Walk<'_> {
    /// `meant` is the table's field that `held` is, if it is one.
    fn field(
        &mut self,
        held: &ArrowField,
        name: &str,
        meant: Option<Pair>,
        mapping: &mut NameMapping,
    ) -> Result<(), Unfit> {
        let known = if self.has_ids { file_field_id(held) } else { mapping.exactly(name) };
        let id = match (meant.map(|(_, own)| own.id), known) {
            (Some(own), Some(known)) if own == known => own,
            (None, Some(known)) if !self.ids.contains(&known) => known,
            _ if self.has_ids => return Err(Unfit::Ids),
            (Some(own), None) => own,
            // As if it were a column that the table has dropped.
            (None, None) => self.last_id.advance(),
            (_, Some(_)) => return Err(Unfit::Names),
        };
        if id <= HIGHEST_ID {
            self.last_id = self.last_id.max(id);
        }
        if meant.is_some_and(|(_, own)| !fits(held.data_type(), &own.ty, self.is_parquet)) {
            return Err(Unfit::Types);
        }
        let mut unused = NameMapping::default();
        let below = if self.has_ids { &mut unused } else { mapping.add(name, id) };
        let pairs =
            meant.into_iter().flat_map(|(stored, own)| stored.ty.children().iter().zip(own.ty.children()));
        let (pairs, inner): (Vec<Pair>, _) = (pairs.collect(), children(held.data_type()));
        let names: &[&str] = match held.data_type() {
            DataType::List(_) => &["element"],
            DataType::Map(..) => &["key", "value"],
            _ => return self.level(&inner, pairs, self.nested, below),
        };
        for (position, (child, name)) in inner.iter().zip(names).enumerate() {
            self.field(child, name, pairs.get(position).copied(), below)?;
        }
        // Older writers call a list's element otherwise, and a reader may look that name up.
        if let (DataType::List(element), Some(id)) = (held.data_type(), below.exactly("element"))
            && below.exactly(element.name()).is_none()
        {
            below.add(element.name(), id);
        }
        Ok(())
    }

    fn level(
        &mut self,
        fields: &Fields,
        mut wanted: Vec<Pair>,
        finding: Finding,
        mapping: &mut NameMapping,
    ) -> Result<(), Unfit> {
        let all = wanted.len();
        for held in fields {
            let found = wanted.iter().position(|(stored, _)| match finding {
                Finding::Name => same_name(&stored.name, held.name()),
                Finding::Id => file_field_id(held) == Some(stored.id),
                Finding::Position => true,
            });
            self.field(held, held.name(), found.map(|position| wanted.remove(position)), mapping)?;
        }
        match all > 0 && wanted.len() == all || wanted.iter().any(|(_, own)| own.required) {
            true => Err(Unfit::Columns),
            false => Ok(()),
        }
    }
}

/// The names that the files so far have for the table's columns.
pub(super) struct Naming<'a> {
    source: &'a Layout,
    table: &'a Schema,
    /// Whether a file that holds a partition column is sure to hold the partition's value.
    repeats_partitions: bool,
    ids: HashSet<FieldId>,
    pub(super) mapping: NameMapping,
    /// The highest id that the table, a file or the mapping has used.
    pub(super) last_id: FieldId,
    /// Most files have the columns of the one before.
    last: Option<(Fields, &'static str, Result<(), Unfit>)>,
}

impl<'a> Naming<'a> {
    /// `table` has the source's fields, in their order.
    pub(super) fn new(
        source: &'a Layout,
        table: &'a Schema,
        last_id: FieldId,
        repeats_partitions: bool,
    ) -> Self {
        let ids = table.all_fields().iter().map(|field| field.id).collect();
        Self { source, table, repeats_partitions, ids, mapping: NameMapping::default(), last_id, last: None }
    }

    /// Takes in a file's columns, unless Iceberg would read them otherwise than the source does.
    pub(super) fn admit(&mut self, fields: &Fields, format: &'static str) -> Result<(), Unfit> {
        if let Some((.., verdict)) = self.last.as_ref().filter(|(own, of, _)| own == fields && *of == format)
        {
            return *verdict;
        }
        let by_id = self.source.by_id && fields.iter().any(|field| file_field_id(field).is_some());
        let nested = if by_id { Finding::Id } else { Finding::Name };
        // Before version 2, Hive gave an ORC file's columns no names.
        let is_nameless =
            |name: &str| name.strip_prefix("_col").is_some_and(|rest| rest.parse::<u32>().is_ok());
        let by_position = format == "ORC" && fields.iter().all(|field| is_nameless(field.name()));
        let mut walk = Walk {
            ids: &self.ids,
            last_id: self.last_id,
            has_ids: has_ids(fields),
            is_parquet: format == "PARQUET",
            nested,
        };
        // The source takes a partition's value whatever the file holds. So does Iceberg, if no name leads there.
        let is_repeated = |own: &Field| {
            self.repeats_partitions && fields.iter().any(|field| file_field_id(field) == Some(own.id))
        };
        let mut wanted: Vec<Pair> = self.source.stored.iter().zip(&self.table.fields).collect();
        wanted.retain(|(stored, own)| !self.source.partition_by.contains(&stored.id) || is_repeated(own));
        let mut mapping = self.mapping.clone();
        let verdict =
            walk.level(fields, wanted, if by_position { Finding::Position } else { nested }, &mut mapping);
        let last_id = walk.last_id;
        if verdict.is_ok() {
            (self.mapping, self.last_id) = (mapping, last_id);
        }
        self.last = Some((fields.clone(), format, verdict));
        verdict
    }
}
