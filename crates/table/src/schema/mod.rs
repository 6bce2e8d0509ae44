//! Types, fields and schemas.

mod arrow;
mod json;
mod mapping;

use std::fmt;

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result, quote_name, quote_text, same_name};

pub use self::arrow::{file_field_id, leaf_column};
pub use mapping::NameMapping;

/// A column's identity, at any depth. Names and positions change; this never does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FieldId(pub i32);

/// Ids that the spec reserves for columns that describe a row.
impl FieldId {
    pub const FILE: Self = Self(i32::MAX - 1);
    pub const POSITION: Self = Self(i32::MAX - 2);
    pub const DELETED_FILE: Self = Self(i32::MAX - 101);
    pub const DELETED_POSITION: Self = Self(i32::MAX - 102);
    pub const CHANGE_TYPE: Self = Self(i32::MAX - 104);
    pub const CHANGE_ORDINAL: Self = Self(i32::MAX - 105);
    pub const COMMIT: Self = Self(i32::MAX - 106);
    pub const ROW_ID: Self = Self(i32::MAX - 107);
    pub const LAST_UPDATED: Self = Self(i32::MAX - 108);

    /// Moves this counter on, and returns the new id.
    pub fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Type {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    Time,
    Timestamp {
        zoned: bool,
        nanos: bool,
    },
    String,
    Uuid,
    Fixed(i32),
    Binary,
    Struct(Vec<Field>),
    List(Box<Field>),
    /// The key, then the value.
    Map(Box<[Field; 2]>),
    /// A type that vatn keeps in the metadata but cannot read, such as `variant`.
    Unsupported(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Field {
    pub id: FieldId,
    pub name: String,
    pub required: bool,
    #[serde(rename = "type")]
    pub ty: Type,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doc: Option<String>,
    /// The value in rows written before the field existed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub initial_default: Option<serde_json::Value>,
    /// The value in new rows that give none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write_default: Option<serde_json::Value>,
}

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(tag = "type", rename = "struct", rename_all = "kebab-case")]
pub struct Schema {
    #[serde(default)]
    pub schema_id: i32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub identifier_field_ids: Vec<FieldId>,
    pub fields: Vec<Field>,
}

impl Type {
    pub fn list(element: Self) -> Self {
        Self::List(Box::new(Field::optional("element", element)))
    }

    pub fn map(key: Self, value: Self) -> Self {
        Self::Map(Box::new([Field::optional("key", key).into_required(), Field::optional("value", value)]))
    }

    pub fn children(&self) -> &[Field] {
        match self {
            Self::Struct(fields) => fields,
            Self::List(element) => std::slice::from_ref(element),
            Self::Map(pair) => pair.as_slice(),
            _ => &[],
        }
    }

    pub fn children_mut(&mut self) -> &mut [Field] {
        match self {
            Self::Struct(fields) => fields,
            Self::List(element) => std::slice::from_mut(element),
            Self::Map(pair) => pair.as_mut_slice(),
            _ => &mut [],
        }
    }

    pub fn is_primitive(&self) -> bool {
        !matches!(self, Self::Struct(_) | Self::List(_) | Self::Map(_) | Self::Unsupported(_))
    }

    pub fn is_floating(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    /// Whether every value of this type is also one of `wider`, by the spec's list of promotions.
    pub fn widens_to(&self, wider: &Self) -> bool {
        match (self, wider) {
            (Self::Int, Self::Long) | (Self::Float, Self::Double) => true,
            (Self::Decimal { precision, scale }, Self::Decimal { precision: p, scale: s }) => {
                scale == s && precision <= p
            }
            _ => self == wider,
        }
    }

    /// The fewest bytes that hold every decimal of `precision` digits.
    pub(crate) fn decimal_bytes(precision: u8) -> usize {
        let largest = 10_u128.pow(u32::from(precision.min(38))) - 1;
        (128 - largest.leading_zeros() as usize) / 8 + 1
    }
}

/// The type as `CREATE TABLE` spells it.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "BOOLEAN",
            Self::Int => "INT",
            Self::Long => "BIGINT",
            Self::Float => "FLOAT",
            Self::Double => "DOUBLE",
            Self::Date => "DATE",
            Self::Time => "TIME",
            Self::Timestamp { zoned: true, nanos: false } => "TIMESTAMP",
            Self::Timestamp { zoned: false, nanos: false } => "TIMESTAMP_NTZ",
            Self::Timestamp { zoned: true, nanos: true } => "TIMESTAMP(9)",
            Self::Timestamp { zoned: false, nanos: true } => "TIMESTAMP_NTZ(9)",
            Self::String => "STRING",
            Self::Uuid => "UUID",
            Self::Binary => "BINARY",
            Self::Unsupported(name) => name,
            Self::Decimal { precision, scale } => return write!(f, "DECIMAL({precision},{scale})"),
            Self::Fixed(length) => return write!(f, "FIXED({length})"),
            Self::List(element) => return write!(f, "ARRAY<{}>", element.ty),
            Self::Map(pair) => return write!(f, "MAP<{}, {}>", pair[0].ty, pair[1].ty),
            Self::Struct(fields) => {
                let spell = |field: &Field| format!("{}: {}", quote_name(&field.name), field.declaration());
                return write!(f, "STRUCT<{}>", fields.iter().map(spell).collect::<Vec<_>>().join(", "));
            }
        })
    }
}

impl Field {
    /// A nullable field whose id is yet to be [assigned](Self::assign_ids).
    pub fn optional(name: impl Into<String>, ty: Type) -> Self {
        let (id, name) = (FieldId(0), name.into());
        Self { id, name, required: false, ty, doc: None, initial_default: None, write_default: None }
    }

    #[must_use]
    pub fn into_required(self) -> Self {
        Self { required: true, ..self }
    }

    #[must_use]
    pub fn with_id(self, id: FieldId) -> Self {
        Self { id, ..self }
    }

    /// The columns of row lineage: `_row_id` and `_last_updated_sequence_number`.
    pub fn lineage() -> [Self; 2] {
        [("_row_id", FieldId::ROW_ID), ("_last_updated_sequence_number", FieldId::LAST_UPDATED)]
            .map(|(name, id)| Self::optional(name, Type::Long).with_id(id))
    }

    /// The column that says what happened to a row.
    pub fn change_type() -> Self {
        Self::optional("_change_type", Type::String).with_id(FieldId::CHANGE_TYPE)
    }

    /// Gives `fields` new ids after `last`, a level at a time, as Iceberg's Java library does.
    pub fn assign_ids(fields: &mut [Self], last: &mut FieldId) {
        fields.iter_mut().for_each(|field| field.id = last.advance());
        fields.iter_mut().for_each(|field| Self::assign_ids(field.ty.children_mut(), last));
    }

    /// The value that new rows get by default, as a SQL literal.
    pub fn default_sql(&self) -> String {
        match (&self.write_default, &self.ty) {
            (None, _) => "NULL".to_owned(),
            (Some(serde_json::Value::String(text)), Type::Binary | Type::Fixed(_)) => {
                format!("X{}", quote_text(text))
            }
            (Some(serde_json::Value::String(text)), Type::String | Type::Uuid) => quote_text(text),
            (Some(serde_json::Value::String(text)), ty) => format!("CAST({} AS {ty})", quote_text(text)),
            (Some(other), _) => other.to_string(),
        }
    }

    /// What follows the name in `CREATE TABLE`.
    pub fn declaration(&self) -> String {
        let not_null = if self.required { " NOT NULL" } else { "" };
        let default = self.write_default.as_ref().map(|_| format!(" DEFAULT {}", self.default_sql()));
        let comment = self.doc.as_ref().map(|doc| format!(" COMMENT {}", quote_text(doc)));
        format!("{}{not_null}{}{}", self.ty, default.unwrap_or_default(), comment.unwrap_or_default())
    }

    /// The position of the field called `name`: the exact spelling if there is one, else any case.
    pub fn position(fields: &[Self], name: &str) -> Option<usize> {
        let exact = fields.iter().position(|field| field.name == name);
        exact.or_else(|| fields.iter().position(|field| same_name(&field.name, name)))
    }
}

impl Schema {
    /// A schema with fresh ids.
    pub fn new(mut fields: Vec<Field>) -> Self {
        Field::assign_ids(&mut fields, &mut FieldId(0));
        Self { fields, ..Self::default() }
    }

    /// Every field at every depth, parents first.
    pub fn all_fields(&self) -> Vec<&Field> {
        let mut all: Vec<&Field> = self.fields.iter().collect();
        let mut next = 0;
        while let Some(&field) = all.get(next) {
            all.extend(field.ty.children());
            next += 1;
        }
        all
    }

    pub fn highest_id(&self) -> FieldId {
        self.all_fields().iter().map(|field| field.id).max().unwrap_or_default()
    }

    /// The fields from the top level down to `id`.
    pub fn lineage_of(&self, id: FieldId) -> Option<Vec<&Field>> {
        fn descend(fields: &[Field], id: FieldId) -> Option<Vec<&Field>> {
            fields.iter().find_map(|field| {
                let mut below = if field.id == id { Vec::new() } else { descend(field.ty.children(), id)? };
                below.insert(0, field);
                Some(below)
            })
        }
        descend(&self.fields, id)
    }

    pub fn field(&self, id: FieldId) -> Option<&Field> {
        self.lineage_of(id)?.pop()
    }

    /// The dotted name of a field, each part as it is.
    pub fn name_of(&self, id: FieldId) -> Option<String> {
        Some(self.lineage_of(id)?.iter().map(|field| field.name.as_str()).collect::<Vec<_>>().join("."))
    }

    /// The dotted name of a field as SQL spells it.
    pub fn sql_name_of(&self, id: FieldId) -> Option<String> {
        Some(self.lineage_of(id)?.iter().map(|field| quote_name(&field.name)).collect::<Vec<_>>().join("."))
    }

    /// The child positions that lead to `id`, if it has one value in each row: it is in no list or map.
    pub fn struct_path(&self, id: FieldId) -> Option<Vec<usize>> {
        let mut level = Some(self.fields.as_slice());
        let step = |field: &Field| {
            let position = level?.iter().position(|sibling| sibling.id == field.id)?;
            let ty = &level?[position].ty;
            level = matches!(ty, Type::Struct(_)).then(|| ty.children());
            Some(position)
        };
        self.lineage_of(id)?.into_iter().map(step).collect()
    }

    /// The field at a dotted path.
    pub fn resolve(&self, path: &[String]) -> Result<&Field> {
        let mut found: Option<&Field> = None;
        for part in path {
            let level = found.map_or(self.fields.as_slice(), |parent| parent.ty.children());
            let missing = || {
                Error::not_found(format!("there is no column {}", path.join(".")))
                    .suggest(part, level.iter().map(|field| &field.name))
            };
            found = Some(&level[Field::position(level, part).ok_or_else(missing)?]);
        }
        found.ok_or_else(|| Error::invalid("a column's name is missing"))
    }

    /// Checks what a table of `format_version` demands of a new schema.
    pub fn validate(&self, format_version: u8) -> Result<()> {
        let all = self.all_fields();
        let structs = all.iter().filter(|field| matches!(field.ty, Type::Struct(_)));
        for level in structs.map(|field| field.ty.children()).chain([self.fields.as_slice()]) {
            if level.is_empty() {
                return Err(Error::invalid("a table or struct needs at least one column"));
            }
            let mut seen = std::collections::HashSet::new();
            if let Some(twice) = level.iter().find(|field| !seen.insert(vatn_base::fold(&field.name))) {
                return Err(Error::invalid(format!("the column {} appears twice", twice.name))
                    .with_hint("names match without regard to case; give one of them another name"));
            }
        }
        for field in all {
            if field.name.is_empty() {
                return Err(Error::invalid("a column's name cannot be empty"));
            }
            let feature = match field.ty {
                Type::Timestamp { nanos: true, .. } => "a nanosecond timestamp",
                _ if field.write_default.is_some() || field.initial_default.is_some() => "a default",
                _ => continue,
            };
            if format_version < 3 {
                return Err(Error::invalid(format!(
                    "column {}: {feature} needs format version 3",
                    field.name
                ))
                .with_hint("set the table property 'format-version' = '3'"));
            }
        }
        self.identifier_field_ids.iter().try_for_each(|&id| self.validate_key(id))
    }

    fn validate_key(&self, id: FieldId) -> Result<()> {
        let lineage = self.lineage_of(id).unwrap_or_default();
        let Some(field) = lineage.last() else {
            return Err(Error::invalid("a column of the primary key cannot be dropped"));
        };
        let fits = field.ty.is_primitive() && !field.ty.is_floating() && self.struct_path(id).is_some();
        if fits && lineage.iter().all(|field| field.required) {
            return Ok(());
        }
        Err(Error::invalid(format!("the column {} cannot be part of a primary key", field.name))
            .because("a key column is NOT NULL, and is no FLOAT, DOUBLE, array, map or struct"))
    }
}
