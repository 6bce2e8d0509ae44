//! Sessions: everything that a user can ask of a lake, as SQL.
//!
//! A [`Lake`] is a catalog, a warehouse and the caches that its sessions share. A [`Session`] runs one
//! statement at a time:
//!
//! ```text
//! text -> syntax -> Statement::run -> authorize -> plan -> scan, write -> Transaction -> commit
//! ```
//!
//! A statement reads the lake at one commit number, stages what it changes in the session's transaction,
//! and the session commits outside the plan. Each feature keeps its grammar beside its code, and is
//! listed once in `syntax::GRAMMAR`.
//!
//! It never listens on a socket, prints, or reads the process's environment.

mod activity;
mod ddl;
mod dml;
pub mod erase;
pub mod examine;
pub mod extend;
mod extension;
pub mod external;
mod files;
mod inspect;
pub mod intake;
mod lake;
mod procedure;
pub mod protocol;
mod provenance;

mod query;
mod remote;
mod scan;
mod session;
pub mod ship;
mod syntax;
mod transaction;
mod watch;
mod write;

pub use activity::{Activity, AuditEntry, Counts, QueryLimits};
pub use datafusion::scalar::ScalarValue;
pub use extension::Extensions;
pub use files::{
    IfExists, LoadMode, LoadRequest, Preview, PreviewRequest, Received, StreamLoad, Uploaded, plain_batch,
    plain_schema, plain_type,
};
pub use inspect::outline::{Definition, Outline, RelationOutline};
pub use lake::{CachePeers, Lake, LakeOptions, cache_settings};
pub use session::access::{Principal, owner_name};
pub use session::settings::parse_size;
pub use session::{Description, Monitor, Outcome, Progress, Rows, Session, Shape};
pub use syntax::holds_secret;
pub use transaction::Savepoint;
pub use vatn_dialect::{Parameter, Piece, array_items, is_complete, split_statements};
pub use vatn_exec::memory::default_memory_limit;

/// Turns the result of a DataFusion or Arrow call into ours.
trait Lift<T> {
    fn lift(self) -> vatn_base::Result<T>;
}

impl<T, E: Into<datafusion::error::DataFusionError>> Lift<T> for Result<T, E> {
    fn lift(self) -> vatn_base::Result<T> {
        self.map_err(|error| vatn_dialect::engine_error(error.into()))
    }
}

/// `1 row`, `2 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
