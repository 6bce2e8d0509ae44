//! Whether what a transaction read and worked out still holds after other commits.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use vatn_base::{Error, Result};
use vatn_catalog::{Object, ObjectId};
use vatn_table::{Change, Check, Operation, SOURCE_SNAPSHOT, Table};

use super::{Pending, Step, Transaction};

impl Pending {
    /// Checks the steps against what other commits have done to the table between `then` and `now`.
    pub(super) async fn check_steps(&self, base: &Object, then: &Table, now: &Table) -> Result<()> {
        let reuses_files = |step: &Step| match step {
            Step::Change(change) | Step::Rebasing(change, _) => {
                change.operation != Operation::Append || change.summary.contains_key(SOURCE_SNAPSHOT)
            }
            Step::Edit(_) => false,
        };
        if self.rewritten || self.steps.iter().any(reuses_files) && has_other_history(then, now) {
            return Err(Error::conflict(format!("an erasure and another commit met in {}", base.name)));
        }
        let shape = |table: &Table| {
            (
                table.metadata.schemas.len(),
                table.metadata.current_schema_id,
                table.metadata.partition_specs.len(),
                table.metadata.sort_orders.len(),
            )
        };
        let has_edit = self.steps.iter().any(|step| matches!(step, Step::Edit(_)));
        // A replayed edit would give out other ids than the ones that the next step's files carry.
        if has_edit && self.steps.len() > 1 && shape(then) != shape(now) {
            return Err(Error::conflict(format!(
                "another commit changed the columns, partitions or order of {}",
                base.name
            )));
        }
        for step in &self.steps {
            if let Step::Change(change) = step {
                // On a branch that the transaction itself made or moved, the step's own base is unknown here.
                let since = then.metadata.head(&change.branch);
                now.check_since(&change.branch, since, &change.checks).await.map_err(in_table(base))?;
            }
        }
        Ok(())
    }

    /// The steps without their checks. Those run first, against other commits alone, where in a replay
    /// a later step would also meet the transaction's own earlier ones.
    pub(super) fn steps_after_validation(&self) -> Vec<Step> {
        let unchecked = |step: &Step| match step {
            Step::Change(change) if !change.checks.is_empty() => {
                let mut change = Change::clone(change);
                change.checks.clear();
                Step::Change(Arc::new(change))
            }
            other => other.clone(),
        };
        self.steps.iter().map(unchecked).collect()
    }
}

/// Whether an erasure has given some snapshot other files.
fn has_other_history(then: &Table, now: &Table) -> bool {
    let lists: HashMap<_, _> =
        then.metadata.snapshots.iter().map(|old| (old.snapshot_id, &old.manifest_list)).collect();
    now.metadata
        .snapshots
        .iter()
        .any(|new| lists.get(&new.snapshot_id).is_some_and(|old| **old != new.manifest_list))
}

fn in_table(object: &Object) -> impl Fn(Error) -> Error {
    move |e| e.context(format!("the table {} changed meanwhile", object.name))
}

impl Transaction {
    /// Checks a changed object against the commits since the transaction began, and returns the table on
    /// which to replay its steps.
    pub(super) async fn revalidate(
        &self,
        pending: &Pending,
        base: &Object,
        fresh: &Object,
    ) -> Result<Option<Table>> {
        if base.kind != vatn_catalog::Kind::Table || pending.start.is_none() && !self.validates_reads {
            return Ok(None);
        }
        let then = match &pending.start {
            Some(start) => start.clone(),
            None => self.lake.load_table(base).await?,
        };
        let now = self.lake.load_table(fresh).await?;
        pending.check_steps(base, &then, &now).await?;
        if self.validates_reads {
            self.validate_reads(base.id, &then, &now).await.map_err(in_table(base))?;
        }
        Ok(pending.start.is_some().then_some(now))
    }

    async fn validate_reads(&self, id: ObjectId, then: &Table, now: &Table) -> Result<()> {
        let reads: Vec<_> = self.reads.lock().iter().filter(|read| read.object == id).cloned().collect();
        for read in &reads {
            let Some(branch) = &read.branch else { continue };
            if then.metadata.current_schema_id != now.metadata.current_schema_id {
                return Err(Error::conflict("its columns changed"));
            }
            let checks =
                [Check::NoNewRows(read.predicate.clone()), Check::NoLostRows(read.predicate.clone())];
            now.check_since(branch, then.metadata.head(branch), &checks).await?;
        }
        Ok(())
    }

    /// Checks the tables that were read and not changed, and returns the versions that passed.
    pub(super) async fn validate_other_tables(&self) -> Result<Vec<Object>> {
        let read: BTreeSet<_> = self
            .reads
            .lock()
            .iter()
            .map(|read| read.object)
            .filter(|id| !self.pending.contains_key(id))
            .collect();
        let Some((catalog, at)) =
            self.moment.as_ref().and_then(|moment| Some((moment.catalog.as_ref()?, moment.at)))
        else {
            return Ok(Vec::new());
        };
        let mut passed = Vec::new();
        for id in read {
            // A temporary table is not in the catalog, and nobody else can change it.
            let Some(base) = catalog.object(at, id).await? else { continue };
            let fresh = self.fresh(&base).await?;
            if fresh.version != base.version {
                let (then, now) = (self.lake.load_table(&base).await?, self.lake.load_table(&fresh).await?);
                self.validate_reads(id, &then, &now).await.map_err(in_table(&base))?;
            }
            passed.push(fresh);
        }
        Ok(passed)
    }
}
