//! Users, roles, credentials and grants, as read from the catalog's objects.
//!
//! All are children of the root, with their state in their properties. Every change to any of them also
//! changes `admin`'s stamp. That puts such changes in a line, and one read tells if a copy is current.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use uuid::Uuid;
use vatn_base::{Error, Result, fold};
use vatn_catalog::{Kind, Object, ObjectId};
use vatn_engine::extend::{ADMIN, Grants, Privilege, owner_key};
use vatn_table::FieldId;

use crate::policy::{Level, Protection};
use crate::secret::{self, Key, Salt, Verifier};

/// A user, and the role of administrators.
pub(crate) const ADMIN_ID: ObjectId = ObjectId(Uuid::from_u128(2));
/// The role that everybody has. It is never stored.
pub(crate) const PUBLIC_ID: ObjectId = ObjectId(Uuid::from_u128(3));

/// The names of properties, which are part of the lake format.
pub(crate) mod stored {
    pub(crate) const CREATED: &str = "created-ms";
    pub(crate) const SALT: &str = "salt";
    /// Of a user's password, or of a token.
    pub(crate) const VERIFIER: &str = "verifier";
    pub(crate) const PASSWORD_ID: &str = "password-id";
    /// The sign-in with the old password that set this one, and so outlives the old one.
    pub(crate) const PASSWORD_SET_BY: &str = "password-set-by";
    pub(crate) const HAD_CREDENTIAL: &str = "had-credential";
    pub(crate) const STAMP: &str = "stamp";
    /// It changes with the stamp, but not for a change that concerns only a few objects.
    pub(crate) const BROAD_STAMP: &str = "broad-stamp";
    pub(crate) const LAKE_KEY: &str = "lake-key";
    pub(crate) const USER: &str = "user";
    pub(crate) const HASH: &str = "sha256";
    pub(crate) const EXPIRES: &str = "expires-ms";
    pub(crate) const COMMENT: &str = "comment";
    pub(crate) const CLEARANCE: &str = "clearance";
    pub(crate) const GRANTED_BY: &str = "granted-by";
    /// Of a grant on a database's schema or table: its catalog's id, its kind and its full name.
    pub(crate) const ON_CATALOG: &str = "on-catalog";
    pub(crate) const ON_KIND: &str = "on-kind";
    pub(crate) const ON_NAME: &str = "on-name";
}

pub(crate) const PRIVILEGES: [Privilege; 23] = [
    Privilege::ReadFiles,
    Privilege::WriteFiles,
    Privilege::ReadVolume,
    Privilege::WriteVolume,
    Privilege::Location,
    Privilege::RegisterTable,
    Privilege::CreateCatalog,
    Privilege::CreateStorage,
    Privilege::CreatePipe,
    Privilege::CreateJob,
    Privilege::CreateEndpoint,
    Privilege::CreateAlert,
    Privilege::RunPython,
    Privilege::JoinCluster,
    Privilege::Execute,
    Privilege::Usage,
    Privilege::Create,
    Privilege::Select,
    Privilege::Insert,
    Privilege::Update,
    Privilege::Delete,
    Privilege::Alter,
    Privilege::Drop,
];
const MEMBER: &str = "MEMBER";

pub(crate) fn property<'a>(object: &'a Object, name: &str) -> Option<&'a str> {
    object.properties.get(name).map(String::as_str)
}

pub(crate) fn time(object: &Object, name: &str) -> Option<i64> {
    property(object, name)?.parse().ok()
}

fn id(text: &str) -> Option<ObjectId> {
    Uuid::parse_str(text).ok().map(ObjectId)
}

/// The catalog in which a grant's target lies, if that is a database's schema or table.
pub(crate) fn catalog_of(grant: &Object) -> Option<ObjectId> {
    id(property(grant, stored::ON_CATALOG)?)
}

/// What the user's objects record as their owner.
pub(crate) fn owner_of(user: &Object) -> String {
    if user.id == ADMIN_ID { ADMIN.to_owned() } else { owner_key(&user.name, user.id) }
}

/// A password or a token.
pub(crate) struct Credential {
    pub(crate) id: String,
    pub(crate) user: ObjectId,
    pub(crate) verifier: Verifier,
    pub(crate) expires_ms: Option<i64>,
    /// A token's, which has too many bits to need a slow hash. `None` for a password.
    pub(crate) hash: Option<Key>,
}

impl Credential {
    fn of_user(user: &Object) -> Option<Self> {
        let verifier = Verifier::parse(property(user, stored::VERIFIER)?)?;
        let id = property(user, stored::PASSWORD_ID)?.to_owned();
        Some(Self { id, user: user.id, verifier, expires_ms: None, hash: None })
    }

    fn of_token(token: &Object) -> Option<Self> {
        Some(Self {
            id: token.name.clone(),
            user: id(property(token, stored::USER)?)?,
            verifier: Verifier::parse(property(token, stored::VERIFIER)?)?,
            expires_ms: property(token, stored::EXPIRES).map(|text| text.parse().unwrap_or(0)),
            hash: Some(secret::parse_key(property(token, stored::HASH)?)?),
        })
    }

    pub(crate) fn is_live(&self, now_ms: i64) -> bool {
        self.expires_ms.is_none_or(|expires| now_ms < expires)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Grant {
    pub(crate) grantee: ObjectId,
    pub(crate) on: ObjectId,
    /// `None` makes the grantee a member of the role `on`.
    pub(crate) privilege: Option<Privilege>,
    /// The one top-level column that a `SELECT` is on, unless it is on all.
    pub(crate) column: Option<FieldId>,
}

impl Grant {
    pub(crate) fn privilege_name(&self) -> &'static str {
        self.privilege.map_or(MEMBER, Privilege::as_str)
    }

    /// Its object's name, which the catalog keeps unique.
    pub(crate) fn name(&self) -> String {
        let column = self.column.map(|column| format!("/{}", column.0)).unwrap_or_default();
        format!("{}/{}/{}{column}", self.grantee, self.on, self.privilege_name())
    }

    /// What the engine learns of it, unless it is of a role.
    fn held(&self) -> Option<(ObjectId, Privilege)> {
        Some((self.on, if self.column.is_some() { Privilege::SelectColumns } else { self.privilege? }))
    }

    fn parse(name: &str) -> Option<Self> {
        let mut parts = name.split('/');
        let (grantee, on, word) = (id(parts.next()?)?, id(parts.next()?)?, parts.next()?);
        let privilege = PRIVILEGES.into_iter().find(|known| known.as_str() == word);
        let column = parts.next().map(|column| column.parse().map(FieldId)).transpose().ok()?;
        (parts.next().is_none() && (privilege.is_some() || word == MEMBER)).then_some(Self {
            grantee,
            on,
            privilege,
            column,
        })
    }
}

#[derive(Default)]
pub(crate) struct Directory {
    /// Users and roles.
    pub(crate) principals: HashMap<ObjectId, Object>,
    pub(crate) tokens: Vec<Object>,
    pub(crate) grants: HashMap<Grant, Object>,
    pub(crate) credentials: HashMap<String, Credential>,
    /// Both by table.
    pub(crate) protections: HashMap<ObjectId, Protection>,
    pub(crate) column_grants: HashMap<ObjectId, Vec<Grant>>,
    /// The grants that end by themselves, and when. `privileges` has the others.
    lapsing: HashMap<Grant, i64>,
    by_name: HashMap<String, ObjectId>,
    roles: HashMap<ObjectId, Vec<ObjectId>>,
    privileges: HashMap<ObjectId, Grants>,
}

impl Directory {
    /// A record that cannot be read grants nothing.
    pub(crate) fn new(objects: impl IntoIterator<Item = Object>) -> Self {
        let built_in = [(ADMIN_ID, Kind::User, ADMIN), (PUBLIC_ID, Kind::Role, "public")];
        let built_in = built_in.map(|(id, kind, name)| Object::new(id, kind, ObjectId::ROOT, name, ADMIN));
        let mut all = Self::default();
        for object in built_in.into_iter().chain(objects) {
            let mut credential = None;
            match object.kind {
                Kind::Token => {
                    credential = Credential::of_token(&object);
                    all.tokens.push(object);
                }
                Kind::Grant => all.grants.extend(Grant::parse(&object.name).map(|grant| (grant, object))),
                Kind::Protection => all.protections.extend(Protection::of_record(&object)),
                _ => {
                    credential = Credential::of_user(&object);
                    all.by_name.insert(fold(&object.name), object.id);
                    all.principals.insert(object.id, object);
                }
            }
            all.credentials.extend(credential.map(|credential| (credential.id.clone(), credential)));
        }
        for (grant, record) in &all.grants {
            if grant.column.is_some() {
                all.column_grants.entry(grant.on).or_default().push(*grant);
            }
            if let Some(until) = property(record, stored::EXPIRES) {
                all.lapsing.insert(*grant, until.parse().unwrap_or(0));
            } else if let Some(held) = grant.held() {
                Arc::make_mut(all.privileges.entry(grant.grantee).or_default()).insert(held);
            } else {
                all.roles.entry(grant.grantee).or_default().push(grant.on);
            }
        }
        all
    }

    pub(crate) fn admin(&self) -> &Object {
        &self.principals[&ADMIN_ID]
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Object> {
        self.principals.get(self.by_name.get(&fold(name))?)
    }

    pub(crate) fn user(&self, name: &str) -> Option<&Object> {
        self.named(name).filter(|principal| principal.kind == Kind::User)
    }

    pub(crate) fn name_of(&self, id: ObjectId) -> Option<&str> {
        self.principals.get(&id).map(|principal| principal.name.as_str())
    }

    pub(crate) fn credentials_of(&self, user: ObjectId) -> impl Iterator<Item = &Credential> {
        self.credentials.values().filter(move |credential| credential.user == user)
    }

    pub(crate) fn password_of(&self, user: &Object) -> Option<&Credential> {
        self.credentials.get(property(user, stored::PASSWORD_ID)?)
    }

    /// A key for one purpose, which all of the lake's servers share.
    pub(crate) fn key_for(&self, purpose: &str, subject: &str) -> Key {
        let secret = property(self.admin(), stored::LAKE_KEY).unwrap_or_default();
        secret::sign(secret.as_bytes(), format!("{purpose}:{subject}").as_bytes())
    }

    /// A name that is no user's has a salt too, the same each time, so that the answer does not give it away.
    pub(crate) fn salt_of(&self, name: &str) -> Salt {
        let own = self.user(name).and_then(|user| Salt::parse(property(user, stored::SALT)?));
        own.unwrap_or_else(|| Salt::from_key(&self.key_for("salt", &fold(name))))
    }

    /// These, and each role that they are members of at any depth.
    pub(crate) fn with_roles(&self, start: impl IntoIterator<Item = ObjectId>) -> BTreeSet<ObjectId> {
        let (mut all, mut next) = (BTreeSet::new(), Vec::from_iter(start));
        while let Some(id) = next.pop() {
            if all.insert(id) {
                next.extend(self.roles.get(&id).into_iter().flatten());
            }
        }
        all
    }

    /// All whose grants count for a user, or for one who comes with groups. A group is only ever a role.
    pub(crate) fn acting_as(&self, user: Option<ObjectId>, groups: &[String]) -> BTreeSet<ObjectId> {
        let roles =
            groups.iter().filter_map(|group| self.named(group)).filter(|role| role.kind == Kind::Role);
        self.with_roles(roles.map(|role| role.id).chain(user).chain([PUBLIC_ID]))
    }

    pub(crate) fn privileges_of(&self, grantees: &BTreeSet<ObjectId>, now_ms: i64) -> Vec<Grants> {
        let lasting = grantees.iter().filter_map(|grantee| self.privileges.get(grantee).cloned());
        let live = self
            .lapsing
            .iter()
            .filter(|(grant, until)| now_ms < **until && grantees.contains(&grant.grantee));
        lasting.chain([Arc::new(live.filter_map(|(grant, _)| grant.held()).collect())]).collect()
    }

    pub(crate) fn lapse_of(&self, grant: &Grant) -> Option<i64> {
        self.lapsing.get(grant).copied()
    }

    /// Whether it has been granted, and has not lapsed.
    pub(crate) fn holds(&self, grant: &Grant, now_ms: i64) -> bool {
        self.grants.contains_key(grant) && self.lapse_of(grant).is_none_or(|until| now_ms < until)
    }

    /// The highest that any of them has.
    pub(crate) fn clearance_of(&self, grantees: &BTreeSet<ObjectId>) -> Level {
        let own = |id: &ObjectId| match *id {
            ADMIN_ID => Some(Level::L5),
            _ => Level::named(property(self.principals.get(id)?, stored::CLEARANCE)?),
        };
        grantees.iter().filter_map(own).max().unwrap_or_default()
    }

    /// The user or role with a name that a statement gives.
    pub(crate) fn find(&self, name: &str, kind: Option<Kind>) -> Result<&Object> {
        match (self.named(name), kind) {
            (None, _) => Err(Error::not_found(format!(
                "there is no {} {name}",
                kind.map_or("user or role", Kind::as_str)
            ))),
            (Some(found), Some(kind)) if found.kind != kind => Err(Error::invalid(format!(
                "{} is a {}, not a {}",
                found.name,
                found.kind.as_str(),
                kind.as_str()
            ))),
            (Some(found), _) => Ok(found),
        }
    }
}
