//! `system.access_requests`. Users see their own, and those for what they own.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use vatn_base::{Result, quote_name};
use vatn_catalog::AccessRequest;
use vatn_engine::extend::{Action, Columns, Resource, Running, Statement};
use vatn_engine::{Outcome, Session};

use super::decide::grants_of;
use super::{APPROVED, PATIENCE_MS, PENDING, is_pending, stored};
use crate::directory::Directory;
use crate::sql::own_user;

pub(super) fn state_of<'a>(request: &'a AccessRequest, directory: &Directory, now_ms: i64) -> &'a str {
    let until_ms = request.answer.as_ref().and_then(|answer| answer.until_ms);
    match request.state.as_str() {
        PENDING if !is_pending(request, now_ms) || directory.name_of(request.requester).is_none() => {
            "unanswered"
        }
        APPROVED if until_ms.is_some_and(|until| until <= now_ms) => "lapsed",
        APPROVED if !grants_of(request).any(|grant| directory.holds(&grant, now_ms)) => "revoked",
        state => state,
    }
}

fn privileges(request: &AccessRequest) -> String {
    let one = |(name, column): &(String, Option<(String, i32)>)| match column {
        Some((column, _)) => format!("{name} ({})", quote_name(column)),
        None => name.clone(),
    };
    Vec::from_iter(request.privileges.iter().map(one)).join(", ")
}

/// What `REQUEST` gives.
pub(super) fn asked(request: &AccessRequest, zone: &str) -> Result<RecordBatch> {
    Columns::of(std::slice::from_ref(request))
        .long("id", |request| Some(request.id))
        .text("state", |request| Some(&request.state))
        .time("expires_at", zone, |request| Some(request.requested_ms + PATIENCE_MS))
        .finish()
}

pub(super) async fn table(session: &mut Session) -> Result<RecordBatch> {
    session.authorize(Action::Describe, Resource::Lake).await?;
    let (directory, now_ms) =
        (crate::authority::latest(session.lake()).await?, session.lake().ambient().now_ms());
    let (user, sees_all) =
        (own_user(session, &directory).await?.map(|user| user.id), session.is_administrator().await?);
    let objects: HashMap<_, _> =
        session.visible_objects().await?.into_iter().map(|named| (named.1.id, named)).collect();
    let mut rows = Vec::new();
    for request in stored(session).await? {
        let object = objects.get(&request.object);
        let is_owner = match object {
            Some((_, object)) => session.may(Action::Own, Resource::Object(object)).await?,
            None => sees_all,
        };
        if is_owner || user == Some(request.requester) {
            // As in `the table demo.orders`.
            let mut words = request.object_name.splitn(3, ' ').skip(1).map(str::to_owned);
            let (kind, name) = (words.next(), words.next());
            rows.push((kind, object.map(|(name, _)| name.clone()).or(name), request));
        }
    }
    let expiry = |request: &AccessRequest| match &request.answer {
        Some(answer) => answer.until_ms,
        None => Some(request.requested_ms + PATIENCE_MS),
    };
    Columns::of(&rows)
        .long("id", |(.., request)| Some(request.id))
        .text("requester", |(.., request)| Some(&request.requester_name))
        .text("privileges", |(.., request)| Some(privileges(request)))
        .text("object_type", |(kind, ..)| kind.as_ref())
        .text("object_name", |(_, name, _)| name.as_ref())
        .long("seconds", |(.., request)| Some(request.life_ms / 1000))
        .text("reason", |(.., request)| request.reason.as_ref())
        .text("state", |(.., request)| Some(state_of(request, &directory, now_ms)))
        .time("requested_at", session.zone(), |(.., request)| Some(request.requested_ms))
        .text("answered_by", |(.., request)| Some(&request.answer.as_ref()?.by))
        .time("answered_at", session.zone(), |(.., request)| Some(request.answer.as_ref()?.time_ms))
        .text("answer", |(.., request)| request.answer.as_ref()?.note.as_ref())
        .time("expires_at", session.zone(), |(.., request)| expiry(request))
        .finish()
}

pub(super) struct Show;

impl Statement for Show {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move { table(session).await.map(Outcome::batch) })
    }
}
