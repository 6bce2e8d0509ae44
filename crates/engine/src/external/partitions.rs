//! A Hive table's list of partitions: `MSCK REPAIR TABLE`, and `ALTER TABLE … ADD` and `DROP PARTITION`.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use futures::{FutureExt, StreamExt, TryStreamExt};
use sqlparser::ast;
use sqlparser::tokenizer::Token;
use vatn_base::{Error, Result, same_name};
use vatn_formats::{HIVE_NULL, unescape_folder};
use vatn_storage::{Location, Storage};
use vatn_table::{External, Field, Value};

use super::alter::edit;
use super::open::folder_of;
use super::{FORMAT, HIVE, Opened, partition_value};
use crate::counted;
use crate::ddl::location::parse_folder;
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Running, Statement, Syntax, boxed};
use crate::transaction::OpenTable;

/// They are all in the table's definition, which each process holds in memory.
const MOST_PARTITIONS: usize = 200_000;
const LISTINGS_IN_FLIGHT: usize = 16;
/// How many folders that were passed over a warning names.
const NAMED_FOLDERS: usize = 3;

/// A name or value in a folder's name, as Hive escapes it.
fn escape(text: &str) -> String {
    let is_special = |c: char| c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c);
    text.chars().map(|c| if is_special(c) { format!("%{:02X}", c as u32) } else { c.to_string() }).collect()
}

/// `a=1/b=2`, which is the partition's name and its usual folder.
fn partition_name<'a>(columns: impl Iterator<Item = &'a Field>, values: &[String]) -> String {
    let part = |(column, value): (&Field, &String)| {
        format!("{}={}", escape(&column.name.to_lowercase()), escape(value))
    };
    columns.zip(values).map(part).collect::<Vec<_>>().join("/")
}

fn value_of(text: &str, column: &Field, zone: &str) -> Result<Option<Value>> {
    (text != HIVE_NULL).then(|| partition_value(text, column, zone)).transpose()
}

fn position_of(table: &str, columns: &[Field], name: &str) -> Result<usize> {
    Field::position(columns, name).ok_or_else(|| {
        Error::not_found(format!("{table} is not partitioned by {name}"))
            .suggest(name, columns.iter().map(|column| &column.name))
    })
}

/// A partitioned Hive table of the lake.
struct Partitioned {
    open: OpenTable,
    location: Location,
    columns: Vec<Field>,
}

impl Partitioned {
    async fn open(session: &mut Session, name: &[String], what: &str) -> Result<Self> {
        let (full, object) = session.open_relation(name, vatn_catalog::Kind::Table, Action::Alter).await?;
        session.transaction.refuse_remote(&object, what)?;
        let location = session.lake.external_location(&object)?;
        let Some(location) = location.filter(|_| object.properties.get(FORMAT).is_some_and(|it| it == HIVE))
        else {
            let refusal = Error::unsupported(format!("{what} is not supported on {full}"));
            return Err(refusal.with_hint(match object.properties.get(FORMAT) {
                Some(format) => format!("a {format} table keeps its partitions itself"),
                None => "Iceberg keeps partitions itself: use ADD or DROP PARTITION FIELD, or DELETE FROM"
                    .to_owned(),
            }));
        };
        // Partitions' values are those of rows.
        session.authorize(Action::Read, Resource::Object(&object)).await?;
        let open = session.open_definition(name, Action::Alter).await?;
        let metadata = &open.table.metadata;
        let columns =
            metadata.spec().fields.iter().filter_map(|field| metadata.schema().field(field.source_id));
        let columns: Vec<_> = columns.cloned().collect();
        if columns.is_empty() {
            return Err(Error::invalid(format!("the table {full} is not partitioned"))
                .with_hint("its folder's files are read as they come"));
        }
        Ok(Self { open, location, columns })
    }

    fn known(&self) -> &[(Vec<String>, String)] {
        self.open.table.metadata.external.as_ref().map_or(&[], |external| external.partitions.as_slice())
    }

    /// Stages the change. One that another commit has added meanwhile stays as it is.
    async fn change(
        &self,
        session: &mut Session,
        added: Vec<(Vec<String>, String)>,
        dropped: BTreeSet<Vec<String>>,
    ) -> Result<()> {
        if added.is_empty() && dropped.is_empty() {
            return Ok(());
        }
        let change = move |external: &mut External| {
            let kept = external.partitions.drain(..).filter(|(values, _)| !dropped.contains(values));
            let mut all: BTreeMap<_, _> = added.iter().cloned().collect();
            all.extend(kept);
            if all.len() > MOST_PARTITIONS {
                return Err(too_many());
            }
            external.partitions = all.into_iter().collect();
            Ok(())
        };
        edit(session, &self.open, change).await
    }
}

fn too_many() -> Error {
    Error::limit(format!("an external table may have at most {MOST_PARTITIONS} partitions"))
        .with_hint("declare only the outer partition columns: the folders below are read too")
}

/// A column, the orders against the value that satisfy the condition, and the value.
type Term = (String, &'static [Ordering], ast::Expr);

const EQUAL: &[Ordering] = &[Ordering::Equal];

fn parse_terms(syntax: &mut Syntax, compares: bool) -> Result<Vec<Term>> {
    use Ordering::{Equal, Greater, Less};
    let operators: [(Token, &'static [Ordering]); 6] = [
        (Token::Eq, EQUAL),
        (Token::Neq, &[Less, Greater]),
        (Token::Lt, &[Less]),
        (Token::LtEq, &[Less, Equal]),
        (Token::Gt, &[Greater]),
        (Token::GtEq, &[Greater, Equal]),
    ];
    syntax.expect("PARTITION")?;
    syntax.expect_token(&Token::LParen)?;
    let terms = syntax.list(|syntax| {
        let column = syntax.word()?;
        let mut allowed = operators.iter().take(if compares { operators.len() } else { 1 });
        let found = allowed.find(|(token, _)| syntax.eat_token(token)).map(|(_, orders)| *orders);
        let orders = found.ok_or_else(|| syntax.expected("="))?;
        Ok((column, orders, syntax.expr()?))
    })?;
    syntax.expect_token(&Token::RParen).map(|()| terms)
}

/// A constant as a partition's value is written. Hive keeps NULL and empty text in one folder.
fn text_of(session: &Session, value: &ast::Expr) -> Result<String> {
    Ok(session.text_of(value)?.filter(|text| !text.is_empty()).unwrap_or_else(|| HIVE_NULL.to_owned()))
}

/// Those of the partitions' values that meet every term.
fn matching(
    session: &Session,
    table: &str,
    columns: &[Field],
    terms: &[Term],
    mut found: Vec<Vec<String>>,
) -> Result<Vec<Vec<String>>> {
    for (name, orders, value) in terms {
        let position = position_of(table, columns, name)?;
        let parse = |text: &str| value_of(text, &columns[position], session.zone());
        let wanted = parse(&text_of(session, value)?)?;
        found.retain(|values| match (parse(&values[position]), &wanted) {
            (Ok(Some(own)), Some(wanted)) => own.compare(wanted).is_some_and(|order| orders.contains(&order)),
            (Ok(None), None) => *orders == EQUAL,
            _ => false,
        });
    }
    Ok(found)
}

/// What may follow `SHOW PARTITIONS name`.
pub(crate) struct Selection(Vec<Term>);

impl Selection {
    pub(crate) fn parse(syntax: &mut Syntax) -> Result<Self> {
        Ok(Self(if syntax.sees("PARTITION") { parse_terms(syntax, true)? } else { Vec::new() }))
    }

    pub(crate) fn is_all(&self) -> bool {
        self.0.is_empty()
    }

    /// The names of those that it selects, of the partitions with `all` these values.
    pub(crate) fn names(
        &self,
        session: &Session,
        table: &Opened,
        all: Vec<Vec<String>>,
    ) -> Result<Vec<String>> {
        let columns: Vec<_> = table.layout().partition_columns().cloned().collect();
        let found = matching(session, &table.name, &columns, &self.0, all)?;
        Ok(found.iter().map(|values| partition_name(columns.iter(), values)).collect())
    }
}

/// What follows `ALTER TABLE name`, if it is about partitions.
pub(crate) fn parse_alter(syntax: &mut Syntax, table: &[String]) -> Result<Option<Box<dyn Statement>>> {
    let table = table.to_vec();
    if syntax.eat("RECOVER PARTITIONS") {
        return boxed(Repair { table, what: "RECOVER PARTITIONS", adds: true, drops: false }).map(Some);
    }
    if syntax.sees("ADD PARTITION") || syntax.sees("ADD IF NOT EXISTS PARTITION") {
        syntax.expect("ADD")?;
        let (if_not_exists, mut partitions) = (syntax.eat("IF NOT EXISTS"), Vec::new());
        while syntax.sees("PARTITION") {
            let terms = parse_terms(syntax, false)?;
            let folder = if syntax.eat("LOCATION") { Some(syntax.text()?) } else { None };
            partitions.push((terms, folder));
            syntax.eat_token(&Token::Comma);
        }
        return boxed(Add { table, if_not_exists, partitions }).map(Some);
    }
    if syntax.sees("DROP PARTITION") || syntax.sees("DROP IF EXISTS PARTITION") {
        syntax.expect("DROP")?;
        let (if_exists, partitions) =
            (syntax.eat("IF EXISTS"), syntax.list(|syntax| parse_terms(syntax, true))?);
        syntax.refuse(&[("PURGE", "vatn never deletes an external table's files")])?;
        return boxed(Remove { table, if_exists, partitions }).map(Some);
    }
    syntax.refuse(&[("PARTITION", "drop the partition, and add it again")]).map(|()| None)
}

struct Add {
    table: Vec<String>,
    if_not_exists: bool,
    partitions: Vec<(Vec<Term>, Option<String>)>,
}

impl Add {
    fn values(session: &Session, table: &Partitioned, terms: &[Term]) -> Result<Vec<String>> {
        let mut values = vec![None; table.columns.len()];
        for (name, _, value) in terms {
            let (position, text) =
                (position_of(&table.open.name, &table.columns, name)?, text_of(session, value)?);
            value_of(&text, &table.columns[position], session.zone())?;
            if values[position].replace(text).is_some() {
                return Err(Error::invalid(format!("the column {name} is given twice")));
            }
        }
        let given = |(value, column): (Option<String>, &Field)| {
            value.ok_or_else(|| Error::invalid(format!("the partition has no value for {}", column.name)))
        };
        values.into_iter().zip(&table.columns).map(given).collect()
    }

    /// A folder as the definition has it. As in Hive, a relative path starts at the table's folder.
    async fn stored(session: &mut Session, table: &Partitioned, given: &str) -> Result<String> {
        let is_absolute = given.starts_with('/') || given.contains(":/");
        let folder = match is_absolute {
            true => parse_folder(given)?,
            false => parse_folder(table.location.join(given).as_str())?,
        };
        if let Some(inside) = folder.relative_to(&table.location) {
            return Ok(inside.to_owned());
        }
        session.authorize_external_folder(&folder).await?;
        session.lake.check_same_storage(&folder, &table.location).await?;
        Ok(folder.into())
    }
}

impl Statement for Add {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let table = Partitioned::open(session, &self.table, "ADD PARTITION").await?;
            let mut added: Vec<(Vec<String>, String)> = Vec::new();
            for (terms, folder) in &self.partitions {
                let values = Self::values(session, &table, terms)?;
                let name = partition_name(table.columns.iter(), &values);
                if table.known().iter().chain(&added).any(|(known, _)| *known == values) {
                    if self.if_not_exists {
                        continue;
                    }
                    return Err(Error::already_exists(format!(
                        "{} has the partition {name} already",
                        table.open.name
                    ))
                    .with_hint("write ADD IF NOT EXISTS PARTITION"));
                }
                let folder = match folder {
                    Some(given) => Self::stored(session, &table, given).await?,
                    None => name,
                };
                added.push((values, folder));
            }
            let message =
                format!("Added {} to {}", counted(added.len() as u64, "partition"), table.open.name);
            table.change(session, added, BTreeSet::new()).await.map(|()| Outcome::done(message))
        })
    }
}

struct Remove {
    table: Vec<String>,
    if_exists: bool,
    partitions: Vec<Vec<Term>>,
}

impl Statement for Remove {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (table, mut dropped) =
                (Partitioned::open(session, &self.table, "DROP PARTITION").await?, BTreeSet::new());
            for terms in &self.partitions {
                let known = table.known().iter().map(|(values, _)| values.clone()).collect();
                let found = matching(session, &table.open.name, &table.columns, terms, known)?;
                if found.is_empty() && !self.if_exists {
                    return Err(Error::not_found(format!("{} has no such partition", table.open.name))
                        .with_hint("SHOW PARTITIONS lists them; DROP IF EXISTS PARTITION passes over it"));
                }
                dropped.extend(found);
            }
            let message = format!(
                "Dropped {} of {}; the files stay",
                counted(dropped.len() as u64, "partition"),
                table.open.name
            );
            table.change(session, Vec::new(), dropped).await.map(|()| Outcome::done(message))
        })
    }
}

struct Repair {
    table: Vec<String>,
    what: &'static str,
    adds: bool,
    drops: bool,
}

pub(super) fn parse_repair(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    let table = syntax.name()?;
    let how = syntax.eat_any(&["ADD PARTITIONS", "DROP PARTITIONS", "SYNC PARTITIONS"]).unwrap_or("ADD");
    boxed(Repair {
        table,
        what: "REPAIR TABLE",
        adds: !how.starts_with("DROP"),
        drops: !how.starts_with("ADD"),
    })
}

type Found = (Vec<String>, Location);

/// The partitions that the table's folders show, and the folders that are named like none.
async fn discover(storage: &Storage, table: &Partitioned, zone: &str) -> Result<(Vec<Found>, Vec<Location>)> {
    let (mut level, mut strays) = (vec![(Vec::<String>::new(), table.location.clone())], Vec::new());
    for column in &table.columns {
        let listings: Vec<_> = level.iter().map(|(_, folder)| storage.list_level(folder).boxed()).collect();
        let listings: Vec<_> =
            futures::stream::iter(listings).buffered(LISTINGS_IN_FLIGHT).try_collect().await?;
        let mut next = Vec::new();
        for ((values, _), (_, folders)) in level.iter().zip(listings) {
            for folder in folders {
                let pair = folder
                    .file_name()
                    .split_once('=')
                    .filter(|(name, _)| same_name(&unescape_folder(name), &column.name));
                match pair.map(|(_, value)| unescape_folder(value)) {
                    Some(value) if !value.is_empty() && value_of(&value, column, zone).is_ok() => {
                        next.push(([values.clone(), vec![value]].concat(), folder));
                    }
                    None if folder.file_name().starts_with(['_', '.']) => {}
                    _ => strays.push(folder),
                }
            }
        }
        if next.len() > MOST_PARTITIONS {
            return Err(too_many());
        }
        level = next;
    }
    Ok((level, strays))
}

impl Repair {
    async fn repair(&self, session: &mut Session, table: &Partitioned) -> Result<[usize; 2]> {
        let storage = session.lake.io_of(&table.location).storage;
        let (found, mut strays) = discover(&storage, table, session.zone()).await?;
        let (mut known, mut dropped) = (BTreeMap::new(), BTreeSet::new());
        let present: BTreeSet<_> = found.iter().map(|(_, folder)| folder).collect();
        for (values, stored) in table.known() {
            let folder = folder_of(&table.location, stored)?;
            if self.drops && !present.contains(&folder) && storage.list(&folder).await?.is_empty() {
                dropped.insert(values.clone());
            } else {
                known.insert(values.clone(), folder);
            }
        }
        // A folder that some partition has been given is not read a second time, under its own name.
        let taken: BTreeSet<_> = known.values().cloned().collect();
        let mut added = Vec::new();
        for (values, folder) in &found {
            if !self.adds || taken.contains(folder) {
                continue;
            }
            match folder.relative_to(&table.location).filter(|_| !known.contains_key(values)) {
                Some(inside) => {
                    added.push((values.clone(), inside.to_owned()));
                    known.insert(values.clone(), folder.clone());
                }
                None => strays.push(folder.clone()),
            }
        }
        strays.retain(|stray| self.adds && !taken.iter().any(|folder| folder.is_within(stray)));
        if !strays.is_empty() {
            let named: Vec<_> = strays.iter().take(NAMED_FOLDERS).map(Location::to_string).collect();
            session.warnings.push(format!(
                "passed over {} whose name is not that of a new partition, such as {}; ALTER TABLE … ADD PARTITION … LOCATION adds one",
                counted(strays.len() as u64, "folder"),
                named.join(", ")
            ));
        }
        let counts = [added.len(), dropped.len()];
        table.change(session, added, dropped).await.map(|()| counts)
    }
}

impl Statement for Repair {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let table = Partitioned::open(session, &self.table, self.what).await?;
            let name = &table.open.name;
            let [added, dropped] =
                self.repair(session, &table).await.map_err(|e| e.context(format!("cannot repair {name}")))?;
            let dropped = if self.drops { format!(", and dropped {dropped}") } else { String::new() };
            Ok(Outcome::done(format!(
                "Repaired {name}: added {}{dropped}",
                counted(added as u64, "partition")
            )))
        })
    }
}
