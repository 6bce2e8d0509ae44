//! What a slice's logs come to for each key, and a base file's rows under that.
//!
//! As in Hudi's own reader, the logs are first merged among themselves, and only their outcome meets the base row.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::compute::interleave;
use vatn_base::{Error, Result};
use vatn_table::{Field, Type};

use super::cursor::{Cursor, text};
use super::log::{self, Block};
use super::not_merged;
use super::ordering::{Ordering, Rank, supersedes};
use super::rows::{self, Rows};
use super::schema::RECORD_KEY;

// Where the columns that merging needs are, counted from the end of those that it gives.
const KEY: usize = 0;
const IS_DELETED: usize = 1;
const OPERATION: usize = 2;
const ORDERING: usize = 3;

/// A batch, and a row in it. The base file's batch comes after those of the logs.
type Place = (usize, usize);

/// Where a merged row's values are.
pub(super) enum Origin {
    Whole(Place),
    /// Each is in the first of these rows that has its column.
    Layers(Vec<Place>),
}

struct Change {
    rank: Rank,
    /// The row that won, and if that is a partial update, those beneath it. A delete has none.
    layers: Vec<Place>,
    has_base_row: bool,
}

pub(super) struct Changes {
    ordering: Arc<Ordering>,
    /// Those that it gives, and then those that merging needs.
    pub(super) columns: Vec<Field>,
    given: usize,
    batches: Vec<Rows>,
    by_key: HashMap<String, Change>,
}

fn key_at(keys: &StringViewArray, row: usize) -> Result<&str> {
    keys.is_valid(row)
        .then(|| keys.value(row))
        .ok_or_else(|| Error::corrupt(format!("a row has no {RECORD_KEY}")))
}

impl Changes {
    pub(super) fn new(ordering: Arc<Ordering>, mut columns: Vec<Field>) -> Self {
        let given = columns.len();
        columns.extend([
            Field::optional(RECORD_KEY, Type::String),
            Field::optional("_hoodie_is_deleted", Type::Boolean),
            Field::optional("_hoodie_operation", Type::String),
        ]);
        columns.extend(ordering.roots());
        Self { ordering, columns, given, batches: Vec::new(), by_key: HashMap::new() }
    }

    pub(super) fn add(&mut self, block: &Block) -> Result<()> {
        let batches = match block.kind {
            log::DELETES => return self.add_deletes(block),
            log::AVRO => rows::of_avro(block, &self.columns)?,
            log::PARQUET => rows::of_parquet(block, &self.columns)?,
            log::HFILE => return Err(not_merged("a log block in the format HFile")),
            other => return Err(not_merged(format!("a log block of the kind {other}"))),
        };
        batches.into_iter().try_for_each(|rows| self.add_rows(rows))
    }

    /// The content is a version, a length, and an Avro array of keys, partitions and ordering values.
    fn add_deletes(&mut self, block: &Block) -> Result<()> {
        let mut content = Cursor(block.content.clone());
        match content.int()? {
            3 => {}
            1 | 2 => {
                return Err(not_merged("a block of deletes in Java's Kryo format, from before Hudi 0.14,"));
            }
            other => return Err(not_merged(format!("version {other} of Hudi's blocks of deletes"))),
        }
        let mut cursor = Cursor(content.sized()?);
        content.finish()?;
        let deletes = cursor.avro_array(|cursor| {
            if cursor.avro_long()? != 1 {
                return Err(Error::corrupt("a delete has no key"));
            }
            let key = text(&cursor.avro_bytes()?)?;
            if cursor.avro_long()? != 0 {
                cursor.avro_bytes()?;
            }
            Ok((key, self.ordering.rank_of_delete(cursor)?))
        })?;
        for (key, rank) in deletes {
            self.apply(key, rank, None);
        }
        cursor.finish()
    }

    fn add_rows(&mut self, mut rows: Rows) -> Result<()> {
        let (own, batch, count) = (rows.columns.split_off(self.given), self.batches.len(), rows.count);
        self.batches.push(rows);
        let (keys, leaves) = (own[KEY].as_string_view(), self.ordering.leaves(&own[ORDERING..])?);
        let (flags, operations) = (own[IS_DELETED].as_boolean(), own[OPERATION].as_string_view());
        for row in 0..count {
            // Flink's change logs hold deleted rows, and rows as they were before an update.
            let is_deleted = (flags.is_valid(row) && flags.value(row))
                || (operations.is_valid(row) && matches!(operations.value(row), "D" | "-D" | "-U"));
            let rank = self.ordering.rank(&leaves, row);
            self.apply(key_at(keys, row)?.to_owned(), rank, (!is_deleted).then_some((batch, row)));
        }
        Ok(())
    }

    /// Takes in a row, or with none a delete.
    fn apply(&mut self, key: String, rank: Rank, row: Option<Place>) {
        let change = match self.by_key.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(Change { rank, layers: row.into_iter().collect(), has_base_row: false });
                return;
            }
        };
        let is_partial = |place: &Place| !self.batches[place.0].untouched.is_empty();
        if !supersedes(&rank, &change.rank) {
            if change.layers.last().is_some_and(is_partial) {
                change.layers.extend(row);
            }
            return;
        }
        // A delete that holds against every base row is not weakened by one that may not.
        if row.is_none() && change.layers.is_empty() && change.rank.is_empty() {
            return;
        }
        if !row.as_ref().is_some_and(is_partial) {
            change.layers.clear();
        }
        if let Some(row) = row {
            change.layers.insert(0, row);
        }
        change.rank = rank;
    }

    /// The columns that it gives of some of the base file's rows, after the changes to them.
    pub(super) fn merge(&mut self, mut base: Rows) -> Result<Vec<ArrayRef>> {
        let own = base.columns.split_off(self.given);
        if self.by_key.is_empty() {
            return Ok(base.columns);
        }
        let (keys, leaves) = (own[KEY].as_string_view(), self.ordering.leaves(&own[ORDERING..])?);
        let (mut origins, mut is_changed) = (Vec::with_capacity(base.count), false);
        for row in 0..base.count {
            let place = (self.batches.len(), row);
            if let Some(change) = self.by_key.get_mut(key_at(keys, row)?) {
                change.has_base_row = true;
                if supersedes(&change.rank, &self.ordering.rank(&leaves, row)) {
                    is_changed = true;
                    if !change.layers.is_empty() {
                        origins.push(Origin::Layers(change.layers.iter().copied().chain([place]).collect()));
                    }
                    continue;
                }
            }
            origins.push(Origin::Whole(place));
        }
        if is_changed { self.gather(&origins, Some(&base)) } else { Ok(base.columns) }
    }

    /// The rows that only the logs have, once all of the base file's have been merged.
    pub(super) fn take_inserts(&mut self) -> Vec<Origin> {
        let changes = std::mem::take(&mut self.by_key).into_values();
        let inserts = changes.filter(|change| !change.has_base_row && !change.layers.is_empty());
        let mut inserts: Vec<_> = inserts.map(|change| change.layers).collect();
        inserts.sort_unstable();
        inserts.into_iter().map(Origin::Layers).collect()
    }

    pub(super) fn gather(&self, origins: &[Origin], base: Option<&Rows>) -> Result<Vec<ArrayRef>> {
        let batches: Vec<&Rows> = self.batches.iter().chain(base).collect();
        let gather = |column: usize| {
            let has_it = |place: &Place| batches[place.0].untouched.get(column) != Some(&true);
            let place = |origin: &Origin| match origin {
                Origin::Whole(place) => *place,
                // Where none has the column, any of them gives NULL.
                Origin::Layers(layers) => layers.iter().copied().find(has_it).unwrap_or(layers[0]),
            };
            let arrays: Vec<&dyn Array> = batches.iter().map(|rows| rows.columns[column].as_ref()).collect();
            interleave(&arrays, &origins.iter().map(place).collect::<Vec<_>>())
                .map_err(|e| Error::internal("cannot merge a log's rows with the base file's").because(e))
        };
        (0..self.given).map(gather).collect()
    }
}
