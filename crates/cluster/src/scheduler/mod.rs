//! The server's half: it admits workers, hands them tasks, and gathers each job's result.
//!
//! All its state is under one lock, and changes only on an event: a job, a task's end, a worker's coming or
//! going. Each event ends by filling the free slots, so nothing polls.

mod door;
mod homes;
mod members;
mod progress;
mod result;
mod state;
pub(crate) mod tables;
mod tasks;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::DiskManager;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use vatn_base::{Error, Result};
use vatn_engine::{CachePeers, Lake};
use vatn_govern::WorkerToken;
use vatn_storage::{CacheFigures, Location};

pub use self::homes::Homes;
pub use self::result::Run;
use self::state::{State, Totals};
use crate::net::fetch::Peers;
use crate::net::{self, Sockets};
use crate::{Job, Load};

#[derive(Debug, Clone)]
pub struct SchedulerSettings {
    /// `host:port`. Port 0 takes any that is free.
    pub listen: String,
    /// How long a worker may be silent before it counts as dead.
    pub worker_timeout: Duration,
    /// How long a job waits for another worker once the last has gone.
    pub worker_grace: Duration,
    /// The largest result of one job, compressed, since it passes through the server's disk.
    pub max_result_bytes: u64,
}

impl Default for SchedulerSettings {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:0".to_owned(),
            worker_timeout: Duration::from_secs(10),
            worker_grace: Duration::from_secs(10),
            max_result_bytes: 100 << 30,
        }
    }
}

/// Listens for workers. Dropping it cuts them off and fails the jobs that are running.
#[derive(Debug)]
pub struct Scheduler {
    cluster: Cluster,
    _sockets: Sockets,
}

/// A server's workers. Clones share them.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    settings: SchedulerSettings,
    address: SocketAddr,
    local_token: WorkerToken,
    state: Mutex<State>,
    changes: watch::Sender<()>,
    peers: Peers,
    disk: Arc<DiskManager>,
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("address", &self.0.address).finish_non_exhaustive()
    }
}

impl Scheduler {
    /// From now on the lake's statements may run on the workers that join.
    pub async fn start(lake: &Lake, settings: SchedulerSettings) -> Result<Self> {
        let sockets = Sockets::start()?;
        let (listener, address) = sockets.listen(&settings.listen, "--cluster-listen").await?;
        let spill = vatn_exec::memory::runtime(0, 1, Arc::default(), lake.spill_folder());
        let cluster = Cluster(Arc::new(Shared {
            settings,
            address,
            local_token: WorkerToken::random()?,
            state: Mutex::new(State::new(lake.ambient().clone())),
            changes: watch::Sender::new(()),
            peers: Peers::default(),
            disk: spill.map_err(vatn_dialect::engine_error)?.disk_manager.clone(),
        }));
        let door = Arc::new(door::Door::new(lake.clone(), cluster.clone())?);
        sockets
            .handle
            .spawn(net::accept(listener, move |stranger| Box::pin(door.clone().converse(stranger))));
        sockets.handle.spawn(cluster.clone().end_stranded_jobs());
        lake.set_runner(Arc::new(cluster.clone()));
        lake.set_cache_peers(Arc::new(cluster.clone()));
        Ok(Self { cluster, _sockets: sockets })
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn address(&self) -> SocketAddr {
        self.cluster.0.address
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.cluster.change(State::stop);
    }
}

/// Counts as a queued task until it is dropped.
struct Waiting<'a>(&'a Cluster);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.waiting -= 1);
    }
}

/// A job that has been planned. Until this is dropped, the last workers to drain stay for it.
pub(crate) struct Expected(Cluster);

impl Drop for Expected {
    fn drop(&mut self) {
        self.0.change(|state| state.expected -= 1);
    }
}

impl Cluster {
    /// `None` unless this process takes workers for the lake.
    pub fn of(lake: &Lake) -> Option<Self> {
        lake.runner::<Self>().map(|cluster| Self::clone(&cluster))
    }

    /// Applies an event, and fills the slots that are then free.
    fn change<T>(&self, event: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.state.lock();
        let before = state.outline();
        let answer = event(&mut state);
        state.settle();
        if state.outline() != before {
            self.0.changes.send_replace(());
        }
        answer
    }

    pub(crate) fn expect_job(&self) -> Expected {
        self.change(|state| state.expected += 1);
        Expected(self.clone())
    }

    /// Starts a job. It runs until its result is on this server, or the [`Run`] and its streams are dropped.
    pub fn submit(&self, job: Job) -> Result<Run> {
        let (run, results) = Run::new(self.clone(), &job)?;
        let progress = progress::Progress::new(job, results)?;
        self.change(|state| state.begin(run.id(), progress))?;
        Ok(run)
    }

    /// How many tasks the active workers can run at once.
    pub fn slots(&self) -> usize {
        self.0.state.lock().active().map(|member| member.load.slots).sum()
    }

    /// Waits until there is an active worker, and meanwhile counts as a queued task for the scaling rules.
    pub async fn wait_for_workers(&self, limit: Duration) -> bool {
        let mut changes = self.0.changes.subscribe();
        if self.slots() > 0 {
            return true;
        }
        self.change(|state| state.waiting += 1);
        let _waiting = Waiting(self);
        let joined = async { while self.slots() == 0 && changes.changed().await.is_ok() {} };
        tokio::time::timeout(limit, joined).await.is_ok()
    }

    pub fn homes(&self) -> Homes {
        Homes::new(self.0.state.lock().active().map(|member| (member.load.name.clone(), member.load.slots)))
    }

    pub fn load(&self) -> Load {
        self.0.state.lock().load()
    }

    pub(crate) fn totals(&self) -> Totals {
        self.0.state.lock().totals
    }

    /// Returns when a worker comes, drains or goes, or when tasks begin or cease to queue.
    pub async fn changed(&self) {
        let _ = self.0.changes.subscribe().changed().await;
    }

    /// Has a worker finish what is needed of it, and exit. Returns whether there is one of that name.
    pub fn drain(&self, name: &str) -> bool {
        self.change(|state| {
            let member = state.members.values_mut().find(|member| member.load.name == name);
            member.map(members::Member::drain).is_some()
        })
    }

    /// What a worker on this machine gives as `--join`.
    pub fn join_address(&self) -> String {
        let mut address = self.0.address;
        match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        address.to_string()
    }

    /// A token for workers that this server starts. It opens nothing else, and ends with the process.
    pub fn local_token(&self) -> &str {
        self.0.local_token.reveal()
    }

    async fn end_stranded_jobs(self) {
        let (mut changes, grace) = (self.0.changes.subscribe(), self.0.settings.worker_grace);
        loop {
            let next = self.change(|state| state.end_stranded(grace));
            tokio::select! {
                _ = changes.changed() => {}
                () = tokio::time::sleep(next.unwrap_or_default()), if next.is_some() => {}
            }
        }
    }
}

impl CachePeers for Cluster {
    fn forget(&self, folder: Option<Location>) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            for (name, answer) in self.change(|state| state.uncache(folder.map(String::from))) {
                let gone = || Error::unavailable("it went away before it answered");
                let answer = answer.await.unwrap_or_else(|_| Err(gone()));
                answer
                    .map_err(|error| error.context(format!("cannot empty the cache of the worker {name}")))?;
            }
            Ok(())
        })
    }

    fn figures(&self) -> Vec<(String, CacheFigures)> {
        self.load().workers.into_iter().map(|worker| (worker.name, worker.cache)).collect()
    }
}
