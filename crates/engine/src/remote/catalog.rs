//! What `CREATE CATALOG` made, and the clients that a process keeps for them.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use vatn_base::{Error, Result, quote_name};
use vatn_catalog::{CommitNumber, Object, ObjectId};
use vatn_storage::Location;
use vatn_table::TableIo;

use super::foreign::{Attachment, ForeignCatalog, ForeignKind};
use super::login::split_password;
use super::metastore::MetastoreCatalog;
use super::options::{Form, Role, Setting};
use super::rest::RestCatalog;
use super::tables::TableCatalog;
use crate::Lake;
use crate::lake::without_links;

/// Marks a catalog that an administrator defined. Only its tables may lie on the server's own disk or store.
pub(crate) const TRUSTED: &str = "vatn.trusted";
/// The most catalogs whose connections and tokens are kept.
const OPEN_CATALOGS: usize = 64;

const REST: Form = Form::of(&[
    Setting(&["type"], Role::Fixed),
    Setting(&["catalog-type"], Role::Fixed),
    Setting(&["uri", "url"], Role::Address),
    Setting(&["warehouse"], Role::Plain),
    Setting(&["prefix"], Role::Plain),
    Setting(&["token"], Role::Secret),
    Setting(&["credential"], Role::Secret),
    Setting(&["oauth2-server-uri"], Role::Address),
    Setting(&["scope"], Role::Plain),
    Setting(&["audience"], Role::Plain),
    Setting(&["resource"], Role::Plain),
    Setting(&["access-delegation", "header.x-iceberg-access-delegation"], Role::Plain),
    Setting(&["s3.endpoint"], Role::Address),
    Setting(&["s3.region", "client.region"], Role::Plain),
    Setting(&["s3.path-style-access"], Role::Flag),
    Setting(&["s3.access-key-id"], Role::Secret),
    Setting(&["s3.secret-access-key"], Role::Secret),
    Setting(&["s3.session-token"], Role::Secret),
    Setting(&["property-version"], Role::Plain),
    Setting(&["comment"], Role::Plain),
]);

const METASTORE: Form = Form::of(&[
    Setting(&["type"], Role::Fixed),
    Setting(&["catalog-type"], Role::Fixed),
    Setting(&["uri", "url", "hive.metastore.uris"], Role::Server),
    Setting(&["warehouse"], Role::Plain),
    Setting(&["user", "username"], Role::Plain),
    Setting(&["clients", "max-connections"], Role::Plain),
    Setting(&["timeout"], Role::Plain),
    Setting(&["lock-enabled", "iceberg.engine.hive.lock-enabled"], Role::Flag),
    Setting(&["lock-timeout"], Role::Plain),
    Setting(&["s3.endpoint"], Role::Address),
    Setting(&["s3.region", "client.region"], Role::Plain),
    Setting(&["s3.path-style-access"], Role::Flag),
    Setting(&["s3.access-key-id"], Role::Secret),
    Setting(&["s3.secret-access-key"], Role::Secret),
    Setting(&["s3.session-token"], Role::Secret),
    Setting(&["property-version"], Role::Plain),
    Setting(&["comment"], Role::Plain),
]);

const OF_EVERY_DATABASE: [Setting; 4] = [
    Setting(&["type"], Role::Fixed),
    Setting(&["max-connections"], Role::Plain),
    Setting(&["connect-timeout"], Role::Plain),
    Setting(&["comment"], Role::Plain),
];
const OF_A_SERVER: &[Setting] = &[
    Setting(&["uri", "url"], Role::Server),
    Setting(&["user", "username"], Role::Plain),
    Setting(&["password"], Role::Secret),
];
const OF_A_FILE: &[Setting] = &[Setting(&["uri", "url", "path"], Role::Plain)];

/// The kinds of system that can be a catalog.
#[derive(Clone, Copy)]
pub(crate) enum Type {
    Rest,
    Metastore,
    Foreign(ForeignKind),
}

impl Type {
    /// Flink says `iceberg`, and gives the real type beside it.
    pub(crate) fn of<'a>(lake: &Lake, option: impl Fn(&str) -> Option<&'a String>) -> Result<Self> {
        let [outer, inner] =
            ["type", "catalog-type"].map(|name| option(name).map(|text| text.to_lowercase()));
        let kinds = lake.extensions().federation.as_ref().map(|it| it.kinds()).unwrap_or_default();
        if let Some(kind) =
            kinds.iter().find(|kind| outer.as_deref().is_some_and(|it| kind.names.contains(&it)))
        {
            return Ok(Self::Foreign(*kind));
        }
        let all = kinds
            .iter()
            .fold("the types are rest".to_owned(), |all, kind| format!("{all}, {}", kind.names[0]));
        let has_hive = lake.extensions().metastore.is_some();
        let all = if has_hive { format!("{all}, hive") } else { all };
        match (outer.as_deref(), inner.as_deref()) {
            (Some("hive"), None) | (Some("hive" | "iceberg") | None, Some("hive")) if has_hive => {
                Ok(Self::Metastore)
            }
            (Some("rest"), None | Some("rest")) | (Some("iceberg") | None, Some("rest")) => Ok(Self::Rest),
            (Some("iceberg") | None, None) => {
                Err(Error::invalid("a catalog needs a type").with_hint(format!("add 'type' = '…'; {all}")))
            }
            (Some("iceberg" | "rest" | "hive") | None, Some(other)) | (Some(other), _) => {
                Err(Error::unsupported(format!("a catalog of type {other} is not supported")).with_hint(all))
            }
        }
    }

    pub(crate) fn of_catalog(lake: &Lake, catalog: &Object) -> Result<Self> {
        Self::of(lake, |name| catalog.properties.get(name))
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Rest => "rest",
            Self::Metastore => "hive",
            Self::Foreign(kind) => kind.names[0],
        }
    }

    pub(crate) fn is_file(self) -> bool {
        matches!(self, Self::Foreign(kind) if kind.is_file)
    }

    /// Flink's options that tune only its own client.
    pub(crate) fn without_effect(self) -> &'static [&'static str] {
        match self {
            Self::Rest => &["clients", "io-impl", "cache-enabled"],
            Self::Metastore => &["io-impl", "cache-enabled"],
            Self::Foreign(_) => &[],
        }
    }

    pub(crate) fn form(self) -> Form {
        let kind = match self {
            Self::Rest => return REST,
            Self::Metastore => return METASTORE,
            Self::Foreign(kind) => kind,
        };
        let [first, rest @ ..] = OF_EVERY_DATABASE;
        let place = if kind.is_file { OF_A_FILE } else { OF_A_SERVER };
        let own = kind.options.iter().map(|name| Setting(std::slice::from_ref(name), Role::Plain));
        Form([first].into_iter().chain(place.iter().copied()).chain(own).chain(rest).collect())
    }
}

#[derive(Clone)]
pub(crate) enum Client {
    Tables(TableCatalog),
    Foreign(Arc<dyn ForeignCatalog>),
}

impl Client {
    pub(crate) async fn greet(&self) -> Result<()> {
        match self {
            Self::Tables(client) => client.greet().await,
            Self::Foreign(client) => client.greet().await,
        }
    }
}

#[derive(Default)]
pub(crate) struct Catalogs {
    open: Mutex<HashMap<ObjectId, (CommitNumber, Client)>>,
    /// Caches apart from the lake's, since the same path may name another file there.
    io: OnceLock<TableIo>,
}

impl std::fmt::Debug for Catalogs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Catalogs").finish_non_exhaustive()
    }
}

impl Catalogs {
    /// Lets its connections close once the statements that use them end.
    pub(crate) fn forget(&self, catalog: ObjectId) {
        self.open.lock().remove(&catalog);
    }
}

/// A new client, which has sent nothing yet.
pub(crate) fn client(lake: &Lake, catalog: &Object) -> Result<Client> {
    let (kind, trusted) = (Type::of_catalog(lake, catalog)?, catalog.properties.contains_key(TRUSTED));
    let mut options = kind.form().reveal(lake, catalog)?;
    let (Type::Foreign(_), Some(federation)) = (kind, &lake.extensions().federation) else {
        let io =
            lake.catalogs().io.get_or_init(|| TableIo::new(lake.storage().clone(), lake.ambient().clone()));
        let mut io = io.clone();
        io.storage = io.storage.in_realm(catalog.id.0.as_u64_pair().1);
        return Ok(Client::Tables(match (kind, lake.extensions().metastore) {
            (Type::Metastore, Some(open)) => {
                let attachment =
                    Attachment { name: catalog.name.clone(), kind: kind.as_str(), options, trusted };
                TableCatalog::Metastore(Arc::new(MetastoreCatalog::new(lake, &attachment, open, io)?))
            }
            _ => TableCatalog::Rest(Arc::new(RestCatalog::new(&catalog.name, options, trusted, io)?)),
        }));
    };
    // One that a variable gave still has its password.
    if let Some(uri) = options.get_mut("uri").filter(|_| !kind.is_file()) {
        let password;
        (*uri, password) = split_password(uri)?;
        if let Some(password) = password {
            options.entry("password").or_insert(password);
        }
    }
    let attachment = Attachment { name: catalog.name.clone(), kind: kind.as_str(), options, trusted };
    federation.open(attachment).map(Client::Foreign)
}

fn unusable(catalog: &Object) -> impl Fn(Error) -> Error {
    |e| e.context(format!("cannot use the catalog {}", quote_name(&catalog.name)))
}

/// The process's client for this state of the catalog.
pub(crate) fn connect(lake: &Lake, catalog: &Object) -> Result<Client> {
    let mut open = lake.catalogs().open.lock();
    if let Some((_, client)) = open.get(&catalog.id).filter(|(version, _)| *version == catalog.version) {
        return Ok(client.clone());
    }
    let client = client(lake, catalog).map_err(unusable(catalog))?;
    if open.len() >= OPEN_CATALOGS {
        open.clear();
    }
    open.insert(catalog.id, (catalog.version, client.clone()));
    Ok(client)
}

/// Whether two paths are names of one file, as hard links are.
fn is_same_file(a: &std::path::Path, b: &std::path::Path) -> bool {
    #[cfg(unix)]
    if let (Ok(a), Ok(b)) = (a.metadata(), b.metadata()) {
        use std::os::unix::fs::MetadataExt;
        return (a.dev(), a.ino()) == (b.dev(), b.ino());
    }
    a == b
}

/// Refuses a path that leads elsewhere than when it was authorised, or into the lake, whose catalog holds
/// every secret and grant.
pub(crate) async fn check_path(lake: &Lake, path: &str) -> Result<()> {
    let location = Location::parse(path)?;
    if lake.is_own_file(&location).await?
        || is_same_file(path.as_ref(), &lake.folder().join(crate::lake::CATALOG_FILE))
    {
        return Err(Error::denied(format!("{path} is among the lake's own files"))
            .with_hint("the system tables show what the lake's catalog holds"));
    }
    if without_links(&location) != location {
        return Err(Error::denied(format!("{path} has become a link to another place"))
            .with_hint("give the path again, with ALTER CATALOG … SET"));
    }
    Ok(())
}

/// [`check_path`], if the catalog is a file.
pub(crate) async fn check_file(lake: &Lake, catalog: &Object) -> Result<()> {
    match catalog.properties.get("uri").filter(|_| Type::of_catalog(lake, catalog).is_ok_and(Type::is_file)) {
        Some(path) => check_path(lake, path).await.map_err(unusable(catalog)),
        None => Ok(()),
    }
}
