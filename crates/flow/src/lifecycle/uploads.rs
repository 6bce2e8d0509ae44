//! `abort_uploads`: the multipart uploads that writers left when they died.

use vatn_base::{Error, Result};
use vatn_catalog::{CommitNumber, Kind, Object};
use vatn_engine::extend::{Action, Arguments, Columns, Resource, TableEditor};
use vatn_engine::{Lake, Outcome, Session};
use vatn_storage::{Location, OpenUpload};
use vatn_table::properties::GC_ENABLED;

/// As for orphan files, since other engines' writers hold no pins.
pub(crate) const ABANDONED_AFTER_MS: i64 = 3 * 86_400_000;
/// How far the store's clock may be from ours.
const CLOCK_SLACK_MS: i64 = 30_000;

/// The old uploads into one folder that vatn owns.
pub(crate) struct Abandoned {
    folder: Location,
    /// A table, view or volume. There is none if the statement that was making it never committed.
    pub(crate) owner: Option<Object>,
    pub(crate) uploads: Vec<OpenUpload>,
}

impl Abandoned {
    pub(crate) async fn abort(&self, lake: &Lake) -> Result<()> {
        lake.storage().abort_uploads(&self.folder, &self.uploads).await
    }
}

/// The folders on S3 to ask about: one object's, or else the warehouse and those that hold the rest.
async fn roots(lake: &Lake, only: Option<&Object>) -> Result<Vec<Location>> {
    let (mut roots, objects) = match (only, lake.catalog().await?) {
        (Some(object), _) => (Vec::new(), vec![object.clone()]),
        (None, Some(catalog)) => (vec![lake.warehouse().clone()], catalog.all(CommitNumber::LATEST).await?),
        (None, None) => Default::default(),
    };
    for object in &objects {
        let folders = lake.own_paths(object)?.map_or(Vec::new(), |paths| paths.folders());
        let outside =
            folders.into_iter().filter(|folder| only.is_some() || !folder.is_within(lake.warehouse()));
        roots.extend(outside.map(|folder| if only.is_some() { folder } else { folder.parent() }));
    }
    roots.sort();
    roots.dedup();
    roots.retain(Location::is_s3);
    Ok(roots)
}

async fn may_abort(lake: &Lake, owner: Option<&Object>) -> Result<bool> {
    let Some(table) = owner.filter(|owner| owner.kind == Kind::Table) else { return Ok(true) };
    match lake.load_table(table).await {
        Ok(table) => GC_ENABLED.get(&table.metadata.properties),
        // It has been purged.
        Err(e) if e.kind() == vatn_base::ErrorKind::NotFound => Ok(true),
        Err(e) => Err(e),
    }
}

async fn find_in(lake: &Lake, root: &Location, older_than_ms: i64, found: &mut Vec<Abandoned>) -> Result<()> {
    let before = lake.ambient().now_ms();
    let mut listed = lake.storage().open_uploads(root).await?;
    listed.uploads.retain(|upload| upload.started_ms < older_than_ms);
    let apart = listed.store_ms.map_or(0, |time| (before - time).max(time - lake.ambient().now_ms()));
    if apart > CLOCK_SLACK_MS && !listed.uploads.is_empty() {
        return Err(Error::unavailable(
            "deletion is paused, because the store's clock and this machine's disagree",
        )
        .because(format!("they are {} seconds apart", apart / 1000))
        .with_hint("set the clock right, and run it again"));
    }
    for upload in listed.uploads {
        let folder = upload.location.parent();
        if let Some(known) = found.iter_mut().find(|known| known.folder == folder) {
            known.uploads.extend(Some(upload).filter(|upload| !known.uploads.contains(upload)));
        } else if lake.is_own_file(&upload.location).await? {
            let owner = lake.owner_of(&upload.location).await?.map(|(owner, _)| owner);
            if may_abort(lake, owner.as_ref()).await? {
                found.push(Abandoned { folder, owner, uploads: vec![upload] });
            }
        }
    }
    Ok(())
}

/// The uploads from before a time, and the errors of the places that could not be asked.
pub(crate) async fn abandoned_uploads(
    lake: &Lake,
    only: Option<&Object>,
    older_than_ms: i64,
) -> Result<(Vec<Abandoned>, Vec<Error>)> {
    lake.check_ownership().await?;
    let (mut found, mut errors) = (Vec::new(), Vec::new());
    for root in roots(lake, only).await? {
        errors.extend(find_in(lake, &root, older_than_ms, &mut found).await.err());
    }
    Ok((found, errors))
}

pub(super) async fn abort_uploads(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    session.refuse_in_transaction("abort_uploads")?;
    let (lake, is_dry, mut only) = (session.lake().clone(), arguments.flag("dry_run")? == Some(true), None);
    if arguments.text("table")?.is_some() {
        let editor = TableEditor::of(session, &arguments).await?;
        let shared = (!may_abort(&lake, Some(editor.object())).await?)
            .then(|| format!("its property {} is false", GC_ENABLED.name));
        if let Some(why) = editor.why_not_owned(session).await?.or(shared) {
            return Err(Error::denied(format!("cannot abort the uploads of {}", editor.name())).because(why));
        }
        only = Some(editor.object().clone());
    } else {
        session.authorize(Action::Administer, Resource::Lake).await?;
    }
    let home = only.as_ref().map(|table| lake.own_paths(table)).transpose()?.flatten();
    let places = home.map_or_else(|| vec![lake.warehouse().clone()], |paths| paths.folders());
    for place in
        places.iter().filter(|place| !place.is_s3() && !place.is_hdfs() && place.local_path().is_none())
    {
        session.warn(format!(
            "{place} was not looked at: only S3's uploads can be listed, so leave it to the store's own rules"
        ));
    }
    let now = lake.ambient().now_ms();
    let mut older_than_ms = arguments.time(session, "older_than")?.unwrap_or(now - ABANDONED_AFTER_MS);
    // Whatever time is given, an upload that running work may have begun stays.
    if let Some(catalog) = lake.catalog().await? {
        let busy_since = catalog.oldest_other_pin_ms(session.pin_id(), now).await?;
        older_than_ms = older_than_ms.min(busy_since.map_or(now, |since| since - 2 * CLOCK_SLACK_MS));
    }
    let (found, errors) = abandoned_uploads(&lake, only.as_ref(), older_than_ms).await?;
    for abandoned in found.iter().filter(|_| !is_dry) {
        abandoned.abort(&lake).await?;
    }
    if let Some(error) = errors.into_iter().next() {
        return Err(error);
    }
    let uploads: Vec<_> = found.iter().flat_map(|abandoned| &abandoned.uploads).collect();
    Columns::of(&uploads)
        .text("location", |upload| Some(upload.location.as_str()))
        .time("started_at", session.zone(), |upload| Some(upload.started_ms))
        .finish()
        .map(Outcome::batch)
}
