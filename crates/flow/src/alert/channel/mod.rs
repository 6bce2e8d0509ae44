//! Where messages go. Only an administrator says where that is, so that no user can aim the server at an address.

mod email;
mod options;
mod webhook;

use std::net::IpAddr;
use std::time::Duration;

use vatn_base::{Error, Result, quote_name, quote_text};
use vatn_catalog::{Delivery, Family, Kind, Notice, Object};
use vatn_engine::extend::{ADMIN, Action, Resource, Rule, Running, Statement, Syntax, boxed};
use vatn_engine::{Lake, Outcome, Session};

use self::email::Email;
use self::options::Options;
pub(super) use self::options::shown;
use self::webhook::Webhook;
use super::definition::Alert;
use super::{COMMENT, CREATED, Heading, name, notice, open, to_drop};

/// The longest that one attempt may take.
pub(super) const SEND_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) const GRAMMAR: &[Rule] = &[
    ("CREATE ALERT CHANNEL", |syntax| Create::parse(syntax, false)),
    ("CREATE OR REPLACE ALERT CHANNEL", |syntax| Create::parse(syntax, true)),
    ("DROP ALERT CHANNEL", |syntax| {
        boxed(DropChannel { if_exists: syntax.eat("IF EXISTS"), name: name(syntax)? })
    }),
    ("TEST ALERT CHANNEL", |syntax| boxed(Test(name(syntax)?))),
];

/// A notice on its way.
pub(super) struct Letter<'a> {
    /// The same in every attempt.
    pub(super) id: &'a str,
    pub(super) alert: Option<&'a str>,
    pub(super) notice: &'a Notice,
}

pub(super) struct Undelivered {
    pub(super) error: Error,
    /// Whether the receiver has refused this very message, and would do so again.
    pub(super) is_final: bool,
}

impl From<Error> for Undelivered {
    fn from(error: Error) -> Self {
        Self { error, is_final: false }
    }
}

enum Channel {
    Webhook(Box<Webhook>),
    Email(Box<Email>),
}

impl Channel {
    fn of(lake: &Lake, object: &Object) -> Result<Self> {
        let options = Options::of(lake, object)?;
        match options.choice("type", &["webhook", "email"], None)? {
            "webhook" => Webhook::new(&options).map(Box::new).map(Self::Webhook),
            _ => Email::new(&options).map(|email| Self::Email(Box::new(email))),
        }
    }
}

pub(super) async fn send(lake: &Lake, channel: &Object, letter: &Letter<'_>) -> Result<(), Undelivered> {
    let channel = Channel::of(lake, channel)?;
    let sending = async {
        match &channel {
            Channel::Webhook(webhook) => webhook.send(letter, lake.ambient().now_ms()).await,
            Channel::Email(email) => email.send(letter).await,
        }
    };
    let late = || Error::unavailable(format!("no answer came in {} seconds", SEND_TIMEOUT.as_secs()));
    tokio::time::timeout(SEND_TIMEOUT, Box::pin(sending)).await.unwrap_or_else(|_| Err(late().into()))
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// The statement that makes a channel, with stars for its secrets.
pub(super) fn definition(channel: &Object) -> String {
    let pair = |(name, value): (&String, &String)| format!("{} = {}", quote_text(name), quote_text(value));
    let options = Vec::from_iter(shown(channel).iter().map(pair)).join(", ");
    let comment = channel.properties.get(COMMENT).map(|text| format!(" COMMENT {}", quote_text(text)));
    format!(
        "CREATE ALERT CHANNEL {} WITH ({options}){}",
        quote_name(&channel.name),
        comment.unwrap_or_default()
    )
}

struct Create {
    heading: Heading,
    options: Vec<(String, String)>,
    comment: Option<String>,
}

impl Create {
    fn parse(syntax: &mut Syntax, or_replace: bool) -> Result<Box<dyn Statement>> {
        let (heading, _) = Heading::parse(syntax, or_replace)?;
        syntax.expect("WITH")?;
        let options = syntax.properties()?;
        let comment = syntax.eat("COMMENT").then(|| syntax.text()).transpose()?;
        boxed(Self { heading, options, comment })
    }
}

impl Statement for Create {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Administer, Resource::Lake).await?;
            session.check_changeable().await?;
            let old = match self.heading.existing(session, Kind::AlertChannel).await? {
                Ok(old) => old,
                Err(nothing) => return Ok(nothing),
            };
            // An owner may grant it, and whoever makes it may not stay an administrator.
            let mut new =
                old.clone().unwrap_or_else(|| self.heading.new_object(session, Kind::AlertChannel, ADMIN));
            new.properties.retain(|name, _| name == CREATED);
            new.properties.extend(self.comment.clone().map(|text| (COMMENT.to_owned(), text)));
            let stored = options::store(session.lake(), &mut new, &self.options);
            let checked = stored.and_then(|()| Channel::of(session.lake(), &new).map(drop));
            checked.map_err(|e| e.context(format!("cannot create the alert channel {}", new.name)))?;
            session.stage_record(Delivery::hasten(new.id));
            Ok(Heading::stage(session, old.as_ref(), new))
        })
    }
}

struct DropChannel {
    name: String,
    if_exists: bool,
}

impl Statement for DropChannel {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let Some(channel) = to_drop(session, Family::AlertChannel, &self.name, self.if_exists).await?
            else {
                return Ok(Outcome::done(format!("Nothing to do: there is no alert channel {}", self.name)));
            };
            let alerts = session.objects_of(Family::Alert).await?;
            let uses = |alert: &&Object| Alert::of(alert).is_ok_and(|it| it.channels.contains(&channel.id));
            if let Some(alert) = alerts.iter().find(uses) {
                return Err(Error::invalid(format!("cannot drop the alert channel {}", channel.name))
                    .because(format!("the alert {} sends to it", alert.name))
                    .with_hint("drop that alert first, or replace it with one that has other channels"));
            }
            session.stage_drop(&channel);
            Ok(Outcome::done(format!("Dropped alert channel {}", channel.name)))
        })
    }
}

struct Test(String);

impl Statement for Test {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let channel = open(session, Family::AlertChannel, &self.0, Action::Use).await?;
            let (lake, user) = (session.lake().clone(), session.acts_for().name().to_owned());
            let (id, notice) = (
                lake.ambient().uuid().to_string(),
                notice::test(&channel.name, &user, lake.ambient().now_ms()),
            );
            let sent = send(&lake, &channel, &Letter { id: &id, alert: None, notice: &notice }).await;
            sent.map_err(|e| e.error.context(format!("cannot send to the alert channel {}", channel.name)))?;
            Ok(Outcome::done(format!("Sent a test message to {}", channel.name)))
        })
    }
}
