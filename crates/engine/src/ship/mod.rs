//! Running plans elsewhere: the seam for a cluster, and the parts of a plan as data that can be sent.
//!
//! The engine decides whether a statement is for workers. A [`Runner`] decides which parts of it are, and puts
//! nodes of its own in their place. A worker has no lake, only a [`Workplace`].

mod function;
mod place;
mod workplace;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;
use vatn_exec::Switches;

pub use function::{FunctionCodec, MaskMaker, Recipe, Step};
pub(crate) use function::{Kind, Sealed};
pub use place::bytes_to_read;
pub(crate) use place::{Execution, Purpose};
pub(crate) use workplace::Reach;
pub use workplace::{Packed, Workplace};

pub use crate::query::loops::stoppable;
pub use crate::scan::{FileScan, Piece, ScanForm, Share};
use crate::session::Monitor;
use crate::syntax::Running;
pub use crate::write::WriteForm;

pub type Plan = Arc<dyn ExecutionPlan>;

pub trait Runner: std::any::Any + Send + Sync {
    /// How many tasks its workers can run at once.
    fn capacity(&self) -> usize;

    /// Shows that a worker is wanted, for so long at most, and tells whether one has come.
    fn demand(&self, longest: Duration) -> BoxFuture<'static, bool>;

    /// `plan`, with as much of it on workers as can be, and with it the `writing` of its rows.
    fn place(&self, plan: Plan, writing: Option<Writing>, terms: Terms) -> Running<'_, Placed>;

    /// The text of what workers do for a plan that it has placed. `metrics` are those to show, once it has run.
    fn describe(&self, plan: &Plan, metrics: Option<&dyn Fn(&str) -> bool>) -> String;
}

/// What to do with a plan's rows.
#[derive(Debug, Clone)]
pub struct Writing {
    pub form: WriteForm,
    /// Rows that agree in these belong in one file, and had better meet in one task.
    pub keys: Vec<PhysicalExprRef>,
}

pub struct Placed {
    pub plan: Plan,
    /// Whether workers write the rows, so that the plan gives descriptions of files in their place.
    pub writes: bool,
    /// Why the plan, or some part of it, stays on the server.
    pub reasons: Vec<String>,
}

/// What a runner must know of a statement and its session.
#[derive(Debug, Clone)]
pub struct Terms {
    pub query_id: Option<i64>,
    pub user: String,
    /// Whether a policy or a mask is in its plan, whose tasks would then tell of hidden values.
    pub is_restricted: bool,
    pub zone: String,
    pub switches: Switches,
    pub memory_limit: usize,
    /// The least that a part must read to be worth sending. Without one, all that can go goes.
    pub threshold: Option<u64>,
    pub task_size: u64,
    pub broadcast_limit: u64,
    /// The server's own, in which to try what a worker will make of a plan.
    pub workplace: Arc<Workplace>,
    monitor: Monitor,
    has_repeated: Arc<AtomicBool>,
}

impl Terms {
    /// Counts the stored size of files that workers have read.
    pub fn note_read(&self, bytes: u64) {
        self.monitor.report(|progress| progress.bytes_done += bytes);
    }

    /// Says that some task was begun twice, and so may have left files that it never told of.
    pub fn note_repeat(&self) {
        self.has_repeated.store(true, Ordering::Relaxed);
    }

    pub(crate) fn has_repeated(&self) -> bool {
        self.has_repeated.load(Ordering::Relaxed)
    }
}

/// A lake's runner, if it has one.
#[derive(Default)]
pub(crate) struct Attached(parking_lot::Mutex<Option<Link>>);

type Link = (Arc<dyn Runner>, Arc<Workplace>);

impl std::fmt::Debug for Attached {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Attached").finish_non_exhaustive()
    }
}

impl crate::Lake {
    pub fn set_runner(&self, runner: Arc<dyn Runner>) {
        let (storage, warehouse) = (self.storage().clone(), self.warehouse().clone());
        let workplace = Workplace::new(storage, warehouse, self.ambient().clone(), self.extensions().clone());
        *self.attached().0.lock() = Some((runner, Arc::new(workplace)));
    }

    pub fn runner<T: Runner>(&self) -> Option<Arc<T>> {
        let (runner, _) = self.attached().0.lock().clone()?;
        (runner as Arc<dyn std::any::Any + Send + Sync>).downcast().ok()
    }
}
