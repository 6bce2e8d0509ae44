//! From what a client shows at a door to a [`Principal`].

mod browser;
pub(crate) mod oidc;
mod record;
mod scram;
mod short;
mod throttle;
mod worker;

use std::net::IpAddr;

use vatn_base::{Error, Result, same_name};
use vatn_engine::extend::{ADMIN, Proof};
use vatn_engine::{Lake, Principal};

pub use browser::SignedIn;
pub use record::Attempt;
pub use scram::{SCRAM_MECHANISM, Scram};
pub(crate) use short::is_short_lived;
pub use worker::WorkerToken;

use crate::authority::Latest;
use crate::directory::{Credential, Directory, property, stored};
use crate::secret::{self, Key, LONGEST_PASSWORD};

const SHORT_LIFE_MS: i64 = 3_600_000;

/// Checks credentials for every door of a server.
pub struct Authenticator {
    lake: Lake,
    latest: Latest,
    throttle: throttle::Throttle,
    issuer: Option<oidc::Issuer>,
    recent: record::Recent,
}

/// A short-lived token. Any server of the lake takes it, until it or the credential behind it ends.
pub struct Issued {
    pub token: String,
    pub expires_in_s: u64,
    pub principal: Principal,
}

/// A credential whose secret the client has shown.
struct Shown<'a> {
    credential: &'a Credential,
    /// Unless a token's hash was enough.
    client_key: Option<Key>,
    expires_ms: Option<i64>,
}

impl<'a> Shown<'a> {
    fn new(credential: &'a Credential, client_key: Option<Key>) -> Self {
        Self { credential, client_key, expires_ms: credential.expires_ms }
    }

    fn user<'d>(&self, directory: &'d Directory) -> Result<&'d str> {
        directory.name_of(self.credential.user).ok_or_else(bad_token)
    }

    fn principal(&self, directory: &Directory) -> Result<Principal> {
        let proof = Proof {
            credential: Some(self.credential.id.clone()),
            expires_ms: self.expires_ms,
            groups: Vec::new(),
            sign_in: u64::from_le_bytes(secret::random()?),
        };
        Ok(Principal::proven(self.user(directory)?, proof))
    }
}

fn bad_token() -> Error {
    Error::unauthenticated("the token is not valid")
        .because("it is mistyped, revoked, or of another lake")
        .with_hint("CREATE TOKEN makes a new one, as does vatn token create USER")
}

/// The same whether or not the user exists.
fn bad_password() -> Error {
    Error::unauthenticated("the user name or the password is wrong")
}

fn is_token(text: &str) -> bool {
    secret::token_id(text).is_some() || is_short_lived(text)
}

/// Logs a refusal. The name that was tried is left out: people type their passwords there.
fn logged<T>(peer: IpAddr, result: Result<T>) -> Result<T> {
    result.inspect_err(|error| tracing::warn!(%peer, reason = error.message(), "sign-in refused"))
}

impl Authenticator {
    /// Reads `[oidc]` in `vatn.toml`. The issuer is not called until one of its tokens arrives.
    pub fn new(lake: Lake) -> Result<Self> {
        let issuer = oidc::Issuer::configured(&lake)?;
        Ok(Self {
            lake,
            latest: Latest::default(),
            throttle: throttle::Throttle::new(),
            issuer,
            recent: Default::default(),
        })
    }

    /// Takes a token, a short-lived token, or one from the OIDC issuer.
    pub async fn bearer(&self, token: &str, peer: IpAddr) -> Result<Principal> {
        if let Some(issuer) = self.issuer.as_ref().filter(|_| !is_token(token)) {
            return logged(peer, issuer.verify(token, self.now_ms()).await);
        }
        let directory = self.latest.directory(&self.lake).await?;
        logged(peer, self.check_token(&directory, token))?.principal(&directory)
    }

    /// Takes the user's password, or one of the user's tokens.
    pub async fn password(&self, user: &str, secret: &str, peer: IpAddr) -> Result<Principal> {
        let directory = self.latest.directory(&self.lake).await?;
        logged(peer, self.check_secret(&directory, user, secret, peer).await)?.principal(&directory)
    }

    /// OAuth2's client credentials: as [`password`](Self::password), for a short-lived token.
    pub async fn exchange(&self, client_id: &str, secret: &str, peer: IpAddr) -> Result<Issued> {
        let directory = self.latest.directory(&self.lake).await?;
        let shown = logged(peer, self.check_secret(&directory, client_id, secret, peer).await)?;
        self.issue(&directory, shown, secret).await
    }

    /// A fresh short-lived token for a valid one. Only its issuer can extend an OIDC token, which comes back.
    pub async fn refresh(&self, token: &str, peer: IpAddr) -> Result<Issued> {
        if is_token(token) {
            return self.exchange("", token, peer).await;
        }
        Ok(self.issued(token.to_owned(), self.bearer(token, peer).await?))
    }

    /// A token for `admin`, if `admin` has never had a password or a token.
    pub async fn first_start(&self) -> Result<Option<String>> {
        let directory = self.latest.directory(&self.lake).await?;
        if property(directory.admin(), stored::HAD_CREDENTIAL).is_some() {
            return Ok(None);
        }
        crate::create_token(&self.lake, ADMIN).await.map(Some)
    }

    fn now_ms(&self) -> i64 {
        self.lake.ambient().now_ms()
    }

    /// No token can be guessed, so none is slowed, and wrong passwords never lock one out.
    fn check_token<'a>(&self, directory: &'a Directory, token: &str) -> Result<Shown<'a>> {
        let lasting = || {
            let credential = directory.credentials.get(secret::token_id(token)?)?;
            secret::hashes_to(token.as_bytes(), &credential.hash?).then(|| Shown::new(credential, None))
        };
        let shown = lasting().or_else(|| short::open(directory, token)).ok_or_else(bad_token)?;
        if shown.expires_ms.is_some_and(|expires| expires <= self.now_ms()) {
            return Err(
                Error::unauthenticated("the token has expired").with_hint("sign in again, or get a new one")
            );
        }
        Ok(shown)
    }

    async fn check_secret<'a>(
        &self,
        directory: &'a Directory,
        user: &str,
        secret: &str,
        peer: IpAddr,
    ) -> Result<Shown<'a>> {
        if is_token(secret) {
            let shown = self.check_token(directory, secret)?;
            if !user.is_empty() && !same_name(shown.user(directory)?, user) {
                return Err(Error::unauthenticated("the token belongs to another user"));
            }
            return Ok(shown);
        }
        if secret.len() > LONGEST_PASSWORD {
            return Err(bad_password());
        }
        let turn = self.throttle.turn(user, peer).await?;
        let (client_key, _) = directory.salt_of(user).derive(secret).await?;
        let password = directory.user(user).and_then(|user| directory.password_of(user));
        let accepted = password.filter(|password| password.verifier.accepts(&client_key));
        turn.end(accepted).map(|password| Shown::new(password, Some(client_key))).ok_or_else(bad_password)
    }

    async fn issue(&self, directory: &Directory, shown: Shown<'_>, secret: &str) -> Result<Issued> {
        let client_key = match shown.client_key {
            Some(known) => known,
            None => directory.salt_of(shown.user(directory)?).derive(secret).await?.0,
        };
        let expires_ms = (self.now_ms() + SHORT_LIFE_MS).min(shown.credential.expires_ms.unwrap_or(i64::MAX));
        let token = short::seal(directory, shown.credential, &client_key, expires_ms)?;
        Ok(self.issued(token, Shown { expires_ms: Some(expires_ms), ..shown }.principal(directory)?))
    }

    fn issued(&self, token: String, principal: Principal) -> Issued {
        let expires_ms = principal.proof().and_then(|proof| proof.expires_ms).unwrap_or_default();
        Issued { token, expires_in_s: (expires_ms - self.now_ms()).max(0) as u64 / 1000, principal }
    }
}
