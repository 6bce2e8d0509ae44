//! Tasks: where each goes, and what follows from how it ends.

use std::collections::HashSet;

use tokio::time::Instant;
use vatn_base::{Error, ErrorKind, Result};

use super::members::Outgoing;
use super::progress::{Output, Piece, Progress};
use super::result::Part;
use super::state::State;
use crate::net::message::{Block, Fetch, FromServer, Missing, Order, Outcome, Peer, Written, line};
use crate::{TaskReport, TaskState};

/// How often a task may fail for a passing reason, or lose its worker, before its job fails.
const MOST_FAILURES: u32 = 4;
/// How often a job computes again what one worker could not hand over.
const MOST_MISSES: u32 = 4;
/// Past this much of a result, small parts go to disk as large ones do.
const MEMORY_BYTES: u64 = 16 << 20;
/// How many ended tasks `system.tasks` keeps, and how much of each one's error.
const HISTORY: usize = 10_000;
const ERROR_BYTES: usize = 1_024;

pub(super) struct Task {
    job: u64,
    pub member: u64,
    report: TaskReport,
    started: Instant,
    /// Its output partitions, once it has written them.
    partitions: Vec<(usize, u64)>,
}

impl Task {
    fn piece(&self) -> Piece {
        (self.report.stage, self.report.partition)
    }

    pub fn report(&self) -> TaskReport {
        TaskReport { elapsed_ms: self.started.elapsed().as_millis() as u64, ..self.report.clone() }
    }
}

/// The workers that take tasks just now.
struct Takers {
    ids: Vec<u64>,
    names: HashSet<String>,
}

/// The place in a job's queue of the task that suits a worker best: one whose files it has cached, else one that
/// is at home nowhere, else, if `steals`, the one that its own worker would have come to last.
fn choose(job: &Progress, member: u64, name: &str, takers: &Takers, steals: bool) -> Option<usize> {
    let is_shunned = |piece: &Piece| {
        let shunned = job.attempts.get(piece).map_or(&[][..], |tried| &tried.shunned[..]);
        shunned.contains(&member) && takers.ids.iter().any(|other| !shunned.contains(other))
    };
    let allowed = || job.queue.iter().enumerate().filter(|(_, piece)| !is_shunned(piece));
    let found = allowed()
        .find(|(_, piece)| job.home(**piece) == Some(name))
        .or_else(|| {
            allowed().find(|(_, piece)| job.home(**piece).is_none_or(|home| !takers.names.contains(home)))
        })
        .or_else(|| allowed().next_back().filter(|_| steals));
    found.map(|(at, _)| at)
}

impl State {
    pub fn fill_slots(&mut self) {
        if self.jobs.values().all(|job| job.queue.is_empty()) {
            return;
        }
        let all_drain = self.active().next().is_none();
        let takers = self.members.iter().filter(|(_, member)| all_drain || member.load.state.is_active());
        let (ids, names) = takers.map(|(id, member)| (*id, member.load.name.clone())).unzip();
        let takers = Takers { ids, names };
        for steals in [false, true] {
            // One task for each worker in a round, the least busy first, so that a few tasks spread out.
            let mut free = takers.ids.clone();
            free.sort_by_key(|id| self.members[id].busy.len() * 1024 / self.members[id].load.slots);
            while !free.is_empty() {
                free.retain(|member| self.fill_slot(*member, &takers, steals).is_some());
            }
        }
    }

    /// The job with the fewest running tasks goes first, so that a short query does not wait for a long one.
    fn fill_slot(&mut self, member_id: u64, takers: &Takers, steals: bool) -> Option<()> {
        let member = self.members.get(&member_id).filter(|member| member.busy.len() < member.load.slots)?;
        let choices = self.jobs.iter().filter_map(|(id, job)| {
            let at = choose(job, member_id, &member.load.name, takers, steals)?;
            Some((job.running.len(), job.attempts.len(), *id, at))
        });
        let (.., job_id, at) = choices.min()?;
        let id = self.next_id();
        let (member, job) = (self.members.get_mut(&member_id)?, self.jobs.get_mut(&job_id)?);
        let piece @ (stage, partition) = job.queue.remove(at)?;
        let order = Order { job: job.key, task: id, stage, partition, gives_result: stage == job.last_stage };
        if member.jobs.insert(job_id) {
            let _ = member.outbox.send(Outgoing::Open(job.key, job.job.clone()));
        }
        let _ = member.outbox.send(Outgoing::Run(order, job.job.clone(), job.plan(stage)?.clone()));
        member.busy.insert(id);
        job.running.insert(piece, id);
        let attempts = job.attempts.entry(piece).or_default();
        attempts.made += 1;
        let attempt = attempts.made;
        let report = TaskReport {
            id,
            query_id: job.job.query_id,
            user: job.job.user.as_str().into(),
            is_restricted: job.job.is_restricted,
            stage,
            partition,
            attempt,
            worker: member.load.name.as_str().into(),
            is_at_home: job.home(piece).map(|home| home == member.load.name),
            state: TaskState::Running,
            started_ms: self.ambient.now_ms(),
            elapsed_ms: 0,
            output_rows: 0,
            output_bytes: 0,
            spilled_bytes: 0,
            error: None,
            operators: Vec::new(),
        };
        let task =
            Task { job: job_id, member: member_id, report, started: Instant::now(), partitions: Vec::new() };
        self.tasks.insert(id, task);
        Some(())
    }

    /// Records a task's end, and stops it if it still runs.
    pub fn close_task(&mut self, id: u64, state: TaskState, error: Option<&Error>) -> Option<Task> {
        let task = self.tasks.remove(&id)?;
        if let Some(member) = self.members.get_mut(&task.member) {
            member.load.finished_tasks += u64::from(state == TaskState::Succeeded);
            if member.busy.contains(&id) {
                member.tell(FromServer::Cancel { task: id });
            }
        }
        let error = error.map(line).map(|text| text[..text.floor_char_boundary(ERROR_BYTES)].to_owned());
        let report = TaskReport { state, error, ..task.report() };
        self.totals.tasks[state as usize] += 1;
        self.totals.output_bytes += report.output_bytes;
        if self.history.len() >= HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(TaskReport { operators: Vec::new(), ..report.clone() });
        if let Some(job) = self.jobs.get_mut(&task.job) {
            if job.running.get(&task.piece()) == Some(&id) {
                job.running.remove(&task.piece());
            }
            job.results.reports.lock().push(report);
        }
        Some(task)
    }

    /// A worker says that a task has ended. Returns where to fetch its part of the result, if that is still to do.
    pub fn hear_end(
        &mut self,
        member: u64,
        id: u64,
        outcome: Outcome,
        payload: Vec<u8>,
        max_result_bytes: u64,
    ) -> Option<(Peer, Fetch)> {
        self.members.get_mut(&member)?.busy.take(&id)?;
        match outcome {
            Outcome::Done(written) => return self.hear_success(id, written, payload, max_result_bytes),
            Outcome::InputLost(missing) => self.miss(id, missing),
            Outcome::Failed(failure) => {
                let error = Error::from(failure);
                match error.kind() {
                    ErrorKind::Unavailable | ErrorKind::Cancelled => self.retry(id, TaskState::Failed, error),
                    _ => self.fail(id, error),
                };
            }
        }
        None
    }

    fn hear_success(
        &mut self,
        id: u64,
        written: Written,
        payload: Vec<u8>,
        most: u64,
    ) -> Option<(Peer, Fetch)> {
        let task = self.tasks.get_mut(&id)?;
        let (report, job) = (&mut task.report, self.jobs.get_mut(&task.job)?);
        report.output_rows = written.partitions.iter().map(|(_, rows)| rows).sum();
        (report.output_bytes, report.spilled_bytes) = (written.bytes, written.spilled_bytes);
        (report.operators, task.partitions) = (written.operators, written.partitions);
        if report.stage != job.last_stage {
            self.succeed(id, None);
            return None;
        }
        job.result_bytes += written.bytes;
        if job.result_bytes > most {
            let error = Error::limit(format!("the workers' result is over the limit of {most} bytes"))
                .with_hint("raise the server's --max-cluster-result, or write the rows to a table");
            self.fail(id, error);
        } else if report.output_rows == 0 {
            self.succeed(id, Some(Part::Empty));
        } else if !payload.is_empty() && job.result_bytes <= MEMORY_BYTES {
            self.succeed(id, Some(Part::InMemory(payload.into())));
        } else {
            let request =
                Fetch { job: job.key, blocks: vec![Block { task: id, partition: report.partition }] };
            return Some((self.members.get(&task.member)?.peer.clone(), request));
        }
        None
    }

    pub fn hear_spooled(&mut self, id: u64, spooled: Result<Result<Part, Missing>>) {
        if !matches!(spooled, Ok(Ok(_)))
            && let Some(task) = self.tasks.get(&id)
            && let Some(job) = self.jobs.get_mut(&task.job)
        {
            job.result_bytes = job.result_bytes.saturating_sub(task.report.output_bytes);
        }
        match spooled {
            Ok(Ok(part)) => self.succeed(id, Some(part)),
            Ok(Err(missing)) => {
                let error = Error::unavailable("cannot fetch a task's result").because(missing.cause);
                self.retry(id, TaskState::Lost, error);
            }
            Err(error) => {
                self.fail(id, error.context("cannot keep the workers' result on the server's disk"))
            }
        }
    }

    fn succeed(&mut self, id: u64, part: Option<Part>) {
        let Some(task) = self.close_task(id, TaskState::Succeeded, None) else { return };
        let (Some(job), Some(member)) = (self.jobs.get_mut(&task.job), self.members.get(&task.member)) else {
            return;
        };
        let (piece, peer) = (task.piece(), member.peer.clone());
        let output =
            Output { task: id, member: task.member, peer, partitions: task.partitions, is_lost: false };
        let advanced = job.succeed(piece, output, part);
        if advanced.is_err() || job.is_done() {
            self.end(task.job, advanced);
        }
    }

    fn fail(&mut self, id: u64, error: Error) {
        if let Some(task) = self.close_task(id, TaskState::Failed, Some(&error)) {
            self.end(task.job, Err(error));
        }
    }

    /// Queues a task again, for another worker if there is one, unless it has failed too often.
    pub fn retry(&mut self, id: u64, state: TaskState, error: Error) {
        let Some(task) = self.close_task(id, state, Some(&error)) else { return };
        let Some(job) = self.jobs.get_mut(&task.job) else { return };
        let attempts = job.attempts.entry(task.piece()).or_default();
        attempts.failed += 1;
        attempts.shunned.push(task.member);
        if attempts.failed < MOST_FAILURES {
            return job.queue.push_front(task.piece());
        }
        let what = format!("a task failed {MOST_FAILURES} times, last on the worker {}", task.report.worker);
        self.end(task.job, Err(error.context(what).with_kind(ErrorKind::Unavailable)));
    }

    fn miss(&mut self, id: u64, missing: Missing) {
        let error = Error::unavailable("a task cannot read another's output").because(&missing.cause);
        let holder = self.tasks.get(&id).and_then(|task| self.jobs.get(&task.job)?.holder(missing.task));
        let Some(holder) = holder else { return self.retry(id, TaskState::Lost, error) };
        let Some(task) = self.close_task(id, TaskState::Lost, Some(&error)) else { return };
        let Some(job) = self.jobs.get_mut(&task.job) else { return };
        job.queue.push_front(task.piece());
        // The fault may as well be the reader's.
        job.attempts.entry(task.piece()).or_default().shunned.push(task.member);
        let misses = job.misses.entry(holder).or_default();
        *misses += 1;
        if *misses > MOST_MISSES {
            let hint = "each worker must reach the others at the address in system.workers; see --advertise";
            return self.end(task.job, Err(error.with_hint(hint)));
        }
        self.lose_output(task.job, holder, &error);
    }

    pub fn lose_output(&mut self, job: u64, member: u64, why: &Error) {
        match self.jobs.get_mut(&job).map(|job| job.lose(member)) {
            Some(Ok(useless)) => {
                for task in useless {
                    self.close_task(task, TaskState::Lost, Some(why));
                }
            }
            Some(Err(error)) => self.end(job, Err(error)),
            None => {}
        }
    }
}
