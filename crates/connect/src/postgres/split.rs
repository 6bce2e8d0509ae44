//! Chunks: ranges of a table's key, which hold in any snapshot, or of its pages, which hold in one.

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result};

use super::describe::{Relation, partition_tree};
use super::value::{Codec, Kind};
use super::wire::Connection;
use super::{listed, name, text};
use crate::capture::Chunk;

const MOST_CHUNKS: u64 = 10_000;
/// The pages that are sampled to place each bound.
const SAMPLED_PAGES: u64 = 64;
/// A longer key makes no bound, since chunks are stored.
const LONGEST_BOUND: usize = 256;
/// The first version that reads a range of pages without reading all.
const SCANS_RANGES: u32 = 14;
const FIRST_USER_OID: u32 = 16_384;

/// The first key of a chunk and the first of the next, each as the server prints it. An empty one is no bound.
#[derive(Serialize, Deserialize)]
struct Range(Vec<String>, Vec<String>);

pub(super) async fn chunks(
    connection: &mut Connection,
    table: &Relation,
    key: &[String],
    bytes: u64,
) -> Result<Vec<Chunk>> {
    // Large values are stored apart. They count towards the size, but the rows are in the table's own pages.
    let sql = format!(
        "{} SELECT coalesce(sum(pg_table_size(oid)), 0), coalesce(sum(pages), 0), coalesce(max(pages), 0), has_table_privilege({}, 'SELECT') \
         FROM (SELECT oid, pg_relation_size(oid) / current_setting('block_size')::int8 pages FROM tree) sizes",
        partition_tree(&format!("{}::oid", table.oid)),
        table.oid,
    );
    let sizes = connection.query_one(&sql).await?;
    let (size, pages, longest): (u64, u64, u64) = (sizes.parse(0)?, sizes.parse(1)?, sizes.parse(2)?);
    let count = size.div_ceil(bytes.max(1)).min(MOST_CHUNKS).min(longest);
    let is_stored = table.is_table() && table.parts.iter().all(|part| part.kind != 'f');
    let mut bounds = vec![Vec::new()];
    if count < 2 || !is_stored {
        return Ok(vec![Chunk::default()]);
    } else if key.is_empty() && connection.version >= SCANS_RANGES && sizes.flag(3) {
        bounds.extend((1..count).map(|chunk| vec![format!("({},0)", chunk * longest / count)]));
    } else if !key.is_empty()
        && (key == table.primary_key || key == table.identity_key)
        && has_own_order(table, key)
    {
        bounds.extend(key_bounds(connection, table, key, count, pages).await?);
    }
    let ends = bounds.iter().skip(1).cloned().chain([Vec::new()]);
    let chunk = |(from, to): (&Vec<String>, _)| serde_json::to_string(&Range(from.clone(), to)).map(Chunk);
    bounds
        .iter()
        .zip(ends)
        .map(chunk)
        .collect::<Result<_, _>>()
        .map_err(|error| Error::internal(error.to_string()))
}

/// Whether `<` is sure to be the order of the key's index. An extension's operators may be off the search path.
fn has_own_order(table: &Relation, key: &[String]) -> bool {
    table.attributes.iter().filter(|column| key.contains(&column.name)).all(|column| {
        let kind = Codec::from_code(column.code).kind;
        column.oid < FIRST_USER_OID || !matches!(kind, Kind::Printed | Kind::Record | Kind::Label)
    })
}

/// Keys that cut a sample into equal parts, in the order of the key's index.
async fn key_bounds(
    connection: &mut Connection,
    table: &Relation,
    key: &[String],
    count: u64,
    pages: u64,
) -> Result<Vec<Vec<String>>> {
    let percent = (100.0 * (count * SAMPLED_PAGES) as f64 / pages as f64).min(100.0);
    let (names, aliases) = (listed(key, |own| name(own)), listed(0..key.len(), |place| format!("k{place}")));
    let sql = format!(
        "SELECT {aliases} FROM (SELECT *, row_number() OVER (ORDER BY {aliases}) - 1 AS place, count(*) OVER () AS total \
           FROM (SELECT {names} FROM {} TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0)) sample({aliases})) ranked \
         WHERE place > 0 AND place * {count} / total <> (place - 1) * {count} / total ORDER BY place",
        table.own_rows()
    );
    let rows = connection.query(&sql).await?;
    let bounds =
        rows.iter().map(|row| (0..key.len()).map(|place| row.text(place).to_owned()).collect::<Vec<_>>());
    Ok(bounds.filter(|bound| bound.iter().map(String::len).sum::<usize>() <= LONGEST_BOUND).collect())
}

/// What a row must meet to be in the chunk.
pub(super) fn conditions(chunk: &Chunk, key: &[String]) -> Result<Vec<String>> {
    if chunk.0.is_empty() {
        return Ok(Vec::new());
    }
    let Range(from, to) =
        serde_json::from_str(&chunk.0).map_err(|_| Error::corrupt("a stored chunk is not PostgreSQL's"))?;
    let names = if key.is_empty() { "ctid".to_owned() } else { listed(key, |own| name(own)) };
    let bounds = [(">=", from), ("<", to)].into_iter().filter(|(_, bound)| !bound.is_empty());
    Ok(bounds
        .map(|(symbol, bound)| format!("({names}) {symbol} ({})", listed(&bound, |value| text(value))))
        .collect())
}
