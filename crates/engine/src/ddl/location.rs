//! Where a new table goes: the warehouse, its namespace's `LOCATION`, or one of its own.

use std::sync::Arc;

use vatn_base::{Error, Result};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_storage::Location;
use vatn_table::{PathMap, Table, TableMetadata};

use crate::external::logged_table;
use crate::session::{Action, Resource, Session};
use crate::syntax::spell;

/// The property of a namespace, as the REST protocol names it.
pub(crate) const LOCATION: &str = "location";

pub(crate) fn of_namespace(object: &Object) -> Result<Option<Location>> {
    let text = object.properties.get(LOCATION).filter(|_| object.kind == Kind::Namespace);
    text.map(|text| Location::parse(text)).transpose()
}

/// Parses a folder that a user has chosen.
pub(crate) fn parse_folder(text: &str) -> Result<Location> {
    let unusable = |cause: &str| Err(Error::invalid(format!("{text:?} cannot be a location")).because(cause));
    if text.trim().is_empty() || text.chars().any(char::is_control) {
        return unusable("it is empty, or holds a control character");
    }
    let folder = Location::parse(text)?;
    if folder.parts().any(|part| ["", ".", ".."].contains(&part)) {
        return unusable("a part of it is empty, . or ..");
    }
    if folder.local_path().is_none() && text.contains(['*', '?', '$']) {
        return unusable("a store's policy would read its *, ? or $ as a pattern");
    }
    Ok(folder)
}

/// A name as part of a path. The folder's UUID, not this, is what makes it unique.
pub(crate) fn folder_name(name: &str) -> String {
    name.chars()
        .take(64)
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' })
        .collect()
}

impl Session {
    /// Lets the principal keep tables in `folder`: with `USAGE` on the storage that covers it, or where none
    /// does, with the privilege `LOCATION`.
    pub(crate) async fn authorize_location(&mut self, folder: &Location) -> Result<()> {
        self.authorize_place(folder).await?;
        let real = crate::lake::without_links(folder);
        if self.volume_folders().await?.iter().any(|volume| real.may_be_within(volume)) {
            return Err(Error::denied(format!("{folder} cannot be the location"))
                .because("it lies in the folder of a volume")
                .with_hint("choose a folder of its own"));
        }
        Ok(())
    }

    async fn authorize_place(&mut self, folder: &Location) -> Result<()> {
        self.lake.expire_storages();
        let Some(storage) = self.lake.storage_covering(folder).await? else {
            return self.authorize(Action::Locate, Resource::Path(folder.as_str())).await;
        };
        self.authorize(Action::Use, Resource::Object(&storage.object)).await?;
        self.check_place(Action::Locate, folder.as_str()).await?;
        self.hold_storage(&storage.object);
        Ok(())
    }

    /// Changes a namespace's properties. Tables that exist stay where they are.
    pub(crate) async fn set_namespace_properties(
        &mut self,
        namespace: &Object,
        set: &[(String, String)],
        unset: &[String],
    ) -> Result<()> {
        let mut set = set.to_vec();
        for (name, text) in &mut set {
            if name == LOCATION && namespace.properties.get(LOCATION) != Some(text) {
                let folder = parse_folder(text)?;
                self.authorize_location(&folder).await?;
                // A relative path would follow each process's working folder.
                if !text.starts_with('/') && !text.contains(":/") {
                    *text = folder.into();
                }
            }
        }
        self.transaction.update(namespace, |namespace| {
            namespace.properties.retain(|name, _| !unset.contains(name));
            namespace.properties.extend(set);
        });
        Ok(())
    }

    /// The location of the innermost namespace on `path` that has one, and how many parts its name has.
    async fn inherited_location(&mut self, path: &[String]) -> Result<(Location, usize)> {
        let (mut parent, mut found) = (ObjectId::ROOT, (self.lake.warehouse().clone(), 0));
        for (depth, part) in path.iter().enumerate() {
            let Some(namespace) = self.transaction.child(parent, Family::Namespace, part).await? else {
                break;
            };
            found = of_namespace(&namespace)?.map_or(found, |location| (location, depth + 1));
            parent = namespace.id;
        }
        Ok(found)
    }

    /// The folder in which a namespace's new tables get theirs.
    pub(crate) async fn namespace_folder(&mut self, path: &[String]) -> Result<Location> {
        let (root, depth) = self.inherited_location(path).await?;
        Ok(path[depth..].iter().fold(root, |folder, part| folder.join(&folder_name(part))))
    }

    /// A folder for the object that holds its UUID, and so is never shared with another.
    pub(crate) async fn new_home(
        &mut self,
        namespace: &[String],
        object: &Object,
        temporary: bool,
    ) -> Result<Location> {
        let (root, depth) = match temporary {
            true => (self.transaction.temporary_folder()?, 0),
            false => self.inherited_location(namespace).await?,
        };
        let folders: String = namespace[depth..].iter().map(|part| folder_name(part) + "/").collect();
        let home = root.join(&format!("{folders}{}-{}", folder_name(&object.name), object.id.0.simple()));
        // A namespace's name could lead the way into another storage.
        self.lake.check_same_storage(&home, &root).await.map(|()| home)
    }

    /// The full name and the object of a new table or view, and its folder. The name must be free.
    ///
    /// A table `at` a place of the user's choosing has no home, so vatn never deletes a file there.
    pub(crate) async fn place_relation(
        &mut self,
        name: &[String],
        kind: Kind,
        temporary: bool,
        at: Option<&Location>,
    ) -> Result<(String, Object, Location)> {
        let (path, parent, last) = self.place_for(name, temporary).await?;
        let name = spell(&[&path[..], std::slice::from_ref(&last)].concat());
        if let Some(other) = self.transaction.child(parent, Family::Relation, &last).await? {
            return Err(Error::already_exists(format!("the {} {name} already exists", other.kind.as_str()))
                .with_hint("add IF NOT EXISTS or OR REPLACE, or choose another name"));
        }
        let mut object =
            Object::new(ObjectId(self.lake.ambient().uuid()), kind, parent, &last, &self.owner().await?);
        let folder = match at {
            Some(_) if temporary => return Err(Error::invalid("a temporary table cannot have a LOCATION")),
            _ if self.transaction.is_remote(&object) => {
                if let Some(folder) = at {
                    self.authorize(Action::Locate, Resource::Path(folder.as_str())).await?;
                }
                // The other catalog has the last word.
                at.unwrap_or(self.lake.warehouse()).clone()
            }
            Some(folder) => {
                self.authorize_location(folder).await?;
                // Whoever may read a table gets keys to its folder, so that must hold nobody else's files.
                crate::protocol::check_free(self, folder, object.id).await?;
                folder.clone()
            }
            None => {
                let home = self.new_home(Self::in_lake(&path), &object, temporary).await?;
                object.home = Some(self.lake.stored_path(&home));
                home
            }
        };
        Ok((name, object, folder))
    }

    /// Refuses a Delta or Hudi table's folder for a new Iceberg table, and returns a warning if it holds other files.
    pub(super) async fn check_vacant(&mut self, folder: &Location) -> Result<Option<String>> {
        let storage = self.lake.io_of(folder).storage;
        if let Some((format, root)) = logged_table(&storage, folder).await {
            return Err(Error::already_exists(format!("{root} holds a {format} table"))
                .because("an Iceberg table there would have none of its rows, and would mix its files with that table's")
                .with_hint(format!("to read it, write USING {}; for a new table, choose another LOCATION", format.to_lowercase())));
        }
        let (files, folders) = storage.list_level(folder).await.unwrap_or_default();
        let mut names = files.iter().map(|file| &file.location).chain(&folders).map(Location::file_name);
        let is_used = names.any(|name| !name.starts_with(['_', '.']));
        Ok(is_used.then(|| {
            format!(
                "{folder} holds other files, which this new Iceberg table does not read; to read them, drop the \
                table, delete {}, and write CREATE EXTERNAL TABLE",
                folder.join("metadata")
            )
        }))
    }

    /// The table that [`place_relation`](Self::place_relation) has found a folder for.
    pub(crate) async fn new_table(
        &self,
        object: &Object,
        metadata: TableMetadata,
        folder: Location,
    ) -> Result<Table> {
        let io = self.lake.io_of(&folder);
        let paths = match object.home {
            Some(_) => PathMap::Home(folder),
            None if io.storage.list(&folder.join("metadata")).await?.is_empty() => {
                PathMap::Moved { from: metadata.location.clone(), to: folder }
            }
            None => {
                return Err(Error::already_exists(format!("{folder} holds an Iceberg table already"))
                    .with_hint("to adopt it, CALL system.register_table"));
            }
        };
        Ok(Table { metadata: Arc::new(metadata), paths: Arc::new(paths), io })
    }

    /// A new object of the lake, in a folder that vatn chooses.
    pub(crate) async fn new_relation(
        &mut self,
        name: &[String],
        kind: Kind,
        temporary: bool,
    ) -> Result<(String, Object, Location)> {
        let placed = self.place_relation(name, kind, temporary, None).await?;
        let what = if kind == Kind::View { "a view" } else { "registering a table" };
        self.transaction.refuse_remote(&placed.1, what).map(|()| placed)
    }
}
