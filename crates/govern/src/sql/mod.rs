//! The statements and system tables of access.

pub(crate) mod grants;
pub(crate) mod objects;
mod owners;
pub(crate) mod stamp;
pub(crate) mod tables;
pub(crate) mod target;
mod tokens;
mod users;

use std::collections::BTreeMap;

use vatn_base::Result;
use vatn_catalog::{Kind, Object, ObjectId};
use vatn_engine::Session;
use vatn_engine::extend::{ADMIN, Action, Resource, Rule};

pub(crate) use tables::TABLES;
pub(crate) use tokens::span;

use crate::authority::FAMILIES;
use crate::directory::{ADMIN_ID, Directory, owner_of, property, stored};
use crate::secret::{self, Salt};

pub(crate) const GRAMMAR: [&[Rule]; 5] =
    [grants::GRAMMAR, owners::GRAMMAR, tables::GRAMMAR, tokens::GRAMMAR, users::GRAMMAR];

type Properties = BTreeMap<String, String>;

/// The directory as the transaction sees it, with its own changes.
pub(crate) async fn read(session: &mut Session) -> Result<Directory> {
    session.authorize(Action::Describe, Resource::Lake).await?;
    let mut objects = Vec::new();
    for family in FAMILIES {
        objects.extend(session.objects_of(family).await?);
    }
    Ok(Directory::new(objects))
}

/// The directory, for a statement that may change it. The commit conflicts with any other such change, so
/// what the statement checks still holds when it lands.
pub(crate) async fn read_to_change(session: &mut Session) -> Result<Directory> {
    let mut directory = read(session).await?;
    session.check_changeable().await?;
    let mut admin = directory.admin().clone();
    if property(&admin, stored::STAMP).is_none() {
        admin.properties = new_user(session)?;
        admin.properties.insert(stored::LAKE_KEY.to_owned(), hex::encode(secret::random::<32>()?));
        session.stage_create(&admin);
    }
    let mut stamped = admin.properties.clone();
    for name in [stored::STAMP, stored::BROAD_STAMP] {
        stamped.insert(name.to_owned(), secret::new_id()?);
    }
    session.stage_properties(&admin, stamped.clone());
    directory.principals.insert(ADMIN_ID, Object { properties: stamped, ..admin });
    Ok(directory)
}

fn created_now(session: &Session) -> Properties {
    Properties::from([(stored::CREATED.to_owned(), session.lake().ambient().now_ms().to_string())])
}

fn new_user(session: &Session) -> Result<Properties> {
    let mut properties = created_now(session);
    properties.insert(stored::SALT.to_owned(), Salt::from_key(&secret::random()?).stored());
    Ok(properties)
}

pub(crate) fn create(session: &mut Session, kind: Kind, name: &str, properties: Properties) {
    let id = ObjectId(session.lake().ambient().uuid());
    session.stage_create(&Object { properties, ..Object::new(id, kind, ObjectId::ROOT, name, ADMIN) });
}

/// The session's own user, unless another system vouches for it.
pub(crate) async fn own_user<'a>(
    session: &mut Session,
    directory: &'a Directory,
) -> Result<Option<&'a Object>> {
    let owner = session.owner().await?;
    Ok(directory.user(session.acts_for().name()).filter(|user| owner_of(user) == owner))
}

/// The user of this name, if it is the session's own or the session is an administrator's.
async fn manageable<'a>(session: &mut Session, directory: &'a Directory, name: &str) -> Result<&'a Object> {
    if own_user(session, directory).await?.is_none_or(|own| !vatn_base::same_name(&own.name, name)) {
        session.authorize(Action::Administer, Resource::Lake).await?;
    }
    directory.find(name, Some(Kind::User))
}
