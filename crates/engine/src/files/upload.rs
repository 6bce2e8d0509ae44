//! Files that a client has sent, into a table. They are the client's own, so reading them needs no privilege.

use std::path::PathBuf;

use vatn_base::{Error, ErrorKind, Result};
use vatn_storage::{FileInfo, Location};

use super::LoadRequest;
use super::input::shown_name;
use crate::session::{Outcome, Session};
use crate::syntax::{Running, Statement};

#[derive(Debug, Clone)]
pub struct Uploaded {
    /// What the client calls the file.
    pub name: String,
    /// The server's copy.
    pub path: PathBuf,
}

struct Loading<'a> {
    request: LoadRequest,
    uploads: &'a [Uploaded],
}

pub(super) async fn copies_of(session: &mut Session, uploads: &[Uploaded]) -> Result<Vec<FileInfo>> {
    let mut files = Vec::new();
    for upload in uploads {
        files.push(session.lake.storage().head(&Location::from_path(&upload.path)?).await?);
    }
    Ok(files)
}

pub(super) fn in_clients_words(uploads: &[Uploaded], mut error: Error) -> Error {
    let original = error.clone();
    for upload in uploads {
        let Ok(copy) = Location::from_path(&upload.path) else { continue };
        for spelling in [copy.as_str(), &copy.to_string(), &shown_name(&copy)] {
            error = error.replacing(spelling, &upload.name);
        }
    }
    // A corrupt upload is its sender's fault, and not the lake's.
    if error.kind() == ErrorKind::Corrupt && error != original {
        error.with_kind(ErrorKind::Data)
    } else {
        error
    }
}

impl Loading<'_> {
    async fn load(&self, session: &mut Session) -> Result<(String, u64)> {
        let files = copies_of(session, self.uploads).await?;
        self.request.load(session, Some(files)).await
    }
}

impl Statement for Loading<'_> {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let loaded = self.load(session).await;
            self.request.outcome(loaded.map_err(|error| in_clients_words(self.uploads, error)))
        })
    }
}

impl Session {
    /// Like [`load`](Self::load), with `uploads` in place of the request's files.
    pub fn load_uploads<'a>(
        &'a mut self,
        request: LoadRequest,
        uploads: &'a [Uploaded],
    ) -> Running<'a, Outcome> {
        let files = uploads.iter().map(|upload| upload.name.clone()).collect();
        let loading = Loading { request: LoadRequest { files, ..request }, uploads };
        Box::pin(async move {
            self.sql = "".into();
            self.run("LOAD", &loading).await
        })
    }
}
