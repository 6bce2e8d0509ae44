//! A job's result on the server.
//!
//! Each partition is here whole before its first row is given out, so a worker that dies while it is being
//! fetched neither repeats a row nor drops one.

use std::fmt;
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, SpillFile};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use vatn_base::{Error, Result};
use vatn_dialect::engine_error;

use super::Cluster;
use crate::net::fetch::decode;
use crate::net::message::{Fetch, Missing, Peer};
use crate::{Job, TaskReport};

/// One partition, as an Arrow IPC stream.
pub(super) enum Part {
    Empty,
    InMemory(Bytes),
    OnDisk(Arc<dyn SpillFile>),
}

/// A job that has been submitted. Clones share it.
#[derive(Clone)]
pub struct Run(Arc<Submitted>);

struct Submitted {
    cluster: Cluster,
    id: u64,
    schema: SchemaRef,
    parts: Mutex<Vec<Option<oneshot::Receiver<Result<Part>>>>>,
    reports: Arc<Mutex<Vec<TaskReport>>>,
}

/// The scheduler's end of a [`Run`].
pub(super) struct Results {
    parts: Vec<Option<oneshot::Sender<Result<Part>>>>,
    /// What may not be given out before the job has ended.
    pub held: Vec<(usize, Part)>,
    pub reports: Arc<Mutex<Vec<TaskReport>>>,
}

impl Results {
    pub fn release(&mut self) {
        for (partition, part) in self.held.drain(..) {
            if let Some(sender) = self.parts.get_mut(partition).and_then(Option::take) {
                let _ = sender.send(Ok(part));
            }
        }
    }

    pub fn fail(self, error: &Error) {
        for sender in self.parts.into_iter().flatten() {
            let _ = sender.send(Err(error.clone()));
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.0.id).finish()
    }
}

impl Drop for Submitted {
    fn drop(&mut self) {
        self.cluster.change(|state| state.end(self.id, Err(Error::cancelled())));
    }
}

impl Run {
    pub(super) fn new(cluster: Cluster, job: &Job) -> Result<(Self, Results)> {
        let last = job.stages.last().ok_or_else(|| Error::internal("a job has no stage"))?;
        let (senders, receivers) = (0..last.input_partition_count().max(1))
            .map(|_| oneshot::channel())
            .map(|(sender, receiver)| (Some(sender), Some(receiver)))
            .unzip();
        let results = Results { parts: senders, held: Vec::new(), reports: Arc::default() };
        let (id, reports) = (cluster.0.state.lock().next_id(), results.reports.clone());
        let submitted =
            Submitted { cluster, id, schema: last.schema(), parts: Mutex::new(receivers), reports };
        Ok((Self(Arc::new(submitted)), results))
    }

    pub(super) fn id(&self) -> u64 {
        self.0.id
    }

    /// The rows of one partition of the last stage. Each can be read once.
    pub fn partition(&self, partition: usize) -> SendableRecordBatchStream {
        let (run, part) = (self.clone(), self.0.parts.lock().get_mut(partition).and_then(Option::take));
        let rows = async move {
            let part = match part {
                Some(part) => {
                    part.await.unwrap_or_else(|_| Err(Error::internal("a job ended with no result")))
                }
                None => Err(Error::internal(format!("partition {partition} of a job cannot be read again"))),
            };
            drop(run);
            Ok::<_, DataFusionError>(
                match part.map_err(|error| DataFusionError::External(Box::new(error)))? {
                    Part::Empty => stream::empty().boxed(),
                    Part::InMemory(bytes) => decode(stream::iter([Ok(bytes)]).boxed()),
                    Part::OnDisk(file) => decode(file.read_stream()?),
                },
            )
        };
        Box::pin(RecordBatchStreamAdapter::new(self.0.schema.clone(), stream::once(rows).try_flatten()))
    }

    /// Every attempt that has ended so far.
    pub fn tasks(&self) -> Vec<TaskReport> {
        self.0.reports.lock().clone()
    }
}

impl Cluster {
    /// Copies a partition from a worker to the spill folder. The inner error is the worker's fault.
    pub(super) async fn spool(&self, peer: Peer, request: Fetch) -> Result<Result<Part, Missing>> {
        let file = self.0.disk.create_tmp_file("a job's result").map_err(engine_error)?;
        let mut writer = file.open_writer().map_err(engine_error)?;
        let mut parts = stream::once(self.0.peers.clone().fetch(peer, request)).try_flatten().boxed();
        while let Some(bytes) = parts.next().await {
            let bytes = match bytes {
                Ok(bytes) => bytes,
                Err(missing) => return Ok(Err(missing)),
            };
            let written =
                tokio::task::spawn_blocking(move || writer.write_all(&bytes).map(|()| writer)).await;
            writer = written
                .unwrap_or_else(|error| Err(error.into()))
                .map_err(|error| engine_error(error.into()))?;
        }
        writer.finish().map_err(engine_error)?;
        Ok(Ok(Part::OnDisk(file)))
    }
}
