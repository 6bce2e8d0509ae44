//! A query's result as batches.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream, StreamExt};
use mysql_async::Value;
use mysql_async::prelude::Queryable;
use tokio::sync::mpsc::{self, Sender};
use tokio_util::task::AbortOnDropHandle;
use vatn_base::{Error, Result};

use super::address::Address;
use super::builder::{BatchBuilder, Cell, microseconds};
use super::connection::{Connection, failure};
use crate::{BATCH_BYTES, BATCH_ROWS, Column};

/// What `work` sends, and then its error if it has one. It runs as a task from the first poll until the
/// stream is dropped, so that it reads and decodes while the consumer works.
pub(super) fn produced<T, F>(work: impl FnOnce(Sender<T>) -> F) -> BoxStream<'static, Result<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(1);
    let work = Box::pin(work(sender));
    let start = async move {
        let task = AbortOnDropHandle::new(tokio::spawn(work));
        stream::try_unfold((receiver, task), |(mut receiver, task)| async move {
            match receiver.recv().await {
                Some(item) => Ok(Some((item, (receiver, task)))),
                None => match task.await {
                    Ok(outcome) => outcome.map(|()| None),
                    Err(error) => Err(Error::internal("the reader of MySQL failed").because(error)),
                },
            }
        })
    };
    stream::once(start).flatten().boxed()
}

/// The statement is prepared, since only the binary protocol gives all of a `FLOAT`'s digits.
pub(super) async fn send_rows(
    address: &Arc<Address>,
    connection: &mut Connection,
    sql: &str,
    columns: &[Column],
    sender: &Sender<RecordBatch>,
) -> Result<()> {
    let mut builder = BatchBuilder::new(columns)?;
    let conn = connection.conn();
    let statement = conn.prep(sql).await.map_err(failure)?;
    let mut unfinished = Unfinished { address: Some(address.clone()), id: conn.id(), sql };
    let mut result = conn.exec_iter(statement, ()).await.map_err(failure)?;
    let mut bytes = 0;
    loop {
        let row = result.next().await.map_err(failure)?;
        if let Some(row) = &row {
            for column in 0..columns.len() {
                let value =
                    row.as_ref(column).ok_or_else(|| Error::internal("MySQL gave too few columns"))?;
                bytes += if let Value::Bytes(value) = value { value.len() } else { 8 };
                builder.push(column, cell(value))?;
            }
            builder.rows += 1;
        } else {
            unfinished.address = None;
        }
        if builder.rows == BATCH_ROWS || bytes >= BATCH_BYTES || (row.is_none() && builder.rows > 0) {
            sender.send(builder.finish()?).await.map_err(|_| Error::cancelled())?;
            bytes = 0;
        }
        if row.is_none() {
            return Ok(());
        }
    }
}

fn cell(value: &Value) -> Cell<'_> {
    match *value {
        Value::NULL => Cell::Null,
        Value::Bytes(ref bytes) => Cell::Bytes(bytes),
        Value::Int(value) => Cell::Integer(value.into()),
        Value::UInt(value) => Cell::Integer(value.into()),
        Value::Float(value) => Cell::Float(value.into()),
        Value::Double(value) => Cell::Float(value),
        Value::Date(year, month, day, hours, minutes, seconds, fraction) => {
            let time = microseconds(hours.into(), minutes.into(), seconds.into(), fraction.into());
            Cell::Moment { year: year.into(), month: month.into(), day: day.into(), time }
        }
        Value::Time(is_negative, days, hours, minutes, seconds, fraction) => {
            let hours = i64::from(days) * 24 + i64::from(hours);
            let span = microseconds(hours, minutes.into(), seconds.into(), fraction.into());
            Cell::Span(if is_negative { -span } else { span })
        }
    }
}

/// Stops a query that was given up. MySQL notices a closed connection only when it has rows to send.
struct Unfinished<'a> {
    address: Option<Arc<Address>>,
    id: u32,
    sql: &'a str,
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        let (Some(address), Ok(runtime)) = (self.address.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        let (id, start) =
            (self.id, self.sql.chars().take_while(char::is_ascii).take(500).collect::<String>());
        runtime.spawn(async move {
            let mut connection = address.connect().await?;
            // After a restart, or behind a balancer, the number may be another connection's.
            let running = format!("SELECT INFO FROM information_schema.PROCESSLIST WHERE ID = {id}");
            if connection.record(&running).await?.text(0).starts_with(&start) {
                connection.run(&format!("KILL {id}")).await?;
            }
            Ok::<_, Error>(())
        });
    }
}
