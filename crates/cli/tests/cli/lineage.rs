//! Lineage against what queries really depend on, its bounds, and the ways in that SQL files cannot reach.

use sqlx::{Connection, Executor, SqliteConnection};
use vatn_catalog::{Dataset, Stamp, TracedWrite};
use vatn_cli::block_on;
use vatn_engine::{Lake, Session};

use crate::embedded::{Dice, open, rows};
use crate::sandbox::Sandbox;

const EDGES: &str =
    "SELECT source_table, source_column, target_table, target_column, kind FROM system.lineage";
const QUERIES: usize = 8;
const COLUMNS: [&str; 8] = ["c0", "c1", "c2", "c3", "c4", "c5", "c6", "c7"];

fn with_lake(test: impl AsyncFnOnce(&Lake, &mut Session, &std::path::Path) + Send) {
    let run = || async {
        let folder = tempfile::tempdir().unwrap();
        let (lake, mut session) = open(&folder.path().join("lake"), 1, None).await;
        test(&lake, &mut session, folder.path()).await;
        lake.close().await;
    };
    block_on(run).unwrap();
}

async fn run(session: &mut Session, script: &str) {
    for statement in script.split(';') {
        rows(session, statement).await;
    }
}

/// A query of the columns `x`, `y` and `z`, over so many layers of others.
fn random_query(dice: &Dice, layers: usize) -> String {
    let any = || dice.pick(&COLUMNS);
    if layers == 0 {
        return format!("SELECT {} AS x, {} AS y, {} AS z FROM t", any(), any(), any());
    }
    let (inner, own) = (random_query(dice, layers - 1), || dice.pick(&["i.x", "i.y", "i.z"]));
    let [a, b, c, d] = [own(), own(), own(), own()];
    match dice.below(9) {
        0 => format!("WITH i (z, x, y) AS ({inner}) SELECT x, y, z FROM (SELECT * FROM i) again"),
        1 => format!("SELECT {a} + {b} AS x, if({c} > 2, 1, 0) AS y, {d} AS z FROM ({inner}) i"),
        2 => format!(
            "SELECT {a} AS x, sum({b}) AS y, count(*) FILTER (WHERE {c} > 1) AS z FROM ({inner}) i GROUP BY 1"
        ),
        3 => format!(
            "SELECT {a} AS x, {} AS y, {c} AS z FROM ({inner}) i LEFT JOIN t ON {b} = {}",
            any(),
            any()
        ),
        4 => format!(
            "SELECT {a} AS x, rank() OVER (PARTITION BY {b} ORDER BY {c}) AS y, 1 AS z FROM ({inner}) i"
        ),
        5 => format!("SELECT * FROM ({inner}) i UNION ALL {}", random_query(dice, 0)),
        6 => format!(
            "SELECT {a} AS x, (SELECT max({}) FROM t WHERE {} = {b}) AS y, {c} AS z FROM ({inner}) i",
            any(),
            any()
        ),
        7 => format!("SELECT * FROM ({inner}) i WHERE {a} IN (SELECT {} FROM t)", any()),
        _ => format!(
            "SELECT {a} AS x, e AS y, {d} AS z FROM ({inner}) i LATERAL VIEW explode(array({b}, {c})) l AS e"
        ),
    }
}

#[test]
fn a_column_does_not_change_with_those_that_its_lineage_leaves_out() {
    with_lake(async |_, session, _| {
        let (dice, mut left_out) = (Dice::new(8), 0);
        let row = |_| format!("({})", COLUMNS.map(|_| dice.below(5).to_string()).join(", "));
        let values: Vec<_> = (0..12).map(row).collect();
        let names = COLUMNS.join(", ");
        rows(session, &format!("CREATE TABLE t AS SELECT * FROM (VALUES {}) v ({names})", values.join(", ")))
            .await;
        for _ in 0..QUERIES {
            let (query, column) = (random_query(&dice, 2), dice.pick(&["x", "y", "z"]));
            rows(session, &format!("CREATE OR REPLACE VIEW v AS {query}")).await;
            let sources = format!(
                "SELECT source_column FROM system.lineage WHERE nvl(target_column, '{column}') = '{column}'"
            );
            let sources = rows(session, &sources).await;
            let is_source = |name: &str| sources.iter().any(|source| source == name);
            left_out += COLUMNS.iter().filter(|name| !is_source(name)).count();
            let changed = COLUMNS.map(|name| {
                if is_source(name) { name.to_owned() } else { format!("{name} * 3 - 7 AS {name}") }
            });
            let other = format!(
                "WITH t AS (SELECT {} FROM default.t) SELECT {column} FROM ({query})",
                changed.join(", ")
            );
            let expected = rows(session, &format!("SELECT {column} FROM v")).await;
            assert_eq!(rows(session, &other).await, expected, "{column} of {query} has only {sources:?}");
        }
        assert!(left_out > QUERIES * 3, "lineage that names nearly every column proves nothing");
    });
}

#[test]
fn repeated_writes_share_one_link_and_their_history_is_bounded() {
    with_lake(async |lake, session, _| {
        run(session, "CREATE TABLE a AS SELECT 1 AS x, 2 AS y; CREATE TABLE b AS SELECT x FROM a").await;
        run(
            session,
            "INSERT INTO b SELECT x FROM a; INSERT INTO b SELECT y FROM a; INSERT INTO b SELECT x FROM a",
        )
        .await;
        let catalog = lake.create_catalog().await.unwrap();
        let links = catalog.links().await.unwrap();
        assert_eq!(Vec::from_iter(links.iter().map(|link| link.writes)), [4]);
        assert_eq!(rows(session, "SELECT source_column FROM system.lineage").await, ["x", "y"]);

        let now = lake.ambient().now_ms();
        let write = |number: i64| TracedWrite {
            id: lake.ambient().uuid(),
            target: links[0].target.clone(),
            branch: None,
            sources: vec![(links[0].source.clone(), Some(number))],
            is_sent: false,
            stamp: Stamp { landed: Some((None, now + number * 1_000)), ..Stamp::default() },
        };
        let records: Vec<_> = (1..=1_005).flat_map(|number| write(number).store()).collect();
        catalog.write_records(&records, now).await.unwrap();
        let kept = "SELECT count(*), min(source_snapshot_id) FROM system.lineage_history";
        assert_eq!(rows(session, kept).await, ["1000 6"]);

        lake.ambient().set_time(now + 91 * 86_400_000);
        rows(session, "CREATE TABLE c AS SELECT x FROM b").await;
        assert_eq!(rows(session, "SELECT target_table FROM system.lineage_history").await, ["default.c"]);
        assert_eq!(rows(session, EDGES).await.len(), 3);
    });
}

#[test]
fn a_table_that_is_gone_for_good_leaves_the_catalog_and_levels_still_cross_it() {
    with_lake(async |lake, session, _| {
        run(
            session,
            "CREATE TABLE a AS SELECT 1 AS x; BEGIN; CREATE TABLE staging AS SELECT x AS y FROM a;
             CREATE TABLE b AS SELECT y + 1 AS z FROM staging; DROP TABLE staging; COMMIT",
        )
        .await;
        let catalog = lake.create_catalog().await.unwrap();
        assert_eq!(catalog.links().await.unwrap().len(), 2);
        run(session, "CREATE TABLE other (x INT); DROP TABLE other").await;
        assert_eq!(catalog.links().await.unwrap().len(), 1);
        assert_eq!(rows(session, EDGES).await, ["default.a x default.b z transformation"]);
        rows(session, "ALTER TABLE a ALTER COLUMN x SET CLASSIFICATION L2").await;
        let level = "SELECT level FROM system.classifications WHERE table_name = 'default.b'";
        assert_eq!(rows(session, level).await, ["L2"]);
    });
}

#[test]
fn a_database_is_one_node_whether_it_is_queried_or_mirrored() {
    with_lake(async |_, session, folder| {
        let file = folder.join("shop.db").display().to_string();
        let mut database = SqliteConnection::connect(&format!("sqlite:{file}?mode=rwc")).await.unwrap();
        let tables =
            "CREATE TABLE orders (id INTEGER PRIMARY KEY, city TEXT); INSERT INTO orders VALUES (1, 'Wuhan')";
        database.execute(tables).await.unwrap();
        database.close().await.unwrap();
        rows(session, &format!("CREATE CATALOG shop WITH ('type' = 'sqlite', 'uri' = '{file}')")).await;
        run(
            session,
            "CREATE DATABASE ods; CREATE TABLE towns AS SELECT upper(city) AS town FROM shop.orders;
             CREATE PIPE m INTO ods FROM CATALOG shop WITH ('tables' = 'orders', 'mode' = 'snapshot'); RUN PIPE m",
        )
        .await;
        let steps =
            "SELECT depth, target_table, target_column, via FROM downstream('shop.main.orders', 'city')";
        assert_eq!(rows(session, steps).await, ["1 default.towns town statement", "1 ods.orders city pipe"]);
    });
}

#[test]
fn a_load_names_its_files() {
    let sandbox = Sandbox::new();
    ["in/a/1.csv", "in/b/2.csv"].into_iter().for_each(|name| sandbox.write(name, "id\n1\n"));
    sandbox.vatn(&["load", "in/a/1.csv", "in/b/2.csv", "--table", "d.t"]).succeeded();
    let folder = sandbox.path("in").canonicalize().unwrap();
    assert_eq!(sandbox.rows(EDGES), [format!("{},id,d.t,id,identity", folder.display())]);
}

#[test]
fn a_name_outside_the_lake_keeps_no_password() {
    let named = |namespace: &str| Dataset::outside(namespace, "t");
    assert_eq!(named("postgres://ana:p@ss@host:5432"), named("postgres://host:5432"));
    assert_eq!(Dataset::at("s3a://bucket/a@b"), Dataset::outside("s3://bucket", "a@b"));
}
