//! From what checks have found to what becomes of a commit, what its writer hears, and what is recorded.

use vatn_base::{Error, Result};
use vatn_catalog::{CheckResult, Object, ObjectId, Record};
use vatn_engine::extend::{Landing, spell};
use vatn_engine::{Lake, counted};

use super::check::{Check, OnFailure};
use super::judge::Finding;
use super::quarantine_of;

/// One result in so many forgets old ones.
const TRIM_EVERY: u64 = 32;

pub(super) struct Verdict {
    pub(super) table: Object,
    pub(super) check: Check,
    pub(super) finding: Finding,
    /// The rows that it has judged, diverted ones too.
    pub(super) rows: u64,
    /// The new rows that the table would take.
    pub(super) arriving: u64,
    /// The rows that failed it, and were diverted.
    pub(super) diverted: u64,
    /// Whether policies hide some of the table from the writer, whose update may carry those values along.
    pub(super) is_for_restricted: bool,
}

/// What has led to some results.
pub(super) struct Occasion<'a> {
    pub(super) id: uuid::Uuid,
    pub(super) operation: &'a str,
    pub(super) principal: &'a str,
}

pub(super) fn is_erasure(operation: &str) -> bool {
    operation.starts_with("ERASE")
}

/// The name of a table, even a dropped one.
pub(super) async fn name_by_id(lake: &Lake, id: ObjectId) -> Result<String> {
    match lake.create_catalog().await?.last_state(id).await? {
        Some(object) => Ok(spell(&lake.full_name(&object).await?)),
        None => Ok("a new table".to_owned()),
    }
}

pub(super) async fn spelled(lake: &Lake, check: &Check) -> Result<String> {
    Ok(match check.referred() {
        Some((id, _)) => check.spelled(&name_by_id(lake, id).await?),
        None => check.spelled(""),
    })
}

impl Verdict {
    pub(super) fn new(table: &Object, check: &Check, finding: Finding, rows: u64) -> Self {
        let (table, check) = (table.clone(), check.clone());
        Self { table, check, finding, rows, arriving: 0, diverted: 0, is_for_restricted: false }
    }

    /// `failure` is the outcome, unless it has passed.
    pub(super) fn result(&self, lake: &Lake, occasion: &Occasion, failure: &str) -> CheckResult {
        let Finding { failed, problem, detail } = &self.finding;
        let is_failure = problem.is_some() || self.diverted > 0;
        CheckResult {
            table: self.table.id,
            check: self.check.name.clone(),
            is_failure,
            time_ms: lake.ambient().now_ms(),
            run: occasion.id.to_string(),
            dimension: self.check.dimension.clone(),
            outcome: if is_failure { failure } else { "passed" }.to_owned(),
            rows_checked: Some(self.rows as i64).filter(|rows| *rows > 0 || failed.is_some()),
            rows_failed: failed.map(|failed| (failed + self.diverted) as i64),
            detail: detail.clone().or(problem.clone()),
            operation: occasion.operation.to_owned(),
            principal: occasion.principal.to_owned(),
            commit: None,
            snapshot_id: self.table.pointer.as_ref().and_then(|pointer| pointer.snapshot_id),
        }
    }

    async fn title(&self, lake: &Lake) -> Result<String> {
        Ok(format!("the check {} on {}", self.check.name, spell(&lake.full_name(&self.table).await?)))
    }

    /// What was expected, and what was found.
    async fn explanation(&self, lake: &Lake) -> Result<String> {
        Ok(match self.finding.problem.as_ref().filter(|_| !self.is_for_restricted) {
            Some(problem) => format!("it expects {}, and {problem}", spelled(lake, &self.check).await?),
            None => "a new row fails it".to_owned(),
        })
    }

    async fn warning(&self, lake: &Lake) -> Result<Option<String>> {
        if let Some(id) = quarantine_of(&self.table).filter(|_| self.diverted > 0) {
            let (rows, quarantine) = (counted(self.diverted, "row"), name_by_id(lake, id).await?);
            return Ok(Some(format!("{} diverted {rows} to {quarantine}", self.title(lake).await?)));
        }
        if self.finding.problem.is_none() || self.is_for_restricted {
            return Ok(None);
        }
        Ok(Some(format!("{} failed: {}", self.title(lake).await?, self.explanation(lake).await?)))
    }
}

pub(super) fn records(lake: &Lake, result: &CheckResult, rows_landed: u64) -> Vec<Record> {
    let trims = lake.ambient().random().is_multiple_of(TRIM_EVERY).then(|| result.trimming());
    result.records(rows_landed as i64).into_iter().chain(trims.into_iter().flatten()).collect()
}

async fn refusal(lake: &Lake, refusing: &[&Verdict]) -> Result<Error> {
    let (mut titles, mut causes) = (Vec::new(), Vec::new());
    for verdict in refusing {
        let explanation = verdict.explanation(lake).await?;
        titles.push(verdict.title(lake).await?);
        causes.push(if refusing.len() > 1 {
            format!("{}: {explanation}", verdict.check.name)
        } else {
            explanation
        });
    }
    let hint = match refusing.iter().any(|verdict| verdict.check.on_failure == OnFailure::Quarantine) {
        true => {
            "nothing was changed; only rows that vatn writes to main can be diverted, to a quarantine table that exists"
        }
        false => "nothing was changed; correct the rows, or have the check QUARANTINE or WARN",
    };
    let error = Error::data(format!("{} refused the commit", titles.join(" and ")));
    Ok(causes.into_iter().fold(error, Error::because).with_hint(hint))
}

/// Refuses the commit and records why, or has the results land with it.
pub(super) async fn settle(landing: &mut Landing, verdicts: &[Verdict]) -> Result<()> {
    let lake = landing.lake.clone();
    let occasion = Occasion { id: landing.id, operation: &landing.operation, principal: &landing.principal };
    // The law that demands an erasure comes before a table's own rules.
    let refuses = |verdict: &Verdict| {
        let binds = verdict.check.on_failure != OnFailure::Warn && !is_erasure(occasion.operation);
        binds && verdict.finding.problem.is_some()
    };
    let refusing: Vec<_> = verdicts.iter().filter(|verdict| refuses(verdict)).collect();
    if refusing.is_empty() {
        for verdict in verdicts {
            let result =
                verdict.result(&lake, &occasion, if verdict.diverted > 0 { "quarantined" } else { "warned" });
            landing.records.extend(records(&lake, &result, verdict.arriving));
            landing.warnings.extend(verdict.warning(&lake).await?);
        }
        return Ok(());
    }
    let recorded = |verdict: &Verdict| {
        let result = verdict.result(&lake, &occasion, if refuses(verdict) { "rejected" } else { "failed" });
        records(&lake, &CheckResult { snapshot_id: None, ..result }, 0)
    };
    let (error, all) =
        (refusal(&lake, &refusing).await?, verdicts.iter().flat_map(recorded).collect::<Vec<_>>());
    match lake.create_catalog().await?.write_records(&all, lake.ambient().now_ms()).await {
        Ok(()) => Err(error),
        Err(unrecorded) => {
            Err(error.because(format!("this could not be recorded: {}", unrecorded.message())))
        }
    }
}
