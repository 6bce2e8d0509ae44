//! The files of a load as a form. They are found and read here, with this process's rights.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, OnceLock};

use futures::{StreamExt, stream};
use reqwest::{Body, RequestBuilder, header};
use tokio_util::bytes::Bytes;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result};
use vatn_engine::{LoadMode, LoadRequest, Progress};
use vatn_storage::{FileInfo, Location, Storage, StoreSettings};

use super::Monitor;

const BLOCK_BYTES: u64 = 4 << 20;

pub(super) struct Upload {
    storage: Storage,
    files: Vec<FileInfo>,
}

enum Block {
    Text(Bytes),
    Of(Location, std::ops::Range<u64>),
}

impl Upload {
    pub async fn find(load: &LoadRequest, environment: &BTreeMap<String, String>) -> Result<Self> {
        let mut settings = StoreSettings::default();
        for (name, value) in environment.iter().filter(|(name, _)| StoreSettings::knows(name)) {
            settings.set(name, value)?;
        }
        let (storage, mut files, mut seen) = (Storage::new(settings, None), Vec::new(), HashSet::new());
        for pattern in &load.files {
            if vatn_engine::extend::is_volume_path(pattern) {
                return Err(Error::invalid(format!(
                    "{pattern} is on the server, and load sends files to it"
                ))
                .with_hint("run COPY INTO with vatn sql --url"));
            }
            let found = storage.expand(pattern).await;
            let found =
                found.map_err(|error| error.context(format!("cannot load {pattern} into {}", load.table)))?;
            files.extend(found.into_iter().filter(|file| seen.insert(file.location.clone())));
        }
        Ok(Self { storage, files })
    }

    /// The request with its body, and the place where that body leaves the reason why it broke off.
    pub fn attach(
        self,
        request: RequestBuilder,
        load: &LoadRequest,
        monitor: &Monitor,
        cancel: &CancellationToken,
    ) -> Result<(RequestBuilder, Arc<OnceLock<Error>>)> {
        let boundary = format!("vatn-{:032x}", rand::random::<u128>());
        let blocks = self.blocks(&boundary)?;
        let size = |block: &Block| match block {
            Block::Text(text) => text.len() as u64,
            Block::Of(_, range) => range.end - range.start,
        };
        let mut progress = Progress { bytes_total: blocks.iter().map(size).sum(), ..Progress::default() };
        let request = (request.query(&parameters(load)))
            .header(header::CONTENT_TYPE, format!("multipart/form-data; boundary={boundary}"))
            .header(header::CONTENT_LENGTH, progress.bytes_total);
        let failed = Arc::new(OnceLock::new());
        let (reason, monitor, cancel) = (failed.clone(), monitor.clone(), cancel.clone());
        let read = stream::iter(blocks).then(move |block| read(self.storage.clone(), block));
        let body = read.map(move |read| {
            let read = if cancel.is_cancelled() { Err(Error::cancelled()) } else { read };
            let bytes = read.map_err(|error| reason.get_or_init(|| error).clone())?;
            progress.bytes_done += bytes.len() as u64;
            monitor.report(progress);
            Ok::<_, Error>(bytes)
        });
        Ok((request.body(Body::wrap_stream(body)), failed))
    }

    fn blocks(&self, boundary: &str) -> Result<Vec<Block>> {
        let (here, mut blocks) = (Location::parse(".")?, Vec::new());
        for FileInfo { location, size, .. } in &self.files {
            let name = location.relative_to(&here).map_or_else(|| location.to_string(), str::to_owned);
            let name = name.replace('"', "%22").replace(char::is_control, " ");
            let head = format!(
                "\r\n--{boundary}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{name}\"\r\n\r\n"
            );
            blocks.push(Block::Text(head.into()));
            let starts = (0..*size).step_by(BLOCK_BYTES as usize);
            blocks.extend(
                starts.map(|start| Block::Of(location.clone(), start..(start + BLOCK_BYTES).min(*size))),
            );
        }
        blocks.push(Block::Text(format!("\r\n--{boundary}--\r\n").into()));
        Ok(blocks)
    }
}

async fn read(storage: Storage, block: Block) -> Result<Bytes> {
    match block {
        Block::Text(text) => Ok(text),
        Block::Of(file, range) => match storage.read_range(&file, range.clone()).await? {
            bytes if bytes.len() as u64 == range.end - range.start => Ok(bytes),
            _ => Err(Error::data(format!("{file} changed while it was being read"))),
        },
    }
}

fn parameters(load: &LoadRequest) -> Vec<(&'static str, String)> {
    let mode = match load.mode {
        LoadMode::Append => "append",
        LoadMode::Overwrite => "overwrite",
        LoadMode::Upsert => "upsert",
    };
    let mut parameters = vec![("table", load.table.clone()), ("mode", mode.to_owned())];
    parameters.extend(load.format.iter().map(|format| ("format", format.clone())));
    parameters.extend(load.key.iter().map(|key| ("key", key.clone())));
    parameters.extend(load.partition_by.iter().map(|by| ("partition_by", by.clone())));
    parameters.extend(load.options.iter().map(|(name, value)| ("option", format!("{name}={value}"))));
    parameters
}
