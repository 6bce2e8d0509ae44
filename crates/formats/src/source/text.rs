//! A file as a stream of UTF-8, whatever its compression and encoding.

use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use vatn_base::{Error, Result};

use super::{Compression, Fault, Input, Passage, detect, encoding};
use crate::ReadOptions;
use crate::json::Unwrapper;

/// How much of a file's start decides its encoding.
pub(super) const HEAD_BYTES: usize = 1 << 20;
/// How many times its stored size a file may expand to, unless `max_expansion` says otherwise.
pub(crate) const MAX_EXPANSION: u64 = 1000;
/// Up to this size a file may expand by any factor.
pub(super) const EXPANSION_GRACE_BYTES: u64 = 256 << 20;

/// How a file's text is stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Storage {
    compression: Compression,
    pub encoding: &'static Encoding,
    pub has_bom: bool,
}

/// Counts stored bytes, and marks the store's errors so that they aren't blamed on the codec.
struct Stored {
    reader: Box<dyn Read + Send>,
    name: String,
    consumed: Arc<AtomicU64>,
}

impl Read for Stored {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::Interrupted if wrapped(&error).is_none() => error,
            _ => io::Error::other(unreadable(&self.name, &error)),
        })?;
        self.consumed.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

pub(crate) fn wrapped(error: &io::Error) -> Option<Error> {
    error.get_ref()?.downcast_ref::<Error>().cloned()
}

pub(crate) fn unreadable(name: &str, error: &io::Error) -> Error {
    let message = format!("cannot read {name}");
    wrapped(error).unwrap_or_else(|| match error.kind() {
        io::ErrorKind::NotFound => Error::not_found(message).because(error),
        io::ErrorKind::PermissionDenied => Error::denied(message).because(error),
        _ => Error::unavailable(message).because(error),
    })
}

/// Stops a decompression bomb.
struct Bounded {
    reader: Box<dyn Read + Send>,
    name: String,
    consumed: Arc<AtomicU64>,
    produced: u64,
    max_expansion: u64,
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.produced += count as u64;
        let (name, times) = (&self.name, self.max_expansion);
        if self.produced > EXPANSION_GRACE_BYTES
            && self.produced / times > self.consumed.load(Ordering::Relaxed)
        {
            let problem = format!("{name} expands to more than max_expansion ({times}) times its size");
            return Err(io::Error::other(
                Error::limit(problem).with_hint(
                    "it may be a decompression bomb; if it is sound, pass max_expansion => 100000",
                ),
            ));
        }
        Ok(count)
    }
}

/// A file's bytes after decompression.
pub(crate) struct Plain {
    reader: Box<dyn Read + Send>,
    pub compression: Compression,
    consumed: Arc<AtomicU64>,
}

impl Plain {
    pub fn open(input: &Input, compression: Option<Compression>) -> Result<Self> {
        Self::open_within(input, compression, None)
    }

    fn open_within(
        input: &Input,
        compression: Option<Compression>,
        max_expansion: Option<u64>,
    ) -> Result<Self> {
        let failed = |error: io::Error| unreadable(&input.name, &error);
        let consumed = Arc::new(AtomicU64::new(0));
        let reader = (input.open)().map_err(failed)?;
        let mut stored = Stored { reader, name: input.name.clone(), consumed: consumed.clone() };
        let mut magic = Vec::new();
        stored.by_ref().take(8).read_to_end(&mut magic).map_err(failed)?;
        let compression = compression.unwrap_or_else(|| Compression::from_magic(&magic));
        let reader = compression.decoder(Cursor::new(magic).chain(stored)).map_err(failed)?;
        let (name, max_expansion) = (input.name.clone(), max_expansion.unwrap_or(MAX_EXPANSION));
        let reader =
            Box::new(Bounded { reader, name, consumed: consumed.clone(), produced: 0, max_expansion });
        Ok(Self { reader, compression, consumed })
    }

    pub fn head(&mut self, name: &str, count: usize) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        match self.read(&mut head, count) {
            Ok(_) => Ok(head),
            Err(error) => {
                let line = 1 + memchr::memchr_iter(b'\n', &head).count() as u64;
                Err(self.explain(&error, name, line))
            }
        }
    }

    /// Appends `count` bytes, and says whether the file ended first.
    fn read(&mut self, out: &mut Vec<u8>, count: usize) -> io::Result<bool> {
        Ok(self.reader.by_ref().take(count as u64).read_to_end(out)? < count)
    }

    fn explain(&self, error: &io::Error, name: &str, line: u64) -> Error {
        wrapped(error).unwrap_or_else(|| {
            let codec = self.compression.label();
            Error::data(format!("{name}, line {line}: the {codec} data is truncated or damaged"))
                .because(error)
                .with_hint("copy or export the file again")
        })
    }
}

impl Read for Plain {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.reader.read(out)
    }
}

/// A file's text as UTF-8 that is yet to be validated.
pub(crate) struct TextStream {
    plain: Plain,
    decoder: Option<Decoder>,
    unwrapper: Option<Unwrapper>,
    pub storage: Storage,
    pub ended: bool,
}

impl TextStream {
    /// Opens a file for the first time. Returns the start of its text too.
    pub fn sniff(input: &Input, options: &ReadOptions) -> Result<(Self, Vec<u8>)> {
        Self::first(input, options, |head, known| {
            detect::refuse_other_formats(&input.name, head, known).map(|()| known)
        })
    }

    /// The same for a format whose files may declare their encoding.
    pub fn declared(
        input: &Input,
        options: &ReadOptions,
        declared: fn(&[u8]) -> Option<&'static Encoding>,
    ) -> Result<(Self, Vec<u8>)> {
        Self::first(input, options, |head, known| Ok(known.or_else(|| declared(head))))
    }

    /// `judge` sees the first bytes, and the encoding as far as it is known.
    fn first(
        input: &Input,
        options: &ReadOptions,
        judge: impl FnOnce(&[u8], Option<&'static Encoding>) -> Result<Option<&'static Encoding>>,
    ) -> Result<(Self, Vec<u8>)> {
        let mut plain = Plain::open_within(input, options.compression, options.max_expansion)?;
        let head = plain.head(&input.name, HEAD_BYTES)?;
        let bom = Encoding::for_bom(&head);
        let known = bom.map(|(encoding, _)| encoding).or(options.encoding).or(detect::marked_encoding(&head));
        let Some(encoding) = judge(&head, known)?.or_else(|| encoding::guess(&head)) else {
            let at = str::from_utf8(&head).err().map_or(0, |error| error.valid_up_to());
            let passage = Passage { name: &input.name, bytes: &head, first_line: 1, newline: b'\n' };
            return Err(passage.error(undecodable(UTF_8, at)));
        };
        let storage = Storage { compression: plain.compression, encoding, has_bom: bom.is_some() };
        let mut stream = Self::new(plain, storage, input, options);
        stream.ended = head.len() < HEAD_BYTES;
        let mut text = Vec::new();
        stream.transcode(&head[bom.map_or(0, |(_, length)| length)..], &mut text);
        stream.blank_wrapper(&mut text)?;
        Ok((stream, text))
    }

    pub fn reopen(input: &Input, storage: Storage, options: &ReadOptions) -> Result<Self> {
        let mut plain = Plain::open_within(input, Some(storage.compression), options.max_expansion)?;
        if storage.has_bom {
            plain.head(&input.name, if storage.encoding == UTF_8 { 3 } else { 2 })?;
        }
        Ok(Self::new(plain, storage, input, options))
    }

    fn new(plain: Plain, storage: Storage, input: &Input, options: &ReadOptions) -> Self {
        let decoder =
            (storage.encoding != UTF_8).then(|| storage.encoding.new_decoder_without_bom_handling());
        let unwrapper = (!options.root.is_empty()).then(|| Unwrapper::new(&input.name, &options.root));
        Self { plain, decoder, unwrapper, storage, ended: false }
    }

    fn blank_wrapper(&mut self, piece: &mut [u8]) -> Result<()> {
        self.unwrapper.as_mut().map_or(Ok(()), |unwrapper| unwrapper.blank(piece, self.ended))
    }

    /// Appends to `text` until it holds `length` bytes or the file ends. `text` starts on `line`.
    pub fn fill(&mut self, text: &mut Vec<u8>, length: usize, name: &str, line: u64) -> Result<()> {
        while text.len() < length && !self.ended {
            let (held, count) = (text.len(), length - text.len());
            let mut raw = Vec::new();
            let out = if self.decoder.is_some() { &mut raw } else { &mut *text };
            out.reserve(count);
            let outcome = self.plain.read(out, count);
            self.ended = matches!(outcome, Ok(true));
            self.transcode(&raw, text);
            if let Err(error) = outcome {
                let line = line + memchr::memchr_iter(b'\n', text).count() as u64;
                return Err(self.plain.explain(&error, name, line));
            }
            self.blank_wrapper(&mut text[held..])?;
        }
        Ok(())
    }

    pub fn consumed(&self) -> u64 {
        self.plain.consumed.load(Ordering::Relaxed)
    }

    fn transcode(&mut self, mut raw: &[u8], text: &mut Vec<u8>) {
        let Some(decoder) = &mut self.decoder else {
            return text.extend_from_slice(raw);
        };
        let mut piece = [0; 16 << 10];
        loop {
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(raw, &mut piece, self.ended);
            text.extend_from_slice(&piece[..written]);
            raw = &raw[read..];
            match result {
                DecoderResult::InputEmpty => return,
                DecoderResult::OutputFull => {}
                // No UTF-8 holds this byte, so validation reports the fault on its own line.
                DecoderResult::Malformed(..) => text.push(0xff),
            }
        }
    }
}

impl Storage {
    pub fn undecodable(&self, at: usize) -> Fault {
        undecodable(self.encoding, at)
    }
}

pub(crate) fn undecodable(encoding: &'static Encoding, at: usize) -> Fault {
    Fault::malformed(at, format!("the text is not valid {}", encoding.name()))
        .with_hint("name the file's encoding, as in encoding => 'windows-1252' or encoding => 'gb18030'")
}
