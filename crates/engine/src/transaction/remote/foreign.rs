//! A database's schemas and tables as objects, and what a session may do with them.
//!
//! They have no identity but their names. An id is made of digests of the catalog's id, the schema's name and the
//! table's, so a grant needs nothing stored but that id, and shows by its first bytes where it leads.

use std::sync::Arc;

use uuid::Uuid;
use vatn_base::{Error, ErrorKind, Result, quote_name};
use vatn_catalog::{Family, Kind, Object, ObjectId};

use super::RemoteNamespace;
use crate::remote::catalog::{self, Client};
use crate::remote::foreign::{ForeignCatalog, ForeignTable};
use crate::session::access::{Privilege, Rights};
use crate::session::{Action, Resource, Session};
use crate::syntax::{Running, spell};

/// How many bytes of an id the catalog, the schema and the table have settled.
const SETTLED: [usize; 3] = [6, 9, 16];

pub(super) fn id_of(catalog: ObjectId, path: &[String]) -> ObjectId {
    let (mut bytes, mut from) = ([0; 16], 0);
    for (depth, to) in SETTLED.into_iter().enumerate().take(path.len() + 1) {
        let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
        digest.update(catalog.0.as_bytes());
        for part in &path[..depth] {
            digest.update(&(part.len() as u64).to_be_bytes());
            digest.update(part.as_bytes());
        }
        bytes[from..].copy_from_slice(&digest.finish().as_ref()[from..16]);
        from = to;
    }
    ObjectId(Uuid::from_bytes(bytes))
}

/// A database's table that a statement has been allowed to use.
pub(crate) struct OpenForeign {
    /// In full, as SQL spells it.
    pub(crate) name: String,
    pub(crate) object: Object,
    pub(crate) table: Arc<dyn ForeignTable>,
}

/// A schema or table of a database, as the target of a grant.
pub struct ForeignTarget {
    pub name: String,
    pub object: Object,
    pub catalog: ObjectId,
}

impl RemoteNamespace {
    pub(crate) fn foreign(&self) -> Option<&Arc<dyn ForeignCatalog>> {
        match &self.client {
            Client::Foreign(client) => Some(client),
            Client::Tables(_) => None,
        }
    }
}

impl Session {
    /// Whether a grant on one of a database's schemas or tables allows the action.
    pub(crate) fn is_granted_within(&self, rights: &Rights, action: Action, resource: Resource<'_>) -> bool {
        let Resource::Object(object) = resource else { return false };
        let grants = || rights.grants.iter().flat_map(|grants| grants.iter());
        let leads_into = |id: ObjectId, depth: usize| {
            grants().any(|(on, _)| on.0.as_bytes().starts_with(&id.0.as_bytes()[..SETTLED[depth]]))
        };
        if object.kind == Kind::Catalog {
            return action == Action::Describe && leads_into(id_of(object.id, &[]), 0);
        }
        let Some(place) = self.transaction.remote(object).filter(|place| place.foreign().is_some()) else {
            return false;
        };
        let holds = |wanted: Privilege| {
            grants().any(|held| [(object.id, wanted), (object.parent, wanted)].contains(held))
        };
        match (object.kind, action) {
            (Kind::Namespace, Action::Describe | Action::Read) => {
                leads_into(object.id, usize::from(object.parent != ObjectId::ROOT))
            }
            (Kind::Namespace, _) => false,
            (_, Action::Describe) => holds(Privilege::Select) || holds(Privilege::Insert),
            (_, Action::Read | Action::Query) => holds(Privilege::Select),
            (_, Action::Insert) => holds(Privilege::Insert) && !place.path.is_empty(),
            _ => false,
        }
    }

    /// Refuses the running statement if the object is a database's.
    pub(crate) fn refuse_foreign(&self, object: &Object) -> Result<()> {
        let Some(place) = self.transaction.remote(object) else { return Ok(()) };
        let Some(client) = place.foreign() else { return Ok(()) };
        let what = match self.operation() {
            "" | "SELECT" | "WITH" | "EXPLAIN" => "this statement",
            words => words,
        };
        let works =
            if client.takes_rows() { "queried, and take INSERT INTO" } else { "queried, and not changed" };
        Err(Error::unsupported(format!(
            "{what} is not supported in the catalog {}",
            quote_name(&place.catalog.name)
        ))
        .with_hint(format!("its tables are a database's, which can be {works}")))
    }

    /// At the top of a database's catalog, its default schema. Any other namespace stays as it is.
    pub(crate) async fn or_default_schema(
        &mut self,
        mut path: Vec<String>,
        namespace: Object,
    ) -> Result<(Vec<String>, Object)> {
        let top = self.transaction.remote(&namespace).filter(|place| place.path.is_empty());
        if let Some(name) = top.as_ref().and_then(|top| top.foreign()?.default_schema())
            && let Some(schema) = self.transaction.child(namespace.id, Family::Namespace, name).await?
        {
            path.push(schema.name.clone());
            self.transaction.learnt.namespaces.insert(schema.id, schema.clone());
            return Ok((path, schema));
        }
        Ok((path, namespace))
    }

    /// A database's table with its full name, if that is what the name means.
    pub(crate) fn open_foreign<'a>(
        &'a mut self,
        name: &'a [String],
        action: Action,
    ) -> Running<'a, Option<OpenForeign>> {
        Box::pin(async move {
            let Some((name, object)) = self.find_foreign(name).await? else { return Ok(None) };
            self.authorize(action, Resource::Object(&object)).await?;
            Ok(self.transaction.remotes.foreign.get(&object.id).map(|table| OpenForeign {
                name,
                object,
                table: table.clone(),
            }))
        })
    }

    /// A table of the lake is not looked up, since the caller will do that.
    async fn find_foreign(&mut self, name: &[String]) -> Result<Option<(String, Object)>> {
        let (namespace, _) = self.qualify(name);
        if namespace == [Object::default_namespace().name]
            && self.current_place().0 == crate::transaction::CATALOG
        {
            return Ok(None);
        }
        let top = self.start_of(&namespace).await?.namespace;
        if !top.is_some_and(|top| self.transaction.is_remote(&top)) {
            return Ok(None);
        }
        Ok(self.find_relation(name).await?.filter(|(_, object)| self.is_foreign_table(object)))
    }

    pub(crate) async fn is_lake_or_database(&mut self, catalog: &str) -> Result<bool> {
        if vatn_base::same_name(catalog, crate::transaction::CATALOG) {
            return Ok(true);
        }
        let top = self.start_of(&[catalog.to_owned()]).await?.namespace;
        let place = top.and_then(|top| self.transaction.remote(&top));
        Ok(place.is_some_and(|place| {
            place.foreign().is_some() && vatn_base::same_name(&place.catalog.name, catalog)
        }))
    }

    pub(crate) fn is_foreign_table(&self, object: &Object) -> bool {
        self.transaction.remotes.foreign.contains_key(&object.id)
    }

    /// The schema or table of a database that a grant names, if it names one. With `as_spelled`, one that is gone
    /// or cannot be reached is taken by its name, so that its grants can still be revoked.
    pub async fn foreign_target(
        &mut self,
        family: Family,
        name: &[String],
        action: Action,
        as_spelled: bool,
    ) -> Result<Option<ForeignTarget>> {
        let (kind, depth, full) = match (family, self.qualify(name)) {
            (Family::Namespace, _) => (Kind::Namespace, 1, name.to_vec()),
            (Family::Relation, (namespace, last)) => (Kind::Table, 2, [namespace, vec![last]].concat()),
            _ => return Ok(None),
        };
        let start = self.start_of(&full).await?;
        let top = start.namespace.as_ref().and_then(|top| self.transaction.remote(top));
        let Some(top) = top.filter(|top| top.foreign().is_some() && !start.parts.is_empty()) else {
            return Ok(None);
        };
        let found = match kind {
            Kind::Table => self.find_relation(name).await,
            _ => self.find_namespace(name).await.map(|found| found.map(|(path, it)| (spell(&path), it))),
        };
        let is_missing = found.as_ref().map_or_else(|e| e.kind() != ErrorKind::Denied, Option::is_none);
        let (name, object) = if is_missing && as_spelled && start.parts.len() == depth {
            self.authorize(Action::Own, Resource::Object(&top.catalog)).await?;
            let [id, parent] = [depth, depth - 1].map(|depth| id_of(top.catalog.id, &start.parts[..depth]));
            let object = Object::new(id, kind, parent, &start.parts[depth - 1], &top.catalog.owner);
            (spell(&[&start.path[..], start.parts].concat()), object)
        } else {
            let Some(found) = found? else { return Ok(None) };
            self.authorize(action, Resource::Object(&found.1)).await?;
            found
        };
        Ok(Some(ForeignTarget { name, object, catalog: top.catalog.id }))
    }

    /// The process's client for a database's catalog. The caller has authorised its use.
    pub async fn foreign_catalog(&mut self, catalog: &Object) -> Result<Option<Arc<dyn ForeignCatalog>>> {
        catalog::check_file(&self.lake, catalog).await?;
        Ok(match catalog::connect(&self.lake, catalog)? {
            Client::Foreign(client) => Some(client),
            Client::Tables(_) => None,
        })
    }
}
