//! Log files, and which of their blocks count.
//!
//! ```text
//! #HUDI# | length of the rest | format version | kind | header | length, content | footer | length up to here
//! ```

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use vatn_base::{Error, Result};
use vatn_storage::Location;

use super::cursor::{Cursor, text};
use super::not_merged;
use super::slices::Log;
use super::view::View;

const MAGIC: &[u8] = b"#HUDI#";

// Kinds of block.
const COMMAND: i32 = 0;
pub(super) const DELETES: i32 = 1;
pub(super) const AVRO: i32 = 3;
pub(super) const HFILE: i32 = 4;
pub(super) const PARQUET: i32 = 5;

// Keys of a header.
const INSTANT: i32 = 0;
const TARGET_INSTANT: i32 = 1;
const SCHEMA: i32 = 2;
const COMMAND_TYPE: i32 = 3;
const COMPACTED_INSTANTS: i32 = 4;
const IS_PARTIAL: i32 = 7;
/// Those between give rows' positions and the writer's attempt, which merging by key has no use for.
const LAST_KEY: i32 = 8;

type Header = BTreeMap<i32, String>;

pub(super) struct Block {
    pub(super) kind: i32,
    pub(super) content: Bytes,
    header: Header,
    file: Location,
    offset: usize,
}

fn explain(error: Error, file: &Location, offset: usize) -> Error {
    error.context(format!("cannot read the block at byte {offset} of {file}"))
}

impl Block {
    fn need(&self, key: i32, what: &str) -> Result<&str> {
        self.header.get(&key).map(String::as_str).ok_or_else(|| Error::corrupt(format!("it names no {what}")))
    }

    pub(super) fn schema(&self) -> Result<&str> {
        self.need(SCHEMA, "schema")
    }

    /// Whether its rows hold only the columns that were changed.
    pub(super) fn is_partial(&self) -> bool {
        self.header.get(&IS_PARTIAL).is_some_and(|flag| flag.eq_ignore_ascii_case("true"))
    }

    pub(super) fn explain(&self, error: Error) -> Error {
        explain(error, &self.file, self.offset)
    }
}

/// Keeps what it has read when it fails.
fn read_header(cursor: &mut Cursor, header: &mut Header) -> Result<()> {
    let count = u32::try_from(cursor.int()?).map_err(|_| Error::corrupt("a count in it is negative"))?;
    for _ in 0..count {
        header.insert(cursor.int()?, text(&cursor.sized()?)?);
    }
    Ok(())
}

/// What lies between the two lengths of the block at the start of `rest`, if they agree.
fn framed(rest: &Bytes) -> Option<Bytes> {
    let mut cursor = Cursor(rest.clone());
    cursor.take(MAGIC.len() as i64).ok()?;
    let length = cursor.long().ok()?;
    let body = cursor.take(length.checked_sub(8)?).ok()?;
    (cursor.long().ok()? == length + MAGIC.len() as i64).then_some(body)
}

fn block(body: Bytes, file: &Location, offset: usize) -> Result<Block> {
    let (mut cursor, mut header) = (Cursor(body), Header::new());
    let (version, kind) = (cursor.int()?, cursor.int()?);
    if version != 1 {
        return Err(not_merged(format!("version {version} of Hudi's log format")));
    }
    read_header(&mut cursor, &mut header)?;
    let length = cursor.long()?;
    let content = cursor.take(length)?;
    read_header(&mut cursor, &mut Header::new())?;
    cursor.finish()?;
    Ok(Block { kind, content, header, file: file.clone(), offset })
}

/// The instant of a block that was not written to its end, if the writer got that far.
fn instant_of_torn(torn: Bytes) -> Option<String> {
    let (mut cursor, mut header) = (Cursor(torn), Header::new());
    cursor.take(MAGIC.len() as i64 + 16).ok()?;
    let _ = read_header(&mut cursor, &mut header);
    header.remove(&INSTANT)
}

/// The blocks of committed writes so far, each after its instant. Damage is an error only if no rollback follows.
struct Found<'a> {
    view: &'a View,
    blocks: Vec<(String, Result<Block>)>,
}

impl Found<'_> {
    /// Returns the block's instant.
    fn add(&mut self, block: Block) -> Result<String> {
        let instant = block.need(INSTANT, "instant")?.to_owned();
        if block.kind == COMMAND {
            let command = block.need(COMMAND_TYPE, "command")?;
            if command != "0" {
                return Err(not_merged(format!("the log command {command}")));
            }
            let target = block.need(TARGET_INSTANT, "write to roll back")?;
            self.blocks.retain(|(instant, _)| instant != target);
        } else if self.view.sees(&instant) {
            let unknown = block.header.keys().find(|key| !(0..=LAST_KEY).contains(*key));
            let refusal = unknown.map(|key| block.explain(not_merged(format!("the block header {key}"))));
            self.blocks.push((instant.clone(), refusal.map_or(Ok(block), Err)));
        }
        Ok(instant)
    }

    fn add_file(&mut self, log: &Log, bytes: &Bytes) -> Result<()> {
        let (file, view) = (&log.file.location, self.view);
        let (mut offset, mut writers) = (0, BTreeSet::new());
        while offset < bytes.len() {
            let (rest, start) = (bytes.slice(offset..), offset);
            let here = move |error: Error| explain(error, file, start);
            if !rest.starts_with(MAGIC) && !MAGIC.starts_with(&rest) {
                return Err(here(Error::corrupt("it does not begin as a block does")));
            }
            if let Some(body) = framed(&rest) {
                offset += MAGIC.len() + 16 + body.len();
                writers.insert(block(body, file, start).and_then(|block| self.add(block)).map_err(here)?);
                continue;
            }
            // A writer that dies leaves part of a block, and the next one carries on after it.
            let length = memchr::memmem::find(&rest[1..], MAGIC).map_or(rest.len(), |at| at + 1);
            offset += length;
            let own = view.timeline.has_completion_times().then(|| log.name.instant.clone());
            if let Some(instant) = instant_of_torn(rest.slice(..length)).or(own)
                && view.sees(&instant)
                && (log.writers.contains(&instant) || view.timeline.is_archived(&instant))
            {
                let damage =
                    here(Error::corrupt(format!("it is damaged, and belongs to the commit {instant}")));
                self.blocks.push((instant, Err(damage)));
            }
        }
        match log.writers.iter().find(|instant| !writers.contains(*instant)) {
            Some(instant) => Err(Error::corrupt(format!("{file} is damaged"))
                .because(format!("it has no whole block of the commit {instant}, which wrote to it"))),
            None => Ok(()),
        }
    }
}

/// The blocks of rows and of deletes that a query sees in a slice's logs, in the order in which they apply.
pub(super) fn blocks(view: &View, logs: &[Log], contents: &[Bytes]) -> Result<Vec<Block>> {
    let mut found = Found { view, blocks: Vec::new() };
    for (log, bytes) in logs.iter().zip(contents) {
        found.add_file(log, bytes)?;
    }
    let instants: BTreeSet<String> = found.blocks.iter().map(|(instant, _)| instant.clone()).collect();
    let mut blocks = Vec::new();
    for (_, block) in found.blocks {
        let block = block?;
        // A compaction of logs only says again what other blocks say, and those stay as long as the slice.
        match block.header.get(&COMPACTED_INSTANTS).cloned() {
            Some(sources) if sources.split(',').all(|instant| instants.contains(instant)) => {}
            Some(_) => return Err(block.explain(not_merged("a compacted log block whose sources are gone"))),
            None => blocks.push(block),
        }
    }
    Ok(blocks)
}
