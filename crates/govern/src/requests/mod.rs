//! Requests for access, which an owner approves or denies, and whose grants lapse by themselves.

mod decide;
mod listing;

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{AccessRequest, Catalog, Kind};
use vatn_engine::extend::{Action, Privilege, Rule, Running, Statement, Syntax, SystemTable, boxed};
use vatn_engine::{Extensions, Outcome, Session};

use crate::DAY_MS;
use crate::sql::grants::{Given, privilege};
use crate::sql::target::{Found, Target};
use crate::sql::{own_user, read_to_change, span};

const GRAMMAR: &[Rule] = &[
    ("REQUEST", Ask::parse),
    ("APPROVE REQUEST", |syntax| decide::parse(syntax, APPROVED)),
    ("DENY REQUEST", |syntax| decide::parse(syntax, DENIED)),
    ("WITHDRAW REQUEST", |syntax| decide::parse(syntax, WITHDRAWN)),
    ("SHOW REQUESTS", |_| boxed(listing::Show)),
];
const TABLES: &[SystemTable] = &[("system.access_requests", |session| Box::pin(listing::table(session)))];

/// The states that are stored.
const PENDING: &str = "pending";
const APPROVED: &str = "approved";
const DENIED: &str = "denied";
const WITHDRAWN: &str = "withdrawn";

const USUAL_LIFE_MS: i64 = 7 * DAY_MS;
const LONGEST_LIFE_DAYS: i64 = 366;
/// A request that nobody answers lapses too.
const PATIENCE_MS: i64 = 30 * DAY_MS;
const MOST_PENDING: usize = 100;
const LONGEST_REASON: usize = 1_000;

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.grammar.push(GRAMMAR);
    extensions.system_tables.push(TABLES);
}

fn is_pending(request: &AccessRequest, now_ms: i64) -> bool {
    request.state == PENDING && now_ms < request.requested_ms + PATIENCE_MS
}

/// `[FOR span] [REASON 'text']`.
fn terms(syntax: &mut Syntax, has_life: bool) -> Result<(Option<i64>, Option<String>)> {
    let mut life_ms = None;
    if has_life && syntax.eat("FOR") {
        life_ms =
            Some(span(syntax)?.filter(|life| (1..=LONGEST_LIFE_DAYS * DAY_MS).contains(life)).ok_or_else(
                || {
                    Error::invalid(format!(
                        "requested access lasts from 1 second to {LONGEST_LIFE_DAYS} days"
                    ))
                    .with_hint("write FOR INTERVAL '7' DAY, or SECOND, MINUTE, HOUR or WEEK")
                },
            )?);
    }
    let reason = if syntax.eat("REASON") { Some(syntax.text()?) } else { None };
    if reason.as_ref().is_some_and(|reason| reason.chars().count() > LONGEST_REASON) {
        return Err(Error::limit(format!("a reason has at most {LONGEST_REASON} characters")));
    }
    Ok((life_ms, reason))
}

/// Requests change only with the directory's stamp, so those that a statement reads still hold when it lands.
async fn stored(session: &mut Session) -> Result<Vec<AccessRequest>> {
    let catalog: Option<&Catalog> = session.lake().catalog().await?;
    match catalog {
        Some(catalog) => catalog.access_requests().await,
        None => Ok(Vec::new()),
    }
}

struct Ask {
    given: Vec<Given>,
    target: Target,
    life_ms: i64,
    reason: Option<String>,
}

impl Ask {
    fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
        let given = syntax.list(privilege)?;
        syntax.expect("ON")?;
        let target = Target::parse(syntax)?;
        let (life_ms, reason) = terms(syntax, true)?;
        boxed(Self { given, target, life_ms: life_ms.unwrap_or(USUAL_LIFE_MS), reason })
    }

    /// One who asks may not see the object yet. Errors stay those that the user would get.
    async fn find(&self, session: &mut Session) -> Result<Found> {
        let own = session.read_raw();
        let found = self.target.open(session, Action::Describe).await;
        session.read_as(own);
        match found {
            Err(e) if e.kind() == ErrorKind::NotFound => self.target.open(session, Action::Describe).await,
            found => found,
        }
    }

    /// Each privilege, and the column that it is on, if any.
    async fn wanted(
        &self,
        session: &mut Session,
        found: &Found,
    ) -> Result<Vec<(Privilege, Option<(String, i32)>)>> {
        let mut wanted = Vec::new();
        for (privilege, columns) in &self.given {
            match (*privilege, found.object.as_ref()) {
                (None, _) => wanted.extend(found.all().iter().map(|privilege| (*privilege, None))),
                (Some(privilege), _) if columns.is_empty() && found.grantable().contains(&privilege) => {
                    wanted.push((privilege, None))
                }
                (Some(privilege), Some(table)) if !columns.is_empty() && table.kind == Kind::Table => {
                    let metadata = session.table_of(table).await?.metadata;
                    for name in columns {
                        // With no hint, which would name a column.
                        let missing =
                            |_| Error::not_found(format!("{} has no column {name}", found.described));
                        let field = metadata.schema().resolve(std::slice::from_ref(name)).map_err(missing)?;
                        wanted.push((privilege, Some((field.name.clone(), field.id.0))));
                    }
                }
                (Some(privilege), _) => {
                    let on_columns = if columns.is_empty() { "" } else { " on some columns" };
                    return Err(Error::invalid(format!(
                        "{} has no privilege {}{on_columns}",
                        found.described,
                        privilege.as_str()
                    )));
                }
            }
        }
        wanted.sort();
        wanted.dedup();
        Ok(wanted)
    }
}

impl Statement for Ask {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.refuse_in_transaction("REQUEST")?;
            let directory = read_to_change(session).await?;
            let Some(user) = own_user(session, &directory).await? else {
                return Err(Error::invalid("only a user of the lake can be granted what it requests")
                    .with_hint(
                        "another system vouches for you: ask for a grant to one of your groups' roles",
                    ));
            };
            let found = self.find(session).await?;
            if found.object.is_none() {
                return Err(Error::unsupported(format!(
                    "a request for {} is not supported",
                    found.described
                ))
                .with_hint("ask an administrator for a GRANT"));
            }
            let wanted = self.wanted(session, &found).await?.into_iter();
            let privileges: Vec<_> =
                wanted.map(|(privilege, column)| (privilege.as_str().to_owned(), column)).collect();
            let (requests, now_ms) = (stored(session).await?, session.lake().ambient().now_ms());
            let own: Vec<_> =
                requests.iter().filter(|old| old.requester == user.id && is_pending(old, now_ms)).collect();
            if let Some(same) = own.iter().find(|old| old.object == found.id && old.privileges == privileges)
            {
                return Err(Error::already_exists(format!(
                    "request {} asks for the same, and has not been answered",
                    same.id
                ))
                .with_hint(format!("WITHDRAW REQUEST {} takes it back", same.id)));
            }
            if own.len() >= MOST_PENDING {
                return Err(Error::limit(format!(
                    "a user has at most {MOST_PENDING} requests that wait for an answer"
                )));
            }
            let request = AccessRequest {
                id: requests.last().map_or(1, |last| last.id + 1),
                requester: user.id,
                requester_name: user.name.clone(),
                object: found.id,
                object_name: found.described.clone(),
                privileges,
                life_ms: self.life_ms,
                reason: self.reason.clone(),
                requested_ms: now_ms,
                state: PENDING.to_owned(),
                answer: None,
            };
            request.store().into_iter().for_each(|record| session.stage_record(record));
            listing::asked(&request, session.zone()).map(Outcome::batch)
        })
    }
}
