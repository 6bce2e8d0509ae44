//! Changing an external table: the statement runs as on an Iceberg table, and the format commits its files.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use vatn_base::{Error, ErrorKind, Result};
use vatn_table::properties::COMMENT;
use vatn_table::{DataFile, FieldId, Predicate, Removal};

use super::{Commit, FORMAT, HIVE, Opened, Operation, PropertyChanges, Vacuum, WRITABLE};
use crate::procedure::{z_columns, z_sorted};
use crate::scan::{FileWork, TableScan};
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Fragment, Running, Statement};
use crate::transaction::OpenTable;
use crate::write::{Write, Written};
use crate::{Lift, counted};

/// `OPTIMIZE` leaves larger files alone, unless they have deleted rows.
const SMALL_BYTES: i64 = 96 << 20;

/// `SET` and `UNSET TBLPROPERTIES`. A table with a log keeps its properties there, and its comment in the lake.
pub(crate) struct SetProperties {
    pub(crate) table: Vec<String>,
    pub(crate) changes: PropertyChanges,
    /// For every other table.
    pub(crate) otherwise: Box<dyn Statement>,
}

impl Statement for SetProperties {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let found = session.find_relation(&self.table).await?;
            let has_log = found.is_some_and(|(_, object)| match session.transaction.placement(&object) {
                Some(placement) => placement.format != HIVE,
                None => object.properties.get(FORMAT).is_some_and(|format| format != HIVE),
            });
            if !has_log || self.changes.contains_key(COMMENT) {
                return self.otherwise.run(session).await;
            }
            let (open, opened) = session.open_to_change(&self.table, Action::Alter).await?;
            let failed = |e: Error| e.context(format!("cannot alter the table {}", open.name));
            super::alter::check_properties(self.changes.keys()).map_err(failed)?;
            let set =
                opened.table.committer()?.set_properties(self.changes.clone(), session.principal.clone());
            set.await.map_err(failed)?;
            session.transaction.learnt.has_committed = true;
            session.transaction.learnt.external.clear();
            Ok(Outcome::done(format!("Altered table {}", open.name)))
        })
    }
}

impl Session {
    /// Opens a table of any format, to change its rows.
    pub(crate) async fn open_for_rows(
        &mut self,
        name: &[String],
        action: Action,
        operation: Operation,
    ) -> Result<OpenTable> {
        match self.open_for_writing(name, action).await {
            Err(e) if e.kind() == ErrorKind::Unsupported && self.names_external(name).await? => {
                let (open, opened) = self.open_to_change(name, action).await?;
                opened.table.committer()?.allows(operation)?;
                Ok(open)
            }
            open => open,
        }
    }

    fn open_to_change<'a>(
        &'a mut self,
        name: &'a [String],
        action: Action,
    ) -> Running<'a, (OpenTable, Arc<Opened>)> {
        Box::pin(async move {
            let (open, opened) = self.open_latest(name, action).await?;
            opened
                .table
                .committer()
                .map(drop)
                .map_err(|e| e.context(format!("cannot change {}", open.name)))?;
            self.refuse_in_transaction(&format!(
                "a change to the {} table {}",
                opened.placement.format, open.name
            ))?;
            if self.goes_by_path(&open.object, &opened.placement) {
                self.authorize(Action::Write, Resource::Path(opened.placement.location.as_str())).await?;
            } else if opened.governed.is_some() && !open.object.properties.contains_key(WRITABLE) {
                return Err(Error::denied(format!("the table {} can only be read", open.name))
                    .because("whoever created it lacked the privilege WRITE FILES")
                    .with_hint(
                        "drop it, which leaves its files, and have it created by one who holds that",
                    ));
            }
            Ok((open, opened))
        })
    }

    pub(super) fn rows_of_files(&self, opened: &Arc<Opened>, files: Vec<FileWork>) -> Result<LogicalPlan> {
        let scan = provider_as_source(Arc::new(TableScan::of_external(self, opened)?.only(files)));
        let columns = (0..opened.layout().schema.fields.len()).collect();
        LogicalPlanBuilder::scan("files", scan, Some(columns)).and_then(LogicalPlanBuilder::build).lift()
    }

    /// Writes the rows of `files` that are not deleted to new ones.
    async fn copy_external(
        &self,
        open: &OpenTable,
        opened: &Arc<Opened>,
        files: Vec<FileWork>,
    ) -> Result<Vec<DataFile>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.write(open, self.rows_of_files(opened, files)?, Write::default()).await?.files)
    }

    /// Makes a new table that has no rows.
    pub(super) async fn commit_draft(&mut self, draft: &Opened) -> Result<()> {
        self.commit_files(draft, Operation::Append, Vec::new(), &[], Vec::new()).await
    }

    /// A statement that has changed nothing makes no version.
    async fn commit_external(
        &mut self,
        opened: &Opened,
        operation: Operation,
        added: Vec<DataFile>,
        removed: &[FileWork],
        changes: Vec<DataFile>,
    ) -> Result<()> {
        if added.is_empty() && removed.is_empty() {
            return Ok(());
        }
        self.commit_files(opened, operation, added, removed, changes).await
    }

    /// Commits at once. From here on the transaction never deletes the files, whatever becomes of it.
    async fn commit_files(
        &mut self,
        opened: &Opened,
        operation: Operation,
        added: Vec<DataFile>,
        removed: &[FileWork],
        changes: Vec<DataFile>,
    ) -> Result<()> {
        let read = opened.read.lock().iter().map(|predicate| opened.wanted(predicate)).collect();
        let removed = removed.iter().map(|file| file.task.location.clone()).collect();
        let commit = Commit { operation, added, removed, changes, read, principal: self.principal.clone() };
        let (committer, written) = (opened.table.committer()?, self.transaction.new_files().take());
        let committed = committer.commit(commit).await;
        match &committed {
            Err(e) if e.kind() != ErrorKind::CommitUnknown => {
                // One that stays is an orphan, which does no harm.
                let _ = opened.io.storage.delete_all(written).await;
            }
            _ => self.transaction.learnt.has_committed = true,
        }
        self.transaction.learnt.external.clear();
        committed
    }

    /// Commits new files in the place of those that `removal` selects.
    pub(crate) fn insert_external<'a>(
        &'a mut self,
        opened: &'a Arc<Opened>,
        operation: Operation,
        added: Vec<DataFile>,
        removal: Removal,
    ) -> Running<'a, ()> {
        Box::pin(async move {
            self.check_conditions(opened, &added).await?;
            let mut removed = Vec::new();
            if !matches!(removal, Removal::Nothing) {
                opened.record_read(&Predicate::Always);
                removed.clone_from(&opened.plan(&Predicate::Always).await?.files);
            }
            if matches!(removal, Removal::ReplacedPartitions) {
                let written: HashSet<_> = added.iter().map(|file| &file.partition).collect();
                removed.retain(|file| written.contains(&file.task.entry.file.partition));
            }
            self.commit_external(opened, operation, added, &removed, Vec::new()).await
        })
    }

    /// Commits `written`, and a copy of each file with marked rows that leaves them out.
    pub(crate) fn change_external<'a>(
        &'a mut self,
        open: &'a OpenTable,
        opened: &'a Arc<Opened>,
        operation: Operation,
        written: Written,
    ) -> Running<'a, ()> {
        Box::pin(async move {
            let replaces = operation == Operation::Delete && !written.files.is_empty();
            let operation = if replaces { Operation::Replace } else { operation };
            self.check_conditions(opened, &written.files).await?;
            let plans = opened.plans.lock().clone();
            let read: HashMap<_, _> = plans
                .iter()
                .flat_map(|plan| &plan.files)
                .map(|file| (&file.task.entry.file.path, file))
                .collect();
            let mut removed = Vec::new();
            for path in written.marked.keys().collect::<BTreeSet<_>>() {
                let mut file = read.get(path).map(|file| FileWork::clone(file)).ok_or_else(|| {
                    Error::unsupported(
                        "changing rows is not supported where a column is called _file or _pos",
                    )
                })?;
                file.also_deleted = Arc::new(&written.marked[path] | file.also_deleted.as_ref());
                removed.push(file);
            }
            let (mut changes, folder) = (Vec::new(), opened.table.committer()?.change_folder());
            if let Some(folder) = &folder {
                changes = self.record_changes(open, opened, folder, operation, &written, &removed).await?;
            }
            let mut copied = removed.clone();
            copied
                .retain(|file| file.is_guessed || file.also_deleted.len() < file.task.entry.file.rows as u64);
            let added = [written.files, self.copy_external(open, opened, copied).await?].concat();
            self.commit_external(opened, operation, added, &removed, changes).await
        })
    }

    /// Writes the rows of one partition's `files` to new ones, in the z-order of some columns.
    async fn order_external(
        &self,
        open: &OpenTable,
        opened: &Arc<Opened>,
        files: Vec<FileWork>,
        columns: &[FieldId],
    ) -> Result<Vec<DataFile>> {
        let count = files.iter().map(|file| file.task.entry.file.rows as u64).sum();
        let rows = self.rows_of_files(opened, files)?;
        let plan = z_sorted(self, rows, &opened.layout().schema, columns, count).await?;
        Ok(self.write(open, plan, Write { order: Some(Vec::new()), ..Write::default() }).await?.files)
    }

    /// `OPTIMIZE`: each partition's small files become large ones, without their deleted rows. With columns to
    /// `z_order` by, all its files are rewritten.
    pub(crate) fn optimize_external<'a>(
        &'a mut self,
        name: &'a [String],
        filter: Option<&'a Fragment>,
        z_order: &'a [Vec<String>],
    ) -> Running<'a, Outcome> {
        Box::pin(async move {
            self.take_turn().await?;
            let (open, opened) = self.open_to_change(name, Action::Alter).await?;
            self.authorize(Action::Read, Resource::Object(&open.object)).await?;
            opened.table.committer()?.allows(Operation::Optimize)?;
            let axes = z_columns(z_order, &opened.likeness.metadata)?;
            if let Some(key) = opened.layout().partition_columns().find(|key| axes.contains(&key.id)) {
                return Err(Error::invalid(format!("cannot order by the partition column {}", key.name))
                    .because("it has one value in each file")
                    .with_hint("leave it out"));
            }
            let (takes_all, mut predicate) = (!axes.is_empty(), Predicate::Always);
            if let Some(filter) = filter {
                let select = format!("SELECT 1 FROM {} WHERE", crate::dml::quoted(&open.object.name));
                let query = Fragment::of(&select)?.group(filter).query(&self.sql)?;
                let scan: Arc<dyn datafusion::catalog::TableProvider> =
                    Arc::new(TableScan::of_external(self, &opened)?);
                let plan = self.plan_query_over(&query, &[(open.object.name.as_str(), scan)]).await?;
                // Planning records what the condition comes to. Rows that arrive meanwhile are no conflict.
                self.state.create_physical_plan(&plan).await.lift()?;
                predicate = Predicate::Or(std::mem::take(&mut *opened.read.lock()));
            }
            let mut partitions = BTreeMap::<_, Vec<FileWork>>::new();
            for file in &opened.plan(&predicate).await?.files {
                if takes_all || file.task.entry.file.bytes < SMALL_BYTES || !file.also_deleted.is_empty() {
                    partitions.entry(file.task.entry.file.partition.clone()).or_default().push(file.clone());
                }
            }
            let is_worth = |files: &Vec<FileWork>| {
                takes_all || files.len() > 1 || files.iter().any(|file| !file.also_deleted.is_empty())
            };
            let groups: Vec<_> = partitions.into_values().filter(is_worth).collect();
            let removed = groups.concat();
            if removed.is_empty() {
                return Ok(Outcome::done(format!(
                    "Nothing to do: {} has no small files to merge",
                    open.name
                )));
            }
            let mut added = Vec::new();
            if takes_all {
                for files in groups {
                    added.extend(self.order_external(&open, &opened, files, &axes).await?);
                }
            } else {
                added = self.copy_external(&open, &opened, removed.clone()).await?;
            }
            let [before, after] = [removed.len(), added.len()].map(|files| counted(files as u64, "file"));
            self.commit_external(&opened, Operation::Optimize, added, &removed, Vec::new()).await?;
            Ok(Outcome::done(format!("Optimized {}: rewrote {before} as {after}", open.name)))
        })
    }

    pub(crate) fn vacuum_external<'a>(
        &'a mut self,
        name: &'a [String],
        vacuum: Vacuum,
    ) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (open, opened) = self.open_to_change(name, Action::Alter).await?;
            self.authorize(Action::Read, Resource::Object(&open.object)).await?;
            if !vacuum.dry_run {
                self.check_unshared(&opened)
                    .await
                    .map_err(|e| e.context(format!("cannot vacuum {}", open.name)))?;
            }
            let rows = opened.table.committer()?.vacuum(vacuum).await;
            rows.map(Outcome::batch).map_err(|e| e.context(format!("cannot vacuum {}", open.name)))
        })
    }
}
