//! Tables that are not Iceberg's: Hive's folders of files, Delta Lake, Hudi. Other crates implement the formats.
//!
//! ```text
//! a catalog or a path -> Placement -> TableFormat::open -> ExternalTable::files -> vatn's own scan
//!                                     a statement's new and removed files -> Committer::commit
//! ```
//!
//! A format only lists files. Pruning, estimates, joins' filters, policies, caches and workers are then those of an
//! Iceberg table, and so are the plans of `INSERT`, `UPDATE`, `DELETE` and `MERGE`.

mod commit;
mod file;
mod format;

pub use crate::inspect::provider as table_of_rows;
pub use commit::{Commit, Committer, Operation, Vacuum};
pub use file::{Listed, ListedFile, RowReader, Wanted, partition_value};
pub use format::{
    At, Declared, ExternalTable, Folder, Layout, Opening, Options, Partitions, Placement, TableFormat,
};
