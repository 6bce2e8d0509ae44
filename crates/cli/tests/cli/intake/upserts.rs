//! Upserts and deletes by key.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use vatn_cli::ADMIN;
use vatn_engine::intake::Arrival;

use super::outsider::delete_equal;
use super::{Bench, Step, assert_says, deliver, intake, with_lake};
use crate::embedded::rows;
use crate::sandbox::files_under;

const COMPACT: &str = "CALL system.rewrite_data_files(table => 't', options => map('rewrite-all', 'true'))";

fn upserting(ids: impl IntoIterator<Item = i32>, v: i32) -> Arrival {
    let ids = Int32Array::from_iter_values(ids);
    let values = Int32Array::from(vec![v; ids.len()]);
    RecordBatch::try_from_iter([("id", Arc::new(ids) as ArrayRef), ("v", Arc::new(values))]).unwrap().into()
}

impl Bench {
    async fn create(&mut self, version: u8, more: &str) {
        let properties = format!("TBLPROPERTIES ('format-version' = '{version}'{more})");
        self.sql(&format!("CREATE OR REPLACE TABLE t (id INT PRIMARY KEY, v INT) {properties}")).await;
    }

    fn files(&self, ending: &str) -> BTreeSet<PathBuf> {
        files_under(self.folder.path())
            .into_iter()
            .filter(|file| file.to_str().unwrap().ends_with(ending))
            .collect()
    }
}

#[test]
fn a_file_is_read_once_whatever_others_delete_from_it_and_however_much_history_expires() {
    for version in [2, 3] {
        with_lake(async |it| {
            it.create(version, "").await;
            let intake = intake(&[]);
            it.take(&intake, upserting(0..100, 0)).await;
            let first = it.files(".parquet").pop_first().unwrap();
            it.take(&intake, upserting([1], 1)).await;
            it.sql("DELETE FROM t WHERE id = 2").await;
            delete_equal(&it.lake, "id", vec![3], None).await;
            it.sql(
                "CALL system.expire_snapshots(table => 't', older_than => TIMESTAMP '2100-01-01 00:00:00')",
            )
            .await;

            let aside = it.folder.path().join("aside");
            fs::rename(&first, &aside).unwrap();
            let report = deliver(&mut it.session, &intake, vec![Step::Put(upserting(1..5, 2))], None).await;
            fs::rename(&aside, &first).unwrap();
            assert_eq!(report.unwrap().delivered.removed, 2);
            assert_eq!(it.sql("SELECT count(*), count(DISTINCT id), sum(v) FROM t").await, ["100 100 8"]);
        });
    }
}

#[test]
fn a_file_whose_bounds_hold_no_wanted_key_is_never_read() {
    with_lake(async |it| {
        it.create(2, "").await;
        it.take(&intake(&[]), upserting(10..20, 0)).await;
        fs::remove_file(it.files(".parquet").pop_first().unwrap()).unwrap();
        assert_eq!(it.take(&intake(&[]), upserting([9, 20], 1)).await, [""; 0]);
        assert_eq!(it.sql("SELECT id FROM t WHERE v = 1").await, ["20", "9"]);
    });
}

#[test]
fn delete_files_follow_the_batch_and_stay_few() {
    with_lake(async |it| {
        it.create(2, "").await;
        let intake = intake(&[]);
        for file in 0..4 {
            it.take(&intake, upserting((0..50).map(|row| 4 * row + file), 0)).await;
        }
        it.take(&intake, upserting(0..4, 1)).await;
        let files = "SELECT count(*), sum(record_count) FROM t.delete_files";
        assert_eq!(it.sql(files).await, ["1 4"]);
        for round in 1..14 {
            it.take(&intake, upserting(4 * round..4 * round + 4, 1)).await;
        }
        assert_eq!(it.sql(files).await, ["2 56"]);
        assert_eq!(it.sql("SELECT count(*), count(DISTINCT id), sum(v) FROM t").await, ["200 200 56"]);

        let last =
            it.sql("SELECT parent_id FROM t.snapshots ORDER BY committed_at DESC, parent_id LIMIT 1").await;
        it.sql(&format!("CALL system.rollback_to_snapshot('t', {})", last[0])).await;
        it.take(&intake, upserting(0..200, 2)).await;
        assert_eq!(it.sql("SELECT count(*), sum(v) FROM t").await, ["200 400"]);
    });
}

#[test]
fn a_compaction_before_the_commit_costs_no_second_run_and_rows_keep_their_ids() {
    for version in [2, 3] {
        with_lake(async |it| {
            it.create(version, "").await;
            let intake = intake(&[]);
            it.take(&intake, upserting(0..5, 0)).await;
            it.take(&intake, upserting(5..10, 0)).await;
            let (steps, compact) = (vec![Step::Put(upserting([3, 7, 10], 1))], it.later(COMPACT));
            assert_eq!(deliver(&mut it.session, &intake, steps, compact).await.unwrap().runs, 1);
            assert_eq!(it.sql("SELECT count(*), count(DISTINCT id), sum(v) FROM t").await, ["11 11 3"]);
            let ending = if version == 2 { "-deletes.parquet" } else { "-deletes.puffin" };
            assert_eq!(it.files(ending).len(), 1, "the deletes for the old files are gone");
            if version == 3 {
                assert_eq!(it.sql("SELECT id FROM t WHERE _row_id <> id").await, ["10"]);
                let newest = "SELECT id FROM t WHERE _last_updated_sequence_number = 4";
                assert_eq!(it.sql(newest).await, ["10", "3", "7"]);
            }
        });
    }
}

#[test]
fn a_later_row_that_another_commit_writes_meanwhile_wins() {
    with_lake(async |it| {
        it.create(2, ", 'write.upsert.sequence-column' = 'v'").await;
        let (intake, later) = (intake(&[]), it.later("INSERT INTO t VALUES (1, 9), (2, 1)"));
        let report = deliver(&mut it.session, &intake, vec![Step::Put(upserting([1, 2], 5))], later).await;
        assert_eq!(report.unwrap().runs, 2);
        assert_eq!(it.sql("SELECT * FROM t").await, ["1 9", "2 5"]);
    });
}

#[test]
fn compaction_lands_among_commits_that_each_empty_a_file() {
    with_lake(async |it| {
        it.create(2, "").await;
        let intake = intake(&[]);
        it.take(&intake, upserting(0..2000, 0)).await;
        let mut other = it.lake.session(ADMIN).unwrap();
        let compacting = tokio::spawn(async move { rows(&mut other, COMPACT).await });
        let mut round = 0;
        while !compacting.is_finished() {
            round += 1;
            let steps = vec![Step::Put(upserting([0, 1], round))];
            assert_eq!(deliver(&mut it.session, &intake, steps, None).await.unwrap().runs, 1);
        }
        compacting.await.unwrap();
        assert_eq!(it.sql("SELECT count(*) FROM t.snapshots WHERE operation = 'replace'").await, ["1"]);
        assert_eq!(it.sql("SELECT count(*), sum(v) FROM t").await, [format!("2000 {}", 2 * round)]);
    });
}

#[test]
fn keys_of_several_parts_and_of_any_type_match_exactly() {
    with_lake(async |it| {
        it.sql("CREATE TABLE t (a STRING, b STRING, u UUID, d DECIMAL(5,2), s STRUCT<day: DATE>, v INT)")
            .await;
        let intake = intake(&[("key", "a, b, u, d, s.day")]);
        let query = |rows: &str, uuid: &str| {
            format!(
                "SELECT a, b, '{uuid}' AS u, 1.5 AS d, named_struct('day', DATE '2025-01-01') AS s, v \
                 FROM VALUES {rows} AS x(a, b, v)"
            )
        };
        let uuid = "0f8fad5b-d9cb-469f-a165-70867728950e";
        it.put(
            &intake,
            &[&query("('a', 'bc', 1), ('ab', 'c', 2), ('', 'abc', 3), (repeat('x', 255), '', 4)", uuid)],
        )
        .await;
        it.put(&intake, &[&query("('ab', 'c', 20), (repeat('x', 255), '', 40)", &uuid.to_uppercase())]).await;
        assert_eq!(it.sql("SELECT v FROM t").await, ["1", "20", "3", "40"]);
    });
}

#[test]
fn a_refused_update_leaves_the_old_row_and_a_delete_needs_only_its_key() {
    with_lake(async |it| {
        it.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL)").await;
        let intake = intake(&[]);
        it.take(&intake, upserting(1..5, 0)).await;
        let changes = "SELECT * FROM VALUES ('u', 1, 'x'), ('u', 2, NULL), ('d', 3, 'x'), ('d', NULL, '1'), \
                       ('d', 4, NULL), ('u', 5, 'y') AS x(op, id, v)";
        let arrival = Arrival { moves: vec![4], ..it.arrival(changes).await };
        assert_eq!(
            it.take(&intake, arrival).await,
            [
                "0 v: 'x' is not a valid INT",
                "1 v: column v is NOT NULL, and the row has no value for it",
                "3 id: the row has no value for id, which is part of the key",
                "5 v: 'y' is not a valid INT",
            ]
        );
        assert_eq!(it.sql("SELECT * FROM t").await, ["1 0", "2 0", "4 0"]);
    });
}

#[test]
fn a_value_that_was_not_sent_is_kept() {
    with_lake(async |it| {
        it.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT, text STRING NOT NULL)").await;
        it.sql("INSERT INTO t VALUES (1, 0, 'one'), (2, 0, 'two'), (5, 0, 'five')").await;
        let earlier = it.arrival("SELECT 3 AS id, 0 AS v, 'three' AS text").await;
        let changes = "SELECT * FROM VALUES ('u', 2, 1, '?'), ('u', 2, 2, '?'), ('u', 3, 1, '?'), ('u', 4, 1, '?'), \
                       ('u', 1, 1, 'uno'), ('u', 1, 2, '?'), ('d', 5, 0, ''), ('u', 6, 1, '?') AS x(op, id, v, text)";
        let mask: BooleanBuffer = (0..8).map(|row| row != 4 && row != 6).collect();
        let unchanged = vec![("text".to_owned(), mask)];
        let arrival = Arrival { unchanged, moves: vec![6], ..it.arrival(changes).await };
        let (steps, compact) = (vec![Step::Put(earlier), Step::Put(arrival)], it.later(COMPACT));
        let report = deliver(&mut it.session, &intake(&[]), steps, compact).await.unwrap();
        assert_eq!(
            report.refused,
            ["3 text: the value was not sent, and the table has no row to take it from"]
        );
        assert_eq!(it.sql("SELECT * FROM t").await, ["1 2 uno", "2 2 two", "3 1 three", "6 1 five"]);
    });
}

#[test]
fn a_truncation_and_a_wider_key_take_their_place_among_the_changes_of_one_commit() {
    with_lake(async |it| {
        it.create(3, "").await;
        let intake = intake(&[("widen_types", "true")]);
        it.take(&intake, upserting(0..3, 0)).await;
        let wider = it.arrival("SELECT * FROM VALUES (4L, 3), (5000000000L, 3) AS x(id, v)").await;
        let steps =
            [Step::Put(upserting(2..4, 1)), Step::Truncate, Step::Put(upserting(3..5, 2)), Step::Put(wider)];
        deliver(&mut it.session, &intake, steps.to_vec(), None).await.unwrap();
        assert_eq!(it.sql("SELECT * FROM t").await, ["3 2", "4 3", "5000000000 3"]);
    });
}

#[test]
fn rows_beyond_the_memory_limit_become_further_snapshots_of_the_same_commit() {
    with_lake(async |it| {
        it.create(2, "").await;
        it.sql("SET memory_limit = '16MB'").await;
        let steps = vec![Step::Put(upserting(0..20_000, 1)), Step::Put(upserting(19_999..20_001, 2))];
        deliver(&mut it.session, &intake(&[]), steps, None).await.unwrap();
        assert_eq!(it.sql("SELECT count(*), sum(v) FROM t").await, ["20001 20003"]);
        assert_eq!(it.sql("SELECT count(*) FROM t.snapshots").await, ["2"]);
    });
}

#[test]
fn a_table_that_asks_for_copy_on_write_gets_no_delete_files() {
    with_lake(async |it| {
        it.create(2, ", 'write.merge.mode' = 'copy-on-write'").await;
        let intake = intake(&[]);
        for (ids, v) in [(0..3, 0), (2..4, 1), (0..1, 2)] {
            it.take(&intake, upserting(ids, v)).await;
        }
        assert_eq!(it.sql("SELECT * FROM t").await, ["0 2", "1 0", "2 1", "3 1"]);
        assert_eq!(it.sql("SELECT count(*) FROM t.delete_files").await, ["0"]);
    });
}

#[test]
fn the_index_follows_an_upgrade_to_version_3() {
    with_lake(async |it| {
        it.create(2, "").await;
        let intake = intake(&[]);
        for (ids, v) in [(0..4, 0), (4..8, 0), (3..5, 1)] {
            it.take(&intake, upserting(ids, v)).await;
        }
        it.sql("ALTER TABLE t SET TBLPROPERTIES ('format-version' = '3')").await;
        it.take(&intake, upserting([0, 5], 2)).await;
        let ids = it.sql("SELECT id, _row_id FROM t").await;
        it.take(&intake, upserting([1, 5], 3)).await;
        assert_eq!(it.sql("SELECT id, _row_id FROM t").await, ids);
        assert_eq!(it.sql("SELECT count(*), sum(v) FROM t").await, ["8 10"]);
    });
}

#[test]
fn the_changes_of_an_upsert_are_its_own_rows() {
    with_lake(async |it| {
        it.create(2, "").await;
        let intake = intake(&[]);
        for (ids, v) in [(0..4, 0), (4..8, 0), (3..5, 1)] {
            it.take(&intake, upserting(ids, v)).await;
        }
        it.sql("ALTER TABLE t CREATE TAG before").await;
        it.take(&intake, upserting([0, 4, 5], 2)).await;
        let changes = it.sql("SELECT id, v, substr(_change_type, 8) FROM table_changes('t', 'before')").await;
        assert_eq!(
            changes,
            ["0 0 BEFORE", "0 2 AFTER", "4 1 BEFORE", "4 2 AFTER", "5 0 BEFORE", "5 2 AFTER"]
        );
    });
}

#[test]
fn a_key_must_be_there_and_be_the_tables() {
    with_lake(async |it| {
        let row = ["SELECT 1 AS id, 1e0 AS v"];
        assert_says(
            it.try_put(&intake(&[("mode", "upsert")]), &row).await.unwrap_err(),
            "an upsert needs a key",
        );
        it.sql("CREATE TABLE t (id INT, v DOUBLE)").await;
        assert_says(
            it.try_put(&intake(&[("key", "v")]), &row).await.unwrap_err(),
            "v cannot be part of a key",
        );
        assert_says(it.try_put(&intake(&[("key", "di")]), &row).await.unwrap_err(), "there is no column di");
        let refused = it.put(&intake(&[]), &["SELECT 'd' AS op, 1 AS id"]).await;
        assert_eq!(refused, ["0 -: the row is a delete, and there is no key"]);
        for _ in 0..2 {
            let arrival = Arrival { key: vec!["id".to_owned()], ..it.arrival(row[0]).await };
            it.take(&intake(&[]), arrival).await;
        }
        assert_eq!(it.sql("SELECT count(*) FROM t").await, ["1"]);
        it.create(2, "").await;
        assert_says(it.try_put(&intake(&[("key", "v")]), &row).await.unwrap_err(), "is not its primary key");
    });
}
