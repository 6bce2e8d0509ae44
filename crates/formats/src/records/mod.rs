//! Loose records that are in memory: messages, pushed bodies, tailed lines and rejects to replay.

mod decode;
mod dialect;
mod rows;

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::Schema;
use encoding_rs::{Encoding, UTF_8};
use vatn_base::{Error, Result};

pub(crate) use dialect::Dialect;
pub(crate) use rows::{Rows, assemble};

use crate::csv::Sheet;
use crate::source::{Frames, Syntax, TextStream, legible};
use crate::value::Rules;
use crate::{Compression, Folders, Format, Input, Policy, ReadOptions};

/// What errors call text that came with no name.
const UNNAMED: &str = "the input";
/// How many records decide a delimiter or a preset that nothing else has.
const SNIFF_RECORDS: usize = 32;

/// Turns each record into exactly one row or one reject. Clones are cheap.
#[derive(Clone, Debug)]
pub struct RecordDecoder {
    format: Format,
    rules: Arc<Rules>,
    /// Known once the start of the text has been seen. Otherwise each call works it out from its records.
    syntax: Option<Syntax>,
    encoding: Option<&'static Encoding>,
    /// The records were cut from a file in this encoding, and those that are valid UTF-8 are that.
    file_encoding: Option<String>,
    /// Stands in for the time of decoding.
    written: Option<i64>,
    /// Those of the file that the records were rejected from.
    folders: Option<Folders>,
}

/// The whole records at the start of some bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Split {
    /// Without their line ends. Blank lines are no records.
    pub records: Vec<Range<usize>>,
    /// Where the next call must start.
    pub end: usize,
}

impl RecordDecoder {
    /// Bad records are rejects whatever the policy of `options` says of quarantine.
    pub fn new(format: Format, options: &ReadOptions, time_zone: &str) -> Result<Self> {
        if !matches!(format, Format::Csv | Format::Json | Format::Log) {
            return Err(Error::unsupported(format!(
                "{} cannot be read record by record",
                format.described()
            ))
            .with_hint("use csv, json or log"));
        }
        let options = options.clone().with_policy(Policy { quarantine: true, ..options.policy });
        Ok(Self {
            format,
            syntax: (format == Format::Json).then_some(Syntax::Json),
            encoding: options.encoding.filter(|&encoding| encoding != UTF_8),
            rules: Arc::new(Rules::new(&options, time_zone)?),
            file_encoding: None,
            written: None,
            folders: None,
        })
    }

    /// A decoder for the `raw` bytes of rejects with this `dialect`. `options` override those that they were
    /// first read with; any that don't apply to single records of their format are passed over.
    pub fn for_replay(
        dialect: &str,
        options: &[(String, String)],
        policy: Policy,
        time_zone: &str,
    ) -> Result<Self> {
        let dialect = Dialect::parse(dialect)?;
        let options = dialect.options_with(options)?.with_policy(policy);
        let mut decoder = Self::new(dialect.format, &options, time_zone)?;
        if let Some((names, spare_from)) = dialect.header
            && options.column_names.as_ref().is_none_or(|given| names.starts_with(given))
        {
            let mut sheet = Sheet::of_records(&options, Some(names), &[]);
            sheet.spare_from = spare_from.min(sheet.names.len());
            decoder.syntax = Some(Syntax::Csv(sheet.into()));
        }
        let Dialect { file_encoding, written, folders, .. } = dialect;
        Ok(Self { file_encoding, written, folders, ..decoder })
    }

    /// A decoder for the text that starts with `head`, and where in it the records begin: after any byte-order
    /// mark, titles and header. `None` if too little has come to tell, which can't be once it is `complete`.
    pub fn with_header(
        &self,
        head: &[u8],
        complete: bool,
        target: Option<&Schema>,
    ) -> Result<Option<(Self, usize)>> {
        let (mut options, target) = (self.rules.options.clone(), crate::with_columns(target));
        let head =
            if complete { head } else { &head[..memchr::memrchr(b'\n', head).map_or(0, |last| last + 1)] };
        // The first lines of a text that is still growing say too little of its encoding.
        options.encoding = options.encoding.or((!complete).then_some(UTF_8));
        options.compression = Some(Compression::None);
        options.root.clear();
        let (mut stream, mut text) = TextStream::sniff(&Input::from_bytes(UNNAMED, head), &options)?;
        let encoding = stream.storage.encoding;
        if !encoding.is_ascii_compatible() {
            return Err(Error::unsupported(format!(
                "{UNNAMED} is in {}, which is read only from whole files",
                encoding.name()
            ))
            .with_hint("write it in UTF-8"));
        }
        let syntax = Syntax::sniff(self.format, UNNAMED, &mut stream, &mut text, &self.rules, target)?;
        let skipped = if let Syntax::Csv(sheet) = &syntax { sheet.body_start } else { 0 };
        if !complete && text[skipped..].trim_ascii().is_empty() {
            return Ok(None);
        }
        // Decoding moves offsets, but no line ends.
        let line_ends = |bytes: &[u8]| bytes.iter().filter(|byte| matches!(byte, b'\n' | b'\r')).count();
        let mut ends = memchr::memchr2_iter(b'\n', b'\r', head);
        let start = match text[..skipped].last() {
            None => Encoding::for_bom(head).map_or(0, |(_, length)| length),
            Some(b'\n' | b'\r') => {
                ends.nth(line_ends(&text[..skipped]) - 1).map_or(head.len(), |end| end + 1)
            }
            Some(_) => head.len(),
        };
        let encoding = Some(encoding).filter(|&encoding| encoding != UTF_8);
        Ok(Some((Self { syntax: Some(syntax), encoding, ..self.clone() }, start)))
    }

    /// The dialect of a reject that the caller makes of one of this decoder's records.
    pub fn dialect(&self) -> Arc<str> {
        self.dialect_with(self.syntax.as_ref()).text()
    }

    /// The longest record, in bytes. A caller that waits for the end of one need wait no longer.
    pub fn max_record_size(&self) -> usize {
        self.rules.options.max_record()
    }

    /// Finds the records in `bytes`, which start with one. Unless the text is `complete`, the last may be
    /// unfinished and is left: a line with no end yet, an open quote, a record that more lines may continue.
    pub fn split(&self, bytes: &[u8], complete: bool) -> Split {
        // Offsets have 30 bits. The caller comes back for the rest.
        let (bytes, complete) = match bytes.get(..decode::MAX_BYTES) {
            Some(start) => (start, false),
            None => (bytes, complete),
        };
        let text = legible(bytes);
        let syntax = self.syntax_of(text.lines(), None);
        // The last call may have stopped between two elements of a JSON array.
        let in_array = text.trim_start().starts_with([',', ']']);
        let mut frames = Frames::new(&syntax, &text, complete, in_array, self.max_record_size());
        Split { records: frames.by_ref().collect(), end: frames.position }
    }

    fn syntax_of<'a>(&self, records: impl Iterator<Item = &'a str>, target: Option<&Schema>) -> Syntax {
        if let Some(syntax) = &self.syntax {
            return syntax.clone();
        }
        let options = &self.rules.options;
        let samples: Vec<_> =
            records.filter(|record| !record.trim().is_empty()).take(SNIFF_RECORDS).collect();
        if self.format == Format::Log {
            return options.log.likely_syntax(&samples.join("\n"));
        }
        let columns = target.map(|schema| schema.fields().iter().map(|field| field.name().clone()).collect());
        Syntax::Csv(Sheet::of_records(options, options.column_names.clone().or(columns), &samples).into())
    }

    fn dialect_with(&self, syntax: Option<&Syntax>) -> Dialect {
        let mut dialect = Dialect::new(self.format, &self.rules.options, syntax);
        if let Some(encoding) = self.encoding {
            dialect.set("encoding", encoding.name());
        }
        dialect.folders.clone_from(&self.folders);
        dialect.file_encoding.clone_from(&self.file_encoding);
        dialect.written = self.written;
        dialect
    }
}
