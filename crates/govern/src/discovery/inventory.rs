//! `system.contents`, `system.inventory` and `system.tags`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use vatn_base::Result;
use vatn_catalog::{Family, Kind, Object, ObjectId, ObjectUse};
use vatn_engine::extend::{Action, Columns, MATERIALIZED, Resource, SystemTable, Totals, parse_name};
use vatn_engine::external::{FORMAT, is_external};
use vatn_engine::{Session, owner_name};
use vatn_table::Field;
use vatn_table::properties::COMMENT;

use super::labels::{Tags, columns_of, has_column_tags, layer_of, tags_of};
use super::shape::{Shape, shapes};

/// Use is counted over this time.
const USE_MS: i64 = 30 * 86_400_000;

pub(super) const TABLES: &[SystemTable] = &[
    ("system.contents", |session| Box::pin(contents(session))),
    ("system.inventory", |session| Box::pin(inventory(session))),
    ("system.tags", |session| Box::pin(tags(session))),
];

/// A name without the quotes that SQL spells it with.
pub(crate) fn dotted(spelled: &str) -> String {
    let parts = spelled.contains('`').then(|| parse_name(spelled).ok()).flatten();
    parts.map_or_else(|| spelled.to_owned(), |parts| parts.join("."))
}

/// The elements of a column of lists.
pub(crate) fn texts(texts: Vec<String>) -> Result<ArrayRef> {
    Ok(Arc::new(StringArray::from(texts)))
}

pub(crate) async fn uses(session: &mut Session) -> Result<HashMap<ObjectId, ObjectUse>> {
    let lake = session.lake().clone();
    let Some(catalog) = lake.catalog().await? else { return Ok(HashMap::new()) };
    lake.flush_audit().await;
    let uses = catalog.object_uses(lake.ambient().now_ms() - USE_MS).await?;
    Ok(uses.into_iter().map(|used| (used.object, used)).collect())
}

/// A namespace, or something in one, that the principal may see.
pub(super) struct Item {
    /// The parts of its full name.
    path: Vec<String>,
    /// In full.
    pub(super) name: String,
    /// The dotted name of the namespace that it is in.
    pub(super) namespace: String,
    pub(super) object: Object,
    pub(super) layer: Option<&'static str>,
    pub(super) tags: Tags,
    shape: Option<Shape>,
}

impl Item {
    /// The namespaces, tables, views and volumes, in order of name. No file is read.
    async fn listed(session: &mut Session) -> Result<Vec<Self>> {
        session.authorize(Action::Read, Resource::Lake).await?;
        let visible = session.visible_paths().await?;
        let namespaces = visible.iter().filter(|(_, object)| object.kind == Kind::Namespace);
        let namespaces: HashMap<ObjectId, Object> =
            namespaces.map(|(_, namespace)| (namespace.id, namespace.clone())).collect();
        let mut items = Vec::new();
        for (path, object) in visible {
            // Temporary tables are in no namespace.
            let is_inside = matches!(object.kind.family(), Family::Relation | Family::Volume)
                && namespaces.contains_key(&object.parent);
            if !is_inside && object.kind != Kind::Namespace {
                continue;
            }
            let upward: Vec<&Object> =
                std::iter::successors(Some(&object), |below| namespaces.get(&below.parent)).collect();
            let (layer, tags) = (layer_of(&upward), tags_of(&object, None));
            let (name, namespace) = (path.join("."), path[..path.len() - 1].join("."));
            items.push(Self { path, name, namespace, object, layer, tags, shape: None });
        }
        Ok(items)
    }

    /// The namespaces, tables and views that `keeps` picks. Only those that `needs_shape` picks have their columns.
    pub(super) async fn all(
        session: &mut Session,
        keeps: &(dyn Fn(&Item) -> bool + Sync),
        needs_shape: fn(&Object) -> bool,
    ) -> Result<Vec<Self>> {
        let mut items = Self::listed(session).await?;
        items.retain(|item| item.object.kind != Kind::Volume && keeps(item));
        let wanted: Vec<&Object> = items
            .iter()
            .map(|item| &item.object)
            .filter(|object| object.kind != Kind::Namespace && needs_shape(object))
            .collect();
        let mut shapes = shapes(session, &wanted).await?;
        for item in &mut items {
            item.shape = shapes.remove(&item.object.id);
        }
        Ok(items)
    }

    pub(super) fn description(&self) -> Option<&String> {
        match &self.shape {
            Some(shape) => shape.comment.as_ref(),
            None => self.object.properties.get(COMMENT),
        }
    }

    pub(super) fn columns(&self) -> Vec<(String, &Field)> {
        self.shape.as_ref().map_or(Vec::new(), |shape| columns_of(&self.object, &shape.schema))
    }
}

async fn contents(session: &mut Session) -> Result<RecordBatch> {
    let items = Item::listed(session).await?;
    let kind = |object: &Object| match object.kind {
        Kind::Table if object.properties.contains_key(MATERIALIZED) => "materialized view",
        Kind::Table if is_external(object) => "external table",
        kind => kind.as_str(),
    };
    Columns::of(&items)
        .text("namespace", |item| Some(&item.namespace).filter(|name| !name.is_empty()))
        .text("name", |item| Some(&item.object.name))
        .list("path", |item| Some(item.path.clone()), texts)
        .text("type", |item| Some(kind(&item.object)))
        .text("format", |item| {
            let format = item.object.properties.get(FORMAT).map_or("iceberg", String::as_str);
            (item.object.kind == Kind::Table).then_some(format)
        })
        .text("layer", |item| item.layer)
        .text("owner", |item| Some(owner_name(&item.object.owner)))
        .text_map("tags", |item| &item.tags)
        .finish()
}

struct Row<'a> {
    item: &'a Item,
    /// Sizes tell of the rows, so they are only for those who may read all of them.
    shows_size: bool,
    totals: Option<Totals>,
    used: Option<&'a ObjectUse>,
}

impl Row<'_> {
    fn sizes(&self) -> Option<Totals> {
        self.totals.filter(|_| self.shows_size)
    }
}

async fn inventory(session: &mut Session) -> Result<RecordBatch> {
    let wanted = session.wanted();
    let keeps = |item: &Item| {
        item.object.kind != Kind::Namespace
            && wanted.admits("namespace", &item.namespace)
            && wanted.admits("name", &item.object.name)
    };
    let (items, uses) = (Item::all(session, &keeps, |_| true).await?, uses(session).await?);
    let mut rows = Vec::new();
    for item in &items {
        let totals = item.shape.as_ref().and_then(|shape| shape.totals);
        let shows_size =
            totals.is_some() && session.may(Action::Read, Resource::Object(&item.object)).await?;
        rows.push(Row { item, shows_size, totals, used: uses.get(&item.object.id) });
    }
    Columns::of(&rows)
        .text("namespace", |row| Some(&row.item.namespace))
        .text("name", |row| Some(&row.item.object.name))
        .text("type", |row| Some(row.item.object.kind.as_str()))
        .text("layer", |row| row.item.layer)
        .text("owner", |row| Some(owner_name(&row.item.object.owner)))
        .text("description", |row| row.item.description())
        .text_map("tags", |row| &row.item.tags)
        .long("stored_rows", |row| row.sizes()?.rows)
        .long("data_files", |row| row.sizes()?.data_files)
        .long("size_bytes", |row| row.sizes()?.bytes)
        .time("changed_at", session.zone(), |row| row.totals?.changed_ms)
        .long("reads", |row| Some(row.used.map_or(0, |used| used.reads)))
        .long("writes", |row| Some(row.used.map_or(0, |used| used.writes)))
        .long("users", |row| Some(row.used.map_or(0, |used| used.users)))
        .time("last_read_at", session.zone(), |row| row.used?.last_read_ms)
        .finish()
}

async fn tags(session: &mut Session) -> Result<RecordBatch> {
    let wanted = session.wanted();
    let keeps = |item: &Item| wanted.admits("name", &item.name);
    let items = Item::all(session, &keeps, has_column_tags).await?;
    let mut rows = Vec::new();
    for item in &items {
        let of_columns =
            item.columns().into_iter().map(|(name, field)| (Some(name), tags_of(&item.object, Some(field))));
        for (column, tags) in [(None, item.tags.clone())].into_iter().chain(of_columns) {
            rows.extend(tags.into_iter().map(|(tag, value)| (item, column.clone(), tag, value)));
        }
    }
    Columns::of(&rows)
        .text("name", |(item, ..)| Some(&item.name))
        .text("type", |(item, ..)| Some(item.object.kind.as_str()))
        .text("column_name", |(_, column, ..)| column.as_ref())
        .text("tag", |(_, _, tag, _)| Some(tag))
        .text("value", |(.., value)| Some(value).filter(|value| !value.is_empty()))
        .finish()
}
