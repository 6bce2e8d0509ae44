//! `system.queries`, `KILL QUERY`, the queue, and the limits on time and memory.

use std::time::Duration;

use vatn_base::ErrorKind;
use vatn_cli::{ADMIN, block_on, collect_text};
use vatn_engine::{Lake, Outcome, QueryLimits, Rows, Session};

use crate::embedded::{Asking, open, rows, try_rows, with_lake};

const ENDLESS: &str = "SELECT sum(id % 7) FROM range(1000000000000000)";

/// A query that holds its turn, because nobody reads its rows.
async fn unread(session: &mut Session) -> Rows {
    let Outcome::Rows(rows) = session.execute("SELECT id FROM range(1000000000000000)").await.unwrap() else {
        panic!("a query gave no rows")
    };
    rows
}

async fn limited(folder: &std::path::Path, limits: QueryLimits) -> (Lake, Session) {
    let (lake, _) = open(folder, 1, None).await;
    lake.set_query_limits(limits);
    let session = lake.session(ADMIN).unwrap();
    (lake, session)
}

#[test]
fn a_full_queue_refuses_and_a_kill_lets_the_next_one_run() {
    let folder = tempfile::tempdir().unwrap();
    block_on(|| async {
        let (lake, mut first) =
            limited(folder.path(), QueryLimits { running: 1, queued: 1, ..Default::default() }).await;
        let held = unread(&mut first).await;
        // A session never waits for its own open result.
        assert_eq!(rows(&mut first, "SELECT 1").await, ["1"]);
        let (mut second, mut third) = (lake.session(ADMIN).unwrap(), lake.session(ADMIN).unwrap());
        let waiting = tokio::spawn(async move { rows(&mut second, "SELECT 2").await });
        while lake.activity().counts().queued == 0 {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        assert_eq!(try_rows(&mut third, "SELECT 3").await.unwrap_err().kind(), ErrorKind::Busy);
        let listed = "SELECT state, sql FROM system.queries WHERE sql LIKE 'SELECT _'";
        assert_eq!(
            rows(&mut third, listed).await,
            ["failed SELECT 3", "queued SELECT 2", "succeeded SELECT 1"]
        );

        let id =
            rows(&mut third, "SELECT min(id) FROM system.queries WHERE state = 'running'").await.remove(0);
        rows(&mut third, &format!("KILL QUERY {id}")).await;
        assert_eq!(waiting.await.unwrap(), ["2"]);
        let killed = collect_text(held).await.unwrap_err();
        assert_eq!(
            (killed.kind(), killed.causes()),
            (ErrorKind::Cancelled, &["admin ran KILL QUERY".to_owned()][..])
        );
        assert_eq!(
            try_rows(&mut third, &format!("KILL QUERY {id}")).await.unwrap_err().kind(),
            ErrorKind::NotFound
        );
    })
    .unwrap();
}

#[test]
fn a_user_sees_and_kills_only_their_own_queries() {
    let folder = tempfile::tempdir().unwrap();
    block_on(|| async {
        let (lake, mut admin) = open(folder.path(), 1, None).await;
        rows(&mut admin, "CREATE USER ana").await;
        let held = unread(&mut admin).await;
        let id =
            rows(&mut admin, "SELECT min(id) FROM system.queries WHERE state = 'running'").await.remove(0);
        let mut ana = lake.session("ana").unwrap();
        assert_eq!(rows(&mut ana, "SELECT DISTINCT `user` FROM system.queries").await, ["ana"]);
        assert_eq!(
            try_rows(&mut ana, &format!("KILL QUERY {id}")).await.unwrap_err().kind(),
            ErrorKind::NotFound
        );
        assert_eq!(lake.activity().counts().running, 1);
        drop(held);
        assert_eq!(
            rows(&mut admin, &format!("SELECT state FROM system.queries WHERE id = {id}")).await,
            ["cancelled"]
        );
    })
    .unwrap();
}

#[test]
fn a_session_may_tighten_the_servers_limits_but_not_lift_them() {
    let folder = tempfile::tempdir().unwrap();
    block_on(|| async {
        let (lake, mut session) =
            limited(folder.path(), QueryLimits { memory: Some(32 << 20), ..Default::default() }).await;
        let error = try_rows(&mut session, "SET memory_limit = '1GB'").await.unwrap_err();
        assert!(error.message().contains("32MB at most"), "{error}");
        let hungry = "SELECT size(collect_list(id)) FROM range(10000000)";
        let error = try_rows(&mut session, hungry).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Limit && error.to_string().contains("memory"), "{error}");
        for (own, sql, says) in
            [("1h", ENDLESS.to_owned(), "200ms"), ("50ms", format!("CREATE TABLE t AS {ENDLESS}"), "50ms")]
        {
            lake.set_query_limits(QueryLimits::default());
            rows(&mut session, &format!("SET statement_timeout = '{own}'")).await;
            lake.set_query_limits(QueryLimits {
                timeout: Some(Duration::from_millis(200)),
                ..Default::default()
            });
            let error = try_rows(&mut session, &sql).await.unwrap_err();
            assert_eq!(error.message(), format!("the statement ran past its time limit of {says}"));
        }
        lake.set_query_limits(QueryLimits::default());
        assert_eq!(rows(&mut lake.session(ADMIN).unwrap(), "SHOW TABLES").await, [""; 0]);
    })
    .unwrap();
}

#[test]
fn a_join_without_keys_stops_at_the_time_limit() {
    // No pair passes, and one batch of either side takes many minutes.
    const PAIRS: &str = "SELECT a.id FROM t a JOIN t b ON a.id + b.id < 0";
    with_lake(1, async |it| {
        it.run("CREATE TABLE t AS SELECT id FROM range(300000); CREATE TABLE u (id BIGINT)").await;
        it.run("SET threads = 8; SET statement_timeout = '500ms'").await;
        for sql in [
            PAIRS.to_owned(),
            format!("EXPLAIN ANALYZE {PAIRS}"),
            format!("INSERT INTO u {PAIRS}"),
            format!("WITH p AS (SELECT DISTINCT * FROM ({PAIRS})) SELECT * FROM p x JOIN p y USING (id)"),
            "SELECT count(DISTINCT a.id + b.id > 0) FROM t a, t b".to_owned(),
        ] {
            it.fails(&sql, "the statement ran past its time limit").await;
        }
    });
}

#[test]
fn secrets_reach_no_error_and_no_list_of_queries() {
    let folder = tempfile::tempdir().unwrap();
    block_on(|| async {
        let (_lake, mut session) = open(folder.path(), 1, None).await;
        for sql in [
            "CREATE USER ana PASSWORD 'hunter2hunter2'",
            "CREATE USER ana PASSWORD 'hunter2hunter2'",
            "CREATE USER bo PASSWORD hunter2",
            "CREATE USER bo PASSWORD \"hunter2\"",
            "CREATE USER bo PASSWORD 'hunter2",
            "CREATE USER bo PASSWORD 'it's hunter2'",
            "CREATE USER bo PASWORD 'hunter2'",
            "/* it's new */ CRATE USER bo\n  PASSWORD 'é\\'hunter2' oops",
            "CREATE STORAGE s WITH ('url' = 's3://b', 'secret-access-key' = 'hunter2' oops)",
            "CREATE STORAGE s WITH ('secrt' 'hunter2', secret = hunter2)",
            "CREATE CATALOG c WITH ('type' = 'nope', 'token' = 'hunter2')",
            "CALL system.move_catalog(to => 'mysql://me:hunter2@127.0.0.1/db')",
            "SELECT nope FROM read_csv('https://me:hunter2@127.0.0.1/a.csv')",
            "SET password = 'hunter2'",
        ] {
            let error = try_rows(&mut session, sql).await.err().map(|error| format!("{error} {error:?}"));
            assert!(!error.as_ref().is_some_and(|error| error.contains("hunter2")), "{sql}\n{error:?}");
        }
        let listed = rows(&mut session, "SELECT * FROM system.queries").await.join("\n");
        assert!(listed.contains("CREATE USER ana PASSWORD '***'") && !listed.contains("hunter2"), "{listed}");
    })
    .unwrap();
}

#[test]
fn a_result_that_nobody_reads_lets_others_run_and_then_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    block_on(|| async {
        let limits = QueryLimits { running: 1, queued: 1, ..Default::default() };
        let (lake, mut idle) = limited(folder.path(), limits).await;
        let mut held = unread(&mut idle).await;
        assert_eq!(rows(&mut lake.session(ADMIN).unwrap(), "SELECT 1").await, ["1"]);
        assert!(futures::StreamExt::next(&mut held).await.unwrap().unwrap().num_rows() > 0);
    })
    .unwrap();
}
