//! The scheduler's state, and the lives of its jobs.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;
use vatn_base::{Ambient, Error, Result};

use super::members::Member;
use super::progress::Progress;
use super::tasks::Task;
use crate::net::message::FromServer;
use crate::{Load, TaskReport, TaskState, WorkerLoad};

/// Counts since the server started.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Totals {
    /// By [`TaskState`].
    pub tasks: [u64; 5],
    pub output_bytes: u64,
    pub lost_workers: u64,
    pub refused_workers: u64,
}

pub(super) struct State {
    pub ambient: Ambient,
    last_id: u64,
    is_stopped: bool,
    /// A worker that joins again is another member.
    pub members: BTreeMap<u64, Member>,
    pub former: VecDeque<WorkerLoad>,
    pub jobs: BTreeMap<u64, Progress>,
    /// The tasks whose end a job waits for.
    pub tasks: BTreeMap<u64, Task>,
    pub history: VecDeque<TaskReport>,
    /// Statements that wait for a first worker.
    pub waiting: usize,
    /// Jobs that a statement has planned, and has yet to submit.
    pub expected: usize,
    pub totals: Totals,
}

fn stopping() -> Error {
    Error::unavailable("the server is shutting down")
}

impl State {
    pub fn new(ambient: Ambient) -> Self {
        Self {
            ambient,
            last_id: 0,
            is_stopped: false,
            members: BTreeMap::new(),
            former: VecDeque::new(),
            jobs: BTreeMap::new(),
            tasks: BTreeMap::new(),
            history: VecDeque::new(),
            waiting: 0,
            expected: 0,
            totals: Totals::default(),
        }
    }

    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn active(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| member.load.state.is_active())
    }

    fn queued(&self) -> usize {
        self.waiting + self.jobs.values().map(|job| job.queue.len()).sum::<usize>()
    }

    /// Differs after an event that those who wait on the cluster should hear of.
    pub fn outline(&self) -> (usize, usize, usize, bool) {
        let stranded = if self.members.is_empty() { self.jobs.len() } else { 0 };
        (self.members.len(), self.active().count(), stranded, self.queued() > 0)
    }

    pub fn load(&self) -> Load {
        let mut workers: Vec<_> = self.members.values().map(Member::load).collect();
        workers.sort_by(|a, b| a.name.cmp(&b.name));
        let running_tasks = workers.iter().map(|worker| worker.running_tasks).sum();
        Load { queued_tasks: self.queued(), running_tasks, workers }
    }

    pub fn settle(&mut self) {
        self.fill_slots();
        self.release_drained();
        let is_empty = self.members.is_empty();
        for job in self.jobs.values_mut() {
            job.stranded = is_empty.then(|| job.stranded.unwrap_or_else(Instant::now));
        }
    }

    pub fn begin(&mut self, id: u64, job: Progress) -> Result<()> {
        if self.is_stopped {
            return Err(stopping());
        }
        self.jobs.insert(id, job);
        Ok(())
    }

    /// Stops a job's tasks, and has its files deleted.
    pub fn end(&mut self, id: u64, ended: Result<()>) {
        let running = self.jobs.get(&id).map(|job| Vec::from_iter(job.running.values().copied()));
        for task in running.unwrap_or_default() {
            self.close_task(task, TaskState::Cancelled, None);
        }
        let Some(mut job) = self.jobs.remove(&id) else { return };
        for member in self.members.values_mut() {
            if member.jobs.remove(&id) {
                member.tell(FromServer::Close(job.key));
            }
        }
        match ended {
            Ok(()) => job.results.release(),
            Err(error) => job.results.fail(&error),
        }
    }

    /// Fails the jobs that have had no worker for `grace`. Returns how long the next of them has left.
    pub fn end_stranded(&mut self, grace: Duration) -> Option<Duration> {
        let left = |job: &Progress| Some(grace.saturating_sub(job.stranded?.elapsed()));
        let due = self.jobs.iter().filter(|(_, job)| left(job) == Some(Duration::ZERO)).map(|(id, _)| *id);
        for id in Vec::from_iter(due) {
            let error = Error::unavailable("the cluster has no workers left")
                .because(format!("the last has gone, and none joined within {grace:?}"))
                .with_hint(
                    "system.workers says what became of them; SET execution = 'local' runs on the server",
                );
            self.end(id, Err(error));
        }
        self.jobs.values().filter_map(left).min()
    }

    pub fn stop(&mut self) {
        self.is_stopped = true;
        for id in Vec::from_iter(self.jobs.keys().copied()) {
            self.end(id, Err(stopping()));
        }
        self.members.clear();
    }
}
