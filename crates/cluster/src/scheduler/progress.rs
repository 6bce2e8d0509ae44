//! How far one job has come.
//!
//! Ballista's execution graph says which stages can run, and gives each its inputs' locations. It is only ever
//! moved forward. To roll a stage back, it would run all its tasks again and yet leave their earlier output with
//! the stages that read it, which doubles rows. So after a loss the graph is made anew, and told of every task
//! whose output is still there.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::error::BallistaError;
use ballista_core::execution_plans::{ShuffleWriter, SortShuffleWriterExec};
use ballista_core::serde::protobuf::{ShuffleWritePartition, SuccessfulTask, TaskStatus, task_status};
use ballista_core::serde::scheduler::{ExecutorMetadata, ExecutorOperatingSystemSpecification};
use ballista_scheduler::planner::DistributedPlanner;
use ballista_scheduler::state::execution_graph::{ExecutionGraph, StaticExecutionGraph, create_task_info};
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use tokio::time::Instant;
use vatn_base::{Error, Result};

use super::result::{Part, Results};
use crate::Job;
use crate::net::message::{JobKey, Peer};

/// A stage's id, and a partition of its input.
pub(super) type Piece = (usize, usize);

/// What a task that has succeeded left on its worker.
pub(super) struct Output {
    pub task: u64,
    pub member: u64,
    pub peer: Peer,
    pub partitions: Vec<(usize, u64)>,
    pub is_lost: bool,
}

#[derive(Default)]
pub(super) struct Attempts {
    pub made: u32,
    pub failed: u32,
    /// The members on which it has failed.
    pub shunned: Vec<u64>,
}

pub(super) struct Progress {
    pub job: Arc<Job>,
    pub key: JobKey,
    pub last_stage: usize,
    graph: StaticExecutionGraph,
    /// The stages whose inputs are all there.
    open: BTreeMap<usize, Arc<dyn ExecutionPlan>>,
    outputs: HashMap<Piece, Output>,
    pub queue: VecDeque<Piece>,
    pub running: HashMap<Piece, u64>,
    pub attempts: HashMap<Piece, Attempts>,
    /// By member, how often its output could not be read.
    pub misses: HashMap<u64, u32>,
    pub result_bytes: u64,
    pub results: Results,
    /// Since when there has been no worker at all.
    pub stranded: Option<Instant>,
}

/// The stages are cut already.
struct Given<'a>(&'a Job);

impl DistributedPlanner for Given<'_> {
    fn plan_query_stages<'a>(
        &'a mut self,
        _: &'a JobId,
        _: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Vec<Arc<dyn ShuffleWriter>>, BallistaError> {
        Ok(self.0.stages.clone())
    }
}

fn broken(cause: BallistaError) -> Error {
    Error::internal("cannot schedule the statement's stages").because(cause)
}

fn new_graph(job: &Job) -> Result<StaticExecutionGraph> {
    let root = job.stages.last().ok_or_else(|| Error::internal("a job has no stage"))?.clone();
    StaticExecutionGraph::new("", &JobId::new("job"), "", "", root, 0, Arc::default(), &mut Given(job), None)
        .map_err(broken)
}

fn executor(peer: &Peer) -> ExecutorMetadata {
    // These travel with every location, and nothing reads them.
    let [system_name, kernel_ver, os_ver, os_ver_long]: [String; 4] = Default::default();
    ExecutorMetadata {
        id: peer.fingerprint.clone(),
        host: peer.host.clone(),
        port: peer.port,
        grpc_port: 0,
        specification: Default::default(),
        os_info: ExecutorOperatingSystemSpecification {
            system_name,
            kernel_ver,
            os_ver,
            os_ver_long,
            ..Default::default()
        },
    }
}

impl Progress {
    pub fn new(job: Job, results: Results) -> Result<Self> {
        let mut progress = Self {
            graph: new_graph(&job)?,
            key: JobKey::random()?,
            last_stage: job.stages.last().map_or(0, |stage| stage.stage_id()),
            job: Arc::new(job),
            open: BTreeMap::new(),
            outputs: HashMap::new(),
            queue: VecDeque::new(),
            running: HashMap::new(),
            attempts: HashMap::new(),
            misses: HashMap::new(),
            result_bytes: 0,
            results,
            stranded: None,
        };
        progress.advance()?;
        Ok(progress)
    }

    pub fn is_done(&self) -> bool {
        self.graph.is_successful()
    }

    pub fn plan(&self, stage: usize) -> Option<&Arc<dyn ExecutionPlan>> {
        self.open.get(&stage)
    }

    pub fn home(&self, (stage, partition): Piece) -> Option<&str> {
        self.job.homes.get(&stage)?.get(partition)?.as_deref()
    }

    fn size(&self, stage: usize) -> usize {
        let writer = self.job.stages.iter().find(|writer| writer.stage_id() == stage);
        writer.map_or(0, |writer| writer.input_partition_count().max(1))
    }

    /// Queues the partitions of the stages that have become ready.
    fn advance(&mut self) -> Result<()> {
        while let Some(stage) = self.graph.fetch_running_stage(&[]) {
            let (id, count) = (stage.stage_id, stage.partitions);
            // The graph hears of one attempt at each partition, so its task ids are their numbers.
            for partition in stage.pending.next_slice(count) {
                let mut task = create_task_info(String::new(), partition);
                task.global_input_partition_ids = vec![partition];
                stage.task_infos.push(task);
            }
            self.open.insert(id, stage.plan.clone());
            if count != self.size(id) {
                return Err(Error::internal(format!("stage {id} has changed its number of partitions")));
            }
            for piece in (0..count).map(|partition| (id, partition)) {
                if self.outputs.contains_key(&piece) {
                    self.tell_graph(piece)?;
                } else if !self.running.contains_key(&piece) {
                    self.queue.push_back(piece);
                }
            }
        }
        Ok(())
    }

    fn tell_graph(&mut self, piece @ (stage, partition): Piece) -> Result<()> {
        let (Some(output), Some(plan)) = (self.outputs.get(&piece), self.open.get(&stage)) else {
            return Ok(());
        };
        let partitions = output.partitions.iter().map(|&(partition, rows)| ShuffleWritePartition {
            partition_id: partition as u64,
            num_rows: rows,
            file_id: Some(output.task),
            is_sort_shuffle: plan.is::<SortShuffleWriterExec>(),
            // With sizes, Ballista would swap the sides of joins, and perhaps otherwise in a graph made anew.
            ..Default::default()
        });
        let success = SuccessfulTask { partitions: partitions.collect(), ..Default::default() };
        let status = TaskStatus {
            task_id: partition as u32,
            stage_id: stage as u32,
            status: Some(task_status::Status::Successful(success)),
            ..Default::default()
        };
        self.graph.update_task_status(&executor(&output.peer), vec![status], 1, 1).map(drop).map_err(broken)
    }

    /// `part` is what a task of the last stage gave.
    pub fn succeed(&mut self, piece: Piece, output: Output, part: Option<Part>) -> Result<()> {
        self.outputs.insert(piece, output);
        self.results.held.extend(part.map(|part| (piece.1, part)));
        if self.job.is_repeatable {
            self.results.release();
        }
        self.tell_graph(piece)?;
        self.advance()
    }

    /// The stages whose output a task has yet to read.
    fn wanted(&self) -> HashSet<usize> {
        let is_there = |piece| self.outputs.get(&piece).is_some_and(|output: &Output| !output.is_lost);
        let (mut wanted, mut unfinished) = (HashSet::new(), vec![self.last_stage]);
        while let Some(reader) = unfinished.pop() {
            for (&id, stage) in self.graph.stages() {
                if stage.output_links().contains(&reader)
                    && wanted.insert(id)
                    && !(0..self.size(id)).all(|partition| is_there((id, partition)))
                {
                    unfinished.push(id);
                }
            }
        }
        wanted
    }

    /// Whether a member has shuffle files that a task has yet to read.
    pub fn needs(&self, member: u64) -> bool {
        let wanted = self.wanted();
        self.outputs.iter().any(|((stage, _), output)| {
            output.member == member
                && !output.is_lost
                && !output.partitions.is_empty()
                && wanted.contains(stage)
        })
    }

    /// The member that is thought to have what a task wrote.
    pub fn holder(&self, task: u64) -> Option<u64> {
        self.outputs
            .values()
            .find(|output| output.task == task && !output.is_lost)
            .map(|output| output.member)
    }

    /// Gives up a member's shuffle files, and queues what must be computed again. Returns the running tasks
    /// that are of no more use.
    pub fn lose(&mut self, member: u64) -> Result<Vec<u64>> {
        for ((stage, _), output) in &mut self.outputs {
            output.is_lost |=
                output.member == member && *stage != self.last_stage && !output.partitions.is_empty();
        }
        // Lost output that nobody will read is passed off as there, until a later loss makes it wanted.
        let (wanted, before) = (self.wanted(), self.outputs.len());
        self.outputs.retain(|(stage, _), output| !(output.is_lost && wanted.contains(stage)));
        if self.outputs.len() == before {
            return Ok(Vec::new());
        }
        let mut useless = Vec::new();
        if !self.job.is_repeatable {
            self.outputs.clear();
            self.results.held.clear();
            self.result_bytes = 0;
            useless.extend(self.running.drain().map(|(_, task)| task));
        }
        self.graph = new_graph(&self.job)?;
        self.open.clear();
        self.queue.clear();
        self.advance()?;
        let open = &self.open;
        useless
            .extend(self.running.extract_if(|(stage, _), _| !open.contains_key(stage)).map(|(_, task)| task));
        Ok(useless)
    }
}
