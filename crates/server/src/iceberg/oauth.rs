//! `/v1/oauth/tokens`: a short-lived token for a user's password or token (RFC 6749), or for a token that
//! is about to expire (RFC 8693).

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use serde_json::json;
use vatn_base::{Error, ErrorKind};
use vatn_govern::{Attempt, Issued};

use super::error::one_line;
use super::{Rejection, route};
use crate::http::read_body;
use crate::{Peer, Shared};

const EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";
/// Anybody may send one.
const LONGEST_FORM: usize = 64 << 10;

/// The status, OAuth's name for the fault, and the reason.
type Fault = (StatusCode, &'static str, Error);

fn malformed(error: Error) -> Fault {
    (StatusCode::BAD_REQUEST, "invalid_request", error)
}

fn basic(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let bytes = base64::engine::general_purpose::STANDARD.decode(encoded.trim()).ok();
    let text = String::from_utf8(bytes.filter(|_| scheme.eq_ignore_ascii_case("basic"))?).ok()?;
    let (id, secret) = text.split_once(':').unwrap_or(("", &text));
    Some((id.to_owned(), secret.to_owned()))
}

async fn issue(shared: &Shared, Peer(peer): Peer, request: Request) -> Result<Issued, Fault> {
    let in_header = basic(request.headers());
    let body = read_body(request, LONGEST_FORM.min(shared.settings.max_request_bytes)).await;
    let body = body.map_err(|failure| (failure.status(), "invalid_request", failure.error))?;
    let mut form: HashMap<_, _> = route::fields(&String::from_utf8_lossy(&body)).map_err(malformed)?;
    let in_form =
        form.remove("client_secret").map(|secret| (form.remove("client_id").unwrap_or_default(), secret));
    let lacks = |field: &str| malformed(Error::invalid(format!("the form has no {field}")));
    let (authenticator, credential) = (&shared.authenticator, in_form.or(in_header));
    let user = credential.as_ref().map(|(id, _)| id.clone()).unwrap_or_default();
    let issued = match (form.get("grant_type").ok_or_else(|| lacks("grant_type"))?.as_str(), credential) {
        // Java renews a token that has expired by an exchange that carries its credential too.
        ("client_credentials" | EXCHANGE, Some((id, secret))) => {
            authenticator.exchange(&id, &secret, peer.ip()).await
        }
        ("client_credentials", None) => {
            Err(Error::new(ErrorKind::Unauthenticated, "the form has no client_secret"))
        }
        (EXCHANGE, None) => {
            let token = form.get("subject_token").ok_or_else(|| lacks("subject_token"))?;
            authenticator.refresh(token, peer.ip()).await
        }
        _ => {
            let error = Error::unsupported(format!("the grant types are client_credentials and {EXCHANGE}"));
            return Err((StatusCode::BAD_REQUEST, "unsupported_grant_type", error));
        }
    };
    let attempt = Attempt { door: super::DOOR, peer, user: Some(&user) };
    authenticator.record(attempt, issued.as_ref().map(|issued| &issued.principal)).await;
    issued.map_err(|error| match error.kind() {
        ErrorKind::Unauthenticated => (StatusCode::UNAUTHORIZED, "invalid_client", error),
        ErrorKind::Limit | ErrorKind::Busy => (StatusCode::TOO_MANY_REQUESTS, "invalid_client", error),
        ErrorKind::Denied | ErrorKind::Invalid | ErrorKind::Unsupported => {
            (StatusCode::BAD_REQUEST, "invalid_grant", error)
        }
        _ => (StatusCode::SERVICE_UNAVAILABLE, "temporarily_unavailable", error),
    })
}

pub(super) async fn tokens(State(shared): State<Arc<Shared>>, peer: Peer, request: Request) -> Response {
    if request.method() != Method::POST {
        let error = Error::invalid(format!("the token endpoint does not take {}", request.method()));
        return Rejection::new(StatusCode::METHOD_NOT_ALLOWED, error)
            .allowing("POST".to_owned())
            .into_response();
    }
    let (status, body) = match issue(&shared, peer, request).await {
        Ok(Issued { token, expires_in_s, .. }) => (
            StatusCode::OK,
            json!({"access_token": token, "token_type": "bearer", "expires_in": expires_in_s, "issued_token_type": ACCESS_TOKEN}),
        ),
        Err((status, name, error)) => (status, json!({"error": name, "error_description": one_line(&error)})),
    };
    let headers = [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")];
    let mut response = (status, headers, body.to_string()).into_response();
    if status == StatusCode::UNAUTHORIZED {
        response
            .headers_mut()
            .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"vatn\""));
    }
    response
}
