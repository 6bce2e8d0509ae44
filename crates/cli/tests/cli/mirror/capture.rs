//! Following a log: rows, columns and tables.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use vatn_cli::block_on;

use super::Scene;
use super::world::name;
use crate::embedded::{Asking, try_rows};

const NONE: [&str; 0] = [];

#[test]
fn changes_apply_in_order_and_an_unchanged_large_value_is_kept() {
    block_on(|| async {
        let mut scene = Scene::mirrored().await;
        scene.world().update("a", "1", "1 11 x").update("a", "12", "2 21 y").commit();
        scene
            .world()
            .update("a", "35", "35 NULL NULL")
            .delete("b", "1")
            .insert("b", "1 6, 2 7")
            .delete("b", "2")
            .commit();
        assert_eq!(scene.catch_up(&["a", "b"]).await, NONE);
        scene.world().insert("a", "7 1 q").truncate("a").insert("a", "8 1 r").commit();
        assert_eq!(scene.catch_up(&["a", "b"]).await, NONE);
        assert_eq!(scene.rows("SELECT `rows` > 0, commits, lag FROM system.pipes").await, ["true 3 0"]);
    })
    .unwrap();
}

#[test]
fn a_row_that_changes_partition_leaves_the_old_one() {
    block_on(|| async {
        let mut scene = Scene::new().await;
        scene.world().create("a", "id:int city").insert("a", "1 Oslo, 2 Lima").commit();
        scene.create(", 'partition_by.a' = 'city', 'table.format-version' = '3'").await;
        scene.catch_up(&["a"]).await;
        scene.world().update("a", "1", "1 Lima").commit();
        scene.catch_up(&["a"]).await;
        assert_eq!(scene.rows("SELECT count(*) FROM ods.a WHERE city = 'Oslo'").await, ["0"]);
        assert!(scene.rows("SHOW CREATE TABLE ods.a").await[0].contains("PARTITIONED BY (city)"));
    })
    .unwrap();
}

#[test]
fn in_a_table_with_no_key_a_delete_takes_one_of_the_equal_rows() {
    block_on(|| async {
        let mut scene = Scene::new().await;
        scene.world().create("h", "n:int body").insert("h", "1 x, 1 x, 1 x, 2 NULL, 3 y").commit();
        scene.create("").await;
        scene.catch_up(&["h"]).await;
        scene
            .world()
            .delete("h", "1")
            .update("h", "2", "2 z")
            .insert("h", "4 w, 4 w")
            .delete("h", "4")
            .commit();
        assert_eq!(scene.catch_up(&["h"]).await, NONE);
        scene.world().delete("h", "1").delete("h", "3").commit();
        assert_eq!(scene.catch_up(&["h"]).await, NONE);
    })
    .unwrap();
}

#[test]
fn added_dropped_and_widened_columns_are_followed_without_a_copy() {
    block_on(|| async {
        let mut scene = Scene::mirrored().await;
        scene.world().insert("b", "2 6").add_column("b", "note", None).insert("b", "3 7 new").commit();
        scene.world().set_column("b", 0, "id:long").update("b", "1", "5000000000 8 wide").commit();
        scene.world().drop_column("b", 1).insert("b", "4 narrow").commit();
        assert_eq!(scene.catch_up(&["b"]).await, NONE);
        // No row follows these, so the log says nothing of them.
        scene.world().add_column("a", "quiet:int", None).set_column("a", 1, "v:long").commit();
        assert_eq!(scene.catch_up(&["a"]).await, NONE);
        assert_eq!(scene.rows("SELECT DISTINCT typeof(v) FROM ods.a").await, ["bigint"]);
    })
    .unwrap();
}

#[test]
fn what_the_log_cannot_show_makes_a_new_copy_of_that_table() {
    block_on(|| async {
        let mut scene = Scene::mirrored().await;
        scene.world().add_column("b", "level:int", Some("3")).update("a", "1", "1 11 x").commit();
        assert_eq!(scene.catch_up(&["a", "b"]).await, ["b"]);
        scene.world().set_column("b", 1, "renamed:int").insert("b", "2 6 4").commit();
        assert_eq!(scene.catch_up(&["a", "b"]).await, ["b"]);
        scene.world().describe("b").key.clear();
        scene.world().insert("b", "2 6 4").commit();
        assert_eq!(scene.catch_up(&["a", "b"]).await, ["b"]);
        scene.world().create("a", "id:int v:int body").insert("a", "9 9 anew").commit();
        assert_eq!(scene.catch_up(&["a", "b"]).await, ["a"]);
    })
    .unwrap();
}

#[test]
fn a_new_table_joins_with_the_others_and_a_dropped_one_keeps_its_rows() {
    block_on(|| async {
        let mut scene = Scene::mirrored().await;
        scene.world().create("c", "id:int").insert("c", "1, 21").update("a", "1", "1 11 x").commit();
        scene.refuse("follow", 0);
        scene.fails("RUN PIPE p", "the source refuses").await;
        assert_eq!(scene.rows("SELECT v FROM ods.a WHERE id = 1").await, ["10"]);
        scene.fails("SELECT * FROM ods.c", "there is no table").await;
        scene.relent();
        assert!(scene.catch_up(&["a", "b", "c"]).await.is_empty(), "the finished copy is not read again");

        scene.world().tables.remove(&name("b"));
        scene.world().insert("c", "2").commit();
        scene.catch_up(&["a", "c"]).await;
        assert_eq!(scene.rows("SELECT * FROM ods.b").await, ["1 5"]);
        let tables = scene.rows("SELECT source, target, state FROM system.mirrored_tables").await;
        assert_eq!(tables, ["public.a ods.a mirrored", "public.c ods.c mirrored"]);
    })
    .unwrap();
}

#[test]
fn a_type_that_cannot_be_followed_pauses_the_pipe_until_a_resync() {
    block_on(|| async {
        let mut scene = Scene::mirrored().await;
        scene.world().set_column("b", 1, "v:text").insert("b", "2 six").update("a", "1", "1 11 x").commit();
        scene.fails("RUN PIPE p", "the column v of public.b has changed from INT to STRING").await;
        let state = scene.rows("SELECT state, reason FROM system.pipes").await.concat();
        assert!(state.starts_with("paused") && state.contains("RESYNC TABLE public.b"), "{state}");
        assert_eq!(scene.rows("SELECT a.v, b.v FROM ods.a JOIN ods.b USING (id)").await, ["10 5"]);
        scene.run("ALTER PIPE p RESYNC TABLE public.b").await;
        assert_eq!(scene.catch_up(&["a", "b"]).await, ["b"]);
    })
    .unwrap();
}

#[test]
fn the_slot_moves_only_after_a_commit_and_also_while_the_tables_are_idle() {
    block_on(|| async {
        let mut scene = Scene::new().await;
        scene.world().create("a", "id:int").create("other", "id:int").insert("a", "1").commit();
        scene.create(", 'exclude' = 'other'").await;
        assert_eq!(scene.world().slot, None);
        scene.catch_up(&["a"]).await;
        scene.world().insert("other", "1").commit().insert("other", "2").commit();
        assert_eq!(
            scene.rows("SELECT source, retained_log_bytes FROM system.pipes").await,
            ["catalog shop 2"]
        );
        scene.catch_up(&["a"]).await;
        assert_eq!(scene.rows("SELECT retained_log_bytes, commits FROM system.pipes").await, ["0 1"]);

        scene.world().stretch = Some(1);
        scene.world().insert("a", "2, 3").commit();
        scene.refuse("next", 1);
        scene.fails("RUN PIPE p", "the source refuses").await;
        assert_eq!(scene.rows("SELECT * FROM ods.a").await, ["1"]);
        assert_eq!(scene.world().slot, Some(3));
    })
    .unwrap();
}

#[test]
fn a_server_follows_rows_and_new_tables() {
    block_on(|| async {
        let (mut scene, stop) = (Scene::mirrored().await, CancellationToken::new());
        scene.run("ALTER PIPE p SET ('commit_interval' = '10ms')").await;
        let server = tokio::spawn(vatn_ingest::pipe::serve(scene.lake.clone(), stop.clone()));
        for table in ["b", "c"] {
            if table == "c" {
                scene.world().create("c", "id:int v:int").insert("b", "3 3");
            }
            let wanted = scene.world().insert(table, "2 2").commit().lines(table);
            let query = format!("SELECT * FROM ods.{table}");
            for _ in 0..6_000 {
                if try_rows(&mut scene.session, &query).await.is_ok_and(|rows| rows == wanted) {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            assert_eq!(scene.rows(&query).await, wanted);
        }
        stop.cancel();
        server.await.unwrap();
    })
    .unwrap();
}
