//! `RESYNC`, `KEEP POSITION`, and what goes with a mirror when it is dropped.

use vatn_base::{Error, Result, quote_name, same_name};
use vatn_catalog::{CommitNumber, Edit, Family, Kind, Object};
use vatn_engine::extend::{ADMIN, Action, CommitGuard, Landing, Running, spell};
use vatn_engine::intake::Part;
use vatn_engine::{Lake, Session};

use super::ledger::{BY_HAND, COPIED, Copying, Ledger, Member, RESYNC, Resync, SLOT, TABLES};
use super::settings::{CATALOG, Mode, Settings};
use super::source::Source;
use super::tables;
use crate::pipe::definition::{PausedBy, binding_of, connector_of};
use crate::pipe::recover::Recovery;
use crate::pipe::{Direction, Pipe, options};

/// Those that a name means: a table of the source, or all the sources of a table of the lake.
fn named<'a>(
    pipe: &Pipe,
    ledger: &Ledger,
    members: &'a [Member],
    name: &[String],
) -> Result<Vec<&'a Member>> {
    let ends = |full: &[String]| {
        full.len() >= name.len() && full.iter().rev().zip(name.iter().rev()).all(|(a, b)| same_name(a, b))
    };
    let bindings = ledger.bindings()?;
    let is_meant = |member: &&Member| {
        let source = [member.table.name.schema.clone(), member.table.name.name.clone()];
        ends(&source) || ends(&tables::name_of(pipe, &bindings, &member.rules.target))
    };
    let meant: Vec<_> = members.iter().filter(is_meant).collect();
    if meant.is_empty() {
        return Err(Error::not_found(format!("it has no table {}", spell(name)))
            .with_hint("system.mirrored_tables lists those that it has")
            .suggest(&spell(name), members.iter().map(|member| member.table.name.to_string())));
    }
    Ok(meant)
}

/// Binds the pipe to the tables that now have the names of its broken ones, and leaves a request for the runner.
pub(in crate::pipe) fn recover<'a>(
    session: &'a mut Session,
    pipe: &'a Pipe,
    recovery: &'a Recovery,
) -> Running<'a, &'static str> {
    Box::pin(async move {
        let mut ledger = Ledger::load(&session.lake().clone(), pipe.object.id).await?;
        let copying = ledger.copies()?.into_iter().flat_map(|copy| copy.members);
        let members: Vec<_> = ledger.members()?.into_values().chain(copying).collect();
        let mut asked: Resync = ledger.get(RESYNC)?.unwrap_or_default();
        let mut targets: Vec<_> = pipe.tables.iter().map(|table| &table.target).collect();
        match recovery {
            Recovery::Keep if pipe.mishap.is_none() => {
                return Err(Error::invalid("none of its tables has been rolled back, replaced or dropped")
                    .with_hint("RESUME ends a pause, and RESYNC copies tables again"));
            }
            Recovery::Keep => {}
            Recovery::Resync(names) if names.is_empty() => asked.all = true,
            Recovery::Resync(names) => {
                let meant = names
                    .iter()
                    .map(|name| named(pipe, &ledger, &members, name))
                    .collect::<Result<Vec<_>>>()?;
                let mut meant = meant.concat();
                if Settings::parse(&pipe.own_options)?.mode == Mode::Snapshot {
                    session.warn(
                        "all its tables are copied again, as a snapshot shows them at one moment".to_owned(),
                    );
                } else {
                    targets.retain(|target| meant.iter().any(|member| member.rules.target == **target));
                }
                // What a table has lost may have come from any of its shards.
                let is_broken = |target: &String| {
                    pipe.tables.iter().any(|own| own.target == *target && own.mishap.is_some())
                };
                meant.extend(
                    members
                        .iter()
                        .filter(|own| targets.contains(&&own.rules.target) && is_broken(&own.rules.target)),
                );
                asked.tables.extend(meant.iter().map(|member| member.table.name.clone()));
                asked.tables.sort();
                asked.tables.dedup();
            }
            Recovery::Reset(_) | Recovery::Rewind => {
                return Err(Error::unsupported(
                    "moving the position of a pipe from a catalog is not supported",
                )
                .because("the source does not keep what the pipe has read")
                .with_hint("RESYNC copies all its tables again, and RESYNC TABLE one of them"));
            }
        }
        let mut bindings = ledger.bindings()?;
        for broken in
            pipe.tables.iter().filter(|table| table.mishap.is_some() && targets.contains(&&table.target))
        {
            let table = session.find_table(&broken.name, Action::Describe).await?;
            table.iter().for_each(|table| session.rely_on(table));
            match table {
                Some(table) => bindings.insert(broken.target.clone(), binding_of(&table)),
                None => bindings.remove(&broken.target),
            };
            ledger.set(TABLES, &bindings)?;
        }
        let is_resync = matches!(recovery, Recovery::Resync(_));
        if is_resync {
            ledger.set(RESYNC, &asked)?;
            ledger.set_text(COPIED, None);
        }
        ledger.stage(session);
        Ok(if is_resync { "Resynced" } else { "Kept the position of" })
    })
}

/// For copies that a commit has forgotten. What stays is orphans, which do no harm.
pub(super) async fn delete_files(lake: &Lake, copies: &[Copying], parts: &[Vec<Part>]) {
    for (copy, parts) in copies.iter().zip(parts) {
        let noted = copy.draft.delete_notes(lake, copy.plan.iter().cloned().collect()).await;
        if let Err(error) = copy.draft.discard(lake, parts).await.and(noted) {
            tracing::warn!(table = copy.target, %error, "cannot delete the files of an unfinished copy");
        }
    }
}

/// Refuses to drop a catalog in which a pipe has a slot, since nothing could then remove that.
pub(crate) struct SlotGuard;

impl CommitGuard for SlotGuard {
    fn inspect<'a>(&'a self, landing: &'a mut Landing) -> Running<'a, ()> {
        Box::pin(async move {
            for edit in &landing.edits {
                let (Edit::Drop(dropped), catalog) = (edit, landing.lake.create_catalog().await?) else {
                    continue;
                };
                let is_its = |pipe: &Object| {
                    options::value(pipe, CATALOG).is_some_and(|own| same_name(own, &dropped.name))
                };
                let is_successor = |edit: &Edit| matches!(edit, Edit::Create(new) if new.kind == Kind::Catalog && same_name(&new.name, &dropped.name));
                if dropped.kind != Kind::Catalog || landing.edits.iter().any(is_successor) {
                    continue;
                }
                for pipe in catalog.of_family(CommitNumber::LATEST, Family::Pipe).await? {
                    if is_its(&pipe) && catalog.position(pipe.id, BY_HAND).await?.is_some() {
                        let (name, pipe) = (quote_name(&dropped.name), quote_name(&pipe.name));
                        return Err(Error::invalid(format!(
                            "the pipe {pipe} has a slot in the catalog {name}"
                        ))
                        .because("the source would keep its log for ever")
                        .with_hint(format!("run DROP PIPE {pipe} first")));
                    }
                }
            }
            Ok(())
        })
    }
}

/// Not as the owner, who may be gone.
async fn release_slot(lake: &Lake, pipe: &Object, ledger: &Ledger) -> Result<()> {
    // The slot of a copy of a lake is the original's.
    lake.check_ownership().await?;
    let catalog = options::value(pipe, CATALOG).unwrap_or_default();
    let source = Source::attach(&mut lake.session(ADMIN)?, catalog).await?;
    source.journal()?.release(&ledger.slot()).await
}

/// Removes what a pipe that is about to be dropped keeps in its source, and its unfinished copies.
pub(in crate::pipe) fn release<'a>(
    session: &'a mut Session,
    pipe: &'a Object,
    force: bool,
) -> Running<'a, ()> {
    Box::pin(async move {
        if !connector_of(pipe).is_ok_and(|own| own.direction() == Direction::Mirrors) {
            return Ok(());
        }
        let lake = session.lake().clone();
        let ledger = Ledger::load(&lake, pipe.id).await?;
        if let (Some(slot), Some(by_hand)) = (ledger.text(SLOT), ledger.text(BY_HAND))
            && let Err(error) = release_slot(&lake, pipe, &ledger).await
        {
            let stays = format!("the source keeps its log for the slot {slot} until that is removed");
            if !force {
                let name = quote_name(&pipe.name);
                return Err(error.context("cannot remove the pipe's slot from its source").because(stays).with_hint(format!(
                    "try again when the source is back, or run DROP PIPE {name} FORCE and then, in the source: {by_hand}"
                )));
            }
            session.warn(format!("{stays}; run there: {by_hand}"));
        }
        let mut ledger = Ledger::load(&lake, pipe.id).await?;
        let copies = ledger.copies().unwrap_or_default();
        if !copies.is_empty() {
            // Their files may go only once no runner can publish them.
            let parts: Vec<_> = copies.iter().map(|copy| ledger.forget_copy(copy)).collect();
            let (mut own, mut paused) = (lake.session(ADMIN)?, pipe.clone());
            PausedBy::Error.pause(&mut paused, "it is being dropped");
            own.start_work()?;
            own.check_changeable().await?;
            own.stage_properties(pipe, paused.properties);
            ledger.stage(&mut own);
            own.commit_work("ALTER PIPE").await?;
            delete_files(&lake, &copies, &parts).await;
        }
        Ok(())
    })
}
