//! Queries through the cache, and every other cache under files that are replaced.

use std::fs;
use std::path::Path;

use vatn_cli::{ADMIN, assemble, block_on};
use vatn_engine::{Lake, Session};

use super::store::{KEY, Store};
use crate::embedded::{options, rows};
use crate::sandbox::files_under;

const PLAIN: &str = "'write.parquet.compression-codec' = 'uncompressed'";

async fn open(folder: &Path, store: &Store) -> (Lake, Session) {
    let (mut options, cache) = (options(folder).await, folder.join("cache"));
    options.environment.extend(store.variables(KEY));
    let variables = [
        ("VATN_WAREHOUSE", "s3://b/house"),
        ("VATN_CACHE_DIR", cache.to_str().unwrap()),
        ("VATN_CACHE_SIZE", "16MB"),
    ];
    options.environment.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let lake = assemble(options).await.unwrap();
    (lake.clone(), lake.session(ADMIN).unwrap())
}

/// A query's rows, and the methods of its requests for Parquet files.
async fn asked(session: &mut Session, store: &Store, sql: &str) -> String {
    store.take();
    let (found, requests) = (rows(session, sql).await, store.take());
    let methods = requests
        .iter()
        .filter(|request| request.ends_with(".parquet"))
        .filter_map(|one| one.split(' ').next());
    format!("{} / {}", found.join(","), Vec::from_iter(methods).join(" "))
}

#[test]
fn a_warm_query_asks_nothing_until_the_table_is_uncached_or_rows_are_erased() {
    block_on(|| async {
        let (store, folder) = (Store::start().await, tempfile::tempdir().unwrap());
        let (lake, mut admin) = open(folder.path(), &store).await;
        rows(
            &mut admin,
            &format!("CREATE TABLE t (p INT, name STRING) PARTITIONED BY (p) TBLPROPERTIES ({PLAIN})"),
        )
        .await;
        rows(&mut admin, "INSERT INTO t VALUES (1, 'Ann Quill'), (1, 'bo'), (2, 'cy')").await;
        let (one, all) = ("SELECT name FROM t WHERE p = 1", "SELECT name FROM t");
        assert_eq!(asked(&mut admin, &store, "CACHE TABLE t WHERE p = 1").await, " / GET");
        assert_eq!(asked(&mut admin, &store, one).await, "Ann Quill,bo / ");
        assert_eq!(asked(&mut admin, &store, all).await, "Ann Quill,bo,cy / GET");
        rows(&mut admin, all).await;
        assert_eq!(store.take(), [""; 0]);
        assert_eq!(
            rows(&mut admin, "SELECT hits, misses, round(hit_rate, 1) FROM system.cache").await,
            ["4 2 0.7"]
        );
        rows(&mut admin, "UNCACHE TABLE t").await;
        assert_eq!(asked(&mut admin, &store, one).await, "Ann Quill,bo / GET");

        let before = lake.cache().figures().memory_bytes;
        rows(
            &mut admin,
            "CALL system.rewrite_data_files('t', options => map('rewrite-all', 'true'), where => 'p = 2')",
        )
        .await;
        assert_eq!(lake.cache().figures().memory_bytes, before);

        drop(admin);
        lake.close().await;
        let (lake, mut admin) = open(folder.path(), &store).await;
        assert_eq!(asked(&mut admin, &store, one).await, "Ann Quill,bo / ");
        let holds_ann = |file: &std::path::PathBuf| {
            let mut start = Vec::new();
            std::io::Read::read_to_end(
                &mut std::io::Read::take(fs::File::open(file).unwrap(), 100_000),
                &mut start,
            )
            .unwrap();
            String::from_utf8_lossy(&start).contains("Ann Quill")
        };
        assert!(files_under(&folder.path().join("cache")).iter().any(holds_ann));
        rows(&mut admin, "ERASE FROM t WHERE name = 'Ann Quill'").await;
        assert_eq!(lake.cache().figures().memory_bytes, 0);
        assert_eq!(asked(&mut admin, &store, one).await, "bo / GET");
        lake.cache().flush().await;
        assert!(!files_under(&folder.path().join("cache")).iter().any(holds_ann));
    })
    .unwrap();
}

#[test]
fn a_file_that_vatn_did_not_write_is_read_anew_once_it_is_overwritten() {
    block_on(|| async {
        let (store, folder, outside) =
            (Store::start().await, tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let ((_lake, mut admin), local) =
            (open(folder.path(), &store).await, outside.path().join("x.parquet"));
        let mut versions = Vec::new();
        for values in ["(1), (5), (9)", "(1), (6), (9)"] {
            rows(&mut admin, &format!("COPY (SELECT * FROM VALUES {values} v(a)) TO '{}'", local.display()))
                .await;
            versions.push(fs::read(&local).unwrap());
            fs::remove_file(&local).unwrap();
        }
        assert_eq!(versions[0].len(), versions[1].len());
        store.put("/b/in/x.parquet", versions[0].clone());
        rows(&mut admin, "CREATE TABLE t (a INT)").await;
        rows(&mut admin, "CALL system.add_files('t', '`parquet`.`s3://b/in`')").await;
        for (version, values) in [(0, "1,5,9"), (1, "1,6,9"), (0, "1,5,9")] {
            store.put("/b/in/x.parquet", versions[version].clone());
            assert!(asked(&mut admin, &store, "FROM t").await.starts_with(values));
            assert_eq!(asked(&mut admin, &store, "FROM t").await, format!("{values} / HEAD"));
            assert_eq!(rows(&mut admin, "FROM read_parquet('s3://b/in/x.parquet')").await.join(","), values);
        }
    })
    .unwrap();
}

#[test]
fn another_engines_metadata_deletes_and_footers_are_not_cached_past_their_files() {
    block_on(|| async {
        // Lakes with one seed name their files alike, and a copy under another folder's name is not vatn's.
        let (mut lakes, outside) = (Vec::new(), tempfile::tempdir().unwrap());
        for (values, gone) in [("(1), (2), (3)", 1), ("(4), (5), (6)", 6)] {
            let folder = tempfile::tempdir().unwrap();
            let (lake, mut admin) = crate::embedded::open(folder.path(), 7, None).await;
            rows(&mut admin, &format!("CREATE TABLE t TBLPROPERTIES ({PLAIN}) AS FROM VALUES {values} v(a)"))
                .await;
            rows(&mut admin, &format!("DELETE FROM t WHERE a = {gone}")).await;
            let home = rows(&mut admin, "SELECT substr(location, 8) FROM system.tables").await.concat();
            let relative = |file: std::path::PathBuf| {
                (file.strip_prefix(&home).unwrap().to_owned(), fs::read(&file).unwrap())
            };
            lakes.push(Vec::from_iter(files_under(Path::new(&home)).into_iter().map(relative)));
            drop((admin, lake));
        }
        let folder = tempfile::tempdir().unwrap();
        let (_lake, mut admin) = crate::embedded::open(folder.path(), 8, None).await;
        let table = outside.path().join("theirs");
        for (files, expected) in lakes.iter().zip(["2,3", "4,5"]) {
            drop(fs::remove_dir_all(&table));
            for (path, bytes) in files {
                fs::create_dir_all(table.join(path).parent().unwrap()).unwrap();
                fs::write(table.join(path), bytes).unwrap();
            }
            let last = files
                .iter()
                .map(|(path, _)| path)
                .filter(|path| path.to_str().unwrap().ends_with(".metadata.json"))
                .max();
            fs::rename(table.join(last.unwrap()), table.join("metadata/v1.metadata.json")).unwrap();
            if expected == "2,3" {
                rows(
                    &mut admin,
                    &format!(
                        "CALL system.register_table('r', '{}/metadata/v1.metadata.json')",
                        table.display()
                    ),
                )
                .await;
            }
            assert_eq!(rows(&mut admin, "SELECT a FROM r WHERE a % 10 < 9").await.join(","), expected);
        }
    })
    .unwrap();
}

#[test]
fn each_process_follows_an_erasure_once_and_at_the_latest_when_it_ends() {
    block_on(|| async {
        let (store, folder) = (Store::start().await, tempfile::tempdir().unwrap());
        let (shell, mut session) = open(folder.path(), &store).await;
        rows(&mut session, "CREATE TABLE t AS SELECT 'Ann Quill' AS name").await;
        rows(&mut session, "CACHE TABLE t").await;
        let without_disk = || async {
            let mut options = options(folder.path()).await;
            options.environment.extend(store.variables(KEY));
            assemble(options).await.unwrap()
        };
        without_disk().await.empty_caches().await.unwrap();
        let blocks = folder.path().join("cache/vatn-blocks");
        assert!(blocks.exists());
        drop(session);
        shell.close().await;
        assert!(!blocks.exists());

        let server = without_disk().await;
        let mut session = server.session(ADMIN).unwrap();
        assert_eq!(asked(&mut session, &store, "FROM t").await, "Ann Quill / GET");
        server.follow_clearings().await.unwrap();
        assert_eq!(asked(&mut session, &store, "FROM t").await, "Ann Quill / ");
    })
    .unwrap();
}
