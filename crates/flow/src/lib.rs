//! Background work: jobs, what is built on them, and tables that keep themselves in shape.
//!
//! [`run`] is a server's share of it. Each feature watches the commit log and the clock, and claims what is due
//! in the catalog, so that any number of servers can share it. [`plug`] adds what SQL sees of this.
//!
//! It never reads the wall clock directly, and changes a table only through a session.

mod alert;
mod apply;
mod backfill;
mod cache;
pub mod endpoint;
mod function;
pub mod job;
mod lifecycle;
mod maintenance;
mod materialized;
pub mod schedule;
pub mod script;

use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use vatn_base::Result;
use vatn_engine::{Extensions, Lake};

pub use alert::watch_alerts_once;
pub use apply::variables_in;
pub use maintenance::Upkeep;
pub use materialized::Refresher;

pub fn plug(extensions: &mut Extensions) {
    cache::plug(extensions);
    lifecycle::plug(extensions);
    materialized::plug(extensions);
    extensions.procedures.push(maintenance::PROCEDURES);
    extensions.system_tables.push(maintenance::SYSTEM_TABLES);
    alert::plug(extensions);
    job::plug(extensions);
    function::plug(extensions);
    endpoint::plug(extensions);
    backfill::plug(extensions);
    apply::plug(extensions);
}

/// Checks the settings, and gives the work of a server, which goes on until `shutdown`.
pub fn run(lake: Lake, shutdown: CancellationToken) -> Result<impl Future<Output = ()> + Send + use<>> {
    script::Settings::of(&lake)?;
    lake.do_chores_in_background();
    let parts: Vec<BoxFuture<'static, ()>> = vec![
        Box::pin(alert::background(lake.clone(), shutdown.clone())),
        Box::pin(cache::background(lake.clone(), shutdown.clone())),
        Box::pin(job::background(lake.clone(), shutdown.clone())?),
        Box::pin(materialized::background(lake.clone(), shutdown.clone())),
        Box::pin(Upkeep::new(lake, shutdown)?.run()),
    ];
    // Each in a task of its own, so that none holds up another.
    Ok(async move {
        for ended in futures::future::join_all(parts.into_iter().map(tokio::spawn)).await {
            if let Err(error) = ended {
                tracing::error!(%error, "a part of the background work has stopped");
            }
        }
    })
}
