//! A data file's Avro schema, as Arrow fields that carry their ids.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde_json::Value as Json;
use vatn_base::{Error, Result};

use super::decode::malformed;

/// A named type counts each time that it is used, so a short schema can have more.
const MOST_TYPES: usize = 100_000;
const DEEPEST: usize = 64;

/// How a value is encoded.
#[derive(Debug, Clone)]
pub(super) enum Form {
    Null,
    Boolean,
    /// A whole number, to be multiplied by this.
    Whole(i64),
    Float,
    Double,
    /// Of this length, or of one that comes first.
    Bytes(Option<usize>),
    Enum(Arc<[String]>),
    Record(Arc<[Shape]>),
    /// An array, or a map, which is encoded as an array of pairs.
    Items(Arc<Shape>),
}

#[derive(Debug, Clone)]
pub(crate) struct Shape {
    pub(super) form: Form,
    pub(super) ty: DataType,
    /// For a union: whether each branch has a value, or is null.
    pub(super) branches: Option<Arc<[bool]>>,
    types: usize,
    depth: usize,
}

type Named = HashMap<String, Shape>;

fn broken() -> Error {
    malformed("its Avro schema is malformed")
}

fn short(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

impl Shape {
    /// The columns of a file with this schema.
    pub(crate) fn columns(schema: &str) -> Result<(Fields, Arc<[Self]>)> {
        let json: Json = serde_json::from_str(schema).map_err(|_| broken())?;
        match Self::parse(&json, &mut Named::new())? {
            Self { ty: DataType::Struct(fields), form: Form::Record(shapes), branches: None, .. } => {
                Ok((fields, shapes))
            }
            _ => Err(malformed("its rows are not Avro records")),
        }
    }

    fn new(form: Form, ty: DataType) -> Result<Self> {
        let children: &[Self] = match &form {
            Form::Record(fields) => fields,
            Form::Items(item) => std::slice::from_ref(item.as_ref()),
            _ => &[],
        };
        let types = children.iter().fold(1_usize, |sum, child| sum.saturating_add(child.types));
        let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
        if types > MOST_TYPES || depth > DEEPEST {
            return Err(Error::limit(format!(
                "its Avro schema is beyond the limit of {MOST_TYPES} fields in {DEEPEST} levels"
            )));
        }
        Ok(Self { form, ty, branches: None, types, depth })
    }

    fn parse(json: &Json, named: &mut Named) -> Result<Self> {
        let kind = match json {
            Json::Array(branches) => return Self::union(branches, named),
            Json::String(name) => name.as_str(),
            _ => match json.get("type").ok_or_else(broken)? {
                Json::String(name) => name.as_str(),
                inner => return Self::parse(inner, named),
            },
        };
        let shape = match kind {
            "record" => Self::record(json, named)?,
            "array" => Self::array(json, named)?,
            "map" => {
                let key = Self::new(Form::Bytes(None), DataType::Utf8)?;
                Self::map(key, Self::parse(&json["values"], named)?)?
            }
            "enum" => {
                let symbols = json["symbols"].as_array().ok_or_else(broken)?;
                let symbols =
                    symbols.iter().map(|symbol| symbol.as_str().map(str::to_owned).ok_or_else(broken));
                Self::new(Form::Enum(symbols.collect::<Result<_>>()?), DataType::Utf8)?
            }
            _ => match primitive(kind, json)? {
                Some((form, ty)) => Self::new(form, ty)?,
                None => return named.get(short(kind)).cloned().ok_or_else(broken),
            },
        };
        if let Some(name) = json["name"].as_str() {
            named.insert(short(name).to_owned(), shape.clone());
        }
        Ok(shape)
    }

    fn union(branches: &[Json], named: &mut Named) -> Result<Self> {
        let shapes = branches.iter().map(|branch| Self::parse(branch, named)).collect::<Result<Vec<_>>>()?;
        let has_value = |shape: &Self| !matches!(shape.form, Form::Null);
        let branches = Some(shapes.iter().map(has_value).collect());
        let mut values = shapes.into_iter().filter(has_value);
        match (values.next(), values.next()) {
            (None, _) => Ok(Self { branches, ..Self::new(Form::Null, DataType::Null)? }),
            (Some(value), None) if value.branches.is_none() => Ok(Self { branches, ..value }),
            _ => Err(Error::unsupported("an Avro union of several types is not supported in a table")),
        }
    }

    fn record(json: &Json, named: &mut Named) -> Result<Self> {
        let (mut fields, mut shapes) = (Vec::new(), Vec::new());
        for field in json["fields"].as_array().ok_or_else(broken)? {
            // Iceberg keeps apart a name that Avro does not allow.
            let name = field["iceberg-field-name"].as_str().or(field["name"].as_str()).ok_or_else(broken)?;
            let shape = Self::parse(&field["type"], named)?;
            let id = field["field-id"].as_i64().or_else(|| field["field-id"].as_str()?.parse().ok());
            let id = id.map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string()));
            fields.push(Field::new(name, shape.ty.clone(), true).with_metadata(id.into_iter().collect()));
            shapes.push(shape);
        }
        Self::new(Form::Record(shapes.into()), DataType::Struct(fields.into()))
    }

    fn array(json: &Json, named: &mut Named) -> Result<Self> {
        let item = Self::parse(&json["items"], named)?;
        // Avro's own maps have only text for keys.
        if json["logicalType"] == "map" {
            return match &item.form {
                Form::Record(pair) if pair.len() == 2 && item.branches.is_none() => {
                    Self::map(pair[0].clone(), pair[1].clone())
                }
                _ => Err(broken()),
            };
        }
        let ty = DataType::List(Arc::new(Field::new("element", item.ty.clone(), true)));
        Self::new(Form::Items(Arc::new(item)), ty)
    }

    fn map(key: Self, value: Self) -> Result<Self> {
        let pair =
            vec![Field::new("key", key.ty.clone(), false), Field::new("value", value.ty.clone(), true)];
        let entry = Self::new(Form::Record(Arc::from([key, value])), DataType::Struct(pair.into()))?;
        let ty = DataType::Map(Arc::new(Field::new("entries", entry.ty.clone(), false)), false);
        Self::new(Form::Items(Arc::new(entry)), ty)
    }
}

/// `None` for the name of another type. An Iceberg table says itself whether a timestamp has a zone.
fn primitive(kind: &str, json: &Json) -> Result<Option<(Form, DataType)>> {
    let logical = json["logicalType"].as_str().unwrap_or_default();
    let is_zoned = !logical.starts_with("local-") && json["adjust-to-utc"].as_bool() != Some(false);
    let timestamp = |unit| (Form::Whole(1), DataType::Timestamp(unit, is_zoned.then(|| "UTC".into())));
    Ok(Some(match (kind, logical.trim_start_matches("local-")) {
        ("null", _) => (Form::Null, DataType::Null),
        ("boolean", _) => (Form::Boolean, DataType::Boolean),
        ("int", "date") => (Form::Whole(1), DataType::Date32),
        ("int", "time-millis") => (Form::Whole(1000), DataType::Time64(TimeUnit::Microsecond)),
        ("int", _) => (Form::Whole(1), DataType::Int32),
        ("long", "time-micros") => (Form::Whole(1), DataType::Time64(TimeUnit::Microsecond)),
        ("long", "timestamp-millis") => timestamp(TimeUnit::Millisecond),
        ("long", "timestamp-micros") => timestamp(TimeUnit::Microsecond),
        ("long", "timestamp-nanos") => timestamp(TimeUnit::Nanosecond),
        ("long", _) => (Form::Whole(1), DataType::Int64),
        ("float", _) => (Form::Float, DataType::Float32),
        ("double", _) => (Form::Double, DataType::Float64),
        ("string", _) => (Form::Bytes(None), DataType::Utf8),
        ("bytes", "decimal") => (Form::Bytes(None), decimal(json)?),
        ("bytes", _) => (Form::Bytes(None), DataType::Binary),
        ("fixed", _) => {
            let size =
                json["size"].as_i64().and_then(|size| i32::try_from(size).ok()).filter(|size| *size > 0);
            let size = size.ok_or_else(broken)?;
            let ty = if logical == "decimal" { decimal(json)? } else { DataType::FixedSizeBinary(size) };
            (Form::Bytes(Some(size as usize)), ty)
        }
        _ => return Ok(None),
    }))
}

fn decimal(json: &Json) -> Result<DataType> {
    let (precision, scale) =
        (json["precision"].as_u64().ok_or_else(broken)?, json["scale"].as_u64().unwrap_or(0));
    if !(1..=38).contains(&precision) || scale > precision {
        return Err(Error::unsupported(format!("DECIMAL({precision},{scale}) is beyond Iceberg's decimals")));
    }
    Ok(DataType::Decimal128(precision as u8, scale as i8))
}
