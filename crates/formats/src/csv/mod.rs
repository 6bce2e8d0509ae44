//! Delimited text: finding its dialect and header, splitting it, and decoding it.

mod decode;
mod dialect;
mod frame;
mod header;
mod sniff;
mod split;
mod tidy;

pub(crate) use decode::{decode, observe};
pub(crate) use dialect::Dialect;
pub(crate) use frame::{Framer, Parser};
pub(crate) use sniff::{DELIMITERS, sniff};

use crate::ReadOptions;
use crate::layout::{MAX_COLUMNS, distinct_names};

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
    pub names: Vec<String>,
    /// The fields from this one on come from a separator at the end of each line. They become
    /// columns only if they turn out to hold something.
    pub spare_from: usize,
    /// A row of nothing but separators is a gap in a spreadsheet, not a row of nulls.
    skips_blank_rows: bool,
    /// What was read one way though the user may have meant another.
    pub doubts: Vec<String>,
}

impl Sheet {
    /// The shape of records that come with no header. What the options and `names` leave open, most of
    /// `samples` decide.
    pub fn of_records(options: &ReadOptions, names: Option<Vec<String>>, samples: &[&str]) -> Self {
        let trial = |delimiter: u8| {
            let dialect = Dialect::told(options, delimiter);
            let widths: Vec<_> =
                samples.iter().filter_map(|sample| frame::width_of(sample, dialect)).collect();
            let votes = |width: usize| widths.iter().filter(|&&other| other == width).count();
            let usual = widths.iter().rev().copied().max_by_key(|&width| votes(width)).unwrap_or(1);
            let width = names.as_ref().map_or(usual.min(MAX_COLUMNS), Vec::len);
            (dialect, width, if width > 1 { votes(width) } else { 0 })
        };
        let mut best = trial(options.delimiter.unwrap_or(DELIMITERS[0]));
        if options.delimiter.is_none() {
            best = DELIMITERS[1..]
                .iter()
                .map(|&other| trial(other))
                .fold(best, |a, b| if b.2 > a.2 { b } else { a });
        }
        let (dialect, width, _) = best;
        Self {
            dialect,
            newline: b'\n',
            body_start: 0,
            names: distinct_names(names.unwrap_or_else(|| vec![String::new(); width])),
            spare_from: width,
            skips_blank_rows: options.skip_blank_rows == Some(true),
            doubts: Vec::new(),
        }
    }

    /// Whether the fields of `block` from `first` on are a record that stands for no row.
    #[inline]
    fn is_gap(&self, block: &split::Block, first: usize) -> bool {
        // With one column, an empty line is how a null is written.
        (self.skips_blank_rows || (block.len() - first == 1 && self.names.len() != 1))
            && block.is_blank_from(first)
    }
}
