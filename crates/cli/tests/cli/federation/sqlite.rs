//! SQLite's types.

use vatn_base::ErrorKind;

use super::Scene;
use crate::embedded::Asking;

#[tokio::test]
async fn each_declaration_has_its_type() {
    let cases = [
        ("TINYINT", "-9223372036854775808", "BIGINT", "-9223372036854775808"),
        ("VARCHAR(3)", "'longer é'", "STRING", "longer é"),
        ("BLOB", "x'6162'", "BINARY", "ab"),
        ("FLOAT", "9e999", "DOUBLE", "Infinity"),
        ("NUMERIC", "3", "DOUBLE", "3.0"),
        ("DECIMAL(6, 2)", "1.005", "DECIMAL(6,2)", "1.01"),
        ("DECIMAL(19)", "9007199254740993", "DECIMAL(19,0)", "9007199254740993"),
        ("BOOLEAN", "1", "BOOLEAN", "true"),
        ("DATE", "'2024-02-29'", "DATE", "2024-02-29"),
        ("DATETIME", "'2024-02-29 23:30:00.25'", "TIMESTAMP", "2024-03-01 08:30:00.25"),
        ("DATETIME", "'2024-02-29T23:30'", "TIMESTAMP", "2024-03-01 08:30:00"),
        ("TIMESTAMP", "'2024-02-29 23:30:00+02:00'", "TIMESTAMP", "2024-03-01 06:30:00"),
        ("TIMESTAMP", "86400", "TIMESTAMP", "1970-01-02 09:00:00"),
        ("JSON", "'[1]'", "STRING", "[1]"),
        ("", "0.1 + 0.2", "STRING", "0.30000000000000004"),
        ("", "7", "STRING", "7"),
    ];
    let tables = cases.iter().enumerate().map(|(at, (declared, value, ..))| {
        format!("CREATE TABLE t{at} (\"a `b\" {declared}); INSERT INTO t{at} VALUES ({value}), (NULL);")
    });
    let mut scene = Scene::with(&tables.collect::<String>()).await;
    scene.run("SET TIME ZONE 'Asia/Tokyo'").await;
    for (at, (declared, _, ty, shown)) in cases.iter().enumerate() {
        let mut wanted = [format!("{ty} {shown}"), format!("{ty} NULL")];
        wanted.sort();
        let query = format!("SELECT upper(typeof(v)), CAST(v AS STRING) FROM app.t{at} t(v)");
        assert_eq!(scene.rows(&query).await, wanted, "{declared}");
    }
}

#[tokio::test]
async fn a_value_of_another_type_is_an_error_with_pushdown_too() {
    let cases = [
        ("INT", "'secret'", "v > 1"),
        ("INT", "1.5", "v > 1"),
        ("REAL", "'secret'", "v > 1"),
        ("TEXT", "x'00'", "v > 'a'"),
        ("BLOB", "'secret'", "v > x'00'"),
        ("BOOLEAN", "2", "v IS NOT TRUE"),
        ("DATE", "'2023-02-30'", "v > DATE '2000-01-01'"),
        ("DATE", "'2023-02-03 10:00:00'", "v > DATE '2000-01-01'"),
        ("DATETIME", "1700000000000", "v > TIMESTAMP '2000-01-01 00:00:00'"),
        ("DECIMAL(3,1)", "100", "v > 1"),
    ];
    let tables = cases.iter().enumerate().map(|(at, (declared, value, _))| {
        format!("CREATE TABLE t{at} (v {declared}); INSERT INTO t{at} VALUES ({value});")
    });
    let mut scene = Scene::with(&tables.collect::<String>()).await;
    for disabled in ["", "pushdown"] {
        scene.run(&format!("SET disabled_optimizations = '{disabled}'")).await;
        for (at, (.., condition)) in cases.iter().enumerate() {
            let query = format!("SELECT count(*) FROM app.t{at} WHERE {condition}");
            let error = scene.fails(&query, "column v holds a value that is not of its type").await;
            assert!(error.kind() == ErrorKind::Data && !error.to_string().contains("secret"), "{error}");
        }
    }
    scene.run("ALTER CATALOG app SET ('all-text' = 'true'); RESET disabled_optimizations").await;
    assert_eq!(scene.rows("SELECT v, try_cast(v AS INT) FROM app.t0 WHERE v > 'a'").await, ["secret NULL"]);
}

#[tokio::test]
async fn text_in_a_utf16_file_is_ordered_as_in_vatn() {
    let mut scene = Scene::with(
        "PRAGMA encoding = 'UTF-16le'; CREATE TABLE t (s TEXT); INSERT INTO t VALUES ('b'), ('Ā'), ('a')",
    )
    .await;
    assert_eq!(scene.rows("SELECT min(s), max(s) FROM app.t").await, ["a Ā"]);
    assert_eq!(scene.rows("SELECT s FROM app.t WHERE s > 'a' ORDER BY s LIMIT 1").await, ["b"]);
    assert_eq!(scene.rows("SELECT s FROM app.t WHERE s = 'Ā'").await, ["Ā"]);
}
