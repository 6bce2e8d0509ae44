//! From an alert's open incidents and new findings, to what is to be said and what stays open.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use vatn_catalog::Incident;

use super::finding::{Detail, Finding};

/// When an incident is worth a message.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Patience {
    /// How long it must have lasted.
    pub(super) for_ms: i64,
    /// How long it must have been over.
    pub(super) recover_ms: i64,
    /// How often it is told again, if at all.
    pub(super) remind_ms: Option<i64>,
}

/// What it means when no finding mentions an open incident.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Silence {
    /// A query no longer gives its row.
    Well,
    /// Its job or table has been dropped, or its record has aged out. That is no recovery.
    Gone,
    /// The condition could not be evaluated.
    Unknown,
}

#[derive(Debug, Default)]
pub(super) struct Turn {
    pub(super) opened: Vec<Incident>,
    pub(super) changed: Vec<Incident>,
    pub(super) closed: Vec<Incident>,
    /// For each incident of which it is time to tell, its details.
    pub(super) firing: Vec<Vec<Detail>>,
    pub(super) resolved: Vec<Vec<Detail>>,
}

impl Patience {
    fn is_due(self, incident: &Incident, now_ms: i64) -> bool {
        match incident.told_ms {
            None => now_ms - incident.since_ms >= self.for_ms,
            Some(told_ms) => self.remind_ms.is_some_and(|every| now_ms - told_ms >= every),
        }
    }

    pub(super) fn turn(
        self,
        open: Vec<Incident>,
        findings: Vec<Finding>,
        silence: Silence,
        now_ms: i64,
    ) -> Turn {
        let (mut turn, mut well) = (Turn::default(), HashMap::new());
        let mut known: HashMap<_, _> =
            open.iter().map(|incident| (incident.key.as_str(), incident)).collect();
        for Finding { key, is_bad, summary, details } in findings {
            if !is_bad {
                well.insert(key, details);
                continue;
            }
            let old = known.remove(key.as_str());
            let mut new = match old {
                Some(old) => Incident { well_ms: None, ..old.clone() },
                None => Incident { key, summary, since_ms: now_ms, told_ms: None, well_ms: None },
            };
            if self.is_due(&new, now_ms) {
                new.told_ms = Some(now_ms);
                turn.firing.push(details);
            }
            match old {
                None => turn.opened.push(new),
                Some(old) if *old != new => turn.changed.push(new),
                Some(_) => {}
            }
        }
        for old in open.iter().filter(|old| known.contains_key(old.key.as_str())) {
            let details = match (well.remove(&old.key), silence) {
                (Some(details), _) => Some(details),
                (None, Silence::Well) => Some(vec![Detail::plain(&old.summary)]),
                (None, Silence::Gone) => None,
                (None, Silence::Unknown) => continue,
            };
            // Nobody has heard of one that was never told.
            match details.filter(|_| old.told_ms.is_some()) {
                Some(_) if now_ms - old.well_ms.unwrap_or(now_ms) < self.recover_ms => {
                    let waiting = Incident { well_ms: Some(now_ms), ..old.clone() };
                    turn.changed.extend(old.well_ms.is_none().then_some(waiting));
                }
                details => {
                    turn.resolved.extend(details);
                    turn.closed.push(old.clone());
                }
            }
        }
        turn
    }
}
