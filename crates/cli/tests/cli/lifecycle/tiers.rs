//! Tiers among writers, faults and moves.

use std::fs;
use std::path::Path;

use vatn_base::ErrorKind;
use vatn_cli::{ADMIN, block_on};
use vatn_engine::Session;
use vatn_storage::Faults;

use super::open_now;
use crate::embedded::{open, rows, try_rows};
use crate::intake::outsider::delete_equal;
use crate::sandbox::files_under;

async fn create(admin: &mut Session, version: u8, cold: &Path) {
    let properties = format!("TBLPROPERTIES ('format-version' = '{version}')");
    rows(admin, &format!("CREATE TABLE t (id INT, n INT, dt STRING) PARTITIONED BY (dt) {properties}")).await;
    rows(admin, "INSERT INTO t SELECT id, 0, concat('2020-01-0', id % 2 + 1) FROM range(12)").await;
    rows(admin, &format!("ALTER TABLE t SET TIERING AFTER '1 day' LOCATION '{}'", cold.display())).await;
}

#[test]
fn rows_that_change_while_their_files_move_are_neither_lost_nor_doubled() {
    block_on(|| async {
        for version in [2, 3] {
            let (folder, cold) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
            let (lake, mut admin) = open_now(folder.path(), version.into()).await;
            create(&mut admin, version, cold.path()).await;
            let mut writer = lake.session(ADMIN).unwrap();
            let moves = async {
                for _ in 0..4 {
                    rows(&mut admin, "CALL system.tier_partitions('t')").await;
                }
            };
            let writes = async {
                for id in 0..2 {
                    rows(&mut writer, &format!("DELETE FROM t WHERE id = {id}")).await;
                    rows(&mut writer, "UPDATE t SET n = n + 1 WHERE id >= 10").await;
                }
            };
            tokio::join!(moves, writes);
            rows(&mut admin, "CALL system.tier_partitions('t')").await;
            let found = rows(
                &mut admin,
                "SELECT count(*), sum(id), sum(n), bool_and(_file LIKE '%/cold-0/%') FROM t",
            )
            .await;
            assert_eq!(found, ["10 65 4 true"]);

            // A writer that read the old paths cannot commit deletes that name them.
            rows(&mut writer, "BEGIN").await;
            rows(&mut writer, "DELETE FROM t WHERE id = 5").await;
            rows(
                &mut admin,
                &format!(
                    "ALTER TABLE t SET TIERING AFTER '1 day' LOCATION '{}/colder'",
                    cold.path().display()
                ),
            )
            .await;
            rows(&mut admin, "CALL system.tier_partitions('t')").await;
            assert_eq!(try_rows(&mut writer, "COMMIT").await.unwrap_err().kind(), ErrorKind::Conflict);
        }
    })
    .unwrap();
}

#[test]
fn equality_deletes_hit_the_same_rows_after_a_move_and_outlive_the_expiry_of_others() {
    block_on(|| async {
        let (folder, cold) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (lake, mut admin) = open_now(folder.path(), 1).await;
        rows(&mut admin, "CREATE TABLE t (id INT, part INT)").await;
        rows(&mut admin, "INSERT INTO t VALUES (1, 20200101), (2, 20200101)").await;
        rows(&mut admin, "INSERT INTO t VALUES (1, 21990101), (3, 21990101)").await;
        delete_equal(&lake, "id", vec![1], None).await;
        rows(&mut admin, "ALTER TABLE t ADD PARTITION FIELD part").await;
        rows(&mut admin, "INSERT INTO t VALUES (1, 20200102), (4, 20200102)").await;
        delete_equal(&lake, "id", vec![4], Some(20_200_102)).await;
        rows(&mut admin, "INSERT INTO t VALUES (4, 20200102)").await;

        rows(&mut admin, "ALTER TABLE t SET TBLPROPERTIES ('vatn.lifecycle.column' = 'part')").await;
        rows(
            &mut admin,
            &format!("ALTER TABLE t SET TIERING AFTER '1 year' LOCATION '{}'", cold.path().display()),
        )
        .await;
        rows(&mut admin, "CALL system.tier_partitions('t')").await;
        assert_eq!(files_under(cold.path()).len(), 3);
        assert_eq!(
            rows(&mut admin, "FROM t").await,
            ["1 20200102", "2 20200101", "3 21990101", "4 20200102"]
        );

        rows(&mut admin, "ALTER TABLE t SET TBLPROPERTIES ('vatn.ttl' = '2 years')").await;
        rows(&mut admin, "CALL system.expire_partitions('t')").await;
        assert_eq!(rows(&mut admin, "FROM t").await, ["3 21990101"]);
        assert_eq!(rows(&mut admin, "SELECT count(*) FROM t.delete_files").await, ["1"]);
    })
    .unwrap();
}

#[test]
fn a_move_that_meets_faults_leaves_every_row_in_place() {
    block_on(|| async {
        let (folder, cold, faults) =
            (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap(), Faults::new(5));
        let (_lake, mut admin) = open(folder.path(), 5, Some(faults.clone())).await;
        create(&mut admin, 2, cold.path()).await;
        rows(&mut admin, "DELETE FROM t WHERE id = 3").await;
        let mut failures = 0;
        for rate in [200, 100, 60, 60, 40, 40, 20, 0] {
            faults.set_rate(rate);
            failures += usize::from(try_rows(&mut admin, "CALL system.tier_partitions('t')").await.is_err());
            faults.set_rate(0);
            assert_eq!(rows(&mut admin, "SELECT count(*), sum(id) FROM t").await, ["11 63"]);
        }
        assert!(failures > 0);
        assert_eq!(rows(&mut admin, "SELECT cold_files FROM system.lifecycle").await, ["2"]);
    })
    .unwrap();
}

#[test]
fn a_tier_inside_the_lake_moves_with_it_and_one_outside_makes_a_copy_read_only() {
    // A catalog in PostgreSQL does not move with the folder.
    if std::env::var_os("VATN_TEST_CATALOG_URL").is_some() {
        return;
    }
    block_on(|| async {
        for is_inside in [true, false] {
            let root = tempfile::tempdir().unwrap();
            let [first, second] =
                ["first", "second"].map(|name| root.path().canonicalize().unwrap().join(name));
            let cold = if is_inside { first.join("cold") } else { first.with_file_name("cold") };
            let (lake, mut admin) = open_now(&first, 1).await;
            create(&mut admin, 2, &cold).await;
            rows(&mut admin, "DELETE FROM t WHERE id = 3").await;
            rows(&mut admin, "CALL system.tier_partitions('t')").await;
            drop(admin);
            lake.close().await;
            fs::rename(&first, &second).unwrap();

            let (_lake, mut admin) = open_now(&second, 2).await;
            assert_eq!(rows(&mut admin, "SELECT sum(id) FROM t").await, ["63"]);
            if is_inside {
                rows(&mut admin, "CALL system.rewrite_table_path('t')").await;
                let moved =
                    format!("SELECT sum(id) FROM t WHERE _file LIKE 'file://{}/cold/%'", second.display());
                assert_eq!(rows(&mut admin, &moved).await, ["63"]);
            } else {
                let error = try_rows(&mut admin, "DROP TABLE t PURGE").await.unwrap_err();
                assert!(error.to_string().contains("read-only"), "{error}");
                assert_eq!(files_under(&cold).len(), 2);
            }
        }
    })
    .unwrap();
}
