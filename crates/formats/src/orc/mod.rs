//! ORC files.

mod stripes;
mod types;

use std::io;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use bytes::{Buf, Bytes};
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::ChunkReader;
use orc_rust::statistics::{ColumnStatistics, TypeStatistics};
use orc_rust::{ArrowReaderBuilder, TimestampPrecision};
use vatn_base::{Error, Result};

pub use self::stripes::{OrcFile, OrcStripe};
use crate::source::wrapped;
use crate::typed::{Batches, damaged};
use crate::{Format, Input};

/// The ranges of a file that the library asks for.
#[derive(Clone)]
struct Ranges {
    input: Input,
    /// The store's own error, which the library would turn into text.
    failure: Arc<OnceLock<Error>>,
}

impl Ranges {
    fn explain(&self, error: impl std::fmt::Display) -> Error {
        let (name, cause) = (&self.input.name, error.to_string());
        match self.failure.get() {
            Some(failure) => failure.clone(),
            None => explain(name, cause, "if it is finer than a microsecond, pass nanoseconds => true"),
        }
    }
}

/// `finer` is the way out for a timestamp that does not fit.
fn explain(name: &str, cause: String, finer: &str) -> Error {
    // Some writers give such a time a negative fraction, which the library takes for a huge one.
    if cause.split("nanoseconds=").nth(1).is_some_and(|rest| rest.find(',') > Some(9)) {
        before_1970(name)
    } else if cause.contains("while decoding timestamp") {
        Error::data(format!("{name} holds a timestamp that does not fit")).because(cause).with_hint(finer)
    } else {
        damaged(name, Format::Orc, cause)
    }
}

/// For a file that belongs to a table, where no option can be passed.
fn unreadable(name: &str, cause: impl std::fmt::Display) -> Error {
    explain(
        name,
        cause.to_string(),
        "if it is finer than a microsecond, rewrite the file with the engine that wrote it",
    )
}

pub(crate) fn before_1970(name: &str) -> Error {
    Error::unsupported(format!("{name} holds times before 1970 whose fractions of a second cannot be read"))
        .with_hint("write it as Parquet")
}

impl ChunkReader for Ranges {
    type T = bytes::buf::Reader<Bytes>;

    fn len(&self) -> u64 {
        self.input.size
    }

    fn get_read(&self, start: u64) -> io::Result<Self::T> {
        self.get_bytes(start, self.input.size.saturating_sub(start)).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: u64) -> io::Result<Bytes> {
        let end = start.checked_add(length).filter(|end| *end <= self.input.size);
        let end = end.ok_or_else(|| io::Error::other("a part of it lies beyond its end"))?;
        let Some(read_at) = self.input.read_at.as_ref().filter(|_| length > 0) else {
            return Ok(Bytes::new());
        };
        read_at(start..end).inspect_err(|error| drop(wrapped(error).map(|own| self.failure.set(own))))
    }
}

fn open(input: &Input, nanoseconds: bool) -> Result<(ArrowReaderBuilder<Ranges>, Ranges)> {
    let ranges = Ranges { input: input.with_ranges()?, failure: Arc::default() };
    types::check(&ranges).map_err(|error| ranges.explain(error))?;
    let builder = ArrowReaderBuilder::try_new(ranges.clone()).map_err(|error| ranges.explain(error))?;
    let metadata = builder.file_metadata();
    let rows = metadata.stripe_metadatas().iter().map(|stripe| u128::from(stripe.number_of_rows()));
    if rows.sum::<u128>() != u128::from(metadata.number_of_rows()) {
        return Err(ranges.explain("its stripes do not add up to its number of rows"));
    }
    // In nanoseconds, nothing tells a negative fraction from a later time.
    let is_early = |column: &ColumnStatistics| matches!(column.type_statistics(), Some(TypeStatistics::Timestamp { min, min_utc, .. }) if *min.min(min_utc) < 0);
    if nanoseconds && metadata.column_file_statistics().iter().any(is_early) {
        return Err(before_1970(&input.name));
    }
    let precision =
        if nanoseconds { TimestampPrecision::Nanosecond } else { TimestampPrecision::Microsecond };
    Ok((builder.with_timestamp_precision(precision), ranges))
}

pub(crate) fn schema(input: &Input, nanoseconds: bool) -> Result<SchemaRef> {
    Ok(open(input, nanoseconds)?.0.schema())
}

pub(crate) fn batches(input: &Input, columns: &[usize], nanoseconds: bool) -> Result<Batches> {
    let (builder, ranges) = open(input, nanoseconds)?;
    let root = builder.file_metadata().root_data_type();
    let wanted = columns.iter().filter_map(|&position| root.children().get(position));
    let mask = ProjectionMask::roots(root, wanted.map(|column| column.data_type().column_index()));
    let mut reader = builder.with_projection(mask).build();
    let mut missing = i128::from(reader.total_row_count());
    Ok(Box::new(std::iter::from_fn(move || match reader.next() {
        Some(batch) => {
            missing -= batch.as_ref().map_or(0, |batch| batch.num_rows() as i128);
            Some(batch.map_err(|error| ranges.explain(error)))
        }
        None if missing != 0 => {
            Some(Err(ranges.explain("it does not hold the number of rows that it records")))
        }
        None => None,
    })))
}
