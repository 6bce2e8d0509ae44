//! What each table and column was made from.
//!
//! ```text
//! a write's plan, CREATE LINEAGE or an event -> edges -> a note in the transaction -> links, with the commit
//! ```
//!
//! The catalog holds one link for each source and target, with all the edges between their columns, so a
//! write that repeats an earlier one only moves that link's stamp.

mod bound;
mod derived;
mod edge;
mod graph;
mod guard;
mod ledger;
mod manual;
mod openlineage;
mod plan;
mod record;
mod tables;
mod walk;

use std::sync::Arc;

use vatn_engine::Extensions;

pub(crate) use derived::{copied_from, derivations_from};
pub use openlineage::{Accepted, Sender, accept_event};

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.tracer = Some(record::trace);
    extensions.commit_guards.push(Arc::new(guard::Recorder));
    extensions.grammar.push(manual::GRAMMAR);
    extensions.system_tables.push(tables::TABLES);
    extensions.table_functions.push(walk::FUNCTIONS);
}
