//! What `ALTER TABLE` does to the rows that a table has, none of which the binlog shows. A clause that is not
//! known to leave them alone is taken to rewrite them.

use vatn_base::quote_name;

use super::statement::Statement;
use crate::Column;
use crate::TableName;
use crate::mysql::kind::{AUTO_INCREMENT, GENERATED, IN_KEY, Kind};
use crate::mysql::tokens::{Cursor, Token};

pub(super) const RENAMED: &str = "it was renamed, or another table was given its name";

pub(super) enum Clause {
    /// A column that is null in all the rows.
    Add(String, Kind),
    Drop(String),
    Modify(String, Definition),
    /// Only a new copy shows what it did, which the text tells.
    Rewrite(String),
}

pub(super) struct Definition {
    /// `None` if the type is spelled in a rare way.
    pub kind: Option<Kind>,
    pub is_required: bool,
    has_default: bool,
    counts: bool,
    /// It is generated, or rounded to some places as `FLOAT(M,D)` is.
    is_computed: bool,
}

impl Definition {
    fn parse(mut cursor: Cursor<'_>) -> Self {
        let is_rounded =
            matches!(cursor.0, [_, _, _, Token::Mark(','), ..] | [_, _, _, _, Token::Mark(','), ..]);
        let counts = cursor.has("AUTO_INCREMENT") || cursor.has("SERIAL");
        // With the character set `binary`, a type of text is one of bytes.
        let kind = Kind::parse(&mut cursor).filter(|_| !cursor.has("BINARY") && !cursor.has("BYTE"));
        // Under `explicit_defaults_for_timestamp = OFF`, it is NOT NULL unless it says otherwise.
        let says_null = cursor.0.first().is_some_and(|token| token.is("NULL"));
        let is_old_timestamp = matches!(kind, Some(Kind::Timestamp(_))) && !says_null;
        Self {
            is_required: cursor.has("NOT NULL") || cursor.has("KEY") || is_old_timestamp || counts,
            has_default: cursor.0.windows(2).any(|pair| pair[0].is("DEFAULT") && !pair[1].is("NULL")),
            is_computed: cursor.has("AS") || (is_rounded && matches!(kind, Some(Kind::Float | Kind::Double))),
            counts,
            kind,
        }
    }

    /// Whether all the column's values stay as they are. In strict mode, MySQL refuses the statement rather
    /// than replace a null, or a character that the new character set lacks.
    pub fn keeps(&self, old: &Column, is_strict: bool) -> bool {
        let Some(kind) = &self.kind else { return false };
        let fills_nulls =
            self.is_required && old.code & IN_KEY == 0 && (!is_strict || matches!(kind, Kind::Timestamp(_)));
        Kind::of(old).fits_in(kind)
            && (is_strict || !kind.is_text())
            && (!self.counts || old.code & AUTO_INCREMENT != 0)
            && !(fills_nulls || self.is_computed || old.code & GENERATED != 0)
    }
}

/// What follows `ADD` or `DROP` if it is not a column. All are reserved words.
const NOT_COLUMNS: [&str; 8] =
    ["INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "CHECK", "CONSTRAINT", "FOREIGN"];

/// Clauses that leave the rows alone, and may be followed by more without a comma.
const OPTIONS: [&str; 27] = [
    "ALGORITHM",
    "LOCK",
    "ALTER",
    "FORCE",
    "ENABLE",
    "DISABLE",
    "WITH",
    "WITHOUT",
    "RENAME INDEX",
    "RENAME KEY",
    "COMMENT",
    "AUTO_INCREMENT",
    "DEFAULT",
    "CHARACTER SET",
    "CHARSET",
    "COLLATE",
    "ROW_FORMAT",
    "KEY_BLOCK_SIZE",
    "COMPRESSION",
    "ENCRYPTION",
    "TABLESPACE",
    "STATS_PERSISTENT",
    "STATS_AUTO_RECALC",
    "STATS_SAMPLE_PAGES",
    "MAX_ROWS",
    "AVG_ROW_LENGTH",
    "ENGINE",
];

/// The same, of those that end the statement and have commas of their own.
const ENDINGS: [&str; 9] = [
    "ORDER BY",
    "PARTITION BY",
    "REMOVE PARTITIONING",
    "ADD PARTITION",
    "COALESCE PARTITION",
    "REBUILD PARTITION",
    "ANALYZE",
    "OPTIMIZE",
    "CHECK PARTITION",
];

pub(super) fn parse(table: TableName, cursor: Cursor<'_>, schema: &str) -> Statement {
    let mut clauses = Vec::new();
    for mut item in cursor.items() {
        if item.0.is_empty() || item.eat_any(&ENDINGS) {
            break;
        }
        // Rows whose value is in none of the new lists are deleted.
        if item.eat("REORGANIZE PARTITION") {
            clauses.extend(
                cursor.has("VALUES IN").then(|| Clause::Rewrite("its partitions were reorganized".into())),
            );
            break;
        }
        if item.eat("EXCHANGE PARTITION") {
            let other = item.name().filter(|_| item.eat("WITH TABLE")).and_then(|_| item.table(schema));
            return Statement::Replace(
                other.into_iter().chain([table]).collect(),
                "a partition was exchanged",
            );
        }
        let mut rest = item;
        if rest.eat("RENAME") && !rest.eat_any(&["COLUMN", "INDEX", "KEY"]) {
            rest.eat_any(&["TO", "AS"]);
            return Statement::Replace(rest.table(schema).into_iter().chain([table]).collect(), RENAMED);
        }
        if clause(item, &mut clauses).is_none() {
            let word = item.name().unwrap_or_default().to_uppercase();
            clauses.push(Clause::Rewrite(format!("ALTER TABLE … {word} may have changed its rows")));
        }
    }
    Statement::Alter(table, clauses)
}

/// Gives `None` if it is not known.
fn clause(mut item: Cursor<'_>, clauses: &mut Vec<Clause>) -> Option<()> {
    let mut rewrite = |why: String| {
        clauses.push(Clause::Rewrite(why));
        Some(())
    };
    if item.has("PRIMARY KEY") {
        return rewrite("its primary key was changed".into());
    }
    if item.has("REFERENCES") && (item.has("CASCADE") || item.has("SET NULL")) {
        return rewrite("it was given a foreign key that changes its rows".into());
    }
    if item.eat_any(&["DROP PARTITION", "TRUNCATE PARTITION"]) {
        return rewrite("a partition was dropped or emptied".into());
    }
    if item.eat("RENAME COLUMN") {
        return rewrite(format!("its column {} was renamed", quote_name(item.name()?)));
    }
    if item.eat("CONVERT TO") {
        return item.has("utf8mb4").then_some(());
    }
    if item.eat("ADD") {
        if !item.eat_any(&NOT_COLUMNS) {
            item.eat("COLUMN");
            for mut column in item.group().map_or_else(|| vec![item], Cursor::items) {
                if !column.eat_any(&NOT_COLUMNS) {
                    clauses.push(added(column.name()?, Definition::parse(column)));
                }
            }
        }
    } else if item.eat("DROP") {
        if !item.eat_any(&NOT_COLUMNS) {
            item.eat("COLUMN");
            clauses.push(Clause::Drop(item.name()?.to_owned()));
        }
    } else if item.eat_any(&["MODIFY COLUMN", "MODIFY"]) {
        clauses.push(Clause::Modify(item.name()?.to_owned(), Definition::parse(item)));
    } else if item.eat_any(&["CHANGE COLUMN", "CHANGE"]) {
        let (old, new) = (item.name()?, item.name()?);
        clauses.push(match old == new {
            true => Clause::Modify(old.to_owned(), Definition::parse(item)),
            false => Clause::Rewrite(format!("its column {} was renamed", quote_name(old))),
        });
    } else {
        let is_innodb = |token: &Token| match token {
            Token::Word(name) | Token::Name(name) | Token::Text(name) => name.eq_ignore_ascii_case("InnoDB"),
            Token::Mark(_) => false,
        };
        let keeps_engine = !item.has("ENGINE") || item.0.iter().any(is_innodb);
        return (item.eat_any(&OPTIONS) && keeps_engine).then_some(());
    }
    Some(())
}

fn added(name: &str, definition: Definition) -> Clause {
    let is_filled = definition.is_required || definition.has_default || definition.is_computed;
    match definition.kind {
        Some(kind) if !is_filled => Clause::Add(name.to_owned(), kind),
        _ if is_filled => Clause::Rewrite(format!("its column {} was added with a value", quote_name(name))),
        _ => Clause::Rewrite(format!(
            "its column {} was added with a rare spelling of its type",
            quote_name(name)
        )),
    }
}
