//! Workers as children of the server.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::process::{Child, Command};
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::extend::Running;

use super::Provider;
use crate::Cluster;

/// A worker whose server was killed ends by itself after this long.
const ORPHAN_LIFE: &str = "15s";
/// How long the server waits for its workers when it stops. Its statements have ended by then.
const LAST_WAIT: Duration = Duration::from_secs(5);

struct Process {
    name: String,
    child: Child,
    is_leaving: bool,
}

pub(super) struct Processes {
    cluster: Cluster,
    program: PathBuf,
    flags: Vec<String>,
    running: Vec<Process>,
}

impl Processes {
    pub(super) fn new(cluster: Cluster, program: PathBuf, flags: Vec<String>) -> Self {
        Self { cluster, program, flags, running: Vec::new() }
    }

    fn staying(&self) -> usize {
        self.running.iter().filter(|process| !process.is_leaving).count()
    }

    /// It takes the first free name, since files are given to workers by name.
    fn add(&mut self) -> Result<()> {
        let is_free = |name: &String| self.running.iter().all(|process| process.name != *name);
        let name = (1..).map(|number| format!("local-{number}")).find(is_free).unwrap_or_default();
        let child = Command::new(&self.program)
            .args(["worker", "--join", &self.cluster.join_address(), "--name", &name])
            .args(["--join-timeout", ORPHAN_LIFE])
            .args(self.flags.iter().map(|flag| flag.replace("{name}", &name)))
            .env("VATN_TOKEN", self.cluster.local_token())
            .env_remove("VATN_CATALOG_URL")
            // A cache folder serves one process.
            .env_remove("VATN_CACHE_DIR")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            // Ctrl-C is for the server, whose statements need their workers until they end.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| Error::limit(format!("cannot start the worker {name}")).because(error))?;
        self.running.push(Process { name, child, is_leaving: false });
        Ok(())
    }

    /// The least busy goes, and of those the newest, whose cache is the coldest.
    fn remove(&mut self) {
        let workers = self.cluster.load().workers;
        let tasks = |name: &str| workers.iter().find(|worker| worker.name == name).map(|w| w.running_tasks);
        let staying = self.running.iter_mut().rev().filter(|process| !process.is_leaving);
        if let Some(process) = staying.min_by_key(|process| tasks(&process.name)) {
            process.is_leaving = true;
            // One that has not joined has nothing to finish.
            if !self.cluster.drain(&process.name) {
                let _ = process.child.start_kill();
            }
        }
    }

    /// Forgets those that have ended, and fails if one did so unasked.
    fn reap(&mut self) -> Result<()> {
        let mut failure = None;
        self.running.retain_mut(|process| {
            let Ok(Some(status)) = process.child.try_wait() else { return true };
            if !process.is_leaving && !status.success() {
                failure = Some(format!("the worker {} has ended ({status})", process.name));
            }
            false
        });
        failure.map_or(Ok(()), |failure| {
            Err(Error::new(ErrorKind::Unavailable, failure)
                .with_hint("its last words are in the server's log"))
        })
    }
}

impl Provider for Processes {
    fn size(&mut self) -> Running<'_, usize> {
        Box::pin(async move { self.reap().map(|()| self.staying()) })
    }

    fn resize(&mut self, workers: usize) -> Running<'_, ()> {
        Box::pin(async move {
            (workers..self.staying()).for_each(|_| self.remove());
            (self.staying()..workers).try_for_each(|_| self.add())
        })
    }

    fn close(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            (0..self.staying()).for_each(|_| self.remove());
            let ended =
                futures::future::join_all(self.running.iter_mut().map(|process| process.child.wait()));
            let _ = tokio::time::timeout(LAST_WAIT, ended).await;
            self.running.clear();
        })
    }
}
