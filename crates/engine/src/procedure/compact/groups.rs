//! Which files are worth rewriting, and which go together. The rules are those of Iceberg's planner, and ORC
//! and Avro files are worth it too.

use std::collections::BTreeMap;

use vatn_base::{Error, Result};
use vatn_table::properties::{self, Properties};
use vatn_table::{ScanTask, TableMetadata};

use crate::procedure::options::Options;

/// Less than this is not worth a thread, and so a file, of its own.
const SMALLEST_SHARE: u64 = 16 << 20;

/// In tiers, a file this small joins any others: rewriting it costs less than a commit.
const TRIFLE_BYTES: u64 = 256 << 10;
/// In tiers, each delete file that readers must open pays for rewriting so much of a data file, and so many
/// pay for any.
const BYTES_PER_DELETE_FILE: u64 = 1 << 20;
const MANY_DELETE_FILES: u64 = 100;

pub(super) struct Limits {
    pub(super) target: u64,
    smallest: u64,
    largest: u64,
    enough_files: u64,
    everything: bool,
    delete_files: u64,
    delete_ratio: f64,
    group_bytes: u64,
    /// Whether to rewrite only what repays it, as a table that is compacted over and over needs.
    tiered: bool,
    most_bytes: u64,
    /// Whether to rewrite files that have moved to a tier, which brings their rows back.
    takes_cold: bool,
}

fn bytes(tasks: &[ScanTask]) -> u64 {
    tasks.iter().map(|task| task.entry.file.bytes as u64).sum()
}

/// Cuts `tasks` into runs, starting a new one when `is_full` says so of a run's bytes and the next file's.
fn runs(tasks: Vec<ScanTask>, is_full: impl Fn(u64, u64) -> bool) -> Vec<Vec<ScanTask>> {
    let (mut runs, mut held) = (Vec::<Vec<_>>::new(), 0);
    for task in tasks {
        let size = task.entry.file.bytes as u64;
        match runs.last_mut().filter(|_| !is_full(held, size)) {
            Some(run) => run.push(task),
            None => {
                runs.push(vec![task]);
                held = 0;
            }
        }
        held += size;
    }
    runs
}

impl Limits {
    pub(super) fn read(options: &mut Options, table: &Properties) -> Result<Self> {
        let usual = properties::TARGET_FILE_BYTES.get(table)?.get() as u64;
        let target = options.number("target-file-size-bytes", 1)?.unwrap_or(usual);
        let limits = Self {
            target,
            smallest: options.number("min-file-size-bytes", 0)?.unwrap_or(target / 4 * 3),
            largest: options
                .number("max-file-size-bytes", 1)?
                .unwrap_or(target.saturating_add(target / 5 * 4)),
            enough_files: options.number("min-input-files", 1)?.unwrap_or(5),
            everything: options.flag("rewrite-all")?,
            delete_files: options.number("delete-file-threshold", 0)?.unwrap_or(u64::MAX),
            delete_ratio: options.ratio("delete-ratio-threshold")?.unwrap_or(0.3),
            group_bytes: options.number("max-file-group-size-bytes", 1)?.unwrap_or(100 << 30),
            tiered: options.flag("size-tiered")?,
            most_bytes: options.number("max-bytes-to-rewrite", 1)?.unwrap_or(u64::MAX),
            takes_cold: options.flag("include-cold-files")?,
        };
        if !(limits.smallest..=limits.largest).contains(&target) {
            return Err(Error::invalid(format!(
                "the target file size, {target}, is not between min-file-size-bytes and max-file-size-bytes"
            ))
            .because("every new file would be rewritten again"));
        }
        Ok(limits)
    }

    /// Whether the file is worth rewriting even alone.
    fn is_due(&self, task: &ScanTask, metadata: &TableMetadata) -> bool {
        let file = &task.entry.file;
        let own = task.deletes.iter().filter(|delete| delete.entry.file.only_target().is_some());
        let deleted: i64 = own.map(|delete| delete.entry.file.rows).sum();
        let size = file.bytes as u64;
        let is_misplaced =
            file.spec_id != metadata.default_spec_id || size > self.largest || file.format != "PARQUET";
        let repaid_by = if self.tiered { (size / BYTES_PER_DELETE_FILE).min(MANY_DELETE_FILES) } else { 0 };
        self.everything
            || is_misplaced && !self.tiered
            || task.deletes.len() as u64 >= self.delete_files.max(repaid_by)
            || deleted > 0 && deleted as f64 / file.rows as f64 >= self.delete_ratio
    }

    /// Leaves out the files that outweigh all smaller ones together. Each rewrite then at least doubles the
    /// file that a byte is in, so a trickle of commits rewrites it only a few times.
    fn lower_tiers(&self, mut tasks: Vec<ScanTask>, metadata: &TableMetadata) -> Vec<ScanTask> {
        let mut sizes: Vec<_> = tasks.iter().map(|task| task.entry.file.bytes as u64).collect();
        sizes.retain(|size| *size < self.smallest);
        sizes.sort_unstable();
        let (mut smaller, mut largest) = (0, 0);
        for size in sizes {
            if size <= TRIFLE_BYTES.max(smaller) || smaller + size > self.target {
                largest = size;
            }
            smaller += size;
        }
        tasks.retain(|task| task.entry.file.bytes as u64 <= largest || self.is_due(task, metadata));
        tasks
    }

    /// The groups that rid the table of the most files for each byte, up to the limit. One always stays.
    fn affordable(&self, mut groups: Vec<Vec<ScanTask>>) -> Vec<Vec<ScanTask>> {
        if groups.iter().map(|group| bytes(group)).sum::<u64>() > self.most_bytes {
            let files =
                |group: &[ScanTask]| group.iter().map(|task| 1 + task.deletes.len() as u64).sum::<u64>();
            groups.sort_by_cached_key(|group| bytes(group) / files(group));
            let mut spent = 0;
            let within = groups.iter().take_while(|group| {
                spent += bytes(group);
                spent <= self.most_bytes
            });
            let within = within.count();
            groups.truncate(within.max(1));
        }
        groups
    }

    /// The groups to rewrite: each is of one partition, or of files under older specs.
    pub(super) fn groups(&self, tasks: Vec<ScanTask>, metadata: &TableMetadata) -> Vec<Vec<ScanTask>> {
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        for task in
            tasks.into_iter().filter(|task| self.takes_cold || metadata.tier_of(&task.location).is_none())
        {
            let file = &task.entry.file;
            if (file.bytes as u64) < self.smallest || self.is_due(&task, metadata) {
                let partition = (file.spec_id == metadata.default_spec_id).then(|| file.partition.clone());
                partitions.entry(partition).or_default().push(task);
            }
        }
        let worthwhile = |group: &Vec<ScanTask>| {
            group.len() > 1 && (group.len() as u64 >= self.enough_files || bytes(group) > self.target)
                || group.iter().any(|task| self.is_due(task, metadata))
        };
        let tier = |tasks| if self.tiered { self.lower_tiers(tasks, metadata) } else { tasks };
        let cut = |tasks| runs(tasks, |held, next| held + next > self.group_bytes);
        self.affordable(partitions.into_values().map(tier).flat_map(cut).filter(worthwhile).collect())
    }

    /// Cuts a group to bin-pack into pieces that are rewritten side by side, each by one thread.
    pub(super) fn pieces(
        &self,
        group: Vec<ScanTask>,
        threads: usize,
        metadata: &TableMetadata,
    ) -> Vec<Vec<ScanTask>> {
        let total = bytes(&group);
        // Too few files must come out to be worth another run.
        let shares = (total / SMALLEST_SHARE).min(threads as u64).min(self.enough_files - 1).max(1);
        let is_many = group.len() as u64 >= 8 * shares;
        let size = if total < self.target && is_many { total.div_ceil(shares) } else { self.target };
        let mut pieces = runs(group, |held, _| held >= size);
        pieces.retain(|piece| piece.len() > 1 || piece.iter().any(|task| self.is_due(task, metadata)));
        pieces
    }
}
