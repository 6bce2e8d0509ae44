//! Sending the lake's writes to an OpenLineage server. The history is the queue, so a write never waits for the
//! receiver, and each is sent at least once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use reqwest::{Client, StatusCode, Url};
use serde_json::{Value, json};
use uuid::Builder;
use vatn_base::{Error, Result};
use vatn_catalog::{Catalog, Dataset, Kind as ObjectKind, TracedWrite};
use vatn_engine::Lake;
use vatn_engine::extend::Running;
use vatn_table::Schema;

use super::Settings;
use super::event::spelled;
use crate::lineage::edge::Column;
use crate::lineage::graph::outside_name;
use crate::lineage::ledger::Ledger;
use crate::lineage::record::via;

const LEASE: &str = "openlineage";
const LEASE_MS: i64 = 30_000;
const TIMEOUT: Duration = Duration::from_secs(5);
const WRITES_AT_ONCE: i64 = 100;
const POLL: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const PRODUCER: &str = concat!("urn:vatn:", env!("CARGO_PKG_VERSION"));
const SPEC: &str = "https://openlineage.io/spec";

pub struct Sender {
    lake: Lake,
    client: Client,
    url: Url,
    settings: Settings,
}

/// A dataset as events name it.
struct Named {
    namespace: String,
    name: String,
    /// A table goes by its folder, as it does in Spark's events. This is its name in the lake.
    alias: Option<String>,
    schema: Option<Arc<Schema>>,
}

impl Named {
    fn column(&self, column: &Column) -> Option<String> {
        match column {
            Column::Field(_) => self.schema.as_ref()?.name_of(column.field()?),
            Column::Name(name) => Some(name.clone()),
        }
    }
}

fn facet(name: &str, version: &str, mut body: Value) -> Value {
    body["_producer"] = PRODUCER.into();
    body["_schemaURL"] = format!("{SPEC}/facets/{version}/{name}.json#/$defs/{name}").into();
    body
}

impl Sender {
    /// `None` unless the lake's settings name a receiver.
    pub fn configured(lake: &Lake) -> Result<Option<Self>> {
        let settings = Settings::of(lake)?;
        let Some(base) = &settings.url else { return Ok(None) };
        let endpoint = settings.endpoint.as_deref().unwrap_or("api/v1/lineage");
        let url = Url::parse(&format!("{}/{}", base.trim_end_matches('/'), endpoint.trim_start_matches('/')));
        let url = url.ok().filter(|url| ["http", "https"].contains(&url.scheme())).ok_or_else(|| {
            Error::invalid("the OpenLineage server's address is not an http:// or https:// URL")
                .with_hint("correct OPENLINEAGE_URL, or url under [lineage] in vatn.toml")
        })?;
        let client = Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        let client = if crate::sign_in::oidc::is_loopback(&url) { client.no_proxy() } else { client };
        let client = client.build().map_err(|e| Error::internal("cannot make an HTTP client").because(e))?;
        Ok(Some(Self { lake: lake.clone(), client, url, settings }))
    }

    /// Sends each write as it comes, until the future is dropped.
    pub async fn serve(self) {
        let mut wait = POLL;
        loop {
            match self.send_due().await {
                Ok(true) => continue,
                Ok(false) => wait = POLL,
                Err(error) => {
                    tracing::warn!(%error, "lineage events wait to be sent");
                    wait = LONGEST_WAIT.min(wait * 2);
                }
            }
            tokio::time::sleep(wait).await;
        }
    }

    /// Sends the oldest writes that are due, unless another process is at it. Tells whether more may be due.
    pub fn send_due(&self) -> Running<'_, bool> {
        Box::pin(async move {
            let Some(catalog) = self.lake.catalog().await? else { return Ok(false) };
            if catalog.unsent_writes(1).await?.is_empty() || self.lake.check_ownership().await.is_err() {
                return Ok(false);
            }
            let now = || self.lake.ambient().now_ms();
            let Some(lease) = catalog.acquire_lease(LEASE, LEASE, now(), now() + LEASE_MS).await? else {
                return Ok(false);
            };
            let sending = async {
                let writes = catalog.unsent_writes(WRITES_AT_ONCE).await?;
                for write in &writes {
                    if !catalog.renew_lease(&lease, now() + LEASE_MS).await? {
                        return Ok(false);
                    }
                    self.send(catalog, write).await?;
                    catalog.write_records(&[write.mark_sent()], now()).await?;
                }
                Ok(writes.len() as i64 == WRITES_AT_ONCE)
            };
            let sent: Result<bool> = sending.await;
            catalog.release_lease(&lease).await.and(sent)
        })
    }

    async fn send(&self, catalog: &Catalog, write: &TracedWrite) -> Result<()> {
        let mut event = self.event(catalog, write).await?;
        let host = self.url.host_str().unwrap_or_default();
        let failed =
            || Error::unavailable(format!("cannot send lineage to the OpenLineage server at {host}"));
        // The specification asks for both of every run.
        for state in ["START", "COMPLETE"] {
            event["eventType"] = state.into();
            let mut request = self.client.post(self.url.clone()).json(&event);
            if let Some(key) = &self.settings.api_key {
                request = request.bearer_auth(key);
            }
            match request.send().await.map_err(|e| failed().because(e.without_url()))?.status() {
                status if status.is_success() => {}
                // It would refuse this one for ever, and so hold up the rest.
                status @ (StatusCode::BAD_REQUEST
                | StatusCode::PAYLOAD_TOO_LARGE
                | StatusCode::UNPROCESSABLE_ENTITY) => {
                    tracing::warn!(%status, id = %write.id, "the OpenLineage server refused an event, which is skipped");
                    break;
                }
                status => return Err(failed().because(format!("it answered {status}"))),
            }
        }
        Ok(())
    }

    async fn named(&self, catalog: &Catalog, dataset: &Dataset) -> Result<Named> {
        let mut named = Named {
            namespace: self.settings.namespace().to_owned(),
            name: String::new(),
            alias: None,
            schema: None,
        };
        match dataset {
            Dataset::Outside { namespace, name } if namespace.is_empty() => named.name.clone_from(name),
            Dataset::Outside { namespace, name } => {
                (named.namespace, named.name) = (namespace.clone(), name.clone())
            }
            Dataset::Attached { catalog: id, name } => {
                named.name = format!(
                    "{}.{name}",
                    catalog.last_state(*id).await?.map_or(id.to_string(), |own| own.name)
                );
            }
            Dataset::Object(id) => {
                let Some(object) = catalog.last_state(*id).await? else {
                    return Ok(Named { name: id.to_string(), ..named });
                };
                named.name = self.lake.full_name(&object).await?.join(".");
                // A table that has been purged since has only its name.
                if object.kind == ObjectKind::Table
                    && let Ok(table) = self.lake.load_table(&object).await
                    && let Dataset::Outside { namespace, name } = Dataset::at(table.paths.folder().as_str())
                {
                    named = Named {
                        namespace,
                        name,
                        alias: Some(named.name),
                        schema: Some(table.metadata.schema().clone()),
                    };
                }
            }
        }
        Ok(named)
    }

    fn described(&self, named: &Named, snapshot: Option<i64>) -> Value {
        let mut facets = json!({});
        if let Some(alias) = &named.alias {
            let identifiers =
                [json!({"namespace": self.settings.namespace(), "name": alias, "type": "TABLE"})];
            facets["symlinks"] = facet("SymlinksDatasetFacet", "1-0-1", json!({"identifiers": identifiers}));
        }
        if let Some(schema) = &named.schema {
            let fields: Vec<_> = schema
                .fields
                .iter()
                .map(|field| json!({"name": field.name, "type": field.ty.to_string()}))
                .collect();
            facets["schema"] = facet("SchemaDatasetFacet", "1-2-0", json!({"fields": fields}));
        }
        if let Some(snapshot) = snapshot {
            facets["version"] =
                facet("DatasetVersionDatasetFacet", "1-0-1", json!({"datasetVersion": snapshot.to_string()}));
        }
        json!({"namespace": named.namespace, "name": named.name, "facets": facets})
    }

    /// Its columns' edges are all that the target has from the write's sources.
    async fn event(&self, catalog: &Catalog, write: &TracedWrite) -> Result<Value> {
        let (target, mut ledger) = (self.named(catalog, &write.target).await?, Ledger::default());
        ledger.load_into(catalog, &write.target).await?;
        let (mut inputs, mut uses) = (Vec::new(), BTreeMap::<_, BTreeMap<_, Vec<Value>>>::new());
        for (dataset, snapshot) in &write.sources {
            let source = self.named(catalog, dataset).await?;
            inputs.push(self.described(&source, *snapshot));
            let entries = ledger
                .entries_into(&write.target)
                .filter(|own| own.link.source == *dataset && !via::is_declared(&own.link.via));
            for edge in entries.flat_map(|entry| &entry.edges).filter(|edge| !edge.is_past) {
                let from = edge.source.as_ref().and_then(|column| source.column(column));
                let to = edge.target.as_ref().map_or(Some(None), |column| target.column(column).map(Some));
                let (Some(from), Some(to), Some((main, sub))) = (from, to, spelled(edge.kind)) else {
                    continue;
                };
                let step = json!({"type": main, "subtype": sub, "masking": edge.is_masked});
                let steps = uses
                    .entry(to)
                    .or_default()
                    .entry((source.namespace.clone(), source.name.clone(), from))
                    .or_default();
                steps.extend((!steps.contains(&step)).then_some(step));
            }
        }
        let mut lineage = json!({"fields": {}, "dataset": []});
        for (column, from) in uses {
            let input = |((namespace, name, field), steps): ((String, String, String), Vec<Value>)| json!({"namespace": namespace, "name": name, "field": field, "transformations": steps});
            let from = Value::from_iter(from.into_iter().map(input));
            match column {
                Some(column) => lineage["fields"][column] = json!({"inputFields": from}),
                None => lineage["dataset"] = from,
            }
        }
        let mut output = self.described(&target, write.stamp.snapshot);
        output["facets"]["columnLineage"] = facet("ColumnLineageDatasetFacet", "1-2-0", lineage);
        let shown = match (&target.alias, &write.target) {
            (Some(alias), _) => alias.clone(),
            (None, Dataset::Outside { namespace, name }) => outside_name(namespace, name),
            (None, _) => target.name.clone(),
        };
        let job =
            write.stamp.job.as_ref().map_or_else(|| format!("write.{shown}"), |pipe| format!("pipe.{pipe}"));
        // One commit may write several targets, and each is a run of its own job.
        let digest =
            ring::digest::digest(&ring::digest::SHA256, format!("{} {}", write.id, write.target).as_bytes());
        let run =
            Builder::from_random_bytes(digest.as_ref()[..16].try_into().unwrap_or_default()).into_uuid();
        let time =
            chrono::DateTime::from_timestamp_millis(write.stamp.landed.map_or(0, |(_, time_ms)| time_ms));
        Ok(json!({
            "eventTime": time.unwrap_or_default().to_rfc3339_opts(chrono::SecondsFormat::Millis, true),
            "producer": PRODUCER,
            "schemaURL": format!("{SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent"),
            "run": {"runId": run.to_string()},
            "job": {"namespace": self.settings.namespace(), "name": job},
            "inputs": inputs,
            "outputs": [output],
        }))
    }
}
