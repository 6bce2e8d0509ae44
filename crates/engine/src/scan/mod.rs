//! Reading Iceberg tables, external tables, and bare Parquet files.

mod bare;
mod batched;
mod conditions;
mod file;
mod guarded;
mod knowledge;
mod opaque;
mod opener;
mod order;
pub(crate) mod outside;
mod pieces;
mod portable;
pub(crate) mod predicate;
mod rules;
mod sorted;
mod source;
mod statistics;
mod stretch;
mod summary;
mod table;

pub(crate) use bare::{ParquetScan, UnitedColumns};
pub(crate) use guarded::{Guarded, Shown};
pub use pieces::Piece;
pub(crate) use pieces::{SMALL_BYTES, Smallest};
pub use portable::{FileScan, ScanForm, Share};
pub(crate) use rules::install;
pub(crate) use source::{FileSet, FileWork, InOrder};
pub(crate) use statistics::Belief;
pub(crate) use summary::answer_from_metadata;
pub(crate) use table::{FILE_COLUMN, POSITION_COLUMN, TableScan};
