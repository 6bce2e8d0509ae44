//! `GET /api/v1/endpoints/NAME`, and its place in the API's description.

use reqwest::Method;
use serde_json::{Value, json};
use vatn_base::Ambient;

use super::{Api, Reply, send, serving, serving_with};
use crate::embedded::Dice;

const NOW_MS: i64 = 1_750_000_000_000;

async fn get(api: &Api, rest: &str) -> Reply {
    send(api.request(Method::GET, &format!("/api/v1/endpoints/{rest}"))).await
}

/// The next page's address, after `/api/v1/endpoints/`.
fn next(reply: &Reply) -> Option<String> {
    let link = reply.headers.get("link")?.to_str().unwrap();
    assert!(link.contains(reply.headers["vatn-next-cursor"].to_str().unwrap()));
    Some(
        link.strip_prefix("</api/v1/endpoints/").unwrap().strip_suffix(">; rel=\"next\"").unwrap().to_owned(),
    )
}

#[test]
fn parameters_are_bound_and_a_wrong_one_is_a_400_that_names_it() {
    serving(async |api| {
        let create = "CREATE ENDPOINT echo (n BIGINT, s STRING DEFAULT 'none') WITH ('rate_limit' = 'none') AS SELECT :n AS n, :s AS s";
        api.served.admin(create).await;
        let reply = get(api, "echo?n=9007199254740993&s=%27)+--%5C%C3%A9").await;
        assert_eq!(
            (reply.json(), next(&reply)),
            (json!([{ "n": 9_007_199_254_740_993_i64, "s": "') --\\é" }]), None)
        );
        assert_eq!(get(api, "echo?n=1&_format=csv").await.ok(), "n,s\n1,none\n");
        let csv =
            send(api.request(Method::GET, "/api/v1/endpoints/echo?n=2").header("accept", "text/csv")).await;
        assert_eq!(csv.ok(), "n,s\n2,none\n");
        for (query, says) in [
            ("", "parameter n is missing"),
            ("n=1.5", "parameter n must be BIGINT"),
            ("n=", "parameter n must be BIGINT"),
            ("n=1&n=1", "parameter n is given twice"),
            ("n=1&%60)=1", "no parameter `)"),
            ("n=1&s=%FF", "parameter s is not UTF-8"),
            ("n=1&_limit=0", "_limit"),
            ("n=1&_limit=1&_limit=2", "_limit is given twice"),
            ("n=1&_cursor=x", "_cursor"),
            ("n=1&_format=xml", "_format"),
        ] {
            get(api, &format!("echo?{query}")).await.failed(400, "invalid", says);
        }
        get(api, "other").await.failed(404, "not_found", "no endpoint other");
        let audited = "SELECT count(*) FROM system.audit WHERE operation = 'CALL ENDPOINT' AND sql LIKE '%9007199254740993%'";
        assert_eq!(api.served.admin(audited).await, ["1"]);
    });
}

#[test]
fn pages_neither_repeat_nor_skip_while_the_table_changes() {
    serving(async |api| {
        let script = "CREATE TABLE t AS SELECT id % 3 AS k, id % 11 AS v FROM range(40);
            CREATE ENDPOINT paged (least INT) WITH ('rate_limit' = 'none') AS SELECT k, v FROM t WHERE v >= :least ORDER BY k DESC";
        api.served.admin(script).await;
        let seeds = std::env::var("VATN_TEST_SEEDS").map_or(1, |_| 30);
        for dice in (0..seeds).map(Dice::new) {
            let whole = get(api, "paged?least=1").await.json();
            let (mut seen, mut page) =
                (Vec::new(), Some(format!("paged?least=1&_limit={}", 7 + dice.below(5))));
            while let Some(address) = page {
                let reply = get(api, &address).await;
                seen.extend(reply.json().as_array().unwrap().clone());
                page = next(&reply);
                let n = dice.below(11);
                let changes = [
                    format!("INSERT INTO t VALUES (2, {n}), (0, {n})"),
                    format!("DELETE FROM t WHERE v = {n} AND k = 2"),
                    format!("UPDATE t SET k = 2 - k WHERE v = {n}"),
                ];
                api.served.admin(&changes[dice.below(3)]).await;
            }
            assert_eq!(Value::from(seen), whole);
        }
    });
}

#[test]
fn a_cursor_serves_one_call_for_an_hour_and_never_a_changed_result() {
    let clock = Ambient::simulated(1, NOW_MS);
    serving_with(
        |options, _| options.ambient = clock.clone(),
        async |api| {
            let script = "CREATE TABLE t AS SELECT id FROM range(5); CREATE USER app;
                CREATE ENDPOINT e (n INT DEFAULT 0) WITH ('page_size' = 2) AS SELECT id, now() AS at FROM t WHERE id >= :n;
                CREATE ENDPOINT lucky WITH ('page_size' = 2) AS SELECT uuid() AS id FROM t;
                GRANT EXECUTE ON ENDPOINT e TO app";
            api.served.admin(script).await;
            let first = get(api, "e").await;
            let second = next(&first).unwrap();
            clock.set_time(NOW_MS + 60_000);
            assert_eq!(get(api, &second).await.json()[0], json!({ "id": 2, "at": first.json()[0]["at"] }));
            get(api, &format!("{second}&n=1")).await.failed(400, "invalid", "does not belong");
            let token = api.served.token_for("app").await;
            let as_app = |rest: &str| {
                send(api.anonymous(Method::GET, &format!("/api/v1/endpoints/{rest}")).bearer_auth(&token))
            };
            as_app(&second).await.failed(400, "invalid", "does not belong");
            // A later page is under the policies of the present.
            let own = next(&as_app("e").await).unwrap();
            api.served.admin("CREATE ROW POLICY few ON t USING (id < 3)").await;
            assert_eq!(as_app(&own).await.json().as_array().unwrap().len(), 1);
            get(api, &next(&get(api, "lucky").await).unwrap()).await.failed(400, "invalid", "have changed");
            clock.set_time(NOW_MS + 120_000);
            api.served.admin("DELETE FROM t WHERE id = 0; CALL system.expire_snapshots('default.t', TIMESTAMP '2999-01-01', 1)").await;
            get(api, &second).await.failed(400, "invalid", "no longer kept");
            clock.set_time(NOW_MS + 3_700_000);
            get(api, &second).await.failed(400, "invalid", "expired");
        },
    );
}

#[test]
fn each_user_has_a_rate_limit_and_a_description_of_their_own() {
    let clock = Ambient::simulated(2, NOW_MS);
    serving_with(
        |options, _| options.ambient = clock.clone(),
        async |api| {
            let script = "CREATE USER app; CREATE ENDPOINT closed AS SELECT 1 AS n;
                CREATE ENDPOINT open (day DATE) WITH ('rate_limit' = '2/minute') AS SELECT :day AS day;
                GRANT EXECUTE ON ENDPOINT open TO app; GRANT DROP ON ENDPOINT closed TO app";
            api.served.admin(script).await;
            let token = api.served.token_for("app").await;
            let as_app = |route: &str| send(api.anonymous(Method::GET, route).bearer_auth(&token));
            let call = "/api/v1/endpoints/open?day=2025-01-01";
            as_app(call).await.ok();
            as_app(call).await.ok();
            clock.set_time(NOW_MS + 10_000);
            assert_eq!(as_app(call).await.failed(429, "busy", "2/minute").headers["retry-after"], "20");
            send(api.sql_as(&token, "CALL ENDPOINT open('2025-01-01')"))
                .await
                .failed(429, "busy", "2/minute");
            get(api, "open?day=2025-01-01").await.ok();
            clock.set_time(NOW_MS + 30_000);
            as_app(call).await.ok();
            as_app("/api/v1/endpoints/closed").await.failed(403, "denied", "EXECUTE");

            let listed = |document: &Value| {
                let paths = document["paths"].as_object().unwrap().keys();
                paths.filter_map(|path| path.strip_prefix("/api/v1/endpoints/")).collect::<Vec<_>>().join(" ")
            };
            let (route, own) = ("/api/v1/openapi.json", as_app("/api/v1/openapi.json").await.json());
            assert_eq!(listed(&send(api.anonymous(Method::GET, route)).await.json()), "{name}");
            assert_eq!(listed(&own), "{name} open");
            assert_eq!(listed(&send(api.request(Method::GET, route)).await.json()), "{name} closed open");
            let day = &own["paths"]["/api/v1/endpoints/open"]["get"]["parameters"][0];
            assert_eq!((&day["required"], &day["schema"]["format"]), (&json!(true), &json!("date")));
        },
    );
}
