//! A collection's columns, from the documents that it holds.

use std::collections::HashMap;

use bson::spec::BinarySubtype;
use bson::{Decimal128, RawBsonRef, RawDocument};
use vatn_base::{Error, Result, fold};
use vatn_table::{Field, Type};

use super::Facts;
use crate::{Column, SourceTable, TableName};

pub(super) const ID: &str = "_id";
pub(super) const MISFIT_HINT: &str = "the column's type comes from a sample of the documents; \
    set the catalog's option sample-size to a larger number, or to 'all'";

const MOST_COLUMNS: usize = 10_000;
/// A nested document with more fields than this is taken for a map, and is read as JSON. So is a deeper one.
const MOST_FIELDS: usize = 200;
const MOST_DEPTH: usize = 10;
const MOST_DIGITS: u8 = 38;

/// What the values of a `STRING` column are, as its [`Column::code`]. With neither, they are of any type.
pub(super) const TEXTS: u64 = 1;
pub(super) const OBJECT_IDS: u64 = 2;

pub(super) fn damaged(error: bson::error::Error) -> Error {
    Error::corrupt("a document is not valid BSON").because(error.kind)
}

pub(super) fn exact_double(number: i64) -> Option<f64> {
    (number.unsigned_abs() <= 1 << 53).then_some(number as f64)
}

pub(super) fn micros(time: bson::DateTime) -> Option<i64> {
    time.timestamp_millis().checked_mul(1_000)
}

pub(super) fn uuid(value: RawBsonRef<'_>) -> Option<[u8; 16]> {
    value.as_binary().filter(|own| own.subtype == BinarySubtype::Uuid)?.bytes.try_into().ok()
}

/// The digits of a finite decimal, and how many of them follow the point.
pub(super) fn unscaled(decimal: Decimal128) -> Option<(i128, u32)> {
    let text = decimal.to_string();
    let (digits, exponent) = text.split_once('E').unwrap_or((&text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    match fraction.len() as i32 - exponent.parse::<i32>().ok()? {
        scale @ 0.. => Some((digits, scale.unsigned_abs())),
        zeros => Some((digits.checked_mul(10_i128.checked_pow(zeros.unsigned_abs())?)?, 0)),
    }
}

/// The numbers that a field has held.
#[derive(Debug, Clone, Copy, Default)]
struct Numbers {
    doubles: bool,
    decimals: bool,
    /// Whether there is an integer that no double equals.
    huge: bool,
    whole_digits: u32,
    scale: u32,
}

impl Numbers {
    fn with(mut self, value: RawBsonRef<'_>) -> Option<Self> {
        let (digits, scale) = match value {
            RawBsonRef::Double(_) => return Some(Self { doubles: true, ..self }),
            RawBsonRef::Int32(number) => (number.into(), 0),
            RawBsonRef::Int64(number) => {
                self.huge |= exact_double(number).is_none();
                (number.into(), 0)
            }
            RawBsonRef::Decimal128(decimal) => {
                self.decimals = true;
                unscaled(decimal)?
            }
            _ => return None,
        };
        let length = digits.unsigned_abs().checked_ilog10().map_or(0, |log| log + 1);
        self.whole_digits = self.whole_digits.max(length.saturating_sub(scale));
        self.scale = self.scale.max(scale);
        Some(self)
    }

    /// The type that holds them all exactly, if there is one.
    fn ty(self) -> Option<Type> {
        match (self.doubles, self.decimals) {
            (false, false) => Some(Type::Long),
            (true, false) => (!self.huge).then_some(Type::Double),
            (false, true) => (self.whole_digits + self.scale <= MOST_DIGITS.into())
                .then_some(Type::Decimal { precision: MOST_DIGITS, scale: self.scale as u8 }),
            (true, true) => None,
        }
    }
}

#[derive(Debug, Default)]
enum Shape {
    /// Only nulls so far.
    #[default]
    Unknown,
    Boolean,
    Numbers(Numbers),
    Text,
    ObjectId,
    Date,
    Binary,
    Uuid,
    Array(Box<Shape>),
    Document(Fields),
    Mixed,
}

/// In the order in which they first appeared.
#[derive(Debug, Default)]
struct Fields {
    list: Vec<(String, Shape)>,
    places: HashMap<String, usize>,
}

impl Fields {
    fn add(&mut self, document: &RawDocument, depth: usize) -> Result<()> {
        for field in document {
            let (name, value) = field.map_err(damaged)?;
            let place = self.places.get(name.as_str()).copied().unwrap_or_else(|| {
                self.places.insert(name.as_str().to_owned(), self.list.len());
                self.list.push((name.as_str().to_owned(), Shape::Unknown));
                self.list.len() - 1
            });
            self.list[place].1.add(value, depth + 1)?;
        }
        Ok(())
    }

    /// Whether they can be the fields of a struct.
    fn have_good_names(&self) -> bool {
        let mut folded: Vec<_> = self.list.iter().map(|(name, _)| fold(name)).collect();
        folded.sort();
        folded.first().is_some_and(|first| !first.is_empty()) && folded.is_sorted_by(|a, b| a != b)
    }
}

impl Shape {
    /// The empty shape of the value's kind.
    fn like(value: RawBsonRef<'_>) -> Self {
        match value {
            RawBsonRef::Boolean(_) => Self::Boolean,
            RawBsonRef::Int32(_)
            | RawBsonRef::Int64(_)
            | RawBsonRef::Double(_)
            | RawBsonRef::Decimal128(_) => Self::Numbers(Numbers::default()),
            RawBsonRef::String(_) => Self::Text,
            RawBsonRef::ObjectId(_) => Self::ObjectId,
            RawBsonRef::DateTime(time) if micros(time).is_some() => Self::Date,
            RawBsonRef::Binary(_) if uuid(value).is_some() => Self::Uuid,
            RawBsonRef::Binary(_) => Self::Binary,
            RawBsonRef::Array(_) => Self::Array(Box::default()),
            RawBsonRef::Document(_) => Self::Document(Fields::default()),
            _ => Self::Mixed,
        }
    }

    fn add(&mut self, value: RawBsonRef<'_>, depth: usize) -> Result<()> {
        if matches!(value, RawBsonRef::Null | RawBsonRef::Undefined) {
            return Ok(());
        }
        if let Self::Unknown = self {
            *self = Self::like(value);
        }
        let fits = match (&mut *self, value) {
            (Self::Array(_) | Self::Document(_), _) if depth > MOST_DEPTH => false,
            (Self::Numbers(numbers), _) => numbers.with(value).map(|more| *numbers = more).is_some(),
            (Self::Array(element), RawBsonRef::Array(values)) => {
                values.into_iter().try_for_each(|value| element.add(value.map_err(damaged)?, depth + 1))?;
                true
            }
            (Self::Document(fields), RawBsonRef::Document(document)) => {
                fields.add(document, depth)?;
                fields.list.len() <= MOST_FIELDS
            }
            (own, _) => std::mem::discriminant(own) == std::mem::discriminant(&Self::like(value)),
        };
        if !fits {
            *self = Self::Mixed;
        }
        Ok(())
    }

    /// Its type, and MongoDB's word for it.
    fn ty(&self) -> (Type, &'static str) {
        match self {
            Self::Boolean => (Type::Boolean, "bool"),
            Self::Numbers(numbers) if let Some(ty) = numbers.ty() => (ty, "number"),
            Self::Text => (Type::String, "string"),
            Self::ObjectId => (Type::String, "objectId"),
            Self::Date => (Type::Timestamp { zoned: true, nanos: false }, "date"),
            Self::Binary => (Type::Binary, "binData"),
            Self::Uuid => (Type::Uuid, "binData"),
            Self::Array(element) => (Type::list(element.ty().0), "array"),
            Self::Document(fields) if fields.have_good_names() => {
                let field = |(name, shape): &(String, Self)| Field::optional(name, shape.ty().0);
                (Type::Struct(fields.list.iter().map(field).collect()), "object")
            }
            Self::Unknown | Self::Numbers(_) | Self::Document(_) | Self::Mixed => (Type::String, "mixed"),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Survey {
    fields: Fields,
    pub documents: u64,
    pub bytes: u64,
}

impl Survey {
    pub fn add(&mut self, document: &RawDocument) -> Result<()> {
        self.documents += 1;
        self.bytes += document.as_bytes().len() as u64;
        self.fields.add(document, 0)?;
        if self.fields.list.len() > MOST_COLUMNS {
            return Err(Error::limit(format!(
                "its documents have more than {MOST_COLUMNS} different fields"
            ))
            .with_hint("read it through a MongoDB view that keeps the fields that you need"));
        }
        Ok(())
    }

    pub fn table(mut self, name: &TableName, facts: &Facts, rows: Option<u64>) -> SourceTable {
        if self.fields.list.is_empty() {
            self.fields.list.push((ID.to_owned(), Shape::ObjectId));
        }
        let (mut columns, mut key) = (Vec::new(), Vec::new());
        for (name, shape) in &self.fields.list {
            let (ty, source_type) = shape.ty();
            let code = match shape {
                Shape::Text => TEXTS,
                Shape::ObjectId => OBJECT_IDS,
                _ => 0,
            };
            // Of mixed types, two different values can read alike.
            if name == ID
                && !facts.is_view
                && source_type != "mixed"
                && ty.is_primitive()
                && !ty.is_floating()
            {
                key.push(columns.len());
            }
            columns.push(Column {
                code,
                collation: facts.collation.clone(),
                ..Column::new(name, ty, source_type)
            });
        }
        SourceTable { name: name.clone(), columns, key, comment: None, is_view: facts.is_view, rows }
    }
}
