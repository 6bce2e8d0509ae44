//! The privileges of the SQL statements that would do what a commit does.

use std::collections::HashMap;

use vatn_table::rest::TableUpdate;
use vatn_table::{MAIN, Operation, RefKind, SnapshotId, SnapshotRef, TableMetadata};

use crate::session::Action::{self, Alter, Delete, Insert, Write};

/// What a snapshot did is its writer's word, since only checks open its manifests.
pub(super) fn needs(table: &TableMetadata, updates: &[TableUpdate]) -> Vec<Action> {
    let (mut needs, mut added) = (Vec::new(), HashMap::new());
    let drops_rows = |name: &String| vatn_table::lifecycle::DROPS_ROWS.contains(&name.as_str());
    for update in updates {
        let more: &[Action] = match update {
            TableUpdate::AddSnapshot { snapshot } => {
                added.insert(snapshot.snapshot_id, snapshot.parent_snapshot_id);
                match snapshot.operation() {
                    Operation::Append if table.schema().identifier_field_ids.is_empty() => &[Insert],
                    Operation::Append => &[Insert, Delete],
                    Operation::Delete => &[Delete],
                    Operation::Overwrite => &[Write],
                    Operation::Replace => &[Alter],
                }
            }
            TableUpdate::SetSnapshotRef { ref_name, reference } => {
                let is_branch =
                    table.refs.get(ref_name).map_or(ref_name == MAIN, |old| old.kind == RefKind::Branch);
                match is_branch && table.head(ref_name) != Some(reference.snapshot_id) {
                    _ if advances(table, ref_name, reference, &added) => &[],
                    // It changes the rows that the branch holds.
                    true => &[Alter, Write],
                    false => &[Alter],
                }
            }
            TableUpdate::RemoveSnapshotRef { ref_name } if ref_name == MAIN => &[Alter, Write],
            // Some engines gather these as a part of every insert.
            TableUpdate::SetStatistics { .. } | TableUpdate::SetPartitionStatistics { .. } => &[Insert],
            TableUpdate::SetProperties { updates } if updates.keys().any(drops_rows) => &[Alter, Delete],
            TableUpdate::RemoveProperties { removals } if removals.iter().any(drops_rows) => &[Alter, Delete],
            _ => &[Alter],
        };
        for need in more {
            if !needs.contains(need) {
                needs.push(*need);
            }
        }
    }
    needs
}

/// Whether a branch only moves on over snapshots that the commit has added, each with its parent.
fn advances(
    table: &TableMetadata,
    name: &str,
    new: &SnapshotRef,
    added: &HashMap<SnapshotId, Option<SnapshotId>>,
) -> bool {
    let keeps_its_settings = match table.refs.get(name) {
        Some(old) => *new == SnapshotRef { snapshot_id: new.snapshot_id, ..old.clone() },
        None => name == MAIN && *new == SnapshotRef::new(new.snapshot_id, RefKind::Branch),
    };
    let parents = std::iter::successors(added.get(&new.snapshot_id), |parent| added.get(parent.as_ref()?));
    keeps_its_settings
        && new.kind == RefKind::Branch
        && parents.take(added.len()).any(|parent| *parent == table.head(name))
}
