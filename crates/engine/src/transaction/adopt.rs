//! Making a metadata file that another engine has written the table's next, as it is.
//!
//! It cannot be replayed on a later version, so any other commit to the table is a conflict.

use std::collections::HashSet;

use vatn_catalog::{Object, Pointer};
use vatn_storage::Location;
use vatn_table::properties::{DELETE_OLD_METADATA, GC_ENABLED};
use vatn_table::{MAIN, Table};

use super::guard::LandingTable;
use super::{Break, Transaction};

#[derive(Clone)]
pub(super) struct Adopted {
    before: Option<Table>,
    after: Table,
}

impl Adopted {
    /// Where `main` went, if it did not merely move on.
    pub(super) fn broken(&self) -> Option<Break> {
        let (then, now) = (self.before.as_ref()?.metadata.head(MAIN)?, self.after.metadata.head(MAIN));
        self.after.metadata.snapshots_between(Some(then), now).is_none().then_some(Break::WentTo(now))
    }

    pub(super) fn landing(&self, object: &Object) -> LandingTable {
        let Self { before, after } = self.clone();
        LandingTable { object: object.clone(), before, after, changes: Vec::new() }
    }

    /// The metadata files that have fallen off the log, if there are any and they may be deleted.
    pub(super) fn expired(&self) -> Option<Vec<String>> {
        let (before, after) = (self.before.as_ref()?, &self.after.metadata);
        let deletes = [&DELETE_OLD_METADATA, &GC_ENABLED].map(|flag| flag.get(&after.properties));
        let kept: HashSet<_> = after.metadata_log.iter().map(|entry| &entry.metadata_file).collect();
        let old = before.metadata.metadata_log.iter().map(|entry| &entry.metadata_file);
        let gone: Vec<_> =
            old.filter(|file| !kept.contains(file)).filter_map(|file| before.path_inside(file)).collect();
        (deletes == [Ok(true), Ok(true)] && !gone.is_empty()).then_some(gone)
    }
}

impl Transaction {
    /// Points a table at `file`, which holds `after`. With no `before` it makes the table.
    pub(crate) fn adopt(&mut self, object: &Object, file: &Location, before: Option<Table>, after: Table) {
        let pointer = Pointer {
            metadata_file: self.lake.stored_path(file),
            snapshot_id: after.metadata.current_snapshot_id.map(|id| id.0),
            schema_id: after.metadata.current_schema_id.into(),
        };
        if before.is_none() {
            self.create(object, None);
        }
        let pending = self.pending_for(object);
        (pending.object.pointer, pending.adopted) = (Some(pointer), Some(Adopted { before, after }));
    }
}
