//! What lands with a transaction's rows beside them, and what must still hold when it does.

use std::collections::BTreeMap;

use vatn_base::{Error, Result};
use vatn_catalog::{CommitNumber, Edit, Kind, Lease, Move, Object, ObjectId, Position, Tally};
use vatn_table::SnapshotId;

use super::Transaction;
use crate::session::Session;

/// The property of a table's object that changes whenever its rows stop following from the earlier ones.
pub(super) const BREAK: &str = "vatn.break";

/// The last time that a table was rolled back, restored or replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Break {
    /// It went back, or aside, to this snapshot, or to having none.
    WentTo(Option<SnapshotId>),
    Replaced,
}

impl Break {
    /// A text that differs after each break of the table, and is empty before the first.
    pub fn mark_of(table: &Object) -> &str {
        table.properties.get(BREAK).map_or("", String::as_str)
    }

    pub fn last_of(table: &Object) -> Option<Self> {
        Some(match Self::mark_of(table).split_once('/')?.0 {
            "empty" => Self::WentTo(None),
            id => id.parse().map_or(Self::Replaced, |id| Self::WentTo(Some(SnapshotId(id)))),
        })
    }

    pub(super) fn mark(self, unique: uuid::Uuid) -> String {
        match self {
            Self::WentTo(Some(snapshot)) => format!("{}/{unique}", snapshot.0),
            Self::WentTo(None) => format!("empty/{unique}"),
            Self::Replaced => format!("replaced/{unique}"),
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Riders {
    pub(super) moves: BTreeMap<(ObjectId, String), Move>,
    pub(super) tallies: Vec<Tally>,
    pub(super) records: Vec<vatn_catalog::Record>,
    pub(super) notes: Vec<super::guard::Note>,
    relied_on: BTreeMap<ObjectId, Object>,
    /// The tables that forget the files that they were loaded from.
    pub(super) emptied: std::collections::BTreeSet<ObjectId>,
}

impl Transaction {
    /// Checks the objects that the work relies on, and returns the edits that keep them so until it lands.
    pub(super) async fn expectations(&self, edits: &[Edit]) -> Result<Vec<Edit>> {
        let mut expected = Vec::new();
        for then in self.riders.relied_on.values() {
            if self.pending.get(&then.id).is_some_and(|pending| pending.base.is_none()) {
                continue;
            }
            // After the edits were worked out, so whatever comes later than this look makes them stale.
            let now = self.fresh(then).await?;
            if then.kind == Kind::Table && Break::mark_of(&now) != Break::mark_of(then) {
                let name = &then.name;
                return Err(Error::conflict(format!(
                    "another commit rolled back or replaced the table {name}"
                )));
            }
            if then.kind != Kind::Table && now.version != then.version {
                let (kind, name) = (then.kind.as_str(), &then.name);
                return Err(Error::conflict(format!("another commit changed the {kind} {name}")));
            }
            let is_edited = edits.iter().any(
                |(Edit::Create(own) | Edit::Update(own) | Edit::Drop(own) | Edit::Expect(own))| {
                    own.id == now.id
                },
            );
            expected.extend((!is_edited).then_some(Edit::Expect(now)));
        }
        Ok(expected)
    }
}

/// As with objects, the statement authorizes all of this itself.
impl Session {
    /// An object's positions as the transaction sees them, in order of key. Those that it has moved itself
    /// are since [`CommitNumber::LATEST`].
    pub async fn positions(&mut self, owner: ObjectId) -> Result<Vec<Position>> {
        let mut positions = match self.transaction.catalog().await? {
            Some((catalog, at)) => catalog.positions(at, owner).await?,
            None => Vec::new(),
        };
        let moves = &self.transaction.riders.moves;
        positions.retain(|position| !moves.contains_key(&(owner, position.key.clone())));
        positions.extend(moves.values().filter(|step| step.owner == owner).filter_map(|step| {
            let (key, since) = (step.key.clone(), CommitNumber::LATEST);
            Some(Position { key, value: step.new.clone()?, since, expires_ms: step.expires_ms })
        }));
        positions.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(positions)
    }

    /// Moves a position when the transaction commits, which conflicts unless it then has the old value. Of
    /// several moves of one position, the first gives the old value and the last the new.
    pub fn stage_move(&mut self, step: Move) {
        let moves = &mut self.transaction.riders.moves;
        let staged = moves.entry((step.owner, step.key.clone())).or_insert_with(|| step.clone());
        (staged.new, staged.expires_ms) = (step.new, step.expires_ms);
    }

    pub fn stage_tally(&mut self, tally: Tally) {
        self.transaction.riders.tallies.push(tally);
    }

    /// Makes the commit conflict if a table has had a [`Break`] or been dropped since it was read, or if any
    /// other object has changed at all.
    pub fn rely_on(&mut self, object: &Object) {
        if !super::is_temporary(object) && !self.transaction.remotes.holds(object.parent) {
            self.transaction.riders.relied_on.entry(object.id).or_insert_with(|| object.clone());
        }
    }

    /// Makes the commit conflict if another has changed the rows that its queries read, as after `BEGIN`.
    pub fn validate_reads(&mut self) {
        self.transaction.validates_reads = true;
    }

    /// From now on the session's commits land only while it holds the lease.
    pub fn commit_under(&mut self, lease: Lease) {
        self.transaction.lease = Some(lease);
    }

    /// The commit that the transaction reads.
    pub async fn read_commit(&mut self) -> Result<CommitNumber> {
        Ok(self.transaction.catalog().await?.map_or(CommitNumber::START, |(_, at)| at))
    }

    /// Lets go of what the session has learnt and pinned by looking at the lake outside any statement.
    pub fn look_anew(&mut self) {
        self.transaction.start_statement(self.settings.as_of_ms);
    }
}
