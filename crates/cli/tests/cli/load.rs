//! `vatn load`.

use crate::sandbox::{Sandbox, files_under};

fn snapshots(sandbox: &Sandbox, table: &str) -> usize {
    sandbox.rows(&format!("SELECT snapshot_id FROM {table}.snapshots")).len()
}

#[test]
fn a_load_creates_the_namespace_and_table_and_is_one_commit() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.csv", "id,name\n1,one\n");
    sandbox.write("in/b.csv", "name,id\ntwo,2\n");
    sandbox.write("it's here.csv", "id,name\n3,three\n");
    let run = sandbox.vatn(&["load", "in/*.csv", "it's here.csv", "--table", "shop.t"]).succeeded();
    assert_eq!(run.stdout, "");
    assert!(run.stderr.contains("3 rows") && run.stderr.contains("shop.t"), "{}", run.stderr);
    assert_eq!(sandbox.rows("SELECT * FROM shop.t ORDER BY id"), ["1,one", "2,two", "3,three"]);
    assert_eq!(snapshots(&sandbox, "shop.t"), 1);
}

#[test]
fn append_keeps_the_old_rows_and_overwrite_replaces_them() {
    let sandbox = Sandbox::new();
    let load = |id: u32, mode: &[&str]| {
        sandbox.write("a.csv", format!("id\n{id}\n"));
        sandbox.vatn(&[&["load", "a.csv", "--table", "shop.t"], mode].concat()).succeeded();
        sandbox.rows("SELECT id FROM shop.t ORDER BY id")
    };
    assert_eq!(load(1, &["--mode", "overwrite"]), ["1"]);
    assert_eq!(load(2, &[]), ["1", "2"]);
    assert_eq!(load(3, &["--mode", "append"]), ["1", "2", "3"]);
    assert_eq!(load(4, &["--mode", "overwrite"]), ["4"]);
    assert_eq!(snapshots(&sandbox, "shop.t"), 4);
}

#[test]
fn upsert_replaces_the_rows_with_the_same_key_and_needs_one() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "id,part,v\n1,1,old\n1,2,old\n");
    sandbox.write("b.csv", "id,part,v\n1,2,new\n2,1,new\n");
    let upsert = |file, key: &[&str]| {
        sandbox.vatn(&[&["load", file, "--table", "shop.t", "--mode", "upsert"], key].concat())
    };
    upsert("a.csv", &[]).failed(&["--key"]);
    upsert("a.csv", &["--key", "id, part"]).succeeded();
    upsert("b.csv", &["--key", "id,part"]).succeeded();
    assert_eq!(sandbox.rows("SELECT * FROM shop.t ORDER BY id, part"), ["1,1,old", "1,2,new", "2,1,new"]);
}

#[test]
fn a_new_table_is_partitioned_as_asked() {
    let sandbox = Sandbox::new();
    let rows =
        ["2025-01-01 10:00:00,a", "2025-01-31 10:00:00,a", "2025-02-01 10:00:00,a", "2025-02-01 11:00:00,b"];
    sandbox.write("a.csv", format!("ts,kind\n{}\n", rows.join("\n")));
    for (table, options) in [
        ("shop.listed", &["--partition-by", "months(ts), truncate(1, kind)"][..]),
        ("shop.repeated", &["--partition-by", "months(ts)", "--partition-by", "kind"]),
    ] {
        sandbox.vatn(&[&["load", "a.csv", "--table", table], options].concat()).succeeded();
        let sizes = sandbox.rows(&format!("SELECT record_count FROM {table}.partitions ORDER BY 1"));
        assert_eq!(sizes, ["1", "1", "2"]);
    }
}

#[test]
fn format_and_options_reach_the_reader() {
    let sandbox = Sandbox::new();
    sandbox.write("a.json", "1=one\n2=two\n");
    let options = ["--format", "csv", "--option", "delimiter==", "--option", "header=false"];
    sandbox.vatn(&[&["load", "a.json", "--table", "shop.t"][..], &options].concat()).succeeded();
    assert_eq!(sandbox.rows("SELECT * FROM shop.t ORDER BY 1"), ["1,one", "2,two"]);
}

#[test]
fn a_pipe_is_loaded_and_its_copy_removed() {
    let sandbox = Sandbox::new();
    sandbox.vatn_with_input(&["load", "-", "--table", "shop.t"], "id\n1\n").succeeded();
    sandbox.vatn_with_input(&["load", "/dev/stdin", "--table", "shop.t"], "id\n2\n").succeeded();
    sandbox
        .vatn_with_input(&["load", "-", "--format", "json", "--table", "shop.t"], "{\"id\":3}")
        .succeeded();
    sandbox.vatn_with_input(&["load", "-", "--table", "shop.t"], "id\nfour\n").failed(&["line 2", "four"]);
    assert_eq!(sandbox.rows("SELECT id FROM shop.t ORDER BY id"), ["1", "2", "3"]);
    assert!(files_under(&sandbox.path("tmp")).is_empty());
}

#[test]
fn a_late_row_that_disagrees_with_the_sample_widens_the_column() {
    const ROWS: u32 = 400_000;
    let sandbox = Sandbox::new();
    let early: String = (1..ROWS).map(|id| format!("{id},2,7\n")).collect();
    let input = format!("id,amount,code\n{early}{ROWS},0.5,A7\n");
    sandbox.vatn_with_input(&["load", "-", "--table", "shop.t"], input).succeeded();
    let totals =
        "SELECT count(*), max(id), CAST(sum(amount) * 2 AS BIGINT), min(code), max(code) FROM shop.t";
    assert_eq!(sandbox.rows(totals), [format!("{ROWS},{ROWS},{},7,A7", (ROWS - 1) * 4 + 1)]);
    assert_eq!(snapshots(&sandbox, "shop.t"), 1);
}

#[test]
fn the_spellings_of_null_are_null_except_in_text() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "id,n,country\n1,NA,NA\n2,NULL,NULL\n3,\\N,\\N\n4,5,NO\n");
    sandbox.vatn(&["load", "a.csv", "--table", "shop.t"]).succeeded();
    assert_eq!(
        sandbox.rows("SELECT n + 1, country FROM shop.t ORDER BY id"),
        [",NA", ",NULL", ",\\N", "6,NO"]
    );
}

#[test]
fn a_parquet_value_is_never_rounded_to_fit_and_partition_folders_are_pointed_out() {
    let sandbox = Sandbox::new();
    let files = "COPY (SELECT 2e0 AS n, 12.34e0 AS d UNION ALL SELECT -0e0, NULL) TO 'dt=1/exact.parquet';
        COPY (SELECT 1.7e0 AS n, 1e0 AS d) TO 'rough.parquet'";
    sandbox.sql(&format!("CREATE TABLE t (n BIGINT, d DECIMAL(6,2)); {files}")).succeeded();
    let loaded = sandbox.vatn(&["load", "dt=1", "--table", "t"]).succeeded();
    assert!(loaded.stderr.contains("not read as a column dt"), "{}", loaded.stderr);
    sandbox.vatn(&["load", "rough.parquet", "--table", "t"]).failed(&["column n: 1.7 does not fit BIGINT"]);
    assert_eq!(sandbox.rows("SELECT * FROM t ORDER BY n"), ["0,", "2,12.34"]);
}

#[test]
fn a_nanosecond_column_takes_all_nine_digits_from_a_file() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "id,at\n1,2025-01-01 00:00:00.123456789\n2,\n");
    sandbox
        .sql("CREATE TABLE t (id INT, at TIMESTAMP_NTZ(9)) TBLPROPERTIES ('format-version' = '3')")
        .succeeded();
    sandbox.vatn(&["load", "a.csv", "--table", "t"]).succeeded();
    assert_eq!(
        sandbox.rows("SELECT id, string(at) FROM t ORDER BY id"),
        ["1,2025-01-01 00:00:00.123456789", "2,"]
    );
}

#[test]
fn a_log_is_loaded_by_its_content_or_by_its_pattern() {
    let sandbox = Sandbox::new();
    let syslog = "<34>1 2025-03-01T10:00:00Z db su - - - denied\n";
    sandbox.vatn_with_input(&["load", "-", "--table", "system_log"], syslog).succeeded();
    assert_eq!(sandbox.rows("SELECT severity, host, message FROM system_log"), ["2,db,denied"]);
    sandbox.write("app.txt", "007 done, at last\n");
    let pattern = r"pattern=(?P<job>\d+) (?P<message>.*)";
    sandbox.vatn(&["load", "app.txt", "--table", "jobs", "--option", pattern]).succeeded();
    assert_eq!(sandbox.rows("SELECT * FROM jobs"), ["007,\"done, at last\""]);
}

#[test]
fn the_readers_take_standard_input_unless_it_holds_the_script() {
    let sandbox = Sandbox::new();
    let twice = "SELECT sum(n) AS s FROM read_csv('-'); SELECT count(*) AS c FROM read_csv('/dev/stdin')";
    let run = sandbox.vatn_with_input(&["sql", "--format", "csv", "-c", twice], "n\n1\n2\n").succeeded();
    assert_eq!(run.stdout.split_whitespace().collect::<Vec<_>>(), ["s", "3", "c", "2"]);
    let broken = sandbox.vatn_with_input(&["sql", "-c", "SELECT * FROM read_json('-')"], "{\"n\":1}\n{");
    broken.failed(&["standard input, line 2"]);
    sandbox.vatn_with_input(&["sql"], "SELECT * FROM read_csv('-')").failed(&["no standard input"]);
    assert_eq!(files_under(&sandbox.path("tmp")), Vec::<std::path::PathBuf>::new());
}
