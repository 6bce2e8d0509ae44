//! Passing changes through a view's query, and staging what comes of them.

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter;
use arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use vatn_base::Result;
use vatn_engine::Session;
use vatn_engine::extend::{Kept, Places, Running};
use vatn_table::MAIN;

use super::Lift;
use super::delta::Delta;
use super::grouping::Grouping;
use super::merge::{Groups, Side, out_of_step};
use super::rows::{Bag, conformed, gather, narrowed, plan_of, schema_of, united};

/// Notes where the chosen rows are, of a batch that ends with files and positions.
fn mark(places: &mut Places, rows: &RecordBatch, chosen: &BooleanArray) -> Result<()> {
    let last = |back: usize| filter(rows.column(rows.num_columns() - back), chosen).lift();
    places.add(&last(2)?, &last(1)?)
}

/// Finds one stored row for each of `gone`.
async fn find(session: &Session, view: &Kept, mut gone: Bag) -> Result<Places> {
    let mut places = Places::default();
    if gone.is_empty() {
        return Ok(places);
    }
    let plan = narrowed(view.scan(session, true)?, gone.rows()?.columns())?;
    let mut rows = session.rows_of(&plan).await?;
    while !gone.is_empty() {
        let batch = rows.try_next().await?.ok_or_else(out_of_step)?;
        let found = gone.take(&conformed(batch.columns(), gone.schema())?)?;
        mark(&mut places, &batch, &found)?;
    }
    Ok(places)
}

/// Adds the rows of some plans to a view and takes those of others out. It tells how many it has written.
pub(super) fn rows<'a>(
    session: &'a mut Session,
    view: &'a Kept,
    come: Vec<LogicalPlan>,
    gone: Vec<LogicalPlan>,
) -> Running<'a, u64> {
    Box::pin(async move {
        let stored = |plans: Vec<LogicalPlan>| {
            united(plans.into_iter().map(|plan| view.fit(session, plan)).collect::<Result<_>>()?)
        };
        let (come, gone) = match (stored(come)?, stored(gone)?) {
            (None, None) => return Ok(0),
            (Some(come), None) => return view.replace(session, come, Places::default()).await,
            (come, Some(gone)) => (come, gone),
        };
        let mut gone = Bag::of(session, &gone).await?;
        let come = match come {
            Some(come) => gone.cancel(session, &come).await?,
            None => RecordBatch::new_empty(gone.schema().clone()),
        };
        let places = find(session, view, gone).await?;
        view.replace(session, plan_of(&come)?, places).await
    })
}

/// The refresh of a view that groups.
pub(super) struct Regrouping<'a> {
    pub(super) view: &'a Kept,
    pub(super) state: &'a Kept,
    pub(super) grouping: &'a Grouping,
    pub(super) rewrite_groups: u64,
    pub(super) has_history: bool,
}

impl<'a> Regrouping<'a> {
    /// The totals of the rows that have come and of those that have gone.
    async fn touched(&self, session: &Session, delta: &Delta, schema: &SchemaRef) -> Result<Groups<'a>> {
        let grouping = self.grouping;
        let mut come = grouping.read(delta.come(&grouping.input)?)?;
        let mut gone = grouping.read(delta.gone(&grouping.input)?)?;
        // A row that was only copied to another file must not cast doubt on its group.
        if let (Some(new), Some(old), false) = (&come, &gone, grouping.is_exact()) {
            let mut old = Bag::of(session, old).await?;
            let new = old.cancel(session, new).await?;
            (come, gone) = (Some(plan_of(&new)?), Some(plan_of(&old.rows()?)?));
        }
        let (mut groups, keys) = (Groups::new(grouping, schema.clone())?, grouping.key_count());
        for (side, rows) in [(Side::Come, come), (Side::Gone, gone)] {
            let Some(rows) = rows else { continue };
            let plan = self.state.fit(session, grouping.totals_of_read(rows)?)?;
            let mut has_rows = |totals: &RecordBatch, _: &RecordBatch| {
                Ok(BooleanArray::from_unary(totals.column(keys).as_primitive::<Int64Type>(), |rows| rows > 0))
            };
            groups.put(side, gather(session, &plan, schema, &mut has_rows).await?)?;
        }
        Ok(groups)
    }

    /// The new totals of the groups, some of which may have to be read from the tables again.
    async fn merged(
        &self,
        session: &Session,
        groups: &Groups<'_>,
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        let mut merged = groups.merge()?;
        if let Some(keys) = merged.doubted()? {
            let all = self.state.fit(session, self.grouping.totals_of(self.grouping.input.clone())?)?;
            let mut is_doubted = |totals: &RecordBatch, _: &RecordBatch| {
                let numbers = groups.find(totals)?.into_iter();
                Ok(numbers.map(|group| Some(group.is_some_and(|group| merged.is_doubted(group)))).collect())
            };
            let fresh = gather(session, &narrowed(all, &keys)?, schema, &mut is_doubted).await?;
            merged.settle(&fresh, &groups.find(&fresh)?, self.has_history)?;
        }
        merged.finish()
    }

    /// Tells how many rows of the view it has written.
    pub(super) fn run(&'a self, session: &'a mut Session, delta: &'a Delta) -> Running<'a, u64> {
        Box::pin(async move {
            let (view, state, grouping) = (self.view, self.state, self.grouping);
            let all = state.scan(session, false)?;
            let schema = schema_of(&all);
            let mut groups = self.touched(session, delta, &schema).await?;
            if groups.is_empty() {
                return Ok(0);
            }
            let metadata = &state.table().metadata;
            let size =
                metadata.head(MAIN).and_then(|head| metadata.snapshot(head).ok()?.figure("total-records"));
            if (size.unwrap_or(0) as u64) < self.rewrite_groups {
                let mut every =
                    |totals: &RecordBatch, _: &RecordBatch| Ok(vec![true; totals.num_rows()].into());
                groups.put(Side::Stored, gather(session, &all, &schema, &mut every).await?)?;
                let totals = plan_of(&self.merged(session, &groups, &schema).await?)?;
                state.overwrite(session, totals.clone()).await?;
                return view.overwrite(session, grouping.finish(totals)?).await;
            }
            let (plan, mut places) =
                (narrowed(state.scan(session, true)?, &groups.keys()?)?, Places::default());
            let mut is_touched = |totals: &RecordBatch, placed: &RecordBatch| {
                let touched: BooleanArray =
                    groups.find(totals)?.iter().map(|group| Some(group.is_some())).collect();
                mark(&mut places, placed, &touched).map(|()| touched)
            };
            let stored = gather(session, &plan, &schema, &mut is_touched).await?;
            groups.put(Side::Stored, stored.clone())?;
            let totals = plan_of(&self.merged(session, &groups, &schema).await?)?;
            let (come, gone) = (grouping.finish(totals.clone())?, grouping.finish(plan_of(&stored)?)?);
            let written = rows(session, view, vec![come], vec![gone]).await?;
            state.replace(session, totals, places).await.map(|_| written)
        })
    }
}
