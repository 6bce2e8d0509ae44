//! `COPY INTO`, pipes from files and `vatn load`, where it takes a clock, faults or several at once.

mod logs;
mod rotation;

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use tempfile::TempDir;
use tokio_util::sync::CancellationToken;
use vatn_cli::{ADMIN, block_on};
use vatn_engine::{Lake, Session};
use vatn_formats::Compression;
use vatn_storage::Faults;

use crate::embedded::{open, rows, try_rows};
use crate::sandbox::Sandbox;

/// A lake whose clock stands still, and a folder of files beside it.
struct Bench {
    folder: TempDir,
    lake: Lake,
    session: Session,
}

impl Bench {
    async fn new(seed: u64, faults: Option<Faults>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("in")).unwrap();
        let (lake, session) = open(&folder.path().join("lake"), seed, faults).await;
        Self { folder, lake, session }
    }

    /// With the pipe `p`, from `path` in the folder into the table `t`.
    async fn with_pipe(path: &str, options: &str) -> Self {
        let mut bench = Self::new(1, None).await;
        let path = bench.path(path);
        bench
            .rows(&format!("CREATE PIPE p INTO t FROM FILES WITH ('path' = '{}', {options})", path.display()))
            .await;
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("in").join(name)
    }

    /// The file's time is the lake's.
    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let mut file = File::options().create(true).append(true).open(self.path(name)).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_millis(self.lake.ambient().now_ms() as u64)).unwrap();
    }

    fn truncate(&self, name: &str) {
        File::create(self.path(name)).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn pass_seconds(&self, seconds: i64) {
        self.lake.ambient().set_time(self.lake.ambient().now_ms() + seconds * 1_000);
    }

    async fn rows(&mut self, sql: &str) -> Vec<String> {
        rows(&mut self.session, sql).await
    }

    /// The table's rows after `RUN PIPE`.
    async fn run(&mut self) -> Vec<String> {
        self.rows("RUN PIPE p").await;
        try_rows(&mut self.session, "SELECT * FROM t").await.unwrap_or_default()
    }

    async fn until(&mut self, sql: &str, wanted: &[&str]) {
        for _ in 0..3_000 {
            if try_rows(&mut self.session, sql).await.is_ok_and(|rows| rows == wanted) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        assert_eq!(self.rows(sql).await, wanted, "{sql}");
    }

    /// Runs the pipes as a server does, until the returned future is awaited.
    fn serve(&self) -> impl Future<Output = ()> + use<> {
        let stop = CancellationToken::new();
        let server = tokio::spawn(vatn_ingest::pipe::serve(self.lake.clone(), stop.clone()));
        async move {
            stop.cancel();
            server.await.unwrap();
        }
    }
}

fn packed(compression: Compression, bytes: &[u8]) -> Vec<u8> {
    let mut encoder = compression.encoder().unwrap();
    [encoder.push(bytes).unwrap(), encoder.finish().unwrap()].concat()
}

#[test]
fn copies_that_race_and_fail_load_each_file_once() {
    block_on(|| async {
        let faults = Faults::new(7);
        let mut bench = Bench::new(7, Some(faults.clone())).await;
        let copy = format!("COPY INTO t FROM '{}'", bench.path("").display());
        for id in 0..5 {
            bench.append(&format!("{id}.csv"), format!("id\n{id}\n"));
            faults.set_rate(if id == 0 { 0 } else { 60 });
            let copies = (0..3).map(|_| {
                let (mut session, copy) = (bench.lake.session(ADMIN).unwrap(), copy.clone());
                tokio::spawn(async move { try_rows(&mut session, &copy).await })
            });
            let ended = futures::future::try_join_all(copies).await.unwrap();
            if id == 0 {
                assert_eq!(ended.into_iter().flat_map(Result::unwrap).count(), 1, "one reports the file");
            }
        }
        faults.set_rate(0);
        bench.rows(&copy).await;
        assert_eq!(bench.rows("SELECT id FROM t").await, ["0", "1", "2", "3", "4"]);
    })
    .unwrap();
}

#[test]
fn a_file_is_taken_once_it_has_stopped_growing() {
    block_on(|| async {
        let options = "'settle' = '1 minute', 'poll_interval' = '10ms', 'commit_interval' = '10ms'";
        let mut bench = Bench::with_pipe("", options).await;
        bench.append("a.csv", "id\n1\n");
        assert!(bench.run().await.is_empty());
        assert!(bench.session.take_warnings().concat().contains("a.csv may still be growing"));
        bench.pass_seconds(60);
        assert_eq!(bench.run().await, ["1"]);

        let server = bench.serve();
        bench.append("b.csv", "id\n2");
        bench.until("SELECT lag FROM system.pipes", &["4"]).await;
        bench.pass_seconds(50);
        bench.append("b.csv", "0\n");
        bench.until("SELECT lag FROM system.pipes", &["6"]).await;
        bench.pass_seconds(50);
        bench.append("c.csv", "id\n3\n");
        bench.until("SELECT lag FROM system.pipes", &["11"]).await;
        assert_eq!(bench.rows("SELECT id FROM t").await, ["1"]);
        bench.pass_seconds(10);
        bench.until("SELECT id FROM t", &["1", "20"]).await;
        server.await;
    })
    .unwrap();
}

#[test]
fn run_pipe_waits_for_a_file_that_was_just_dropped_and_finds_it_from_any_folder() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE PIPE p INTO t FROM FILES WITH ('path' = 'in/', 'settle' = '500ms')").succeeded();
    sandbox.write("in/a.csv", "id\n1\n");
    let mut run = sandbox.command(&["--lake", "../lake", "sql", "-c", "RUN PIPE p"]);
    crate::sandbox::Run::of(run.current_dir(sandbox.path("tmp"))).succeeded();
    assert_eq!(sandbox.rows("SELECT id FROM t"), ["1"]);
}

#[test]
fn vanished_files_are_forgotten_in_time_but_not_while_the_folder_is_empty() {
    block_on(|| async {
        for follows in [false, true] {
            let options =
                format!("'format' = 'csv', 'follow' = '{follows}', 'settle' = '0', 'forget_after' = '1 day'");
            let mut bench = Bench::with_pipe("", &options).await;
            let positions = "SELECT count(*) FROM system.pipe_positions";
            bench.append("a.csv", "id\n1\n");
            bench.run().await;
            bench.remove("a.csv");
            bench.run().await;
            bench.pass_seconds(86_400);
            bench.run().await;
            assert_eq!(bench.rows(positions).await, ["1"]);
            bench.append("b.csv", "id\n20\n");
            assert_eq!(bench.run().await, ["1", "20"]);
            assert_eq!(bench.rows(positions).await, ["1"]);
        }
    })
    .unwrap();
}

#[test]
fn load_sets_bad_rows_aside_on_request() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (id INT); INSERT INTO t VALUES (9)").succeeded();
    sandbox.write("a.csv", "id\n1\ntwo\n3\n");
    let refused = sandbox.vatn(&["load", "a.csv", "--table", "t", "--on-error", "fail"]);
    assert!(refused.stderr.contains("a.csv, line 3, column id"), "{refused:?}");
    let load = ["load", "a.csv", "--table", "t", "--on-error", "quarantine", "--mode", "overwrite"];
    let loaded = sandbox.vatn(&load).succeeded();
    assert!(loaded.stderr.contains("Loaded 2 rows") && loaded.stderr.contains("t_rejects"), "{loaded:?}");
    assert_eq!(sandbox.rows("SELECT id FROM t ORDER BY id"), ["1", "3"]);
    assert_eq!(
        sandbox.rows("SELECT source, place, CAST(raw AS STRING) FROM t_rejects"),
        ["a.csv,line 3,two"]
    );

    sandbox.write("b.csv", "id,name\n4,di\n");
    sandbox.vatn(&["load", "b.csv", "--table", "t", "--option", "add_columns=true"]).succeeded();
    assert_eq!(sandbox.rows("SELECT name FROM t WHERE id = 4"), ["di"]);
}
