//! The client of a Hive Metastore, for catalogs of the type `hive`.

mod client;
mod columns;
mod commit;
mod databases;
mod lock;
mod partitions;
mod placement;
mod replace;
mod settings;

use std::sync::Arc;

use vatn_base::{Ambient, Result};
use vatn_engine::extend::{Attachment, DatabaseChange, Metastore, Registered, Running, Swap};
use vatn_storage::Storage;
use vatn_table::properties::Properties;
use vatn_table::rest::Identifier;

use self::client::Client;
use self::settings::Settings;
use super::thrift::Fields;

struct HiveMetastore(Arc<Client>);

pub(crate) fn open(attachment: &Attachment, ambient: Ambient) -> Result<Arc<dyn Metastore>> {
    Ok(Arc::new(HiveMetastore(Arc::new(Client::new(Settings::of(attachment)?, ambient)))))
}

impl Metastore for HiveMetastore {
    fn databases(&self) -> Running<'_, Vec<String>> {
        Box::pin(self.0.get::<Vec<String>>("get_all_databases", Fields::new()))
    }

    fn database<'a>(&'a self, name: &'a str) -> Running<'a, Option<Properties>> {
        Box::pin(databases::properties(&self.0, name))
    }

    fn change_database<'a>(&'a self, name: &'a str, change: DatabaseChange) -> Running<'a, ()> {
        Box::pin(databases::change(&self.0, name, change))
    }

    fn tables<'a>(&'a self, database: &'a str) -> Running<'a, Vec<String>> {
        Box::pin(self.0.get::<Vec<String>>("get_all_tables", Fields::new().with_text(1, database)))
    }

    fn table<'a>(&'a self, table: &'a Identifier, storage: &'a Storage) -> Running<'a, Option<Registered>> {
        Box::pin(async move {
            let record = self.0.table(table).await?;
            record.map(|record| placement::of(record, &self.0, storage)).transpose()
        })
    }

    fn swap<'a>(&'a self, swap: Swap<'a>) -> Running<'a, ()> {
        match swap.backup {
            Some(backup) => Box::pin(replace::replace(&self.0, swap, backup)),
            None => Box::pin(commit::swap(&self.0, swap)),
        }
    }

    fn rename<'a>(&'a self, table: &'a Identifier, to: &'a Identifier) -> Running<'a, ()> {
        Box::pin(commit::rename(&self.0, table, to))
    }

    fn drop_table<'a>(&'a self, table: &'a Identifier) -> Running<'a, ()> {
        Box::pin(commit::drop_table(&self.0, table))
    }
}
