//! What a time to live and a tiering rule leave in a table's metadata, for whoever follows its changes.

use vatn_storage::Location;

use crate::{DataFile, Operation, Snapshot, Table, TableMetadata};

/// The table property that says how long rows are kept.
pub const TIME_TO_LIVE: &str = "vatn.ttl";
/// The table properties that say which column gives a row's age, and the zone of its dates.
pub const TIME_COLUMN: &str = "vatn.lifecycle.column";
pub const TIME_ZONE: &str = "vatn.lifecycle.time-zone";
/// Whoever sets one of these decides which rows are dropped.
pub const DROPS_ROWS: [&str; 3] = [TIME_TO_LIVE, TIME_COLUMN, TIME_ZONE];

/// An instant in milliseconds. In a summary: the snapshot only dropped rows from before it, by a time to
/// live. In a table's properties: the latest such instant, which outlives the snapshots.
pub const EXPIRED_BEFORE: &str = "vatn.ttl.expired-before-ms";
/// In the summary of a `replace` that only moved files: the tier that they went to.
pub const MOVED_TO: &str = "vatn.tier.moved-to";

/// The name of the folder, inside one named after the table, that holds a tier's files.
pub fn tier_folder(tier: usize) -> String {
    format!("cold-{tier}")
}

pub(crate) fn tier_named(folder: &str) -> Option<usize> {
    folder.strip_prefix("cold-")?.parse().ok().filter(|tier| tier_folder(*tier) == folder)
}

impl TableMetadata {
    /// The number of the tier that a file of this table has been moved to.
    pub fn tier_of(&self, file: &Location) -> Option<usize> {
        let (before, name) =
            file.parts().zip(file.parts().skip(1)).filter(|(_, name)| tier_named(name).is_some()).last()?;
        tier_named(name).filter(|_| before.ends_with(&self.table_uuid.simple().to_string()))
    }
}

impl Table {
    /// A file's partition, as `name=value/…/`.
    pub fn partition_path(&self, file: &DataFile) -> vatn_base::Result<String> {
        let spec = self.metadata.spec_by_id(file.spec_id)?;
        Ok(spec.path(&file.partition, &self.metadata.partition_types(spec)))
    }
}

impl Snapshot {
    /// Whether it only dropped rows that had outlived the table's time to live. What was derived from them
    /// is still right.
    pub fn only_expires_rows(&self) -> bool {
        self.operation() == Operation::Delete && self.summary.contains_key(EXPIRED_BEFORE)
    }

    /// Whether it only moved files. Each kept its rows, in their positions.
    pub fn only_moves_files(&self) -> bool {
        self.operation() == Operation::Replace && self.summary.contains_key(MOVED_TO)
    }
}

impl TableMetadata {
    /// Rows from before this instant may have been dropped by a time to live, and no later ones have. So a
    /// period that starts before it cannot be computed again.
    pub fn expired_before_ms(&self) -> Option<i64> {
        self.properties.get(EXPIRED_BEFORE)?.parse().ok()
    }
}
