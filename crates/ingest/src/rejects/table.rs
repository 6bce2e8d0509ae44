//! A rejects table: its columns, and its rows on their way in and out.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type, TimeUnit, TimestampMicrosecondType};
use bytes::Bytes;
use futures::TryStreamExt;
use vatn_base::{Error, Result, fold, quote_text, same_name};
use vatn_catalog::{CommitNumber, Object};
use vatn_engine::extend::{Action, Columns, Running, spell};
use vatn_engine::intake::{Delivery, Destination, Intake};
use vatn_engine::{Outcome, Session};

use super::Rejected;
use crate::pipe::Pipe;

const COLUMNS: [(&str, &str, &str); 16] = [
    ("id", "STRING NOT NULL", "sorts as the rows arrived"),
    ("rejected_at", "TIMESTAMP", ""),
    ("pipe", "STRING", "NULL for a load"),
    ("target", "STRING", "the table that it was meant for"),
    ("source", "STRING", "the file or topic"),
    ("place", "STRING", "the line or offset"),
    ("column_name", "STRING", ""),
    ("reason", "STRING", ""),
    ("hint", "STRING", ""),
    ("raw", "BINARY", "the record; a replay reads it as it is then"),
    ("truncated", "BOOLEAN", "raw is only the start of the record"),
    ("context", "STRING", "how to decode raw"),
    ("load", "STRING", "the options and the query of a load"),
    ("target_id", "STRING", ""),
    ("after_snapshot", "BIGINT", "the target's snapshot before the row came"),
    ("after_sequence", "BIGINT", "the target's sequence number then"),
];

/// Rows are written when so many, or so many bytes, wait.
const BATCH_ROWS: usize = 8_192;
const BATCH_BYTES: usize = 8 << 20;

/// What the rejects of one commit have in common.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Occasion {
    pub(super) time_ms: Option<i64>,
    pub(super) pipe: Option<String>,
    pub(super) target: Option<String>,
    pub(super) load: Option<String>,
    pub(super) target_id: Option<String>,
    pub(super) after_snapshot: Option<i64>,
    pub(super) after_sequence: Option<i64>,
}

#[derive(Debug, Clone)]
pub(super) struct Row {
    pub(super) id: String,
    pub(super) occasion: Arc<Occasion>,
    pub(super) reject: Rejected,
}

/// What the ids of the rejects start with whose transaction read the lake at this commit. Those of later
/// ones sort after it.
pub(crate) fn first_id_after(commit: CommitNumber) -> String {
    format!("{:012}", commit.0)
}

/// The condition on the rows that were meant for a table, which may have been renamed or made anew since.
pub(super) fn meant_for(name: &[String], table: Option<&Object>) -> String {
    let (name, id) = (fold(&spell(name)), table.map(|table| table.id.to_string()).unwrap_or_default());
    format!("(lower(target) = {} OR target_id = {})", quote_text(&name), quote_text(&id))
}

/// The condition on one pipe's rows. An earlier pipe of its name may have fed another table.
pub(crate) fn of_pipe(pipe: &Pipe) -> String {
    let target = meant_for(&pipe.destination.table, pipe.table.as_ref());
    format!("lower(pipe) = {} AND (target_id IS NULL OR {target})", quote_text(&fold(&pipe.object.name)))
}

pub(super) async fn select(session: &mut Session, sql: &str) -> Result<Vec<RecordBatch>> {
    match session.execute_within(sql).await? {
        Outcome::Rows(rows) => rows.try_collect().await,
        Outcome::Done { .. } => Ok(Vec::new()),
    }
}

/// Makes the rejects table of `target`, or checks the one that is there.
pub(crate) fn ensure_table<'a>(
    session: &'a mut Session,
    name: &'a [String],
    target: &'a [String],
) -> Running<'a, ()> {
    Box::pin(async move {
        let elsewhere = "name another with the option rejects_table";
        let ensured = async {
            if same_name(&spell(&session.name_in_full(name)), &spell(&session.name_in_full(target))) {
                return Err(Error::invalid("it is the table that is loaded").with_hint(elsewhere));
            }
            let Some(object) = session.find_table(name, Action::Insert).await? else {
                let column = |(name, ty, comment): (&str, &str, &str)| match comment {
                    "" => format!("`{name}` {ty}"),
                    _ => format!("`{name}` {ty} COMMENT {}", quote_text(comment)),
                };
                session.ensure_namespace_of(name).await?;
                let create = format!("CREATE TABLE {} ({})", spell(name), COLUMNS.map(column).join(", "));
                return session.execute_within(&create).await.map(drop);
            };
            let table = session.table_of(&object).await?;
            let fields = &table.metadata.schema().fields;
            match COLUMNS.iter().find(|(name, ..)| fields.iter().all(|field| !same_name(&field.name, name))) {
                Some((name, ..)) => {
                    Err(Error::invalid(format!("it is some other table, with no column {name}"))
                        .with_hint(elsewhere))
                }
                None => Ok(()),
            }
        };
        ensured.await.map_err(|e| e.context(format!("cannot keep rejects in {}", spell(name))))
    })
}

/// Rows that are being staged in a rejects table.
pub(super) struct Writer {
    delivery: Delivery,
    waiting: Vec<Row>,
    bytes: usize,
}

impl Writer {
    pub(super) fn new(table: &[String]) -> Result<Self> {
        Ok(Self {
            delivery: Intake::new(Destination::new(table.to_vec()))?.begin(),
            waiting: Vec::new(),
            bytes: 0,
        })
    }

    pub(super) async fn put(&mut self, session: &mut Session, row: Row) -> Result<()> {
        self.bytes += row.reject.raw.len() + row.reject.context.len();
        self.waiting.push(row);
        if self.waiting.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES {
            self.flush(session).await
        } else {
            Ok(())
        }
    }

    async fn flush(&mut self, session: &mut Session) -> Result<()> {
        let batch = batch_of(&std::mem::take(&mut self.waiting), session.zone())?;
        self.bytes = 0;
        match self.delivery.put(session, batch.into()).await?.first() {
            Some(refusal) => {
                Err(Error::invalid("the rejects table does not take a reject").because(&refusal.reason))
            }
            None => Ok(()),
        }
    }

    pub(super) async fn finish(mut self, session: &mut Session) -> Result<()> {
        if !self.waiting.is_empty() {
            self.flush(session).await?;
        }
        self.delivery.finish(session).await.map(drop)
    }
}

fn batch_of(rows: &[Row], zone: &str) -> Result<RecordBatch> {
    let raw = BinaryArray::from_iter_values(rows.iter().map(|row| &row.reject.raw));
    Columns::of(rows)
        .text("id", |row| Some(&row.id))
        .time("rejected_at", zone, |row| row.occasion.time_ms)
        .text("pipe", |row| row.occasion.pipe.as_ref())
        .text("target", |row| row.occasion.target.as_ref())
        .text("source", |row| Some(&row.reject.source))
        .text("place", |row| Some(&row.reject.place))
        .text("column_name", |row| row.reject.column.as_ref())
        .text("reason", |row| Some(&row.reject.reason))
        .text("hint", |row| row.reject.hint.as_ref())
        .array("raw", Ok(Arc::new(raw)))
        .flag("truncated", |row| Some(row.reject.truncated))
        .text("context", |row| Some(&row.reject.context))
        .text("load", |row| row.occasion.load.as_ref())
        .text("target_id", |row| row.occasion.target_id.as_ref())
        .long("after_snapshot", |row| row.occasion.after_snapshot)
        .long("after_sequence", |row| row.occasion.after_sequence)
        .finish()
}

/// A column of a query's result, in a type that can be read.
pub(super) fn column(batch: &RecordBatch, name: &str, ty: &DataType) -> Result<ArrayRef> {
    let unlike = || Error::invalid(format!("the column {name} is not as a rejects table has it"));
    let at =
        batch.schema().fields().iter().position(|field| same_name(field.name(), name)).ok_or_else(unlike)?;
    arrow::compute::cast(batch.column(at), ty).map_err(|e| unlike().because(e))
}

pub(super) fn text(column: &ArrayRef, row: usize) -> Option<String> {
    column.is_valid(row).then(|| column.as_string::<i32>().value(row).to_owned())
}

pub(super) fn long(column: &ArrayRef, row: usize) -> Option<i64> {
    column.is_valid(row).then(|| column.as_primitive::<Int64Type>().value(row))
}

/// The rows of `SELECT *`.
pub(super) fn rows_of(batch: &RecordBatch) -> Result<Vec<Row>> {
    let texts = |name| column(batch, name, &DataType::Utf8);
    let (id, pipe, target, source) = (texts("id")?, texts("pipe")?, texts("target")?, texts("source")?);
    let (place, column_name, reason, hint) =
        (texts("place")?, texts("column_name")?, texts("reason")?, texts("hint")?);
    let (context, load, target_id) = (texts("context")?, texts("load")?, texts("target_id")?);
    let snapshot = column(batch, "after_snapshot", &DataType::Int64)?;
    let sequence = column(batch, "after_sequence", &DataType::Int64)?;
    let time = column(batch, "rejected_at", &DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())))?;
    let (raw, truncated) =
        (column(batch, "raw", &DataType::Binary)?, column(batch, "truncated", &DataType::Boolean)?);
    let row = |row| Row {
        id: text(&id, row).unwrap_or_default(),
        occasion: Arc::new(Occasion {
            time_ms: time
                .is_valid(row)
                .then(|| time.as_primitive::<TimestampMicrosecondType>().value(row) / 1_000),
            pipe: text(&pipe, row),
            target: text(&target, row),
            load: text(&load, row),
            target_id: text(&target_id, row),
            after_snapshot: long(&snapshot, row),
            after_sequence: long(&sequence, row),
        }),
        reject: Rejected {
            id: String::new(),
            source: text(&source, row).unwrap_or_default(),
            place: text(&place, row).unwrap_or_default(),
            column: text(&column_name, row),
            reason: text(&reason, row).unwrap_or_default(),
            hint: text(&hint, row),
            raw: if raw.is_valid(row) {
                Bytes::copy_from_slice(raw.as_binary::<i32>().value(row))
            } else {
                Bytes::new()
            },
            truncated: truncated.is_valid(row) && truncated.as_boolean().value(row),
            context: text(&context, row).unwrap_or_default().into(),
        },
    };
    Ok((0..batch.num_rows()).map(row).collect())
}
