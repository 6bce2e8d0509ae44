//! Who is calling.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::{Principal, Session};
use vatn_govern::Attempt;

use super::{Failure, login};
use crate::{Peer, Shared};

/// The holder of a request's bearer token, or of a browser's sign-in.
#[derive(Debug, Clone)]
pub(crate) struct Caller {
    pub principal: Principal,
    pub peer: SocketAddr,
}

impl Caller {
    pub async fn of(request: &Parts, shared: &Arc<Shared>, door: &'static str) -> Result<Self> {
        let Peer(peer) = peer_of(request)?;
        if !request.headers.contains_key(header::AUTHORIZATION) && request.headers.contains_key(login::CSRF) {
            return Ok(Self { principal: login::proven(shared, &request.headers).await?.principal, peer });
        }
        let principal = async { shared.authenticator.bearer(bearer_token(request)?, peer.ip()).await }.await;
        shared.authenticator.record(Attempt { door, peer, user: None }, principal.as_ref()).await;
        Ok(Self { principal: principal?, peer })
    }

    pub fn session(&self, shared: &Shared, door: &'static str) -> Result<Session> {
        let mut session = shared.lake.session_as(self.principal.clone())?;
        session.set_client(door, self.peer);
        Ok(session)
    }
}

fn peer_of(request: &Parts) -> Result<Peer> {
    request.extensions.get().copied().ok_or_else(|| Error::internal("the request came by no connection"))
}

fn bearer_token(request: &Parts) -> Result<&str> {
    let refuse = |message| {
        Error::new(ErrorKind::Unauthenticated, message)
            .with_hint("send the header Authorization: Bearer TOKEN; vatn token create USER makes a token")
    };
    let value = request.headers.get(header::AUTHORIZATION);
    let value = value.ok_or_else(|| refuse("the request has no credential"))?;
    match value.to_str().ok().and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim()),
        _ => Err(refuse("the Authorization header holds no bearer token")),
    }
}

impl FromRequestParts<Arc<Shared>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Failure> {
        Ok(Self::of(request, shared, "http").await?)
    }
}

impl<S: Sync> FromRequestParts<S> for Peer {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Failure> {
        Ok(peer_of(request)?)
    }
}
