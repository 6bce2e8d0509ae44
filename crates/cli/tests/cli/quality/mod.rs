//! Checks under races, against other engines' commits, and as time passes. `tests/sql/quality` has the rest.

mod model;
mod outside;
mod races;
mod time;

use vatn_cli::ADMIN;

use crate::embedded::{Asking, Bench, rows, with_lake};
use crate::sandbox::Sandbox;

impl Bench {
    async fn sql(&mut self, sql: &str) -> Vec<String> {
        rows(&mut self.session, sql).await
    }

    /// In another session.
    async fn meanwhile(&self, sql: &str) {
        rows(&mut self.lake.session(ADMIN).unwrap(), sql).await;
    }
}

#[test]
fn a_load_is_refused_warned_of_or_sifted() {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", "id,v\n1,5\n2,-5\n");
    sandbox.sql("CREATE TABLE t (id INT, v INT); CREATE CHECK positive ON t EXPECT (v > 0)").succeeded();
    let load = || sandbox.vatn(&["load", "rows.csv", "--table", "t"]);
    load().failed(&["the check positive on default.t refused the commit"]);
    assert!(
        crate::sandbox::files_under(&sandbox.path("lake/warehouse"))
            .iter()
            .all(|file| file.extension().unwrap() != "parquet")
    );
    for (action, said) in
        [("WARN", "positive on default.t failed"), ("QUARANTINE", "diverted 1 row to default.t_quarantine")]
    {
        sandbox
            .sql(&format!("CREATE OR REPLACE CHECK positive ON t EXPECT (v > 0) ON FAILURE {action}"))
            .succeeded();
        let told = load().succeeded().stderr;
        assert!(told.contains(said), "{told}");
    }
    let piped = sandbox
        .sql("CREATE PIPE p INTO t FROM FILES WITH ('path' = 'rows.csv', 'settle' = '0s'); RUN PIPE p");
    assert!(piped.stderr.contains("diverted 1 row"), "{piped:?}");
    assert_eq!(sandbox.rows("SELECT id FROM t ORDER BY id"), ["1", "1", "1", "2"]);
}

#[test]
fn row_checks_open_no_file_that_the_table_had() {
    with_lake(1, async |it| {
        it.sql("CREATE TABLE t AS SELECT 1 AS v").await;
        it.sql("CREATE CHECK positive ON t EXPECT (v > 0)").await;
        let file = it.sql("SELECT file_path FROM t.files").await.remove(0);
        std::fs::remove_file(file.trim_start_matches("file://")).unwrap();
        it.sql("INSERT INTO t VALUES (2)").await;
        it.sql("ALTER TABLE t CREATE BRANCH b").await;
        it.sql("INSERT INTO default.t.branch_b VALUES (3)").await;
        it.sql("CALL system.fast_forward(table => 't', branch => 'main', to => 'b')").await;

        // Nor those that vatn has written itself.
        it.sql("BEGIN").await;
        it.sql("INSERT INTO t VALUES (-4)").await;
        for file in it.sql("SELECT file_path FROM t.files").await {
            std::fs::write(file.trim_start_matches("file://"), "unreadable").unwrap();
        }
        it.fails("COMMIT", "1 of 1 new row fails it").await;
    });
}
