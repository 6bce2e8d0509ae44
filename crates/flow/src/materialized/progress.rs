//! How far a view has come. It is a position of its table, and so lands with its rows or not at all.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result};
use vatn_catalog::{Move, Object, ObjectId, Position};
use vatn_engine::Session;
use vatn_engine::extend::{Cursor, erasure_mark};
use vatn_table::{Operation, Snapshot, TableMetadata};

pub(super) const KEY: &str = "materialized view";
/// The property that changes when a restore gives a view, or its totals, other rows.
pub(super) const RESTORED: &str = "materialized.restored";

/// A table that the view reads, as it was when the view last caught up with it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub(super) struct Mark {
    pub(super) cursor: Cursor,
    pub(super) schema_id: i32,
    pub(super) expired_before_ms: Option<i64>,
    pub(super) erased: String,
}

impl Mark {
    pub(super) fn of(table: &Object, metadata: &TableMetadata) -> Self {
        Self {
            cursor: Cursor::at_head(table, metadata),
            schema_id: metadata.current_schema_id,
            expired_before_ms: metadata.expired_before_ms(),
            erased: erasure_mark(table).to_owned(),
        }
    }
}

/// Whether a snapshot leaves a view as it is.
pub(super) fn is_idle(snapshot: &Snapshot, keeps_expired: bool) -> bool {
    snapshot.operation() == Operation::Replace || keeps_expired && snapshot.only_expires_rows()
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub(super) struct Progress {
    /// `None` until it is first filled.
    pub(super) refreshed_ms: Option<i64>,
    /// Of its query, and of the tables, columns, views and functions that it reads.
    pub(super) fingerprint: String,
    /// By their ids.
    pub(super) tables: BTreeMap<String, Mark>,
    /// The ids of the plain views that it reads, with their metadata files.
    pub(super) views: BTreeMap<String, String>,
    /// The ids of the functions that it calls, with digests of their definitions.
    pub(super) functions: BTreeMap<String, String>,
    /// Why it is recomputed, unless it refreshes from changes.
    pub(super) why_full: Option<String>,
    /// Whether it may change while its tables do not.
    pub(super) is_untracked: bool,
    /// Whether rows count in it that have expired from its tables.
    pub(super) has_history: bool,
    /// The marks that erasures and restores had left on its own tables.
    pub(super) erased: String,
    pub(super) restored: String,
}

pub(super) fn id_of(text: &str) -> Option<ObjectId> {
    text.parse().ok().map(ObjectId)
}

impl Progress {
    /// One that cannot be read counts as none, so that a refresh mends it.
    pub(super) fn parse(stored: Option<&Position>) -> Self {
        stored.and_then(|position| serde_json::from_str(&position.value).ok()).unwrap_or_default()
    }

    pub(super) fn among(positions: &[Position]) -> Self {
        Self::parse(positions.iter().find(|position| position.key == KEY))
    }

    /// Every table, view and function that it reads.
    pub(super) fn sources(&self) -> impl Iterator<Item = ObjectId> {
        self.tables.keys().chain(self.views.keys()).chain(self.functions.keys()).filter_map(|id| id_of(id))
    }

    /// Takes the place of `stored`, which makes the commit conflict with any other refresh. `holds` keep the
    /// tables' snapshots from expiring.
    pub(super) fn stage(
        &self,
        session: &mut Session,
        view: ObjectId,
        stored: &[Position],
        mut holds: BTreeMap<String, String>,
    ) -> Result<()> {
        let json =
            serde_json::to_string(self).map_err(|e| Error::internal("cannot store a position").because(e))?;
        holds.insert(KEY.to_owned(), json);
        let mut stage = |key: &str, old: Option<&String>, new: Option<String>| {
            session.stage_move(Move {
                owner: view,
                key: key.to_owned(),
                old: old.cloned(),
                new,
                expires_ms: None,
            });
        };
        for position in stored {
            stage(&position.key, Some(&position.value), holds.remove(&position.key));
        }
        holds.into_iter().for_each(|(key, value)| stage(&key, None, Some(value)));
        Ok(())
    }
}
