//! What a job's body is given, and the languages that it may be in.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result, same_name};
use vatn_catalog::JobRun;
use vatn_engine::extend::Running;
use vatn_engine::{Lake, Session};

use super::{Job, Log, Spec};
use crate::schedule::{Window, Zone};

const LANGUAGES: &[Language] = &[super::sql::SQL, crate::script::JAVASCRIPT, crate::script::PYTHON];

pub struct Language {
    pub name: &'static str,
    /// The keys in `WITH` that are its own.
    pub options: &'static [&'static str],
    /// Runs in `CREATE JOB`.
    pub check: for<'a> fn(&'a mut Session, &'a Spec) -> Running<'a, ()>,
    /// Does the work, and may tell how many rows it wrote. The session is the owner's, in a transaction that
    /// commits with the run's record. It is called again if that commit conflicts with another.
    pub run: for<'a> fn(&'a Attempt, &'a mut Session) -> Running<'a, Option<u64>>,
}

impl Language {
    pub(super) fn named(name: Option<&str>) -> Result<&'static Self> {
        let (name, names) = (name.unwrap_or("sql"), LANGUAGES.iter().map(|language| language.name));
        LANGUAGES.iter().find(|language| same_name(language.name, name)).ok_or_else(|| {
            Error::unsupported(format!("a job in the language {name} is not supported"))
                .with_hint(format!("there are {}", Vec::from_iter(names.clone()).join(", ")))
                .suggest(name, names)
        })
    }
}

/// One try at a run.
pub struct Attempt {
    pub lake: Lake,
    pub job: Arc<Job>,
    pub run: JobRun,
    pub window: Window,
    pub zone: Zone,
    /// Cancelled when the work must end: by a user, by its time limit, or as its server stops.
    pub stop: CancellationToken,
    pub log: Log,
    /// The dependants without windows, which its success triggers.
    pub(super) triggers: Vec<vatn_catalog::ObjectId>,
}
