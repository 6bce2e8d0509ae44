//! Where the Iceberg table goes: under a new name, or in the place of its source, in the lake or in a metastore.

use std::sync::Arc;

use vatn_base::{Error, ErrorKind, Result, same_name};
use vatn_catalog::{Family, Kind, Object};
use vatn_storage::{Location, Storage};
use vatn_table::properties::{self, Properties};
use vatn_table::{
    Change, FieldId, MAIN, PartitionField, PartitionSpec, Rewritten, Schema, Table, TableMetadata, Transform,
};

use super::survey::Survey;
use super::{BACKUP_SUFFIX, Source, Target, Terms, Twin};
use crate::Lake;
use crate::ddl::create::{TableDefinition, check_column_name};
use crate::external::alter::OF_ICEBERG;
use crate::external::{FORMAT, HIVE, LOCATION, Opened, SOURCE, own_properties};
use crate::lake::without_links;
use crate::remote::metastore::{Backup, MetastoreCatalog, check_new_name};
use crate::remote::tables::TableCatalog;
use crate::session::{Action, Resource, Session};
use crate::syntax::spell;
use crate::transaction::{OpenTable, RemoteNamespace};

/// The properties, in lower case, that tell of the source's format or are its catalog's own notes. A word that ends
/// in `.` or `_` stands for all that start with it.
const OF_SOURCE: &str = "delta. hoodie. spark. hive. orc. avro. parquet. impala. schema. serialization. skip. file. \
    columns columns. external external. translated_to_external transactional transactional_ transient_ last_modified_ \
    last_commit_ numfiles numfileserasurecoded numrows numpartitions rawdatasize totalsize column_stats_ bucketing_ \
    table_type discover. do_not_update_ separatorchar quotechar escapechar path snapshot migrated";

fn is_carried_over(name: &str) -> bool {
    let name = name.to_lowercase();
    let covers = |word: &str| name == word || word.ends_with(['.', '_']) && name.starts_with(word);
    !name.ends_with(".delim") && !OF_SOURCE.split_whitespace().chain(OF_ICEBERG).any(covers)
}

/// Whether the name is of a property that an external table's object has.
fn is_of_definition(name: &str) -> bool {
    name.starts_with(FORMAT) || name == LOCATION
}

fn properties_for(opened: &Opened, schema: &Schema, terms: &Terms) -> Properties {
    let mut all = opened.table.properties();
    if opened.placement.format == HIVE {
        all.extend(opened.placement.options.clone());
    }
    all.extend(opened.governed.iter().flat_map(|governed| own_properties(&governed.metadata)));
    all.retain(|name, value| {
        let alone = Properties::from([(name.clone(), value.clone())]);
        is_carried_over(name) && vatn_table::evolve::check_properties(schema, &alone).is_ok()
    });
    // The files are not the table's alone, and compacting them would copy what it was to share.
    let switches = [properties::GC_ENABLED.name, properties::MAINTAINED.name];
    all.extend(switches.map(|name| (name.to_owned(), false.to_string())));
    all.insert(if terms.is_snapshot { "snapshot" } else { "migrated" }.to_owned(), true.to_string());
    all.extend(terms.properties.clone());
    all
}

/// The columns, and the highest id that has been given out.
fn columns(opened: &Opened, is_same_object: bool) -> Result<(Schema, FieldId)> {
    let Some(governed) = opened.governed.as_ref() else {
        return Ok((Schema::clone(&opened.layout().schema), FieldId(0)));
    };
    let known = governed.metadata.schema();
    if let Some(gone) = known.all_fields().into_iter().find(|old| governed.schema.field(old.id).is_none()) {
        return Err(Error::invalid(format!("its column {} is gone, or has been renamed", gone.name))
            .because("a classification or a grant could be lost with it")
            .with_hint("run REFRESH TABLE first"));
    }
    Ok(match is_same_object {
        // Grants, policies and lineage know the columns by these ids.
        true => (Schema::clone(&governed.schema), governed.metadata.last_column_id),
        false => (Schema::clone(&opened.layout().schema), FieldId(0)),
    })
}

fn metadata_for(
    session: &Session,
    opened: &Opened,
    object: &Object,
    folder: &Location,
    terms: &Terms,
) -> Result<TableMetadata> {
    let (schema, last_id) = columns(opened, opened.object.as_ref().is_some_and(|own| own.id == object.id))?;
    schema.fields.iter().try_for_each(|field| check_column_name(&field.name))?;
    let layout = opened.layout();
    let position = |id: &FieldId| layout.schema.fields.iter().position(|field| field.id == *id);
    let field = |at: usize| PartitionField::new(&schema, &schema.fields[at], Transform::Identity, FieldId(0));
    let spec = PartitionSpec {
        spec_id: 0,
        fields: layout.partition_by.iter().filter_map(position).map(field).collect(),
    };
    let definition =
        TableDefinition { properties: properties_for(opened, &schema, terms), ..Default::default() };
    let version = match definition.properties.contains_key(properties::FORMAT_VERSION) {
        false if schema.validate(2).is_err() => 3,
        _ => definition.version()?,
    };
    let (stored, now) = (definition.stored_properties(&schema)?, session.lake.ambient().now_ms());
    let metadata = TableMetadata::new(object.id.0, folder.as_str(), version, schema, spec, stored, now)?;
    Ok(TableMetadata { last_column_id: metadata.last_column_id.max(last_id), ..metadata })
}

fn metastore_of(place: &RemoteNamespace) -> Result<Arc<MetastoreCatalog>> {
    match place.tables()? {
        TableCatalog::Metastore(client) => Ok(client.clone()),
        TableCatalog::Rest(_) => Err(elsewhere()),
    }
}

fn elsewhere() -> Error {
    Error::unsupported("making the Iceberg table in that catalog is not supported")
        .with_hint("make it in the lake, or in the metastore that has the source")
}

/// The parts of the name of a table's backup, which must be free.
async fn backup_name(
    session: &mut Session,
    table: &[String],
    object: &Object,
    given: Option<&String>,
) -> Result<Vec<String>> {
    let last = given.cloned().unwrap_or_else(|| format!("{}{BACKUP_SUFFIX}", object.name));
    if same_name(&last, &object.name) {
        return Err(Error::invalid(
            "backup_table_name is the table's own name, which the Iceberg table takes",
        )
        .with_hint("give another, or leave it out"));
    }
    let is_taken = session.transaction.child(object.parent, Family::Relation, &last).await?.is_some();
    let name = [session.qualify(table).0, vec![last]].concat();
    if is_taken {
        return Err(Error::already_exists(format!("the name of its backup, {}, is taken", spell(&name)))
            .with_hint("drop that table, or give another backup_table_name"));
    }
    Ok(name)
}

enum Place {
    New,
    /// An external table of the lake becomes the Iceberg table. A new object, with its folder, keeps the definition.
    Itself(Option<(Object, Location)>),
    Metastore(RemoteNamespace, Option<Backup>),
}

pub(super) struct Destination {
    place: Place,
    name: String,
    /// As it will be.
    object: Object,
    folder: Location,
    is_located: bool,
    source: Location,
    /// With no name mapping yet.
    pub(super) metadata: TableMetadata,
    /// The way by which the table will reach the source's files.
    pub(super) storage: Storage,
    pub(super) notes: Vec<String>,
}

async fn place_new(
    session: &mut Session,
    opened: &Opened,
    name: &[String],
    location: Option<&Location>,
) -> Result<(Place, String, Object, Location)> {
    let source = without_links(&opened.placement.location);
    if location.map(without_links).is_some_and(|own| own.may_be_within(&source) || source.may_be_within(&own))
    {
        return Err(Error::invalid("the location overlaps the source's folder, which is to stay as it is")
            .with_hint("choose another, or leave it out"));
    }
    let (_, parent, last) = session.place_for(name, false).await?;
    if session.transaction.child(parent, Family::Relation, &last).await?.is_some() {
        return Err(Error::already_exists(format!("{} already exists", spell(name)))
            .with_hint("drop it, or choose another name"));
    }
    let (name, object, folder) = session.place_relation(name, Kind::Table, false, location).await?;
    let Some(place) = session.transaction.remote(&object) else {
        // Whoever may read the table reads these files, as through an external table.
        session.authorize_external_folder(&opened.placement.location).await?;
        return Ok((Place::New, name, object, folder));
    };
    let origin = opened.object.as_ref().and_then(|table| session.transaction.remote(table));
    if origin.is_none_or(|origin| origin.catalog.id != place.catalog.id) {
        return Err(elsewhere());
    }
    Ok((Place::Metastore(place, None), name, object, folder))
}

async fn place_over(
    session: &mut Session,
    opened: &Opened,
    source: &Source,
    backup: Option<&String>,
    drops_backup: bool,
) -> Result<(Place, String, Object, Location)> {
    let (Source::Table(table), Some(own)) = (source, &opened.object) else {
        return Err(Error::invalid("a path has no name for the Iceberg table to take")
            .with_hint("give one, as target_table => 'db.name'"));
    };
    if let Some(place) = session.transaction.remote(own) {
        session.authorize(Action::Drop, Resource::Object(own)).await?;
        let name = backup_name(session, table, own, backup).await?;
        let (_, new, folder) = session.place_relation(&name, Kind::Table, false, None).await?;
        let backup = Backup { name: check_new_name(&new.name)?, is_dropped: drops_backup };
        let object = Object { name: own.name.clone(), ..new };
        return Ok((Place::Metastore(place, Some(backup)), opened.name.clone(), object, folder));
    }
    session.authorize(Action::Own, Resource::Object(own)).await?;
    let mut kept = None;
    if !drops_backup {
        let name = backup_name(session, table, own, backup).await?;
        let (_, mut object, home) = session.place_relation(&name, Kind::Table, false, None).await?;
        object.owner.clone_from(&own.owner);
        object.properties.clone_from(&own.properties);
        object.properties.retain(|name, _| is_of_definition(name));
        kept = Some((object, home));
    }
    let folder = session.transaction.table(own).await?.paths.folder().clone();
    Ok((Place::Itself(kept), opened.name.clone(), own.clone(), folder))
}

impl Destination {
    /// Checks that the principal may make the table, and stages nothing.
    pub(super) async fn find(
        session: &mut Session,
        source: &Source,
        opened: &Opened,
        target: &Target,
        terms: &Terms,
    ) -> Result<Self> {
        let (place, name, mut object, folder) = match target {
            Target::New { name, location } => place_new(session, opened, name, location.as_ref()).await?,
            Target::Itself { backup, drops_backup } => {
                place_over(session, opened, source, backup.as_ref(), *drops_backup).await?
            }
        };
        let (source, mut storage) = (opened.placement.location.clone(), opened.io.storage.clone());
        if !matches!(place, Place::Metastore(..)) {
            object.properties.retain(|name, _| !is_of_definition(name));
            object.properties.insert(SOURCE.to_owned(), session.lake.stored_path(&source));
            storage = session.lake.storage().clone();
        }
        let mut rules = opened.table.properties();
        rules.retain(|name, value| {
            name.starts_with("delta.constraints.") || name == "delta.appendOnly" && value == "true"
        });
        let unkept =
            |name: String| format!("{name} does not hold for the Iceberg table; CREATE CHECK sets its rules");
        Ok(Self {
            metadata: metadata_for(session, opened, &object, &folder, terms)?,
            is_located: matches!(target, Target::New { location: Some(_), .. }),
            notes: rules.into_keys().map(unkept).collect(),
            place,
            name,
            object,
            folder,
            source,
            storage,
        })
    }

    /// Refuses a file that a table of the lake could not read, or that another's clean-up could delete.
    pub(super) async fn check_reach(&self, lake: &Lake, file: &Location) -> Result<()> {
        if matches!(self.place, Place::Metastore(..)) {
            return Ok(());
        }
        if lake.is_own_file(file).await? {
            return Err(Error::denied(format!(
                "{file} lies in a table's folder, where clean-up could delete it"
            ))
            .with_hint("copy the rows with CREATE TABLE … AS"));
        }
        let is_lent = self.object.home.is_some() && file.is_within(&self.source);
        let reached = lake.check_same_storage(file, if is_lent { &self.source } else { &self.folder }).await;
        reached.map_err(|e| {
            e.with_hint("give the table a location in that storage, or copy it with CREATE TABLE … AS")
        })
    }

    /// The table with no rows, which nothing knows of yet.
    pub(super) async fn table(&self, session: &mut Session, survey: &Survey) -> Result<OpenTable> {
        let mut metadata = TableMetadata { last_column_id: survey.last_id, ..self.metadata.clone() };
        metadata.properties.insert(properties::NAME_MAPPING.to_owned(), survey.mapping.to_json());
        let table = match &self.place {
            Place::Metastore(place, _) => {
                let at = Some(&self.folder).filter(|_| self.is_located);
                session.transaction.stage_remote(place, &self.object, &metadata, at).await?
            }
            _ => session.new_table(&self.object, metadata, self.folder.clone()).await?,
        };
        Ok(OpenTable { object: self.object.clone(), table, name: self.name.clone(), branch: MAIN.to_owned() })
    }

    /// Returns the table as it will be, with its manifests stored.
    pub(super) async fn stage(
        &self,
        session: &mut Session,
        opened: &Opened,
        open: &OpenTable,
        change: Change,
    ) -> Result<Table> {
        match (&self.place, &opened.object) {
            (Place::Metastore(..), _) => {
                let (now, written) = (session.lake.ambient().now_ms(), session.transaction.new_files());
                let staged = open.table.stage(&change, now).await?;
                staged.files.iter().for_each(|(file, _)| written.record(file.clone()));
                open.table.io.storage.write_all(staged.files, Vec::new()).await?;
                return open.table.updated(staged.updates, now);
            }
            (Place::Itself(backup), Some(own)) => {
                if let Some((object, home)) = backup {
                    let definition = session.transaction.table(own).await?.metadata;
                    let metadata = TableMetadata {
                        table_uuid: object.id.0,
                        location: home.as_str().to_owned(),
                        metadata_log: Vec::new(),
                        ..TableMetadata::clone(&definition)
                    };
                    let table = session.new_table(object, metadata, home.clone()).await?;
                    session.transaction.create(object, Some(table));
                    // Grants on the namespace reach it, and the table's later policies do not.
                    session.mark_backup_of(object, own.id);
                    protect(session, Twin { source: own.id, table: object.id, columns: None }).await?;
                }
                session
                    .transaction
                    .update(own, |object| object.properties.clone_from(&self.object.properties));
                let anew = Rewritten {
                    table: open.table.clone(),
                    changes: Vec::new(),
                    unneeded: Default::default(),
                };
                session.transaction.rewrite(own, anew);
                session.transaction.mark_replaced(own);
                session.transaction.change(open, change);
            }
            _ => {
                session.transaction.create(&self.object, Some(open.table.clone()));
                session.transaction.change(open, change);
                trace(session, opened, open).await?;
                if let (Some(own), Some(governed)) = (&opened.object, &opened.governed) {
                    let pairs = governed.schema.fields.iter().zip(&open.table.metadata.schema().fields);
                    let columns = Some(pairs.map(|(old, new)| (old.id, new.id)).collect());
                    protect(session, Twin { source: own.id, table: self.object.id, columns }).await?;
                }
            }
        }
        session.transaction.table(&self.object).await
    }

    /// Commits a table of a metastore, and returns what the user should know of that.
    pub(super) async fn finish(
        &self,
        session: &mut Session,
        open: &OpenTable,
        staged: Table,
    ) -> Result<Option<String>> {
        let Place::Metastore(place, backup) = &self.place else { return Ok(None) };
        let (client, table) = (metastore_of(place)?, place.identifier(&open.object.name));
        let (files, kept) = (session.transaction.new_files().take(), backup.clone());
        let (answer, outcome) = tokio::sync::oneshot::channel();
        // Cancelling the statement must not stop this halfway, with the source under another name.
        session.lake.in_background(async move {
            let committed = client.commit(&table, None, &staged.metadata, kept.as_ref()).await;
            if committed.as_ref().is_err_and(|e| e.kind() != ErrorKind::CommitUnknown) {
                drop(staged.io.storage.delete_all(files).await);
            }
            drop(answer.send(committed));
        });
        outcome.await.map_err(|_| Error::new(ErrorKind::CommitUnknown, "the commit was cut short"))??;
        let Some(backup) = backup.as_ref().filter(|backup| backup.is_dropped) else { return Ok(None) };
        session.transaction.look_again();
        let left = session.transaction.child(self.object.parent, Family::Relation, &backup.name).await;
        Ok((!matches!(left, Ok(None)))
            .then(|| format!("the backup {} may not have been dropped", backup.name)))
    }
}

async fn protect(session: &mut Session, twin: Twin) -> Result<()> {
    let Some(protector) = session.lake.extensions().twin_protector else { return Ok(()) };
    protector(session, twin).await
}

/// Records the source in lineage, through which its classifications pass on.
async fn trace(session: &mut Session, opened: &Opened, open: &OpenTable) -> Result<()> {
    let source = match &opened.object {
        Some(own) => session.source_for(own, opened.governed.as_ref().map(|governed| &governed.schema), None),
        None => vatn_catalog::Dataset::at(opened.placement.location.as_str()).into(),
    };
    let names: Vec<_> = open.table.metadata.schema().fields.iter().map(|field| field.name.clone()).collect();
    let plan = session.plan_of_source(source, &names)?;
    session.derive_by_name(open, &plan, None).await
}
