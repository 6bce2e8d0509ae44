//! Paths into volumes, as in `volume://demo.images/cats/*.jpg`. A grant on the volume stands in for the
//! privileges on files, so no path may lead out of it.

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_storage::{FileInfo, Hidden, Location};

use super::{Action, Resource};
use crate::Lake;
use crate::ddl::location::parse_folder;
use crate::lake::{home_id, without_links};
use crate::session::Session;
use crate::syntax::{Running, parse_text, spell};

const SCHEME: &str = "volume://";
/// The property of a volume that has no home. It is part of the lake format.
const LOCATION: &str = "location";
/// How the names start under which files are written until they are whole.
const UNFINISHED: &str = ".vatn-";
/// S3 takes keys of 1,024 bytes, and most file systems names of 255.
const MAX_PATH_BYTES: usize = 800;
const MAX_NAME_BYTES: usize = 255;

pub fn is_volume_path(path: &str) -> bool {
    path.get(..SCHEME.len()).is_some_and(|start| start.eq_ignore_ascii_case(SCHEME))
}

/// The parts of a volume's name in a path or a URL, where a name such as `raw-files` needs no quotes.
pub fn volume_name(text: &str) -> Vec<String> {
    parse_text(text, |syntax| syntax.name()).unwrap_or_else(|_| text.split('.').map(str::to_owned).collect())
}

impl Lake {
    /// Where a volume keeps its files today.
    pub fn volume_folder(&self, volume: &Object) -> Result<Location> {
        let stored = volume.home.as_ref().or(volume.properties.get(LOCATION));
        self.locate(stored.ok_or_else(|| Error::internal(format!("{} has no folder", volume.name)))?)
    }
}

/// A volume that a statement has been allowed to use.
#[derive(Debug, Clone)]
pub struct Volume {
    /// In full, as SQL spells it.
    pub name: String,
    pub object: Object,
    pub folder: Location,
    lake: Lake,
}

impl Volume {
    /// The path of one of its files.
    pub fn path_of(&self, file: &Location) -> Option<String> {
        file.relative_to(&self.folder).map(|relative| format!("{SCHEME}{}/{relative}", self.name))
    }

    /// Says the volume's path in place of its folder.
    pub fn in_own_words(&self, error: Error) -> Error {
        error.replacing(&self.folder.to_string(), &format!("{SCHEME}{}", self.name))
    }

    fn check(&self, relative: &str) -> Result<()> {
        let parts = || relative.split('/');
        let cause = if parts().any(|part| ["", ".", ".."].contains(&part)) {
            "a part of it is empty, . or .."
        } else if relative.contains(|c: char| c.is_control() || c == '\\') {
            "it holds a backslash or a control character"
        } else if relative.len() > MAX_PATH_BYTES || parts().any(|part| part.len() > MAX_NAME_BYTES) {
            "it is longer than 800 bytes, or a part of it longer than 255"
        } else if parts().any(|part| part.starts_with(UNFINISHED)) {
            "names that start with .vatn- are for unfinished files"
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("{relative:?} cannot be a path in the volume {}", self.name))
            .because(cause))
    }

    /// Whether the place is the volume's own. A link may lead out of it, and a table or a storage may have come
    /// to lie inside a folder that the user chose.
    async fn holds(&self, place: &Location) -> Result<bool> {
        let (lake, real) = (&self.lake, without_links(place));
        let Some(relative) = real.relative_to(&without_links(&self.folder)) else { return Ok(false) };
        let may_be_a_tables =
            self.object.home.is_none() && relative.split('/').any(|part| home_id(part).is_some());
        if may_be_a_tables && lake.is_own_file(place).await? {
            return Ok(false);
        }
        match lake.check_same_storage(place, &self.folder).await {
            Err(refusal) if refusal.kind() == ErrorKind::Denied => Ok(false),
            same => same.map(|()| true),
        }
    }

    /// The place of a file, which need not exist.
    pub fn locate<'a>(&'a self, relative: &'a str) -> Running<'a, Location> {
        Box::pin(async move {
            self.check(relative)?;
            let place = self.folder.join(relative);
            match self.holds(&place).await? {
                true => Ok(place),
                false => Err(Error::denied(format!("{relative} leads out of the volume {}", self.name))),
            }
        })
    }

    /// The files that a path, folder or pattern names. A folder or the whole volume may have none.
    pub fn files<'a>(&'a self, pattern: &'a str, hidden: Hidden) -> Running<'a, Vec<FileInfo>> {
        Box::pin(async move {
            let relative = pattern.strip_suffix('/').unwrap_or(pattern);
            if !relative.is_empty() {
                self.locate(relative).await?;
            }
            let found = match self.lake.storage().expand_in(Some(&self.folder), relative, hidden).await {
                Err(none)
                    if none.kind() == ErrorKind::NotFound && (relative.is_empty() || relative != pattern) =>
                {
                    Vec::new()
                }
                Err(none) if none.kind() == ErrorKind::NotFound => {
                    return Err(Error::not_found(format!("no file matches {SCHEME}{}/{pattern}", self.name))
                        .with_hint(format!("SELECT * FROM read_files('{SCHEME}{}') lists them", self.name)));
                }
                found => found.map_err(|error| self.in_own_words(error))?,
            };
            let mut files = Vec::new();
            for file in found {
                if !file.location.file_name().starts_with(UNFINISHED) && self.holds(&file.location).await? {
                    files.push(file);
                }
            }
            Ok(files)
        })
    }
}

impl Session {
    /// A volume with its full name.
    async fn find_volume(&mut self, name: &[String]) -> Result<Option<(String, Object)>> {
        let (namespace, last) = self.qualify(name);
        let Some((mut path, parent)) = self.find_namespace(&namespace).await? else { return Ok(None) };
        self.transaction.refuse_remote(&parent, "a volume")?;
        Ok(self.transaction.child(parent.id, Family::Volume, &last).await?.map(|object| {
            path.push(object.name.clone());
            (spell(Self::in_lake(&path)), object)
        }))
    }

    /// The volume, if the principal may do `action` to it.
    pub fn open_volume<'a>(&'a mut self, name: &'a [String], action: Action) -> Running<'a, Volume> {
        Box::pin(async move {
            let Some((name, object)) = self.find_volume(name).await? else {
                let (listing, (namespace, last)) = (self.visible().await?, self.qualify(name));
                let wanted = spell(&[Self::in_lake(&namespace), &[last]].concat());
                return Err(Error::not_found(format!("there is no volume {wanted}"))
                    .with_hint("SHOW VOLUMES lists those that exist")
                    .suggest(&wanted, listing.of(Family::Volume).map(|(path, _)| spell(path))));
            };
            self.authorize(action, Resource::Object(&object)).await?;
            let volume =
                Volume { name, folder: self.lake.volume_folder(&object)?, object, lake: self.lake.clone() };
            self.volumes.retain(|known| known.folder != volume.folder);
            self.volumes.push(volume.clone());
            Ok(volume)
        })
    }

    /// The volume that a path leads into and the rest of the path, unless it is of another kind.
    pub async fn volume_in<'p>(
        &mut self,
        path: &'p str,
        action: Action,
    ) -> Result<Option<(Volume, &'p str)>> {
        if !is_volume_path(path) {
            return Ok(None);
        }
        let (name, rest) = path[SCHEME.len()..].split_once('/').unwrap_or((&path[SCHEME.len()..], ""));
        Ok(Some((self.open_volume(&volume_name(name), action).await?, rest)))
    }

    /// What to call a file that the session has listed: its path in its volume, which stays when the lake moves,
    /// or else the path from the working folder.
    pub fn file_name(&self, file: &Location) -> String {
        let in_volume = self.volumes.iter().find_map(|volume| volume.path_of(file));
        in_volume.unwrap_or_else(|| crate::files::shown_name(file))
    }

    /// The place of a file that the principal may write.
    pub(crate) async fn writable_file(&mut self, path: &str) -> Result<Location> {
        match self.volume_in(path, Action::Write).await? {
            Some((volume, relative)) => volume.locate(relative.trim_end_matches('/')).await,
            None => {
                self.authorize(Action::Write, Resource::Path(path)).await.and_then(|()| Location::parse(path))
            }
        }
    }

    /// The full name and the object of a new volume, to be staged. Without a `location`, vatn makes its folder.
    pub fn new_volume<'a>(
        &'a mut self,
        name: &'a [String],
        location: Option<&'a str>,
    ) -> Running<'a, (String, Object)> {
        Box::pin(async move {
            let (path, parent, last) = self.place_for(name, false).await?;
            if let Some((name, _)) = self.find_volume(name).await? {
                return Err(Error::already_exists(format!("the volume {name} already exists"))
                    .with_hint("add IF NOT EXISTS"));
            }
            let (id, namespace) = (ObjectId(self.lake.ambient().uuid()), Self::in_lake(&path));
            let mut object = Object::new(id, Kind::Volume, parent, &last, &self.owner().await?);
            match location {
                None => {
                    let home = self.new_home(namespace, &object, false).await?;
                    object.home = Some(self.lake.stored_path(&home));
                }
                Some(text) => {
                    let folder = self.folder_for_volume(text, id).await?;
                    object.properties.insert(LOCATION.to_owned(), self.lake.stored_path(&folder));
                }
            }
            Ok((spell(&[namespace, &[last]].concat()), object))
        })
    }

    async fn folder_for_volume(&mut self, text: &str, id: ObjectId) -> Result<Location> {
        // Its real name, so that changing a link later does not move the volume.
        let folder = without_links(&parse_folder(text)?);
        self.authorize_location(&folder).await?;
        // Its owner gets to read, replace and delete whatever is there, and to let others.
        self.authorize(Action::Read, Resource::Path(folder.as_str())).await?;
        self.authorize(Action::Write, Resource::Path(folder.as_str())).await?;
        crate::protocol::check_free(self, &folder, id).await?;
        if folder.is_within(&without_links(self.lake.warehouse())) {
            return Err(Error::denied(format!("{folder} cannot be the location"))
                .because("it lies in the warehouse, where vatn chooses the folders")
                .with_hint("leave out LOCATION"));
        }
        if folder.local_path().is_some_and(std::path::Path::is_file) {
            return Err(Error::invalid(format!("{folder} cannot be the location")).because("it is a file"));
        }
        Ok(folder)
    }

    /// The folders of the volumes that the transaction sees, without links.
    pub(crate) async fn volume_folders(&mut self) -> Result<Vec<Location>> {
        let volumes = self.transaction.of_family(Family::Volume).await?;
        volumes.iter().map(|volume| Ok(without_links(&self.lake.volume_folder(volume)?))).collect()
    }
}
