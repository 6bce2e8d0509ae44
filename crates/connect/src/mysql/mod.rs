//! MySQL: queries, inserts, consistent views and the binlog.
//!
//! A query's values and the binlog's both become [`Cell`](builder::Cell)s, and one builder maps those to
//! Arrow.

mod address;
mod binlog;
mod builder;
mod cascade;
mod check;
mod chunk;
mod connection;
mod describe;
mod dialect;
mod fetch;
mod gtid;
mod insert;
mod journal;
mod kind;
mod tokens;
mod view;

use std::sync::Arc;

use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::extend::Running;

use self::address::Address;
use self::connection::Connection;
use crate::capture::{Capture, Journal, Slot, View};
use crate::{
    Batches, Column, Database, Driver, Lease, Listed, Pool, Select, Settings, SourceTable, TableName,
};

pub(crate) const DRIVER: Driver = Driver {
    names: &["mysql"],
    options: address::OPTIONS,
    inserts: true,
    open: |settings| Ok(Arc::new(Mysql::new(&settings)?)),
};

struct Mysql {
    address: Arc<Address>,
    pool: Pool<Connection>,
}

/// A connection of the pool's. Dropping it closes it, which undoes whatever it had begun.
struct Borrowed {
    connection: Connection,
    lease: Lease<Connection>,
}

impl Borrowed {
    fn release(mut self) {
        self.lease.connection = Some(self.connection);
        self.lease.release();
    }
}

impl Mysql {
    fn new(settings: &Settings) -> Result<Self> {
        Ok(Self { address: Arc::new(Address::new(settings)?), pool: Pool::new(settings) })
    }

    async fn borrow(&self) -> Result<Borrowed> {
        let mut lease = self.pool.lease().await?;
        if let Some(mut connection) = lease.connection.take()
            && connection.answers_within(self.address.patience).await
        {
            return Ok(Borrowed { connection, lease });
        }
        Ok(Borrowed { connection: self.address.connect().await?, lease })
    }

    /// A pipe waits for users' queries to end, where a user is told of the limit.
    async fn borrow_for_pipe(&self) -> Result<Borrowed> {
        let busy = |error: Error| match error.kind() {
            ErrorKind::Limit => error.with_kind(ErrorKind::Busy),
            _ => error,
        };
        self.borrow().await.map_err(busy)
    }
}

impl Database for Mysql {
    fn greet(&self) -> Running<'_, ()> {
        Box::pin(async { self.borrow().await.map(Borrowed::release) })
    }

    fn schemas(&self) -> Running<'_, Vec<String>> {
        Box::pin(async {
            let mut held = self.borrow().await?;
            let schemas = describe::schemas(&mut held.connection).await?;
            held.release();
            Ok(schemas)
        })
    }

    fn tables<'a>(&'a self, schema: &'a str) -> Running<'a, Vec<Listed>> {
        Box::pin(async move {
            let mut held = self.borrow().await?;
            let tables = describe::listing(&mut held.connection, schema).await?;
            held.release();
            Ok(tables)
        })
    }

    fn describe<'a>(&'a self, table: &'a TableName) -> Running<'a, Option<SourceTable>> {
        Box::pin(async move {
            let mut held = self.borrow().await?;
            let mut found = describe::tables(&mut held.connection, std::slice::from_ref(table)).await?;
            held.release();
            Ok(found.remove(table))
        })
    }

    fn prepare(&self, select: &Select) -> Option<String> {
        dialect::spell(select)
    }

    fn fetch(self: Arc<Self>, request: String, columns: Vec<Column>) -> Batches {
        fetch::produced(|sender| async move {
            let mut held = self.borrow().await?;
            fetch::send_rows(&self.address, &mut held.connection, &request, &columns, &sender).await?;
            held.release();
            Ok(())
        })
    }

    fn insert<'a>(
        &'a self,
        table: &'a SourceTable,
        columns: &'a [Column],
        rows: Batches,
    ) -> Running<'a, u64> {
        Box::pin(async move {
            let mut held = self.borrow().await?;
            let count = insert::insert(&mut held.connection, table, columns, rows).await?;
            held.release();
            Ok(count)
        })
    }

    fn capture(&self) -> Option<&dyn Capture> {
        Some(self)
    }
}

impl Capture for Mysql {
    fn check<'a>(&'a self, tables: &'a [TableName]) -> Running<'a, Vec<String>> {
        Box::pin(async move {
            let mut held = self.borrow_for_pipe().await?;
            let warnings = check::copying(&mut held.connection, tables).await?;
            held.release();
            Ok(warnings)
        })
    }

    fn view<'a>(
        &'a self,
        tables: &'a [TableName],
        readers: usize,
        slot: Option<&'a Slot>,
    ) -> Running<'a, Arc<dyn View>> {
        Box::pin(view::open(&self.address, tables, readers, slot.is_some()))
    }

    fn journal(&self) -> Option<&dyn Journal> {
        Some(self)
    }
}
