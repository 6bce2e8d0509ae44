//! Committing to another catalog: the same replay as in the lake, sent in that catalog's way.

use vatn_base::{Error, ErrorKind, Result, quote_name};
use vatn_catalog::{Kind, Object};
use vatn_table::rest::{CommitTableRequest, Identifier, TableUpdate};
use vatn_table::write::NewFiles;
use vatn_table::{Table, TableMetadata, properties};

use super::RemoteNamespace;
use crate::remote::rest::commit_request;
use crate::transaction::commit::replay;
use crate::transaction::{Pending, Transaction};

/// Whether the table shows that the request landed. One that leaves no trace of its own never does.
fn has_landed(request: &CommitTableRequest, now: &TableMetadata) -> bool {
    request.updates.iter().any(|update| match update {
        TableUpdate::AssignUuid { uuid } => now.table_uuid == *uuid,
        TableUpdate::AddSnapshot { snapshot } => now.snapshot(snapshot.snapshot_id).is_ok(),
        _ => false,
    })
}

fn in_doubt(error: Error, table: &Identifier) -> Error {
    if error.kind() != ErrorKind::CommitUnknown {
        return error;
    }
    error
        .context("it is not known whether the commit landed")
        .with_hint(format!("before running it again, look at the table {table} and its snapshots"))
}

impl Transaction {
    /// Commits the transaction if it changes another catalog, and tells whether it does.
    pub(in crate::transaction) async fn land_remotely(&self) -> Result<bool> {
        let place = |pending: &Pending| {
            pending.base.as_ref().and_then(|base| self.remote(base)).or(self.remote(&pending.object))
        };
        let Some((pending, place)) =
            self.pending.values().find_map(|pending| Some((pending, place(pending)?)))
        else {
            return Ok(false);
        };
        let (object, before) = (&pending.object, pending.base.as_ref().unwrap_or(&pending.object));
        let there =
            |object: &Object| self.remote(object).filter(|there| there.catalog.id == place.catalog.id);
        let (Some(_), Some(destination)) = (there(before), there(object)) else {
            return Err(Error::unsupported("a table cannot move from one catalog to another")
                .with_hint("use CREATE TABLE … AS"));
        };
        if self.pending.len() > 1 || object.kind != Kind::Table {
            let catalog = quote_name(&place.catalog.name);
            return Err(Error::unsupported(format!(
                "this statement is not supported in the catalog {catalog}"
            )));
        }
        if !self.riders.moves.is_empty() {
            let catalog = quote_name(&place.catalog.name);
            return Err(Error::unsupported(format!(
                "a table in the catalog {catalog} cannot remember what it has loaded"
            ))
            .because(
                "positions land in one transaction with the rows, which only the lake's own catalog can do",
            ));
        }
        let table = place.identifier(&before.name);
        let landed = match &pending.start {
            _ if pending.dropped => place.tables()?.drop_table(&table, pending.garbage.is_some()).await,
            Some(start) => self.race_remotely(&place, &table, pending, start).await,
            None => place.tables()?.rename(&table, destination.identifier(&object.name)).await,
        };
        landed.map(|()| true).map_err(|e| in_doubt(e, &table))
    }

    /// Tries until the commit lands, conflicts, or has lost races for longer than its table allows.
    async fn race_remotely(
        &self,
        place: &RemoteNamespace,
        table: &Identifier,
        pending: &Pending,
        first: &Table,
    ) -> Result<()> {
        let patience_ms = properties::COMMIT_TIMEOUT_MS.get(&first.metadata.properties)?;
        let (started, steps, mut start) =
            (tokio::time::Instant::now(), pending.steps_after_validation(), first.clone());
        let mut round = 0;
        loop {
            // Listed for the transaction too, in case it has to clean up after an error below.
            let files = NewFiles::default();
            let next = replay(start.clone(), &steps, &files).await;
            let files = files.take();
            files.iter().for_each(|file| self.kept_files.record(file.clone()));
            let (before, after) = (pending.base.as_ref().map(|_| &*start.metadata), next?.metadata);
            let request = commit_request(before, &after);
            if request.updates.is_empty() {
                return Ok(());
            }
            let failure = match place.tables()?.commit(table, &request, before, &after).await {
                Err(e) if matches!(e.kind(), ErrorKind::Conflict | ErrorKind::CommitUnknown) => e,
                ended => return ended,
            };
            tokio::time::sleep(self.lake.ambient().backoff(round)).await;
            round += 1;

            // Even a conflict may be a proxy's second sending of a commit that landed.
            let now = match place.tables()?.iceberg_table(table).await {
                Ok(Some(now)) if has_landed(&request, &now.metadata) => return Ok(()),
                // A request that is still on its way can land after any look.
                _ if failure.kind() == ErrorKind::CommitUnknown => return Err(failure),
                Ok(now) => now.filter(|now| now.metadata.table_uuid == first.metadata.table_uuid),
                Err(e) => return Err(failure.because(e).with_kind(ErrorKind::CommitUnknown)),
            };
            let Some(base) = &pending.base else { return Err(failure.with_kind(ErrorKind::AlreadyExists)) };
            self.discard(files).await;
            start = now
                .ok_or_else(|| Error::conflict(format!("another commit dropped the table {table}")))?
                .table()?;
            pending.check_steps(base, first, &start).await?;
            if started.elapsed().as_millis() as u64 > patience_ms {
                return Err(failure
                    .with_kind(ErrorKind::Limit)
                    .context(format!("the commit lost every race for {patience_ms} ms"))
                    .with_hint(format!(
                        "try again, or raise the table property {}",
                        properties::COMMIT_TIMEOUT_MS.name
                    )));
            }
        }
    }
}
