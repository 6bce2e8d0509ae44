//! `system.checks`, `system.check_results`, `system.quality_report` and `SHOW CHECKS`.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, Float64Array, RecordBatch};
use arrow::datatypes::Date32Type;
use vatn_base::Result;
use vatn_catalog::{Catalog, CheckTotal, Object};
use vatn_engine::extend::{
    Action, Columns, Resource, Rule, Running, Statement, SystemTable, boxed, relations,
};
use vatn_engine::{Outcome, Session};

use super::check::{Check, DIMENSIONS, OnFailure};
use super::create::{on_table, open};
use super::quarantine_of;
use super::timely::local;
use super::verdict::{name_by_id, spelled};

pub(super) const GRAMMAR: &[Rule] =
    &[("SHOW CHECKS", |syntax| boxed(Show((!syntax.at_end()).then(|| on_table(syntax)).transpose()?)))];

pub(super) const TABLES: &[SystemTable] = &[
    ("system.check_results", |session| Box::pin(results(session))),
    ("system.checks", |session| Box::pin(all_checks(session))),
    ("system.quality_report", |session| Box::pin(report(session))),
];

/// The tables that the user may know of, as `namespace.name`.
async fn visible(session: &mut Session) -> Result<Vec<(String, Object)>> {
    let named =
        |(namespace, object, _): (String, Object, _)| (format!("{namespace}.{}", object.name), object);
    Ok(relations(session).await?.into_iter().map(named).collect())
}

async fn checks_on(session: &mut Session, tables: &[(String, Object)]) -> Result<RecordBatch> {
    let (lake, mut rows) = (session.lake().clone(), Vec::new());
    for (name, table) in tables.iter().filter(|(_, table)| Check::any_on(table)) {
        // What a check expects of a hidden column tells what that holds.
        let is_shown = !session.limits_on(table).await?.any();
        let mut quarantine = None;
        if let Some(id) = quarantine_of(table)
            && session.object_by_id(id).await?.is_some()
        {
            quarantine = Some(name_by_id(&lake, id).await?);
        }
        for check in Check::all_on(table)? {
            let expectation = Some(spelled(&lake, &check).await?).filter(|_| is_shown);
            let quarantine = quarantine.clone().filter(|_| check.on_failure == OnFailure::Quarantine);
            rows.push((name, check, expectation, quarantine));
        }
    }
    Columns::of(&rows)
        .text("table_name", |(table, ..)| Some(table))
        .text("check_name", |(_, check, ..)| Some(&check.name))
        .text("expectation", |(_, _, expectation, _)| expectation.as_ref())
        .text("dimension", |(_, check, ..)| Some(&check.dimension))
        .text("on_failure", |(_, check, ..)| Some(check.on_failure.as_str()))
        .text("quarantine_table", |(.., quarantine)| quarantine.as_ref())
        .text("time_zone", |(_, check, ..)| Some(&check.zone))
        .finish()
}

async fn all_checks(session: &mut Session) -> Result<RecordBatch> {
    let tables = visible(session).await?;
    checks_on(session, &tables).await
}

struct Show(Option<Vec<String>>);

impl Statement for Show {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Lake).await?;
            let tables = match &self.0 {
                Some(name) => vec![open(session, name, &[]).await?],
                None => visible(session).await?,
            };
            checks_on(session, &tables).await.map(Outcome::batch)
        })
    }
}

/// The tables with results, of which the user may read every row and value: counts tell of hidden ones too.
async fn readable(session: &mut Session) -> Result<Vec<(String, Object, Catalog)>> {
    let Some(catalog) = session.lake().catalog().await?.cloned() else { return Ok(Vec::new()) };
    let (checked, mut tables) = (HashSet::<_>::from_iter(catalog.checked_tables().await?), Vec::new());
    for (name, table) in visible(session).await? {
        if checked.contains(&table.id) && session.may(Action::Read, Resource::Object(&table)).await? {
            tables.push((name, table, catalog.clone()));
        }
    }
    Ok(tables)
}

async fn results(session: &mut Session) -> Result<RecordBatch> {
    let (tables, mut rows) = (readable(session).await?, Vec::new());
    for (name, table, catalog) in &tables {
        rows.extend(catalog.check_results(table.id).await?.into_iter().rev().map(|result| (name, result)));
    }
    rows.sort_by_key(|(_, result)| result.time_ms);
    Columns::of(&rows)
        .time("checked_at", session.zone(), |(_, result)| Some(result.time_ms))
        .text("table_name", |(table, _)| Some(table))
        .text("check_name", |(_, result)| Some(&result.check))
        .text("dimension", |(_, result)| Some(&result.dimension))
        .text("outcome", |(_, result)| Some(&result.outcome))
        .long("rows_checked", |(_, result)| result.rows_checked)
        .long("rows_failed", |(_, result)| result.rows_failed)
        .text("detail", |(_, result)| result.detail.as_ref())
        .text("operation", |(_, result)| Some(&result.operation))
        .text("principal", |(_, result)| Some(&result.principal))
        .long("commit_number", |(_, result)| Some(result.commit?.0))
        .long("snapshot_id", |(_, result)| result.snapshot_id)
        .text("run_id", |(_, result)| Some(&result.run))
        .finish()
}

fn mean(scores: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = scores.fold((0.0, 0.0), |(sum, count), score| (sum + score, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// One table's results on one day.
#[derive(Default)]
struct Day {
    runs: i64,
    failures: i64,
    /// By dimension and check, what it has judged and how much of that was bad.
    checks: BTreeMap<(String, String), (i64, i64)>,
}

impl Day {
    fn add(&mut self, total: CheckTotal) {
        (self.runs, self.failures) = (self.runs + total.runs, self.failures + total.failures);
        let (judged, bad) = self.checks.entry((total.dimension, total.check)).or_default();
        (*judged, *bad) = (*judged + total.judged, *bad + total.judged_bad);
    }

    fn score(&self, dimension: &str) -> Option<f64> {
        let own = self.checks.iter().filter(|((own, _), (judged, _))| own == dimension && *judged > 0);
        mean(own.map(|(_, (judged, bad))| 100.0 * (judged - bad) as f64 / *judged as f64))
    }
}

/// To two places, and never 100 for less.
fn scores(all: impl Iterator<Item = Option<f64>>) -> Result<ArrayRef> {
    let rounded =
        |score: f64| ((score * 100.0).round() / 100.0).min(if score < 100.0 { 99.99 } else { 100.0 });
    Ok(Arc::new(all.map(|score| score.map(rounded)).collect::<Float64Array>()))
}

async fn report(session: &mut Session) -> Result<RecordBatch> {
    let (tables, mut days) = (readable(session).await?, BTreeMap::<_, Day>::new());
    for (name, table, catalog) in &tables {
        for total in catalog.check_totals(table.id, None, 0).await? {
            days.entry((name, local(session.zone(), total.since_ms)?.date())).or_default().add(total);
        }
    }
    let days: Vec<_> = days.into_iter().collect();
    let dates =
        Date32Array::from_iter_values(days.iter().map(|((_, date), _)| Date32Type::from_naive_date(*date)));
    let overall = |day: &Day| mean(DIMENSIONS.iter().filter_map(|dimension| day.score(dimension)));
    let mut columns = Columns::of(&days)
        .text("table_name", |((table, _), _)| Some(table))
        .array("day", Ok(Arc::new(dates)))
        .array("score", scores(days.iter().map(|(_, day)| overall(day))));
    for dimension in DIMENSIONS {
        columns = columns.array(dimension, scores(days.iter().map(|(_, day)| day.score(dimension))));
    }
    columns.long("runs", |(_, day)| Some(day.runs)).long("failures", |(_, day)| Some(day.failures)).finish()
}
