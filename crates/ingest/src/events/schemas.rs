//! The three ways in which messages say what their values are: Kafka Connect's schemas, Avro's, and MySQL's types.

use arrow::datatypes::{DataType, Field, TimeUnit};
use serde_json::Value;

use super::logical::{Encoding, Logical, TIME, WALL_CLOCK, decimal, instant};

/// The types that Debezium knows by name, whichever converter wrote them. Others are what they are stored as.
fn named(name: &str, bytes: Encoding) -> Option<Logical> {
    Some(match name.strip_prefix("io.debezium.")? {
        "time.Date" => Logical::Days,
        "time.Time" => Logical::Time(TimeUnit::Millisecond),
        "time.MicroTime" => Logical::Time(TimeUnit::Microsecond),
        "time.NanoTime" => Logical::Time(TimeUnit::Nanosecond),
        "time.Timestamp" => Logical::Stamp(TimeUnit::Millisecond),
        "time.MicroTimestamp" => Logical::Stamp(TimeUnit::Microsecond),
        "time.NanoTimestamp" => Logical::Stamp(TimeUnit::Nanosecond),
        "time.ZonedTimestamp" => Logical::Spelled(instant()),
        "time.IsoDate" => Logical::Spelled(DataType::Date32),
        "time.IsoTime" => Logical::Spelled(TIME),
        "time.IsoTimestamp" => Logical::Spelled(WALL_CLOCK),
        "data.VariableScaleDecimal" => Logical::VariableDecimal(bytes),
        _ => return None,
    })
}

/// A schema as Kafka Connect's `JsonConverter` writes it. Its defaults are left alone: a null is a null.
pub(super) fn of_connect(schema: &Value) -> Logical {
    let name = schema["name"].as_str().unwrap_or_default();
    let parameter = |name: &str| schema["parameters"][name].as_str();
    match (
        name.strip_prefix("org.apache.kafka.connect.data."),
        parameter("scale").and_then(|scale| scale.parse().ok()),
    ) {
        (Some("Date"), _) => return Logical::Days,
        (Some("Time"), _) => return Logical::Time(TimeUnit::Millisecond),
        (Some("Timestamp"), _) => return Logical::Stamp(TimeUnit::Millisecond),
        (Some("Decimal"), Some(scale)) => {
            let precision = parameter("connect.decimal.precision").and_then(|digits| digits.parse().ok());
            return Logical::Decimal { precision, scale };
        }
        _ => {}
    }
    named(name, Encoding::Base64).unwrap_or_else(|| match schema["type"].as_str().unwrap_or_default() {
        "boolean" => Logical::Plain(DataType::Boolean),
        "int8" | "int16" | "int32" => Logical::Plain(DataType::Int32),
        "int64" => Logical::Plain(DataType::Int64),
        "float" | "float32" => Logical::Plain(DataType::Float32),
        "double" | "float64" => Logical::Plain(DataType::Float64),
        "bytes" => Logical::Bytes(Encoding::Base64),
        "array" => Logical::List(Box::new(of_connect(&schema["items"]))),
        // Other maps are written as arrays of pairs.
        "map" if schema["keys"]["type"] == "string" => Logical::Map(Box::new(of_connect(&schema["values"]))),
        "struct" => {
            let field = |field: &Value| Some((field["field"].as_str()?.to_owned(), of_connect(field)));
            Logical::Struct(schema["fields"].as_array().into_iter().flatten().filter_map(field).collect())
        }
        _ => Logical::Plain(DataType::Utf8),
    })
}

/// A field as arrow-avro decodes it, for values that have then been printed as JSON.
pub(super) fn of_avro(field: &Field) -> Logical {
    let attribute = |name: &str| field.metadata().get(name).map(|json| json.trim_matches('"'));
    let name = attribute("connect.name").unwrap_or_default();
    match field.data_type() {
        // Debezium sends this for columns that have no zone.
        DataType::Timestamp(..) if name == "org.apache.kafka.connect.data.Timestamp" => {
            Logical::Spelled(WALL_CLOCK)
        }
        DataType::Timestamp(_, zone) => Logical::Spelled(if zone.is_some() { instant() } else { WALL_CLOCK }),
        DataType::Time32(_) | DataType::Time64(_) => Logical::Plain(TIME),
        DataType::Date32 => Logical::Plain(DataType::Date32),
        _ if let Some(logical) = named(name, Encoding::Hex) => logical,
        plain @ (DataType::Boolean
        | DataType::Int32
        | DataType::Int64
        | DataType::Float32
        | DataType::Float64) => Logical::Plain(plain.clone()),
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            Logical::Plain(decimal(Some(*precision), (*scale).into()))
        }
        DataType::FixedSizeBinary(16) if attribute("logicalType") == Some("uuid") => Logical::Uuid,
        DataType::Binary | DataType::FixedSizeBinary(_) => Logical::Plain(DataType::Binary),
        DataType::List(element) => Logical::List(Box::new(of_avro(element))),
        DataType::Map(pair, _) if let DataType::Struct(pair) = pair.data_type() => {
            Logical::Map(Box::new(of_avro(&pair[1])))
        }
        DataType::Struct(fields) => {
            Logical::Struct(fields.iter().map(|field| (field.name().clone(), of_avro(field))).collect())
        }
        _ => Logical::Plain(DataType::Utf8),
    }
}

/// A type such as `decimal(10,2) unsigned`, for values that Canal has written as strings.
pub(super) fn of_mysql(spelled: &str) -> Logical {
    let spelled = spelled.to_ascii_lowercase();
    let (name, unsigned) =
        (spelled.split(['(', ' ']).next().unwrap_or_default(), spelled.contains("unsigned"));
    let mut sizes = spelled.split(['(', ')']).nth(1).into_iter().flat_map(|sizes| sizes.split(','));
    let mut size = || sizes.next().and_then(|size| size.trim().parse::<u8>().ok());
    Logical::Plain(match name {
        "int" | "integer" if unsigned => DataType::Int64,
        "bigint" if unsigned => DataType::Decimal128(20, 0),
        "bit" if size() == Some(64) => DataType::Decimal128(20, 0),
        "tinyint" | "smallint" | "mediumint" | "int" | "integer" | "year" => DataType::Int32,
        "bigint" | "bit" => DataType::Int64,
        "float" => DataType::Float32,
        "double" | "real" => DataType::Float64,
        // Without its sizes the scale is unknown, and text keeps every digit.
        "decimal" | "numeric" if let Some(precision) = size() => {
            decimal(Some(precision), size().unwrap_or(0).into())
        }
        "time" => TIME,
        "date" => return Logical::Spelled(DataType::Date32),
        // Canal prints a TIMESTAMP in its own zone, and does not say which that is.
        "datetime" | "timestamp" => return Logical::Spelled(WALL_CLOCK),
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
            return Logical::Bytes(Encoding::Latin1);
        }
        _ => DataType::Utf8,
    })
}
