//! A table whose rows a feature works out and keeps, such as a materialized view's. The feature authorizes its use.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result};
use vatn_catalog::Object;
use vatn_table::properties::{FORMAT_VERSION, Properties};
use vatn_table::{Change, FieldId, MAIN, Operation, Removal, Table};

use super::stage::{MERGE, stage};
use crate::Lift;
use crate::ddl::create::TableDefinition;
use crate::scan::TableScan;
use crate::session::Session;
use crate::syntax::{Running, Syntax, parse_text, spell};
use crate::transaction::OpenTable;
use crate::write::{Given, Leaving, Sketching, Write, align};

/// The property of a materialized view's table that holds its definition.
pub const MATERIALIZED: &str = "materialized";
/// The one with the id of the table that holds its running totals.
pub const STATE_TABLE: &str = "materialized.totals";

pub fn refusal_of_writes(view: &str) -> Error {
    Error::denied(format!("{view} is a materialized view, whose rows and columns only a refresh changes"))
        .with_hint("change the tables that it reads, or its query with CREATE OR REPLACE MATERIALIZED VIEW")
}

/// All of a table's definition but its columns.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// Each as [`Syntax::partition_field`] gives it.
    pub partition_by: Vec<String>,
    pub properties: Properties,
}

impl Layout {
    fn definition(&self, columns: &LogicalPlan) -> Result<TableDefinition> {
        let fields = self.partition_by.iter().map(|field| parse_text(field, |syntax| syntax.transform()));
        let mut definition = TableDefinition {
            partition_by: fields.collect::<Result<_>>()?,
            properties: self.properties.clone(),
            ..TableDefinition::default()
        };
        definition.take_columns_from(columns).map(|()| definition)
    }
}

impl Syntax<'_> {
    /// A field of `PARTITIONED BY`, as SQL spells it.
    pub fn partition_field(&mut self) -> Result<String> {
        self.transform().map(|of| of.transform.to_sql(&spell(&of.column)))
    }
}

/// Where some of a table's rows are.
#[derive(Debug, Default)]
pub struct Places(HashMap<String, RoaringTreemap>);

impl Places {
    /// Takes the last two columns of [`Kept::scan`].
    pub fn add(&mut self, files: &ArrayRef, positions: &ArrayRef) -> Result<()> {
        let files = arrow::compute::cast(files, &DataType::Utf8View).lift()?;
        let (files, positions) = (files.as_string_view(), positions.as_primitive::<Int64Type>());
        for row in 0..files.len() {
            let file = match self.0.get_mut(files.value(row)) {
                Some(file) => file,
                None => self.0.entry(files.value(row).to_owned()).or_default(),
            };
            file.insert(positions.value(row) as u64);
        }
        Ok(())
    }
}

/// The table as it was when it was opened, which is what [`scan`](Self::scan) reads.
#[derive(Debug, Clone)]
pub struct Kept(OpenTable);

impl Kept {
    pub fn open<'a>(session: &'a mut Session, object: &'a Object) -> Running<'a, Self> {
        Box::pin(async move {
            let (table, name) = (session.transaction.table(object).await?, object.name.clone());
            table.check_writable()?;
            Ok(Self(OpenTable { object: object.clone(), table, name, branch: MAIN.to_owned() }))
        })
    }

    /// Stages an empty table with the plan's columns, if the principal may create one.
    pub fn create<'a>(
        session: &'a mut Session,
        name: &'a [String],
        layout: &'a Layout,
        columns: &'a LogicalPlan,
    ) -> Running<'a, Self> {
        Box::pin(async move {
            let (_, parent) =
                session.open_namespace(&session.qualify(name).0, crate::extend::Action::Create).await?;
            session.transaction.refuse_remote(&parent, "this statement")?;
            session.create_table(name, &layout.definition(columns)?).await.map(Self)
        })
    }

    pub fn object(&self) -> &Object {
        &self.0.object
    }

    pub fn table(&self) -> &Table {
        &self.0.table
    }

    /// Whether its columns have the names and types that the plan's would be stored with.
    pub fn has_columns_of(&self, plan: &LogicalPlan) -> Result<bool> {
        let metadata = &self.0.table.metadata;
        let properties = Properties::from([(FORMAT_VERSION.to_owned(), metadata.format_version.to_string())]);
        let wanted = Layout { properties, ..Layout::default() }.definition(plan)?.columns;
        let wanted = wanted.iter().map(|column| (&column.field.name, column.field.ty.query_type("UTC").ok()));
        Ok(wanted.eq(metadata.schema().fields.iter().map(|own| (&own.name, own.ty.query_type("UTC").ok()))))
    }

    /// Empties it, and gives it the plan's columns.
    pub fn reshape<'a>(
        &'a mut self,
        session: &'a mut Session,
        layout: &'a Layout,
        columns: &'a LogicalPlan,
    ) -> Running<'a, ()> {
        Box::pin(async move {
            let (definition, rights) = (layout.definition(columns)?, session.read_raw());
            let replaced = session.replace_table(&self.0, definition, None).await;
            session.read_as(rights);
            replaced?;
            self.0.table = session.transaction.table(&self.0.object).await?;
            Ok(())
        })
    }

    /// The plan's columns under the names and in the types of the table's.
    pub fn fit(&self, session: &Session, plan: LogicalPlan) -> Result<LogicalPlan> {
        align(plan, self.0.table.metadata.schema(), &Given::InOrder, &[], session.zone())
    }

    /// Its rows as they are stored, each followed by its file and position if `with_places`.
    pub fn scan(&self, session: &Session, with_places: bool) -> Result<LogicalPlan> {
        let scan = TableScan::of(session, &self.0)?;
        let own = self.0.table.metadata.schema().fields.iter().map(|field| field.id);
        let places = [FieldId::FILE, FieldId::POSITION].into_iter().filter(|_| with_places);
        let projection = scan.positions_of(&Vec::from_iter(own.chain(places)))?;
        LogicalPlanBuilder::scan("kept", provider_as_source(Arc::new(scan)), Some(projection))
            .and_then(LogicalPlanBuilder::build)
            .lift()
    }

    /// Tells lineage that its columns are made as the plan's are.
    pub fn derive<'a>(&'a self, session: &'a mut Session, plan: &'a LogicalPlan) -> Running<'a, ()> {
        Box::pin(session.derive_table(&self.0, plan))
    }

    /// Stages the plan's rows in the place of all that it has, and tells how many they are.
    pub fn overwrite<'a>(&'a self, session: &'a mut Session, rows: LogicalPlan) -> Running<'a, u64> {
        Box::pin(async move {
            let leaving = Leaving { everything: true, ..Leaving::default() };
            let write = Write { unsynced: true, leaving, ..Write::sketching(Sketching::IfMany) };
            let written = session.write_new(&self.0, self.fit(session, rows)?, write).await?;
            let (count, mut change) =
                (written.rows(), Change::new(&self.0.table, MAIN, Operation::Overwrite));
            (change.added, change.sketches) = (written.files, written.sketches);
            (change.unsynced, change.removed) = (true, Removal::Everything);
            session.transaction.change(&self.0, change);
            Ok(count)
        })
    }

    /// Stages the plan's rows in the place of some that this statement has scanned, and tells how many they are.
    pub fn replace<'a>(
        &'a self,
        session: &'a mut Session,
        rows: LogicalPlan,
        gone: Places,
    ) -> Running<'a, u64> {
        Box::pin(async move {
            let leaving = Leaving { gone: gone.0.clone(), ..Leaving::default() };
            let write = Write { leaving, ..Write::sketching(Sketching::IfMany) };
            let mut written = session.write_new(&self.0, self.fit(session, rows)?, write).await?;
            written.marked = gone.0;
            let count = written.rows();
            stage(session, &self.0, written, Vec::new(), &MERGE).await.map(|()| count)
        })
    }
}
