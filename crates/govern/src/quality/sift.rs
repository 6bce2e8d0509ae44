//! Choosing the rows that unique keys and references divert. The guard of the commit has the last word, so
//! a clash that is missed here refuses the commit.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, SortField};
use futures::TryStreamExt;
use parking_lot::Mutex;
use vatn_base::{Error, Result};
use vatn_engine::examine::{Examiner, Files, Given};
use vatn_engine::extend::{Fate, Leaving};
use vatn_table::schema::leaf_column;
use vatn_table::{Schema, Table};

use super::check::{Check, Column};
use super::keys::{keys_of, same_key};

/// A write remembers the keys that it has let through until they take this much.
const REMEMBERED_BYTES: usize = 512 << 20;
/// What a key takes beside its bytes.
const KEY_BYTES: usize = 40;

/// The rows of a batch that are diverted.
pub(super) struct Failures {
    /// For each row, the first check that it has failed.
    pub(super) first: Vec<Option<u16>>,
    pub(super) by_check: Vec<u64>,
    pub(super) rows: u64,
}

impl Failures {
    pub(super) fn new(rows: usize, checks: usize) -> Self {
        Self { first: vec![None; rows], by_check: vec![0; checks], rows: 0 }
    }

    pub(super) fn add(&mut self, row: usize, check: usize) {
        self.by_check[check] += 1;
        self.rows += u64::from(!self.has(row));
        self.first[row].get_or_insert(check as u16);
    }

    fn has(&self, row: usize) -> bool {
        self.first[row].is_some()
    }
}

fn internal(error: impl std::fmt::Display) -> Error {
    Error::internal("cannot compare keys").because(error)
}

/// Where a key's columns are in a batch, and the types in which the examiner reads them.
struct Leaves(Vec<(Vec<usize>, DataType)>);

impl Leaves {
    fn new(columns: &[Column], schema: &Schema, zone: &str) -> Result<Self> {
        let leaf = |column: &Column| {
            Ok((
                schema.struct_path(column.id).unwrap_or_default(),
                column.field(schema)?.ty.query_type(zone)?,
            ))
        };
        columns.iter().map(leaf).collect::<Result<_>>().map(Self)
    }

    fn of(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.0
            .iter()
            .map(|(path, ty)| cast(&leaf_column(rows.columns(), path)?, ty).map_err(internal))
            .collect()
    }
}

fn is_whole(key: &[ArrayRef], row: usize) -> bool {
    key.iter().all(|column| column.is_valid(row))
}

/// The whole keys as `k0`, `k1` and so on, and `place` for their rows' numbers.
fn numbered(key: &[ArrayRef], wanted: impl Fn(usize) -> bool) -> Result<RecordBatch> {
    let count = key.first().map_or(0, |column| column.len());
    let places: Int64Array =
        (0..count).filter(|row| is_whole(key, *row) && wanted(*row)).map(|row| row as i64).collect();
    let mut columns = arrow::compute::take_arrays(key, &places, None).map_err(internal)?;
    columns.push(Arc::new(places));
    let name = |at: usize| if at < key.len() { format!("k{at}") } else { "place".to_owned() };
    RecordBatch::try_from_iter(columns.into_iter().enumerate().map(|(at, column)| (name(at), column)))
        .map_err(internal)
}

fn numbers(batch: &RecordBatch, column: usize) -> &[i64] {
    batch.column(column).as_primitive::<Int64Type>().values()
}

/// One check of keys, for one write.
pub(super) struct KeySieve {
    /// Its place among the table's checks.
    check: usize,
    examiner: Arc<Examiner>,
    key: Leaves,
    /// The rows to look among, and their key.
    stored: (Files, Vec<Column>),
    is_unique: bool,
    /// For a reference to its own table, the key that the new rows bring.
    brought: Option<Leaves>,
    passed: Mutex<(HashSet<Box<[u8]>>, usize)>,
}

impl KeySieve {
    /// `other` is the table that it refers to, or else its own.
    pub(super) async fn new(
        at: usize,
        check: &Check,
        examiner: Arc<Examiner>,
        schema: &Schema,
        other: &Table,
        is_own: bool,
    ) -> Result<Self> {
        let is_unique = check.referred().is_none();
        let mut columns = check.referred().map_or(&check.columns[..], |(_, columns)| columns).to_vec();
        columns.iter_mut().try_for_each(|column| column.follow(other.metadata.schema(), false).map(drop))?;
        Ok(Self {
            check: at,
            examiner,
            key: Leaves::new(&check.columns, schema, &check.zone)?,
            brought: (is_own && !is_unique)
                .then(|| Leaves::new(&columns, schema, &check.zone))
                .transpose()?,
            stored: (Files::of(other).await?, columns),
            is_unique,
            passed: Mutex::default(),
        })
    }

    async fn fail_orphans(&self, rows: &RecordBatch, failures: &mut Failures) -> Result<()> {
        let (stored, columns) = &self.stored;
        let mut given = vec![
            ("n", Given::Rows(numbered(&self.key.of(rows)?, |_| true)?)),
            ("__stored", Given::Files(stored)),
        ];
        let mut sql = format!(
            "SELECT n.place FROM n LEFT ANTI JOIN {} s ON {}",
            keys_of("__stored", columns, ""),
            same_key("n", "s", columns.len())
        );
        if let Some(brought) = &self.brought {
            given.push(("b", Given::Rows(numbered(&brought.of(rows)?, |row| !failures.has(row))?)));
            sql += &format!(" LEFT ANTI JOIN b ON {}", same_key("n", "b", columns.len()));
        }
        let mut orphans = self.examiner.query(&sql, &given).await?;
        while let Some(batch) = orphans.try_next().await? {
            numbers(&batch, 0).iter().for_each(|row| failures.add(*row as usize, self.check));
        }
        Ok(())
    }

    /// A key goes to the stored row that stays, or else to that row's new version, or else to the first to ask.
    /// `heirs` gets, by row, those that take over the key of the stored row which it replaces.
    async fn fail_doubles(
        &self,
        rows: &RecordBatch,
        leaving: &Leaving,
        failures: &mut Failures,
        heirs: &mut HashMap<usize, Vec<(usize, usize)>>,
    ) -> Result<()> {
        let ((stored, columns), key) = (&self.stored, self.key.of(rows)?);
        let mut keeps_its_key = vec![false; rows.num_rows()];
        if !leaving.everything && !stored.is_empty() {
            let sql = format!(
                "SELECT n.place, s.file, s.position FROM n JOIN {} s ON {}",
                keys_of("__stored", columns, ", _file AS file, _pos AS position"),
                same_key("n", "s", columns.len())
            );
            let given = [
                ("n", Given::Rows(numbered(&key, |row| !failures.has(row))?)),
                ("__stored", Given::Files(stored)),
            ];
            let mut clashes = self.examiner.query(&sql, &given).await?;
            while let Some(batch) = clashes.try_next().await? {
                let files = cast(batch.column(1), &DataType::Utf8View).map_err(internal)?;
                let places = files.as_string_view().iter().zip(numbers(&batch, 2));
                for (row, (file, position)) in numbers(&batch, 0).iter().map(|row| *row as usize).zip(places)
                {
                    match leaving.fate(file.unwrap_or_default(), *position as u64) {
                        Fate::Stays if !failures.has(row) => failures.add(row, self.check),
                        Fate::ReplacedBy(other) if other == row => keeps_its_key[row] = true,
                        Fate::ReplacedBy(other) => heirs.entry(other).or_default().push((row, self.check)),
                        Fate::Stays | Fate::Goes => {}
                    }
                }
            }
        }
        let fields = key.iter().map(|column| SortField::new(column.data_type().clone())).collect();
        let encoded =
            RowConverter::new(fields).and_then(|rows| rows.convert_columns(&key)).map_err(internal)?;
        let (passed, bytes) = &mut *self.passed.lock();
        for is_first in [true, false] {
            for row in
                (0..rows.num_rows()).filter(|row| keeps_its_key[*row] == is_first && is_whole(&key, *row))
            {
                let own = encoded.row(row).data();
                match passed.contains(own) {
                    _ if failures.has(row) => {}
                    true => failures.add(row, self.check),
                    false if *bytes < REMEMBERED_BYTES => {
                        *bytes += own.len() + KEY_BYTES;
                        passed.insert(own.into());
                    }
                    false => {}
                }
            }
        }
        Ok(())
    }
}

pub(super) async fn by_keys(
    sieves: &[KeySieve],
    rows: &RecordBatch,
    leaving: &Leaving,
    failures: &mut Failures,
) -> Result<()> {
    for sieve in sieves.iter().filter(|sieve| !sieve.is_unique) {
        sieve.fail_orphans(rows, failures).await?;
    }
    let mut heirs = HashMap::new();
    for sieve in sieves.iter().filter(|sieve| sieve.is_unique) {
        sieve.fail_doubles(rows, leaving, failures, &mut heirs).await?;
    }
    // A stored row whose new version is diverted stays, and so keeps its key from the row that would have had it.
    let mut diverted: Vec<_> = heirs.keys().copied().filter(|row| failures.has(*row)).collect();
    while let Some(row) = diverted.pop() {
        for (heir, check) in heirs.remove(&row).unwrap_or_default() {
            if !failures.has(heir) {
                failures.add(heir, check);
                diverted.push(heir);
            }
        }
    }
    Ok(())
}
