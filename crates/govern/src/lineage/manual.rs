//! `CREATE LINEAGE` and `DROP LINEAGE`: edges for work that vatn does not see.
//!
//! An edge into a table passes levels to it, and lets erasure reach it. So adding one takes the right to alter
//! the target, and removing one takes its owner.

use std::sync::Arc;

use vatn_base::{Error, Result};
use vatn_catalog::{Dataset, Family, Kind as ObjectKind, Link, Object, TracedWrite};
use vatn_engine::extend::{Action, Resource, Rule, Running, Statement, Syntax, Token, boxed};
use vatn_engine::{Outcome, Session};
use vatn_table::Schema;

use super::edge::{Column, Edge, Edges, Kind};
use super::graph::outside_name;
use super::ledger::Ledger;
use super::record::{Reading, Traced, scope_of, via};
use crate::discovery::shape;

pub(super) const GRAMMAR: &[Rule] = &[
    ("CREATE LINEAGE", |syntax| boxed(Create(Pair::parse(syntax)?))),
    ("DROP LINEAGE", |syntax| {
        boxed(Remove { if_exists: syntax.eat("IF EXISTS"), pair: Pair::parse(syntax)? })
    }),
];

const LONGEST_NAME: usize = 750;

/// A dataset whose columns can be named.
#[derive(Clone)]
pub(super) struct End {
    pub(super) dataset: Dataset,
    /// Of a table or view of the lake.
    schema: Option<Arc<Schema>>,
    is_table: bool,
}

impl End {
    pub(super) fn outside(dataset: Dataset) -> Self {
        Self { dataset, schema: None, is_table: false }
    }

    pub(super) async fn open(session: &mut Session, name: &[String], action: Action) -> Result<Self> {
        let (_, object) = session.open_object(Family::Relation, name, action).await?;
        Self::of(session, &object).await
    }

    pub(super) async fn of(session: &mut Session, object: &Object) -> Result<Self> {
        let (dataset, schema) = (Dataset::Object(object.id), shape(session, object).await?.schema);
        Ok(Self { dataset, schema: Some(schema), is_table: object.kind == ObjectKind::Table })
    }

    /// The schema, if columns go by field id.
    pub(super) fn ids(&self) -> Option<&Schema> {
        self.schema.as_deref().filter(|_| self.is_table)
    }

    pub(super) fn column(&self, path: &[String]) -> Result<Column> {
        Ok(match &self.schema {
            Some(schema) if self.is_table => Column::Field(schema.resolve(path)?.id.0),
            Some(schema) => Column::Name(schema.resolve(&path[..1])?.name.clone()),
            None => Column::Name(path.join(".")),
        })
    }

    /// The top-level column that has the one at `path`.
    pub(super) fn root(&self, path: &[String]) -> Result<Column> {
        let column = self.column(path)?;
        if self.is_table { self.column(&path[..1]) } else { Ok(column) }
    }

    pub(super) fn reading(&self, snapshot: Option<i64>) -> Reading {
        Reading { dataset: self.dataset.clone(), snapshot, edges: [Edge::TABLE].into() }
    }
}

/// A table or view, or in quotes anything else.
enum Name {
    Object(Vec<String>),
    Outside(String),
}

struct Side {
    name: Name,
    columns: Vec<Vec<String>>,
}

impl Side {
    fn parse(syntax: &mut Syntax) -> Result<Self> {
        let name = match syntax.sees_text() {
            true => Name::Outside(syntax.text()?),
            false => Name::Object(syntax.name()?),
        };
        if matches!(&name, Name::Outside(text) if text.trim().is_empty() || text.len() > LONGEST_NAME) {
            return Err(Error::invalid(format!(
                "a name outside the lake has from 1 to {LONGEST_NAME} bytes"
            )));
        }
        let columns = if syntax.sees_token(0, &Token::LParen) {
            syntax.parenthesized(Syntax::name)?
        } else {
            Vec::new()
        };
        Ok(Self { name, columns })
    }

    async fn open(&self, session: &mut Session, action: Action) -> Result<End> {
        match &self.name {
            Name::Object(name) => End::open(session, name, action).await,
            Name::Outside(text) if text.starts_with('/') || text.contains("://") => {
                Ok(End::outside(Dataset::at(text)))
            }
            Name::Outside(text) => Ok(End::outside(Dataset::outside("", text))),
        }
    }
}

struct Pair {
    source: Side,
    target: Side,
    kind: Kind,
}

impl Pair {
    fn parse(syntax: &mut Syntax) -> Result<Self> {
        syntax.expect("FROM")?;
        let source = Side::parse(syntax)?;
        syntax.expect("TO")?;
        let target = Side::parse(syntax)?;
        if source.columns.is_empty() && !target.columns.is_empty() {
            let hint = "list them in parentheses after the source, or leave out the target's";
            return Err(Error::invalid("the target's columns have no columns to come from").with_hint(hint));
        }
        let is_copy = syntax.eat("UNCHANGED");
        if is_copy && (source.columns.is_empty() || source.columns.len() != target.columns.len()) {
            return Err(Error::invalid("UNCHANGED pairs columns in order, so both sides must list as many"));
        }
        Ok(Self { source, target, kind: if is_copy { Kind::Identity } else { Kind::Transformation } })
    }

    /// Both ends, and the edges between the listed columns.
    async fn open(&self, session: &mut Session, on_target: Action) -> Result<(End, End, Edges)> {
        session.authorize(Action::Describe, Resource::Lake).await?;
        session.check_changeable().await?;
        let source = self.source.open(session, Action::Describe).await?;
        let target = self.target.open(session, on_target).await?;
        let mut targets =
            self.target.columns.iter().map(|path| target.root(path).map(Some)).collect::<Result<Vec<_>>>()?;
        targets.extend(targets.is_empty().then_some(None));
        let mut edges = Edges::new();
        for (at, path) in self.source.columns.iter().enumerate() {
            let (column, schema) = (source.column(path)?, source.ids());
            let own = if self.kind == Kind::Identity { &targets[at..=at] } else { &targets };
            edges.extend(own.iter().map(|to| Edge::new(column.clone(), schema, to.clone(), self.kind)));
        }
        Ok((source, target, edges))
    }
}

/// Makes the transaction end in a commit, though it may change no object.
pub(super) fn force_commit(session: &mut Session) {
    session.stage_record(TracedWrite::trim_aged(session.lake().ambient().now_ms()));
}

struct Create(Pair);

impl Statement for Create {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (source, target, edges) = self.0.open(session, Action::Alter).await?;
            let joins_two = |edge: &Edge| edge.target.is_some() && edge.root() != edge.target;
            if source.dataset == target.dataset && !edges.iter().any(joins_two) {
                return Err(Error::invalid("the source and the target are the same"));
            }
            let mut reading = source.reading(None);
            reading.edges.extend(edges);
            let traced = Traced {
                readings: vec![reading],
                ..Traced::new(session, target.dataset, via::MANUAL).await?
            };
            traced.stage(session).await?;
            force_commit(session);
            Ok(Outcome::done("Created lineage"))
        })
    }
}

/// A note that takes declared edges back.
pub(super) struct Retraction {
    source: Dataset,
    pub(super) target: Dataset,
    /// `None` for everybody's.
    scope: Option<String>,
    /// With none, the whole link goes.
    edges: Edges,
}

impl Retraction {
    fn concerns(&self, link: &Link) -> bool {
        let shown = |dataset: &Dataset| match dataset {
            Dataset::Outside { namespace, name } => Some(outside_name(namespace, name)),
            _ => None,
        };
        (link.source == self.source
            || shown(&link.source).is_some_and(|name| Some(name) == shown(&self.source)))
            && self.scope.as_ref().is_none_or(|scope| *scope == link.scope)
    }

    pub(super) fn apply(&self, link: &Link, edges: &mut Edges) {
        if self.concerns(link) && via::is_declared(&link.via) {
            let is_listed = |edge: &Edge| {
                self.edges.iter().any(|own| (&own.source, &own.target) == (&edge.source, &edge.target))
            };
            edges.retain(|edge| !self.edges.is_empty() && !is_listed(edge));
            if edges.iter().all(|edge| edge.kind == Kind::Table) {
                edges.clear();
            }
        }
    }
}

struct Remove {
    if_exists: bool,
    pair: Pair,
}

impl Statement for Remove {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.refuse_in_transaction("DROP LINEAGE")?;
            let (source, target, edges) = self.pair.open(session, Action::Own).await?;
            let scope = Some(scope_of(session, &target.dataset).await?);
            let scope = if session.is_administrator().await? { None } else { scope };
            let retraction = Retraction { source: source.dataset, target: target.dataset, scope, edges };
            let mut ledger = Ledger::default();
            ledger.load_into(session.lake().create_catalog().await?, &retraction.target).await?;
            let (mut is_found, mut is_seen) = (false, false);
            ledger.edit(&retraction.target, |link, edges| {
                let before = edges.len();
                retraction.apply(link, edges);
                is_found |= edges.len() < before;
                is_seen |= retraction.concerns(link) && !via::is_declared(&link.via);
            });
            if is_found {
                session.stage_note(retraction);
                force_commit(session);
                return Ok(Outcome::done("Dropped lineage"));
            }
            let missing = Error::not_found("there is no such lineage that was declared or reported");
            match (self.if_exists, is_seen) {
                (true, _) => Ok(Outcome::done("Nothing to do: there is no such lineage")),
                (_, true) => Err(missing.because("what vatn has seen for itself cannot be dropped")),
                (_, false) => Err(missing.with_hint("system.lineage lists the edges")),
            }
        })
    }
}
