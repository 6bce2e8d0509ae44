//! Standard input as the file of a `read_` function.

use std::io;

use tempfile::{NamedTempFile, TempPath};
use vatn_base::{Error, Result};
use vatn_storage::{FileInfo, Location};

use super::input::blocking;
use crate::session::Session;

pub(super) const NAME: &str = "standard input";

#[derive(Default)]
pub(crate) enum StandardInput {
    /// The process's input is not that of the session's user.
    #[default]
    Withheld,
    Unread,
    /// Types are guessed before rows are read, and a later statement may read it again.
    Saved(TempPath),
}

impl Session {
    /// Lets `read_csv('-')` and its like read this process's standard input.
    pub fn offer_standard_input(&mut self) {
        self.standard_input = StandardInput::Unread;
    }

    /// A copy of standard input, if that is what `paths` name. It is the user's own, so it needs no privilege.
    pub(super) async fn piped_file(&mut self, paths: &[String]) -> Result<Option<FileInfo>> {
        if !matches!(paths, [only] if only == "-" || only == "/dev/stdin") {
            return Ok(None);
        }
        if matches!(self.standard_input, StandardInput::Unread) {
            // If the copy fails or is cancelled, the rest of the input must not pass for all of it.
            self.standard_input = StandardInput::Withheld;
            self.standard_input = StandardInput::Saved(blocking(save).await?);
        }
        let StandardInput::Saved(path) = &self.standard_input else {
            return Err(Error::invalid("there is no standard input to read here")
                .with_hint("pipe it to vatn sql with -c or -f and no --url, or to vatn load -"));
        };
        let location = Location::from_path(path)?;
        self.lake.storage().head(&location).await.map(Some)
    }
}

fn save() -> Result<TempPath> {
    let copy = || {
        let (mut file, path) = NamedTempFile::with_prefix("vatn-")?.into_parts();
        io::copy(&mut io::stdin().lock(), &mut file).map(|_| path)
    };
    copy().map_err(|error| {
        Error::unavailable(format!("cannot copy {NAME} to a temporary file"))
            .because(error)
            .with_hint("set TMPDIR to a folder with room for it")
    })
}
