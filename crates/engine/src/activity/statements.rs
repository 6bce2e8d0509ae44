//! `system.queries` and `KILL QUERY`. Users reach their own statements, and administrators all.

use arrow::array::RecordBatch;
use vatn_base::{Error, Result};

use super::Query;
use crate::inspect::Columns;
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Rule, Running, Statement, boxed};

pub(crate) const GRAMMAR: &[Rule] = &[("KILL QUERY", |syntax| {
    let id = if syntax.sees_text() { syntax.text()?.trim().parse().ok() } else { Some(syntax.integer()?) };
    boxed(Kill(id.ok_or_else(|| Error::invalid("a query's id is a number, as in system.queries"))?))
})];

async fn reachable(session: &mut Session) -> Result<Vec<Query>> {
    let mut queries = session.lake.activity().queries();
    if !session.is_administrator().await? {
        queries.retain(|query| vatn_base::same_name(&query.user, &session.principal));
    }
    queries.sort_by_key(|query| query.id);
    Ok(queries)
}

pub(crate) async fn queries(session: &mut Session) -> Result<RecordBatch> {
    let mut queries = reachable(session).await?;
    // An erasure may have run in another process, which cannot reach this one's memory.
    if let Some(catalog) = session.lake.catalog().await? {
        let erased_ms = catalog.audit_settings().await?.last_erasure_ms;
        for query in queries.iter_mut().filter(|query| query.started_ms <= erased_ms) {
            query.text = crate::syntax::without_values(&query.text).into();
            query.error = query.error.as_ref().map(|_| super::WITHHELD.to_owned());
        }
    }
    Columns::of(&queries)
        .long("id", |query| Some(query.id))
        .text("user", |query| Some(&query.user))
        .text("state", |query| Some(query.state))
        .time("started_at", session.zone(), |query| Some(query.started_ms))
        .long("elapsed_ms", |query| query.elapsed().as_millis().try_into().ok())
        .long("rows", |query| query.rows?.try_into().ok())
        .text("door", |query| query.client.door.as_ref())
        .text("address", |query| query.client.address.as_ref())
        .text("operation", |query| Some(query.operation))
        .text("sql", |query| Some(&query.text))
        .text("error", |query| query.error.as_ref())
        .finish()
}

struct Kill(i64);

impl Statement for Kill {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Lake).await?;
            let why = Error::cancelled().because(format!("{} ran KILL QUERY", session.principal));
            let is_reachable = reachable(session).await?.iter().any(|query| query.id == self.0);
            if !is_reachable || session.lake.activity().update(self.0, |query| query.stop(why)).is_none() {
                return Err(Error::not_found(format!("there is no running query {}", self.0))
                    .with_hint("system.queries lists those on this server that you may stop"));
            }
            Ok(Outcome::done(format!("Killed query {}", self.0)))
        })
    }
}
