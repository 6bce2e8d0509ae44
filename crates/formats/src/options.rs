//! The named options of a read.

use arrow::datatypes::Field;
use encoding_rs::Encoding;
use vatn_base::{Error, Result};

use crate::log::{self, LogOptions};
use crate::value::{Mark, Pattern, declared};
use crate::{Compression, Format, Policy};

/// The longest record, unless `max_record_size` says otherwise.
const MAX_RECORD_BYTES: usize = 64 << 20;
/// Offsets into a chunk have 30 bits.
const LARGEST_MAX_RECORD_BYTES: usize = 256 << 20;

const CSV_OPTIONS: &[&str] =
    &["delimiter", "quote", "escape", "header", "skip_rows", "skip_blank_rows", "trim", "column_names"];
const TEXT_OPTIONS: &[&str] = &[
    "encoding",
    "compression",
    "null",
    "decimal_separator",
    "date_format",
    "timestamp_format",
    "time_zone",
    "types",
    "all_text",
    "sample_size",
    "max_record_size",
    "max_expansion",
];

/// A format's name in errors, and its options.
fn options_of(format: Format) -> (&'static str, Vec<&'static str>) {
    match format {
        Format::Csv => ("CSV", [CSV_OPTIONS, TEXT_OPTIONS].concat()),
        Format::Json => ("JSON", [&["root"], TEXT_OPTIONS].concat()),
        Format::Log => ("a log", [log::OPTIONS, TEXT_OPTIONS].concat()),
        Format::Parquet => ("Parquet", Vec::new()),
        Format::Xml => ("XML", [crate::xml::OPTIONS, TEXT_OPTIONS].concat()),
        Format::Avro => ("Avro", Vec::new()),
        Format::Orc => ("ORC", vec!["nanoseconds"]),
        Format::Excel => {
            let values = TEXT_OPTIONS.iter().filter(|name| !matches!(**name, "encoding" | "compression"));
            ("Excel", crate::excel::OPTIONS.iter().chain(values).copied().collect())
        }
    }
}

/// What the user said about the files. Whatever is left unsaid is sniffed.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    pub(crate) delimiter: Option<u8>,
    /// `Some(None)` turns quoting off.
    pub(crate) quote: Option<Option<u8>>,
    pub(crate) escape: Option<Option<u8>>,
    pub(crate) header: Option<bool>,
    pub(crate) skip_rows: Option<usize>,
    pub(crate) skip_blank_rows: Option<bool>,
    pub(crate) trim: Option<bool>,
    pub(crate) encoding: Option<&'static Encoding>,
    pub(crate) compression: Option<Compression>,
    pub(crate) nulls: Option<Vec<String>>,
    pub(crate) decimal_mark: Option<Mark>,
    pub(crate) date_format: Option<Pattern>,
    pub(crate) timestamp_format: Option<Pattern>,
    pub(crate) all_text: bool,
    pub(crate) sample_bytes: Option<usize>,
    max_record_bytes: Option<usize>,
    pub(crate) policy: Policy,
    /// Names that the target wants as text. Unlike `types`, the files need not have them.
    pub(crate) texts: Vec<arrow::datatypes::Field>,
    pub(crate) xml: crate::xml::Options,
    pub(crate) excel: crate::excel::Options,
    /// ORC's timestamps keep all nine digits.
    pub(crate) nanoseconds: bool,
    /// The JSON stands for XML, which has only text, and does not say what may repeat or have children.
    pub(crate) markup: bool,
    /// The JSON stands for a workbook, whose text may hold numbers.
    pub(crate) cells: bool,
    pub(crate) max_expansion: Option<u64>,
    pub(crate) column_names: Option<Vec<String>>,
    pub(crate) types: Vec<Field>,
    /// Where times that give no offset were written, if not in the session's zone.
    pub(crate) time_zone: Option<String>,
    /// The keys that lead to the rows.
    pub(crate) root: Vec<String>,
    pub(crate) log: LogOptions,
    /// As they were written, for rejects to keep.
    pub(crate) given: Vec<(&'static str, String)>,
}

impl ReadOptions {
    /// These options, reading as text what `target` [asks for](crate::with_texts).
    #[must_use]
    pub fn keeping_texts(mut self, target: Option<&arrow::datatypes::Schema>) -> Self {
        self.texts.extend(crate::target::texts(target));
        self
    }

    /// Whether `name` is, in any of its spellings, an option for reading `format`.
    pub fn knows(format: Format, name: &str) -> bool {
        Setting::new(name, "", &options_of(format).1, "").is_ok()
    }

    /// Whether the options say how to take apart a log's lines, which settles the format.
    pub fn describe_a_log(options: &[(String, String)]) -> bool {
        options.iter().any(|(name, _)| matches!(canonical_name(name).as_str(), "preset" | "pattern"))
    }

    #[must_use]
    pub fn with_policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    pub fn parse(format: Format, options: &[(String, String)]) -> Result<Self> {
        let (label, known) = options_of(format);
        let mut parsed = Self::default();
        for (name, value) in options {
            // Only `read_log` can pass this name on: a load or a pipe has a format of its own.
            let name =
                if format == Format::Log && vatn_base::same_name(name, "format") { "preset" } else { name };
            let option = Setting::new(name, value, &known, &format!("reading {label}"))?;
            parsed.given.push((option.name, value.clone()));
            match option.name {
                _ if parsed.xml.set(&option, value)? || parsed.excel.set(&option, value)? => {}
                "nanoseconds" => parsed.nanoseconds = option.flag()?,
                name if log::OPTIONS.contains(&name) => parsed.log.set(&option)?,
                "column_names" => parsed.column_names = Some(declared::names(value)),
                "types" => parsed.types = declared::types(value)?,
                "time_zone" => {
                    parsed.time_zone = Some(crate::value::parse_zone(value).map(|_| value.clone())?)
                }
                "root" => parsed.root = option.path()?,
                "max_expansion" => {
                    let times = value.parse().ok().filter(|&times| times > 0);
                    parsed.max_expansion = Some(times.ok_or_else(|| option.wants("a factor, such as 5000"))?);
                }
                "delimiter" => parsed.delimiter = Some(option.character()?),
                "quote" => parsed.quote = Some(option.character_or_none()?),
                "escape" => parsed.escape = Some(option.character_or_none()?),
                "header" => parsed.header = Some(option.flag()?),
                "skip_rows" => {
                    parsed.skip_rows = Some(value.parse().map_err(|_| option.wants("a number of lines"))?)
                }
                "skip_blank_rows" => parsed.skip_blank_rows = Some(option.flag()?),
                "trim" => parsed.trim = Some(option.flag()?),
                "encoding" => parsed.encoding = Some(option.encoding()?),
                "compression" if value.eq_ignore_ascii_case("auto") => parsed.compression = None,
                "compression" => parsed.compression = Some(Compression::parse(value)?),
                "null" => parsed
                    .nulls
                    .get_or_insert_default()
                    .extend(value.split(',').map(|marker| marker.trim().to_owned())),
                "decimal_separator" => {
                    parsed.decimal_mark = Some(match value.as_str() {
                        "." => Mark::Point,
                        "," => Mark::Comma,
                        _ => return Err(option.wants("'.' or ','")),
                    });
                }
                "date_format" => parsed.date_format = Some(Pattern::parse(option.name, value)?),
                "timestamp_format" => parsed.timestamp_format = Some(Pattern::parse(option.name, value)?),
                "all_text" => parsed.all_text = option.flag()?,
                "sample_size" if value.eq_ignore_ascii_case("all") || value == "-1" => {
                    parsed.sample_bytes = Some(usize::MAX);
                }
                "sample_size" => parsed.sample_bytes = Some(option.size()?),
                _ => match option.size()? {
                    size @ ..=LARGEST_MAX_RECORD_BYTES => parsed.max_record_bytes = Some(size),
                    _ => return Err(option.wants("at most '256MB'")),
                },
            }
        }
        if parsed.delimiter.is_some() && [parsed.quote, parsed.escape].contains(&Some(parsed.delimiter)) {
            return Err(Error::invalid("the delimiter cannot also be the quote or the escape"));
        }
        Ok(parsed)
    }

    pub(crate) fn max_record(&self) -> usize {
        self.max_record_bytes.unwrap_or(MAX_RECORD_BYTES)
    }
}

/// An option's own name, given any of its spellings.
pub(crate) fn canonical_name(given: &str) -> String {
    let folded = vatn_base::fold(given);
    // As Spark, DuckDB and pandas spell them.
    let wanted = match folded.as_str() {
        "sep" | "delim" | "separator" => "delimiter",
        "nullvalue" | "nullstr" | "null_value" | "na_values" => "null",
        "skip" | "skiprows" => "skip_rows",
        "dateformat" => "date_format",
        "timestampformat" => "timestamp_format",
        "all_varchar" => "all_text",
        "names" | "columns" => "column_names",
        "timezone" => "time_zone",
        "record_path" | "json_path" => "root",
        "log_format" => "preset",
        "rowtag" => "row_tag",
        "attributeprefix" => "attribute_prefix",
        "sheet_name" | "sheetname" => "sheet",
        "regex" => "pattern",
        other => other,
    };
    wanted.to_owned()
}

/// One option whose name is known.
pub(crate) struct Setting<'a> {
    pub name: &'static str,
    pub value: &'a str,
}

impl<'a> Setting<'a> {
    pub fn new(given: &str, value: &'a str, known: &[&'static str], task: &str) -> Result<Self> {
        let wanted = canonical_name(given);
        match known.iter().find(|name| **name == wanted) {
            Some(name) => Ok(Self { name, value }),
            None => Err(Error::invalid(format!("{task} has no option {given}"))
                .with_hint(match known {
                    [] => "it takes no options".to_owned(),
                    _ => format!("the options are {}", known.join(", ")),
                })
                .suggest(&wanted, known)),
        }
    }

    pub fn wants(&self, what: &str) -> Error {
        Error::invalid(format!("the option {} takes {what}, not {:?}", self.name, self.value))
    }

    pub fn flag(&self) -> Result<bool> {
        match self.value.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(self.wants("true or false")),
        }
    }

    pub fn character(&self) -> Result<u8> {
        match self.value.as_bytes() {
            b"\\t" | b"tab" => Ok(b'\t'),
            b"\\\\" => Ok(b'\\'),
            b"\\001" | b"\\x01" | b"\\u0001" => Ok(1),
            &[byte] if byte != b'\n' && byte != b'\r' => Ok(byte),
            _ => Err(self.wants("one ASCII character other than a line end")),
        }
    }

    /// `data.items`, which may also be written `$.data.items[*]`.
    fn path(&self) -> Result<Vec<String>> {
        let path = self.value.strip_prefix("$.").unwrap_or(self.value).replace("[*]", "");
        let keys: Vec<_> = path.split('.').map(str::to_owned).collect();
        if keys.iter().any(String::is_empty) {
            Err(self.wants("keys such as 'data.items'"))
        } else {
            Ok(keys)
        }
    }

    fn character_or_none(&self) -> Result<Option<u8>> {
        if matches!(self.value, "" | "none") { Ok(None) } else { self.character().map(Some) }
    }

    fn encoding(&self) -> Result<&'static Encoding> {
        let labels =
            [self.value.to_owned(), self.value.replace(['-', '_'], ""), self.value.replace('_', "-")];
        let found = labels.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
        found.ok_or_else(|| self.wants("a name such as 'utf-8', 'utf-16', 'windows-1252' or 'gb18030'"))
    }

    pub fn size(&self) -> Result<usize> {
        let text = self.value.trim().to_ascii_lowercase();
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let scale = match unit.trim() {
            "" | "b" => 1,
            "k" | "kb" | "kib" => 1 << 10,
            "m" | "mb" | "mib" => 1 << 20,
            "g" | "gb" | "gib" => 1 << 30,
            _ => 0,
        };
        let size = digits.parse::<usize>().ok().and_then(|count| count.checked_mul(scale));
        size.filter(|&size| size > 0).ok_or_else(|| self.wants("a size in bytes, such as '16MB'"))
    }
}
