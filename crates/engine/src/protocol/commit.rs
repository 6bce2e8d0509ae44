//! Other engines' commits, to one table or several at once.
//!
//! Each is an edit, which the commit path replays on whatever the table is by then. So requirements hold
//! at the very version that the swap replaces.

use std::collections::HashSet;
use std::sync::Arc;

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_storage::Location;
use vatn_table::rest::{CommitTableRequest, Identifier, PATH_PROPERTIES, Requirement, TableUpdate};
use vatn_table::{MAIN, PathMap, Table, TableMetadata, Update};

use super::names::{find, holder, open, taken};
use super::needs::needs;
use super::places;
use super::tables::{Keys, LoadedTable};
use super::{Answering, Protocol};
use crate::lake::without_links;
use crate::session::{Action, Resource, Session};
use crate::syntax::{Running, spell};
use crate::transaction::OpenTable;

/// The most tables in one commit.
const MOST_TABLES: usize = 1000;

/// A table's part in a commit that is yet to land.
struct Staged {
    id: ObjectId,
    /// The file that marked its folder as staged.
    marker: Option<Location>,
}

/// Checks each place that the updates name outside the table's folder. `after` is the metadata they make.
pub(super) fn check_places<'a>(
    session: &'a mut Session,
    id: ObjectId,
    after: &'a Table,
    updates: &'a [TableUpdate],
) -> Running<'a, ()> {
    Box::pin(async move {
        let (folder, metadata) = (after.paths.folder(), &after.metadata);
        let (mut folders, mut files) = (Vec::new(), Vec::new());
        for update in updates {
            match update {
                TableUpdate::SetLocation { location } => folders.push(location),
                TableUpdate::SetProperties { updates } => {
                    folders.extend(PATH_PROPERTIES.iter().filter_map(|name| updates.get(*name)));
                }
                TableUpdate::AddSnapshot { snapshot } => files.extend(&snapshot.manifest_list),
                TableUpdate::SetStatistics { statistics: file, .. }
                | TableUpdate::SetPartitionStatistics { partition_statistics: file } => {
                    files.push(&file.statistics_path);
                }
                _ => {}
            }
        }
        for text in folders {
            places::choose(session, text, id, Some(folder)).await?;
        }
        let chosen = PATH_PROPERTIES.iter().filter_map(|name| metadata.properties.get(*name));
        let chosen: Vec<_> =
            chosen.chain([&metadata.location]).flat_map(|text| places::parse(text)).collect();
        for text in files {
            let file = places::parse(text)?;
            if !chosen.iter().chain([folder]).any(|folder| file.is_within(folder)) {
                session.authorize(Action::Read, Resource::Path(text)).await?;
            }
        }
        Ok(())
    })
}

/// The table that `updates` make in `folder`, which its metadata spells as `location`.
pub(super) fn first_version<'a>(
    session: &'a mut Session,
    object: &'a Object,
    (folder, location): (Location, String),
    updates: &'a [TableUpdate],
) -> Running<'a, Table> {
    Box::pin(async move {
        let metadata =
            TableMetadata::created(object.id.0, &location, updates, session.lake.ambient().now_ms())?;
        let io = session.lake.io_of(&folder);
        let paths = match object.home {
            Some(_) => PathMap::Home(folder),
            None => PathMap::Moved { from: location, to: folder },
        };
        let table = Table { metadata: Arc::new(metadata), paths: Arc::new(paths), io };
        check_places(session, object.id, &table, updates).await?;
        Ok(table)
    })
}

/// The commit that ends a staged create, or makes a table in one step.
fn create<'a>(
    session: &'a mut Session,
    name: &'a Identifier,
    request: &'a CommitTableRequest,
) -> Answering<'a, Staged> {
    Box::pin(async move {
        if request.requirements.iter().any(|other| *other != Requirement::AssertCreate) {
            return Err(Error::invalid("assert-create goes with no other requirement").into());
        }
        match holder(session, name).await? {
            (_, Some(other)) if other.kind != Kind::Table => {
                return Err(taken(name, Kind::Table, &other).into());
            }
            (_, Some(_)) => return Err(Error::conflict("Requirement failed: table already exists").into()),
            (_, None) => {}
        }
        let (mut object, mut folder) = places::new_object(session, name, Kind::Table).await?;
        let asked = request.updates.iter().rev().find_map(|update| match update {
            TableUpdate::SetLocation { location } => Some(location),
            _ => None,
        });
        let mut marker = None;
        if let Some(text) = asked {
            let home = std::mem::replace(&mut folder, places::parse(text)?);
            if let Some(id) = places::staged_id(&session.lake, &object, &home, &folder).await? {
                (object.id, object.home) = (id, Some(session.lake.stored_path(&folder)));
                marker = Some(places::staged_file(&folder));
            } else {
                places::choose(session, text, object.id, None).await?;
                object.home = None;
            }
        }
        let location = asked.cloned().unwrap_or_else(|| folder.clone().into());
        let table = first_version(session, &object, (folder, location), &request.updates).await?;
        session.transaction.create(&object, Some(table));
        Ok(Staged { id: object.id, marker })
    })
}

/// Other engines take paths literally, and so would write to the original of a table that was copied.
pub(super) fn check_in_place(object: &Object, table: &Table) -> Result<()> {
    let (declared, folder) = (&table.metadata.location, without_links(table.paths.folder()));
    let is_folder = |place: Location| places::is_same(&place, &folder);
    if object.home.is_some() || Location::parse(declared).is_ok_and(is_folder) {
        return Ok(());
    }
    Err(Error::invalid("other engines cannot write to this table")
        .because(format!("it lies in {folder}, and its metadata says {declared}"))
        .with_hint("copy its rows into a new table, with CREATE TABLE … AS"))
}

fn change<'a>(
    session: &'a mut Session,
    name: &'a Identifier,
    request: &'a CommitTableRequest,
    is_alone: bool,
) -> Answering<'a, Staged> {
    Box::pin(async move {
        // The answer holds the table's metadata, as that of loading it does.
        let object = open(session, Kind::Table, &name.parts(), Action::Read).await?;
        let (table, staged) =
            (session.transaction.table(&object).await?, Staged { id: object.id, marker: None });
        let (requirements, updates) =
            (request.requirements.clone(), Arc::<[_]>::from(request.updates.clone()));
        // First, because a commit that merely came late would look like one that moves a branch at will.
        requirements.iter().try_for_each(|requirement| requirement.check(&table.metadata))?;
        if updates.is_empty() && is_alone {
            return Ok(staged);
        }
        let allowed =
            if updates.is_empty() { vec![Action::Insert] } else { needs(&table.metadata, &updates) };
        for action in &allowed {
            session.authorize(*action, Resource::Object(&object)).await?;
        }
        check_in_place(&object, &table)?;
        let edit = move |table: &Table| {
            requirements.iter().try_for_each(|requirement| requirement.check(&table.metadata))?;
            if !needs(&table.metadata, &updates).iter().all(|need| allowed.contains(need)) {
                return Err(Error::conflict("another commit moved the branch"));
            }
            Ok(vec![Update::Outside(updates.clone())])
        };
        let open = OpenTable { object, table, name: spell(&name.parts()), branch: MAIN.to_owned() };
        let after = session.transaction.edit(&open, edit).await?;
        check_places(session, staged.id, &after.table, &request.updates).await?;
        Ok(staged)
    })
}

type Changes = Vec<(Identifier, CommitTableRequest)>;

fn stage<'a>(session: &'a mut Session, changes: &'a Changes) -> Answering<'a, Vec<Staged>> {
    Box::pin(async move {
        if changes.len() > MOST_TABLES {
            return Err(Error::invalid(format!("one commit changes at most {MOST_TABLES} tables")).into());
        }
        session.authorize(Action::Describe, Resource::Lake).await?;
        let (mut all, mut seen) = (Vec::new(), HashSet::new());
        for (name, request) in changes {
            let twice = || Error::invalid(format!("the commit names the table {name} twice"));
            if !all.is_empty()
                && let Some(object) = find(session, Family::Relation, &name.parts()).await?
                && seen.contains(&object.id)
            {
                return Err(twice().into());
            }
            let staged = if request.requirements.contains(&Requirement::AssertCreate) {
                create(session, name, request).await?
            } else {
                change(session, name, request, changes.len() == 1).await?
            };
            if !seen.insert(staged.id) {
                return Err(twice().into());
            }
            all.push(staged);
        }
        Ok(all)
    })
}

impl Protocol {
    fn land(&mut self, changes: Changes) -> Answering<'_, Vec<Staged>> {
        Box::pin(async move {
            let first = changes.first().map(|(name, _)| name.parts()).unwrap_or_default();
            let landed = self.call("REST COMMIT", &first, changes, stage).await?;
            for marker in landed.iter().filter_map(|staged| staged.marker.as_ref()) {
                // One that stays is an orphan, and claims nothing now that its id is taken.
                let _ = self.0.lake.storage().delete(marker).await;
            }
            Ok(landed)
        })
    }

    /// Changes every table, or none. A requirement that does not hold is a conflict.
    pub fn commit_tables(&mut self, changes: Vec<(Identifier, CommitTableRequest)>) -> Answering<'_, ()> {
        Box::pin(async move { self.land(changes).await.map(drop) })
    }

    pub fn commit_table(
        &mut self,
        name: Identifier,
        request: CommitTableRequest,
    ) -> Answering<'_, LoadedTable> {
        Box::pin(async move {
            let landed = self.land(vec![(name.clone(), request)]).await?;
            let staged = landed.first().ok_or_else(|| Error::internal("the commit named no table"))?;
            self.landed(name, staged.id, Keys::None).await
        })
    }

    /// The table after a commit. Any other error would tell the client to delete the files that it committed.
    pub(super) fn landed(
        &self,
        name: Identifier,
        id: ObjectId,
        keys: Keys,
    ) -> Answering<'static, LoadedTable> {
        let lake = self.0.lake.clone();
        Box::pin(async move {
            let loading = async {
                let object = lake.create_catalog().await?.last_state(id).await?;
                let object = object.ok_or_else(|| Error::internal("the catalog has lost the table"))?;
                LoadedTable::of(&lake, name, &object, lake.load_table(&object).await?, keys).await
            };
            let unread = |e: Error| {
                e.with_kind(ErrorKind::CommitUnknown)
                    .context("the commit landed, but its result cannot be read")
            };
            Ok(loading.await.map_err(unread)?)
        })
    }
}
