//! The columns that hold what a column holds, for levels and erasure.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use vatn_base::Result;
use vatn_catalog::{Dataset, Family, Link, ObjectId};
use vatn_engine::Session;
use vatn_table::FieldId;

use super::edge::{Column, Edge, Kind};
use super::ledger::Ledger;
use super::record::Traced;
use crate::policy::Derivation;

/// Every edge by which a column's values reach a column of a table, directly or not, nearest first. It takes no
/// heed of what the principal may see, and bridges tables that have been dropped. Values that were read through a
/// mask are not the column's.
///
/// The transaction's commit conflicts if another adds to them first.
pub(crate) async fn derivations_from(
    session: &mut Session,
    start: (ObjectId, FieldId),
) -> Result<Vec<Derivation>> {
    let (lake, read_at) = (session.lake().clone(), session.read_commit().await?);
    let (catalog, staged) = (lake.create_catalog().await?, session.staged_notes::<Traced>());
    let alive = session.objects_of(Family::Relation).await?;
    let alive: HashMap<_, _> = alive.iter().map(|object| (object.id, object)).collect();
    let mut above = Vec::new();
    if let Some(table) = alive.get(&start.0) {
        for schema in &session.table_of(table).await?.metadata.schemas {
            above.extend(Column::Field(start.1.0).ancestors(Some(schema)));
        }
    }
    let (mut ledger, mut loaded) = (Ledger::default(), BTreeSet::new());
    let (mut derivations, mut places) = (Vec::<Derivation>::new(), BTreeMap::new());
    // Each goes from the last column of a living table to the column that has been reached.
    let first = Derivation { source: start, target: start, is_copy: true };
    let (mut left, mut reached) = (VecDeque::from([first]), BTreeSet::from([first]));
    while let Some(Derivation { source, target: (own, field), is_copy }) = left.pop_front() {
        let (dataset, column) = (Dataset::Object(own), Column::Field(field.0));
        if loaded.insert(own) {
            ledger.load_from(catalog, &dataset).await?;
            session.stage_record(Link::none_added(&dataset, read_at));
        }
        let mut links: Vec<_> =
            ledger.entries_from(&dataset).map(|entry| (&entry.link.target, &entry.edges)).collect();
        for traced in &staged {
            let own = traced.readings.iter().filter(|reading| reading.dataset == dataset);
            links.extend(own.map(|reading| (&traced.target, &reading.edges)));
        }
        for (target, edges) in links {
            for edge in edges.iter().filter(|edge| edge.reads(&column, &above)) {
                let Some((table, (from, to))) = target.object().zip(edge.carries()) else { continue };
                // A field inside the column has a level of its own, which those beside it do not share.
                let is_part = source == (own, field) && edge.within.contains(&field.0);
                let source = if is_part { (own, from) } else { source };
                let is_copy = is_copy && edge.kind == Kind::Identity && (is_part || from == field);
                let target = (table, to);
                let mut next = Derivation { source, target, is_copy };
                if alive.contains_key(&table) && source != target {
                    let place = *places.entry((source, target)).or_insert(derivations.len());
                    derivations.extend((place == derivations.len()).then_some(next));
                    derivations[place].is_copy |= is_copy;
                    next = Derivation { source: target, target, is_copy: true };
                }
                left.extend(reached.insert(next).then_some(next));
            }
        }
        // Every target is a top-level column.
        above.clear();
    }
    Ok(derivations)
}

/// For each edge into a column, the column of the lake that it copies unchanged, or `None` if it does anything else.
pub(crate) async fn copied_from(
    session: &mut Session,
    (table, field): (ObjectId, FieldId),
) -> Result<BTreeSet<Option<(ObjectId, FieldId)>>> {
    let (lake, target, mut ledger) = (session.lake().clone(), Dataset::Object(table), Ledger::default());
    ledger.load_into(lake.create_catalog().await?, &target).await?;
    let mut sources = BTreeSet::new();
    for entry in ledger.entries_into(&target) {
        let source = entry.link.source.object();
        // What is read through a view also has an edge from the table beneath, and a view's columns go by name.
        let is_of_view = |edge: &Edge| source.is_some() && matches!(edge.source, Some(Column::Name(_)));
        for edge in
            entry.edges.iter().filter(|edge| edge.writes(&Column::Field(field.0), &[]) && !is_of_view(edge))
        {
            let copied = edge.carries().filter(|_| edge.kind == Kind::Identity);
            sources.insert(source.zip(copied.map(|(from, _)| from)));
        }
    }
    Ok(sources)
}
