//! A table's checks at work on one of vatn's own writes, which spares the commit from reading its files.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::buffer::BooleanBuffer;
use parking_lot::Mutex;
use vatn_base::Result;
use vatn_catalog::{Object, ObjectId};
use vatn_engine::Session;
use vatn_engine::extend::{Leaving, Running, Screen};
use vatn_table::{DataFile, Table};

use super::check::{Check, OnFailure};
use super::meter::{Examiners, Meter, Tally, add};
use super::quarantine_of;
use super::sift::{Failures, KeySieve};

/// What a screen leaves for the guard of the commit.
#[derive(Debug, Clone)]
pub(super) struct Screened {
    pub(super) table: Object,
    pub(super) checks: Vec<Check>,
    /// Of the rows in `files`.
    pub(super) tally: Tally,
    pub(super) files: Vec<String>,
    /// The rows that were diverted, and how many of them failed each check.
    pub(super) diverted: u64,
    pub(super) failed: Vec<u64>,
    /// The snapshot of each table that references were looked up in.
    pub(super) parents: Vec<(ObjectId, Option<i64>)>,
    pub(super) is_for_restricted: bool,
}

pub(super) struct Checks {
    checks: Vec<Check>,
    meters: Vec<Meter>,
    quarantine: Option<Object>,
    /// For the checks of keys that divert rows.
    sieves: Vec<KeySieve>,
    seen: Mutex<Screened>,
}

impl Checks {
    pub(super) async fn start(
        session: &mut Session,
        object: &Object,
        table: &Table,
    ) -> Result<Option<Arc<dyn Screen>>> {
        let (schema, mut examiners) = (table.metadata.schema(), Examiners::new(session.lake()));
        let (mut checks, mut meters) = (Vec::new(), Vec::new());
        for mut check in Check::all_on(object)? {
            let examiner = examiners.of(&check)?;
            examiner.stop_with(&session.monitor());
            // The guard says why, unless a later statement of the transaction mends it.
            if let Ok(meter) = check.follow(schema, false).and_then(|_| Meter::new(&examiner, &check, schema))
            {
                checks.push(check);
                meters.push(meter);
            }
        }
        let (diverts, mut quarantine) = (|check: &Check| check.on_failure == OnFailure::Quarantine, None);
        if let Some(id) = quarantine_of(object).filter(|_| checks.iter().any(diverts)) {
            quarantine = session.object_by_id(id).await?;
        }
        let (mut sieves, mut parents) = (Vec::new(), Vec::new());
        for (at, check) in checks.iter().enumerate() {
            if quarantine.is_none() || !diverts(check) || !check.is_of_keys() {
                continue;
            }
            let (mut other, mut is_own) = (table.clone(), true);
            if let Some((id, _)) = check.referred().filter(|(id, _)| *id != object.id) {
                let parent = session.object_by_id(id).await?.ok_or_else(|| super::judge::no_parent(check))?;
                (other, is_own) = (session.table_of(&parent).await?, false);
                parents.push((id, other.metadata.current_snapshot_id.map(|id| id.0)));
            }
            sieves.push(KeySieve::new(at, check, examiners.of(check)?, schema, &other, is_own).await?);
        }
        let seen = Screened {
            table: object.clone(),
            tally: Tally { rows: 0, counts: meters.iter().map(Meter::zeros).collect() },
            files: Vec::new(),
            diverted: 0,
            failed: vec![0; checks.len()],
            checks: checks.clone(),
            parents,
            is_for_restricted: session.limits_on(object).await?.any(),
        };
        Ok(Some(Arc::new(Self { checks, meters, quarantine, sieves, seen: Mutex::new(seen) })))
    }

    /// Whether a check's failing rows never get to be counted.
    fn diverts(&self, at: usize) -> bool {
        self.quarantine.is_some() && self.checks[at].on_failure == OnFailure::Quarantine
    }
}

impl Screen for Checks {
    fn quarantine(&self) -> Option<&Object> {
        self.quarantine.as_ref()
    }

    fn compares(&self) -> bool {
        !self.sieves.is_empty()
    }

    fn sift<'a>(&'a self, rows: &'a RecordBatch, leaving: Option<&'a Leaving>) -> Running<'a, StringArray> {
        Box::pin(async move {
            let mut failures = Failures::new(rows.num_rows(), self.checks.len());
            for (at, meter) in self.meters.iter().enumerate().filter(|(at, _)| self.diverts(*at)) {
                for failing in meter.find(rows)? {
                    failing.set_indices().for_each(|row| failures.add(row, at));
                }
            }
            if let Some(leaving) = leaving {
                super::sift::by_keys(&self.sieves, rows, leaving, &mut failures).await?;
            }
            if failures.rows == 0 {
                return Ok(StringArray::new_null(rows.num_rows()));
            }
            let mut seen = self.seen.lock();
            seen.diverted += failures.rows;
            seen.failed.iter_mut().zip(&failures.by_check).for_each(|(failed, more)| *failed += more);
            Ok(failures.first.iter().map(|at| at.map(|at| &self.checks[usize::from(at)].name)).collect())
        })
    }

    fn count(&self, rows: &RecordBatch) -> Result<()> {
        let find =
            |(at, meter): (usize, &Meter)| if self.diverts(at) { Ok(Vec::new()) } else { meter.find(rows) };
        let found = self.meters.iter().enumerate().map(find).collect::<Result<Vec<Vec<BooleanBuffer>>>>()?;
        let tally = &mut self.seen.lock().tally;
        tally.rows += rows.num_rows() as u64;
        tally.counts.iter_mut().zip(found).for_each(|(counts, found)| add(counts, &found));
        Ok(())
    }

    fn finish(&self, session: &mut Session, files: &[DataFile]) {
        let files = files.iter().map(|file| file.path.clone()).collect();
        session.stage_note(Screened { files, ..self.seen.lock().clone() });
    }
}
