//! Telling lineage what each write is made of.
//!
//! Whatever opens something for a plan names it as a [`Source`], and whatever writes a plan's rows hands it
//! over as a [`Derivation`]. Only then is the plan looked at, so a query pays for the naming alone.

use std::any::Any;
use std::sync::{Arc, Weak};

use datafusion::catalog::TableProvider;
use datafusion::common::DFSchema;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use vatn_base::Result;
use vatn_catalog::{Dataset, Kind, Object};
use vatn_storage::Location;
use vatn_table::{Schema, SnapshotId};

use crate::session::Session;
use crate::session::access::is_volume_path;
use crate::syntax::{Running, spell};
use crate::transaction::{OpenTable, is_temporary};

/// What a provider's rows are.
#[derive(Debug, Clone)]
pub struct Source {
    pub dataset: Dataset,
    /// Set for a table or view of the lake, or of the session.
    pub object: Option<Object>,
    /// Set if columns go by field id. Other datasets' go by name.
    pub schema: Option<Arc<Schema>>,
    pub snapshot: Option<SnapshotId>,
}

impl From<Dataset> for Source {
    fn from(dataset: Dataset) -> Self {
        Self { dataset, object: None, schema: None, snapshot: None }
    }
}

impl Source {
    pub fn is_temporary(&self) -> bool {
        self.object.as_ref().is_some_and(is_temporary)
    }

    pub fn is_view(&self) -> bool {
        self.object.as_ref().is_some_and(|object| object.kind == Kind::View)
    }
}

/// A write, or the definition of a view.
#[derive(Debug)]
pub struct Derivation<'a> {
    pub target: Source,
    pub branch: Option<&'a str>,
    /// `None` says only that the target is no longer made of what it was before this transaction.
    pub plan: Option<&'a LogicalPlan>,
    /// The target's column for each of the plan's first ones.
    pub columns: Vec<String>,
    pub pipe: Option<&'a str>,
}

pub type Tracer = for<'a> fn(&'a mut Session, Derivation<'a>) -> Running<'a, ()>;

/// How a source is recognised in a plan. A provider that has a plan of its own is replaced by that.
enum Mark {
    Scan(Weak<dyn TableProvider>),
    Inlined(Weak<DFSchema>),
}

/// What the running statement has opened.
#[derive(Default)]
pub(crate) struct Sources(Vec<(Mark, Source)>);

/// The files that paths and patterns name. Several count as the folder that holds them all.
pub fn files_at(patterns: &[String]) -> Option<Dataset> {
    let whole = |pattern: &String| match is_volume_path(pattern) {
        true => Some(pattern.clone()),
        false => Location::parse(pattern).ok().map(String::from),
    };
    let mut urls = patterns.iter().filter(|pattern| *pattern != "-").filter_map(whole);
    let mut shared = urls.next()?;
    for url in urls {
        while url != shared && !url.starts_with(&format!("{shared}/")) {
            shared.truncate(shared.rfind('/')?);
        }
    }
    Some(Dataset::at(&shared))
}

impl Session {
    /// Says what the rows of `provider` are, and returns it.
    pub fn traced(&mut self, provider: Arc<dyn TableProvider>, source: Source) -> Arc<dyn TableProvider> {
        let mark = match provider.get_logical_plan() {
            Some(plan) => Mark::Inlined(Arc::downgrade(plan.schema())),
            None => Mark::Scan(Arc::downgrade(&provider)),
        };
        if let Some(watcher) = self.watcher() {
            watcher.opened(&source, crate::watch::Scanned::of(provider.as_ref()).is_some());
        }
        self.transaction.learnt.sources.0.push((mark, source));
        provider
    }

    /// The source that this node of a plan reads, if it is one.
    pub fn source_of(&self, node: &LogicalPlan) -> Option<&Source> {
        let provider = match node {
            LogicalPlan::TableScan(scan) => source_as_provider(&scan.source).ok(),
            _ => None,
        };
        let marks = |mark: &Mark| match (mark, &provider) {
            (Mark::Scan(own), Some(provider)) => std::ptr::addr_eq(own.as_ptr(), Arc::as_ptr(provider)),
            (Mark::Scan(_), None) => false,
            (Mark::Inlined(schema), _) => std::ptr::eq(schema.as_ptr(), Arc::as_ptr(node.schema())),
        };
        self.transaction.learnt.sources.0.iter().rfind(|(mark, _)| marks(mark)).map(|(_, source)| source)
    }

    /// A table or view as lineage knows it. `schema` is a table's.
    pub fn source_for(
        &self,
        object: &Object,
        schema: Option<&Arc<Schema>>,
        snapshot: Option<SnapshotId>,
    ) -> Source {
        match self.transaction.remote(object) {
            Some(place) => {
                let name = spell(&[&place.path[..], std::slice::from_ref(&object.name)].concat());
                Source { snapshot, ..Dataset::attached(place.catalog.id, &name).into() }
            }
            None => {
                let opened = self.opened_external(object);
                // An external table's columns have ids of their format's, and others for the lake.
                let for_lake = |schema: &Arc<Schema>| {
                    let opened =
                        opened.as_ref().filter(|opened| Arc::ptr_eq(schema, &opened.layout().schema));
                    opened.and_then(|opened| opened.governed.as_ref()).map_or(schema, |it| &it.schema).clone()
                };
                let (dataset, schema) = (Dataset::Object(object.id), schema.map(for_lake));
                Source { dataset, object: Some(object.clone()), schema, snapshot }
            }
        }
    }

    /// Where a pipe's rows come from. A table of the lake has its columns, so that their levels pass on.
    pub(crate) async fn source_at(&mut self, origin: &Dataset) -> Result<Source> {
        let Some(id) = origin.object() else { return Ok(origin.clone().into()) };
        let Some(object) = self.object_by_id(id).await? else { return Ok(origin.clone().into()) };
        let table = self.transaction.table(&object).await?;
        Ok(self.source_for(&object, Some(table.metadata.schema()), None))
    }

    /// Records that a plan's rows go to a target, if the transaction commits.
    pub fn derive<'a>(&'a mut self, derivation: Derivation<'a>) -> Running<'a, ()> {
        match self.lake.extensions().tracer {
            Some(tracer) => tracer(self, derivation),
            None => Box::pin(async { Ok(()) }),
        }
    }

    /// The same, for a plan that starts with the table's columns.
    pub(crate) async fn derive_table(&mut self, open: &OpenTable, plan: &LogicalPlan) -> Result<()> {
        let schema = open.table.metadata.schema();
        let columns = schema.fields.iter().map(|field| field.name.clone()).collect();
        let target = self.source_for(&open.object, Some(schema), None);
        let branch = Some(open.branch.as_str()).filter(|_| !self.is_external_table(&open.object));
        self.derive(Derivation { target, branch, plan: Some(plan), columns, pipe: None }).await
    }

    /// The same, for rows that arrive with these columns, each for the table's column of its name.
    pub(crate) async fn derive_by_name(
        &mut self,
        open: &OpenTable,
        plan: &LogicalPlan,
        pipe: Option<&str>,
    ) -> Result<()> {
        let columns = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        let target = self.source_for(&open.object, Some(open.table.metadata.schema()), None);
        self.derive(Derivation { target, branch: Some(&open.branch), plan: Some(plan), columns, pipe }).await
    }

    /// A plan that only names the columns of a source, for rows that pass through no query.
    pub fn plan_of_source(&mut self, source: Source, columns: &[String]) -> Result<LogicalPlan> {
        use arrow::datatypes::{DataType, Field as ArrowField, Schema as ArrowSchema};
        use datafusion::datasource::{empty::EmptyTable, provider_as_source};
        let names = columns.iter().collect::<std::collections::BTreeSet<_>>().into_iter();
        let fields: Vec<_> = names.map(|name| ArrowField::new(name, DataType::Null, true)).collect();
        let provider = self.traced(Arc::new(EmptyTable::new(Arc::new(ArrowSchema::new(fields)))), source);
        let scan =
            datafusion::logical_expr::LogicalPlanBuilder::scan("rows", provider_as_source(provider), None);
        crate::Lift::lift(scan.and_then(|scan| scan.build()))
    }

    /// What the tracer keeps for as long as the session lasts.
    pub fn kept_for_lineage(&mut self) -> &mut Option<Box<dyn Any + Send + Sync>> {
        &mut self.kept_for_lineage
    }
}
