//! One consistent view on several connections.
//!
//! MySQL cannot hand a snapshot to another connection, nor say which transactions one holds. So all
//! connections take theirs while nothing commits, and the GTIDs are read in that same moment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::extend::Running;

use super::address::Address;
use super::check::Grants;
use super::connection::Connection;
use super::gtid::GtidSet;
use super::{chunk, describe, dialect, fetch};
use crate::capture::{Chunk, Position, Reading, View};
use crate::{Batches, SourceTable, TableName};

/// How often, and how far apart, a moment without commits is looked for before one is made with a lock.
const TRIES: usize = 40;
const PAUSE: Duration = Duration::from_millis(10);
/// The longest that writers are kept waiting behind a lock that is not granted.
const LOCK_SECONDS: u32 = 2;

const SESSION: &str = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; \
    SET wait_timeout = 604800 /*!50708 , max_execution_time = 0 */";

pub(super) async fn open(
    address: &Arc<Address>,
    tables: &[TableName],
    readers: usize,
    needs_position: bool,
) -> Result<Arc<dyn View>> {
    let connect = || async {
        let mut connection = address.connect().await?;
        connection.run(SESSION).await?;
        Ok::<_, Error>(connection)
    };
    let mut connections = try_join_all((0..readers.max(1)).map(|_| connect())).await?;
    let mut position = None;
    if needs_position || connections.len() > 1 {
        match begin_together(address, &mut connections, tables).await {
            Ok(executed) => position = Some(Position(executed.to_string())),
            Err(error) if needs_position => return Err(error),
            Err(error) => tracing::info!("MySQL's tables are read over one connection: {error}"),
        }
    }
    if position.is_none() {
        connections.truncate(1);
        begin(&mut connections).await?;
    }
    let described = describe::tables(&mut connections[0], tables).await?;
    Ok(Arc::new(Snapshot {
        position: position.filter(|_| needs_position),
        tables: described.into_iter().map(|(name, table)| (name, Arc::new(table))).collect(),
        readers: connections.len(),
        shared: Arc::new(Shared {
            address: address.clone(),
            turns: Arc::new(Semaphore::new(connections.len())),
            idle: Mutex::new(connections),
        }),
    }))
}

async fn begin(connections: &mut [Connection]) -> Result<()> {
    let start = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
    try_join_all(connections.iter_mut().map(|connection| connection.run(start))).await.map(drop)
}

async fn begin_together(
    address: &Address,
    connections: &mut [Connection],
    tables: &[TableName],
) -> Result<GtidSet> {
    let gtids = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('log_bin', 'gtid_mode') AND Value = 'ON'";
    if connections[0].records(gtids).await?.len() == 2 {
        for _ in 0..TRIES {
            if let Some(executed) = begin_if_quiet(connections).await? {
                return Ok(executed);
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
    // The lock ends with this connection, whatever happens.
    let mut locker = address.connect().await?;
    lock(&mut locker, tables).await?;
    begin(connections).await?;
    let executed = GtidSet::read(&mut locker, "executed").await?;
    locker.run("UNLOCK TABLES").await?;
    Ok(executed)
}

/// A transaction owns its GTID from before it can be seen until that counts as executed. So if none is owned
/// after the snapshots, and then no more have been executed than before them, each snapshot holds exactly
/// those.
async fn begin_if_quiet(connections: &mut [Connection]) -> Result<Option<GtidSet>> {
    let before = GtidSet::read(&mut connections[0], "executed").await?;
    begin(connections).await?;
    let is_quiet = GtidSet::read(&mut connections[0], "owned").await?.is_empty()
        && GtidSet::read(&mut connections[0], "executed").await? == before;
    Ok(is_quiet.then_some(before))
}

async fn lock(connection: &mut Connection, tables: &[TableName]) -> Result<()> {
    let grants = Grants::read(connection).await?;
    let busy = |why: &dyn std::fmt::Display| {
        Error::new(ErrorKind::Busy, "MySQL commits without a pause, and so has given no consistent view")
            .because(why)
    };
    // A flush waits for running statements, and until they end it holds up all others on their tables, even
    // after it has been given up. But unlike LOCK TABLES, it neither waits for whole transactions nor yields
    // to new ones.
    let slow = "SELECT 1 FROM information_schema.PROCESSLIST \
        WHERE COMMAND IN ('Query', 'Execute') AND TIME > 1 AND INFO IS NOT NULL";
    let statement = if grants.may_flush() && connection.records(slow).await?.is_empty() {
        "FLUSH TABLES WITH READ LOCK".to_owned()
    } else if grants.may_lock() && !tables.is_empty() {
        let locks: Vec<_> = tables.iter().map(|table| format!("{} READ", dialect::table(table))).collect();
        format!("LOCK TABLES {}", locks.join(", "))
    } else if grants.may_flush() {
        return Err(busy(&"a lock would have to wait for a long statement"));
    } else {
        return Err(busy(&"the user may take no lock").with_hint(grants.advice_on_locks()));
    };
    connection.run(&format!("SET lock_wait_timeout = {LOCK_SECONDS}")).await?;
    connection.run(&statement).await.map_err(|error| match error.kind() {
        ErrorKind::Unavailable => error,
        _ if grants.may_flush() => busy(&error),
        _ => busy(&error).with_hint(grants.advice_on_locks()),
    })
}

struct Snapshot {
    position: Option<Position>,
    tables: BTreeMap<TableName, Arc<SourceTable>>,
    readers: usize,
    shared: Arc<Shared>,
}

struct Shared {
    address: Arc<Address>,
    idle: Mutex<Vec<Connection>>,
    turns: Arc<Semaphore>,
}

impl Shared {
    /// A connection that is not put back, before the turn ends, cannot be replaced.
    async fn take(&self) -> Result<(Connection, OwnedSemaphorePermit)> {
        let lost = || Error::unavailable("a connection of the consistent view was lost");
        let turn = self.turns.clone().acquire_owned().await.map_err(|_| lost())?;
        Ok((self.idle.lock().pop().ok_or_else(lost)?, turn))
    }
}

/// What a view lacks was there when the view was taken, so a new view will do.
fn altered_since(error: Error) -> Error {
    if error.kind() == ErrorKind::NotFound { error.with_kind(ErrorKind::Busy) } else { error }
}

impl View for Snapshot {
    fn position(&self) -> Option<Position> {
        self.position.clone()
    }

    fn readers(&self) -> usize {
        self.readers
    }

    fn describe<'a>(&'a self, table: &'a TableName) -> Running<'a, Arc<SourceTable>> {
        let gone = || altered_since(Error::not_found(format!("MySQL no longer has the table {table}")));
        Box::pin(std::future::ready(self.tables.get(table).cloned().ok_or_else(gone)))
    }

    fn split<'a>(&'a self, table: &'a SourceTable, key: &'a [String], bytes: u64) -> Running<'a, Vec<Chunk>> {
        Box::pin(async move {
            let (mut connection, _turn) = self.shared.take().await?;
            let chunks = chunk::split(&mut connection, table, key, bytes).await.map_err(altered_since)?;
            self.shared.idle.lock().push(connection);
            Ok(chunks)
        })
    }

    fn read<'a>(&'a self, wanted: &'a Reading) -> Running<'a, Batches> {
        Box::pin(async move {
            let (sql, columns) = chunk::query(wanted)?;
            let shared = self.shared.clone();
            Ok(fetch::produced(|sender| async move {
                let (mut connection, _turn) = shared.take().await?;
                let sent = fetch::send_rows(&shared.address, &mut connection, &sql, &columns, &sender).await;
                sent.map_err(altered_since)?;
                shared.idle.lock().push(connection);
                Ok(())
            }))
        })
    }
}
