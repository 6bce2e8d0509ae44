//! One commit of a mirror: drafts that are published, changes of any number of tables, and the ledger.

use std::collections::BTreeMap;

use vatn_base::{Error, Result, quote_text};
use vatn_catalog::{Dataset, Tally};
use vatn_connect::TableName;
use vatn_engine::extend::{Running, spell};
use vatn_engine::intake::{Arrival, Delivery, Intake, Part, Refusal};

use super::ledger::{Copying, Member, TABLES};
use super::run::{Run, replan};
use super::shaper::{SHARD, Shaper, shard_of};
use super::source::Source;
use super::tables;
use crate::pipe::definition::binding_of;

/// The most that the rows of all tables take while they wait to be written.
const WAITING_BYTES: usize = 256 << 20;
/// What a waiting row takes beside its values.
const ROW_BYTES: usize = 128;

struct Lane {
    delivery: Delivery,
    rows: u64,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Batch {
    began_ms: i64,
    /// By target.
    lanes: BTreeMap<String, Lane>,
    rows: u64,
    changes_tables: bool,
    published: Vec<(Copying, Vec<Part>)>,
}

impl Run<'_> {
    /// The open commit, which is begun with the rights that the owner has now.
    async fn begin(&mut self) -> Result<&mut Batch> {
        if self.batch.is_none() {
            self.pipe.begin_work(&mut self.session).await?;
            let now = Source::attach(&mut self.session, &self.settings.catalog).await?.catalog;
            if (now.id, now.version) != (self.source.catalog.id, self.source.catalog.version) {
                return Err(Error::conflict("the pipe's catalog has changed"));
            }
        }
        let began_ms = self.lake.ambient().now_ms();
        Ok(self.batch.get_or_insert_with(|| Batch { began_ms, ..Batch::default() }))
    }

    pub(super) fn changes_tables(&self) -> bool {
        self.batch.as_ref().is_some_and(|batch| batch.changes_tables || !batch.lanes.is_empty())
    }

    /// Goes back to what is stored.
    pub(super) async fn undo(&mut self) -> Result<()> {
        self.batch = None;
        self.session.undo_work().await;
        self.ledger.undo();
        self.members = self.ledger.members()?;
        Ok(())
    }

    /// The way into a member's table, which the commit then relies on.
    async fn intake(&mut self, source: &TableName, target: &str) -> Result<Intake> {
        self.begin().await?;
        let bindings = self.ledger.bindings()?;
        let name = tables::name_of(&self.pipe, &bindings, target);
        tables::hold(&mut self.session, &name, Some(bindings.get(target).ok_or_else(replan)?)).await?;
        let intakes = &mut self.kept.intakes;
        let intake = match intakes.remove(target).filter(|intake| intake.destination().table == name) {
            Some(intake) => intake,
            None => Intake::new(self.settings.destination(name, source)?)?,
        };
        intake.share_index_memory(intakes.values().map(Intake::index_size).sum());
        intakes.insert(target.to_owned(), intake.clone());
        Ok(intake)
    }

    async fn take_lane(&mut self, source: &TableName, target: &str) -> Result<Lane> {
        match self.begin().await?.lanes.remove(target) {
            Some(lane) => Ok(lane),
            None => Ok(Lane { delivery: self.intake(source, target).await?.begin(), rows: 0, bytes: 0 }),
        }
    }

    /// Returns the rows that the table cannot take.
    pub(super) fn put<'b>(&'b mut self, member: &'b Member, arrival: Arrival) -> Running<'b, Vec<Refusal>> {
        Box::pin(async move {
            let (count, target) = (arrival.rows.num_rows(), &member.rules.target);
            if count == 0 {
                return Ok(Vec::new());
            }
            let mut lane = self.take_lane(&member.table.name, target).await?;
            lane.rows += (count - arrival.moves.len()) as u64;
            lane.bytes += arrival.rows.get_array_memory_size() + count * ROW_BYTES;
            let refused = lane.delivery.put(&mut self.session, arrival).await?;
            let lanes = &mut self.begin().await?.lanes;
            lanes.insert(target.clone(), lane);
            let largest = lanes.iter().max_by_key(|(_, lane)| lane.bytes).map(|(target, _)| target.clone());
            if let Some(largest) =
                largest.filter(|_| lanes.values().map(|lane| lane.bytes).sum::<usize>() > WAITING_BYTES)
            {
                self.flush(&largest).await?;
            }
            Ok(refused)
        })
    }

    /// Stages a table's waiting rows.
    pub(super) async fn flush(&mut self, target: &str) -> Result<()> {
        let Some(batch) = &mut self.batch else { return Ok(()) };
        let Some(lane) = batch.lanes.remove(target) else { return Ok(()) };
        (batch.rows, batch.changes_tables) = (batch.rows + lane.rows, true);
        if let Some(own) = self.kept.intakes.get(target) {
            let others = self.kept.intakes.iter().filter(|(name, _)| *name != target);
            own.share_index_memory(others.map(|(_, other)| other.index_size()).sum());
        }
        lane.delivery.finish(&mut self.session).await.map(drop)
    }

    /// Leaves out a table's waiting rows, which it has already.
    pub(super) fn drop_waiting(&mut self, target: &str) {
        self.batch.iter_mut().for_each(|batch| drop(batch.lanes.remove(target)));
    }

    async fn delete_shards(&mut self, table: &[String], members: &[Member]) -> Result<()> {
        let shards: Vec<_> = members.iter().map(|member| quote_text(&shard_of(&member.table.name))).collect();
        let delete = format!("DELETE FROM {} WHERE {SHARD} IN ({})", spell(table), shards.join(", "));
        self.session.execute_within(&delete).await.map(drop)
    }

    /// Removes all the rows that came from a member.
    pub(super) async fn truncate(&mut self, member: &Member) -> Result<()> {
        let target = &member.rules.target;
        let intake = self.intake(&member.table.name, target).await?;
        self.begin().await?.changes_tables = true;
        if member.rules.is_merged {
            self.flush(target).await?;
            return self.delete_shards(&intake.destination().table, std::slice::from_ref(member)).await;
        }
        self.drop_waiting(target);
        intake.begin().truncate(&mut self.session).await
    }

    async fn derive(&mut self, intake: &Intake, shaper: &Shaper) -> Result<()> {
        let name = &shaper.table.name;
        let origin =
            Dataset::attached(self.source.catalog.id, &spell(&[name.schema.clone(), name.name.clone()]));
        intake
            .derive(&mut self.session, origin, &self.pipe.object.name, &shaper.query, shaper.schema.clone())
            .await
    }

    /// Gives the table the member's new and wider columns, and takes `dropped` away.
    pub(super) async fn reshape(
        &mut self,
        member: &Member,
        shaper: &Shaper,
        dropped: Vec<String>,
    ) -> Result<()> {
        self.flush(&member.rules.target).await?;
        let intake = self.intake(&member.table.name, &member.rules.target).await?;
        if intake.reshape(&mut self.session, shaper.fields().cloned().collect(), dropped).await? {
            self.begin().await?.changes_tables = true;
        }
        self.derive(&intake, shaper).await
    }

    /// Stages each finished copy as its table's rows. It comes first in its commit.
    pub(super) fn publish(&mut self) -> Running<'_, ()> {
        Box::pin(async move {
            for copy in self.ledger.copies()? {
                self.begin().await?;
                let (mut bindings, all) = (self.ledger.bindings()?, self.with_other_shards(&copy.members));
                let (context, members) =
                    ((&*self.pipe, &self.settings, &bindings), all.iter().collect::<Vec<_>>());
                let (drafting, destination) =
                    tables::stage(&mut self.session, context, &members, Some(&copy.draft)).await?;
                let (parts, keeps) = (self.ledger.forget_copy(&copy), all.len() > copy.members.len());
                let mut rows = None;
                if drafting.draft == copy.draft && parts.len() == copy.chunks {
                    if keeps {
                        self.delete_shards(&destination.table, &copy.members).await?;
                    }
                    rows = drafting.publish(&mut self.session, &parts, keeps).await?;
                }
                let (Some(rows), Some(table)) =
                    (rows, tables::hold(&mut self.session, &destination.table, None).await?)
                else {
                    let why = "the lake's table or its new files were changed during the copy";
                    return Err(self.copy_again(&copy.members[0].table.name, why).await);
                };
                bindings.insert(copy.target.clone(), binding_of(&table));
                self.ledger.set(TABLES, &bindings)?;
                let intake = Intake::new(destination)?;
                for member in &copy.members {
                    let shaper = Shaper::new(&mut self.session, member).await?;
                    self.derive(&intake, &shaper).await?;
                    self.set_member(member.clone())?;
                }
                let batch = self.begin().await?;
                (batch.rows, batch.changes_tables) = (batch.rows + rows, true);
                batch.published.push((copy, parts));
            }
            Ok(())
        })
    }

    /// It does nothing if nothing has changed.
    pub(super) fn commit(&mut self) -> Running<'_, ()> {
        Box::pin(async move {
            if !self.changes_tables() && !self.ledger.has_changed() {
                self.batch = None;
                self.session.undo_work().await;
                return Ok(());
            }
            let targets: Vec<_> = self.begin().await?.lanes.keys().cloned().collect();
            for target in targets {
                self.flush(&target).await?;
            }
            let Batch { began_ms, rows, changes_tables, published, .. } =
                self.batch.take().unwrap_or_default();
            self.ledger.stage(&mut self.session);
            if changes_tables {
                let (pipe, rows) = (self.pipe.object.id, rows as i64);
                self.session.stage_tally(Tally { pipe, rows, rejects: 0, starts_anew: false });
            }
            self.session.commit_work("PIPE").await?;
            self.ledger.settle();
            self.session.take_warnings().into_iter().for_each(|warning| self.warn(warning));
            if changes_tables {
                self.kept.has_progressed = true;
                self.meter.measure(self.lake, began_ms, rows);
            }
            for (copy, parts) in published {
                copy.members.iter().for_each(|member| _ = self.kept.copies.remove(&member.table.name));
                // One that stays is an orphan, which does no harm.
                let notes = parts.into_iter().map(|part| part.0).chain(copy.plan).collect();
                let _ = copy.draft.delete_notes(self.lake, notes).await;
            }
            Ok(())
        })
    }
}

/// A mirror sets no row aside, since it would then differ from its source.
pub(super) fn refused(member: &Member, refusal: Refusal) -> Error {
    let name = &member.table.name;
    refusal
        .into_error()
        .context(format!("a row of {name} does not fit the lake's table"))
        .with_hint(format!("if that table has been altered, ALTER PIPE … RESYNC TABLE {name} makes it anew"))
}
