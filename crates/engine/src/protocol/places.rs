//! Where other engines may put a table, and which of those folders are vatn's own.

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_storage::Location;
use vatn_table::rest::Identifier;

use super::names::{holder, taken};
use super::{Answering, Refusal};
use crate::Lake;
use crate::ddl::location::{folder_name, of_namespace, parse_folder};
use crate::lake::{home_id, without_links};
use crate::session::Session;
use crate::syntax::Running;

/// The file that says for whom vatn made the folder of a table that is staged and not yet committed.
/// It lies beside the folder, because Trino creates no table in one that holds a file.
pub(super) fn staged_file(folder: &Location) -> Location {
    folder.parent().join(&format!("{}.staged", folder.file_name()))
}

/// Makes a stored location today's, if it names the home from before the lake moved. Another engine may
/// have chosen some other place, which stays.
pub(crate) fn follow_home(location: &mut String, home: &Location) {
    if location.trim_end_matches('/').ends_with(&format!("/{}", home.file_name())) {
        home.as_str().clone_into(location);
    }
}

/// A location that means the same to the client, the server and the store.
pub(super) fn parse(text: &str) -> Result<Location> {
    let is_absolute = text.starts_with('/') || text.contains(":/");
    if !is_absolute || text.split('/').any(|part| part == "." || part == "..") {
        return Err(Error::invalid(format!("'{text}' cannot be a location"))
            .with_hint("give a URL or an absolute path, with no . or .. in it"));
    }
    Location::parse(text)
}

/// The folder of a table or view, as far as the catalog alone tells.
pub(super) fn folder_of(lake: &Lake, object: &Object) -> Result<Location> {
    if let Some(home) = &object.home {
        return lake.locate(home);
    }
    Ok(folder_around(&lake.metadata_location(object)?))
}

/// The same, as far as the path of its metadata file tells.
pub(super) fn folder_around(file: &Location) -> Location {
    let folder = file.parent();
    if folder.file_name() == "metadata" { folder.parent() } else { folder }
}

/// Whether two spellings name one file or folder.
pub(super) fn is_same(one: &Location, other: &Location) -> bool {
    let (one, other) = (without_links(one), without_links(other));
    one.is_within(&other) && other.is_within(&one)
}

/// Refuses a folder that shares files with any table or view but `own`, or could come to.
pub(crate) fn check_free<'a>(
    session: &'a mut Session,
    place: &'a Location,
    own: ObjectId,
) -> Running<'a, ()> {
    Box::pin(async move {
        let (lake, real) = (session.lake.clone(), without_links(place));
        let refuse = |cause: &str| {
            let error = Error::denied(format!("{place} cannot be the location")).because(cause);
            Err(error.with_hint("choose a folder of its own"))
        };
        let mut roots = vec![lake.warehouse().clone(), Location::from_path(lake.folder())?];
        for namespace in session.transaction.of_family(Family::Namespace).await? {
            roots.extend(of_namespace(&namespace)?);
        }
        if roots.iter().any(|root| without_links(root).may_be_within(&real)) {
            return refuse("it holds the folder of the lake or of a namespace");
        }
        if session.volume_folders().await?.iter().any(|volume| volume.may_be_within(&real)) {
            return refuse("it holds the folder of a volume");
        }
        let mut folders = Vec::new();
        for other in session.transaction.of_family(Family::Relation).await? {
            // A table that this very commit makes has no metadata file yet.
            folders.extend(folder_of(&lake, &other).ok().filter(|_| other.id != own));
            folders.extend(lake.source_location(&other)?.filter(|_| other.id != own));
        }
        if let Some(catalog) = lake.catalog().await? {
            let garbage = catalog.garbage(lake.ambient().now_ms()).await?;
            let others = garbage.iter().filter(|garbage| garbage.object != own);
            folders.extend(others.filter_map(|garbage| lake.locate(&garbage.home).ok()));
        }
        if folders
            .iter()
            .map(without_links)
            .any(|folder| folder.may_be_within(&real) || real.may_be_within(&folder))
        {
            return refuse("it overlaps the folder of another table or view");
        }
        Ok(())
    })
}

/// A place that a client has chosen for the files of `own`. Inside `folder` it takes no privilege.
pub(super) fn choose<'a>(
    session: &'a mut Session,
    text: &'a str,
    own: ObjectId,
    folder: Option<&'a Location>,
) -> Running<'a, Location> {
    Box::pin(async move {
        let place = parse(text)?;
        if !folder.is_some_and(|folder| place.is_within(folder)) {
            session.authorize_location(&parse_folder(text)?).await?;
            check_free(session, &place, own).await?;
        }
        Ok(place)
    })
}

/// A folder that a Hive client has filled for the new table or view `own`, whose home would have been `home`.
///
/// Such a client can only put it in the folder that its database shows. So a place there takes no privilege, if
/// vatn has no other use for it. It is still not vatn's own.
pub(super) fn claim<'a>(
    session: &'a mut Session,
    place: &'a Location,
    own: &'a Object,
    home: &'a Location,
) -> Running<'a, ()> {
    Box::pin(async move {
        if !is_same(&place.parent(), &home.parent()) {
            return choose(session, place.as_str(), own.id, None).await.map(drop);
        }
        let (lake, real) = (session.lake.clone(), without_links(&parse_folder(place.as_str())?));
        let refuse = |cause: &str| Error::denied(format!("{place} cannot be the location")).because(cause);
        lake.check_same_storage(place, home).await?;
        let is_staged = home_id(place.file_name()).is_some()
            && match lake.storage().head(&staged_file(place)).await {
                Err(e) if e.kind() == ErrorKind::NotFound => false,
                found => found.map(|_| true)?,
            };
        if is_staged || lake.owner_of(&real).await?.is_some() {
            return Err(refuse("vatn made that folder for another table"));
        }
        let namespaces = session.transaction.of_family(Family::Namespace).await?;
        if namespaces
            .iter()
            .any(|inner| inner.parent == own.parent && folder_name(&inner.name) == real.file_name())
        {
            return Err(refuse("it is the folder of a namespace").with_hint("give the table a LOCATION"));
        }
        check_free(session, place, own.id).await.map_err(|e| match e.kind() {
            ErrorKind::Denied => e.with_hint(
                "a renamed table keeps its folder; give this one a LOCATION, or set the catalog's property \
                 unique-table-location to true",
            ),
            _ => e,
        })
    })
}

/// A new object for a free name, with the folder that vatn would make for it.
pub(super) fn new_object<'a>(
    session: &'a mut Session,
    name: &'a Identifier,
    kind: Kind,
) -> Answering<'a, (Object, Location)> {
    Box::pin(async move {
        if let (_, Some(other)) = holder(session, name).await? {
            return Err(Refusal::from(taken(name, kind, &other)));
        }
        let (_, object, home) = session.new_relation(&name.parts(), kind, false).await?;
        Ok((object, home))
    })
}

/// The same at the location that the client asks for, if it asks. There the object owns no files.
pub(super) fn new_object_at<'a>(
    session: &'a mut Session,
    name: &'a Identifier,
    kind: Kind,
    asked: Option<&'a str>,
) -> Answering<'a, (Object, Location, String)> {
    Box::pin(async move {
        let (object, home) = new_object(session, name, kind).await?;
        // Trino always names a folder, in the namespace's own and with a random ending, as vatn does.
        let is_like_home =
            |place: Location| place.parent() == home.parent() && home_id(place.file_name()).is_some();
        match asked.filter(|text| !text.is_empty() && !parse(text).is_ok_and(is_like_home)) {
            Some(text) => {
                let folder = choose(session, text, object.id, None).await?;
                Ok((Object { home: None, ..object }, folder, text.trim_end_matches('/').to_owned()))
            }
            None => Ok((object, home.clone(), home.into())),
        }
    })
}

fn staged_text(owner: &str) -> String {
    serde_json::json!({"staged-by": owner}).to_string()
}

pub(super) async fn mark_staged(lake: &Lake, object: &Object, home: &Location) -> Result<()> {
    // DuckDB writes its manifests before the commit, and makes no folder for them.
    lake.storage().make_folder(&home.join("metadata")).await?;
    lake.storage().write(&staged_file(home), staged_text(&object.owner).into()).await
}

/// The id that vatn gave out with `folder`, if it staged a table there for the owner of `object`, and no
/// commit has claimed it. `home` is where it would put such a table now.
pub(super) async fn staged_id(
    lake: &Lake,
    object: &Object,
    home: &Location,
    folder: &Location,
) -> Result<Option<ObjectId>> {
    let Some(id) = home_id(folder.file_name()).filter(|_| folder.parent() == home.parent()) else {
        return Ok(None);
    };
    if lake.create_catalog().await?.last_state(id).await?.is_some() {
        return Ok(None);
    }
    match lake.storage().read(&staged_file(folder)).await {
        Err(e) if e.kind() == ErrorKind::NotFound => Ok(None),
        text => Ok((text? == staged_text(&object.owner)).then_some(id)),
    }
}
