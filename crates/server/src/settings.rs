//! What a server listens on, and its limits.

use std::path::PathBuf;
use std::time::Duration;

use crate::Console;

/// Where a door listens.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Listen {
    Off,
    /// `host:port`. Port 0 takes any that is free.
    At(String),
    /// An address that nobody asked for, so the door stays shut if another program has it.
    IfFree(String),
}

/// The PEM files that every door presents.
#[derive(Debug, Clone)]
pub struct TlsFiles {
    pub certificates: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug, Clone)]
pub struct Settings {
    pub http: Listen,
    pub postgres: Listen,
    pub flight: Listen,
    pub hive: Listen,
    /// As whom all clients of that door act, since its protocol has no credentials.
    pub hive_user: Option<String>,
    pub console: Console,
    pub tls: Option<TlsFiles>,
    /// The largest request or message, other than an upload.
    pub max_request_bytes: usize,
    /// The most that one load may upload.
    pub max_upload_bytes: u64,
    /// For each door.
    pub max_connections: usize,
    /// Sessions that outlive a request.
    pub max_sessions: usize,
    /// How long a client may take over a TLS handshake or the head of its next request.
    pub handshake_timeout: Duration,
    /// How long running work may go on once the server has been told to stop.
    pub shutdown_grace: Duration,
    /// Further lines for `/metrics`, from crates that this one does not know.
    pub more_metrics: Vec<fn(&vatn_engine::Lake) -> String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            http: Listen::At("127.0.0.1:8181".into()),
            postgres: Listen::IfFree("127.0.0.1:5433".into()),
            flight: Listen::IfFree("127.0.0.1:32010".into()),
            hive: Listen::Off,
            hive_user: None,
            console: Console::Embedded(&[]),
            tls: None,
            max_request_bytes: 16 << 20,
            max_upload_bytes: 10 << 30,
            max_connections: 1000,
            max_sessions: 256,
            handshake_timeout: Duration::from_secs(30),
            shutdown_grace: Duration::from_secs(20),
            more_metrics: Vec::new(),
        }
    }
}
