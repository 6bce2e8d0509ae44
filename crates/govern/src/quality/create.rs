//! `CREATE CHECK` and `DROP CHECK`.

use vatn_base::{Error, Result};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_engine::extend::{
    Action, Resource, Rule, Running, Statement, Syntax, boxed, check_name, parse_name, spell,
};
use vatn_engine::{Outcome, Session};
use vatn_table::{Schema, Table};

use super::check::{Check, Column, DIMENSIONS, Expectation, OnFailure, referrer_key};
use super::meter::Examiners;
use super::parse::{Expect, Typed};
use super::{QUARANTINE, follow, formula, quarantine_of};

pub(super) const GRAMMAR: &[Rule] = &[
    ("CREATE CHECK", |syntax| Create::parse(syntax, false)),
    ("CREATE OR REPLACE CHECK", |syntax| Create::parse(syntax, true)),
    ("DROP CHECK", |syntax| {
        boxed(DropCheck {
            if_exists: syntax.eat("IF EXISTS"),
            name: syntax.word()?,
            table: on_table(syntax)?,
        })
    }),
];

const MOST_CHECKS: usize = 200;

pub(super) fn on_table(syntax: &mut Syntax) -> Result<Vec<String>> {
    syntax.expect("ON")?;
    syntax.eat("TABLE");
    syntax.name()
}

/// A lasting table of the lake, with its full name.
pub(super) async fn open(
    session: &mut Session,
    name: &[String],
    actions: &[Action],
) -> Result<(String, Object)> {
    let (name, object) = session.open_object(Family::Relation, name, Action::Describe).await?;
    if object.kind != Kind::Table {
        return Err(Error::invalid(format!("{name} is a view, and only a table has checks")));
    }
    vatn_engine::external::refuse_external(&object, &name, "a check")?;
    for action in actions {
        session.authorize(*action, Resource::Object(&object)).await?;
    }
    Ok((name, object))
}

pub(super) fn no_check(name: &str, table: &str, known: &[Check]) -> Error {
    Error::not_found(format!("there is no check {name} on {table}"))
        .with_hint(format!("SHOW CHECKS ON {table} lists those that it has"))
        .suggest(name, known.iter().map(|check| &check.name))
}

/// Changes a table's properties, unless it has been dropped.
async fn amend(
    session: &mut Session,
    id: ObjectId,
    change: impl FnOnce(&mut Object) -> Result<()> + Send,
) -> Result<()> {
    if let Some(object) = session.object_by_id(id).await? {
        let mut changed = object.clone();
        change(&mut changed)?;
        session.stage_properties(&object, changed.properties);
    }
    Ok(())
}

/// Stages `check` in place of the one called `name`, and tells the tables that either refers to.
async fn stage(session: &mut Session, table: &Object, name: &str, check: Option<&Check>) -> Result<()> {
    let referred =
        |checks: Vec<Check>| checks.iter().filter_map(|check| Some(check.referred()?.0)).collect::<Vec<_>>();
    let (before, mut after) = (referred(Check::all_on(table).unwrap_or_default()), Vec::new());
    amend(session, table.id, |table| {
        table.properties.remove(&Check::key(name));
        check.map_or(Ok(()), |check| check.store(table))?;
        after = Check::all_on(table).map_or(before.clone(), referred);
        Ok(())
    })
    .await?;
    let key = referrer_key(table.id);
    for id in before.iter().filter(|id| !after.contains(id)) {
        amend(session, *id, |parent| {
            parent.properties.remove(&key);
            Ok(())
        })
        .await?;
    }
    // Even if it knows: its new version makes a commit that is on its way look at this check too.
    if let Some((id, _)) = check.and_then(Check::referred) {
        amend(session, id, |parent| {
            parent.properties.insert(key, String::new());
            Ok(())
        })
        .await?;
    }
    Ok(())
}

struct Create {
    replaces: bool,
    if_not_exists: bool,
    name: String,
    table: Vec<String>,
    expect: Expect,
    dimension: Option<&'static str>,
    on_failure: OnFailure,
    quarantine: Option<Vec<String>>,
}

impl Create {
    fn parse(syntax: &mut Syntax, replaces: bool) -> Result<Box<dyn Statement>> {
        let (if_not_exists, name) = (!replaces && syntax.eat("IF NOT EXISTS"), syntax.word()?);
        let table = on_table(syntax)?;
        syntax.expect("EXPECT")?;
        let (expect, mut dimension) = (Expect::parse(syntax)?, None);
        if syntax.eat("AS") {
            let known = syntax.eat_any(&DIMENSIONS);
            dimension =
                Some(known.ok_or_else(|| syntax.expected(&format!("one of {}", DIMENSIONS.join(", "))))?);
        }
        let mut on_failure = OnFailure::Reject;
        if syntax.eat("ON FAILURE") {
            let all = [OnFailure::Reject, OnFailure::Quarantine, OnFailure::Warn];
            let chosen = all.into_iter().find(|action| syntax.eat(action.as_str()));
            on_failure = chosen.ok_or_else(|| syntax.expected("REJECT, QUARANTINE or WARN"))?;
        }
        let is_named = on_failure == OnFailure::Quarantine && syntax.eat("INTO");
        let quarantine = is_named.then(|| syntax.name()).transpose()?;
        boxed(Self { replaces, if_not_exists, name, table, expect, dimension, on_failure, quarantine })
    }

    /// The check, and the table that it refers to.
    async fn bind(
        &self,
        session: &mut Session,
        object: &Object,
        schema: &Schema,
    ) -> Result<(Check, Option<Table>)> {
        let find = |schema: &Schema, names: &[Vec<String>]| {
            names.iter().map(|name| Column::named(schema, name)).collect::<Result<Vec<_>>>()
        };
        let (mut columns, mut parent) = (find(schema, &self.expect.columns)?, None);
        let mut functions = Vec::new();
        let expectation = match &self.expect.typed {
            Typed::Known(expectation) => expectation.clone(),
            Typed::Expression(text) => {
                let pieces;
                (columns, pieces) = formula::take_apart(text, schema, &object.name)?;
                functions = session.functions_for_check(text).await?;
                Expectation::Holds(pieces)
            }
            Typed::References { table, columns } => {
                // The check binds that table's deletes, and tells what it holds.
                let (name, object) = open(session, table, &[Action::Alter, Action::Read]).await?;
                let schema = parent.insert(session.table_of(&object).await?).metadata.schema();
                let key = schema.identifier_field_ids.iter().filter_map(|id| schema.sql_name_of(*id));
                let names =
                    columns.clone().map_or_else(|| key.map(|name| parse_name(&name)).collect(), Ok)?;
                if names.is_empty() {
                    return Err(Error::invalid(format!("{name} has no primary key"))
                        .with_hint(format!("name its columns, as in REFERENCES {name} (id)")));
                }
                Expectation::References { table: object.id.to_string(), columns: find(schema, &names)? }
            }
        };
        let dimension = self.dimension.unwrap_or(match expectation {
            Expectation::NotNull | Expectation::Volume(_) => "completeness",
            Expectation::Unique => "uniqueness",
            Expectation::Holds(_) if columns.len() > 1 => "consistency",
            Expectation::References { .. } => "consistency",
            Expectation::Fresh { .. } => "timeliness",
            Expectation::Holds(_) | Expectation::Values(_) | Expectation::Distribution(_) => "validity",
        });
        let check = Check {
            name: self.name.clone(),
            columns,
            expectation,
            rate: self.expect.rate,
            least_rows: self.expect.least_rows,
            dimension: dimension.to_owned(),
            on_failure: self.on_failure,
            zone: session.zone().to_owned(),
            created_ms: session.lake().ambient().now_ms(),
            functions,
        };
        Ok((check, parent))
    }

    /// Makes the table's quarantine table unless it has one, and returns its name.
    async fn ensure_quarantine(
        &self,
        session: &mut Session,
        name: &str,
        object: &Object,
        table: &Table,
    ) -> Result<String> {
        let mut usual = parse_name(name)?;
        usual.last_mut().into_iter().for_each(|last| last.push_str("_quarantine"));
        let wanted = self.quarantine.as_ref().map_or(usual, |given| session.name_in_full(given));
        if let Some(id) = quarantine_of(object)
            && let Some(existing) = session.object_by_id(id).await?
        {
            let existing = spell(&session.lake().full_name(&existing).await?);
            if self.quarantine.is_some() && !vatn_base::same_name(&existing, &spell(&wanted)) {
                return Err(Error::invalid(format!("all its checks divert rows to {existing}"))
                    .with_hint("leave out INTO, or rename that table"));
            }
            return Ok(existing);
        }
        let made = session.create_quarantine(&wanted, table).await.map_err(|e| match e.kind() {
            vatn_base::ErrorKind::AlreadyExists => e.with_hint("name a new table with QUARANTINE INTO"),
            _ => e,
        })?;
        session.mark_copy_of(&made, object.id);
        let id = made.id.to_string();
        amend(session, object.id, |table| {
            table.properties.insert(QUARANTINE.to_owned(), id);
            Ok(())
        })
        .await?;
        Ok(spell(&wanted))
    }

    async fn create(&self, session: &mut Session, name: &str, object: &Object) -> Result<String> {
        check_name(&self.name)?;
        if !object.properties.contains_key(&Check::key(&self.name))
            && Check::all_on(object)?.len() >= MOST_CHECKS
        {
            return Err(Error::limit(format!("a table has at most {MOST_CHECKS} checks")));
        }
        let table = session.table_of(object).await?;
        let (check, parent) = self.bind(session, object, table.metadata.schema()).await?;
        let parent = parent.as_ref().map(|parent| parent.metadata.schema().as_ref());
        follow::check_types(&mut Examiners::new(session.lake()), &check, table.metadata.schema(), parent)?;
        let mut said = format!("Created check {} on {name}", self.name);
        if self.on_failure == OnFailure::Quarantine {
            if !check.is_of_keys() && (!check.is_of_rows() || check.rate.is_some()) {
                return Err(Error::invalid("it judges rows together, so there is no row to quarantine")
                    .with_hint("write ON FAILURE REJECT or WARN"));
            }
            said += &format!(
                ", which diverts rows to {}",
                self.ensure_quarantine(session, name, object, &table).await?
            );
        }
        stage(session, object, &self.name, Some(&check)).await?;
        if table.metadata.current_snapshot_id.is_some() {
            said += &format!("; RUN CHECKS ON {name} tries it on the rows that are there");
        }
        Ok(said)
    }
}

impl Statement for Create {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            // What a check lets through tells about every column that it reads.
            let (name, object) = open(session, &self.table, &[Action::Alter, Action::Read]).await?;
            if !self.replaces && object.properties.contains_key(&Check::key(&self.name)) {
                let exists = format!("the check {} on {name} already exists", self.name);
                return match self.if_not_exists {
                    true => Ok(Outcome::done(format!("Nothing to do: {exists}"))),
                    false => {
                        Err(Error::already_exists(exists).with_hint("add OR REPLACE, or choose another name"))
                    }
                };
            }
            let created = self.create(session, &name, &object).await;
            created
                .map(Outcome::done)
                .map_err(|e| e.context(format!("cannot create the check {} on {name}", self.name)))
        })
    }
}

struct DropCheck {
    if_exists: bool,
    name: String,
    table: Vec<String>,
}

impl Statement for DropCheck {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (name, object) = open(session, &self.table, &[Action::Alter]).await?;
            if !object.properties.contains_key(&Check::key(&self.name)) {
                let missing = no_check(&self.name, &name, &Check::all_on(&object)?);
                let nothing = Outcome::done(format!("Nothing to do: {}", missing.message()));
                return if self.if_exists { Ok(nothing) } else { Err(missing) };
            }
            stage(session, &object, &self.name, None).await?;
            Ok(Outcome::done(format!("Dropped check {} on {name}", self.name)))
        })
    }
}
