//! Trying all that a lake needs of a folder.

use bytes::Bytes;
use vatn_base::{Ambient, Error, ErrorKind, Result};

use super::Storage;
use crate::Location;

const CONTENT: Bytes = Bytes::from_static(b"Written by vatn doctor. It can be deleted.\n");

/// What came of writing, reading, listing and deleting a file.
#[derive(Debug)]
pub struct Probe {
    /// How far the store's clock is ahead of this machine's, or the first step that failed.
    pub clock_ahead_ms: Result<i64>,
    /// Whether the store lets the folder be looked into, whatever else it refuses.
    pub answers: bool,
}

impl Storage {
    /// Tries `folder`, and leaves nothing behind. For a local one that does not exist yet, it tries the
    /// nearest above that does.
    pub async fn probe(&self, folder: &Location, ambient: &Ambient) -> Probe {
        let store = match self.store(folder).await {
            Ok(store) => store.afresh(),
            Err(error) => return Probe { clock_ahead_ms: Err(error), answers: false },
        };
        let existing = folder.local_path().and_then(|path| path.ancestors().find(|path| path.exists()));
        let existing = existing.and_then(|path| Location::from_path(path).ok());
        let own =
            existing.as_ref().unwrap_or(folder).join(&format!(".vatn-doctor-{}", ambient.uuid().simple()));
        let storage = Self { own: store.clone(), routes: None, ..self.clone() };
        let tried = storage.try_out(&own, ambient).await;
        storage.remove_empty_folders(&own).await;
        let Err(error) = tried else { return Probe { clock_ahead_ms: tried, answers: true } };
        let answers = storage.list(&own).await.is_ok();
        let remedy = if answers { None } else { store.other_addressing(&own).await };
        let hint = remedy.or(error.hint().map(str::to_owned)).unwrap_or_else(|| match folder.local_path() {
            Some(_) => "check that it is a folder, on a disk that works".to_owned(),
            None if folder.is_hdfs() => "check that the NameNode and the DataNodes are well".to_owned(),
            None => "check that the endpoint is the store's API, and not its console or a proxy".to_owned(),
        });
        Probe { clock_ahead_ms: Err(error.with_hint(hint)), answers }
    }

    async fn try_out(&self, folder: &Location, ambient: &Ambient) -> Result<i64> {
        let (file, before) = (folder.join("probe"), ambient.now_ms());
        self.write(&file, CONTENT).await?;
        let after = ambient.now_ms();
        let seen = async {
            if self.read(&file).await? != CONTENT {
                return Err(Error::corrupt(format!("{file} does not hold what was just written to it")));
            }
            let listed = self.list(folder).await?.into_iter().find(|listed| listed.location == file);
            listed
                .ok_or_else(|| Error::corrupt(format!("a listing leaves out {file}, which was just written")))
        };
        let seen = seen.await;
        let deleted = self.delete(&file).await;
        let written_ms = seen?.modified_ms;
        deleted?;
        match self.head(&file).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok(written_ms - written_ms.clamp(before, after.max(before)))
            }
            Err(error) => Err(error),
            Ok(_) => Err(Error::corrupt(format!("{file} is still there after it was deleted"))),
        }
    }
}
