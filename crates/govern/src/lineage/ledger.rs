//! Some of the catalog's links, with changes that can be turned into records.

use std::collections::{BTreeMap, BTreeSet};

use vatn_base::{Error, Result};
use vatn_catalog::{Catalog, Dataset, Link, Record};

use super::edge::{Edges, through};
use super::record::via;

/// The most datasets outside the lake that a target remembers, and the most edges of a link with such an end.
const OUTSIDE_SOURCES_KEPT: usize = 100;
const OUTSIDE_EDGES_KEPT: usize = 20_000;

/// Among the links into one target: the source, how it is known, and whose it is.
type Key = (Dataset, String, String);

pub(super) struct Entry {
    /// Its own `edges` and `shape` are not kept up.
    pub(super) link: Link,
    pub(super) edges: Edges,
    /// Those of the rows that hold it.
    shapes: Vec<String>,
    pub(super) is_changed: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    into: BTreeMap<Dataset, BTreeMap<Key, Entry>>,
    /// The targets of each source. Some may have lost their links since.
    from: BTreeMap<Dataset, BTreeSet<Dataset>>,
    removals: Vec<Record>,
}

fn is_outside(dataset: &Dataset) -> bool {
    matches!(dataset, Dataset::Outside { .. })
}

fn time_of(link: &Link) -> i64 {
    link.last.landed.map_or(i64::MAX, |(_, time_ms)| time_ms)
}

impl Entry {
    fn removals(&self, but: Option<&str>) -> impl Iterator<Item = Record> {
        let others = self.shapes.iter().filter(move |shape| Some(shape.as_str()) != but);
        others.map(|shape| Link { shape: shape.clone(), ..self.link.clone() }.remove())
    }
}

impl Ledger {
    pub(super) async fn whole(catalog: &Catalog) -> Result<Self> {
        let mut ledger = Self::default();
        ledger.take(catalog.links().await?).map(|()| ledger)
    }

    fn take(&mut self, links: Vec<Link>) -> Result<()> {
        for mut link in links {
            let edges = serde_json::from_str(&std::mem::take(&mut link.edges))
                .map_err(|e| Error::corrupt("the catalog holds lineage that cannot be read").because(e))?;
            let shape = link.shape.clone();
            self.merge(link, edges).shapes.push(shape);
        }
        Ok(())
    }

    pub(super) async fn load_into(&mut self, catalog: &Catalog, target: &Dataset) -> Result<()> {
        if !self.into.contains_key(target) {
            self.into.entry(target.clone()).or_default();
            self.take(catalog.links_into(target).await?)?;
        }
        Ok(())
    }

    pub(super) async fn load_from(&mut self, catalog: &Catalog, source: &Dataset) -> Result<()> {
        for target in catalog.made_from(source).await? {
            self.load_into(catalog, &target).await?;
        }
        Ok(())
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.into.values().flat_map(BTreeMap::values)
    }

    pub(super) fn entries_into(&self, target: &Dataset) -> impl Iterator<Item = &Entry> + use<'_> {
        self.into.get(target).into_iter().flat_map(BTreeMap::values)
    }

    pub(super) fn entries_from(&self, source: &Dataset) -> impl Iterator<Item = &Entry> + use<'_> {
        self.from.get_key_value(source).into_iter().flat_map(move |(source, targets)| {
            let entries = targets.iter().flat_map(move |target| self.entries_into(target));
            entries.filter(move |entry| entry.link.source == *source)
        })
    }

    /// Adds to the link of the same key, which takes the later of the two stamps. Its target must be loaded.
    pub(super) fn merge(&mut self, link: Link, edges: Edges) -> &mut Entry {
        self.from.entry(link.source.clone()).or_default().insert(link.target.clone());
        let key = (link.source.clone(), link.via.clone(), link.scope.clone());
        let new = || Entry { link: link.clone(), edges: Edges::new(), shapes: Vec::new(), is_changed: false };
        let entry = self.into.entry(link.target.clone()).or_default().entry(key).or_insert_with(new);
        if entry.edges.len() > OUTSIDE_EDGES_KEPT && (is_outside(&link.source) || is_outside(&link.target)) {
            entry.edges.clear();
        }
        entry.edges.extend(edges);
        if time_of(&link) >= time_of(&entry.link) {
            entry.link = Link { writes: link.writes.max(entry.link.writes), ..link };
        }
        entry
    }

    /// Changes the edges of the links into a target. One that is left with none goes.
    pub(super) fn edit(&mut self, target: &Dataset, mut edit: impl FnMut(&Link, &mut Edges)) {
        let Some(entries) = self.into.get_mut(target) else { return };
        entries.retain(|_, entry| {
            let before = entry.edges.clone();
            edit(&entry.link, &mut entry.edges);
            entry.is_changed |= entry.edges != before;
            if entry.edges.is_empty() {
                self.removals.extend(entry.removals(None));
            }
            !entry.edges.is_empty()
        });
    }

    /// Each load of another file would otherwise add a link for ever.
    pub(super) fn trim_outside_sources(&mut self, target: &Dataset, scope: &str) {
        let lapses = |link: &Link| is_outside(&link.source) && link.via != via::MANUAL && link.scope == scope;
        let links = self.entries_into(target).map(|entry| &entry.link).filter(|link| lapses(link));
        let mut ages: Vec<_> = links.map(|link| (time_of(link), link.source.clone())).collect();
        if ages.len() > OUTSIDE_SOURCES_KEPT {
            ages.sort();
            let first = ages.swap_remove(ages.len() - OUTSIDE_SOURCES_KEPT);
            self.edit(target, |link, edges| {
                if lapses(link) && (time_of(link), &link.source) < (first.0, &first.1) {
                    edges.clear();
                }
            });
        }
    }

    /// Takes a dataset out, and links what it was made from to what was made from it. Both must be loaded.
    pub(super) fn bypass(&mut self, gone: &Dataset) {
        let mut direct = Vec::new();
        // Whoever read a view has links to its tables already.
        let lasting = |entry: &&Entry| entry.link.source != *gone && entry.link.via != via::VIEW;
        for inner in self.entries_into(gone).filter(lasting) {
            for outer in self.entries_from(gone).filter(|outer| outer.link.target != *gone) {
                let (source, source_snapshot) = (inner.link.source.clone(), inner.link.source_snapshot);
                let mut edges = through(&inner.edges, &outer.edges);
                edges.retain(|edge| {
                    source != outer.link.target || edge.target.is_some() && edge.root() != edge.target
                });
                direct.push((Link { source, source_snapshot, ..outer.link.clone() }, edges));
            }
        }
        for target in self.from.remove(gone).into_iter().flatten() {
            let entries = self.into.get_mut(&target).into_iter();
            let taken = entries.flat_map(|entries| entries.extract_if(.., |(source, ..), _| source == gone));
            self.removals.extend(taken.flat_map(|(_, entry)| entry.removals(None).collect::<Vec<_>>()));
        }
        self.edit(gone, |_, edges| edges.clear());
        for (link, edges) in direct.into_iter().filter(|(_, edges)| !edges.is_empty()) {
            self.merge(link, edges).is_changed = true;
        }
    }

    pub(super) fn records(mut self) -> Result<Vec<Record>> {
        let mut records = std::mem::take(&mut self.removals);
        for entry in self.entries().filter(|entry| entry.is_changed) {
            let edges = serde_json::to_string(&entry.edges)
                .map_err(|e| Error::internal("cannot write lineage").because(e))?;
            let shape =
                hex::encode(&ring::digest::digest(&ring::digest::SHA256, edges.as_bytes()).as_ref()[..12]);
            records.extend(entry.removals(Some(&shape)));
            records.push(Link { shape, edges, ..entry.link.clone() }.store());
        }
        Ok(records)
    }
}
