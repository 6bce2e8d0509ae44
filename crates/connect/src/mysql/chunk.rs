//! Ranges of a table's key, in the order of its index.

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result, quote_name};

use super::connection::Connection;
use super::describe;
use super::dialect::{self, MysqlDialect};
use super::kind::{Kind, charset};
use crate::capture::{Chunk, Reading};
use crate::{Column, Dialect, SourceTable};

const MOST_CHUNKS: u64 = 10_000;
/// What InnoDB needs for the least of rows. Its estimate of a table's bytes can lag far behind that of its
/// rows.
const LEAST_ROW_BYTES: u64 = 24;
/// Integers with at most this many values for each row are cut evenly, without reading the index.
const SPARSEST: i128 = 4;

/// Values of the key's first columns: numbers and dates as MySQL prints them, and the bytes of others in hex.
type Bound = Vec<String>;

/// The rows above the first bound and up to the second. An empty bound is no limit.
#[derive(Serialize, Deserialize)]
struct Range(Bound, Bound);

/// The key's columns, up to the first whose values do not compare as its index sorts them.
fn ordered<'a>(table: &'a SourceTable, key: &[String]) -> Vec<&'a Column> {
    let is_ordered = |column: &&Column| {
        let kind = Kind::of(column);
        kind.is_dated() || is_bytes(&kind) || matches!(kind, Kind::Integer { .. } | Kind::Decimal { .. })
    };
    key.iter()
        .map_while(|name| table.columns.iter().find(|column| column.name == *name).filter(is_ordered))
        .collect()
}

fn is_bytes(kind: &Kind) -> bool {
    matches!(kind, Kind::Char(_) | Kind::Varchar(_) | Kind::Binary(_) | Kind::Varbinary(_))
}

pub(super) async fn split(
    connection: &mut Connection,
    table: &SourceTable,
    key: &[String],
    bytes: u64,
) -> Result<Vec<Chunk>> {
    let key = ordered(table, key);
    let (rows, stored) = describe::size(connection, &table.name).await?;
    let count =
        stored.max(rows.saturating_mul(LEAST_ROW_BYTES)).div_ceil(bytes.max(1)).min(MOST_CHUNKS).min(rows);
    if key.is_empty() || count < 2 {
        return Ok(vec![Chunk::default()]);
    }
    let bounds = match even_bounds(connection, table, key[0], rows, count).await? {
        Some(bounds) => bounds,
        None => walked_bounds(connection, table, &key, rows.div_ceil(count)).await?,
    };
    let starts = std::iter::once(Bound::new()).chain(bounds.clone());
    let chunk = |(start, end)| match serde_json::to_string(&Range(start, end)) {
        Ok(name) => Ok(Chunk(name)),
        Err(error) => Err(Error::internal("cannot name a chunk").because(error)),
    };
    starts.zip(bounds.into_iter().chain([Bound::new()])).map(chunk).collect()
}

async fn even_bounds(
    connection: &mut Connection,
    table: &SourceTable,
    column: &Column,
    rows: u64,
    count: u64,
) -> Result<Option<Vec<Bound>>> {
    if !matches!(Kind::of(column), Kind::Integer { .. }) {
        return Ok(None);
    }
    let (name, from) = (dialect::name(&column.name), dialect::table(&table.name));
    let ends = connection.record(&format!("SELECT min({name}), max({name}) FROM {from}")).await?;
    let (Some(least), Some(greatest)) = (ends.number::<i128>(0), ends.number::<i128>(1)) else {
        return Ok(Some(Vec::new()));
    };
    let (span, count) = (greatest - least, i128::from(count));
    let bound = |part: i128| vec![(least + span * part / count).to_string()];
    Ok((count..=i128::from(rows) * SPARSEST).contains(&span).then(|| (1..count).map(bound).collect()))
}

async fn walked_bounds(
    connection: &mut Connection,
    table: &SourceTable,
    key: &[&Column],
    step: u64,
) -> Result<Vec<Bound>> {
    let listed =
        |spell: &dyn Fn(&Column) -> String| key.iter().map(|c| spell(c)).collect::<Vec<_>>().join(", ");
    let order = listed(&|column| dialect::name(&column.name));
    let shown = listed(&|column| match is_bytes(&Kind::of(column)) {
        true => format!("HEX({})", dialect::name(&column.name)),
        false => dialect::name(&column.name),
    });
    let (from, mut bounds) = (dialect::table(&table.name), Vec::<Bound>::new());
    while bounds.len() + 1 < MOST_CHUNKS as usize {
        let rest = bounds.last().map(|last| beyond(key, last, ">", ">")).transpose()?;
        let filter = rest.map(|rest| format!("WHERE {rest}")).unwrap_or_default();
        let sql = format!("SELECT {shown} FROM {from} {filter} ORDER BY {order} LIMIT {}, 1", step - 1);
        let Some(row) = connection.records(&sql).await?.pop() else { break };
        bounds.push((0..key.len()).map(|column| row.text(column).to_owned()).collect());
    }
    Ok(bounds)
}

/// `a > 1 OR (a = 1 AND b > 2)`, since MySQL reads no range of an index for `(a, b) > (1, 2)`.
fn beyond(key: &[&Column], bound: &[String], strict: &str, last: &str) -> Result<String> {
    let malformed = || {
        Error::corrupt("a stored chunk does not fit its table's key")
            .with_hint("ALTER PIPE … RESYNC starts anew")
    };
    let ([column, key @ ..], [value, bound @ ..]) = (key, bound) else { return Err(malformed()) };
    let (name, value) = (dialect::name(&column.name), literal(column, value).ok_or_else(malformed)?);
    Ok(match bound {
        [] => format!("{name} {last} {value}"),
        _ => format!(
            "({name} {strict} {value} OR ({name} = {value} AND {}))",
            beyond(key, bound, strict, last)?
        ),
    })
}

fn literal(column: &Column, value: &str) -> Option<String> {
    let is_of = |marks: &str| value.chars().all(|c| c.is_ascii_digit() || marks.contains(c));
    match Kind::of(column) {
        kind if is_bytes(&kind) => {
            is_of("ABCDEF").then(|| format!("_{} X'{value}'", charset(column).unwrap_or("binary")))
        }
        kind if kind.is_dated() => is_of("-: .").then(|| format!("'{value}'")),
        _ => is_of("-.").then(|| value.to_owned()),
    }
}

/// The statement that reads a chunk, and the columns of its result.
pub(super) fn query(wanted: &Reading) -> Result<(String, Vec<Column>)> {
    let table = &wanted.table;
    let find = |name: &String| {
        let found = table.columns.iter().find(|column| column.name == *name);
        found.ok_or_else(|| Error::not_found(format!("{} has no column {}", table.name, quote_name(name))))
    };
    let columns = wanted.columns.iter().map(|name| find(name).cloned()).collect::<Result<Vec<_>>>()?;
    let mut filter = Vec::new();
    if !wanted.chunk.0.is_empty() {
        let Range(start, end) = serde_json::from_str(&wanted.chunk.0)
            .map_err(|_| Error::corrupt(format!("a stored chunk of {} is malformed", table.name)))?;
        let key = ordered(table, &wanted.key);
        for (bound, strict, last) in [(start, ">", ">"), (end, "<", "<=")] {
            if !bound.is_empty() {
                filter.push(beyond(&key, &bound, strict, last)?);
            }
        }
    }
    if let Some((name, least)) = &wanted.since {
        let (kind, name) = (Kind::of(find(name)?), dialect::name(name));
        // A zero date is read as null. Year 1 is not among a TIMESTAMP's values.
        let undated = match kind {
            Kind::Timestamp(_) => format!(" OR {name} < TIMESTAMP '1970-01-01 00:00:01'"),
            Kind::Date | Kind::DateTime(_) => format!(" OR {name} < DATE '0001-01-01'"),
            _ => String::new(),
        };
        let least = dialect::plain_literal(&kind, least).filter(|_| kind != Kind::Year);
        filter.extend(least.map(|least| format!("({name} >= {least} OR {name} IS NULL{undated})")));
    }
    let selected = |column: &Column| MysqlDialect.selected(column, &dialect::name(&column.name));
    let outputs = columns.iter().map(selected).reduce(|all, next| format!("{all}, {next}"));
    let mut sql =
        format!("SELECT {} FROM {}", outputs.as_deref().unwrap_or("1"), dialect::table(&table.name));
    if !filter.is_empty() {
        sql += &format!(" WHERE {}", filter.join(" AND "));
    }
    Ok((sql, columns))
}
