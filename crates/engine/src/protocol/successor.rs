//! What a metadata file that another engine has written does to its table, as the updates of a REST commit.
//!
//! So it takes the same privileges and passes the same checks. What no update can express is refused.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use vatn_base::{Error, Result};
use vatn_table::rest::{StatisticsFile, TableUpdate};
use vatn_table::{Field, Schema, TableMetadata, Update};

use crate::remote::rest::commit_request;

/// A table's times never go back, so one wrong clock would set those of all its later snapshots.
const CLOCK_SLACK_MS: i64 = 24 * 3_600_000;
/// Leaves room to count on from any sequence number or row id.
const HIGHEST_COUNT: i64 = 1 << 62;

fn demand(holds: bool, otherwise: impl Into<String>) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(otherwise)) }
}

/// Writers spell comments and defaults in their own ways, so those are left out.
fn has_same_columns(one: &Schema, other: &Schema) -> bool {
    let is_same = |(one, other): (&&Field, &&Field)| {
        let children = (one.ty.children().len(), other.ty.children().len());
        (one.id, &one.name, one.required) == (other.id, &other.name, other.required)
            && children.0 == children.1
            && (children.0 > 0 || one.ty == other.ty)
    };
    let (one, other) = (one.all_fields(), other.all_fields());
    one.len() == other.len() && one.iter().zip(&other).all(is_same)
}

/// Refuses a change to a part that keeps its id, and gives the updates for the parts that have gone.
fn to_old_parts(before: &TableMetadata, after: &TableMetadata) -> Result<Vec<TableUpdate>> {
    let (mut updates, mut schema_ids, mut spec_ids) = (Vec::new(), Vec::new(), Vec::new());
    for old in &before.schemas {
        let Ok(new) = after.schema_by_id(old.schema_id) else {
            schema_ids.push(old.schema_id);
            continue;
        };
        demand(has_same_columns(old, new), format!("it changes schema {} in place", old.schema_id))?;
        let keys = |schema: &Schema| schema.identifier_field_ids.iter().copied().collect::<HashSet<_>>();
        if old.fields != new.fields || keys(old) != keys(new) {
            updates.push(TableUpdate::AddSchema { schema: Schema::clone(new), last_column_id: None });
        }
    }
    for old in &before.partition_specs {
        match after.spec_by_id(old.spec_id) {
            Ok(new) => demand(old == new, format!("it changes partition spec {} in place", old.spec_id))?,
            Err(_) => spec_ids.push(old.spec_id),
        }
    }
    let old: HashMap<_, _> = before.snapshots.iter().map(|old| (old.snapshot_id, old)).collect();
    for new in &after.snapshots {
        let is_kept = old.get(&new.snapshot_id).is_none_or(|old| {
            (&old.manifest_list, &old.manifests, old.sequence_number)
                == (&new.manifest_list, &new.manifests, new.sequence_number)
        });
        if !is_kept {
            return Err(Error::invalid(format!("it changes snapshot {} in place", new.snapshot_id)));
        }
    }
    updates.extend((!schema_ids.is_empty()).then_some(TableUpdate::RemoveSchemas { schema_ids }));
    updates.extend((!spec_ids.is_empty()).then_some(TableUpdate::RemovePartitionSpecs { spec_ids }));
    Ok(updates)
}

fn partition_statistics(table: &TableMetadata) -> Vec<StatisticsFile> {
    let files = table.other.get("partition-statistics").and_then(serde_json::Value::as_array);
    files.into_iter().flatten().filter_map(|file| StatisticsFile::deserialize(file).ok()).collect()
}

/// `before` is `None` for a table's first file.
pub(super) fn updates(
    before: Option<&TableMetadata>,
    after: &TableMetadata,
    now_ms: i64,
) -> Result<Vec<TableUpdate>> {
    after.check_iceberg()?;
    let mut updates = commit_request(before, after).updates;
    let known = before.map(partition_statistics).unwrap_or_default();
    let added = partition_statistics(after).into_iter().filter(|file| !known.contains(file));
    updates.extend(added.map(|file| TableUpdate::SetPartitionStatistics { partition_statistics: file }));
    let replayed = match before {
        None => TableMetadata::created(after.table_uuid, &after.location, &updates, now_ms)?,
        Some(before) => {
            demand(before.table_uuid == after.table_uuid, "it has the UUID of another table")?;
            // Files that fall off the log are deleted. The last entry is the file that this one replaces.
            let logged: HashSet<_> = before.metadata_log.iter().map(|entry| &entry.metadata_file).collect();
            let mut earlier = after.metadata_log.iter().rev().skip(1);
            let is_logged = earlier.all(|entry| logged.contains(&entry.metadata_file));
            demand(is_logged, "its metadata-log names a file that the table never had")?;
            updates.extend(to_old_parts(before, after)?);
            before.updated(vec![Update::Outside(updates.as_slice().into())], now_ms)?
        }
    };
    let counters = |table: &TableMetadata| {
        [
            ("last-sequence-number", table.last_sequence_number),
            ("next-row-id", table.next_row_id.unwrap_or(0)),
            ("last-column-id", i64::from(table.last_column_id.0)),
            ("last-partition-id", i64::from(table.last_partition_id.0)),
        ]
    };
    for ((name, least), (_, given)) in counters(&replayed).into_iter().zip(counters(after)) {
        let fault = format!("its {name} is {given}, and the table has come to {least}");
        demand((least..HIGHEST_COUNT).contains(&given), fault)?;
    }
    let latest = before.map_or(now_ms, |before| now_ms.max(before.last_updated_ms));
    demand(
        after.last_updated_ms <= latest.saturating_add(CLOCK_SLACK_MS),
        "its last-updated-ms is over a day ahead of the server's clock",
    )?;
    Ok(updates)
}
