//! Workers, from when they are admitted to when they leave or are lost.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use tokio::sync::{mpsc, oneshot};
use vatn_base::{Error, ErrorKind, Result};

use super::state::State;
use crate::net::message::{FromServer, JobKey, Order, Peer, Profile, Usage};
use crate::{Job, TaskState, WorkerLoad, WorkerState};

const MOST_WORKERS: usize = 4_096;
/// How many workers that have gone `system.workers` keeps.
const FORMER_WORKERS: usize = 100;

/// What waits to be sent. Slots bound how much that is. Plans are encoded on the way out, not under the lock.
pub(super) enum Outgoing {
    Plain(FromServer),
    Open(JobKey, Arc<Job>),
    Run(Order, Arc<Job>, Arc<dyn ExecutionPlan>),
}

pub(super) struct Member {
    pub load: WorkerLoad,
    pub peer: Peer,
    is_remote: bool,
    pub outbox: mpsc::UnboundedSender<Outgoing>,
    /// A task holds its slot until the worker says that it has ended, even if it was cancelled.
    pub busy: HashSet<u64>,
    /// The jobs that it has been told of.
    pub jobs: HashSet<u64>,
    pub uncaching: HashMap<u64, oneshot::Sender<Result<()>>>,
}

impl Member {
    pub fn tell(&self, message: FromServer) {
        let _ = self.outbox.send(Outgoing::Plain(message));
    }

    pub fn load(&self) -> WorkerLoad {
        WorkerLoad { running_tasks: self.busy.len(), ..self.load.clone() }
    }

    pub fn drain(&mut self) {
        if self.load.state.is_active() {
            tracing::info!(worker = self.load.name, "a worker drains");
            self.load.state = WorkerState::Draining;
            self.tell(FromServer::Drain);
        }
    }

    pub fn hear(&mut self, usage: Usage, now_ms: i64) {
        let load = &mut self.load;
        (load.cpu, load.memory_bytes, load.shuffle_bytes) =
            (usage.cpu, usage.memory_bytes, usage.shuffle_bytes);
        (load.cache, load.seen_ms) = (usage.cache, now_ms);
    }
}

/// A worker whose token has been accepted.
pub(super) struct Applicant {
    pub user: String,
    pub profile: Profile,
    pub peer: Peer,
    /// Whether it calls from another machine.
    pub is_remote: bool,
}

impl Applicant {
    /// Refuses if it could not read a member's shuffle files, or the member its.
    fn check_beside(&self, member: &Member) -> Result<()> {
        let (near, address, far) = if self.is_remote && member.peer.is_loopback() {
            (&member.load.name, member.peer.address(), &self.profile.name)
        } else if member.is_remote && self.peer.is_loopback() {
            (&self.profile.name, self.peer.address(), &member.load.name)
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("the worker {far} cannot reach the worker {near}"))
            .because(format!("{near} is at {address}, on loopback, and {far} is on another machine"))
            .with_hint(format!("give {near} --listen HOST:PORT with an address that other machines reach")))
    }

    fn load(&self, name: String, now_ms: i64) -> WorkerLoad {
        WorkerLoad {
            name,
            address: self.peer.address(),
            user: self.user.clone(),
            state: WorkerState::Active,
            slots: self.profile.slots,
            running_tasks: 0,
            finished_tasks: 0,
            cpu: 0.0,
            memory_bytes: 0,
            memory_limit: self.profile.memory_limit,
            shuffle_bytes: 0,
            cache: Default::default(),
            joined_ms: now_ms,
            seen_ms: now_ms,
            reason: None,
        }
    }
}

impl State {
    /// Returns the new member's id.
    pub fn admit(&mut self, applicant: &Applicant, outbox: mpsc::UnboundedSender<Outgoing>) -> Result<u64> {
        let Applicant { profile, peer, user, is_remote } = applicant;
        if let Some((&earlier, _)) = self.members.iter().find(|(_, member)| member.peer == *peer) {
            self.remove(earlier, WorkerState::Lost, "it joined again".to_owned());
        }
        if self.members.len() >= MOST_WORKERS {
            return Err(Error::new(
                ErrorKind::Busy,
                format!("the server has its limit of {MOST_WORKERS} workers"),
            ));
        }
        self.members.values().try_for_each(|member| applicant.check_beside(member))?;
        let is_free = |name: &String| self.members.values().all(|member| member.load.name != *name);
        let numbered =
            (2..).map(|number| format!("{}-{number}", profile.name)).take_while(|_| profile.may_rename);
        let Some(name) = [profile.name.clone()].into_iter().chain(numbered).find(is_free) else {
            return Err(Error::new(ErrorKind::Busy, format!("a worker named {} is connected", profile.name))
                .with_hint("give each worker its own --name; a dead one's is free once it has timed out"));
        };
        tracing::info!(
            worker = name,
            user,
            address = peer.address(),
            slots = profile.slots,
            "a worker joined"
        );
        let member = Member {
            load: applicant.load(name.clone(), self.ambient.now_ms()),
            peer: peer.clone(),
            is_remote: *is_remote,
            outbox,
            busy: HashSet::new(),
            jobs: HashSet::new(),
            uncaching: HashMap::new(),
        };
        member.tell(FromServer::Admitted { name });
        let id = self.next_id();
        self.members.insert(id, member);
        Ok(id)
    }

    pub fn refuse(&mut self, applicant: &Applicant, reason: String) {
        let load = applicant.load(applicant.profile.name.clone(), self.ambient.now_ms());
        self.former.retain(|former| former.state != WorkerState::Refused || former.name != load.name);
        self.remember(WorkerLoad { state: WorkerState::Refused, reason: Some(reason), ..load });
    }

    fn remember(&mut self, former: WorkerLoad) {
        if self.former.len() >= FORMER_WORKERS {
            self.former.pop_front();
        }
        self.former.push_back(former);
    }

    /// Takes a member out, and queues again what it was running and what is still needed of its output.
    pub fn remove(&mut self, id: u64, state: WorkerState, reason: String) {
        let Some(member) = self.members.remove(&id) else { return };
        let name = &member.load.name;
        if state == WorkerState::Lost {
            tracing::warn!(worker = name, reason, "a worker was lost");
            self.totals.lost_workers += 1;
        } else {
            tracing::info!(worker = name, "a worker left");
        }
        let error = Error::unavailable(format!("the worker {name} was lost")).because(&reason);
        for task in Vec::from_iter(self.tasks.iter().filter(|(_, task)| task.member == id).map(|(id, _)| *id))
        {
            self.retry(task, TaskState::Lost, error.clone());
        }
        for job in Vec::from_iter(self.jobs.keys().copied()) {
            self.lose_output(job, id, &error);
        }
        self.remember(WorkerLoad { state, reason: Some(reason), ..member.load });
    }

    /// Lets go of each draining member that has no task, and no file that a task has yet to read.
    pub fn release_drained(&mut self) {
        // With nobody else to do it, they finish the statements that have begun.
        if self.active().next().is_none() && self.jobs.len() + self.expected > 0 {
            return;
        }
        let drained = self.members.iter().filter(|&(&id, member)| {
            !member.load.state.is_active()
                && member.busy.is_empty()
                && self.tasks.values().all(|task| task.member != id)
                && !self.jobs.values().any(|job| job.needs(id))
        });
        for id in Vec::from_iter(drained.map(|(id, _)| *id)) {
            self.members[&id].tell(FromServer::Leave);
            self.remove(id, WorkerState::Left, "it drained".to_owned());
        }
    }

    /// Returns each worker's name, and where its answer will come.
    pub fn uncache(&mut self, folder: Option<String>) -> Vec<(String, oneshot::Receiver<Result<()>>)> {
        let request = self.next_id();
        let ask = |member: &mut Member| {
            let (sender, answer) = oneshot::channel();
            member.uncaching.insert(request, sender);
            member.tell(FromServer::Uncache { request, folder: folder.clone() });
            (member.load.name.clone(), answer)
        };
        self.members.values_mut().map(ask).collect()
    }
}
