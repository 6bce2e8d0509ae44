//! `CREATE PIPE … INTO table FROM TABLE table`: each snapshot's changes, in order, exactly once.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use futures::TryStreamExt;
use vatn_base::{Error, Result, quote_name, quote_text, same_name};
use vatn_catalog::{Catalog, CommitNumber, Dataset, Family, Kind, Object, ObjectId};
use vatn_engine::extend::{Action, Cursor, Running, Token, hold_key, spell};
use vatn_engine::intake::{Arrival, Intake};
use vatn_engine::{Outcome, Rows, Session};
use vatn_table::{MAIN, Operation, Snapshot, SnapshotId, Table};

use super::{Advance, Connector, Feed, Parcel, Positions, Source};
use crate::kafka::Options;

mod cycle;
mod rejects;

pub(super) const WORD: &str = "TABLE";
/// The option that holds the source's id, which the statement gives.
pub(super) const SOURCE_ID: &str = "source_id";
/// The position with the mark of the source's last rollback or replacement.
const MARK: &str = "mark";
/// The position with the [`Plan::meaning`] under which the table's rows have landed, or [`SEVERAL`].
const MEANING: &str = "query";
const SEVERAL: &str = "several";
const KIND: &str = "_change_type";
const SNAPSHOT: &str = "_snapshot_id";
const WITHOUT_KEY: &str = "name a key with the option key, or keep every version with 'mode' = 'append'";

pub(crate) struct FromTable;

fn arrow_error(error: ArrowError) -> Error {
    vatn_dialect::engine_error(error.into())
}

/// The batch with NULL in the named columns of some rows.
fn without(batch: &RecordBatch, names: &[String], rows: &BooleanBuffer) -> Result<RecordBatch, ArrowError> {
    let (rows, mut columns) = (BooleanArray::new(rows.clone(), None), Vec::new());
    for (field, own) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let is_named = names.contains(field.name());
        let values = if is_named { arrow::compute::nullif(own, &rows)? } else { own.clone() };
        columns.push((field.name(), values, is_named || field.is_nullable()));
    }
    RecordBatch::try_from_iter_with_nullable(columns)
}

/// The source, as the pipe's owner finds it now.
struct Followed {
    name: String,
    object: Object,
    table: Table,
}

impl Followed {
    fn id(feed: &Feed) -> Result<ObjectId> {
        let id = feed.pipe.destination.origin.as_ref().and_then(Dataset::object);
        id.ok_or_else(|| Error::invalid("the pipe names no table to read"))
    }

    async fn open(session: &mut Session, id: ObjectId) -> Result<Self> {
        let Some(object) = session.object_by_id(id).await? else {
            return Err(Error::invalid("the table that it reads has been dropped")
                .with_hint("CREATE OR REPLACE PIPE starts anew with another"));
        };
        let path = session.lake().full_name(&object).await?;
        let path = [vec!["lake".to_owned()], path].concat();
        let (_, object) = session.open_object(Family::Relation, &path, Action::Query).await?;
        Ok(Self { name: spell(&path[1..]), table: session.table_of(&object).await?, object })
    }

    fn positions(&self, snapshot: Option<SnapshotId>) -> Positions {
        let cursor = Cursor { snapshot, ..Cursor::at_head(&self.object, &self.table.metadata) };
        Positions::from([(hold_key(&self.object), cursor.hold()), (MARK.to_owned(), cursor.mark)])
    }
}

/// How the changes reach the pipe's table.
struct Plan {
    start: String,
    keeps_expired: bool,
    /// Whether the transform reads the kind of each change, and whether it reads its snapshot.
    reads: [bool; 2],
    /// Whether nothing is ever taken out of the table.
    only_adds: bool,
    /// The source's own key, under the names that it has in the table.
    key: Vec<String>,
    /// The source's columns that become the table's key unchanged, if they do.
    pairs_by: Vec<String>,
    /// Why a delete could not find the row that its insert once gave.
    variation: Option<&'static str>,
    /// The source's columns that deletes leave out, so that no condition on them holds one back.
    withheld: Vec<String>,
    /// Whether a delete goes by the whole row.
    is_keyless: bool,
    /// The users' functions that the transform calls, at any depth.
    functions: Vec<Object>,
    /// A digest of the transform and of those.
    meaning: String,
}

impl Plan {
    async fn of(feed: &mut Feed, source: &Followed) -> Result<Self> {
        let (given, destination, named_key) =
            (feed.options.clone(), feed.pipe.destination.clone(), feed.key());
        let mut options = Options::new(&given);
        options.take(SOURCE_ID);
        let start = options.take("start").unwrap_or("earliest").to_owned();
        let keeps_expired =
            options.choice("expired_rows", &[("keep", true), ("drop", false)])?.unwrap_or(true);
        options.finish()?;
        let schema = source.table.metadata.schema();
        if let Some(taken) =
            [KIND, SNAPSHOT].iter().find(|name| schema.fields.iter().any(|own| same_name(&own.name, name)))
        {
            return Err(Error::unsupported(format!(
                "a pipe from a table with a column {taken} is not supported"
            ))
            .because("its changes are told in a column of that name")
            .with_hint(format!("rename the column of {}", source.name)));
        }
        let tokens = vatn_dialect::tokenize(destination.transform.as_deref().unwrap_or_default())?;
        let reads = [KIND, SNAPSHOT].map(|name| {
            tokens.iter().any(|one| matches!(&one.token, Token::Word(word) if same_name(&word.value, name)))
        });
        let mut fields =
            schema.fields.iter().map(|field| field.query_field(feed.zone())).collect::<Result<Vec<_>>>()?;
        let added = [Field::new(KIND, DataType::Utf8View, true), Field::new(SNAPSHOT, DataType::Int64, true)];
        fields.extend(added.into_iter().zip(reads).filter_map(|(field, is_read)| is_read.then_some(field)));
        let intake = Intake::new(destination.clone())?;
        let columns = Arc::new(Schema::new(fields));
        let copies = intake.copies(feed.session(), columns.clone()).await?;
        let only_adds = destination.appends() || reads[0] && named_key.is_empty();
        let copy_of =
            |id| copies.iter().find(|(_, at)| schema.fields.get(*at).is_some_and(|own| own.id == id));
        let key = schema.identifier_field_ids.iter().map(|id| Some(copy_of(*id)?.0.clone()));
        let key = key.collect::<Option<Vec<_>>>().filter(|_| !only_adds).unwrap_or_default();
        let original = |name: &String| {
            let (_, at) = copies.iter().find(|(own, _)| same_name(own, name))?;
            Some(quote_name(&schema.fields.get(*at)?.name))
        };
        let pairs_by =
            if named_key.is_empty() { &key } else { &named_key }.iter().map(original).collect::<Option<_>>();
        let pairs_by: Vec<String> = pairs_by.unwrap_or_default();
        let session = feed.session();
        let varies = if only_adds { None } else { intake.variation(session, columns).await? };
        let (functions, is_keyless) =
            (session.functions_called().to_vec(), key.is_empty() && named_key.is_empty());
        let variation = varies.filter(|_| is_keyless);
        let words = tokens.iter().filter(|one| !matches!(one.token, Token::Whitespace(_)));
        let words = Vec::from_iter(words.map(|one| one.token.to_string()));
        let bodies = Vec::from_iter(functions.iter().map(|function| &function.properties));
        let meaning = serde_json::json!([words, bodies]).to_string();
        let meaning = hex::encode(ring::digest::digest(&ring::digest::SHA256, meaning.as_bytes()));
        // Only the source's own key is sure to be no other row's.
        let others = || schema.fields.iter().filter(|own| !pairs_by.contains(&quote_name(&own.name)));
        let mut withheld = Vec::new();
        if varies.is_some()
            && !key.is_empty()
            && others().all(|own| !schema.identifier_field_ids.contains(&own.id))
        {
            withheld.extend(others().map(|own| own.name.clone()));
        }
        Ok(Self {
            start,
            keeps_expired,
            reads,
            only_adds,
            key,
            pairs_by,
            variation,
            withheld,
            is_keyless,
            functions,
            meaning,
        })
    }

    /// Whether none of its functions has been replaced or dropped.
    async fn is_current(&self, catalog: &Catalog) -> Result<bool> {
        for function in &self.functions {
            let now = catalog.object(CommitNumber::LATEST, function.id).await?;
            if now.is_none_or(|now| now.version != function.version) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The query for what a snapshot has changed, or for all the rows if there is no `from`.
    fn query(&self, source: &Followed, from: Option<SnapshotId>, to: &Snapshot) -> String {
        let (name, id) = (format!("lake.{}", source.name), to.snapshot_id);
        let Some(from) = from else {
            return format!("SELECT *, 'INSERT' AS {KIND}, {id}L AS {SNAPSHOT} FROM {name}");
        };
        let (key, is_old) = (self.pairs_by.join(", "), format!("{KIND} IN ('DELETE', 'UPDATE_BEFORE')"));
        let paired = if key.is_empty() {
            String::new()
        } else {
            format!(", identifier_columns => {}", quote_text(&key))
        };
        let rest = match self.only_adds {
            _ if to.operation() == Operation::Append => String::new(),
            true if self.reads[0] => String::new(),
            true => format!("WHERE NOT {is_old}"),
            // Where the key is computed, a new row may take that of any old one.
            false if key.is_empty() => format!("ORDER BY {is_old} DESC"),
            false => format!("ORDER BY {key}, {is_old} DESC"),
        };
        format!(
            "SELECT * FROM table_changes({}, '{from}', '{id}', columns => 'current'{paired}) {rest}",
            quote_text(&name)
        )
    }

    /// `changes` end with their kind and their snapshot.
    fn arrival(&self, changes: &RecordBatch) -> Result<Arrival> {
        let width = changes.num_columns() - 2;
        let kinds = arrow::compute::cast(changes.column(width), &DataType::Utf8View).map_err(arrow_error)?;
        let is =
            |row: usize, kind: &str| row < changes.num_rows() && kinds.as_string_view().value(row) == kind;
        let columns = Vec::from_iter((0..width + 2).filter(|at| *at < width || self.reads[at - width]));
        let mut arrival = Arrival::from(changes.project(&columns).map_err(arrow_error)?);
        arrival.key.clone_from(&self.key);
        if !self.only_adds {
            let rows = 0..changes.num_rows();
            let deletes = BooleanBuffer::from_iter(
                rows.clone().map(|row| is(row, "DELETE") || is(row, "UPDATE_BEFORE")),
            );
            if deletes.count_set_bits() > 0 {
                if let Some(why) = self.variation {
                    return Err(Error::invalid("cannot find the rows that a delete or an update takes out")
                        .because(format!("there is no key, and the query {why}"))
                        .with_hint(WITHOUT_KEY));
                }
                arrival.rows = without(&arrival.rows, &self.withheld, &deletes).map_err(arrow_error)?;
            }
            arrival.deletes = Some(deletes);
            let is_move = |row: &usize| {
                !self.pairs_by.is_empty() && is(*row, "UPDATE_BEFORE") && is(row + 1, "UPDATE_AFTER")
            };
            arrival.moves = rows.filter(is_move).map(|row| row as u32).collect();
        }
        Ok(arrival)
    }
}

/// The table of this name, for a new pipe to read.
pub(super) async fn find(session: &mut Session, name: &[String]) -> Result<Object> {
    let (name, object) = session.open_object(Family::Relation, name, Action::Describe).await?;
    if object.kind != Kind::Table {
        return Err(Error::invalid(format!("{name} is a view, and has no changes of its own"))
            .with_hint("read its table, and put its query in the pipe; or make it a materialized view"));
    }
    vatn_engine::external::refuse_external(&object, &name, "following changes")?;
    Ok(object)
}

impl Connector for FromTable {
    fn word(&self) -> &'static str {
        WORD
    }

    fn fixed(&self) -> &'static [&'static str] {
        &[SOURCE_ID]
    }

    fn dataset(&self, _: &str, options: &[(String, String)]) -> Option<Dataset> {
        let (_, id) = options.iter().find(|(name, _)| name == SOURCE_ID)?;
        id.parse().ok().map(|id| Dataset::Object(ObjectId(id)))
    }

    fn check<'a>(&'a self, feed: &'a mut Feed) -> Running<'a, ()> {
        Box::pin(async move {
            let (id, target) = (Followed::id(feed)?, feed.pipe.destination.table.clone());
            let source = Followed::open(feed.session(), id).await?;
            if feed
                .session()
                .find_table(&target, Action::Describe)
                .await?
                .is_some_and(|target| target.id == id)
            {
                return Err(Error::invalid(format!("a pipe cannot feed {}, which it reads", source.name)));
            }
            cycle::refuse(feed, &source.object).await?;
            if let Some(why) = Plan::of(feed, &source).await?.variation {
                feed.warn(format!(
                    "a delete or an update in {} will pause the pipe, as there is no key and the query {why}; \
                     {WITHOUT_KEY}",
                    source.name
                ));
            }
            Ok(())
        })
    }

    fn start<'a>(&'a self, feed: &'a mut Feed, to: Option<&'a str>) -> Running<'a, Positions> {
        Box::pin(async move {
            let id = Followed::id(feed)?;
            let source = Followed::open(feed.session(), id).await?;
            let (plan, metadata) = (Plan::of(feed, &source).await?, &source.table.metadata);
            let start = to.unwrap_or(&plan.start);
            Ok(source.positions(match (start.to_ascii_lowercase().as_str(), start.parse()) {
                ("earliest", _) => None,
                ("latest", _) => metadata.head(MAIN),
                (_, Ok(id)) => Some(metadata.snapshot(SnapshotId(id))?.snapshot_id),
                _ => {
                    let hint = "start at 'earliest', 'latest', a time or a snapshot's id";
                    let time_ms = feed.session().time_of_text(start).map_err(|e| e.with_hint(hint))?;
                    Some(metadata.snapshot_at(time_ms)?.snapshot_id)
                }
            }))
        })
    }

    fn open<'a>(&'a self, feed: &'a mut Feed) -> Running<'a, Box<dyn Source>> {
        Box::pin(async move {
            let (id, lake) = (Followed::id(feed)?, feed.session().lake().clone());
            let (source, mut session) =
                (Followed::open(feed.session(), id).await?, feed.pipe.session(&lake).await?);
            let snapshot =
                feed.positions.get(&hold_key(&source.object)).and_then(|id| id.parse().ok()).map(SnapshotId);
            let cursor = Cursor { snapshot, mark: feed.positions.get(MARK).cloned().unwrap_or_default() };
            let last = feed.is_once.then_some(source.table.metadata.last_sequence_number);
            session.read_in_order();
            let meaning = feed.positions.get(MEANING).cloned();
            Ok(Box::new(Reader { id, session, cursor, meaning, last, seen: None, plan: None, step: None })
                as Box<dyn Source>)
        })
    }

    fn replay<'a>(
        &'a self,
        feed: &'a mut Feed,
        given: Vec<crate::rejects::Rejected>,
    ) -> Running<'a, Vec<Parcel>> {
        Box::pin(rejects::replay(feed, given))
    }
}

/// A snapshot that is being read.
struct Step {
    source: Followed,
    snapshot: SnapshotId,
    rows: Rows,
    /// The old row of an update whose new one is yet to come.
    waiting: Option<RecordBatch>,
}

struct Reader {
    id: ObjectId,
    /// Its open work keeps the files of a step in place.
    session: Session,
    cursor: Cursor,
    /// The position [`MEANING`].
    meaning: Option<String>,
    /// The sequence number at which `RUN PIPE` ends.
    last: Option<i64>,
    /// The version of the source with which it has caught up.
    seen: Option<CommitNumber>,
    /// With the source's schema that it was made for.
    plan: Option<(i32, Plan)>,
    step: Option<Step>,
}

impl Reader {
    fn advance(&mut self, source: &Followed, to: SnapshotId) -> Parcel {
        self.cursor =
            Cursor { snapshot: Some(to), ..Cursor::at_head(&source.object, &source.table.metadata) };
        let positions = source.positions(Some(to)).into_iter().map(|(key, value)| Advance::to(key, value));
        Parcel { positions: positions.collect(), ..Parcel::default() }
    }

    /// Starts on the next snapshot. One that changes nothing gives its parcel at once.
    async fn begin(&mut self, feed: &mut Feed) -> Result<Option<Parcel>> {
        let catalog = self.session.lake().create_catalog().await?.clone();
        let latest = catalog.object(CommitNumber::LATEST, self.id).await?;
        if latest.is_some_and(|latest| Some(latest.version) == self.seen) {
            return Ok(None);
        }
        self.session.start_work()?;
        let source = Followed::open(&mut self.session, self.id).await?;
        let metadata = source.table.metadata.clone();
        let mut steps = self.cursor.steps(&source.object, &metadata).map_err(|why| {
            let pipe = quote_name(&feed.pipe.object.name);
            Error::invalid(format!("cannot tell what has changed in {}", source.name)).because(why).with_hint(
                format!(
                    "to read it all again, TRUNCATE the pipe's table and run ALTER PIPE {pipe} RESYNC; \
                 ALTER PIPE {pipe} RESET TO LATEST takes only later changes"
                ),
            )
        })?;
        let from = self.cursor.snapshot;
        steps.retain(|step| from.is_none() || self.last.is_none_or(|last| step.sequence_number <= last));
        feed.report_lag(steps.len().saturating_sub(1) as u64);
        let Some(next) = steps.first() else {
            self.seen = Some(source.object.version);
            self.session.undo_work().await;
            return Ok(None);
        };
        let plan = match self.plan.take().filter(|(schema, _)| *schema == metadata.current_schema_id) {
            Some((_, plan)) if plan.is_current(&catalog).await? => plan,
            _ => Plan::of(feed, &source).await?,
        };
        let (_, plan) = self.plan.insert((metadata.current_schema_id, plan));
        if from.is_some()
            && (next.operation() == Operation::Replace || plan.keeps_expired && next.only_expires_rows())
        {
            self.session.undo_work().await;
            return Ok(Some(self.advance(&source, next.snapshot_id)));
        }
        let Outcome::Rows(rows) = self.session.execute_within(&plan.query(&source, from, next)).await? else {
            return Err(Error::internal("a query gave no rows"));
        };
        self.step = Some(Step { snapshot: next.snapshot_id, source, rows, waiting: None });
        Ok(None)
    }
}

impl Source for Reader {
    fn read<'a>(&'a mut self, feed: &'a mut Feed) -> Running<'a, Option<Parcel>> {
        Box::pin(async move {
            let idle = if self.step.is_none() { Box::pin(self.begin(feed)).await? } else { None };
            let (Some(mut step), Some((_, plan))) = (self.step.take(), &self.plan) else { return Ok(idle) };
            let (mut changes, is_last) = match (step.waiting.take(), step.rows.try_next().await?) {
                (Some(old), Some(next)) => (
                    arrow::compute::concat_batches(next.schema_ref(), [&old, &next]).map_err(arrow_error)?,
                    false,
                ),
                (None, Some(next)) => (next, false),
                (old, None) => (old.unwrap_or_else(|| RecordBatch::new_empty(step.rows.schema())), true),
            };
            // An update's two rows must be in one parcel, for the old one to stay if the new one is refused.
            if let Some(last) = changes.num_rows().checked_sub(1).filter(|_| !is_last) {
                let kind =
                    vatn_formats::display_column(&changes.column(changes.num_columns() - 2).slice(last, 1))?;
                if kind[0].as_deref() == Some("UPDATE_BEFORE") {
                    (step.waiting, changes) = (Some(changes.slice(last, 1)), changes.slice(0, last));
                }
            }
            let (arrival, bytes) = (plan.arrival(&changes)?, changes.get_array_memory_size());
            let is_mixed = self.meaning.as_ref().is_some_and(|earlier| *earlier != plan.meaning);
            if is_mixed
                && plan.is_keyless
                && arrival.deletes.as_ref().is_some_and(|deletes| deletes.count_set_bits() > 0)
            {
                let pipe = quote_name(&feed.pipe.object.name);
                return Err(Error::invalid("cannot find the rows that a delete or an update takes out")
                    .because("there is no key, and the query or a function has changed since rows landed")
                    .with_hint(format!(
                        "TRUNCATE the pipe's table and run ALTER PIPE {pipe} RESYNC; or {WITHOUT_KEY}"
                    )));
            }
            let meaning = if is_mixed { SEVERAL.to_owned() } else { plan.meaning.clone() };
            let origin = rejects::origin(&step.source.name, step.snapshot, &arrival);
            let mut parcel = Parcel { continues: true, ..Parcel::default() };
            if is_last {
                // This puts the reading in the audit log, and lets go of the files.
                self.session.commit_work("PIPE").await?;
                parcel = self.advance(&step.source, step.snapshot);
                parcel.positions.push(Advance::to(MEANING, meaning.clone()));
                self.meaning = Some(meaning);
            } else {
                self.step = Some(step);
            }
            Ok(Some(Parcel { rows: Some((arrival, origin)), bytes, ..parcel }))
        })
    }

    fn rest(&self) -> Duration {
        Duration::from_millis(100)
    }
}
