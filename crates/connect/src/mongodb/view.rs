//! Copying collections: as of one moment on a replica set, and with columns that cover every document.

use std::collections::BTreeMap;
use std::sync::Arc;

use bson::{Bson, Timestamp};
use parking_lot::Mutex;
use serde_json::{Value, json};
use vatn_base::{Error, Result};
use vatn_engine::extend::Running;

use super::Mongodb;
use super::client::Server;
use super::pipeline::{Request, literal};
use super::shape::{ID, Survey, damaged};
use crate::capture::{Capture, Chunk, Position, Reading, Slot, View};
use crate::{Batches, SourceTable, TableName};

const MOST_CHUNKS: u64 = 10_000;
/// How many keys are drawn for each chunk, to find even bounds.
const DRAWS: u64 = 10;

struct Moment {
    server: Arc<Server>,
    /// A standalone server has none.
    time: Option<Timestamp>,
    readers: usize,
    /// Each collection that has been surveyed, with its size.
    surveyed: Mutex<BTreeMap<TableName, (Arc<SourceTable>, u64)>>,
}

impl Capture for Mongodb {
    fn check<'a>(&'a self, _tables: &'a [TableName]) -> Running<'a, Vec<String>> {
        Box::pin(async move {
            let warning = "a standalone MongoDB has no snapshot reads, so a copy can show changes that are made \
                while it runs; a replica set, even of one server, has them";
            Ok(self.server.time().await?.is_none().then(|| warning.to_owned()).into_iter().collect())
        })
    }

    fn view<'a>(
        &'a self,
        _: &'a [TableName],
        readers: usize,
        _: Option<&'a Slot>,
    ) -> Running<'a, Arc<dyn View>> {
        Box::pin(async move {
            let (server, time) = (self.server.clone(), self.server.time().await?);
            let readers = readers.clamp(1, server.most_requests);
            Ok(Arc::new(Moment { server, time, readers, surveyed: Mutex::default() }) as Arc<dyn View>)
        })
    }
}

impl Server {
    /// A moment after every write that has been acknowledged.
    async fn time(&self) -> Result<Option<Timestamp>> {
        Ok(self.hello().await?.get_timestamp("operationTime").ok())
    }
}

impl Moment {
    fn request(&self, table: &TableName, pipeline: Vec<Value>) -> Request {
        let mut request = Request::new(table, pipeline);
        request.at = self.time;
        request
    }

    async fn surveyed(&self, table: &TableName) -> Result<(Arc<SourceTable>, u64)> {
        if let Some(known) = self.surveyed.lock().get(table) {
            return Ok(known.clone());
        }
        let gone = || Error::not_found(format!("the collection {table} does not exist"));
        let (facts, mut survey) = (self.server.facts(table).await?.ok_or_else(gone)?, Survey::default());
        self.server.survey(self.request(table, Vec::new()), &mut survey).await?;
        let (rows, bytes) = (survey.documents, survey.bytes);
        let known = (Arc::new(survey.table(table, &facts, Some(rows))), bytes);
        self.surveyed.lock().insert(table.clone(), known.clone());
        Ok(known)
    }
}

impl View for Moment {
    fn position(&self) -> Option<Position> {
        None
    }

    fn readers(&self) -> usize {
        self.readers
    }

    fn describe<'a>(&'a self, table: &'a TableName) -> Running<'a, Arc<SourceTable>> {
        Box::pin(async move { Ok(self.surveyed(table).await?.0) })
    }

    /// A chunk is the JSON of its two bounds of `_id`, either of which may be null.
    fn split<'a>(&'a self, table: &'a SourceTable, key: &'a [String], bytes: u64) -> Running<'a, Vec<Chunk>> {
        Box::pin(async move {
            let chunks = self.surveyed(&table.name).await?.1.div_ceil(bytes.max(1)).min(MOST_CHUNKS);
            if key != [ID] || chunks < 2 {
                return Ok(vec![Chunk::default()]);
            }
            let draw = vec![
                json!({ "$sample": { "size": chunks * DRAWS } }),
                json!({ "$group": { ID: "$_id" } }),
                json!({ "$sort": { ID: 1 } }),
            ];
            let mut drawn = self.server.documents(&self.request(&table.name, draw)).await?;
            let (mut bounds, mut count) = (vec![Value::Null], 0);
            while let Some(document) = drawn.next().await? {
                count += 1;
                if let Some(id) = document.get(ID).map_err(damaged)?.filter(|_| count % DRAWS == DRAWS / 2) {
                    bounds.push(Bson::try_from(id).map_err(damaged)?.into_canonical_extjson());
                }
            }
            bounds.truncate(chunks as usize);
            bounds.push(Value::Null);
            Ok(bounds.windows(2).map(|pair| Chunk(json!(pair).to_string())).collect())
        })
    }

    fn read<'a>(&'a self, wanted: &'a Reading) -> Running<'a, Batches> {
        Box::pin(async move {
            let column = |name: &String| {
                let found = wanted.table.columns.iter().find(|column| column.name == *name);
                found.cloned().ok_or_else(|| Error::internal(format!("{} has no {name}", wanted.table.name)))
            };
            let mut tests = Vec::new();
            if !wanted.chunk.0.is_empty() {
                let [low, high]: [Value; 2] = serde_json::from_str(&wanted.chunk.0)
                    .map_err(|e| Error::corrupt("the name of a chunk is malformed").because(e))?;
                // A comparison matches only values of the bound's type, so the first chunk takes all others.
                tests.push(match (&low, &high) {
                    (Value::Null, Value::Null) => json!({}),
                    (Value::Null, _) => json!({ ID: { "$not": { "$gte": high } } }),
                    (_, Value::Null) => json!({ ID: { "$gte": low } }),
                    _ => json!({ ID: { "$gte": low, "$lt": high } }),
                });
            }
            if let Some((name, value)) = &wanted.since {
                tests.extend(
                    literal(&column(name)?, value).map(|low| json!({ name: { "$not": { "$lt": low } } })),
                );
            }
            let pipeline = tests.into_iter().map(|test| json!({ "$match": test })).collect();
            let request = self.request(&wanted.table.name, pipeline).giving(wanted.columns.clone());
            Ok(self
                .server
                .clone()
                .batches(request, wanted.columns.iter().map(column).collect::<Result<_>>()?))
        })
    }
}
