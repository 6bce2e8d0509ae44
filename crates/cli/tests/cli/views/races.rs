//! Refreshes that meet each other, writers, compaction and faults.

use vatn_base::ErrorKind;
use vatn_cli::{ADMIN, block_on};
use vatn_engine::Lake;
use vatn_storage::Faults;

use super::changes::Changer;
use super::{Bench, seeds, with_lake};
use crate::embedded::{Asking, open, rows, try_rows};

const TOTALS: &str = "SELECT g, count(*) AS c, sum(n) AS s, max(n) AS high FROM t GROUP BY g";
const REFRESH: &str = "REFRESH MATERIALIZED VIEW v";
const START: &str = "CREATE TABLE t AS SELECT 'a' AS g, 1 AS n; \
    CREATE MATERIALIZED VIEW v AS SELECT g, sum(n) AS s FROM t GROUP BY g";

/// It may fail, by an injected fault or because another has taken over.
pub async fn attempt(lake: &Lake, sql: &str) {
    if let Err(error) = try_rows(&mut lake.session(ADMIN).unwrap(), sql).await {
        assert!(
            error.to_string().contains("injected fault") || error.kind() == ErrorKind::Busy,
            "{sql}\n{error}"
        );
    }
}

#[test]
fn no_change_counts_twice_or_is_lost_despite_faults_and_two_servers() {
    let (seeds, rounds) = seeds(0..1, 5);
    for seed in seeds {
        block_on(|| async {
            let (folder, faults) = (tempfile::tempdir().unwrap(), Faults::new(seed));
            let (lake, session) = open(folder.path(), seed, None).await;
            let mut it = Bench { lake, session };
            let mut changer = Changer::start(&mut it, seed).await;
            let groups = if seed % 2 == 0 { 0 } else { 10_000 };
            it.rows(&format!("CREATE MATERIALIZED VIEW v WITH ('rewrite_groups' = '{groups}') AS {TOTALS}"))
                .await;
            let (first, _) = open(folder.path(), seed + 1_000, Some(faults.clone())).await;
            let (second, _) = open(folder.path(), seed + 2_000, Some(faults.clone())).await;
            faults.set_rate(15);
            for _ in 0..rounds {
                let (before, during) = (changer.change(), changer.change());
                it.rows(&before).await;
                tokio::join!(attempt(&first, REFRESH), attempt(&second, REFRESH), it.rows(&during));
            }
            faults.set_rate(0);
            it.rows(REFRESH).await;
            assert_eq!(it.rows("SELECT * FROM v").await, it.rows(TOTALS).await, "seed {seed}");
            let full = "SELECT reason FROM system.materialized_view_refreshes WHERE refresh_mode = 'full'";
            assert_eq!(it.rows(full).await, ["it had not been filled"], "seed {seed}");
            tokio::join!(first.close(), second.close());
        })
        .unwrap();
    }
}

#[test]
fn of_two_refreshes_from_one_position_only_one_commits() {
    with_lake(1, async |it| {
        it.run(START).await;
        it.rows("CREATE MATERIALIZED VIEW copied AS SELECT * FROM t").await;
        it.rows("INSERT INTO t VALUES ('a', 2)").await;
        for (view, wanted) in [("v", &["a 3"][..]), ("copied", &["a 1", "a 2"][..])] {
            let refresh = format!("REFRESH MATERIALIZED VIEW {view}");
            it.run(&format!("BEGIN; {refresh}")).await;
            rows(&mut it.lake.session(ADMIN).unwrap(), &refresh).await;
            assert_eq!(it.fails("COMMIT", "").await.kind(), ErrorKind::Conflict);
            assert_eq!(it.rows(&format!("SELECT * FROM {view}")).await, wanted);
        }
    });
}

#[test]
fn a_refresh_of_its_own_transactions_rows_never_skips_anothers() {
    with_lake(1, async |it| {
        it.run(START).await;
        it.run(&format!("BEGIN; INSERT INTO t VALUES ('a', 2); {REFRESH}")).await;
        rows(&mut it.lake.session(ADMIN).unwrap(), "INSERT INTO t VALUES ('b', 4)").await;
        assert_eq!(it.fails("COMMIT", "").await.kind(), ErrorKind::Conflict);
        it.run(&format!("BEGIN; INSERT INTO t VALUES ('a', 8); {REFRESH}; COMMIT")).await;
        assert_eq!(it.rows("SELECT * FROM v").await, ["a 9", "b 4"]);
        assert!(it.told(REFRESH).await.contains("is up to date"));
    });
}

#[test]
fn a_refresh_after_an_append_opens_no_older_file() {
    with_lake(1, async |it| {
        it.run(
            "CREATE TABLE t AS SELECT 'a' AS g, 1 AS n; CREATE MATERIALIZED VIEW copied AS SELECT n FROM t",
        )
        .await;
        it.rows(&format!("CREATE MATERIALIZED VIEW v AS {TOTALS}")).await;
        for file in
            it.rows("SELECT file_path FROM t.files UNION ALL SELECT file_path FROM copied.files").await
        {
            std::fs::remove_file(file.trim_start_matches("file://")).unwrap();
        }
        it.run(&format!("INSERT INTO t VALUES ('a', 2); {REFRESH}; REFRESH MATERIALIZED VIEW copied")).await;
        assert_eq!(it.rows("SELECT * FROM v").await, ["a 2 3 2"]);
        assert_eq!(it.rows("SELECT sum(record_count) FROM copied.files").await, ["2"]);
    });
}

#[test]
fn a_view_holds_its_snapshots_for_a_week_and_is_then_recomputed() {
    with_lake(1, async |it| {
        let expire = "CALL system.expire_snapshots('t', older_than => now(), retain_last => 1)";
        it.run(START).await;
        for (days, how, sum) in [(6, "was refreshed incrementally", "a 7"), (8, "has expired", "a 13")] {
            it.run("INSERT INTO t VALUES ('a', 2); INSERT INTO t VALUES ('a', 4)").await;
            it.pass(days * 86_400_000);
            it.rows(expire).await;
            let told = it.told(REFRESH).await;
            assert!(told.contains(how), "{told}");
            assert_eq!(it.rows("SELECT * FROM v").await, [sum]);
        }
    });
}

#[test]
fn a_view_goes_on_after_a_restore() {
    with_lake(1, async |it| {
        it.run(START).await;
        it.run("CREATE MATERIALIZED VIEW copied AS SELECT * FROM t; INSERT INTO t VALUES ('a', 2)").await;
        it.pass(1_000);
        let restore = format!("RESTORE DATABASE default TO TIMESTAMP '{}'", it.rows("SELECT now()").await[0]);
        it.pass(1_000);
        it.run(&format!("INSERT INTO t VALUES ('b', 4); {REFRESH}; DROP MATERIALIZED VIEW copied")).await;
        it.run("CREATE MATERIALIZED VIEW later AS SELECT count(*) AS n FROM t").await;
        it.rows(&restore).await;
        assert_eq!(it.rows("SELECT * FROM v").await, ["a 1"]);
        let states = "SELECT name, state FROM system.materialized_views";
        assert_eq!(it.rows(states).await, ["copied stale", "v stale"]);
        it.run(&format!("{REFRESH}; REFRESH MATERIALIZED VIEW copied; INSERT INTO t VALUES ('a', 8)")).await;
        assert!(it.told(REFRESH).await.contains("refreshed incrementally"));
        assert_eq!(it.rows("SELECT * FROM v").await, ["a 11"]);
        assert_eq!(it.rows("SELECT * FROM copied").await, ["a 1", "a 2"]);
    });
}
