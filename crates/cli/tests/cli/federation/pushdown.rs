//! What is sent to a database, and that it changes no answer.

use std::collections::BTreeMap;

use vatn_cli::ADMIN;

use super::{SHOP, Scene};
use crate::embedded::{Asking, Dice, rows};

const STRICT: &str = "
    CREATE TABLE a (id INTEGER PRIMARY KEY, n INT, s TEXT, x REAL) STRICT;
    CREATE TABLE b (id INTEGER PRIMARY KEY, n INT) STRICT";

#[tokio::test]
async fn explain_shows_what_is_sent() {
    let mut scene = Scene::with(STRICT).await;
    scene.rows(&scene.attaching("twin", "app.db")).await;
    let cases: &[(&str, &[&str])] = &[
        ("SELECT n FROM app.a", &["SELECT `n` FROM `a`"]),
        (
            "SELECT n + 1 FROM app.a WHERE s = 'it''s' AND x < 9.99",
            &["SELECT `n` FROM `a` WHERE `s` COLLATE BINARY = 'it''s' AND `x` < (999 / 100.0)"],
        ),
        ("SELECT id FROM app.a WHERE n > 1 AND upper(s) = 'A'", &["SELECT `id`, `s` FROM `a` WHERE `n` > 1"]),
        ("SELECT id FROM app.a WHERE n / 2 = 1 OR id = 1", &["SELECT `id`, `n` FROM `a`"]),
        ("SELECT upper(s) FROM app.a LIMIT 2 OFFSET 3", &["SELECT `s` FROM `a` LIMIT 5"]),
        (
            "SELECT upper(s) FROM app.a ORDER BY x DESC LIMIT 2",
            &["SELECT t0.`s`, t0.`x` FROM `a` t0 ORDER BY t0.`x` DESC NULLS LAST LIMIT 2"],
        ),
        ("SELECT s FROM app.a WHERE length(s) = 1 LIMIT 2", &["SELECT `s` FROM `a`"]),
        (
            "SELECT n, count(*), max(id) FROM app.a GROUP BY n",
            &["SELECT `n`, count(*), max(`id`) FROM `a` GROUP BY `n`"],
        ),
        ("SELECT sum(x) FROM app.a", &["SELECT `x` FROM `a`"]),
        (
            "SELECT count(*) FROM app.a JOIN app.b USING (n)",
            &["SELECT count(*) FROM `a` t0 JOIN `b` t1 ON t0.`n` = t1.`n`"],
        ),
        (
            "SELECT a.id FROM app.a LEFT JOIN app.b ON a.n = b.n AND b.id > 1",
            &["SELECT t0.`id` FROM `a` t0 LEFT JOIN `b` t1 ON t0.`n` = t1.`n` AND t1.`id` > 1"],
        ),
        (
            "SELECT id FROM app.a WHERE n IN (SELECT n FROM app.b)",
            &["SELECT t0.`id` FROM `a` t0 WHERE EXISTS (SELECT 1 FROM `b` t1 WHERE t0.`n` = t1.`n`)"],
        ),
        ("SELECT count(*) FROM app.a JOIN twin.b USING (n)", &["SELECT `n` FROM `a`", "SELECT `n` FROM `b`"]),
    ];
    for (query, wanted) in cases {
        let mut sent = scene.sent(query).await;
        sent.sort();
        assert_eq!(sent, *wanted, "{query}");
    }
    scene.run("SET disabled_optimizations = 'pushdown'").await;
    assert_eq!(scene.sent("SELECT id FROM app.a WHERE n = 1 LIMIT 1").await, ["SELECT `id`, `n` FROM `a`"]);
}

#[tokio::test]
async fn text_keeps_its_case_and_a_sum_its_digits() {
    let long = "CREATE TABLE long (n INT); INSERT INTO long VALUES (9223372036854775807), (5), (-7)";
    let mut scene = Scene::with(&format!("{SHOP}; {long}")).await;
    for (query, clause, wanted) in [
        ("SELECT id FROM app.customers WHERE name = 'ana'", "WHERE", &["2"][..]),
        ("SELECT name, count(*) FROM app.customers GROUP BY name", "GROUP BY", &["Ana 1", "Bo 1", "ana 1"]),
        ("SELECT name FROM app.customers ORDER BY name DESC LIMIT 1", "LIMIT", &["ana"]),
        ("SELECT id FROM app.customers WHERE name LIKE 'A%'", "instr", &["1"]),
        ("SELECT sum(n) FROM app.long", "sum", &["9223372036854775805"]),
        ("SELECT try_sum(n) FROM app.long WHERE n > 0", "sum", &["NULL"]),
    ] {
        assert_eq!(scene.rows(query).await, wanted, "{query}");
        assert!(scene.sent(query).await[0].contains(clause), "{query}");
    }
    scene.fails("SELECT sum(n) FROM app.long WHERE n > 0", "does not fit in BIGINT").await;
}

/// A column's name and declaration, its values as SQLite spells them, and constants as vatn does.
type Kind = (&'static str, &'static str, &'static [&'static str], &'static [&'static str]);

const INTEGERS: &[&str] =
    &["0", "1", "-1", "2", "4294967296", "9007199254740993", "9223372036854775807", "-9223372036854775807"];
const TEXTS: &[&str] = &[
    "''",
    "'a'",
    "'A'",
    "'a '",
    "'ab'",
    "'é'",
    "'😀'",
    "'\u{ff5e}'",
    "'1'",
    "'01'",
    "'it''s'",
    "'a%'",
    "'a' || char(0) || 'b'",
];
const KINDS: [Kind; 10] = [
    (
        "n",
        "INT",
        INTEGERS,
        &[
            "0",
            "1",
            "-1",
            "1.5",
            "2.0",
            "9007199254740993",
            "9007199254740992e0",
            "'1'",
            "9223372036854775808",
        ],
    ),
    ("s", "TEXT COLLATE NOCASE", TEXTS, TEXTS.split_at(12).0),
    ("r", "TEXT COLLATE RTRIM", TEXTS, TEXTS.split_at(12).0),
    (
        "x",
        "REAL",
        &["0.0", "-0.0", "0.1", "1", "0.1 + 0.2", "1e300", "9e999", "-9e999"],
        &["0", "-0e0", "0.1", "0.3", "1e300", "double('NaN')", "double('Infinity')"],
    ),
    ("f", "BOOLEAN", &["0", "1"], &["true", "false"]),
    ("y", "BLOB", &["x''", "x'00'", "x'61'", "x'ff'"], &["x''", "x'61'", "x'ff'"]),
    (
        "d",
        "DATE",
        &["'0001-01-01'", "'2024-02-29'", "'9999-12-31'"],
        &["DATE '2024-02-29'", "'2024-03-01'", "TIMESTAMP '2024-02-29 01:00:00'"],
    ),
    ("m", "DECIMAL(6,2)", &["1", "1.004", "1.005", "-0.001"], &["1", "1.01", "0"]),
    (
        "t",
        "DATETIME",
        &["'2024-01-01 01:00:00+01:00'", "'2024-01-01T00:00'", "1704067200", "'2024-01-01 00:30:00'"],
        &["TIMESTAMP '2024-01-01 00:00:00'"],
    ),
    ("v", "", &["1", "'1'", "1.0", "10", "9", "'a'"], &["'1'", "'9'"]),
];

struct Writer(Dice);

impl Writer {
    fn tables(&self) -> String {
        let columns: Vec<_> = KINDS.iter().map(|(name, declared, ..)| format!("{name} {declared}")).collect();
        let mut script = String::new();
        for table in ["a", "b"] {
            script += &format!("CREATE TABLE {table} (id INTEGER PRIMARY KEY, {});", columns.join(", "));
            script +=
                &format!("CREATE INDEX {table}_s ON {table} (s); CREATE INDEX {table}_n ON {table} (n);");
            for id in 0..30 {
                let value = |kind: &Kind| if self.0.below(5) == 0 { "NULL" } else { self.0.pick(kind.2) };
                script += &format!(
                    "INSERT INTO {table} VALUES ({id}, {});",
                    KINDS.each_ref().map(value).join(", ")
                );
            }
        }
        script
    }

    fn column(&self, tables: &[&str]) -> (String, Kind) {
        // The first seven can be pushed, so they come up more often.
        let kind = KINDS[self.0.below(self.0.pick(&[3, 7, KINDS.len()]))];
        (format!("{}.{}", self.0.pick(tables), kind.0), kind)
    }

    fn condition(&self, tables: &[&str], depth: usize) -> String {
        let (column, (name, .., constants)) = self.column(tables);
        let (constant, not) = (|| self.0.pick(constants), self.0.pick(&["", "NOT "]));
        let operator = self.0.pick(&["=", "=", "<>", "<", "<=", ">", ">=", "<=>", "IS DISTINCT FROM"]);
        let inner = || self.condition(tables, depth - 1);
        match self.0.below(if depth == 0 { 8 } else { 12 }) {
            0 => format!("{column} IS {not}NULL"),
            1 => format!(
                "{column} {not}IN ({}, {}, {}, {})",
                constant(),
                constant(),
                constant(),
                self.0.pick(&[constant(), constant(), "NULL"])
            ),
            2 => format!("{column} {not}BETWEEN {} AND {}", constant(), constant()),
            3 => format!(
                "{}.s {not}LIKE {}",
                tables[0],
                self.0.pick(&["'a%'", "'%b%'", "'_'", "'%'", "'A%'", r"'a\\%'"])
            ),
            4 => format!(
                "{column} {operator} {}.{}",
                self.0.pick(tables),
                if name == "s" { "r" } else { name }
            ),
            5 => format!("{} {operator} {column}", constant()),
            6 | 7 => format!("{column} {operator} {}", constant()),
            8 => format!("NOT ({})", inner()),
            9 => format!("({} OR {})", inner(), inner()),
            _ => format!("({} AND {})", inner(), inner()),
        }
    }

    /// What follows `FROM`, and the tables whose columns can be selected.
    fn source(&self) -> (String, &'static [&'static str]) {
        let key = self.column(&["a"]).1.0;
        let on = format!("a.{key} = b.{key} AND {}", self.0.pick(&["true", &self.condition(&["a", "b"], 0)]));
        let (not, kind) = (self.0.pick(&["", "NOT "]), self.0.pick(&["", "", "LEFT", "RIGHT", "FULL"]));
        let (from, tables): (_, &[_]) = match self.0.below(10) {
            0..=2 => (format!("app.a {kind} JOIN app.b ON {on} WHERE"), &["a", "b"]),
            3 => (
                format!("app.a {kind} JOIN app.b ON {on} LEFT JOIN app.a c ON c.id = b.n WHERE"),
                &["a", "b", "c"],
            ),
            4 => (format!("app.a WHERE {not}EXISTS (SELECT 1 FROM app.b WHERE {on}) AND"), &["a"]),
            5 => (
                format!(
                    "app.a WHERE a.{key} {not}IN (SELECT {key} FROM app.b WHERE {}) AND",
                    self.condition(&["b"], 0)
                ),
                &["a"],
            ),
            6 => (format!("(SELECT * FROM app.a ORDER BY {key}, id LIMIT 9) a WHERE"), &["a"]),
            _ => ("app.a WHERE".to_owned(), &["a"]),
        };
        (
            format!(
                "{from} {}",
                self.0.pick(&["true", &self.condition(tables, 1), &self.condition(tables, 2)])
            ),
            tables,
        )
    }

    fn query(&self) -> String {
        let (from, tables) = self.source();
        // Either zero could stand for both.
        let exact =
            || std::iter::repeat_with(|| self.column(tables).0).find(|it| !it.ends_with('x')).unwrap();
        let way = || self.0.pick(&["", "DESC", "NULLS LAST", "DESC NULLS FIRST"]);
        let ids = tables.iter().map(|table| format!("{table}.id")).collect::<Vec<_>>().join(", ");
        let figure = || match self.0.below(7) {
            0 => "count(*)".to_owned(),
            1 => format!("count({})", self.column(tables).0),
            2 => format!("count(DISTINCT {})", exact()),
            3 => format!("{}({})", self.0.pick(&["try_sum", "sum", "avg"]), self.0.pick(&["a.id", "a.m"])),
            4 => "try_sum(a.n)".to_owned(),
            _ => format!("{}({})", self.0.pick(&["min", "max"]), exact()),
        };
        match self.0.below(7) {
            0 => format!("SELECT {ids}, {} FROM {from}", exact()),
            1 => format!(
                "SELECT {ids} FROM {from} ORDER BY {} {}, {ids} LIMIT 4 OFFSET 1",
                self.column(tables).0,
                way()
            ),
            2 => format!("SELECT count(*) FROM (SELECT a.id FROM {from} LIMIT 7)"),
            3 => format!("SELECT {} AS p, {} AS q FROM {from}", figure(), figure()),
            4 => format!("SELECT DISTINCT {} FROM {from}", exact()),
            5 => format!(
                "SELECT {} AS k, {} AS p FROM {from} GROUP BY 1 ORDER BY p {}, k {} LIMIT 3",
                exact(),
                figure(),
                way(),
                way()
            ),
            _ => format!(
                "SELECT {} AS k, {} AS p FROM {from} GROUP BY 1 HAVING count(*) > 1",
                exact(),
                figure()
            ),
        }
    }
}

/// `VATN_TEST_SEEDS=10..20` tries other seeds.
#[tokio::test]
async fn random_queries_get_equal_answers_with_pushdown_on_and_off() {
    let mut sent = BTreeMap::from(
        [" WHERE ", " JOIN ", "EXISTS", " GROUP BY ", " ORDER BY ", " LIMIT ", "sum("].map(|it| (it, 0)),
    );
    let seeds = std::env::var("VATN_TEST_SEEDS").unwrap_or("0..1".to_owned());
    let (first, end) = seeds.split_once("..").expect("VATN_TEST_SEEDS is a range, such as 10..20");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let writer = Writer(Dice::new(seed));
        let mut scene = Scene::with(&writer.tables()).await;
        let mut plain = scene.lake.session(ADMIN).unwrap();
        rows(&mut plain, "SET disabled_optimizations = 'pushdown'").await;
        for _ in 0..40 {
            let query = writer.query();
            let requests = scene.sent(&query).await.join("\n");
            assert_eq!(
                scene.rows(&query).await,
                rows(&mut plain, &query).await,
                "seed {seed}: {query}\n{requests}"
            );
            sent.iter_mut().for_each(|(clause, times)| *times += usize::from(requests.contains(clause)));
        }
    }
    assert!(sent.values().all(|times| *times > 0), "{sent:?}");
}
