//! What statements ask of a catalog that holds Iceberg tables, whichever protocol it speaks.

use std::sync::Arc;

use vatn_base::{Error, Result};
use vatn_storage::Location;
use vatn_table::TableMetadata;
use vatn_table::properties::Properties;
use vatn_table::rest::{CommitTableRequest, Identifier};

use super::metastore::{DatabaseChange, MetastoreCatalog, check_new_name};
use super::rest::{Loaded, RestCatalog};
use crate::external::Placement;

#[derive(Debug, Clone)]
pub(crate) enum TableCatalog {
    Rest(Arc<RestCatalog>),
    Metastore(Arc<MetastoreCatalog>),
}

pub(crate) enum Found {
    Iceberg(Box<Loaded>),
    /// A Hive, Delta or Hudi table.
    Placed(Box<Placement>),
}

fn database(path: &[String]) -> Result<&str> {
    match path {
        [name] => Ok(name),
        _ => Err(Error::unsupported("a Hive Metastore's databases do not nest")),
    }
}

fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names
}

impl TableCatalog {
    /// The name as the catalog would keep it.
    pub(crate) fn spelled(&self, name: &str) -> String {
        match self {
            Self::Rest(_) => name.to_owned(),
            Self::Metastore(_) => name.to_lowercase(),
        }
    }

    pub(crate) async fn greet(&self) -> Result<()> {
        match self {
            Self::Rest(client) => client.greet().await,
            Self::Metastore(client) => client.service.databases().await.map(drop),
        }
    }

    /// The names of the namespaces directly inside `parent`.
    pub(crate) async fn namespaces(&self, parent: &[String]) -> Result<Vec<String>> {
        match self {
            Self::Rest(client) => client.namespaces(parent).await,
            Self::Metastore(client) if parent.is_empty() => client.service.databases().await.map(sorted),
            Self::Metastore(_) => Ok(Vec::new()),
        }
    }

    /// A namespace's properties, if it exists.
    pub(crate) async fn namespace(&self, path: &[String]) -> Result<Option<Properties>> {
        match (self, path) {
            (Self::Rest(client), _) => client.namespace(path).await,
            (Self::Metastore(client), [name]) => client.service.database(name).await,
            (Self::Metastore(_), _) => Ok(None),
        }
    }

    pub(crate) async fn create_namespace(&self, path: &[String], properties: Properties) -> Result<()> {
        match self {
            Self::Rest(client) => client.create_namespace(path.to_vec(), properties).await,
            Self::Metastore(client) => client.create_database(database(path)?, properties).await,
        }
    }

    pub(crate) async fn alter_namespace(
        &self,
        path: &[String],
        set: Properties,
        unset: Vec<String>,
    ) -> Result<()> {
        match self {
            Self::Rest(client) => client.alter_namespace(path, set, unset).await,
            Self::Metastore(client) => {
                client.change_database(database(path)?, DatabaseChange::Alter { set, unset }).await
            }
        }
    }

    pub(crate) async fn drop_namespace(&self, path: &[String]) -> Result<()> {
        match self {
            Self::Rest(client) => client.drop_namespace(path).await,
            Self::Metastore(client) => client.change_database(database(path)?, DatabaseChange::Drop).await,
        }
    }

    pub(crate) async fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        match self {
            Self::Rest(client) => client.tables(namespace).await,
            Self::Metastore(client) => client.service.tables(database(namespace)?).await.map(sorted),
        }
    }

    pub(crate) async fn table(&self, table: &Identifier) -> Result<Option<Found>> {
        match self {
            Self::Rest(client) => {
                Ok(client.table(table).await?.map(|loaded| Found::Iceberg(Box::new(loaded))))
            }
            Self::Metastore(client) => client.table(table).await,
        }
    }

    pub(crate) async fn iceberg_table(&self, table: &Identifier) -> Result<Option<Loaded>> {
        Ok(match self.table(table).await? {
            Some(Found::Iceberg(loaded)) => Some(*loaded),
            Some(Found::Placed(_)) | None => None,
        })
    }

    /// Whether a name that is no table's is a view's. A metastore has said so already.
    pub(crate) async fn is_view(&self, view: &Identifier) -> bool {
        match self {
            Self::Rest(client) => client.is_view(view).await,
            Self::Metastore(_) => false,
        }
    }

    /// A table like `wanted`, in the place where it will be once it is committed.
    pub(crate) async fn stage(
        &self,
        table: &Identifier,
        wanted: &TableMetadata,
        at: Option<&Location>,
    ) -> Result<Loaded> {
        match self {
            Self::Rest(client) => client.stage(table, wanted, at).await,
            Self::Metastore(client) => client.stage(table, wanted, at).await,
        }
    }

    /// `request` leads from `before`, which is `None` for a new table, to `after`.
    pub(crate) async fn commit(
        &self,
        table: &Identifier,
        request: &CommitTableRequest,
        before: Option<&TableMetadata>,
        after: &TableMetadata,
    ) -> Result<()> {
        match self {
            Self::Rest(client) => client.commit(table, request).await,
            Self::Metastore(client) => client.commit(table, before, after, None).await,
        }
    }

    /// Refuses a table that [`drop_table`](Self::drop_table) would refuse, before any other is dropped.
    pub(crate) async fn check_droppable(&self, table: &Identifier) -> Result<()> {
        let Self::Metastore(client) = self else { return Ok(()) };
        match client.table(table).await? {
            Some(Found::Placed(placement)) => Err(Error::unsupported(format!(
                "{table} is a {} table, and vatn drops only a metastore's Iceberg tables",
                placement.format
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) async fn drop_table(&self, table: &Identifier, purge: bool) -> Result<()> {
        match self {
            Self::Rest(client) => client.drop_table(table, purge).await,
            Self::Metastore(_) if purge => {
                Err(Error::unsupported("PURGE is not supported in a Hive Metastore")
                    .because("vatn cannot tell whether other tables use the same files")
                    .with_hint("drop the table without PURGE, which leaves its files"))
            }
            Self::Metastore(client) => client.service.drop_table(table).await,
        }
    }

    pub(crate) async fn rename(&self, table: &Identifier, to: Identifier) -> Result<()> {
        match self {
            Self::Rest(client) => client.rename(table.clone(), to).await,
            Self::Metastore(client) => {
                database(&to.namespace)?;
                let to = Identifier { name: check_new_name(&to.name)?, ..to };
                client.service.rename(table, &to).await
            }
        }
    }
}
