//! How the rows of pipes and of `COPY INTO` get into a table.
//!
//! ```text
//! Arrival -> transform -> new table, columns and types -> the table's columns -> append, or upsert by key
//! ```
//!
//! An [`Intake`] lives as long as its pipe runs, and keeps the key index. A [`Delivery`] is one commit's
//! rows, within one run of one statement. Neither needs to hear how the commit ended.

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use vatn_base::{Error, Result};

use crate::session::Session;
use crate::syntax::Running;

/// The name under which a transform reads the arriving rows.
pub const SOURCE: &str = "source";

/// Where rows go, and what may be done to the table for them.
#[derive(Debug, Clone, Default)]
pub struct Destination {
    pub table: Vec<String>,
    /// A query that reads [`SOURCE`].
    pub transform: Option<String>,
    pub add_columns: bool,
    pub widen_types: bool,
}

impl Destination {
    /// What [`set`](Self::set) takes, beside `table.NAME` for a new table's properties.
    pub const OPTIONS: &[&str] =
        &["key", "mode", "partition_by", "add_columns", "widen_types", "columns", "index_memory"];

    pub fn new(table: Vec<String>) -> Self {
        Self { table, ..Self::default() }
    }

    /// Takes a user's option, or returns false if it is not one of these.
    pub fn set(&mut self, name: &str, _value: &str) -> Result<bool> {
        Ok(Self::OPTIONS.contains(&name))
    }
}

/// Rows in the order of their arrival. Their columns match the table's by name, and may differ each time.
#[derive(Debug, Clone)]
pub struct Arrival {
    pub rows: RecordBatch,
    /// The rows that delete their key. They need no other column.
    pub deletes: Option<BooleanBuffer>,
    /// Columns, each with the rows that lack its value and keep the one that their key has.
    pub unchanged: Vec<(String, BooleanBuffer)>,
    /// The key that the source knows of, for a destination and a table that name none.
    pub key: Vec<String>,
}

impl From<RecordBatch> for Arrival {
    fn from(rows: RecordBatch) -> Self {
        Self { rows, deletes: None, unchanged: Vec::new(), key: Vec::new() }
    }
}

/// A row of an [`Arrival`] that changes nothing, because it cannot be taken.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub row: usize,
    pub column: Option<String>,
    pub reason: String,
}

/// What a delivery has staged.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Delivered {
    /// The table's full name.
    pub table: String,
    pub written: u64,
    /// Stored rows that were deleted or replaced.
    pub removed: u64,
}

/// A way into one table. Clones share the key index.
#[derive(Debug, Clone)]
pub struct Intake(Destination);

impl Intake {
    /// Checks what needs no lake, such as the transform's syntax.
    pub fn new(destination: Destination) -> Result<Self> {
        Ok(Self(destination))
    }

    pub fn destination(&self) -> &Destination {
        &self.0
    }

    /// Checks the session's rights, and the destination against the table if there is one.
    pub fn check<'a>(&'a self, _session: &'a mut Session) -> Running<'a, ()> {
        Box::pin(async { Err(Error::unsupported("taking rows in is not supported")) })
    }

    /// The columns whose types a decoder should parse to: the table's, or those declared for a transform.
    pub fn columns<'a>(&'a self, _session: &'a mut Session) -> Running<'a, Option<SchemaRef>> {
        Box::pin(async { Err(Error::unsupported("taking rows in is not supported")) })
    }

    pub fn begin(&self) -> Delivery {
        Delivery(self.clone())
    }
}

/// One commit's rows. Dropping it stops its writing; the statement must then fail.
#[derive(Debug)]
pub struct Delivery(Intake);

impl Delivery {
    /// Takes rows, and returns those that it cannot take, in order and each once. Appended rows are written
    /// in the background from here on.
    pub fn put<'a>(&'a mut self, _session: &'a mut Session, _arrival: Arrival) -> Running<'a, Vec<Refusal>> {
        Box::pin(async { Err(Error::unsupported("taking rows in is not supported")) })
    }

    /// Removes every row, those put so far too.
    pub fn truncate<'a>(&'a mut self, _session: &'a mut Session) -> Running<'a, ()> {
        Box::pin(async { Err(Error::unsupported("taking rows in is not supported")) })
    }

    /// Stages everything in the session's transaction.
    pub fn finish(self, _session: &mut Session) -> Running<'_, Delivered> {
        Box::pin(async move { Err(Error::unsupported(format!("cannot fill {:?}", self.0.0.table))) })
    }
}
