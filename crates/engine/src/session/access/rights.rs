//! Who a session acts for, and what an [`Authority`] says that they hold.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use vatn_catalog::ObjectId;

use super::PlanGuard;
use crate::Lake;
use crate::syntax::Running;

/// The user that every lake starts with, who may do anything.
pub const ADMIN: &str = "admin";

/// Who a session acts for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Principal {
    name: String,
    /// `None` for one who has opened the lake's folder, and so needs no proof.
    proof: Option<Proof>,
}

/// What a principal showed at the door. It holds no secret, and is checked again for each statement.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Proof {
    /// The id of the password or token, or `None` if another system vouches for the name.
    pub credential: Option<String>,
    pub expires_ms: Option<i64>,
    /// The groups that the other system names.
    pub groups: Vec<String>,
    /// Tells this sign-in from others with the same credential.
    pub sign_in: u64,
}

impl Principal {
    pub fn admin() -> Self {
        Self::named(ADMIN)
    }

    pub(crate) fn named(name: &str) -> Self {
        let name = if vatn_base::same_name(name, ADMIN) { ADMIN } else { name };
        Self { name: name.to_owned(), proof: None }
    }

    pub fn proven(name: &str, proof: Proof) -> Self {
        Self { name: name.to_owned(), proof: Some(proof) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn proof(&self) -> Option<&Proof> {
        self.proof.as_ref()
    }

    /// The same for two requests only if they come from one user with one credential.
    pub fn key(&self) -> String {
        let proof = self.proof.as_ref().map(|proof| (&proof.credential, proof.expires_ms, &proof.groups));
        format!("{:?}", (&self.name, proof))
    }

    /// Whether `later` differs only in when it expires, as a refreshed token does.
    pub fn is_renewed_by(&self, later: &Self) -> bool {
        let lasting = |proof: &Proof| (proof.credential.clone(), proof.groups.clone());
        self.name == later.name && self.proof.as_ref().map(lasting) == later.proof.as_ref().map(lasting)
    }

    /// Whether this is `admin` at the lake's folder, of whom nothing needs to be looked up.
    pub(super) fn is_local_admin(&self) -> bool {
        self.proof.is_none() && self.name == ADMIN
    }
}

/// What can be granted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Privilege {
    Select,
    /// Held by one who has `SELECT` on some of a table's columns. The [`PlanGuard`] knows which.
    SelectColumns,
    Insert,
    Update,
    Delete,
    Create,
    Alter,
    Drop,
    Usage,
    ReadFiles,
    WriteFiles,
    Location,
    RegisterTable,
    CreateCatalog,
    CreateStorage,
    CreatePipe,
    ReadVolume,
    WriteVolume,
    CreateJob,
    CreateEndpoint,
    CreateAlert,
    RunPython,
    JoinCluster,
    Execute,
}

impl Privilege {
    /// As SQL spells it, and as the catalog stores it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Select | Self::SelectColumns => "SELECT",
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Create => "CREATE",
            Self::Alter => "ALTER",
            Self::Drop => "DROP",
            Self::Usage => "USAGE",
            Self::ReadFiles => "READ FILES",
            Self::WriteFiles => "WRITE FILES",
            Self::Location => "LOCATION",
            Self::RegisterTable => "REGISTER TABLE",
            Self::CreateCatalog => "CREATE CATALOG",
            Self::CreateStorage => "CREATE STORAGE",
            Self::CreatePipe => "CREATE PIPE",
            Self::ReadVolume => "READ VOLUME",
            Self::WriteVolume => "WRITE VOLUME",
            Self::CreateJob => "CREATE JOB",
            Self::CreateEndpoint => "CREATE ENDPOINT",
            Self::CreateAlert => "CREATE ALERT",
            Self::RunPython => "RUN PYTHON",
            Self::JoinCluster => "JOIN CLUSTER",
            Self::Execute => "EXECUTE",
        }
    }
}

/// The grants to one user or role. [`ObjectId::ROOT`] stands for the lake.
pub type Grants = Arc<HashSet<(ObjectId, Privilege)>>;

/// What a principal holds at the latest commit.
#[derive(Debug, Clone)]
pub struct Rights {
    /// What the principal's objects record as their owner. No other user ever has the same.
    pub owner: String,
    /// The same of each of its roles, whose objects it owns too.
    pub roles: Vec<String>,
    pub administrator: bool,
    /// Its own, and those of each of its roles.
    pub grants: Vec<Grants>,
    /// `None` if no policy binds it.
    pub guard: Option<Arc<dyn PlanGuard>>,
}

impl Rights {
    pub(super) fn of_admin() -> Self {
        Self {
            owner: ADMIN.to_owned(),
            roles: Vec::new(),
            administrator: true,
            grants: Vec::new(),
            guard: None,
        }
    }

    pub(super) fn has(&self, object: ObjectId, privilege: Privilege) -> bool {
        self.grants.iter().any(|grants| grants.contains(&(object, privilege)))
    }
}

/// What a user's objects record as their owner. The id keeps them from a later user of the same name.
pub fn owner_key(name: &str, id: ObjectId) -> String {
    format!("{name}#{id}")
}

/// The name in an object's record of its owner.
pub fn owner_name(owner: &str) -> &str {
    let keyed = owner.rsplit_once('#').filter(|(_, id)| uuid::Uuid::parse_str(id).is_ok());
    keyed.map_or(owner, |(name, _)| name)
}

impl Lake {
    /// The lake's authority, for the crate that plugged it in.
    pub fn authority<T: Authority>(&self) -> Option<&T> {
        (self.extensions().authority.as_deref()? as &dyn std::any::Any).downcast_ref()
    }
}

/// Knows the lake's users. Without one, `admin` is the only user.
pub trait Authority: std::any::Any + fmt::Debug + Send + Sync {
    /// What the principal holds now. Fails if the user is gone, or its proof no longer holds.
    fn rights<'a>(&'a self, lake: &'a Lake, principal: &'a Principal) -> Running<'a, Rights>;
}
