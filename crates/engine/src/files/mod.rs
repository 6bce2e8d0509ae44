//! Users' files: the `read_` functions, loading, and `COPY … TO`.

mod batches;
pub(crate) mod copy;
mod input;
mod listing;
mod load;
mod media;
mod plain;
mod preview;
mod reader;
mod scan;
mod stdin;
mod stream;
mod typed;
mod upload;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use vatn_base::{Error, Result};
use vatn_formats::{Format, Sampling};
use vatn_storage::{FileInfo, Hidden};

pub use batches::FileBatch;
pub(crate) use input::shown_name;
pub(crate) use listing::read_files;
pub use load::{LoadMode, LoadRequest, RowLoader};
pub use media::media_type;
pub use plain::{plain_batch, plain_schema, plain_type};
pub use preview::{Preview, PreviewRequest};
pub use reader::{FileReader, FileRequest, check_read_options, is_read_option};
pub(crate) use stdin::StandardInput;
pub use stream::{IfExists, Received, StreamLoad};
pub use upload::Uploaded;

use crate::query::Call;
use crate::session::Session;

impl Session {
    /// The files that paths, folders and patterns name, each once.
    pub(crate) async fn expand(&mut self, patterns: &[String], hidden: Hidden) -> Result<Vec<FileInfo>> {
        if patterns.is_empty() {
            return Err(Error::invalid("no file was named").with_hint("give a path, a folder or a pattern"));
        }
        let (mut files, mut seen) = (Vec::new(), std::collections::HashSet::new());
        for pattern in patterns {
            let found = self.readable_files_but(pattern, hidden).await?;
            files.extend(found.into_iter().filter(|file| seen.insert(file.location.clone())));
        }
        Ok(files)
    }
}

pub(crate) async fn read(
    session: &mut Session,
    format: Format,
    call: Call,
) -> Result<Arc<dyn TableProvider>> {
    let (files, names) = match session.piped_file(&call.positional).await? {
        Some(copy) => (vec![copy], vec![stdin::NAME.to_owned()]),
        None => (session.expand(&call.positional, Hidden::Marks).await?, Vec::new()),
    };
    let request =
        FileRequest { files: &files, format: Some(format), options: &call.options, ..FileRequest::default() };
    let manner =
        reader::Manner { sampling: Sampling::Thorough, title: &call.positional.join(", "), names: &names };
    Ok(session.open_files_as(request, manner).await?.provider())
}
