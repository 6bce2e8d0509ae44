//! A job, as its object's properties hold it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use vatn_base::{Error, ErrorKind, Result, quote_text};
use vatn_catalog::{Object, ObjectId, Record};
use vatn_engine::extend::Running;
use vatn_engine::{Lake, Session, owner_name};

use super::policy::Policy;
use crate::schedule::{Schedule, Zone};

/// The names of properties, which are part of the lake format.
pub(super) mod stored {
    /// A [`Spec`](super::Spec), as JSON.
    pub(crate) const SPEC: &str = "job";
    /// The statement, without its secrets.
    pub(crate) const DEFINITION: &str = "definition";
    pub(crate) const PAUSED: &str = "paused";
    pub(crate) const CONCURRENCY: &str = "concurrency";
    pub(crate) const COMMENT: &str = "comment";
}

/// Ended runs are kept for this long.
const HISTORY_MS: i64 = 400 * 86_400_000;

/// What `CREATE JOB` said. Its fields' names are part of the lake format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub schedule: Option<String>,
    /// `None` takes that of the parent whose windows it has, or else of its first.
    pub zone: Option<String>,
    /// The ids of its parents, of the tables that trigger it, and of its group.
    pub after: Vec<String>,
    pub tables: Vec<String>,
    pub group: Option<String>,
    /// Where its body's names start.
    pub namespace: Vec<String>,
    /// `None` for SQL.
    pub language: Option<String>,
    pub body: String,
    pub uses_window: bool,
    pub policy: Policy,
    /// Those that are its language's.
    pub options: BTreeMap<String, String>,
}

#[derive(Debug)]
pub struct Job {
    pub object: Object,
    pub spec: Spec,
    pub parents: Vec<ObjectId>,
    pub tables: Vec<ObjectId>,
    pub group: Option<ObjectId>,
    /// Its own. [`Graph`](super::Graph) knows what it takes from a parent.
    pub(super) schedule: Option<Schedule>,
    pub(super) zone: Option<Zone>,
}

pub(super) fn is_paused(object: &Object) -> bool {
    object.properties.contains_key(stored::PAUSED)
}

/// How many runs a group's jobs may have at once.
pub(super) fn limit_of(group: &Object) -> Option<i64> {
    group.properties.get(stored::CONCURRENCY)?.parse().ok()
}

/// A session for an object's work in the background, with its owner's rights.
pub(crate) fn owners_session<'a>(
    lake: &'a Lake,
    object: &'a Object,
    namespace: &'a [String],
    zone: &'a Zone,
) -> Running<'a, Session> {
    Box::pin(async move {
        let (owner, noun) = (owner_name(&object.owner), object.kind.as_str());
        let mut session = lake.session(owner)?;
        session.set_background(noun);
        session.set_namespace(namespace.to_vec());
        // A later user of the same name is another.
        match session.owner().await {
            Ok(key) if key == object.owner => {}
            Err(error) if error.kind() != ErrorKind::Unauthenticated => return Err(error),
            _ => {
                return Err(Error::denied(format!("the {noun}'s owner, {owner}, is no user of the lake"))
                    .with_hint(format!(
                        "an administrator can ALTER {} … OWNER TO one who is",
                        noun.to_uppercase()
                    )));
            }
        }
        if zone.name() != session.zone() {
            session.configure(&format!("SET TIME ZONE {}", quote_text(zone.name()))).await?;
        }
        Ok(session)
    })
}

impl Job {
    pub fn of(object: Object) -> Result<Self> {
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::corrupt(format!("cannot read the definition of the job {}", object.name))
                .because(cause)
                .with_hint("DROP it, and create it again")
        };
        let text = object.properties.get(stored::SPEC).map_or("", String::as_str);
        let spec: Spec = serde_json::from_str(text).map_err(|e| damaged(&e))?;
        let id = |text: &String| Uuid::parse_str(text).map(ObjectId).map_err(|e| damaged(&e));
        let zone = spec.zone.as_deref();
        Ok(Self {
            parents: spec.after.iter().map(id).collect::<Result<_>>()?,
            tables: spec.tables.iter().map(id).collect::<Result<_>>()?,
            group: spec.group.as_ref().map(id).transpose()?,
            schedule: spec
                .schedule
                .as_ref()
                .map(|cron| Schedule::parse(cron, zone.unwrap_or("UTC")))
                .transpose()?,
            zone: zone.map(Zone::parse).transpose()?,
            object,
            spec,
        })
    }

    pub fn id(&self) -> ObjectId {
        self.object.id
    }

    pub fn name(&self) -> &str {
        &self.object.name
    }

    /// A session with the owner's rights, and the namespace and zone in which the job's names and times stand.
    pub fn session<'a>(&'a self, lake: &'a Lake, zone: &'a Zone) -> Running<'a, Session> {
        owners_session(lake, &self.object, &self.spec.namespace, zone)
    }

    /// What keeps its history within bounds. A long one is looked at only now and then.
    pub(super) fn trimming(&self, lake: &Lake) -> Vec<Record> {
        let (kept, ambient) = (self.spec.policy.keep_runs, lake.ambient());
        match ambient.random().is_multiple_of((kept as u64 / 100).max(1)) {
            true => Record::of_job_trim(self.id(), kept, ambient.now_ms(), HISTORY_MS).into(),
            false => Vec::new(),
        }
    }
}
