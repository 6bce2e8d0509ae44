//! From the log's files to those of a scan.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt};
use vatn_base::Result;
use vatn_engine::extend::Running;
use vatn_engine::external::{Listed, ListedFile, Wanted};
use vatn_table::Partition;

use super::actions::Add;
use super::log::READS_IN_FLIGHT;
use super::partitions::Partitions;
use super::table::DeltaTable;
use super::{paths, stats, vectors};

/// Runs them some at a time, and keeps their order.
pub(super) fn in_order<'a, T: Send + 'a>(work: Vec<Running<'a, T>>) -> Running<'a, Vec<T>> {
    futures::stream::iter(work).buffered(READS_IN_FLIGHT).try_collect::<Vec<T>>().boxed()
}

/// The file without its deleted rows, which cost a request.
pub(super) fn describe(table: &DeltaTable, add: &Add, partition: Partition) -> Result<ListedFile> {
    let (location, (rows, columns)) =
        (paths::resolve(&table.log.root, &add.path)?, stats::read(&table.shape, add));
    // A data file is never replaced, so the store need not be asked whether a cached footer is still its own.
    let version = add.modification_time.map(|time| time.to_string()).unwrap_or_default();
    Ok(ListedFile { rows, columns, version, ..ListedFile::new(location, add.size, partition) })
}

/// The files that may hold wanted rows, oldest first.
fn prune(table: &DeltaTable, wanted: &Wanted) -> Result<Vec<(Arc<Add>, ListedFile)>> {
    let (mut partitions, mut kept) = (Partitions::new(&table.shape, &table.zone), Vec::new());
    for add in table.snapshot.files.values() {
        let partition = partitions.of(add)?;
        if wanted.keeps_partition(&partition) {
            let file = describe(table, add, partition)?;
            if wanted.keeps(&file) {
                kept.push((add.clone(), file));
            }
        }
    }
    kept.sort_by(|(a, _), (b, _)| (a.modification_time, &a.path).cmp(&(b.modification_time, &b.path)));
    Ok(kept)
}

pub(super) async fn list(table: &DeltaTable, wanted: &Wanted) -> Result<Listed> {
    let (mut files, mut reads) = (Vec::new(), Vec::<Running<'_, _>>::new());
    for (add, file) in prune(table, wanted)? {
        if add.deletion_vector.is_some() {
            let (position, rows) = (files.len(), file.rows);
            reads.push(Box::pin(async move {
                vectors::deleted(&table.log, &add, rows, wanted).await.map(|deleted| (position, deleted))
            }));
        }
        files.push(file);
    }
    for (position, deleted) in in_order(reads).await? {
        files[position].deleted = deleted;
    }
    Ok(Listed { skipped: table.snapshot.files.len() - files.len(), files })
}
