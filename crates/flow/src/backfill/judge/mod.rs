//! Whether what runs read of a table is still what they would read.

mod history;
mod pass;
mod rows;

use std::collections::BTreeMap;

use futures::future::BoxFuture;
use vatn_catalog::RunRead;
use vatn_engine::Lake;
use vatn_table::{SnapshotId, Table, TableMetadata};

use self::history::Base;
use self::pass::{Balance, Pass, Present};
use super::scan::{Detail, Scan};

/// A pass works out about so many different terms for each row.
const TERMS_PER_PASS: usize = 128;

/// A column that the run read and that no longer holds such values.
fn lost_column(detail: &Detail, metadata: &TableMetadata) -> Option<String> {
    let then = metadata.schema_by_id(detail.schema_id).ok();
    detail.scans.iter().flat_map(|scan| &scan.columns).find_map(|id| {
        let (old, new) = (then.and_then(|schema| schema.field(*id)), metadata.schema().field(*id));
        match (old, new) {
            (_, None) => Some("a column that it read was dropped".to_owned()),
            (Some(old), Some(new)) if old.ty.is_primitive() && !old.ty.widens_to(&new.ty) => {
                Some("a column that it read has another type".to_owned())
            }
            _ => None,
        }
    })
}

fn cause_of(balance: &Balance, read: &RunRead, metadata: &TableMetadata) -> Option<String> {
    let (base, head) = (read.snapshot.map(SnapshotId), metadata.head(&read.branch));
    if let Some(error) = &balance.doubt {
        return Some(match base.filter(|id| metadata.snapshot(*id).is_err()) {
            Some(_) => {
                read.cause.clone().unwrap_or_else(|| "the snapshot that it read has expired".to_owned())
            }
            None => format!("its changes cannot be read: {}", error.message()),
        });
    }
    let what = match balance.rows {
        _ if !balance.is_changed() => return None,
        0 => "rows were changed",
        1.. => "rows were added",
        _ => "rows were deleted",
    };
    let is_aside = base.is_some() && metadata.snapshots_between(base, head).is_none();
    let oldest = metadata.ancestry(head).pop().and_then(|oldest| oldest.parent_snapshot_id);
    Some(match is_aside && oldest.is_none() {
        true => format!("{what}: the table was rolled back or replaced"),
        false => what.to_owned(),
    })
}

/// Why each of one job's reads of one branch is outdated, if it is. `erased` is the table after an erasure
/// that is about to land.
pub(super) fn causes<'a>(
    lake: &'a Lake,
    table: &'a Table,
    erased: Option<&'a Table>,
    reads: &'a [&'a RunRead],
) -> BoxFuture<'a, Vec<Option<String>>> {
    Box::pin(async move {
        let Some(first) = reads.first() else { return Vec::new() };
        let (metadata, job) = (&table.metadata, first.job.to_string());
        let present = Present { lake, table, branch: &first.branch, job: &job, erased };
        let head = metadata.head(&first.branch).map(|id| id.0);
        let details: Vec<_> = reads.iter().map(|read| Detail::parse(&read.detail)).collect();
        let (mut causes, mut alike) = (Vec::new(), BTreeMap::<_, Vec<(usize, &Scan)>>::new());
        for (at, (read, detail)) in reads.iter().zip(&details).enumerate() {
            causes.push(match detail {
                None if read.detail.is_empty() => read.cause.clone(),
                None => Some("the record of what it read is damaged".to_owned()),
                Some(detail) => lost_column(detail, metadata),
            });
            if causes[at].is_none() && (read.snapshot != head || erased.is_some()) {
                for scan in detail.iter().flat_map(|detail| &detail.scans) {
                    alike.entry((&scan.columns, &scan.zone)).or_default().push((at, scan));
                }
            }
        }
        for scans in alike.values() {
            let mut rest = scans.as_slice();
            while let Some((_, like)) = rest.first() {
                let (mut pass, mut taken) = (Pass::new(present, like), 0);
                while let Some((at, scan)) = rest.get(taken).filter(|_| pass.terms() < TERMS_PER_PASS) {
                    let (snapshot, window_ms) =
                        (reads[*at].snapshot.map(SnapshotId), reads[*at].window_start_ms);
                    pass.add(scan, Base { snapshot, window_ms });
                    taken += 1;
                }
                for ((at, _), balance) in rest.iter().zip(pass.run().await) {
                    if causes[*at].is_none() && (balance.is_changed() || balance.doubt.is_some()) {
                        causes[*at] = cause_of(&balance, reads[*at], metadata);
                    }
                }
                rest = &rest[taken..];
            }
        }
        causes
    })
}
