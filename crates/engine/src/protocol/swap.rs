//! Tables and views for clients that write each metadata file themselves, as a Hive Metastore's do.
//!
//! ```text
//! is the pointer still `previous`? -> may the file be there? -> what does it change? -> guards -> swap
//! ```
//!
//! The swap lands only on the very version that was compared, so it needs no lock to lose no commit. A client
//! that hears of a refusal deletes its files, and one that lost an answer sends its call again. So a call that
//! has landed before succeeds again, and changes nothing.

use std::sync::Arc;

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Family, Kind, Object, Pointer};
use vatn_storage::Location;
use vatn_table::rest::{Identifier, RegisterRequest};
use vatn_table::view::ViewMetadata;
use vatn_table::{PathMap, Table, TableMetadata};

use super::commit::{check_in_place, check_places};
use super::names::{find, holder, open, taken};
use super::needs::needs;
use super::tables::{check_not_moved, check_stored, register};
use super::{Answering, Protocol, Refusal, as_bad_request, places, successor};
use crate::Lake;
use crate::session::{Action, Resource, Session};
use crate::syntax::Running;

/// A table or view as it is now.
pub struct Entry {
    pub owner: String,
    pub file: Location,
    pub content: Content,
}

pub enum Content {
    Table(Arc<TableMetadata>),
    View(Box<ViewMetadata>),
}

/// A client's request to give a table or view the metadata file that it has written.
pub struct Swap {
    pub kind: Kind,
    pub name: Identifier,
    pub file: String,
    /// The file that it replaces, or `None` to make the table or view.
    pub previous: Option<String>,
}

/// Only a name that says so is read as metadata.
fn metadata_file(text: &str) -> Result<Location> {
    let file = places::parse(text)?;
    if [".metadata.json", ".metadata.json.gz"].iter().any(|ending| file.file_name().ends_with(ending)) {
        return Ok(file);
    }
    Err(Error::invalid(format!("{file} is not a metadata file"))
        .with_hint("its name must end in .metadata.json"))
}

fn means(text: &str, file: &Location) -> bool {
    // Most differ in their last part, which saves asking the disk about links.
    text.ends_with(file.file_name()) && places::parse(text).is_ok_and(|named| places::is_same(&named, file))
}

fn has_had(table: &TableMetadata, file: &Location) -> bool {
    table.metadata_log.iter().any(|entry| means(&entry.metadata_file, file))
}

async fn read_table(lake: &Lake, file: &Location) -> Result<Arc<TableMetadata>> {
    lake.io_of(file).read_metadata(file).await.map(Arc::new).map_err(as_bad_request)
}

async fn read_view(lake: &Lake, file: &Location) -> Result<ViewMetadata> {
    let io = lake.io_of(file);
    let view = ViewMetadata::parse(&io.storage.read(file).await?);
    let view = view.map_err(|e| e.context(format!("cannot read {file}")))?;
    view.schema()?;
    Ok(view)
}

/// Clients do not wait for the disk. A file that belongs to another user of the machine cannot be made to.
async fn make_durable(lake: &Lake, file: &Location) {
    let _ = lake.storage().write_all(Vec::new(), vec![file.clone()]).await;
}

/// The client reads the file itself, and would write to the place that the lake has left.
fn check_at_home(name: &Identifier, object: &Object, table: &Table) -> Result<()> {
    let (stored, home) = (&table.metadata.location, table.paths.folder());
    let mut today = stored.clone();
    places::follow_home(&mut today, home);
    if object.home.is_none() || today == *stored || means(stored.trim_end_matches('/'), home) {
        return Ok(());
    }
    Err(Error::invalid(format!("other engines cannot use the table {name}"))
        .because("the lake has moved, and the table's metadata names the old place")
        .with_hint(
            "run CALL system.rewrite_table_path() in vatn; if the table is empty, change any property",
        ))
}

fn look_up<'a>(session: &'a mut Session, name: &'a Identifier) -> Answering<'a, Entry> {
    Box::pin(async move {
        let (parts, lake) = (name.parts(), session.lake.clone());
        let found = find(session, Family::Relation, &parts).await?;
        let is_external = found.as_ref().is_some_and(crate::external::is_external);
        let kind = found.map_or(Kind::Table, |object| object.kind);
        let object = match open(session, kind, &parts, Action::Read).await {
            // A client that is told of no such table goes on to fill its folder.
            Err(Refusal { error, reason: Some(_) }) if is_external => {
                return Err(error.with_kind(ErrorKind::Unsupported).into());
            }
            opened => opened?,
        };
        let file = lake.metadata_location(&object)?;
        let content = if kind == Kind::View {
            Content::View(Box::new(read_view(&lake, &file).await?))
        } else {
            check_stored(&lake, &object).await?;
            let table = session.transaction.table(&object).await?;
            check_not_moved(name, &object, &table)?;
            check_at_home(name, &object, &table)?;
            Content::Table(table.metadata)
        };
        Ok(Entry { owner: crate::owner_name(&object.owner).to_owned(), file, content })
    })
}

/// Stages a view's next file, or with no `old` its first.
fn point_view<'a>(
    session: &'a mut Session,
    object: &'a Object,
    file: &'a Location,
    old: Option<ViewMetadata>,
) -> Running<'a, ()> {
    Box::pin(async move {
        let lake = session.lake.clone();
        let new = read_view(&lake, file).await.map_err(as_bad_request)?;
        match &old {
            Some(old) if old.uuid() != new.uuid() => {
                return Err(Error::invalid(format!("{file} has the UUID of another view")));
            }
            Some(_) => {}
            None => session.transaction.create(object, None),
        }
        let schema_id = new.schema()?.schema_id.into();
        let pointer = Pointer { metadata_file: lake.stored_path(file), snapshot_id: None, schema_id };
        session.transaction.update(object, |object| object.pointer = Some(pointer));
        if old.is_none_or(|old| old.definition().ok() != new.definition().ok()) {
            session.derive_foreign_view(object, &new).await?;
        }
        make_durable(&lake, file).await;
        Ok(())
    })
}

fn create<'a>(session: &'a mut Session, swap: &'a Swap) -> Answering<'a, ()> {
    Box::pin(async move {
        let (name, file, lake) = (&swap.name, metadata_file(&swap.file)?, session.lake.clone());
        if let (_, Some(other)) = holder(session, name).await? {
            let has_landed = other.kind == swap.kind
                && (places::is_same(&lake.metadata_location(&other)?, &file)
                    || other.kind == Kind::Table && has_had(&lake.load_table(&other).await?.metadata, &file));
            return if has_landed { Ok(()) } else { Err(taken(name, swap.kind, &other).into()) };
        }
        let (object, home) = places::new_object(session, name, swap.kind).await?;
        let (object, place) = (Object { home: None, ..object }, places::folder_around(&file));
        places::claim(session, &place, &object, &home).await?;
        if swap.kind == Kind::View {
            return Ok(point_view(session, &object, &file, None).await?);
        }
        let metadata = read_table(&lake, &file).await?;
        let paths = Arc::new(PathMap::around(&file, &metadata));
        let table = Table { metadata, paths, io: lake.io_of(&file) };
        // One that has a past, or has been copied here, is not the client's own work.
        if !table.metadata.metadata_log.is_empty() || check_in_place(&object, &table).is_err() {
            let (metadata_location, overwrite) = (swap.file.clone(), false);
            let request =
                (name.clone(), RegisterRequest { name: name.name.clone(), metadata_location, overwrite });
            return register(session, &request).await.map(drop);
        }
        let folder = table.paths.folder();
        if !places::is_same(folder, &place) {
            places::claim(session, folder, &object, &home).await?;
            lake.check_same_storage(folder, &file).await?;
        }
        let updates = successor::updates(None, &table.metadata, lake.ambient().now_ms())
            .map_err(|e| e.context(format!("{file} cannot be the metadata of a new table")))?;
        check_places(session, object.id, &table, &updates).await?;
        make_durable(&lake, &file).await;
        session.transaction.adopt(&object, &file, None, table);
        Ok(())
    })
}

/// Checks where the next metadata file of `object` lies, before it is read. `folder` is the object's.
fn check_beside<'a>(
    session: &'a mut Session,
    object: &'a Object,
    folder: &'a Location,
    file: &'a Location,
) -> Running<'a, ()> {
    Box::pin(async move {
        let (own, last) = (folder.join("metadata"), session.lake.metadata_location(object)?);
        if places::is_same(&file.parent(), &own) {
            return Ok(());
        }
        if object.home.is_some() {
            return Err(Error::invalid(format!("{file} is not in {own}"))
                .because("what vatn has made a folder for keeps its metadata files there")
                .with_hint("leave its location as it is, and set no write.metadata.path"));
        }
        if !places::is_same(&file.parent(), &last.parent()) {
            let place = places::folder_around(file);
            places::choose(session, place.as_str(), object.id, Some(folder)).await?;
        }
        Ok(())
    })
}

fn stale(name: &Identifier, current: &Location) -> Error {
    Error::conflict(format!("another commit has changed {name}")).because(format!("it is now at {current}"))
}

fn change_view<'a>(session: &'a mut Session, swap: &'a Swap) -> Answering<'a, ()> {
    Box::pin(async move {
        let (file, lake) = (metadata_file(&swap.file)?, session.lake.clone());
        let object = open(session, Kind::View, &swap.name.parts(), Action::Alter).await?;
        let current = lake.metadata_location(&object)?;
        if places::is_same(&file, &current) {
            return Ok(());
        }
        if !means(swap.previous.as_deref().unwrap_or_default(), &current) {
            return Err(stale(&swap.name, &current).into());
        }
        let (folder, old) = (places::folder_of(&lake, &object)?, read_view(&lake, &current).await?);
        check_beside(session, &object, &folder, &file).await?;
        Ok(point_view(session, &object, &file, Some(old)).await?)
    })
}

fn change_table<'a>(session: &'a mut Session, swap: &'a Swap) -> Answering<'a, ()> {
    Box::pin(async move {
        let (name, file, lake) = (&swap.name, metadata_file(&swap.file)?, session.lake.clone());
        let previous = places::parse(swap.previous.as_deref().unwrap_or_default())?;
        let object = open(session, Kind::Table, &name.parts(), Action::Read).await?;
        let (current, before) = (lake.metadata_location(&object)?, session.transaction.table(&object).await?);
        if places::is_same(&file, &current) {
            return Ok(());
        }
        if !places::is_same(&previous, &current) {
            return match (has_had(&before.metadata, &file), has_had(&before.metadata, &previous)) {
                (true, _) => Ok(()),
                (false, true) => Err(stale(name, &current).into()),
                // It may have landed and left the log since. Told of a conflict, the client would commit it twice.
                (false, false) => Err(stale(name, &current)
                    .with_kind(ErrorKind::CommitUnknown)
                    .because(format!("its log does not go back to {previous}"))
                    .with_hint("look at the table's snapshots before running the work again")
                    .into()),
            };
        }
        check_in_place(&object, &before)?;
        check_beside(session, &object, before.paths.folder(), &file).await?;
        let metadata = read_table(&lake, &file).await?;
        // Iceberg's Java library sends a REPLACE TABLE on top of any later commit, which would then be lost.
        if !metadata.metadata_log.last().is_some_and(|last| means(&last.metadata_file, &current)) {
            return Err(stale(name, &current)
                .because(format!("the log of {file} does not end with that"))
                .into());
        }
        let updates = successor::updates(Some(&before.metadata), &metadata, lake.ambient().now_ms())
            .map_err(|e| e.context(format!("{file} cannot be the next metadata of {name}")))?;
        let needed =
            if updates.is_empty() { vec![Action::Insert] } else { needs(&before.metadata, &updates) };
        for action in needed {
            session.authorize(action, Resource::Object(&object)).await?;
        }
        // What takes no privilege is the folder that it had.
        let unmoved = Table { metadata: metadata.clone(), ..before.clone() };
        check_places(session, object.id, &unmoved, &updates).await?;
        let paths = Arc::new(lake.paths_of(&object, &file, &metadata)?);
        let after = Table { metadata, paths, io: lake.io_of(&file) };
        check_in_place(&object, &after)?;
        lake.check_same_storage(after.paths.folder(), &file).await?;
        make_durable(&lake, &file).await;
        session.transaction.adopt(&object, &file, Some(before), after);
        Ok(())
    })
}

impl Protocol {
    /// The table or view of that name.
    pub fn look_up(&mut self, name: Identifier) -> Answering<'_, Entry> {
        self.call("HIVE GET TABLE", &name.parts(), name, look_up)
    }

    /// A refusal of kind `Conflict` means that the file builds on another version, and has never landed.
    pub fn swap(&mut self, swap: Swap) -> Answering<'_, ()> {
        let subject = swap.name.parts();
        match (swap.kind, swap.previous.is_some()) {
            (Kind::View, false) => self.call("HIVE CREATE VIEW", &subject, swap, create),
            (Kind::View, true) => self.call("HIVE REPLACE VIEW", &subject, swap, change_view),
            (_, false) => self.call("HIVE CREATE TABLE", &subject, swap, create),
            (_, true) => self.call("HIVE COMMIT", &subject, swap, change_table),
        }
    }
}
