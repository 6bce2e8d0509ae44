//! `system.endpoints`, and the endpoints that a caller may call.

use arrow::array::RecordBatch;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use vatn_base::Result;
use vatn_catalog::{Family, Object};
use vatn_engine::extend::{
    Action, Columns, Resource, Rule, Running, Statement, SystemTable, boxed, for_the_record,
};
use vatn_engine::{Outcome, Session, owner_name};

use super::Endpoint;
use crate::function::{COMMENT, CREATED, STATEMENT, spelled};

pub(super) const GRAMMAR: &[Rule] = &[
    ("SHOW ENDPOINTS", |_| boxed(Show)),
    ("SHOW CREATE ENDPOINT", |syntax| boxed(ShowCreate(syntax.name()?))),
];

pub(super) const TABLES: &[SystemTable] = &[("system.endpoints", |session| Box::pin(endpoints(session)))];

pub struct Listed {
    pub name: String,
    pub comment: Option<String>,
    pub endpoint: Endpoint,
}

/// Those that the principal may see, in order of name, and whether it may call each.
async fn visible(session: &mut Session) -> Result<Vec<(Object, bool)>> {
    session.authorize(Action::Read, Resource::Lake).await?;
    let mut found = Vec::new();
    for object in session.objects_of(Family::Endpoint).await? {
        if session.may(Action::Describe, Resource::Object(&object)).await? {
            let may_call = session.may(Action::Execute, Resource::Object(&object)).await?;
            found.push((object, may_call));
        }
    }
    found.sort_by_cached_key(|(object, _)| vatn_base::fold(&object.name));
    Ok(found)
}

/// The rows of `system.endpoints` for which `may_call` holds.
pub fn callable(session: &mut Session) -> Running<'_, Vec<Listed>> {
    Box::pin(async move {
        session.start_work()?;
        let found = visible(session).await;
        session.undo_work().await;
        let listed = |(object, _): (Object, bool)| {
            let (endpoint, comment) = (Endpoint::of(&object).ok()?, object.properties.get(COMMENT).cloned());
            Some(Listed { name: object.name, comment, endpoint })
        };
        Ok(found?.into_iter().filter(|(_, may_call)| *may_call).filter_map(listed).collect())
    })
}

impl Listed {
    /// Where a server answers for it.
    pub fn path(&self) -> String {
        path_of(&self.name)
    }
}

fn path_of(name: &str) -> String {
    const MARKS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
    format!("/api/v1/endpoints/{}", utf8_percent_encode(name, MARKS))
}

async fn endpoints(session: &mut Session) -> Result<RecordBatch> {
    let found = visible(session).await?.into_iter();
    let rows: Vec<_> =
        found.map(|(object, may_call)| (Endpoint::of(&object).ok(), may_call, object)).collect();
    let columns = |endpoint: &Endpoint| {
        Vec::from_iter(
            endpoint.columns.iter().map(|own| format!("{} {}", vatn_base::quote_name(&own.name), own.ty)),
        )
        .join(", ")
    };
    Columns::of(&rows)
        .text("name", |(.., object)| Some(&object.name))
        .text("path", |(.., object)| Some(path_of(&object.name)))
        .text("parameters", |(own, ..)| Some(spelled(&own.as_ref()?.parameters)))
        .text("columns", |(own, ..)| own.as_ref().map(columns))
        .long("page_size", |(own, ..)| Some(own.as_ref()?.page_size as i64))
        .long("max_page_size", |(own, ..)| Some(own.as_ref()?.max_page_size as i64))
        .text("rate_limit", |(own, ..)| Some(own.as_ref()?.rate_limit?.to_string()))
        .text("namespace", |(own, ..)| Some(own.as_ref()?.namespace.join(".")))
        .text("time_zone", |(own, ..)| Some(&own.as_ref()?.zone))
        .flag("may_call", |(_, may_call, _)| Some(*may_call))
        .text("owner", |(.., object)| Some(owner_name(&object.owner)))
        .text("comment", |(.., object)| object.properties.get(COMMENT))
        .time("created_at", session.zone(), |(.., object)| object.properties.get(CREATED)?.parse().ok())
        .text("definition", |(.., object)| Some(for_the_record(object.properties.get(STATEMENT)?)))
        .finish()
}

struct Show;

impl Statement for Show {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move { endpoints(session).await.map(Outcome::batch) })
    }
}

struct ShowCreate(Vec<String>);

impl Statement for ShowCreate {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (_, object) = session.open_object(Family::Endpoint, &self.0, Action::Describe).await?;
            Outcome::text("statement", object.properties.get(STATEMENT).cloned().unwrap_or_default())
        })
    }
}
