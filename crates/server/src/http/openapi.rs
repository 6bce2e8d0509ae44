//! `/api/v1/openapi.json`: the fixed routes for anybody, and with a credential the endpoints that it may call.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde_json::{Map, Value, json};
use vatn_base::Error;
use vatn_engine::extend::Declared;
use vatn_flow::endpoint::{Listed, callable};

use super::{Caller, Failure, JSON};
use crate::Shared;

const FIXED: &str = include_str!("openapi.json");
const ANY_ENDPOINT: &str = "/api/v1/endpoints/{name}";

pub(super) async fn describe(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Response, Failure> {
    let (request, _) = request.into_parts();
    let headers = [(header::CONTENT_TYPE, JSON), (header::VARY, "authorization")];
    if !request.headers.contains_key(header::AUTHORIZATION) {
        return Ok((headers, FIXED).into_response());
    }
    let mut session = Caller::of(&request, &shared, "http").await?.session(&shared, "http")?;
    let endpoints = shared.work(async move { callable(&mut session).await }).await?;
    let mut document: Value = serde_json::from_str(FIXED)
        .map_err(|e| Error::internal("the API's description is not JSON").because(e))?;
    let general = document["paths"][ANY_ENDPOINT]["get"].clone();
    for listed in &endpoints {
        document["paths"][listed.path()] = json!({ "get": operation(listed, general.clone()) });
    }
    Ok((headers, [(header::CACHE_CONTROL, "no-store")], format!("{document:#}\n")).into_response())
}

/// The schema of a value of a SQL type, as JSON results spell it.
fn schema(ty: &str) -> Value {
    let (kind, format) = match ty.split(['(', '<']).next().unwrap_or(ty) {
        "BOOLEAN" => ("boolean", None),
        "TINYINT" | "SMALLINT" | "INT" => ("integer", Some("int32")),
        "BIGINT" => ("integer", Some("int64")),
        "FLOAT" | "DOUBLE" | "DECIMAL" => ("number", None),
        "DATE" => ("string", Some("date")),
        "ARRAY" => ("array", None),
        "MAP" | "STRUCT" => ("object", None),
        _ => ("string", None),
    };
    let mut schema = json!({ "type": kind, "description": ty });
    if let Some(format) = format {
        schema["format"] = format.into();
    }
    schema
}

fn parameter(Declared { name, ty, default, comment }: &Declared) -> Value {
    let said = comment.iter().cloned().chain(default.iter().map(|default| format!("By default {default}")));
    json!({
        "name": name,
        "in": "query",
        "required": default.is_none(),
        "description": said.collect::<Vec<_>>().join(". "),
        "schema": schema(ty),
    })
}

/// The operation of any endpoint, made that of this one.
fn operation(Listed { name, comment, endpoint }: &Listed, mut operation: Value) -> Value {
    let mut parameters: Vec<_> = endpoint.parameters.iter().map(parameter).collect();
    let size = json!({ "type": "integer", "minimum": 1, "maximum": endpoint.max_page_size, "default": endpoint.page_size });
    parameters.push(
        json!({ "name": "_limit", "in": "query", "description": "The most rows on a page", "schema": size }),
    );
    parameters.extend(
        ["Cursor", "Format"].map(|name| json!({ "$ref": format!("#/components/parameters/{name}") })),
    );
    let mut columns = Map::new();
    for column in &endpoint.columns {
        let mut own = schema(&column.ty);
        own["type"] = match column.ty.as_str() {
            // JSON has no number for NaN or an infinity.
            "FLOAT" | "DOUBLE" => json!(["number", "string", "null"]),
            _ => json!([own["type"], "null"]),
        };
        columns.insert(column.name.clone(), own);
    }
    let rate = endpoint.rate_limit.map(|rate| format!(" Each user may make {rate} calls."));
    operation["operationId"] = format!("endpoint_{name}").into();
    operation["tags"] = json!(["endpoints"]);
    operation["summary"] = comment.as_ref().unwrap_or(name).as_str().into();
    operation["description"] = format!("Times are in {}.{}", endpoint.zone, rate.unwrap_or_default()).into();
    operation["parameters"] = parameters.into();
    operation["responses"]["200"]["content"][JSON]["schema"]["items"] =
        json!({ "type": "object", "properties": columns });
    operation
}
