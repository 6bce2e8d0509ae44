//! Turning a transaction's notes into links and history, which land with its commit.

use std::collections::{BTreeMap, BTreeSet};

use vatn_base::Result;
use vatn_catalog::{Dataset, Edit, Family, Link, Stamp, TracedWrite};
use vatn_engine::extend::{CommitGuard, Landing, Running};

use super::edge::{Edge, Edges};
use super::ledger::Ledger;
use super::manual::Retraction;
use super::record::{Traced, via};

/// How many tables that were dropped long ago are taken out of the graph with each that is dropped now.
const FORGOTTEN_PER_DROP: i64 = 4;
/// A link's first write and every so many after it clear the history of what has aged.
const TRIM_EVERY: i64 = 256;

pub(super) struct Recorder;

impl CommitGuard for Recorder {
    fn inspect<'a>(&'a self, landing: &'a mut Landing) -> Running<'a, ()> {
        Box::pin(record(landing))
    }

    fn observe<'a>(&'a self, landing: &'a mut Landing) -> Running<'a, ()> {
        Box::pin(record(landing))
    }
}

/// The snapshot that came of a write. The outer `None` says that it changed nothing.
fn snapshot_of(landing: &Landing, traced: &Traced) -> Option<Option<i64>> {
    let (Some(id), Some(branch)) = (traced.target.object(), &traced.branch) else {
        return Some(traced.run.and_then(|(_, snapshot)| snapshot));
    };
    let table = landing.tables.iter().find(|table| table.object.id == id)?;
    let head = table.after.metadata.head(branch);
    table
        .before
        .as_ref()
        .is_none_or(|before| before.metadata.head(branch) != head)
        .then_some(head.map(|id| id.0))
}

/// Sets aside what a target was made from before this commit.
fn replace(ledger: &mut Ledger, traced: &Traced) {
    let keeps_history = traced.via == via::STATEMENT && traced.target.object().is_some();
    ledger.edit(&traced.target, |link, edges| {
        if link.via == via::MANUAL || link.scope != traced.scope {
            return;
        }
        let old = std::mem::take(edges).into_iter().filter(|_| keeps_history);
        edges.extend(old.map(|edge| Edge { is_past: true, ..edge }));
    });
}

async fn record(landing: &mut Landing) -> Result<()> {
    let (notes, retractions) = (landing.notes::<Traced>(), landing.notes::<Retraction>());
    let is_drop =
        |edit: &&Edit| matches!(edit, Edit::Drop(object) if object.kind.family() == Family::Relation);
    let drops = landing.edits.iter().filter(is_drop).count() as i64;
    if notes.is_empty() && retractions.is_empty() && drops == 0 {
        return Ok(());
    }
    let lake = landing.lake.clone();
    let (catalog, mut ledger) = (lake.create_catalog().await?, Ledger::default());
    for retraction in &retractions {
        ledger.load_into(catalog, &retraction.target).await?;
        ledger.edit(&retraction.target, |link, edges| retraction.apply(link, edges));
    }
    for traced in &notes {
        ledger.load_into(catalog, &traced.target).await?;
        // A table's new rows are noted before its replacement is.
        if traced.replaces && traced.branch.is_some() {
            replace(&mut ledger, traced);
        }
    }
    let (mut writes, mut scopes, mut trims) = (BTreeMap::new(), BTreeSet::new(), false);
    for traced in &notes {
        if traced.replaces && traced.branch.is_none() {
            replace(&mut ledger, traced);
        }
        let written = snapshot_of(landing, traced);
        let stamp = Stamp {
            landed: None,
            principal: landing.principal.clone(),
            operation: landing.operation.clone(),
            job: traced.job.clone(),
            snapshot: written.flatten(),
        };
        for reading in &traced.readings {
            let link = Link {
                source: reading.dataset.clone(),
                target: traced.target.clone(),
                via: traced.via.to_owned(),
                scope: traced.scope.clone(),
                shape: String::new(),
                edges: String::new(),
                writes: 0,
                source_snapshot: reading.snapshot,
                last: stamp.clone(),
            };
            if written.is_none() && is_known(&ledger, &link, &reading.edges) {
                continue;
            }
            let entry = ledger.merge(link, reading.edges.clone());
            entry.edges.retain(|edge| {
                !edge.is_past || !reading.edges.contains(&Edge { is_past: false, ..edge.clone() })
            });
            trims |= entry.link.writes % TRIM_EVERY == 0;
            (entry.link.writes, entry.is_changed) = (entry.link.writes + 1, true);
        }
        ledger.trim_outside_sources(&traced.target, &traced.scope);
        if traced.readings.is_empty() {
            continue;
        }
        scopes.extend(Some(&traced.scope).filter(|scope| !scope.is_empty()));
        let is_ours = |dataset: &Dataset| !matches!(dataset, Dataset::Outside { .. });
        let concerns_us =
            is_ours(&traced.target) || traced.readings.iter().any(|reading| is_ours(&reading.dataset));
        if written.is_some() && traced.via != via::MANUAL && concerns_us {
            let write = writes.entry(&traced.target).or_insert_with(|| TracedWrite {
                id: traced.run.map_or(landing.id, |(run, _)| run),
                target: traced.target.clone(),
                branch: traced.branch.clone(),
                sources: Vec::new(),
                is_sent: traced.run.is_some(),
                stamp,
            });
            write
                .sources
                .extend(traced.readings.iter().map(|reading| (reading.dataset.clone(), reading.snapshot)));
            write.sources.sort();
            write.sources.dedup();
        }
    }
    if drops > 0 {
        for gone in catalog.forgotten_in_lineage(drops * FORGOTTEN_PER_DROP).await? {
            ledger.load_into(catalog, &gone).await?;
            ledger.load_from(catalog, &gone).await?;
            ledger.bypass(&gone);
        }
    }
    landing.records.extend(ledger.records()?);
    landing.records.extend(writes.values().flat_map(TracedWrite::store));
    landing.records.extend(scopes.into_iter().map(|scope| Link::trim_scope(scope)));
    landing.records.extend(trims.then(|| TracedWrite::trim_aged(lake.ambient().now_ms())));
    Ok(())
}

fn is_known(ledger: &Ledger, link: &Link, edges: &Edges) -> bool {
    let mut known = ledger.entries_into(&link.target);
    known.any(|own| {
        (&own.link.source, &own.link.via) == (&link.source, &link.via) && own.edges.is_superset(edges)
    })
}
