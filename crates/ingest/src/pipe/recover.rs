//! Moving a pipe's position by hand, and making it agree again with a table that has lost rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use vatn_base::{Error, Result, quote_text};
use vatn_catalog::{Catalog, CommitNumber, Move, Object, Position};
use vatn_engine::extend::{Action, Break, Running, counted, spell};
use vatn_engine::{Outcome, Session};
use vatn_table::{MAIN, Predicate};

use super::definition::{BINDING, Mishap, binding_of, is_frames, store_name, stored};
use super::{Direction, Landing, Pipe, Positions};
use crate::rejects;

/// A position that never moves, and so tells at which commit the pipe was made. It is empty, unless the pipe
/// took its positions over from another.
pub(super) const BORN: &str = "vatn.born";
/// A position that moves with each replay of the pipe's rejects.
pub(crate) const REPLAYED: &str = "vatn.replayed";

/// A position that moves whenever the pipe starts at a place that it, or an earlier one, may have passed.
pub(super) const RESTARTED: &str = "vatn.restarted";

/// The commit at which that last happened. A pipe that has been taken over has it in the value.
pub(super) fn restarted_at(position: &Position) -> CommitNumber {
    position.value.parse().map_or(position.since, CommitNumber)
}

impl Pipe {
    /// The rejects whose ids sort before this may have been read again since.
    pub(crate) async fn first_sure_reject(&self, catalog: &Catalog) -> Result<String> {
        let restart = catalog.position(self.object.id, RESTARTED).await?;
        Ok(restart.map(|restart| rejects::first_id_after(restarted_at(&restart))).unwrap_or_default())
    }
}

pub(super) enum Recovery {
    /// To a place in the source, or to where the options say that it starts.
    Reset(Option<String>),
    /// To where it stood when the table was as it has been rolled back to.
    Rewind,
    Keep,
    /// To the start, for a table that is empty or has a key. A mirror's may name some of its tables.
    Resync(Vec<Vec<String>>),
}

type Stored = BTreeMap<String, Position>;

async fn positions_at(catalog: &Catalog, at: CommitNumber, pipe: &Pipe) -> Result<Stored> {
    let positions = catalog.positions(at, pipe.object.id).await?;
    Ok(positions.into_iter().map(|position| (position.key.clone(), position)).collect())
}

fn sources_own(stored: Stored) -> Positions {
    stored.into_values().filter(|one| !is_frames(&one.key)).map(|one| (one.key, one.value)).collect()
}

impl Recovery {
    /// Binds the pipe to the table that now has its table's name, and stages its new positions.
    pub(super) fn stage<'a>(
        &'a self,
        session: &'a mut Session,
        pipe: Pipe,
        new: &'a mut Object,
    ) -> Running<'a, &'static str> {
        Box::pin(async move {
            let (lake, pipe) = (session.lake().clone(), Arc::new(pipe));
            let catalog = lake.create_catalog().await?;
            let table = session.find_table(&pipe.destination.table, Action::Describe).await?;
            let (wanted, done) = match self {
                Self::Keep if pipe.mishap.is_none() => return Err(nothing_lost(&pipe)),
                Self::Keep => (None, "Kept the position of"),
                Self::Rewind => (Some(rewind(session, catalog, &pipe).await?), "Rewound"),
                Self::Reset(to) => {
                    let (_, mut feed) = Landing::prepare(&lake, pipe.clone()).await?;
                    feed.positions = sources_own(positions_at(catalog, CommitNumber::LATEST, &pipe).await?);
                    (Some(pipe.connector.start(&mut feed, to.as_deref()).await?), "Reset")
                }
                Self::Resync(tables) if !tables.is_empty() => {
                    return Err(Error::invalid("only a pipe from a catalog has several tables")
                        .with_hint("leave out the table's name"));
                }
                Self::Resync(_) => (Some(resync(session, &pipe, table.as_ref()).await?), "Resynced"),
            };
            // As late as can be, since a running pipe keeps moving them.
            let now = positions_at(catalog, CommitNumber::LATEST, &pipe).await?;
            let mut moves: BTreeMap<String, Option<String>> = BTreeMap::new();
            if let Some(wanted) = wanted {
                moves.extend(now.keys().filter(|key| !is_frames(key)).map(|key| (key.clone(), None)));
                moves.extend(wanted.into_iter().map(|(key, value)| (key, Some(value))));
            }
            moves.insert(BINDING.to_owned(), table.as_ref().map(binding_of));
            let reads_again = matches!(self, Self::Reset(to) if to.as_deref() != Some("latest"));
            if reads_again && pipe.connector.direction() == Direction::Pulls {
                moves.insert(RESTARTED.to_owned(), Some(lake.ambient().uuid().to_string()));
            }
            for (key, new) in moves {
                let old = now.get(&key).map(|position| position.value.clone());
                if old != new {
                    session.stage_move(Move { owner: pipe.object.id, key, old, new, expires_ms: None });
                }
            }
            if let Some(table) = &table {
                session.rely_on(table);
            }
            store_name(new, stored::TABLE, &pipe.destination.table);
            Ok(done)
        })
    }
}

fn nothing_lost(pipe: &Pipe) -> Error {
    Error::invalid(format!(
        "the table {} has not been rolled back, replaced or dropped",
        spell(&pipe.destination.table)
    ))
    .with_hint("RESUME ends a pause, and RESET moves the position")
}

async fn rewind(session: &mut Session, catalog: &Catalog, pipe: &Pipe) -> Result<Positions> {
    let unknown = |why: &str| {
        Error::invalid("there is no position to rewind to")
            .because(why)
            .with_hint("use KEEP POSITION, RESYNC or RESET")
    };
    let (snapshot, table) = match (pipe.mishap, &pipe.table) {
        (None, _) => return Err(nothing_lost(pipe)),
        (Some(Mishap::Broken(Break::WentTo(snapshot))), Some(table)) => (snapshot, table),
        _ => return Err(unknown("the table was not rolled back, but replaced or dropped")),
    };
    let bound =
        catalog.position(pipe.object.id, BINDING).await?.map_or(CommitNumber::START, |bound| bound.since);
    let when_bound = catalog.object(bound, table.id).await?.and_then(|then| then.pointer);
    let mut at = CommitNumber::START;
    if when_bound.is_some_and(|then| then.snapshot_id == snapshot.map(|snapshot| snapshot.0)) {
        // What the user last settled on for this snapshot still holds.
        at = bound;
    } else if let Some(snapshot) = snapshot {
        let first = catalog.first_commit_at(table.id, snapshot.0).await?.unwrap_or(CommitNumber::LATEST);
        let then = catalog.object(first, table.id).await?;
        if then.is_none_or(|then| Break::mark_of(&then) == Break::mark_of(table)) {
            return Err(unknown(
                "the commit log shows no earlier time at which the table was at that snapshot",
            ));
        }
        at = first;
    }
    match catalog.position(pipe.object.id, BORN).await?.filter(|born| born.since > at) {
        Some(born) if born.value.is_empty() => at = born.since,
        Some(_) => return Err(unknown("the pipe has been taken over since")),
        None => {}
    }
    let then = positions_at(catalog, at, pipe).await?;
    // Asked afterwards, so that it speaks for what has been read.
    if at < catalog.positions_known_from(pipe.object.id).await? {
        return Err(unknown("the pipe's positions of that time have been forgotten"));
    }
    let has_replayed = catalog.position(pipe.object.id, REPLAYED).await?.is_some_and(|last| last.since > at);
    rewind_rejects(session, catalog, pipe, at, has_replayed).await?;
    Ok(sources_own(then))
}

/// The pipe's rejects table, if there is one, and the condition on its own rows.
async fn own_rejects(session: &mut Session, pipe: &Pipe) -> Result<Option<(Object, String, String)>> {
    let name = pipe.rejects_table();
    let table = session.find_table(&name, Action::Describe).await?.filter(|_| !pipe.publishes());
    Ok(table.map(|table| (table, spell(&name), rejects::of_pipe(pipe))))
}

/// Rejects that will be read again go, and those whose replayed rows the table has lost come back.
async fn rewind_rejects(
    session: &mut Session,
    catalog: &Catalog,
    pipe: &Pipe,
    at: CommitNumber,
    has_replayed: bool,
) -> Result<()> {
    let Some((table, name, own)) = own_rejects(session, pipe).await? else { return Ok(()) };
    let later = format!("id >= {}", quote_text(&rejects::first_id_after(at)));
    let later = if has_replayed { "true" } else { &later };
    session.execute_within(&format!("DELETE FROM {name} WHERE {own} AND {later}")).await?;
    let then = catalog.object(at, table.id).await?.and_then(|then| then.pointer?.snapshot_id);
    if let Some(snapshot) = then.filter(|_| has_replayed) {
        let back = format!("INSERT INTO {name} SELECT * FROM {name} VERSION AS OF {snapshot} WHERE {own}");
        session.execute_within(&back).await.map_err(|e| {
            e.context("cannot bring back the rejects that were replayed since")
                .with_hint("use KEEP POSITION or RESYNC")
        })?;
    }
    Ok(())
}

async fn resync(session: &mut Session, pipe: &Arc<Pipe>, table: Option<&Object>) -> Result<Positions> {
    if pipe.connector.direction() == Direction::IsPushed {
        // Its senders may send everything again, under the same idempotency keys.
        return Ok(Positions::new());
    }
    let lake = session.lake().clone();
    let (_, mut feed) = Landing::prepare(&lake, pipe.clone()).await?;
    if let Some(table) = table.filter(|_| !pipe.publishes() && feed.key().is_empty()) {
        let (table, name) = (session.table_of(table).await?, spell(&pipe.destination.table));
        if !table.plan(table.metadata.head(MAIN), &Predicate::Always).await?.tasks.is_empty() {
            return Err(Error::invalid(format!(
                "{name} has rows and no key, so reading everything again would double them"
            ))
            .with_hint(format!(
                "TRUNCATE TABLE {name} first, or RESET TO EARLIEST if that is what you want"
            )));
        }
    }
    if let Some((_, name, own)) = own_rejects(session, pipe).await?
        && let Outcome::Done { rows: Some(rows @ 1..), .. } =
            session.execute_within(&format!("DELETE FROM {name} WHERE {own}")).await?
    {
        session.warn(format!(
            "removed {} from {name}, as the pipe reads everything again",
            counted(rows, "reject")
        ));
    }
    pipe.connector.start(&mut feed, Some("earliest")).await
}
