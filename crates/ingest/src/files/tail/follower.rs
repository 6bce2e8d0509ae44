//! All of a pipe's logs: a round starts with a listing, and then reads each log up to its listed end.
//! Everything here blocks.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::Duration;

use arrow::datatypes::Schema;
use vatn_base::{Error, ErrorKind, Result};
use vatn_formats::{Format, RecordDecoder};

use super::log::{Log, Mark};
use super::piece::{Cutting, Ending, Opening};
use super::trail::{Trail, Trails, Verdict, is_its_own, survey};
use crate::files::listing::Watch;
use crate::files::options::Options;
use crate::files::{from_json, names, to_json, whole_file};
use crate::pipe::{Advance, Parcel, Positions};

const TRAIL: &str = "log:";
/// Keeps a file that cannot be read from being reported again and again.
const FAULT: &str = "fault:";
/// A program may go on writing to a log that was renamed, until it is told to open the new one.
const ROTATED_LAST_LINE_WAIT: Duration = Duration::from_secs(60);

struct Job {
    log: usize,
    trail: Option<u64>,
    /// Other logs that repeat its start, up to these marks. Once it is read that far they need trails of their
    /// own, in the same commit: after a truncation nothing else would show that they have been read.
    copies: Vec<(usize, Mark)>,
}

pub(super) struct Follower {
    pub options: Options,
    pub watch: Watch,
    /// Whether to pass over records without decoding them.
    pub skips: bool,
    /// The logs whose ends this round has left, each with how much longer it must stay still to be looked at anew.
    pub waiting: Vec<(String, Duration)>,
    decoder: RecordDecoder,
    logs: Vec<Log>,
    trails: Trails,
    faults: BTreeMap<String, String>,
    openings: HashMap<u64, Opening>,
    jobs: VecDeque<Job>,
    /// The bytes of each log that are yet to be read.
    unread: Vec<u64>,
    /// Positions and rejects for the next parcel.
    next: Parcel,
}

impl Follower {
    pub(super) fn new(options: Options, decoder: RecordDecoder, positions: &Positions) -> Result<Self> {
        let (mut trails, mut faults) = (Trails::new(), BTreeMap::new());
        for (key, value) in positions {
            if let Some(number) = key.strip_prefix(TRAIL).and_then(|number| number.parse().ok()) {
                trails.insert(number, from_json(key, value)?);
            } else if let Some(name) = key.strip_prefix(FAULT) {
                faults.insert(name.to_owned(), value.clone());
            }
        }
        Ok(Self {
            options,
            watch: Watch::default(),
            skips: false,
            waiting: Vec::new(),
            decoder,
            logs: Vec::new(),
            trails,
            faults,
            openings: HashMap::new(),
            jobs: VecDeque::new(),
            unread: Vec::new(),
            next: Parcel::default(),
        })
    }

    pub(super) fn lag(&self) -> u64 {
        self.unread.iter().sum()
    }

    fn set(&mut self, number: u64, trail: Option<Trail>) -> Result<()> {
        let key = format!("{TRAIL}{number}");
        match trail {
            Some(trail) if self.trails.get(&number) == Some(&trail) => {}
            Some(trail) => {
                self.next.positions.push(Advance::to(key, to_json(&trail)?));
                self.trails.insert(number, trail);
            }
            None => {
                self.next.positions.push(Advance::forget(key));
                self.trails.remove(&number);
                self.openings.remove(&number);
            }
        }
        Ok(())
    }

    /// Two runners with the same positions choose the same, so only one of them can commit.
    fn unused_number(&self) -> u64 {
        self.trails.last_key_value().map_or(1, |(number, _)| number + 1)
    }

    /// Starts a round. A `Conflict` says that files moved meanwhile, and that it takes a new listing.
    pub(super) fn begin(&mut self, listed: Vec<Log>, now_ms: i64) -> Result<()> {
        let mut earlier: HashMap<_, _> = self.logs.drain(..).map(|log| (log.name.clone(), log)).collect();
        // A link such as `current` leads to a file that may be listed too.
        let mut inodes = HashSet::new();
        for log in listed.into_iter().filter(|log| log.inode.is_none_or(|inode| inodes.insert(inode))) {
            self.logs.push(match earlier.remove(&log.name) {
                Some(earlier) => log.after(earlier),
                None => log,
            });
        }
        self.logs.sort_by_key(|log| log.file.modified_ms);
        (self.jobs, self.waiting, self.unread) = (VecDeque::new(), Vec::new(), vec![0; self.logs.len()]);
        let verdicts = survey(&mut self.logs, &self.trails)?;
        self.forget(&verdicts, now_ms)?;
        let mut copies = HashMap::<usize, Vec<_>>::new();
        for (index, verdict) in verdicts.iter().enumerate() {
            if let Verdict::Copies(original, mark) = verdict {
                copies.entry(*original).or_default().push((index, *mark));
            }
        }
        for (index, verdict) in verdicts.into_iter().enumerate() {
            let trail = match verdict {
                Verdict::Continues(number) => Some(number),
                Verdict::New => None,
                Verdict::Copies(..) | Verdict::Empty => continue,
                Verdict::Unreadable(error) => {
                    self.report(index, &error);
                    continue;
                }
            };
            let mut job = Job { log: index, trail, copies: copies.remove(&index).unwrap_or_default() };
            self.find(&mut job)?;
            if self.unread[index] > 0 {
                self.jobs.push_back(job);
            }
        }
        Ok(())
    }

    /// Notes where a trail is now, and how much follows it.
    fn find(&mut self, job: &mut Job) -> Result<()> {
        let log = &mut self.logs[job.log];
        let Some((number, old)) = job.trail.map(|number| (number, &self.trails[&number])) else {
            self.unread[job.log] = log.file.size;
            return Ok(());
        };
        let mut trail = Trail { is_copy: old.is_copy, ..Trail::at(log, old.mark, old.lines) };
        if old.ended != Some(log.stamp()) && !old.is_copy {
            let listed = log.listed_length()?;
            self.unread[job.log] =
                listed.map_or(log.file.size, |listed| listed.saturating_sub(old.mark.offset));
        }
        if self.unread[job.log] == 0 && (old.ended == Some(log.stamp()) || is_costly(log)?) {
            trail.ended = Some(log.stamp());
        }
        self.advance(job, number, trail)
    }

    fn advance(&mut self, job: &mut Job, number: u64, trail: Trail) -> Result<()> {
        let offset = trail.mark.offset;
        self.set(number, Some(trail))?;
        for (copy, mark) in job.copies.extract_if(.., |(_, mark)| mark.offset <= offset) {
            let trail = Trail { is_copy: true, ..Trail::at(&self.logs[copy], mark, 0) };
            self.set(self.unused_number(), Some(trail))?;
        }
        Ok(())
    }

    fn forget(&mut self, verdicts: &[Verdict], now_ms: i64) -> Result<()> {
        let (mut found, mut listed, mut inodes) = (HashSet::new(), HashMap::new(), HashSet::new());
        for (log, verdict) in self.logs.iter().zip(verdicts) {
            if let Verdict::Continues(number) = verdict {
                found.insert(*number);
            }
            listed.insert(log.name.clone(), verdict);
            inodes.extend(log.inode.map(|(_, inode)| inode));
        }
        let lost = self.trails.iter().filter(|(number, _)| !found.contains(number));
        for (number, trail) in lost.map(|(number, trail)| (*number, trail.clone())).collect::<Vec<_>>() {
            self.openings.remove(&number);
            let is_there =
                trail.inode.map_or(listed.contains_key(&trail.file), |inode| inodes.contains(&inode));
            match (listed.get(&trail.file), trail.missing_since_ms) {
                (Some(Verdict::Unreadable(_)), _) => {}
                // It has outgrown its mark, and been judged anew.
                _ if trail.is_copy && is_there => self.set(number, None)?,
                (_, None) => self.set(number, Some(Trail { missing_since_ms: Some(now_ms), ..trail }))?,
                (_, Some(since)) if self.options.forgets(since, now_ms, listed.len()) => {
                    self.set(number, None)?
                }
                _ => {}
            }
        }
        for (name, _) in self.faults.extract_if(.., |name, _| !listed.contains_key(name)) {
            self.next.positions.push(Advance::forget(format!("{FAULT}{name}")));
        }
        Ok(())
    }

    fn wait(&mut self, index: usize) {
        let log = &self.logs[index];
        self.waiting
            .push((log.name.clone(), self.options.settle.saturating_sub(self.watch.still(&log.file))));
    }

    /// Rejects a file, once, when it has stopped changing or is wrong in a way that growing cannot mend.
    fn report(&mut self, index: usize, error: &Error) {
        let log = &self.logs[index];
        if log.damage.is_some() && self.watch.still(&log.file) < self.options.settle {
            return self.wait(index);
        }
        let message = error.message().to_owned();
        if self.faults.insert(log.name.clone(), message.clone()).as_ref() != Some(&message) {
            self.next.positions.push(Advance::to(format!("{FAULT}{}", log.name), message));
            self.next.rejects.push((0, whole_file(&log.name, error)));
        }
    }

    fn ending(&self, log: &Log) -> Ending {
        let (still, wait) = (self.watch.still(&log.file), self.options.last_line_wait);
        let is_rotated = names::is_rotated(log.file.location.file_name());
        if still < self.options.settle {
            Ending::Growing
        } else if !log.is_local() || still >= if is_rotated { wait.min(ROTATED_LAST_LINE_WAIT) } else { wait }
        {
            Ending::Finished
        } else {
            Ending::Still
        }
    }

    /// The round's next parcel. After a `Conflict` the round is over.
    pub(super) fn next(&mut self, target: Option<&Schema>, now_ms: i64) -> Result<Option<Parcel>> {
        while let Some(mut job) = self.jobs.pop_front() {
            let index = job.log;
            let error = match self.take(&mut job, target, now_ms) {
                Ok(Some(parcel)) => {
                    match self.unread[index] {
                        0 => self.logs[index].rest(),
                        _ => self.jobs.push_front(job),
                    }
                    let Parcel { positions, mut rejects, .. } = std::mem::take(&mut self.next);
                    rejects.extend(parcel.rejects);
                    return Ok(Some(Parcel { positions, rejects, ..parcel }));
                }
                Ok(None) => self.logs[index].damage.clone(),
                Err(e) if is_its_own(&e) => Some(e),
                Err(e) => {
                    self.jobs.clear();
                    return Err(e);
                }
            };
            self.logs[index].rest();
            match error {
                Some(error) => {
                    self.report(index, &error);
                    // Permissions change without a sign in the listing.
                    let lasts = error.kind() != ErrorKind::Denied;
                    (self.logs[index].refusal, self.unread[index]) = (lasts.then_some(error), 0);
                }
                None if self.unread[index] > 0 => self.wait(index),
                None => {}
            }
        }
        let rest = std::mem::take(&mut self.next);
        Ok((!rest.positions.is_empty()).then_some(rest))
    }

    fn take(&mut self, job: &mut Job, target: Option<&Schema>, now_ms: i64) -> Result<Option<Parcel>> {
        let (ending, is_multiline) =
            (self.ending(&self.logs[job.log]), self.options.reading.format == Some(Format::Log));
        let log = &mut self.logs[job.log];
        if let Some(refusal) = &log.refusal {
            return Err(refusal.clone());
        }
        let mut cutting =
            Cutting { log, ending, is_multiline, longest_record: self.decoder.max_record_size() };
        let opening = match job.trail.and_then(|number| self.openings.get(&number)) {
            Some(opening) => Some(opening.clone()),
            None => cutting.open(&self.decoder, target)?,
        };
        let Some(opening) = opening else { return Ok(None) };
        let after = job.trail.map(|number| &self.trails[&number]).map(|trail| (trail.mark, trail.lines));
        let piece = cutting.cut(&opening, after)?;
        let listed = log.listed_length()?;
        let (mark, lines, is_last) = match (&piece, after) {
            (Some(piece), _) => (piece.mark, piece.lines, piece.is_last),
            // It was read to its end before it was compressed.
            (None, Some((mark, lines))) if listed.is_none() && log.damage.is_none() => (mark, lines, true),
            (None, _) => {
                // A header is no record that is still to be read.
                if listed.is_some_and(|listed| listed <= opening.1)
                    || listed.is_none() && log.damage.is_none()
                {
                    self.unread[job.log] = 0;
                }
                return Ok(None);
            }
        };
        let is_last = is_last && log.damage.is_none();
        let ended = (is_last && is_costly(log)?).then(|| log.stamp());
        let trail = Trail { ended, ..Trail::at(log, mark, lines) };
        let parcel = match piece.filter(|_| !self.skips) {
            Some(piece) => {
                // Syslog names no year, and a record is no younger than its file.
                let time_ms = now_ms.min(log.file.modified_ms);
                piece.decode(&log.name, &opening.0, &self.options.reading, target, time_ms)?
            }
            None => Parcel::default(),
        };
        log.reached(mark);
        self.unread[job.log] = match listed {
            _ if is_last => 0,
            Some(listed) => listed.saturating_sub(mark.offset),
            None => log.file.size,
        };
        if self.faults.remove(&log.name).is_some() {
            self.next.positions.push(Advance::forget(format!("{FAULT}{}", log.name)));
        }
        let number = *job.trail.get_or_insert(self.unused_number());
        self.openings.insert(number, opening);
        self.advance(job, number, trail).map(|()| Some(parcel))
    }
}

fn is_costly(log: &mut Log) -> Result<bool> {
    Ok(!log.is_local() || log.is_compressed()?)
}
