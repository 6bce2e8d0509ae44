//! What holds for every route: credentials, limits, the description, and stopping.

use std::collections::BTreeSet;
use std::time::Duration;

use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use vatn_cli::block_on;

use super::{Api, ENDLESS, send, serving, serving_with, until};

async fn rest_of(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    socket.read_to_end(&mut bytes).await.unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[test]
fn the_description_matches_the_routes_their_methods_and_their_need_of_a_credential() {
    serving(async |api| {
        let description = send(api.anonymous(Method::GET, "/api/v1/openapi.json")).await.json();
        let paths = description["paths"].as_object().unwrap();
        let described: BTreeSet<_> = paths.keys().cloned().collect();
        assert_eq!(described, vatn_server::route_patterns().into_iter().collect());
        for (path, operations) in paths {
            for method in [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
                let reply = send(api.anonymous(method.clone(), &path.replace("{id}", "1"))).await;
                match operations.get(method.as_str().to_lowercase()) {
                    None => assert!(reply.failed(405, "invalid", "").headers.contains_key("allow")),
                    Some(open) if open["security"] == json!([]) || open["security"][0] == json!({}) => {
                        assert_eq!(reply.status, if method == Method::POST { 415 } else { 200 })
                    }
                    Some(_) => {
                        let challenge =
                            &reply.failed(401, "unauthenticated", "Bearer").headers["www-authenticate"];
                        assert_eq!(challenge, "Bearer realm=\"vatn\"");
                    }
                }
            }
        }
        for reference in description.to_string().split("\"$ref\":\"#").skip(1) {
            let pointer = reference.split('"').next().unwrap();
            assert!(description.pointer(pointer).is_some(), "{pointer}");
        }
        send(api.request(Method::GET, "/api/v2/sql")).await.failed(404, "not_found", "openapi.json");
    });
}

#[test]
fn a_wrong_or_revoked_token_is_401_and_a_missing_privilege_403() {
    serving(async |api| {
        api.served.admin("CREATE TABLE t (a INT); CREATE USER ana").await;
        let ana = api.served.token_for("ana").await;
        assert_eq!(send(api.sql_as(&ana, "SELECT current_user() AS me")).await.json()[0]["me"], "ana");
        send(api.sql_as(&ana, "SELECT * FROM t")).await.failed(403, "denied", "SELECT");
        let wrong = send(api.sql_as(&format!("{ana}x"), "SELECT 1")).await;
        assert!(!wrong.failed(401, "unauthenticated", "").text.contains(&ana));
        let basic = api.anonymous(Method::GET, "/metrics").basic_auth("ana", Some(&ana));
        send(basic).await.failed(401, "unauthenticated", "bearer");
        api.served.admin("DROP USER ana").await;
        send(api.sql_as(&ana, "SELECT 1")).await.failed(401, "unauthenticated", "");
    });
}

#[test]
fn a_malformed_or_oversized_request_is_refused_at_once() {
    serving_with(
        |_, settings| settings.max_request_bytes = 1000,
        async |api| {
            for body in
                ["", "SELECT 1", "{", "{}", r#"["SELECT 1"]"#, r#"{"sql": 1}"#, r#"{"sql": "", "parms": []}"#]
            {
                send(api.request(Method::POST, "/api/v1/sql").body(body))
                    .await
                    .failed(400, "invalid", "JSON");
            }
            // One client sends none of its body, and the other all of it before it reads.
            for sent in [0, 20 << 20] {
                let mut socket = TcpStream::connect(api.served.http).await.unwrap();
                let head = format!(
                    "POST /api/v1/sql HTTP/1.1\r\nauthorization: Bearer {}\r\ncontent-length: {}\r\n\r\n",
                    api.served.token,
                    20 << 20
                );
                socket.write_all(&[head.into_bytes(), vec![b' '; sent]].concat()).await.unwrap();
                let mut status = [0; 12];
                socket.read_exact(&mut status).await.unwrap();
                assert_eq!(&status, b"HTTP/1.1 413");
            }
        },
    );
}

#[test]
fn connections_are_bounded_and_a_silent_one_is_closed() {
    serving_with(
        |_, settings| settings.max_connections = 1,
        async |api| {
            let first = TcpStream::connect(api.served.http).await.unwrap();
            send(api.anonymous(Method::GET, "/health")).await.failed(503, "unavailable", "max_connections");
            drop(first);
            until(async || send(api.anonymous(Method::GET, "/health")).await.status == 200).await;
        },
    );
    serving_with(
        |_, settings| settings.handshake_timeout = Duration::from_millis(50),
        async |api| {
            for sent in ["", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "GET /health HTTP/1.1\r\nhost: a"] {
                let mut socket = TcpStream::connect(api.served.http).await.unwrap();
                socket.write_all(sent.as_bytes()).await.unwrap();
                let answer = tokio::time::timeout(Duration::from_secs(60), rest_of(socket)).await.unwrap();
                assert!(!answer.contains("200"), "{answer}");
            }
        },
    );
}

#[test]
fn metrics_count_requests_by_route_and_never_by_path() {
    serving(async |api| {
        send(api.sql("SELECT 1")).await.ok();
        send(api.request(Method::GET, "/private-name")).await;
        let page = send(api.request(Method::GET, "/metrics")).await;
        for line in [
            r#"vatn_http_requests_total{route="/api/v1/sql",status="200"} 1"#,
            r#"vatn_http_requests_total{route="other",status="404"} 1"#,
            r#"vatn_http_request_duration_seconds_bucket{route="/api/v1/sql",le="+Inf"} 1"#,
            r#"vatn_connections{door="flight"} 0"#,
            r#"vatn_queries_total{state="failed"} 0"#,
        ] {
            assert!(page.ok().lines().any(|found| found == line), "{line} in {}", page.text);
        }
        let front = send(api.anonymous(Method::GET, "/")).await;
        assert!(front.ok().contains(&format!("port {}", api.served.postgres.port())));
    });
}

#[test]
fn health_answers_while_every_thread_of_the_queries_is_taken() {
    serving(async |api| {
        let threads = tokio::runtime::Handle::current().metrics().num_workers();
        let barrier = std::sync::Arc::new(std::sync::Barrier::new(threads + 1));
        for _ in 0..threads {
            let barrier = barrier.clone();
            tokio::spawn(async move { [barrier.wait(), barrier.wait()] });
        }
        barrier.wait();
        let mut socket = std::net::TcpStream::connect(api.served.http).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        std::io::Write::write_all(&mut socket, b"GET /health HTTP/1.0\r\n\r\n").unwrap();
        let answer = std::io::read_to_string(socket);
        barrier.wait();
        assert!(answer.unwrap().ends_with("{\"status\":\"ok\"}\n"));
    });
}

#[test]
fn stopping_lets_running_work_end_and_then_cancels_the_rest() {
    let test = || async {
        let api = Api::start(|_, settings| settings.shutdown_grace = Duration::from_secs(600)).await;
        let (address, lake) = (api.served.http, api.served.lake.clone());
        let slow = api.sql("SELECT id FROM range(3000000)").header("accept", vatn_server::api::ARROW_STREAM);
        let slow = slow.send().await.unwrap();
        let endless = tokio::spawn(send(api.sql(ENDLESS)));
        api.until_running(2).await;
        let (hurry, hurried) = tokio::sync::oneshot::channel::<()>();
        let stopping = tokio::spawn(api.served.server.stop(async { hurried.await.unwrap() }));
        until(async || TcpStream::connect(address).await.is_err()).await;
        assert!(slow.bytes().await.unwrap().len() > 24_000_000);
        assert!(!endless.is_finished());
        hurry.send(()).unwrap();
        endless.await.unwrap().failed(499, "cancelled", "");
        stopping.await.unwrap();
        lake.close().await;
    };
    block_on(test).unwrap();
}
