//! An alert as it is written, and as its object's properties keep it.

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result};
use vatn_catalog::{AlertStatus, Object, ObjectId};
use vatn_engine::extend::Syntax;

use super::condition::Condition;
use super::finding::digest;
use super::incidents::Patience;
use super::{COMMENT, CREATED, MINUTE_MS, SECOND_MS, name};
use crate::schedule::{Schedule, Zone};

/// The names of properties, which are part of the lake format.
pub(super) const RULES: &str = "rules";
pub(super) const CHANNELS: &str = "channels";
pub(super) const DEFINITION: &str = "definition";
pub(super) const PAUSED: &str = "paused";

const EVERY_MS: i64 = MINUTE_MS;
const REPORT_SCHEDULE: &str = "0 8 * * *";
const MOST_CHANNELS: usize = 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Cadence {
    EveryMs(i64),
    Cron(String),
}

/// All that an evaluation goes by.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Rules {
    pub(super) condition: Condition,
    pub(super) cadence: Cadence,
    pub(super) patience: Patience,
    pub(super) tells_recovery: bool,
    pub(super) zone: String,
    /// Where its query's bare names stand.
    pub(super) namespace: Vec<String>,
}

#[derive(Debug, Clone)]
pub(super) struct Alert {
    pub(super) object: Object,
    pub(super) rules: Rules,
    pub(super) channels: Vec<ObjectId>,
}

impl Alert {
    pub(super) fn of(object: &Object) -> Result<Self> {
        let text = |name: &str| object.properties.get(name).map_or("", String::as_str);
        let unreadable =
            || Error::corrupt(format!("cannot read the definition of the alert {}", object.name));
        let channels = text(CHANNELS).split(' ').map(|id| id.parse().ok().map(ObjectId));
        Ok(Self {
            rules: serde_json::from_str(text(RULES)).map_err(|e| unreadable().because(e))?,
            channels: channels.collect::<Option<_>>().ok_or_else(unreadable)?,
            object: object.clone(),
        })
    }

    pub(super) fn comment(&self) -> Option<&str> {
        self.object.properties.get(COMMENT).map(String::as_str)
    }

    pub(super) fn is_paused(&self) -> bool {
        self.object.properties.contains_key(PAUSED)
    }

    pub(super) fn created_ms(&self) -> i64 {
        self.object.properties.get(CREATED).and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    /// Incidents that were found under another owner or condition mean nothing under this one.
    pub(super) fn basis(&self) -> String {
        let Rules { condition, namespace, .. } = &self.rules;
        digest(
            &serde_json::json!([self.object.owner, condition, condition.is_query().then_some(namespace)])
                .to_string(),
        )
    }

    /// When a server is to evaluate it next, if ever.
    pub(super) fn next_ms(&self, last: Option<&AlertStatus>) -> Option<i64> {
        let last_ms = last.map(|last| last.evaluated_ms);
        match &self.rules.cadence {
            _ if self.is_paused() => None,
            Cadence::EveryMs(every) => Some(last_ms.map_or(self.created_ms(), |last| last + every)),
            Cadence::Cron(cron) => Schedule::parse(cron, &self.rules.zone)
                .ok()?
                .next_firing(last_ms.unwrap_or(self.created_ms())),
        }
    }
}

/// What follows the name in `CREATE ALERT`. Its clauses come in any order, but a query is last.
#[derive(Default)]
pub(super) struct Written {
    pub(super) channels: Vec<String>,
    pub(super) comment: Option<String>,
    condition: Option<Condition>,
    cadence: Option<Cadence>,
    zone: Option<String>,
    for_ms: Option<i64>,
    recover_ms: Option<i64>,
    remind_ms: Option<i64>,
    is_silent_on_recovery: bool,
}

impl Written {
    pub(super) fn parse(syntax: &mut Syntax) -> Result<Self> {
        let clauses = [
            "ON",
            "TO",
            "EVERY",
            "SCHEDULE",
            "TIME ZONE",
            "FOR",
            "RECOVER AFTER",
            "REMIND EVERY",
            "WITHOUT RECOVERY",
            "COMMENT",
            "KEY",
            "AS",
        ];
        let (mut written, mut seen, mut key) = (Self::default(), Vec::new(), None);
        while !syntax.at_end() {
            let twice = |what: &str| syntax.error(format!("{what} is given twice"));
            match clauses.into_iter().find(|clause| syntax.sees(clause)) {
                None => return Err(syntax.expected(&format!("one of {}", clauses.join(", ")))),
                Some(clause) if seen.contains(&clause) => return Err(twice(clause)),
                Some("ON" | "AS") if written.condition.is_some() => return Err(twice("a condition")),
                Some("EVERY" | "SCHEDULE") if written.cadence.is_some() => return Err(twice("a schedule")),
                Some(clause) => seen.push(clause),
            }
            match syntax.eat_any(&clauses).unwrap_or_default() {
                "ON" => written.condition = Some(Condition::parse(syntax)?),
                "TO" => written.channels = syntax.list(name)?,
                "EVERY" => written.cadence = Some(Cadence::EveryMs(syntax.span_ms(SECOND_MS)?)),
                "SCHEDULE" => written.cadence = Some(Cadence::Cron(syntax.text()?)),
                "TIME ZONE" => written.zone = Some(syntax.text()?),
                "FOR" => written.for_ms = Some(syntax.span_ms(0)?),
                "RECOVER AFTER" => written.recover_ms = Some(syntax.span_ms(0)?),
                "REMIND EVERY" => written.remind_ms = Some(syntax.span_ms(SECOND_MS)?),
                "WITHOUT RECOVERY" => written.is_silent_on_recovery = true,
                "COMMENT" => written.comment = Some(syntax.text()?),
                "KEY" => key = Some(syntax.parenthesized(Syntax::word)?),
                _ => {
                    let sql = syntax.remaining_text();
                    syntax.query()?;
                    written.condition = Some(Condition::Query { sql, key: key.take().unwrap_or_default() });
                    break;
                }
            }
        }
        if key.is_some() {
            return Err(syntax.expected("AS and the query whose columns KEY names"));
        }
        if written.channels.is_empty() {
            return Err(syntax.expected("TO and a channel").with_hint("SHOW ALERT CHANNELS lists yours"));
        }
        Ok(written)
    }

    /// With the defaults of its kind of condition, and those of the session.
    pub(super) fn rules(&self, zone: &str, namespace: &[String]) -> Result<Rules> {
        let condition = self.condition.clone().ok_or_else(|| {
            Error::invalid("it has no condition").with_hint("add ON and an event, or AS and a query")
        })?;
        let is_report = matches!(condition, Condition::QualityReport(_));
        let has_patience = self.for_ms.or(self.recover_ms).or(self.remind_ms).is_some();
        if is_report && (has_patience || self.is_silent_on_recovery) {
            return Err(Error::invalid(
                "a report takes no FOR, RECOVER AFTER, REMIND EVERY or WITHOUT RECOVERY",
            ));
        }
        if self.channels.len() > MOST_CHANNELS {
            return Err(Error::limit(format!("an alert has at most {MOST_CHANNELS} channels")));
        }
        let usual =
            if is_report { Cadence::Cron(REPORT_SCHEDULE.to_owned()) } else { Cadence::EveryMs(EVERY_MS) };
        let (cadence, zone) = (self.cadence.clone().unwrap_or(usual), self.zone.as_deref().unwrap_or(zone));
        match &cadence {
            Cadence::EveryMs(_) => drop(Zone::parse(zone)?),
            Cadence::Cron(cron) => drop(Schedule::parse(cron, zone)?),
        }
        let usual = condition.patience();
        Ok(Rules {
            condition,
            cadence,
            patience: Patience {
                for_ms: self.for_ms.unwrap_or(usual.for_ms),
                recover_ms: self.recover_ms.unwrap_or(usual.recover_ms),
                remind_ms: self.remind_ms,
            },
            tells_recovery: !self.is_silent_on_recovery,
            zone: zone.to_owned(),
            namespace: namespace.to_vec(),
        })
    }
}
