//! `system.*` and `information_schema.*`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use futures::future::BoxFuture;
use vatn_base::{Error, Result, fold, same_name};
use vatn_catalog::{Family, Kind, Object};
use vatn_table::{Field, Type};

use super::Columns;
use super::foreign::{Depth, survey};
use crate::session::settings::SETTINGS;
use crate::session::{Action, Resource, Session};
use crate::transaction::{CATALOG, RESERVED_NAMESPACES, is_temporary};

/// A full name, and what makes the rows.
pub type SystemTable = (&'static str, for<'a> fn(&'a mut Session) -> BoxFuture<'a, Result<RecordBatch>>);

static TABLES: &[SystemTable] = &[
    ("information_schema.columns", |session| Box::pin(columns(session, None))),
    ("information_schema.schemata", |session| Box::pin(schemata(session, None))),
    ("information_schema.tables", |session| Box::pin(standard_tables(session, None))),
    ("information_schema.views", |session| Box::pin(crate::ddl::view::inspect::standard_views(session))),
    ("system.catalogs", |session| Box::pin(crate::ddl::catalog::table(session))),
    ("system.commits", |session| Box::pin(commits(session))),
    ("system.queries", |session| Box::pin(crate::activity::statements::queries(session))),
    ("system.settings", |session| Box::pin(settings(session))),
    ("system.storages", |session| Box::pin(crate::ddl::storage::table(session))),
    ("system.table_properties", |_| Box::pin(table_properties())),
    ("system.tables", |session| Box::pin(tables(session))),
];

fn all(session: &Session) -> impl Iterator<Item = &'static SystemTable> {
    TABLES.iter().chain(session.lake.extensions().system_tables.iter().copied().flatten())
}

pub(super) fn names(session: &Session) -> Vec<String> {
    let mut names: Vec<_> = all(session).map(|(name, _)| (*name).to_owned()).collect();
    names.extend(session.lake.extensions().paged_tables.iter().map(|(name, _)| (*name).to_owned()));
    names.sort();
    names
}

/// Whether the name is in one of the namespaces that hold these.
pub(crate) fn holds(name: &[String]) -> bool {
    matches!(name, [.., namespace, _] if RESERVED_NAMESPACES[1..].contains(&fold(namespace).as_str()))
}

/// The table, if the name is in a namespace that holds these.
pub(crate) async fn provide(
    session: &mut Session,
    name: &[String],
) -> Result<Option<Arc<dyn TableProvider>>> {
    if let [catalog, namespace, table] = name
        && fold(namespace) == "information_schema"
        && ["schemata", "tables", "columns"].contains(&fold(table).as_str())
        && session.is_lake_or_database(catalog).await?
    {
        session.authorize(Action::Read, Resource::Lake).await?;
        return super::columns::provider(of_one_catalog(session, catalog, table).await?).map(Some);
    }
    let name = match Session::in_lake(name) {
        [namespace, table] if RESERVED_NAMESPACES[1..].contains(&fold(namespace).as_str()) => {
            fold(&format!("{namespace}.{table}"))
        }
        _ => return Ok(None),
    };
    if let Some((_, open)) =
        session.lake.extensions().paged_tables.iter().find(|(known, _)| *known == name).copied()
    {
        session.authorize(Action::Read, Resource::Lake).await?;
        return Ok(Some(Arc::new(open(session).await?)));
    }
    let Some((_, build)) = all(session).find(|(known, _)| *known == name) else {
        let known = names(session);
        return Err(Error::not_found(format!("there is no table {name}"))
            .with_hint(format!("there are {}", known.join(", ")))
            .suggest(&name, known));
    };
    session.authorize(Action::Read, Resource::Lake).await?;
    super::columns::provider(build(session).await?).map(Some)
}

fn of_one_catalog<'a>(
    session: &'a mut Session,
    catalog: &'a str,
    table: &str,
) -> BoxFuture<'a, Result<RecordBatch>> {
    match fold(table).as_str() {
        "schemata" => Box::pin(schemata(session, Some(catalog))),
        "tables" => Box::pin(standard_tables(session, Some(catalog))),
        _ => Box::pin(columns(session, Some(catalog))),
    }
}

/// Whether the lake is among the catalogs that are asked for, which are all of them unless one is named.
fn has_lake(only: Option<&str>) -> bool {
    only.is_none_or(|name| same_name(name, CATALOG))
}

/// Every lasting table and view, with its namespace's dotted name and its full name's parts.
pub async fn relations(session: &mut Session) -> Result<Vec<(String, Object, Vec<String>)>> {
    let listing = session.visible().await?;
    let lasting = listing.of(Family::Relation).filter(|(_, object)| !is_temporary(object));
    // The names must lead into the lake whichever catalog is current.
    let catalog = Vec::from_iter(session.current_catalog().await?.map(|_| CATALOG.to_owned()));
    Ok(lasting
        .map(|(path, object)| {
            (path[..path.len() - 1].join("."), object.clone(), [&catalog[..], path].concat())
        })
        .collect())
}

async fn tables(session: &mut Session) -> Result<RecordBatch> {
    let mut tables = relations(session).await?;
    tables.retain(|(_, object, _)| object.kind == Kind::Table);
    let lake = &session.lake;
    Columns::of(&tables)
        .text("namespace", |(namespace, ..)| Some(namespace))
        .text("name", |(_, table, _)| Some(&table.name))
        .text("metadata_location", |(_, table, _)| {
            lake.metadata_location(table)
                .ok()
                .filter(|_| !crate::external::is_external(table))
                .map(String::from)
        })
        .text("location", |(_, table, _)| {
            let stored = table.properties.get(crate::external::LOCATION).or(table.home.as_ref());
            lake.locate(stored?).ok().map(String::from)
        })
        .long("snapshot_id", |(_, table, _)| table.pointer.as_ref()?.snapshot_id)
        .long("last_commit", |(_, table, _)| Some(table.version.0))
        .text("owner", |(_, table, _)| Some(crate::owner_name(&table.owner)))
        .text("id", |(_, table, _)| Some(table.id.to_string()))
        .text("format", |(_, table, _)| {
            Some(table.properties.get(crate::external::FORMAT).map_or("iceberg", String::as_str))
        })
        .finish()
}

async fn commits(session: &mut Session) -> Result<RecordBatch> {
    let mut log = match session.transaction.catalog().await? {
        Some((catalog, at)) => catalog.log(at).await?,
        None => Vec::new(),
    };
    if !session.is_administrator().await? {
        log.retain(|commit| same_name(&commit.principal, &session.principal));
    }
    Columns::of(&log)
        .long("number", |commit| Some(commit.number.0))
        .time("committed_at", session.zone(), |commit| Some(commit.time_ms))
        .text("principal", |commit| Some(&commit.principal))
        .text("operation", |commit| Some(&commit.operation))
        .text("id", |commit| Some(&commit.id))
        .finish()
}

async fn settings(session: &mut Session) -> Result<RecordBatch> {
    Columns::of(SETTINGS)
        .text("name", |setting| Some(setting.name))
        .text("value", |setting| Some((setting.get)(&session.settings)))
        .text("description", |setting| Some(setting.description))
        .finish()
}

async fn table_properties() -> Result<RecordBatch> {
    Columns::of(vatn_table::properties::ALL)
        .text("name", |(name, ..)| Some(name))
        .text("default_value", |(_, default, _)| Some(default))
        .text("allowed", |(.., allowed)| Some(allowed))
        .finish()
}

async fn schemata(session: &mut Session, only: Option<&str>) -> Result<RecordBatch> {
    let (listing, foreign) = (session.visible().await?, survey(session, only, Depth::Schemas).await?);
    let own = listing
        .of(Family::Namespace)
        .filter(|_| has_lake(only))
        .map(|(path, it)| (CATALOG, path.join("."), it));
    let others =
        foreign.iter().map(|schema| (schema.catalog.as_str(), schema.object.name.clone(), &schema.object));
    Columns::of(&own.chain(others).collect::<Vec<_>>())
        .text("catalog_name", |(catalog, ..)| Some(catalog))
        .text("schema_name", |(_, name, _)| Some(name))
        .text("schema_owner", |(.., namespace)| Some(crate::owner_name(&namespace.owner)))
        .text("comment", |(.., namespace)| namespace.properties.get(vatn_table::properties::COMMENT))
        .finish()
}

async fn standard_tables(session: &mut Session, only: Option<&str>) -> Result<RecordBatch> {
    let (own, foreign) = (relations(session).await?, survey(session, only, Depth::Tables).await?);
    let own =
        own.iter().filter(|_| has_lake(only)).map(|(namespace, object, _)| (CATALOG, namespace, object));
    let others = foreign.iter().flat_map(|schema| {
        schema.tables.iter().map(move |(table, _)| (schema.catalog.as_str(), &schema.object.name, table))
    });
    Columns::of(&own.chain(others).collect::<Vec<_>>())
        .text("table_catalog", |(catalog, ..)| Some(catalog))
        .text("table_schema", |(_, namespace, _)| Some(namespace))
        .text("table_name", |(.., object)| Some(&object.name))
        .text("table_type", |(.., object)| {
            Some(if object.kind == Kind::View { "VIEW" } else { "BASE TABLE" })
        })
        .finish()
}

async fn columns(session: &mut Session, only: Option<&str>) -> Result<RecordBatch> {
    let mut rows: Vec<([String; 2], String, i32, Field)> = Vec::new();
    let (mut own, wanted) = (Vec::new(), session.wanted());
    if has_lake(only) {
        own = relations(session).await?;
        // Tools ask for the columns of the temporary tables that they have made, as PostgreSQL lists those.
        let listing = session.visible().await?;
        let temporary = listing.of(Family::Relation).filter(|(_, object)| is_temporary(object));
        own.extend(temporary.map(|(path, object)| (String::new(), object.clone(), path.clone())));
    }
    own.retain(|(namespace, object, _)| {
        wanted.admits("table_schema", namespace) && wanted.admits("table_name", &object.name)
    });
    for (namespace, object, path) in own {
        // One table that cannot be read must not hide the others.
        match super::definition::columns(session, &path).await {
            Ok(fields) => rows.extend(fields.into_iter().zip(1..).map(|(field, position)| {
                ([CATALOG.to_owned(), namespace.clone()], object.name.clone(), position, field)
            })),
            Err(error) => session
                .warnings
                .push(format!("information_schema.columns leaves out {namespace}.{}: {error}", object.name)),
        }
    }
    for schema in survey(session, only, Depth::Columns).await? {
        let place = [schema.catalog, schema.object.name];
        for (table, fields) in schema.tables {
            rows.extend(
                fields.into_iter().zip(1..).map(|(field, at)| (place.clone(), table.name.clone(), at, field)),
            );
        }
    }
    let decimal = |field: &Field| {
        if let Type::Decimal { precision, scale } = field.ty {
            Some((precision.into(), scale.into()))
        } else {
            None
        }
    };
    Columns::of(&rows)
        .text("table_catalog", |([catalog, _], ..)| Some(catalog))
        .text("table_schema", |([_, namespace], ..)| Some(namespace).filter(|name| !name.is_empty()))
        .text("table_name", |(_, table, ..)| Some(table))
        .text("column_name", |(.., field)| Some(&field.name))
        .int("ordinal_position", |(_, _, position, _)| Some(*position))
        .text("column_default", |(.., field)| field.write_default.as_ref().map(|_| field.default_sql()))
        .text("is_nullable", |(.., field)| Some(if field.required { "NO" } else { "YES" }))
        .text("data_type", |(.., field)| Some(field.ty.to_string()))
        .int("numeric_precision", |(.., field)| Some(decimal(field)?.0))
        .int("numeric_scale", |(.., field)| Some(decimal(field)?.1))
        .text("comment", |(.., field)| field.doc.as_ref())
        // No text has a greatest length.
        .int("character_maximum_length", |_| None)
        .finish()
}
