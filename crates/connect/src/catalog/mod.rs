//! A [`Database`] as one of a lake's catalogs.

mod exec;
pub(crate) mod scan;
mod table;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use datafusion::logical_expr::LogicalPlan;
use vatn_base::{Error, Result, parse_span, quote_name};
use vatn_catalog::{Family, Object, ObjectId};
use vatn_engine::extend::{
    Action, Attachment, Federation, ForeignCatalog, ForeignKind, ForeignTable, Resource, Running,
};
use vatn_engine::{Extensions, Session};

use crate::driver::DRIVERS;
use crate::{Database, Driver, Settings, TableName};

const CONNECTIONS: usize = 16;
const MOST_CONNECTIONS: usize = 1000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Lets a lake attach databases, unless [`plug_with`] has.
pub fn plug(extensions: &mut Extensions) {
    if extensions.federation.is_none() {
        plug_with(extensions, &[]);
    }
}

/// The same, with more kinds of database.
pub fn plug_with(extensions: &mut Extensions, more: &[&'static Driver]) {
    extensions.federation = Some(Arc::new(Drivers([DRIVERS, more].concat())));
}

struct Drivers(Vec<&'static Driver>);

fn settings(attachment: Attachment) -> Result<Settings> {
    let Attachment { name, kind, mut options, trusted } = attachment;
    let uri = options.remove("uri").ok_or_else(|| Error::invalid(format!("a {kind} catalog needs a uri")))?;
    let max_connections = match options.remove("max-connections").map(|text| text.parse()) {
        None => CONNECTIONS,
        Some(Ok(most @ 1..=MOST_CONNECTIONS)) => most,
        Some(_) => {
            return Err(Error::invalid(format!(
                "the option max-connections is not a number from 1 to {MOST_CONNECTIONS}"
            )));
        }
    };
    let connect_timeout =
        options.remove("connect-timeout").map_or(Some(CONNECT_TIMEOUT), |text| parse_span(&text));
    let connect_timeout = connect_timeout.filter(|span| !span.is_zero()).ok_or_else(|| {
        Error::invalid("the option connect-timeout is not a span of time")
            .with_hint("write it as in 30s or 2m")
    })?;
    let (user, password) = (options.remove("user"), options.remove("password"));
    options.retain(|name, _| !["type", "comment"].contains(name));
    Ok(Settings { catalog: name, uri, user, password, max_connections, connect_timeout, trusted, options })
}

/// The schema that a table's name may leave out. A MySQL or MongoDB URI names it in its path.
fn default_schema(kind: &str, uri: &str) -> Option<String> {
    let named = || uri.split_once("://")?.1.split('?').next()?.split_once('/').map(|(_, path)| path);
    match kind {
        "postgres" => Some("public"),
        "sqlite" => Some(crate::sqlite::SCHEMA),
        _ => named().filter(|path| !path.is_empty()),
    }
    .map(str::to_owned)
}

impl Federation for Drivers {
    fn kinds(&self) -> Vec<ForeignKind> {
        let kind = |driver: &&Driver| ForeignKind {
            names: driver.names,
            options: driver.options,
            is_file: driver.names == crate::sqlite::DRIVER.names,
        };
        self.0.iter().map(kind).collect()
    }

    fn open(&self, attachment: Attachment) -> Result<Arc<dyn ForeignCatalog>> {
        let driver = self.0.iter().find(|driver| driver.names[0] == attachment.kind);
        let driver = *driver.ok_or_else(|| Error::internal("a catalog's type has no driver"))?;
        let settings = settings(attachment)?;
        let (name, default_schema) =
            (settings.catalog.clone(), default_schema(driver.names[0], &settings.uri));
        let source = Source { name: name.into(), driver, database: (driver.open)(settings)? };
        Ok(Arc::new(Catalog { source, default_schema }))
    }

    fn push_down(&self, plan: LogicalPlan) -> datafusion::error::Result<LogicalPlan> {
        crate::pushdown::push_down(plan)
    }
}

/// A database, under its catalog's name.
#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) name: Arc<str>,
    driver: &'static Driver,
    pub(crate) database: Arc<dyn Database>,
}

impl Source {
    fn failed(&self, error: Error) -> Error {
        error.context(format!("cannot read the catalog {}", quote_name(&self.name)))
    }
}

struct Catalog {
    source: Source,
    default_schema: Option<String>,
}

impl ForeignCatalog for Catalog {
    fn greet(&self) -> Running<'_, ()> {
        self.source.database.greet()
    }

    fn default_schema(&self) -> Option<&str> {
        self.default_schema.as_deref()
    }

    fn takes_rows(&self) -> bool {
        self.source.driver.inserts
    }

    fn schemas(&self) -> Running<'_, Vec<String>> {
        Box::pin(async { self.source.database.schemas().await.map_err(|e| self.source.failed(e)) })
    }

    fn tables<'a>(&'a self, schema: &'a str) -> Running<'a, Vec<(String, bool)>> {
        Box::pin(async move {
            let tables = self.source.database.tables(schema).await.map_err(|e| self.source.failed(e))?;
            Ok(tables.into_iter().map(|table| (table.name, table.is_view)).collect())
        })
    }

    fn table<'a>(&'a self, schema: &'a str, name: &'a str) -> Running<'a, Option<Arc<dyn ForeignTable>>> {
        Box::pin(async move {
            let (source, name) = (&self.source, TableName::new(schema, name));
            let found = source.database.describe(&name).await.map_err(|e| source.failed(e))?;
            Ok(found
                .map(|table| Arc::new(table::Table { source: source.clone(), table: Arc::new(table) }) as _))
        })
    }
}

/// A catalog that is a database.
#[derive(Clone)]
pub struct Attached {
    pub object: Object,
    pub driver: &'static Driver,
    /// The process has one for each state of the catalog.
    pub database: Arc<dyn Database>,
}

/// The database behind a catalog, if the principal may do `action` to the whole of it.
pub async fn attach(session: &mut Session, catalog: &str, action: Action) -> Result<Attached> {
    let (_, object) = session.open_object(Family::Catalog, &[catalog.to_owned()], action).await?;
    attached(session, object).await
}

/// The same, by the catalog's id.
pub async fn attach_id(session: &mut Session, catalog: ObjectId, action: Action) -> Result<Attached> {
    let object = session.objects_of(Family::Catalog).await?.into_iter().find(|object| object.id == catalog);
    let object = object.ok_or_else(|| Error::not_found("the catalog has been dropped"))?;
    session.authorize(action, Resource::Object(&object)).await?;
    attached(session, object).await
}

async fn attached(session: &mut Session, object: Object) -> Result<Attached> {
    let client = session.foreign_catalog(&object).await?;
    match client.as_deref().and_then(|client| (client as &dyn Any).downcast_ref()) {
        Some(Catalog { source, .. }) => {
            Ok(Attached { object, driver: source.driver, database: source.database.clone() })
        }
        None => {
            Err(Error::unsupported(format!("the catalog {} is not a database", quote_name(&object.name)))
                .with_hint("copy an Iceberg catalog's tables with CREATE TABLE … AS"))
        }
    }
}
