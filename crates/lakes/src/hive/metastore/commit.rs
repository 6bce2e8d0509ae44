//! Changes to an Iceberg table's record, made so that Spark, Flink and Trino may change it at the same time.
//!
//! ```text
//! lock -> read the record -> is it still the same file? -> heartbeat -> alter -> unlock
//! ```
//!
//! Without the lock, the metastore makes that comparison itself, as part of the alteration.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::extend::Swap;
use vatn_table::properties::Properties;
use vatn_table::rest::Identifier;

use super::client::{Client, Failure};
use super::lock::Lock;
use crate::hive::iceberg_record::{METADATA_LOCATION, is_iceberg, new_record, point_at};
use crate::hive::thrift::{EnvironmentContext, FieldSchema, Fields, Parameters, Table};

const ALTER: &str = "alter_table_with_environment_context";
const LOCK_ENABLED: &str = "engine.hive.lock-enabled";
/// The pauses before each look for a change that got no answer.
const LOOKS_MS: [u64; 4] = [0, 100, 400, 1500];

fn wants_lock(client: &Client, properties: &Properties) -> bool {
    properties.get(LOCK_ENABLED).map_or(client.settings.locks, |flag| !flag.eq_ignore_ascii_case("false"))
}

fn metadata_file(record: &Table) -> Option<&str> {
    record.parameters.get(METADATA_LOCATION).map(String::as_str)
}

/// One table, while it is being changed.
struct Editor<'a> {
    client: &'a Arc<Client>,
    table: &'a Identifier,
    lock: Option<Lock>,
}

impl<'a> Editor<'a> {
    async fn start(client: &'a Arc<Client>, table: &'a Identifier, locks: bool) -> Result<Self> {
        let lock = if locks { Some(Lock::take(client, table).await?) } else { None };
        Ok(Self { client, table, lock })
    }

    async fn end(self, outcome: Result<()>) -> Result<()> {
        let Some(lock) = self.lock else { return outcome };
        let kept = lock.guards_a_change.then(|| lock.id());
        lock.release().await;
        outcome.map_err(|error| match kept {
            Some(id) => {
                error.because(format!("the lock {id} stays until it lapses, as the change may yet arrive"))
            }
            None => error,
        })
    }

    /// Whether the table of that name comes to have this metadata file.
    async fn shows(&self, table: &Identifier, file: Option<&str>) -> bool {
        for pause in LOOKS_MS {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            if let Ok(Some(record)) = self.client.table(table).await
                && metadata_file(&record) == file
            {
                return true;
            }
        }
        false
    }

    /// Sends a change that makes `record` the table's. `kinds` are the exceptions that refuse it.
    async fn send(
        &mut self,
        call: &'static str,
        arguments: Fields,
        record: &Table,
        kinds: &[(i16, ErrorKind)],
    ) -> Result<()> {
        let sending = self.client.call(call, arguments);
        let answer = match &mut self.lock {
            None => sending.await,
            Some(lock) => {
                lock.heartbeat().await?;
                lock.guards_a_change = true;
                let answer = tokio::select! {
                    answer = sending => answer,
                    never = lock.keep_alive() => match never {},
                };
                lock.guards_a_change = matches!(answer, Err(Failure::Unanswered(_)));
                answer
            }
        };
        let error = match answer {
            Ok(_) => return Ok(()),
            Err(Failure::Thrown(_, message)) if message.contains(EnvironmentContext::MODIFIED) => {
                return Err(Error::conflict(format!("another commit changed {}", self.table)));
            }
            Err(failure) => failure.into_outcome(kinds),
        };
        let table = Identifier { namespace: vec![record.database.clone()], name: record.name.clone() };
        if error.kind() != ErrorKind::CommitUnknown || !self.shows(&table, metadata_file(record)).await {
            return Err(error);
        }
        if let Some(lock) = &mut self.lock {
            lock.guards_a_change = false;
        }
        Ok(())
    }

    fn alteration(&self, record: &Table, expected: &str) -> Fields {
        // Otherwise Hive lists the table's folder, and takes what it finds for the table's size.
        let mut properties = Parameters::from([("DO_NOT_UPDATE_STATS".to_owned(), "true".to_owned())]);
        if self.lock.is_none() {
            properties.insert(EnvironmentContext::EXPECTED_KEY.to_owned(), METADATA_LOCATION.to_owned());
            properties.insert(EnvironmentContext::EXPECTED_VALUE.to_owned(), expected.to_owned());
        }
        Fields::new()
            .with(1, &self.table.namespace.concat())
            .with(2, &self.table.name)
            .with(3, record)
            .with(4, &EnvironmentContext { properties, ..EnvironmentContext::default() })
    }

    /// A metastore that cannot compare says nothing of it. So it is sent an alteration that it must refuse: for expecting
    /// the wrong file if it compares, and else for adding a partition key, which every release checks afterwards.
    async fn check_compares(&self, record: &Table) -> Result<()> {
        if self.client.compares.load(Ordering::Relaxed) {
            return Ok(());
        }
        let mut wrong = record.clone();
        let (name, type_name) = ("vatn_probe".to_owned(), "string".to_owned());
        wrong.partition_keys.push(FieldSchema { name, type_name, ..FieldSchema::default() });
        let refusal =
            Error::unsupported(format!("this metastore cannot commit to {} without a lock", self.table))
                .because("it does not compare metadata files, so commits that race would be lost")
                .with_hint(format!(
                    "set the table's property {LOCK_ENABLED} and the catalog's option lock-enabled to true"
                ));
        match self.client.ask(ALTER, self.alteration(&wrong, "none")).await {
            Err(Failure::Thrown(_, message)) if message.contains(EnvironmentContext::MODIFIED) => {
                self.client.compares.store(true, Ordering::Relaxed);
                Ok(())
            }
            Err(Failure::Thrown(_, message)) if message.contains("partition keys") => Err(refusal),
            Err(failure) => Err(failure.into_error(&[])),
            Ok(_) => Err(refusal),
        }
    }

    /// Replaces the record, which was read with the metadata file `expected`.
    async fn alter(&mut self, record: &Table, expected: &str) -> Result<()> {
        let arguments = self.alteration(record, expected);
        let sent = self.send(ALTER, arguments, record, &[(1, ErrorKind::Invalid)]);
        sent.await.map_err(|error| match error.message().contains("types incompatible") {
            true => error.with_hint(
                "it compares columns by position; set hive.metastore.disallow.incompatible.col.type.changes to \
                 false there",
            ),
            false => error,
        })
    }

    async fn swap(&mut self, swap: &Swap<'_>) -> Result<()> {
        let (table, found) = (self.table, self.client.table(self.table).await?);
        let Some((expected, before)) = swap.before else {
            if found.is_some() {
                return Err(Error::already_exists(format!("the table {table} already exists")));
            }
            let (owner, now) = (self.client.settings.owner(), self.client.ambient.now_ms());
            let mut record = new_record(&table.namespace.concat(), &table.name, owner, now);
            point_at(&mut record, swap.file, swap.metadata, &Properties::new());
            let kinds = [(1, ErrorKind::AlreadyExists), (2, ErrorKind::Invalid), (4, ErrorKind::NotFound)];
            return self.send("create_table", Fields::new().with(1, &record), &record, &kinds).await;
        };
        let mut record = found
            .filter(|record| metadata_file(record) == Some(expected))
            .ok_or_else(|| Error::conflict(format!("another commit changed {table}")))?;
        if self.lock.is_none() {
            self.check_compares(&record).await?;
        }
        point_at(&mut record, swap.file, swap.metadata, &before.properties);
        self.alter(&record, expected).await
    }

    async fn rename(&mut self, to: &Identifier) -> Result<()> {
        let mut record = iceberg_record(self.client, self.table).await?;
        if record.table_type.as_deref() != Some("EXTERNAL_TABLE") {
            return Err(Error::unsupported(format!(
                "{} is a managed table, and cannot be renamed",
                self.table
            ))
            .because("the metastore would move its folder, which its metadata names"));
        }
        if self.lock.is_none() {
            self.check_compares(&record).await?;
        }
        (record.database, record.name) = (to.namespace.concat(), to.name.clone());
        self.alter(&record, metadata_file(&record).unwrap_or_default()).await
    }
}

async fn iceberg_record(client: &Client, table: &Identifier) -> Result<Table> {
    let record = client.table(table).await?;
    let record = record.ok_or_else(|| Error::not_found(format!("there is no table {table}")))?;
    if !is_iceberg(&record) {
        return Err(Error::unsupported(format!(
            "{table} is not an Iceberg table, and vatn drops and renames only those in a metastore"
        )));
    }
    Ok(record)
}

pub(super) async fn swap(client: &Arc<Client>, swap: Swap<'_>) -> Result<()> {
    // The commit that turns locking off still races writers who lock.
    let locks = wants_lock(client, &swap.metadata.properties)
        || swap.before.is_some_and(|(_, before)| wants_lock(client, &before.properties));
    let mut editor = Editor::start(client, swap.table, locks).await?;
    let outcome = editor.swap(&swap).await;
    editor.end(outcome).await
}

/// A rename replaces the whole record, so it could undo a commit as well as any other alteration.
pub(super) async fn rename(client: &Arc<Client>, table: &Identifier, to: &Identifier) -> Result<()> {
    let locks = wants_lock(client, &iceberg_record(client, table).await?.parameters);
    let mut editor = Editor::start(client, table, locks).await?;
    let outcome = editor.rename(to).await;
    editor.end(outcome).await
}

pub(super) async fn drop_table(client: &Client, table: &Identifier) -> Result<()> {
    iceberg_record(client, table).await?;
    let deletes_files = false;
    let arguments =
        Fields::new().with(1, &table.namespace.concat()).with(2, &table.name).with(3, &deletes_files);
    let answer = client.call("drop_table", arguments).await;
    answer.map(drop).map_err(|failure| failure.into_outcome(&[(1, ErrorKind::NotFound)]))
}
