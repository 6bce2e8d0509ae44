//! Iceberg's REST catalog. It reads requests and writes responses; [`Protocol`] does the work.

mod calls;
mod error;
mod oauth;
mod route;
mod table;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use serde::Serialize;
use vatn_base::Error;
use vatn_engine::extend::AuditEvent;
use vatn_engine::protocol::Protocol;

use self::error::Rejection;
pub(crate) use self::error::one_line;
use crate::Shared;
use crate::http::{Caller, read_body};

const DOOR: &str = "iceberg";

type Answer = Result<Response, Rejection>;

pub(crate) fn router() -> Router<Arc<Shared>> {
    let catalog = any(async |State(shared), request| answer(shared, request).await);
    Router::new()
        .route("/v1/oauth/tokens", any(oauth::tokens))
        // The router would decode names before they are split, and knows nothing of Java's `+`.
        .route("/{*path}", catalog.clone())
        .route("/", catalog)
}

async fn answer(shared: Arc<Shared>, request: Request) -> Answer {
    let (head, body) = request.into_parts();
    let session = Caller::of(&head, &shared, DOOR).await?.session(&shared, DOOR)?;
    let mut entry = session.audit(AuditEvent::CATALOG, "INVALID", "");
    let mut protocol = Protocol::new(session);
    let answered = async {
        let (call, target) = route::find(&head)?;
        entry.name(if call == route::Call::Config { "LOAD CONFIG" } else { "INVALID" });
        let body = read_body(Request::new(body), shared.settings.max_request_bytes).await?;
        calls::answer(&mut protocol, call, target, &head.headers, &body).await
    };
    let answered: Answer = answered.await;
    match &answered {
        _ if protocol.has_run() => entry.discard(),
        Ok(_) => entry.succeed(None),
        // A client's body and URL may hold a secret, which the causes would quote.
        Err(rejection) => drop(entry.fail(&rejection.summary())),
    }
    answered
}

fn json(value: &impl Serialize) -> Answer {
    let text =
        serde_json::to_vec(value).map_err(|e| Error::internal("cannot write the response").because(e))?;
    Ok(([(header::CONTENT_TYPE, "application/json")], Body::from(text)).into_response())
}
