//! Opening a workbook, choosing its sheet, and walking over the cells.

use std::collections::HashMap;
use std::io::{self, Cursor, Read};

use bytes::Bytes;
use calamine::{
    Data, Ods, Reader, SheetType, SheetVisible, Sheets, Style, Xls, Xlsb, Xlsx, XlsxFormulaMetadata,
};
use vatn_base::{Error, ErrorKind, Result, same_name};
use zip::ZipArchive;

use super::cell::Value;
use crate::transcript::Findings;
use crate::typed::damaged;
use crate::{Format, Input};

const MAX_ROWS: u32 = 1 << 24;
/// A sheet with fewer cells than this, and none side by side, is a note about the workbook.
const NOTE_CELLS: usize = 20;

type Visit<'a> = &'a mut dyn FnMut(u32, u32, Value) -> Result<()>;

pub(super) struct Workbook {
    name: String,
    sheets: Sheets<Cursor<Bytes>>,
}

fn explain(name: &str, error: impl Into<calamine::Error>) -> Error {
    use calamine::Error::{Ods, Xls, Xlsb, Xlsx};
    match error.into() {
        Xlsx(calamine::XlsxError::Password)
        | Xlsb(calamine::XlsbError::Password)
        | Xls(calamine::XlsError::Password)
        | Ods(calamine::OdsError::Password) => {
            Error::unsupported(format!("{name} is protected by a password"))
                .with_hint("save a copy without one")
        }
        error => damaged(name, Format::Excel, error),
    }
}

/// The names of the parts. Each is unpacked once here, because the library holds it neither to a size nor to
/// its checksum.
fn checked_parts(name: &str, bytes: &Bytes, max_bytes: usize) -> Result<Vec<String>> {
    let failed = |cause: &dyn std::fmt::Display| damaged(name, Format::Excel, cause);
    let mut archive = ZipArchive::new(Cursor::new(bytes.clone())).map_err(|e| failed(&e))?;
    let (mut room, mut names) = (max_bytes as u64, Vec::new());
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(|e| failed(&e))?;
        names.push(String::from_utf8_lossy(part.name_raw()).to_ascii_lowercase());
        let size =
            io::copy(&mut part.take(room.saturating_add(1)), &mut io::sink()).map_err(|e| failed(&e))?;
        room = room.checked_sub(size).ok_or_else(|| too_large(name, max_bytes))?;
    }
    Ok(names)
}

fn too_large(name: &str, max_bytes: usize) -> Error {
    Error::limit(format!("{name} unpacks to more than max_workbook_size ({max_bytes} bytes)"))
        .with_hint("if it is sound, raise max_workbook_size, or save the sheet as CSV")
}

/// The width of a format such as `00000`, which is how spreadsheets keep the zeros of a postal code.
fn padded_width(style: &Style) -> Option<usize> {
    let code = &style.number_format.as_ref()?.format_code;
    ((2..=40).contains(&code.len()) && code.bytes().all(|byte| byte == b'0')).then_some(code.len())
}

impl Workbook {
    pub fn open(input: &Input, max_bytes: usize) -> Result<Self> {
        let name = input.name.clone();
        let bytes = input.whole(max_bytes)?.ok_or_else(|| too_large(&name, max_bytes))?;
        let file = || Cursor::new(bytes.clone());
        let sheets = if bytes.starts_with(b"PK") {
            let parts = checked_parts(&name, &bytes, max_bytes)?;
            let has = |ending: &str| parts.iter().any(|part| part.ends_with(ending));
            if has("workbook.bin") {
                Xlsb::new(file()).map(Sheets::Xlsb).map_err(|e| explain(&name, e))?
            } else if has("content.xml") {
                Ods::new(file()).map(Sheets::Ods).map_err(|e| explain(&name, e))?
            } else {
                Xlsx::new(file()).map(Sheets::Xlsx).map_err(|e| explain(&name, e))?
            }
        } else if let Err(locked @ calamine::XlsxError::Password) = Xlsx::new(file()) {
            // An encrypted xlsx is stored as an xls is.
            return Err(explain(&name, locked));
        } else {
            Xls::new(file()).map(Sheets::Xls).map_err(|e| explain(&name, e))?
        };
        Ok(Self { name, sheets })
    }

    /// The sheet with this name or number, or else the first that is shown and holds more than a note.
    pub fn choose(&mut self, wanted: Option<&str>, findings: &Findings) -> Result<String> {
        let mut sheets = self.sheets.sheets_metadata().to_vec();
        sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
        let names: Vec<_> = sheets.iter().map(|sheet| sheet.name.clone()).collect();
        if let Some(wanted) = wanted {
            let numbered = || names.get(wanted.parse::<usize>().ok()?.checked_sub(1)?);
            let found = names.iter().find(|name| same_name(name.trim(), wanted.trim())).or_else(numbered);
            return found.cloned().ok_or_else(|| {
                Error::not_found(format!("{} has no sheet {wanted}", self.name))
                    .with_hint(format!("its sheets are {}", names.join(", ")))
            });
        }
        let mut filled = Vec::new();
        for sheet in sheets.into_iter().filter(|sheet| sheet.visible == SheetVisible::Visible) {
            let (mut cells, mut last_row, mut is_table) = (0, None, false);
            let looked = self.cells(&sheet.name, &HashMap::new(), &mut |row, _, _| {
                (cells, is_table) = (cells + 1, last_row.replace(row) == Some(row));
                if is_table || cells == NOTE_CELLS { Err(Error::cancelled()) } else { Ok(()) }
            });
            looked.or_else(|error| if error.kind() == ErrorKind::Cancelled { Ok(()) } else { Err(error) })?;
            filled.extend((cells > 0).then_some((!is_table && cells < NOTE_CELLS, sheet.name)));
        }
        filled.sort_by_key(|(is_note, _)| *is_note);
        let filled: Vec<_> = filled.into_iter().map(|(_, name)| name).collect();
        if let [first, others @ ..] = &filled[..]
            && !others.is_empty()
        {
            let (name, others) = (&self.name, others.join(", "));
            findings
                .warn(format!("only the sheet {first} of {name} is read; the option sheet chooses {others}"));
        }
        let first = filled.into_iter().chain(names).next();
        first.ok_or_else(|| Error::data(format!("{} has no sheet of cells", self.name)))
    }

    /// Visits the cells that hold something, row by row.
    pub fn read(&mut self, sheet: &str, visit: Visit) -> Result<()> {
        let (name, mut padded) = (&self.name, HashMap::new());
        // The library gives a cell with its style or with its formula, so styles take a pass of their own.
        if let Sheets::Xlsx(book) = &mut self.sheets {
            let mut cells = book.worksheet_cells_reader(sheet).map_err(|e| explain(name, e))?;
            let widths: Vec<_> = cells.styles().iter().map(padded_width).collect();
            let any = widths.iter().any(Option::is_some);
            while any
                && let Some((cell, style)) = cells.next_cell_with_style_id().map_err(|e| explain(name, e))?
            {
                padded.extend(widths.get(style).copied().flatten().map(|width| (cell.get_position(), width)));
            }
        }
        self.cells(sheet, &padded, visit)
    }

    fn cells(&mut self, sheet: &str, padded: &HashMap<(u32, u32), usize>, visit: Visit) -> Result<()> {
        let name = &self.name;
        let mut give = |(row, column): (u32, u32), data: Data| match Value::of(
            data,
            padded.get(&(row, column)).copied(),
        ) {
            Some(_) if row >= MAX_ROWS => {
                Err(damaged(name, Format::Excel, "a cell lies beyond the last row"))
            }
            Some(value) => visit(row, column, value),
            None => Ok(()),
        };
        match &mut self.sheets {
            Sheets::Xlsx(book) => {
                let mut cells = book.worksheet_cells_reader(sheet).map_err(|e| explain(name, e))?;
                while let Some(cell) =
                    cells.next_cell_with_formula_metadata().map_err(|e| explain(name, e))?
                {
                    // Programs write formulas without their results. Such a cell must not pass for empty.
                    let data = match (Data::from(cell.value), cell.formula) {
                        (
                            Data::Empty,
                            Some(
                                XlsxFormulaMetadata::Normal { formula }
                                | XlsxFormulaMetadata::Shared { formula, .. },
                            ),
                        ) => Data::String(format!("={formula}")),
                        (data, _) => data,
                    };
                    give(cell.pos, data)?;
                }
            }
            Sheets::Xlsb(book) => {
                let mut cells = book.worksheet_cells_reader(sheet).map_err(|e| explain(name, e))?;
                while let Some(cell) = cells.next_cell().map_err(|e| explain(name, e))? {
                    give(cell.get_position(), cell.get_value().clone().into())?;
                }
            }
            whole => {
                let range = whole.worksheet_range(sheet).map_err(|e| explain(name, e))?;
                let (top, left) = range.start().unwrap_or_default();
                for (row, column, data) in range.used_cells() {
                    give((top + row as u32, left + column as u32), data.clone())?;
                }
            }
        }
        Ok(())
    }
}
