//! What a time to live and a tiering rule leave in a table's metadata, for whoever follows its changes.

use crate::{Operation, Snapshot, TableMetadata};

/// An instant in milliseconds. In a summary: the snapshot only dropped rows from before it, by a time to
/// live. In a table's properties: the latest such instant, which outlives the snapshots.
pub const EXPIRED_BEFORE: &str = "vatn.ttl.expired-before-ms";
/// In the summary of a `replace` that only moved files: the tier that they went to.
pub const MOVED_TO: &str = "vatn.tier.moved-to";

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
