//! When each commit was made: at the time that it states, where the table says so, or else at that of its file.

use std::collections::BTreeMap;

use vatn_base::{Error, Result};
use vatn_table::{Type, Value};

use super::actions::{Action, info_of};
use super::listing::Listing;
use super::log::Log;
use super::snapshot::Snapshot;

pub(super) const STATED_TIME: &str = "inCommitTimestamp";

pub(super) struct Times {
    of_files: BTreeMap<i64, i64>,
    /// The first version that states its time.
    stated_from: i64,
}

/// The times of commits' files, each after the one before it, as Spark has them.
pub(super) fn of_files(listing: &Listing) -> BTreeMap<i64, i64> {
    let (mut times, mut last) = (BTreeMap::new(), i64::MIN);
    for (version, file) in &listing.commits {
        last = file.modified_ms.max(last.saturating_add(1));
        times.insert(*version, last);
    }
    times
}

pub(super) fn stated(version: i64, actions: &[Action]) -> Result<i64> {
    info_of(actions)
        .and_then(|info| info[STATED_TIME].as_i64())
        .ok_or_else(|| Error::corrupt(format!("version {version} of the Delta log lacks its {STATED_TIME}")))
}

pub(super) fn spell(time_ms: i64) -> String {
    Value::Long(time_ms.saturating_mul(1_000)).to_text(&Type::Timestamp { zoned: true, nanos: false })
}

impl Times {
    /// They hold up to the version of `snapshot`.
    pub(super) fn new(listing: &Listing, snapshot: &Snapshot) -> Self {
        let stated_from = match snapshot.states_times() {
            true => snapshot.metadata.number("delta.inCommitTimestampEnablementVersion").unwrap_or(0),
            false => i64::MAX,
        };
        Self { of_files: of_files(listing), stated_from }
    }

    pub(super) fn of(&self, version: i64, actions: &[Action]) -> Result<i64> {
        if version >= self.stated_from {
            return stated(version, actions);
        }
        let lost = || Error::unavailable(format!("version {version} of the Delta log is not in its listing"));
        self.of_files.get(&version).copied().ok_or_else(lost)
    }

    /// The last version, up to `most`, that was made at or before a time.
    pub(super) async fn last_until(&self, log: &Log, time_ms: i64, most: i64) -> Result<Option<i64>> {
        let versions: Vec<i64> = self.of_files.range(..=most).map(|(version, _)| *version).collect();
        let first_stated = versions.partition_point(|version| *version < self.stated_from);
        let (mut low, mut high) = (first_stated, versions.len());
        while low < high {
            let middle = low + (high - low) / 2;
            match stated(versions[middle], &log.commit(versions[middle]).await?)? <= time_ms {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        if low == first_stated {
            low = versions[..first_stated].partition_point(|version| self.of_files[version] <= time_ms);
        }
        Ok(versions[..low].last().copied())
    }
}
