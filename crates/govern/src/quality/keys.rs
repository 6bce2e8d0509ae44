//! The queries of unique keys and references. A key with a NULL in it clashes with none, and refers to nothing.

use vatn_base::Result;
use vatn_engine::examine::{Examiner, Files, Given};

use super::check::Column;
use super::meter::counts;

fn each(count: usize, between: &str, spell: impl Fn(usize) -> String) -> String {
    (0..count).map(spell).collect::<Vec<_>>().join(between)
}

/// A subquery that gives a table's whole keys as `k0`, `k1` and so on, and then `more`.
pub(super) fn keys_of(table: &str, columns: &[Column], more: &str) -> String {
    format!(
        "(SELECT {}{more} FROM {table} WHERE {})",
        each(columns.len(), ", ", |at| format!("{table}.{} AS k{at}", columns[at].sql())),
        each(columns.len(), " AND ", |at| format!("{table}.{} IS NOT NULL", columns[at].sql())),
    )
}

pub(super) fn same_key(left: &str, right: &str, width: usize) -> String {
    each(width, " AND ", |at| format!("{left}.k{at} = {right}.k{at}"))
}

/// How many of the `added` rows would have to go, for none to share its key with another row.
pub(super) async fn doubles(examiner: &Examiner, key: &[Column], added: &Files, kept: &Files) -> Result<u64> {
    let (new, old) = (keys_of("__added", key, ""), keys_of("__kept", key, ""));
    let (names, same) = (each(key.len(), ", ", |at| format!("k{at}")), same_key("o", "n", key.len()));
    let stored = match kept.is_empty() {
        true => String::new(),
        false => format!("UNION ALL SELECT o.*, 0 FROM {old} o LEFT SEMI JOIN {new} n ON {same}"),
    };
    let sql = format!(
        "SELECT sum(least(arrived, total - 1)) FROM (SELECT sum(is_new) AS arrived, count(*) AS total \
         FROM (SELECT n.*, 1 AS is_new FROM {new} n {stored}) GROUP BY {names} HAVING count(*) > 1)"
    );
    let given = [("__added", Given::Files(added)), ("__kept", Given::Files(kept))];
    counts(examiner.query(&sql, &given).await?).await.map(|[doubles]| doubles)
}

/// Some rows, and their key's columns.
pub(super) type Keyed<'a> = (&'a Files, &'a [Column]);

/// How many of `rows` have a key that `among` lacks.
pub(super) async fn missing(examiner: &Examiner, rows: Keyed<'_>, among: Keyed<'_>) -> Result<u64> {
    if rows.0.is_empty() {
        return Ok(0);
    }
    let (left, right) = (keys_of("__rows", rows.1, ""), keys_of("__among", among.1, ""));
    let sql = format!(
        "SELECT count(*) FROM {left} r LEFT ANTI JOIN {right} a ON {}",
        same_key("r", "a", rows.1.len())
    );
    let given = [("__rows", Given::Files(rows.0)), ("__among", Given::Files(among.0))];
    counts(examiner.query(&sql, &given).await?).await.map(|[missing]| missing)
}

/// How many of `children` have a key that is among the `removed` rows, and not among those that are `left`.
pub(super) async fn orphaned(
    examiner: &Examiner,
    children: Keyed<'_>,
    removed: Keyed<'_>,
    left: Keyed<'_>,
) -> Result<u64> {
    let width = children.1.len();
    let sql = format!(
        "SELECT count(*) FROM {} c LEFT SEMI JOIN (SELECT r.* FROM {} r LEFT ANTI JOIN {} l ON {}) g ON {}",
        keys_of("__children", children.1, ""),
        keys_of("__removed", removed.1, ""),
        keys_of("__left", left.1, ""),
        same_key("r", "l", width),
        same_key("c", "g", width),
    );
    let given = [("__children", children.0), ("__removed", removed.0), ("__left", left.0)];
    let given = given.map(|(name, files)| (name, Given::Files(files)));
    counts(examiner.query(&sql, &given).await?).await.map(|[orphans]| orphans)
}
