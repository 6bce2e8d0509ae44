//! An external table's record of changed rows: `table_changes`, and the files that a statement adds to it.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::logical_expr::{LogicalPlanBuilder, lit};
use roaring::RoaringTreemap;
use vatn_base::{Error, Result};
use vatn_catalog::Kind;
use vatn_storage::Location;
use vatn_table::DataFile;

use super::opened::likeness;
use super::{At, FORMAT, HIVE, ListedFile, Opened, Operation};
use crate::Lift;
use crate::query::Call;
use crate::scan::{FileWork, TableScan};
use crate::session::{Action, Session};
use crate::syntax::Running;
use crate::transaction::OpenTable;
use crate::write::{Write, Written, columns_of};

/// Just the rows at `positions` of a file that the statement has read.
async fn only(opened: &Opened, mut file: FileWork, positions: &RoaringTreemap) -> Result<FileWork> {
    if file.is_guessed {
        let own = &file.task.entry.file;
        let listed = ListedFile::new(file.task.location.clone(), own.bytes as u64, own.partition.clone());
        file =
            opened.work_for(vec![listed]).await?.pop().ok_or_else(|| Error::internal("a file was lost"))?;
    }
    Ok(file.only(positions))
}

impl Session {
    /// Whether the table is an external one whose changes must be recorded row by row.
    pub(crate) fn records_changes(&self, open: &OpenTable) -> bool {
        self.opened_external(&open.object)
            .is_some_and(|opened| opened.table.committer().is_ok_and(|it| it.change_folder().is_some()))
    }

    /// Writes the rows of `files` into the folder of `target`, with `kind` as their `_change_type`.
    async fn write_changes(
        &self,
        target: &OpenTable,
        opened: &Arc<Opened>,
        files: Vec<FileWork>,
        kind: &str,
    ) -> Result<Vec<DataFile>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let rows = self.rows_of_files(opened, files)?;
        let mut values = columns_of(&rows);
        values.push(lit(kind).alias("__vatn_change"));
        let plan =
            LogicalPlanBuilder::from(rows).project(values).and_then(LogicalPlanBuilder::build).lift()?;
        Ok(self.write(target, plan, Write { labelled: true, ..Write::default() }).await?.files)
    }

    /// The files that tell what a statement did to each row. `marked` has the files with rows that it took out.
    pub(super) async fn record_changes(
        &self,
        open: &OpenTable,
        opened: &Arc<Opened>,
        folder: &Location,
        operation: Operation,
        written: &Written,
        marked: &[FileWork],
    ) -> Result<Vec<DataFile>> {
        let target = OpenTable {
            object: open.object.clone(),
            table: likeness(opened.layout(), folder, opened.io.clone()),
            name: open.name.clone(),
            branch: open.branch.clone(),
        };
        let is_update = operation == Operation::Update;
        let (nothing, mut updated, mut deleted) = (RoaringTreemap::new(), Vec::new(), Vec::new());
        for file in marked {
            let path = &file.task.entry.file.path;
            let all = written.marked.get(path).unwrap_or(&nothing);
            let replaced = if is_update { all } else { written.replaced.get(path).unwrap_or(&nothing) };
            let gone = all - replaced;
            if !replaced.is_empty() {
                updated.push(only(opened, file.clone(), replaced).await?);
            }
            if !gone.is_empty() {
                deleted.push(only(opened, file.clone(), &gone).await?);
            }
        }
        let mut changes = self.write_changes(&target, opened, updated, "update_preimage").await?;
        changes.extend(self.write_changes(&target, opened, deleted, "delete").await?);
        if operation == Operation::Merge {
            // It has labelled its rows itself, so its data files serve as both.
            changes.extend_from_slice(&written.files);
        } else {
            let new = written.files.iter().map(ListedFile::written).collect::<Result<Vec<_>>>()?;
            let (new, kind) =
                (opened.work_for(new).await?, if is_update { "update_postimage" } else { "insert" });
            changes.extend(self.write_changes(&target, opened, new, kind).await?);
        }
        Ok(changes)
    }

    fn point_of(&self, text: &str) -> Result<At> {
        match text.parse::<i64>() {
            Ok(_) => Ok(At::Version(text.to_owned())),
            Err(_) => self.time_of_text(text).map(At::Time),
        }
    }

    /// `table_changes`, which tells of rows as they are stored.
    pub(crate) fn provide_external_changes<'a>(
        &'a mut self,
        name: &'a [String],
        call: &'a Call,
    ) -> Running<'a, Arc<dyn TableProvider>> {
        Box::pin(async move {
            let (name, object) = self.open_relation(name, Kind::Table, Action::Read).await?;
            if let Some((option, _)) = call.options.first() {
                return Err(super::refusal(&name, &format!("the option {option}")));
            }
            let format = self.transaction.placement(&object).map(|placement| &placement.format);
            if format.or(object.properties.get(FORMAT)).is_some_and(|format| format == HIVE) {
                return Err(super::refusal(&name, "table_changes"));
            }
            let from = self.point_of(call.positional.get(1).map_or("", String::as_str))?;
            let to = call.positional.get(2).map(|to| self.point_of(to)).transpose()?;
            let failed = |e: Error| e.context(format!("cannot read the changes of {name}"));
            let opened = self.open_in_catalog(&name, &object, to).await.map_err(failed)?;
            let table = opened.table.changes(from).await.map_err(failed)?;
            let table = table.ok_or_else(|| super::refusal(&name, "table_changes"))?;
            let source = self.source_for(&object, opened.governed.as_ref().map(|it| &it.schema), None);
            let likeness = likeness(table.layout(), &opened.placement.location, opened.io.clone());
            let feed = Arc::new(Opened { table, likeness, governed: None, ..opened });
            let scan: Arc<dyn TableProvider> = Arc::new(TableScan::of_external(self, &feed)?);
            Ok(self.traced(scan, source))
        })
    }
}
