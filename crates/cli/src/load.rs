//! `vatn load`: hands files to the session, after saving any that can be read only once.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use tempfile::TempDir;
use vatn_base::{Error, Result};
use vatn_engine::{LoadMode, LoadRequest};

use crate::arguments::{Load, Mode};
use crate::console::Console;
use crate::exit::Stop;
use crate::script::cannot_read;

const STANDARD_INPUT: &str = "-";

pub(crate) async fn run(mut console: Console, load: Load) -> Result<(), Stop> {
    let mut files = load.files;
    let mut spools = Vec::new();
    for file in files.iter_mut().filter(|file| is_stream(file)) {
        let (folder, copy) = tokio::select! {
            spooled = spool(file) => spooled?,
            () = console.watch.interrupted() => return Err(Error::cancelled().into()),
        };
        *file = copy;
        spools.push(folder);
    }
    let request = LoadRequest {
        files,
        table: load.table,
        partition_by: load.partition_by,
        key: load.key,
        mode: match load.mode {
            Mode::Append => LoadMode::Append,
            Mode::Overwrite => LoadMode::Overwrite,
            Mode::Upsert => LoadMode::Upsert,
        },
        format: load.format,
        options: load
            .options
            .into_iter()
            .chain(load.on_error.map(|how| ("on_error".to_owned(), how)))
            .collect(),
    };
    console.run(async |session| session.load(request).await).await
}

/// Standard input, or a pipe such as `<(zcat a.gz)` and `/dev/stdin` name.
fn is_stream(file: &str) -> bool {
    file == STANDARD_INPUT || fs::metadata(file).is_ok_and(|found| found.file_type().is_fifo())
}

/// Copies a stream into a temporary folder and returns the copy's path, because a load reads its
/// input again whenever it has to widen a type.
async fn spool(stream: &str) -> Result<(TempDir, String)> {
    let source = (stream != STANDARD_INPUT).then(|| stream.to_owned());
    let name = source.as_deref().unwrap_or("standard input").to_owned();
    let cannot_save = |error: io::Error| {
        Error::unavailable(format!("cannot copy {name} to a temporary file"))
            .because(error)
            .with_hint("set TMPDIR to a folder with room for it")
    };
    let folder = TempDir::with_prefix("vatn-").map_err(cannot_save)?;
    // A named pipe's extension tells its format.
    let path = folder.path().join(Path::new(&name).file_name().unwrap_or("pipe".as_ref()));
    let mut copy = File::create(&path).map_err(cannot_save)?;
    let copied = tokio::task::spawn_blocking(move || match source {
        Some(source) => File::open(source).map(|mut pipe| io::copy(&mut pipe, &mut copy)),
        None => Ok(io::copy(&mut io::stdin().lock(), &mut copy)),
    });
    let opened = copied.await.map_err(|error| cannot_save(error.into()))?;
    opened.map_err(|error| cannot_read(&name, &error))?.map_err(cannot_save)?;
    Ok((folder, path.to_string_lossy().into_owned()))
}
