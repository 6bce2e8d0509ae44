//! How the rows of pipes and of `COPY INTO` get into a table.
//!
//! ```text
//! Arrival -> transform -> new table, columns and types -> the table's columns -> append, or upsert by key
//! ```
//!
//! An [`Intake`] lives as long as its pipe runs, and keeps the key index. A [`Delivery`] is one commit's
//! rows, within one run of one statement. Neither needs to hear how the commit ended.

mod conform;
mod delivery;
mod destination;
mod draft;
mod equal;
mod evolve;
mod feed;
mod index;
mod target;
mod transform;
mod upsert;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use vatn_base::{Error, Result};
use vatn_table::evolve::{ColumnChange, change_columns};
use vatn_table::{Field, Type};

use self::conform::{Conversion, Faults, Traced};
pub use self::delivery::Delivery;
pub use self::destination::Destination;
pub use self::draft::{Draft, Drafting, Outline, Part, PartWriter};
use self::index::KeyIndex;
use self::index::keys::Keying;
use self::target::Target;
pub use self::transform::RowMap;
use self::transform::Transform;
use crate::Lift;
use crate::session::{Action, Resource, Session};
use crate::syntax::Running;

/// The name under which a transform reads the arriving rows.
pub const SOURCE: &str = "source";

/// Rows in the order of their arrival. Their columns match the table's by name, and may differ each time.
#[derive(Debug, Clone)]
pub struct Arrival {
    pub rows: RecordBatch,
    /// The rows that delete their key. They need no other column.
    pub deletes: Option<BooleanBuffer>,
    /// In order, those of the deletes that only make way for the next row, which is the same one under a new
    /// key. If that is refused, the delete is dropped.
    pub moves: Vec<u32>,
    /// Columns, each with the rows that lack its value and keep the one that their key has.
    pub unchanged: Vec<(String, BooleanBuffer)>,
    /// The key that the source knows of, for a destination and a table that name none.
    pub key: Vec<String>,
}

impl From<RecordBatch> for Arrival {
    fn from(rows: RecordBatch) -> Self {
        Self { rows, deletes: None, moves: Vec::new(), unchanged: Vec::new(), key: Vec::new() }
    }
}

/// A row of an [`Arrival`] that changes nothing, because it cannot be taken.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub row: usize,
    pub column: Option<String>,
    pub reason: String,
}

const NO_ROW: &str = "the value was not sent, and the table has no row to take it from";

impl Refusal {
    /// Whether it keeps a value of a row that is not there.
    pub fn lacks_row(&self) -> bool {
        self.reason == NO_ROW
    }

    pub fn into_error(self) -> Error {
        Error::data(
            self.column.map_or(self.reason.clone(), |column| format!("column {column}: {}", self.reason)),
        )
    }
}

/// What a delivery has staged.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Delivered {
    /// The table's full name.
    pub table: String,
    pub written: u64,
    /// Stored rows that were deleted or replaced.
    pub removed: u64,
}

struct Shared {
    destination: Destination,
    transform: Option<Transform>,
    index: tokio::sync::Mutex<KeyIndex>,
    /// What other tables' indexes take of the same limit.
    taken: AtomicUsize,
}

impl Shared {
    fn index_room(&self, limit: usize) -> usize {
        limit.saturating_sub(self.taken.load(Ordering::Relaxed))
    }

    fn conversion(&self) -> Conversion {
        Conversion { rounds: self.transform.is_some(), adds_columns: self.destination.add_columns }
    }

    /// The columns of `keying` for the rows that delete.
    async fn deleted_keys(
        &self,
        session: &mut Session,
        target: &Target,
        keying: &Keying,
        mut deletes: Traced,
        faults: &mut Faults,
    ) -> Result<Traced> {
        if let Some(transform) = &self.transform {
            let names: Vec<_> =
                keying.roots().iter().map(|root| target.fields()[*root].name.clone()).collect();
            deletes = transform.apply_to_deletes(session, deletes, &names, faults).await?;
        }
        target.conform_keys(deletes, keying, self.conversion(), faults)?.without(faults)
    }
}

/// A way into one table. Clones share the key index.
#[derive(Clone)]
pub struct Intake(Arc<Shared>);

impl std::fmt::Debug for Intake {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Intake").field(self.destination()).finish()
    }
}

impl Intake {
    /// Checks what needs no lake, such as the transform's syntax.
    pub fn new(destination: Destination) -> Result<Self> {
        destination.check()?;
        let transform = destination.transform.as_ref().map(|sql| Transform::parse(sql, &destination));
        Ok(Self(Arc::new(Shared {
            transform: transform.transpose()?,
            destination,
            index: Default::default(),
            taken: AtomicUsize::new(0),
        })))
    }

    pub fn destination(&self) -> &Destination {
        &self.0.destination
    }

    /// Checks the session's rights, and the destination against the table if there is one.
    pub fn check<'a>(&'a self, session: &'a mut Session) -> Running<'a, ()> {
        Box::pin(async move {
            let destination = self.destination();
            if let Some(transform) = &self.0.transform {
                transform.check(session).await?;
            }
            let Some(open) = destination.open(session).await? else {
                let (namespace, name) = session.qualify(&destination.table);
                crate::ddl::check_name(&name)?;
                // A namespace that is yet to be made is checked when it is.
                return match session.find_namespace(&namespace).await? {
                    Some((_, namespace)) => {
                        session.authorize(Action::Create, Resource::Object(&namespace)).await
                    }
                    None => Ok(()),
                };
            };
            let (metadata, table) = (&open.table.metadata, Resource::Object(&open.object));
            destination.check_partitions(metadata)?;
            let key = destination.key_in(metadata, &[])?;
            if !key.is_empty() {
                Keying::new(metadata, &key)?;
                session.authorize(Action::Delete, table).await?;
            }
            if destination.add_columns || destination.widen_types {
                session.authorize(Action::Alter, table).await?;
            }
            Ok(())
        })
    }

    /// The columns whose types a decoder should parse to: the table's, or else those that were declared. A
    /// transform has only the declared ones, and [names to keep as text](vatn_formats::with_texts). With
    /// `None`, all are to be inferred.
    pub fn columns<'a>(&'a self, session: &'a mut Session) -> Running<'a, Option<SchemaRef>> {
        Box::pin(async move {
            let open = self.destination().open(session).await?;
            let (table, declared) =
                (open.as_ref().map(|open| open.table.metadata.schema()), &self.destination().columns);
            let (fields, texts) = match (&self.0.transform, table) {
                (Some(transform), Some(table)) => (declared, transform.texts(session, table).await?),
                (None, Some(table)) => (&table.fields, Vec::new()),
                (_, None) => (declared, Vec::new()),
            };
            if fields.is_empty() && texts.is_empty() {
                return Ok(None);
            }
            // The decoders stop at microseconds, so finer times come as text.
            let parsed_as = |field: &Field| match field.ty {
                Type::Timestamp { nanos: true, .. } => Field::optional(&field.name, Type::String),
                _ => field.clone(),
            };
            let fields: Vec<_> = fields.iter().map(parsed_as).collect();
            let schema = Arc::unwrap_or_clone(feed::loose_schema(fields.iter(), session.zone())?);
            Ok(Some(Arc::new(vatn_formats::with_texts(schema, &texts))))
        })
    }

    /// The columns that identify a row: those of the option `key`, or else the table's primary key.
    pub fn key<'a>(&'a self, session: &'a mut Session) -> Running<'a, Vec<String>> {
        Box::pin(async move {
            let destination = self.destination();
            let Some(open) = destination.open(session).await? else {
                return Ok(destination.named_key(&[]).iter().map(|name| name.join(".")).collect());
            };
            let (metadata, schema) = (&open.table.metadata, open.table.metadata.schema());
            Ok(destination.key_in(metadata, &[])?.into_iter().filter_map(|id| schema.name_of(id)).collect())
        })
    }

    /// The keys that rows would write or delete, in the table's types, and for each the row that it comes from.
    /// It stages nothing, and is `None` if there is no table or no key.
    pub fn keys_of<'a>(
        &'a self,
        session: &'a mut Session,
        arrival: &'a Arrival,
    ) -> Running<'a, Option<(RecordBatch, Vec<usize>)>> {
        Box::pin(async move {
            let Some(open) = self.destination().open(session).await? else { return Ok(None) };
            let key = self.destination().key_in(&open.table.metadata, &arrival.key)?;
            if key.is_empty() {
                return Ok(None);
            }
            let keying = Keying::new(&open.table.metadata, &key)?;
            let (target, faults) =
                (Target::new(open, Some(keying.clone()), session.zone())?, &mut Faults::default());
            let (mut writes, deletes) = delivery::split(arrival)?;
            if let Some(transform) = &self.0.transform {
                writes = transform.apply(session, &mut None, writes, &mut Vec::new(), faults).await?;
            }
            let mut parts =
                vec![target.conform_keys(writes, &keying, self.0.conversion(), faults)?.without(faults)?];
            if let Some(deletes) = deletes {
                parts.push(self.0.deleted_keys(session, &target, &keying, deletes, faults).await?);
            }
            let roots =
                concat_batches(parts[0].rows.schema_ref(), parts.iter().map(|part| &part.rows)).lift()?;
            let columns = keying.key.iter().zip(keying.encode(roots.columns())?.columns);
            let keys =
                RecordBatch::try_from_iter_with_nullable(columns.map(|(leaf, own)| (&leaf.name, own, true)));
            let origins = parts.iter().flat_map(|part| &part.origins).map(|origin| *origin as usize);
            Ok(Some((keys.lift()?, origins.collect())))
        })
    }

    /// For rows of these columns: those that reach the table unchanged, by their name there and their position.
    pub fn copies<'a>(
        &'a self,
        session: &'a mut Session,
        columns: SchemaRef,
    ) -> Running<'a, Vec<(String, usize)>> {
        Box::pin(async move {
            match &self.0.transform {
                Some(transform) => {
                    Ok(transform.plan(session, &RecordBatch::new_empty(columns), None).await??.copies())
                }
                None => Ok(columns.fields().iter().map(|field| field.name().clone()).zip(0..).collect()),
            }
        })
    }

    /// Why the transform may give something else when it sees a row of these columns again, if it may.
    pub fn variation<'a>(
        &'a self,
        session: &'a mut Session,
        columns: SchemaRef,
    ) -> Running<'a, Option<&'static str>> {
        Box::pin(async move {
            let Some(transform) = &self.0.transform else { return Ok(None) };
            transform.variation(session, &RecordBatch::new_empty(columns)).await
        })
    }

    /// The bytes that its key index takes, between deliveries.
    pub fn index_size(&self) -> usize {
        self.0.index.try_lock().map_or(0, |index| index.size())
    }

    /// Says how much of the limit on its key index is `taken` by those of other tables.
    pub fn share_index_memory(&self, taken: usize) {
        self.0.taken.store(taken, Ordering::Relaxed);
    }

    /// Stages the new and wider columns that `fields` call for, and drops those named. Tells whether that changes
    /// anything. No delivery may be open.
    pub fn reshape<'a>(
        &'a self,
        session: &'a mut Session,
        fields: Vec<Field>,
        dropped: Vec<String>,
    ) -> Running<'a, bool> {
        Box::pin(async move {
            let mut destination = self.destination().clone();
            (destination.add_columns, destination.widen_types) = (true, true);
            let open = session.open_for_writing(&destination.table, Action::Insert).await?;
            let schema = open.table.metadata.schema();
            let mut changes = evolve::changes(&destination, schema, &fields);
            for field in fields.into_iter().filter(|field| field.doc.is_some()) {
                if Field::position(&schema.fields, &field.name)
                    .is_some_and(|own| schema.fields[own].doc.is_none())
                {
                    changes.push((vec![field.name], ColumnChange::Comment(field.doc)));
                }
            }
            changes
                .extend(dropped.into_iter().map(|name| (vec![name], ColumnChange::Drop { if_exists: true })));
            if changes.is_empty() {
                return Ok(false);
            }
            session.authorize(Action::Alter, Resource::Object(&open.object)).await?;
            let edit = move |table: &vatn_table::Table| change_columns(&table.metadata, &changes);
            session.transaction.edit(&open, edit).await.map(|_| true)
        })
    }

    /// Tells lineage that the table's columns are those of `query`, whose source is `origin` with these columns.
    pub fn derive<'a>(
        &'a self,
        session: &'a mut Session,
        origin: vatn_catalog::Dataset,
        pipe: &'a str,
        query: &'a str,
        columns: SchemaRef,
    ) -> Running<'a, ()> {
        Box::pin(async move {
            let open = session.open_for_writing(&self.destination().table, Action::Insert).await?;
            let mut traced = Destination::default();
            traced.origin = Some(origin);
            let (transform, none) = (Transform::parse(query, &traced)?, RecordBatch::new_empty(columns));
            let program = transform.plan(session, &none, None).await??;
            session.derive_by_name(&open, &program.written, Some(pipe)).await
        })
    }

    pub fn begin(&self) -> Delivery {
        Delivery::new(self.0.clone())
    }
}
