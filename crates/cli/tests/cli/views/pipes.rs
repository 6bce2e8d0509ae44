//! Each of a table's changes lands once, whatever fails and whoever else runs the pipe.

use vatn_cli::block_on;
use vatn_engine::Lake;
use vatn_storage::Faults;

use super::changes::{COLUMNS, Changer};
use super::races::attempt;
use super::{Bench, seeds, with_lake};
use crate::embedded::{Asking, open};

/// Each pipe's table, its options and its transform. The second has no key, and many equal rows.
const COPIES: [(&str, &str, &str); 2] = [
    ("keyed", ", 'key' = 'id'", "SELECT id, upper(g) AS g, n, d, day FROM source WHERE k <> 2"),
    ("plain", "", "SELECT k, g, f FROM source WHERE n >= 0 OR n IS NULL"),
];

/// To the lake whose clock is ahead, the others' leases have run out.
fn put_ahead(lake: &Lake, [one, other]: [&Lake; 2]) {
    lake.ambient().set_time(one.ambient().now_ms().max(other.ambient().now_ms()) + 60_000);
}

async fn run_beside(lake: &Lake, other: &Lake, pipe: &str) {
    attempt(lake, &format!("RUN PIPE {pipe}")).await;
    // A fault may have left the lease behind, and the other would wait for it on a clock that stands still.
    put_ahead(other, [lake, other]);
}

#[test]
fn each_change_lands_once_despite_faults_and_two_runners() {
    let (seeds, rounds) = seeds(0..1, 3);
    for seed in seeds {
        block_on(|| async {
            let (folder, faults) = (tempfile::tempdir().unwrap(), Faults::new(seed));
            let (lake, session) = open(folder.path(), seed, None).await;
            let mut it = Bench { lake, session };
            let mut changer = Changer::start(&mut it, seed).await;
            let log = format!("SELECT {COLUMNS}, _change_type AS kind FROM source");
            let pipes = [COPIES[0], COPIES[1], ("history", "", log.as_str())];
            for (name, more, query) in pipes {
                let options = format!("'batch_size' = '{}'{more}", changer.dice.pick(&["1", "1MB"]));
                let create =
                    format!("CREATE PIPE {name} INTO {name} FROM TABLE t WITH ({options}) AS {query}");
                changer.run(&mut it, create).await;
            }
            let (first, _) = open(folder.path(), seed + 1_000, Some(faults.clone())).await;
            let (second, _) = open(folder.path(), seed + 2_000, Some(faults.clone())).await;
            faults.set_rate(10);
            for _ in 0..rounds {
                for (name, ..) in pipes {
                    changer.step(&mut it).await;
                    put_ahead(changer.dice.pick(&[&first, &second]), [&first, &second]);
                    tokio::join!(run_beside(&first, &second, name), run_beside(&second, &first, name));
                }
            }
            faults.set_rate(0);
            put_ahead(&it.lake, [&first, &second]);
            for (name, ..) in pipes {
                it.rows(&format!("RUN PIPE {name}")).await;
            }
            let story = format!("seed {seed}\n{};", changer.log.join(";\n"));
            for (name, _, query) in COPIES {
                let wanted = it.rows(&query.replace("FROM source", "FROM t")).await;
                assert_eq!(it.rows(&format!("SELECT * FROM {name}")).await, wanted, "{name}, {story}");
            }
            let net = "sum(if(kind IN ('INSERT', 'UPDATE_AFTER'), 1, -1))";
            let left = format!("SELECT {COLUMNS}, {net} FROM history GROUP BY {COLUMNS} HAVING {net} <> 0");
            assert_eq!(
                it.rows(&left).await,
                it.rows(&format!("SELECT {COLUMNS}, 1 FROM t")).await,
                "{story}"
            );
            assert_eq!(it.rows("SELECT sum(rejects) FROM system.pipes").await, ["0"], "{story}");
            tokio::join!(first.close(), second.close());
        })
        .unwrap();
    }
}

#[test]
fn a_pipe_whose_snapshot_has_expired_stops_and_says_why() {
    with_lake(1, async |it| {
        it.run("CREATE TABLE t AS SELECT 1 AS n; CREATE PIPE p INTO u FROM TABLE t; RUN PIPE p").await;
        it.run("INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)").await;
        it.pass(8 * 86_400_000);
        it.rows("CALL system.expire_snapshots('t', older_than => now(), retain_last => 1)").await;
        it.fails("RUN PIPE p", "has expired").await;
        assert_eq!(
            it.rows("SELECT state, reason LIKE '%has expired%' FROM system.pipes").await,
            ["paused true"]
        );
        assert_eq!(it.rows("SELECT n FROM u").await, ["1"]);
        it.run("TRUNCATE TABLE u; ALTER PIPE p RESYNC; RUN PIPE p").await;
        assert_eq!(it.rows("SELECT n FROM u").await, ["1", "2", "3"]);
    });
}

#[test]
fn a_delete_that_finds_no_equal_row_is_warned_of() {
    with_lake(1, async |it| {
        it.run(
            "CREATE TABLE t AS SELECT 1 AS n; CREATE PIPE p INTO u FROM TABLE t WITH ('start' = 'latest')",
        )
        .await;
        it.run("INSERT INTO t VALUES (2), (3); DELETE FROM t WHERE n < 3; RUN PIPE p").await;
        let warning = "1 delete found no equal row in default.u, which has no key";
        assert_eq!(it.session.take_warnings(), [warning]);
        assert_eq!(it.rows("SELECT n FROM u").await, ["3"]);
    });
}
