//! What a storage may cover, when it may go, and `system.storages`.

use arrow::array::RecordBatch;
use vatn_base::{Error, Result};
use vatn_catalog::{Garbage, Kind, Object};
use vatn_storage::Location;

use super::location::parse_folder;
use crate::inspect::Columns;
use crate::remote::storage::{self, CREATED, FORM};
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Running, Statement};

/// Changes with each commit that depends on the storage being there, or on its being unused.
const STAMP: &str = "vatn.stamp";

impl Session {
    /// Makes this commit conflict with any other that holds the storage.
    pub(super) fn hold_storage(&mut self, storage: &Object) {
        let stamp = self.lake.ambient().uuid().to_string();
        self.transaction.update(storage, |storage| drop(storage.properties.insert(STAMP.to_owned(), stamp)));
    }
}

/// What a storage covers, or would cover.
struct Tenants {
    /// One of the tables, views and namespaces, in words that the principal may hear.
    object: Option<String>,
    garbage: Vec<Garbage>,
}

async fn tenants(session: &mut Session, url: &Location) -> Result<Tenants> {
    let (may_hear, lake) = (session.is_administrator().await?, &session.lake);
    let storages = lake.storages().await?;
    let mut inner: Vec<_> = storages.iter().map(|storage| &storage.url).chain([lake.warehouse()]).collect();
    inner.retain(|root| root.is_within(url) && !url.is_within(root));
    let is_covered =
        |place: &Location| place.is_within(url) && !inner.iter().any(|root| place.is_within(root));
    let found = lake.places_in_use().await?.into_iter().find(|(place, _)| is_covered(place));
    let waiting = match lake.catalog().await? {
        Some(catalog) => catalog.garbage(lake.ambient().now_ms()).await?,
        None => Vec::new(),
    };
    let mut garbage = Vec::new();
    for one in waiting {
        if lake.paths_of_garbage(&one).await?.folders().iter().any(is_covered) {
            garbage.push(one);
        }
    }
    Ok(Tenants {
        object: found.map(|(_, what)| if may_hear { what } else { "a table or namespace".to_owned() }),
        garbage,
    })
}

/// Checks a storage's options, new or altered.
pub(super) async fn check_options(session: &mut Session, object: &Object) -> Result<()> {
    if storage::url(object)?.is_hdfs() && !session.is_administrator().await? {
        return Err(Error::denied("only an administrator may define a storage in HDFS").because(
            "HDFS takes the server's word for who the user is, and a keytab is one of the server's files",
        ));
    }
    storage::settings(&session.lake, object).map(drop)
}

/// Checks a new storage. It must take over no file that other credentials reach today.
pub(super) async fn admit(session: &mut Session, object: &mut Object) -> Result<()> {
    let url = parse_folder(storage::url(object)?.as_str())?;
    check_options(session, object).await?;
    let captures = |cause: String| {
        Err(Error::denied(format!("{url} is taken")).because(cause).with_hint("choose another prefix"))
    };
    session.lake.expire_storages();
    if url.is_within(session.lake.warehouse()) || session.lake.is_own_file(&url).await? {
        return captures("it lies in the warehouse, or in a table's folder".to_owned());
    }
    if let Some(outer) = session.lake.storage_covering(&url).await? {
        if outer.url.is_within(&url) {
            return captures("another storage has the same url".to_owned());
        }
        session.authorize(Action::Own, Resource::Object(&outer.object)).await?;
        session.hold_storage(&outer.object);
    }
    let Tenants { object: found, garbage } = tenants(session, &url).await?;
    if let Some(what) = found.or(garbage.first().map(|_| "a file that waits to be deleted".to_owned())) {
        return captures(format!("{what} lies in it, and is reached with other credentials"));
    }
    for namespace in session.transaction.of_family(Kind::Namespace.family()).await? {
        if super::location::of_namespace(&namespace)?.is_some_and(|location| url.is_within(&location)) {
            return captures("it lies in the location of a namespace".to_owned());
        }
    }
    session.file_fence().await?.check(url.as_str(), [&url])?;
    object.properties.insert(CREATED.to_owned(), session.lake.ambient().now_ms().to_string());
    Ok(())
}

/// Refuses while anything needs the storage, since its files would then be sought with other credentials.
pub(super) async fn release(session: &mut Session, object: &Object) -> Result<()> {
    // What cannot be deleted now is found below.
    let _ = session.lake.collect_garbage_patiently().await;
    session.lake.expire_storages();
    let Tenants { object: found, garbage } = tenants(session, &storage::url(object)?).await?;
    if let Some(what) = found {
        return Err(Error::invalid(format!("{what} uses it")).with_hint(
            "first drop the tables and namespaces that lie in it; system.tables shows where each is",
        ));
    }
    // A storage whose keys are lost must not stay for ever, and no other keys may go looking for its files.
    for garbage in &garbage {
        session.lake.create_catalog().await?.forget_garbage(garbage).await?;
        session.warnings.push(format!("files in {} could not be deleted yet, and will stay", garbage.home));
    }
    session.warnings.dedup();
    session.hold_storage(object);
    Ok(())
}

pub(crate) async fn table(session: &mut Session) -> Result<RecordBatch> {
    let storages = session.attached(Kind::Storage).await?;
    let columns = Columns::of(&storages).text("name", |storage| Some(&storage.name));
    let columns = ["url", "endpoint", "region"]
        .into_iter()
        .fold(columns, |columns, name| columns.text(name, |storage| storage.properties.get(name)));
    columns
        .text("credentials", |storage| Some(FORM.source_of_secrets(storage)))
        .text("owner", |storage| Some(crate::owner_name(&storage.owner)))
        .text("comment", |storage| storage.properties.get("comment"))
        .finish()
}

pub(super) struct Show;

impl Statement for Show {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Lake).await?;
            table(session).await.map(Outcome::batch)
        })
    }
}
