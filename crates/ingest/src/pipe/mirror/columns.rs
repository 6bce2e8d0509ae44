//! A source table's key and columns: what the options make of them, and which of their changes can be followed.

use vatn_base::{Error, Result, quote_name, same_name};
use vatn_connect::{Column, SourceTable};
use vatn_engine::intake::Outline;
use vatn_table::{Field, Type};

use super::ledger::{Member, key_of};
use super::settings::{Mode, Settings};
use super::shaper::Shaper;
use super::source::Found;

pub(super) fn position(table: &SourceTable, name: &str) -> Option<usize> {
    let exact = table.columns.iter().position(|column| column.name == name);
    exact.or_else(|| table.columns.iter().position(|column| same_name(&column.name, name)))
}

pub(super) fn no_column(table: &SourceTable, name: &str) -> Error {
    Error::invalid(format!("{} has no column {}", table.name, quote_name(name)))
        .suggest(name, table.columns.iter().map(|column| &column.name))
}

/// Whether files with values of `old` can be read as `new`.
pub(super) fn widens(old: &Type, new: &Type) -> bool {
    let (olds, news) = (old.children(), new.children());
    let is_kept = |(old, new): (&Field, &Field)| old.name == new.name && widens(&old.ty, &new.ty);
    match olds.is_empty() {
        true => old.widens_to(new),
        false => {
            std::mem::discriminant(old) == std::mem::discriminant(new)
                && olds.len() == news.len()
                && olds.iter().zip(news).all(is_kept)
        }
    }
}

/// The member that a table would be, if it were copied as it is described.
pub(super) fn member(found: &Found, described: &SourceTable, mode: Mode) -> Result<Member> {
    let (mut table, rules) = (SourceTable { rows: None, ..described.clone() }, found.rules.within(described));
    let name = &found.name;
    if let Some(key) = found.tracked.as_ref().map(|tracked| &tracked.key).or(rules.key.as_ref()) {
        let place = |column: &String| position(described, column).ok_or_else(|| no_column(described, column));
        table.key = key.iter().map(place).collect::<Result<_>>()?;
    }
    let is_unfit =
        |column: &&Column| rules.omits(&column.name) || column.ty.is_floating() || !column.ty.is_primitive();
    match table.key.iter().map(|at| &described.columns[*at]).find(is_unfit) {
        Some(_) if mode == Mode::Snapshot => table.key.clear(),
        Some(column) if rules.omits(&column.name) => {
            return Err(Error::invalid(format!(
                "{} is part of the key of {name}, and cannot be omitted",
                column.name
            ))
            .with_hint(format!(
                "hash it instead: 'transform.{name}.{0}' = 'sha2(CAST({0} AS STRING), 256)'",
                column.name
            )));
        }
        Some(column) => {
            return Err(Error::unsupported(format!("a key of type {} is not supported", column.ty))
                .because(format!("{} is part of the key of {name}", column.name))
                .with_hint("give the table another key, or leave it out with the option exclude"));
        }
        None if table.key.is_empty() && mode == Mode::Incremental => {
            return Err(Error::invalid(format!(
                "{name} has no key, so a row that is read again would be doubled"
            ))
            .with_hint(format!("name the columns that identify a row with 'key.{name}' = '…'")));
        }
        None => {}
    }
    let (identity, version) =
        found.tracked.clone().map(|own| (own.identity, own.version)).unwrap_or_default();
    Ok(Member { table, rules, identity, version, after: None, stale: None })
}

/// How a table's columns differ from what they were.
#[derive(Debug, Default)]
pub(super) struct Difference {
    pub(super) added: Vec<String>,
    pub(super) dropped: Vec<String>,
    pub(super) has_other_types: bool,
    pub(super) has_other_key: bool,
}

impl Difference {
    pub(super) fn between(old: &SourceTable, new: &SourceTable) -> Self {
        let only_in = |one: &SourceTable, other: &SourceTable| {
            let lacks = |column: &&Column| other.columns.iter().all(|own| own.name != column.name);
            one.columns.iter().filter(lacks).map(|column| column.name.clone()).collect()
        };
        let has_other_types =
            pairs(old, new).any(|(old, new)| !widens(&old.ty, &new.ty) || !widens(&new.ty, &old.ty));
        Self {
            added: only_in(new, old),
            dropped: only_in(old, new),
            has_other_types,
            has_other_key: !is_key(old, &key_of(new)),
        }
    }

    pub(super) fn is_none(&self) -> bool {
        self.added.is_empty() && self.dropped.is_empty() && !self.has_other_types && !self.has_other_key
    }
}

pub(super) fn is_key(table: &SourceTable, columns: &[String]) -> bool {
    let own = key_of(table);
    own.len() == columns.len() && own.iter().all(|name| columns.contains(name))
}

fn pairs<'a>(old: &'a SourceTable, new: &'a SourceTable) -> impl Iterator<Item = (&'a Column, &'a Column)> {
    old.columns.iter().filter_map(|old| Some((old, new.columns.iter().find(|new| new.name == old.name)?)))
}

/// Queries and views of the lake's table depend on its types, so only the user may have them replaced.
pub(super) fn check_types(old: &Member, new: &SourceTable) -> Result<()> {
    let is_broken = |(was, is): &(&Column, &Column)| !old.rules.omits(&was.name) && !widens(&was.ty, &is.ty);
    let Some((was, is)) = pairs(&old.table, new).find(is_broken) else { return Ok(()) };
    Err(Error::invalid(format!(
        "the column {} of {} has changed from {} to {}",
        was.name, new.name, was.ty, is.ty
    ))
    .because("the lake's files cannot be read as the new type")
    .with_hint(format!(
        "ALTER PIPE … RESYNC TABLE {} copies it again, and readers keep the old rows meanwhile",
        new.name
    )))
}

/// A column that must not land may be back under another name.
pub(super) fn check_hidden(old: &SourceTable, new: &SourceTable, settings: &Settings) -> Result<()> {
    let (rules, Difference { added, dropped, .. }) =
        (settings.rules_for(&new.name)?, Difference::between(old, new));
    let gone = dropped.iter().find(|name| rules.hides(name) && position(new, name).is_none());
    let Some((gone, come)) = gone.zip(added.iter().find(|name| !rules.hides(name))) else { return Ok(()) };
    Err(Error::invalid(format!("the column {gone} of {} is gone, and {come} may be its new name", new.name))
        .because("its values must not reach the lake as they are")
        .with_hint(format!(
            "with ALTER PIPE … SET, omit or transform {come} too, or take {gone} out of the options"
        )))
}

fn may_show(column: &str, old: &Member, how: String) -> Error {
    let name = &old.table.name;
    Error::invalid(format!("the column {column} of {name} must not reach the lake as it is, and {how}"))
        .with_hint(format!(
            "omit or transform that too with ALTER PIPE … SET, or if all is well, run ALTER PIPE … RESYNC TABLE {name}"
        ))
}

/// A hidden column may have been renamed, and its name given to another. That shows as a change of its place.
pub(super) fn check_places(old: &Member, new: &SourceTable, settings: &Settings) -> Result<()> {
    let rules = settings.rules_for(&new.name)?;
    for (was, hidden) in old.table.columns.iter().enumerate().filter(|(_, own)| rules.hides(&own.name)) {
        let Some(is) = position(new, &hidden.name) else { continue };
        let has_crossed = |(at, other): &(usize, &Column)| match position(&old.table, &other.name) {
            _ if rules.hides(&other.name) => false,
            Some(then) => (then < was) != (*at < is),
            None => *at < is && is > was,
        };
        if let Some((_, other)) = new.columns.iter().enumerate().find(has_crossed) {
            return Err(may_show(&hidden.name, old, format!("{} may be its new name", other.name)));
        }
    }
    Ok(())
}

/// A new table may be an old one under another name, if that has been made anew meanwhile.
pub(super) fn check_successor(old: &Member, new: &Member) -> Result<()> {
    let shows = |column: &&Column| old.rules.hides(&column.name) && !new.rules.hides(&column.name);
    match new.table.columns.iter().find(shows) {
        Some(column) if old.stale.as_ref().is_some_and(|stale| !stale.is_asked) => {
            Err(may_show(&column.name, old, format!("{} may be that table's new name", new.table.name)))
        }
        _ => Ok(()),
    }
}

/// The lake's table for these sources: the columns of all, each in its widest type.
pub(super) fn outline(shapers: &[&Shaper]) -> Result<Outline> {
    let Some(first) = shapers.first() else { return Ok(Outline::default()) };
    let mut outline = Outline { key: first.key.clone(), ..Outline::default() };
    for shaper in shapers {
        let apart = |what: String| {
            Error::invalid(format!(
                "{} cannot be merged with the other shards of its table",
                shaper.table.name
            ))
            .because(what)
            .with_hint("make the shards alike or omit the column, and then run ALTER PIPE … RESYNC")
        };
        let is_shared = |name: &String| outline.key.iter().any(|own| same_name(own, name));
        if shaper.key.len() != outline.key.len() || !shaper.key.iter().all(is_shared) {
            return Err(apart(format!("{} has another key", first.table.name)));
        }
        for field in shaper.fields() {
            match Field::position(&outline.columns, &field.name).map(|at| &mut outline.columns[at]) {
                None => outline.columns.push(field.clone()),
                Some(own) if widens(&field.ty, &own.ty) => {}
                Some(own) if widens(&own.ty, &field.ty) => own.ty = field.ty.clone(),
                Some(own) => {
                    return Err(apart(format!(
                        "its column {} is {}, and theirs is {}",
                        own.name, field.ty, own.ty
                    )));
                }
            }
        }
    }
    outline
        .properties
        .extend(first.table.comment.clone().map(|text| (vatn_table::properties::COMMENT.to_owned(), text)));
    Ok(outline)
}
