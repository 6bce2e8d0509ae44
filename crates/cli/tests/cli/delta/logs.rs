//! Reading logs: sound ones that few writers make, and damaged ones.

use std::fs;

use serde_json::{Value as Json, json};

use super::{DECLARE, Written, actions, column, commit_file, id, metadata, protocol, set_time};
use crate::sandbox::Sandbox;

/// Positions 1 and 3, and position 1 alone.
const ONE_AND_THREE: &str = "^Bg9^0rr910000000000iXQKl0rr91000315c8Xg0rri4";
const ONE: &str = "^Bg9^0rr910000000000iXQKl0rr91000005c8Xg0rr91";

fn with_vector(mut add: Json, text: &str, cardinality: u64) -> Json {
    add["add"]["stats"] = json!(r#"{"numRecords":5}"#);
    add["add"]["deletionVector"] = json!({
        "storageType": "i", "pathOrInlineDv": text, "sizeInBytes": 32 + 2 * cardinality, "cardinality": cardinality,
    });
    add
}

fn removal(add: &Json) -> Json {
    json!({"remove": add["add"]})
}

#[test]
fn deletion_vectors_hide_rows_from_counts_changes_and_the_feed() {
    let properties = json!({"delta.enableChangeDataFeed": "true"});
    let table = Written::new(&[
        protocol(&["deletionVectors"], &["changeDataFeed"]),
        metadata(&[id()], &[], properties),
    ]);
    let whole = table.ids("a.parquet", 0, 5);
    let (one, two) = (with_vector(whole.clone(), ONE, 1), with_vector(whole.clone(), ONE_AND_THREE, 2));
    table.commit(1, std::slice::from_ref(&whole));
    // The order of a commit's actions means nothing.
    table.commit(2, &[two.clone(), removal(&whole)]);
    table.commit(3, &[removal(&two), one]);
    assert_eq!(table.read(), ["0", "2", "3", "4"]);
    assert_eq!(table.0.rows("SELECT count(*) FROM delta_scan('t', version => 2)"), ["3"]);

    table.0.sql(&format!("{DECLARE}; DELETE FROM t WHERE id < 3")).succeeded();
    assert_eq!(table.read(), ["3", "4"]);
    assert_eq!(actions(&table.0, 4, "remove")[0]["deletionVector"]["pathOrInlineDv"], ONE);
    assert_eq!(
        table.0.rows("SELECT _commit_version, id, _change_type FROM table_changes('t', 2) ORDER BY 1, 2"),
        ["2,1,delete", "2,3,delete", "3,3,insert", "4,0,delete", "4,2,delete"]
    );
}

#[test]
fn an_inline_vector_may_end_in_a_short_group() {
    let table = Written::new(&[protocol(&["deletionVectors"], &[]), metadata(&[id()], &[], json!({}))]);
    table.commit(1, &[with_vector(table.ids("a.parquet", 0, 5), &ONE.replace("Xg0rr91", "Xg##031"), 1)]);
    assert_eq!(table.read(), ["0", "2", "3", "4"]);
}

#[test]
fn a_damaged_deletion_vector_fails_the_query() {
    let table = Written::new(&[protocol(&["deletionVectors"], &[]), metadata(&[id()], &[], json!({}))]);
    let whole = table.ids("a.parquet", 0, 5);
    table.0.write("t/deletion_vector_d2c639aa-8816-431a-aaf6-d3fe2512ff61.bin", [1; 64]);
    for (kind, text, cardinality, cause) in [
        ("i", ONE_AND_THREE, 3, "not as the log describes"),
        ("i", "00000", 2, "damaged"),
        ("u", "^-aqEH.-t@S}K{vb[*k^", 2, "damaged"),
        ("x", "", 2, "storage type 'x'"),
    ] {
        let mut add = with_vector(whole.clone(), text, 2);
        add["add"]["deletionVector"]["storageType"] = json!(kind);
        add["add"]["deletionVector"]["cardinality"] = json!(cardinality);
        table.commit(1, &[add]);
        table.0.sql("SELECT count(*) FROM delta_scan('t')").failed(&["a.parquet", cause]);
    }
}

#[test]
fn a_path_is_unescaped_once_and_removed_in_its_own_words() {
    let table = Written::plain();
    let (mut odd, mut far) = (table.ids("a.parquet", 1, 3), table.ids("b.parquet", 3, 4));
    fs::rename(table.0.path("t/a.parquet"), table.0.path("t/a b+%2F.parquet")).unwrap();
    fs::rename(table.0.path("t/b.parquet"), table.0.path("b.parquet")).unwrap();
    odd["add"]["path"] = json!("a%20b+%252F.parquet");
    far["add"]["path"] = json!(format!("file:{}", table.0.path("b.parquet").display()));
    table.commit(1, &[odd, far]);
    assert_eq!(table.read(), ["1", "2", "3"]);
    table.0.sql(&format!("{DECLARE}; DELETE FROM t WHERE id = 1")).succeeded();
    assert_eq!(actions(&table.0, 2, "remove")[0]["path"], "a%20b+%252F.parquet");
    assert_eq!(table.read(), ["2", "3"]);
}

#[test]
fn a_users_table_reaches_no_file_outside_its_folder() {
    let table = Written::new(&[protocol(&["deletionVectors"], &[]), metadata(&[id()], &[], json!({}))]);
    let own = table.ids("a.parquet", 0, 5);
    fs::copy(table.0.path("t/a.parquet"), table.0.path("other.parquet")).unwrap();
    let grants =
        ["ALL", "READ FILES", "LOCATION"].map(|what| format!("GRANT {what} ON LAKE TO ana;")).concat();
    table.0.sql(&format!("CREATE USER ana; {grants}")).succeeded();
    let as_ana = |sql: &str| table.0.vatn(&["sql", "--user", "ana", "-c", sql]);
    as_ana(DECLARE).succeeded();
    let outside = table.0.path("other.parquet").display().to_string();
    let (mut absolute, mut climbing, mut vector) = (own.clone(), own.clone(), with_vector(own, &outside, 1));
    absolute["add"]["path"] = json!(outside);
    climbing["add"]["path"] = json!("%2E%2E/other.parquet");
    vector["add"]["deletionVector"]["storageType"] = json!("p");
    for (add, cause) in [(absolute, "lies outside"), (climbing, "no plain path"), (vector, "lies outside")] {
        table.commit(1, &[add]);
        as_ana("SELECT * FROM t").failed(&[cause]);
    }
}

#[test]
fn bounds_that_a_writer_has_cut_skip_no_row() {
    let plain = |name: &str, ty: &str| column(name, ty, json!({}));
    let columns = [
        id(),
        plain("s", "string"),
        plain("ts", "timestamp"),
        plain("d", "decimal(38,2)"),
        plain("f", "float"),
    ];
    let table = Written::new(&[protocol(&[], &[]), metadata(&columns, &[], json!({}))]);
    let (time, number) =
        ("TIMESTAMP '1969-12-31 23:59:59.123987'", "CAST('1000000000000000000.01' AS DECIMAL(38,2))");
    let mut add = table.file(
        "a.parquet",
        &format!("SELECT 1 AS id, 'abc😀' AS s, {time} AS ts, {number} AS d, CAST(0.1 AS FLOAT) AS f"),
    );
    let bounds =
        |text: &str| json!({"id": 1, "s": text, "ts": "1969-12-31T23:59:59.123Z", "d": 1e18, "f": 0.1});
    let stats = json!({"numRecords": 1, "minValues": bounds("abc"), "maxValues": bounds("abc\u{fffd}")});
    add["add"]["stats"] = json!(stats.to_string());
    table.commit(1, &[add]);
    let all = format!("s = 'abc😀' AND ts = {time} AND d = {number} AND f = CAST(0.1 AS FLOAT)");
    assert_eq!(table.0.rows(&format!("SELECT id FROM delta_scan('t') WHERE {all}")), ["1"]);

    // The log alone rules it out, or the query would miss the file.
    fs::remove_file(table.0.path("t/a.parquet")).unwrap();
    for test in
        ["id = 2", "s > 'abd'", "ts > TIMESTAMP '1970-01-01 00:00:00'", "d < 5", "f < CAST(0 AS FLOAT)"]
    {
        assert_eq!(table.0.rows(&format!("SELECT count(*) FROM delta_scan('t') WHERE {test}")), ["0"]);
    }
}

#[test]
fn time_travel_goes_by_files_until_commits_state_their_times() {
    let table = Written::plain();
    table.commit(1, &[table.ids("a.parquet", 1, 2)]);
    let properties =
        json!({"delta.enableInCommitTimestamps": "true", "delta.inCommitTimestampEnablementVersion": "2"});
    let stated = |seconds: u64| json!({"commitInfo": {"inCommitTimestamp": seconds * 1000}});
    table.commit(2, &[stated(30), protocol(&[], &["inCommitTimestamp"]), metadata(&[id()], &[], properties)]);
    table.commit(3, &[stated(40), table.ids("b.parquet", 2, 3)]);
    set_time(&table.0, &commit_file(0), 10);
    set_time(&table.0, &commit_file(1), 20);
    let at = |second: u32| {
        format!("SELECT count(*) FROM delta_scan('t', timestamp => '1970-01-01 00:00:{second:02}')")
    };
    for (second, count) in [(10, "0"), (19, "0"), (20, "1"), (39, "1"), (40, "2"), (59, "2")] {
        assert_eq!(table.0.rows(&at(second)), [count], "{second}");
    }
    table.0.sql(&at(9)).failed(&["no version from 1970-01-01"]);

    // A commit's time follows the last one's, even if that is in the future.
    table.commit(4, &[stated(99_000_000_000)]);
    table.0.sql(&format!("{DECLARE}; INSERT INTO t VALUES (3)")).succeeded();
    assert_eq!(actions(&table.0, 5, "commitInfo")[0]["inCommitTimestamp"], 99_000_000_000_001_u64);
}

#[test]
fn a_damaged_checkpoint_gives_way_to_an_older_one_and_a_gap_is_an_error() {
    let table = Written(Sandbox::new());
    let mut script =
        "CREATE TABLE t (id INT) USING delta LOCATION 't' TBLPROPERTIES ('delta.checkpointInterval' = '2');"
            .to_owned();
    script.extend((1..=5).map(|id| format!("INSERT INTO t VALUES ({id});")));
    table.0.sql(&script).succeeded();
    let all = ["1", "2", "3", "4", "5"];
    for version in 0..=2 {
        fs::remove_file(table.0.path(&commit_file(version))).unwrap();
    }
    assert_eq!(table.read(), all);
    assert_eq!(table.0.rows("SELECT count(*) FROM delta_scan('t', version => 2)"), ["2"]);
    table.0.sql("SELECT * FROM delta_scan('t', version => 1)").failed(&["no version 1", "versions 2 to 5"]);

    table.0.write("t/_delta_log/00000000000000000005.checkpoint.0000000001.0000000002.parquet", "one of two");
    table.0.write("t/_delta_log/00000000000000000004.checkpoint.parquet", "not Parquet");
    assert_eq!(table.read(), all);

    fs::remove_file(table.0.path(&commit_file(3))).unwrap();
    table.0.sql("SELECT * FROM delta_scan('t')").failed(&["version 3 is missing"]);
    table.0.sql("INSERT INTO t VALUES (6)").failed(&["version 3 is missing"]);
    table.0.write(&commit_file(3), r#"{"add": {"path": "a"#);
    table.0.sql("SELECT * FROM delta_scan('t')").failed(&["00003.json is not part of a Delta log"]);
}

#[test]
fn mapped_columns_follow_renames_and_drops() {
    let mapped = |name: &str, id: i32, physical: &str| {
        column(
            name,
            "integer",
            json!({"delta.columnMapping.id": id, "delta.columnMapping.physicalName": physical}),
        )
    };
    let definition =
        |columns: &[Json]| metadata(columns, &["p"], json!({"delta.columnMapping.mode": "name"}));
    let key = mapped("p", 3, "col-p");
    let table = Written::new(&[
        protocol(&["columnMapping"], &[]),
        definition(&[mapped("a", 1, "a"), mapped("b", 2, "b"), key.clone()]),
    ]);
    let mut add = table.file("a.parquet", "SELECT 1 AS a, 2 AS b");
    add["add"]["partitionValues"] = json!({"col-p": "7"});
    table.commit(1, &[add]);
    // `a` becomes `b`, the old `b` goes, and a new `a` comes.
    table.commit(2, &[definition(&[mapped("b", 1, "a"), mapped("a", 4, "col-4"), key])]);
    table.0.sql(&format!("{DECLARE}; INSERT INTO t VALUES (10, 20, 8)")).succeeded();
    assert_eq!(table.0.rows("SELECT b, coalesce(a, -1), p FROM t ORDER BY p"), ["1,-1,7", "10,20,8"]);
    assert_eq!(table.0.rows("SELECT a, b FROM t VERSION AS OF 1"), ["1,2"]);
    let added = actions(&table.0, 3, "add").remove(0);
    assert_eq!(added["partitionValues"], json!({"col-p": "8"}));
    assert!(added["stats"].as_str().unwrap().contains(r#""minValues":{"a":10,"col-4":20}"#), "{added}");
}
