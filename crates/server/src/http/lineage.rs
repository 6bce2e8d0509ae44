//! `POST /api/v1/lineage`: an OpenLineage event.

use std::io::{Cursor, Read};
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use vatn_base::{Error, ErrorKind, Result};
use vatn_formats::Compression;
use vatn_govern::{Accepted, accept_event};

use super::{Caller, Failure, error, read_body};
use crate::Shared;

/// Clients may compress events, which JSON's first byte tells apart.
fn unpacked(body: Bytes, limit: usize) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    (Compression::from_magic(&body).decoder(Cursor::new(body)))
        .and_then(|decoder| decoder.take((limit as u64).saturating_add(1)).read_to_end(&mut plain))
        .map_err(|error| Error::invalid("the body cannot be decompressed").because(error))?;
    if plain.len() > limit {
        return Err(Error::limit(format!("the event is larger than the limit of {limit} bytes"))
            .with_hint("turn off facets that are not needed, or raise the server's max_request_size"));
    }
    Ok(plain)
}

pub(super) async fn accept(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    request: Request,
) -> Result<Json<Accepted>, Failure> {
    let limit = shared.settings.max_request_bytes;
    let (body, mut session) = (read_body(request, limit).await?, caller.session(&shared, "http")?);
    let accepted = shared.spawn(async move { accept_event(&mut session, &unpacked(body, limit)?).await });
    accepted.await.map_err(|_| error::fault())?.map(Json).map_err(|error| match error.kind() {
        ErrorKind::Limit => Failure::new(StatusCode::PAYLOAD_TOO_LARGE, error),
        _ => error.into(),
    })
}
