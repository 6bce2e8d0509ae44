//! Replication slots, and places in the write-ahead log.

use std::fmt;
use std::time::Duration;

use vatn_base::{Error, ErrorKind, Result};

use crate::capture::{Position, Slot, lost};
use crate::postgres::wire::{Connection, Row, garbled};
use crate::postgres::{listed, name, text};

/// How often, and how far apart, a slot is tried whose reader has been told to go.
const DROP_ATTEMPTS: (u32, Duration) = (200, Duration::from_millis(50));

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::postgres) struct Lsn(pub u64);

impl Lsn {
    fn parse(text: &str) -> Result<Self> {
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        let lsn = text.split_once('/').and_then(|(high, low)| Some(Self(half(high)? << 32 | half(low)?)));
        lsn.ok_or_else(|| Error::corrupt(format!("{text} is not a position in PostgreSQL's log")))
    }

    pub fn of(position: &Position) -> Result<Self> {
        Self::parse(&position.0)
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

/// It waits for the transactions that are writing. The row has the slot's position and its snapshot, after its name.
pub(in crate::postgres) async fn create_slot(
    connection: &mut Connection,
    slot: &str,
    kind: &str,
) -> Result<Row> {
    let created = connection.run(&format!("CREATE_REPLICATION_SLOT {} {kind}", name(slot))).await;
    created.and_then(|mut rows| rows.pop().ok_or_else(garbled)).map_err(|error| {
        match connection.state.as_str() {
            // Those of copies that have just ended may be about to go.
            "53400" => error.with_kind(ErrorKind::Busy).context("PostgreSQL has no free replication slot"),
            _ => error.context("cannot make a replication slot"),
        }
    })
}

/// Drops the slot if there is one, and for that ends its reader.
pub(super) async fn drop_slot(connection: &mut Connection, slot: &Slot) -> Result<()> {
    let own = format!(
        "FROM pg_replication_slots WHERE slot_name = {} AND database = current_database()",
        text(&slot.name)
    );
    let sql = format!(
        "SELECT pg_terminate_backend(active_pid) {own}; SELECT pg_drop_replication_slot(slot_name) {own}"
    );
    let (mut attempts, pause) = DROP_ATTEMPTS;
    loop {
        match connection.query(&sql).await {
            Err(error) if attempts > 0 && matches!(error.kind(), ErrorKind::Busy | ErrorKind::NotFound) => {
                attempts -= 1
            }
            done => return done.map(drop),
        }
        tokio::time::sleep(pause).await;
    }
}

/// A slot that still has its log.
pub(super) struct State {
    restart: Lsn,
    confirmed: Lsn,
    head: Lsn,
}

pub(super) async fn inspect(
    connection: &mut Connection,
    slot: &Slot,
    publications: &[String],
) -> Result<State> {
    let sql = format!(
        "SELECT restart_lsn, confirmed_flush_lsn, pg_current_wal_insert_lsn(), wal_status, to_jsonb(s) ->> 'invalidation_reason', \
           (SELECT min(wanted) FROM unnest(ARRAY[{}]) wanted WHERE wanted NOT IN (SELECT pubname FROM pg_publication)) \
         FROM pg_replication_slots s WHERE slot_name = {} AND database = current_database()",
        listed(publications, |own| text(own)),
        text(&slot.name),
    );
    let Some(row) = connection.query(&sql).await?.pop() else {
        return Err(lost(format!(
            "its replication slot {} is gone, as after a failover, a restore or a drop",
            slot.name
        )));
    };
    if row.text(3) == "lost" || row.optional(4).is_some() || row.optional(0).is_none() {
        let why = row
            .optional(4)
            .filter(|why| *why != "wal_removed")
            .unwrap_or("it held more log than max_slot_wal_keep_size allows");
        return Err(lost(format!("PostgreSQL has invalidated its replication slot {}: {why}", slot.name)));
    }
    // From version 18 the server would pass over the changes, with only a warning.
    if let Some(publication) = row.optional(5) {
        return Err(lost(format!("its publication {publication} is gone")));
    }
    // A slot that is still being made has confirmed nothing.
    let confirmed = row.optional(1).map_or(Ok(Lsn(u64::MAX)), Lsn::parse)?;
    Ok(State { restart: Lsn::parse(row.text(0))?, confirmed, head: Lsn::parse(row.text(2))? })
}

impl State {
    pub(super) fn retained(&self) -> u64 {
        self.head.0.saturating_sub(self.restart.0)
    }

    /// The server would start at the slot's position without a word, if that is the later one.
    pub(super) fn check_start(&self, from: Lsn) -> Result<()> {
        if self.confirmed > from {
            return Err(lost(format!(
                "its replication slot has been moved on to {}, and the pipe stands at {from}: something else has read from it, or the lake was restored",
                self.confirmed
            )));
        }
        if self.head < from {
            return Err(lost(format!(
                "its log ends at {}, and the pipe stands at {from}: the server was restored",
                self.head
            )));
        }
        Ok(())
    }
}
