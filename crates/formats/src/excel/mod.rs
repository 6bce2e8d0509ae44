//! One sheet of a workbook as rows: xlsx, xlsm, xlsb, xls or ods.

mod cell;
mod range;
mod workbook;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use vatn_base::{Error, Result, fold, same_name};

use self::cell::Value;
pub(crate) use self::cell::reads_two_ways;
use self::range::CellRange;
use self::workbook::Workbook;
use crate::layout::distinct_names;
use crate::options::Setting;
use crate::transcript::{Findings, Lines, Scribe, put_key};
use crate::value::Rules;
use crate::{ReadOptions, csv};

pub(crate) const OPTIONS: &[&str] = &["sheet", "range", "header", "skip_rows", "trim", "max_workbook_size"];

/// How large the parts of a workbook may be once they are unpacked.
const MAX_WORKBOOK_BYTES: usize = 2 << 30;
/// The rows that decide where the table starts, and whether it has a header.
const FIRST_ROWS: usize = 64;

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    sheet: Option<String>,
    range: Option<CellRange>,
    max_bytes: Option<usize>,
}

impl Options {
    /// Says whether the option is one of these.
    pub fn set(&mut self, option: &Setting, value: &str) -> Result<bool> {
        match option.name {
            "sheet" => self.sheet = Some(value.to_owned()),
            "range" => {
                let wanted = || option.wants("cells such as 'B3:F100', 'B3:F', 'B:F' or 'B3'");
                self.range = Some(CellRange::parse(value).ok_or_else(wanted)?);
            }
            "max_workbook_size" => self.max_bytes = Some(option.size()?),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

pub(crate) fn scribe(
    options: &ReadOptions,
    time_zone: &str,
    target: Option<&Schema>,
    findings: &Findings,
) -> Result<Scribe> {
    let (own, target, findings) = (options.excel.clone(), target.cloned(), findings.clone());
    let mut range = own.range.clone().unwrap_or_default();
    let skipped = options.skip_rows.unwrap_or(0);
    range.rows.start = range.rows.start.saturating_add(skipped.try_into().unwrap_or(u32::MAX));
    // The header is looked for in the rows as CSV, with nothing left to guess about their punctuation.
    let mut as_csv = options.clone();
    let start_is_given = options.skip_rows.is_some() || own.range.as_ref().is_some_and(|range| range.has_top);
    (as_csv.delimiter, as_csv.quote, as_csv.escape) = (Some(b','), Some(Some(b'"')), Some(None));
    (as_csv.trim, as_csv.skip_rows, as_csv.decimal_mark) = (Some(false), start_is_given.then_some(0), None);
    let trims = options.trim != Some(false);
    let rules = Rules::new(&as_csv, time_zone)?;
    Ok(Arc::new(move |input, lines| {
        let mut workbook = Workbook::open(input, own.max_bytes.unwrap_or(MAX_WORKBOOK_BYTES))?;
        let sheet = workbook.choose(own.sheet.as_deref(), &findings)?;
        let target = target.as_ref();
        let mut table = Table {
            name: &input.name,
            rules: &rules,
            target,
            findings: &findings,
            lines,
            rows: Vec::new(),
            columns: None,
        };
        workbook.read(&sheet, &mut |row, column, value| match range.holds(row, column) {
            true => table.add(row, column, if trims { value.trimmed() } else { value }),
            false => Ok(()),
        })?;
        table.write()
    }))
}

/// The cells of a row that hold something. Both numbers start at 0.
struct Row {
    number: u32,
    cells: Vec<(u32, Value)>,
}

struct Column {
    name: String,
    /// The target's column has a fixed number of decimals.
    is_exact: bool,
}

/// Cells on their way to becoming rows.
struct Table<'a> {
    name: &'a str,
    rules: &'a Rules,
    target: Option<&'a Schema>,
    findings: &'a Findings,
    lines: &'a mut Lines,
    /// Those that are not written yet.
    rows: Vec<Row>,
    /// By their numbers in the sheet. `None` until the first rows have been looked at.
    columns: Option<BTreeMap<u32, Column>>,
}

impl Table<'_> {
    fn add(&mut self, row: u32, column: u32, value: Value) -> Result<()> {
        match self.rows.last_mut() {
            Some(last) if last.number == row => last.cells.push((column, value)),
            Some(last) if last.number > row => {
                return Err(Error::data(format!(
                    "{}, line {}: the rows are out of order",
                    self.name,
                    row + 1
                ))
                .with_hint("open the workbook in a spreadsheet, and save it"));
            }
            _ => {
                if self.rows.len() >= FIRST_ROWS {
                    self.write()?;
                }
                self.rows.push(Row { number: row, cells: vec![(column, value)] });
            }
        }
        Ok(())
    }

    fn column(&self, name: String) -> Column {
        let mut fields = self.target.iter().flat_map(|schema| schema.fields());
        let ty = fields.find(|field| same_name(field.name(), &name)).map(|field| field.data_type());
        Column {
            is_exact: matches!(ty, Some(DataType::Decimal128(..) | DataType::Int32 | DataType::Int64)),
            name,
        }
    }

    /// Names the columns, and takes the titles and the header out of the rows.
    fn find_columns(&mut self) -> Result<BTreeMap<u32, Column>> {
        // A title may stand to the left of its table.
        let fewest = if self.rows.iter().any(|row| row.cells.len() > 1) { 2 } else { 1 };
        let full = self.rows.iter().filter(|row| row.cells.len() >= fewest);
        let used: BTreeSet<u32> = full.flat_map(|row| &row.cells).map(|(column, _)| *column).collect();
        let (mut text, mut starts) = (String::new(), Vec::new());
        for (index, row) in self.rows.iter().enumerate() {
            if index > 0 && self.rows[index - 1].number + 1 < row.number {
                text += &(",".repeat(used.len() - 1) + "\n");
            }
            starts.push(text.len());
            let cells: BTreeMap<_, _> = row.cells.iter().map(|(column, value)| (*column, value)).collect();
            let fields =
                used.iter().map(|column| cells.get(column).map_or(String::new(), |value| value.as_csv()));
            text += &(fields.collect::<Vec<_>>().join(",") + "\n");
        }
        let (body, mut names) = csv::header_of(self.name, &text, self.rules, self.target)?;
        self.rows.drain(..starts.partition_point(|start| *start < body));
        names.resize(used.len(), String::new());
        let names = distinct_names(names);
        self.findings.saw_table(names.clone(), !self.rows.is_empty());
        Ok(used.into_iter().zip(names).map(|(at, name)| (at, self.column(name))).collect())
    }

    fn write(&mut self) -> Result<()> {
        let mut is_first = self.columns.is_none();
        let mut columns = match self.columns.take() {
            Some(columns) => columns,
            None => self.find_columns()?,
        };
        self.findings.saw_table(Vec::new(), !self.rows.is_empty());
        for row in std::mem::take(&mut self.rows) {
            for (at, _) in &row.cells {
                if !columns.contains_key(at) {
                    let taken: HashSet<_> = columns.values().map(|column| fold(&column.name)).collect();
                    let mut names = (columns.len() + 1..).map(|number| format!("column{number}"));
                    let name = names.find(|name| !taken.contains(name)).unwrap_or_default();
                    columns.insert(*at, self.column(name));
                }
            }
            let out = self.lines.row(u64::from(row.number) + 1)?;
            let mut cells = row.cells.iter().peekable();
            out.push(b'{');
            // The first row names every column, which sets their order and keeps the empty ones.
            for (at, column) in columns.iter().take_while(|_| is_first) {
                put_key(out, &column.name);
                match cells.next_if(|(own, _)| own == at) {
                    Some((_, value)) => value.put_json(out, column.is_exact),
                    None => out.extend(b"null"),
                }
            }
            for (at, value) in cells {
                put_key(out, &columns[at].name);
                value.put_json(out, columns[at].is_exact);
            }
            out.push(b'}');
            is_first = false;
        }
        self.columns = Some(columns);
        Ok(())
    }
}
