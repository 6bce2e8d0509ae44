//! Giving the name of a Hive, Delta or Hudi table to an Iceberg table.
//!
//! ```text
//! make it external -> rename it -> create the Iceberg table -> drop the old one, if asked
//! ```
//!
//! A metastore cannot do this in one step, since it lets no table's partition keys change. So a step that fails
//! undoes those before it.

use std::sync::Arc;

use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::extend::{Backup, Swap};
use vatn_table::rest::Identifier;

use super::client::Client;
use super::commit;
use crate::hive::iceberg_record::is_iceberg;
use crate::hive::thrift::{EnvironmentContext, Fields, Parameters, Table};

/// With either of these, Hive moves or deletes even an external table's files.
const OWNING: [&str; 2] = ["external.table.purge", "TRANSLATED_TO_EXTERNAL"];

/// The record of a table whose files Hive leaves alone when it is renamed or dropped.
fn disowned(mut record: Table) -> Table {
    record.table_type = Some("EXTERNAL_TABLE".to_owned());
    record.parameters.retain(|name, _| !OWNING.iter().any(|owning| owning.eq_ignore_ascii_case(name)));
    record.parameters.insert("EXTERNAL".to_owned(), "TRUE".to_owned());
    record
}

async fn alter(client: &Client, name: &str, record: &Table) -> Result<()> {
    let properties = Parameters::from([("DO_NOT_UPDATE_STATS".to_owned(), "true".to_owned())]);
    let arguments = Fields::new()
        .with(1, &record.database)
        .with_text(2, name)
        .with(3, record)
        .with(4, &EnvironmentContext { properties, ..EnvironmentContext::default() });
    let answer = client.call("alter_table_with_environment_context", arguments).await;
    answer.map(drop).map_err(|failure| failure.into_outcome(&[(1, ErrorKind::Invalid)]))
}

/// One table on its way to its backup's name.
struct Retiring<'a> {
    client: &'a Client,
    table: &'a Identifier,
    backup: &'a str,
    original: Table,
    external: Table,
}

impl Retiring<'_> {
    async fn set_aside(&self) -> Result<()> {
        let name = &self.table.name;
        if self.external != self.original {
            alter(self.client, name, &self.external).await?;
            // Some metastores decide for themselves which tables are managed.
            let now = self.client.table(self.table).await?;
            if now.is_none_or(|now| disowned(now.clone()) != now) {
                return Err(Error::unsupported(
                    "the metastore does not let the table become an external one",
                )
                .because("renaming it would move its files")
                .with_hint("migrate it into the lake, with target_table"));
            }
        }
        alter(self.client, name, &Table { name: self.backup.to_owned(), ..self.external.clone() }).await
    }

    async fn put_back(&self) -> Result<()> {
        match self.client.table(self.table).await? {
            None => alter(self.client, self.backup, &self.external).await?,
            Some(now) if now.created != self.original.created || is_iceberg(&now) => {
                return Err(Error::already_exists("another table has taken its name"));
            }
            Some(_) => {}
        }
        if self.external == self.original {
            return Ok(());
        }
        alter(self.client, &self.table.name, &self.original).await
    }
}

pub(super) async fn replace(client: &Arc<Client>, swap: Swap<'_>, backup: &Backup) -> Result<()> {
    let table = swap.table;
    let original = client.table(table).await?.filter(|record| !is_iceberg(record));
    let original = original.ok_or_else(|| Error::conflict(format!("another commit changed {table}")))?;
    let external = disowned(original.clone());
    let retiring = Retiring { client, table, backup: &backup.name, original, external };
    let replaced = match retiring.set_aside().await {
        Ok(()) => commit::swap(client, swap).await,
        // Whatever became of that step, the Iceberg table will not be made.
        Err(e) if e.kind() == ErrorKind::CommitUnknown => Err(e.with_kind(ErrorKind::Unavailable)),
        Err(e) => Err(e),
    };
    let way_back = format!("if {table} is missing, rename {} to it, in Hive or Spark", backup.name);
    match replaced {
        Ok(()) => {}
        Err(e) if e.kind() == ErrorKind::CommitUnknown => return Err(e.with_hint(way_back)),
        Err(e) => {
            return Err(match retiring.put_back().await {
                Ok(()) => e,
                Err(stuck) => e
                    .because(format!("the old table could not be put back: {}", stuck.message()))
                    .with_hint(way_back),
            });
        }
    }
    if backup.is_dropped {
        let deletes_files = false;
        let arguments =
            Fields::new().with(1, &table.namespace.concat()).with(2, &backup.name).with(3, &deletes_files);
        // The migration is done either way, and its caller looks whether the backup is gone.
        drop(client.call("drop_table", arguments).await);
    }
    Ok(())
}
