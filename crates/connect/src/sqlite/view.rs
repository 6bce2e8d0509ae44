//! A copy's view of the file: one connection, in one read transaction.

use std::sync::Arc;

use sqlx::Executor;
use tokio::sync::Mutex;
use vatn_base::{Error, Result};
use vatn_engine::extend::Running;

use super::{Connection, Sqlite, batches, describe, dialect, failure, read};
use crate::capture::{Capture, Position, Reading, Slot, View};
use crate::{Batches, ColumnRef, Comparison, Condition, Select, SourceTable, TableName};

struct Snapshot {
    connection: Arc<Mutex<Connection>>,
    all_text: bool,
}

impl Capture for Sqlite {
    fn view<'a>(&'a self, _: &'a [TableName], _: usize, _: Option<&'a Slot>) -> Running<'a, Arc<dyn View>> {
        Box::pin(async {
            let mut connection = self.connect().await?;
            // A transaction's moment is that of its first read.
            connection.inner.execute("BEGIN; SELECT count(*) FROM sqlite_schema").await.map_err(failure)?;
            Ok(Arc::new(Snapshot { connection: Arc::new(Mutex::new(connection)), all_text: self.all_text })
                as _)
        })
    }
}

impl View for Snapshot {
    fn position(&self) -> Option<Position> {
        None
    }

    fn readers(&self) -> usize {
        1
    }

    fn describe<'a>(&'a self, table: &'a TableName) -> Running<'a, Arc<SourceTable>> {
        Box::pin(async move {
            let found =
                describe::table(&mut self.connection.lock().await.inner, table, self.all_text).await?;
            found.map(Arc::new).ok_or_else(|| Error::not_found(format!("there is no table {table}")))
        })
    }

    fn read<'a>(&'a self, wanted: &'a Reading) -> Running<'a, Batches> {
        Box::pin(async move {
            let table = &wanted.table;
            let position = |name: &String| {
                let found = table.columns.iter().position(|column| column.name == *name);
                found.ok_or_else(|| Error::not_found(format!("{} has no column {name}", table.name)))
            };
            let all =
                Select::of(table.clone(), wanted.columns.iter().map(position).collect::<Result<Vec<_>>>()?);
            let mut recent = all.clone();
            if let Some((name, least)) = &wanted.since {
                let at = ColumnRef { table: 0, column: position(name)? };
                let is_later = Condition::Compare(at, Comparison::GreaterOrEqual, least.clone());
                recent.filter.push(Condition::Or(vec![is_later, Condition::IsNull(at)]));
            }
            let request = recent.to_sql(&dialect::Spelling).or_else(|| all.to_sql(&dialect::Spelling));
            let request = request.ok_or_else(|| Error::internal("a table's columns cannot be selected"))?;
            let (connection, columns) = (self.connection.clone(), all.results());
            Ok(batches(move |outlet| {
                Box::pin(async move { read(&mut *connection.lock().await, &request, &columns, outlet).await })
            }))
        })
    }
}
