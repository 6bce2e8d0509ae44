//! The server's log, on standard error.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use clap::ValueEnum;
use serde::Deserialize;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;
use vatn_base::{Error, Result};

/// Lines past this many are dropped, so that a log which nobody reads cannot stop the server.
const WAITING_LINES: usize = 10_000;
const LAST_FLUSH: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, Default, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, Default, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

enum Entry {
    Line(Vec<u8>),
    /// Dropped once all before it is written.
    Flush(SyncSender<()>),
}

/// The lines that wait for standard error.
struct Queue {
    entries: SyncSender<Entry>,
    dropped: AtomicU64,
}

impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.entries.try_send(Entry::Line(line.to_vec())).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_out(queue: &Queue, entries: &Receiver<Entry>) {
    while let Ok(first) = entries.recv() {
        for entry in [first].into_iter().chain(entries.try_iter()) {
            match entry {
                Entry::Line(line) => drop(io::stderr().write_all(&line)),
                Entry::Flush(done) => drop(done),
            }
        }
        if let lines @ 1.. = queue.dropped.swap(0, Relaxed) {
            tracing::warn!(lines, "the log was not read fast enough, and lines were dropped");
        }
    }
}

/// Dropping it waits a moment for the last lines to be written.
pub(super) struct Log(Arc<Queue>);

impl Drop for Log {
    fn drop(&mut self) {
        let (done, flushed) = sync_channel(0);
        let _ = self.0.entries.try_send(Entry::Flush(done));
        let _ = flushed.recv_timeout(LAST_FLUSH);
    }
}

pub(super) fn start(format: Format, level: Level) -> Result<Log> {
    let (entries, waiting) = sync_channel(WAITING_LINES);
    let queue = Arc::new(Queue { entries, dropped: AtomicU64::new(0) });
    let written = queue.clone();
    (std::thread::Builder::new().name("log".into()).spawn(move || write_out(&written, &waiting)))
        .map_err(|error| Error::limit("cannot start the log").because(error))?;
    let level = match level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    // Libraries log headers, URLs and statements, any of which may hold a secret.
    let ours = Targets::new().with_target("vatn", level);
    let log = tracing_subscriber::fmt().with_writer(queue.clone()).with_max_level(level).with_target(false);
    // Either fails only if the process already has a log.
    let _ = match format {
        Format::Text => tracing::subscriber::set_global_default(log.finish().with(ours)),
        Format::Json => {
            tracing::subscriber::set_global_default(log.json().flatten_event(true).finish().with(ours))
        }
    };
    std::panic::set_hook(Box::new(|panic| {
        if vatn_formats::panic_is_expected() {
            return;
        }
        let place = panic.location().map(ToString::to_string);
        tracing::error!(place, cause = panic.payload_as_str(), "a fault in vatn; please report it");
    }));
    Ok(Log(queue))
}
