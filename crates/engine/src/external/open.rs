//! From a name or a path to an open table and its scan.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use vatn_base::{Error, Result, same_name};
use vatn_catalog::{Kind, Object};
use vatn_storage::Location;
use vatn_table::{MAIN, Predicate, TableIo, TableMetadata};

use super::governed::Governed;
use super::opened::{Reach, likeness};
use super::{
    At, Declared, ExternalTable, FORMAT, Folder, HIVE, LOCATION, ListedFile, Opened, Opening, Options,
    Partitions, Placement, SOURCE, TRUSTED, TableFormat, is_external,
};
use crate::Lake;
use crate::lake::without_links;
use crate::query::{Call, Version};
use crate::scan::TableScan;
use crate::session::{Action, Resource, Session};
use crate::syntax::Running;
use crate::transaction::OpenTable;

impl From<Version> for At {
    fn from(version: Version) -> Self {
        match version {
            Version::Named(name) => Self::Version(name),
            Version::At(time_ms) => Self::Time(time_ms),
        }
    }
}

/// The folder of a partition, from how the table's metadata has it.
pub(super) fn folder_of(table: &Location, stored: &str) -> Result<Location> {
    if stored.contains("://") { Location::parse(stored) } else { Ok(table.join(stored)) }
}

impl Lake {
    /// Where an external table of the lake has its files.
    pub fn external_location(&self, table: &Object) -> Result<Option<Location>> {
        table
            .properties
            .get(LOCATION)
            .filter(|_| is_external(table))
            .map(|stored| self.locate(stored))
            .transpose()
    }

    /// The same, or where a migrated table has those that it began with.
    pub fn source_location(&self, table: &Object) -> Result<Option<Location>> {
        match table.properties.get(SOURCE).filter(|_| table.kind == Kind::Table) {
            Some(stored) => self.locate(stored).map(Some),
            None => self.external_location(table),
        }
    }

    pub(super) fn table_format(&self, name: &str) -> Result<Arc<dyn TableFormat>> {
        let formats = &self.extensions().table_formats;
        formats.iter().find(|format| same_name(format.name(), name)).cloned().ok_or_else(|| {
            Error::unsupported(format!("tables in the format {name} are not supported by this build of vatn"))
        })
    }
}

/// A table of the lake as its format takes it, and the folders that it was given.
fn placement_of(lake: &Lake, table: &Object, metadata: &TableMetadata) -> Result<(Placement, Vec<Location>)> {
    let lost = || Error::corrupt("the catalog has lost its definition");
    let (format, external) = table.properties.get(FORMAT).zip(metadata.external.as_ref()).ok_or_else(lost)?;
    let mut placement = Placement::new(format, lake.external_location(table)?.ok_or_else(lost)?);
    let (mut places, mut folders) = (vec![placement.location.clone()], Vec::new());
    for (values, stored) in &external.partitions {
        let location = folder_of(&placement.location, stored)?;
        places.extend(stored.contains("://").then(|| location.clone()));
        folders.push(Folder { values: values.clone(), location, options: None });
    }
    placement.options.clone_from(&external.options);
    if format == HIVE {
        placement.options.extend(super::own_properties(metadata));
        let partition_by: Vec<_> = metadata.spec().fields.iter().map(|field| field.source_id).collect();
        let partitions = (!partition_by.is_empty()).then(|| Arc::new(folders) as Arc<dyn Partitions>);
        let schema = vatn_table::Schema::clone(metadata.schema());
        placement.declared = Some(Declared { schema, partition_by, partitions });
    }
    Ok((placement, places))
}

impl Session {
    /// Whether the object is a table that is not Iceberg's, in the lake or in a metastore.
    pub fn is_external_table(&self, object: &Object) -> bool {
        is_external(object) || self.transaction.placement(object).is_some()
    }

    pub(crate) async fn names_external(&mut self, name: &[String]) -> Result<bool> {
        Ok(self.find_relation(name).await?.is_some_and(|(_, object)| self.is_external_table(&object)))
    }

    fn io_for(&self, placement: &Placement) -> TableIo {
        let mut io = self.lake.io_of(&placement.location);
        if let Some(storage) = &placement.storage {
            io.storage = storage.clone();
        }
        io
    }

    async fn open_with(
        &self,
        name: &str,
        placement: Placement,
        at: Option<At>,
        reach: Reach,
    ) -> Result<Opened> {
        let format = self.lake.table_format(&placement.format)?;
        let opening = self.opening(name, placement, at);
        let table = format.open(opening.clone()).await?;
        Ok(self.opened(opening, table, reach))
    }

    /// A table that its first commit will make. The caller has authorized its location.
    pub(super) async fn draft(
        &mut self,
        name: &str,
        placement: Placement,
        properties: Options,
    ) -> Result<Opened> {
        let reach = Reach::Fenced(self.file_fence().await?);
        let format = self.lake.table_format(&placement.format)?;
        let opening = self.opening(name, placement, None);
        let table = format.create(opening.clone(), properties).await?;
        Ok(self.opened(opening, table, reach))
    }

    fn opening(&self, name: &str, placement: Placement, at: Option<At>) -> Opening {
        let (io, zone) = (self.io_for(&placement), self.zone().to_owned());
        Opening { name: name.to_owned(), placement, io, at, zone }
    }

    fn opened(&self, opening: Opening, table: Arc<dyn ExternalTable>, reach: Reach) -> Opened {
        let Opening { name, placement, io, .. } = opening;
        Opened {
            likeness: likeness(table.layout(), &placement.location, io.clone()),
            footers: self.lake.footers().clone(),
            name,
            placement,
            table,
            io,
            object: None,
            governed: None,
            reach: Arc::new(reach),
            plans: Default::default(),
            read: Default::default(),
        }
    }

    /// A table that is in no catalog. The caller has authorized its location.
    pub fn open_placement<'a>(&'a mut self, name: &'a str, placement: Placement) -> Running<'a, Arc<Opened>> {
        Box::pin(async move {
            let reach = Reach::Fenced(self.file_fence().await?);
            self.open_with(name, placement, None, reach).await.map(Arc::new)
        })
    }

    /// The table at a path, if the principal may read files there.
    pub fn external_at<'a>(
        &'a mut self,
        format: &'a str,
        path: &'a str,
        options: Options,
        at: Option<At>,
    ) -> Running<'a, Arc<Opened>> {
        Box::pin(async move {
            self.authorize(Action::Read, Resource::Path(path)).await?;
            let placement = Placement { options, ..Placement::new(format, Location::parse(path)?) };
            let reach = Reach::Fenced(self.file_fence().await?);
            self.open_with(path, placement, at, reach).await.map(Arc::new)
        })
    }

    /// Whether a metastore's table is reached with the reader's own right to files.
    pub(super) fn goes_by_path(&self, object: &Object, placement: &Placement) -> bool {
        let is_trusted = |place: crate::transaction::RemoteNamespace| {
            place.catalog.properties.contains_key(crate::remote::catalog::TRUSTED)
        };
        placement.storage.is_none() && self.transaction.remote(object).is_some_and(|place| !is_trusted(place))
    }

    pub(super) async fn open_in_catalog(
        &mut self,
        name: &str,
        object: &Object,
        at: Option<At>,
    ) -> Result<Opened> {
        if let Some(placement) = self.transaction.placement(object).cloned() {
            let mut reach = Reach::Anywhere;
            if self.goes_by_path(object, &placement) {
                self.authorize(Action::Read, Resource::Path(placement.location.as_str())).await?;
                reach = Reach::Fenced(self.file_fence().await?);
            }
            let opened = self.open_with(name, placement, at, reach).await?;
            return Ok(Opened { object: Some(object.clone()), ..opened });
        }
        let metadata = self.transaction.table(object).await?.metadata;
        let (placement, places) = placement_of(&self.lake, object, &metadata)?;
        let reach = match object.properties.contains_key(TRUSTED) {
            true => Reach::Anywhere,
            false => Reach::Within(places.iter().map(without_links).collect()),
        };
        let opened =
            self.open_with(name, placement, at.or(self.settings.as_of_ms.map(At::Time)), reach).await?;
        let governed = Some(Governed::new(metadata, opened.layout()));
        Ok(Opened { object: Some(object.clone()), governed, ..opened })
    }

    /// A statement opens a table's latest version once, and so reads one version throughout.
    async fn open_at(
        &mut self,
        name: &[String],
        action: Action,
        at: Option<At>,
    ) -> Result<(OpenTable, Arc<Opened>)> {
        let (name, object) = self.open_relation(name, Kind::Table, action).await?;
        let is_latest = at.is_none();
        let opened = match self.opened_external(&object).filter(|_| is_latest) {
            Some(opened) => opened,
            None => {
                let opened = self.open_in_catalog(&name, &object, at).await;
                Arc::new(opened.map_err(|e| e.context(format!("cannot open the table {name}")))?)
            }
        };
        if is_latest {
            self.transaction.learnt.external.insert(object.id, opened.clone());
        }
        Ok((OpenTable { object, table: opened.likeness.clone(), name, branch: MAIN.to_owned() }, opened))
    }

    /// The latest version of a table that is known to be external.
    pub(crate) fn open_latest<'a>(
        &'a mut self,
        name: &'a [String],
        action: Action,
    ) -> Running<'a, (OpenTable, Arc<Opened>)> {
        Box::pin(self.open_at(name, action, None))
    }

    /// The external table of this name, if that is what the name means. Its files are read as they are stored, so
    /// whoever reads them asks for [`Action::Read`].
    pub fn open_external<'a>(
        &'a mut self,
        name: &'a [String],
        action: Action,
    ) -> Running<'a, Option<Arc<Opened>>> {
        Box::pin(async move {
            match self.names_external(name).await? {
                true => Ok(Some(self.open_at(name, action, None).await?.1)),
                false => Ok(None),
            }
        })
    }

    /// The latest version, if the running statement has opened it.
    pub(crate) fn opened_external(&self, object: &Object) -> Option<Arc<Opened>> {
        self.transaction.learnt.external.get(&object.id).filter(|_| self.is_external_table(object)).cloned()
    }

    pub(crate) fn provide_external<'a>(
        &'a mut self,
        name: &'a [String],
        version: Option<Version>,
    ) -> Running<'a, Arc<dyn TableProvider>> {
        Box::pin(async move {
            let (open, opened) = self.open_at(name, Action::Query, version.map(At::from)).await?;
            let source = self.source_for(&open.object, opened.governed.as_ref().map(|it| &it.schema), None);
            let scan = TableScan::of_external(self, &opened)?;
            let provider = self.under_policies(&open, scan).await?;
            Ok(self.traced(provider, source))
        })
    }

    /// A table about an external table. Each tells of rows as they are stored.
    pub(crate) fn provide_external_part<'a>(
        &'a mut self,
        name: &'a [String],
        part: &'a str,
        version: Option<Version>,
    ) -> Running<'a, Arc<dyn TableProvider>> {
        Box::pin(async move {
            let (open, opened) = self.open_at(name, Action::Read, version.map(At::from)).await?;
            let part = part.to_lowercase();
            let provider = match opened.table.part(&part).await? {
                Some(provider) => provider,
                None if part == "files" => {
                    super::show::files(&opened.files(&Predicate::Always).await?.files)?
                }
                None => {
                    return Err(Error::not_found(format!(
                        "the table {} has no metadata table {part}",
                        open.name
                    ))
                    .because(format!("it is a {} table", opened.placement.format)));
                }
            };
            let source = self.source_for(&open.object, Some(&Arc::default()), None);
            Ok(self.traced(provider, source))
        })
    }

    /// `delta_scan` and its like.
    pub(crate) fn provide_external_function<'a>(
        &'a mut self,
        format: &'a str,
        call: &'a Call,
    ) -> Running<'a, Arc<dyn TableProvider>> {
        Box::pin(async move {
            let (mut options, mut at) = (Options::new(), None);
            for (name, value) in &call.options {
                let is_again = match name.as_str() {
                    "version" => at.replace(At::Version(value.clone())).is_some(),
                    "timestamp" => at.replace(At::Time(self.time_of_text(value)?)).is_some(),
                    _ if options.insert(name.clone(), value.clone()).is_some() => {
                        return Err(Error::invalid(format!("the option {name} is given twice")));
                    }
                    _ => false,
                };
                if is_again {
                    return Err(Error::invalid(format!(
                        "{} takes a version or a timestamp, not both",
                        call.function
                    )));
                }
            }
            let opened = self.external_at(format, call.only_path()?, options, at).await?;
            Ok(Arc::new(TableScan::of_external(self, &opened)?) as Arc<dyn TableProvider>)
        })
    }

    /// The rows of just these files, with no policy applied. The table's columns come first, and then hidden ones.
    pub fn scan_of_files<'a>(
        &'a self,
        opened: &'a Arc<Opened>,
        files: Vec<ListedFile>,
    ) -> Running<'a, Arc<dyn TableProvider>> {
        Box::pin(async move {
            let files = opened.work_for(files).await?;
            Ok(Arc::new(TableScan::of_external(self, opened)?.only(files)) as Arc<dyn TableProvider>)
        })
    }
}
