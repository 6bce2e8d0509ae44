//! What is known of a commit without reading a file, which is nothing unless vatn itself has made each of the
//! snapshots by which `main` moves.

use std::collections::HashSet;
use std::sync::Arc;

use vatn_engine::extend::LandingTable;
use vatn_table::{Change, Content, MAIN, Operation, Table};

use super::check::Check;
use super::meter::Tally;
use super::screen::Screened;

#[derive(Default)]
pub(super) struct Route<'a> {
    /// The files that may hold new rows, if they are known.
    fresh: Option<HashSet<&'a str>>,
    /// The files that only hold rows which `main` had before.
    pub(super) rewritten: HashSet<&'a str>,
    /// Whether every row that was written is still there at the end.
    keeps_all: bool,
    pub(super) removes_nothing: bool,
    /// Whether another commit has landed since the rows were written.
    pub(super) is_overtaken: bool,
}

/// What tells `main`'s rows, whatever id their snapshot claims.
fn head(table: &Table) -> Option<(&Option<String>, &Option<Vec<String>>)> {
    let snapshot = table.metadata.snapshot(table.metadata.head(MAIN)?).ok()?;
    Some((&snapshot.manifest_list, &snapshot.manifests))
}

/// The commit's own changes to `main`, oldest first, if nothing else has moved it.
fn own_changes(landing: &LandingTable) -> Option<Vec<&Change>> {
    let (before, after) = (landing.before.as_ref(), &landing.after.metadata);
    if before.and_then(head) == head(&landing.after) {
        return Some(Vec::new());
    }
    let between =
        after.snapshots_between(before.and_then(|before| before.metadata.head(MAIN)), after.head(MAIN))?;
    let own =
        |id| landing.changes.iter().map(Arc::as_ref).find(|own| own.branch == MAIN && own.snapshot_id == id);
    let changes: Vec<_> =
        between.iter().rev().map(|snapshot| own(snapshot.snapshot_id)).collect::<Option<_>>()?;
    (!changes.is_empty()).then_some(changes)
}

impl<'a> Route<'a> {
    pub(super) fn of(landing: &'a LandingTable, copies: &HashSet<String>) -> Self {
        let Some(changes) = own_changes(landing) else { return Self::default() };
        let (mut fresh, mut rewritten) = (HashSet::new(), HashSet::new());
        let (mut has_written, mut keeps_all) = (false, true);
        for change in &changes {
            keeps_all &= !has_written || change.operation == Operation::Append;
            for file in change.added.iter().filter(|file| file.content == Content::Data) {
                let is_copy = change.operation == Operation::Replace || copies.contains(&file.path);
                match (is_copy, has_written) {
                    (false, _) => _ = fresh.insert(file.path.as_str()),
                    (true, false) => _ = rewritten.insert(file.path.as_str()),
                    // It may hold rows that this commit has written, so it is read if any of those may be bad.
                    (true, true) => {}
                }
            }
            has_written = !fresh.is_empty();
        }
        let before = landing.before.as_ref().and_then(|before| before.metadata.head(MAIN));
        Self {
            fresh: Some(fresh),
            rewritten,
            keeps_all,
            removes_nothing: changes
                .iter()
                .all(|change| matches!(change.operation, Operation::Append | Operation::Replace)),
            is_overtaken: changes.first().is_some_and(|first| first.base != before),
        }
    }

    pub(super) fn adds_nothing(&self) -> bool {
        self.fresh.as_ref().is_some_and(HashSet::is_empty)
    }

    /// What screens have counted, if that tells all that reading the new rows would.
    pub(super) fn tally(&self, checks: &[Check], notes: &[Arc<Screened>]) -> Option<Tally> {
        let (fresh, mut covered, mut tally) = (self.fresh.as_ref()?, 0, None::<Tally>);
        for note in notes.iter().filter(|note| note.files.iter().any(|file| fresh.contains(file.as_str()))) {
            if note.checks != checks || !note.files.iter().all(|file| fresh.contains(file.as_str())) {
                return None;
            }
            covered += note.files.len();
            let Some(sum) = &mut tally else {
                tally = Some(note.tally.clone());
                continue;
            };
            sum.rows += note.tally.rows;
            sum.counts
                .iter_mut()
                .flatten()
                .zip(note.tally.counts.iter().flatten())
                .for_each(|(sum, more)| *sum += more);
        }
        let tally = tally.filter(|_| covered == fresh.len())?;
        // Where a later statement may have removed rows, only what holds of every row still holds of the rest.
        let holds = |(check, counts): (&Check, &Vec<u64>)| {
            check.is_of_keys() || check.is_of_rows() && counts[..] == [0]
        };
        (self.keeps_all || checks.iter().zip(&tally.counts).all(holds)).then_some(tally)
    }
}
