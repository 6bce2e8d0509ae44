//! What a pipe keeps in the source: a replication slot, and publications that name its tables.

mod checks;
mod publication;
mod slot;
mod version;

use std::collections::BTreeMap;

use vatn_base::Result;
use vatn_engine::extend::Running;

pub(super) use self::slot::{Lsn, create_slot};
pub(super) use self::version::Version;
use super::describe::Depth;
use super::wire::{Connection, Mode, garbled};
use super::{Postgres, listed, log, name, text};
use crate::capture::{Followed, Journal, Log, Position, Slot, Tracked, Watched};
use crate::{SourceTable, TableName};

/// What is written but not flushed is not sent. A commit of one's own flushes all before it within moments, whereas an
/// idle server may take many seconds.
const HEAD: &str = "SELECT next, CASE WHEN next > pg_current_wal_flush_lsn() THEN txid_current() END FROM pg_current_wal_insert_lsn() next";

impl Journal for Postgres {
    fn check<'a>(&'a self, slot: &'a Slot, tables: &'a [Watched]) -> Running<'a, Vec<String>> {
        Box::pin(self.check_for_log(slot, tables))
    }

    fn track<'a>(&'a self, slot: &'a Slot, tables: &'a [TableName]) -> Running<'a, Vec<Tracked>> {
        Box::pin(async move {
            let mut connection = self.lease().await?;
            let relations = self.relations_on(&mut connection, tables, Depth::Storage).await?;
            let memberships = self.memberships(&mut connection, slot).await?;
            connection.release();
            let tracked = relations.iter().map(|relation| Tracked {
                name: relation.name.clone(),
                identity: format!("{}/{}", relation.oid, memberships.of(relation.oid)),
                version: Version::of(relation).to_string(),
                key: relation.identity_key.clone(),
            });
            Ok(tracked.collect())
        })
    }

    fn describe<'a>(&'a self, table: &'a TableName) -> Running<'a, Option<SourceTable>> {
        Box::pin(async move {
            let found = self.relations(std::slice::from_ref(table), Depth::Columns).await?;
            Ok(found.first().map(|relation| relation.logged_table()))
        })
    }

    fn watch<'a>(&'a self, slot: &'a Slot, tables: &'a [Watched]) -> Running<'a, ()> {
        Box::pin(async move {
            let mut connection = self.lease().await?;
            self.publish(&mut connection, slot, tables).await?;
            connection.release();
            Ok(())
        })
    }

    fn start<'a>(&'a self, slot: &'a Slot) -> Running<'a, ()> {
        Box::pin(async move {
            let mut connection = Connection::open(&self.address, Mode::Replication).await?;
            slot::drop_slot(&mut connection, slot).await?;
            create_slot(&mut connection, &slot.name, "LOGICAL pgoutput NOEXPORT_SNAPSHOT").await.map(drop)
        })
    }

    fn head(&self) -> Running<'_, Position> {
        Box::pin(async move { Ok(Position(self.query(HEAD).await?.first().ok_or_else(garbled)?.parse(0)?)) })
    }

    fn has_reached(&self, position: &Position, goal: &Position) -> Result<bool> {
        Ok(Lsn::of(position)? >= Lsn::of(goal)?)
    }

    fn follow<'a>(
        &'a self,
        slot: &'a Slot,
        from: &'a Position,
        tables: BTreeMap<TableName, Followed>,
    ) -> Running<'a, Box<dyn Log>> {
        Box::pin(async move {
            let (from, publications) = (Lsn::of(from)?, self.publications(slot));
            let mut connection = Connection::open(&self.address, Mode::Replication).await?;
            slot::inspect(&mut connection, slot, &publications).await?.check_start(from)?;
            let start = format!(
                "START_REPLICATION SLOT {} LOGICAL {from} (proto_version '1', publication_names '{}')",
                name(&slot.name),
                listed(&publications, |own| name(own)).replace('\'', "''"),
            );
            log::open(self.clone(), connection, &start, from, tables).await
        })
    }

    fn retained<'a>(&'a self, slot: &'a Slot, _position: &'a Position) -> Running<'a, Option<u64>> {
        Box::pin(async move {
            let mut connection = self.lease().await?;
            let state = slot::inspect(&mut connection, slot, &self.publications(slot)).await?;
            connection.release();
            Ok(Some(state.retained()))
        })
    }

    fn was_filled<'a>(&'a self, table: &'a TableName, column: &'a str) -> Running<'a, bool> {
        Box::pin(async move {
            let found = self.relations(std::slice::from_ref(table), Depth::Storage).await?;
            Ok(found.first().is_none_or(|relation| relation.was_filled(column)))
        })
    }

    fn outdates(&self, old: &str, new: &str) -> Option<String> {
        let (old, new) = (Version::parse(old)?, Version::parse(new)?);
        old.columns_outdated_by(&new).or_else(|| old.parts_outdated_by(&new))
    }

    fn release<'a>(&'a self, slot: &'a Slot) -> Running<'a, ()> {
        Box::pin(async move {
            let mut connection = self.lease().await?;
            slot::drop_slot(&mut connection, slot).await?;
            connection.run(&publication::dropping(slot)).await?;
            connection.release();
            Ok(())
        })
    }

    fn release_by_hand(&self, slot: &Slot) -> Option<String> {
        Some(format!(
            "SELECT pg_drop_replication_slot({}); {}",
            text(&slot.name),
            publication::dropping(slot)
        ))
    }
}
