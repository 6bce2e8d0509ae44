//! Text files: a row on each line, and its columns by position.

mod codec;
mod delimited;
mod lines;
mod quoted;
mod value;

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field as ArrowField, Schema as ArrowSchema};
use encoding_rs::Encoding;
use vatn_base::{Error, Result};
use vatn_engine::external::Options;
use vatn_formats::{Batches, Input};
use vatn_table::Field;

use self::delimited::Delimited;
use self::lines::Lines;
use self::quoted::Quoted;

/// The most lines that a table may skip at the end of each file, which are held back until then.
const LONGEST_FOOTER: usize = 100;

/// A value's bytes, or `None` for NULL.
type Cell<'a> = Option<&'a [u8]>;

#[derive(Debug, Clone)]
enum Splitter {
    Delimited(Delimited),
    Quoted(Quoted),
}

#[derive(Debug, Clone, Copy)]
enum Charset {
    Utf8,
    /// To the web, and so to the library, its name means Windows-1252.
    Latin1,
    Other(&'static Encoding),
}

#[derive(Debug, Clone)]
pub(super) struct Text {
    splitter: Splitter,
    charset: Charset,
    header: usize,
    footer: usize,
}

fn internal(error: impl std::fmt::Display) -> Error {
    Error::internal("cannot make a column from text").because(error)
}

impl Charset {
    fn of(name: &str) -> Result<Self> {
        let plain = name.trim().to_lowercase().replace(['-', '_'], "");
        match Encoding::for_label(name.as_bytes()).filter(|encoding| encoding.is_ascii_compatible()) {
            _ if plain == "utf8" => Ok(Self::Utf8),
            _ if plain == "iso88591" || plain == "latin1" => Ok(Self::Latin1),
            Some(encoding) => Ok(Self::Other(encoding)),
            None => Err(Error::unsupported(format!("the encoding {name} is not supported"))
                .with_hint("convert the files to UTF-8")),
        }
    }

    fn decode(self, line: &[u8]) -> Cow<'_, [u8]> {
        let text = match self {
            Self::Utf8 => return Cow::Borrowed(line),
            Self::Latin1 => encoding_rs::mem::decode_latin1(line),
            Self::Other(encoding) => encoding.decode_without_bom_handling(line).0,
        };
        Cow::Owned(text.into_owned().into_bytes())
    }
}

impl Text {
    /// `LazySimpleSerDe`.
    pub(super) fn delimited(options: &Options, columns: &[Field]) -> Result<Self> {
        Self::new(Splitter::Delimited(Delimited::new(options, columns)?), options)
    }

    /// `OpenCSVSerde`.
    pub(super) fn quoted(options: &Options, columns: &[Field]) -> Result<Self> {
        Self::new(Splitter::Quoted(Quoted::new(options, columns)?), options)
    }

    fn new(splitter: Splitter, options: &Options) -> Result<Self> {
        let mut ends = ["line.delim", "textinputformat.record.delimiter"]
            .into_iter()
            .filter_map(|name| options.get(name));
        if let Some(end) = ends.find(|end| !["\n", "10"].contains(&end.as_str())) {
            return Err(Error::unsupported(format!("lines that end with {end:?} are not supported"))
                .with_hint("as in Hive, a line ends with \\n, \\r or both"));
        }
        if options.contains_key("timestamp.formats") {
            return Err(Error::unsupported("the property timestamp.formats is not supported")
                .with_hint("declare the column as STRING in an external table, and use to_timestamp"));
        }
        let count = |name: &str, most: usize| {
            let lines = options.get(name).map_or(Some(0), |text| text.trim().parse::<usize>().ok());
            lines.filter(|lines| *lines <= most).ok_or_else(|| {
                Error::invalid(format!("the property {name} is not a number from 0 to {most}"))
            })
        };
        Ok(Self {
            splitter,
            charset: options
                .get("serialization.encoding")
                .map_or(Ok(Charset::Utf8), |name| Charset::of(name))?,
            header: count("skip.header.line.count", i32::MAX as usize)?,
            footer: count("skip.footer.line.count", LONGEST_FOOTER)?,
        })
    }

    /// `first` is the number of the first line.
    fn batch(&self, lines: &[&[u8]], first: usize, wanted: &[(usize, Field)]) -> Result<RecordBatch> {
        let decoded: Vec<_> = lines.iter().map(|line| self.charset.decode(line)).collect();
        let lines: Vec<&[u8]> = decoded.iter().map(|line| &**line).collect();
        let columns: Vec<ArrayRef> = match &self.splitter {
            Splitter::Delimited(delimited) => delimited.columns(&lines, wanted)?,
            Splitter::Quoted(quoted) => quoted.columns(&lines, first, wanted)?,
        };
        let field = |((_, field), column): (&(usize, Field), &ArrayRef)| {
            ArrowField::new(&field.name, column.data_type().clone(), true)
        };
        let schema = ArrowSchema::new(wanted.iter().zip(&columns).map(field).collect::<Vec<_>>());
        let options = RecordBatchOptions::new().with_row_count(Some(lines.len()));
        RecordBatch::try_new_with_options(Arc::new(schema), columns, &options).map_err(internal)
    }
}

/// The `columns` at the `wanted` positions, which ascend.
pub(super) fn batches(input: &Input, text: &Text, columns: &[Field], wanted: &[usize]) -> Result<Batches> {
    let wanted: Vec<_> = wanted.iter().map(|position| (*position, columns[*position].clone())).collect();
    let (mut lines, text) = (Lines::new(codec::open(input)?, text.header, text.footer), text.clone());
    Ok(Box::new(std::iter::from_fn(move || match lines.next_run() {
        Ok((_, run)) if run.is_empty() => None,
        Ok((first, run)) => Some(text.batch(&run, first, &wanted)),
        Err(error) => Some(Err(error)),
    })))
}
