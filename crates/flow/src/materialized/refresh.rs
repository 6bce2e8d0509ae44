//! One refresh: finding out what has changed, choosing how to catch up, and staging all of it together.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Object, ObjectId, ViewRefresh};
use vatn_engine::Session;
use vatn_engine::extend::{
    Kept, Layout, PART_OF, Running, STATE_TABLE, Standpoint, counted, erasure_mark, hold_key,
};
use vatn_table::properties::FORMAT_VERSION;
use vatn_table::{MAIN, Snapshot, SnapshotId};

use super::Lift;
use super::analysis::{Analysis, Base, Method};
use super::apply::{self, Regrouping};
use super::definition::{Definition, View, state_of};
use super::delta::Delta;
use super::guard::Refreshed;
use super::progress::{Mark, Progress, RESTORED, is_idle};
use super::rows::{columns_of, project};

/// Fewer changed rows are always passed through, whatever share of their tables they are.
const FEW_ROWS: u64 = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Asked {
    CatchUp,
    /// The view is to be computed anew, even if that loses expired rows.
    Full,
    /// Its table is to take the layout of its definition.
    Reshape,
}

pub(super) enum Done {
    Nothing,
    Incremental { changed: u64, written: u64 },
    Full { reason: String, written: u64 },
}

/// The query's columns under the names that the view gives them.
pub(super) fn named(definition: &Definition, plan: &LogicalPlan) -> Result<LogicalPlan> {
    let (names, columns) = (&definition.columns, columns_of(plan));
    if names.is_empty() {
        return Ok(plan.clone());
    }
    if names.len() != columns.len() {
        let named = counted(names.len() as u64, "column");
        return Err(Error::invalid(format!("it names {named}, and its query gives {}", columns.len())));
    }
    project(plan.clone(), columns.into_iter().zip(names).map(|(column, name)| column.alias(name)))
}

type Steps<'a> = Vec<(&'a Base, Option<SnapshotId>, Vec<&'a Arc<Snapshot>>)>;

struct Refresh<'a> {
    view: &'a mut View,
    analysis: &'a Analysis,
    last: &'a Progress,
    table: Kept,
    state: Option<Kept>,
    /// Whether computing it anew would lose rows that have expired from its tables.
    has_history: bool,
    reshaped: HashSet<ObjectId>,
}

impl<'a> Refresh<'a> {
    fn own_objects(&self) -> impl Iterator<Item = &Object> {
        [&self.table].into_iter().chain(&self.state).map(Kept::object)
    }

    fn erased(&self) -> String {
        self.own_objects().map(erasure_mark).collect()
    }

    fn restored(&self) -> String {
        self.own_objects().filter_map(|own| own.properties.get(RESTORED).map(String::as_str)).collect()
    }

    /// The snapshots that it has yet to see, or why they are not enough to go on from its rows.
    fn steps(&self, session: &mut Session, asked: Asked) -> Result<Result<Steps<'a>, String>> {
        let (last, analysis, definition) = (self.last, self.analysis, &self.view.definition);
        let was_erased = |base: &Base| {
            last.tables
                .get(&base.object.id.to_string())
                .is_some_and(|mark| mark.erased != erasure_mark(&base.object))
        };
        let is_erased = self.erased() != last.erased || analysis.tables.values().any(was_erased);
        let reason = match analysis.why_full() {
            _ if last.refreshed_ms.is_none() => "it had not been filled",
            _ if asked == Asked::Full => "FULL was asked for",
            Some(why) if analysis.is_untracked => why,
            _ if asked == Asked::Reshape
                || last.fingerprint != analysis.fingerprint
                || !self.table.has_columns_of(&named(definition, &analysis.plan)?)? =>
            {
                "its definition has changed, or that of something that it reads"
            }
            None if last.why_full.is_some() => "it used to be recomputed",
            _ if last.is_untracked => "it used to be recomputed",
            _ if self.restored() != last.restored => "a restore has given it other rows",
            _ if is_erased && !self.has_history => "rows have been erased",
            _ if last.has_history && !definition.keeps_expired() => "it no longer keeps expired rows",
            _ => "",
        };
        if !reason.is_empty() {
            return Ok(Err(reason.to_owned()));
        }
        if is_erased {
            let name = &self.view.name;
            session.warn(format!(
                "erased rows may still count in {name}; FULL takes them out, and the expired ones too"
            ));
        }
        let mut all = Vec::new();
        for base in analysis.tables.values() {
            let cursor = last
                .tables
                .get(&base.object.id.to_string())
                .map(|mark| mark.cursor.clone())
                .unwrap_or_default();
            let steps = match cursor.steps(&base.object, &base.metadata) {
                Ok(steps) => steps,
                Err(why) => {
                    return Ok(Err(format!("the changes of {} cannot be told: {why}", base.object.name)));
                }
            };
            if steps
                .iter()
                .any(|step| cursor.snapshot.is_none() || !is_idle(step, definition.keeps_expired()))
            {
                all.push((base, cursor.snapshot, steps));
            }
        }
        Ok(Ok(all))
    }

    /// An error of kind `Data` or `Limit` says why it must be computed anew after all.
    async fn incremental(&self, session: &mut Session, steps: &Steps<'_>) -> Result<Done> {
        let (keeps_expired, mut delta) = (self.view.definition.keeps_expired(), Delta(HashMap::new()));
        let is_skipped = move |step: &Snapshot| is_idle(step, keeps_expired);
        for (base, from, steps) in steps {
            delta
                .0
                .insert(base.object.id, session.changes_of(&base.object, *from, steps, &is_skipped).await?);
        }
        let size =
            |base: &Base| base.metadata.snapshot(base.metadata.head(MAIN)?).ok()?.figure("total-records");
        let changed: u64 = delta.0.values().map(|changes| changes.rows).sum();
        if !self.has_history
            && changed > FEW_ROWS.max(self.analysis.tables.values().filter_map(size).sum::<i64>() as u64)
        {
            return Err(Error::limit("more rows have changed than its tables hold"));
        }
        let plan = &self.analysis.plan;
        let written = match (&self.analysis.method, &self.state) {
            (Method::Rows, _) => {
                apply::rows(session, &self.table, delta.come(plan)?, delta.gone(plan)?).await?
            }
            (Method::Groups(grouping), Some(state))
                if state.has_columns_of(&grouping.totals_of(grouping.input.clone())?)? =>
            {
                let (rewrite_groups, has_history) = (self.view.definition.rewrite_groups(), self.has_history);
                Regrouping { view: &self.table, state, grouping, rewrite_groups, has_history }
                    .run(session, &delta)
                    .await?
            }
            (Method::Groups(_), _) => return Err(Error::limit("its running totals are gone")),
            (Method::Full(why), _) => return Err(Error::limit(why)),
        };
        Ok(Done::Incremental { changed, written })
    }

    /// The table for a grouping's totals, with their columns.
    async fn state_for(&mut self, session: &mut Session, totals: &LogicalPlan) -> Result<Kept> {
        // Only version 3 holds nanoseconds.
        let layout =
            Layout { properties: [(FORMAT_VERSION.to_owned(), "3".to_owned())].into(), ..Layout::default() };
        if let Some(state) = &mut self.state {
            if !state.has_columns_of(totals)? {
                state.reshape(session, &layout, totals).await?;
                self.reshaped.insert(state.object().id);
            }
            return Ok(state.clone());
        }
        let (mut path, unique) = (self.view.path()?, session.lake().ambient().random() as u32);
        path.last_mut().into_iter().for_each(|last| {
            *last = format!("{}_totals_{unique:08x}", String::from_iter(last.chars().take(40)))
        });
        let state = Kept::create(session, &path, &layout, totals).await?;
        session
            .stage_properties(state.object(), [(PART_OF.to_owned(), self.view.object.id.to_string())].into());
        self.view.stage_property(session, STATE_TABLE, state.object().id.to_string());
        Ok(self.state.insert(state).clone())
    }

    async fn full(&mut self, session: &mut Session, asked: Asked) -> Result<u64> {
        let (analysis, definition) = (self.analysis, &self.view.definition);
        let columns = named(definition, &analysis.plan)?;
        if asked == Asked::Reshape || !self.table.has_columns_of(&columns)? {
            self.table.reshape(session, &definition.layout, &columns).await?;
            self.reshaped.insert(self.view.object.id);
        }
        let Method::Groups(grouping) = &analysis.method else {
            if let Some(state) = self.state.as_ref().filter(|_| self.last.why_full.is_none()) {
                let none = LogicalPlanBuilder::from(state.scan(session, false)?).limit(0, Some(0));
                state.overwrite(session, none.and_then(LogicalPlanBuilder::build).lift()?).await?;
            }
            return self.table.overwrite(session, analysis.plan.clone()).await;
        };
        let totals = grouping.totals_of(grouping.input.clone())?;
        let state = self.state_for(session, &totals).await?;
        // So that a classification and an erasure reach the totals as they do the view.
        state.derive(session, &totals).await?;
        state.overwrite(session, totals).await?;
        let stored = Kept::open(session, state.object()).await?.scan(session, false)?;
        self.table.overwrite(session, grouping.finish(stored)?).await
    }

    async fn catch_up(&mut self, session: &mut Session, asked: Asked) -> Result<Done> {
        let reason = match (self.steps(session, asked)?, self.analysis.why_full()) {
            (Ok(steps), _) if steps.is_empty() => return Ok(Done::Nothing),
            (Err(reason), _) => reason,
            (Ok(_), Some(why)) => why.clone(),
            (Ok(steps), None) => match Box::pin(self.incremental(session, &steps)).await {
                Err(error) if error.kind() == ErrorKind::Limit => error.message().to_owned(),
                Err(error) if error.kind() == ErrorKind::Data && self.has_history => {
                    error.message().to_owned()
                }
                // Rows that never met may have been joined. The error may quote them, and a true one comes again.
                Err(error) if error.kind() == ErrorKind::Data => {
                    "its query failed on the changed rows".to_owned()
                }
                ended => return ended,
            },
        };
        if self.has_history && asked != Asked::Full {
            let name = &self.view.name;
            return Err(Error::invalid(
                "computing it anew would lose the rows that a time to live has dropped from its tables",
            )
            .because(reason)
            .with_hint(format!(
                "REFRESH MATERIALIZED VIEW {name} FULL accepts that once, and \
                     ALTER MATERIALIZED VIEW {name} SET ('expired_rows' = 'drop') for good"
            )));
        }
        self.has_history = false;
        Ok(Done::Full { reason, written: Box::pin(self.full(session, asked)).await? })
    }

    fn progress(&self, now_ms: i64) -> Progress {
        let analysis = self.analysis;
        let mark = |base: &Base| (base.object.id.to_string(), Mark::of(&base.object, &base.metadata));
        Progress {
            refreshed_ms: Some(now_ms),
            fingerprint: analysis.fingerprint.clone(),
            tables: analysis.tables.values().map(mark).collect(),
            views: analysis.views.clone(),
            functions: analysis.functions.clone(),
            why_full: analysis.why_full().cloned(),
            is_untracked: analysis.is_untracked,
            has_history: self.has_history,
            erased: self.erased(),
            restored: self.restored(),
        }
    }

    fn staged(&self, session: &Session) -> HashSet<SnapshotId> {
        self.own_objects().flat_map(|own| session.staged_snapshots(own)).collect()
    }
}

/// Refuses a view that reads itself, which would never be done catching up.
async fn check_sources(session: &mut Session, view: &View, analysis: &Analysis) -> Result<()> {
    let (mut left, mut seen) = (Vec::from_iter(analysis.tables.keys().map(|id| (*id, *id))), HashSet::new());
    while let Some((first, id)) = left.pop() {
        if id == view.object.id {
            let name = &analysis.tables[&first].object.name;
            let way = if first == id { String::new() } else { format!(", through {name}") };
            return Err(Error::invalid(format!("a materialized view cannot read itself{way}")));
        }
        if seen.insert(id)
            && session
                .object_by_id(id)
                .await?
                .is_some_and(|table| matches!(Definition::of(&table), Ok(Some(_))))
        {
            left.extend(Progress::among(&session.positions(id).await?).sources().map(|next| (first, next)));
        }
    }
    Ok(())
}

async fn stage(session: &mut Standpoint<'_>, view: &mut View, asked: Asked, by: &str) -> Result<Done> {
    let (id, started_ms) = (view.object.id, session.lake().ambient().now_ms());
    let stored = session.positions(id).await?;
    let last = Progress::among(&stored);
    let analysis = Analysis::of(session, &view.definition, &last).await?;
    if analysis.fingerprint != last.fingerprint {
        check_sources(session, view, &analysis).await?;
    }
    let (table, mut state) = (Kept::open(session, &view.object).await?, None);
    if let Some(id) = state_of(&view.object)
        && let Some(object) = session.object_by_id(id).await?
    {
        state = Some(Kept::open(session, &object).await?);
    }
    let has_expired = |base: &Base| {
        let mark = last.tables.get(&base.object.id.to_string()).filter(|mark| mark.cursor.snapshot.is_some());
        mark.is_some_and(|mark| mark.expired_before_ms < base.metadata.expired_before_ms())
    };
    let has_history =
        view.definition.keeps_expired() && (last.has_history || analysis.tables.values().any(has_expired));
    let reshaped = HashSet::new();
    let mut refresh = Refresh { view, analysis: &analysis, last: &last, table, state, has_history, reshaped };
    let earlier = refresh.staged(session);
    let done = refresh.catch_up(session, asked).await?;
    let now_ms = session.lake().ambient().now_ms();
    let mut progress = refresh.progress(now_ms);
    if matches!(done, Done::Nothing) {
        progress.refreshed_ms = last.refreshed_ms;
    }
    if progress == last && matches!(done, Done::Nothing) {
        return Ok(done);
    }
    let hold =
        |base: &Base| (hold_key(&base.object), progress.tables[&base.object.id.to_string()].cursor.hold());
    progress.stage(session, id, &stored, BTreeMap::from_iter(analysis.tables.values().map(hold)))?;
    let stored_head = |base: &Base| Some(base.object.pointer.as_ref()?.snapshot_id.map(SnapshotId));
    let is_staged = |base: &&Base| stored_head(base).is_some_and(|head| head != base.metadata.head(MAIN));
    let rests_on =
        analysis.tables.values().filter(is_staged).map(|base| (base.object.id, stored_head(base).flatten()));
    let (snapshots, rests_on) = (&refresh.staged(session) - &earlier, rests_on.collect());
    session.stage_note(Refreshed { snapshots, reshaped: std::mem::take(&mut refresh.reshaped), rests_on });
    let (method, reason, changed, written) = match &done {
        Done::Nothing => return Ok(done),
        Done::Incremental { changed, written } => {
            (ViewRefresh::INCREMENTAL, None, Some(*changed as i64), *written)
        }
        Done::Full { reason, written } => (ViewRefresh::FULL, Some(reason.clone()), None, *written),
    };
    refresh.table.derive(session, &analysis.plan).await?;
    let record = ViewRefresh {
        method: Some(method.to_owned()),
        reason,
        changed_rows: changed,
        written_rows: Some(written as i64),
        ..ViewRefresh::new(id, by, started_ms, now_ms)
    };
    record.store().into_iter().for_each(|record| session.stage_record(record));
    Ok(done)
}

/// Stages the refresh with the owner's rights. The caller has authorized it.
pub(super) fn refresh<'a>(session: &'a mut Session, view: &'a mut View, asked: Asked) -> Running<'a, Done> {
    Box::pin(async move {
        let (by, owner) = (session.acts_for().name().to_owned(), view.object.owner.clone());
        let (namespace, zone) = (view.definition.namespace.clone(), view.definition.zone.clone());
        let mut inside = session.stand_as(&owner, &namespace, &zone).await?;
        Box::pin(stage(&mut inside, view, asked, &by)).await
    })
}
