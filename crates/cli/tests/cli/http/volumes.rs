use reqwest::{Body, Method};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Api, send, serving, serving_with};
use crate::sandbox::files_under;

const VOLUME: &str = "/api/v1/volumes/default.v";

impl Api {
    fn file(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.request(method, &format!("{VOLUME}/{path}"))
    }

    async fn put(&self, path: &str, body: impl Into<Body>) {
        let reply = send(self.file(Method::PUT, path).body(body)).await;
        assert_eq!(reply.status, 201, "{}", reply.text);
    }

    /// Sends a request exactly as it is written, which a client would tidy, and gives the status line.
    async fn verbatim(&self, method: &str, path: &str, length: usize, body: &str) -> String {
        let mut socket = tokio::net::TcpStream::connect(self.served.http).await.unwrap();
        let token = &self.served.token;
        let request = format!(
            "{method} {VOLUME}/{path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\
             Content-Length: {length}\r\nConnection: close\r\n\r\n{body}"
        );
        socket.write_all(request.as_bytes()).await.unwrap();
        if body.len() < length {
            socket.shutdown().await.unwrap();
        }
        let mut answer = String::new();
        socket.read_to_string(&mut answer).await.unwrap();
        answer.lines().next().unwrap_or_default().to_owned()
    }
}

#[test]
fn files_are_uploaded_listed_downloaded_and_deleted() {
    serving(async |api| {
        api.served.admin("CREATE VOLUME v").await;
        let large: Vec<u8> = (0..9_000_000_u32).map(|index| (index % 251) as u8).collect();
        api.put("big.bin", large.clone()).await;
        api.put("a%20b/%C3%A9%25[1].txt", "old").await;
        api.put("a%20b/%C3%A9%25[1].txt", "0123456789").await;
        api.put("empty", "").await;
        assert!(api.file(Method::GET, "big.bin").send().await.unwrap().bytes().await.unwrap() == large);
        assert_eq!(send(api.file(Method::GET, "empty")).await.ok(), "");

        let text = || api.file(Method::GET, "a%20b/%C3%A9%25[1].txt");
        for (range, status, body) in [
            ("2-4", 206, "234"),
            ("7-", 206, "789"),
            ("-2", 206, "89"),
            ("8-99", 206, "89"),
            ("0-1,3-4", 200, "0123456789"),
        ] {
            let reply = send(text().header("range", format!("bytes={range}"))).await;
            assert_eq!((reply.status, &*reply.text), (status, body));
        }
        send(text().header("range", "bytes=10-")).await.failed(416, "invalid", "10 bytes");
        let tag = send(text()).await.headers["etag"].clone();
        assert_eq!(send(text().header("if-none-match", tag)).await.status, 304);

        let list =
            async |query: &str| send(api.request(Method::GET, &format!("{VOLUME}?{query}"))).await.json();
        let page = list("limit=2").await;
        assert_eq!(
            (&page["files"][0]["path"], &page["files"][0]["size"]),
            (&json!("a b/é%[1].txt"), &json!(10))
        );
        assert_eq!((&page["next"], &list("after=big.bin").await["next"]), (&json!("big.bin"), &json!(null)));
        assert_eq!(list("prefix=a%20b/").await["files"].as_array().unwrap().len(), 1);
        assert_eq!(list("prefix=none/").await["files"], json!([]));

        send(api.file(Method::PUT, "empty/inside")).await.failed(409, "already_exists", "same name");
        assert_eq!(send(api.file(Method::DELETE, "big.bin")).await.status, 204);
        for method in [Method::GET, Method::DELETE] {
            send(api.file(method, "big.bin")).await.failed(404, "not_found", "volume://default.v/big.bin");
        }
        assert_eq!(api.served.admin("SELECT sum(size) FROM read_files('volume://v')").await, ["10"]);
    });
}

#[test]
fn a_download_cannot_run_as_a_page() {
    serving(async |api| {
        api.served.admin("CREATE VOLUME v").await;
        for (name, media) in [
            ("a.html", "application/octet-stream"),
            ("a.svg", "application/octet-stream"),
            ("a%22;.png", "image/png"),
        ] {
            api.put(name, "<script>1</script>").await;
            let headers = send(api.file(Method::GET, name)).await.headers;
            assert_eq!(headers["content-type"], media);
            assert_eq!(
                headers["content-disposition"],
                format!("attachment; filename*=UTF-8''{}", name.replace(';', "%3B"))
            );
            assert_eq!(
                (&headers["x-content-type-options"], &headers["content-security-policy"]),
                (&"nosniff".parse().unwrap(), &"sandbox; default-src 'none'".parse().unwrap())
            );
        }
    });
}

#[test]
fn no_path_leaves_the_volume_and_no_upload_leaves_half_a_file() {
    serving_with(
        |_, settings| settings.max_upload_bytes = 100,
        async |api| {
            api.served.admin("CREATE VOLUME v").await;
            api.put("a", "whole").await;
            let before = files_under(api.served.folder.path());
            for path in [
                "../x",
                "%2e%2e/x",
                "..%2Fx",
                "b/../../x",
                "%2Fx",
                "b//x",
                "..%5Cx",
                "x%00",
                ".vatn-1-1.tmp",
                "b/",
            ] {
                for method in ["PUT", "GET", "DELETE"] {
                    assert_eq!(
                        api.verbatim(method, path, 0, "").await,
                        "HTTP/1.1 400 Bad Request",
                        "{method} {path}"
                    );
                }
            }
            assert!(!api.verbatim("PUT", "a", 50, "half").await.contains("201"));
            send(api.file(Method::PUT, "a").body(vec![0; 101])).await.failed(413, "limit", "max_upload_size");
            assert_eq!(send(api.file(Method::GET, "a")).await.ok(), "whole");
            assert_eq!(files_under(api.served.folder.path()), before);
        },
    );
}

#[test]
fn each_request_takes_its_privilege() {
    serving(async |api| {
        api.served.admin("CREATE VOLUME v; CREATE USER ana; CREATE USER bo").await;
        api.served.admin("GRANT READ VOLUME ON VOLUME v TO ana; GRANT WRITE VOLUME ON VOLUME v TO bo").await;
        let (reader, writer) = (api.served.token_for("ana").await, api.served.token_for("bo").await);
        for (method, path, may, may_not, status) in [
            (Method::PUT, "/a", &writer, &reader, 201),
            (Method::GET, "/a", &reader, &writer, 200),
            (Method::GET, "", &reader, &writer, 200),
            (Method::DELETE, "/a", &writer, &reader, 204),
        ] {
            let request =
                |token| api.anonymous(method.clone(), &format!("{VOLUME}{path}")).bearer_auth(token);
            send(request(may_not)).await.failed(403, "denied", "VOLUME");
            assert_eq!(send(request(may)).await.status, status);
        }
        send(api.request(Method::GET, "/api/v1/volumes/w/a")).await.failed(
            404,
            "not_found",
            "no volume default.w",
        );
    });
}
