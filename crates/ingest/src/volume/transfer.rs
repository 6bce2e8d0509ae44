//! `COPY FILES` and `REMOVE`. Each file comes or goes whole and at once, outside any transaction.

use futures::TryStreamExt;
use vatn_base::{Error, Result};
use vatn_engine::extend::{Action, Rule, Running, Statement, Volume, boxed};
use vatn_engine::{Outcome, Session};
use vatn_storage::{FileInfo, Hidden, Location};

use super::files::{Download, start_upload};

pub(super) const GRAMMAR: &[Rule] = &[
    ("COPY FILES INTO", |syntax| {
        let to = syntax.text()?;
        syntax.expect("FROM")?;
        boxed(CopyFiles { to, from: syntax.text()? })
    }),
    ("REMOVE", |syntax| boxed(Remove(syntax.text()?))),
];

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

async fn open_to_write<'p>(
    session: &mut Session,
    statement: &str,
    path: &'p str,
) -> Result<(Volume, &'p str)> {
    session.refuse_in_transaction(statement)?;
    session.volume_in(path, Action::Write).await?.ok_or_else(|| {
        Error::invalid(format!("{statement} changes only volumes, and {path} is in none"))
            .with_hint("write volume://namespace.volume/path")
    })
}

fn done(verb: &str, files: usize, place: &str) -> Outcome {
    let message = format!("{verb} {files} file{} {place}", if files == 1 { "" } else { "s" });
    Outcome::Done { message, rows: Some(files as u64) }
}

/// Copies files into a folder of a volume, with their paths from the folder that they were looked for in.
struct CopyFiles {
    to: String,
    from: String,
}

impl CopyFiles {
    /// The folder before the first wildcard, or else all of the path.
    async fn source(&self, session: &mut Session) -> Result<Location> {
        let fixed = |path: &str| {
            let folder =
                path.find(WILDCARDS).map(|at| path[..at].rfind('/').map_or("", |slash| &path[..=slash]));
            folder.unwrap_or(path).to_owned()
        };
        match session.volume_in(&self.from, Action::Read).await? {
            Some((volume, relative)) => Ok(volume.folder.join(&fixed(relative))),
            None => Location::parse(
                Some(fixed(&self.from)).filter(|path| !path.is_empty()).as_deref().unwrap_or("."),
            ),
        }
    }
}

impl Statement for CopyFiles {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (volume, folder) = open_to_write(session, "COPY FILES", &self.to).await?;
            let files = session.readable_files_but(&self.from, Hidden::Dotted).await?;
            let (source, folder) = (self.source(session).await?, folder.trim_end_matches('/'));
            let target = |file: &FileInfo| {
                let own = file.location.relative_to(&source).unwrap_or(file.location.file_name());
                if folder.is_empty() { own.to_owned() } else { format!("{folder}/{own}") }
            };
            // A name that cannot be used stops the copy before its first file.
            for file in &files {
                volume.locate(&target(file)).await?;
            }
            let storage = session.lake().storage();
            for (copied, file) in files.iter().enumerate() {
                let copy = async {
                    let download = Download::open(storage, &file.location).await?;
                    let mut pieces = download.pieces(0..download.size());
                    let mut upload = start_upload(storage, &volume, &target(file)).await?;
                    while let Some(piece) = pieces.try_next().await? {
                        upload.write(piece).await?;
                    }
                    upload.finish().await
                };
                let name = session.file_name(&file.location);
                copy.await.map_err(|e| {
                    e.context(format!("cannot copy {name}; the {copied} before it were copied"))
                })?;
            }
            Ok(done("Copied", files.len(), &format!("to {}", self.to)))
        })
    }
}

/// Deletes a file, or those that match a pattern.
struct Remove(String);

impl Statement for Remove {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (volume, pattern) = open_to_write(session, "REMOVE", &self.0).await?;
            let files = volume.files(pattern, Hidden::Nothing).await?;
            let is_named = matches!(&files[..], [only] if only.location == volume.folder.join(pattern));
            if !is_named && !pattern.contains(WILDCARDS) {
                let all = format!("{}/**", self.0.trim_end_matches('/'));
                return Err(Error::invalid(format!("{} is a folder", self.0))
                    .with_hint(format!("to delete all that it holds, write REMOVE '{all}'")));
            }
            let count = files.len();
            let deleted =
                session.lake().storage().delete_all(files.into_iter().map(|file| file.location).collect());
            deleted.await.map_err(|error| volume.in_own_words(error))?;
            Ok(done("Removed", count, &format!("from {}", volume.name)))
        })
    }
}
