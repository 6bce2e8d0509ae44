//! One attempt at running a mirror, from what its ledger says.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result};
use vatn_catalog::Lease;
use vatn_connect::TableName;
use vatn_engine::extend::Running;
use vatn_engine::intake::Intake;
use vatn_engine::{Lake, Session};

use super::batch::Batch;
use super::ledger::{BY_HAND, COPIED, Copying, Ledger, Member, SLOT, Stale, member_key};
use super::settings::{self, Mode, Settings};
use super::source::{self, Source};
use crate::pipe::Pipe;
use crate::pipe::meter::Meter;

/// How often a table is copied again before it has appeared once.
const MOST_COPIES: u32 = 5;

/// What serves the next attempt too.
#[derive(Default)]
pub(in crate::pipe) struct Kept {
    /// By target, with their key indexes.
    pub(super) intakes: HashMap<String, Intake>,
    pub(super) copies: HashMap<TableName, u32>,
    pub(in crate::pipe) warnings: Vec<String>,
    /// Whether the last attempt got anywhere.
    pub(in crate::pipe) has_progressed: bool,
}

pub(in crate::pipe) struct Run<'a> {
    pub(super) lake: &'a Lake,
    pub(super) lease: &'a Lease,
    pub(super) stop: &'a CancellationToken,
    pub(super) is_once: bool,
    pub(super) kept: &'a mut Kept,
    pub(super) pipe: Arc<Pipe>,
    pub(super) settings: Settings,
    pub(super) source: Source,
    pub(super) session: Session,
    pub(super) ledger: Ledger,
    /// As the ledger has them.
    pub(super) members: BTreeMap<TableName, Member>,
    pub(super) batch: Option<Batch>,
    pub(super) meter: Meter,
}

/// Ends the attempt, so that the next one makes a new plan.
pub(super) fn replan() -> Error {
    Error::conflict("the source's tables keep changing")
}

fn no_tables() -> Error {
    Error::not_found("no table of the source matches the option tables")
}

impl<'a> Run<'a> {
    pub(in crate::pipe) fn attempt(
        (lake, lease, stop): (&'a Lake, &'a Lease, &'a CancellationToken),
        pipe: Arc<Pipe>,
        is_once: bool,
        kept: &'a mut Kept,
    ) -> Running<'a, ()> {
        Box::pin(async move {
            if pipe.is_finished {
                return Ok(());
            }
            let (settings, mut session) = (Settings::parse(&pipe.own_options)?, pipe.session(lake).await?);
            let source = Source::attach(&mut session, &settings.catalog).await?;
            session.look_anew();
            session.commit_under(lease.clone());
            let ledger = Ledger::load(lake, pipe.object.id).await?;
            let (members, batch, meter) = (ledger.members()?, None, Meter::default());
            let mut run = Self {
                lake,
                lease,
                stop,
                is_once,
                kept,
                pipe,
                settings,
                source,
                session,
                ledger,
                members,
                batch,
                meter,
            };
            let ended = match run.settings.mode {
                Mode::Snapshot => Box::pin(run.snapshot()).await,
                Mode::Incremental => Box::pin(run.poll()).await,
                Mode::Cdc => Box::pin(run.capture()).await,
            };
            run.undo().await?;
            if run.settings.mode == Mode::Cdc && Pipe::latest(lake, run.pipe.object.id).await?.is_none() {
                run.release_after_drop().await;
            }
            ended
        })
    }

    /// The pipe may have been dropped while this attempt made its slot.
    async fn release_after_drop(&mut self) {
        let (slot, Ok(catalog)) = (self.ledger.slot(), self.lake.create_catalog().await) else { return };
        let is_passed_on =
            catalog.positions_named(SLOT).await.map_or(true, |slots| slots.contains(&slot.name));
        if let (false, Ok(journal)) = (is_passed_on, self.source.journal())
            && let Err(error) = journal.release(&slot).await
        {
            tracing::warn!(slot = slot.name, %error, "cannot remove a dropped pipe's slot");
        }
    }

    pub(super) fn warn(&mut self, warning: String) {
        tracing::warn!(pipe = self.pipe.object.name, warning);
        let warnings = &mut self.kept.warnings;
        if warnings.len() < crate::pipe::source::WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Says that all is well.
    pub(super) async fn report(&mut self, lag: Option<u64>) {
        self.meter.report(self.lake, self.pipe.object.id, lag).await;
    }

    pub(super) fn set_member(&mut self, member: Member) -> Result<()> {
        self.ledger.set(&member_key(&member.table.name), &member)?;
        self.members.insert(member.table.name.clone(), member);
        Ok(())
    }

    async fn snapshot(&mut self) -> Result<()> {
        let found = self.source.find(&self.settings).await?;
        if found.is_empty() {
            return Err(no_tables());
        }
        self.reconcile(&found).await?;
        self.copy(&found, None).await?;
        if self.stop.is_cancelled() {
            return Ok(());
        }
        self.publish().await?;
        self.ledger.set_text(COPIED, Some(settings::contents(&self.pipe.own_options)));
        self.commit().await?;
        self.report(Some(0)).await;
        Ok(())
    }

    async fn capture(&mut self) -> Result<()> {
        let (source, slot) = (self.source.clone(), self.ledger.slot());
        let (journal, mut found) = (source.journal()?, source.find(&self.settings).await?);
        self.ledger.set_text(SLOT, Some(slot.name.clone()));
        self.ledger.set_text(BY_HAND, journal.release_by_hand(&slot));
        self.commit().await?;
        // A table that cannot be followed must not be published, which could make the source refuse its updates.
        let warnings = journal.check(&slot, &source::watched(&self.settings, &found)).await?;
        if !self.members.is_empty() && found.iter().any(|one| !self.members.contains_key(&one.name)) {
            warnings.into_iter().for_each(|warning| self.warn(warning));
        }
        journal.watch(&slot, &source::watched(&self.settings, &found)).await?;
        source.track(&slot, &mut found).await?;
        self.reconcile(&found).await?;
        match self.ledger.log() {
            // So that a lost log is found out before a long copy, and not after it.
            Some(position) => drop(journal.retained(&slot, &position).await?),
            None if found.is_empty() => return Err(no_tables()),
            None => self.stop.run_until_cancelled(journal.start(&slot)).await.unwrap_or(Ok(()))?,
        }
        self.copy(&found, None).await?;
        if self.stop.is_cancelled() { Ok(()) } else { Box::pin(self.follow()).await }
    }

    /// Commits what the ledger holds without these copies, and then deletes their files.
    pub(super) async fn discard(&mut self, copies: &[Copying]) -> Result<()> {
        let parts: Vec<_> = copies.iter().map(|copy| self.ledger.forget_copy(copy)).collect();
        self.commit().await?;
        super::manage::delete_files(self.lake, copies, &parts).await;
        Ok(())
    }

    /// Gives up the open commit and has a table copied again. Returns what ends the attempt.
    pub(super) async fn copy_again(&mut self, table: &TableName, why: &str) -> Error {
        let noted = async {
            self.undo().await?;
            if let Some(member) = self.members.get(table).filter(|member| member.stale.is_none()).cloned() {
                self.set_member(Member {
                    stale: Some(Stale { why: why.to_owned(), is_asked: false }),
                    ..member
                })?;
            }
            let mut copies = self.ledger.copies()?;
            copies.retain(|copy| copy.members.iter().any(|member| member.table.name == *table));
            self.discard(&copies).await
        };
        if let Err(error) = Box::pin(noted).await {
            return error;
        }
        let count = self.kept.copies.entry(table.clone()).or_default();
        *count += 1;
        if *count > MOST_COPIES {
            return Error::invalid(format!(
                "{table} has been copied {MOST_COPIES} times, and was out of date each time"
            ))
            .because(why)
            .with_hint("mend that in the source, or leave the table out with the option exclude");
        }
        self.warn(format!("{table} is copied again: {why}"));
        replan()
    }
}
