//! From written rows and marked positions to a change of files.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringTreemap;
use vatn_base::{Error, Result};
use vatn_table::properties::{self, Isolation, Property, RowMode};
use vatn_table::read::DeleteReader;
use vatn_table::write::DeleteWriter;
use vatn_table::{Change, Check, DataFile, Field, FieldId, Operation, Removal, ScanTask};

use crate::scan::{FileWork, TableScan};
use crate::session::Session;
use crate::transaction::OpenTable;
use crate::write::{Write, Written};
use crate::{Lift, external};

const DELETE_READS_IN_FLIGHT: usize = 8;

/// The properties that govern one kind of statement, and what an external table calls it.
pub(super) struct Rules(Property<RowMode>, Property<Isolation>, pub(super) external::Operation);

pub(super) const DELETE: Rules =
    Rules(properties::DELETE_MODE, properties::DELETE_ISOLATION, external::Operation::Delete);
pub(super) const UPDATE: Rules =
    Rules(properties::UPDATE_MODE, properties::UPDATE_ISOLATION, external::Operation::Update);
pub(super) const MERGE: Rules =
    Rules(properties::MERGE_MODE, properties::MERGE_ISOLATION, external::Operation::Merge);

pub(super) fn has_lineage(open: &OpenTable) -> bool {
    open.table.metadata.format_version >= 3
}

/// Stages `written`, and the removal of the `whole` files. Nothing is staged if nothing changes.
pub(super) async fn stage(
    session: &mut Session,
    open: &OpenTable,
    mut written: Written,
    whole: Vec<ScanTask>,
    rules: &Rules,
) -> Result<()> {
    if let Some(opened) = session.opened_external(&open.object) {
        return session.change_external(open, &opened, rules.2, written).await;
    }
    let settings = &open.table.metadata.properties;
    let (mode, isolation) = (rules.0.get(settings)?, rules.1.get(settings)?);
    let marked = with_earlier_deletes(session, open, std::mem::take(&mut written.marked)).await?;
    if written.files.is_empty() && marked.is_empty() && whole.is_empty() {
        return Ok(());
    }
    let mut change = change_of(session, open, written, whole, marked, mode).await?;
    if isolation == Isolation::Serializable {
        change.checks.extend(session.checks_of_reads(open));
    }
    session.transaction.change(open, change);
    Ok(())
}

/// The change that adds `written`, removes the `whole` files, and leaves each of `marked` without its positions.
pub(crate) async fn change_of(
    session: &Session,
    open: &OpenTable,
    written: Written,
    whole: Vec<ScanTask>,
    marked: Vec<(ScanTask, RoaringTreemap)>,
    mode: RowMode,
) -> Result<Change> {
    let mut change = Change::new(&open.table, &open.branch, Operation::Overwrite);
    (change.added, change.sketches) = (written.files, written.sketches);
    let mut touched: Vec<_> = whole.iter().map(|task| task.entry.clone()).collect();
    let mut removed: HashSet<_> = touched.iter().map(|entry| entry.file.key()).collect();
    let (mut copied, mut deletes) = (Vec::new(), Vec::new());
    for (task, positions) in &marked {
        touched.push(task.entry.clone());
        let file = &task.entry.file;
        if positions.len() >= file.rows as u64 {
            removed.insert(file.key());
        } else if mode == RowMode::CopyOnWrite {
            removed.insert(file.key());
            let mut work = FileWork::new(task.clone());
            work.also_deleted = Arc::new(positions.clone());
            copied.push(work);
        } else {
            // The new delete file takes in the file's earlier ones, so that each has at most one of its own.
            let own = task
                .deletes
                .iter()
                .map(|delete| &delete.entry.file)
                .filter(|delete| delete.only_target().is_some());
            removed.extend(own.map(DataFile::key));
            deletes.push((file, positions.clone()));
        }
    }
    change
        .added
        .extend(DeleteWriter::new(&open.table, session.transaction.new_files())?.write(deletes).await?);
    change.added.extend(copy(session, open, copied).await?);
    if touched.is_empty() {
        change.operation = Operation::Append;
    }
    if !removed.is_empty() {
        change.removed = Removal::Files(removed);
    }
    change.checks = vec![Check::SamePositions(touched.clone()), Check::NoNewEqualityDeletes(touched)];
    Ok(change)
}

/// Each marked file, with all the positions that are now deleted from it.
async fn with_earlier_deletes(
    session: &Session,
    open: &OpenTable,
    marked: HashMap<String, RoaringTreemap>,
) -> Result<Vec<(ScanTask, RoaringTreemap)>> {
    let reads = session.transaction.statement_reads(open.object.id);
    let at_head = reads.iter().filter(|read| read.snapshot == open.head()).flat_map(|read| read.tasks.iter());
    let tasks: HashMap<_, _> = at_head.map(|task| (&task.entry.file.path, task)).collect();
    let find = |(path, positions): (String, RoaringTreemap)| {
        let task = tasks.get(&path).ok_or_else(|| {
            Error::unsupported("changing rows is not supported where a column is called _file or _pos")
        })?;
        Ok((ScanTask::clone(task), positions))
    };
    let mut marked = marked.into_iter().map(find).collect::<Result<Vec<_>>>()?;
    marked.sort_by(|(a, _), (b, _)| a.location.cmp(&b.location));
    let reader = Arc::new(DeleteReader::new(
        open.table.io.storage.clone(),
        session.lake.footers().clone(),
        open.table.metadata.clone(),
    ));
    let complete = move |(task, positions): (ScanTask, RoaringTreemap)| {
        let reader = reader.clone();
        async move {
            reader
                .positions(&task.entry.file.path, &task.deletes)
                .await
                .map(|earlier| (task, earlier | positions))
        }
    };
    futures::stream::iter(marked).map(complete).buffered(DELETE_READS_IN_FLIGHT).boxed().try_collect().await
}

/// Writes the surviving rows of `files` again, raw, with their lineage.
async fn copy(session: &Session, open: &OpenTable, files: Vec<FileWork>) -> Result<Vec<DataFile>> {
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let (scan, lineage) = (TableScan::of(session, open)?.only(files), has_lineage(open));
    let own = open.table.metadata.schema().fields.iter().map(|field| field.id);
    let ids: Vec<FieldId> =
        own.chain(Field::lineage().map(|field| field.id).into_iter().filter(|_| lineage)).collect();
    let projection = scan.positions_of(&ids)?;
    let plan = LogicalPlanBuilder::scan("survivors", provider_as_source(Arc::new(scan)), Some(projection))
        .and_then(LogicalPlanBuilder::build);
    let written = session.write(open, plan.lift()?, Write { lineage, ..Write::default() }).await?;
    session.transaction.note_copies(&written.files);
    Ok(written.files)
}
