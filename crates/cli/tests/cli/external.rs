//! External tables over Hive's files: what needs many files, random rows or another door.

use std::fs;

use serde_json::json;
use vatn_base::quote_text;

use crate::embedded::Dice;
use crate::rest_client::{TABLES, table, with_catalog};
use crate::sandbox::{Sandbox, metric};

#[test]
fn pruning_skips_only_what_cannot_match() {
    let (sandbox, dice) = (Sandbox::new(), Dice::new(11));
    let keys = [("a", "'a'"), ("a%2Fb", "'a/b'"), ("Z", "'Z'"), ("__HIVE_DEFAULT_PARTITION__", "NULL")];
    let mut script = "CREATE TABLE own (id INT, n INT, k STRING, p INT);".to_owned();
    for file in 0..12 {
        let ((folder, key), p, n) =
            (dice.pick(&keys), dice.pick(&["-1", "2", "10"]), dice.pick(&["NULL", "0", "5"]));
        let rows = format!(
            "SELECT CAST({file} * 3 + x AS INT) AS id, CAST({n} + x AS INT) AS n FROM VALUES (0), (1), (2) AS v(x)"
        );
        script += &format!("COPY ({rows}) TO 'pq/k={folder}/p={p}/{file}.parquet';");
        script += &format!("COPY ({rows}) TO 'csv/k={folder}/p={p}/{file}.csv' (header false);");
        script += &format!("INSERT INTO own SELECT *, {key}, {p} FROM ({rows});");
    }
    for (name, stored) in
        [("pq", "STORED AS PARQUET"), ("csv", "ROW FORMAT DELIMITED FIELDS TERMINATED BY ','")]
    {
        script += &format!(
            "CREATE EXTERNAL TABLE {name} (id INT, n INT) PARTITIONED BY (k STRING, p INT) {stored} LOCATION '{name}';
            MSCK REPAIR TABLE {name};"
        );
    }
    sandbox.sql(&script).succeeded();

    let tests = [
        "k = 'a/b'",
        "k < 'a'",
        "k IS NULL",
        "k LIKE 'a%'",
        "p > 2",
        "p IN (-1, 10)",
        "n > 5",
        "n IS NULL",
        "id < 9",
    ];
    let term = || format!("{}({})", dice.pick(&["", "NOT "]), dice.pick(&tests));
    let conditions: Vec<_> =
        (0..30).map(|_| format!("{} {} {}", term(), dice.pick(&["AND", "OR"]), term())).collect();
    let query = |table: &str| {
        let one = |(number, condition): (usize, &String)| {
            format!("SELECT {number} AS q, * FROM {table} WHERE {condition}")
        };
        format!(
            "{} ORDER BY q, id",
            conditions.iter().enumerate().map(one).collect::<Vec<_>>().join(" UNION ALL ")
        )
    };
    let right = sandbox.rows(&query("own"));
    assert!(right.len() > 100);
    assert_eq!(sandbox.rows(&query("pq")), right);
    assert_eq!(sandbox.rows(&query("csv")), right);

    let plan = sandbox.sql("EXPLAIN SELECT id FROM pq WHERE id = 4").succeeded().stdout;
    assert_eq!((metric(&plan, "files_read"), metric(&plan, "files_skipped")), (1, 11), "{plan}");
}

#[test]
fn rows_are_counted_exactly_where_planning_reads_only_some_footers() {
    let sandbox = Sandbox::new();
    let copy =
        |name: &str, rows: &str| format!("COPY (SELECT x FROM VALUES {rows} AS v(x)) TO '{name}.parquet';");
    sandbox.sql(&(copy("one", "(1)") + &copy("three", "(2), (3), (4)"))).succeeded();
    fs::create_dir(sandbox.path("t")).unwrap();
    for file in 0..1100 {
        let source = if file % 2 == 0 { "one.parquet" } else { "three.parquet" };
        fs::copy(sandbox.path(source), sandbox.path(&format!("t/{file:04}"))).unwrap();
    }
    sandbox.sql("CREATE EXTERNAL TABLE t (x INT) STORED AS PARQUET LOCATION 't'").succeeded();
    assert_eq!(sandbox.rows("SELECT count(*) FROM t"), ["2200"]);
    assert_eq!(sandbox.rows("SELECT count(x), max(x) FROM t WHERE x > 2"), ["1100,4"]);
}

#[test]
fn escaped_text_comes_back_whatever_its_line_ends_and_however_long_its_file() {
    let (sandbox, dice) = (Sandbox::new(), Dice::new(5));
    let pieces =
        [("a", "a"), ("é", "é"), (",", "\\,"), ("\\", "\\\\"), ("\n", "\\n"), ("\r", "\\r"), ("N", "N")];
    let (mut values, mut file) = (Vec::new(), "header\r\n".to_owned());
    for _ in 0..50 {
        let value: (String, String) = (0..dice.below(40)).map(|_| dice.pick(&pieces)).unzip();
        values.push(value);
    }
    // Several reads and several batches long, so that their ends fall everywhere in a line.
    for id in 0..80_000 {
        file += &format!("{},{id}{}", values[id % 50].1, dice.pick(&["\n", "\r\n", "\r"]));
    }
    sandbox.write("t/part", file + "footer\nfooter");
    let known: Vec<_> =
        values.iter().enumerate().map(|(n, (plain, _))| format!("({n}, {})", quote_text(plain))).collect();
    let script = format!(
        "CREATE EXTERNAL TABLE t (s STRING, id BIGINT) ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' ESCAPED BY '\\\\'
        LOCATION 't' TBLPROPERTIES ('skip.header.line.count' = '1', 'skip.footer.line.count' = '2');
        SELECT count(*), count(DISTINCT id), count(n) FROM t LEFT JOIN (VALUES {}) AS v(n, plain) ON id % 50 = n AND s = plain",
        known.join(", ")
    );
    assert_eq!(sandbox.rows(&script), ["80000,80000,80000"]);
}

#[test]
fn the_shown_statement_makes_the_same_table() {
    let sandbox = Sandbox::new();
    sandbox.write("t/day=1/a", "skipped\nit's\tx\u{2}y\n");
    let create = "CREATE EXTERNAL TABLE t (`a b` STRING COMMENT 'it''s', tags ARRAY<STRING>) PARTITIONED BY (day INT)
        CLUSTERED BY (`a b`) SORTED BY (`a b` ASC) INTO 4 BUCKETS ROW FORMAT DELIMITED FIELDS TERMINATED BY '\\t'
        LOCATION 't' TBLPROPERTIES ('skip.header.line.count' = '1')";
    assert!(sandbox.sql(create).succeeded().stderr.contains("CLUSTERED BY has no effect"));
    let shown = sandbox.vatn(&["sql", "--format", "jsonl", "-c", "SHOW CREATE TABLE t"]).succeeded().stdout;
    let shown: serde_json::Value = serde_json::from_str(&shown).unwrap();
    let again = format!("DROP TABLE t; {}; MSCK REPAIR TABLE t", shown["createtab_stmt"].as_str().unwrap());
    sandbox.sql(&again).succeeded();
    assert_eq!(sandbox.rows("SELECT `a b`, size(tags), day FROM t"), ["it's,2,1"]);
}

#[test]
fn folders_that_give_no_rows_are_pointed_out() {
    let sandbox = Sandbox::new();
    let create = |name: &str| {
        format!("CREATE EXTERNAL TABLE {name} (s STRING) PARTITIONED BY (y INT) LOCATION '{name}'")
    };
    assert!(sandbox.sql(&create("typo")).succeeded().stderr.contains("there is nothing in"));
    sandbox.write("t/y=1/a", "x\n");
    sandbox.write("t/y=one/a", "x\n");
    let said = sandbox.sql(&format!("{}; MSCK REPAIR TABLE t", create("t"))).succeeded().stderr;
    assert!(said.contains("added 1 partition") && said.contains("y=one"), "{said}");
}

#[test]
fn a_forgotten_external_is_pointed_out_with_a_way_back() {
    let sandbox = Sandbox::new();
    sandbox.write("t/a", "1\n");
    let said = sandbox.sql("CREATE TABLE fresh (n INT) LOCATION 'fresh'").succeeded().stderr;
    assert!(!said.contains("holds other files"), "{said}");
    let said = sandbox.sql("CREATE TABLE t (n INT) USING parquet LOCATION 't'").succeeded().stderr;
    assert!(said.contains("holds other files") && said.contains("t/metadata"), "{said}");
    sandbox.sql("DROP TABLE t").succeeded();
    fs::remove_dir_all(sandbox.path("t/metadata")).unwrap();
    sandbox.sql("CREATE EXTERNAL TABLE t (n INT) LOCATION 't'").succeeded();
    assert_eq!(sandbox.rows("SELECT n FROM t"), ["1"]);
}

#[test]
fn an_iceberg_client_does_not_take_it_for_an_empty_table() {
    let sandbox = Sandbox::new();
    sandbox.write("t/a", "1\n");
    let folder = quote_text(sandbox.path("t").to_str().unwrap());
    with_catalog(async |served, rest| {
        served.admin(&format!("CREATE EXTERNAL TABLE t (n INT) LOCATION {folder}")).await;
        assert_eq!(rest.get(TABLES).await.ok()["identifiers"], json!([]));
        rest.get(&table("t")).await.fails(404, "external table");
        rest.commit("t", json!([]), json!([])).await.fails(404, "external table");
        assert_eq!(served.admin("SELECT CAST(n AS STRING) FROM t").await, ["1"]);
    });
}
