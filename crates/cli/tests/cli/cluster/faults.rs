//! Workers that die, drain and run short while statements run.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use vatn_base::{ErrorKind, Result};
use vatn_cli::{ADMIN, block_on};
use vatn_cluster::{Homes, SchedulerSettings, WorkerState};
use vatn_engine::{Lake, Session};

use super::rig::{Rig, patient, until};
use crate::embedded::{self, Dice, rows, try_rows};

const ON_WORKERS: [&str; 3] =
    ["SET execution = 'cluster'", "SET task_size = '1KB'", "SET broadcast_limit = '1KB'"];
/// A scan, a join and two groupings, each in a stage of its own.
const QUERY: &str = "SELECT n, count(*), sum(total) FROM
    (SELECT a.id % 97 AS k, count(*) AS n, sum(b.v) AS total FROM t a JOIN t b ON a.v = b.id GROUP BY 1) GROUP BY n";

struct World {
    rig: Rig,
    lake: Lake,
    /// It runs nothing on the workers.
    admin: Session,
    _folder: TempDir,
}

impl World {
    async fn new(workers: usize, settings: SchedulerSettings) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (lake, mut admin) = embedded::open(folder.path(), 1, None).await;
        rows(&mut admin, "SET execution = 'local'").await;
        let table = "CREATE TABLE t PARTITIONED BY (bucket(4, id)) AS SELECT id, id * 31 % 2000 AS v FROM range(2000)";
        rows(&mut admin, table).await;
        Self { rig: Rig::start_with(&lake, workers, settings).await, lake, admin, _folder: folder }
    }

    fn begin(&self, sql: &'static str) -> JoinHandle<Result<Vec<String>>> {
        let mut session = self.lake.session(ADMIN).unwrap();
        tokio::spawn(async move {
            for setting in ON_WORKERS {
                rows(&mut session, setting).await;
            }
            try_rows(&mut session, sql).await
        })
    }

    async fn sql(&mut self, sql: &str) -> Vec<String> {
        rows(&mut self.admin, sql).await
    }

    /// Waits until the stalled `w2` holds a task, and `w1` has done all that can be done without it.
    async fn until_stuck(&self) {
        until("only w2 is at work", || {
            let load = self.rig.cluster().load();
            let [w1, w2] = &load.workers[..] else { return false };
            (load.queued_tasks, w1.running_tasks, w2.running_tasks) == (0, 0, 1) && w1.finished_tasks > 0
        })
        .await;
    }

    async fn until_clean(&self) {
        until("the shuffle files are gone", || shuffle_files(&self.rig.work_folder()).is_empty()).await;
        until("every slot is free", || self.rig.cluster().load().running_tasks == 0).await;
    }
}

fn shuffle_files(folder: &Path) -> Vec<std::path::PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let files = entries.flat_map(|path| if path.is_dir() { shuffle_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "arrow")).collect()
}

#[test]
fn a_dead_workers_task_and_its_lost_output_are_computed_again() {
    block_on(async || {
        let mut world = World::new(2, patient()).await;
        let (expected, stall) = (world.sql(QUERY).await, world.rig.workers[1].stall().await);
        let answer = world.begin(QUERY);
        world.until_stuck().await;
        // The first has only finished output to lose, and the second only a running task.
        world.rig.workers.clear();
        until("both are missed", || world.rig.cluster().slots() == 0).await;
        drop(stall);
        world.rig.add(|_| {}).await;
        assert_eq!(answer.await.unwrap().unwrap(), expected);
        let again = "SELECT DISTINCT first.worker, first.state FROM system.tasks first
            JOIN system.tasks again USING (query_id, stage, `partition`)
            WHERE first.attempt = 1 AND again.worker = 'w3' AND again.state = 'succeeded' AND again.attempt > 1";
        let again = world.sql(again).await;
        assert!(again.contains(&"w1 succeeded".into()) && again.contains(&"w2 lost".into()), "{again:?}");
        assert_eq!(world.sql("SELECT name, state FROM system.workers").await, ["w1 lost", "w2 lost", "w3 active"]);
        assert!(vatn_cluster::metrics(&world.lake).contains("vatn_cluster_workers_lost_total 2\n"));
        world.until_clean().await;
    })
    .unwrap();
}

/// Does `damage` to each shuffle file that is there in the middle of `query`.
fn assert_computed_again(query: &'static str, damage: fn(&Path)) {
    block_on(async || {
        let mut world = World::new(2, patient()).await;
        let (expected, stall) = (world.sql(query).await, world.rig.workers[1].stall().await);
        let answer = world.begin(query);
        world.until_stuck().await;
        shuffle_files(&world.rig.work_folder()).iter().for_each(|file| damage(file));
        drop(stall);
        assert_eq!(answer.await.unwrap().unwrap(), expected);
        let noticed = "SELECT count(*) > 0 FROM system.tasks WHERE error LIKE '%cannot read a shuffle file%'";
        assert_eq!(world.sql(noticed).await, ["true"]);
    })
    .unwrap();
}

#[test]
fn shuffle_files_that_a_live_worker_has_lost_are_computed_again() {
    assert_computed_again(QUERY, |path| std::fs::remove_file(path).unwrap());
}

#[test]
fn a_shuffle_file_that_is_cut_short_is_computed_again() {
    // One side goes whole to each task of the other, in files that have no index.
    const GATHERED: &str =
        "SELECT count(*), sum(a.v) FROM t a JOIN (SELECT id FROM t WHERE v < 900) b ON a.v < b.id
        WHERE a.id < 40";
    assert_computed_again(GATHERED, |path| {
        let file = std::fs::File::options().write(true).open(path).unwrap();
        file.set_len(file.metadata().unwrap().len() - 16).unwrap();
    });
}

#[test]
fn one_sound_worker_is_enough_among_others_whose_disks_fail() {
    block_on(async || {
        let mut world = World::new(2, patient()).await;
        for folder in Vec::from_iter(std::fs::read_dir(world.rig.work_folder()).unwrap().flatten()) {
            std::fs::remove_dir_all(folder.path()).unwrap();
            std::fs::write(folder.path(), "").unwrap();
        }
        let error = world.begin(QUERY).await.unwrap().unwrap_err().to_string();
        assert!(
            error.contains("a task failed 4 times") && error.contains("cannot write a shuffle file"),
            "{error}"
        );
        world.rig.add(|_| {}).await;
        assert_eq!(world.begin(QUERY).await.unwrap().unwrap(), world.sql(QUERY).await);
    })
    .unwrap();
}

/// `VATN_TEST_KILLS` gives the number of runs.
#[test]
fn killing_workers_at_any_point_changes_no_answer() {
    // In the second, a task that runs again gives other rows, so nothing of the first try may be kept.
    const RANDOM: &str = "SELECT sum(n), sum(total) FROM
        (SELECT floor(rand() * 1000) AS k, count(*) AS n, sum(v) AS total FROM t GROUP BY 1)";
    let runs = std::env::var("VATN_TEST_KILLS").map_or(4, |runs| runs.parse().unwrap());
    block_on(async || {
        let (mut world, dice) = (World::new(3, patient()).await, Dice::new(7));
        let expected = [world.sql(QUERY).await, world.sql(RANDOM).await];
        for run in 0..runs {
            let cluster = world.rig.cluster().clone();
            let finished = || cluster.load().workers.iter().map(|worker| worker.finished_tasks).sum::<u64>();
            let answer = world.begin([QUERY, RANDOM][run % 2]);
            for _ in 0..1 + dice.below(2) {
                let moment = finished() + 1 + dice.below([12, 6][run % 2]) as u64;
                until("the moment has come", || finished() >= moment || answer.is_finished()).await;
                drop(world.rig.workers.remove(dice.below(3)));
                world.rig.add(|_| {}).await;
                until("the dead one is missed", || cluster.slots() == 3).await;
            }
            assert_eq!(answer.await.unwrap().unwrap(), expected[run % 2], "run {run}");
        }
        world.until_clean().await;
    })
    .unwrap();
}

/// Passes connections on to `target`, but stops each for good once 100 kB have come back.
async fn choke(
    listener: TcpListener,
    target: Arc<std::sync::OnceLock<std::net::SocketAddr>>,
    choked: Arc<Notify>,
) {
    while let Ok((mut near, _)) = listener.accept().await {
        let (target, choked) = (target.clone(), choked.clone());
        tokio::spawn(async move {
            until("the worker listens", || target.get().is_some()).await;
            let mut far = TcpStream::connect(target.get().unwrap()).await.unwrap();
            let ((mut asked, mut answer), (answered, mut ask)) = (near.split(), far.split());
            let back = async {
                if tokio::io::copy(&mut answered.take(100_000), &mut answer).await.ok() == Some(100_000) {
                    answer.flush().await.unwrap();
                    choked.notify_one();
                }
            };
            let _ = tokio::join!(tokio::io::copy(&mut asked, &mut ask), back);
        });
    }
}

#[test]
fn a_worker_that_dies_while_its_result_is_fetched_neither_repeats_nor_drops_a_row() {
    const WIDE: &str = "SELECT id, concat(sha2(string(v), 512),
        sha2(string(-v), 512), sha2(string(v + 0.5), 512), sha2(string(v + 0.25), 512), sha2(string(v + 0.1), 512))
        FROM t";
    block_on(async || {
        let mut world = World::new(1, patient()).await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (target, choked) = (Arc::new(std::sync::OnceLock::new()), Arc::new(Notify::new()));
        let mut settings = world.rig.settings();
        settings.advertise = Some(listener.local_addr().unwrap().to_string());
        tokio::spawn(choke(listener, target.clone(), choked.clone()));
        let doomed = super::rig::Node::start(settings).await.unwrap();
        target.set(doomed.worker.address()).unwrap();
        doomed.worker.joined().await.unwrap();
        let (expected, mut answer) = (world.sql(WIDE).await, world.begin(WIDE));
        tokio::select! {
            () = choked.notified() => drop(doomed),
            _ = &mut answer => panic!("no result was large enough to be fetched"),
        }
        assert!(answer.await.unwrap().unwrap() == expected);
        let cut = "SELECT count(*) > 0 FROM system.tasks WHERE worker = 'w2' AND state = 'lost' AND output_rows > 0";
        assert_eq!(world.sql(cut).await, ["true"]);
    })
    .unwrap();
}

#[test]
fn a_statement_ends_when_the_last_worker_is_gone_and_none_comes() {
    block_on(async || {
        let settings = SchedulerSettings { worker_grace: Duration::from_millis(20), ..patient() };
        let mut world = World::new(1, settings).await;
        let (_stall, answer) = (world.rig.workers[0].stall().await, world.begin(QUERY));
        until("a task runs", || world.rig.cluster().load().running_tasks == 1).await;
        world.rig.workers.clear();
        let error = answer.await.unwrap().unwrap_err();
        assert_eq!(
            (error.kind(), error.message()),
            (ErrorKind::Unavailable, "the cluster has no workers left")
        );
    })
    .unwrap();
}

#[test]
fn a_draining_worker_stays_until_its_shuffle_files_have_been_read() {
    block_on(async || {
        let mut world = World::new(2, patient()).await;
        let (expected, stall) = (world.sql(QUERY).await, world.rig.workers[1].stall().await);
        let answer = world.begin(QUERY);
        world.until_stuck().await;
        assert!(world.rig.cluster().drain("w1") && !world.rig.cluster().drain("nobody"));
        let before = world.rig.cluster().load().workers[0].clone();
        assert_eq!((before.name.as_str(), before.state), ("w1", WorkerState::Draining));
        drop(stall);
        assert_eq!(answer.await.unwrap().unwrap(), expected);
        world.rig.workers[0].worker.ended().await.unwrap();
        assert_eq!(world.sql("SELECT DISTINCT state, attempt FROM system.tasks").await, ["succeeded 1"]);
        let left = world.sql("SELECT state, finished_tasks FROM system.workers WHERE name = 'w1'").await;
        assert_eq!(left, [format!("left {}", before.finished_tasks)]);

        // The last worker finishes the statements that have begun, also one with a job still to come.
        const TWO_JOBS: &str = "SELECT sum(v) FROM t WHERE id > (SELECT avg(v) FROM t)";
        let expected = world.sql(TWO_JOBS).await;
        let (stall, answer) = (world.rig.workers[1].stall().await, world.begin(TWO_JOBS));
        until("a task runs", || world.rig.cluster().load().running_tasks == 1).await;
        world.rig.workers[1].worker.drain();
        until("it drains", || world.rig.cluster().slots() == 0).await;
        drop(stall);
        assert_eq!(answer.await.unwrap().unwrap(), expected);
        world.rig.workers[1].worker.ended().await.unwrap();
    })
    .unwrap();
}

#[test]
fn kill_query_stops_its_tasks_and_users_see_only_their_own() {
    block_on(async || {
        let mut world = World::new(1, patient()).await;
        let answer =
            world.begin("SELECT count(*) FROM t a, t b, t c WHERE a.v * b.v + c.v * a.id = b.id * c.id - 1");
        let is_busy = "SELECT count(*) FROM system.tasks WHERE state = 'running' AND stage > 1";
        while world.sql(is_busy).await == ["0"] {
            assert!(!answer.is_finished());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let ids = world
            .sql("SELECT DISTINCT q.id FROM system.queries q JOIN system.tasks t ON q.id = t.query_id")
            .await;
        world.sql(&format!("KILL QUERY {}", ids[0])).await;
        assert_eq!(answer.await.unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
        world.until_clean().await;
        assert_eq!(world.sql("SELECT count(*) FROM system.tasks WHERE state = 'running'").await, ["0"]);

        world.sql("CREATE USER ana").await;
        world.sql("GRANT SELECT ON t TO ana").await;
        let mut ana = world.lake.session("ana").unwrap();
        for sql in ["SET execution = 'cluster'", "SELECT sum(v) FROM t", "SET execution = 'local'"] {
            rows(&mut ana, sql).await;
        }
        assert_eq!(rows(&mut ana, "SELECT DISTINCT `user` FROM system.tasks").await, ["ana"]);
        assert_eq!(rows(&mut ana, "SELECT count(*) FROM system.workers").await, ["0"]);
        assert_eq!(world.sql("SELECT DISTINCT `user` FROM system.tasks").await, ["admin", "ana"]);
    })
    .unwrap();
}

#[test]
fn a_worker_spills_within_its_memory_limit_and_a_result_has_a_limit_too() {
    const LARGE: &str = "SELECT count(*), sum(length(s)) FROM
        (SELECT DISTINCT concat(repeat('x', 10000), id) AS s FROM t)";
    block_on(async || {
        let mut world = World::new(0, SchedulerSettings { max_result_bytes: 8_000, ..patient() }).await;
        world.rig.add(|settings| settings.memory_limit = 4 << 20).await;
        assert_eq!(world.begin(LARGE).await.unwrap().unwrap(), ["2000 20006890"]);
        assert_eq!(world.sql("SELECT sum(spilled_bytes) > 0 FROM system.tasks").await, ["true"]);
        let error = world.begin("SELECT md5(string(id)) FROM t").await.unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
        assert!(error.hint().unwrap().contains("--max-cluster-result"));
    })
    .unwrap();
}

#[test]
fn a_workers_coming_or_going_moves_only_its_own_share_of_the_files() {
    let homes = |workers: &[(&str, usize)]| {
        Homes::new(workers.iter().map(|(name, slots)| (name.to_string(), *slots)))
    };
    let (before, after) = (homes(&[("a", 1), ("b", 1)]), homes(&[("c", 2), ("b", 1), ("a", 1)]));
    let keys: Vec<_> = (0..4000).map(|number| format!("s3://bucket/t/data/{number}.parquet")).collect();
    assert!(keys.iter().all(|key| after.of(key) == before.of(key) || after.of(key) == Some("c")));
    for (name, share) in [("a", 1000), ("b", 1000), ("c", 2000)] {
        let count = keys.iter().filter(|key| after.of(key) == Some(name)).count();
        assert!(count.abs_diff(share) < 150, "{name} has {count}");
    }
    assert_eq!(Homes::default().of("file"), None);
}
