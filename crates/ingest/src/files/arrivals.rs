//! Files that arrive in a folder or bucket, each loaded whole once it has stopped growing.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::Duration;

use futures::TryStreamExt;
use futures::stream::BoxStream;
use vatn_base::{Error, Result};
use vatn_engine::extend::{FileBatch, Running};
use vatn_storage::{FileInfo, Location};

use super::groups::{Group, Opener, Sorted, blames_file, parcel_of};
use super::listing::{Stamp, Watch, list_any, rest_after};
use super::loaded::{FILE, Loaded, has_moved, seal};
use super::options::{OnChange, Options};
use super::{LONGEST_RUN_WAIT, from_json, full_name, some_of, to_json, whole_file};
use crate::pipe::{Advance, Feed, Parcel, Positions, Source};

/// Files that are read together land in one commit. A larger file stands alone.
const GROUP_FILES: usize = 256;
const GROUP_BYTES: u64 = 64 << 20;

/// What has been learnt the hard way. Rows that have gone into the open commit can only be taken back by
/// dropping it, after which the source is opened anew.
#[derive(Default)]
struct Lessons {
    watch: Watch,
    /// Files that cannot be read in these states.
    failed: HashMap<Location, (Stamp, Error)>,
    /// How to read files that failed at the first attempt.
    groups: Vec<Group>,
}

struct Flow {
    group: Group,
    names: Vec<String>,
    batches: BoxStream<'static, Result<FileBatch>>,
    /// Each file's rows and rejects so far.
    counts: Vec<(u64, u64)>,
}

pub(super) struct Arrivals {
    options: Options,
    known: BTreeMap<String, Loaded>,
    lessons: Lessons,
    /// Files that are ready, oldest first.
    queue: VecDeque<FileInfo>,
    groups: VecDeque<Group>,
    flow: Option<Flow>,
    /// Positions and rejects for the next parcel.
    next: Parcel,
    /// Files that may be growing, each with how much longer it must stay still.
    young: Vec<(String, Duration)>,
    /// The bytes of those, and of the files that are ready.
    lag: u64,
    looks: u32,
    last_read: Duration,
}

fn take_lessons(feed: &mut Feed) -> Lessons {
    feed.kept.take().and_then(|kept| kept.downcast().ok()).map_or_else(Lessons::default, |kept| *kept)
}

impl Arrivals {
    pub(super) fn open(feed: &mut Feed, options: Options) -> Result<Self> {
        let own = feed.positions.iter().filter_map(|(key, value)| {
            let name = key.strip_prefix(FILE)?;
            Some(from_json(key, value).map(|loaded| (name.to_owned(), loaded)))
        });
        Ok(Self {
            known: own.collect::<Result<_>>()?,
            options,
            lessons: take_lessons(feed),
            queue: VecDeque::new(),
            groups: VecDeque::new(),
            flow: None,
            next: Parcel::default(),
            young: Vec::new(),
            lag: 0,
            looks: 0,
            last_read: Duration::ZERO,
        })
    }

    /// The positions at which the files that are there now count as loaded.
    pub(super) async fn ends(feed: &mut Feed, options: &Options) -> Result<Positions> {
        let session = feed.session();
        let (files, now_ms) = (list_any(session, &options.path).await?, session.lake().ambient().now_ms());
        let position = |file: &FileInfo| {
            Ok((
                format!("{FILE}{}", full_name(session, &file.location)),
                to_json(&Loaded::new(file, now_ms))?,
            ))
        };
        files.iter().filter(|file| file.size > 0).map(position).collect()
    }

    fn set(&mut self, name: &str, loaded: Option<Loaded>) -> Result<()> {
        if self.known.get(name) != loaded.as_ref() {
            let value = loaded.as_ref().map(to_json).transpose()?;
            self.next.positions.push(Advance { key: format!("{FILE}{name}"), value, expires_ms: None });
            match loaded {
                Some(loaded) => self.known.insert(name.to_owned(), loaded),
                None => self.known.remove(name),
            };
        }
        Ok(())
    }

    /// Rejects a whole file, once for each state of it.
    fn reject(&mut self, name: &str, file: &FileInfo, error: &Error, now_ms: i64) -> Result<()> {
        let stamp = Stamp::of(file);
        let loaded = match self.known.get(name) {
            Some(old) if old.changed.as_ref() == Some(&stamp) || old.stamp == stamp => return Ok(()),
            Some(old) if old.error.is_none() => Loaded { changed: Some(stamp), ..old.clone() },
            _ => Loaded { error: Some(error.message().to_owned()), ..Loaded::new(file, now_ms) },
        };
        self.next.rejects.push((0, whole_file(name, error)));
        self.set(name, Some(loaded))
    }

    async fn look(&mut self, feed: &mut Feed) -> Result<()> {
        let is_once = feed.is_once;
        let session = feed.session();
        let mut files = list_any(session, &self.options.path).await?;
        let now_ms = session.lake().ambient().now_ms();
        files.sort_by_key(|file| file.modified_ms);
        self.lessons.watch.look(&files, now_ms);
        let names: Vec<_> = files.iter().map(|file| full_name(session, &file.location)).collect();
        let gone = self.note_missing(&names, now_ms)?;
        (self.young, self.lag, self.looks) = (Vec::new(), 0, self.looks + 1);
        let listed: HashSet<_> = files.iter().map(|file| &file.location).collect();
        self.lessons.failed.retain(|location, _| listed.contains(location));
        // An empty file may be about to get its first bytes.
        for (file, name) in files.iter().zip(&names).filter(|(file, _)| file.size > 0) {
            let (stamp, watch) = (Stamp::of(file), &self.lessons.watch);
            if self.known.get(name).is_some_and(|old| old.stamp == stamp && old.error.is_none()) {
                continue;
            }
            // A server has the time to see for itself, and need not trust the store's clock.
            let still = if is_once { watch.still(file) } else { watch.seen_still(file) };
            if still < self.options.settle {
                self.young.push((name.clone(), self.options.settle - still));
                self.lag += file.size;
                continue;
            }
            let error = match self.lessons.failed.get(&file.location).filter(|(failed, _)| *failed == stamp) {
                Some((_, error)) => error.clone(),
                None => match self.is_due(name, file, gone.get(&stamp)).await {
                    Ok(is_due) => {
                        self.queue.extend(is_due.then(|| file.clone()));
                        self.lag += if is_due { file.size } else { 0 };
                        continue;
                    }
                    Err(e) if blames_file(&e) => e,
                    Err(e) => return Err(e),
                },
            };
            self.reject(name, file, &error, now_ms)?;
            self.lessons.failed.insert(file.location.clone(), (stamp, error));
        }
        Ok(())
    }

    /// Returns the loaded files that are no longer where they were.
    fn note_missing(&mut self, names: &[String], now_ms: i64) -> Result<HashMap<Stamp, Loaded>> {
        let (listed, mut gone): (HashSet<_>, _) = (names.iter().collect(), HashMap::new());
        let mut changes = Vec::new();
        for (name, old) in &self.known {
            let noted = |missing_since_ms| (name.clone(), Some(Loaded { missing_since_ms, ..old.clone() }));
            changes.extend(match (listed.contains(name), old.missing_since_ms) {
                (true, since) => since.map(|_| noted(None)),
                (false, None) => Some(noted(Some(now_ms))),
                (false, Some(since)) => {
                    self.options.forgets(since, now_ms, names.len()).then(|| (name.clone(), None))
                }
            });
            if !listed.contains(name) && old.checksum.is_some() {
                gone.insert(old.stamp.clone(), old.clone());
            }
        }
        changes.into_iter().try_for_each(|(name, loaded)| self.set(&name, loaded)).map(|()| gone)
    }

    /// Whether to load a file that is new, that failed before, or that has another stamp than it had.
    async fn is_due(&mut self, name: &str, file: &FileInfo, moved: Option<&Loaded>) -> Result<bool> {
        let (old, stamp) = (self.known.get(name).filter(|old| old.error.is_none()).cloned(), Stamp::of(file));
        let Some(old) = old else {
            let Some(moved) = moved else { return Ok(true) };
            if !moved.has_content_of(file).await? {
                return Ok(true);
            }
            return self.set(name, Some(Loaded { missing_since_ms: None, ..moved.clone() })).map(|()| false);
        };
        if old.changed.as_ref() != Some(&stamp) && old.is_same(file).await? {
            return self.set(name, Some(Loaded { stamp, changed: None, ..old })).map(|()| false);
        }
        match self.options.on_change {
            OnChange::Load => Ok(true),
            OnChange::Skip => self.set(name, Some(Loaded { changed: Some(stamp), ..old })).map(|()| false),
            OnChange::Error => Err(old.has_changed(name, file)),
        }
    }

    fn opener(&self, feed: &Feed) -> Opener<'_> {
        Opener { reading: &self.options.reading, target: feed.columns(), policy: feed.policy(), names: None }
    }

    async fn gather(&mut self, feed: &mut Feed) -> Result<()> {
        let comes_next = |group: &Group| self.queue.iter().take(group.files.len()).eq(&group.files);
        if let Some(group) = self.lessons.groups.iter().find(|group| comes_next(group)).cloned() {
            self.queue.drain(..group.files.len());
            self.groups.push_back(group);
            return Ok(());
        }
        let (mut files, mut room) = (Vec::new(), GROUP_BYTES.min(feed.batch_size() as u64));
        while let Some(file) = self.queue.front().filter(|_| files.len() < GROUP_FILES) {
            let is_taught = self.lessons.groups.iter().any(|group| group.files.first() == Some(file));
            if !files.is_empty() && (file.size > room || is_taught) {
                break;
            }
            room = room.saturating_sub(file.size);
            files.extend(self.queue.pop_front());
        }
        let opener = self.opener(feed);
        let Sorted { mut groups, failed } = opener.sort(feed.session(), &files).await?;
        opener.unite(feed.session(), &mut groups).await?;
        self.groups.extend(groups);
        let session = feed.session();
        for (file, error) in failed {
            self.lag -= file.size;
            // One that was taken away or replaced meanwhile is judged at the next look.
            if has_moved(session.lake(), &file).await {
                continue;
            }
            let (name, now_ms) = (full_name(session, &file.location), session.lake().ambient().now_ms());
            self.reject(&name, &file, &error, now_ms)?;
            self.lessons.failed.insert(file.location.clone(), (Stamp::of(&file), error));
        }
        Ok(())
    }

    /// Has the open commit dropped, and what was in it read again.
    fn start_over(&mut self, feed: &mut Feed, why: String) -> Error {
        feed.kept = Some(Box::new(std::mem::take(&mut self.lessons)));
        Error::conflict(why)
    }

    async fn learn(&mut self, feed: &mut Feed, group: Group, error: Error) -> Result<Error> {
        let why = error.message().to_owned();
        let Sorted { groups, failed } = match group.reader.widened() {
            Some(reader) => {
                let mut wider = group.clone();
                wider.reader = reader;
                Sorted { groups: vec![wider], failed: Vec::new() }
            }
            None => self.opener(feed).sort_after(feed.session(), &group, error).await?,
        };
        self.lessons.groups.retain(|old| old.files.iter().all(|file| !group.files.contains(file)));
        self.lessons.groups.extend(groups);
        let failed =
            failed.into_iter().map(|(file, error)| (file.location.clone(), (Stamp::of(&file), error)));
        self.lessons.failed.extend(failed);
        Ok(self.start_over(feed, why))
    }

    /// The flow's next rows, or after the last the positions of its files.
    async fn pour(&mut self, feed: &mut Feed, mut flow: Flow) -> Result<Parcel> {
        let batch = match flow.batches.try_next().await {
            Ok(Some(batch)) => batch,
            Err(error) => return Err(self.learn(feed, flow.group, error).await?),
            Ok(None) => {
                let lake = feed.session().lake().clone();
                let sealed = seal(&lake, &flow.group.files).await?;
                for ((loaded, name), (rows, rejects)) in sealed.into_iter().zip(&flow.names).zip(flow.counts)
                {
                    let Some(loaded) = loaded else {
                        return Err(self.start_over(feed, format!("{name} changed while it was being read")));
                    };
                    self.lag -= loaded.stamp.size;
                    self.set(name, Some(Loaded { rows, rejects, ..loaded }))?;
                }
                return Ok(std::mem::take(&mut self.next));
            }
        };
        let (name, counts) = (flow.names[batch.file].clone(), &mut flow.counts[batch.file]);
        *counts = (counts.0 + batch.rows.num_rows() as u64, counts.1 + batch.rejects.len() as u64);
        let parcel = parcel_of(&flow.group, batch, name, &self.options.reading)?;
        self.flow = Some(flow);
        Ok(Parcel { continues: true, ..parcel })
    }

    async fn step(&mut self, feed: &mut Feed) -> Result<Option<Parcel>> {
        let mut has_looked = false;
        loop {
            if let Some(flow) = self.flow.take() {
                return self.pour(feed, flow).await.map(Some);
            } else if !self.next.positions.is_empty() {
                return Ok(Some(std::mem::take(&mut self.next)));
            } else if let Some(group) = self.groups.pop_front() {
                let session = feed.session();
                let names = group.files.iter().map(|file| full_name(session, &file.location)).collect();
                let (batches, counts) = (group.reader.batches(), vec![(0, 0); group.files.len()]);
                self.flow = Some(Flow { group, names, batches, counts });
            } else if !self.queue.is_empty() {
                self.gather(feed).await?;
            } else if self.looks == 0 || !feed.is_once && !has_looked {
                self.look(feed).await?;
                has_looked = true;
            } else {
                let waits = self.young.iter().map(|(_, wait)| *wait).filter(|wait| *wait <= LONGEST_RUN_WAIT);
                let Some(wait) = waits.max().filter(|_| feed.is_once && self.looks == 1) else { break };
                self.lessons.watch.wait(wait).await;
                self.look(feed).await?;
            }
        }
        self.lessons.groups.clear();
        if let Some(files) =
            some_of(self.young.iter().map(|(name, _)| name.as_str())).filter(|_| feed.is_once)
        {
            feed.warn(format!("{files} may still be growing, and will be loaded later"));
        }
        Ok(None)
    }
}

impl Source for Arrivals {
    fn read<'a>(&'a mut self, feed: &'a mut Feed) -> Running<'a, Option<Parcel>> {
        Box::pin(async move {
            let started = tokio::time::Instant::now();
            let parcel = self.step(feed).await?;
            self.last_read = started.elapsed();
            feed.report_lag(self.lag);
            Ok(parcel)
        })
    }

    fn rest(&self) -> Duration {
        rest_after(self.last_read, self.options.poll_interval)
    }
}
