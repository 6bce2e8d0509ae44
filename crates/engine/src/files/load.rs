//! `vatn load`: files into a table, in one commit.

use std::sync::Arc;

use arrow::datatypes::Schema as ArrowSchema;
use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use vatn_base::{Error, Result};
use vatn_formats::{Format, Sampling};
use vatn_storage::{FileInfo, Hidden};
use vatn_table::{Field, Schema};

use super::reader::{FileRequest, Manner};
use crate::ddl::create::TableDefinition;
use crate::session::{Action, Outcome, Progress, Session};
use crate::syntax::{Running, Statement, Syntax, TransformOf, parse_text};
use crate::transaction::OpenTable;
use crate::write::insert::Replace;
use crate::write::{Given, Sketching, Write, align, columns_of, unrounded};
use crate::{Lift, counted};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LoadMode {
    Append,
    /// Replace every row of the table.
    Overwrite,
    /// Replace the rows with the same key.
    Upsert,
}

#[derive(Debug, Clone)]
pub struct LoadRequest {
    /// Paths, folders, patterns or URLs.
    pub files: Vec<String>,
    pub table: String,
    /// Each is one transform, or several with commas between.
    pub partition_by: Vec<String>,
    pub key: Vec<String>,
    pub mode: LoadMode,
    /// In place of the one that the files' content shows.
    pub format: Option<String>,
    pub options: Vec<(String, String)>,
}

/// Loads files row by row into the table of this name, and returns its full name and the rows written. The last
/// argument has what their sender calls the files, if they are uploads.
pub type RowLoader = for<'a> fn(
    &'a mut Session,
    &'a LoadRequest,
    Vec<String>,
    &'a [FileInfo],
    &'a [String],
) -> Running<'a, (String, u64)>;

/// The options that take a [`RowLoader`].
const ROW_OPTIONS: [&str; 7] =
    ["on_error", "rejects_table", "max_rejects", "add_columns", "widen_types", "file_column", "query"];

/// A request, parsed and checked against the table.
pub(super) struct Load<'a> {
    request: &'a LoadRequest,
    pub(super) name: Vec<String>,
    partition_by: Vec<TransformOf>,
    key: Vec<Vec<String>>,
    pub(super) existing: Option<OpenTable>,
    pub(super) temporary: bool,
}

impl Statement for LoadRequest {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.take_turn().await?;
            let loaded = self.load(session, None).await;
            self.outcome(loaded)
        })
    }
}

impl LoadRequest {
    pub(super) fn outcome(&self, loaded: Result<(String, u64)>) -> Result<Outcome> {
        let files = match self.files.as_slice() {
            [first, _, ..] => format!("{first} and {} more", self.files.len() - 1),
            files => files.concat(),
        };
        let (name, rows) =
            loaded.map_err(|e| e.context(format!("cannot load {files} into {}", self.table)))?;
        Ok(Outcome::Done {
            message: format!("Loaded {} into {name}", counted(rows, "row")),
            rows: Some(rows),
        })
    }

    /// `uploaded` stands in for the files that the request names.
    pub(super) async fn load(
        &self,
        session: &mut Session,
        uploaded: Option<Vec<FileInfo>>,
    ) -> Result<(String, u64)> {
        let mut load = Load::parse(self)?;

        let names = if uploaded.is_some() { &self.files[..] } else { &[] };
        let files = match uploaded {
            Some(files) => files,
            None => session.expand(&self.files, Hidden::Marks).await?,
        };
        let format = self.format.as_deref().map(Format::parse).transpose()?;
        if load.is_branch() || session.find_relation(&load.name).await?.is_some() {
            load.existing = Some(session.open_for_writing(&load.name, Action::Insert).await?);
        }
        load.check()?;
        let by_row = self.options.iter().any(|(name, _)| ROW_OPTIONS.contains(&name.to_lowercase().as_str()));
        if let Some(loader) = session.lake.extensions().row_loader.filter(|_| by_row) {
            let request = Self {
                key: load.key.iter().map(|column| crate::syntax::spell(column)).collect(),
                ..self.clone()
            };
            return loader(session, &request, load.name, &files, names).await;
        }
        let target = load.existing.as_ref().map(|open| open.table.metadata.schema().as_ref());
        let columns = |schema: &Schema| {
            let parsed_as = |field: &Field| match field.ty {
                // The file readers stop at microseconds, so these are read as text and converted afterwards.
                vatn_table::Type::Timestamp { nanos: true, .. } => {
                    Field { ty: vatn_table::Type::String, ..field.clone() }.query_field(session.zone())
                }
                _ => field.query_field(session.zone()),
            };
            schema.fields.iter().map(parsed_as).collect::<Result<Vec<_>>>()
        };
        let target = target.map(columns).transpose()?.map(ArrowSchema::new);
        let (options, target) = (&self.options, target.as_ref());
        let request = FileRequest { files: &files, format, options, target, ..FileRequest::default() };
        let manner = Manner { sampling: Sampling::Sample, title: &self.files.join(", "), names };
        let mut scan = session.open_files_as(request, manner).await?;
        loop {
            let before = session.before_rows();
            let mut rows = scan.provider();
            if let Some(files) = crate::provenance::files_at(&self.files).filter(|_| names.is_empty()) {
                rows = session.traced(rows, files.into());
            }
            let staged = load.stage(session, rows).await;
            let Some(wider) = staged.as_ref().err().and_then(|_| scan.widened()) else {
                return staged;
            };
            session.take_back_rows(before).await;
            scan = wider;
        }
    }
}

impl Session {
    /// Where a load that has staged nothing yet stands.
    pub fn before_rows(&self) -> crate::Savepoint {
        self.transaction.savepoint()
    }

    /// Lets a load start again. Every file that its statement has written is deleted.
    pub fn take_back_rows(&mut self, before: crate::Savepoint) -> futures::future::BoxFuture<'_, ()> {
        self.monitor.report(|progress| *progress = Progress::default());
        Box::pin(self.transaction.undo_statement(before))
    }
}

/// Text files are parsed as the table's types. This holds Parquet, Avro and ORC files to the same rule.
fn without_rounding(plan: LogicalPlan, schema: &Schema) -> Result<LogicalPlan> {
    let check =
        |(column, own): (_, &arrow::datatypes::FieldRef)| match Field::position(&schema.fields, own.name()) {
            Some(position) => {
                Ok(unrounded(column, own.data_type(), &schema.fields[position])?.alias(own.name()))
            }
            None => Ok(column),
        };
    let columns =
        columns_of(&plan).into_iter().zip(plan.schema().fields()).map(check).collect::<Result<Vec<_>>>()?;
    LogicalPlanBuilder::from(plan).project(columns).and_then(LogicalPlanBuilder::build).lift()
}

impl<'a> Load<'a> {
    pub(super) fn parse(request: &'a LoadRequest) -> Result<Self> {
        let name = parse_text(&request.table, |syntax| syntax.name())?;
        let mut load = Load {
            request,
            name,
            partition_by: Vec::new(),
            key: Vec::new(),
            existing: None,
            temporary: false,
        };
        for text in &request.partition_by {
            load.partition_by.extend(parse_text(text, |syntax| syntax.list(Syntax::transform))?);
        }
        for text in &request.key {
            // A header such as `order id` is one name, whether or not it is quoted.
            load.key.extend(
                parse_text(text, |syntax| syntax.list(Syntax::name))
                    .unwrap_or_else(|_| vec![vec![text.clone()]]),
            );
        }
        Ok(load)
    }

    pub(super) fn is_branch(&self) -> bool {
        self.name.len() > 2 && self.name.last().is_some_and(|last| last.starts_with("branch_"))
    }

    /// The table to make, but for its columns.
    pub(super) fn definition(&self) -> TableDefinition {
        TableDefinition {
            temporary: self.temporary,
            partition_by: self.partition_by.clone(),
            key: self.key.clone(),
            ..TableDefinition::default()
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let metadata = self.existing.as_ref().map(|open| &open.table.metadata);
        let keyed = metadata.is_some_and(|metadata| !metadata.schema().identifier_field_ids.is_empty());
        if self.request.mode == LoadMode::Upsert && self.key.is_empty() && !keyed {
            return Err(Error::invalid("an upsert needs a key")
                .with_hint("pass --key with the columns that identify a row"));
        }
        let Some(metadata) = metadata else { return Ok(()) };
        let schema = metadata.schema();
        let wanted = self
            .partition_by
            .iter()
            .map(|of| Ok((schema.resolve(&of.column)?.id, &of.transform)))
            .collect::<Result<Vec<_>>>()?;
        if !wanted.is_empty()
            && !wanted.into_iter().eq(metadata
                .spec()
                .fields
                .iter()
                .map(|field| (field.source_id, &field.transform)))
        {
            return Err(Error::invalid("the table exists, and is partitioned in another way").with_hint(
                "leave out --partition-by, or change the table with ALTER TABLE … ADD PARTITION FIELD",
            ));
        }
        let key = self.key_in(schema)?;
        let same_key = key.len() == schema.identifier_field_ids.len()
            && key.iter().all(|id| schema.identifier_field_ids.contains(id));
        if !key.is_empty() && !same_key && (keyed || self.request.mode != LoadMode::Upsert) {
            return Err(Error::invalid("the table exists, and --key is not its primary key").with_hint(
                if keyed { "leave out --key" } else { "pass --mode upsert, or leave out --key" },
            ));
        }
        Ok(())
    }

    fn key_in(&self, schema: &Schema) -> Result<Vec<vatn_table::FieldId>> {
        self.key.iter().map(|column| Ok(schema.resolve(column)?.id)).collect()
    }

    pub(super) async fn stage(
        &self,
        session: &mut Session,
        files: Arc<dyn TableProvider>,
    ) -> Result<(String, u64)> {
        let plan = LogicalPlanBuilder::scan("files", provider_as_source(files.clone()), None)
            .and_then(LogicalPlanBuilder::build)
            .lift()?;
        let open = match &self.existing {
            Some(open) => open.clone(),
            None => {
                let mut definition = self.definition();
                definition.take_columns_from(&plan)?;
                let (namespace, _) = session.qualify(&self.name);
                session.ensure_namespace(&namespace).await?;
                session.create_table(&self.name, &definition).await?
            }
        };
        let schema = open.table.metadata.schema();
        let given: Vec<_> = files
            .schema()
            .fields()
            .iter()
            .map(|field| Field::optional(field.name(), vatn_table::Type::String))
            .collect();
        let plan = align(without_rounding(plan, schema)?, schema, &Given::ByName, &[], session.zone())?;
        // Each writer pulls chunks as it is ready for them, which needs no queue between the two.
        let mut state = session.state.clone();
        state.config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
        let write = Write { state: Some(state), ..Write::sketching(Sketching::Always) };
        let rows = match self.request.mode {
            LoadMode::Upsert if schema.identifier_field_ids.is_empty() => {
                session.derive_table(&open, &plan).await?;
                crate::dml::upsert(session, &open, plan, &self.key_in(schema)?).await?
            }
            LoadMode::Overwrite if self.existing.is_some() => {
                session.insert(&open, plan, Replace::Everything, write).await?
            }
            _ => session.insert(&open, plan, Replace::Nothing, write).await?,
        };
        let absent: Vec<_> = schema
            .fields
            .iter()
            .map(|field| field.name.as_str())
            .filter(|name| Field::position(&given, name).is_none())
            .collect();
        if !absent.is_empty() {
            let source = if self.request.files.is_empty() { "given rows" } else { "files" };
            session.warnings.push(format!(
                "the {source} have no column {}, so the new rows get NULL or the default",
                absent.join(", ")
            ));
        }
        Ok((open.name, rows))
    }
}
