//! Planning a scan: from a snapshot and a predicate to the files worth reading.

mod delete_index;
mod exact;
mod predicate;
mod prune;

use std::sync::Arc;

use futures::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use vatn_base::Result;
use vatn_storage::Location;

pub use delete_index::DeleteIndex;
pub use predicate::{Comparison, Predicate};
pub(crate) use predicate::{Range, Test};
pub use prune::Pruner;
pub(crate) use prune::column_range;

use crate::table::MANIFESTS_IN_FLIGHT;
use crate::{Content, Entry, SnapshotId, Table};

/// One data file to read, with all that is needed to read it right. It is plain data, and can be sent
/// to another machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScanTask {
    pub location: Location,
    /// Format, spec, partition, sequence number and first row id.
    pub entry: Arc<Entry>,
    pub deletes: Vec<DeleteFile>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeleteFile {
    pub location: Location,
    pub entry: Arc<Entry>,
}

#[derive(Debug, Clone, Default)]
pub struct ScanPlan {
    /// Oldest first.
    pub tasks: Vec<ScanTask>,
    pub files_skipped: usize,
    pub manifests_read: usize,
    pub manifests_skipped: usize,
}

impl Table {
    /// The files of a snapshot that may hold a row that matches. No snapshot is the empty table.
    pub async fn plan(&self, snapshot: Option<SnapshotId>, predicate: &Predicate) -> Result<ScanPlan> {
        self.metadata.check_iceberg()?;
        let mut plan = ScanPlan::default();
        let Some(snapshot) = snapshot else {
            return Ok(plan);
        };
        let pruner = Pruner::new(predicate, &self.metadata);
        let mut wanted = Vec::new();
        for manifest in self.manifests(self.metadata.snapshot(snapshot)?).await?.iter().rev() {
            if pruner.manifest_may_match(manifest) {
                wanted.push(manifest.clone());
            } else {
                plan.manifests_skipped += 1;
                plan.files_skipped +=
                    manifest.live_files().filter(|_| !manifest.holds_deletes).unwrap_or(0) as usize;
            }
        }
        plan.manifests_read = wanted.len();
        let (mut data, mut deletes) = (Vec::new(), DeleteIndex::default());
        let reads: Vec<_> =
            wanted.iter().map(|manifest| self.entries_for(manifest, &pruner).boxed()).collect();
        let mut manifests = futures::stream::iter(reads).buffered(MANIFESTS_IN_FLIGHT).boxed();
        while let Some(read) = manifests.next().await {
            let (entries, skipped) = read?;
            plan.files_skipped += skipped;
            for entry in entries.iter().filter(|entry| entry.is_live()) {
                match entry.file.content {
                    Content::Data if pruner.may_match(&entry.file) => data.push(entry.clone()),
                    Content::Data => plan.files_skipped += 1,
                    _ => deletes.add(entry.clone(), &self.metadata),
                }
            }
        }
        data.sort_by_key(|entry| entry.sequence_number);
        for entry in data {
            let locate = |entry: &Arc<Entry>| {
                self.locate(&entry.file.path).map(|location| DeleteFile { location, entry: entry.clone() })
            };
            let deletes = deletes.for_file(&entry).into_iter().map(locate).collect::<Result<_>>()?;
            plan.tasks.push(ScanTask { location: self.locate(&entry.file.path)?, entry, deletes });
        }
        Ok(plan)
    }
}
