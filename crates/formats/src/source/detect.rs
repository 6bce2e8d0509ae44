//! What a file is, judged by its first bytes.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use vatn_base::{Error, Result};

use super::text::Plain;
use super::{Compression, Input};

const PROBE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Json,
    Log,
    Parquet,
    Xml,
    Avro,
    Orc,
    /// Any workbook: xlsx, xlsm, xlsb, xls or ods.
    Excel,
}

impl Format {
    pub const ALL: [Self; 8] =
        [Self::Csv, Self::Json, Self::Log, Self::Parquet, Self::Xml, Self::Avro, Self::Orc, Self::Excel];

    /// A file of this format, with its article.
    pub fn described(self) -> &'static str {
        match self {
            Self::Csv => "a CSV file",
            Self::Json => "a JSON file",
            Self::Log => "a log",
            Self::Parquet => "a Parquet file",
            Self::Xml => "an XML file",
            Self::Avro => "an Avro file",
            Self::Orc => "an ORC file",
            Self::Excel => "an Excel workbook",
        }
    }

    /// Goes by the content, and by the extension where the content could be either.
    pub fn detect(input: &Input) -> Result<Format> {
        let mut plain = Plain::open(input, None)?;
        let head = plain.head(&input.name, PROBE_BYTES)?;
        if is_parquet(&head) {
            return match plain.compression {
                Compression::None => Ok(Self::Parquet),
                codec => {
                    Err(Error::unsupported(format!("{} is Parquet inside {}", input.name, codec.label()))
                        .with_hint("decompress it first"))
                }
            };
        }
        let encoding = marked_encoding(&head);
        let likely = || is_likely_xml(&input.name, &head, encoding).then_some(Self::Xml);
        if let Some(format) = structured(&input.name, &head, encoding).or_else(likely) {
            return Ok(format);
        }
        refuse_other_formats(&input.name, &head, encoding)?;
        let text = encoding.unwrap_or(UTF_8).decode(&head).0;
        let mut marks = text.chars().filter(|c| !c.is_whitespace());
        Ok(match (marks.next(), marks.next(), extension(&input.name).as_str()) {
            (Some('{'), Some('"' | '}'), _) | (Some('['), Some('{' | ']'), _) => Self::Json,
            (_, _, "json" | "jsonl" | "ndjson") => Self::Json,
            (_, _, "parquet") => Self::Parquet,
            (_, _, "avro") => Self::Avro,
            (_, _, "orc") => Self::Orc,
            (_, _, other) if !matches!(other, "csv" | "tsv") && crate::log::is_log(&input.name, &text) => {
                Self::Log
            }
            _ => Self::Csv,
        })
    }

    pub fn parse(name: &str) -> Result<Format> {
        match name.to_ascii_lowercase().as_str() {
            "csv" | "tsv" => Ok(Self::Csv),
            "json" | "jsonl" | "ndjson" => Ok(Self::Json),
            "log" => Ok(Self::Log),
            "parquet" => Ok(Self::Parquet),
            "xml" => Ok(Self::Xml),
            "avro" => Ok(Self::Avro),
            "orc" => Ok(Self::Orc),
            "excel" | "xlsx" | "xlsm" | "xlsb" | "xls" | "ods" => Ok(Self::Excel),
            _ => Err(Error::unsupported(format!("the format {name:?} is not supported"))
                .with_hint("use csv, json, log, xml, parquet, avro, orc or excel")),
        }
    }
}

/// The extension in lower case, looking past one for compression.
fn extension(name: &str) -> String {
    let mut parts = name.rsplit('.').skip(usize::from(Compression::from_name(name) != Compression::None));
    let last = parts.next().unwrap_or_default();
    if parts.next().is_some() { last.to_ascii_lowercase() } else { String::new() }
}

/// Whether the file starts with `magic` and goes on in binary: a header may start with `ORCID`.
fn has_magic(head: &[u8], magic: &[u8]) -> bool {
    head.starts_with(magic) && head.iter().take(32).any(|&byte| byte == 0 || is_binary(byte))
}

fn is_parquet(head: &[u8]) -> bool {
    has_magic(head, b"PAR1")
}

/// Avro, ORC, a workbook or XML. A zip archive that is none of these has been unpacked before.
fn structured(name: &str, head: &[u8], encoding: Option<&'static Encoding>) -> Option<Format> {
    let extension = extension(name);
    let holds = |part: &str| memchr::memmem::find(head, part.as_bytes()).is_some();
    let is_workbook = || {
        matches!(extension.as_str(), "xlsx" | "xlsm" | "xlsb" | "ods")
            || ["[Content_Types].xml", "_rels/", "docProps/", "xl/", "opendocument.spreadsheet"]
                .into_iter()
                .any(holds)
    };
    match head {
        [b'O', b'b', b'j', 1, ..] => return Some(Format::Avro),
        [b'P', b'K', 3, 4, ..] if is_workbook() => return Some(Format::Excel),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => return Some(Format::Excel),
        _ if has_magic(head, b"ORC") => return Some(Format::Orc),
        _ => {}
    }
    let tag = first_tag(head, encoding)?;
    (tag.starts_with("?xml") || tag.starts_with("!doctype") || extension == "xml").then_some(Format::Xml)
}

/// What follows the `<` that a file starts with, in lower case, unless it is HTML.
fn first_tag(head: &[u8], encoding: Option<&'static Encoding>) -> Option<String> {
    let text = encoding.unwrap_or(WINDOWS_1252).decode(head).0.trim_start().strip_prefix('<')?.to_lowercase();
    (!text.starts_with("html") && !text.starts_with("!doctype html")).then_some(text)
}

/// XML that does not say so. Syslog's lines start with `<13>`, and a field may hold markup.
fn is_likely_xml(name: &str, head: &[u8], encoding: Option<&'static Encoding>) -> bool {
    let is_element = |tag: String| {
        tag.starts_with(|c: char| c.is_alphabetic() || c == '_' || c == '!')
            && (tag.contains("</") || tag.contains("/>"))
    };
    !matches!(extension(name).as_str(), "csv" | "tsv" | "log")
        && first_tag(head, encoding).is_some_and(is_element)
}

/// Control codes that text doesn't hold. Hive separates fields with 1 to 3.
fn is_binary(byte: u8) -> bool {
    matches!(byte, 4..=8 | 0x0e..=0x19)
}

/// Refuses, by name, whatever isn't CSV or JSON text.
pub(super) fn refuse_other_formats(
    name: &str,
    head: &[u8],
    encoding: Option<&'static Encoding>,
) -> Result<()> {
    const SAVE: &str = "save it as CSV, JSON or Parquet";
    const UNPACK: &str = "unpack it first; gzip, zstd, bzip2 and zip are read directly";
    let head = &head[..head.len().min(PROBE_BYTES)];
    let decoded = encoding.unwrap_or(WINDOWS_1252).decode(head).0;
    let start: String = decoded.trim_start().chars().take(9).collect::<String>().to_ascii_lowercase();
    let count = |test: fn(u8) -> bool| decoded.bytes().filter(|&byte| test(byte)).count();
    if let Some(format) =
        is_parquet(head).then_some(Format::Parquet).or_else(|| structured(name, head, encoding))
    {
        let function = format!("read_{format:?}").to_lowercase();
        return Err(
            Error::invalid(format!("{name} is {}", format.described())).with_hint(format!("use {function}"))
        );
    }
    let (what, hint) = match head {
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => ("a zip archive inside something else", UNPACK),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => ("an xz file", UNPACK),
        [b'7', b'z', 0xbc, 0xaf, ..] => ("a 7z archive", UNPACK),
        [4, 0x22, 0x4d, 0x18, ..] => ("an LZ4 file", UNPACK),
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => ("UTF-32 text", "save it as UTF-8"),
        _ if head.get(257..262) == Some(b"ustar") && head.contains(&0) => ("a tar archive", UNPACK),
        _ if has_magic(head, b"ARROW1") => ("an Arrow file", SAVE),
        _ if has_magic(head, b"SQLite format 3") => ("a SQLite database", SAVE),
        _ if head.starts_with(b"%PDF-") => ("a PDF document", SAVE),
        _ if start.starts_with("<html") || start == "<!doctype" => ("an HTML document", SAVE),
        _ if count(is_binary) * 50 > head.len().max(50) || count(|byte| byte == 0) * 2 > head.len() => {
            ("a binary file of an unknown kind", SAVE)
        }
        _ => return Ok(()),
    };
    Err(Error::unsupported(format!("{name} is {what}, which is not supported")).with_hint(hint))
}

/// The encoding that a byte-order mark gives, or UTF-16's zero in every other byte.
pub(super) fn marked_encoding(head: &[u8]) -> Option<&'static Encoding> {
    if let Some((encoding, _)) = Encoding::for_bom(head) {
        return Some(encoding);
    }
    let (pairs, _) = head[..head.len().min(PROBE_BYTES)].as_chunks::<2>();
    let mostly = |ascii: usize| {
        let is_ascii = |pair: &&[u8; 2]| pair[1 - ascii] == 0 && matches!(pair[ascii], 9..=13 | 32..=126);
        pairs.iter().filter(is_ascii).count() * 3 > pairs.len().max(3)
    };
    [UTF_16LE, UTF_16BE]
        .into_iter()
        .enumerate()
        .find(|(ascii, _)| mostly(*ascii))
        .map(|(_, encoding)| encoding)
}
