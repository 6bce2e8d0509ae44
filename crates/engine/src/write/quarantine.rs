//! The table that takes a screen's diverted rows. It has the columns of the table that they were meant for,
//! under the same ids, and so follows that table's renames.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::compute::filter;
use vatn_base::Result;
use vatn_catalog::{Kind, Object};
use vatn_table::properties::{self, Properties};
use vatn_table::write::{RowWriter, TableWriter};
use vatn_table::{Change, Field, FieldId, MAIN, Operation, PartitionSpec, Schema, SortOrder, Table};
use vatn_table::{TableMetadata, Type, Update};

use crate::Lift;
use crate::provenance::Source;
use crate::session::Session;
use crate::syntax::Running;
use crate::transaction::OpenTable;

/// The ids of its own columns start here, which no table's reach.
const OWN_IDS: i32 = 1_000_000_000;

fn schema_for(table: &TableMetadata) -> Schema {
    let loose = |field: &Field| Field {
        required: false,
        initial_default: None,
        write_default: None,
        ..field.clone()
    };
    let mut fields: Vec<_> = table.schema().fields.iter().map(loose).collect();
    let time = Type::Timestamp { zoned: true, nanos: false };
    let own = [("_check", Type::String), ("_quarantined_at", time), ("_written_by", Type::String)];
    for ((name, ty), id) in own.into_iter().zip(OWN_IDS..) {
        let mut name = name.to_owned();
        while Field::position(&fields, &name).is_some() {
            name.insert(0, '_');
        }
        fields.push(Field::optional(name, ty).with_id(FieldId(id)));
    }
    Schema { fields, ..Schema::default() }
}

impl Session {
    /// Stages a new table for the rows that are diverted from `table`.
    pub fn create_quarantine<'a>(&'a mut self, name: &'a [String], table: &'a Table) -> Running<'a, Object> {
        Box::pin(async move {
            let (_, object, home) = self.new_relation(name, Kind::Table, false).await?;
            let modes =
                [properties::DELETE_MODE.name, properties::UPDATE_MODE.name, properties::MERGE_MODE.name];
            let settings: Properties = modes.map(|name| (name.to_owned(), "merge-on-read".to_owned())).into();
            let metadata = TableMetadata::new(
                object.id.0,
                home.as_str(),
                table.metadata.format_version.max(2),
                schema_for(&table.metadata),
                PartitionSpec::default(),
                settings,
                self.lake.ambient().now_ms(),
            )?;
            let made = self.new_table(&object, metadata, home).await?;
            self.transaction.create(&object, Some(made));
            Ok(object)
        })
    }
}

pub(super) struct Quarantine {
    object: Object,
    /// What brings it up with the table's columns.
    updates: Vec<Update>,
    /// The table that the rows were meant for, and its columns.
    source: Source,
    columns: Vec<String>,
    principal: String,
    now_ms: i64,
    files: Arc<TableWriter>,
    rows: tokio::sync::Mutex<Option<RowWriter>>,
}

impl Quarantine {
    /// The writer needs no privilege on it.
    pub(super) async fn open(session: &mut Session, object: &Object, meant_for: &OpenTable) -> Result<Self> {
        let table = &meant_for.table;
        let (found, schema) = (session.transaction.table(object).await?, schema_for(&table.metadata));
        let (mut updates, now_ms) = (Vec::new(), session.lake.ambient().now_ms());
        if found.metadata.schema().fields != schema.fields {
            let version = found.metadata.format_version.max(table.metadata.format_version);
            // These might name a column that goes.
            let (spec, order) = (PartitionSpec::default(), SortOrder::default());
            updates.extend([Update::UpgradeFormatVersion(version), Update::SetSchema(schema.clone())]);
            updates.extend([Update::SetSpec(spec), Update::SetSortOrder(order)]);
        }
        let shaped = found.updated(updates.clone(), now_ms)?;
        let files =
            TableWriter::new(&shaped, schema, &shaped.metadata.properties, session.transaction.new_files())?;
        Ok(Self {
            object: object.clone(),
            updates,
            source: session.source_for(&meant_for.object, Some(table.metadata.schema()), None),
            columns: table.metadata.schema().fields.iter().map(|field| field.name.clone()).collect(),
            principal: session.principal.clone(),
            now_ms,
            files: Arc::new(files.with_buffer_limit(session.settings.memory_limit / 16)),
            rows: Default::default(),
        })
    }

    pub(super) async fn take(
        &self,
        rows: &RecordBatch,
        reasons: &StringArray,
        chosen: &BooleanArray,
    ) -> Result<()> {
        let own = rows.columns()[..self.columns.len()].iter().map(|column| filter(column, chosen));
        let mut columns =
            own.chain([filter(reasons, chosen)]).collect::<Result<Vec<ArrayRef>, _>>().lift()?;
        let count = chosen.true_count();
        columns.push(Arc::new(
            TimestampMicrosecondArray::from_value(self.now_ms * 1_000, count).with_timezone("UTC"),
        ));
        columns.push(Arc::new(StringArray::from_iter_values(std::iter::repeat_n(&self.principal, count))));
        let named = columns.into_iter().enumerate().map(|(at, column)| (at.to_string(), column));
        let batch = RecordBatch::try_from_iter(named).lift()?;
        self.rows.lock().await.get_or_insert_with(|| self.files.rows()).write(&batch).await
    }

    pub(super) async fn stage(&self, session: &mut Session) -> Result<()> {
        let Some(rows) = self.rows.lock().await.take() else { return Ok(()) };
        let mut files = rows.finish().await?;
        files.extend(self.files.drain().await?);
        let (object, table) = (self.object.clone(), session.transaction.table(&self.object).await?);
        let mut open = OpenTable { name: object.name.clone(), object, table, branch: MAIN.to_owned() };
        if !self.updates.is_empty() {
            let updates = self.updates.clone();
            open = session.transaction.edit(&open, move |_| Ok(updates.clone())).await?;
        }
        let mut change = Change::new(&open.table, MAIN, Operation::Append);
        change.added = files;
        session.transaction.change(&open, change);
        // So that the columns have their originals' levels, and pass them on.
        let plan = session.plan_of_source(self.source.clone(), &self.columns)?;
        // An update carries the stored values along, also where its writer sees a mask.
        let masked = std::mem::take(&mut session.transaction.learnt.masked);
        let derived = session.derive_by_name(&open, &plan, None).await;
        session.transaction.learnt.masked = masked;
        derived
    }
}
