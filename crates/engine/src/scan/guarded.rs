//! A table as a restricted principal reads it: the barrier.
//!
//! To every logical rule this is a plain table, so none can move work below the policies. Conditions on its
//! unmasked columns prune files, and are not evaluated for that. The scan that it makes starts with the row
//! policy among its own conditions, and a scan tries those that can fail in order, after all that cannot. Masks
//! are a projection above it, so any condition that comes down later is one on the mask.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Field as ArrowField, Schema as ArrowSchema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session as PlanningState, TableProvider};
use datafusion::common::{ColumnStatistics, DFSchema, Statistics, internal_datafusion_err};
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::prelude::ident;
use vatn_base::{Error, Result};
use vatn_dialect::external;

use super::rules::with_source;
use super::source::Source;
use super::table::HIDDEN;
use super::{FileWork, TableScan};

/// What a reader gets for a column.
#[derive(Debug, Clone)]
pub(crate) enum Shown {
    Stored,
    /// An expression over the stored columns.
    Masked(Expr),
    Refused(Error),
}

#[derive(Debug, Clone)]
pub(crate) struct Guarded {
    pub(crate) inner: TableScan,
    /// What each row must pass, over the stored columns.
    policy: Vec<Expr>,
    /// For each of the inner scan's columns.
    shown: Vec<Shown>,
    /// The inner positions of the further columns, which give stored values for a change to carry over.
    carried: Vec<usize>,
    schema: SchemaRef,
}

impl Guarded {
    /// With a `secret`, each column that is not shown as stored has a hidden twin that is, whose name starts so.
    pub(crate) fn new(inner: TableScan, policy: Vec<Expr>, shown: Vec<Shown>, secret: Option<&str>) -> Self {
        let stored = inner.schema();
        let (mut fields, mut twins, mut carried) = (Vec::new(), Vec::new(), Vec::new());
        for (position, (field, shown)) in stored.fields().iter().zip(&shown).enumerate() {
            let is_stored = matches!(shown, Shown::Stored);
            fields.push(ArrowField::clone(field).with_nullable(field.is_nullable() || !is_stored));
            if let Some(secret) = secret.filter(|_| !is_stored) {
                let mut metadata: HashMap<_, _> = field.metadata().clone();
                metadata.insert(HIDDEN.to_owned(), true.to_string());
                let twin = ArrowField::clone(field).with_name(format!("{secret}_{position}"));
                twins.push(twin.with_metadata(metadata));
                carried.push(position);
            }
        }
        let schema = Arc::new(ArrowSchema::new([fields, twins].concat()));
        Self { inner, policy, shown, carried, schema }
    }

    /// Reads just these files.
    pub(crate) fn only(&self, files: Vec<FileWork>) -> Self {
        Self { inner: self.inner.clone().only(files), ..self.clone() }
    }

    pub(crate) fn scanned(&self) -> Option<crate::watch::Scanned> {
        let masks = self.schema.fields().iter().enumerate().filter_map(|(position, field)| {
            let value = match self.shown.get(position) {
                Some(Shown::Masked(mask)) => mask.clone(),
                Some(_) => return None,
                None => ident(self.schema.field(self.stored_position(position)).name()),
            };
            Some((field.name().clone(), value))
        });
        let (policy, masks) = (self.policy.clone(), masks.collect());
        Some(crate::watch::Scanned { policy, masks, ..self.inner.scanned()? })
    }

    pub(crate) fn is_refused(&self, position: usize) -> bool {
        matches!(self.shown.get(position), Some(Shown::Refused(_)))
    }

    pub(crate) fn is_masked(&self, position: usize) -> bool {
        matches!(self.shown.get(position), Some(Shown::Masked(_)))
    }

    /// The position in the inner scan of the column that one of this table's comes from.
    pub(crate) fn stored_position(&self, position: usize) -> usize {
        position.checked_sub(self.shown.len()).map_or(position, |twin| self.carried[twin])
    }

    /// The name under which a column's stored values are, if that is not its own.
    pub(crate) fn twin_of(&self, name: &str) -> Option<&str> {
        let position = self.schema.index_of(name).ok()?;
        let twin = self.carried.iter().position(|carried| *carried == position)?;
        Some(self.schema.field(self.shown.len() + twin).name())
    }

    /// Whether the bounds of stored values say anything about the condition.
    fn may_prune(&self, filter: &Expr) -> bool {
        let is_stored = |position| matches!(self.shown.get(position), Some(Shown::Stored));
        filter.column_refs().iter().all(|column| self.schema.index_of(&column.name).is_ok_and(is_stored))
    }

    fn pruning(&self, filters: &[Expr]) -> Vec<Expr> {
        self.policy.iter().chain(filters.iter().filter(|filter| self.may_prune(filter))).cloned().collect()
    }

    pub(crate) async fn estimate(&self, filters: &[Expr]) -> Result<Statistics> {
        let mut statistics = self.inner.estimate(&self.pruning(filters)).await?;
        let columns = &mut statistics.column_statistics;
        columns.resize(self.schema.fields().len(), ColumnStatistics::new_unknown());
        for (position, column) in columns.iter_mut().enumerate() {
            if self.is_masked(position) {
                *column = ColumnStatistics::new_unknown();
            }
        }
        Ok(statistics)
    }

    /// The scan of some stored columns, with the policy as its first conditions.
    async fn visible_rows(
        &self,
        state: &dyn PlanningState,
        columns: &Vec<usize>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let plan = self.inner.scan(state, Some(columns), &self.pruning(filters), limit).await?;
        if self.policy.is_empty() {
            return Ok(plan);
        }
        let scan = plan.downcast_ref::<datafusion_datasource::source::DataSourceExec>();
        let (config, source) = scan
            .and_then(|scan| scan.downcast_to_file_source::<Source>())
            .ok_or_else(|| internal_datafusion_err!("a row policy has no scan to bind"))?;
        let (schema, mut source) = (DFSchema::try_from(self.inner.schema())?, source.clone());
        for condition in &self.policy {
            source.exact.push(state.create_physical_expr(condition.clone(), &schema)?);
        }
        source.hides_rows = true;
        Ok(with_source(config, source))
    }
}

#[async_trait]
impl TableProvider for Guarded {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        let answer = |filter: &&Expr| match self.may_prune(filter) {
            true => TableProviderFilterPushDown::Inexact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(answer).collect())
    }

    async fn scan(
        &self,
        state: &dyn PlanningState,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let wanted = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let (stored, mut outputs) = (self.inner.schema(), Vec::new());
        for position in &wanted {
            outputs.push(match self.shown.get(*position) {
                Some(Shown::Refused(refusal)) => return Err(external(refusal.clone())),
                Some(Shown::Masked(mask)) => mask.clone(),
                Some(Shown::Stored) | None => ident(stored.field(self.stored_position(*position)).name()),
            });
        }
        if wanted.iter().all(|position| matches!(self.shown.get(*position), Some(Shown::Stored))) {
            return self.visible_rows(state, &wanted, filters, limit).await;
        }
        let read = outputs.iter().flat_map(Expr::column_refs).map(|column| stored.index_of(&column.name));
        let mut read = read.collect::<Result<Vec<_>, _>>()?;
        read.sort_unstable();
        read.dedup();
        let rows = self.visible_rows(state, &read, filters, limit).await?;
        let (input, schema) = (DFSchema::try_from(rows.schema())?, self.schema.project(&wanted)?);
        let mut projected = Vec::new();
        for (output, field) in outputs.into_iter().zip(schema.fields()) {
            projected.push(ProjectionExpr::new(state.create_physical_expr(output, &input)?, field.name()));
        }
        Ok(Arc::new(ProjectionExec::try_new_with_schema_metadata(projected, rows, &schema)?))
    }
}
