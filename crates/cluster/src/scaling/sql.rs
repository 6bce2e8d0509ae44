//! `CREATE` and `DROP SCALING RULE`, `system.scaling_rules` and `system.scaling_events`.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use vatn_base::{Error, ErrorKind, Result, quote_name};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_engine::extend::{self, Action, Columns, Resource, Running, Statement, Syntax, SystemTable, boxed};
use vatn_engine::{Outcome, Session, owner_name};

use super::rule::{self, Metric, Rule};

pub(super) const GRAMMAR: &[extend::Rule] = &[
    ("CREATE SCALING RULE", |syntax| create(syntax, false)),
    ("CREATE OR REPLACE SCALING RULE", |syntax| create(syntax, true)),
    ("DROP SCALING RULE", |syntax| {
        boxed(Remove { if_exists: syntax.eat("IF EXISTS"), name: syntax.name()? })
    }),
];

pub(super) const SYSTEM_TABLES: &[SystemTable] = &[
    ("system.scaling_rules", |session| Box::pin(rules(session))),
    ("system.scaling_events", |session| Box::pin(events(session))),
];

struct Create {
    name: String,
    parts: BTreeMap<String, String>,
    or_replace: bool,
    if_not_exists: bool,
}

fn create(syntax: &mut Syntax, or_replace: bool) -> Result<Box<dyn Statement>> {
    let if_not_exists = !or_replace && syntax.eat("IF NOT EXISTS");
    let name = syntax.name()?.join(".");
    syntax.expect("KEEP")?;
    let mut parts = Vec::new();
    if let Some(metric) = syntax.eat_any(&Metric::NAMES) {
        syntax.expect("AT MOST")?;
        parts
            .extend([(rule::METRIC, metric.to_owned()), (rule::LIMIT, syntax.integer::<u32>()?.to_string())]);
        if syntax.eat("AFTER") {
            parts.push((rule::AFTER, syntax.text()?));
        }
    } else {
        let wrong = syntax.expected("a number of workers, queued_tasks, cpu or memory");
        parts.push((rule::WORKERS, syntax.integer::<u32>().map_err(|_| wrong)?.to_string()));
        if !syntax.eat("WORKER") {
            syntax.expect("WORKERS")?;
        }
        if syntax.eat("FROM") {
            parts.push((rule::FROM, syntax.text()?));
            syntax.expect("TO")?;
            parts.push((rule::TO, syntax.text()?));
            for (key, words) in [(rule::DAYS, "ON"), (rule::ZONE, "TIME ZONE")] {
                if syntax.eat(words) {
                    parts.push((key, syntax.text()?));
                }
            }
        }
    }
    let parts = parts.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    Rule::new(&name, &parts)?;
    boxed(Create { name, parts, or_replace, if_not_exists })
}

impl Statement for Create {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            extend::check_name(&self.name)?;
            let name = quote_name(&self.name);
            let found = session.find_beside(Family::ScalingRule, &self.name).await?;
            if let Some(old) = found.as_ref().filter(|_| self.or_replace) {
                session.authorize(Action::Alter, Resource::Object(old)).await?;
                session.stage_properties(old, self.parts.clone());
                return Ok(Outcome::done(format!("Replaced scaling rule {name}")));
            }
            session.authorize(Action::Administer, Resource::Lake).await?;
            session.check_changeable().await?;
            match found {
                Some(_) if self.if_not_exists => Ok(Outcome::done(format!("Scaling rule {name} exists"))),
                Some(_) => Err(Error::new(ErrorKind::AlreadyExists, format!("scaling rule {name} exists"))
                    .with_hint("use CREATE OR REPLACE SCALING RULE")),
                None => {
                    let (id, owner) = (ObjectId(session.lake().ambient().uuid()), session.owner().await?);
                    let object = Object::new(id, Kind::ScalingRule, ObjectId::ROOT, &self.name, &owner);
                    session.stage_create(&Object { properties: self.parts.clone(), ..object });
                    Ok(Outcome::done(format!("Created scaling rule {name}")))
                }
            }
        })
    }
}

struct Remove {
    if_exists: bool,
    name: Vec<String>,
}

impl Statement for Remove {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Lake).await?;
            match session.open_object(Family::ScalingRule, &self.name, Action::Drop).await {
                Ok((name, object)) => {
                    session.stage_drop(&object);
                    Ok(Outcome::done(format!("Dropped scaling rule {name}")))
                }
                Err(error) if self.if_exists && error.kind() == ErrorKind::NotFound => {
                    Ok(Outcome::done("There is no such scaling rule"))
                }
                Err(error) => Err(error),
            }
        })
    }
}

async fn rules(session: &mut Session) -> Result<RecordBatch> {
    let mut rules = Vec::new();
    for rule in session.objects_of(Family::ScalingRule).await? {
        if session.may(Action::Describe, Resource::Object(&rule)).await? {
            rules.push(rule);
        }
    }
    rules.sort_by(|a, b| a.name.cmp(&b.name));
    let number = |rule: &Object, key: &str| rule.properties.get(key)?.parse::<i64>().ok();
    let columns = Columns::of(&rules)
        .text("name", |rule| Some(&rule.name))
        .text("metric", |rule| rule.properties.get(rule::METRIC))
        .long("at_most", |rule| number(rule, rule::LIMIT))
        .long("workers", |rule| number(rule, rule::WORKERS));
    [("from_time", rule::FROM), ("to_time", rule::TO), ("days", rule::DAYS), ("time_zone", rule::ZONE)]
        .into_iter()
        .fold(columns, |columns, (name, key)| columns.text(name, |rule| rule.properties.get(key)))
        .text("owner", |rule| Some(owner_name(&rule.owner)))
        .text("definition", |rule| Some(rule::definition(rule)))
        .finish()
}

async fn events(session: &mut Session) -> Result<RecordBatch> {
    let may_see = session.is_administrator().await?;
    let events = match session.lake().catalog().await? {
        Some(catalog) if may_see => catalog.scaling_events().await?,
        _ => Vec::new(),
    };
    Columns::of(&events)
        .time("decided_at", session.zone(), |event| Some(event.time_ms))
        .text("pool", |event| Some(&event.pool))
        .long("from_workers", |event| event.from)
        .long("to_workers", |event| event.to)
        .text("rule", |event| event.rule.as_ref())
        .text("reason", |event| Some(&event.reason))
        .text("error", |event| event.error.as_ref())
        .finish()
}
