//! `CREATE EXTERNAL TABLE`, and `CREATE TABLE … USING delta` or `hudi`.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use sqlparser::ast;
use vatn_base::{Error, ErrorKind, Result, same_name};
use vatn_catalog::{Family, Kind};
use vatn_storage::Location;
use vatn_table::properties::{self, COMMENT};
use vatn_table::{External, Field, FieldId, PartitionSpec, Predicate, Schema, TableMetadata, Transform};

use super::clauses::Clauses;
use super::governed::Governed;
use super::{
    Declared, FORMAT, Folder, HIVE, LOCATION, Layout, Opened, Operation, Options, Partitions, Placement,
    TRUSTED, WRITABLE,
};
use crate::counted;
use crate::ddl::create::TableDefinition;
use crate::lake::without_links;
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Running, Statement, spell};
use crate::write::insert::Replace;
use crate::write::{Given, Write, align};

/// A definition holds every partition, so few old ones are kept.
const KEPT_DEFINITIONS: &str = "10";

pub(crate) struct CreateExternal {
    pub(crate) name: Vec<String>,
    pub(crate) if_not_exists: bool,
    pub(crate) format: String,
    pub(crate) clauses: Clauses,
    pub(crate) definition: TableDefinition,
    pub(crate) query: Option<Box<ast::Query>>,
}

impl Session {
    /// Lets the principal give a table the files in `folder`, which those who may read the table then read too.
    pub(super) async fn authorize_external_folder(&mut self, folder: &Location) -> Result<()> {
        self.authorize_location(folder).await?;
        self.authorize(Action::Read, Resource::Path(folder.as_str())).await?;
        if folder.local_path().is_some_and(std::path::Path::is_file) {
            return Err(
                Error::invalid(format!("{folder} is a file")).with_hint("give the folder that holds it")
            );
        }
        if folder.as_str().contains(['*', '?']) && folder.local_path().is_some_and(|path| !path.exists()) {
            return Err(Error::invalid(format!("{folder} is a pattern, and a location is a folder"))
                .with_hint("give the folder, whose files are read at any depth; read_parquet and its like take patterns"));
        }
        let real = without_links(folder);
        let own = [Location::from_path(self.lake.folder())?, self.lake.warehouse().clone()];
        if own.iter().any(|own| without_links(own).may_be_within(&real))
            || self.file_fence().await?.closes_within(&real)
        {
            return Err(Error::denied(format!("{folder} cannot be the location"))
                .because("it holds the lake's own files, or another owner's table or volume")
                .with_hint("give the folder that holds this table's files and no others"));
        }
        Ok(())
    }
}

/// The columns that the statement gives, if it gives any.
fn declared(session: &Session, definition: &TableDefinition, format: &str) -> Result<Option<Declared>> {
    if definition.columns.is_empty() {
        return match definition.partition_by.is_empty() && definition.key.is_empty() {
            true => Ok(None),
            false => Err(Error::invalid("the columns are not listed")
                .with_hint("leave out PARTITIONED BY: the table knows its own")),
        };
    }
    let schema = definition.schema(session, FieldId(0))?;
    schema.validate(3)?;
    let is_bound = |field: &Field| field.write_default.is_some() || field.required && format == HIVE;
    if !schema.identifier_field_ids.is_empty() || schema.fields.iter().any(is_bound) {
        let what = if format == HIVE { "NOT NULL, DEFAULT or PRIMARY KEY" } else { "DEFAULT or PRIMARY KEY" };
        return Err(Error::unsupported(format!("{what} is not supported on a {format} table"))
            .with_hint("leave it out: other programs write the files, and would not keep to it"));
    }
    let spec = definition.spec(&schema)?;
    spec.validate_new(&schema)?;
    let is_column = |id: FieldId| schema.fields.iter().any(|field| field.id == id);
    if let Some(field) =
        spec.fields.iter().find(|it| it.transform != Transform::Identity || !is_column(it.source_id))
    {
        return Err(Error::unsupported(format!("the partition field {} is not a plain column", field.name))
            .with_hint("only an Iceberg table can be partitioned by a transform"));
    }
    if spec.fields.len() == schema.fields.len() {
        return Err(Error::invalid("a table needs a column that it is not partitioned by"));
    }
    let partition_by: Vec<_> = spec.fields.iter().map(|field| field.source_id).collect();
    let partitions =
        (!partition_by.is_empty()).then(|| Arc::new(Vec::<Folder>::new()) as Arc<dyn Partitions>);
    Ok(Some(Declared { schema, partition_by, partitions }))
}

/// Refuses a list of columns that is not that of the table which is there.
fn check_agrees(declared: &Declared, layout: &Layout) -> Result<()> {
    let spelled = |fields: &[Field]| {
        fields.iter().map(|field| format!("{} {}", field.name, field.ty)).collect::<Vec<_>>().join(", ")
    };
    let given = Layout::new(declared.schema.clone(), declared.partition_by.clone());
    let [own_keys, given_keys] =
        [layout, &given].map(|it| spelled(&it.partition_columns().cloned().collect::<Vec<_>>()));
    let own = spelled(&layout.schema.fields);
    if same_name(&own, &spelled(&declared.schema.fields))
        && (given_keys.is_empty() || same_name(&own_keys, &given_keys))
    {
        return Ok(());
    }
    let partitioned =
        if own_keys.is_empty() { String::new() } else { format!(", partitioned by ({own_keys})") };
    Err(Error::invalid("the columns are not those of the table at that location")
        .because(format!("it has ({own}){partitioned}"))
        .with_hint("leave out the list of columns"))
}

impl CreateExternal {
    /// The columns of the table that is there, or else those of a new one, with its draft.
    async fn find_or_make(
        &self,
        session: &mut Session,
        name: &str,
        placement: Placement,
        mut properties: Options,
    ) -> Result<(Layout, Option<Opened>)> {
        let as_it_is = Placement { declared: None, ..placement.clone() };
        properties.remove(COMMENT);
        match session.open_placement(name, as_it_is).await {
            Ok(found) => {
                placement.declared.iter().try_for_each(|declared| check_agrees(declared, found.layout()))?;
                let own = found.table.properties();
                if let Some((key, _)) = properties.iter().find(|(key, value)| own.get(*key) != Some(*value)) {
                    return Err(Error::unsupported(format!(
                        "setting {key} on a {} table that exists is not supported",
                        self.format
                    ))
                    .with_hint("leave out TBLPROPERTIES and OPTIONS"));
                }
                if self.query.is_some() && !found.files(&Predicate::Always).await?.files.is_empty() {
                    return Err(Error::already_exists(format!(
                        "{} holds a table already",
                        placement.location
                    ))
                    .with_hint(
                        "choose another LOCATION, or create the table without AS and then INSERT INTO it",
                    ));
                }
                Ok((found.layout().clone(), None))
            }
            Err(e) if e.kind() == ErrorKind::NotFound && placement.declared.is_some() => {
                session.refuse_in_transaction(&format!("making a {} table", self.format))?;
                session.authorize(Action::Write, Resource::Path(placement.location.as_str())).await?;
                let draft = session.draft(name, placement, properties).await?;
                Ok((draft.layout().clone(), Some(draft)))
            }
            Err(e) => Err(e),
        }
    }

    /// Stages the table, and returns whether it has partitions that are yet to be found, and its draft if it is new.
    async fn define(
        &self,
        session: &mut Session,
        definition: &TableDefinition,
    ) -> Result<(bool, Option<Arc<Opened>>)> {
        let location = definition.location.clone().ok_or_else(|| {
            Error::invalid(format!("a {} table needs a LOCATION", self.format))
                .with_hint("give the folder that holds its files")
        })?;
        let (name, mut object, home) = session.place_relation(&self.name, Kind::Table, false, None).await?;
        session.transaction.refuse_remote(&object, "an external table")?;
        session.authorize_external_folder(&location).await?;
        let mut external = External { options: self.clauses.options()?, ..External::default() };
        let placement = Placement {
            declared: declared(session, definition, &self.format)?,
            ..Placement::new(&self.format, location.clone())
        };
        let (mut kept, mut draft) = (definition.properties.clone(), None);
        let (schema, spec) = if self.format == HIVE {
            super::alter::check_properties(kept.keys())?;
            let options: Options = external.options.clone().into_iter().chain(kept.clone()).collect();
            super::clauses::check_delimiters(&options)?;
            let opened = session.open_placement(&name, Placement { options, ..placement }).await?;
            if opened
                .io
                .storage
                .list_level(&location)
                .await
                .map(|(files, folders)| files.len() + folders.len())?
                == 0
            {
                session.warnings.push(format!("there is nothing in {location} yet"));
            }
            let schema = Schema::clone(&opened.layout().schema);
            let spec = definition.spec(&schema)?;
            (schema, spec)
        } else {
            let layout;
            (layout, draft) = self.find_or_make(session, &name, placement, kept.clone()).await?;
            kept.retain(|key, _| key == COMMENT);
            let nothing = TableMetadata { schemas: vec![Arc::default()], ..TableMetadata::default() };
            let governed = Governed::new(Arc::new(nothing), &layout);
            external.stored_names = governed.stored_names;
            (Schema::clone(&governed.schema), PartitionSpec::default())
        };
        kept.insert(properties::DELETE_OLD_METADATA.name.to_owned(), true.to_string());
        kept.insert(properties::METADATA_VERSIONS.name.to_owned(), KEPT_DEFINITIONS.to_owned());
        let (is_partitioned, now) = (!spec.fields.is_empty(), session.lake.ambient().now_ms());
        let metadata = TableMetadata::new(object.id.0, home.as_str(), 3, schema, spec, kept, now)?;
        let metadata = TableMetadata { external: Some(Arc::new(external)), ..metadata };

        let (is_trusted, is_writable) = (
            session.is_administrator().await?,
            session.may(Action::Write, Resource::Path(location.as_str())).await?,
        );
        object.properties.insert(FORMAT.to_owned(), self.format.clone());
        object.properties.insert(LOCATION.to_owned(), session.lake.stored_path(&location));
        for (mark, _) in
            [(TRUSTED, is_trusted), (WRITABLE, is_writable)].into_iter().filter(|(_, is_so)| *is_so)
        {
            object.properties.insert(mark.to_owned(), true.to_string());
        }
        let table = session.new_table(&object, metadata, home).await?;
        let draft = draft.map(|draft| {
            let governed = Some(Governed::new(table.metadata.clone(), draft.layout()));
            Arc::new(Opened { object: Some(object.clone()), governed, ..draft })
        });
        session.transaction.create(&object, Some(table));
        session.transaction.learnt.external.extend(draft.iter().map(|draft| (object.id, draft.clone())));
        Ok((is_partitioned, draft))
    }

    async fn fill(&self, session: &mut Session, plan: LogicalPlan) -> Result<u64> {
        let open = session.open_for_rows(&self.name, Action::Insert, Operation::Append).await?;
        let plan = align(plan, open.table.metadata.schema(), &Given::InOrder, &[], session.zone())?;
        session.insert(&open, plan, Replace::Nothing, Write::default()).await
    }
}

impl Statement for CreateExternal {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (path, parent, last) = session.place_for(&self.name, false).await?;
            if self.if_not_exists
                && session.transaction.child(parent, Family::Relation, &last).await?.is_some()
            {
                return Ok(Outcome::done(format!("Nothing to do: {} already exists", spell(&self.name))));
            }
            let (name, mut definition, mut plan) =
                (spell(&[path, vec![last]].concat()), self.definition.clone(), None);
            if let Some(query) = &self.query {
                if self.format == HIVE {
                    return Err(Error::unsupported("filling a Hive table from a query is not supported")
                        .with_hint("write the files with COPY … TO, and then create the table over them"));
                }
                session.refuse_in_transaction(&format!("filling a {} table", self.format))?;
                let planned = session.plan_query(query).await?;
                if definition.columns.is_empty() {
                    definition.take_columns_from(&planned)?;
                }
                plan = Some(planned);
            }
            let failed = |e: Error| e.context(format!("cannot create the table {name}"));
            let (lacks_partitions, draft) = self.define(session, &definition).await.map_err(failed)?;
            if self.clauses.has_buckets {
                session.warnings.push("CLUSTERED BY has no effect: every bucket's files are read".to_owned());
            }
            let rows = match plan {
                Some(plan) => Some(self.fill(session, plan).await.map_err(failed)?),
                None => None,
            };
            if let Some(draft) = draft.filter(|_| rows.unwrap_or(0) == 0) {
                session.commit_draft(&draft).await.map_err(failed)?;
            }
            let Some(rows) = rows else {
                let next = if lacks_partitions { "; MSCK REPAIR TABLE finds its partitions" } else { "" };
                return Ok(Outcome::done(format!("Created external table {name}{next}")));
            };
            Ok(Outcome::Done {
                message: format!("Created external table {name} with {}", counted(rows, "row")),
                rows: Some(rows),
            })
        })
    }
}
