//! Tables, as `information_schema` describes them. Within a consistent view it shows them as they were then.

use std::collections::{BTreeMap, BTreeSet};

use vatn_base::Result;

use super::connection::{Connection, Record};
use super::dialect::text;
use super::kind::{AUTO_INCREMENT, GENERATED, IN_KEY, Kind};
use crate::{Column, Listed, SourceTable, TableName};

const OWN_SCHEMAS: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];

pub(super) async fn schemas(connection: &mut Connection) -> Result<Vec<String>> {
    let rows = connection.records("SELECT SCHEMA_NAME FROM information_schema.SCHEMATA ORDER BY 1").await?;
    Ok(rows
        .iter()
        .map(|row| row.text(0))
        .filter(|name| !OWN_SCHEMAS.contains(name))
        .map(Into::into)
        .collect())
}

pub(super) async fn listing(connection: &mut Connection, schema: &str) -> Result<Vec<Listed>> {
    let sql = format!(
        "SELECT TABLE_NAME, TABLE_TYPE FROM information_schema.TABLES WHERE TABLE_SCHEMA IN ({}) ORDER BY 1",
        names([schema])
    );
    let listed = |row: &Record| Listed { name: row.text(0).into(), is_view: row.text(1).ends_with("VIEW") };
    Ok(connection.records(&sql).await?.iter().map(listed).collect())
}

/// A list for `IN`. No name has a character of four bytes, and comparing with one is an error.
pub(super) fn names<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let possible = names.into_iter().filter(|name| name.chars().all(|c| c.len_utf8() < 4));
    let list: Vec<_> = possible.collect::<BTreeSet<_>>().into_iter().map(text).collect();
    if list.is_empty() { "NULL".to_owned() } else { list.join(", ") }
}

/// The rows of one of `information_schema`'s views for each of `tables`. `clauses` follow a condition.
async fn about(
    connection: &mut Connection,
    tables: &[TableName],
    (view, columns, clauses): (&str, &str, &str),
) -> Result<BTreeMap<TableName, Vec<Record>>> {
    let sql = format!(
        "SELECT {columns}, TABLE_SCHEMA, TABLE_NAME FROM information_schema.{view} \
         WHERE TABLE_SCHEMA IN ({}) AND TABLE_NAME IN ({}) {clauses}",
        names(tables.iter().map(|table| table.schema.as_str())),
        names(tables.iter().map(|table| table.name.as_str())),
    );
    let (wanted, at) = (tables.iter().collect::<BTreeSet<_>>(), columns.split(',').count());
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for row in connection.records(&sql).await? {
        let name = TableName::new(row.text(at), row.text(at + 1));
        if wanted.contains(&name) {
            found.entry(name).or_default().push(row);
        }
    }
    Ok(found)
}

/// Those of the tables that exist, with only their columns and keys.
pub(super) async fn shapes(
    connection: &mut Connection,
    tables: &[TableName],
) -> Result<BTreeMap<TableName, SourceTable>> {
    let wanted = "COLUMN_NAME, COLUMN_TYPE, IS_NULLABLE, COLUMN_KEY, EXTRA, COLUMN_COMMENT, COLLATION_NAME";
    let columns = about(connection, tables, ("COLUMNS", wanted, "ORDER BY ORDINAL_POSITION")).await?;
    let unique = ("STATISTICS", "INDEX_NAME, COLUMN_NAME", "AND NON_UNIQUE = 0 ORDER BY SEQ_IN_INDEX");
    let mut indexes = about(connection, tables, unique).await?;
    let shape = |(name, rows): (TableName, Vec<Record>)| {
        let columns: Vec<_> = rows.iter().map(column).collect();
        let key = key(&columns, &indexes.remove(&name).unwrap_or_default());
        (name.clone(), SourceTable { name, columns, key, comment: None, is_view: false, rows: None })
    };
    Ok(columns.into_iter().map(shape).collect())
}

pub(super) async fn tables(
    connection: &mut Connection,
    tables: &[TableName],
) -> Result<BTreeMap<TableName, SourceTable>> {
    let mut shapes = shapes(connection, tables).await?;
    let wanted = ("TABLES", "TABLE_TYPE, TABLE_COMMENT, TABLE_ROWS", "");
    for (name, rows) in about(connection, tables, wanted).await? {
        if let (Some(table), [row, ..]) = (shapes.get_mut(&name), &rows[..]) {
            table.is_view = row.text(0).ends_with("VIEW");
            // A view's comment is the word VIEW.
            table.comment = Some(row.text(1).to_owned()).filter(|text| !text.is_empty() && !table.is_view);
            table.rows = row.number(2).filter(|_| !table.is_view);
        }
    }
    Ok(shapes)
}

fn column(row: &Record) -> Column {
    let extra = row.text(4);
    // With no primary key, MySQL marks the first unique index of NOT NULL columns, which the binlog takes
    // too.
    let marks = [
        (row.text(3) == "PRI", IN_KEY),
        (extra.contains("auto_increment"), AUTO_INCREMENT),
        (extra.contains("VIRTUAL GENERATED") || extra.contains("STORED GENERATED"), GENERATED),
    ];
    let code = marks.iter().filter(|(holds, _)| *holds).map(|(_, bit)| bit).sum();
    Column {
        comment: Some(row.text(5).to_owned()).filter(|text| !text.is_empty()),
        collation: row.optional(6).map(Into::into),
        ..Kind::declared(row.text(1)).column(row.text(0), row.text(1).to_owned(), row.text(2) == "YES", code)
    }
}

/// The marked columns, in the order of the index that has just those. A user who sees only some has no key.
fn key(columns: &[Column], unique: &[Record]) -> Vec<usize> {
    let mut indexes = BTreeMap::<_, Vec<_>>::new();
    for row in unique {
        let marked = |column: &Column| column.code & IN_KEY != 0 && Some(&*column.name) == row.optional(1);
        indexes
            .entry((row.text(0) != "PRIMARY", row.text(0)))
            .or_default()
            .push(columns.iter().position(marked));
    }
    let marked = columns.iter().filter(|column| column.code & IN_KEY != 0).count();
    let mut whole = indexes.into_values().filter_map(|index| index.into_iter().collect::<Option<Vec<_>>>());
    whole.find(|index| index.len() == marked).unwrap_or_default()
}

/// How a table is stored.
pub(super) struct Storage {
    /// `None` for a view.
    pub engine: Option<String>,
    pub has_transactions: bool,
}

pub(super) async fn storage(
    connection: &mut Connection,
    tables: &[TableName],
) -> Result<BTreeMap<TableName, Storage>> {
    let engines = "SELECT ENGINE FROM information_schema.ENGINES WHERE TRANSACTIONS = 'YES'";
    let engines = connection.records(engines).await?;
    let storage = |rows: Vec<Record>| {
        let engine = rows.first().and_then(|row| row.optional(0));
        Storage {
            has_transactions: engines.iter().any(|row| row.optional(0) == engine),
            engine: engine.map(Into::into),
        }
    };
    let found = about(connection, tables, ("TABLES", "ENGINE", "")).await?;
    Ok(found.into_iter().map(|(name, rows)| (name, storage(rows))).collect())
}

/// The server's estimates of a table's rows, and of their bytes.
pub(super) async fn size(connection: &mut Connection, table: &TableName) -> Result<(u64, u64)> {
    let found =
        about(connection, std::slice::from_ref(table), ("TABLES", "TABLE_ROWS, DATA_LENGTH", "")).await?;
    let number = |at| found.get(table).and_then(|rows| rows.first()?.number(at)).unwrap_or(0);
    Ok((number(0), number(1)))
}

/// Whether a row that names no value for the column gets null. It is false for a column that is gone.
pub(super) async fn defaults_to_null(
    connection: &mut Connection,
    table: &TableName,
    column: &str,
) -> Result<bool> {
    let plain = ("COLUMNS", "COLUMN_NAME, EXTRA", "AND IS_NULLABLE = 'YES' AND COLUMN_DEFAULT IS NULL");
    let found = about(connection, std::slice::from_ref(table), plain).await?;
    Ok(found.values().flatten().any(|row| row.text(0) == column && !row.text(1).contains("GENERATED")))
}
