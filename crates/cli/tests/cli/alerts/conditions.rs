//! Each kind of condition is told of once, and so is its end.

use super::with_scene;
use crate::embedded::{Asking, try_rows};

#[test]
fn a_query_is_told_of_for_each_key_after_its_patience() {
    with_scene(1, async |it| {
        it.run(
            "CREATE TABLE stock AS SELECT 'tea' AS item, 1 AS n UNION ALL SELECT 'rice', 9;
             CREATE ALERT low TO ops FOR 2 MINUTES RECOVER AFTER '2m' REMIND EVERY INTERVAL '1' HOUR
               COMMENT 'Order more' KEY (item) AS SELECT * FROM stock WHERE n < 5",
        )
        .await;
        it.hears_nothing(0).await;
        assert_eq!(
            it.rows("SELECT state, summary FROM system.alert_incidents").await,
            ["pending item = tea"]
        );
        it.hears_nothing(1).await;
        assert_eq!(it.after(1).await, ["[vatn] firing: low\nOrder more\n- item = tea, n = 1"]);

        // Another value under the same key is no news, and neither is a shortage that passes in time.
        it.run("UPDATE stock SET n = 2").await;
        it.hears_nothing(1).await;
        it.run("UPDATE stock SET n = 9").await;
        it.hears_nothing(1).await;
        assert_eq!(
            it.rows("SELECT state, summary FROM system.alert_incidents").await,
            ["recovering item = tea"]
        );
        it.run("UPDATE stock SET n = 3 WHERE item = 'tea'").await;
        it.hears_nothing(1).await;
        it.hears(57, &["firing", "n = 3"]).await;

        it.run("ALTER ALERT low PAUSE; UPDATE stock SET n = 9").await;
        it.hears_nothing(90).await;
        it.fails("RUN ALERT low", "is paused").await;
        it.run("ALTER ALERT low RESUME").await;
        it.hears_nothing(0).await;
        assert_eq!(it.after(2).await, ["[vatn] resolved: low\nOrder more\n- item = tea"]);
        assert_eq!(it.rows("SHOW ALERTS").await, ["low query ops ok 0"]);
    });
}

#[test]
fn a_condition_that_fails_says_so_once_and_resolves_nothing() {
    with_scene(2, async |it| {
        it.run("CREATE TABLE t AS SELECT * FROM range(60); CREATE ALERT a TO ops AS SELECT * FROM t").await;
        let text = it.hears(0, &["firing", "- and more"]).await;
        assert_eq!(text.lines().count(), 52);
        it.run("ALTER TABLE t RENAME TO u").await;
        it.hears(1, &["failed: a", "there is no table default.t"]).await;
        it.hears_nothing(1).await;
        assert_eq!(it.rows("SELECT state, incidents FROM system.alerts").await, ["failed 1"]);
        it.run("ALTER TABLE u RENAME TO t").await;
        assert_eq!(it.after(1).await, ["[vatn] resolved: a\n- The alert works again"]);

        // What is open stays open under the same condition, and is forgotten under another.
        it.run("CREATE OR REPLACE ALERT a TO ops WITHOUT RECOVERY AS SELECT * FROM t").await;
        it.hears_nothing(1).await;
        it.run("DELETE FROM t").await;
        it.hears_nothing(1).await;
        it.run("CREATE OR REPLACE ALERT a TO ops KEY (id) AS SELECT * FROM range(10001)").await;
        it.hears(1, &["failed: a", "more than 10000 things"]).await;
    });
}

#[test]
fn a_failed_job_is_told_of_for_each_window() {
    with_scene(3, async |it| {
        it.run(
            "CREATE TABLE divisor AS SELECT 0 AS n; CREATE TABLE results (n DOUBLE);
             CREATE JOB daily SCHEDULE '0 2 * * *' WITH ('retries' = '0') AS INSERT INTO results SELECT 1 / n FROM divisor;
             CREATE ALERT jobs ON FAILED JOB TO ops",
        )
        .await;
        it.hears_nothing(0).await;
        drop(try_rows(&mut it.session, "RUN JOB daily FROM '2025-06-01' TO '2025-06-03'").await);
        let failure =
            "for 2025-06-02 to 2025-06-03, failed: cannot insert into default.results: division by zero";
        let text = it.hears(1, &["firing: jobs (2)", "daily", "2025-06-01", failure]).await;
        assert!(!text.contains("hint"), "{text}");
        drop(try_rows(&mut it.session, "RUN JOB daily FROM '2025-06-01' TO '2025-06-02'").await);
        it.hears_nothing(1).await;
        it.run("UPDATE divisor SET n = 1; RUN JOB daily FROM '2025-06-01' TO '2025-06-02'").await;
        it.hears(1, &["resolved: jobs\n", "for 2025-06-01 to 2025-06-02"]).await;
        // The other window has not recovered by being dropped.
        it.run("DROP JOB daily").await;
        it.hears_nothing(1).await;
        assert_eq!(it.rows("SELECT state, incidents FROM system.alerts").await, ["ok 0"]);
    });
}

#[test]
fn a_job_is_late_even_if_nothing_has_tried_to_run_it() {
    with_scene(4, async |it| {
        it.run(
            "CREATE TABLE t (n INT);
             CREATE JOB nightly SCHEDULE '0 16 * * *' AS INSERT INTO t VALUES (1);
             CREATE ALERT late ON LATE JOB nightly BY '30 minutes' TO ops",
        )
        .await;
        it.hears_nothing(80).await;
        it.hears(5, &["firing", "nightly", "2025-06-14"]).await;
        it.hears_nothing(5).await;
        it.run("RUN JOB nightly FROM '2025-06-14' TO '2025-06-15'").await;
        it.hears(1, &["resolved", "nightly"]).await;
        it.hears(24 * 60, &["firing", "for 2025-06-15 to 2025-06-16"]).await;
        it.run("ALTER JOB nightly PAUSE").await;
        it.hears_nothing(3 * 24 * 60).await;
    });
}

#[test]
fn a_pipe_that_has_paused_itself_is_stalled_and_one_that_a_user_has_paused_is_not() {
    with_scene(5, async |it| {
        let file = it.folder.path().join("rows.csv");
        std::fs::write(&file, "n\n-1\n").unwrap();
        let from = format!("FROM FILES WITH ('path' = '{}', 'settle' = '0s')", file.display());
        it.run(&format!(
            "CREATE TABLE t (n INT); CREATE CHECK positive ON t EXPECT (n > 0);
             CREATE PIPE p INTO t {from}; CREATE PIPE rests INTO t {from}; ALTER PIPE rests PAUSE;
             CREATE ALERT pipes ON STALLED PIPE TO ops"
        ))
        .await;
        it.fails("RUN PIPE p", "positive").await;
        it.hears_nothing(0).await;
        it.hears(5, &["firing: pipes\n", "The pipe p is paused", "positive"]).await;
        it.hears_nothing(5).await;
        it.run("DROP CHECK positive ON t; ALTER PIPE p RESUME; RUN PIPE p").await;
        it.hears_nothing(1).await;
        it.hears(2, &["resolved", "The pipe p is no longer stalled"]).await;
    });
}

#[test]
fn checks_are_told_of_as_they_fail_and_in_a_daily_report() {
    with_scene(6, async |it| {
        it.run(
            "CREATE TABLE t (n INT); CREATE CHECK positive ON t EXPECT (n > 0);
             CREATE ALERT checks ON FAILED CHECK ON t TO ops;
             CREATE ALERT daily ON QUALITY REPORT TO ops TIME ZONE 'Asia/Shanghai'",
        )
        .await;
        // A failure is heard of, even if a good commit has come after it.
        it.fails("INSERT INTO t VALUES (-1)", "positive").await;
        it.pass(1_000);
        it.run("INSERT INTO t VALUES (1), (2), (3)").await;
        it.hears(1, &["firing: checks", "The check positive on default.t failed (rejected)"]).await;
        it.hears_nothing(1).await;
        it.hears(15, &["resolved: checks", "passes again"]).await;

        // Eight o'clock in Shanghai is midnight here.
        it.hears_nothing(8 * 60 + 30).await;
        let report = "[vatn] report: daily\n- default.t scored 75.0 on 2025-06-15: 1 of 2 runs failed";
        assert_eq!(it.after(10).await, [report]);
        assert_eq!(it.rows("RUN ALERT daily").await, ["daily ok 0 0 0 NULL"]);
        assert_eq!(it.after(24 * 60).await, ["[vatn] report: daily\n- No check ran on 2025-06-16"]);
    });
}

#[test]
fn a_request_for_access_is_told_of_until_it_is_answered() {
    with_scene(7, async |it| {
        it.run("CREATE TABLE t (n INT); CREATE USER ana; CREATE ALERT asks ON ACCESS REQUEST TO ops").await;
        it.act_as("ana");
        let asked = it.rows("REQUEST SELECT ON t FOR INTERVAL '1' DAY REASON 'a report\n- Request 7'").await;
        let text = it.hears(0, &["firing", "by ana for SELECT on default.t", "a report - Request 7"]).await;
        assert_eq!(text.lines().count(), 2);
        it.hears_nothing(1).await;
        it.act_as("admin");
        it.run(&format!("APPROVE REQUEST {}", asked[0].split(' ').next().unwrap())).await;
        it.hears(1, &["resolved", "is approved"]).await;
    });
}
