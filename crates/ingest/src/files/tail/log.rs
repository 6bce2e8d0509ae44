//! One log's bytes, whether it is compressed, in a bucket, or starts with a hole. Everything here blocks.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};

use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use vatn_base::{Error, ErrorKind, Result};
use vatn_formats::Compression;
use vatn_storage::{BlockingReader, FileInfo, Storage};

use crate::files::listing::Stamp;

/// How many bytes at each end of what has been read stand for all of it.
pub(super) const WINDOW: usize = 4096;
const STEP: usize = 1 << 20;

/// The start of a log's content, up to an offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub offset: u64,
    pub head: u64,
    pub tail: u64,
}

/// A local file under any name. Inodes are used again, which the time of birth shows where it is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Inode {
    number: u64,
    pub born_ns: Option<u64>,
}

impl Inode {
    /// With its device, whose number may change when the machine restarts.
    #[cfg(unix)]
    fn of(metadata: &Metadata) -> Option<(u64, Self)> {
        use std::os::unix::fs::MetadataExt;
        let born = metadata.created().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        Some((
            metadata.dev(),
            Self { number: metadata.ino(), born_ns: born.map(|age| age.as_nanos() as u64) },
        ))
    }

    #[cfg(not(unix))]
    fn of(_: &Metadata) -> Option<(u64, Self)> {
        None
    }
}

pub(super) fn digest(bytes: &[u8]) -> u64 {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// The file is no longer what was listed. Rotation is under way, and the next listing will show how it ended.
pub(super) fn moved(name: &str) -> Error {
    Error::conflict(format!("{name} was moved or truncated while it was being read"))
}

struct Start {
    compression: Compression,
    /// A writer that does not append goes on at its old offset after a truncation, leaving zeros before it.
    hole: u64,
    head: Vec<u8>,
}

/// Decompression under way, with the bytes that it gave last.
struct Unpacking {
    reader: Box<dyn Read + Send>,
    from: u64,
    bytes: Vec<u8>,
}

pub(super) struct Log {
    pub file: FileInfo,
    /// For people.
    pub name: String,
    pub inode: Option<(u64, Inode)>,
    /// Why compressed bytes ended early, once reading has come that far.
    pub damage: Option<Error>,
    /// Why there is no use in reading it again until it changes.
    pub refusal: Option<Error>,
    storage: Storage,
    runtime: Handle,
    start: Option<Start>,
    known_hole: u64,
    unpacking: Option<Unpacking>,
    held: Option<Mark>,
    whole: Option<Mark>,
}

impl Log {
    pub(super) fn new(file: FileInfo, name: String, storage: &Storage, runtime: &Handle) -> Self {
        let metadata = file.location.local_path().and_then(|path| fs::metadata(path).ok());
        Self {
            inode: metadata.as_ref().and_then(Inode::of),
            file,
            name,
            damage: None,
            refusal: None,
            storage: storage.clone(),
            runtime: runtime.clone(),
            start: None,
            known_hole: 0,
            unpacking: None,
            held: None,
            whole: None,
        }
    }

    /// Keeps what was learnt at the last look at the same path, as far as it still holds.
    pub(super) fn after(mut self, earlier: Self) -> Self {
        if earlier.inode == self.inode && earlier.stamp() == self.stamp() {
            return earlier;
        }
        self.known_hole = earlier.known_hole;
        self
    }

    pub(super) fn stamp(&self) -> Stamp {
        Stamp::of(&self.file)
    }

    pub(super) fn is_local(&self) -> bool {
        self.file.location.local_path().is_some()
    }

    fn failed(&self, error: &io::Error) -> Error {
        let unreadable = |kind| Error::new(kind, format!("cannot read {}", self.name)).because(error);
        match (error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()), error.kind()) {
            (Some(own), _) if own.kind() == ErrorKind::NotFound => moved(&self.name),
            (Some(own), _) => own.clone(),
            (None, io::ErrorKind::NotFound) if self.name.contains(char::REPLACEMENT_CHARACTER) => {
                Error::invalid(format!("the name {} is not UTF-8", self.name)).with_hint("rename the file")
            }
            (None, io::ErrorKind::NotFound) => moved(&self.name),
            (None, io::ErrorKind::PermissionDenied) => unreadable(ErrorKind::Denied),
            (None, _) => unreadable(ErrorKind::Unavailable),
        }
    }

    /// No file stays open between reads, so there may be any number of logs.
    fn open_local(&self) -> io::Result<Option<File>> {
        let Some(path) = self.file.location.local_path() else { return Ok(None) };
        let file = File::open(path)?;
        if Inode::of(&file.metadata()?) != self.inode {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(Some(file))
    }

    fn read_stored(&self, from: u64, length: usize) -> io::Result<Vec<u8>> {
        if let Some(mut file) = self.open_local()? {
            let mut bytes = Vec::with_capacity(length.min(self.file.size.saturating_sub(from) as usize));
            file.seek(SeekFrom::Start(from))?;
            return file.take(length as u64).read_to_end(&mut bytes).map(|_| bytes);
        }
        let range = from..self.file.size.min(from + length as u64);
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let read = self.runtime.block_on(self.storage.read_range(&self.file.location, range));
        read.map(Vec::from).map_err(io::Error::other)
    }

    fn unpack(&mut self, compression: Compression, from: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut own = match self.unpacking.take().filter(|own| own.from <= from) {
            Some(own) => own,
            None => {
                let reader = match self.open_local()? {
                    Some(file) => compression.decoder(file)?,
                    None => compression.decoder(BlockingReader::open(
                        &self.storage,
                        &self.runtime,
                        &self.file,
                    )?)?,
                };
                Unpacking { reader, from: 0, bytes: Vec::new() }
            }
        };
        let mut ended = false;
        loop {
            // A window before `from` stays, since a mark just after it needs those bytes.
            let passed = from.saturating_sub(own.from + WINDOW as u64).min(own.bytes.len() as u64);
            own.bytes.drain(..passed as usize);
            own.from += passed;
            let missing = (from + length as u64).saturating_sub(own.from + own.bytes.len() as u64);
            if missing == 0 || ended {
                break;
            }
            let step = missing.min(STEP as u64);
            ended = match own.reader.by_ref().take(step).read_to_end(&mut own.bytes) {
                Ok(count) => (count as u64) < step,
                Err(e)
                    if e.raw_os_error().is_some() || e.get_ref().is_some_and(|inner| inner.is::<Error>()) =>
                {
                    return Err(e);
                }
                Err(e) => {
                    let damage = Error::data(format!("{} is truncated or damaged", self.name)).because(e);
                    self.damage = Some(damage.with_hint("copy or compress the file again"));
                    own.reader = Box::new(io::empty());
                    true
                }
            };
        }
        let rest = own.bytes.get((from - own.from) as usize..).unwrap_or_default();
        let bytes = rest[..length.min(rest.len())].to_vec();
        self.unpacking = Some(own);
        Ok(bytes)
    }

    fn read_plain(&mut self, compression: Compression, from: u64, length: usize) -> Result<Vec<u8>> {
        let read = match compression {
            Compression::None => self.read_stored(from, length),
            _ => self.unpack(compression, from, length),
        };
        read.map_err(|e| self.failed(&e))
    }

    fn find_hole(&mut self, compression: Compression) -> Result<u64> {
        if self.known_hole > 0
            && matches!(self.read_plain(compression, self.known_hole - 1, 2)?[..], [0, 1..=u8::MAX])
        {
            return Ok(self.known_hole);
        }
        self.known_hole = 0;
        loop {
            let bytes = self.read_plain(compression, self.known_hole, STEP)?;
            let zeros = bytes.iter().take_while(|byte| **byte == 0).count();
            self.known_hole += zeros as u64;
            if zeros < STEP {
                return Ok(self.known_hole);
            }
        }
    }

    fn start(&mut self) -> Result<&Start> {
        let start = match self.start.take() {
            Some(start) => start,
            None => {
                let mut head = self.read_plain(Compression::None, 0, WINDOW)?;
                let compression = Compression::from_magic(&head);
                if compression != Compression::None {
                    head = self.read_plain(compression, 0, WINDOW)?;
                }
                let mut hole = 0;
                if head.first() == Some(&0) {
                    hole = self.find_hole(compression)?;
                    head = self.read_plain(compression, hole, WINDOW)?;
                }
                self.rest();
                Start { compression, hole, head }
            }
        };
        Ok(self.start.insert(start))
    }

    /// Gives up the open file and the buffers of a decompression.
    pub(super) fn rest(&mut self) {
        self.unpacking = None;
    }

    /// Forgets what it has read, which turned out not to hold.
    pub(super) fn doubt(&mut self) {
        (self.start, self.unpacking, self.held, self.whole, self.damage) = (None, None, None, None, None);
    }

    pub(super) fn is_compressed(&mut self) -> Result<bool> {
        Ok(self.start()?.compression != Compression::None)
    }

    pub(super) fn head(&mut self) -> Result<&[u8]> {
        Ok(&self.start()?.head)
    }

    /// The length of the content when the file was listed, unless that takes decompressing it.
    pub(super) fn listed_length(&mut self) -> Result<Option<u64>> {
        let size = self.file.size;
        let start = self.start()?;
        Ok((start.compression == Compression::None).then(|| size.saturating_sub(start.hole)))
    }

    /// The content as it is now. It is shorter than `length` only where it ends.
    pub(super) fn read(&mut self, from: u64, length: usize) -> Result<Vec<u8>> {
        let Start { compression, hole, .. } = *self.start()?;
        self.read_plain(compression, hole + from, length)
    }

    /// The mark of the content as it is now, if it is that long.
    pub(super) fn mark_at(&mut self, offset: u64) -> Result<Option<Mark>> {
        let length = offset.min(WINDOW as u64) as usize;
        let head = if self.is_compressed()? { self.head()?.to_vec() } else { self.read(0, length)? };
        let tail = self.read(offset - length as u64, length)?;
        let head = head.get(..length).filter(|_| tail.len() == length);
        Ok(head.map(|head| Mark { offset, head: digest(head), tail: digest(&tail) }))
    }

    /// Whether the content starts with what the mark stands for.
    pub(super) fn holds(&mut self, mark: Mark) -> Result<bool> {
        if self.held == Some(mark) {
            return Ok(true);
        }
        let length = mark.offset.min(WINDOW as u64) as usize;
        if self.head()?.get(..length).is_some_and(|head| digest(head) != mark.head) {
            return Ok(false);
        }
        let holds = self.mark_at(mark.offset)? == Some(mark);
        self.rest();
        self.held = holds.then_some(mark).or(self.held);
        Ok(holds)
    }

    /// Records that `mark` is where reading has come to.
    pub(super) fn reached(&mut self, mark: Mark) {
        self.held = Some(mark);
    }

    /// The mark of all the content.
    pub(super) fn whole(&mut self) -> Result<Mark> {
        if let Some(whole) = self.whole {
            return Ok(whole);
        }
        // The file may have grown since it was listed.
        let mut length = self.listed_length()?.unwrap_or(0);
        loop {
            let more = self.read(length, STEP)?.len();
            length += more as u64;
            if more < STEP {
                break;
            }
        }
        self.whole = self.mark_at(length)?;
        self.rest();
        self.whole.ok_or_else(|| moved(&self.name))
    }
}
