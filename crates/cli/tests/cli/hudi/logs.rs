//! Merging logs, and logs that are damaged or of a kind that is not read.

use std::collections::BTreeMap;
use std::fs;

use super::files::{block, compacted, deletes, parquet_upserts, partial_updates, rollback, upserts};
use super::{VERSIONS, World, as_of, scan, select, since};
use crate::embedded::{Asking, Dice, try_rows};

const BY_COMMIT: &str =
    "hoodie.compaction.payload.class=org.apache.hudi.common.model.OverwriteWithLatestAvroPayload";

/// For each key: its ordering value, and unless it is deleted the commit that wrote it.
type Model = BTreeMap<usize, (usize, Option<usize>)>;

fn spell(model: &Model, after: usize, with_commits: bool) -> String {
    let mut rows = Vec::new();
    for (key, (ts, n)) in model {
        if let Some(n) = n.filter(|n| *n > after) {
            rows.push(format!(
                "k{key}:{ts}:v{n}{}",
                if with_commits { format!("@{n}") } else { String::new() }
            ));
        }
    }
    rows.join(" ")
}

#[tokio::test]
async fn random_writes_give_the_rows_of_a_model_at_every_commit() {
    let mut world = World::new().await;
    for seed in 0..8_usize {
        let (dice, by_commit) = (Dice::new(seed as u64), seed & 2 != 0);
        let mut model: Model = (0..3).map(|key| (key, (2, Some(1)))).collect();
        let table = world.table(VERSIONS[seed & 1], &spell(&model, 0, false));
        if by_commit {
            table.configure(&[BY_COMMIT]);
        }
        let (mut slice, mut states) = (1, vec![(1, model.clone())]);
        for n in 2..12 {
            if dice.below(5) == 0 {
                model.retain(|_, (_, n)| n.is_some());
                let write = table.rewrite("oslo/a", slice, n, &spell(&model, 0, true));
                table.finish(n, n, "commit", &[write], serde_json::Value::Null);
                slice = n;
            } else {
                let (mut blocks, is_committed) = (Vec::new(), dice.below(5) > 0);
                for _ in 0..3 {
                    let (key, ts, kind) = (dice.below(6), dice.below(5), dice.below(4));
                    blocks.extend(match kind {
                        0 => deletes(n, &format!("k{key}:{ts}")),
                        1 => parquet_upserts(n, &format!("k{key}:{ts}:v{n}")),
                        _ => upserts(n, &format!("k{key}:{ts}:v{n}")),
                    });
                    if is_committed && (by_commit || model.get(&key).is_none_or(|(old, _)| ts >= *old)) {
                        model.insert(key, (ts, (kind > 0).then_some(n)));
                    }
                }
                let write = table.log("oslo/a", slice, n, &blocks);
                if is_committed {
                    table.commit(n, &[write]);
                }
            }
            states.push((n, model.clone()));
        }
        for (n, then) in states {
            assert_eq!(world.read(&table, &as_of(n)).await, spell(&then, 0, false), "seed {seed}, as of {n}");
            assert_eq!(
                world.read(&table, &since(n)).await,
                spell(&model, n, false),
                "seed {seed}, since {n}"
            );
        }
    }
}

#[tokio::test]
async fn a_delete_holds_unless_its_ordering_value_is_lower() {
    let mut world = World::new().await;
    for version in VERSIONS {
        let table = world.table(version, "a:5:x b:5:x c:5:x d:5:x e:5:x f:5:x");
        table.append(2, &[deletes(2, "a b:4 c:5 d:0"), upserts(2, "e:6:DELETED f:4:DELETED")].concat());
        table.append(3, &deletes(3, "a:1"));
        assert_eq!(world.read(&table, "").await, "b:5:x d:5:x f:5:x");
        assert_eq!(world.rows(&format!("SELECT count(*) FROM {}", scan(&table, ""))).await, ["3"]);
        let without_logs = scan(&table, "query_type => 'read_optimized'");
        assert_eq!(world.rows(&format!("SELECT count(*) FROM {without_logs}")).await, ["6"]);
    }
}

#[tokio::test]
async fn a_partial_update_keeps_the_other_columns() {
    let mut world = World::new().await;
    let table = world.table(8, "a:1:base b:1:base c:5:base");
    table.append(2, &upserts(2, "b:2:log d:1:log"));
    table.append(3, &partial_updates(3, "a:3: b:3: c:3: d:3:"));
    assert_eq!(world.read(&table, "").await, "a:3:base b:3:log c:5:base d:3:log");
}

#[tokio::test]
async fn a_group_may_have_only_logs_or_more_rows_than_a_batch() {
    let mut world = World::new().await;
    let rows = |keys: std::ops::Range<usize>, ts: usize| {
        keys.map(|key| format!("k{key}:{ts}:x")).collect::<Vec<_>>().join(" ")
    };
    let table = world.table(8, &rows(0..10_000, 1));
    let logs = [
        table.log("oslo/a", 1, 2, &upserts(2, &rows(9_000..19_000, 2))),
        table.log("rome/b", 2, 2, &upserts(2, "z:3:x")),
    ];
    table.commit(2, &logs);
    let sql =
        format!("SELECT city, ts, count(DISTINCT id), count(*) FROM {} GROUP BY city, ts", scan(&table, ""));
    assert_eq!(world.rows(&sql).await, ["oslo 1 9000 9000", "oslo 2 10000 10000", "rome 3 1 1"]);
}

#[tokio::test]
async fn compacted_blocks_change_nothing() {
    let mut world = World::new().await;
    let table = world.table(6, "a:1:x");
    table.configure(&[BY_COMMIT]);
    table.append(2, &upserts(2, "a:1:y"));
    table.append(4, &upserts(4, "a:1:z"));
    table.append(3, &compacted(3, &[2], "a:1:y@2"));
    assert_eq!(world.read(&table, "").await, "a:1:z");
    table.append(6, &compacted(6, &[5], "a:1:w@5"));
    world.refuses(&table, "", "a compacted log block whose sources are gone").await;
}

#[tokio::test]
async fn what_failed_writers_left_in_a_log_is_passed_over_also_once_it_is_archived() {
    let mut world = World::new().await;
    let table = world.empty(6);
    let first = table.commit(1, &[table.base("oslo/a", 1, "a:1:x b:1:x")]);
    let torn = upserts(2, "b:2:torn");
    table.log("oslo/a", 1, 2, &[upserts(2, "a:2:failed"), torn[..torn.len() - 9].to_vec()].concat());
    table.log("oslo/a", 1, 3, &rollback(3, 2));
    table.append(4, &upserts(4, "c:1:y"));
    table.log("oslo/a", 1, 5, b"#HUD");
    assert_eq!(world.read(&table, "").await, "a:1:x b:1:x c:1:y");
    fs::remove_file(first).unwrap();
    assert_eq!(world.read(&table, "").await, "a:1:x b:1:x c:1:y");
}

#[tokio::test]
async fn a_committed_log_that_is_cut_short_or_gone_is_an_error() {
    let mut world = World::new().await;
    for version in VERSIONS {
        let (table, first) = (world.table(version, "a:1:x"), upserts(2, "a:2:y"));
        let write = table.log("oslo/a", 1, 2, &[first.clone(), deletes(2, "a")].concat());
        let file = table.file(&write);
        table.commit(2, &[write]);
        fs::write(&file, &first).unwrap();
        world.refuses(&table, "", "has been cut short").await;
        fs::remove_file(&file).unwrap();
        world.refuses(&table, "", "lacks the log .a_").await;
        assert_eq!(world.read(&table, &as_of(1)).await, "a:1:x");
    }
}

#[tokio::test]
async fn damage_to_a_committed_log_is_an_error_that_names_it() {
    let mut world = World::new().await;
    let table = world.table(8, "a:1:x");
    let log = [upserts(2, "a:2:y"), deletes(2, "b:1")].concat();
    let write = table.log("oslo/a", 1, 2, &log);
    let file = table.file(&write);
    table.commit(2, &[write]);
    let second = upserts(2, "a:2:y").len();
    // Each block's frame, and all of the second. A block has no checksum, so only what is not a value can be known.
    for at in (0..30).chain(second - 12..log.len()) {
        let mut damaged = log.clone();
        damaged[at] ^= 0xff;
        fs::write(&file, damaged).unwrap();
        match try_rows(&mut world.session, &select(&table, "")).await {
            Ok(rows) => assert!(at > second + 22 && rows == ["a 2 y"], "byte {at}: {rows:?}"),
            Err(error) => {
                assert_ne!(error.kind(), vatn_base::ErrorKind::Internal, "byte {at}: {error}");
                assert!(error.to_string().contains(".log.1_0-1-1"), "byte {at}: {error}");
            }
        }
    }
}

#[tokio::test]
async fn other_blocks_are_refused_by_name() {
    let mut world = World::new().await;
    for (bytes, part) in [
        (block(4, 2, &[], b""), "a log block in the format HFile"),
        (block(9, 2, &[], b""), "a log block of the kind 9"),
        (block(1, 2, &[], &2_i32.to_be_bytes()), "Kryo"),
        (block(3, 2, &[], &4_i32.to_be_bytes()), "version 4 of Hudi's Avro blocks"),
        (block(3, 2, &[(40, "")], b""), "the block header 40"),
        (block(0, 2, &[(3, "1")], b""), "the log command 1"),
    ] {
        let table = world.table(6, "a:1:x");
        table.append(2, &bytes);
        world.refuses(&table, "", part).await;
    }
}

#[tokio::test]
async fn other_ways_to_merge_are_refused_by_name_but_only_where_there_are_logs() {
    let mut world = World::new().await;
    let table = world.table(8, "a:1:x");
    table.append(2, &upserts(2, "a:2:y"));
    for (property, part) in [
        ("hoodie.compaction.payload.class=com.example.Sum", "the payload class com.example.Sum"),
        (
            "hoodie.table.legacy.payload.class=org.apache.hudi.common.model.AWSDmsAvroPayload",
            "AWSDmsAvroPayload",
        ),
        ("hoodie.record.merge.mode=CUSTOM", "the merge mode CUSTOM"),
        ("hoodie.record.merge.strategy.id=1234", "the merge strategy 1234"),
        ("hoodie.table.partial.update.mode=IGNORE_DEFAULTS", "IGNORE_DEFAULTS"),
        ("hoodie.record.merge.property.hoodie.payload.delete.field=op", "hoodie.payload.delete.field"),
        ("hoodie.populate.meta.fields=false", "hoodie.populate.meta.fields = false"),
    ] {
        table.configure(&[property]);
        world.refuses(&table, "", part).await;
        assert_eq!(world.read(&table, "query_type => 'read_optimized'").await, "a:1:x");
        assert_eq!(world.read(&table, &as_of(1)).await, "a:1:x");
    }
}
