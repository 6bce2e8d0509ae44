//! `DELETE`, and `INSERT … REPLACE WHERE`, which is a delete and an insert in one snapshot.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::TryStreamExt;
use vatn_base::{Error, Result};
use vatn_table::{Entry, Pruner, ScanTask, SnapshotId, Status};

use super::stage::{DELETE, stage};
use super::{Target, changed, condition};
use crate::scan::{FileWork, TableScan, predicate};
use crate::session::{Action, Outcome, Session};
use crate::syntax::{Fragment, Running, Statement, Syntax, boxed};
use crate::transaction::{OpenTable, Read};
use crate::write::{Leaving, Sketching, Twice, Write, Written};
use crate::{Lift, counted};

pub(super) fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    let target = Target::parse(syntax, &["WHERE", "USING", "RETURNING", "LIMIT"])?;
    syntax.refuse(&[("USING", "write WHERE EXISTS (…), or use MERGE")])?;
    boxed(Delete { target, condition: condition(syntax)? })
}

struct Delete {
    target: Target,
    condition: Fragment,
}

impl Delete {
    async fn matching(&self, session: &mut Session, open: &OpenTable) -> Result<LogicalPlan> {
        let target = self.target.under_policies(session, open).await?;
        let select = format!("SELECT {} FROM {} WHERE", target.place(open), target.source(open));
        let query = Fragment::of(&select)?.group(&self.condition).query(&session.sql)?;
        target.plan(session, &query).await
    }

    /// The positions that match, and the files that match as a whole and so are never opened.
    async fn mark(&self, session: &mut Session, open: &OpenTable) -> Result<(Written, Vec<ScanTask>)> {
        let (mut plan, mut whole) = (self.matching(session, open).await?, Vec::new());
        let optimised = session.state.optimize(&plan).lift()?;
        // The one scan of a restricted principal is not the table's own.
        let is_plain =
            !session.transaction.learnt.is_restricted && session.opened_external(&open.object).is_none();
        if let Some(filters) = filters_over_one_scan(&optimised).filter(|_| is_plain) {
            let predicate = predicate::translate(&filters, open.table.metadata.schema(), session.zone());
            let (pruner, tasks) = (
                Pruner::new(&predicate, &open.table.metadata),
                open.table.plan(open.head(), &predicate).await?.tasks,
            );
            let read = Read {
                object: open.object.id,
                branch: Some(open.branch.clone()),
                predicate,
                snapshot: open.head(),
                tasks: tasks.clone().into(),
            };
            session.transaction.reads().lock().push(read);
            let rest: Vec<_>;
            // A file with deletes is read, since only that tells how many rows go with it.
            (whole, rest) = tasks
                .into_iter()
                .partition(|task| task.deletes.is_empty() && pruner.must_match(&task.entry.file));
            let source = provider_as_source(Arc::new(
                TableScan::of(session, open)?.only(rest.into_iter().map(FileWork::new).collect()),
            ));
            let narrow = |node| match node {
                LogicalPlan::TableScan(mut scan) => {
                    scan.source = source.clone();
                    Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
                }
                other => Ok(Transformed::no(other)),
            };
            plan = optimised.transform_down(narrow).lift()?.data;
        }
        let write = Write { deletes_only: true, marks: Some(Twice::Allowed), ..Write::default() };
        Ok((session.write(open, plan, write).await?, whole))
    }
}

/// All the conditions of a plan that only filters the rows of one table.
pub(crate) fn filters_over_one_scan(mut plan: &LogicalPlan) -> Option<Vec<Expr>> {
    let mut filters = Vec::new();
    loop {
        plan = match plan {
            LogicalPlan::Projection(projection) => &projection.input,
            LogicalPlan::SubqueryAlias(alias) => &alias.input,
            LogicalPlan::Filter(filter) => {
                filters.push(filter.predicate.clone());
                &filter.input
            }
            LogicalPlan::TableScan(_) => return Some(filters),
            _ => return None,
        };
    }
}

impl Statement for Delete {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let open = session.open_for_rows(&self.target.name, Action::DeleteSeen, DELETE.2).await?;
            let (marked, whole) = self.mark(session, &open).await?;
            let rows = marked.touched + whole.iter().map(|task| task.entry.file.rows as u64).sum::<u64>();
            stage(session, &open, marked, whole, &DELETE).await?;
            Ok(changed("Deleted", rows, "from", &open))
        })
    }

    fn plan<'a>(&'a self, session: &'a mut Session) -> Running<'a, LogicalPlan> {
        Box::pin(async move {
            let open = session.open_for_rows(&self.target.name, Action::DeleteSeen, DELETE.2).await?;
            self.matching(session, &open).await
        })
    }
}

/// Stages `rows` in place of those that match `condition`, and returns how many there were.
pub(crate) async fn replace_where(
    session: &mut Session,
    open: &OpenTable,
    rows: LogicalPlan,
    condition: &Fragment,
) -> Result<u64> {
    let delete = Delete { target: Target::of(open)?, condition: condition.clone() };
    let (marked, whole) = delete.mark(session, open).await?;
    let mut leaving = Leaving { gone: marked.marked.clone(), ..Leaving::default() };
    for file in whole.iter().map(|task| &task.entry.file) {
        leaving.gone.entry(file.path.clone()).or_default().insert_range(0..file.rows.max(0) as u64);
    }
    let mut written = match open.table.metadata.schema().identifier_field_ids.as_slice() {
        [] => session.write_new(open, rows, Write { leaving, ..Write::sketching(Sketching::IfMany) }).await?,
        key => super::upsert::write_over(session, open, rows, key, false, leaving).await?,
    };
    let count = written.rows();
    // A row outside the condition would be doubled by running the statement again.
    let outside = count - count_matching(session, open, &written, &delete).await?;
    if outside > 0 {
        return Err(Error::data(format!(
            "{} would lie outside what is replaced",
            counted(outside, "new row")
        ))
        .with_hint("make the query give only rows that match the REPLACE WHERE condition"));
    }
    for task in &whole {
        written.marked.remove(&task.entry.file.path);
    }
    if written
        .marked
        .iter()
        .any(|(path, same_key)| marked.marked.get(path).is_none_or(|replaced| !same_key.is_subset(replaced)))
    {
        return Err(Error::data("a new row has the key of a row outside what is replaced")
            .with_hint("use a plain INSERT, which upserts"));
    }
    written.marked = marked.marked;
    stage(session, open, written, whole, &DELETE).await.map(|()| count)
}

async fn count_matching(
    session: &mut Session,
    open: &OpenTable,
    written: &Written,
    delete: &Delete,
) -> Result<u64> {
    let mut files = Vec::new();
    for file in &written.files {
        let entry = Entry {
            status: Status::Added,
            snapshot_id: SnapshotId(0),
            sequence_number: 0,
            file_sequence_number: None,
            file: file.clone(),
        };
        files.push(FileWork::new(ScanTask {
            location: open.table.locate(&file.path)?,
            entry: Arc::new(entry),
            deletes: Vec::new(),
        }));
    }
    let select = format!("SELECT count(*) FROM __vatn_new AS {} WHERE", delete.target.qualifier(open));
    let query = Fragment::of(&select)?.group(&delete.condition).query(&session.sql)?;
    let new = Arc::new(TableScan::of(session, open)?.only(files));
    let plan = session.plan_query_over(&query, &[("__vatn_new", new)]).await?;
    let batches: Vec<_> = session.stream(&plan).await?.try_collect().await?;
    Ok(batches
        .iter()
        .flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().iter())
        .sum::<i64>() as u64)
}
