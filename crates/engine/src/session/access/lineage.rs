//! An object with the namespaces above it, from which it inherits, and so what a principal may see.

use std::collections::{HashMap, HashSet};

use vatn_base::Result;
use vatn_catalog::{CommitNumber, Kind, Object, ObjectId};

use super::{Action, Privilege, Resource, Rights};
use crate::session::Session;
use crate::syntax::spell;
use crate::transaction::{Listing, is_temporary};

/// The privileges that let their holder see what they are on.
const REVEALING: [Privilege; 8] = [
    Privilege::Select,
    Privilege::SelectColumns,
    Privilege::Insert,
    Privilege::Update,
    Privilege::Delete,
    Privilege::Alter,
    Privilege::Drop,
    Privilege::Usage,
];

struct Link {
    id: ObjectId,
    kind: Kind,
    parent: ObjectId,
    owner: String,
    /// Grants on a dropped object count for nothing, since nobody could name it to revoke them.
    dropped: bool,
}

impl Link {
    fn to(object: &Object, dropped: bool) -> Self {
        Self { id: object.id, kind: object.kind, parent: object.parent, owner: object.owner.clone(), dropped }
    }
}

/// An object first, and then each one above it, as they stand at the latest commit.
pub(super) struct Lineage(Vec<Link>);

impl Lineage {
    pub(super) fn is_owned(&self, rights: &Rights) -> bool {
        self.0.iter().any(|link| link.owner == rights.owner || rights.roles.contains(&link.owner))
    }

    pub(super) fn grants(&self, rights: &Rights, privilege: Privilege) -> bool {
        // Storages and other catalogs stand beside the lake, not in it.
        let in_lake = self.0.last().is_some_and(|top| top.kind == Kind::Namespace);
        self.0.iter().any(|link| !link.dropped && rights.has(link.id, privilege))
            || in_lake && rights.has(ObjectId::ROOT, privilege)
    }

    /// Whether the object is visible for its own sake. Leave to create tables shows nobody else's.
    pub(super) fn shows(&self, rights: &Rights) -> bool {
        let kind = self.0.first().map(|link| link.kind);
        let holds_others = kind
            .is_some_and(|kind| !matches!(kind, Kind::Table | Kind::View | Kind::Volume | Kind::Function));
        let for_files = [Privilege::ReadVolume, Privilege::WriteVolume];
        self.is_owned(rights)
            || REVEALING.iter().any(|privilege| self.grants(rights, *privilege))
            || !matches!(kind, Some(Kind::Table | Kind::View | Kind::Volume))
                && self.grants(rights, Privilege::Execute)
            || holds_others && self.grants(rights, Privilege::Create)
            || matches!(kind, Some(Kind::Volume | Kind::Namespace))
                && for_files.iter().any(|privilege| self.grants(rights, *privilege))
    }
}

impl Session {
    /// Whether the statement reads an earlier commit than the one at which it is judged.
    fn reads_behind(&self) -> bool {
        self.settings.as_of_ms.is_some() || self.transaction.is_rewound() || self.in_transaction()
    }

    async fn latest_link(&self, id: ObjectId) -> Result<Option<Link>> {
        let Some(catalog) = self.lake.catalog().await? else { return Ok(None) };
        Ok(match catalog.object(CommitNumber::LATEST, id).await? {
            Some(object) => Some(Link::to(&object, false)),
            None => catalog.last_state(id).await?.map(|object| Link::to(&object, true)),
        })
    }

    pub(super) async fn lineage(&mut self, object: &Object) -> Result<Lineage> {
        let (mut links, mut known, mut id) = (Vec::new(), Some(object), object.id);
        while id != ObjectId::ROOT {
            let as_read = known.map(|object| Link::to(object, false));
            let link = match as_read {
                Some(link) if !self.reads_behind() => Some(link),
                // What the catalog has never heard of is the transaction's own.
                _ => self.latest_link(id).await?.or(as_read),
            };
            let Some(link) = link else { break };
            id = link.parent;
            known = self.transaction.learnt.namespaces.get(&id);
            links.push(link);
        }
        Ok(Lineage(links))
    }

    /// The name by which the statement found the object.
    pub(super) fn full_name(&self, object: &Object) -> String {
        let above = |child: &&Object| self.transaction.learnt.namespaces.get(&child.parent);
        let mut parts: Vec<_> =
            std::iter::successors(Some(object), above).map(|at| at.name.clone()).collect();
        parts.reverse();
        spell(&parts)
    }

    /// Whether a namespace holds anything visible. Every session starts in `default`, so all may look there.
    pub(super) async fn sees_into(&mut self, object: &Object) -> Result<bool> {
        Ok(object.kind == Kind::Namespace
            && (object.id == Object::default_namespace().id
                || self.visible().await?.under(&[]).any(|(_, seen)| seen.id == object.id)))
    }

    /// The objects that the principal may see, and the namespaces that lead to them.
    pub(crate) async fn visible(&mut self) -> Result<Listing> {
        let (rights, mut listing) = (self.rights().await?, self.transaction.list().await?);
        listing.retain(|object| !object.properties.contains_key(super::PART_OF));
        if rights.administrator {
            return Ok(listing);
        }
        let latest = match self.lake.catalog().await? {
            Some(catalog) if self.reads_behind() => Some(catalog.all(CommitNumber::LATEST).await?),
            _ => None,
        };
        let as_read: HashMap<_, _> = listing.under(&[]).map(|(_, object)| (object.id, object)).collect();
        let now: HashMap<_, _> = match &latest {
            Some(latest) => latest.iter().map(|object| (object.id, object)).collect(),
            None => as_read.clone(),
        };
        let link = |id: ObjectId| match now.get(&id) {
            Some(object) => Some(Link::to(object, false)),
            None => as_read.get(&id).map(|object| Link::to(object, true)),
        };
        let mut seen = HashSet::new();
        for object in as_read.values() {
            let links = std::iter::successors(link(object.id), |below| link(below.parent));
            let holds_a_grant = object.kind == Kind::Catalog
                && self.is_granted_within(&rights, Action::Describe, Resource::Object(object));
            if is_temporary(object) || holds_a_grant || Lineage(links.collect()).shows(&rights) {
                let upward = std::iter::successors(Some(object), |below| as_read.get(&below.parent));
                seen.extend(upward.map(|object| object.id));
            }
        }
        listing.retain(|object| seen.contains(&object.id));
        // Otherwise judging each of many tables would ask the catalog for its namespace again.
        for (_, namespace) in listing.of(vatn_catalog::Family::Namespace) {
            self.transaction.learnt.namespaces.entry(namespace.id).or_insert_with(|| namespace.clone());
        }
        Ok(listing)
    }
}
