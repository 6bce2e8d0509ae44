//! One commit of a pipe: its rows, its rejects and its positions, together or not at all.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use vatn_base::{Error, Result};
use vatn_catalog::{Lease, Move, Object, Tally};
use vatn_engine::extend::{Action, Derivation, Running, counted, spell};
use vatn_engine::intake::{Delivery, Intake};
use vatn_engine::{Lake, Session};

use super::definition::{BINDING, PausedBy, binding_of, is_frames};
use super::meter::Meter;
use super::source::Shared;
use super::{Advance, Feed, Parcel, Pipe, Positions, options};
use crate::rejects::{self, Quarantine};

const HOUR_MS: i64 = 3_600_000;
/// The longest error that is recorded, in characters.
const ERROR_LENGTH: usize = 2_000;

pub(super) fn recorded(error: &Error) -> String {
    error.to_string().chars().take(ERROR_LENGTH).collect()
}

/// What a parcel or a commit has brought.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Landed {
    pub rows: u64,
    pub rejects: u64,
}

/// Commits parcels for one version of a pipe, with its owner's rights. It keeps the key index.
pub struct Landing {
    pub(super) pipe: Arc<Pipe>,
    lake: Lake,
    session: Session,
    pub(super) intake: Intake,
    shared: Arc<Mutex<Shared>>,
    /// The positions as it last found or left them. One that is not here is expected not to be stored.
    known: Positions,
    /// How many times it has moved one.
    pub(super) moves: usize,
    meter: Meter,
    /// Whether its last commit has paused the pipe.
    has_paused: bool,
}

/// A commit that is being filled.
pub(super) struct Batch {
    began_ms: i64,
    delivery: Option<Delivery>,
    quarantine: Quarantine,
    advances: BTreeMap<String, Advance>,
    landed: Landed,
    bytes: usize,
}

impl Batch {
    pub(super) fn is_full(&self, pipe: &Pipe) -> bool {
        self.bytes >= pipe.batch_bytes || pipe.policy.most.is_some_and(|most| self.landed.rejects > most)
    }
}

impl Landing {
    /// Refuses a pipe that is paused.
    pub fn open(lake: &Lake, pipe: Arc<Pipe>) -> Running<'_, (Self, Feed)> {
        Box::pin(async move {
            pipe.check_not_paused()?;
            Self::prepare(lake, pipe).await
        })
    }

    pub(crate) fn prepare(lake: &Lake, pipe: Arc<Pipe>) -> Running<'_, (Self, Feed)> {
        Box::pin(async move {
            let mut options = pipe.own_options.clone();
            options.extend(options::secrets(lake, pipe.connector, &pipe.object)?);
            let feed = Feed {
                pipe: pipe.clone(),
                options,
                positions: Positions::new(),
                is_once: false,
                kept: None,
                session: pipe.session(lake).await?,
                shared: Arc::default(),
            };
            let mut landing = Self {
                lake: lake.clone(),
                session: pipe.session(lake).await?,
                intake: Intake::new(pipe.destination.clone())?,
                shared: feed.shared.clone(),
                known: pipe.binding.iter().map(|binding| (BINDING.to_owned(), binding.clone())).collect(),
                moves: 0,
                meter: Meter::default(),
                has_paused: false,
                pipe,
            };
            landing.share_columns().await?;
            Ok((landing, feed))
        })
    }

    /// From now on it commits under the lease, from the stored positions, which it returns.
    pub(super) async fn resume(&mut self, lease: &Lease) -> Result<Positions> {
        self.session.commit_under(lease.clone());
        let catalog = self.lake.create_catalog().await?;
        let stored = catalog.positions(vatn_catalog::CommitNumber::LATEST, self.pipe.object.id).await?;
        let own = stored.into_iter().filter(|position| !is_frames(&position.key));
        let own: Positions = own.map(|position| (position.key, position.value)).collect();
        self.known.extend(own.clone());
        Ok(own)
    }

    /// Tells the source what the table's columns and key are now.
    async fn share_columns(&mut self) -> Result<()> {
        if !self.pipe.fills_table() {
            return Ok(());
        }
        self.session.start_work()?;
        let (columns, key) =
            (self.intake.columns(&mut self.session).await, self.intake.key(&mut self.session).await);
        self.session.undo_work().await;
        let mut shared = self.shared.lock();
        (shared.columns, shared.key) = (columns?, key?);
        Ok(())
    }

    /// Lands the parcels in one commit, and tells what became of each. A position must not be there yet, or
    /// the error is a `Conflict`, as it is once the pipe or its table has been altered. `seal` gives more
    /// positions, once it is known what has become of the parcels.
    pub fn land<'a>(
        &'a mut self,
        parcels: &'a [Parcel],
        seal: &'a (dyn Fn(&[Landed]) -> Vec<Advance> + Sync),
    ) -> Running<'a, Vec<Landed>> {
        Box::pin(async move {
            let landing = async {
                let (mut batch, mut landed) = (self.begin().await?, Vec::new());
                for parcel in parcels {
                    landed.push(self.put(&mut batch, parcel.clone()).await?);
                }
                batch
                    .advances
                    .extend(seal(&landed).into_iter().map(|advance| (advance.key.clone(), advance)));
                self.commit(batch).await.map(|()| landed)
            };
            let landed = landing.await;
            match &landed {
                Ok(_) => self.report(None).await,
                Err(_) => self.undo().await,
            }
            landed
        })
    }

    /// Checks that what the source has read so far was read for the pipe and the table as they are now.
    pub(super) fn begin(&mut self) -> Running<'_, Batch> {
        Box::pin(async move {
            let (pipe, session) = (&self.pipe, &mut self.session);
            let changed = |what: &str| Err(Error::conflict(format!("{what} has changed")));
            pipe.begin_work(session).await?;
            if !pipe.publishes() {
                let table = session.find_table(&pipe.destination.table, Action::Insert).await?;
                if self
                    .known
                    .get(BINDING)
                    .is_some_and(|bound| table.as_ref().map(binding_of).as_ref() != Some(bound))
                {
                    return changed("the pipe's table");
                }
                table.iter().for_each(|table| session.rely_on(table));
                // Else a value that the table can hold by now would be a reject.
                let columns = self.intake.columns(session).await?;
                if columns != self.shared.lock().columns {
                    return changed("a column of the pipe's table");
                }
            }
            Ok(Batch {
                began_ms: self.lake.ambient().now_ms(),
                delivery: None,
                quarantine: Quarantine::for_pipe(&pipe.policy, &pipe.destination.table, &pipe.object.name),
                advances: BTreeMap::new(),
                landed: Landed::default(),
                bytes: 0,
            })
        })
    }

    pub(super) fn put<'a>(&'a mut self, batch: &'a mut Batch, parcel: Parcel) -> Running<'a, Landed> {
        Box::pin(async move {
            let Parcel { truncates, rows, rejects: bad, positions, bytes, .. } = parcel;
            let rows = rows.filter(|(arrival, _)| arrival.rows.num_rows() > 0);
            let (session, mut landed, mut refused) = (&mut self.session, Landed::default(), Vec::new());
            if truncates {
                batch.delivery.get_or_insert_with(|| self.intake.begin()).truncate(session).await?;
            }
            if let Some((arrival, origin)) = rows {
                let (count, delivery) =
                    (arrival.rows.num_rows(), batch.delivery.get_or_insert_with(|| self.intake.begin()));
                refused = rejects::of_refusals(delivery.put(session, arrival).await?, &origin);
                landed.rows = (count - refused.len()) as u64;
            }
            // A stable sort leaves a record that gave no row before the row that follows it.
            let mut bad: Vec<_> = bad.into_iter().chain(refused).collect();
            bad.sort_by_key(|(row, _)| *row);
            landed.rejects = bad.len() as u64;
            for (_, reject) in bad {
                batch.quarantine.put(session, reject).await?;
            }
            batch.advances.extend(positions.into_iter().map(|advance| (advance.key.clone(), advance)));
            batch.landed.rows += landed.rows;
            batch.landed.rejects += landed.rejects;
            batch.bytes += bytes;
            Ok(landed)
        })
    }

    pub(super) fn commit(&mut self, batch: Batch) -> Running<'_, ()> {
        Box::pin(async move {
            let Batch { began_ms, delivery, quarantine, mut advances, mut landed, .. } = batch;
            let (pipe, has_delivered) = (self.pipe.clone(), delivery.is_some());
            if let Some(delivery) = delivery {
                delivery.finish(&mut self.session).await?;
            }
            // Rejects hold the source's rows whole, so whoever is restricted on it must not read them.
            if quarantine.finish(&mut self.session).await? > 0
                && let Some(source) = pipe.destination.origin.as_ref().and_then(vatn_catalog::Dataset::object)
                && let Some(rejects) = self.session.find_table(&pipe.rejects_table(), Action::Insert).await?
            {
                self.session.mark_copy_of(&rejects, source);
            }
            if has_delivered && !self.known.contains_key(BINDING) {
                let table = self.session.find_table(&pipe.destination.table, Action::Insert).await?;
                advances.extend(
                    table.map(|table| (BINDING.to_owned(), Advance::to(BINDING, binding_of(&table)))),
                );
            }
            advances.retain(|key, advance| self.known.get(key) != advance.value.as_ref());
            for Advance { key, value, expires_ms } in advances.values().cloned() {
                let old = self.known.get(&key).cloned();
                self.session.stage_move(Move { owner: pipe.object.id, key, old, new: value, expires_ms });
            }
            landed.rows += std::mem::take(&mut self.shared.lock().sent);
            if pipe.publishes() && landed.rows > 0 {
                self.derive_published().await?;
            }
            let paused = self.tally(landed).await?;
            if let Some(paused) = &paused {
                self.session.stage_properties(&pipe.object, paused.properties.clone());
            }
            self.session.commit_work("PIPE").await?;
            self.has_paused = paused.is_some();
            self.moves += advances.len();
            for Advance { key, value, expires_ms } in advances.into_values() {
                match value.filter(|_| expires_ms.is_none()) {
                    Some(value) => self.known.insert(key, value),
                    None => self.known.remove(&key),
                };
            }
            self.meter.measure(&self.lake, began_ms, landed.rows);
            let may_have_grown = pipe.destination.add_columns || pipe.destination.widen_types;
            if has_delivered && (may_have_grown || self.shared.lock().columns.is_none()) {
                // New work clears the session's warnings.
                self.shared.lock().warnings.extend(self.session.take_warnings());
                // The commit stands. If this fails, the next one finds that the columns have changed.
                let _ = self.share_columns().await;
            }
            Ok(())
        })
    }

    /// Tells lineage that the table's columns have gone out as they are.
    async fn derive_published(&mut self) -> Result<()> {
        let (destination, session) = (&self.pipe.destination, &mut self.session);
        let table = session.find_table(&destination.table, Action::Describe).await?;
        let (Some(table), Some(topic)) = (table, &destination.origin) else { return Ok(()) };
        let schema = session.table_of(&table).await?.metadata.schema().clone();
        let names: Vec<_> = schema.fields.iter().map(|field| field.name.clone()).collect();
        let plan = session.plan_of_source(session.source_for(&table, Some(&schema), None), &names)?;
        let columns = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        let (target, pipe) = (topic.clone().into(), destination.pipe.as_deref());
        session.derive(Derivation { target, branch: None, plan: Some(&plan), columns, pipe }).await
    }

    /// Stages the counts. If there are too many rejects, it returns the pipe as paused.
    async fn tally(&mut self, landed: Landed) -> Result<Option<Object>> {
        let pipe = &self.pipe;
        let mut tally = Tally {
            pipe: pipe.object.id,
            rows: landed.rows as i64,
            rejects: landed.rejects as i64,
            starts_anew: false,
        };
        let mut recent = landed.rejects;
        if landed.rejects > 0 {
            let status = self.lake.create_catalog().await?.pipe_status(pipe.object.id).await?;
            tally.starts_anew = (self.lake.ambient().now_ms() - status.recent_since_ms).abs() >= HOUR_MS;
            recent += if tally.starts_anew { 0 } else { status.recent_rejects as u64 };
        }
        self.session.stage_tally(tally);
        let Some(most) = pipe.policy.most.filter(|most| recent > *most) else { return Ok(None) };
        let reason = format!(
            "it has set {} aside within an hour, and max_rejects is {most}; {} has them, with their reasons",
            counted(recent, "bad row"),
            spell(&pipe.rejects_table()),
        );
        let mut paused = pipe.object.clone();
        PausedBy::Rejects.pause(&mut paused, &reason);
        Ok(Some(paused))
    }

    pub(super) fn take_warnings(&mut self) -> Vec<String> {
        [std::mem::take(&mut self.shared.lock().warnings), self.session.take_warnings()].concat()
    }

    pub(super) fn has_paused(&self) -> bool {
        self.has_paused
    }

    /// Drop the batch first, which stops its writing.
    pub(super) async fn undo(&mut self) {
        self.session.undo_work().await;
    }

    /// Says that all is well, with the lag and the rate.
    pub(super) async fn report(&mut self, lag: Option<u64>) {
        self.meter.report(&self.lake, self.pipe.object.id, lag).await;
    }
}
