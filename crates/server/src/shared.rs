//! What every door has in common.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use vatn_engine::Lake;
use vatn_govern::Authenticator;
use vatn_ingest::push::Inlet;

use crate::Settings;
use crate::http::{Sessions, SpoolRoom};
use crate::metrics::Metrics;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Door {
    Http,
    Postgres,
    Flight,
    Hive,
}

impl Door {
    pub const ALL: [Self; 4] = [Self::Http, Self::Postgres, Self::Flight, Self::Hive];

    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Postgres => "postgres",
            Self::Flight => "flight",
            Self::Hive => vatn_engine::protocol::HIVE_DOOR,
        }
    }

    /// What a client writes to reach this door.
    pub fn url(self, address: SocketAddr, tls: bool) -> String {
        let scheme = match (self, tls) {
            (Self::Http, false) => "http",
            (Self::Http, true) => "https",
            (Self::Postgres, _) => "postgresql",
            (Self::Flight, false) => "grpc",
            (Self::Flight, true) => "grpc+tls",
            (Self::Hive, _) => "thrift",
        };
        format!("{scheme}://{address}")
    }
}

/// The other end of a request's connection.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Peer(pub SocketAddr);

pub(crate) struct Shared {
    pub lake: Lake,
    pub authenticator: Authenticator,
    pub settings: Settings,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// Take no new work, and close when idle.
    pub shutdown: CancellationToken,
    /// The grace period is over: drop every connection.
    pub halt: CancellationToken,
    /// What a shutdown waits for.
    pub tasks: TaskTracker,
    pub metrics: Metrics,
    pub sessions: Sessions,
    pub spool_room: SpoolRoom,
    pub inlet: Inlet,

    /// The doors that are open.
    pub addresses: Vec<(Door, SocketAddr)>,
    /// Where statements run. Sockets have a runtime of their own, which a busy query cannot starve.
    pub queries: Handle,
}

impl Shared {
    /// Runs `work` among the queries, and waits for it. Dropping the wait drops the work.
    pub fn work<F>(&self, work: F) -> impl Future<Output = F::Output> + Send + use<F>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let task = AbortOnDropHandle::new(self.spawn(work));
        async move {
            match task.await.map_err(tokio::task::JoinError::try_into_panic) {
                Ok(output) => output,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                // The process is ending, and this task with it.
                Err(Err(_)) => std::future::pending().await,
            }
        }
    }

    /// Runs `work` among the queries, to its end whatever its client does.
    pub fn spawn<F>(&self, work: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.tasks.spawn_on(work, &self.queries)
    }

    /// An acceptor that offers these protocols by ALPN, if the server has a certificate.
    pub fn tls_acceptor(&self, protocols: &[&[u8]]) -> Option<TlsAcceptor> {
        let mut config = rustls::ServerConfig::clone(self.tls.as_ref()?);
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        Some(TlsAcceptor::from(Arc::new(config)))
    }
}
