//! ORC as Iceberg writes it: ids, and the types that ORC lacks, are attributes of its own types.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, FieldRef, Fields, TimeUnit};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use vatn_base::{Error, Result};
use vatn_formats::{Batches, OrcFile, OrcStripe};

use super::{Outline, Positioned, Stored, batch_of, miscounted, project};

/// One request of this size usually brings the footer and the stripes' statistics.
const TAIL_GUESS: u64 = 256 << 10;

pub(super) struct Orc {
    file: OrcFile,
    /// In the types that the library decodes to.
    decoded: Fields,
    /// In the types that the values have.
    pub(super) fields: Fields,
}

/// The field with its id. Unless `is_final`, times and UUIDs stay the numbers and bytes that they are stored as.
fn retyped(field: &FieldRef, is_final: bool) -> FieldRef {
    let says = |name: &str, value: &str| field.metadata().get(name).is_some_and(|said| said == value);
    let ty = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(all_retyped(fields, is_final)),
        DataType::List(element) => DataType::List(retyped(element, is_final)),
        DataType::Map(entry, sorted) => DataType::Map(retyped(entry, is_final), *sorted),
        DataType::Timestamp(_, zone) if says("iceberg.timestamp-unit", "NANOS") => {
            DataType::Timestamp(TimeUnit::Nanosecond, zone.clone())
        }
        DataType::Int64 if is_final && says("iceberg.long-type", "TIME") => {
            DataType::Time64(TimeUnit::Microsecond)
        }
        DataType::Binary if is_final && says("iceberg.binary-type", "UUID") => DataType::FixedSizeBinary(16),
        other => other.clone(),
    };
    let id = field.metadata().get("iceberg.id").map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.clone()));
    Arc::new(field.as_ref().clone().with_data_type(ty).with_metadata(HashMap::from_iter(id)))
}

fn all_retyped(fields: &Fields, is_final: bool) -> Fields {
    fields.iter().map(|field| retyped(field, is_final)).collect()
}

impl Orc {
    pub(super) async fn open(stored: &Stored, recorded: Option<i64>) -> Result<Self> {
        let (name, size) = (stored.location.to_string(), stored.size);
        let mut tail = stored.read(size.saturating_sub(TAIL_GUESS)..size).await?;
        let length = OrcFile::tail_length(&name, size, tail.clone())?;
        if length > TAIL_GUESS {
            tail = stored.read(size - length..size).await?;
        }
        let file = OrcFile::new(&name, size, tail)?;
        if let Some(rows) = recorded.filter(|rows| i64::try_from(file.rows()) != Ok(*rows)) {
            return Err(miscounted(file.rows(), rows));
        }
        Ok(Self {
            decoded: all_retyped(file.fields(), false),
            fields: all_retyped(file.fields(), true),
            file,
        })
    }

    pub(super) fn outline(self) -> Outline {
        let split_offsets = self.file.stripes().iter().map(|stripe| stripe.offset as i64).collect();
        let has_julian_days = self.file.has_julian_days();
        Outline { fields: self.fields, rows: Some(self.file.rows()), split_offsets, has_julian_days }
    }

    pub(super) fn batches(
        self,
        stored: Stored,
        roots: Vec<usize>,
        bytes: &Range<u64>,
    ) -> BoxStream<'static, Result<Positioned>> {
        let stripes =
            self.file.stripes().into_iter().filter(|stripe| bytes.contains(&stripe.offset)).collect();
        let reading =
            Reading { orc: self, stored, roots, stripes, batches: Box::new(std::iter::empty()), position: 0 };
        stream::try_unfold(reading, Reading::advance).boxed()
    }
}

struct Reading {
    orc: Orc,
    stored: Stored,
    roots: Vec<usize>,
    stripes: VecDeque<OrcStripe>,
    /// What is left of the present stripe, and the position of its next row.
    batches: Batches,
    position: u64,
}

impl Reading {
    async fn advance(mut self) -> Result<Option<(Positioned, Self)>> {
        loop {
            if let Some(batch) = self.batches.next().transpose()? {
                let (first, batch) = (self.position, self.finished(&batch)?);
                self.position += batch.num_rows() as u64;
                return Ok(Some(((first, batch), self)));
            }
            let Some(stripe) = self.stripes.pop_front() else { return Ok(None) };
            // The last stripe's bytes go before the next one's come.
            self.batches = Box::new(std::iter::empty());
            let footer = self.stored.read(stripe.footer.clone()).await?;
            let ranges = self.orc.file.ranges(&stripe, footer.clone(), &self.roots)?;
            let fetched = self.stored.read_all(ranges.clone()).await?;
            let mut parts: Vec<_> = ranges.into_iter().map(|range| range.start).zip(fetched).collect();
            parts.push((stripe.footer.start, footer));
            let fields = project(&self.orc.decoded, &self.roots);
            self.batches = self.orc.file.decode(&stripe, parts, &self.roots, fields)?;
            self.position = stripe.rows.start;
        }
    }

    fn finished(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (fields, mut columns) = (project(&self.orc.fields, &self.roots), Vec::new());
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        for (field, column) in fields.iter().zip(batch.columns()) {
            let column = cast_with_options(column, field.data_type(), &strict);
            columns
                .push(column.map_err(|e| {
                    Error::corrupt(format!("cannot read column {}", field.name())).because(e)
                })?);
        }
        batch_of(fields, columns, batch.num_rows())
    }
}
