//! What a driver is given to reach its database, and the connections that it keeps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use vatn_base::{Error, Result, quote_name};

/// A catalog's options with its secrets in the clear, which is why it cannot be printed.
#[derive(Clone)]
pub struct Settings {
    /// The catalog's name, for messages.
    pub catalog: String,
    /// As it was given, with its user and its query but without a password. The driver refuses parameters that it
    /// does not know, and takes no default from the environment or from files in the home folder.
    pub uri: String,
    /// It wins over a user in the URI.
    pub user: Option<String>,
    pub password: Option<String>,
    /// `max-connections`: how many queries and inserts may hold at once, in one process.
    pub max_connections: usize,
    /// `connect-timeout`: the longest wait for a new connection, or for a free one.
    pub connect_timeout: Duration,
    /// Whether an administrator defined the catalog. Only then may it name a file or a socket of this machine.
    pub trusted: bool,
    /// Those of the driver's own options that were given.
    pub options: BTreeMap<&'static str, String>,
}

/// Connections under the catalog's limit.
pub struct Pool<C> {
    idle: Arc<Mutex<Vec<C>>>,
    places: Arc<Semaphore>,
    patience: Duration,
    full: Error,
}

/// The right to hold one connection. Dropping it closes the connection, and [`release`](Self::release) keeps it.
pub struct Lease<C> {
    /// An idle one, which the server may have closed meanwhile. If there is none, the driver connects.
    pub connection: Option<C>,
    idle: Arc<Mutex<Vec<C>>>,
    _place: OwnedSemaphorePermit,
}

impl<C> Pool<C> {
    pub fn new(settings: &Settings) -> Self {
        let (most, catalog) = (settings.max_connections, quote_name(&settings.catalog));
        Self {
            idle: Arc::default(),
            places: Arc::new(Semaphore::new(most)),
            patience: settings.connect_timeout,
            full: Error::limit(format!(
                "all connections to the catalog {catalog} are in use, and it allows {most}"
            ))
            .with_hint("try again, or raise its option max-connections or connect-timeout"),
        }
    }

    pub async fn lease(&self) -> Result<Lease<C>> {
        match tokio::time::timeout(self.patience, self.places.clone().acquire_owned()).await {
            Ok(Ok(place)) => {
                Ok(Lease { connection: self.idle.lock().pop(), idle: self.idle.clone(), _place: place })
            }
            _ => Err(self.full.clone()),
        }
    }
}

impl<C> Lease<C> {
    /// Hands the connection on. It must be between requests, and in no transaction.
    pub fn release(mut self) {
        self.idle.lock().extend(self.connection.take());
    }
}
