//! Migration: what needs counted bytes, faults, random files or another store.

use std::fs;
use std::path::{Path, PathBuf};

use axum::body::Bytes;
use vatn_cli::{ADMIN, assemble, block_on};
use vatn_storage::Faults;

use crate::cache::store::{KEY, Store};
use crate::embedded::{self, Dice, options, rows, try_rows};
use crate::sandbox::{Sandbox, files_under, metric};

fn contents(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    files_under(folder).into_iter().map(|file| (file.clone(), fs::read(file).unwrap())).collect()
}

/// The warehouse is a folder, and only the storage has keys to the source.
#[test]
fn files_in_another_storage_are_migrated_by_their_footers_alone() {
    const FILES: usize = 1100;
    block_on(|| async {
        let (store, folder) = (Store::start().await, tempfile::tempdir().unwrap());
        let mut options = options(&folder.path().join("lake")).await;
        options.environment.extend(store.variables("wrong"));
        let lake = assemble(options).await.unwrap();
        let (mut admin, local) = (lake.session(ADMIN).unwrap(), folder.path().join("a.parquet"));
        let query = "SELECT id, md5(CAST(id AS STRING)) AS word FROM range(8000)";
        rows(&mut admin, &format!("COPY ({query}) TO '{}'", local.display())).await;
        let file = Bytes::from(fs::read(&local).unwrap());
        assert!(file.len() > 100_000, "{}", file.len());
        (0..FILES).for_each(|number| store.put(&format!("/b/old/t/{number:04}.parquet"), file.clone()));
        let storage = format!(
            "CREATE STORAGE old WITH ('url' = 's3://b/old', 'endpoint' = '{}', 'access-key-id' = '{KEY}',
             'secret-access-key' = 'secret')",
            store.url
        );
        rows(&mut admin, &storage).await;
        let create =
            "CREATE EXTERNAL TABLE t (id BIGINT, word STRING) STORED AS PARQUET LOCATION 's3://b/old/t'";
        rows(&mut admin, create).await;

        let (before, all) = (store.bytes_sent(), FILES * 8000);
        store.take();
        let report = rows(&mut admin, "CALL system.migrate('t')").await;
        assert_eq!(report, [format!("{FILES} {FILES} 0 {all} {all}")]);
        assert!(store.bytes_sent() - before <= FILES * 4096, "{}", store.bytes_sent() - before);
        let requests = store.take();
        assert_eq!(requests.iter().filter(|request| request.ends_with(".parquet")).count(), FILES);
        assert!(requests.iter().all(|request| request.starts_with("GET") || request.starts_with("HEAD")));

        // The manifests have the footers' bounds.
        assert_eq!(rows(&mut admin, "SELECT count(*) FROM t WHERE id > 8000").await, ["0"]);
        assert_eq!(store.take(), Vec::<String>::new());
        assert_eq!(rows(&mut admin, "SELECT length(word) FROM t LIMIT 1").await, ["32"]);
    })
    .unwrap();
}

#[test]
fn random_files_give_the_same_rows_under_any_condition() {
    let (sandbox, dice) = (Sandbox::new(), Dice::new(3));
    let mut script = String::new();
    for file in 0..24 {
        let mut columns = [
            format!(
                "CAST({file} * 3 + x AS {}) AS {}",
                dice.pick(&["INT", "BIGINT"]),
                dice.pick(&["id", "ID"])
            ),
            format!(
                "CAST({} + x AS INT) AS {}",
                dice.pick(&["NULL", "-4", "5"]),
                dice.pick(&["n", "N", "spare"])
            ),
            format!("CAST('w' || x AS {}) AS word", dice.pick(&["STRING", "STRING", "BINARY"])),
            format!("named_struct('{}', x, 'extra', 1) AS s", dice.pick(&["a", "A"])),
            format!("'held' AS {}", dice.pick(&["k", "K", "other"])),
        ];
        columns.rotate_left(dice.below(5));
        let folder = dice.pick(&["a", "a%2Fb", "__HIVE_DEFAULT_PARTITION__"]);
        script += &format!(
            "COPY (SELECT {} FROM VALUES (0), (1), (2) AS v(x)) TO 't/k={folder}/{file}.parquet';",
            columns.join(", ")
        );
    }
    script +=
        "CREATE EXTERNAL TABLE t (id BIGINT, n INT, word STRING, s STRUCT<a: INT>) PARTITIONED BY (k STRING)
        STORED AS PARQUET LOCATION 't'; MSCK REPAIR TABLE t";
    sandbox.sql(&script).succeeded();
    let tests =
        ["k = 'a/b'", "k = 'held'", "k IS NULL", "n < 0", "n IS NULL", "id > 30", "word = 'w1'", "s.a = 2"];
    let term = || format!("{}({})", dice.pick(&["", "NOT "]), dice.pick(&tests));
    let one = |number: usize| {
        let condition = format!("{} {} {}", term(), dice.pick(&["AND", "OR"]), term());
        format!("SELECT {number} AS q, id, n, word, s.a, k FROM t WHERE {condition}")
    };
    let query = format!("{} ORDER BY q, id", (0..20).map(one).collect::<Vec<_>>().join(" UNION ALL "));
    let right = sandbox.rows(&query);
    assert!(right.len() > 200);

    let said = sandbox.sql("CALL system.migrate('t')").succeeded().stderr;
    assert!(said.contains("with a type that Iceberg does not read as its column's"), "{said}");
    assert_eq!(sandbox.rows(&query), right);
    let plan = sandbox.sql("EXPLAIN SELECT id FROM t WHERE id = 4").succeeded().stdout;
    assert!(metric(&plan, "files_read") <= 4, "{plan}");
}

#[test]
fn after_any_fault_the_table_is_whole_and_the_source_untouched() {
    block_on(|| async {
        let mut failures = 0;
        for seed in 0..12 {
            let (folder, faults) = (tempfile::tempdir().unwrap(), Faults::new(seed));
            let (_lake, mut admin) =
                embedded::open(&folder.path().join("lake"), seed, Some(faults.clone())).await;
            let source = folder.path().join("t");
            for (id, kind) in [(1, "STRING"), (2, "BINARY")] {
                let file = source.join(format!("{id}.parquet"));
                let copy =
                    format!("COPY (SELECT {id} AS id, CAST('w' AS {kind}) AS w) TO '{}'", file.display());
                rows(&mut admin, &copy).await;
            }
            let create = "CREATE EXTERNAL TABLE t (id INT, w STRING) STORED AS PARQUET LOCATION";
            rows(&mut admin, &format!("{create} '{}'", source.display())).await;
            let before = contents(&source);
            let call =
                ["CALL system.migrate('t')", "CALL system.migrate(database => 'default')"][seed as usize % 2];
            loop {
                faults.set_rate(60);
                drop(try_rows(&mut admin, call).await);
                faults.set_rate(0);
                assert_eq!(rows(&mut admin, "FROM t").await, ["1 w", "2 w"], "seed {seed}");
                let tables = rows(&mut admin, "SELECT name, format FROM system.tables").await;
                if tables != ["t hive"] {
                    assert_eq!(tables, ["t iceberg", "t_BACKUP_ hive"], "seed {seed}");
                    break;
                }
                failures += 1;
                assert!(failures < 2000, "seed {seed} never gets through");
            }
            assert_eq!(contents(&source), before, "seed {seed}");
        }
        assert!(failures > 0);
    })
    .unwrap();
}

#[test]
fn a_whole_database_reports_each_table_that_failed_and_why() {
    let sandbox = Sandbox::new();
    sandbox.write("bad/0.parquet", "not Parquet at all");
    sandbox.write("good/part", "1\n");
    let script = "CREATE EXTERNAL TABLE bad (id INT) STORED AS PARQUET LOCATION 'bad';
        CREATE EXTERNAL TABLE good (id INT) LOCATION 'good'; CALL system.migrate(database => 'default')";
    let run = sandbox.vatn(&["sql", "--format", "jsonl", "-c", script]).succeeded();
    assert!(run.stderr.contains("1 of 2 tables failed"), "{}", run.stderr);
    let report: Vec<serde_json::Value> =
        run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        report.iter().map(|row| row["state"].as_str().unwrap()).collect::<Vec<_>>(),
        ["failed", "done"]
    );
    assert!(report[0]["detail"].as_str().unwrap().contains("0.parquet as Parquet"), "{}", run.stdout);
    assert_eq!(report[1]["rows_count"], 1);
    let tables = sandbox.rows("SELECT name, format FROM system.tables ORDER BY name");
    assert_eq!(tables, ["bad,hive", "good,iceberg", "good_BACKUP_,hive"]);
}

#[test]
fn files_in_no_partition_and_partitions_with_no_files_are_told_of() {
    let sandbox = Sandbox::new();
    sandbox.write("t/c=a/part", "1\n");
    sandbox.write("t/c=new/part", "2\n");
    let script = "CREATE EXTERNAL TABLE t (id INT) PARTITIONED BY (c STRING) LOCATION 't';
        ALTER TABLE t ADD PARTITION (c = 'a') PARTITION (c = 'gone'); CALL system.migrate('t');
        CREATE EXTERNAL TABLE bare (id INT) LOCATION 'nowhere'; CALL system.migrate('bare')";
    let said = sandbox.sql(script).succeeded().stderr;
    for words in
        ["left out 1 file in none", "c=new/part", "no files for 1 partition", "c=gone", "table is empty"]
    {
        assert!(said.contains(words), "{words}: {said}");
    }
    assert_eq!(sandbox.rows("FROM t"), ["1,a"]);
}

#[test]
fn an_erasure_names_the_tables_that_share_the_sources_files() {
    let sandbox = Sandbox::new();
    let script = "COPY (SELECT 1 AS id) TO 't/a.parquet';
        CREATE EXTERNAL TABLE t (id INT) STORED AS PARQUET LOCATION 't'; CALL system.migrate('t')";
    sandbox.sql(script).succeeded();
    let report = sandbox.rows("ERASE FROM t WHERE id = 1").join("\n");
    for words in ["t_BACKUP_,table over the same files,not reached", "that breaks any table in"] {
        assert!(report.contains(words), "{words}: {report}");
    }
}

#[test]
fn a_change_to_the_definition_that_began_before_the_migration_is_refused() {
    block_on(|| async {
        let folder = tempfile::tempdir().unwrap();
        let (lake, mut admin) = embedded::open(&folder.path().join("lake"), 1, None).await;
        let (source, mut slow) = (folder.path().join("t"), lake.session(ADMIN).unwrap());
        rows(&mut admin, &format!("COPY (SELECT 1 AS id) TO '{}/p=1/a.parquet'", source.display())).await;
        let create = "CREATE EXTERNAL TABLE t (id INT) PARTITIONED BY (p INT) STORED AS PARQUET LOCATION";
        rows(&mut admin, &format!("{create} '{}'", source.display())).await;
        rows(&mut admin, "MSCK REPAIR TABLE t").await;
        rows(&mut slow, "BEGIN").await;
        rows(&mut slow, "ALTER TABLE t ADD PARTITION (p = 2)").await;
        rows(&mut admin, "CALL system.migrate('t')").await;
        let error = try_rows(&mut slow, "COMMIT").await.unwrap_err();
        assert_eq!(error.kind(), vatn_base::ErrorKind::Conflict, "{error}");
        assert_eq!(rows(&mut admin, "FROM t").await, ["1 1"]);
    })
    .unwrap();
}
