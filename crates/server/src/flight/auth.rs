//! Who is calling, found out before any message of the call is read.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use futures::TryStreamExt;
use ring::digest::{SHA256, digest};
use tonic::Status;
use vatn_base::{Error, Result};
use vatn_engine::Principal;
use vatn_govern::Attempt;

use super::connection::{Caller, Connection};
use crate::Door;

const HANDSHAKE: &str = "/arrow.flight.protocol.FlightService/Handshake";

/// What a handshake with a password proved. Clients never shake hands again, so on its own connection
/// this outlasts the token that it gave. Each statement still checks that the password stands.
pub(super) struct Handshake {
    token_hash: Vec<u8>,
    token_lapses_ms: i64,
    principal: Principal,
}

fn hash(token: &str) -> Vec<u8> {
    digest(&SHA256, token.as_bytes()).as_ref().to_vec()
}

fn refusal(message: &str) -> Error {
    Error::unauthenticated(message)
        .with_hint("send the header authorization: Bearer TOKEN, or shake hands with a user and password")
}

async fn by_password(
    connection: &Connection,
    encoded: &str,
    named: &mut Option<String>,
) -> Result<(Principal, String)> {
    // Go's client leaves the padding out.
    let text =
        STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok().and_then(|b| String::from_utf8(b).ok());
    let Some((user, secret)) = text.as_deref().and_then(|text| text.split_once(':')) else {
        return Err(refusal("the Basic credential is malformed"));
    };
    *named = Some(user.to_owned());
    let (shared, peer) = (&connection.shared, connection.peer.ip());
    let principal = shared.authenticator.password(user, secret, peer).await?;
    let now_ms = shared.lake.ambient().now_ms();
    let issued = shared.authenticator.exchange(user, secret, peer).await?;
    *connection.handshake.lock() = Some(Handshake {
        token_hash: hash(&issued.token),
        token_lapses_ms: now_ms + 1000 * (issued.expires_in_s as i64 - 1),
        principal: principal.clone(),
    });
    Ok((principal, issued.token))
}

async fn by_token(connection: &Connection, token: &str) -> Result<Principal> {
    let now_ms = connection.shared.lake.ambient().now_ms();
    let lapsed = |shaken: &&Handshake| now_ms >= shaken.token_lapses_ms && shaken.token_hash == hash(token);
    let proven = connection.handshake.lock().as_ref().filter(lapsed).map(|shaken| shaken.principal.clone());
    match proven {
        Some(principal) => Ok(principal),
        None => connection.shared.authenticator.bearer(token, connection.peer.ip()).await,
    }
}

/// The caller, and for a handshake the token to use from now on. `named` gets the name that came with a password.
async fn identify(
    connection: &Connection,
    credential: Option<HeaderValue>,
    is_handshake: bool,
    named: &mut Option<String>,
) -> Result<(Principal, Option<String>)> {
    let credential = credential.ok_or_else(|| refusal("the call has no credential"))?;
    match credential.to_str().ok().and_then(|text| text.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
            Ok((by_token(connection, token.trim()).await?, is_handshake.then(|| token.trim().to_owned())))
        }
        Some((scheme, encoded)) if scheme.eq_ignore_ascii_case("basic") && is_handshake => {
            by_password(connection, encoded.trim(), named)
                .await
                .map(|(principal, token)| (principal, Some(token)))
        }
        _ => Err(refusal("the authorization header holds no bearer token")),
    }
}

pub(super) async fn authenticate(
    State(connection): State<Arc<Connection>>,
    mut request: Request,
    next: Next,
) -> Response {
    let credential = request.headers_mut().remove(header::AUTHORIZATION);
    let (is_handshake, mut named) = (request.uri().path() == HANDSHAKE, None);
    let identified = identify(&connection, credential, is_handshake, &mut named).await;
    let attempt = Attempt { door: Door::Flight.name(), peer: connection.peer, user: named.as_deref() };
    connection
        .shared
        .authenticator
        .record(attempt, identified.as_ref().map(|(principal, _)| principal))
        .await;
    let (principal, token) = match identified {
        Ok(identified) => identified,
        Err(error) => return super::status(error).into_http(),
    };
    request.extensions_mut().insert(Caller { connection, principal });
    // tonic takes a cancelled upload for one that has ended, and half of it would then be committed.
    let request = request.map(|body| {
        Body::from_stream(body.into_data_stream().map_err(|_| Status::aborted("the upload broke off")))
    });
    let mut response = next.run(request).await;
    if let Some(mut value) = token.and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok()) {
        value.set_sensitive(true);
        response.headers_mut().insert(header::AUTHORIZATION, value);
    }
    response
}
