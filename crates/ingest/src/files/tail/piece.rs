//! The next whole records of one log. Everything here blocks.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::Schema;
use bytes::Bytes;
use vatn_base::Result;
use vatn_formats::RecordDecoder;

use super::log::{Log, Mark, WINDOW, digest, moved};
use crate::files::options::Reading;
use crate::pipe::{Origin, Parcel};
use crate::rejects::Rejected;

const PIECE_BYTES: usize = 4 << 20;
/// How much of a file's start shows its header, dialect or preset, unless its first record is longer.
const HEADER_BYTES: usize = 256 << 10;
/// How much of a line that is too long is kept in its reject.
const KEPT_BYTES: usize = 64 << 10;

/// What the time since a log last changed says about its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    Growing,
    /// No more lines of its last record are on their way.
    Still,
    /// Nor is the rest of its last line.
    Finished,
}

/// A log's decoder, and where its records start.
pub(super) type Opening = (RecordDecoder, u64);

pub(super) struct Cutting<'a> {
    pub log: &'a mut Log,
    pub ending: Ending,
    /// Whether a record ends only where the next begins.
    pub is_multiline: bool,
    pub longest_record: usize,
}

pub(super) struct Piece {
    bytes: Bytes,
    /// With the line on which each starts.
    records: Vec<(Range<usize>, u64)>,
    is_too_long: bool,
    pub mark: Mark,
    /// The line ends before the mark.
    pub lines: u64,
    /// Whether nothing at all follows.
    pub is_last: bool,
}

fn whole_lines(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memrchr(b'\n', bytes).map_or(0, |at| at + 1)]
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

impl Cutting<'_> {
    /// Up to `length` bytes of what was listed, and how the log ends if it does so there.
    fn read(&mut self, from: u64, length: usize) -> Result<(Vec<u8>, Option<Ending>)> {
        // What came after the listing may be missing from a copy that the listing did not show.
        let listed = self.log.listed_length()?.map(|listed| listed.saturating_sub(from));
        let wanted = listed.map_or(length, |listed| listed.min(length as u64) as usize);
        let mut bytes = self.log.read(from, wanted + 1)?;
        let ending = match (bytes.len() > wanted, listed) {
            (true, _) => (wanted < length).then_some(Ending::Growing),
            (false, Some(_)) => Some(self.ending),
            (false, None) if self.log.damage.is_some() => Some(self.ending.min(Ending::Still)),
            (false, None) => Some(Ending::Finished),
        };
        bytes.truncate(wanted);
        Ok((bytes, ending))
    }

    /// `None` while too little has been written to tell.
    pub(super) fn open(
        &mut self,
        decoder: &RecordDecoder,
        target: Option<&Schema>,
    ) -> Result<Option<Opening>> {
        let mut length = HEADER_BYTES;
        loop {
            let (head, ending) = self.read(0, length)?;
            let is_all = ending == Some(Ending::Finished) || head.len() > self.longest_record;
            let lines = if is_all { &head } else { whole_lines(&head) };
            let complete = is_all || ending == Some(Ending::Still) && !lines.is_empty();
            let opening = decoder.with_header(lines, complete, target);
            let opening = opening.map_err(|e| e.context(format!("cannot follow {}", self.log.name)))?;
            if opening.is_some() || ending.is_some() || is_all {
                return Ok(opening.map(|(decoder, start)| (decoder, start as u64)));
            }
            length *= 4;
        }
    }

    /// What follows the mark, or `None` if no record there is whole yet.
    pub(super) fn cut(&mut self, opening: &Opening, after: Option<(Mark, u64)>) -> Result<Option<Piece>> {
        let (decoder, start) = opening;
        let (offset, mut line) = after.map_or((0, 0), |(mark, lines)| (mark.offset, lines));
        let known = offset.min(WINDOW as u64) as usize;
        let (base, first) = (offset - known as u64, known + start.saturating_sub(offset) as usize);
        let mut length = PIECE_BYTES;
        let (bytes, ending, split) = loop {
            let (bytes, ending) = self.read(base, first + length)?;
            let goes_on = match after {
                Some((mark, _)) => bytes.get(..known).is_some_and(|known| digest(known) == mark.tail),
                None => self.log.head()?.iter().zip(&bytes).all(|(own, byte)| own == byte),
            };
            let Some(body) = bytes.get(first..).filter(|_| goes_on) else { return Err(self.moved()) };
            let mut split = decoder.split(body, ending == Some(Ending::Finished));
            let is_stuck = split.end == 0 && body.len() > self.longest_record;
            // Half a line may turn out to be one more of the record before it.
            if is_stuck || ending == Some(Ending::Still) && self.is_multiline && body.ends_with(b"\n") {
                split = decoder.split(whole_lines(body), true);
            }
            if split.end == 0 && is_stuck {
                return self.skip_line(&bytes, base, first, line + count_lines(&bytes[known..first]));
            }
            if split.end > 0 || ending.is_some() {
                break (bytes, ending, split);
            }
            length = (length * 4).min(self.longest_record + 1);
        };
        if split.end == 0 {
            return Ok(None);
        }
        let end = first + split.end;
        let head = match after {
            Some((mark, _)) if known == WINDOW => mark.head,
            _ => digest(&bytes[..end.min(WINDOW)]),
        };
        let mark =
            Mark { offset: base + end as u64, head, tail: digest(&bytes[end.saturating_sub(WINDOW)..end]) };
        // A read that a truncation overtook holds the start of one log and the rest of another.
        if self.log.is_local() && !self.log.is_compressed()? {
            for mark in after.map(|(mark, _)| mark).into_iter().chain([mark]) {
                if self.log.mark_at(mark.offset)? != Some(mark) {
                    return Err(self.moved());
                }
            }
        }
        let mut counted = known;
        let mut line_at = |at: usize| {
            line += count_lines(&bytes[std::mem::replace(&mut counted, at)..at]);
            line
        };
        let place = |record: Range<usize>| {
            (first + record.start..first + record.end, line_at(first + record.start) + 1)
        };
        let records = split.records.into_iter().map(place).collect();
        let (lines, is_last) = (line_at(end), ending > Some(Ending::Growing) && end == bytes.len());
        Ok(Some(Piece { bytes: bytes.into(), records, is_too_long: false, mark, lines, is_last }))
    }

    fn moved(&mut self) -> vatn_base::Error {
        self.log.doubt();
        moved(&self.log.name)
    }

    /// Passes over a line that starts at `first` and goes on beyond `bytes`.
    fn skip_line(&mut self, bytes: &[u8], base: u64, first: usize, lines: u64) -> Result<Option<Piece>> {
        let mut end = base + bytes.len() as u64;
        loop {
            let (more, ending) = self.read(end, PIECE_BYTES)?;
            let newline = memchr::memchr(b'\n', &more);
            end += newline.map_or(more.len(), |at| at + 1) as u64;
            match (newline, ending) {
                (Some(_), _) | (None, Some(Ending::Finished)) => break,
                (None, Some(_)) => return Ok(None),
                (None, None) => {}
            }
        }
        let Some(mark) = self.log.mark_at(end)? else { return Err(self.moved()) };
        let bytes = Bytes::copy_from_slice(&bytes[first..bytes.len().min(first + KEPT_BYTES)]);
        let records = vec![(0..bytes.len(), lines + 1)];
        Ok(Some(Piece { bytes, records, is_too_long: true, mark, lines: lines + 1, is_last: false }))
    }
}

impl Piece {
    pub(super) fn decode(
        self,
        name: &str,
        decoder: &RecordDecoder,
        reading: &Reading,
        target: Option<&Schema>,
        time_ms: i64,
    ) -> Result<Parcel> {
        let Self { bytes, records, is_too_long, .. } = self;
        let size = bytes.len();
        let decoded = match is_too_long || records.is_empty() {
            true => None,
            false => {
                let slices: Vec<_> = records.iter().map(|(record, _)| &bytes[record.clone()]).collect();
                Some(decoder.decode(&slices, target, time_ms.saturating_mul(1_000))?)
            }
        };
        let (source, context) = (name.to_owned(), decoder.dialect());
        let record = move |index: usize| {
            let (record, line) = &records[index];
            let (source, place, context) = (source.clone(), format!("line {line}"), context.clone());
            Rejected { source, place, raw: bytes.slice(record.clone()), context, ..Rejected::default() }
        };
        let Some(decoded) = decoded else {
            let reason = "the line is longer than max_record_size".to_owned();
            let reject = is_too_long.then(|| (0, Rejected { reason, truncated: true, ..record(0) }));
            return Ok(Parcel { rejects: reject.into_iter().collect(), bytes: size, ..Parcel::default() });
        };
        let origins = decoded.origins;
        let placed = |reject: vatn_formats::Reject| {
            let index = reject.record.unwrap_or(0);
            let Rejected { source, place, .. } = record(index);
            (
                origins.partition_point(|origin| (*origin as usize) < index),
                Rejected { source, place, ..reject.into() },
            )
        };
        let rejects = decoded.rejects.into_iter().map(placed).collect();
        let origin: Origin = Arc::new(move |row| record(origins[row] as usize));
        let rows = reading.with_file(decoded.batch, |_| name.to_owned())?;
        let rows = (rows.num_rows() > 0).then(|| (rows.into(), origin));
        Ok(Parcel { rows, rejects, bytes: size, ..Parcel::default() })
    }
}
