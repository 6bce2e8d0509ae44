//! A scheduler and its workers in the test's process, talking TLS over loopback as real ones do.

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use vatn_cluster::{Cluster, Scheduler, SchedulerSettings, Worker, WorkerSettings};
use vatn_engine::Lake;

/// Long enough that no busy machine is taken for a dead one.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn patient() -> SchedulerSettings {
    SchedulerSettings { worker_timeout: PATIENCE, worker_grace: PATIENCE, ..SchedulerSettings::default() }
}

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let waited = tokio::time::timeout(PATIENCE, async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    });
    waited.await.unwrap_or_else(|_| panic!("waited in vain until {what}"));
}

/// A worker whose tasks have a thread of their own. Dropping it is a crash.
pub struct Node {
    pub worker: Worker,
    runtime: Option<Runtime>,
}

impl Node {
    /// It has begun to join.
    pub async fn start(settings: WorkerSettings) -> vatn_base::Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_stack_size(64 << 20)
            .enable_all()
            .build()
            .unwrap();
        match runtime.spawn(Worker::start(settings)).await.unwrap() {
            Ok(worker) => Ok(Self { worker, runtime: Some(runtime) }),
            Err(error) => {
                runtime.shutdown_background();
                Err(error)
            }
        }
    }

    /// Until the answer is dropped, the worker takes tasks and stays alive, but none of them gets anywhere.
    pub async fn stall(&self) -> mpsc::Sender<()> {
        let ((release, released), (begin, begun)) = (mpsc::channel(), tokio::sync::oneshot::channel());
        self.runtime.as_ref().unwrap().spawn(async move {
            begin.send(()).unwrap();
            let _ = released.recv();
        });
        begun.await.unwrap();
        release
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

pub struct Rig {
    /// Named `w1`, `w2` and so on, with one slot each.
    pub workers: Vec<Node>,
    pub scheduler: Scheduler,
    folder: TempDir,
    started: usize,
}

impl Rig {
    pub async fn start(lake: &Lake, workers: usize) -> Self {
        Self::start_with(lake, workers, patient()).await
    }

    pub async fn start_with(lake: &Lake, workers: usize, settings: SchedulerSettings) -> Self {
        let scheduler = Scheduler::start(lake, settings).await.unwrap();
        let mut rig =
            Self { workers: Vec::new(), scheduler, folder: tempfile::tempdir().unwrap(), started: 0 };
        for _ in 0..workers {
            rig.add(|_| {}).await;
        }
        rig
    }

    pub fn cluster(&self) -> &Cluster {
        self.scheduler.cluster()
    }

    /// Where all the workers make their folders.
    pub fn work_folder(&self) -> PathBuf {
        self.folder.path().to_owned()
    }

    /// The next worker's.
    pub fn settings(&mut self) -> WorkerSettings {
        self.started += 1;
        let mut settings = WorkerSettings::new(self.cluster().join_address(), self.cluster().local_token());
        vatn_cli::plug(&mut settings.extensions);
        WorkerSettings {
            name: Some(format!("w{}", self.started)),
            slots: 1,
            work_folder: self.work_folder(),
            ..settings
        }
    }

    /// Starts a worker, and waits until it has joined.
    pub async fn add(&mut self, adjust: impl FnOnce(&mut WorkerSettings)) -> String {
        let mut settings = self.settings();
        adjust(&mut settings);
        let node = Node::start(settings).await.unwrap();
        let Some(name) = node.worker.joined().await else { panic!("{:?}", node.worker.ended().await) };
        self.workers.push(node);
        name
    }
}
