//! A request's use of a session: one that it names, or one of its own.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use futures::future::BoxFuture;
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result};
use vatn_engine::{Monitor, Session};

use super::Caller;
use super::sessions::{Held, no_session};
use crate::Shared;
use crate::api::SESSION_HEADER;

/// How long a request waits for the one before it, whose client may have left only just now.
const PATIENCE: Duration = Duration::from_secs(5);
const CANCEL_AGAIN: Duration = Duration::from_millis(20);

pub(super) struct Turn {
    pub session: OwnedMappedMutexGuard<Option<Session>, Session>,
    pub stop: Stop,
    /// Whether the session ends with the request.
    pub is_own: bool,
}

/// Cancelled when the request's client leaves or cancels, or its session ends.
#[derive(Clone)]
pub(super) struct Stop {
    pub token: CancellationToken,
    monitor: Monitor,
}

impl Turn {
    pub async fn take(shared: &Arc<Shared>, caller: &Caller, headers: &HeaderMap) -> Result<Self> {
        if let Some(id) = headers.get(SESSION_HEADER) {
            return Self::at(&*shared.sessions.find(id.to_str().unwrap_or_default(), caller)?).await;
        }
        let session = Arc::new(Mutex::new(Some(caller.session(shared, "http")?)));
        Self::new(session.lock_owned().await, CancellationToken::new(), true)
    }

    pub async fn at(held: &Held) -> Result<Self> {
        let token = held.requests.lock().child_token();
        let session =
            tokio::time::timeout(PATIENCE, held.session.clone().lock_owned()).await.map_err(|_| {
                Error::conflict("the session is running another request's statement")
                    .with_hint("wait until its response begins, or open another session")
            })?;
        Self::new(session, token, false)
    }

    fn new(
        session: OwnedMutexGuard<Option<Session>>,
        token: CancellationToken,
        is_own: bool,
    ) -> Result<Self> {
        let session = OwnedMutexGuard::try_map(session, Option::as_mut).map_err(|_| no_session())?;
        Ok(Self { stop: Stop { token, monitor: session.monitor() }, session, is_own })
    }
}

/// Cancels once `event` has come, for as long as the result is kept. That takes a task of its own, since a
/// user's function may be holding up the statement's.
pub(super) fn cancel_on(
    event: impl Future<Output = ()> + Send + 'static,
    cancel: impl FnOnce() + Send + 'static,
) -> JoinSet<()> {
    let mut watcher = JoinSet::new();
    watcher.spawn(async move {
        event.await;
        cancel();
    });
    watcher
}

impl Stop {
    /// Runs a statement. One that is stopped is cancelled and not dropped, so that it removes its files,
    /// and a commit that has begun is seen through.
    pub async fn guard<T>(&self, statement: BoxFuture<'_, Result<T>>) -> Result<T> {
        let mut statement = pin!(statement);
        if self.token.is_cancelled() {
            return Err(Error::cancelled());
        }
        let monitor = self.monitor.clone();
        let _watcher = cancel_on(self.token.clone().cancelled_owned(), move || monitor.cancel());
        if let Some(ended) = self.token.run_until_cancelled(&mut statement).await {
            return ended;
        }
        loop {
            // More than once, because a statement that was only just starting misses the first.
            self.monitor.cancel();
            if let Ok(ended) = tokio::time::timeout(CANCEL_AGAIN, &mut statement).await {
                return ended;
            }
        }
    }

    /// Waits for something that may simply be dropped.
    pub async fn or_cancelled<T>(&self, waiting: impl Future<Output = T>) -> Result<T> {
        self.token.run_until_cancelled(waiting).await.ok_or_else(Error::cancelled)
    }
}
