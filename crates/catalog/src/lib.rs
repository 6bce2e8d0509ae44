//! The lake's objects and names, the commit log that orders every change to them, and the pins that
//! hold back deletion.
//!
//! Every state of every object is kept with the commit numbers between which it held. A reader picks one
//! [`CommitNumber`] and sees one consistent lake however many look-ups it makes, with no transaction held
//! open. A writer sends one [`Commit`], which lands whole or not at all.
//!
//! It never reads a data or metadata file, and takes the time from its caller.

mod alerts;
mod applied;
mod audit;
mod backend;
mod caches;
mod checks;
mod commit;
mod database;
mod documents;
mod erase;
mod jobs;
mod leases;
mod lineage;
mod logins;
mod object;
mod open_runs;
mod pins;
mod pipes;
mod positions;
mod read;
mod records;
mod requests;
mod run_reads;
mod runs;
mod scaling;
mod transfer;
mod usage;
mod view_refreshes;

pub use alerts::{AlertStatus, Delivery, Incident, Notice, alert_lease};
pub use applied::Applied;
pub use audit::{AuditEvent, AuditPlace, AuditSettings, Used};
pub use checks::{CheckResult, CheckTotal};
pub use commit::{Commit, Edit};
pub use database::{Catalog, FORMAT_VERSION};
pub use documents::Document;
pub use erase::Reader;
pub use jobs::{Cause, JobDesk, JobPulse, JobRun, JobState, LogLine, NewRun, RunState, Window};
pub use leases::{Claim, Lease};
pub use lineage::{Dataset, Link, Stamp, TracedWrite};
pub use logins::Login;
pub use object::{CommitNumber, Family, Kind, Object, ObjectId, Pointer};
pub use open_runs::OpenRun;
pub use pins::{Garbage, PinId};
pub use pipes::{PipeStatus, Report, Tally, pipe_lease};
pub use positions::{LONGEST_POSITION_KEY, Move, Position};
pub use read::CommitRecord;
pub use records::Record;
pub use requests::{AccessRequest, RequestAnswer};
pub use run_reads::RunRead;
pub use runs::Run;
pub use scaling::ScalingEvent;
pub use usage::{ObjectUse, Usage};
pub use view_refreshes::ViewRefresh;
