//! What each of PostgreSQL's types becomes. Queries, copies and the log all fill the same [`Rows`].

mod builder;
mod encode;
mod number;
mod temporal;

use std::collections::HashMap;

use vatn_base::{Error, Result};
use vatn_table::Type;

pub(super) use self::builder::Rows;
pub(super) use self::encode::{copy_text, printed};
pub(super) use self::temporal::{DAYS, INSTANTS, LAST_MOMENT};
use crate::Column;

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident),* $(,)?) => {
        /// Pipes store these by number, so new ones go last.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(super) enum Kind { $($(#[$doc])* $kind),* }
        const KINDS: &[Kind] = &[$(Kind::$kind),*];
    };
}

kinds! {
    /// Any type without a kind of its own, as the text that the server prints.
    Printed,
    /// The same for a composite type, which `IS NULL` looks into.
    Record,
    Text,
    /// `char(n)`, with its trailing spaces.
    Padded,
    Label,
    Bool,
    Int2,
    Int4,
    Int8,
    Oid,
    Float4,
    Float8,
    Numeric,
    /// An unbounded `numeric` as a decimal.
    Rounded,
    /// An unbounded `numeric` as a double.
    Approximate,
    Money,
    Date,
    Time,
    Timestamp,
    Instant,
    Uuid,
    Bytes,
}

/// How to read a column. It travels as [`Column::code`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Codec {
    /// For an array, that of its elements.
    pub(super) kind: Kind,
    pub(super) precision: u8,
    pub(super) scale: u8,
    pub(super) is_array: bool,
    /// Whether the server's bytes are not UTF-8, and so sort differently.
    pub(super) is_recoded: bool,
}

impl Codec {
    fn plain(kind: Kind) -> Self {
        Self { kind, precision: 0, scale: 0, is_array: false, is_recoded: false }
    }

    fn decimal(kind: Kind, precision: u8, scale: u8) -> Self {
        Self { precision, scale, ..Self::plain(kind) }
    }

    pub(super) fn code(self) -> u64 {
        let (is_array, is_recoded) = (self.is_array.into(), self.is_recoded.into());
        u64::from_le_bytes([self.kind as u8 + 1, self.precision, self.scale, is_array, is_recoded, 0, 0, 0])
    }

    pub(super) fn from_code(code: u64) -> Self {
        let [kind, precision, scale, is_array, is_recoded, ..] = code.to_le_bytes();
        let kind = KINDS.get(usize::from(kind.wrapping_sub(1))).copied().unwrap_or(Kind::Printed);
        Self { kind, precision, scale, is_array: is_array != 0, is_recoded: is_recoded != 0 }
    }

    pub(super) fn of(column: &Column) -> Self {
        match (column.code, &column.ty) {
            // A sum, which is a `bigint` or a `numeric`, and then a count.
            (0, Type::Decimal { precision, scale }) => Self::decimal(Kind::Rounded, *precision, *scale),
            (0, _) => Self::plain(Kind::Int8),
            (code, _) => Self::from_code(code),
        }
    }

    pub(super) fn ty(self) -> Type {
        let ty = match self.kind {
            Kind::Printed | Kind::Record | Kind::Text | Kind::Padded | Kind::Label => Type::String,
            Kind::Bool => Type::Boolean,
            Kind::Int2 | Kind::Int4 => Type::Int,
            Kind::Int8 | Kind::Oid => Type::Long,
            Kind::Float4 => Type::Float,
            Kind::Float8 | Kind::Approximate => Type::Double,
            Kind::Numeric | Kind::Rounded | Kind::Money => {
                Type::Decimal { precision: self.precision, scale: self.scale }
            }
            Kind::Date => Type::Date,
            Kind::Time => Type::Time,
            Kind::Timestamp | Kind::Instant => {
                Type::Timestamp { zoned: self.kind == Kind::Instant, nanos: false }
            }
            Kind::Uuid => Type::Uuid,
            Kind::Bytes => Type::Binary,
        };
        if self.is_array { Type::list(ty) } else { ty }
    }

    /// Whether a value that is not null can be read as null.
    pub(super) fn makes_nulls(self) -> bool {
        !self.is_array && matches!(self.kind, Kind::Numeric | Kind::Rounded)
    }

    /// The type that a query's column must have, if it is to come in binary. Others come as text.
    pub(super) fn binary_type(self) -> Option<u32> {
        let is_own = |(_, kind): &&(u32, Kind)| *kind == self.kind && !self.is_array;
        BINARY.iter().find(is_own).map(|(oid, _)| *oid)
    }
}

const NUMERIC: u32 = 1700;
const MONEY: u32 = 790;
const BINARY: &[(u32, Kind)] = &[
    (16, Kind::Bool),
    (17, Kind::Bytes),
    (20, Kind::Int8),
    (21, Kind::Int2),
    (23, Kind::Int4),
    (700, Kind::Float4),
    (701, Kind::Float8),
    (1082, Kind::Date),
    (1083, Kind::Time),
    (1114, Kind::Timestamp),
    (1184, Kind::Instant),
    (NUMERIC, Kind::Numeric),
    (2950, Kind::Uuid),
];

/// What `pg_type` says of a type that is made of another, or is an enum or a composite.
#[derive(Debug, Clone, Copy)]
pub(super) enum Shape {
    Domain { base: u32, modifier: i32, dimensions: i32 },
    Array { element: u32 },
    Enum,
    Composite,
}

/// All that decides a column's [`Codec`], beside its own type.
pub(super) struct Mapping {
    pub(super) shapes: HashMap<u32, Shape>,
    pub(super) unbounded: Codec,
    pub(super) money_scale: u8,
    pub(super) is_utf8: bool,
}

impl Mapping {
    pub(super) fn codec(&self, oid: u32, modifier: i32, dimensions: i32) -> Codec {
        match (oid, self.shapes.get(&oid)) {
            (_, Some(&Shape::Domain { base, modifier, dimensions })) => {
                self.codec(base, modifier, dimensions)
            }
            (_, Some(&Shape::Array { element })) => match self.codec(element, modifier, 0) {
                element if dimensions <= 1 && !element.is_array => Codec { is_array: true, ..element },
                _ => Codec::plain(Kind::Printed),
            },
            (_, Some(Shape::Enum)) => self.text(Kind::Label),
            (_, Some(Shape::Composite)) => Codec::plain(Kind::Record),
            (25 | 1043, _) => self.text(Kind::Text),
            (1042, _) => self.text(Kind::Padded),
            (26, _) => Codec::plain(Kind::Oid),
            (MONEY, _) => Codec::decimal(Kind::Money, 19, self.money_scale),
            (NUMERIC, _) if modifier < 4 => self.unbounded,
            (NUMERIC, _) => {
                // The scale has eleven bits and a sign, and may pass the precision.
                let (precision, scale) = ((modifier - 4) >> 16, (((modifier - 4) & 0x7ff) ^ 1024) - 1024);
                match (precision - scale.min(0)).max(scale) {
                    precision @ 1..=38 => Codec::decimal(Kind::Numeric, precision as u8, scale.max(0) as u8),
                    _ => Codec::plain(Kind::Printed),
                }
            }
            _ => Codec::plain(
                BINARY.iter().find(|(own, _)| *own == oid).map_or(Kind::Printed, |(_, kind)| *kind),
            ),
        }
    }

    fn text(&self, kind: Kind) -> Codec {
        Codec { is_recoded: !self.is_utf8, ..Codec::plain(kind) }
    }
}

/// The option `unbounded-numeric`.
pub(super) fn unbounded_numeric(option: Option<&str>) -> Result<Codec> {
    let option = option.unwrap_or("string");
    let spelled = option.to_lowercase().replace(' ', "");
    let decimal = || {
        let (precision, scale) = spelled.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
        let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
        ((1..=38).contains(&precision) && scale <= precision)
            .then(|| Codec::decimal(Kind::Rounded, precision, scale))
    };
    match spelled.as_str() {
        "string" => Ok(Codec::plain(Kind::Printed)),
        "double" => Ok(Codec::plain(Kind::Approximate)),
        _ => decimal().ok_or_else(|| {
            Error::invalid(format!("the option unbounded-numeric cannot be {option}"))
                .with_hint("it is string, double, or a decimal of at most 38 digits such as decimal(38,9)")
        }),
    }
}
