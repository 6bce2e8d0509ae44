//! What the planner hands to the scheduler, and what it hears of each task.

use std::collections::HashMap;
use std::sync::Arc;

use ballista_core::execution_plans::ShuffleWriter;
use datafusion::physical_plan::ExecutionPlan;
use serde::{Deserialize, Serialize};
use vatn_base::Result;

/// Gives the bytes of one task, from its stage's writer and the number of its partition.
///
/// By then each `UnresolvedShuffleExec` under the writer has become a `ShuffleReaderExec`.
pub type Encoder = Arc<dyn Fn(&Arc<dyn ExecutionPlan>, usize) -> Result<Vec<u8>> + Send + Sync>;

/// A plan in stages, for workers to run. A task is one partition of one stage's input.
pub struct Job {
    /// The statement's `id` in `system.queries`.
    pub query_id: Option<i64>,
    pub user: String,
    /// Whether only administrators may see its tasks.
    pub is_restricted: bool,
    /// The last gives the result. It is a `ShuffleWriterExec`, and the only one that no other stage reads.
    pub stages: Vec<Arc<dyn ShuffleWriter>>,
    /// By stage id, the name of the worker that should run each partition, from [`Homes`](crate::Homes).
    pub homes: HashMap<usize, Vec<Option<String>>>,
    /// Sent once to each worker that gets a task: stores, functions, settings.
    pub envelope: Vec<u8>,
    pub encode: Encoder,
    /// Whether a task of any stage but the last gives the same rows when it runs again. If not, the loss of
    /// a worker starts the whole job again, and no row is given out before the job has ended.
    pub is_repeatable: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TaskState {
    Running,
    Succeeded,
    Failed,
    Cancelled,
    /// Its worker, or a worker whose output it read, went away.
    Lost,
}

impl TaskState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Lost => "lost",
        }
    }
}

/// An operator's metrics, summed by name. Times are in nanoseconds.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct OperatorFigures {
    pub name: String,
    pub metrics: Vec<(String, u64)>,
}

/// One attempt at one partition of a stage.
#[derive(Debug, Clone)]
pub struct TaskReport {
    pub id: u64,
    pub query_id: Option<i64>,
    pub user: Arc<str>,
    pub is_restricted: bool,
    pub stage: usize,
    pub partition: usize,
    /// From 1.
    pub attempt: u32,
    pub worker: Arc<str>,
    /// Whether it ran where its files are cached, if it reads any.
    pub is_at_home: Option<bool>,
    pub state: TaskState,
    pub started_ms: i64,
    pub elapsed_ms: u64,
    pub output_rows: u64,
    pub output_bytes: u64,
    pub spilled_bytes: u64,
    pub error: Option<String>,
    /// The writer's child and all below it, parents first. Only [`Run::tasks`](crate::Run::tasks) has them.
    pub operators: Vec<OperatorFigures>,
}
