//! Taking in an event. It may say only what its sender could have done: read the inputs, and write the outputs.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::Serialize;
use uuid::Uuid;
use vatn_base::{Error, Result};
use vatn_catalog::{Kind as ObjectKind, OpenRun};
use vatn_engine::extend::{Action, Resource, Running, Statement};
use vatn_engine::{Outcome, Session};

use super::event::{Described, Event, Input, Name, Said, State};
use super::{Settings, identify};
use crate::lineage::edge::{Column, Edge, Kind};
use crate::lineage::manual::{End, force_commit};
use crate::lineage::record::{Reading, Traced, via};

/// The most datasets of one run, and the most pairs of an input and an output.
const MOST_DATASETS: usize = 1_000;
const MOST_LINKS: usize = 10_000;
/// The most that is kept of a run that has not ended.
const MOST_OPEN_BYTES: usize = 1 << 20;
const LONGEST_NAME: usize = 750;

/// What came of an event.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Accepted {
    /// Pairs of an input and an output. There are none until a run completes.
    pub links: usize,
    pub warnings: Vec<String>,
}

/// A run's id as the history stores it.
fn uuid_of(run: &str) -> Uuid {
    let digest =
        || Uuid::from_slice(&ring::digest::digest(&ring::digest::SHA256, run.as_bytes()).as_ref()[..16]);
    Uuid::parse_str(run).or_else(|_| digest()).unwrap_or_default()
}

/// Adds what the JSON of an OpenLineage event says to the graph.
pub fn accept_event<'a>(session: &'a mut Session, json: &'a [u8]) -> Running<'a, Accepted> {
    Box::pin(async move {
        let unreadable = || Error::invalid("the body is not an OpenLineage event");
        let event: Event = serde_json::from_slice(json).map_err(|e| unreadable().because(e))?;
        if event.job.is_none() && event.dataset.is_none() {
            return Err(unreadable().because("it has neither a job nor a dataset"));
        }
        let statement = Accept { event, accepted: Mutex::default(), ended: Mutex::default() };
        session.run("OPENLINEAGE", &statement).await?;
        if let Some(run) = statement.ended.into_inner() {
            let lake = session.lake();
            lake.create_catalog().await?.write_records(&[run.forget()], lake.ambient().now_ms()).await?;
        }
        Ok(statement.accepted.into_inner())
    })
}

struct Accept {
    event: Event,
    accepted: Mutex<Accepted>,
    /// What can be forgotten once the statement has succeeded.
    ended: Mutex<Option<OpenRun>>,
}

fn check(said: &Said) -> Result<()> {
    let (inputs, outputs) = (said.inputs.len(), said.outputs.len());
    if inputs + outputs > MOST_DATASETS || inputs * outputs > MOST_LINKS {
        let limits = format!(
            "a run may have {MOST_DATASETS} datasets, and {MOST_LINKS} pairs of an input and an output"
        );
        return Err(Error::limit(limits));
    }
    Ok(())
}

impl Accept {
    /// All that the run has said, if it counts by now.
    async fn gather(&self, session: &mut Session) -> Result<Option<Said>> {
        let (event, lake) = (&self.event, session.lake().clone());
        let mut said = Said { inputs: event.inputs.clone(), outputs: event.outputs.clone() };
        check(&said)?;
        let (Some(run), Some(job)) = (&event.run, &event.job) else { return Ok(Some(said)) };
        let catalog = lake.create_catalog().await?;
        let open = OpenRun { scope: session.owner().await?, id: uuid_of(&run.run_id) };
        let stored = catalog.said_of(&open).await?;
        let before: Said =
            stored.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        said = before.clone();
        said.add(&event.inputs, &event.outputs);
        check(&said)?;
        if let Some(state @ (State::Complete | State::Fail | State::Abort)) = event.event_type {
            *self.ended.lock() = stored.map(|_| open);
            return Ok((state == State::Complete).then_some(said));
        }
        if said == before {
            return Ok(None);
        }
        let text =
            serde_json::to_string(&said).map_err(|e| Error::internal("cannot keep an event").because(e))?;
        if text.len() > MOST_OPEN_BYTES {
            let warning = format!(
                "it says more than {MOST_OPEN_BYTES} bytes, so the run's last event must say it again"
            );
            self.accepted.lock().warnings.push(warning);
        } else if !job.streams() {
            let now = lake.ambient().now_ms();
            catalog.write_records(&open.keep(&text, now), now).await?;
        } else {
            // With the links, so that an event which is refused counts as new when it is sent again.
            open.keep(&text, lake.ambient().now_ms())
                .into_iter()
                .for_each(|record| session.stage_record(record));
        }
        Ok(job.streams().then_some(said))
    }
}

/// The datasets of one event.
struct Ends<'a> {
    namespace: &'a str,
    said: &'a Said,
    /// With whether it was opened as an output.
    known: BTreeMap<(Name, bool), End>,
    warnings: Vec<String>,
}

impl Ends<'_> {
    async fn open(&mut self, session: &mut Session, name: &Name, writes: bool) -> Result<End> {
        if let Some(end) = self.known.get(&(name.clone(), writes)) {
            return Ok(end.clone());
        }
        if name.name.is_empty() || name.name.len() > LONGEST_NAME {
            return Err(Error::invalid(format!("a dataset's name has from 1 to {LONGEST_NAME} bytes")));
        }
        if self.known.len() >= MOST_DATASETS {
            return Err(Error::limit(format!("a run may have {MOST_DATASETS} datasets")));
        }
        let described = self.said.inputs.iter().chain(&self.said.outputs).filter(|own| own.name == *name);
        let symlinks = described.filter_map(|own| own.facets.symlinks.as_ref());
        let aliases: Vec<_> = symlinks.flat_map(|own| own.identifiers.iter().take(8).cloned()).collect();
        let end = match identify::in_lake(session, self.namespace, name, &aliases).await? {
            Some(object) => {
                let action = match (writes, object.kind) {
                    (false, _) => Action::Query,
                    (true, ObjectKind::View) => Action::Alter,
                    (true, _) if session.may(Action::Insert, Resource::Object(&object)).await? => {
                        Action::Insert
                    }
                    (true, _) if session.may(Action::Update, Resource::Object(&object)).await? => {
                        Action::Update
                    }
                    (true, _) => Action::Insert,
                };
                session.authorize(action, Resource::Object(&object)).await?;
                End::of(session, &object).await?
            }
            None => End::outside(identify::outside(name)),
        };
        self.known.insert((name.clone(), writes), end.clone());
        Ok(end)
    }

    /// A field's name may have dots of its own, or lead into a struct.
    fn column(&mut self, field: &str, find: impl Fn(&[String]) -> Result<Column>) -> Option<Column> {
        let parts = || field.split('.').map(str::to_owned).collect::<Vec<_>>();
        let found = find(&[field.to_owned()])
            .or_else(|_| find(&parts()))
            .ok()
            .filter(|_| field.len() <= LONGEST_NAME);
        let warning =
            format!("the edges of the column {field} are left out, since its table does not have it");
        if found.is_none() && self.warnings.len() < 100 && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
        found
    }

    async fn readings(
        &mut self,
        session: &mut Session,
        output: &Described,
        target: &End,
    ) -> Result<Vec<Reading>> {
        let (said, mut readings) = (self.said, BTreeMap::new());
        for input in &said.inputs {
            let end = self.open(session, &input.name, false).await?;
            readings.insert(end.dataset.clone(), end.reading(input.snapshot()));
        }
        let mut uses = Vec::<(&Input, Option<Column>, Kind)>::new();
        if let Some(lineage) = &output.facets.column_lineage {
            uses.extend(lineage.dataset.iter().map(|input| (input, None, Kind::Filter)));
            for (field, made) in &lineage.fields {
                let Some(column) = self.column(field, |path| target.root(path)) else { continue };
                let is_copy = made.transformation_type.as_deref() == Some("IDENTITY");
                let unnamed = if is_copy { Kind::Identity } else { Kind::Transformation };
                uses.extend(made.input_fields.iter().map(|input| (input, Some(column.clone()), unnamed)));
            }
        }
        for (input, to, unnamed) in uses {
            let end = self.open(session, &input.dataset, false).await?;
            let reading = readings.entry(end.dataset.clone()).or_insert_with(|| end.reading(None));
            let Some(from) = self.column(&input.field, |path| end.column(path)) else { continue };
            for kind in input.kinds(unnamed) {
                // Some producers list what chooses the rows under every column, and Spark does the reverse.
                let (to, kind) = match &to {
                    Some(to) if kind < Kind::Sort => (Some(to.clone()), kind),
                    None if kind < Kind::Window => (None, Kind::Filter),
                    _ => (None, kind),
                };
                reading.edges.insert(Edge::new(from.clone(), end.ids(), to, kind));
            }
        }
        Ok(readings.into_values().collect())
    }
}

impl Statement for Accept {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Describe, Resource::Lake).await?;
            session.check_changeable().await?;
            *self.accepted.lock() = Accepted::default();
            let (Some(said), Some(job)) = (self.gather(session).await?, &self.event.job) else {
                return Ok(Outcome::done("Accepted the event"));
            };
            let settings = Settings::of(session.lake())?;
            let mut ends = Ends {
                namespace: settings.namespace(),
                said: &said,
                known: BTreeMap::new(),
                warnings: Vec::new(),
            };
            let run = self
                .event
                .run
                .as_ref()
                .map_or_else(|| session.lake().ambient().uuid(), |run| uuid_of(&run.run_id));
            let (job, mut links) = (format!("{}/{}", job.namespace, job.name), 0);
            for output in &said.outputs {
                let target = ends.open(session, &output.name, true).await?;
                let readings = ends.readings(session, output, &target).await?;
                links += readings.len();
                let traced = Traced {
                    readings,
                    job: Some(job.chars().take(LONGEST_NAME).collect()),
                    run: Some((run, output.snapshot())),
                    ..Traced::new(session, target.dataset, via::EVENT).await?
                };
                traced.stage(session).await?;
            }
            if links > 0 {
                force_commit(session);
            }
            let mut accepted = self.accepted.lock();
            accepted.links = links;
            accepted.warnings.append(&mut ends.warnings);
            Ok(Outcome::done("Accepted the event"))
        })
    }
}
