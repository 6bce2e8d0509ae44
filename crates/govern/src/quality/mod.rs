//! Checks on tables' rows, their results, and profiles of columns.
//!
//! ```text
//! vatn's own write -> screen: divert and count -> files -> guard: judge -> results, with the commit or without
//! any other route ----------------------------------^ reads the files that become reachable
//! ```
//!
//! A check is a property of its table's object, so the version that a commit replaces tells which checks hold.

mod check;
mod create;
mod follow;
mod formula;
mod guard;
mod judge;
mod keys;
mod meter;
mod parse;
mod profile;
mod route;
mod run;
mod screen;
mod sift;
mod tables;
mod timely;
mod verdict;

use std::sync::Arc;

use vatn_catalog::{Object, ObjectId};
use vatn_engine::Extensions;

pub use self::run::{run_timely_checks, watch_checks};

/// The property of a table's object that has the id of its quarantine table.
const QUARANTINE: &str = "vatn.quarantine";

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.grammar.extend([create::GRAMMAR, profile::GRAMMAR, run::GRAMMAR, tables::GRAMMAR]);
    extensions.system_tables.push(tables::TABLES);
    extensions.commit_guards.push(Arc::new(guard::Guard));
}

/// The table that takes the rows which are diverted from this one. It may have been dropped.
pub(crate) fn quarantine_of(table: &Object) -> Option<ObjectId> {
    table.properties.get(QUARANTINE)?.parse().ok().map(ObjectId)
}
