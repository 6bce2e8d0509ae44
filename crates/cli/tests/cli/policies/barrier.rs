//! The barrier in the plan: a restricted user's query behaves as it would on a table of just what they see.

use vatn_cli::block_on;
use vatn_engine::Session;

use super::run;
use crate::embedded::{Dice, open, try_rows};

/// Rows with `zone = 3` are hidden. Each is poison: its `text` is no number and its `n` is zero.
const LAKE: &str = "
    CREATE TABLE t (id INT, zone INT, n INT, text STRING, code STRING, born DATE) PARTITIONED BY (bucket(2, id));
    INSERT INTO t SELECT id, id % 4, if(id % 4 = 3, 0, id % 7 + 1), if(id % 4 = 3, 'poison', CAST(id % 5 AS STRING)),
      concat('c', id % 9, id % 3), date_add(DATE '1999-01-01', CAST(id * 9 AS INT)) FROM range(200);
    DELETE FROM t WHERE id % 11 = 0;
    CREATE TABLE zones AS SELECT id AS zone FROM range(3);
    CREATE TABLE seen AS SELECT id, zone, n, text, concat('**', right(code, 1)) AS code, trunc(born, 'year') AS born
      FROM t WHERE zone <> 3;
    CREATE USER ana; GRANT SELECT ON t TO ana; GRANT SELECT ON zones TO ana;
    ALTER TABLE t ALTER COLUMN code SET CLASSIFICATION L1 MASK WITH mask_partial(0, 1);
    ALTER TABLE t ALTER COLUMN born SET CLASSIFICATION L1 MASK WITH mask_date";

const POLICIES: [&str; 3] = ["zone <> 3", "(zone + 1) % 4 > 0", "zone IN (SELECT zone FROM zones)"];
const CONDITIONS: [&str; 10] = [
    "CAST(a.text AS INT) < 3",
    "100 / a.n > 20",
    "if(a.zone = 3, raise_error('seen'), true)",
    "a.zone >= 2",
    "a.id BETWEEN 20 AND 150",
    "a.code = '**1'",
    "a.code > 'a'",
    "a.born = DATE '2001-01-01'",
    "exists(array(a.text), x -> CAST(x AS INT) = 1)",
    "a.id IN (SELECT 60 DIV n FROM $T)",
];
const SHAPES: [&str; 9] = [
    "SELECT * FROM $T a WHERE $1 AND $2",
    "SELECT count(*), min(code), max(born), max(text) FROM $T a WHERE $1 OR $2",
    "SELECT id, code FROM $T a WHERE $1 ORDER BY born DESC, CAST(text AS INT), id LIMIT 4",
    "SELECT a.code, count(*) FROM $T a JOIN $T b ON CAST(a.text AS INT) = b.id AND a.code = b.code WHERE $1 GROUP BY 1",
    "SELECT z.zone, count(a.id) FROM zones z LEFT JOIN $T a ON z.zone = 12 DIV a.n AND $1 GROUP BY 1",
    "SELECT (SELECT count(*) FROM $T a WHERE $1), (SELECT sum(n) FROM $T a WHERE $2)",
    "SELECT code FROM $T a WHERE $1 UNION ALL SELECT text FROM $T a WHERE $2",
    "SELECT count(*) FROM (SELECT * FROM $T a WHERE $1 LIMIT 7)",
    "SELECT b.id FROM $T b WHERE EXISTS (SELECT 1 FROM $T a WHERE a.born = b.born AND a.id = b.n AND $1)",
];
const SWITCHES: [&str; 5] = ["", "", "all", "scan_filters", "pruning,join_order"];

#[test]
fn no_expression_meets_a_hidden_row_or_a_stored_value_whatever_the_plan() {
    block_on(async || {
        let folder = tempfile::tempdir().unwrap();
        let (lake, mut admin) = open(folder.path(), 1, None).await;
        run(&mut admin, LAKE).await;
        let (mut ana, dice) = (lake.session("ana").unwrap(), Dice::new(8));
        for policy in POLICIES {
            run(&mut admin, &format!("CREATE OR REPLACE ROW POLICY p ON t USING ({policy})")).await;
            for shape in SHAPES {
                let sql = shape.replace("$1", dice.pick(&CONDITIONS)).replace("$2", dice.pick(&CONDITIONS));
                let switches = dice.pick(&SWITCHES);
                run(&mut ana, &format!("SET disabled_optimizations = '{switches}'")).await;
                let expected =
                    try_rows(&mut admin, &sql.replace("$T", "seen")).await.map_err(|e| e.to_string());
                let found = try_rows(&mut ana, &sql.replace("$T", "t")).await.map_err(|e| e.to_string());
                assert_eq!(found, expected, "{sql}\nunder {policy}, without {switches}");
            }
        }
        lake.close().await;
    })
    .unwrap();
}

async fn bytes_planned(session: &mut Session, condition: &str) -> u64 {
    run(session, &format!("SELECT sum(id) FROM t WHERE {condition}")).await;
    session.monitor().progress().bytes_total
}

#[test]
fn policies_and_conditions_on_unmasked_columns_prune_and_masked_columns_do_not() {
    block_on(async || {
        let folder = tempfile::tempdir().unwrap();
        let (lake, mut admin) = open(folder.path(), 1, None).await;
        let script = "CREATE TABLE t (id BIGINT, zone BIGINT, day BIGINT, code STRING) PARTITIONED BY (zone, day, code);
            INSERT INTO t SELECT id, id % 2, id DIV 2 % 2, concat('c', id DIV 4) FROM range(8);
            CREATE USER ana; GRANT SELECT ON t TO ana;
            CREATE ROW POLICY p ON t USING (zone IN (SELECT length(current_user()) - 2));
            ALTER TABLE t ALTER COLUMN code SET CLASSIFICATION L1 MASK WITH mask_partial(1, 0)";
        run(&mut admin, script).await;
        let mut ana = lake.session("ana").unwrap();
        let visible = bytes_planned(&mut admin, "zone = 1").await;
        assert!(visible < bytes_planned(&mut admin, "true").await);
        assert_eq!(bytes_planned(&mut ana, "true").await, visible);
        assert_eq!(bytes_planned(&mut ana, "day = 0").await, bytes_planned(&mut admin, "zone = 1 AND day = 0").await);
        for guess in ["code = 'c0'", "code = 'c9'", "code < 'a'"] {
            assert_eq!(bytes_planned(&mut ana, guess).await, visible, "{guess}");
        }
        lake.close().await;
    })
    .unwrap();
}
