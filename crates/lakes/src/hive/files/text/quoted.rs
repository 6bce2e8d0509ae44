//! `OpenCSVSerde`: quoted fields, read as the library that Hive uses reads them, with its quirks.

use arrow::array::ArrayRef;
use vatn_base::{Error, Result};
use vatn_engine::external::Options;
use vatn_table::Field;

use super::value::{self, Spelling};

#[derive(Debug, Clone)]
pub(super) struct Quoted {
    separator: char,
    quote: char,
    escape: char,
}

impl Quoted {
    pub(super) fn new(options: &Options, columns: &[Field]) -> Result<Self> {
        if let Some(nested) = columns.iter().find(|column| !column.ty.is_primitive()) {
            return Err(Error::unsupported(format!(
                "OpenCSVSerde cannot hold the column {}, which is {}",
                nested.name, nested.ty
            ))
            .with_hint("declare it as STRING"));
        }
        let given = |name: &str| options.get(name).and_then(|text| text.chars().next());
        let (separator, quote) = (given("separatorChar").unwrap_or(','), given("quoteChar").unwrap_or('"'));
        // Hive takes the double quote for "not set".
        let escape = given("escapeChar").filter(|escape| *escape != '"').unwrap_or('\\');
        if separator == quote || separator == escape || quote == escape {
            return Err(Error::invalid("separatorChar, quoteChar and escapeChar must differ"));
        }
        Ok(Self { separator, quote, escape })
    }

    /// `None` if a quote is left open. An empty line has no fields.
    fn fields(&self, line: &str) -> Option<Vec<String>> {
        let (mut fields, mut field) = (Vec::new(), String::new());
        let (mut in_quotes, mut in_field, mut previous) = (false, false, None);
        let mut rest = line.chars().enumerate().peekable();
        while let Some((position, mut own)) = rest.next() {
            let next = rest.peek().map(|(_, next)| *next);
            let is_special = own == self.quote || own == self.escape;
            let escaped = next.filter(|next| {
                is_special && (in_quotes || in_field) && (*next == self.quote || *next == own)
            });
            in_field ^= own == self.quote;
            if let Some(escaped) = escaped {
                field.push(escaped);
                rest.next();
                own = escaped;
            } else if own == self.quote {
                // A quote in the middle of a field stays, unless only spaces come before it.
                if position > 2
                    && previous != Some(self.separator)
                    && next.is_some_and(|next| next != self.separator)
                {
                    match !field.is_empty() && field.trim().is_empty() {
                        true => field.clear(),
                        false => field.push(own),
                    }
                }
                in_quotes = !in_quotes;
            } else if own == self.separator && !in_quotes {
                fields.push(std::mem::take(&mut field));
                in_field = false;
            } else if own != self.escape {
                field.push(own);
                in_field = true;
            }
            previous = Some(own);
        }
        fields.extend((!line.is_empty()).then_some(field));
        (!in_quotes).then_some(fields)
    }

    /// The fields at the `wanted` positions. `first` is the number of the first line.
    pub(super) fn columns(
        &self,
        lines: &[&[u8]],
        first: usize,
        wanted: &[(usize, Field)],
    ) -> Result<Vec<ArrayRef>> {
        let mut rows = Vec::with_capacity(lines.len());
        for (number, line) in (first..).zip(lines) {
            rows.push(self.fields(&String::from_utf8_lossy(line)).ok_or_else(|| {
                Error::data(format!("line {number} has a quote that is not closed"))
                    .because("a Hive table has a row on each line, so a value cannot hold a line break")
                    .with_hint("read_csv reads such files")
            })?);
        }
        let column = |(position, field): &(usize, Field)| {
            let cells: Vec<_> = rows.iter().map(|row| row.get(*position).map(String::as_bytes)).collect();
            value::column(&cells, &field.ty, Spelling::default())
        };
        wanted.iter().map(column).collect()
    }
}
