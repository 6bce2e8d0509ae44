//! Whether a statement would have done the same had it begun after the commits that came first.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;
use vatn_base::{Error, Result};
use vatn_engine::external::Wanted;

use super::actions::{Action, Add};
use super::partitions::Partitions;
use super::snapshot::Snapshot;
use super::table::DeltaTable;
use super::{files, paths};

/// What a statement depends on, beside the table's protocol and columns.
#[derive(Default)]
pub(super) struct Claims {
    /// The [keys](paths::key) of the files that it takes out.
    pub(super) removed: HashSet<String>,
    pub(super) read: Vec<Wanted>,
}

impl Claims {
    fn has_read(&self, table: &DeltaTable, partitions: &mut Partitions<'_>, add: &Add) -> Result<bool> {
        if self.read.is_empty() {
            return Ok(false);
        }
        let file = files::describe(table, add, partitions.of(add)?)?;
        Ok(self.read.iter().any(|wanted| wanted.keeps(&file)))
    }

    /// What a commit did that conflicts, if anything. `since` has the files added after `before`, and gains this commit's.
    fn judge(
        &self,
        table: &DeltaTable,
        before: &Snapshot,
        since: &mut HashMap<String, Arc<Add>>,
        actions: Vec<Action>,
    ) -> Result<Option<&'static str>> {
        if actions.iter().any(|action| action.protocol.is_some() || action.meta_data.is_some()) {
            return Ok(Some("changed the table's definition"));
        }
        let (root, mut partitions) = (&table.log.root, Partitions::new(&table.shape, &table.zone));
        for remove in actions.iter().filter_map(|action| action.remove.as_ref()) {
            let key = paths::key(root, &remove.path);
            if self.removed.contains(&key) {
                return Ok(Some("rewrote one of the same files"));
            }
            if remove.data_change
                && let Some(add) = since.get(&key).or(before.files.get(&key))
                && self.has_read(table, &mut partitions, add)?
            {
                return Ok(Some("removed rows that this statement may have read"));
            }
        }
        for add in actions.into_iter().filter_map(|action| action.add) {
            let key = paths::key(root, &add.path);
            if self.removed.contains(&key) {
                return Ok(Some("rewrote one of the same files"));
            }
            if add.data_change && self.has_read(table, &mut partitions, &add)? {
                return Ok(Some("added rows that this statement might have read"));
            }
            since.insert(key, add);
        }
        Ok(None)
    }

    /// Checks the commits after `before`, up to `latest`.
    pub(super) async fn check(&self, table: &DeltaTable, before: &Snapshot, latest: &Snapshot) -> Result<()> {
        let root = &table.log.root;
        let is_replaced = latest.version < before.version
            || latest.version == before.version && latest.anchor != before.anchor
            || latest.metadata.id != before.metadata.id;
        if is_replaced {
            return Err(Error::conflict(format!("the Delta table at {root} has been replaced")));
        }
        let (mut since, mut commits) =
            (HashMap::new(), table.log.commits(before.version + 1..=latest.version));
        while let Some((version, actions)) = commits.try_next().await? {
            if let Some(what) = self.judge(table, before, &mut since, actions)? {
                return Err(Error::conflict(format!(
                    "version {version} of the Delta table at {root} {what}"
                )));
            }
        }
        Ok(())
    }
}
