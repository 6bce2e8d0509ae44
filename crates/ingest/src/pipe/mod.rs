//! The frame that every pipe runs in.
//!
//! ```text
//! Source -> inbox -> Landing: rows, rejects and positions -> one commit, under a lease
//! ```
//!
//! A pipe is an object of the catalog. Its source reads ahead in a task of its own, and the runner streams
//! what comes into an open transaction until it is time to commit. Nothing but the catalog knows how far a
//! pipe has read, so after any failure the runner forgets what it holds and starts from there.

mod alter;
mod claim;
mod create;
mod definition;
mod inbox;
mod landing;
mod meter;
mod mirror;
mod options;
mod overview;
mod recover;
mod runner;
mod serve;
mod source;
mod statements;
mod table;

pub(crate) use claim::{Claimant, Held};
pub use definition::Pipe;
pub use landing::{Landed, Landing};
pub(crate) use mirror::{FromCatalog, SlotGuard};
pub(crate) use overview::SYSTEM_TABLES;
pub use overview::{Overview, overviews, overviews_with_logs};
pub(crate) use recover::REPLAYED;
pub use serve::serve;
pub use source::{Advance, Connector, Direction, Feed, Origin, Parcel, Positions, Source};
pub(crate) use statements::{GRAMMAR, open};
pub(crate) use table::FromTable;
