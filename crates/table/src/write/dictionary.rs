//! Whether a column is worth a dictionary, judged by the first rows of a file.
//!
//! Parquet's writer would try one for every column and give up only once it is full, by which time it has
//! cost both time and space.

use std::hash::BuildHasher;

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use foldhash::HashSet;
use foldhash::fast::FixedState;

/// A dictionary pays if each value starts this many runs of rows, or is in this many rows.
const RUNS_PER_VALUE: f64 = 4.0;
const ROWS_PER_VALUE: f64 = 16.0;
/// What a dictionary spends on the length of a text or binary value.
const LENGTH_BYTES: usize = 4;

#[derive(Default)]
struct Tally {
    rows: usize,
    /// Of equal values in a row. Compression does well on those by itself.
    runs: usize,
    last: Option<u64>,
    distinct: HashSet<u64>,
    /// Of the distinct values.
    bytes: usize,
}

impl Tally {
    fn add(&mut self, key: u64, bytes: usize) {
        self.rows += 1;
        if self.last.replace(key) != Some(key) {
            self.runs += 1;
            self.bytes += if self.distinct.insert(key) { bytes } else { 0 };
        }
    }

    fn add_all(&mut self, array: &dyn Array) -> Option<()> {
        let mut text =
            |value: &[u8]| self.add(FixedState::default().hash_one(value), value.len() + LENGTH_BYTES);
        match array.data_type() {
            DataType::Utf8View => {
                array.as_string_view().iter().flatten().map(str::as_bytes).for_each(&mut text)
            }
            DataType::Utf8 => {
                array.as_string::<i32>().iter().flatten().map(str::as_bytes).for_each(&mut text)
            }
            DataType::Binary => array.as_binary::<i32>().iter().flatten().for_each(&mut text),
            ty => {
                let (width, data) = (ty.primitive_width()?, array.to_data());
                // A decimal with a dictionary is stored in eight bytes at most.
                let stored = width.min(8);
                let values = data.buffers().first()?.chunks_exact(width).skip(data.offset()).take(data.len());
                for (_, value) in values.enumerate().filter(|(row, _)| data.is_valid(*row)) {
                    self.add(FixedState::default().hash_one(value), stored);
                }
            }
        }
        Some(())
    }
}

/// The distinct values in `draws` from `all` equally likely ones.
fn seen(all: f64, draws: f64) -> f64 {
    -all * (-draws / all).exp_m1()
}

/// `sample` is a column's first rows, and its row group will have `growth` times as many.
pub(super) fn pays<'a>(
    mut sample: impl Iterator<Item = &'a dyn Array>,
    growth: f64,
    most_bytes: usize,
) -> bool {
    let mut tally = Tally::default();
    if sample.try_for_each(|array| tally.add_all(array)).is_none() || tally.rows == 0 {
        return true;
    }
    let (distinct, runs) = (tally.distinct.len() as f64, tally.runs as f64);
    // How many values there must be in all for these to have been seen.
    let (mut few, mut many) = (distinct, distinct * 1e6);
    while many > few * 1.01 {
        let middle = (few * many).sqrt();
        *(if seen(middle, runs) < distinct { &mut few } else { &mut many }) = middle;
    }
    let expected = seen(many, runs * growth);
    let repeats =
        expected * RUNS_PER_VALUE <= runs * growth || expected * ROWS_PER_VALUE <= tally.rows as f64 * growth;
    repeats && expected * tally.bytes as f64 / distinct <= most_bytes as f64
}
