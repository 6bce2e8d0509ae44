//! What the cluster is doing just now, for scaling rules, system tables and metrics.

use vatn_storage::CacheFigures;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WorkerState {
    Active,
    /// It takes no new task, and leaves once nobody needs its shuffle files.
    Draining,
    /// It has drained and gone.
    Left,
    Lost,
    /// Its token was good, but it could not work.
    Refused,
}

impl WorkerState {
    pub(crate) fn is_active(self) -> bool {
        self == Self::Active
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Draining => "draining",
            Self::Left => "left",
            Self::Lost => "lost",
            Self::Refused => "refused",
        }
    }
}

#[derive(Debug, Clone)]
pub struct WorkerLoad {
    /// No two connected workers share one.
    pub name: String,
    /// Where it serves its shuffle files.
    pub address: String,
    /// The owner of its token. It is empty for one that the server has started.
    pub user: String,
    pub state: WorkerState,
    pub slots: usize,
    pub running_tasks: usize,
    pub finished_tasks: u64,
    /// The share of its cores that it used in the last second, from 0 to 1.
    pub cpu: f64,
    /// What its process holds.
    pub memory_bytes: u64,
    /// What its tasks may use together.
    pub memory_limit: u64,
    pub shuffle_bytes: u64,
    pub cache: CacheFigures,
    pub joined_ms: i64,
    pub seen_ms: i64,
    /// Why it is no longer there.
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Load {
    /// Tasks that could run now, and wait for a slot.
    pub queued_tasks: usize,
    pub running_tasks: usize,
    /// Those that are active or draining, by name.
    pub workers: Vec<WorkerLoad>,
}
