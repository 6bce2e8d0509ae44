//! What a database gives a pipe: a consistent view of its tables, and the log of what has changed since.
//!
//! ```text
//! Journal::watch -> Journal::start -> Capture::view -> chunks, in parallel -> Journal::follow -> acknowledge
//! ```
//!
//! A driver only reads and decodes. It keeps nothing between calls, and may be dropped at any `await`.
//!
//! An error of kind `Unavailable` or `Busy` is retried from the stored position, and any other pauses the pipe
//! with its message and hint. No error holds a value of a row, which may be one that must not reach the lake.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use datafusion::common::ScalarValue;
use vatn_base::{Error, Result};
use vatn_engine::extend::Running;

use crate::{Batches, SourceTable, TableName};

/// About how much of the log a [`Stretch`] holds.
pub const STRETCH_BYTES: usize = 4 << 20;

/// A place in the log between two transactions, as the source spells it: an LSN, or a set of GTIDs. It stands
/// for all the transactions before it.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Position(pub String);

/// Some of a table's rows, named in a way that only the driver reads. It is stored, so it should be short.
/// The empty name is the whole table.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Chunk(pub String);

/// A database whose tables can be copied.
pub trait Capture: Send + Sync {
    /// Checks that the user may read these tables, and all their rows. Gives warnings.
    fn check<'a>(&'a self, _tables: &'a [TableName]) -> Running<'a, Vec<String>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    /// Opens one consistent view of `tables`, for at most `readers` reads at a time. With `slot` the view also
    /// has its exact [`View::position`]; without, it needs no privilege but to read.
    fn view<'a>(
        &'a self,
        tables: &'a [TableName],
        readers: usize,
        slot: Option<&'a Slot>,
    ) -> Running<'a, Arc<dyn View>>;

    /// The log, if this kind of database has one that can be followed.
    fn journal(&self) -> Option<&dyn Journal> {
        None
    }
}

/// Tables as they were at one moment. Its connections end when it is dropped.
pub trait View: Send + Sync {
    /// The transactions that it shows are exactly those before this.
    fn position(&self) -> Option<Position>;

    /// How many reads may run at once: at least one, and maybe fewer than were asked for.
    fn readers(&self) -> usize;

    /// The table as it is in this view.
    fn describe<'a>(&'a self, table: &'a TableName) -> Running<'a, Arc<SourceTable>>;

    /// Splits a table into at most 10,000 chunks of about `bytes` each, which together hold every row once.
    ///
    /// With a `key` they are ranges of it, the first and last open-ended, so that in any later view they still hold
    /// every row once, and a row changes its chunk only with its key. With none they need only be right in this view,
    /// and must not hold a row's values. One chunk is always right.
    fn split<'a>(
        &'a self,
        _table: &'a SourceTable,
        _key: &'a [String],
        _bytes: u64,
    ) -> Running<'a, Vec<Chunk>> {
        Box::pin(async { Ok(vec![Chunk::default()]) })
    }

    /// The rows of a chunk, in any order. The batches have the wanted columns, by those names and in that order.
    fn read<'a>(&'a self, wanted: &'a Reading) -> Running<'a, Batches>;
}

#[derive(Debug, Clone)]
pub struct Reading {
    pub table: Arc<SourceTable>,
    /// The `key` that the table was split by.
    pub key: Vec<String>,
    pub chunk: Chunk,
    pub columns: Vec<String>,
    /// Only rows in which this column is at least this value, or is NULL. More rows do no harm. The value has the
    /// column's Arrow type, and is an integer, a decimal, a date or a timestamp.
    pub since: Option<(String, ScalarValue)>,
}

/// Names what a pipe keeps in the source, such as a slot and a publication.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slot {
    /// `vatn_` and at most 40 lower-case letters, digits and underscores. No other pipe of any lake has it.
    pub name: String,
    /// A number from the name, at least 2^16, for a source that tells its replicas apart by one.
    pub number: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Watched {
    pub name: TableName,
    /// The user says that rows are only added, so it needs no replica identity, and must not come to need one.
    pub is_append_only: bool,
}

/// What the log can say of a table, as things are now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tracked {
    pub name: TableName,
    /// Changes if the table is dropped and made again, or its rows change in a way that the log leaves out, such as
    /// when a partition is attached, or it has left the publication and joined again. The table is then copied again. Empty if the log itself tells of all that.
    pub identity: String,
    /// Changes when its columns or key do, so that it need not be described again to find out. It may hold whatever
    /// the driver wants to find in [`Followed::version`].
    pub version: String,
    /// The columns by which the log names a row, which are unique at every step and never NULL: the primary key, or
    /// the index that stands in for it. With none, every delete and update brings the whole old row.
    pub key: Vec<String>,
}

/// A database's log of changes.
pub trait Journal: Send + Sync {
    /// Checks the server's settings, the user's privileges and each table's replica identity. It changes nothing.
    /// An error's hint is the exact statement or setting that mends it. Gives warnings.
    fn check<'a>(&'a self, slot: &'a Slot, tables: &'a [Watched]) -> Running<'a, Vec<String>>;

    /// Those of `tables` that exist. It is asked every few seconds, so it should be one query.
    fn track<'a>(&'a self, slot: &'a Slot, tables: &'a [TableName]) -> Running<'a, Vec<Tracked>>;

    /// The table as it is now and as the log would describe it, if that is not how the database does.
    fn describe<'a>(&'a self, _table: &'a TableName) -> Running<'a, Option<SourceTable>> {
        Box::pin(async { Ok(None) })
    }

    /// Makes the log hold the changes of exactly these tables from now on. It does nothing if that is so already.
    fn watch<'a>(&'a self, slot: &'a Slot, tables: &'a [Watched]) -> Running<'a, ()>;

    /// Makes the source keep its log from now on, in place of whatever the slot held. It comes after
    /// [`watch`](Self::watch) and before the first view, and the log can be followed from any later view.
    fn start<'a>(&'a self, slot: &'a Slot) -> Running<'a, ()>;

    /// A position after every transaction that has committed, which a log that is being followed will reach
    /// even if nothing more is written.
    fn head(&self) -> Running<'_, Position>;

    /// Whether every transaction before `goal` is also before `position`.
    fn has_reached(&self, position: &Position, goal: &Position) -> Result<bool>;

    /// Reads the transactions after `from`. If the source no longer has them all, the error is [`lost`].
    fn follow<'a>(
        &'a self,
        slot: &'a Slot,
        from: &'a Position,
        tables: BTreeMap<TableName, Followed>,
    ) -> Running<'a, Box<dyn Log>>;

    /// How many bytes of log the source holds for a pipe that stands at `position`, if it can tell. If it no longer
    /// has all that comes after, the error is [`lost`].
    fn retained<'a>(&'a self, slot: &'a Slot, position: &'a Position) -> Running<'a, Option<u64>>;

    /// Whether the rows that a table had when `column` was added may have got anything but NULL in it, which
    /// the log does not show. If in doubt, true: the table is then copied again.
    fn was_filled<'a>(&'a self, table: &'a TableName, column: &'a str) -> Running<'a, bool>;

    /// Why only a new copy can take a table from one [`Tracked::version`] to a later one, if that is so: a column was
    /// dropped and added under one name, say, or its values were rewritten.
    fn outdates(&self, _old: &str, _new: &str) -> Option<String> {
        None
    }

    /// Removes all that the pipe has in the source, if anything, even while a reader is still connected.
    fn release<'a>(&'a self, slot: &'a Slot) -> Running<'a, ()>;

    /// The statements with which an administrator does what [`release`](Self::release) does. `None` if a pipe
    /// keeps nothing in this kind of source.
    fn release_by_hand(&self, slot: &Slot) -> Option<String>;
}

/// A table whose changes are wanted. Those of all others are passed over without being decoded.
#[derive(Debug, Clone)]
pub struct Followed {
    /// As it was at `after`, or at the start of the log if that is later.
    pub table: Arc<SourceTable>,
    /// The last [`Tracked::version`] that was in force before the start of the log.
    pub version: String,
    /// Its changes and events in transactions before this are left out, since its copy has them.
    pub after: Position,
    /// Columns that are not decoded, and are not in [`Changes::rows`]. They are still described.
    pub omitted: Vec<String>,
}

/// A log that is being read. It keeps its connection alive while nobody calls it, for minutes if need be.
pub trait Log: Send {
    /// Waits for what comes next. It gathers transactions until it has [`STRETCH_BYTES`] or nothing more has come for
    /// a few milliseconds, and for 200 ms at most. With nothing to tell it still returns that often, with no events and
    /// an `end` as far on as it knows. The future is never dropped unless the log is too.
    fn next(&mut self) -> Running<'_, Stretch>;

    /// The lake has committed everything before `position`, which was an `end`. Nothing else may move the slot.
    fn acknowledge<'a>(&'a mut self, position: &'a Position) -> Running<'a, ()>;
}

/// Committed changes of any number of transactions, or of a part of a large one.
#[derive(Debug, Default)]
pub struct Stretch {
    /// Those of one table are in the log's order. Between tables the order is free, so that each table's changes of
    /// many transactions make one batch.
    pub events: Vec<Event>,
    /// Where the log stands, if the stretch ends between transactions. Only one that is large on its own is cut: a
    /// stretch ends at the first commit after it is full or has been cut, and within a transaction at twice the size.
    pub end: Option<Position>,
    pub bytes: usize,
}

#[derive(Debug)]
pub enum Event {
    Changes(Changes),
    Truncated(TableName),
    /// The table's rows or columns have changed in a way that only a new copy shows: it was dropped, renamed or made
    /// anew, a column was renamed or added with a value, or its changes were not logged as rows. The text says which,
    /// as in "it was renamed". The stretch may end here, since the log is dropped.
    Outdated(TableName, String),
    /// Columns or the key have changed. It is optional, since [`Changes::table`] says so too.
    Altered(Arc<SourceTable>),
}

/// Changes of one table, in order.
#[derive(Debug, Clone)]
pub struct Changes {
    /// The table as it was then. Use the same `Arc` until it changes. Only its name, and its columns' names, order and
    /// types count, and the types must be those that a view would give. Its key is [`Tracked::key`] as of then.
    pub table: Arc<SourceTable>,
    /// Every column that is not omitted, all nullable. An insert, and an update that keeps its key, is the new row. A
    /// delete has the old key, or with no key the whole old row. Any other update is such a delete and then the new row.
    pub rows: RecordBatch,
    /// The rows that delete.
    pub deletes: Option<BooleanBuffer>,
    /// In order, those of the deletes that are the first half of an update. The second is the next row of this batch.
    pub moves: Vec<u32>,
    /// Columns, each with the rows whose value the log left out because it has not changed. They hold NULL there. Where
    /// the log has the whole old row, the driver takes the value from that instead.
    pub unchanged: Vec<(String, BooleanBuffer)>,
}

/// The error for a log that the source no longer has. `why` is such as "its replication slot is gone".
pub fn lost(why: impl std::fmt::Display) -> Error {
    Error::not_found("the source no longer has the changes that the pipe has yet to read")
        .because(why)
        .with_hint("ALTER PIPE … RESYNC copies the tables again, and readers keep the old rows meanwhile")
}
