//! Messages to parcels: JSON, CSV, Avro with a schema registry, and the change events of Debezium and Canal.
//!
//! ```text
//! Messages -> envelope (debezium, canal, avro) -> Changes, each one record of text -> record decoder -> Parcels
//! ```
//!
//! Plain JSON and CSV are records as they stand. Everything else is respelled as JSON, with the types that its
//! schema gives. It never speaks to a broker.

mod assemble;
mod avro;
mod canal;
mod changes;
mod debezium;
mod keys;
mod logical;
mod message;
mod metadata;
mod object;
mod placeholder;
mod registry;
mod rejected;
mod schemas;
mod settings;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use vatn_base::{Error, Result};
use vatn_formats::{Format, ReadOptions, RecordDecoder};

use crate::pipe::{Advance, Feed, Parcel};
use crate::rejects::Rejected;
use avro::{Avro, schema_id};
use changes::{Changes, Memory};
pub(crate) use message::{Message, Messages};
use rejected::Locator;
use settings::Envelope;
pub(crate) use settings::Settings;

/// The position that names the database table whose events the pipe has taken.
const TABLE: &str = "source_table";

/// Why a message cannot be taken.
#[derive(Debug, Clone)]
struct Fault {
    column: Option<String>,
    reason: String,
    hint: Option<String>,
    /// To go on without it would leave the table wrong, so it stops the pipe and is no reject.
    stops: bool,
}

impl Fault {
    fn new(reason: impl Into<String>) -> Self {
        Self { column: None, reason: reason.into(), hint: None, stops: false }
    }

    fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    fn in_column(self, column: &str) -> Self {
        Self { column: Some(column.to_owned()), ..self }
    }

    fn stopping(self) -> Self {
        Self { stops: true, ..self }
    }
}

/// A message, or one of the several rows that it holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    message: usize,
    part: Option<u32>,
}

/// What is known of the table, as of its last commit.
struct Target {
    columns: Option<SchemaRef>,
    key: Vec<String>,
    /// Change events become rows of a log, and change no other row.
    logs: bool,
    transforms: bool,
    /// Whether the messages come in the order in which they were written.
    is_ordered: bool,
    now_micros: i64,
}

pub(crate) struct Decoder {
    settings: Settings,
    topic: Arc<str>,
    /// For values. Keys are always JSON by the time that they are decoded.
    values: RecordDecoder,
    keys: RecordDecoder,
    avro: Option<Avro>,
    memory: Memory,
}

impl Decoder {
    /// `authority` holds certificates that the registry's may be signed by.
    pub fn new(settings: Settings, topic: &str, feed: &Feed, authority: Option<&str>) -> Result<Self> {
        let decoder = |format, options| {
            RecordDecoder::new(
                format,
                &ReadOptions::parse(format, options)?.with_policy(feed.policy()),
                feed.zone(),
            )
        };
        let registry = settings
            .registry
            .clone()
            .map(|url| registry::Registry::new(url, settings.login.clone(), authority));
        Ok(Self {
            values: decoder(settings.envelope.records(), &settings.read_options)?,
            keys: decoder(Format::Json, &[])?,
            avro: registry.transpose()?.map(Avro::new),
            memory: Memory::new(feed.positions.get(TABLE).cloned()),
            topic: topic.into(),
            settings,
        })
    }

    pub fn wants_headers(&self) -> bool {
        self.settings.metadata.contains(&metadata::Column::Headers)
    }

    /// At least one parcel. All are for one commit, and it is the last that should move the positions.
    pub async fn decode(
        &mut self,
        messages: Messages,
        is_ordered: bool,
        feed: &mut Feed,
    ) -> Result<Vec<Parcel>> {
        let table = self.memory.table.clone();
        let mut parcels = self.parcels(Locator::new(self.topic.clone(), messages), is_ordered, feed).await?;
        if let (Some(last), Some(name)) =
            (parcels.last_mut(), self.memory.table.as_ref().filter(|_| table.is_none()))
        {
            last.positions.push(Advance::to(TABLE, name));
        }
        Ok(parcels)
    }

    pub async fn replay(&mut self, rejects: Vec<Rejected>, feed: &mut Feed) -> Result<Vec<Parcel>> {
        self.parcels(Locator::of_rejects(rejects)?, false, feed).await
    }

    async fn parcels(&mut self, locator: Locator, is_ordered: bool, feed: &mut Feed) -> Result<Vec<Parcel>> {
        let (locator, key) = (Arc::new(locator), feed.key());
        let target = Target {
            columns: feed.columns(),
            logs: feed.pipe.destination.appends() && key.is_empty(),
            key,
            transforms: feed.pipe.destination.transform.is_some(),
            is_ordered,
            now_micros: feed.session().lake().ambient().now_ms() * 1000,
        };
        let (messages, settings) = (&locator.messages, &self.settings);
        let (mut values, mut keys) = (Vec::new(), Vec::new());
        if let Some(avro) = &mut self.avro {
            let framed_values: Vec<_> =
                messages.iter().map(|one| one.value.filter(|_| settings.envelope.is_avro())).collect();
            let framed_keys: Vec<_> = messages.iter().map(|one| settings.avro_key(&one)).collect();
            avro.learn(
                framed_values.iter().chain(&framed_keys).filter_map(|bytes| schema_id((*bytes)?)).collect(),
            )
            .await?;
            (values, keys) = (avro.read(&framed_values), avro.read(&framed_keys));
        }
        let mut changes = Changes::new(settings, &target, &mut self.memory, messages, &keys);
        for (index, message) in messages.iter().enumerate() {
            let (place, record) =
                (Place { message: index, part: None }, values.get_mut(index).and_then(Option::take));
            let taken = changes.check_metadata(index).and_then(|()| {
                match (message.value, record, settings.envelope) {
                    (None, ..) => changes.tombstone(place),
                    (_, Some(record), Envelope::Avro) => changes.record(place, &record?),
                    (_, Some(record), _) => {
                        record.and_then(|record| changes.debezium(place, &record.json, Some(record.columns)))
                    }
                    (Some(value), None, Envelope::DebeziumJson) => changes.debezium(place, value, None),
                    (Some(value), None, Envelope::CanalJson) => {
                        changes.canal(place, value, locator.part(index))
                    }
                    (Some(value), None, _) => {
                        changes.plain(place, value);
                        Ok(())
                    }
                }
            });
            match taken {
                Err(fault) if fault.stops => return Err(locator.error(place, fault)),
                Err(fault) => changes.faults.push((place, fault)),
                Ok(()) => {}
            }
        }
        changes.into_parcels(&self.values, &self.keys, &locator)
    }
}

fn arrow_error(error: arrow::error::ArrowError) -> Error {
    Error::internal("cannot put the rows of messages together").because(error)
}
