//! `CREATE JOB GROUP`: jobs that share a limit, and pause together.

use vatn_base::Result;
use vatn_catalog::{Kind, Record};
use vatn_engine::extend::{Rule, Running, Statement, Syntax, boxed, for_the_record};
use vatn_engine::{Outcome, Session};

use super::create::{Heading, Place};
use super::definition::stored;
use super::policy::{known_options, number};

pub(super) const GRAMMAR: &[Rule] = &[
    ("CREATE JOB GROUP", |syntax| parse(syntax, false)),
    ("CREATE OR REPLACE JOB GROUP", |syntax| parse(syntax, true)),
];

struct Create {
    heading: Heading,
    options: Vec<(String, String)>,
}

fn parse(syntax: &mut Syntax, replaces: bool) -> Result<Box<dyn Statement>> {
    let heading = Heading::parse(syntax, Kind::JobGroup, replaces)?;
    boxed(Create { heading, options: if syntax.eat("WITH") { syntax.properties()? } else { Vec::new() } })
}

impl Statement for Create {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let place = self.heading.place(session).await?;
            let mut properties = known_options(&self.options, &[stored::COMMENT, stored::CONCURRENCY])?;
            if let Some(most) = properties.get_mut(stored::CONCURRENCY) {
                *most = number(stored::CONCURRENCY, most, 1..=100_000)?.to_string();
            }
            properties
                .insert(stored::DEFINITION.to_owned(), for_the_record(&self.heading.definition).into_owned());
            let verb = match place {
                Place::Taken(outcome) => return Ok(outcome),
                Place::New(mut group) => {
                    group.properties = properties;
                    session.stage_create(&group);
                    "Created"
                }
                Place::Replacing(old) => {
                    properties.extend(old.properties.clone().remove_entry(stored::PAUSED));
                    let most = properties.get(stored::CONCURRENCY).and_then(|most| most.parse().ok());
                    session.stage_record(Record::of_job_group_limit(old.id, most));
                    session.stage_properties(&old, properties);
                    "Replaced"
                }
            };
            Ok(Outcome::done(format!("{verb} job group {}", self.heading.name)))
        })
    }
}
