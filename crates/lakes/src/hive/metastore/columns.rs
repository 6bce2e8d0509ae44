//! A table's columns, from Hive's names of types or from the schema that Spark keeps in its parameters.

use serde_json::Value as Json;
use vatn_base::{Error, Result, same_name};
use vatn_table::{Field, Type};

use crate::hive::thrift::{FieldSchema, Parameters, Table};

const SPARK_SCHEMA: &str = "spark.sql.sources.schema";
const DEEPEST: usize = 64;

/// The parts of `text` between its commas, but for those inside brackets or back quotes.
fn items(text: &str) -> Vec<&str> {
    let (mut depth, mut is_quoted) = (0, false);
    let is_divider = |c: char| {
        match c {
            '`' => is_quoted = !is_quoted,
            '<' | '(' if !is_quoted => depth += 1,
            '>' | ')' if !is_quoted => depth -= 1,
            _ => {}
        }
        c == ',' && depth == 0 && !is_quoted
    };
    text.split(is_divider).map(str::trim).collect()
}

fn decimal(sizes: &str) -> Option<Type> {
    let (precision, scale) = sizes.split_once(',').unwrap_or((sizes, "0"));
    let (precision, scale): (u8, u8) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
    ((1..=38).contains(&precision) && scale <= precision).then_some(Type::Decimal { precision, scale })
}

/// By Hive's name or Spark's. Hive's `timestamp` is an instant, as Spark reads it.
fn primitive(name: &str) -> Option<Type> {
    let name = name.to_ascii_lowercase();
    let sized = name.strip_suffix(')').and_then(|name| name.split_once('('));
    Some(match sized.map_or((name.as_str(), None), |(name, sizes)| (name.trim(), Some(sizes))) {
        ("boolean", None) => Type::Boolean,
        ("tinyint" | "byte" | "smallint" | "short" | "int" | "integer", None) => Type::Int,
        ("bigint" | "long", None) => Type::Long,
        ("float", None) => Type::Float,
        ("double" | "double precision", None) => Type::Double,
        ("decimal" | "numeric", sizes) => decimal(sizes.unwrap_or("10"))?,
        ("date", None) => Type::Date,
        ("timestamp" | "timestamp with local time zone", _) => Type::Timestamp { zoned: true, nanos: false },
        ("timestamp_ntz", None) => Type::Timestamp { zoned: false, nanos: false },
        ("string", None) | ("varchar" | "char", _) => Type::String,
        ("binary", None) => Type::Binary,
        _ => return None,
    })
}

fn hive_type(text: &str, depth: usize) -> Option<Type> {
    let text = text.trim();
    let Some((name, inside)) = text.strip_suffix('>').and_then(|text| text.split_once('<')) else {
        return primitive(text);
    };
    let inner = |text: &str| if depth < DEEPEST { hive_type(text, depth + 1) } else { None };
    let field = |text: &&str| {
        let (name, ty) = match text.strip_prefix('`') {
            Some(quoted) => quoted.split_once("`:")?,
            None => text.split_once(':')?,
        };
        Some(Field::optional(name.trim(), inner(ty)?))
    };
    match (name.trim().to_ascii_lowercase().as_str(), items(inside).as_slice()) {
        ("array", [element]) => Some(Type::list(inner(element)?)),
        ("map", [key, value]) => Some(Type::map(inner(key)?, inner(value)?)),
        ("struct", fields) => fields.iter().map(field).collect::<Option<_>>().map(Type::Struct),
        _ => None,
    }
}

fn spark_type(json: &Json) -> Option<Type> {
    match json.as_str().ok_or_else(|| json["type"].as_str()) {
        Ok(name) => primitive(name),
        Err(Some("array")) => Some(Type::list(spark_type(&json["elementType"])?)),
        Err(Some("map")) => Some(Type::map(spark_type(&json["keyType"])?, spark_type(&json["valueType"])?)),
        Err(Some("struct")) => {
            let field =
                |field: &Json| Some(Field::optional(field["name"].as_str()?, spark_type(&field["type"])?));
            json["fields"].as_array()?.iter().map(field).collect::<Option<_>>().map(Type::Struct)
        }
        Err(_) => None,
    }
}

fn column(name: &str, ty: Option<Type>, spelled: &dyn std::fmt::Display, doc: Option<&str>) -> Result<Field> {
    let ty = ty.ok_or_else(|| {
        Error::unsupported(format!("its column {name} is of type {spelled}, which is not supported"))
    })?;
    Ok(Field { doc: doc.filter(|doc| !doc.is_empty()).map(str::to_owned), ..Field::optional(name, ty) })
}

/// Spark's `NAME.numParts` values `NAME.part.0` and so on, or whatever these two are called.
fn numbered<'a>(parameters: &'a Parameters, count: &str, each: &str) -> Result<Vec<&'a str>> {
    let broken = |name: &str| Error::corrupt(format!("its parameter {name} is missing or malformed"));
    let name = format!("{SPARK_SCHEMA}.{count}");
    let count: usize =
        parameters.get(&name).map_or(Ok(0), |count| count.parse()).map_err(|_| broken(&name))?;
    let part = |index: usize| {
        let name = format!("{SPARK_SCHEMA}.{each}.{index}");
        parameters.get(&name).map(String::as_str).ok_or_else(|| broken(&name))
    };
    (0..count).map(part).collect()
}

/// All of a table's columns. The last `partition_columns` of them are in its folders' names.
pub(super) struct Columns {
    pub(super) fields: Vec<Field>,
    pub(super) partition_columns: usize,
    /// The names of those of the type `CHAR`.
    pub(super) padded: Vec<String>,
}

fn is_char(ty: &str) -> bool {
    ty.trim().to_ascii_lowercase().starts_with("char(")
}

impl Columns {
    /// As Spark wrote them down, if it did.
    pub(super) fn of_spark(parameters: &Parameters) -> Result<Option<Self>> {
        let text = match parameters.get(SPARK_SCHEMA) {
            Some(whole) => whole.clone(),
            None => numbered(parameters, "numParts", "part")?.concat(),
        };
        if text.is_empty() {
            return Ok(None);
        }
        let broken = || Error::corrupt(format!("its parameter {SPARK_SCHEMA} is not a schema"));
        let schema: Json = serde_json::from_str(&text).map_err(|e| broken().because(e))?;
        let (mut fields, mut padded) = (Vec::new(), Vec::new());
        for field in schema["fields"].as_array().ok_or_else(broken)? {
            let (name, metadata) = (field["name"].as_str().ok_or_else(broken)?, &field["metadata"]);
            // Files from before the column have that value, and would be read as NULL.
            if metadata["EXISTS_DEFAULT"].as_str().is_some_and(|value| !value.eq_ignore_ascii_case("null")) {
                return Err(Error::unsupported(format!(
                    "its column {name} has a DEFAULT, which is not supported"
                )));
            }
            if metadata["__CHAR_VARCHAR_TYPE_STRING"].as_str().or(field["type"].as_str()).is_some_and(is_char)
            {
                padded.push(name.to_owned());
            }
            fields.push(column(
                name,
                spark_type(&field["type"]),
                &field["type"],
                metadata["comment"].as_str(),
            )?);
        }
        let keys = numbered(parameters, "numPartCols", "partCol")?;
        for key in &keys {
            let key = fields.remove(Field::position(&fields, key).ok_or_else(broken)?);
            fields.push(key);
        }
        Ok(Some(Self { fields, partition_columns: keys.len(), padded }))
    }

    /// Hive's own, which are in lower case. Spark's spelling is taken where it has one.
    pub(super) fn of_hive(table: &Table) -> Result<Self> {
        let spark = Self::of_spark(&table.parameters).ok().flatten();
        // Spark puts this in place of columns whose types Hive does not have.
        if matches!(&table.storage.columns[..], [only] if only.name == "col" && only.type_name == "array<string>")
            && let Some(spark) = spark
        {
            return Ok(spark);
        }
        if table.storage.columns.is_empty() {
            return Err(Error::unsupported("the metastore has no columns for it")
                .because("its SerDe works them out, as from avro.schema.url"));
        }
        let known = spark.map(|spark| spark.fields).unwrap_or_default();
        let field = |hive: &FieldSchema| {
            let name = known.iter().map(|field| &field.name).find(|name| same_name(name, &hive.name));
            let ty = hive_type(&hive.type_name, 0);
            column(name.unwrap_or(&hive.name), ty, &hive.type_name, hive.comment.as_deref())
        };
        let all = table.storage.columns.iter().chain(&table.partition_keys);
        let fields = all.clone().map(field).collect::<Result<_>>()?;
        let padded = all.filter(|hive| is_char(&hive.type_name)).map(|hive| hive.name.clone()).collect();
        Ok(Self { fields, partition_columns: table.partition_keys.len(), padded })
    }

    pub(super) fn keys(&self) -> &[Field] {
        &self.fields[self.fields.len().saturating_sub(self.partition_columns)..]
    }
}
