//! A Hive Metastore as a catalog. Another crate speaks its protocol.
//!
//! Unlike a REST catalog, it keeps only the path of an Iceberg table's metadata file. So reading that file, choosing
//! a new table's folder and writing the next file are done here.

mod files;

use std::fmt;
use std::sync::Arc;

use vatn_base::{Ambient, Error, ErrorKind, Result};
use vatn_storage::{Location, Storage};
use vatn_table::properties::Properties;
use vatn_table::rest::Identifier;
use vatn_table::{Cache, TableIo, TableMetadata, Versioned};

use super::foreign::Attachment;
use super::rest::Loaded;
use super::tables::Found;
use crate::Lake;
use crate::ddl::location::LOCATION;
use crate::external::Placement;
use crate::syntax::Running;

const METADATA_CACHE_BYTES: usize = 32 << 20;

/// Checks the options, and connects to nothing.
pub type MetastoreOpener = fn(&Attachment, Ambient) -> Result<Arc<dyn Metastore>>;

/// What a metastore has under a table's name.
pub enum Registered {
    /// With the path of its metadata file.
    Iceberg(String),
    Other(Box<Placement>),
}

/// A commit to an Iceberg table.
pub struct Swap<'a> {
    pub table: &'a Identifier,
    /// The metadata file that it must still have, and what that holds. `None` creates the table.
    pub before: Option<(&'a str, &'a TableMetadata)>,
    pub file: &'a str,
    pub metadata: &'a TableMetadata,
    /// Set if the new table takes the name of one that is not Iceberg's.
    pub backup: Option<&'a Backup>,
}

/// What becomes of a table that an Iceberg table replaces. Its files stay where they are.
#[derive(Debug, Clone)]
pub struct Backup {
    /// In the same database.
    pub name: String,
    /// Whether to drop it, once the new table is there.
    pub is_dropped: bool,
}

/// A change to a database. Its `location` and `comment` are among its properties.
pub enum DatabaseChange {
    Create(Properties),
    Alter {
        set: Properties,
        unset: Vec<String>,
    },
    /// It must be empty. Its folder stays.
    Drop,
}

/// Names are in lower case, and a table's namespace has one part. No change deletes or moves a file.
pub trait Metastore: Send + Sync {
    fn databases(&self) -> Running<'_, Vec<String>>;

    /// Its properties, if it exists.
    fn database<'a>(&'a self, name: &'a str) -> Running<'a, Option<Properties>>;

    fn change_database<'a>(&'a self, name: &'a str, change: DatabaseChange) -> Running<'a, ()>;

    fn tables<'a>(&'a self, database: &'a str) -> Running<'a, Vec<String>>;

    /// What cannot be read is an error of the kind `Unsupported`. `storage` leads to the table's files.
    fn table<'a>(&'a self, table: &'a Identifier, storage: &'a Storage) -> Running<'a, Option<Registered>>;

    /// After any error but `CommitUnknown`, it will not land later. `Conflict` means that the table has moved on.
    fn swap<'a>(&'a self, swap: Swap<'a>) -> Running<'a, ()>;

    /// This and the next refuse a table that is not Iceberg's.
    fn rename<'a>(&'a self, table: &'a Identifier, to: &'a Identifier) -> Running<'a, ()>;

    fn drop_table<'a>(&'a self, table: &'a Identifier) -> Running<'a, ()>;
}

pub(crate) struct MetastoreCatalog {
    pub(super) service: Arc<dyn Metastore>,
    warehouse: Option<Location>,
    io: TableIo,
    metadata: Cache<Location, Versioned<Arc<TableMetadata>>>,
}

impl fmt::Debug for MetastoreCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MetastoreCatalog").finish_non_exhaustive()
    }
}

/// Every release of Hive takes such a name, and it is safe as a folder's.
pub(crate) fn check_new_name(name: &str) -> Result<String> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(Error::invalid(format!("{name:?} cannot be a name in a Hive Metastore"))
            .with_hint("use the letters a to z, digits and underscores"));
    }
    Ok(name.to_ascii_lowercase())
}

/// One more than the number that a metadata file's name starts with.
fn next_version(file: &Location) -> u64 {
    let digits = file.file_name().trim_start_matches('v').split(['-', '.']).next();
    digits.and_then(|digits| digits.parse::<u32>().ok()).map_or(0, |version| u64::from(version) + 1)
}

impl MetastoreCatalog {
    pub(super) fn new(
        lake: &Lake,
        attachment: &Attachment,
        open: MetastoreOpener,
        mut io: TableIo,
    ) -> Result<Self> {
        let warehouse = attachment.options.get("warehouse").map(|path| Location::parse(path)).transpose()?;
        io.storage = io.storage.routed(Arc::new(files::MetastoreFiles::new(lake, attachment)?));
        let service = open(attachment, io.ambient.clone())?;
        Ok(Self { service, warehouse, io, metadata: Cache::new(METADATA_CACHE_BYTES) })
    }

    pub(super) async fn create_database(&self, name: &str, mut properties: Properties) -> Result<()> {
        let name = check_new_name(name)?;
        if let Some(warehouse) = &self.warehouse {
            let folder = warehouse.join(&format!("{name}.db"));
            properties.entry(LOCATION.to_owned()).or_insert_with(|| folder.as_str().to_owned());
        }
        self.change_database(&name, DatabaseChange::Create(properties)).await
    }

    pub(super) async fn change_database(&self, name: &str, mut change: DatabaseChange) -> Result<()> {
        // The metastore would look for a bare path in its own default file system.
        if let DatabaseChange::Create(set) | DatabaseChange::Alter { set, .. } = &mut change
            && let Some(folder) = set.get_mut(LOCATION)
        {
            *folder = Location::parse(folder)?.into();
        }
        self.service.change_database(name, change).await
    }

    async fn read(&self, file: &Location) -> Result<Arc<TableMetadata>> {
        if let Some(metadata) = self.io.if_current(file, self.metadata.get(file)).await {
            return Ok(metadata);
        }
        let (bytes, version) = self.io.read_versioned(file).await?;
        let metadata = TableMetadata::parse(&bytes).map_err(|e| e.context(format!("cannot read {file}")))?;
        let metadata = Arc::new(metadata);
        self.metadata.insert(file.clone(), (metadata.clone(), version), 2 * bytes.len());
        Ok(metadata)
    }

    /// An Iceberg table's metadata file, as the metastore spells it, and what that holds.
    async fn current(&self, table: &Identifier) -> Result<Option<(String, Arc<TableMetadata>)>> {
        let Some(Registered::Iceberg(file)) = self.service.table(table, &self.io.storage).await? else {
            return Ok(None);
        };
        let metadata = self.read(&Location::parse(&file)?).await?;
        Ok(Some((file, metadata)))
    }

    pub(super) async fn table(&self, table: &Identifier) -> Result<Option<Found>> {
        let found = async {
            Ok::<_, Error>(match self.service.table(table, &self.io.storage).await? {
                None => None,
                Some(Registered::Other(mut placement)) => {
                    placement.storage = Some(self.io.storage.clone());
                    Some(Found::Placed(placement))
                }
                Some(Registered::Iceberg(file)) => {
                    let file = Location::parse(&file)?;
                    let metadata = self.read(&file).await?;
                    let loaded = Loaded { metadata, metadata_file: Some(file), io: self.io.clone() };
                    Some(Found::Iceberg(Box::new(loaded)))
                }
            })
        };
        found.await.map_err(|e| e.context(format!("cannot open the metastore's table {table}")))
    }

    /// Finds a folder for a table like `wanted`. Its name holds the table's UUID, so that it is not the folder of a
    /// table that had this name before.
    pub(super) async fn stage(
        &self,
        table: &Identifier,
        wanted: &TableMetadata,
        at: Option<&Location>,
    ) -> Result<Loaded> {
        let (name, database) = (check_new_name(&table.name)?, table.namespace.concat());
        let folder = match at {
            Some(folder) if self.io.storage.list(&folder.join("metadata")).await?.is_empty() => {
                folder.clone()
            }
            Some(folder) => {
                return Err(Error::already_exists(format!("{folder} holds an Iceberg table already")));
            }
            None => {
                let own = self.service.database(&database).await?.and_then(|mut it| it.remove(LOCATION));
                let root = own.map(|folder| Location::parse(&folder)).transpose()?;
                let root = root.or_else(|| Some(self.warehouse.as_ref()?.join(&format!("{database}.db"))));
                let root = root.ok_or_else(|| {
                    Error::invalid(format!("the database {database} has no location"))
                        .with_hint("give the table a LOCATION, or the catalog a 'warehouse'")
                })?;
                root.join(&format!("{name}-{}", wanted.table_uuid))
            }
        };
        let metadata = Arc::new(TableMetadata { location: folder.into(), ..wanted.clone() });
        Ok(Loaded { metadata, metadata_file: None, io: self.io.clone() })
    }

    /// Stores `after` and points the table at it, if the table is still exactly `before`.
    pub(crate) async fn commit(
        &self,
        table: &Identifier,
        before: Option<&TableMetadata>,
        after: &TableMetadata,
        backup: Option<&Backup>,
    ) -> Result<()> {
        let (mut metadata, mut previous, mut version) = (after.clone(), None, 0);
        if let Some(before) = before {
            let current = self.current(table).await?.filter(|(_, current)| **current == *before);
            let (file, _) =
                current.ok_or_else(|| Error::conflict(format!("another commit changed {table}")))?;
            metadata.forget_steps_since(before);
            metadata.succeed(&file, before)?;
            version = next_version(&Location::parse(&file)?);
            previous = Some(file);
        }
        let folder = Location::parse(&metadata.location)?;
        let id = vatn_table::new_file_id(&folder, &self.io.ambient);
        let file = folder.join(&format!("metadata/{version:05}-{id}.metadata.json"));
        self.io.storage.write_all(vec![(file.clone(), metadata.to_json()?.into())], Vec::new()).await?;

        let swap = Swap {
            table,
            before: previous.as_deref().zip(before),
            file: file.as_str(),
            metadata: &metadata,
            backup,
        };
        let Err(failure) = self.service.swap(swap).await else { return Ok(()) };
        // Even a refusal may answer a proxy's second sending of a request that landed.
        let has_landed = |(current, now): &(String, Arc<TableMetadata>)| {
            current == file.as_str() || now.metadata_log.iter().any(|old| old.metadata_file == file.as_str())
        };
        match self.current(table).await {
            Ok(Some(now)) if has_landed(&now) => return Ok(()),
            Ok(_) if failure.kind() != ErrorKind::CommitUnknown => drop(self.io.storage.delete(&file).await),
            _ => {}
        }
        Err(failure)
    }
}
