//! `system.stale_runs` and `system.run_reads`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use vatn_base::Result;
use vatn_catalog::{Family, ObjectId, RunRead};
use vatn_engine::Session;
use vatn_engine::extend::{Action, Columns, Resource, SystemTable};

use super::scan::{Detail, role};
use super::survey::{Ran, Survey, source_of};
use crate::job::{Graph, Job};

pub(super) const TABLES: &[SystemTable] = &[
    ("system.run_reads", |session| Box::pin(run_reads(session))),
    ("system.stale_runs", |session| Box::pin(stale_runs(session))),
];

/// `system.run_reads` has at most so many rows, of each job's latest windows.
const MOST_READS: usize = 200_000;

/// The names of the objects that the user may see.
pub(super) struct Names(HashMap<ObjectId, String>);

impl Names {
    pub(super) async fn of(session: &mut Session, graph: &Graph) -> Result<Self> {
        let seen = session.visible_objects().await?.into_iter();
        let tables = seen.filter(|(_, object)| object.kind.family() == Family::Relation);
        let mut names: HashMap<_, _> = tables.map(|(name, object)| (object.id, name)).collect();
        for job in graph.jobs() {
            if session.may(Action::Describe, Resource::Object(&job.object)).await? {
                names.insert(job.id(), job.name().to_owned());
            }
        }
        Ok(Self(names))
    }

    pub(super) fn get(&self, id: ObjectId) -> Option<&str> {
        self.0.get(&id).map(String::as_str)
    }

    pub(super) fn tables(&self, ran: &Ran) -> Option<String> {
        let names: Vec<_> = ran.whys.iter().filter_map(|why| self.get(why.source?)).collect();
        (!names.is_empty()).then(|| names.join(", "))
    }
}

pub(super) fn cause(ran: &Ran) -> String {
    let mut causes: Vec<_> = ran.whys.iter().map(|why| why.cause.as_str()).collect();
    causes.dedup();
    causes.join("; ")
}

/// `None` while the lake does not exist.
pub(super) async fn survey(session: &mut Session) -> Result<Option<(Survey, Names)>> {
    let lake = session.lake().clone();
    if lake.catalog().await?.is_none() {
        return Ok(None);
    }
    let (at, graph) = (session.read_commit().await?, Graph::load(&lake).await?);
    let names = Names::of(session, &graph).await?;
    Ok(Some((Survey::new(&lake, graph, at).await?, names)))
}

fn seen_jobs(survey: &Survey, names: &Names) -> Vec<Arc<Job>> {
    survey.in_order().into_iter().filter(|job| names.get(job.id()).is_some()).collect()
}

async fn stale_runs(session: &mut Session) -> Result<RecordBatch> {
    let (mut rows, mut names) = (Vec::new(), Names(HashMap::new()));
    if let Some((mut survey, seen)) = survey(session).await? {
        let jobs = seen_jobs(&survey, &seen);
        let mut stale = survey.all_stale(&Vec::from_iter(jobs.iter().map(|job| job.id()))).await?;
        for job in jobs {
            let windows = stale.remove(&job.id()).unwrap_or_default();
            rows.extend(windows.into_iter().map(|(window, ran)| (job.clone(), window, ran)));
        }
        names = seen;
    }
    let zone = session.zone();
    Columns::of(&rows)
        .text("job", |(job, ..)| Some(job.name()))
        .time("window_start", zone, |(_, window, _)| Some(window.start_ms))
        .time("window_end", zone, |(_, window, _)| Some(window.end_ms))
        .text("table_name", |(.., ran)| names.tables(ran))
        .text("cause", |(.., ran)| Some(cause(ran)))
        .text("upstream_job", |(.., ran)| names.get(ran.upstream?.0))
        .time("upstream_window_start", zone, |(.., ran)| Some(ran.upstream?.1.start_ms))
        .text("obstacle", |(.., ran)| ran.obstacle())
        .time("ran_at", zone, |(.., ran)| Some(ran.time_ms))
        .long("read_snapshot_id", |(.., ran)| ran.whys.first()?.read_snapshot)
        .finish()
}

/// One scan, or one other thing that a run read.
struct Line {
    job: Arc<Job>,
    read: RunRead,
    name: Option<String>,
    columns: Option<Vec<String>>,
    condition: Option<String>,
    is_exact: bool,
}

async fn lines_of(session: &mut Session, survey: &Survey, names: &Names) -> Result<Vec<Line>> {
    let (jobs, mut tables, mut lines) = (seen_jobs(survey, names), HashMap::new(), Vec::new());
    for job in &jobs {
        let owns = session.may(Action::Own, Resource::Object(&job.object)).await?;
        let mut reads = survey.reads_of(job.id()).await?;
        reads.retain(|read| [role::READ, role::VIEW, role::OUTSIDE].contains(&read.role.as_str()));
        for read in reads.split_off(reads.len().saturating_sub(MOST_READS / jobs.len())) {
            let seen = source_of(&read).filter(|id| names.get(*id).is_some());
            let name = match read.role == role::OUTSIDE {
                true => outside_name(&read.source).filter(|_| owns),
                false => seen.and_then(|id| names.get(id)).map(str::to_owned),
            };
            if let Some(id) = seen.filter(|id| read.role == role::READ && !tables.contains_key(id))
                && let Some(object) = session.object_by_id(id).await?
            {
                tables.insert(id, session.table_of(&object).await.ok().map(|table| table.metadata));
            }
            let metadata = seen.and_then(|id| tables.get(&id)?.clone());
            let scans = Detail::parse(&read.detail).map(|detail| detail.scans).unwrap_or_default();
            let line = |columns, condition, is_exact| Line {
                job: job.clone(),
                read: read.clone(),
                name: name.clone(),
                columns,
                condition,
                is_exact,
            };
            lines.extend(scans.is_empty().then(|| line(None, None, read.role == role::VIEW)));
            for scan in scans {
                // A script may have put the values that it read into its next query.
                let condition = metadata.as_ref().filter(|_| owns).map(|table| scan.describe(table));
                lines.push(line(
                    metadata.as_ref().map(|table| scan.column_names(table)),
                    condition,
                    scan.is_exact(),
                ));
            }
        }
    }
    Ok(lines)
}

/// From the key of a [`Dataset`](vatn_catalog::Dataset).
fn outside_name(key: &str) -> Option<String> {
    let (place, name) = key.split_once('\n')?;
    Some(match place.strip_prefix("outside ") {
        Some("file") | None => name.to_owned(),
        Some(store) => format!("{store}/{name}"),
    })
}

async fn run_reads(session: &mut Session) -> Result<RecordBatch> {
    let lines = match survey(session).await? {
        Some((survey, names)) => lines_of(session, &survey, &names).await?,
        None => Vec::new(),
    };
    let (zone, texts) =
        (session.zone(), |names: Vec<String>| Ok(Arc::new(StringArray::from(names)) as ArrayRef));
    Columns::of(&lines)
        .text("job", |line| Some(line.job.name()))
        .time("window_start", zone, |line| Some(line.read.window_start_ms))
        .time("window_end", zone, |line| Some(line.read.window_end_ms))
        .text("kind", |line| {
            Some(if line.read.role == role::READ { "table" } else { line.read.role.as_str() })
        })
        .text("table_name", |line| line.name.as_ref())
        .text("branch", |line| Some(&line.read.branch).filter(|branch| !branch.is_empty()))
        .long("snapshot_id", |line| line.read.read_snapshot)
        .list("columns", |line| line.columns.clone(), texts)
        .text("condition", |line| line.condition.as_ref())
        .flag("is_exact", |line| Some(line.is_exact))
        .time("ran_at", zone, |line| Some(line.read.time_ms))
        .finish()
}
