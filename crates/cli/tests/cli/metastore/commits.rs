//! Iceberg tables in a metastore: commits that lock, race, fail and end in doubt.

use std::time::Duration;

use vatn_base::ErrorKind;
use vatn_cli::{ADMIN, block_on};
use vatn_lakes::hive::thrift::{Fields, LockResponse, ShownLock};

use super::World;
use super::stand_in::{Mishap, State};
use crate::embedded::{Asking, rows};
use crate::sandbox::files_under;

const ALTER: &str = "alter_table_with_environment_context";

async fn with_table(properties: &str) -> World {
    let mut world = World::new().await;
    world.run(&format!("CREATE TABLE t (id INT) {properties}; INSERT INTO t VALUES (1)")).await;
    world.calls();
    world
}

/// The calls since the last look, from the first of this name on.
fn calls_from(world: &World, first: &str) -> Vec<String> {
    world.calls().into_iter().map(|call| call.name).skip_while(|name| name != first).collect()
}

fn before(call: &'static str, world: &World, first: impl FnOnce(&mut State) + Send + 'static) {
    world.plan(call, Mishap::After(Box::new(first)));
}

/// Has another writer's insert of 2 land just before the next such call.
async fn race_at(call: &'static str, world: &mut World) {
    let old = world.state.lock().tables["t"].clone();
    world.run("INSERT INTO t VALUES (2)").await;
    let new = world.state.lock().tables.insert("t".to_owned(), old).unwrap();
    before(call, world, move |state| drop(state.tables.insert("t".to_owned(), new)));
}

#[test]
fn a_commit_reads_and_alters_under_the_lock_and_keeps_what_it_does_not_know() {
    block_on(|| async {
        let mut world = with_table("TBLPROPERTIES ('note' = 'a')").await;
        let (first, unknown) = (world.parameter("t", "metadata_location"), Fields::new().with(25, &77_i64));
        {
            let mut state = world.state.lock();
            let table = state.tables.get_mut("t").unwrap();
            table.other = unknown.clone();
            table.parameters.insert("theirs".to_owned(), "kept".to_owned());
        }
        world.run("INSERT INTO T VALUES (2)").await;
        assert_eq!(calls_from(&world, "lock"), ["lock", "get_table_req", "heartbeat", ALTER, "unlock"]);
        assert_eq!(world.parameter("t", "previous_metadata_location"), first);
        assert_eq!(world.parameter("t", "numRows").unwrap(), "2");
        let file = world.parameter("t", "metadata_location").unwrap();
        assert!(file.contains("/hive/db.db/t-") && file.contains("/metadata/00002-"), "{file}");
        assert_eq!(world.rows(&format!("SELECT id FROM iceberg_scan('{file}')")).await, ["1", "2"]);

        assert_eq!(world.parameter("t", "note").unwrap(), "a");
        world
            .run("ALTER TABLE t UNSET TBLPROPERTIES ('note'); ALTER TABLE t ADD COLUMN s STRUCT<`a b`: DATE>")
            .await;
        assert_eq!(
            (world.parameter("t", "note"), world.parameter("t", "theirs")),
            (None, Some("kept".into()))
        );
        let state = world.state.lock();
        assert_eq!(state.tables["t"].other, unknown);
        assert_eq!(state.tables["t"].storage.columns[1].type_name, "struct<a_b:date>");
        assert!(state.locks.is_empty());
    })
    .unwrap();
}

#[test]
fn a_lost_race_is_replayed_with_and_without_locks() {
    block_on(|| async {
        let mut world = with_table("").await;
        race_at("lock", &mut world).await;
        world.run("INSERT INTO t VALUES (3)").await;
        assert_eq!(world.rows("SELECT id FROM t").await, ["1", "2", "3"]);

        let mut world = with_table("TBLPROPERTIES ('engine.hive.lock-enabled' = 'false')").await;
        race_at(ALTER, &mut world).await;
        world.run("INSERT INTO t VALUES (3)").await;
        assert_eq!(world.rows("SELECT id FROM t").await, ["1", "2", "3"]);
        assert!(calls_from(&world, "lock").is_empty());
        let files = files_under(&world.path("hive"));
        let versions = files.iter().filter(|file| file.to_string_lossy().ends_with(".metadata.json"));
        assert_eq!(versions.count(), 4, "the loser's file is deleted");
    })
    .unwrap();
}

#[test]
fn a_commit_with_no_lock_is_refused_where_the_metastore_would_not_compare() {
    block_on(|| async {
        let mut world = World::new().await;
        world.state.lock().lacking.push("expected_parameter_key");
        world.run("CREATE TABLE t (id INT) TBLPROPERTIES ('engine.hive.lock-enabled' = 'false')").await;
        let record = world.state.lock().tables["t"].clone();
        for change in ["INSERT INTO t VALUES (1)", "ALTER TABLE t RENAME TO u"] {
            world.fails(change, "cannot commit to db.t without a lock").await;
        }
        assert_eq!(world.state.lock().tables["t"], record);
        world.run("ALTER TABLE t SET TBLPROPERTIES ('engine.hive.lock-enabled' = 'true'); INSERT INTO t VALUES (2)").await;
        assert_eq!(world.rows("SELECT id FROM t").await, ["2"]);
    })
    .unwrap();
}

#[test]
fn writers_at_once_lose_nothing() {
    block_on(|| async {
        let mut world = with_table("").await;
        let write = |writer: usize| {
            let mut session = world.lake.session(ADMIN).unwrap();
            async move {
                for n in 0..3 {
                    rows(&mut session, &format!("INSERT INTO old.db.t VALUES ({writer}{n})")).await;
                }
            }
        };
        futures::future::join_all((1..=3).map(write)).await;
        assert_eq!(world.rows("SELECT count(*), sum(id) FROM t").await, ["10 190"]);
        assert!(world.state.lock().locks.is_empty());
    })
    .unwrap();
}

#[test]
fn a_commit_that_landed_is_done_once_whatever_the_answer() {
    block_on(|| async {
        let mut world = with_table("").await;
        let resent = "The table has been modified. The parameter value for key 'metadata_location' is";
        for mishap in
            [Mishap::Unanswered, Mishap::Misreported(2, "a listener failed"), Mishap::Misreported(2, resent)]
        {
            world.plan(ALTER, mishap);
            world.run("INSERT INTO t VALUES (2)").await;
            assert!(world.state.lock().locks.is_empty());
        }
        assert_eq!(world.rows("SELECT id FROM t").await, ["1", "2", "2", "2"]);
        world.plan("create_table", Mishap::Unanswered);
        world.run("CREATE TABLE u AS SELECT 5 AS id").await;
        assert_eq!(world.rows("SELECT id FROM u").await, ["5"]);
    })
    .unwrap();
}

#[test]
fn a_commit_in_doubt_keeps_its_files_and_its_lock() {
    block_on(|| async {
        let mut world = with_table("").await;
        world.plan(ALTER, Mishap::Lost);
        let error = world.fails("INSERT INTO t VALUES (2)", "stays until it lapses").await;
        assert_eq!(error.kind(), ErrorKind::CommitUnknown);
        assert_eq!(world.state.lock().locks.len(), 1);
        assert_eq!(world.rows("SELECT id FROM t").await, ["1"]);

        // It arrives after all.
        let late = world.calls().into_iter().find(|call| call.name == ALTER).unwrap();
        world.state.lock().tables.insert("t".to_owned(), late.body.need(3).unwrap());
        assert_eq!(world.rows("SELECT id FROM t").await, ["1", "2"]);
    })
    .unwrap();
}

#[test]
fn the_next_writer_takes_away_a_lapsed_lock_if_it_is_vatns() {
    block_on(|| async {
        let mut world = with_table("").await;
        world.plan(ALTER, Mishap::Lost);
        world.fails("INSERT INTO t VALUES (2)", "stays until it lapses").await;
        world.run("ALTER CATALOG old SET ('lock-timeout' = '1s')").await;
        let ours = world.state.lock().locks[0].agent.clone();
        for (agent, now_ms) in [(ours.clone(), 299_000), (Some("Iceberg-1".to_owned()), 301_000)] {
            world.state.lock().locks[0].agent = agent;
            world.state.lock().now_ms = now_ms;
            world.fails("INSERT INTO t VALUES (3)", "has the lock 1").await;
        }
        world.state.lock().locks[0].agent = ours;
        world.run("ALTER CATALOG old SET ('lock-timeout' = '3m'); INSERT INTO t VALUES (4)").await;
        assert_eq!(world.rows("SELECT id FROM t").await, ["1", "4"]);
        assert!(world.state.lock().locks.is_empty());
    })
    .unwrap();
}

#[test]
fn a_lock_that_is_lost_or_unanswered_is_taken_again_or_found() {
    block_on(|| async {
        let mut world = with_table("").await;
        before("heartbeat", &world, |state| state.locks.clear());
        world.run("INSERT INTO t VALUES (2)").await;
        let calls = calls_from(&world, "heartbeat");
        assert_eq!(calls[..2], ["heartbeat", "unlock"], "nothing is altered without the lock");

        world.plan("lock", Mishap::Unanswered);
        world.run("INSERT INTO t VALUES (3)").await;
        assert_eq!(calls_from(&world, "lock")[..3], ["lock", "show_locks", "get_table_req"]);
        assert_eq!(world.rows("SELECT id FROM t").await, ["1", "2", "3"]);
        assert!(world.state.lock().locks.is_empty());
    })
    .unwrap();
}

#[test]
fn a_commit_that_gives_up_waiting_leaves_no_lock_and_no_file() {
    block_on(|| async {
        let mut world = with_table("").await;
        let (user, host) = ("spark".to_owned(), "edge".to_owned());
        let theirs = ShownLock { id: 41, state: LockResponse::ACQUIRED, user, host, ..ShownLock::default() };
        world.state.lock().locks.push(theirs.clone());

        // First, one whose caller goes away while it waits.
        let mut other = world.lake.session(ADMIN).unwrap();
        let queue_is = async |length: usize| {
            while world.state.lock().locks.len() != length {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::select! {
            _ = rows(&mut other, "INSERT INTO old.db.t VALUES (2)") => panic!("it did not wait"),
            () = queue_is(2) => {}
        }
        tokio::time::timeout(Duration::from_secs(120), queue_is(1)).await.unwrap();

        let files = files_under(&world.path("hive"));
        world.run("ALTER CATALOG old SET ('lock-timeout' = '50ms')").await;
        let error = world.fails("INSERT INTO t VALUES (3)", "spark on edge has the lock 41").await;
        assert_eq!(error.kind(), ErrorKind::Busy);
        assert_eq!(world.state.lock().locks, [theirs]);
        assert_eq!(files_under(&world.path("hive")), files);
    })
    .unwrap();
}

#[test]
fn a_rename_or_a_drop_touches_no_file_and_a_new_table_gets_a_new_folder() {
    block_on(|| async {
        let mut world = with_table("").await;
        let files = files_under(&world.path("hive"));
        world.run("ALTER TABLE t RENAME TO U").await;
        assert!(calls_from(&world, "lock").contains(&ALTER.to_owned()));
        world.fails("DROP TABLE u PURGE", "PURGE is not supported in a Hive Metastore").await;
        assert_eq!(world.rows("SELECT id FROM u").await, ["1"]);
        let folder = world.state.lock().tables["u"].storage.location.clone();
        world.run("DROP TABLE u").await;
        let dropping = world.calls().into_iter().find(|call| call.name == "drop_table").unwrap();
        assert!(!dropping.body.need::<bool>(3).unwrap());
        assert_eq!(files_under(&world.path("hive")), files);

        world.run("CREATE TABLE t (id INT)").await;
        assert_ne!(world.state.lock().tables["t"].storage.location, folder);
        world.state.lock().tables.get_mut("t").unwrap().table_type = Some("MANAGED_TABLE".to_owned());
        world.fails("ALTER TABLE t RENAME TO v", "would move its folder").await;
        world.fails("CREATE TABLE `a b` (id INT)", "cannot be a name in a Hive Metastore").await;
        world.fails("CREATE DATABASE old.db.deeper", "do not nest").await;
        world.run("BEGIN").await;
        world.fails("INSERT INTO t VALUES (1)", "a change in the catalog old").await;
    })
    .unwrap();
}
