//! Sign-ins that a browser keeps in a cookie.
//!
//! The cookie holds a random secret and the catalog its hash, so any server of the lake takes it, signing out
//! ends it on all, and a copy of the catalog signs nobody in.

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Catalog, Login};
use vatn_engine::Principal;
use vatn_engine::extend::Proof;

use super::Authenticator;
use crate::authority::identify;
use crate::secret;

const LIFE_MS: i64 = 12 * 3_600_000;

/// A browser that is signed in.
pub struct SignedIn {
    pub principal: Principal,
    /// The cookie's value.
    pub secret: String,
    pub expires_ms: i64,
}

impl SignedIn {
    /// What a page shows beside the cookie, to prove that it is of the server's own origin.
    pub fn csrf(&self) -> String {
        hex::encode(secret::sign(self.secret.as_bytes(), b"csrf"))
    }

    pub fn has_csrf(&self, shown: &[u8]) -> bool {
        secret::hashes_to(shown, &secret::sha256(self.csrf().as_bytes()))
    }
}

fn hash(secret: &str) -> String {
    hex::encode(secret::sha256(secret.as_bytes()))
}

fn signed_in(login: Login, secret: String) -> SignedIn {
    let Login { user, credential, groups, sign_in, expires_ms } = login;
    let proof = Proof { credential, expires_ms: Some(expires_ms), groups, sign_in: sign_in.cast_unsigned() };
    SignedIn { principal: Principal::proven(&user, proof), secret, expires_ms }
}

impl Authenticator {
    /// Browsers share a host's cookies between its ports, so each lake has a name of its own for one.
    pub async fn cookie_name(&self) -> Result<String> {
        let key = self.latest.directory(&self.lake).await?.key_for("cookie name", "");
        Ok(format!("vatn_{}", hex::encode(&key[..4])))
    }

    /// Keeps a principal signed in for twelve hours, or for as long as its credential holds.
    pub async fn remember(&self, principal: &Principal) -> Result<SignedIn> {
        let proof = principal.proof().ok_or_else(|| Error::internal("the principal has shown nothing"))?;
        let (secret, now_ms) = (hex::encode(secret::random::<32>()?), self.now_ms());
        let login = Login {
            user: principal.name().to_owned(),
            credential: proof.credential.clone(),
            groups: proof.groups.clone(),
            sign_in: proof.sign_in.cast_signed(),
            expires_ms: (now_ms + LIFE_MS).min(proof.expires_ms.unwrap_or(i64::MAX)),
        };
        self.catalog().await?.add_login(&hash(&secret), &login, now_ms).await?;
        Ok(signed_in(login, secret))
    }

    /// Who a cookie stands for, unless its time, its credential or its user has ended.
    pub async fn recall(&self, secret: &str) -> Result<Option<SignedIn>> {
        let Some(catalog) = self.lake.catalog().await? else { return Ok(None) };
        let Some(login) = catalog.login(&hash(secret)).await? else { return Ok(None) };
        let (found, directory) =
            (signed_in(login, secret.to_owned()), self.latest.directory(&self.lake).await?);
        match identify(&directory, &found.principal, self.now_ms()) {
            Err(error) if error.kind() == ErrorKind::Unauthenticated => Ok(None),
            known => known.map(|_| Some(found)),
        }
    }

    pub async fn forget(&self, browser: &SignedIn) -> Result<()> {
        self.catalog().await?.end_login(&hash(&browser.secret)).await
    }

    async fn catalog(&self) -> Result<&Catalog> {
        self.lake.catalog().await?.ok_or_else(|| Error::internal("the lake has no catalog"))
    }
}
