//! Making the next version.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value as Json, json};
use vatn_base::{Error, Result};
use vatn_engine::external::{Commit, Operation};
use vatn_storage::Location;
use vatn_table::DataFile;

use super::actions::{self, Add, Domain, Line, Metadata, Protocol};
use super::conflicts::Claims;
use super::log::Log;
use super::snapshot::Snapshot;
use super::table::DeltaTable;
use super::times::{self, STATED_TIME};
use super::{checkpoint, features, partitions, paths, stats};

/// How many races a commit may lose to others that it does not conflict with.
const ATTEMPTS: u32 = 100;
const ROW_TRACKING: &str = "delta.rowTracking";
const LAST_ROW_ID: &str = "rowIdHighWaterMark";

/// A commit, but for what depends on the version before it.
#[derive(Default)]
pub(super) struct Entry {
    info: Json,
    metadata: Option<Arc<Metadata>>,
    protocol: Option<Protocol>,
    is_rearranging: bool,
    /// Each with its rows.
    added: Vec<(Add, i64)>,
    removed: Vec<Arc<Add>>,
    changes: Vec<Add>,
}

/// What a commit says of itself. Its id makes it unlike any other. Spark takes only text for the parameters.
pub(super) fn info(log: &Log, operation: &str, parameters: Json) -> Json {
    json!({
        "timestamp": log.io.ambient.now_ms(),
        "operation": operation,
        "operationParameters": parameters,
        "engineInfo": concat!("vatn/", env!("CARGO_PKG_VERSION")),
        "txnId": log.io.ambient.uuid().to_string(),
    })
}

impl Entry {
    /// One that changes nothing.
    pub(super) fn remark(info: Json) -> Self {
        Self { info, ..Self::default() }
    }

    /// One that changes no row.
    pub(super) fn definition(info: Json, metadata: Arc<Metadata>, protocol: Option<Protocol>) -> Self {
        Self { metadata: Some(metadata), protocol, ..Self::remark(info) }
    }

    fn of(table: &DeltaTable, commit: &Commit) -> Result<Self> {
        let (operation, parameters) = match commit.operation {
            Operation::Append => ("WRITE", json!({"mode": "Append"})),
            Operation::Overwrite | Operation::Replace => ("WRITE", json!({"mode": "Overwrite"})),
            Operation::Truncate => ("TRUNCATE", json!({})),
            Operation::Delete => ("DELETE", json!({})),
            Operation::Update => ("UPDATE", json!({})),
            Operation::Merge => ("MERGE", json!({})),
            Operation::Optimize => ("OPTIMIZE", json!({})),
        };
        let is_rearranging = commit.operation == Operation::Optimize;
        let mut entry = Self { is_rearranging, ..Self::remark(info(&table.log, operation, parameters)) };
        let action = |file: &DataFile| -> Result<Add> {
            Ok(Add {
                path: paths::spell(&table.log.root, &Location::parse(&file.path)?)?,
                partition_values: partitions::spell(&table.shape, &file.partition)?,
                size: file.bytes as u64,
                ..Add::default()
            })
        };
        for file in &commit.added {
            let stats = Some(stats::write(&table.snapshot, &table.shape, file));
            entry.added.push((Add { stats, data_change: !is_rearranging, ..action(file)? }, file.rows));
        }
        entry.changes = commit.changes.iter().map(action).collect::<Result<_>>()?;
        for file in &commit.removed {
            let lost = || Error::internal(format!("{file} is not a file of the Delta table"));
            entry.removed.push(table.snapshot.files.get(file.as_str()).cloned().ok_or_else(lost)?);
        }
        let rows: i64 = commit.added.iter().map(|file| file.rows).sum();
        entry.info["userName"] = json!(commit.principal);
        entry.info["readVersion"] = json!(table.snapshot.version);
        entry.info["isolationLevel"] =
            json!(if is_rearranging { "SnapshotIsolation" } else { "Serializable" });
        entry.info["isBlindAppend"] = json!(commit.operation == Operation::Append && commit.read.is_empty());
        entry.info["operationMetrics"] = json!({
            "numAddedFiles": commit.added.len().to_string(),
            "numRemovedFiles": commit.removed.len().to_string(),
            "numOutputRows": rows.to_string(),
        });
        if table.snapshot.numbers_rows() {
            let are_preserved = !features::copies_rows(commit.operation);
            entry.info["tags"] = json!({"delta.rowTracking.preserved": are_preserved.to_string()});
        }
        Ok(entry)
    }

    /// Gives the added rows the ids that follow those of `before`, and returns the record of the last.
    fn number_rows(&mut self, before: &Snapshot) -> Result<Domain> {
        let unfit = || Error::corrupt(format!("the Delta log has no usable {LAST_ROW_ID}"));
        let mut last = -1;
        if let Some(domain) = before.domains.get(ROW_TRACKING) {
            let known: Json = serde_json::from_str(&domain.configuration).unwrap_or_default();
            last = known[LAST_ROW_ID].as_i64().ok_or_else(unfit)?;
        }
        for (add, rows) in &mut self.added {
            (add.base_row_id, add.default_row_commit_version) =
                (i64::checked_add(last, 1), Some(before.version + 1));
            last = i64::checked_add(last, *rows).ok_or_else(unfit)?;
        }
        let configuration = json!({LAST_ROW_ID: last}).to_string();
        Ok(Domain { domain: ROW_TRACKING.to_owned(), configuration, removed: false })
    }

    /// The file of the version after `before`.
    async fn after(&mut self, log: &Log, before: &Snapshot) -> Result<Bytes> {
        let now_ms = log.io.ambient.now_ms();
        self.info["timestamp"] = json!(now_ms);
        if before.states_times() {
            let last = times::stated(before.version, &log.commit(before.version).await?)?;
            self.info[STATED_TIME] = json!(now_ms.max(last.saturating_add(1)));
        }
        let numbering = match before.numbers_rows() && !self.added.is_empty() {
            true => Some(self.number_rows(before)?),
            false => None,
        };
        self.added.iter_mut().for_each(|(add, _)| add.modification_time = Some(now_ms));
        let removals: Vec<_> =
            self.removed.iter().map(|add| add.removal(now_ms, !self.is_rearranging)).collect();
        // The protocol wants the time on the first line.
        let mut lines = vec![Line::CommitInfo(&self.info)];
        lines.extend(self.protocol.iter().map(Line::Protocol));
        lines.extend(self.metadata.as_deref().map(Line::MetaData));
        lines.extend(numbering.iter().map(Line::DomainMetadata));
        lines.extend(removals.iter().map(Line::Remove));
        lines.extend(self.added.iter().map(|(add, _)| Line::Add(add)));
        lines.extend(self.changes.iter().map(Line::Cdc));
        actions::encode(&lines).map(Bytes::from)
    }
}

/// Commits after all others, if none of those since the table was opened conflicts, and returns the version.
pub(super) async fn publish(table: &DeltaTable, mut entry: Entry, claims: &Claims) -> Result<i64> {
    let (log, mut checked) = (&table.log, table.snapshot.clone());
    for attempt in 0..ATTEMPTS {
        let latest = log.latest().await?;
        claims.check(table, &checked, &latest).await?;
        let bytes = entry.after(log, &latest).await?;
        if log.append(latest.version + 1, bytes).await? {
            // The commit stands, whatever becomes of this.
            if checkpoint::is_due(&latest)
                && let Err(error) = checkpoint::write(log).await
            {
                tracing::warn!("cannot write a checkpoint of {}: {error}", log.root);
            }
            return Ok(latest.version + 1);
        }
        checked = latest;
        tokio::time::sleep(log.io.ambient.backoff(attempt)).await;
    }
    Err(Error::conflict(format!(
        "other writers of the Delta table at {} came first {ATTEMPTS} times",
        log.root
    )))
}

/// Commits version 0, with the table's definition.
async fn begin(table: &DeltaTable, mut entry: Entry) -> Result<()> {
    let (log, before) = (&table.log, &table.snapshot);
    let operation = if entry.added.is_empty() { "CREATE TABLE" } else { "CREATE TABLE AS SELECT" };
    entry.info["operation"] = json!(operation);
    entry.info["operationParameters"] = json!({});
    entry.info["readVersion"] = Json::Null;
    (entry.metadata, entry.protocol) =
        (Some(before.metadata.clone()), Some(Protocol::clone(&before.protocol)));
    let bytes = entry.after(log, before).await?;
    match log.append(0, bytes).await? {
        true => Ok(()),
        false => Err(Error::conflict(format!("another writer has just made a Delta table at {}", log.root))),
    }
}

pub(super) async fn change(table: &DeltaTable, commit: Commit) -> Result<()> {
    features::check_operation(&table.snapshot, &table.shape, commit.operation)?;
    let entry = Entry::of(table, &commit)?;
    if table.snapshot.version < 0 {
        return begin(table, entry).await;
    }
    let claims =
        Claims { removed: commit.removed.into_iter().map(String::from).collect(), read: commit.read };
    publish(table, entry, &claims).await.map(drop)
}
