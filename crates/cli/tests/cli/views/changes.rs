//! Two tables of awkward values, and random changes to them.

use super::Bench;
use crate::embedded::{Asking, Dice};
use crate::intake::outsider::delete_equal;

pub const COLUMNS: &str = "id, k, g, n, d, f, day";

pub struct Changer {
    pub dice: Dice,
    next_id: usize,
    is_partitioned: bool,
    has_extra: bool,
    /// Every statement so far, for the message of a failure.
    pub log: Vec<String>,
}

impl Changer {
    /// Makes `t`, in which `id` is unique, and `dims`, which has doubled rows.
    pub async fn start(bench: &mut Bench, seed: u64) -> Self {
        let (dice, log) = (Dice::new(seed), Vec::new());
        let mut changer =
            Self { is_partitioned: dice.below(2) == 0, dice, next_id: 0, has_extra: false, log };
        let layout = if changer.is_partitioned { "PARTITIONED BY (g)" } else { "" };
        let columns = "id INT, k INT, g STRING, n BIGINT, d DECIMAL(10,2), f DOUBLE, day DATE";
        for sql in [
            format!("CREATE TABLE t ({columns}) {layout} {}", changer.properties()),
            format!("CREATE TABLE dims (k INT, label STRING) {}", changer.properties()),
            format!("INSERT INTO t VALUES {}", changer.rows(14)),
            "INSERT INTO dims VALUES (0, 'x'), (1, 'x'), (1, 'x'), (2, 'y'), (3, NULL), (NULL, 'y')"
                .to_owned(),
        ] {
            changer.run(bench, sql).await;
        }
        changer
    }

    pub fn properties(&self) -> String {
        let (version, mode) = (self.dice.pick(&[2, 3]), self.dice.pick(&["merge-on-read", "copy-on-write"]));
        let modes = ["delete", "update", "merge"].map(|kind| format!("'write.{kind}.mode' = '{mode}'"));
        format!("TBLPROPERTIES ('format-version' = '{version}', {})", modes.join(", "))
    }

    pub async fn run(&mut self, bench: &mut Bench, sql: String) {
        bench.rows(&sql).await;
        self.log.push(sql);
    }

    /// The fractions are exact in binary, so that the order of a sum cannot change it.
    fn value(&self, column: &str) -> &'static str {
        self.dice.pick(match column {
            "k" => &["0", "1", "2", "3", "4", "CAST(NULL AS INT)"][..],
            "g" => &["'a'", "'a'", "'b'", "'c'", "''", "CAST(NULL AS STRING)"][..],
            "n" => &["-7", "0", "1", "1", "5", "40", "4000000000", "CAST(NULL AS BIGINT)"][..],
            "d" => &["-1.01", "0.00", "3.33", "99999999.99", "CAST(NULL AS DECIMAL(10,2))"][..],
            "f" if self.dice.below(8) == 0 => &["CAST('NaN' AS DOUBLE)", "CAST('-Infinity' AS DOUBLE)"][..],
            "f" => &["-2.5D", "0.25D", "1024.0D", "CAST(NULL AS DOUBLE)"][..],
            _ => &["DATE '1969-12-31'", "DATE '2025-01-01'", "DATE '2025-02-03'", "CAST(NULL AS DATE)"][..],
        })
    }

    fn row(&self, id: usize) -> String {
        format!("({id}, {})", ["k", "g", "n", "d", "f", "day"].map(|column| self.value(column)).join(", "))
    }

    fn rows(&mut self, count: usize) -> String {
        self.next_id += count;
        Vec::from_iter((self.next_id - count..self.next_id).map(|id| self.row(id))).join(", ")
    }

    fn condition(&self) -> String {
        match self.dice.pick(&["id", "id", "k", "g", "n", "f"]) {
            "id" => format!("id % 3 = {}", self.dice.below(3)),
            column => format!("{column} <=> {}", self.value(column)),
        }
    }

    /// A statement that changes the rows of `t`.
    pub fn change(&mut self) -> String {
        let column = self.dice.pick(&["k", "g", "n", "d", "f", "day"]);
        match self.dice.below(14) {
            0..=3 => format!("INSERT INTO t ({COLUMNS}) VALUES {}", self.rows(1 + self.dice.below(6))),
            4..=6 => format!("DELETE FROM t WHERE {}", self.condition()),
            7..=10 => format!("UPDATE t SET {column} = {} WHERE {}", self.value(column), self.condition()),
            11 | 12 => {
                let old = self.row(self.dice.below(self.next_id));
                format!(
                    "MERGE INTO t USING (SELECT * FROM (VALUES {old}, {}) v({COLUMNS})) s ON t.id = s.id \
                     WHEN MATCHED AND s.k = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET g = s.g, n = s.n \
                     WHEN NOT MATCHED THEN INSERT ({COLUMNS}) VALUES (s.id, s.k, s.g, s.n, s.d, s.f, s.day)",
                    self.rows(2)
                )
            }
            _ if self.dice.below(3) == 0 => "TRUNCATE TABLE t".to_owned(),
            _ => format!("INSERT OVERWRITE t SELECT * FROM t WHERE NOT ({})", self.condition()),
        }
    }

    fn change_of_dims(&self) -> String {
        let (k, label) = (self.value("k"), self.dice.pick(&["'x'", "'y'", "'z'", "NULL"]));
        match self.dice.below(3) {
            0 => format!("INSERT INTO dims VALUES ({k}, {label})"),
            1 => format!("UPDATE dims SET label = {label} WHERE k <=> {k}"),
            _ => format!("DELETE FROM dims WHERE k <=> {k}"),
        }
    }

    /// One change of any kind, which may also be to files, to history or to a column that nothing reads.
    pub async fn step(&mut self, bench: &mut Bench) {
        let sql = match self.dice.below(14) {
            0..=2 => self.change_of_dims(),
            3 => "CALL system.rewrite_data_files('t', options => map('rewrite-all', 'true'))".to_owned(),
            4 => "CALL system.expire_snapshots('t', older_than => now(), retain_last => 1)".to_owned(),
            5 => {
                self.has_extra = !self.has_extra;
                let change = if self.has_extra { "ADD COLUMN extra INT" } else { "DROP COLUMN extra" };
                format!("ALTER TABLE t {change}")
            }
            6 if !self.is_partitioned => {
                let k = self.dice.below(5) as i32;
                self.log.push(format!("-- an equality delete of k = {k}"));
                return delete_equal(&bench.lake, "k", vec![k], None).await;
            }
            _ => self.change(),
        };
        bench.pass(1_000);
        self.run(bench, sql).await;
    }
}
