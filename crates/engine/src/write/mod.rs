//! Writing a query's rows to a table's files.

mod align;
mod exec;
mod faithful;
mod foreign;
pub(crate) mod insert;
mod order;
mod quarantine;
mod screen;
mod values;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use roaring::RoaringTreemap;
use vatn_base::Result;
use vatn_table::properties::Properties;
use vatn_table::write::TableWriter;
use vatn_table::{DataFile, Field, Schema, Sketches, SortField, columns_to_sketch};

pub(crate) use align::{Given, align, columns_of, default_value, stored_as};
pub(crate) use exec::Twice;
pub(crate) use faithful::{check_exact, mapped, unrounded};
pub(crate) use order::transformed;
pub use screen::{Fate, Leaving, Screen};
pub(crate) use screen::{Screening, only};

use crate::Lift;
use crate::session::Session;
use crate::syntax::Running;
use crate::transaction::OpenTable;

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
    /// The rows that were written, marked or both.
    pub(crate) touched: u64,
    pub(crate) sketches: Sketches,
}

impl Written {
    pub(crate) fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows as u64).sum()
    }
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
                screening.finish(self, &written.files).await?;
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
        let metadata = &open.table.metadata;
        let (mut writer, mut in_order, mut sketched) = (None, write.order.is_some(), Vec::new());
        if !write.deletes_only {
            let mut schema = Schema::clone(metadata.schema());
            let mut settings = metadata.properties.clone();
            settings.extend(write.properties);
            // Another catalog may refuse a whole commit for its statistics.
            if write.sketching != Sketching::Never && !self.transaction.is_remote(&open.object) {
                sketched = columns_to_sketch(&schema, &settings)?;
            }
            schema.fields.extend(Field::lineage().into_iter().filter(|_| write.lineage));
            let order = write.order.as_deref().unwrap_or(metadata.sort_fields());
            plan = order::sorted(plan, &schema, order)?;
            in_order |= !order.is_empty();
            let columns = schema.fields.len();
            let mut files = TableWriter::new(&open.table, schema, &settings, self.transaction.new_files())?
                .with_buffer_limit(self.settings.memory_limit / (4 * self.settings.threads));
            if !order.is_empty() && order == metadata.sort_fields() {
                files = files.sorted_by(metadata.default_sort_order_id);
            }
            if write.unsynced {
                files = files.unsynced();
            }
            writer = Some((files, columns));
        }
        let state = write.state.as_ref().unwrap_or(&self.state);
        let input = state.create_physical_plan(&plan).await.lift()?;
        let node = exec::WriteExec::new(input, write.marks, in_order, self.monitor.clone());
        let node = node.screened(write.screening, write.is_sifted);
        let node = node.writing(writer, state.config().target_partitions()).sketching(sketched);
        let (context, sketching) = (state.task_ctx(), write.sketching);
        Ok(Box::pin(async move {
            let mut written = exec::collect(node, context).await?;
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
        Ok(exec::collect(node, self.state.task_ctx()).await?.sketches)
    }
}
