//! Aborting, once a day, the multipart uploads that dead writers have left in the lake's folders.

use futures::future::BoxFuture;
use vatn_base::Result;
use vatn_catalog::{Kind, Object, Run};
use vatn_engine::Lake;
use vatn_table::properties::MAINTAINED;

use super::worker::{Worker, end_run, new_run};
use super::{DAY_MS, SECOND_MS};
use crate::lifecycle::{ABANDONED_AFTER_MS, Abandoned, abandoned_uploads};

/// A server that has just started has better things to do.
const FIRST_AFTER_MS: i64 = 600 * SECOND_MS;

/// It needs no lease: aborting an upload twice does no harm.
pub(super) struct Janitor {
    worker: Worker,
    last_ms: i64,
}

impl Janitor {
    pub(super) fn new(worker: Worker) -> Self {
        Self { last_ms: worker.lake.ambient().now_ms() + FIRST_AFTER_MS - DAY_MS, worker }
    }

    pub(super) fn round(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let (lake, now) = (&self.worker.lake, self.worker.lake.ambient().now_ms());
            // The clock may have been set back.
            if (0..DAY_MS).contains(&(now - self.last_ms)) || !self.worker.settings.enabled {
                return Ok(());
            }
            self.last_ms = now;
            self.worker.shutdown.run_until_cancelled(sweep(lake, None)).await.transpose().map(drop)
        })
    }
}

async fn is_maintained(lake: &Lake, table: &Object) -> bool {
    // One that has been purged has no say.
    let table = lake.load_table(table).await;
    table.map_or(true, |table| MAINTAINED.get(&table.metadata.properties) == Ok(true))
}

/// Sweeps one table's folders or all, and returns what it recorded. A place that cannot be asked is only logged.
pub(super) async fn sweep(lake: &Lake, only: Option<&Object>) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    let Some(catalog) = lake.catalog().await? else { return Ok(runs) };
    if lake.check_ownership().await.is_err() {
        return Ok(runs);
    }
    let (found, errors) = abandoned_uploads(lake, only, lake.ambient().now_ms() - ABANDONED_AFTER_MS).await?;
    errors.iter().for_each(|error| tracing::warn!(%error, "abandoned uploads may be left"));
    for abandoned in &found {
        let Abandoned { owner, uploads, .. } = abandoned;
        let table = owner.as_ref().filter(|owner| owner.kind == Kind::Table);
        let Some(table) = table else {
            let aborted = abandoned.abort(lake).await;
            tracing::info!(
                uploads = uploads.len(),
                error = aborted.err().map(tracing::field::display),
                "aborting uploads"
            );
            continue;
        };
        if is_maintained(lake, table).await {
            let mut run = new_run(lake, table.id, "abort_uploads", "their writers are long gone".to_owned());
            catalog.start_run(&run).await?;
            let aborted = abandoned.abort(lake).await;
            end_run(lake, &mut run, aborted.map(|()| (Run::SUCCEEDED, format!("uploads={}", uploads.len()))))
                .await?;
            runs.push(run);
        }
    }
    Ok(runs)
}
