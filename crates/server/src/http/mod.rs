//! The HTTP door: `/api/v1`, the Iceberg REST catalog, the console, and the pages that operators read.

mod answer;
mod auth;
mod body;
mod console;
mod endpoints;
mod error;
mod ingest;
mod lineage;
mod load;
mod login;
mod openapi;
mod parameters;
mod sessions;
mod sql;
mod turn;
mod volumes;

use std::fmt::Write;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{DefaultBodyLimit, MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, delete, get, post};
use futures::FutureExt;
use tokio::net::TcpListener;
use vatn_base::Error;

pub(crate) use self::auth::Caller;
pub(crate) use self::body::read_body;
pub use self::console::Console;
pub(crate) use self::error::{Failure, status_of};
pub(crate) use self::load::{Spool, SpoolRoom};
pub(crate) use self::sessions::Sessions;
use crate::listen::{offloaded, serve_http};
use crate::{Door, Peer, Shared, iceberg, metrics};

const JSON: &str = "application/json";

/// These handlers start on the sockets' runtime, and send whatever may take long to the queries'.
fn routes() -> [(&'static str, MethodRouter<Arc<Shared>>); 17] {
    [
        ("/", get(front_page)),
        ("/health", get(async || ([(header::CONTENT_TYPE, JSON)], "{\"status\":\"ok\"}\n"))),
        ("/metrics", get(metrics_page)),
        // A browser sends its cookie only under /api/v1.
        ("/api/v1/metrics", get(metrics_page)),
        ("/api/v1/openapi.json", get(openapi::describe)),
        ("/api/v1/login", get(login::show).post(login::begin).delete(login::end)),
        ("/api/v1/endpoints/{name}", get(endpoints::call)),
        ("/api/v1/sql", post(sql::run)),
        ("/api/v1/load", post(load::run)),
        ("/api/v1/ingest/{pipe}", post(ingest::push)),
        ("/api/v1/lineage", post(lineage::accept)),
        ("/api/v1/sessions", post(sessions::open)),
        ("/api/v1/sessions/{id}", delete(sessions::close)),
        ("/api/v1/sessions/{id}/cancel", post(sessions::cancel)),
        ("/api/v1/sessions/{id}/completions", get(sessions::completions)),
        ("/api/v1/volumes/{volume}", get(volumes::list)),
        (
            "/api/v1/volumes/{volume}/{*path}",
            get(volumes::download).put(volumes::upload).delete(volumes::remove),
        ),
    ]
}

/// The pattern of every route but the Iceberg catalog's, which has a specification of its own.
pub fn route_patterns() -> Vec<String> {
    // OpenAPI has no mark for a parameter that may hold slashes.
    routes().into_iter().map(|(pattern, _)| pattern.replace("{*", "{")).collect()
}

pub(crate) async fn serve(shared: Arc<Shared>, listener: TcpListener) {
    let router = (routes().into_iter())
        .fold(Router::new(), |router, (pattern, route)| router.route(pattern, route))
        .method_not_allowed_fallback(wrong_method)
        .nest("/iceberg", offloaded(&shared, iceberg::router()))
        .fallback(no_route)
        .layer(DefaultBodyLimit::max(shared.settings.max_request_bytes))
        .layer(middleware::from_fn_with_state(shared.clone(), observe))
        .with_state(shared.clone());
    serve_http(&shared, listener, Door::Http, router).await;
}

/// Counts and logs each request. A path or a query may hold a secret, so the log has neither.
async fn observe(
    State(shared): State<Arc<Shared>>,
    Peer(peer): Peer,
    request: Request,
    next: Next,
) -> Response {
    let (started, method) = (Instant::now(), request.method().clone());
    let pattern = request.extensions().get::<MatchedPath>().cloned();
    let route = pattern.as_ref().map_or("other", MatchedPath::as_str);
    let answered = AssertUnwindSafe(next.run(request)).catch_unwind().await;
    let mut response = answered.unwrap_or_else(|_| Failure::from(error::fault()).into_response());
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    let (status, took) = (response.status().as_u16(), started.elapsed());
    shared.metrics.answered(route, status, took);
    let ms = took.as_millis() as u64;
    match status {
        500.. => tracing::warn!(%method, route, status, ms, %peer, "request"),
        401 | 403 | 413 | 429 => tracing::info!(%method, route, status, ms, %peer, "request"),
        _ => tracing::debug!(%method, route, status, ms, %peer, "request"),
    }
    response
}

async fn no_route(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    if matches!(method, Method::GET | Method::HEAD)
        && let Some(answer) = shared.settings.console.answer(uri.path(), &headers).await
    {
        return answer;
    }
    let error = Error::not_found(format!("there is no route {}", uri.path()))
        .with_hint("/api/v1/openapi.json lists the routes, and the Iceberg catalog's uri ends in /iceberg");
    Failure::from(error).into_response()
}

async fn wrong_method(method: Method, uri: Uri) -> Failure {
    let error = Error::invalid(format!("{} does not take {method}", uri.path()))
        .with_hint("the Allow header lists the methods that it takes");
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, error)
}

async fn metrics_page(State(shared): State<Arc<Shared>>, caller: Caller) -> impl IntoResponse {
    // The server's own figures matter most when the catalog is away.
    let pipes = async { vatn_ingest::pipe::overviews_with_logs(&mut caller.session(&shared, "http")?).await };
    let jobs = async { vatn_flow::job::overviews(&mut caller.session(&shared, "http")?).await };
    let (pipes, jobs) = (pipes.await.unwrap_or_default(), jobs.await.unwrap_or_default());
    (
        [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        metrics::render(&shared, &pipes, &jobs),
    )
}

/// The console for a browser, and a list of the doors for anybody else.
async fn front_page(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Response {
    let console = shared.settings.console.answer("/", &headers).await;
    ([(header::VARY, "accept")], console.unwrap_or_else(|| doors(&shared).into_response())).into_response()
}

fn doors(shared: &Shared) -> String {
    let mut page =
        "vatn, a lakehouse. All but this page, /health and the API's description need a credential.\n\n\
         The console            this address, in a browser\n\
         SQL over HTTP          POST /api/v1/sql, described at /api/v1/openapi.json\n\
         Published queries      GET /api/v1/endpoints/NAME\n\
         Iceberg REST catalog   /iceberg\n\
         Health and metrics     /health, /metrics\n"
            .to_owned();
    for (door, address) in &shared.addresses {
        let _ = match door {
            Door::Http => continue,
            Door::Postgres => writeln!(page, "PostgreSQL wire        port {}", address.port()),
            // This page is open to anybody, and that door asks for no credential.
            Door::Hive => continue,
            Door::Flight => writeln!(page, "Flight SQL             port {}", address.port()),
        };
    }
    page
}
