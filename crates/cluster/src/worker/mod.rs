//! The worker's half: it joins a server, runs the tasks that it is given, and serves their shuffle files.
//!
//! It has no catalog, and keeps nothing but its cache from one connection to the next.

mod folder;
mod health;
mod input;
mod join;
mod orders;
mod shuffle;
mod task;
mod usage;

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ballista_executor::executor::Executor;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use vatn_base::{Ambient, Error, Result};
use vatn_engine::Extensions;
use vatn_exec::memory::Budget;
use vatn_govern::WorkerToken;
use vatn_storage::{CacheSettings, DataCache};

use self::folder::Folder;
use self::shuffle::OpenJob;
use crate::codec::{Tools, Workshop};
use crate::net::fetch::Peers;
use crate::net::message::JobKey;
use crate::net::tls::Identity;
use crate::net::{self, Sockets};

const MOST_SLOTS: usize = 4_096;
const LONGEST_NAME: usize = 253;

#[derive(Clone)]
pub struct WorkerSettings {
    /// The server's `--cluster-listen`, as `host:port`.
    pub join: String,
    pub token: String,
    /// Without one it goes by the machine's, and a number if that is taken.
    pub name: Option<String>,
    /// Where it serves its shuffle files, as `host:port`.
    pub listen: String,
    /// The host, and perhaps the port, by which others reach that.
    pub advertise: Option<String>,
    pub health_listen: Option<String>,
    /// How many tasks run at once.
    pub slots: usize,
    /// The memory of all its tasks together, in bytes.
    pub memory_limit: usize,
    /// Where it makes its folder for shuffle and spill files.
    pub work_folder: PathBuf,
    pub cache: CacheSettings,
    pub drain_timeout: Duration,
    /// How long it goes on trying to reach its server. `None` is for ever.
    pub join_timeout: Option<Duration>,
    /// The stores' variables, such as `AWS_REGION`.
    pub environment: BTreeMap<String, String>,
    pub extensions: Extensions,
    pub ambient: Ambient,
    /// What it tells the server that it is.
    pub version: String,
}

impl WorkerSettings {
    pub fn new(join: impl Into<String>, token: impl Into<String>) -> Self {
        Self {
            join: join.into(),
            token: token.into(),
            name: None,
            listen: "127.0.0.1:0".to_owned(),
            advertise: None,
            health_listen: None,
            slots: std::thread::available_parallelism().map_or(1, usize::from),
            memory_limit: vatn_exec::memory::default_memory_limit(),
            work_folder: std::env::temp_dir(),
            cache: CacheSettings::default(),
            drain_timeout: Duration::from_secs(100),
            join_timeout: None,
            environment: BTreeMap::new(),
            extensions: Extensions::default(),
            ambient: Ambient::system(),
            version: crate::VERSION.to_owned(),
        }
    }
}

pub(crate) fn check_profile(name: &str, slots: usize) -> Result<()> {
    if name.is_empty() || name.len() > LONGEST_NAME || name.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "a worker's name takes 1 to {LONGEST_NAME} bytes of printable text"
        )));
    }
    if !(1..=MOST_SLOTS).contains(&slots) {
        return Err(Error::invalid(format!("a worker has 1 to {MOST_SLOTS} slots")));
    }
    Ok(())
}

#[derive(Debug, Clone)]
enum Phase {
    Joining,
    /// Under this name.
    Joined(String),
    Ended(Result<()>),
}

#[derive(Default)]
struct Counts {
    running: AtomicU64,
    succeeded: AtomicU64,
    failed: AtomicU64,
}

struct Shared {
    settings: WorkerSettings,
    token: WorkerToken,
    identity: Identity,
    /// The host, unless the server is to take the one that it sees, and the port.
    advertised: (Option<String>, u16),
    folder: Folder,
    workshop: Workshop,
    executor: Executor,
    cache: DataCache,
    peers: Peers,
    /// Where tasks run.
    tasks: Handle,
    jobs: Mutex<HashMap<JobKey, Arc<OpenJob>>>,
    counts: Counts,
    phase: watch::Sender<Phase>,
    draining: CancellationToken,
    stopped: CancellationToken,
}

impl Shared {
    fn shuffle_bytes(&self) -> u64 {
        self.jobs.lock().values().map(|job| job.bytes.load(Relaxed)).sum()
    }
}

/// A worker at work. Dropping it is as sudden as a crash; [`drain`](Self::drain) is gentler.
pub struct Worker {
    // First, so that the server hears nothing more once tasks begin to stop.
    _sockets: Sockets,
    _stop: DropGuard,
    shared: Arc<Shared>,
    address: SocketAddr,
    health_address: Option<SocketAddr>,
}

impl Worker {
    /// Opens its ports and begins to join. Tasks will run on the caller's runtime.
    pub async fn start(settings: WorkerSettings) -> Result<Self> {
        let token = WorkerToken::parse(settings.token.trim()).ok_or_else(|| {
            Error::unauthenticated("a worker needs a token that CREATE TOKEN has made, in VATN_TOKEN")
                .with_hint("vatn token create USER makes one; the user needs JOIN CLUSTER on the lake")
        })?;
        check_profile(settings.name.as_deref().unwrap_or("worker"), settings.slots)?;
        let sockets = Sockets::start()?;
        let (listener, address) = sockets.listen(&settings.listen, "--listen").await?;
        let health = match &settings.health_listen {
            Some(address) => Some(sockets.listen(address, "--health-listen").await?),
            None => None,
        };
        let advertised = join::advertised(settings.advertise.as_deref(), address)?;
        let (folder, cache) = (Folder::make(&settings.work_folder)?, DataCache::new(settings.cache.clone()));
        let budget = Arc::<Budget>::default();
        budget.set_limit(Some(settings.memory_limit));
        let workshop = Workshop::new(Tools {
            environment: settings.environment.clone(),
            cache: cache.clone(),
            budget,
            memory_limit: settings.memory_limit,
            slots: settings.slots,
            spill_folder: folder.path().into(),
            extensions: settings.extensions.clone(),
            ambient: settings.ambient.clone(),
        })?;
        let shared = Arc::new(Shared {
            executor: task::executor(folder.path(), settings.slots),
            settings,
            token,
            identity: Identity::new()?,
            advertised,
            folder,
            workshop,
            cache,
            peers: Peers::default(),
            tasks: Handle::current(),
            jobs: Mutex::default(),
            counts: Counts::default(),
            phase: watch::Sender::new(Phase::Joining),
            draining: CancellationToken::new(),
            stopped: CancellationToken::new(),
        });
        let serving = shared.clone();
        sockets
            .handle
            .spawn(net::accept(listener, move |peer| Box::pin(shuffle::serve(serving.clone(), peer))));
        let health_address = health.map(|(listener, address)| {
            sockets.handle.spawn(health::serve(shared.clone(), listener));
            address
        });
        let (life, watched) = (sockets.handle.spawn(shared.clone().live()), shared.clone());
        sockets.handle.spawn(async move {
            let ended =
                life.await.unwrap_or_else(|fault| Err(Error::internal("the worker stopped").because(fault)));
            watched.phase.send_replace(Phase::Ended(ended));
        });
        Ok(Self {
            _sockets: sockets,
            _stop: shared.stopped.clone().drop_guard(),
            shared,
            address,
            health_address,
        })
    }

    /// Where it serves its shuffle files.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn health_address(&self) -> Option<SocketAddr> {
        self.health_address
    }

    async fn phase(&self, is_wanted: fn(&Phase) -> bool) -> Phase {
        let mut phases = self.shared.phase.subscribe();
        phases.wait_for(is_wanted).await.map_or(Phase::Ended(Ok(())), |phase| phase.clone())
    }

    /// Waits until the server has admitted it, and returns its name. `None` if it has ended instead.
    pub async fn joined(&self) -> Option<String> {
        match self.phase(|phase| !matches!(phase, Phase::Joining)).await {
            Phase::Joined(name) => Some(name),
            _ => None,
        }
    }

    /// Has it take no new work, and end once the server needs nothing more of it.
    pub fn drain(&self) {
        self.shared.draining.cancel();
    }

    /// Waits until it has drained, or has been refused or put out.
    pub async fn ended(&self) -> Result<()> {
        match self.phase(|phase| matches!(phase, Phase::Ended(_))).await {
            Phase::Ended(ended) => ended,
            _ => Ok(()),
        }
    }

    /// Stops at once, deletes its shuffle files, and leaves its cache to the next process.
    pub async fn close(self) {
        let shared = self.shared.clone();
        drop(self);
        shared.cache.close().await;
        shared.folder.remove();
    }
}
