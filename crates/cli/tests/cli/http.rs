//! The HTTP door, through a server in this process.

mod console;
mod door;
mod endpoints;
mod ingest;
mod lineage;
mod load;
mod sessions;
mod sql;
mod volumes;

use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use vatn_cli::block_on;
use vatn_engine::LakeOptions;
use vatn_server::Settings;

use crate::served::Served;

pub const ENDLESS: &str = "SELECT sum(id % 7) FROM range(1000000000000000)";
pub const ENDLESS_ROWS: &str = "SELECT id FROM range(1000000000000000)";
/// Gives some 100,000 rows, and then fails.
pub const FAILS_LATE: &str = "SELECT id, 1 DIV (id - 100000) AS n FROM range(100001)";

struct Api {
    served: Served,
    client: reqwest::Client,
}

fn serving(test: impl AsyncFnOnce(&Api) + Send) {
    serving_with(|_, _| {}, test);
}

fn serving_with(
    adjust: impl FnOnce(&mut LakeOptions, &mut Settings) + Send,
    test: impl AsyncFnOnce(&Api) + Send,
) {
    let run = || async {
        let api = Api::start(adjust).await;
        test(&api).await;
        api.served.stop().await;
    };
    block_on(run).unwrap();
}

/// Polls until `reached`. The limit only keeps a broken build from hanging the suite.
async fn until(mut reached: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !reached().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), polling).await.unwrap();
}

impl Api {
    async fn start(adjust: impl FnOnce(&mut LakeOptions, &mut Settings)) -> Self {
        let client = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
        Self { served: Served::start_with(adjust).await, client }
    }

    fn anonymous(&self, method: Method, route: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{route}", self.served.url))
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.anonymous(method, route).bearer_auth(&self.served.token)
    }

    fn sql(&self, sql: &str) -> RequestBuilder {
        self.request(Method::POST, "/api/v1/sql").json(&json!({ "sql": sql }))
    }

    fn sql_as(&self, token: &str, sql: &str) -> RequestBuilder {
        self.anonymous(Method::POST, "/api/v1/sql").bearer_auth(token).json(&json!({ "sql": sql }))
    }

    async fn until_running(&self, count: u64) {
        until(async || self.served.lake.activity().counts().running == count).await;
    }
}

/// A response that has been read to its end.
#[derive(Debug)]
struct Reply {
    status: u16,
    headers: reqwest::header::HeaderMap,
    text: String,
}

async fn send(request: RequestBuilder) -> Reply {
    Reply::of(request.send().await.unwrap()).await
}

impl Reply {
    async fn of(response: Response) -> Self {
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, text: response.text().await.unwrap() }
    }

    #[track_caller]
    fn ok(&self) -> &str {
        assert_eq!(self.status, 200, "{}", self.text);
        &self.text
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(self.ok()).unwrap()
    }

    fn summary(&self) -> Value {
        serde_json::from_slice(self.headers["vatn-result"].as_bytes()).unwrap()
    }

    #[track_caller]
    fn failed(&self, status: u16, kind: &str, says: &str) -> &Self {
        let body: Value = serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("{self:?}"));
        assert_eq!((self.status, body["error"]["kind"].as_str()), (status, Some(kind)), "{}", self.text);
        assert_eq!(self.headers["content-type"], "application/json");
        assert!(self.text.contains(says), "expected {says:?} in {}", self.text);
        self
    }
}
