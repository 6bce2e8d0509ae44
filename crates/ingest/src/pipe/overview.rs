//! `system.pipes`, `system.pipe_positions` and `SHOW PIPES`. All of it comes from the catalog or the
//! source, so every process shows the same.

use std::collections::{BTreeMap, HashMap};

use arrow::array::{Float64Array, RecordBatch};
use vatn_base::Result;
use vatn_catalog::{Family, Object, PipeStatus, pipe_lease};
use vatn_engine::extend::{Action, Columns, Resource, Running, Statement, SystemTable, spell};
use vatn_engine::{Outcome, Session, owner_name};

use super::definition::{PausedBy, is_frames};
use super::landing::recorded;
use super::meter::RATE_MS;
use super::{Direction, Pipe, claim, mirror, options};

pub(crate) const SYSTEM_TABLES: &[SystemTable] = &[
    ("system.mirrored_tables", |session| Box::pin(mirror::mirrored_tables(session))),
    ("system.pipe_positions", |session| Box::pin(positions(session))),
    ("system.pipes", |session| Box::pin(pipes(session))),
];

/// How a pipe fares.
pub struct Overview {
    pub object: Object,
    /// One of [`STATES`](Self::STATES).
    pub state: &'static str,
    pub status: PipeStatus,
    pub rows_per_second: f64,
    /// The log that its source holds for it, if that was asked and the source has told.
    pub retained_bytes: Option<u64>,
    reason: Option<String>,
    options: BTreeMap<String, String>,
    /// `None` for a definition that this vatn cannot read.
    pipe: Option<Pipe>,
}

impl Overview {
    pub const STATES: [&str; 4] = ["running", "retrying", "idle", "paused"];

    /// The table that it fills or publishes.
    pub fn table(&self) -> Option<&[String]> {
        Some(&self.pipe.as_ref().filter(|pipe| !pipe.mirrors())?.destination.table)
    }

    /// Where its rows come from, and where they go.
    fn ends(&self) -> Option<[String; 2]> {
        let pipe = self.pipe.as_ref()?;
        let (mut outside, table) = (pipe.connector.word().to_lowercase(), spell(&pipe.destination.table));
        if let Some(catalog) = self.options.get(mirror::CATALOG).filter(|_| pipe.mirrors()) {
            outside += &format!(" {}", vatn_base::quote_name(catalog));
        }
        outside.extend(pipe.source.iter().map(|source| format!(" {}", spell(source))));
        Some(if pipe.publishes() { [table, outside] } else { [outside, table] })
    }

    fn rejects_table(&self) -> Option<String> {
        let pipe = self.pipe.as_ref().filter(|pipe| pipe.policy.quarantines && !pipe.publishes())?;
        Some(spell(&pipe.rejects_table()))
    }
}

/// The pipes that the principal may see, in order of name.
pub(super) async fn visible(session: &mut Session) -> Result<Vec<Object>> {
    let mut seen = Vec::new();
    for pipe in session.objects_of(Family::Pipe).await? {
        if session.may(Action::Describe, Resource::Object(&pipe)).await? {
            seen.push(pipe);
        }
    }
    seen.sort_by_cached_key(|pipe| vatn_base::fold(&pipe.name));
    Ok(seen)
}

/// Each pipe that the session may see.
pub fn overviews(session: &mut Session) -> Running<'_, Vec<Overview>> {
    Box::pin(async move {
        let (objects, lake) = (visible(session).await?, session.lake().clone());
        let Some(catalog) = lake.catalog().await? else { return Ok(Vec::new()) };
        let (mut statuses, mut all): (HashMap<_, _>, _) =
            (catalog.pipe_statuses().await?.into_iter().collect(), Vec::new());
        for object in objects {
            let (status, now) = (statuses.remove(&object.id).unwrap_or_default(), lake.ambient().now_ms());
            let (pause, pipe) = match Pipe::load(&lake, object.clone()).await {
                Ok(pipe) => (pipe.pause(), Some(pipe)),
                Err(error) => (Some(error), None),
            };
            let is_claimed = catalog
                .claim_on(&pipe_lease(object.id))
                .await?
                .is_some_and(|held| claim::is_live(&held, now));
            let interval_ms = pipe.as_ref().map_or(0, |pipe| pipe.commit_interval.as_millis() as i64);
            let is_busy = status.last_commit_ms.is_some_and(|last| now - last < RATE_MS + interval_ms);
            let is_pushed =
                pipe.as_ref().is_some_and(|pipe| pipe.connector.direction() == Direction::IsPushed);
            let state = match (&pause, is_claimed || is_pushed && is_busy) {
                (Some(_), _) => "paused",
                (None, false) => "idle",
                (None, true) if status.report.is_retrying => "retrying",
                (None, true) => "running",
            };
            let rate = status.report.rows_per_minute.filter(|_| is_busy && state == "running").unwrap_or(0);
            let (rows_per_second, reason) =
                ((rate as f64 / 0.6).round() / 100.0, pause.as_ref().map(recorded));
            let options = options::shown(&object).into_iter().collect();
            all.push(Overview {
                object,
                state,
                status,
                rows_per_second,
                retained_bytes: None,
                reason,
                options,
                pipe,
            });
        }
        Ok(all)
    })
}

/// The same, after asking mirrors' sources how much log they hold.
pub fn overviews_with_logs(session: &mut Session) -> Running<'_, Vec<Overview>> {
    Box::pin(async move {
        let (mut all, lake) = (overviews(session).await?, session.lake());
        let mirrors: Vec<_> =
            all.iter_mut().filter(|one| one.pipe.as_ref().is_some_and(Pipe::mirrors)).collect();
        let asked: Vec<_> =
            mirrors.iter().flat_map(|one| &one.pipe).map(|pipe| mirror::retained(lake, pipe)).collect();
        let answers = futures::future::join_all(asked).await;
        // The runner reports what is wrong with a source.
        mirrors.into_iter().zip(answers).for_each(|(one, bytes)| one.retained_bytes = bytes.ok().flatten());
        Ok(all)
    })
}

async fn pipes(session: &mut Session) -> Result<RecordBatch> {
    let (pipes, zone) = (overviews_with_logs(session).await?, session.zone());
    let rates: Float64Array = pipes.iter().map(|one| Some(one.rows_per_second)).collect();
    Columns::of(&pipes)
        .text("name", |one| Some(&one.object.name))
        .text("source", |one| one.ends().map(|[source, _]| source))
        .text("target", |one| one.ends().map(|[_, target]| target))
        .text("state", |one| Some(one.state))
        .text("reason", |one| one.reason.as_ref())
        .long("lag", |one| one.status.report.lag)
        .array("rows_per_second", Ok(std::sync::Arc::new(rates)))
        .long("rows", |one| Some(one.status.rows))
        .long("rejects", |one| Some(one.status.rejects))
        .long("commits", |one| Some(one.status.commits))
        .time("last_commit", zone, |one| one.status.last_commit_ms)
        .text("last_error", |one| one.status.report.error.as_ref().map(|(_, text)| text))
        .time("last_error_time", zone, |one| one.status.report.error.as_ref().map(|(time, _)| *time))
        .text("rejects_table", Overview::rejects_table)
        .text("owner", |one| Some(owner_name(&one.object.owner)))
        .text("comment", |one| one.pipe.as_ref()?.comment.as_ref())
        .text_map("options", |one| &one.options)
        .long("retained_log_bytes", |one| one.retained_bytes.and_then(|bytes| bytes.try_into().ok()))
        .text("paused_by", |one| PausedBy::of(&one.object).map(PausedBy::as_str))
        .finish()
}

async fn positions(session: &mut Session) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for pipe in visible(session).await? {
        let own = session.positions(pipe.id).await?.into_iter().filter(|position| !is_frames(&position.key));
        rows.extend(own.map(|position| (pipe.name.clone(), position)));
    }
    Columns::of(&rows)
        .text("pipe", |(pipe, _)| Some(pipe))
        .text("key", |(_, position)| Some(&position.key))
        .text("value", |(_, position)| Some(&position.value))
        .long("commit", |(_, position)| Some(position.since.0))
        .finish()
}

pub(super) struct Show;

impl Statement for Show {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Lake).await?;
            let pipes = overviews(session).await?;
            Columns::of(&pipes)
                .text("name", |one| Some(&one.object.name))
                .text("source", |one| one.ends().map(|[source, _]| source))
                .text("target", |one| one.ends().map(|[_, target]| target))
                .text("state", |one| Some(one.state))
                .text("reason", |one| one.reason.as_ref())
                .finish()
                .map(Outcome::batch)
        })
    }
}
