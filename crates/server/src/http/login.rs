//! `/api/v1/login`: a browser trades a password or a token for a cookie, which no script can read.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use chrono::{DateTime, SecondsFormat};
use serde::Deserialize;
use serde_json::json;
use vatn_base::{Error, Result};
use vatn_engine::Principal;
use vatn_govern::{Attempt, SignedIn};

use super::{Failure, JSON, read_body};
use crate::{Peer, Shared};

/// A page of another origin can have the cookie sent, but cannot learn this header's value.
pub(super) const CSRF: &str = "vatn-csrf";
/// Anybody may send one.
const LONGEST_BODY: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum Credential {
    Password { user: String, password: String },
    Token { token: String },
}

/// The sign-in that a request's cookie stands for.
async fn of_cookie(shared: &Shared, headers: &HeaderMap) -> Result<Option<SignedIn>> {
    let name = shared.authenticator.cookie_name().await?;
    // Other programs on the host set cookies too, and theirs need not be ASCII.
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let cookies = Vec::from_iter(lines).join(";");
    match cookies.split(';').find_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('=')) {
        Some(secret) => shared.authenticator.recall(secret).await,
        None => Ok(None),
    }
}

/// The same, for a request that must also prove where its page came from.
pub(super) async fn proven(shared: &Shared, headers: &HeaderMap) -> Result<SignedIn> {
    let shown = headers.get(CSRF).map_or(&[][..], |value| value.as_bytes());
    let refusal = match of_cookie(shared, headers).await? {
        Some(browser) if browser.has_csrf(shown) => return Ok(browser),
        Some(_) => "the Vatn-Csrf header is not that of this sign-in",
        None => "the sign-in has ended",
    };
    Err(Error::unauthenticated(refusal).with_hint("sign in again"))
}

async fn describe(shared: &Shared, browser: Option<&SignedIn>) -> Result<impl IntoResponse + use<>> {
    let body = match browser {
        None => json!({ "user": null }),
        Some(browser) => json!({
            "user": browser.principal.name(),
            "admin": shared.lake.session_as(browser.principal.clone())?.is_administrator().await?,
            "csrf": browser.csrf(),
            "expires_at": DateTime::from_timestamp_millis(browser.expires_ms)
                .map(|time| time.to_rfc3339_opts(SecondsFormat::Secs, true)),
        }),
    };
    Ok(([(header::CONTENT_TYPE, JSON), (header::CACHE_CONTROL, "no-store")], format!("{body}\n")))
}

async fn cookie(shared: &Shared, headers: &HeaderMap, secret: &str, life_s: i64) -> Result<String> {
    // Behind a proxy that ends TLS, only the page's origin tells.
    let is_secure = shared.tls.is_some()
        || headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let (name, secure) = (shared.authenticator.cookie_name().await?, if is_secure { "; Secure" } else { "" });
    Ok(format!("{name}={secret}; Path=/api/v1; Max-Age={life_s}; HttpOnly; SameSite=Strict{secure}"))
}

pub(super) async fn show(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Result<Response, Failure> {
    let browser = of_cookie(&shared, &headers).await?;
    Ok(describe(&shared, browser.as_ref()).await?.into_response())
}

async fn check(shared: &Shared, Peer(peer): Peer, credential: &Credential) -> Result<Principal> {
    let authenticator = &shared.authenticator;
    let (user, principal) = match credential {
        Credential::Password { user, password } => {
            (Some(user.as_str()), authenticator.password(user, password, peer.ip()).await)
        }
        Credential::Token { token } => (None, authenticator.bearer(token.trim(), peer.ip()).await),
    };
    authenticator.record(Attempt { door: "http", peer, user }, principal.as_ref()).await;
    principal
}

pub(super) async fn begin(
    State(shared): State<Arc<Shared>>,
    peer: Peer,
    request: Request,
) -> Result<Response, Failure> {
    let headers = request.headers().clone();
    // No form of another site can send this type, so none can sign a browser in as somebody else.
    if !headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(JSON.as_bytes())) {
        let error = Error::invalid("a sign-in takes JSON").with_hint(format!("send Content-Type: {JSON}"));
        return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, error));
    }
    // The parser's own message may quote a password.
    let credential = serde_json::from_slice(&read_body(request, LONGEST_BODY).await?).map_err(|_| {
        Error::invalid("the body is no credential")
            .with_hint(r#"send {"user": "…", "password": "…"} or {"token": "…"}"#)
    })?;
    let principal = check(&shared, peer, &credential).await?;
    if let Some(earlier) = of_cookie(&shared, &headers).await? {
        shared.authenticator.forget(&earlier).await?;
    }
    let browser = shared.authenticator.remember(&principal).await?;
    let life_s = (browser.expires_ms - shared.lake.ambient().now_ms()) / 1000;
    let cookie = cookie(&shared, &headers, &browser.secret, life_s).await?;
    Ok(([(header::SET_COOKIE, cookie)], describe(&shared, Some(&browser)).await?).into_response())
}

/// A page of another origin cannot send a `DELETE`, so this asks for no further proof.
pub(super) async fn end(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Result<Response, Failure> {
    if let Some(browser) = of_cookie(&shared, &headers).await? {
        shared.authenticator.forget(&browser).await?;
    }
    let cookie = cookie(&shared, &headers, "", 0).await?;
    Ok(([(header::SET_COOKIE, cookie)], describe(&shared, None).await?).into_response())
}
