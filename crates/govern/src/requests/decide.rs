//! `APPROVE`, `DENY` and `WITHDRAW REQUEST`.

use vatn_base::{Error, Result};
use vatn_catalog::{AccessRequest, RequestAnswer};
use vatn_engine::extend::{Action, Resource, Running, Statement, Syntax, boxed};
use vatn_engine::{Outcome, Session};
use vatn_table::FieldId;

use super::{APPROVED, WITHDRAWN, is_pending, stored, terms};
use crate::directory::{Grant, PRIVILEGES};
use crate::sql::{grants, own_user, read_to_change};

struct Decide {
    id: i64,
    state: &'static str,
    life_ms: Option<i64>,
    note: Option<String>,
}

pub(super) fn parse(syntax: &mut Syntax, state: &'static str) -> Result<Box<dyn Statement>> {
    let id = syntax.integer()?;
    let (life_ms, note) = terms(syntax, state == APPROVED)?;
    boxed(Decide { id, state, life_ms, note })
}

/// What approving the request grants.
pub(super) fn grants_of(request: &AccessRequest) -> impl Iterator<Item = Grant> {
    request.privileges.iter().filter_map(|(name, column)| {
        let privilege = Some(PRIVILEGES.into_iter().find(|known| known.as_str() == name)?);
        let column = column.as_ref().map(|(_, id)| FieldId(*id));
        Some(Grant { grantee: request.requester, on: request.object, privilege, column })
    })
}

impl Statement for Decide {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.refuse_in_transaction("answering a request")?;
            let (directory, id) = (read_to_change(session).await?, self.id);
            let missing = || {
                Error::not_found(format!("there is no request {id}"))
                    .with_hint("SHOW REQUESTS lists those that you may see")
            };
            let mut request =
                stored(session).await?.into_iter().find(|request| request.id == id).ok_or_else(missing)?;
            let is_own =
                own_user(session, &directory).await?.is_some_and(|user| user.id == request.requester);
            let object = session
                .visible_objects()
                .await?
                .into_iter()
                .map(|(_, object)| object)
                .find(|object| object.id == request.object);
            match (self.state, object) {
                (WITHDRAWN, _) if is_own => {}
                (WITHDRAWN, _) => {
                    return Err(Error::denied(format!("request {id} is another user's"))
                        .with_hint("an owner can DENY it"));
                }
                (_, Some(object)) => session.authorize(Action::Own, Resource::Object(&object)).await?,
                (_, None) if session.is_administrator().await? => {
                    return Err(Error::not_found(format!(
                        "request {id} is for {}, which has been dropped",
                        request.object_name
                    )));
                }
                (_, None) => {
                    return Err(Error::denied(format!(
                        "only an owner of what request {id} is for can answer it"
                    )));
                }
            }
            let now_ms = session.lake().ambient().now_ms();
            if !is_pending(&request, now_ms) {
                let state = super::listing::state_of(&request, &directory, now_ms);
                return Err(Error::invalid(format!(
                    "request {id} is {state}, and no longer waits for an answer"
                ))
                .with_hint("REVOKE ends access early, and REQUEST asks anew"));
            }
            let until_ms = (self.state == APPROVED).then(|| now_ms + self.life_ms.unwrap_or(request.life_ms));
            if until_ms.is_some() {
                grants_of(&request).for_each(|grant| grants::stage(session, &directory, grant, until_ms));
            }
            let by = session.acts_for().name().to_owned();
            (request.state, request.answer) = (
                self.state.to_owned(),
                Some(RequestAnswer { by, time_ms: now_ms, note: self.note.clone(), until_ms }),
            );
            request.store().into_iter().for_each(|record| session.stage_record(record));
            Ok(Outcome::done(format!(
                "Request {id} of {} for {} is {}",
                request.requester_name, request.object_name, self.state
            )))
        })
    }
}
