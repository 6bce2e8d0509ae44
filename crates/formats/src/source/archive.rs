//! The members of a zip archive, each as an input of its own.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use vatn_base::{Error, Result};
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use super::text::{EXPANSION_GRACE_BYTES, MAX_EXPANSION, unreadable, wrapped};
use super::{Compression, Input};

const MAX_MEMBERS: usize = 100_000;
/// Compressed data does not shrink this much again, unless it was made to.
const MAX_EXPANSION_OF_COMPRESSED: u64 = 20;
/// A member by one of these names makes the archive a workbook or another Office document.
const DOCUMENT_MARKS: [&[u8]; 2] = [b"[Content_Types].xml", b"META-INF/manifest.xml"];

impl Input {
    /// The members of a zip archive in the order of their names, or else the input itself.
    pub fn unpack(self) -> Result<Vec<Input>> {
        self.unpack_matching(None)
    }

    /// As [`unpack`](Self::unpack), but only the members whose path or file name matches `pattern`,
    /// in which `*` and `?` are wild.
    pub fn unpack_matching(self, pattern: Option<&str>) -> Result<Vec<Input>> {
        if !matches!(self.start()?[..], [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..]) {
            return Ok(vec![self]);
        }
        let failed = |error: ZipError| damaged(&self.name, error);
        let mut archive = ZipArchive::new(self.seeker()).map_err(failed)?;
        if archive.file_names_raw().any(|name| DOCUMENT_MARKS.contains(&name)) {
            return Ok(vec![self]);
        }
        if archive.len() > MAX_MEMBERS {
            return Err(
                Error::limit(format!("{} has more than {MAX_MEMBERS} members", self.name)).with_hint(UNPACK)
            );
        }
        if archive.has_duplicate_names() || archive.has_overlapping_files().map_err(failed)? {
            return Err(Error::data(format!("some members of {} share a name or their data", self.name))
                .with_hint("make the archive again"));
        }
        let mut members = Vec::new();
        for index in 0..archive.len() {
            let entry = archive.by_index_raw(index).map_err(failed)?;
            let path = entry.name().map_err(failed)?.replace('\\', "/");
            if !entry.is_file() || !is_wanted(&path, pattern) {
                continue;
            }
            let name = format!("{}/{path}", self.name);
            if entry.encrypted() {
                return Err(Error::unsupported(format!("{name} is encrypted, which is not supported"))
                    .with_hint(UNPACK));
            }
            let start = entry.data_start().ok_or_else(|| failed(ZipError::FileNotFound))?;
            let method = Method::of(&name, entry.compression())?;
            let (stored, size, checksum) = (entry.compressed_size(), entry.size(), entry.crc32());
            members.push(Member { archive: self.clone(), name, method, start, stored, size, checksum });
        }
        if pattern.is_none() && !members.iter().all(|member| is_notice(&member.name)) {
            members.retain(|member| !is_notice(&member.name));
        }
        if members.is_empty() {
            let which = pattern.map_or(String::new(), |pattern| format!(" that match {pattern}"));
            return Err(Error::data(format!("the zip archive {} holds no files{which}", self.name)));
        }
        let size = members.iter().fold(0_u64, |sum, member| sum.saturating_add(member.size));
        if size > EXPANSION_GRACE_BYTES && size / MAX_EXPANSION > self.size {
            return Err(expands(&self.name, MAX_EXPANSION));
        }
        members.sort_by(|a, b| a.name.cmp(&b.name));
        members.into_iter().map(Member::input).collect()
    }

    fn start(&self) -> Result<Vec<u8>> {
        let mut start = Vec::new();
        let read = (self.open)().and_then(|reader| reader.take(8).read_to_end(&mut start));
        read.map(|_| start).map_err(|error| unreadable(&self.name, &error))
    }
}

const UNPACK: &str = "unpack it, and load the files";

/// As in folders, hidden files and the marks that tools leave (`__MACOSX`, `_SUCCESS`) are not data.
fn is_wanted(path: &str, pattern: Option<&str>) -> bool {
    let file_name = path.rsplit('/').next().unwrap_or(path);
    let hidden = |part: &str| part != "." && part.starts_with(['.', '_']) && !part.contains('=');
    match pattern {
        Some(pattern) if pattern == path => true,
        _ if path.split('/').any(hidden) => false,
        Some(pattern) => {
            let wild = regex::escape(pattern).replace(r"\*", ".*").replace(r"\?", ".");
            regex::Regex::new(&format!("^{wild}$"))
                .is_ok_and(|wild| wild.is_match(path) || wild.is_match(file_name))
        }
        None => true,
    }
}

/// Whether a member is one of the notes that published data comes with.
fn is_notice(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, "txt"));
    matches!(stem, "readme" | "license" | "licence" | "copying")
        && matches!(extension, "txt" | "md" | "rst" | "pdf" | "html")
}

fn expands(name: &str, times: u64) -> Error {
    Error::limit(format!("{name} expands to more than {times} times its size, as a decompression bomb does"))
        .with_hint("if it is sound, unpack it, and load the files")
}

fn damaged(name: &str, error: ZipError) -> Error {
    let own = if let ZipError::Io(error) = &error { wrapped(error) } else { None };
    own.unwrap_or_else(|| {
        Error::data(format!("the zip archive {name} is truncated or damaged"))
            .because(error)
            .with_hint("copy or export the file again")
    })
}

#[derive(Clone, Copy)]
enum Method {
    Deflate,
    Other(Compression),
}

impl Method {
    fn of(name: &str, method: CompressionMethod) -> Result<Self> {
        let known = [
            (CompressionMethod::STORE, Self::Other(Compression::None)),
            (CompressionMethod::DEFLATE, Self::Deflate),
            (CompressionMethod::BZIP2, Self::Other(Compression::Bzip2)),
            (CompressionMethod::ZSTD, Self::Other(Compression::Zstd)),
        ];
        let refused = [
            (CompressionMethod::DEFLATE64, "Deflate64"),
            (CompressionMethod::LZMA, "LZMA"),
            (CompressionMethod::XZ, "xz"),
        ];
        known.into_iter().find(|(one, _)| *one == method).map(|(_, known)| known).ok_or_else(|| {
            let label =
                refused.iter().find(|(one, _)| *one == method).map_or("a rare method", |found| found.1);
            Error::unsupported(format!("{name} is compressed with {label}, which is not supported"))
                .with_hint(UNPACK)
        })
    }
}

struct Member {
    archive: Input,
    name: String,
    method: Method,
    start: u64,
    stored: u64,
    size: u64,
    checksum: u32,
}

impl Member {
    fn input(self) -> Result<Input> {
        let (name, size, modified) = (self.name.clone(), self.size, self.archive.modified);
        let shrank = size > 1 << 20 && size / MAX_EXPANSION_OF_COMPRESSED > self.stored;
        let member = Arc::new(self);
        let input =
            Input { name, size, modified, read_at: None, open: Arc::new(move || member.clone().open()) };
        if shrank && Compression::from_magic(&input.start()?) != Compression::None {
            return Err(expands(&input.name, MAX_EXPANSION_OF_COMPRESSED));
        }
        Ok(input)
    }

    /// The library's own reader borrows its archive, and so cannot outlive this call.
    fn open(self: Arc<Self>) -> io::Result<Box<dyn Read + Send>> {
        let mut seeker = self.archive.seeker();
        seeker.seek(SeekFrom::Start(self.start))?;
        let stored = seeker.take(self.stored);
        let reader: Box<dyn Read + Send> = match self.method {
            Method::Deflate => Box::new(flate2::read::DeflateDecoder::new(stored)),
            Method::Other(compression) => compression.decoder(stored)?,
        };
        Ok(Box::new(Checked { member: self, reader, count: 0, checksum: flate2::Crc::new() }))
    }
}

/// Holds a member to the size and checksum that the archive's directory gives.
struct Checked {
    member: Arc<Member>,
    reader: Box<dyn Read + Send>,
    count: u64,
    checksum: flate2::Crc,
}

impl Read for Checked {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Member { name, size, checksum, .. } = &*self.member;
        let failed = |error: io::Error| io::Error::other(damaged(name, ZipError::Io(error)));
        let count = self.reader.read(out).map_err(failed)?;
        self.checksum.update(&out[..count]);
        self.count += count as u64;
        let ended = count == 0 && !out.is_empty();
        if self.count > *size || (ended && (self.count, self.checksum.sum()) != (*size, *checksum)) {
            return Err(failed(io::Error::other("its size or checksum is not the one that was recorded")));
        }
        Ok(count)
    }
}
