//! Enough of S3 for a lake, in memory, with a record of what was asked of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::{Request, Response};
use parking_lot::Mutex;

/// The one key that it lets in.
pub const KEY: &str = "right";
const TIME: &str = "Wed, 01 Jan 2025 00:00:00 GMT";

#[derive(Default)]
struct State {
    /// By `/bucket/key`, each with its ETag.
    files: BTreeMap<String, (Bytes, usize)>,
    writes: usize,
    /// Of files.
    bytes_sent: usize,
    requests: Vec<String>,
}

#[derive(Clone)]
pub struct Store {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl State {
    fn put(&mut self, path: &str, bytes: Bytes) {
        self.writes += 1;
        self.files.insert(path.to_owned(), (bytes, self.writes));
    }

    fn list(&self, bucket: &str, prefix: &str) -> String {
        let inside = self.files.iter().filter(|(path, _)| path.starts_with(&format!("{bucket}/{prefix}")));
        let line = |(path, (bytes, tag)): (&String, &(Bytes, usize))| {
            let (key, size) = (&path[bucket.len() + 1..], bytes.len());
            format!(
                "<Contents><Key>{key}</Key><Size>{size}</Size><ETag>\"{tag}\"</ETag><LastModified>2025-01-01T00:00:00Z</LastModified></Contents>"
            )
        };
        format!("<ListBucketResult>{}</ListBucketResult>", inside.map(line).collect::<String>())
    }

    fn answer(&mut self, request: Request<Bytes>) -> axum::http::Result<Response<Body>> {
        let header = |name: &str| request.headers().get(name).map_or("", |value| value.to_str().unwrap());
        let (method, path) = (request.method().as_str(), request.uri().path().replace("%3D", "="));
        let (query, answer) = (request.uri().query().unwrap_or(""), Response::builder());
        if !path.ends_with(".vatn-probe") {
            self.requests.push(format!("{method} {path}"));
        }
        if !header("authorization").contains(&format!("Credential={KEY}/")) {
            return answer.status(403).body("<Error><Code>AccessDenied</Code></Error>".into());
        }
        let body = String::from_utf8_lossy(request.body());
        match (method, self.files.get(&path).cloned()) {
            ("GET", _) if query.contains("list-type") => {
                let prefix = query.split('&').find_map(|pair| pair.strip_prefix("prefix=")).unwrap_or("");
                answer.body(self.list(&path, &prefix.replace("%2F", "/")).into())
            }
            ("PUT", _) => {
                self.put(&path, request.body().clone());
                answer.header("etag", self.writes).body(Body::empty())
            }
            ("POST", _) => {
                let keys = body.split("<Key>").skip(1).map(|rest| rest.split_once('<').unwrap().0);
                let deleted = keys.map(|key| {
                    self.files.remove(&format!("{path}/{key}"));
                    format!("<Deleted><Key>{key}</Key></Deleted>")
                });
                answer.body(format!("<DeleteResult>{}</DeleteResult>", deleted.collect::<String>()).into())
            }
            (_, None) => answer.status(404).body(Body::empty()),
            (_, Some((bytes, tag))) => {
                let answer = answer.header("etag", format!("\"{tag}\"")).header("last-modified", TIME);
                let Some((first, last)) = header("range").trim_start_matches("bytes=").split_once('-') else {
                    self.bytes_sent += if method == "GET" { bytes.len() } else { 0 };
                    return answer.header("content-length", bytes.len()).body(bytes.into());
                };
                let (first, last) =
                    (first.parse::<usize>().unwrap(), last.parse::<usize>().unwrap().min(bytes.len() - 1));
                if first > last {
                    return answer.status(416).body(Body::empty());
                }
                self.bytes_sent += last + 1 - first;
                let answer = answer
                    .status(206)
                    .header("content-range", format!("bytes {first}-{last}/{}", bytes.len()));
                answer.body(bytes.slice(first..=last).into())
            }
        }
    }
}

impl Store {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let store = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let state = store.state.clone();
        let router = axum::Router::new().fallback(|request: Request<Body>| async move {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            state.lock().answer(Request::from_parts(head, body)).unwrap()
        });
        tokio::spawn(async move { axum::serve(listener, router).await });
        store
    }

    pub fn variables(&self, key: &str) -> Vec<(String, String)> {
        let variables = [
            ("AWS_ENDPOINT_URL", self.url.as_str()),
            ("AWS_ACCESS_KEY_ID", key),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    pub fn put(&self, path: &str, bytes: impl Into<Bytes>) {
        self.state.lock().put(path, bytes.into());
    }

    pub fn bytes_sent(&self) -> usize {
        self.state.lock().bytes_sent
    }

    /// The requests since the last call, each as its method and path.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().requests)
    }
}
