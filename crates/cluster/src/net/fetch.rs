//! Reads shuffle files from a worker, a part at a time, over connections that are kept for the next read.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::client::BlockDataStream;
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::frame::{self, MOST_BYTES};
use super::message::{Fetch, Fetched, Missing, Peer};
use super::tls::{self, Link};

/// How long a worker may take over the next part. The loss of a worker ends the wait sooner.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long an unused connection is kept, and how many are.
pub(crate) const IDLE_TIME: Duration = Duration::from_secs(120);
const MOST_IDLE: usize = 256;

pub(crate) type Parts = BoxStream<'static, Result<Bytes, Missing>>;

/// The idle connections, oldest first, each with its worker's fingerprint.
#[derive(Clone, Default)]
pub(crate) struct Peers(Arc<Mutex<VecDeque<(String, Instant, Link)>>>);

type Reply = (Fetched, Vec<u8>);

async fn ask(mut link: Link, request: &Fetch) -> io::Result<(Link, Reply)> {
    frame::send(&mut link, request, &[]).await?;
    let reply = frame::receive(&mut link, MOST_BYTES, PATIENCE).await?;
    Ok((link, reply))
}

impl Peers {
    fn take(&self, peer: &Peer) -> Option<Link> {
        let mut idle = self.0.lock();
        idle.retain(|(_, since, _)| since.elapsed() < IDLE_TIME);
        let at = idle.iter().rposition(|(fingerprint, ..)| *fingerprint == peer.fingerprint)?;
        idle.remove(at).map(|(.., link)| link)
    }

    fn keep(&self, peer: &Peer, link: Link) {
        let mut idle = self.0.lock();
        if idle.len() >= MOST_IDLE {
            idle.pop_front();
        }
        idle.push_back((peer.fingerprint.clone(), Instant::now(), link));
    }

    async fn begin(&self, peer: &Peer, request: &Fetch) -> io::Result<(Link, Reply)> {
        // A kept connection may have been closed meanwhile, which says nothing about its worker.
        if let Some(kept) = self.take(peer)
            && let Ok(begun) = ask(kept, request).await
        {
            return Ok(begun);
        }
        ask(tls::connect(&peer.address(), Some(&peer.fingerprint)).await?, request).await
    }

    /// The blocks' bytes, in order. It returns once the first have come.
    pub async fn fetch(self, peer: Peer, request: Fetch) -> Result<Parts, Missing> {
        let (task, address) = (request.blocks.first().map_or(0, |block| block.task), peer.address());
        let lost = move |cause: String| Missing { task, cause: format!("the worker at {address}: {cause}") };
        let (link, first) = self.begin(&peer, &request).await.map_err(|error| lost(error.to_string()))?;
        let parts = futures::stream::try_unfold((link, Some(first)), move |(mut link, first)| {
            let (peers, peer, lost) = (self.clone(), peer.clone(), lost.clone());
            async move {
                let reply = match first {
                    Some(first) => Ok(first),
                    None => frame::receive(&mut link, MOST_BYTES, PATIENCE).await,
                };
                match reply.map_err(|error| lost(error.to_string()))? {
                    (Fetched::Bytes, bytes) => Ok(Some((Bytes::from(bytes), (link, None)))),
                    (Fetched::End, _) => {
                        peers.keep(&peer, link);
                        Ok(None)
                    }
                    (Fetched::Missing(Missing { task, cause }), _) => Err(Missing { task, ..lost(cause) }),
                    (Fetched::Denied, _) => Err(lost("it no longer has the job".to_owned())),
                }
            }
        });
        Ok(parts.boxed())
    }
}

/// The rows in Arrow IPC streams that follow one another. There must be at least one.
pub(crate) fn decode(parts: BoxStream<'static, Result<Bytes>>) -> BoxStream<'static, Result<RecordBatch>> {
    futures::stream::once(BlockDataStream::try_new(parts)).try_flatten().boxed()
}
