//! The binlog's text, which is in its column's character set, as UTF-8.
//!
//! A query's text is converted by the server, whose tables differ here and there from everybody else's. So
//! they are asked of the server.

use std::collections::HashMap;
use std::sync::Arc;

use vatn_base::{Error, Result};

use super::bytes::big;
use crate::mysql::address::Address;
use crate::mysql::connection::Connection;

pub(super) enum Encoding {
    Binary,
    Utf8,
    /// Big-endian code points of so many bytes.
    Units(usize),
    Utf16 {
        is_big_endian: bool,
    },
    /// The characters of one byte, and the longer ones by their bytes as a number.
    Table {
        short: Box<[char; 256]>,
        long: HashMap<u32, char>,
        is_ascii: bool,
    },
}

impl Encoding {
    /// The text is `stored` itself where it can be, and otherwise in `out`.
    pub fn decode<'a>(&self, stored: &'a [u8], out: &'a mut Vec<u8>) -> &'a [u8] {
        out.clear();
        let mut push = |c: char| out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
        match self {
            Self::Binary | Self::Utf8 => return stored,
            Self::Table { is_ascii: true, .. } if stored.is_ascii() => return stored,
            Self::Units(width) => {
                for unit in stored.chunks(*width) {
                    match char::from_u32(big(unit) as u32) {
                        Some(c) => push(c),
                        // The server sends a lone surrogate as three bytes, none of which is valid.
                        None => [char::REPLACEMENT_CHARACTER; 3].into_iter().for_each(&mut push),
                    }
                }
            }
            Self::Utf16 { is_big_endian } => {
                let unit = if *is_big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
                let units = stored.as_chunks().0.iter().map(|pair| unit(*pair));
                char::decode_utf16(units).for_each(|c| push(c.unwrap_or('?')));
            }
            Self::Table { short, long, .. } => {
                let mut rest = stored;
                while let [first, ..] = rest {
                    let longer = |length: usize| {
                        let bytes = rest.get(..length)?;
                        Some((long.get(&(big(bytes) as u32)).copied().or_else(|| beyond_bmp(bytes))?, length))
                    };
                    let found =
                        if *first < 0x80 || long.is_empty() { None } else { (2..=4).find_map(longer) };
                    let (c, length) = found.unwrap_or((short[usize::from(*first)], 1));
                    push(c);
                    rest = &rest[length..];
                }
            }
        }
        out
    }

    pub fn text(&self, stored: &[u8]) -> String {
        String::from_utf8_lossy(self.decode(stored, &mut Vec::new())).into_owned()
    }
}

/// GB 18030 numbers the characters from U+10000 in order. No other set has a digit as a second byte.
fn beyond_bmp(bytes: &[u8]) -> Option<char> {
    let &[a @ 0x81..=0xfe, b @ 0x30..=0x39, c @ 0x81..=0xfe, d @ 0x30..=0x39] = bytes else { return None };
    let [a, b, c, d] = [a, b - 0x30, c - 0x81, d - 0x30].map(u32::from);
    let code = a.checked_sub(0x90).map(|a| 0x10000 + ((a * 10 + b) * 126 + c) * 10 + d);
    Some(code.and_then(char::from_u32).unwrap_or('?'))
}

#[derive(Clone)]
pub(super) struct Collation {
    pub name: String,
    pub charset: String,
    /// The bytes of its longest character.
    pub width: usize,
}

pub(super) struct Charsets {
    address: Arc<Address>,
    collations: HashMap<usize, Collation>,
    encodings: HashMap<String, Arc<Encoding>>,
}

impl Charsets {
    pub async fn read(address: Arc<Address>, connection: &mut Connection) -> Result<Self> {
        let sql = "SELECT ID, COLLATION_NAME, CHARACTER_SET_NAME, MAXLEN \
            FROM information_schema.COLLATIONS JOIN information_schema.CHARACTER_SETS USING \
            (CHARACTER_SET_NAME)";
        let mut collations = HashMap::new();
        for row in connection.records(sql).await? {
            let (name, charset) = (row.text(1).to_owned(), row.text(2).to_owned());
            let collation = Collation { name, charset, width: row.number(3).unwrap_or(1).max(1) };
            collations.extend(row.number(0).map(|id| (id, collation)));
        }
        Ok(Self { address, collations, encodings: HashMap::new() })
    }

    pub async fn get(&mut self, id: usize) -> Result<(Collation, Arc<Encoding>)> {
        let unknown = || Error::unsupported(format!("the binlog has text in the unknown collation {id}"));
        let collation = self.collations.get(&id).ok_or_else(unknown)?.clone();
        if let Some(encoding) = self.encodings.get(&collation.charset) {
            return Ok((collation, encoding.clone()));
        }
        let encoding = Arc::new(match collation.charset.as_str() {
            "binary" => Encoding::Binary,
            "utf8" | "utf8mb3" | "utf8mb4" => Encoding::Utf8,
            "ucs2" => Encoding::Units(2),
            "utf32" => Encoding::Units(4),
            name @ ("utf16" | "utf16le") => Encoding::Utf16 { is_big_endian: name == "utf16" },
            _ => Box::pin(table(&self.address, &collation)).await?,
        });
        self.encodings.insert(collation.charset.clone(), encoding.clone());
        Ok((collation, encoding))
    }
}

/// Has the server convert every sequence of bytes that could be a character. It gives null for those that are
/// not.
async fn table(address: &Address, collation: &Collation) -> Result<Encoding> {
    let pairs = "FROM b x, b y WHERE x.n >= 128";
    let mut codes = vec!["SELECT n FROM b".to_owned()];
    codes.extend((collation.width > 1).then(|| format!("SELECT x.n << 8 | y.n {pairs}")));
    codes.extend((collation.width == 3).then(|| format!("SELECT 143 << 16 | x.n << 8 | y.n {pairs}")));
    codes.extend((collation.width == 4).then(|| {
        "SELECT w.n << 24 | x.n << 16 | y.n << 8 | z.n FROM b w, b x, b y, b z WHERE w.n BETWEEN 129 AND 132 \
         AND x.n BETWEEN 48 AND 57 AND y.n BETWEEN 129 AND 254 AND z.n BETWEEN 48 AND 57"
            .to_owned()
    }));
    let sql = format!(
        "WITH RECURSIVE b (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM b WHERE n < 255) \
         SELECT /*+ SET_VAR(cte_max_recursion_depth = 1000) */ n, \
         CONVERT(CONVERT(CHAR(n) USING {}) USING utf8mb4) FROM ({}) codes",
        collation.charset,
        codes.join(" UNION ALL ")
    );
    let (mut short, mut long) = (Box::new(['?'; 256]), HashMap::new());
    for row in address.connect().await?.records(&sql).await? {
        let mut chars = row.text(1).chars();
        match (row.number::<u32>(0), chars.next(), chars.next()) {
            (Some(code @ ..256), Some(c), None) => short[code as usize] = c,
            (Some(code), Some(c), None) => _ = long.insert(code, c),
            _ => {}
        }
    }
    let is_ascii = (0..128_u8).all(|byte| short[usize::from(byte)] == char::from(byte));
    Ok(Encoding::Table { short, long, is_ascii })
}
