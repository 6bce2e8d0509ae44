//! Which files a query reads: pending and failed writes, compactions, replacements, the archive and the cleaner.

use std::fs;

use serde_json::{Value as Json, json};

use super::files::{completion, instant, parquet_of, texts, upserts};
use super::{VERSIONS, World, as_of, since};
use crate::embedded::Asking;

#[tokio::test]
async fn files_that_no_commit_names_are_not_read() {
    let mut world = World::new().await;
    for version in VERSIONS {
        let table = world.table(version, "a:1:x");
        table.base("oslo/of-a-failed-task", 1, "a:1:again");
        table.base("oslo/a", 2, "a:2:rolled-back");
        table.mark(3, "deltacommit.inflight");
        table.base("rome/b", 3, "b:1:pending");
        table.log("oslo/a", 1, 3, &upserts(3, "a:3:pending"));
        table.mark(0, "inflight");
        table.base("oslo/c", 0, "c:1:pending");
        assert_eq!(world.read(&table, "").await, "a:1:x");
    }
}

#[tokio::test]
async fn logs_on_both_sides_of_a_pending_compaction_are_read() {
    let mut world = World::new().await;
    for version in VERSIONS {
        let table = world.table(version, "a:1:x b:1:x");
        table.append(2, &upserts(2, "a:2:y"));
        table.mark(3, "compaction.requested");
        let compacted = table.rewrite("oslo/a", 1, 3, "a:2:y@2 b:1:x@1");
        table.commit(4, &[table.log("oslo/a", 3, 4, &upserts(4, "b:2:z"))]);
        assert_eq!(world.read(&table, "").await, "a:2:y b:2:z");
        assert_eq!(world.read(&table, "query_type => 'read_optimized'").await, "a:1:x b:1:x");
        table.finish(3, 5, "commit", &[compacted], Json::Null);
        assert_eq!(world.read(&table, "").await, "a:2:y b:2:z");
        assert_eq!(world.read(&table, "query_type => 'read_optimized'").await, "a:2:y b:1:x");
        assert_eq!(world.read(&table, &since(2)).await, "b:2:z");
    }
}

#[tokio::test]
async fn a_write_that_ends_after_a_compaction_began_is_not_lost() {
    let mut world = World::new().await;
    let table = world.empty(8);
    let first = table.commit(1, &[table.base("oslo/a", 1, "a:1:x")]);
    let slow =
        table.finish(2, 4, "deltacommit", &[table.log("oslo/a", 1, 2, &upserts(2, "a:2:slow"))], Json::Null);
    let compaction = table.finish(3, 3, "commit", &[table.rewrite("oslo/a", 1, 3, "a:1:x@1")], Json::Null);
    table.commit(5, &[table.base("rome/b", 5, "b:1:x")]);
    for is_archived in [false, true] {
        if is_archived {
            let times = vec![
                ("instantTime", texts([1, 2, 3].map(instant))),
                ("completionTime", texts([1, 4, 3].map(completion))),
            ];
            table.write(
                &table.timeline(&format!("history/{}_{}_0.parquet", instant(1), instant(3))),
                &parquet_of(times),
            );
            for file in [&first, &slow, &compaction] {
                fs::remove_file(file).unwrap();
            }
        }
        assert_eq!(world.read(&table, "").await, "a:2:slow b:1:x");
        assert_eq!(world.read(&table, &since(3)).await, "a:2:slow b:1:x");
        assert_eq!(world.read(&table, &since(4)).await, "b:1:x");
    }
}

#[tokio::test]
async fn without_completion_times_an_incremental_query_does_not_pass_a_pending_write() {
    let mut world = World::new().await;
    let table = world.table(6, "a:1:x");
    table.append(2, &upserts(2, "b:1:x"));
    table.mark(3, "deltacommit.inflight");
    table.append(4, &upserts(4, "c:1:x"));
    world.refuses(&table, &since(1), &format!("the write {} has not finished", instant(3))).await;
    assert_eq!(world.read(&table, &format!("{}, end_instant => '{}'", since(1), instant(2))).await, "b:1:x");
}

#[tokio::test]
async fn a_replace_commit_takes_groups_away_once_it_is_complete() {
    let mut world = World::new().await;
    for version in VERSIONS {
        let table = world.empty(version);
        let (old, other) = (table.base("oslo/a", 1, "a:1:x"), table.base("rome/a", 1, "r:1:x"));
        let (old_file, first) = (table.file(&old), table.commit(1, &[old, other]));
        table.commit(2, &[]);
        table.mark(3, "replacecommit.inflight");
        let new = table.base("oslo/b", 3, "b:1:x");
        assert_eq!(world.read(&table, "").await, "a:1:x r:1:x");
        table.finish(3, 3, "replacecommit", &[new], json!({"city=oslo": ["a"]}));
        assert_eq!(world.read(&table, "").await, "b:1:x r:1:x");
        assert_eq!(world.read(&table, &as_of(2)).await, "a:1:x r:1:x");

        fs::remove_file(old_file).unwrap();
        world.refuses(&table, &as_of(2), "lacks the file a_0-1-1_").await;
        fs::remove_file(first).unwrap();
        world.refuses(&table, &as_of(2), "lacks the file group a as it was then").await;
        assert_eq!(world.read(&table, "").await, "b:1:x r:1:x");
    }
}

#[tokio::test]
async fn archived_commits_count_but_cannot_be_travelled_to() {
    let mut world = World::new().await;
    for version in VERSIONS {
        let table = world.empty(version);
        table.commit(1, &[table.base("oslo/a", 1, "a:1:x")]);
        table.mark(1, "savepoint");
        let old = table.base("rome/b", 2, "b:1:x");
        table.log("oslo/a", 1, 3, &upserts(3, "a:2:y"));
        table.commit(4, &[]);
        table.commit(5, &[table.rewrite("rome/b", 2, 5, "b:2:z")]);
        assert_eq!(world.read(&table, "").await, "a:2:y b:2:z");
        assert_eq!(world.read(&table, &since(2)).await, "a:2:y b:2:z");
        assert_eq!(world.read(&table, &as_of(4)).await, "a:2:y b:1:x");
        assert_eq!(world.read(&table, &as_of(1)).await, "a:1:x");
        world.refuses(&table, &as_of(3), &format!("give {} or later", instant(4))).await;
        fs::remove_file(table.file(&old)).unwrap();
        world.refuses(&table, &as_of(4), "lacks the file group b as it was then").await;
    }
}

#[tokio::test]
async fn a_lost_file_or_folder_does_not_bring_back_older_rows() {
    let mut world = World::new().await;
    let table = world.table(6, "a:1:old");
    let write = table.rewrite("oslo/a", 1, 2, "a:2:new");
    let file = table.file(&write);
    table.commit(2, &[write]);
    fs::write(&file, b"PAR1 and no more").unwrap();
    world.refuses(&table, "", file.file_name().unwrap().to_str().unwrap()).await;
    fs::remove_file(&file).unwrap();
    world.refuses(&table, "", "lacks the file").await;
    fs::remove_dir_all(file.parent().unwrap()).unwrap();
    world.refuses(&table, "", "lacks the file").await;
}

#[tokio::test]
async fn a_timeline_that_cannot_be_trusted_is_refused() {
    let mut world = World::new().await;
    for (state, part) in [
        ("restore.inflight", "has not finished"),
        ("shuffle", "Hudi's action shuffle"),
        ("replacecommit", "it is not a commit's metadata"),
    ] {
        let table = world.table(6, "a:1:x");
        table.mark(2, state);
        world.refuses(&table, "", part).await;
    }
}

#[tokio::test]
async fn times_are_in_the_sessions_zone_unless_the_timeline_is_in_utc() {
    let mut world = World::new().await;
    let table = world.table(6, "a:1:x");
    table.append(2, &upserts(2, "a:2:y"));
    world.run("SET TIME ZONE '+02:00'").await;
    assert_eq!(world.read(&table, "timestamp => '2025-01-01 00:00:01.9'").await, "a:1:x");
    let changed = "query_type => 'incremental', start_instant => '2025-01-01 00:00:01'";
    assert_eq!(world.read(&table, changed).await, "a:2:y");
    table.configure(&["hoodie.table.timeline.timezone=UTC"]);
    assert_eq!(world.read(&table, "timestamp => '2025-01-01 02:00:01.9'").await, "a:1:x");
    world
        .refuses(&table, "timestamp => '2025-01-01 00:00:01.9'", "has no version as of 20241231220001900")
        .await;
}
