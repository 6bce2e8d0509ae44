//! The links as one principal may see them, under today's names.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use vatn_base::Result;
use vatn_catalog::{Dataset, Family, Kind as ObjectKind, Link, Object, ObjectId};
use vatn_engine::Session;
use vatn_engine::extend::{Action, Resource};

use super::edge::{Column, Edge, Kind};
use super::ledger::Ledger;
use super::record::via;
use crate::discovery::{Shape, dotted, shapes};

/// How a dataset outside the lake is shown, and named in SQL.
pub(super) fn outside_name(namespace: &str, name: &str) -> String {
    match namespace {
        "" | "file" => name.to_owned(),
        _ => format!("{namespace}/{}", name.trim_start_matches('/')),
    }
}

/// What a principal may know of datasets.
pub(super) struct Sight {
    objects: HashMap<ObjectId, (String, Object)>,
    /// Of the objects that have been [asked about](Self::learn_ownership).
    owned: HashMap<ObjectId, bool>,
    is_administrator: bool,
    reads_files: bool,
    owner: String,
    principal: String,
}

impl Sight {
    pub(super) async fn of(session: &mut Session) -> Result<Self> {
        session.authorize(Action::Read, Resource::Lake).await?;
        let objects = session
            .visible_objects()
            .await?
            .into_iter()
            .map(|(name, object)| (object.id, (dotted(&name), object)));
        Ok(Self {
            objects: objects.collect(),
            owned: HashMap::new(),
            is_administrator: session.is_administrator().await?,
            reads_files: session.may(Action::Read, Resource::Path("")).await?,
            owner: session.owner().await?,
            principal: session.acts_for().name().to_owned(),
        })
    }

    pub(super) fn object(&self, dataset: &Dataset) -> Option<&Object> {
        self.objects.get(&dataset.object()?).map(|(_, object)| object)
    }

    /// `None` for a table, view or catalog that the principal may not see.
    pub(super) fn name(&self, dataset: &Dataset) -> Option<String> {
        match dataset {
            Dataset::Object(id) => self.objects.get(id).map(|(name, _)| name.clone()),
            Dataset::Attached { catalog, name } => {
                Some(format!("{}.{}", self.objects.get(catalog)?.0, dotted(name)))
            }
            Dataset::Outside { namespace, name } => Some(outside_name(namespace, name)),
        }
    }

    pub(super) fn kind(&self, dataset: &Dataset) -> &'static str {
        match (dataset, self.object(dataset)) {
            (Dataset::Outside { .. }, _) => "external",
            (_, Some(object)) if object.kind == ObjectKind::View => "view",
            _ => "table",
        }
    }

    /// Finds out what [`shows`](Self::shows) must know of these two.
    pub(super) async fn learn_ownership(&mut self, session: &mut Session, ends: [&Dataset; 2]) -> Result<()> {
        if self.is_administrator || !ends.iter().any(|end| matches!(end, Dataset::Outside { .. })) {
            return Ok(());
        }
        for id in ends.into_iter().filter_map(Dataset::object) {
            if let (Some((_, object)), false) = (self.objects.get(&id), self.owned.contains_key(&id)) {
                self.owned.insert(id, session.may(Action::Own, Resource::Object(object)).await?);
            }
        }
        Ok(())
    }

    /// Whether it may know that `source` went into `target`. Names outside the lake have no grants of their own,
    /// so they show to whoever gave them and to the owner of the other end.
    pub(super) fn shows(&self, source: &Dataset, target: &Dataset, is_own: bool, is_declared: bool) -> bool {
        let owns = |end: &Dataset| end.object().is_some_and(|id| self.owned.get(&id) == Some(&true));
        let is_hidden = |end: &Dataset| match end {
            Dataset::Object(id) | Dataset::Attached { catalog: id, .. } => !self.objects.contains_key(id),
            Dataset::Outside { .. } => false,
        };
        match (source, target) {
            _ if is_hidden(source) || is_hidden(target) => false,
            _ if self.is_administrator || is_own => true,
            (_, Dataset::Outside { .. }) => owns(source),
            (Dataset::Outside { .. }, _) => is_declared || self.reads_files || owns(target),
            _ => true,
        }
    }

    pub(super) fn is_principal(&self, name: &str) -> bool {
        vatn_base::same_name(name, &self.principal)
    }

    pub(super) fn shows_link(&self, link: &Link) -> bool {
        let is_own = if link.scope.is_empty() {
            self.is_principal(&link.last.principal)
        } else {
            link.scope == self.owner
        };
        self.shows(&link.source, &link.target, is_own, via::is_declared(&link.via))
    }
}

/// An edge with its link, and how many links it is from where a walk began.
pub(super) type Step<'a> = (i32, &'a Link, &'a Edge);

/// An edge as it is shown.
pub(super) struct Row<'a> {
    pub(super) depth: i32,
    pub(super) link: &'a Link,
    pub(super) source: (String, Option<String>),
    pub(super) target: (String, Option<String>),
    pub(super) kind: Kind,
    pub(super) is_masked: bool,
}

pub(super) struct Graph {
    /// Every link, also those that are hidden. Dropped tables have been bypassed.
    pub(super) ledger: Ledger,
    pub(super) sight: Sight,
}

/// The columns of some tables and views, as far as the principal may see them.
pub(super) struct Names(HashMap<ObjectId, Shape>);

impl Names {
    /// `None` if the column is hidden, or has been dropped.
    pub(super) fn of(&self, dataset: &Dataset, column: &Column) -> Option<String> {
        match column {
            Column::Field(_) => self.0.get(&dataset.object()?)?.schema.name_of(column.field()?),
            Column::Name(name) => Some(name.clone()),
        }
    }
}

impl Graph {
    pub(super) async fn load(session: &mut Session) -> Result<Self> {
        let (mut sight, lake) = (Sight::of(session).await?, session.lake().clone());
        let Some(catalog) = lake.catalog().await? else {
            return Ok(Self { ledger: Ledger::default(), sight });
        };
        let mut ledger = Ledger::whole(catalog).await?;
        let alive: HashSet<_> =
            session.objects_of(Family::Relation).await?.iter().map(|object| object.id).collect();
        let ends = ledger.entries().flat_map(|entry| [&entry.link.source, &entry.link.target]);
        let gone: BTreeSet<_> = ends.filter_map(Dataset::object).filter(|id| !alive.contains(id)).collect();
        gone.into_iter().for_each(|id| ledger.bypass(&Dataset::Object(id)));
        for link in ledger.entries().map(|entry| &entry.link).collect::<Vec<_>>() {
            sight.learn_ownership(session, [&link.source, &link.target]).await?;
        }
        Ok(Self { ledger, sight })
    }

    pub(super) async fn names(&self, session: &mut Session, datasets: BTreeSet<&Dataset>) -> Result<Names> {
        let mut tables: Vec<_> =
            datasets.into_iter().filter_map(|dataset| self.sight.object(dataset)).collect();
        tables.retain(|object| object.kind == ObjectKind::Table);
        shapes(session, &tables).await.map(Names)
    }

    /// One row for each pair of columns, each use in choosing rows, and each link that has neither.
    pub(super) async fn rows<'a>(&self, session: &mut Session, steps: Vec<Step<'a>>) -> Result<Vec<Row<'a>>> {
        let ends = steps.iter().flat_map(|(_, link, _)| [&link.source, &link.target]).collect();
        let names = self.names(session, ends).await?;
        let (mut rows, mut detailed) = (BTreeMap::<_, Row>::new(), HashSet::new());
        for (depth, link, edge) in steps.into_iter().filter(|(.., edge)| !edge.is_past) {
            let end = |dataset: &Dataset, column: &Option<Column>| {
                let column =
                    column.as_ref().map_or(Some(None), |column| names.of(dataset, column).map(Some))?;
                Some((self.sight.name(dataset)?, column))
            };
            let Some((source, target)) = end(&link.source, &edge.source).zip(end(&link.target, &edge.target))
            else {
                continue;
            };
            if edge.kind != Kind::Table {
                detailed.insert(std::ptr::from_ref(link).addr());
            }
            let purpose = edge.target.is_none().then_some(edge.kind);
            let (table, column) = target.clone();
            let key =
                (depth, table, column.is_none(), column, source.clone(), purpose, &link.via, &link.scope);
            let new = Row { depth, link, source, target, kind: edge.kind, is_masked: edge.is_masked };
            let row = rows.entry(key).or_insert(new);
            (row.kind, row.is_masked) = (row.kind.min(edge.kind), row.is_masked && edge.is_masked);
        }
        let is_needed =
            |row: &Row| row.kind != Kind::Table || !detailed.contains(&std::ptr::from_ref(row.link).addr());
        Ok(rows.into_values().filter(is_needed).collect())
    }
}
