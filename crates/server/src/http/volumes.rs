//! `/api/v1/volumes`: listing a volume, and uploading, downloading and deleting its files.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use vatn_base::{Error, Result};
use vatn_engine::extend::media_type;
use vatn_ingest::volume::{Download, VolumeFiles};

use super::body::Bounded;
use super::{Caller, Failure};
use crate::Shared;

/// How long an upload may pause.
const PAUSE: Duration = Duration::from_secs(120);
const PAGE_FILES: usize = 1000;
const MAX_PAGE_FILES: usize = 100_000;

type FilePath = Result<Path<(String, String)>, PathRejection>;

fn unusable(rejection: impl std::fmt::Display) -> Error {
    Error::invalid("the request's URL cannot be used").because(rejection)
}

fn open(shared: &Shared, caller: &Caller, path: FilePath) -> Result<(VolumeFiles, String)> {
    let Path((volume, path)) = path.map_err(unusable)?;
    Ok((VolumeFiles::new(caller.session(shared, "http")?, &volume), path))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Listing {
    #[serde(default)]
    prefix: String,
    #[serde(default)]
    after: String,
    limit: Option<usize>,
}

pub(super) async fn list(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    volume: Result<Path<String>, PathRejection>,
    query: Result<Query<Listing>, QueryRejection>,
) -> Result<Response, Failure> {
    let (Path(volume), Query(Listing { prefix, after, limit })) =
        (volume.map_err(unusable)?, query.map_err(unusable)?);
    let limit = Some(limit.unwrap_or(PAGE_FILES)).filter(|limit| (1..=MAX_PAGE_FILES).contains(limit));
    let limit =
        limit.ok_or_else(|| Error::invalid(format!("limit must be between 1 and {MAX_PAGE_FILES}")))?;
    let mut files = VolumeFiles::new(caller.session(&shared, "http")?, &volume);
    Ok(Json(shared.work(async move { files.list(&prefix, &after, limit).await }).await?).into_response())
}

pub(super) async fn upload(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    path: FilePath,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    let (mut files, path) = open(&shared, &caller, path)?;
    // Either would be stored as if it were the file.
    if let Some(name) =
        [header::CONTENT_RANGE, header::CONTENT_ENCODING].iter().find(|name| headers.contains_key(*name))
    {
        return Err(Error::invalid(format!("an upload cannot have the header {name}"))
            .with_hint("send the whole file as it is")
            .into());
    }
    let body = Bounded::new(body, shared.settings.max_upload_bytes, "max_upload_size", PAUSE)?;
    let uploading = async move {
        let status = parking_lot::Mutex::new(None);
        let pieces = futures::stream::try_unfold(body, |mut body| async {
            let piece = body.next().await.map_err(|failure| {
                *status.lock() = Some(failure.status());
                failure.error
            })?;
            Ok(piece.map(|piece| (piece, body)))
        });
        let uploaded = files.upload(&path, pieces.boxed()).await;
        uploaded.map_err(|error| match *status.lock() {
            Some(status) => Failure::new(status, error),
            None => error.into(),
        })
    };
    Ok((StatusCode::CREATED, Json(shared.work(uploading).await?)).into_response())
}

pub(super) async fn remove(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    path: FilePath,
) -> Result<StatusCode, Failure> {
    let (mut files, path) = open(&shared, &caller, path)?;
    shared.work(async move { files.delete(&path).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The one range of bytes that is asked for, cut to the file. HTTP lets a server pass over any other request.
fn wanted_range(headers: &HeaderMap, tag: &str, size: u64) -> Option<Range<u64>> {
    if headers.get(header::IF_RANGE).is_some_and(|known| known != tag) {
        return None;
    }
    match headers.get(header::RANGE)?.to_str().ok()?.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", last) => Some(size.saturating_sub(last.parse().ok()?)..size),
        (first, "") => Some(first.parse().ok()?..size),
        (first, last) => {
            let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last).then_some(first..size.min(last.saturating_add(1)))
        }
    }
}

/// Anybody who may write a volume chooses these bytes, so a browser must never take them for a page of this server.
fn answer(download: &Download, headers: &HeaderMap) -> Response {
    let (name, size) = (download.file.location.file_name(), download.size());
    let version: String = download.file.version.chars().filter(char::is_ascii_alphanumeric).collect();
    let tag = format!("\"{version}-{size}\"");
    let media = match media_type(name) {
        active if active.ends_with("html") || active.ends_with("xml") || active.ends_with("script") => {
            "application/octet-stream"
        }
        media => media,
    };
    let encoded =
        utf8_percent_encode(name, const { &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_') });
    let always = [
        (header::CONTENT_TYPE, media.to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{encoded}")),
        (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'".to_owned()),
        (header::CACHE_CONTROL, "private, no-cache".to_owned()),
        (header::ACCEPT_RANGES, "bytes".to_owned()),
        (header::ETAG, tag.clone()),
    ];
    let body = |range: Range<u64>| {
        ([(header::CONTENT_LENGTH, range.end - range.start)], Body::from_stream(download.pieces(range)))
    };
    match wanted_range(headers, &tag, size) {
        _ if headers.get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag) => {
            (StatusCode::NOT_MODIFIED, always).into_response()
        }
        None => (always, body(0..size)).into_response(),
        Some(range) if range.is_empty() => {
            let error = Error::invalid(format!("the range lies outside the file's {size} bytes"));
            let failure = Failure::new(StatusCode::RANGE_NOT_SATISFIABLE, error);
            ([(header::CONTENT_RANGE, format!("bytes */{size}"))], failure).into_response()
        }
        Some(range) => {
            let part = [(header::CONTENT_RANGE, format!("bytes {}-{}/{size}", range.start, range.end - 1))];
            (StatusCode::PARTIAL_CONTENT, always, part, body(range)).into_response()
        }
    }
}

pub(super) async fn download(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    path: FilePath,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let (mut files, path) = open(&shared, &caller, path)?;
    let download = shared.work(async move { files.download(&path).await }).await?;
    Ok(answer(&download, &headers))
}
