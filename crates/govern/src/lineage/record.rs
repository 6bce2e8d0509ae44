//! From a write's plan to a note for the commit, and to the levels that its columns inherit.

use std::collections::BTreeMap;

use uuid::Uuid;
use vatn_base::Result;
use vatn_catalog::Dataset;
use vatn_engine::Session;
use vatn_engine::extend::{Derivation, Running};

use super::edge::{Column, Edge, Edges, Kind, through};
use super::plan;
use crate::policy;

/// How a link is known, as the catalog stores it.
pub(super) mod via {
    pub(in crate::lineage) const STATEMENT: &str = "statement";
    pub(in crate::lineage) const VIEW: &str = "view";
    pub(in crate::lineage) const PIPE: &str = "pipe";
    pub(in crate::lineage) const MANUAL: &str = "manual";
    pub(in crate::lineage) const EVENT: &str = "openlineage";

    /// Whether somebody has said so, and vatn has not seen it.
    pub(in crate::lineage) fn is_declared(via: &str) -> bool {
        [MANUAL, EVENT].contains(&via)
    }
}

/// What a write took from one source.
#[derive(Debug, Clone)]
pub(super) struct Reading {
    pub(super) dataset: Dataset,
    pub(super) snapshot: Option<i64>,
    pub(super) edges: Edges,
}

/// A write, as a note for the commit.
#[derive(Debug)]
pub(super) struct Traced {
    pub(super) target: Dataset,
    pub(super) readings: Vec<Reading>,
    pub(super) via: &'static str,
    pub(super) scope: String,
    /// Whether the target no longer holds what it was made from before.
    pub(super) replaces: bool,
    pub(super) branch: Option<String>,
    pub(super) job: Option<String>,
    /// Another system's run, and the snapshot that it says it wrote.
    pub(super) run: Option<(Uuid, Option<i64>)>,
}

impl Traced {
    pub(super) async fn new(session: &mut Session, target: Dataset, via: &'static str) -> Result<Self> {
        let scope = scope_of(session, &target).await?;
        Ok(Self {
            target,
            readings: Vec::new(),
            via,
            scope,
            replaces: false,
            branch: None,
            job: None,
            run: None,
        })
    }

    /// Passes levels on, and leaves the note.
    pub(super) async fn stage(mut self, session: &mut Session) -> Result<()> {
        for reading in self.readings.iter_mut().filter(|reading| reading.dataset == self.target) {
            // That a table keeps its own values says nothing.
            let is_kept = |edge: &Edge| edge.kind == Kind::Identity && edge.root() == edge.target;
            reading.edges.retain(|edge| edge.target.is_some() && !is_kept(edge));
        }
        self.readings.retain(|reading| !reading.edges.is_empty());
        if self.readings.is_empty() && !self.replaces {
            return Ok(());
        }
        let derivations = self.derivations();
        if !derivations.is_empty() {
            policy::pass_on(session, &derivations).await?;
        }
        session.stage_note(self);
        Ok(())
    }

    fn derivations(&self) -> Vec<policy::Derivation> {
        let mut is_copy = BTreeMap::new();
        for reading in &self.readings {
            let Some((from, to)) = reading.dataset.object().zip(self.target.object()) else { continue };
            for edge in &reading.edges {
                let Some((source, target)) = edge.carries() else { continue };
                *is_copy.entry(((from, source), (to, target))).or_default() |= edge.kind == Kind::Identity;
            }
        }
        is_copy.retain(|(source, target), _| source != target);
        is_copy
            .into_iter()
            .map(|((source, target), is_copy)| policy::Derivation { source, target, is_copy })
            .collect()
    }
}

/// Links into what nobody here owns are each user's own.
pub(super) async fn scope_of(session: &mut Session, target: &Dataset) -> Result<String> {
    if matches!(target, Dataset::Outside { .. }) { session.owner().await } else { Ok(String::new()) }
}

/// What the session's temporary tables were made from. It only grows, since a write may be rolled back.
#[derive(Default)]
struct Temporary(BTreeMap<Dataset, Vec<Reading>>);

fn temporary(session: &mut Session) -> Option<&mut Temporary> {
    session.kept_for_lineage().get_or_insert_with(|| Box::new(Temporary::default())).downcast_mut()
}

/// Marks the edges whose source the statement got only the mask of.
fn mark_masked(session: &Session, source: &Dataset, edges: Edges) -> Edges {
    let Some(table) = source.object() else { return edges };
    let is_masked = |edge: &Edge| {
        edge.root().and_then(|root| root.field()).is_some_and(|id| session.reads_masked(table, id))
    };
    edges.into_iter().map(|edge| Edge { is_masked: is_masked(&edge), ..edge }).collect()
}

fn readings_of(session: &mut Session, derivation: &Derivation) -> Vec<Reading> {
    let (Some(plan), target) = (derivation.plan, &derivation.target) else { return Vec::new() };
    let columns: Vec<_> =
        derivation.columns.iter().map(|name| Column::named(name, target.schema.as_deref())).collect();
    let mut readings = Vec::new();
    for (source, edges) in plan::trace(session, plan, &target.dataset, &columns) {
        if source.is_temporary() {
            let inner =
                temporary(session).and_then(|tables| tables.0.get(&source.dataset)).into_iter().flatten();
            readings
                .extend(inner.map(|inner| Reading { edges: through(&inner.edges, &edges), ..inner.clone() }));
        } else {
            // A view shows each reader what their own policies allow.
            let edges = if target.is_view() { edges } else { mark_masked(session, &source.dataset, edges) };
            let snapshot = source.snapshot.map(|id| id.0);
            readings.push(Reading { dataset: source.dataset, snapshot, edges });
        }
    }
    readings
}

pub(super) fn trace<'a>(session: &'a mut Session, derivation: Derivation<'a>) -> Running<'a, ()> {
    Box::pin(async move {
        let target = &derivation.target;
        if target.is_temporary() && target.is_view() {
            return Ok(());
        }
        let readings = readings_of(session, &derivation);
        if target.is_temporary() {
            let Some(tables) = temporary(session) else { return Ok(()) };
            let known = tables.0.entry(target.dataset.clone()).or_default();
            for reading in readings {
                match known.iter_mut().find(|own| own.dataset == reading.dataset) {
                    Some(own) => {
                        own.edges.extend(reading.edges);
                        own.snapshot = reading.snapshot;
                    }
                    None => known.push(reading),
                }
            }
            return Ok(());
        }
        let via = match derivation.pipe {
            Some(_) => via::PIPE,
            None if target.is_view() => via::VIEW,
            None => via::STATEMENT,
        };
        let is_file = via == via::STATEMENT && matches!(target.dataset, Dataset::Outside { .. });
        let traced = Traced {
            readings,
            replaces: derivation.plan.is_none() || target.is_view() || is_file,
            branch: derivation.branch.map(str::to_owned),
            job: derivation.pipe.or(session.watcher().map(|run| run.name())).map(str::to_owned),
            ..Traced::new(session, target.dataset.clone(), via).await?
        };
        traced.stage(session).await
    })
}
