//! One snapshot, exported by a connection that holds it and imported by each read.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::extend::Running;

use super::describe::{Depth, Relation, named, partition_tree};
use super::dialect::{is_ordinary, typed_literal};
use super::value::{Codec, Kind};
use super::wire::{Connection, Mode};
use super::{Postgres, listed, name, qualified, query, split, text};
use crate::capture::{Capture, Chunk, Journal, Position, Reading, Slot, View};
use crate::{Batches, Column, SourceTable, TableName};

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

struct Snapshot {
    source: Postgres,
    /// The snapshot can be imported until this runs another statement or ends.
    _holder: Connection,
    id: String,
    position: Option<Position>,
    readers: usize,
    idle: Arc<Mutex<Vec<Connection>>>,
    relations: BTreeMap<TableName, Relation>,
}

impl Capture for Postgres {
    fn check<'a>(&'a self, tables: &'a [TableName]) -> Running<'a, Vec<String>> {
        Box::pin(async move {
            let sql = format!(
                "SELECT quote_ident(current_user), quote_ident(n.nspname), quote_ident(c.relname), \
                   has_schema_privilege(n.oid, 'USAGE'), has_any_column_privilege(c.oid, 'SELECT'), row_security_active(c.oid) \
                 FROM {} ORDER BY 2, 3",
                named(tables.iter())
            );
            let rows = self.query(&sql).await?;
            let Some(user) = rows.first().map(|row| row.text(0)) else { return Ok(Vec::new()) };
            let table = |row: &super::Row| format!("{}.{}", row.text(1), row.text(2));
            if let Some(row) = rows.iter().find(|row| !row.flag(3)) {
                return Err(Error::denied(format!(
                    "PostgreSQL's user {user} may not use the schema {}",
                    row.text(1)
                ))
                .with_hint(format!("GRANT USAGE ON SCHEMA {} TO {user}", row.text(1))));
            }
            let closed = listed(rows.iter().filter(|row| !row.flag(4)), table);
            if !closed.is_empty() {
                return Err(Error::denied(format!("PostgreSQL's user {user} may not read {closed}"))
                    .with_hint(format!("GRANT SELECT ON {closed} TO {user}")));
            }
            if let Some(row) = rows.iter().find(|row| row.flag(5)) {
                return Err(Error::denied(format!(
                    "row-level security may hide rows of {} from {user}",
                    table(row)
                ))
                .with_hint(format!("ALTER ROLE {user} BYPASSRLS, or leave the table out")));
            }
            Ok(Vec::new())
        })
    }

    fn view<'a>(
        &'a self,
        tables: &'a [TableName],
        readers: usize,
        slot: Option<&'a Slot>,
    ) -> Running<'a, Arc<dyn View>> {
        Box::pin(async move {
            let mode = if slot.is_some() { Mode::Replication } else { Mode::Copying };
            let mut holder = Connection::open(&self.address, mode).await?;
            let (id, position) = match slot {
                // Only a new slot tells exactly which transactions its snapshot shows. It also waits for those that are
                // running, whose earlier changes the log leaves out if the table was published since.
                Some(slot) => {
                    let own = format!("{}_{}", slot.name, holder.process().unsigned_abs());
                    let row = super::journal::create_slot(
                        &mut holder,
                        &own,
                        "TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT",
                    )
                    .await?;
                    (row.parse(2)?, Some(Position(row.parse(1)?)))
                }
                None => {
                    holder.run(BEGIN).await?;
                    (holder.query_one("SELECT pg_export_snapshot()").await?.parse(0)?, None)
                }
            };
            let (source, readers, idle) = (self.clone(), readers.max(1), Arc::default());
            let mut view =
                Snapshot { source, _holder: holder, id, position, readers, idle, relations: BTreeMap::new() };
            let mut connection = view.reader().await?;
            let relations = self.relations_on(&mut connection, tables, Depth::Storage).await?;
            view.relations =
                relations.into_iter().map(|relation| (relation.name.clone(), relation)).collect();
            rest(connection, &view.idle).await;
            Ok(Arc::new(view) as Arc<dyn View>)
        })
    }

    fn journal(&self) -> Option<&dyn Journal> {
        Some(self)
    }
}

/// Ends the transaction at once, since its locks would hold up the source's `ALTER TABLE`.
async fn rest(mut connection: Connection, idle: &Mutex<Vec<Connection>>) {
    if connection.run("COMMIT").await.is_ok() {
        idle.lock().push(connection);
    }
}

fn overtaken(table: &TableName) -> Error {
    Error::new(ErrorKind::Busy, format!("{table} was altered, truncated or dropped after the copy began"))
        .with_hint("try again")
}

impl Snapshot {
    fn relation(&self, table: &TableName) -> Result<&Relation> {
        self.relations.get(table).ok_or_else(|| overtaken(table))
    }

    /// A connection in a transaction that has the snapshot.
    async fn reader(&self) -> Result<Connection> {
        let idle = self.idle.lock().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => Connection::open(&self.source.address, Mode::Copying).await?,
        };
        let imported = connection.run(&format!("{BEGIN}; SET TRANSACTION SNAPSHOT {}", text(&self.id))).await;
        imported.map_err(|error| {
            error.context("the copy has lost its snapshot").with_kind(ErrorKind::Unavailable)
        })?;
        Ok(connection)
    }

    /// A reader that has locked the table, and found it as it was. To a snapshot, a table that has since been truncated or
    /// rewritten looks empty. Catalogs that are read as tables obey the snapshot, and functions give today's answer.
    async fn reader_of(&self, relation: &Relation) -> Result<Connection> {
        let (mut connection, oid) = (self.reader().await?, relation.oid);
        let sql = format!(
            "{} SELECT FROM tree JOIN pg_class c USING (oid) \
               WHERE c.relfilenode <> 0 AND c.relfilenode IS DISTINCT FROM pg_relation_filenode(c.oid) \
                 OR c.relispartition AND pg_partition_root(c.oid) IS DISTINCT FROM pg_partition_root({oid}) \
             UNION ALL SELECT FROM pg_attribute WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped \
               AND (pg_identify_object_as_address('pg_class'::regclass, attrelid, attnum)).object_names \
                 IS DISTINCT FROM ARRAY[{}, {}, attname::text]",
            partition_tree(&format!("{oid}::oid")),
            text(&relation.name.schema),
            text(&relation.name.name),
        );
        let locked = connection.run(&format!("SELECT FROM {} LIMIT 0", relation.own_rows())).await;
        locked.map_err(|error| {
            if error.kind() == ErrorKind::NotFound { overtaken(&relation.name) } else { error }
        })?;
        let differences = connection.query(&sql).await?;
        if differences.is_empty() { Ok(connection) } else { Err(overtaken(&relation.name)) }
    }
}

fn column<'a>(table: &'a SourceTable, wanted: &str) -> Result<&'a Column> {
    table.columns.iter().find(|column| column.name == wanted).ok_or_else(|| overtaken(&table.name))
}

/// The condition for [`Reading::since`], where leaving it out would only give more rows.
fn since(wanted: &Reading) -> Option<String> {
    let (cursor, value) = wanted.since.as_ref().filter(|(_, value)| is_ordinary(value))?;
    let cursor = column(&wanted.table, cursor).ok()?;
    let (kind, sql) = (Codec::of(cursor).kind, name(&cursor.name));
    let at_least = format!("{sql} >= {}", typed_literal(kind, value).filter(|_| kind != Kind::Oid)?);
    Some(if cursor.nullable { format!("({at_least} OR {sql} IS NULL)") } else { at_least })
}

impl View for Snapshot {
    fn position(&self) -> Option<Position> {
        self.position.clone()
    }

    fn readers(&self) -> usize {
        self.readers
    }

    fn describe<'a>(&'a self, table: &'a TableName) -> Running<'a, Arc<SourceTable>> {
        let describe = |relation: &Relation| {
            if self.position.is_some() { relation.logged_table() } else { relation.table() }
        };
        Box::pin(async move { Ok(Arc::new(describe(self.relation(table)?))) })
    }

    fn split<'a>(&'a self, table: &'a SourceTable, key: &'a [String], bytes: u64) -> Running<'a, Vec<Chunk>> {
        Box::pin(async move {
            let relation = self.relation(&table.name)?;
            let mut connection = self.reader_of(relation).await?;
            let chunks = split::chunks(&mut connection, relation, key, bytes).await?;
            rest(connection, &self.idle).await;
            Ok(chunks)
        })
    }

    fn read<'a>(&'a self, wanted: &'a Reading) -> Running<'a, Batches> {
        Box::pin(async move {
            let relation = self.relation(&wanted.table.name)?;
            let columns = wanted
                .columns
                .iter()
                .map(|own| column(&wanted.table, own).cloned())
                .collect::<Result<Vec<_>>>()?;
            let mut sql =
                format!("SELECT {} FROM {}", listed(&wanted.columns, |own| name(own)), relation.own_rows());
            for (place, condition) in
                split::conditions(&wanted.chunk, &wanted.key)?.into_iter().chain(since(wanted)).enumerate()
            {
                sql += &format!(" {} {condition}", if place == 0 { "WHERE" } else { "AND" });
            }
            let (connection, idle) = (Box::new(self.reader_of(relation).await?), self.idle.clone());
            let (done, finished) = tokio::sync::oneshot::channel();
            let table = qualified(&relation.name);
            let batches =
                query::batches(connection, &sql, &columns, |connection| _ = done.send(connection)).await;
            let batches = batches.map_err(|error| match error.kind() {
                ErrorKind::Denied => error.with_hint(format!(
                    "GRANT SELECT ON {table} to the catalog's user, or omit the columns that it may not read"
                )),
                _ => error,
            })?;
            let ending = futures::stream::once(async move {
                if let Ok(connection) = finished.await {
                    rest(*connection, &idle).await;
                }
            });
            let table = relation.name.clone();
            let batches = batches.map_err(move |error| error.context(format!("cannot read {table}")));
            Ok(batches.chain(ending.filter_map(|()| std::future::ready(None))).boxed())
        })
    }
}
