//! `system.alerts`, `alert_incidents`, `alert_deliveries` and `alert_channels`.
//!
//! What an alert has found was read with its owner's rights, so only that owner and administrators see the words.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use vatn_base::Result;
use vatn_catalog::{AlertStatus, Delivery, Family, Incident, Object, ObjectId};
use vatn_engine::extend::{
    Action, Columns, Resource, Rule, Running, Statement, SystemTable, boxed, for_the_record,
};
use vatn_engine::{Outcome, Session, owner_name};

use super::condition::Condition;
use super::definition::{Alert, DEFINITION, PAUSED};
use super::evaluate::BROKEN;
use super::{COMMENT, CREATED, channel, reason, visible};

pub(super) const TABLES: &[SystemTable] = &[
    ("system.alert_channels", |session| Box::pin(channels(session))),
    ("system.alert_deliveries", |session| Box::pin(deliveries(session))),
    ("system.alert_incidents", |session| Box::pin(incidents(session))),
    ("system.alerts", |session| Box::pin(alerts(session))),
];

pub(super) const GRAMMAR: &[Rule] = &[
    ("SHOW ALERTS", |_| boxed(Show("SELECT name, condition, channels, state, incidents FROM system.alerts"))),
    ("SHOW ALERT CHANNELS", |_| boxed(Show("SELECT name, type, comment FROM system.alert_channels"))),
];

struct Show(&'static str);

impl Statement for Show {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Lake).await?;
            session.execute_within(self.0).await
        })
    }
}

async fn reads_as(session: &mut Session, reader: &str) -> Result<bool> {
    Ok(session.is_administrator().await? || session.owner().await? == reader)
}

/// How an alert fares.
pub(super) struct Standing {
    pub(super) object: Object,
    alert: Result<Alert>,
    last: Option<AlertStatus>,
    incidents: Vec<Incident>,
    shows_words: bool,
}

impl Standing {
    pub(super) async fn of(session: &mut Session, object: Object) -> Result<Self> {
        let (lake, alert) = (session.lake().clone(), Alert::of(&object));
        let (mut last, mut incidents) = (None, Vec::new());
        if let Some(catalog) = lake.catalog().await? {
            (last, incidents) = (catalog.alert_status(object.id).await?, catalog.incidents(object.id).await?);
        }
        // A report's day is kept only so that it is sent once.
        let counts = alert.as_ref().ok().zip(last.as_ref()).is_some_and(|(alert, last)| {
            last.basis == alert.basis() && !matches!(alert.rules.condition, Condition::QualityReport(_))
        });
        incidents.retain(|incident| counts && incident.key != BROKEN);
        let shows_words = reads_as(session, last.as_ref().map_or(&object.owner, |last| &last.reader)).await?;
        Ok(Self { object, alert, last, incidents, shows_words })
    }

    pub(super) fn state(&self) -> &'static str {
        match &self.last {
            _ if self.object.properties.contains_key(PAUSED) => "paused",
            _ if self.alert.is_err() => "failed",
            None => "new",
            Some(last) if last.error.is_some() => "failed",
            Some(_) if self.incidents.iter().any(|incident| incident.told_ms.is_some()) => "firing",
            Some(_) if !self.incidents.is_empty() => "pending",
            Some(_) => "ok",
        }
    }

    pub(super) fn error(&self) -> Option<String> {
        let last = || self.last.as_ref().filter(|_| self.shows_words)?.error.clone();
        self.alert.as_ref().err().map(reason).or_else(last)
    }
}

async fn standings(session: &mut Session) -> Result<Vec<Standing>> {
    let mut all = Vec::new();
    for object in visible(session, Family::Alert).await? {
        all.push(Standing::of(session, object).await?);
    }
    Ok(all)
}

fn names(objects: Vec<Object>) -> HashMap<ObjectId, String> {
    objects.into_iter().map(|object| (object.id, object.name)).collect()
}

fn created_ms(object: &Object) -> Option<i64> {
    object.properties.get(CREATED)?.parse().ok()
}

async fn alerts(session: &mut Session) -> Result<RecordBatch> {
    let (all, channels) = (standings(session).await?, names(session.objects_of(Family::AlertChannel).await?));
    let listed = |alert: &Alert| {
        Vec::from_iter(alert.channels.iter().filter_map(|id| channels.get(id).map(String::as_str))).join(", ")
    };
    Columns::of(&all)
        .text("name", |it| Some(&it.object.name))
        .text("condition", |it| Some(it.alert.as_ref().ok()?.rules.condition.as_str()))
        .text("channels", |it| it.alert.as_ref().ok().map(listed))
        .text("state", |it| Some(it.state()))
        .long("incidents", |it| Some(it.incidents.len() as i64))
        .time("evaluated_at", session.zone(), |it| Some(it.last.as_ref()?.evaluated_ms))
        .time("next_at", session.zone(), |it| it.alert.as_ref().ok()?.next_ms(it.last.as_ref()))
        .text("error", Standing::error)
        .text("owner", |it| Some(owner_name(&it.object.owner)))
        .text("comment", |it| it.object.properties.get(COMMENT))
        .time("created_at", session.zone(), |it| created_ms(&it.object))
        .text("definition", |it| it.object.properties.get(DEFINITION).map(|text| for_the_record(text)))
        .finish()
}

async fn incidents(session: &mut Session) -> Result<RecordBatch> {
    let all = standings(session).await?;
    let rows =
        Vec::from_iter(all.iter().flat_map(|it| it.incidents.iter().map(move |incident| (it, incident))));
    let state = |incident: &Incident| match (incident.told_ms, incident.well_ms) {
        (None, _) => "pending",
        (_, None) => "firing",
        _ => "recovering",
    };
    Columns::of(&rows)
        .text("alert", |(it, _)| Some(&it.object.name))
        .text("state", |(_, incident)| Some(state(incident)))
        .text("summary", |(it, incident)| it.shows_words.then_some(&incident.summary))
        .time("since", session.zone(), |(_, incident)| Some(incident.since_ms))
        .time("told_at", session.zone(), |(_, incident)| incident.told_ms)
        .finish()
}

async fn deliveries(session: &mut Session) -> Result<RecordBatch> {
    let alerts = names(visible(session, Family::Alert).await?);
    let (channels, lake) = (names(session.objects_of(Family::AlertChannel).await?), session.lake().clone());
    let mut rows = Vec::new();
    if let Some(catalog) = lake.catalog().await? {
        for delivery in
            catalog.deliveries().await?.into_iter().rev().filter(|it| alerts.contains_key(&it.alert))
        {
            rows.push((reads_as(session, &delivery.reader).await?, delivery));
        }
    }
    let waits = |delivery: &Delivery| delivery.state == Delivery::PENDING;
    Columns::of(&rows)
        .text("id", |(_, it)| Some(&it.id))
        .text("alert", |(_, it)| alerts.get(&it.alert))
        .long("number", |(_, it)| Some(it.number))
        .text("channel", |(_, it)| channels.get(&it.channel))
        .text("event", |(_, it)| Some(&it.notice.event))
        .text("subject", |(_, it)| Some(&it.notice.subject))
        .text("message", |(shows_words, it)| shows_words.then_some(&it.notice.text))
        .text("state", |(_, it)| Some(&it.state))
        .long("attempts", |(_, it)| Some(it.attempts))
        .time("created_at", session.zone(), |(_, it)| Some(it.notice.time_ms))
        .time("next_attempt_at", session.zone(), |(_, it)| waits(it).then_some(it.due_ms))
        .time("ended_at", session.zone(), |(_, it)| (!waits(it)).then_some(it.due_ms))
        .text("error", |(_, it)| it.error.as_ref())
        .finish()
}

async fn channels(session: &mut Session) -> Result<RecordBatch> {
    let objects = visible(session, Family::AlertChannel).await?;
    let rows = Vec::from_iter(objects.iter().map(|object| (object, channel::shown(object))));
    Columns::of(&rows)
        .text("name", |(object, _)| Some(&object.name))
        .text("type", |(_, options)| options.get("type").map(|kind| kind.to_lowercase()))
        .text_map("options", |(_, options)| options)
        .text("owner", |(object, _)| Some(owner_name(&object.owner)))
        .text("comment", |(object, _)| object.properties.get(COMMENT))
        .time("created_at", session.zone(), |(object, _)| created_ms(object))
        .text("definition", |(object, _)| Some(channel::definition(object)))
        .finish()
}
