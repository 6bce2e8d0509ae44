//! The directory at the latest commit, and what it gives to a principal.

use std::fmt;
use std::sync::Arc;

use vatn_base::{Error, Result};
use vatn_catalog::{Catalog, CommitNumber, Family, Kind, Object};
use vatn_engine::extend::{Authority, Proof, Rights, Running};
use vatn_engine::{Lake, Principal};

use crate::directory::{ADMIN_ID, Directory, owner_of, property, stored};
use crate::policy::Reader;

pub(crate) const FAMILIES: [Family; 3] = [Family::Principal, Family::Token, Family::Grant];

/// Keeps one copy of the directory, and reads it anew when its stamp has changed.
#[derive(Default)]
pub(crate) struct Latest(tokio::sync::Mutex<Option<Arc<Directory>>>);

impl fmt::Debug for Latest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Latest").finish_non_exhaustive()
    }
}

impl Latest {
    pub(crate) async fn directory(&self, lake: &Lake) -> Result<Arc<Directory>> {
        let Some(catalog) = lake.catalog().await? else { return Ok(Arc::new(Directory::new([]))) };
        let Some(admin) = catalog.object(CommitNumber::LATEST, ADMIN_ID).await? else {
            return Ok(Arc::new(Directory::new([])));
        };
        let mut kept = self.0.lock().await;
        if let Some(directory) = kept.as_ref().filter(|directory| *directory.admin() == admin) {
            return Ok(directory.clone());
        }
        let directory = read_at(catalog, admin.version).await?;
        Ok(kept.insert(Arc::new(directory)).clone())
    }
}

pub(crate) async fn read_at(catalog: &Catalog, at: CommitNumber) -> Result<Directory> {
    let mut objects = Vec::new();
    for family in FAMILIES {
        objects.extend(catalog.of_family(at, family).await?);
    }
    Ok(Directory::new(objects))
}

/// Whether the proof is the user's password, or the one that this very sign-in has replaced.
pub(crate) fn is_by_password(user: &Object, proof: &Proof) -> bool {
    proof.credential.is_some() && property(user, stored::PASSWORD_ID) == proof.credential.as_deref()
        || property(user, stored::PASSWORD_SET_BY) == Some(&proof.sign_in.to_string())
}

/// The lake's user that the principal still is, or `None` for one that another system vouches for.
pub(crate) fn identify<'a>(
    directory: &'a Directory,
    principal: &Principal,
    now_ms: i64,
) -> Result<Option<&'a Object>> {
    let (name, user) = (principal.name(), directory.user(principal.name()));
    let Some(proof) = principal.proof() else {
        let unknown = Error::unauthenticated(format!("there is no user {name}"));
        return user.map(Some).ok_or_else(|| unknown.with_hint("system.users lists those that exist"));
    };
    let ended = |how: &str| {
        Error::unauthenticated(format!("the credential of {name} {how}")).with_hint("sign in again")
    };
    if proof.expires_ms.is_some_and(|expires| expires <= now_ms) {
        return Err(ended("has expired"));
    }
    let Some(id) = &proof.credential else { return Ok(None) };
    let holds = |user: &&Object| {
        directory.credentials.get(id).is_some_and(|credential| credential.user == user.id)
            || is_by_password(user, proof)
    };
    user.filter(holds).map(Some).ok_or_else(|| ended("is no longer valid"))
}

pub(crate) fn groups_of(principal: &Principal) -> &[String] {
    principal.proof().map_or(&[], |proof| &proof.groups)
}

/// The directory at the latest commit, which costs one look-up unless it has changed.
pub(crate) async fn latest(lake: &Lake) -> Result<Arc<Directory>> {
    lake.authority::<Latest>()
        .ok_or_else(|| Error::internal("the lake has no directory"))?
        .directory(lake)
        .await
}

/// Who a principal is to policies.
pub(crate) async fn reader(lake: &Lake, principal: &Principal) -> Result<Reader> {
    let (directory, now_ms) = (latest(lake).await?, lake.ambient().now_ms());
    let user = identify(&directory, principal, now_ms)?.map(|user| user.id);
    let grantees = directory.acting_as(user, groups_of(principal));
    Ok(Reader::new(directory, grantees, now_ms))
}

impl Authority for Latest {
    fn rights<'a>(&'a self, lake: &'a Lake, principal: &'a Principal) -> Running<'a, Rights> {
        Box::pin(async move {
            let (directory, now_ms) = (self.directory(lake).await?, lake.ambient().now_ms());
            let user = identify(&directory, principal, now_ms)?;
            let grantees = directory.acting_as(user.map(|user| user.id), groups_of(principal));
            let roles = grantees.iter().filter_map(|id| directory.principals.get(id));
            let administrator = grantees.contains(&ADMIN_ID);
            let has_policies = !directory.protections.is_empty() || !directory.column_grants.is_empty();
            Ok(Rights {
                owner: user.map_or_else(|| principal.name().to_owned(), owner_of),
                roles: roles.filter(|role| role.kind == Kind::Role).map(owner_of).collect(),
                administrator,
                grants: directory.privileges_of(&grantees, now_ms),
                guard: (has_policies && !administrator)
                    .then(|| Arc::new(Reader::new(directory.clone(), grantees, now_ms)) as _),
            })
        })
    }
}
