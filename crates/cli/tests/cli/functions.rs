//! What SQL files cannot show of users' functions: pruning, limits of time, cancelling and warnings.

use vatn_base::ErrorKind;
use vatn_cli::{ADMIN, assemble, block_on};
use vatn_engine::Session;

use crate::embedded::{options, rows, try_rows};
use crate::sandbox::metric;

const SPIN: &str = "CREATE FUNCTION spin(n INT) RETURNS INT LANGUAGE JAVASCRIPT AS $$ for (;;) try { for (;;); } catch {} $$";

fn with_call_time(time: &str, test: impl AsyncFnOnce(&mut Session) + Send) {
    let run = || async {
        let folder = tempfile::tempdir().unwrap();
        let mut options = options(folder.path()).await;
        options.environment.insert("VATN_SCRIPTS_JAVASCRIPT_CALL_TIME".into(), time.into());
        let lake = assemble(options).await.unwrap();
        test(&mut lake.session(ADMIN).unwrap()).await;
        lake.close().await;
    };
    block_on(run).unwrap();
}

#[test]
fn javascript_that_never_ends_meets_its_time_limit() {
    with_call_time("1h", async |session| {
        rows(session, SPIN).await;
        let mut options = options(session.lake().folder()).await;
        options.environment.insert("VATN_SCRIPTS_JAVASCRIPT_CALL_TIME".into(), "30ms".into());
        let strict = assemble(options).await.unwrap();
        for sql in ["SELECT spin(1)", "SELECT spin(id) FROM range(3)"] {
            let error = try_rows(&mut strict.session(ADMIN).unwrap(), sql).await.unwrap_err();
            assert_eq!(
                (error.kind(), error.causes()),
                (ErrorKind::Limit, &["one call took longer than 30ms".to_owned()][..])
            );
        }
        strict.close().await;
    });
}

#[test]
fn javascript_stops_with_its_statement() {
    with_call_time("1h", async |session| {
        for sql in
            [SPIN, "CREATE TABLE t (n INT)", "CREATE CHECK slow ON t EXPECT (n IS NULL OR spin(n) > 0)"]
        {
            rows(session, sql).await;
        }
        rows(session, "SET statement_timeout = '100ms'").await;
        for sql in ["SELECT spin(1)", "SELECT spin(id) FROM range(3)", "INSERT INTO t VALUES (1)"] {
            let error = try_rows(session, sql).await.unwrap_err().to_string();
            assert!(error.contains("statement_timeout"), "{sql}: {error}");
        }
    });
}

#[test]
fn a_function_in_sql_prunes_and_replacing_it_tells_of_its_copies() {
    with_call_time("5s", async |session| {
        for sql in [
            "CREATE TABLE t (n INT) PARTITIONED BY (n)",
            "INSERT INTO t VALUES (1), (2), (3)",
            "CREATE FUNCTION is_two(n INT) RETURN n = 2",
            "CREATE ROW POLICY two ON t USING (is_two(n))",
        ] {
            rows(session, sql).await;
        }
        let plan = rows(session, "EXPLAIN ANALYZE SELECT n FROM t WHERE is_two(n)").await.concat();
        assert_eq!(metric(&plan, "files_skipped"), 2, "{plan}");
        rows(session, "CREATE OR REPLACE FUNCTION is_two(n INT) RETURN true").await;
        assert!(session.take_warnings().concat().contains("keep their own copy of default.is_two"));
    });
}
