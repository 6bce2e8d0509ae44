//! From the names that users type to objects.

use std::collections::HashMap;

use vatn_base::{Error, Result, fold, same_name};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_table::{MAIN, SnapshotId, Table};

use super::remote::Start;
use super::{TEMPORARY, is_temporary};
use crate::session::{Action, Resource, Session};
use crate::syntax::spell;

/// The name of the lake's own catalog.
pub(crate) const CATALOG: &str = "lake";
pub(crate) const RESERVED_NAMESPACES: [&str; 3] = [CATALOG, "system", "information_schema"];

/// A table that a statement has been allowed to use.
#[derive(Debug, Clone)]
pub(crate) struct OpenTable {
    pub(crate) object: Object,
    pub(crate) table: Table,
    /// In full, as SQL spells it.
    pub(crate) name: String,
    /// The branch that reads and writes mean.
    pub(crate) branch: String,
}

impl OpenTable {
    pub(crate) fn head(&self) -> Option<SnapshotId> {
        self.table.metadata.head(&self.branch)
    }
}

/// All of a lake's objects, in order of their full names.
pub(crate) struct Listing(Vec<(Vec<String>, Object)>);

impl Listing {
    pub(super) fn new(objects: Vec<Object>) -> Self {
        let by_id: HashMap<_, _> = objects.iter().map(|object| (object.id, object)).collect();
        let path = |object| {
            let upward =
                std::iter::successors(Some(object), |child: &&Object| by_id.get(&child.parent).copied());
            let mut path: Vec<_> = upward.take(objects.len()).map(|object| object.name.clone()).collect();
            path.reverse();
            path
        };
        let mut named: Vec<_> = objects.iter().map(|object| (path(object), object.clone())).collect();
        named.sort_by_cached_key(|(path, _)| path.iter().map(|part| fold(part)).collect::<Vec<_>>());
        Self(named)
    }

    pub(super) fn in_order(named: Vec<(Vec<String>, Object)>) -> Self {
        Self(named)
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&Object) -> bool) {
        self.0.retain(|(_, object)| keep(object));
    }

    /// Each object of a family, with the parts of its full name.
    pub(crate) fn of(&self, family: Family) -> impl Iterator<Item = &(Vec<String>, Object)> {
        self.0.iter().filter(move |(_, object)| object.kind.family() == family)
    }

    /// The objects inside a namespace, at any depth.
    pub(crate) fn under<'a>(
        &'a self,
        namespace: &'a [String],
    ) -> impl Iterator<Item = &'a (Vec<String>, Object)> {
        let namespace = Session::in_lake(namespace);
        let inside = move |path: &[String]| {
            path.len() > namespace.len() && path.iter().zip(namespace).all(|(a, b)| same_name(a, b))
        };
        self.0.iter().filter(move |(path, _)| inside(path))
    }
}

impl Session {
    /// A name without the catalog in front.
    pub(crate) fn in_lake(name: &[String]) -> &[String] {
        match name {
            [catalog, rest @ ..] if !rest.is_empty() && same_name(catalog, CATALOG) => rest,
            _ => name,
        }
    }

    /// The namespace's parts and the last part of a table's name.
    pub(crate) fn qualify(&self, name: &[String]) -> (Vec<String>, String) {
        match name {
            [] => (self.namespace.clone(), String::new()),
            [last] => (self.namespace.clone(), last.clone()),
            [catalog, last] if same_name(catalog, CATALOG) => {
                ([&name[..1], &self.namespace].concat(), last.clone())
            }
            [namespace @ .., last] => (namespace.to_vec(), last.clone()),
        }
    }

    /// A namespace, with the parts of its name as they were given when it was made.
    pub(crate) async fn find_namespace(&mut self, name: &[String]) -> Result<Option<(Vec<String>, Object)>> {
        let Start { mut path, namespace: mut found, parts } = self.start_of(name).await?;
        for part in parts {
            let parent = found.map_or(ObjectId::ROOT, |parent| parent.id);
            found = self.transaction.child(parent, Family::Namespace, part).await?;
            let Some(namespace) = &found else { return Ok(None) };
            path.push(namespace.name.clone());
            self.transaction.learnt.namespaces.insert(namespace.id, namespace.clone());
        }
        Ok(found.map(|namespace| (path, namespace)))
    }

    pub(crate) async fn open_namespace(
        &mut self,
        name: &[String],
        action: Action,
    ) -> Result<(Vec<String>, Object)> {
        let Some((path, namespace)) = self.find_namespace(name).await? else {
            let (listing, wanted) = (self.visible().await?, spell(Self::in_lake(name)));
            return Err(Error::not_found(format!("there is no namespace {wanted}"))
                .with_hint(format!("create it with CREATE DATABASE {wanted}"))
                .suggest(&wanted, listing.of(Family::Namespace).map(|(path, _)| spell(path))));
        };
        self.authorize(action, Resource::Object(&namespace)).await?;
        Ok((path, namespace))
    }

    /// A table or view with its full name. A temporary one hides another of the same bare name.
    pub(crate) async fn find_relation(&mut self, name: &[String]) -> Result<Option<(String, Object)>> {
        if let [bare] = name
            && self.views.sees_temporary()
            && let Some(temporary) = self.transaction.child(TEMPORARY, Family::Relation, bare).await?
        {
            return Ok(Some((spell(std::slice::from_ref(&temporary.name)), temporary)));
        }
        let (namespace, last) = self.qualify(name);
        let Some((path, parent)) = self.find_namespace(&namespace).await? else {
            return Ok(None);
        };
        let (mut path, parent) = self.or_default_schema(path, parent).await?;
        Ok(self.transaction.child(parent.id, Family::Relation, &last).await?.map(|object| {
            path.push(object.name.clone());
            (spell(&path), object)
        }))
    }

    /// The error for a table or view that does not exist, with the nearest name that does.
    pub(crate) async fn no_relation(&mut self, name: &[String], noun: &str) -> Error {
        let (wanted, last) = self.qualify(name);
        let namespace = match self.find_namespace(&wanted).await {
            Ok(Some((path, namespace))) => self.or_default_schema(path, namespace).await.ok(),
            _ => None,
        };
        if let Some((path, namespace)) = &namespace
            && let Some(error) = self.no_remote_table(path, namespace, &last).await
        {
            return error;
        }
        let (mut wanted, namespace_exists) = (Self::in_lake(&wanted).to_vec(), namespace.is_some());
        let mut error = Error::not_found(format!(
            "there is no {noun} {}.{}",
            spell(&wanted),
            vatn_base::quote_name(&last)
        ));
        if !namespace_exists {
            error = error.because(format!("there is no namespace {}", spell(&wanted)));
        }
        let listing = match self.visible().await {
            Ok(listing) => listing,
            Err(refusal) if refusal.kind() == vatn_base::ErrorKind::Unauthenticated => return refusal,
            Err(_) => return error,
        };
        if let [format, path] = name
            && path.contains('/')
        {
            let function = match format.to_lowercase().as_str() {
                format @ ("delta" | "hudi" | "iceberg") => Some(format!("{format}_scan")),
                format @ ("parquet" | "orc" | "avro" | "csv" | "json") => Some(format!("read_{format}")),
                _ => None,
            };
            if let Some(function) = function {
                return error
                    .with_hint(format!("to read a path, write {function}({})", vatn_base::quote_text(path)));
            }
        }
        wanted.push(last.clone());
        let paths = || listing.of(Family::Relation).map(|(path, _)| path);
        let near_last =
            vatn_base::nearest(&last, listing.of(Family::Relation).map(|(_, object)| &object.name));
        let with_that_name = || paths().filter(|path| path.last() == near_last).map(|path| spell(path));
        let nearest = vatn_base::nearest(&spell(&wanted), with_that_name()).or(with_that_name().min());
        error.with_hint(
            nearest.map_or("SHOW TABLES lists those that exist".to_owned(), |near| {
                format!("did you mean {near}?")
            }),
        )
    }

    pub(crate) async fn open_relation(
        &mut self,
        name: &[String],
        kind: Kind,
        action: Action,
    ) -> Result<(String, Object)> {
        let Some((name, object)) = self.find_relation(name).await? else {
            return Err(self.no_relation(name, kind.as_str()).await);
        };
        if object.kind != kind {
            self.authorize(Action::Describe, Resource::Object(&object)).await?;
            return Err(Error::invalid(format!(
                "{name} is a {}, not a {}",
                object.kind.as_str(),
                kind.as_str()
            )));
        }
        self.authorize(action, Resource::Object(&object)).await?;
        Ok((name, object))
    }

    pub(crate) async fn open_table(&mut self, name: &[String], action: Action) -> Result<OpenTable> {
        let (name, object) = self.open_relation(name, Kind::Table, action).await?;
        if self.is_external_table(&object) {
            let what = match self.operation() {
                "" | "SELECT" | "WITH" | "EXPLAIN" | "CALL" => "this",
                words => words,
            };
            return Err(crate::external::refusal(&name, what));
        }
        self.refuse_foreign(&object)?;
        let table = self
            .transaction
            .table(&object)
            .await
            .map_err(|e| e.context(format!("cannot open the table {name}")))?;
        Ok(OpenTable { object, table, name, branch: MAIN.to_owned() })
    }

    /// Opens a table, or with `table.branch_NAME` one of its branches, to change its rows.
    pub(crate) async fn open_for_writing(&mut self, name: &[String], action: Action) -> Result<OpenTable> {
        let branch = name.split_last().and_then(|(last, table)| Some((last.strip_prefix("branch_")?, table)));
        let open = match branch.filter(|(_, table)| !table.is_empty()) {
            Some((branch, table)) if self.find_relation(name).await?.is_none() => {
                let open = self.open_table(table, action).await?;
                if branch != MAIN
                    && open.table.metadata.reference(branch)?.kind != vatn_table::RefKind::Branch
                {
                    return Err(Error::invalid(format!(
                        "{branch} is a tag, and only a branch can be written to"
                    )));
                }
                OpenTable { branch: branch.to_owned(), ..open }
            }
            _ if name.len() > 1
                && self.find_relation(name).await?.is_none()
                && self.find_relation(&name[..name.len() - 1]).await?.is_some() =>
            {
                return Err(Error::invalid(format!("{} cannot be written to", spell(name)))
                    .because("metadata tables and tags are read-only"));
            }
            _ => self.open_table(name, action).await?,
        };
        open.table.check_writable()?;
        if open.branch == MAIN && open.object.properties.contains_key(crate::extend::MATERIALIZED) {
            return Err(crate::extend::refusal_of_writes(&open.name));
        }
        Ok(open)
    }

    /// Where a new table or view of this name goes: its namespace's parts, its parent, and its own name.
    pub(crate) async fn place_for(
        &mut self,
        name: &[String],
        temporary: bool,
    ) -> Result<(Vec<String>, ObjectId, String)> {
        let (namespace, last) = self.qualify(name);
        crate::ddl::check_name(&last)?;
        if !temporary {
            let (path, parent) = self.open_namespace(&namespace, Action::Create).await?;
            return Ok((path, parent.id, last));
        }
        if name.len() > 1 {
            return Err(Error::invalid(format!("a temporary name has one part, unlike {}", spell(name))));
        }
        self.authorize(Action::Create, Resource::Session).await?;
        Ok((Vec::new(), TEMPORARY, last))
    }

    /// Refuses to give a temporary object a lasting name, or the reverse.
    pub(crate) fn check_same_lifetime(object: &Object, parent: ObjectId) -> Result<()> {
        if is_temporary(object) != (parent == TEMPORARY) {
            return Err(Error::invalid("a temporary table or view cannot move into a namespace")
                .with_hint("use CREATE TABLE … AS"));
        }
        Ok(())
    }
}
