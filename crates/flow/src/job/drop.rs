//! `DROP JOB` and `DROP JOB GROUP`.

use vatn_base::{Error, Result};
use vatn_catalog::{Kind, Object, Record};
use vatn_engine::extend::{Action, Resource, Rule, Running, Statement, Syntax, boxed};
use vatn_engine::{Outcome, Session, counted};

use super::{Graph, open_kind};

pub(super) const GRAMMAR: &[Rule] = &[
    ("DROP JOB", |syntax| parse(syntax, Kind::Job)),
    ("DROP JOB GROUP", |syntax| parse(syntax, Kind::JobGroup)),
];

/// A refusal names so many dependants.
const MOST_NAMED: usize = 10;

struct Drop {
    kind: Kind,
    name: Vec<String>,
    if_exists: bool,
    cascades: bool,
}

fn parse(syntax: &mut Syntax, kind: Kind) -> Result<Box<dyn Statement>> {
    let (if_exists, name) = (syntax.eat("IF EXISTS"), syntax.name()?);
    boxed(Drop {
        kind,
        name,
        if_exists,
        cascades: syntax.eat_any(&["CASCADE", "RESTRICT"]) == Some("CASCADE"),
    })
}

async fn refusal(session: &mut Session, object: &Object, dependants: &[&Object]) -> Result<Error> {
    let mut names = Vec::new();
    for dependant in dependants {
        if names.len() < MOST_NAMED && session.may(Action::Describe, Resource::Object(dependant)).await? {
            names.push(dependant.name.clone());
        }
    }
    let others = (dependants.len() - names.len()) as u64;
    names.extend((others > 0).then(|| counted(others, "other job")));
    Ok(Error::invalid(format!("cannot drop the {} {}", object.kind.as_str(), object.name))
        .because(format!("these depend on it: {}", names.join(", ")))
        .with_hint("drop or replace those first, or add CASCADE to drop them too"))
}

impl Statement for Drop {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (noun, name) = (self.kind.as_str(), self.name.join("."));
            session.authorize(Action::Read, Resource::Lake).await?;
            if self.if_exists && session.find_beside(self.kind.family(), &name).await?.is_none() {
                return Ok(Outcome::done(format!("There is no {noun} {name}")));
            }
            let object = open_kind(session, self.kind, &self.name, Action::Drop).await?;
            let graph = Graph::of_session(session).await?;
            let direct =
                graph.jobs().filter(|job| job.group == Some(object.id) || job.parents.contains(&object.id));
            let all =
                std::collections::BTreeSet::from_iter(direct.flat_map(|job| graph.with_dependants(job.id())));
            let mut dropped =
                Vec::from_iter(graph.jobs().map(|job| &job.object).filter(|job| all.contains(&job.id)));
            if !dropped.is_empty() && !self.cascades {
                return Err(refusal(session, &object, &dropped).await?);
            }
            for dependant in &dropped {
                session.authorize(Action::Drop, Resource::Object(dependant)).await?;
            }
            let others = dropped.len() as u64;
            dropped.push(&object);
            for object in &dropped {
                session.stage_drop(object);
                Record::of_dropped_job(object.id).into_iter().for_each(|record| session.stage_record(record));
            }
            dropped.iter().for_each(|object| session.stage_record(Record::of_no_job_on(object.id)));
            let more =
                if others > 0 { format!(" and {}", counted(others, "dependent job")) } else { String::new() };
            Ok(Outcome::done(format!("Dropped {noun} {}{more}", object.name)))
        })
    }
}
