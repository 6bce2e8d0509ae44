//! Delimited text: finding its dialect and header, splitting it, and decoding it.

mod decode;
mod dialect;
mod sniff;
mod split;

pub(crate) use decode::{decode, observe};
pub(crate) use dialect::Dialect;
pub(crate) use sniff::{DELIMITERS, sniff};

/// Where the rows of some text begin, after any titles and the header, and the names of their fields.
pub(crate) fn header_of(
    name: &str,
    text: &str,
    rules: &crate::value::Rules,
    target: Option<&arrow::datatypes::Schema>,
) -> vatn_base::Result<(usize, Vec<String>)> {
    let input = crate::Input::from_bytes(name, text.as_bytes());
    let (mut stream, mut head) =
        crate::source::TextStream::declared(&input, &rules.options, |_| Some(encoding_rs::UTF_8))?;
    sniff(name, &mut stream, &mut head, rules, target).map(|sheet| (sheet.body_start, sheet.names))
}

/// The shape of one file.
#[derive(Debug)]
pub(crate) struct Sheet {
    pub dialect: Dialect,
    /// The byte that is counted for line numbers.
    pub newline: u8,
    /// Where the rows begin in the decoded text, after any titles and the header.
    pub body_start: usize,
    /// One distinct name for each field of a row. An empty file has none.
    names: Vec<String>,
    /// The fields from this one on come from a separator at the end of each line. They become
    /// columns only if they turn out to hold something.
    spare_from: usize,
    /// A row of nothing but separators is a gap in a spreadsheet, not a row of nulls.
    skips_blank_rows: bool,
}
