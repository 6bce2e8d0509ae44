//! The binlog, read by GTID.
//!
//! ```text
//! events -> reader: transactions -> statement: what DDL does -> table: batches, and descriptions as of then
//!                                -> layout, image: rows      ->
//! ```
//!
//! The library frames the events. Rows are decoded here: its own decoder allocates for every value, takes the
//! year 0000 for 1900, and spells JSON differently from the server.

mod alter;
mod bytes;
mod charset;
mod image;
mod json;
mod layout;
mod reader;
mod rows;
mod statement;
mod table;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use mysql_async::{BinlogStream, BinlogStreamRequest};
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, timeout};
use vatn_base::{Error, Result};
use vatn_engine::extend::Running;

use self::charset::Charsets;
use self::reader::Reader;
use self::table::Tables;
use super::address::Address;
use super::cascade::Cascade;
use super::connection::{Connection, failure};
use super::fetch::produced;
use super::gtid::Place;
use crate::capture::{Followed, Log, Position, Stretch, lost};

/// A stretch ends when nothing has come for `LULL`, and at the first commit after `LONGEST_STRETCH`.
const LULL: Duration = Duration::from_millis(5);
const LONGEST_STRETCH: Duration = Duration::from_millis(200);
/// An idle server sends a heartbeat this often, and is taken to be gone after a silence.
const HEARTBEAT: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

pub(super) async fn open(
    address: &Arc<Address>,
    mut connection: Connection,
    server_id: u32,
    from: Place,
    tables: Vec<(Followed, BTreeSet<Cascade>)>,
) -> Result<Box<dyn Log>> {
    let folds_names = connection.record("SELECT @@lower_case_table_names").await?.text(0) != "0";
    let charsets = Charsets::read(address.clone(), &mut connection).await?;
    let period = HEARTBEAT.as_nanos();
    connection
        .run(&format!("SET @master_heartbeat_period = {period}, @source_heartbeat_period = {period}"))
        .await?;
    let request = BinlogStreamRequest::new(server_id).with_gtid().with_gtid_set(from.done().sids()?);
    let events = connection.into_binlog(request).await?;
    let reader = Reader::new(from, Tables::new(tables, folds_names)?, charsets);
    Ok(Box::new(Binlog(produced(|sender| read(events, reader, sender)))))
}

struct Binlog(BoxStream<'static, Result<Stretch>>);

impl Log for Binlog {
    fn next(&mut self) -> Running<'_, Stretch> {
        Box::pin(async { self.0.next().await.unwrap_or_else(|| Err(ended())) })
    }

    fn acknowledge<'a>(&'a mut self, _position: &'a Position) -> Running<'a, ()> {
        Box::pin(async { Ok(()) })
    }
}

async fn read(mut events: BinlogStream, mut reader: Reader, sender: Sender<Stretch>) -> Result<()> {
    let (mut began, mut silence) = (Instant::now(), Duration::ZERO);
    loop {
        let patience = if reader.has_news() { LULL } else { LONGEST_STRETCH };
        let is_due = match timeout(patience, events.next()).await {
            Ok(event) => {
                silence = Duration::ZERO;
                reader.take(&event.ok_or_else(ended)?.map_err(interruption)?).await?;
                reader.must_hand_over()
                    || (reader.is_between_transactions() && began.elapsed() > LONGEST_STRETCH)
            }
            Err(_) if silence > LONGEST_SILENCE => {
                let seconds = LONGEST_SILENCE.as_secs();
                return Err(Error::unavailable(format!("MySQL has sent no heartbeat for {seconds} seconds")));
            }
            Err(_) => {
                silence += patience;
                reader.is_between_transactions()
            }
        };
        if is_due {
            sender.send(reader.hand_over()?).await.map_err(|_| Error::cancelled())?;
            began = Instant::now();
        }
    }
}

fn ended() -> Error {
    Error::unavailable("MySQL has stopped sending its binlog")
}

fn interruption(error: mysql_async::Error) -> Error {
    const CANNOT_SEND: u16 = 1236;
    match error {
        mysql_async::Error::Server(error) if error.message.contains("same server_uuid/server_id") => {
            Error::unavailable("another reader has taken over the pipe's place at MySQL")
        }
        // It was purged after all, or a file is missing or cut short.
        mysql_async::Error::Server(error) if error.code == CANNOT_SEND => lost(error.message),
        error => failure(error).context("cannot read MySQL's binlog"),
    }
}

/// The error for an event that is not what its format says. It shows none of its bytes.
fn malformed(what: &str) -> Error {
    Error::corrupt(format!("MySQL's binlog has a malformed {what}"))
        .with_hint("ALTER PIPE … RESYNC copies the tables again, and goes on from there")
}
