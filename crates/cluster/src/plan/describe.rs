//! A job's stages in `EXPLAIN`, and with `ANALYZE` the workers that ran them and what they counted.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use datafusion::physical_plan::displayable;
use vatn_engine::counted;
use vatn_engine::ship::Plan;

use super::Stage;
use super::run::Remote;
use crate::{TaskReport, TaskState};

/// By the position of the operator in its stage, parents first, and then by name.
type Sums<'a> = BTreeMap<usize, BTreeMap<&'a str, u64>>;

pub(super) fn job(job: &Remote, metrics: Option<&dyn Fn(&str) -> bool>) -> String {
    let (mut text, reports) = (String::new(), job.tasks());
    for (stage, number) in job.stages.all.iter().zip(1..).collect::<Vec<(_, usize)>>().into_iter().rev() {
        let own: Vec<_> = reports.iter().filter(|task| task.stage == number).collect();
        let _ = writeln!(text, "Job {}, stage {number}: {}{}", job.number, work(stage), workers(&own));
        let sums = metrics.map(|is_shown| sums(&own, is_shown)).unwrap_or_default();
        tree(&mut text, &stage.body, 1, &mut 0, &sums);
    }
    text
}

fn work(stage: &Stage) -> String {
    let tasks = counted(stage.tasks as u64, "task");
    match &stage.hash {
        Some((keys, parts)) => {
            let keys = Vec::from_iter(keys.iter().map(ToString::to_string)).join(", ");
            format!("{tasks}, hashed by [{keys}] into {parts} parts")
        }
        None => tasks,
    }
}

fn workers(tasks: &[&TaskReport]) -> String {
    let mut counts = BTreeMap::<&str, usize>::new();
    for task in tasks.iter().filter(|task| task.state == TaskState::Succeeded) {
        *counts.entry(&task.worker).or_default() += 1;
    }
    if counts.is_empty() {
        return String::new();
    }
    let each = Vec::from_iter(counts.iter().map(|(worker, tasks)| format!("{worker} ({tasks})"))).join(", ");
    match tasks.iter().filter(|task| task.attempt > 1).count() {
        0 => format!(", on workers {each}"),
        again => format!(", on workers {each}, {again} run again"),
    }
}

/// Of each task, only the last attempt that succeeded counts.
fn sums<'a>(tasks: &[&'a TaskReport], is_shown: &dyn Fn(&str) -> bool) -> Sums<'a> {
    let done = tasks.iter().filter(|task| task.state == TaskState::Succeeded);
    let last: BTreeMap<_, &'a TaskReport> = done.map(|task| (task.partition, *task)).collect();
    let mut sums = Sums::new();
    for (name, value) in
        last.into_values().filter_map(|task| task.operators.first()).flat_map(|all| &all.metrics)
    {
        let named = name.split_once(':').filter(|(_, metric)| is_shown(metric));
        if let Some((Ok(position), metric)) = named.map(|(position, metric)| (position.parse(), metric)) {
            *sums.entry(position).or_default().entry(metric).or_default() += value;
        }
    }
    sums
}

#[recursive::recursive]
fn tree(text: &mut String, node: &Plan, depth: usize, position: &mut usize, sums: &Sums) {
    let line = displayable(node.as_ref()).one_line().to_string();
    let _ = write!(text, "{}{}", "  ".repeat(depth), line.trim_end());
    if let Some(own) = sums.get(position) {
        let shown =
            own.iter().map(|(name, value)| match name.contains("time") || name.starts_with("elapsed") {
                true => format!("{name}={:.2?}", Duration::from_nanos(*value)),
                false => format!("{name}={value}"),
            });
        let _ = write!(text, ", metrics=[{}]", Vec::from_iter(shown).join(", "));
    }
    text.push('\n');
    *position += 1;
    node.children().into_iter().for_each(|input| tree(text, input, depth + 1, position, sums));
}
