//! Messages into stretches: which changes are wanted, and where a stretch ends.

use std::collections::{BTreeMap, HashMap};
use std::mem::take;

use vatn_base::Result;

use super::message::Announced;
use super::table::Table;
use crate::TableName;
use crate::capture::{Event, Followed, Position, STRETCH_BYTES, Stretch};
use crate::postgres::Postgres;
use crate::postgres::journal::Lsn;
use crate::postgres::wire::{Reader, garbled};

/// What the reader is to do after a message.
pub(super) enum Step {
    Next,
    Report,
    /// The message changes a table whose description must first be looked up. [`Gatherer::bind`] does both.
    Bind(Vec<u8>),
    End,
}

pub(super) struct Gatherer {
    tables: Vec<Table>,
    /// The followed table that each of the server's OIDs stands for.
    by_oid: HashMap<u32, usize>,
    events: Vec<Event>,
    bytes: usize,
    position: Lsn,
    /// Where the commit is of the transaction that is arriving.
    commit: Option<Lsn>,
    was_cut: bool,
    /// Whether the stretch is to end at the next commit, however small it is.
    pub(super) is_late: bool,
}

impl Gatherer {
    pub(super) fn new(position: Lsn, tables: BTreeMap<TableName, Followed>) -> Result<Self> {
        let tables = tables.into_values().map(Table::new).collect::<Result<_>>()?;
        let (by_oid, events) = Default::default();
        Ok(Self { tables, by_oid, events, bytes: 0, position, commit: None, was_cut: false, is_late: false })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub(super) fn is_between_transactions(&self) -> bool {
        self.commit.is_none()
    }

    /// The server has sent every transaction that committed before `sent`.
    pub(super) fn pass_to(&mut self, sent: Lsn) {
        if self.is_between_transactions() {
            self.position = self.position.max(sent);
        }
    }

    /// The followed table with this OID, unless its copy has the transaction already.
    fn wanted(&self, oid: u32) -> Result<Option<usize>> {
        let commit = self.commit.ok_or_else(garbled)?;
        Ok(self.by_oid.get(&oid).copied().filter(|place| self.tables[*place].wants(commit)))
    }

    /// The wanted tables among those that a change or a truncation names.
    fn touched(&self, message: &[u8]) -> Result<Vec<(u32, usize)>> {
        let mut reader = Reader::new(message);
        let count = if reader.u8()? == b'T' { (reader.u32()?, reader.u8()?).0 } else { 1 };
        let mut touched = Vec::new();
        for _ in 0..count {
            let oid = reader.u32()?;
            touched.extend(self.wanted(oid)?.map(|place| (oid, place)));
        }
        Ok(touched)
    }

    pub(super) fn take(&mut self, message: &[u8]) -> Result<Step> {
        let mut reader = Reader::new(message);
        match reader.u8()? {
            b'B' => self.commit = Some(Lsn(reader.u64()?)),
            b'C' => {
                // Its flags and its record's start come before that record's end.
                reader.bytes(9)?;
                self.commit = None;
                self.pass_to(Lsn(reader.u64()?));
                if self.bytes >= STRETCH_BYTES || self.was_cut || self.is_late {
                    return Ok(Step::End);
                }
            }
            b'R' => self.announce(reader.u32()?, Announced::read(reader)?),
            kind @ (b'I' | b'U' | b'D') => {
                let oid = reader.u32()?;
                let Some(place) = self.wanted(oid)? else { return Ok(Step::Next) };
                if !self.tables[place].is_bound_to(oid) {
                    return Ok(Step::Bind(message.to_vec()));
                }
                self.bytes += self.tables[place].change(kind, reader.rest())?;
                if self.bytes >= 2 * STRETCH_BYTES {
                    return Ok(Step::End);
                }
            }
            b'T' => {
                let touched = self.touched(message)?;
                if touched.iter().any(|(oid, place)| !self.tables[*place].is_bound_to(*oid)) {
                    return Ok(Step::Bind(message.to_vec()));
                }
                for (_, place) in touched {
                    self.tables[place].flush(&mut self.events)?;
                    self.events.push(Event::Truncated(self.tables[place].name().clone()));
                    self.bytes += message.len();
                }
            }
            // Types are looked up, and origins do not matter.
            b'Y' | b'O' => {}
            _ => return Err(garbled()),
        }
        Ok(Step::Next)
    }

    /// A table is known by its OID if it has been renamed, and by its name if it has been made again.
    fn announce(&mut self, oid: u32, announced: Announced) {
        let by_oid = self.tables.iter().position(|table| table.oid() == Some(oid));
        match by_oid.or_else(|| self.tables.iter().position(|table| *table.name() == announced.name)) {
            Some(place) => {
                self.by_oid.insert(oid, place);
                self.tables[place].announce(oid, announced);
            }
            None => _ = self.by_oid.remove(&oid),
        }
    }

    pub(super) async fn bind(&mut self, source: &Postgres, message: &[u8]) -> Result<()> {
        for (oid, place) in self.touched(message)? {
            if !self.tables[place].is_bound_to(oid) {
                self.tables[place].bind(source, oid, &mut self.events).await?;
                self.bytes += message.len();
            }
        }
        // If it fills the stretch, so does the next.
        self.take(message).map(drop)
    }

    pub(super) fn finish(&mut self) -> Result<Stretch> {
        for table in &mut self.tables {
            table.flush(&mut self.events)?;
        }
        (self.was_cut, self.is_late) = (self.commit.is_some(), false);
        let end = self.commit.is_none().then(|| Position(self.position.to_string()));
        Ok(Stretch { events: take(&mut self.events), end, bytes: take(&mut self.bytes) })
    }
}
