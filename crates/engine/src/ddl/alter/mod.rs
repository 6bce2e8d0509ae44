//! `ALTER TABLE` and `COMMENT ON`: changes to a table's metadata alone.

mod columns;
mod layout;
mod refs;

use std::sync::Arc;

use vatn_base::Result;
use vatn_catalog::Kind;
use vatn_table::properties::{COMMENT, FORMAT_VERSION, Properties};
use vatn_table::{Table, Update, evolve};

use super::create::format_version;
use super::drop::Rename;
use crate::session::{Action, Outcome, Session};
use crate::syntax::{Rule, Running, Statement, Syntax, boxed};
use crate::transaction::OpenTable;

pub(crate) const GRAMMAR: &[Rule] = &[
    ("ALTER TABLE", parse),
    ("COMMENT ON TABLE", |syntax| {
        let table = syntax.name()?;
        match comment(syntax)? {
            Some(text) => set_properties(table, [(COMMENT.to_owned(), text)].into()),
            None => unset_properties(table, vec![COMMENT.to_owned()]),
        }
    }),
    ("COMMENT ON COLUMN", columns::comment_on),
];

/// Parses what follows a clause's first words, given the table's name.
type Clause = fn(&mut Syntax, Vec<String>) -> Result<Box<dyn Statement>>;

const CLAUSES: &[(&str, Clause)] = &[
    ("ADD COLUMN", columns::add),
    ("ADD COLUMNS", columns::add),
    ("DROP COLUMN", columns::drop),
    ("DROP COLUMNS", columns::drop),
    ("RENAME COLUMN", columns::rename),
    ("ALTER", columns::alter),
    ("CHANGE", columns::alter),
    ("ADD PARTITION FIELD", |syntax, table| layout::partition_field(syntax, table, false, true)),
    ("DROP PARTITION FIELD", |syntax, table| layout::partition_field(syntax, table, true, false)),
    ("REPLACE PARTITION FIELD", |syntax, table| layout::partition_field(syntax, table, true, true)),
    ("WRITE", layout::write_order),
    ("SET IDENTIFIER FIELDS", layout::set_key),
    ("DROP IDENTIFIER FIELDS", layout::drop_key),
    ("SET TBLPROPERTIES", |syntax, table| set_properties(table, syntax.properties()?.into_iter().collect())),
    ("UNSET TBLPROPERTIES", |syntax, table| unset_properties(table, property_names(syntax)?)),
    ("RENAME TO", |syntax, from| boxed(Rename { kind: Kind::Table, from, to: syntax.name()? })),
];

fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    let table = syntax.name()?;
    if let Some((_, clause)) = CLAUSES.iter().find(|(words, _)| syntax.eat(words)) {
        return clause(syntax, table);
    }
    if let Some(statement) = crate::external::parse_alter(syntax, &table)? {
        return Ok(statement);
    }
    let key = "the one constraint is the key: use SET or DROP IDENTIFIER FIELDS";
    let stored = "drop an external table, which leaves its files, and create it again";
    syntax.refuse(&[
        ("ADD CONSTRAINT", key),
        ("DROP CONSTRAINT", key),
        ("ADD PRIMARY KEY", key),
        ("DROP PRIMARY KEY", key),
        ("SET LOCATION", "vatn chooses each table's folder; drop an external table, and create it there"),
        ("SET SERDEPROPERTIES", "SET TBLPROPERTIES sets them on an external table"),
        ("SET SERDE", stored),
        ("SET FILEFORMAT", stored),
        ("REPLACE COLUMNS", "add and drop columns one by one, or use CREATE OR REPLACE TABLE"),
    ])?;
    refs::parse(syntax, table)?.ok_or_else(|| {
        let clauses: Vec<_> = CLAUSES.iter().map(|(words, _)| *words).collect();
        syntax
            .expected("a change to the table")
            .with_hint(format!("write {}, or CREATE, REPLACE or DROP a BRANCH or TAG", clauses.join(", ")))
    })
}

/// `IS 'text'` or `IS NULL`.
pub(super) fn comment(syntax: &mut Syntax) -> Result<Option<String>> {
    syntax.expect("IS")?;
    if syntax.eat("NULL") { Ok(None) } else { syntax.text().map(Some) }
}

/// What follows `UNSET TBLPROPERTIES`. As in Spark, a property that is not set is no error.
pub(super) fn property_names(syntax: &mut Syntax) -> Result<Vec<String>> {
    syntax.eat("IF EXISTS");
    syntax.parenthesized(Syntax::property_word)
}

fn set_properties(table: Vec<String>, mut given: Properties) -> Result<Box<dyn Statement>> {
    let changes = given.iter().map(|(name, value)| (name.clone(), Some(value.clone()))).collect();
    let version = given.remove(FORMAT_VERSION).map(|text| format_version(&text)).transpose()?;
    let otherwise = alter(table.clone(), move |table| {
        let set = evolve::set_properties(&table.metadata, given.clone())?;
        Ok(version.map(Update::UpgradeFormatVersion).into_iter().chain([set]).collect())
    })?;
    boxed(crate::external::SetProperties { table, changes, otherwise })
}

fn unset_properties(table: Vec<String>, names: Vec<String>) -> Result<Box<dyn Statement>> {
    let changes = names.iter().map(|name| (name.clone(), None)).collect();
    let otherwise =
        alter(table.clone(), move |table| Ok(vec![evolve::unset_properties(&table.metadata, &names)?]))?;
    boxed(crate::external::SetProperties { table, changes, otherwise })
}

/// Stages an edit, which the commit works out again on the table as it is by then.
async fn stage(
    session: &mut Session,
    open: &OpenTable,
    edit: impl Fn(&Table) -> Result<Vec<Update>> + Send + Sync + 'static,
) -> Result<OpenTable> {
    let edited = session.transaction.edit(open, edit).await;
    // Checked afterwards, so that the upgrade from version 1 passes.
    let check = |edited: &OpenTable| match crate::external::is_external(&open.object) {
        true => crate::external::check_edit(open, edited),
        false => edited.table.check_writable(),
    };
    edited
        .and_then(|edited| check(&edited).map(|()| edited))
        .map_err(|e| e.context(format!("cannot alter the table {}", open.name)))
}

fn altered(open: &OpenTable) -> Outcome {
    Outcome::done(format!("Altered table {}", open.name))
}

/// A statement that needs nothing but the table's metadata.
struct Alter<F>(Vec<String>, Arc<F>);

fn alter(
    table: Vec<String>,
    edit: impl Fn(&Table) -> Result<Vec<Update>> + Send + Sync + 'static,
) -> Result<Box<dyn Statement>> {
    boxed(Alter(table, Arc::new(edit)))
}

impl<F: Fn(&Table) -> Result<Vec<Update>> + Send + Sync + 'static> Statement for Alter<F> {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (open, edit) = (session.open_definition(&self.0, Action::Alter).await?, self.1.clone());
            let edited = stage(session, &open, move |table| edit(table)).await?;
            let [before, after] = [&open, &edited].map(|open| &open.table.metadata.properties);
            if vatn_table::lifecycle::DROPS_ROWS.iter().any(|name| before.get(*name) != after.get(*name)) {
                session.authorize(Action::Delete, crate::session::Resource::Object(&open.object)).await?;
            }
            Ok(altered(&edited))
        })
    }
}
