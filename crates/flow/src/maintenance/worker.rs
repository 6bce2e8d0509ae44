//! Doing one action on one table: under a lease, through its procedure, and on the record.

use std::convert::Infallible;
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use arrow::util::display::array_value_to_string;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, ErrorKind, Result, quote_text};
use vatn_catalog::{CommitNumber, Kind, Lease, ObjectId, Run};
use vatn_engine::extend::{Mandate, spell};
use vatn_engine::{Lake, Monitor, Outcome};
use vatn_table::properties;

use super::exam::{Action, Due, Exam, Finding};
use super::settings::Settings;
use super::{HOUR_MS, SECOND_MS};

/// The work of a server that has died passes to another after this long.
const LEASE_MS: i64 = 30 * SECOND_MS;
const RENEW_EVERY: Duration = Duration::from_secs(5);
/// The state of a compaction that left as many files as it found. It is not tried again at once.
const FRUITLESS: &str = "fruitless";
/// The longest error that is recorded, in characters.
const ERROR_LENGTH: usize = 2_000;

#[derive(Clone)]
pub(super) struct Worker {
    pub(super) lake: Lake,
    pub(super) settings: Settings,
    pub(super) shutdown: CancellationToken,
}

/// How to treat a table.
#[derive(Clone, Copy)]
pub(super) struct Visit {
    pub(super) table: ObjectId,
    pub(super) actions: &'static [Action],
    pub(super) may_list: bool,
    /// Whether to wait after failures, as one does unless a person asks.
    pub(super) is_patient: bool,
}

#[derive(Default)]
pub(super) struct Report {
    pub(super) runs: Vec<Run>,
    pub(super) bytes: u64,
    /// When to come back even if the table has not changed.
    pub(super) again_ms: Option<i64>,
    /// How long a listing of the folder stays good enough.
    pub(super) sweep_interval_ms: i64,
    /// Whether something was due that another holds the lease for.
    pub(super) was_taken: bool,
}

impl Report {
    fn again_by(&mut self, time_ms: Option<i64>) {
        self.again_ms = self.again_ms.into_iter().chain(time_ms).min();
    }
}

/// A procedure's result, as the names and values of its counts.
type Counts = Vec<(String, String)>;

pub(super) fn new_run(lake: &Lake, table: ObjectId, action: &str, reason: String) -> Run {
    Run {
        id: lake.ambient().uuid(),
        table,
        action: action.to_owned(),
        reason,
        started_ms: lake.ambient().now_ms(),
        ended_ms: None,
        state: Run::RUNNING.to_owned(),
        result: None,
        error: None,
    }
}

/// Records and logs how a run ended.
pub(super) async fn end_run(lake: &Lake, run: &mut Run, ended: Result<(&str, String)>) -> Result<()> {
    let (table, action, reason) = (run.table, &run.action, &run.reason);
    let state = match ended {
        Ok((state, result)) => {
            tracing::info!(%table, action, reason, result, "maintenance");
            run.result = Some(result);
            state
        }
        Err(error) => {
            tracing::warn!(%table, action, reason, %error, "maintenance failed");
            run.error = Some(error.to_string().chars().take(ERROR_LENGTH).collect());
            if error.kind() == ErrorKind::Cancelled { Run::INTERRUPTED } else { Run::FAILED }
        }
    };
    (run.state, run.ended_ms) = (state.to_owned(), Some(lake.ambient().now_ms()));
    lake.create_catalog().await?.end_run(run).await
}

fn summarise(counts: &Counts) -> (&'static str, String) {
    let count = |name: &str| counts.iter().find(|(key, _)| key == name).and_then(|(_, n)| n.parse().ok());
    let [old, new, deletes] = ["rewritten_data_files", "added_data_files", "removed_delete_files"].map(count);
    let is_fruitless = old > Some(0_u64) && new >= old && deletes == Some(0);
    let words: Vec<_> = counts.iter().map(|(name, count)| format!("{name}={count}")).collect();
    (if is_fruitless { FRUITLESS } else { Run::SUCCEEDED }, words.join(", "))
}

impl Worker {
    pub(super) fn new(lake: Lake, shutdown: CancellationToken) -> Result<Self> {
        Ok(Self { settings: Settings::of(&lake)?, lake, shutdown })
    }

    /// The table as it is now, unless it is gone or is left alone.
    async fn examine(&self, visit: Visit) -> Result<Option<Exam<'_>>> {
        let object = self.lake.create_catalog().await?.object(CommitNumber::LATEST, visit.table).await?;
        let object =
            object.filter(|object| object.kind == Kind::Table && !vatn_engine::external::is_external(object));
        let Some(object) = object else { return Ok(None) };
        let mut exam = Exam::of(&self.lake, &self.settings, object).await?;
        exam.may_list = visit.may_list;
        Ok(exam.exemption()?.is_none().then_some(exam))
    }

    async fn due(
        &self,
        exam: &Exam<'_>,
        action: Action,
        visit: Visit,
        report: &mut Report,
    ) -> Result<Option<Due>> {
        if exam.hindrance(action)?.is_some() {
            // Of all hindrances only a branch ends without a commit.
            let now = self.lake.ambient().now_ms();
            report.again_by(exam.table.metadata.branch_ahead(now).map(|_| now + HOUR_MS));
            return Ok(None);
        }
        let again_ms = match exam.finding(action).await? {
            Finding::Fine(until) => until,
            Finding::Due(due) => match exam.resting_until(action).await? {
                Some(until) if visit.is_patient => Some(until),
                _ => return Ok(Some(due)),
            },
        };
        report.again_by(again_ms);
        Ok(None)
    }

    /// Does what the table needs. An action's failure is in the report; an error is one of looking.
    pub(super) fn visit(&self, visit: Visit) -> BoxFuture<'_, Result<Report>> {
        Box::pin(async move {
            let (catalog, mut report) = (self.lake.create_catalog().await?, Report::default());
            let mut latest = self.examine(visit).await?;
            for action in visit.actions {
                let Some(exam) = latest.as_ref().filter(|_| !self.shutdown.is_cancelled()) else { break };
                report.sweep_interval_ms = exam.sweep_interval_ms()?;
                if self.due(exam, *action, visit, &mut report).await?.is_none() {
                    continue;
                }
                let part = if *action == Action::Expire { "history" } else { "files" };
                let (name, now) =
                    (format!("maintenance/{part}/{}", visit.table), self.lake.ambient().now_ms());
                // Whatever happens now, the next look tells what is left.
                report.again_by(Some(now + 5 * SECOND_MS));
                let holder = format!("process {}", std::process::id());
                let Some(lease) = catalog.acquire_lease(&name, &holder, now, now + LEASE_MS).await? else {
                    report.was_taken = true;
                    break;
                };
                let done = self.under_lease(&lease, *action, visit, &mut report).await;
                done.and(catalog.release_lease(&lease).await)?;
                latest = self.examine(visit).await?;
            }
            Ok(report)
        })
    }

    async fn under_lease(
        &self,
        lease: &Lease,
        action: Action,
        visit: Visit,
        report: &mut Report,
    ) -> Result<()> {
        // The last holder may have done it since the first look.
        let Some(exam) = self.examine(visit).await? else { return Ok(()) };
        let Some(due) = self.due(&exam, action, visit, report).await? else { return Ok(()) };
        let mut run = new_run(&self.lake, visit.table, action.procedure(), due.reason.clone());
        self.lake.create_catalog().await?.start_run(&run).await?;
        let counts = self.call(&exam, lease, action, &due).await;
        end_run(&self.lake, &mut run, counts.map(|counts| summarise(&counts))).await?;
        report.bytes += due.bytes;
        report.runs.push(run);
        Ok(())
    }

    async fn call(&self, exam: &Exam<'_>, lease: &Lease, action: Action, due: &Due) -> Result<Counts> {
        if action == Action::Expire {
            crate::backfill::before_expiry(&self.lake, exam.object.id).await;
        }
        if action == Action::DropOld || action == Action::Expire && exam.object.home.is_some() {
            self.lake.check_clocks(exam.table.paths.folder()).await?;
        }
        // An orphan has had its time already.
        let grace_ms =
            if action == Action::Expire { properties::GRACE_MS.get(exam.properties())? } else { 0 };
        let mut session = self.lake.maintenance_session(Mandate {
            table: exam.object.id,
            lease: lease.clone(),
            grace_ms: grace_ms.try_into().unwrap_or(i64::MAX),
            threads: self.settings.threads,
            memory_limit: (self.settings.memory_mib as usize) << 20,
        })?;
        let name = quote_text(&spell(&self.lake.full_name(&exam.object).await?));
        let sql = format!("CALL system.{}(table => {name}{})", action.procedure(), due.arguments);
        let monitor = session.monitor();
        let call: BoxFuture<'_, _> = Box::pin(session.execute(&sql));
        let outcome = tokio::select! {
            outcome = call => outcome?,
            never = self.watch_over(lease, monitor) => match never {},
        };
        let Outcome::Rows(rows) = outcome else { return Ok(Vec::new()) };
        let batches: Vec<_> = rows.try_collect().await?;
        if matches!(action, Action::DropOld | Action::MoveOld) {
            let total = |name: &str| {
                let columns = batches
                    .iter()
                    .filter_map(|batch| batch.column_by_name(name)?.as_primitive_opt::<Int64Type>());
                (name.to_owned(), columns.flat_map(|column| column.values().iter()).sum::<i64>().to_string())
            };
            return Ok(["data_files", "records", "bytes"].map(total).into());
        }
        let Some(batch) = batches.first().filter(|_| action != Action::RemoveOrphans) else {
            let files: usize = batches.iter().map(|batch| batch.num_rows()).sum();
            return Ok(vec![("orphan_files".to_owned(), files.to_string())]);
        };
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let count = |(field, column): (&arrow::datatypes::FieldRef, _)| {
            let count = array_value_to_string(column, 0).map_err(|e| Error::internal(e.to_string()))?;
            Ok((field.name().trim_end_matches("_count").to_owned(), count))
        };
        columns.map(|(field, column)| count((field, column.as_ref()))).collect()
    }

    /// Renews the lease, and cancels the work when it is lost or the server stops.
    async fn watch_over(&self, lease: &Lease, work: Monitor) -> Infallible {
        while self.shutdown.run_until_cancelled(tokio::time::sleep(RENEW_EVERY)).await.is_some() {
            let Ok(catalog) = self.lake.create_catalog().await else { continue };
            // If the catalog does not answer, the commit's own check of the lease decides.
            if catalog.renew_lease(lease, self.lake.ambient().now_ms() + LEASE_MS).await == Ok(false) {
                break;
            }
        }
        loop {
            // Again and again, since a statement that has not begun would not hear.
            work.cancel();
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}
