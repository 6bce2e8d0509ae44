//! `system.job_runs` and `system.job_logs`.
//!
//! Whoever may see a job sees its runs. Errors and logs may quote what the owner can read, so only owners see them.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::StreamExt;
use futures::future::BoxFuture;
use vatn_base::Result;
use vatn_catalog::{Catalog, JobRun, Kind, LogLine, ObjectId, RunState};
use vatn_engine::Session;
use vatn_engine::extend::{Action, Columns, PagedTable, Pages, Resource};

use super::Job;
use super::overview::{late_at_ms, visible};

pub(super) const PAGED_TABLES: [PagedTable; 2] = [
    ("system.job_logs", |session| Box::pin(pages(session, read_logs, logs))),
    ("system.job_runs", |session| Box::pin(pages(session, read_runs, runs))),
];

const PAGE_ROWS: i64 = 4_096;

struct Reader {
    /// Each job that the principal may see, and whether it owns it.
    jobs: HashMap<ObjectId, (Job, bool)>,
    zone: String,
    now_ms: i64,
}

/// Gives the rows of some time that come after one.
type Read<T> = for<'a> fn(&'a Catalog, RangeInclusive<i64>, Option<&'a T>) -> BoxFuture<'a, Result<Vec<T>>>;

async fn pages<T: Clone + Send + Sync + 'static>(
    session: &mut Session,
    read: Read<T>,
    show: fn(&Reader, &[T]) -> Result<RecordBatch>,
) -> Result<Pages> {
    let mut jobs = HashMap::new();
    for job in visible(session, Kind::Job).await?.into_iter().filter_map(|object| Job::of(object).ok()) {
        let is_own = session.may(Action::Own, Resource::Object(&job.object)).await?;
        jobs.insert(job.id(), (job, is_own));
    }
    let catalog = session.lake().catalog().await?.cloned().filter(|_| !jobs.is_empty());
    let reader =
        Arc::new(Reader { jobs, zone: session.zone().to_owned(), now_ms: session.lake().ambient().now_ms() });
    Ok(Pages::new(show(&reader, &[])?.schema(), move |between| {
        let (catalog, reader) = (catalog.clone(), reader.clone());
        let page = move |after: Option<T>| {
            let (catalog, reader, between) = (catalog.clone(), reader.clone(), between.clone());
            async move {
                let Some(catalog) = catalog else { return Ok(None) };
                let rows = read(&catalog, between, after.as_ref()).await?;
                rows.last().map(|last| Ok((show(&reader, &rows)?, Some(last.clone())))).transpose()
            }
        };
        futures::stream::try_unfold(None, page).boxed()
    }))
}

fn read_runs<'a>(
    catalog: &'a Catalog,
    between: RangeInclusive<i64>,
    after: Option<&'a JobRun>,
) -> BoxFuture<'a, Result<Vec<JobRun>>> {
    Box::pin(catalog.job_runs(
        between,
        after.map_or((i64::MIN, 0), |run| (run.requested_ms, run.id)),
        PAGE_ROWS,
    ))
}

fn read_logs<'a>(
    catalog: &'a Catalog,
    between: RangeInclusive<i64>,
    after: Option<&'a LogLine>,
) -> BoxFuture<'a, Result<Vec<LogLine>>> {
    Box::pin(catalog.job_logs(between, after, PAGE_ROWS))
}

fn runs(reader: &Reader, runs: &[JobRun]) -> Result<RecordBatch> {
    let rows = Vec::from_iter(runs.iter().filter_map(|run| Some((run, reader.jobs.get(&run.job)?))));
    let zone = &reader.zone;
    let is_late = |job: &Job, run: &JobRun| {
        let until_ms = run
            .ended_ms
            .filter(|_| run.state != RunState::Failed || !run.is_pending)
            .unwrap_or(reader.now_ms);
        run.state != RunState::Skipped && late_at_ms(job, run).is_some_and(|late| late < until_ms)
    };
    Columns::of(&rows)
        .time("requested_at", zone, |(run, _)| Some(run.requested_ms))
        .long("run_id", |(run, _)| Some(run.id))
        .text("job", |(_, (job, _))| Some(job.name()))
        .time("window_start", zone, |(run, _)| Some(run.window?.start_ms))
        .time("window_end", zone, |(run, _)| Some(run.window?.end_ms))
        .text("state", |(run, _)| Some(run.state.as_str()))
        .text("cause", |(run, _)| Some(run.cause.as_str()))
        .long("attempts", |(run, _)| Some(run.attempt))
        .time("due_at", zone, |(run, _)| Some(run.due_ms))
        .time("started_at", zone, |(run, _)| run.started_ms)
        .time("ended_at", zone, |(run, _)| run.ended_ms)
        .time("retry_at", zone, |(run, _)| {
            Some(run.ready_ms).filter(|at| *at > 0 && run.state == RunState::Queued)
        })
        .flag("is_late", |(run, (job, _))| Some(is_late(job, run)))
        .long("rows", |(run, (_, is_own))| run.rows.filter(|_| *is_own))
        .long("commit_number", |(run, _)| Some(run.commit?.0))
        .text("requested_by", |(run, _)| run.asked_by.as_ref())
        .text("server", |(run, _)| run.server.as_ref())
        .text("reason", |(run, _)| run.reason.as_ref())
        .text("error", |(run, (_, is_own))| run.error.as_ref().filter(|_| *is_own))
        .finish()
}

fn logs(reader: &Reader, lines: &[LogLine]) -> Result<RecordBatch> {
    let owned = |line: &LogLine| reader.jobs.get(&line.job).filter(|(_, is_own)| *is_own);
    let rows = Vec::from_iter(lines.iter().filter_map(|line| Some((line, &owned(line)?.0))));
    Columns::of(&rows)
        .time("logged_at", &reader.zone, |(line, _)| Some(line.time_ms))
        .long("run_id", |(line, _)| Some(line.run))
        .text("job", |(_, job)| Some(job.name()))
        .long("attempt", |(line, _)| Some(line.attempt))
        .long("line", |(line, _)| Some(line.line))
        .text("level", |(line, _)| Some(&line.level))
        .text("message", |(line, _)| Some(&line.message))
        .finish()
}
