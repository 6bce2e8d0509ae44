//! Every snapshot keeps its id and its other rows, whatever the table has been through.

use super::*;
use crate::embedded::Dice;
use crate::intake::outsider::delete_equal;

/// The rows of each snapshot and each reference.
async fn versions(bench: &mut Bench, names: &[String], columns: &str) -> Vec<Vec<String>> {
    let mut all = Vec::new();
    for name in names {
        all.push(bench.run(&format!("SELECT {columns} FROM t VERSION AS OF {name}")).await);
    }
    all
}

async fn random_history(bench: &mut Bench, seed: u64) {
    let dice = Dice::new(seed);
    let (version, mode) = (2 + seed % 2, dice.pick(&["merge-on-read", "merge-on-read", "copy-on-write"]));
    let partitions = ["", "PARTITIONED BY (who)", "PARTITIONED BY (bucket(2, n))"][(seed / 2 % 3) as usize];
    let modes = ["delete", "update"].map(|verb| format!("'write.{verb}.mode' = '{mode}'")).join(", ");
    bench
        .run(&format!(
            "CREATE TABLE t (who STRING, n INT, old STRING) {partitions} TBLPROPERTIES ('format-version' = '{version}', {modes},
                'write.parquet.bloom-filter-enabled.column.who' = 'true', 'write.metadata.metrics.default' = 'full');
            INSERT INTO t SELECT concat('person', CAST(id % 3 AS STRING), 'x'), id, concat('note', CAST(id % 3 AS STRING), 'x') FROM range(12);
            ALTER TABLE t CREATE BRANCH b; ALTER TABLE t CREATE TAG first; ANALYZE TABLE t"
        ))
        .await;
    let mut alterations = vec![
        "ALTER TABLE t DROP COLUMN old",
        "ALTER TABLE t ALTER COLUMN n TYPE BIGINT",
        "ALTER TABLE t ADD COLUMN new INT",
    ];
    for step in 1..7 {
        let (target, some) = (dice.pick(&["t", "t", "default.t.branch_b"]), dice.below(5));
        let statement = match dice.below(7) {
            0 => format!(
                "INSERT INTO {target} (who, n) VALUES ('person1x', {step}00), ('person{}x', {step}01)",
                dice.below(3)
            ),
            1 | 2 => format!("DELETE FROM {target} WHERE n % 5 = {some} AND n < 9"),
            3 | 4 => format!("UPDATE {target} SET n = n + 1000 WHERE n % 5 = {some}"),
            5 if !alterations.is_empty() => alterations.remove(dice.below(alterations.len())).to_owned(),
            _ => "CALL system.rewrite_data_files(table => 't', options => map('rewrite-all', 'true'))"
                .to_owned(),
        };
        bench.run(&statement).await;
    }
    let mut names = bench.run("SELECT snapshot_id FROM default.t.snapshots").await;
    names.extend(["'main'", "'b'", "'first'"].map(str::to_owned));
    let columns = if version == 3 { "*, _row_id, _last_updated_sequence_number" } else { "*" };
    let mut expected = versions(bench, &names, columns).await;
    expected.iter_mut().for_each(|rows| rows.retain(|row| !row.starts_with("person1x")));
    if seed == 2 {
        let holding = bench.holding(&["person1x"]).await;
        assert!(
            [".parquet", "catalog.db"].iter().all(|kind| holding.iter().any(|file| file.contains(kind))),
            "{holding:?}"
        );
    }

    assert_has(&bench.erase("t WHERE who = 'person1x'").await, "default.t table erased");
    assert_eq!(versions(bench, &names, columns).await, expected, "seed {seed}");
    let counted = bench.run("SELECT count(*) FROM t").await;
    assert_eq!(counted, [expected[names.len() - 3].len().to_string()], "seed {seed}");
    bench.assert_gone(&["person1x", "note1x"]).await;
    let faults = bench.run("CALL system.doctor()").await;
    assert!(faults.iter().all(|line| !line.contains(" error ")), "{faults:#?}");
    bench.run("UPDATE t SET n = -1; CALL system.expire_snapshots('t', now()); OPTIMIZE t").await;
    assert_eq!(bench.run("SELECT count(*) FROM t WHERE n = -1").await, counted, "seed {seed}");
}

#[test]
fn every_snapshot_keeps_its_other_rows() {
    let seeds = std::env::var("VATN_TEST_SEEDS").ok();
    let seeds = seeds
        .as_ref()
        .and_then(|seeds| seeds.split_once(".."))
        .map(|(from, to)| from.parse().unwrap()..to.parse().unwrap());
    for seed in seeds.unwrap_or(2..4) {
        with_bench(async |bench| Box::pin(random_history(bench, seed)).await);
    }
}

#[test]
fn equality_deletes_lose_the_key_and_bring_nothing_back() {
    with_bench(async |bench| {
        bench.run("CREATE TABLE t (id INT, mail STRING); INSERT INTO t VALUES (7654321, 'ann@x'), (2, 'bob@x'), (3, 'old@x'), (3, 'ann@x'), (4, 'dan@x')").await;
        delete_equal(&bench.lake, "id", vec![7_654_321, 2, 3, 9_876_543], None).await;
        bench.erase("t WHERE mail = 'ann@x'").await;
        // A row that stays has the key 3 too.
        assert_eq!(bench.run("SELECT * FROM t").await, ["4 dan@x"]);
        bench.assert_gone(&["7654321", "ann@x"]).await;
        // No row has ever had this one.
        assert!(!bench.holding(&["9876543"]).await.is_empty());
        bench.erase("t WHERE id = 9876543").await;
        assert_eq!(bench.run("SELECT * FROM t").await, ["4 dan@x"]);
        bench.assert_gone(&["9876543"]).await;
    });
}

#[test]
fn a_row_that_was_deleted_and_has_expired_leaves_no_bounds_garbage_or_sketch() {
    with_bench(async |bench| {
        let script =
            "CREATE TABLE t PARTITIONED BY (who) AS SELECT * FROM VALUES ('ann42'), ('bob') AS v(who);
            DELETE FROM t WHERE who = 'ann42'; CALL system.expire_snapshots('t', now() + INTERVAL 1 DAY)";
        bench.run(script).await;
        let sketches = || {
            files_under(&bench.folder.path().join("lake"))
                .into_iter()
                .filter(|file| file.extension().is_some_and(|it| it == "stats"))
        };
        let old: Vec<_> = sketches().collect();
        assert!(
            !old.is_empty() && bench.holding(&["ann42"]).await.iter().any(|file| file.ends_with(".avro"))
        );
        assert_has(&bench.erase("t WHERE who = 'ann42'").await, "default.t table erased 0");
        bench.assert_gone(&["ann42"]).await;
        assert!(old.iter().all(|file| !file.exists()));
        assert_eq!(bench.run("SELECT * FROM t").await, ["bob"]);
    });
}

#[test]
fn replaced_and_dropped_columns_are_searched_but_cost_no_row_of_today() {
    with_bench(async |bench| {
        let script = "CREATE TABLE t AS SELECT * FROM VALUES ('ann42', 1), ('bob', 2) AS v(who, n);
            ALTER TABLE t CREATE TAG old; REPLACE TABLE t AS SELECT 5 AS other; REPLACE TABLE t AS SELECT 'cat77' AS who, 3 AS n";
        bench.run(script).await;
        bench.erase("t WHERE who = 'ann42'").await;
        assert_eq!(bench.run("SELECT * FROM t VERSION AS OF 'old'").await, ["bob 2"]);
        bench.assert_gone(&["ann42"]).await;

        bench.run("ALTER TABLE t DROP COLUMN who; ALTER TABLE t ADD COLUMN who STRING").await;
        let report = bench.erase("t WHERE who = 'cat77'").await;
        assert_has(
            &report,
            "default.t table not reached NULL NULL 1 row of today's table would pass by the dropped column who_",
        );
        assert_eq!(bench.run("SELECT * FROM t").await, ["3 NULL"]);
        let dropped =
            report.concat().split("dropped column ").nth(1).unwrap().split(',').next().unwrap().to_owned();
        bench.erase(&format!("t WHERE {dropped} = 'cat77'")).await;
        bench.assert_gone(&["cat77"]).await;
    });
}
