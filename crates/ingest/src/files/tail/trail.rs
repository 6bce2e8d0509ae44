//! Which position belongs to which file. Names and inodes only say where to look first: content decides.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use vatn_base::{Error, ErrorKind, Result};

use super::log::{Inode, Log, Mark, WINDOW, digest, moved};
use crate::files::listing::Stamp;
use crate::files::names;

/// How far one log has been read, wherever it is by now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Trail {
    /// Where it was last seen.
    pub file: String,
    #[serde(flatten)]
    pub mark: Mark,
    pub lines: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inode: Option<Inode>,
    /// The state in which a file that is costly to look into had nothing more to give.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Stamp>,
    /// The file only repeats the start of another log. If it grows, it is judged anew.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_copy: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing_since_ms: Option<i64>,
}

impl Trail {
    pub(super) fn at(log: &Log, mark: Mark, lines: u64) -> Self {
        Self {
            file: log.name.clone(),
            mark,
            lines,
            inode: log.inode.map(|(_, inode)| inode),
            ended: None,
            is_copy: false,
            missing_since_ms: None,
        }
    }

    fn fits(&self, log: &mut Log) -> Result<bool> {
        Ok(log.holds(self.mark)? && (!self.is_copy || log.whole()? == self.mark))
    }
}

pub(super) type Trails = BTreeMap<u64, Trail>;

#[derive(Debug, Clone)]
pub(super) enum Verdict {
    /// It goes on where this trail ends.
    Continues(u64),
    New,
    /// All of it, which ends at the mark, is also the start of the log of this index.
    Copies(usize, Mark),
    Empty,
    Unreadable(Error),
}

/// Whether an error is about the one file, so that the others can still be read.
pub(super) fn is_its_own(error: &Error) -> bool {
    crate::files::groups::blames_file(error) && error.kind() != ErrorKind::NotFound
}

fn or_unreadable(judged: Result<Option<Verdict>>) -> Result<Option<Verdict>> {
    match judged {
        Err(e) if is_its_own(&e) => Ok(Some(Verdict::Unreadable(e))),
        judged => judged,
    }
}

struct Survey<'a> {
    logs: &'a mut [Log],
    trails: &'a Trails,
    verdicts: Vec<Option<Verdict>>,
    /// The trails that no file has taken yet, longest first.
    loose: Vec<u64>,
    /// The logs that may have been copied, by the last part of their names.
    originals: HashMap<String, Vec<usize>>,
}

/// A verdict on each log. No trail is given twice.
pub(super) fn survey(logs: &mut [Log], trails: &Trails) -> Result<Vec<Verdict>> {
    let (verdicts, loose) = (vec![None; logs.len()], Vec::new());
    let mut survey = Survey { logs, trails, verdicts, loose, originals: HashMap::new() };
    survey.find_in_place()?;
    let mut rest: Vec<_> = (0..survey.logs.len()).filter(|index| survey.verdicts[*index].is_none()).collect();
    // An original has a shorter name than its copies.
    rest.sort_by_key(|index| survey.logs[*index].file.location.file_name().len());
    for index in rest {
        let verdict = or_unreadable(survey.judge(index).map(Some))?;
        survey.settle(index, verdict);
    }
    Ok(survey.verdicts.into_iter().map(|verdict| verdict.unwrap_or(Verdict::Empty)).collect())
}

impl Survey<'_> {
    fn settle(&mut self, index: usize, verdict: Option<Verdict>) {
        if let Some(Verdict::Continues(_) | Verdict::New) = verdict {
            let name = self.logs[index].file.location.file_name().to_owned();
            self.originals.entry(name).or_default().push(index);
        }
        self.verdicts[index] = verdict;
    }

    /// Gives each trail to the file that it was last seen in, if that still has the same content.
    fn find_in_place(&mut self) -> Result<()> {
        let (mut by_inode, mut by_name) = (HashMap::new(), HashMap::new());
        for (index, log) in self.logs.iter().enumerate() {
            by_inode.extend(log.inode.map(|(_, inode)| (inode, index)));
            by_name.insert(log.name.clone(), index);
        }
        let trails = self.trails;
        let mut longest_first: Vec<_> = trails.iter().collect();
        longest_first.sort_by_key(|(_, trail)| (std::cmp::Reverse(trail.mark.offset), trail.is_copy));
        for (number, trail) in longest_first {
            let place = trail.inode.map_or(by_name.get(&trail.file), |inode| by_inode.get(&inode));
            if let Some(&index) = place.filter(|index| self.verdicts[**index].is_none()) {
                let log = &mut self.logs[index];
                let fits = if trail.ended == Some(log.stamp()) { Ok(true) } else { trail.fits(log) };
                let verdict = or_unreadable(fits.map(|fits| fits.then_some(Verdict::Continues(*number))))?;
                let is_found = verdict.is_some();
                self.settle(index, verdict);
                if is_found {
                    continue;
                }
            }
            self.loose.push(*number);
        }
        Ok(())
    }

    fn judge(&mut self, index: usize) -> Result<Verdict> {
        let log = &mut self.logs[index];
        if log.file.size == 0 || log.head()?.is_empty() && log.damage.is_none() {
            return Ok(Verdict::Empty);
        }
        if let Some(copies) = self.find_original(index)? {
            return Ok(copies);
        }
        let (log, mut heads) = (&mut self.logs[index], HashMap::new());
        let head = log.head()?.to_vec();
        for (at, number) in self.loose.iter().enumerate() {
            let trail = &self.trails[number];
            let length = trail.mark.offset.min(WINDOW as u64) as usize;
            let own = *heads.entry(length).or_insert_with(|| head.get(..length).map(digest));
            if own.is_none_or(|own| own == trail.mark.head) && trail.fits(log)? {
                return Ok(Verdict::Continues(self.loose.remove(at)));
            }
        }
        // Half of a compressed file may be too little to tell whose trail it bears.
        Ok(log.damage.clone().map_or(Verdict::New, Verdict::Unreadable))
    }

    /// While a log is being copied or compressed, both files hold the same lines. Logs that only start alike
    /// are told from that by their names, or else as soon as they differ.
    fn find_original(&mut self, index: usize) -> Result<Option<Verdict>> {
        let names = names::originals(self.logs[index].file.location.file_name());
        for &other in names.iter().filter_map(|name| self.originals.get(name)).flatten() {
            let Ok([log, original]) = self.logs.get_disjoint_mut([index, other]) else { continue };
            let born = |log: &Log| log.inode.and_then(|(_, inode)| inode.born_ns);
            if born(log).zip(born(original)).is_some_and(|(copy, original)| copy < original) {
                continue;
            }
            let head = log.head()?;
            let starts_alike = match original.head() {
                Ok(own) => !head.is_empty() && own.iter().zip(head).all(|(own, byte)| own == byte),
                Err(e) if is_its_own(&e) => false,
                Err(e) => return Err(e),
            };
            if !starts_alike {
                continue;
            }
            let whole = log.whole()?;
            if original.holds(whole)? {
                return Ok(Some(Verdict::Copies(other, whole)));
            }
        }
        // An original that was truncated a moment ago shows no likeness, yet its trail belongs here.
        for &other in names.iter().filter_map(|name| self.originals.get(name)).flatten() {
            let original = &mut self.logs[other];
            if let Some(Verdict::Continues(number)) = self.verdicts[other]
                && let Trail { mark, ended: None, .. } = self.trails[&number]
                && original.listed_length()?.is_some()
                && original.mark_at(mark.offset)? != Some(mark)
            {
                original.doubt();
                return Err(moved(&original.name));
            }
        }
        Ok(None)
    }
}
