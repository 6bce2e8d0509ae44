//! Backfills, and the windows that late or corrected data has outdated.
//!
//! ```text
//! a run's plans -> snapshots and conditions, with its commit -> the table's changes since -> stale windows
//! ```
//!
//! `record/` notes what a run reads, `judge/` compares that with a table, `survey` follows the result from job to
//! job, and `statement` runs windows.

mod bounds;
mod expiry;
mod judge;
mod keep;
mod range;
mod record;
mod redo;
mod scan;
mod statement;
mod survey;
mod tables;

use std::sync::Arc;

use vatn_engine::Extensions;

pub(crate) use keep::before_expiry;
pub(crate) use record::watch;

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.grammar.push(statement::GRAMMAR);
    extensions.system_tables.push(tables::TABLES);
    extensions.commit_guards.push(Arc::new(keep::Keeper));
}
