//! PostgreSQL: queries and `COPY`, exported snapshots, and logical replication by `pgoutput`.

mod describe;
mod dialect;
mod insert;
mod journal;
mod log;
mod query;
mod split;
mod value;
mod view;
mod wire;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use postgres_protocol::escape::{escape_identifier, escape_literal};
use vatn_base::Result;
use vatn_engine::extend::Running;

use self::describe::Depth;
use self::value::Codec;
use self::wire::{Address, Connection, Mode, Row};
use crate::capture::Capture;
use crate::{
    Batches, Column, Database, Driver, Lease, Listed, Pool, Select, Settings, SourceTable, TableName,
};

pub(crate) const DRIVER: Driver =
    Driver { names: &["postgres", "postgresql"], options: wire::OPTIONS, inserts: true, open };

fn open(settings: Settings) -> Result<Arc<dyn Database>> {
    Ok(Arc::new(Postgres {
        address: Arc::new(Address::new(&settings)?),
        pool: Arc::new(Pool::new(&settings)),
        unbounded: value::unbounded_numeric(settings.options.get("unbounded-numeric").map(String::as_str))?,
        publication: settings.options.get("publication").cloned(),
    }))
}

/// Clones share their connections.
#[derive(Clone)]
struct Postgres {
    address: Arc<Address>,
    pool: Arc<Pool<Connection>>,
    /// What a `numeric` without a precision becomes.
    unbounded: Codec,
    /// One that an administrator keeps, which pipes then use in place of their own.
    publication: Option<String>,
}

/// A connection of the pool. Unless it is released, it is closed.
struct Leased {
    connection: Connection,
    lease: Lease<Connection>,
}

impl Deref for Leased {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl DerefMut for Leased {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }
}

impl Leased {
    fn release(mut self) {
        self.lease.connection = Some(self.connection);
        self.lease.release();
    }
}

impl Postgres {
    fn lease(&self) -> Running<'_, Leased> {
        Box::pin(async move {
            let mut lease = self.pool.lease().await?;
            if let Some(mut connection) = lease.connection.take()
                && connection.is_alive().await
            {
                return Ok(Leased { connection, lease });
            }
            Ok(Leased { connection: Connection::open(&self.address, Mode::Queries).await?, lease })
        })
    }

    async fn query(&self, sql: &str) -> Result<Vec<Row>> {
        let mut connection = self.lease().await?;
        let rows = connection.query(sql).await?;
        connection.release();
        Ok(rows)
    }
}

fn name(name: &str) -> String {
    escape_identifier(name)
}

fn qualified(table: &TableName) -> String {
    format!("{}.{}", name(&table.schema), name(&table.name))
}

/// Every session has `standard_conforming_strings`, but a function that it calls could turn that off.
fn text(text: &str) -> String {
    escape_literal(text).trim_start().to_owned()
}

fn listed<T>(items: impl IntoIterator<Item = T>, spell: impl FnMut(T) -> String) -> String {
    items.into_iter().map(spell).collect::<Vec<_>>().join(", ")
}

impl Database for Postgres {
    fn greet(&self) -> Running<'_, ()> {
        Box::pin(async move { self.lease().await.map(Leased::release) })
    }

    fn schemas(&self) -> Running<'_, Vec<String>> {
        const SQL: &str = "SELECT nspname FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' ORDER BY 1";
        Box::pin(async move { Ok(self.query(SQL).await?.iter().map(|row| row.text(0).to_owned()).collect()) })
    }

    fn tables<'a>(&'a self, schema: &'a str) -> Running<'a, Vec<Listed>> {
        Box::pin(async move {
            // A partition's rows are its parent's. Only tables proper have a log.
            let sql = format!(
                "SELECT relname, relkind NOT IN ('r', 'p') FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
                 WHERE nspname = {}::text AND relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition ORDER BY 1",
                text(schema)
            );
            let rows = self.query(&sql).await?;
            Ok(rows.iter().map(|row| Listed { name: row.text(0).to_owned(), is_view: row.flag(1) }).collect())
        })
    }

    fn describe<'a>(&'a self, table: &'a TableName) -> Running<'a, Option<SourceTable>> {
        Box::pin(async move {
            let mut found = self.relations(std::slice::from_ref(table), Depth::Columns).await?;
            Ok(found.pop().map(|relation| relation.table()))
        })
    }

    fn prepare(&self, select: &Select) -> Option<String> {
        select.to_sql(&dialect::PostgresDialect)
    }

    fn fetch(self: Arc<Self>, request: String, columns: Vec<Column>) -> Batches {
        let reading =
            async move { query::batches(self.lease().await?, &request, &columns, Leased::release).await };
        stream::once(reading).try_flatten().boxed()
    }

    fn insert<'a>(
        &'a self,
        table: &'a SourceTable,
        columns: &'a [Column],
        rows: Batches,
    ) -> Running<'a, u64> {
        Box::pin(async move {
            let mut connection = self.lease().await?;
            let count = insert::copy_in(&mut connection, &table.name, columns, rows).await?;
            connection.release();
            Ok(count)
        })
    }

    fn capture(&self) -> Option<&dyn Capture> {
        Some(self)
    }
}
