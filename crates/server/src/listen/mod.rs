//! Sockets: binding them, accepting within a limit, and speaking HTTP on them.

mod http;
mod offload;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use vatn_base::{Error, Result};

pub(crate) use self::http::{serve_each, serve_http};
pub(crate) use self::offload::offloaded;
use crate::api::ErrorBody;
use crate::{Door, Listen, Shared};

const BACKLOG: u32 = 1024;
/// How many clients past the limit may be hearing why at once. Others are just cut off.
const REFUSALS: usize = 64;
const REFUSAL_TIME: Duration = Duration::from_secs(1);
/// Finds out, in a minute, that a peer's machine has gone without a word.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(10))
    .with_retries(3);

/// The door's socket, unless the door stays shut.
pub(crate) async fn bind(door: Door, listen: &Listen) -> Result<Option<TcpListener>> {
    let (Listen::At(address) | Listen::IfFree(address)) = listen else { return Ok(None) };
    let flag = match door {
        Door::Http => "--listen",
        Door::Postgres => "--pg-listen",
        Door::Flight => "--flight-listen",
        Door::Hive => "--hive-listen",
    };
    match open(address).await {
        Ok(listener) => Ok(Some(listener)),
        Err(error) if error.kind() == ErrorKind::AddrInUse && matches!(listen, Listen::IfFree(_)) => {
            tracing::warn!("the {} door stays shut: {address} is in use; {flag} names another", door.name());
            Ok(None)
        }
        Err(error) => Err(Error::unavailable(format!("cannot listen on {address}"))
            .because(error)
            .with_hint(format!("give {flag} another HOST:PORT; port 0 takes any that is free"))),
    }
}

async fn open(address: &str) -> std::io::Result<TcpListener> {
    // A name such as localhost may stand for both, and IPv4 is what every client tries.
    let address = tokio::net::lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6);
    let address = address.ok_or(ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Gives each connection to `converse`, on the sockets' runtime, until the server shuts down.
pub(crate) async fn accept<F>(
    shared: &Arc<Shared>,
    listener: TcpListener,
    door: Door,
    mut converse: impl FnMut(TcpStream, SocketAddr) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let counts = shared.metrics.door(door);
    let refusals = Arc::new(Semaphore::new(REFUSALS));
    while let Some(accepted) = shared.shutdown.run_until_cancelled(listener.accept()).await {
        let (socket, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                // Usually the process is out of file descriptors, which only time mends.
                tracing::warn!(door = door.name(), %error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(200)).await;
                continue;
            }
        };
        let Ok(place) = counts.places.clone().try_acquire_owned() else {
            counts.refused.fetch_add(1, Relaxed);
            if let Ok(turn) = refusals.clone().try_acquire_owned() {
                tracing::warn!(door = door.name(), %peer, "refused a connection past max_connections");
                let refusal = refusal(shared, door);
                tokio::spawn(async move {
                    let _ = tokio::time::timeout(REFUSAL_TIME, refuse(socket, &refusal)).await;
                    drop(turn);
                });
            }
            continue;
        };
        counts.accepted.fetch_add(1, Relaxed);
        // A socket that takes neither option has already closed, as its first read will show.
        let _ = socket.set_nodelay(true);
        let _ = SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE);
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        let (conversation, halt) = (Box::pin(converse(socket, peer)), shared.halt.clone());
        shared.tasks.spawn(async move {
            halt.run_until_cancelled(conversation).await;
            drop(place);
        });
    }
}

/// Why there is no room, in the door's protocol if that can be spoken without a handshake.
fn refusal(shared: &Shared, door: Door) -> Vec<u8> {
    let message = format!("the server has its limit of {} connections", shared.settings.max_connections);
    match door {
        Door::Http if shared.tls.is_none() => {
            let error = Error::unavailable(message).with_hint("try again, or raise max_connections");
            let body = ErrorBody::text(&error);
            format!(
                "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nretry-after: 1\r\n\
                 connection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )
            .into_bytes()
        }
        Door::Postgres => {
            let fields = format!("SFATAL\0VFATAL\0C53300\0M{message}\0\0");
            [&b"E"[..], &(fields.len() as u32 + 4).to_be_bytes(), fields.as_bytes()].concat()
        }
        Door::Http | Door::Flight | Door::Hive => Vec::new(),
    }
}

async fn refuse(mut socket: TcpStream, refusal: &[u8]) -> std::io::Result<()> {
    // Clients take an answer that comes before their question for a fault.
    socket.peek(&mut [0]).await?;
    socket.write_all(refusal).await?;
    socket.shutdown().await?;
    // To close with input unread would reset the connection, and lose the refusal.
    tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.map(drop)
}
