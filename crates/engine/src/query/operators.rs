//! A plan as data, for `EXPLAIN FORMAT JSON`.

use std::collections::{BTreeMap, HashMap};

use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::metrics::MetricValue;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use serde::Serialize;
use vatn_base::{Error, Result};
use vatn_exec::SharedExec;

use crate::session::Outcome;

/// Where a scan counts its time. Its `elapsed_compute` stays empty.
const SCAN_TIME: &str = "time_elapsed_processing";

#[derive(Serialize)]
pub(super) struct Described {
    /// The first gives the result. The list is flat, because a shared plan feeds several operators.
    pub(super) operators: Vec<Operator>,
    /// Of the result, if the query ran.
    pub(super) rows: Option<u64>,
    pub(super) notes: String,
}

#[derive(Default, Serialize)]
pub(super) struct Operator {
    name: String,
    detail: String,
    /// Places in the list.
    inputs: Vec<usize>,
    rows: Option<usize>,
    time_ms: Option<f64>,
    metrics: BTreeMap<String, usize>,
}

impl Described {
    pub(super) fn outcome(&self) -> Result<Outcome> {
        let text = serde_json::to_string(self)
            .map_err(|e| Error::internal("cannot write the plan as JSON").because(e))?;
        Outcome::text("plan", text)
    }
}

impl Operator {
    /// From its line in the text of a plan.
    fn of(line: &str) -> Self {
        let (name, detail) = line.split_once(':').unwrap_or((line, ""));
        Self { name: name.trim().to_owned(), detail: detail.trim().to_owned(), ..Self::default() }
    }

    fn measure(&mut self, plan: &dyn ExecutionPlan, is_shown: &dyn Fn(&str) -> bool) {
        let Some(all) = plan.metrics() else { return };
        let all = all.aggregate_by_name().timestamps_removed();
        let mut time = all.elapsed_compute();
        for value in all.iter().map(|metric| metric.value()) {
            if value.name() == SCAN_TIME {
                time = Some(value.as_usize());
            }
            let is_one_number =
                !matches!(value, MetricValue::PruningMetrics { .. } | MetricValue::Ratio { .. });
            if is_one_number && is_shown(value.name()) {
                self.metrics.insert(value.name().to_owned(), value.as_usize());
            }
        }
        self.rows = all.output_rows();
        self.time_ms = time.map(|nanos| nanos as f64 / 1e6);
    }
}

/// With `metrics`, which says which of them to list, the plan has run.
pub(super) fn physical(plan: &dyn ExecutionPlan, metrics: Option<&dyn Fn(&str) -> bool>) -> Vec<Operator> {
    let (mut operators, mut nodes, mut shared) = (Vec::new(), vec![plan], HashMap::new());
    while let Some(node) = nodes.get(operators.len()).copied() {
        let mut operator = Operator::of(&displayable(node).one_line().to_string());
        if let Some(is_shown) = metrics {
            operator.measure(node, is_shown);
        }
        for input in node.children() {
            operator.inputs.push(nodes.len());
            nodes.push(input.as_ref());
        }
        if let Some(rows) = node.downcast_ref::<SharedExec>().map(SharedExec::rows) {
            let place = *shared.entry(rows.number).or_insert(nodes.len());
            if place == nodes.len() {
                nodes.push(rows.plan.as_ref());
            }
            operator.inputs.push(place);
        }
        operators.push(operator);
    }
    operators
}

pub(super) fn logical(plan: &LogicalPlan) -> Vec<Operator> {
    let (mut operators, mut nodes) = (Vec::new(), vec![plan]);
    while let Some(node) = nodes.get(operators.len()).copied() {
        let mut operator = Operator::of(&node.display().to_string());
        for input in node.inputs() {
            operator.inputs.push(nodes.len());
            nodes.push(input);
        }
        operators.push(operator);
    }
    operators
}
