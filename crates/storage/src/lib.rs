//! Locations, and the folders, object stores and HDFS clusters behind them.
//!
//! [`Storage`] gives one set of guarantees on every store: a write is whole or absent, and durable
//! once it returns; an error names the location and the way out. It never knows what a table is.

mod cache;
mod faults;
mod glob;
mod local;
mod location;
mod parts;
mod reader;
mod remote;
mod storage;

pub use cache::{CacheFigures, CacheSettings, DataCache};
pub use faults::Faults;
pub use glob::Hidden;
pub use location::Location;
pub use parts::Parts;
pub use reader::{BlockingReader, LocalFile};
pub use remote::{OpenUpload, OpenUploads, Routes, Store, StoreSettings, TemporaryKeys, Vended};
pub use storage::{FileInfo, Probe, Storage, Upload};
