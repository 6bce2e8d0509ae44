//! Judging a commit: the rows that it makes reachable from `main`, and those that it takes from under references.
//!
//! It runs on the very versions that the commit replaces and expects, so what it finds still holds when that lands.

use std::collections::HashSet;
use std::sync::Arc;

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{CommitNumber, Object, ObjectId};
use vatn_engine::Session;
use vatn_engine::examine::{Difference, Files};
use vatn_engine::extend::{CommitGuard, Landing, LandingTable, Running, Screen};
use vatn_table::Table;

use super::check::{Check, OnFailure, referrers};
use super::follow::{object_after, protect, referring, table_after};
use super::judge::{Evidence, Finding, judge, no_parent};
use super::keys;
use super::meter::{Examiners, measure};
use super::route::Route;
use super::screen::{Checks, Screened};
use super::verdict::{Verdict, is_erasure, settle};

/// How often a commit looks again at a table that it refers to, which has moved on while it was read.
const CATCH_UPS: usize = 3;

pub(super) struct Guard;

impl CommitGuard for Guard {
    fn inspect<'a>(&'a self, landing: &'a mut Landing) -> Running<'a, ()> {
        Box::pin(async move {
            let mut examiners = Examiners::new(&landing.lake);
            let rebound = protect(landing, &mut examiners).await?;
            let mut trial =
                Trial { notes: landing.notes(), landing, examiners, rebound, verdicts: Vec::new() };
            trial.hold().await.map_err(|e| match e.kind() {
                // Other engines take a server's error to mean that the commit may have landed.
                ErrorKind::NotFound | ErrorKind::Corrupt => e
                    .with_kind(ErrorKind::Invalid)
                    .context("the table's checks cannot read what the commit holds"),
                _ => e,
            })?;
            settle(trial.landing, &trial.verdicts).await
        })
    }

    fn screen<'a>(
        &'a self,
        session: &'a mut Session,
        object: &'a Object,
        table: &'a Table,
    ) -> Running<'a, Option<Arc<dyn Screen>>> {
        Box::pin(async move {
            if Check::any_on(object) { Checks::start(session, object, table).await } else { Ok(None) }
        })
    }
}

struct Trial<'a> {
    landing: &'a mut Landing,
    notes: Vec<Arc<Screened>>,
    examiners: Examiners,
    rebound: HashSet<(ObjectId, String)>,
    verdicts: Vec<Verdict>,
}

impl Trial<'_> {
    async fn hold(&mut self) -> Result<()> {
        for mut table in self.landing.tables.clone() {
            // An erasure only copies rows, though into snapshots that no change of files describes.
            if Check::any_on(&table.object) && !is_erasure(&self.landing.operation) {
                Box::pin(self.judge_arrivals(&table)).await?;
            }
            if !referrers(&table.object).is_empty() {
                if is_erasure(&self.landing.operation) {
                    // What it gives as the table before is already without the rows.
                    let lake = self.landing.lake.clone();
                    let catalog = lake.create_catalog().await?;
                    if let Some(stored) = catalog.object(CommitNumber::LATEST, table.object.id).await? {
                        table.before = Some(lake.load_table(&stored).await?);
                        table.changes.clear();
                    }
                }
                Box::pin(self.judge_departures(&table)).await?;
            }
        }
        self.count_diverted();
        Ok(())
    }

    fn notes_of(&self, table: ObjectId) -> Vec<Arc<Screened>> {
        self.notes.iter().filter(|note| note.table.id == table).cloned().collect()
    }

    async fn judge_arrivals(&mut self, landing: &LandingTable) -> Result<()> {
        let (LandingTable { object, before, after, .. }, lake) = (landing, self.landing.lake.clone());
        let (checks, notes) = (Check::all_on(object)?, self.notes_of(object.id));
        // Where a column is another one now, every row is new.
        let is_rebound = self.rebound.iter().any(|(table, _)| *table == object.id);
        let route = if is_rebound { Route::default() } else { Route::of(landing, &self.landing.copies) };
        if route.adds_nothing() {
            return Ok(());
        }
        let (streamed, none) = (route.tally(&checks, &notes), Files::none(after));
        let mut difference = None;
        if streamed.is_none() || checks.iter().any(Check::is_of_keys) {
            let before = before.as_ref().filter(|_| !is_rebound);
            difference = Some(Difference::between(&lake, before, after, &route.rewritten).await?);
        }
        let (added, kept) = difference.as_ref().map_or((&none, &none), |found| (&found.added, &found.kept));
        let tally = match streamed {
            Some(tally) => tally,
            None => measure(&mut self.examiners, &checks, added).await?,
        };
        for (check, counts) in checks.iter().zip(&tally.counts).filter(|_| tally.rows > 0) {
            let mut parent = None;
            if let Some((id, _)) = check.referred() {
                let referred = object_after(self.landing, id).await?.ok_or_else(|| no_parent(check))?;
                parent = Some((table_after(self.landing, &referred).await?, referred));
            }
            let (id, rows, table) = (object.id, tally.rows, parent.as_ref().map(|(table, _)| table));
            let seen =
                Evidence { id, table: after, is_commit: true, rows, counts, added, kept, parent: table };
            let finding = judge(&mut self.examiners, check, seen).await?;
            let was_sifted =
                check.on_failure == OnFailure::Quarantine && check.is_of_keys() && !notes.is_empty();
            let has_moved = |(_, parent): &(Table, Object)| {
                let now = parent.pointer.as_ref().and_then(|pointer| pointer.snapshot_id);
                let is_ours = self.landing.tables.iter().any(|table| table.object.id == parent.id);
                !is_ours
                    && notes
                        .iter()
                        .flat_map(|note| &note.parents)
                        .any(|(id, then)| *id == parent.id && *then != now)
            };
            if was_sifted
                && finding.problem.is_some()
                && (route.is_overtaken || parent.as_ref().is_some_and(has_moved))
            {
                // The next run of the statement diverts the rows that have come to clash.
                return Err(Error::conflict(format!(
                    "another commit changed the keys that the check {} compares",
                    check.name
                )));
            }
            if let Some((table, parent)) = parent {
                self.expect_parent(check, parent, table).await?;
            }
            self.verdicts.push(Verdict { arriving: rows, ..Verdict::new(object, check, finding, rows) });
        }
        Ok(())
    }

    /// Expects the latest version of `parent` that has all the keys of `table`. Else a long check against a busy
    /// table would lose every race.
    async fn expect_parent(&mut self, check: &Check, mut parent: Object, mut table: Table) -> Result<()> {
        let (lake, key) = (self.landing.lake.clone(), check.referred().map_or(&[][..], |(_, key)| key));
        let is_ours = self.landing.tables.iter().any(|own| own.object.id == parent.id);
        for _ in (0..CATCH_UPS).filter(|_| !is_ours) {
            let latest = lake.create_catalog().await?.object(CommitNumber::LATEST, parent.id).await?;
            let Some(latest) = latest.filter(|latest| latest.version != parent.version) else { break };
            let now = lake.load_table(&latest).await?;
            if now.metadata.schema() != table.metadata.schema() {
                break;
            }
            let removed = Difference::between(&lake, Some(&table), &now, &HashSet::new()).await?.removed;
            let (examiner, left) = (self.examiners.of(check)?, Files::of(&now).await?);
            if keys::missing(&examiner, (&removed, key), (&left, key)).await? > 0 {
                break;
            }
            (parent, table) = (latest, now);
        }
        self.landing.expect(&parent);
        Ok(())
    }

    async fn judge_departures(&mut self, landing: &LandingTable) -> Result<()> {
        let (LandingTable { object, before, after, .. }, lake) = (landing, self.landing.lake.clone());
        let (route, mut files) = (Route::of(landing, &self.landing.copies), None);
        for (child, check) in referring(self.landing, object).await? {
            let is_rebound = self.rebound.contains(&(child.id, check.name.clone()));
            let Some((_, key)) = check.referred().filter(|_| is_rebound || !route.removes_nothing) else {
                continue;
            };
            let (removed, left) = match &mut files {
                Some(files) => files,
                none => {
                    let difference =
                        Difference::between(&lake, before.as_ref(), after, &route.rewritten).await?;
                    none.insert((difference.removed, Files::of(after).await?))
                }
            };
            let (examiner, mut old_key) = (self.examiners.of(&check)?, key.to_vec());
            let was =
                |column: &mut super::check::Column| column.follow(removed.table.metadata.schema(), false);
            let is_known = !is_rebound && old_key.iter_mut().all(|column| was(column).is_ok());
            if is_known && keys::missing(&examiner, (removed, &old_key), (left, key)).await? == 0 {
                continue;
            }
            let children = Files::of(&table_after(self.landing, &child).await?).await?;
            let orphans = match is_known {
                true => {
                    keys::orphaned(&examiner, (&children, &check.columns), (removed, &old_key), (left, key))
                        .await?
                }
                false => keys::missing(&examiner, (&children, &check.columns), (left, key)).await?,
            };
            if !is_erasure(&self.landing.operation) {
                self.landing.expect(&child);
            }
            if orphans > 0 {
                // The writer may have no right to know how many.
                let problem = Some("rows refer to keys that the commit removes".to_owned());
                let detail = Some(format!(
                    "removing keys from {} orphans {}",
                    object.name,
                    vatn_engine::counted(orphans, "row")
                ));
                let finding = Finding { failed: Some(orphans), problem, detail };
                self.verdicts.push(Verdict::new(&child, &check, finding, orphans));
            }
        }
        Ok(())
    }

    /// Adds the rows that never reached a file, which may be all of them.
    fn count_diverted(&mut self) {
        for note in &self.notes {
            let diverting = note.checks.iter().zip(&note.failed);
            for (check, failed) in
                diverting.filter(|(check, _)| note.diverted > 0 && check.on_failure == OnFailure::Quarantine)
            {
                let is_its =
                    |verdict: &Verdict| verdict.table.id == note.table.id && verdict.check.name == check.name;
                let at = self.verdicts.iter().position(is_its).unwrap_or_else(|| {
                    let finding = Finding { failed: Some(0), ..Finding::default() };
                    self.verdicts.push(Verdict::new(&note.table, check, finding, 0));
                    self.verdicts.len() - 1
                });
                self.verdicts[at].rows += note.diverted;
                self.verdicts[at].diverted += failed;
            }
            for verdict in self.verdicts.iter_mut().filter(|verdict| verdict.table.id == note.table.id) {
                verdict.is_for_restricted |= note.is_for_restricted;
            }
        }
    }
}
