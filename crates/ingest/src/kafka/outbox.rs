//! A table's changed rows as messages, and their way to the brokers.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StringArray, StructArray};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, PurgeConfig};
use vatn_base::{Error, Result};
use vatn_formats::{TextFormat, TextWriter, WriteOptions};

use super::client::{Errand, Watch, partitions};
use super::connection::Connection;

const POLL: Duration = Duration::from_millis(2);
/// A broker that creates topics as they are asked for takes a moment over it.
const TOPIC_TRIES: u32 = 10;
const TOPIC_WAIT: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    /// The row as it now is, or a tombstone. Without a key, the row and its `_change_type`.
    Json,
    Debezium,
}

/// One snapshot's messages.
pub(super) struct Outbox {
    pub producer: Producer,
    pub shape: Shape,
    /// Which of the columns make the message's key.
    pub key: Vec<usize>,
    /// Debezium's `source` and `ts_ms`, as the last members of an object.
    pub origin: String,
    pub snapshot: String,
    /// Whether the rows are a copy of the table, and no changes.
    pub is_copy: bool,
    /// The row before an update, until the row after it comes.
    pub before: Option<String>,
}

#[derive(Clone)]
pub(super) struct Producer(Arc<BaseProducer<Watch>>);

impl Producer {
    /// Blocks until a broker has told of the topic.
    pub fn open(connection: &Connection) -> Result<Self> {
        let producer: Arc<BaseProducer<Watch>> = Watch::client(connection)?;
        let own = producer.clone();
        let errand = Errand::start(move || {
            for _ in 0..TOPIC_TRIES {
                match partitions(own.client()) {
                    Err(Code::UnknownTopicOrPartition | Code::LeaderNotAvailable) => {
                        std::thread::sleep(TOPIC_WAIT)
                    }
                    answer => return answer,
                }
            }
            partitions(own.client())
        });
        errand?.wait(producer.context(), |time| producer.poll(time))?;
        Ok(Self(producer))
    }

    /// Gives up what has not been delivered, which also ends any wait for it.
    pub fn abandon(&self) {
        self.0.purge(PurgeConfig::default().queue().inflight().non_blocking());
    }

    /// Blocks until the brokers have every message.
    pub fn flush(&self) -> Result<()> {
        while self.0.in_flight_count() > 0 {
            self.0.poll(POLL);
            self.0.context().check_deliveries()?;
        }
        self.0.context().check_deliveries()
    }
}

impl Outbox {
    fn send(&self, key: Option<&str>, value: Option<&str>) -> Result<()> {
        let (producer, watch) = (&self.producer.0, self.producer.0.context());
        let headers =
            OwnedHeaders::new().insert(Header { key: "vatn.snapshot_id", value: Some(&self.snapshot) });
        let mut record =
            BaseRecord { key, payload: value, headers: Some(headers), ..BaseRecord::to(&watch.topic) };
        loop {
            match producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), back))
                    if producer.in_flight_count() > 0 =>
                {
                    record = back
                }
                Err((KafkaError::MessageProduction(Code::QueueFull), _)) => {
                    return Err(watch.explain_code(Code::MessageSizeTooLarge));
                }
                Err((error, _)) => return Err(watch.explain(&error)),
            }
            producer.poll(POLL);
            watch.check_deliveries()?;
        }
    }

    /// Sends rows whose last column says what became of each. It blocks while the queue is full.
    pub fn put(&mut self, batch: &RecordBatch) -> Result<()> {
        let width = batch.num_columns() - 1;
        let kinds = batch.column(width).as_string::<i32>();
        let has_kind = self.shape == Shape::Json && self.key.is_empty();
        let rows = self.lines(batch, &(0..width + usize::from(has_kind)).collect::<Vec<_>>())?;
        let keys = if self.key.is_empty() { String::new() } else { self.lines(batch, &self.key)? };
        let mut keys = keys.split_terminator('\n');
        for (index, row) in rows.split_terminator('\n').enumerate() {
            let (key, kind) = (keys.next(), kinds.value(index));
            let is_removal = matches!(kind, "DELETE" | "UPDATE_BEFORE");
            if kind == "UPDATE_BEFORE" && key.is_some() {
                self.before = Some(row.to_owned());
                continue;
            }
            if self.shape == Shape::Json {
                self.send(key, Some(row).filter(|_| has_kind || !is_removal))?;
                continue;
            }
            let earlier = self.before.take().filter(|_| kind == "UPDATE_AFTER");
            let (op, before, after) = match &earlier {
                _ if is_removal => ("d", row, "null"),
                Some(before) => ("u", before.as_str(), row),
                None => (if self.is_copy { "r" } else { "c" }, "null", row),
            };
            self.send(
                key,
                Some(&format!(r#"{{"before":{before},"after":{after},"op":"{op}",{}}}"#, self.origin)),
            )?;
            if is_removal && key.is_some() {
                self.send(key, None)?;
            }
        }
        self.producer.0.poll(Duration::ZERO);
        self.producer.0.context().check_deliveries()
    }

    fn lines(&self, batch: &RecordBatch, columns: &[usize]) -> Result<String> {
        let failed = |e: ArrowError| Error::internal("cannot make messages of rows").because(e);
        let mut batch = batch.project(columns).map_err(failed)?;
        if self.shape == Shape::Debezium {
            batch = with_base64(&(Arc::new(StructArray::from(batch)) as ArrayRef))
                .map_err(failed)?
                .as_struct()
                .into();
        }
        let (options, mut lines) = (WriteOptions::parse(TextFormat::JsonLines, &[])?, Vec::new());
        TextWriter::new(batch.schema(), TextFormat::JsonLines, options)?.write(&batch, &mut lines)?;
        String::from_utf8(lines).map_err(|e| Error::internal("a row's JSON is not UTF-8").because(e))
    }
}

/// Debezium's readers expect bytes in Base64, where vatn writes hexadecimal.
fn with_base64(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let encode = |bytes: Option<&[u8]>| bytes.map(|bytes| BASE64.encode(bytes));
    let field = |field: &Field, values: &ArrayRef| Field::new(field.name(), values.data_type().clone(), true);
    Ok(match array.data_type() {
        DataType::Binary => Arc::new(array.as_binary::<i32>().iter().map(encode).collect::<StringArray>()),
        DataType::FixedSizeBinary(_) => {
            Arc::new(array.as_fixed_size_binary().iter().map(encode).collect::<StringArray>())
        }
        DataType::List(element) => {
            let (lists, nulls) = (array.as_list::<i32>(), array.nulls().cloned());
            let values = with_base64(lists.values())?;
            Arc::new(ListArray::try_new(
                Arc::new(field(element, &values)),
                lists.offsets().clone(),
                values,
                nulls,
            )?)
        }
        DataType::Struct(fields) => {
            let columns =
                array.as_struct().columns().iter().map(with_base64).collect::<Result<Vec<_>, _>>()?;
            let fields = fields.iter().zip(&columns).map(|(own, values)| field(own, values)).collect();
            Arc::new(StructArray::try_new_with_length(fields, columns, array.nulls().cloned(), array.len())?)
        }
        _ => array.clone(),
    })
}
