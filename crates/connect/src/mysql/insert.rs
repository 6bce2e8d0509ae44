//! `INSERT`, in one transaction, which fails where MySQL would change a value with a warning.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
    TimestampMicrosecondType,
};
use chrono::{DateTime, Datelike, Timelike};
use futures::TryStreamExt;
use mysql_async::Value;
use mysql_async::prelude::Queryable;
use vatn_base::{Error, ErrorKind, Result, quote_name};

use super::builder::{DAY, HAS_SRID, ZERO_DAY};
use super::connection::{Connection, failure};
use super::kind::{GENERATED, IN_KEY, Kind};
use super::{describe, dialect};
use crate::{Batches, Column, SourceTable};

/// A statement ends at this many values, or once it has this many bytes, well below `max_allowed_packet`.
const STATEMENT_VALUES: usize = 8192;
const STATEMENT_BYTES: usize = 1 << 20;
/// Warnings that are not about a value: deprecations, and statements that are unsafe to log as statements.
const HARMLESS: [u16; 3] = [1287, 1592, 1681];

pub(super) async fn insert(
    connection: &mut Connection,
    table: &SourceTable,
    columns: &[Column],
    mut batches: Batches,
) -> Result<u64> {
    check(connection, table, columns).await?;
    let kinds: Vec<_> = columns.iter().map(Kind::of).collect();
    let mut pending = Pending::new(table, columns, &kinds);
    let mut count = 0;
    connection.run("START TRANSACTION").await?;
    while let Some(batch) = batches.try_next().await? {
        for row in 0..batch.num_rows() {
            for ((column, kind), array) in columns.iter().zip(&kinds).zip(batch.columns()) {
                let value = value(column, kind, array, row).ok_or_else(|| {
                    let (name, ty) = (quote_name(&column.name), &column.source_type);
                    Error::data(format!(
                        "row {}: the value of {name} is not one that {ty} can hold",
                        count + 1
                    ))
                })?;
                pending.bytes += if let Value::Bytes(bytes) = &value { bytes.len() } else { 8 };
                pending.values.push(value);
            }
            (pending.rows, count) = (pending.rows + 1, count + 1);
            if pending.values.len().max(pending.rows) >= STATEMENT_VALUES || pending.bytes >= STATEMENT_BYTES
            {
                pending.send(connection, count).await?;
            }
        }
    }
    pending.send(connection, count).await?;
    connection.run("COMMIT").await.map_err(|error| match error.kind() {
        ErrorKind::Unavailable => error
            .context(format!("the rows may or may not have been added to {}", table.name))
            .with_kind(ErrorKind::CommitUnknown)
            .with_hint("look in the table before you try again"),
        _ => error,
    })?;
    Ok(count)
}

async fn check(connection: &mut Connection, table: &SourceTable, columns: &[Column]) -> Result<()> {
    if let Some(generated) = columns.iter().find(|column| column.code & GENERATED != 0) {
        return Err(Error::invalid(format!("MySQL computes the column {}", quote_name(&generated.name)))
            .with_hint("name the other columns: INSERT INTO t (a, b) …"));
    }
    let name = &table.name;
    let storage = describe::storage(connection, std::slice::from_ref(name)).await?.remove(name);
    let storage = storage.ok_or_else(|| Error::not_found(format!("MySQL has no table {name}")))?;
    match storage.engine {
        _ if storage.has_transactions => Ok(()),
        Some(engine) => Err(Error::unsupported(format!(
            "{name} is stored by {engine}, which cannot take back the rows of an INSERT that fails"
        ))
        .with_hint(format!("in MySQL: ALTER TABLE {} ENGINE = InnoDB", dialect::table(name)))),
        None => Err(Error::unsupported(format!("{name} is a view")).with_hint("insert into its table")),
    }
}

/// The rows of the next statement.
struct Pending {
    start: String,
    /// One row's placeholders.
    row: String,
    values: Vec<Value>,
    rows: usize,
    bytes: usize,
}

impl Pending {
    fn new(table: &SourceTable, columns: &[Column], kinds: &[Kind]) -> Self {
        let names: Vec<_> = columns.iter().map(|column| dialect::name(&column.name)).collect();
        let start = format!("INSERT INTO {} ({}) VALUES ", dialect::table(&table.name), names.join(", "));
        let mark = |kind: &Kind| if matches!(kind, Kind::Bit(_)) { "CAST(? AS UNSIGNED)" } else { "?" };
        let row = format!("({})", kinds.iter().map(mark).collect::<Vec<_>>().join(","));
        Self { start, row, values: Vec::new(), rows: 0, bytes: 0 }
    }

    /// `count` is the number of rows so far, with these.
    async fn send(&mut self, connection: &mut Connection, count: u64) -> Result<()> {
        if self.rows == 0 {
            return Ok(());
        }
        let sql = format!("{}{}", self.start, vec![self.row.as_str(); self.rows].join(","));
        let first = count + 1 - std::mem::take(&mut self.rows) as u64;
        let placed = |error: Error| match error.kind() {
            ErrorKind::Data if first > 1 => error.because(format!("what MySQL calls row 1 is row {first}")),
            _ => error,
        };
        self.bytes = 0;
        let values = std::mem::take(&mut self.values);
        connection.conn().exec_drop(sql, values).await.map_err(failure).map_err(placed)?;
        if connection.conn().get_warnings() > 0 {
            let warnings = connection.records("SHOW WARNINGS").await?;
            if let Some(warning) = warnings.iter().find(|row| !HARMLESS.contains(&row.number(1).unwrap_or(0)))
            {
                let message = format!("{} (MySQL warning {})", warning.text(2), warning.text(1));
                return Err(placed(Error::data(message)));
            }
        }
        Ok(())
    }
}

/// `None` if the column cannot hold it, and MySQL might not say so.
fn value(column: &Column, kind: &Kind, array: &dyn Array, row: usize) -> Option<Value> {
    if array.is_null(row) {
        return Some(Value::NULL);
    }
    let double = |value: f64| value.is_finite().then_some(Value::Double(value));
    Some(match array.data_type() {
        DataType::Boolean => Value::Int(array.as_boolean().value(row).into()),
        DataType::Int32 => match array.as_primitive::<Int32Type>().value(row) {
            // MySQL would add a century.
            1..=99 if *kind == Kind::Year => return None,
            value => Value::Int(value.into()),
        },
        DataType::Int64 => match array.as_primitive::<Int64Type>().value(row) {
            ..0 if matches!(kind, Kind::Bit(_)) => return None,
            value => Value::Int(value),
        },
        DataType::Float32 => double(array.as_primitive::<Float32Type>().value(row).into())?,
        DataType::Float64 => double(array.as_primitive::<Float64Type>().value(row))?,
        DataType::Decimal128(..) => match (kind, array.as_primitive::<Decimal128Type>()) {
            (Kind::Decimal { .. }, array) => Value::Bytes(array.value_as_string(row).into_bytes()),
            (_, array) => Value::UInt(array.value(row).try_into().ok()?),
        },
        DataType::Date32 => {
            moment(column, kind, i64::from(array.as_primitive::<Date32Type>().value(row)).checked_mul(DAY)?)?
        }
        DataType::Timestamp(..) => {
            moment(column, kind, array.as_primitive_opt::<TimestampMicrosecondType>()?.value(row))?
        }
        DataType::Utf8View => Value::Bytes(array.as_string_view().value(row).into()),
        DataType::Binary if *kind == Kind::Geometry => {
            Value::Bytes(geometry(array.as_binary::<i32>().value(row))?)
        }
        DataType::Binary => Value::Bytes(array.as_binary::<i32>().value(row).into()),
        _ => return None,
    })
}

fn moment(column: &Column, kind: &Kind, at: i64) -> Option<Value> {
    if column.code & IN_KEY != 0 && at == if matches!(kind, Kind::Timestamp(_)) { 0 } else { ZERO_DAY * DAY }
    {
        return Some(Value::Date(0, 0, 0, 0, 0, 0, 0));
    }
    let at = DateTime::from_timestamp_micros(at).filter(|at| (1..=9999).contains(&at.year()))?;
    let [month, day, hour, minute, second] =
        [at.month(), at.day(), at.hour(), at.minute(), at.second()].map(|part| part as u8);
    Some(Value::Date(at.year() as u16, month, day, hour, minute, second, at.timestamp_subsec_micros()))
}

/// Little-endian WKB, extended or not, as MySQL stores it: after its SRID.
fn geometry(wkb: &[u8]) -> Option<Vec<u8>> {
    let (shape, rest) = wkb.strip_prefix(&[1])?.split_first_chunk::<4>()?;
    let shape = u32::from_le_bytes(*shape);
    let (srid, rest) = if shape & HAS_SRID == 0 { (&[0; 4], rest) } else { rest.split_first_chunk::<4>()? };
    Some([srid, &[1][..], &(shape & !HAS_SRID).to_le_bytes(), rest].concat())
}
