//! The lake's tables that a mirror fills: what has become of them, and which it may take.

use std::collections::HashMap;

use vatn_base::{Error, Result, quote_name, same_name};
use vatn_catalog::{CommitNumber, Family, Object, ObjectId};
use vatn_engine::extend::{Action, Break, spell};
use vatn_engine::intake::{Destination, Draft, Drafting};
use vatn_engine::{Lake, Session};
use vatn_table::Predicate;

use super::ledger::{Bindings, COPIED, Member, TABLES, decode};
use super::settings::{self, Settings};
use super::shaper::Shaper;
use crate::pipe::Pipe;
use crate::pipe::definition::{Mishap, binding_of};

/// The property that names a table's source, by which a later pipe knows that it may replace the rows.
const MIRROR_OF: &str = "mirror.source";
/// With more tables than this, one listing is cheaper than a look-up of each.
const FEW_TABLES: usize = 8;

/// A table that has been filled.
#[derive(Debug, Clone)]
pub(in crate::pipe) struct Bound {
    pub(super) target: String,
    id: ObjectId,
    /// As it is called now, or was when it was dropped.
    pub(super) name: Vec<String>,
    pub(super) mishap: Option<Mishap>,
}

/// Finds the pipe's tables as they are at the latest commit.
pub(in crate::pipe) async fn bind(lake: &Lake, pipe: &mut Pipe) -> Result<()> {
    let catalog = lake.create_catalog().await?;
    let Some(stored) = catalog.position(pipe.object.id, TABLES).await? else { return Ok(()) };
    let bindings: Bindings = decode(&stored.value)?;
    let mut listed = HashMap::new();
    if bindings.len() > FEW_TABLES {
        listed.extend(
            catalog
                .of_family(CommitNumber::LATEST, Family::Relation)
                .await?
                .into_iter()
                .map(|one| (one.id, one)),
        );
    }
    let mut namespaces: HashMap<ObjectId, Vec<String>> = HashMap::new();
    for (target, binding) in bindings {
        let id = binding.split(' ').next().and_then(|id| id.parse().ok()).map(ObjectId);
        let id = id.ok_or_else(|| Error::corrupt(format!("the {} has a damaged position", pipe.title())))?;
        let table = match listed.remove(&id) {
            Some(table) => Some(table),
            None => catalog.object(CommitNumber::LATEST, id).await?,
        };
        let (mishap, named) = match table {
            None => (Some(Mishap::Dropped), catalog.last_state(id).await?),
            Some(table) if binding_of(&table) == binding => (None, Some(table)),
            Some(table) => {
                (Some(Mishap::Broken(Break::last_of(&table).unwrap_or(Break::Replaced))), Some(table))
            }
        };
        let mut name = default_name(pipe, &target);
        if let Some(table) = named {
            name = match namespaces.get(&table.parent) {
                Some(namespace) => [namespace.as_slice(), std::slice::from_ref(&table.name)].concat(),
                None => lake.full_name(&table).await?,
            };
            namespaces.entry(table.parent).or_insert_with(|| name[..name.len().saturating_sub(1)].to_vec());
        }
        pipe.tables.push(Bound { target, id, name, mishap });
    }
    let copied = catalog.position(pipe.object.id, COPIED).await?;
    pipe.is_finished = copied.is_some_and(|copied| copied.value == settings::contents(&pipe.own_options));
    pipe.mishap = pipe.tables.iter().find_map(|table| table.mishap).filter(|_| !pipe.is_finished);
    Ok(())
}

/// Why a mirror with a mishap is paused.
pub(in crate::pipe) fn pause(pipe: &Pipe, what: &str) -> Error {
    let table = pipe.tables.iter().find(|table| table.mishap.is_some()).map(|table| spell(&table.name));
    let (table, name) = (table.unwrap_or_default(), quote_name(&pipe.object.name));
    Error::invalid(format!("the table {table} has been {what}")).with_hint(format!(
        "run ALTER PIPE {name} RESYNC TABLE {table} to copy it again, or KEEP POSITION to go on from here"
    ))
}

fn default_name(pipe: &Pipe, target: &str) -> Vec<String> {
    [pipe.destination.table.as_slice(), &[target.to_owned()]].concat()
}

/// A pipe follows its tables through renames.
pub(super) fn name_of(pipe: &Pipe, bindings: &Bindings, target: &str) -> Vec<String> {
    let is_it = |own: &&Bound| {
        own.target == target && bindings.get(target).is_some_and(|id| id.starts_with(&own.id.to_string()))
    };
    pipe.tables.iter().find(is_it).map_or_else(|| default_name(pipe, target), |own| own.name.clone())
}

/// The table of that name. The commit conflicts unless it is the one that the pipe is bound to, unbroken.
pub(super) async fn hold(
    session: &mut Session,
    name: &[String],
    binding: Option<&String>,
) -> Result<Option<Object>> {
    let table = session.find_table(name, Action::Insert).await?;
    if binding.is_some_and(|binding| table.as_ref().map(binding_of).as_ref() != Some(binding)) {
        return Err(Error::conflict("one of the pipe's tables has changed"));
    }
    table.iter().for_each(|table| session.rely_on(table));
    Ok(table)
}

/// A copy replaces all of a table's rows, which must not be somebody's own.
async fn check_free(
    session: &mut Session,
    pipe: &Pipe,
    table: &Object,
    name: &[String],
    source: &str,
) -> Result<()> {
    let (lake, name) = (session.lake().clone(), spell(name));
    for other in session.objects_of(Family::Pipe).await? {
        if same_name(&other.name, &pipe.object.name) {
            continue;
        }
        let Ok(other) = Pipe::load(&lake, other).await else { continue };
        let fills = other.table.as_ref().is_some_and(|own| own.id == table.id) && !other.publishes();
        if fills || other.tables.iter().any(|own| own.id == table.id) && !other.is_finished {
            return Err(Error::invalid(format!("another pipe fills the table {name}"))
                .with_hint("drop that pipe, or give the table another name with the option rename"));
        }
    }
    let table = session.table_of(table).await?;
    let is_mirror = table.metadata.properties.get(MIRROR_OF).is_some_and(|own| same_name(own, source));
    if is_mirror || table.plan(table.metadata.current_snapshot_id, &Predicate::Always).await?.tasks.is_empty()
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the table {name} has rows of its own, which a copy of {source} would replace"
    ))
    .with_hint("drop or truncate it, or choose another name with the option rename"))
}

/// Stages the table that holds `members`, which share a target, as it will be once they are copied.
pub(super) async fn stage(
    session: &mut Session,
    (pipe, settings, bindings): (&Pipe, &Settings, &Bindings),
    members: &[&Member],
    earlier: Option<&Draft>,
) -> Result<(Drafting, Destination)> {
    let first = members.first().ok_or_else(|| Error::internal("a table has no source"))?;
    let (target, catalog) = (&first.rules.target, quote_name(&settings.catalog));
    let source = match first.rules.is_merged {
        true => format!("the shards of {} in {catalog}", quote_name(target)),
        false => format!("{catalog}.{}", first.table.name),
    };
    let (name, binding) = (name_of(pipe, bindings, target), bindings.get(target));
    if let Some(table) = hold(session, &name, binding).await?.filter(|_| binding.is_none()) {
        check_free(session, pipe, &table, &name, &source).await?;
    }
    let mut shapers = Vec::new();
    for member in members {
        shapers.push(Shaper::new(session, member).await?);
    }
    let mut outline = super::columns::outline(&shapers.iter().collect::<Vec<_>>())?;
    outline.properties.insert(MIRROR_OF.to_owned(), source);
    let destination = settings.destination(name, &first.table.name)?;
    let drafting = Drafting::stage(session, &destination, &outline, earlier).await;
    Ok((
        drafting.map_err(|e| e.context(format!("cannot make a table for {}", first.table.name)))?,
        destination,
    ))
}
