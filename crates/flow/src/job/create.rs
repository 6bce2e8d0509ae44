//! `CREATE JOB`.

use std::collections::HashMap;

use vatn_base::{Error, Result, same_name};
use vatn_catalog::{Family, Kind, Object, ObjectId, Record};
use vatn_engine::extend::{
    Action, Resource, Rule, Running, Statement, Syntax, boxed, check_name, for_the_record, spell,
};
use vatn_engine::{Outcome, Session};

use super::definition::{limit_of, stored};
use super::policy::Policy;
use super::{Graph, Job, Language, Spec, open, open_kind, sql};
use crate::schedule::{Schedule, Zone};

pub(super) const GRAMMAR: &[Rule] =
    &[("CREATE JOB", |syntax| parse(syntax, false)), ("CREATE OR REPLACE JOB", |syntax| parse(syntax, true))];

const CLAUSES: [&str; 7] = ["IN GROUP", "SCHEDULE", "TIME ZONE", "AFTER", "ON CHANGE", "LANGUAGE", "WITH"];
const LONGEST_BODY: usize = 1 << 20;

/// What the statements that make a job or a group start with.
pub(super) struct Heading {
    kind: Kind,
    pub(super) name: String,
    replaces: bool,
    if_not_exists: bool,
    /// The statement, without what says how to treat one that exists.
    pub(super) definition: String,
}

pub(super) enum Place {
    New(Object),
    Replacing(Object),
    Taken(Outcome),
}

impl Heading {
    pub(super) fn parse(syntax: &mut Syntax, kind: Kind, replaces: bool) -> Result<Self> {
        if replaces && syntax.sees("IF NOT EXISTS") {
            return Err(syntax.error("OR REPLACE and IF NOT EXISTS cannot be used together".to_owned()));
        }
        let if_not_exists = syntax.eat("IF NOT EXISTS");
        let definition = format!("CREATE {} {}", kind.as_str().to_uppercase(), syntax.remaining_text());
        Ok(Self { kind, name: syntax.name()?.join("."), replaces, if_not_exists, definition })
    }

    /// Authorizes the statement, and finds what it makes or replaces.
    pub(super) async fn place(&self, session: &mut Session) -> Result<Place> {
        let (noun, name) = (self.kind.as_str(), &self.name);
        session.authorize(Action::CreateJob, Resource::Lake).await?;
        check_name(name)?;
        match session.find_beside(self.kind.family(), name).await? {
            None => {
                let id = ObjectId(session.lake().ambient().uuid());
                Ok(Place::New(Object::new(id, self.kind, ObjectId::ROOT, name, &session.owner().await?)))
            }
            Some(_) if self.if_not_exists => {
                Ok(Place::Taken(Outcome::done(format!("The {noun} {name} exists already"))))
            }
            Some(old) if self.replaces => {
                // A job runs with its owner's rights, which a grant does not lend.
                let action = if self.kind == Kind::Job { Action::Own } else { Action::Alter };
                session.authorize(action, Resource::Object(&old)).await.map(|()| Place::Replacing(old))
            }
            Some(old) => {
                Err(Error::already_exists(format!("the {noun} {} exists already", old.name)).with_hint(
                    format!("CREATE OR REPLACE {} keeps its history and grants", noun.to_uppercase()),
                ))
            }
        }
    }
}

struct Create {
    heading: Heading,
    group: Option<Vec<String>>,
    after: Vec<Vec<String>>,
    tables: Vec<Vec<String>>,
    options: Vec<(String, String)>,
    /// The parts that need no looking up.
    spec: Spec,
}

fn parse(syntax: &mut Syntax, replaces: bool) -> Result<Box<dyn Statement>> {
    let heading = Heading::parse(syntax, Kind::Job, replaces)?;
    let (group, after, tables, options, spec) = Default::default();
    let (mut create, mut seen) = (Create { heading, group, after, tables, options, spec }, Vec::new());
    while !syntax.eat("AS") {
        let Some(clause) = syntax.eat_any(&CLAUSES) else {
            return Err(syntax.expected(&format!("{} or AS", CLAUSES.join(", "))));
        };
        if seen.contains(&clause) {
            return Err(syntax.error(format!("{clause} is given twice")));
        }
        seen.push(clause);
        match clause {
            "IN GROUP" => create.group = Some(syntax.name()?),
            "SCHEDULE" => create.spec.schedule = Some(syntax.text()?),
            "TIME ZONE" => create.spec.zone = Some(syntax.text()?),
            "AFTER" => create.after = syntax.list(Syntax::name)?,
            "ON CHANGE" => {
                syntax.eat_any(&["OF", "TO"]);
                create.tables = syntax.list(Syntax::name)?;
            }
            "LANGUAGE" => {
                create.spec.language = Some(syntax.word()?.to_lowercase()).filter(|name| name != "sql")
            }
            _ => create.options = syntax.properties()?,
        }
    }
    syntax.refuse(&[("BEGIN", "write the statements between $$ and $$: they are one transaction")])?;
    create.spec.body = match syntax.program() {
        Ok(body) => body,
        Err(error) if create.spec.language.is_some() => return Err(error),
        Err(_) if syntax.at_end() => return Err(syntax.expected("a statement")),
        Err(_) => syntax.take_rest(),
    };
    boxed(create)
}

impl Create {
    /// The parents' ids, unless one of them depends on the job.
    async fn parents(&self, session: &mut Session, own: &Object, is_new: bool) -> Result<Vec<ObjectId>> {
        let mut parents = Vec::new();
        for name in &self.after {
            let parent = match same_name(&name.join("."), &own.name) {
                true => own.clone(),
                false => open(session, name, Action::Describe).await?,
            };
            if parents.iter().any(|known: &Object| known.id == parent.id) {
                return Err(Error::invalid(format!("AFTER names {} twice", parent.name)));
            }
            parents.push(parent);
        }
        // Each ancestor, with the job through which it was reached. Nothing depends on a new job.
        let (mut reached, mut next) =
            (HashMap::new(), Vec::from_iter(parents.iter().map(|it| (it.clone(), own.id))));
        while let Some((ancestor, through)) = next.pop() {
            if ancestor.id == own.id {
                let way = std::iter::successors(reached.get(&through), |(_, below)| reached.get(below));
                let mut names = Vec::from_iter(way.map(|(name, _): &(String, ObjectId)| name.as_str()));
                names.reverse();
                let cycle =
                    [&[own.name.as_str()][..], &names[..], &[own.name.as_str()][..]].concat().join(" AFTER ");
                return Err(Error::invalid(format!("the jobs would form a cycle: {cycle}")));
            }
            if reached.contains_key(&ancestor.id) {
                continue;
            }
            reached.insert(ancestor.id, (ancestor.name.clone(), through));
            session.rely_on(&ancestor);
            if !is_new {
                let below = ancestor.id;
                for id in Job::of(ancestor)?.parents {
                    next.extend(session.object_by_id(id).await?.map(|above| (above, below)));
                }
            }
        }
        Ok(parents.iter().map(|parent| parent.id).collect())
    }

    /// The definition, and what it refers to.
    async fn resolve(&self, session: &mut Session, own: &Object, is_new: bool) -> Result<(Spec, Links)> {
        let (mut spec, mut links) = (self.spec.clone(), Links::new());
        let language = Language::named(spec.language.as_deref())?;
        (spec.policy, spec.options) = Policy::parse(&self.options, language.options)?;
        spec.namespace = session.namespace_parts().to_vec();
        let zone = spec.zone.as_deref().or(Some(session.zone()).filter(|_| self.after.is_empty()));
        spec.zone = zone.map(Zone::parse).transpose()?.map(|zone| zone.name().to_owned());
        if let Some(cron) = &spec.schedule {
            Schedule::parse(cron, "UTC")?;
            if !self.tables.is_empty() {
                return Err(Error::invalid("a job cannot have both SCHEDULE and ON CHANGE")
                    .because("a schedule gives it windows, and a change has none")
                    .with_hint("make two jobs"));
            }
        } else if spec.policy.start.is_some() && (self.after.is_empty() || !self.tables.is_empty()) {
            return Err(
                Error::invalid("the option start is for a job with windows").with_hint("give it a SCHEDULE")
            );
        }
        for parent in self.parents(session, own, is_new).await? {
            spec.after.push(parent.to_string());
            links.push((parent, None));
        }
        for name in &self.tables {
            let (_, table) = session.open_object(Family::Relation, name, Action::Query).await?;
            if table.kind != Kind::Table {
                return Err(Error::invalid(format!(
                    "{} is a view, and has no changes of its own",
                    spell(name)
                ))
                .with_hint("name the tables that it reads"));
            }
            vatn_engine::external::refuse_external(&table, &spell(name), "waiting for changes")?;
            spec.tables.push(table.id.to_string());
            links.push((table.id, table.pointer.and_then(|pointer| pointer.snapshot_id)));
        }
        if let Some(name) = &self.group {
            let group = open_kind(session, Kind::JobGroup, name, Action::Use).await?;
            session.rely_on(&group);
            spec.group = Some(group.id.to_string());
            links.push((group.id, None));
        }
        if spec.body.len() > LONGEST_BODY {
            return Err(Error::limit(format!("a job's body can have {LONGEST_BODY} bytes at most")));
        }
        spec.uses_window = match spec.language {
            None => sql::uses_window(&spec.body)?,
            Some(_) => spec.body.to_lowercase().contains("window"),
        };
        (language.check)(session, &spec).await?;
        Ok((spec, links))
    }

    async fn create(&self, session: &mut Session) -> Result<Outcome> {
        let (mut object, old) = match self.heading.place(session).await? {
            Place::New(object) => (object, None),
            Place::Replacing(object) => (object.clone(), Some(object)),
            Place::Taken(outcome) => return Ok(outcome),
        };
        if old.is_none() && session.acts_for().proof().is_some_and(|proof| proof.credential.is_none()) {
            return Err(Error::denied(format!("{} is no user of the lake", session.acts_for().name()))
                .because("a job runs with its owner's rights, and those that an identity provider gives end with the sign-in")
                .with_hint("create it as a user of the lake"));
        }
        let (spec, links) = self.resolve(session, &object, old.is_none()).await?;
        let json =
            serde_json::to_string(&spec).map_err(|e| Error::internal("cannot store the job").because(e))?;
        // The body may be in single quotes, in which the censor does not look.
        let definition = self.heading.definition.replacen(&spec.body, &for_the_record(&spec.body), 1);
        let definition = for_the_record(&definition).into_owned();
        object
            .properties
            .extend([(stored::SPEC.to_owned(), json), (stored::DEFINITION.to_owned(), definition)]);
        let (job, now_ms) = (Job::of(object)?, session.lake().ambient().now_ms());
        let mut records = Record::of_job(job.id(), job.group, spec.policy.priority, &links, now_ms);
        match &old {
            None => session.stage_create(&job.object),
            Some(old) => {
                session.stage_properties(old, job.object.properties.clone());
                let group = match job.group {
                    Some(id) => session.object_by_id(id).await?,
                    None => None,
                };
                records.push(Record::of_job_limits(
                    job.id(),
                    spec.policy.concurrency,
                    group.as_ref().and_then(limit_of),
                ));
                let before = Job::of(old.clone()).map(|job| job.spec).unwrap_or_default();
                if before.policy.start != spec.policy.start && spec.policy.start.is_some() {
                    records.push(Record::of_job_progress(job.id(), None, Some(0)));
                }
                let triggers =
                    |it: &Spec| (it.schedule.clone(), it.zone.clone(), it.after.clone(), it.tables.clone());
                let affected = match triggers(&before) == triggers(&spec) {
                    true => [job.id()].into(),
                    false => Graph::of_session(session).await?.with_dependants(job.id()),
                };
                records.extend(affected.into_iter().flat_map(|id| Record::of_job_review(id, now_ms)));
            }
        }
        records.into_iter().for_each(|record| session.stage_record(record));
        Ok(Outcome::done(format!(
            "{} job {}",
            if old.is_some() { "Replaced" } else { "Created" },
            job.name()
        )))
    }
}

/// A job's parents, group and tables, each table with its present snapshot.
type Links = Vec<(ObjectId, Option<i64>)>;

impl Statement for Create {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            self.create(session)
                .await
                .map_err(|e| e.context(format!("cannot create the job {}", self.heading.name)))
        })
    }
}
