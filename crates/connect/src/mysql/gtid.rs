//! Sets of transactions, and places in the binlog.

use std::collections::BTreeMap;
use std::fmt;

use mysql_async::Sid;
use vatn_base::{Error, Result};

use super::connection::Connection;
use crate::capture::Position;

/// The server that first committed a transaction, and the transaction's tag, which is mostly empty.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Origin(pub [u8; 16], pub String);

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Gtid {
    pub origin: Origin,
    pub number: u64,
}

/// Each origin has ranges, first and last, that are in order and do not touch.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct GtidSet(BTreeMap<Origin, Vec<(u64, u64)>>);

impl GtidSet {
    /// Reads `UUID:1-5:7:TAG:1,UUID:3`, where `gtid_owned` has `#THREAD` after each number.
    pub fn parse(text: &str) -> Result<Self> {
        let parse = || {
            let mut set = Self::default();
            for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
                let mut pieces = part.split(':');
                let mut origin =
                    Origin(*uuid::Uuid::parse_str(pieces.next()?).ok()?.as_bytes(), String::new());
                for piece in pieces {
                    if !piece.starts_with(|c: char| c.is_ascii_digit()) {
                        origin.1 = piece.to_owned();
                        continue;
                    }
                    let range = piece.split('#').next()?;
                    let (first, last) = range.split_once('-').unwrap_or((range, range));
                    let range = (first.parse().ok()?, last.parse().ok()?);
                    set.add_range(&origin, Some(range).filter(|(first, last)| (1..=*last).contains(first))?);
                }
            }
            Some(set)
        };
        parse().ok_or_else(|| Error::corrupt(format!("{text} is not a set of GTIDs")))
    }

    /// One of the server's variables: `executed`, `purged` or `owned`.
    pub async fn read(connection: &mut Connection, which: &str) -> Result<Self> {
        Self::parse(connection.record(&format!("SELECT @@global.gtid_{which}")).await?.text(0))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, gtid: &Gtid) {
        self.add_range(&gtid.origin, (gtid.number, gtid.number));
    }

    pub fn add_all(&mut self, other: &Self) {
        other.ranges().for_each(|(origin, range)| self.add_range(origin, range));
    }

    fn add_range(&mut self, origin: &Origin, (mut first, mut last): (u64, u64)) {
        let Some(ranges) = self.0.get_mut(origin) else {
            self.0.insert(origin.clone(), vec![(first, last)]);
            return;
        };
        let start = ranges.partition_point(|range| range.1.saturating_add(1) < first);
        let end = ranges.partition_point(|range| range.0 <= last.saturating_add(1));
        if start < end {
            (first, last) = (first.min(ranges[start].0), last.max(ranges[end - 1].1));
        }
        ranges.splice(start..end, [(first, last)]);
    }

    pub fn contains(&self, gtid: &Gtid) -> bool {
        let ranges = self.0.get(&gtid.origin);
        ranges
            .is_some_and(|ranges| ranges.iter().any(|(first, last)| (*first..=*last).contains(&gtid.number)))
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.without(self).is_empty()
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for (origin, (mut first, last)) in self.ranges() {
            let gaps = other.0.get(origin).into_iter().flatten();
            for (from, to) in gaps.take_while(|gap| gap.0 <= last) {
                if first < *from {
                    rest.add_range(origin, (first, from - 1));
                }
                first = first.max(to.saturating_add(1));
            }
            if first <= last {
                rest.add_range(origin, (first, last));
            }
        }
        rest
    }

    fn ranges(&self) -> impl Iterator<Item = (&Origin, (u64, u64))> {
        self.0.iter().flat_map(|(origin, ranges)| ranges.iter().map(move |range| (origin, *range)))
    }

    fn parts(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(Origin(server, tag), ranges)| {
            let mut parts = vec![uuid::Uuid::from_bytes(*server).to_string()];
            parts.extend(Some(tag.clone()).filter(|tag| !tag.is_empty()));
            let range = |(first, last): &(u64, u64)| match first == last {
                true => first.to_string(),
                false => format!("{first}-{last}"),
            };
            parts.extend(ranges.iter().map(range));
            parts.join(":")
        })
    }

    /// As a request for the binlog has it. The library takes a tag only from text.
    pub fn sids(&self) -> Result<Vec<Sid<'static>>> {
        let sid = |part: String| part.parse().map_err(|error| Error::corrupt(format!("{error}")));
        self.parts().map(sid).collect()
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.parts().collect::<Vec<_>>().join(","))
    }
}

const PREPARED: &str = "; prepared ";

/// What a [`Position`] holds.
#[derive(Debug, Clone, Default)]
pub(super) struct Place {
    pub passed: GtidSet,
    /// Those of them that prepared an XA transaction which has not ended. Their rows are read again after a
    /// restart.
    pub prepared: GtidSet,
}

impl Place {
    pub fn parse(position: &Position) -> Result<Self> {
        let (passed, prepared) = position.0.split_once(PREPARED).unwrap_or((&position.0, ""));
        Ok(Self { passed: GtidSet::parse(passed)?, prepared: GtidSet::parse(prepared)? })
    }

    /// The transactions that the server need not send.
    pub fn done(&self) -> GtidSet {
        self.passed.without(&self.prepared)
    }

    pub fn position(&self) -> Position {
        Position(match self.prepared.is_empty() {
            true => self.passed.to_string(),
            false => format!("{}{PREPARED}{}", self.passed, self.prepared),
        })
    }
}
