//! Compaction on workers, beside other changes.

use vatn_cli::{ADMIN, block_on};

use super::rig::{Rig, until};
use crate::embedded::{self, rows, try_rows};

const COMPACT: &str = "CALL system.rewrite_data_files(table => 't', options => map('rewrite-all', 'true'))";

#[test]
fn rows_that_change_while_a_worker_compacts_their_files_stay_changed() {
    block_on(async || {
        for version in [2, 3] {
            let folder = tempfile::tempdir().unwrap();
            let (lake, mut admin) = embedded::open(folder.path(), 1, None).await;
            let properties = format!("TBLPROPERTIES ('format-version' = '{version}')");
            rows(&mut admin, &format!("CREATE TABLE t (id BIGINT, v BIGINT) {properties}")).await;
            for (from, to) in [(200, 300), (0, 50), (300, 700), (50, 200)] {
                rows(&mut admin, &format!("INSERT INTO t SELECT id, id FROM range({from}, {to})")).await;
            }
            rows(&mut admin, "DELETE FROM t WHERE id % 10 = 0").await;

            let rig = Rig::start(&lake, 1).await;
            let (stall, mut session) = (rig.workers[0].stall().await, lake.session(ADMIN).unwrap());
            let compacted = tokio::spawn(async move {
                rows(&mut session, "SET cluster_threshold = 0").await;
                try_rows(&mut session, COMPACT).await
            });
            until("the worker has a task", || rig.cluster().load().running_tasks == 1).await;
            rows(&mut admin, "DELETE FROM t WHERE id % 7 = 0").await;
            rows(&mut admin, "UPDATE t SET v = -1 WHERE id % 11 = 0").await;
            drop(stall);

            let report = compacted.await.unwrap().unwrap().concat();
            assert!(report.starts_with("4 "), "{report}");
            let left = "SELECT id, if(id % 11 = 0, -1, id) FROM range(700) WHERE id % 10 > 0 AND id % 7 > 0";
            let left = rows(&mut admin, left).await;
            assert_eq!(rows(&mut admin, "SELECT id, v FROM t").await, left);
        }
    })
    .unwrap();
}
