//! XML and workbooks, written out as JSON while they are read.
//!
//! Each row is put on the line that it has in its file. So types are guessed, bad rows are set aside and
//! places are named by the code that does it for JSON.

use std::io::{self, Cursor, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, Field, Schema};
use vatn_base::{Error, Result};

use crate::typed::unpanicking;
use crate::{Compression, Format, Input, ReadOptions, excel, xml};

const PIECE_BYTES: usize = 128 << 10;

/// What [`Layout::infer`](crate::Layout::infer) takes, with [`Format::Json`], to read XML files or workbooks.
pub struct Transcript {
    pub inputs: Vec<Input>,
    pub options: ReadOptions,
    findings: Findings,
}

/// What scribes learn of the files that their rows do not show.
#[derive(Clone, Default)]
pub(crate) struct Findings(Arc<Found>);

#[derive(Default)]
struct Found {
    warning: OnceLock<String>,
    header: OnceLock<Vec<String>>,
    has_rows: AtomicBool,
}

impl Findings {
    /// Files that are read together are mostly alike, so the first speaks for all.
    pub fn warn(&self, warning: String) {
        self.0.warning.get_or_init(|| warning);
    }

    pub fn saw_table(&self, header: Vec<String>, has_rows: bool) {
        self.0.has_rows.fetch_or(has_rows, Ordering::Relaxed);
        if !header.is_empty() {
            self.0.header.get_or_init(|| header);
        }
    }
}

pub(crate) type Scribe = Arc<dyn Fn(&Input, &mut Lines) -> Result<()> + Send + Sync>;

impl Transcript {
    pub fn of(
        inputs: Vec<Input>,
        format: Format,
        options: &ReadOptions,
        time_zone: &str,
        target: Option<&Schema>,
    ) -> Result<Self> {
        let findings = Findings::default();
        let scribe = match format {
            Format::Xml => xml::scribe(&inputs, options, target.is_some(), &findings)?,
            Format::Excel => excel::scribe(options, time_zone, target, &findings)?,
            _ => return Err(Error::internal("only XML and workbooks are read as JSON")),
        };
        let transcribed = |input: Input| {
            let (source, scribe) = (input.clone(), scribe.clone());
            let open = Arc::new(move || start(source.clone(), format, scribe.clone()));
            Input { open, read_at: None, ..input }
        };
        let mut options = options.clone();
        (options.compression, options.encoding) = (Some(Compression::None), Some(encoding_rs::UTF_8));
        (options.markup, options.cells) = (format == Format::Xml, format == Format::Excel);
        (options.skip_rows, options.header) = (None, None);
        Ok(Self { inputs: inputs.into_iter().map(transcribed).collect(), options, findings })
    }

    /// What the files hold beside the rows. It is known once their types have been inferred.
    pub fn warnings(&self) -> Vec<String> {
        self.findings.0.warning.get().into_iter().cloned().collect()
    }

    /// The columns of a header with no rows below it, which JSON has no way to name.
    pub fn bare_header(&self) -> Option<Schema> {
        let Found { header, has_rows, .. } = &*self.findings.0;
        let names = header.get().filter(|_| !has_rows.load(Ordering::Relaxed))?;
        Some(Schema::new(
            names.iter().map(|name| Field::new(name, DataType::Utf8View, true)).collect::<Vec<_>>(),
        ))
    }
}

/// The libraries lend their rows and cannot pause, so each open file has a thread. An empty piece ends it.
fn start(source: Input, format: Format, scribe: Scribe) -> io::Result<Box<dyn Read + Send>> {
    let (sender, pieces) = sync_channel(2);
    std::thread::Builder::new().name("transcript".to_owned()).spawn(move || {
        let mut lines = Lines { text: Vec::new(), line: 1, sender };
        let ended = unpanicking(&source.name, format, || scribe(&source, &mut lines));
        let ended = ended.and_then(|()| lines.send());
        // Nobody listens if the reader has seen enough.
        let _ = lines.sender.send(ended.map(|()| Vec::new()));
    })?;
    Ok(Box::new(Pieces { pieces: Some(pieces), current: Cursor::default() }))
}

/// Where a scribe writes its rows.
pub(crate) struct Lines {
    text: Vec<u8>,
    line: u64,
    sender: SyncSender<Result<Vec<u8>>>,
}

impl Lines {
    /// The text to add the object of the row on `line` to.
    pub fn row(&mut self, line: u64) -> Result<&mut Vec<u8>> {
        if self.text.len() >= PIECE_BYTES {
            self.send()?;
        }
        self.text.resize(self.text.len() + line.saturating_sub(self.line) as usize, b'\n');
        self.line = self.line.max(line);
        Ok(&mut self.text)
    }

    fn send(&mut self) -> Result<()> {
        match std::mem::take(&mut self.text) {
            text if text.is_empty() => Ok(()),
            text => self.sender.send(Ok(text)).map_err(|_| Error::cancelled()),
        }
    }
}

pub(crate) fn put_string(out: &mut Vec<u8>, text: &str) {
    // Neither a string nor a vector can fail.
    let _ = serde_json::to_writer(out, text);
}

/// Starts a member of the object that `out` ends in.
pub(crate) fn put_key(out: &mut Vec<u8>, key: &str) {
    if out.last() != Some(&b'{') {
        out.push(b',');
    }
    put_string(out, key);
    out.push(b':');
}

struct Pieces {
    /// `None` once the scribe has said that there are no more.
    pieces: Option<Receiver<Result<Vec<u8>>>>,
    current: Cursor<Vec<u8>>,
}

impl Read for Pieces {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64
            && let Some(pieces) = &self.pieces
        {
            let piece = pieces.recv().unwrap_or_else(|_| Err(Error::internal("reading a file failed")));
            self.current = Cursor::new(piece.map_err(io::Error::other)?);
            if self.current.get_ref().is_empty() {
                self.pieces = None;
            }
        }
        self.current.read(out)
    }
}
