//! `EXPLAIN [ANALYZE] [VERBOSE] [FORMAT JSON]`.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;
use vatn_exec::SharedExec;

use super::loops;
use super::operators::{self, Described};
use super::planner::describe;
use crate::session::{Outcome, Session};
use crate::ship::{Placed, Purpose};
use crate::syntax::{Rule, Running, Statement, boxed};
use crate::{Lift, counted};

/// The metrics that `EXPLAIN ANALYZE` shows unless it is `VERBOSE`.
const MAIN_METRICS: [&str; 9] = [
    "output_rows",
    "elapsed_compute",
    "files_unopened",
    "row_groups_read",
    "row_groups_skipped",
    "bloom_filter_skips",
    "rows_scanned",
    "pages_skipped",
    "spilled_bytes",
];

pub(crate) const GRAMMAR: &[Rule] = &[("EXPLAIN", |syntax| {
    let analyze = syntax.eat("ANALYZE");
    let verbose = syntax.eat_any(&["VERBOSE", "EXTENDED", "FORMATTED"]).is_some();
    let as_json = syntax.eat("FORMAT");
    if as_json {
        syntax.expect("JSON")?;
    }
    if syntax.sees("EXPLAIN") || analyze && !syntax.sees_query() {
        return Err(syntax.expected("a query"));
    }
    boxed(Explain { analyze, verbose, as_json, statement: syntax.statement()?.1 })
})];

struct Explain {
    analyze: bool,
    verbose: bool,
    as_json: bool,
    statement: Box<dyn Statement>,
}

impl Statement for Explain {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let logical = self.statement.plan(session).await?;
            let purpose = if self.analyze { Purpose::Query } else { Purpose::Explain };
            let Placed { plan: physical, reasons, .. } = session.place_query(&logical, purpose).await?;
            let (physical, _guard) = match self.analyze {
                true => loops::guarded(physical, &session.monitor.token())
                    .map(|(plan, guard)| (plan, Some(guard)))
                    .lift()?,
                false => (physical, None),
            };
            if self.as_json {
                let rows = if self.analyze { Some(count_rows(&physical, session).await?) } else { None };
                if session.transaction.learnt.is_restricted {
                    let operators = operators::logical(&session.state.optimize(&logical).lift()?);
                    let notes = "This is the logical plan, since policies hide the physical one".to_owned();
                    return Described { operators, rows, notes }.outcome();
                }
                let is_shown = |metric: &str| self.verbose || MAIN_METRICS.contains(&metric);
                let metrics: Option<&dyn Fn(&str) -> bool> =
                    if self.analyze { Some(&is_shown) } else { None };
                let operators = operators::physical(physical.as_ref(), metrics);
                return Described { operators, rows, notes: places(session, &physical, &reasons, metrics) }
                    .outcome();
            }
            let mut text = String::new();
            if session.transaction.learnt.is_restricted {
                // Estimates, files and counts, and what was chosen by them, all tell of hidden values.
                let plan = session.state.optimize(&logical).lift()?;
                text += &format!(
                    "Logical plan, since policies hide the physical one:\n{}",
                    plan.display_indent()
                );
                if self.analyze {
                    text += &format!("\n{}", counted(count_rows(&physical, session).await?, "row"));
                }
                return Outcome::text("plan", text);
            }
            if self.verbose {
                let described = describe(&logical, &session.state).await.lift()?;
                text += &format!("Logical plan:\n{described}\n\nPhysical plan:\n");
            }
            if !self.analyze {
                text += &with_shared_plans(&physical, |plan| {
                    DisplayableExecutionPlan::new(plan).set_show_statistics(self.verbose)
                });
                text += &places(session, &physical, &reasons, None);
                return Outcome::text("plan", text.trim_end().to_owned());
            }
            let rows = count_rows(&physical, session).await?;
            text +=
                &with_shared_plans(&physical, |plan| match DisplayableExecutionPlan::with_metrics(plan) {
                    all if self.verbose => all,
                    all => all.set_metric_names(MAIN_METRICS.map(str::to_owned).into()),
                });
            let is_shown = |metric: &str| self.verbose || MAIN_METRICS.contains(&metric);
            text += &places(session, &physical, &reasons, Some(&is_shown));
            Outcome::text("plan", text + &counted(rows, "row"))
        })
    }
}

/// What workers do for the plan, and why they do no more.
fn places(
    session: &Session,
    plan: &Arc<dyn ExecutionPlan>,
    reasons: &[String],
    metrics: Option<&dyn Fn(&str) -> bool>,
) -> String {
    let stages = session.runner().map(|runner| runner.describe(plan, metrics)).unwrap_or_default();
    let what = if stages.is_empty() { "On the server" } else { "Partly on the server" };
    reasons.iter().fold(stages, |text, reason| format!("{text}{what}: {reason}\n"))
}

async fn count_rows(plan: &Arc<dyn ExecutionPlan>, session: &Session) -> vatn_base::Result<u64> {
    let batches = execute_stream(plan.clone(), session.state.task_ctx()).lift()?;
    batches.try_fold(0, |rows, batch| async move { Ok(rows + batch.num_rows() as u64) }).await.lift()
}

/// The text of a plan, and then of each plan that it shares.
fn with_shared_plans(
    plan: &Arc<dyn ExecutionPlan>,
    shown: impl Fn(&dyn ExecutionPlan) -> DisplayableExecutionPlan,
) -> String {
    let (mut shared, mut pending) = (BTreeMap::new(), vec![plan]);
    while let Some(node) = pending.pop() {
        pending.extend(node.children());
        if let Some(rows) = node.downcast_ref::<SharedExec>().map(SharedExec::rows)
            && shared.insert(rows.number, &rows.plan).is_none()
        {
            pending.push(&rows.plan);
        }
    }
    let text = |plan: &Arc<dyn ExecutionPlan>| shown(plan.as_ref()).indent(false).to_string();
    shared
        .into_iter()
        .fold(text(plan), |all, (number, plan)| format!("{all}Shared plan {number}:\n{}", text(plan)))
}
