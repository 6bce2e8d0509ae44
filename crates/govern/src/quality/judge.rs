//! Whether some rows meet a check: those that a commit adds, or all that a table has.

use vatn_base::Error;
use vatn_catalog::ObjectId;
use vatn_engine::counted;
use vatn_engine::examine::Files;
use vatn_engine::extend::Running;
use vatn_table::Table;

use super::check::{Bounds, Check, Expectation};
use super::meter::Examiners;
use super::{keys, timely};

pub(super) struct Evidence<'a> {
    pub(super) id: ObjectId,
    pub(super) table: &'a Table,
    pub(super) is_commit: bool,
    /// How many rows are judged, and what the check's meter has counted of them.
    pub(super) rows: u64,
    pub(super) counts: &'a [u64],
    /// For a check of keys: those rows, the table's others, and the table that it refers to.
    pub(super) added: &'a Files,
    pub(super) kept: &'a Files,
    pub(super) parent: Option<&'a Table>,
}

/// Nothing in it quotes a row.
#[derive(Debug, Clone, Default)]
pub(super) struct Finding {
    /// `None` for a check that judges no single row.
    pub(super) failed: Option<u64>,
    /// Why the check is not met, if it is not, in words for the writer.
    pub(super) problem: Option<String>,
    /// For those who may read the table, if there is more to say.
    pub(super) detail: Option<String>,
}

impl Finding {
    pub(super) fn of_table(problem: Option<String>) -> Self {
        Self { problem, ..Self::default() }
    }
}

/// Cut rather than rounded, so that 99.999 does not read as 100.
fn percent(part: u64, whole: u64) -> f64 {
    (u128::from(part) * 10_000 / u128::from(whole.max(1))) as f64 / 100.0
}

impl Evidence<'_> {
    fn noun(&self) -> &'static str {
        if self.is_commit { "new row" } else { "row" }
    }

    /// `fault` is said of one row and of several.
    fn rows_that(&self, failed: u64, fault: [&str; 2]) -> Finding {
        let fault = fault[usize::from(failed != 1)];
        let problem =
            (failed > 0).then(|| format!("{failed} of {} {fault}", counted(self.rows, self.noun())));
        Finding { failed: Some(failed), problem, detail: None }
    }

    fn of_rows(&self, check: &Check) -> Finding {
        let failed = self.counts.first().copied().unwrap_or_default();
        let Some(rate) = check.rate else { return self.rows_that(failed, ["fails it", "fail it"]) };
        let passed = self.rows - failed;
        let is_low = self.rows >= check.least_rows && rate.is_under(passed as f64, self.rows as f64);
        let problem =
            format!("only {}% of {} pass it", percent(passed, self.rows), counted(self.rows, self.noun()));
        Finding { failed: Some(failed), problem: is_low.then_some(problem), detail: None }
    }

    fn of_shares(&self, check: &Check, shares: &[(String, Bounds)]) -> Finding {
        let off = |((value, bounds), count): (&(String, Bounds), &u64)| {
            let (part, whole) = (*count as f64, self.rows as f64);
            let is_off = bounds.is_under(part, whole) || bounds.is_over(part, whole);
            is_off.then(|| format!("{value} is in {}%", percent(*count, self.rows)))
        };
        let off: Vec<_> = shares.iter().zip(self.counts).filter_map(off).collect();
        let problem = format!("{} of {}", off.join(" and "), counted(self.rows, self.noun()));
        Finding::of_table((!off.is_empty() && self.rows >= check.least_rows).then_some(problem))
    }
}

pub(super) fn no_parent(check: &Check) -> Error {
    Error::invalid(format!("the check {} refers to a table that has been dropped", check.name))
        .with_hint("drop the check, or restore that table")
}

pub(super) fn judge<'a>(
    examiners: &'a mut Examiners,
    check: &'a Check,
    seen: Evidence<'a>,
) -> Running<'a, Finding> {
    Box::pin(async move {
        let lake = examiners.lake.clone();
        Ok(match &check.expectation {
            Expectation::Holds(_) | Expectation::NotNull | Expectation::Values(_) => seen.of_rows(check),
            Expectation::Distribution(shares) => seen.of_shares(check, shares),
            Expectation::Unique => {
                let doubles =
                    keys::doubles(&*examiners.of(check)?, &check.columns, seen.added, seen.kept).await?;
                seen.rows_that(doubles, ["has the key of another row", "have the key of another row"])
            }
            Expectation::References { columns, .. } => {
                let (parent, mut key) = (seen.parent.ok_or_else(|| no_parent(check))?, columns.clone());
                key.iter_mut()
                    .try_for_each(|column| column.follow(parent.metadata.schema(), false).map(drop))?;
                let (examiner, all) = (examiners.of(check)?, Files::of(parent).await?);
                let missing = keys::missing(&examiner, (seen.added, &check.columns), (&all, &key)).await?;
                seen.rows_that(
                    missing,
                    ["refers to a row that is not there", "refer to a row that is not there"],
                )
            }
            Expectation::Fresh { within_ms } => {
                timely::freshness(&lake, &*examiners.of(check)?, check, *within_ms, &seen).await?
            }
            Expectation::Volume(bounds) => {
                timely::volume(&lake, &*examiners.of(check)?, check, *bounds, &seen).await?
            }
        })
    })
}
