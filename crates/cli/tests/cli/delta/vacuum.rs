//! What `VACUUM` deletes, and above all what it leaves.

use serde_json::{Value as Json, json};

use super::{DECLARE, Written, commit_file, set_time};
use crate::sandbox::{Sandbox, files_under};

const OLD_CHANGES: &str = "_change_data/cdc-0-5fba94ed-9794-4965-ba6e-6ee3c0d22af9.parquet";
const ORPHAN: &str = "k=1/part-0-5fba94ed-9794-4965-ba6e-6ee3c0d22af9.c000.parquet";

fn removed_at(name: &str, time_ms: i64) -> Json {
    json!({"remove": {"path": name, "deletionTimestamp": time_ms, "dataChange": true}})
}

fn names(sandbox: &Sandbox, statement: &str) -> Vec<String> {
    let name = |row: String| row.rsplit_once("/t/").unwrap().1.split(',').next().unwrap().to_owned();
    sandbox.rows(statement).into_iter().map(name).collect()
}

#[test]
fn only_the_tables_own_expired_files_go() {
    let table = Written::plain();
    let mut linked = table.ids("linked.parquet", 4, 5);
    std::os::unix::fs::symlink(table.0.path("t"), table.0.path("alias")).unwrap();
    linked["add"]["path"] = json!(table.0.path("alias/linked.parquet"));
    let (expired, recent) = (table.ids("expired.parquet", 2, 3), table.ids("recent.parquet", 3, 4));
    table.commit(1, &[table.ids("live.parquet", 1, 2), expired, recent, linked]);
    let far_ahead = 99_000_000_000_000;
    let removals = [
        removed_at("expired.parquet", 1),
        removed_at("recent.parquet", far_ahead),
        removed_at("inner/a.parquet", 1),
    ];
    table.commit(2, &removals);
    let others = [
        OLD_CHANGES,
        "_checkpoints/state.parquet",
        "v2/data/5fba94ed-9794-4965-ba6e-6ee3c0d22af9.parquet",
        "v2/metadata/v1.metadata.json",
        "inner/_delta_log/00000000000000000000.json",
        "inner/a.parquet",
        "notes.txt",
        "extract.parquet",
        "exports/part-0-5fba94ed-9794-4965-ba6e-6ee3c0d22af9.c000.parquet",
        ORPHAN,
    ];
    for name in others {
        table.0.write(&format!("t/{name}"), "x");
    }
    for name in others.into_iter().chain(["live.parquet", "linked.parquet", "recent.parquet"]) {
        set_time(&table.0, &format!("t/{name}"), 1);
    }
    table.0.write("t/being-written-5fba94ed-9794-4965-ba6e-6ee3c0d22af9.parquet", "x");
    table.0.sql(DECLARE).succeeded();

    let (before, going) = (files_under(&table.0.path("t")), [OLD_CHANGES, "expired.parquet", ORPHAN]);
    table.0.sql("VACUUM t RETAIN 1 HOURS").failed(&["168 hours", "delta.deletedFileRetentionDuration"]);
    assert_eq!(names(&table.0, "VACUUM t DRY RUN"), going);
    assert_eq!(files_under(&table.0.path("t")), before);

    assert_eq!(names(&table.0, "VACUUM t"), going);
    let mut left = before;
    left.retain(|file| !going.iter().any(|name| *file == table.0.path(&format!("t/{name}"))));
    left.push(table.0.path(&commit_file(3)));
    left.sort();
    assert_eq!(files_under(&table.0.path("t")), left);
    assert_eq!(table.read(), ["1", "4"]);
}

#[test]
fn a_longer_retention_keeps_files_that_the_checkpoint_has_forgotten() {
    let sandbox = Sandbox::new();
    sandbox
        .sql(
            "CREATE TABLE t USING delta LOCATION 't' TBLPROPERTIES ('delta.checkpointInterval' = '1',
               'delta.deletedFileRetentionDuration' = 'interval 0 hours') AS SELECT 1 AS id;
             UPDATE t SET id = 2",
        )
        .succeeded();
    for file in files_under(&sandbox.path("t/data")) {
        set_time(&sandbox, file.to_str().unwrap(), 1);
    }
    assert!(names(&sandbox, "VACUUM t RETAIN 48 HOURS").is_empty());
    assert_eq!(sandbox.rows("SELECT id FROM t VERSION AS OF 0"), ["1"]);
    assert_eq!(names(&sandbox, "VACUUM t").len(), 1);
    assert_eq!(sandbox.rows("SELECT id FROM t"), ["2"]);
    sandbox.sql("SELECT id FROM t VERSION AS OF 0").failed(&[".parquet"]);
}
