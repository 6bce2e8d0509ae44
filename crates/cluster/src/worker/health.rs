//! The port for probes and Prometheus. It asks for no credential, and so shows nothing but counts.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use http::{StatusCode, header};
use tokio::net::TcpListener;

use super::{Phase, Shared, usage};
use crate::metrics::Page;

pub(super) async fn serve(shared: Arc<Shared>, listener: TcpListener) {
    let text = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    let router = Router::new()
        .route("/health", get(async || "ok\n"))
        .route("/ready", get(async |State(shared): State<Arc<Shared>>| readiness(&shared)))
        .route(
            "/metrics",
            get(move |State(shared): State<Arc<Shared>>| async move { (text, metrics(&shared)) }),
        );
    if let Err(error) = axum::serve(listener, router.with_state(shared)).await {
        tracing::error!(%error, "the health port has closed");
    }
}

fn is_joined(shared: &Shared) -> bool {
    matches!(*shared.phase.borrow(), Phase::Joined(_))
}

fn readiness(shared: &Shared) -> (StatusCode, &'static str) {
    match is_joined(shared) {
        _ if shared.draining.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "joining\n"),
    }
}

fn metrics(shared: &Shared) -> String {
    let (counts, cache, mut page) = (&shared.counts, shared.cache.figures(), Page::default());
    page.single("vatn_worker_joined", "1 while a server has admitted it.", u8::from(is_joined(shared)));
    page.single(
        "vatn_worker_draining",
        "1 once it takes no new work.",
        u8::from(shared.draining.is_cancelled()),
    );
    page.single("vatn_worker_slots", "Tasks that it can run at once.", shared.settings.slots);
    page.single("vatn_worker_tasks_running", "Tasks that it is running.", counts.running.load(Relaxed));
    let ended = [("succeeded", counts.succeeded.load(Relaxed)), ("failed", counts.failed.load(Relaxed))];
    page.by_state("vatn_worker_tasks_total", "Tasks that have ended, but for cancelled ones.", &ended);
    page.single("vatn_worker_shuffle_bytes", "The size of its shuffle files.", shared.shuffle_bytes());
    page.single("vatn_worker_memory_limit_bytes", "What its tasks may use.", shared.settings.memory_limit);
    page.single("process_resident_memory_bytes", "Resident memory.", usage::resident_bytes());
    page.single("vatn_cache_hits_total", "Blocks that the cache had.", cache.hits);
    page.single("vatn_cache_misses_total", "Blocks that came from the store.", cache.misses);
    page.single("vatn_cache_memory_bytes", "What the cache holds in memory.", cache.memory_bytes);
    page.single("vatn_cache_disk_bytes", "What the cache holds on disk.", cache.disk_bytes);
    page.single("vatn_cache_disk_errors_total", "Faults of the cache's disk.", cache.disk_errors);
    page.0
}
