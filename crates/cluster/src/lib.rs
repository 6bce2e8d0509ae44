//! Queries and writes across machines, on Ballista.
//!
//! ```text
//! plan -> stages -> scheduler -> tasks -> workers -> shuffle files -> … -> result, on the server
//! ```
//!
//! A [`Scheduler`] runs inside a server, and a [`Worker`] joins it. `plan` cuts a statement's plan into the
//! stages of a [`Job`], and `codec` carries them to a worker, which has no catalog.
//!
//! It never commits, and is never needed on one machine.

mod codec;
mod job;
mod load;
mod metrics;
mod net;
mod plan;
pub mod scaling;
mod scheduler;
mod worker;

use vatn_engine::Extensions;

pub use job::{Encoder, Job, OperatorFigures, TaskReport, TaskState};
pub use load::{Load, WorkerLoad, WorkerState};
pub use metrics::metrics;
pub use scheduler::{Cluster, Homes, Run, Scheduler, SchedulerSettings};
pub use worker::{Worker, WorkerSettings};

/// A server takes only workers of its own version, since plans and messages change between releases.
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn plug(extensions: &mut Extensions) {
    extensions.system_tables.push(scheduler::tables::TABLES);
    scaling::plug(extensions);
}
