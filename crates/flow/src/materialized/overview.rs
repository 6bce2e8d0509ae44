//! `system.materialized_views`, `system.materialized_view_refreshes` and `SHOW MATERIALIZED VIEWS`.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use vatn_base::Result;
use vatn_catalog::{Object, ObjectId, ViewRefresh};
use vatn_engine::extend::{
    Action, Columns, Resource, Running, Statement, SystemTable, erasure_mark, relations, spell,
};
use vatn_engine::{Outcome, Session, owner_name};
use vatn_table::properties::COMMENT;

use super::analysis::digest_of;
use super::definition::{Definition, Trigger};
use super::progress::{Mark, Progress, RESTORED, id_of, is_idle};

pub(super) const SYSTEM_TABLES: &[SystemTable] = &[
    ("system.materialized_view_refreshes", |session| Box::pin(refreshes(session))),
    ("system.materialized_views", |session| Box::pin(views(session))),
];

/// An error may quote what the view's owner can read, and others cannot.
pub(super) async fn sees_errors(session: &mut Session, view: &Object) -> Result<bool> {
    Ok(session.is_administrator().await? || session.owner().await? == view.owner)
}

struct Overview {
    namespace: String,
    full_name: String,
    object: Object,
    definition: Definition,
    progress: Progress,
    /// Newest first.
    history: Vec<ViewRefresh>,
    /// Since when it has been behind, if it is.
    stale_since_ms: Option<i64>,
    sources: Vec<String>,
    comment: Option<String>,
}

/// The time of the oldest change to a table that the view has yet to see.
async fn unseen(session: &mut Session, id: ObjectId, mark: &Mark, view: &Overview) -> Result<Option<i64>> {
    let some_time = view.progress.refreshed_ms;
    let Some(table) = session.object_by_id(id).await? else { return Ok(some_time) };
    let Ok(metadata) = session.table_of(&table).await.map(|table| table.metadata) else {
        return Ok(some_time);
    };
    Ok(match mark.cursor.steps(&table, &metadata) {
        Ok(steps) if mark.schema_id == metadata.current_schema_id && mark.erased == erasure_mark(&table) => {
            let keeps_expired = view.definition.keeps_expired();
            let mut steps = steps.into_iter();
            steps
                .find(|step| mark.cursor.snapshot.is_none() || !is_idle(step, keeps_expired))
                .map(|step| step.timestamp_ms)
        }
        _ => some_time,
    })
}

impl Overview {
    async fn stale_since(&self, session: &mut Session) -> Result<Option<i64>> {
        let (progress, own) = (&self.progress, &self.object);
        let is_disturbed = !progress.erased.starts_with(erasure_mark(own))
            || !progress.restored.starts_with(own.properties.get(RESTORED).map_or("", String::as_str));
        let mut times =
            Vec::from_iter(progress.refreshed_ms.filter(|_| progress.is_untracked || is_disturbed));
        for (id, mark) in &progress.tables {
            let Some(id) = id_of(id) else { continue };
            times.extend(unseen(session, id, mark, self).await?);
        }
        for (id, file) in &progress.views {
            let Some(id) = id_of(id) else { continue };
            let now = session.object_by_id(id).await?.and_then(|view| view.pointer);
            times.extend(
                progress.refreshed_ms.filter(|_| now.is_none_or(|now| !now.metadata_file.ends_with(file))),
            );
        }
        for (id, digest) in &progress.functions {
            let Some(id) = id_of(id) else { continue };
            let now = session.object_by_id(id).await?;
            times.extend(progress.refreshed_ms.filter(|_| now.is_none_or(|now| digest_of(&now) != *digest)));
        }
        Ok(times.into_iter().min())
    }

    fn failure(&self) -> Option<&String> {
        self.history.first()?.error.as_ref()
    }

    fn state(&self) -> &'static str {
        match self.stale_since_ms {
            None if self.progress.refreshed_ms.is_some() => "fresh",
            _ if self.failure().is_some() => "failed",
            None => "empty",
            Some(_) if self.progress.is_untracked => "unknown",
            Some(_) => "stale",
        }
    }

    fn method(&self) -> &'static str {
        if self.progress.why_full.is_some() { ViewRefresh::FULL } else { ViewRefresh::INCREMENTAL }
    }

    fn last_done(&self) -> Option<&ViewRefresh> {
        self.history.iter().find(|refresh| refresh.error.is_none())
    }
}

/// Each view that the session may see.
async fn overviews(session: &mut Session) -> Result<Vec<Overview>> {
    let Some(catalog) = session.lake().catalog().await?.cloned() else { return Ok(Vec::new()) };
    let (relations, mut all) = (relations(session).await?, Vec::new());
    let dotted =
        |(namespace, object, _): &(String, Object, _)| (object.id, format!("{namespace}.{}", object.name));
    let names: HashMap<_, _> = relations.iter().map(dotted).collect();
    for (namespace, object, path) in relations {
        let Some(definition) = Definition::of(&object)? else { continue };
        let progress = Progress::among(&session.positions(object.id).await?);
        let mut history = catalog.view_refreshes(object.id).await?;
        if !sees_errors(session, &object).await? {
            for refresh in &mut history {
                (refresh.changed_rows, refresh.written_rows) = (None, None);
                refresh.error = refresh.error.as_ref().map(|_| "only its owner sees the error".to_owned());
            }
        }
        let mut sources = Vec::from_iter(progress.sources().filter_map(|id| names.get(&id).cloned()));
        sources.sort();
        let table = session.table_of(&object).await.ok();
        let comment = table.and_then(|table| table.metadata.properties.get(COMMENT).cloned());
        let (full_name, stale_since_ms) = (spell(&path), None);
        let mut one = Overview {
            namespace,
            full_name,
            object,
            definition,
            progress,
            history,
            stale_since_ms,
            sources,
            comment,
        };
        one.stale_since_ms = one.stale_since(session).await?;
        all.push(one);
    }
    Ok(all)
}

async fn views(session: &mut Session) -> Result<RecordBatch> {
    let (views, now_ms) = (overviews(session).await?, session.lake().ambient().now_ms());
    let schedule = |one: &Overview| match &one.definition.trigger {
        Trigger::Schedule { cron, zone } => Some((cron.clone(), zone.clone())),
        _ => None,
    };
    let lag = |one: &Overview| {
        one.progress
            .refreshed_ms
            .map(|_| one.stale_since_ms.map_or(0, |since| (now_ms - since).max(0) / 1_000))
    };
    Columns::of(&views)
        .text("namespace", |one| Some(&one.namespace))
        .text("name", |one| Some(&one.object.name))
        .text("refresh_mode", |one| Some(one.method()))
        .text("reason", |one| one.progress.why_full.as_ref())
        .text("state", |one| Some(one.state()))
        .long("lag_seconds", lag)
        .long("target_lag_seconds", |one| match one.definition.trigger {
            Trigger::Lag { ms } => Some(ms / 1_000),
            _ => None,
        })
        .text("schedule", |one| Some(schedule(one)?.0))
        .text("time_zone", |one| Some(schedule(one)?.1))
        .time("last_refresh", session.zone(), |one| one.progress.refreshed_ms)
        .text("last_refresh_mode", |one| one.last_done()?.method.as_ref())
        .text("last_refresh_reason", |one| one.last_done()?.reason.as_ref())
        .text("error", |one| one.failure().filter(|_| one.state() == "failed"))
        .flag("holds_expired_rows", |one| Some(one.progress.has_history))
        .text("sources", |one| Some(one.sources.join(", ")))
        .text("owner", |one| Some(owner_name(&one.object.owner)))
        .text("comment", |one| one.comment.as_ref())
        .text("definition", |one| Some(one.definition.statement(&one.full_name)))
        .finish()
}

async fn refreshes(session: &mut Session) -> Result<RecordBatch> {
    let views = overviews(session).await?;
    let rows =
        Vec::from_iter(views.iter().flat_map(|view| view.history.iter().rev().map(move |one| (view, one))));
    Columns::of(&rows)
        .text("namespace", |(view, _)| Some(&view.namespace))
        .text("name", |(view, _)| Some(&view.object.name))
        .long("number", |(_, one)| Some(one.number))
        .time("started_at", session.zone(), |(_, one)| Some(one.started_ms))
        .time("ended_at", session.zone(), |(_, one)| Some(one.ended_ms))
        .text("state", |(_, one)| Some(if one.error.is_some() { "failed" } else { "succeeded" }))
        .text("refresh_mode", |(_, one)| one.method.as_ref())
        .text("reason", |(_, one)| one.reason.as_ref())
        .long("changed_rows", |(_, one)| one.changed_rows)
        .long("written_rows", |(_, one)| one.written_rows)
        .text("error", |(_, one)| one.error.as_ref())
        .text("principal", |(_, one)| Some(&one.principal))
        .long("commit", |(_, one)| one.commit)
        .finish()
}

pub(super) struct Show;

impl Statement for Show {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Lake).await?;
            let views = overviews(session).await?;
            Columns::of(&views)
                .text("namespace", |one| Some(&one.namespace))
                .text("name", |one| Some(&one.object.name))
                .text("state", |one| Some(one.state()))
                .text("refresh_mode", |one| Some(one.method()))
                .text("reason", |one| one.progress.why_full.as_ref())
                .finish()
                .map(Outcome::batch)
        })
    }
}
