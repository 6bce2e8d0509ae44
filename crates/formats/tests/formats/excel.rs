//! Workbooks as rows.

use std::io::{Cursor, Write};

use arrow::datatypes::DataType;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::reading::{Read, csv, file};

/// A cell is `text`, `=number`, `@serial` of a date, `0:number` in the format `00000`, `#error`, `?flag`, or
/// `ƒformula` with no result. Rows are lines, and `|` parts the cells.
fn sheet(grid: &str) -> String {
    let cell = |place: String, value: &str| {
        let stored =
            |attributes: &str, value: &str| format!("<c r='{place}' {attributes}><v>{value}</v></c>");
        match value.chars().next() {
            None => String::new(),
            Some('=') => stored("", &value[1..]),
            Some('@') => stored("s='1'", &value[1..]),
            Some('#') => stored("t='e'", value),
            Some('?') => stored("t='b'", &value[1..]),
            Some('ƒ') => format!("<c r='{place}'><f>{}</f><v/></c>", &value[2..]),
            _ if value.starts_with("0:") => stored("s='2'", &value[2..]),
            _ => format!(
                "<c r='{place}' t='inlineStr'><is><t xml:space='preserve'>{}</t></is></c>",
                value.replace('¶', "\n")
            ),
        }
    };
    let row = |(cells, row): (&str, u32)| {
        let cells = cells.split('|').zip('A'..).map(|(value, column)| cell(format!("{column}{row}"), value));
        format!("<row r='{row}'>{}</row>", cells.collect::<String>())
    };
    format!(
        "<worksheet><sheetData>{}</sheetData></worksheet>",
        grid.split('\n').zip(1..).map(row).collect::<String>()
    )
}

fn workbook(sheets: &[(&str, &str)]) -> Vec<u8> {
    const OFFICE: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let each = |part: &dyn Fn(usize, &str) -> String| {
        sheets.iter().zip(1..).map(|((name, _), id)| part(id, name)).collect::<String>()
    };
    let link = |id: usize, kind: &str, target: &str| {
        format!("<Relationship Id='r{id}' Type='{OFFICE}/{kind}' Target='{target}'/>")
    };
    let links = |links: String| format!("<Relationships>{links}</Relationships>");
    let listed = each(&|id, name| format!("<sheet name='{name}' sheetId='{id}' r:id='r{id}'/>"));
    let styles = "<styleSheet><numFmts><numFmt numFmtId='164' formatCode='00000'/></numFmts>\
        <cellXfs><xf numFmtId='0'/><xf numFmtId='22'/><xf numFmtId='164'/></cellXfs></styleSheet>";
    let mut parts = vec![
        ("[Content_Types].xml".to_owned(), "<Types/>".to_owned()),
        ("_rels/.rels".to_owned(), links(link(1, "officeDocument", "xl/workbook.xml"))),
        (
            "xl/workbook.xml".to_owned(),
            format!("<workbook xmlns:r='{OFFICE}'><sheets>{listed}</sheets></workbook>"),
        ),
        (
            "xl/_rels/workbook.xml.rels".to_owned(),
            links(each(&|id, _| link(id, "worksheet", &format!("worksheets/{id}.xml")))),
        ),
        ("xl/styles.xml".to_owned(), styles.to_owned()),
    ];
    parts.extend(
        sheets.iter().zip(1..).map(|((_, grid), id)| (format!("xl/worksheets/{id}.xml"), sheet(grid))),
    );
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in parts {
        archive
            .start_file(name, SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored))
            .unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn excel(grid: &str) -> Read {
    file("a.xlsx", workbook(&[("Data", grid)]))
}

#[test]
fn a_table_under_titles_or_away_from_the_corner_is_that_of_a_clean_file() {
    let clean = csv("id,unit price,day\n1,2.5,2025-01-31\n2,3,\n").table();
    for grid in [
        "id|unit price|day\n=1|=2.5|@45688\n=2|=3",
        "Sales in 2025\nPrinted on Monday\n\n id |unit¶price|day\n=1|=2.5|@45688\n\n=2|=3\n\n",
        "id|unit price|day\n1|2.50|31 Jan 2025\n 2 |=3",
        "Sales\n\n||id|unit price|day\n||=1|=2.5|2025-01-31\n||=2|=3|NA",
    ] {
        assert_eq!(excel(grid).table(), clean, "{grid}");
    }
    assert_eq!(
        file("unnamed", workbook(&[("S", "id|unit price|day\n=1|=2.5|@45688\n=2|=3")])).table(),
        clean
    );
}

#[test]
fn cells_keep_their_kinds_zeros_and_digits() {
    let table = excel(
        "zip|code|id|big|at|time|ok\n0:123|007|12345678901234567890|=1234567890123456789|@45688.5|@0.75|?1\n\
        0:45678|8|2|=1|@45689|@0|?0",
    )
    .table();
    assert_eq!(
        table[0],
        "zip text, code text, id decimal(38,0), big double, at local, time time, ok boolean"
    );
    assert_eq!(
        table[1],
        "00123|007|12345678901234567890|1.2345678901234568e18|2025-01-31 12:00:00|18:00:00|true"
    );
    let money = [("n", DataType::Decimal128(5, 2)), ("m", DataType::Int32)];
    assert_eq!(excel("n|m\n=0.30000000000000004|12").into_table(&money).rows(), ["0.30|12"]);
    excel("n|m\n=0.305|12").into_table(&money).fails_with(&["a.xlsx, line 2, column n"]);
}

#[test]
fn numbers_typed_as_text_are_numbers_unless_they_read_two_ways() {
    let grid = "a|b|c|d\n1,234.5|1.234|=0.5| x \n=2|=7|=1.234|y";
    assert_eq!(
        excel(grid).table(),
        ["a double, b text, c double, d text", "1234.5|1.234|0.5|x", "2.0|7|1.234|y"]
    );
    let commas = excel("a|b|c\n1.234|=1.234| x\n2,5|=2|y").option("decimal_separator", ",");
    assert_eq!(commas.option("trim", "false").rows(), ["1234.0|1.234| x", "2.5|2.0|y"]);
}

#[test]
fn an_error_or_a_formula_without_its_result_never_passes_for_an_empty_cell() {
    let grid = "a|b\nx|=1\n\ny|#DIV/0!\nz|ƒB2*2";
    assert_eq!(excel(grid).rows(), ["x|1", "y|#DIV/0!", "z|=B2*2"]);
    excel(grid).into_table(&[("b", DataType::Int32)]).fails_with(&["a.xlsx, line 4, column b", "#DIV/0!"]);
    assert_eq!(
        excel(grid).option("null", "#DIV/0!,=B2*2").table(),
        ["a text, b bigint", "x|1", "y|∅", "z|∅"]
    );
}

#[test]
fn options_choose_the_sheet_and_the_cells() {
    let book = || {
        file(
            "a.xlsx",
            workbook(&[("Empty", ""), ("One", "a\n=1"), ("Two", "x|y|z\nn|b|c\n=1|=2|=3\n=4|=5|=6")]),
        )
    };
    assert_eq!(book().rows().len(), 3);
    assert_eq!(book().option("sheet", "One").table(), ["a bigint", "1"]);
    assert_eq!(book().option("sheet", "two").option("range", "B2:C3").table(), ["b bigint, c bigint", "2|3"]);
    assert_eq!(
        book().option("sheet", "3").option("skip_rows", "1").option("range", "C:C").table(),
        ["c bigint", "3", "6"]
    );
    assert_eq!(
        book().option("sheet", "Two").option("range", "B3").table(),
        ["column1 bigint, column2 bigint", "2|3", "5|6"]
    );
    book().option("sheet", "Three").fails_with(&["a.xlsx has no sheet Three", "Empty, One, Two"]);
    book().option("range", "C3:A1").fails_with(&["range"]);
    book().option("delimiter", ";").fails_with(&["no option delimiter"]);
}

#[test]
fn a_late_value_widens_its_column_and_one_beside_the_table_gets_its_own() {
    let grid = format!("a|b\n{}=1.5|x||note", "=1|x\n".repeat(100));
    let table = excel(&grid).row_by_row().table();
    assert_eq!(
        (&*table[0], &*table[101], table.len()),
        ("a double, b text, column3 text", "1.5|x|note", 102)
    );
}

#[test]
fn a_workbook_that_is_damaged_or_too_large_is_refused_by_name() {
    let whole = workbook(&[("Data", "a\n=777")]);
    let mut changed = whole.clone();
    changed[whole.windows(3).position(|digits| digits == b"777").unwrap()] = b'8';
    for bytes in [&whole[..whole.len() / 2], &changed, b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1 and no more"] {
        file("a.xlsx", bytes).fails_with(&["a.xlsx is truncated or damaged"]);
    }
    file("a.xlsx", whole).option("max_workbook_size", "1KB").fails_with(&["a.xlsx", "max_workbook_size"]);
}
