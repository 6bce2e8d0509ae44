//! Whether a table has snapshots to expire, or a folder to sweep for orphans.

use vatn_base::Result;
use vatn_catalog::Run;
use vatn_table::{Thinning, properties};

use super::{Action, Due, Exam, Finding, counted};
use crate::maintenance::{DAY_MS, HOUR_MS, SECOND_MS};

/// A table that has been still for long is swept this many times more seldom.
const IDLE_SWEEPS: i64 = 30;

impl Exam<'_> {
    pub(super) async fn history(&self) -> Result<Finding> {
        let (metadata, now) = (&self.table.metadata, self.now_ms);
        let mut thinning = Thinning::of(self.properties(), now)?;
        // Snapshots come of age one by one, and are let gather so that one commit takes many.
        let slack = (now.saturating_sub(thinning.older_than_ms) / 10).clamp(0, HOUR_MS);
        thinning.older_than_ms = thinning.older_than_ms.saturating_sub(slack);
        let (count, most) = (metadata.snapshots.len(), thinning.max_snapshots);
        let reason = |thinning: &Thinning| -> Result<Option<String>> {
            let thinned = thinning.apply(metadata, now)?;
            Ok(match thinned.expiry.snapshots() {
                leaving if thinned.aged < leaving && leaving >= most.div_ceil(10) => {
                    Some(format!("{count} snapshots, which is more than {most}"))
                }
                _ if thinned.aged > 0 => Some(counted(thinned.aged, "snapshot") + " past the retention"),
                0 if !thinned.expiry.is_empty() => Some("a branch or tag is past its age".to_owned()),
                _ => None,
            })
        };
        if reason(&thinning)?.is_some() {
            thinning.in_use_from = self.lake.in_use_from(&self.object, &self.table).await?;
            let due = |reason| Finding::Due(Due { reason, ..Due::default() });
            return Ok(reason(&thinning)?.map_or(Finding::Fine(Some(now + 5 * SECOND_MS)), due));
        }
        let times = metadata.snapshots.iter().map(|one| one.timestamp_ms).chain([metadata.last_updated_ms]);
        let left = times.map(|time| time.saturating_sub(thinning.older_than_ms));
        let soonest = left.filter(|left| *left >= 0).min().filter(|_| count > 1);
        // Branches and tags have ages of their own.
        let for_refs = (metadata.refs.len() > 1).then_some(HOUR_MS);
        Ok(Finding::Fine(soonest.into_iter().chain(for_refs).min().map(|left| now.saturating_add(left) + 1)))
    }

    pub(crate) fn sweep_interval_ms(&self) -> Result<i64> {
        Ok(properties::ORPHAN_AGE_MS.get(self.properties())?.clamp(10_000, DAY_MS as u64) as i64)
    }

    pub(super) async fn orphans(&self) -> Result<Finding> {
        if self.object.home.is_none() {
            return Ok(Finding::Fine(None));
        }
        let (metadata, mut interval) = (&self.table.metadata, self.sweep_interval_ms()?);
        let older_than =
            self.now_ms.saturating_sub_unsigned(properties::ORPHAN_AGE_MS.get(self.properties())?).max(0);
        let runs = self.runs(Action::RemoveOrphans).await?;
        let last = runs.iter().find(|run| run.state == Run::SUCCEEDED).map(|run| run.started_ms);
        if last.is_some_and(|last| metadata.last_updated_ms < last - (self.now_ms - older_than)) {
            interval *= IDLE_SWEEPS;
        }
        if let Some(next) = last.map(|last| last + interval).filter(|next| *next > self.now_ms) {
            return Ok(Finding::Fine(Some(next)));
        }
        let times = metadata.snapshots.iter().map(|snapshot| snapshot.timestamp_ms);
        let mut is_old = times.chain([metadata.last_updated_ms]).any(|time| time < older_than);
        // A busy table's metadata may no longer show how old its folder is.
        if !is_old && self.may_list {
            let files = self.table.paths.list(self.lake.storage()).await?;
            is_old = files.iter().any(|file| file.modified_ms < older_than);
        }
        let time = chrono::DateTime::from_timestamp_millis(older_than).filter(|_| is_old);
        Ok(time.map_or(Finding::Fine(Some(self.now_ms + interval)), |time| {
            Finding::Due(Due {
                reason: "the folder has not been swept lately".to_owned(),
                arguments: format!(", older_than => '{}'", time.to_rfc3339()),
                bytes: 0,
            })
        }))
    }
}
