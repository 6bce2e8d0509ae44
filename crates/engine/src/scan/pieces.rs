//! Cutting a scan's files into work of even size. A thread that is free takes the next.

use std::ops::Range;
use std::sync::Arc;

use datafusion_datasource::PartitionedFile;
use datafusion_datasource::file_groups::FileGroup;
use tokio::sync::{Mutex, OnceCell};
use vatn_table::DataFile;
use vatn_table::read::{Footer, RowFilter};

use super::FileWork;

/// A scan this small runs on one thread, and so gives its rows in the order that they were written.
pub(crate) const SMALL_BYTES: u64 = 1 << 20;
const SMALL_FILES: usize = 32;
/// Files are cut, between row groups, into about this many pieces for each thread.
const PIECES_PER_THREAD: u64 = 16;
/// Each part of a row group decodes its dictionaries again, so no part is smaller than this.
const LEAST_PART_BYTES: u64 = 2 << 20;
/// A cut inside a row group falls on a multiple of this share of its rows.
const PARTS: u128 = 256;

/// In a session's configuration: the size from which a scan is no longer small, in place of the usual.
#[derive(Debug)]
pub(crate) struct Smallest(pub(crate) u64);

/// A file's work, with its deletes, which the pieces of the file share.
#[derive(Debug)]
pub(super) struct SharedWork {
    pub(super) work: FileWork,
    pub(super) deletes: OnceCell<Arc<RowFilter>>,
    /// Held while a piece fetches a remote footer, so that the others find it in the cache. It has the version that
    /// the first piece found, which all must read.
    pub(super) opening: Mutex<Option<Arc<str>>>,
}

impl SharedWork {
    pub(super) fn new(work: FileWork) -> Arc<Self> {
        Arc::new(Self { work, deletes: OnceCell::new(), opening: Mutex::default() })
    }
}

/// A part of a file. It may be cut at any byte, and has as much of a row group's rows as of its bytes.
#[derive(Debug, Clone)]
pub struct Piece {
    pub(super) file: Arc<SharedWork>,
    /// The recorded size may be too small, so the last piece has no end.
    pub(super) bytes: Range<u64>,
}

impl Piece {
    pub(super) fn data_file(&self) -> &DataFile {
        &self.file.work.task.entry.file
    }

    pub fn location(&self) -> &vatn_storage::Location {
        &self.file.work.task.location
    }

    pub fn start(&self) -> u64 {
        self.bytes.start
    }

    /// Takes off its first `bytes`, which must be fewer than all.
    #[must_use]
    pub fn take_front(&mut self, bytes: u64) -> Self {
        self.bytes.start += bytes;
        Self { file: self.file.clone(), bytes: self.bytes.start - bytes..self.bytes.start }
    }

    pub fn size(&self) -> u64 {
        self.bytes.end.min(self.data_file().bytes.max(0) as u64).saturating_sub(self.bytes.start)
    }

    pub(super) fn is_remote(&self) -> bool {
        self.file.work.task.location.local_path().is_none()
    }

    /// The piece's share of a row group: as much of its rows as of its bytes.
    pub(super) fn rows(&self, footer: &Footer, group: usize) -> Range<usize> {
        let (bytes, rows) = (footer.group_bytes(group), footer.group_rows(group).len());
        let row_at = |offset: u64| match offset {
            _ if offset <= bytes.start => 0,
            _ if offset >= bytes.end => rows,
            _ => {
                let (before, all) = (u128::from(offset - bytes.start), u128::from(bytes.end - bytes.start));
                (rows as u128 * ((before * PARTS + all / 2) / all) / PARTS) as usize
            }
        };
        row_at(self.bytes.start)..row_at(self.bytes.end)
    }
}

/// Pieces that one thread reads in order. It is what DataFusion takes for a file.
#[derive(Debug)]
pub(super) struct Run(pub(super) Vec<Piece>);

impl Run {
    pub(super) fn of(file: &PartitionedFile) -> Option<Arc<Self>> {
        file.extensions.get_arc()
    }

    /// The pieces of all the `files`.
    pub(super) fn pieces<'a>(
        files: impl Iterator<Item = &'a PartitionedFile>,
    ) -> impl Iterator<Item = Piece> {
        files.filter_map(Self::of).flat_map(|run| run.0.clone())
    }

    pub(super) fn into_file(self) -> PartitionedFile {
        let mut file = PartitionedFile::new("", self.0.iter().map(Piece::size).sum());
        if let Some(Piece { file: first, bytes }) = self.0.first() {
            let location = &first.work.task.location;
            let shown =
                location.as_str().rsplit_once("/data/").map_or(location.file_name(), |(_, inside)| inside);
            file.object_meta.location = object_store::path::Path::parse(shown).unwrap_or_default();
            if *bytes != (0..u64::MAX) {
                file = file.with_range(bytes.start as i64, (bytes.start + self.0[0].size()) as i64);
            }
        }
        file.with_extension(self)
    }
}

/// Cuts a file about every `usual` bytes between row groups, and inside those of more than `most`.
pub(super) fn cut(work: FileWork, usual: u64, most: u64) -> Vec<Piece> {
    let file = &work.task.entry.file;
    let is_divisible = work.reader.is_none() && file.format != "AVRO";
    let (size, most) = (file.bytes.max(0) as u64, if is_divisible { most } else { u64::MAX });
    let mut cuts = vec![0];
    let mut group_start = 0;
    for end in
        file.split_offsets.iter().map(|offset| *offset as u64).filter(|offset| *offset < size).chain([size])
    {
        let Some(length) = end.checked_sub(group_start) else { continue };
        let parts = length.div_ceil(most).min(length / LEAST_PART_BYTES);
        cuts.extend((1..parts).map(|part| group_start + length / parts * part));
        if end < size && end - cuts[cuts.len() - 1] >= usual {
            cuts.push(end);
        }
        group_start = end;
    }
    cuts.push(u64::MAX);
    let file = SharedWork::new(work);
    cuts.windows(2).map(|cut| Piece { file: file.clone(), bytes: cut[0]..cut[1] }).collect()
}

/// A thread fetches ahead only within a run, so remote pieces go in long runs first, and short ones last.
pub(super) fn runs(pieces: Vec<Piece>, threads: usize) -> Vec<PartitionedFile> {
    let mut left: u64 = pieces.iter().map(Piece::size).sum();
    let (mut runs, mut room) = (Vec::<Run>::new(), 0);
    for piece in pieces {
        let size = piece.size();
        match runs.last_mut().filter(|_| piece.is_remote() && size <= room) {
            Some(run) => run.0.push(piece),
            None => {
                room = left / (2 * threads as u64 - 1);
                runs.push(Run(vec![piece]));
            }
        }
        (room, left) = (room.saturating_sub(size), left - size);
    }
    runs.into_iter().map(Run::into_file).collect()
}

pub(super) fn share_out(files: Vec<FileWork>, threads: usize, small: u64) -> Vec<FileGroup> {
    let bytes: u64 = files.iter().map(|file| file.task.entry.file.bytes.max(0) as u64).sum();
    let threads = if bytes < small && files.len() <= SMALL_FILES { 1 } else { threads.max(1) };
    let (usual, most) = match threads as u64 {
        1 => (u64::MAX, u64::MAX),
        threads => {
            ((bytes / (threads * PIECES_PER_THREAD)).max(SMALL_BYTES / 4), (bytes / (2 * threads)).max(1))
        }
    };
    let runs = runs(files.into_iter().flat_map(|file| cut(file, usual, most)).collect(), threads);
    let mut groups = vec![Vec::new(); threads.min(runs.len()).max(1)];
    for (run, group) in runs.into_iter().zip((0..groups.len()).cycle()) {
        groups[group].push(run);
    }
    groups.into_iter().map(FileGroup::new).collect()
}
