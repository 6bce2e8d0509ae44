//! Parameters, and describing a statement before it runs.

use arrow::datatypes::DataType;
use vatn_base::ErrorKind;
use vatn_cli::{block_on, collect_text};
use vatn_engine::{Outcome, Parameter, ScalarValue, Session, Shape};

use crate::embedded::{open, rows};

fn text(text: &str) -> Parameter {
    Parameter::Text(text.to_owned())
}

fn value(value: impl Into<ScalarValue>) -> Parameter {
    Parameter::Value(value.into())
}

async fn with(session: &mut Session, sql: &str, parameters: &[Parameter]) -> Vec<String> {
    match session.execute_with(sql, parameters).await.unwrap_or_else(|error| panic!("{sql}\n{error}")) {
        Outcome::Rows(rows) => collect_text(rows).await.unwrap().into_iter().flatten().flatten().collect(),
        Outcome::Done { rows, .. } => rows.iter().map(u64::to_string).collect(),
    }
}

fn on_orders(test: impl AsyncFnOnce(&mut Session) + Send) {
    let folder = tempfile::tempdir().unwrap();
    let test = || {
        tokio::runtime::Handle::current().block_on(async {
            let (_lake, mut session) = open(folder.path(), 1, None).await;
            rows(&mut session, "CREATE TABLE t (id INT, s STRING, d DECIMAL(30,2), day DATE)").await;
            rows(&mut session, "INSERT INTO t VALUES (1, 'a', 1234567890123456789.01, '2025-01-01')").await;
            test(&mut session).await;
        })
    };
    block_on(|| async { tokio::task::block_in_place(test) }).unwrap();
}

#[test]
fn a_value_never_becomes_sql() {
    on_orders(async |session| {
        let hostile = r"'); DROP TABLE t; -- \ $2 ?";
        let row = [value(2), text(hostile), text("0.10"), text("2025-02-03")];
        assert_eq!(with(session, "INSERT INTO t VALUES (?, ?, ?, ?)", &row).await, ["1"]);
        let found = with(session, "SELECT s, d, day, '?' FROM t WHERE s = $1", &[value(hostile)]).await;
        assert_eq!(found, [hostile, "0.10", "2025-02-03", "?"]);
    });
}

#[test]
fn untyped_text_takes_the_type_of_its_place_and_keeps_its_digits() {
    on_orders(async |session| {
        let by_amount = "SELECT id FROM t WHERE d = $1";
        assert_eq!(with(session, by_amount, &[text("1234567890123456789.01")]).await, ["1"]);
        for near in ["1234567890123456789.02", "1234567890123456789.011"] {
            assert_eq!(with(session, by_amount, &[text(near)]).await, [""; 0]);
        }
        let sql = "SELECT id + $1 FROM t WHERE day BETWEEN $2 AND $2 AND id IN ($3) LIMIT $3";
        assert_eq!(with(session, sql, &[text("0.5"), text("2025-01-01"), text("1")]).await, ["1.5"]);
        assert_eq!(with(session, "UPDATE t SET id = ? WHERE s = ?", &[text("7"), text("a")]).await, ["1"]);
        let mixed = [value(8), value("007"), value(9_i64), value(7)];
        assert_eq!(with(session, "INSERT INTO t (id, s) VALUES (?, ?), (?, ?)", &mixed).await, ["2"]);
        assert_eq!(rows(session, "SELECT id, s FROM t").await, ["7 a", "8 007", "9 7"]);
    });
}

#[test]
fn parameters_that_do_not_fit_the_statement_are_refused() {
    on_orders(async |session| {
        for (sql, given, says) in [
            ("SELECT $1, $2", 1, "has 2 parameters, and was given 1 value"),
            ("SELECT 1", 1, "has 0 parameters"),
            ("SELECT $1", 0, "$1 has no value"),
            ("SELECT $1, ?", 2, "both ? and $1"),
            ("SELECT $99999999", 1, "65535 parameters at most"),
            ("CREATE VIEW v AS SELECT $1", 1, "a view cannot have parameters"),
            ("SELECT id FROM t WHERE id = $1", 1, "'x'"),
        ] {
            let error = match session.execute_with(sql, &vec![text("x"); given]).await {
                Ok(Outcome::Rows(rows)) => collect_text(rows).await.err(),
                ended => ended.err(),
            };
            assert!(error.as_ref().is_some_and(|error| error.to_string().contains(says)), "{sql}: {error:?}");
        }
    });
}

#[test]
fn describing_tells_the_types_and_changes_nothing() {
    on_orders(async |session| {
        let select =
            session.describe("SELECT id, $3 AS x FROM t WHERE day > $1 LIMIT $2", &[]).await.unwrap();
        assert_eq!(select.parameters, [Some(DataType::Date32), Some(DataType::Int64), None]);
        let Shape::Rows(columns) = select.result else { panic!("{:?}", select.result) };
        assert_eq!((columns.field(0).data_type(), columns.field(1).name().as_str()), (&DataType::Int32, "x"));

        let insert = session
            .describe("INSERT INTO t (id, day) VALUES (?, ?)", &[Some(DataType::Int16)])
            .await
            .unwrap();
        assert_eq!(insert.parameters, [Some(DataType::Int16), Some(DataType::Date32)]);
        let update = session.describe("UPDATE t SET day = $1 WHERE id = $2", &[]).await.unwrap();
        assert_eq!(update.parameters, [Some(DataType::Date32), Some(DataType::Int32)]);
        for sql in ["DELETE FROM t", "DROP TABLE t", "DELETE FROM t WHERE $1 IS NULL"] {
            assert_eq!(session.describe(sql, &[]).await.unwrap().result, Shape::NoRows);
        }
        assert_eq!(session.describe("VACUUM t", &[]).await.unwrap().result, Shape::Unknown);
        assert!(matches!(session.describe("SHOW TABLES", &[]).await.unwrap().result, Shape::Rows(_)));
        assert_eq!(
            session.describe("SELECT $1 FROM nope", &[]).await.unwrap_err().kind(),
            ErrorKind::NotFound
        );
        assert_eq!(
            rows(session, "SELECT count(*), (SELECT count(*) FROM system.commits) FROM t").await,
            ["1 2"]
        );
    });
}

#[test]
fn the_arguments_of_a_function_that_is_defined_in_sql_are_not_the_statements_parameters() {
    on_orders(async |session| {
        let sql = "SELECT date_sub(day, 1) FROM t WHERE s = $1 AND id = $2";
        assert_eq!(with(session, sql, &[text("a"), text("1")]).await, ["2024-12-31"]);
        assert_eq!(with(session, sql, &[value("a"), text("1")]).await, ["2024-12-31"]);
    });
}
