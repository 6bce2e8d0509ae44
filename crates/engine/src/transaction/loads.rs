//! A table's own positions say which files its rows came from. So they go when all its rows go, and go back
//! when its rows do.

use std::collections::BTreeMap;

use vatn_base::Result;
use vatn_catalog::{CommitNumber, Move, Object, ObjectId};
use vatn_table::MAIN;

use super::{Break, OpenTable, Transaction, is_temporary};
use crate::session::Session;

impl Session {
    /// Whether positions of this table would land in one transaction with its rows, and last as long.
    pub fn keeps_positions(&self, table: &Object) -> bool {
        !is_temporary(table) && !self.transaction.remotes.holds(table.parent)
    }

    pub(crate) async fn forget_loads(&mut self, open: &OpenTable) -> Result<()> {
        let owner = open.object.id;
        if open.branch == MAIN && self.keeps_positions(&open.object) {
            for position in self.positions(owner).await? {
                let (key, old) = (position.key, Some(position.value));
                self.stage_move(Move { owner, key, old, new: None, expires_ms: None });
            }
            self.transaction.riders.emptied.insert(owner);
        }
        Ok(())
    }
}

impl Transaction {
    /// What a table's positions must do beside the staged moves, worked out with each attempt to commit.
    pub(super) async fn follow_rows(&self, table: ObjectId, broken: Option<Break>) -> Result<Vec<Move>> {
        let is_emptied = self.riders.emptied.contains(&table);
        if !is_emptied && !matches!(broken, Some(Break::WentTo(_))) {
            return Ok(Vec::new());
        }
        let catalog = self.lake.create_catalog().await?;
        let then = match broken {
            Some(Break::WentTo(Some(snapshot))) if !is_emptied => {
                let known_from = catalog.positions_known_from(table).await?;
                match catalog.first_commit_at(table, snapshot.0).await?.filter(|at| *at >= known_from) {
                    Some(at) => catalog.positions(at, table).await?,
                    // To skip a file is safer than to double it.
                    None => return Ok(Vec::new()),
                }
            }
            // Loads that have landed since the transaction began lose their rows too.
            _ => Vec::new(),
        };
        let mut values = BTreeMap::<_, (_, _)>::new();
        for position in catalog.positions(CommitNumber::LATEST, table).await? {
            values.entry(position.key).or_default().0 = Some(position.value);
        }
        for position in then {
            values.entry(position.key).or_default().1 = Some(position.value);
        }
        values.retain(|key, (old, new)| old != new && !self.riders.moves.contains_key(&(table, key.clone())));
        let step = |(key, (old, new))| Move { owner: table, key, old, new, expires_ms: None };
        Ok(values.into_iter().map(step).collect())
    }
}
