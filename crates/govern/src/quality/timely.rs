//! Freshness and volume: by a column of times, or with none by when commits added rows.

use arrow::array::timezone::Tz;
use chrono::{NaiveDateTime, TimeZone, Timelike};
use vatn_base::{Error, Result};
use vatn_engine::examine::{Examiner, Files, Given};
use vatn_engine::{Lake, counted};
use vatn_table::{MAIN, Operation, Schema, Type};

use super::check::{Bounds, Check, Column, span};
use super::judge::{Evidence, Finding};
use super::meter::counts;

/// Today is compared with so many days before it.
const DAYS: i64 = 7;
const DAY_MS: i64 = 86_400_000;
/// The span of one of the catalog's totals.
const TOTAL_SECONDS: u32 = 900;

pub(super) fn local(zone: &str, time_ms: i64) -> Result<NaiveDateTime> {
    let time = zone.parse::<Tz>().ok().and_then(|zone| zone.timestamp_millis_opt(time_ms).single());
    time.map(|time| time.naive_local())
        .ok_or_else(|| Error::invalid(format!("cannot tell the time in {zone}")))
}

/// The type to which a bound is cast, so that files' statistics can judge it.
pub(super) fn time_type(column: &Column, schema: &Schema) -> Result<&'static str> {
    match &column.field(schema)?.ty {
        Type::Date => Ok("DATE"),
        Type::Timestamp { zoned, .. } => Ok(if *zoned { "TIMESTAMP" } else { "TIMESTAMP_NTZ" }),
        other => {
            Err(Error::invalid(format!("the column {column} is of type {other}, not a date or timestamp"))
                .with_hint("leave the column out, to go by when commits add rows"))
        }
    }
}

pub(super) fn is_fresh(column: &Column, schema: &Schema, within_ms: i64) -> Result<String> {
    let oldest = format!("timestamp_millis(unix_millis(now()) - {within_ms})");
    Ok(format!("{} >= CAST({oldest} AS {})", column.sql(), time_type(column, schema)?))
}

pub(super) async fn freshness(
    lake: &Lake,
    examiner: &Examiner,
    check: &Check,
    within_ms: i64,
    seen: &Evidence<'_>,
) -> Result<Finding> {
    let (metadata, limit) = (&seen.table.metadata, span(within_ms));
    let Some(column) = check.columns.first() else {
        if seen.is_commit {
            return Ok(Finding::default());
        }
        let history = metadata.ancestry(metadata.head(MAIN));
        let adds = history
            .iter()
            .find(|snapshot| matches!(snapshot.operation(), Operation::Append | Operation::Overwrite));
        let last = lake.create_catalog().await?.last_rows_ms(seen.id, &check.name).await?;
        let last = last.or(adds.map(|snapshot| snapshot.timestamp_ms));
        let is_stale = last.is_none_or(|last| lake.ambient().now_ms() - last > within_ms);
        return Ok(Finding::of_table(
            is_stale.then(|| format!("no commit has added rows for more than {limit}")),
        ));
    };
    if seen.counts.iter().any(|fresh| *fresh > 0) {
        return Ok(Finding::default());
    }
    let sql = format!("SELECT 1 FROM t WHERE {} LIMIT 1", is_fresh(column, metadata.schema(), within_ms)?);
    let all = Files::of(seen.table).await?;
    let [found] = counts(examiner.query(&sql, &[("t", Given::Files(&all))]).await?).await?;
    Ok(Finding::of_table((found == 0).then(|| format!("every {column} is more than {limit} old"))))
}

#[derive(Default)]
struct Volume {
    today: u64,
    /// The rows of the earlier days, and those of them that came before this time of day.
    earlier: u64,
    earlier_by_now: u64,
    /// How many of those days are known.
    days: u64,
}

async fn by_column(examiner: &Examiner, column: &Column, seen: &Evidence<'_>) -> Result<Volume> {
    let (name, ty) = (column.sql(), time_type(column, seen.table.metadata.schema())?);
    let second = |time: &str| format!("hour({time}) * 3600 + minute({time}) * 60 + second({time})");
    let by_now =
        if ty == "DATE" { "true".to_owned() } else { format!("{} <= {}", second(&name), second("now()")) };
    let sql = format!(
        "SELECT count_if(age = 0), count_if(age > 0), count_if(age > 0 AND by_now), max(age) \
         FROM (SELECT datediff(current_date(), CAST({name} AS DATE)) AS age, {by_now} AS by_now FROM t \
         WHERE {name} >= CAST(date_sub(current_date(), {DAYS}) AS {ty}) AND {name} < CAST(date_add(current_date(), 1) AS {ty}))"
    );
    let all = Files::of(seen.table).await?;
    let [today, earlier, earlier_by_now, days] =
        counts(examiner.query(&sql, &[("t", Given::Files(&all))]).await?).await?;
    Ok(Volume { today, earlier, earlier_by_now, days })
}

/// From what the check itself has counted, since snapshots expire and their summaries are their writers' word.
async fn by_commits(lake: &Lake, check: &Check, seen: &Evidence<'_>) -> Result<Volume> {
    let now_ms = lake.ambient().now_ms();
    let now = local(&check.zone, now_ms)?;
    let age_of = |time: NaiveDateTime| (now.date() - time.date()).num_days();
    // It has seen only a part of the day on which it was made.
    let days = (age_of(local(&check.zone, check.created_ms)?) - 1).clamp(0, DAYS);
    let today = if seen.is_commit { seen.rows } else { 0 };
    let mut volume = Volume { today, days: days as u64, ..Volume::default() };
    let catalog = lake.create_catalog().await?;
    for total in catalog.check_totals(seen.id, Some(&check.name), now_ms - (DAYS + 2) * DAY_MS).await? {
        let (since, rows) = (local(&check.zone, total.since_ms)?, total.rows_landed.max(0) as u64);
        match age_of(since) {
            0 => volume.today += rows,
            age if (1..=days).contains(&age) => {
                let had_ended =
                    since.num_seconds_from_midnight() + TOTAL_SECONDS <= now.num_seconds_from_midnight();
                volume.earlier += rows;
                volume.earlier_by_now += if had_ended { rows } else { 0 };
            }
            _ => {}
        }
    }
    Ok(volume)
}

/// A commit is never blamed for too few rows, as more may follow it.
pub(super) async fn volume(
    lake: &Lake,
    examiner: &Examiner,
    check: &Check,
    bounds: Bounds,
    seen: &Evidence<'_>,
) -> Result<Finding> {
    let volume = match check.columns.first() {
        Some(_) if seen.is_commit && bounds.most.is_none() => return Ok(Finding::default()),
        Some(column) => by_column(examiner, column, seen).await?,
        None => by_commits(lake, check, seen).await?,
    };
    if volume.earlier == 0 {
        return Ok(Finding {
            detail: Some("there is no earlier day to compare with".to_owned()),
            ..Finding::default()
        });
    }
    let [whole, by_now] =
        [volume.earlier, volume.earlier_by_now].map(|rows| rows as f64 / volume.days as f64);
    let problem = match volume.today as f64 {
        today if bounds.is_over(today, whole) => Some("today has too many rows"),
        today if !seen.is_commit && bounds.is_under(today, by_now) => Some("today has too few rows"),
        _ => None,
    };
    let (today, days) = (counted(volume.today, "row"), counted(volume.days, "day"));
    let detail = format!(
        "today has {today}; the mean of the {days} before is {whole:.0}, and {by_now:.0} by this time"
    );
    Ok(Finding { detail: Some(detail), ..Finding::of_table(problem.map(str::to_owned)) })
}
