//! `POST /api/v1/ingest/{pipe}`: pushed rows, acknowledged once they are committed.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode};
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::extend::AuditEvent;
use vatn_ingest::push::{Push, Receipt};

use super::{Caller, Failure, error, read_body};
use crate::Shared;
use crate::api::SESSION_HEADER;

pub(super) async fn push(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    name: Result<Path<String>, PathRejection>,
    request: Request,
) -> Result<Json<Receipt>, Failure> {
    let Path(name) = name.map_err(|_| Error::invalid("the pipe's name is not UTF-8"))?;
    let headers = request.headers();
    if headers.contains_key(SESSION_HEADER) {
        let error = Error::invalid("a push commits at once, so it cannot be part of a session");
        return Err(error.with_hint("leave out Vatn-Session, or use /api/v1/load").into());
    }
    if request.uri().query().is_some_and(|query| !query.is_empty()) {
        let error = Error::invalid("a push takes no query string");
        return Err(error.with_hint("give options to the pipe, with ALTER PIPE … SET").into());
    }
    let push = Push {
        content_type: header(headers, "Content-Type")?,
        content_encoding: header(headers, "Content-Encoding")?,
        idempotency_key: header(headers, "Idempotency-Key")?,
        body: read_body(request, shared.settings.max_request_bytes).await?,
    };
    let (mut session, server) = (caller.session(&shared, "http")?, shared.clone());
    let landed = shared.spawn(async move {
        let mut entry = session.audit(AuditEvent::REQUEST, "PUSH", &format!("PUSH {name}"));
        let landed = server.inlet.push(&mut session, &name, push).await;
        match &landed {
            Ok(receipt) => entry.succeed(Some(receipt.rows)),
            Err(error) => drop(entry.fail(error)),
        }
        landed
    });
    landed.await.map_err(|_| error::fault())?.map(Json).map_err(|error| match error.kind() {
        ErrorKind::Limit => Failure::new(StatusCode::PAYLOAD_TOO_LARGE, error),
        ErrorKind::Unsupported => Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, error),
        _ => error.into(),
    })
}

fn header(headers: &HeaderMap, name: &str) -> Result<Option<String>> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (value, None) => Ok(value.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())),
        _ => Err(Error::invalid(format!("the header {name} is given twice"))),
    }
}
