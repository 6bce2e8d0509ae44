//! `vatn worker`: runs a server's tasks until it has drained.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::Args;
use vatn_base::{Error, Result};
use vatn_cluster::{Worker, WorkerSettings};

use super::options::Address;
use super::{Signals, log};
use crate::exit::Stop;
use crate::output::print;
use crate::quantity::{Size, Span};

const MOST_OPEN_FILES: libc::rlim_t = 1 << 20;

#[derive(Debug, Args)]
pub(crate) struct Flags {
    /// The server's --cluster-listen
    #[arg(long, value_name = "ADDR", value_parser = address)]
    join: String,

    /// Its name in system.workers, which also decides the files that it caches [default: the machine's]
    #[arg(long)]
    name: Option<String>,

    /// Where it serves shuffle files to the server and other workers [default: 127.0.0.1:0]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<String>,

    /// How others reach that [default: the address that it listens on, or else calls from]
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<String>,

    /// Where /health, /ready and /metrics are served, or off [default: off]
    #[arg(long, value_name = "ADDR")]
    health_listen: Option<Address>,

    /// Where shuffle and spill files go [default: $VATN_SPILL_DIR, else the folder for temporary files]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,

    /// How many tasks run at once [default: the cores]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    slots: Option<NonZeroU32>,

    /// The most memory that all tasks together may use [default: 3/4 of the machine's]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    memory_limit: Option<Size>,

    /// The longest that it drains after SIGTERM or Ctrl-C [default: 100s]
    #[arg(long, value_name = "TIME", help_heading = "Limits")]
    drain_timeout: Option<Span>,

    /// How long it tries to reach the server before it exits [default: 0, for ever]
    #[arg(long, value_name = "TIME", help_heading = "Limits")]
    join_timeout: Option<Span>,

    /// The cache's share of memory [default: $VATN_CACHE_MEMORY, else up to 512MB]
    #[arg(long, value_name = "SIZE", help_heading = "Cache")]
    cache_memory: Option<String>,

    /// A folder of its own for the cache [default: $VATN_CACHE_DIR, else none]
    #[arg(long, value_name = "DIR", help_heading = "Cache")]
    cache_dir: Option<String>,

    /// The most that the cache keeps there [default: $VATN_CACHE_SIZE, else 10GB]
    #[arg(long, value_name = "SIZE", help_heading = "Cache")]
    cache_size: Option<String>,

    /// The form of the log on standard error [default: text]
    #[arg(long, value_enum, value_name = "FORMAT")]
    log_format: Option<log::Format>,

    /// The least that is logged [default: info]
    #[arg(long, value_enum, value_name = "LEVEL")]
    log_level: Option<log::Level>,
}

fn address(text: &str) -> Result<String, &'static str> {
    let address = text.parse().ok().and_then(Address::host_and_port);
    address.ok_or("expected HOST:PORT, such as 10.0.0.5:7070, or a port on loopback")
}

impl Flags {
    fn settings(self, mut environment: BTreeMap<String, String>) -> Result<WorkerSettings> {
        let cache = [
            ("VATN_CACHE_MEMORY", self.cache_memory),
            ("VATN_CACHE_DIR", self.cache_dir),
            ("VATN_CACHE_SIZE", self.cache_size),
        ];
        environment.extend(cache.into_iter().filter_map(|(name, flag)| Some((name.to_owned(), flag?))));
        let mut default =
            WorkerSettings::new(self.join, environment.remove("VATN_TOKEN").unwrap_or_default());
        crate::plug(&mut default.extensions);
        let spill = environment.get("VATN_SPILL_DIR").filter(|path| !path.is_empty()).map(PathBuf::from);
        Ok(WorkerSettings {
            name: self.name,
            listen: self.listen.unwrap_or(default.listen),
            advertise: self.advertise,
            health_listen: self.health_listen.and_then(Address::host_and_port),
            slots: self.slots.map_or(default.slots, |slots| slots.get() as usize),
            memory_limit: self.memory_limit.map_or(default.memory_limit, |size| size.0),
            work_folder: self.work_dir.or(spill).unwrap_or(default.work_folder),
            cache: vatn_engine::cache_settings(&environment)?,
            drain_timeout: self.drain_timeout.map_or(default.drain_timeout, |span| span.0),
            join_timeout: self.join_timeout.map(|span| span.0).filter(|limit| !limit.is_zero()),
            environment,
            ..default
        })
    }
}

/// A task that spills has a file open for each part of its output, and a server two sockets for each worker. The
/// usual soft limit of 1,024 is soon reached.
#[allow(unsafe_code, reason = "the standard library cannot set a limit")]
pub(super) fn allow_all_open_files() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: each call takes a pointer to a live `rlimit`, and keeps none.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) == 0 {
            limit.rlim_cur = limit.rlim_cur.max(limit.rlim_max.min(MOST_OPEN_FILES));
            libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit);
        }
    }
}

pub(crate) async fn run(flags: Flags, environment: BTreeMap<String, String>) -> Result<(), Stop> {
    let _log = log::start(flags.log_format.unwrap_or_default(), flags.log_level.unwrap_or_default())?;
    let signals = Signals::listen()?;
    allow_all_open_files();
    let worker = Worker::start(flags.settings(environment)?).await?;
    let ended = tokio::select! {
        (ended, ()) = futures::future::join(worker.ended(), greet(&worker)) => ended,
        () = drain_on_signal(&worker, signals) => Err(Error::unavailable("stopped before it had drained")),
    };
    worker.close().await;
    tracing::info!("stopped");
    Ok(ended?)
}

/// A line for each port, which programs may read, and last the word `ready`.
async fn greet(worker: &Worker) {
    let Some(name) = worker.joined().await else { return };
    let health = worker.health_address().map_or("off".to_owned(), |address| format!("http://{address}"));
    let _ = print(
        format!("name      {name}\nshuffle   {}\nhealth    {health}\nready\n", worker.address()).as_bytes(),
    );
}

/// Returns on the second signal.
async fn drain_on_signal(worker: &Worker, mut signals: Signals) {
    signals.next().await;
    tracing::info!("draining; another signal stops at once");
    worker.drain();
    signals.next().await;
}
