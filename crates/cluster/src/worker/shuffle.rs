//! A job's shuffle files on this worker, and the port that hands them to whoever holds the job's key.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Take};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use ballista_core::JobId;
use ballista_core::execution_plans::sort_shuffle::{ShuffleIndex, get_index_path};
use bytes::Bytes;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use vatn_base::Result;

use super::Shared;
use crate::codec::Opened;
use crate::net::fetch::{IDLE_TIME, Parts};
use crate::net::frame;
use crate::net::message::{Block, Fetch, Fetched, Missing};
use crate::net::tls::Link;
use crate::net::{HANDSHAKE, STRANGERS_BYTES, Stranger};

const PART_BYTES: usize = 512 << 10;
/// So many blocks fit in a stranger's first request.
pub(super) const MOST_BLOCKS: usize = 512;

/// What one task wrote.
#[derive(Clone)]
pub(super) struct ShuffleFile {
    pub path: PathBuf,
    /// Whether it holds many partitions, with an index beside it.
    pub is_hashed: bool,
    /// As it was written. A stream that is cut short would otherwise pass for one with fewer rows.
    pub bytes: u64,
}

/// Its files are deleted when the server has closed it, and the last of its tasks and readers has ended.
pub(super) struct OpenJob {
    /// The name of its folder.
    pub id: JobId,
    folder: PathBuf,
    envelope: Vec<u8>,
    opened: OnceLock<Result<Opened>>,
    /// By task.
    pub files: Mutex<HashMap<u64, ShuffleFile>>,
    pub bytes: AtomicU64,
    pub closed: CancellationToken,
    tasks: Handle,
}

impl OpenJob {
    pub fn new(shared: &Shared, envelope: Vec<u8>) -> Self {
        let id = JobId::new(shared.settings.ambient.uuid().simple().to_string());
        Self {
            folder: Path::new(shared.folder.path()).join(id.as_str()),
            id,
            envelope,
            opened: OnceLock::new(),
            files: Mutex::default(),
            bytes: AtomicU64::new(0),
            closed: shared.stopped.child_token(),
            tasks: shared.tasks.clone(),
        }
    }

    pub fn opened(&self, shared: &Shared) -> Result<&Opened> {
        self.opened.get_or_init(|| shared.workshop.open(&self.envelope)).as_ref().map_err(Clone::clone)
    }

    /// The blocks' bytes, in order.
    pub fn read(self: Arc<Self>, blocks: Vec<Block>) -> Parts {
        let reader = Reader { job: self, blocks: blocks.into(), current: None };
        let parts = futures::stream::try_unfold(reader, async |mut reader| {
            let Some(&Block { task, .. }) = reader.blocks.front() else { return Ok(None) };
            let read =
                tokio::task::spawn_blocking(move || reader.next_part().map(|part| Some((part, reader))));
            read.await.unwrap_or_else(|fault| Err(Missing { task, cause: fault.to_string() }))
        });
        parts.boxed()
    }

    fn open(&self, block: Block) -> io::Result<Take<File>> {
        let written = self.files.lock().get(&block.task).cloned().ok_or(io::ErrorKind::NotFound)?;
        let mut file = File::open(&written.path)?;
        if !written.is_hashed {
            return Ok(file.take(written.bytes));
        }
        let index = ShuffleIndex::read_from_file(&get_index_path(&written.path)).map_err(io::Error::other)?;
        if block.partition >= index.partition_count() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let (start, end) = index.get_partition_range(block.partition);
        file.seek(SeekFrom::Start(start as u64))?;
        Ok(file.take(end.saturating_sub(start) as u64))
    }
}

impl Drop for OpenJob {
    fn drop(&mut self) {
        let folder = std::mem::take(&mut self.folder);
        self.tasks.spawn_blocking(move || std::fs::remove_dir_all(folder));
    }
}

struct Reader {
    job: Arc<OpenJob>,
    blocks: VecDeque<Block>,
    /// What is left of the first of them.
    current: Option<Take<File>>,
}

impl Reader {
    fn next_part(&mut self) -> Result<Bytes, Missing> {
        let mut part = Vec::new();
        while let Some(&block) = self.blocks.front().filter(|_| part.len() < PART_BYTES) {
            self.read_into(&mut part, block).map_err(|error| Missing {
                task: block.task,
                cause: format!("cannot read a shuffle file: {error}"),
            })?;
        }
        Ok(part.into())
    }

    fn read_into(&mut self, part: &mut Vec<u8>, block: Block) -> io::Result<()> {
        let mut rest = match self.current.take() {
            Some(rest) => rest,
            None => self.job.open(block)?,
        };
        let filled = part.len();
        part.resize(filled + rest.limit().min((PART_BYTES - filled) as u64) as usize, 0);
        rest.read_exact(&mut part[filled..])?;
        match rest.limit() {
            0 => drop(self.blocks.pop_front()),
            _ => self.current = Some(rest),
        }
        Ok(())
    }
}

pub(super) async fn serve(shared: Arc<Shared>, Stranger { socket, address, place }: Stranger) {
    let Ok(mut link) = shared.identity.accept(socket).await else { return };
    let mut place = Some(place);
    loop {
        let patience = if place.is_some() { HANDSHAKE } else { IDLE_TIME * 2 };
        let Ok((request, _)) = frame::receive::<Fetch>(&mut link, STRANGERS_BYTES, patience).await else {
            return;
        };
        let Some(job) = shared.jobs.lock().get(&request.job).cloned() else {
            tracing::debug!(peer = %address, "refused a request for shuffle files with no job's key");
            let _ = frame::send(&mut link, &Fetched::Denied, &[]).await;
            return;
        };
        place = None;
        let closed = job.closed.clone();
        let Some(Ok(())) = closed.run_until_cancelled(send(&mut link, job.read(request.blocks))).await else {
            return;
        };
    }
}

async fn send(link: &mut Link, mut parts: Parts) -> io::Result<()> {
    while let Some(part) = parts.next().await {
        match part {
            Ok(bytes) => frame::send(link, &Fetched::Bytes, &bytes).await?,
            Err(missing) => return frame::send(link, &Fetched::Missing(missing), &[]).await,
        }
    }
    frame::send(link, &Fetched::End, &[]).await
}
