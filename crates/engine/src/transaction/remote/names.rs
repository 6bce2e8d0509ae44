//! Which catalog a name belongs to, and what a session may do there.

use vatn_base::{Error, Result, quote_name, same_name};
use vatn_catalog::{Family, Kind, Object, ObjectId};

use super::RemoteNamespace;
use crate::remote::catalog::check_file;
use crate::session::{Action, Resource, Session};
use crate::syntax::spell;
use crate::transaction::{CATALOG, Listing};

/// Where the look-up of a namespace's name begins.
pub(crate) struct Start<'a> {
    /// What to write before the parts, so that the name leads here again.
    pub(crate) path: Vec<String>,
    /// `None` is the top of the lake.
    pub(crate) namespace: Option<Object>,
    pub(crate) parts: &'a [String],
}

impl Session {
    async fn find_catalog(&mut self, name: &str) -> Result<Option<Object>> {
        if self.transaction.remotes.closed {
            return Ok(None);
        }
        self.transaction.child(ObjectId::ROOT, Family::Catalog, name).await
    }

    /// The catalog of the current namespace, unless that is the lake.
    pub(crate) async fn current_catalog(&mut self) -> Result<Option<Object>> {
        match self.namespace.first().filter(|first| **first != Object::default_namespace().name).cloned() {
            Some(first) => self.find_catalog(&first).await,
            None => Ok(None),
        }
    }

    /// The current catalog and namespace, as of the last `USE`.
    pub(crate) fn current_place(&self) -> (&str, &[String]) {
        match self.namespace.split_first() {
            Some((first, rest)) if self.transaction.remotes.chosen.as_ref() == Some(first) => (first, rest),
            _ => (CATALOG, &self.namespace),
        }
    }

    pub(crate) fn use_namespace(&mut self, path: &[String], namespace: &Object) {
        self.transaction.remotes.chosen =
            self.transaction.remote(namespace).map(|remote| remote.catalog.name.clone());
        self.namespace = Self::in_lake(path).to_vec();
    }

    /// Nothing is sent to a catalog, and so nothing learnt of it, for one who has no privilege on it.
    async fn start_in<'a>(&mut self, catalog: Object, parts: &'a [String]) -> Result<Start<'a>> {
        self.authorize(Action::Describe, Resource::Object(&catalog)).await?;
        if self.settings.as_of_ms.is_some() {
            return Err(Error::unsupported(format!(
                "as_of is not supported in the catalog {}",
                quote_name(&catalog.name)
            ))
            .with_hint("run RESET as_of; an Iceberg table can be read FOR TIMESTAMP AS OF the time"));
        }
        check_file(&self.lake, &catalog).await?;
        let top = self.transaction.enter(catalog)?;
        Ok(Start { path: vec![top.name.clone()], namespace: Some(top), parts })
    }

    /// A first part that names a catalog is that catalog. Any other name is in the current one.
    pub(crate) async fn start_of<'a>(&mut self, name: &'a [String]) -> Result<Start<'a>> {
        let parts = Self::in_lake(name);
        let mut in_lake = Start { path: Vec::new(), namespace: None, parts };
        let Some((first, rest)) = name.split_first() else { return Ok(in_lake) };
        let is_current = self.namespace.first().is_some_and(|current| same_name(current, first));
        let current = if is_current { None } else { self.current_catalog().await? };
        let chosen = Some(self.current_place().0.to_owned()).filter(|chosen| chosen != CATALOG);
        if parts.len() < name.len() {
            in_lake.path.extend((current.is_some() || chosen.is_some()).then(|| CATALOG.to_owned()));
            return Ok(in_lake);
        }
        // The usual name costs no second look-up.
        if current.is_none()
            && chosen.is_none()
            && let Some(top) = self.transaction.child(ObjectId::ROOT, Family::Namespace, first).await?
        {
            self.transaction.learnt.namespaces.insert(top.id, top.clone());
            return Ok(Start { path: vec![top.name.clone()], namespace: Some(top), parts: rest });
        }
        match (self.find_catalog(first).await?, current, chosen) {
            (Some(named), ..) => self.start_in(named, rest).await,
            (None, Some(current), _) => self.start_in(current, name).await,
            (None, None, Some(gone)) => {
                Err(Error::not_found(format!("the current catalog, {}, is gone", quote_name(&gone)))
                    .with_hint(format!("run USE {CATALOG}")))
            }
            (None, None, None) => Ok(in_lake),
        }
    }

    /// Grants on a catalog govern all that is in it, so this is what to judge in place of a remote object.
    pub(crate) fn governing(&self, action: Action, resource: Resource<'_>) -> Option<(Action, Object)> {
        let Resource::Object(object) = resource else { return None };
        let catalog = self.transaction.remote(object)?.catalog.as_ref().clone();
        let only_looks = action == Action::Read && object.kind == Kind::Namespace;
        Some((if only_looks { Action::Describe } else { action }, catalog))
    }

    /// Another catalog cannot commit together with the lake, or roll back.
    pub(crate) fn check_remote_change(&self, action: Action, resource: Resource<'_>) -> Result<()> {
        if let Resource::Object(object) = resource
            && let Some(client) = self.transaction.remote(object).as_ref().and_then(RemoteNamespace::foreign)
        {
            match action {
                // Granting changes the lake alone.
                Action::Own => return Ok(()),
                Action::Insert if client.takes_rows() => {}
                _ => self.refuse_foreign(object)?,
            }
        }
        match self.governing(Action::Alter, resource) {
            Some((_, catalog)) => {
                self.refuse_in_transaction(&format!("a change in the catalog {}", quote_name(&catalog.name)))
            }
            None => Ok(()),
        }
    }

    /// A listing with all that the principal may see of a family directly inside the namespace.
    pub(crate) async fn visible_in(&mut self, namespace: &Object, family: Family) -> Result<Listing> {
        let Some(remote) = self.transaction.remote(namespace) else { return self.visible().await };
        let (mut names, mut seen) = (remote.names(family).await?, Vec::new());
        if remote.foreign().is_some() {
            names.sort_by_cached_key(|(name, _)| (vatn_base::fold(name), name.clone()));
        }
        for (name, kind) in names {
            let inner = remote.inner(&name);
            let object = Object::new(inner.id(), kind, namespace.id, &name, &namespace.owner);
            if remote.foreign().is_some() {
                if kind == Kind::Namespace {
                    self.transaction.remotes.namespaces.insert(object.id, inner.clone());
                }
                if !self.may(Action::Describe, Resource::Object(&object)).await? {
                    continue;
                }
            }
            seen.push((inner.path, object));
        }
        Ok(Listing::in_order(seen))
    }

    /// The error for a name that is no table, if it is in a namespace of another catalog.
    pub(crate) async fn no_remote_table(
        &mut self,
        path: &[String],
        namespace: &Object,
        name: &str,
    ) -> Option<Error> {
        let (remote, full) =
            (self.transaction.remote(namespace)?, format!("{}.{}", spell(path), quote_name(name)));
        if let Ok(client) = remote.tables()
            && !remote.path.is_empty()
            && client.is_view(&remote.identifier(name)).await
        {
            return Some(Error::unsupported(format!(
                "{full} is a view, and views of another catalog are not supported"
            )));
        }
        let listing = if remote.path.is_empty() { "DATABASES" } else { "TABLES" };
        let error = Error::not_found(format!("there is no table {full}"))
            .with_hint(format!("SHOW {listing} IN {} lists those that exist", spell(path)));
        let Ok(seen) = self.visible_in(namespace, Family::Relation).await else { return Some(error) };
        Some(error.suggest(name, seen.of(Family::Relation).map(|(_, table)| &table.name)))
    }
}
