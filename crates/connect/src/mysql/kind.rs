//! MySQL's types, and what each becomes.

use std::fmt;

use vatn_table::Type;

use super::tokens::{Cursor, Quoting, Token, tokens};
use crate::Column;

/// Bits of [`Column::code`].
pub(super) const IN_KEY: u64 = 1;
pub(super) const AUTO_INCREMENT: u64 = 2;
pub(super) const GENERATED: u64 = 4;

/// Iceberg's widest decimal.
const MOST_DIGITS: u8 = 38;
const INTEGERS: [(&str, u8); 5] =
    [("tinyint", 1), ("smallint", 2), ("mediumint", 3), ("int", 4), ("bigint", 8)];
/// Of `TEXT` and `BLOB`, by the bytes that hold a value's length.
const SIZES: [&str; 4] = ["tiny", "", "medium", "long"];

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Kind {
    Integer {
        bytes: u8,
        unsigned: bool,
    },
    Decimal {
        precision: u8,
        scale: u8,
    },
    Float,
    Double,
    Bit(u8),
    Year,
    Date,
    /// These three have a number of digits after the seconds.
    DateTime(u8),
    Timestamp(u8),
    Time(u8),
    Char(u32),
    Varchar(u32),
    /// With the bytes that hold a value's length, as has `Blob`.
    Text(u8),
    Binary(u32),
    Varbinary(u32),
    Blob(u8),
    Enum(Vec<String>),
    Set(Vec<String>),
    Json,
    Geometry,
    /// Read as the bytes that the server gives, such as a `VECTOR`.
    Other,
}

impl Kind {
    pub fn of(column: &Column) -> Self {
        match column.ty {
            // A count or a sum.
            Type::Long if column.source_type.is_empty() => Self::Integer { bytes: 8, unsigned: false },
            Type::Decimal { precision, scale } if column.source_type.is_empty() => {
                Self::Decimal { precision, scale }
            }
            _ => Self::declared(&column.source_type),
        }
    }

    pub fn declared(text: &str) -> Self {
        Self::parse(&mut Cursor(&tokens(text, Quoting::default()).collect::<Vec<_>>())).unwrap_or(Self::Other)
    }

    /// Takes a type from the start of a column's definition, if it is spelled in one of the usual ways.
    pub fn parse(cursor: &mut Cursor<'_>) -> Option<Self> {
        let name = cursor.name()?.to_ascii_lowercase();
        if name == "double" {
            cursor.eat("precision");
        }
        if cursor.eat("varying") {
            return None;
        }
        let arguments = cursor.group().map(Cursor::items).unwrap_or_default();
        let number = |at: usize, default: u32| match arguments.get(at) {
            Some(Cursor([Token::Word(digits)])) => digits.parse().ok(),
            Some(_) => None,
            None => Some(default),
        };
        let small = |at: usize, default: u32| u8::try_from(number(at, default)?).ok();
        let labels = || {
            let label = |item: &Cursor<'_>| match item.0 {
                [Token::Text(label)] => Some(label.clone()),
                _ => None,
            };
            arguments.iter().map(label).collect::<Option<Vec<_>>>()
        };
        let sized = |suffix: &str| {
            let size = SIZES.iter().position(|size| name.strip_suffix(suffix) == Some(size))?;
            arguments.is_empty().then_some(size as u8 + 1)
        };
        cursor.eat("signed");
        let unsigned = cursor.eat_any(&["unsigned", "zerofill"]);
        Some(match name.as_str() {
            "integer" => Self::Integer { bytes: 4, unsigned },
            "bool" | "boolean" => Self::Integer { bytes: 1, unsigned },
            "decimal" | "numeric" | "dec" => Self::Decimal { precision: small(0, 10)?, scale: small(1, 0)? },
            "float" if arguments.len() == 1 && number(0, 0)? > 24 => Self::Double,
            "float" => Self::Float,
            "double" => Self::Double,
            "bit" => Self::Bit(small(0, 1)?),
            "year" => Self::Year,
            "date" => Self::Date,
            "datetime" => Self::DateTime(small(0, 0)?),
            "timestamp" => Self::Timestamp(small(0, 0)?),
            "time" => Self::Time(small(0, 0)?),
            "char" => Self::Char(number(0, 1)?),
            "varchar" => Self::Varchar(number(0, 1)?),
            "binary" => Self::Binary(number(0, 1)?),
            "varbinary" => Self::Varbinary(number(0, 1)?),
            "enum" => Self::Enum(labels()?),
            "set" => Self::Set(labels()?),
            "json" => Self::Json,
            "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring"
            | "multipolygon" | "geomcollection" | "geometrycollection" => Self::Geometry,
            name => match INTEGERS.iter().find(|(integer, _)| *integer == name) {
                Some(&(_, bytes)) => Self::Integer { bytes, unsigned },
                None => sized("text").map(Self::Text).or_else(|| sized("blob").map(Self::Blob))?,
            },
        })
    }

    pub fn ty(&self) -> Type {
        match *self {
            Self::Integer { bytes: 8, unsigned: true } | Self::Bit(64) => {
                Type::Decimal { precision: 20, scale: 0 }
            }
            Self::Integer { bytes: 8, .. } | Self::Integer { bytes: 4, unsigned: true } => Type::Long,
            Self::Integer { .. } | Self::Year => Type::Int,
            Self::Decimal { precision, scale } if precision <= MOST_DIGITS => {
                Type::Decimal { precision, scale }
            }
            Self::Float => Type::Float,
            Self::Double => Type::Double,
            Self::Bit(1) => Type::Boolean,
            Self::Bit(_) => Type::Long,
            Self::Date => Type::Date,
            Self::DateTime(_) => Type::Timestamp { zoned: false, nanos: false },
            Self::Timestamp(_) => Type::Timestamp { zoned: true, nanos: false },
            Self::Decimal { .. } | Self::Time(_) | Self::Json => Type::String,
            Self::Char(_) | Self::Varchar(_) | Self::Text(_) | Self::Enum(_) | Self::Set(_) => Type::String,
            Self::Binary(_) | Self::Varbinary(_) | Self::Blob(_) | Self::Geometry | Self::Other => {
                Type::Binary
            }
        }
    }

    /// Whether it can hold the zero date.
    pub fn is_dated(&self) -> bool {
        matches!(self, Self::Date | Self::DateTime(_) | Self::Timestamp(_))
    }

    /// Whether it has a character set.
    pub fn is_text(&self) -> bool {
        matches!(self, Self::Char(_) | Self::Varchar(_) | Self::Text(_) | Self::Enum(_) | Self::Set(_))
    }

    /// Whether a value may be longer than a row.
    pub fn is_large(&self) -> bool {
        matches!(self, Self::Text(_) | Self::Blob(_) | Self::Json | Self::Geometry | Self::Other)
    }

    pub fn column(&self, name: &str, source_type: String, nullable: bool, code: u64) -> Column {
        let nullable = nullable || (self.is_dated() && code & IN_KEY == 0);
        Column { nullable, code, ..Column::new(name, self.ty(), source_type) }
    }

    /// Whether every value reads as it did after a column of this type is given the other.
    pub fn fits_in(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Integer { bytes, unsigned }, Self::Integer { bytes: to, unsigned: to_unsigned }) => {
                if unsigned == to_unsigned {
                    bytes <= to
                } else {
                    *unsigned && bytes < to
                }
            }
            (Self::Decimal { precision, scale }, Self::Decimal { precision: to, scale: to_scale }) => {
                precision <= to && scale == to_scale
            }
            (Self::Float, Self::Double) => true,
            (Self::Bit(from), Self::Bit(to))
            | (Self::DateTime(from), Self::DateTime(to))
            | (Self::Timestamp(from), Self::Timestamp(to))
            | (Self::Text(from), Self::Text(to))
            | (Self::Blob(from), Self::Blob(to)) => from <= to,
            (Self::Char(from), Self::Char(to))
            | (Self::Varchar(from), Self::Varchar(to))
            | (Self::Varbinary(from), Self::Varbinary(to)) => from <= to,
            (Self::Varchar(_), Self::Text(size)) | (Self::Varbinary(_), Self::Blob(size)) => *size > 1,
            (Self::Enum(from), Self::Enum(to)) => from.iter().all(|label| to.contains(label)),
            (Self::Set(from), Self::Set(to)) => to.starts_with(from),
            (Self::Other, _) => false,
            _ => self == other,
        }
    }
}

/// As `information_schema` spells it, so that [`Kind::declared`] reads it back.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |bytes: &u8| SIZES[usize::from(*bytes).clamp(1, 4) - 1];
        let digits = |digits: &u8| if *digits == 0 { String::new() } else { format!("({digits})") };
        let listed = |labels: &[String]| {
            let quoted = |label: &String| format!("'{}'", label.replace('\\', "\\\\").replace('\'', "''"));
            labels.iter().map(quoted).collect::<Vec<_>>().join(",")
        };
        match self {
            Self::Integer { bytes, unsigned } => {
                let name = INTEGERS.iter().find(|(_, width)| width == bytes).map_or("int", |(name, _)| name);
                write!(f, "{name}{}", if *unsigned { " unsigned" } else { "" })
            }
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Bit(bits) => write!(f, "bit({bits})"),
            Self::DateTime(fraction) => write!(f, "datetime{}", digits(fraction)),
            Self::Timestamp(fraction) => write!(f, "timestamp{}", digits(fraction)),
            Self::Time(fraction) => write!(f, "time{}", digits(fraction)),
            Self::Char(length) => write!(f, "char({length})"),
            Self::Varchar(length) => write!(f, "varchar({length})"),
            Self::Binary(length) => write!(f, "binary({length})"),
            Self::Varbinary(length) => write!(f, "varbinary({length})"),
            Self::Text(bytes) => write!(f, "{}text", size(bytes)),
            Self::Blob(bytes) => write!(f, "{}blob", size(bytes)),
            Self::Enum(labels) => write!(f, "enum({})", listed(labels)),
            Self::Set(labels) => write!(f, "set({})", listed(labels)),
            Self::Float => f.write_str("float"),
            Self::Double => f.write_str("double"),
            Self::Year => f.write_str("year"),
            Self::Date => f.write_str("date"),
            Self::Json => f.write_str("json"),
            Self::Geometry => f.write_str("geometry"),
            Self::Other => f.write_str("vector"),
        }
    }
}

/// The character set of a column of text.
pub(super) fn charset(column: &Column) -> Option<&str> {
    column.collation.as_deref()?.split('_').next()
}
