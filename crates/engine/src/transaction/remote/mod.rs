//! Other catalogs' namespaces and tables, presented to statements as objects like the lake's own.
//!
//! The objects are made up as names are looked up, and the lake's catalog never hears of them. A statement
//! stages its change as usual, and [`commit`] sends it to the catalog that has the table.

mod commit;
mod foreign;
mod names;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use uuid::Uuid;
use vatn_base::{Error, ErrorKind, Result, quote_name, same_name};
use vatn_catalog::{Family, Kind, Object, ObjectId, Pointer};
use vatn_storage::{Location, Storage};
use vatn_table::rest::Identifier;
use vatn_table::{Table, TableMetadata};

pub use foreign::ForeignTarget;
pub(crate) use foreign::OpenForeign;
pub(crate) use names::Start;

use super::Transaction;
use crate::remote::catalog::{self, Client};
use crate::remote::foreign::ForeignTable;
use crate::remote::rest::Loaded;
use crate::remote::tables::{Found, TableCatalog};
use crate::syntax::Running;

/// A namespace of another catalog, or with an empty path the catalog's top.
#[derive(Clone)]
pub(crate) struct RemoteNamespace {
    pub(crate) catalog: Arc<Object>,
    pub(crate) client: Client,
    pub(crate) path: Vec<String>,
}

impl RemoteNamespace {
    pub(crate) fn tables(&self) -> Result<&TableCatalog> {
        match &self.client {
            Client::Tables(client) => Ok(client),
            Client::Foreign(_) => Err(Error::unsupported(format!(
                "this statement is not supported in the catalog {}",
                quote_name(&self.catalog.name)
            ))),
        }
    }

    /// A name as the catalog would keep it.
    fn spelled(&self, name: &str) -> String {
        self.tables().map_or_else(|_| name.to_owned(), |client| client.spelled(name))
    }

    pub(crate) fn identifier(&self, name: &str) -> Identifier {
        Identifier { namespace: self.path.clone(), name: self.spelled(name) }
    }

    pub(crate) fn inner(&self, name: &str) -> Self {
        Self { path: self.identifier(name).parts(), ..self.clone() }
    }

    /// An id that is the same at each look-up, and that the other catalog cannot make equal to one of ours.
    fn id_of(&self, identity: &str) -> ObjectId {
        let digest =
            ring::digest::digest(&ring::digest::SHA256, format!("{}/{identity}", self.catalog.id).as_bytes());
        ObjectId(Uuid::from_slice(&digest.as_ref()[..16]).unwrap_or_default())
    }

    fn id(&self) -> ObjectId {
        match self.client {
            Client::Tables(_) => self.id_of(&format!("{:?}", self.path)),
            Client::Foreign(_) => foreign::id_of(self.catalog.id, &self.path),
        }
    }

    async fn names(&self, family: Family) -> Result<Vec<(String, Kind)>> {
        let all = |kind, names: Vec<String>| names.into_iter().map(|name| (name, kind)).collect();
        Ok(match (&self.client, family, &self.path[..]) {
            (Client::Tables(client), Family::Namespace, path) => {
                all(Kind::Namespace, client.namespaces(path).await?)
            }
            (Client::Tables(client), _, path @ [_, ..]) => all(Kind::Table, client.tables(path).await?),
            (Client::Foreign(client), Family::Namespace, []) => all(Kind::Namespace, client.schemas().await?),
            (Client::Foreign(client), Family::Relation, [schema]) => {
                let tables = client.tables(schema).await?.into_iter();
                tables.map(|(name, is_view)| (name, if is_view { Kind::View } else { Kind::Table })).collect()
            }
            _ => Vec::new(),
        })
    }

    /// Names there match by exact spelling, so another case shows only in a listing.
    async fn in_another_case(&self, family: Family, name: &str) -> Result<Option<String>> {
        let mut names = match self.names(family).await {
            Err(e) if e.kind() != ErrorKind::Unavailable => return Ok(None),
            names => names?,
        };
        names.retain(|(other, _)| same_name(other, name) && other != name);
        let mut names: Vec<_> = names.into_iter().map(|(name, _)| name).collect();
        if names.len() > 1 {
            return Err(Error::invalid(format!("{} could be {}", quote_name(name), names.join(" or ")))
                .with_hint("spell it in the same case"));
        }
        Ok(names.pop())
    }
}

/// What a transaction has learnt of other catalogs.
#[derive(Default)]
pub(super) struct Remotes {
    /// Whether names stay inside the lake.
    closed: bool,
    /// The catalog that `USE` last chose.
    chosen: Option<String>,
    namespaces: BTreeMap<ObjectId, RemoteNamespace>,
    tables: BTreeMap<ObjectId, Loaded>,
    foreign: BTreeMap<ObjectId, Arc<dyn ForeignTable>>,
    /// A metastore's tables that are not Iceberg's.
    placed: BTreeMap<ObjectId, crate::external::Placement>,
    /// Each name is asked for once, so a table reads the same throughout.
    answers: HashMap<(ObjectId, bool, String), Option<Object>>,
}

impl Remotes {
    pub(super) fn holds(&self, namespace: ObjectId) -> bool {
        self.namespaces.contains_key(&namespace)
    }

    pub(super) fn ask_again(&mut self) {
        self.answers.clear();
    }

    pub(super) fn forget(&mut self) {
        *self = Self { closed: self.closed, chosen: self.chosen.take(), ..Self::default() };
    }

    pub(super) fn table(&self, object: &Object) -> Option<Result<Table>> {
        if self.foreign.contains_key(&object.id) {
            return Some(Err(Error::unsupported("it is a database's table, with no snapshots or files")));
        }
        if self.placed.contains_key(&object.id) {
            return Some(Err(crate::external::refusal(&quote_name(&object.name), "this")));
        }
        self.tables.get(&object.id).map(Loaded::table)
    }

    /// The way to a file, if it lies in the folder of one of these tables.
    pub(super) fn storage_of(&self, file: &Location) -> Option<Storage> {
        let mut tables = self.tables.values().filter_map(|loaded| loaded.table().ok());
        let placed = || self.placed.values().find(|table| file.is_within(&table.location))?.storage.clone();
        tables
            .find(|table| file.is_within(table.paths.folder()))
            .map(|table| table.io.storage)
            .or_else(placed)
    }
}

impl Transaction {
    /// From now on no name leads to another catalog, as befits one who asks for the lake's own.
    pub(crate) fn keep_to_lake(&mut self) {
        self.remotes.closed = true;
    }

    /// The namespace of another catalog that `object` is, or else the one that holds it.
    pub(crate) fn remote(&self, object: &Object) -> Option<RemoteNamespace> {
        self.remotes.namespaces.get(&object.id).or(self.remotes.namespaces.get(&object.parent)).cloned()
    }

    /// What a metastore has said of a table that is not Iceberg's.
    pub(crate) fn placement(&self, object: &Object) -> Option<&crate::external::Placement> {
        self.remotes.placed.get(&object.id)
    }

    pub(crate) fn is_remote(&self, object: &Object) -> bool {
        self.remote(object).is_some()
    }

    /// Refuses `what` if it would be done to an object of another catalog.
    pub(crate) fn refuse_remote(&self, object: &Object, what: &str) -> Result<()> {
        self.remote(object).map_or(Ok(()), |remote| {
            Err(Error::unsupported(format!(
                "{what} is not supported in the catalog {}",
                quote_name(&remote.catalog.name)
            )))
        })
    }

    /// The namespace at the top of a catalog.
    fn enter(&mut self, catalog: Object) -> Result<Object> {
        let top = RemoteNamespace {
            client: catalog::connect(&self.lake, &catalog)?,
            catalog: Arc::new(catalog),
            path: Vec::new(),
        };
        let object =
            Object::new(top.id(), Kind::Namespace, ObjectId::ROOT, &top.catalog.name, &top.catalog.owner);
        self.remotes.namespaces.insert(object.id, top);
        Ok(object)
    }

    async fn load_remote(
        &mut self,
        parent: &RemoteNamespace,
        family: Family,
        name: &str,
    ) -> Result<Option<Object>> {
        let object = |id, kind| Object::new(id, kind, parent.id(), name, &parent.catalog.owner);
        if let Some(client) = parent.foreign() {
            let inner = parent.inner(name);
            return Ok(match (family, &parent.path[..]) {
                (Family::Namespace, []) if client.schemas().await?.iter().any(|schema| schema == name) => {
                    let object = object(inner.id(), Kind::Namespace);
                    self.remotes.namespaces.insert(object.id, inner);
                    Some(object)
                }
                (Family::Relation, [schema]) => client.table(schema, name).await?.map(|table| {
                    self.remotes.foreign.insert(inner.id(), table);
                    object(inner.id(), Kind::Table)
                }),
                _ => None,
            });
        }
        if family == Family::Namespace {
            let inner = parent.inner(name);
            let properties = match inner.tables()?.namespace(&inner.path).await {
                Ok(None) => return Ok(None),
                // One may be allowed a table and not the namespace around it.
                Err(e) if e.kind() == ErrorKind::Denied && inner.client.greet().await.is_ok() => {
                    Default::default()
                }
                found => found?.unwrap_or_default(),
            };
            let object = Object { properties, ..object(inner.id(), Kind::Namespace) };
            self.remotes.namespaces.insert(object.id, inner);
            return Ok(Some(object));
        }
        if parent.path.is_empty() {
            return Ok(None);
        }
        let loaded = match parent.tables()?.table(&parent.identifier(name)).await? {
            None => return Ok(None),
            Some(Found::Iceberg(loaded)) => *loaded,
            Some(Found::Placed(placement)) => {
                let id = parent.id_of(&format!("{:?} {}", parent.identifier(name).parts(), placement.format));
                self.remotes.placed.insert(id, *placement);
                return Ok(Some(object(id, Kind::Table)));
            }
        };
        let pointer = loaded.metadata_file.clone().map(|file| Pointer {
            metadata_file: file.into(),
            snapshot_id: loaded.metadata.current_snapshot_id.map(|id| id.0),
            schema_id: loaded.metadata.current_schema_id.into(),
        });
        // A table registered twice has one UUID under two names.
        let id =
            parent.id_of(&format!("{:?} {}", parent.identifier(name).parts(), loaded.metadata.table_uuid));
        self.remotes.tables.insert(id, loaded);
        Ok(Some(Object { pointer, ..object(id, Kind::Table) }))
    }

    /// It is boxed so that the look-ups of the lake's own names stay small.
    pub(super) fn remote_child<'a>(
        &'a mut self,
        parent: ObjectId,
        family: Family,
        name: &'a str,
    ) -> Running<'a, Option<Object>> {
        Box::pin(async move {
            let Some(namespace) = self.remotes.namespaces.get(&parent).cloned() else { return Ok(None) };
            let name = &namespace.spelled(name);
            let question = (parent, family == Family::Namespace, name.to_owned());
            if let Some(answer) = self.remotes.answers.get(&question) {
                return Ok(answer.clone());
            }
            let mut found = self.load_remote(&namespace, family, name).await?;
            if found.is_none()
                && let Some(spelled) = namespace.in_another_case(family, name).await?
            {
                found = match self.remotes.answers.get(&(parent, question.1, spelled.clone())) {
                    Some(answer) => answer.clone(),
                    None => self.load_remote(&namespace, family, &spelled).await?,
                };
                self.remotes.answers.insert((parent, question.1, spelled), found.clone());
            }
            self.remotes.answers.insert(question, found.clone());
            Ok(found)
        })
    }

    /// Makes a namespace at once. No transaction spans another catalog, so there is nothing to wait for.
    pub(crate) async fn create_remote_namespace(
        &mut self,
        parent: &RemoteNamespace,
        name: &str,
        properties: BTreeMap<String, String>,
    ) -> Result<Object> {
        let inner = parent.inner(name);
        inner.tables()?.create_namespace(&inner.path, properties).await?;
        let object = Object::new(inner.id(), Kind::Namespace, parent.id(), name, &parent.catalog.owner);
        self.remotes.namespaces.insert(object.id, inner);
        self.remotes.ask_again();
        Ok(object)
    }

    /// Has the catalog prepare a table like `wanted`, which the commit will create.
    pub(crate) async fn stage_remote(
        &mut self,
        parent: &RemoteNamespace,
        object: &Object,
        wanted: &TableMetadata,
        at: Option<&Location>,
    ) -> Result<Table> {
        if parent.path.is_empty() {
            let (catalog, name) = (quote_name(&parent.catalog.name), quote_name(&object.name));
            return Err(Error::invalid(format!("a table in the catalog {catalog} needs a namespace"))
                .with_hint(format!("name it {catalog}.NAMESPACE.{name}")));
        }
        let loaded = parent.tables()?.stage(&parent.identifier(&object.name), wanted, at).await?;
        self.remotes.tables.entry(object.id).or_insert(loaded).table()
    }
}
