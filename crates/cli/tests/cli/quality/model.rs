//! Whatever is written, and however, a table never holds a row that its checks forbid.

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use vatn_engine::Outcome;
use vatn_engine::intake::{Arrival, Destination, Intake};

use super::{Bench, with_lake};
use crate::embedded::{Dice, try_rows};

const BROKEN: &str = "SELECT count_if(v < 0 OR v = 9) + count(v) - count(DISTINCT v) FROM t";

impl Bench {
    /// As a pipe would. Rows with no `v` delete their key.
    async fn deliver(&mut self, values: &str, moves: Vec<u32>) -> vatn_base::Result<()> {
        let query = format!("SELECT id, CAST(v AS INT) AS v FROM (VALUES {values}) s(id, v)");
        let Outcome::Rows(rows) = self.session.execute(&query).await? else { panic!("{query}") };
        let rows =
            arrow::compute::concat_batches(&rows.schema(), &rows.try_collect::<Vec<RecordBatch>>().await?)
                .unwrap();
        let deletes = Some(arrow::compute::is_null(rows.column(1)).unwrap().values().clone());
        let mut delivery = Intake::new(Destination::new(vec!["t".to_owned()]))?.begin();
        self.session.start_work()?;
        delivery.put(&mut self.session, Arrival { deletes, moves, ..rows.into() }).await?;
        delivery.finish(&mut self.session).await?;
        self.session.commit_work("PIPE").await
    }
}

#[test]
fn a_pipes_diverted_row_is_as_if_it_had_never_come() {
    with_lake(1, async |it| {
        it.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)").await;
        it.sql("CREATE CHECK positive ON t EXPECT (v >= 0) ON FAILURE QUARANTINE").await;
        it.sql("CREATE CHECK one_each ON t EXPECT UNIQUE (v) ON FAILURE QUARANTINE").await;
        it.sql("INSERT INTO t VALUES (1, 1), (2, 2), (3, 3), (4, 4)").await;
        // Row 2 would move to the key 20. Row 3 gives up its value to row 5, and row 6 asks for that of row 4.
        it.deliver("(1, 10), (1, -1), (2, NULL), (20, -2), (3, NULL), (5, 3), (6, 6), (6, 4)", vec![2])
            .await
            .unwrap();
        assert_eq!(it.sql("SELECT * FROM t").await, ["1 10", "2 2", "4 4", "5 3", "6 6"]);
        assert_eq!(
            it.sql("SELECT id, v, _check FROM t_quarantine").await,
            ["1 -1 positive", "20 -2 positive", "6 4 one_each"]
        );
    });
}

#[test]
fn no_sequence_of_writes_breaks_a_check() {
    let seeds = std::env::var("VATN_TEST_SEEDS").ok().and_then(|seeds| {
        let (from, to) = seeds.split_once("..")?;
        Some(from.parse().ok()?..to.parse().ok()?)
    });
    for seed in seeds.unwrap_or(0..2_u64) {
        with_lake(seed, async |it| {
            let (dice, action) = (Dice::new(seed), ["REJECT", "QUARANTINE"][seed as usize % 2]);
            let mode = dice.pick(&["merge-on-read", "copy-on-write"]);
            let modes = ["update", "merge", "delete"]
                .map(|kind| format!("'write.{kind}.mode' = '{mode}'"))
                .join(", ");
            it.sql(&format!("CREATE TABLE t (id INT PRIMARY KEY, v INT) TBLPROPERTIES ({modes})")).await;
            it.sql("INSERT INTO t VALUES (0, 0)").await;
            for (name, expectation) in [("a", "(v >= 0)"), ("b", "UNIQUE (v)"), ("c", "(9 / (9 - v) > 0)")] {
                it.sql(&format!("CREATE CHECK {name} ON t EXPECT {expectation} ON FAILURE {action}")).await;
            }
            for _ in 0..if std::env::var("VATN_TEST_SEEDS").is_ok() { 30 } else { 5 } {
                let row = |id: usize| format!("({}, {})", id * 2 + dice.below(2), dice.below(11) as i32 - 1);
                let (values, id) = ((0..3).map(row).collect::<Vec<_>>().join(", "), dice.below(6));
                let (before, kind) = (it.sql("SELECT * FROM t").await, dice.below(7));
                let sql = match kind {
                    0 => format!("INSERT OVERWRITE t VALUES {values}"),
                    1 => format!("UPDATE t SET v = v + {} WHERE id >= {id}", dice.below(5) as i32 - 2),
                    2 => format!("DELETE FROM t WHERE id = {id}"),
                    3 => format!(
                        "MERGE INTO t USING (VALUES {values}) s(id, v) ON t.id = s.id \
                         WHEN MATCHED THEN UPDATE SET v = s.v WHEN NOT MATCHED THEN INSERT *"
                    ),
                    _ => format!("INSERT INTO t VALUES {values}"),
                };
                let ended = match kind {
                    4 => it.deliver(&values, Vec::new()).await,
                    _ => try_rows(&mut it.session, &sql).await.map(drop),
                };
                let after = it.sql("SELECT * FROM t").await;
                if let Err(error) = ended {
                    let is_refusal = action == "REJECT" && error.to_string().contains("refused the commit");
                    assert!(is_refusal && after == before, "seed {seed}, {kind}: {sql}\n{error}");
                }
                let keeps =
                    |row: &String| after.iter().any(|now| now.split(' ').next() == row.split(' ').next());
                assert!(matches!(kind, 0 | 2) || before.iter().all(keeps), "seed {seed} lost a row: {sql}");
                assert_eq!(it.sql(BROKEN).await, ["0"], "seed {seed}: {sql}");
            }
        });
    }
}
