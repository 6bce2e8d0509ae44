//! Lakes that users already have: Hive's tables and its metastore, Delta Lake and Hudi.
//!
//! Each format is a [`TableFormat`](vatn_engine::external::TableFormat), which tells the engine a table's columns
//! and files.
//!
//! It never reaches a file except through the storage that a session was allowed.

mod delta;
pub mod hive;
mod hudi;

use vatn_engine::Extensions;

/// Lets a lake read these formats.
pub fn plug(extensions: &mut Extensions) {
    extensions.table_formats.push(std::sync::Arc::new(hive::files::Hive));
    delta::plug(extensions);
    extensions.table_formats.push(std::sync::Arc::new(hudi::Hudi::default()));
    extensions.metastore = Some(hive::metastore::open);
}
