//! Every job and group at one commit, and what follows from how they depend on each other.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use vatn_base::Result;
use vatn_catalog::{Catalog, CommitNumber, Family, Kind, Object, ObjectId};
use vatn_engine::{Lake, Session};

use super::Job;
use super::definition::{is_paused, limit_of};
use crate::schedule::{Schedule, Window, Zone};

/// With more changed definitions than this, all are read in one go.
const MOST_READ_SINGLY: usize = 200;

#[derive(Debug, Clone)]
pub struct Graph {
    pub(super) at: CommitNumber,
    jobs: HashMap<ObjectId, Arc<Job>>,
    groups: HashMap<ObjectId, Object>,
    /// Parents first.
    order: Vec<ObjectId>,
    children: HashMap<ObjectId, Vec<ObjectId>>,
    schedules: HashMap<ObjectId, Schedule>,
    watched: HashSet<ObjectId>,
}

impl Graph {
    pub(super) fn of(at: CommitNumber, objects: impl IntoIterator<Item = Object>) -> Self {
        let mut graph = Self {
            at,
            jobs: HashMap::new(),
            groups: HashMap::new(),
            order: Vec::new(),
            children: HashMap::new(),
            schedules: HashMap::new(),
            watched: HashSet::new(),
        };
        objects.into_iter().for_each(|object| graph.put(object));
        graph.link();
        graph
    }

    /// At the latest commit.
    pub async fn load(lake: &Lake) -> Result<Self> {
        let mut graph = Self::of(CommitNumber::START, []);
        if let Some(catalog) = lake.catalog().await? {
            graph.read_all(catalog, catalog.last_commit().await?).await?;
        }
        Ok(graph)
    }

    /// As the session's transaction sees it, whatever its principal may see.
    pub async fn of_session(session: &mut Session) -> Result<Self> {
        let objects = [session.objects_of(Family::Job).await?, session.objects_of(Family::JobGroup).await?];
        Ok(Self::of(session.read_commit().await?, objects.into_iter().flatten()))
    }

    async fn read_all(&mut self, catalog: &Catalog, at: CommitNumber) -> Result<()> {
        let (jobs, groups) =
            (catalog.of_family(at, Family::Job).await?, catalog.of_family(at, Family::JobGroup).await?);
        let mut old = std::mem::take(&mut self.jobs);
        self.groups.clear();
        for object in jobs.into_iter().chain(groups) {
            match old.remove(&object.id).filter(|job| job.object == object) {
                Some(job) => drop(self.jobs.insert(object.id, job)),
                None => self.put(object),
            }
        }
        self.at = at;
        self.link();
        Ok(())
    }

    /// Moves on to a later commit, reading only what has changed. Gives the watched tables that may have.
    pub(super) async fn advance(&mut self, catalog: &Catalog, to: CommitNumber) -> Result<Vec<ObjectId>> {
        if self.at == CommitNumber::START {
            self.read_all(catalog, to).await?;
            return Ok(self.watched.iter().copied().collect());
        }
        let touched = catalog.touched_between(self.at, to).await?;
        let defined =
            Vec::from_iter(touched.iter().filter(|(_, family)| *family != Family::Relation).map(|it| it.0));
        if defined.len() > MOST_READ_SINGLY {
            self.read_all(catalog, to).await?;
        } else if !defined.is_empty() {
            let mut objects = Vec::new();
            for id in &defined {
                objects.extend(catalog.object(to, *id).await?);
            }
            for id in &defined {
                self.jobs.remove(id);
                self.groups.remove(id);
            }
            objects.into_iter().for_each(|object| self.put(object));
            self.link();
        }
        self.at = to;
        let newly =
            defined.iter().filter_map(|id| self.jobs.get(id)).flat_map(|job| job.tables.iter().copied());
        Ok(touched.iter().map(|(id, _)| *id).filter(|id| self.watched.contains(id)).chain(newly).collect())
    }

    fn put(&mut self, object: Object) {
        if object.kind == Kind::JobGroup {
            self.groups.insert(object.id, object);
            return;
        }
        match Job::of(object) {
            Ok(job) => drop(self.jobs.insert(job.id(), Arc::new(job))),
            Err(error) => tracing::error!(%error, "a job cannot run"),
        }
    }

    fn link(&mut self) {
        let mut by_name = Vec::from_iter(self.jobs.values());
        by_name.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        (self.order, self.children, self.schedules, self.watched) = Default::default();
        let (mut unmet, mut ready) = (HashMap::new(), VecDeque::new());
        for job in by_name {
            let parents = Vec::from_iter(job.parents.iter().filter(|parent| self.jobs.contains_key(parent)));
            parents.iter().for_each(|parent| self.children.entry(**parent).or_default().push(job.id()));
            self.watched.extend(&job.tables);
            unmet.insert(job.id(), parents.len());
            ready.extend(parents.is_empty().then_some(job));
        }
        while let Some(job) = ready.pop_front() {
            let inherited = || {
                // Of equals the last wins, so the first that was named does.
                let schedules = job.parents.iter().rev().filter_map(|parent| self.schedules.get(parent));
                let coarsest =
                    schedules.max_by_key(|schedule| schedule.usual_ms()).filter(|_| job.tables.is_empty())?;
                Some(job.zone.clone().map_or_else(|| coarsest.clone(), |zone| coarsest.in_zone(zone)))
            };
            let own = job.schedule.as_ref().map(|own| own.in_zone(self.zone(job.id())));
            if let Some(schedule) = own.or_else(inherited) {
                self.schedules.insert(job.id(), schedule);
            }
            self.order.push(job.id());
            for child in self.children.get(&job.id()).into_iter().flatten() {
                let left = unmet.entry(*child).and_modify(|left| *left -= 1).or_default();
                ready.extend(self.jobs.get(child).filter(|_| *left == 0));
            }
        }
    }

    pub fn get(&self, id: ObjectId) -> Option<&Arc<Job>> {
        self.jobs.get(&id)
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Parents first.
    pub fn jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.order.iter().filter_map(|id| self.jobs.get(id))
    }

    pub fn children(&self, id: ObjectId) -> &[ObjectId] {
        self.children.get(&id).map_or(&[], Vec::as_slice)
    }

    /// A job, and all that depend on it at any depth.
    pub fn with_dependants(&self, id: ObjectId) -> BTreeSet<ObjectId> {
        let (mut all, mut next) = (BTreeSet::new(), vec![id]);
        while let Some(id) = next.pop() {
            if all.insert(id) {
                next.extend(self.children(id));
            }
        }
        all
    }

    pub(super) fn group_of(&self, job: &Job) -> Option<&Object> {
        self.groups.get(&job.group?)
    }

    pub(super) fn group_limit(&self, job: &Job) -> Option<i64> {
        limit_of(self.group_of(job)?)
    }

    /// The job's own object or its group's, if that is paused.
    pub(super) fn pause_of<'a>(&'a self, job: &'a Job) -> Option<&'a Object> {
        [Some(&job.object), self.group_of(job)].into_iter().flatten().find(|object| is_paused(object))
    }

    /// What gives a job its windows: its own schedule, or with only `AFTER`, that of its coarsest parent.
    pub fn schedule(&self, id: ObjectId) -> Option<&Schedule> {
        self.schedules.get(&id)
    }

    pub fn zone(&self, id: ObjectId) -> Zone {
        let mut job = self.get(id);
        while let Some(found) = job {
            if let Some(zone) = self.schedule(found.id()).map(Schedule::zone).or(found.zone.as_ref()) {
                return zone.clone();
            }
            job = found.parents.first().and_then(|parent| self.get(*parent));
        }
        Zone::default()
    }

    /// The windows of a parent that a dependant's window needs.
    pub fn needed(&self, parent: ObjectId, window: Window) -> Vec<Window> {
        let over = |schedule: &Schedule| Some(schedule.windows_over(schedule.needed_by(window)?).collect());
        self.schedule(parent).and_then(over).unwrap_or_default()
    }

    /// The windows of a dependant that need a parent's window.
    pub fn needing(&self, child: ObjectId, parent: ObjectId, window: Window) -> Vec<Window> {
        let (Some(own), Some(parents)) = (self.schedule(child), self.schedule(parent)) else {
            return Vec::new();
        };
        // Shorter windows need it until the parent's next has ended.
        let end_ms = parents.window_at(window.end_ms).map_or(window.end_ms, |next| next.end_ms);
        let needs = |own: &Window| parents.needed_by(*own).is_some_and(|needed| needed.overlaps(window));
        own.windows_over(Window { end_ms, ..window }).filter(needs).collect()
    }
}
