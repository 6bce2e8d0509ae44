//! The exclusive lock that Iceberg's clients take around a commit, as a lease in the catalog, which all servers share.
//!
//! It only saves them from racing each other. The swap's own comparison is what keeps commits right, so a lock may
//! lapse soon, two tables may share one, and vatn's own writers take none. A lock's id names its lease, so a request
//! that waits is kept nowhere and can be followed up at any server.

use std::time::Duration;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use vatn_base::{Error, Result, fold};
use vatn_catalog::Claim;
use vatn_engine::Lake;
use vatn_engine::protocol::{Kind, Reason, Refusal};
use vatn_lakes::hive::thrift::{LockComponent, LockRequest, LockResponse, ShowLocksRequest, ShownLock};

use super::{Answer, names};

/// Well within the three minutes for which Iceberg's client waits behind a writer that has died.
const LAPSES_AFTER_MS: i64 = 60_000;
/// Clients pause for seconds between their looks, so a short wait is done here.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(20);
/// An id is the number of a lease, and then so many random bits.
const RANDOM_BITS: u32 = 40;
/// The lock type that Hive 4 has for writers.
const EXCLUSIVE_WRITE: i32 = 4;
/// What a client that names no agent is given by Thrift.
const NO_AGENT: &str = "Unknown";

#[derive(Default, Serialize, Deserialize)]
struct Holder {
    id: i64,
    user: String,
    host: String,
    agent: String,
}

/// There are 65,536, which bounds the rows that locks leave in the catalog.
fn lease_number(database: &str, table: &str) -> i64 {
    let hash = digest(&SHA256, fold(&format!("{database}.{table}")).as_bytes());
    i64::from(u16::from_be_bytes([hash.as_ref()[0], hash.as_ref()[1]]))
}

fn no_such_lock(id: i64) -> Refusal {
    let error = Error::not_found(format!("the lock {id} is not held"))
        .because("it has been released, or another writer took it after a minute's silence");
    Refusal { error, reason: Some(Reason::Missing(Kind::Table)) }
}

/// The locks of one user's clients. Those of a user who may not write thus hold up no other's.
pub(super) struct Locks<'a> {
    pub(super) lake: &'a Lake,
    pub(super) user: &'a str,
}

impl Locks<'_> {
    fn lease_name(&self, number: i64) -> String {
        format!("hive-lock/{}/{number}", fold(self.user))
    }

    /// The lease's last holder, even if it has lapsed. One that has been released ended at 0.
    async fn last(&self, number: i64) -> Result<Option<(Claim, Holder)>> {
        let claim = self.lake.create_catalog().await?.claim_on(&self.lease_name(number)).await?;
        Ok(claim.map(|claim| {
            let holder = serde_json::from_str::<Holder>(&claim.holder).unwrap_or_default();
            (claim, holder)
        }))
    }

    async fn take(&self, wanted: Holder) -> Result<LockResponse> {
        let (catalog, number) = (self.lake.create_catalog().await?, wanted.id >> RANDOM_BITS);
        let (name, started) = (self.lease_name(number), Instant::now());
        let text =
            serde_json::to_string(&wanted).map_err(|e| Error::internal("cannot record a lock").because(e))?;
        let response = |id: i64, state: i32| LockResponse { id, state, ..LockResponse::default() };
        loop {
            let now = self.lake.ambient().now_ms();
            let held = self.last(number).await?.filter(|(claim, _)| claim.expires_ms > now);
            let until = now + LAPSES_AFTER_MS;
            if let Some((claim, holder)) = held {
                // A client that lost the answer asks again, as the same agent.
                let is_own =
                    holder.id == wanted.id || !wanted.agent.is_empty() && holder.agent == wanted.agent;
                if is_own && catalog.renew_lease(&claim.lease, until).await? {
                    return Ok(response(holder.id, LockResponse::ACQUIRED));
                }
            } else if catalog.acquire_lease(&name, &text, now, until).await?.is_some() {
                return Ok(response(wanted.id, LockResponse::ACQUIRED));
            }
            if started.elapsed() >= LONGEST_WAIT {
                return Ok(response(wanted.id, LockResponse::WAITING));
            }
            sleep(PAUSE).await;
        }
    }

    pub(super) async fn lock(&self, request: LockRequest) -> Result<LockResponse> {
        let (database, table) = match request.components.as_slice() {
            [LockComponent { lock_type, database, table: Some(table), partition: None, .. }]
                if [LockComponent::EXCLUSIVE, EXCLUSIVE_WRITE].contains(lock_type)
                    && request.transaction.unwrap_or(0) == 0 =>
            {
                (names::database(database)?, table)
            }
            _ => {
                return Err(Error::unsupported("only an exclusive lock on one table is supported").because(
                    "shared locks, locks on partitions and transactions are for Hive's own tables",
                ));
            }
        };
        let random = (self.lake.ambient().random() >> (64 - RANDOM_BITS)).cast_signed().max(1);
        let id = (lease_number(&database, table) << RANDOM_BITS) | random;
        let agent = request.agent.as_deref().filter(|agent| *agent != NO_AGENT).unwrap_or_default();
        let [user, host, agent] = [request.user.as_str(), request.host.as_str(), agent]
            .map(|text| text.chars().take(128).collect::<String>());
        self.take(Holder { id, user, host, agent }).await
    }

    pub(super) async fn check(&self, id: i64) -> Answer<LockResponse> {
        let number = id >> RANDOM_BITS;
        // A request waits only behind another, which has left the lease's row.
        let last = self.last(number).await?;
        if last.is_none_or(|(claim, holder)| holder.id == id && claim.expires_ms == 0) {
            return Err(no_such_lock(id));
        }
        Ok(self.take(Holder { id, ..Holder::default() }).await?)
    }

    async fn claim_of(&self, id: i64) -> Result<Option<Claim>> {
        let last = self.last(id >> RANDOM_BITS).await?;
        Ok(last.filter(|(claim, holder)| holder.id == id && claim.expires_ms != 0).map(|(claim, _)| claim))
    }

    pub(super) async fn heartbeat(&self, id: i64) -> Answer<()> {
        let claim = self.claim_of(id).await?.ok_or_else(|| no_such_lock(id))?;
        let until = self.lake.ambient().now_ms() + LAPSES_AFTER_MS;
        let is_held = self.lake.create_catalog().await?.renew_lease(&claim.lease, until).await?;
        if is_held { Ok(()) } else { Err(no_such_lock(id)) }
    }

    /// One that waits, or has been taken over, has nothing to release. That must not fail a commit that has landed.
    pub(super) async fn unlock(&self, id: i64) -> Result<()> {
        match self.claim_of(id).await? {
            Some(claim) => self.lake.create_catalog().await?.release_lease(&claim.lease).await,
            None => Ok(()),
        }
    }

    /// The lock that is held on a table, if any is.
    pub(super) async fn show(&self, request: ShowLocksRequest) -> Result<Vec<ShownLock>> {
        let (Some(database), Some(table)) = (request.database, request.table) else {
            return Err(Error::unsupported("show_locks is supported for one table at a time"));
        };
        let (database, now) = (names::database(&database)?, self.lake.ambient().now_ms());
        let held =
            self.last(lease_number(&database, &table)).await?.filter(|(claim, _)| claim.expires_ms > now);
        Ok(Vec::from_iter(held.map(|(claim, holder)| ShownLock {
            id: holder.id,
            database,
            table: Some(table),
            state: LockResponse::ACQUIRED,
            lock_type: LockComponent::EXCLUSIVE,
            last_heartbeat: claim.expires_ms - LAPSES_AFTER_MS,
            user: holder.user,
            host: holder.host,
            agent: Some(holder.agent),
            ..ShownLock::default()
        })))
    }
}
