//! A table as a table map gives it, which is as it was when the rows that follow were written.

use std::sync::Arc;

use vatn_base::{Error, Result, quote_name};

use super::bytes::{Bytes, bit};
use super::charset::{Charsets, Encoding};
use super::image::decimal_bytes;
use super::malformed;
use crate::TableName;
use crate::mysql::kind::Kind;

/// The protocol's numbers for types.
pub(super) mod code {
    pub const TINY: u8 = 1;
    pub const SHORT: u8 = 2;
    pub const LONG: u8 = 3;
    pub const FLOAT: u8 = 4;
    pub const DOUBLE: u8 = 5;
    pub const TIMESTAMP: u8 = 7;
    pub const LONGLONG: u8 = 8;
    pub const INT24: u8 = 9;
    pub const DATE: u8 = 10;
    pub const TIME: u8 = 11;
    pub const DATETIME: u8 = 12;
    pub const YEAR: u8 = 13;
    pub const VARCHAR: u8 = 15;
    pub const BIT: u8 = 16;
    pub const TIMESTAMP2: u8 = 17;
    pub const DATETIME2: u8 = 18;
    pub const TIME2: u8 = 19;
    pub const VECTOR: u8 = 242;
    pub const JSON: u8 = 245;
    pub const DECIMAL: u8 = 246;
    pub const ENUM: u8 = 247;
    pub const SET: u8 = 248;
    pub const BLOB: u8 = 252;
    pub const VAR_STRING: u8 = 253;
    pub const STRING: u8 = 254;
    pub const GEOMETRY: u8 = 255;
}

/// How much of a row a value takes.
#[derive(Debug, Clone, Copy)]
pub(super) enum Extent {
    Fixed(usize),
    /// So many bytes of length, and then the value.
    Counted(usize),
}

pub(super) struct Stored {
    pub name: String,
    pub kind: Kind,
    pub extent: Extent,
    pub nullable: bool,
    pub collation: Option<String>,
    pub encoding: Arc<Encoding>,
}

pub(super) struct Layout {
    pub columns: Vec<Stored>,
    pub key: Vec<usize>,
}

/// The table's name, and the rest of its map.
pub(super) fn name(map: &[u8]) -> Option<(TableName, Bytes<'_>)> {
    let mut bytes = Bytes(map.get(8..)?);
    let mut part = || {
        let text = String::from_utf8_lossy(bytes.packed_bytes()?);
        bytes.byte().map(|_| text)
    };
    Some((TableName::new(part()?, part()?), bytes))
}

/// What `binlog_row_metadata = FULL` adds. Most lists have an entry only for each column that they apply to.
#[derive(Default)]
struct Extras<'a> {
    unsigned: &'a [u8],
    text_collations: Collations,
    label_collations: Collations,
    names: Vec<&'a [u8]>,
    sets: Vec<Vec<&'a [u8]>>,
    enums: Vec<Vec<&'a [u8]>>,
    key: Vec<usize>,
}

#[derive(Default)]
struct Collations {
    usual: Option<usize>,
    others: Vec<(usize, usize)>,
    taken: usize,
}

impl Collations {
    fn parse(mut bytes: Bytes<'_>, has_usual: bool) -> Option<Self> {
        let (usual, others) = match has_usual {
            true => (Some(bytes.packed()?), bytes.all(|bytes| bytes.packed().zip(bytes.packed()))?),
            false => (None, bytes.all(Bytes::packed)?.into_iter().enumerate().collect()),
        };
        Some(Self { usual, others, taken: 0 })
    }

    fn take(&mut self) -> Option<usize> {
        self.taken += 1;
        self.others.iter().find(|(at, _)| at + 1 == self.taken).map(|(_, id)| *id).or(self.usual)
    }
}

impl<'a> Extras<'a> {
    fn parse(mut bytes: Bytes<'a>) -> Option<Self> {
        let labels = |bytes: &mut Bytes<'a>| (0..bytes.packed()?).map(|_| bytes.packed_bytes()).collect();
        let mut extras = Self::default();
        while let Some(field) = bytes.byte() {
            let value = Bytes(bytes.packed_bytes()?);
            match field {
                1 => extras.unsigned = value.0,
                2 | 3 => extras.text_collations = Collations::parse(value, field == 2)?,
                4 => extras.names = value.all(Bytes::packed_bytes)?,
                5 => extras.sets = value.all(labels)?,
                6 => extras.enums = value.all(labels)?,
                8 => extras.key = value.all(Bytes::packed)?,
                // Each column with the length of its prefix.
                9 => extras.key = value.all(|bytes| Some(bytes.packed().zip(bytes.packed())?.0))?,
                10 | 11 => extras.label_collations = Collations::parse(value, field == 10)?,
                _ => {}
            }
        }
        extras.sets.reverse();
        extras.enums.reverse();
        Some(extras)
    }
}

/// A column's type as far as the plain map tells: text is still bytes, and there are no signs or labels.
fn plain(code: u8, meta: &mut Bytes<'_>) -> Option<Option<(Kind, Extent)>> {
    use Extent::{Counted, Fixed};
    let integer = |bytes: u8| (Kind::Integer { bytes, unsigned: false }, Fixed(bytes.into()));
    let counted = |longest: usize| Counted(if longest < 256 { 1 } else { 2 });
    Some(Some(match code {
        code::TINY => integer(1),
        code::SHORT => integer(2),
        code::INT24 => integer(3),
        code::LONG => integer(4),
        code::LONGLONG => integer(8),
        code::FLOAT => meta.byte().map(|_| (Kind::Float, Fixed(4)))?,
        code::DOUBLE => meta.byte().map(|_| (Kind::Double, Fixed(8)))?,
        code::YEAR => (Kind::Year, Fixed(1)),
        code::DATE => (Kind::Date, Fixed(3)),
        code::DECIMAL => {
            let (precision, scale) = (meta.byte()?, meta.byte()?);
            (Kind::Decimal { precision, scale }, Fixed(decimal_bytes(precision, scale)?))
        }
        code::BIT => {
            let bits = Some(meta.number(1)? + meta.number(1)? * 8).filter(|bits| *bits <= 64)?;
            (Kind::Bit(bits as u8), Fixed(bits.div_ceil(8)))
        }
        code::TIMESTAMP2 | code::DATETIME2 | code::TIME2 => {
            let digits = meta.byte().filter(|digits| *digits <= 6)?;
            let (kind, whole) = match code {
                code::TIMESTAMP2 => (Kind::Timestamp(digits), 4),
                code::DATETIME2 => (Kind::DateTime(digits), 5),
                _ => (Kind::Time(digits), 3),
            };
            (kind, Fixed(whole + usize::from(digits.div_ceil(2))))
        }
        code::VARCHAR | code::VAR_STRING => {
            meta.number(2).map(|longest| (Kind::Varbinary(longest as u32), counted(longest)))?
        }
        code::STRING => match (meta.byte()?, meta.number(1)?) {
            (code::ENUM, width) => (Kind::Enum(Vec::new()), Fixed(width)),
            (code::SET, width) => (Kind::Set(Vec::new()), Fixed(width)),
            (real, low) => {
                // Two more bits of the length are hidden in the type's number.
                let longest = usize::from(!real & 0x30) << 4 | low;
                (Kind::Binary(longest as u32), counted(longest))
            }
        },
        code::BLOB | code::JSON | code::GEOMETRY | code::VECTOR => {
            let width = meta.byte().filter(|width| (1..=4).contains(width))?;
            let kind = match code {
                code::BLOB => Kind::Blob(width),
                code::JSON => Kind::Json,
                code::GEOMETRY => Kind::Geometry,
                _ => Kind::Other,
            };
            (kind, Counted(width.into()))
        }
        _ => return Some(None),
    }))
}

impl Layout {
    pub async fn read(map: &[u8], charsets: &mut Charsets) -> Result<Self> {
        let bad = || malformed("table map");
        let parts = || {
            let (table, mut bytes) = name(map)?;
            let (codes, meta) = (bytes.packed_bytes()?, Bytes(bytes.packed_bytes()?));
            Some((table, codes, meta, bytes.take(codes.len().div_ceil(8))?, Extras::parse(bytes)?))
        };
        let (table, codes, mut meta, nulls, mut extras) = parts().ok_or_else(bad)?;
        if extras.names.len() != codes.len() {
            return Err(Error::invalid(format!(
                "the binlog has changes of {table} without its columns' names"
            ))
            .with_hint("in MySQL: SET PERSIST binlog_row_metadata = 'FULL'; then ALTER PIPE … RESYNC"));
        }
        let (mut columns, mut numbers) = (Vec::new(), 0);
        for (position, code) in codes.iter().enumerate() {
            let name = String::from_utf8_lossy(extras.names[position]).into_owned();
            let (mut kind, extent) = plain(*code, &mut meta).ok_or_else(bad)?.ok_or_else(|| {
                let name = quote_name(&name);
                Error::unsupported(format!(
                    "the column {name} of {table} has the unknown type {code} in the binlog"
                ))
            })?;
            let (mut collation, mut encoding) = (None, Arc::new(Encoding::Binary));
            match &mut kind {
                Kind::Integer { unsigned, .. } => {
                    // This map starts with its first byte's highest bit.
                    *unsigned = bit(extras.unsigned, numbers ^ 7);
                    numbers += 1;
                }
                Kind::Decimal { .. } | Kind::Float | Kind::Double | Kind::Year => numbers += 1,
                Kind::Enum(_) | Kind::Set(_) => {
                    let (found, decoder) =
                        charsets.get(extras.label_collations.take().ok_or_else(bad)?).await?;
                    let is_enum = matches!(kind, Kind::Enum(_));
                    let labels =
                        if is_enum { extras.enums.pop() } else { extras.sets.pop() }.ok_or_else(bad)?;
                    let labels = labels.into_iter().map(|label| decoder.text(label)).collect();
                    kind = if is_enum { Kind::Enum(labels) } else { Kind::Set(labels) };
                    collation = Some(found.name);
                }
                Kind::Binary(_) | Kind::Varbinary(_) | Kind::Blob(_) | Kind::Other => {
                    let found;
                    (found, encoding) = charsets.get(extras.text_collations.take().ok_or_else(bad)?).await?;
                    if !matches!(*encoding, Encoding::Binary) {
                        kind = match kind {
                            Kind::Binary(bytes) => Kind::Char(bytes / found.width as u32),
                            Kind::Varbinary(bytes) => Kind::Varchar(bytes / found.width as u32),
                            Kind::Blob(size) => Kind::Text(size),
                            other => other,
                        };
                        collation = Some(found.name);
                    }
                }
                _ => {}
            }
            columns.push(Stored { name, kind, extent, nullable: bit(nulls, position), collation, encoding });
        }
        if extras.key.iter().any(|column| *column >= columns.len()) {
            return Err(bad());
        }
        Ok(Self { columns, key: extras.key })
    }
}
