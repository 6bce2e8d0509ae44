//! What policies ask of every commit, whichever door it comes through.

use std::collections::{BTreeMap, BTreeSet};

use vatn_base::{Error, Result};
use vatn_catalog::{CommitNumber, Edit, Kind, ObjectId};
use vatn_engine::extend::{CommitGuard, Formula, Landing, LandingTable, Running};
use vatn_table::FieldId;

use super::Protection;
use crate::directory::Directory;
use crate::mask::Mask;

/// The tables from which a write has inherited levels, each with the version of its protection.
pub(super) struct Consulted(Vec<(ObjectId, Option<CommitNumber>)>);

fn version(directory: &Directory, table: ObjectId) -> Option<CommitNumber> {
    // One that the transaction itself has made has no version yet.
    Some(directory.protections.get(&table)?.record.as_ref()?.version)
        .filter(|made| *made != CommitNumber::START)
}

impl Consulted {
    pub(super) fn of(directory: &Directory, tables: BTreeSet<ObjectId>) -> Self {
        Self(tables.into_iter().map(|table| (table, version(directory, table))).collect())
    }
}

/// The top-level columns that a table has before the commit, and not after it.
fn dropped(table: &LandingTable) -> Vec<(FieldId, &str)> {
    let before = table.before.iter().flat_map(|before| &before.metadata.schema().fields);
    let gone =
        before.filter(|field| table.after.metadata.schema().fields.iter().all(|kept| kept.id != field.id));
    gone.map(|field| (field.id, field.name.as_str())).collect()
}

/// Whether a formula of the table `own` reads a column of `table`.
fn reads(formula: &Formula, own: ObjectId, table: ObjectId, column: FieldId) -> bool {
    let looked_up = formula.tables.iter().filter(|lookup| lookup.id == table.to_string());
    let mut lists = looked_up.map(|lookup| &lookup.columns).chain((own == table).then_some(&formula.columns));
    lists.any(|columns| columns.values().any(|id| *id == column))
}

fn check_drops(table: &LandingTable, protections: &BTreeMap<ObjectId, Protection>) -> Result<()> {
    let (id, gone) = (table.object.id, dropped(table));
    for ((column, name), (own, protection)) in
        gone.iter().flat_map(|one| protections.iter().map(move |p| (one, p)))
    {
        let elsewhere = if *own == id { "" } else { " of another table" };
        let refusal = |user: String, hint: &str| {
            Err(Error::invalid(format!(
                "cannot drop the column {name} of {}: {user}{elsewhere} uses it",
                table.object.name
            ))
            .with_hint(hint))
        };
        if let Some(policy) =
            protection.policies.iter().find(|policy| reads(&policy.condition, *own, id, *column))
        {
            return refusal(format!("the row policy {}", policy.name), "drop or replace the policy first");
        }
        for (masked, label) in &protection.labels {
            // The mask of a column that is gone is needed only in snapshots that have both.
            let stays = *own != id || table.after.metadata.schema().field(*masked).is_some();
            if stays && matches!(label.mask(), Some(Mask::Expression(mask)) if reads(mask, *own, id, *column))
            {
                return refusal(format!("the mask of {}", label.name), "give that column another mask first");
            }
        }
    }
    Ok(())
}

pub(super) struct Protected;

impl CommitGuard for Protected {
    fn inspect<'a>(&'a self, landing: &'a mut Landing) -> Running<'a, ()> {
        Box::pin(async move {
            let (consulted, drops) =
                (landing.notes::<Consulted>(), landing.tables.iter().any(|table| !dropped(table).is_empty()));
            if consulted.is_empty() && !drops {
                return Ok(());
            }
            let directory = crate::authority::latest(&landing.lake).await?;
            if directory.admin().version != CommitNumber::START {
                landing.expect(directory.admin());
            }
            if consulted
                .iter()
                .flat_map(|note| &note.0)
                .any(|(table, seen)| version(&directory, *table) != *seen)
            {
                return Err(Error::conflict("the protection of a table that it read has changed"));
            }
            if !drops {
                return Ok(());
            }
            let mut protections = BTreeMap::from_iter(directory.protections.clone());
            for edit in &landing.edits {
                match edit {
                    Edit::Create(record) | Edit::Update(record) if record.kind == Kind::Protection => {
                        protections.extend(Protection::of_record(record));
                    }
                    Edit::Drop(gone) => {
                        protections.retain(|table, _| *table != gone.id && table.to_string() != gone.name)
                    }
                    _ => {}
                }
            }
            // A dropped table's protection waits for RESTORE, and must not hold on to others' columns meanwhile.
            if let Some(catalog) = landing.lake.catalog().await? {
                for (table, protection) in protections.clone() {
                    let is_landing = landing.tables.iter().any(|landed| landed.object.id == table);
                    if !is_landing
                        && (!looks_up(&protection)
                            || catalog.object(CommitNumber::LATEST, table).await?.is_none())
                    {
                        protections.remove(&table);
                    }
                }
            }
            landing.tables.iter().try_for_each(|table| check_drops(table, &protections))
        })
    }
}

fn looks_up(protection: &Protection) -> bool {
    let is_lookup = |mask: &Mask| matches!(mask, Mask::Expression(formula) if !formula.tables.is_empty());
    protection.policies.iter().any(|policy| !policy.condition.tables.is_empty())
        || protection.labels.values().any(|label| label.mask().is_some_and(is_lookup))
}
