//! One version of a table: what is left of the actions up to it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use vatn_base::{Error, Result, parse_span};
use vatn_storage::{FileInfo, Location};

use super::actions::{Action, Add, Domain, Metadata, Protocol, Remove, Transaction, vector_id};
use super::paths;

/// The list of files is held in memory.
const MOST_FILES: usize = 5_000_000;
/// A guess at what a file takes there, beside its path and statistics.
const BYTES_PER_FILE: usize = 600;

pub(super) const RETENTION: &str = "delta.deletedFileRetentionDuration";
const DEFAULT_RETENTION: &str = "interval 1 week";

#[derive(Debug, Clone, Default)]
pub(super) struct Snapshot {
    pub(super) version: i64,
    /// The [file](super::listing::Listing::anchor) that stood for the version when it was read.
    pub(super) anchor: Option<FileInfo>,
    pub(super) protocol: Arc<Protocol>,
    pub(super) metadata: Arc<Metadata>,
    /// By [`paths::key`].
    pub(super) files: HashMap<String, Arc<Add>>,
    /// By the same and the vector's id.
    pub(super) tombstones: HashMap<(String, String), Arc<Remove>>,
    pub(super) transactions: BTreeMap<String, Transaction>,
    pub(super) domains: BTreeMap<String, Domain>,
}

impl Snapshot {
    /// Takes in a commit or a part of a checkpoint. The actions of either are in no order.
    pub(super) fn apply(&mut self, root: &Location, actions: Vec<Action>) -> Result<()> {
        for remove in actions.iter().filter_map(|action| action.remove.as_ref()) {
            let (key, vector) = (paths::key(root, &remove.path), vector_id(remove.deletion_vector.as_ref()));
            if self.files.get(&key).is_some_and(|add| vector_id(add.deletion_vector.as_ref()) == vector) {
                self.files.remove(&key);
            }
            self.tombstones.insert((key, vector), remove.clone());
        }
        for action in actions {
            if let Some(add) = action.add {
                let id = (paths::key(root, &add.path), vector_id(add.deletion_vector.as_ref()));
                self.tombstones.remove(&id);
                self.files.insert(id.0, add);
            }
            if let Some(protocol) = action.protocol {
                self.protocol = protocol;
            }
            if let Some(metadata) = action.meta_data {
                self.metadata = metadata;
            }
            if let Some(transaction) = action.txn {
                self.transactions.insert(transaction.app_id.clone(), *transaction);
            }
            match action.domain_metadata {
                Some(domain) if domain.removed => drop(self.domains.remove(&domain.domain)),
                Some(domain) => drop(self.domains.insert(domain.domain.clone(), *domain)),
                None => {}
            }
        }
        if self.files.len() > MOST_FILES {
            return Err(Error::limit(format!("the Delta table at {root} has more than {MOST_FILES} files"))
                .with_hint("run OPTIMIZE on it with the engine that writes it"));
        }
        Ok(())
    }

    pub(super) fn is_defined(&self) -> bool {
        self.protocol.min_reader_version > 0 && !self.metadata.schema_string.is_empty()
    }

    pub(super) fn weight(&self) -> usize {
        let weigh = |(key, add): (&String, &Arc<Add>)| {
            let parsed = add.parsed_stats.as_ref().map_or(0, |stats| stats.get().len());
            key.len() + add.path.len() + add.stats.as_ref().map_or(0, String::len) + parsed
        };
        let entries = self.files.len() + self.tombstones.len() + 1;
        self.files.iter().map(weigh).sum::<usize>()
            + entries * BYTES_PER_FILE
            + self.metadata.schema_string.len()
    }
}

/// Milliseconds, from text such as `interval 1 day 12 hours`.
pub(super) fn interval_ms(name: &str, text: &str) -> Result<i64> {
    let words: Vec<_> =
        text.split_whitespace().skip_while(|word| word.eq_ignore_ascii_case("interval")).collect();
    let part = |pair: &[&str]| match pair {
        [number, unit] => parse_span(&format!("{number} {unit}")).map(|span| span.as_millis() as i64),
        _ => None,
    };
    words.chunks(2).map(part).sum::<Option<i64>>().filter(|_| !words.is_empty()).ok_or_else(|| {
        Error::invalid(format!("the property {name} is '{text}', which is no span of time"))
            .with_hint("write it like 'interval 7 days'")
    })
}

impl Metadata {
    pub(super) fn setting(&self, name: &str) -> Option<&str> {
        self.configuration.get(name)?.as_deref()
    }

    pub(super) fn is_on(&self, name: &str) -> bool {
        self.setting(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub(super) fn number(&self, name: &str) -> Option<i64> {
        self.setting(name)?.parse().ok()
    }

    /// How long a removed file must stay.
    pub(super) fn retention_ms(&self) -> Result<i64> {
        interval_ms(RETENTION, self.setting(RETENTION).unwrap_or(DEFAULT_RETENTION))
    }
}
