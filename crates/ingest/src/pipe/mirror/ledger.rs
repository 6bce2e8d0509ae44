//! All that a mirror remembers, which is in its pipe's positions and changes only with a commit.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result};
use vatn_catalog::{CommitNumber, Move, ObjectId};
use vatn_connect::capture::{Position, Slot};
use vatn_connect::{SourceTable, TableName};
use vatn_engine::intake::{Draft, Part};
use vatn_engine::{Lake, Session};

use super::settings::Rules;
use crate::pipe::Positions;

/// Where the lake's tables stand in the log. Before they first appear, it is where the copy began.
pub(super) const LOG: &str = "log";
/// The slot's name, which is stored before anything is made in the source.
pub(super) const SLOT: &str = "slot";
/// The statements that remove the slot, for when the source cannot be asked.
pub(super) const BY_HAND: &str = "vatn.by-hand";
/// [`Bindings`].
pub(super) const TABLES: &str = "vatn.tables";
/// A [`Resync`] that the runner has yet to take up.
pub(super) const RESYNC: &str = "vatn.resync";
/// The options with which a snapshot was completed.
pub(super) const COPIED: &str = "vatn.copied";
const MEMBER: &str = "vatn.source ";

/// By target, the lake's table and its last break.
pub(super) type Bindings = BTreeMap<String, String>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Resync {
    pub(super) all: bool,
    pub(super) tables: Vec<TableName>,
}

/// Why a table waits for a new copy.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Stale {
    pub(super) why: String,
    /// Only then may a column get a type that does not hold the old one.
    pub(super) is_asked: bool,
}

/// A table of the source, as the lake has it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Member {
    /// With the key that its rows go by.
    pub(super) table: SourceTable,
    pub(super) rules: Rules,
    pub(super) identity: String,
    pub(super) version: String,
    /// The earliest view that it was copied from.
    pub(super) after: Option<Position>,
    pub(super) stale: Option<Stale>,
}

pub(super) fn key_of(table: &SourceTable) -> Vec<String> {
    table.key.iter().filter_map(|at| Some(table.columns.get(*at)?.name.clone())).collect()
}

pub(super) fn member_key(table: &TableName) -> String {
    format!("{MEMBER}{table}")
}

pub(super) fn cursor_key(table: &TableName) -> String {
    format!("vatn.cursor {table}")
}

/// The copy of one table of the lake, or of some of its shards, that readers cannot see yet.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Copying {
    pub(super) target: String,
    pub(super) draft: Draft,
    pub(super) members: Vec<Member>,
    pub(super) chunks: usize,
    /// The note that lists the chunks, if they can be read from another view.
    pub(super) plan: Option<String>,
    /// The latest view, if there have been several.
    pub(super) until: Option<Position>,
}

impl Copying {
    /// The position that names a finished chunk's part.
    pub(super) fn chunk_key(&self, number: usize) -> String {
        format!("{} {number}", self.draft.key())
    }
}

pub(super) struct Ledger {
    owner: ObjectId,
    stored: Positions,
    changed: BTreeMap<String, Option<String>>,
}

pub(super) fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|e| {
        Error::corrupt("the pipe has a damaged position")
            .because(e)
            .with_hint("drop the pipe, and create it again")
    })
}

impl Ledger {
    pub(super) async fn load(lake: &Lake, owner: ObjectId) -> Result<Self> {
        let stored = lake.create_catalog().await?.positions(CommitNumber::LATEST, owner).await?;
        let stored = stored.into_iter().map(|position| (position.key, position.value)).collect();
        Ok(Self { owner, stored, changed: BTreeMap::new() })
    }

    pub(super) fn text(&self, key: &str) -> Option<&String> {
        self.changed.get(key).map_or_else(|| self.stored.get(key), Option::as_ref)
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.text(key).map(|text| decode(text)).transpose()
    }

    pub(super) fn set_text(&mut self, key: &str, value: Option<String>) {
        match self.stored.get(key) == value.as_ref() {
            true => self.changed.remove(key),
            false => self.changed.insert(key.to_owned(), value),
        };
    }

    pub(super) fn set(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        let text = serde_json::to_string(value)
            .map_err(|e| Error::internal("cannot store a position").because(e))?;
        self.set_text(key, Some(text));
        Ok(())
    }

    /// Notes what another session has committed.
    pub(super) fn learn(&mut self, key: String, value: String) {
        self.stored.insert(key, value);
    }

    pub(super) fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(super) fn stage(&self, session: &mut Session) {
        for (key, new) in self.changed.clone() {
            let old = self.stored.get(&key).cloned();
            session.stage_move(Move { owner: self.owner, key, old, new, expires_ms: None });
        }
    }

    /// The commit has landed.
    pub(super) fn settle(&mut self) {
        for (key, value) in std::mem::take(&mut self.changed) {
            match value {
                Some(value) => self.stored.insert(key, value),
                None => self.stored.remove(&key),
            };
        }
    }

    pub(super) fn undo(&mut self) {
        self.changed.clear();
    }

    fn keys<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a String> {
        let new = self.changed.keys().filter(|key| !self.stored.contains_key(*key));
        self.stored.keys().chain(new).filter(move |key| key.starts_with(prefix))
    }

    pub(super) fn members(&self) -> Result<BTreeMap<TableName, Member>> {
        let members = self.keys(MEMBER).filter_map(|key| self.get::<Member>(key).transpose());
        members.map(|member| member.map(|member| (member.table.name.clone(), member))).collect()
    }

    pub(super) fn copies(&self) -> Result<Vec<Copying>> {
        let drafts = self.keys(Draft::KEY_PREFIX).filter(|key| !key[Draft::KEY_PREFIX.len()..].contains(' '));
        drafts.filter_map(|key| self.get(key).transpose()).collect()
    }

    /// Those of the finished chunks.
    pub(super) fn parts(&self, copy: &Copying) -> Vec<Part> {
        (0..copy.chunks).filter_map(|number| self.text(&copy.chunk_key(number)).cloned().map(Part)).collect()
    }

    /// Returns its parts.
    pub(super) fn forget_copy(&mut self, copy: &Copying) -> Vec<Part> {
        let parts = self.parts(copy);
        (0..copy.chunks).for_each(|number| self.set_text(&copy.chunk_key(number), None));
        self.set_text(&copy.draft.key(), None);
        parts
    }

    pub(super) fn bindings(&self) -> Result<Bindings> {
        Ok(self.get(TABLES)?.unwrap_or_default())
    }

    pub(super) fn log(&self) -> Option<Position> {
        self.text(LOG).cloned().map(Position)
    }

    /// It keeps its name when another owner takes the pipe over.
    pub(super) fn slot(&self) -> Slot {
        let name = self.text(SLOT).cloned().unwrap_or_else(|| format!("vatn_{}", self.owner.0.simple()));
        Slot { number: crc32fast::hash(name.as_bytes()) | 1 << 16, name }
    }
}
