//! `system.inventory` and `system.tags`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use vatn_base::Result;
use vatn_catalog::{Family, Kind, Object, ObjectId, ObjectUse};
use vatn_engine::extend::{Action, Columns, Resource, SystemTable, parse_name};
use vatn_engine::{Session, owner_name};
use vatn_table::properties::COMMENT;
use vatn_table::{Field, Snapshot};

use super::labels::{Tags, columns_of, has_column_tags, layer_of, tags_of};
use super::shape::{Shape, shapes};

/// Use is counted over this time.
const USE_MS: i64 = 30 * 86_400_000;

pub(super) const TABLES: &[SystemTable] = &[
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

/// A namespace, table or view that the principal may see.
pub(super) struct Item {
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
    /// All of them, in order of name. Only those that `needs_shape` picks have their columns.
    pub(super) async fn all(session: &mut Session, needs_shape: fn(&Object) -> bool) -> Result<Vec<Self>> {
        session.authorize(Action::Read, Resource::Lake).await?;
        let visible = session.visible_objects().await?;
        let namespaces =
            visible.iter().map(|(_, object)| object).filter(|object| object.kind == Kind::Namespace);
        let namespaces: HashMap<_, _> = namespaces.map(|namespace| (namespace.id, namespace)).collect();
        // Temporary tables are in no namespace.
        let is_relation = |object: &Object| {
            object.kind.family() == Family::Relation && namespaces.contains_key(&object.parent)
        };
        let wanted: Vec<_> = visible
            .iter()
            .map(|(_, object)| object)
            .filter(|object| is_relation(object) && needs_shape(object))
            .collect();
        let (mut shapes, mut items) = (shapes(session, &wanted).await?, Vec::new());
        for (name, object) in
            visible.iter().filter(|(_, object)| object.kind == Kind::Namespace || is_relation(object))
        {
            let upward: Vec<_> =
                std::iter::successors(Some(object), |below| namespaces.get(&below.parent).copied()).collect();
            items.push(Self {
                name: dotted(name),
                namespace: upward[1..]
                    .iter()
                    .rev()
                    .map(|above| above.name.as_str())
                    .collect::<Vec<_>>()
                    .join("."),
                object: object.clone(),
                layer: layer_of(&upward),
                tags: tags_of(object, None),
                shape: shapes.remove(&object.id),
            });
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

struct Row<'a> {
    item: &'a Item,
    /// Sizes tell of the rows, so they are only for those who may read all of them.
    shows_size: bool,
    snapshot: Option<&'a Arc<Snapshot>>,
    used: Option<&'a ObjectUse>,
}

impl Row<'_> {
    fn figure(&self, name: &str) -> Option<i64> {
        self.snapshot.map_or(Some(0), |snapshot| snapshot.figure(name)).filter(|_| self.shows_size)
    }
}

async fn inventory(session: &mut Session) -> Result<RecordBatch> {
    let (items, uses) = (Item::all(session, |_| true).await?, uses(session).await?);
    let mut rows = Vec::new();
    for item in &items {
        if item.object.kind == Kind::Namespace {
            continue;
        }
        let table = item.shape.as_ref().and_then(|shape| shape.table.as_ref());
        let snapshot = table.and_then(|table| table.snapshot(table.current_snapshot_id?).ok());
        let shows_size = table.is_some() && session.may(Action::Read, Resource::Object(&item.object)).await?;
        rows.push(Row { item, shows_size, snapshot, used: uses.get(&item.object.id) });
    }
    Columns::of(&rows)
        .text("namespace", |row| Some(&row.item.namespace))
        .text("name", |row| Some(&row.item.object.name))
        .text("type", |row| Some(row.item.object.kind.as_str()))
        .text("layer", |row| row.item.layer)
        .text("owner", |row| Some(owner_name(&row.item.object.owner)))
        .text("description", |row| row.item.description())
        .text_map("tags", |row| &row.item.tags)
        .long("stored_rows", |row| row.figure("total-records"))
        .long("data_files", |row| row.figure("total-data-files"))
        .long("size_bytes", |row| row.figure("total-files-size"))
        .time("changed_at", session.zone(), |row| Some(row.snapshot?.timestamp_ms))
        .long("reads", |row| Some(row.used.map_or(0, |used| used.reads)))
        .long("writes", |row| Some(row.used.map_or(0, |used| used.writes)))
        .long("users", |row| Some(row.used.map_or(0, |used| used.users)))
        .time("last_read_at", session.zone(), |row| row.used?.last_read_ms)
        .finish()
}

async fn tags(session: &mut Session) -> Result<RecordBatch> {
    let items = Item::all(session, has_column_tags).await?;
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
