//! The binlog as a pipe's log. A pipe keeps nothing in the server, which purges its binlog without regard to
//! it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use vatn_base::{Result, quote_name};
use vatn_engine::extend::Running;

use super::cascade::{self, Cascade};
use super::connection::Connection;
use super::gtid::{GtidSet, Place};
use super::{Mysql, binlog, check, describe, dialect};
use crate::capture::{Followed, Journal, Log, Position, Slot, Tracked, Watched, lost};
use crate::{SourceTable, TableName};

/// A [`Tracked::version`].
#[derive(Default, Serialize, Deserialize)]
struct Version {
    /// A checksum of the columns and the key.
    shape: u32,
    /// They are stored because a foreign key that has since been dropped may have acted in what is yet to be
    /// read.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    cascades: BTreeSet<Cascade>,
}

impl Version {
    fn parse(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_default()
    }
}

fn tracked(table: SourceTable, cascades: BTreeSet<Cascade>) -> Tracked {
    let columns: Vec<_> = table
        .columns
        .iter()
        .map(|c| (&c.name, &c.source_type, c.nullable, &c.collation, &c.comment))
        .collect();
    let shape = crc32fast::hash(&serde_json::to_vec(&(columns, &table.key)).unwrap_or_default());
    let key = || table.key.iter().map(|column| &table.columns[*column]);
    Tracked {
        // The chunks of a copy are ranges in the key's collation, and mean other rows in another.
        identity: key().filter_map(|column| column.collation.as_deref()).collect::<Vec<_>>().join(","),
        version: serde_json::to_string(&Version { shape, cascades }).unwrap_or_default(),
        key: key().map(|column| column.name.clone()).collect(),
        name: table.name,
    }
}

/// Makes sure that the server has every transaction but those `done`, and gives all that it has executed.
async fn verify(connection: &mut Connection, done: &GtidSet) -> Result<GtidSet> {
    let purged = GtidSet::read(connection, "purged").await?.without(done);
    if !purged.is_empty() {
        return Err(lost(format!("MySQL has purged the binlog that held the transactions {purged}")));
    }
    // A transaction is sent to replicas a moment before it counts as executed.
    let committing = GtidSet::read(connection, "owned").await?;
    let executed = GtidSet::read(connection, "executed").await?;
    let unknown = done.without(&executed).without(&committing);
    if !unknown.is_empty() {
        return Err(lost(format!(
            "MySQL does not know the transactions {unknown}, which the pipe has read: it has been reset or \
             restored, or is another server"
        )));
    }
    Ok(executed)
}

/// The size of the files from the first that holds a transaction which is not `done`.
async fn needed_bytes(connection: &mut Connection, done: &GtidSet) -> Result<u64> {
    let files = connection.records("SHOW BINARY LOGS").await?;
    let (mut needed, mut beyond) = (0, files.len());
    while needed + 1 < beyond {
        let middle = needed.midpoint(beyond);
        // A file's second event lists the transactions before it.
        let sql = format!("SHOW BINLOG EVENTS IN {} LIMIT 1, 1", dialect::text(files[middle].text(0)));
        if done.covers(&GtidSet::parse(connection.record(&sql).await?.text(5))?) {
            needed = middle;
        } else {
            beyond = middle;
        }
    }
    Ok(files[needed..].iter().filter_map(|file| file.number::<u64>(1)).sum())
}

impl Journal for Mysql {
    fn check<'a>(&'a self, _slot: &'a Slot, tables: &'a [Watched]) -> Running<'a, Vec<String>> {
        Box::pin(async move {
            let names: Vec<_> = tables.iter().map(|table| table.name.clone()).collect();
            let mut held = self.borrow_for_pipe().await?;
            let warnings = check::following(&mut held.connection, &names).await?;
            held.release();
            Ok(warnings)
        })
    }

    fn track<'a>(&'a self, _slot: &'a Slot, tables: &'a [TableName]) -> Running<'a, Vec<Tracked>> {
        Box::pin(async move {
            let mut held = self.borrow_for_pipe().await?;
            // The queries must agree, whatever is altered between them.
            let begin = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY";
            held.connection.run(begin).await?;
            let shapes = describe::shapes(&mut held.connection, tables).await?;
            let mut cascades = cascade::reaching(&mut held.connection, tables).await?;
            held.connection.run("COMMIT").await?;
            held.release();
            let track = |(name, table)| tracked(table, cascades.remove(&name).unwrap_or_default());
            Ok(shapes.into_iter().map(track).collect())
        })
    }

    /// The binlog has every table's changes.
    fn watch<'a>(&'a self, _slot: &'a Slot, _tables: &'a [Watched]) -> Running<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    fn start<'a>(&'a self, _slot: &'a Slot) -> Running<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    fn head(&self) -> Running<'_, Position> {
        Box::pin(async {
            let mut held = self.borrow_for_pipe().await?;
            let executed = GtidSet::read(&mut held.connection, "executed").await?;
            held.release();
            Ok(Position(executed.to_string()))
        })
    }

    fn has_reached(&self, position: &Position, goal: &Position) -> Result<bool> {
        Ok(Place::parse(position)?.passed.covers(&Place::parse(goal)?.passed))
    }

    fn follow<'a>(
        &'a self,
        slot: &'a Slot,
        from: &'a Position,
        tables: BTreeMap<TableName, Followed>,
    ) -> Running<'a, Box<dyn Log>> {
        Box::pin(async move {
            let place = Place::parse(from)?;
            let mut connection = self.address.connect().await?;
            verify(&mut connection, &place.done()).await?;
            let names: Vec<_> = tables.keys().cloned().collect();
            let mut today = cascade::reaching(&mut connection, &names).await?;
            let with_cascades = |(name, followed): (TableName, Followed)| {
                let mut cascades = Version::parse(&followed.version).cascades;
                cascades.extend(today.remove(&name).unwrap_or_default());
                (followed, cascades)
            };
            let tables = tables.into_iter().map(with_cascades).collect();
            binlog::open(&self.address, connection, slot.number, place, tables).await
        })
    }

    fn retained<'a>(&'a self, _slot: &'a Slot, position: &'a Position) -> Running<'a, Option<u64>> {
        Box::pin(async move {
            let done = Place::parse(position)?.done();
            let mut held = self.borrow_for_pipe().await?;
            let bytes = match done.covers(&verify(&mut held.connection, &done).await?) {
                true => Some(0),
                // A file may be purged while they are looked through.
                false => match needed_bytes(&mut held.connection, &done).await {
                    Ok(bytes) => Some(bytes),
                    Err(_) => return Ok(None),
                },
            };
            held.release();
            Ok(bytes)
        })
    }

    fn was_filled<'a>(&'a self, table: &'a TableName, column: &'a str) -> Running<'a, bool> {
        Box::pin(async move {
            let mut held = self.borrow_for_pipe().await?;
            let is_plain = describe::defaults_to_null(&mut held.connection, table, column).await?;
            held.release();
            Ok(!is_plain)
        })
    }

    fn outdates(&self, old: &str, new: &str) -> Option<String> {
        let (old, new) = (Version::parse(old), Version::parse(new));
        let added = new.cascades.difference(&old.cascades).next()?;
        Some(format!("the foreign key {} has come to change its rows", quote_name(&added.name)))
    }

    fn release<'a>(&'a self, _slot: &'a Slot) -> Running<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    fn release_by_hand(&self, _slot: &Slot) -> Option<String> {
        None
    }
}
