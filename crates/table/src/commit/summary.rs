//! The figures in a snapshot's summary, under the names that other engines use.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::{Content, DataFile, Entry, ManifestFile, Operation, Snapshot};

pub(super) fn describe(
    operation: Operation,
    added: &[DataFile],
    removed: &[Arc<Entry>],
    parent: Option<&Arc<Snapshot>>,
    manifests: &[ManifestFile],
) -> BTreeMap<String, String> {
    let mut figures: BTreeMap<String, i64> = BTreeMap::new();
    let mut partitions = HashSet::new();
    let changes =
        added.iter().map(|file| (true, file)).chain(removed.iter().map(|entry| (false, &entry.file)));
    for (is_added, file) in changes {
        let (verb, data_verb) = if is_added { ("added", "added") } else { ("removed", "deleted") };
        let mut count =
            |verb: &str, what: &str, by: i64| *figures.entry(format!("{verb}-{what}")).or_default() += by;
        let (verb_of_kind, files, rows) = match file.content {
            Content::Data => (data_verb, "data-files", "records"),
            Content::PositionDeletes if file.is_deletion_vector() => (verb, "dvs", "position-deletes"),
            Content::PositionDeletes => (verb, "position-delete-files", "position-deletes"),
            Content::EqualityDeletes => (verb, "equality-delete-files", "equality-deletes"),
        };
        count(verb_of_kind, files, 1);
        count(verb_of_kind, rows, file.rows);
        count(verb, "files-size", file.content_bytes.unwrap_or(file.bytes));
        if file.content != Content::Data {
            count(verb, "delete-files", 1);
        }
        partitions.insert((file.spec_id, &file.partition));
    }
    figures.insert("changed-partition-count".to_owned(), partitions.len() as i64);
    for what in ["files-size", "position-deletes", "equality-deletes"] {
        let total = format!("total-{what}");
        let of = |verb: &str| figures.get(&format!("{verb}-{what}")).copied().unwrap_or(0);
        let after = parent
            .map_or(Some(0), |parent| parent.figure(&total))
            .map(|before| before + of("added") - of("removed"));
        figures.extend(after.filter(|after| *after >= 0).map(|after| (total, after)));
    }
    let sum = |deletes: bool, figure: fn(&ManifestFile) -> Option<i64>| {
        manifests.iter().filter(|manifest| manifest.holds_deletes == deletes).filter_map(figure).sum()
    };
    figures.insert("total-data-files".to_owned(), sum(false, ManifestFile::live_files));
    figures.insert("total-delete-files".to_owned(), sum(true, ManifestFile::live_files));
    figures.insert("total-records".to_owned(), sum(false, ManifestFile::live_rows));
    let words = [
        ("operation", operation.as_str()),
        ("engine-name", "vatn"),
        ("engine-version", env!("CARGO_PKG_VERSION")),
    ];
    let words = words.into_iter().map(|(name, word)| (name.to_owned(), word.to_owned()));
    figures.into_iter().map(|(name, figure)| (name, figure.to_string())).chain(words).collect()
}

/// Gives a snapshot whose files have been replaced the figures of those that it has now.
pub(super) fn restate(
    snapshot: &mut Snapshot,
    added: &[DataFile],
    removed: &[Arc<Entry>],
    manifests: &[ManifestFile],
    totals: [i64; 3],
) {
    let is_figure = |name: &str| {
        ["added-", "deleted-", "removed-", "total-", "changed-partition-", "partition"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    let mut figures = describe(snapshot.operation(), added, removed, None, manifests);
    let names = ["total-files-size", "total-position-deletes", "total-equality-deletes"];
    figures.extend(names.into_iter().zip(totals).map(|(name, total)| (name.to_owned(), total.to_string())));
    figures.retain(|name, _| is_figure(name) || snapshot.summary.is_empty() && name == "operation");
    snapshot.summary.retain(|name, _| !is_figure(name));
    snapshot.summary.extend(figures);
}
