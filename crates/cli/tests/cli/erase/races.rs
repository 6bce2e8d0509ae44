//! Other work, and failures, in the middle of an erasure.

use vatn_base::ErrorKind;
use vatn_storage::Faults;

use super::*;

const TABLE: &str = "CREATE TABLE t AS SELECT * FROM VALUES ('ann42', 1), ('bob', 2), ('cy', 3) AS v(who, n)";

#[test]
fn a_running_transaction_keeps_its_files_but_cannot_bring_the_row_back() {
    with_bench(async |bench| {
        bench.run(TABLE).await;
        let [mut updater, mut appender] = [ADMIN, ADMIN].map(|user| bench.lake.session(user).unwrap());
        for (session, change) in
            [(&mut updater, "DELETE FROM t WHERE n = 3"), (&mut appender, "INSERT INTO t VALUES ('di', 4)")]
        {
            rows(session, "BEGIN").await;
            rows(session, change).await;
        }
        assert_has(&bench.erase("t WHERE who = 'ann42'").await, "default.t table pending 1 1");
        assert_eq!(rows(&mut updater, "SELECT * FROM t").await, ["ann42 1", "bob 2"]);
        assert_eq!(try_rows(&mut updater, "COMMIT").await.unwrap_err().kind(), ErrorKind::Conflict);
        rows(&mut appender, "COMMIT").await;
        assert_has(&bench.erase("t WHERE who = 'ann42'").await, "default.t table erased 0 0");
        assert_eq!(bench.run("SELECT * FROM t").await, ["bob 2", "cy 3", "di 4"]);
        bench.assert_gone(&["ann42"]).await;
    });
}

#[test]
fn another_process_that_writes_beside_it_loses_nothing() {
    with_bench(async |bench| {
        bench.run(TABLE).await;
        let lake = Box::pin(assemble(options(&bench.folder.path().join("lake")).await)).await.unwrap();
        let mut other = lake.session(ADMIN).unwrap();
        let updates = async {
            for _ in 0..6 {
                rows(&mut other, "UPDATE t SET n = n + 10").await;
            }
        };
        tokio::join!(updates, bench.erase("t WHERE who = 'ann42'"));
        drop(other);
        lake.close().await;
        assert_eq!(bench.run("SELECT * FROM t").await, ["bob 62", "cy 63"]);
        bench.erase("t WHERE who = 'ann42'").await;
        bench.assert_gone(&["ann42"]).await;
    });
}

#[test]
fn one_that_fails_midway_loses_no_other_row_and_can_be_run_again() {
    block_on(async || {
        let faults = Faults::new(3);
        let mut bench = Bench::new(|options| options.faults = Some(faults.clone())).await;
        bench.run(&format!("{TABLE}; DELETE FROM t WHERE n = 3; CREATE TABLE u AS SELECT who FROM t")).await;
        // By a column that only the table's own rows connect with the name.
        let (erase, mut failures) =
            ("ERASE FROM t WHERE who IN (SELECT who FROM t WHERE n = 1) WITH DOWNSTREAM", 0);
        for rate in [200, 60, 30, 15] {
            faults.set_rate(rate);
            failures += usize::from(try_rows(&mut bench.admin, erase).await.is_err());
            faults.set_rate(0);
            let left = bench.run("SELECT who FROM t UNION ALL SELECT who FROM u").await;
            assert!(left.ends_with(&["bob", "bob"].map(str::to_owned)), "{left:?}");
        }
        assert!(failures > 0);
        bench.run(erase).await;
        assert_eq!(bench.run("SELECT who FROM t UNION ALL SELECT who FROM u").await, ["bob", "bob"]);
        bench.assert_gone(&["ann42"]).await;
    })
    .unwrap();
}

#[test]
fn a_copy_that_lands_meanwhile_is_reported() {
    with_bench(async |bench| {
        bench.run(TABLE).await;
        let (mut copier, mut watcher) =
            (bench.lake.session(ADMIN).unwrap(), bench.lake.session(ADMIN).unwrap());
        rows(&mut copier, "BEGIN").await;
        rows(&mut copier, "CREATE TABLE u AS SELECT who FROM t VERSION AS OF 'main'").await;
        let copy = async {
            // The erasure then waits for this transaction.
            while rows(&mut watcher, "SELECT 1 FROM system.commits WHERE operation = 'ERASE'")
                .await
                .is_empty()
            {}
            try_rows(&mut copier, "COMMIT").await
        };
        let (copied, report) = tokio::join!(copy, bench.erase("t WHERE who = 'ann42'"));
        copied.unwrap();
        assert!(report.iter().any(|line| line.contains(" pending ")), "{report:#?}");
        bench.erase("t WHERE who = 'ann42' WITH DOWNSTREAM").await;
        bench.assert_gone(&["ann42"]).await;
    });
}
