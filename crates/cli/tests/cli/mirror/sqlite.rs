//! The modes that need no log.

use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, Executor};
use vatn_cli::block_on;

use super::Scene;
use crate::embedded::Asking;

impl Scene {
    async fn in_file(&self, script: &str) {
        let options = SqliteConnectOptions::new().filename(self.folder.path().join("app.db"));
        let mut connection =
            options.create_if_missing(true).synchronous(SqliteSynchronous::Off).connect().await.unwrap();
        connection.execute(script).await.unwrap();
        connection.close().await.unwrap();
    }

    async fn on_sqlite(script: &str) -> Self {
        let mut scene = Self::new().await;
        scene.in_file(script).await;
        let file = scene.folder.path().canonicalize().unwrap().join("app.db");
        scene
            .rows(&format!("CREATE CATALOG app WITH ('type' = 'sqlite', 'uri' = '{}')", file.display()))
            .await;
        scene
    }
}

#[test]
fn a_snapshot_is_taken_once_with_keys_and_again_when_asked() {
    block_on(|| async {
        let mut scene = Scene::on_sqlite(
            "CREATE TABLE a (id INTEGER PRIMARY KEY, name TEXT); CREATE TABLE b (n INT); CREATE TABLE c (n INT);
             CREATE VIEW v AS SELECT id FROM a; INSERT INTO a VALUES (1, 'Ana'); INSERT INTO b VALUES (1), (1)",
        )
        .await;
        let create = "CREATE PIPE p INTO ods FROM CATALOG app WITH ('tables' = '*', 'mode' = 'snapshot')";
        scene.fails(&create.replace("snapshot", "cdc"), "give 'mode' = 'snapshot' or 'incremental'").await;
        scene.run(&format!("{create}; RUN PIPE p")).await;
        assert_eq!(scene.rows("SELECT name FROM system.tables").await, ["a", "b", "c"]);
        assert!(scene.rows("SHOW CREATE TABLE ods.a").await[0].contains("PRIMARY KEY (id)"));
        scene.in_file("INSERT INTO a VALUES (2, 'Bo'); DELETE FROM b").await;
        let counts = "SELECT (SELECT count(*) FROM ods.a), (SELECT count(*) FROM ods.b)";
        scene.run("RUN PIPE p").await;
        assert_eq!(scene.rows(counts).await, ["1 2"]);
        scene.run("ALTER PIPE p RESYNC TABLE a; RUN PIPE p").await;
        assert_eq!(scene.rows(counts).await, ["2 0"]);
        scene.run("ALTER PIPE p SET ('tables' = '*, v', 'rename.v' = 'of_{table}'); RUN PIPE p").await;
        assert_eq!(scene.rows("SELECT * FROM ods.of_v").await, ["1", "2"]);
        assert_eq!(scene.rows("SELECT state, commits FROM system.pipes").await, ["idle 3"]);
    })
    .unwrap();
}

#[test]
fn a_snapshot_has_one_view_and_comments_and_keeps_to_its_limits() {
    block_on(|| async {
        let mut scene = Scene::new().await;
        scene.world().splits = true;
        scene
            .world()
            .create("a", "id:int")
            .create("b", "id:int")
            .insert("a", "1, 2, 3, 4")
            .insert("b", "1, 2")
            .commit();
        scene.world().describe("a").comment = Some("Accounts".into());
        scene.world().describe("a").columns[0].comment = Some("Its number".into());
        scene.create(", 'mode' = 'snapshot', 'connections' = '2', 'rows_per_second' = '60'").await;
        scene.refuse("read", 5);
        scene.fails("RUN PIPE p", "the source refuses").await;
        assert!(scene.rows("SELECT name FROM system.tables").await.is_empty());
        scene.relent();
        scene.world().delete("a", "1").insert("b", "3").commit();
        let began = tokio::time::Instant::now();
        scene.catch_up(&["a", "b"]).await;
        assert!(began.elapsed().as_millis() >= 100);
        assert!(scene.world().most_readers <= 2);
        assert_eq!((scene.files(".parquet").len(), scene.world().slot), (6, None));
        let shown = scene.rows("SHOW CREATE TABLE ods.a").await.concat();
        assert!(shown.contains("COMMENT 'Accounts'") && shown.contains("COMMENT 'Its number'"), "{shown}");
    })
    .unwrap();
}

#[test]
fn a_cursor_finds_late_rows_within_its_overlap_and_an_idle_round_commits_nothing() {
    block_on(|| async {
        let mut scene = Scene::on_sqlite(
            "CREATE TABLE a (id INTEGER PRIMARY KEY, v INT, at TEXT); CREATE TABLE log (n INT, v INT);
             INSERT INTO a VALUES (1, 1, '2024-01-01 12:00:00'), (2, 1, NULL), (3, 1, '2999-01-01 00:00:00');
             INSERT INTO log VALUES (1, 1), (20, 1)",
        )
        .await;
        let create = "CREATE PIPE p INTO ods FROM CATALOG app WITH ('tables' = '*', 'mode' = 'incremental', \
            'cursor' = 'at', 'overlap' = '10m', 'filter.a' = 'v > 0', 'cursor.log' = 'n', 'overlap.log' = '5'";
        scene.fails(&format!("{create})"), "log has no key").await;
        scene.run(&format!("{create}, 'key.log' = 'n'); RUN PIPE p; RUN PIPE p")).await;
        assert_eq!(scene.rows("SELECT `rows`, commits FROM system.pipes").await, ["5 1"]);
        scene
            .in_file(
                "INSERT INTO a VALUES (4, 1, '2024-01-01 11:55:00'), (5, 1, '2024-01-01 11:00:00');
                 UPDATE a SET v = 2 WHERE id = 2; UPDATE a SET v = 0, at = '2024-01-01 12:30:00' WHERE id = 1;
                 INSERT INTO log VALUES (14, 1), (15, 1), (21, 1)",
            )
            .await;
        scene.run("RUN PIPE p; RUN PIPE p").await;
        assert_eq!(scene.rows("SELECT id, v FROM ods.a").await, ["2 2", "3 1", "4 1"]);
        assert_eq!(scene.rows("SELECT n FROM ods.log").await, ["1", "15", "20", "21"]);
        assert_eq!(scene.rows("SELECT commits FROM system.pipes").await, ["2"]);
        scene.in_file("ALTER TABLE log ADD COLUMN more INT DEFAULT 7").await;
        scene.run("RUN PIPE p").await;
        assert_eq!(scene.rows("SELECT count(*), sum(more) FROM ods.log").await, ["5 35"]);
    })
    .unwrap();
}
