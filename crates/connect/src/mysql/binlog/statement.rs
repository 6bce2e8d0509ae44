//! What a statement in the binlog means for the tables that are followed.

use super::alter::{self, Clause};
use crate::TableName;
use crate::mysql::tokens::{Cursor, Quoting, Token, tokens};

pub(super) enum Statement {
    Begin,
    Commit,
    /// Some or all of the rows before it are taken back. MySQL logs such rows only if the transaction also
    /// did something that cannot be.
    Rollback {
        ends: bool,
    },
    /// Each has the name of its XA transaction.
    XaStart(String),
    XaCommit(String),
    XaRollback(String),
    Truncate(TableName),
    /// These tables are no longer the ones that were copied, for this reason.
    Replace(Vec<TableName>, &'static str),
    DropDatabase(String),
    Alter(TableName, Vec<Clause>),
    /// It may have changed any table's rows, by way of triggers, views and functions too.
    Opaque,
    /// It changes no rows. That goes for `CREATE TABLE` too: the name was free, or nothing happened.
    Harmless,
}

/// The first words of statements that may change rows.
const WRITING: [&str; 9] = ["INSERT", "UPDATE", "DELETE", "REPLACE", "LOAD", "CALL", "SELECT", "DO", "WITH"];

pub(super) fn parse(sql: &str, schema: &str, quoting: Quoting) -> Statement {
    let mut all = tokens(sql, quoting).peekable();
    // These may be long, and are common.
    match all.peek() {
        Some(first) if first.is("BEGIN") => return Statement::Begin,
        Some(first) if WRITING.iter().any(|word| first.is(word)) => return Statement::Opaque,
        _ => {}
    }
    known(Cursor(&all.collect::<Vec<_>>()), schema).unwrap_or(Statement::Opaque)
}

fn known(mut cursor: Cursor<'_>, schema: &str) -> Option<Statement> {
    Some(if cursor.eat("COMMIT") {
        Statement::Commit
    } else if cursor.eat("ROLLBACK") {
        Statement::Rollback { ends: !cursor.has("TO") }
    } else if cursor.eat("XA START") {
        Statement::XaStart(xid(cursor))
    } else if cursor.eat("XA COMMIT") {
        Statement::XaCommit(xid(cursor))
    } else if cursor.eat("XA ROLLBACK") {
        Statement::XaRollback(xid(cursor))
    } else if cursor.eat_any(&["TRUNCATE TABLE", "TRUNCATE"]) {
        Statement::Truncate(cursor.table(schema)?)
    } else if cursor.eat_any(&["DROP TABLE", "DROP TABLES"]) {
        cursor.eat("IF EXISTS");
        let tables = cursor.items().into_iter().map(|mut item| item.table(schema));
        Statement::Replace(tables.collect::<Option<_>>()?, "it was dropped")
    } else if cursor.eat_any(&["DROP DATABASE", "DROP SCHEMA"]) {
        cursor.eat("IF EXISTS");
        Statement::DropDatabase(cursor.name()?.to_owned())
    } else if cursor.eat_any(&["RENAME TABLE", "RENAME TABLES"]) {
        let mut tables = Vec::new();
        for mut item in cursor.items() {
            tables.push(item.table(schema)?);
            item.eat("TO");
            tables.push(item.table(schema)?);
        }
        Statement::Replace(tables, alter::RENAMED)
    } else if cursor.eat("ALTER TABLE") {
        alter::parse(cursor.table(schema)?, cursor, schema)
    } else {
        Statement::Harmless
    })
}

/// The server spells it the same way in each statement.
fn xid(cursor: Cursor<'_>) -> String {
    let part = |token: &Token| match token {
        Token::Word(text) | Token::Name(text) | Token::Text(text) => text.clone(),
        Token::Mark(mark) => mark.to_string(),
    };
    cursor.0.iter().map(part).collect()
}
