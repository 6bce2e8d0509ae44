//! Jobs, one round at a time on a simulated clock.

mod runs;
mod schedules;
mod triggers;
mod year;

use vatn_base::Ambient;
use vatn_cli::{ADMIN, assemble, block_on};
use vatn_engine::{Lake, LakeOptions, Session};
use vatn_flow::job::Scheduler;
use vatn_flow::schedule::Zone;

use crate::embedded::{options, rows};

/// A statement that outlasts any test.
const ENDLESS: &str = "SET threads = 1; SELECT max(id % 7) FROM range(1000000000000000)";

fn at(time: &str) -> i64 {
    Zone::default().parse_time(time).unwrap()
}

struct Rig {
    _folder: tempfile::TempDir,
    lake: Lake,
    session: Session,
    server: Scheduler,
}

impl Rig {
    async fn sql(&mut self, sql: &str) -> Vec<String> {
        rows(&mut self.session, sql).await
    }

    async fn script(&mut self, script: &str) {
        for piece in vatn_engine::split_statements(script) {
            self.sql(piece.text).await;
        }
    }

    async fn settle(&mut self) {
        self.server.settle().await.unwrap();
    }

    async fn settle_at(&mut self, time: &str) {
        self.lake.ambient().set_time(at(time));
        self.settle().await;
    }

    /// Starts what is due, and does not wait for it.
    async fn start_at(&mut self, time: &str) {
        self.lake.ambient().set_time(at(time));
        while self.server.round().await.unwrap() {}
    }

    fn crash(&mut self) {
        self.server = Scheduler::new(self.lake.clone()).unwrap();
    }

    /// Each run of a job: the start of its window, and more columns.
    async fn runs(&mut self, job: &str, columns: &str) -> Vec<String> {
        let start = "date_format(window_start, 'MM-dd HH')";
        self.sql(&format!("SELECT {start}, {columns} FROM system.job_runs WHERE job = '{job}'")).await
    }
}

/// Runs a test on a lake that `script` has set up at a time.
fn with_jobs(time: &str, script: &str, test: impl AsyncFnOnce(Rig) + Send) {
    block_on(|| async {
        let folder = tempfile::tempdir().unwrap();
        let options =
            LakeOptions { ambient: Ambient::simulated(1, at(time)), ..options(folder.path()).await };
        let lake = assemble(options).await.unwrap();
        let (session, server) = (lake.session(ADMIN).unwrap(), Scheduler::new(lake.clone()).unwrap());
        let mut rig = Rig { _folder: folder, lake, session, server };
        rig.script(script).await;
        test(rig).await;
    })
    .unwrap();
}
