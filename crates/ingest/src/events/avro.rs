//! Avro messages in Confluent's framing: a zero byte, the schema's id in four, and the record.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::datatypes::DataType;
use arrow_avro::reader::{Decoder, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use serde_json::{Value, json};
use vatn_base::Result;
use vatn_formats::{TextFormat, TextWriter, WriteOptions};

use super::Fault;
use super::logical::Logical;
use super::registry::Registry;
use super::schemas::of_avro;

/// Once this many schemas are known, they are forgotten and fetched again as they are needed.
const MOST_SCHEMAS: usize = 1000;
/// The field that holds a value whose schema is not a record.
pub(super) const LONE: &str = "value";

struct Known {
    store: SchemaStore,
    columns: Arc<Logical>,
    is_lone: bool,
}

/// A message as a JSON object.
#[derive(Debug, Clone)]
pub(super) struct Record {
    pub json: Vec<u8>,
    pub columns: Arc<Logical>,
    pub is_lone: bool,
}

pub(super) struct Avro {
    registry: Registry,
    known: HashMap<u32, Result<Known, Fault>>,
}

pub(super) fn schema_id(bytes: &[u8]) -> Option<u32> {
    bytes.strip_prefix(&[0])?.first_chunk().map(|id| u32::from_be_bytes(*id))
}

impl Avro {
    pub fn new(registry: Registry) -> Self {
        Self { registry, known: HashMap::new() }
    }

    /// Fetches the schemas of the next messages. An id that was unknown is asked for again.
    pub async fn learn(&mut self, ids: Vec<u32>) -> Result<()> {
        let has_room = self.known.len() < MOST_SCHEMAS;
        self.known.retain(|_, known| has_room && known.is_ok());
        for id in ids {
            if !self.known.contains_key(&id) {
                let schema = self.registry.schema(id).await?;
                self.known.insert(id, schema.and_then(|schema| Known::new(id, schema)));
            }
        }
        Ok(())
    }

    /// Decodes those that are given, each schema's together.
    pub fn read(&self, messages: &[Option<&[u8]>]) -> Vec<Option<Result<Record, Fault>>> {
        let mut by_schema: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, bytes) in
            messages.iter().enumerate().filter_map(|(index, bytes)| Some((index, (*bytes)?)))
        {
            by_schema.entry(schema_id(bytes)).or_default().push((index, bytes));
        }
        let mut records = vec![None; messages.len()];
        for (id, group) in by_schema {
            let fault = match id.and_then(|id| self.known.get(&id)) {
                Some(Ok(known)) => {
                    known.read(&group, &mut records);
                    continue;
                }
                Some(Err(fault)) => fault.clone(),
                None => Fault::new(
                    "it does not start with a zero byte and a schema's id, as Avro with a registry does",
                ),
            };
            group.iter().for_each(|(index, _)| records[*index] = Some(Err(fault.clone())));
        }
        records
    }
}

/// The library may panic on damaged bytes.
fn guarded<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("it is malformed".to_owned()))
}

fn decoder(store: &SchemaStore, rows: usize) -> Result<Decoder, String> {
    let builder = ReaderBuilder::new().with_writer_schema_store(store.clone()).with_batch_size(rows);
    builder.build_decoder().map_err(|e| e.to_string())
}

/// Whether it has an array of values that take no bytes, of which a few bytes could claim billions.
fn is_boundless(data_type: &DataType) -> bool {
    fn is_empty(data_type: &DataType) -> bool {
        match data_type {
            DataType::Struct(fields) => fields.iter().all(|field| is_empty(field.data_type())),
            other => matches!(other, DataType::Null | DataType::FixedSizeBinary(0)),
        }
    }
    match data_type {
        DataType::List(element) => is_empty(element.data_type()) || is_boundless(element.data_type()),
        DataType::Map(pair, _) => is_boundless(pair.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| is_boundless(field.data_type())),
        DataType::Union(members, _) => members.iter().any(|(_, member)| is_boundless(member.data_type())),
        _ => false,
    }
}

impl Known {
    fn new(id: u32, schema: Value) -> Result<Self, Fault> {
        // A record of one field is encoded as that field is.
        let is_lone = schema["type"] != "record";
        let schema = match is_lone {
            true => json!({ "type": "record", "name": "Lone", "fields": [{ "name": LONE, "type": schema }] }),
            false => schema,
        };
        let known = guarded(|| {
            let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
            store.set(Fingerprint::Id(id), AvroSchema::new(schema.to_string())).map_err(|e| e.to_string())?;
            let schema = decoder(&store, 1)?.schema();
            if schema.fields().iter().any(|field| is_boundless(field.data_type())) {
                return Err("it has an array whose elements can hold nothing".to_owned());
            }
            let columns =
                schema.fields().iter().map(|field| (field.name().clone(), of_avro(field))).collect();
            Ok(Self { store, columns: Arc::new(Logical::Struct(columns)), is_lone })
        });
        known.map_err(|reason| Fault::new(format!("schema {id} is not supported: {reason}")))
    }

    /// A bad message spoils its whole batch, and is found by halving.
    fn read(&self, group: &[(usize, &[u8])], records: &mut [Option<Result<Record, Fault>>]) {
        match (guarded(|| self.lines(group)), group) {
            (Ok(lines), _) => {
                for ((index, _), json) in group.iter().zip(lines.split(|byte| *byte == b'\n')) {
                    let (columns, is_lone) = (self.columns.clone(), self.is_lone);
                    records[*index] = Some(Ok(Record { json: json.to_vec(), columns, is_lone }));
                }
            }
            (Err(reason), [(index, _)]) => {
                records[*index] =
                    Some(Err(Fault::new(format!("it does not follow its Avro schema: {reason}"))));
            }
            (Err(_), _) => group.chunks(group.len().div_ceil(2)).for_each(|half| self.read(half, records)),
        }
    }

    fn lines(&self, group: &[(usize, &[u8])]) -> Result<Vec<u8>, String> {
        let mut decoder = decoder(&self.store, group.len())?;
        for (_, bytes) in group {
            let room = decoder.capacity();
            let used = decoder.decode(bytes).map_err(|e| e.to_string())?;
            match room - decoder.capacity() {
                0 => return Err("it breaks off".to_owned()),
                1 if used == bytes.len() => {}
                _ => return Err("more follows the record".to_owned()),
            }
        }
        let batch = decoder.flush().map_err(|e| e.to_string())?.ok_or("it is empty")?;
        let mut lines = Vec::new();
        WriteOptions::parse(TextFormat::JsonLines, &[])
            .and_then(|options| TextWriter::new(batch.schema(), TextFormat::JsonLines, options))
            .and_then(|mut writer| writer.write(&batch, &mut lines))
            .map_err(|e| e.to_string())?;
        Ok(lines)
    }
}
