//! A server in the test's process, with every door on a free loopback port.

use std::net::SocketAddr;
use std::time::Duration;

use tempfile::TempDir;
use vatn_cli::{ADMIN, assemble};
use vatn_engine::{Lake, LakeOptions, split_statements};
use vatn_govern::Authenticator;
use vatn_server::{Door, Listen, Server, Settings};

use crate::embedded;

pub struct Served {
    pub lake: Lake,
    /// Of the HTTP door, with no slash at its end.
    pub url: String,
    pub http: SocketAddr,
    pub postgres: SocketAddr,
    pub flight: SocketAddr,
    /// The administrator's.
    pub token: String,
    pub server: Server,
    /// The lake is `lake` inside it.
    pub folder: TempDir,
}

impl Served {
    pub async fn start() -> Self {
        Self::start_with(|_, _| {}).await
    }

    pub async fn start_with(adjust: impl FnOnce(&mut LakeOptions, &mut Settings)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut options = LakeOptions::new(folder.path().join("lake"));
        let free = || Listen::At("127.0.0.1:0".into());
        let mut settings = Settings {
            http: free(),
            postgres: free(),
            flight: free(),
            shutdown_grace: Duration::from_millis(200),
            ..Settings::default()
        };
        adjust(&mut options, &mut settings);
        let lake = Box::pin(assemble(options)).await.unwrap();
        let server =
            Server::start(lake.clone(), Authenticator::new(lake.clone()).unwrap(), settings).await.unwrap();
        let token = Box::pin(vatn_govern::create_token(&lake, ADMIN)).await.unwrap();
        let [http, postgres, flight] =
            [Door::Http, Door::Postgres, Door::Flight].map(|door| server.address(door).unwrap());
        Self { lake, url: server.url(Door::Http).unwrap(), http, postgres, flight, token, server, folder }
    }

    /// Runs a script as the administrator, by no door, and gives its last rows as [`embedded::rows`] does.
    pub async fn admin(&self, script: &str) -> Vec<String> {
        let (mut session, mut rows) = (self.lake.session(ADMIN).unwrap(), Vec::new());
        for piece in split_statements(script) {
            rows = Box::pin(embedded::rows(&mut session, piece.text)).await;
        }
        rows
    }

    /// A token of a user who exists.
    pub async fn token_for(&self, user: &str) -> String {
        Box::pin(vatn_govern::create_token(&self.lake, user)).await.unwrap()
    }

    pub async fn stop(self) {
        self.server.stop(std::future::pending()).await;
        self.lake.close().await;
    }
}
