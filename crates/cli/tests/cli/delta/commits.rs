//! vatn's own commits: beside an Iceberg table, beside each other, and on a store that fails.

use std::collections::BTreeSet;
use std::path::Path;

use vatn_base::{ErrorKind, quote_text};
use vatn_storage::Faults;

use crate::embedded::{Dice, open, rows, try_rows};
use crate::sandbox::{Run, Sandbox};

fn location(folder: &Path) -> String {
    quote_text(folder.join("t").to_str().unwrap())
}

fn random_statement(dice: &Dice, step: usize) -> String {
    let key = || dice.pick(&["'a'", "'a/b=%20'", "'é'", "CAST(NULL AS STRING)"]);
    let test = dice.pick(&["id % 3 = 0", "n > 2", "n IS NULL", "k = 'a'", "k IS NULL", "false", "id < 12"]);
    let (fresh, other) = (step * 4, dice.below(step * 4 + 1));
    let new = format!(
        "VALUES ({}, 1, {}), ({}, NULL, {}), ({}, 5, {})",
        fresh + 1,
        key(),
        fresh + 2,
        key(),
        fresh + 3,
        key()
    );
    match dice.below(10) {
        0..=2 => format!("INSERT INTO @ {new}"),
        3 => format!("DELETE FROM @ WHERE {test}"),
        4 => format!("UPDATE @ SET n = n + 1, k = {} WHERE {test}", key()),
        5 | 6 => format!(
            "MERGE INTO @ t USING (SELECT CAST(id AS INT) AS id, 3 AS n, {} AS k FROM range({other}, {})) s ON t.id = s.id
             WHEN MATCHED AND t.n IS NULL THEN DELETE WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
            key(),
            other + 4
        ),
        7 => format!("INSERT INTO @ REPLACE WHERE k = 'a' VALUES ({}, 0, 'a')", fresh + 1),
        8 if dice.below(3) == 0 => format!("INSERT OVERWRITE @ {new}"),
        _ => "OPTIMIZE @".to_owned(),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn statements_do_what_they_do_to_an_iceberg_table_and_the_feed_adds_up() {
    for (seed, mapping) in [(1, "none"), (2, "name"), (3, "id")] {
        let (folder, dice) = (tempfile::tempdir().unwrap(), Dice::new(seed));
        let (_lake, mut session) = open(&folder.path().join("lake"), seed, None).await;
        let create = format!(
            "CREATE TABLE t (id INT, n INT, k STRING) USING delta PARTITIONED BY (k) LOCATION {} TBLPROPERTIES (
               'delta.columnMapping.mode' = '{mapping}', 'delta.enableChangeDataFeed' = 'true', 'delta.checkpointInterval' = '4')",
            location(folder.path())
        );
        rows(&mut session, &create).await;
        rows(&mut session, "CREATE TABLE model (id INT, n INT, k STRING)").await;
        let mut expected = Vec::new();
        for step in 0..16 {
            let statement = random_statement(&dice, step);
            rows(&mut session, &statement.replace('@', "model")).await;
            rows(&mut session, &statement.replace('@', "t")).await;
            expected = rows(&mut session, "SELECT * FROM model").await;
            assert_eq!(rows(&mut session, "SELECT * FROM t").await, expected, "seed {seed}: {statement}");
        }
        // Another process has no cached version, and starts from a checkpoint.
        let (_other, mut fresh) = open(&folder.path().join("other"), seed + 100, None).await;
        let path = location(folder.path());
        assert_eq!(
            rows(&mut fresh, &format!("SELECT * FROM delta_scan({path})")).await,
            expected,
            "seed {seed}"
        );
        let net = format!(
            "SELECT id, n, k, sum(CASE WHEN _change_type IN ('insert', 'update_postimage') THEN 1 ELSE -1 END) AS times
             FROM delta_scan({path}, starting_version => 0) GROUP BY id, n, k HAVING times != 0"
        );
        let counted = rows(&mut session, "SELECT id, n, k, count(*) FROM model GROUP BY id, n, k").await;
        assert_eq!(rows(&mut fresh, &net).await, counted, "seed {seed}");
    }
}

#[test]
fn racing_writers_neither_lose_nor_double_a_row() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t USING delta LOCATION 't' AS SELECT 0 AS id, 0 AS n").succeeded();
    let script = |writer: usize| -> String {
        let round = |round: usize| match writer {
            0 | 1 => "UPDATE t SET n = n + 1 WHERE id = 0;".to_owned(),
            2 => format!("INSERT INTO t VALUES ({round}, 0); OPTIMIZE t;"),
            // Both would insert the same row.
            _ => format!(
                "MERGE INTO t USING (SELECT {round} + 100 AS id, 0 AS n) s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *;"
            ),
        };
        (1..=3).map(round).collect()
    };
    let writers: Vec<_> = (0..5)
        .map(|writer| sandbox.command(&["sql", "-c", script(writer).as_str()]).spawn().unwrap())
        .collect();
    for writer in writers {
        Run::wait(writer).succeeded();
    }
    assert_eq!(
        sandbox.rows("SELECT id, n FROM t ORDER BY id"),
        ["0,6", "1,0", "2,0", "3,0", "101,0", "102,0", "103,0"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_failing_store_a_commit_lands_once_or_says_that_it_may_not_have() {
    let (folder, faults) = (tempfile::tempdir().unwrap(), Faults::new(5));
    let (_lake, mut session) = open(&folder.path().join("lake"), 5, Some(faults.clone())).await;
    rows(&mut session, &format!("CREATE TABLE t (id INT) USING delta LOCATION {}", location(folder.path())))
        .await;
    let (mut sure, mut perhaps) = (BTreeSet::new(), BTreeSet::new());
    faults.set_rate(100);
    for id in 0..60 {
        match try_rows(&mut session, &format!("INSERT INTO t VALUES ({id})")).await {
            Ok(_) => sure.extend([id.to_string()]),
            Err(e) if e.kind() == ErrorKind::CommitUnknown => perhaps.extend([id.to_string()]),
            Err(_) => {}
        }
    }
    faults.set_rate(0);
    assert!(!sure.is_empty() && sure.len() < 60, "{sure:?}");
    let mut found = rows(&mut session, "SELECT id FROM t").await;
    found.retain(|id| !perhaps.remove(id));
    assert_eq!(found, Vec::from_iter(sure));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_is_made_anew_is_not_taken_for_the_cached_one() {
    let folder = tempfile::tempdir().unwrap();
    let (_lake, mut session) = open(&folder.path().join("lake"), 7, None).await;
    let path = location(folder.path());
    for value in ["1", "'one'"] {
        rows(&mut session, &format!("CREATE TABLE t USING delta LOCATION {path} AS SELECT {value} AS v"))
            .await;
        assert_eq!(rows(&mut session, "SELECT v FROM t").await, [value.trim_matches('\'')]);
        rows(&mut session, "DROP TABLE t").await;
        std::fs::remove_dir_all(folder.path().join("t")).unwrap();
    }
}
