//! Materialized views: a query's rows, kept in a plain Iceberg table.
//!
//! ```text
//! query -> analysis -> the same query over the changed rows -> rows to add and take out -> one commit
//! ```
//!
//! The definition is a property of the table's object, and how far the view has come is a position, which a
//! commit moves only from the value that it expects. A view that groups also keeps each group's running
//! totals, in a second table that no list shows.

mod analysis;
mod apply;
mod background;
mod create;
mod definition;
mod delta;
mod grouping;
mod guard;
mod merge;
mod overview;
mod progress;
mod refresh;
mod rows;
mod statements;

use std::sync::Arc;

use vatn_engine::Extensions;

pub use background::Refresher;
pub(crate) use background::background;
pub(crate) use guard::is_kept;

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.grammar.push(statements::GRAMMAR);
    extensions.system_tables.push(overview::SYSTEM_TABLES);
    // Before any other reads the files of a commit that will be refused.
    extensions.commit_guards.insert(0, Arc::new(guard::Guard));
}

/// Turns the result of a DataFusion or Arrow call into ours.
trait Lift<T> {
    fn lift(self) -> vatn_base::Result<T>;
}

impl<T, E: Into<datafusion::error::DataFusionError>> Lift<T> for Result<T, E> {
    fn lift(self) -> vatn_base::Result<T> {
        self.map_err(|error| vatn_dialect::engine_error(error.into()))
    }
}
