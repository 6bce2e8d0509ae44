//! `CREATE PIPE … INTO KAFKA FROM TABLE`: each snapshot's changes, in order, at least once.
//!
//! It goes one snapshot at a time, so that what it sends again after a crash is what it sent before. The net
//! change over a longer span could leave out a row that was half published, and has been changed back since.

use futures::TryStreamExt;
use serde_json::json;
use vatn_base::{Error, Result, quote_name, quote_text, same_name};
use vatn_catalog::{Family, Kind, Object};
use vatn_engine::extend::{Action, Running, hold_key};
use vatn_engine::{Outcome, plain_batch, plain_schema};
use vatn_table::{FieldId, MAIN, Operation, Snapshot, SnapshotId, Table, TableMetadata};

use super::Options;
use super::client::blocking;
use super::connection::{self, Connection, Role};
use super::outbox::{Outbox, Producer, Shape};
use crate::pipe::{Advance, Connector, Direction, Feed, Parcel, Positions, Source};

/// The position that is there until the rows of the first snapshot have been sent.
const COPY: &str = "copy";
/// In place of the snapshot of a table that had none.
const EMPTY: &str = "none";

pub(crate) struct IntoKafka;

struct Plan {
    connection: Connection,
    shape: Shape,
    key: Vec<String>,
    start: String,
}

/// The pipe's table at the latest commit.
struct Published {
    name: String,
    object: Object,
    table: Table,
}

impl Published {
    async fn open(feed: &mut Feed) -> Result<Self> {
        let name = feed.pipe.destination.table.clone();
        let session = feed.session();
        let (name, object) = session.open_object(Family::Relation, &name, Action::Read).await?;
        if object.kind != Kind::Table {
            return Err(Error::invalid(format!("{name} is not a table, and so has no changes to publish")));
        }
        vatn_engine::external::refuse_external(&object, &name, "publishing changes")?;
        let table = session.lake().load_table(&object).await?;
        let is_taken =
            |column: &&str| table.metadata.schema().fields.iter().any(|field| same_name(&field.name, column));
        if let Some(column) = ["_change_type", "_snapshot_id"].into_iter().find(is_taken) {
            return Err(Error::unsupported(format!(
                "publishing a table with a column {column} is not supported"
            ))
            .because("its changes are told in a column of that name")
            .with_hint(format!("rename the column of {name}")));
        }
        Ok(Self { name, object, table })
    }
}

impl Plan {
    async fn of(feed: &mut Feed) -> Result<Self> {
        let given = feed.options.clone();
        let mut options = Options::new(&given);
        let mut connection = Connection::take(&mut options, Role::Writes)?;
        let shape = options.choice("format", &[("json", Shape::Json), ("debezium-json", Shape::Debezium)])?;
        let key = options.list("key").into_iter().map(str::to_owned).collect();
        let start = options.take("start").unwrap_or("earliest").to_owned();
        options.finish()?;
        connection.load_certificates(feed).await?;
        Ok(Self { connection, shape: shape.unwrap_or(Shape::Json), key, start })
    }

    /// The columns of the option `key`, or else of the primary key.
    fn key_in(&self, metadata: &TableMetadata) -> Result<Vec<FieldId>> {
        let schema = metadata.schema();
        let id = |name: &String| {
            let found = schema.fields.iter().find(|field| same_name(&field.name, name)).map(|field| field.id);
            found.ok_or_else(|| {
                Error::invalid(format!("the table has no column {name} to make a key of"))
                    .suggest(name, schema.fields.iter().map(|field| &field.name))
            })
        };
        if self.key.is_empty() {
            Ok(schema.identifier_field_ids.clone())
        } else {
            self.key.iter().map(id).collect()
        }
    }
}

impl Connector for IntoKafka {
    fn word(&self) -> &'static str {
        "KAFKA"
    }

    fn dataset(&self, _: &str, options: &[(String, String)]) -> Option<vatn_catalog::Dataset> {
        connection::topic_in(options)
    }

    fn direction(&self) -> Direction {
        Direction::Publishes
    }

    fn secrets(&self) -> &'static [&'static str] {
        connection::SECRETS
    }

    fn addresses(&self) -> &'static [&'static str] {
        connection::ADDRESSES
    }

    fn fixed(&self) -> &'static [&'static str] {
        &["topic"]
    }

    fn check<'a>(&'a self, feed: &'a mut Feed) -> Running<'a, ()> {
        Box::pin(async move {
            Plan::of(feed).await?.key_in(&Published::open(feed).await?.table.metadata).map(drop)
        })
    }

    fn probe<'a>(&'a self, feed: &'a mut Feed) -> Running<'a, Option<String>> {
        Box::pin(async move {
            let Plan { mut connection, .. } = Plan::of(feed).await?;
            // A producer's question about a topic may otherwise make it.
            connection.config.set("allow.auto.create.topics", "false");
            let topic = connection.topic.clone();
            blocking(move || Producer::open(&connection).map(drop)).await?;
            Ok(Some(format!("the brokers have the topic {topic}")))
        })
    }

    fn start<'a>(&'a self, feed: &'a mut Feed, to: Option<&'a str>) -> Running<'a, Positions> {
        Box::pin(async move {
            let (plan, Published { object, table, .. }) =
                (Plan::of(feed).await?, Published::open(feed).await?);
            let (start, metadata) = (to.unwrap_or(&plan.start).to_ascii_lowercase(), &table.metadata);
            let base = match (start.as_str(), start.parse()) {
                ("earliest" | "latest", _) => metadata.head(MAIN),
                (_, Ok(id)) => Some(metadata.snapshot(SnapshotId(id))?.snapshot_id),
                _ => {
                    let hint = "start at 'earliest', 'latest', a time or a snapshot's id";
                    let time_ms = feed
                        .session()
                        .time_of_text(to.unwrap_or(&plan.start))
                        .map_err(|e| e.with_hint(hint))?;
                    Some(metadata.snapshot_at(time_ms)?.snapshot_id)
                }
            };
            let mut positions =
                Positions::from([(hold_key(&object), base.map_or(EMPTY.to_owned(), |id| id.to_string()))]);
            positions
                .extend((start == "earliest" && base.is_some()).then(|| (COPY.to_owned(), "due".to_owned())));
            Ok(positions)
        })
    }

    fn open<'a>(&'a self, feed: &'a mut Feed) -> Running<'a, Box<dyn Source>> {
        Box::pin(async move {
            let (plan, Published { object, table, name }) =
                (Plan::of(feed).await?, Published::open(feed).await?);
            let base = feed.positions.get(&hold_key(&object));
            let base =
                base.ok_or_else(|| lost(feed, &name, "it is not the table that the pipe began with"))?;
            let (base, copies) = (base.parse().ok().map(SnapshotId), feed.positions.contains_key(COPY));
            let (connection, last) =
                (plan.connection.clone(), feed.is_once.then(|| table.metadata.head(MAIN)));
            let producer = blocking(move || Producer::open(&connection)).await?;
            Ok(Box::new(Publisher { plan, producer, base, copies, last }) as Box<dyn Source>)
        })
    }
}

fn lost(feed: &Feed, table: &str, cause: &str) -> Error {
    let pipe = quote_name(&feed.pipe.object.name);
    Error::invalid(format!("cannot tell what has changed in {table} since the pipe last published it")).because(cause).with_hint(format!(
        "ALTER PIPE {pipe} RESET TO EARLIEST sends every row again, and RESET TO LATEST only later changes; then RESUME it"
    ))
}

struct Publisher {
    plan: Plan,
    producer: Producer,
    /// The last snapshot that has been published, unless it `copies` that one first.
    base: Option<SnapshotId>,
    copies: bool,
    /// Where `RUN PIPE` ends.
    last: Option<Option<SnapshotId>>,
}

impl Drop for Publisher {
    /// Messages that waited for a broker must not arrive after the newer ones of the pipe's next runner.
    fn drop(&mut self) {
        self.producer.abandon();
    }
}

impl Source for Publisher {
    fn read<'a>(&'a mut self, feed: &'a mut Feed) -> Running<'a, Option<Parcel>> {
        Box::pin(async move {
            let published = Published::open(feed).await?;
            let (name, metadata) = (&published.name, &published.table.metadata);
            let base = self.base.map(|id| {
                metadata.snapshot(id).map_err(|_| lost(feed, name, &format!("its snapshot {id} has expired")))
            });
            let base = base.transpose()?;
            let due = metadata.snapshots_between(self.base, self.last.unwrap_or(metadata.head(MAIN))).ok_or_else(|| {
                let from = self.base.map_or("the empty table".to_owned(), |id| format!("snapshot {id}"));
                lost(feed, name, &format!("its history no longer leads back to {from}: it was rolled back or replaced, or snapshots have expired"))
            })?;
            feed.report_lag(due.len().saturating_sub(usize::from(!self.copies)) as u64);
            let Some(next) = base.filter(|_| self.copies).or(due.last().copied()) else { return Ok(None) };
            let from = self.base.filter(|_| !self.copies);
            let bytes = match next.operation() {
                Operation::Replace if from.is_some() => 0,
                _ => self.publish(feed, &published, from, next).await?,
            };
            let mut positions = vec![Advance::to(hold_key(&published.object), next.snapshot_id.to_string())];
            positions.extend(self.copies.then(|| Advance::forget(COPY)));
            (self.base, self.copies) = (Some(next.snapshot_id), false);
            Ok(Some(Parcel { positions, bytes, ..Parcel::default() }))
        })
    }
}

impl Publisher {
    /// Sends a snapshot's changes `from` its parent, or else all its rows. Returns their size once the brokers have them.
    async fn publish(
        &self,
        feed: &mut Feed,
        published: &Published,
        from: Option<SnapshotId>,
        snapshot: &Snapshot,
    ) -> Result<usize> {
        let (Published { name, table, object }, id) = (published, snapshot.snapshot_id);
        let fields = &table.metadata.schema_of(snapshot)?.fields;
        let key = self
            .plan
            .key_in(&table.metadata)?
            .into_iter()
            .map(|id| fields.iter().position(|field| field.id == id));
        let key: Vec<_> = key
            .collect::<Option<_>>()
            .ok_or_else(|| lost(feed, name, &format!("snapshot {id} lacks a column of the key")))?;
        let spell = |columns: &[usize]| {
            columns.iter().map(|at| quote_name(&fields[*at].name)).collect::<Vec<_>>().join(", ")
        };
        let (columns, keys, text) =
            (spell(&(0..fields.len()).collect::<Vec<_>>()), spell(&key), quote_text(name));
        let sql = match from {
            None => format!("SELECT {columns}, 'INSERT' AS _change_type FROM {name} VERSION AS OF {id}"),
            Some(from) if key.is_empty() => {
                format!("SELECT {columns}, _change_type FROM table_changes({text}, '{from}', '{id}')")
            }
            // The order puts the row before an update next to the row after it.
            Some(from) => format!(
                "SELECT {columns}, _change_type FROM table_changes({text}, '{from}', '{id}', identifier_columns => {}) {}",
                quote_text(&keys),
                match self.plan.shape {
                    Shape::Json => "WHERE _change_type <> 'UPDATE_BEFORE'".to_owned(),
                    Shape::Debezium => format!("ORDER BY {keys}, _change_type DESC"),
                }
            ),
        };
        let Outcome::Rows(mut rows) = feed.session().execute(&sql).await? else {
            return Err(Error::internal("a query gave no rows"));
        };
        let time_ms = snapshot.timestamp_ms;
        let source = json!({ "connector": "vatn", "name": name, "table": object.name, "snapshot_id": id.to_string(), "ts_ms": time_ms });
        let mut outbox = Outbox {
            producer: self.producer.clone(),
            shape: self.plan.shape,
            key,
            origin: format!(r#""source":{source},"ts_ms":{time_ms}"#),
            snapshot: id.to_string(),
            is_copy: self.copies,
            before: None,
        };
        let (schema, mut count, mut bytes) = (plain_schema(&rows.schema()), 0, 0);
        while let Some(batch) = rows.try_next().await? {
            let batch = plain_batch(&batch, &schema)?;
            count += batch.num_rows() as u64;
            bytes += batch.get_array_memory_size();
            outbox = blocking(move || outbox.put(&batch).map(|()| outbox)).await?;
        }
        blocking(move || outbox.producer.flush()).await?;
        feed.report_sent(count);
        Ok(bytes)
    }
}
