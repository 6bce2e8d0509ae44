//! `system.table_health`, `system.maintenance_runs` and `run_maintenance`.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result};
use vatn_catalog::{Kind, Object, ObjectId, Run};
use vatn_engine::extend::{self, Arguments, Columns, Procedure, Resource, SystemTable, relations};
use vatn_engine::{Lake, Outcome, Session};
use vatn_table::properties::TARGET_FILE_BYTES;

use super::exam::{Action, Exam, Finding};
use super::garbage::Collector;
use super::settings::Settings;
use super::worker::{Visit, Worker, new_run};

pub(crate) const SYSTEM_TABLES: &[SystemTable] = &[
    ("system.maintenance_runs", |session| Box::pin(maintenance_runs(session))),
    ("system.table_health", |session| Box::pin(table_health(session))),
];

pub(crate) const PROCEDURES: &[Procedure] = &[Procedure {
    name: "run_maintenance",
    parameters: &["table"],
    run: |session, arguments| Box::pin(run_maintenance(session, arguments)),
}];

/// The tables that the user may see, with their namespaces. Files' counts and names tell of what a policy hides.
pub(crate) async fn tables(session: &mut Session) -> Result<Vec<(String, Object)>> {
    let mut tables = Vec::new();
    for (space, object, _) in relations(session).await? {
        if object.kind == Kind::Table
            && !vatn_engine::external::is_external(&object)
            && !session.limits_on(&object).await?.any()
        {
            tables.push((space, object));
        }
    }
    Ok(tables)
}

/// Runs on tables that the user may not see are left out. An administrator sees dropped tables' too.
async fn list_runs(session: &mut Session, runs: Vec<Run>) -> Result<RecordBatch> {
    let visible = tables(session).await?.into_iter();
    let mut names: HashMap<ObjectId, _> =
        visible.map(|(space, table)| (table.id, (space, table.name))).collect();
    let (lake, sees_all) = (session.lake().clone(), session.is_administrator().await?);
    for run in runs.iter().filter(|_| sees_all) {
        if !names.contains_key(&run.table)
            && let Some(dropped) = lake.create_catalog().await?.last_state(run.table).await?
        {
            let name = lake.full_name(&dropped).await?;
            names.insert(run.table, (name[..name.len() - 1].join("."), dropped.name));
        }
    }
    let rows: Vec<_> = runs.iter().filter_map(|run| Some((names.get(&run.table)?, run))).collect();
    Columns::of(&rows)
        .text("namespace", |((namespace, _), _)| Some(namespace))
        .text("name", |((_, name), _)| Some(name))
        .text("action", |(_, run)| Some(&run.action))
        .text("reason", |(_, run)| Some(&run.reason))
        .time("started_at", session.zone(), |(_, run)| Some(run.started_ms))
        .time("ended_at", session.zone(), |(_, run)| run.ended_ms)
        .text("state", |(_, run)| Some(&run.state))
        .text("result", |(_, run)| run.result.as_ref())
        .text("error", |(_, run)| run.error.as_ref())
        .finish()
}

async fn maintenance_runs(session: &mut Session) -> Result<RecordBatch> {
    let runs = match session.lake().catalog().await? {
        Some(catalog) => catalog.runs(None).await?,
        None => Vec::new(),
    };
    list_runs(session, runs.into_iter().rev().collect()).await
}

#[derive(Default)]
struct Health {
    /// Data files, small files, their bytes, delete files, manifests and snapshots.
    figures: Option<[i64; 6]>,
    is_maintained: Option<bool>,
    due: Vec<&'static str>,
    reasons: Vec<String>,
}

async fn health(lake: &Lake, settings: &Settings, object: Object, paused: Option<&str>) -> Result<Health> {
    let exam = Exam::of(lake, settings, object).await?;
    let small = TARGET_FILE_BYTES.get(exam.properties())?.get() as i64 / 4 * 3;
    let sizes: Vec<_> = exam.files().await?.iter().map(|task| task.entry.file.bytes).collect();
    let figures = [
        sizes.len() as i64,
        sizes.iter().filter(|size| **size < small).count() as i64,
        sizes.iter().sum(),
        exam.delete_files().await? as i64,
        exam.manifests().await?.len() as i64,
        exam.table.metadata.snapshots.len() as i64,
    ];
    let exemption = exam.exemption()?.or(paused.map(str::to_owned));
    let mut health =
        Health { figures: Some(figures), is_maintained: Some(exemption.is_none()), ..Health::default() };
    health.reasons.extend(exemption.map(|why| format!("not maintained: {why}")));
    for action in Action::ALL {
        let Finding::Due(due) = exam.finding(action).await? else { continue };
        let failed = exam.resting_until(action).await?.map(|_| "its last run came to nothing".to_owned());
        health.due.push(action.procedure());
        health.reasons.push(match exam.hindrance(action)?.or(failed) {
            Some(why) => format!("{} (held back: {why})", due.reason),
            None => due.reason,
        });
    }
    Ok(health)
}

async fn table_health(session: &mut Session) -> Result<RecordBatch> {
    let (lake, mut rows) = (session.lake().clone(), Vec::new());
    let settings = Settings::of(&lake)?;
    let paused = match lake.check_ownership().await {
        Err(refusal) => Some(refusal.message().to_owned()),
        Ok(()) => (!settings.enabled).then(|| "vatn.toml turns maintenance off".to_owned()),
    };
    let wanted = session.wanted();
    for (namespace, table) in tables(session).await? {
        if !wanted.admits("namespace", &namespace) || !wanted.admits("name", &table.name) {
            continue;
        }
        let name = table.name.clone();
        // One table that cannot be read must not hide the others.
        let health = health(&lake, &settings, table, paused.as_deref()).await;
        let unreadable = |error: Error| Health { reasons: vec![error.to_string()], ..Health::default() };
        rows.push((namespace, name, health.unwrap_or_else(unreadable)));
    }
    let mut columns = Columns::of(&rows)
        .text("namespace", |(namespace, ..)| Some(namespace))
        .text("name", |(_, name, _)| Some(name));
    let figures = ["data_files", "small_files", "data_bytes", "delete_files", "manifests", "snapshots"];
    for (index, name) in figures.into_iter().enumerate() {
        columns = columns.long(name, |(.., health)| Some(health.figures?[index]));
    }
    let some = |text: String| Some(text).filter(|text| !text.is_empty());
    columns
        .flag("maintained", |(.., health)| health.is_maintained)
        .text("due", |(.., health)| some(health.due.join(", ")))
        .text("reason", |(.., health)| some(health.reasons.join("; ")))
        .finish()
}

/// One round, at once: it waits for no pause in commits, no budget and no earlier failure.
async fn run_maintenance(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    session.refuse_in_transaction("run_maintenance")?;
    let worker = Worker::new(session.lake().clone(), CancellationToken::new())?;
    let (lake, mut only) = (&worker.lake, None);
    if arguments.text("table")?.is_some() {
        let exam = Exam::of(lake, &worker.settings, arguments.table_object(session).await?).await?;
        if let Some(why) = exam.exemption()? {
            return Err(
                Error::invalid(format!("the table {} is not maintained", exam.object.name)).because(why)
            );
        }
        only = Some(exam.object);
    } else {
        session.authorize(extend::Action::Administer, Resource::Lake).await?;
        session.check_changeable().await?;
    }
    let mut runs = Collector::new(lake.clone()).collect(only.as_ref().map(|table| table.id)).await?;
    runs.extend(Box::pin(super::uploads::sweep(lake, only.as_ref())).await?);
    let chosen = match only {
        Some(table) => vec![table.id],
        None => tables(session).await?.into_iter().map(|(_, table)| table.id).collect(),
    };
    for table in chosen {
        let not_run = |state: &str, reason: &str, error| Run {
            state: state.to_owned(),
            error,
            ..new_run(lake, table, "examine", reason.to_owned())
        };
        match worker.visit(Visit { table, actions: &Action::ALL, may_list: true, is_patient: false }).await {
            Ok(report) => {
                runs.extend(report.runs);
                runs.extend(report.was_taken.then(|| not_run("skipped", "a server is at work on it", None)));
            }
            Err(error) => runs.push(not_run(Run::FAILED, "to learn its state", Some(error.to_string()))),
        }
    }
    list_runs(session, runs).await.map(Outcome::batch)
}
