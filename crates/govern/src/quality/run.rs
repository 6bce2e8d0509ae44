//! Checks on all of a table's rows: `RUN CHECKS`, and a server's round of those that time alone can break.

use std::time::Duration;

use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result, same_name};
use vatn_catalog::{CheckResult, CommitNumber, Family, Object};
use vatn_engine::examine::Files;
use vatn_engine::extend::{Action, Columns, Rule, Running, Statement, boxed};
use vatn_engine::{Lake, Outcome, Principal, Session};

use super::check::Check;
use super::create::{no_check, on_table, open};
use super::judge::{Evidence, judge, no_parent};
use super::meter::{Examiners, Tally, measure};
use super::verdict::{Occasion, Verdict, records};

pub(super) const GRAMMAR: &[Rule] = &[
    ("RUN CHECKS", |syntax| boxed(Run { name: None, table: on_table(syntax)? })),
    ("RUN CHECK", |syntax| boxed(Run { name: Some(syntax.word()?), table: on_table(syntax)? })),
];

/// The lease that one server holds for each round.
const ROUND: &str = "checks";

/// Judges and records. The caller has authorized reading the table.
fn run<'a>(
    session: &'a mut Session,
    object: &'a Object,
    checks: &'a [Check],
    operation: &'a str,
) -> Running<'a, Vec<CheckResult>> {
    Box::pin(async move {
        let (lake, table) = (session.lake().clone(), session.table_of(object).await?);
        let (mut examiners, all, none) =
            (Examiners::new(&lake), Files::of(&table).await?, Files::none(&table));
        let tally = match checks.iter().all(Check::is_timely) {
            true => Tally { rows: 0, counts: vec![Vec::new(); checks.len()] },
            false => measure(&mut examiners, checks, &all).await?,
        };
        let (principal, mut results) = (session.acts_for().name().to_owned(), Vec::new());
        let occasion = Occasion { id: lake.ambient().uuid(), operation, principal: &principal };
        for (check, counts) in checks.iter().zip(&tally.counts) {
            let mut parent = None;
            if let Some((id, _)) = check.referred() {
                let referred = session.object_by_id(id).await?.ok_or_else(|| no_parent(check))?;
                parent = Some(session.table_of(&referred).await?);
            }
            let (id, rows, parent) =
                (object.id, if check.is_timely() { 0 } else { tally.rows }, parent.as_ref());
            let seen = Evidence {
                id,
                table: &table,
                is_commit: false,
                rows,
                counts,
                added: &all,
                kept: &none,
                parent,
            };
            let finding = judge(&mut examiners, check, seen).await?;
            results.push(Verdict::new(object, check, finding, rows).result(&lake, &occasion, "failed"));
        }
        let all: Vec<_> = results.iter().flat_map(|result| records(&lake, result, 0)).collect();
        lake.create_catalog().await?.write_records(&all, lake.ambient().now_ms()).await.map(|()| results)
    })
}

struct Run {
    name: Option<String>,
    table: Vec<String>,
}

impl Statement for Run {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.refuse_in_transaction("RUN CHECKS")?;
            let (table, object) = open(session, &self.table, &[Action::Read]).await?;
            session.check_changeable().await?;
            let mut checks = Check::all_on(&object)?;
            if let Some(name) = &self.name {
                let found = checks.iter().find(|check| same_name(&check.name, name)).cloned();
                checks = vec![found.ok_or_else(|| no_check(name, &table, &checks))?];
            }
            session.take_turn().await?;
            Columns::of(&run(session, &object, &checks, "RUN CHECKS").await?)
                .text("check_name", |result| Some(&result.check))
                .text("dimension", |result| Some(&result.dimension))
                .text("outcome", |result| Some(&result.outcome))
                .long("rows_checked", |result| result.rows_checked)
                .long("rows_failed", |result| result.rows_failed)
                .text("detail", |result| result.detail.as_ref())
                .finish()
                .map(Outcome::batch)
        })
    }
}

/// `[quality]` in `vatn.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Settings {
    /// With 0, a server runs no checks by itself.
    interval_seconds: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { interval_seconds: 300 }
    }
}

fn interval(lake: &Lake) -> Result<Duration> {
    Ok(Duration::from_secs(lake.config_section::<Settings>("quality")?.interval_seconds.into()))
}

fn timely_on(table: &Object) -> Vec<Check> {
    Check::all_on(table).unwrap_or_default().into_iter().filter(Check::is_timely).collect()
}

async fn run_timely(session: &mut Session, table: &Object) -> Result<Vec<CheckResult>> {
    session.start_work()?;
    match session.object_by_id(table.id).await? {
        Some(table) => run(session, &table, &timely_on(&table), "SCHEDULE").await,
        None => Ok(Vec::new()),
    }
}

/// One round of the checks of freshness and volume, unless some server has had one within the interval.
pub fn run_timely_checks(lake: &Lake) -> Running<'_, ()> {
    Box::pin(async move {
        let Some(catalog) = lake.catalog().await? else { return Ok(()) };
        let mut tables = catalog.of_family(CommitNumber::LATEST, Family::Relation).await?;
        tables.retain(|table| !timely_on(table).is_empty());
        // A copy of a lake leaves this to its original.
        if tables.is_empty() || lake.check_ownership().await.is_err() {
            return Ok(());
        }
        let (holder, now) = (lake.ambient().uuid().to_string(), lake.ambient().now_ms());
        if catalog
            .acquire_lease(ROUND, &holder, now, now + interval(lake)?.as_millis() as i64)
            .await?
            .is_none()
        {
            return Ok(());
        }
        let mut session = lake.session_as(Principal::admin())?;
        for table in &tables {
            let ran = run_timely(&mut session, table).await;
            session.undo_work().await;
            let results = ran.unwrap_or_else(|error: Error| {
                tracing::warn!(table = table.name, %error, "cannot run a table's checks");
                Vec::new()
            });
            for result in results.iter().filter(|result| result.is_failure) {
                tracing::warn!(
                    table = table.name,
                    check = result.check,
                    detail = result.detail,
                    "a check failed"
                );
            }
        }
        Ok(())
    })
}

/// Checks the settings, and gives a server's rounds, which go on until `shutdown`.
pub fn watch_checks(
    lake: Lake,
    shutdown: CancellationToken,
) -> Result<impl Future<Output = ()> + Send + use<>> {
    let interval = interval(&lake)?;
    Ok(async move {
        while !interval.is_zero()
            && let Some(ran) = shutdown.run_until_cancelled(run_timely_checks(&lake)).await
        {
            if let Err(error) = ran {
                tracing::warn!(%error, "cannot run the checks of freshness and volume");
            }
            shutdown.run_until_cancelled(tokio::time::sleep(interval)).await;
        }
    })
}
