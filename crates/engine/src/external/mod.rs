//! Tables that are not Iceberg's: Hive's folders of files, Delta Lake, Hudi. Other crates implement the formats.
//!
//! ```text
//! a catalog or a path -> Placement -> TableFormat::open -> ExternalTable::files -> vatn's own scan
//!                                     a statement's new and removed files -> Committer::commit
//! ```
//!
//! A format only lists files. Pruning, estimates, joins' filters, policies, caches and workers are then those of an
//! Iceberg table, and so are the plans of `INSERT`, `UPDATE`, `DELETE` and `MERGE`.
//!
//! In the lake's own catalog such a table is a table like any other, with a folder and a metadata file. That file is
//! only its definition: the columns that grants, policies and lineage refer to, and a Hive table's partitions.

mod alter;
mod change;
mod clauses;
mod commit;
mod conditions;
mod create;
mod describe;
mod feed;
mod file;
mod format;
mod governed;
mod logged;
pub(crate) mod migrate;
mod open;
mod opened;
mod partitions;
mod show;

use vatn_base::{Error, Result};
use vatn_catalog::{Kind, Object};
use vatn_table::TableMetadata;

pub(crate) use alter::check_edit;
pub(crate) use change::SetProperties;
pub(crate) use clauses::Clauses;
pub use commit::{Commit, Committer, Condition, Operation, PropertyChanges, Vacuum};
pub(crate) use create::CreateExternal;
pub use file::{Listed, ListedFile, RowReader, Wanted, partition_value};
pub use format::{
    At, Declared, ExternalTable, Folder, Layout, Opening, Options, Partitions, Placement, TableFormat,
};
pub(crate) use governed::Governed;
pub use logged::logged_table;
pub use opened::Opened;
pub(crate) use partitions::{Selection, parse_alter};

pub use self::migrate::{Twin, TwinProtector};
pub use crate::inspect::provider as table_of_rows;
use crate::syntax::{Rule, boxed};

/// The format of folders of files whose columns and partitions a catalog keeps.
pub const HIVE: &str = "hive";
/// Properties of the catalog's object, which no statement can set. The second holds a path as a home is spelt.
pub const FORMAT: &str = "vatn.external";
pub const LOCATION: &str = "vatn.path.external";
/// The same folder, of an Iceberg table that has taken files over from there.
const SOURCE: &str = "vatn.path.source";
/// Whether whoever made it was an administrator, and whether they could write files.
const TRUSTED: &str = "vatn.external.trusted";
const WRITABLE: &str = "vatn.external.writable";

pub(crate) const GRAMMAR: &[Rule] = &[
    ("MSCK REPAIR TABLE", partitions::parse_repair),
    ("REPAIR TABLE", partitions::parse_repair),
    ("REFRESH TABLE", |syntax| boxed(alter::Refresh(syntax.name()?))),
];

/// Whether the object is an external table of the lake's own catalog.
pub fn is_external(object: &Object) -> bool {
    object.kind == Kind::Table && object.properties.contains_key(FORMAT)
}

/// Refuses `what` if the object is one, since that needs an Iceberg table's snapshots.
pub fn refuse_external(object: &Object, name: &str, what: &str) -> Result<()> {
    if is_external(object) { Err(refusal(name, what)) } else { Ok(()) }
}

pub(crate) fn refusal(name: &str, what: &str) -> Error {
    Error::unsupported(format!("{what} is not supported on {name}, which is an external table"))
        .with_hint("CALL system.migrate makes it an Iceberg table, over the same files")
}

/// The properties that the table's users have set.
fn own_properties(metadata: &TableMetadata) -> Options {
    let mut properties = metadata.properties.clone();
    properties.retain(|name, _| !alter::OF_ICEBERG.iter().any(|start| name.starts_with(start)));
    properties
}
