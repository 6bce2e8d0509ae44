//! MongoDB. A database is a schema, and a collection is a table whose columns are inferred from its documents.

mod client;
mod decode;
mod pipeline;
mod shape;
mod view;

use std::sync::Arc;

use bson::{Document, RawDocumentBuf, doc};
use futures::{StreamExt, TryStreamExt, stream};
use mongodb::results::CollectionType;
use serde_json::json;
use vatn_base::{Error, Result};
use vatn_engine::extend::Running;

use self::client::Server;
use self::pipeline::Request;
use self::shape::Survey;
use crate::capture::Capture;
use crate::{Batches, Column, Database, Driver, Listed, Select, Settings, SourceTable, TableName};

pub(crate) const DRIVER: Driver =
    Driver { names: &["mongodb", "mongo"], options: &[SAMPLE_SIZE], inserts: false, open };

const SAMPLE_SIZE: &str = "sample-size";
const DEFAULT_SAMPLE: u32 = 1_000;
const OWN_DATABASES: [&str; 3] = ["admin", "config", "local"];

struct Mongodb {
    server: Arc<Server>,
    /// How many of a collection's first documents, and of its last, decide its columns. `None` is all.
    sample: Option<u32>,
}

fn open(settings: Settings) -> Result<Arc<dyn Database>> {
    let sample = match settings.options.get(SAMPLE_SIZE) {
        None => Some(DEFAULT_SAMPLE),
        Some(all) if all.eq_ignore_ascii_case("all") => None,
        Some(text) => Some(text.parse().ok().filter(|size| *size > 0).ok_or_else(|| {
            Error::invalid(format!("{SAMPLE_SIZE} is {text:?}"))
                .with_hint("give a number of documents above zero, or 'all'")
        })?),
    };
    Ok(Arc::new(Mongodb { server: Arc::new(Server::new(&settings)?), sample }))
}

/// What MongoDB says of a collection, apart from its documents.
struct Facts {
    /// Views and time series, neither of which has a unique `_id`.
    is_view: bool,
    /// A view's own, which no request may override.
    collation: Option<String>,
}

impl Server {
    async fn facts(&self, table: &TableName) -> Result<Option<Facts>> {
        if table.schema.is_empty() || table.schema.contains(['/', '\\', '.', ' ', '"', '$', '\0']) {
            return Ok(None);
        }
        let database = self.client().await?.database(&table.schema);
        let listed = database.list_collections().filter(doc! { "name": &table.name }).await;
        let found = listed.map_err(|e| self.error(e))?.try_next().await.map_err(|e| self.error(e))?;
        Ok(found.map(|found| Facts {
            is_view: found.collection_type != CollectionType::Collection,
            collation: (found.options.collation.map(|collation| collation.locale))
                .filter(|locale| found.collection_type == CollectionType::View && locale != "simple"),
        }))
    }

    async fn survey(&self, request: Request, survey: &mut Survey) -> Result<()> {
        let mut documents = self.documents(&request).await?;
        while let Some(document) = documents.next().await? {
            survey
                .add(document)
                .map_err(|error| error.context(format!("cannot read {}", request.table())))?;
        }
        Ok(())
    }

    fn batches(self: Arc<Self>, request: Request, columns: Vec<Column>) -> Batches {
        let start = async move {
            let documents = self.documents(&request).await?;
            let decoder = Arc::new(decode::Decoder::new(request, columns)?);
            Ok::<_, Error>(stream::try_unfold(documents, move |mut documents| {
                let decoder = decoder.clone();
                async move {
                    let some: Vec<RawDocumentBuf> = documents.next_batch().await?;
                    Ok(if some.is_empty() { None } else { Some((decoder.decode(&some)?, documents)) })
                }
            }))
        };
        stream::once(start).try_flatten().boxed()
    }
}

impl Database for Mongodb {
    fn greet(&self) -> Running<'_, ()> {
        Box::pin(async move { self.server.hello().await.map(drop) })
    }

    fn schemas(&self) -> Running<'_, Vec<String>> {
        Box::pin(async move {
            let listed = self.server.client().await?.list_database_names().authorized_databases(true).await;
            let mut names = listed.map_err(|e| self.server.error(e))?;
            names.retain(|name| !OWN_DATABASES.contains(&name.as_str()));
            Ok(names)
        })
    }

    fn tables<'a>(&'a self, schema: &'a str) -> Running<'a, Vec<Listed>> {
        Box::pin(async move {
            let (database, error) = (self.server.client().await?.database(schema), |e| self.server.error(e));
            let all: Vec<_> =
                database.list_collections().await.map_err(error)?.try_collect().await.map_err(error)?;
            let own = all.into_iter().filter(|one| !one.name.starts_with("system."));
            Ok(own
                .map(|one| Listed { is_view: one.collection_type == CollectionType::View, name: one.name })
                .collect())
        })
    }

    fn describe<'a>(&'a self, table: &'a TableName) -> Running<'a, Option<SourceTable>> {
        Box::pin(async move {
            let Some(facts) = self.server.facts(table).await? else { return Ok(None) };
            let mut survey = Survey::default();
            let first = self.sample.map(|size| json!({ "$limit": size }));
            self.server.survey(Request::new(table, first.into_iter().collect()), &mut survey).await?;
            let mut rows = Some(survey.documents);
            if let Some(size) = self.sample.filter(|size| survey.documents >= u64::from(*size)) {
                rows = None;
                // The newest documents are the likeliest to have new fields. A view has no index to find them by.
                if !facts.is_view {
                    let last = vec![json!({ "$sort": { "_id": -1 } }), json!({ "$limit": size })];
                    self.server.survey(Request::new(table, last), &mut survey).await?;
                    let collection = self.server.collection::<Document>(table).await?;
                    rows = collection.estimated_document_count().await.ok();
                }
            }
            Ok(Some(survey.table(table, &facts, rows)))
        })
    }

    fn prepare(&self, select: &Select) -> Option<String> {
        serde_json::to_string(&pipeline::request(select)?).ok()
    }

    fn fetch(self: Arc<Self>, request: String, columns: Vec<Column>) -> Batches {
        match serde_json::from_str(&request) {
            Ok(request) => self.server.clone().batches(request, columns),
            Err(e) => {
                stream::iter([Err(Error::internal("a request for MongoDB is malformed").because(e))]).boxed()
            }
        }
    }

    fn capture(&self) -> Option<&dyn Capture> {
        Some(self)
    }
}
