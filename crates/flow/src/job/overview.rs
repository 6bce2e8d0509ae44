//! How each job stands: `system.jobs`, `system.job_groups` and `system.job_dependencies`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use vatn_base::Result;
use vatn_catalog::{Cause, JobRun, Kind, Object, ObjectId, RunState};
use vatn_engine::extend::{Columns, SystemTable, spell};
use vatn_engine::{Session, owner_name};

use super::definition::{is_paused, limit_of, stored};
use super::{Graph, Job, plan};
use crate::schedule::{Schedule, Window, Zone};

pub(super) const SYSTEM_TABLES: &[SystemTable] = &[
    ("system.job_dependencies", |session| Box::pin(dependencies(session))),
    ("system.job_groups", |session| Box::pin(groups(session))),
    ("system.jobs", |session| Box::pin(jobs(session))),
];

/// The counts are of so many runs at most, the latest.
const MOST_COUNTED: i64 = 200_000;

pub struct Overview {
    pub job: Arc<Job>,
    pub is_paused: bool,
    /// Its runs that have not ended, and the failed ones that have not been made good.
    pub unsettled: Vec<JobRun>,
    pub late_since_ms: Option<i64>,
    group: Option<String>,
    pub schedule: Option<Schedule>,
    pub zone: Zone,
    /// The first window that has no run yet, and when it is due.
    pub next: Option<(Window, i64)>,
    last: Option<JobRun>,
}

/// When a run counts as late, unless it has succeeded by then. One that a statement made never does.
pub(super) fn late_at_ms(job: &Job, run: &JobRun) -> Option<i64> {
    Some(run.due_ms.saturating_add(job.spec.policy.late_after_ms?)).filter(|_| run.cause != Cause::Request)
}

impl Overview {
    pub fn count(&self, state: RunState) -> i64 {
        self.unsettled.iter().filter(|run| run.state == state).count() as i64
    }

    fn state(&self) -> &'static str {
        let states =
            [RunState::Running, RunState::Queued, RunState::Failed, RunState::Held, RunState::Waiting];
        match states.into_iter().find(|state| self.count(*state) > 0) {
            _ if self.is_paused => "paused",
            found => found.map_or("idle", RunState::as_str),
        }
    }
}

/// The objects of a kind that the principal may see, in order of name.
pub(super) async fn visible(session: &mut Session, kind: Kind) -> Result<Vec<Object>> {
    let objects = session.visible_objects().await?.into_iter().map(|(_, object)| object);
    Ok(objects.filter(|object| object.kind == kind).collect())
}

/// Of the jobs that the principal may see.
pub async fn overviews(session: &mut Session) -> Result<Vec<Overview>> {
    let (graph, lake) = (Graph::of_session(session).await?, session.lake().clone());
    let Some(catalog) = lake.catalog().await?.filter(|_| !graph.is_empty()) else { return Ok(Vec::new()) };
    let states: HashMap<_, _> =
        catalog.job_states().await?.into_iter().map(|state| (state.job, state)).collect();
    let mut last: HashMap<_, _> = catalog.last_runs().await?.into_iter().map(|run| (run.job, run)).collect();
    let (mut unsettled, now_ms) = (HashMap::<_, Vec<_>>::new(), lake.ambient().now_ms());
    for run in catalog.unsettled_runs(MOST_COUNTED).await? {
        unsettled.entry(run.job).or_default().push(run);
    }
    let overview = |object: Object| {
        let (id, job) = (object.id, graph.get(object.id)?);
        let (schedule, is_paused) = (graph.schedule(id), graph.pause_of(job).is_some());
        let next = schedule.zip(states.get(&id)).filter(|_| !is_paused).and_then(|(schedule, state)| {
            plan::next_window(job, schedule, state).map(|window| (window, schedule.due_ms(window)))
        });
        let unsettled = unsettled.remove(&id).unwrap_or_default();
        // The next window counts too, since no server may be there to give it a run.
        let next_late =
            next.zip(job.spec.policy.late_after_ms).map(|((_, due), after)| due.saturating_add(after));
        let late = unsettled.iter().filter_map(|run| late_at_ms(job, run)).chain(next_late).min();
        Some(Overview {
            job: job.clone(),
            is_paused,
            late_since_ms: late.filter(|late| *late < now_ms && !is_paused),
            unsettled,
            group: graph.group_of(job).map(|group| group.name.clone()),
            schedule: schedule.cloned(),
            zone: graph.zone(id),
            next,
            last: last.remove(&id),
        })
    };
    Ok(visible(session, Kind::Job).await?.into_iter().filter_map(overview).collect())
}

async fn jobs(session: &mut Session) -> Result<RecordBatch> {
    let (rows, zone) = (overviews(session).await?, session.zone());
    Columns::of(&rows)
        .text("name", |row| Some(row.job.name()))
        .text("job_group", |row| row.group.as_ref())
        .text("state", |row| Some(row.state()))
        .flag("paused", |row| Some(row.is_paused))
        .text("language", |row| Some(row.job.spec.language.as_deref().unwrap_or("sql")))
        .text("schedule", |row| row.schedule.as_ref().map(Schedule::cron))
        .text("time_zone", |row| Some(row.zone.name()))
        .text("period", |row| row.schedule.as_ref().map(|schedule| schedule.period().unwrap_or("span")))
        .time("next_run_at", zone, |row| Some(row.next?.1))
        .time("next_window_start", zone, |row| Some(row.next?.0.start_ms))
        .time("next_window_end", zone, |row| Some(row.next?.0.end_ms))
        .text("last_state", |row| Some(row.last.as_ref()?.state.as_str()))
        .time("last_ended_at", zone, |row| row.last.as_ref()?.ended_ms)
        .long("running_runs", |row| Some(row.count(RunState::Running)))
        .long("queued_runs", |row| Some(row.count(RunState::Queued)))
        .long("waiting_runs", |row| Some(row.count(RunState::Waiting)))
        .long("held_runs", |row| Some(row.count(RunState::Held)))
        .long("failed_runs", |row| Some(row.count(RunState::Failed)))
        .flag("is_late", |row| Some(row.late_since_ms.is_some()))
        .time("late_since", zone, |row| row.late_since_ms)
        .long("late_after_ms", |row| row.job.spec.policy.late_after_ms)
        .long("priority", |row| Some(row.job.spec.policy.priority))
        .long("concurrency", |row| Some(row.job.spec.policy.concurrency))
        .long("retries", |row| Some(row.job.spec.policy.retries))
        .long("timeout_ms", |row| Some(row.job.spec.policy.timeout_ms))
        .flag("catch_up", |row| Some(row.job.spec.policy.catch_up))
        .text("namespace", |row| Some(spell(&row.job.spec.namespace)))
        .text("owner", |row| Some(owner_name(&row.job.object.owner)))
        .text("comment", |row| row.job.spec.policy.comment.as_ref())
        .text("definition", |row| row.job.object.properties.get(stored::DEFINITION))
        .finish()
}

async fn groups(session: &mut Session) -> Result<RecordBatch> {
    let (rows, jobs) = (visible(session, Kind::JobGroup).await?, overviews(session).await?);
    let members = |id: ObjectId| jobs.iter().filter(move |row| row.job.group == Some(id));
    Columns::of(&rows)
        .text("name", |group| Some(&group.name))
        .flag("paused", |group| Some(is_paused(group)))
        .long("concurrency", limit_of)
        .long("jobs", |group| Some(members(group.id).count() as i64))
        .long("running_runs", |group| Some(members(group.id).map(|row| row.count(RunState::Running)).sum()))
        .text("owner", |group| Some(owner_name(&group.owner)))
        .text("comment", |group| group.properties.get(stored::COMMENT))
        .text("definition", |group| group.properties.get(stored::DEFINITION))
        .finish()
}

async fn dependencies(session: &mut Session) -> Result<RecordBatch> {
    let (graph, seen) = (Graph::of_session(session).await?, session.visible_objects().await?);
    let tables: HashSet<_> =
        session.objects_of(vatn_catalog::Family::Relation).await?.iter().map(|it| it.id).collect();
    let name = |(name, object): &(String, Object)| {
        (object.id, if object.kind == Kind::Job { object.name.clone() } else { name.clone() })
    };
    let (names, mut rows) = (HashMap::<_, _>::from_iter(seen.iter().map(name)), Vec::new());
    for job in seen.iter().filter_map(|(_, object)| graph.get(object.id)) {
        rows.extend(job.parents.iter().map(|id| (job.name(), "job", names.get(id))));
        let kind = |id: &ObjectId| if tables.contains(id) { "table" } else { "dropped table" };
        rows.extend(job.tables.iter().map(|id| (job.name(), kind(id), names.get(id))));
    }
    Columns::of(&rows)
        .text("job", |row| Some(row.0))
        .text("kind", |row| Some(row.1))
        .text("depends_on", |row| row.2)
        .finish()
}
