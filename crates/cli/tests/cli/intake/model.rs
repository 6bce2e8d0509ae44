//! Random upserts and deletes among all else that befalls a table, held to a map. A failure names its seed.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use futures::future::BoxFuture;
use vatn_base::ErrorKind;
use vatn_cli::{ADMIN, block_on};
use vatn_engine::Lake;
use vatn_engine::intake::{Arrival, Intake};
use vatn_storage::Faults;

use super::outsider::delete_equal;
use super::{Step, deliver, intake};
use crate::embedded::{Dice, open, rows, try_rows};

const KEYS: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq)]
struct Row {
    part: i32,
    v: i32,
    seq: i32,
}

/// A key has several rows only if another writer has doubled it.
type Model = BTreeMap<i32, Vec<Row>>;

#[derive(Debug, Clone, Copy)]
struct Shape {
    version: u64,
    is_partitioned: bool,
    has_sequence: bool,
}

impl Shape {
    fn of(seed: u64) -> Self {
        Self {
            version: 2 + seed % 2,
            is_partitioned: seed / 2 % 2 == 1,
            has_sequence: seed.is_multiple_of(3),
        }
    }

    fn create(self) -> String {
        format!(
            "CREATE TABLE t (id INT PRIMARY KEY, part INT, v INT, seq INT) {} TBLPROPERTIES ('format-version' = '{}', {} \
             'commit.manifest.min-count-to-merge' = '4')",
            if self.is_partitioned { "PARTITIONED BY (part)" } else { "" },
            self.version,
            if self.has_sequence { "'write.upsert.sequence-column' = 'seq'," } else { "" },
        )
    }
}

/// With room for every file, for about two, or for none.
fn start(dice: &Dice) -> Intake {
    intake(&[("index_memory", dice.pick(&["1GB", "1GB", "1GB", "2000", "0"]))])
}

fn lines(model: &Model) -> Vec<String> {
    let all = model.iter().flat_map(|(id, rows)| rows.iter().map(move |row| (id, row)));
    let mut lines: Vec<_> = all.map(|(id, row)| format!("{id} {} {} {}", row.part, row.v, row.seq)).collect();
    lines.sort();
    lines
}

/// A key, its row, and whether it is deleted.
type Event = (i32, Row, bool);

fn events(dice: &Dice, step: usize) -> Vec<Event> {
    let event = |_| {
        let row =
            Row { part: dice.below(2) as i32, v: dice.below(10) as i32, seq: (step + dice.below(6)) as i32 };
        (dice.below(KEYS) as i32, row, dice.below(5) == 0)
    };
    (0..1 + dice.below(12)).map(event).collect()
}

fn apply(model: &mut Model, shape: Shape, events: &[Event]) {
    for (id, row, is_delete) in events {
        let stored = model.entry(*id).or_default();
        if !shape.has_sequence || stored.iter().all(|old| old.seq <= row.seq) {
            *stored = if *is_delete { Vec::new() } else { vec![*row] };
        }
    }
}

fn steps(dice: &Dice, events: &[Event]) -> Vec<Step> {
    let arrival = |events: &[Event]| {
        let column =
            |value: fn(&Event) -> i32| Arc::new(events.iter().map(value).collect::<Int32Array>()) as ArrayRef;
        let columns = [
            ("id", column(|e| e.0)),
            ("part", column(|e| e.1.part)),
            ("v", column(|e| e.1.v)),
            ("seq", column(|e| e.1.seq)),
        ];
        let deletes = Some(events.iter().map(|event| event.2).collect());
        Step::Put(Arrival { deletes, ..RecordBatch::try_from_iter(columns).unwrap().into() })
    };
    events.chunks(1 + dice.below(12)).map(arrival).collect()
}

/// Something that another session or engine does, which is applied to the model at once.
fn other_work(dice: &Dice, lake: &Lake, shape: Shape, model: &mut Model) -> (String, BoxFuture<'static, ()>) {
    let (id, v, lake) = (dice.below(KEYS) as i32, dice.below(10) as i32, lake.clone());
    let sql = match dice.below(11) {
        0 => {
            model.values_mut().for_each(|rows| rows.retain(|row| row.v != v));
            format!("DELETE FROM t WHERE v = {v}")
        }
        1 => {
            for row in model.range_mut(id..id + 6).flat_map(|(_, rows)| rows) {
                (row.part, row.seq) = (1 - row.part, row.seq + 2);
            }
            format!("UPDATE t SET part = 1 - part, seq = seq + 2 WHERE id >= {id} AND id < {id} + 6")
        }
        2 => {
            (id..id + 4).for_each(|id| model.entry(id).or_default().push(Row { part: 0, v, seq: v }));
            format!(
                "MERGE INTO t USING (SELECT id AS k FROM range({id}, {id} + 4)) s ON false \
                 WHEN NOT MATCHED THEN INSERT (id, part, v, seq) VALUES (k, 0, {v}, {v})"
            )
        }
        3 | 4 => {
            let (column, values) =
                if dice.below(3) == 0 { ("v", vec![v]) } else { ("id", (id..id + 5).collect()) };
            let partition = shape.is_partitioned.then(|| dice.below(2) as i32);
            for (id, rows) in model {
                let is_equal = |row: &Row| values.contains(if column == "id" { id } else { &row.v });
                rows.retain(|row| !(is_equal(row) && partition.is_none_or(|part| part == row.part)));
            }
            let told = format!("equality delete of {column} {values:?} in {partition:?}");
            return (told, Box::pin(async move { delete_equal(&lake, column, values, partition).await }));
        }
        5 | 6 => {
            "CALL system.rewrite_data_files(table => 't', options => map('min-input-files', '2'))".to_owned()
        }
        7 => "CALL system.rewrite_position_delete_files('t')".to_owned(),
        8 => "CALL system.rewrite_manifests('t')".to_owned(),
        _ => "CALL system.expire_snapshots(table => 't', older_than => TIMESTAMP '2100-01-01 00:00:00')"
            .to_owned(),
    };
    (sql.clone(), Box::pin(async move { drop(rows(&mut lake.session(ADMIN).unwrap(), &sql).await) }))
}

async fn one_pipe(seed: u64, length: usize) {
    let (folder, dice, shape) = (tempfile::tempdir().unwrap(), Dice::new(seed), Shape::of(seed));
    let (lake, mut session) = open(folder.path(), seed, None).await;
    rows(&mut session, &shape.create()).await;
    let (mut intake, mut model, mut past) = (start(&dice), Model::new(), None);
    for step in 0..length {
        let mut told = Vec::new();
        match dice.below(12) {
            0 => intake = start(&dice),
            1 => {
                past = rows(&mut session, "SELECT snapshot_id FROM t.refs")
                    .await
                    .pop()
                    .map(|id| (id, model.clone()))
            }
            2 | 3 => {
                let kept = rows(&mut session, "SELECT snapshot_id FROM t.snapshots").await;
                if let Some((id, then)) = past.take().filter(|(id, _)| kept.contains(id)) {
                    told.push(format!("CALL system.set_current_snapshot('t', {id})"));
                    rows(&mut session, &told[0]).await;
                    model = then;
                }
            }
            4..9 if step > 0 => {
                let (what, work) = other_work(&dice, &lake, shape, &mut model);
                told.push(what);
                work.await;
            }
            _ => {}
        }
        let (mut events, mut meanwhile) = (events(&dice, step), None);
        if step > 0 && dice.below(3) == 0 {
            // A new key makes sure of a commit, which then comes after the other work.
            events.push((100 + step as i32, Row { part: 0, v: 0, seq: 0 }, false));
            let (what, work) = other_work(&dice, &lake, shape, &mut model);
            told.push(format!("meanwhile {what}"));
            meanwhile = Some(work);
        }
        apply(&mut model, shape, &events);
        let report = deliver(&mut session, &intake, steps(&dice, &events), meanwhile).await;
        let place = format!("seed {seed}, step {step}, {shape:?}: {told:?}, {events:?}");
        assert_eq!(report.unwrap_or_else(|error| panic!("{place}\n{error}")).refused, [""; 0], "{place}");
        assert_eq!(rows(&mut session, "SELECT * FROM t").await, lines(&model), "{place}");
    }
    if shape.version == 3 {
        let shared = "SELECT _row_id FROM t GROUP BY _row_id HAVING count(*) > 1";
        assert_eq!(rows(&mut session, shared).await, [""; 0], "seed {seed}");
    }
}

#[test]
fn upserts_deletes_maintenance_other_writers_and_restarts_agree_with_a_map() {
    let given = std::env::var("VATN_TEST_SEEDS").ok().map(|range| {
        let (first, end) = range.split_once("..").expect("VATN_TEST_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (length, seeds) =
        (if given.is_some() { 60 } else { 14 }, given.unwrap_or(0..4).collect::<Vec<u64>>());
    block_on(|| async {
        for seeds in seeds.chunks(4) {
            let runs: Vec<_> = seeds.iter().map(|seed| tokio::spawn(one_pipe(*seed, length))).collect();
            futures::future::try_join_all(runs).await.unwrap();
        }
    })
    .unwrap();
}

#[test]
fn commits_that_fail_or_end_unknown_never_mislead_the_index() {
    block_on(|| async {
        let mut failures = 0;
        for seed in [1, 2] {
            let (folder, faults, dice) = (tempfile::tempdir().unwrap(), Faults::new(seed), Dice::new(seed));
            let (_lake, mut session) = open(folder.path(), seed, Some(faults.clone())).await;
            let (shape, intake, mut model) = (Shape::of(seed), intake(&[]), Model::new());
            rows(&mut session, &shape.create()).await;
            for step in 0..12 {
                let (events, mut changed) = (events(&dice, step), model.clone());
                apply(&mut changed, shape, &events);
                faults.set_rate(40);
                let ended = deliver(&mut session, &intake, steps(&dice, &events), None).await;
                faults.set_rate(0);
                let found = try_rows(&mut session, "SELECT * FROM t").await.unwrap();
                failures += usize::from(ended.is_err());
                match ended.map_err(|error| (error.kind(), error)) {
                    Ok(_) => model = changed,
                    Err((ErrorKind::CommitUnknown, _)) if found == lines(&changed) => model = changed,
                    Err((ErrorKind::CommitUnknown | ErrorKind::Unavailable, _)) => {}
                    Err((_, error)) => panic!("seed {seed}, step {step}: {error}"),
                }
                assert_eq!(found, lines(&model), "seed {seed}, step {step}");
            }
        }
        assert!(failures > 0, "no fault struck");
    })
    .unwrap();
}
