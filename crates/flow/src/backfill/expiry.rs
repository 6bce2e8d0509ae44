//! How much of what a run reads a time to live has dropped.

use std::sync::Arc;

use vatn_table::{TableMetadata, Transform, Type, Value};

use super::bounds::{Bounds, Edge};
use super::scan::{Detail, Scan, column_name, quoted, term_id};
use crate::lifecycle::Clock;
use crate::schedule::{Window, Zone};

pub(super) const INPUT_EXPIRED: &str = "a time to live has dropped rows that it would read";

const DAY_MS: i64 = 86_400_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Expired {
    #[default]
    Nothing,
    Part,
    All,
}

/// The instant before which a table has dropped its rows.
pub(super) struct Horizon {
    pub(super) ms: i64,
    clock: Option<Clock>,
}

/// Dates and times have a next value, so their open edges can be closed.
fn closed(edge: &Edge, ty: &Type) -> Edge {
    match (edge, ty) {
        ((Value::Long(value), side), Type::Date | Type::Timestamp { .. }) => {
            (Value::Long(value.saturating_add(i64::from(*side))), 0)
        }
        _ => edge.clone(),
    }
}

impl Horizon {
    pub(super) fn of(metadata: &Arc<TableMetadata>) -> Option<Self> {
        Some(Self { ms: metadata.expired_before_ms()?, clock: Clock::of(metadata).ok() })
    }

    /// The times that a scan reads, by its bounds on the column that gives rows their age or on that column's date.
    fn times_of(&self, scan: &Scan) -> Option<[Option<i64>; 2]> {
        let (clock, bounds) = (self.clock.as_ref()?, Bounds::of(&scan.condition));
        if let Some(range) = bounds.0.get(&clock.column) {
            let end = |edge: &Option<Edge>| {
                let (value, side) = closed(edge.as_ref()?, &clock.ty);
                Some((clock.end_of_value(&Transform::Identity, &value)?, side))
            };
            let from = end(&range.lower).map(|(end_ms, side)| end_ms - i64::from(side == 0));
            // A bound that names no time says nothing, which is not to say that there is none.
            if from.is_none() && range.lower.is_some() {
                return None;
            }
            return Some([from, end(&range.upper).map(|(end_ms, _)| end_ms)]);
        }
        let date = format!("CAST({} AS DATE)", quoted(&column_name(clock.column)));
        let range = bounds.0.get(&term_id(scan.terms.iter().position(|term| term.sql == date)?))?;
        let zone = Zone::parse(&scan.zone).ok()?;
        let start = |edge: &Option<Edge>, ahead: i64| match closed(edge.as_ref()?, &Type::Date) {
            (Value::Long(day), _) => Some(zone.instant_of(day.checked_add(ahead)?.checked_mul(DAY_MS)?)),
            _ => None,
        };
        Some([start(&range.lower, 0), start(&range.upper, 1)])
    }

    /// A scan whose conditions tell no time is taken to read its window.
    pub(super) fn cuts(&self, scans: &[Scan], window: Window) -> Expired {
        let span = |scan| match self.times_of(scan) {
            None | Some([None, None]) => (window.start_ms, window.end_ms),
            Some([from, to]) => (from.unwrap_or(i64::MIN), to.unwrap_or(window.end_ms)),
        };
        let all = scans.iter().map(span).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (from, to) = all.unwrap_or((window.start_ms, window.end_ms));
        match (from < self.ms, to <= self.ms) {
            (false, _) => Expired::Nothing,
            (true, false) => Expired::Part,
            (true, true) => Expired::All,
        }
    }

    /// How much it has cut off since a run, whose record is `detail`.
    pub(super) fn cuts_since(&self, detail: &str, window: Window) -> Expired {
        let detail = Detail::parse(detail).unwrap_or_default();
        match detail.expired_before_ms.is_some_and(|then| then >= self.ms) {
            true => Expired::Nothing,
            false => self.cuts(&detail.scans, window),
        }
    }
}
