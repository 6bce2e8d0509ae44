//! Finding, listing, renaming and dropping by name. Unlike in SQL, a name is always given in full.

use vatn_base::{Error, fold, same_name};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_table::rest::{Identifier, RenameRequest};

use super::{Answering, Protocol, Reason, Refusal};
use crate::session::{Action, Resource, Session};
use crate::transaction::RESERVED_NAMESPACES;

/// A part of a listing. It starts after a name, not at a count, so that none is repeated or skipped when
/// others come and go.
#[derive(Debug, Clone, Default)]
pub struct Page {
    pub after: Option<String>,
    pub size: Option<usize>,
}

pub(super) fn noun(kind: Kind) -> &'static str {
    match kind {
        Kind::Table => "Table",
        Kind::View => "View",
        _ => "Namespace",
    }
}

fn missing(kind: Kind, name: &[String]) -> Refusal {
    let error = Error::not_found(format!("{} does not exist: {}", noun(kind), name.join(".")));
    Refusal::new(Reason::Missing(kind), error)
}

pub(super) fn taken(name: &Identifier, wanted: Kind, other: &Object) -> Error {
    let same = if other.kind == wanted { "" } else { " with same name" };
    Error::already_exists(format!("{}{same} already exists: {name}", noun(other.kind)))
}

/// The object of a family with this full name, whoever may see it.
pub(super) fn find<'a>(
    session: &'a mut Session,
    family: Family,
    name: &'a [String],
) -> Answering<'a, Option<Object>> {
    Box::pin(async move {
        let (namespace, last) = match name.split_last() {
            Some((last, namespace)) if family == Family::Relation => (namespace, Some(last)),
            _ => (name, None),
        };
        // SQL would take such a first part for the catalog's name, and look past it.
        if namespace.first().is_none_or(|first| RESERVED_NAMESPACES.iter().any(|word| same_name(word, first)))
        {
            return Ok(None);
        }
        // The catalog's database may refuse even to look for such a name.
        if name.iter().any(|part| part.contains('\0')) {
            return Ok(None);
        }
        Ok(match (session.find_namespace(namespace).await?, last) {
            (Some((_, parent)), Some(last)) => session.transaction.child(parent.id, family, last).await?,
            (found, _) => found.map(|(_, namespace)| namespace),
        })
    })
}

/// The object, if it is of that kind and the principal may do `action` to it.
pub(super) fn open<'a>(
    session: &'a mut Session,
    kind: Kind,
    name: &'a [String],
    action: Action,
) -> Answering<'a, Object> {
    Box::pin(async move {
        let found = find(session, kind.family(), name).await?.filter(|object| object.kind == kind);
        let object = found.ok_or_else(|| missing(kind, name))?;
        session.authorize(action, Resource::Object(&object)).await?;
        // To an Iceberg client it is no table, as one of Hive's is not in a metastore.
        if crate::external::is_external(&object) {
            let error = Error::not_found(format!("{} is an external table, and not Iceberg", name.join(".")));
            return Err(Refusal::new(Reason::Missing(kind), error));
        }
        Ok(object)
    })
}

/// The namespace of a name, if the principal may create there, and whatever has the name now.
pub(super) fn holder<'a>(
    session: &'a mut Session,
    name: &'a Identifier,
) -> Answering<'a, (Object, Option<Object>)> {
    Box::pin(async move {
        let namespace = open(session, Kind::Namespace, &name.namespace, Action::Create).await?;
        crate::ddl::check_name(&name.name)?;
        let holder = session.transaction.child(namespace.id, Family::Relation, &name.name).await?;
        Ok((namespace, holder))
    })
}

impl Protocol {
    /// Refuses unless the namespace, table or view exists and the principal may see it.
    pub fn check_exists(&mut self, kind: Kind, name: Vec<String>) -> Answering<'_, ()> {
        self.call("REST EXISTS", &name.clone(), (kind, name), |session, (kind, name)| {
            Box::pin(async move { open(session, *kind, name, Action::Describe).await.map(drop) })
        })
    }

    /// The full names of what the principal may see directly inside a namespace, and whether more follow.
    pub fn list(
        &mut self,
        kind: Kind,
        parent: Vec<String>,
        page: Page,
    ) -> Answering<'_, (Vec<Vec<String>>, bool)> {
        self.call("REST LIST", &parent.clone(), (kind, parent, page), |session, (kind, parent, page)| {
            Box::pin(async move {
                let parent = if parent.is_empty() && *kind == Kind::Namespace {
                    session.authorize(Action::Describe, Resource::Lake).await?;
                    ObjectId::ROOT
                } else {
                    open(session, Kind::Namespace, parent, Action::Describe).await?.id
                };
                let (listing, after) = (session.visible().await?, page.after.as_deref().map(fold));
                let mut rest = listing.of(kind.family()).filter(|(_, object)| {
                    (object.kind, object.parent) == (*kind, parent)
                        && !crate::external::is_external(object)
                        && Some(fold(&object.name)) > after
                });
                let names = rest.by_ref().take(page.size.unwrap_or(usize::MAX)).map(|(name, _)| name.clone());
                Ok((names.collect(), rest.next().is_some()))
            })
        })
    }

    pub fn rename(&mut self, kind: Kind, request: RenameRequest) -> Answering<'_, ()> {
        self.call("REST RENAME", &request.source.parts(), (kind, request), |session, (kind, request)| {
            Box::pin(async move {
                let RenameRequest { source, destination } = request;
                let object = open(session, *kind, &source.parts(), Action::Alter).await?;
                let (namespace, holder) = holder(session, destination).await?;
                if let Some(other) = holder.filter(|other| other.id != object.id) {
                    let noun = noun(other.kind);
                    let message = format!("Cannot rename {source} to {destination}. {noun} already exists");
                    return Err(Error::already_exists(message).into());
                }
                if namespace.id != object.parent {
                    // It would inherit the grants and the owner of its new namespace.
                    session.authorize(Action::Own, Resource::Object(&object)).await?;
                }
                let place = (namespace.id, destination.name.clone());
                session.transaction.update(&object, |object| (object.parent, object.name) = place);
                Ok(())
            })
        })
    }
}
