//! The one gate that every statement, procedure and table function passes.
//!
//! Nothing is allowed unless the principal is an administrator, owns the object or a namespace above it,
//! or holds the privilege on one of those. All of that is judged at the latest commit.

mod copies;
mod files;
mod lending;
mod lineage;
mod objects;
mod restriction;
mod rights;
mod used;
mod volumes;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Kind, Object, ObjectId};

pub(crate) use files::Fence;
pub use restriction::{
    Cover, Formula, Limits, Lookup, MaskFunction, PlanGuard, Restriction, SetAside, Standing,
};
pub use rights::{ADMIN, Authority, Grants, Principal, Privilege, Proof, Rights, owner_key, owner_name};
pub use volumes::{Volume, is_volume_path, volume_name};

use super::Session;
use crate::syntax::Running;
use crate::transaction::is_temporary;

/// The property of a table that only serves another, whose id it holds. It is in no list, and only an
/// administrator reads it.
pub const PART_OF: &str = "part-of";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// See that it exists and how it is defined, which any privilege on it allows.
    Describe,
    /// Read rows, files or metadata as they are stored. Of a namespace or the lake, the same as `Describe`.
    Read,
    /// Read a table through its policies.
    Query,
    Insert,
    Update,
    Delete,
    /// Update or delete rows that the statement has found through the table's policies.
    UpdateSeen,
    DeleteSeen,
    /// Insert, update and delete rows, or write a file.
    Write,
    /// Make an object inside this one.
    Create,
    /// Change the object itself.
    Alter,
    Drop,
    /// What only an owner may do, such as granting.
    Own,
    /// Reach files with a storage's credentials.
    Use,
    /// Choose where a namespace or table keeps its files.
    Locate,
    Register,
    CreateCatalog,
    CreateStorage,
    CreatePipe,
    CreateJob,
    CreateEndpoint,
    CreateAlert,
    RunPython,
    /// Run a job, or call a function or an endpoint.
    Execute,
    Administer,
}

impl Action {
    /// All that it takes, or `None` if no grant is enough.
    fn privileges(self, on_path: bool) -> Option<&'static [Privilege]> {
        Some(match self {
            Self::Read | Self::Describe if on_path => &[Privilege::ReadFiles],
            Self::Write if on_path => &[Privilege::WriteFiles],
            Self::Read | Self::Query => &[Privilege::Select],
            Self::Insert => &[Privilege::Insert],
            Self::Update | Self::UpdateSeen => &[Privilege::Update],
            Self::Delete | Self::DeleteSeen => &[Privilege::Delete],
            Self::Write => &[Privilege::Insert, Privilege::Update, Privilege::Delete],
            Self::Create => &[Privilege::Create],
            Self::Alter => &[Privilege::Alter],
            Self::Drop => &[Privilege::Drop],
            Self::Use => &[Privilege::Usage],
            Self::Locate => &[Privilege::Location],
            Self::Register => &[Privilege::RegisterTable],
            Self::CreateCatalog => &[Privilege::CreateCatalog],
            Self::CreateStorage => &[Privilege::CreateStorage],
            Self::CreatePipe => &[Privilege::CreatePipe],
            Self::CreateJob => &[Privilege::CreateJob],
            Self::CreateEndpoint => &[Privilege::CreateEndpoint],
            Self::CreateAlert => &[Privilege::CreateAlert],
            Self::RunPython => &[Privilege::RunPython],
            Self::Execute => &[Privilege::Execute],
            Self::Describe | Self::Own | Self::Administer => return None,
        })
    }

    fn changes_the_lake(self) -> bool {
        !matches!(
            self,
            Self::Describe | Self::Read | Self::Query | Self::Use | Self::Execute | Self::Administer
        )
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Resource<'a> {
    /// Nothing but the session's own state.
    Session,
    /// The lake as a whole. Anybody may read its list, which shows each what they may see.
    Lake,
    Object(&'a Object),
    /// A file, folder or pattern outside the catalog.
    Path(&'a str),
}

/// What the running statement has learnt, so that it asks the catalog once.
#[derive(Default)]
pub(crate) struct Learnt {
    rights: Option<Arc<Rights>>,
    standings: HashMap<ObjectId, Standing>,
    /// Whether it reads a table through policies.
    pub(crate) is_restricted: bool,
    pub(crate) masked: HashSet<(ObjectId, vatn_table::FieldId)>,
    /// The namespaces through which it has resolved names.
    pub(crate) namespaces: HashMap<ObjectId, Object>,
    pub(crate) functions: Vec<Object>,
    /// What the query asks of the system table that it is opening.
    pub(crate) wanted: crate::inspect::wanted::Wanted,
    pub(crate) sources: crate::provenance::Sources,
    /// The latest versions of the external tables that it has opened.
    pub(crate) external: HashMap<ObjectId, Arc<crate::external::Opened>>,
    /// Whether it may have changed one, and so must not run again.
    pub(crate) has_committed: bool,
}

impl Session {
    /// Declares that the statement will do `action` to `resource`. One that declares nothing is refused.
    pub fn authorize<'a>(&'a mut self, action: Action, resource: Resource<'a>) -> Running<'a, ()> {
        Box::pin(async move {
            self.declared = true;
            let refusal = self.refusal(action, resource).await?;
            self.note_use(action, resource, refusal.as_ref());
            if let Some(refusal) = refusal {
                return Err(refusal);
            }
            match resource {
                Resource::Path(path) => self.check_path(action, path).await,
                Resource::Session => Ok(()),
                Resource::Object(object) if is_temporary(object) => Ok(()),
                _ if action.changes_the_lake() => {
                    self.check_remote_change(action, resource)?;
                    self.check_changeable().await
                }
                _ => Ok(()),
            }
        })
    }

    /// Whether the principal holds what `action` takes.
    pub async fn may(&mut self, action: Action, resource: Resource<'_>) -> Result<bool> {
        Ok(self.refusal(action, resource).await?.is_none())
    }

    pub async fn is_administrator(&mut self) -> Result<bool> {
        Ok(self.rights().await?.administrator)
    }

    /// What the principal's objects record as their owner, which no other user ever shares.
    pub async fn owner(&mut self) -> Result<String> {
        Ok(self.rights().await?.owner.clone())
    }

    pub fn acts_for(&self) -> &Principal {
        &self.acts_for
    }

    /// Lets the session go on under a refreshed token. Another user's or credential's changes nothing.
    pub fn renew(&mut self, principal: Principal) {
        if self.acts_for.is_renewed_by(&principal) {
            self.acts_for = principal;
        }
    }

    /// Refuses while the session may only read or reads the past, or the lake is a copy that does not own its files.
    pub async fn check_changeable(&mut self) -> Result<()> {
        self.refuse_if_read_only("a change")?;
        if self.settings.as_of_ms.is_some() {
            return Err(Error::denied("the session reads the past, and cannot change the lake")
                .with_hint("run RESET as_of first"));
        }
        self.lake.check_ownership().await
    }

    async fn rights(&mut self) -> Result<Arc<Rights>> {
        if let Some(rights) = &self.transaction.learnt.rights {
            return Ok(rights.clone());
        }
        let rights = self.rights_of(&self.acts_for).await?;
        Ok(self.transaction.learnt.rights.insert(Arc::new(rights)).clone())
    }

    async fn rights_of(&self, principal: &Principal) -> Result<Rights> {
        match &self.lake.extensions().authority {
            _ if principal.is_local_admin() => Ok(Rights::of_admin()),
            Some(authority) => authority.rights(&self.lake, principal).await,
            None => {
                Err(Error::new(ErrorKind::Unauthenticated, format!("there is no user {}", principal.name())))
            }
        }
    }

    /// Why the principal may not, if that is so.
    pub async fn refusal(&mut self, action: Action, resource: Resource<'_>) -> Result<Option<Error>> {
        match (action, resource, self.views.lenders()) {
            (Action::Read | Action::Query | Action::Execute, Resource::Object(object), Some(lenders)) => {
                self.refusal_with_lenders(action, object, lenders).await
            }
            _ => self.own_refusal(action, resource).await,
        }
    }

    pub(crate) async fn own_refusal(
        &mut self,
        action: Action,
        resource: Resource<'_>,
    ) -> Result<Option<Error>> {
        let (rights, catalog) = (self.rights().await?, self.governing(action, resource));
        if self.is_granted_within(&rights, action, resource) {
            return Ok(None);
        }
        let (action, resource) = catalog
            .as_ref()
            .map_or((action, resource), |(action, catalog)| (*action, Resource::Object(catalog)));
        let object = match resource {
            _ if rights.administrator => return Ok(None),
            Resource::Session => return Ok(None),
            Resource::Lake if matches!(action, Action::Read | Action::Describe) => return Ok(None),
            Resource::Lake | Resource::Path(_) => {
                return Ok(self.refusal_on_lake(&rights, action, matches!(resource, Resource::Path(_))));
            }
            Resource::Object(object) if is_temporary(object) => return Ok(None),
            Resource::Object(object) if action != Action::Own && object.properties.contains_key(PART_OF) => {
                return Ok(self.refusal_on_lake(&rights, Action::Administer, false));
            }
            Resource::Object(object) => object,
        };
        let lineage = self.lineage(object).await?;
        self.transaction.learnt.standings.insert(object.id, lineage.standing(&rights));
        let (who, noun, name) = (self.principal.clone(), object.kind.as_str(), self.full_name(object));
        let ask = "its owner or an administrator can GRANT it";
        if action == Action::Describe || action == Action::Read && object.kind == Kind::Namespace {
            let seen = lineage.shows(&rights) || self.sees_into(object).await?;
            let refusal = || Error::denied(format!("{who} has no privilege on the {noun} {name}"));
            return Ok((!seen).then(|| refusal().with_hint("its owner or an administrator can GRANT one")));
        }
        let needed: Option<&[Privilege]> = match (object.kind, action) {
            (Kind::Volume, Action::Read) => Some(&[Privilege::ReadVolume]),
            (Kind::Volume, Action::Write) => Some(&[Privilege::WriteVolume]),
            _ => action.privileges(false),
        };
        let selects = matches!(action, Action::Query | Action::Read);
        let ungranted = match needed {
            _ if action != Action::Administer && lineage.is_owned(&rights) => None,
            _ if selects && lineage.grants(&rights, Privilege::SelectColumns) => None,
            Some(needed) => needed.iter().find(|needed| !lineage.grants(&rights, **needed)).map(|lacking| {
                let lacking = lacking.as_str();
                Error::denied(format!("{who} lacks the privilege {lacking} on the {noun} {name}"))
                    .with_hint(ask)
            }),
            None => Some(
                Error::denied(format!("{who} does not own the {noun} {name}"))
                    .with_hint("only its owner or an administrator may do this"),
            ),
        };
        if ungranted.is_some() { Ok(ungranted) } else { self.refusal_by_policy(action, object).await }
    }

    fn refusal_on_lake(&self, rights: &Rights, action: Action, on_path: bool) -> Option<Error> {
        let who = &self.principal;
        let Some(needed) = action.privileges(on_path) else {
            return Some(
                Error::denied(format!("{who} is not an administrator"))
                    .with_hint("only admin, and those to whom admin is granted, may do this"),
            );
        };
        let lacking = needed.iter().find(|needed| !rights.has(ObjectId::ROOT, **needed))?.as_str();
        Some(
            Error::denied(format!("{who} lacks the privilege {lacking} on the lake"))
                .with_hint(format!("an administrator can GRANT {lacking} ON LAKE")),
        )
    }
}
