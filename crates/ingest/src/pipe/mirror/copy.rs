//! Reading tables from one view into drafts, in parallel chunks, each of which is kept once it is finished.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result};
use vatn_catalog::Move;
use vatn_connect::TableName;
use vatn_connect::capture::{Chunk, Reading, View};
use vatn_engine::Session;
use vatn_engine::extend::Running;
use vatn_engine::intake::{Drafting, Part};

use super::check::{check_columns, check_rule};
use super::columns::{self, Difference};
use super::cursor::{Cursor, Progress};
use super::ledger::{Copying, LOG, Member, key_of};
use super::run::{Run, replan};
use super::settings::Mode;
use super::shaper::{Shaper, only};
use super::source::Found;
use super::tables;
use crate::pipe::Pipe;

const REPORT_EVERY: Duration = Duration::from_secs(1);

/// The limit on rows per second, which all readers share.
pub(super) struct Pace {
    rate: Option<u64>,
    next: Mutex<Instant>,
}

impl Pace {
    pub(super) fn new(rate: Option<u64>) -> Self {
        Self { rate, next: Mutex::new(Instant::now()) }
    }

    pub(super) async fn admit(&self, rows: usize) {
        let Some(rate) = self.rate else { return };
        let until = {
            let mut next = self.next.lock();
            *next = Instant::now().max(*next) + Duration::from_secs_f64(rows as f64 / rate as f64);
            *next
        };
        tokio::time::sleep_until(until).await;
    }
}

struct Job {
    drafting: Arc<Drafting>,
    /// Whether the table keeps the rows of other shards.
    keeps: bool,
    member: Arc<Member>,
    /// What the table was split by.
    key: Vec<String>,
    chunk: Chunk,
    position: String,
    progress: Option<Progress>,
}

/// What the readers of one view share.
struct Crew {
    pipe: Arc<Pipe>,
    view: Arc<dyn View>,
    pace: Pace,
    stop: CancellationToken,
    jobs: Mutex<VecDeque<Job>>,
    done: Mutex<Vec<(Job, Part)>>,
}

impl Crew {
    async fn read(&self, session: &mut Session, job: &mut Job) -> Result<Part> {
        self.pipe.begin_work(session).await?;
        let (mut shaper, mut writer) =
            (Shaper::new(session, &job.member).await?, job.drafting.write(session, job.keeps)?);
        let (table, columns) = (shaper.table.clone(), shaper.reads.clone());
        let reading = Reading { table, key: job.key.clone(), chunk: job.chunk.clone(), columns, since: None };
        let mut batches = self.view.read(&reading).await?;
        while let Some(rows) = batches.try_next().await? {
            self.pace.admit(rows.num_rows()).await;
            let shaped = match &mut job.progress {
                Some(progress) => progress.pass(&mut shaper, rows).await?,
                None => shaper.apply_to_rows(rows).await?,
            };
            let rows = shaped
                .deletes
                .as_ref()
                .map_or(Ok(shaped.rows.clone()), |deletes| only(&shaped.rows, &!deletes))?;
            writer.put(session, rows).await?;
        }
        drop(batches);
        writer.finish(session).await
    }

    fn work(self: Arc<Self>, mut session: Session) -> Running<'static, ()> {
        Box::pin(async move {
            loop {
                let Some(mut job) = self.jobs.lock().pop_front() else { return Ok(()) };
                let part = match self.stop.run_until_cancelled(self.read(&mut session, &mut job)).await {
                    Some(Ok(part)) => part,
                    unfinished => {
                        session.undo_work().await;
                        let failed = unfinished.transpose().map(drop);
                        return failed
                            .map_err(|e| e.context(format!("cannot copy {}", job.member.table.name)));
                    }
                };
                let (owner, key, new) = (self.pipe.object.id, job.position.clone(), Some(part.0.clone()));
                session.stage_move(Move { owner, key, old: None, new, expires_ms: None });
                session.commit_work("PIPE").await?;
                self.done.lock().push((job, part));
            }
        })
    }
}

/// Only ranges of a key hold each row once across views. Their bounds are stored, so they must hide nothing.
fn split_key(member: &Member, mode: Mode) -> Vec<String> {
    let key = key_of(&member.table);
    let is_open = member.rules.filters.is_empty() && !key.iter().any(|name| member.rules.hides(name));
    if mode == Mode::Cdc && is_open { key } else { Vec::new() }
}

impl Run<'_> {
    /// Finishes a copy of each table that is new or stale, unless it is stopped. Tells how far cursors have got.
    pub(super) fn copy<'b>(
        &'b mut self,
        found: &'b [Found],
        view: Option<Arc<dyn View>>,
    ) -> Running<'b, BTreeMap<TableName, Progress>> {
        Box::pin(async move {
            let mut earlier: BTreeMap<_, _> =
                self.ledger.copies()?.into_iter().map(|copy| (copy.target.clone(), copy)).collect();
            let mut wanting = self.wanting_copies(found);
            wanting.retain(|target, _| {
                earlier.get(*target).is_none_or(|copy| self.ledger.parts(copy).len() < copy.chunks)
            });
            let names: Vec<_> = wanting.values().flatten().map(|one| one.name.clone()).collect();
            if names.is_empty() {
                return Ok(BTreeMap::new());
            }
            if names.iter().any(|name| !self.members.contains_key(name)) {
                self.settings
                    .rules
                    .iter()
                    .filter(|rule| rule.hides())
                    .try_for_each(|rule| check_rule(rule, found))?;
            }
            self.source.check(&names).await?;
            let slot = (self.settings.mode == Mode::Cdc).then(|| self.ledger.slot());
            let view = match view {
                Some(view) => Some(Ok(view)),
                // It may wait for the source's open transactions.
                None => {
                    self.stop
                        .run_until_cancelled(self.source.view(
                            &names,
                            self.settings.connections,
                            slot.as_ref(),
                        ))
                        .await
                }
            };
            let Some(view) = view.transpose()? else { return Ok(BTreeMap::new()) };
            if slot.is_some() && self.ledger.log().is_none() {
                let position =
                    view.position().ok_or_else(|| Error::internal("a view has no place in the log"))?;
                self.ledger.set_text(LOG, Some(position.0));
            }
            let mut jobs = VecDeque::new();
            self.pipe.begin_work(&mut self.session).await?;
            for (target, wanted) in wanting {
                jobs.extend(Box::pin(self.plan(&*view, &wanted, earlier.remove(target))).await?);
            }
            self.session.undo_work().await;
            self.commit().await?;
            Box::pin(self.read_chunks(view, jobs)).await
        })
    }

    /// The member that a table is to be, unless its change must first be looked at by the user.
    pub(super) async fn member_in(&mut self, view: &dyn View, found: &Found) -> Result<Member> {
        let mut member = columns::member(found, &*view.describe(&found.name).await?, self.settings.mode)?;
        member.after = view.position();
        match self.members.get(&found.name) {
            Some(old) => {
                columns::check_hidden(&old.table, &member.table, &self.settings)?;
                if old.stale.as_ref().is_none_or(|stale| !stale.is_asked) {
                    columns::check_places(old, &member.table, &self.settings)?;
                    columns::check_types(old, &member.table)?;
                }
            }
            None => {
                self.members.values().try_for_each(|old| columns::check_successor(old, &member))?;
                let mut own = self.settings.rules.iter().filter(|rule| rule.pattern.is_one_table());
                own.try_for_each(|rule| check_columns(rule, &[&member.table]))?;
            }
        }
        Ok(member)
    }

    /// Puts the copy of one target into the ledger, and gives the chunks that are left.
    async fn plan(
        &mut self,
        view: &dyn View,
        wanted: &[&Found],
        earlier: Option<Copying>,
    ) -> Result<Vec<Job>> {
        let mut members = Vec::new();
        for found in wanted {
            members.push(self.member_in(view, found).await?);
        }
        let (bindings, all) = (self.ledger.bindings()?, self.with_other_shards(&members));
        let (context, draft) =
            ((&*self.pipe, &self.settings, &bindings), earlier.as_ref().map(|copy| &copy.draft));
        let (drafting, _) =
            tables::stage(&mut self.session, context, &all.iter().collect::<Vec<_>>(), draft).await?;
        let keys: Vec<_> = members.iter().map(|member| split_key(member, self.settings.mode)).collect();
        let (copy, chunks): (_, Vec<(usize, Chunk)>) = match earlier {
            Some(copy) => {
                let is_alike =
                    |(old, new): (&Member, &Member)| Difference::between(&old.table, &new.table).is_none();
                let serves = copy.draft == drafting.draft && copy.members.iter().zip(&members).all(is_alike);
                let chunks = match copy.plan.as_ref().filter(|_| serves) {
                    Some(plan) => copy.draft.read_note(self.lake, plan).await?,
                    None => None,
                };
                let Some(chunks) = chunks else {
                    self.undo().await?;
                    return self.discard(&[copy]).await.and(Err(replan()));
                };
                (Copying { until: view.position(), ..copy }, chunks)
            }
            None => {
                let mut chunks = Vec::new();
                for (number, (member, key)) in members.iter().zip(&keys).enumerate() {
                    let own = view.split(&member.table, key, self.settings.chunk_bytes).await?;
                    chunks.extend(own.into_iter().map(|chunk| (number, chunk)));
                }
                let (draft, mut plan) = (drafting.draft.clone(), None);
                if chunks.len() > 1 && keys.iter().all(|key| !key.is_empty()) {
                    plan = Some(draft.write_note(self.lake, &chunks).await?);
                }
                let target = wanted[0].rules.target.clone();
                (
                    Copying {
                        target,
                        draft,
                        members: members.clone(),
                        chunks: chunks.len(),
                        plan,
                        until: None,
                    },
                    chunks,
                )
            }
        };
        self.ledger.set(&copy.draft.key(), &copy)?;
        let (drafting, members) = (Arc::new(drafting), members.into_iter().map(Arc::new).collect::<Vec<_>>());
        let (mut jobs, now) = (Vec::new(), self.lake.ambient().now_ms());
        for (number, (of, chunk)) in chunks.into_iter().enumerate() {
            let (position, member) = (copy.chunk_key(number), members.get(of).ok_or_else(replan)?.clone());
            if self.ledger.text(&position).is_none() {
                let is_polled = self.settings.mode == Mode::Incremental;
                let progress =
                    is_polled.then(|| Progress::new(&member, &self.settings, Cursor::default(), now));
                let (drafting, key, progress) = (drafting.clone(), keys[of].clone(), progress.transpose()?);
                jobs.push(Job {
                    drafting,
                    keeps: all.len() > members.len(),
                    member,
                    key,
                    chunk,
                    position,
                    progress,
                });
            }
        }
        Ok(jobs)
    }

    /// These, and the other sources of their table that keep their rows, in order of name.
    pub(super) fn with_other_shards(&self, members: &[Member]) -> Vec<Member> {
        let is_beside = |other: &&Member| {
            members
                .iter()
                .all(|own| own.rules.target == other.rules.target && own.table.name != other.table.name)
        };
        let mut all: Vec<_> = self.members.values().filter(is_beside).chain(members).cloned().collect();
        all.sort_by(|a, b| a.table.name.cmp(&b.table.name));
        all
    }

    async fn read_chunks(
        &mut self,
        view: Arc<dyn View>,
        jobs: VecDeque<Job>,
    ) -> Result<BTreeMap<TableName, Progress>> {
        let (mut left, readers) =
            (jobs.len(), view.readers().clamp(1, self.settings.connections).min(jobs.len()));
        let (pipe, pace, stop) =
            (self.pipe.clone(), Pace::new(self.settings.rows_per_second), self.stop.child_token());
        let crew = Arc::new(Crew { pipe, view, pace, stop, jobs: Mutex::new(jobs), done: Mutex::default() });
        let (mut working, mut failure, mut cursors) = (JoinSet::new(), None, BTreeMap::<_, Progress>::new());
        for _ in 0..readers {
            let mut session = self.pipe.session(self.lake).await?;
            session.commit_under(self.lease.clone());
            working.spawn(crew.clone().work(session));
        }
        while !working.is_empty() {
            if let Ok(Some(ended)) = tokio::time::timeout(REPORT_EVERY, working.join_next()).await {
                let fault =
                    |_| Err(Error::internal("a copy hit a fault in vatn").with_hint("please report it"));
                if let Err(error) = ended.unwrap_or_else(fault) {
                    crew.stop.cancel();
                    failure.get_or_insert(error);
                }
            }
            for (job, part) in std::mem::take(&mut *crew.done.lock()) {
                left -= 1;
                // Without a log the next attempt starts again, so a chunk is no progress.
                self.kept.has_progressed |= !job.key.is_empty();
                self.ledger.learn(job.position, part.0);
                match (job.progress, cursors.get_mut(&job.member.table.name)) {
                    (Some(progress), Some(own)) => own.merge(progress),
                    (progress, _) => cursors.extend(progress.map(|own| (job.member.table.name.clone(), own))),
                }
            }
            if failure.is_none() {
                self.report(Some(left as u64)).await;
            }
        }
        failure.map_or(Ok(cursors), Err)
    }
}
