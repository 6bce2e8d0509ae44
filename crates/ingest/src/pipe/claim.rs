//! The lease under which one process at a time runs a pipe.
//!
//! Only the fence, which each commit checks, keeps a pipe's rows right. The rest saves work and time, so it
//! may guess: taking a lease from a holder that still lives costs that one its open commit, and no more.

use std::sync::LazyLock;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use vatn_base::Result;
use vatn_catalog::{Catalog, Claim, Lease, ObjectId, pipe_lease};
use vatn_engine::Lake;

/// The pipe of a server that has died elsewhere passes to another after this long.
const LEASE_MS: i64 = 5_000;
const RENEW_EVERY: Duration = Duration::from_millis(1_500);
const ASK_EVERY: Duration = Duration::from_millis(50);

/// What the processes that see each other's ids have in common. Only Linux tells.
static MACHINE: LazyLock<Option<String>> = LazyLock::new(|| {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let space = std::fs::read_link("/proc/self/ns/pid").ok()?;
    Some(format!("{}/{}", boot.trim(), space.display()))
});

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claimant {
    Server,
    /// `RUN PIPE` or `REPLAY REJECTS`, to which a server gives way.
    Statement,
}

impl Claimant {
    fn as_str(self) -> &'static str {
        if self == Self::Server { "server" } else { "statement" }
    }
}

fn has_died(claim: &Claim) -> bool {
    let mut words = claim.holder.split(' ').skip(1);
    let (Some(process), Some(machine)) = (words.next(), words.next()) else { return false };
    MACHINE.as_deref() == Some(machine)
        && match std::fs::read_to_string(format!("/proc/{process}/stat")) {
            // One whose parent has yet to wait for it is still listed, as a zombie.
            Ok(stat) => stat.rsplit_once(") ").is_some_and(|(_, state)| state.starts_with('Z')),
            Err(error) => error.kind() == std::io::ErrorKind::NotFound,
        }
}

pub(super) fn is_live(claim: &Claim, now_ms: i64) -> bool {
    claim.expires_ms > now_ms && !has_died(claim)
}

/// A lease, renewed until it is released or dropped.
pub(crate) struct Held {
    pub(crate) lease: Lease,
    /// Cancelled when another has taken it.
    pub(super) lost: CancellationToken,
    catalog: Catalog,
    renewal: Option<AbortOnDropHandle<()>>,
}

impl Held {
    pub(super) async fn try_claim(lake: &Lake, pipe: ObjectId, claimant: Claimant) -> Result<Option<Self>> {
        let (catalog, name, now) = (lake.create_catalog().await?, pipe_lease(pipe), lake.ambient().now_ms());
        let holder =
            format!("{} {} {}", claimant.as_str(), std::process::id(), MACHINE.as_deref().unwrap_or("-"));
        let gives_way = |claim: &Claim| {
            claimant == Claimant::Statement && claim.holder.starts_with(Claimant::Server.as_str())
        };
        let lease = match catalog.claim_on(&name).await? {
            None => catalog.acquire_lease(&name, &holder, now, now + LEASE_MS).await?,
            Some(claim) if is_live(&claim, now) && !gives_way(&claim) => None,
            Some(claim) => catalog.take_over(&claim.lease, &holder, now + LEASE_MS).await?,
        };
        let Some(lease) = lease else { return Ok(None) };
        let (lost, ambient) = (CancellationToken::new(), lake.ambient().clone());
        let (own, own_catalog, losing) = (lease.clone(), catalog.clone(), lost.clone());
        let renewal = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                // If the catalog does not answer, the commit's own check of the lease decides.
                if own_catalog.renew_lease(&own, ambient.now_ms() + LEASE_MS).await == Ok(false) {
                    return losing.cancel();
                }
            }
        }));
        Ok(Some(Self { lease, lost, catalog: catalog.clone(), renewal: Some(renewal) }))
    }

    /// Waits for other statements, and for no server.
    pub(crate) async fn claim(lake: &Lake, pipe: ObjectId) -> Result<Self> {
        loop {
            match Self::try_claim(lake, pipe, Claimant::Statement).await? {
                Some(held) => return Ok(held),
                None => tokio::time::sleep(ASK_EVERY).await,
            }
        }
    }

    /// If this fails, the lease runs out.
    pub(crate) async fn release(mut self) {
        self.renewal = None;
        let _ = self.catalog.release_lease(&self.lease).await;
    }
}

impl Drop for Held {
    /// For a statement that is cancelled.
    fn drop(&mut self) {
        if let (Some(_), Ok(runtime)) = (self.renewal.take(), tokio::runtime::Handle::try_current()) {
            let (catalog, lease) = (self.catalog.clone(), self.lease.clone());
            runtime.spawn(async move { catalog.release_lease(&lease).await });
        }
    }
}
