//! Which files a lake may touch: when it is moved or copied, purges a table, or finds a file damaged.

use std::path::{Path, PathBuf};
use std::process::Command;

use vatn_base::ErrorKind;
use vatn_cli::block_on;

use crate::embedded::{open, rows, try_rows};

async fn run(folder: &Path, seed: u64, statements: &[&str]) -> Vec<String> {
    let (lake, mut session) = open(folder, seed, None).await;
    let mut last = Vec::new();
    for sql in statements {
        last = rows(&mut session, sql).await;
    }
    drop(session);
    lake.close().await;
    last
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut found: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    found.sort();
    found
}

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-R").args([from, to]).status().unwrap().success());
}

const FILL: [&str; 2] = ["CREATE TABLE t AS SELECT * FROM range(4)", "DELETE FROM t WHERE id = 1"];

#[test]
fn a_copied_lake_takes_writes_and_never_touches_the_original() {
    let scratch = tempfile::tempdir().unwrap();
    let [original, copied, moved] = ["original", "copied", "moved"].map(|name| scratch.path().join(name));
    block_on(|| async {
        run(&original, 1, &FILL).await;
        copy(&original, &copied);
        let before = files(&original.join("warehouse"));
        run(&copied, 2, &["UPDATE t SET id = 20 WHERE id = 2"]).await;
        std::fs::rename(&copied, &moved).unwrap();
        assert_eq!(run(&moved, 3, &["SELECT * FROM t"]).await, ["0", "20", "3"]);
        run(&moved, 4, &["DROP TABLE t PURGE"]).await;
        assert_eq!(files(&moved.join("warehouse")), Vec::<PathBuf>::new());
        assert_eq!(files(&original.join("warehouse")), before);
        assert_eq!(run(&original, 5, &["SELECT * FROM t"]).await, ["0", "2", "3"]);
    })
    .unwrap();
}

#[test]
fn a_copy_whose_warehouse_is_elsewhere_is_read_only_until_it_claims_it() {
    let scratch = tempfile::tempdir().unwrap();
    let [original, copied] = ["original", "copied"].map(|name| scratch.path().join(name));
    std::fs::create_dir(&original).unwrap();
    std::fs::write(original.join("vatn.toml"), "warehouse = '../elsewhere'").unwrap();
    block_on(|| async {
        run(&original, 1, &FILL).await;
        copy(&original, &copied);
        let (_lake, mut session) = open(&copied, 2, None).await;
        assert_eq!(rows(&mut session, "SELECT count(*) FROM t").await, ["3"]);
        for sql in ["INSERT INTO t VALUES (9)", "DROP TABLE t PURGE", "CREATE DATABASE d"] {
            assert_eq!(try_rows(&mut session, sql).await.unwrap_err().kind(), ErrorKind::Denied, "{sql}");
        }
        rows(&mut session, "CALL system.claim_warehouse()").await;
        rows(&mut session, "INSERT INTO t VALUES (9)").await;
        assert_eq!(rows(&mut session, "SELECT count(*) FROM t").await, ["4"]);
    })
    .unwrap();
}

#[test]
fn a_purge_spares_a_running_query_and_finishes_after_it() {
    let scratch = tempfile::tempdir().unwrap();
    let warehouse = scratch.path().join("warehouse");
    block_on(|| async {
        run(scratch.path(), 1, &FILL).await;
        let (lake, mut reader) = open(scratch.path(), 2, None).await;
        let vatn_engine::Outcome::Rows(running) = reader.execute("SELECT * FROM t").await.unwrap() else {
            panic!()
        };
        run(scratch.path(), 3, &["DROP TABLE t PURGE"]).await;
        assert_eq!(vatn_cli::collect_text(running).await.unwrap().len(), 3);
        assert!(!files(&warehouse).is_empty());
        lake.close().await;
        assert_eq!(files(&warehouse), Vec::<PathBuf>::new());
    })
    .unwrap();
}

#[test]
fn a_file_that_is_cut_short_is_named_and_never_read_as_fewer_rows() {
    let scratch = tempfile::tempdir().unwrap();
    block_on(|| async {
        run(scratch.path(), 1, &FILL).await;
        let mut noticed = 0;
        for (seed, file) in (2..).zip(files(&scratch.path().join("warehouse"))) {
            let whole = std::fs::read(&file).unwrap();
            // An Avro file's header ends with the marker that ends each block, and is valid on its own.
            let marker = &whole[whole.len() - 16..];
            let cut =
                (whole.windows(16).position(|window| window == marker).unwrap() + 16).min(whole.len() - 9);
            std::fs::write(&file, &whole[..cut]).unwrap();
            match try_rows(&mut open(scratch.path(), seed, None).await.1, "SELECT * FROM t").await {
                Ok(rows) => assert_eq!(rows, ["0", "2", "3"], "{file:?}"),
                Err(error) => noticed += usize::from(error.to_string().contains(file.to_str().unwrap())),
            }
            std::fs::write(&file, whole).unwrap();
        }
        // The metadata, the manifest list, two manifests, the data file and the delete file.
        assert_eq!(noticed, 6);
    })
    .unwrap();
}
