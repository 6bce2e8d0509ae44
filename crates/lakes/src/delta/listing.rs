//! The commits and checkpoints that a log's folder holds.

use std::collections::BTreeMap;

use vatn_base::{Error, Result};
use vatn_storage::{FileInfo, Location, Storage};

use super::paths::LOG;

pub(super) struct Listing {
    root: Location,
    pub(super) commits: BTreeMap<i64, FileInfo>,
    /// Those that have all their parts, oldest first. A version may have several.
    pub(super) checkpoints: Vec<(i64, Vec<FileInfo>)>,
}

/// The version that a name starts with, and its other words.
fn words(name: &str) -> Option<(i64, Vec<&str>)> {
    let (digits, rest) = name.split_once('.')?;
    let is_version = digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
    let version = digits.parse::<i64>().ok().filter(|version| is_version && *version < i64::MAX)?;
    Some((version, rest.split('.').collect()))
}

impl Listing {
    /// It has at least one version.
    pub(super) async fn of(storage: &Storage, root: &Location) -> Result<Self> {
        let (files, _) = storage.list_level(&root.join(LOG)).await?;
        let (mut commits, mut checkpoints) = (BTreeMap::new(), Vec::new());
        let mut in_parts = BTreeMap::<(i64, usize), Vec<FileInfo>>::new();
        for file in files {
            let name = file.location.file_name().to_owned();
            let Some((version, rest)) = words(&name) else { continue };
            match rest.as_slice() {
                ["json"] => drop(commits.insert(version, file)),
                // A writer that died may have left it.
                _ if file.size == 0 => {}
                ["checkpoint", "parquet"] | ["checkpoint", _, "json" | "parquet"] => {
                    checkpoints.push((version, vec![file]));
                }
                ["checkpoint", _, parts, "parquet"] => {
                    in_parts.entry((version, parts.parse().unwrap_or(0))).or_default().push(file);
                }
                _ => {}
            }
        }
        let whole = in_parts.into_iter().filter(|((_, parts), files)| files.len() == *parts);
        checkpoints.extend(whole.map(|((version, _), files)| (version, files)));
        checkpoints.sort_by_key(|(version, _)| *version);
        if commits.is_empty() && checkpoints.is_empty() {
            return Err(Error::not_found(format!("there is no Delta table at {root}"))
                .with_hint(format!("give the folder that holds {LOG}")));
        }
        Ok(Self { root: root.clone(), commits, checkpoints })
    }

    pub(super) fn latest(&self) -> i64 {
        let checkpoint = self.checkpoints.last().map(|(version, _)| *version);
        self.commits.keys().next_back().copied().max(checkpoint).unwrap_or_default()
    }

    /// The first version that can still be put together.
    pub(super) fn earliest(&self) -> Option<i64> {
        if self.commits.contains_key(&0) {
            Some(0)
        } else {
            self.checkpoints.first().map(|(version, _)| *version)
        }
    }

    /// A file that stands for a version. If it is replaced, so has the table been.
    pub(super) fn anchor(&self, version: i64) -> Option<&FileInfo> {
        let checkpoint = || self.checkpoints.iter().find(|(at, _)| *at == version)?.1.first();
        self.commits.get(&version).or_else(checkpoint)
    }

    pub(super) fn lacks(&self, version: i64) -> Error {
        match self.earliest() {
            Some(earliest) => {
                Error::not_found(format!("the Delta table at {} has no version {version}", self.root))
                    .with_hint(format!("it has versions {earliest} to {}", self.latest()))
            }
            None => Error::corrupt(format!("the Delta log of {} has lost its start", self.root))
                .because("it has neither version 0 nor a whole checkpoint")
                .with_hint("restore the missing files from a backup"),
        }
    }
}
