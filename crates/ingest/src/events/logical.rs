//! Values as Kafka Connect, Debezium and Canal encode them, respelled as the JSON that a user would write.
//!
//! So one decoder, with one set of rules for what fits a column, serves every format.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use chrono::{DateTime, Datelike, NaiveTime};

use super::Fault;
use super::object::{Object, elements, push_name, push_string, string};

/// The most digits of a `DECIMAL`.
const MOST_DIGITS: u8 = 38;
/// Bounds the work of spelling a number out. It allows nearly ten thousand digits.
const LONGEST_DECIMAL_BYTES: usize = 4096;
const WIDEST_SCALE: u32 = 16_383;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Base64,
    /// As Avro's bytes are once they have been decoded.
    Hex,
    /// A character for each byte, as Canal writes.
    Latin1,
}

impl Encoding {
    fn decode(self, json: &str) -> Option<Vec<u8>> {
        let text = string(json)?;
        match self {
            Self::Base64 => BASE64.decode(&*text).ok(),
            Self::Hex => hex::decode(&*text).ok(),
            Self::Latin1 => text.chars().map(|c| u8::try_from(c).ok()).collect(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Logical {
    /// Needs no respelling.
    Plain(DataType),
    Bytes(Encoding),
    /// Sixteen bytes in hexadecimal.
    Uuid,
    /// The unscaled number in two's complement and Base64.
    Decimal {
        precision: Option<u8>,
        scale: i32,
    },
    /// `{"scale": …, "value": …}`. No `DECIMAL` holds every such number, so a new column is text.
    VariableDecimal(Encoding),
    /// Since 1970.
    Days,
    /// Since midnight.
    Time(TimeUnit),
    /// Since 1970, on a wall clock.
    Stamp(TimeUnit),
    /// A date or time as text, which may be finer than a microsecond or be MySQL's zero date.
    Spelled(DataType),
    List(Box<Logical>),
    Map(Box<Logical>),
    Struct(Vec<(String, Logical)>),
    /// There is no schema, but the table's column has this type.
    Unsaid(DataType),
}

/// What the user has said of events that carry no schema.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Said {
    pub time_unit: Option<TimeUnit>,
    pub precise_decimals: Option<bool>,
}

pub(super) const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
pub(super) const WALL_CLOCK: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

pub(super) fn instant() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// The nearest `DECIMAL`, or text if there is none. A value that needs more digits is then rejected.
pub(super) fn decimal(precision: Option<u8>, scale: i32) -> DataType {
    let (precision, zeros) = (i32::from(precision.unwrap_or(MOST_DIGITS)), scale.min(0).saturating_neg());
    match u8::try_from(scale.max(0)) {
        Ok(scale) if scale <= MOST_DIGITS => {
            let precision = precision.saturating_add(zeros).clamp(scale.max(1).into(), MOST_DIGITS.into());
            DataType::Decimal128(precision as u8, scale as i8)
        }
        _ => DataType::Utf8,
    }
}

impl Logical {
    /// The type of a new column.
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Plain(data_type) | Self::Spelled(data_type) | Self::Unsaid(data_type) => data_type.clone(),
            Self::Bytes(_) => DataType::Binary,
            Self::Uuid | Self::VariableDecimal(_) => DataType::Utf8,
            Self::Decimal { precision, scale } => decimal(*precision, *scale),
            Self::Days => DataType::Date32,
            Self::Time(_) => TIME,
            Self::Stamp(_) => WALL_CLOCK,
            Self::List(element) => DataType::List(Arc::new(Field::new("element", element.data_type(), true))),
            Self::Map(value) => {
                let pair = vec![
                    Field::new("key", DataType::Utf8, false),
                    Field::new("value", value.data_type(), true),
                ];
                DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
            }
            Self::Struct(fields) if fields.is_empty() => DataType::Utf8,
            Self::Struct(fields) => DataType::Struct(
                fields.iter().map(|(name, of)| Field::new(name, of.data_type(), true)).collect(),
            ),
        }
    }

    /// The fields of a struct.
    pub fn fields(&self) -> &[(String, Logical)] {
        if let Self::Struct(fields) = self { fields } else { &[] }
    }

    pub fn field(&self, name: &str) -> Option<&Logical> {
        self.fields().iter().find(|(own, _)| own == name).map(|(_, logical)| logical)
    }

    pub fn respell(&self, json: &str, said: Said, out: &mut Vec<u8>) -> Result<(), Fault> {
        let misfit = |what: &str| Fault::new(format!("{} is not {what}", shown(json)));
        let count = || json.parse::<i64>().map_err(|_| misfit("a whole number"));
        let out_of_range = || {
            misfit("within the years 1 to 9999")
                .hint("for a database's infinity, have the connector send the column as text")
        };
        let text = match self {
            _ if json == "null" => None,
            Self::Plain(_) => None,
            Self::Bytes(encoding) => {
                Some(hex::encode(encoding.decode(json).ok_or_else(|| misfit("encoded bytes"))?))
            }
            Self::Uuid => {
                let hex = string(json)
                    .filter(|hex| hex.len() == 32 && hex.is_ascii())
                    .ok_or_else(|| misfit("a UUID"))?;
                Some([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
            }
            // The converter's decimal.format = NUMERIC.
            Self::Decimal { .. } if !json.starts_with('"') => None,
            Self::Decimal { scale, .. } => {
                let digits = Encoding::Base64.decode(json).and_then(|bytes| digits(&bytes, *scale));
                out.extend_from_slice(digits.ok_or_else(|| misfit("a decimal in Base64"))?.as_bytes());
                return Ok(());
            }
            Self::VariableDecimal(encoding) => {
                let digits =
                    variable_decimal(json, *encoding).ok_or_else(|| misfit("a decimal with its scale"))?;
                out.extend_from_slice(digits.as_bytes());
                return Ok(());
            }
            Self::Days => {
                let day =
                    count()?.checked_mul(86_400).and_then(|seconds| DateTime::from_timestamp(seconds, 0));
                Some(
                    day.filter(|day| (1..=9999).contains(&day.year()))
                        .ok_or_else(out_of_range)?
                        .date_naive()
                        .to_string(),
                )
            }
            Self::Time(unit) => {
                let (seconds, nanos) = split(count()?, *unit);
                let time = u32::try_from(seconds)
                    .ok()
                    .and_then(|at| NaiveTime::from_num_seconds_from_midnight_opt(at, nanos));
                Some(time.ok_or_else(|| misfit("a time of day"))?.to_string())
            }
            Self::Stamp(unit) => {
                let (seconds, nanos) = split(count()?, *unit);
                let time =
                    DateTime::from_timestamp(seconds, nanos).filter(|time| (1..=9999).contains(&time.year()));
                Some(time.ok_or_else(out_of_range)?.naive_utc().to_string())
            }
            Self::Spelled(_) if json.starts_with("\"0000-00-00") => {
                return Self::Days.respell("null", said, out);
            }
            Self::Spelled(data_type) => string(json).map(|text| to_micros(&text, data_type)),
            Self::List(element) => {
                out.push(b'[');
                for (index, json) in elements(json).ok_or_else(|| misfit("an array"))?.into_iter().enumerate()
                {
                    out.extend((index > 0).then_some(b','));
                    element.respell(json, said, out)?;
                }
                out.push(b']');
                return Ok(());
            }
            Self::Map(_) | Self::Struct(_) => {
                out.push(b'{');
                for (name, json) in Object::parse(json.as_bytes(), "the value")?.0 {
                    push_name(out, &name);
                    let of = if let Self::Map(value) = self { Some(&**value) } else { self.field(&name) };
                    of.unwrap_or(&Self::Plain(DataType::Utf8)).respell(json, said, out)?;
                }
                out.push(b'}');
                return Ok(());
            }
            Self::Unsaid(data_type) => return implied(data_type, json, said)?.respell(json, said, out),
        };
        match text {
            Some(text) => push_string(out, &text),
            None => out.extend_from_slice(json.as_bytes()),
        }
        Ok(())
    }
}

/// What Debezium means by `json` in a column of this type. Where it could mean two things, the user must say.
fn implied(data_type: &DataType, json: &str, said: Said) -> Result<Logical, Fault> {
    let (is_text, is_count) = (json.starts_with('"'), json.parse::<i64>().is_ok());
    let unit = || {
        said.time_unit.ok_or_else(|| {
            Fault::new(format!("the event has no schema to say what {json} counts"))
                .hint("set 'time_unit' to 'millis', 'micros' or 'nanos', or for each column, as in 'a:millis,b:micros'")
        })
    };
    Ok(match data_type {
        DataType::Date32 if is_count => Logical::Days,
        DataType::Time64(_) if is_count => Logical::Time(unit()?),
        DataType::Timestamp(..) if is_count => Logical::Stamp(unit()?),
        DataType::Date32 | DataType::Time64(_) | DataType::Timestamp(..) => {
            Logical::Spelled(data_type.clone())
        }
        DataType::Binary | DataType::BinaryView | DataType::LargeBinary => Logical::Bytes(Encoding::Base64),
        DataType::Decimal128(precision, scale) if is_text => {
            let is_encoded = Encoding::Base64.decode(json).is_some_and(|bytes| !bytes.is_empty());
            let is_spelled = string(json).is_some_and(|text| text.parse::<f64>().is_ok());
            if is_encoded && is_spelled && said.precise_decimals.is_none() {
                return Err(Fault::new(format!("{} could be a number, or one in Base64", shown(json)))
                    .hint("set 'decimal_handling' to the connector's mode, 'precise' or 'string'"));
            }
            match said.precise_decimals.unwrap_or(is_encoded) {
                true => Logical::Decimal { precision: Some(*precision), scale: (*scale).into() },
                false => Logical::Plain(data_type.clone()),
            }
        }
        DataType::List(element) if json.starts_with('[') => {
            Logical::List(Box::new(Logical::Unsaid(element.data_type().clone())))
        }
        DataType::Struct(fields) if json.starts_with('{') => Logical::Struct(
            fields
                .iter()
                .map(|field| (field.name().clone(), Logical::Unsaid(field.data_type().clone())))
                .collect(),
        ),
        DataType::Map(..) => Logical::Plain(data_type.clone()),
        _ if variable_decimal(json, Encoding::Base64).is_some() => Logical::VariableDecimal(Encoding::Base64),
        _ => Logical::Plain(data_type.clone()),
    })
}

fn shown(json: &str) -> String {
    const LONGEST: usize = 60;
    json.char_indices().nth(LONGEST).map_or_else(|| json.to_owned(), |(end, _)| format!("{}…", &json[..end]))
}

/// Seconds and nanoseconds, rounded down to the microsecond that a table keeps.
fn split(count: i64, unit: TimeUnit) -> (i64, u32) {
    let each = match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    };
    (count.div_euclid(each), (count.rem_euclid(each) * (1_000_000_000 / each)) as u32 / 1000 * 1000)
}

/// Without digits beyond the microsecond, and without the `Z` that Debezium puts on what has no zone.
fn to_micros(text: &str, data_type: &DataType) -> String {
    let text = match data_type {
        DataType::Timestamp(_, Some(_)) => text,
        _ => text.strip_suffix('Z').or(text.strip_suffix("+00:00")).unwrap_or(text),
    };
    let Some((whole, rest)) = text.split_once('.') else { return text.to_owned() };
    let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
    format!("{whole}.{}{}", &rest[..digits.min(6)], &rest[digits..])
}

fn variable_decimal(json: &str, encoding: Encoding) -> Option<String> {
    let parts = json
        .starts_with('{')
        .then(|| Object::parse(json.as_bytes(), "").ok())?
        .filter(|parts| parts.0.len() == 2)?;
    digits(&encoding.decode(parts.get("value")?)?, parts.get("scale")?.parse().ok()?)
}

/// A big-endian number in two's complement, with its point moved left by `scale`.
fn digits(bytes: &[u8], scale: i32) -> Option<String> {
    if bytes.len() > LONGEST_DECIMAL_BYTES || scale.unsigned_abs() > WIDEST_SCALE {
        return None;
    }
    let negative = *bytes.first()? >= 0x80;
    // Least significant first.
    let mut digits: Vec<u8> = Vec::new();
    let mut multiply_add = |factor: u32, mut carry: u32| {
        for digit in &mut digits {
            carry += u32::from(*digit) * factor;
            (*digit, carry) = ((carry % 10) as u8, carry / 10);
        }
        while carry > 0 {
            digits.push((carry % 10) as u8);
            carry /= 10;
        }
    };
    bytes.iter().for_each(|&byte| multiply_add(256, u32::from(if negative { !byte } else { byte })));
    multiply_add(1, negative.into());
    let zeros = if digits.is_empty() { 0 } else { scale.min(0).unsigned_abs() as usize };
    let places = scale.max(0) as usize;
    digits.resize(digits.len().max(places + 1), 0);
    let mut text: String = digits.iter().rev().map(|digit| char::from(b'0' + digit)).collect();
    if places > 0 {
        text.insert(text.len() - places, '.');
    }
    Some(format!("{}{text}{}", if negative { "-" } else { "" }, "0".repeat(zeros)))
}
