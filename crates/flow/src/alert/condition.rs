//! What an alert looks for. It sees only what its owner could ask for in SQL.

use std::ops::ControlFlow::{Break, Continue};

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use vatn_base::{Error, ErrorKind, Result, quote_text, same_name};
use vatn_catalog::Family;
use vatn_dialect::Relation;
use vatn_engine::extend::{Action, Running, Syntax, parse_text};
use vatn_engine::{Rows, Session};

use super::finding::{Detail, Finding, Findings, MOST_SHOWN, Row, digest, each_row, rows_of};
use super::incidents::{Patience, Silence};
use super::{MINUTE_MS, SECOND_MS, gist, jobs, name, open};

/// A check's result has its time before its commit has landed, so a look reaches back past the last one.
const OVERLAP_MS: i64 = 10 * SECOND_MS;

/// An empty list of names means all that the owner may see.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Condition {
    FailedJob(Vec<String>),
    LateJob { jobs: Vec<String>, by_ms: Option<i64> },
    StalledPipe(Vec<String>),
    FailedCheck(Vec<Vec<String>>),
    AccessRequest,
    QualityReport(Vec<Vec<String>>),
    Query { sql: String, key: Vec<String> },
}

fn names<T>(syntax: &mut Syntax, item: fn(&mut Syntax) -> Result<T>) -> Result<Vec<T>> {
    let next =
        ["TO", "BY", "EVERY", "SCHEDULE", "TIME ZONE", "FOR", "RECOVER", "REMIND", "WITHOUT", "COMMENT"];
    if syntax.at_end() || next.iter().any(|word| syntax.sees(word)) {
        Ok(Vec::new())
    } else {
        syntax.list(item)
    }
}

fn tables(syntax: &mut Syntax) -> Result<Vec<Vec<String>>> {
    if syntax.eat("ON") { syntax.list(Syntax::name) } else { Ok(Vec::new()) }
}

/// SQL that holds where a column has one of these names, or everywhere if there are none.
fn among(column: &str, names: impl Iterator<Item = String>) -> String {
    let names = Vec::from_iter(names.map(|name| format!("lower({})", quote_text(&name))));
    if names.is_empty() { "true".to_owned() } else { format!("lower({column}) IN ({})", names.join(", ")) }
}

impl Condition {
    /// What follows `ON`.
    pub(super) fn parse(syntax: &mut Syntax) -> Result<Self> {
        let events =
            ["FAILED JOB", "LATE JOB", "STALLED PIPE", "FAILED CHECK", "ACCESS REQUEST", "QUALITY REPORT"];
        Ok(match syntax.eat_any(&events) {
            Some("FAILED JOB") => Self::FailedJob(names(syntax, name)?),
            Some("LATE JOB") => {
                let jobs = names(syntax, name)?;
                Self::LateJob { jobs, by_ms: syntax.eat("BY").then(|| syntax.span_ms(1)).transpose()? }
            }
            Some("STALLED PIPE") => Self::StalledPipe(names(syntax, name)?),
            Some("FAILED CHECK") => Self::FailedCheck(tables(syntax)?),
            Some("ACCESS REQUEST") => Self::AccessRequest,
            Some(_) => Self::QualityReport(tables(syntax)?),
            None => return Err(syntax.expected(&format!("one of {}", events.join(", ")))),
        })
    }

    pub(super) fn as_str(&self) -> &'static str {
        match self {
            Self::FailedJob(_) => "failed job",
            Self::LateJob { .. } => "late job",
            Self::StalledPipe(_) => "stalled pipe",
            Self::FailedCheck(_) => "failed check",
            Self::AccessRequest => "access request",
            Self::QualityReport(_) => "quality report",
            Self::Query { .. } => "query",
        }
    }

    pub(super) fn is_query(&self) -> bool {
        matches!(self, Self::Query { .. })
    }

    /// A pipe may retry for a moment, and a broken one looks well while its server restarts. A check on a stream
    /// may fail every other commit.
    pub(super) fn patience(&self) -> Patience {
        match self {
            Self::StalledPipe(_) => {
                Patience { for_ms: 5 * MINUTE_MS, recover_ms: 2 * MINUTE_MS, remind_ms: None }
            }
            Self::FailedCheck(_) => Patience { recover_ms: 15 * MINUTE_MS, ..Patience::default() },
            _ => Patience::default(),
        }
    }

    pub(super) fn silence(&self) -> Silence {
        if self.is_query() { Silence::Well } else { Silence::Gone }
    }

    /// Gives its tables their full names.
    pub(super) fn qualify(&mut self, session: &Session) {
        if let Self::FailedCheck(tables) | Self::QualityReport(tables) = self {
            tables.iter_mut().for_each(|table| *table = session.name_in_full(table));
        }
    }

    /// Refuses unless all that it names is there for the session to see. An alert must not go blind unnoticed.
    async fn check_names(&self, session: &mut Session) -> Result<()> {
        let (family, names) = match self {
            Self::FailedJob(jobs) | Self::LateJob { jobs, .. } => (Family::Job, jobs),
            Self::StalledPipe(pipes) => (Family::Pipe, pipes),
            Self::FailedCheck(tables) | Self::QualityReport(tables) => {
                for table in tables {
                    session.open_object(Family::Relation, table, Action::Read).await?;
                }
                return Ok(());
            }
            Self::AccessRequest | Self::Query { .. } => return Ok(()),
        };
        for name in names {
            open(session, family, name, Action::Describe).await?;
        }
        Ok(())
    }

    /// What `CREATE ALERT` can tell without reading a row.
    pub(super) async fn check(&self, session: &mut Session) -> Result<()> {
        self.check_names(session).await?;
        let Self::Query { sql, key } = self else { return Ok(()) };
        let parsed = parse_text(sql, |syntax| syntax.query())?;
        let relations = vatn_dialect::relations(&parsed, &|_| false)?;
        for relation in relations {
            // Opening refuses what only this session has.
            if let Relation::Table { name, .. } = relation
                && name.len() == 1
                && let Err(error) = session.open_object(Family::Relation, &name, Action::Describe).await
                && error.kind() == ErrorKind::Invalid
            {
                return Err(error);
            }
        }
        let mut rows = rows_of(session.execute_within(&format!("SELECT * FROM ({sql}\n) LIMIT 0")).await?)?;
        check_key(&rows, key)?;
        rows.try_next().await.map(drop)
    }

    /// Adds to `findings` how things are now, and what has gone wrong since the last look.
    pub(super) fn look<'a>(
        &'a self,
        session: &'a mut Session,
        since_ms: i64,
        findings: &'a mut Findings,
    ) -> Running<'a, ()> {
        Box::pin(async move {
            // A user's query is listed and audited like any other. A look at vatn's own state is not.
            if let Self::Query { sql, key } = self {
                return query(rows_of(session.execute(sql).await?)?, key, findings).await;
            }
            session.start_work()?;
            let looked = self.look_inward(session, since_ms, findings).await;
            session.undo_work().await;
            looked
        })
    }

    async fn look_inward(&self, session: &mut Session, since_ms: i64, findings: &mut Findings) -> Result<()> {
        self.check_names(session).await?;
        let of_tables =
            |tables: &[Vec<String>]| among("table_name", tables.iter().map(|name| name.join(".")));
        let (sql, finding): (_, fn(&Row<'_>) -> Finding) = match self {
            Self::FailedJob(names) => return jobs::failed(session, names, since_ms, findings).await,
            Self::LateJob { jobs, by_ms } => return jobs::late(session, jobs, *by_ms, findings).await,
            Self::QualityReport(tables) => return report(session, &of_tables(tables), findings).await,
            Self::StalledPipe(pipes) => {
                (stalled_pipes(&among("name", pipes.iter().cloned()), since_ms), pipe)
            }
            Self::FailedCheck(tables) => (failed_checks(&of_tables(tables), since_ms - OVERLAP_MS), check),
            Self::AccessRequest | Self::Query { .. } => (REQUESTS.to_owned(), request),
        };
        let rows = rows_of(session.execute_within(&sql).await?)?;
        each_row(rows, &mut |row| findings.add(finding(&row)).map(Continue)).await
    }
}

fn stalled_pipes(wanted: &str, since_ms: i64) -> String {
    format!(
        "SELECT name AS pipe, state, lag, last_commit,
           CASE state WHEN 'paused' THEN reason WHEN 'retrying' THEN last_error END AS error,
           state IN ('paused', 'retrying')
             OR coalesce(lag, 0) > 0 AND coalesce(unix_millis(last_commit), 0) < {since_ms} AS __is_bad
         FROM system.pipes WHERE {wanted} AND paused_by IS DISTINCT FROM 'user'"
    )
}

fn pipe(row: &Row<'_>) -> Finding {
    let fares = match row.get("error") {
        _ if !row.is("__is_bad") => "is no longer stalled".to_owned(),
        Some(error) => format!("is {}: {}", row.text("state"), gist(error)),
        None => format!("lands nothing, and its lag is {}", row.text("lag")),
    };
    let detail = row.detail(&format!("The pipe {} {fares}", row.text("pipe")));
    Finding::new(&row.key(&["pipe"]), row.is("__is_bad"), detail)
}

/// Of each check that is still there, its last failure since then, or else its last result.
fn failed_checks(wanted: &str, since_ms: i64) -> String {
    format!(
        "SELECT table_name, check_name, outcome, rows_checked, rows_failed, detail, checked_at
         FROM (SELECT *, row_number() OVER (PARTITION BY table_name, check_name
                 ORDER BY is_news DESC, checked_at DESC, has_passed) AS place
               FROM (SELECT *, outcome = 'passed' AS has_passed,
                       outcome <> 'passed' AND unix_millis(checked_at) >= {since_ms} AS is_news
                     FROM system.check_results WHERE {wanted}))
         LEFT SEMI JOIN system.checks USING (table_name, check_name)
         WHERE place = 1 ORDER BY table_name, check_name"
    )
}

fn check(row: &Row<'_>) -> Finding {
    let (outcome, detail) = (row.text("outcome"), row.get("detail").map(|detail| format!(": {detail}")));
    let fares = match outcome {
        "passed" => "passes again".to_owned(),
        "failed" => format!("failed{}", detail.unwrap_or_default()),
        _ => format!("failed ({outcome}){}", detail.unwrap_or_default()),
    };
    let text = format!("The check {} on {} {fares}", row.text("check_name"), row.text("table_name"));
    Finding::new(&row.key(&["table_name", "check_name"]), outcome != "passed", row.detail(&text))
}

const REQUESTS: &str =
    "SELECT id, requester, privileges, object_type, object_name, reason, state, answered_by
    FROM system.access_requests ORDER BY id";

fn request(row: &Row<'_>) -> Finding {
    let [id, requester, privileges, object, state] =
        ["id", "requester", "privileges", "object_name", "state"].map(|name| row.text(name));
    let fares = match (state, row.get("reason")) {
        ("pending", Some(reason)) => format!("waits for an answer. The reason given: {reason}"),
        ("pending", None) => "waits for an answer".to_owned(),
        _ => format!("is {state}"),
    };
    let text = format!("Request {id}, by {requester} for {privileges} on {object}, {fares}");
    Finding::new(id, state == "pending", row.detail(&text))
}

/// One finding for the day before, so that each day's is sent once.
async fn report(session: &mut Session, wanted: &str, findings: &mut Findings) -> Result<()> {
    let sql = format!(
        "SELECT r.* EXCEPT (day), yesterday AS day FROM (SELECT date_sub(current_date(), 1) AS yesterday)
         LEFT JOIN (SELECT * FROM system.quality_report WHERE {wanted}) r ON r.day = yesterday
         ORDER BY score NULLS LAST, table_name"
    );
    let (mut day, mut details) = (String::new(), Vec::new());
    let mut list = |row: Row<'_>| {
        row.text("day").clone_into(&mut day);
        let [score, runs, failures] = ["score", "runs", "failures"].map(|name| row.text(name));
        details.push(match row.get("table_name") {
            Some(table) => {
                row.detail(&format!("{table} scored {score} on {day}: {failures} of {runs} runs failed"))
            }
            None => Detail::plain(&format!("No check ran on {day}")),
        });
        Ok(Continue(()))
    };
    each_row(rows_of(session.execute_within(&sql).await?)?, &mut list).await?;
    findings.add(Finding {
        key: digest(&day),
        is_bad: true,
        summary: format!("The report of {day}"),
        details,
    })
}

fn check_key(rows: &Rows, key: &[String]) -> Result<()> {
    let schema = rows.schema();
    let columns = || schema.fields().iter().map(|field| field.name());
    match key.iter().find(|name| !columns().any(|column| same_name(column, name))) {
        Some(name) => Err(Error::not_found(format!("the query has no column {name}, which KEY names"))
            .suggest(name, columns())),
        None => Ok(()),
    }
}

/// Each key is an incident. Without one, the rows together are.
async fn query(rows: Rows, key: &[String], findings: &mut Findings) -> Result<()> {
    check_key(&rows, key)?;
    let mut details = Vec::new();
    let mut visit = |row: Row<'_>| {
        let detail = row.detail(&row.spelled(None));
        if !key.is_empty() {
            let finding =
                Finding { summary: row.spelled(Some(key)), ..Finding::new(&row.key(key), true, detail) };
            return findings.add(finding).map(Continue);
        }
        let is_full = details.len() == MOST_SHOWN;
        details.push(if is_full { Detail::plain("and more") } else { detail });
        Ok(if is_full { Break(()) } else { Continue(()) })
    };
    each_row(rows, &mut visit).await?;
    if details.is_empty() {
        return Ok(());
    }
    findings.add(Finding {
        key: digest(""),
        is_bad: true,
        summary: "The query gave rows".to_owned(),
        details,
    })
}
