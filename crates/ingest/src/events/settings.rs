//! The options that say what a topic's messages are.

use arrow::datatypes::TimeUnit;
use globset::{GlobBuilder, GlobSet};
use reqwest::Url;
use vatn_base::{Error, Result, same_name};
use vatn_formats::{Format, ReadOptions};

use super::Message;
use super::avro::schema_id;
use super::logical::Said;
use super::metadata::Column;
use super::placeholder::{self, Placeholder};
use super::registry::Registry;
use crate::kafka::Options;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Envelope {
    Json,
    Csv,
    Avro,
    DebeziumJson,
    DebeziumAvro,
    CanalJson,
}

const ENVELOPES: &[(&str, Envelope)] = &[
    ("json", Envelope::Json),
    ("csv", Envelope::Csv),
    ("avro", Envelope::Avro),
    ("debezium-json", Envelope::DebeziumJson),
    ("debezium-avro", Envelope::DebeziumAvro),
    ("canal-json", Envelope::CanalJson),
    ("debezium", Envelope::DebeziumJson),
    ("canal", Envelope::CanalJson),
];
const UNITS: &[(&str, TimeUnit)] =
    &[("millis", TimeUnit::Millisecond), ("micros", TimeUnit::Microsecond), ("nanos", TimeUnit::Nanosecond)];

impl Envelope {
    pub fn is_avro(self) -> bool {
        matches!(self, Self::Avro | Self::DebeziumAvro)
    }

    pub fn is_debezium(self) -> bool {
        matches!(self, Self::DebeziumJson | Self::DebeziumAvro)
    }

    pub fn tells_changes(self) -> bool {
        self.is_debezium() || self == Self::CanalJson
    }

    /// What its messages are, or are respelled as.
    pub fn records(self) -> Format {
        if self == Self::Csv { Format::Csv } else { Format::Json }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum KeyFormat {
    Json,
    Text,
    Avro,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub(super) envelope: Envelope,
    pub(super) read_options: Vec<(String, String)>,
    /// If none is given, each key is what it looks like.
    pub(super) key_format: Option<KeyFormat>,
    pub(super) metadata: Vec<Column>,
    pub(super) skips_tombstones: bool,
    pub(super) registry: Option<Url>,
    pub(super) login: Option<(String, Option<String>)>,
    pub(super) placeholder: Option<Placeholder>,
    pub(super) tables: Option<GlobSet>,
    /// Whether `tables` can match more than one.
    pub(super) merges_tables: bool,
    /// If the user has not said, a truncate applies only where that is sure to be right.
    pub(super) truncates: Option<bool>,
    /// A unit without a column is for all the others.
    time_units: Vec<(Option<String>, TimeUnit)>,
    precise_decimals: Option<bool>,
}

impl Settings {
    pub fn take(options: &mut Options<'_>) -> Result<Self> {
        let envelope = options.choice("format", ENVELOPES)?.unwrap_or(Envelope::Json);
        let formats = [("json", KeyFormat::Json), ("text", KeyFormat::Text), ("avro", KeyFormat::Avro)];
        let key_format = options.choice("key_format", &formats)?;
        let mut settings = Self {
            envelope,
            read_options: Vec::new(),
            key_format,
            metadata: Vec::new(),
            skips_tombstones: options
                .choice("tombstones", &[("delete", false), ("skip", true)])?
                .unwrap_or(false),
            registry: None,
            login: None,
            placeholder: None,
            tables: None,
            merges_tables: false,
            truncates: None,
            time_units: Vec::new(),
            precise_decimals: None,
        };
        for word in options.list("metadata") {
            let column = Options::choose("metadata", word, Column::WORDS)?;
            settings.metadata.extend((!settings.metadata.contains(&column)).then_some(column));
        }
        if envelope.is_avro() || key_format == Some(KeyFormat::Avro) {
            settings.registry = Some(Registry::address(options.required("registry", "http://host:8081")?)?);
            let password = options.take("registry_password").map(str::to_owned);
            settings.login = match (options.take("registry_username"), password) {
                (None, Some(_)) => return Err(Error::invalid("registry_password needs a registry_username")),
                (user, password) => user.map(|user| (user.to_owned(), password)),
            };
        }
        if envelope.tells_changes() {
            settings.take_changes(options)?;
        } else if envelope != Envelope::Avro {
            // A few messages are too little to sniff, and the next few could give another answer.
            settings
                .read_options
                .extend((envelope == Envelope::Csv).then(|| ("delimiter".to_owned(), ",".to_owned())));
            settings
                .read_options
                .extend(options.take_all(|name| ReadOptions::knows(envelope.records(), name)));
        }
        Ok(settings)
    }

    fn take_changes(&mut self, options: &mut Options<'_>) -> Result<()> {
        self.truncates = options.choice("truncates", &[("apply", true), ("skip", false)])?;
        let patterns = options.list("source_table");
        if !patterns.is_empty() {
            let glob = |pattern: &&str| GlobBuilder::new(pattern).case_insensitive(true).build();
            let tables = patterns.iter().map(glob).collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
            self.tables = Some(
                tables.map_err(|e| Error::invalid("source_table is not a list of patterns").because(e))?,
            );
            self.merges_tables = patterns.len() > 1 || patterns[0].contains(['*', '?', '[', '{']);
        }
        if self.envelope.is_debezium() {
            match options.take("placeholder").unwrap_or(placeholder::DEFAULT) {
                "" => return Err(Error::invalid("the placeholder cannot be empty")),
                text => self.placeholder = Some(Placeholder::new(text)),
            }
        }
        if self.envelope == Envelope::DebeziumJson {
            self.precise_decimals =
                options.choice("decimal_handling", &[("precise", true), ("string", false)])?;
            for entry in options.list("time_unit") {
                let (column, unit) = entry
                    .rsplit_once(':')
                    .map_or((None, entry), |(name, unit)| (Some(name.trim().to_owned()), unit));
                self.time_units.push((column, Options::choose("time_unit", unit.trim(), UNITS)?));
            }
        }
        Ok(())
    }

    pub(super) fn said_of(&self, column: &str) -> Said {
        let own = self
            .time_units
            .iter()
            .find(|(name, _)| name.as_ref().is_some_and(|name| same_name(name, column)));
        let unit = own.or_else(|| self.time_units.iter().find(|(name, _)| name.is_none()));
        Said { time_unit: unit.map(|(_, unit)| *unit), precise_decimals: self.precise_decimals }
    }

    /// The message's key, if it is in Avro and will be looked at.
    pub(super) fn avro_key<'a>(&self, message: &Message<'a>) -> Option<&'a [u8]> {
        let is_wanted =
            message.value.is_none() || self.envelope.is_debezium() || self.metadata.contains(&Column::Key);
        let is_avro = |key: &&[u8]| {
            self.key_format.map_or(schema_id(key).is_some(), |format| format == KeyFormat::Avro)
        };
        message.key.filter(|_| is_wanted).filter(is_avro)
    }
}
