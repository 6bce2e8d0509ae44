//! Jobs: statements or scripts that run for each window of a schedule, after other jobs, or when a table changes.
//!
//! ```text
//! plan, changes, request -> a queued run -> gate -> attempt -> one commit: its rows, its record, its waiters
//! ```
//!
//! The catalog holds all the state, so any number of servers and statements may each run a [`Scheduler`]. A run
//! is made in the step that moves its job's schedule on, and its commit lands only if its attempt is still the
//! latest. Nothing else keeps a window from being lost or done twice.

mod attempt;
mod body;
mod changes;
mod create;
mod definition;
mod drop;
mod gate;
mod graph;
mod group;
mod history;
mod log;
mod manage;
mod overview;
mod parameters;
mod plan;
mod policy;
mod request;
mod scheduler;
mod sql;

use std::sync::Arc;

use vatn_base::{Error, ErrorKind, Result};
pub use vatn_catalog::{Cause, JobRun, RunState};
use vatn_catalog::{Family, Kind, Object};
use vatn_engine::extend::Action;
use vatn_engine::{Extensions, Session};

pub use attempt::attempts_ended;
pub(crate) use attempt::{CHAIN, WINDOW_START};
pub use body::{Attempt, Language};
pub(crate) use definition::owners_session;
pub use definition::{Job, Spec};
pub use graph::Graph;
pub use log::Log;
pub use overview::{Overview, overviews};
pub use parameters::NamedSql;
pub use request::{Request, run_and_wait, run_later};
pub use scheduler::Scheduler;
pub(crate) use scheduler::background;

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.grammar.extend([create::GRAMMAR, drop::GRAMMAR, group::GRAMMAR, manage::GRAMMAR]);
    extensions.system_tables.push(overview::SYSTEM_TABLES);
    extensions.paged_tables.extend(history::PAGED_TABLES);
    extensions.commit_guards.push(Arc::new(sql::OverwriteGuard));
    extensions.commit_guards.push(Arc::new(changes::DropNotice));
}

/// A job's object, if the principal may do `action` to it.
pub async fn open(session: &mut Session, name: &[String], action: Action) -> Result<Object> {
    open_kind(session, Kind::Job, name, action).await
}

/// The same of a job or a group.
async fn open_kind(session: &mut Session, kind: Kind, name: &[String], action: Action) -> Result<Object> {
    let missing: Error = match session.open_object(kind.family(), name, action).await {
        Err(error) if error.kind() == ErrorKind::NotFound => error,
        found => return found.map(|(_, object)| object),
    };
    let table = if kind.family() == Family::Job { "jobs" } else { "job_groups" };
    let known = session.visible_objects().await?.into_iter().filter(|(_, object)| object.kind == kind);
    Err(missing
        .with_hint(format!("system.{table} lists those that exist"))
        .suggest(&name.join("."), known.map(|(_, object)| object.name)))
}
