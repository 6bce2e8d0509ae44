//! A message's key, partition, offset, time and headers, as columns.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Int32Array, Int64Array, ListArray, StringArray, StructArray,
    TimestampMicrosecondArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};
use vatn_base::same_name;

use super::avro::LONE;
use super::changes::Changes;
use super::object::{Object, string};
use super::{Fault, Place};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Column {
    Key,
    Partition,
    Offset,
    Timestamp,
    Headers,
}

impl Column {
    pub const WORDS: &[(&str, Self)] = &[
        ("key", Self::Key),
        ("partition", Self::Partition),
        ("offset", Self::Offset),
        ("timestamp", Self::Timestamp),
        ("headers", Self::Headers),
    ];

    /// Iceberg keeps `_partition` for itself.
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "_kafka_key",
            Self::Partition => "_kafka_partition",
            Self::Offset => "_kafka_offset",
            Self::Timestamp => "_kafka_timestamp",
            Self::Headers => "_kafka_headers",
        }
    }
}

impl Changes<'_> {
    pub fn is_metadata(&self, name: &str) -> bool {
        self.settings.metadata.iter().any(|column| same_name(column.name(), name))
    }

    fn keeps_key_as_bytes(&self) -> bool {
        let mut fields = self.target.columns.iter().flat_map(|columns| columns.fields());
        fields.any(|field| same_name(field.name(), Column::Key.name()) && field.data_type().is_binary())
    }

    /// Whether the message's metadata fits its columns.
    pub fn check_metadata(&self, message: usize) -> Result<(), Fault> {
        for column in &self.settings.metadata {
            let is_text = |key| str::from_utf8(key).is_ok();
            let fault = match (column, self.avro_keys.get(message)) {
                (Column::Key, Some(Some(Ok(_)))) => continue,
                (Column::Key, Some(Some(Err(fault)))) if !self.keeps_key_as_bytes() => fault.clone(),
                (Column::Key, _)
                    if !self.messages.get(message).key.is_none_or(is_text) && !self.keeps_key_as_bytes() =>
                {
                    Fault::new("the key is not text in UTF-8").hint("make the column a BINARY")
                }
                (Column::Headers, _) if self.messages.headers(message).any(|(name, _)| name.is_none()) => {
                    Fault::new("a header's name is not text in UTF-8")
                }
                _ => continue,
            };
            return Err(fault.in_column(column.name()));
        }
        Ok(())
    }

    /// A key in Avro is its JSON, or its one value.
    fn key_text(&self, message: usize) -> Option<String> {
        let Some(Some(Ok(record))) = self.avro_keys.get(message) else {
            return self.messages.get(message).key.map(|key| String::from_utf8_lossy(key).into());
        };
        if !record.is_lone {
            return Some(String::from_utf8_lossy(&record.json).into());
        }
        let json = Object::parse(&record.json, "").ok()?.get(LONE)?;
        Some(string(json).unwrap_or(json.into()).into())
    }

    pub fn metadata(&self, column: Column, rows: &[Place]) -> ArrayRef {
        let messages = || rows.iter().map(|place| self.messages.get(place.message));
        match column {
            Column::Key if self.keeps_key_as_bytes() => {
                Arc::new(messages().map(|one| one.key).collect::<BinaryArray>())
            }
            Column::Key if self.avro_keys.is_empty() => {
                Arc::new(messages().map(|one| str::from_utf8(one.key?).ok()).collect::<StringArray>())
            }
            Column::Key => {
                Arc::new(rows.iter().map(|place| self.key_text(place.message)).collect::<StringArray>())
            }
            Column::Partition => Arc::new(Int32Array::from_iter_values(messages().map(|one| one.partition))),
            Column::Offset => Arc::new(Int64Array::from_iter_values(messages().map(|one| one.offset))),
            Column::Timestamp => {
                let times = messages().map(|one| one.timestamp_ms?.checked_mul(1000));
                Arc::new(times.collect::<TimestampMicrosecondArray>().with_timezone("UTC"))
            }
            Column::Headers => {
                let of = |place: &Place| self.messages.headers(place.message);
                let (names, values): (Vec<_>, Vec<_>) = rows.iter().flat_map(of).unzip();
                let pairs = StructArray::from(vec![
                    (
                        Arc::new(Field::new("key", DataType::Utf8, true)),
                        Arc::new(StringArray::from(names)) as ArrayRef,
                    ),
                    (
                        Arc::new(Field::new("value", DataType::Binary, true)),
                        Arc::new(BinaryArray::from(values)),
                    ),
                ]);
                let element = Field::new("element", DataType::Struct(pairs.fields().clone()), true);
                let offsets = OffsetBuffer::from_lengths(rows.iter().map(|place| of(place).count()));
                Arc::new(ListArray::new(Arc::new(element), offsets, Arc::new(pairs), None))
            }
        }
    }
}
