//! `ALTER AUDIT SET`. The settings are the catalog's, so every process of a lake keeps the same events.

use arrow::array::RecordBatch;
use vatn_base::{Error, Result};
use vatn_engine::extend::{Action, Columns, Resource, Rule, Running, Statement, Syntax, boxed};
use vatn_engine::{Outcome, Session};

pub(super) const GRAMMAR: &[Rule] = &[("ALTER AUDIT", parse)];

/// Each setting, with the least and the most that it may be.
const SETTINGS: [(&str, i64, i64); 2] = [("retention_days", 1, 36_500), ("max_events", 1_000, 1 << 40)];

/// The new value of each setting that is given.
struct Alter([Option<i64>; 2]);

fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    syntax.expect("SET")?;
    let mut values = [None; 2];
    for (name, value) in syntax.properties()? {
        let Some(at) = SETTINGS.iter().position(|(known, ..)| known.eq_ignore_ascii_case(&name)) else {
            return Err(Error::invalid(format!("the audit log has no setting {name}"))
                .with_hint("it has retention_days and max_events"));
        };
        let (name, least, most) = SETTINGS[at];
        let wrong = || Error::invalid(format!("{name} is a whole number from {least} to {most}"));
        values[at] =
            Some(value.parse().ok().filter(|value| (least..=most).contains(value)).ok_or_else(wrong)?);
    }
    boxed(Alter(values))
}

impl Statement for Alter {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.refuse_in_transaction("ALTER AUDIT")?;
            session.authorize(Action::Administer, Resource::Lake).await?;
            session.check_changeable().await?;
            let lake = session.lake().clone();
            let catalog = lake.create_catalog().await?;
            let old = catalog.audit_settings().await?;
            let (days, events) =
                (self.0[0].unwrap_or(old.retention_days), self.0[1].unwrap_or(old.max_events));
            // Or an administrator could clear the log. Whoever has the catalog itself can in any case.
            if (days < old.retention_days || events < old.max_events) && session.acts_for().proof().is_some()
            {
                return Err(Error::denied("the audit log cannot be shortened over a network")
                    .with_hint("run this with vatn sql, on the lake itself"));
            }
            lake.flush_audit().await;
            catalog.set_audit_retention(days, events).await?;
            catalog.cap_audit(lake.ambient().now_ms(), lake.ambient().uuid()).await?;
            Ok(Outcome::done(format!("The audit log keeps {days} days, and at most {events} events")))
        })
    }
}

pub(super) async fn table(session: &mut Session) -> Result<RecordBatch> {
    let settings = match session.lake().catalog().await? {
        Some(catalog) => Some(catalog.audit_settings().await?),
        None => None,
    };
    Columns::of(settings.as_slice())
        .long("retention_days", |settings| Some(settings.retention_days))
        .long("max_events", |settings| Some(settings.max_events))
        .finish()
}
