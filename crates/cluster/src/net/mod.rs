//! The cluster's two kinds of connection, both in TLS: a worker's to its server, and anybody's to a worker's
//! shuffle files.
//!
//! They stand in for Ballista's gRPC and Flight services, which ask for no credential.

pub(crate) mod fetch;
pub(crate) mod frame;
pub(crate) mod message;
pub(crate) mod tls;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use vatn_base::{Error, Result};

/// How long each step may take before a peer has shown a credential.
pub(crate) const HANDSHAKE: Duration = Duration::from_secs(10);
/// The largest message of such a peer, and how many of them a port talks to at once.
pub(crate) const STRANGERS_BYTES: usize = 64 << 10;
const MOST_STRANGERS: usize = 256;
/// Plans are walked and encoded on these threads, one frame for each level.
const STACK_BYTES: usize = 64 << 20;

/// Threads for sockets alone, so that busy queries cannot make a live process look dead.
///
/// Dropping them cuts every connection.
#[derive(Debug)]
pub(crate) struct Sockets {
    pub handle: Handle,
    runtime: Option<Runtime>,
}

impl Sockets {
    pub fn start() -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let runtime = Builder::new_multi_thread()
            .worker_threads(cores.div_ceil(4).max(2))
            .thread_name("cluster")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()
            .map_err(|error| Error::limit("cannot start the cluster's threads").because(error))?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// Binds the address that `flag` gave.
    pub async fn listen(&self, address: &str, flag: &str) -> Result<(TcpListener, SocketAddr)> {
        let bound = async {
            // A name such as localhost may stand for both, and IPv4 is what every peer tries.
            let found = tokio::net::lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6);
            let listener = std::net::TcpListener::bind(found.ok_or(io::ErrorKind::AddrNotAvailable)?)?;
            listener.set_nonblocking(true)?;
            let (local, _inside) = (listener.local_addr()?, self.handle.enter());
            io::Result::Ok((TcpListener::from_std(listener)?, local))
        };
        bound.await.map_err(|error| {
            Error::unavailable(format!("cannot listen on {address}"))
                .because(error)
                .with_hint(format!("give {flag} another HOST:PORT; port 0 takes any that is free"))
        })
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// A connection whose peer has yet to show a credential.
pub(crate) struct Stranger {
    pub socket: TcpStream,
    pub address: SocketAddr,
    /// Dropped once it has.
    pub place: OwnedSemaphorePermit,
}

pub(crate) async fn accept(listener: TcpListener, converse: impl Fn(Stranger) -> BoxFuture<'static, ()>) {
    let places = Arc::new(Semaphore::new(MOST_STRANGERS));
    while let Ok(place) = places.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((socket, address)) => {
                let address = SocketAddr::new(address.ip().to_canonical(), address.port());
                tokio::spawn(converse(Stranger { socket, address, place }));
            }
            Err(error) => {
                // Usually the process is out of file descriptors, which only time mends.
                tracing::warn!(%error, "cannot accept a connection from the cluster");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("nothing was heard for {limit:?}"));
    tokio::time::timeout(limit, work).await.map_err(late)?
}

/// How often each side says that it is alive, when the other gives up after `timeout`.
pub(crate) fn pulse(timeout: Duration) -> Duration {
    (timeout / 4).clamp(Duration::from_millis(10), Duration::from_secs(1))
}
