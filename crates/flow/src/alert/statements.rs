//! `CREATE`, `ALTER`, `DROP` and `RUN` of alerts.

use vatn_base::{Error, ErrorKind, Result, quote_name};
use vatn_catalog::{AlertStatus, CommitNumber, Delivery, Family, Kind, Object, ObjectId};
use vatn_engine::extend::{Action, Columns, Resource, Rule, Running, Statement, Syntax, boxed};
use vatn_engine::{Lake, Outcome, Session};

use super::definition::{Alert, CHANNELS, DEFINITION, PAUSED, RULES, Written};
use super::evaluate::{Told, evaluate};
use super::tables::Standing;
use super::{COMMENT, Heading, name, open, outbox, to_drop, visible};

pub(super) const GRAMMAR: &[Rule] = &[
    ("CREATE ALERT", |syntax| Create::parse(syntax, false)),
    ("CREATE OR REPLACE ALERT", |syntax| Create::parse(syntax, true)),
    ("ALTER ALERT", Pause::parse),
    ("DROP ALERT", |syntax| boxed(DropAlert { if_exists: syntax.eat("IF EXISTS"), name: name(syntax)? })),
    ("RUN ALERT", |syntax| boxed(Run(Some(name(syntax)?)))),
    ("RUN ALERTS", |_| boxed(Run(None))),
];

struct Create {
    heading: Heading,
    text: String,
    written: Written,
}

impl Create {
    fn parse(syntax: &mut Syntax, or_replace: bool) -> Result<Box<dyn Statement>> {
        let (heading, text) = Heading::parse(syntax, or_replace)?;
        boxed(Self { heading, text, written: Written::parse(syntax)? })
    }

    async fn define(&self, session: &mut Session, alert: &mut Object) -> Result<()> {
        let mut rules = self.written.rules(session.zone(), session.namespace_parts())?;
        rules.condition.qualify(session);
        let mut channels = Vec::new();
        for name in &self.written.channels {
            let id = open(session, Family::AlertChannel, name, Action::Use).await?.id.to_string();
            if channels.contains(&id) {
                return Err(Error::invalid(format!("the channel {name} is given twice")));
            }
            channels.push(id);
        }
        Box::pin(rules.condition.check(session)).await?;
        let rules =
            serde_json::to_string(&rules).map_err(|e| Error::internal("cannot store it").because(e))?;
        let properties = [
            (RULES, rules),
            (CHANNELS, channels.join(" ")),
            (DEFINITION, format!("CREATE ALERT {}", self.text)),
        ];
        let comment = self.written.comment.clone().map(|text| (COMMENT, text));
        alert.properties.remove(COMMENT);
        alert
            .properties
            .extend(properties.into_iter().chain(comment).map(|(name, value)| (name.to_owned(), value)));
        Ok(())
    }
}

impl Statement for Create {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::CreateAlert, Resource::Lake).await?;
            let old = match self.heading.existing(session, Kind::Alert).await? {
                Ok(old) => old,
                Err(nothing) => return Ok(nothing),
            };
            let mut new = match &old {
                // It runs with its owner's rights, so nobody else may say what it reads.
                Some(old) => {
                    session.authorize(Action::Own, Resource::Object(old)).await.map(|()| old.clone())?
                }
                None => {
                    let owner = session.owner().await?;
                    self.heading.new_object(session, Kind::Alert, &owner)
                }
            };
            let defined = self.define(session, &mut new).await;
            defined.map_err(|e| e.context(format!("cannot create the alert {}", new.name)))?;
            Ok(Heading::stage(session, old.as_ref(), new))
        })
    }
}

struct Pause {
    name: String,
    pauses: bool,
}

impl Pause {
    fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
        let hint = "to change an alert or a channel, use CREATE OR REPLACE";
        syntax.refuse(&[("CHANNEL", hint)])?;
        let name = name(syntax)?;
        match syntax.eat_any(&["PAUSE", "RESUME"]) {
            Some(word) => boxed(Self { name, pauses: word == "PAUSE" }),
            None => Err(syntax.expected("PAUSE, RESUME or OWNER TO").with_hint(hint)),
        }
    }
}

impl Statement for Pause {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let alert = open(session, Family::Alert, &self.name, Action::Alter).await?;
            let mut properties = alert.properties.clone();
            properties.remove(PAUSED);
            properties.extend(self.pauses.then(|| (PAUSED.to_owned(), "true".to_owned())));
            session.stage_properties(&alert, properties);
            Ok(Outcome::done(format!(
                "{} alert {}",
                if self.pauses { "Paused" } else { "Resumed" },
                alert.name
            )))
        })
    }
}

struct DropAlert {
    name: String,
    if_exists: bool,
}

impl Statement for DropAlert {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let Some(alert) = to_drop(session, Family::Alert, &self.name, self.if_exists).await? else {
                return Ok(Outcome::done(format!("Nothing to do: there is no alert {}", self.name)));
            };
            session.stage_drop(&alert);
            AlertStatus::forget(alert.id).into_iter().for_each(|record| session.stage_record(record));
            Ok(Outcome::done(format!("Dropped alert {}", alert.name)))
        })
    }
}

/// One alert, or each that the user may run and that is not paused.
struct Run(Option<String>);

/// Evaluates an alert as it is now. If another process has got in between, it does so again on top of that.
async fn evaluate_now(lake: &Lake, id: ObjectId) -> Result<Told> {
    let catalog = lake.create_catalog().await?;
    loop {
        let object = catalog.object(CommitNumber::LATEST, id).await?;
        let alert = Alert::of(&object.ok_or_else(|| Error::not_found("the alert has been dropped"))?)?;
        match evaluate(lake, &alert, catalog.alert_status(id).await?).await {
            Err(error) if error.kind() == ErrorKind::Conflict => {}
            ended => return ended,
        }
    }
}

impl Run {
    async fn chosen(&self, session: &mut Session) -> Result<Vec<Object>> {
        if let Some(name) = &self.0 {
            let alert = open(session, Family::Alert, name, Action::Alter).await?;
            if alert.properties.contains_key(PAUSED) {
                return Err(Error::invalid(format!("the alert {} is paused", alert.name))
                    .with_hint(format!("run ALTER ALERT {} RESUME", quote_name(&alert.name))));
            }
            return Ok(vec![alert]);
        }
        session.authorize(Action::Read, Resource::Lake).await?;
        let mut chosen = Vec::new();
        for alert in visible(session, Family::Alert).await? {
            if !alert.properties.contains_key(PAUSED)
                && session.may(Action::Alter, Resource::Object(&alert)).await?
            {
                session.authorize(Action::Alter, Resource::Object(&alert)).await?;
                chosen.push(alert);
            }
        }
        Ok(chosen)
    }
}

impl Statement for Run {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.refuse_in_transaction("RUN ALERT")?;
            let (lake, mut rows) = (session.lake().clone(), Vec::new());
            for alert in self.chosen(session).await? {
                let told = evaluate_now(&lake, alert.id).await?;
                let tried = Box::pin(outbox::flush(&lake, alert.id)).await?;
                for error in tried.iter().filter_map(|delivery| delivery.error.as_ref()) {
                    session.warn(format!("a message of the alert {} was not delivered: {error}", alert.name));
                }
                let sent = tried.iter().filter(|delivery| delivery.state == Delivery::SENT).count();
                rows.push((Standing::of(session, alert).await?, told, sent));
            }
            Columns::of(&rows)
                .text("name", |(standing, ..)| Some(&standing.object.name))
                .text("state", |(standing, ..)| Some(standing.state()))
                .long("fired", |(_, told, _)| Some(told.firing as i64))
                .long("resolved", |(_, told, _)| Some(told.resolved as i64))
                .long("sent", |(.., sent)| Some(*sent as i64))
                .text("error", |(standing, ..)| standing.error())
                .finish()
                .map(Outcome::batch)
        })
    }
}
