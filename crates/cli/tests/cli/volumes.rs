//! What becomes of a volume's files when tables are cleaned up, the lake moves, and the volume is dropped.

use std::fs;

use crate::sandbox::{Sandbox, files_under};

#[test]
fn files_outlive_clean_up_and_a_move_and_go_only_with_purge() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "id\n1\n");
    sandbox.write("lake/landing/b.csv", "id\n2\n");
    let script = "CREATE VOLUME t; CREATE VOLUME kept; CREATE VOLUME landing LOCATION 'lake/landing';
        COPY FILES INTO 'volume://t/data' FROM 'a.csv'; COPY FILES INTO 'volume://kept' FROM '*.csv';
        CREATE TABLE t AS SELECT 1 AS id; VACUUM t; DROP TABLE t PURGE";
    sandbox.sql(script).succeeded();
    fs::rename(sandbox.path("lake"), sandbox.path("moved")).unwrap();
    let run = |arguments: &[&str]| sandbox.vatn(&[&["--lake", "moved"], arguments].concat()).succeeded();
    run(&["load", "volume://t", "volume://default.landing/b.csv", "--table", "loaded"]);
    let script =
        "DROP VOLUME t PURGE; DROP VOLUME kept; DROP VOLUME landing; SELECT sum(id) AS n FROM loaded";
    assert_eq!(run(&["sql", "--format", "csv", "-c", script]).stdout, "n\n3\n");

    let mut left = files_under(&sandbox.path("moved"));
    left.retain(|file| file.extension().is_some_and(|extension| extension == "csv"));
    assert!(
        matches!(&left[..], [own, kept] if own.ends_with("landing/b.csv") && kept.to_string_lossy().contains("/kept-")),
        "{left:?}"
    );
}
