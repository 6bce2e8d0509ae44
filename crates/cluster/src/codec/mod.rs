//! Plans as bytes.
//!
//! A worker gets a job's envelope once, with the plan of each stage. A task then says only which stage it is of,
//! which files it reads and where its input lies. Nodes and expressions are in DataFusion's protobuf, and ours are
//! JSON inside that. Both ends are the same release, so none of this is a format.

mod alike;
mod functions;
mod nodes;
mod workshop;

use std::sync::Arc;

use ballista_core::execution_plans::sort_shuffle::SortShuffleConfig;
use ballista_core::execution_plans::{
    ShuffleReaderExec, ShuffleWriter, ShuffleWriterExec, SortShuffleWriterExec,
};
use ballista_core::serde::protobuf::PartitionLocation;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::physical_expr::{Partitioning, PhysicalExprRef};
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use vatn_dialect::external;
use vatn_engine::ship::{Packed, Plan, Share, Terms, WriteForm};

use crate::plan::node::{Input, Node, Reading, Scan};
use crate::plan::{Stage, Stages, stays};
use nodes::{Codec, Leaf};
pub(crate) use workshop::{Opened, Tools, Workshop, welcome};

#[derive(Serialize, Deserialize)]
struct Envelope {
    zone: String,
    switches: String,
    memory_limit: usize,
    stages: Vec<StageForm>,
}

#[derive(Serialize, Deserialize)]
struct StageForm {
    body: Packed,
    /// That of the rows that it gives.
    schema: Packed,
    hash: Option<(Vec<Packed>, usize)>,
    write: Option<WriteForm>,
}

#[derive(Serialize, Deserialize)]
struct TaskForm {
    /// The position of its stage.
    stage: usize,
    partition: usize,
    leaves: Vec<LeafForm>,
}

#[derive(Serialize, Deserialize)]
enum LeafForm {
    Files(Share),
    /// An earlier stage's number, and for each partition where its blocks are.
    Blocks(usize, Vec<Vec<Packed>>),
}

fn garbled(error: impl std::fmt::Display) -> DataFusionError {
    internal_datafusion_err!("cannot pass on a plan: {error}")
}

fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(garbled)
}

fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(garbled)
}

fn pack(message: &impl Message) -> Packed {
    Packed(message.encode_to_vec())
}

fn unpack<M: Message + Default>(Packed(bytes): &Packed) -> Result<M> {
    M::decode(&bytes[..]).map_err(garbled)
}

impl StageForm {
    /// With the scans and inputs of the stage, in the order in which a task must give theirs.
    fn of(stage: &Stage, codec: &Codec) -> Result<(Self, Vec<Plan>)> {
        let (body, leaves) = codec.pack_plan(&stage.body)?;
        let hash = stage.hash.as_ref().map(|(keys, parts)| codec.pack_all(keys).map(|keys| (keys, *parts)));
        let schema = functions::pack_schema(&stage.schema())?;
        Ok((Self { body, schema, hash: hash.transpose()?, write: stage.write.clone() }, leaves))
    }
}

/// Makes of each stage what a worker would, and fails unless that is the same plan.
pub(crate) fn rehearse(stages: &Stages, terms: &Terms) -> Result<()> {
    let codec = Codec::new(&terms.workplace, &terms.zone, terms.switches)?.with_origins(&stages.origins);
    for stage in &stages.all {
        let (form, leaves) = StageForm::of(stage, &codec)?;
        let empty = leaves.iter().map(|leaf| match Node::<Scan>::of(leaf) {
            Some(_) => Leaf::Files(Share::default()),
            None => Leaf::Readers(Vec::new()),
        });
        alike::plans(&stage.body, &codec.unpack_plan(&form.body, empty.collect(), 0)?)?;
        if let (Some((keys, _)), Some((packed, _))) = (&stage.hash, &form.hash) {
            alike::lists(keys, &codec.unpack_all(packed, &stage.body.schema())?)?;
        }
    }
    Ok(())
}

/// What all tasks of a job have in common, and the leaves of each stage. Subqueries are sent as their values.
pub(crate) fn envelope(stages: &Stages, terms: &Terms) -> Result<(Vec<u8>, Vec<Vec<Plan>>)> {
    let codec = Codec::new(&terms.workplace, &terms.zone, terms.switches)?;
    let codec = codec.with_origins(&stages.origins).with_answers();
    let each = stages.all.iter().map(|stage| StageForm::of(stage, &codec));
    let (stages, leaves) = each.collect::<Result<Vec<_>>>()?.into_iter().unzip();
    let (zone, switches) = (terms.zone.clone(), terms.switches.to_string());
    Ok((to_json(&Envelope { zone, switches, memory_limit: terms.memory_limit, stages })?, leaves))
}

/// `readers` know where the output of each earlier stage lies.
pub(crate) fn task(
    stage: usize,
    leaves: &[Plan],
    readers: &[&ShuffleReaderExec],
    partition: usize,
) -> Result<Vec<u8>> {
    let leaf = |leaf: &Plan| {
        if let Some(scan) = Node::<Scan>::of(leaf) {
            let pieces = scan.portions.get(partition).map_or(&[][..], |portion| &portion.pieces);
            return Share::of(pieces).map(LeafForm::Files).map_err(external);
        }
        let input = Node::<Input>::of(leaf).ok_or_else(|| stays(format!("{} is no leaf", leaf.name())))?;
        let reader = readers.iter().find(|reader| reader.stage_id == input.stage);
        let parts = &reader.ok_or_else(|| garbled("a stage's input is not ready"))?.partition;
        let located = |parts: &[Vec<ballista_core::serde::scheduler::PartitionLocation>]| {
            let blocks =
                parts.iter().flatten().map(|block| TryInto::<PartitionLocation>::try_into(block.clone()));
            blocks.map(|block| block.map(|block| pack(&block)).map_err(garbled)).collect::<Result<Vec<_>>>()
        };
        let blocks = match input.reading {
            Reading::Own => vec![located(parts.get(partition..=partition).unwrap_or_default())?],
            Reading::All => vec![located(parts)?],
            Reading::Apart => parts.chunks(1).map(located).collect::<Result<_>>()?,
        };
        Ok(LeafForm::Blocks(input.stage, blocks))
    };
    to_json(&TaskForm { stage, partition, leaves: leaves.iter().map(leaf).collect::<Result<_>>()? })
}

/// Ballista's node that puts a task's rows in a file. The worker tells it which job it is of, and where.
pub(crate) fn shuffle_writer(
    stage: usize,
    body: Plan,
    hash: Option<(Vec<PhysicalExprRef>, usize)>,
    memory_limit: usize,
) -> Result<Arc<dyn ShuffleWriter>> {
    let (job, folder) = (String::new().into(), String::new());
    let Some((keys, parts)) = hash else {
        return Ok(Arc::new(ShuffleWriterExec::try_new(job, stage, body, folder)?));
    };
    let usual = SortShuffleConfig { enabled: true, ..SortShuffleConfig::default() };
    let memory = usual.memory_limit_per_task_bytes.min(memory_limit / 4);
    let (by, config) = (Partitioning::Hash(keys, parts), usual.with_memory_limit_per_task_bytes(memory));
    Ok(Arc::new(SortShuffleWriterExec::try_new(job, stage, body, folder, by, config)?))
}
