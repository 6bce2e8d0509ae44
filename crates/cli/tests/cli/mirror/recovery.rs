//! Copies that break off, logs that are lost, tables that are rolled back, and pipes that are dropped.

use vatn_cli::block_on;

use super::Scene;
use crate::embedded::Asking;

#[test]
fn finished_chunks_are_kept_out_of_sight_and_the_log_is_replayed_over_them() {
    block_on(|| async {
        let mut scene = Scene::new().await;
        scene.world().splits = true;
        scene
            .world()
            .create("a", "id:int v:int body")
            .insert("a", "1 1 x, 11 1 y, 21 1 z, 22 1 u, 31 1 w")
            .commit();
        scene.create(", 'connections' = '1'").await;
        scene.refuse("read", 2);
        scene.fails("RUN PIPE p", "cannot copy public.a").await;
        scene.fails("SELECT * FROM ods.a", "there is no").await;
        assert_eq!(
            scene.rows("SELECT state, chunks, chunks_copied FROM system.mirrored_tables").await,
            ["copying 4 2"]
        );
        let kept = scene.files(".parquet");
        scene.relent();
        scene
            .world()
            .update("a", "1", "1 2 x")
            .update("a", "21", "21 2 z")
            .update("a", "22", "22 2 u")
            .commit();
        scene
            .world()
            .delete("a", "22")
            .update("a", "31", "2 2 moved")
            .insert("a", "12 1 new, 32 1 new")
            .commit();
        scene.catch_up(&["a"]).await;
        assert_eq!(scene.world().reads, ["a 2", "a 3"]);
        assert_eq!(kept.len(), 2);
        assert!(kept.iter().all(|file| file.exists()));
        assert!(scene.files(".json").iter().all(|file| !file.to_string_lossy().contains("draft")));
    })
    .unwrap();
}

#[test]
fn a_large_value_that_moved_out_of_a_later_chunk_is_not_taken_from_its_successor() {
    block_on(|| async {
        let mut scene = Scene::new().await;
        scene.world().splits = true;
        scene.world().create("a", "id:int body").insert("a", "1 x, 31 mine").commit();
        scene.create(", 'connections' = '1'").await;
        scene.refuse("read", 1);
        scene.fails("RUN PIPE p", "the source refuses").await;
        scene.relent();
        scene.world().update("a", "31", "2 mine").insert("a", "31 other").commit();
        scene.catch_up(&["a"]).await;
    })
    .unwrap();
}

#[test]
fn a_lost_log_is_reported_and_readers_keep_the_old_rows_through_the_resync() {
    block_on(|| async {
        let mut scene = Scene::mirrored().await;
        scene.run("CREATE USER ana; GRANT SELECT ON TABLE ods.a TO ana; ALTER TABLE ods.a RENAME TO ods.accounts").await;
        scene.world().delete("a", "1").add_column("a", "more", None).commit().slot = None;
        scene.fails("RUN PIPE p", "the source no longer has the changes").await;
        assert_eq!(scene.rows("SELECT state FROM system.pipes").await, ["paused"]);
        scene.run("ALTER PIPE p RESYNC").await;
        scene.refuse("follow", 0);
        scene.fails("RUN PIPE p", "the source refuses").await;
        let old = ["1 10 x", "12 20 y", "35 30 z"];
        assert_eq!(scene.rows("SELECT * FROM ods.accounts").await, old);
        // The new files belong to no snapshot yet.
        assert!(scene.rows("CALL system.remove_orphan_files('ods.accounts', TIMESTAMP '2100-01-01')").await.is_empty());
        scene.relent();
        assert!(scene.catch_up(&["b"]).await.is_empty());
        scene.session = scene.lake.session("ana").unwrap();
        assert_eq!(scene.rows("SELECT * FROM ods.accounts").await, ["12 20 y NULL", "35 30 z NULL"]);
    })
    .unwrap();
}

#[test]
fn a_copy_whose_files_or_table_have_changed_is_made_again() {
    block_on(|| async {
        let mut scene = Scene::mirrored().await;
        for damage in ["file", "column"] {
            let before = scene.files(".parquet");
            scene.run("ALTER PIPE p RESYNC TABLE b").await;
            scene.refuse("follow", 0);
            scene.fails("RUN PIPE p", "the source refuses").await;
            scene.relent();
            if damage == "file" {
                let new = scene.files(".parquet").into_iter().find(|file| !before.contains(file));
                std::fs::remove_file(new.unwrap()).unwrap();
            } else {
                scene.run("ALTER TABLE ods.b DROP COLUMN v").await;
            }
            assert_eq!(scene.catch_up(&["b"]).await, ["b"], "{damage}");
        }
    })
    .unwrap();
}

#[test]
fn rolling_back_replacing_or_dropping_a_table_pauses_the_pipe() {
    block_on(|| async {
        let mut scene = Scene::mirrored().await;
        let first = scene.rows("SELECT snapshot_id FROM ods.b.snapshots").await.concat();
        scene.world().insert("b", "2 6").commit();
        scene.run(&format!("RUN PIPE p; CALL system.rollback_to_snapshot('ods.b', {first})")).await;
        scene.world().insert("b", "3 7").commit();
        scene.fails("RUN PIPE p", "the table ods.b has been rolled back").await;
        scene.fails("ALTER PIPE p RESUME", "RESYNC TABLE ods.b").await;
        scene.fails("ALTER PIPE p REWIND", "the source does not keep what the pipe has read").await;
        scene.run("ALTER PIPE p KEEP POSITION; RUN PIPE p").await;
        assert_eq!(scene.rows("SELECT id FROM ods.b").await, ["1", "3"]);
        for (mishap, told) in [("REPLACE TABLE ods.b (x DATE)", "replaced"), ("DROP TABLE ods.b", "dropped")]
        {
            scene.run(mishap).await;
            scene.fails("RUN PIPE p", told).await;
            scene.run("ALTER PIPE p RESYNC TABLE ods.b").await;
            assert_eq!(scene.catch_up(&["a", "b"]).await, ["b"]);
        }
        scene.fails("ALTER PIPE p RESYNC TABLE nothing", "it has no table nothing").await;
    })
    .unwrap();
}

#[test]
fn dropping_a_pipe_drops_its_slot_and_its_unfinished_copies() {
    block_on(|| async {
        let mut scene = Scene::mirrored().await;
        let files = scene.files(".parquet");
        scene.world().create("c", "id:int").insert("c", "1").commit();
        scene.run("ALTER PIPE p RESYNC TABLE a").await;
        scene.refuse("follow", 0);
        scene.fails("RUN PIPE p", "the source refuses").await;
        assert!(scene.files(".parquet").len() > files.len());
        scene.fails("DROP CATALOG shop", "run DROP PIPE p first").await;
        scene.refuse("release", 0);
        scene.fails("DROP PIPE p", "DROP PIPE p FORCE and then, in the source: FORGET vatn_").await;
        scene.relent();
        scene.run("DROP PIPE p").await;
        assert_eq!((scene.world().slot, scene.files(".parquet")), (None, files));

        // A later pipe takes the tables that were made from the same source.
        scene.create("").await;
        scene.catch_up(&["a", "b", "c"]).await;
        scene
            .fails(&Scene::creating("").replace("PIPE p", "PIPE q"), "another pipe fills the table ods.a")
            .await;
        scene.refuse("release", 0);
        scene.run("DROP PIPE p FORCE").await;
        assert!(scene.session.take_warnings().concat().contains("run there: FORGET vatn_"));
    })
    .unwrap();
}

#[test]
fn a_pipe_has_its_owners_rights_and_spares_tables_that_are_not_its_own() {
    block_on(|| async {
        let mut scene = Scene::new().await;
        scene.world().create("a", "id:int").insert("a", "1").commit();
        scene.run("CREATE DATABASE ods; CREATE TABLE ods.a AS SELECT 7 AS id").await;
        scene.fails(&Scene::creating(""), "the table ods.a has rows of its own").await;
        scene.run("DROP TABLE ods.a; CREATE USER ana; GRANT CREATE PIPE ON LAKE TO ana").await;
        let admin = std::mem::replace(&mut scene.session, scene.lake.session("ana").unwrap());
        let mut as_admin = admin;
        for grant in ["SELECT ON CATALOG shop", "CREATE ON DATABASE ods"] {
            scene.fails(&Scene::creating(""), "ana").await;
            crate::embedded::rows(&mut as_admin, &format!("GRANT {grant} TO ana")).await;
        }
        scene.create("").await;
        scene.catch_up(&["a"]).await;
        scene.session = as_admin;
        scene.run("REVOKE SELECT ON CATALOG shop FROM ana").await;
        scene.fails("RUN PIPE p", "ana").await;
    })
    .unwrap();
}
