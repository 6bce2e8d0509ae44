//! How often one caller may call one endpoint. Each process counts for itself.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Object, ObjectId};
use vatn_engine::{Lake, counted};

const UNITS: [(&str, i64); 4] =
    [("second", 1000), ("minute", 60_000), ("hour", 3_600_000), ("day", 86_400_000)];
const MOST_CALLS: u32 = 1_000_000;
/// Beyond so many who have called lately, a new one has to wait.
const MOST_CALLERS: usize = 100_000;
const TRY_AGAIN: &str = "try again in ";

/// A lake's folder, an endpoint and a user.
type Caller = (PathBuf, ObjectId, String);

/// For each caller, the limit that they were counted by, and the microsecond by which their calls so far are paid off.
static DEBTS: Mutex<BTreeMap<Caller, (Rate, i64)>> = Mutex::new(BTreeMap::new());

/// So many calls may come at once, and then one each time that its share of the span has passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Rate {
    calls: u32,
    span_ms: i64,
}

impl Rate {
    pub(super) const USUAL: Self = Self { calls: 100, span_ms: 1000 };

    /// `None` is no limit.
    pub(super) fn parse(text: &str) -> Result<Option<Self>> {
        let lower = text.trim().to_lowercase();
        let rate = lower.split_once('/').or(lower.split_once(" per ")).and_then(|(calls, unit)| {
            let is_meant = |name: &str| [name, &name[..1], &name[..3]].contains(&unit.trim());
            let calls = calls.trim().parse().ok().filter(|calls| (1..=MOST_CALLS).contains(calls))?;
            Some(Self { calls, span_ms: UNITS.iter().find(|(name, _)| is_meant(name))?.1 })
        });
        if rate.is_none() && lower != "none" {
            return Err(Error::invalid(format!("'{text}' is not a rate_limit"))
                .with_hint(format!("write 1 to {MOST_CALLS} calls for each second, minute, hour or day, as in '60/minute', or 'none'")));
        }
        Ok(rate)
    }

    /// Counts a call, unless it is one too many.
    pub(super) fn admit(self, lake: &Lake, endpoint: &Object, user: String) -> Result<()> {
        let (now, span) = (lake.ambient().now_ms() * 1000, self.span_ms * 1000);
        let (key, mut debts) = ((lake.folder().to_owned(), endpoint.id, user), DEBTS.lock());
        if debts.len() >= MOST_CALLERS {
            debts.retain(|_, (_, paid)| *paid > now);
        }
        let paid = match debts.get(&key) {
            // A clock that has gone back must not lock anybody out.
            Some((rate, paid)) if *rate == self => (*paid).clamp(now, now + span),
            None if debts.len() >= MOST_CALLERS => now + span,
            _ => now,
        } + span / i64::from(self.calls);
        if paid <= now + span {
            debts.insert(key, (self, paid));
            return Ok(());
        }
        let seconds = (paid - now - span).unsigned_abs().div_ceil(1_000_000);
        Err(Error::new(
            ErrorKind::Busy,
            format!("the endpoint {} takes {self} calls from each user", endpoint.name),
        )
        .with_hint(format!("{TRY_AGAIN}{}", counted(seconds, "second"))))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit =
            UNITS.iter().find(|(_, span_ms)| *span_ms == self.span_ms).map_or("span", |(name, _)| name);
        write!(f, "{}/{unit}", self.calls)
    }
}

/// The seconds that a caller whom a rate limit has refused must wait.
pub fn retry_after(error: &Error) -> Option<u64> {
    let wait = error.hint().filter(|_| error.kind() == ErrorKind::Busy)?.strip_prefix(TRY_AGAIN)?;
    wait.split(' ').next()?.parse().ok()
}
