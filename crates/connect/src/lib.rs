//! Databases as catalogs, and their logs of changes.
//!
//! Each kind of database has a [`Driver`], which makes a [`Database`]. Queries ask it for a [`Select`], and it
//! takes on only what it would answer exactly as vatn does.
//!
//! It never changes a database except by `INSERT`, and by what a pipe needs in order to follow its log.

pub mod capture;
mod catalog;
mod database;
mod driver;
mod mongodb;
mod mysql;
mod postgres;
mod pushdown;
pub mod select;
mod settings;
mod sql;
mod sqlite;

pub use catalog::{Attached, attach, attach_id, plug, plug_with};
pub use database::{
    BATCH_BYTES, BATCH_ROWS, Batches, Column, Database, Listed, SourceTable, TableName, ZONE, arrow_schema,
};
pub use driver::Driver;
pub use select::{ColumnRef, Comparison, Condition, Join, JoinKind, Output, Select, SortKey};
pub use settings::{Lease, Pool, Settings};
pub use sql::{Dialect, Purpose};
