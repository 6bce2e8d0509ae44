//! Keeping checks true to their tables' columns: they follow a new name or a replaced column, and a change that
//! would break one is refused, by whatever door it comes.

use std::collections::HashSet;

use arrow::array::{RecordBatch, new_null_array};
use vatn_base::{Error, Result};
use vatn_catalog::{CommitNumber, Edit, Object, ObjectId};
use vatn_engine::extend::{Landing, LandingTable, spell};
use vatn_table::{Field, Schema, Table};

use super::check::{Check, Column, Expectation, referrers};
use super::meter::{Examiners, Meter};
use super::timely::time_type;

fn check_pairs(own: (&[Column], &Schema), referred: (&[Column], &Schema)) -> Result<()> {
    if own.0.len() != referred.0.len() {
        let own = vatn_engine::counted(own.0.len() as u64, "column");
        return Err(Error::invalid(format!("it has {own}, and refers to {}", referred.0.len())));
    }
    for (column, other) in own.0.iter().zip(referred.0) {
        let (ours, theirs) = (&column.field(own.1)?.ty, &other.field(referred.1)?.ty);
        if !ours.widens_to(theirs) && !theirs.widens_to(ours) {
            return Err(Error::invalid(format!(
                "{column} is of type {ours}, and refers to {other} of type {theirs}"
            )));
        }
    }
    Ok(())
}

/// `parent` is the schema of the table that it refers to.
pub(super) fn check_types(
    examiners: &mut Examiners,
    check: &Check,
    schema: &Schema,
    parent: Option<&Schema>,
) -> Result<()> {
    for column in &check.columns {
        let ty = &column.field(schema)?.ty;
        if check.is_timely() {
            time_type(column, schema)?;
        } else if !ty.is_primitive()
            && !matches!(check.expectation, Expectation::Holds(_) | Expectation::NotNull)
        {
            return Err(Error::invalid(format!(
                "the column {column} is of type {ty}, which it cannot compare"
            )));
        }
    }
    if let Some(((_, columns), parent)) = check.referred().zip(parent) {
        check_pairs((&check.columns, schema), (columns, parent))?;
    }
    let meter = Meter::new(&*examiners.of(check)?, check, schema)?;
    let is_named = |at: usize| check.columns.iter().any(|column| column.name[0] == schema.fields[at].name);
    if let Some(unnamed) = meter.reads().find(|at| !is_named(*at)) {
        return Err(Error::invalid(format!(
            "it reads the column {} without naming it",
            schema.fields[unnamed].name
        ))
        .with_hint("write each column's bare name, and give lambdas' parameters other names"));
    }
    let null =
        |field: &Field| Ok((field.name.clone(), new_null_array(&field.ty.query_type(&check.zone)?, 1)));
    let nulls = RecordBatch::try_from_iter(schema.fields.iter().map(null).collect::<Result<Vec<_>>>()?);
    meter.try_out(&nulls.map_err(|e| Error::internal("cannot make a row of NULLs").because(e))?)
}

/// A table as it will be if the commit lands. Unless the commit names it, the caller must expect that version.
pub(super) async fn object_after(landing: &Landing, id: ObjectId) -> Result<Option<Object>> {
    for edit in &landing.edits {
        match edit {
            Edit::Drop(object) if object.id == id => return Ok(None),
            Edit::Create(object) | Edit::Update(object) | Edit::Expect(object) if object.id == id => {
                return Ok(Some(object.clone()));
            }
            _ => {}
        }
    }
    landing.lake.create_catalog().await?.object(CommitNumber::LATEST, id).await
}

pub(super) async fn table_after(landing: &Landing, object: &Object) -> Result<Table> {
    match landing.tables.iter().find(|table| table.object.id == object.id) {
        Some(table) => Ok(table.after.clone()),
        None => landing.lake.load_table(object).await,
    }
}

/// Makes the commit store a check anew.
fn amend(landing: &mut Landing, table: &Object, check: &Check) -> Result<()> {
    landing.expect(table);
    for edit in &mut landing.edits {
        if matches!(edit, Edit::Expect(object) if object.id == table.id) {
            *edit = Edit::Update(table.clone());
        }
        if let Edit::Create(object) | Edit::Update(object) = edit
            && object.id == table.id
        {
            check.store(object)?;
        }
    }
    landing
        .tables
        .iter_mut()
        .filter(|own| own.object.id == table.id)
        .try_for_each(|own| check.store(&mut own.object))
}

async fn would_break(landing: &Landing, table: &Object, check: &Check, cause: Error) -> Error {
    let name = spell(&landing.lake.full_name(table).await.unwrap_or_else(|_| vec![table.name.clone()]));
    Error::invalid(format!("the change would break the check {} on {name}", check.name))
        .because(cause.message())
        .with_hint(format!("first run DROP CHECK {} ON {name}", vatn_base::quote_name(&check.name)))
}

/// The checks that refer to a table, each with its own table.
pub(super) async fn referring(landing: &Landing, parent: &Object) -> Result<Vec<(Object, Check)>> {
    let mut found = Vec::new();
    for id in referrers(parent) {
        let Some(child) = object_after(landing, id).await? else { continue };
        let mut checks = Check::all_on(&child)?;
        checks.retain(|check| check.referred().is_some_and(|(id, _)| id == parent.id));
        found.extend(checks.into_iter().map(|check| (child.clone(), check)));
    }
    Ok(found)
}

/// Brings one check up with its table and the one that it refers to. Tells whether it now reads other columns.
async fn renew(
    landing: &mut Landing,
    examiners: &mut Examiners,
    object: &Object,
    stored: &Check,
) -> Result<bool> {
    let is_swapped = |landing: &Landing, id: ObjectId| {
        let swaps = |table: &LandingTable| {
            let is_other = |before: &Table| before.metadata.table_uuid != table.after.metadata.table_uuid;
            table.object.id == id && table.before.as_ref().is_some_and(is_other)
        };
        landing.tables.iter().any(swaps)
    };
    let (table, mut check, mut parent) = (table_after(landing, object).await?, stored.clone(), None);
    if let Some((id, _)) = stored.referred()
        && let Some(referred) = object_after(landing, id).await?
    {
        landing.expect(&referred);
        parent = Some((table_after(landing, &referred).await?, is_swapped(landing, id)));
    }
    let by_name = is_swapped(landing, object.id);
    let mut followed = || {
        let mut is_other = check.follow(table.metadata.schema(), by_name)?;
        if let (Expectation::References { columns, .. }, Some((parent, by_name))) =
            (&mut check.expectation, &parent)
        {
            for column in columns {
                is_other |= column.follow(parent.metadata.schema(), *by_name)?;
            }
        }
        let parent = parent.as_ref().map(|(parent, _)| parent.metadata.schema().as_ref());
        check_types(examiners, &check, table.metadata.schema(), parent).map(|()| is_other)
    };
    let is_other = match followed() {
        Ok(is_other) => is_other,
        Err(cause) => return Err(would_break(landing, object, stored, cause).await),
    };
    landing.expect(object);
    if check != *stored {
        amend(landing, object, &check)?;
    }
    Ok(is_other)
}

/// Returns the checks, by table and name, that now read other columns, and so must see every row.
pub(super) async fn protect(
    landing: &mut Landing,
    examiners: &mut Examiners,
) -> Result<HashSet<(ObjectId, String)>> {
    for edit in &landing.edits {
        if let Edit::Drop(parent) = edit
            && let Some((child, check)) = referring(landing, parent).await?.pop()
        {
            let cause =
                Error::invalid(format!("it refers to the table {}, which would be gone", parent.name));
            return Err(would_break(landing, &child, &check, cause).await);
        }
    }
    let mut rebound = HashSet::new();
    for at in 0..landing.tables.len() {
        let LandingTable { object, before, after, .. } = landing.tables[at].clone();
        let is_same = before.is_some_and(|before| {
            let (then, now) = (&before.metadata, &after.metadata);
            then.table_uuid == now.table_uuid && then.schema().fields == now.schema().fields
        });
        if is_same {
            continue;
        }
        let own = Check::all_on(&object)?.into_iter().map(|check| (object.clone(), check));
        let others =
            referring(landing, &object).await?.into_iter().filter(|(child, _)| child.id != object.id);
        for (table, check) in own.chain(others).collect::<Vec<_>>() {
            if renew(landing, examiners, &table, &check).await? {
                rebound.insert((table.id, check.name));
            }
        }
    }
    Ok(rebound)
}
