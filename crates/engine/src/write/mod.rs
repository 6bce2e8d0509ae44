//! Writing a query's rows to a table's files.

mod align;
mod described;
mod exec;
mod faithful;
mod foreign;
pub(crate) mod insert;
mod order;
mod portable;
mod quarantine;
mod screen;
mod values;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExprRef;
use roaring::RoaringTreemap;
use vatn_base::Result;
use vatn_table::properties::Properties;
use vatn_table::write::NewFiles;
use vatn_table::{DataFile, Field, Schema, Sketches, SortField, Transform, columns_to_sketch};

pub(crate) use align::{Given, align, columns_of, default_value, stored_as};
pub(crate) use exec::Twice;
pub(crate) use faithful::{Mapping, check_exact, mapped, unrounded};
pub(crate) use order::transformed;
pub use portable::WriteForm;
use portable::{Layout, Oversight};
pub use screen::{Fate, Leaving, Screen};
pub(crate) use screen::{Screening, only};

use crate::Lift;
use crate::query::loops;
use crate::session::Session;
use crate::ship::{Execution, Purpose, Writing};
use crate::syntax::Running;
use crate::transaction::OpenTable;

/// How rows are spread over the writers of a cluster, be it Spark's or vatn's.
pub(crate) const DISTRIBUTION: &str = "write.distribution-mode";
/// The fewest rows whose distinct values a statement counts, unless it loads or makes a table.
const ROWS_TO_SKETCH: u64 = 1000;

/// Whether to count the distinct values of the rows that are written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sketching {
    /// For rows that the table already has.
    #[default]
    Never,
    IfMany,
    Always,
}

/// What a plan's rows are, and how to write them.
///
/// The plan gives the table's columns, then the two lineage columns if `lineage`. With `marks` it goes on
/// with the file and position of a row to delete, or nulls, and a flag that says whether to write the row.
#[derive(Clone, Default)]
pub(crate) struct Write {
    /// Set when the plan gives only a file and a position, and nothing is written.
    pub(crate) deletes_only: bool,
    pub(crate) lineage: bool,
    /// Set when the table's columns are followed by `_change_type`, which is stored too.
    pub(crate) labelled: bool,
    /// Set when the change that adds the files will have its commit wait for the disk.
    pub(crate) unsynced: bool,
    pub(crate) marks: Option<Twice>,
    pub(crate) sketching: Sketching,
    /// In place of the table's sort order. An empty one means that the plan has ordered the rows itself.
    pub(crate) order: Option<Vec<SortField>>,
    /// On top of the table's properties.
    pub(crate) properties: Properties,
    /// In place of the session's.
    pub(crate) state: Option<SessionState>,
    pub(crate) execution: Option<Execution>,
    /// In place of the transaction's.
    pub(crate) new_files: Option<NewFiles>,
    /// The stored rows that the statement takes out, beside those that it marks.
    pub(crate) leaving: Leaving,
    pub(crate) screening: Option<Arc<Screening>>,
    /// Set when the screen has diverted what it would, and is only to count the rows.
    pub(crate) is_sifted: bool,
}

impl Write {
    pub(crate) fn sketching(sketching: Sketching) -> Self {
        Self { sketching, ..Self::default() }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Written {
    pub(crate) files: Vec<DataFile>,
    /// The marked positions, by the stored path of their file.
    pub(crate) marked: HashMap<String, RoaringTreemap>,
    /// Those of them whose rows were written anew. Only a labelled write notes them.
    pub(crate) replaced: HashMap<String, RoaringTreemap>,
    /// The rows that were written, marked or both.
    pub(crate) touched: u64,
    pub(crate) sketches: Sketches,
    /// Whether workers wrote the rows, which no screen has then seen.
    is_unseen: bool,
}

impl Written {
    pub(crate) fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows as u64).sum()
    }
}

/// Each row's partition, unless the table would rather have every task write to all of them.
fn partition_keys(
    open: &OpenTable,
    plan: &LogicalPlan,
    layout: &Layout,
    state: &SessionState,
) -> Option<Vec<PhysicalExprRef>> {
    if layout.settings.get(DISTRIBUTION).is_some_and(|mode| mode.eq_ignore_ascii_case("none")) {
        return None;
    }
    let fields = open.table.metadata.spec().fields.iter().filter(|field| field.transform != Transform::Void);
    let keys = fields.map(|field| {
        let key = transformed(plan, &layout.schema, field.source_id, &field.transform).ok()?;
        state.create_physical_expr(key, plan.schema()).ok()
    });
    keys.collect()
}

impl Session {
    /// Runs `plan` and writes its rows. The files belong to no snapshot until a change adds them.
    pub(crate) async fn write(&self, open: &OpenTable, plan: LogicalPlan, write: Write) -> Result<Written> {
        self.plan_write(open, plan, write).await?.await
    }

    /// Writes rows that are new to the table, which its guard sees on their way.
    pub(crate) fn write_new<'a>(
        &'a mut self,
        open: &'a OpenTable,
        plan: LogicalPlan,
        mut write: Write,
    ) -> Running<'a, Written> {
        Box::pin(async move {
            let screening = Screening::start(self, open, std::mem::take(&mut write.leaving)).await?;
            let mut written = self.write(open, plan, Write { screening: screening.clone(), ..write }).await?;
            if let Some(screening) = screening {
                screening.spare(&mut written.marked);
                // The commit's guard reads the files that no screen speaks for.
                screening.finish(self, if written.is_unseen { &[] } else { &written.files }).await?;
            }
            Ok(written)
        })
    }

    /// The same write, as work that no longer needs the session.
    pub(crate) async fn plan_write(
        &self,
        open: &OpenTable,
        mut plan: LogicalPlan,
        write: Write,
    ) -> Result<Running<'static, Written>> {
        let (metadata, external) = (&open.table.metadata, self.opened_external(&open.object));
        let (mut layout, mut in_order, mut sketched) = (None, write.order.is_some(), Vec::new());
        if !write.deletes_only {
            let mut schema = Schema::clone(metadata.schema());
            let mut settings = metadata.properties.clone();
            if let Some(external) = &external {
                schema.fields.clone_from(&external.layout().stored);
                schema.fields.extend(write.labelled.then(Field::change_type));
                external.table.committer()?.style().add_to(&mut settings)?;
            }
            settings.extend(write.properties);
            // Another catalog may refuse a whole commit for its statistics.
            if write.sketching != Sketching::Never
                && external.is_none()
                && !self.transaction.is_remote(&open.object)
            {
                sketched = columns_to_sketch(&schema, &settings)?;
            }
            schema.fields.extend(Field::lineage().into_iter().filter(|_| write.lineage));
            let order = write.order.as_deref().unwrap_or(metadata.sort_fields());
            plan = order::sorted(plan, &schema, order)?;
            in_order |= !order.is_empty();
            let is_sorted = !order.is_empty() && order == metadata.sort_fields();
            layout = Some(Layout {
                schema,
                settings,
                sort_order_id: is_sorted.then_some(metadata.default_sort_order_id),
            });
        }
        let new_files = write.new_files.unwrap_or_else(|| self.transaction.new_files());
        let memory = self.settings.memory_limit / self.settings.threads;
        let writer = layout.as_ref().map(|layout| layout.writer(&open.table, new_files.clone(), memory));
        let writer = writer.transpose()?.map(|(files, columns)| match write.unsynced && external.is_none() {
            true => (files.unsynced(), columns),
            false => (files, columns),
        });
        let state = write.state.as_ref().unwrap_or(&self.state);
        // Workers do not tell which of the rows that they mark are replaced.
        let execution = match write.labelled && write.marks.is_some() {
            true => Execution::Local,
            false => write.execution.unwrap_or(self.settings.execution),
        };
        let bound = self.bind_plan(&plan, state, execution, Purpose::Write).await?;
        // Rows that may be diverted are judged beside each other, and beside the lake, on the server.
        let diverts = write.screening.as_ref().is_some_and(|screening| screening.diverts());
        let (terms, mut writing) = (bound.terms().filter(|_| !diverts).cloned(), None);
        if let Some(terms) = &terms {
            let keys = layout.as_ref().map(|layout| partition_keys(open, &plan, layout, state));
            let form =
                WriteForm::new(&open.table, layout, write.marks, sketched.clone(), &terms.workplace).await;
            writing = form.map(|form| Writing { form, keys: keys.flatten().unwrap_or_default() });
        }
        let oversight =
            writing.as_ref().map(|writing| Oversight::new(&self.lake, &open.table, &writing.form));
        let (placed, context) = (bound.place(writing).await?, state.task_ctx());
        let (placed_plan, guard) = loops::guarded(placed.plan, &self.monitor.token()).lift()?;
        let running: Running<'static, Written> = match oversight.zip(terms).filter(|_| placed.writes) {
            Some((oversight, terms)) => {
                let monitor = self.monitor.clone();
                Box::pin(async move {
                    let written = oversight.run(placed_plan, context, terms, new_files).await?;
                    monitor.report(|progress| progress.rows_written += written.rows());
                    Ok(Written { is_unseen: true, ..written })
                })
            }
            None => {
                let node = exec::WriteExec::new(placed_plan, write.marks, in_order, self.monitor.clone());
                let node = node.screened(write.screening, write.is_sifted).noting_replaced(write.labelled);
                Box::pin(
                    node.writing(writer, state.config().target_partitions()).sketching(sketched).run(context),
                )
            }
        };
        let sketching = write.sketching;
        Ok(Box::pin(async move {
            let mut written = running.await?;
            drop(guard);
            if sketching == Sketching::IfMany && written.sketches.rows() < ROWS_TO_SKETCH {
                written.sketches = Sketches::default();
            }
            Ok(written)
        }))
    }

    /// Runs `plan`, whose columns are `fields`, only to count their distinct values.
    pub(crate) async fn sketch(&self, plan: &LogicalPlan, fields: &[Field]) -> Result<Sketches> {
        let input = self.state.create_physical_plan(plan).await.lift()?;
        let node = exec::WriteExec::new(input, None, false, self.monitor.clone());
        let node = node.sketching(fields.iter().cloned().enumerate().collect());
        Ok(node.run(self.state.task_ctx()).await?.sketches)
    }
}
