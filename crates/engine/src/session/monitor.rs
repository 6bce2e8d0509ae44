//! Watching and cancelling a session's statement from another thread.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use vatn_base::Error;
use vatn_catalog::Used;

/// How far the running statement has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    pub bytes_done: u64,
    /// The stored size of the files to read, or 0 while that is unknown.
    pub bytes_total: u64,
    pub rows_written: u64,
}

/// What the session has used that no event of the audit log has accounted for yet.
#[derive(Debug, Default)]
pub(crate) struct Bill {
    pub(crate) objects: Vec<Used>,
    pub(crate) bytes_read: u64,
    pub(crate) rows_written: u64,
    /// The last time that it was told no.
    pub(crate) refusal: Option<Error>,
    /// The user's key, once it is known.
    pub(crate) owner: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Monitor(Arc<Mutex<(CancellationToken, Progress, Bill)>>);

impl Monitor {
    /// Ends the running statement, or its stream of rows. A commit that has begun is not cut short.
    pub fn cancel(&self) {
        self.0.lock().0.cancel();
    }

    pub fn progress(&self) -> Progress {
        self.0.lock().1
    }

    /// That of the running statement.
    pub fn token(&self) -> CancellationToken {
        self.0.lock().0.clone()
    }

    pub(crate) fn adopt(&self, token: CancellationToken) {
        self.0.lock().0 = token;
    }

    pub(crate) fn start(&self) -> CancellationToken {
        let token = CancellationToken::new();
        let mut state = self.0.lock();
        (state.0, state.1) = (token.clone(), Progress::default());
        token
    }

    pub(crate) fn report(&self, change: impl FnOnce(&mut Progress)) {
        let (_, progress, bill) = &mut *self.0.lock();
        let before = *progress;
        change(progress);
        bill.bytes_read += progress.bytes_done.saturating_sub(before.bytes_done);
        bill.rows_written += progress.rows_written.saturating_sub(before.rows_written);
    }

    pub(crate) fn bill<T>(&self, change: impl FnOnce(&mut Bill) -> T) -> T {
        change(&mut self.0.lock().2)
    }
}
