//! The cluster's lines for Prometheus.

use std::fmt::{Display, Write};

use vatn_engine::Lake;

use crate::{Cluster, TaskState, WorkerState};

#[derive(Default)]
pub(crate) struct Page(pub String);

impl Page {
    /// A name that ends in `_total` is a counter, and any other a gauge.
    fn family(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    pub fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help);
        let _ = writeln!(self.0, "{name} {value}");
    }

    pub fn by_state(&mut self, name: &str, help: &str, values: &[(&str, u64)]) {
        self.family(name, help);
        for (state, value) in values {
            let _ = writeln!(self.0, "{name}{{state=\"{state}\"}} {value}");
        }
    }
}

/// What a server's `/metrics` says of its workers. It is empty if the server takes none.
pub fn metrics(lake: &Lake) -> String {
    let Some(cluster) = Cluster::of(lake) else { return String::new() };
    let (load, totals, mut page) = (cluster.load(), cluster.totals(), Page::default());
    let workers = [WorkerState::Active, WorkerState::Draining].map(|state| {
        (state.as_str(), load.workers.iter().filter(|worker| worker.state == state).count() as u64)
    });
    page.by_state("vatn_cluster_workers", "Connected workers.", &workers);
    page.single("vatn_cluster_slots", "Tasks that the active workers can run at once.", cluster.slots());
    page.single("vatn_cluster_tasks_queued", "Tasks that wait for a slot.", load.queued_tasks);
    page.single("vatn_cluster_tasks_running", "Tasks that hold a slot.", load.running_tasks);
    let tasks = [TaskState::Succeeded, TaskState::Failed, TaskState::Cancelled, TaskState::Lost]
        .map(|state| (state.as_str(), totals.tasks[state as usize]));
    page.by_state("vatn_cluster_tasks_total", "Tasks that have ended.", &tasks);
    page.single(
        "vatn_cluster_shuffle_bytes_total",
        "What tasks have written for others.",
        totals.output_bytes,
    );
    page.single(
        "vatn_cluster_workers_lost_total",
        "Workers that went without draining.",
        totals.lost_workers,
    );
    page.single(
        "vatn_cluster_workers_refused_total",
        "Attempts to join that failed.",
        totals.refused_workers,
    );
    page.0
}
