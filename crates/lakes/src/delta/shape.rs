//! A table's columns from the schema in its log, and what their metadata asks of a writer.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value as Json;
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::external::{Condition, Layout};
use vatn_table::write::ForeignStyle;
use vatn_table::{Field, FieldId, Schema, Type};

use super::actions::{Metadata, Protocol};

pub(super) const MAPPING_MODE: &str = "delta.columnMapping.mode";
pub(super) const LAST_COLUMN_ID: &str = "delta.columnMapping.maxColumnId";
pub(super) const COLUMN_ID: &str = "delta.columnMapping.id";
pub(super) const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";
/// Far below the ids that Iceberg reserves.
const HIGHEST_ID: i64 = 1 << 30;

pub(super) struct Shape {
    /// With column mapping, its ids are the table's own.
    pub(super) layout: Layout,
    pub(super) style: ForeignStyle,
    pub(super) conditions: Vec<Condition>,
    /// The fields that were once of another type.
    pub(super) widened: Vec<FieldId>,
    /// A column whose values the writer would have to make, described for an error.
    pub(super) filled: Option<String>,
    /// A column that files must not have.
    pub(super) void: Option<String>,
}

/// Where a field is.
struct Place {
    dotted: String,
    /// `None` inside an array or a map.
    sql: Option<String>,
}

impl Place {
    fn field(parent: Option<&Self>, name: &str) -> Self {
        let quoted = format!("`{}`", name.replace('`', "``"));
        match parent {
            None => Self { dotted: name.to_owned(), sql: Some(quoted) },
            Some(Self { dotted, sql }) => Self {
                dotted: format!("{dotted}.{name}"),
                sql: sql.as_ref().map(|sql| format!("{sql}.{quoted}")),
            },
        }
    }
}

fn malformed(what: &str) -> Error {
    Error::corrupt("the schema in the Delta log is malformed").because(what)
}

fn primitive(name: &str) -> Option<Type> {
    Some(match name {
        "boolean" => Type::Boolean,
        "byte" | "short" | "integer" => Type::Int,
        "long" => Type::Long,
        "float" => Type::Float,
        "double" => Type::Double,
        // No file has a void column, so it reads as NULL.
        "string" | "void" => Type::String,
        "binary" => Type::Binary,
        "date" => Type::Date,
        "timestamp" => Type::Timestamp { zoned: true, nanos: false },
        "timestamp_ntz" => Type::Timestamp { zoned: false, nanos: false },
        _ => {
            let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let (precision, scale): (u8, u8) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            return ((1..=38).contains(&precision) && scale <= precision)
                .then_some(Type::Decimal { precision, scale });
        }
    })
}

/// Whether vatn's scan reads a primitive of the old type as the new.
pub(super) fn reads_as(old: &Type, new: &Type) -> bool {
    old.widens_to(new) || matches!((old, new), (Type::Date, Type::Timestamp { zoned: false, .. }))
}

fn highest_id(json: &Json) -> i64 {
    match json {
        Json::Array(items) => items.iter().map(highest_id).max().unwrap_or(0),
        Json::Object(pairs) => {
            pairs.values().map(highest_id).chain(json[COLUMN_ID].as_i64()).max().unwrap_or(0)
        }
        _ => 0,
    }
}

#[derive(Default)]
struct Reading {
    is_mapped: bool,
    last_id: FieldId,
    taken: HashSet<FieldId>,
    /// The fields that files call something else.
    physical: Vec<(FieldId, String)>,
    narrow: Vec<(FieldId, i8)>,
    conditions: Vec<Condition>,
    widened: Vec<FieldId>,
    filled: Option<String>,
    void: Option<String>,
}

impl Reading {
    fn fields(&mut self, json: &Json, parent: Option<&Place>) -> Result<Vec<Field>> {
        let fields = json["fields"].as_array().ok_or_else(|| malformed("a struct has no fields"))?;
        fields.iter().map(|field| self.field(field, parent)).collect()
    }

    fn field(&mut self, json: &Json, parent: Option<&Place>) -> Result<Field> {
        let name = json["name"].as_str().ok_or_else(|| malformed("a column has no name"))?;
        let (place, notes) = (Place::field(parent, name), &json["metadata"]);
        let id = if self.is_mapped { self.mapped_id(notes, &place)? } else { self.last_id.advance() };
        let ty = self.ty(&json["type"], id, &place)?;
        self.note_changes(notes, id, &place)?;
        self.note_rules(notes, &place)?;
        let (required, doc) =
            (json["nullable"].as_bool() == Some(false), notes["comment"].as_str().map(str::to_owned));
        Ok(Field { id, required, doc, ..Field::optional(name, ty) })
    }

    fn mapped_id(&mut self, notes: &Json, place: &Place) -> Result<FieldId> {
        let id =
            notes[COLUMN_ID].as_i64().filter(|id| (0..=HIGHEST_ID).contains(id)).map(|id| FieldId(id as i32));
        match (id, notes[PHYSICAL_NAME].as_str()) {
            (Some(id), Some(name)) if !self.taken.contains(&id) => {
                self.taken.insert(id);
                self.physical.push((id, name.to_owned()));
                Ok(id)
            }
            _ => Err(malformed(&format!(
                "the column {} lacks a physical name or an id of its own",
                place.dotted
            ))),
        }
    }

    fn child(&mut self, name: &str, json: &Json, is_nullable: Option<bool>, parent: &Place) -> Result<Field> {
        let (id, place) =
            (self.last_id.advance(), Place { dotted: format!("{}.{name}", parent.dotted), sql: None });
        let ty = self.ty(json, id, &place)?;
        Ok(Field { id, required: is_nullable == Some(false), ..Field::optional(name, ty) })
    }

    fn ty(&mut self, json: &Json, id: FieldId, place: &Place) -> Result<Type> {
        let name =
            json.as_str().or(json["type"].as_str()).ok_or_else(|| malformed("a column has no type"))?;
        match name {
            "struct" => return self.fields(json, Some(place)).map(Type::Struct),
            "array" => {
                let element =
                    self.child("element", &json["elementType"], json["containsNull"].as_bool(), place)?;
                return Ok(Type::List(Box::new(element)));
            }
            "map" => {
                let key = self.child("key", &json["keyType"], Some(false), place)?;
                let value =
                    self.child("value", &json["valueType"], json["valueContainsNull"].as_bool(), place)?;
                return Ok(Type::Map(Box::new([key, value])));
            }
            // A class of Spark's, which is stored as plain values.
            "udt" => return self.ty(&json["sqlType"], id, place),
            "byte" => self.narrow.push((id, 8)),
            "short" => self.narrow.push((id, 16)),
            "void" => self.void = Some(place.dotted.clone()),
            _ => {}
        }
        primitive(name).ok_or_else(|| {
            Error::unsupported(format!(
                "the Delta type {name}, of the column {}, is not supported",
                place.dotted
            ))
            .with_hint("with the engine that writes the table, copy the rows to one where it is a STRING")
        })
    }

    fn note_changes(&mut self, notes: &Json, id: FieldId, place: &Place) -> Result<()> {
        for change in notes["delta.typeChanges"].as_array().into_iter().flatten() {
            let [from, to] = ["fromType", "toType"].map(|side| change[side].as_str().unwrap_or_default());
            if !primitive(from).zip(primitive(to)).is_some_and(|(from, to)| reads_as(&from, &to)) {
                return Err(Error::unsupported(format!(
                    "the Delta typeWidening of the column {} from {from} to {to} is not supported",
                    place.dotted
                ))
                .with_hint("in Spark, ALTER TABLE … DROP FEATURE typeWidening rewrites the older files"));
            }
            self.widened.push(id);
        }
        Ok(())
    }

    fn note_rules(&mut self, notes: &Json, place: &Place) -> Result<()> {
        let column = &place.dotted;
        if !notes["delta.identity.step"].is_null() {
            self.filled = Some(format!("the identity column {column}"));
        }
        if !notes["CURRENT_DEFAULT"].is_null() {
            self.filled = Some(format!("a default for the column {column}"));
        }
        if let Some(text) = notes["delta.invariants"].as_str() {
            let invariant: Json = serde_json::from_str(text).unwrap_or_default();
            let sql = invariant["expression"]["expression"].as_str();
            let sql =
                sql.ok_or_else(|| malformed(&format!("the invariant of {column} has no expression")))?;
            self.conditions
                .push(Condition { name: format!("the invariant of {column}"), sql: sql.to_owned() });
        }
        match (notes["delta.generationExpression"].as_str(), &place.sql) {
            (Some(sql), Some(own)) => self.conditions.push(Condition {
                name: format!("the rule of the generated column {column}"),
                sql: format!("{own} <=> ({sql})"),
            }),
            (Some(_), None) => self.filled = Some(format!("the generated column {column}")),
            (None, _) => {}
        }
        let declared = notes["__CHAR_VARCHAR_TYPE_STRING"].as_str().unwrap_or_default();
        let length = declared.strip_prefix("varchar(").or(declared.strip_prefix("char("));
        let length = length.and_then(|rest| rest.strip_suffix(')')?.parse::<u32>().ok());
        if let (Some(length), Some(own)) = (length, &place.sql) {
            self.conditions.push(Condition {
                name: format!("the length of the {declared} column {column}"),
                sql: format!("{own} IS NULL OR length({own}) <= {length}"),
            });
        }
        Ok(())
    }
}

fn rename(fields: &mut [Field], physical: &[(FieldId, String)]) {
    for field in fields {
        if let Ok(at) = physical.binary_search_by_key(&field.id, |(id, _)| *id) {
            field.name.clone_from(&physical[at].1);
        }
        rename(field.ty.children_mut(), physical);
    }
}

impl Shape {
    pub(super) fn of(protocol: &Protocol, metadata: &Metadata) -> Result<Self> {
        super::features::check_reader(protocol, metadata)?;
        let json: Json =
            serde_json::from_str(&metadata.schema_string).map_err(|e| malformed(&e.to_string()))?;
        let mode = metadata.setting(MAPPING_MODE).filter(|_| protocol.maps_columns()).unwrap_or("none");
        let (is_mapped, by_id) = match mode.to_ascii_lowercase().as_str() {
            "none" => (false, false),
            "name" => (true, false),
            "id" => (true, true),
            _ => {
                return Err(Error::unsupported(format!(
                    "the Delta column mapping mode {mode} is not supported"
                )));
            }
        };
        // The children of arrays and maps have no ids in Delta, and get those that no column has had.
        let last_id =
            if is_mapped { highest_id(&json).max(metadata.number(LAST_COLUMN_ID).unwrap_or(0)) } else { 0 };
        let mut reading =
            Reading { is_mapped, last_id: FieldId(last_id.min(HIGHEST_ID) as i32), ..Reading::default() };
        let schema = Schema { fields: reading.fields(&json, None)?, ..Schema::default() };
        schema.validate(3).map_err(|e| {
            e.with_kind(ErrorKind::Unsupported).context("the Delta table's columns cannot be used")
        })?;

        let Reading { mut physical, narrow, mut conditions, widened, filled, void, .. } = reading;
        let mut stored = schema.fields.clone();
        physical.sort();
        rename(&mut stored, &physical);
        let column = |name: &String| {
            let field = Field::position(&schema.fields, name).map(|at| &schema.fields[at]);
            let id = field.filter(|field| field.ty.is_primitive()).map(|field| field.id);
            id.ok_or_else(|| malformed(&format!("it has no plain column {name} to be partitioned by")))
        };
        let partition_by = metadata.partition_columns.iter().map(column).collect::<Result<Vec<_>>>()?;
        for (key, sql) in &metadata.configuration {
            if let (Some(name), Some(sql)) =
                (key.to_ascii_lowercase().strip_prefix("delta.constraints."), sql)
            {
                conditions.push(Condition { name: format!("the constraint {name}"), sql: sql.clone() });
            }
        }
        let layout = Layout { schema: Arc::new(schema), partition_by, stored, by_id };
        Ok(Self {
            layout,
            style: ForeignStyle { has_ids: is_mapped, narrow },
            conditions,
            widened,
            filled,
            void,
        })
    }

    /// The partition columns, each with the name that the log has for it.
    pub(super) fn partition_keys(&self) -> Vec<(&Field, &str)> {
        let pairs = || self.layout.schema.fields.iter().zip(&self.layout.stored);
        let find = |id: &FieldId| pairs().find(|(field, _)| field.id == *id);
        self.layout
            .partition_by
            .iter()
            .filter_map(find)
            .map(|(field, stored)| (field, stored.name.as_str()))
            .collect()
    }
}
