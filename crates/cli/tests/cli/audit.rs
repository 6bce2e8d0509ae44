//! The audit log: every door, the ends of processes, its bounds, and the clock. `sql/audit` has the rest.

use serde_json::json;
use sqlx::{Connection, PgConnection};
use vatn_catalog::AuditEvent;
use vatn_cli::block_on;

use crate::access_doors::Clients;
use crate::embedded::{open, rows, try_rows};
use crate::rest_client::Rest;
use crate::sandbox::{Sandbox, files_under};
use crate::served::Served;

const DAY_MS: i64 = 86_400_000;

#[test]
fn every_door_records_its_sign_ins_statements_and_denials() {
    block_on(async || {
        let served = Served::start().await;
        let script = "CREATE DATABASE demo; CREATE USER ana PASSWORD 'correct horse'; CREATE TABLE demo.orders AS SELECT 1 AS id;
            CREATE TABLE demo.pay AS SELECT 2 AS id; GRANT SELECT ON demo.orders TO ana; CREATE PIPE p INTO demo.pay FROM HTTP";
        served.admin(script).await;
        let mut ana = Clients::connect(&served, "ana").await;
        ana.read("orders").await;
        ana.read("pay").await;
        let used = "SELECT DISTINCT door, kind, objects, outcome FROM system.audit WHERE user = 'ana' AND kind <> 'sign-in' AND address LIKE '127.0.0.1:%'";
        let mut expected = Vec::new();
        for door in ["flight statement", "http statement", "iceberg catalog", "postgres statement"] {
            expected.extend([format!("{door} [demo.orders] succeeded"), format!("{door} [demo.pay] denied")]);
        }
        assert_eq!(served.admin(used).await, expected);

        let (http, rest) = (reqwest::Client::builder().no_proxy().build().unwrap(), Rest::of(&served));
        for (user, password) in [("ana", "wrong%20horse"), ("correct%20horse", "ana")] {
            PgConnection::connect(&format!("postgres://{user}:{password}@{}/lake?sslmode=disable", served.postgres)).await.unwrap_err();
        }
        rest.with_token("vatn_mistyped").get("config").await.fails(401, "");
        http.post(format!("{}/api/v1/sql", served.url)).send().await.unwrap();
        let form = "grant_type=client_credentials&client_id=ana&client_secret=correct+horse";
        http.post(format!("{}/iceberg/v1/oauth/tokens", served.url)).body(form).send().await.unwrap();
        let sign_ins = "SELECT door, user, outcome, count(*) FROM system.audit WHERE kind = 'sign-in' GROUP BY ALL";
        let expected = [
            "flight ana succeeded 1",
            "http NULL denied 1",
            "http ana succeeded 1",
            "iceberg NULL denied 1",
            "iceberg ana succeeded 2",
            "postgres NULL denied 1",
            "postgres ana denied 1",
            "postgres ana succeeded 1",
        ];
        assert_eq!(served.admin(sign_ins).await, expected);

        rest.get("config").await.ok();
        rest.post("namespaces", json!({"namespace": "correct horse"})).await.fails(400, "");
        for token in [&ana.token, &served.token] {
            http.post(format!("{}/api/v1/ingest/p", served.url)).bearer_auth(token).json(&json!({"id": 3})).send().await.unwrap();
        }
        let others = "SELECT user, operation, outcome, `rows` FROM system.audit WHERE operation IN ('PUSH', 'LOAD CONFIG', 'INVALID')";
        let expected = ["admin INVALID failed NULL", "admin LOAD CONFIG succeeded NULL", "admin PUSH succeeded 1", "ana PUSH denied NULL"];
        assert_eq!(served.admin(others).await, expected);

        let alter = |days| json!({"sql": format!("ALTER AUDIT SET (retention_days = {days})")});
        for (days, status) in [(400, 200), (1, 403)] {
            let request = http.post(format!("{}/api/v1/sql", served.url)).bearer_auth(&served.token).json(&alter(days));
            assert_eq!(request.send().await.unwrap().status(), status);
        }
        let all = served.admin("SELECT * FROM system.audit").await.concat();
        assert!(!all.contains("horse") && !all.contains(&ana.token) && !all.contains("mistyped"), "{all}");
        drop(ana);
        served.stop().await;
    })
    .unwrap();
}

#[test]
fn a_command_writes_its_events_before_it_ends_and_a_read_makes_no_lake() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.rows("SELECT count(*) FROM system.audit"), ["0"]);
    assert!(!sandbox.path("lake").exists());
    sandbox.sql("SELECT 1; CREATE TABLE t AS SELECT 1 AS id").succeeded();
    sandbox.sql("SELECT * FROM u").failed(&["no table"]);
    sandbox.vatn(&["sql", "--user", "nobody", "-c", "SELECT * FROM t"]).failed(&["no user"]);
    let expected = [
        "admin,cli,SELECT,succeeded",
        "admin,cli,CREATE TABLE,succeeded",
        "admin,cli,SELECT,failed",
        "nobody,cli,SELECT,denied",
    ];
    assert_eq!(
        sandbox.rows("SELECT user, door, operation, outcome FROM system.audit ORDER BY started_at, id"),
        expected
    );
}

#[test]
fn events_wait_for_the_catalog_and_those_without_room_are_counted() {
    block_on(async || {
        let folder = tempfile::tempdir().unwrap();
        let mut options = vatn_engine::LakeOptions::new(folder.path().join("lake"));
        options.ambient = vatn_base::Ambient::simulated(1, DAY_MS);
        let lake = Box::pin(vatn_cli::assemble(options)).await.unwrap();
        // The totals count these, and the log keeps none.
        let event = AuditEvent {
            time_ms: DAY_MS,
            kind: AuditEvent::BACKGROUND.into(),
            statement: Some("x".repeat(1 << 20)),
            ..Default::default()
        };
        (0..70).for_each(|_| lake.audit(event.clone()));
        assert!(files_under(folder.path()).is_empty());
        let mut session = lake.session("admin").unwrap();
        rows(&mut session, "CREATE TABLE t (id INT)").await;
        assert_eq!(
            rows(&mut session, "SELECT operation, `rows` FROM system.audit WHERE kind = 'gap'").await,
            ["LOSE EVENTS 7"]
        );
        assert_eq!(rows(&mut session, "SELECT statements FROM system.usage WHERE user = ''").await, ["63"]);
    })
    .unwrap();
}

#[test]
fn old_events_go_by_age_and_by_number_and_their_totals_stay() {
    block_on(async || {
        let folder = tempfile::tempdir().unwrap();
        let (lake, mut session) = open(folder.path(), 1, None).await;
        let start = lake.ambient().now_ms();
        rows(&mut session, "ALTER AUDIT SET (retention_days = 10)").await;
        let kept = async || {
            lake.catalog()
                .await
                .unwrap()
                .unwrap()
                .audit_events((0, Default::default()), i64::MAX, 9_999)
                .await
                .unwrap()
        };
        for (day, count) in [(10, 2), (11, 2)] {
            lake.ambient().set_time(start + day * DAY_MS);
            rows(&mut session, "SELECT 1").await;
            lake.flush_audit().await;
            assert_eq!(kept().await.len(), count);
        }
        assert_eq!(rows(&mut session, "SELECT count(*), sum(statements) FROM system.usage").await, ["3 3"]);

        let (now, kind) = (lake.ambient().now_ms(), AuditEvent::SIGN_IN.to_owned());
        (1..=4_200).for_each(|ms| {
            lake.audit(AuditEvent { time_ms: now - ms, kind: kind.clone(), ..Default::default() })
        });
        let between = format!(
            "started_at > timestamp_millis({}) AND timestamp_millis({}) >= started_at",
            now - 4_150,
            now - 10
        );
        assert_eq!(
            rows(&mut session, &format!("SELECT count(*) FROM system.audit WHERE {between}")).await,
            ["4140"]
        );
        rows(&mut session, "ALTER AUDIT SET (max_events = 1000)").await;
        assert_eq!(
            rows(&mut session, "SELECT operation, `rows` FROM system.audit WHERE kind = 'gap'").await,
            ["FORGET EVENTS 3204"]
        );
    })
    .unwrap();
}

#[test]
fn requests_and_what_they_grant_lapse_by_the_clock() {
    block_on(async || {
        let folder = tempfile::tempdir().unwrap();
        let (lake, mut admin) = open(folder.path(), 1, None).await;
        let (start, mut ana) = (lake.ambient().now_ms(), lake.session("ana").unwrap());
        rows(&mut admin, "CREATE USER ana").await;
        rows(&mut admin, "CREATE TABLE t AS SELECT 1 AS id").await;
        rows(&mut ana, "REQUEST SELECT ON t FOR INTERVAL '7' DAY REASON 'a report'").await;
        rows(&mut ana, "REQUEST INSERT ON t").await;
        lake.ambient().set_time(start + DAY_MS);
        rows(&mut admin, "APPROVE REQUEST 1").await;
        let exported = rows(&mut admin, "EXPORT GRANTS").await.concat();
        assert!(exported.contains(r#""vatn:CurrentTime": "2025-06-23T15:06:40Z""#), "{exported}");
        for (after_ms, states) in [
            (8 * DAY_MS - 1, ["1 approved", "2 pending"]),
            (8 * DAY_MS, ["1 lapsed", "2 pending"]),
            (30 * DAY_MS, ["1 lapsed", "2 unanswered"]),
        ] {
            lake.ambient().set_time(start + after_ms);
            assert_eq!(rows(&mut ana, "SELECT id, state FROM system.access_requests").await, states);
            assert_eq!(try_rows(&mut ana, "SELECT * FROM t").await.is_ok(), states[0] == "1 approved");
        }
        assert!(
            try_rows(&mut admin, "APPROVE REQUEST 2").await.unwrap_err().message().contains("is unanswered")
        );
    })
    .unwrap();
}

#[test]
fn exported_grants_come_back_whole() {
    let sandbox = Sandbox::new();
    let script = "CREATE USER `a b`; CREATE ROLE `r.1`; CREATE DATABASE demo; CREATE TABLE demo.`t/*` (`x (y)` INT, z INT);
        CREATE VIEW demo.v AS SELECT 1; CREATE VOLUME demo.files; GRANT `r.1` TO `a b`; GRANT SELECT (`x (y)`, z), INSERT ON demo.`t/*` TO `r.1`;
        GRANT READ FILES ON LAKE TO `a b`; GRANT ALL ON DATABASE demo TO public; GRANT SELECT ON demo.v TO `a b`;
        GRANT READ VOLUME ON VOLUME demo.files TO `r.1`";
    sandbox.sql(script).succeeded();
    let before = sandbox.rows("SHOW GRANTS");
    sandbox.write("policy.json", sandbox.sql("EXPORT GRANTS").succeeded().stdout);
    sandbox.sql(r#"IMPORT GRANTS '{"Statement": []}' TO `a b`, `r.1`, public REPLACE"#).succeeded();
    assert_eq!(sandbox.rows("SHOW GRANTS"), [""; 0]);
    sandbox.sql("IMPORT GRANTS FROM 'policy.json'").succeeded();
    assert_eq!(sandbox.rows("SHOW GRANTS"), before);
    assert_eq!(sandbox.rows("IMPORT GRANTS FROM 'policy.json' REPLACE"), [""; 0]);
}
