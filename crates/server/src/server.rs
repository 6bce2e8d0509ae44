//! Starting and stopping.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use vatn_base::{Error, Result};
use vatn_engine::Lake;
use vatn_govern::Authenticator;

use crate::metrics::Metrics;
use crate::{Door, Listen, Settings, Shared, flight, hive, http, listen, postgres, tls};

/// How long cancelled work has to tell its client so, and then dropped work to clean up.
const LAST_WORDS: Duration = Duration::from_secs(2);
const SOCKET_STACK_BYTES: usize = 16 << 20;

/// A server that is listening. Dropping it cuts every connection; [`stop`](Self::stop) is gentler.
pub struct Server {
    shared: Arc<Shared>,
    _sockets: Sockets,
}

/// The sockets' runtime, which unlike a bare one may be dropped inside another.
struct Sockets(Option<Runtime>);

impl Drop for Sockets {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl Server {
    /// Opens the doors. Statements will run on the caller's runtime.
    pub async fn start(lake: Lake, authenticator: Authenticator, settings: Settings) -> Result<Self> {
        let cannot_start = |error: std::io::Error| Error::limit("cannot start the server").because(error);
        let tls = settings.tls.as_ref().map(tls::configure).transpose()?;
        Box::pin(hive::check_user(&lake, &settings)).await?;
        let (mut addresses, mut listeners) = (Vec::new(), Vec::new());
        let mut doors: Vec<_> = Door::ALL
            .into_iter()
            .zip([&settings.http, &settings.postgres, &settings.flight, &settings.hive])
            .collect();
        // A default gives way to an address that the user named for another door.
        doors.sort_by_key(|(_, listen)| matches!(listen, Listen::IfFree(_)));
        for (door, listen) in doors {
            let Some(listener) = listen::bind(door, listen).await? else { continue };
            let address = listener.local_addr().map_err(cannot_start)?;
            let is_local = address.ip().to_canonical().is_loopback();
            if door == Door::Hive && !is_local {
                tracing::warn!(
                    "the hive door listens on {address} and asks for no credential, so whoever reaches it acts as {}",
                    settings.hive_user.as_deref().unwrap_or_default()
                );
            } else if tls.is_none() && !is_local {
                tracing::warn!(
                    "the {} door listens on {address} without TLS, so credentials and rows cross the network \
                     in the clear; pass --tls-cert and --tls-key",
                    door.name()
                );
            }
            addresses.push((door, address));
            listeners.push((door, listener.into_std().map_err(cannot_start)?));
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let runtime = Builder::new_multi_thread()
            .worker_threads(cores.div_ceil(4).max(2))
            .thread_name("sockets")
            .thread_stack_size(SOCKET_STACK_BYTES)
            .enable_all()
            .build()
            .map_err(cannot_start)?;
        let (handle, sockets) = (runtime.handle().clone(), Sockets(Some(runtime)));
        let shared = Arc::new(Shared {
            inlet: vatn_ingest::push::Inlet::new(lake.clone()),
            lake,
            authenticator,
            tls,
            shutdown: CancellationToken::new(),
            halt: CancellationToken::new(),
            tasks: TaskTracker::new(),
            metrics: Metrics::new(&settings),
            sessions: http::Sessions::default(),
            spool_room: http::SpoolRoom::new(settings.max_upload_bytes),
            settings,
            addresses,
            queries: Handle::current(),
        });
        let _inside = handle.enter();
        for (door, listener) in listeners {
            let listener = tokio::net::TcpListener::from_std(listener).map_err(cannot_start)?;
            match door {
                Door::Http => shared.tasks.spawn(http::serve(shared.clone(), listener)),
                Door::Postgres => shared.tasks.spawn(postgres::serve(shared.clone(), listener)),
                Door::Flight => shared.tasks.spawn(flight::serve(shared.clone(), listener)),
                Door::Hive => shared.tasks.spawn(hive::serve(shared.clone(), listener)),
            };
        }
        Ok(Self { shared, _sockets: sockets })
    }

    /// Where a door listens, unless it is shut.
    pub fn address(&self, door: Door) -> Option<SocketAddr> {
        self.shared.addresses.iter().find(|(open, _)| *open == door).map(|(_, address)| *address)
    }

    pub fn url(&self, door: Door) -> Option<String> {
        Some(door.url(self.address(door)?, self.shared.tls.is_some()))
    }

    pub fn authenticator(&self) -> &Authenticator {
        &self.shared.authenticator
    }

    /// Stops accepting, lets running work end within the grace period or until `hurry`, and cancels the
    /// rest. The lake stays open.
    pub async fn stop(self, hurry: impl Future<Output = ()>) {
        let Shared { lake, settings, shutdown, halt, tasks, .. } = &*self.shared;
        shutdown.cancel();
        tasks.close();
        tokio::select! {
            () = tasks.wait() => return,
            () = tokio::time::sleep(settings.shutdown_grace) => {}
            () = hurry => {}
        }
        tracing::warn!("cancelling the work that is still running");
        lake.activity().cancel_all();
        let _ = timeout(LAST_WORDS, tasks.wait()).await;
        halt.cancel();
        let _ = timeout(LAST_WORDS, tasks.wait()).await;
    }
}
