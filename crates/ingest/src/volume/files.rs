//! A volume's files one at a time, as streams, for a door to serve.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::Serialize;
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::extend::{Action, Running, Statement, Volume, media_type, volume_name};
use vatn_engine::{Outcome, Session};
use vatn_storage::{FileInfo, Hidden, LocalFile, Location, Storage, Upload};

/// A store is asked for much at a time, because each request is slow to start.
const LOCAL_PIECE_BYTES: usize = 256 << 10;
const REMOTE_PIECE_BYTES: usize = 4 << 20;
const OPENINGS: usize = 5;

/// A file as a listing shows it.
#[derive(Debug, Serialize)]
pub struct Entry {
    /// From the top of the volume.
    pub path: String,
    pub size: u64,
    pub content_type: &'static str,
    pub modified_at: String,
}

#[derive(Debug, Serialize)]
pub struct Page {
    pub files: Vec<Entry>,
    /// The path to list `after`, if there are more.
    pub next: Option<String>,
}

/// One version of a file, which can be read while it is replaced.
pub struct Download {
    storage: Storage,
    pub file: FileInfo,
    local: Option<Arc<LocalFile>>,
}

fn replaced(file: &Location) -> Error {
    Error::unavailable(format!("{} changed while it was being read", file.file_name())).with_hint("try again")
}

impl Download {
    pub(super) async fn open(storage: &Storage, place: &Location) -> Result<Self> {
        for _ in 0..OPENINGS {
            let file = storage.head(place).await?;
            let local = storage.open_local(place).await?.map(Arc::new);
            if local.as_ref().is_none_or(|local| local.size() == file.size) {
                return Ok(Self { storage: storage.clone(), file, local });
            }
        }
        Err(replaced(place))
    }

    pub fn size(&self) -> u64 {
        self.file.size
    }

    /// A stream that ends without an error has given the bytes of one version.
    pub fn pieces(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes>> {
        let (storage, file, local, end) =
            (self.storage.clone(), self.file.clone(), self.local.clone(), range.end);
        let step = if local.is_some() { LOCAL_PIECE_BYTES } else { REMOTE_PIECE_BYTES };
        let read = move |start: u64| {
            let (storage, file, local) = (storage.clone(), file.clone(), local.clone());
            let piece = start..end.min(start + step as u64);
            async move {
                let Some(local) = local else {
                    let (is_last, bytes) =
                        (piece.end == end, storage.read_range(&file.location, piece).await?);
                    let has_changed = is_last && storage.head(&file.location).await?.version != file.version;
                    return if has_changed { Err(replaced(&file.location)) } else { Ok(bytes) };
                };
                let mut bytes = vec![0; (piece.end - start) as usize];
                let read = tokio::task::spawn_blocking(move || {
                    local.read_at(start, &mut bytes).map(|()| bytes.into())
                });
                read.await.unwrap_or_else(|e| Err(Error::internal("reading a file failed").because(e)))
            }
        };
        futures::stream::iter(range.step_by(step)).then(read).boxed()
    }
}

/// On a disk, unlike in a bucket, no file can lie inside another.
fn is_inside_a_file(place: &Location) -> bool {
    place.local_path().is_some_and(|path| path.ancestors().skip(1).any(std::path::Path::is_file))
}

pub(super) async fn start_upload(storage: &Storage, volume: &Volume, path: &str) -> Result<Upload> {
    let place = volume.locate(path).await?;
    let holds_files = || place.local_path().is_some_and(std::path::Path::is_dir);
    if holds_files() {
        storage.remove_empty_folders(&place).await;
    }
    if holds_files() || is_inside_a_file(&place) {
        return Err(Error::already_exists(format!("{path} cannot be written in the volume {}", volume.name))
            .because("a file and a folder would have the same name"));
    }
    Ok(storage.upload(place))
}

/// Opens a volume as a statement does, and so with a statement's checks.
struct Opening<'a> {
    name: &'a [String],
    action: Action,
    opened: Mutex<Option<Volume>>,
}

impl Statement for Opening<'_> {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let volume = session.open_volume(self.name, self.action).await?;
            *self.opened.lock() = Some(volume);
            Ok(Outcome::done(""))
        })
    }
}

/// One volume, as one user may use it.
pub struct VolumeFiles {
    session: Session,
    name: Vec<String>,
}

impl VolumeFiles {
    pub fn new(session: Session, name: &str) -> Self {
        Self { session, name: volume_name(name) }
    }

    async fn open(&mut self, operation: &'static str, action: Action) -> Result<(Volume, Storage)> {
        let opening = Opening { name: &self.name, action, opened: Mutex::default() };
        self.session.run(operation, &opening).await?;
        let volume = opening.opened.into_inner().ok_or_else(|| Error::internal("no volume was opened"))?;
        Ok((volume, self.session.lake().storage().clone()))
    }

    /// Up to `limit` of the files whose paths start with `prefix` and sort after `after`.
    pub async fn list(&mut self, prefix: &str, after: &str, limit: usize) -> Result<Page> {
        let (volume, _) = self.open("LIST FILES", Action::Read).await?;
        // A folder whose name could be taken for a pattern is found from further up.
        let plain = prefix.split(['*', '?', '[', '{']).next().unwrap_or_default();
        let folder = plain.rfind('/').map_or("", |slash| &plain[..=slash]);
        let found = volume.files(folder, Hidden::Nothing).await?;
        let mut entries = found.iter().map(|file| entry(&volume, file));
        let mut wanted =
            entries.by_ref().filter(|entry| entry.path.starts_with(prefix) && entry.path.as_str() > after);
        let files: Vec<_> = wanted.by_ref().take(limit).collect();
        Ok(Page { next: wanted.next().and(files.last()).map(|last| last.path.clone()), files })
    }

    pub async fn download(&mut self, path: &str) -> Result<Download> {
        let (volume, storage) = self.open("GET FILE", Action::Read).await?;
        let place = volume.locate(path).await?;
        Download::open(&storage, &place).await.map_err(|error| explain(&volume, &place, error))
    }

    /// Writes or replaces a file, which appears only if all of `pieces` arrives.
    pub async fn upload(&mut self, path: &str, mut pieces: BoxStream<'_, Result<Bytes>>) -> Result<Entry> {
        let (volume, storage) = self.open("PUT FILE", Action::Write).await?;
        let written = async {
            let mut upload = start_upload(&storage, &volume, path).await?;
            while let Some(piece) = pieces.try_next().await? {
                upload.write(piece).await?;
            }
            // An upload may outlast its grant, or its volume.
            if self.open("PUT FILE", Action::Write).await?.0.object.id != volume.object.id {
                return Err(Error::conflict(format!(
                    "the volume {} was dropped during the upload",
                    volume.name
                )));
            }
            upload.finish().await?;
            storage.head(&volume.folder.join(path)).await
        };
        written.await.map(|file| entry(&volume, &file)).map_err(|error| volume.in_own_words(error))
    }

    pub async fn delete(&mut self, path: &str) -> Result<()> {
        let (volume, storage) = self.open("REMOVE", Action::Write).await?;
        let place = volume.locate(path).await?;
        storage.head(&place).await.map_err(|error| explain(&volume, &place, error))?;
        storage.delete(&place).await.map_err(|error| volume.in_own_words(error))
    }
}

fn explain(volume: &Volume, place: &Location, error: Error) -> Error {
    if error.kind() == ErrorKind::NotFound || is_inside_a_file(place) {
        return Error::not_found(format!("there is no file {}", volume.path_of(place).unwrap_or_default()));
    }
    volume.in_own_words(error)
}

fn entry(volume: &Volume, file: &FileInfo) -> Entry {
    let modified = chrono::DateTime::from_timestamp_millis(file.modified_ms).unwrap_or_default();
    Entry {
        path: file.location.relative_to(&volume.folder).unwrap_or_default().to_owned(),
        size: file.size,
        content_type: media_type(file.location.file_name()),
        modified_at: modified.to_rfc3339_opts(chrono::SecondsFormat::Millis, true),
    }
}
