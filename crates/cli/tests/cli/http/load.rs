//! `POST /api/v1/load`.

use futures::{StreamExt, stream};
use reqwest::{Body, Method, RequestBuilder};
use serde_json::json;

use super::{Api, send, serving, serving_with};

fn load(api: &Api, query: &str) -> RequestBuilder {
    api.request(Method::POST, &format!("/api/v1/load?{query}"))
}

/// Each part is the end of its Content-Disposition, and its content.
fn form(parts: &[(&str, &str)]) -> String {
    let part = |(about, content): &(_, _)| {
        format!("--b0\r\nContent-Disposition: form-data; {about}\r\n\r\n{content}\r\n")
    };
    parts.iter().map(part).collect::<String>() + "--b0--\r\n"
}

fn with_form(request: RequestBuilder, body: impl Into<Body>) -> RequestBuilder {
    request.header("content-type", "multipart/form-data; boundary=\"b0\"").body(body)
}

/// A body of unknown length, which arrives a byte at a time.
fn trickled(text: &str) -> Body {
    let bytes: Vec<_> = text.bytes().map(|byte| vec![byte]).collect();
    Body::wrap_stream(stream::iter(bytes).map(Ok::<_, std::io::Error>))
}

#[test]
fn a_body_is_one_file_and_a_form_is_several_in_one_commit() {
    serving(async |api| {
        let query = "table=shop.t&key=id&partition_by=bucket(2,id)&option=delimiter%3D%3B";
        let loaded = send(load(api, query).body("id;city\n1;Oslo\n2;Bodø\n")).await.json();
        assert_eq!(
            (&loaded["message"], &loaded["rows_affected"]),
            (&json!("Loaded 2 rows into shop.t"), &json!(2))
        );

        let body = form(&[
            (r#"name="file"; filename="../../a;b.csv""#, "id,city\r\n2,\"x\r\n--b\"\r\n"),
            (r#"name="mode""#, "upsert"),
            (r#"name="file"; filename="../../a;b.csv""#, "city,id\nBergen,3"),
        ]);
        assert_eq!(
            send(with_form(load(api, "table=shop.t"), trickled(&body))).await.json()["rows_affected"],
            2
        );
        assert_eq!(api.served.admin("SELECT * FROM shop.t").await, ["1 Oslo", "2 x\r\n--b", "3 Bergen"]);
        assert_eq!(api.served.admin("SELECT count(*) FROM shop.t.snapshots").await, ["2"]);
    });
}

#[test]
fn a_load_needs_the_tables_privilege_and_none_for_files() {
    serving(async |api| {
        api.served.admin("CREATE TABLE t (a INT); CREATE USER ana; GRANT SELECT ON t TO ana").await;
        let ana = api.served.token_for("ana").await;
        let load = |query| {
            api.anonymous(Method::POST, &format!("/api/v1/load?{query}")).bearer_auth(&ana).body("a\n1\n")
        };
        send(load("table=t")).await.failed(403, "denied", "INSERT");
        api.served.admin("GRANT INSERT ON t TO ana").await;
        send(load("table=t")).await.ok();
        send(load("table=t&mode=overwrite")).await.failed(403, "denied", "DELETE");
        send(load("table=fresh.t")).await.failed(403, "denied", "CREATE");
        assert_eq!(api.served.admin("SELECT * FROM t").await, ["1"]);
    });
}

#[test]
fn a_bad_upload_loads_nothing_and_is_named_as_its_sender_named_it() {
    serving_with(
        |_, settings| settings.max_upload_bytes = 1000,
        async |api| {
            api.served.admin("CREATE TABLE t (a INT)").await;
            let body = form(&[
                (r#"filename="good.csv""#, "a\n1\n"),
                (r#"filename="my dir/bad.csv""#, "a\n2\ntwo\n"),
            ]);
            let failed = send(with_form(load(api, "table=t"), body.clone())).await;
            assert!(!failed.failed(400, "data", "my dir/bad.csv").text.contains("vatn-upload"), "{failed:?}");
            let failed = send(load(api, "table=t&name=x.parquet&format=parquet").body("PAR1 no more")).await;
            assert!(failed.status == 400 && !failed.text.contains("vatn-upload"), "{failed:?}");

            let cut_short = body[..body.len() - 12].to_owned();
            send(with_form(load(api, "table=t"), cut_short)).await.failed(400, "invalid", "last boundary");
            send(with_form(load(api, "table=t"), form(&[]))).await.failed(400, "invalid", "no file");
            send(load(api, "").body("a\n1\n")).await.failed(400, "invalid", "no table");
            send(load(api, "tabel=t").body("a\n1\n")).await.failed(400, "invalid", "did you mean table");
            send(load(api, "table=t&mode=merge").body("a\n1\n")).await.failed(400, "invalid", "upsert");
            let large = format!("a\n{}", "1\n".repeat(500));
            // More than the room that all uploads share, so each must give its share back.
            for _ in 0..5 {
                send(load(api, "table=t").body(trickled(&large))).await.failed(
                    413,
                    "limit",
                    "max_upload_size",
                );
            }
            assert_eq!(api.served.admin("SELECT count(*) FROM t").await, ["0"]);
        },
    );
}

#[test]
fn a_preview_gives_columns_first_rows_and_bad_rows_and_changes_nothing() {
    serving(async |api| {
        api.served.admin("CREATE USER ana").await;
        let (ana, commits) = (api.served.token_for("ana").await, "SELECT count(*) FROM system.commits");
        let before = api.served.admin(commits).await;
        let preview = |query: &str| {
            let request = api.anonymous(Method::POST, &format!("/api/v1/load?name=in.csv&{query}"));
            request.bearer_auth(&ana).body("id,zip,day\n1,007,2025-01-31\n2,,2025-02-01\nx,3,2025-02-02\n")
        };
        let seen = send(preview("preview=2")).await.json();
        assert_eq!(seen["format"], "csv");
        assert_eq!(
            seen["columns"],
            json!([
                {"name": "id", "type": "STRING"},
                {"name": "zip", "type": "STRING"},
                {"name": "day", "type": "DATE"},
            ])
        );
        assert_eq!(seen["rows"], json!([["1", "007", "2025-01-31"], ["2", null, "2025-02-01"]]));

        let typed = send(preview("preview=9&option=types%3Did%20INT")).await.json();
        let bad = &typed["rejects"][0];
        assert_eq!(
            json!([bad["source"], bad["line"], bad["column"], bad["raw"]]),
            json!(["in.csv", 4, "id", "x,3,2025-02-02"])
        );
        send(preview("preview=0")).await.failed(400, "invalid", "from 1 to 1000");
        send(preview("preview=some")).await.failed(400, "invalid", "a number of rows");
        send(preview("preview=1&table=t")).await.failed(400, "invalid", "takes no table");
        assert_eq!(api.served.admin(commits).await, before);
    });
}

#[test]
fn a_query_renames_and_leaves_out_columns_with_the_senders_own_rights() {
    serving(async |api| {
        let lake = "CREATE DATABASE shop; CREATE TABLE hidden AS SELECT 1 AS a; CREATE USER ana; \
            GRANT CREATE ON DATABASE shop TO ana";
        api.served.admin(lake).await;
        let ana = api.served.token_for("ana").await;
        let load = |query: &str| {
            let body = form(&[
                (r#"name="query""#, query),
                (r#"name="option""#, "types=id INT"),
                (r#"name="file"; filename="in.csv""#, "id,note,city\n1,a,Oslo\nx,b,Lima\n"),
            ]);
            let request = api.anonymous(Method::POST, "/api/v1/load?table=shop.t&on_error=quarantine");
            with_form(request.bearer_auth(&ana), body)
        };
        send(load("SELECT id, a FROM source, hidden")).await.failed(403, "denied", "hidden");
        assert_eq!(send(load("SELECT id AS n, city FROM source")).await.json()["rows_affected"], 1);
        assert_eq!(api.served.admin("SELECT n, * FROM shop.t").await, ["1 1 Oslo"]);
        assert_eq!(api.served.admin("SELECT CAST(raw AS STRING) FROM shop.t_rejects").await, ["x,b,Lima"]);
    });
}
