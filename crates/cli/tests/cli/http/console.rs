//! What the console needs of the server: its files, and a sign-in by cookie.

use reqwest::header::HeaderValue;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use vatn_server::Console;

use super::{Api, Reply, send, serving, serving_with};

const LOGIN: &str = "/api/v1/login";
const FILES: &[(&str, &[u8])] = &[
    ("index.html", b"<meta nonce=\"VATN_NONCE\">"),
    ("assets/a.js", b"plain"),
    ("assets/a.js.gz", b"packed"),
];

struct Browser {
    cookie: String,
    csrf: String,
}

impl Browser {
    async fn sign_in(api: &Api, credential: Value) -> (Self, Reply) {
        let reply = send(api.anonymous(Method::POST, LOGIN).json(&credential)).await;
        let csrf = reply.json()["csrf"].as_str().unwrap().to_owned();
        let cookie = reply.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned();
        (Self { cookie, csrf }, reply)
    }

    fn bare(&self, api: &Api, method: Method, route: &str) -> RequestBuilder {
        let cookies = HeaderValue::from_bytes(format!("theme=mørk; {}; a=b", self.cookie).as_bytes());
        api.anonymous(method, route).header("cookie", cookies.unwrap())
    }

    async fn sql(&self, api: &Api, sql: &str) -> Reply {
        let request = self.bare(api, Method::POST, "/api/v1/sql").header("vatn-csrf", &self.csrf);
        send(request.json(&json!({ "sql": sql }))).await
    }
}

#[test]
fn a_cookie_counts_only_with_its_csrf_header_and_until_signing_out() {
    serving(async |api| {
        api.served.admin("CREATE USER ana PASSWORD 'a long enough phrase'").await;
        let password = json!({"user": "ANA", "password": "a long enough phrase"});
        let (ana, reply) = Browser::sign_in(api, password).await;
        assert_eq!((&reply.json()["user"], &reply.json()["admin"]), (&json!("ana"), &json!(false)));
        assert!(reply.headers["set-cookie"].to_str().unwrap().ends_with("; HttpOnly; SameSite=Strict"));
        assert_eq!(ana.sql(api, "SELECT current_user() AS me").await.json(), json!([{"me": "ana"}]));
        assert_eq!(send(ana.bare(api, Method::GET, LOGIN)).await.json(), reply.json());

        let (admin, reply) = Browser::sign_in(api, json!({"token": api.served.token})).await;
        assert_eq!(reply.json()["admin"], true);
        for route in ["/metrics", "/iceberg/v1/config", "/api/v1/volumes/default.v"] {
            assert_eq!(send(admin.bare(api, Method::GET, route)).await.status, 401);
        }
        let mixed = Browser { cookie: admin.cookie.clone(), csrf: ana.csrf.clone() };
        mixed.sql(api, "SELECT 1").await.failed(401, "unauthenticated", "Vatn-Csrf");
        let secret = admin.cookie.split_once('=').unwrap().1;
        assert_eq!(send(api.sql_as(secret, "SELECT 1")).await.status, 401);

        assert!(send(ana.bare(api, Method::DELETE, LOGIN)).await.ok().contains("null"));
        ana.sql(api, "SELECT 1").await.failed(401, "unauthenticated", "the sign-in has ended");
        admin.sql(api, "SELECT 1").await.ok();
    });
}

#[test]
fn a_sign_in_ends_with_its_credential_but_for_the_browser_that_changed_the_password() {
    serving(async |api| {
        api.served.admin("CREATE USER ana PASSWORD 'a long enough phrase'").await;
        let password = json!({"user": "ana", "password": "a long enough phrase"});
        let (here, elsewhere) =
            (Browser::sign_in(api, password.clone()).await.0, Browser::sign_in(api, password).await.0);
        here.sql(api, "ALTER USER ana PASSWORD 'another long phrase'").await.ok();
        here.sql(api, "SELECT 1").await.ok();
        elsewhere.sql(api, "SELECT 1").await.failed(401, "unauthenticated", "");

        let made = send(api.sql("CREATE TOKEN FOR ana EXPIRES IN 1 HOUR")).await.json();
        let (brief, reply) = Browser::sign_in(api, json!({"token": made[0]["token"]})).await;
        let cookie = reply.headers["set-cookie"].to_str().unwrap();
        let life: u32 = cookie.split("Max-Age=").nth(1).unwrap().split(';').next().unwrap().parse().unwrap();
        assert!(life <= 3600, "{cookie}");
        api.served.admin("DROP USER ana").await;
        assert_eq!(send(brief.bare(api, Method::GET, LOGIN)).await.json(), json!({"user": null}));
    });
}

#[test]
fn a_sign_in_takes_only_a_right_credential_as_json() {
    serving(async |api| {
        let post = || api.anonymous(Method::POST, LOGIN);
        let token = json!({"token": api.served.token});
        send(post().header("content-type", "text/plain").body(token.to_string()))
            .await
            .failed(415, "invalid", "");
        let wrong = send(post().json(&json!({"user": "admin", "password": "hunter2"}))).await;
        assert!(!wrong.failed(401, "unauthenticated", "wrong").headers.contains_key("set-cookie"));
        assert!(
            !send(post().json(&json!("hunter2"))).await.failed(400, "invalid", "").text.contains("hunter2")
        );
        let proxied = send(post().header("origin", "https://lake.example").json(&token)).await;
        assert!(proxied.headers["set-cookie"].to_str().unwrap().ends_with("; Secure"));
    });
}

async fn open(api: &Api, path: &str) -> Reply {
    send(api.anonymous(Method::GET, path).header("accept", "text/html,*/*;q=0.8")).await
}

#[test]
fn every_view_gets_the_page_with_a_nonce_of_its_own() {
    serving_with(
        |_, settings| settings.console = Console::Embedded(FILES),
        async |api| {
            let (first, second) = (open(api, "/").await, open(api, "/catalog/a.b/c.js").await);
            assert_ne!(first.ok(), second.ok());
            let policy = first.headers["content-security-policy"].to_str().unwrap();
            assert!(
                policy.contains(&format!("'nonce-{}'", first.text.split('"').nth(1).unwrap())),
                "{policy}"
            );
            assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
            for path in ["/api/v2/sql", "/assets/gone.js"] {
                open(api, path).await.failed(404, "not_found", "");
            }
            for (encodings, body) in [("br, gzip", "packed"), ("gzip;q=0", "plain"), ("identity", "plain")] {
                let file = api.anonymous(Method::GET, "/assets/a.js").header("accept-encoding", encodings);
                assert_eq!(send(file).await.ok(), body);
            }
        },
    );
}

#[test]
fn a_folder_gives_nothing_outside_itself_and_a_build_without_the_console_says_so() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("dist")).unwrap();
    for name in ["secret.txt", "dist/open.txt"] {
        std::fs::write(folder.path().join(name), "the content").unwrap();
    }
    serving_with(
        |_, settings| settings.console = Console::Folder(folder.path().join("dist")),
        async |api| {
            let outside = folder.path().join("secret.txt");
            for path in ["open.txt", "../secret.txt", "%2e%2e/secret.txt", outside.to_str().unwrap()] {
                let mut socket = std::net::TcpStream::connect(api.served.http).unwrap();
                std::io::Write::write_all(&mut socket, format!("GET /{path} HTTP/1.0\r\n\r\n").as_bytes())
                    .unwrap();
                assert_eq!(
                    std::io::read_to_string(socket).unwrap().contains("the content"),
                    path == "open.txt"
                );
            }
            let page = open(api, "/").await;
            assert!(page.status == 501 && page.text.contains("install Node.js"), "{page:?}");
        },
    );
}
