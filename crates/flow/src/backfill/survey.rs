//! The stale windows of jobs: those whose input has changed, and those that will follow from them.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use vatn_base::Result;
use vatn_catalog::{Catalog, CommitNumber, Object, ObjectId, RunRead};
use vatn_engine::Lake;
use vatn_engine::extend::Running;
use vatn_table::Table;

use super::bounds::Bounds;
use super::expiry::{Expired, Horizon, INPUT_EXPIRED};
use super::judge::causes;
use super::keep::by_table;
use super::record::query_of;
use super::scan::{Detail, UNSEEN, role};
use crate::job::{Graph, Job};
use crate::schedule::Window;

/// One thing that has outdated a window.
#[derive(Debug, Clone)]
pub(super) struct Why {
    /// The table or view.
    pub(super) source: Option<ObjectId>,
    pub(super) cause: String,
    pub(super) read_snapshot: Option<i64>,
}

/// The last successful run of a window.
#[derive(Debug, Clone, Default)]
pub(super) struct Ran {
    pub(super) time_ms: i64,
    pub(super) whys: Vec<Why>,
    /// The stale window whose rows it read, if its own input is still as it was.
    pub(super) upstream: Option<(ObjectId, Window)>,
    pub(super) expired: Expired,
    /// Whether all that it did was to add rows, which another run would add again.
    only_appends: bool,
    /// Whether that is so for any of its tables.
    pub(super) appends: bool,
    /// Where its rows lie in each table that it wrote, as far as that is known.
    wrote: Vec<(String, Bounds)>,
}

impl Ran {
    /// Why another run would do harm, if it would.
    pub(super) fn obstacle(&self) -> Option<&'static str> {
        match self {
            _ if self.expired != Expired::Nothing => Some(INPUT_EXPIRED),
            _ if self.only_appends => Some("the job only adds rows, so another run would double them"),
            _ if self.appends => {
                Some("the job only adds rows to one of its tables, so another run would double them")
            }
            _ => None,
        }
    }
}

pub(super) type Windows = BTreeMap<Window, Ran>;

pub(super) fn window_of(read: &RunRead) -> Window {
    Window { start_ms: read.window_start_ms, end_ms: read.window_end_ms }
}

pub(super) fn source_of(read: &RunRead) -> Option<ObjectId> {
    read.source.parse().ok().map(ObjectId)
}

fn bounds_of(read: &RunRead) -> Vec<Bounds> {
    let scans = Detail::parse(&read.detail).map(|detail| detail.scans).unwrap_or_default();
    // Terms are numbered within one scan.
    let of_columns = |mut bounds: Bounds| {
        bounds.0.retain(|id, _| id.0 >= 0);
        bounds
    };
    scans.iter().map(|scan| of_columns(Bounds::of(&scan.condition))).collect()
}

pub(super) struct Survey {
    lake: Lake,
    catalog: Catalog,
    pub(super) graph: Graph,
    at: CommitNumber,
    /// For each job, its parents and those that write what it reads.
    feeders: HashMap<ObjectId, BTreeSet<ObjectId>>,
    own_feeders: HashSet<ObjectId>,
    has_run: HashSet<ObjectId>,
    objects: HashMap<ObjectId, Option<Object>>,
}

impl Survey {
    pub(super) async fn new(lake: &Lake, graph: Graph, at: CommitNumber) -> Result<Self> {
        let catalog = lake.create_catalog().await?.clone();
        let (uses, mut writers) = (catalog.uses_of_jobs().await?, HashMap::<_, Vec<_>>::new());
        for (job, _, table) in uses.iter().filter(|(_, role, _)| role == role::WROTE) {
            writers.entry(table).or_default().push(*job);
        }
        let declared = graph.jobs().map(|job| (job.id(), job.parents.iter().copied().collect()));
        let mut feeders: HashMap<_, BTreeSet<_>> = declared.collect();
        let mut own_feeders = HashSet::new();
        for (job, _, table) in uses.iter().filter(|(_, role, _)| role == role::READ) {
            own_feeders
                .extend(writers.get(table).is_some_and(|writers| writers.contains(job)).then_some(*job));
            let others = writers.get(table).into_iter().flatten().filter(|writer| *writer != job);
            feeders.entry(*job).or_default().extend(others.filter(|writer| graph.get(**writer).is_some()));
        }
        let has_run = uses.iter().map(|(job, ..)| *job).collect();
        Ok(Self {
            lake: lake.clone(),
            catalog,
            graph,
            at,
            feeders,
            own_feeders,
            has_run,
            objects: HashMap::new(),
        })
    }

    /// Goes on from the latest commit.
    pub(super) async fn look_anew(&mut self) -> Result<()> {
        self.objects.clear();
        self.at = self.catalog.last_commit().await?;
        Ok(())
    }

    pub(super) fn feeders(&self, job: ObjectId) -> impl Iterator<Item = ObjectId> + '_ {
        self.feeders.get(&job).into_iter().flatten().copied()
    }

    /// These jobs, and all that feed them at any distance.
    pub(super) fn with_feeders(&self, jobs: impl IntoIterator<Item = ObjectId>) -> HashSet<ObjectId> {
        let (mut all, mut pending) = (HashSet::new(), Vec::from_iter(jobs));
        while let Some(job) = pending.pop() {
            if all.insert(job) {
                pending.extend(self.feeders(job));
            }
        }
        all
    }

    /// Each job after those that feed it. Where jobs read each other's tables, `AFTER` decides.
    pub(super) fn in_order(&self) -> Vec<Arc<Job>> {
        let (mut waiting, mut ordered, mut done) =
            (Vec::from_iter(self.graph.jobs().cloned()), Vec::new(), HashSet::new());
        while !waiting.is_empty() {
            let count = ordered.len();
            waiting.retain(|job| {
                let is_ready = self.feeders(job.id()).all(|feeder| done.contains(&feeder));
                if is_ready {
                    done.insert(job.id());
                    ordered.push(job.clone());
                }
                !is_ready
            });
            if ordered.len() == count {
                done.insert(waiting[0].id());
                ordered.push(waiting.remove(0));
            }
        }
        ordered
    }

    async fn object(&mut self, id: Option<ObjectId>) -> Result<Option<Object>> {
        let Some(id) = id else { return Ok(None) };
        if !self.objects.contains_key(&id) {
            let object = self.catalog.object(self.at, id).await?;
            self.objects.insert(id, object);
        }
        Ok(self.objects[&id].clone())
    }

    /// The table, or else the cause for which its readers are stale.
    async fn table(&mut self, read: &RunRead) -> Result<Result<Table, String>> {
        Ok(match self.object(source_of(read)).await? {
            Some(object) => {
                self.lake.load_table(&object).await.map_err(|e| format!("it cannot be read: {}", e.message()))
            }
            None => Err("a table that it read was dropped".to_owned()),
        })
    }

    async fn view_cause(&mut self, read: &RunRead) -> Result<Option<&'static str>> {
        let Some(view) = self.object(source_of(read)).await? else {
            return Ok(Some("a view that it read was dropped"));
        };
        let is_same = query_of(&self.lake, &view).await.is_ok_and(|now| now == read.detail);
        Ok((!is_same).then_some("the view has another query"))
    }

    pub(super) async fn reads_of(&self, job: ObjectId) -> Result<Vec<RunRead>> {
        if self.has_run.contains(&job) { self.catalog.run_reads(job).await } else { Ok(Vec::new()) }
    }

    /// Each window that has run, with all that takes no look at rows. Also how far its input has expired.
    pub(super) async fn windows(&mut self, job: &Job, reads: &[RunRead]) -> Result<(Windows, Option<i64>)> {
        let (mut windows, mut horizon) = (Windows::new(), None);
        for read in reads {
            let ran = windows.entry(window_of(read)).or_default();
            ran.time_ms = read.time_ms;
            if read.role == role::WROTE {
                let appends = Detail::parse(&read.detail).is_some_and(|detail| detail.appends);
                ran.only_appends = appends && (ran.only_appends || ran.wrote.is_empty());
                ran.appends |= appends;
                let bounds = bounds_of(read);
                let known = bounds.iter().filter(|bounds| !bounds.0.is_empty());
                ran.wrote.push((read.source.clone(), Bounds::around(known)));
            }
        }
        // A job that takes no notice of its window computes from the rows that there are.
        for reads in by_table(reads, CommitNumber::LATEST).into_values().filter(|_| job.spec.uses_window) {
            let Ok(table) = self.table(reads[0]).await? else { continue };
            let Some(own) = Horizon::of(&table.metadata) else { continue };
            horizon = horizon.max(Some(own.ms));
            for read in reads {
                let ran = windows.entry(window_of(read)).or_default();
                ran.expired = ran.expired.max(own.cuts_since(&read.detail, window_of(read)));
            }
        }
        Ok((windows, horizon))
    }

    async fn find_changes(&mut self, job: &Job, reads: &[RunRead], windows: &mut Windows) -> Result<()> {
        let mut blame = |read: &RunRead, cause: String| {
            let why = Why { source: source_of(read), cause, read_snapshot: read.read_snapshot };
            windows.get_mut(&window_of(read)).into_iter().for_each(|ran| ran.whys.push(why.clone()));
        };
        for reads in by_table(reads, self.at).into_values() {
            let found = match self.table(reads[0]).await? {
                Ok(table) => causes(&self.lake, &table, None, &reads).await,
                Err(cause) => vec![Some(cause); reads.len()],
            };
            for (read, cause) in reads.iter().zip(found) {
                cause.into_iter().for_each(|cause| blame(read, cause));
            }
        }
        let (mut views, at) = (HashMap::new(), self.at);
        for read in reads.iter().filter(|read| read.role == role::VIEW && read.commit <= at) {
            let version = (&read.source, &read.detail);
            if let Entry::Vacant(unknown) = views.entry(version) {
                unknown.insert(self.view_cause(read).await?);
            }
            views[&version].into_iter().for_each(|cause| blame(read, cause.to_owned()));
        }
        let unseen: Vec<_> =
            reads.iter().filter(|read| read.role == role::RAN && read.detail == UNSEEN).collect();
        for parent in job.parents.iter().filter(|_| !unseen.is_empty()) {
            let runs = self.reads_of(*parent).await?;
            let runs: Vec<_> = runs.iter().filter(|run| run.role == role::RAN).collect();
            for read in &unseen {
                let is_newer = |run: &&RunRead| {
                    run.commit > read.commit && self.touches(*parent, window_of(run), job, window_of(read))
                };
                if runs.iter().any(is_newer) {
                    blame(read, "a job that it comes after has run again".to_owned());
                }
            }
        }
        Ok(())
    }

    /// Whether, by their times alone, a window of one job may hold the input of a window of another.
    fn touches(&self, feeder: ObjectId, given: Window, job: &Job, own: Window) -> bool {
        let needed = self.graph.schedule(feeder).and_then(|schedule| schedule.needed_by(own));
        !job.spec.uses_window
            || self.graph.get(feeder).is_some_and(|feeder| !feeder.spec.uses_window)
            || given.overlaps(needed.unwrap_or(own))
    }

    /// The window among `stale` whose rows this read took, with the table that has them.
    pub(super) fn fed_by(
        &self,
        job: &Job,
        read: &RunRead,
        stale: &HashMap<ObjectId, Windows>,
    ) -> Option<(ObjectId, Window)> {
        let is_unseen = read.role == role::RAN && read.detail == UNSEEN;
        let mut feeders = self.feeders(job.id()).filter_map(|id| Some((id, stale.get(&id)?))).peekable();
        if feeders.peek().is_none() || read.role != role::READ && !is_unseen {
            return None;
        }
        let (own, scans) = (window_of(read), bounds_of(read));
        feeders.find_map(|(feeder, windows)| {
            let feeds = |(given, ran): &(&Window, &Ran)| {
                let by_time = || self.touches(feeder, **given, job, own);
                let meets =
                    |wrote: &Bounds| scans.iter().any(|scan| scan.meets(wrote).unwrap_or_else(by_time));
                match is_unseen {
                    _ if ran.obstacle().is_some() => false,
                    true => by_time(),
                    // Nothing says where a script has written.
                    false if ran.wrote.is_empty() => job.parents.contains(&feeder) && by_time(),
                    false => ran.wrote.iter().any(|(table, wrote)| *table == read.source && meets(wrote)),
                }
            };
            windows.iter().find(feeds).map(|(given, _)| (feeder, *given))
        })
    }

    /// Whether a job reads a table that it writes, so that one of its windows can outdate later ones.
    pub(super) fn feeds_itself(&self, job: ObjectId) -> bool {
        self.own_feeders.contains(&job)
    }

    /// The job's own earlier and stale window whose rows this read is known to have taken.
    fn fed_by_own(&self, job: &Job, read: &RunRead, windows: &Windows) -> Option<(ObjectId, Window)> {
        if read.role != role::READ || !self.feeds_itself(job.id()) {
            return None;
        }
        let scans = bounds_of(read);
        let meets = |(table, wrote): &(String, Bounds)| {
            *table == read.source && scans.iter().any(|scan| scan.meets(wrote) == Some(true))
        };
        let feeds =
            |ran: &Ran| !ran.whys.is_empty() && ran.obstacle().is_none() && ran.wrote.iter().any(meets);
        windows
            .range(..window_of(read))
            .rev()
            .find(|(_, ran)| feeds(ran))
            .map(|(given, _)| (job.id(), *given))
    }

    /// A job's stale windows, given those of the jobs that feed it.
    pub(super) fn stale<'a>(
        &'a mut self,
        job: &'a Job,
        reads: &'a [RunRead],
        upstream: &'a HashMap<ObjectId, Windows>,
    ) -> Running<'a, Windows> {
        Box::pin(async move {
            let (mut windows, _) = self.windows(job, reads).await?;
            self.find_changes(job, reads, &mut windows).await?;
            for read in reads {
                if windows.get(&window_of(read)).is_none_or(|ran| !ran.whys.is_empty()) {
                    continue;
                }
                let feeder =
                    self.fed_by(job, read, upstream).or_else(|| self.fed_by_own(job, read, &windows));
                let Some(ran) = windows.get_mut(&window_of(read)) else { continue };
                ran.upstream = feeder;
                ran.whys.extend(ran.upstream.map(|_| Why {
                    source: source_of(read),
                    cause: "a window upstream is stale".to_owned(),
                    read_snapshot: read.read_snapshot,
                }));
            }
            // A job that adds what it finds at each firing keeps a history, which later changes do not outdate.
            let is_history = |ran: &Ran| ran.only_appends && !job.spec.uses_window;
            windows.retain(|_, ran| !ran.whys.is_empty() && ran.expired != Expired::All && !is_history(ran));
            Ok(windows)
        })
    }

    /// The stale windows of these jobs, and of all that feed them.
    pub(super) async fn all_stale(&mut self, jobs: &[ObjectId]) -> Result<HashMap<ObjectId, Windows>> {
        let (wanted, mut stale) = (self.with_feeders(jobs.iter().copied()), HashMap::new());
        for job in self.in_order().into_iter().filter(|job| wanted.contains(&job.id())) {
            let reads = self.reads_of(job.id()).await?;
            let windows = self.stale(&job, &reads, &stale).await?;
            if !windows.is_empty() {
                stale.insert(job.id(), windows);
            }
        }
        Ok(stale)
    }
}
