//! Making, loading, registering and dropping tables.

use std::sync::Arc;

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Kind, Object, ObjectId, Pointer};
use vatn_storage::{Location, Vended};
use vatn_table::rest::{CreateTableRequest, Identifier, RegisterRequest};
use vatn_table::{Table, TableMetadata};

use super::commit::first_version;
use super::names::{holder, open};
use super::{Answering, Protocol, as_bad_request, places};
use crate::Lake;
use crate::procedure::{check_gc_enabled, why_not_owned};
use crate::session::{Action, Resource, Session};
use crate::syntax::Running;

/// What a client is given to reach a table's files with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Keys {
    None,
    /// The store's address. The client has keys of its own.
    Own,
    /// Keys for the table's folder.
    Reading,
    Writing,
}

pub struct LoadedTable {
    pub name: Identifier,
    /// A staged table has none.
    pub metadata_file: Option<Location>,
    pub metadata: Arc<TableMetadata>,
    pub folder: Location,
    pub access: Vended,
    /// The same for the folders of its tiers, which may be in other stores.
    pub tiers: Vec<(Location, Vended)>,
}

impl LoadedTable {
    pub(super) async fn of(
        lake: &Lake,
        name: Identifier,
        object: &Object,
        table: Table,
        keys: Keys,
    ) -> Result<Self> {
        let (folder, mut metadata) = (table.paths.folder().clone(), table.metadata);
        if object.home.is_some() && metadata.location != folder.as_str() {
            places::follow_home(&mut Arc::make_mut(&mut metadata).location, &folder);
        }
        let (all, mut tiers) = (table.paths.folders(), Vec::new());
        for folder in &all {
            let access = match keys {
                Keys::None => Vended::default(),
                Keys::Own => lake.storage().client_config(folder).await?,
                Keys::Reading | Keys::Writing => lake.vend(folder, &all, keys == Keys::Writing).await?,
            };
            tiers.push((folder.clone(), access));
        }
        let (_, access) = tiers.remove(0);
        Ok(Self { name, metadata_file: lake.metadata_location(object).ok(), metadata, folder, access, tiers })
    }
}

/// Keys that write can replace any file, so they take every privilege on rows.
fn granted<'a>(session: &'a mut Session, object: &'a Object, wants_keys: bool) -> Running<'a, Keys> {
    Box::pin(async move {
        if !wants_keys {
            return Ok(Keys::Own);
        }
        let writes = session.may(Action::Write, Resource::Object(object)).await?;
        Ok(if writes && session.check_changeable().await.is_ok() { Keys::Writing } else { Keys::Reading })
    })
}

/// The metadata may come from a cache, but the client is told of a file that it may go on to read.
pub(super) async fn check_stored(lake: &Lake, object: &Object) -> Result<()> {
    let file = lake.metadata_location(object)?;
    lake.storage().head(&file).await.map(drop).map_err(|e| match e.kind() {
        ErrorKind::NotFound => e.context(format!("Failed to open input stream for file: {}", file.as_str())),
        _ => e,
    })
}

/// Other engines take paths literally. In a moved lake they would find nothing, and in a copy they would
/// read and delete the original's files.
pub(super) fn check_not_moved(name: &Identifier, object: &Object, table: &Table) -> Result<()> {
    let head = table.metadata.current_snapshot_id.and_then(|id| table.metadata.snapshot(id).ok());
    let Some(list) = head.and_then(|head| head.manifest_list.as_ref()).filter(|_| object.home.is_some())
    else {
        return Ok(());
    };
    let is_today = Location::parse(list).is_ok_and(|list| list.is_within(table.paths.folder()));
    if is_today || table.path_inside(list).is_none() {
        return Ok(());
    }
    Err(Error::invalid(format!("other engines cannot read the table {name}"))
        .because("the lake has moved, and the table's files name the old place")
        .with_hint("run CALL system.rewrite_table_path() in vatn"))
}

fn create<'a>(
    session: &'a mut Session,
    (name, request): &'a (Identifier, CreateTableRequest),
) -> Answering<'a, (Object, Table)> {
    Box::pin(async move {
        let asked = request.location.as_deref();
        let (object, folder, location) = places::new_object_at(session, name, Kind::Table, asked).await?;
        let table = first_version(session, &object, (folder, location), &request.updates()?).await?;
        if !request.stage_create {
            session.transaction.create(&object, Some(table.clone()));
        } else if object.home.is_some() {
            places::mark_staged(&session.lake, &object, table.paths.folder()).await?;
        }
        Ok((object, table))
    })
}

pub(super) fn register<'a>(
    session: &'a mut Session,
    (name, request): &'a (Identifier, RegisterRequest),
) -> Answering<'a, ObjectId> {
    Box::pin(async move {
        let object = match holder(session, name).await? {
            (_, Some(old))
                if request.overwrite && old.kind == Kind::Table && !crate::external::is_external(&old) =>
            {
                session.authorize(Action::Own, Resource::Object(&old)).await?;
                old
            }
            _ => Object { home: None, ..places::new_object(session, name, Kind::Table).await?.0 },
        };
        let (path, place) = (&request.metadata_location, places::parse(&request.metadata_location)?);
        session.authorize(Action::Register, Resource::Path(path)).await?;
        if object.home.is_some() && !place.is_within(&places::folder_of(&session.lake, &object)?) {
            let error = Error::invalid(format!("{place} is not in the folder that vatn made for {name}"));
            return Err(error.with_hint("drop the table first").into());
        }
        session.lake.collect_garbage().await?;
        // Before the file is read, so that a purge cannot begin and end unseen in between.
        places::check_free(session, &place, object.id).await?;
        let opened = crate::scan::outside::open(session, path, Action::Register).await;
        let (file, table) = opened.map_err(as_bad_request)?;
        places::check_free(session, table.paths.folder(), object.id).await?;
        let (fence, metadata) = (session.file_fence().await?, &table.metadata);
        for snapshot in &metadata.snapshots {
            fence.check_snapshot(path, &table, snapshot.snapshot_id).await.map_err(as_bad_request)?;
        }
        let pointer = Some(Pointer {
            metadata_file: session.lake.stored_path(&file),
            snapshot_id: metadata.current_snapshot_id.map(|id| id.0),
            schema_id: metadata.current_schema_id.into(),
        });
        if object.pointer.is_none() {
            session.transaction.create(&object, None);
        }
        session.transaction.update(&object, |object| object.pointer = pointer);
        Ok(object.id)
    })
}

impl Protocol {
    /// A staged table is only described. The commit that asserts its creation makes it.
    pub fn create_table(
        &mut self,
        namespace: Vec<String>,
        request: CreateTableRequest,
        wants_keys: bool,
    ) -> Answering<'_, LoadedTable> {
        Box::pin(async move {
            let (name, is_staged) =
                (Identifier { namespace, name: request.name.clone() }, request.stage_create);
            let (object, table) =
                self.call("REST CREATE TABLE", &name.parts(), (name.clone(), request), create).await?;
            let keys = if wants_keys { Keys::Writing } else { Keys::Own };
            if is_staged {
                return Ok(LoadedTable::of(&self.0.lake, name, &object, table, keys).await?);
            }
            self.landed(name, object.id, keys).await
        })
    }

    pub fn load_table(&mut self, name: Identifier, wants_keys: bool) -> Answering<'_, LoadedTable> {
        self.call("REST LOAD TABLE", &name.parts(), (name, wants_keys), |session, (name, wants_keys)| {
            Box::pin(async move {
                let object = open(session, Kind::Table, &name.parts(), Action::Read).await?;
                check_stored(&session.lake, &object).await?;
                let table = session.transaction.table(&object).await?;
                check_not_moved(name, &object, &table)?;
                let keys = granted(session, &object, *wants_keys).await?;
                Ok(LoadedTable::of(&session.lake, name.clone(), &object, table, keys).await?)
            })
        })
    }

    pub fn register_table(
        &mut self,
        namespace: Vec<String>,
        request: RegisterRequest,
        wants_keys: bool,
    ) -> Answering<'_, LoadedTable> {
        Box::pin(async move {
            let name = Identifier { namespace, name: request.name.clone() };
            let id =
                self.call("REST REGISTER TABLE", &name.parts(), (name.clone(), request), register).await?;
            self.landed(name, id, if wants_keys { Keys::Writing } else { Keys::Own }).await
        })
    }

    /// A purge deletes only what `DROP TABLE … PURGE` may. Since some engines purge at every drop, a table
    /// whose files must stay is dropped all the same.
    pub fn drop_table(&mut self, name: Identifier, purge: bool) -> Answering<'_, ()> {
        self.call("REST DROP TABLE", &name.parts(), (name, purge), |session, (name, purge)| {
            Box::pin(async move {
                let object = open(session, Kind::Table, &name.parts(), Action::Drop).await?;
                let mut purges = *purge && object.home.is_some();
                if purges {
                    let open = session.open_table(&name.parts(), Action::Drop).await?;
                    purges = check_gc_enabled(&open.table).is_ok()
                        && why_not_owned(session, &open).await?.is_none();
                }
                session.transaction.drop_object(&object, purges);
                Ok(())
            })
        })
    }

    /// Drops the table, keeps its files, and tells its last metadata.
    pub fn unregister_table(&mut self, name: Identifier) -> Answering<'_, LoadedTable> {
        Box::pin(async move {
            let dropping =
                self.call("REST UNREGISTER TABLE", &name.parts(), name.clone(), |session, name| {
                    Box::pin(async move {
                        let object = open(session, Kind::Table, &name.parts(), Action::Drop).await?;
                        session.authorize(Action::Read, Resource::Object(&object)).await?;
                        session.transaction.drop_object(&object, false);
                        Ok(object.id)
                    })
                });
            let id = dropping.await?;
            self.landed(name, id, Keys::None).await
        })
    }
}
