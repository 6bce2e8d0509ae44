//! A worker's side: from the bytes of a job and of a task to a plan that it can run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::serde::protobuf::PartitionLocation;
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::Partitioning;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::metrics::{Count, Metric, MetricValue, MetricsSet};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use vatn_base::{Ambient, Error, Result};
use vatn_dialect::{engine_error, external};
use vatn_engine::ship::{Packed, Plan, Share, Workplace, stoppable};
use vatn_engine::{Extensions, Lake};
use vatn_exec::Switches;
use vatn_exec::memory::{self, Budget};
use vatn_storage::{DataCache, Location, Storage, StoreSettings};

use super::functions::unpack_schema;
use super::nodes::{Codec, Leaf};
use super::{Envelope, LeafForm, TaskForm, from_json, garbled, shuffle_writer, to_json, unpack};
use crate::plan::node::{Node, Operator, in_transit, nodes, relabelled};

/// The rules that tie a sort or a join to the scans below it, and put in `exec`'s operators. What they make holds
/// within one process, so each task applies them for itself.
const TASK_RULES: [&str; 3] = ["FilterPushdown(Post)", "push_join_filters", "substitute"];
/// A worker that has any of these signs in to the store by its own means.
const OWN_IDENTITY: [&str; 3] =
    ["aws_access_key_id", "aws_web_identity_token_file", "aws_container_credentials_relative_uri"];
const S3_KEYS: [&str; 3] = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
const LEAST_TASK_MEMORY: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Welcome {
    warehouse: Location,
    settings: BTreeMap<String, String>,
}

/// What a worker is told when it joins: the warehouse, and how the server reaches it.
pub(crate) fn welcome(lake: &Lake) -> Result<Vec<u8>> {
    let settings = lake.storage().own_store().settings().entries().clone();
    to_json(&Welcome { warehouse: lake.warehouse().clone(), settings }).map_err(engine_error)
}

pub(crate) struct Tools {
    pub environment: BTreeMap<String, String>,
    pub cache: DataCache,
    pub budget: Arc<Budget>,
    pub memory_limit: usize,
    pub slots: usize,
    pub spill_folder: PathBuf,
    pub extensions: Extensions,
    pub ambient: Ambient,
}

pub(crate) struct Workshop {
    tools: Arc<Tools>,
    /// The worker's own, which count before the server's.
    settings: StoreSettings,
    workplace: Mutex<Option<Arc<Workplace>>>,
}

impl Workshop {
    pub fn new(tools: Tools) -> Result<Self> {
        let mut settings = StoreSettings::default();
        let mut own = tools.environment.iter().filter(|(name, _)| StoreSettings::knows(name));
        own.try_for_each(|(name, value)| settings.set(name, value))?;
        Ok(Self { tools: Arc::new(tools), settings, workplace: Mutex::default() })
    }

    /// Takes in a [`welcome`], for the jobs from now on.
    pub fn warehouse(&self, welcome: &[u8]) -> Result<(Storage, Location)> {
        let Welcome { warehouse, settings: mut given } = from_json(welcome).map_err(engine_error)?;
        let (own, mut settings) = (self.settings.entries(), StoreSettings::default());
        if OWN_IDENTITY.iter().any(|name| own.contains_key(*name)) {
            given.retain(|name, _| !S3_KEYS.contains(&name.as_str()));
        }
        given.iter().chain(own).try_for_each(|(name, value)| settings.set(name, value))?;
        let Tools { cache, ambient, extensions, .. } = &*self.tools;
        let storage = Storage::new(settings, None).with_cache(cache.clone());
        let workplace =
            Workplace::new(storage.clone(), warehouse.clone(), ambient.clone(), extensions.clone());
        *self.workplace.lock() = Some(Arc::new(workplace));
        Ok((storage, warehouse))
    }

    pub fn clear_caches(&self) {
        if let Some(workplace) = &*self.workplace.lock() {
            workplace.clear_caches();
        }
    }

    pub fn open(&self, envelope: &[u8]) -> Result<Opened> {
        let workplace = self.workplace.lock().clone();
        let workplace =
            workplace.ok_or_else(|| Error::internal("a worker has a job before it has joined"))?;
        let envelope: Envelope = from_json(envelope).map_err(engine_error)?;
        let switches = Switches::parse(&envelope.switches).unwrap_or_default();
        let share = (self.tools.memory_limit / self.tools.slots.max(1)).max(LEAST_TASK_MEMORY);
        let memory = envelope.memory_limit.min(share);
        Ok(Opened(Arc::new(OpenJob { tools: self.tools.clone(), workplace, envelope, switches, memory })))
    }
}

/// A job, on a worker.
pub(crate) struct Opened(Arc<OpenJob>);

struct OpenJob {
    tools: Arc<Tools>,
    workplace: Arc<Workplace>,
    envelope: Envelope,
    switches: Switches,
    /// The limit of each task.
    memory: usize,
}

impl OpenJob {
    fn codec(&self) -> PlanResult<Codec<'_>> {
        Codec::new(&self.workplace, &self.envelope.zone, self.switches)
    }

    fn stage(&self, position: usize) -> PlanResult<&super::StageForm> {
        self.envelope.stages.get(position).ok_or_else(|| garbled("a task is of no stage"))
    }

    fn reader(&self, stage: usize, blocks: &[Packed]) -> PlanResult<Plan> {
        let schema = in_transit(&*unpack_schema(&self.stage(stage.wrapping_sub(1))?.schema)?);
        let blocks =
            blocks.iter().map(|block| unpack::<PartitionLocation>(block)?.try_into().map_err(garbled));
        let (blocks, one) = (vec![blocks.collect::<PlanResult<_>>()?], Partitioning::UnknownPartitioning(1));
        Ok(Arc::new(ShuffleReaderExec::try_new(stage, blocks, schema, one)?))
    }

    fn context(&self, codec: &Codec) -> PlanResult<Arc<TaskContext>> {
        let Tools { budget, spill_folder, .. } = &*self.tools;
        let runtime = memory::runtime(self.memory, 1, budget.clone(), Some(spill_folder.clone()))?;
        let mut config = codec.state.config().clone();
        let for_merging = &mut config.options_mut().execution.sort_spill_reservation_bytes;
        *for_merging = (self.memory / 16).min(*for_merging);
        Ok(Arc::new(TaskContext::from(&*codec.state).with_session_config(config).with_runtime(runtime)))
    }
}

impl Opened {
    /// A task's plan, from Ballista's writer at the top to its readers at the bottom.
    pub fn task(&self, bytes: &[u8], cancel: CancellationToken) -> Result<(Plan, Arc<TaskContext>)> {
        self.try_task(bytes, cancel).map_err(engine_error)
    }

    fn try_task(&self, bytes: &[u8], cancel: CancellationToken) -> PlanResult<(Plan, Arc<TaskContext>)> {
        let (job, TaskForm { stage, partition, leaves }) = (&self.0, from_json(bytes)?);
        let (form, codec) = (job.stage(stage)?, job.codec()?);
        let (mut readers, mut needs) = (Vec::new(), Vec::new());
        for leaf in leaves {
            needs.push(match leaf {
                LeafForm::Files(share) => Need::Files(share),
                LeafForm::Blocks(from, parts) => {
                    for blocks in &parts {
                        readers.push(job.reader(from, blocks)?);
                    }
                    Need::Readers(parts.len())
                }
            });
        }
        let schema = in_transit(&*unpack_schema(&form.schema)?);
        let hash = form
            .hash
            .as_ref()
            .map(|(keys, parts)| codec.unpack_all(keys, &schema).map(|keys| (keys, *parts)));
        let task = Task {
            job: job.clone(),
            stage,
            partition,
            needs: Mutex::new(needs),
            body: OnceLock::new(),
            cancel,
        };
        let writer =
            shuffle_writer(stage + 1, Node::plain(task, readers, schema, 1), hash.transpose()?, job.memory)?;
        Ok((writer, job.context(&codec)?))
    }
}

enum Need {
    Files(Share),
    /// So many of the task's inputs.
    Readers(usize),
}

/// Builds its stage's plan when it runs, by which time the worker has put in its own readers.
struct Task {
    job: Arc<OpenJob>,
    stage: usize,
    partition: usize,
    needs: Mutex<Vec<Need>>,
    body: OnceLock<Plan>,
    cancel: CancellationToken,
}

impl Operator for Task {
    const NAME: &'static str = "TaskExec";

    fn rows(node: &Node<Self>, _: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let (task, mut inputs) = (&node.operator, node.inputs.iter().cloned());
        let (form, codec) = (task.job.stage(task.stage)?, task.job.codec()?);
        let leaves = std::mem::take(&mut *task.needs.lock()).into_iter().map(|need| match need {
            Need::Files(share) => Leaf::Files(share),
            Need::Readers(count) => Leaf::Readers(inputs.by_ref().take(count).collect()),
        });
        let mut plan = codec.unpack_plan(&form.body, leaves.collect(), task.partition)?;
        for rule in codec.state.physical_optimizers().iter().filter(|rule| TASK_RULES.contains(&rule.name()))
        {
            plan = rule.optimize(plan, codec.state.config_options())?;
        }
        plan = stoppable(plan, &task.cancel)?;
        task.body.get_or_init(|| plan.clone());
        if let Some(write) = form.write.clone() {
            plan = write.write(&task.job.workplace, plan, task.job.memory).map_err(external)?;
        }
        Ok(relabelled(plan.execute(0, context)?, node.schema()))
    }

    /// Each operator's, under its position in the stage, and all their spills together.
    fn metrics(&self) -> Option<MetricsSet> {
        let mut all = MetricsSet::new();
        let mut add = |name: String, value: usize| {
            let count = Count::new();
            count.add(value);
            all.push(Arc::new(Metric::new(MetricValue::Count { name: name.into(), count }, None)));
        };
        let mut spilled = 0;
        // A stage as the server sends it has none of these, which `stoppable` adds.
        let sent = nodes(self.body.get()?).filter(|node| !node.is::<CooperativeExec>());
        for (position, node) in sent.enumerate() {
            let own = node.metrics().unwrap_or_default().aggregate_by_name().timestamps_removed();
            own.iter()
                .for_each(|one| add(format!("{position}:{}", one.value().name()), one.value().as_usize()));
            spilled += own.spilled_bytes().unwrap_or(0);
        }
        add("spilled_bytes".to_owned(), spilled);
        Some(all)
    }
}
