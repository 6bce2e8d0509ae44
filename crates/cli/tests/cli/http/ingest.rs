//! `POST /api/v1/ingest/{pipe}`.

use futures::future::join_all;
use reqwest::{Body, Method, RequestBuilder};
use serde_json::{Value, json};
use vatn_cli::{ADMIN, assemble};
use vatn_engine::LakeOptions;
use vatn_formats::Compression;
use vatn_ingest::push::{Inlet, Push};

use super::{Api, send, serving, serving_with};

const PIPE: &str = "CREATE TABLE t (id INT NOT NULL, city STRING); CREATE PIPE p INTO t FROM HTTP";

fn push(api: &Api, body: impl Into<Body>) -> RequestBuilder {
    api.request(Method::POST, "/api/v1/ingest/p").body(body)
}

fn keyed(api: &Api, key: &str, body: impl Into<Body>) -> RequestBuilder {
    push(api, body).header("idempotency-key", key)
}

fn receipt(rows: u64, rejects: u64, duplicate: bool) -> Value {
    json!({ "rows": rows, "rejects": rejects, "duplicate": duplicate })
}

fn packed(codec: Compression, plain: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = codec.encoder().unwrap();
    [encoder.push(plain.as_ref()).unwrap(), encoder.finish().unwrap()].concat()
}

fn direct(key: Option<String>, body: String) -> Push {
    Push { body: body.into(), idempotency_key: key, ..Push::default() }
}

#[test]
fn each_form_of_body_is_in_the_table_when_it_is_acknowledged() {
    serving(async |api| {
        api.served.admin(PIPE).await;
        let (mut last, as_sent) = (0, |text: &str| text.as_bytes().to_vec());
        for (media, encoding, body) in [
            ("application/json", "identity", as_sent("{\n  \"id\": 1,\n  \"city\": \"Bodø\"\n}")),
            ("application/json; charset=UTF-8", "identity", as_sent(r#"[{"city":"Bodø","id":2}]"#)),
            ("application/x-ndjson", "gzip", packed(Compression::Gzip, "{\"id\":3,\"city\":\"Bodø\"}\n")),
            ("text/csv", "zstd", packed(Compression::Zstd, "CITY;id\r\nBodø;4\r\n")),
            ("text/csv; charset=iso-8859-1", "identity", b"id,city\n5,Bod\xf8\n".to_vec()),
            ("application/x-www-form-urlencoded", "identity", as_sent(r#"{"id":6,"city":"Bodø"}"#)),
            ("application/octet-stream", "identity", packed(Compression::Gzip, "id,city\n7,Bodø")),
        ] {
            let request = push(api, body).header("content-type", media).header("content-encoding", encoding);
            assert_eq!(send(request).await.json(), receipt(1, 0, false), "{media}");
            last += 1;
            let found = api.served.admin("SELECT count(*), max(id) FROM t WHERE city = 'Bodø'").await;
            assert_eq!(found, [format!("{last} {last}")]);
        }
        for nothing in ["", " [ ]\n", "id,city\n"] {
            assert_eq!(send(push(api, nothing)).await.json(), receipt(0, 0, false));
        }
        // None may be taken for a header, and so be lost.
        for text in ["hello world", "null", "x,Oslo\ny,Bergen\n"] {
            send(push(api, text)).await.failed(400, "data", "header");
        }
        assert_eq!(api.served.admin("SELECT count(*) FROM t.snapshots").await, ["7"]);
        assert_eq!(send(push(api, "8,Oslo")).await.json(), receipt(1, 0, false));
        assert_eq!(send(push(api, "x,9\n9,Oslo\n")).await.json(), receipt(1, 1, false));

        api.served
            .admin(
                "CREATE OR REPLACE PIPE p INTO log FROM HTTP WITH ('format' = 'log', 'encoding' = 'latin1')",
            )
            .await;
        let line = r#"203.0.113.9 - - [15/Jan/2025:08:00:00 +0000] "GET /ø HTTP/1.1" 200 5 "-" "curl""#;
        send(push(api, line).header("content-type", "text/plain; charset=utf-8")).await.ok();
        assert_eq!(api.served.admin("SELECT path, status FROM log").await, ["/ø 200"]);
    });
}

#[test]
fn bad_rows_are_counted_kept_and_replayed() {
    serving(async |api| {
        api.served.admin(PIPE).await;
        let body = "{\"id\":1}\n{\"id\":\"x\"}\n{\"id\":3,\"tip\":2}\n{oops\n{\"id\":5}\n";
        assert_eq!(send(keyed(api, "k", body)).await.json(), receipt(2, 3, false));
        assert_eq!(send(keyed(api, "k", body)).await.json(), receipt(2, 3, true));
        assert_eq!(
            api.served.admin("SELECT source, place, CAST(raw AS STRING) FROM t_rejects").await,
            [
                r#"push by admin, key k line 2 {"id":"x"}"#,
                r#"push by admin, key k line 3 {"id":3,"tip":2}"#,
                "push by admin, key k line 4 {oops"
            ]
        );
        send(push(api, "{\"id\":[]}\n".repeat(100_001))).await.failed(
            400,
            "data",
            "more than 100000 bad rows",
        );
        api.served.admin("ALTER TABLE t ADD COLUMN tip INT; REPLAY REJECTS FOR PIPE p").await;
        assert_eq!(send(push(api, r#"{"id":6,"tip":"4"}"#)).await.json(), receipt(1, 0, false));
        assert_eq!(api.served.admin("SELECT id, tip FROM t WHERE tip > 0").await, ["3 2", "6 4"]);
    });
}

#[test]
fn a_key_lands_once_with_one_body() {
    serving(async |api| {
        api.served.admin(PIPE).await;
        let body = r#"{"id":1}"#;
        // A request that fails does not use up its key.
        send(keyed(api, "vatn.a", "x").header("content-encoding", "gzip")).await.failed(400, "data", "");
        let replies = join_all((0..6).map(|_| send(keyed(api, "vatn.a", body)))).await;
        let count =
            |duplicate| replies.iter().filter(|reply| reply.json() == receipt(1, 0, duplicate)).count();
        assert_eq!((count(false), count(true)), (1, 5));

        let again = keyed(api, "\"vatn.a\"", packed(Compression::Gzip, body));
        assert_eq!(send(again).await.json(), receipt(1, 0, true));
        send(keyed(api, "vatn.a", r#"{"id":2}"#)).await.failed(409, "already_exists", "another body");
        send(keyed(api, &"k".repeat(256), body)).await.failed(400, "invalid", "1 to 255");
        send(keyed(api, "a", body).header("idempotency-key", "b")).await.failed(400, "invalid", "twice");
        assert_eq!(api.served.admin("SELECT id FROM t").await, ["1"]);

        api.served.admin("ALTER PIPE p SET ('idempotency_window' = '7 days')").await;
        assert_eq!(send(keyed(api, "vatn.a", body)).await.json(), receipt(1, 0, true));
        assert_eq!(send(keyed(api, "b", body)).await.json(), receipt(1, 0, false));
        let (lake, day_ms) = (&api.served.lake, 24 * 60 * 60 * 1000);
        let pipe = vatn_ingest::pipe::Pipe::find(lake, "p").await.unwrap().unwrap();
        let kept = lake.session(ADMIN).unwrap().positions(pipe.object.id).await.unwrap();
        let days = |until: i64| (until - lake.ambient().now_ms() + day_ms / 2) / day_ms;
        assert_eq!(kept.iter().filter_map(|key| key.expires_ms.map(days)).collect::<Vec<_>>(), [7, 1]);
    });
}

#[test]
fn two_processes_that_get_the_same_keys_land_each_once() {
    serving(async |api| {
        api.served.admin(PIPE).await;
        let other = Box::pin(assemble(LakeOptions::new(api.served.lake.folder()))).await.unwrap();
        let inlets = [&api.served.lake, &other].map(|lake| (lake, Inlet::new(lake.clone())));
        let pushes = (0..24).map(async |number| {
            let ((lake, inlet), id) = (&inlets[number % 2], number / 2);
            let push = direct(Some(format!("k{id}")), format!("{{\"id\":{id}}}"));
            inlet.push(&mut lake.session(ADMIN).unwrap(), "p", push).await.unwrap()
        });
        let receipts = join_all(pushes).await;
        assert!(receipts.chunks(2).all(|pair| pair[0].duplicate != pair[1].duplicate), "{receipts:?}");
        assert_eq!(api.served.admin("SELECT count(*), count(DISTINCT id) FROM t").await, ["12 12"]);
        other.close().await;
    });
}

#[test]
fn requests_share_commits_and_a_bad_one_fails_alone() {
    serving(async |api| {
        api.served.admin(&format!("{PIPE} WITH ('on_error' = 'fail')")).await;
        let (lake, inlet) = (&api.served.lake, Inlet::new(api.served.lake.clone()));
        let push = async |body| inlet.push(&mut lake.session(ADMIN).unwrap(), "p", direct(None, body)).await;
        let rows = |count: u64| "{\"id\":1}\n".repeat(count as usize);
        let counts = join_all((1..=40).map(async |count| push(rows(count)).await.unwrap().rows)).await;
        assert_eq!(counts, (1..=40).collect::<Vec<_>>());
        assert_eq!(api.served.admin("SELECT count(*) < 20 FROM t.snapshots").await, ["true"]);

        let bodies = [rows(1), rows(1), rows(1) + "{\"id\":null}", rows(1), rows(1) + "{\"id\":\"x\"}"];
        let ended = join_all(bodies.map(push)).await;
        assert_eq!(ended.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, true, false, true, false]);
        let error = format!("{:?}", ended[4]);
        assert!(error.contains("line 2") && error.contains("column id"), "{error}");
        assert_eq!(api.served.admin("SELECT count(*) FROM t").await, ["823"]);
    });
}

#[test]
fn a_push_creates_the_table_and_upserts_through_the_transform() {
    serving(async |api| {
        let create = "CREATE PIPE p INTO t FROM HTTP WITH ('key' = 'id', 'delimiter' = '|')
            AS SELECT id, upper(city) AS city FROM source";
        api.served.admin(create).await;
        send(push(api, r#"[{"id":1,"city":"oslo"},{"id":2,"city":"a"},{"id":2,"city":"b"}]"#)).await.ok();
        api.served.admin("ALTER TABLE t RENAME TO u").await;
        send(push(api, "id|city\n1|bergen, west\n")).await.ok();
        assert_eq!(api.served.admin("SELECT * FROM u").await, ["1 BERGEN, WEST", "2 B"]);
    });
}

#[test]
fn a_paused_pipe_says_why_and_still_knows_its_keys() {
    serving(async |api| {
        api.served.admin(&format!("{PIPE} WITH ('max_rejects' = '1')")).await;
        let body = "{\"id\":1}\n{}\n{}\n";
        assert_eq!(send(keyed(api, "a", body)).await.json(), receipt(1, 2, false));
        send(push(api, r#"{"id":2}"#)).await.failed(503, "unavailable", "max_rejects");
        assert_eq!(send(keyed(api, "a", body)).await.json(), receipt(1, 2, true));
        api.served.admin("ALTER PIPE p RESUME").await;
        send(push(api, r#"{"id":3}"#)).await.ok();
        api.served.admin("ALTER PIPE p PAUSE").await;
        send(push(api, r#"{"id":4}"#)).await.failed(503, "unavailable", "paused");
        api.served.admin("DROP PIPE p").await;
        send(push(api, r#"{"id":5}"#)).await.failed(404, "not_found", "no pipe p");
        assert_eq!(api.served.admin("SELECT id FROM t").await, ["1", "3"]);
    });
}

#[test]
fn a_push_needs_insert_on_the_pipe() {
    serving(async |api| {
        api.served.admin(&format!("{PIPE}; CREATE USER ana; GRANT SELECT ON t TO ana")).await;
        let ana = api.served.token_for("ana").await;
        let push =
            || api.anonymous(Method::POST, "/api/v1/ingest/P").header("idempotency-key", "k").body("id\n1");
        send(push()).await.failed(401, "unauthenticated", "credential");
        send(push().bearer_auth(&ana)).await.failed(403, "denied", "INSERT");
        api.served.admin("GRANT INSERT ON PIPE p TO ana").await;
        assert_eq!(send(push().bearer_auth(&ana)).await.json(), receipt(1, 0, false));
        api.served.admin("REVOKE INSERT ON PIPE p FROM ana").await;
        send(push().bearer_auth(&ana)).await.failed(403, "denied", "INSERT");
    });
}

#[test]
fn what_cannot_be_taken_is_refused_by_name_and_adds_nothing() {
    let small = |_: &mut _, settings: &mut vatn_server::Settings| settings.max_request_bytes = 2000;
    serving_with(small, async |api| {
        api.served.admin(&format!("{PIPE} WITH ('format' = 'json', 'max_body_size' = '4KB')")).await;
        let (row, gzip) = ("{\"id\":1}\n", |plain: &[u8]| packed(Compression::Gzip, plain));
        let with = |name, value| push(api, row).header(name, value);
        let at = |route| api.request(Method::POST, route).body(row);
        for (request, status, kind, says) in [
            (push(api, row.repeat(300)), 413, "limit", "max_request_size"),
            (push(api, gzip(row.repeat(500).as_bytes())), 413, "limit", "max_body_size"),
            (push(api, gzip(&gzip(row.as_bytes()))), 415, "unsupported", "twice"),
            (push(api, gzip(row.as_bytes())[..20].to_vec()), 400, "data", "decompressed"),
            (with("content-encoding", "br"), 415, "unsupported", "br"),
            (with("content-type", "application/xml"), 415, "unsupported", "application/xml"),
            (with("content-type", "text/csv"), 415, "unsupported", "takes json"),
            (with("vatn-session", "s"), 400, "invalid", "session"),
            (at("/api/v1/ingest/p?format=csv"), 400, "invalid", "query string"),
            (at("/api/v1/ingest/%FF"), 400, "invalid", "UTF-8"),
        ] {
            send(request).await.failed(status, kind, says);
        }
        assert_eq!(api.served.admin("SELECT count(*) FROM t").await, ["0"]);

        for (options, says) in [
            ("'idempotency_windw' = '1h'", "idempotency_window"),
            ("'idempotency_window' = 'long'", "idempotency_window"),
            ("'commit_interval' = '1 minute'", "at most 10 seconds"),
            ("'format' = 'parquet'", "parquet"),
            ("'format' = 'json', 'delimiter' = ';'", "delimiter"),
            ("'compression' = 'gzip'", "Content-Encoding"),
        ] {
            let reply = send(api.sql(&format!("CREATE PIPE q INTO t FROM HTTP WITH ({options})"))).await;
            assert!(reply.status == 400 && reply.text.contains(says), "{reply:?}");
        }
    });
}
