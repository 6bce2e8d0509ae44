//! A file's tables, and the type that each declaration stands for.

use sqlx::SqliteConnection;
use vatn_base::Result;
use vatn_table::Type;

use super::{SCHEMA, failure};
use crate::{Column, Listed, SourceTable, TableName};

/// Flags in a column's `code`. SQLite itself keeps every other type out of the column.
pub(super) const ENFORCED: u64 = 1;
/// Values of any type are read as text, so SQLite would compare other values than vatn does.
pub(super) const ANYTHING: u64 = 2;
/// The file is UTF-16, whose bytes are in another order.
pub(super) const WIDE: u64 = 4;
/// The table names a collation that only its own application has.
pub(super) const STRANGE_COLLATION: u64 = 8;

/// With whether it is `STRICT`, and its definition.
const TABLES: &str = "SELECT list.name, list.type, list.strict, coalesce(stored.sql, '') \
    FROM pragma_table_list list JOIN sqlite_schema stored ON stored.name = list.name AND stored.type IN ('table', 'view') \
    WHERE list.schema = 'main' AND list.type <> 'shadow' AND substr(list.name, 1, 7) <> 'sqlite_'";
/// A virtual table's own columns are hidden by 1, and generated ones by 2 and 3.
const COLUMNS: &str =
    "SELECT name, type, `notnull`, pk, hidden FROM pragma_table_xinfo(?) WHERE hidden <> 1 ORDER BY cid";
/// A key with no index of its own is the row id.
const FACTS: &str = "SELECT NOT EXISTS (SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'), \
    (SELECT encoding FROM pragma_encoding) <> 'UTF-8'";

/// `None` for a declaration that promises no type. The first four rules are those of SQLite's affinities.
fn declared(declaration: &str) -> Option<Type> {
    let upper = declaration.to_ascii_uppercase();
    let has = |parts: &[&str]| parts.iter().any(|part| upper.contains(part));
    let (word, numbers) = upper.split_once('(').unwrap_or((&upper, ""));
    Some(match word.trim() {
        "INTERVAL" | "POINT" => return None,
        _ if has(&["INT"]) => Type::Long,
        _ if has(&["CHAR", "CLOB", "TEXT"]) => Type::String,
        _ if has(&["BLOB"]) => Type::Binary,
        _ if has(&["REAL", "FLOA", "DOUB"]) => Type::Double,
        "BOOL" | "BOOLEAN" => Type::Boolean,
        "DATE" => Type::Date,
        word if word.starts_with("DATETIME") || word.starts_with("TIMESTAMP") => {
            Type::Timestamp { zoned: true, nanos: false }
        }
        "NUMERIC" | "DECIMAL" | "NUMBER" => {
            let numbers: Option<Vec<u8>> =
                numbers.trim_end_matches(')').split(',').map(|it| it.trim().parse().ok()).collect();
            match numbers.as_deref() {
                Some(&[precision @ 1..=38]) => Type::Decimal { precision, scale: 0 },
                Some(&[precision @ 1..=38, scale]) if scale <= precision => {
                    Type::Decimal { precision, scale }
                }
                _ => Type::Double,
            }
        }
        _ => return None,
    })
}

fn names_strange_collation(definition: &str) -> bool {
    definition.to_ascii_uppercase().split("COLLATE").skip(1).any(|rest| {
        let name = rest.split(|c: char| !c.is_alphanumeric() && c != '_').find(|word| !word.is_empty());
        !matches!(name, Some("BINARY" | "NOCASE" | "RTRIM"))
    })
}

pub(super) async fn tables(connection: &mut SqliteConnection) -> Result<Vec<Listed>> {
    let rows: Vec<(String, String, bool, String)> =
        sqlx::query_as(TABLES).fetch_all(connection).await.map_err(failure)?;
    Ok(rows.into_iter().map(|(name, kind, ..)| Listed { name, is_view: kind == "view" }).collect())
}

pub(super) async fn table(
    connection: &mut SqliteConnection,
    name: &TableName,
    all_text: bool,
) -> Result<Option<SourceTable>> {
    let one = format!("{TABLES} AND list.name = ?");
    let found: Option<(String, String, bool, String)> =
        sqlx::query_as(&one).bind(&name.name).fetch_optional(&mut *connection).await.map_err(failure)?;
    let Some((_, kind, is_strict, definition)) = found.filter(|_| name.schema == SCHEMA) else {
        return Ok(None);
    };
    let rows: Vec<(String, String, bool, i64, i64)> =
        sqlx::query_as(COLUMNS).bind(&name.name).fetch_all(&mut *connection).await.map_err(failure)?;
    let (key_is_row_id, is_wide): (bool, bool) =
        sqlx::query_as(FACTS).bind(&name.name).fetch_one(connection).await.map_err(failure)?;
    let mut key: Vec<_> = (0..rows.len()).filter(|at| rows[*at].3 > 0).collect();
    key.sort_by_key(|at| rows[*at].3);
    // A view's columns have the collations of tables that are not seen here.
    let is_strange = kind != "table" || names_strange_collation(&definition);
    let column = |(name, declaration, not_null, place_in_key, hidden): (String, String, bool, i64, i64)| {
        let ty = declared(&declaration).filter(|ty| !all_text || *ty == Type::Binary);
        let is_row_id = kind == "table" && place_in_key > 0 && key_is_row_id;
        let flags = [
            (is_row_id || is_strict && hidden == 0, ENFORCED),
            (ty.is_none(), ANYTHING),
            (is_wide, WIDE),
            (is_strange, STRANGE_COLLATION),
        ];
        let code = flags.into_iter().filter(|(holds, _)| *holds).map(|(_, flag)| flag).sum();
        Column {
            nullable: !(not_null || is_row_id),
            code,
            ..Column::new(name, ty.unwrap_or(Type::String), declaration)
        }
    };
    let columns = rows.into_iter().map(column).collect();
    Ok(Some(SourceTable {
        name: name.clone(),
        columns,
        key,
        comment: None,
        is_view: kind == "view",
        rows: None,
    }))
}
