//! Changing what the lake knows of an external table: `ALTER TABLE`, `REFRESH TABLE` and `ANALYZE TABLE`.

use std::sync::Arc;

use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use vatn_base::{Error, Result};
use vatn_catalog::Kind;
use vatn_table::properties::COMMENT;
use vatn_table::{External, Field, MAIN, Table, Update};

use super::governed::Governed;
use super::{FORMAT, HIVE, Opened, is_external};
use crate::scan::TableScan;
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Running, Statement};
use crate::transaction::OpenTable;
use crate::{Lift, counted};

/// How the properties start that steer what vatn does to an Iceberg table's files.
pub(super) const OF_ICEBERG: [&str; 7] =
    ["write.", "commit.", "history.", "gc.", "maintenance.", "vatn.", "format-version"];

pub(super) fn check_properties<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<()> {
    names.find(|name| OF_ICEBERG.iter().any(|start| name.starts_with(start))).map_or(Ok(()), |name| {
        Err(Error::unsupported(format!("the property {name} is not supported on an external table"))
            .because("vatn neither writes nor maintains its files"))
    })
}

/// Whether files that were read as `old` are read the same as `new`, which may have more fields at its end.
fn extends(old: &[Field], new: &[Field], may_grow: bool) -> bool {
    let is_same = |(old, new): (&Field, &Field)| {
        let is_as_wide = match old.ty.children() {
            [] => old.ty == new.ty || may_grow && old.ty.widens_to(&new.ty),
            children => extends(children, new.ty.children(), may_grow),
        };
        (old.id, &old.name, old.required, &old.write_default)
            == (new.id, &new.name, new.required, &new.write_default)
            && is_as_wide
    };
    let is_plain = |field: &Field| may_grow && !field.required && field.write_default.is_none();
    old.len() <= new.len() && old.iter().zip(new).all(is_same) && new[old.len()..].iter().all(is_plain)
}

/// Refuses an edit that would change what the files mean, or that nothing would act on.
pub(crate) fn check_edit(before: &OpenTable, after: &OpenTable) -> Result<()> {
    let (old, new) = (&before.table.metadata, &after.table.metadata);
    let format = before.object.properties.get(FORMAT).map_or("", String::as_str);
    let names = old.properties.keys().chain(new.properties.keys());
    let mut changed = names.filter(|name| old.properties.get(*name) != new.properties.get(*name));
    check_properties(changed.clone())?;
    super::clauses::check_delimiters(&new.properties)?;
    if extends(&old.schema().fields, &new.schema().fields, format == HIVE)
        && new.schema().identifier_field_ids.is_empty()
        && (old.spec(), old.sort_fields()) == (new.spec(), new.sort_fields())
        && (format == HIVE || changed.all(|name| name == COMMENT))
    {
        return Ok(());
    }
    Err(Error::unsupported(format!("this change is not supported on a {format} table")).with_hint(match format {
        HIVE => "add columns at the end, widen them or set properties; for anything else, drop the table and create it again",
        _ => "only comments and properties can be set here; change it with the engine that writes it, and then run REFRESH TABLE",
    }))
}

/// Stages a change to what is kept beside the table's columns. The commit makes it again, on the latest version.
pub(super) async fn edit(
    session: &mut Session,
    open: &OpenTable,
    change: impl Fn(&mut External) -> Result<()> + Send + Sync + 'static,
) -> Result<()> {
    let edit = move |table: &Table| {
        let mut external = table.metadata.external.as_deref().cloned().unwrap_or_default();
        change(&mut external).map(|()| vec![Update::SetExternal(Arc::new(external))])
    };
    session.transaction.edit(open, edit).await.map(drop)
}

impl Session {
    /// Opens a table to change its metadata alone. For an external table of the lake, that is its definition.
    pub(crate) async fn open_definition(&mut self, name: &[String], action: Action) -> Result<OpenTable> {
        if !self.find_relation(name).await?.is_some_and(|(_, object)| is_external(&object)) {
            return self.open_table(name, action).await;
        }
        let (name, object) = self.open_relation(name, Kind::Table, action).await?;
        let table = self
            .transaction
            .table(&object)
            .await
            .map_err(|e| e.context(format!("cannot open the table {name}")))?;
        Ok(OpenTable { object, table, name, branch: MAIN.to_owned() })
    }

    /// Stages the columns that the table has now, and returns them.
    async fn follow_columns(&mut self, name: &[String], opened: &Opened) -> Result<(OpenTable, Governed)> {
        let open = self.open_definition(name, Action::Alter).await?;
        let governed = Governed::new(open.table.metadata.clone(), opened.layout());
        if governed.schema.fields == open.table.metadata.schema().fields {
            return Ok((open, governed));
        }
        let layout = opened.layout().clone();
        let edit = move |table: &Table| {
            let Governed { schema, stored_names, .. } = Governed::new(table.metadata.clone(), &layout);
            let external =
                External { stored_names, ..table.metadata.external.as_deref().cloned().unwrap_or_default() };
            Ok(vec![Update::SetSchema(Arc::unwrap_or_clone(schema)), Update::SetExternal(Arc::new(external))])
        };
        Ok((self.transaction.edit(&open, edit).await?, governed))
    }

    /// `ANALYZE TABLE`, of the named columns or else of all that have distinct counts.
    pub(crate) fn analyze_external<'a>(
        &'a mut self,
        name: &'a [String],
        columns: &'a [String],
    ) -> Running<'a, Outcome> {
        Box::pin(async move {
            self.take_turn().await?;
            let (table, opened) = self.open_latest(name, Action::Alter).await?;
            self.transaction.refuse_remote(&table.object, "ANALYZE")?;
            self.authorize(Action::Read, Resource::Object(&table.object)).await?;
            let (open, governed) = self.follow_columns(name, &opened).await?;
            let fields = crate::procedure::columns_to_count(&governed.schema, columns)?;
            let positions = fields
                .iter()
                .filter_map(|field| governed.schema.fields.iter().position(|own| own.id == field.id));
            let (positions, scan) = (positions.collect(), TableScan::of_external(self, &opened)?);
            let plan = LogicalPlanBuilder::scan("rows", provider_as_source(Arc::new(scan)), Some(positions));
            let sketches = self.sketch(&plan.and_then(LogicalPlanBuilder::build).lift()?, &fields).await?;
            let (counts, rows) = (sketches.counts(), sketches.rows());
            let store = move |external: &mut External| {
                external.distinct.retain(|(id, ..)| counts.iter().all(|(counted, ..)| counted != id));
                external.distinct.extend(&counts);
                external.counted_rows = rows;
                Ok(())
            };
            edit(self, &open, store).await?;
            let columns = counted(fields.len() as u64, "column");
            Ok(Outcome::done(format!("Analyzed {columns} and {} of {}", counted(rows, "row"), open.name)))
        })
    }
}

/// `REFRESH TABLE`. Queries need none, since each reads the latest version. Grants, policies and search do.
pub(super) struct Refresh(pub(super) Vec<String>);

impl Statement for Refresh {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (name, object) = session.open_relation(&self.0, Kind::Table, Action::Describe).await?;
            let current = Outcome::done(format!("Nothing to do: the columns of {name} are up to date"));
            if !is_external(&object) {
                return Ok(current);
            }
            let (_, opened) = session.open_latest(&self.0, Action::Describe).await?;
            let is_stale = |governed: &&Governed| governed.schema.fields != governed.metadata.schema().fields;
            let Some(Governed { metadata, schema, .. }) = opened.governed.as_ref().filter(is_stale) else {
                return Ok(current);
            };
            session.follow_columns(&self.0, &opened).await?;
            for gone in metadata.schema().fields.iter().filter(|old| schema.field(old.id).is_none()) {
                session.warnings.push(format!(
                    "the column {} is gone; if it has only been renamed, its classification and grants do not follow it",
                    gone.name
                ));
            }
            Ok(Outcome::done(format!("Refreshed the columns of {name}")))
        })
    }
}
