//! An ORC file read a stripe at a time, for a caller who fetches the bytes and must know each row's position.

use std::cell::RefCell;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema};
use bytes::{Buf, Bytes};
use orc_rust::array_decoder::NaiveStripeDecoder;
use orc_rust::compression::Decompressor;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::ChunkReader;
use orc_rust::reader::metadata::{FileMetadata, read_metadata};
use orc_rust::schema::{DataType as OrcType, NamedColumn};
use orc_rust::statistics::{ColumnStatistics, TypeStatistics};
use orc_rust::stripe::Stripe;
use orc_rust::{ArrowSchemaOptions, TimestampPrecision};
use vatn_base::{Error, Result};

use super::types::{self, Attributes, Script};
use super::{Ranges, unreadable};
use crate::typed::{Batches, unpanicking};
use crate::{Format, Input, Julian};

const BATCH_ROWS: usize = 8192;

/// Some of a file's bytes, by their offsets.
struct Held {
    size: u64,
    parts: Vec<(u64, Bytes)>,
    /// If set, what is not held is noted here and read as empty.
    wanted: Option<RefCell<Vec<Range<u64>>>>,
}

impl Held {
    fn end_of(size: u64, end: Bytes) -> Self {
        Self { size, parts: vec![(size.saturating_sub(end.len() as u64), end)], wanted: None }
    }
}

impl ChunkReader for Held {
    type T = bytes::buf::Reader<Bytes>;

    fn len(&self) -> u64 {
        self.size
    }

    fn get_read(&self, start: u64) -> io::Result<Self::T> {
        self.get_bytes(start, self.size.saturating_sub(start)).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: u64) -> io::Result<Bytes> {
        let end = start.checked_add(length).filter(|end| *end <= self.size);
        let end = end.ok_or_else(|| io::Error::other("a part of it lies beyond its end"))?;
        let holder = self.parts.iter().find(|(at, part)| *at <= start && end <= at + part.len() as u64);
        match (holder, &self.wanted) {
            _ if length == 0 => Ok(Bytes::new()),
            (Some((at, part)), _) => Ok(part.slice((start - at) as usize..(end - at) as usize)),
            (None, Some(wanted)) => {
                wanted.borrow_mut().push(start..end);
                Ok(Bytes::new())
            }
            (None, None) => Err(io::Error::other("a part of it is not where its footer says")),
        }
    }
}

/// One stripe of an [`OrcFile`].
#[derive(Debug, Clone)]
pub struct OrcStripe {
    number: usize,
    pub offset: u64,
    /// The positions of its rows in the file.
    pub rows: Range<u64>,
    pub footer: Range<u64>,
}

/// What the end of an ORC file says of it.
#[derive(Debug)]
pub struct OrcFile {
    name: String,
    size: u64,
    metadata: FileMetadata,
    fields: Fields,
    is_julian: bool,
}

fn columns(named: &[NamedColumn], attributes: &[Attributes]) -> Fields {
    named.iter().map(|column| field(column.name(), column.data_type(), attributes)).collect()
}

fn field(name: &str, ty: &OrcType, attributes: &[Attributes]) -> Field {
    let arrow = match ty {
        OrcType::Struct { children, .. } => DataType::Struct(columns(children, attributes)),
        OrcType::List { child, .. } => DataType::List(Arc::new(field("element", child, attributes))),
        OrcType::Map { key, value, .. } => {
            let pair =
                vec![field("key", key, attributes).with_nullable(false), field("value", value, attributes)];
            DataType::Map(Arc::new(Field::new("entries", DataType::Struct(pair.into()), false)), false)
        }
        _ => ty.to_arrow_data_type_with_options(
            ArrowSchemaOptions::new().with_timestamp_precision(TimestampPrecision::Microsecond),
        ),
    };
    Field::new(name, arrow, true)
        .with_metadata(attributes.get(ty.column_index()).cloned().unwrap_or_default())
}

impl OrcFile {
    /// How many of the file's last bytes [`new`](Self::new) needs, given at least the last 256.
    pub fn tail_length(name: &str, size: u64, end: Bytes) -> Result<u64> {
        let script = Script::of(&Held::end_of(size, end)).map_err(|e| unreadable(name, e))?;
        Ok(size - script.tail_start)
    }

    /// `tail` is also no shorter than 16 KiB, unless it is the whole file.
    pub fn new(name: &str, size: u64, tail: Bytes) -> Result<Self> {
        unpanicking(name, Format::Orc, || {
            let (mut held, failed) = (Held::end_of(size, tail), |e: io::Error| unreadable(name, e));
            types::check(&held).map_err(failed)?;
            let metadata = read_metadata(&mut held).map_err(|e| unreadable(name, e))?;
            let rows = metadata.stripe_metadatas().iter().map(|stripe| u128::from(stripe.number_of_rows()));
            if rows.sum::<u128>() != u128::from(metadata.number_of_rows()) {
                return Err(unreadable(name, "its stripes do not add up to its number of rows"));
            }
            // The library keeps no type's attributes.
            let (stored, mut footer) =
                (Script::of(&held).and_then(|script| script.footer(&held)), Vec::new());
            let mut plain = Decompressor::new(stored.map_err(failed)?, metadata.compression(), Vec::new());
            plain.read_to_end(&mut footer).map_err(failed)?;
            if types::is_encrypted(&footer) {
                return Err(Error::unsupported(format!(
                    "{name} has encrypted columns, which are not supported"
                )));
            }
            let attributes =
                types::attributes(&footer).ok_or_else(|| unreadable(name, "its types cannot be read"))?;
            let fields = columns(metadata.root_data_type().children(), &attributes);
            Ok(Self { name: name.to_owned(), size, metadata, fields, is_julian: types::is_julian(&footer) })
        })
    }

    /// For a caller that may block.
    pub fn of(input: &Input) -> Result<Self> {
        let ranges = Ranges { input: input.with_ranges()?, failure: Arc::default() };
        let script = Script::of(&ranges).map_err(|e| ranges.explain(e))?;
        let start = script.tail_start.min(ranges.len().saturating_sub(16 << 10));
        let tail = ranges.get_bytes(start, ranges.len() - start).map_err(|e| ranges.explain(e))?;
        Self::new(&input.name, ranges.len(), tail)
    }

    /// The top-level columns. At every depth, a field's metadata are the attributes of its type.
    pub fn fields(&self) -> &Fields {
        &self.fields
    }

    pub fn rows(&self) -> u64 {
        self.metadata.number_of_rows()
    }

    /// Whether it has days that Hive and Spark would [relabel](Julian::relabel). Iceberg does not.
    pub fn has_julian_days(&self) -> bool {
        let is_early = |column: &ColumnStatistics| match column.type_statistics() {
            Some(TypeStatistics::Date { min, .. }) => i64::from(*min) < Julian::END,
            Some(TypeStatistics::Timestamp { min, min_utc, .. }) => {
                *min.min(min_utc) < Julian::END * 86_400_000
            }
            _ => false,
        };
        self.is_julian && self.metadata.column_file_statistics().iter().any(is_early)
    }

    pub fn stripes(&self) -> Vec<OrcStripe> {
        let (mut stripes, mut first) = (Vec::new(), 0);
        for (number, stripe) in self.metadata.stripe_metadatas().iter().enumerate() {
            let start =
                stripe.offset().saturating_add(stripe.index_length()).saturating_add(stripe.data_length());
            let (rows, footer) =
                (first..first + stripe.number_of_rows(), start..start.saturating_add(stripe.footer_length()));
            first = rows.end;
            stripes.push(OrcStripe { number, offset: stripe.offset(), rows, footer });
        }
        stripes
    }

    fn open(&self, stripe: &OrcStripe, roots: &[usize], held: &mut Held) -> Result<Stripe> {
        let root = self.metadata.root_data_type();
        let wanted = roots.iter().filter_map(|position| root.children().get(*position));
        let mask = ProjectionMask::roots(root, wanted.map(|column| column.data_type().column_index()));
        let info = &self.metadata.stripe_metadatas()[stripe.number];
        Stripe::new(held, &self.metadata, &root.project(&mask), info).map_err(|e| unreadable(&self.name, e))
    }

    /// Where a stripe keeps the top-level columns at `roots`, given the bytes of its footer.
    pub fn ranges(&self, stripe: &OrcStripe, footer: Bytes, roots: &[usize]) -> Result<Vec<Range<u64>>> {
        let parts = vec![(stripe.footer.start, footer)];
        let mut held = Held { size: self.size, parts, wanted: Some(RefCell::default()) };
        unpanicking(&self.name, Format::Orc, || self.open(stripe, roots, &mut held))?;
        Ok(held.wanted.unwrap_or_default().into_inner())
    }

    /// Every row of a stripe. `parts` are its footer and its [`ranges`](Self::ranges), by their offsets. `fields` are
    /// those at the rising `roots`, in which a timestamp may have another unit.
    pub fn decode(
        &self,
        stripe: &OrcStripe,
        parts: Vec<(u64, Bytes)>,
        roots: &[usize],
        fields: Fields,
    ) -> Result<Batches> {
        let (name, mut held) = (self.name.clone(), Held { size: self.size, parts, wanted: None });
        let mut decoder = unpanicking(&name, Format::Orc, || {
            let opened = self.open(stripe, roots, &mut held)?;
            NaiveStripeDecoder::new(opened, Arc::new(Schema::new(fields)), BATCH_ROWS)
                .map_err(|e| unreadable(&name, e))
        })?;
        let mut left = stripe.rows.end - stripe.rows.start;
        Ok(Box::new(std::iter::from_fn(move || {
            let expected = left.min(BATCH_ROWS as u64);
            if expected == 0 {
                return None;
            }
            let next: Result<RecordBatch> = unpanicking(&name, Format::Orc, || match decoder.next() {
                Some(Ok(batch)) if batch.num_rows() as u64 == expected => Ok(batch),
                Some(Err(error)) => Err(unreadable(&name, error)),
                _ => Err(unreadable(&name, "it does not hold the number of rows that it records")),
            });
            left = if next.is_ok() { left - expected } else { 0 };
            Some(next)
        })))
    }
}
