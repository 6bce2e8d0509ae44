//! What the catalog holds.

use std::collections::BTreeMap;
use std::fmt;

use uuid::Uuid;

use crate::Record;

/// A place in the commit log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommitNumber(pub i64);

impl CommitNumber {
    /// The empty lake.
    pub const START: Self = Self(0);
    /// Whatever is current when each look-up runs.
    pub const LATEST: Self = Self(i64::MAX - 1);
}

/// An object's permanent identity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(pub Uuid);

impl ObjectId {
    /// The parent of the top-level namespaces.
    pub const ROOT: Self = Self(Uuid::nil());
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A set of kinds within which a name is unique.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Namespace,
    Relation,
    /// Users and roles.
    Principal,
    Token,
    Grant,
    Storage,
    Catalog,
    Pipe,
    Volume,
    Job,
    JobGroup,
    Function,
    Endpoint,
    Alert,
    AlertChannel,
    ScalingRule,
}

impl Family {
    /// Also what its members are called, if it has one kind.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Namespace => "namespace",
            Self::Relation => "relation",
            Self::Principal => "principal",
            Self::Token => "token",
            Self::Grant => "grant",
            Self::Storage => "storage",
            Self::Catalog => "catalog",
            Self::Pipe => "pipe",
            Self::Volume => "volume",
            Self::Job => "job",
            Self::JobGroup => "job group",
            Self::Function => "function",
            Self::Endpoint => "endpoint",
            Self::Alert => "alert",
            Self::AlertChannel => "alert channel",
            Self::ScalingRule => "scaling rule",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Namespace,
    Table,
    View,
    User,
    Role,
    Token,
    Grant,
    Storage,
    Catalog,
    Pipe,
    Volume,
    /// The row policies and classifications of one table.
    Protection,
    Job,
    JobGroup,
    Function,
    Endpoint,
    Alert,
    AlertChannel,
    ScalingRule,
}

impl Kind {
    pub(crate) const ALL: [Self; 19] = [
        Self::Namespace,
        Self::Table,
        Self::View,
        Self::User,
        Self::Role,
        Self::Token,
        Self::Grant,
        Self::Storage,
        Self::Catalog,
        Self::Pipe,
        Self::Volume,
        Self::Protection,
        Self::Job,
        Self::JobGroup,
        Self::Function,
        Self::Endpoint,
        Self::Alert,
        Self::AlertChannel,
        Self::ScalingRule,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Namespace => "namespace",
            Self::Table => "table",
            Self::View => "view",
            Self::User => "user",
            Self::Role => "role",
            Self::Token => "token",
            Self::Grant => "grant",
            Self::Storage => "storage",
            Self::Catalog => "catalog",
            Self::Pipe => "pipe",
            Self::Volume => "volume",
            Self::Protection => "protection",
            Self::Job => "job",
            Self::JobGroup => "job group",
            Self::Function => "function",
            Self::Endpoint => "endpoint",
            Self::Alert => "alert",
            Self::AlertChannel => "alert channel",
            Self::ScalingRule => "scaling rule",
        }
    }

    pub fn family(self) -> Family {
        match self {
            Self::Namespace => Family::Namespace,
            Self::Table | Self::View => Family::Relation,
            Self::User | Self::Role => Family::Principal,
            Self::Token => Family::Token,
            Self::Grant | Self::Protection => Family::Grant,
            Self::Storage => Family::Storage,
            Self::Catalog => Family::Catalog,
            Self::Pipe => Family::Pipe,
            Self::Volume => Family::Volume,
            Self::Job => Family::Job,
            Self::JobGroup => Family::JobGroup,
            Self::Function => Family::Function,
            Self::Endpoint => Family::Endpoint,
            Self::Alert => Family::Alert,
            Self::AlertChannel => Family::AlertChannel,
            Self::ScalingRule => Family::ScalingRule,
        }
    }
}

/// Where a table's or view's metadata is, and what the log records of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pointer {
    pub metadata_file: String,
    pub snapshot_id: Option<i64>,
    pub schema_id: i64,
}

/// One state of one object.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Object {
    pub id: ObjectId,
    pub kind: Kind,
    pub owner: String,
    /// The folder that vatn made for it. An object with none owns no files.
    pub home: Option<String>,
    /// The commit that gave it this state.
    pub version: CommitNumber,
    pub parent: ObjectId,
    pub name: String,
    pub properties: BTreeMap<String, String>,
    pub pointer: Option<Pointer>,
}

impl Record {
    /// Gives an object another owner, in all its states.
    pub fn of_owner(object: ObjectId, owner: &str) -> Self {
        let cells = vec![owner.into(), object.to_string().as_str().into()];
        Self::new("UPDATE objects SET owner = $1 WHERE id = $2", cells)
    }
}

impl Object {
    /// A property whose name starts with this holds a path, which is spelt as `home` is.
    pub const PATH_PREFIX: &'static str = "vatn.path.";

    pub fn new(id: ObjectId, kind: Kind, parent: ObjectId, name: &str, owner: &str) -> Self {
        Self {
            id,
            kind,
            owner: owner.to_owned(),
            home: None,
            version: CommitNumber::START,
            parent,
            name: name.to_owned(),
            properties: BTreeMap::new(),
            pointer: None,
        }
    }

    /// The namespace that every lake starts with.
    pub fn default_namespace() -> Self {
        Self::new(ObjectId(Uuid::from_u128(1)), Kind::Namespace, ObjectId::ROOT, "default", "admin")
    }
}
