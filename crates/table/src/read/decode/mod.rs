//! Decoding chosen rows of one row group, a column at a time, so that a filter on one column spares the
//! work on the others.
//!
//! The Parquet library finds and decompresses pages. `flat` decodes the usual columns, and `general` hands
//! the rest back to the library.

mod chunk;
mod flat;
mod general;
mod page;
mod rows;
mod runs;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::ArrayRef;
use parquet::basic::Encoding;
use parquet::errors::ParquetError;
use vatn_base::{Error, Result};
use vatn_storage::Location;

use chunk::{Chunk, Stored};
use flat::Flat;
use general::General;
use page::Layout;
pub use rows::Rows;
use rows::Slots;

use super::{Footer, ParquetReader, parquet_error, union};

fn damaged(what: &str) -> ParquetError {
    ParquetError::General(what.to_owned())
}

impl Footer {
    /// How a top-level column is laid out in a row group, if [`Flat`] can decode it there.
    fn layout(&self, group: usize, root: usize) -> Option<Layout> {
        use Encoding as E;
        let chunk = self.metadata.row_group(group).column(self.only_leaf(root)?);
        let usual =
            |encoding| matches!(encoding, E::PLAIN | E::PLAIN_DICTIONARY | E::RLE_DICTIONARY | E::RLE);
        // Some writers name the old encoding of levels for a column that has none.
        #[expect(deprecated)]
        let known = chunk.encodings().all(|encoding| usual(encoding) || encoding == E::BIT_PACKED);
        Layout::of(chunk.column_descr(), self.schema.field(root).data_type()).filter(|_| known)
    }

    /// The parts of the file that hold the rising `rows` of the top-level columns at `roots`, in order.
    pub fn bytes_of(&self, group: usize, roots: &[usize], rows: &[Range<usize>]) -> Vec<Range<u64>> {
        let mut parts = Vec::new();
        for (root, leaf) in roots.iter().flat_map(|root| self.leaves(*root).map(|leaf| (*root, leaf))) {
            let whole = self.chunk_bytes(group, leaf);
            let Some(pages) = self.page_locations(group, leaf).filter(|_| self.layout(group, root).is_some())
            else {
                parts.push(whole);
                continue;
            };
            parts.push(whole.start..pages[0].offset as u64);
            for (page, held) in pages.iter().zip(self.page_rows(group, pages)) {
                let next = rows.get(rows.partition_point(|range| range.end <= held.start));
                if next.is_some_and(|range| range.start < held.end) {
                    parts.push(page.offset as u64..page.offset as u64 + page.compressed_page_size as u64);
                }
            }
        }
        union(parts)
    }
}

impl ParquetReader {
    /// Makes ready to decode a row group. Of a remote file, only the `parts` from [`Footer::bytes_of`] are fetched.
    pub async fn group(&self, group: usize, parts: Vec<Range<u64>>) -> Result<GroupReader> {
        let (storage, location) = (&self.file.storage, &self.file.location);
        let local = if self.file.whole.is_none() { storage.open_local(location).await? } else { None };
        let stored = match local {
            Some(file) => Stored::Local(Arc::new(file)),
            None if parts.is_empty() || self.file.whole.is_some() => {
                Stored::Fetched(Arc::new(self.file.whole.iter().map(|bytes| (0, bytes.clone())).collect()))
            }
            None => {
                Stored::Fetched(Arc::new(storage.read_parts(location, self.file.version(), &parts).await?))
            }
        };
        let columns = self.footer.schema.fields().iter().map(|_| None).collect();
        Ok(GroupReader {
            chunk: Chunk { stored, footer: self.footer.clone(), group, leaf: 0 },
            location: location.clone(),
            columns,
        })
    }
}

enum Decoder {
    Flat(Flat),
    General(General),
}

/// Decodes one row group. It goes forwards: the rows asked of a column are some of those last asked of it, or
/// all come after them.
pub struct GroupReader {
    chunk: Chunk,
    location: Location,
    columns: Vec<Option<Box<Decoder>>>,
}

impl GroupReader {
    fn decode<T>(
        &mut self,
        root: usize,
        work: impl Fn(&mut Decoder) -> Result<T, ParquetError>,
    ) -> Result<T> {
        let (any, footer) = (&self.chunk, &self.chunk.footer);
        let column =
            self.columns.get_mut(root).ok_or_else(|| Error::internal("a column is not in its file"))?;
        let chunk = || Chunk { leaf: footer.leaves(root).start, ..any.clone() };
        let general = || Decoder::General(General::new(chunk(), root));
        let attempt = || {
            let decoder = match column {
                Some(decoder) => decoder,
                None => column.insert(Box::new(match footer.layout(any.group, root) {
                    Some(layout) => Decoder::Flat(Flat::new(
                        chunk(),
                        layout,
                        footer.schema.field(root).data_type().clone(),
                    )?),
                    None => general(),
                })),
            };
            match work(decoder) {
                // The footer need not tell of every encoding.
                Err(ParquetError::NYI(_)) if matches!(**decoder, Decoder::Flat(_)) => {
                    **decoder = general();
                    work(decoder)
                }
                done => done,
            }
        };
        // The library trusts some of what a file says.
        let done =
            catch_unwind(AssertUnwindSafe(attempt)).unwrap_or_else(|_| Err(damaged("a page is malformed")));
        done.map_err(|e| parquet_error(&self.location, &e))
    }

    /// Some `rows`, at least one, of the top-level column at `root`, in the type of the footer's schema.
    pub fn read(&mut self, root: usize, rows: &Rows) -> Result<ArrayRef> {
        self.decode(root, |decoder| match decoder {
            Decoder::Flat(flat) => flat.read(rows),
            Decoder::General(general) => general.read(rows),
        })
    }

    /// The column's one dictionary, if all the `rows` are stored as keys into it.
    pub fn dictionary(&mut self, root: usize, rows: &Rows) -> Result<Option<ArrayRef>> {
        self.decode(root, |decoder| match decoder {
            Decoder::Flat(flat) => flat.dictionary(rows),
            Decoder::General(_) => Ok(None),
        })
    }

    /// The keys of `rows` that have a [`dictionary`](Self::dictionary). A null's is one past its last entry.
    pub fn keys(&mut self, root: usize, rows: &Rows) -> Result<Vec<u32>> {
        self.decode(root, |decoder| match decoder {
            Decoder::Flat(flat) => flat.keys(rows),
            Decoder::General(_) => Err(damaged("a column has no keys")),
        })
    }

    /// Whether the footer says that the column's dictionary holds its every value.
    pub fn has_only_keys(&self, root: usize) -> bool {
        let Chunk { footer, group, .. } = &self.chunk;
        let used = footer
            .only_leaf(root)
            .and_then(|leaf| footer.metadata.row_group(*group).column(leaf).page_encoding_stats_mask());
        used.is_some_and(|used| {
            used.is_only(Encoding::RLE_DICTIONARY) || used.is_only(Encoding::PLAIN_DICTIONARY)
        })
    }

    /// How many pages of the columns at `roots` hold some of `rows` and were not decompressed, as far as known.
    pub fn pages_skipped(&self, roots: &[usize], rows: &Range<usize>) -> usize {
        let Chunk { footer, group, .. } = &self.chunk;
        let skipped = |root: &usize| {
            let pages = footer.page_rows(*group, footer.page_locations(*group, footer.only_leaf(*root)?)?);
            let all = pages.filter(|page| page.start < rows.end && rows.start < page.end).count();
            match self.columns.get(*root)?.as_deref() {
                Some(Decoder::Flat(flat)) => all.checked_sub(flat.pages_read),
                Some(Decoder::General(_)) => None,
                None => Some(all),
            }
        };
        roots.iter().filter_map(skipped).sum()
    }
}
