//! A rectangle of cells, as spreadsheets spell it.

use std::ops::Range;

/// Rows and columns count from 0.
#[derive(Clone, Debug)]
pub(super) struct CellRange {
    pub rows: Range<u32>,
    columns: Range<u32>,
    /// It names its first row, unlike `B:F`.
    pub has_top: bool,
}

impl Default for CellRange {
    fn default() -> Self {
        Self { rows: 0..u32::MAX, columns: 0..u32::MAX, has_top: false }
    }
}

/// The column and row of `B3`, `B` or `3`, counted from 1.
fn corner(text: &str) -> Option<(Option<u32>, Option<u32>)> {
    let text = text.trim().replace('$', "").to_ascii_uppercase();
    let (letters, digits) = text.split_at(text.bytes().take_while(u8::is_ascii_uppercase).count());
    if text.is_empty() || letters.len() > 3 {
        return None;
    }
    let column =
        letters.bytes().map(|letter| u32::from(letter - b'A') + 1).reduce(|sum, last| sum * 26 + last);
    let row = if digits.is_empty() { None } else { Some(digits.parse().ok().filter(|row| *row > 0)?) };
    Some((column, row))
}

impl CellRange {
    /// A corner alone runs to the end of the sheet.
    pub fn parse(text: &str) -> Option<Self> {
        let ((left, top), (right, bottom)) = match text.split_once(':') {
            Some((from, to)) => (corner(from)?, corner(to)?),
            None => (corner(text)?, (None, None)),
        };
        let span = |first: Option<u32>, last: Option<u32>| {
            Some(first.unwrap_or(1) - 1..last.unwrap_or(u32::MAX)).filter(|span| !span.is_empty())
        };
        Some(Self { rows: span(top, bottom)?, columns: span(left, right)?, has_top: top.is_some() })
    }

    pub fn holds(&self, row: u32, column: u32) -> bool {
        self.rows.contains(&row) && self.columns.contains(&column)
    }
}
