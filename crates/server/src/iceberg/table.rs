//! A table as a response: its metadata, the way to its files, and its ETag.

use std::collections::HashSet;
use std::sync::Arc;

use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::IntoResponse;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ring::digest::{Context, SHA256};
use vatn_base::{Error, Result};
use vatn_engine::protocol::LoadedTable;
use vatn_table::rest::{
    Identifier, LoadCredentialsResponse, LoadTableResult, NAMESPACE_SEPARATOR, StorageCredential,
};

use super::route::{Target, is_from};
use super::{Answer, json};

/// Where Iceberg's Java library asks for new keys before the old ones expire.
const REFRESH_ENDPOINT: &str = "client.refresh-credentials-endpoint";
/// These would need an absolute URL, and the server does not know by which one it is reached.
const CANNOT_REFRESH: [&str; 2] = ["Apache Iceberg 1.7.", "Apache Iceberg 1.8."];

/// Java asks only if it is told to, so a client that says nothing gets keys.
pub(super) fn wants_keys(headers: &HeaderMap) -> bool {
    let lines = headers.get_all("x-iceberg-access-delegation");
    let mut ways =
        lines.iter().filter_map(|line| line.to_str().ok()).flat_map(|line| line.split(',')).peekable();
    ways.peek().is_none()
        || ways.any(|way| way.trim().replace('_', "-").eq_ignore_ascii_case("vended-credentials"))
}

pub(super) fn only_refs(target: &Target) -> Result<bool> {
    match target.query.get("snapshots").map(|mode| mode.to_lowercase()).as_deref() {
        None | Some("all") => Ok(false),
        Some("refs") => Ok(true),
        Some(_) => Err(Error::invalid("snapshots is all or refs")),
    }
}

fn storage_credentials(table: &LoadedTable) -> Vec<StorageCredential> {
    let tiers = table.tiers.iter().map(|(folder, access)| (folder, access));
    let with_keys =
        [(&table.folder, &table.access)].into_iter().chain(tiers).filter(|(_, access)| access.keys.is_some());
    with_keys
        .map(|(folder, access)| StorageCredential {
            prefix: folder.as_str().to_owned(),
            config: access.properties(),
        })
        .collect()
}

pub(super) fn credentials(table: &LoadedTable) -> Answer {
    let mut response = json(&LoadCredentialsResponse { storage_credentials: storage_credentials(table) })?;
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

fn credentials_path(name: &Identifier) -> String {
    let namespace = name.namespace.join(&NAMESPACE_SEPARATOR.to_string());
    let [namespace, table] = [&namespace, &name.name].map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
    format!("v1/namespaces/{namespace}/tables/{table}/credentials")
}

/// It changes with the keys too, so that no client goes on with a cached table whose keys have expired.
fn etag(result: &LoadTableResult, only_refs: bool) -> Option<String> {
    let mut hash = Context::new(&SHA256);
    hash.update(result.metadata_location.as_ref()?.as_bytes());
    hash.update(&[u8::from(only_refs)]);
    for credential in &result.storage_credentials {
        hash.update(credential.config.get("s3.access-key-id").map_or(&[], String::as_bytes));
    }
    Some(format!("\"{}\"", hex::encode(&hash.finish().as_ref()[..16])))
}

fn is_known(etag: &str, request: &HeaderMap) -> bool {
    let lines = request.get_all(header::IF_NONE_MATCH).into_iter().filter_map(|line| line.to_str().ok());
    let mut known = lines.flat_map(|line| line.split(',')).map(|tag| tag.trim().trim_start_matches("W/"));
    known.any(|tag| tag == etag || tag == "*")
}

/// The answer to a call that has made or changed the table.
pub(super) fn changed(table: LoadedTable, request: &HeaderMap) -> Answer {
    respond(table, request, false, |_| false)
}

/// Not modified, if `request` says that the client has this very answer.
pub(super) fn loaded(table: LoadedTable, request: &HeaderMap, only_refs: bool) -> Answer {
    respond(table, request, only_refs, |etag| is_known(etag, request))
}

fn respond(
    table: LoadedTable,
    request: &HeaderMap,
    only_refs: bool,
    is_known: impl Fn(&str) -> bool,
) -> Answer {
    let mut config = table.access.properties();
    let can_refresh = !CANNOT_REFRESH.iter().any(|release| is_from(release, request));
    if can_refresh && table.access.keys.is_some() && table.metadata_file.is_some() {
        config.insert(REFRESH_ENDPOINT.to_owned(), credentials_path(&table.name));
    }
    let mut result = LoadTableResult {
        storage_credentials: storage_credentials(&table),
        metadata_location: table.metadata_file.map(String::from),
        metadata: table.metadata,
        config,
    };
    let etag = etag(&result, only_refs);
    let mut response = if etag.as_deref().is_some_and(is_known) {
        StatusCode::NOT_MODIFIED.into_response()
    } else {
        if only_refs {
            let metadata = Arc::make_mut(&mut result.metadata);
            let heads: HashSet<_> = metadata.refs.values().map(|head| head.snapshot_id).collect();
            metadata.snapshots.retain(|snapshot| heads.contains(&snapshot.snapshot_id));
        }
        json(&result)?
    };
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.extend(etag.and_then(|etag| Some((header::ETAG, HeaderValue::from_str(&etag).ok()?))));
    Ok(response)
}
