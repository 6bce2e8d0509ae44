//! OpenLineage events, accepted at `POST /api/v1/lineage` and sent to a stand-in server on loopback.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};
use vatn_cli::block_on;
use vatn_formats::Compression;
use vatn_govern::Sender;

use super::{Api, Reply, send, serving};
use crate::embedded;

const ROUTE: &str = "/api/v1/lineage";
const TABLES: &str = "CREATE DATABASE d; CREATE TABLE d.a AS SELECT 1 AS id, 'x' AS phone; CREATE TABLE d.b (n INT, tel STRING)";
const EDGES: &str =
    "SELECT source_table, source_column, target_table, target_column, kind FROM system.lineage";

fn event(state: &str, run: u8, inputs: &[Value], outputs: &[Value]) -> Value {
    json!({
        "eventType": state, "eventTime": "2025-01-01T00:00:00Z", "producer": "urn:test", "run": {"runId": format!("run {run}")},
        "job": {"namespace": "jobs", "name": "nightly"}, "inputs": inputs, "outputs": outputs,
    })
}

fn ours(name: &str) -> Value {
    json!({"namespace": "vatn", "name": name})
}

/// The dataset, with each column made from a field of `source` in that way.
fn made(mut dataset: Value, source: &Value, columns: &[(&str, &str, &str)]) -> Value {
    for (column, field, subtype) in columns {
        let (namespace, name) = (&source["namespace"], &source["name"]);
        let input = json!({"namespace": namespace, "name": name, "field": field, "transformations": [{"subtype": subtype}]});
        dataset["facets"]["columnLineage"]["fields"][column] = json!({"inputFields": [input]});
    }
    dataset
}

async fn post(api: &Api, event: &Value) -> Reply {
    send(api.request(Method::POST, ROUTE).json(event)).await
}

#[test]
fn a_completed_run_joins_the_graph_by_folder_or_by_name_and_passes_levels_on() {
    serving(async |api| {
        api.served
            .admin(&format!("{TABLES}; ALTER TABLE d.a ALTER COLUMN phone SET CLASSIFICATION L3"))
            .await;
        let folder = api.served.admin("SELECT location FROM system.tables WHERE name = 'a'").await.concat();
        let by_folder = json!({"namespace": "file", "name": folder.strip_prefix("file://"), "facets": {"version": {"datasetVersion": "7"}}});
        let link =
            json!({"namespace": format!("{}/iceberg", api.served.url), "name": "d.b", "type": "TABLE"});
        let by_link = json!({"namespace": "s3://bucket", "name": "b", "facets": {"symlinks": {"identifiers": [link.clone()]}}});
        let output = made(
            by_link,
            &by_folder,
            &[("TEL", "phone", "IDENTITY"), ("n", "id", "FILTER"), ("gone", "id", "IDENTITY")],
        );

        // What the start says counts once the run completes, and not if it fails.
        for run in [1, 2] {
            assert_eq!(
                post(api, &event("START", run, std::slice::from_ref(&by_folder), &[])).await.json()["links"],
                0
            );
        }
        post(api, &event("FAIL", 2, &[], std::slice::from_ref(&output))).await.ok();
        assert!(api.served.admin(EDGES).await.is_empty());
        let completed = post(api, &event("COMPLETE", 1, &[], &[output])).await.json();
        assert!(completed["warnings"][0].as_str().unwrap().contains("column gone"), "{completed}");
        assert_eq!(api.served.admin(EDGES).await, ["d.a id d.b NULL filter", "d.a phone d.b tel identity"]);
        let history = "SELECT source_snapshot_id, job, operation FROM system.lineage_history";
        assert_eq!(api.served.admin(history).await, ["7 jobs/nightly OPENLINEAGE"]);
        let levels = "SELECT column_name, level FROM system.classifications WHERE table_name = 'd.b'";
        assert_eq!(api.served.admin(levels).await, ["tel L3"]);

        // Another lake's table of the same name, and another database's, are not this one.
        let twin = format!("d/b-{}", "f".repeat(32));
        let inputs = [
            json!({"namespace": "s3://other", "name": twin, "facets": {"symlinks": {"identifiers": [link]}}}),
            json!({"namespace": "postgres://crm:5432", "name": "d.b", "facets": null}),
        ];
        let mut gzip = Compression::Gzip.encoder().unwrap();
        let body = event("COMPLETE", 3, &inputs, &[ours("lake.d.a")]).to_string();
        let body = [gzip.push(body.as_bytes()).unwrap(), gzip.finish().unwrap()].concat();
        send(api.request(Method::POST, ROUTE).header("content-encoding", "gzip").body(body)).await.ok();
        let sources = api.served.admin("SELECT source_table FROM upstream('d.a')").await;
        assert_eq!(sources, ["postgres://crm:5432/d.b".to_owned(), format!("s3://other/{twin}")]);
        api.served.admin("DROP LINEAGE FROM 'postgres://crm:5432/d.b' TO d.a").await;
        assert_eq!(api.served.admin("SELECT count(*) FROM upstream('d.a')").await, ["1"]);
    });
}

#[test]
fn an_event_may_say_only_what_its_sender_could_have_done() {
    serving(async |api| {
        api.served
            .admin(&format!("{TABLES}; CREATE USER ana; CREATE USER bo; GRANT SELECT ON d.b TO ana"))
            .await;
        let (token, copy) =
            (api.served.token_for("ana").await, event("COMPLETE", 1, &[ours("d.a")], &[ours("d.b")]));
        let as_ana = async |event: &Value| {
            send(api.anonymous(Method::POST, ROUTE).bearer_auth(&token).json(event)).await
        };
        assert_eq!(send(api.anonymous(Method::POST, ROUTE).json(&copy)).await.status, 401);
        for (lacking, grant) in [("INSERT", "INSERT ON d.b"), ("d.a", "SELECT ON d.a")] {
            let refused = as_ana(&copy).await;
            assert!(refused.status == 403 && refused.text.contains(lacking), "{refused:?}");
            assert!(api.served.admin(EDGES).await.is_empty());
            api.served.admin(&format!("GRANT {grant} TO ana")).await;
        }
        assert_eq!(as_ana(&copy).await.json()["links"], 1);

        // What is between two other systems shows to its sender and to administrators.
        let topic = |name: &str| json!({"namespace": "kafka://broker:9092", "name": name});
        as_ana(&event("COMPLETE", 2, &[topic("in")], &[topic("out")])).await.ok();
        for (user, count) in [("admin", "1"), ("ana", "1"), ("bo", "0")] {
            let mut session = api.served.lake.session(user).unwrap();
            let seen = "SELECT count(*) FROM system.lineage WHERE target_type = 'external'";
            assert_eq!(embedded::rows(&mut session, seen).await, [count], "{user}");
        }
    });
}

#[test]
fn bad_events_are_refused_and_good_ones_are_bounded() {
    serving(async |api| {
        api.served.admin(TABLES).await;
        let files = |count| {
            Vec::from_iter((0..count).map(|n| json!({"namespace": "file", "name": format!("/in/{n}")})))
        };
        for (body, status, says) in [
            (json!([1]), 400, "not an OpenLineage event"),
            (json!({}), 400, "neither a job nor a dataset"),
            (event("DONE", 1, &[], &[]), 400, "DONE"),
            (event("COMPLETE", 1, &[json!({"name": "x"})], &[]), 400, "namespace"),
            (event("COMPLETE", 1, &[ours("")], &[ours("d.b")]), 400, "from 1 to 750 bytes"),
            (event("COMPLETE", 1, &files(1_001), &[]), 413, "1000 datasets"),
        ] {
            let refused = post(api, &body).await;
            assert!(refused.status == status && refused.text.contains(says), "{refused:?}");
        }
        assert_eq!(post(api, &json!({"dataset": ours("d.a")})).await.json()["links"], 0);

        // A stream never completes, and repeats itself.
        let mut running = event("RUNNING", 2, &files(120), &[ours("d.b")]);
        running["job"]["facets"] = json!({"jobType": {"processingType": "STREAMING"}});
        assert_eq!(post(api, &running).await.json()["links"], 120);
        assert_eq!(post(api, &running).await.json()["links"], 0);
        assert_eq!(api.served.admin("SELECT count(*) FROM system.lineage").await, ["100"]);
    });
}

#[test]
fn pushed_rows_and_views_of_other_engines_have_lineage() {
    serving(async |api| {
        api.served
            .admin(&format!("{TABLES}; CREATE PIPE p INTO d.b FROM HTTP AS SELECT id AS n FROM source"))
            .await;
        send(api.request(Method::POST, "/api/v1/ingest/p").body(r#"{"id": 1}"#)).await.ok();
        for (name, sql) in
            [("v", "SELECT n AS x FROM b"), ("unreadable", "SELECT no_such_function(n) FROM b")]
        {
            let version = json!({
                "version-id": 1, "schema-id": -1, "timestamp-ms": 1, "summary": {}, "default-namespace": ["d"],
                "representations": [{"type": "sql", "dialect": "spark", "sql": sql}],
            });
            let schema = json!({"type": "struct", "fields": [{"id": 1, "name": "x", "type": "int", "required": false}]});
            let view = json!({"name": name, "schema": schema, "view-version": version});
            send(api.request(Method::POST, "/iceberg/v1/namespaces/d/views").json(&view)).await.ok();
        }
        let edges = api.served.admin(EDGES).await;
        assert_eq!(edges, ["POST /api/v1/ingest/p id d.b n identity", "d.b n d.v x identity"]);
    });
}

#[derive(Default)]
struct Receiver {
    status: StatusCode,
    /// Each with its `Authorization` header.
    events: Vec<(String, Value)>,
}

#[test]
fn writes_are_sent_in_order_once_the_receiver_takes_them() {
    let test = || async {
        let receiver =
            Arc::new(Mutex::new(Receiver { status: StatusCode::SERVICE_UNAVAILABLE, events: Vec::new() }));
        let shared = receiver.clone();
        let take = async move |headers: HeaderMap, body: String| {
            let mut receiver = shared.lock();
            receiver.events.push((
                headers["authorization"].to_str().unwrap().to_owned(),
                serde_json::from_str(&body).unwrap(),
            ));
            receiver.status
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = axum::Router::new().route(ROUTE, axum::routing::post(take));
        let listening = tokio::spawn(axum::serve(listener, routes).into_future());
        let variables = [
            ("OPENLINEAGE_URL", url.as_str()),
            ("OPENLINEAGE_API_KEY", "key"),
            ("OPENLINEAGE_NAMESPACE", "prod"),
        ];
        let api = Api::start(|options, _| {
            options.environment.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())))
        })
        .await;
        let sender = Sender::configured(&api.served.lake).unwrap().unwrap();
        let answering = async |status| {
            *receiver.lock() = Receiver { status, events: Vec::new() };
            let sent = sender.send_due().await;
            (sent, std::mem::take(&mut receiver.lock().events))
        };

        api.served
            .admin(&format!("{TABLES}; INSERT INTO d.b SELECT id, upper(phone) FROM d.a WHERE id > 0"))
            .await;
        api.served.admin("CREATE VIEW d.v AS SELECT n FROM d.b").await;
        assert!(answering(StatusCode::SERVICE_UNAVAILABLE).await.0.unwrap_err().to_string().contains("503"));
        let (_, events) = answering(StatusCode::CREATED).await;
        let summary = |(key, event): &(String, Value)| {
            format!("{key} {} {}", event["eventType"], event["job"]["name"]).replace('"', "")
        };
        assert_eq!(
            Vec::from_iter(events.iter().map(summary)),
            ["START write.d.b", "COMPLETE write.d.b", "START write.d.v", "COMPLETE write.d.v"]
                .map(|rest| format!("Bearer key {rest}"))
        );
        let (written, snapshot) =
            (&events[1].1, api.served.admin("SELECT snapshot_id FROM d.b.snapshots").await.concat());
        let facets = &written["outputs"][0]["facets"];
        assert_eq!(written["run"], events[0].1["run"]);
        assert_eq!(
            facets["symlinks"]["identifiers"],
            json!([{"namespace": "prod", "name": "d.b", "type": "TABLE"}])
        );
        assert_eq!(facets["version"]["datasetVersion"], snapshot);
        assert_eq!(
            facets["columnLineage"]["fields"]["tel"]["inputFields"],
            json!([{
                "namespace": "file", "name": written["inputs"][0]["name"], "field": "phone",
                "transformations": [{"type": "DIRECT", "subtype": "TRANSFORMATION", "masking": false}],
            }])
        );

        // An event says what the lake itself knows, and one that comes in is not sent on.
        post(&api, written).await.ok();
        let via = async |via: &str| api.served.admin(&format!("{EDGES} WHERE via = '{via}'")).await;
        assert_eq!(via("openlineage").await, via("statement").await);
        assert!(answering(StatusCode::OK).await.1.is_empty());

        // One that the receiver finds malformed does not hold up the next.
        api.served.admin("INSERT INTO d.b SELECT * FROM d.a").await;
        assert_eq!(answering(StatusCode::BAD_REQUEST).await.1.len(), 1);
        assert!(answering(StatusCode::OK).await.1.is_empty());
        listening.abort();
        api.served.stop().await;
    };
    block_on(test).unwrap();
}
