//! The exclusive lock on a table that Iceberg's clients take around a commit.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use vatn_base::{Error, ErrorKind, Result};
use vatn_table::rest::Identifier;

use super::client::{Client, Failure};
use crate::hive::thrift::{
    Fields, LockComponent, LockId, LockRequest, LockResponse, ShowLocksRequest, ShownLock,
};

/// A metastore's default `txn.timeout`: it may take a lock away that has had no heartbeat for so long.
const LAPSES_AFTER: Duration = Duration::from_secs(300);
const HEARTBEAT: Duration = Duration::from_secs(30);
const ROUNDS_BETWEEN_LOOKS: u32 = 8;
/// How the agent of each of vatn's locks starts.
const AGENT: &str = "vatn-";

/// What it takes to find a lock again.
#[derive(Clone)]
struct Claim {
    client: Arc<Client>,
    table: Identifier,
    /// It is unique, and so names the lock even if the answer with its id was lost.
    agent: String,
    id: Option<i64>,
}

fn about(id: i64) -> Fields {
    Fields::new().with(1, &LockId { id, ..LockId::default() })
}

impl Claim {
    async fn locks_on_table(&self) -> Result<Vec<ShownLock>> {
        let (database, table) = (Some(self.table.namespace.concat()), Some(self.table.name.clone()));
        let request = ShowLocksRequest { database, table, ..ShowLocksRequest::default() };
        let shown: Fields = self.client.get("show_locks", Fields::new().with(1, &request)).await?;
        Ok(shown.get(1)?.unwrap_or_default())
    }

    async fn find(&self) -> Result<Option<ShownLock>> {
        Ok(self.locks_on_table().await?.into_iter().find(|lock| lock.agent.as_ref() == Some(&self.agent)))
    }

    async fn unlock(&self) -> Result<()> {
        let id = match self.id {
            Some(id) => Some(id),
            None => self.find().await?.map(|lock| lock.id),
        };
        let Some(id) = id else { return Ok(()) };
        match self.client.ask("unlock", about(id)).await {
            // It is gone already.
            Ok(_) | Err(Failure::Thrown(1, _)) => Ok(()),
            Err(failure) => Err(failure.into_error(&[])),
        }
    }

    /// Not every metastore takes away the lock of a vatn that has ended. Its age goes by the metastore's own clock, which
    /// has just timed this claim's heartbeat. A holder that is only slow finds the lock gone before it alters anything.
    async fn release_lapsed(&self) {
        let locks = self.locks_on_table().await.unwrap_or_default();
        let Some(now) = locks.iter().find(|lock| Some(lock.id) == self.id).map(|own| own.last_heartbeat)
        else {
            return;
        };
        for lock in &locks {
            let is_ours = lock.agent.as_ref().is_some_and(|agent| agent.starts_with(AGENT));
            if is_ours && now.saturating_sub(lock.last_heartbeat) > LAPSES_AFTER.as_millis() as i64 {
                Self { id: Some(lock.id), ..self.clone() }.release().await;
            }
        }
    }

    async fn release(self) {
        if let Err(error) = self.unlock().await {
            tracing::warn!(table = %self.table, lock = self.id, %error, "cannot release a metastore's lock");
        }
    }
}

/// One that is dropped is released in the background.
pub(super) struct Lock {
    claim: Claim,
    is_released: bool,
    /// Whether a change may still be on its way. It would overwrite the commit of whoever had the lock next.
    pub(super) guards_a_change: bool,
}

impl Lock {
    pub(super) async fn take(client: &Arc<Client>, table: &Identifier) -> Result<Self> {
        let agent = format!("{AGENT}{}", client.ambient.uuid());
        let claim = Claim { client: client.clone(), table: table.clone(), agent, id: None };
        let mut lock = Self { claim, is_released: false, guards_a_change: false };
        match lock.acquire().await {
            Ok(()) => Ok(lock),
            Err(error) => {
                lock.release().await;
                Err(error.context(format!("cannot lock {table} in its metastore")))
            }
        }
    }

    /// The lock's id and state.
    async fn request(&self) -> Result<(i64, i32)> {
        let Claim { client, table, agent, .. } = &self.claim;
        let component = LockComponent {
            lock_type: LockComponent::EXCLUSIVE,
            level: LockComponent::TABLE,
            database: table.namespace.concat(),
            table: Some(table.name.clone()),
            operation: Some(LockComponent::UNSET),
            ..LockComponent::default()
        };
        let request = LockRequest {
            components: vec![component],
            user: client.settings.owner().to_owned(),
            host: "vatn".to_owned(),
            agent: Some(agent.clone()),
            ..LockRequest::default()
        };
        match client.call("lock", Fields::new().with(1, &request)).await {
            Ok(result) => result.need::<LockResponse>(0).map(|response| (response.id, response.state)),
            Err(Failure::Unanswered(error)) => {
                self.claim.find().await?.map(|lock| (lock.id, lock.state)).ok_or(error)
            }
            Err(Failure::NotSent(error)) => Err(error),
            Err(failure) => Err(failure.into_error(&[]).with_hint(
                "a metastore locks only if its database has Hive's transaction tables, which schematool makes",
            )),
        }
    }

    async fn acquire(&mut self) -> Result<()> {
        let (id, mut state) = self.request().await?;
        self.claim.id = Some(id);
        let (client, started, mut round) = (&self.claim.client, Instant::now(), 2_u32);
        while state == LockResponse::WAITING {
            if started.elapsed() >= client.settings.lock_timeout {
                return Err(self.kept_waiting().await);
            }
            if round.is_multiple_of(ROUNDS_BETWEEN_LOOKS) {
                self.claim.release_lapsed().await;
            }
            sleep(client.ambient.backoff(round)).await;
            round = round.saturating_add(1);
            // It counts as a heartbeat.
            state = client.get::<LockResponse>("check_lock", about(id)).await?.state;
        }
        if state != LockResponse::ACQUIRED {
            return Err(Error::unavailable(format!("the request for the lock ended in state {state}")));
        }
        Ok(())
    }

    async fn kept_waiting(&self) -> Error {
        let waited = self.claim.client.settings.lock_timeout;
        let error = Error::new(ErrorKind::Busy, format!("others have held its lock for {waited:?}")).with_hint(
            "try again, or raise the catalog's option lock-timeout; a dead writer's lock must be removed there",
        );
        let locks = self.claim.locks_on_table().await.unwrap_or_default();
        match locks.iter().find(|lock| lock.state == LockResponse::ACQUIRED) {
            Some(lock) => error.because(format!("{} on {} has the lock {}", lock.user, lock.host, lock.id)),
            None => error,
        }
    }

    pub(super) fn id(&self) -> i64 {
        self.claim.id.unwrap_or_default()
    }

    /// Makes sure that the lock is still held, and starts its time again.
    pub(super) async fn heartbeat(&self) -> Result<()> {
        match self.claim.client.ask("heartbeat", about(self.id())).await {
            Ok(_) => Ok(()),
            Err(Failure::Thrown(1, _)) => {
                Err(Error::conflict(format!("the lock on {} was lost", self.claim.table)))
            }
            Err(failure) => Err(failure.into_error(&[])),
        }
    }

    pub(super) async fn keep_alive(&self) -> Infallible {
        loop {
            sleep(HEARTBEAT).await;
            if let Err(error) = self.heartbeat().await {
                tracing::warn!(table = %self.claim.table, %error, "cannot renew a metastore's lock");
            }
        }
    }

    /// Releases it now, or leaves it to lapse if it [guards a change](Self::guards_a_change).
    pub(super) async fn release(mut self) {
        if !self.guards_a_change {
            self.claim.clone().release().await;
            self.is_released = true;
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| !self.is_released) else {
            return;
        };
        // Not every metastore runs the thread that takes lapsed locks away.
        let (claim, pause) =
            (self.claim.clone(), if self.guards_a_change { LAPSES_AFTER } else { Duration::ZERO });
        runtime.spawn(async move {
            sleep(pause).await;
            claim.release().await;
        });
    }
}
