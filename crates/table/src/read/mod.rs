//! Reading a stored file: footers, skipping by statistics, decoding, binding by field id, and deletes.

mod batched;
mod bind;
mod calendar;
mod decode;
mod deletes;
mod parquet_file;
mod skip;

pub use batched::{BatchReader, Outline, Positioned};
pub use bind::{Binder, Source};
pub use decode::{GroupReader, Rows};
pub use deletes::{DeleteReader, RowFilter};
pub use parquet_file::{Footer, FooterCache, ParquetReader, parquet_error};
pub use skip::Skipper;

/// The same places, in order and apart.
fn union<T: Ord + Copy>(mut ranges: Vec<std::ops::Range<T>>) -> Vec<std::ops::Range<T>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let joins = next.start <= last.end;
        last.end = if joins { last.end.max(next.end) } else { last.end };
        joins
    });
    ranges
}
