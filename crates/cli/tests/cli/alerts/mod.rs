//! Alerts on the injected clock, with a receiver of webhooks in this process. `tests/sql/alerts` has their
//! definitions, and `xtask/interop/test_alerts.py` mail, TLS and real servers.

mod conditions;
mod delivery;
mod model;
mod rights;

use std::collections::VecDeque;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;
use vatn_cli::block_on;
use vatn_engine::{Lake, Session};
use vatn_flow::watch_alerts_once;

use crate::embedded::{Asking, open};

const MINUTE_MS: i64 = 60_000;
/// In place of a status: the request is taken, and never answered.
const SILENT: u16 = 0;

struct Post {
    path: String,
    headers: HeaderMap,
    body: String,
    status: u16,
}

impl Post {
    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

#[derive(Default)]
struct Receiver {
    posts: Vec<Post>,
    /// For the next requests. After those, 200.
    answers: VecDeque<u16>,
}

async fn receive(
    State(receiver): State<Arc<Mutex<Receiver>>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, [(&'static str, &'static str); 1]) {
    let status = receiver.lock().answers.pop_front().unwrap_or(200);
    receiver.lock().posts.push(Post { path: uri.path().to_owned(), headers, body, status });
    if status == SILENT {
        std::future::pending::<()>().await;
    }
    (StatusCode::from_u16(status).unwrap(), [("location", "/elsewhere")])
}

/// A lake whose channel `ops` leads to the receiver. Its clock starts at 15:06:40 on 15 June 2025.
struct Scene {
    session: Session,
    lake: Lake,
    receiver: Arc<Mutex<Receiver>>,
    url: String,
    folder: TempDir,
}

impl Asking for Scene {
    fn session(&mut self) -> &mut Session {
        &mut self.session
    }
}

fn with_scene(seed: u64, test: impl AsyncFnOnce(&mut Scene) + Send) {
    block_on(|| async {
        let (folder, receiver) = (tempfile::tempdir().unwrap(), Arc::<Mutex<Receiver>>::default());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let routes = axum::Router::new().fallback(receive).with_state(receiver.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        let (lake, session) = open(&folder.path().join("lake"), seed, None).await;
        let mut scene = Scene { session, lake, receiver, url, folder };
        scene.channel("ops", "").await;
        test(&mut scene).await;
    })
    .unwrap();
}

impl Scene {
    async fn channel(&mut self, name: &str, more: &str) {
        let options = format!("'type' = 'webhook', 'url' = '{}' {more}", self.url);
        self.rows(&format!("CREATE OR REPLACE ALERT CHANNEL {name} WITH ({options})")).await;
    }

    fn act_as(&mut self, user: &str) {
        self.session = self.lake.session(user).unwrap();
    }

    fn answer(&self, statuses: &[u16]) {
        self.receiver.lock().answers.extend(statuses);
    }

    fn posts(&self) -> Vec<Post> {
        std::mem::take(&mut self.receiver.lock().posts)
    }

    fn pass(&self, ms: i64) {
        self.lake.ambient().set_time(self.lake.ambient().now_ms() + ms);
    }

    /// The texts that have come, after a server's round so many minutes later.
    async fn after(&mut self, minutes: i64) -> Vec<String> {
        self.pass(minutes * MINUTE_MS);
        watch_alerts_once(&self.lake).await.unwrap();
        self.posts().iter().map(|post| post.json()["text"].as_str().unwrap().to_owned()).collect()
    }

    async fn hears_nothing(&mut self, minutes: i64) {
        assert_eq!(self.after(minutes).await, [""; 0]);
    }

    /// One text comes, with these parts in it.
    async fn hears(&mut self, minutes: i64, parts: &[&str]) -> String {
        let mut texts = self.after(minutes).await;
        assert!(
            texts.len() == 1 && parts.iter().all(|part| texts[0].contains(part)),
            "{parts:?}\n{texts:#?}"
        );
        texts.remove(0)
    }
}
