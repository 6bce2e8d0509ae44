//! `system.workers` and `system.tasks`: what this server knows. Without `--cluster-listen` both are empty.

use std::sync::Arc;

use arrow::array::{Float64Array, RecordBatch};
use vatn_base::{Result, same_name};
use vatn_engine::Session;
use vatn_engine::extend::{Columns, SystemTable, WITHHELD};

use super::Cluster;
use super::members::Member;
use super::tasks::Task;
use crate::{TaskReport, WorkerLoad};

pub(crate) static TABLES: &[SystemTable] = &[
    ("system.tasks", |session| Box::pin(tasks(session))),
    ("system.workers", |session| Box::pin(workers(session))),
];

/// Administrators see all rows, and others their own.
async fn keep_visible<T>(session: &mut Session, rows: &mut Vec<T>, user: fn(&T) -> &str) -> Result<()> {
    if !session.is_administrator().await? {
        rows.retain(|row| same_name(user(row), session.acts_for().name()));
    }
    Ok(())
}

fn long(number: impl TryInto<i64>) -> Option<i64> {
    number.try_into().ok()
}

async fn workers(session: &mut Session) -> Result<RecordBatch> {
    let mut workers: Vec<WorkerLoad> = Cluster::of(session.lake()).map_or_else(Vec::new, |cluster| {
        let state = cluster.0.state.lock();
        state.members.values().map(Member::load).chain(state.former.iter().rev().cloned()).collect()
    });
    keep_visible(session, &mut workers, |worker| &worker.user).await?;
    let shares = |value: fn(&WorkerLoad) -> Option<f64>| {
        Ok(Arc::new(workers.iter().map(value).collect::<Float64Array>()) as _)
    };
    Columns::of(&workers)
        .text("name", |worker| Some(&worker.name))
        .text("state", |worker| Some(worker.state.as_str()))
        .text("address", |worker| Some(&worker.address))
        .text("user", |worker| Some(&worker.user).filter(|user| !user.is_empty()))
        .long("slots", |worker| long(worker.slots))
        .long("running_tasks", |worker| long(worker.running_tasks))
        .long("finished_tasks", |worker| long(worker.finished_tasks))
        .array("cpu", shares(|worker| Some(worker.cpu)))
        .long("memory_bytes", |worker| long(worker.memory_bytes))
        .long("memory_limit", |worker| long(worker.memory_limit))
        .long("shuffle_bytes", |worker| long(worker.shuffle_bytes))
        .long("cache_hits", |worker| long(worker.cache.hits))
        .long("cache_misses", |worker| long(worker.cache.misses))
        .array("cache_hit_rate", shares(|worker| worker.cache.hit_rate()))
        .time("joined_at", session.zone(), |worker| Some(worker.joined_ms))
        .time("seen_at", session.zone(), |worker| Some(worker.seen_ms))
        .text("reason", |worker| worker.reason.as_ref())
        .finish()
}

async fn tasks(session: &mut Session) -> Result<RecordBatch> {
    let mut tasks: Vec<TaskReport> = Cluster::of(session.lake()).map_or_else(Vec::new, |cluster| {
        let state = cluster.0.state.lock();
        state.history.iter().cloned().chain(state.tasks.values().map(Task::report)).collect()
    });
    keep_visible(session, &mut tasks, |task| &task.user).await?;
    // Their number and their rows tell which files a condition has matched, hidden rows included.
    if !session.is_administrator().await? {
        tasks.retain(|task| !task.is_restricted);
    }
    tasks.sort_by_key(|task| task.id);
    // An error may quote a value, and an erasure in another process cannot reach this one's memory.
    if let Some(catalog) = session.lake().catalog().await? {
        let erased_ms = catalog.audit_settings().await?.last_erasure_ms;
        for task in tasks.iter_mut().filter(|task| task.started_ms <= erased_ms) {
            task.error = task.error.as_ref().map(|_| WITHHELD.to_owned());
        }
    }
    Columns::of(&tasks)
        .long("id", |task| long(task.id))
        .long("query_id", |task| task.query_id)
        .text("user", |task| Some(&task.user))
        .long("stage", |task| long(task.stage))
        .long("partition", |task| long(task.partition))
        .long("attempt", |task| long(task.attempt))
        .text("worker", |task| Some(&task.worker))
        .flag("at_home", |task| task.is_at_home)
        .text("state", |task| Some(task.state.as_str()))
        .time("started_at", session.zone(), |task| Some(task.started_ms))
        .long("elapsed_ms", |task| long(task.elapsed_ms))
        .long("output_rows", |task| long(task.output_rows))
        .long("output_bytes", |task| long(task.output_bytes))
        .long("spilled_bytes", |task| long(task.spilled_bytes))
        .text("error", |task| task.error.as_ref())
        .finish()
}
