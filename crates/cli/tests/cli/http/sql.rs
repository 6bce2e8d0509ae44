//! `POST /api/v1/sql`.

use arrow::array::AsArray;
use arrow::datatypes::{Decimal128Type, Int64Type};
use arrow::ipc::reader::StreamReader;
use reqwest::Method;
use serde_json::{Value, json};
use vatn_engine::QueryLimits;
use vatn_server::api::{ARROW_FAILURE, ARROW_STREAM};

use super::{ENDLESS, ENDLESS_ROWS, FAILS_LATE, send, serving, until};

#[test]
fn rows_come_in_the_format_that_accept_names() {
    serving(async |api| {
        let query = "SELECT 'Tromsø' AS z, 12345678901234567890.10 AS a, CAST(NULL AS INT) AS n";
        let object = r#"{"z":"Tromsø","a":12345678901234567890.10,"n":null}"#;
        let csv = "z,a,n\nTromsø,12345678901234567890.10,\n";
        for (accept, expected) in [
            ("*/*", format!("[\n{object}\n]\n")),
            ("application/x-ndjson", format!("{object}\n")),
            ("TEXT/CSV; charset=utf-8", csv.to_owned()),
            ("*/*, text/*", csv.to_owned()),
            ("application/json;q=0.5, text/csv;q=0.9", csv.to_owned()),
            ("application/json;q=0, */*", csv.to_owned()),
        ] {
            assert_eq!(send(api.sql(query).header("accept", accept)).await.ok(), expected, "{accept}");
        }
        let response = api.sql(query).header("accept", ARROW_STREAM).send().await.unwrap();
        assert_eq!(response.headers()["content-type"], ARROW_STREAM);
        let bytes = response.bytes().await.unwrap();
        let batch = StreamReader::try_new(&bytes[..], None).unwrap().next().unwrap().unwrap();
        assert_eq!(batch.column(0).as_string::<i32>().value(0), "Tromsø");
        assert_eq!(batch.column(1).as_primitive::<Decimal128Type>().value(0), 1234567890123456789010);

        let refused = send(api.sql("CREATE TABLE t (a INT)").header("accept", "application/xml")).await;
        refused.failed(406, "unsupported", "text/csv");
        assert!(api.served.admin("SHOW TABLES").await.is_empty());
    });
}

#[test]
fn parameters_keep_their_digits_and_stay_values() {
    serving(async |api| {
        let run = async |sql: &str, params: &str| {
            let body = format!(r#"{{"sql": {}, "params": {params}}}"#, json!(sql));
            send(api.request(Method::POST, "/api/v1/sql").body(body).header("accept", "application/x-ndjson"))
                .await
        };
        for (param, value) in [
            ("-7", "-7"),
            ("9007199254740993", "9007199254740993"),
            ("-0.12345678901234567890123456789", "-0.12345678901234567890123456789"),
            ("1.5e3", "1500.0"),
            ("true", "true"),
            ("null", "null"),
            (r#""'; DROP TABLE t; -- \\""#, r#""'; DROP TABLE t; -- \\""#),
            (r#"["a'b\\", "\n", null]"#, r#"["a'b\\","\n",null]"#),
            (r#"{"type": "DECIMAL(30,2)", "value": "12345678901234567890.1"}"#, "12345678901234567890.10"),
            (r#"{"type": "date", "value": "2025-01-31"}"#, r#""2025-01-31""#),
        ] {
            assert_eq!(
                run("SELECT $1 AS v", &format!("[{param}]")).await.ok(),
                format!("{{\"v\":{value}}}\n")
            );
        }
        assert_eq!(
            run("SELECT hex(?) AS v", r#"[{"type": "BINARY", "value": "AP8="}]"#).await.json()["v"],
            "00FF"
        );

        api.served.admin("CREATE TABLE t (day DATE, amount DECIMAL(38,20))").await;
        let inserted = run("INSERT INTO t VALUES (?, ?)", r#"["2025-01-31", 0.12345678901234567891]"#).await;
        assert_eq!(inserted.summary()["rows_affected"], 1, "{inserted:?}");
        assert_eq!(api.served.admin("SELECT * FROM t").await, ["2025-01-31 0.12345678901234567891"]);

        run("SELECT $1, $2", "[1]").await.failed(400, "invalid", "2 parameters");
        run("SELECT $1; SELECT 2", "[1]").await.failed(400, "invalid", "one statement");
        run("SELECT $1", r#"[{"a": 1}]"#).await.failed(400, "invalid", "parameter 1");
        run("SELECT $1", r#"[{"type": "DATE", "value": "soon"}]"#).await.failed(400, "data", "soon");
        run("SELECT $1", r#"[{"type": "INT) + (1", "value": 1}]"#).await.failed(400, "invalid", "not a type");
        run("SELECT $1", &format!("{}{}", "[".repeat(100), "]".repeat(100)))
            .await
            .failed(400, "limit", "deep");
    });
}

#[test]
fn statements_run_in_order_up_to_the_first_error_and_the_last_one_answers() {
    serving(async |api| {
        let script =
            "CREATE DATABASE `bæ`; USE `bæ`; CREATE TABLE t (a INT); SELECT 1; INSERT INTO t VALUES (1), (2)";
        let done = send(api.sql(script)).await;
        assert_eq!(done.json(), json!([]));
        let summary = done.summary();
        assert_eq!((&summary["has_rows"], &summary["rows_affected"]), (&json!(false), &json!(2)));
        assert!(summary["namespace"].as_str().unwrap().contains("bæ"));

        let script = format!("INSERT INTO `bæ`.t VALUES (3); {FAILS_LATE}; INSERT INTO `bæ`.t VALUES (4)");
        send(api.sql(&script)).await.failed(400, "data", "zero");
        send(api.sql("SELECT 1;\nSELECT 2; SELEC 3")).await.failed(400, "syntax", "line 2, column 11");
        send(api.sql("SELECT * FROM t")).await.failed(404, "not_found", "t");
        send(api.sql("CREATE DATABASE `bæ`")).await.failed(409, "already_exists", "bæ");
        send(api.sql("-- nothing")).await.failed(400, "invalid", "no statement");

        let unfinished = send(api.sql("BEGIN; DELETE FROM `bæ`.t; SELECT * FROM `bæ`.t")).await;
        assert_eq!(unfinished.failed(400, "invalid", "rolled back").summary()["in_transaction"], false);
        let script = "BEGIN; INSERT INTO `bæ`.t VALUES (5); COMMIT; SELECT sum(a) AS n FROM `bæ`.t";
        assert_eq!(send(api.sql(script)).await.json(), json!([{ "n": 11 }]));
    });
}

#[test]
fn a_large_result_arrives_whole() {
    serving(async |api| {
        let response = api.sql("SELECT id FROM range(1000000)").header("accept", ARROW_STREAM).send().await;
        let bytes = response.unwrap().bytes().await.unwrap();
        let sums = StreamReader::try_new(&bytes[..], None)
            .unwrap()
            .map(|batch| batch.unwrap().column(0).as_primitive::<Int64Type>().values().iter().sum::<i64>());
        assert_eq!(sums.sum::<i64>(), 499_999_500_000);
        assert_eq!(
            send(api.sql("SELECT id FROM range(20000)")).await.json().as_array().unwrap().len(),
            20000
        );
    });
}

#[test]
fn an_error_among_the_rows_never_looks_like_their_end() {
    serving(async |api| {
        let sql = format!("SET threads = 1; {FAILS_LATE}");
        for accept in ["application/json", "application/x-ndjson", "text/csv", ARROW_STREAM] {
            let response = api.sql(&sql).header("accept", accept).send().await.unwrap();
            assert_eq!(response.status(), 200);
            assert!(response.bytes().await.is_err(), "{accept}");

            let request = api.request(Method::POST, "/api/v1/sql").header("accept", accept);
            let response = request.json(&json!({ "sql": sql, "inline_errors": true })).send().await.unwrap();
            let bytes = response.bytes().await.unwrap();
            let text = String::from_utf8_lossy(&bytes);
            assert!(text.contains("zero"), "{accept}");
            match accept {
                "application/json" => assert!(serde_json::from_str::<Value>(&text).is_err()),
                ARROW_STREAM => {
                    assert!(bytes.windows(9).any(|part| part.starts_with(&ARROW_FAILURE) && part[8] == b'{'));
                    assert!(StreamReader::try_new(&bytes[..], None).unwrap().any(|batch| batch.is_err()));
                }
                _ => assert!(text.contains("\n\"error: ") && text.matches('"').count() % 2 == 1),
            }
        }
    });
}

#[test]
fn a_client_that_vanishes_frees_its_query_and_writes_nothing() {
    serving(async |api| {
        for sql in [ENDLESS, ENDLESS_ROWS, &format!("CREATE TABLE t AS {ENDLESS}")] {
            let client = tokio::spawn(api.sql(sql).send());
            api.until_running(1).await;
            client.abort();
            drop(client);
            api.until_running(0).await;
        }
        assert!(api.served.admin("SHOW TABLES").await.is_empty());
    });
}

#[test]
fn a_result_that_is_not_read_stops_being_computed() {
    serving(async |api| {
        let unread = api.sql(ENDLESS_ROWS).header("accept", ARROW_STREAM).send().await.unwrap();
        let (mut last, mut still) = (0, 0);
        until(async || {
            let rows = api.served.admin("SELECT max(`rows`) FROM system.queries WHERE door = 'http'").await;
            let rows: u64 = rows[0].parse().unwrap_or(0);
            still = if std::mem::replace(&mut last, rows) == rows { still + 1 } else { 0 };
            assert!(rows < 10_000_000);
            still == 10
        })
        .await;
        drop(unread);
    });
}

#[test]
fn a_full_queue_is_429_until_the_query_that_fills_it_is_killed() {
    serving(async |api| {
        api.served.lake.set_query_limits(QueryLimits { running: 1, queued: 0, ..QueryLimits::default() });
        let unread = api.sql(ENDLESS_ROWS).header("accept", ARROW_STREAM).send().await.unwrap();
        let count = || send(api.sql("SELECT count(*) FROM range(3)"));
        assert_eq!(count().await.failed(429, "busy", "").headers["retry-after"], "1");

        let listed =
            send(api.sql("SELECT id FROM system.queries WHERE sql LIKE 'SELECT id FROM range%'")).await;
        send(api.sql(&format!("KILL QUERY {}", listed.json()[0]["id"]))).await.ok();
        until(async || count().await.status == 200).await;
        assert!(unread.bytes().await.is_err());
    });
}

#[test]
fn a_statement_too_deep_for_the_stack_is_refused_and_a_merely_long_one_runs() {
    serving(async |api| {
        let many = |text: &str| text.repeat(20_000);
        for (sql, kind) in [
            (format!("SELECT 1{}", many(" + 1")), "limit"),
            (format!("SELECT 1{}", many("::INT")), "limit"),
            (format!("SELECT 1, 2{}", " UNION ALL SELECT 1, 2".repeat(4_990)), "limit"),
            (format!("SELECT 1 FROM t{}", " CROSS JOIN t".repeat(4_990)), "limit"),
            (format!("WITH t AS (SELECT 1){} SELECT 1", ", t AS (FROM t)".repeat(4_990)), "limit"),
            (format!("SELECT CAST(NULL AS {}INT{})", many("ARRAY<"), many(">")), "syntax"),
            (format!("SELECT CAST(NULL AS INT{})", many("[]")), "syntax"),
        ] {
            send(api.sql(&sql)).await.failed(400, kind, "more than");
        }
        let typed = json!({ "sql": "SELECT ?", "params": [{ "type": many("ARRAY<"), "value": null }] });
        send(api.request(Method::POST, "/api/v1/sql").json(&typed)).await.failed(
            400,
            "syntax",
            "parameter 1",
        );
        let list = format!("SELECT -1 IN ({}-1) AS found", "-2, ".repeat(5100));
        assert_eq!(send(api.sql(&list)).await.json()[0]["found"], true);
    });
}

#[test]
fn a_read_only_request_reads_and_changes_nothing() {
    serving(async |api| {
        send(api.sql("CREATE NAMESPACE shop; CREATE TABLE shop.t AS SELECT 1 AS a")).await.ok();
        let run = async |sql: &str| {
            let body = json!({ "sql": sql, "read_only": true, "namespace": "shop" });
            send(api.request(Method::POST, "/api/v1/sql").json(&body)).await
        };
        for sql in [
            "INSERT INTO t VALUES (2)",
            "SELECT 1; DROP TABLE t",
            "DELETE FROM t",
            "BEGIN",
            "COMMIT",
            "CREATE TEMPORARY VIEW v AS SELECT 1",
            "CREATE USER mole",
            "CREATE TOKEN FOR admin",
            "COPY t TO 'out.csv'",
            "CALL system.expire_snapshots('shop.t')",
            "KILL QUERY 1",
            "EXPLAIN INSERT INTO t VALUES (2)",
        ] {
            run(sql).await.failed(403, "denied", "may only read");
        }
        for sql in ["SHOW TABLES", "DESCRIBE t", "EXPLAIN ANALYZE FROM t", "SET TIME ZONE 'UTC'; FROM t"] {
            run(sql).await.ok();
        }
        assert_eq!(run("FROM t").await.json(), json!([{ "a": 1 }]));
        let elsewhere = json!({ "sql": "SELECT 1", "namespace": "shop; DROP TABLE shop.t" });
        send(api.request(Method::POST, "/api/v1/sql").json(&elsewhere)).await.failed(
            400,
            "syntax",
            "cannot use the namespace",
        );
    });
}

#[test]
fn an_error_gives_its_line_and_column() {
    serving(async |api| {
        let place = async |sql: &str| {
            let body: Value = serde_json::from_str(&send(api.sql(sql)).await.text).unwrap();
            (body["error"]["line"].as_u64(), body["error"]["column"].as_u64())
        };
        assert_eq!(place("SELECT 1;\nSELECT 'ø'; DROP TABLE 7").await, (Some(2), Some(24)));
        assert_eq!(place("SELECT 1 DIV 0").await, (None, None));
    });
}

#[test]
fn a_plan_comes_as_data_with_exact_counts() {
    serving(async |api| {
        send(api.sql("CREATE TABLE t AS SELECT id, id % 7 AS k FROM range(12345)")).await.ok();
        let plan = async |how: &str| {
            let sql = format!("EXPLAIN {how} FORMAT JSON SELECT k, sum(id) FROM t GROUP BY k");
            serde_json::from_str::<Value>(send(api.sql(&sql)).await.json()[0]["plan"].as_str().unwrap())
                .unwrap()
        };
        let ran = plan("ANALYZE").await;
        let operators = ran["operators"].as_array().unwrap();
        assert_eq!((&ran["rows"], &operators[0]["rows"]), (&json!(7), &json!(7)));
        assert_eq!(operators[0]["inputs"], json!([1]));
        let scan = operators.last().unwrap();
        assert_eq!((&scan["name"], &scan["rows"]), (&json!("DataSourceExec"), &json!(12345)));
        assert!(scan["time_ms"].is_number() && scan["metrics"]["row_groups_read"].is_number(), "{scan}");
        let planned = plan("").await;
        assert!(planned["rows"].is_null() && planned["operators"][0]["rows"].is_null(), "{planned}");
        send(api.sql("EXPLAIN FORMAT XML SELECT 1")).await.failed(400, "syntax", "expected JSON");
    });
}
