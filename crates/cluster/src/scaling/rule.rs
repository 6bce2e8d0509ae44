//! A rule, and the number of workers that it asks for.

use std::collections::BTreeMap;

use vatn_base::{Error, Result, parse_span, quote_name, quote_text};
use vatn_catalog::Object;

use super::Demand;
use super::hours::Hours;

pub(super) const WORKERS: &str = "workers";
pub(super) const FROM: &str = "from";
pub(super) const TO: &str = "to";
pub(super) const DAYS: &str = "days";
pub(super) const ZONE: &str = "zone";
pub(super) const METRIC: &str = "metric";
pub(super) const LIMIT: &str = "limit";
pub(super) const AFTER: &str = "after";

const LONGEST_WAIT_MS: i64 = 3_600_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Metric {
    QueuedTasks,
    Cpu,
    Memory,
}

impl Metric {
    pub(super) const NAMES: [&str; 3] = ["queued_tasks", "cpu", "memory"];
    const ALL: [Self; 3] = [Self::QueuedTasks, Self::Cpu, Self::Memory];

    fn named(name: &str) -> Result<Self> {
        let place = Self::NAMES.iter().position(|known| *known == name);
        place.map(|place| Self::ALL[place]).ok_or_else(|| {
            Error::invalid(format!("there is no metric {name}"))
                .with_hint(format!("there are {}", Self::NAMES.join(", ")))
        })
    }
}

#[derive(Debug, Clone, PartialEq)]
enum Aim {
    Workers(usize, Option<Hours>),
    /// The most of a metric that the average worker should have.
    Limit(Metric, f64),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Rule {
    pub(super) name: String,
    aim: Aim,
    /// How long a need must last before it counts.
    pub(super) after_ms: i64,
}

impl Rule {
    /// What holds while a lake has no rule.
    pub(super) fn standard() -> Self {
        Self { name: "default".to_owned(), aim: Aim::Limit(Metric::QueuedTasks, 4.0), after_ms: 5_000 }
    }

    pub(super) fn of(object: &Object) -> Result<Self> {
        Self::new(&object.name, &object.properties)
    }

    pub(super) fn new(name: &str, parts: &BTreeMap<String, String>) -> Result<Self> {
        let part = |key: &str| parts.get(key).map(String::as_str);
        let number = |key: &str| {
            let number = part(key).and_then(|text| text.parse::<u32>().ok());
            number.ok_or_else(|| Error::invalid(format!("the rule's {key} is not a whole number")))
        };
        let aim = match (part(METRIC).map(Metric::named).transpose()?, part(FROM).zip(part(TO))) {
            (Some(metric), _) => {
                let limit = number(LIMIT)?;
                if metric != Metric::QueuedTasks && !(1..=100).contains(&limit) {
                    return Err(Error::invalid(format!("{limit} is not a percentage from 1 to 100")));
                }
                Aim::Limit(metric, limit.into())
            }
            (None, span) => {
                let zone = part(ZONE).unwrap_or("UTC");
                let hours = span.map(|(from, to)| Hours::new(from, to, part(DAYS), zone)).transpose()?;
                Aim::Workers(number(WORKERS)? as usize, hours)
            }
        };
        let after = part(AFTER).unwrap_or("0");
        let after_ms = parse_span(after).map(|span| span.as_millis() as i64);
        let after_ms = after_ms.filter(|ms| *ms <= LONGEST_WAIT_MS).ok_or_else(|| {
            Error::invalid(format!("'{after}' is not a span of time up to an hour"))
                .with_hint("write it as '30s' or '5m'")
        })?;
        Ok(Self { name: name.to_owned(), aim, after_ms })
    }

    /// Whether the rule answers to the load, and not to the clock.
    pub(super) fn follows_load(&self) -> bool {
        matches!(self.aim, Aim::Limit(..))
    }

    pub(super) fn wants(&self, now_ms: i64, demand: &Demand) -> usize {
        let tasks = demand.queued + demand.running;
        match &self.aim {
            Aim::Workers(_, Some(hours)) if !hours.contain(now_ms) => 0,
            Aim::Workers(workers, _) => *workers,
            // An idle worker uses some CPU and holds some memory, which must not keep it alive.
            Aim::Limit(..) if tasks == 0 => 0,
            Aim::Limit(_, _) if demand.workers == 0 => 1,
            Aim::Limit(metric, limit) => {
                let (total, each) = match metric {
                    Metric::QueuedTasks => (tasks as f64, limit + demand.slots_each()),
                    Metric::Cpu => (demand.cpu, *limit),
                    Metric::Memory => (demand.memory, *limit),
                };
                ((total / each).ceil() as usize).max(1)
            }
        }
    }

    /// What the rule sees, in words.
    pub(super) fn sees(&self, demand: &Demand) -> String {
        let Demand { queued, running, workers, slots, .. } = demand;
        let average = |total: f64| total / *workers as f64;
        match &self.aim {
            Aim::Workers(_, Some(_)) => "these are its hours".to_owned(),
            Aim::Workers(_, None) => "it holds at all hours".to_owned(),
            Aim::Limit(..) if *workers == 0 => "there is work for a cluster, and no worker".to_owned(),
            Aim::Limit(Metric::QueuedTasks, _) => {
                format!("queued tasks: {queued}, running: {running}, slots: {slots}")
            }
            Aim::Limit(Metric::Cpu, _) => format!("workers use {:.0}% of their CPU", average(demand.cpu)),
            Aim::Limit(Metric::Memory, _) => {
                format!("workers use {:.0}% of their memory", average(demand.memory))
            }
        }
    }
}

/// The statement that makes a rule.
pub(super) fn definition(rule: &Object) -> String {
    let part = |key: &str| rule.properties.get(key);
    let mut text = format!("CREATE SCALING RULE {} KEEP ", quote_name(&rule.name));
    match (part(METRIC), part(LIMIT), part(WORKERS)) {
        (Some(metric), Some(limit), _) => text += &format!("{metric} AT MOST {limit}"),
        (.., workers) => text += &format!("{} WORKERS", workers.map_or("0", String::as_str)),
    }
    for (key, words) in [(FROM, "FROM"), (TO, "TO"), (DAYS, "ON"), (ZONE, "TIME ZONE"), (AFTER, "AFTER")] {
        text.extend(part(key).map(|value| format!(" {words} {}", quote_text(value))));
    }
    text
}
