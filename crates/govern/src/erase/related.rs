//! Where else the rows may be: derived tables, quarantines and rejects.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use vatn_base::{Error, Result, fold};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_engine::Session;
use vatn_engine::erase::{Eraser, Reading, Selector};
use vatn_engine::extend::{Action, Resource, spell};
use vatn_table::{Field, FieldId};

use super::Erase;
use super::beyond::dropped;
use super::report::Report;
use super::values::Values;
use crate::policy::Derivation;

/// The most ways in which one table's columns are tried as a key of several.
const MOST_WAYS: usize = 64;
/// A table with these columns holds rejects. The first two say which table a row was meant for.
const REJECT_COLUMNS: [&str; 7] = ["target_id", "target", "raw", "reason", "source", "context", "load"];
const NOT_OWNED: &str = "only its owner or an administrator can erase from it";

type Column = (ObjectId, FieldId);

/// A table to erase from.
pub(super) struct Holder {
    pub(super) table: Object,
    pub(super) name: String,
    /// A name that leads to it whichever catalog is current.
    pub(super) path: Vec<String>,
    pub(super) kind: &'static str,
    pub(super) selectors: Vec<Selector>,
}

impl Holder {
    pub(super) async fn new(
        session: &mut Session,
        table: Object,
        kind: &'static str,
        selectors: Vec<Selector>,
    ) -> Result<Self> {
        let path = session.lake().full_name(&table).await?;
        let is_seen = session.may(Action::Describe, Resource::Object(&table)).await?;
        let name = if is_seen { spell(&path) } else { "(a table that you may not see)".to_owned() };
        Ok(Self { table, name, path: [vec!["lake".to_owned()], path].concat(), kind, selectors })
    }

    /// Joins the others if the session owns it, and else is reported.
    async fn join(self, session: &mut Session, holders: &mut Vec<Self>, report: &mut Report) -> Result<()> {
        if session.may(Action::Own, Resource::Object(&self.table)).await? {
            session.open_object(Family::Relation, &self.path, Action::Own).await?;
            holders.push(self);
        } else {
            report.unreached(&self.name, self.kind, NOT_OWNED);
        }
        Ok(())
    }
}

pub(super) async fn tables(session: &mut Session) -> Result<HashMap<ObjectId, Object>> {
    let relations = session.objects_of(Family::Relation).await?.into_iter();
    Ok(relations
        .filter(|object| object.kind == Kind::Table && object.pointer.is_some())
        .map(|table| (table.id, table))
        .collect())
}

/// The columns that hold a column's values unchanged.
fn copies(start: Column, derivations: &[Derivation]) -> BTreeSet<Column> {
    let (mut reached, mut left) = (BTreeSet::new(), vec![start]);
    while let Some(column) = left.pop() {
        let next = derivations.iter().filter(|one| one.is_copy && one.source == column);
        left.extend(next.map(|one| one.target).filter(|target| reached.insert(*target)));
    }
    reached
}

/// Whether lineage knows of no value in a column but those of `roots`. In any other, the same value may be another
/// row's key, and a row's key may have become another value.
async fn holds_only(session: &mut Session, column: Column, roots: &BTreeSet<Column>) -> Result<bool> {
    let (mut reached, mut left) = (BTreeSet::from([column]), vec![column]);
    while let Some(column) = left.pop() {
        let mut sources = crate::lineage::copied_from(session, column).await?;
        sources.remove(&Some(column));
        if sources.is_empty() || sources.contains(&None) {
            return Ok(false);
        }
        let others = sources.into_iter().flatten().filter(|source| !roots.contains(source));
        left.extend(others.filter(|source| reached.insert(*source)));
    }
    Ok(true)
}

/// Each way in which a table has copies of all these columns.
fn ways(table: ObjectId, columns: &[(String, BTreeSet<Column>)]) -> Vec<Vec<(String, FieldId)>> {
    let mut ways = Vec::from_iter((!columns.is_empty()).then(Vec::new));
    for (name, copies) in columns {
        let own = || copies.iter().filter(|copy| copy.0 == table).map(|copy| (name.clone(), copy.1));
        let longer = ways.iter().flat_map(|way| own().map(move |next| [way.clone(), vec![next]].concat()));
        ways = longer.take(MOST_WAYS).collect();
    }
    ways
}

/// Adds the tables that carry the key of the first holder, and reports the other ones that are made from it.
pub(super) async fn derived(
    session: &mut Session,
    erase: &Erase,
    reading: &Reading,
    holders: &mut Vec<Holder>,
    report: &mut Report,
) -> Result<()> {
    let (source, path) = (holders[0].table.clone(), holders[0].path.clone());
    let (metadata, mut derivations) = (session.table_of(&source).await?.metadata, Vec::new());
    let fields: BTreeMap<_, _> =
        metadata.schemas.iter().flat_map(|schema| &schema.fields).map(|field| (field.id, field)).collect();
    for id in fields.keys() {
        derivations.extend(crate::lineage::derivations_from(session, (source.id, *id)).await?);
    }
    let schema = metadata.schema();
    let top =
        |id: &FieldId| schema.fields.iter().find(|field| field.id == *id).map(|own| (own.name.clone(), *id));
    let key: Vec<_> = schema.identifier_field_ids.iter().map(top).collect::<Option<_>>().unwrap_or_default();
    let (mut with_copies, mut mixed) = (Vec::new(), BTreeSet::new());
    for (name, id) in reading.columns.iter().chain(&key) {
        // A table that has been replaced has had other columns of the same names.
        let same = fields.values().filter(|field| field.id == *id || vatn_base::same_name(&field.name, name));
        let roots: BTreeSet<Column> = same.map(|field| (source.id, field.id)).collect();
        let mut pure = BTreeSet::new();
        for copy in BTreeSet::from_iter(roots.iter().flat_map(|root| copies(*root, &derivations))) {
            match holds_only(session, copy, &roots).await? {
                true => pure.insert(copy),
                false => mixed.insert(copy.0),
            };
        }
        with_copies.push((name.clone(), pure));
    }
    let (read, key) = with_copies.split_at(reading.columns.len());
    let by_key = erase.condition.by_key(&path, &Vec::from_iter(key.iter().map(|(name, _)| name.clone())))?;

    let tables = tables(session).await?;
    for id in BTreeSet::from_iter(derivations.iter().map(|one| one.target.0).filter(|id| *id != source.id)) {
        // Its own quarantine goes with it in any case.
        let Some(table) = tables.get(&id).filter(|_| crate::quality::quarantine_of(&source) != Some(id))
        else {
            continue;
        };
        let mut selectors = Vec::new();
        for (condition, columns) in [(&erase.condition, read), (&by_key, key)] {
            let selector =
                |columns| Selector::Where { condition: condition.clone(), columns, spares_nulls: true };
            selectors.extend(ways(id, columns).into_iter().map(selector));
        }
        let holder = Holder::new(session, table.clone(), "derived table", selectors).await?;
        if holder.selectors.is_empty() {
            let why = match mixed.contains(&id) {
                true => {
                    "its copy of the key also takes other values, so the key may not find the same rows there"
                }
                false => "lineage shows no unchanged copy of the condition's columns, or of the primary key",
            };
            report.unreached(
                &holder.name,
                holder.kind,
                &format!("{why}: erase from it by a condition of its own"),
            );
        } else if !erase.goes_downstream {
            report.unreached(&holder.name, holder.kind, "it carries the key: add WITH DOWNSTREAM");
        } else {
            holder.join(session, holders, report).await?;
        }
    }
    Ok(())
}

/// Picks the rejects that were meant for one of the tables, and have a key in them.
fn reject_selector(values: &Arc<Values>, holders: &[Holder]) -> Selector {
    let targets =
        holders.iter().flat_map(|holder| [holder.table.id.to_string(), fold(&spell(&holder.path[1..]))]);
    let (values, targets) = (values.clone(), BTreeSet::from_iter(targets));
    let test = move |rows: &RecordBatch| {
        let bytes = |column| arrow::compute::cast(column, &DataType::Binary);
        let columns =
            rows.columns()[2..].iter().map(|column| bytes(column.as_ref())).collect::<Result<Vec<_>, _>>();
        let columns =
            columns.map_err(|e| Error::invalid("it is not as a rejects table has it").because(e))?;
        let value = |column: usize, row| {
            columns[column].is_valid(row).then(|| columns[column].as_binary::<i32>().value(row))
        };
        let passes = |row| {
            let is_meant = (0..2)
                .filter_map(|column| value(column, row))
                .any(|target| targets.contains(&fold(&String::from_utf8_lossy(target))));
            // Only in the record and the reason is a small number likely to be a key.
            let elsewhere = || (4..columns.len()).filter_map(|column| value(column, row));
            is_meant
                && (values.has_key((2..4).filter_map(|column| value(column, row)))
                    || elsewhere().any(|text| {
                        values.has_distinctive(&String::from_utf8_lossy(text)) && values.has_key([text])
                    }))
        };
        Ok((0..rows.num_rows()).map(passes).collect())
    };
    Selector::Tested(REJECT_COLUMNS.map(str::to_owned).into(), Arc::new(test))
}

/// Adds the holders' quarantine tables and rejects tables.
pub(super) async fn beside(
    session: &mut Session,
    values: &Arc<Values>,
    holders: &mut Vec<Holder>,
    report: &mut Report,
) -> Result<()> {
    let (tables, rejects) = (tables(session).await?, reject_selector(values, holders));
    let usual: BTreeSet<_> = holders
        .iter()
        .map(|holder| (holder.table.parent, fold(&format!("{}_rejects", holder.table.name))))
        .collect();
    let quarantines = holders
        .iter()
        .filter_map(|holder| Some((crate::quality::quarantine_of(&holder.table)?, holder.selectors.clone())));
    for (id, mut selectors) in Vec::from_iter(quarantines) {
        let Some(table) = tables.get(&id) else {
            dropped(session, id, report).await?;
            continue;
        };
        // It has its table's field ids, but for columns that have been added since it last took rows.
        let metadata = session.table_of(table).await?.metadata;
        let has_all =
            |columns: &[(String, FieldId)]| columns.iter().all(|(_, id)| metadata.any_field(*id).is_some());
        selectors.retain(|selector| matches!(selector, Selector::Where { columns, .. } if has_all(columns)));
        let holder = Holder::new(session, table.clone(), "quarantine", selectors).await?;
        match holders.iter_mut().find(|known| known.table.id == id) {
            Some(known) => known.selectors.extend(holder.selectors),
            None if holder.selectors.is_empty() => {
                report.unreached(&holder.name, holder.kind, "it lacks the condition's columns")
            }
            None => holder.join(session, holders, report).await?,
        }
    }

    let mut others: Vec<_> = tables
        .into_values()
        .filter(|table| holders.iter().all(|holder| holder.table.id != table.id))
        .collect();
    others.sort_by_key(|table| table.name.clone());
    for table in others {
        // One that cannot be read must not stop the erasure.
        let Ok(loaded) = session.table_of(&table).await else { continue };
        if REJECT_COLUMNS.iter().any(|name| Field::position(&loaded.metadata.schema().fields, name).is_none())
        {
            continue;
        }
        let is_usual = usual.contains(&(table.parent, fold(&table.name)));
        let (holder, mut found) =
            (Holder::new(session, table, "rejects", vec![rejects.clone()]).await?, false);
        let mut note = |rows: &RecordBatch| {
            found |= rows.num_rows() > 0;
            Ok(())
        };
        if !is_usual {
            let looked = Eraser::new(&holder.table, &holder.name, holder.selectors.clone())
                .preview(session, &mut note)
                .await;
            if looked.is_err() {
                report.unsearched(&holder.name, holder.kind, "it cannot be read");
            }
        }
        if is_usual || found {
            holder.join(session, holders, report).await?;
        }
    }
    Ok(())
}
